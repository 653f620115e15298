"""Rank the models, and test whether the leader is significantly better than all others."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from reportgen.stats.comparison.differences import DifferenceTest, DifferenceTester
from reportgen.stats.comparison.models import ComparedModels
from reportgen.stats.evaluation import Measurement
from reportgen.stats.metrics.metric import Metric

RANKING_DIGITS = 12  # values are rounded to this, so that summation order cannot break a tie

type WithheldReason = Literal["one_class", "different_classes", "undefined"]


@dataclass(frozen=True)
class Verdict:
    """The ranking. Its `leader` is the `winner` only if significantly better than all others."""

    leader: str | None
    winner: str | None
    ranking: tuple[str, ...]
    withheld: WithheldReason | None = None  # why there is no leader


def compute_verdict(
    compared: ComparedModels, metric: Metric, reference: str | None
) -> tuple[Verdict, list[DifferenceTest], list[DifferenceTest]]:
    """Return the verdict on `metric`, the tests of all pairs, and the tests against the baseline.

    Only the tests of all pairs are adjusted for multiple comparisons. The baseline is `reference`,
    or else the leader. `reference` wins a tie.
    """
    measurements = {
        model: evaluation.measure(model, metric)
        for model, evaluation in compared.evaluation_by_model.items()
    }
    values = {model: _orient_value(measurement) for model, measurement in measurements.items()}
    ranking = tuple(sorted(values, key=lambda model: (-values[model], model != reference)))
    leader, baseline = ranking[0], reference or ranking[0]
    withheld: WithheldReason | None = None
    if not compared.has_same_classes:
        withheld = "different_classes"
        measurements = {model: Measurement(metric, m.value) for model, m in measurements.items()}
    elif len(compared.task.actual_classes) < 2:
        withheld = "one_class"
    elif math.isnan(measurements[leader].value):
        withheld = "undefined"

    pairs = list(combinations(ranking, 2))
    test_count = sum(measurements[a].is_testable and measurements[b].is_testable for a, b in pairs)
    tester = DifferenceTester(measurements)
    adjusted_tests = [tester.compare_pair(a, b, max(test_count, 1)) for a, b in pairs]
    baseline_tests = [tester.compare_pair(name, baseline) for name in ranking if name != baseline]
    if withheld:
        return Verdict(None, None, ranking, withheld), adjusted_tests, baseline_tests
    # Requiring a win over every other model limits false winners to 5% without an adjustment.
    wins = [tester.compare_pair(leader, other).a_is_better for other in ranking[1:]]
    winner = leader if wins and all(wins) else None
    return Verdict(leader, winner, ranking), adjusted_tests, baseline_tests


def compare_secondary_metrics(
    compared: ComparedModels, rank_by: Metric, a: str, b: str
) -> tuple[DifferenceTest, ...]:
    """Return the tests of `a` against `b` on each testable secondary metric except `rank_by`."""
    task = compared.task
    metrics = [task.metrics[key] for key in task.task_type.secondary_metrics if key != rank_by.key]
    tests = [compared.compare_pairs(metric, [(a, b)])[0] for metric in metrics]
    return tuple(test for test in tests if test.p_value is not None)


def _orient_value(measurement: Measurement) -> float:
    """Return the rounded value, signed so that higher is better, or -inf if it is undefined."""
    if math.isnan(measurement.value):
        return -math.inf
    return measurement.metric.sign * round(measurement.value, RANKING_DIGITS)
