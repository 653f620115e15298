"""Detect tables that can be parsed, but probably not as their author intended."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain, compress

import narwhals as nw
import polars as pl

from reportgen.errors import InputError, quote_value
from reportgen.io import column_names
from reportgen.io.column_names import is_model_name
from reportgen.io.numeric import coerce_to_numbers, is_mostly_numeric
from reportgen.io.table import ROW_NUMBER_KEY, Table, format_row_location
from reportgen.labels import normalization
from reportgen.limits import MAX_CLASSES, MAX_LABEL_LENGTH, MAX_MODELS
from reportgen.options import Options

_COUNT_COLUMN_NAMES = frozenset({"count", "counts", "n", "size", "freq", "frequency"})


class ShortRowError(InputError):
    """A row may have too few fields.

    Only the lenient parser can confirm it: Polars reads an empty last field as an absent one.
    """


def check_row_layout(table: Table, truth_column: str, options: Options) -> None:
    """Raise if `table` appears to be a confusion matrix, lack a header or hold stacked models."""
    classes = table.get_sample_labels(truth_column)
    # A crosstab's corner is often named `actual`, which makes it look like a table of samples.
    class_columns = classes & set(table.columns)
    is_crosstab = len(classes) == table.sample.height and len(class_columns) > 1
    has_counts = ((coerce_to_numbers(table.get_sample(name)) > 1).any() for name in class_columns)
    if is_crosstab and has_matrix_shape(table) and any(has_counts):
        raise make_matrix_error(table)
    check_header_present(table, truth_column, options)
    if options.model_column is None:
        _check_stacked_models(table, truth_column, options)


def has_matrix_shape(table: Table) -> bool:
    """Return whether `table` is about square, and numeric except for its first column."""
    width, height = len(table.columns), table.sample.height
    is_square = abs(width - height) <= 1 or (not table.is_fully_sampled and width >= height)
    is_numeric = (is_mostly_numeric(table.get_sample(column)) for column in table.columns[1:])
    return width > 1 and is_square and all(is_numeric)


def make_matrix_error(table: Table) -> InputError:
    """Return the error for a confusion matrix that was passed without --matrix-rows."""
    return InputError(
        f"{table.name} looks like a confusion matrix. Specify which classes are in its rows, with "
        "--matrix-rows actual or --matrix-rows predicted. If it has one row per prediction, name "
        "the true labels with --truth, and pass --no-header if it has no header."
    )


def check_header_present(table: Table, truth_column: str | None, options: Options) -> None:
    """Raise if the column names of delimited text look like values of their columns.

    A short class such as `y` or `gold` makes a first row of data look like a header. If
    `truth_column` is set, it must be such a class, and another name must look like a value too.
    """
    if options.skip_rows is not None or not table.has_header or not table.last_delimited_column:
        return
    if truth_column:
        label = normalization.normalize_label(truth_column)
        if len(truth_column) > 5 or label not in table.get_sample_labels(truth_column):
            return

    def is_value(column: str) -> bool:
        name = normalization.normalize_label(column.split(" (")[0])  # drop a duplicate's suffix
        return name in table.get_sample_labels(column) or normalization.is_fraction(name)

    value_names = list(filter(is_value, table.columns))
    if len(value_names) >= (2 if truth_column else 1):
        raise InputError(
            f"{table.name}: the column name {quote_value(value_names[0])} looks like a value, so "
            "the first row seems to be data. Pass --no-header and name columns by number, as in "
            "--truth 1 --pred 2. If it is the header, pass --skip-rows 0."
        )


def check_unused_count_column(table: Table, used_columns: Collection[str]) -> None:
    """Raise if all rows differ in `used_columns`, and a column such as `count` is unused."""
    for column in table.columns:
        is_count = column_names.normalize_name(column) in _COUNT_COLUMN_NAMES
        if is_count and column not in used_columns and is_mostly_numeric(table.get_sample(column)):
            is_aggregated = table.sample.select(map(table.get_key, used_columns)).is_unique().all()
            if is_aggregated and table.sample.height > 3:
                raise InputError(
                    f"{table.name}: all rows are distinct, so {quote_value(column)} may be each "
                    f"row's frequency. Pass --count {quote_value(column)}, or --pred if it is not."
                )


def check_ambiguous_first_line(table: Table, others: Sequence[Table], options: Options) -> None:
    """Raise if the first line of the truth file `table` could be a header or a rare class.

    It is a class if it occurs again in `table`, in the tables `others` or in --label.
    """
    column = table.columns[0]
    if not table.has_ambiguous_header or normalization.are_numeric(table.get_sample_labels(column)):
        return
    first, counts = normalization.normalize_label(table.get_sample(column)[0]), Counter[str]()
    for value, count in table.count_combinations([column], MAX_CLASSES):
        counts[normalization.normalize_label(value)] += count
    samples = (other.get_sample(name)[1:].to_list() for other in others for name in other.columns)
    is_class = first in map(normalization.normalize_label, chain(options.label, *samples))
    singletons = [label for label, count in counts.items() if count == 1 and label]
    if singletons == [first] and len(counts) > 1 and not is_class:
        raise InputError(
            f"{table.name}: its first line, {quote_value(first)}, occurs nowhere else, so it may "
            f"be a header or a class. Pass --truth {quote_value(first)} if it is a header, or "
            f"--label {quote_value(first)} if it is a class."
        )


def promote_header_row(table: Table, truth_table: Table) -> Table:
    """Return the single-column `table` with its first row as the header, if it is one.

    It is one if `table` has one more row than `truth_table`, and neither sample repeats its value.
    """
    if not table.has_ambiguous_header or not truth_table.is_local:
        return table
    first = normalization.trim_text(table.get_sample(table.columns[0])[0])
    if table.row_count != truth_table.row_count + 1:
        return table
    samples = [table.get_sample(column)[1:] for column in table.columns]
    samples += map(truth_table.get_sample, truth_table.columns)
    if first in map(normalization.trim_text, chain(*samples)):
        return table
    frame = nw.from_native(table.to_polars("skipping its header").slice(1))
    return replace(
        table, columns=(first,), frame=frame, has_header=True, has_ambiguous_header=False
    )


def check_uncalculated_formulas(table: Table, options: Options) -> None:
    """Raise if a worksheet column that may be used holds formulas with no cached value."""
    if table.sheet is None:
        return
    explicit_columns = set(map(table.find_column, options.named_columns))
    is_formula = pl.exclude(ROW_NUMBER_KEY).cast(pl.String) == normalization.UNCALCULATED_FORMULA
    flags = table.to_polars("--sheet").select(is_formula.any()).collect().row(0)
    for column in compress(table.columns, flags):
        may_be_model = not (options.pred or column_names.is_bookkeeping_name(column))
        if column in explicit_columns or column_names.is_conventional_name(column) or may_be_model:
            raise InputError(
                f"{table.name}: column {quote_value(column)} holds formulas that were never "
                "calculated. Open the workbook in a spreadsheet program and save it again. If the "
                "column is not needed, name the models with --pred."
            )


def check_shifted_fields(table: Table, column: str, unknown_labels: Collection[object]) -> None:
    """Raise `ShortRowError` if a row with too few fields has one of `unknown_labels` in `column`.

    Any other short row is assumed to lack its last fields.
    """
    # Polars needs 25 times a string's size to search for it, and longer labels are rejected later.
    labels = [label for label in unknown_labels if len(str(label)) <= MAX_LABEL_LENGTH]
    if not (table.last_delimited_column and labels):
        return
    key = table.get_key(column)
    is_short = pl.col(table.get_key(table.last_delimited_column)).is_null()
    matches = table.to_polars("checking").filter(is_short & pl.col(key).is_in(labels)).head(1)
    if rows := matches.collect(engine="streaming").rows(named=True):
        raise ShortRowError(
            f"{table.name}: row {format_row_location(rows[0])} has fewer fields than the header, "
            f"which leaves {quote_value(rows[0][key])} in column {quote_value(column)}. Add the "
            "missing field, or declare that value a class with --label."
        )


def _check_stacked_models(table: Table, truth_column: str, options: Options) -> None:
    """Raise if a column appears to identify each row's model, as in a long-format table.

    Its values are model names, or it is named like `model` and each value has equal class counts.
    """
    explicit_columns = {*map(table.find_column, options.named_columns), truth_column}
    for column in (name for name in table.columns if name not in explicit_columns):
        values = table.get_sample(column)
        is_text = values.dtype in (pl.String, pl.Categorical, pl.Enum)
        if not (is_text or values.dtype.is_integer()) or len(set(values.to_list())) > MAX_MODELS:
            continue
        names = table.get_sample_labels(column)
        are_models = min(map(len, names), default=0) > 1 and all(map(is_model_name, names))
        is_candidate = are_models or column_names.is_model_column_name(column)
        if not is_candidate or names & table.get_sample_labels(truth_column):
            continue
        class_counts = defaultdict(set)
        for model, label, count in table.count_combinations([column, truth_column], MAX_CLASSES):
            class_counts[model].add((label, count))
        are_counts_equal = len(set(map(frozenset, class_counts.values()))) == 1
        if len(class_counts) > 1 and (are_models or are_counts_equal):
            raise InputError(
                f"{table.name}: {quote_value(column)} seems to name several models, whose rows are "
                f"stacked. Pass --model-column {quote_value(column)} to compare them, or --slice "
                f"{quote_value(column)} if they are one model's."
            )
