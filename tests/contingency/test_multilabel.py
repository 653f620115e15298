"""Test that every multi-label input format gives the same counts as lists of labels."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import metrics as sk

import reportgen
from tests.support.loading import (
    capture_bytes,
    find_missing_substrings,
    get_load_error,
    join_lines,
    make_npy,
    make_xlsx,
)

LABELS = ["cat", "dog", "red fox", "émeu"]
_RNG = np.random.default_rng(15)
Y_TRUE = (_RNG.random((120, 4)) < [0.5, 0.3, 0.2, 0.1]).astype(int)
SCORES = np.round(0.35 * Y_TRUE + 0.649 * _RNG.random(Y_TRUE.shape), 3)
Y_TRUE[[0, 50, 51, -1]] = SCORES[[0, 50, 51, -1]] = 0
Y_PRED = (SCORES >= 0.5).astype(int)
TRUE_LABELS, PREDICTED_LABELS = (
    [[LABELS[k] for k in np.flatnonzero(row)] for row in indicators]
    for indicators in (Y_TRUE, Y_PRED)
)
PREDICTED_LABELS = [labels[::-1] for labels in PREDICTED_LABELS]
EXPECTED_COUNTS = sk.multilabel_confusion_matrix(Y_TRUE, Y_PRED).reshape(-1, 4)[:, ::-1].tolist()


def compute_label_counts(*data, labels=LABELS, **options):
    """Return the last model's TP, FN, FP and TN for each of `labels`."""
    report = reportgen.compare(*data, **options).to_dict()
    by_label = {c["label"]: list(c["counts"].values()) for c in report["models"][-1]["per_class"]}
    assert (report["task"], sorted(report["classes"])) == ("multilabel", sorted(labels))
    return [by_label[label] for label in labels]


def build_label_frame(format_cell, **extra_columns):
    """Return a frame of the true and predicted labels, each list formatted by `format_cell`."""
    columns = {
        "y_true": map(format_cell, TRUE_LABELS),
        "y_pred": map(format_cell, PREDICTED_LABELS),
    }
    return pd.DataFrame({name: list(values) for name, values in columns.items()} | extra_columns)


def build_wide_frame(values, name="{}"):
    """Return `values` with one column per label, named by the format string `name`."""
    return pd.DataFrame(values, columns=[name.format(label) for label in LABELS])


def to_csv(*frames, **options):
    return pd.concat(frames, axis=1).to_csv(index=False, **options)


def to_xlsx(frame):
    return make_xlsx(s=[list(frame), *(row.tolist() for row in frame.replace("", None).to_numpy())])


