"""Build a Table from a grid: the rows of text cells in a CSV file or a worksheet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

import narwhals as nw
import polars as pl

from reportgen.errors import InputError
from reportgen.io import column_names
from reportgen.io.formats import non_data_rows
from reportgen.io.formats.non_data_rows import HEAD_ROWS, GridRow, get_nonblank_cells
from reportgen.io.table import (
    ROW_NUMBER_KEY,
    SAMPLE_ROW_COUNT,
    Table,
    check_column_count,
    is_nonblank_row,
    make_column_key,
    make_unique_column_names,
)
from reportgen.options import Options
from reportgen.provenance import SkippedRows

DEFAULT_COLUMN_NAME = "value"  # of a single column without a header
GRID_OPTIONS = ("skip_rows", "no_header")
_MAX_HEADER_CANDIDATES = 6  # nonblank lines at the top of a single column
_BATCH_ROWS = 50_000


@dataclass(frozen=True)
class GridHeader:
    """The column names of a grid, and the position at which its data starts."""

    names: GridRow
    rows_above_data: int  # excluding those of --skip-rows
    is_in_file: bool = True  # False if `names` are generated column numbers
    title_rows: tuple[SkippedRows, ...] = ()


def build_table_from_rows(
    name: str, iter_rows: Callable[[], Iterable[GridRow]], options: Options
) -> Table:
    """Build a table from a grid, without its titles, units, summaries and footer.

    Each call of `iter_rows` must restart at the first row after those of --skip-rows.
    """
    head = []
    for row in islice(iter_rows(), None if options.matrix_rows else HEAD_ROWS):
        check_column_count(name, len(row))
        head.append(row)
    if not any(map(get_nonblank_cells, head)):
        raise InputError(f"{name} is empty.")
    if _is_single_column(head, options):
        cells = [" ".join(get_nonblank_cells(row)) or None for row in iter_rows()]
        return build_single_column_table(name, pl.Series(cells, dtype=pl.String), options)
    header = find_header(head, options)
    start = get_first_data_row_number(header, options)
    body = islice(iter_rows(), header.rows_above_data, None)
    inspected = non_data_rows.select_rows_to_inspect(body, start)
    skipped = [] if options.matrix_rows else non_data_rows.find_non_data_rows(inspected, options)
    for span in skipped:
        if span.kind == "footer":
            non_data_rows.check_single_table(name, header.names, inspected, span)
    # Skipped rows are blanked rather than removed, which preserves the row numbers.
    skipped_numbers = {number for span in skipped for number in range(span.first, span.last + 1)}
    numbered_rows = enumerate(islice(iter_rows(), header.rows_above_data, None), start)
    rows = (() if number in skipped_numbers else row for number, row in numbered_rows)
    frame = pl.concat(_iter_batches(name, rows, len(header.names), start))
    return build_table_from_body(name, header, frame.lazy(), options, skipped)


def build_table_from_body(
    name: str,
    header: GridHeader,
    body: pl.LazyFrame,
    options: Options,
    skipped_rows: Sequence[SkippedRows] = (),
) -> Table:
    """Build a table from `body`, the string columns below `header`, without its blank rows."""
    keys = [make_column_key(index) for index in range(len(header.names))]
    frame = body.with_row_index(ROW_NUMBER_KEY, offset=get_first_data_row_number(header, options))
    is_data = is_nonblank_row(keys)
    if is_empty_row_valid(header, body, options):
        is_data = pl.any_horizontal(pl.col(keys).is_not_null())
    # Polars takes seconds to plan a filter on a thousand columns, so filter on a temporary one.
    frame = frame.with_columns(is_data=is_data).filter("is_data").drop("is_data")
    columns = make_unique_column_names(name, header.names)
    return Table(
        name,
        columns,
        nw.from_native(frame),
        has_header=header.is_in_file,
        last_delimited_column=columns[-1],
        skipped_rows=(*header.title_rows, *skipped_rows),
    )


def build_single_column_table(name: str, cells: pl.Series, options: Options) -> Table:
    """Build a table from `cells`, with one value per line and null for a blank line.

    Blank lines between values are kept, since dropping one would shift the later rows.
    """
    nonblank = (cells.str.strip_chars() != "").fill_null(False).arg_true()
    if nonblank.is_empty():
        raise InputError(f"{name} is empty.")
    header_index = None
    if not options.no_header:
        candidates = nonblank.head(_MAX_HEADER_CANDIDATES if options.skip_rows is None else 1)
        header_index = non_data_rows.find_single_column_header_index(
            cells, candidates.to_list(), options
        )
    is_multilabel = options.task == "multilabel"  # a blank line is then a row with no labels
    if header_index is None:
        column = "1" if options.no_header else DEFAULT_COLUMN_NAME
        first = 0 if is_multilabel else nonblank[0]
    else:
        column, first = cells[header_index], header_index + 1
    # pandas writes a missing value as "", which is a row even at the end of the file.
    last = max([nonblank[-1], *(cells == "").arg_true().tail(1)])
    values = cells[first:] if is_multilabel else cells[first : last + 1]
    key, first_row_number = make_column_key(0), (options.skip_rows or 0) + first + 1
    frame = values.to_frame(key).with_row_index(ROW_NUMBER_KEY, first_row_number)
    if len(nonblank) >= (20 if is_multilabel else 3) and (nonblank.diff().drop_nulls() == 2).all():
        frame = frame.filter(is_nonblank_row([key]))  # double-spaced, as by csv.writer on Windows
    title_count = header_index if header_index and header_index > nonblank[0] else 0
    return Table(
        name,
        make_unique_column_names(name, [column]),
        nw.from_native(frame.lazy()),
        has_header=header_index is not None,
        has_ambiguous_header=header_index is None and not options.no_header,
        skipped_rows=_make_title_rows(title_count, options),
    )


def find_header(head: Sequence[GridRow], options: Options) -> GridHeader:
    """Locate the header in `head`, the first rows of a multi-column grid after --skip-rows."""
    if options.no_header or options.matrix_rows:
        column_numbers = [str(index + 1) for index in range(max(map(len, head)))]
        return GridHeader(column_numbers, 0, False, _make_title_rows(0, options))
    nonblank = [index for index, row in enumerate(head) if get_nonblank_cells(row)]
    is_explicit = options.skip_rows is not None
    index = nonblank[0] if is_explicit else non_data_rows.find_header_index(head, options)
    names = non_data_rows.pad_header(head[index], [head[i] for i in nonblank if i > index])
    title_count = index if index > nonblank[0] else 0
    return GridHeader(names, index + 1, True, _make_title_rows(title_count, options))


def get_first_data_row_number(header: GridHeader, options: Options) -> int:
    """Return the one-based number, within the file, of the first row below `header`."""
    return (options.skip_rows or 0) + header.rows_above_data + 1


def is_empty_row_valid(header: GridHeader, body: pl.LazyFrame, options: Options) -> bool:
    """Return whether a row of empty fields is a multi-label sample with no labels.

    It is padding instead if a column that contains no delimited labels is otherwise never empty.
    """
    if options.task != "multilabel":
        return False
    sample = body.head(SAMPLE_ROW_COUNT).collect()
    sample = sample.filter(is_nonblank_row(sample.columns))
    explicit_names = {*(prediction.value for prediction in options.pred), options.truth}
    for name, values in zip(header.names, sample.iter_columns(), strict=True):
        has_label_name = column_names.is_conventional_name(name) or column_names.is_model_name(name)
        has_delimited_labels = (
            (name in explicit_names or has_label_name)
            and column_names.normalize_name(name) != column_names.ID_COLUMN
            and not values.str.contains(r"^[\[({]").all()
            and not values.is_in(["0", "1"]).all()
        )
        if not has_delimited_labels and (values.str.strip_chars().fill_null("") != "").all():
            return False
    return True


def _is_single_column(head: Sequence[GridRow], options: Options) -> bool:
    """Return whether no row has two values, and no option selects a later column by number."""
    later_columns = map(str, range(2, max(map(len, head)) + 1))
    selects_later_column = options.no_header and set(later_columns) & set(options.named_columns)
    if options.matrix_rows or selects_later_column:
        return False
    return max(len(get_nonblank_cells(row)) for row in head) == 1


def _make_title_rows(title_count: int, options: Options) -> tuple[SkippedRows, ...]:
    """Return the span of --skip-rows and the next `title_count` rows, or () if it is empty."""
    last_row = title_count + (options.skip_rows or 0)
    return (SkippedRows(1, last_row, "title"),) if last_row else ()


def _iter_batches(
    name: str, rows: Iterator[GridRow], width: int, first_row_number: int
) -> Iterator[pl.DataFrame]:
    """Yield `rows` as frames of `width` string columns. Pad short rows with nulls."""
    schema = {make_column_key(index): pl.String for index in range(width)}
    yield pl.DataFrame(schema=schema)
    while batch := list(islice(rows, _BATCH_ROWS)):
        for number, row in enumerate(batch, first_row_number):
            if len(row) > width and get_nonblank_cells(row):
                raise InputError(
                    f"{name}: row {number:,} has {len(row)} fields, and the header has {width}. "
                    "If a value contains the delimiter, put that value in double quotes. If the "
                    "header is further down, pass --skip-rows."
                )
        columns = islice(zip_longest([""] * width, *batch), width)
        yield pl.DataFrame([column[1:] for column in columns], schema=schema, orient="col")
        first_row_number += len(batch)
