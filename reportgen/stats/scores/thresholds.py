"""One-vs-rest counts as a function of the score threshold, and the curves derived from them.

Curves are subsampled for drawing, but every retained point is exact.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reportgen.contingency.table import ContingencyTable, Floats, Ints, Mask, sum_by_index
from reportgen.stats.rates import divide_or_nan

CURVE_GRID = np.linspace(0, 1, 121)

_MAX_UNSORTED_THRESHOLDS = 500  # up to this, a binary search is faster than sorting cells first
_QUANTILE_COUNT = 400
_PROBABILITY_GRID = np.arange(1001) / 1000
_MAX_DECIMALS = 15


class ThresholdCounts:
    """The weighted TP and FP of one class, where a score >= the threshold predicts positive.

    `thresholds` are the positive rows' distinct scores, ascending, and each is one positive bin.
    The negative bins are 0 below the first threshold, 1 at it, 2 between it and the next, and so
    on. `bin_weights` has the negative bins and then the positive ones.
    """

    def __init__(self, table: ContingencyTable, run_key: str, label: str) -> None:
        self.label, self.is_positive = label, table.has_true_label(table.label_to_index[label])
        self._scores = table.scores[run_key].columns[label]
        self.thresholds, counts = np.unique(self._scores[self.is_positive], return_counts=True)
        boundary = 2 * len(self.thresholds) + 1
        if len(self.thresholds) > _MAX_UNSORTED_THRESHOLDS and table.has_unit_weights:
            self.bin_weights = np.concatenate([self._count_negatives(), counts], dtype=np.float64)
        else:
            bin_count = boundary + len(self.thresholds)
            self.bin_weights = sum_by_index(self.cell_bins, table.total_weight, bin_count)
        self.negative_weights, self.positive_weights = np.split(self.bin_weights, [boundary])
        # The weight in and above each bin, followed by 0.
        self.fp, self.tp = map(_sum_suffixes, (self.negative_weights, self.positive_weights))

    @cached_property
    def cell_bins(self) -> Ints:
        """Each cell's index in `bin_weights`."""
        cells, nonzero_bins = self._find_nonzero_bins()
        bins = np.zeros(len(self._scores), dtype=np.intp)
        bins[cells] = nonzero_bins
        cells = np.flatnonzero(self.is_positive)
        bins[cells] = bins[cells] // 2 + 2 * len(self.thresholds) + 1
        return bins

    @property
    def counts_at_thresholds(self) -> tuple[Floats, Floats]:
        """TP and FP at each of `thresholds`."""
        return self.tp[:-1], self.fp[1:-1:2]

    @property
    def positive_placements(self) -> Floats:
        """DeLong's placement values: the fraction of negatives below each bin, ties counting ½."""
        placements: Floats = 1 - (self.fp[1:-1:2] + self.fp[2::2]) / (2 * self.fp[0])
        return placements

    @property
    def negative_placements(self) -> Floats:
        """DeLong's placement values: the fraction of positives above each bin, ties counting ½."""
        recall, placements = self.tp / self.tp[0], np.empty(len(self.negative_weights))
        placements[0::2], placements[1::2] = recall, (recall[:-1] + recall[1:]) / 2
        return placements

    @cached_property
    def roc_auc(self) -> float:
        return min(1.0, float(self.positive_weights @ self.positive_placements / self.tp[0]))

    @cached_property
    def precision(self) -> Floats:
        """The precision at each of `thresholds`."""
        tp, fp = self.counts_at_thresholds
        return np.divide(tp, tp + fp, out=np.zeros(len(tp)), where=tp > 0)

    @cached_property
    def average_precision(self) -> float:
        return min(1.0, float(self.positive_weights @ self.precision / self.tp[0]))

    def _find_nonzero_bins(self) -> tuple[Ints, Ints]:
        """Return the cells above negative bin 0 (few, with many classes) and their bins."""
        cells = np.flatnonzero(self._scores >= self.thresholds[0])
        scores = self._scores[cells]
        if len(self.thresholds) > _MAX_UNSORTED_THRESHOLDS:
            cells = cells.take(np.argsort(scores))
            scores.sort()
        bins = np.searchsorted(self.thresholds, scores, side="right")
        bins += np.searchsorted(self.thresholds, scores)
        return cells, bins

    def _count_negatives(self) -> Ints:
        """Count the cells per negative bin by sorting, which is far faster than `cell_bins`."""
        scores = self._scores[~self.is_positive]
        scores.sort()
        edges = np.empty(2 * len(self.thresholds), dtype=np.intp)
        edges[0::2] = np.searchsorted(scores, self.thresholds)
        edges[1::2] = np.searchsorted(scores, self.thresholds, side="right")
        return np.diff(edges, prepend=0, append=len(scores))


