"""Confidence intervals and significance tests for the difference between two measurements.

Models on the same rows get a paired jackknife test. On different rows, their two intervals are
combined by the method of variance estimates recovery (MOVER). As in docs/methods.md, V is the
jackknife variance, and G1 and G2 are the pseudo-effects that favor each of the two models.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, starmap

import numpy as np
from scipy import special

from reportgen.contingency.table import Floats
from reportgen.stats.estimate import ALPHA, Estimate, EstimateArray
from reportgen.stats.evaluation import MarginOfError, Measurement
from reportgen.stats.intervals.jackknife import (
    CROSS_VALIDATION_INFLATION,
    FloatOrArray,
    Jackknife,
    LeaveOneOutEffects,
    RunVariance,
    SamplingUnits,
    average_over_runs,
    compute_run_margin_term,
    pair_repeats,
)
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.rates import divide_or_nan

_CHUNK_SIZE = 1 << 16
# A class in at most this many groups is no evidence against an extreme group.
_MAX_UNINFORMATIVE_GROUPS = 4
# The grid search for a paired p-value with run variance.
_MAX_Z, _SEARCH_ROUNDS, _SEARCH_POINTS = 12.0, 5, 33
# The critical values between which an unpaired p-value is interpolated.
_Z_GRID = np.concatenate([np.linspace(0, 6, 121), np.linspace(6.5, 20, 28)])


@dataclass(frozen=True)
class VarianceComponents:
    """The variance of a paired difference, split by its source."""

    row_variance: float  # reduced by more test rows
    run_variance: float  # reduced by more training runs
    shared_variance: float  # reduced by more of either

    @classmethod
    def from_paired_error(cls, error: PairedError) -> VarianceComponents:
        """Decompose the `error` of one metric."""
        between = sum(float(variance.between) for variance in error.run_variances if variance)
        shared = sum(float(variance.shared) for variance in error.run_variances if variance)
        overlap = min(between, shared, float(error.variance))
        return cls(float(error.variance) - overlap, between - overlap, overlap)


@dataclass(frozen=True)
class DifferenceTest:
    """The difference in `metric` between the models `a` and `b`, with its two-sided test."""

    a: str
    b: str
    metric: Metric
    difference: Estimate  # a minus b
    p_value: float | None  # None if either measurement is not testable
    variance_components: VarianceComponents | None = None  # paired tests only

    @property
    def is_significant(self) -> bool:
        return self.p_value is not None and self.p_value < ALPHA

    @property
    def improvement(self) -> Estimate:
        """The difference, oriented so that it is positive if `a` is better."""
        return self.difference if self.metric.higher_is_better else -self.difference

    @property
    def a_is_better(self) -> bool:
        """Whether `a` is significantly better."""
        return self.is_significant and (self.improvement.value or 0) > 0

    @property
    def a_is_worse(self) -> bool:
        """Whether `a` is significantly worse."""
        return self.is_significant and (self.improvement.value or 0) < 0

    def swap_models(self) -> DifferenceTest:
        """Return the same test for `b` minus `a`."""
        return replace(self, a=self.b, b=self.a, difference=-self.difference)


def compare_measurements(
    measurements: Mapping[str, Measurement], pairs: Sequence[tuple[str, str]], comparison_count: int
) -> list[DifferenceTest]:
    """Test `pairs` of keys in `measurements`, Bonferroni-adjusted for `comparison_count`."""
    tester = DifferenceTester(measurements)
    return [tester.compare_pair(a, b, comparison_count) for a, b in pairs]


class DifferenceTester:
    """Pairwise tests of one metric, which compute each model's terms only once."""

    def __init__(self, measurements: Mapping[str, Measurement]) -> None:
        self._measurements = measurements
        self._jackknives = {
            model: measurement.jackknife
            for model, measurement in measurements.items()
            if measurement.is_testable and measurement.jackknife
        }
        self._error_estimator = PairedErrorEstimator(self._jackknives)
        self._grid_margins: dict[str, MarginOfError] = {}

    def compare_pair(self, a: str, b: str, comparison_count: int = 1) -> DifferenceTest:
        """Test `a` minus `b`, with interval and p-value Bonferroni-adjusted for `comparison_count`.

        The test is paired if the two models have the same sampling units.
        """
        metric = self._measurements[a].metric.info
        difference = self._measurements[a].value - self._measurements[b].value
        if a not in self._jackknives or b not in self._jackknives:
            return DifferenceTest(a, b, metric, Estimate.from_floats(difference), None)
        components = None
        if error := self._error_estimator.estimate_error(a, b):
            components = VarianceComponents.from_paired_error(error)
            jackknives = self._jackknives[a], self._jackknives[b]
            low, high, p_value = _test_paired(*jackknives, error, comparison_count)
            if not metric.higher_is_better:
                low, high = -high, -low
        else:
            low, high, p_value = self._test_unpaired(a, b, difference, comparison_count)
        span = metric.max_value - metric.min_value
        low, high = max(min(low, difference), -span), min(max(high, difference), span)
        estimate = Estimate.from_floats(difference, low, high)
        return DifferenceTest(a, b, metric, estimate, p_value, components)

    def _test_unpaired(
        self, a: str, b: str, difference: float, comparison_count: int
    ) -> tuple[float, float, float]:
        """Return the MOVER bounds of `difference`, and the p-value at which they reach 0."""
        margins = combine_unpaired_margins(self._get_grid_margins(a), self._get_grid_margins(b))
        toward_zero = margins.below if difference > 0 else margins.above
        # Use the first z that reaches 0, since margins stop growing at the metric's range.
        index = int(np.searchsorted(toward_zero, abs(difference) - 1e-12))
        bracket = slice(max(index - 1, 0), index + 1)
        z = np.interp(abs(difference), toward_zero[bracket], _Z_GRID[bracket])
        p_value = min(1.0, 2 * comparison_count * float(special.ndtr(-z)))
        below, above = combine_unpaired_margins(
            self._measurements[a].compute_margin_of_error(ALPHA / comparison_count),
            self._measurements[b].compute_margin_of_error(ALPHA / comparison_count),
        )
        # The interpolated p-value must agree with the exact interval on significance.
        is_significant = difference - below > 0 or difference + above < 0
        p_value = min(p_value, ALPHA * (1 - 1e-9)) if is_significant else max(p_value, ALPHA)
        return difference - float(below), difference + float(above), p_value

    def _get_grid_margins(self, model: str) -> MarginOfError:
        if model not in self._grid_margins:
            alphas = 2 * special.ndtr(-_Z_GRID)
            self._grid_margins[model] = self._measurements[model].compute_margin_of_error(alphas)
        return self._grid_margins[model]


