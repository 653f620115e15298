"""The values of the label metrics, checked against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from sklearn import metrics as sk

from reportgen.errors import InputError
from tests.support.samples import (
    COST_OPTIONS,
    analyze_tables,
    analyze_with_costs,
    build_count_table,
    build_matrix_table,
    single_label_tables,
)

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")


def compute_expected_metrics(table):
    """Return scikit-learn's value of each metric of model "a", or None if it is undefined."""
    actual, predictions = table.actual, table.predicted["a"]
    options = {"sample_weight": table.total_weight}
    classes = np.unique(actual)
    expected = {
        "accuracy": sk.accuracy_score(actual, predictions, **options),
        "balanced_accuracy": sk.balanced_accuracy_score(actual, predictions, **options),
    }
    for average in ("macro", "weighted", "micro"):
        labels = None if average == "micro" else classes
        *values, _ = sk.precision_recall_fscore_support(
            actual, predictions, labels=labels, average=average, zero_division=0, **options
        )
        for name, value in zip(("precision", "recall", "f1"), values, strict=True):
            expected[f"{average}_{name}"] = value

    expected["macro_iou"] = sk.jaccard_score(
        actual, predictions, labels=classes, average="macro", **options
    )
    predicted_classes = set(predictions[table.total_weight > 0])
    is_constant = len(classes) == 1 or len(predicted_classes) == 1
    expected["mcc"] = None if is_constant else sk.matthews_corrcoef(actual, predictions, **options)
    has_one_label = len(predicted_classes | set(classes)) == 1
    expected["kappa"] = (
        None if has_one_label else sk.cohen_kappa_score(actual, predictions, **options)
    )
    if len(classes) == 2:
        expected |= compute_expected_binary_metrics(actual, predictions, table.total_weight)
    return expected


def compute_expected_binary_metrics(actual, predictions, weight):
    options = {"labels": [0, 1], "average": None, "sample_weight": weight, "zero_division": np.nan}
    precision, recall, f1, _ = sk.precision_recall_fscore_support(actual, predictions, **options)
    error_costs = np.where(actual == 1, COST_OPTIONS["cost_fn"], COST_OPTIONS["cost_fp"])
    expected = {
        "precision": precision[1],
        "recall": recall[1],
        "f1": f1[1],
        "iou": sk.jaccard_score(
            actual, predictions, labels=[1], average=None, sample_weight=weight
        )[0],
        "f2": sk.fbeta_score(actual, predictions, beta=2, **options)[1],
        "specificity": recall[0],
        "npv": precision[0],
        "cost": np.average(error_costs * (actual != predictions), weights=weight),
    }
    return {key: None if np.isnan(value) else value for key, value in expected.items()}


@given(single_label_tables(models="a"))
def test_all_metrics_match_sklearn(table):
    (model,) = analyze_with_costs(table).models
    values = {key: estimate.value for key, estimate in model.metrics.items()}
    assert values == pytest.approx(compute_expected_metrics(table), abs=1e-9)


@settings(max_examples=50)
@given(single_label_tables(models="a"))
def test_per_class_rates_match_sklearn(table):
    (model,) = analyze_tables(table).models
    options = {"labels": range(len(table.labels)), "sample_weight": table.total_weight}
    *rates, support = sk.precision_recall_fscore_support(
        table.actual, table.predicted["a"], zero_division=np.nan, **options
    )
    for key, expected in zip(("precision", "recall", "f1"), rates, strict=True):
        assert model.per_class[key].value == pytest.approx(expected, nan_ok=True)
    assert model.test_set.support == pytest.approx(support)


def test_specificity_with_three_classes_is_one_vs_rest():
    (model,) = analyze_tables(build_matrix_table([[5, 1, 0], [2, 6, 2], [1, 0, 3]])).models
    assert model.per_class["specificity"].value == pytest.approx([11 / 14, 9 / 10, 14 / 16])


def test_unknown_label_is_not_a_true_negative():
    table = build_count_table({(0, 0): 6, (0, 2): 4, (1, 1): 8, (1, 2): 2})
    (model,) = analyze_tables(table, **COST_OPTIONS).models
    assert model.get_value("specificity") == model.per_class["specificity"].value[1] == 0.6
    assert model.get_value("npv") == 1
    assert model.get_value("cost") == pytest.approx((4 * 2 + 2 * 7) / 20)


def test_majority_metrics_are_those_of_predicting_largest_class():
    majority = analyze_tables(build_matrix_table([[90, 5], [1, 4]])).majority_metrics
    assert majority["accuracy"] == 0.95
    assert majority["weighted_f1"] == pytest.approx(0.926, abs=5e-4)
    assert majority["macro_f1"] == pytest.approx(0.487, abs=5e-4)
    assert majority["mcc"] is None


def test_prevalence_projection_rescales_alerts_and_precision():
    projection = analyze_tables(
        build_matrix_table([[90, 10], [20, 80]]), prevalence=0.01
    ).prevalence_projections["a"]
    assert (projection.alerts, projection.false_alerts, projection.missed) == pytest.approx(
        (107, 99, 2)
    )
    assert projection.precision == pytest.approx(8 / 107)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank_by": "macro_f2"}, "macro_f1"),
        ({"rank_by": "recall"}, "recall:CLASS"),
        ({"rank_by": "recall:7"}, "true label"),
        ({"rank_by": "mcc:1"}, "per-class metric"),
        ({"rank_by": "roc_auc"}, "--score"),
        ({"rank_by": "cost"}, "--cost-fp"),
        (COST_OPTIONS, "two true classes"),
    ],
)
def test_inapplicable_metric_raises_error_naming_its_requirement(options, message):
    with pytest.raises(InputError, match=message):
        analyze_tables(build_matrix_table(np.eye(3, dtype=int)), **options)
