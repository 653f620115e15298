"""Infer the scale of scores, which determines how they are ranked, merged and thresholded."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

import numpy as np

from reportgen.contingency.table import Floats, Ints
from reportgen.errors import InputError, quote_value

PROBABILITY_TOLERANCE = (
    0.011  # for a rounded probability outside 0 to 1, and for each term of a sum
)
MAX_SCORE = 1e300  # replaces an infinite score, and still ranks first


class ScoreScale(Enum):
    """How the values in one model's score columns are interpreted."""

    PROBABILITIES = auto()  # one column within 0 to 1, or several that sum to 1
    UNIT_INTERVAL = auto()  # several columns within 0 to 1, such as one-vs-rest sigmoids
    LOGITS = auto()  # read through a sigmoid or a softmax
    RAW = auto()  # one unbounded column, or votes or percentages with a constant sum


@dataclass(frozen=True)
class ScoreSummary:
    """The extremes of one model's scores and of their row sums, ignoring NaN."""

    column_count: int
    row_count: int
    minimum: float
    maximum: float
    min_row_sum: float
    max_row_sum: float

    @classmethod
    def from_columns(cls, columns: Collection[Floats]) -> Self:
        row_sums = np.zeros(len(next(iter(columns))))
        with np.errstate(invalid="ignore", over="ignore"):
            for column in columns:
                row_sums += column
        return cls(len(columns), len(row_sums), *_find_range(columns), *_find_range([row_sums]))

    def merge(self, other: ScoreSummary) -> ScoreSummary:
        """Return the summary of the rows of `self` and `other` together."""
        return ScoreSummary(
            self.column_count,
            self.row_count + other.row_count,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            min(self.min_row_sum, other.min_row_sum),
            max(self.max_row_sum, other.max_row_sum),
        )

    @property
    def is_in_unit_interval(self) -> bool:
        return self.minimum >= -PROBABILITY_TOLERANCE and self.maximum <= 1 + PROBABILITY_TOLERANCE

    def infer_scale(self, are_logits: bool = False) -> ScoreScale:
        """Return the scale of scores for mutually exclusive classes. `are_logits` is --logits."""
        if self.is_in_unit_interval:
            sum_error = max(self.max_row_sum - 1, 1 - self.min_row_sum)
            is_normalized = sum_error <= min(0.1, PROBABILITY_TOLERANCE * self.column_count)
            are_probabilities = self.column_count == 1 or is_normalized
            return ScoreScale.PROBABILITIES if are_probabilities else ScoreScale.UNIT_INTERVAL
        has_constant_sum = self.max_row_sum <= self.min_row_sum * (1 + 2 * PROBABILITY_TOLERANCE)
        are_votes = self.row_count > 1 and self.minimum >= 0 and has_constant_sum
        is_raw = not are_logits and (self.column_count == 1 or are_votes)
        return ScoreScale.RAW if is_raw else ScoreScale.LOGITS

    def check_threshold(self, threshold: float, scale: ScoreScale, model: str) -> None:
        """Raise InputError unless `threshold` fits scores on `scale`.

        The valid range is [min, max] for raw scores, (0, 1) for logits and [0, 1] otherwise.
        """
        if scale is ScoreScale.RAW:
            is_valid = self.minimum <= threshold <= self.maximum
            description = f"range from {self.minimum:g} to {self.maximum:g}"
        elif scale is ScoreScale.LOGITS:
            is_valid = 0 < threshold < 1
            description = "are compared after their sigmoid or softmax, between 0 and 1"
        else:
            is_valid, description = 0 <= threshold <= 1, "lie between 0 and 1"
        if not is_valid:
            raise InputError(
                f"--threshold {threshold:g} is on another scale than the scores of "
                f"{quote_value(model)}, which {description}. Give each model its own threshold, "
                f"as in --threshold {quote_value(model + '=X')}."
            )


def make_unused_logits_error() -> InputError:
    """Return the error for --logits when no model has scores outside 0 to 1."""
    return InputError(
        "--logits needs scores that are not probabilities, and no model has any outside 0 to 1. "
        "Name them with --score or --proba (a mask's channels must be floats), or omit --logits."
    )


def are_probabilities(columns: Collection[Floats]) -> bool:
    """Return whether `columns` lie within 0 to 1 and, if there are several, sum to 1."""
    if not columns:
        return False
    return ScoreSummary.from_columns(columns).infer_scale() is ScoreScale.PROBABILITIES


def clip_infinite(scores: Floats) -> Floats:
    """Return `scores` with each infinity replaced by ±MAX_SCORE."""
    if not np.isinf(scores).any():
        return scores
    return np.clip(scores.astype(np.float64), -MAX_SCORE, MAX_SCORE)


def find_row_maxima(columns: Iterable[Floats]) -> tuple[Ints, Floats]:
    """Return each row's first argmax and its maximum, without stacking the columns."""
    first, *others = columns
    indices, maxima = np.zeros(len(first), dtype=np.int32), first.astype(np.float64)
    for index, column in enumerate(others, start=1):
        rows = np.flatnonzero(column > maxima)
        indices[rows], maxima[rows] = index, column[rows]
    return indices, maxima


def compute_log_odds(logits: Sequence[Floats]) -> list[Floats]:
    """Return each class's logit minus the log-sum-exp of the other classes' logits.

    The sigmoid of the result is the softmax. Unlike the softmax, it has no ties where the largest
    logit leads by more than 37.
    """
    top_indices, top = find_row_maxima(logits)
    second = np.full(len(top), -MAX_SCORE)
    for index, column in enumerate(logits):
        np.maximum(second, column, out=second, where=top_indices != index)
    # Relative to the second largest logit, the terms of the other classes sum to at least 1.
    terms = [
        np.exp(column - second, out=np.zeros(len(top)), where=top_indices != index)
        for index, column in enumerate(logits)
    ]
    other_sum = np.maximum(sum(terms), 1.0)
    top_log_odds, second_over_top = top - second - np.log(other_sum), np.exp(second - top)
    for column, term in zip(logits, terms, strict=True):
        log_others = np.log1p(second_over_top * (other_sum - term))
        term[:] = np.where(column == top, top_log_odds, column - top - log_others)
    return terms


def _find_range(columns: Collection[Floats]) -> tuple[float, float]:
    """Return the minimum and maximum that are not NaN, or (inf, -inf) if there are none."""
    columns = [c if c.dtype.kind == "f" else c.astype(np.float32) for c in columns]
    return (
        min(float(np.fmin.reduce(column, initial=np.inf)) for column in columns),
        max(float(np.fmax.reduce(column, initial=-np.inf)) for column in columns),
    )
