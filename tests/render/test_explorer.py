"""The page's script, in real browsers, checked against scikit-learn and direct counts."""

import csv
import re
from collections import Counter
from functools import cache

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from sklearn import metrics as sk

import reportgen
from reportgen.render import formatting
from reportgen.render.templating import read_asset
from tests.support.browser import launch_firefox
from tests.support.report_fixtures import (
    REPORT_FIXTURES,
    generate_predictions,
    make_class_names,
    make_model_accuracies,
)

pytestmark = pytest.mark.slow

Y_TRUE, PREDICTIONS = generate_predictions(make_class_names(77), make_model_accuracies(12), 6000)
TEXTS = [f"</script><img src=x onerror=alert({n})> text {n}" for n in range(6000)]
SITES = np.arange(6000) % 200
_RNG = np.random.default_rng(0)
IS_FRAUD = (_RNG.random(20_000) < 0.01).astype(int)
FRAUD_SCORES = {
    name: 1 / (1 + np.exp(6 - size * IS_FRAUD - _RNG.normal(size=20_000)))
    for name, size in (("sharp", 3), ("blunt", 2))
}


@cache
def build_multiclass_report():
    options = {"reference": "run 2", "slices": {"site": SITES}, "show": {"text": TEXTS}}
    return reportgen.compare(Y_TRUE, PREDICTIONS, **options)


