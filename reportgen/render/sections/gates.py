"""The evidence that a review reads beside the ranking: gate results and per-run values."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import stdev
from typing import NamedTuple

from reportgen.findings.gates import Gate
from reportgen.render.messages import Message, make_message
from reportgen.results import Results
from reportgen.stats import power
from reportgen.stats.results import ModelResult

MAX_DECISION_RULES = 3
_MAX_LISTED_RUNS = 12


class RuleResult(NamedTuple):
    """The gate that represents one rule, and the rule's other gates with the same outcome."""

    gate: Gate
    others: list[Gate]


class AdditionalGates(NamedTuple):
    """The gates that are listed after the first page."""

    gates: list[Gate]
    omitted_count: int
    omitted_failure_count: int


@dataclass(frozen=True)
class RunsRow:
    """One model's runs, on the ranking metric."""

    model: ModelResult
    standard_deviation: float | None
    listed_runs: list[tuple[str, float | None]]  # names and values; only the extremes if many


def sort_gates_for_review(report: Results) -> list[Gate]:
    """Return the gates with failures first, then by the models' review order and by severity."""
    index = {name: position for position, name in enumerate(report.review_order)}
    return sorted(report.gates, key=lambda g: (g.passed, index[g.model], g.severity_rank))


def group_gates_by_rule(report: Results) -> list[RuleResult]:
    """Return each rule's most severe failure, or else its worst pass. Failed rules come first."""
    gates_by_rule: dict[str, list[Gate]] = defaultdict(list)
    for gate in sort_gates_for_review(report):
        gates_by_rule[str(gate.rule)].append(gate)
    results = []
    for gates in gates_by_rule.values():
        passed = gates[0].passed
        matching = [gate for gate in gates if gate.passed == passed]
        matching.sort(key=lambda gate: gate.severity_rank)
        worst = min(matching, key=lambda gate: gate.oriented_value) if passed else matching[0]
        results.append(RuleResult(worst, [gate for gate in matching if gate is not worst]))
    return results


def select_additional_gates(report: Results, max_count: int) -> AdditionalGates | None:
    """Return up to `max_count` gates that neither the decision nor the ranking shows, if any."""
    in_decision = [rule.gate for rule in group_gates_by_rule(report)[:MAX_DECISION_RULES]]
    gates = [
        gate
        for gate in sort_gates_for_review(report)
        if gate not in in_decision and not is_ranking_drop_gate(report, gate)
    ]
    omitted = gates[max_count:]
    failure_count = sum(not gate.passed for gate in omitted)
    return AdditionalGates(gates[:max_count], len(omitted), failure_count) if gates else None


def is_ranking_drop_gate(report: Results, gate: Gate) -> bool:
    """Return whether `gate` is a --max-drop on the difference that the ranking table shows."""
    is_on_ranking_metric = gate.failed_classes is None and gate.metric.key == report.rank_by.key
    return gate.is_max_drop and is_on_ranking_metric


def build_gate_messages(report: Results, gate: Gate) -> list[Message]:
    """Return the messages that state the measured value, the limit and the outcome of `gate`."""
    if gate.reason == "undefined":
        has_no_scores = gate.metric.needs_scores and not report.model(gate.model).scores
        messages = [make_message("gate_undefined", gate=gate, has_no_scores=has_no_scores)]
    elif gate.is_max_drop:
        messages = _build_drop_messages(report, gate)
    else:
        messages = [make_message("bound_met" if gate.passed else "bound_missed", gate=gate)]
        if gate.reason == "too_few_rows":
            messages.append(make_message("bound_inconclusive"))
    if gate.failed_classes is not None and gate.passed:
        messages.append(make_message("other_classes_pass"))
    elif gate.failed_classes and len(gate.failed_classes) > 1:
        messages.append(make_message("more_classes_fail", labels=gate.failed_classes[1:]))
    return messages


def _build_drop_messages(report: Results, gate: Gate) -> list[Message]:
    """Return the messages of a --max-drop gate and, if inconclusive, of what would pass it."""
    gain, limit = gate.estimate, gate.rule.bound
    assert gain.value is not None and gain.low is not None and gain.high is not None
    change = gain if gate.metric.higher_is_better else -gain
    if gate.passed:
        return [make_message("drop_within_limit", gate=gate, change=change)]
    message_id = "drop_exceeds_limit" if gain.value < -limit else "drop_not_ruled_out"
    messages = [make_message(message_id, gate=gate, change=change)]
    if gate.reason == "too_few_rows":
        rows = None
        if not (report.has_runs or report.test_set.resampling):
            test_count = 1 if gate.failed_classes is None else len(report.actual_classes)
            size = report.get_test_set_size(gate.model)
            rows = power.estimate_rows_to_pass(gain, limit, size, test_count)
        limit = power.round_up_to_two_digits(-gain.low)
        messages.append(make_message("drop_inconclusive", gate=gate, limit=limit, row_count=rows))
    return messages


def get_run_values(model: ModelResult, metric_key: str) -> list[float]:
    """Return the metric's value in each run of `model` where it is defined."""
    return [value for run in model.runs if (value := run.metrics[metric_key].value) is not None]


def list_run_counts(report: Results) -> list[int]:
    """Return the distinct numbers of runs per model, in ascending order."""
    return sorted({len(model.runs) or 1 for model in report.models})


def build_runs_rows(report: Results) -> list[RunsRow]:
    """Return one row per model that has runs, in review order."""
    models = map(report.model, report.review_order)
    return [_build_runs_row(model, report.rank_by.key) for model in models if model.runs]


def _build_runs_row(model: ModelResult, metric_key: str) -> RunsRow:
    values = get_run_values(model, metric_key)
    runs = [(run.name, run.metrics[metric_key].value) for run in model.runs]
    if len(runs) > _MAX_LISTED_RUNS:
        runs = [extreme(runs, key=lambda run: run[1] or 0) for extreme in (min, max)]
    return RunsRow(model, stdev(values) if len(values) > 1 else None, runs)
