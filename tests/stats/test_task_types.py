"""The metrics of ordinal, multi-label and many-class tasks, checked against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from scipy import stats
from sklearn import metrics as sk

from reportgen.stats import rates
from reportgen.stats.comparison.models import ComparedModels, compute_rate_differences
from reportgen.stats.evaluation import Evaluation
from tests.support.samples import (
    COST_MATRIX,
    analyze_tables,
    analyze_with_all_metrics,
    any_tables,
    build_multilabel_table,
    build_table,
    build_task_with_all_metrics,
    get_indicators,
    multilabel_tables,
    single_label_tables,
    unpack_estimate,
)

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")


def compute_expected_ordinal_metrics(actual, predictions, weight):
    errors = predictions - actual
    is_constant = len({*actual[weight > 0], *predictions[weight > 0]}) == 1
    options = {"labels": range(5), "weights": "quadratic", "sample_weight": weight}
    return {
        "qwk": None if is_constant else sk.cohen_kappa_score(actual, predictions, **options),
        "mae": sk.mean_absolute_error(actual, predictions, sample_weight=weight),
        "within_one": np.average(abs(errors) <= 1, weights=weight),
        "too_high": np.average(errors > 0, weights=weight),
        "too_low": np.average(errors < 0, weights=weight),
        "parent_accuracy": sk.accuracy_score(actual // 2, predictions // 2, sample_weight=weight),
        "cost": np.average(COST_MATRIX[actual, predictions], weights=weight),
    }


def compute_expected_multilabel_metrics(actual, predictions, weight, true_labels):
    options = {"sample_weight": weight}
    expected = {
        "subset_accuracy": sk.accuracy_score(actual, predictions, **options),
        "hamming_loss": sk.hamming_loss(actual, predictions, **options),
        "samples_f1": sk.f1_score(
            actual, predictions, average="samples", zero_division=1, **options
        ),
    }
    for average, labels in (("micro", None), ("macro", true_labels), ("weighted", true_labels)):
        *values, _ = sk.precision_recall_fscore_support(
            actual, predictions, labels=labels, average=average, zero_division=0, **options
        )
        for name, value in zip(("precision", "recall", "f1"), values, strict=True):
            expected[f"{average}_{name}"] = value
    return expected


def compute_expected_metrics(table, weight):
    actual, predictions = table.actual, table.predicted["a"]
    if table.label_sets:
        actual, predictions = get_indicators(table, actual), get_indicators(table, predictions)
        return compute_expected_multilabel_metrics(
            actual, predictions, weight, table.actual_classes
        )
    return compute_expected_ordinal_metrics(actual, predictions, weight)


@given(any_tables(models="a"))
def test_all_metrics_match_sklearn(table):
    (model,) = analyze_with_all_metrics(table).models
    for key, expected in compute_expected_metrics(table, table.total_weight).items():
        assert (model.get_value(key) or 0) == pytest.approx(expected or 0, abs=1e-9), key


@settings(max_examples=30)
@given(any_tables(models="a"))
def test_jackknife_variance_matches_explicit_leave_one_out(table):
    evaluation, task = Evaluation(table), build_task_with_all_metrics(table)
    assume(evaluation.units.sample_size > 1)
    row_units = np.arange(len(table.actual)) if table.group is None else table.group
    units = np.unique(row_units[table.total_weight > 0])
    replicate_weights = [table.total_weight * (row_units != left_out) for left_out in units]
    assume(all(table.sum_by_class(weight).any() for weight in replicate_weights))
    replicates = [compute_expected_metrics(table, weight) for weight in replicate_weights]
    for key in replicates[0]:
        expected = (len(units) - 1) * np.var([metrics[key] or 0 for metrics in replicates])
        variance = evaluation.measure("a", task.metrics[key]).jackknife.variance
        assert variance == pytest.approx(expected, abs=1e-8), key


@settings(max_examples=50)
@given(multilabel_tables(models="a"))
def test_multilabel_counts_match_sklearn_and_confusion_rows_sum_to_support(table):
    (model,) = analyze_with_all_metrics(table).models
    actual = get_indicators(table, table.actual)
    predictions = get_indicators(table, table.predicted["a"])
    expected = sk.multilabel_confusion_matrix(actual, predictions, sample_weight=table.total_weight)
    tp, fn, fp, tn = (counts[:-1] for counts in model.confusion.class_counts.binary_counts)
    assert np.array([[tn, fp], [fn, tp]]).transpose(2, 0, 1) == pytest.approx(expected, abs=1e-9)
    for k in table.actual_classes:
        row = model.confusion.get_row(k)
        assert (row[k], row.sum()) == pytest.approx((tp[k], tp[k] + fn[k]))


@pytest.mark.parametrize("rate", ["recall", "f1"])
@settings(max_examples=30)
@given(multilabel_tables(["rows", "weights"]))
def test_compute_rate_differences_for_labels_matches_per_label_tests(rate, table):
    task = build_task_with_all_metrics(table)
    compared = ComparedModels([table], task)
    (differences,) = compute_rate_differences(compared, "a", "b", rate=getattr(rates, rate))
    for k in table.actual_classes:
        (label_test,) = compared.compare_pairs(task.resolve_metric(f"{rate}:{k}"), [("a", "b")])
        difference, expected = differences[k], label_test.difference
        if rate == "f1" and table.row_weights is not None:
            # The vectorized interval uses each model's largest pseudo-effect, so it may be wider.
            assert difference.value == pytest.approx(expected.value)
            assert difference.low <= expected.low + 1e-6 and difference.high >= expected.high - 1e-6
        else:
            assert unpack_estimate(difference) == pytest.approx(unpack_estimate(expected), abs=1e-6)


def test_confusion_matrix_splits_missed_label_among_false_positives():
    table = build_multilabel_table(
        [[1, 0, 0], [1, 0, 0], [1, 1, 0]], {"a": [[0, 1, 1], [0, 0, 0], [1, 0, 1]]}
    )
    confusion = analyze_with_all_metrics(table).model("a").confusion
    assert confusion.get_row(0).tolist() == [1, 0.5, 0.5, 1]
    assert confusion.get_row(1).tolist() == [0, 0, 1, 0]


def parse_digits(text):
    return [[int(digit) for digit in word] for word in text.split()]


MULTILABEL = build_multilabel_table(
    parse_digits("110 100 011 000 101 010"), {"a": parse_digits("100 100 011 000 110 011")}
)
ORDINAL = build_table(*parse_digits("00112221"), {"a": parse_digits("01112022")[0]})


@pytest.mark.parametrize(
    ("table", "key", "value", "variance", "max_loss"),
    [
        # An incorrect pseudo-observation has 1.75 of the 3 labels wrong, or is a row that scores 0.
        (MULTILABEL, "micro_f1", 0.75, 0.013252, 0.75 - 12 / 17.75),
        (MULTILABEL, "macro_f1", 0.722222, 0.050291, 1 / 21),
        (MULTILABEL, "samples_f1", 0.805556, 0.008179, 0.805556 / 7),
        (MULTILABEL, "subset_accuracy", 0.5, 0.05, 0.5 / 7),
        (MULTILABEL, "hamming_loss", 0.222222, 0.012346, (1.75 / 3 - 2 / 9) / 7),
        (ORDINAL, "qwk", 0.384615, 0.210267, None),
        (ORDINAL, "mae", 0.5, 0.071429, (2 - 0.5) / 9),
        (ORDINAL, "cost", 1.5, 1.5, (10 - 1.5) / 9),
    ],
)
def test_jackknife_terms_match_hand_calculation(table, key, value, variance, max_loss):
    measurement = Evaluation(table).measure("a", build_task_with_all_metrics(table).metrics[key])
    assert (measurement.value, measurement.jackknife.variance) == pytest.approx(
        (value, variance), abs=1e-6
    )
    assert max_loss is None or measurement.jackknife.max_loss == pytest.approx(max_loss, abs=1e-6)


@settings(max_examples=30)
@given(single_label_tables(["rows"]))
def test_paired_mae_uses_largest_observed_effect_as_pseudo_effect(table):
    assume((n := len(table.actual)) > 1)
    a, b = (np.abs(table.predicted[model] - table.actual) for model in "ab")
    effects = (a - b - np.mean(a - b)) / (n - 1)
    pseudo_variance = sum(
        max(1 / (n + 1), max_effect) ** 2 for max_effect in (effects.max(), -effects.min())
    )
    margin = stats.norm.isf(0.025) * np.sqrt((n - 1) * effects.var() + pseudo_variance)
    report = analyze_with_all_metrics(table, rank_by="mae", reference="b")
    difference = report.baseline_comparisons["a"].overall.difference
    expected = np.clip(np.mean(a - b) + np.array([0, -margin, margin]), -4, 4)
    assert unpack_estimate(difference) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_multilabel_score_metrics_match_sklearn(is_weighted):
    rng = np.random.default_rng(0)
    actual = rng.random((300, 6)) < [0.5, 0.3, 0.1, 0.05, 0.02, 0]
    scores = np.round(0.3 * actual + 0.7 * rng.random(actual.shape), 2)
    weight = rng.exponential(size=300) if is_weighted else None
    table = build_multilabel_table(actual, {"a": scores > 0.5}, {"a": scores}, weight=weight)
    (model,) = analyze_tables(table).models
    for key, score_function in (
        ("roc_auc", sk.roc_auc_score),
        ("average_precision", sk.average_precision_score),
    ):
        value, low, high = unpack_estimate(model.metrics[key])
        expected = score_function(actual[:, :5], scores[:, :5], sample_weight=weight)
        assert low < value == pytest.approx(expected)
        assert value < high


def generate_scored_table(class_count, row_count=400, **columns):
    """Return a table with random scores for one model, and the score matrix."""
    rng = np.random.default_rng(class_count)
    actual = np.arange(row_count) % class_count
    scores = rng.random((row_count, class_count)) + 0.3 * np.eye(class_count)[actual]
    table = build_table(actual, {"a": scores.argmax(axis=1)}, scores={"a": scores}, **columns)
    return table, scores


@pytest.mark.parametrize("k", [1, 3, 11])
@pytest.mark.parametrize("weight", [None, np.arange(400) % 7])
def test_top_k_accuracy_matches_sklearn(k, weight):
    table, scores = generate_scored_table(12, weight=weight)
    key = f"top{k}_accuracy"
    estimate = analyze_tables(table, rank_by=key).model("a").metrics[key]
    expected = sk.top_k_accuracy_score(table.actual, scores, k=k, sample_weight=weight)
    assert estimate.value == pytest.approx(expected)
    if weight is None:
        exact_interval = stats.binomtest(round(400 * expected), 400).proportion_ci()
        assert (estimate.low, estimate.high) == pytest.approx(exact_interval)


def test_top_1_accuracy_difference_matches_accuracy_difference():
    table, scores = generate_scored_table(5)
    other_scores = np.roll(scores, 5, axis=0)
    table = build_table(
        table.actual,
        {"a": scores.argmax(1), "b": other_scores.argmax(1)},
        scores={"a": scores, "b": other_scores},
    )
    top_1_test, accuracy_test = (
        analyze_tables(table, rank_by=key).adjusted_tests[0]
        for key in ("top1_accuracy", "accuracy")
    )
    assert unpack_estimate(top_1_test.difference) == pytest.approx(
        unpack_estimate(accuracy_test.difference)
    )


def test_top_k_accuracy_gives_partial_credit_for_ties():
    table = build_table([0, 1, 2, 3], {"a": [0] * 4}, scores={"a": [[0.4, 0.2, 0.2, 0.2]] * 4})
    model = analyze_tables(table, rank_by="top2_accuracy").model("a")
    assert model.get_value("top2_accuracy") == 0.5


@pytest.mark.parametrize(("class_count", "is_included"), [(20, False), (21, True)])
def test_top_5_accuracy_is_included_by_default_above_twenty_classes(class_count, is_included):
    table, _ = generate_scored_table(class_count)
    assert ("top5_accuracy" in analyze_tables(table).metrics) == is_included


def test_slice_with_equal_error_rate_but_larger_errors_is_weak():
    indices = np.arange(4000)
    actual, in_slice, is_incorrect = indices % 2, indices // 2 % 2 == 0, indices // 4 % 4 == 0
    predictions = actual + is_incorrect * np.where(in_slice, 3, 1)
    table = build_table(actual, {"a": predictions}, slices={"far": in_slice})
    report = analyze_with_all_metrics(table, rank_by="mae")
    assert [result.value for result in report.slices if result.weak_models] == ["True"]


def test_slice_with_only_more_false_positive_labels_is_weak():
    rng = np.random.default_rng(0)
    actual, in_slice = rng.random((3000, 4)) < 0.3, np.arange(3000) < 600
    predictions = actual | (rng.random(actual.shape) < np.where(in_slice, 0.3, 0.02)[:, None])
    table = build_multilabel_table(actual, {"a": predictions}, slices={"noisy": in_slice})
    report = analyze_tables(table)
    assert [result.value for result in report.slices if result.weak_models] == ["True"]


def test_dense_pseudo_observation_uses_weight_of_smaller_class():
    cells = np.array([(0, 0, 950), (0, 1, 5), (1, 1, 40), (1, 0, 5)] * 100)
    table = build_table(
        cells[:, 0], {"a": cells[:, 1]}, rows=cells[:, 2], group=np.arange(400) // 4
    )
    iou = analyze_tables(replace(table, is_dense=True), rank_by="iou").model("a").metrics["iou"]
    assert iou.value == 0.8
    assert 0.76 < iou.low < 0.79
