"""Metrics and intervals on minimal, degenerate and very large test sets."""

import math
import tracemalloc

import numpy as np
import pytest

from tests.support.samples import (
    analyze_tables,
    analyze_with_costs,
    build_count_table,
    build_matrix_table,
    build_table,
    unpack_estimate,
)


def test_single_row_has_exact_interval_and_no_verdict():
    report = analyze_tables(build_table([0], {"a": [0]}))
    assert unpack_estimate(report.model("a").metrics["accuracy"]) == pytest.approx((1, 0.025, 1))
    assert report.verdict.withheld == "one_class"


def test_single_group_has_no_intervals_or_winner():
    report = analyze_tables(
        build_table([0, 1, 1], {"a": [0, 1, 1], "b": [1, 0, 0]}, group=[4, 4, 4])
    )
    assert all(estimate.low is None for estimate in report.model("a").metrics.values())
    assert (report.verdict.leader, report.verdict.winner) == ("a", None)


@pytest.mark.parametrize("weight", [None, [0.3, 1.7]])
def test_perfect_model_has_intervals_of_nonzero_width(weight):
    report = analyze_with_costs(build_count_table({(0, 0): 50, (1, 1): 50}, weight=weight))
    for key, estimate in report.model("a").metrics.items():
        assert estimate.value == pytest.approx(0 if key == "cost" else 1)
        assert estimate.high - estimate.low > 0.01


def test_constant_model_has_undefined_mcc_despite_rounding_error():
    rng = np.random.default_rng(0)
    actual = rng.integers(3, size=50_000)
    table = build_table(actual, {"a": np.zeros_like(actual)}, weight=rng.random(len(actual)))
    (model,) = analyze_tables(table).models
    assert model.get_value("mcc") is None
    assert model.get_value("kappa") == pytest.approx(0, abs=1e-12)


def test_macro_average_excludes_class_with_zero_weight():
    report = analyze_tables(build_table([0, 1, 2], {"a": [0, 1, 0]}, weight=[1, 2, 0]))
    assert report.model("a").get_value("macro_f1") == 1


@pytest.mark.parametrize("scale", [10**6, 10**10])
@pytest.mark.parametrize("weight", [None, [1, 2, 3, 4]])
def test_interval_width_scales_with_inverse_square_root_of_large_counts(scale, weight):
    def compute_scaled_widths(scale):
        cells = {(0, 0): 61 * scale, (0, 1): 7 * scale, (1, 0): 11 * scale, (1, 1): 23 * scale}
        metrics = analyze_with_costs(build_count_table(cells, weight=weight)).model("a").metrics
        return {
            key: (estimate.high - estimate.low) * math.sqrt(scale)
            for key, estimate in metrics.items()
        }

    assert compute_scaled_widths(scale) == pytest.approx(compute_scaled_widths(10**4), rel=0.1)


def test_mcc_does_not_overflow_on_large_counts():
    (model,) = analyze_tables(build_matrix_table(np.array([[3, 1], [1, 3]]) * 10**15)).models
    assert model.get_value("mcc") == pytest.approx(0.5)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.slow
def test_peak_memory_is_subquadratic_in_class_count(is_weighted):
    rng = np.random.default_rng(0)
    actual = np.tile(np.arange(20_000), 2)
    predictions = np.where(rng.random((2, len(actual))) < 0.7, actual, rng.permutation(actual))
    weight = rng.random(len(actual)) if is_weighted else None
    table = build_table(actual, dict(zip("ab", predictions, strict=True)), weight=weight)
    tracemalloc.start()
    analyze_tables(table)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20_000**2 / 2
