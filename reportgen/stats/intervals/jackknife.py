"""The leave-one-out jackknife, widened by pseudo-observations and by the variance between runs.

An ordinary jackknife sees only the errors that occurred, so a class without errors appears certain.
This one also adds the effect of a pseudo-observation: one more row, predicted correctly or not.
Metrics are oriented, that is, negated if lower is better. docs/methods.md defines the symbols:
θ (metric), d (leave-one-out effect), V (variance), b (bias), and U, I and X (the terms for runs).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from reportgen.contingency.table import (
    ContingencyTable,
    Floats,
    Ints,
    LabelEntries,
    factorize_rows,
    sum_by_index,
)
from reportgen.stats.rates import divide_or_nan, nan_to_zero

type FloatOrArray = Floats | float

# Folds are trained on each other's rows, which adds variance that the jackknife cannot observe.
CROSS_VALIDATION_INFLATION = 2

# A class with few units rarely includes its heaviest, so its pseudo-observation gets more weight.
# This is the smallest integer that gave a rare class in groups enough coverage in simulation.
_SMALL_SAMPLE_WEIGHT_FACTOR = 4


@dataclass(frozen=True, eq=False)
class PseudoObservations:
    """Hypothetical rows of class `actual`, predicted correctly or as `incorrect_prediction`."""

    actual: Ints
    incorrect_prediction: Ints
    weight: Floats


class SamplingUnits:
    """The independent units of a table: its groups if it has any, and otherwise its rows.

    Identical rows share an array element, and `multiplicity` is the number of units per element.
    `is_iid` means that the units are rows without weights.
    """

    def __init__(self, table: ContingencyTable) -> None:
        self.table = table
        self.is_iid = table.row_weights is None and table.group is None
        self.cell_to_group: Ints | None = None
        if table.group is not None:
            self.cell_to_group, groups = factorize_rows([table.group])
            self.weight = sum_by_index(self.cell_to_group, table.total_weight, len(groups))
            self.multiplicity = (self.weight > 0).astype(np.float64)
        elif table.row_weights is not None:
            self.weight = table.row_weights
            self.multiplicity = np.where(self.weight > 0, table.row_counts, 0.0)
        else:
            self.weight = np.broadcast_to(1.0, len(table.row_counts))
            self.multiplicity = table.total_weight
        self.sample_size = float(self.multiplicity.sum())
        self.test_set_sizes: FloatOrArray = self.sample_size  # an array if test sets are batched

    @property
    def supports_intervals(self) -> bool:
        """False for a normalized matrix, whose size is unknown, and if t(n-1) lacks two units."""
        return self.table.normalization == "rows" and (self.is_iid or self.sample_size >= 2)

    def compute_critical_value(self, alpha: FloatOrArray) -> Floats:
        """Return the two-sided critical value at `alpha`: z for i.i.d. rows, otherwise t(n-1)."""
        tail = np.asarray(alpha) / 2
        lower = special.ndtri(tail) if self.is_iid else special.stdtrit(self.sample_size - 1, tail)
        return -np.asarray(lower, dtype=np.float64)

    def compute_tail_probability(self, statistic: float) -> float:
        """Return P(T > `statistic`), where T is normal for i.i.d. rows and otherwise t(n-1)."""
        if self.is_iid:
            return float(special.ndtr(-statistic))
        return float(special.stdtr(self.sample_size - 1, -statistic))

    def sum_by_unit(self, cell_values: Floats) -> Floats:
        """Return each unit's weighted sum of `cell_values`: for i.i.d. rows, the array itself."""
        if self.cell_to_group is not None:
            weighted = self.table.total_weight * cell_values
            return sum_by_index(self.cell_to_group, weighted, len(self.multiplicity))
        return cell_values if self.is_iid else self.weight * cell_values

    def sum_weight_powers(
        self, bins: Ints, bin_count: int, power: int, cells: Ints | slice = slice(None)
    ) -> Floats:
        """Return ΣW^`power` per bin, where W > 0 is a unit's weight in the bin.

        `bins` has the bin of each of `cells`.
        """
        if self.cell_to_group is None:
            powers = self.multiplicity if self.is_iid else self.multiplicity * self.weight**power
            return sum_by_index(bins, powers[cells], bin_count)
        inverse, unique = factorize_rows([self.cell_to_group[cells], bins])
        weight = sum_by_index(inverse, self.table.total_weight[cells], len(unique))
        return sum_by_index(bins[unique], (weight > 0) * weight**power, bin_count)

    def sum_weight_powers_by_label(self, entries: LabelEntries, power: int) -> Floats:
        """Return ΣW^`power` per label. NO_LABEL sums over all units, since any may lack labels."""
        sums = self.sum_weight_powers(entries.label, len(self.table.labels), power, entries.cell)
        if label_sets := self.table.label_sets:
            sums[label_sets.empty_code] = self.multiplicity @ self.weight**power
        return sums

    @cached_property
    def class_unit_counts(self) -> Floats:
        """The number of units that have rows of each class."""
        return self.sum_weight_powers_by_label(self.table.actual_labels, power=0)

    @cached_property
    def pseudo_weights(self) -> Floats:
        """The pseudo-observation weight of each class: ΣW²/ΣW, inflated if its units are few."""
        table, support = self.table, self.table.support
        if table.label_sets:
            support = np.append(support[:-1], table.grand_total)
        if self.is_iid:
            return np.minimum(support, 1.0)
        squares = self.sum_weight_powers_by_label(table.actual_labels, power=2)
        typical_weight = divide_or_nan(squares, support)
        effective_size = support / typical_weight  # Kish's effective sample size
        return nan_to_zero(typical_weight * (1 + _SMALL_SAMPLE_WEIGHT_FACTOR / effective_size))

    @cached_property
    def largest_other_class(self) -> Ints:
        """For each class, the largest other class, or NO_LABEL in a multi-label task.

        If there is only one label, it is the sentinel index `len(labels)`.
        """
        if label_sets := self.table.label_sets:
            return np.full(len(self.table.labels), label_sets.empty_code)
        support = np.append(self.table.support, 0.0)
        largest, second_largest = np.argsort(-support, kind="stable")[:2]
        other_classes = np.full(len(support), largest)
        other_classes[largest] = second_largest
        return other_classes[:-1]

    @cached_property
    def pseudo_observations(self) -> PseudoObservations:
        """The pairs (k, j) and (j, k) for each true class k and the largest other class j."""
        table, classes, weights = self.table, self.table.actual_classes, self.pseudo_weights
        other_classes = self.largest_other_class[classes]
        if not len(classes):  # a slice in which no row has a label
            pair = np.array([table.majority_prediction, 0])
            return PseudoObservations(pair, pair[::-1], weights[pair[:1]].repeat(2))
        if len(classes) == 1 and not table.label_sets:
            return PseudoObservations(classes, other_classes, weights[classes])
        actual = np.concatenate([classes, other_classes])
        incorrect = np.concatenate([other_classes, classes])
        if not table.is_dense:
            return PseudoObservations(actual, incorrect, weights[actual])
        # An entire object may be missed (predicted as the sentinel label), but an entire background
        # is not predicted as a small object, so a confusion has the smaller of the two weights.
        return PseudoObservations(
            np.append(actual, classes),
            np.append(incorrect, np.full(len(classes), len(table.labels))),
            np.append(np.minimum(weights[actual], weights[incorrect]), weights[classes]),
        )


