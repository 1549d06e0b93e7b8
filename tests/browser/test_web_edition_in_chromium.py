"""The web edition, opened from disk on a phone's screen."""

import shutil

import pytest

from ai_foundations.course import all_labs, web

pytestmark = [pytest.mark.slow, pytest.mark.needs("playwright", "nbconvert", "chromium")]
WIDTH = 390
SHARDING = "lab08_sharding"

SCROLLS_SIDEWAYS = """nodes => nodes
    .filter(node => node.scrollWidth > node.clientWidth + 1).map(node => node.textContent)"""
# A word is broken if two letters side by side are on different lines, though it fits on one.
BROKEN_WORDS = """nodes => nodes.flatMap(node => [...node.childNodes]).flatMap(text =>
    [...text.textContent.matchAll(/\\w{2,30}/g)].filter(({ 0: word, index }) => {
        const range = new Range();
        range.setStart(text, index);
        range.setEnd(text, index + word.length);
        return range.getClientRects().length > 1;
    }).map(match => match[0]))"""


@pytest.fixture(
    scope="module", params=["one lab run", pytest.param("every lab run", marks=pytest.mark.full)]
)
def site(request, tmp_path_factory):
    """Every page has its text and its exercises. Running a lab adds its results."""
    folder, execute = tmp_path_factory.mktemp("site"), web._executed

    def execute_one(made):
        return execute(made) if made.metadata.ai_foundations.get("lab") == SHARDING else made

    with pytest.MonkeyPatch.context() as patch:
        if request.param == "one lab run":
            patch.setattr(web, "_executed", execute_one)
        list(web.export_web(folder))
    return folder


@pytest.fixture(scope="module")
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": WIDTH, "height": 844})
        browser.close()


def test_every_page_fits_the_screen_with_all_its_folds_open(site, page):
    paths = sorted(site.glob("*.html"))
    assert len(paths) == len(all_labs()) + 2
    for path in paths:
        page.goto(path.as_uri())
        page.locator("details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        assert page.evaluate("document.documentElement.scrollWidth") <= WIDTH, path.name
        whole = page.locator(".input_area pre, .output_area pre, table:has(thead)")
        assert not whole.evaluate_all(SCROLLS_SIDEWAYS), path.name
        assert not page.locator("td code").evaluate_all(BROKEN_WORDS), path.name


@pytest.mark.parametrize("name", ["index", SHARDING])
def test_each_download_is_on_the_screen_and_saves_the_notebook(site, page, name):
    address = (site / f"{name}.html").as_uri()
    for index in range(len(all_labs()) if name == "index" else 1):
        page.goto(address)
        link = page.locator("a[download]").nth(index)
        box = link.bounding_box()
        assert box["x"] + box["width"] <= WIDTH
        with page.expect_download() as started:
            link.click()
        saved = started.value
        assert saved.suggested_filename == link.get_attribute("href")
        assert saved.path().read_bytes() == (site / saved.suggested_filename).read_bytes()
        assert page.url == address


def test_a_result_that_gives_away_a_plan_is_folded_and_others_are_shown(site, page):
    page.goto((site / f"{SHARDING}.html").as_uri())
    assert page.get_by_text("A layer of GPT-3 on one GPU").is_visible()
    order = page.locator("img[alt*='One GPU at its peak']")
    assert order.count() == 1 and not order.is_visible()
    page.locator("details", has=order).locator("summary").click()
    assert order.is_visible()