IDS = pd.DataFrame({"id": [f"r{n}" for n in range(120)]})
FILE_CONTENTS = {
    "pipes.csv": to_csv(build_label_frame("|".join)),
    "crlf.csv": to_csv(build_label_frame("|".join), lineterminator="\r\n") + "\r\n\r\n",
    "empty rows.csv": to_csv(IDS, build_label_frame("|".join)) + ",,\n,,\n",
    "commas.csv": to_csv(build_label_frame(", ".join)),
    "semicolons.tsv": to_csv(build_label_frame(";".join), sep="\t"),
    "two delimiters.csv": to_csv(
        build_label_frame("|".join)[["y_true"]], build_label_frame(",".join)[["y_pred"]]
    ),
    "trailing delimiter.csv": to_csv(
        build_label_frame(lambda labels: "".join(f"{label}; " for label in labels))
    ),
    "python lists.csv": to_csv(build_label_frame(str)),
    "json.csv": to_csv(build_label_frame(json.dumps)),
    "numpy.csv": to_csv(build_label_frame(lambda labels: str(np.array(labels)))),
    "lists.jsonl": build_label_frame(list).to_json(orient="records", lines=True),
    "lists.json": build_label_frame(list).to_json(orient="records"),
    "lists.parquet": capture_bytes(build_label_frame(list).to_parquet),
    "nulls.parquet": capture_bytes(
        build_label_frame(lambda labels: "|".join(labels) or None).to_parquet
    ),
    "tags.xlsx": to_xlsx(pd.concat([IDS, build_label_frame("|".join)], axis=1)),
    "prefixes.csv": to_csv(
        build_wide_frame(Y_TRUE, "true_{}"), build_wide_frame(Y_PRED, "pred_{}")
    ),
    "suffixes.csv": to_csv(
        IDS, build_wide_frame(Y_TRUE, "{}_true"), build_wide_frame(Y_PRED.astype(bool), "{}_pred")
    ),
    "bare truth.csv": to_csv(build_wide_frame(Y_TRUE), build_wide_frame(SCORES, "prob_{}")),
    "y.csv": to_csv(build_wide_frame(Y_TRUE, "y_{}"), build_wide_frame(1.0 * Y_PRED, "y_pred_{}")),
    "labels and scores.csv": to_csv(
        build_wide_frame(Y_TRUE, "y_true_{}"),
        build_wide_frame(Y_PRED, "y_pred_{}"),
        build_wide_frame(SCORES, "p_{}"),
    ),
    "tags and scores.csv": to_csv(
        build_label_frame("|".join)[["y_true"]], build_wide_frame(SCORES)
    ),
    "only ones.xlsx": to_xlsx(
        pd.concat(
            [IDS, build_wide_frame(Y_TRUE, "true {}"), build_wide_frame(Y_PRED, "pred {}")], axis=1
        )
        .astype(object)
        .replace(0, "")
    ),
    "mappings.jsonl": join_lines(
        *(
            json.dumps({"labels": labels, "scores": dict(zip(LABELS, row, strict=True))})
            for labels, row in zip(TRUE_LABELS, SCORES.tolist(), strict=True)
        )
    ),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_single_file_is_read_without_options(write, name):
    assert compute_label_counts(write(name, FILE_CONTENTS[name])) == EXPECTED_COUNTS


@pytest.mark.parametrize("format_cell", [tuple, set, lambda labels: "{" + ",".join(labels) + "}"])
def test_printed_sets_are_read_with_task_option(write, format_cell):
    path = write("p.csv", to_csv(build_label_frame(lambda labels: str(format_cell(labels)))))
    assert compute_label_counts(path, task="multilabel") == EXPECTED_COUNTS


@pytest.mark.parametrize(
    ("truth", "predictions", "options"),
    [
        (make_npy(Y_TRUE), make_npy(SCORES, np.float32), {"names": LABELS}),
        (make_npy(Y_TRUE, bool), make_npy(Y_PRED), {"label": LABELS}),
        (make_npy(Y_TRUE), make_npy(9 * (SCORES - 0.4999)), {"names": LABELS, "logits": True}),
        (
            to_csv(IDS, build_wide_frame(Y_TRUE)),
            to_csv(IDS[::-1], build_wide_frame(SCORES)[LABELS[::-1]][::-1]),
            {},
        ),
        (
            to_csv(IDS, build_wide_frame(Y_TRUE)),
            to_csv(IDS, build_label_frame("|".join)[["y_pred"]]),
            {},
        ),
        (join_lines(*map("|".join, TRUE_LABELS)), join_lines(*map("|".join, PREDICTED_LABELS)), {}),
    ],
    ids=["scores", "flags", "logits", "named columns", "columns and tags", "one per line"],
)
def test_truth_file_with_prediction_file_gives_expected_counts(write, truth, predictions, options):
    suffix = "npy" if isinstance(truth, bytes) else "csv"
    truth, predictions = write(f"t.{suffix}", truth), write(f"p.{suffix}", predictions)
    assert compute_label_counts(predictions, truth_file=truth, **options) == EXPECTED_COUNTS


def test_indicator_matrices_in_npz_or_list_cells_give_expected_counts(write):
    archive = write(
        "p.npz", capture_bytes(lambda file: np.savez(file, y_true=Y_TRUE, y_score=SCORES))
    )
    indicators = pl.DataFrame({"y_true": Y_TRUE.tolist(), "y_pred": Y_PRED.tolist()})
    for data in (archive, indicators, write("p.jsonl", indicators.write_ndjson())):
        assert compute_label_counts(data, names=LABELS) == EXPECTED_COUNTS


@pytest.mark.parametrize(
    ("truth", "predictions", "options"),
    [
        (TRUE_LABELS, PREDICTED_LABELS, {}),
        ([*map(set, TRUE_LABELS)], [*map(tuple, PREDICTED_LABELS)], {}),
        (pd.Series(TRUE_LABELS), pl.Series(PREDICTED_LABELS), {}),
        (build_label_frame("|".join)["y_true"], build_label_frame("|".join)["y_pred"], {}),
        (Y_TRUE, Y_PRED, {"names": LABELS}),
        (Y_TRUE.tolist(), Y_PRED.tolist(), {"label": LABELS}),
        (sparse.csr_array(Y_TRUE), {"m": sparse.csr_matrix(Y_PRED)}, {"names": LABELS}),
        (Y_TRUE, SCORES, {"names": LABELS}),
        (Y_TRUE, None, {"names": LABELS, "proba": SCORES}),
        (build_wide_frame(Y_TRUE), build_wide_frame(Y_PRED)[LABELS[::-1]], {}),
        (TRUE_LABELS, {"m": build_wide_frame(SCORES)}, {}),
        ([np.flatnonzero(row) for row in Y_TRUE], Y_PRED, {"names": LABELS}),
    ],
)
def test_array_inputs_give_expected_counts(truth, predictions, options):
    assert compute_label_counts(truth, predictions, **options) == EXPECTED_COUNTS


def test_explicit_column_prefixes_select_truth_and_models(write):
    frame = to_csv(
        build_wide_frame(Y_TRUE, "coder_{}"),
        build_wide_frame(1 - Y_PRED, "old_{}"),
        build_wide_frame(Y_PRED, "new_{}"),
    )
    assert (
        compute_label_counts(write("p.csv", frame), truth="coder_", pred=["old_", "new_"])
        == EXPECTED_COUNTS
    )


def test_model_column_is_detected_despite_arbitrary_name_and_low_subset_accuracy():
    frame = pl.DataFrame(
        {
            "y_true": TRUE_LABELS,
            "zeta": [[*labels, "owl"] for labels in TRUE_LABELS],
            "eta": TRUE_LABELS,
        }
    )
    assert "zeta" in get_load_error(frame)
    frame = frame.with_columns(zeta=pl.Series([LABELS] * 120))
    assert [model.name for model in reportgen.compare(frame).models] == ["zeta", "eta"]


def test_thresholds_apply_per_label_and_per_model():
    thresholds = {"dog": 0.2, "b:cat": 0.7, "a": 0.4}
    report = reportgen.compare(
        Y_TRUE, {"a": SCORES, "b": SCORES}, names=LABELS, thresholds=thresholds
    )
    for model, expected_thresholds in zip(
        report.models, ([0.4, 0.2, 0.4, 0.4], [0.7, 0.2, 0.5, 0.5]), strict=True
    ):
        assert model.get_value("hamming_loss") == pytest.approx(
            sk.hamming_loss(Y_TRUE, expected_thresholds <= SCORES)
        )
        assert [score.threshold for score in model.scores.class_scores] == expected_thresholds


def test_map_merges_labels_and_ignore_removes_them():
    actual = compute_label_counts(
        TRUE_LABELS,
        PREDICTED_LABELS,
        labels=["pet", "émeu"],
        map=["cat=pet", "dog=pet"],
        ignore="red fox",
    )
    pet = sk.confusion_matrix(Y_TRUE[:, :2].any(axis=1), Y_PRED[:, :2].any(axis=1)).ravel()[::-1]
    assert actual == [pet.tolist(), EXPECTED_COUNTS[3]]


def test_unknown_label_counts_in_micro_but_not_macro_averages():
    report = reportgen.compare([["a"], ["a", "b"], []], [["A", "z"], ["b", "a"], []])
    values = [
        report.models[0].get_value(key) for key in ("macro_f1", "micro_precision", "hamming_loss")
    ]
    assert values == pytest.approx([1, 3 / 4, 1 / (3 * 2)])
    assert report.get_finding("unknown_labels").facts["labels"] == ["z"]


def test_row_missing_from_predictions_is_dropped_not_empty(write):
    frame = pd.concat([IDS, build_label_frame("|".join)], axis=1)
    truth, predictions = (
        write("t.csv", to_csv(frame[["id", "y_true"]])),
        frame[["id", "y_pred"]][3:],
    )
    report = reportgen.compare(
        write("p.csv", to_csv(predictions)), truth_file=truth, missing="drop"
    )
    assert report.test_set.row_count == 117


def test_files_with_reordered_true_labels_are_paired(write):
    reordered = build_label_frame("|".join).assign(
        y_true=[";".join(labels[::-1]) for labels in TRUE_LABELS]
    )
    assert reportgen.compare(
        [write("a.csv", to_csv(build_label_frame("|".join))), write("b.csv", to_csv(reordered))]
    ).is_paired


def test_runs_with_groups_give_mean_metric_and_mistakes_file(write, tmp_path):
    frame = pd.concat(
        [
            pd.concat([IDS, build_label_frame("|".join, seed=n, site=Y_TRUE[:, 0])], axis=1)
            for n in (0, 1)
        ]
    )
    frame.iloc[120:, 2] = frame.iloc[120:, 1]
    report = reportgen.compare(
        write("p.csv", to_csv(frame)), group="site", mistakes=tmp_path / "m.csv"
    )
    assert report.models[0].get_value("micro_f1") == pytest.approx(
        (sk.f1_score(Y_TRUE, Y_PRED, average="micro") + 1) / 2
    )
    mistakes = pl.read_csv(tmp_path / "m.csv").fill_null("")
    incorrect_rows = np.flatnonzero((Y_TRUE != Y_PRED).any(axis=1))
    assert mistakes["y_true"].to_list() == [
        "|".join(sorted(TRUE_LABELS[n])) for n in incorrect_rows
    ]


@pytest.mark.parametrize(
    ("truth", "predictions", "options", "substrings"),
    [
        (Y_TRUE, SCORES[:, :3], {}, ["3 labels", "only the truth has '3'"]),
        (Y_TRUE[:, :3], Y_PRED, {}, ["only the model has '3'"]),
        (TRUE_LABELS, SCORES, {}, ["--names"]),
        (Y_TRUE, 4 * SCORES - 2, {}, ["--logits", "--threshold"]),
        (Y_TRUE, SCORES, {"thresholds": {"caat": 0.1}, "names": LABELS}, ["'caat'", "'cat'"]),
        (Y_TRUE, SCORES[:, 0], {}, ["scores"]),
        (TRUE_LABELS, [None, *PREDICTED_LABELS[1:]], {}, ["row 1", "--missing drop"]),
        (TRUE_LABELS, PREDICTED_LABELS, {"rank_by": "accuracy"}, ["subset_accuracy"]),
        (
            TRUE_LABELS,
            PREDICTED_LABELS,
            {"parents": {"cat": "pet"}},
            ["--parents", "one class per row"],
        ),
        (TRUE_LABELS, PREDICTED_LABELS, {"cost_fp": 1, "cost_fn": 2}, ["multi-label"]),
        (["a|b", "NA", "a"], ["a", "NA", "b"], {"task": "multilabel"}, ["--ignore 'NA'"]),
        (["a b", "a", "b"], ["b a", "a", "b"], {"task": "multilabel"}, ["spaces"]),
        (["a|b", "c|d"], ["b|a", "c|d"], {}, ["--task multilabel", "--task single"]),
    ],
)
def test_invalid_input_raises_with_explanation(truth, predictions, options, substrings):
    with pytest.raises(reportgen.InputError) as error:
        reportgen.compare(truth, predictions, **options)
    assert not find_missing_substrings(str(error.value), *substrings)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (["red|small", "red|large", "blue|small", "blue|large"], {}),
        (["tench, Tinca tinca", "maillot", "maillot, tank suit", "crane"], {}),
        (["a", "b", "c", "a|b", "b|c"], {"task": "single"}),
        (["a", "b", "c", "a|b", "b|c"], {"labels": ["a|b", "b|c"]}),
    ],
)
def test_class_names_containing_delimiters_are_not_split(classes, options):
    assert sorted(reportgen.compare(classes, classes, **options).classes) == sorted(classes)


