"""ROC, precision-recall and threshold curves, the minimum-cost threshold, and calibration."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import trapezoid
from sklearn import calibration
from sklearn import metrics as sk

from tests.support.samples import analyze_tables, build_table


def generate_scores(size, decimals, seed=0):
    """Return `size` + 2 binary labels that include both classes, and rounded probabilities."""
    rng = np.random.default_rng(seed)
    actual = np.append([0, 1], rng.random(size) < 0.3).astype(int)
    return actual, (1 / (1 + np.exp(1 - 1.5 * actual - rng.normal(size=size + 2)))).round(decimals)


def evaluate_scores(actual, score, weight=None, **options):
    table = build_table(actual, {"a": actual}, scores={"a": score}, weight=weight)
    return analyze_tables(table, **options).model("a").scores


def collect_points(x, y):
    return set(zip(x.round(9), y.round(9), strict=True))


def compute_area(curve):
    return trapezoid(curve.y, curve.x)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_short_curve_keeps_every_vertex(is_weighted):
    actual, score = generate_scores(150, decimals=2)
    weight = 1.0 + np.arange(len(actual)) % 3 if is_weighted else None
    result = evaluate_scores(actual, score, weight)
    fpr, tpr, _ = sk.roc_curve(actual, score, sample_weight=weight, drop_intermediate=False)
    assert collect_points(result.curves.roc.x, result.curves.roc.y) <= collect_points(fpr, tpr)
    assert compute_area(result.curves.roc) == pytest.approx(sk.auc(fpr, tpr))
    assert compute_area(result.curves.precision_recall) == pytest.approx(
        result.class_scores[0].average_precision
    )


def test_long_curve_is_downsampled_to_exact_points_and_keeps_tie_endpoints():
    actual, score = generate_scores(20_000, decimals=9)
    score[(score > 0.3) & (score < 0.6)] = 0.45
    result = evaluate_scores(actual, score)
    fpr, tpr, thresholds = sk.roc_curve(actual, score, drop_intermediate=False)
    exact_points = list(zip(fpr.round(9), tpr.round(9), strict=True))
    curve_points = collect_points(result.curves.roc.x, result.curves.roc.y)
    (tie_index,) = np.flatnonzero(thresholds == 0.45)
    assert len(curve_points) < 300
    assert (
        {exact_points[0], exact_points[tie_index - 1], exact_points[tie_index], exact_points[-1]}
        <= curve_points
        <= set(exact_points)
    )
    assert compute_area(result.curves.roc) == pytest.approx(
        result.class_scores[0].roc_auc, abs=1e-3
    )


def test_macro_averaged_curve_has_mean_area_of_classes():
    rng = np.random.default_rng(0)
    actual = rng.integers(3, size=3000)
    result = evaluate_scores(actual, rng.normal(size=(3000, 3)) + np.eye(3)[actual])
    for curve, key in (
        (result.curves.roc, "roc_auc"),
        (result.curves.precision_recall, "average_precision"),
    ):
        mean_area = np.mean([getattr(class_score, key) for class_score in result.class_scores])
        assert compute_area(curve) == pytest.approx(mean_area, abs=5e-3)


@pytest.mark.parametrize("scale", [1, 40])
def test_threshold_curve_matches_sklearn(scale):
    actual, score = generate_scores(300, decimals=2)
    curve = evaluate_scores(actual, score * scale).curves.threshold_curve
    for index in range(0, len(curve.thresholds), 12):
        predictions = score * scale >= curve.thresholds[index]
        *expected, _ = sk.precision_recall_fscore_support(
            actual, predictions, average="binary", zero_division=np.nan
        )
        values = [curve.precision[index], curve.recall[index], curve.f1[index]]
        assert values == pytest.approx(expected, nan_ok=True)


@settings(max_examples=50)
@given(st.integers(0, 1000), st.integers(0, 5), st.integers(1, 5))
def test_min_cost_threshold_matches_exhaustive_search(seed, cost_fp, cost_fn):
    actual, score = generate_scores(25, decimals=1, seed=seed)

    def compute_cost(threshold):
        is_incorrect = (score >= threshold) != actual
        return np.mean(is_incorrect * np.where(actual, cost_fn, cost_fp))

    best_threshold = min([np.inf, *np.sort(score)[::-1]], key=compute_cost)
    optimum = evaluate_scores(actual, score, cost_fp=cost_fp, cost_fn=cost_fn).min_cost_threshold
    assert optimum.threshold == (None if best_threshold == np.inf else best_threshold)
    assert optimum.cost == pytest.approx(compute_cost(best_threshold))
    assert optimum.recall == pytest.approx(np.mean(score[actual == 1] >= best_threshold))


def test_calibration_curve_matches_sklearn():
    actual, score = generate_scores(2000, decimals=9)
    curve = evaluate_scores(actual, score).curves.calibration
    observed, predicted = calibration.calibration_curve(
        actual, score, n_bins=10, strategy="uniform"
    )
    assert curve.observed == pytest.approx(observed)
    assert curve.predicted == pytest.approx(predicted)


@pytest.mark.parametrize("scale", [1, 40, 1e-6])
def test_threshold_curve_reaches_target_recalls_of_rare_class(scale):
    rng = np.random.default_rng(0)
    actual = rng.random(50_000) < 0.01
    score = scale / (1 + np.exp(6 - 2 * actual - rng.normal(size=len(actual))))
    curve = evaluate_scores(actual.astype(int), score).curves.threshold_curve
    precision, recall, thresholds = sk.precision_recall_curve(actual, score)
    for target_recall in (0.1, 0.5, 0.8, 0.99):
        expected_index = np.flatnonzero(recall >= target_recall)[-1]
        index = curve.find_index_at_recall(target_recall)
        assert (curve.recall[index], curve.precision[index]) == pytest.approx(
            (recall[expected_index], precision[expected_index])
        )
        assert (score >= curve.thresholds[index]).sum() == (
            score >= thresholds[expected_index]
        ).sum()
    assert (curve.tp[0], curve.fp[0]) == (actual.sum(), (~actual).sum())
    assert (curve.tp[-1], curve.fp[-1]) == (0, 0)
