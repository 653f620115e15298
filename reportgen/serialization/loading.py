"""Validate a saved JSON report against `schema`, and convert it to results."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from reportgen import option_values, task_types
from reportgen.contingency.table import Floats, Normalization
from reportgen.errors import InputError
from reportgen.examples import ConfusionExamples, ExampleRow, Examples, LabelOrLabelSet
from reportgen.findings.gates import Gate
from reportgen.findings.registry import FINDING_CODES, Finding, get_facts_type
from reportgen.findings.verdict import Verdict
from reportgen.labels.classes import BinaryClasses
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.labels.normalization import NO_LABEL
from reportgen.labels.ordinal_scale import OrdinalScale
from reportgen.presentation import Presentation
from reportgen.provenance import ColumnUse, InputRecord, SkippedRows
from reportgen.results import Results
from reportgen.serialization import schema
from reportgen.serialization.migrations import migrate_report
from reportgen.stats.comparison.differences import DifferenceTest, VarianceComponents
from reportgen.stats.comparison.models import ModelComparison, PairedCounts, PairwiseResult
from reportgen.stats.confusion import ConfusionMatrix, PrevalenceProjection
from reportgen.stats.estimate import Estimate, EstimateArray
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.metrics.registry import ClassificationTask
from reportgen.stats.rates import ClassCounts
from reportgen.stats.results import ModelResult, RunResult, TestSetSummary
from reportgen.stats.scores.evaluation import Calibration, ClassScore, ScoreCurves, ScoreResult
from reportgen.stats.scores.thresholds import Curve, MinCostThreshold, ThresholdCurve
from reportgen.stats.slices.comparison import SliceResult
from reportgen.task_types import TaskType

_EMBEDDED_IMAGE = re.compile(r"data:image/(png|jpeg|svg\+xml);base64,[\w+/=]*")
_UNDEFINED: schema.EstimateJson = {"value": None, "low": None, "high": None}


def load_report(path: Path) -> Results:
    """Return the results that any release saved at `path`. Raise `InputError` if it is damaged."""
    try:
        data = json.loads(path.read_bytes())
        if data["schema_version"] != schema.SCHEMA_VERSION:
            raise InputError(
                f"{path} has schema_version {data['schema_version']}, and this reportgen reads "
                f"{schema.SCHEMA_VERSION}. Upgrade it."
            )
        data = migrate_report(data)
        _validate(data, schema.ReportJson)
        _check_references(data)
        return _load_results(data)
    except InputError:
        raise
    except KeyError as error:
        problem = f"{error} is missing or unknown"
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        StopIteration,
        RecursionError,
    ) as error:
        problem = str(error)
    raise InputError(
        f"{path} is a saved report, but it is damaged ({problem}). Write it again from the "
        "predictions."
    )


def _validate(data: object, json_type: type, *parent_keys: str) -> None:
    """Raise `ValueError` with the path of the first value in `data` that breaks `json_type`."""
    try:
        _build_validator(json_type).validate_python([data])
    except ValidationError as error:
        first_error = error.errors()[0]
        path = ".".join(map(str, (*parent_keys, *first_error["loc"][1:])))
        raise ValueError(f"{path}: {first_error['msg']}") from None


@cache
def _build_validator(json_type: Any) -> TypeAdapter[Any]:
    """Return a validator for a list of `json_type`: pydantic takes no config for a TypedDict."""
    return TypeAdapter(list[json_type], config=ConfigDict(strict=True, allow_inf_nan=False))


def _check_references(data: schema.ReportJson) -> None:
    """Raise `ValueError` if `data` refers to a model or a class that it does not have."""
    names, verdict = [model["name"] for model in data["models"]], data["verdict"]
    references = {data["reference"], verdict["leader"], verdict["winner"]} - {None}
    references.update(gate["model"] for gate in data["gates"])
    for test in (*data["comparisons"], *data["pairs"], *data["second_opinions"]):
        references |= {test["a"], test["b"]}
    if sorted(verdict["ranking"]) != sorted(names) or not references <= set(names):
        raise ValueError("it names other models than those under 'models'")
    labels = {*data["classes"], NO_LABEL}
    for row in data["examples"]["rows"] if data["examples"] else ():
        for value in (row["actual"], *row["predicted"].values()):
            if not labels.issuperset([value] if isinstance(value, str) else value):
                raise ValueError(f"an example has the unknown label {value!r}")


def _load_results(data: schema.ReportJson) -> Results:
    task_type = _load_task_type(data)
    classes = (*data["classes"], *([NO_LABEL] if task_type == task_types.MULTILABEL else []))
    findings = tuple(
        _load_finding(item) for item in data["findings"] if item["code"] in FINDING_CODES
    )
    normalizations: dict[str, Normalization] = {
        name: "recalls" if finding.facts["row_normalized"] else "shares"
        for finding in findings
        if finding.code == "shares_only"
        for name in finding.facts["models"]
    }
    models = tuple(
        _load_model(model, task_type, normalizations.get(model["name"], "rows"))
        for model in data["models"]
    )
    true_labels = {classes[index] for model in models for index in model.test_set.actual_classes}
    binary = None
    if (positive := data["positive"]) is not None:
        binary = BinaryClasses(positive, min(true_labels - {positive}), data["positive_is_assumed"])
    scale = (
        OrdinalScale(data["grades"], tuple(data["grade_scale"] or ())) if data["grades"] else None
    )
    cost_matrix = _load_cost_matrix(data["cost_matrix"]) if data["cost_matrix"] else None
    # 0.1.0 saved the cost metric without its matrix, and a task has that metric only with one.
    unknown_costs = CostMatrix((), (), np.array([[math.inf]]))
    task = ClassificationTask(
        true_labels,
        binary,
        cost_matrix or unknown_costs,
        True,
        str,
        task_type,
        scale,
        data["parents"],
    )
    metrics = {key: task.resolve_metric(key).info for key in data["models"][0]["metrics"]}
    rank_by, verdict = metrics[data["rank_by"]], data["verdict"]
    baseline = data["reference"] or verdict["ranking"][0]
    comparisons = {
        model["name"]: _load_model_comparison(model, baseline, rank_by, classes)
        for model in data["models"]
        if model["name"] != baseline
    }
    return Results(
        classes=classes,
        task_type=task_type,
        binary=binary,
        ordinal_scale=scale,
        parents=data["parents"],
        cost_matrix=cost_matrix,
        is_paired=data["paired"],
        reference=data["reference"],
        metrics=metrics,
        rank_by=rank_by,
        binary_costs=(data["costs"]["fp"], data["costs"]["fn"]) if data["costs"] else None,
        prevalence=data["prevalence"],
        models=models,
        majority_metrics=data["majority"],
        verdict=Verdict(
            verdict["leader"], verdict["winner"], tuple(verdict["ranking"]), verdict["withheld"]
        ),
        adjusted_tests=tuple(_load_difference(test, metrics) for test in data["comparisons"]),
        pairwise_results=tuple(
            PairwiseResult(_load_difference(pair, metrics), pair["fixed"], pair["broken"])
            for pair in data["pairs"]
        ),
        baseline_comparisons={
            name: comparisons[name] for name in verdict["ranking"] if name != baseline
        },
        are_comparisons_adjusted=data["differences_are_adjusted"],
        secondary_tests=tuple(_load_difference(test, metrics) for test in data["second_opinions"]),
        prevalence_projections={
            counts["model"]: PrevalenceProjection(
                counts["alerts"], counts["false_alerts"], counts["missed"], counts["precision"]
            )
            for counts in data["at_prevalence"]
        },
        slices=tuple(_load_slice(item, task_type) for item in data["slices"]),
        findings=findings,
        gates=tuple(_load_gate(gate, task) for gate in data["gates"]),
        examples=_load_examples(data["examples"]) if data["examples"] else None,
        inputs=tuple(map(_load_input, data["inputs"])),
        presentation=_load_presentation(data["presentation"]),
    )


def _load_task_type(data: schema.ReportJson) -> TaskType:
    unit = data["unit"]
    task_type = task_types.MASKS if unit == "pixel" else task_types.TASK_TYPES_BY_NAME[data["task"]]
    terminology = task_type.terminology._replace(
        row=unit, rows=f"{unit}s", group=data["grouped_by"]
    )
    return replace(task_type, terminology=terminology)


def _load_cost_matrix(rows: Mapping[str, Mapping[str, float]]) -> CostMatrix:
    predicted = tuple(next(iter(rows.values())))
    matrix = np.array([[row[label] for label in predicted] for row in rows.values()], np.float64)
    return CostMatrix(tuple(rows), predicted, matrix)


def _load_columns(*columns: Sequence[float | None]) -> Floats:
    """Return one array row per column, with NaN for None. Raise if their lengths differ."""
    return np.array(columns, np.float64)


def _load_estimate(data: schema.EstimateJson) -> Estimate:
    if (data["low"] is None) != (data["high"] is None):
        raise ValueError("an interval has only one bound")
    return Estimate(data["value"], data["low"], data["high"])


def _load_estimates(items: Sequence[schema.EstimateJson]) -> EstimateArray:
    rows = [(item["value"], item["low"], item["high"]) for item in items]
    return EstimateArray(*_load_columns(*zip(*rows, strict=True)))


def _load_metrics(data: Mapping[str, schema.EstimateJson]) -> dict[str, Estimate]:
    return {key: _load_estimate(estimate) for key, estimate in data.items()}


def _load_slice(data: schema.SliceJson, task_type: TaskType) -> SliceResult:
    models = tuple(_load_model(model, task_type, "rows") for model in data["models"])
    return SliceResult(data["column"], data["value"], models, tuple(data["weak_for"]))


def _load_model(
    data: schema.SliceModelJson, task_type: TaskType, normalization: Normalization
) -> ModelResult:
    classes, margins = cast(list[dict[str, Any]], data["per_class"]), None
    if is_multilabel := task_type == task_types.MULTILABEL:
        counts = [item["counts"] for item in classes]
        tp, fn, fp = _load_columns(
            *([*(item[key] for item in counts), 0] for key in ("tp", "fn", "fp"))
        )
        margins = ClassCounts(tp, tp + fn, tp + fp, sum(counts[0].values()))
        rates = dict.fromkeys(task_type.class_rates, _UNDEFINED)
        classes = [*classes, {"label": NO_LABEL, "support": 0, **rates}]
    labels = tuple(item["label"] for item in classes)
    indices, cells = {label: index for index, label in enumerate(labels)}, data["confusion"]
    support = np.array([item["support"] for item in classes], np.float64)
    return ModelResult(
        data["name"],
        TestSetSummary(
            labels=labels,
            normalization=normalization,
            row_count=data["rows"],
            weight_sum=data["weight"],
            group_count=data["groups"],
            support=support,
            class_row_counts=support,
            resampling=data["resampling"],
            is_multilabel=is_multilabel,
            label_count=data["label_count"],
        ),
        _load_metrics(data["metrics"]),
        {key: _load_estimates([item[key] for item in classes]) for key in task_type.class_rates},
        ConfusionMatrix(
            labels,
            np.array([indices[cell["actual"]] for cell in cells], np.intp),
            np.array([indices[cell["predicted"]] for cell in cells], np.intp),
            np.array([cell["count"] for cell in cells], np.float64),
            margins,
        ),
        _load_scores(data["scores"]) if data["scores"] else None,
        tuple(RunResult(run["name"], _load_metrics(run["metrics"])) for run in data["runs"]),
    )


def _load_scores(data: schema.ScoresJson) -> ScoreResult:
    classes = tuple(
        ClassScore(item["label"], item["roc_auc"], item["average_precision"], item["threshold"])
        for item in data["per_class"]
    )
    min_cost = None
    if best := data["cheapest"]:
        min_cost = MinCostThreshold(
            best["threshold"], best["cost"], best["precision"], best["recall"]
        )
    curves = _load_curves(data["curves"]) if data["curves"] else None
    return ScoreResult(classes, data["threshold"], min_cost, data["calibration_gap"], curves)


def _load_curves(data: schema.CurvesJson) -> ScoreCurves:
    roc, precision_recall = (
        Curve(*_load_columns(curve["x"], curve["y"]))
        for curve in (data["roc"], data["precision_recall"])
    )
    calibration = threshold_counts = None
    if bins := data["calibration"]:
        predicted, observed, proportion, flags, row_counts = _load_columns(
            bins["predicted"], bins["observed"], bins["share"], bins["is_clearly_off"], bins["rows"]
        )
        calibration = Calibration(predicted, observed, proportion, flags.astype(bool), row_counts)
    if counts := data["by_threshold"]:
        threshold_counts = ThresholdCurve(
            *_load_columns(counts["thresholds"], counts["tp"], counts["fp"])
        )
    return ScoreCurves(roc, precision_recall, calibration, threshold_counts)


def _load_difference(data: schema.DifferenceJson, metrics: Mapping[str, Metric]) -> DifferenceTest:
    difference = _load_estimate(data["difference"])
    return DifferenceTest(
        data["a"], data["b"], metrics[data["metric"]], difference, data["p_value"]
    )


def _load_model_comparison(
    model: schema.ModelJson, baseline: str, metric: Metric, labels: Sequence[str]
) -> ModelComparison:
    """Return the comparison of `model` with `baseline`, with NaN for classes that it omits."""
    if not (data := model["against_reference"] or model["against_leader"]):
        raise ValueError(f"{model['name']!r} has no comparison with {baseline!r}")
    changes = {item["label"]: item for item in data["classes"]}
    no_change = schema.ClassChangeJson(
        label="", recall=_UNDEFINED, f1=_UNDEFINED, is_clear=False, fixed=None, broken=None
    )
    classes = [changes.get(label, no_change) for label in labels]
    variance = paired_counts = None
    if components := data["luck"]:
        variance = VarianceComponents(components["rows"], components["runs"], components["either"])
    if rows := data["rows"]:
        paired_counts = PairedCounts(
            rows["both"], rows["fixed"], rows["broken"], rows["neither"], rows["mcnemar_p"]
        )
    difference = _load_estimate(data["difference"])
    return ModelComparison(
        DifferenceTest(model["name"], baseline, metric, difference, data["p_value"], variance),
        paired_counts,
        _load_estimates([item["recall"] for item in classes]),
        np.array([item["is_clear"] for item in classes]),
        np.array([item["fixed"] for item in classes], np.float64),
        np.array([item["broken"] for item in classes], np.float64),
        _load_estimates([item["f1"] for item in classes]) if data["tested_rate"] == "f1" else None,
    )


def _load_finding(data: schema.FindingJson) -> Finding:
    facts = {key: value for key, value in data.items() if key not in ("code", "severity")}
    _validate(facts, get_facts_type(data["code"]), "findings", data["code"])
    return Finding(data["code"], data["severity"], facts)


def _load_gate(data: schema.GateJson, task: ClassificationTask) -> Gate:
    is_bound = re.search("[<>]=[^=]*$", data["rule"])
    rule = (option_values.parse_require_rule if is_bound else option_values.parse_max_drop_rule)(
        data["rule"]
    )
    metric, estimate = task.resolve_metric(data["metric"]).info, _load_estimate(data["estimate"])
    failed_classes = None if data["failed_classes"] is None else tuple(data["failed_classes"])
    return Gate(rule, metric, data["model"], data["reason"], estimate, failed_classes)


def _load_examples(data: schema.ExamplesJson) -> Examples:
    def load_labels(labels: schema.LabelsJson) -> LabelOrLabelSet:
        return labels if isinstance(labels, str) else tuple(labels)

    def load_row(row: schema.ExampleRowJson) -> ExampleRow:
        predicted = {name: load_labels(labels) for name, labels in row["predicted"].items()}
        image, actual = _validate_image_url(row["image"]), load_labels(row["actual"])
        return ExampleRow(row["id"], tuple(row["values"]), image, actual, predicted)

    return Examples(
        confusions=tuple(
            ConfusionExamples(cell["model"], cell["actual"], cell["predicted"], tuple(cell["ids"]))
            for cell in data["confusions"]
        ),
        broken=tuple(data["broken"]),
        broken_by=data["broken_by"],
        broken_against=data["broken_against"],
        max_rows_per_cell=data["most"],
        columns=tuple(data["columns"]),
        rows=tuple(map(load_row, data["rows"])),
    )


def _load_input(data: schema.InputJson) -> InputRecord:
    return InputRecord(
        name=data["name"],
        rows=data["rows"],
        sha256=data["sha256"],
        sheet=data["sheet"],
        encoding=data["encoding"],
        matrix_rows=data["matrix_rows"],
        skipped_rows=tuple(
            SkippedRows(rows["first"], rows["last"], rows["kind"], rows["part"])
            for rows in data["skipped_rows"]
        ),
        filtered_rows=data["filtered_rows"],
        columns=tuple(
            ColumnUse(use["role"], tuple(use["names"]), use["reason"], use["model"])
            for use in data["columns"]
        ),
        runs=tuple(data["runs"]),
        paired_by=data["paired_by"],
        unused_columns=data["unused_columns"],
    )


def _load_presentation(data: schema.PresentationJson) -> Presentation:
    option_values.make_choice_parser("a4", "letter")(data["paper"])
    logo, notes = _validate_image_url(data["logo"]), tuple(data["notes"])
    return Presentation(data["title"], notes, data["css"], logo, data["paper"], data["brief"])


def _validate_image_url(url: str | None) -> str | None:
    """Return `url`, or raise unless it is embedded. The page includes it unescaped."""
    if url and not _EMBEDDED_IMAGE.fullmatch(url):
        raise ValueError("an image is not embedded")
    return url
