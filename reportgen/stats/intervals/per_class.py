"""Confidence intervals for a rate, such as recall, vectorized over all classes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
lazy from scipy import sparse

from reportgen.contingency.table import Floats, Ints, factorize_rows, sum_by_index
from reportgen.labels.classes import BinaryClasses
from reportgen.stats import rates
from reportgen.stats.confusion import ConfusionMatrix
from reportgen.stats.estimate import ALPHA, BinomialProportion, EstimateArray
from reportgen.stats.evaluation import Evaluation
from reportgen.stats.intervals.jackknife import (
    FloatOrArray,
    IntervalComponents,
    RunVariance,
    SamplingUnits,
    average_over_runs,
)
from reportgen.stats.intervals.replicates import JackknifeReplicates
from reportgen.stats.metrics.classification import CLASS_RATES
from reportgen.stats.rates import (
    ClassCounts,
    Rate,
    divide_or_nan,
    nan_to_zero,
    subtract_with_tolerance,
)

_RATES = frozendict(
    {key: rate.formula for key, rate in CLASS_RATES.items() if isinstance(rate.formula, Rate)}
)


def estimate_class_rates(
    evaluation: Evaluation, model: str, rate_keys: Iterable[str], binary: BinaryClasses | None
) -> dict[str, EstimateArray]:
    """Return each rate in `rate_keys` for every class of `model`, with 95% intervals."""
    estimator = ClassRateEstimator(evaluation, model)
    estimates = {key: estimator.estimate_rate(_RATES[key]) for key in rate_keys}
    if binary:
        _set_binary_specificity(estimates, evaluation.table.labels, binary)
    return estimates


def estimate_iid_class_rates(
    matrices: Sequence[ConfusionMatrix], rate_keys: Iterable[str], binary: BinaryClasses | None
) -> list[dict[str, EstimateArray]]:
    """Return `estimate_class_rates` for many single-run `matrices` of i.i.d. rows in one pass."""
    sizes = [len(matrix.labels) for matrix in matrices]
    counts = ClassCounts(
        np.concatenate([matrix.class_counts.tp for matrix in matrices]),
        np.concatenate([matrix.class_counts.actual for matrix in matrices]),
        np.concatenate([matrix.class_counts.predicted for matrix in matrices]),
        np.repeat([matrix.class_counts.total for matrix in matrices], sizes),
    )
    batched = {key: _estimate_binomial_rate(counts, _RATES[key], ALPHA) for key in rate_keys}
    results = []
    for matrix, (start, stop) in zip(matrices, pairwise([0, *accumulate(sizes)]), strict=True):
        estimates = {key: array.take(slice(start, stop)) for key, array in batched.items()}
        if binary:
            _set_binary_specificity(estimates, matrix.labels, binary)
        results.append(estimates)
    return results


class ClassRateEstimator:
    """The per-class rates of one model, averaged over its runs."""

    def __init__(self, evaluation: Evaluation, model: str) -> None:
        self._evaluation, self._is_single_run = evaluation, evaluation.is_single_run(model)
        self._runs = [run.replicates for run in evaluation.list_runs(model)]

    def compute_values(self, rate: Rate) -> Floats:
        """Return `rate` for every class, or NaN where it is undefined in all runs."""
        by_run = np.array([rate(run.confusion.class_counts) for run in self._runs])
        if self._evaluation.table.normalization == "recalls" and rate is not rates.recall:
            return np.full(by_run.shape[1], np.nan)
        mean = average_over_runs([_compute_run_rate(run, rate) for run in self._runs])
        return np.where(np.isnan(by_run).all(axis=0), np.nan, np.minimum(mean, 1.0))

    def estimate_rate(self, rate: Rate, alpha: float = ALPHA) -> EstimateArray:
        """Return `rate` for every class, with intervals at level `alpha`.

        They are Clopper-Pearson intervals for a single run on i.i.d. rows, and otherwise jackknife.
        """
        values, units = self.compute_values(rate), self._runs[0].units
        if not all(run.units.supports_intervals for run in self._runs):
            return EstimateArray(values, *np.full((2, len(values)), np.nan))
        if self._is_single_run and units.is_iid:
            return _estimate_binomial_rate(self._runs[0].confusion.class_counts, rate, alpha)
        low, high = self.compute_interval_components(rate).compute_interval(units, alpha)
        return EstimateArray(values, low.clip(0, 1), high.clip(0, 1))

    def compute_interval_components(self, rate: Rate) -> IntervalComponents:
        """Return the terms of the jackknife interval of `rate`, with one element per class."""
        run_effects = [PerClassEffects.from_replicates(run, rate) for run in self._runs]
        by_run = [
            IntervalComponents(
                _compute_run_rate(run, rate), effects.variance, *compute_pseudo_effects(run, rate)
            )
            for run, effects in zip(self._runs, run_effects, strict=True)
        ]
        if self._evaluation.is_resampled:
            return IntervalComponents.average_repeats(by_run)
        if self._is_single_run:
            return by_run[0]
        values, variances, gains, losses = np.array([run[:4] for run in by_run]).swapaxes(0, 1)
        variance = self._mean_combination.combine_effects(run_effects).variance
        run_variance = RunVariance.from_seeds(nan_to_zero(values), variances, variance)
        value, gain, loss = map(average_over_runs, (values, gains, losses))
        return IntervalComponents(value, variance, gain, loss, run_variance=run_variance)

    @cached_property
    def _mean_combination(self) -> RunCombination:
        return RunCombination(self._runs, [1 / len(self._runs)] * len(self._runs))


@dataclass(frozen=True, eq=False)
class PerClassEffects:
    """The leave-one-out effects d on a rate, as a sparse matrix of units by classes.

    If `slope` is set, a unit of weight W adds `slope` · W to its effect on every class.
    """

    units: SamplingUnits
    unit: Ints
    label: Ints
    values: Floats
    multiplicity: Floats  # the number of identical units for each index in `unit`
    slope: Floats | None = None

    @classmethod
    def from_replicates(cls, replicates: JackknifeReplicates, rate: Rate) -> PerClassEffects:
        """Return each unit's effects on `rate` in its true and predicted classes."""
        units, entries = replicates.units, replicates.removal_entries
        counts, multiplicity = replicates.confusion.class_counts, replicates.removal_multiplicity
        observed, label = nan_to_zero(rate(counts)), replicates.entry_label[entries]
        unit = replicates.entry_replicate[entries] - replicates.removal_replicates.start
        effects = nan_to_zero(rate(replicates.entry_counts)[entries]) - observed[label]
        effects /= replicates.units_removed[unit]
        if rate is not rates.specificity:
            return cls(units, unit, label, effects, multiplicity)

        def sum_over_other_units(unit_values: Floats) -> Floats:
            affected = sum_by_index(label, multiplicity[unit] * unit_values[unit], len(observed))
            return subtract_with_tolerance(float(units.multiplicity @ unit_values), affected)

        # Any other unit has only true negatives, so d = -W(1-θ) / (negatives - W). Using their
        # typical W in the denominator avoids a pass over all units for each class.
        weights, squares = map(sum_over_other_units, (units.weight, units.weight**2))
        typical_weight = nan_to_zero(divide_or_nan(squares, weights))
        negatives = subtract_with_tolerance(rate.count_trials(counts), typical_weight)
        slope = -nan_to_zero(divide_or_nan(1 - observed, negatives))
        effects -= slope[label] * units.weight[unit]
        return cls(units, unit, label, effects, multiplicity, slope)

    @property
    def variance(self) -> Floats:
        """The jackknife variance of each class's rate."""
        units, squares = self.units, self.sum_centered_powers(2)
        if self.slope is not None:
            deviation = units.weight - units.multiplicity @ units.weight / units.sample_size
            cross = self._sum_by_class(self.values * deviation[self.unit])
            squares += self.slope * (2 * cross + self.slope * (units.multiplicity @ deviation**2))
        return np.maximum((units.sample_size - 1) / units.sample_size * squares, 0.0)

    @property
    def max_deviation(self) -> Floats:
        """The largest |d - mean| of any unit, per class."""
        maxima: Floats = np.abs(self._mean) * (self._unaffected_count > 0)
        deviations = np.abs(self._centered) * (self.multiplicity[self.unit] > 0)
        np.maximum.at(maxima, self.label, deviations)
        return maxima

    def sum_centered_powers(self, power: int) -> Floats:
        """Return Σ(d - mean)^`power` over all units, per class."""
        unaffected = self._unaffected_count * (-self._mean) ** power
        return self._sum_by_class(self._centered**power) + unaffected

    @cached_property
    def _mean(self) -> Floats:
        return self._sum_by_class(self.values) / self.units.sample_size

    @property
    def _centered(self) -> Floats:
        return self.values - self._mean[self.label]

    @cached_property
    def _unaffected_count(self) -> Floats:
        """The number of units without an entry, per class."""
        return self.units.sample_size - self._sum_by_class(1.0)

    def _sum_by_class(self, entry_values: FloatOrArray) -> Floats:
        weighted = self.multiplicity[self.unit] * entry_values
        return sum_by_index(self.label, weighted, len(self.units.table.labels))


