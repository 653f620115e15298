"""Test how score columns are bound to models and classes, and thresholded."""

import gzip

import numpy as np
import polars as pl
import pytest

from tests.support.loading import (
    LoadResult,
    find_missing_substrings,
    get_load_error,
    join_lines,
    make_npy,
)


@pytest.fixture
def write_rows(write):
    """Return a function that writes space-separated rows to p.csv, and returns its path."""
    return lambda text: write("p.csv", join_lines(*text.split()))


def test_probability_threshold_defaults_to_one_half_inclusive(write_rows):
    result = LoadResult(write_rows("y,s 0,0.49 1,0.5 0,1.00001 1,-0.0"), score="s")
    assert result.cells == {("0", "0"): 1, ("1", "1"): 1, ("0", "1"): 1, ("1", "0"): 1}


def test_unbounded_score_requires_threshold(write_rows):
    path = write_rows("y,s 0,-2 1,3 1,1")
    assert "--threshold" in get_load_error(path, score="s")
    assert LoadResult(path, score="s", threshold=3).cells == {
        ("0", "0"): 1,
        ("1", "1"): 1,
        ("1", "0"): 1,
    }


def test_threshold_applies_per_model(write_rows):
    result = LoadResult(
        write_rows("y,a,b 0,.3,.3 1,.6,.6"), score=["a", "b"], threshold=["a=0.2", 0.7]
    )
    assert result.cells_by_model == {
        "a": {("0", "1"): 1, ("1", "1"): 1},
        "b": {("0", "0"): 1, ("1", "0"): 1},
    }


@pytest.mark.parametrize(
    "cells", [("0,25", "0,75"), ("25%", "75 %"), ("2.5E-01", "7.5e-1"), (" .25", "+0.750 ")]
)
def test_score_number_formats_are_parsed(write, cells):
    path = write("p.csv", join_lines("y;s", f"0;{cells[0]}", f"1;{cells[1]}"))
    assert LoadResult(path, score="s").scores == {"1": [0.25, 0.75]}


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("y,p_dog,p_owl,p_cat", {"proba": "p_"}),
        ("y,dog,owl,cat", {"proba": ""}),
        ("y,dog,owl,cat", {}),
        ("y,prob_Dog,prob_Owl,prob_Cat", {}),
    ],
)
def test_probability_columns_are_bound_to_classes_by_name(write_rows, header, options):
    result = LoadResult(write_rows(f"{header} cat,.1,.2,.69 dog,.6,.3,.1 owl,.5,.4,.1"), **options)
    assert result.cells == {("cat", "cat"): 1, ("dog", "dog"): 1, ("owl", "dog"): 1}
    assert result.scores["owl"] == [0.2, 0.3, 0.4]


def test_class_without_rows_can_be_predicted_from_scores(write_rows):
    result = LoadResult(write_rows("y,cat,dog,owl,age cat,.1,.2,.7,40 dog,.2,.7,.1,50"))
    assert result.cells == {("cat", "owl"): 1, ("dog", "dog"): 1}


def test_numbered_feature_columns_are_not_probabilities(write_rows):
    assert not LoadResult(write_rows("0,1,2,y,pred 5.1,3.5,1.4,0,0 4.9,3.0,1.5,1,0")).table.scores


def test_scores_are_assigned_to_model_by_name(write_rows):
    path = write_rows("y,pred_a,pred_b,b_score 0,0,0,.2 1,0,1,.9")
    assert list(LoadResult(path, score="b_score").table.scores) == ["pred_b"]
    named = LoadResult(path, pred={"old": "pred_a", "new": "pred_b"}, score={"new": "b_score"})
    assert list(named.table.scores) == ["new"]


def test_labels_and_scores_form_one_model_only_if_names_or_values_match(write_rows):
    path = write_rows("y,rf_pred,xgb_score 0,1,.2 1,0,.9 0,0,.1 1,1,.8")
    assert LoadResult(path, score="xgb=xgb_score").models == ["rf_pred", "xgb"]
    assert "'rf_pred='" in get_load_error(path, score="xgb_score")
    assert list(LoadResult(path, score="rf_pred=xgb_score").table.scores) == ["rf_pred"]
    assert LoadResult(write_rows("y,forest,risk 0,0,.2 1,1,.9 1,0,.4"), score="risk").models == [
        "p"
    ]


