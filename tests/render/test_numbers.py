"""Number formatting."""

import pytest

from reportgen.render import formatting
from reportgen.stats.estimate import Estimate
from reportgen.stats.metrics.classification import SINGLE_LABEL_METRICS

MCC = next(metric for metric in SINGLE_LABEL_METRICS if metric.key == "mcc")


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0, "0.0"), (0.0004, "0.04"), (0.0006, "0.1"), (0.9996, "99.96"), (1, "100.0"), (None, "n/a")],
)
def test_format_proportion_never_rounds_to_0_or_100(value, expected):
    assert formatting.format_proportion(value) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.0002, "+0.02"), (-0.0002, "−0.02"), (1e-10, "≈0"), (0.0, "0.0"), (-0.138, "−13.8")],
)
def test_add_sign_marks_nonzero_difference(value, expected):
    assert formatting.add_sign(formatting.format_proportion(value)) == expected


@pytest.mark.parametrize(
    ("value", "expected"), [(24680.0, "24,680"), (0.25, "0.25"), (1234.56, "1,234.6")]
)
def test_format_count_does_not_abbreviate(value, expected):
    assert formatting.format_count(value) == expected


def test_format_proportion_returns_bound_at_max_decimals():
    assert [formatting.format_proportion(v, max_decimals=1) for v in (0.0004, 0.9996)] == [
        "<0.1",
        ">99.9",
    ]


def test_format_interval_adds_decimals_near_100():
    assert formatting.format_interval(Estimate(0.998, 0.996, 0.99997)) == "99.6–99.997"


def test_format_metric_value_does_not_scale_coefficient():
    assert [formatting.format_metric_value(value, MCC) for value in (0.7546, 0.99999)] == [
        "0.755",
        "0.99999",
    ]


def test_format_interval_avoids_dash_with_negative_bound():
    assert formatting.format_interval(Estimate(0.1, -0.2, 0.4), MCC) == "−0.200 to 0.400"
    assert formatting.format_interval(Estimate(0.3, 0.2, 0.4)) == "20.0–40.0"


def test_format_p_value_does_not_round_to_alpha():
    assert [formatting.format_p_value(p) for p in (0.04996, 0.2, 1e-9)] == [
        "0.04996",
        "0.200",
        "<0.001",
    ]