class RunCombination:
    """A linear combination of runs on the same units, such as a mean or a difference of means."""

    def __init__(self, runs: Sequence[JackknifeReplicates], weights: Sequence[float]) -> None:
        self._units, self._weights = runs[0].units, weights
        units = np.arange(len(self._units.multiplicity))
        offsets = np.cumsum([0] + [len(run.removal_multiplicity) for run in runs])
        removals = [units if run.unit_to_removal is None else run.unit_to_removal for run in runs]
        columns = (np.stack(removals, axis=1) + offsets[:-1]).ravel()
        entries = np.tile(weights, len(units)), columns, len(runs) * np.arange(len(units) + 1)
        # Row u has each run's weight in the column of the replicate that removes unit u.
        self._matrix = sparse.csr_array(entries, (len(units), offsets[-1]))

    def combine_effects(self, run_effects: Sequence[PerClassEffects]) -> PerClassEffects:
        """Return the weighted sum of `run_effects`, unit by unit."""
        units, width = self._units, len(self._units.table.labels)
        matrices = [
            sparse.csr_array((run.values, (run.unit, run.label)), (len(run.multiplicity), width))
            for run in run_effects
        ]
        total = (self._matrix @ sparse.vstack(matrices, format="csr")).tocoo()
        slopes = [run.slope for run in run_effects if run.slope is not None]
        slope = np.dot(self._weights, slopes) if slopes else None
        return PerClassEffects(units, total.row, total.col, total.data, units.multiplicity, slope)


