"""Pairing the rows of several tables, by id or by position."""

import numpy as np
import polars as pl
import pytest

from reportgen.io.ids import find_id_indices
from tests.support.loading import LoadResult, find_missing_substrings, get_load_error, join_lines

TRUTH = "id,label 1,cat 2,dog 3,dog"
CELLS = {("cat", "cat"): 1, ("dog", "dog"): 1, ("dog", "cat"): 1}


@pytest.fixture
def write_csv(write):
    """Return a function that writes `name`.csv, with one line per word of `text`."""
    return lambda name, text: write(f"{name}.csv", join_lines(*text.split()))


@pytest.mark.parametrize(
    "text",
    [
        "id,label 3,cat 1,cat 2,dog",
        "ID,pred 2.0,dog 3.0,cat 1.0,cat",
        "id,pred 3.00e+00,cat 1.00e+00,cat 2.00e+00,dog",
        "id,pred 03,cat 01,cat 02,dog",
        "pred cat dog cat",
        ",0 0,cat 1,dog 2,cat",
        "id,y_true,pred 2,dog,dog 3,dog,cat 1,cat,cat",
    ],
)
def test_predictions_are_paired_with_truth_file(write_csv, text):
    assert LoadResult(write_csv("p", text), truth_file=write_csv("t", TRUTH)).cells == CELLS


def test_ids_of_different_types_match(write_csv):
    frame = pl.DataFrame({"id": [2, 3, 1], "pred": ["dog", "cat", "cat"]})
    assert LoadResult(frame, truth_file=write_csv("t", TRUTH)).cells == CELLS


@pytest.mark.parametrize(
    ("text", "substrings"),
    [
        ("id,pred 1,cat 1,dog 3,cat", ["repeats '1'"]),
        ("id,pred 1,cat 2,dog", ["no row for", "'3'", "--missing"]),
        ("id,pred 1,cat 2,dog 3,cat 4,cat", ["lacks: '4'"]),
        ("id,pred 1,cat ,dog 3,cat", ["row 3"]),
        ("pred cat dog", ["2 rows", "has 3", "--id"]),
        ("label,pred dog,dog cat,cat dog,cat", ["disagrees", "--id"]),
        ("y_true,pred dog,dog cat,cat dog,cat", ["disagrees", "--id"]),
    ],
)
def test_rows_that_cannot_be_paired_with_truth_file_raise(write_csv, text, substrings):
    assert not find_missing_substrings(
        get_load_error(write_csv("p", text), truth_file=write_csv("t", TRUTH)), "p.csv", *substrings
    )


def test_missing_id_counts_as_incorrect_with_missing_wrong(write_csv):
    result = LoadResult(
        write_csv("p", "id,pred 2,dog 1,cat"), truth_file=write_csv("t", TRUTH), missing="wrong"
    )
    assert result.cells["dog", "(no answer)"] == 1
    assert [record.rows for record in result.records] == [3, 2]


@pytest.mark.parametrize("options", [{}, {"group": "image"}, {"slice": "image"}])
def test_shuffled_key_column_requires_id_option(write_csv, options):
    truth = write_csv("t", "image,label a,cat b,dog c,dog")
    path = write_csv("p", "image,pred b,dog c,cat a,cat")
    assert "--id 'image'" in get_load_error(path, truth_file=truth, **options)
    assert LoadResult(path, truth_file=truth, id="image", **options).cells == CELLS


