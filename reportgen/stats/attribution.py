"""Attribution of a metric's difference, or of a model's errors, to classes and matrix cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reportgen.contingency.table import Floats, Ints, sum_by_index
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.rates import divide_or_nan, nan_to_zero
from reportgen.stats.results import ModelResult

_MAX_NAMED_CLASSES = 3
_MIN_EXPLAINED_PROPORTION = 2 / 3
_TOLERANCE = 1e-12


@dataclass(frozen=True)
class ConfusionCellChange:
    """One cell of the row-normalized confusion matrix, in a model and in its baseline."""

    actual: str
    predicted: str
    proportion: float
    baseline_proportion: float
    row_count: int | None  # the absolute difference in rows; None unless paired and unweighted


@dataclass(frozen=True)
class Attribution:
    """The classes that account for the loss or the gain of `model` against `baseline`."""

    model: str
    baseline: str
    is_loss: bool
    labels: tuple[str, ...]  # the largest contribution first
    explained_proportion: float  # of the sum of all contributions in that direction
    is_diffuse: bool  # no small set of classes accounts for the difference
    recall: ConfusionCellChange  # the diagonal cell of `labels[0]`
    mistake: ConfusionCellChange  # the cell that accounts for most of that class's change
    recalls: list[float | None]  # of `labels[0]`, in the model and in the baseline
    precisions: list[float | None]


def attribute_difference(
    model: ModelResult,
    baseline: ModelResult,
    metric: Metric,
    *,
    is_loss: bool,
    is_paired: bool,
    classes: Sequence[str],
    actual_class_count: int,
    cost_matrix: CostMatrix | None,
) -> Attribution | None:
    """Attribute the loss (if `is_loss`) or the gain of `model` on `metric` to up to three classes.

    Return None if `metric` has no per-class decomposition, or no class moved in that direction.
    """
    if metric.attributed_to is None:
        return None
    models, sign = (model, baseline), -1 if is_loss else 1
    costs = cost_matrix if metric.needs_costs else None
    contributions = np.maximum(sign * _compute_contributions(*models, metric, classes, costs), 0)
    if contributions.sum() < _TOLERANCE:
        return None
    max_count = min(_MAX_NAMED_CLASSES, actual_class_count // 2)
    largest = np.argsort(-contributions, kind="stable")[:max_count]
    explained = np.cumsum(contributions[largest]) / contributions.sum()
    is_diffuse = bool(explained[-1] < _MIN_EXPLAINED_PROPORTION and explained[0] <= 0.5)
    named = largest[
        : 1 if is_diffuse else np.searchsorted(explained, _MIN_EXPLAINED_PROPORTION) + 1
    ]

    top, test_set = int(named[0]), model.test_set
    row, baseline_row = (
        nan_to_zero(divide_or_nan(result.confusion.get_row(top), result.test_set.support[top]))
        for result in models
    )
    has_row_counts = is_paired and test_set.row_count and not test_set.weight_sum

    def compare_cell(column: int) -> ConfusionCellChange:
        proportions = row[column], baseline_row[column]
        count = round(abs(row[column] - baseline_row[column]) * test_set.support[top])
        row_count = count if has_row_counts else None
        return ConfusionCellChange(classes[top], classes[column], *proportions, row_count)

    error_changes = sign * (baseline_row - row)
    if costs:
        error_changes *= costs.get_costs(classes, np.full(len(row), top), np.arange(len(row)))
    error_changes[top] = -np.inf
    error_column = int(np.argmax(error_changes))
    if metric.label is not None and metric.label != classes[top]:
        error_column = classes.index(metric.label)
    return Attribution(
        model=model.name,
        baseline=baseline.name,
        is_loss=is_loss,
        labels=tuple(classes[index] for index in named),
        explained_proportion=explained[len(named) - 1],
        is_diffuse=is_diffuse,
        recall=compare_cell(top),
        mistake=compare_cell(error_column),
        recalls=[result.per_class["recall"][top].value for result in models],
        precisions=[result.per_class["precision"][top].value for result in models],
    )


def find_most_common_error(model: ModelResult, metric: Metric | None) -> ConfusionCellChange | None:
    """Return the largest off-diagonal cell that counts against `metric`, if there is one."""
    test_set, matrix = model.test_set, model.confusion
    errors = matrix.count * (matrix.actual != matrix.predicted)
    if metric and metric.label is not None:
        index = matrix.labels.index(metric.label)
        is_fn, is_fp = matrix.actual == index, matrix.predicted == index
        errors *= (metric.penalizes_fn & is_fn) | (metric.penalizes_fp & is_fp)
    if not errors[cell := int(np.argmax(errors))]:
        return None
    actual, predicted = matrix.labels[matrix.actual[cell]], matrix.labels[matrix.predicted[cell]]
    row_count = round(errors[cell]) if test_set.row_count and not test_set.weight_sum else None
    proportion = errors[cell] / test_set.support[matrix.actual[cell]]
    return ConfusionCellChange(actual, predicted, proportion, 0.0, row_count)


def find_most_confused_class(model: ModelResult, class_index: int) -> int:
    """Return the index of the most frequent wrong prediction for the class `class_index`."""
    row = model.confusion.get_row(class_index)
    row[class_index] = 0
    return int(np.argmax(row))


def find_label_with_most_errors(model: ModelResult, indices: Ints) -> tuple[int, float, float]:
    """Return the index, false negatives and false positives of the worst label among `indices`."""
    _, false_negatives, false_positives, _ = model.confusion.class_counts.binary_counts
    index = int(indices[(false_negatives + false_positives)[indices].argmax()])
    return index, false_negatives[index], false_positives[index]


def _compute_contributions(
    model: ModelResult,
    baseline: ModelResult,
    metric: Metric,
    classes: Sequence[str],
    costs: CostMatrix | None,
) -> Floats:
    """Return each true class's contribution to the gain of `model`, up to a common factor."""
    if model.test_set.is_multilabel:
        return _compute_label_contributions(model, baseline, metric)
    gains = nan_to_zero(model.per_class["recall"].value - baseline.per_class["recall"].value)
    if metric.is_macro_average:
        return gains
    if costs:
        return _compute_class_costs(baseline, costs) - _compute_class_costs(model, costs)
    if metric.label is not None:
        index = classes.index(metric.label)
        is_label = np.arange(len(gains)) == index
        fp_gains = _compute_column_rates(baseline, index) - _compute_column_rates(model, index)
        gains = np.where(is_label, gains * metric.penalizes_fn, fp_gains * metric.penalizes_fp)
    return gains * model.test_set.class_proportions


