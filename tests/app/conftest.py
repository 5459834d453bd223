"""The app as its own process, and a tab of Chromium on it."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

# NiceGUI is not imported here: with Pydantic loaded, the command line's parser changes its ways.
expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

PATIENCE = 120_000
"""Milliseconds. The first training compiles."""


@dataclass
class Server:
    process: subprocess.Popen
    address: str
    temporary: Path
    """Its folder for temporary files."""


@contextmanager
def run_server(folder, *arguments):
    folder.mkdir()
    command = [sys.executable, "-m", "plainprop", "app", "--no-browser", *map(str, arguments)]
    # NiceGUI would take the test's variable as a sign to change its ways.
    environment = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    environment["TMPDIR"] = str(folder)
    with (folder.parent / f"{folder.name}.log").open("w+") as log:
        options = {"stdout": subprocess.PIPE, "stderr": log, "env": environment, "text": True}
        with subprocess.Popen(command, **options) as process:
            try:
                yield Server(process, process.stdout.readline().strip(), folder)
            finally:
                process.terminate()
        log.seek(0)
        assert "Traceback" not in (text := log.read()), text


@pytest.fixture
def start(tmp_path_factory):
    """Return a function that starts the app with some arguments."""
    with ExitStack() as stack:
        yield lambda *words: stack.enter_context(
            run_server(tmp_path_factory.mktemp("app") / "temporary", *words)
        )


class User:
    """Works the page by what it says, as a person would."""

    def __init__(self, page, folder):
        self.page, self._folder = page, folder

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def go_to(self, name):
        self.page.get_by_role("tab", name=name, exact=True).first.click()

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible(timeout=PATIENCE)

    def read(self, selector):
        return self.page.locator(selector).first.inner_text()

    def drop(self, path, zone="a table here"):
        self.page.locator(".drop", has_text=zone).locator("input").set_input_files(path)

    def type(self, label, text):
        box = self.page.locator(f'input[aria-label="{label}"], textarea[aria-label="{label}"]')
        box.locator("visible=true").last.fill(text)

    def choose(self, label, option):
        self.page.get_by_role("combobox", name=label).last.click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def download(self, name):
        with self.page.expect_download() as started:
            self.press(name)
        started.value.save_as(path := self._folder / started.value.suggested_filename)
        return path

    def train(self):
        self.go_to("Train")
        self.press("Start training")
        self.sees("Next: understand it")


@pytest.fixture
def visit(start, browser, tmp_path, monkeypatch):
    """Return a function that starts the app and opens it. Downloads go to the current folder."""
    monkeypatch.chdir(tmp_path)
    troubles, contexts = [], []

    def visit(*arguments, locale="en-US"):
        server = start(*arguments)
        contexts.append(browser.new_context(viewport={"width": 1366, "height": 768}, locale=locale))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE)
        origin = server.address.partition("?")[0]
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: origin in r.url or troubles.append(f"asked for {r.url}"))
        page.goto(server.address)
        page.wait_for_function("window.did_handshake")
        user = User(page, tmp_path)
        user.server = server
        return user

    yield visit
    for context in contexts:
        context.close()
    assert troubles == []
