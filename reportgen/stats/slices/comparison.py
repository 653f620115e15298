"""Significance tests on slices: against the remaining rows, and between two models.

A slice is weak for a model if it is significantly worse than the remaining rows, and a test
stratified by class shows that its class distribution is not the only cause.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import special

from reportgen.contingency.table import (
    ContingencyTable,
    Floats,
    Ints,
    Mask,
    factorize_rows,
    sum_by_index,
)
from reportgen.labels.normalization import make_natural_sort_key
from reportgen.labels.ordinal_scale import OrdinalScale
from reportgen.stats.comparison.differences import DifferenceTest, DifferenceTester
from reportgen.stats.comparison.models import ComparedModels
from reportgen.stats.confusion import ConfusionMatrix
from reportgen.stats.estimate import ALPHA, Estimate
from reportgen.stats.evaluation import Evaluation
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.metrics.registry import ClassificationTask
from reportgen.stats.rates import divide_or_nan, nan_to_zero
from reportgen.stats.results import ModelResult
from reportgen.stats.slices.results import SliceEvaluator

MIN_RELATIVE_DIFFERENCE = 0.01  # as a fraction of `Metric.scale`

# A weak-slice test is a pass over all cells. A model's worst slices are always tested, and further
# ones while the passes stay within the budget.
_MIN_WEAK_SLICE_TESTS = 20
_CELL_BUDGET = 30_000_000
_MAX_REGRESSION_TESTS = 20

# By (column, value) and then by model: the slice minus the remaining rows, for weak slices only.
type WeakSliceTests = dict[tuple[str, str], dict[str, DifferenceTest]]


@dataclass(frozen=True)
class SliceResult:
    """The results of every model on the rows in which `column` has `value`."""

    column: str
    value: str
    models: tuple[ModelResult, ...]
    weak_models: tuple[str, ...]  # the models for which this slice is weak


def compute_slice_results(
    models: ComparedModels, metrics: Collection[Metric], rank_by: Metric
) -> tuple[list[SliceResult], WeakSliceTests]:
    """Return every slice's results, by column and in natural order, and the weak slices' tests.

    The tests are Bonferroni-adjusted for all models and slices.
    """
    columns, task = list(models.evaluations[0].source_table.slices), models.task
    evaluator = SliceEvaluator(task, metrics, shown={rank_by.key, *task.slice_metric_keys})
    # Lazy results outlive this call, so they must not refer to the caller's arrays.
    get_table = cache(lambda source: replace(source.source_table, slices={}).copy_input_arrays())
    partitions = [
        _Partition(evaluation, get_table(evaluation), column, task, evaluator, rank_by)
        for column in columns
        for evaluation in models.evaluations
    ]
    test_count = sum(len(results) for part in partitions for results in part.results.values())
    by_slice: dict[tuple[str, str], list[ModelResult]] = defaultdict(list)
    weak: WeakSliceTests = defaultdict(dict)
    for partition in partitions:
        for value, results in partition.results.items():
            by_slice[partition.column, value] += results
        for value, model, test in partition.iter_weak_slices(test_count):
            weak[partition.column, value][model] = test
    keys = sorted(by_slice, key=lambda key: (columns.index(key[0]), make_natural_sort_key(key[1])))
    return [SliceResult(*key, tuple(by_slice[key]), tuple(weak.get(key, ()))) for key in keys], weak


def find_slice_regressions(
    models: ComparedModels, slices: Sequence[SliceResult], rank_by: Metric, a: str, b: str
) -> Iterator[tuple[SliceResult, DifferenceTest]]:
    """Yield the `slices` on which model `a` is significantly worse than `b`, with their tests.

    The tests are paired, and Bonferroni-adjusted for all `slices`. Only the 20 largest regressions
    by size · √rows are tested, and none if the test sets differ.
    """
    if not models.is_paired:
        return
    table, candidates = models.evaluations[0].source_table, []
    for result in slices:
        by_name = {model.name: model for model in result.models}
        metric = select_slice_metric([by_name[a], by_name[b]], table, rank_by, models.task)
        value_a, value_b = (by_name[name].get_value(metric.key) or 0 for name in (a, b))
        regression = metric.sign * (value_b - value_a) / metric.scale
        if regression >= MIN_RELATIVE_DIFFERENCE:
            priority = regression * math.sqrt(by_name[a].test_set.row_count or 0)
            candidates.append((priority, result, metric))

    candidates.sort(key=lambda candidate: -candidate[0])
    pair_table = table.select_models(a, b)
    for _, result, metric in candidates[:_MAX_REGRESSION_TESTS]:
        column = table.slices[result.column]
        evaluation = Evaluation(pair_table.take(column.codes == column.values.index(result.value)))
        tester = DifferenceTester({name: evaluation.measure(name, metric) for name in (a, b)})
        if (test := tester.compare_pair(a, b, len(slices))).a_is_worse:
            yield result, test


def select_slice_metric(
    results: Sequence[ModelResult],
    table: ContingencyTable,
    rank_by: Metric,
    task: ClassificationTask,
) -> Metric:
    """Return `rank_by` if the slice has intervals and all classes of `table`, else a fallback."""
    class_count = len(results[0].test_set.actual_classes)
    has_intervals = all(result.metrics[rank_by.key].low is not None for result in results)
    can_rank = class_count == len(table.actual_classes) and has_intervals
    return rank_by if can_rank else task.get_fallback_metric(class_count)


def is_worse_within_classes(
    table: ContingencyTable,
    in_slice: Mask,
    model: str,
    alpha: float,
    scale: OrdinalScale | None = None,
) -> bool:
    """Return whether `model` is significantly worse on the cells `in_slice`, stratified by class.

    Either the Mantel-Haenszel test or one class's Bonferroni-adjusted likelihood-ratio test must
    reject at `alpha`. On an ordinal `scale`, a prediction is correct by 1 - its relative distance.
    """
    correct, label_count = table.compute_recalled_rates(model), len(table.labels)
    if table.label_sets:
        table, in_slice, correct = _explode_labels(table, in_slice, model, correct)
    elif scale:
        distance = _count_error_steps(table, model, scale) * scale.step
        correct = 1 - np.minimum(distance / max(scale.span, scale.step), 1)
    # One 2x2 table per class: (outside, inside) by (incorrect, correct).
    stratum = 2 * table.actual.astype(np.intp) + in_slice
    columns = [
        sum_by_index(stratum, table.total_weight * outcome, 2 * label_count)
        for outcome in (1 - correct, correct)
    ]
    observed = np.stack(columns, axis=1).reshape(-1, 2, 2)
    sides, outcomes = _normalize_rows(observed.sum(axis=2)), _normalize_rows(observed.sum(axis=1))
    expected = table.support[:, None, None] * sides[:, :, None] * outcomes[:, None, :]
    excess = (observed - expected)[:, 1, 1]
    residual = correct - outcomes[table.actual, 1]
    variance, variance_of_sum = _estimate_excess_variances(table, in_slice, residual, sides[:, 1])
    if variance_of_sum > 0 and excess.sum() < special.ndtri(alpha / 2) * np.sqrt(variance_of_sum):
        return True

    # Unlike excess / √variance, the likelihood ratio is reliable for a class with a single error.
    deviance = 2 * special.kl_div(observed, expected).sum(axis=(1, 2))
    iid_variance = table.support * sides.prod(axis=1) * outcomes.prod(axis=1)
    chi_squared = deviance * nan_to_zero(divide_or_nan(iid_variance, variance))
    critical_value = special.ndtri(alpha / 2 / len(table.actual_classes))
    return bool(np.any((excess < 0) & (chi_squared > critical_value**2)))


class _Partition:
    """One test set, partitioned into slices by the values of one column."""

    def __init__(
        self,
        overall: Evaluation,
        table: ContingencyTable,
        column: str,
        task: ClassificationTask,
        evaluator: SliceEvaluator,
        rank_by: Metric,
    ) -> None:
        self._overall, self._table, self.column = overall, table, column
        self._task, self._evaluator, self._rank_by = task, evaluator, rank_by
        slices = overall.source_table.slices[column].iter_cells_by_value()
        self._cells = {value: cells for value, cells in slices if table.total_weight[cells].any()}
        results = evaluator.iter_results(table, list(self._cells.values()))
        self.results = dict(zip(self._cells, results, strict=True))

    def iter_weak_slices(self, test_count: int) -> Iterator[tuple[str, str, DifferenceTest]]:
        """Yield (value, model, test) for each weak slice, Bonferroni-adjusted for `test_count`."""
        if len(self.results) < 2:
            return
        for model_index, model in enumerate(self._table.keys_by_model):
            # The rows of one model merge into far fewer cells than those of all models.
            table = self._table.select_models(model)
            if not self._rank_by.needs_scores:
                merged, inverse = table.merge_cells_with_inverse()
            else:  # merging drops the scores
                merged, inverse = table, np.arange(len(table.row_counts))
            cell_count = len(merged.row_counts)
            for value in self._iter_candidates(model_index, model, cell_count):
                cells = self._cells[value]
                slice_rows = sum_by_index(inverse[cells], table.row_counts[cells], cell_count)
                split_table, in_slice = _split_cells(merged, slice_rows.astype(np.int64))
                if test := self._test_slice(model, split_table, in_slice, test_count):
                    yield value, model, test

    def _iter_candidates(self, model_index: int, model: str, cell_count: int) -> Iterator[str]:
        """Yield the values whose slices may be weak for `model`, worst first, within the budget."""
        measure_overall = cache(lambda metric: self._overall.measure(model, metric).value)
        confusion, deficits = self._overall.compute_confusion_matrix(model), {}
        for value, results in self.results.items():
            result = results[model_index]
            metric = select_slice_metric([result], self._overall.table, self._rank_by, self._task)
            estimate = result.metrics[metric.key]
            deficits[value] = _compute_deficit(estimate, measure_overall(metric), metric)
        max_tests = max(_MIN_WEAK_SLICE_TESTS, _CELL_BUDGET // cell_count)
        worst_values = sorted(deficits, key=deficits.__getitem__, reverse=True)[:max_tests]
        for rank, value in enumerate(worst_values):
            # A slice whose interval contains the remaining rows' value cannot be weak. The larger
            # the slice, the further that value is from the overall one.
            fraction = 0.0
            if rank < _MIN_WEAK_SLICE_TESTS and deficits[value] > 0:
                fraction = _find_max_fraction(self.results[value][model_index].confusion, confusion)
            if deficits[value] > 1 - fraction:
                yield value

    def _test_slice(
        self, model: str, table: ContingencyTable, in_slice: Mask, test_count: int
    ) -> DifferenceTest | None:
        """Return the test of the cells `in_slice` minus the rest, or None if they are not weak."""
        inside = self._evaluator.evaluate(table.take(in_slice))
        rest = self._evaluator.evaluate(table.take(~in_slice))
        test = self._compare_with_rest(model, inside, rest, test_count)
        min_difference = MIN_RELATIVE_DIFFERENCE * test.metric.scale
        if not test.a_is_worse or abs(test.difference.value or 0) < min_difference:
            return None
        is_weak = test.metric.ignores_class_mix or is_worse_within_classes(
            table, in_slice, model, ALPHA / test_count, self._task.ordinal_scale
        )
        return test if is_weak else None

    def _compare_with_rest(
        self, model: str, inside: Evaluation, rest: Evaluation, test_count: int
    ) -> DifferenceTest:
        """Test the ranking metric if both have all classes and it is testable, else a fallback."""

        def compare_on(metric: Metric) -> DifferenceTest:
            values = {"slice": inside.measure(model, metric), "rest": rest.measure(model, metric)}
            return DifferenceTester(values).compare_pair("slice", "rest", test_count)

        class_count = min(len(inside.table.actual_classes), len(rest.table.actual_classes))
        if class_count == len(self._overall.table.actual_classes):
            test = compare_on(self._rank_by)
            if test.p_value is not None:
                return test
        return compare_on(self._task.get_fallback_metric(class_count))


def _split_cells(table: ContingencyTable, slice_rows: Ints) -> tuple[ContingencyTable, Mask]:
    """Split each cell into its `slice_rows` and the rest. Return the table and the slice's mask."""
    row_counts = np.concatenate([slice_rows, table.row_counts - slice_rows])
    nonempty, cell_count = np.flatnonzero(row_counts), len(table.row_counts)
    split_table = replace(table.take(nonempty % cell_count), row_counts=row_counts[nonempty])
    return split_table, nonempty < cell_count


