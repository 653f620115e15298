"""Convert results to the JSON of `schema`."""

import copy
import io
import json
import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from reportgen.contingency.table import Floats
from reportgen.examples import Examples, LabelOrLabelSet
from reportgen.findings.gates import Gate
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.provenance import InputRecord
from reportgen.results import Results, select_main_comparison
from reportgen.serialization import schema
from reportgen.stats.comparison.differences import DifferenceTest
from reportgen.stats.comparison.models import ModelComparison, PairedCounts
from reportgen.stats.estimate import Estimate, EstimateArray
from reportgen.stats.results import ModelResult
from reportgen.stats.scores.evaluation import ScoreCurves, ScoreResult
from reportgen.stats.slices.comparison import SliceResult
from reportgen.version import VERSION


def to_json(results: Results) -> bytes:
    """Return `results` as UTF-8 JSON.

    Slices are encoded one at a time, since their dictionaries are far larger than their text.
    """
    buffer = io.BytesIO()
    buffer.write(_encode(_dump_without_slices(results)).removesuffix(b"]}"))
    for index, slice_result in enumerate(results.slices):
        buffer.write(b", " if index else b"")
        buffer.write(_encode(_dump_slice(slice_result)))
    buffer.write(b"]}\n")
    return buffer.getvalue()


def to_dict(results: Results) -> dict[str, Any]:
    """Return the JSON of `results` as Python objects."""
    return {**_dump_without_slices(results), "slices": list(map(_dump_slice, results.slices))}


def dump_classes(model: ModelResult) -> list[dict[str, Any]]:
    """Return the label, support and rates of each of the model's classes."""
    columns: dict[str, Any] = {
        "label": model.test_set.class_labels,
        "support": _dump_counts(model, model.test_set.support),
        **{key: _dump_estimates(estimates) for key, estimates in model.per_class.items()},
    }
    if model.test_set.is_multilabel:
        counts = (
            _dump_counts(model, values) for values in model.confusion.class_counts.binary_counts
        )
        columns["counts"] = [
            {"tp": tp, "fn": fn, "fp": fp, "tn": tn} for tp, fn, fp, tn in zip(*counts, strict=True)
        ]
    rows = zip(*columns.values(), strict=False)  # the labels lack a multi-label task's NO_LABEL
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _encode(data: Mapping[str, object]) -> bytes:
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, check_circular=False)
    return text.encode(errors="backslashreplace")


def _dump_without_slices(results: Results) -> schema.ReportJson:
    """Return the report with an empty list under its last key, `slices`."""
    verdict, presentation, grades = results.verdict, results.presentation, results.ordinal_scale
    comparisons = {
        name: _dump_model_comparison(comparison, results.classes)
        for name, comparison in results.baseline_comparisons.items()
    }
    has_reference = results.reference is not None
    return {
        "schema_version": schema.SCHEMA_VERSION,
        "reportgen_version": VERSION,
        "task": results.task_type.name,
        "unit": results.task_type.terminology.row,
        "grouped_by": results.task_type.terminology.group,
        "classes": list(results.test_set.class_labels),
        "grades": dict(grades.positions) if grades else None,
        "grade_scale": list(grades.scale_labels) if grades else None,
        "parents": dict(results.parents) if results.parents else None,
        "positive": results.binary.positive if results.binary else None,
        "positive_is_assumed": bool(results.binary and results.binary.is_assumed),
        "paired": results.is_paired,
        "rank_by": results.rank_by.key,
        "reference": results.reference,
        "costs": {"fp": results.binary_costs[0], "fn": results.binary_costs[1]}
        if results.binary_costs
        else None,
        "cost_matrix": _dump_cost_matrix(results.cost_matrix) if results.cost_matrix else None,
        "prevalence": results.prevalence,
        "verdict": {
            "leader": verdict.leader,
            "winner": verdict.winner,
            "ranking": list(verdict.ranking),
            "withheld": verdict.withheld,
        },
        "gates": list(map(_dump_gate, results.gates)),
        "findings": [
            cast(
                schema.FindingJson,
                {
                    "code": finding.code,
                    "severity": finding.severity,
                    **copy.deepcopy(finding.facts),
                },
            )
            for finding in results.findings
        ],
        "comparisons": list(map(_dump_difference, results.adjusted_tests)),
        "pairs": [
            {**_dump_difference(pair.overall), "fixed": pair.fixed, "broken": pair.broken}
            for pair in results.pairwise_results
        ],
        "second_opinions": list(map(_dump_difference, results.secondary_tests)),
        "differences_are_adjusted": results.are_comparisons_adjusted,
        "change": _dump_change(results),
        "majority": dict(results.majority_metrics),
        "at_prevalence": [
            {
                "model": name,
                "alerts": counts.alerts,
                "false_alerts": counts.false_alerts,
                "missed": counts.missed,
                "precision": counts.precision,
            }
            for name, counts in results.prevalence_projections.items()
        ],
        "examples": _dump_examples(results.examples) if results.examples else None,
        "inputs": list(map(_dump_input, results.inputs)),
        "presentation": {
            "title": presentation.title,
            "notes": list(presentation.notes),
            "css": presentation.css,
            "logo": presentation.logo,
            "paper": presentation.paper,
            "brief": presentation.brief,
        },
        "models": [
            {
                **_dump_model(model),
                "against_reference": comparisons.get(model.name) if has_reference else None,
                "against_leader": None if has_reference else comparisons.get(model.name),
            }
            for model in results.models
        ],
        "slices": [],
    }


