"""Metrics of single-label tasks, and the per-class rates and averages of multi-label tasks too."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from reportgen.contingency.table import Floats, Mask
from reportgen.labels.classes import BinaryClasses
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.stats import rates
from reportgen.stats.intervals.replicates import JackknifeReplicates
from reportgen.stats.metrics.metric import (
    ClassRate,
    LabelMetric,
    TableGroup,
    build_row_proportion_metric,
)
from reportgen.stats.rates import ClassCounts, CountsFunction, Rate, divide_or_nan
from reportgen.task_types import (
    ALL_TASKS,
    NOMINAL_TASKS,
    SINGLE_LABEL,
    SINGLE_LABEL_TASKS,
    TaskType,
)

# fmt: off
CLASS_RATES: Mapping[str, ClassRate] = frozendict({rate.key: rate for rate in (
    ClassRate("precision", "precision", "how often that answer is right",
        formula=rates.precision, reference="sklearn.metrics.precision_score",
        penalizes_fn=False, attributed_to="precision", divides_by_predicted_count=True),
    ClassRate("recall", "recall", "share of that class that is found",
        formula=rates.recall, reference="sklearn.metrics.recall_score",
        penalizes_fp=False, attributed_to="recall", is_class_recall=True, needs_only_recalls=True),
    ClassRate("f1", "F1", "precision and recall in one",
        formula=rates.f1, reference="sklearn.metrics.f1_score"),
    ClassRate("f2", "F2", "like F1, but recall counts more",
        formula=rates.compute_f2, reference="sklearn.metrics.fbeta_score", shown_in=NOMINAL_TASKS),
    ClassRate("iou", "IoU", "overlap of that class with its prediction",
        formula=rates.iou, reference="sklearn.metrics.jaccard_score"),
    ClassRate("specificity", "specificity", "share of other rows left alone",
        formula=rates.specificity, reference="Altman and Bland, 1994",
        penalizes_fn=False, opposite_rate_key="recall"),
    ClassRate("npv", "NPV", "how often ruling that class out is right",
        formula=rates.npv, reference="Altman and Bland, 1994", shown_in=NOMINAL_TASKS,
        penalizes_fp=False, opposite_rate_key="precision", divides_by_predicted_count=True),
)})
# fmt: on


def build_average_metric(
    average: Literal["macro", "weighted", "micro"], rate_key: str, **properties: Any
) -> LabelMetric:
    """Return the metric for an average of the rate `rate_key` over classes, with `properties`.

    The micro average is that of multi-label tasks. In other tasks, it is the accuracy.
    """
    rate = CLASS_RATES[rate_key]
    formulas = {
        "macro": lambda replicates: replicates.compute_macro_average(rate.formula),
        "weighted": lambda replicates: replicates.compute_weighted_average(rate.formula),
        "micro": lambda replicates: rate.formula(replicates.micro_counts),
    }
    return LabelMetric(
        f"{average}_{rate.key}",
        f"{average} {rate.name}",
        formula=formulas[average],
        reference=rate.reference,
        higher_is_better=rate.higher_is_better,
        attributed_to=rate.attributed_to,
        is_macro_average=average == "macro",
        corrects_bias=average != "micro",  # with weights, even macro recall is biased
        divides_by_predicted_count=rate.divides_by_predicted_count,
        **properties,
    )


def build_average_metrics(micro_recall: LabelMetric, task_type: TaskType) -> list[LabelMetric]:
    """Return macro and weighted precision, recall and F1. Weighted recall equals `micro_recall`."""
    noun, unordered = task_type.terminology, (*NOMINAL_TASKS, "multilabel")
    average = partial(
        build_average_metric, task_types=micro_recall.task_types, table_group=TableGroup.AVERAGES
    )
    macro = partial(average, "macro", description=f"every {noun.label} counts alike")
    weighted = partial(average, "weighted", description=f"large {noun.labels} count more")
    # fmt: off
    return [
        macro("precision", shown_in=unordered),
        replace(macro("recall", averaged_rate=rates.recall, needs_only_recalls=True),
            formula=BALANCED_ACCURACY.formula, shown_in=("multilabel",),
            is_redundant=task_type.macro_recall_metric == BALANCED_ACCURACY.key),
        macro("f1", shown_in=ALL_TASKS, averaged_rate=rates.f1, needs_class_support=True),
        weighted("precision", shown_in=NOMINAL_TASKS, needs_class_support=True),
        _build_equivalent_metric(micro_recall, "weighted_recall", "weighted recall"),
        weighted("f1", shown_in=unordered),
    ]
    # fmt: on


def build_class_metric(
    rate_key: str, label: str, binary: BinaryClasses | None, is_qualified: bool = True
) -> LabelMetric:
    """Return the rate `rate_key` of class `label`, with the key RATE:LABEL if `is_qualified`."""
    rate = CLASS_RATES[rate_key]
    metadata: dict[str, Any] = vars(rate.info) | {"label": label}
    counted_label = label
    if is_qualified:
        metadata |= {"key": f"{rate_key}:{label}", "aliases": (), "shown_in": ()}
    if binary and rate.opposite_rate_key:
        rate = CLASS_RATES[rate.opposite_rate_key]
        counted_label = binary.negative if label == binary.positive else binary.positive

    def get_counts(replicates: JackknifeReplicates) -> ClassCounts:
        return replicates.get_class_counts(counted_label)

    return LabelMetric(
        **metadata,
        formula=lambda replicates: rate.formula(get_counts(replicates)),
        proportion=(rate.formula, get_counts) if isinstance(rate.formula, Rate) else None,
        needs_only_recalls=rate.needs_only_recalls,
        divides_by_predicted_count=rate.divides_by_predicted_count,
    )


def build_parent_accuracy_metric(parents: Mapping[str, str]) -> LabelMetric:
    """Return the metric for the accuracy after mapping each class to its entry in `parents`."""

    def has_correct_parent(replicates: JackknifeReplicates) -> Mask:
        # The last element is for the sentinel label.
        parent = np.array([*(parents.get(label, "") for label in replicates.labels), ""])
        is_correct: Mask = parent[replicates.actual] == parent[replicates.predicted]
        return is_correct

    return build_row_proportion_metric(
        "parent_accuracy", "parent accuracy", "the answer has the right parent",
        predicate=has_correct_parent, reference="Silla and Freitas, 2011", attributed_to=None,
    )  # fmt: skip


def build_cost_metric(cost_matrix: CostMatrix) -> LabelMetric:
    """Return the metric for the mean misclassification cost per row under `cost_matrix`."""

    def compute_cost(replicates: JackknifeReplicates) -> Floats:
        # Pseudo-observations have the extreme costs of their class, since the observed costs may
        # omit a rare, expensive error.
        labels, matrix = replicates.labels, cost_matrix.matrix
        rows = cost_matrix.get_row_indices(labels, replicates.units.pseudo_observations.actual)
        costs = cost_matrix.get_costs(labels, replicates.actual, replicates.predicted)
        total = replicates.sum_over_rows(costs, matrix.min(axis=1)[rows], matrix.max(axis=1)[rows])
        return divide_or_nan(total, replicates.total_weight)

    return LabelMetric("cost", "cost per row", "mean price of mistakes; lower is better",
        formula=compute_cost, reference="Elkan, 2001", needs_costs=True, has_unit=True,
        max_value=float(cost_matrix.matrix.max()), higher_is_better=False, is_proportion=False,
    )  # fmt: skip


def _build_equivalent_metric(metric: LabelMetric, key: str, name: str) -> LabelMetric:
    """Return `metric` under another `key` and `name`, which the JSON has and no table shows."""
    return replace(metric, key=key, name=name, aliases=(), shown_in=(), is_redundant=True)


def _pool_counts(replicates: JackknifeReplicates) -> ClassCounts:
    """Sum the counts of all classes. An error is one FP and one FN, so micro rates are accuracy."""
    total = replicates.total_weight
    return ClassCounts(replicates.sum_over_classes(_get_tp), total, total, total)


def _get_tp(counts: ClassCounts) -> Floats:
    return counts.tp


def _multiply_marginals(counts: ClassCounts) -> Floats:
    return counts.actual * counts.predicted


def _square_actual(counts: ClassCounts) -> Floats:
    return counts.actual**2


def _square_predicted(counts: ClassCounts) -> Floats:
    return counts.predicted**2


def _compute_covariance(replicates: JackknifeReplicates) -> Floats:
    """Return C·n - ΣT·P, for C correct rows of n, and true and predicted class sizes T and P."""
    counts = _pool_counts(replicates)
    return counts.tp * counts.total - replicates.sum_over_classes(_multiply_marginals)


def _compute_dispersion(replicates: JackknifeReplicates, term: CountsFunction) -> Floats:
    """Return n² - Σ`term` over the classes, for n rows."""
    total = replicates.total_weight
    return rates.subtract_with_tolerance(total**2, replicates.sum_over_classes(term))


def _compute_mcc(replicates: JackknifeReplicates) -> Floats:
    """Return the multiclass Matthews correlation coefficient."""
    actual_variance = _compute_dispersion(replicates, _square_actual)
    predicted_variance = _compute_dispersion(replicates, _square_predicted)
    denominator = np.sqrt(actual_variance * predicted_variance)
    return divide_or_nan(_compute_covariance(replicates), denominator)


def _compute_kappa(replicates: JackknifeReplicates) -> Floats:
    """Return Cohen's kappa."""
    chance_disagreement = _compute_dispersion(replicates, _multiply_marginals)
    return divide_or_nan(_compute_covariance(replicates), chance_disagreement)


