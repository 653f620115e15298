"""Ordinal scales, `--parents` and `--costs`."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics as sk

import reportgen
from tests.support.loading import (
    capture_bytes,
    find_missing_substrings,
    get_load_error,
    make_npy,
    make_xlsx,
)

GRADES = ["none", "mild", "moderate", "severe"]
Y_TRUE, Y_PRED = np.array([0, 0, 1, 1, 3, 3, 3, 1]), np.array([0, 1, 1, 3, 3, 0, 3, 0])
QWK = sk.cohen_kappa_score(Y_TRUE, Y_PRED, labels=range(4), weights="quadratic")
FRAME = pd.DataFrame({"y_true": np.take(GRADES, Y_TRUE), "y_pred": np.take(GRADES, Y_PRED)})
ORDERED_FRAME = FRAME.astype(pd.CategoricalDtype(GRADES, ordered=True))


def compute_metric(key, *data, **options):
    return reportgen.compare(*data, rank_by=key, **options).models[0].get_value(key)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ((Y_TRUE, Y_PRED), {}),
        ((10 * Y_TRUE - 5, 10 * Y_PRED - 5), {}),
        ((Y_TRUE / 2, Y_PRED / 2), {}),
        ((Y_TRUE, Y_PRED), {"names": GRADES}),
        ((FRAME,), {"names": GRADES}),
        ((FRAME,), {"labels": GRADES}),
        ((2**Y_TRUE, 2**Y_PRED), {"labels": [1, 2, 4, 8]}),
        ((ORDERED_FRAME,), {}),
        ((pl.from_pandas(FRAME).cast(pl.Enum(GRADES)),), {}),
    ],
)
def test_ordinal_scale_counts_absent_grade_as_a_step(data, options):
    assert compute_metric("qwk", *data, **options) == pytest.approx(QWK)


@pytest.mark.parametrize("save", [ORDERED_FRAME.to_parquet, ORDERED_FRAME.to_feather])
def test_ordinal_scale_reads_categorical_order_from_parquet_and_feather(write, save):
    report = reportgen.compare(write("p.data", capture_bytes(save)), task="ordinal")
    assert report.classes == ("none", "mild", "severe")
    assert report.models[0].get_value(report.rank_by.key) == pytest.approx(QWK)


def test_ordinal_metrics_use_unit_of_numeric_labels():
    assert compute_metric("mae", 10 * Y_TRUE, 10 * Y_PRED) == sk.mean_absolute_error(
        10 * Y_TRUE, 10 * Y_PRED
    )
    assert compute_metric("within_one", 10 * Y_TRUE, 10 * Y_PRED) == np.mean(
        abs(Y_TRUE - Y_PRED) <= 1
    )


def test_missing_prediction_gets_maximum_ordinal_distance():
    assert compute_metric("mae", [1, 2, 5, 4], [1, None, 5, None], missing="wrong") == (3 + 3) / 4


@pytest.mark.parametrize("data", [FRAME, FRAME.astype("category")])
@pytest.mark.parametrize(
    "options", [{"task": "ordinal"}, {"require": "mae<=1", "labels": ["none"]}]
)
def test_ordinal_task_without_class_order_raises_error(write, data, options):
    assert not find_missing_substrings(
        get_load_error(write("p.parquet", capture_bytes(data.to_parquet)), **options),
        "--label",
        "'severe'",
    )


def test_looks_ordinal_finding_appears_only_for_adjacent_errors():
    y_true = np.arange(300) % 5
    near, far = (
        np.where(np.arange(300) % 3, y_true, errors)
        for errors in (abs(y_true - 1), (y_true + 2) % 5)
    )
    assert reportgen.compare(y_true, near).get_finding("looks_ordinal")
    assert not reportgen.compare(y_true, near, task="single").get_finding("looks_ordinal")
    assert not reportgen.compare(y_true, far).get_finding("looks_ordinal")


PARENTS = {"none": "well", "mild": "well", "moderate": "ill", "severe": "ill"}


@pytest.mark.parametrize(
    "content",
    [
        "class,parent\nnone,well\nmild,well\nmoderate,ill\nsevere,ill\n",
        "None\twell\r\n\r\nMild \twell\r\nSevere\till\r\n",
        "0;well\n1;well\n3;ill\n;\n",
        json.dumps(PARENTS),
        json.dumps({"well": ["none", "mild"], "ill": ["severe"]}),
    ],
)
def test_parents_are_read_from_delimited_and_json_files(write, content):
    report = reportgen.compare(FRAME, names=GRADES, parents=write("h.txt", content)).to_dict()
    (model,) = report["models"]
    assert (model["metrics"]["parent_accuracy"]["value"], model["within_parent"]) == (0.75, 0.5)


@pytest.mark.parametrize(
    ("parents", "expected"),
    [
        ({"none": "well", "mild": "well"}, ["no parent for 'severe'"]),
        ([*PARENTS.items(), ("mild", "ill")], ["'mild'", "both"]),
        ([1, 2], ["mapping"]),
    ],
)
def test_invalid_parents_raise_error_naming_the_cause(parents, expected):
    assert not find_missing_substrings(get_load_error(FRAME, parents=parents), *expected)


COSTS = np.array([[0, 1, 2, 3], [4, 0, 1, 2.5], [8, 4, 0, 1], [50, 9, 4, 0]])
COST_FRAME = pd.DataFrame(COSTS, GRADES, GRADES)


@pytest.mark.parametrize(
    "costs",
    [
        COST_FRAME,
        COST_FRAME.to_dict(orient="index"),
        COSTS,
        COSTS.tolist(),
        COST_FRAME.to_csv(),
        COST_FRAME.iloc[::-1, [1, 0, 3]]
        .drop("moderate")
        .to_csv(index_label="actual", sep=";", decimal=","),
        COST_FRAME.replace(0, None).to_csv(),
        make_npy(COSTS),
        make_xlsx(
            s=[[None, *GRADES], *([grade, *row] for grade, row in zip(GRADES, COSTS, strict=True))]
        ),
    ],
    ids=range(9),
)
def test_cost_matrix_is_read_from_every_layout(write, costs):
    costs = write("c.data", costs) if isinstance(costs, str | bytes) else costs
    assert compute_metric("cost", FRAME, costs=costs, labels=GRADES) == COSTS[Y_TRUE, Y_PRED].mean()


@pytest.mark.parametrize(
    ("costs", "expected"),
    [
        (COST_FRAME.drop("mild").to_csv(), ["no row for 'mild'"]),
        (COST_FRAME.drop(columns="none").to_csv(), ["no column for 'none'"]),
        (COST_FRAME.replace(50, None).to_csv(), ["'severe' for 'none'"]),
        (COST_FRAME.replace(50, -1).to_csv(), ["negative"]),
        (COST_FRAME.to_csv(index_label="predicted"), ["predicted classes in its rows"]),
        (COST_FRAME.to_csv(index=False, header=False), ["no row for"]),
    ],
)
def test_invalid_cost_matrix_raises_error_naming_the_cause(write, costs, expected):
    assert not find_missing_substrings(
        get_load_error(FRAME, costs=write("c.csv", costs)), *expected
    )


def test_binary_cost_matrix_equals_cost_fp_and_cost_fn():
    y_true, score = [0, 0, 0, 1, 1], [0.1, 0.6, 0.3, 0.4, 0.9]
    from_matrix, from_options = (
        reportgen.compare(y_true, score=score, **cost_options).to_dict()
        for cost_options in ({"costs": [[0, 2], [7, 0]]}, {"cost_fp": 2, "cost_fn": 7})
    )
    assert from_matrix == from_options


def test_only_skewed_cost_matrix_produces_wide_interval_finding():
    y_true = np.arange(600) % 3
    y_pred = np.where(np.arange(600) % 10 == 0, 2, y_true)
    for max_cost, is_reported in ((50, True), (1, False)):
        report = reportgen.compare(y_true, y_pred, costs=[[0, 1, 1], [1, 0, 1], [max_cost, 1, 0]])
        assert bool(report.get_finding("uneven_prices")) == is_reported


def test_fractional_ordinal_predictions_raise_error_suggesting_rounding(write):
    rows = [f"{n % 5},{n % 4},{n % 5 + n / 200}" for n in range(1, 60)]
    path = write("p.csv", "\n".join(["y_true,old,new", *rows]))
    assert "'new' holds fractions, which need rounding" in get_load_error(path, task="ordinal")
    assert "round them" in get_load_error(path, task="ordinal", pred="new")


def test_cost_section_lists_proportion_of_cost_per_confusion():
    costs = {
        "a": {"a": 0, "b": 1, "c": 9},
        "b": {"a": 1, "b": 0, "c": 1},
        "c": dict.fromkeys("abc", 0),
    }
    page = reportgen.compare(list("aaaabc"), list("cbbbbc"), costs=costs).to_html()
    assert "75%: “a” taken for “c”, at 9 each" in page
    assert "25%: “a” taken for “b”, at 1 each" in page