@dataclass(frozen=True, eq=False)
class PairedError:
    """The sampling error of a paired difference in one metric, or in one rate of every class."""

    units: SamplingUnits
    variance: FloatOrArray  # V + G1² + G2²
    run_variances: tuple[RunVariance | None, ...] = ()

    @classmethod
    def from_repeats(
        cls, units: SamplingUnits, differences: Floats, variances: Floats, pseudo_variances: Floats
    ) -> PairedError:
        """Return the error of a mean over repeats, from each one's difference, V and G1² + G2²."""
        variance = average_over_runs(CROSS_VALIDATION_INFLATION * variances + pseudo_variances)
        run_variance = RunVariance.from_repeats(differences, variances + pseudo_variances)
        return cls(units, variance, (run_variance,))

    def compute_margin(self, alpha: FloatOrArray) -> Floats:
        """Return the half-width of the confidence interval at level `alpha`."""
        z = self.units.compute_critical_value(alpha)
        return np.sqrt(z**2 * self.variance + compute_run_margin_term(self.run_variances, alpha, z))

    def compute_p_value(self, absolute_difference: float) -> float:
        """Return the two-sided level at which the margin equals `absolute_difference`."""
        if not any(variance and variance.between for variance in self.run_variances):
            if not self.variance:
                return 1.0
            statistic = absolute_difference / float(np.sqrt(self.variance))
            return 2 * self.units.compute_tail_probability(statistic)
        low, high = 0.0, _MAX_Z
        for _ in range(_SEARCH_ROUNDS):
            z = np.linspace(low, high, _SEARCH_POINTS)
            margins = self.compute_margin(2 * special.ndtr(-z[1:-1]))
            index = np.searchsorted(margins, absolute_difference)
            low, high = z[index], z[index + 1]
        return 2 * float(special.ndtr(-low))


class PairedErrorEstimator:
    """The paired errors of all models that share sampling units, from one covariance matrix."""

    def __init__(self, jackknives: Mapping[str, Jackknife]) -> None:
        self._jackknives = jackknives
        models_by_units: dict[SamplingUnits, list[str]] = defaultdict(list)
        for model, jackknife in jackknives.items():
            if not jackknife.repeats:
                models_by_units[jackknife.units].append(model)
        self._effects: dict[str, LeaveOneOutEffects] = {}
        self._variances: dict[tuple[str, str], float] = {}
        for units, models in models_by_units.items():
            if len(models) < 2:
                continue
            self._effects |= {model: jackknives[model].get_effects() for model in models}
            matrix = compute_difference_variances(units, [self._effects[model] for model in models])
            for (row, a), (column, b) in permutations(enumerate(models), 2):
                self._variances[a, b] = float(matrix[row, column])

    def estimate_error(self, model_a: str, model_b: str) -> PairedError | None:
        """Return the error of `model_a` minus `model_b`, or None if their units differ."""
        a, b = self._jackknives[model_a], self._jackknives[model_b]
        if a.units is not b.units:
            return None
        if a.repeats:
            by_repeat = list(starmap(_compare_repeats, pair_repeats(a.repeats, b.repeats)))
            return PairedError.from_repeats(a.units, *np.array(by_repeat).T)
        variance = self._variances[model_a, model_b]
        effects = self._effects[model_a], self._effects[model_b]
        variance += _compute_pseudo_variance(a, b, variance, effects)
        return PairedError(a.units, variance, (a.run_variance, b.run_variance))


