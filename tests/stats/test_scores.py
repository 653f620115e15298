"""Score metrics checked against scikit-learn, and DeLong's variance against its definition."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk

from reportgen.stats.comparison.differences import compute_difference_variances
from reportgen.stats.evaluation import Evaluation
from tests.support.samples import analyze_tables, build_table, unpack_estimate

SEEDS = st.integers(0, 10_000)


def generate_scored_table(seed, class_count=2, size=60, is_weighted=False, is_grouped=False):
    """Return two models' probabilities, rounded to produce many ties if there are two classes."""
    rng = np.random.default_rng(seed)
    actual = np.append(np.tile(np.arange(class_count), 2), rng.integers(class_count, size=size))
    logits = rng.normal(size=(2, len(actual), class_count)) + 0.8 * np.eye(class_count)[actual]
    probabilities = dict(zip("ab", special.softmax(logits, axis=2), strict=True))
    return build_table(
        actual,
        {model: p.argmax(axis=1) for model, p in probabilities.items()},
        scores={m: p[:, 1].round(1) if class_count == 2 else p for m, p in probabilities.items()},
        weight=rng.choice([0, 0.4, 1, 6.1], len(actual)) + (np.arange(len(actual)) < 8)
        if is_weighted
        else None,
        group=np.arange(len(actual)) % 17 if is_grouped else None,
    )


def list_class_columns(table, model):
    """Return (is positive, score) for each class that `model` has scores for."""
    return [
        (table.actual == int(label), score) for label, score in table.scores[model].columns.items()
    ]


def compute_auc_jackknives(table):
    evaluation = Evaluation(table)
    return [evaluation.get_score_evaluation(model).auc_jackknife for model in "ab"]


def compute_concordance(is_positive, score):
    """Return a positives-by-negatives matrix: 1 if ranked correctly, 0.5 if tied, otherwise 0."""
    return (np.sign(score[is_positive, None] - score[~is_positive]) + 1) / 2


def compute_delong_variance(concordance):
    positive_count, negative_count = concordance.shape
    return (
        concordance.mean(axis=1).var(ddof=1) / positive_count
        + concordance.mean(axis=0).var(ddof=1) / negative_count
    )


@settings(max_examples=30)
@given(SEEDS, st.sampled_from([2, 4]), st.booleans())
def test_score_metrics_match_sklearn(seed, class_count, is_weighted):
    table = generate_scored_table(seed, class_count, is_weighted=is_weighted)
    options = {"sample_weight": table.total_weight}
    class_columns = list_class_columns(table, "a")
    probabilities = np.column_stack([score for _, score in class_columns]).squeeze()
    expected = {
        "roc_auc": sk.roc_auc_score(table.actual, probabilities, multi_class="ovr", **options),
        "average_precision": np.mean(
            [sk.average_precision_score(*column, **options) for column in class_columns]
        ),
        "log_loss": sk.log_loss(table.actual, probabilities, **options),
        "brier": sk.brier_score_loss(table.actual, probabilities, **options),
    }
    model = analyze_tables(table).model("a")
    assert {key: model.get_value(key) for key in expected} == pytest.approx(expected)
    assert all(
        model.metrics[key].low <= model.get_value(key) <= model.metrics[key].high
        for key in expected
    )


@settings(max_examples=30)
@given(SEEDS)
def test_auc_variances_match_delong(seed):
    table = generate_scored_table(seed)
    a, b = (compute_concordance(*list_class_columns(table, model)[0]) for model in "ab")
    jackknives = compute_auc_jackknives(table)
    assert jackknives[0].variance == pytest.approx(compute_delong_variance(a))
    assert jackknives[0].get_effects().variance == pytest.approx(compute_delong_variance(a))
    effects = [jackknife.get_effects() for jackknife in jackknives]
    variances = compute_difference_variances(jackknives[0].units, effects)
    assert variances[0, 1] == pytest.approx(compute_delong_variance(a - b))


