"""Jackknives of ROC AUC and average precision, macro-averaged over one-vs-rest classes.

DeLong's variance of an AUC is expressed as a jackknife, which extends it to paired tests, weights
and groups.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from reportgen.contingency.table import Floats
from reportgen.stats.intervals.jackknife import Jackknife, LeaveOneOutEffects, SamplingUnits
from reportgen.stats.rates import divide_or_nan, nan_to_zero, subtract_with_tolerance
from reportgen.stats.scores.thresholds import ThresholdCounts

# DeLong's paired test is anticonservative with fewer positives or negatives than this, or with
# fewer rows' worth of misranked pairs. Pseudo-observations then widen it.
_MIN_DELONG_ROWS = 30
_MIN_DELONG_MISRANKED_ROWS = 5
# A class with one unit has no observable variance. Pseudo-observations compensate for this many.
_MAX_SINGLETON_CLASSES = 4


@dataclass(frozen=True)
class LeaveOneOutFormulas:
    """The functions that give the leave-one-out effects on one class's ranking metric."""

    compute_row_effects: Callable[[ThresholdCounts], Floats]  # per bin, for i.i.d. rows
    compute_unit_effects: Callable[[ThresholdCounts, SamplingUnits], Floats]  # per unit, otherwise


class EffectAccumulator:
    """A running sum of effects over classes, since a `ThresholdCounts` is too large to retain."""

    def __init__(self, units: SamplingUnits, run_key: str, formulas: LeaveOneOutFormulas) -> None:
        self._units, self._run_key, self._formulas = units, run_key, formulas
        self._labels: list[str] = []
        # For one class on i.i.d. rows, only a paired test needs the slow mapping of cells to bins.
        self._is_lazy = units.is_iid and len(units.table.scores[run_key].columns) == 1
        self._effect_sums = np.zeros(0 if self._is_lazy else len(units.multiplicity))
        self._binned_variance = 0.0

    def add_class(self, counts: ThresholdCounts) -> None:
        """Add the effects on the class of `counts`."""
        self._labels.append(counts.label)
        if self._is_lazy:
            values = self._formulas.compute_row_effects(counts)
            effects = LeaveOneOutEffects(values, counts.bin_weights, self._units.sample_size)
            self._binned_variance = effects.variance
        else:
            self._effect_sums += self._compute_class_effects(counts)

    @property
    def variance(self) -> float:
        """The jackknife variance of the mean over the classes."""
        return self._binned_variance if self._is_lazy else self.compute_mean_effects().variance

    def compute_mean_effects(self) -> LeaveOneOutEffects:
        """Return each unit's effect on the mean over the classes."""
        units = self._units
        if self._is_lazy:
            counts = ThresholdCounts(units.table, self._run_key, *self._labels)
            values = self._compute_class_effects(counts)
        else:
            values = self._effect_sums / len(self._labels)
        return LeaveOneOutEffects(values, units.multiplicity, units.sample_size)

    def _compute_class_effects(self, counts: ThresholdCounts) -> Floats:
        if self._units.is_iid:
            cell_bins = counts.cell_bins  # computed first, to lower the peak memory
            return self._formulas.compute_row_effects(counts).take(cell_bins)
        return self._formulas.compute_unit_effects(counts, self._units)


