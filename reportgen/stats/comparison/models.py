"""Comparisons between two models: overall, per class and row by row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from reportgen.contingency.table import (
    ContingencyTable,
    Floats,
    Ints,
    Mask,
    factorize_rows,
    sum_by_index,
)
from reportgen.stats import rates
from reportgen.stats.comparison.differences import (
    DifferenceTest,
    PairedError,
    combine_unpaired_margins,
    compare_measurements,
    compute_margins_of_error,
    shrink_pseudo_effect,
)
from reportgen.stats.estimate import ALPHA, EstimateArray, compute_mcnemar_p_value
from reportgen.stats.evaluation import Evaluation, FittedRun, MarginOfError
from reportgen.stats.intervals.jackknife import SamplingUnits, pair_repeats
from reportgen.stats.intervals.per_class import (
    ClassRateEstimator,
    PerClassEffects,
    RunCombination,
    compute_pseudo_effects,
)
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.metrics.registry import ClassificationTask
from reportgen.stats.rates import Rate, divide_or_nan, nan_to_zero, subtract_with_tolerance

_TOLERANCE = 1e-12
_CHUNK_SIZE = 50_000  # in cells

# Per class: a difference in a rate, its leave-one-out effects, and its pseudo-effects [G1, G2].
type _DifferenceEffects = tuple[Floats, PerClassEffects, list[Floats]]


class ComparedModels:
    """All models of a report, with one evaluation per test set."""

    def __init__(self, tables: Sequence[ContingencyTable], task: ClassificationTask) -> None:
        self.task = task
        self.evaluations = [Evaluation(table) for table in tables]
        self.evaluation_by_model = {
            model: evaluation
            for evaluation in self.evaluations
            for model in evaluation.source_table.keys_by_model
        }

    @property
    def is_paired(self) -> bool:
        """Whether all models share one test set."""
        return len(self.evaluations) == 1

    @property
    def has_same_classes(self) -> bool:
        """Whether all test sets have the same true classes."""
        return len({tuple(evaluation.table.actual_classes) for evaluation in self.evaluations}) == 1

    def select_pair(self, a: str, b: str) -> ComparedModels:
        """Return only the models `a` and `b` if that is faster, and otherwise `self`.

        The i.i.d. rows of two single-run models merge into far fewer cells than those of many.
        """
        evaluation = self.evaluations[0]
        can_merge = self.is_paired and evaluation.units.is_iid and not evaluation.table.runs
        if can_merge and len(self.evaluation_by_model) > 3:
            return ComparedModels([evaluation.table.select_models(a, b)], self.task)
        return self

    def compare_pairs(
        self, metric: Metric, pairs: Sequence[tuple[str, str]], comparison_count: int = 1
    ) -> list[DifferenceTest]:
        """Test `pairs` of models on `metric`, Bonferroni-adjusted for `comparison_count`."""
        measurements = {
            model: self.evaluation_by_model[model].measure(model, metric)
            for model in dict.fromkeys(model for pair in pairs for model in pair)
        }
        return compare_measurements(measurements, pairs, comparison_count)


@dataclass(frozen=True)
class PairedCounts:
    """McNemar's table: row counts by which of two models is correct, averaged over runs."""

    both_correct: int
    fixed: int  # only model a is correct
    broken: int  # only model b is correct
    both_incorrect: int
    mcnemar_p_value: float | None  # only for single runs on i.i.d. rows


@dataclass(frozen=True, eq=False)
class ModelComparison:
    """Model a minus model b, with unadjusted 95% intervals. Arrays have one element per class."""

    overall: DifferenceTest  # on the ranking metric
    paired_counts: PairedCounts | None  # None for different test sets
    recall_differences: EstimateArray  # NaN where recall is unchanged
    is_significant: Mask  # of `tested_differences`, Bonferroni-adjusted for the number of classes
    fixed: Floats  # row counts; NaN where recall is unchanged, and for different test sets
    broken: Floats
    # Multi-label tasks test F1, since predicting a label on every row raises its recall.
    f1_differences: EstimateArray | None = None

    @property
    def tested_rate(self) -> str:
        """The per-class metric that `is_significant` and `class_regression` refer to."""
        return "f1" if self.f1_differences else "recall"

    @property
    def tested_differences(self) -> EstimateArray:
        return self.f1_differences or self.recall_differences

    def swap_models(self) -> ModelComparison:
        """Return the same comparison for model b minus model a."""
        counts = self.paired_counts
        return ModelComparison(
            self.overall.swap_models(),
            counts and replace(counts, fixed=counts.broken, broken=counts.fixed),
            -self.recall_differences,
            self.is_significant,
            fixed=self.broken,
            broken=self.fixed,
            f1_differences=self.f1_differences and -self.f1_differences,
        )


@dataclass(frozen=True)
class PairwiseResult:
    """An unadjusted test of two models, and their discordant row counts if they are paired."""

    overall: DifferenceTest
    fixed: int | None  # only model a is correct
    broken: int | None  # only model b is correct


