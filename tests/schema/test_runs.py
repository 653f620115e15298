"""Inference of runs and folds from every input layout, and the errors for invalid ones."""

import json

import duckdb
import numpy as np
import polars as pl
import pytest

import reportgen
from tests.support.loading import find_missing_substrings, get_load_error, join_lines

ROW_COUNT = 60
RNG = np.random.default_rng(14)
Y_TRUE = RNG.choice(["cat", "dog", "fox"], ROW_COUNT)
RUNS = {
    model: [np.where(RNG.random(ROW_COUNT) < copy_rate, Y_TRUE, "cat") for _ in range(3)]
    for model, copy_rate in (("base", 0.7), ("new", 0.85))
}
RUN_KEYS = [(model, run) for model in RUNS for run in range(3)]


def make_run(model, run, **columns):
    ids = [f"r{n}" for n in range(ROW_COUNT)]
    table = pl.DataFrame({"id": ids, "y_true": Y_TRUE, "y_pred": RUNS[model][run]})
    return table.with_columns(**{name: pl.lit(value) for name, value in columns.items()})


def stack_runs(column="seed", transform=lambda table, run: table):
    """Stack all runs of all models, applying `transform(table, run)` to each."""
    return pl.concat(
        transform(make_run(model, run, method=model, **{column: run}), run)
        for model, run in RUN_KEYS
    )


def shuffle_rows(table, run):
    return table.sample(fraction=1, shuffle=True, seed=run)


def get_results(report):
    """Return the metrics and comparisons of `report`, rounded to 9 decimals."""
    data, keys = report.to_dict(), ("name", "rows", "metrics", "confusion")
    results = [[{key: model[key] for key in keys} for model in data["models"]], data["pairs"]]
    return json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 9))


@pytest.fixture(scope="module")
def expected():
    report = reportgen.compare(Y_TRUE, runs=RUNS)
    accuracy = np.mean(RUNS["base"] == Y_TRUE)
    assert report.model("base").get_value("accuracy") == pytest.approx(accuracy)
    assert report.test_set.row_count == ROW_COUNT
    return get_results(report)


@pytest.mark.parametrize("name", ["seed{}.csv", "run_{}/test.csv", "{}.csv", "seed={}/part-0.csv"])
@pytest.mark.parametrize("pairing", ["ids", "position", "truth file"])
def test_directory_per_model_gives_runs(write, expected, name, pairing):
    for model, run in RUN_KEYS:
        table = make_run(model, run)
        table = shuffle_rows(table, run) if pairing == "ids" else table.drop("id")
        text = join_lines(*RUNS[model][run]) if pairing == "truth file" else table.write_csv()
        write(f"{model}/{name.format(run)}", text)
    truth = write("t.txt", join_lines(*Y_TRUE)) if pairing == "truth file" else None
    assert get_results(reportgen.compare(["base", "new"], truth_file=truth)) == expected


def test_repeated_model_name_gives_runs(write, expected):
    frames = {model: [make_run(model, run) for run in range(3)] for model in RUNS}
    paths = {model: [] for model in RUNS}
    for model, run in RUN_KEYS:
        paths[model].append(write(f"{model}{'xyz'[run]}.csv", frames[model][run].write_csv()))
    inputs = [f"{model}={path}" for model in paths for path in paths[model]]
    assert get_results(reportgen.compare(inputs)) == expected
    assert get_results(reportgen.compare(runs=paths)) == expected
    assert get_results(reportgen.compare(runs=frames)) == expected
    assert "twice" in get_load_error(["a=basex.csv", "a=./basex.csv"])


def test_column_per_run_gives_runs(expected):
    columns = {f"{model}{run}": RUNS[model][run] for model, run in RUN_KEYS}
    wide = pl.DataFrame({"y_true": Y_TRUE, **columns})
    pred = [f"{model}={model}{run}" for model, run in RUN_KEYS]
    assert get_results(reportgen.compare(wide, pred=pred)) == expected
    assert get_results(reportgen.compare(duckdb.sql("select * from wide"), pred=pred)) == expected
    assert "twice" in get_load_error(wide, pred=["a=base0", "a=base0"])