def test_array_has_one_probability_column_per_class(write):
    path = write("p.npy", make_npy([[0.8, 0.1, 0.1], [0.1, 0.2, 0.7], [0.2, 0.2, 0.6]], "f4"))
    result = LoadResult(path, truth_file=write("t.txt", join_lines(0, 1, 2)), names=["a", "b", "c"])
    assert result.cells == {("a", "a"): 1, ("b", "c"): 1, ("c", "c"): 1}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ([[0, 1], [1, 1], [0, 0]], "--task multilabel"),
        ([[0, 2, 1], [1, 0, 2], [2, 1, 0]], "hold labels"),
    ],
)
def test_array_of_labels_as_probabilities_raises(write, array, message):
    assert message in get_load_error([0, 1, 1], np.array(array))
    assert message in get_load_error(write("p.npy", make_npy(array)), truth_file=[0, 1, 1])


UNUSABLE_SCORES = {
    "confidence": ("y,pred,y_score 0,0,.9 1,1,.6 0,1,.7 1,0,.8", "confidence in the predicted"),
    "reversed": ("y,pred,y_score 0,0,.9 1,1,.1", "scores the other class"),
    "no_direction": ("y,pred,y_score a,a,.1 b,b,.9", "--positive"),
    "not_binary": ("y,pred,y_score a,a,.1 b,b,.9 c,c,.5", "--proba"),
    "missing": ("y,pred,y_score 0,0,.1 1,1,high", "row 3 ('high')"),
}


@pytest.mark.parametrize("reason", UNUSABLE_SCORES)
def test_unusable_scores_raise_only_if_explicit(write_rows, reason):
    text, message = UNUSABLE_SCORES[reason]
    result = LoadResult(write_rows(text))
    assert (result.table.scores, result.diagnostics["scores_unused"]["reason"]) == ({}, reason)
    assert not find_missing_substrings(
        get_load_error("p.csv", score="y_score"), "p.csv", "'y_score'", message
    )


@pytest.mark.parametrize(
    "text",
    [
        "y,pred_a,pred_b,y_score 0,0,1,.1 1,1,1,.9",
        "y;pred;y_score 0;0;1,250 1;1;2,500",
        "y,pred,y_score 0,0, 1,1,",
    ],
)
def test_unusable_inferred_scores_add_diagnostic(write_rows, text):
    assert "scores_unused" in LoadResult(write_rows(text)).diagnostics


def test_missing_wrong_counts_missing_score_as_no_prediction(write_rows):
    result = LoadResult(write_rows("y,s 0,.1 1, 1,.9"), score="s", missing="wrong")
    assert result.cells == {("0", "0"): 1, ("1", "1"): 1, ("1", "(no answer)"): 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"proba": "p_"}, "no probability column for 'c'"),
        ({"proba": "q_"}, "such as 'q_a'"),
        ({"score": "nope"}, "no column 'nope'"),
        ({"threshold": 0.3}, "needs scores"),
    ],
)
def test_inapplicable_score_option_raises(write_rows, options, message):
    assert message in get_load_error(
        write_rows("y,pred,p_a,p_b a,a,.9,.1 b,b,.2,.8 c,a,.6,.4"), **options
    )


def test_list_column_as_weight_raises():
    frame = pl.DataFrame({"y": [0, 1], "y_pred": [0, 1], "w": [[0.9, 0.1], [0.2, 0.8]]})
    assert "its own column" in get_load_error(frame, weight="w")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_npy_matrix_is_read_completely_and_truncated_file_raises(write, order, compress):
    matrix = np.array(
        [[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.2, 0.3, 0.5], [0.5, 0.4, 0.1]], order=order
    )
    content, truth = make_npy(matrix), write("t.npy", make_npy([0, 1, 2, 1]))
    scores = LoadResult(write("p.npy", compress(content)), truth_file=truth).scores
    assert list(scores.values()) == matrix.T.tolist()
    assert "damaged" in get_load_error(
        write("truncated.npy", compress(content[:-8])), truth_file=truth
    )
