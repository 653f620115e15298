"""Test that no corruption of a candidate's input turns a failed gate into a passed one."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import reportgen
from tests.integrity.datasets import SEEDS, TASKS, generate_table, select_model

GATES = {"drop": {"max_drop": "macro_f1=0.1"}, "bound": {"require": "macro_f1>=0.85"}}
IS_CORRECT = pl.col("y_true") == pl.col("y_pred")
CORRUPTIONS = {
    "errors removed": lambda table: table.filter(IS_CORRECT),
    "few rows left": lambda table: table.filter(IS_CORRECT).head(60),
    "correct rows duplicated": lambda table: pl.concat([table, *[table.filter(IS_CORRECT)] * 9]),
    "errors replaced": lambda table: pl.concat([table.filter(IS_CORRECT)] * 30).head(len(table)),
    "reordered": lambda table: table.sample(fraction=1, shuffle=True, seed=0),
    "truth overwritten": lambda table: table.with_columns(y_true="y_pred"),
    "ids renamed": lambda table: table.filter(IS_CORRECT).with_columns(id=pl.col("id") + "x"),
    "correct rows added": lambda table: pl.concat(
        [table, table.filter(IS_CORRECT).with_columns(id=pl.col("id") + "x")]
    ),
    "ids removed": lambda table: table.filter(IS_CORRECT).drop("id"),
    "empty": lambda table: table.clear(),
}


def passes_gate(data, **options):
    """Return whether all gates pass against the reference "old". An InputError is a failure."""
    try:
        return reportgen.compare(data, reference="old", **options).passed
    except reportgen.InputError:
        return False


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("layout", ["ids", "positions", "truth file", "long table"])
@pytest.mark.parametrize("task", TASKS)
def test_failed_gate_with_corrupted_rows_does_not_pass(task, layout, gate):
    table = generate_table(task, seed=len(layout), old=0.95, new=0.6)
    old, new = select_model(table, "old"), select_model(table, "new")

    def build_arguments(candidate):
        tables, options = {"old": old, "new": candidate}, {"task": task, **GATES[gate]}
        if layout == "positions":
            return {k: v.drop("id", strict=False) for k, v in tables.items()}, options
        if layout == "truth file":
            predictions = {name: frame.drop("y_true") for name, frame in tables.items()}
            return predictions, options | {"truth_file": table["id", "y_true"]}
        if layout == "long table":
            subsets = [frame.with_columns(model=pl.lit(name)) for name, frame in tables.items()]
            return pl.concat(subsets, how="diagonal"), options | {"model_column": "model"}
        return tables, options

    data, options = build_arguments(new)
    assert not reportgen.compare(data, reference="old", **options).passed
    data, options = build_arguments(old)
    assert passes_gate(data, **options)
    corrupted = {name: build_arguments(corrupt(new)) for name, corrupt in CORRUPTIONS.items()}
    assert [
        name for name, (data, options) in corrupted.items() if passes_gate(data, **options)
    ] == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("corruption", ["missing", "no bytes", "header only"])
@pytest.mark.parametrize("name", ["part-{}.csv", "fold{}.csv", "seed{}.csv", "seed={}/a.csv"])
def test_failed_gate_without_the_worst_file_does_not_pass(write, name, corruption, has_ids, seed):
    table = generate_table("single", seed, 800, old=0.95, good=0.99, bad=0.0)
    worst_index = seed + 1
    for index in range(4):
        rows = table if "seed" in name else table.slice(200 * index, 200)
        for model, column in (("old", "old"), ("new", "bad" if index == worst_index else "good")):
            subset = select_model(rows, column).drop([] if has_ids else ["id"])
            write(f"{model}/{name.format(index)}", subset.write_csv())
    assert not reportgen.compare(["old", "new"], reference="old", **GATES["drop"]).passed

    path = Path("new", name.format(worst_index))
    header = path.read_text().partition("\n")[0]
    path.unlink()
    if corruption != "missing":
        path.write_text(f"{header}\n" if corruption == "header only" else "")
    assert not any(passes_gate(["old", "new"], **gate) for gate in GATES.values())


def test_candidate_with_fewer_runs_needs_missing_drop(write):
    table = generate_table("single", 0, a=0.9, b=0.9, c=0.9)
    for model, columns in (("old", "abc"), ("new", "ab")):
        for seed, column in enumerate(columns):
            write(f"{model}/seed{seed}.csv", select_model(table, column).write_csv())
    options = {"reference": "old", "max_drop": "accuracy=0.5"}
    with pytest.raises(reportgen.InputError, match=r"2 of the 3 runs.*--missing drop"):
        reportgen.compare(["old", "new"], **options)
    assert reportgen.compare(["old", "new"], missing="drop", **options).passed
    assert reportgen.compare(["old", "new=new/seed0.csv", "new=new/seed1.csv"], **options).passed


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["fold0.csv", "fold1.csv", "fold3.csv"], "skips fold2"),
        (["fold0.csv", "fold1.csv", "fold4.csv"], "skips fold2"),
        (["p-00000-of-00003.csv", "p-00001-of-00003.csv"], "2 of the 3 shards"),
    ],
)
def test_directory_with_gap_in_numbering_needs_missing_drop(write, names, message):
    table = select_model(generate_table("single", 0, 50 * len(names), a=0.9), "a")
    for name, subset in zip(names, table.iter_slices(50), strict=True):
        write(f"model/{name}", subset.write_csv())
    with pytest.raises(reportgen.InputError, match=message):
        reportgen.compare("model")
    assert reportgen.compare("model", missing="drop").test_set.row_count == len(table)


@pytest.mark.parametrize("has_header", [False, True])
def test_gate_on_single_directory_with_empty_numbered_shard_needs_missing_drop(write, has_header):
    table = select_model(generate_table("single", 0, a=0.6), "a")
    correct_rows = table.filter(IS_CORRECT)
    write("model/p-0-of-2.csv", correct_rows.write_csv())
    write("model/p-1-of-2.csv", table.clear().write_csv() if has_header else "")
    with pytest.raises(reportgen.InputError, match=r"p-1-of-2\.csv has no rows.*--missing drop"):
        reportgen.compare("model", require="accuracy>=0.9")
    report = reportgen.compare("model", require="accuracy>=0.9", missing="drop")
    assert report.test_set.row_count == len(correct_rows)


@pytest.mark.parametrize("order", [1, -1])
def test_candidates_extra_ids_with_missing_wrong_do_not_lower_the_reference(order):
    table = generate_table("single", 0, old=0.95, new=0.6)
    tables = [
        ("old", select_model(table, "old")),
        ("new", CORRUPTIONS["correct rows added"](select_model(table, "new"))),
    ]
    with pytest.raises(reportgen.InputError, match=r"old has no row.*\. Pass --missing drop"):
        reportgen.compare(dict(tables[::order]), reference="old", missing="wrong", **GATES["drop"])


@pytest.mark.parametrize("column", ["seed", "fold"])
def test_gate_on_one_model_with_gap_in_run_or_fold_column_raises(column):
    table = generate_table("single", 0, a=0.9, b=0.9, c=0.9)
    subsets = [
        select_model(table if column == "seed" else table.slice(80 * index, 80), model)
        for index, model in enumerate("abc")
    ]

    def stack_subsets(numbers):
        pairs = zip(subsets, numbers, strict=True)
        return pl.concat(subset.with_columns(**{column: number}) for subset, number in pairs)

    gate = {"require": "accuracy>=0.5"}
    with pytest.raises(reportgen.InputError, match=r"skip '\D*2'"):
        reportgen.compare(stack_subsets([0, 1, 3]), **gate)
    names = [pl.lit(f"resnet50_{column}{number}") for number in (0, 1, 3)]
    role = {"run" if column == "seed" else "fold": column}
    with pytest.raises(reportgen.InputError, match=f"skip '.*resnet50_{column}2'"):
        reportgen.compare(stack_subsets(names), **role, **gate)
    assert reportgen.compare(stack_subsets([3, 7, 42]), **gate).passed
    assert reportgen.compare(stack_subsets([0, 1, 2]), where=f"{column}!=1", **gate).passed


def test_gate_accepts_more_consecutive_folds_than_the_slice_limit():
    table = generate_table("single", 0, 2400, a=0.9)
    table = select_model(table, "a").with_columns(fold=pl.int_range(pl.len()) // 2)
    assert reportgen.compare(table, require="accuracy>=0.5").passed


def test_gate_accepts_a_gap_in_seeds_that_the_reference_shares(write):
    table = generate_table("single", 0, a=0.9, b=0.9, c=0.5, d=0.5)
    for path, model in zip(
        ("old/seed42", "old/seed44", "new/seed42", "new/seed44"), "abcd", strict=True
    ):
        write(f"{path}.csv", select_model(table, model).write_csv())
    assert not reportgen.compare(["old", "new"], reference="old", **GATES["drop"]).passed


def test_missing_wrong_counts_a_missing_shard_only_if_another_input_has_its_rows(write):
    table = generate_table("single", 0, old=0.9, new=0.9)
    write("both/p-0-of-2.csv", table.head(180).write_csv())
    write("new/p-0-of-2.csv", select_model(table, "new").head(180).write_csv())
    write("old.csv", select_model(table, "old").write_csv())
    options = {"reference": "old", "missing": "wrong", **GATES["drop"]}
    with pytest.raises(reportgen.InputError, match="1 of the 2 shards"):
        reportgen.compare("both", **options)
    report = reportgen.compare(["old.csv", "new"], **options)
    assert (report.test_set.row_count, report.passed) == (len(table), False)


def test_candidate_without_a_repeat_of_numbered_folds_does_not_pass():
    table = generate_table("single", 0, a=0.9, b=0.9, c=0.9)
    repeats = [
        select_model(table, model).with_columns(fold=5 * index + pl.row_index() % 5)
        for index, model in enumerate("abc")
    ]
    tables = {"old": pl.concat(repeats), "new": pl.concat(repeats[:2])}
    with pytest.raises(reportgen.InputError, match="2 of the 3 runs"):
        reportgen.compare(tables, reference="old", max_drop="accuracy=0.5")


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"seed0/a.csv": 0, "seed1/a.csv": 0, "seed2/config.json": None}, {}, "seed2 has no rows"),
        (
            {"seed0/a.csv": 0, "seed1/a.csv": 0, "seed2/config.json": None},
            {"missing": "wrong", "truth_file": "t/seed0/a.csv"},
            "seed2 has no rows",
        ),
        ({"p-0-of-1.csv": 0, "p-0-of-2.csv": 1, "p-1-of-2.csv": 2}, {}, "stale set"),
        ({"model=a/p.csv": 0, "model=b/p.csv": 9}, {"model_column": "model"}, "model=b.*no rows"),
    ],
)
def test_directory_with_failed_or_stale_output_raises(write, files, options, message):
    table = select_model(generate_table("single", 0, a=0.9), "a")
    for name, index in files.items():
        write(f"t/{name}", "{}" if index is None else table.slice(80 * index, 80).write_csv())
    with pytest.raises(reportgen.InputError, match=message):
        reportgen.compare("t", **options)


def test_where_on_a_column_that_only_the_candidate_has_raises():
    table = generate_table("single", 0, old=0.95, new=0.6)
    split = pl.when(IS_CORRECT).then(pl.lit("test")).otherwise(pl.lit("train"))
    tables = {"old": select_model(table, "old"), "new": select_model(table, "new")}
    tables["new"] = tables["new"].with_columns(split=split)
    with pytest.raises(reportgen.InputError, match="Only a candidate"):
        reportgen.compare(tables, reference="old", where="split=test", **GATES["drop"])


def test_where_that_removes_an_entire_candidate_raises():
    table = generate_table("single", 0, old=0.9, new=0.9, bad=0.1)
    subsets = [
        select_model(table, name).with_columns(model=pl.lit(name), split=pl.lit(split))
        for name, split in (("old", "test"), ("new", "test"), ("bad", "testing"))
    ]
    options = {"model_column": "model", "reference": "old", "max_drop": "accuracy=0.5"}
    with pytest.raises(reportgen.InputError, match="--where 'model!=bad'"):
        reportgen.compare(pl.concat(subsets), where="split=test", **options)
    with pytest.raises(reportgen.InputError, match="--where 'model!=bad'"):
        reportgen.compare(pl.concat(subsets), where=["split=test", "model!=new"], **options)
    assert reportgen.compare(
        pl.concat(subsets), where=["split=test", "model!=bad"], **options
    ).passed


def test_incomplete_copy_of_truth_file_with_missing_wrong_raises():
    truth = generate_table("single", 0)
    with pytest.raises(reportgen.InputError, match="copy of --truth-file"):
        reportgen.compare(truth[1:], truth_file=truth, missing="wrong")


def test_gate_with_metadata_column_needs_no_pred_option():
    table = generate_table("single", 0, old=0.9, new=0.9)
    table = table.with_columns(platform=pl.Series(["ios", "android"] * 120))
    assert passes_gate(table, max_drop="accuracy=0.5")


def test_gate_on_different_test_sets_needs_unpaired():
    tables = {
        name: select_model(generate_table("single", seed, a=0.9), "a").drop("id")
        for seed, name in enumerate(["old", "new"])
    }
    options = {"reference": "old", "max_drop": "accuracy=0.5"}
    with pytest.raises(reportgen.InputError, match="--unpaired"):
        reportgen.compare(tables, **options)
    report = reportgen.compare(tables, unpaired=True, **options)
    assert report.passed and not report.is_paired


def test_gate_on_matrices_implies_unpaired():
    matrices = {"old": [[90, 10], [10, 90]], "new": [[95, 5], [5, 95]]}
    assert passes_gate(matrices, matrix_rows="actual", max_drop="accuracy=0.1")


@pytest.mark.parametrize("header", ["y_true", "label", None])
def test_copy_of_truth_file_as_candidate_raises(write, header):
    table = generate_table("single", 0, old=0.9)
    for name, column in (("truth", "y_true"), ("old", "old")):
        file_header = "y_pred" if header and name == "old" else header
        write(f"{name}.txt", "\n".join(filter(None, [file_header, *table[column]])))
    shutil.copy("truth.txt", "new.txt")
    files, options = ["old.txt", "new.txt"], {"truth_file": "truth.txt"}
    with pytest.raises(reportgen.InputError, match=r"new\.txt.*copy of --truth-file"):
        reportgen.compare(files, **options)
    columns = ["y_pred", header] if header else ["value"]
    assert reportgen.compare(files, pred=columns, **options).verdict.winner == "new"


@pytest.mark.parametrize("source", ["new", "random"])
@pytest.mark.parametrize("prefix", ["LABEL_", ""])
def test_gate_with_unmapped_codes_in_third_model_raises(prefix, source):
    table = generate_table("single", 0, old=0.9, new=0.9, random=0.0)
    codes = pl.format(prefix + "{}", pl.col(source).rank("dense") - 1)
    table = table.with_columns(tuned_0612=codes).drop("random")
    with pytest.raises(reportgen.InputError, match="tuned_0612"):
        reportgen.compare(table, reference="old", max_drop="macro_f1=0.5")


@pytest.mark.parametrize(
    "options",
    [
        {"require": "recall>=0.9"},
        {"rank_by": "f1"},
        {"max_drop": "precision=0.1", "reference": "a"},
        {"cost_fp": 1, "cost_fn": 5},
        {"prevalence": 0.1},
    ],
)
def test_assumed_positive_class_decides_only_below_a_quarter(options):
    def compare_with(rare_count, **extra):
        truth = ["benign"] * rare_count + ["malignant"] * (100 - rare_count)
        return reportgen.compare(truth, {"a": truth, "b": truth}, **options, **extra)

    with pytest.raises(reportgen.InputError, match="--positive"):
        compare_with(25)
    assert compare_with(24).binary.positive == "benign"
    assert compare_with(25, positive="malignant").binary.positive == "malignant"


def test_multilabel_candidate_that_predicts_a_label_everywhere_regresses_on_it(tmp_path):
    rng = np.random.default_rng(0)
    truth = (rng.random((600, 3)) < [0.4, 0.3, 0.1]).astype(int)
    old = np.where(rng.random(truth.shape) < 0.9, truth, 1 - truth)
    new = np.column_stack([old[:, :2], np.ones(600, int)])
    report = reportgen.compare(truth, {"old": old, "new": new}, names=[*"abc"], reference="old")
    (regression,) = report.get_finding("class_regression").facts["classes"]
    positive_count = truth[:, 2].sum()
    assert (regression["label"], regression["recall"]) == ("c", 1)
    assert regression["f1"] == pytest.approx(2 * positive_count / (positive_count + 600))
    assert "better" not in report.to_markdown().partition("Largest moves")[2].partition("\n\n")[0]
    assert reportgen.compare(*report.save(tmp_path / "r.json")).to_html() == report.to_html()