@dataclass(frozen=True, eq=False)
class Curve:
    """The vertices of a polyline."""

    x: Floats
    y: Floats


class ClassCurves(NamedTuple):
    """The one-vs-rest curves of one class."""

    roc: Curve
    precision_recall: Curve  # a step function, whose area is the average precision


@dataclass(frozen=True)
class MinCostThreshold:
    """The threshold with the lowest cost per row, and the metrics at it."""

    threshold: float | None  # None if it is best to predict no row as positive
    cost: float
    precision: float | None
    recall: float


@dataclass(frozen=True, eq=False)
class ThresholdCurve:
    """TP and FP at ascending thresholds, from all rows predicted positive to none."""

    thresholds: Floats
    tp: Floats
    fp: Floats

    @property
    def precision(self) -> Floats:
        return divide_or_nan(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Floats:
        return divide_or_nan(self.tp, self.tp[0])

    @property
    def f1(self) -> Floats:
        return divide_or_nan(2 * self.tp, self.tp + self.fp + self.tp[0])

    def find_index_at_recall(self, min_recall: float) -> int:
        """Return the index of the highest threshold whose recall is at least `min_recall`."""
        return int(np.flatnonzero(self.recall >= min_recall - 1e-12)[-1])


def iter_scored_labels(table: ContingencyTable, run_key: str) -> Iterator[str]:
    """Yield the labels that have scores, and both positive and negative rows with weight."""
    row_counts = table.row_counts * (table.total_weight > 0)
    class_sizes, total = table.sum_by_class(row_counts), row_counts.sum()
    for label in table.scores[run_key].columns:
        if label in table.label_to_index and 0 < class_sizes[table.label_to_index[label]] < total:
            yield label


def compute_class_curves(counts: ThresholdCounts) -> ClassCurves:
    """Return the ROC and precision-recall curves of `counts`, with at most a few hundred points."""
    bins = _select_curve_bins(counts)
    tp, fp = counts.tp[bins // 2], counts.fp[bins]
    is_distinct = np.diff(tp + fp, prepend=-1) > 0
    tp, fp = tp[is_distinct], fp[is_distinct]
    recall = tp / counts.tp[0]
    precision = tp[1:] / (tp + fp)[1:]  # the first point predicts no row as positive
    roc = Curve(fp / counts.fp[0], recall)
    return ClassCurves(roc, Curve(recall.repeat(2)[1:-1], precision.repeat(2)))


def average_curves(curves: Sequence[Curve], grid: Floats) -> Curve:
    """Return the vertical average of `curves` at each x in `grid`, or a single curve unchanged."""
    if len(curves) == 1:
        return curves[0]
    first_y = np.mean([curve.y[0] for curve in curves])
    mean_y = np.mean([np.interp(grid, curve.x, curve.y) for curve in curves], axis=0)
    return Curve(np.append(0.0, grid), np.append(first_y, mean_y))


def find_min_cost_threshold(
    counts: ThresholdCounts, cost_fp: float, cost_fn: float
) -> MinCostThreshold:
    """Return the highest threshold that minimizes `cost_fp` · FP + `cost_fn` · FN."""
    # Only the score of a positive row can be optimal.
    (tp, fp), positives = counts.counts_at_thresholds, float(counts.tp[0])
    total = positives + float(counts.fp[0])
    costs = cost_fp * fp + cost_fn * (positives - tp)
    best = np.flatnonzero(costs == costs.min())[-1]
    if cost_fn * positives <= costs[best]:
        return MinCostThreshold(None, cost_fn * positives / total, precision=None, recall=0.0)
    return MinCostThreshold(
        threshold=float(counts.thresholds[best]),
        cost=float(costs[best] / total),
        precision=float(tp[best] / (tp[best] + fp[best])),
        recall=float(tp[best] / positives),
    )


def compute_threshold_curve(
    table: ContingencyTable, run_key: str, extra_thresholds: Iterable[float]
) -> ThresholdCurve:
    """Return a binary run's TP and FP at quantiles of its scores, and at `extra_thresholds`.

    Quantiles of each class resolve a rare class wherever its scores lie.
    """
    ((label, scores),) = table.scores[run_key].columns.items()
    is_positive = table.has_true_label(table.label_to_index[label])
    positives = _ScoreDistribution(table, scores, is_positive)
    negatives = _ScoreDistribution(table, scores, ~is_positive)
    levels = np.linspace(0, 1, _QUANTILE_COUNT + 1)
    # The cubic spacing resolves individual false positives among the highest-scoring negatives.
    quantiles = [positives.find_quantiles(levels), negatives.find_quantiles(1 - levels[::2] ** 3)]
    rounded = _round_thresholds(np.unique(np.concatenate(quantiles)), (positives, negatives))
    max_score = max(positives.scores[-1], negatives.scores[-1])
    required = np.array([np.floor(max_score + abs(max_score) / 1000) + 1, *extra_thresholds])
    grid = _PROBABILITY_GRID if table.scores[run_key].are_probabilities else required
    thresholds = np.unique(np.concatenate([rounded, required, grid]))
    tp, fp = positives.sum_at_or_above(thresholds), negatives.sum_at_or_above(thresholds)
    # Of consecutive thresholds with equal counts, only the first and last are needed.
    changes = np.diff(tp + fp) != 0
    is_needed = np.append(True, changes) | np.append(changes, True) | np.isin(thresholds, required)
    return ThresholdCurve(thresholds[is_needed], tp[is_needed], fp[is_needed])


class _ScoreDistribution:
    """The weighted empirical distribution of the scores of the cells in `mask`."""

    def __init__(self, table: ContingencyTable, scores: Floats, mask: Mask) -> None:
        weights: Floats | Ints
        if table.has_unit_weights:
            self.scores, weights = np.unique(scores[mask], return_counts=True)
        else:
            self.scores, inverse = np.unique(scores[mask], return_inverse=True)
            weights = np.bincount(inverse, table.total_weight[mask])
        # The weight below each distinct score, followed by the total.
        self._cumulative: Floats = np.append(0.0, weights.cumsum())
        self._total = float(self._cumulative[-1])

    def sum_at_or_above(self, thresholds: Floats) -> Floats:
        return self._total - self._cumulative[np.searchsorted(self.scores, thresholds)]

    def find_quantiles(self, levels: Floats) -> Floats:
        """Return the highest scores with at most the fractions `levels` of the weight below."""
        limits = (levels + 1e-12) * self._total
        return self.scores[np.searchsorted(self._cumulative[:-1], limits, side="right") - 1]

    def find_next_lower(self, thresholds: Floats) -> Floats:
        """Return the highest score below each of `thresholds`, or -inf."""
        indices = np.searchsorted(self.scores, thresholds)
        return np.where(indices > 0, self.scores[indices - 1], -np.inf)


def _round_thresholds(thresholds: Floats, distributions: Iterable[_ScoreDistribution]) -> Floats:
    """Round `thresholds` down to the fewest decimals that change no prediction."""
    next_lower = np.maximum(*(scores.find_next_lower(thresholds) for scores in distributions))
    shortest = thresholds
    for decimals in range(_MAX_DECIMALS, -1, -1):
        with np.errstate(over="ignore"):
            rounded = np.floor(thresholds * 10.0**decimals + 1e-6) / 10.0**decimals
        shortest = np.where((next_lower < rounded) & (rounded <= thresholds), rounded, shortest)
    return shortest


def _select_curve_bins(counts: ThresholdCounts) -> Ints:
    """Return descending negative bins: quantiles of both classes, and both ends of large ties."""
    end = len(counts.negative_weights)
    if len(counts.thresholds) <= 2 * len(CURVE_GRID):
        return np.arange(end, -1, -1)
    selected = [np.array([0, end - 2, end - 1, end])]
    for suffix_sums, first_bin, stride in ((counts.fp, 0, 1), (counts.tp, 1, 2)):
        total = suffix_sums[0]
        indices = len(suffix_sums) - 1 - np.searchsorted(suffix_sums[::-1], CURVE_GRID[1:] * total)
        is_large_tie = suffix_sums[indices] - suffix_sums[indices + 1] > total / len(CURVE_GRID)
        bins = first_bin + stride * indices
        selected += [bins, bins[is_large_tie] + 1]
    return np.unique(np.concatenate(selected))[::-1]


def _sum_suffixes(weights: Floats) -> Floats:
    """Return the sum of `weights[i:]` for each i from 0 to `len(weights)`."""
    sums = np.zeros(len(weights) + 1)
    np.cumsum(weights[::-1], out=sums[-2::-1])
    return sums
