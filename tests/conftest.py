import os
import shutil
import signal

import pytest

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A job started in the background ignores SIGINT, and the tests of Ctrl-C would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def missing_program():
    """Skip a test for want of a program, or fail it where REQUIRE_PROGRAMS is set, as in CI."""

    def give_up(name):
        verdict = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
        verdict(f"needs {name}, which is not installed")

    return give_up


@pytest.fixture(scope="module")
def browser(missing_program):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing_program("chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        browser.close()
