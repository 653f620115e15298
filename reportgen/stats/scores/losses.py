"""Score metrics that are means over rows: log loss, the Brier score and top-k accuracy."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from reportgen.contingency.table import Floats
from reportgen.stats import rates
from reportgen.stats.estimate import BinomialProportion
from reportgen.stats.intervals.jackknife import Jackknife, LeaveOneOutEffects, SamplingUnits
from reportgen.stats.rates import divide_or_nan, nan_to_zero, subtract_with_tolerance

_EPSILON = float(np.finfo(np.float64).eps)

type IndexedScores = list[tuple[Floats, int]]  # each score column, and its label's index or -1


@dataclass(frozen=True, eq=False)
class MeanLoss:
    """A weighted mean loss, and its jackknife if the test set supports intervals."""

    value: float
    jackknife: Jackknife | None


@dataclass(frozen=True, eq=False)
class TopKAccuracy:
    """A top-k accuracy, with the inputs of its interval."""

    value: float
    jackknife: Jackknife | None
    proportion: BinomialProportion | None  # i.i.d. rows only


def compute_log_loss(
    units: SamplingUnits, columns: IndexedScores, negative_scores: Floats | None
) -> MeanLoss:
    """Return the mean of -ln(probability of the true class), clipped at machine epsilon.

    With one column, the negative class has `negative_scores`, or else the complement. The
    incorrect pseudo-observation has at least the mean loss of each row's least probable class.
    """

    def to_loss_in_place(probability: Floats) -> Floats:
        np.clip(probability, _EPSILON, 1 - _EPSILON, out=probability)
        return np.negative(np.log(probability, out=probability), out=probability)

    def initialize_probability(default: float) -> Floats:
        """Return a new array of the negative class's probability if binary, or else `default`."""
        if negative_scores is not None:
            return negative_scores.copy()
        return 1 - columns[0][0] if len(columns) == 1 else np.full(len(units.table.actual), default)

    def compute_losses() -> Floats:
        true_probability = initialize_probability(0.0)
        for scores, label in columns:
            np.copyto(true_probability, scores, where=units.table.actual == label)
        return to_loss_in_place(true_probability)

    min_probability = initialize_probability(1.0)
    for scores, _ in columns:
        np.minimum(min_probability, scores, out=min_probability)
    pseudo_loss = _average_rows(units, to_loss_in_place(min_probability))
    del min_probability
    return compute_mean_loss(units, compute_losses, pseudo_loss)


def compute_brier_score(units: SamplingUnits, columns: IndexedScores) -> MeanLoss:
    """Return the mean squared error of the probabilities, summed over `columns`."""

    def compute_losses() -> Floats:
        total = np.zeros(len(units.table.actual))
        for scores, label in columns:
            error = np.clip(scores, 0, 1, dtype=np.float64)
            error -= units.table.actual == label
            total += np.square(error, out=error)
        return total

    return compute_mean_loss(units, compute_losses, pseudo_loss=min(len(columns), 2))


def compute_top_k_accuracy(units: SamplingUnits, columns: IndexedScores, k: int) -> TopKAccuracy:
    """Return the proportion of rows whose true class has one of the `k` highest scores.

    Classes that tie for the last of those ranks share them equally.
    """
    actual = units.table.actual
    dtype = np.result_type(*{scores.dtype for scores, _ in columns})
    true_scores = np.empty(len(actual), dtype=dtype)
    for scores, label in columns:
        np.copyto(true_scores, scores, where=actual == label)
    higher_count, tied_count = np.zeros((2, len(actual)), dtype=np.int32)
    for scores, _ in columns:
        higher_count += scores > true_scores
        tied_count += scores == true_scores
    errors = 1 - np.clip((k - higher_count) / tied_count, 0, 1)

    error_rate, size = compute_mean_loss(units, errors.copy, pseudo_loss=1.0), units.sample_size
    accuracy = min(1.0, max(0.0, 1 - error_rate.value))
    jackknife = error_rate.jackknife and replace(
        error_rate.jackknife, value=accuracy, min_pseudo_effect=None, group_counts=size
    )
    proportion = BinomialProportion(rates.recall, accuracy * size, size) if units.is_iid else None
    return TopKAccuracy(accuracy, jackknife, proportion)


def compute_mean_loss(
    units: SamplingUnits, compute_losses: Callable[[], Floats], pseudo_loss: float
) -> MeanLoss:
    """Return the weighted mean and jackknife of the per-cell losses from `compute_losses`.

    The losses are as large as the table, so a paired test recomputes them. The incorrect
    pseudo-observation has the larger of `pseudo_loss` and the largest observed loss.
    """
    losses, total = compute_losses(), units.table.grand_total
    mean = _average_rows(units, losses)
    if not units.supports_intervals or units.sample_size < 2:
        return MeanLoss(mean, None)
    max_loss = max(pseudo_loss, float(losses.max(where=units.table.total_weight > 0, initial=0)))

    def to_effects_in_place(cell_losses: Floats) -> LeaveOneOutEffects:
        cell_losses -= mean
        effects = units.sum_by_unit(cell_losses)
        if units.is_iid:
            effects *= 1 / (total - 1)
        else:
            effects *= nan_to_zero(divide_or_nan(1, subtract_with_tolerance(total, units.weight)))
        return LeaveOneOutEffects(effects, units.multiplicity, units.sample_size)

    weight = units.pseudo_weights.max()
    leverage = np.array([weight / (total + weight)])
    jackknife = Jackknife(
        units,
        value=-mean,
        variance=to_effects_in_place(losses).variance,
        get_effects=lambda: to_effects_in_place(compute_losses()),
        correct_effects=mean * leverage,
        incorrect_effects=(mean - max_loss) * leverage,
        min_pseudo_effect=0.0,
    )
    return MeanLoss(mean, jackknife)


def _average_rows(units: SamplingUnits, cell_values: Floats) -> float:
    return float(cell_values @ units.table.total_weight / units.table.grand_total)