@cache
def build_fraud_report():
    return reportgen.compare(IS_FRAUD, scores=FRAUD_SCORES, threshold=0.02)


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that opens a report at a URL fragment. Fail if its script raised."""
    pages, errors = [], []

    def open_page(report, fragment="", **settings):
        (path,) = report.save(tmp_path / "report.html")
        pages.append(page := browser.new_page(**settings))
        page.set_default_timeout(5000)
        page.on("pageerror", errors.append)
        page.goto(f"{path.as_uri()}#{fragment}")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


def get_text(page, selector):
    return " ".join(page.locator(selector).inner_text().split())


def download_csv(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Save as CSV: {name}", exact=True).click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def count_cell_rows(model, actual, predicted):
    return int(((actual == Y_TRUE) & (PREDICTIONS[model] == predicted)).sum())


def test_selecting_any_model_pair_shows_their_comparison(open_report):
    page = open_report(build_multiclass_report())
    page.locator("[name=model]").select_option("run 11")
    page.get_by_label("against").select_option("run 8")
    a, b = (PREDICTIONS[name] == Y_TRUE for name in ("run 11", "run 8"))
    f1, other_f1 = (
        sk.f1_score(Y_TRUE, PREDICTIONS[m], average="macro") for m in ("run 11", "run 8")
    )
    pair_text = get_text(page, "#pair")
    assert (
        f"{f1:.1%} for run 11 and {other_f1:.1%} for run 8: −{100 * (other_f1 - f1):.1f} (95%"
        in pair_text
    )
    assert f"fixes {(a & ~b).sum():,} rows and breaks {(b & ~a).sum():,}" in pair_text

    rows = download_csv(page, "classes")
    recalls = sk.recall_score(
        Y_TRUE, PREDICTIONS["run 11"], labels=[r["Class"] for r in rows], average=None
    )
    assert [row["Recall, run 11"] for row in rows] == [f"{100 * recall:.1f}" for recall in recalls]
    changes = [float(row["Change"]) for row in rows]
    assert (len(rows), changes) == (77, sorted(changes))


def test_pair_interval_matches_summary_in_both_directions(open_report):
    page, difference = (
        open_report(build_multiclass_report()),
        build_multiclass_report().baseline_comparisons["run 1"].overall.difference,
    )
    assert formatting.format_signed_interval(difference) in get_text(page, "#pair")
    page.locator("[name=model]").select_option("run 2")
    assert formatting.format_signed_interval(-difference) in get_text(page, "#pair")


def test_class_search_and_keyboard_open_class_panel(open_report):
    page = open_report(build_multiclass_report())
    page.get_by_role("searchbox").fill("SPECIES 4")
    assert get_text(page, "#class-list h3") == "11 of 77 classes"
    page.keyboard.press("Enter")
    assert get_text(page, "#panel h3") == "species 4"
    (confused_label, row_count), *_ = Counter(
        PREDICTIONS["run 1"][Y_TRUE == "species 4"]
    ).most_common()[1:]
    assert (
        f"{confused_label} {count_cell_rows('run 2', 'species 4', confused_label)} {row_count}"
        in get_text(page, "#panel")
    )
    is_in_class = Y_TRUE == "species 4"
    broken = (
        is_in_class & (PREDICTIONS["run 1"] != Y_TRUE) & (PREDICTIONS["run 2"] == Y_TRUE)
    ).sum()
    assert f"Rows broken: {broken};" in get_text(page, "#panel")

    page.locator("#class-list tbody button").first.focus()
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert get_text(page, "#panel h3") == get_text(page, "#class-list tbody tr:nth-child(2) th")
    assert page.evaluate("document.activeElement.textContent") == get_text(page, "#panel h3")


def test_url_fragment_restores_selection_after_reload(open_report):
    page = open_report(build_multiclass_report())
    page.locator("[name=model]").select_option("run 9")
    page.locator("#class-list").get_by_role("button", name="species 30").click()
    page.get_by_role("button", name="Zoom in").click()
    page.get_by_role("link", name="Classes").click()
    before = [get_text(page, selector) for selector in ("#pair", "#panel", "#matrix")]
    page.reload()
    assert [get_text(page, selector) for selector in ("#pair", "#panel", "#matrix")] == before
    assert "run 9" in before[0]


def test_invalid_url_fragment_falls_back_to_defaults(open_report):
    fragment = "model=x&against=y&class=z&window=9e9,a&classes=99&curve=constructor&threshold=b"
    assert "for sharp" in get_text(open_report(build_fraud_report(), fragment), "#pair")


def test_matrix_supports_hover_zoom_and_click(open_report):
    page = open_report(build_multiclass_report())
    page.locator("#matrix").scroll_into_view_if_needed()
    box = page.locator("#matrix canvas").bounding_box()
    page.mouse.move(x := box["x"] + box["width"] - 2, y := box["y"] + box["height"] - 2)
    assert f"run 1 {count_cell_rows('run 1', 'species 76', 'species 76')} of" in get_text(
        page, "#cell"
    )
    for _ in range(2):
        page.mouse.dblclick(x - 30, y - 30)
    rows, columns = (
        page.locator(f".window {tag} th").all_inner_texts() for tag in ("tbody", "thead")
    )
    counts = [text.split()[-1] for text in page.locator(".window tbody td").all_inner_texts()]
    assert counts == [
        str(count_cell_rows("run 1", row, column)) for row in rows for column in columns
    ]
    page.locator(".window tbody td").nth(1).click()
    assert get_text(page, "#panel").startswith(f"{rows[0]} Taken for “{columns[1]}”")


def test_matrix_cell_opened_by_keyboard_shows_escaped_examples(open_report):
    page = open_report(build_multiclass_report(), "class=species+0")
    page.locator("#matrix").focus()
    for key in ("+", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    examples = page.locator("#panel .example").all_inner_texts()
    row_indices = np.flatnonzero((Y_TRUE == "species 0") & (PREDICTIONS["run 1"] == "species 1"))
    assert examples
    assert set(examples) <= {TEXTS[index] for index in row_indices}
    assert page.locator("img:not([src^='data:'])").count() == 0


def test_confused_order_makes_confused_classes_adjacent(open_report):
    truth = np.repeat(np.arange(8), 20)
    predicted = np.where(np.arange(160) % 4, truth, (truth + 4) % 8)
    page = open_report(reportgen.compare(truth, predicted), "order=confused")
    order = [int(name) % 4 for name in page.locator(".window tbody th").all_inner_texts()]
    assert (len(order), order[::2]) == (8, order[1::2])


@pytest.mark.parametrize(
    ("normalization", "expected"), [("actual", "83.3"), ("predicted", "90.9"), ("all", "50.0")]
)
def test_matrix_normalization_changes_percentages(open_report, normalization, expected):
    page = open_report(REPORT_FIXTURES["one_model"]())
    page.get_by_label("Percent of").select_option(normalization)
    assert page.locator(".window tbody td").first.inner_text().split() == [expected, "50"]


def test_clicking_summary_heatmap_cell_opens_it_in_explorer(open_report):
    page = open_report(REPORT_FIXTURES["failed_review"]())
    page.locator("#summary .heat").nth(1).locator("tbody tr").nth(3).locator("td").first.click()
    assert get_text(page, "#panel").startswith("refund Taken for “billing”")


def test_browser_back_restores_previous_class(open_report):
    page = open_report(REPORT_FIXTURES["failed_review"]())
    page.locator("#classes [data-class]", has_text="login").first.click()
    assert get_text(page, "#panel h3") == "login"
    page.go_back()
    assert get_text(page, "#panel h3") == "refund"


def test_search_ranks_full_word_matches_first(open_report):
    labels = ["oystercatcher", "tabby cat", "dog"]
    page = open_report(reportgen.compare(labels * 9, ["dog", *labels[1:]] * 9))
    page.get_by_role("searchbox").fill("cat")
    page.keyboard.press("Enter")
    assert get_text(page, "#panel h3") == "tabby cat"


def test_unpaired_models_are_compared_by_proportion(open_report):
    matrices = {"small": [[8, 2], [0, 10]], "large": [[90, 10], [0, 100]]}
    page = open_report(reportgen.compare(matrices, matrix_rows="actual"), "class=0")
    assert page.locator(".flow").all_inner_texts() == ["20.0%", "10.0%"]
    assert "10 / 100" in get_text(page, "#class-list")


def compute_counts_at(threshold):
    """Return the formatted TP, FN, FP and TN of the model "sharp" at `threshold`."""
    (tn, fp), (fn, tp) = sk.confusion_matrix(IS_FRAUD, FRAUD_SCORES["sharp"] >= threshold)
    return [f"{count:,}" for count in (tp, fn, fp, tn)]


def get_displayed_counts(page):
    return page.locator("#counts td").all_inner_texts()[3:]


def test_typing_or_sliding_threshold_updates_counts(open_report):
    page = open_report(build_fraud_report())
    assert get_displayed_counts(page) == compute_counts_at(0.02)
    for typed in ("0.013", "0.7", "0.0123456", "-3", "5"):
        page.locator("#typed").fill(typed)
        page.keyboard.press("Enter")
        applied = page.locator("#typed").input_value()
        assert get_displayed_counts(page) == compute_counts_at(float(applied))
        assert (applied == typed) != ("nearest threshold" in get_text(page, "#threshold-note"))
    page.get_by_role("slider").fill("300")
    page.keyboard.press("ArrowRight")
    assert get_displayed_counts(page) == compute_counts_at(
        float(page.locator("#typed").input_value())
    )


def test_target_recall_or_precision_selects_threshold(open_report):
    page = open_report(build_fraud_report())
    precision, recall, thresholds = sk.precision_recall_curve(IS_FRAUD, FRAUD_SCORES["sharp"])
    page.get_by_label("recall at least").fill("80")
    page.keyboard.press("Enter")
    assert get_displayed_counts(page) == compute_counts_at(
        thresholds[np.flatnonzero(recall >= 0.8)[-1]]
    )
    page.locator("[name=model]").select_option("blunt")
    assert 80 <= float(page.locator("#counts td").first.inner_text()) < 81
    page.locator("[name=model]").select_option("sharp")
    page.get_by_label("precision at least").fill("60")
    page.keyboard.press("Enter")
    assert (
        page.locator("#counts td").first.inner_text()
        == f"{100 * recall[precision >= 0.6].max():.1f}"
    )


def test_chart_draws_single_model_and_reads_out_point(open_report):
    page = open_report(build_fraud_report())
    assert page.locator("#chart .line").count() == 2
    page.get_by_label("Draw").select_option("alone")
    assert page.locator("#chart .line").count() == 1
    page.locator("#chart").hover(position={"x": 300, "y": 100})
    page.locator("#chart").press("ArrowRight")
    threshold, false_positives = re.search(
        r"from (\S+), .* with (\S+) false", get_text(page, "#point")
    ).groups()
    assert false_positives == compute_counts_at(float(threshold))[2]


def test_calibration_table_has_row_count_per_bin(open_report):
    rows = download_csv(open_report(build_fraud_report(), "curve=calibration"), "Calibration")
    sizes, _ = np.histogram(FRAUD_SCORES["sharp"], np.linspace(0, 1, 11))
    assert [int(row["Rows"]) for row in rows] == sizes[sizes > 0].tolist()


def test_slice_table_lists_all_slices_for_any_model(open_report):
    page = open_report(build_multiclass_report(), "model=run+12")
    page.locator("#slice-list").get_by_role("button", name="Accuracy, run 12").click()
    rows = download_csv(page, "slices")
    is_correct = PREDICTIONS["run 12"] == Y_TRUE
    expected = {f"site: {n}": f"{100 * is_correct[n == SITES].mean():.1f}" for n in range(200)}
    assert {row["Slice"]: row["Accuracy, run 12"] for row in rows} == expected
    assert rows[0]["Accuracy, run 12"] == max(expected.values(), key=float)
    page.get_by_role("searchbox").fill("site: 199")
    assert page.locator("#slice-list tbody th").all_inner_texts() == ["site: 199"]


def test_static_table_csv_export_escapes_formulas(open_report):
    report = reportgen.compare(["=A1", "b"] * 5, {"x": ["=A1"] * 10, "y": ["=A1", "b"] * 5})
    rows = download_csv(open_report(report), "Classes")
    assert [(row["Class"], row["Model"], row["Recall"]) for row in rows] == [
        *(("'=A1", "y", "100.0"), ("'=A1", "x", "100.0")),
        *(("b", "y", "100.0"), ("b", "x", "0.0")),
    ]


@pytest.mark.parametrize(
    ("expression", "format_value"),
    [
        ("formatProportion(value)", formatting.format_proportion),
        ("formatPercent(value)", formatting.format_percent),
        ("formatCount(100 * value)", lambda value: formatting.format_count(100 * value)),
        (
            "addSign(formatProportion(value))",
            lambda value: formatting.add_sign(formatting.format_proportion(value)),
        ),
    ],
)
def test_script_formats_numbers_like_python(browser, expression, format_value):
    values = [n / d for d in (400, 2000, 16, 7) for n in range(-d, d + 1)]
    values += [4e-4, 0.99996, 0.99999, 3e-7, 1e-9, -1e-9, 1 - 1e-9, 1e-15, 246.8, 12.3456]
    source = read_asset("script/numbers.js").replace("export ", "")
    script = f"values => {{ {source}; return values.map(value => {expression}) }}"
    assert browser.new_page().evaluate(script, values) == list(map(format_value, values))


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize(
    ("build_report", "fragment"),
    [
        (build_multiclass_report, "class=species+3&window=0,0,5&matrix=change&find=3"),
        (build_fraud_report, "curve=calibration"),
    ],
)
def test_explorer_on_phone_fits_width_and_has_no_axe_violations(
    open_report, build_report, fragment, scheme
):
    page = open_report(
        build_report(), fragment, color_scheme=scheme, viewport={"width": 375, "height": 700}
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    violations = Axe().run(page, context="#explore").response["violations"]
    assert [(v["id"], v["nodes"][0]["html"]) for v in violations] == []


def test_explorer_in_firefox_opens_class_and_sets_threshold(tmp_path):
    (path,) = build_fraud_report().save(tmp_path / "report.html")
    with launch_firefox(tmp_path) as send:

        def find_element(selector):
            return next(iter(send("FindElement", using="css selector", value=selector).values()))

        send("Navigate", url=path.as_uri())
        send("ElementClick", id=find_element("#class-list tbody tr:last-child button"))
        send("ElementSendKeys", id=find_element("#recall"), text="100\ue007")
        counts = send("GetElementText", id=find_element("#counts tbody")).split()
        panel = send("GetElementText", id=find_element("#panel"))
    assert counts[3:] == compute_counts_at(FRAUD_SCORES["sharp"][IS_FRAUD == 1].min())
    assert "sharp finds" in panel


def test_parents_collapse_and_expand_in_class_list_and_matrix(open_report):
    report = REPORT_FIXTURES["families"]()
    page = open_report(report)
    rows = page.locator("#class-list tbody tr")
    assert (rows.count(), page.locator("#matrix tbody tr").count()) == (6, 6)
    cells = report.primary_model.confusion
    within_parent = cells.count[(cells.actual < 10) & (cells.predicted < 10)].sum()
    assert (
        get_text(page, "#matrix tbody td >> nth=0")
        == f"{within_parent / 5:.1f} {within_parent:.0f}"
    )
    page.locator("#class-list").get_by_role("button", name="dog").click()
    assert rows.count() == 16
    assert "unfolded=1" in page.url
    page.locator("#class-list").get_by_role("button", name="species 12").click()
    assert get_text(page, "#panel h3") == "species 12"
    page.click("#fold")
    page.locator("#matrix").press("Enter")
    assert rows.count() == 16
    page.fill("[name=find]", "horse")
    assert rows.count() == 10


def test_label_panel_shows_false_negatives_false_positives_and_examples(open_report):
    report = REPORT_FIXTURES["few_tags"]()
    page = open_report(report)
    page.locator(".tile").get_by_text("refund").click()
    tp, fn, fp, _ = (
        counts[2] for counts in report.primary_model.confusion.class_counts.binary_counts
    )
    expected = [f"finds {tp:.0f} of {tp + fn:.0f} rows", f"Wrongly added: {fp:.0f} against"]
    expected += ["Added when it is missed", "Rows that broke", "Truth", "ticket"]
    assert [text for text in expected if text not in get_text(page, "#panel")] == []


def test_panel_for_masks_uses_pixels_and_iou(open_report):
    panel = get_text(open_report(REPORT_FIXTURES["masks"]()), "#panel")
    assert "pixels" in panel
    assert "IoU" in panel