def _dump_slice(result: SliceResult) -> schema.SliceJson:
    return {
        "column": result.column,
        "value": result.value,
        "weak_for": list(result.weak_models),
        "models": list(map(_dump_model, result.models)),
    }


def _dump_model(model: ModelResult) -> schema.SliceModelJson:
    test_set, matrix = model.test_set, model.confusion
    labels, counts = test_set.labels, _dump_counts(model, matrix.count)
    cells = zip(matrix.actual.tolist(), matrix.predicted.tolist(), counts, strict=True)
    return {
        "name": model.name,
        "rows": test_set.row_count,
        "weight": test_set.weight_sum,
        "groups": test_set.group_count,
        "label_count": test_set.label_count,
        "resampling": test_set.resampling,
        "metrics": _dump_metrics(model.metrics),
        "within_parent": model.within_parent_rate,
        "runs": [{"name": run.name, "metrics": _dump_metrics(run.metrics)} for run in model.runs],
        "scores": _dump_scores(model.scores) if model.scores else None,
        "per_class": cast(list[schema.ClassJson], dump_classes(model)),
        "confusion": [
            {"actual": labels[actual], "predicted": labels[predicted], "count": count}
            for actual, predicted, count in cells
            if count
        ],
    }


def _dump_counts(model: ModelResult, counts: Floats) -> list[float]:
    """Return `counts` as integers, unless they are weights, proportions or means over runs."""
    are_row_counts = model.test_set.row_count is not None and model.test_set.weight_sum is None
    are_integers = are_row_counts and not (counts % 1).any()
    values: list[float] = (counts.astype(int) if are_integers else counts).tolist()
    return values


def _dump_floats(values: Floats) -> schema.FloatsJson:
    return [None if math.isnan(value) else value for value in values.tolist()]


def _dump_estimate(estimate: Estimate) -> schema.EstimateJson:
    return {"value": estimate.value, "low": estimate.low, "high": estimate.high}


def _dump_estimates(estimates: EstimateArray) -> list[schema.EstimateJson]:
    """Return one estimate per class, with no interval where its value or either bound is NaN."""
    values = np.array([estimates.value, estimates.low, estimates.high])
    is_missing = np.isnan(values)
    is_missing[1:] = is_missing.any(axis=0)
    rows = zip(*np.where(is_missing, np.array(None), values).tolist(), strict=True)
    return [{"value": value, "low": low, "high": high} for value, low, high in rows]


def _dump_metrics(metrics: Mapping[str, Estimate]) -> dict[str, schema.EstimateJson]:
    return {key: _dump_estimate(estimate) for key, estimate in metrics.items()}


def _dump_scores(scores: ScoreResult) -> schema.ScoresJson:
    best = scores.min_cost_threshold
    return {
        "threshold": scores.threshold,
        "cheapest": {
            "threshold": best.threshold,
            "cost": best.cost,
            "precision": best.precision,
            "recall": best.recall,
        }
        if best
        else None,
        "calibration_gap": scores.calibration_error,
        "curves": _dump_curves(scores.curves) if scores.curves else None,
        "per_class": [
            {
                "label": score.label,
                "roc_auc": score.roc_auc,
                "average_precision": score.average_precision,
                "threshold": score.threshold,
            }
            for score in scores.class_scores
        ],
    }


def _dump_curves(curves: ScoreCurves) -> schema.CurvesJson:
    roc, precision_recall = curves.roc, curves.precision_recall
    data: schema.CurvesJson = {
        "roc": {"x": _dump_floats(roc.x), "y": _dump_floats(roc.y)},
        "precision_recall": {
            "x": _dump_floats(precision_recall.x),
            "y": _dump_floats(precision_recall.y),
        },
        "calibration": None,
        "by_threshold": None,
    }
    if bins := curves.calibration:
        data["calibration"] = {
            "predicted": _dump_floats(bins.predicted),
            "observed": _dump_floats(bins.observed),
            "share": _dump_floats(bins.proportion),
            "is_clearly_off": bins.is_miscalibrated.tolist(),
            "rows": _dump_floats(bins.row_counts),
        }
    if counts := curves.threshold_curve:
        data["by_threshold"] = {
            "thresholds": _dump_floats(counts.thresholds),
            "tp": _dump_floats(counts.tp),
            "fp": _dump_floats(counts.fp),
        }
    return data


