"""Find the column of true labels, and suggest paths into nested columns if a role is unfilled."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NoReturn

import narwhals as nw
import polars as pl

from reportgen.contingency.aggregation import collect_frame
from reportgen.errors import InputError, format_list, quote_value
from reportgen.io import column_names
from reportgen.io.nested import cells
from reportgen.io.nested.cells import infer_label_format, infer_score_format
from reportgen.io.nested.decoding import sample_nested_values
from reportgen.io.nested.flattening import FlatteningRequest
from reportgen.io.numeric import has_fractional_values, is_mostly_numeric
from reportgen.io.table import MASK_REFERENCE_PREFIX, Table
from reportgen.labels import normalization
from reportgen.labels.validation import make_multiple_labels_error
from reportgen.limits import MAX_CLASSES
from reportgen.options import Options
from reportgen.provenance import ColumnUse, RoleReason
from reportgen.schema import layouts

_MAX_CATEGORICAL_VALUES = 25  # a numeric column with more distinct values may be continuous
_PATH_DISCOVERY_ROWS = 5
_PATH_SAMPLE_ROWS = 50
_MAX_PATHS_PER_ROW = 400
_MAX_SUGGESTIONS = 8


@dataclass(frozen=True, eq=False)
class TruthColumn:
    """The column of true labels, which inference compares other columns with."""

    table: Table
    column: str
    reason: RoleReason
    label_map: Mapping[str, str]
    has_lists: bool = False
    _key_cache: dict[object, str] = field(default_factory=dict, init=False)

    @property
    def use(self) -> ColumnUse:
        return ColumnUse("truth", (self.column,), self.reason)

    @cached_property
    def sample_labels(self) -> set[str]:
        return self.table.get_sample_labels(self.column)

    @cached_property
    def all_classes(self) -> set[str]:
        """The label keys in the full column, which takes a pass over the table."""
        counts = self.table.count_combinations([self.column], MAX_CLASSES)
        return {key for value, _ in counts for key in self.to_label_keys(value)} - {""}

    @cached_property
    def classes(self) -> set[str]:
        """The label keys in the sample, or `all_classes` if it is sorted or has a singleton."""
        if self.has_lists:
            return {key for cell in self.sample_labels for key in self.to_label_keys(cell)} - {""}
        table, column = self.table, self.column
        if table.is_grouped_by(column) or table.get_sample(column).is_unique().any():
            return self.all_classes
        return set(map(self.to_label_key, self.sample_labels))

    def to_label_key(self, value: object) -> str:
        """Return a key for `value` that ignores case and punctuation, after `label_map`."""
        if value not in self._key_cache:
            key = normalization.make_label_key(value, self.label_map)
            self._key_cache[value] = normalization.strip_punctuation(key)
        return self._key_cache[value]

    def to_label_keys(self, value: object) -> list[str]:
        """Return the key of each label in the cell `value`. Lists are parsed only approximately."""
        if not self.has_lists:
            return [self.to_label_key(value)]
        text = normalization.trim_text(value)
        if text.startswith(MASK_REFERENCE_PREFIX):
            return [self.to_label_key(MASK_REFERENCE_PREFIX)]
        labels = normalization.split_at_delimiters(text.strip("[]{}"))
        return [self.to_label_key(label) for label in labels if label] or [""]


def require_truth_column(
    table: Table, options: Options, label_map: Mapping[str, str]
) -> TruthColumn:
    """Return the truth column of `table`. Raise if it is missing, ambiguous or still nested."""
    if (match := _find_truth_column(table, options)) is None:
        _raise_missing_truth(table, options)
    column, reason = match
    if table.get_sample(column).dtype.is_nested():
        location = f"{table.name}: column {quote_value(column)}"
        raise make_multiple_labels_error(location, "lists or records")
    has_lists = FlatteningRequest.from_options(options).expects_lists
    return TruthColumn(table, column, reason, label_map, has_lists)


def find_truth_column_name(table: Table, options: Options) -> str | None:
    """Return the name of the truth column, or None if there is none. Raise if it is ambiguous."""
    match = _find_truth_column(table, options)
    return match[0] if match else None


def suggest_prediction_paths(table: Table, columns: Sequence[str], truth: TruthColumn) -> list[str]:
    """Return options that select predictions from the nested `columns`, best first.

    Paths to scores come first, then paths to classes, then paths to text that mentions a class.
    """
    true_values = table.get_sample(truth.column) if truth.table is table else ()
    y_true, classes = list(map(truth.to_label_key, true_values)), truth.classes
    ranks: dict[str, int] = {}
    for path, values in _iter_leaf_values(table, columns):
        scores = infer_score_format(values, ())
        labels = [truth.to_label_key(value) for value in values if _is_scalar(value)]
        are_classes = 2 * sum(label in classes for label in labels) > len(values)
        if scores and len(scores.classes) >= len(classes) and not scores.is_partial:
            if len(scores.classes) <= 2 * len(classes) + 2:
                ranks[f"--proba {shlex.quote(path)}"] = 0
        elif are_classes and not _is_metadata(path, labels):
            if labels != y_true[: len(labels)] or not _is_truth_path(path):
                ranks[f"--pred {shlex.quote(path)}"] = 1
        elif 2 * sum(_mentions_class(label, classes) for label in labels) > len(values):
            ranks[f"--pred {shlex.quote(path)} --extract REGEX"] = 2
    return sorted(ranks, key=lambda option: (ranks[option], len(option)))[:_MAX_SUGGESTIONS]


def format_suggestions(suggestions: list[str]) -> str:
    """Return `suggestions` as indented lines to append to an error message."""
    return "".join(f"\n  {suggestion}" for suggestion in suggestions)


def _find_truth_column(table: Table, options: Options) -> tuple[str, RoleReason] | None:
    """Return the truth column and its reason: --truth, its name, or a truth file's only column."""
    is_unnamed_truth_file = (
        options.truth_file is not None
        and not table.has_header
        and len(table.visible_columns) == 1
        and options.truth not in table.columns
    )
    if options.truth is not None and not is_unnamed_truth_file:
        is_unresolved = options.truth in table.unresolved_paths
        column = None if is_unresolved else table.find_column(options.truth)
        return (column, "option") if column else None
    if column := _find_truth_by_name(table, options):
        return column, "name"
    if options.truth_file is None:
        return None
    candidates = table.list_candidate_columns(options.named_columns)
    if len(candidates) == 1 or len(table.columns) == 1:
        return (candidates or table.columns)[0], "values"
    return None