def compute_difference_variances(
    units: SamplingUnits, model_effects: Sequence[LeaveOneOutEffects]
) -> Floats:
    """Return the matrix of jackknife variances V(A - B) = V(A) + V(B) - 2 Cov(A, B)."""
    covariance = np.zeros((len(model_effects), len(model_effects)))
    for start in range(0, len(units.multiplicity), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        centered = np.stack([effects.center_effects(chunk) for effects in model_effects])
        covariance += (centered * units.multiplicity[chunk]) @ centered.T
    covariance *= (units.sample_size - 1) / units.sample_size
    diagonal = covariance.diagonal()
    variances: Floats = np.maximum(diagonal[:, None] + diagonal[None, :] - 2 * covariance, 0.0)
    return variances


def shrink_pseudo_effect(
    pseudo_effect: Floats,
    max_observed: FloatOrArray,
    squares: FloatOrArray,
    fourth_powers: FloatOrArray,
    group_counts: Floats,
) -> Floats:
    """Shrink `pseudo_effect` toward `max_observed` by the factor max(Σe⁴ / (Σe²)², 4 / k)².

    `squares` and `fourth_powers` are Σe² and Σe⁴ of the groups' effects e, and k is `group_counts`.
    Once many groups have smaller effects, an entire group that only one model predicts correctly
    is implausible. The first ratio is the reciprocal of the effective number of groups.
    """
    min_concentration = _MAX_UNINFORMATIVE_GROUPS / np.maximum(group_counts, 1)
    factor = np.fmax(divide_or_nan(fourth_powers, squares**2), min_concentration) ** 2
    factor = np.where(np.greater(fourth_powers, 0), factor, 1.0)
    shrunk: Floats = np.minimum(pseudo_effect, np.maximum(max_observed, pseudo_effect * factor))
    return shrunk


def compute_margins_of_error(estimates: EstimateArray) -> MarginOfError:
    """Return the distances from each value in `estimates` to its bounds."""
    return MarginOfError(estimates.value - estimates.low, estimates.high - estimates.value)


def combine_unpaired_margins(a: MarginOfError, b: MarginOfError) -> MarginOfError:
    """Return the MOVER margins of θA - θB from the margins of two independent estimates."""
    return MarginOfError(np.hypot(a.below, b.above), np.hypot(a.above, b.below))


def _test_paired(
    a: Jackknife, b: Jackknife, error: PairedError, comparison_count: int
) -> tuple[float, float, float]:
    """Return oriented bounds and a p-value that hold with and without the bias correction."""
    difference = a.value - b.value
    debiased = difference if a.min_pseudo_effect is not None else difference - (a.bias - b.bias)
    margin, p_value = float(error.compute_margin(ALPHA / comparison_count)), 1.0
    if difference * debiased > 0:
        unadjusted = error.compute_p_value(min(abs(difference), abs(debiased)))
        p_value = min(1.0, comparison_count * unadjusted)
    return min(difference, debiased) - margin, max(difference, debiased) + margin, p_value


def _compare_repeats(a: Jackknife, b: Jackknife) -> tuple[float, float, float]:
    """Return the difference between one repeat of each model, its V and its G1² + G2²."""
    effects = a.get_effects(), b.get_effects()
    variance = float(compute_difference_variances(a.units, effects)[0, 1])
    return a.value - b.value, variance, _compute_pseudo_variance(a, b, variance, effects)


def _compute_pseudo_variance(
    a: Jackknife, b: Jackknife, variance: float, effects: Sequence[LeaveOneOutEffects]
) -> float:
    """Return G1² + G2², from one more unit that only `a`, or only `b`, predicts correctly."""
    if variance > 0 and not (a.pairs_need_pseudo_effects or b.pairs_need_pseudo_effects):
        return 0.0
    gains = [a.correct_effects - b.incorrect_effects, b.correct_effects - a.incorrect_effects]
    if a.min_pseudo_effect is not None or a.units.cell_to_group is not None:
        has_weight = a.units.multiplicity > 0
        observed = (effects[0].center_effects() - effects[1].center_effects())[has_weight]
        if a.min_pseudo_effect is not None:
            floor = max(a.min_pseudo_effect, b.min_pseudo_effect or 0)
            return float(sum(max(floor, gain) ** 2 for gain in (observed.max(), -observed.min())))
        moments = np.abs(observed).max(), observed @ observed, observed**2 @ observed**2
        group_counts = np.minimum(a.group_counts, b.group_counts)
        gains = [shrink_pseudo_effect(gain, *moments, group_counts) for gain in gains]
    return float(sum(max(0.0, gain.max()) ** 2 for gain in gains))
