"""The decision at the top of a report: its headline, evidence, attribution and uncertainty."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from reportgen.findings.gates import Gate
from reportgen.limits import MAX_RUNS
from reportgen.render.messages import ComparisonOutcome, Message, classify_outcome, make_message
from reportgen.render.sections import gates, summary
from reportgen.render.sections.findings import Regression, find_regressions
from reportgen.results import Results
from reportgen.stats import power
from reportgen.stats.attribution import (
    Attribution,
    attribute_difference,
    find_label_with_most_errors,
    find_most_common_error,
)
from reportgen.stats.comparison.differences import DifferenceTest

_TOLERANCE = 1e-12
# The verdicts that the "metric_change" message already implies.
_IMPLIED_VERDICTS = ("candidate_better", "candidate_worse", "candidate_close")


@dataclass(frozen=True)
class Decision:
    """The messages of the decision, and the attribution and the regression that they state."""

    status: str  # "passed" or "failed"; without gates, "worse" or ""
    headline: list[Message]
    paragraphs: list[list[Message]]
    attribution: Attribution | None
    regression: Regression | None


def build_decision(report: Results) -> Decision:
    """Select and order the messages of the decision. Gates take precedence over the verdict."""
    rules = gates.group_gates_by_rule(report)
    verdict, *evidence = _iter_verdict_messages(report)
    headline, status = verdict, "worse" if verdict.id == "candidate_worse" else ""
    if rules:
        headline = _build_gate_headline(report, verdict)
        status = "passed" if report.passed else "failed"
        evidence = _select_evidence(report, rules, verdict, evidence)

    failure = None if report.passed else rules[0].gate
    attribution = _attribute_main_difference(report, failure)
    explanation = list(_iter_explanation_messages(report, attribution, failure))
    paragraphs = [*_build_rule_paragraphs(report, rules), evidence]
    paragraphs.insert(1 if failure else len(paragraphs), explanation)  # after what it explains
    if auc_finding := report.get_finding("auc_disagrees"):
        paragraphs.append([make_message(auc_finding.code, facts=auc_finding.facts)])
    if regression := next(iter(find_regressions(report)), None):
        paragraphs.append([make_message(regression.finding.code, regression=regression)])
    paragraphs = list(filter(None, paragraphs))
    uncertainty = list(_iter_uncertainty_messages(report))
    if [message.id for message in uncertainty] == ["no_runs"]:  # too short for a paragraph
        paragraphs[-1] += uncertainty
    elif uncertainty:
        paragraphs.append(uncertainty)

    clauses = [headline]
    if regression and regression.is_severe and report.passed:
        clauses.append(make_message("regression_clause", regression=regression))
    elif auc_finding and (report.passed or auc_finding.facts["model"] == report.reference):
        clauses.append(make_message("auc_clause", facts=auc_finding.facts))
    return Decision(status, clauses, paragraphs, attribution, regression)


def _build_gate_headline(report: Results, verdict: Message) -> Message:
    """Return the headline of a report with gates."""
    sorted_gates = gates.sort_gates_for_review(report)
    names = list(dict.fromkeys(gate.model for gate in sorted_gates))
    if report.passed:
        if verdict.id in ("candidate_better", "candidate_worse"):
            return make_message(f"passed_{verdict.id}", **verdict.params)
        return make_message("all_passed", names=names)
    if len(names) > 1:
        failed = [name for name in names if report.has_failed_gate(name)]
        return make_message("some_failed", failed=failed, passed=names[len(failed) :])
    gate = sorted_gates[0]
    if gate.reason == "undefined":
        return make_message("failed_undefined", gate=gate)
    if not gate.is_max_drop:
        return make_message("failed_bound", gate=gate)
    message_id = "failed_drop" if gate.reason == "worse" else "failed_inconclusive"
    return make_message(message_id, gate=gate)


def _select_evidence(
    report: Results, rules: list[gates.RuleResult], verdict: Message, evidence: list[Message]
) -> list[Message]:
    """Return `verdict` and its `evidence`, without what the paragraphs of `rules` state."""
    displayed = (rule.gate for rule in rules[: gates.MAX_DECISION_RULES])
    covered = {gate.model for gate in displayed if gates.is_ranking_drop_gate(report, gate)}
    messages = [
        message
        for message in evidence
        if message.id != "metric_change" or message.params["test"].a not in covered
    ]
    return (
        messages if verdict.id in _IMPLIED_VERDICTS else [verdict._replace(suffix="."), *messages]
    )


def _build_rule_paragraphs(report: Results, rules: list[gates.RuleResult]) -> list[list[Message]]:
    """Return one paragraph for each of the first rules, and count the others in the last."""
    paragraphs = []
    for gate, others in rules[: gates.MAX_DECISION_RULES]:
        names_by_reason: dict[str, list[str]] = defaultdict(list)
        for other in others:
            names_by_reason[other.reason].append(other.model)
        paragraph = gates.build_gate_messages(report, gate)
        for reason, names in names_by_reason.items():
            paragraph.append(make_message("same_outcome", names=names, reason=reason))
        paragraphs.append(paragraph)
    if omitted := [rule.gate.passed for rule in rules[gates.MAX_DECISION_RULES :]]:
        passed, failed = omitted.count(True), omitted.count(False)
        paragraphs[-1].append(make_message("more_rules", passed=passed, failed=failed))
    return paragraphs


def _iter_verdict_messages(report: Results) -> Iterator[Message]:
    """Yield the headline that the report would have without gates, and then its evidence."""
    if reason := report.verdict.withheld:
        yield make_message(f"no_verdict_{reason}")
        yield make_message(f"no_verdict_{reason}_explanation")
    elif report.main_comparison is None:
        model, key = report.primary_model, report.rank_by.key
        yield make_message("single_model_value", name=model.name, value=model.get_value(key))
        majority = report.majority_metrics.get(key) if report.get_finding("imbalance") else None
        yield make_message("single_model_interval", estimate=model.metrics[key], majority=majority)
    else:
        yield from (_iter_candidate_messages if report.reference else _iter_leader_messages)(report)
        yield from _iter_secondary_metric_messages(report, report.main_comparison.overall)


def _iter_candidate_messages(report: Results) -> Iterator[Message]:
    """Yield the verdict on the candidates against the reference."""
    tests = [report.baseline_comparisons[name].overall for name in report.review_order[:-1]]
    names_by_outcome: dict[ComparisonOutcome, list[str]] = {}
    for test in tests:
        names_by_outcome.setdefault(classify_outcome(test), []).append(test.a)
    if len(tests) > 1:
        yield make_message("candidate_outcomes", names_by_outcome=names_by_outcome)
    else:
        yield make_message(f"candidate_{classify_outcome(tests[0])}", test=tests[0])
    yield make_message("metric_change", test=tests[0])
    if len(tests) > 1 and report.verdict.leader in names_by_outcome.get("better", ()):
        yield make_message("leader_significant" if report.verdict.winner else "leader_inconclusive")


def _iter_leader_messages(report: Results) -> Iterator[Message]:
    """Yield the verdict on the first-ranked model in a report without a reference."""
    tests = [pair.overall.swap_models() for pair in report.baseline_comparisons.values()]
    lead, outcome = tests[0], classify_outcome(tests[0])
    is_tie = lead.difference.value is not None and abs(lead.difference.value) < _TOLERANCE
    if report.verdict.winner:
        yield make_message("winner", names=[test.b for test in tests])
    elif names := [test.b for test in tests if classify_outcome(test) == "close"]:
        yield make_message("no_winner", names=names)
    else:
        yield make_message("tie" if is_tie else "lead_untested", test=lead)
    yield make_message("tied_value" if is_tie else f"margin_{outcome}", test=lead)
    if outcome == "close":
        yield make_message("not_equivalent", test=lead)
    if not report.verdict.winner and len(tests) > 1:
        if names := [t.b for t in report.adjusted_tests if t.a == lead.a and t.a_is_better]:
            yield make_message("eliminated_models", names=names)
        untested = [test.b for test in tests if test.p_value is None]
        if untested and lead.p_value is not None:
            yield make_message("untested_models", names=untested)


def _iter_secondary_metric_messages(report: Results, test: DifferenceTest) -> Iterator[Message]:
    """Yield the significant results that differ from `test` and that no gate or finding states."""
    covered = {
        gate.metric.key for gate in report.gates if gate.is_max_drop and gate.model == test.a
    }
    flip = report.get_finding("ranking_flips")
    flipped = flip and {flip.facts[key]["model"] for key in ("leader", "most_accurate")}
    if flipped == {test.a, test.b}:
        covered.add("accuracy")
    for outcome in ("worse", "better"):
        names = [
            secondary.metric.name
            for secondary in report.secondary_tests
            if classify_outcome(secondary) == outcome and secondary.metric.key not in covered
        ]
        if names and classify_outcome(test) != outcome:
            yield make_message("secondary_metrics", test=test, outcome=outcome, names=names)


def _attribute_main_difference(report: Results, failure: Gate | None) -> Attribution | None:
    """Attribute the drop behind `failure` or, if None, a difference that is not inconclusive."""
    if report.main_comparison is None or report.verdict.withheld:
        return None
    test = report.main_comparison.overall
    if failure:
        if not failure.is_max_drop or failure.reason != "worse":
            return None
        metric, is_loss = failure.metric, True
    elif classify_outcome(test) in ("close", "undefined") or not test.improvement.value:
        return None
    else:
        metric, is_loss = test.metric, test.improvement.value < 0
    return attribute_difference(
        report.model(test.a),
        report.model(test.b),
        metric,
        is_loss=is_loss,
        is_paired=report.is_paired,
        classes=report.classes,
        actual_class_count=len(report.actual_classes),
        cost_matrix=report.cost_matrix,
    )


def _iter_explanation_messages(
    report: Results, attribution: Attribution | None, failure: Gate | None
) -> Iterator[Message]:
    """Yield the messages that state `attribution` or, without one, the main model's errors."""
    pair, model = report.main_comparison, report.primary_model
    metric = failure.metric if failure else None
    if report.ordinal_scale and not attribution and not report.verdict.withheld:
        is_decided = pair and pair.overall.is_significant and report.rank_by.error_exponent
        if messages := list(summary.iter_ordinal_messages(report, bool(is_decided))):
            yield from messages
            return
    is_multiclass_bound = failure and not failure.is_max_drop and not report.binary
    counts = pair.paired_counts if pair else None
    message_id = "label_attribution" if report.test_set.is_multilabel else "class_attribution"
    if attribution and pair and attribution.is_diffuse:
        yield make_message("diffuse_attribution", attribution=attribution)
        if pair.is_significant[report.classes.index(attribution.labels[0])]:
            yield make_message(message_id, attribution=attribution, extent="largest")
    elif attribution:
        extent = "all" if attribution.explained_proportion > 1 - _TOLERANCE else "most"
        if metric and metric.is_class_recall:  # the failed gate already names the class
            extent = "implied"
        yield make_message(message_id, attribution=attribution, extent=extent)
    elif pair and counts and not (report.has_runs or counts.fixed or counts.broken):
        yield make_message("same_correct_rows", test=pair.overall)
    elif report.test_set.is_multilabel:
        if pair is None and not report.test_set.weight_sum:
            index, fn, fp = find_label_with_most_errors(model, report.actual_classes)
            if fn + fp:
                yield make_message("worst_label", label=report.classes[index], fn=fn, fp=fp)
    elif (pair is None or is_multiclass_bound) and (cell := find_most_common_error(model, metric)):
        yield make_message("most_common_error", name=model.name, cell=cell)


