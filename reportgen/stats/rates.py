"""One-vs-rest rates of a class, such as precision and recall, as functions of its counts.

Every function is vectorized, so an array may have one element per class or per replicate.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reportgen.contingency.table import Floats

_RELATIVE_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """The weighted one-vs-rest counts of a class."""

    tp: Floats
    actual: Floats  # TP + FN
    predicted: Floats  # TP + FP
    total: Floats | float

    @property
    def binary_counts(self) -> tuple[Floats, Floats, Floats, Floats]:
        """TP, FN, FP and TN."""
        fn = subtract_with_tolerance(self.actual, self.tp)
        fp = subtract_with_tolerance(self.predicted, self.tp)
        return self.tp, fn, fp, _count_true_negatives(self)


type CountsFunction = Callable[[ClassCounts], Floats]


@dataclass(frozen=True)
class Rate:
    """A binomial proportion, successes / trials, or an increasing function of one."""

    count_successes: CountsFunction
    count_trials: CountsFunction
    from_proportion: Callable[[Floats], Floats] = lambda proportion: proportion

    def __call__(self, counts: ClassCounts) -> Floats:
        proportion = divide_or_nan(self.count_successes(counts), self.count_trials(counts))
        return self.from_proportion(proportion)


class _F1Rate(Rate):
    """2J / (1 + J) for the IoU J, computed in one division so that 0.8 is exactly 0.8."""

    def __call__(self, counts: ClassCounts) -> Floats:
        return divide_or_nan(2 * counts.tp, counts.actual + counts.predicted)


def divide_or_nan(numerator: Floats | float, denominator: Floats | float) -> Floats:
    """Return `numerator / denominator`, or NaN where `denominator` is not positive."""
    return np.true_divide(numerator, np.where(np.greater(denominator, 0), denominator, np.nan))


def subtract_with_tolerance(total: Floats | float, amount: Floats | float) -> Floats:
    """Return `total - amount`, or 0 where that is at most 1e-13 * `total`: a rounding error."""
    remainder = np.subtract(total, amount)
    return np.where(remainder > _RELATIVE_TOLERANCE * total, remainder, 0.0)


def nan_to_zero(values: Floats) -> Floats:
    """Replace NaN with 0, which is what 0/0 counts as in an average, interval or comparison."""
    return np.where(np.isnan(values), 0.0, values)


def compute_f2(counts: ClassCounts) -> Floats:
    """Return the F-beta score for beta = 2, which is not a function of one proportion."""
    return divide_or_nan(5 * counts.tp, 4 * counts.actual + counts.predicted)


def _count_true_negatives(counts: ClassCounts) -> Floats:
    return subtract_with_tolerance(counts.total, counts.actual + (counts.predicted - counts.tp))


precision = Rate(lambda counts: counts.tp, lambda counts: counts.predicted)
recall = Rate(lambda counts: counts.tp, lambda counts: counts.actual)
specificity = Rate(
    _count_true_negatives, lambda counts: subtract_with_tolerance(counts.total, counts.actual)
)
npv = Rate(
    _count_true_negatives, lambda counts: subtract_with_tolerance(counts.total, counts.predicted)
)
iou = Rate(lambda counts: counts.tp, lambda counts: counts.actual + counts.predicted - counts.tp)
f1 = _F1Rate(iou.count_successes, iou.count_trials, lambda jaccard: 2 * jaccard / (1 + jaccard))
