"""Test that scores are ranked and thresholded on the scale that they have."""

import json

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

import reportgen
from reportgen.contingency.score_scale import compute_log_odds
from tests.integrity.datasets import SEEDS
from tests.support.loading import find_missing_substrings, get_load_error


def generate_logits(seed, class_count, scale=1.0, row_count=400):
    rng = np.random.default_rng(seed)
    truth = rng.integers(class_count, size=row_count)
    return truth, scale * (np.eye(class_count)[truth] + rng.normal(size=(row_count, class_count)))


def subtract_other_logits(logits):
    columns = range(logits.shape[1])
    others = [special.logsumexp(np.delete(logits, k, axis=1), axis=1) for k in columns]
    return logits - np.column_stack(others)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("scale", [0.01, 1, 1000])
def test_compute_log_odds_equals_scipy(seed, scale):
    _, logits = generate_logits(seed, 5, scale)
    logits[0], logits[1, :2] = 0, logits[1].max() + 1
    log_odds = np.column_stack(compute_log_odds(list(logits.T)))
    assert log_odds == pytest.approx(subtract_other_logits(logits))
    assert log_odds[1, 0] == log_odds[1, 1]


@pytest.mark.parametrize("columns", [1, 2])
def test_ranking_metrics_of_large_binary_logits_equal_scikit_learn(columns):
    truth, logits = generate_logits(0, 2, scale=500)
    margin = logits[:, 1] - logits[:, 0]
    (model,) = reportgen.compare(
        truth, scores=margin if columns == 1 else logits, logits=True
    ).models
    assert model.get_value("roc_auc") == pytest.approx(metrics.roc_auc_score(truth, margin))
    assert model.get_value("average_precision") == pytest.approx(
        metrics.average_precision_score(truth, margin)
    )
    assert model.get_value("brier") == pytest.approx(
        metrics.brier_score_loss(truth, special.expit(margin))
    )


def test_ranking_metrics_of_large_multiclass_logits_equal_scikit_learn():
    truth, logits = generate_logits(0, 4, scale=900)
    (model,) = reportgen.compare(truth, logits, rank_by="top2_accuracy").models
    expected = metrics.roc_auc_score(np.eye(4)[truth], subtract_other_logits(logits))
    assert model.get_value("roc_auc") == pytest.approx(expected)
    assert model.get_value("top2_accuracy") == pytest.approx(
        metrics.top_k_accuracy_score(truth, logits, k=2)
    )


def test_roc_auc_of_large_multilabel_logits_equals_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.binomial(1, 0.3, (300, 3))
    logits = 200 * (truth + rng.normal(size=truth.shape))
    (model,) = reportgen.compare(truth, logits, logits=True).models
    assert model.get_value("roc_auc") == pytest.approx(metrics.roc_auc_score(truth, logits))
    assert model.get_value("macro_f1") == pytest.approx(
        metrics.f1_score(truth, logits >= 0, average="macro")
    )


def test_one_vs_rest_sigmoids_are_ranked_without_softmax():
    truth, logits = generate_logits(0, 3)
    sigmoids = special.expit(logits + np.random.default_rng(1).normal(size=(len(truth), 1)))
    report = reportgen.compare(truth, sigmoids)
    assert report.models[0].get_value("roc_auc") == pytest.approx(
        metrics.roc_auc_score(np.eye(3)[truth], sigmoids)
    )
    assert report.models[0].get_value("log_loss") is None
    assert not report.get_finding("scores_softmaxed")


@pytest.fixture
def two_scales():
    """Return true labels, a better model's low probabilities and a worse model's credit scores."""
    rng = np.random.default_rng(0)
    truth = rng.binomial(1, 0.1, 3000)
    old = special.expit(2.5 * truth + rng.normal(size=3000) - 4.5)
    return truth, {"old": old, "new": 500 + 60 * (1.6 * truth + rng.normal(size=3000))}


@pytest.mark.parametrize(("threshold", "model"), [(610, "'old'"), (0.5, "'new'"), (-1, "'old'")])
def test_threshold_on_another_scale_raises_and_names_the_model(two_scales, threshold, model):
    truth, scores = two_scales
    assert not find_missing_substrings(
        get_load_error(truth, scores=scores, threshold=threshold), "--threshold", model
    )


def test_verdict_contradicted_by_roc_auc_is_flagged_in_decision(two_scales):
    truth, scores = two_scales
    options = {"scores": scores, "reference": "old", "threshold": {"new": 590}}
    report = reportgen.compare(truth, **options)
    facts = report.get_finding("auc_disagrees").facts
    assert (report.verdict.winner, facts["model"], facts["rival"]) == ("new", "new", "old")
    assert facts["rival_roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, scores["old"]))
    assert "but ROC AUC favors" in report.to_markdown().partition("|")[0]
    assert not reportgen.compare(truth, **options, rank_by="roc_auc").get_finding("auc_disagrees")
    tuned = options | {"threshold": {"new": 590, "old": 0.07}}
    assert not reportgen.compare(truth, **tuned).get_finding("auc_disagrees")


@pytest.mark.parametrize("source", ["option", "file"])
def test_label_after_map_does_not_reorder_score_columns(write, source):
    truth, renames = np.arange(30) % 3, {"0": "high", "1": "low", "2": "mid"}
    renames = renames if source == "option" else write("map.json", json.dumps(renames))
    options = {"map": renames, "labels": ["low", "mid", "high"], "task": "ordinal"}
    report = reportgen.compare(truth, 0.1 + 0.7 * np.eye(3)[truth], **options)
    assert report.models[0].get_value("accuracy") == 1


def test_label_after_map_in_another_order_than_the_inputs_raises():
    truth = np.arange(30) % 3
    options = {"map": {"H": "high", "L": "low", "M": "mid"}, "labels": ["low", "mid", "high"]}
    arrays = np.array([*"HLM"])[truth], 0.1 + 0.7 * np.eye(3)[truth]
    assert "--names" in get_load_error(*arrays, **options)
    assert (
        reportgen.compare(*arrays, **options, names=[*"HLM"]).models[0].get_value("accuracy") == 1
    )


@pytest.mark.parametrize("row", [3, 350])
@pytest.mark.parametrize("form", ["scalar", "list", "mapping", "whole cell"])
def test_text_among_json_scores_is_reported(write, form, row):
    truth, logits = generate_logits(0, 2)
    records = []
    for index, (label, scores) in enumerate(zip(truth, special.softmax(logits, 1), strict=True)):
        values = [scores[0], "n/a" if index == row else scores[1]]
        cells = {"scalar": values[1], "list": values, "mapping": dict(enumerate(values))}
        cell = cells.get(form, "n/a" if index == row else values)
        name = "y_score" if form == "scalar" else "probs"
        records.append({"y_true": int(label), "y_pred": int(scores.argmax()), name: cell})
    report = reportgen.compare(write("p.jsonl", "\n".join(map(json.dumps, records))))
    assert report.get_finding("scores_unused").facts["reason"] == "missing"


def test_logits_option_leaves_other_models_probabilities_unchanged():
    truth, logits = generate_logits(0, 2)
    scores = {"logits": logits[:, 1], "probabilities": special.expit(logits[:, 1])}
    first, second = reportgen.compare(truth, scores=scores, logits=True).models
    assert first.get_value("log_loss") == pytest.approx(second.get_value("log_loss"))