def test_large_label_sets_are_equal_in_any_order():
    rng = np.random.default_rng(1)
    truth = [rng.choice(40, rng.integers(1, 25), replace=False).tolist() for _ in range(300)]
    predictions = {
        "shuffled": [rng.permutation(row).tolist() for row in truth],
        "last": truth[::-1],
    }
    report = reportgen.compare(truth, predictions, task="multilabel")
    assert report.model("shuffled").get_value("subset_accuracy") == 1
    assert report.model("last").get_value("subset_accuracy") == 0


@pytest.mark.parametrize(("invalid_value", "rows"), [(-1, [7]), (2, [7]), (-1, range(7, 90))])
def test_invalid_indicator_raises_unless_dropped(write, invalid_value, rows):
    truth, kept = Y_TRUE.copy(), np.delete(np.arange(120), rows)
    truth[rows, 1] = invalid_value
    path = write(
        "p.csv", to_csv(build_wide_frame(truth, "true_{}"), build_wide_frame(Y_PRED, "pred_{}"))
    )
    assert not find_missing_substrings(
        get_load_error(path), "0 and 1", "9", f"'{invalid_value}' in 'true_dog'", "--missing drop"
    )
    assert "--missing wrong" not in get_load_error(path)
    expected = sk.multilabel_confusion_matrix(Y_TRUE[kept], Y_PRED[kept]).reshape(-1, 4)[:, ::-1]
    assert compute_label_counts(path, missing="drop") == expected.tolist()


