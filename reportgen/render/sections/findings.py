"""The selection and order of findings on the page, and the variables of their templates."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from reportgen.findings.registry import Facts, Finding
from reportgen.results import Results
from reportgen.stats.attribution import Attribution, find_most_confused_class

_MIN_SEVERE_REGRESSION = 0.1
_MAX_SUMMARY_FINDINGS = 3
_MAX_MISALIGNED_MCC = 0.1  # above this, predictions cannot be misaligned with their rows


class Regression(NamedTuple):
    """A significant drop against the reference in one class or slice."""

    finding: Finding
    subgroup: Facts  # the finding's first class or slice
    magnitude: float  # as a proportion of the metric's scale

    @property
    def is_severe(self) -> bool:
        return self.magnitude >= _MIN_SEVERE_REGRESSION


@dataclass(frozen=True)
class FindingLayout:
    """The findings of the first page (`imbalance` and `summary`) and of later pages."""

    imbalance: Finding | None
    summary: list[Finding]
    additional: list[Finding]


def find_regressions(report: Results) -> list[Regression]:
    """Return the regressions of candidates that fail no gate and are not worse, largest first."""
    if not report.reference:
        return []
    rejected = {model.name for model in report.models if report.has_failed_gate(model.name)}
    rejected |= {name for name, c in report.baseline_comparisons.items() if c.overall.a_is_worse}
    regressions = []
    for finding in report.findings:
        if finding.code == "class_regression" and finding.facts["rival"] == report.reference:
            subgroup, rate = finding.facts["classes"][0], report.tested_rate
            drop = subgroup[f"rival_{rate}"] - subgroup[rate]
        elif finding.code == "slice_regression":
            subgroup = finding.facts["slices"][0]
            scale = report.metrics[subgroup["metric"]].scale
            drop = abs(subgroup["own"] - subgroup["rivals"]) / scale
        else:
            continue
        if finding.facts["model"] not in rejected:
            regressions.append(Regression(finding, subgroup, drop))
    return sorted(regressions, key=lambda regression: -regression.magnitude)


def partition_findings(
    report: Results, attribution: Attribution | None, regression: Regression | None
) -> FindingLayout:
    """Assign the findings to pages, except those that `attribution` or `regression` covers.

    Warnings come first; then findings on a candidate or, with no reference, on the top two models.
    """
    imbalance = report.get_finding("imbalance")
    excluded = (imbalance, report.get_finding("auc_disagrees"))
    findings = [f for f in report.findings if f not in excluded and not _is_covered(f, attribution)]
    if regression:
        facts = regression.finding.facts
        if len(facts.get("classes") or facts["slices"]) == 1:
            findings = [finding for finding in findings if finding is not regression.finding]
    main_models = set(report.review_order[:-1] if report.reference else report.review_order[:2])
    regressions = [regression.finding for regression in find_regressions(report)]

    def get_sort_key(finding: Finding) -> tuple[bool, bool, int]:
        models = set(_iter_nested_values(finding.facts, "model"))
        is_peripheral = bool(models) and models.isdisjoint(main_models)
        rank = regressions.index(finding) if finding in regressions else len(regressions)
        return finding.severity != "warning", is_peripheral, rank

    findings.sort(key=get_sort_key)
    summary, additional = findings[:_MAX_SUMMARY_FINDINGS], findings[_MAX_SUMMARY_FINDINGS:]
    return FindingLayout(imbalance, summary, additional)


def find_mentioned_classes(report: Results) -> list[int]:
    """Return the indices of the classes that gates and findings name, which excerpts must keep."""
    labels: list[str | None] = []
    for gate in report.gates:
        if not gate.passed:
            labels += (gate.failed_classes or [gate.metric.label])[:4]
    for finding in report.findings:
        if finding.code in ("class_regression", "never_predicted", "weak_class"):
            labels += [entry["label"] for entry in finding.facts["classes"][:3]]
    indices = {label: index for index, label in enumerate(report.classes)}
    return [indices[label] for label in dict.fromkeys(labels) if label is not None]


def build_finding_context(report: Results, finding: Finding) -> dict[str, Any]:
    """Return the template variables of `finding`: `facts`, `model_names`, `labels` and others."""
    facts = finding.facts
    context: dict[str, Any] = {
        "facts": facts,
        "model_names": _get_model_names(facts),
        "labels": list(_iter_nested_values(facts.get("classes") or facts.get("merges"), "label")),
    }
    match finding.code:
        case "answers_extracted":
            context["worst"] = max(facts["models"], key=lambda entry: entry["unmatched"])
            context["extracted_count"] = sum(entry["extracted"] for entry in facts["models"])
        case "never_predicted":
            context |= _build_never_predicted_context(facts["classes"])
        case "not_above_majority":
            context["are_below"] = all(entry["is_clearly_below"] for entry in facts["models"])
            context["diagnosis"] = _diagnose_low_accuracy(report, facts["models"][0])
        case "unknown_labels":
            context["hidden_count"] = hidden_count = facts.get("hidden_labels", 0)
            context["label_count"] = len(facts["labels"]) + hidden_count
            context["is_free_text"] = hidden_count or len(facts["labels"][0].split()) > 2
        case "unpaired":
            context["sizes"] = sorted({entry["rows"] for entry in facts["test_sets"]} - {None})
        case "weak_class":
            context |= _build_weak_class_context(report, facts["classes"])
        case "weak_slice":
            context["model_names"] = _get_model_names(facts["slices"][0])
    return context


def _build_never_predicted_context(classes: list[Facts]) -> dict[str, Any]:
    """Group the first of `classes` with the others that the same models never predict."""
    model_names = _get_model_names(classes[0])
    matching = [entry for entry in classes if _get_model_names(entry) == model_names]
    return {
        "model_names": model_names,
        "labels": [entry["label"] for entry in matching],
        "row_count": sum(entry["models"][0]["rows"] or 0 for entry in matching),
        "other_class_count": len(classes) - len(matching),
    }


def _build_weak_class_context(report: Results, classes: list[Facts]) -> dict[str, Any]:
    """Describe the first of `classes`, in the model with the lowest recall on it."""
    first, worst = classes[0], classes[0]["models"][0]
    has_row_counts = worst["rows"] and not report.test_set.weight_sum
    confused_label = None
    if not (report.binary or report.test_set.is_multilabel):
        model, index = report.model(worst["model"]), report.classes.index(first["label"])
        confused_label = report.classes[find_most_confused_class(model, index)]
    return {
        "model_names": _get_model_names(first),
        "has_any_correct": any(entry["recall"] for entry in first["models"]),
        "correct_count": round(worst["recall"] * worst["rows"]) if has_row_counts else None,
        "confused_label": confused_label,
        "do_models_differ": len({frozenset(_get_model_names(entry)) for entry in classes}) > 1,
    }


def _diagnose_low_accuracy(report: Results, facts: Facts) -> str:
    """Return the likely reason that a model is not significantly above the majority baseline."""
    if facts["accuracy"] > facts["majority_accuracy"]:
        return "chance"
    mcc = report.model(facts["model"]).get_value("mcc")
    return "constant" if mcc is None else "mistakes" if mcc > _MAX_MISALIGNED_MCC else "misaligned"


def _is_covered(finding: Finding, attribution: Attribution | None) -> bool:
    """Return whether `finding` is a regression in only the class that `attribution` names."""
    if finding.code != "class_regression" or not attribution:
        return False
    labels = [entry["label"] for entry in finding.facts["classes"]]
    is_same = finding.facts["model"] == attribution.model and labels == [attribution.labels[0]]
    return is_same and attribution.is_loss and not attribution.is_diffuse


def _get_model_names(facts: Facts) -> list[str]:
    entries = facts.get("models", ())
    return [entry if isinstance(entry, str) else entry["model"] for entry in entries]


def _iter_nested_values(node: object, key: str) -> Iterator[str]:
    """Yield every value under `key` in nested mappings and lists."""
    if isinstance(node, Mapping):
        if key in node:
            yield node[key]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _iter_nested_values(child, key)
