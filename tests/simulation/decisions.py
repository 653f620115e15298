"""Measure the error rates and the power of the verdict, the gates and the findings.

python -m tests.simulation.decisions [--runs N] [--only TEXT]
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import stats

from reportgen.findings import data_checks, model_checks
from reportgen.findings.gates import Gate, evaluate_gates
from reportgen.findings.verdict import compute_verdict
from reportgen.option_values import GateRule
from reportgen.options import Options
from reportgen.stats.comparison.models import ComparedModels, build_model_comparison
from reportgen.stats.metrics.classification import ACCURACY, BALANCED_ACCURACY
from reportgen.stats.results import ModelResult, compute_model_results
from reportgen.stats.slices.comparison import compute_slice_results
from tests.simulation.command_line import parse_arguments, print_header, print_row
from tests.simulation.populations import make_rng
from tests.simulation.recall import RecallSimulator, sample_risk_table, sample_sliced_table
from tests.support.samples import build_compared_models

DESIGNS = ("rows", "weights", "groups")
MAX_FALSE_ALARM_RATE = 0.065  # the nominal 5%, plus a margin for Monte Carlo error
MAX_FALSE_PASS_RATE = 0.04  # the nominal 2.5%, plus a margin

_BALANCED, _IMBALANCED, _FIVE_CLASSES = (1, 1), (9, 1), (8, 5, 3, 2, 2)


@dataclass(frozen=True)
class RateCheck:
    """An event whose rate must lie between `min_rate` and `max_rate`.

    `run_trial(design, rng)` returns whether the event occurred, or None to discard the trial.
    """

    name: str
    run_trial: Callable[[str, np.random.Generator], bool | None]
    max_rate: float = 1.0
    min_rate: float = 0.0  # applies only to the design "rows"

    def simulate(self, design: str, trial_count: int) -> list[bool]:
        """Run `trial_count` trials, and return the outcomes that are not None."""
        rng = make_rng((self.name, design))
        outcomes = (self.run_trial(design, rng) for _ in range(trial_count))
        return [outcome for outcome in outcomes if outcome is not None]


def _make_simulator(
    class_frequencies: Sequence[float], row_count: int, *recalls: float | Sequence[float]
) -> RecallSimulator:
    """Return a simulator with one model per item of `recalls`, from "0" (any reference) upward."""
    return RecallSimulator(
        class_frequencies, row_count, {str(index): recall for index, recall in enumerate(recalls)}
    )


def _compute_results(compared: ComparedModels) -> list[ModelResult]:
    return compute_model_results(
        compared.evaluations[0], (ACCURACY, BALANCED_ACCURACY), compared.task
    )


def _has_winner(simulator: RecallSimulator, is_correct: bool, design, rng) -> bool:
    """Return whether the verdict has a correct winner or, without `is_correct`, a false one."""
    compared = build_compared_models(simulator.draw(design, rng))
    winner = compute_verdict(compared, compared.task.metrics["macro_f1"], None)[0].winner
    if winner is None:
        return False
    true_values = {
        model: simulator.compute_true_value(model, "macro_f1") for model in simulator.recalls
    }
    winner_value = true_values.pop(winner)
    return is_correct == all(winner_value > value for value in true_values.values())


def _iter_winner_checks() -> Iterator[RateCheck]:
    for model_count in (2, 5, 12):
        simulator = _make_simulator(
            _FIVE_CLASSES, 1500, 0.84, *np.linspace(0.8, 0.7, model_count - 1)
        )
        yield RateCheck(
            f"winner: found, 4 points ahead, {model_count} models",
            partial(_has_winner, simulator, True),
            min_rate=0.75,
        )
    tied_simulators = {
        "2 equal models": _make_simulator(_FIVE_CLASSES, 1500, 0.8, 0.8),
        "2 equal models, 90/10": _make_simulator(_IMBALANCED, 3000, 0.8, 0.8),
        "5 equal models": _make_simulator(_FIVE_CLASSES, 1500, *[0.8] * 5),
        "12 equal models": _make_simulator(_FIVE_CLASSES, 1500, *[0.8] * 12),
        "2 of 5 tied at the top": _make_simulator(_FIVE_CLASSES, 1500, 0.8, 0.8, *[0.7] * 3),
        "2 of 12 tied at the top": _make_simulator(_FIVE_CLASSES, 1500, 0.8, 0.8, *[0.7] * 10),
        "3 of 12 tied at the top": _make_simulator(_FIVE_CLASSES, 1500, *[0.8] * 3, *[0.78] * 9),
    }
    for name, simulator in tied_simulators.items():
        yield RateCheck(
            f"winner: false, {name}", partial(_has_winner, simulator, False), MAX_FALSE_ALARM_RATE
        )


def _evaluate_drop_gates(
    simulator: RecallSimulator, metric_key: str, limit: float, design, rng
) -> list[Gate]:
    return evaluate_gates(
        build_compared_models(simulator.draw(design, rng)), (GateRule(metric_key, "=", limit),), "0"
    )


def _passes_all_gates(
    simulator: RecallSimulator, metric_key: str, limit: float, design, rng
) -> bool:
    return all(
        gate.passed for gate in _evaluate_drop_gates(simulator, metric_key, limit, design, rng)
    )


def _iter_max_drop_checks() -> Iterator[RateCheck]:
    for name, metric_key, simulator in [
        ("accuracy 99%, 200 rows", "accuracy", _make_simulator(_BALANCED, 200, 0.99, 0.97)),
        ("accuracy 85%, 3,000 rows", "accuracy", _make_simulator(_BALANCED, 3000, 0.85, 0.83)),
        (
            "macro F1, 90/10, 500 rows",
            "macro_f1",
            _make_simulator(_IMBALANCED, 500, 0.9, (0.9, 0.7)),
        ),
        ("macro F1, 3,000 rows", "macro_f1", _make_simulator(_FIVE_CLASSES, 3000, 0.85, 0.83)),
    ]:
        reference, candidate = (simulator.compute_true_value(model, metric_key) for model in "01")
        trial = partial(_passes_all_gates, simulator, metric_key, reference - candidate)
        yield RateCheck(f"max-drop: passes at the limit, {name}", trial, MAX_FALSE_PASS_RATE)
    one_class_drop = _make_simulator(_FIVE_CLASSES, 3000, 0.85, (0.9, 0.9, 0.9, 0.9, 0.75))
    trial = partial(_passes_all_gates, one_class_drop, "recall:*", 0.1)
    yield RateCheck("max-drop: passes at the limit, recall:*", trial, MAX_FALSE_PASS_RATE)
    for candidate_count, min_rate in ((1, 0.7), (4, 0.4), (11, 0.2)):
        trial = partial(
            _passes_all_gates,
            _make_simulator(_FIVE_CLASSES, 3000, *[0.85] * (candidate_count + 1)),
            "macro_f1",
            0.025,
        )
        yield RateCheck(f"max-drop: all pass, {candidate_count} equal", trial, min_rate=min_rate)


def _passes_at_required_size(simulator, metric_key, limit, class_count, design, rng) -> bool | None:
    """Return whether a gate that had too few rows passes on a new test set of the required size.

    Return None if the gate had enough rows. The size gives 80% power over `class_count` tests.
    """
    (gate,) = _evaluate_drop_gates(simulator, metric_key, limit, design, rng)
    if gate.reason != "too_few_rows":
        return None
    standard_error = (gate.estimate.high - gate.estimate.low) / 2 / 1.96
    factor = 1.96 + stats.norm.ppf(0.8 ** (1 / class_count))  # 2.8 for one class
    required_row_count = math.ceil(simulator.row_count * (factor * standard_error / limit) ** 2)
    return _passes_all_gates(
        replace(simulator, row_count=required_row_count), metric_key, limit, design, rng
    )


def _iter_sample_size_checks() -> Iterator[RateCheck]:
    for name, metric_key, limit, class_count, min_rate, class_frequencies, row_count, recall in [
        ("accuracy 85%, from 1,000", "accuracy", 0.02, 1, 0.75, _BALANCED, 1000, 0.85),
        ("accuracy 98%, from 200", "accuracy", 0.02, 1, 0.75, _BALANCED, 200, 0.98),
        ("macro F1, from 500", "macro_f1", 0.03, 1, 0.75, _FIVE_CLASSES, 500, 0.85),
        ("macro F1, 90/10, from 300", "macro_f1", 0.03, 1, 0.75, _IMBALANCED, 300, 0.9),
        ("recall:*, factor 2.8", "recall:*", 0.05, 1, 0, [1] * 5, 2000, 0.85),
        ("recall:*, uneven, factor 3.7", "recall:*", 0.05, 5, 0.75, _FIVE_CLASSES, 2000, 0.85),
        ("recall:*, factor 3.7", "recall:*", 0.05, 5, 0.75, [1] * 5, 2000, 0.85),
    ]:
        simulator = _make_simulator(class_frequencies, row_count, recall, recall)
        trial = partial(_passes_at_required_size, simulator, metric_key, limit, class_count)
        yield RateCheck(f"rows needed: an equal passes, {name}", trial, min_rate=min_rate)


def _build_context(models, compared=None, comparisons=()):
    """Return the fields of a `FindingContext` that the simulated detectors read."""
    by_name = {model.name: model for model in models}
    return SimpleNamespace(
        options=Options(), compared=compared, models=by_name, comparisons=comparisons
    )


def _has_class_regression(
    simulator: RecallSimulator, candidates: Sequence[str], design, rng
) -> bool:
    compared = build_compared_models(simulator.draw(design, rng))
    tests = compared.compare_pairs(ACCURACY, [(model, "0") for model in candidates])
    comparisons = [build_model_comparison(compared, test) for test in tests]
    models = {model.name: model for model in _compute_results(compared)}
    return any(
        model_checks.detect_class_regressions(
            _build_context(models.values(), comparisons=comparisons)
        )
    )


def _iter_regression_checks() -> Iterator[RateCheck]:
    regressed = _make_simulator(_FIVE_CLASSES, 3000, 0.85, (0.85, 0.85, 0.85, 0.85, 0.75))
    trial = partial(_has_class_regression, regressed, ["1"])
    yield RateCheck("class_regression: found, 10 points in 300 rows", trial, min_rate=0.65)
    for name, class_frequencies in (
        ("2 classes", _BALANCED),
        ("5 classes", _FIVE_CLASSES),
        ("30 classes", [1] * 30),
    ):
        trial = partial(
            _has_class_regression, _make_simulator(class_frequencies, 3000, 0.85, 0.85), ["1"]
        )
        yield RateCheck(f"class_regression: false, {name}", trial, MAX_FALSE_ALARM_RATE)
    equal_models = _make_simulator(_FIVE_CLASSES, 3000, *[0.85] * 12)
    trial = partial(_has_class_regression, equal_models, list(equal_models.recalls)[1:])
    yield RateCheck("class_regression: false, for any of 11 candidates", trial)


def _has_weak_slice(simulators: Sequence[RecallSimulator], metric_key: str, design, rng) -> bool:
    compared = build_compared_models(sample_sliced_table(simulators, design, rng))
    rank_by = compared.task.metrics[metric_key]
    return bool(compute_slice_results(compared, {ACCURACY, rank_by}, rank_by)[1])


def _iter_slice_checks() -> Iterator[RateCheck]:
    binary_recalls, multiclass_recalls = (0.95, 0.6), [0.99] * 29 + [0.5]
    class_mixes = {
        "2 slices": [
            _make_simulator(_IMBALANCED, 3000, binary_recalls),
            _make_simulator(_BALANCED, 1000, binary_recalls),
        ],
        "8 slices": [_make_simulator(_IMBALANCED, 3000, binary_recalls)] * 2
        + [_make_simulator(_BALANCED, 400, binary_recalls)] * 6,
        "a small slice": [
            _make_simulator(_IMBALANCED, 3000, binary_recalls),
            _make_simulator((1, 9), 60, binary_recalls),
        ],
        "30 classes": [
            _make_simulator([1] * 30, 4000, multiclass_recalls),
            _make_simulator([1] * 29 + [29], 300, multiclass_recalls),
        ],
    }
    for name, simulators in class_mixes.items():
        trial = partial(_has_weak_slice, simulators, "accuracy")
        yield RateCheck(f"weak_slice: false, class mix alone, {name}", trial, MAX_FALSE_ALARM_RATE)
    trial = partial(_has_weak_slice, [_make_simulator(_FIVE_CLASSES, 800, 0.85)] * 4, "macro_f1")
    yield RateCheck("weak_slice: false, 4 like slices", trial, MAX_FALSE_ALARM_RATE)
    other_slices = [_make_simulator(_FIVE_CLASSES, 1000, 0.9)] * 3
    for name, min_rate, weak_slice in [
        ("8 points in 400 rows", 0.75, _make_simulator(_FIVE_CLASSES, 400, 0.82)),
        ("40 points in 20 rows", 0.4, _make_simulator(_FIVE_CLASSES, 20, 0.5)),
        (
            "50 points in one class",
            0.75,
            _make_simulator(_FIVE_CLASSES, 600, (0.9, 0.9, 0.9, 0.9, 0.4)),
        ),
    ]:
        trial = partial(_has_weak_slice, [*other_slices, weak_slice], "macro_f1")
        yield RateCheck(f"weak_slice: found, {name}", trial, min_rate=min_rate)


def _is_not_above_majority(simulator: RecallSimulator, design, rng) -> bool:
    compared = build_compared_models(simulator.draw(design, rng))
    return any(
        model_checks.detect_not_above_majority(_build_context(_compute_results(compared), compared))
    )


def _is_miscalibrated(prevalence: float, row_count: int, risk_factor: float, design, rng) -> bool:
    compared = build_compared_models(
        sample_risk_table(prevalence, row_count, risk_factor, design, rng)
    )
    return any(model_checks.detect_miscalibration(_build_context(_compute_results(compared))))


def _is_imbalanced(simulator: RecallSimulator, design, rng) -> bool:
    table = simulator.draw(design, rng)
    compared = build_compared_models(table)
    findings = data_checks.detect_imbalance(_build_context(_compute_results(compared), compared))
    return any(severity == "warning" for severity, _ in findings)


def _iter_single_model_checks() -> Iterator[RateCheck]:
    trial = partial(_is_not_above_majority, _make_simulator((97, 3), 2000, 0.85))
    yield RateCheck("not_above_majority: false, 85% recalls at 97/3", trial, MAX_FALSE_ALARM_RATE)
    for name, simulator in [
        ("guessing at 97/3", _make_simulator((97, 3), 2000, (0.9, 0.1))),
        ("guessing among 5", _make_simulator(_FIVE_CLASSES, 1000, 0.2)),
    ]:
        trial = partial(_is_not_above_majority, simulator)
        yield RateCheck(f"not_above_majority: found, {name}", trial, min_rate=0.95)

    for prevalence, row_count in ((0.02, 500), (0.02, 5000), (0.3, 500)):
        trial = partial(_is_miscalibrated, prevalence, row_count, 1)
        yield RateCheck(
            f"miscalibrated: false, {prevalence:.0%} of {row_count:,}", trial, MAX_FALSE_ALARM_RATE
        )
    for name, risk_factor in (("doubled", 2), ("halved", 0.5)):
        trial = partial(_is_miscalibrated, 0.02, 5000, risk_factor)
        yield RateCheck(f"miscalibrated: found, risk {name}, 2% of 5,000", trial, min_rate=0.9)

    rare_class_missed = _make_simulator([100] * 5 + [3], 3000, [0.9] * 5 + [0.2])
    yield RateCheck(
        "imbalance: found, a rare class missed",
        partial(_is_imbalanced, rare_class_missed),
        min_rate=0.95,
    )
    for name, simulator in [
        (
            "10 equal classes, 1,000 rows",
            _make_simulator([1] * 10, 1000, np.linspace(0.5, 0.95, 10)),
        ),
        ("a rare class found", replace(rare_class_missed, recalls={"0": 0.9})),
    ]:
        yield RateCheck(
            f"imbalance: false, {name}", partial(_is_imbalanced, simulator), MAX_FALSE_ALARM_RATE
        )
    # The finding describes the test set, which is often imbalanced by chance when it is small.
    trial = partial(_is_imbalanced, _make_simulator([1] * 10, 100, np.linspace(0.5, 0.95, 10)))
    yield RateCheck("imbalance: warns, 10 equal classes, 100 rows", trial)


CHECKS = [
    *_iter_winner_checks(),
    *_iter_max_drop_checks(),
    *_iter_sample_size_checks(),
    *_iter_regression_checks(),
    *_iter_slice_checks(),
    *_iter_single_model_checks(),
]


def _simulate_cell(check: RateCheck, design: str, trial_count: int) -> str:
    """Return the rate of `check` in percent, marked if it is outside the check's limits."""
    rate = np.mean(check.simulate(design, trial_count))
    if rate > check.max_rate or (design == "rows" and rate < check.min_rate):
        return f"{100 * rate:.1f} (fails)"
    return f"{100 * rate:.1f}"


def main() -> None:
    arguments = parse_arguments(__doc__)
    print_header("check", *DESIGNS)
    for check in CHECKS:
        if arguments.only in check.name:
            cells = (_simulate_cell(check, design, arguments.runs) for design in DESIGNS)
            print_row(check.name, *cells)


if __name__ == "__main__":
    main()