def _find_max_fraction(subset: ConfusionMatrix, overall: ConfusionMatrix) -> float:
    """Return the largest fraction that `subset` has of all rows or of any row or column sum."""
    label_to_index = {label: index for index, label in enumerate(overall.labels)}
    indices = [label_to_index[label] for label in subset.labels]
    counts, totals = subset.class_counts, overall.class_counts
    actual = divide_or_nan(counts.actual, totals.actual[indices])
    predicted = divide_or_nan(counts.predicted, totals.predicted[indices])
    return float(max(nan_to_zero(np.array([actual, predicted])).max(), counts.total / totals.total))


def _compute_deficit(estimate: Estimate, overall: float, metric: Metric) -> float:
    """Return how much worse `estimate` is than `overall`, in units of its margin of error."""
    value, low, high = estimate.value, estimate.low, estimate.high
    if value is None or low is None or high is None:
        return 0.0
    margin = high - value if metric.higher_is_better else value - low
    return metric.sign * (overall - value) / margin if margin > 0 else 0.0


def _count_error_steps(table: ContingencyTable, model: str, scale: OrdinalScale) -> Floats:
    """Return each cell's absolute error in steps of `scale`, averaged over the runs of `model`."""
    predictions = (table.predicted[key] for key in table.keys_by_model[model])
    steps = (scale.to_steps(table.labels, table.actual, predicted) for predicted in predictions)
    errors: Floats = np.mean([np.abs(actual - predicted) for actual, predicted in steps], axis=0)
    return errors


