"""Metrics of ordinal tasks, in which the classes lie on a scale."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from reportgen.contingency.table import Floats
from reportgen.labels.ordinal_scale import OrdinalScale
from reportgen.stats.intervals.replicates import JackknifeReplicates
from reportgen.stats.metrics.metric import LabelMetric, TableGroup, build_row_proportion_metric
from reportgen.stats.rates import divide_or_nan, nan_to_zero

_RELATIVE_TOLERANCE = 1e-12
_PROPERTIES: Mapping[str, Any] = frozendict(
    shown_in=("ordinal",), table_group=TableGroup.OVERALL, attributed_to=None
)


class _KappaSums(NamedTuple):
    """The sufficient statistics of quadratic kappa, for true steps y and predicted steps p."""

    weight: Floats
    actual: Floats  # Σy
    predicted: Floats  # Σp
    squares: Floats  # Σ(y² + p²)
    squared_errors: Floats  # Σ(y - p)²

    @classmethod
    def from_rows(cls, actual: Floats, predicted: Floats) -> _KappaSums:
        """Return the statistics of each single row of weight 1."""
        squares, squared_errors = actual**2 + predicted**2, (actual - predicted) ** 2
        return cls(np.ones(len(actual)), actual, predicted, squares, squared_errors)

    @property
    def kappa(self) -> Floats:
        """Weighted kappa (Cohen, 1968), with quadratic weights."""
        expected = self.squares - 2 * divide_or_nan(self.actual * self.predicted, self.weight)
        is_defined = expected > _RELATIVE_TOLERANCE * self.squares.max()
        return 1 - divide_or_nan(self.squared_errors, np.where(is_defined, expected, 0.0))


def build_ordinal_metrics(scale: OrdinalScale) -> tuple[LabelMetric, ...]:
    """Return quadratic kappa, mean absolute error and the error proportions on `scale`."""

    def to_steps(replicates: JackknifeReplicates) -> tuple[Floats, Floats]:
        return scale.to_steps(replicates.labels, replicates.actual, replicates.predicted)

    def compute_errors(replicates: JackknifeReplicates) -> Floats:
        actual, predicted = to_steps(replicates)
        return predicted - actual

    def compute_sums(replicates: JackknifeReplicates) -> _KappaSums:
        _, *terms = _KappaSums.from_rows(*to_steps(replicates))
        return _KappaSums(replicates.total_weight, *map(replicates.sum_over_rows, terms))

    def compute_kappa_step_effect(replicates: JackknifeReplicates) -> float:
        """Return the largest loss in kappa if a pseudo-observation is off by one step."""
        pseudo = replicates.units.pseudo_observations
        observed = np.array(compute_sums(replicates))[:, :1]
        actual, _ = scale.to_steps(replicates.labels, pseudo.actual, pseudo.actual)

        def compute_kappa(predicted: Floats) -> Floats:
            added = pseudo.weight * np.array(_KappaSums.from_rows(actual, predicted))
            return nan_to_zero(_KappaSums(*(observed + added)).kappa)

        too_low = compute_kappa((actual - 1).clip(0))
        too_high = compute_kappa((actual + 1).clip(max=round(scale.span / scale.step)))
        return float(np.max(compute_kappa(actual) - np.minimum(too_low, too_high)))

    def compute_mae(replicates: JackknifeReplicates) -> Floats:
        errors = np.abs(compute_errors(replicates))
        max_error = replicates.find_max_observed(errors).clip(1)
        total = replicates.sum_over_rows(errors, if_incorrect=max_error)
        return scale.step * divide_or_nan(total, replicates.total_weight)

    def compute_mae_step_effect(replicates: JackknifeReplicates) -> float:
        """Return the effect on the mean absolute error of a pseudo-observation off by one step."""
        weight = replicates.units.pseudo_observations.weight.max()
        return float(scale.step * weight / (replicates.total_weight[0] + weight))

    # fmt: off
    return (
        LabelMetric("qwk", "quadratic kappa", "far misses count most; 0 is guessing",
            formula=lambda replicates: compute_sums(replicates).kappa, reference="Cohen, 1968",
            min_value=-1, is_proportion=False, error_exponent=2,
            min_pseudo_effect=compute_kappa_step_effect, **_PROPERTIES),
        LabelMetric("mae", "mean absolute error", "distance from the truth; lower is better",
            formula=compute_mae, reference="sklearn.metrics.mean_absolute_error",
            max_value=scale.max_error, nominal_max_value=max(scale.span, scale.step),
            higher_is_better=False, is_proportion=False, has_unit=True, error_exponent=1,
            min_pseudo_effect=compute_mae_step_effect, **_PROPERTIES),
        build_row_proportion_metric("within_one", "within one", "at most one step off",
            predicate=lambda replicates: np.abs(compute_errors(replicates)) <= 1,
            reference="Gaudette and Japkowicz, 2009", **_PROPERTIES),
        build_row_proportion_metric("too_high", "too high", "graded above the truth",
            predicate=lambda replicates: compute_errors(replicates) > 0,
            reference="docs/methods.md", higher_is_better=False, attributed_to=None),
        build_row_proportion_metric("too_low", "too low", "graded below the truth",
            predicate=lambda replicates: compute_errors(replicates) < 0,
            reference="docs/methods.md", higher_is_better=False, attributed_to=None),
    )
    # fmt: on
