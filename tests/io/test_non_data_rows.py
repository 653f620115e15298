"""Non-data rows are skipped and reported, and data rows are kept."""

import pytest

from tests.support.loading import LoadResult, find_missing_substrings, get_load_error, join_lines

TEXT_TABLE = ["id,y_true,y_pred", *(f"r{n},{'cat' if n % 3 else 'dog'},cat" for n in range(30))]
INTEGER_TABLE = ["y_true,y_pred", *(f"{n % 3 % 2},{n % 2}" for n in range(30))]


def list_skipped_rows(result):
    return [(rows.first, rows.last, rows.kind) for rows in result.records[0].skipped_rows]


@pytest.mark.parametrize("repeats", [1, 3000])
@pytest.mark.parametrize(
    ("table", "trailing_rows", "kind"),
    [
        (INTEGER_TABLE, ["Total,10"], "summary"),
        (INTEGER_TABLE, ["Mean,0.5"], "summary"),
        (INTEGER_TABLE, ["% correct,75%"], "summary"),
        (TEXT_TABLE, ["Accuracy,,67%"], "summary"),
        (TEXT_TABLE, ["(30 rows)"], "footer"),
        (TEXT_TABLE, ["Source: the March export,,"], "footer"),
        (TEXT_TABLE, ["", "actual,predicted,count", "cat,cat,20", "dog,cat,10"], "footer"),
        (TEXT_TABLE, ["", "Matrix", ",cat,dog,other", "cat,20,0,0", "dog,10,0,0"], "footer"),
        (INTEGER_TABLE, ["", "metric,value", "kappa,0.4"], "footer"),
    ],
)
@pytest.mark.slow
def test_summary_and_footer_rows_are_skipped(write, table, trailing_rows, kind, repeats):
    # Each repeat gets its own ids.
    rows = [row.replace("r", f"r{repeat}_") for repeat in range(repeats) for row in table[1:]]
    result = LoadResult(write("p.csv", join_lines(table[0], *rows, *trailing_rows)))
    last_data_row = 30 * repeats + 1
    assert result.table.row_counts.sum() == 30 * repeats
    first_row = last_data_row + (1 if trailing_rows[0] else 2)
    assert list_skipped_rows(result) == [(first_row, last_data_row + len(trailing_rows), kind)]


@pytest.mark.parametrize(
    ("table", "units"), [(TEXT_TABLE, "-,(class),(class)"), (INTEGER_TABLE, "0/1,0 or 1")]
)
def test_title_and_units_rows_are_skipped(write, table, units):
    result = LoadResult(write("p.csv", join_lines("March", table[0], units, *table[1:])))
    assert result.table.row_counts.sum() == 30
    assert list_skipped_rows(result) == [(1, 1, "title"), (3, 3, "units")]


def test_subtotal_rows_are_skipped(write):
    block = [*INTEGER_TABLE[1:] * 10, "Subtotal,150"]
    result = LoadResult(write("p.csv", join_lines(INTEGER_TABLE[0], *block * 3)))
    assert (result.table.row_counts.sum(), len(list_skipped_rows(result))) == (900, 3)


@pytest.mark.parametrize(
    "rows",
    [
        ["y,pred", "good,good", "poor,good", "average,good"],
        ["y,total,other", "other,0.2,0.8", "total,0.9,0.1", "total,0.7,0.3"],
        ["word,label,pred", "the,0,0", "cost,1,0", "total,1,1"],
        ["y,pred", "cat,cat", "cat,cat", "", "dog,dog", "dog,dog"],
        ["y,pred", "zebra,horse", "cat,cat", "cat,dog", "dog,dog"],
        ["y,pred", "0,0", "0,0", "", "1,ERROR", "1,ERROR"],
    ],
)
def test_unusual_data_rows_are_kept(write, rows):
    result = LoadResult(write("p.csv", join_lines(*rows)))
    assert result.table.row_counts.sum() == len([*filter(None, rows)]) - 1
    assert list_skipped_rows(result) == []


def test_row_with_declared_class_is_not_a_summary(write):
    path = write("p.csv", join_lines(*INTEGER_TABLE, "all,1"))
    assert LoadResult(path, label="all").cells["all", "1"] == 1


@pytest.mark.parametrize("header", ["actual,predicted", "species,guess"])
def test_small_table_above_larger_one_raises_and_suggests_skip_rows(write, header):
    path = write("p.csv", join_lines(header, *["cat,cat"] * 4, "", *TEXT_TABLE))
    assert not find_missing_substrings(get_load_error(path), "row 7", "--skip-rows 6")
    assert LoadResult(path, skip_rows=6).table.row_counts.sum() == 30