def _dump_cost_matrix(costs: CostMatrix) -> dict[str, dict[str, float]]:
    rows = zip(costs.true_labels, costs.matrix.tolist(), strict=True)
    return {actual: dict(zip(costs.predicted_labels, row, strict=True)) for actual, row in rows}


def _dump_gate(gate: Gate) -> schema.GateJson:
    return {
        "rule": str(gate.rule),
        "model": gate.model,
        "metric": gate.metric.key,
        "passed": gate.passed,
        "reason": gate.reason,
        "estimate": _dump_estimate(gate.estimate),
        "failed_classes": None if gate.failed_classes is None else list(gate.failed_classes),
    }


def _dump_difference(test: DifferenceTest) -> schema.DifferenceJson:
    return {
        "a": test.a,
        "b": test.b,
        "metric": test.metric.key,
        "difference": _dump_estimate(test.difference),
        "p_value": test.p_value,
    }


def _dump_paired_counts(counts: PairedCounts | None) -> schema.PairedCountsJson | None:
    if counts is None:
        return None
    return {
        "both": counts.both_correct,
        "fixed": counts.fixed,
        "broken": counts.broken,
        "neither": counts.both_incorrect,
        "mcnemar_p": counts.mcnemar_p_value,
    }


def _dump_model_comparison(
    comparison: ModelComparison, classes: tuple[str, ...]
) -> schema.ModelComparisonJson:
    """Return the comparison, with the classes that have a difference, largest regression first."""
    recalls, f1s, differences = (
        comparison.recall_differences,
        comparison.f1_differences,
        comparison.tested_differences.value,
    )
    indices = np.flatnonzero(~(np.isnan(recalls.value) & np.isnan(differences)))
    variance = comparison.overall.variance_components

    def dump_class(index: int) -> schema.ClassChangeJson:
        fixed, broken = comparison.fixed[index], comparison.broken[index]
        data = {
            "label": classes[index],
            "recall": _dump_estimate(recalls[index]),
            **({"f1": _dump_estimate(f1s[index])} if f1s else {}),
            "is_clear": bool(comparison.is_significant[index]),
            "fixed": None if math.isnan(fixed) else int(fixed),
            "broken": None if math.isnan(broken) else int(broken),
        }
        return cast(schema.ClassChangeJson, data)

    order = np.argsort(np.nan_to_num(differences[indices]), kind="stable")
    return {
        "difference": _dump_estimate(comparison.overall.difference),
        "p_value": comparison.overall.p_value,
        "luck": {
            "rows": variance.row_variance,
            "runs": variance.run_variance,
            "either": variance.shared_variance,
        }
        if variance
        else None,
        "rows": _dump_paired_counts(comparison.paired_counts),
        "tested_rate": comparison.tested_rate,
        "classes": list(map(dump_class, indices[order])),
    }


def _dump_change(results: Results) -> schema.ChangeJson | None:
    """Return the leader's comparison with the reference, or else with the runner-up."""
    comparison = select_main_comparison(results.verdict.ranking, results.baseline_comparisons)
    if not (results.verdict.leader and comparison):
        return None
    test = comparison.overall
    return {"a": test.a, "b": test.b, "rows": _dump_paired_counts(comparison.paired_counts)}


def _dump_examples(examples: Examples) -> schema.ExamplesJson:
    def dump_labels(labels: LabelOrLabelSet) -> schema.LabelsJson:
        return labels if isinstance(labels, str) else list(labels)

    return {
        "confusions": [
            {
                "model": cell.model,
                "actual": cell.actual,
                "predicted": cell.predicted,
                "ids": list(cell.ids),
            }
            for cell in examples.confusions
        ],
        "broken": list(examples.broken),
        "broken_by": examples.broken_by,
        "broken_against": examples.broken_against,
        "most": examples.max_rows_per_cell,
        "columns": list(examples.columns),
        "rows": [
            {
                "id": row.id,
                "values": list(row.values),
                "image": row.image,
                "actual": dump_labels(row.actual),
                "predicted": {name: dump_labels(labels) for name, labels in row.predicted.items()},
            }
            for row in examples.rows
        ],
    }


def _dump_input(record: InputRecord) -> schema.InputJson:
    """Return the record without the names of its unused columns, which are not published."""
    return {
        "name": record.name,
        "rows": record.rows,
        "sha256": record.sha256,
        "sheet": record.sheet,
        "encoding": record.encoding,
        "matrix_rows": record.matrix_rows,
        "skipped_rows": [
            {"first": rows.first, "last": rows.last, "kind": rows.kind, "part": rows.shard}
            for rows in record.skipped_rows
        ],
        "filtered_rows": record.filtered_rows,
        "columns": [
            {"role": use.role, "names": list(use.names), "reason": use.reason, "model": use.model}
            for use in record.columns
        ],
        "runs": list(record.runs),
        "paired_by": record.paired_by,
        "unused_columns": record.unused_columns,
    }