def _explode_labels(
    table: ContingencyTable, in_slice: Mask, model: str, recalled: Floats
) -> tuple[ContingencyTable, Mask, Floats]:
    """Return a multi-label `table` as single-label, with the new cells' mask and correct rates.

    A row appears once per true label, and once as NO_LABEL: correct if it has no false positive.
    """
    assert table.label_sets
    (cell, label), all_cells = table.actual_labels, np.arange(len(table.actual))
    has_no_false_positive = [
        sum_by_index(all_cells[cell], table.is_recalled(key), len(all_cells))
        == table.label_sets.sizes[table.predicted[key]]
        for key in table.keys_by_model[model]
    ]
    cells = np.append(all_cells[cell], all_cells)
    classes = np.append(label, np.full(len(all_cells), table.label_sets.empty_code))
    exploded = replace(table, predicted={}, scores={}, slices={}, label_sets=None).take(cells)
    correct = np.append(recalled, np.mean(has_no_false_positive, axis=0))
    return replace(exploded, actual=classes), in_slice[cells], correct


def _normalize_rows(matrix: Floats) -> Floats:
    return nan_to_zero(divide_or_nan(matrix, matrix.sum(axis=1, keepdims=True)))


def _estimate_excess_variances(
    table: ContingencyTable, in_slice: Mask, residual: Floats, slice_fraction: Floats
) -> tuple[Floats, float]:
    """Return the variance of the slice's excess of correct rows per class, and of their sum.

    `residual` is per cell, and `slice_fraction` is the fraction of each class in the slice.
    """
    # One entry per unit, class and side of the slice.
    label, count, design_effect = table.actual, table.row_counts, 1.0
    weight = np.ones(len(count)) if table.row_weights is None else table.row_weights
    residual = weight * residual
    if table.group is not None:
        inverse, unique = factorize_rows([table.group, in_slice.astype(np.intp), label])
        weight = sum_by_index(inverse, count * weight, len(unique))
        residual = sum_by_index(inverse, count * residual, len(unique))
        label, in_slice, count = label[unique], in_slice[unique], np.ones_like(unique)
        # The residuals of one group tend to be positively correlated across classes.
        entry_to_group, groups = factorize_rows([table.group[unique]])
        group_residual = sum_by_index(entry_to_group, residual, len(groups))
        inflation = divide_or_nan(group_residual @ group_residual, residual @ residual)
        design_effect = max(1.0, float(nan_to_zero(inflation)))

    def sum_squares(values: Floats) -> Floats:
        return sum_by_index(label, count * values**2, len(table.labels))

    # The outcome variance is pooled over both sides, since a small slice may underestimate it.
    outcome_variance = nan_to_zero(divide_or_nan(sum_squares(residual), sum_squares(weight)))
    leverage = in_slice - slice_fraction[label]
    # A side with few units rarely includes its heaviest, so assume at least typical weights.
    typical = slice_fraction * (1 - slice_fraction) * sum_squares(weight)
    variance = outcome_variance * np.maximum(sum_squares(weight * leverage), typical)
    variance *= table.split_count  # all splits may contain the same rows
    return variance, design_effect * float(variance.sum())