@dataclass(frozen=True, eq=False)
class LeaveOneOutEffects:
    """The change d in a metric θ from leaving out each sampling unit."""

    values: Floats
    multiplicity: Floats  # the number of units that share each value
    sample_size: float
    unit_to_effect: Ints | None = None  # set if `values` is not indexed by unit

    @cached_property
    def mean(self) -> float:
        return float(self.multiplicity @ self.values) / self.sample_size

    @property
    def variance(self) -> float:
        """The jackknife variance of θ: V = (n-1)/n · Σ(d - mean)²."""
        squares = float(self.multiplicity @ (self.values - self.mean) ** 2)
        return (self.sample_size - 1) / self.sample_size * squares

    def center_effects(self, units: slice = slice(None)) -> Floats:
        """Return d - mean for each of `units`."""
        indices = units if self.unit_to_effect is None else self.unit_to_effect[units]
        return self.values[indices] - self.mean


@dataclass(frozen=True, eq=False)
class RunVariance:
    """The variance that training adds to the mean of a metric over `run_count` runs."""

    run_count: int
    between: FloatOrArray  # U, the variance between the runs divided by their number
    shared: FloatOrArray  # I, the part of U that the jackknife variance already includes

    @classmethod
    def from_seeds(
        cls, values: ArrayLike, variances: ArrayLike, variance_of_mean: FloatOrArray
    ) -> RunVariance:
        """Estimate U and I from each seed's θ and V, and the jackknife V of their mean."""
        run_count = len(np.asarray(values))
        shared = np.maximum(average_over_runs(variances) - variance_of_mean, 0.0) / (run_count - 1)
        return cls(run_count, _compute_sample_variance(values) / run_count, shared)

    @classmethod
    def from_repeats(cls, values: ArrayLike, variances: ArrayLike) -> RunVariance:
        """Estimate U from the variance of the repeats' `values` in excess of their `variances`."""
        run_count = len(np.asarray(values))
        excess = _compute_sample_variance(values) - nan_to_zero(average_over_runs(variances))
        return cls(run_count, np.maximum(excess, 0) / run_count, 0)


