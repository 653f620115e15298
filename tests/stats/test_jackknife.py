"""Jackknife intervals and paired differences, checked against a brute-force implementation."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reportgen.stats.comparison.differences import compare_measurements
from reportgen.stats.evaluation import Evaluation
from tests.support.brute_force import BruteForceJackknife, compute_paired_test
from tests.support.samples import DESIGNS, build_compared_models, single_label_tables

# A square root turns a variance's rounding error of 1e-16 into 1e-8.
TOLERANCE = 1e-6


def list_metrics(table):
    task = build_compared_models(table, costs=(2, 7)).task
    return [*task.metrics.values(), *map(task.resolve_metric, ("npv:0", "precision:0", "recall:0"))]


@pytest.mark.parametrize("design", DESIGNS)
@settings(max_examples=20)
@given(data=st.data())
def test_jackknife_terms_and_interval_match_brute_force(design, data):
    table = data.draw(single_label_tables([design], models="a"))
    evaluation = Evaluation(table)
    assume(evaluation.units.supports_intervals)
    for metric in list_metrics(table):
        measurement = evaluation.measure("a", metric)
        jackknife, expected = measurement.jackknife, BruteForceJackknife(table, "a", metric.key)
        assert jackknife.units.sample_size == expected.sample_size
        assert jackknife.value == pytest.approx(expected.value, abs=1e-9), metric.key
        assert jackknife.variance == pytest.approx(expected.variance, abs=1e-9), metric.key
        assert jackknife.bias == pytest.approx(expected.compute_bias(), abs=1e-9), metric.key
        for effects, expected_effects in (
            (jackknife.correct_effects, expected.correct_effects),
            (jackknife.incorrect_effects, expected.incorrect_effects),
        ):
            assert sorted(effects) == pytest.approx(sorted(expected_effects), abs=1e-9), metric.key
        if measurement.is_testable and not measurement.proportion:
            bounds = np.sort(metric.sign * np.array(expected.compute_interval()))
            bounds = bounds.clip(metric.min_value, metric.max_value)
            estimate = measurement.to_estimate()
            assert (estimate.low, estimate.high) == pytest.approx(bounds, abs=TOLERANCE), metric.key


@pytest.mark.parametrize("design", DESIGNS)
@settings(max_examples=20)
@given(data=st.data(), comparison_count=st.sampled_from([1, 6]))
@pytest.mark.slow
def test_paired_difference_matches_brute_force(design, data, comparison_count):
    table = data.draw(single_label_tables([design]))
    evaluation = Evaluation(table)
    for metric in list_metrics(table):
        measurements = {model: evaluation.measure(model, metric) for model in "ab"}
        (result,) = compare_measurements(measurements, [("a", "b")], comparison_count)
        if not all(measurement.is_testable for measurement in measurements.values()):
            assert result.p_value is None
            assert result.difference.low is None
            continue
        a, b = (BruteForceJackknife(table, model, metric.key) for model in "ab")
        *bounds, p_value = compute_paired_test(a, b, comparison_count)
        span = metric.max_value - metric.min_value
        expected = (*np.clip(bounds, -span, span), p_value)
        assert (result.improvement.low, result.improvement.high, result.p_value) == pytest.approx(
            expected, abs=TOLERANCE
        ), metric.key
