"""Parsing of confusion matrices that are passed with --matrix-rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.support.loading import (
    LoadResult,
    find_missing_substrings,
    get_load_error,
    join_lines,
    make_npy,
    make_xlsx,
)


def make_cells(first, second):
    return {(first, first): 50, (first, second): 3, (second, first): 4, (second, second): 40}


NAMED, CODED = make_cells("cat", "dog"), make_cells("0", "1")
COUNTS = [[50, 3], [4, 40]]

FILES = {
    "both sides.csv": (join_lines(",cat,dog", "cat,50,3", "dog,4,40"), NAMED),
    "corner.csv": (join_lines("actual;cat;dog", "cat;50;3", "dog;4;40"), NAMED),
    "columns reordered.csv": (join_lines(",dog,cat", "cat,3,50", "dog,40,4"), NAMED),
    "top only.csv": (join_lines("cat,dog", "50,3", "4,40"), NAMED),
    "left only.csv": (join_lines("cat,50,3", "dog,4,40"), NAMED),
    "no corner.csv": (join_lines("cat,dog", "cat,50,3", "dog,4,40"), NAMED),
    "default index.csv": (join_lines(",cat,dog", "0,50,3", "1,4,40"), NAMED),
    "index and names.csv": (join_lines(",actual,cat,dog", "0,cat,50,3", "1,dog,4,40"), NAMED),
    "margins.csv": (
        join_lines(",cat,dog,All", "cat,50,3,53", "dog,4,40,44", "All,54,43,97"),
        NAMED,
    ),
    "axis words.csv": (join_lines(",Pred cat,Pred dog", "True cat,50,3", "True dog,4,40"), NAMED),
    "axis titles.csv": (
        join_lines(",,Predicted,", ",,cat,dog", "Actual,cat,50,3", ",dog,4,40"),
        NAMED,
    ),
    "title.csv": (join_lines("March", "", ",cat,dog", "cat,50,3", "dog,4,40"), NAMED),
    "sheet.xlsx": (make_xlsx(m=[[None, "cat", "dog"], ["cat", 50, 3], ["dog", 4, 40]]), NAMED),
    "bare.csv": (join_lines("50,3", "4,40"), CODED),
    "codes on top.csv": (join_lines("0,1", "50,3", "4,40"), CODED),
    "codes.csv": (join_lines(",1,0", "0,3,50", "1,40,4"), CODED),
    "codes with no corner.csv": (join_lines("0,1", "0,50,3", "1,4,40"), CODED),
    "codes with a corner.csv": (join_lines("y_true,0,1", "0,50,3", "1,4,40"), CODED),
    "printed.txt": (str(np.array(COUNTS)), CODED),
    "savetxt.txt": (join_lines("5.0e+01 3.0e+00", "4.0e+00 4.0e+01"), CODED),
    "rows.json": (str(COUNTS), CODED),
    "array.npy": (make_npy(COUNTS, "u1"), CODED),
}


@pytest.mark.parametrize("name", FILES)
def test_matrix_file_layouts_give_same_cells(write, name):
    content, expected = FILES[name]
    path = write(name, content)
    assert LoadResult(path, matrix_rows="actual").cells == expected
    transposed = {(column, row): count for (row, column), count in expected.items()}
    assert LoadResult(path, matrix_rows="predicted").cells == transposed


@pytest.mark.parametrize(
    ("matrix", "options", "expected"),
    [
        (COUNTS, {}, CODED),
        (np.array(COUNTS), {"labels": ["cat", "dog"]}, NAMED),
        (np.array(COUNTS), {"names": ["cat", "dog"]}, NAMED),
        (pd.DataFrame(COUNTS), {"labels": ["cat", "dog"]}, NAMED),
        (pd.DataFrame(COUNTS, columns=["cat", "dog"]), {}, NAMED),
        (pd.DataFrame(COUNTS, ["cat", "dog"], ["cat", "dog"]), {}, NAMED),
        (pd.DataFrame(COUNTS)[[1, 0]], {}, CODED),
        (pl.DataFrame({"actual": ["cat", "dog"], "cat": [50, 4], "dog": [3, 40]}), {}, NAMED),
    ],
)
def test_in_memory_matrices_give_same_cells(matrix, options, expected):
    assert LoadResult(matrix, matrix_rows="actual", **options).cells == expected


def test_matrix_may_omit_column_of_unpredicted_class(write):
    path = write("m.csv", join_lines("y,0,1", "0,5,1", "1,2,7", "2,3,0"))
    assert LoadResult(path, matrix_rows="actual").cells["2", "0"] == 3


def test_blank_matrix_cells_are_zeros(write):
    result = LoadResult(write("m.csv", join_lines("cat,dog", "5,", "1,3")), matrix_rows="actual")
    assert result.cells == {("cat", "cat"): 5, ("dog", "cat"): 1, ("dog", "dog"): 3}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["1,200;30", "4;40"], "rows"),
        (["0,9;0,1", "0,2;0,8"], "recalls"),
        (["90%;10%", "20%;80%"], "recalls"),
        (["0.45;0.05", "0.1;0.4"], "shares"),
    ],
)
def test_matrix_normalization_is_inferred_from_values(write, rows, expected):
    result = LoadResult(write("m.csv", join_lines(*rows)), matrix_rows="actual")
    assert result.table.normalization == expected


def test_matrices_are_unpaired():
    result = LoadResult({"a": COUNTS, "b": COUNTS}, matrix_rows="actual")
    assert (result.models, result.is_paired) == (["a", "b"], False)


@pytest.mark.parametrize(
    "name", ["both sides.csv", "corner.csv", "top only.csv", "bare.csv", "codes with a corner.csv"]
)
def test_matrix_without_matrix_rows_option_raises(write, name):
    assert "--matrix-rows" in get_load_error(write(name, FILES[name][0]))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.csv", join_lines("50,3,1", "4,40,2"), "2 rows and 3 columns"),
        ("m.csv", join_lines("50,3", "4,40", "0,7"), "3 rows and 2 columns"),
        ("m.csv", join_lines("NaN,3,0", "4,40,2", "0,7,22"), "not clear"),
        ("m.csv", join_lines("cat,dog,owl", "1,2,3", "4,5,6"), ""),
        ("m.csv", join_lines(",a,b", "a,5,-1", "b,1,5"), "row 'a', column 'b' holds '-1'"),
        ("m.csv", join_lines(",a,a", "a,5,1", "b,1,5"), "occurs twice"),
        ("m.csv", join_lines("0,0", "0,0"), "all zeros"),
        ("m.csv", join_lines("0.9,0.3", "0.1,0.7"), "each predicted class sums to one"),
        ("m.json", '{"a": {"a": 5, "b": 1}, "b": {"a": 2, "b": 7}}', "rows or its columns"),
    ],
)
def test_invalid_or_ambiguous_matrix_raises(write, name, text, cause):
    message = get_load_error(write(name, text), matrix_rows="actual")
    assert not find_missing_substrings(message, name, cause)


def test_row_level_option_with_matrix_raises():
    assert "--slice needs rows" in get_load_error(COUNTS, matrix_rows="actual", slice="site")
