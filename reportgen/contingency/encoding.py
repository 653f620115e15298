"""Encode one test set's grouped rows as a contingency table, and validate the encoded values."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from reportgen.contingency.aggregation import FrameColumn, GroupedRows, RowPredicate
from reportgen.contingency.table import CategoricalColumn, ContingencyTable, Floats, Ints, Mask
from reportgen.errors import InputError, quote_value
from reportgen.labels.normalization import NO_PREDICTION, make_natural_sort_key, normalize_label
from reportgen.labels.validation import check_single_labels
from reportgen.limits import MAX_CLASSES, MAX_SLICE_VALUES
from reportgen.provenance import InputDiagnostic

MISSING_CODE = -1
_NOT_AN_INTEGER = -(2**40)
_MAX_EXACT_COUNT = 2**53  # above this, a float cannot represent every integer
_MAX_WEIGHT = 1e100
_MIN_ROWS_FOR_HEURISTICS = 20
_MIN_YOUDEN_INDEX = 0.25  # on classes 0 and 1, for a column to be accepted as predictions
_CORRECTNESS_NAME = re.compile(
    r"(?<![a-z])(is_?)?((in)?correct|right|wrong|acc|accuracy|(exact_?)?match|em|hit)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class LabelColumn:
    """A factorized single-label column."""

    column: FrameColumn
    values: list[Any]  # the unique raw values
    texts: list[str]  # each of `values`, normalized
    codes: Ints  # each cell's index into `values`
    source_row_counts: Counter[str]  # by text

    @classmethod
    def from_grouped_rows(
        cls, grouped: GroupedRows, column: FrameColumn, normalize: Callable[[object], str]
    ) -> LabelColumn:
        """Factorize `column`, and raise InputError if its values are not single labels."""
        values, codes = grouped.factorize_column(column, MAX_CLASSES, "classes")
        texts = list(map(normalize, values))
        check_single_labels(column, texts)
        row_counts: Counter[str] = Counter()
        for text, count in zip(texts, grouped.count_source_rows(codes, len(texts)), strict=True):
            row_counts[text] += int(count)
        return cls(column, values, texts, codes, row_counts)

    def encode(self, text_to_code: Mapping[str, int]) -> Ints:
        """Return each cell's class code, or MISSING_CODE if its text is not in `text_to_code`."""
        lookup = [text_to_code.get(text, MISSING_CODE) for text in self.texts]
        return np.array(lookup, dtype=np.int32).take(self.codes)

    def is_one_of(self, texts: Collection[str]) -> Mask:
        """Return for each cell whether its text is in `texts`."""
        return np.array([text in texts for text in self.texts])[self.codes]

    def find_missing_values(self, encoded: Ints, is_prediction: bool) -> MissingValues:
        """Return the cells that are missing in `encoded`, the result of `encode`."""
        cells = encoded == MISSING_CODE
        values = [self.values[code] for code in np.unique(self.codes[cells])]
        non_null = [value for value in values if value is not None]
        markers = sorted(set(map(normalize_label, values)) - {""})
        return MissingValues(
            self.column,
            cells,
            lambda value: value.is_null() | value.is_in(non_null) if non_null else value.is_null(),
            f"has no value (or {quote_value(markers[0])})" if markers else "is empty",
            is_prediction,
        )


@dataclass(frozen=True, eq=False)
class MissingValues:
    """The `cells` in which `column` has no usable value."""

    column: FrameColumn
    cells: Mask
    predicate: RowPredicate  # selects the same rows in the input, for the error message
    description: str  # follows the column's name in the error message
    is_prediction: bool = False


def build_contingency_table(
    grouped: GroupedRows, labels: tuple[str, ...], actual: Ints, predicted: Mapping[str, Ints]
) -> ContingencyTable:
    """Return the table of all cells of `grouped`, without scores and including missing values."""
    rows = grouped.rows
    row_counts = grouped.source_row_count
    if rows.count:
        counts = np.nan_to_num(_read_weights(grouped, rows.count, are_integers=True))
        if counts @ row_counts >= _MAX_EXACT_COUNT:
            raise InputError(f"{rows.count} adds up to more rows than can be counted exactly.")
        row_counts = row_counts * counts.astype(np.int64)
    return ContingencyTable(
        labels,
        actual,
        predicted,
        row_counts,
        row_weights=_read_weights(grouped, rows.weight) if rows.weight else None,
        group=_encode_groups(grouped, rows.group) if rows.group else None,
        slices={column.name: _encode_categorical(grouped, column) for column in rows.slices},
        normalization=rows.normalization,
        runs={model.name: model.run for model in rows.models if model.run},
        split=_encode_categorical(grouped, rows.split) if rows.split else None,
        is_cross_validated=rows.is_cross_validated,
        is_dense=rows.is_dense,
    )


