"""The decision's headline and paragraphs, which are written from the candidate's perspective."""

import re

import numpy as np
import pytest

import reportgen
from tests.support.page_text import extract_html_text, get_terminal_text
from tests.support.report_fixtures import REPORT_FIXTURES, build_review_report


def get_headline(report):
    return str(report).splitlines()[0]


@pytest.mark.parametrize(
    ("fixture_name", "expected"),
    [
        ("one_model", "‘screening test’ scores 84.7% on macro F1"),
        ("perfect_tie", "‘a’ and ‘b’ are too close to call on macro F1"),
        ("one_class", "No verdict: every row is “ok”"),
        ("matrices", "‘ours’ leads on balanced accuracy, but the lead is not tested"),
        ("twenty_classes", "‘run 1’ is ahead of ‘run 2’ on macro F1"),
        ("ten_classes", "‘boosted’ and ‘forest’ are better than ‘linear’ on macro F1"),
        ("failed_review", "Gate failed: ‘v43’ is worse than ‘v41’ on macro F1"),
        ("undecided_review", "Gate failed: too few rows to clear ‘v43’ against ‘v41’"),
        ("passed_review", "Gates passed: ‘v42’ and ‘v43’ are within the limits"),
        ("third_model_leads", "Gate failed for ‘this’; ‘last’ passed"),
        ("twelve_models", "Gate failed for ‘run 12’, ‘run 7’ and 4 more; the other 5 passed"),
    ],
)
def test_headline_matches_fixture(fixture_name, expected):
    assert get_headline(REPORT_FIXTURES[fixture_name]()) == expected


def compare_with_refund_regression(**options):
    """Return a report where `new` predicts "billing" for 30 refunds that `old` gets right."""
    truth = ["billing"] * 300 + ["login"] * 200 + ["refund"] * 100
    old = truth[:590] + ["login"] * 10
    new = old[:500] + ["billing"] * 30 + old[530:]
    return reportgen.compare(truth, {"old": old, "new": new}, reference="old", **options)


def test_attribution_names_class_and_confusion_in_every_format():
    report = compare_with_refund_regression(max_drop="accuracy=0.01")
    attribution = (
        "The loss comes from “refund”: recall went from 90.0% to 60.0%, and 30 more of those rows "
    )
    for text in (
        get_terminal_text(report),
        report.to_markdown(),
        extract_html_text(report.to_html()),
    ):
        assert re.search(
            r"Accuracy fell 5\.0 points \(95% interval .*?\), and the limit is 1", text
        )
        assert attribution + "now go to “billing”." in text


def test_heatmap_styles_loss_as_worse():
    page = compare_with_refund_regression().to_html()
    assert re.search(r"<td class=w8>−30.0<small> −30", page)
    assert re.search(r"<td class=w8>\+30.0<small> \+30", page)
    assert not re.search(r'<td class=(g[1-9]|"[^"]* better)', page)


def test_headline_of_passed_gate_mentions_worse_model():
    expected = "Gate passed, though ‘new’ is worse than ‘old’ on macro F1"
    assert get_headline(compare_with_refund_regression(require="accuracy>=0.9")) == expected


def test_wildcard_gate_names_failing_class():
    text = get_terminal_text(compare_with_refund_regression(require="recall:*>=0.8"))
    assert "Gate failed: ‘new’ misses the limit on recall of “refund”" in text
    assert "‘new’ most often mistakes “refund” for “billing”: 30 rows" in text


def test_candidate_is_compared_with_reference_when_third_model_leads():
    report = build_review_report({"this": (0.3, 0.1), "last": (0, 0.5)}, max_drop=())
    assert "‘this’ is worse than ‘v41’ on “refund”" in get_terminal_text(report)


def test_headline_mentions_class_regression_despite_better_average():
    report = build_review_report({"v43": (0.3, 0.6)})
    assert get_terminal_text(report).startswith(
        "Gate passed: ‘v43’ is better than ‘v41’ on macro F1, but ‘v43’ is worse on “refund”"
    )


def test_regression_of_passing_model_precedes_those_of_failing_models():
    report = build_review_report(
        {f"c{n}": (0.2, 0) for n in range(5)} | {"ships": (0.3, 0.6)}, brief=True
    )
    assert "ships is clearly worse on “refund”, though" in extract_html_text(report.to_html())


def test_decision_mentions_slice_regression_despite_better_average():
    truth, language = [0, 1] * 600, ["de"] * 800 + ["ja"] * 400
    old, new = [1, 0] * 100 + truth[200:], truth[:1160] + [1, 0] * 20
    models, slices = {"old": old, "new": new}, {"lang": language}
    text = get_terminal_text(reportgen.compare(truth, models, slices=slices, reference="old"))
    assert "clearly worse where lang is “ja”, though: macro F1 went from 100.0% to 90.0%" in text


def test_gate_failed_by_several_models_gives_reason_per_model():
    text = get_terminal_text(
        build_review_report({"near": (0.1, 0.1), "bad": (0.6, 0), "worst": (0.9, 0)}, rows=400)
    )
    assert "‘worst’ also clearly failed this gate." in text
    assert "‘near’ also failed this gate, though that could be chance." in text


def test_failed_precision_gate_is_attributed_to_false_positives():
    text = get_terminal_text(compare_with_refund_regression(require="precision:login>=0.99"))
    assert "most often mistakes “refund” for “login”: 10 rows" in text


def test_inconclusive_verdict_states_interval_of_difference():
    text = get_terminal_text(REPORT_FIXTURES["perfect_tie"]())
    assert re.search(r"not make them equal.* \d\.\d points behind to \d\.\d points ahead", text)


def test_limit_suggested_by_inconclusive_gate_passes():
    text = get_terminal_text(REPORT_FIXTURES["undecided_review"]())
    limit = float(re.search(r"would clear a limit of ([\d.]+); on about [\d,]+ fresh", text)[1])
    assert build_review_report(
        {"v43": (0.1, 0.1)}, rows=400, max_drop={"macro_f1": limit / 100}
    ).passed


def test_missed_bound_suggests_more_rows_only_if_inconclusive():
    def summarize(rows):
        predictions = [0, 1] * (4 * rows // 10) + [1, 0] * (rows // 10)
        return get_terminal_text(
            reportgen.compare([0, 1] * (rows // 2), predictions, require="accuracy>=0.85")
        )

    assert "more test rows could change this" in summarize(20)
    assert "more test rows" not in summarize(2000)


@pytest.mark.parametrize("seed", range(12))
def test_gate_verdict_and_ranking_agree(seed):
    rng = np.random.default_rng(seed)
    count = rng.choice([1, 2, 11])
    candidates = {f"c{n}": (rng.random() / 4, rng.random() / 10) for n in range(count)}
    report = build_review_report(candidates, rows=1200)
    rows = re.findall(r"(?m)^(c\d+) .* \((\S+) to (\S+)\) .* (passed|failed)$", str(report))
    assert len(rows) == count
    gates = {gate.model: gate for gate in report.gates}
    for name, low, high, outcome in rows:
        bounds = [float(bound.replace("−", "-")) for bound in (low, high)]
        estimate = gates[name].estimate
        assert bounds == pytest.approx([100 * estimate.low, 100 * estimate.high], abs=0.051)
        assert (outcome == "passed") == gates[name].passed
        assert (gates[name].reason == "worse") == (bounds[1] < 0 and outcome == "failed")
    outcomes = [outcome for *_, outcome in rows]
    assert outcomes == sorted(outcomes)
