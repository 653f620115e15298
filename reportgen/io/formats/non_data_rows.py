"""Find the rows of a grid that are not data: titles, header, units, summaries and footer."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Literal

import polars as pl

from reportgen.errors import InputError
from reportgen.io import column_names
from reportgen.labels import normalization
from reportgen.options import Options
from reportgen.provenance import SkippedRows

type GridRow = Sequence[str]
type _CellType = Literal["text", "fraction", "integer"]

HEAD_ROWS = 200
_MIN_SENTENCE_WORDS = 4
_MIN_ID_ROWS = 5
_SINGLE_COLUMN_NAMES = frozenset({"class", "category", "score", "value"})
_SUMMARY_PATTERN = re.compile(
    r"[\W_]*(.{0,30} )?((sub)?totals?|sum|summe|gesamt|mean|average|avg|overall|all|count|accuracy"
    r"|correct|errors|precision|recall|f1)\b",
    re.IGNORECASE,
)
_UNIT_PATTERN = re.compile(
    r"[(\[].*[)\]]|[-–—=:+%]+|(\w+ )?(class|label|category|text|string|str|int|integer|float|bool"
    r"|number|numeric|units?)\d*",
    re.IGNORECASE,
)
_PROSE_PATTERN = re.compile(r"^[#*(]|^[`~=_-]{3,}$|: |\S \S+ \S")
_match_summary = lru_cache(1000)(_SUMMARY_PATTERN.match)


def get_nonblank_cells(row: GridRow) -> list[str]:
    """Return the cells of `row` that are not blank, without surrounding whitespace."""
    return [cell.strip() for cell in row if cell.strip()]


def find_known_column_names(row: GridRow, options: Options) -> set[str]:
    """Return the cells of `row` that are conventional column names or are named in `options`."""
    normalize, is_conventional = column_names.normalize_name, column_names.is_conventional_name
    explicit_names = set(map(normalize, options.named_columns))
    cells = (cell for cell in get_nonblank_cells(row) if len(cell) < 200)
    return {cell for cell in cells if normalize(cell) in explicit_names or is_conventional(cell)}


def find_header_index(head: Sequence[GridRow], options: Options) -> int:
    """Return the index of the most plausible header in `head` that has no table above it."""
    widths = [len(get_nonblank_cells(row)) for row in head]
    max_width = max(widths)
    # A title has one cell. So does the header of a single column next to an unnamed index.
    candidates = [
        index
        for index, row in enumerate(head)
        if widths[index] > 1 or (max_width == len(row) == 2 and row[1].strip())
    ]
    names: dict[int, set[str]] = {}
    is_unique: dict[int, bool] = {}
    for rank, index in enumerate(candidates):
        if _is_table([head[i] for i in candidates[:rank]], names.get(candidates[0], set())):
            break
        # A name such as `y` or `gold` that recurs below is a class label.
        row = head[index]
        cells_below = {cell.strip() for other in head[index:] if other != row for cell in other}
        names[index] = find_known_column_names(row, options) - (cells_below if rank else set())
        is_unique[index] = cells_below.isdisjoint(get_nonblank_cells(row))
    for index, known_names in names.items():
        # Of two consecutive rows of names, the first names groups of columns.
        if len(known_names) > 1 and len(names.get(index + 1, ())) < 2:
            return index
    table_width = max(widths[i] for i in names)
    first_full_row = next(i for i in names if widths[i] >= table_width - 1)
    block_starts = [i for i in names if i <= first_full_row or not widths[i - 1]]
    named_starts = [i for i in block_starts if names[i]]
    unique_starts = [i for i in block_starts if i > first_full_row and is_unique[i]]
    return max(named_starts or unique_starts, default=first_full_row)


def find_single_column_header_index(
    cells: pl.Series, candidates: Sequence[int], options: Options
) -> int | None:
    """Return the last index in `candidates` whose cell is a header, or None.

    A header starts the file, follows a blank line, or has a name that no class would have.
    """
    for index in reversed(candidates):
        cell, cells_below = cells[index], cells[index + 1 :]
        if cell == options.truth == "0" and index == 0:  # pandas' name for an unnamed series
            return index
        is_unambiguous = column_names.is_target_name(cell) or column_names.is_prediction_name(cell)
        is_generic_name = column_names.normalize_name(cell) in _SINGLE_COLUMN_NAMES
        is_name = is_generic_name or find_known_column_names([cell], options)
        is_null = normalization.casefold_label(cell) in normalization.NULL_MARKERS
        is_text = not (is_null or normalization.are_numeric([cell]))
        is_text_above_numbers = is_text and normalization.are_numeric(cells_below.head(HEAD_ROWS))
        is_eligible = index - 1 not in candidates or is_unambiguous
        if is_eligible and (is_name or is_text_above_numbers) and not (cells_below == cell).any():
            return index
    return None


def pad_header(header: GridRow, body: Sequence[GridRow]) -> GridRow:
    """Return `header`, with a blank name added if every row of `body` has one extra field."""
    if body and all(len(row) == len(header) + 1 for row in body):
        if not any(row[-1].strip() for row in body):
            return [*header, ""]  # every row ends with a delimiter
        if len({row[0] for row in body if row[0].strip().isdecimal()}) == len(body):
            return ["", *header]  # R writes no column name for its row numbers
    return header


def select_rows_to_inspect(rows: Iterable[GridRow], start: int) -> dict[int, GridRow]:
    """Return the first and last HEAD_ROWS `rows` and possible summaries, numbered from `start`."""
    selected: dict[int, GridRow] = {}
    tail: deque[tuple[int, GridRow]] = deque(maxlen=HEAD_ROWS)
    for number, row in enumerate(rows, start):
        tail.append((number, row))
        if number < start + HEAD_ROWS or _match_summary("".join(row[:1]) or "".join(row[:2])):
            selected[number] = row
    return dict(sorted((selected | dict(tail)).items()))


def find_non_data_rows(rows: Mapping[int, GridRow], options: Options) -> list[SkippedRows]:
    """Return the units row, summary rows and footer among `rows`, which are keyed by row number.

    A row that contains a class declared with --label is always data.
    """
    nonblank = [number for number, row in rows.items() if get_nonblank_cells(row)]
    candidates = {number for number in nonblank if set(rows[number]).isdisjoint(options.label)}
    summaries = {number for number in candidates if _is_summary_like(rows[number])}
    other_rows = {number: row for number, row in rows.items() if number not in summaries}
    footer = _find_footer(other_rows, candidates, options)
    body = [rows[n] for n in nonblank if n in other_rows and not (footer and n >= footer.first)]
    if not body:
        return []
    skipped = [footer] if footer else []
    profile = _DataProfile(body[1:])
    first = next(number for number in nonblank if number in other_rows)
    if len(body) > 2 and first in candidates and _is_units_row(body[0], profile):
        skipped.append(SkippedRows(first, first, "units"))
    else:
        profile.add_row(body[0])
    for number in summaries:
        row = rows[number]
        column, text = _list_indexed_cells(row)[0]
        is_summary = profile.is_outlier(row) and not (
            text in profile.values[column] or profile.is_plausible_sample(row)
        )
        if is_summary and not any(span.first <= number <= span.last for span in skipped):
            skipped.append(SkippedRows(number, number, "summary"))
    return sorted(skipped, key=lambda span: span.first)


def check_single_table(
    name: str, header: GridRow, rows: Mapping[int, GridRow], footer: SkippedRows
) -> None:
    """Raise InputError if `footer` repeats `header`, or is as long as the table above it."""
    numbers = [n for n in rows if n >= footer.first and len(get_nonblank_cells(rows[n])) > 1]
    if not numbers:
        return
    start, table_row_count = min(numbers), footer.first - min(rows)
    repeats_header = get_nonblank_cells(rows[start]) == get_nonblank_cells(header)
    if repeats_header or max(numbers) - start >= table_row_count:
        description = "the header again" if repeats_header else "the header of a second table"
        raise InputError(
            f"{name}: row {start:,} looks like {description}. To read only the rows under it, pass "
            f"--skip-rows {start - 1}. Otherwise remove that row, or save one table per file."
        )


class _DataProfile:
    """The distinct values in each column of the data rows, against which other rows are tested."""

    def __init__(self, rows: Iterable[GridRow]) -> None:
        self.values: dict[int, set[str]] = defaultdict(set)
        self.min_cell_count = math.inf
        self.row_count = 0
        for row in rows:
            self.add_row(row)

    def add_row(self, row: GridRow) -> None:
        cells = _list_indexed_cells(row)
        self.row_count += 1
        self.min_cell_count = min(self.min_cell_count, len(cells))
        for column, cell in cells:
            self.values[column].add(cell)

    def has_type(self, cell_type: _CellType, column: int) -> bool:
        return cell_type in map(_infer_cell_type, self.values[column])

    def has_any_value(self, row: GridRow) -> bool:
        """Return whether any cell of `row` occurs in the same column of the data."""
        return any(cell in self.values[column] for column, cell in _list_indexed_cells(row))

    def is_type_mismatch(self, row: GridRow) -> bool:
        """Return whether `row` has a single cell, or a cell whose type is new to its column."""
        cells = _list_indexed_cells(row)
        matches = (self.has_type(_infer_cell_type(cell), column) for column, cell in cells)
        return len(cells) == 1 or not all(matches)

    def is_plausible_sample(self, row: GridRow) -> bool:
        """Return whether `row` may be a sample whose first cell happens to contain a summary word.

        That is so if its other cells repeat the data's categories, or if that cell is a sentence
        in a column of sentences.
        """
        (text_column, text), *other_cells = _list_indexed_cells(row)
        is_known_category = [
            cell in self.values[column]
            for column, cell in other_cells
            if 0 < 2 * len(self.values[column]) <= self.row_count
        ]
        is_free_text = all(
            any(len(value.split()) >= _MIN_SENTENCE_WORDS for value in values)
            for values in ([text], self.values[text_column])
        )
        if is_known_category and all(is_known_category) and not self.is_type_mismatch(row):
            return True
        return is_free_text and bool(other_cells)

    def is_outlier(self, row: GridRow) -> bool:
        """Return whether `row` has too few cells, a type mismatch, or a new integer maximum."""
        cells = _list_indexed_cells(row)
        exceeds_maximum = any(
            self._exceeds_maximum(cell, column, len(cells)) for column, cell in cells
        )
        return exceeds_maximum or len(cells) < self.min_cell_count or self.is_type_mismatch(row)

    def _exceeds_maximum(self, cell: str, column: int, cell_count: int) -> bool:
        """Return whether `cell`, in a row of `cell_count` cells, exceeds the integers in `column`.

        Any id may be a new maximum. It counts only as the row's sole number, at twice the others.
        """
        values = self.values[column]
        if set(map(_infer_cell_type, values)) != {"integer"}:
            return False
        sort_key = normalization.make_natural_sort_key
        maximum = max({"1", *values}, key=sort_key)
        if len(values) >= max(self.row_count, _MIN_ID_ROWS):
            if cell_count > 2:
                return False
            maximum = f"{2 * normalization.parse_number(maximum.rstrip('% ')):.0f}"
        return sort_key(cell) > sort_key(maximum)


def _is_table(rows: Sequence[GridRow], known_names: set[str]) -> bool:
    """Return whether `rows` are a table: labels repeat in a column, titles and settings rarely."""
    columns = list(zip_longest(*rows, fillvalue=""))
    repeats = [len(cells) - len(set(cells)) for cells in map(get_nonblank_cells, columns)]
    has_label_column = any(
        count and column[0].strip() in known_names
        for count, column in zip(repeats, columns, strict=True)
    )
    is_repetitive = max(repeats, default=0) >= max(8, len(rows) / 2) or sum(repeats) > len(rows)
    return len(rows) > 2 and (len(known_names) > 1 or has_label_column or is_repetitive)


def _find_footer(
    rows: Mapping[int, GridRow], candidates: set[int], options: Options
) -> SkippedRows | None:
    """Return the rows from the first of `candidates` that starts notes or a second table."""
    numbers = [number for number, row in rows.items() if get_nonblank_cells(row)]
    profile = _DataProfile(rows[number] for number in numbers[:2])
    for index, number in enumerate(numbers[2:], start=2):
        row = rows[number]
        if number in candidates and not (profile.has_any_value(row) or _has_only_ones(row)):
            block = [rows[n] for n in numbers[index:]]
            follows_blank_row = not get_nonblank_cells(rows.get(number - 1, row))
            is_separated = follows_blank_row and options.task != "multilabel"
            if _has_header(block, options) or _is_notes_block(block, profile, is_separated):
                return SkippedRows(number, numbers[-1], "footer")
        profile.add_row(row)
    return None


def _has_only_ones(row: GridRow) -> bool:
    """Return whether `row` looks like label indicators whose zeros were left blank."""
    return set(map(normalization.normalize_label, get_nonblank_cells(row))) == {"1"}


def _has_header(block: Sequence[GridRow], options: Options) -> bool:
    """Return whether `block` starts, after an optional title, with names that do not recur."""
    index = 1 if len(get_nonblank_cells(block[0])) == 1 and len(block) > 1 else 0
    names = find_known_column_names(block[index], options)
    rows_below = (row for row in block[index + 1 :] if row != block[index])
    cells_below = (cell for row in rows_below for cell in get_nonblank_cells(row))
    return len(names) > 1 and len(names.difference(cells_below)) > 1


def _is_notes_block(block: Sequence[GridRow], profile: _DataProfile, is_separated: bool) -> bool:
    """Return whether `block` is notes. `is_separated` means that a blank row precedes it."""
    (first_column, text), *other_cells = cells = _list_indexed_cells(block[0])
    is_prose = _PROSE_PATTERN.search(text) and (
        is_separated or not any(map(_PROSE_PATTERN.search, profile.values[first_column]))
    )
    # A row with a number in a numeric column is data, even if its other cells are missing.
    cell_types = ((column, _infer_cell_type(cell)) for column, cell in cells)
    has_numbers = any(t != "text" and profile.has_type(t, column) for column, t in cell_types)
    is_separate_block = is_separated and (other_cells or len(block) > 1 or len(block[0]) == 1)
    if has_numbers or not (is_separate_block or (is_prose and not other_cells)):
        return False
    return 2 * sum(map(profile.is_type_mismatch, block)) >= len(block)


def _is_units_row(row: GridRow, profile: _DataProfile) -> bool:
    """Return whether `row` has only words such as `(class)`, or text above numeric columns."""
    cells = get_nonblank_cells(row)
    if any(_infer_cell_type(c) != "text" or c.lower() in normalization.NULL_MARKERS for c in cells):
        return False
    above_numbers = {c for i, c in _list_indexed_cells(row) if not profile.has_type("text", i)}
    has_units = len(above_numbers) > 1 or all(map(_UNIT_PATTERN.fullmatch, cells))
    return has_units and not profile.has_any_value(row)


def _is_summary_like(row: GridRow) -> bool:
    """Return whether `row` is a word such as "Total" followed only by numbers or formulas."""
    text, *cells = get_nonblank_cells(row)
    return bool(_match_summary(text)) and all(
        _infer_cell_type(cell) != "text" or cell == normalization.UNCALCULATED_FORMULA
        for cell in cells
    )


def _list_indexed_cells(row: GridRow) -> list[tuple[int, str]]:
    """Return the column index and stripped text of each nonblank cell."""
    return [(column, cell.strip()) for column, cell in enumerate(row) if cell.strip()]


def _infer_cell_type(cell: str) -> _CellType:
    """Return whether `cell` is an integer, a fraction or text, ignoring a trailing `%`."""
    if not normalization.is_number(number := cell.rstrip("% ")):
        return "text"
    return "fraction" if normalization.is_fraction(number) else "integer"