@pytest.mark.parametrize(
    ("column", "run_option"), [("seed", None), ("Repeat", None), ("trial", "trial")]
)
def test_run_column_gives_runs(expected, column, run_option):
    by_id, in_order = stack_runs(column, shuffle_rows), stack_runs(column).drop("id")
    interleaved = in_order.sort(pl.row_index() % ROW_COUNT, maintain_order=True)
    for table in (by_id, in_order, interleaved, in_order.with_row_index("id")):
        report = reportgen.compare(table, model_column="method", run=run_option)
        assert get_results(report) == expected
    assert f"Runs: “{column}”" in " ".join(str(report).split())


def test_run_none_and_fold_none_disable_inference():
    table = stack_runs().drop("id").with_columns(fold=pl.row_index() % 5)
    report = reportgen.compare(table, model_column="method", run="none", fold="none")
    assert (report.test_set.row_count, report.test_set.resampling) == (3 * ROW_COUNT, None)


@pytest.mark.parametrize("has_ids", [True, False])
def test_repeated_cross_validation_counts_rows_once(has_ids):
    table = stack_runs("repeat", shuffle_rows).with_columns(fold=pl.row_index() % ROW_COUNT // 12)
    report = reportgen.compare(table if has_ids else table.drop("id"), model_column="method")
    assert (report.test_set.row_count, report.test_set.resampling) == (ROW_COUNT, "folds")
    assert report.is_paired
    assert len(report.model("new").runs) == 3
    accuracy = np.mean(RUNS["new"] == Y_TRUE)
    assert report.model("new").get_value("accuracy") == pytest.approx(accuracy)
    assert "folds share training rows" in " ".join(str(report).split())


@pytest.mark.parametrize("has_ids", [True, False])
def test_random_splits_require_run_option(has_ids):
    table = stack_runs(transform=lambda table, run: shuffle_rows(table, run).head(30))
    table = table if has_ids else table.drop("id")
    message = get_load_error(table, model_column="method")
    assert not find_missing_substrings(message, "--run seed", "--run none")
    report = reportgen.compare(table, model_column="method", run="seed")
    assert (report.test_set.row_count, report.test_set.resampling) == (30, "splits")
    assert report.is_paired
    assert report.test_set.group_count is None


@pytest.mark.parametrize("run_option", [None, "seed"])
@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda table: table.head(50), "50 rows against 60"),
        (lambda table: pl.concat([table, table]), "twice"),
        (lambda table: table.with_columns(y_true=pl.col("y_true").reverse()), "true labels differ"),
    ],
)
def test_run_with_different_rows_is_named_in_error(corrupt, cause, has_ids, run_option):
    table = stack_runs(transform=lambda table, run: corrupt(table) if run == 1 else table)
    table = table if has_ids else table.drop("id")
    message = get_load_error(table, model_column="method", run=run_option)
    assert not find_missing_substrings(message, "'seed 1' of 'base'", cause)


def test_truncated_run_file_is_named_in_error(write):
    for run, rows in enumerate((ROW_COUNT, 40)):
        write(f"base/seed{run}.txt", join_lines(*RUNS["base"][run][:rows]))
    message = get_load_error("base", truth_file=write("t.txt", join_lines(*Y_TRUE)))
    assert not find_missing_substrings(message, "seed1", "40 rows")


def test_numbered_shards_of_one_test_set_are_not_runs(write):
    for n in range(2):
        write(f"base/{n}.txt", join_lines(*RUNS["base"][0][30 * n :][:30]))
    report = reportgen.compare("base", truth_file=write("t.txt", join_lines(*Y_TRUE)))
    assert (report.test_set.row_count, report.has_runs) == (ROW_COUNT, False)


def test_unique_seed_per_row_is_not_a_run_column():
    assert not reportgen.compare(make_run("base", 0).with_row_index("seed")).has_runs


