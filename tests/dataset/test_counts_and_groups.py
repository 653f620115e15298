"""Row-level columns: counts, weights, groups, slices and ids."""

import pytest

import reportgen
from tests.support.loading import LoadResult, find_missing_substrings, get_load_error, join_lines


def write_csv_with_column(write, name, *values):
    """Write a CSV file of three rows, with `values` in the extra column `name`."""
    rows = [f"{row};{value}" for row, value in zip(["a;a", "b;a", "b;b"], values, strict=True)]
    return write("p.csv", join_lines(f"y;pred;{name}", *rows))


@pytest.mark.parametrize(
    "raw_count", ["1200", "1200.0", "1,200", "1.200", "1 200", "1'200", "1.2e3"]
)
def test_count_in_any_number_format_repeats_row(write, raw_count):
    result = LoadResult(write_csv_with_column(write, "n", 5, raw_count, 0), count="n")
    assert result.cells == {("a", "a"): 5, ("b", "a"): 1200}


@pytest.mark.parametrize(
    "values", [("0.5", "1200.25", "2"), ("0,5", "1.200,25", "2"), ("0.5", "1,200.25", "2")]
)
def test_weight_in_any_number_format_scales_row(write, values):
    result = LoadResult(write_csv_with_column(write, "w", *values), weight="w")
    assert result.cells == {("a", "a"): 0.5, ("b", "a"): 1200.25, ("b", "b"): 2}
    assert result.table.row_counts.sum() == 3


@pytest.mark.parametrize(
    ("option", "value", "substrings"),
    [
        ("count", "-1", ["negative", "row 3"]),
        ("count", "1.5", ["--weight", "row 3"]),
        ("count", "1e30", ["more rows than"]),
        ("weight", "inf", ["too large", "row 3"]),
        ("weight", "heavy", ["no number", "row 3"]),
        ("weight", "1,200", ["thousands or decimals"]),
        ("group", "", ["empty", "row 3"]),
    ],
)
def test_invalid_count_weight_or_group_raises(write, option, value, substrings):
    message = get_load_error(write_csv_with_column(write, "x", 1, value, 2), **{option: "x"})
    assert not find_missing_substrings(message, "p.csv", "'x'", *substrings)


def test_equal_group_values_share_one_code(write):
    table = LoadResult(
        write_csv_with_column(write, "patient", "7", "7.0", "007"), group="patient"
    ).table
    assert sorted(table.group.tolist()) == [0, 1, 1]


@pytest.mark.parametrize(("ids", "group_count"), [((1, 2, 2), 2), ((1, 2, 3), None)])
def test_repeated_ids_with_same_truth_become_groups(write, ids, group_count):
    group = LoadResult(write_csv_with_column(write, "id", *ids)).table.group
    assert (None if group is None else len(set(group))) == group_count


def test_repeated_ids_with_different_truth_require_group_option(write):
    path = write_csv_with_column(write, "id", 1, 1, 7)
    assert not find_missing_substrings(get_load_error(path), "--group 'id'", "--group none")
    assert len(set(LoadResult(path, group="id").table.group)) == 2
    assert LoadResult(path, group="none").table.group is None


def test_restarting_row_numbers_are_not_groups(write):
    rows = [f"{n % 10},{n // 7 % 2},0" for n in range(30)]
    assert LoadResult(write("p.csv", join_lines("id,y,pred", *rows))).table.group is None


def test_empty_slice_value_is_separate_slice(write):
    result = LoadResult(write_csv_with_column(write, "site", "NA", "", " NA "), slice="site")
    assert result.table.slices["site"].values == ("", "NA")


def test_slice_column_is_read_from_truth_file(write):
    truth = write("t.csv", join_lines("id,label,site", "1,a,north", "2,b,south"))
    table = LoadResult(
        write("p.csv", join_lines("id,pred", "2,a", "1,a")), truth_file=truth, slice="site"
    ).table
    actual = {
        site: table.labels[table.actual[cells[0]]]
        for site, cells in table.slices["site"].iter_cells_by_value()
    }
    assert actual == {"north": "a", "south": "b"}


def test_examples_option_requires_id_column(write):
    rows = reportgen.compare(write_csv_with_column(write, "id", *"xyz"), examples=2).examples.rows
    assert sorted(row.id for row in rows) == [*"xyz"]
    assert "--id" in get_load_error(write_csv_with_column(write, "name", *"xyz"), examples=2)