@pytest.mark.parametrize(
    ("first", "second", "options", "is_paired"),
    [
        ("y,pred 0,0 1,0", "y,pred False,1 True,1", {}, True),
        ("y,pred 0,0 1,0", "y,pred 1,1 0,1", {}, False),
        ("y,pred 0,0 1,0", "y,pred 0,1 1,1 1,1", {}, False),
        ("id,y,pred 1,0,0 2,1,0", "id,y,pred 2,1,1 1,0,1", {}, True),
        ("id,y,pred 1,0,0 2,1,0", "id,y,pred 1,0,1 3,1,1", {}, False),
        ("id,y,pred 1,0,0 1,0,1 2,1,0", "id,y,pred 1,0,0 1,0,0 2,1,1", {}, True),
        ("y,pred,w 0,0,.3333333333 1,0,2", "y,pred,w 0,1,.33333334 1,1,2", {"weight": "w"}, True),
        ("y,pred,w 0,0,1 1,0,2", "y,pred,w 0,1,1 1,1,3", {"weight": "w"}, False),
        ("y,pred,s 0,0,a 1,0,a", "y,pred,s 0,1,a 1,1,b", {"slice": "s"}, False),
    ],
)
def test_files_pair_only_if_shared_columns_match(write_csv, first, second, options, is_paired):
    files = [write_csv("a", first), write_csv("b", second)]
    assert LoadResult(files, **options).is_paired == is_paired


def test_files_with_different_counts_keep_separate_counts(write_csv):
    first = write_csv("a", "y,pred,n 0,0,9 0,1,1 1,1,5")
    second = write_csv("b", "y,pred,n 0,0,1 0,1,9 1,1,5")
    assert LoadResult([first, second], count="n").cells_by_model == {
        "a": {("0", "0"): 9, ("0", "1"): 1, ("1", "1"): 5},
        "b": {("0", "0"): 1, ("0", "1"): 9, ("1", "1"): 5},
    }


def test_numerically_equal_ids_in_one_file_stay_distinct(write_csv):
    truth = write_csv("t", "id,label 1.1,cat 1.10,dog 2.1,dog")
    path = write_csv("p", "id,pred 1.10,dog 2.1,cat 1.1,cat")
    assert LoadResult(path, truth_file=truth).cells == CELLS


def test_key_columns_with_different_names_are_detected(write_csv):
    truth, path = write_csv("t", TRUTH), write_csv("p", "image,pred 2,dog 3,cat 1,cat")
    assert not find_missing_substrings(
        get_load_error(path, truth_file=truth), "--id 'id' --id 'image'", "--id none"
    )
    assert LoadResult(path, truth_file=truth, id=["id", "image"]).cells == CELLS
    assert LoadResult(path, truth_file=truth, id="none").cells["cat", "dog"] == 1


def test_key_columns_with_different_formats_raise(write_csv):
    truth = write_csv("t", "image,label a.png,cat b.png,dog c.png,dog")
    path = write_csv("p", "image,pred x/c.png,cat x/a.png,cat x/b.png,dog")
    assert not find_missing_substrings(
        get_load_error(path, truth_file=truth), "'image'", "--id none"
    )


def test_shuffled_index_in_truth_file_raises(write_csv):
    truth = write_csv("t", ",label 2,dog 0,cat 1,dog")
    assert "out of order" in get_load_error(write_csv("p", "pred cat dog cat"), truth_file=truth)


def test_composite_key_pairs_rows(write_csv):
    rows = [f"{index // 12},{index % 12},{'ab'[index % 5 % 2]}" for index in range(144)]
    truth = write_csv("t", " ".join(["doc,line,label", *rows]))
    path = write_csv("p", " ".join(["doc,line,pred", *reversed(rows)]))
    assert "--id 'doc' --id 'line'" in get_load_error(path, truth_file=truth)
    assert set(LoadResult(path, truth_file=truth, id=["doc", "line"]).cells) == {
        ("a", "a"),
        ("b", "b"),
    }


def test_zero_and_one_based_row_numbers_pair_by_position(write_csv):
    truth = write_csv("t", "index,label 0,cat 1,dog 2,dog")
    assert LoadResult(write_csv("p", "n,pred 1,cat 2,dog 3,cat"), truth_file=truth).cells == CELLS


LONG_FORMAT = "model,id,y,pred b,1,cat,cat a,2,dog,cat b,2,dog,dog a,1,cat,dog"


def test_long_format_is_split_by_model_and_joined(write_csv):
    result = LoadResult(write_csv("p", LONG_FORMAT), model_column="model")
    assert (result.models, result.is_paired, result.records[0].rows) == (["b", "a"], True, 4)
    assert result.cells_by_model["a"] == {("cat", "dog"): 1, ("dog", "cat"): 1}


