"""Parse the columns of a multi-label task: delimited labels, and one score per label."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
lazy from scipy import sparse

from reportgen.contingency.aggregation import (
    FrameColumn,
    GroupedRows,
    ModelColumns,
    ScoreColumns,
    find_value_indices,
)
from reportgen.contingency.encoding import MissingValues
from reportgen.contingency.score_scale import ScoreScale, ScoreSummary, clip_infinite
from reportgen.contingency.table import Floats, Ints, Mask, Scores, sum_by_index
from reportgen.errors import InputError, format_suggestion, quote_value
from reportgen.labels import normalization
from reportgen.labels.normalization import INVALID_INDICATOR, normalize_label
from reportgen.labels.validation import check_label_lengths
from reportgen.limits import MAX_CLASSES
from reportgen.option_values import NamedValue
from reportgen.options import Options

_NULL_TOKEN = "\ufffc"
_NON_LABEL_TOKENS = ("", _NULL_TOKEN, normalization.NO_LABEL, INVALID_INDICATOR)
_BRACKET_CONTENT = r"^\s*(?:(?:frozen)?set\()?[\[({]?(.*?)[\])}]*\s*$"
_BRACKETED_TEXT = r"^\s*([\[({].*[\])}]|(frozen)?set\(.*\)|)\s*$"


class UniqueStrings(NamedTuple):
    """A column's unique strings, which are far fewer than its cells, and each cell's index."""

    values: nw.Series[Any]
    codes: Ints

    @classmethod
    def from_grouped_rows(cls, grouped: GroupedRows, column: FrameColumn) -> UniqueStrings:
        series = grouped.cells[column.key]
        uniques = series.unique()
        return cls(uniques.cast(nw.String()), find_value_indices(uniques, series))


@dataclass(frozen=True, eq=False)
class TokenizedColumn:
    """A column's unique strings, split at a delimiter. An entry is one token of one string."""

    column: FrameColumn
    tokens: list[str]
    entry_to_string: Ints
    entry_to_token: Ints
    cell_to_string: Ints
    string_row_counts: Ints
    is_list: bool  # the cells were lists, so a delimiter within a token is part of the label

    @classmethod
    def from_strings(
        cls, grouped: GroupedRows, column: FrameColumn, strings: UniqueStrings, delimiter: str
    ) -> TokenizedColumn:
        """Split the `strings` of `column`. Lists and bracketed strings override `delimiter`."""
        texts, quotes = strings.values, ""
        if is_list := _are_lists(texts):
            delimiter = normalization.ITEM_PREFIX
        elif texts.str.contains(_BRACKETED_TEXT).all():  # a printed Python set or SQL array
            texts, delimiter, quotes = texts.str.replace(_BRACKET_CONTENT, "$1"), ",", "'\""
        token_lists = texts.fill_null(_NULL_TOKEN).str.split(delimiter)
        entries = token_lists.to_frame().explode(token_lists.name)[token_lists.name]
        if len(uniques := entries.unique()) > MAX_CLASSES:
            raise InputError(
                f"{column} has {len(uniques):,} distinct labels, and the limit is "
                f"{MAX_CLASSES:,}. Is it the right column?"
            )
        tokens = [normalize_label(value.strip().strip(quotes)) for value in uniques.to_list()]
        check_label_lengths(column, tokens)
        return cls(
            column,
            tokens,
            np.repeat(np.arange(len(texts), dtype=np.int32), token_lists.list.len().to_numpy()),
            find_value_indices(uniques, entries),
            strings.codes,
            grouped.count_source_rows(strings.codes, len(texts)),
            is_list,
        )

    def split_tokens(self, known_labels: set[str], declared: Collection[str]) -> list[list[str]]:
        """Return the labels of each token, which are usually just the token itself.

        A token that joins `known_labels` with another delimiter is split, unless it is `declared`.
        """

        def split_token(token: str) -> list[str]:
            parts = list(map(normalize_label, normalization.split_at_delimiters(token)))
            is_atomic = self.is_list or token in declared
            labels = parts if not is_atomic and set(parts) - {""} <= known_labels else [token]
            return [label for label in labels if label not in _NON_LABEL_TOKENS]

        return list(map(split_token, self.tokens))

    def count_rows_by_label(self, token_labels: list[list[str]]) -> Counter[str]:
        """Return the input row count of each label in `token_labels`, from `split_tokens`."""
        entry_counts = self.string_row_counts[self.entry_to_string]
        token_counts = sum_by_index(self.entry_to_token, entry_counts, len(self.tokens))
        label_counts: Counter[str] = Counter()
        for labels, count in zip(token_labels, token_counts.tolist(), strict=True):
            label_counts.update(dict.fromkeys(labels, int(count)))
        return label_counts

    def build_indicators(
        self, token_labels: list[list[str]], text_to_code: Mapping[str, int], label_count: int
    ) -> Any:
        """Return a sparse indicator matrix of shape (unique strings, `label_count`)."""
        pairs = [
            (token, text_to_code[text])
            for token, texts in enumerate(token_labels)
            for text in texts
            if text in text_to_code
        ]
        tokens, codes = np.array(pairs, dtype=np.int32).reshape(-1, 2).T
        shape = len(self.string_row_counts), len(self.tokens)
        string_tokens = _build_sparse_mask(self.entry_to_string, self.entry_to_token, shape)
        return string_tokens @ _build_sparse_mask(tokens, codes, (len(self.tokens), label_count))

    def find_cells_containing(self, tokens: Collection[str]) -> Mask:
        """Return for each cell whether it contains any of `tokens`."""
        is_selected = np.array([token in tokens for token in self.tokens])
        has_token = np.zeros(len(self.string_row_counts), dtype=np.bool_)
        has_token[self.entry_to_string[is_selected[self.entry_to_token]]] = True
        return has_token.take(self.cell_to_string)

    def iter_missing_values(self, is_prediction: bool) -> Iterator[MissingValues]:
        """Yield the cells with invalid indicators, then those with nulls or spreadsheet errors."""
        yield MissingValues(
            self.column,
            self.find_cells_containing({INVALID_INDICATOR}),
            lambda value: value.str.contains(INVALID_INDICATOR, literal=True),
            "has one column per label, and holds something other than 0 and 1",
            is_prediction,
        )
        errors = sorted(normalization.SPREADSHEET_ERRORS.intersection(self.tokens))
        yield MissingValues(
            self.column,
            self.find_cells_containing({_NULL_TOKEN, *errors}),
            lambda value: value.is_null() | value.is_in(errors) if errors else value.is_null(),
            f"holds {quote_value(errors[0])}" if errors else "lacks a value",
            is_prediction,
        )


