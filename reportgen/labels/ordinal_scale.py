"""Infer the positions of the classes of an ordinal task on their scale."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.errors import InputError, format_list
from reportgen.labels.normalization import is_number, parse_number

_MAX_STEP_DENOMINATOR = 10**6
_STEP_DIGITS = 4  # so that a grade written as 0.333333 is an integer number of thirds
_MAX_PREDICTED_POSITION = 1e6  # on a smaller scale, a larger number is free text, not a grade


@dataclass(frozen=True)
class OrdinalScale:
    """An ordinal scale. Its step and range come from `scale_labels`, so no model changes them."""

    positions: Mapping[str, float]  # ascending, including numbers that are only predicted
    scale_labels: tuple[str, ...]  # the true and declared classes, ascending

    @cached_property
    def step(self) -> float:
        """The greatest common divisor of the distances between classes: 1 for 1, 2 and 5."""
        first, *others = (self.positions[label] for label in self.scale_labels)
        distances = [Fraction(x - first).limit_denominator(_MAX_STEP_DENOMINATOR) for x in others]
        denominator = math.lcm(*(distance.denominator for distance in distances))
        numerators = (int(distance * denominator) for distance in distances)
        return math.gcd(*numerators) / denominator or 1.0

    @cached_property
    def span(self) -> float:
        """The distance from the lowest class to the highest."""
        return self.positions[self.scale_labels[-1]] - self.positions[self.scale_labels[0]]

    @property
    def max_error(self) -> float:
        """An upper bound on the distance of any prediction from its true class."""
        return max(max(self.positions.values()) - min(self.positions.values()), self.step)

    def to_steps(
        self, labels: Sequence[str], y_true: NDArray[Any], y_pred: NDArray[Any]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Convert `y_true` and `y_pred` from indices into `labels` to steps above the lowest class.

        A prediction without a position gets the end of the scale that is furthest from the truth.
        """
        positions = np.array([*(self.positions.get(label, np.nan) for label in labels), np.nan])
        origin, max_step = self.positions[self.scale_labels[0]], round(self.span / self.step)
        steps = np.round((positions - origin) / self.step, _STEP_DIGITS)
        true_steps, predicted_steps = np.round(steps[y_true]), steps[y_pred]
        furthest_steps = np.where(2 * true_steps < max_step, max_step, 0)
        return true_steps, np.where(np.isnan(predicted_steps), furthest_steps, predicted_steps)


def infer_ordinal_scale(
    true_classes: Collection[str],
    all_classes: Collection[str],
    declared: Sequence[str],
    code_by_name: Mapping[str, str],
    categories: Sequence[str],
    source: str,
) -> OrdinalScale:
    """Return the first scale that covers `true_classes`, or raise an error that names `source`.

    The candidates are the order of `declared`, the codes of --names, the labels' numeric values,
    and the order of the `categories` of an ordered categorical column.
    """
    scale_numbers = _parse_positions({label: label for label in (*true_classes, *declared)})
    max_position = max([_MAX_PREDICTED_POSITION, *(10 * abs(n) for n in scale_numbers.values())])
    numbers = _parse_positions({label: label for label in (*all_classes, *declared)})
    numbers = {label: number for label, number in numbers.items() if abs(number) < max_position}
    predicted_only = numbers.keys() - scale_numbers.keys()
    declared_ranks = _rank_labels(declared)
    # Consecutive integers have the same distances by value, which also locates other numbers.
    offsets = {numbers[label] - rank for label, rank in declared_ranks.items() if label in numbers}
    is_consecutive = len(offsets) == 1 and numbers.keys() >= set(declared) >= set(true_classes)
    preferred = numbers if is_consecutive else declared_ranks
    candidates = preferred, _parse_positions(code_by_name), numbers, _rank_labels(categories)
    for positions in candidates:
        if set(true_classes) <= positions.keys():
            off_scale = predicted_only if positions is numbers else ()
            scale_labels = tuple(label for label in positions if label not in off_scale)
            return OrdinalScale(positions, scale_labels)
    unordered = sorted(set(true_classes) - set(declared) - numbers.keys()) or sorted(true_classes)
    raise InputError(
        f"{source}: an ordinal task needs the order of its classes, which is unknown for "
        f"{format_list(unordered)}. Name every class from lowest to highest, as in --label LOWEST "
        "--label NEXT and so on."
    )


def _parse_positions(texts: Mapping[str, str]) -> dict[str, float]:
    """Return the number of each label whose text in `texts` is a finite number, ascending."""
    numbers = {label: parse_number(text) for label, text in texts.items() if is_number(text)}
    finite = (label for label in numbers if math.isfinite(numbers[label]))
    return {label: numbers[label] for label in sorted(finite, key=numbers.__getitem__)}


def _rank_labels(labels: Sequence[str]) -> dict[str, float]:
    return {label: float(rank) for rank, label in enumerate(dict.fromkeys(labels))}
