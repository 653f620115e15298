"""The page's layout, accessibility and print output in Chromium."""

import re
from collections import Counter

import pytest
from axe_playwright_python.sync_playwright import Axe

import reportgen
from reportgen.render.outputs.page import render_html
from tests.support.page_text import extract_pdf_pages
from tests.support.report_fixtures import REPORT_FIXTURES

pytestmark = pytest.mark.slow


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that opens a report fixture. Fail if its script raised an error."""
    pages, errors = [], []

    def open_page(fixture_name, **settings):
        (path,) = REPORT_FIXTURES[fixture_name]().save(tmp_path / "report.html")
        pages.append(page := browser.new_page(**settings))
        page.requests = []
        page.on("request", lambda request: page.requests.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


@pytest.mark.parametrize("fixture_name", REPORT_FIXTURES)
def test_page_on_phone_fits_width_and_is_self_contained(open_report, fixture_name):
    page = open_report(fixture_name, viewport={"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert [url for url in page.requests if not url.startswith("data:")] == [page.url]
    targets = page.evaluate("[...document.querySelectorAll('a')].map(a => a.getAttribute('href'))")
    assert targets
    assert [target for target in targets if page.locator(target).count() != 1] == []


@pytest.mark.parametrize("fixture_name", REPORT_FIXTURES)
def test_tables_on_laptop_need_no_horizontal_scrolling(open_report, fixture_name):
    page = open_report(fixture_name, viewport={"width": 1280, "height": 800})
    find_overflowing = (
        "e => e.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.ariaLabel)"
    )
    assert page.locator(".scroll").evaluate_all(find_overflowing) == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize(
    "fixture_name",
    ["scores_and_slices", "hundred_classes", "twelve_models", "long_names", "passed_review"],
)
def test_page_has_no_serious_axe_violations(open_report, fixture_name, scheme):
    violations = Axe().run(open_report(fixture_name, color_scheme=scheme)).response["violations"]
    serious = [v for v in violations if v["impact"] in ("serious", "critical")]
    assert [(v["id"], v["nodes"][0]["html"]) for v in serious] == []


def test_page_without_javascript_has_all_pdf_headings_and_no_controls(open_report):
    page = open_report("scores_and_slices", java_script_enabled=False)
    pdf_headings = re.findall(
        "<h[23]>(.*?)<", render_html(REPORT_FIXTURES["scores_and_slices"](), on_paper=True)
    )
    assert [text for text in pdf_headings if text not in page.locator("main").inner_text()] == []
    assert page.locator("button:visible, select:visible, [href='#explore']:visible").count() == 0


@pytest.mark.parametrize("fixture_name", ["ten_classes", "twenty_classes", "scores_and_slices"])
def test_row_headers_on_phone_stay_visible_after_scrolling(open_report, fixture_name):
    page = open_report(fixture_name, viewport={"width": 375, "height": 700})
    find_hidden = """boxes => boxes.filter(box => {
        box.scrollLeft = 9999;
        const name = box.querySelector("tbody tr > *").getBoundingClientRect();
        return name.left < box.getBoundingClientRect().left - 1;
    }).map(box => box.ariaLabel)"""
    assert page.locator(".scroll:visible").evaluate_all(find_hidden) == []


@pytest.mark.parametrize("paper", ["a4", "letter"])
@pytest.mark.parametrize(
    "fixture_name", ["ten_classes", "twenty_classes", "scores_and_slices", "unbreakable_names"]
)
def test_browser_print_keeps_all_numbers_and_splits_no_heatmap(
    browser, fixture_name, paper, tmp_path
):
    (json_path,) = REPORT_FIXTURES[fixture_name]().save(tmp_path / "report.json")
    page = browser.new_page(viewport={"width": 685, "height": 900})  # the width between margins
    page.set_content(reportgen.compare(json_path, paper=paper).to_html())
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 685
    heatmaps = [" ".join(t.split()) for t in page.locator(".heat:visible tbody").all_inner_texts()]
    on_screen = Counter(re.findall(r"\d+\.\d", page.locator("main").inner_text()))

    pages = extract_pdf_pages(page.pdf(prefer_css_page_size=True))
    assert on_screen - Counter(re.findall(r"\d+\.\d", " ".join(pages))) == {}
    assert "Specificity" in " ".join(pages)
    for heatmap in heatmaps:
        numbers = Counter(re.findall(r"\d+\.\d", heatmap))
        assert any(numbers <= Counter(re.findall(r"\d+\.\d", text)) for text in pages)


def test_notebook_display_leaks_no_styles(browser):
    page = browser.new_page()
    page.set_content(f"<h1>Notebook</h1>{REPORT_FIXTURES['one_model']()._repr_html_()}")
    assert page.evaluate("getComputedStyle(document.querySelector('h1')).fontSize") == "32px"
    assert "84.7%" in page.frame_locator("iframe").locator(".headline").inner_text()


@pytest.mark.parametrize("fixture_name", ["failed_review", "twelve_models", "scores_and_slices"])
def test_gate_column_on_phone_is_visible_without_scrolling(open_report, fixture_name):
    page = open_report(fixture_name, viewport={"width": 375, "height": 700})
    right_edges = page.locator(".gate").evaluate_all(
        "e => e.map(c => c.getBoundingClientRect().right)"
    )
    assert max(right_edges) <= 375
