"""The confidence intervals of per-class rates."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from scipy import stats

from tests.support.brute_force import BruteForceJackknife
from tests.support.samples import (
    DESIGNS,
    analyze_tables,
    build_matrix_table,
    build_table,
    single_label_tables,
    unpack_estimate,
)


def compute_exact_estimate(successes, trials):
    return np.array([successes / trials, *stats.binomtest(successes, trials).proportion_ci()])


def test_iid_rows_use_clopper_pearson_intervals():
    (model,) = analyze_tables(build_matrix_table([[50, 10, 0], [5, 30, 0], [1, 0, 4]])).models
    first_class = {key: unpack_estimate(estimates[0]) for key, estimates in model.per_class.items()}
    jaccard = compute_exact_estimate(50, 66)
    assert first_class["precision"] == pytest.approx(compute_exact_estimate(50, 56))
    assert first_class["recall"] == pytest.approx(compute_exact_estimate(50, 60))
    assert first_class["specificity"] == pytest.approx(compute_exact_estimate(34, 40))
    assert first_class["f1"] == pytest.approx(2 * jaccard / (1 + jaccard))
    assert unpack_estimate(model.per_class["precision"][2]) == pytest.approx(
        compute_exact_estimate(4, 4)
    )
    assert unpack_estimate(model.metrics["accuracy"]) == pytest.approx(
        compute_exact_estimate(84, 100)
    )


def test_precision_is_undefined_for_class_never_predicted():
    (model,) = analyze_tables(build_matrix_table([[9, 0], [3, 0]])).models
    assert unpack_estimate(model.per_class["precision"][1]) == (None, None, None)
    assert unpack_estimate(model.per_class["recall"][1]) == pytest.approx(
        compute_exact_estimate(0, 3)
    )


@settings(max_examples=60)
@given(single_label_tables(DESIGNS[1:], models="a"))
def test_weights_and_groups_use_jackknife_intervals(table):
    (model,) = analyze_tables(table).models
    assume(model.metrics["accuracy"].low is not None)
    keys = ["precision", "recall", "f1"]
    if len(table.actual_classes) == 2:
        keys.append("specificity")
    for key in keys:
        for k in table.actual_classes:
            estimate = model.per_class[key][k]
            if estimate.value is not None:
                expected = np.clip(
                    BruteForceJackknife(table, "a", f"{key}:{k}").compute_interval(), 0, 1
                )
                assert (estimate.low, estimate.high) == pytest.approx(expected, abs=1e-6), (key, k)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_multiclass_specificity_approximates_full_jackknife(is_grouped):
    rng = np.random.default_rng(1)
    actual = rng.integers(5, size=120)
    predictions = np.where(rng.random(120) < 0.6, actual, rng.integers(5, size=120))
    group = rng.integers(60, size=120) if is_grouped else None
    table = build_table(actual, {"a": predictions}, weight=rng.lognormal(0, 0.7, 120), group=group)
    (model,) = analyze_tables(table).models
    for k in range(5):
        estimate = model.per_class["specificity"][k]
        expected = np.clip(
            BruteForceJackknife(table, "a", f"specificity:{k}").compute_interval(), 0, 1
        )
        assert (estimate.low, estimate.high) == pytest.approx(expected, abs=2e-4)


@settings(max_examples=40)
@given(single_label_tables(models="a", min_classes=2))
def test_per_class_interval_matches_class_metric(table):
    (model,) = analyze_tables(table, rank_by="f1:1").models
    for key in ("precision", "recall", "f1"):
        expected = unpack_estimate(model.metrics[f"{key}:1"])
        assert unpack_estimate(model.per_class[key][1]) == pytest.approx(expected, abs=1e-6)
