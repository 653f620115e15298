"""The decision's messages on sources of variance and on the required sample size."""

import re

import numpy as np

import reportgen
from tests.support.report_fixtures import REPORT_FIXTURES


def summarize_runs(row_count, accuracies):
    rng = np.random.default_rng(3)
    truth, difficulty = np.arange(row_count) % 2, rng.random(row_count)

    def simulate_runs(run_accuracies):
        model_difficulty = np.where(rng.random(row_count) < 0.8, difficulty, rng.random(row_count))
        return [
            np.where(model_difficulty < accuracy, truth, 1 - truth) for accuracy in run_accuracies
        ]

    report = reportgen.compare(
        truth,
        runs={name: simulate_runs(values) for name, values in zip("ab", accuracies, strict=True)},
    )
    assert report.verdict.winner is None
    return " ".join(str(report).split())


def test_high_run_variance_suggests_more_runs():
    text = summarize_runs(20_000, [[0.8, 0.84, 0.77], [0.82, 0.78, 0.81]])
    assert "The luck of training counts for more" in text
    assert int(re.search(r"About (\d+) runs of each", text)[1]) > 3
    assert "fresh test set" not in text


def test_low_run_variance_suggests_more_rows():
    text = summarize_runs(300, [[0.8, 0.801, 0.799, 0.8, 0.802]] * 2)
    assert "The luck of the test rows counts for more" in text
    assert int(re.search(r"about ([\d,]+) rows would", text)[1].replace(",", "")) > 300


def test_single_run_result_is_limited_to_fitted_models():
    assert "these fitted models, not of retraining" in summarize_runs(300, [[0.8], [0.8]])
    assert "‘v3’ has one run" in " ".join(str(REPORT_FIXTURES["seeds"]()).split())


def test_ranking_draws_one_dot_per_run():
    assert REPORT_FIXTURES["seeds"]().to_html().count('<i class="run"') == 5 + 3