def compute_pseudo_effects(replicates: JackknifeReplicates, rate: Rate) -> tuple[Floats, Floats]:
    """Return each class's largest gain and largest loss in `rate` from one pseudo-observation.

    The candidates are the heaviest pseudo-observations that are a TP, TN, FN or FP of the class.
    """
    counts, pseudo = replicates.confusion.class_counts, replicates.units.pseudo_observations
    weights = replicates.units.pseudo_weights
    ascending = np.sort(np.append(weights, 0.0))
    tn_weights = np.where(weights == ascending[-1], ascending[-2], ascending[-1])
    fp_weights = np.zeros(len(weights) + 1)  # with the sentinel label
    np.maximum.at(fp_weights, pseudo.incorrect_prediction, pseudo.weight)

    def compute_effect(
        tp: FloatOrArray = 0, fn: FloatOrArray = 0, fp: FloatOrArray = 0, tn: FloatOrArray = 0
    ) -> Floats:
        actual, predicted = counts.actual + tp + fn, counts.predicted + tp + fp
        augmented = ClassCounts(counts.tp + tp, actual, predicted, counts.total + tp + fn + fp + tn)
        return nan_to_zero(rate(augmented)) - nan_to_zero(rate(counts))

    gain = np.maximum(compute_effect(tp=weights), compute_effect(tn=tn_weights))
    loss = np.maximum(-compute_effect(fn=weights), -compute_effect(fp=fp_weights[:-1]))
    return np.maximum(gain, 0.0), np.maximum(loss, 0.0)


def _compute_run_rate(replicates: JackknifeReplicates, rate: Rate) -> Floats:
    """Return `rate` per class, where 0/0 is 0 for a class with support and otherwise NaN."""
    counts = replicates.confusion.class_counts
    return np.where(counts.actual > 0, nan_to_zero(rate(counts)), rate(counts))


def _estimate_binomial_rate(counts: ClassCounts, rate: Rate, alpha: float) -> EstimateArray:
    """Return `rate` per class, with Clopper-Pearson intervals at level `alpha`."""
    # The beta quantile is slow and many classes have equal counts, so deduplicate them first.
    successes, trials = rate.count_successes(counts), rate.count_trials(counts)
    codes = (np.unique(array, return_inverse=True)[1] for array in (successes, trials))
    inverse, unique = factorize_rows(codes)
    low, high = BinomialProportion(rate, successes[unique], trials[unique]).compute_interval(alpha)
    return EstimateArray(np.minimum(rate(counts), 1.0), low[inverse], high[inverse])


def _set_binary_specificity(
    estimates: dict[str, EstimateArray], labels: Sequence[str], binary: BinaryClasses
) -> None:
    """Set each class's specificity to the other's recall, since an unknown label is not a TN."""
    pair = [labels.index(binary.positive), labels.index(binary.negative)]
    recall, specificity = estimates["recall"].take(np.array(pair[::-1])), estimates["specificity"]
    specificity.value[pair] = recall.value
    specificity.low[pair], specificity.high[pair] = recall.low, recall.high