def test_space_delimited_labels_raise(write):
    mixed = to_csv(build_label_frame("|".join)[["y_true"]], build_label_frame(" ".join)[["y_pred"]])
    assert "joined by spaces" in get_load_error(write("mixed.csv", mixed))
    spaced = build_label_frame(" ".join).replace("red fox", "fox", regex=True).replace("", "cat")
    assert "--task multilabel" in get_load_error(write("spaced.csv", to_csv(spaced)))


def test_threshold_above_probability_range_raises():
    assert "between 0 and 1" in get_load_error(Y_TRUE, SCORES, thresholds=30)


def test_thousands_of_labels_per_row_raise():
    rows = [list(range(start, start + 2_000)) for start in (0, 1_000, 2_000)]
    assert "pairs of labels" in get_load_error(rows, rows[::-1], task="multilabel")


def test_decorated_label_is_normalized_and_typo_raises(write):
    table = build_label_frame("|".join)
    decorated = table.assign(y_pred=table["y_pred"].str.replace("cat", "**Cat**"))
    assert compute_label_counts(write("decorated.csv", to_csv(decorated))) == EXPECTED_COUNTS
    table.loc[0, "y_true"] = "DOG"
    assert "may be a typo" in get_load_error(write("typo.csv", to_csv(table)))


