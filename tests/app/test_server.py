"""The app is for one user on this machine, and leaves nothing behind."""

import http.client
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from plainprop.app.workspace import MOST_UPLOAD_BYTES, Workspace

LOANS = Path(__file__).parents[2] / "examples" / "loans.csv"
SOCKET = "_nicegui_ws/socket.io/?EIO=4&transport=websocket"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def ask(server, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(server.address).netloc)
    try:
        connection.request(
            method, path, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        return connection.getresponse()
    finally:
        connection.close()


def find_page(server, **headers):
    return ask(server, f"/?{urlsplit(server.address).query}", **headers).headers["location"]


def test_it_listens_on_the_loopback_address_alone(start):
    server = start()
    listening = psutil.Process(server.process.pid).net_connections()
    assert [tuple(each.laddr) for each in listening] == [
        ("127.0.0.1", urlsplit(server.address).port)
    ]


def test_pages_sockets_uploads_and_downloads_need_the_token(visit):
    user = visit()
    seen = []
    user.page.on("request", lambda request: seen.append((request.method, request.url)))
    user.page.on("download", lambda download: seen.append(("GET", download.url)))
    user.page.reload()
    user.drop(LOANS)
    user.choose("The column to predict", "approved")
    user.train()
    user.go_to("Use")
    user.download("The model")
    page = find_page(user.server)
    assert any("/upload/" in url for _, url in seen) and any(
        url.endswith(".bpn") for _, url in seen
    )
    for method, url in seen:
        rest = url.partition(page)[2]
        for start in ("/", "/en/", f"/{'0' * 48}/en/"):
            assert ask(user.server, start + rest, method).status == 403
    assert ask(user.server, page + SOCKET, **UPGRADE).status == 101
    assert ask(user.server, f"/{SOCKET}", **UPGRADE).status == 403
    assert user.page.context.cookies() == []
    assert user.page.goto(user.server.address.partition("?")[0]).status == 403


def test_other_hosts_and_origins_are_refused(start):
    server = start()
    page, own = find_page(server), urlsplit(server.address).netloc
    assert ask(server, page, Origin=f"http://{own}").status == 200
    for headers in (
        {"Host": "example.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert ask(server, page, **headers).status == 403
        assert ask(server, page + SOCKET, **UPGRADE, **headers).status == 403
    assert "default-src 'self'" in ask(server, page).headers["content-security-policy"]


def test_an_upload_past_the_limit_is_refused_before_it_is_read(visit, tmp_path):
    user = visit()
    page = find_page(user.server)
    assert ask(user.server, page, "POST", Content_Length=str(2 * MOST_UPLOAD_BYTES)).status == 413
    assert ask(user.server, page, "POST", Transfer_Encoding="chunked").status == 413
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MOST_UPLOAD_BYTES + 1)
    user.drop(tmp_path / "huge.csv")
    user.sees("too large for the app")


def test_the_page_can_name_no_path(visit, tmp_path):
    (network := tmp_path / "network.json").write_text('{"weights": [[[1]]], "biases": [[0]]}')
    user = visit(LOANS)
    user.choose("The column to predict", "approved")
    user.go_to("Train")
    user.page.get_by_text("Other options").click()
    user.page.get_by_text("Initialization", exact=True).click()
    user.type("--init", str(network))
    user.press("Start training")
    user.sees("--init must be")


@pytest.mark.parametrize("name", ["../../up.csv", "C:\\data\\a.csv", "..", "a" * 300 + ".csv"])
def test_an_upload_stays_within_the_folder(name, tmp_path):
    path = Workspace(tmp_path).new_path(name)
    path.touch()
    assert path.resolve().parents[1] == tmp_path.resolve()


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_uploads_are_removed_on_exit(visit, ending):
    if not hasattr(signal, "SIGHUP"):
        pytest.skip("needs POSIX signals")
    user = visit()
    user.drop(LOANS)
    user.sees("1,000 rows")
    assert list(user.server.temporary.rglob("loans.csv"))
    user.server.process.send_signal(getattr(signal, ending))
    assert user.server.process.wait() == 0
    assert list(user.server.temporary.iterdir()) == []


def test_the_language_is_the_browser_s_unless_it_is_set(start):
    open_choice, english = start(), start("--language", "en")
    for wanted, code in (("zh-TW,en;q=0.8", "zh"), ("de,en;q=0.9,zh;q=0.5", "en"), ("fr", "en")):
        assert find_page(open_choice, Accept_Language=wanted).endswith(f"/{code}/")
    assert find_page(english, Accept_Language="zh-CN").endswith("/en/")


def test_a_port_in_use_is_a_mistake(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = start("--port", taken.getsockname()[1])
        assert (server.address, server.process.wait()) == ("", 2)
