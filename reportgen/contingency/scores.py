"""Bind score columns to classes, validate them, and derive predicted classes from them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from reportgen.contingency.aggregation import ScoreColumns
from reportgen.contingency.score_scale import (
    PROBABILITY_TOLERANCE,
    ScoreScale,
    ScoreSummary,
    clip_infinite,
    compute_log_odds,
    find_row_maxima,
)
from reportgen.contingency.table import Floats, Ints, Mask, Scores
from reportgen.errors import InputError, format_list, quote_value
from reportgen.labels.classes import BinaryClasses
from reportgen.labels.label_map import LabelMap

_ORDER_CHECK_SAMPLE_SIZE = 5_000


class UnusableScoresError(InputError):
    """Propagates if the scores are required. Otherwise its `reason` becomes a diagnostic."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class ClassContext:
    """The classes that score columns are bound to, as the labels and the options define them."""

    label_map: LabelMap
    names: Mapping[str, str]
    actual_classes: Collection[str]
    binary: BinaryClasses | None


class ScoreDecoder:
    """Interprets one model's scores, in the same way for rows and for the pixels of masks."""

    def __init__(
        self,
        model: str,
        source: ScoreColumns,
        summary: ScoreSummary,
        classes: ClassContext,
        are_logits: bool,
    ) -> None:
        """Raise InputError if `source` does not match `classes`, or --threshold its scale."""
        self._source, self._summary, self._binary = source, summary, classes.binary
        self._are_logits = are_logits
        self.scale = summary.infer_scale(are_logits)
        if source.threshold is not None:
            summary.check_threshold(source.threshold, self.scale, model)
        self._labels = _bind_columns(source, classes)

    @property
    def threshold(self) -> float | None:
        """The lowest score that predicts the positive class, or None if the argmax decides."""
        source = self._source
        return 0.5 if source.threshold is None and source.classes is None else source.threshold

    @property
    def combines_columns(self) -> bool:
        """Whether a prediction needs arithmetic across columns, not just one or their order."""
        has_softmax_threshold = self.scale is ScoreScale.LOGITS and self.threshold is not None
        is_merged = len(set(self._labels)) < len(self._labels)
        return is_merged or (has_softmax_threshold and len(self._labels) > 2)

    def merge_columns(self, values: Sequence[Floats]) -> dict[str, Floats]:
        """Return one array per class. The probabilities of classes that --map merges add up."""
        add = np.logaddexp if self.scale is ScoreScale.LOGITS else np.add
        columns: dict[str, Floats] = {}
        for label, scores in zip(self._labels, map(clip_infinite, values), strict=True):
            with np.errstate(invalid="ignore"):  # a missing score stays NaN
                columns[label] = add(columns[label], scores) if label in columns else scores
        return columns

    def predict(self, columns: Mapping[str, Floats], get_code: Callable[[str], int]) -> Ints:
        """Return the code of each row's predicted class, from the result of `merge_columns`."""
        column, binary = self._source.columns[0], self._binary
        if self.threshold is None:
            codes = np.array([get_code(label) for label in columns], dtype=np.int32)
            return codes[find_row_maxima(columns.values())[0]]
        if binary is None:
            raise InputError(f"{column.source}: --threshold needs a task with two true classes.")
        if self._source.threshold is None and self.scale is ScoreScale.RAW:
            raise InputError(
                f"{column} ranges from {self._summary.minimum:g} to {self._summary.maximum:g}, so "
                "it is not a probability. Set the decision threshold with "
                "--threshold, or pass --logits."
            )
        scores = np.asarray(self._to_ranking_scale(columns)[binary.positive], dtype=np.float64)
        if self.scale is ScoreScale.LOGITS:
            scores = special.expit(scores)
        positive, negative = (
            np.int32(get_code(binary.positive)),
            np.int32(get_code(binary.negative)),
        )
        return np.where(scores >= self.threshold, positive, negative)

    def build_scores(self, columns: Mapping[str, Floats], is_thresholded: bool) -> Scores:
        """Return the scores for metrics. A binary task keeps only the positive class's column."""
        columns, binary = self._to_ranking_scale(columns), self._binary
        are_log_odds = self.scale is ScoreScale.LOGITS
        negative_scores = None
        if binary and len(columns) > 2:
            negative_scores = columns[binary.negative].astype(np.float64)
            negative_scores = special.expit(negative_scores) if are_log_odds else negative_scores
        if binary:
            columns = {binary.positive: np.asarray(columns[binary.positive], dtype=np.float64)}
        return Scores(
            columns,
            self._are_logits if are_log_odds else self.scale is ScoreScale.PROBABILITIES,
            self.threshold if is_thresholded else None,
            negative_scores,
            are_log_odds=are_log_odds,
        )

    def _to_ranking_scale(self, columns: Mapping[str, Floats]) -> Mapping[str, Floats]:
        """Return scores that are comparable across rows: a row's logits may all be shifted."""
        if self.scale is not ScoreScale.LOGITS or self._source.classes is None:
            return columns
        return dict(zip(columns, compute_log_odds(list(columns.values())), strict=True))


