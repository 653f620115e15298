"""Measure the coverage of every interval, the false winner rate and the power.

python -m tests.simulation.coverage [--runs N] [--only TEXT]
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
from scipy import stats

from reportgen.contingency.table import ContingencyTable
from reportgen.labels.classes import BinaryClasses
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.stats.comparison.differences import combine_unpaired_margins, compare_measurements
from reportgen.stats.estimate import ALPHA, Estimate
from reportgen.stats.evaluation import Evaluation, Measurement
from reportgen.stats.intervals.per_class import estimate_class_rates
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.metrics.registry import ClassificationTask
from tests.simulation.command_line import parse_arguments, print_header, print_row
from tests.simulation.populations import PopulationSetting, SimulatedPopulation, make_rng

# Every other label metric is an alias of one of these.
_METRIC_KEYS = (
    *("accuracy", "balanced_accuracy", "mcc", "kappa", "macro_precision", "macro_f1"),
    *("weighted_precision", "weighted_f1", "precision", "recall", "f1", "f2", "specificity"),
    *("npv", "cost", "roc_auc", "average_precision", "log_loss", "brier"),
)
_RATE_KEYS = ("precision", "recall", "f1", "specificity")
_RATE_BY_MACRO_KEY = {
    "balanced_accuracy": "recall",
    "macro_precision": "precision",
    "macro_f1": "f1",
}


def _make_long_tail(class_count: int) -> tuple[str, tuple[float, ...]]:
    return f"{class_count} long-tailed", tuple(1 / k for k in range(1, class_count + 1))


_BALANCED, _IMBALANCED = ("50/50", (50, 50)), ("95/5", (95, 5))
SETTINGS = [
    PopulationSetting(*classes, unit_count, strength, design)
    for design in ("rows", "weights", "groups")
    for classes, unit_count, strength in [
        (_BALANCED, 50, 0.7),
        (_BALANCED, 100, 3.0),
        (_BALANCED, 1000, 1.8),
        (_IMBALANCED, 100, 1.0),
        (_IMBALANCED, 100, 1.8),
        (_IMBALANCED, 1000, 1.0),
        (_IMBALANCED, 1000, 3.5),
        (_make_long_tail(4), 500, 4.0),
        (_make_long_tail(10), 100, 1.5),
        (("100 equal", (1,) * 100), 1000, 2.5),
        (_make_long_tail(50), 1000, 2.0),
        (_make_long_tail(200), 1000, 3.5),
    ]
]

# The minimum success rate of each check. A trial succeeds if the interval covers the true value
# or, for "no winner", if two equal models do not differ significantly. "power" has no target.
TARGETS = {
    "alone": 0.93,
    "paired": 0.93,
    "unpaired": 0.93,
    "largest class": 0.93,
    "smallest class": 0.93,
    "no winner": 0.935,
}

# Whether each trial succeeded, by check and metric key.
type TrialOutcomes = dict[tuple[str, str], list[bool]]


def simulate(
    setting: PopulationSetting,
    trial_count: int,
    metric_keys: Collection[str] = _METRIC_KEYS,
    extra_trial_count: int = 0,
) -> TrialOutcomes:
    """Run `trial_count` trials of `setting`, and return their outcomes.

    A metric below its target gets `extra_trial_count` more, because some of so many rates are below
    their targets by chance.
    """
    population = SimulatedPopulation(setting, make_rng(setting))
    outcomes: TrialOutcomes = defaultdict(list)

    def run_trials(count: int, keys: Collection[str]) -> None:
        runner = _TrialRunner(population, keys)
        for _ in range(count):
            for check, key, is_success in runner.run_trial():
                if is_success is not None:
                    outcomes[check, key].append(is_success)

    run_trials(trial_count, metric_keys)
    keys_below_target = {key for _, key in find_rates_below_target(outcomes)}
    if keys_below_target and extra_trial_count:
        run_trials(extra_trial_count, sorted(keys_below_target))
    return outcomes


def find_rates_below_target(outcomes: TrialOutcomes) -> dict[tuple[str, str], float]:
    """Return the success rates that are below `TARGETS`, by check and metric key."""
    rates = _compute_success_rates(outcomes)
    return {(check, key): rate for (check, key), rate in rates.items() if rate < TARGETS[check]}


def compute_ideal_power(setting: PopulationSetting, trial_count: int) -> tuple[float, float]:
    """Return the true accuracy of `a` minus `b`, and the power of a z test with known variance."""
    population = SimulatedPopulation(setting, make_rng(setting))

    def compute_difference(table: ContingencyTable) -> float:
        a, b = (table.total_weight @ (table.predicted[model] == table.actual) for model in "ab")
        return (a - b) / table.total_weight.sum()

    true_difference = compute_difference(population.table)
    differences = [compute_difference(population.sample_test_set()) for _ in range(trial_count)]
    z_score = true_difference / np.std(differences)
    return true_difference, stats.norm.cdf(z_score - stats.norm.isf(ALPHA / 2))


def is_covered(estimate: Estimate, true_value: float) -> bool | None:
    """Return whether `estimate`'s interval contains `true_value`, or None if either is missing."""
    if estimate.low is None or np.isnan(true_value):
        return None
    return estimate.low - 1e-12 <= true_value <= estimate.high + 1e-12