def test_paired_auc_test_matches_delong_with_enough_rows():
    table = generate_scored_table(1, size=300)
    (result,) = analyze_tables(table, rank_by="roc_auc").adjusted_tests
    a, b = (
        compute_concordance(*list_class_columns(table, model)[0]) for model in (result.a, result.b)
    )
    difference, standard_error = (a - b).mean(), math.sqrt(compute_delong_variance(a - b))
    assert unpack_estimate(result.difference) == pytest.approx(
        (difference, *stats.norm.interval(0.95, difference, standard_error))
    )
    assert result.p_value == pytest.approx(2 * stats.norm.sf(difference / standard_error))


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    ("is_weighted", "is_grouped"), [(True, False), (False, True), (True, True)]
)
def test_auc_variance_with_weights_or_groups_matches_jackknife(
    class_count, is_weighted, is_grouped
):
    """A group is left out of the positives and negatives separately, hence its wider tolerance."""
    table = generate_scored_table(2, class_count, 80, is_weighted, is_grouped)
    row_units = table.group if is_grouped else np.arange(len(table.actual))

    def compute_auc(weight):
        class_aucs = []
        for is_positive, score in list_class_columns(table, "a"):
            pair_weights = np.outer(weight[is_positive], weight[~is_positive])
            concordance = compute_concordance(is_positive, score)
            class_aucs.append(np.average(concordance, weights=pair_weights))
        return np.mean(class_aucs)

    replicates = [
        compute_auc(table.total_weight * (row_units != unit))
        for unit in set(row_units)
        if table.total_weight[row_units == unit].any()
    ]
    expected = (len(replicates) - 1) * np.var(replicates)
    jackknife = compute_auc_jackknives(table)[0]
    assert jackknife.variance == pytest.approx(expected, rel=0.1 if is_grouped else 1e-9)
    if not is_grouped:
        bias = (len(replicates) - 1) * (np.mean(replicates) - compute_auc(table.total_weight))
        assert jackknife.bias == pytest.approx(bias, abs=1e-12)


def test_macro_auc_variance_approximates_jackknife():
    table = generate_scored_table(3, class_count=3, size=120)
    unit_weighted = replace(table, row_weights=np.ones(len(table.actual)))
    expected = compute_auc_jackknives(unit_weighted)[0].variance
    assert compute_auc_jackknives(table)[0].variance == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("class_count", [2, 3])
def test_score_metrics_treat_row_counts_as_repeated_rows(class_count):
    table = generate_scored_table(4, class_count)
    counts = 1 + np.arange(len(table.actual)) % 3
    repeated = table.take(np.repeat(np.arange(len(counts)), counts))
    report = analyze_tables(replace(table, row_counts=counts), rank_by="roc_auc")
    expected = analyze_tables(repeated, rank_by="roc_auc")
    assert report.adjusted_tests[0].p_value == pytest.approx(expected.adjusted_tests[0].p_value)
    for key, estimate in report.model("a").metrics.items():
        assert unpack_estimate(estimate) == pytest.approx(
            unpack_estimate(expected.model("a").metrics[key])
        )


def test_perfect_auc_has_interval_of_nonzero_width():
    actual = np.repeat([0, 1], 200)
    table = build_table(actual, {"a": actual, "b": actual}, scores={"a": actual, "b": actual / 2})
    report = analyze_tables(table, rank_by="roc_auc")
    value, low, high = unpack_estimate(report.model("a").metrics["roc_auc"])
    assert low < value == high == 1
    assert report.adjusted_tests[0].difference.high > 0


@pytest.mark.parametrize(("actual", "expected"), [([0, 0, 0, 1], 2 / 3), ([0, 1, 1, 1], 1)])
def test_auc_has_no_interval_if_class_has_one_row(actual, expected):
    table = build_table(
        actual, {"a": actual, "b": actual}, scores={model: [1, 2, 8, 7] for model in "ab"}
    )
    estimate = analyze_tables(table, rank_by="roc_auc").model("a").metrics["roc_auc"]
    assert unpack_estimate(estimate) == pytest.approx((expected, None, None))


@pytest.mark.parametrize(
    ("score", "expected_auc", "are_probabilities"),
    [
        ([-0.0, 0.3, 0.0, 1.00001], 0.625, True),
        ([0.2, 0.2, 0.2, 0.2], 0.5, True),
        ([1.0, 1.0, 0.0, 0.0], 0.0, True),
        ([-1e300, -3.0, 2.5, 1e300], 1.0, False),
    ],
)
def test_score_metrics_handle_tied_and_out_of_range_scores(score, expected_auc, are_probabilities):
    table = build_table([0, 0, 1, 1], {"a": [0, 0, 1, 1]}, scores={"a": score})
    model = analyze_tables(table, cost_fp=1, cost_fn=1).model("a")
    assert model.get_value("roc_auc") == expected_auc
    for key in ("log_loss", "brier"):
        value = model.get_value(key)
        assert math.isfinite(value) if are_probabilities else value is None


def test_score_column_of_absent_class_affects_only_probability_metrics():
    probabilities = np.array([[0.7, 0.1, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1], [0.1, 0.1, 0.7, 0.1]])
    table = build_table([0, 1, 2], {"a": [0, 1, 2]}, scores={"a": probabilities})
    model = analyze_tables(table).model("a")
    assert [class_score.label for class_score in model.scores.class_scores] == ["0", "1", "2"]
    assert model.get_value("brier") == pytest.approx(0.3**2 + 3 * 0.1**2)