def test_long_format_without_model_column_option_raises(write_csv):
    path = write_csv("p", LONG_FORMAT)
    assert not find_missing_substrings(get_load_error(path), "--model-column 'model'", "--slice")
    assert LoadResult(path, slice="model").models == ["p"]


def test_feature_named_model_is_ignored(write_csv):
    assert LoadResult(write_csv("p", "model,y,pred Golf,0,0 Golf,1,0 Polo,1,1")).models == ["p"]


def test_long_format_pairs_with_truth_file(write_csv):
    path = write_csv("p", "model,id,pred a,3,cat a,2,dog a,1,cat b,1,cat b,2,dog b,3,cat")
    result = LoadResult(path, model_column="model", truth_file=write_csv("t", TRUTH))
    assert result.cells_by_model == {"a": CELLS, "b": CELLS}


def test_empty_model_name_raises(write_csv):
    path = write_csv("p", LONG_FORMAT + " ,3,cat,cat")
    assert "row 6" in get_load_error(path, model_column="model")


def test_find_id_indices_resolves_hash_collisions(monkeypatch):
    monkeypatch.setattr(
        pl.Series, "hash", lambda ids: (ids.str.len_chars() * 2**20).cast(pl.UInt64)
    )
    reference_ids = pl.Series(["a", "bb", "c", "dd", "eee"])
    indices = find_id_indices(pl.Series(["dd", "c", "eee", "x", "a", "ffff"]), reference_ids)
    assert indices.to_list() == [3, 2, 4, None, 0, None]
    assert find_id_indices(reference_ids, pl.Series(["a", "b", "a"])) is None


OVERLAPPING_TABLES = {
    "a": "id,y_true,y_pred 1,cat,cat 2,dog,dog 3,dog,cat",
    "b": "id,y_true,y_pred 4,cat,cat 3,dog,dog 2,dog,dog",
}


def test_overlapping_ids_follow_missing_and_unpaired_options(write_csv):
    files = [write_csv(name, text) for name, text in OVERLAPPING_TABLES.items()]
    assert not find_missing_substrings(get_load_error(files), "--missing", "--unpaired")
    assert not LoadResult(files, unpaired=True).is_paired
    assert LoadResult(files, missing="drop").cells_by_model["b"] == {("dog", "dog"): 2}
    assert LoadResult(files, missing="wrong").cells_by_model == {
        "a": {**CELLS, ("cat", "(no answer)"): 1},
        "b": {("cat", "(no answer)"): 1, ("dog", "dog"): 2, ("cat", "cat"): 1},
    }


@pytest.mark.parametrize(
    "second", ["3,dog,dog 5,cat,cat 6,cat,cat", "4,cat,cat 5,dog,dog 6,cat,cat"]
)
def test_mostly_disjoint_ids_are_separate_test_sets(write_csv, second):
    files = [write_csv("a", OVERLAPPING_TABLES["a"]), write_csv("b", f"id,y_true,y_pred {second}")]
    assert not LoadResult(files, missing="wrong").is_paired


def test_repeated_user_column_with_sequential_id_is_not_key():
    users = np.random.default_rng(0).integers(10_000, size=50_000)
    rows = pl.DataFrame({"y_true": users % 2, "y_pred": users % 2}).with_row_index("id")
    with_users = rows.with_columns(user=users)
    assert LoadResult({"a": with_users, "b": with_users}).is_paired
    assert LoadResult({"a": with_users, "b": rows}).is_paired


@pytest.mark.parametrize("name", ["item", "image"])
def test_shuffled_key_with_duplicates_and_null_raises(name):
    rows = np.arange(20_000)
    truth = pl.DataFrame({"item": rows % 16_000 + 5_000, "y_true": rows % 2})
    predictions = truth.rename({"item": name, "y_true": "y_pred"}).sample(
        fraction=1, shuffle=True, seed=0
    )
    predictions[0, name] = None
    assert not find_missing_substrings(
        get_load_error({"m": predictions}, truth_file=truth), "--id 'item'", f"--id '{name}'"
    )
