"""Test the findings about costs, scores and unknown labels."""

import pytest

import reportgen
from tests.support.samples import analyze_tables, build_count_table

Y_TRUE = [0] * 90 + [1] * 10


def get_facts(report, code):
    return next((finding.facts for finding in report.findings if finding.code == code), None)


def test_constant_is_cheaper_is_reported_only_with_high_miss_cost():
    predictions = [0] * 92 + [1] * 8
    report = reportgen.compare(Y_TRUE, predictions, cost_fp=1, cost_fn=500)
    (facts,) = get_facts(report, "constant_is_cheaper")["models"]
    assert (facts["answer"], facts["cost"]) == ("1", 10)
    assert facts["constant_cost"] == pytest.approx(0.9)
    low_cost_report = reportgen.compare(Y_TRUE, predictions, cost_fp=1, cost_fn=5)
    assert get_facts(low_cost_report, "constant_is_cheaper") is None


@pytest.mark.parametrize(("positive", "is_flagged"), [(0, True), (1, False)])
def test_scores_below_chance_is_reported_for_wrong_positive_class(positive, is_flagged):
    report = reportgen.compare(Y_TRUE, scores=[0.2] * 90 + [0.8] * 10, positive=positive)
    assert bool(get_facts(report, "scores_below_chance")) == is_flagged


def test_unknown_labels_lists_most_affected_model_first():
    report = reportgen.compare(Y_TRUE, {"tidy": [7, *Y_TRUE[1:]], "chatty": [7] * 60 + Y_TRUE[60:]})
    assert get_facts(report, "unknown_labels")["models"][0] == {"model": "chatty", "share": 0.6}


def test_ranking_flips_is_not_reported_with_unknown_accuracy():
    matrices = {"shares": [[0.9, 0.1], [0.1, 0.9]], "counts": [[80, 10], [5, 5]]}
    assert get_facts(reportgen.compare(matrices, matrix_rows="actual"), "ranking_flips") is None


def build_cost_tradeoff(scale):
    """Return a table where, per 100 rows, `a` has 4 false negatives and `b` 10 false positives."""
    cells = {(0, 0, 0): 40, (0, 0, 1): 10, (1, 1, 1): 46, (1, 0, 1): 4}
    return build_count_table({cell: rows * scale for cell, rows in cells.items()})


@pytest.mark.parametrize(("scale", "severity"), [(1, "note"), (100, "warning")])
def test_cost_flips_is_reported_if_leader_costs_more(scale, severity):
    report = analyze_tables(build_cost_tradeoff(scale), cost_fp=1, cost_fn=5)
    finding = report.get_finding("cost_flips")
    assert finding.severity == severity
    assert finding.facts == pytest.approx(
        {"model": "b", "cost": 0.1, "leader": "a", "leader_cost": 0.2, "is_clear": scale > 1}
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cost_fp": 1, "cost_fn": 1},
        {"cost_fp": 2, "cost_fn": 5},  # a tie
        {"cost_fp": 1, "cost_fn": 5, "rank_by": "cost"},
    ],
)
def test_cost_flips_is_not_reported_unless_another_model_costs_less(options):
    assert analyze_tables(build_cost_tradeoff(100), **options).get_finding("cost_flips") is None