def _find_truth_by_name(table: Table, options: Options) -> str | None:
    """Return the column that is named like the truth. Raise if several are, and they differ.

    A name such as `y_true` takes precedence over one such as `label`, which may be a prediction.
    """
    model_options = options.pred + options.score if options.truth_file is None else ()
    model_columns = {table.find_column(option.value) for option in model_options}
    candidates = [column for column in table.columns if column not in model_columns]
    prediction_columns = filter(column_names.is_prediction_name, table.columns)
    stems = set(map(column_names.extract_model_name, prediction_columns)) - {""}
    strong = list(filter(column_names.is_target_name, candidates))
    weak = list(filter(column_names.is_label_name, candidates))
    with_hint = filter(column_names.has_target_hint, candidates)
    hinted = [name for name in with_hint if name not in strong]
    # `true_species` is the truth if there is a `pred_species`.
    strong = strong or [name for name in hinted if column_names.extract_model_name(name) in stems]
    # `gold` may be the probability of a class, `y` a coordinate and `obs` a row number.
    matches = _drop_continuous(table, strong) or _drop_continuous(table, weak) or strong or weak
    if not matches:
        return None
    best, *alternatives = matches
    if best in weak:
        classes = table.get_sample_labels(best)
        alternatives += [
            name
            for name in _drop_continuous(table, hinted)
            if not column_names.is_bookkeeping_name(name)
            and classes & table.get_sample_labels(name)
        ]
    if not all(_are_columns_equal(table, best, other) for other in alternatives):
        raise InputError(
            f"{table.name}: any of {format_list([best, *alternatives])} could be the true labels. "
            "Name one with --truth."
        )
    return best


