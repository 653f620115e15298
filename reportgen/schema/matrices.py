"""Parse confusion matrices (--matrix-rows) and cost matrices (--costs), which share layouts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
import polars as pl

from reportgen.contingency.table import Floats, Normalization
from reportgen.errors import InputError, quote_value
from reportgen.io.column_names import normalize_name
from reportgen.io.formats.file import InputFile
from reportgen.io.formats.frames import build_table_from_columns
from reportgen.io.formats.non_data_rows import get_nonblank_cells
from reportgen.io.numeric import parse_numbers
from reportgen.io.sources.inputs import InputSource
from reportgen.io.table import Table
from reportgen.labels.classes import infer_array_classes
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.labels.normalization import casefold_label, is_number, normalize_label, trim_text
from reportgen.labels.validation import TOTAL_ROW_LABELS
from reportgen.options import NO_COLUMN, Options, format_option_flag
from reportgen.provenance import ColumnUse
from reportgen.schema.plan import ModelPlan, TablePlan

type _Grid = list[list[str]]

_NUMBER_PATTERN = re.compile(r"[+-]?[\d.,'’\s]+([eE][+-]?\d+)?%?")
_AXIS_PREFIX_PATTERN = re.compile(r"^(actual|true|predicted|pred)[\s_:]+", re.IGNORECASE)
_MARGIN_LABELS = TOTAL_ROW_LABELS | {"all", "__all__", "support"}
_ROW_LEVEL_OPTIONS = (
    *("truth", "truth_file", "pred", "score", "proba", "threshold", "id", "model_column"),
    *("count", "weight", "group", "slice", "examples", "show", "images", "mistakes"),
    *("where", "run", "fold"),
)


@dataclass(frozen=True)
class _RawMatrix:
    """The unparsed text of a matrix. An axis without labels has None."""

    row_labels: list[str] | None
    column_labels: list[str] | None
    cells: _Grid
    corner: str = ""


@dataclass(frozen=True, eq=False)
class _LabeledMatrix:
    """A numeric matrix with a label for each row and column."""

    row_labels: list[str]
    column_labels: list[str]
    values: Floats

    def transpose(self) -> _LabeledMatrix:
        return _LabeledMatrix(self.column_labels, self.row_labels, self.values.T)

    def drop_totals_row(self) -> _LabeledMatrix:
        """Return the matrix without its last row, if that is a total by both label and value."""
        is_sum = np.allclose(self.values[-1], self.values[:-1].sum(axis=0), rtol=0.02)
        if self.row_labels[-1].casefold() in _MARGIN_LABELS and is_sum:
            return _LabeledMatrix(self.row_labels[:-1], self.column_labels, self.values[:-1])
        return self


def plan_matrices(
    inputs: Sequence[InputSource], tables: Sequence[Table], options: Options
) -> list[TablePlan]:
    """Return one plan per confusion matrix. Raise if an option needs per-sample rows."""
    for name in _ROW_LEVEL_OPTIONS:
        is_disabled = name in ("run", "fold") and getattr(options, name) == NO_COLUMN
        if options.is_set(name) and not is_disabled:
            flag = format_option_flag(name)
            raise InputError(f"{flag} needs rows, and a --matrix-rows input has none.")
    if options.task in ("multilabel", "dense"):
        raise InputError(f"--task {options.task} needs rows, and a --matrix-rows input has none.")
    return [
        _plan_matrix(table, index, source.name or f"model {index + 1}", options)
        for index, (source, table) in enumerate(zip(inputs, tables, strict=True))
    ]


def read_cost_matrix(options: Options) -> CostMatrix | None:
    """Parse --costs, whose rows are the true classes. Return None if it is not set.

    Raise if a cell off the diagonal is blank.
    """
    if (costs := options.costs) is None:
        return None
    read_options = Options(matrix_rows="actual", label=options.label, names=options.names)
    if isinstance(costs, Mapping) and all(isinstance(row, Mapping) for row in costs.values()):
        keys = list(dict.fromkeys(key for row in costs.values() for key in row))
        cells = [[trim_text(row.get(key)) for key in keys] for row in costs.values()]
        name, raw = "--costs", _RawMatrix([*map(str, costs)], [*map(str, keys)], cells)
    else:
        files = (InputFile.from_path(costs),) if isinstance(costs, Path) else ()
        file_options = replace(read_options, encoding=options.encoding if files else None)
        table = InputSource("--costs", files=files, data=costs).read_table(file_options, True)
        name, raw = table.name, _split_matrix(table)
    rows, columns = _resolve_axis_labels(raw, read_options)
    if normalize_name(raw.corner) in ("predicted", "prediction", "pred"):
        raise InputError(
            f"{name} has the predicted classes in its rows. Put the true classes there."
        )
    for row, row_cells in zip(rows, raw.cells, strict=True):
        for column, cell in zip(columns, row_cells, strict=True):
            if not cell and casefold_label(row) != casefold_label(column):
                raise InputError(
                    f"{name} has no cost for mistaking {quote_value(row)} for "
                    f"{quote_value(column)}. Write 0 if that error has no cost."
                )
    values = _parse_cells(name, raw, rows, columns, are_costs=True)
    true_classes = tuple(map(normalize_label, rows))
    return CostMatrix(true_classes, tuple(map(normalize_label, columns)), values)


def _plan_matrix(table: Table, input_index: int, model_name: str, options: Options) -> TablePlan:
    """Convert the confusion matrix `table` to one weighted row per nonzero cell, and plan that."""
    matrix = _parse_confusion_matrix(table, options)
    true_indices, predicted_indices = np.nonzero(matrix.values)
    columns = {
        "actual": pl.Series(matrix.row_labels).gather(true_indices),
        "predicted": pl.Series(matrix.column_labels).gather(predicted_indices),
        "amount": pl.Series(matrix.values[true_indices, predicted_indices]),
    }
    rows = build_table_from_columns(table.name, columns)
    table = replace(
        table, columns=rows.columns, frame=rows.frame, has_header=False, last_delimited_column=None
    )
    normalization = _infer_normalization(table.name, matrix.values)
    weight = ColumnUse("count" if normalization == "rows" else "weight", ("amount",), "values")
    return TablePlan(
        table,
        input_index,
        model_name,
        row_columns=(ColumnUse("truth", ("actual",), "option"), weight),
        models=(ModelPlan(model_name, "predicted"),),
        normalization=normalization,
        class_order=tuple(matrix.row_labels),
    )


def _parse_confusion_matrix(table: Table, options: Options) -> _LabeledMatrix:
    """Return the matrix in `table` without its margins, with the true classes in its rows."""
    raw = _split_matrix(table)
    rows, columns = _resolve_axis_labels(raw, options)
    matrix = _LabeledMatrix(rows, columns, _parse_cells(table.name, raw, rows, columns))
    matrix = matrix.drop_totals_row().transpose().drop_totals_row()
    for labels in (matrix.row_labels, matrix.column_labels):
        if len(set(map(normalize_label, labels))) < len(labels) or "" in labels:
            raise InputError(f"{table.name}: a class name is blank or occurs twice in the matrix.")
    if not matrix.values.any():
        raise InputError(f"{table.name}: the matrix is all zeros.")
    # Dropping the totals column has transposed the matrix once.
    return matrix if options.matrix_rows == "predicted" else matrix.transpose()


def _split_matrix(table: Table) -> _RawMatrix:
    """Split `table` into its axis labels and its cells. Raise if that is ambiguous.

    Labels may be numbers, in which case the shape identifies them, since the cells are square.
    """
    grid = _trim_grid(_read_grid(table))
    if len(grid) < 2:
        raise InputError(f"{table.name} holds no matrix of two classes or more.")
    top, *body = grid
    left = [row[0] for row in body]
    has_text_at_left = any(map(_is_text, left))
    has_text_on_top = any(map(_is_text, top[1:]))
    extra_row_count = len(grid) - len(top)
    if top[0] and not top[-1] and (has_text_on_top or top[:-1] == left):
        top = ["", *top[:-1]]  # R writes no cell for the corner

    has_corner = not _NUMBER_PATTERN.fullmatch(top[0])
    has_row_labels = has_text_at_left or (has_corner and set(top[1:]) <= set(left))
    if top[0] and extra_row_count == 1 and not has_row_labels and _may_be_labels(top):
        return _RawMatrix(None, top, body)
    if top[0] and extra_row_count == -1 and has_text_at_left and not has_text_on_top:
        return _RawMatrix([top[0], *left], None, [row[1:] for row in grid])
    are_axes_labeled = left == top[1:] or (_may_be_labels(left) and _may_be_labels(top[1:]))
    if has_corner and are_axes_labeled:
        return _RawMatrix(left, top[1:], [row[1:] for row in body], top[0])
    if extra_row_count or has_corner:
        raise InputError(
            f"{table.name} has {len(grid)} rows and {len(top)} columns, and it is not clear which "
            "hold names. Give a square of numbers, with class names above it, beside it or both."
        )
    return _RawMatrix(None, None, grid)


def _read_grid(table: Table) -> _Grid:
    """Return all the cells of `table` as stripped strings, including its header."""
    texts = pl.col(map(table.get_key, table.columns)).cast(pl.String).str.strip_chars()
    frame = table.to_polars("--matrix-rows").select(texts.fill_null("")).collect()
    grid = list(map(list, frame.iter_rows()))
    if table.has_header:
        grid.insert(0, ["" if table.is_auxiliary(column) else column for column in table.columns])
    if all(len(get_nonblank_cells(row)) <= 1 for row in grid):  # as NumPy prints or saves a matrix
        return [re.sub(r"[\[\]]", " ", "".join(row)).split() for row in grid]
    return grid


def _trim_grid(grid: _Grid) -> _Grid:
    """Return `grid` without its empty columns, and without title rows, which have one text cell."""
    is_numeric = _NUMBER_PATTERN.fullmatch
    rows = [row for row in grid if len(get_nonblank_cells(row)) > 1 or any(map(is_numeric, row))]
    columns = [column for column in zip_longest(*rows, fillvalue="") if any(column)]
    # A data frame's index may precede the column of row labels.
    if len(columns) > 2 and not columns[0][0] and all(map(_is_text, columns[1][1:])):
        columns = columns[1:]
    return [list(row) for row in zip(*columns, strict=True)]


def _may_be_labels(cells: Sequence[str]) -> bool:
    """Return whether `cells` are text, or distinct ascending or small numbers, unlike counts."""
    if not all(map(is_number, cells)):
        return True
    codes = [float(cell.replace(",", ".")) for cell in cells]
    return len(set(codes)) == len(codes) and (codes == sorted(codes) or max(codes) <= len(codes))


def _is_text(cell: str) -> bool:
    return bool(cell) and not _NUMBER_PATTERN.fullmatch(cell)


def _resolve_axis_labels(raw: _RawMatrix, options: Options) -> tuple[list[str], list[str]]:
    """Return the row and column labels. An unlabeled axis takes the other's, or else codes."""
    size = len(raw.cells)
    codes = infer_array_classes(size)
    rows = raw.row_labels or raw.column_labels or codes
    columns = raw.column_labels or rows
    if options.names:
        return rows, columns
    if rows == columns == codes:
        labels = infer_array_classes(size, options.array_labels)
        return labels, labels
    if not set(map(casefold_label, rows)).isdisjoint(map(casefold_label, columns)):
        return rows, columns
    # `Actual cat` and `Predicted cat` are both `cat`.
    rows = [_AXIS_PREFIX_PATTERN.sub("", label) for label in rows]
    columns = [_AXIS_PREFIX_PATTERN.sub("", label) for label in columns]
    # pandas numbers an axis that has no labels.
    if len(columns) == size and codes in (rows, columns):
        labels = columns if rows == codes else rows
        return (rows, columns) if set(labels) == set(codes) else (labels, labels)
    return rows, columns


