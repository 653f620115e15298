"""Measure coverage, false winners and power with repeated training runs or large groups.

python -m tests.simulation.training [--runs N] [--only TEXT]
"""

from collections import defaultdict
from copy import copy

import numpy as np
from scipy import stats

from reportgen.findings.verdict import compute_verdict
from reportgen.stats.comparison.models import ComparedModels, compute_rate_differences
from reportgen.stats.metrics.registry import ClassificationTask
from tests.simulation.command_line import parse_arguments, print_header, print_row
from tests.simulation.coverage import is_covered
from tests.simulation.populations import make_rng
from tests.simulation.trained_populations import SETTINGS

MIN_COVERAGE, MAX_FALSE_WINNER_RATE = 0.93, 0.065
_CHECKS = ("alone", "paired", "false winner", "power", "t test's coverage", "t test's power")


def simulate(setting, trial_count):
    """Return the proportion of trials with a true outcome, by check and metric key."""
    population = setting.build_population(make_rng(setting))
    outcomes = defaultdict(list)
    for _ in range(trial_count):
        for check, key, outcome in _run_trial(population):
            if outcome is not None:
                outcomes[check, key].append(outcome)
    return {key: np.mean(values) for key, values in outcomes.items()}


def _run_trial(population):
    """Sample a test set, and yield each check, metric key and outcome (None if undefined)."""
    table = population.sample_test_set()
    task = ClassificationTask(table.labels, has_scores=bool(table.scores))
    compared = ComparedModels([table], task)
    (evaluation,) = compared.evaluations
    equal_models = copy(compared)
    equal_models.evaluation_by_model = {
        model: evaluation for model in table.keys_by_model if model != "b"
    }
    for key, (true_a, true_b) in population.true_values.items():
        metric = task.resolve_metric(key)
        yield "alone", key, is_covered(evaluation.measure("a", metric).to_estimate(), true_a)
        (test,) = compared.compare_pairs(metric, [("a", "b")])
        yield "paired", key, is_covered(test.difference, true_a - true_b)
        if key == "accuracy":
            yield "power", key, test.a_is_better
        yield "false winner", key, compute_verdict(equal_models, metric, None)[0].winner is not None
    true_a, true_b = population.true_values["recall:1"]
    (recall_differences,) = compute_rate_differences(compared, "a", "b")
    yield "paired", "class moves", is_covered(recall_differences[1], true_a - true_b)
    if table.group is not None and not table.runs:
        low, high = _compute_cluster_robust_interval(table)
        true_a, true_b = population.true_values["accuracy"]
        yield "t test's coverage", "", low <= true_a - true_b <= high
        yield "t test's power", "", low > 0


def _compute_cluster_robust_interval(table):
    """Return the 95% interval of the accuracy of `a` minus `b`.

    With groups of equal size, it is the interval of a paired t test on the groups.
    """
    cell_differences = table.compute_correct_rates("a") - table.compute_correct_rates("b")
    group_differences = np.bincount(table.group, table.total_weight * cell_differences)
    group_weights = np.bincount(table.group, table.total_weight)
    difference, n = group_differences.sum() / group_weights.sum(), len(group_weights)
    residuals = group_differences - difference * group_weights
    standard_error = np.sqrt(n / (n - 1) * np.sum(residuals**2)) / group_weights.sum()
    margin = stats.t.isf(0.025, n - 1) * standard_error
    return difference - margin, difference + margin


def _format_worst_rate(rates, check):
    """Return the worst rate of `check` in percent, with its metric key if it has several."""
    candidates = [(rate, key) for (name, key), rate in rates.items() if name == check]
    if not candidates:
        return ""
    rate, key = max(candidates) if check == "false winner" else min(candidates)
    return f"{100 * rate:.1f} {key if len(candidates) > 1 else ''}"


def main():
    arguments = parse_arguments(__doc__)
    print_header("setting", *_CHECKS)
    for setting in SETTINGS:
        if arguments.only in str(setting):
            rates = simulate(setting, arguments.runs)
            print_row(setting, *(_format_worst_rate(rates, check) for check in _CHECKS))


if __name__ == "__main__":
    main()
