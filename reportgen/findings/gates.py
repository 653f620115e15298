"""Evaluate the --require and --max-drop gates, and check their preconditions."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

from reportgen.contingency.dataset import EncodedDataset
from reportgen.errors import InputError, check_choice, quote_value
from reportgen.limits import MAX_INDIVIDUALLY_GATED_CLASSES
from reportgen.option_values import GateRule
from reportgen.options import Options
from reportgen.stats import rates
from reportgen.stats.comparison.models import ComparedModels, compute_rate_differences
from reportgen.stats.confusion import SPARSE_CLASS_ROWS
from reportgen.stats.estimate import Estimate
from reportgen.stats.intervals.per_class import ClassRateEstimator
from reportgen.stats.metrics.classification import CLASS_RATES, build_class_metric
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.metrics.registry import SCORE_METRICS, resolve_metric_key

type GateReason = Literal["worse", "undefined", "too_few_rows", "met"]  # most severe first

_ALL_CLASSES = "*"
_TOLERANCE = 1e-12  # a mean of exactly 0.9 may be computed one ulp lower
_MAX_ASSUMED_PREVALENCE = 0.25


@dataclass(frozen=True)
class Gate:
    """The result of one rule for one model. For `RATE:*`, it is that of the worst class."""

    rule: GateRule
    metric: Metric
    model: str
    reason: GateReason
    estimate: Estimate  # the metric or, for --max-drop, its improvement over the reference
    failed_classes: tuple[str, ...] | None = None  # worst first; None unless the rule is `RATE:*`

    @property
    def passed(self) -> bool:
        return self.reason == "met"

    @property
    def is_max_drop(self) -> bool:
        return self.rule.is_max_drop

    @property
    def oriented_value(self) -> float:
        """The estimate's value, negated for `<=` so that higher is further from failing."""
        return (self.estimate.value or 0) * (-1 if self.rule.operator == "<=" else 1)

    @property
    def severity_rank(self) -> int:
        """The index of `reason` in GateReason, where 0 is the most severe."""
        return get_args(GateReason.__value__).index(self.reason)


def evaluate_gates(
    compared: ComparedModels, rules: tuple[GateRule, ...], reference: str | None
) -> list[Gate]:
    """Return the result of each of `rules` for each model except `reference`.

    All gates must pass, so the intervals are not adjusted for multiple comparisons. Raise
    InputError if a rule cannot be evaluated, or can have only one outcome.
    """
    models = [model for model in compared.evaluation_by_model if model != reference]
    if rules and not models:
        raise InputError(
            "Gates apply to every model but the reference, and there is no other model."
        )
    gates = []
    for rule in rules:
        metrics = _resolve_metrics(compared, rule)
        _check_bound(rule, metrics[0])
        if rule.is_max_drop and not compared.has_same_classes:
            raise InputError(
                "--max-drop cannot compare models whose test sets have different classes."
            )
        baseline = reference if rule.is_max_drop else None
        for model in models:
            estimates = _estimate_metrics(compared, metrics, model, baseline)
            gates.append(_evaluate_rule(compared, rule, model, estimates))
    return gates


def check_assumed_positive(dataset: EncodedDataset, options: Options) -> None:
    """Raise InputError if an option depends on an assumed positive class that is not rare.

    The assumption is the rarer class, which is evidence only below a quarter of the samples.
    """
    binary, option = dataset.binary, next(_iter_dependent_options(options), None)
    if not (binary and binary.is_assumed and option):
        return
    prevalence = max(
        table.class_row_counts[table.label_to_index[binary.positive]] / table.row_counts.sum()
        if table.normalization == "rows"
        else table.support[table.label_to_index[binary.positive]] / table.grand_total
        for table in dataset.tables
    )
    if prevalence >= _MAX_ASSUMED_PREVALENCE:
        raise InputError(
            f"{option} depends on which class is positive, and neither is rare enough to assume: "
            f"{quote_value(binary.positive)} has {prevalence:.0%} of the samples. Pass --positive "
            f"{quote_value(binary.positive)} or --positive {quote_value(binary.negative)}."
        )


def _resolve_metrics(compared: ComparedModels, rule: GateRule) -> list[Metric]:
    """Return the metric of `rule` or, for `RATE:*`, that rate for each class."""
    task, (name, _, label) = compared.task, rule.metric.partition(":")
    if label.strip() != _ALL_CLASSES or _ALL_CLASSES in task.actual_classes:
        return [task.resolve_metric(rule.metric)]
    check_choice("per-class metric", rate := resolve_metric_key(name), CLASS_RATES)
    is_vectorized = CLASS_RATES[rate].is_class_recall
    if not is_vectorized and len(task.actual_classes) > MAX_INDIVIDUALLY_GATED_CLASSES:
        raise InputError(
            f"{quote_value(rule)}: with over {MAX_INDIVIDUALLY_GATED_CLASSES:,} classes, only "
            "recall can be gated over every class."
        )
    return [build_class_metric(rate, label, task.binary) for label in task.actual_classes]


