"""Add the keys that the JSON of an earlier release lacks, from the values that it has."""

import re
from typing import Any

import numpy as np

from reportgen.contingency.table import ContingencyTable
from reportgen.labels import normalization
from reportgen.labels.classes import BinaryClasses
from reportgen.stats.evaluation import Evaluation
from reportgen.stats.metrics.classification import CLASS_RATES
from reportgen.stats.metrics.registry import ClassificationTask
from reportgen.stats.results import compute_majority_metrics
from reportgen.task_types import normalize_metric_key

type Json = Any


def migrate_report(data: Json) -> Json:
    """Return the parsed JSON `data` in the current schema. `data` may be modified."""
    if "reportgen_version" in data:
        return data
    # The two releases that did not write their version differ in this key.
    return _migrate_from_0_2_0(data if "presentation" in data else _migrate_from_0_1_0(data))


def _migrate_from_0_2_0(data: Json) -> Json:
    for model in _list_models(data):
        model.setdefault("label_count", None)
        if comparison := model.get("against_reference") or model.get("against_leader"):
            comparison.setdefault("tested_rate", "recall")
    for record in data["inputs"]:
        record.setdefault("filtered_rows", 0)
    data.setdefault("grade_scale", data["grades"] and list(data["grades"]))
    return data | {"reportgen_version": "0.2.0"}


def _migrate_from_0_1_0(data: Json) -> Json:
    verdict, change = data["verdict"], data["change"]
    for model in _list_models(data):
        model |= {"resampling": None, "within_parent": None, "runs": []}
        if scores := model["scores"]:
            scores["curves"] = None
            scores["per_class"] = [item | {"threshold": None} for item in scores["per_class"]]
    models = {model["name"]: model for model in data["models"]}
    baseline = data["reference"] or verdict["ranking"][0]
    for name, model in models.items():
        comparison = None if name == baseline else _build_comparison(data, model, models[baseline])
        model["against_reference"] = comparison if data["reference"] else None
        model["against_leader"] = None if data["reference"] else comparison
    for gate in data["gates"]:
        metric = _parse_gated_metric(gate["rule"], data["models"][0]["metrics"])
        gate |= {"metric": metric, "failed_classes": None}
    if data["examples"]:
        data["examples"] |= {
            "broken_by": change and change["a"],
            "broken_against": change and change["b"],
            "most": 0,
            "columns": [],
            "rows": [],
        }
    verdict["withheld"] = None if verdict["leader"] else _infer_withheld_reason(data)
    positives_per_1000 = [
        item["alerts"] - item["false_alerts"] + item["missed"] for item in data["at_prevalence"]
    ]
    return data | {
        "task": "single",
        "unit": "row",
        "grouped_by": "group",
        **dict.fromkeys(("grades", "parents", "cost_matrix", "costs")),
        "positive_is_assumed": False,
        "prevalence": positives_per_1000[0] / 1000 if positives_per_1000 else None,
        "second_opinions": [],
        "pairs": [_build_pair(test, change) for test in data["comparisons"] if verdict["leader"]],
        "differences_are_adjusted": len(models) > 2,
        "majority": _compute_majority_metrics(data, models[verdict["ranking"][0]]),
        "inputs": [],
        "presentation": {
            "title": None,
            "notes": [],
            "css": "",
            "logo": None,
            "paper": "a4",
            "brief": False,
        },
    }


def _list_models(data: Json) -> list[Json]:
    """Return the report's models, followed by those of each slice."""
    return [model for parent in (data, *data["slices"]) for model in parent["models"]]


def _build_comparison(data: Json, model: Json, baseline: Json) -> Json:
    """Return `model` minus `baseline`, in the form of `against_reference`."""
    names = {model["name"], baseline["name"]}
    test = next(test for test in data["comparisons"] if {test["a"], test["b"]} == names)
    value, low, high = (test["difference"][key] for key in ("value", "low", "high"))
    if test["a"] != model["name"]:
        value, low, high = (number and -number for number in (value, high, low))

    change, rows, significant_labels = data["change"], None, set()
    if change and {change["a"], change["b"]} == names:
        if (rows := change["rows"]) and change["a"] != model["name"]:
            rows = rows | {"fixed": rows["broken"], "broken": rows["fixed"]}
        regressions = [item for item in data["findings"] if item["code"] == "class_regression"]
        significant_labels = {
            item["label"] for finding in regressions for item in finding["classes"]
        }
    classes = []
    for item, baseline_item in zip(model["per_class"], baseline["per_class"], strict=True):
        recall, baseline_recall = item["recall"]["value"], baseline_item["recall"]["value"]
        if None not in (recall, baseline_recall) and recall != baseline_recall:
            classes.append(
                {
                    "label": item["label"],
                    "recall": {"value": recall - baseline_recall, "low": None, "high": None},
                    "is_clear": item["label"] in significant_labels,
                    "fixed": None,
                    "broken": None,
                }
            )
    return {
        "difference": {"value": value, "low": low, "high": high},
        "p_value": test["p_value"],
        "luck": None,
        "rows": rows,
        "classes": classes,
    }


def _build_pair(test: Json, change: Json) -> Json:
    """Return `test` with its fixed and broken rows, which only the pair in `change` has."""
    is_change = (change["a"], change["b"]) == (test["a"], test["b"])
    rows = (change["rows"] if is_change else None) or {}
    return test | {"fixed": rows.get("fixed"), "broken": rows.get("broken")}


def _parse_gated_metric(rule: str, metric_keys: list[str]) -> str:
    """Return the key of the metric in `rule`, which has its name and class as they were typed."""
    name, colon, label = re.sub("[<>]?=[^=]*$", "", rule).partition(":")
    if not colon:
        return normalize_metric_key(name)
    candidates = [key for key in metric_keys if key.startswith(f"{normalize_metric_key(name)}:")]
    label = normalization.casefold_label(label)
    matches = (
        key for key in candidates if normalization.casefold_label(key.partition(":")[2]) == label
    )
    return next(matches, candidates[0])


def _infer_withheld_reason(data: Json) -> str:
    """Return why a report has no leader, from the classes that its models have support for."""
    masks = {
        tuple(bool(item["support"]) for item in model["per_class"]) for model in data["models"]
    }
    if len(masks) > 1:
        return "different_classes"
    return "one_class" if sum(masks.pop()) < 2 else "undefined"


def _compute_majority_metrics(data: Json, model: Json) -> dict[str, float | None]:
    """Return the majority baseline's metrics, except the cost, whose matrix was not saved."""
    if model["metrics"]["accuracy"]["value"] is None:
        return {}
    labels, binary = tuple(data["classes"]), None
    support = np.array([item["support"] for item in model["per_class"]], float)
    true_codes = np.flatnonzero(support)
    if (positive := data["positive"]) is not None:
        true_labels = [labels[code] for code in true_codes]
        others = [label for label in labels if label != positive]
        binary = BinaryClasses(
            positive, min(others, key=lambda label: label not in true_labels), False
        )
    task = ClassificationTask(labels, binary)
    table = ContingencyTable(
        labels,
        true_codes,
        {},
        np.ones(len(true_codes), int),
        support[true_codes],
        normalization="shares",
    )
    keys = [
        key
        for key in model["metrics"]
        if key in task.metrics or key.partition(":")[0] in CLASS_RATES
    ]
    return compute_majority_metrics(Evaluation(table), list(map(task.resolve_metric, keys)))
