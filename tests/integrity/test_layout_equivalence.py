"""Test that the same samples give the same result as rows, as masks and through DuckDB."""

import duckdb
import numpy as np
import polars as pl
import pytest
from scipy import special

import reportgen
from reportgen.contingency import aggregation
from tests.integrity.datasets import SEEDS, generate_table

IMAGE_COUNT, HEIGHT, WIDTH = 6, 5, 7
NAMES = ["sky", "road", "car"]
# The true class codes, the number of channels, the scale of the scores and the options.
CASES = {
    "argmax": ([0, 1, 2], 3, "probabilities", {}),
    "logits": ([0, 1, 2], 3, "logits", {"logits": True}),
    "labels": ([3, 1, 2], 3, "logits", {"labels": [3, 1, 2]}),
    "names": ([0, 1, 2], 3, "probabilities", {"names": NAMES}),
    "merged probabilities": ([0, 1, 2], 3, "probabilities", {"map": {2: 1}}),
    "merged logits": ([0, 1, 2], 3, "logits", {"map": {1: "a", 2: "a"}}),
    "swapped": ([0, 1, 2], 3, "probabilities", {"map": {0: 1, 1: 0}}),
    "renamed and ordered": (
        [0, 1, 2],
        3,
        "probabilities",
        {"map": dict(enumerate(NAMES)), "labels": sorted(NAMES)},
    ),
    "ignored": ([0, 1, 2], 3, "probabilities", {"ignore": 0}),
    "threshold": ([0, 1], 2, "probabilities", {"threshold": 0.3}),
    "threshold on logits": ([0, 1], 2, "logits", {"threshold": 0.3, "logits": True}),
    "threshold for class 0": ([0, 1], 2, "probabilities", {"threshold": 0.3, "positive": 0}),
    "threshold on sigmoids": ([0, 1], 2, "sigmoids", {"threshold": 0.7}),
    "threshold after merge": ([0, 1, 2], 3, "probabilities", {"threshold": 0.8, "map": {2: 1}}),
    "one channel": ([0, 1], 1, "sigmoids", {}),
    "one channel of logits": ([0, 1], 1, "logits", {"logits": True, "threshold": 0.8}),
    "one raw channel": ([0, 1], 1, "logits", {"threshold": 1.25}),
    "one channel for class 0": ([0, 1], 1, "sigmoids", {"positive": 0}),
    "one channel for 255": ([0, 255], 1, "sigmoids", {"map": {255: 1}}),
}


def generate_pixels(case, seed):
    """Return the true code and the scores of each pixel, and the case's options."""
    codes, channel_count, scale, options = CASES[case]
    rng, pixel_count = np.random.default_rng(seed), IMAGE_COUNT * HEIGHT * WIDTH
    indices = rng.integers(len(codes), size=pixel_count)
    logits = 1.5 * np.eye(len(codes))[indices] + rng.normal(size=(pixel_count, len(codes)))
    logits = logits[:, -channel_count:]
    scores = {"sigmoids": special.expit(logits), "probabilities": special.softmax(logits, axis=1)}
    return np.array(codes)[indices], scores.get(scale, logits), options


def get_confusion(report):
    return report.to_dict()["models"][0]["confusion"]


