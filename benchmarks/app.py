"""Time the app in Chromium: its first page, a control, and a click while a large table trains.

python benchmarks/app.py
"""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

# Does something, and gives the milliseconds until an element has changed and been drawn.
UNTIL_CHANGED = """([selector, action]) => new Promise(done => {
    const start = performance.now();
    new MutationObserver((_, observer) => {
        observer.disconnect();
        requestAnimationFrame(() => done(performance.now() - start));
    }).observe(document.querySelector(selector), {childList: 1, characterData: 1, subtree: 1});
    eval(action);
})"""
NUDGE = """document.querySelector('.q-slider [tabindex="0"]').dispatchEvent(
    new KeyboardEvent('keydown', {keyCode: %d}))"""


@contextmanager
def open_app(browser, n_rows, n_inputs):
    X = np.random.default_rng(0).normal(size=(n_rows, n_inputs))
    table = pl.DataFrame(X).with_columns(y=X[:, 0] + np.sin(X[:, 1] * X[:, 2]))
    with tempfile.TemporaryDirectory() as folder:
        table.write_csv(path := Path(folder, "table.csv"), float_precision=4)
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(600_000)
        began = time.perf_counter()
        command = [sys.executable, "-m", "plainprop", "app", path, "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as app:
            try:
                page.goto(app.stdout.readline().decode())
                page.get_by_text("Drop a table").wait_for()
                print(f"{n_rows:,} by {n_inputs}: first page {time.perf_counter() - began:.1f} s")
                page.get_by_role("combobox", name="The column to predict").fill("y")
                page.get_by_role("option", name="y", exact=True).click()
                page.get_by_role("button", name="Next: train").click()
                page.get_by_role("button", name="Start training").click()
                yield page
            finally:
                app.terminate()


def summarize(what, times):
    print(f"  {what}: median {np.median(times):.0f} ms, worst {max(times):.0f} of {len(times)}")


def main():
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for n_inputs in (8, 60):
            with open_app(browser, 2_000, n_inputs) as page:
                page.get_by_text("Next: understand it").wait_for()
                page.get_by_role("tab", name="Try").click()
                times = []
                for key in (33, 34) * 15:  # Page Up and Page Down
                    page.wait_for_timeout(200)
                    times.append(page.evaluate(UNTIL_CHANGED, [".prediction", NUDGE % key]))
                summarize("a slider's prediction", times)
        with open_app(browser, 1_000_000, 24) as page:
            times = []
            while not page.get_by_text("Next: understand it").count():
                for tab in (6, 1):  # Learn, and back to Train
                    click = f"document.querySelectorAll('[role=tab]')[{tab}].click()"
                    times.append(page.evaluate(UNTIL_CHANGED, [".screen", click]))
                    page.wait_for_timeout(300)
            summarize("another screen, during training", times)


if __name__ == "__main__":
    main()
