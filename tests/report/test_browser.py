"""The page as Chromium shows it."""

from xml.etree import ElementTree

import pytest

KINDS = ("two classes", "26 classes", "two targets", "pruned", "chinese", "awkward names")

CLIPPED_TEXT = """() => [...document.querySelectorAll("svg text")].filter(text => {
    const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
    return inner.left < outer.left - 2 || inner.right > outer.right + 2
        || inner.top < outer.top - 2 || inner.bottom > outer.bottom + 2;
}).map(text => text.closest("figure").id + ": " + text.textContent)"""

OVERLAPPING_TEXT = """() => [...document.querySelectorAll("figure")].flatMap(figure => {
    const texts = [...figure.querySelectorAll("text")].map(t => [t, t.getBoundingClientRect()]);
    const slack = figure.getBoundingClientRect().width / 100;
    return texts.flatMap(([one, a], k) => texts.slice(0, k).filter(([, b]) =>
        Math.min(a.right, b.right) - Math.max(a.left, b.left) > slack
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > slack
    ).map(([other]) => `${figure.id}: ${one.textContent} | ${other.textContent}`));
})"""


@pytest.fixture
def tab(browser):
    tab = browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
    yield tab
    tab.close()


@pytest.mark.parametrize("kind", KINDS)
def test_the_page_is_quiet_offline_and_fits_a_phone(tab, page_of, kind):
    path, events, requests = page_of(kind), [], []
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda happened: events.append(happened))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(path.as_uri())
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    assert tab.evaluate(CLIPPED_TEXT) == []
    assert tab.evaluate(OVERLAPPING_TEXT) == []
    assert tab.locator("script").count() == 1
    assert tab.locator("figure svg").count() == tab.locator("figure button").count() >= 6
    assert events == []
    assert requests == [path.as_uri()]
    assert path.stat().st_size < 2_000_000


def test_a_figure_is_saved_as_an_svg_file(tab, page_of):
    tab.goto(page_of("chinese").as_uri())
    with tab.expect_download() as saving:
        tab.click("#importance-1 button")
    assert saving.value.suggested_filename == "importance-1.svg"
    drawing = ElementTree.parse(saving.value.path()).getroot()
    assert drawing.tag == "{http://www.w3.org/2000/svg}svg"
    assert "剂量" in "".join(drawing.itertext())
    assert "font-family: Arial" in drawing.find(".//{*}text").get("style")


def test_print_drops_the_controls_and_fits_the_paper(tab, page_of):
    tab.set_viewport_size({"width": 680, "height": 1000})
    tab.goto(page_of("26 classes").as_uri())
    tab.emulate_media(media="print")
    assert tab.locator("button:visible, nav:visible").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= 680