def _iter_uncertainty_messages(report: Results) -> Iterator[Message]:
    """Yield which sources of variance the intervals cover, and the sample size that is needed."""
    if report.verdict.withheld or not report.primary_model.test_set.row_count:
        return
    test = report.main_comparison.overall if report.main_comparison else None
    models = [report.model(name) for name in (test.a, test.b)] if test else [report.primary_model]
    run_counts = [len(model.runs) for model in models if model.runs]
    if resampling := next(filter(None, (model.test_set.resampling for model in models)), None):
        yield make_message("resampled", resampling=resampling, is_repeated=bool(run_counts))
        return
    if run_counts and test is None:
        values = gates.get_run_values(report.primary_model, report.rank_by.key)
        yield make_message("run_range", run_count=run_counts[0], low=min(values), high=max(values))
        return
    if test:
        yield from _iter_power_messages(report, test, run_counts)
    if not report.has_runs:
        yield make_message("no_runs")
    elif names := [name for name in report.review_order if not report.model(name).runs]:
        yield make_message("single_run_models", names=names)


def _iter_power_messages(
    report: Results, test: DifferenceTest, run_counts: list[int]
) -> Iterator[Message]:
    """Yield the dominant source of variance and, if `test` is inconclusive, the needed sample."""
    if not (variance := test.variance_components):
        return
    limit = 0.0
    if run_counts:  # without runs, an inconclusive gate's own message gives the sample size
        is_runs = power.is_run_variance_dominant(variance, run_counts)
        yield make_message("dominant_variance", is_runs=is_runs)
        limit = _find_inconclusive_limit(report, test.a)
    is_inconclusive = limit or (classify_outcome(test) == "close" and not report.gates)
    if not is_inconclusive or (effect_size := power.choose_effect_size(test, limit)) is None:
        return
    row_count = report.get_test_set_size(test.a)
    size = power.estimate_sample_size(variance, run_counts, row_count, effect_size)
    if size is None:
        yield make_message("sample_size_infeasible", effect_size=effect_size, run_count=MAX_RUNS)
    elif size.row_count is not None or size.run_count is not None:
        yield make_message("sample_size", effect_size=effect_size, size=size)


def _find_inconclusive_limit(report: Results, model: str) -> float:
    """Return the smallest inconclusive --max-drop of `model` on the ranking metric, or 0."""
    inconclusive = (g for g in report.gates if g.model == model and g.reason == "too_few_rows")
    limits = (gate.rule.bound for gate in inconclusive if gates.is_ranking_drop_gate(report, gate))
    return min(limits, default=0)