class _TrialRunner:
    """Samples test sets, and compares their intervals with the population's values."""

    def __init__(self, population: SimulatedPopulation, metric_keys: Collection[str]) -> None:
        self._population = population
        labels = population.table.labels
        self._binary = BinaryClasses("1", "0", is_assumed=False) if len(labels) == 2 else None
        cost_matrix = self._binary and CostMatrix.from_binary_costs(self._binary, 1, 10)
        task = ClassificationTask(labels, self._binary, cost_matrix, bool(population.table.scores))
        self._metrics = [task.metrics[key] for key in metric_keys if key in task.metrics]
        if "recall" in metric_keys and not self._binary:
            self._metrics.append(replace(task.resolve_metric("recall:3"), key="recall"))
        self._previous_b: dict[str, tuple[Measurement, float]] = {}

        self._population_evaluation = evaluation = Evaluation(population.table)
        self._true_values = {
            (model, metric.key): evaluation.measure(model, metric).value
            for model in "ab"
            for metric in self._metrics
        }
        self._true_rates = {
            model: estimate_class_rates(evaluation, model, _RATE_KEYS, self._binary)
            for model in "ab"
        }

    def run_trial(self) -> Iterator[tuple[str, str, bool | None]]:
        """Sample a test set, and yield each check, metric key and outcome (None if undefined)."""
        evaluation = Evaluation(self._population.sample_test_set())
        for metric in self._metrics:
            for check, is_success in self._check_metric(evaluation, metric):
                yield check, metric.key, is_success
        classes = evaluation.table.actual_classes
        class_rates = estimate_class_rates(evaluation, "a", _RATE_KEYS, self._binary)
        for key, estimates in class_rates.items():
            true_rates = self._true_rates["a"][key].value
            for check, k in (("largest class", classes[0]), ("smallest class", classes[-1])):
                yield check, key, is_covered(estimates[k], true_rates[k])

    def _check_metric(
        self, evaluation: Evaluation, metric: Metric
    ) -> Iterator[tuple[str, bool | None]]:
        measurements = {model: evaluation.measure(model, metric) for model in ("a", "twin", "b")}
        true_a, true_b = (self._compute_true_value(model, metric, evaluation) for model in "ab")
        yield "alone", is_covered(measurements["a"].to_estimate(), true_a)

        b_test, twin_test = compare_measurements(measurements, [("a", "b"), ("a", "twin")], 1)
        yield "paired", is_covered(b_test.difference, true_a - true_b)
        yield "no winner", None if twin_test.p_value is None else not twin_test.is_significant
        # On other metrics, the smaller prior exponent of `b` can make it the better model.
        if metric.key == "accuracy":
            yield "power", b_test.a_is_better

        # The previous trial's test set is independent of this one.
        if metric.key in self._previous_b:
            previous_b, previous_true_b = self._previous_b[metric.key]
            difference = _estimate_unpaired_difference(measurements["a"], previous_b)
            yield "unpaired", is_covered(difference, true_a - previous_true_b)
        self._previous_b[metric.key] = measurements["b"], true_b

    def _compute_true_value(self, model: str, metric: Metric, evaluation: Evaluation) -> float:
        """Return the population value, with a macro average over only `evaluation`'s classes."""
        classes = evaluation.table.actual_classes
        if metric.key in _RATE_BY_MACRO_KEY:
            rates = self._true_rates[model][_RATE_BY_MACRO_KEY[metric.key]].value
            return np.nan_to_num(rates[classes]).mean()
        if metric.key in ("roc_auc", "average_precision") and not self._binary:
            class_scores = self._population_evaluation.get_score_evaluation(model).class_scores
            return np.mean([getattr(class_scores[k], metric.key) for k in classes])
        return self._true_values[model, metric.key]


def _estimate_unpaired_difference(a: Measurement, b: Measurement) -> Estimate:
    """Return the interval of `compare_measurements`, without its search for the p-value."""
    difference = a.value - b.value
    if not (a.is_testable and b.is_testable):
        return Estimate.from_floats(difference)
    lower_margin, upper_margin = combine_unpaired_margins(
        a.compute_margin_of_error(ALPHA), b.compute_margin_of_error(ALPHA)
    )
    return Estimate(difference, difference - lower_margin, difference + upper_margin)


def _compute_success_rates(outcomes: TrialOutcomes) -> dict[tuple[str, str], float]:
    return {key: np.mean(successes) for key, successes in outcomes.items() if key[0] in TARGETS}


def _format_row(setting: PopulationSetting, outcomes: TrialOutcomes) -> list[str]:
    """Return each check's worst rate over the metrics, the power, and the worst check overall."""
    rates = _compute_success_rates(outcomes)
    detections = outcomes["power", "accuracy"]
    true_difference, ideal_power = compute_ideal_power(setting, len(detections))
    *coverages, no_winner_rate = (
        min(rate for key, rate in rates.items() if key[0] == check) for check in TARGETS
    )
    check, metric_key = min(rates, key=lambda key: rates[key] - TARGETS[key[0]])
    values = (*coverages, 1 - no_winner_rate, true_difference, np.mean(detections), ideal_power)
    worst_check = f"{metric_key}, {check}, {len(outcomes[check, metric_key]):,} runs"
    return [str(setting), *(f"{100 * value:.1f}" for value in values), worst_check]


def main() -> None:
    arguments = parse_arguments(__doc__)
    header = ["setting", *list(TARGETS)[:-1], "false winner"]
    print_header(*header, "true lead", "power", "ideal power", "nearest its limit")
    for setting in SETTINGS:
        if arguments.only in str(setting):
            outcomes = simulate(setting, arguments.runs, extra_trial_count=4 * arguments.runs)
            print_row(*_format_row(setting, outcomes))


if __name__ == "__main__":
    main()
