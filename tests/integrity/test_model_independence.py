"""Test that a model's metrics depend only on its predictions and the true and declared labels."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import reportgen
from tests.integrity.datasets import SEEDS, TASKS, generate_table, get_metrics, replace_values
from tests.support.page_text import extract_html_text

CORRUPTIONS = {
    "unchanged": [],
    "invented labels": [f"junk{index}" for index in range(20)],
    "numbers off the scale": ["2024", "25", "-7", "20.0", "1e200"],
    "label variants": ["CAT", "News.", "per", "NA", "n/a", "-1", "arts;sport", "a,b"],
    "missing": [None] * 10,
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("task", TASKS)
def test_metrics_with_any_other_model_equal_metrics_alone(task, corruption, seed):
    table = generate_table(task, seed, tested=0.8, other=0.7)
    table = replace_values(
        table, "tested", task, [None, "35", "unsure"][: 3 * (task != "multilabel")]
    )
    table = replace_values(table, "other", task, CORRUPTIONS[corruption])
    options = {"task": task, "missing": None if task == "multilabel" else "wrong"}
    alone = reportgen.compare(table, pred="tested", **options)
    together = reportgen.compare(table, pred=["other", "tested"], **options)
    assert get_metrics(together, "tested") == pytest.approx(get_metrics(alone, "tested"), abs=1e-12)


@pytest.mark.parametrize("seed", SEEDS)
def test_score_metrics_with_other_model_on_another_scale_equal_metrics_alone(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=300)
    logits = 2 * np.eye(3)[truth] + rng.normal(size=(300, 3))
    sigmoids = 1 / (1 + np.exp(-logits))
    alone = reportgen.compare(truth, {"tested": sigmoids})
    together = reportgen.compare(truth, {"other": 40 * logits, "tested": sigmoids}, logits=True)
    assert get_metrics(together, "tested") == get_metrics(alone, "tested")


def test_hamming_loss_with_invented_tags_equals_scikit_learn():
    truth, predicted = np.random.default_rng(0).random((2, 200, 4)) < 0.3

    def join_tags(indicators):
        return ["|".join(f"tag{k}" for k in np.flatnonzero(row)) for row in indicators]

    table = pl.DataFrame({"y_true": join_tags(truth), "tested": join_tags(predicted)})
    table = table.with_columns(other=pl.format("{}|junk{}", "tested", pl.row_index() % 20))
    report = reportgen.compare(table, task="multilabel", pred=["tested", "other"])
    expected = metrics.hamming_loss(truth, predicted)
    assert report.model("tested").get_value("hamming_loss") == pytest.approx(expected)
    assert report.model("other").get_value("hamming_loss") == pytest.approx(expected + 1 / 4)


def test_hamming_loss_counts_declared_labels():
    report = reportgen.compare([["a"], ["b"]], [["a"], []], task="multilabel", labels=[*"abcd"])
    assert report.models[0].get_value("hamming_loss") == 1 / (2 * 4)


def test_hamming_loss_formula_on_the_page_excludes_invented_labels():
    report = reportgen.compare([["a"], ["a", "b"], []], [["a", "z"], ["a", "b"], []])
    assert "1 / (3 × 2)" in extract_html_text(report.to_html())


def test_mae_with_numbers_off_the_scale_equals_scikit_learn(tmp_path):
    truth, predicted = [10, 20, 30, 40, 50] * 4, [2024, 25, 30, 40, 40] * 4
    report = reportgen.compare(truth, predicted, task="ordinal")
    assert report.models[0].get_value("mae") == pytest.approx(
        metrics.mean_absolute_error(truth, predicted)
    )
    assert report.models[0].get_value("within_one") == 4 / 5
    assert reportgen.compare(*report.save(tmp_path / "r.json")).to_html() == report.to_html()


def test_other_model_with_two_formats_of_a_number_does_not_split_that_class():
    truth = ["1", "2"] * 600
    tested, other = ["1.0", "2.0"] * 600, [*truth[:-4], "1.0", "2.5", "7", "8"]
    assert (
        reportgen.compare(truth, {"tested": tested, "other": other})
        .model("tested")
        .get_value("accuracy")
        == 1
    )


def test_declared_order_with_other_model_off_the_scale_keeps_even_steps():
    truth, tested = [1, 2, 10] * 10, [2, 10, 10] * 10
    predictions = {"tested": tested, "other": [7, *tested[1:]]}
    report = reportgen.compare(truth, predictions, task="ordinal", labels=[1, 2, 10])
    assert report.model("tested").get_value("mae") == pytest.approx(2 / 3)


def test_true_na_predicted_by_only_the_other_model_raises_with_missing_drop():
    truth, tested = ["NA", "EU", "AS"] * 10, ["EU", "EU", "AS"] * 10
    with pytest.raises(reportgen.InputError, match="only some models predict"):
        reportgen.compare(truth, {"tested": tested, "other": truth}, missing="drop")
