"""Text files with one value per line."""

import pytest

from tests.support.loading import (
    CELLS,
    Y_PRED,
    Y_TRUE,
    LoadResult,
    find_missing_substrings,
    get_load_error,
    join_lines,
)


def load_files(write, truth, predictions, **options):
    return LoadResult(write("p.txt", predictions), truth_file=write("t.txt", truth), **options)


def get_files_error(write, truth, predictions, **options):
    return get_load_error(write("p.txt", predictions), truth_file=write("t.txt", truth), **options)


@pytest.mark.parametrize(
    "predictions",
    [
        join_lines(*Y_PRED),
        join_lines("prediction", *Y_PRED),
        join_lines("label", *Y_PRED),
        join_lines("Run 7", "", "label", *Y_PRED),
        join_lines("sep=;", "y_pred", *Y_PRED),
        join_lines("", *Y_PRED, "", ""),
        join_lines(*Y_PRED[:2], "", *Y_PRED[2:]),
        join_lines(*(f'"{label}"' for label in Y_PRED)),
    ],
)
def test_headers_titles_and_padding_are_not_rows(write, predictions):
    assert load_files(write, join_lines(*Y_TRUE), predictions).cells == CELLS


def test_double_spacing_in_both_files_is_not_missing_values(write):
    truth, predictions = (
        join_lines(*labels).replace("\n", "\r\r\n") for labels in (Y_TRUE, Y_PRED)
    )
    assert load_files(write, truth, predictions).cells == CELLS


def test_text_above_numbers_is_a_header(write):
    cells = load_files(write, join_lines("digit", 0, 1), join_lines("forest", 1, 1)).cells
    assert cells == {("0", "1"): 1, ("1", "1"): 1}


def test_known_column_name_that_recurs_is_a_class(write):
    result = load_files(write, join_lines(*"yny"), join_lines(*"yyy"))
    assert result.cells == {("y", "y"): 2, ("n", "y"): 1}


def test_unique_first_line_raises_unless_named_as_truth(write):
    truth, predictions = join_lines("species", *Y_TRUE), join_lines("species", *Y_PRED)
    message = get_files_error(write, truth, predictions)
    assert not find_missing_substrings(message, "--truth 'species'", "--label")
    assert LoadResult("p.txt", truth_file="t.txt", truth="species").cells == CELLS


def test_blank_line_is_a_missing_value_at_its_index(write):
    truth, predictions = join_lines(*"abab"), join_lines("a", "", "a", "a")
    assert "row 2" in get_files_error(write, truth, predictions)
    result = load_files(write, truth, predictions, missing="drop")
    assert result.cells == {("a", "a"): 2, ("b", "a"): 1}


def test_blank_lines_in_both_files_raise_instead_of_shifting_rows(write):
    message = get_files_error(
        write, join_lines("a", "", "b", "a", "b"), join_lines("a", "b", "", "", "a", "b")
    )
    assert "cannot be paired by position" in message


def test_trailing_quoted_empty_value_is_a_row(write):
    result = load_files(
        write, join_lines(*"abab"), join_lines("y_pred", *"aba", '""'), missing="wrong"
    )
    assert result.cells["b", "(no answer)"] == 1


def test_labels_may_contain_commas(write):
    tench, goldfish = "tench, Tinca tinca", "goldfish, Carassius auratus"
    cells = load_files(write, join_lines(tench, goldfish) * 2, join_lines(tench) * 4).cells
    assert cells == {(tench, tench): 2, (goldfish, tench): 2}


def test_scores_may_have_decimal_commas(write):
    result = load_files(write, join_lines(0, 1, 1), join_lines("y_score", "0,25", "0,75", "0,5"))
    assert result.scores == {"1": [0.25, 0.75, 0.5]}


@pytest.mark.parametrize("header", ["forest", "1.0"])
def test_extra_first_line_that_is_not_a_class_is_a_header(write, header):
    assert load_files(write, join_lines(*Y_TRUE), join_lines(header, *Y_PRED)).cells == CELLS
    result = load_files(write, join_lines("cat", *Y_TRUE), join_lines("forest", *Y_PRED))
    assert result.cells["cat", "forest"] == 1
    assert "6 rows" in get_files_error(write, join_lines(*Y_TRUE), join_lines("cat", *Y_PRED))


def test_unnamed_series_header_is_set_by_no_header_or_truth(write):
    result = load_files(write, join_lines(0, 1, 1), join_lines(0, 0, 0), no_header=True)
    assert result.table.row_counts.sum() == 3
    assert LoadResult("p.txt", truth_file="t.txt", truth="0").cells == {("1", "0"): 2}