def _drop_continuous(table: Table, columns: Sequence[str]) -> list[str]:
    """Return `columns` without those that hold measurements or row numbers."""

    def is_continuous(values: pl.Series) -> bool:
        if values.dtype.is_nested() or (count := values.n_unique()) <= _MAX_CATEGORICAL_VALUES:
            return False
        return has_fractional_values(values) or (count == len(values) and is_mostly_numeric(values))

    return [column for column in columns if not is_continuous(table.get_sample(column))]


def _are_columns_equal(table: Table, left: str, right: str) -> bool:
    if not table.get_sample(left).equals(table.get_sample(right), check_dtypes=True):
        return False
    is_different = nw.col(table.get_key(left)) != nw.col(table.get_key(right))
    return collect_frame(table.frame.filter(is_different).head(1)).is_empty()


def _raise_missing_truth(table: Table, options: Options) -> NoReturn:
    """Raise the most specific error for a table in which no truth column was found."""
    if options.truth is not None:
        table.require_column(options.truth, "--truth")
    if options.truth_file is not None and not table.has_header and not options.no_header:
        raise make_multiple_labels_error(table.name, "several columns, which are not one-hot")
    if suggestions := _suggest_truth_paths(table):
        raise InputError(
            f"{table.name} is nested, and no column is named like the true labels. Name them, "
            f"as with one of these, or give --truth-file:{format_suggestions(suggestions)}"
        )
    if layouts.has_matrix_shape(table):
        raise layouts.make_matrix_error(table)
    layouts.check_header_present(table, None, options)
    columns = table.describe_columns() if len(table.columns) > 1 else "It has one column."
    alternative = ", or give --truth-file" if options.truth_file is None else ""
    raise InputError(
        f"{table.name}: no column is named like the true labels (y_true, truth, actual, label, "
        f"target). {columns} Name it with --truth{alternative}."
    )


def _suggest_truth_paths(table: Table) -> list[str]:
    """Return --truth options for the nested paths named like the truth, then those that repeat."""
    ranks = {}
    for path, values in _iter_leaf_values(table, table.visible_columns):
        labels = [
            str(cell) for cell in values if _is_scalar(cell) or infer_label_format([cell], ())
        ]
        is_named = _is_truth_path(path)
        if labels and (is_named or 1 < len(set(labels)) <= len(values) / 2):
            ranks[f"--truth {shlex.quote(path)}"] = 0 if is_named else 1
    return sorted(ranks, key=ranks.__getitem__)[:_MAX_SUGGESTIONS]


def _iter_leaf_values(table: Table, columns: Collection[str]) -> Iterator[tuple[str, list[Any]]]:
    """Yield each path into the nested `columns`, with its values in the first rows."""
    for column in columns:
        rows = sample_nested_values(table, column)[:_PATH_SAMPLE_ROWS]
        steps_by_suffix = {
            cells.format_path_steps(steps): steps
            for row in rows[:_PATH_DISCOVERY_ROWS]
            for steps in islice(cells.iter_paths(row), _MAX_PATHS_PER_ROW)
        }
        for suffix, steps in steps_by_suffix.items():
            path = column + suffix if table.has_header or not steps else suffix.lstrip(".")
            yield path, [cells.follow_path(row, steps) for row in rows]


def _is_truth_path(path: str) -> bool:
    last_word = column_names.split_words(path)[-1:]
    return column_names.has_target_hint(path) or any(map(column_names.is_label_name, last_word))


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float)


def _is_metadata(path: str, labels: list[str]) -> bool:
    """Return whether `path` is a field such as a correctness flag, or an index that is always 0."""
    return column_names.is_bookkeeping_name(path) or (len(labels) > 5 and len(set(labels)) == 1)


def _mentions_class(text: str, classes: Collection[str]) -> bool:
    """Return whether `text` has several words, of which one is a non-numeric class."""
    words = re.findall(r"\w+", text)
    return len(words) > 1 and any(word in classes and not word.isdigit() for word in words)