def build_model_comparison(models: ComparedModels, overall: DifferenceTest) -> ModelComparison:
    """Extend the test `overall` with its two models' per-class differences and row counts."""
    a, b = overall.a, overall.b
    models = models.select_pair(a, b)
    alphas, f1 = (ALPHA, ALPHA / len(models.task.actual_classes)), None
    recall, adjusted = compute_rate_differences(models, a, b, alphas)
    is_defined, has_changed = ~np.isnan(recall.value), np.abs(recall.value) > _TOLERANCE
    if models.task.task_type.tests_class_f1:
        f1, adjusted = compute_rate_differences(models, a, b, alphas, rates.f1)
        f1 = f1.keep_where(is_defined & (np.abs(f1.value) > _TOLERANCE))
    is_significant = is_defined & ((adjusted.low > 0) | (adjusted.high < 0))
    evaluation = models.evaluations[0]
    counts = _count_paired_outcomes(evaluation, a, b) if models.is_paired else None
    discordant = _count_discordant_by_class(evaluation.table, a, b) if counts else (np.nan, np.nan)
    fixed, broken = (np.where(has_changed, row_counts, np.nan) for row_counts in discordant)
    recall = recall.keep_where(has_changed)
    return ModelComparison(overall, counts, recall, is_significant, fixed, broken, f1)


def build_pairwise_results(
    models: ComparedModels, adjusted_tests: Sequence[DifferenceTest]
) -> tuple[PairwiseResult, ...]:
    """Return the unadjusted result of each pair of models in `adjusted_tests`."""
    tests = adjusted_tests
    if len(tests) > 1:
        metric = models.task.resolve_metric(tests[0].metric.key)
        tests = models.compare_pairs(metric, [(test.a, test.b) for test in tests])
    if not models.is_paired:
        return tuple(PairwiseResult(test, None, None) for test in tests)
    table, names = models.evaluations[0].table, list(models.evaluation_by_model)
    # Element (i, j) counts the rows on which model i is correct and model j is not.
    discordant = np.zeros((len(names), len(names)))
    for start in range(0, len(table.row_counts), _CHUNK_SIZE):
        chunk = table.take(slice(start, start + _CHUNK_SIZE))
        correct = np.array([chunk.compute_correct_rates(name) for name in names])
        discordant += (correct * chunk.row_counts) @ (1 - correct).T
    rounded = np.round(discordant / table.split_count).astype(np.int64).ravel().tolist()
    counts = dict(zip(product(names, names), rounded, strict=True))
    return tuple(
        PairwiseResult(test, counts[test.a, test.b], counts[test.b, test.a]) for test in tests
    )


def compute_rate_differences(
    models: ComparedModels,
    a: str,
    b: str,
    alphas: tuple[float, ...] = (ALPHA,),
    rate: Rate = rates.recall,
) -> list[EstimateArray]:
    """Return model `a`'s `rate` minus model `b`'s in every class, once per level in `alphas`.

    The intervals are those of `compare_measurements`, vectorized over the classes.
    """
    evaluation, evaluation_b = models.evaluation_by_model[a], models.evaluation_by_model[b]
    estimator_a = ClassRateEstimator(evaluation, a)
    estimator_b = ClassRateEstimator(evaluation_b, b)
    difference = estimator_a.compute_values(rate) - estimator_b.compute_values(rate)
    runs = evaluation.list_runs(a)
    if evaluation is evaluation_b and all(run.evaluation.units.supports_intervals for run in runs):
        if evaluation.is_resampled:
            error = _estimate_repeat_error(runs, evaluation.list_runs(b), rate)
        else:
            _, variance, pseudo_variance = _compare_runs(runs, evaluation.list_runs(b), rate)
            run_variances = tuple(
                estimator.compute_interval_components(rate).run_variance
                for model, estimator in ((a, estimator_a), (b, estimator_b))
                if not evaluation.is_single_run(model)
            )
            error = PairedError(evaluation.units, variance + pseudo_variance, run_variances)
        margins = [MarginOfError(margin, margin) for margin in map(error.compute_margin, alphas)]
    else:
        margins = [
            combine_unpaired_margins(
                compute_margins_of_error(estimator_a.estimate_rate(rate, alpha)),
                compute_margins_of_error(estimator_b.estimate_rate(rate, alpha)),
            )
            for alpha in alphas
        ]
    return [
        EstimateArray(difference, (difference - below).clip(-1), (difference + above).clip(max=1))
        for below, above in margins
    ]


def _estimate_repeat_error(
    runs_a: Sequence[FittedRun], runs_b: Sequence[FittedRun], rate: Rate
) -> PairedError:
    """Return the per-class error over resampling repeats, skipping those without the class."""
    by_repeat = [
        np.where(run_a.evaluation.table.support > 0, _compare_runs([run_a], [run_b], rate), np.nan)
        for run_a, run_b in pair_repeats(runs_a, runs_b)
    ]
    return PairedError.from_repeats(runs_a[0].evaluation.units, *np.swapaxes(by_repeat, 0, 1))


