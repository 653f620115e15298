"""The pooling of similar weights, which bounds the size of large weighted tables."""

import numpy as np
import pytest

import reportgen
from reportgen.stats import evaluation


@pytest.mark.parametrize("group_count", [None, 200])
def test_pooling_weights_preserves_values_and_approximates_intervals(monkeypatch, group_count):
    rng, row_count = np.random.default_rng(0), 20_000
    actual = rng.integers(0, 3, row_count)
    models = {name: np.where(rng.random(row_count) < 0.8, actual, 0) for name in "ab"}
    weight = rng.lognormal(size=row_count) * (rng.random(row_count) > 0.01)
    group = group_count and rng.integers(0, group_count, row_count)

    exact = reportgen.compare(actual, models, weight=weight, group=group)
    monkeypatch.setattr(evaluation, "_MAX_EXACT_WEIGHTS", 100)
    pooled = reportgen.compare(actual, models, weight=weight, group=group)

    pairs = [(pooled.adjusted_tests[0].difference, exact.adjusted_tests[0].difference)]
    pairs += zip(pooled.models[0].metrics.values(), exact.models[0].metrics.values(), strict=True)
    for estimate, expected in pairs:
        assert estimate.value == pytest.approx(expected.value, abs=1e-12)
        assert estimate.high - estimate.low == pytest.approx(expected.high - expected.low, rel=3e-4)
