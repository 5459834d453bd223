"""Serving the app to one user on this machine."""

import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

import uvicorn
from babel import negotiate_locale
from fastapi import FastAPI
from nicegui import ui
from nicegui.language import Language
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plainprop.app.page import show_page
from plainprop.app.workspace import MOST_UPLOAD_BYTES, Workspace
from plainprop.errors import PlainpropError
from plainprop.translation import LANGUAGES, current_language, use_language

_HEADERS = [
    # Vue compiles its templates in the page, which takes eval.
    (
        b"content-security-policy",
        b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data:; frame-ancestors 'none'",
    ),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


def serve(
    file: str | None, port: int, language: str | None, on_ready: Callable[[str], None]
) -> None:
    """Run the app until Ctrl-C, and then remove its files. `on_ready` is given the address.

    Port 0 is any free one. Without a `language`, the page takes the browser's.
    """
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
        except (OSError, OverflowError):
            raise PlainpropError(
                "Port {port} cannot be used. Choose another, or leave {--port} out.", port=port
            ) from None
        os.environ["OTEL_SDK_DISABLED"] = "true"  # whatever else on this machine is to report
        folder = tempfile.TemporaryDirectory(prefix="plainprop-", ignore_cleanup_errors=True)
        tempfile.tempdir = stack.enter_context(folder)  # where unfinished uploads lie, too
        workspace = Workspace(Path(folder.name))
        stack.callback(workspace.stop_jobs)
        if file is not None:
            workspace.open_file(Path(file))

        _Page("/")(lambda: show_page(workspace))
        pages = FastAPI(openapi_url=None)
        ui.run_with(
            pages,
            title="plainprop",
            favicon=(files(__package__) / "templates" / "icon.svg").read_text("utf-8"),
            tailwind=False,
            gzip_middleware_factory=None,
            reconnect_timeout=30.0,
        )
        guard = Guard(pages, listener.getsockname()[1], language)
        config = uvicorn.Config(guard, log_level="error", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):  # also if the terminal is closed
            ending = getattr(signal, name, signal.SIGINT)
            signal.signal(ending, lambda *_: setattr(server, "should_exit", True))
        on_ready(guard.address)
        server.run([listener])


class _Page(ui.page):
    def resolve_language(self) -> Language:
        return "zh-CN" if current_language() == "zh" else "en-US"


class Guard:
    """Lets through only this user's requests, each in its language.

    Every page, socket, upload and download lies under /TOKEN/LANGUAGE/. A cookie could not carry
    the token, since browsers also send it to other people's servers on other ports of 127.0.0.1.
    """

    def __init__(self, app: ASGIApp, port: int, language: str | None) -> None:
        self._app, self._language = app, language
        self._token = secrets.token_hex(24)
        self._hosts = (f"127.0.0.1:{port}", f"localhost:{port}")
        self.address = f"http://{self._hosts[0]}/?token={self._token}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        token, language = f"{scope['path']}//".split("/")[1:3]
        if answer := self._intercept(HTTPConnection(scope), token, language):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close"})  # which the browser gets as 403
            return await answer(scope, receive, send)
        with use_language(language):
            inner = {**scope, "root_path": f"/{token}/{language}"}
            await self._app(inner, receive, send_with_headers)

    def _intercept(self, request: HTTPConnection, token: str, language: str) -> Response | None:
        """Return a refusal, or the way to the page; None for a request that may pass."""
        headers = request.headers
        origins = (None, f"http://{headers.get('host')}")
        given = token or request.query_params.get("token", "")
        has_token = secrets.compare_digest(given.encode(errors="replace"), self._token.encode())
        if not (
            has_token and headers.get("host") in self._hosts and headers.get("origin") in origins
        ):
            return PlainTextResponse("Open the address that plainprop printed.", 403)
        if language not in LANGUAGES:
            wanted = [
                part.split(";")[0].strip() for part in headers.get("accept-language", "").split(",")
            ]
            language = self._language or negotiate_locale(wanted, LANGUAGES, "-") or "en"
            return RedirectResponse(f"/{self._token}/{language.lower()}/")
        # The form around an uploaded file adds some hundreds of bytes.
        is_too_long = int(headers.get("content-length", 0)) > MOST_UPLOAD_BYTES + 10_000
        if is_too_long or "transfer-encoding" in headers:
            return PlainTextResponse("The upload is too large.", 413)
        return None
