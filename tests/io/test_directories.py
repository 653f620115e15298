"""Reading a directory of shards, or a Delta table, as one table."""

import gzip
import sys

import deltalake
import polars as pl
import pytest

from tests.support.loading import (
    CELLS,
    CSV,
    LoadResult,
    capture_bytes,
    find_missing_substrings,
    get_load_error,
    join_lines,
)

HEADER, *BODY = CSV.splitlines()
FIRST_SHARD, SECOND_SHARD = join_lines(HEADER, *BODY[:2]), join_lines(HEADER, *BODY[2:])


@pytest.mark.parametrize(
    ("first_path", "second_path"),
    [
        ("part-0.csv", "part-1.csv"),
        ("2/predictions.csv", "10/predictions.csv"),
        ("3fa85f6457.csv", "c0ffee1234.csv"),
        ("site=north/part-0.csv", "site=south/part-0.csv"),
    ],
)
def test_shards_are_concatenated_into_one_table(write, first_path, second_path):
    write(f"run/{first_path}", FIRST_SHARD)
    write(f"run/{second_path}", SECOND_SHARD)
    assert LoadResult("run").cells_by_model == {"run": CELLS}


def test_metadata_files_and_empty_shards_add_no_rows(write):
    write("run/part-0.csv", CSV)
    write("run/part-1.csv", "")
    write("run/part-2.csv", join_lines(HEADER))
    for name in ("_SUCCESS", ".part-0.csv.crc", "_temporary/part-0.csv", "plot.png"):
        write(f"run/{name}", CSV)
    assert LoadResult("run").cells == CELLS


def test_shards_are_read_in_natural_order(write):
    write("run/2.txt", join_lines("cat", "dog"))
    write("run/10.txt", join_lines("dog", "dog", "cat"))
    assert LoadResult("run", truth_file=write("t.csv", CSV)).cells == CELLS


def test_shard_columns_match_by_name_despite_different_types(write):
    write(
        "run/0.parquet", capture_bytes(pl.DataFrame({"y_true": [0], "y_pred": [1]}).write_parquet)
    )
    write(
        "run/1.parquet",
        capture_bytes(pl.DataFrame({"y_pred": [1.0], "y_true": ["1"]}).write_parquet),
    )
    assert LoadResult("run").cells == {("0", "1"): 1, ("1", "1"): 1}


def test_hive_partitions_become_columns(write):
    write("run/site=New%20York/0.csv", FIRST_SHARD)
    write("run/site=__HIVE_DEFAULT_PARTITION__/0.csv", SECOND_SHARD)
    assert LoadResult("run", slice="site").table.slices["site"].values == ("", "New York")


def test_partition_can_be_the_model_column(write):
    write("run/model=a/0.csv", CSV)
    write("run/model=b/0.csv", CSV)
    assert "--model-column 'model'" in get_load_error("run")
    assert LoadResult("run", model_column="model").cells_by_model == {"a": CELLS, "b": CELLS}


def test_error_names_row_and_shard(write):
    write("run/0.csv", FIRST_SHARD)
    write("run/1.csv", SECOND_SHARD + "cat,\n")
    assert "row 5 of 1.csv" in get_load_error("run")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"forest.csv": CSV, "boosted.csv": CSV}, ["different models", "NAME=PATH"]),
        ({"0.csv": CSV, "1.csv": "y_true,other\na,a\n"}, ["1.csv", "same columns"]),
        ({"0.csv": CSV, "0.csv.gz": gzip.compress(CSV.encode())}, ["count twice"]),
        ({"plot.png": "x"}, ["no table file"]),
    ],
)
def test_files_that_are_not_shards_of_one_table_raise(write, files, expected):
    for name, content in files.items():
        write(f"run/{name}", content)
    assert not find_missing_substrings(get_load_error("run"), *expected)


@pytest.mark.parametrize("has_ids", [True, False])
def test_files_with_same_rows_raise_unless_id_is_none(write, has_ids):
    for depth in (18, 50):
        rows = [f"{n % 3 % 2},{n % depth % 2}" for n in range(40)]
        if has_ids:
            rows = [f"{n},{row}" for n, row in enumerate(rows)]
        write(f"nets/resnet{depth}.csv", join_lines(f"id,{HEADER}" if has_ids else HEADER, *rows))
    assert not find_missing_substrings(get_load_error("nets"), "resnet18", "resnet50", "--id none")
    assert LoadResult("nets", id="none").table.row_counts.sum() == 80


def test_folds_of_different_models_raise(write):
    for name, text in (("model1_fold0", FIRST_SHARD), ("model2_fold0", SECOND_SHARD)):
        write(f"run/{name}.csv", text)
    assert "different models" in get_load_error("run")


def test_folds_sorted_by_class_are_read_as_shards(write):
    for fold in range(2):
        write(f"run/{fold}/predictions.csv", join_lines(HEADER, *["a,a"] * 9, *["b,a"] * 9))
    assert LoadResult("run").cells == {("a", "a"): 18, ("b", "a"): 18}


@pytest.fixture
def overwritten_delta_table(write):
    for text in (FIRST_SHARD, CSV):
        deltalake.write_deltalake("lake/run", pl.read_csv(text.encode()), mode="overwrite")
    return "lake/run"


def test_delta_table_is_read_from_its_log(overwritten_delta_table):
    assert LoadResult(overwritten_delta_table).cells_by_model == {"run": CELLS}
    assert "Delta table" in get_load_error("lake")


def test_delta_table_without_deltalake_raises_and_names_the_package(
    overwritten_delta_table, monkeypatch
):
    monkeypatch.setitem(sys.modules, "deltalake.exceptions", None)
    assert not find_missing_substrings(
        get_load_error(overwritten_delta_table), "Delta", "deltalake"
    )


@pytest.mark.parametrize("path", ["run", "run/data"])
def test_iceberg_table_raises_and_names_the_format(write, path):
    write("run/data/00000-0.parquet", capture_bytes(pl.read_csv(CSV.encode()).write_parquet))
    write("run/metadata/v1.metadata.json", "{}")
    assert "Iceberg" in get_load_error(path)


@pytest.mark.parametrize("sparse_rows", [("cat,", "dog,"), (",cat", ",dog")])
def test_headerless_shard_keeps_empty_columns(write, sparse_rows):
    write("run/part-0.csv", join_lines(*BODY))
    write("run/part-1.csv", join_lines(*sparse_rows))
    options = {"no_header": True, "truth": "1", "pred": "2"}
    assert LoadResult("run", **options, missing="drop").cells == CELLS
    assert "part-1.csv" in get_load_error("run", **options)