def infer_label_delimiter(columns: Collection[nw.Series[Any]]) -> str:
    """Return the first of LABEL_DELIMITERS in the first non-list column that has any, or "|"."""
    for texts in columns:
        if not _are_lists(texts):
            for delimiter in normalization.LABEL_DELIMITERS:
                if texts.str.contains(delimiter, literal=True).any():
                    return delimiter
    return "|"


def bind_label_scores(
    source: ScoreColumns,
    values: list[Floats],
    resolve_label: Callable[[str], str],
    labels: Collection[str],
) -> dict[str, Floats]:
    """Return the score `values` by label, in `labels` order. Merged labels take the maximum."""
    if source.classes is None:
        raise InputError(
            f"{source.columns[0]} is a single score, and a multi-label task needs one per label. "
            "Name the prefix of their column names, or one column that holds them all."
        )
    columns: dict[str, Floats] = {}
    for text, scores in zip(source.classes, values, strict=True):
        label = resolve_label(normalize_label(text))
        if label in columns:
            columns[label] = np.maximum(columns[label], clip_infinite(scores))
        elif label in labels:
            columns[label] = clip_infinite(scores)
    return {label: columns[label] for label in labels if label in columns}


def build_label_scores(
    model: ModelColumns,
    columns: dict[str, Floats],
    resolve_label: Callable[[str], str],
    options: Options,
) -> Scores:
    """Return `columns` as `Scores`, with `label_thresholds` if they determine the predictions.

    Raise InputError if a threshold is needed and missing, or is on another scale than the scores.
    """
    assert model.scores
    summary = ScoreSummary.from_columns(columns.values())
    scale = ScoreScale.LOGITS if options.logits else ScoreScale.RAW
    scale = ScoreScale.PROBABILITIES if summary.is_in_unit_interval else scale
    scores = Scores(columns, scale is not ScoreScale.RAW, are_log_odds=scale is ScoreScale.LOGITS)

    named = {option.name: option.value for option in options.threshold if option.name}
    prefix = f"{model.model_name}:"
    requested = {resolve_label(name): value for name, value in named.items()}
    for name, value in named.items():
        if name.startswith(prefix):  # MODEL:LABEL=X overrides LABEL=X
            requested[resolve_label(name.removeprefix(prefix))] = value
    by_label = {label: value for label, value in requested.items() if label in columns}
    default = options.get_threshold(model.model_name)
    if model.predicted and default is None and not by_label:
        return scores
    if default is None and scale is ScoreScale.RAW and len(by_label) < len(columns):
        raise InputError(
            f"The scores in {model.scores.columns[0].source} are not all between 0 and 1. Pass "
            "--logits if they are logits, or set the decision threshold with --threshold."
        )
    thresholds = dict.fromkeys(columns, 0.5 if default is None else default) | by_label
    for threshold in dict.fromkeys(thresholds.values()):
        summary.check_threshold(threshold, scale, model.model_name)
    return replace(scores, label_thresholds=thresholds)


def predict_label_indicators(scores: Scores, label_to_index: Mapping[str, int]) -> Any:
    """Return a sparse (cells, labels) matrix of where `scores` reach their label's threshold."""
    columns, thresholds = scores.to_threshold_scale().columns, scores.label_thresholds
    cells = [np.flatnonzero(values >= thresholds[label]) for label, values in columns.items()]
    labels = np.repeat([label_to_index[label] for label in columns], list(map(len, cells)))
    shape = len(next(iter(columns.values()))), len(label_to_index)
    return _build_sparse_mask(np.concatenate(cells), labels, shape)


def check_threshold_names(
    thresholds: Sequence[NamedValue[float]],
    models: Collection[str],
    labels: Collection[str],
    resolve_label: Callable[[str], str],
) -> None:
    """Raise InputError unless each threshold is exactly one of X, MODEL=X and [MODEL:]LABEL=X."""
    for name in (threshold.name for threshold in thresholds if threshold.name):
        if name in models and resolve_label(name) in labels:
            raise InputError(
                f"--threshold: {quote_value(name)} is both a model and a label. Rename the model."
            )
        texts = [name.removeprefix(f"{model}:") for model in models]
        if name not in models and not any(resolve_label(text) in labels for text in texts):
            raise InputError(
                f"--threshold: {quote_value(name)} is neither a label nor a model with scores. "
                f"{format_suggestion(name, [*models, *labels])}"
            )


def _are_lists(texts: nw.Series[Any]) -> bool:
    return texts.str.starts_with(normalization.ITEM_PREFIX).any()


def _build_sparse_mask(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Any:
    return sparse.csr_array((np.ones(len(rows), dtype=np.bool_), (rows, columns)), shape)