def _check_bound(rule: GateRule, metric: Metric) -> None:
    """Raise InputError if, given the range of `metric`, `rule` always passes or always fails."""
    bound, low, high = rule.bound, metric.min_value, metric.max_value
    is_too_large = bound > high or (rule.is_max_drop and bound == high)
    if rule.operator == ">=":
        never_passes, never_fails = bound > high, bound <= low
    elif rule.operator == "<=":
        never_passes, never_fails = bound < low, bound >= high
    else:
        never_passes, never_fails = False, is_too_large
    if not (never_passes or never_fails):
        return
    prefix = f"{quote_value(rule)} could never {'pass' if never_passes else 'fail'}"
    if is_too_large and high == 1 and not metric.has_unit:
        unit = "%"
        if rule.is_max_drop:
            unit = " point" if bound == 1 else " points"
        raise InputError(
            f"{prefix}. Values are fractions, so write {bound / 100:g} for {bound:g}{unit}."
        )
    upper_end = "up" if math.isinf(high) else f"to {high:g}"
    raise InputError(f"{prefix}: {metric.name} runs from {low:g} {upper_end}.")


def _estimate_metrics(
    compared: ComparedModels, metrics: list[Metric], model: str, baseline: str | None
) -> dict[Metric, Estimate]:
    """Return `model`'s estimate of each of `metrics`, or of its improvement over `baseline`."""
    evaluation = compared.evaluation_by_model[model]
    if len(metrics) > 1 and metrics[0].is_class_recall:  # vectorized over the classes
        if baseline:
            recalls = compute_rate_differences(compared, model, baseline)[0]
        else:
            recalls = ClassRateEstimator(evaluation, model).estimate_rate(rates.recall)
        indices = evaluation.table.label_to_index
        return {metric: recalls[indices[str(metric.label)]] for metric in metrics}
    if baseline:
        return {m: compared.compare_pairs(m, [(model, baseline)])[0].improvement for m in metrics}
    return {metric: evaluation.measure(model, metric).to_estimate() for metric in metrics}


def _evaluate_rule(
    compared: ComparedModels, rule: GateRule, model: str, estimates: Mapping[Metric, Estimate]
) -> Gate:
    """Return the gate for the worst of `estimates`, with `failed_classes` if there are several."""
    evaluate = _evaluate_max_drop if rule.is_max_drop else _evaluate_requirement
    gates = []
    for metric, estimate in estimates.items():
        if rule.is_max_drop and estimate.value is not None and estimate.low is None:
            raise _make_no_interval_error(compared, metric)
        gates.append(Gate(rule, metric.info, model, evaluate(estimate, rule), estimate))
    if len(gates) == 1:
        return gates[0]
    gates.sort(key=_make_worst_first_key)
    failed_classes = tuple(str(gate.metric.label) for gate in gates if not gate.passed)
    return replace(gates[0], failed_classes=failed_classes)


def _make_worst_first_key(gate: Gate) -> tuple[int, float]:
    """Return a sort key by severity, then value. A drop not proven worse uses its lower bound."""
    if gate.is_max_drop and gate.reason != "worse":
        return gate.severity_rank, gate.estimate.low or 0
    return gate.severity_rank, gate.oriented_value


def _evaluate_requirement(estimate: Estimate, rule: GateRule) -> GateReason:
    """Pass or fail on the point estimate. The interval only selects the reason for a failure."""
    sign = 1 if rule.operator == ">=" else -1

    def meets_bound(value: float | None) -> bool:
        return value is not None and sign * (value - rule.bound) >= -_TOLERANCE

    if estimate.value is None:
        return "undefined"
    if meets_bound(estimate.value):
        return "met"
    return "too_few_rows" if meets_bound(estimate.low) or meets_bound(estimate.high) else "worse"


def _evaluate_max_drop(improvement: Estimate, rule: GateRule) -> GateReason:
    """Pass only if the interval of `improvement` excludes a drop larger than `rule.bound`."""
    if improvement.low is None or improvement.high is None:
        return "undefined"
    if improvement.low >= -rule.bound - _TOLERANCE:
        return "met"
    return "worse" if improvement.high < 0 else "too_few_rows"


def _make_no_interval_error(compared: ComparedModels, metric: Metric) -> InputError:
    message = f"--max-drop needs an interval, and {metric.key} has none here. Use --require"
    if any(evaluation.is_too_sparse_for(metric) for evaluation in compared.evaluations):
        task_type = compared.task.task_type
        message += f", or {task_type.sparse_ranking_metric}: "
        message += f"many {task_type.terminology.labels} have under {SPARSE_CLASS_ROWS} rows"
    return InputError(f"{message}.")


def _iter_dependent_options(options: Options) -> Iterator[str]:
    """Yield the command-line form of each set option that depends on the positive class."""
    metric_names = {
        "--rank-by": [options.rank_by or ""],
        "--require": [rule.metric for rule in options.require],
        "--max-drop": [rule.metric for rule in options.max_drop],
    }
    keys = [m.key for m in (*CLASS_RATES.values(), *SCORE_METRICS) if m.needs_positive_class]
    for option, names in metric_names.items():
        for name in names:
            if ":" not in name and (key := resolve_metric_key(name, SCORE_METRICS)) in keys:
                yield f"{option} {key}"
    if options.cost_fp is not None:
        yield "--cost-fp"
    if options.prevalence:
        yield "--prevalence"
    if options.threshold:
        yield "--threshold"