def _compare_runs(
    runs_a: Sequence[FittedRun], runs_b: Sequence[FittedRun], rate: Rate
) -> tuple[Floats, Floats, Floats]:
    """Return the difference between the means of runs on the same rows, its V and its G1² + G2²."""
    units = runs_a[0].evaluation.units
    if rate is rates.recall:
        recall_a, recall_b = (
            sum((units.table.is_recalled(run.key) for run in runs), 0.0) / len(runs)
            for runs in (runs_a, runs_b)
        )
        difference, effects, gains = _compute_recall_effects(units, np.subtract(recall_a, recall_b))
    else:
        difference, effects, gains = _compute_rate_effects(runs_a, runs_b, rate)
    if units.cell_to_group is not None:
        squares, fourth_powers = effects.sum_centered_powers(2), effects.sum_centered_powers(4)
        moments = effects.max_deviation, squares, fourth_powers
        gains = [shrink_pseudo_effect(gain, *moments, units.class_unit_counts) for gain in gains]
    return difference, effects.variance, gains[0] ** 2 + gains[1] ** 2


def _compute_rate_effects(
    runs_a: Sequence[FittedRun], runs_b: Sequence[FittedRun], rate: Rate
) -> _DifferenceEffects:
    """Return the effects on the mean `rate` of `runs_a` minus that of `runs_b`."""
    runs = [run.replicates for run in (*runs_a, *runs_b)]
    weights = np.array([1 / len(runs_a)] * len(runs_a) + [-1 / len(runs_b)] * len(runs_b))
    difference = weights @ [nan_to_zero(rate(run.confusion.class_counts)) for run in runs]
    run_effects = [PerClassEffects.from_replicates(run, rate) for run in runs]
    effects = RunCombination(runs, weights.tolist()).combine_effects(run_effects)
    gains, losses = np.swapaxes([compute_pseudo_effects(run, rate) for run in runs], 0, 1)
    weights_a, weights_b = weights.clip(0), (-weights).clip(0)
    gain_a, gain_b = weights_a @ gains + weights_b @ losses, weights_b @ gains + weights_a @ losses
    return difference, effects, [gain_a, gain_b]


def _compute_recall_effects(units: SamplingUnits, gain: Floats) -> _DifferenceEffects:
    """Return the effects on a difference in recall, in one pass: only a class's rows affect it.

    `gain` is how much more often model a than model b recalls each entry of `actual_labels`.
    """
    table, support = units.table, units.table.support
    cell, label = table.actual_labels
    cell_weight = table.total_weight[cell]
    class_gain = sum_by_index(label, cell_weight * gain, len(table.labels))
    difference = nan_to_zero(divide_or_nan(class_gain, support))

    # One entry per unit and class: the unit's weight in the class, and its weighted gain.
    if units.cell_to_group is None:
        unit: Ints = np.arange(len(units.multiplicity))[cell]
        weight, gain = units.weight[cell], units.weight[cell] * gain
    else:
        group = units.cell_to_group[cell]
        inverse, unique = factorize_rows([group, label])
        weight = sum_by_index(inverse, cell_weight, len(unique))
        gain = sum_by_index(inverse, cell_weight * gain, len(unique))
        unit, label = group[unique], label[unique]
    remaining = subtract_with_tolerance(support[label], weight)
    values = divide_or_nan(difference[label] * weight - gain, remaining)
    values = np.where(remaining > 0, values, -difference[label])
    effects = PerClassEffects(units, unit, label, values, units.multiplicity)

    leverage = nan_to_zero(divide_or_nan(units.pseudo_weights, support + units.pseudo_weights))
    return difference, effects, [leverage * (1 - difference), leverage * (1 + difference)]


def _count_discordant_by_class(table: ContingencyTable, a: str, b: str) -> list[Floats]:
    """Return the rows per class that only model `a` recalls, and those that only `b` recalls."""
    cell, label = table.actual_labels
    recall_a, recall_b = table.compute_recalled_rates(a), table.compute_recalled_rates(b)
    row_counts = table.row_counts[cell]
    discordant = row_counts * recall_a * (1 - recall_b), row_counts * recall_b * (1 - recall_a)
    sums = (sum_by_index(label, counts, len(table.labels)) for counts in discordant)
    return [np.round(total / table.split_count) for total in sums]


def _count_paired_outcomes(evaluation: Evaluation, a: str, b: str) -> PairedCounts:
    table = evaluation.table
    row_counts = table.row_counts / table.split_count
    correct_a, correct_b = map(table.compute_correct_rates, (a, b))
    both, fixed, broken, neither = (
        round(float(row_counts @ (outcome_a * outcome_b)))
        for outcome_a in (correct_a, 1 - correct_a)
        for outcome_b in (correct_b, 1 - correct_b)
    )
    is_testable = evaluation.units.is_iid and all(map(evaluation.is_single_run, (a, b)))
    p_value = compute_mcnemar_p_value(fixed, broken) if is_testable else None
    return PairedCounts(both, fixed, broken, neither, p_value)