def find_missing_numbers(
    column: FrameColumn, numbers: Floats, is_prediction: bool = False
) -> MissingValues:
    """Return the cells in which `numbers`, the values of `column`, are NaN."""
    return MissingValues(column, np.isnan(numbers), _is_null_or_nan, "has no number", is_prediction)


def iter_missing_metadata(grouped: GroupedRows, table: ContingencyTable) -> Iterator[MissingValues]:
    """Yield the missing values of the count, weight and group columns."""
    rows = grouped.rows
    for column in (rows.count, rows.weight):
        if column:
            yield find_missing_numbers(column, grouped.read_float64(column))
    if rows.group and table.group is not None:
        yield MissingValues(rows.group, table.group == MISSING_CODE, nw.Expr.is_null, "is empty")


def apply_missing_policy(
    table: ContingencyTable,
    missing_values: list[MissingValues],
    policy: str | None,
    is_ignored: Mask | None,
) -> tuple[Mask, InputDiagnostic | None]:
    """Return the cells to keep under the --missing `policy`, and a diagnostic if it affects any.

    Ignored and empty cells are never kept. A missing prediction that is kept counts as wrong.
    Raise InputError if `policy` is None and a cell that is not ignored has a missing value.
    """
    is_dropped = np.zeros(len(table.row_counts), dtype=np.bool_)
    is_wrong = is_dropped.copy()
    for missing in missing_values:
        cells = missing.cells if is_ignored is None else missing.cells & ~is_ignored
        if policy is None and cells.any():
            rows = missing.column.describe_rows(missing.predicate)
            advice = "Pass --missing drop to exclude such rows for every model"
            if not table.label_sets:
                advice += ", or --missing wrong to count a missing prediction as a mistake"
            raise InputError(f"{missing.column} {missing.description} in {rows}. {advice}.")
        if missing.is_prediction and policy == "wrong":
            is_wrong |= cells
        else:
            is_dropped |= cells
    is_excluded = is_dropped if is_ignored is None else is_dropped | is_ignored
    is_kept = ~is_excluded & (table.row_counts > 0)
    if not (is_dropped.any() or is_wrong.any()):
        return is_kept, None
    facts = {
        "models": list(table.keys_by_model),
        "dropped": int(np.maximum(table.row_counts[is_dropped], 1).sum()),
        "counted_wrong": int(table.row_counts[is_wrong & is_kept].sum()),
        "kept": int(table.row_counts[is_kept].sum()),
    }
    return is_kept, InputDiagnostic("missing_rows", facts)


def check_shifted_codes(
    table: ContingencyTable,
    model: str,
    column: FrameColumn,
    names: Mapping[str, str],
    declared: Collection[str],
) -> None:
    """Raise InputError if `model`'s integer predictions appear to be off by one.

    That takes a higher accuracy after the shift, and two of three signs: the class at one end is
    never predicted, the code beyond the other end is, and the shifted accuracy is much higher.
    """
    name_to_code = {name: code for code, name in names.items()}
    codes = np.array([_parse_code(name_to_code.get(label, label)) for label in table.labels])
    true_codes, predicted = codes[table.actual_classes], table.predicted[model]
    if _NOT_AN_INTEGER in true_codes or len(true_codes) < 2:
        return
    predicted_codes = codes[np.flatnonzero(np.bincount(predicted[predicted >= 0]))]
    predicted_codes = predicted_codes[predicted_codes != _NOT_AN_INTEGER]
    lowest, highest, row_count = true_codes.min(), true_codes.max(), table.row_counts.sum()
    for shift, end, other_end in ((1, lowest, highest), (-1, highest, lowest)):
        if len(predicted_codes) < 2 or {str(end), names.get(str(end))} & set(declared):
            continue
        offsets = np.where(predicted >= 0, codes[predicted], _NOT_AN_INTEGER) - codes[table.actual]
        accuracy = table.row_counts[offsets == 0].sum() / row_count
        shifted_accuracy = table.row_counts[offsets == shift].sum() / row_count
        signs = (
            end not in predicted_codes,
            other_end + shift in predicted_codes,
            shifted_accuracy > max(0.5, 2 * accuracy) and row_count >= _MIN_ROWS_FOR_HEURISTICS,
        )
        if shifted_accuracy > accuracy and signs.count(True) >= 2:
            raise InputError(
                f"{column} seems to count from {lowest + shift} where the classes count from "
                f"{lowest}, as R and MATLAB differ from Python: {accuracy:.0%} of its codes are "
                f"correct unchanged, and {shifted_accuracy:.0%} when moved by one. "
                f"{_format_shift_advice(names, shift)} If they are correct, pass --label={end}."
            )


