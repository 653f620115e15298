"""Reading .xlsx workbooks: sheet selection, merged cells, errors and formulas."""

import openpyxl
import pytest
import xlsxwriter

from tests.support.loading import (
    CELLS,
    Y_PRED,
    Y_TRUE,
    LoadResult,
    capture_bytes,
    find_missing_substrings,
    get_load_error,
    make_xlsx,
)

ROWS = [["y_true", "y_pred"], *zip(Y_TRUE, Y_PRED, strict=True)]


@pytest.fixture
def write_edited_workbook(write):
    def write_workbook(edit, **sheets):
        workbook = openpyxl.load_workbook(write("p.xlsx", make_xlsx(**sheets)))
        edit(workbook)
        return write("p.xlsx", capture_bytes(workbook.save))

    return write_workbook


def test_text_label_below_many_numbers_is_kept(write):
    rows = [["y_true", "y_pred"], *[[1, 1]] * 1300, ["other", 1]]
    result = LoadResult(write("p.xlsx", make_xlsx(data=rows)))
    assert result.cells == {("1", "1"): 1300, ("other", "1"): 1}


def test_numeric_cells_may_mix_with_thousands_separator_text(write):
    rows = [["y_true", "y_pred", "n"], ["a", "a", 5], ["b", "a", "1.200"]]
    assert LoadResult(write("p.xlsx", make_xlsx(data=rows)), count="n").cells[("b", "a")] == 1200


def test_several_visible_tables_require_sheet_option(write):
    path = write("p.xlsx", make_xlsx(train=[["label", "guess"], *ROWS[1:3]], test=ROWS))
    assert not find_missing_substrings(get_load_error(path), "'train'", "'test'", "--sheet")
    assert LoadResult(path, sheet="Test").cells == CELLS
    assert "Did you mean 'test'" in get_load_error(path, sheet="tset")


def test_hidden_sheet_is_read_only_when_named(write_edited_workbook):
    path = write_edited_workbook(
        lambda workbook: setattr(workbook["old"], "sheet_state", "hidden"), new=ROWS, old=ROWS[:2]
    )
    assert (LoadResult(path).cells, LoadResult(path).records[0].sheet) == (CELLS, "new")
    assert LoadResult(path, sheet="old").cells == {("cat", "cat"): 1}


def test_merged_cells_fill_down(write_edited_workbook):
    def merge_cells(workbook):
        workbook["data"].merge_cells("A2:A3")
        workbook["data"].merge_cells("A4:A6")

    assert LoadResult(write_edited_workbook(merge_cells, data=ROWS)).cells == CELLS


@pytest.mark.parametrize("row", [["#N/A", "#N/A"], ["cat", "#N/A"], ["cat", "#DIV/0!"]])
def test_error_cells_are_missing_values(write, row):
    path = write("p.xlsx", make_xlsx(data=[*ROWS, row]))
    assert not find_missing_substrings(get_load_error(path), "row 7", "--missing")
    assert LoadResult(path, missing="drop").cells == CELLS


def test_uncalculated_formulas_raise_unless_column_is_unused(write):
    rows = [[*ROWS[0], "other"], *([*row, "=A2"] for row in ROWS[1:])]
    path = write("p.xlsx", make_xlsx(data=rows))
    assert not find_missing_substrings(
        get_load_error(path, missing="drop"), "'other'", "never calculated"
    )
    assert LoadResult(path, pred="y_pred").cells == CELLS


@pytest.mark.parametrize("results", [[0, 0], [0, 1]])
def test_formulas_with_only_placeholder_results_raise(write, results):
    with xlsxwriter.Workbook("p.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ROWS[0])
        for row, result in enumerate(results, start=1):
            sheet.write(row, 0, row - 1)
            sheet.write_formula(row, 1, f"=A{row + 1}", None, result)
    if any(results):
        assert LoadResult("p.xlsx").cells == {("0", "0"): 1, ("1", "1"): 1}
    else:
        assert "never calculated" in get_load_error("p.xlsx")
