"""Differences between models on different test sets, and normalized confusion matrices."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from tests.support.samples import (
    COST_OPTIONS,
    analyze_tables,
    build_count_table,
    build_matrix_table,
    unpack_estimate,
)

TABLE_A = build_matrix_table([[85, 15], [10, 90]])
TABLE_B = build_matrix_table([[30, 10], [12, 28]], "b")


def compute_expected_bounds(alpha):
    """Return the MOVER bounds at `alpha` for an accuracy of 175/200 minus one of 58/80."""
    a, b = (stats.binomtest(*counts).proportion_ci(1 - alpha) for counts in ((175, 200), (58, 80)))
    return (
        0.15 - math.hypot(0.875 - a.low, b.high - 0.725),
        0.15 + math.hypot(a.high - 0.875, 0.725 - b.low),
    )


@pytest.mark.parametrize(
    ("other_tables", "comparison_count"),
    [([], 1), ([build_matrix_table([[5, 5], [5, 5]], "c")], 3)],
)
def test_unpaired_interval_combines_model_intervals_at_adjusted_level(
    other_tables, comparison_count
):
    report = analyze_tables(TABLE_A, TABLE_B, *other_tables, rank_by="accuracy")
    comparison = report.adjusted_tests[0]
    unadjusted_p_value = optimize.brentq(lambda alpha: compute_expected_bounds(alpha)[0], 1e-6, 0.5)
    assert not report.is_paired
    assert report.main_comparison.paired_counts is None
    assert unpack_estimate(comparison.difference) == pytest.approx(
        (0.15, *compute_expected_bounds(0.05 / comparison_count))
    )
    assert comparison.p_value == pytest.approx(comparison_count * unadjusted_p_value, rel=1e-3)


def test_model_with_lower_cost_wins():
    report = analyze_tables(
        TABLE_A, build_matrix_table([[30, 10], [22, 18]], "b"), rank_by="cost", **COST_OPTIONS
    )
    assert report.verdict.winner == "a"
    assert report.adjusted_tests[0].difference.high < 0


def test_models_on_same_test_set_stay_paired_with_third_model_on_another():
    shared_table = build_count_table({(0, 0, 0): 60, (0, 0, 1): 12, (1, 1, 1): 50, (1, 0, 0): 30})
    (without_third,) = analyze_tables(shared_table, rank_by="accuracy").adjusted_tests
    third_table = build_matrix_table([[5, 5], [5, 5]], "c")
    with_third = analyze_tables(shared_table, third_table, rank_by="accuracy").adjusted_tests[0]
    assert with_third.p_value == pytest.approx(3 * without_third.p_value)


def build_normalized_table(values, model, normalization):
    table = build_matrix_table(np.ones((2, 2), dtype=int), model)
    return replace(table, row_weights=np.ravel(values), normalization=normalization)


def test_normalized_matrix_has_values_but_no_intervals():
    report = analyze_tables(
        build_normalized_table([[0.6, 0.1], [0.1, 0.2]], "a", "shares"),
        build_normalized_table([[0.4, 0.3], [0.2, 0.1]], "b", "shares"),
    )
    model = report.model("a")
    assert model.get_value("accuracy") == pytest.approx(0.8)
    assert all(estimate.low is None for estimate in model.metrics.values())
    assert all(np.isnan(rates.low).all() for rates in model.per_class.values())
    assert (report.verdict.leader, report.verdict.winner) == ("a", None)


def test_row_normalized_matrix_defines_only_recall_metrics():
    report = analyze_tables(build_normalized_table([[0.9, 0.1], [0.3, 0.7]], "a", "recalls"))
    (model,) = report.models
    defined_values = {
        key: estimate.value for key, estimate in model.metrics.items() if estimate.value is not None
    }
    assert defined_values == pytest.approx(
        {"balanced_accuracy": 0.8, "macro_recall": 0.8, "recall": 0.7, "specificity": 0.9}
    )
    assert report.rank_by.key == "balanced_accuracy"
    assert np.isnan(model.per_class["precision"].value).all()
