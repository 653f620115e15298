"""Read a worksheet cell by cell, since column type inference would lose cells of other types."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from reportgen.errors import InputError, format_list, format_suggestion, quote_value
from reportgen.io.formats import grid
from reportgen.io.formats.file import InputFile
from reportgen.io.formats.non_data_rows import (
    HEAD_ROWS,
    find_known_column_names,
    get_nonblank_cells,
)
from reportgen.io.table import Table
from reportgen.labels.normalization import UNCALCULATED_FORMULA
from reportgen.options import Options

type _SheetRows = list[list[str]]

# Captures the column letters, row number, XML attributes and cached result.
_FORMULA_CELL = re.compile(
    r'<c r="([A-Z]+)(\d+)"([^>]*)><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*))?'
)


def read_workbook(file: InputFile, options: Options) -> Table:
    """Read the sheet that `options.sheet` names, or else the only visible sheet with a table."""
    content = io.BytesIO(file.read())
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        visibility = {sheet.name: sheet.visible for sheet in workbook.sheets_metadata}
        names = [name for name in visibility if visibility[name] == SheetVisibleEnum.Visible]
        if options.sheet is not None:
            names = [name for name in visibility if name.casefold() == options.sheet.casefold()]
            if not names:
                hint = format_suggestion(options.sheet, visibility)
                raise InputError(f"{file.name} has no sheet {quote_value(options.sheet)}. {hint}")
        sheets = {name: _read_sheet(workbook, name, file, options) for name in names}
        sheet_name = _select_table_sheet(file.name, sheets, options)
        rows = sheets[sheet_name]
        for row, column in _iter_uncalculated_cells(content, list(visibility).index(sheet_name)):
            rows += [[] for _ in range(row + 1 - len(rows))]
            rows[row] += [""] * (column + 1 - len(rows[row]))
            rows[row][column] = UNCALCULATED_FORMULA
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{file.name} is not a workbook that can be read ({error}).") from None
    rows = rows[options.skip_rows :]
    table = grid.build_table_from_rows(file.name, lambda: rows, options)
    return replace(table, sheet=sheet_name, last_delimited_column=None)


def _read_sheet(workbook: Any, name: str, file: InputFile, options: Options) -> _SheetRows:
    """Return the cells as text. Merged cells fill down, except in a matrix: they label an axis."""
    should_fill_down = not options.matrix_rows and b"opendocument" not in file.head[:100]
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=should_fill_down)
    # Keeping the empty area makes row numbers match those that the spreadsheet shows.
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[c if isinstance(c, str) else _format_cell(c) for c in row] for row in cells]
    if should_fill_down:
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _select_table_sheet(file_name: str, sheets: Mapping[str, _SheetRows], options: Options) -> str:
    """Return the only sheet with a table, or else the only nonblank one. Raise if not unique."""

    def is_table(head: _SheetRows) -> bool:  # notes have one cell per row and no header
        has_columns = sum(len(get_nonblank_cells(row)) > 1 for row in head) > 1
        return has_columns or any(find_known_column_names(row, options) for row in head[:-1])

    nonblank = [name for name, rows in sheets.items() if any(map(get_nonblank_cells, rows))]
    names = [name for name in nonblank if is_table(sheets[name][:HEAD_ROWS])] or nonblank
    if len(names) != 1:
        problem = f"a table on each of {format_list(names)}" if names else "no visible data"
        raise InputError(f"{file_name} has {problem}. Name the sheet to read with --sheet.")
    return names[0]


def _iter_uncalculated_cells(content: io.BytesIO, sheet_index: int) -> Iterator[tuple[int, int]]:
    """Yield the zero-based row and column of each .xlsx formula that was never calculated.

    Libraries write either no result, or 0 for every formula and a flag to recalculate on load.
    """
    archive = zipfile.ZipFile(content) if zipfile.is_zipfile(content) else None
    if archive is None or "xl/workbook.xml" not in archive.namelist():
        return
    workbook_xml = archive.read("xl/workbook.xml").decode()
    sheet_id = re.findall(r'<(?:\w+:)?sheet [^>]*:id="([^"]+)"', workbook_xml)[sheet_index]
    target_pattern = rf'<(?=[^>]*Id="{re.escape(sheet_id)}")[^>]*Target="/?(?:xl/)?([^"]+)'
    (sheet_path,) = re.findall(target_pattern, archive.read("xl/_rels/workbook.xml.rels").decode())
    sheet_xml = archive.read(f"xl/{sheet_path}").decode()
    formulas = _FORMULA_CELL.findall(sheet_xml) if "<f" in sheet_xml else []
    are_placeholders = "fullCalcOnLoad" in workbook_xml and all(r == "0" for *_, r in formulas)
    for letters, row_number, attributes, result in formulas:
        if are_placeholders or (not result and 't="str"' not in attributes):
            digits = (ord(letter) - ord("A") + 1 for letter in reversed(letters))
            column_number = sum(digit * 26**power for power, digit in enumerate(digits))
            yield int(row_number) - 1, column_number - 1


def _format_cell(cell: Any) -> str:
    """Return `cell` as a spreadsheet shows it: the float 7.0 as "7", and any error as "#N/A"."""
    if isinstance(cell, float):
        return str(int(cell) if cell.is_integer() else cell)
    return "#N/A" if hasattr(cell, "type") else str(cell)