def test_unpaired_models_keep_their_runs():
    table = stack_runs().filter((pl.col("method") == "base") | (pl.col("id") != "r0"))
    assert "--missing" in get_load_error(table, model_column="method")
    report = reportgen.compare(table, model_column="method", unpaired=True)
    assert not report.is_paired
    assert [len(model.runs) for model in report.models] == [3, 3]


def test_run_column_on_duckdb_or_as_slice_raises():
    table = stack_runs().filter(method="base").drop("id", "method")
    assert "--run none" in get_load_error(duckdb.from_arrow(table.to_arrow()))
    assert "--run none" in get_load_error(table, slice="seed")


def test_identical_runs_produce_finding():
    report = reportgen.compare(Y_TRUE, runs={"a": [*RUNS["base"], RUNS["base"][0]]})
    assert report.get_finding("identical_runs").facts["models"][0]["runs"] == ["run 1", "run 4"]


def test_example_row_shows_majority_prediction_of_runs(write):
    runs = {"a": [[0, 1], [1, 1], [1, 0]]}
    report = reportgen.compare([0, 1], runs=runs, show={"text": ["x", "y"]}, mistakes="m.csv")
    predictions = {row.values[0]: row.predicted["a"] for row in report.examples.rows}
    assert predictions == {"x": "1", "y": "1"}
    assert pl.read_csv("m.csv").columns[-3:] == ["a (run 1)", "a (run 2)", "a (run 3)"]


@pytest.mark.parametrize("runs", [[[0, 1]], {"a": [0, 1]}, {"a": []}, {"a": "p.csv"}])
def test_runs_argument_rejects_anything_but_lists_by_model(runs):
    with pytest.raises(reportgen.InputError, match="a list of runs for each model"):
        reportgen.compare([0, 1], runs=runs)