def _parse_cells(
    name: str, raw: _RawMatrix, rows: Sequence[str], columns: Sequence[str], are_costs: bool = False
) -> Floats:
    """Return the cells of `raw` as numbers, with 0 for a blank. Raise unless 0 <= cell < 2**53.

    An ambiguous comma separates thousands, unless `are_costs` or the cells look like rates. `name`,
    `rows` and `columns` locate an error.
    """
    cells = pl.Series("cell", [cell or "0" for row in raw.cells for cell in row], pl.String)
    are_counts = not are_costs and not cells.str.contains(r"^0[.,]|%").any()
    number = parse_numbers(pl.col("cell"), cells, name, is_integer=are_counts)
    values = cells.to_frame().select(number).to_numpy().reshape(len(rows), len(columns))
    is_valid = (values >= 0) & (values < 2**53)
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0].tolist()
        raise InputError(
            f"{name}: row {quote_value(rows[row])}, column {quote_value(columns[column])} holds "
            f"{quote_value(raw.cells[row][column])}. Each cell must be a non-negative "
            "number below 2**53."
        )
    return values


def _infer_normalization(name: str, values: Floats) -> Normalization:
    """Return "rows" for counts, "recalls" if each row sums to 1 or 100, and otherwise "shares".

    Raise if only the columns sum to 1 or 100, since recall cannot be recovered from precision.
    """
    if (values == np.floor(values)).all():
        return "rows"

    def is_normalized(sums: Floats) -> bool:
        return any(np.allclose(sums[sums > 0], total, rtol=0.03) for total in (1, 100))

    if is_normalized(values.sum(axis=1)):
        return "recalls"
    if is_normalized(values.sum(axis=0)):
        raise InputError(
            f"{name}: each predicted class sums to one (or 100%), which leaves recall and accuracy "
            "unknown. Check --matrix-rows, or give the counts."
        )
    return "shares"
