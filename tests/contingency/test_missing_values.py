"""Test the detection of missing values, and the --missing policies."""

import pytest

from tests.support.loading import LoadResult, find_missing_substrings, get_load_error, join_lines

CSV_WITH_MISSING_VALUES = join_lines("y_true,pred_a,pred_b", "x,x,x", "y,,y", ",x,x", "y,y,x")


@pytest.mark.parametrize("marker", ["", " ", "NA", "NaN", "nan", "N/A", "null", "None"])
def test_missing_marker_among_numeric_labels_raises(write, marker):
    message = get_load_error(
        write("p.csv", join_lines("y_true,y_pred", "0,0", f"1,{marker}", "1,1"))
    )
    assert not find_missing_substrings(message, "p.csv", "'y_pred'", "row 3", "--missing")


def test_na_among_string_labels_is_missing_unless_predicted_or_declared():
    assert "row 2" in get_load_error(["EU", "NA"], ["EU", "EU"])
    assert LoadResult(["EU", "NA"], ["NA", "EU"]).classes == ["EU", "NA"]
    assert LoadResult(["EU", "NA"], ["EU", "EU"], label="NA").classes == ["NA", "EU"]
    assert LoadResult(["mild", "None"], ["mild", "mild"]).classes == ["mild", "None"]


def test_missing_drop_removes_row_for_every_model(write):
    result = LoadResult(write("p.csv", CSV_WITH_MISSING_VALUES), missing="drop")
    assert result.cells_by_model["pred_b"] == {("x", "x"): 1, ("y", "x"): 1}
    assert result.diagnostics["missing_rows"]["dropped"] == 2


def test_missing_wrong_counts_missing_prediction_and_drops_missing_true_label(write):
    result = LoadResult(write("p.csv", CSV_WITH_MISSING_VALUES), missing="wrong")
    assert result.cells_by_model["pred_a"] == {
        ("x", "x"): 1,
        ("y", "y"): 1,
        ("y", "(no answer)"): 1,
    }
    facts = result.diagnostics["missing_rows"]
    assert (facts["dropped"], facts["counted_wrong"], facts["kept"]) == (1, 1, 3)


def test_missing_value_error_truncates_row_list():
    assert "rows 2, 3, 4, 5, 6 and 2 more" in get_load_error([1] * 8, [1] + [None] * 7)


def test_missing_drop_of_every_row_raises():
    assert "no row is left" in get_load_error([0, None], [None, 1], missing="drop")