def build_table(truth, scores):
    """Return a table with the scores in one column, and the option that names it."""
    is_single = scores.shape[1] == 1
    column = scores[:, 0] if is_single else scores.tolist()
    return pl.DataFrame({"y_true": truth, "m": column}), {"score" if is_single else "proba": "m"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("case", CASES)
def test_score_masks_give_same_confusion_matrix_as_rows(case, seed):
    truth, scores, options = generate_pixels(case, seed)
    table, score_option = build_table(truth, scores)
    expected = get_confusion(reportgen.compare(table, **score_option, **options))
    channels_last = scores.reshape(IMAGE_COUNT, HEIGHT, WIDTH, -1)
    for masks in (channels_last, np.moveaxis(channels_last, -1, 1)):
        report = reportgen.compare(truth.reshape(IMAGE_COUNT, HEIGHT, WIDTH), masks, **options)
        assert get_confusion(report) == expected


@pytest.mark.parametrize("case", CASES)
def test_duckdb_gives_same_metrics_as_polars(case):
    truth, scores, options = generate_pixels(case, seed=0)
    table, score_option = build_table(truth, scores)
    remote, local = (
        reportgen.compare(data, **score_option, **options)
        for data in (duckdb.from_arrow(table.to_arrow()), table)
    )
    assert get_confusion(remote) == get_confusion(local)
    for key, estimate in local.models[0].metrics.items():
        assert vars(remote.models[0].metrics[key]) == pytest.approx(vars(estimate), abs=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_duckdb_with_binned_scores_gives_same_confusion_matrix_or_raises(case, monkeypatch):
    monkeypatch.setattr(aggregation, "MAX_EXACT_REMOTE_ROWS", 0)
    truth, scores, options = generate_pixels(case, seed=0)
    table, score_option = build_table(truth, scores)
    relation = duckdb.from_arrow(table.to_arrow())
    if "merge" in case:
        with pytest.raises(reportgen.InputError, match="cannot combine"):
            reportgen.compare(relation, **score_option, **options)
        return
    remote, local = (reportgen.compare(x, **score_option, **options) for x in (relation, table))
    assert get_confusion(remote) == get_confusion(local)
    assert remote.models[0].get_value("roc_auc") == pytest.approx(
        local.models[0].get_value("roc_auc"), abs=0.003
    )


@pytest.mark.parametrize(
    "options",
    [
        {"where": "site!=south"},
        {"where": ["site=north", "site=south", "batch=1"], "slices": "site"},
        {"weight": "batch", "group": "site"},
        {"reference": "old", "max_drop": "macro_f1=0.01"},
    ],
)
@pytest.mark.parametrize("task", ["single", "ordinal", "multilabel"])
def test_duckdb_gives_same_report_as_polars_for_every_task(task, options):
    rng = np.random.default_rng(0)
    table = generate_table(task, 0, old=0.8, new=0.9).with_columns(
        site=rng.choice(["north", "south", "east"], 240), batch=rng.choice([1.0, 2.0], 240)
    )
    remote, local = (
        reportgen.compare(data, task=task, pred=["old", "new"], **options).to_dict()
        for data in (duckdb.from_arrow(table.to_arrow()), table)
    )
    assert remote == local


def test_one_hot_masks_take_their_channels_from_label():
    indices = np.random.default_rng(0).integers(3, size=(IMAGE_COUNT, HEIGHT, WIDTH))
    one_hot, codes = np.eye(3, dtype=np.uint8)[indices], np.array([7, 5, 6])[indices]
    for truth, predicted in ((one_hot, codes), (codes, one_hot)):
        report = reportgen.compare(truth, predicted, labels=[7, 5, 6])
        assert report.models[0].get_value("accuracy") == 1


def test_nan_in_mask_scores_is_a_missing_prediction():
    truth, scores, _ = generate_pixels("argmax", seed=0)
    scores[:4, 1] = np.nan
    masks = truth.reshape(IMAGE_COUNT, HEIGHT, WIDTH), scores.reshape(IMAGE_COUNT, HEIGHT, WIDTH, 3)
    with pytest.raises(reportgen.InputError, match="--missing"):
        reportgen.compare(*masks)
    assert reportgen.compare(*masks, missing="drop").test_set.row_count == len(truth) - 4


def test_integer_score_mask_is_thresholded_beside_a_class_mask():
    scores = np.random.default_rng(0).integers(256, size=(4, HEIGHT, WIDTH), dtype=np.uint8)
    truth = 1 + (scores >= 128)
    predictions = {"scores": scores, "codes": truth.astype(float)}
    report = reportgen.compare(truth, predictions, threshold=128, positive=2)
    assert [model.get_value("accuracy") for model in report.models] == [1, 1]


def test_one_hot_truth_with_an_empty_pixel_raises():
    one_hot = np.eye(2, dtype=int)[np.random.default_rng(0).integers(2, size=(4, HEIGHT, WIDTH))]
    truth = one_hot.copy()
    truth[0, 0, 0] = 0
    with pytest.raises(reportgen.InputError, match="not both one-hot"):
        reportgen.compare(truth, one_hot)


@pytest.mark.parametrize(
    "where", ["dose=1e-5", "dose!=0.00001", "ratio=0.1", "day=2024-01-01 00:00:00"]
)
def test_where_on_typed_columns_keeps_the_same_rows_on_duckdb(where):
    table = generate_table("single", 0, y_pred=0.8).with_columns(
        pl.Series("dose", [1e-5, 2.0] * 120),
        pl.Series("ratio", [0.1, None] * 120, pl.Float32),
        pl.Series("day", ["2024-01-01", "2024-01-02"] * 120).str.to_datetime(),
    )
    for data in (table, duckdb.from_arrow(table.to_arrow())):
        assert reportgen.compare(data, where=where, pred="y_pred").test_set.row_count == 120


def test_fill_values_at_ignored_pixels_do_not_change_the_scale():
    truth, scores, options = generate_pixels("merged probabilities", seed=0)
    truth[::9], scores[::9] = 255, -1
    table, score_option = build_table(truth, scores)
    masks = truth.reshape(IMAGE_COUNT, HEIGHT, WIDTH), scores.reshape(IMAGE_COUNT, HEIGHT, WIDTH, 3)
    expected = get_confusion(reportgen.compare(table, ignore=255, **score_option, **options))
    assert get_confusion(reportgen.compare(*masks, ignore=255, **options)) == expected