def test_truncated_run_in_sorted_test_set_raises():
    table = stack_runs(
        transform=lambda table, run: table.sort("y_true").head(ROW_COUNT - run // 2)
    ).drop("id")
    assert "59 rows against 60" in get_load_error(table, model_column="method")


def test_too_many_or_unnamed_runs_raise():
    table = pl.concat(make_run("base", 0, seed=n) for n in range(101))
    assert "the limit is 100" in get_load_error(table)
    unnamed = table.head(3 * ROW_COUNT).with_columns(pl.col("seed").replace(1, None))
    assert "names no run" in get_load_error(unnamed)


def test_run_column_equal_to_folds_is_one_cross_validation():
    table = pl.DataFrame({"y_true": [0, 1] * 30, "y_pred": [0, 1, 1] * 20})
    fold = pl.row_index() // 20
    report = reportgen.compare(table.with_columns(fold=fold, run=fold))
    assert (report.test_set.row_count, report.test_set.resampling) == (60, "folds")


def test_ids_identify_repeats_of_continuously_numbered_folds():
    table = stack_runs("repeat", shuffle_rows)
    explicit = table.with_columns(fold=pl.row_index() % ROW_COUNT // 12)
    continuous = table.with_columns(fold=pl.row_index() % (3 * ROW_COUNT) // 12).drop("repeat")
    expected = get_results(reportgen.compare(explicit, model_column="method"))
    assert get_results(reportgen.compare(continuous, model_column="method")) == expected


def test_duplicated_fold_raises():
    table = make_run("base", 0).with_columns(fold=pl.row_index() // 12)
    assert "twice" in get_load_error(pl.concat([table, table.head(12)]))


def test_run_file_and_fold_file_accept_any_file_names(write):
    for n in range(3):
        write(f"runs/version_{n}/test.csv", make_run("base", n).write_csv())
        write(f"runs/version_{n}/config.json", "{}")
        write(f"folds/{n}.csv", make_run("base", 0).slice(20 * n, 20).write_csv())
    assert "--run file" in get_load_error("runs")
    runs = reportgen.compare("runs", run="file").primary_model.runs
    assert [run.name for run in runs] == ["version_0", "version_1", "version_2"]
    assert reportgen.compare("folds", fold="file").test_set.resampling == "folds"
    assert "no id in common" in get_load_error("folds", run="file")


def test_splits_or_folds_with_truth_file_raise(write):
    truth = write("t.csv", make_run("base", 0).drop("y_pred").write_csv())
    for n in range(3):
        split = shuffle_rows(make_run("base", n), n).head(15)
        write(f"a/seed{n}.csv", split.drop("y_true").write_csv())
        write(f"b/fold{n}.txt", join_lines(*RUNS["base"][0][n::3]))
    assert "leave out --truth-file" in get_load_error("a", truth_file=truth, missing="wrong")
    assert "seldom in the order" in get_load_error("b", truth_file=truth)


def test_runs_argument_accepts_named_score_arrays():
    runs = {"a": {7: [0.1, 0.8, 0.6, 0.3], 42: [0.2, 0.9, 0.4, 0.45]}}
    model = reportgen.compare([0, 1, 1, 0], runs=runs).primary_model
    assert {run.name: run.metrics["roc_auc"].value for run in model.runs} == {"7": 1, "42": 0.75}


def test_row_numbers_restarting_per_fold_are_not_repeats():
    table = make_run("base", 0).with_columns(id=pl.row_index() % 12, fold=pl.row_index() // 12)
    assert reportgen.compare(table).test_set.row_count == ROW_COUNT


@pytest.mark.parametrize("typo", [None, 77])
def test_one_mistyped_seed_raises(typo):
    table = stack_runs().filter(method="base").drop("id", "method")
    table[5, "seed"] = typo
    assert "a few rows have" in get_load_error(table)


def test_slicing_by_both_run_columns_raises():
    run = pl.DataFrame({"y_true": Y_TRUE, "y_pred": RUNS["base"][0]})
    table = pl.concat(run.with_columns(seed=s, repeat=r) for s in (1, 2) for r in (1, 2))
    message = get_load_error(table, slice=["seed", "repeat"])
    assert not find_missing_substrings(message, "'seed', 'repeat'", "--run none")


@pytest.mark.parametrize("column", ["trial", "model_seed"])
@pytest.mark.parametrize("dropped", [[], ["id"]])
def test_possible_run_column_raises_until_run_option_is_set(column, dropped):
    table = stack_runs(column).drop(dropped)
    message = get_load_error(table, model_column="method")
    assert not find_missing_substrings(message, f"--run '{column}'", "--run none")
    assert len(reportgen.compare(table, model_column="method", run=column).models[0].runs) == 3
    assert not reportgen.compare(table, model_column="method", run="none").has_runs


@pytest.mark.parametrize("trial", [np.arange(ROW_COUNT) // 20, np.arange(ROW_COUNT)])
def test_trials_with_different_rows_are_not_runs(trial):
    assert not reportgen.compare(make_run("base", 0).with_columns(trial=trial)).has_runs


def test_run_like_column_name_alone_does_not_raise():
    rows, alternating = np.arange(200), {"y_true": [0, 1] * 100, "y_pred": [0, 0, 1, 1] * 50}
    replicates = stack_runs("replicate").filter(method="base").drop("method")
    for table, options in [
        (pl.DataFrame({**alternating, "trial": rows // 20}), {}),
        (pl.DataFrame({**alternating, "run_time": pl.Series(rows).cast(pl.Duration)}), {}),
        (
            pl.DataFrame(
                {**alternating, "id": [b"\xff%d" % n for n in rows], "attempt": rows % 2 + 5}
            ),
            {},
        ),
        (replicates, {"group": "id"}),
    ]:
        assert reportgen.compare(table, **options).test_set.row_count == table.height


def test_model_with_one_run_has_slice_metrics():
    runs, slices = {"m": [[0, 1, 1, 1] * 10]}, {"s": [0] * 20 + [1] * 20}
    report = reportgen.compare([0, 1] * 20, runs=runs, slices=slices)
    assert [result.models[0].get_value("accuracy") for result in report.slices] == [0.75, 0.75]