def build_auc_jackknife(
    units: SamplingUnits, classes: Sequence[int], aucs: Floats, accumulator: EffectAccumulator
) -> Jackknife | None:
    """Return the jackknife of the mean of `aucs`, or None if too many classes have one unit."""
    singleton_count = np.count_nonzero(units.class_unit_counts[units.table.actual_classes] < 2)
    if not classes or singleton_count > min(_MAX_SINGLETON_CLASSES, len(classes) // 10):
        return None
    # A pseudo-observation ranks correctly, or incorrectly, against every row of the other class.
    correct_effects, incorrect_effects = np.zeros((2, len(units.class_unit_counts)))
    is_small_sample = False
    for class_index, auc in zip(classes, aucs, strict=True):
        leverage = _compute_leverage(units, class_index)
        correct_effects += (1 - auc) * leverage / len(classes)
        incorrect_effects -= auc * leverage / len(classes)
        minority_rows = round(1 / leverage.max() - 1, 6)  # effective rows, under uneven weights
        misranked_rows = min(auc, 1 - auc) * minority_rows
        if minority_rows < _MIN_DELONG_ROWS or misranked_rows < _MIN_DELONG_MISRANKED_ROWS:
            is_small_sample = True

    get_effects = cache(accumulator.compute_mean_effects)
    return Jackknife(
        units,
        value=float(aucs.mean()),
        variance=accumulator.variance,
        get_effects=get_effects,
        correct_effects=correct_effects,
        incorrect_effects=incorrect_effects,
        # An AUC is unbiased on i.i.d. rows, but a ratio of weights is not.
        bias=0.0 if units.is_iid else (units.sample_size - 1) * get_effects().mean,
        pairs_need_pseudo_effects=is_small_sample,
        group_counts=units.class_unit_counts,
    )


def build_average_precision_jackknife(
    units: SamplingUnits,
    classes: Sequence[int],
    values: Floats,
    pseudo_values: Floats,
    accumulator: EffectAccumulator,
) -> Jackknife | None:
    """Return the jackknife of the mean of `values`, or None if any of `classes` has one unit.

    `pseudo_values` are the results of `compute_pseudo_average_precision` for the same classes.
    """
    if not classes or units.class_unit_counts[classes].min() < 2:
        return None
    weights, bias = units.pseudo_weights[classes], 0.0
    leverage = weights / (units.table.support[classes] + weights) / len(classes)
    if len(classes) > 1:
        # A small class is biased upward, and averaging reduces the variance but not the bias.
        bias = (units.sample_size - 1) * accumulator.compute_mean_effects().mean
    return Jackknife(
        units,
        value=float(values.mean()),
        variance=accumulator.variance,
        get_effects=accumulator.compute_mean_effects,
        correct_effects=(pseudo_values - values) / len(classes),
        incorrect_effects=-values * leverage,
        bias=bias,
        min_pseudo_effect=float(leverage.max()) / 2,
    )


def compute_pseudo_average_precision(counts: ThresholdCounts, weight: float) -> float:
    """Return the average precision after adding a top-ranked positive row of `weight`."""
    tp, fp = counts.counts_at_thresholds
    precision = (tp + weight) / (tp + fp + weight)
    return float((weight + counts.positive_weights @ precision) / (tp[0] + weight))


def _compute_leverage(units: SamplingUnits, positive_class: int) -> Floats:
    """Return each class's pseudo-observation as a fraction of the positives or the negatives."""
    support, weights = units.table.support, units.pseudo_weights
    is_positive, positives = np.arange(len(support)) == positive_class, support[positive_class]
    totals = np.where(is_positive, positives, units.table.grand_total - positives)
    return divide_or_nan(weights, totals + weights)


def _compute_placement_residuals(counts: ThresholdCounts) -> Floats:
    """Return the AUC minus the DeLong placement value of each bin."""
    placements = np.concatenate([counts.negative_placements, counts.positive_placements])
    residuals: Floats = np.subtract(counts.roc_auc, placements, out=placements)
    return residuals


def _compute_auc_row_effects(counts: ThresholdCounts) -> Floats:
    """Return the effects per bin, scaled so that their jackknife variance equals DeLong's."""
    effects, boundary = _compute_placement_residuals(counts), len(counts.negative_weights)
    negatives, positives = counts.fp[0], counts.tp[0]
    total = negatives + positives
    for bins, size in ((slice(boundary), negatives), (slice(boundary, None), positives)):
        effects[bins] *= math.sqrt(total / (total - 1) / (size * max(size - 1, 1)))
    return effects


def _compute_auc_unit_effects(counts: ThresholdCounts, units: SamplingUnits) -> Floats:
    """Return each unit's effect on the negatives plus its effect on the positives."""
    residuals = _compute_placement_residuals(counts).take(counts.cell_bins)
    effects = np.zeros(len(units.multiplicity))
    for mask, total in ((~counts.is_positive, counts.fp[0]), (counts.is_positive, counts.tp[0])):
        remaining = subtract_with_tolerance(total, units.sum_by_unit(mask.astype(np.float64)))
        effects += nan_to_zero(divide_or_nan(units.sum_by_unit(residuals * mask), remaining))
    return effects


def _compute_unscaled_ap_effects(counts: ThresholdCounts, removed: float) -> tuple[Floats, Floats]:
    """Return the effects on average precision of the negative bins, and of the positive bins.

    They are multiplied by the remaining weight of the positives. A `removed` weight of 1 gives the
    exact effects for i.i.d. rows, and 0 gives the derivatives with respect to a row's weight.
    """
    positives, precision = counts.positive_weights, counts.precision
    remaining = np.add(*counts.counts_at_thresholds) - removed
    reciprocal = np.divide(1, remaining, out=np.zeros(len(remaining)), where=remaining > 0)
    drop = (1 - precision) * reciprocal
    positive = counts.average_precision - precision + removed * drop - np.cumsum(positives * drop)
    return np.append(0.0, np.cumsum(positives * precision * reciprocal).repeat(2)), positive


def _compute_ap_row_effects(counts: ThresholdCounts) -> Floats:
    negative_effects, positive_effects = _compute_unscaled_ap_effects(counts, removed=1.0)
    negative_effects /= counts.tp[0]
    positive_effects /= max(counts.tp[0] - 1, 1)
    return np.append(negative_effects, positive_effects)


def _compute_ap_unit_effects(counts: ThresholdCounts, units: SamplingUnits) -> Floats:
    effects = np.concatenate(_compute_unscaled_ap_effects(counts, removed=0.0))
    effects = effects.take(counts.cell_bins)
    unit_positives = units.sum_by_unit(counts.is_positive.astype(np.float64))
    remaining = subtract_with_tolerance(counts.tp[0], unit_positives)
    return nan_to_zero(divide_or_nan(units.sum_by_unit(effects), remaining))


AUC_FORMULAS = LeaveOneOutFormulas(_compute_auc_row_effects, _compute_auc_unit_effects)
AVERAGE_PRECISION_FORMULAS = LeaveOneOutFormulas(_compute_ap_row_effects, _compute_ap_unit_effects)