def check_score_direction(
    source: ScoreColumns, scores: Floats, is_predicted_positive: Mask, positive: str
) -> None:
    """Raise UnusableScoresError if `scores` are confidences, or score the negative class."""
    if is_predicted_positive.all() or not is_predicted_positive.any():
        return
    positives, negatives = scores[is_predicted_positive], scores[~is_predicted_positive]
    column, label = source.columns[0], quote_value(positive)
    # A confidence is at least 0.5 or 50%, since below that the other class would be predicted.
    is_always_over_half = any(
        scores.min() >= maximum / 2 - PROBABILITY_TOLERANCE
        and maximum / 2 < scores.max() <= maximum + PROBABILITY_TOLERANCE
        for maximum in (1, 100)
    )
    if is_always_over_half and positives.min() < negatives.max():
        raise UnusableScoresError(
            "confidence",
            f"{column} is never below one half, whichever class is predicted. It is the confidence "
            f"in the predicted class, not the probability of {label}. Give --score a column that "
            "holds the confidence where that class is predicted, and one minus it elsewhere.",
        )
    if positives.max() < negatives.min():
        raise UnusableScoresError(
            "reversed",
            f"{column} is lower on every row predicted {label} than on any other, so it scores "
            "the other class. Name that class with --positive.",
        )


def check_column_order(
    source: ScoreColumns,
    columns: Mapping[str, Floats],
    predicted: Ints,
    get_code: Callable[[str], int],
) -> None:
    """Raise UnusableScoresError if the argmax of `columns` permutes the `predicted` classes."""
    rows = slice(None, None, max(1, len(predicted) // _ORDER_CHECK_SAMPLE_SIZE))
    codes = np.array([get_code(label) for label in columns])
    argmax_codes = codes[find_row_maxima(values[rows] for values in columns.values())[0]]
    pairs = np.unique(np.column_stack([predicted[rows], argmax_codes]), axis=0)
    is_one_to_one = len(pairs) == len(set(pairs[:, 0])) == len(set(pairs[:, 1])) > 1
    if is_one_to_one and np.isin(pairs[:, 0], codes).all() and (pairs[:, 0] != pairs[:, 1]).any():
        raise UnusableScoresError(
            "misnamed",
            f"{source.columns[0].source}: the most probable class contradicts the predicted one, "
            f"as if the columns were not in the order {format_list(columns)}. "
            "Rename or reorder them. For an array, --names lists the columns' classes in order.",
        )


def _bind_columns(source: ScoreColumns, classes: ClassContext) -> list[str]:
    """Return the class of each score column. Raise unless every true class has one."""
    column, actual, binary = source.columns[0], classes.actual_classes, classes.binary
    if source.classes is None:
        if binary is None:
            raise UnusableScoresError(
                "not_binary",
                f"{column} is a single score, which needs two true classes, and there are "
                f"{len(actual):,}. Give one probability column per class with --proba.",
            )
        if binary.is_assumed:
            raise UnusableScoresError(
                "no_direction",
                f"{column} is a score for one of {format_list(sorted(actual))}, but it is not "
                "known which. Name the class that higher scores indicate with --positive.",
            )
        return [binary.positive]

    labels = [classes.label_map.resolve_column_name(classes.names, name) for name in source.classes]
    merged_labels = set(classes.label_map.renames.values())
    if any(count > 1 and k not in merged_labels for k, count in Counter(labels).items()):
        raise UnusableScoresError(
            "incomplete", f"{column.source}: two probability columns are named after one class."
        )
    scored_labels = dict.fromkeys(labels)
    if missing_labels := [label for label in actual if label not in scored_labels]:
        raise UnusableScoresError(
            "incomplete",
            f"{column.source}: there is no probability column for {format_list(missing_labels)}; "
            f"the columns are for {format_list(scored_labels)}. Check the --proba prefix or, for "
            "an array, name its columns in order with --label or --names (in Python, "
            "labels=model.classes_). Rename a column's class with --map, or exclude rows of no "
            "class with --ignore.",
        )
    return labels
