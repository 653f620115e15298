"""Point estimates with confidence intervals, and exact binomial inference for i.i.d. rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from reportgen.contingency.table import Floats, Ints, Mask
from reportgen.stats.rates import ClassCounts, Rate

ALPHA = 0.05  # the two-sided significance level of every interval and test


@dataclass(frozen=True)
class Estimate:
    """A value and its confidence interval. None is an undefined value or a withheld interval."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def __neg__(self) -> Estimate:
        # `and` preserves None and avoids -0.0.
        return Estimate(*(number and -number for number in (self.value, self.high, self.low)))

    @classmethod
    def from_floats(cls, value: float, low: float = math.nan, high: float = math.nan) -> Estimate:
        """Convert NaN to None, and drop the interval if any of the three is NaN."""
        if math.isnan(value):
            return cls(None)
        if math.isnan(low) or math.isnan(high):
            return cls(float(value))
        return cls(float(value), float(low), float(high))


@dataclass(frozen=True, eq=False)
class EstimateArray:
    """One estimate per class, as parallel arrays with NaN for None."""

    value: Floats
    low: Floats
    high: Floats

    def __getitem__(self, index: int) -> Estimate:
        return Estimate.from_floats(self.value[index], self.low[index], self.high[index])

    def __neg__(self) -> EstimateArray:
        return EstimateArray(-self.value, -self.high, -self.low)

    def keep_where(self, is_kept: Mask) -> EstimateArray:
        """Return the estimates with NaN for each class that `is_kept` excludes."""
        arrays = self.value, self.low, self.high
        return EstimateArray(*(np.where(is_kept, array, np.nan) for array in arrays))

    def take(self, indices: slice | Ints) -> EstimateArray:
        """Return the estimates of the classes at `indices`."""
        return EstimateArray(self.value[indices], self.low[indices], self.high[indices])


@dataclass(frozen=True)
class BinomialProportion:
    """The successes and trials of a rate on i.i.d. rows, which give it an exact interval."""

    rate: Rate
    successes: Floats | float
    trials: Floats | float

    @classmethod
    def from_counts(cls, rate: Rate, counts: ClassCounts, index: int | slice) -> BinomialProportion:
        """Count the successes and trials of `rate` in the elements of `counts` at `index`."""
        return cls(rate, rate.count_successes(counts)[index], rate.count_trials(counts)[index])

    def compute_interval(self, alpha: Floats | float) -> tuple[Floats, Floats]:
        """Return the Clopper-Pearson bounds at level `alpha`, on the scale of the rate."""
        low, high = compute_clopper_pearson_interval(self.successes, self.trials, alpha)
        return self.rate.from_proportion(low), self.rate.from_proportion(high)


def compute_clopper_pearson_interval(
    successes: Floats | float, trials: Floats | float, alpha: Floats | float
) -> tuple[Floats, Floats]:
    """Return the exact lower and upper 1 - `alpha` confidence bounds of `successes / trials`."""
    failures = trials - successes
    low = special.betaincinv(successes, failures + 1, alpha / 2)
    high = 1 - special.betaincinv(failures, successes + 1, alpha / 2)
    return np.where(successes > 0, low, 0.0), np.where(failures > 0, high, 1.0)


def compute_mcnemar_p_value(only_a_correct: float, only_b_correct: float) -> float:
    """Return the two-sided p-value of McNemar's exact test on the two discordant row counts."""
    if only_a_correct == only_b_correct:
        return 1.0
    smaller, larger = sorted((only_a_correct, only_b_correct))
    return min(1.0, 2 * float(special.betainc(larger, smaller + 1, 0.5)))