def check_correctness_flags(
    table: ContingencyTable,
    model: str,
    column: FrameColumn,
    names: Mapping[str, str],
    declared: Collection[str],
) -> None:
    """Raise if predictions among 3 or more classes are only 0 and 1 and look like is-correct flags.

    Flags are about as often 0 for class 0 as for class 1, which no useful model's predictions are.
    """
    flag_labels = [names.get(code, code) for code in "01"]
    zero, one = (table.label_to_index.get(label, -1) for label in flag_labels)
    actual_labels = {table.labels[k] for k in table.actual_classes}
    undeclared = actual_labels.difference(flag_labels, declared)
    if len(actual_labels) < 3 or not undeclared or -1 in (zero, one):
        return
    predicted = table.predicted[model]
    predicted_counts = np.bincount(predicted, minlength=len(table.labels))
    predicted_labels = {table.labels[k] for k in np.flatnonzero(predicted_counts)} - {NO_PREDICTION}
    if predicted_labels != set(flag_labels):
        return
    zero_counts = table.sum_by_class(table.row_counts * (predicted == zero))
    zero_rates = zero_counts / np.maximum(table.class_row_counts, 1)
    is_uninformative = zero_rates[zero] - zero_rates[one] < _MIN_YOUDEN_INDEX
    is_large = table.row_counts.sum() >= _MIN_ROWS_FOR_HEURISTICS
    if _CORRECTNESS_NAME.search(column.name) or (is_uninformative and is_large):
        label = min(undeclared, key=make_natural_sort_key)
        raise InputError(
            f"{column} holds only 0 and 1 for {len(actual_labels):,} classes, so it seems to mark "
            "correct predictions. Give the predicted classes instead. If this model never "
            f"predicts the others, declare every class, as in --label {quote_value(label)}."
        )


def check_argmax_classes(
    table: ContingencyTable, model: str, column: FrameColumn, declared: Collection[str]
) -> None:
    """Raise InputError if most rows' argmax is not a true or `declared` class, as for features."""
    is_class = (table.support > 0) | np.isin(table.labels, list(declared))
    predicted, row_count = table.predicted[model], table.row_counts.sum()
    unknown_rate = table.row_counts[(predicted >= 0) & ~is_class[predicted]].sum() / row_count
    if unknown_rate > 0.5 and row_count >= _MIN_ROWS_FOR_HEURISTICS:
        raise InputError(
            f"{column.source}: the highest score of {unknown_rate:.0%} of the rows is in a column "
            "that is not a true class, so the columns cannot be these classes. If they are, name "
            "them all in order with --names or --label."
        )


def _read_weights(grouped: GroupedRows, column: FrameColumn, are_integers: bool = False) -> Floats:
    """Return a weight or count `column`, or raise InputError with the rows that are invalid."""

    def check_values(is_invalid: Mask, description: str, predicate: RowPredicate) -> None:
        if is_invalid.any():
            raise InputError(f"{column} {description} in {column.describe_rows(predicate)}.")

    weights = grouped.read_float64(column)
    check_values(weights < 0, "is negative", lambda x: x < 0)
    check_values(weights > _MAX_WEIGHT, "is too large", lambda x: (x > _MAX_WEIGHT) & ~x.is_nan())
    if are_integers:
        description = "is not a whole number (for fractions, use --weight)"
        check_values(np.floor(weights) < weights, description, lambda x: x.floor() < x)
    return weights


def _encode_groups(grouped: GroupedRows, column: FrameColumn) -> Ints:
    """Return each cell's zero-based dense rank in `column`, or MISSING_CODE for null."""
    ranks = grouped.cells[column.key].rank("dense").cast(nw.Int64()).fill_null(MISSING_CODE + 1)
    return np.asarray(ranks.to_numpy() - 1)


def _encode_categorical(grouped: GroupedRows, column: FrameColumn) -> CategoricalColumn:
    """Return a slice or split `column` with its values normalized and in natural order."""
    values, codes = grouped.factorize_column(column, MAX_SLICE_VALUES, "values in a --slice column")
    texts = list(map(normalize_label, values))
    categories = tuple(sorted(set(texts), key=make_natural_sort_key))
    text_to_code = {text: code for code, text in enumerate(categories)}
    lookup = np.array([text_to_code[text] for text in texts], dtype=np.int16)
    return CategoricalColumn(categories, lookup[codes])


def _is_null_or_nan(value: nw.Expr) -> nw.Expr:
    return value.is_null() | value.is_nan()


def _parse_code(text: str) -> int:
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 10 else _NOT_AN_INTEGER


def _format_shift_advice(names: Mapping[str, str], shift: int) -> str:
    advice = f"{'Subtract 1 from' if shift > 0 else 'Add 1 to'} that column"
    if not names:
        return f"{advice}."
    code, name = next(iter(names.items()))
    return (
        f"{advice} or, if the true labels are names, give --names a file with the model's code, "
        f"a comma and the name on each line: '{int(code) + shift},{name}'."
    )
