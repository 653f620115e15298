"""Test that every input row is counted once or reported as removed, and no option is ignored."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import reportgen
from tests.integrity.datasets import SEEDS, TASKS, generate_table, select_model
from tests.support.loading import (
    CSV,
    capture_bytes,
    find_missing_substrings,
    get_load_error,
    make_npy,
)


def build_table(task="single", seed=0, row_count=240):
    return select_model(generate_table(task, seed, row_count, a=0.7), "a")


def get_accuracy(table):
    return (table["y_true"] == table["y_pred"]).mean()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("task", TASKS)
def test_counted_and_removed_rows_add_up_to_the_input(write, task, seed):
    rng = np.random.default_rng(seed)
    table = build_table(task, seed).with_columns(
        split=rng.choice(["train", "test"], 240), w=np.where(rng.random(240) < 0.1, np.nan, 1.0)
    )
    for index, shard in enumerate(table.iter_slices(100)):
        write(f"table/part-{index}.parquet", capture_bytes(shard.write_parquet))
    options = {"task": task, "where": "split=test", "weight": "w", "missing": "drop"}
    report = reportgen.compare("table", **options)
    samples_per_row = 6 if task == "dense" else 1
    expected = table.filter(pl.col("w").is_not_nan(), split="test")
    dropped_count = report.get_finding("missing_rows").facts["dropped"]
    removed_count = report.get_finding("filtered_rows").facts["removed"]
    assert report.test_set.row_count == samples_per_row * len(expected)
    assert (report.test_set.row_count + dropped_count) / samples_per_row + removed_count == 240
    assert report.to_dict()["inputs"][0]["filtered_rows"] == removed_count


@pytest.mark.parametrize("position", [20, 40])
@pytest.mark.parametrize("class_count", [2, 40])
@pytest.mark.parametrize(
    "text", ["not good at all", "Average", "all good", "a total waste of time", "I count errors"]
)
def test_sample_with_summary_word_is_counted(write, text, class_count, position):
    rows = [f"review number {n} of many,{n % class_count},{n},{n % class_count}" for n in range(41)]
    rows[position] = f"{text},1,{position + 100},0"
    path = write("p.csv", "\n".join(["sentence,label,idx,prediction", *rows]))
    assert reportgen.compare(path).test_set.row_count == 41


@pytest.mark.parametrize("shape", [(30,), (30, 3), (4, 5, 6)])
@pytest.mark.parametrize("dtype", [int, str])
def test_npy_with_appended_arrays_raises(write, shape, dtype):
    path = write("p.npy", make_npy(np.zeros(shape, int).astype(dtype)) * 2)
    assert "several arrays" in get_load_error(
        path, truth_file=write("t.npy", make_npy(np.zeros(shape, int)))
    )


@pytest.fixture
def shards(write):
    """Return three Parquet shards of 80 rows, as bytes."""
    return [capture_bytes(shard.write_parquet) for shard in build_table().iter_slices(80)]


def test_symlinked_partition_is_read(write, shards):
    for path, shard in zip(["t/day=1", "t/day=2", "archive"], shards, strict=True):
        write(f"{path}/part-0.parquet", shard)
    Path("t/day=3").symlink_to("../archive")
    assert reportgen.compare("t").test_set.row_count == 240


@pytest.mark.parametrize(
    ("target", "message"), [("day=1", "twice"), (".", "twice"), ("../absent", "broken")]
)
def test_symlink_that_repeats_or_loses_rows_raises(write, shards, target, message):
    write("t/day=1/part-0.parquet", shards[0])
    Path("t/day=2").symlink_to(target)
    assert not find_missing_substrings(get_load_error("t"), "day=2", message)


def test_streaming_directory_is_read_by_its_log(write, shards):
    for index, shard in enumerate(shards):
        write(f"t/part-{index}.parquet", shard)
    for index, name in enumerate(["0", "1.compact"]):
        entry = json.dumps({"path": f"s3://bucket/t/part-{index}.parquet", "action": "add"})
        write(f"t/_spark_metadata/{name}", f"v1\n{entry}\n")
    assert reportgen.compare("t").test_set.row_count == 160
    Path("t/part-0.parquet").unlink()
    assert "part-0.parquet" in get_load_error("t")


def test_unfinished_spark_job_raises(write, shards):
    write("t/part-0.parquet", shards[0])
    write("t/_temporary/0/part-1.parquet", shards[1])
    assert "_SUCCESS" in get_load_error("t")
    write("t/_SUCCESS", "")
    assert reportgen.compare("t").test_set.row_count == 80


@pytest.mark.parametrize(
    ("column", "training_value", "test_value", "condition"),
    [
        ("set", "train", "test", "set=test"),
        ("origin", "Training", "Holdout", "origin=Holdout"),
        ("split", "train", "blind", "split!=train"),
        ("is_train", True, False, "is_train=False"),
        ("is_valid", 0, 1, "is_valid=1"),
    ],
)
def test_training_rows_raise_with_a_condition_that_removes_them(
    column, training_value, test_value, condition
):
    table = build_table(row_count=1500)
    table = table.with_columns(pl.Series(column, [training_value] * 1200 + [test_value] * 300))
    assert f"--where '{condition}'" in get_load_error(table)
    report = reportgen.compare(table, where=condition)
    assert report.models[0].get_value("accuracy") == pytest.approx(get_accuracy(table.tail(300)))
    assert reportgen.compare(table, slices=column).test_set.row_count == 1500


@pytest.mark.parametrize(
    ("column", "values"),
    [("dataset", ["train", "external"]), ("is_valid", [False, True] * 4 + [True] * 2)],
)
def test_training_rows_beside_an_unusual_test_set_raise(column, values):
    table = build_table().with_columns(pl.Series(column, values * (240 // len(values))))
    assert "training data" in get_load_error(table)


def test_where_that_matches_no_training_row_still_raises():
    table = build_table().with_columns(split=pl.Series(["train", "test"] * 120))
    assert "training data" in get_load_error(table, where="split!=fit")


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("transport", ["train", "bus", "car"]),
        ("stage", ["training", "employed", "retired"]),
        ("valid", [True, True, False]),
    ],
)
def test_feature_that_resembles_a_split_is_accepted(column, values):
    table = build_table().with_columns(pl.Series(column, values * 80))
    assert reportgen.compare(table).test_set.row_count == 240


@pytest.mark.parametrize(
    ("where", "expected_count"),
    [
        ("site=north", 60),
        ("Site=NORTH", 60),
        (["site=north", "site=south"], 120),
        (["site!=north", "site!=south"], 120),
        ({"site": ["north", "south"], "dose": 2}, 40),
        ("site=", 60),
        ("dose=0.50", 80),
        ("site=<=5", 60),
        ("a=b=x", 120),
        ("site!=nowhere", 240),
    ],
)
def test_where_keeps_the_matching_rows(write, where, expected_count):
    table = build_table().with_columns(
        pl.Series("site", ["north", " south", "<=5", None] * 60),
        pl.Series("dose", [0.5, 1.0, 2.0] * 80),
        pl.Series("a=b", ["x", "y"] * 120),
    )
    for data in (table, write("p.csv", table.write_csv())):
        assert (
            reportgen.compare(data, where=where, pred="y_pred").test_set.row_count == expected_count
        )


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("sit=north", "Did you mean 'site'"),
        ("site=nort", "Did you mean 'north'"),
        ("site!=nort", "Did you mean 'north'"),
        (["site=north", "site!=north"], "no row matches"),
        ("site", "COLUMN=VALUE"),
    ],
)
def test_where_with_invalid_condition_raises(where, message):
    table = build_table().with_columns(site=pl.Series(["north", "south"] * 120))
    assert message in get_load_error(table, where=where)


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("predicts_all_rows", [True, False])
def test_where_on_truth_file_selects_the_same_predictions(has_ids, predicts_all_rows):
    table = build_table().with_columns(
        split=np.random.default_rng(0).choice(["train", "test"], 240)
    )
    test_rows = table.filter(split="test")
    predictions = (table if predicts_all_rows else test_rows)["id", "y_pred"]
    truth = table.drop("y_pred")
    if has_ids:
        predictions = predictions.reverse()
    else:
        predictions, truth = predictions.drop("id"), truth.drop("id")
    report = reportgen.compare(predictions, truth_file=truth, where="split=test")
    assert report.models[0].get_value("accuracy") == pytest.approx(get_accuracy(test_rows))


def test_where_that_cannot_reach_a_table_raises():
    with_column = build_table().drop("id").with_columns(site=pl.Series(["a", "b"] * 120))
    tables = {"old": with_column, "new": build_table(seed=1).drop("id")}
    assert "no column for --where" in get_load_error(tables, where="site=a")


@pytest.mark.parametrize("key", ["id", "rowIndex", None])
@pytest.mark.parametrize("row_count", [60, 1100])
def test_tuning_grid_raises_and_names_its_parameter(key, row_count):
    table = generate_table("single", 0, row_count, a=0.9, b=0.5)
    parts = [select_model(table, m).with_columns(cp=cp) for m, cp in (("a", 0.01), ("b", 0.5))]
    grid = pl.concat(parts).rename({"id": key}) if key else pl.concat(parts).drop("id")
    assert "--model-column 'cp'" in get_load_error(grid)
    assert "--model-column 'cp'" in get_load_error(grid[:-1] if key else grid)
    assert reportgen.compare(grid, model_column="cp").verdict.leader == "0.01"
    assert reportgen.compare(grid, where="cp=0.5").test_set.row_count == row_count


@pytest.mark.parametrize("key", ["id", "idx"])
@pytest.mark.parametrize("duplicate_count", [3, 240])
def test_duplicated_rows_raise_unless_group_decides(key, duplicate_count):
    table = build_table().rename({"id": key})
    padded = pl.concat([table, table.head(duplicate_count)])
    assert f"--group '{key}'" in get_load_error(padded)
    assert reportgen.compare(padded, group=key).test_set.group_count == 240


@pytest.mark.parametrize("marker", ["-1", "-999", "-", "unlabeled"])
def test_unlabeled_rows_raise_unless_ignored_or_declared(marker):
    truth, predicted = [marker, "0", "1", "2"] * 10, ["0", "0", "1", "2"] * 10
    assert f"--ignore={marker}" in get_load_error(truth, predicted)
    assert reportgen.compare(truth, predicted, ignore=marker).models[0].get_value("accuracy") == 1
    assert reportgen.compare(truth, predicted, label=marker).models[0].get_value("accuracy") == 0.75


@pytest.mark.parametrize("marker", [-1, 255])
def test_unlabeled_rows_raise_though_one_model_predicts_their_marker(marker):
    truth, predictions = [marker, 0, 1] * 10, [0, 0, 1] * 10
    assert "only some models" in get_load_error(
        truth, {"tested": predictions, "other": [marker, *predictions[1:]]}
    )


def test_minus_one_that_only_a_constant_baseline_omits_is_a_class():
    truth = [-1, 0, 1] * 10
    assert (
        reportgen.compare(truth, {"tested": truth, "baseline": [0] * 30}).verdict.winner == "tested"
    )


@pytest.mark.parametrize("classes", [[-1, 1], [-2, -1, 0, 1]])
def test_minus_one_on_a_signed_scale_is_a_class(classes):
    report = reportgen.compare(classes * 10, [1] * 10 * len(classes))
    assert report.models[0].get_value("accuracy") == 1 / len(classes)


@pytest.mark.parametrize("column", ["correct", "gpt"])
def test_correctness_flags_as_predictions_raise(column):
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"y_true": rng.integers(3, size=300), column: rng.binomial(1, 0.8, 300)})
    assert "mark correct predictions" in get_load_error(table, pred=column)
    assert reportgen.compare(table, pred=column, labels=[0, 1, 2]).test_set.row_count == 300


def test_model_that_never_predicts_the_third_class_is_read():
    assert (
        reportgen.compare([0, 1, 2] * 20, [0, 1, 1] * 20).models[0].get_value("accuracy") == 2 / 3
    )


@pytest.mark.parametrize("delimiter", [";", " "])
@pytest.mark.parametrize("vocabulary_size", [2_000, 200_000])
def test_tags_from_large_vocabulary_are_never_single_labels(delimiter, vocabulary_size):
    tags = np.random.default_rng(0).integers(vocabulary_size, size=(300, 6))
    truth, predicted = (
        [delimiter.join(f"c{tag}" for tag in row[:size]) for row in tags] for size in (6, 5)
    )
    predicted[0] = truth[0]
    try:
        assert reportgen.compare(truth, predicted).to_dict()["task"] == "multilabel"
    except reportgen.InputError as error:
        assert "--task multilabel" in str(error)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("sheet", "Final"),
        ("records", "rows"),
        ("encoding", "cp1252"),
        ("skip_rows", 2),
        ("no_header", True),
        ("unpaired", True),
        ("logits", True),
        ("threshold", 0.3),
        ("where", "site=a"),
        ("positive", "unicorn"),
    ],
)
@pytest.mark.parametrize("layout", ["table", "arrays", "masks", "tokens", "tags"])
def test_option_without_effect_raises(layout, option, value):
    masks = np.random.default_rng(0).integers(3, size=(4, 5, 6))
    arguments = {
        "table": [build_table()],
        "arrays": build_table()["y_true", "y_pred"].get_columns(),
        "masks": [masks, masks],
        "tokens": [build_table("dense")],
        "tags": [build_table("multilabel")],
    }
    assert f"--{option.replace('_', '-')}" in get_load_error(*arguments[layout], **{option: value})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("skip-rows = 99999999999999999999", "at most"),
        ("examples = 99999999999999999999", "at most"),
        ('css = "a\\u0000b"', "NUL"),
        ('output = ["a\\u0000.html"]', "NUL"),
        ('names = "a\\u0000b"', "NUL"),
        ('map = ["a\\u0000b"]', "NUL"),
        ('encoding = "a\\u0000b"', "--encoding"),
        ('map = ["a=b=c"]', "several equals signs"),
        ("threshold = [0.3, 0.7]", "two values"),
    ],
)
def test_damaged_config_value_raises(write, setting, message):
    with pytest.raises(reportgen.InputError, match=message):
        reportgen.compare(write("p.csv", CSV), config=write("c.toml", setting))


@pytest.mark.parametrize("task", TASKS)
def test_ignore_that_matches_nothing_is_reported(task):
    report = reportgen.compare(build_table(task), task=task, ignore="spam")
    assert "--ignore removed nothing for “spam”" in report.to_markdown()


def test_names_that_match_no_label_raise():
    assert "--names" in get_load_error(build_table(), names=["red", "green"])


@pytest.mark.parametrize("renames", [["0=<=50K", "1=>50K"], ["<=50K=0", ">50K=1"]])
def test_map_with_comparison_sign_in_label_splits_at_the_assignment(renames):
    report = reportgen.compare(["<=50K", ">50K"] * 5, [0, 1] * 5, map=renames)
    assert report.models[0].get_value("accuracy") == 1
