"""Power analysis: the rows and runs needed for 80% power in a two-sided test at alpha = 0.05."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from scipy import special

from reportgen.limits import MAX_RUNS
from reportgen.stats.comparison.differences import DifferenceTest, VarianceComponents
from reportgen.stats.estimate import Estimate

_CRITICAL_LEVEL, _POWER = 0.975, 0.8


class SampleSize(NamedTuple):
    """The test set size and the runs per model that are needed, each None if already enough."""

    row_count: float | None
    run_count: int | None


def choose_effect_size(test: DifferenceTest, limit: float) -> float | None:
    """Return the difference to plan for, or None if `test` has no sampling error from rows.

    It is a gate's `limit` (0 if there is none) or the margin of error rounded down. The observed
    difference is too noisy to plan with.
    """
    margin, variance = _compute_margin_of_error(test.difference), test.variance_components
    if not (margin and variance and variance.row_variance + variance.shared_variance):
        return None
    # A model that is ahead by more than the limit can pass with a wider interval.
    if not limit or (test.improvement.value or 0) > limit:
        return max(limit, _round_down_to_1_2_5(margin))
    return limit


def estimate_sample_size(
    variance: VarianceComponents, run_counts: Sequence[int], row_count: int, effect_size: float
) -> SampleSize | None:
    """Return the rows and runs needed to detect `effect_size`, or None if MAX_RUNS are too few.

    `row_count` is the current test set size, and `run_counts` has one entry per model with runs.
    """
    current_runs = min(run_counts, default=1)
    candidates = range(current_runs, MAX_RUNS + 1 if run_counts else current_runs + 1)
    squared_effect = partial(_project_squared_effect, variance, run_counts)
    target = effect_size**2

    def compute_row_factor(runs: int) -> float:
        floor = squared_effect(runs, math.inf)
        return (squared_effect(runs) - floor) / (target - floor) if target > floor else math.inf

    runs = None
    if is_run_variance_dominant(variance, run_counts):
        runs = next((n for n in candidates if compute_row_factor(n) <= 1), None)
    if runs is None:  # add runs until at least half of the target is left for the rows
        runs = next((n for n in candidates if squared_effect(n, math.inf) <= target / 2), None)
    if runs is None:
        return None
    rows = _scale_row_count(row_count, compute_row_factor(runs))
    return SampleSize(rows, runs if runs > current_runs else None)


def estimate_rows_to_pass(
    difference: Estimate, limit: float, row_count: int, test_count: int
) -> float | None:
    """Return the rows on which an equal model passes `test_count` gates with a drop of `limit`.

    `difference` was measured on `row_count` rows. Return None if they are enough or `limit` is 0.
    """
    if not limit:
        return None
    variance = (_compute_margin_of_error(difference) / float(special.ndtri(_CRITICAL_LEVEL))) ** 2
    return _scale_row_count(row_count, _compute_squared_effect(variance, test_count) / limit**2)


def is_run_variance_dominant(variance: VarianceComponents, run_counts: Sequence[int]) -> bool:
    """Return whether training runs make up over half of the squared detectable effect."""
    if not run_counts:
        return False
    total = _project_squared_effect(variance, run_counts, min(run_counts))
    return 2 * _compute_squared_effect(variance.row_variance + variance.shared_variance) < total


def round_up_to_two_digits(value: float) -> float:
    """Round a positive `value` up to two significant digits."""
    step: float = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / step) * step


def _round_down_to_1_2_5(value: float) -> float:
    """Round a positive `value` down to 1, 2 or 5 times a power of ten."""
    scale: float = 10.0 ** math.floor(math.log10(value))
    return next(scale * digit for digit in (5, 2, 1) if scale * digit <= value * (1 + 1e-9))


def _compute_squared_effect(
    variance: float, test_count: int = 1, degrees_of_freedom: int | None = None
) -> float:
    """Return the square of the smallest effect that `test_count` tests would all detect."""
    levels = _CRITICAL_LEVEL, _POWER ** (1 / test_count)
    if degrees_of_freedom is None:
        return float(special.ndtri(levels).sum()) ** 2 * variance
    return float(special.stdtrit(degrees_of_freedom, levels).sum()) ** 2 * variance


def _project_squared_effect(
    variance: VarianceComponents, run_counts: Sequence[int], runs: int, row_factor: float = 1.0
) -> float:
    """Return the squared detectable effect with `runs` runs and `row_factor` times the rows."""
    row_term = _compute_squared_effect(variance.row_variance / row_factor)
    if not run_counts:
        return row_term
    run_variance = (
        (variance.run_variance + variance.shared_variance / row_factor) * min(run_counts) / runs
    )
    degrees_of_freedom = len(run_counts) * (runs - 1)
    return row_term + _compute_squared_effect(run_variance, 1, degrees_of_freedom)


def _compute_margin_of_error(estimate: Estimate) -> float:
    return ((estimate.high or 0) - (estimate.low or 0)) / 2


def _scale_row_count(row_count: int, factor: float) -> float | None:
    """Return `factor * row_count` rounded up, or None unless `factor` exceeds 1."""
    return round_up_to_two_digits(factor * row_count) if factor > 1 else None