# fmt: off
ACCURACY = LabelMetric("accuracy", "accuracy", "share of answers that are right",
    formula=lambda replicates: rates.recall(_pool_counts(replicates)),
    reference="sklearn.metrics.accuracy_score", proportion=(rates.recall, _pool_counts),
    shown_in=SINGLE_LABEL_TASKS, table_group=TableGroup.OVERALL)
BALANCED_ACCURACY = replace(
    build_average_metric("macro", "recall", description="mean of the classes' recalls"),
    key="balanced_accuracy", name="balanced accuracy", averaged_rate=rates.recall,
    reference="sklearn.metrics.balanced_accuracy_score", needs_only_recalls=True,
    shown_in=SINGLE_LABEL_TASKS, table_group=TableGroup.OVERALL)
SINGLE_LABEL_METRICS = (
    ACCURACY,
    BALANCED_ACCURACY,
    LabelMetric("mcc", "MCC", "correlation with the truth; 0 is guessing",
        formula=_compute_mcc, reference="sklearn.metrics.matthews_corrcoef",
        min_value=-1, is_proportion=False, shown_in=NOMINAL_TASKS, divides_by_predicted_count=True),
    LabelMetric("kappa", "kappa", "agreement beyond chance; 0 is guessing",
        formula=_compute_kappa, reference="sklearn.metrics.cohen_kappa_score",
        min_value=-1, is_proportion=False, shown_in=SINGLE_LABEL_TASKS),
    *build_average_metrics(ACCURACY, SINGLE_LABEL),
    _build_equivalent_metric(ACCURACY, "micro_precision", "micro precision"),
    _build_equivalent_metric(ACCURACY, "micro_recall", "micro recall"),
    _build_equivalent_metric(ACCURACY, "micro_f1", "micro F1"),
    build_average_metric("macro", "iou", description="mean overlap of a class with its prediction",
        averaged_rate=rates.iou, needs_class_support=True,
        shown_in=("dense",), table_group=TableGroup.SEGMENTATION),
)
# fmt: on