def test_closing_code_fence_is_not_an_empty_label_set(write):
    assert (
        compute_label_counts(
            write("p.csv", f"```csv\n{to_csv(IDS, build_label_frame('|'.join))}```\n")
        )
        == EXPECTED_COUNTS
    )


def test_blank_indicators_are_zero_even_after_blank_rows(write):
    indicators = np.array(
        [[0, 1, 1, 0]] * 3 + [[0, 0, 0, 0]] * 2 + [[1, 0, 0, 0], [1, 0, 0, 1]] * 4
    )
    text = to_csv(
        build_wide_frame(indicators, "true_{}"), build_wide_frame(indicators, "pred_{}")
    ).replace("0", "")
    expected = sk.multilabel_confusion_matrix(indicators, indicators).reshape(-1, 4)[:, ::-1]
    assert compute_label_counts(write("p.csv", text)) == expected.tolist()


def test_proba_accepts_one_matrix_per_label():
    by_label = [np.column_stack([1 - column, column]) for column in SCORES.T]
    assert compute_label_counts(Y_TRUE, proba=by_label, label=LABELS) == EXPECTED_COUNTS


@pytest.mark.parametrize("number_format", ["{:.18e}", "{:.0E}", "{:.2f}"])
def test_indicators_accept_any_number_format(write, number_format):
    truth = build_wide_frame(Y_TRUE, "true_{}")
    truth["true_cat"] = truth["true_cat"].map(number_format.format)
    assert (
        compute_label_counts(write("p.csv", to_csv(truth, build_wide_frame(Y_PRED, "pred_{}"))))
        == EXPECTED_COUNTS
    )


def test_true_indicator_column_with_soft_values_raises(write):
    truth = build_wide_frame(Y_TRUE, "true_{}").assign(true_cat=SCORES[:, 0])
    assert "in 'true_cat'" in get_load_error(
        write("p.csv", to_csv(truth, build_wide_frame(Y_PRED, "pred_{}")))
    )


def test_mapped_label_row_count_includes_labels_after_a_second_delimiter():
    y_true = ["cat|dog", "cat|fox", "dog|fox", "dog", "fox", "cat,dog"] * 5
    report = reportgen.compare(y_true, y_true, task="multilabel", map={"cat": "pet"})
    assert report.get_finding("labels_mapped").facts["rows"] == 15


def test_infinite_score_in_a_merged_label_ranks_highest():
    y_true = [["a"], ["b"], ["c"], ["c"]] * 5
    scores = {
        "a": [1.5, -2, -1, -3] * 5,
        "b": [-1.0, np.inf, -2, -2] * 5,
        "c": [-1.0, -1, 2, 2] * 5,
    }
    report = reportgen.compare(
        y_true, scores={"m": pl.DataFrame(scores)}, map={"b": "a"}, logits=True
    )
    assert report.model("m").metrics["roc_auc"].value == 1
    assert "Infinity" not in json.dumps(report.to_dict())