def _compute_label_contributions(
    model: ModelResult, baseline: ModelResult, metric: Metric
) -> Floats:
    """Return each label's gain in the rate behind a multi-label `metric`, weighted as it is."""
    if metric.attributed_to == "errors":
        error_rates, baseline_error_rates = (
            sum(result.confusion.class_counts.binary_counts[1:3]) / result.test_set.total_weight
            for result in (model, baseline)
        )
        return np.asarray((baseline_error_rates - error_rates) * (model.test_set.support > 0))
    rate = str(metric.attributed_to)
    gains = nan_to_zero(model.per_class[rate].value) - nan_to_zero(baseline.per_class[rate].value)
    if metric.label is not None:
        return np.where(np.array(model.test_set.labels) == metric.label, gains, 0.0)
    return gains if metric.is_macro_average else gains * model.test_set.class_proportions


def _compute_class_costs(model: ModelResult, costs: CostMatrix) -> Floats:
    """Return each true class's contribution to the mean cost per row."""
    matrix = model.confusion
    cell_costs = matrix.count * costs.get_costs(matrix.labels, matrix.actual, matrix.predicted)
    return sum_by_index(matrix.actual, cell_costs, len(matrix.labels)) / model.test_set.total_weight


def _compute_column_rates(model: ModelResult, class_index: int) -> Floats:
    """Return the proportion of each true class that is predicted as `class_index`."""
    matrix = model.confusion
    counts = matrix.count * (matrix.predicted == class_index)
    column = sum_by_index(matrix.actual, counts, len(matrix.labels))
    return nan_to_zero(divide_or_nan(column, model.test_set.support))