class IntervalComponents(NamedTuple):
    """The terms of one model's jackknife interval, for one metric or one rate of every class."""

    value: FloatOrArray
    variance: FloatOrArray
    max_gain: FloatOrArray  # from a correct pseudo-observation
    max_loss: FloatOrArray  # from an incorrect one
    bias: FloatOrArray = 0.0
    run_variance: RunVariance | None = None

    @classmethod
    def average_repeats(cls, repeats: Sequence[IntervalComponents]) -> IntervalComponents:
        """Return the terms of the mean over resampling `repeats`, skipping any whose θ is NaN."""
        terms = np.array([repeat[:4] for repeat in repeats])
        terms = np.where(np.isnan(terms[:, :1]), np.nan, terms).swapaxes(0, 1)
        values, variances, gains, losses = terms
        run_variance = RunVariance.from_repeats(values, variances + np.maximum(gains, losses) ** 2)
        value, variance, gain, loss = map(average_over_runs, terms)
        variance = CROSS_VALIDATION_INFLATION * variance
        return cls(value, variance, gain, loss, run_variance=run_variance)

    def compute_interval(self, units: SamplingUnits, alpha: FloatOrArray) -> tuple[Floats, Floats]:
        """Return the oriented, unclipped bounds at level `alpha`.

        low  = min(θ, θ - b) - max_loss - √(z²V + X + (z · max_loss)²)
        high = max(θ, θ - b) + max_gain + √(z²V + X + (z · max_gain)²)
        """
        z = units.compute_critical_value(alpha)
        squared = z**2 * self.variance + compute_run_margin_term([self.run_variance], alpha, z)
        low = np.minimum(self.value, self.value - self.bias) - self.max_loss
        high = np.maximum(self.value, self.value - self.bias) + self.max_gain
        return (
            low - np.sqrt(squared + (z * self.max_loss) ** 2),
            high + np.sqrt(squared + (z * self.max_gain) ** 2),
        )


@dataclass(frozen=True, eq=False)
class Jackknife:
    """The jackknife of one model's oriented metric θ, for its interval and for paired tests."""

    units: SamplingUnits
    value: float
    variance: float
    get_effects: Callable[[], LeaveOneOutEffects]  # lazy: costly for an AUC, and only for pairs
    correct_effects: Floats  # the change in θ from each pseudo-observation, predicted correctly
    incorrect_effects: Floats  # the same, predicted incorrectly
    bias: float = 0.0
    pairs_need_pseudo_effects: bool = True
    group_counts: FloatOrArray = 0  # the groups that contain each pseudo-observation's class
    # If set, a paired test's pseudo-effects are the largest observed effects, and at least this.
    min_pseudo_effect: float | None = None
    run_variance: RunVariance | None = None
    repeats: tuple[Jackknife, ...] = ()  # of folds or splits, which are paired one by one

    @property
    def max_gain(self) -> float:
        return max(0.0, float(self.correct_effects.max()))

    @property
    def max_loss(self) -> float:
        return max(0.0, -float(self.incorrect_effects.min()))

    @property
    def interval_components(self) -> IntervalComponents:
        return IntervalComponents(
            self.value, self.variance, self.max_gain, self.max_loss, self.bias, self.run_variance
        )

    @staticmethod
    def average_seeds(runs: Sequence[Jackknife]) -> Jackknife:
        """Return the jackknife of the mean over `runs`, which share their sampling units."""
        units = runs[0].units
        effect_sums = np.zeros(len(units.multiplicity))
        for run in runs:
            effect_sums += run.get_effects().center_effects()
        effects = LeaveOneOutEffects(effect_sums / len(runs), units.multiplicity, units.sample_size)
        values, variance = [run.value for run in runs], effects.variance
        return replace(
            runs[0],
            value=float(np.mean(values)),
            variance=variance,
            get_effects=lambda: effects,
            correct_effects=average_over_runs([run.correct_effects for run in runs]),
            incorrect_effects=average_over_runs([run.incorrect_effects for run in runs]),
            bias=float(np.mean([run.bias for run in runs])),
            group_counts=np.array([run.group_counts for run in runs]).min(axis=0),
            pairs_need_pseudo_effects=any(run.pairs_need_pseudo_effects for run in runs),
            run_variance=RunVariance.from_seeds(values, [run.variance for run in runs], variance),
        )

    @staticmethod
    def average_repeats(repeats: Sequence[Jackknife]) -> Jackknife:
        """Return the jackknife of the mean over `repeats` of cross-validation or random splits."""
        mean = IntervalComponents.average_repeats([run.interval_components for run in repeats])
        return replace(
            repeats[0],
            value=float(mean.value),
            variance=float(mean.variance),
            correct_effects=np.array([mean.max_gain]),
            incorrect_effects=-np.array([mean.max_loss]),
            bias=float(np.mean([run.bias for run in repeats])),
            run_variance=mean.run_variance,
            repeats=tuple(repeats),
        )


def compute_run_margin_term(
    run_variances: Sequence[RunVariance | None], alpha: FloatOrArray, z: FloatOrArray
) -> FloatOrArray:
    """Return X = max(0, Σ t(ν)²U - z²I), which the runs of one or two models add to margin².

    `z` is the critical value at `alpha`. ν is the run count minus 1, or for two models with equal
    run counts, the Welch-Satterthwaite degrees of freedom.
    """
    variances = [variance for variance in run_variances if variance and variance.run_count > 1]
    if not variances:
        return 0.0
    dofs: list[FloatOrArray] = [variance.run_count - 1.0 for variance in variances]
    if len(variances) == 2 and variances[0].run_count == variances[1].run_count:
        u_a, u_b = (variance.between for variance in variances)
        dofs = [dofs[0] * np.fmax(divide_or_nan((u_a + u_b) ** 2, u_a**2 + u_b**2), 1.0)] * 2
    tail = np.asarray(alpha) / 2
    term = sum(
        special.stdtrit(dof, tail) ** 2 * variance.between - z**2 * variance.shared
        for variance, dof in zip(variances, dofs, strict=True)
    )
    return np.maximum(term, 0.0)


def average_over_runs(values: ArrayLike) -> Floats:
    """Return the mean along axis 0 without NaNs. Unlike `np.nanmean`, this never warns."""
    array = np.asarray(values, dtype=np.float64)
    defined_count = np.sum(~np.isnan(array), axis=0, dtype=np.float64)
    return divide_or_nan(np.nansum(array, axis=0), defined_count)


def pair_repeats[T](repeats_a: Sequence[T], repeats_b: Sequence[T]) -> Iterator[tuple[T, T]]:
    """Zip the repeats of two models, cycling through the shorter sequence."""
    return islice(zip(cycle(repeats_a), cycle(repeats_b)), max(len(repeats_a), len(repeats_b)))


def _compute_sample_variance(values: ArrayLike) -> Floats:
    """Return the unbiased variance along axis 0 without NaNs, or 0 for fewer than two values."""
    array = np.asarray(values, dtype=np.float64)
    squares = np.nansum((array - average_over_runs(array)) ** 2, axis=0)
    defined_count = np.sum(~np.isnan(array), axis=0, dtype=np.float64)
    return nan_to_zero(divide_or_nan(squares, defined_count - 1))
