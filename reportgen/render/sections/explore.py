"""The explore section: the JSON that the page's script reads, as typed in script/data.js.

Estimates are sent as formatted text, so that the script cannot round them differently.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from reportgen.contingency.table import Floats
from reportgen.examples import LabelOrLabelSet, to_label_tuple
from reportgen.render import formatting, palette
from reportgen.render.formatting import add_sign, format_metric_value, format_proportion
from reportgen.render.messages import classify_outcome
from reportgen.render.sections.classes import get_class_rate_names
from reportgen.render.sections.heatmaps import index_parents
from reportgen.render.sections.layout import assign_color_indices, get_featured_comparison
from reportgen.render.sections.slices import select_slice_metric_keys
from reportgen.render.text import capitalize_first, format_metric_name, make_printable
from reportgen.results import Results
from reportgen.stats.comparison.models import ModelComparison, PairwiseResult
from reportgen.stats.estimate import Estimate, EstimateArray
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.results import ModelResult
from reportgen.stats.scores.evaluation import ScoreResult
from reportgen.task_types import BINARY_SLICE_RATES

type Json = Any

_CLASS_RATE_COUNT = 3


class _StringTable:
    """Interns formatted numbers: many classes share them, so each is formatted and sent once."""

    def __init__(self) -> None:
        self.indices = {"": 0}

    def intern_estimates(self, estimates: EstimateArray, to_text: Callable[[float], str]) -> Json:
        """Return three lists of string indices: the values, lower bounds and upper bounds."""
        numbers = np.array([estimates.value, estimates.low, estimates.high])
        numbers[:, np.isnan(estimates.value)] = np.nan
        values, inverse = np.unique(numbers, return_inverse=True)
        texts = ("" if math.isnan(value) else to_text(value) for value in values.tolist())
        indices = [self.indices.setdefault(text, len(self.indices)) for text in texts]
        return np.array(indices)[inverse].reshape(numbers.shape).tolist()


def iter_explorer_data(report: Results) -> Iterator[Json]:
    """Yield the shared data, then one object per model, which the script parses on demand."""
    metrics = [m for m in report.metrics.values() if not m.is_redundant or m == report.rank_by]
    slice_keys = select_slice_metric_keys(report, report.slices)
    if report.binary:
        slice_keys += BINARY_SLICE_RATES
    slice_metrics = [report.metrics[key] for key in dict.fromkeys(slice_keys)]
    rates = get_class_rate_names(report)[:_CLASS_RATE_COUNT]
    yield _encode_shared_data(report, rates, metrics, slice_metrics)

    pairs: dict[str, dict[str, Json]] = defaultdict(dict)
    for result in report.pairwise_results:
        swapped = PairwiseResult(result.overall.swap_models(), result.broken, result.fixed)
        for pair in (result, swapped):
            pairs[pair.overall.a][pair.overall.b] = _encode_pair(pair)
    class_indices = {label: index for index, label in enumerate(report.classes)}
    slice_models = [{model.name: model for model in result.models} for result in report.slices]
    for model in map(report.model, report.review_order):
        strings, cells = _StringTable(), model.confusion
        comparison = report.baseline_comparisons.get(model.name)
        class_scores = model.scores.class_scores if model.scores and not report.binary else ()
        is_multilabel = model.test_set.is_multilabel
        yield {
            "metrics": [_encode_estimate(model.metrics[metric.key], metric) for metric in metrics],
            "pairs": [pairs[model.name].get(name) for name in report.review_order],
            "lengths": np.bincount(cells.actual, minlength=len(report.classes)).tolist(),
            "predicted": cells.predicted.tolist(),
            "counts": _encode_counts(cells.count),
            "hasCounts": model.test_set.row_count is not None,
            "rates": {
                key: strings.intern_estimates(model.per_class[key], format_proportion)
                for key, _ in rates
            },
            "falsePositives": _encode_counts(cells.class_counts.binary_counts[2])
            if is_multilabel
            else None,
            "change": comparison and _encode_comparison(comparison, strings),
            "scores": model.scores and _encode_scores(model.scores),
            "aucs": {
                class_indices[s.label]: format_metric_value(s.roc_auc, report.metrics["roc_auc"])
                for s in class_scores
            },
            "slices": [
                _encode_slice(
                    models.get(model.name), model.name in result.weak_models, slice_metrics
                )
                for result, models in zip(report.slices, slice_models, strict=True)
            ],
            "texts": list(strings.indices),
        }


def _encode_shared_data(
    report: Results,
    rates: list[tuple[str, str]],
    metrics: list[Metric],
    slice_metrics: list[Metric],
) -> Json:
    color_indices, other_name = assign_color_indices(report), None
    if comparison := get_featured_comparison(report):
        test = comparison.overall
        other_name = test.b if test.a == report.primary_model.name else test.a
    return {
        "classes": list(map(make_printable, report.classes)),
        "actual": report.matrix_rows.tolist(),
        "terminology": report.task_type.terminology._asdict(),
        "colorScale": {
            "heatSteps": palette.HEAT_STEPS,
            "differenceSteps": palette.DIFFERENCE_STEPS,
            "minSaturation": palette.MIN_SATURATION,
            "saturationSteps": palette.SATURATION_STEPS,
        },
        "rates": rates,
        "testedRate": report.tested_rate,
        "noLabel": len(report.classes) - 1 if report.test_set.is_multilabel else None,
        "parents": report.parents and _encode_parents(report),
        "positive": report.binary and report.classes.index(report.binary.positive),
        "models": list(map(make_printable, report.review_order)),
        "colorIndices": [color_indices[name] for name in report.review_order],
        "against": report.review_order.index(other_name) if other_name else None,
        "baseline": report.review_order.index(report.baseline),
        "arePairsAdjusted": report.are_comparisons_adjusted,
        "paired": report.is_paired,
        "isWeighted": report.test_set.weight_sum is not None,
        "costs": report.binary_costs,
        "metrics": list(map(_encode_metric, metrics)),
        "rankBy": metrics.index(report.rank_by),
        "slices": [[make_printable(s.column), make_printable(s.value)] for s in report.slices],
        "sliceMetrics": list(map(_encode_metric, slice_metrics)),
        "examples": _encode_examples(report),
    }


def _encode_parents(report: Results) -> Json:
    parents, parent_indices = index_parents(report)
    return {"names": list(map(make_printable, parents)), "of": parent_indices.tolist()}


def _encode_metric(metric: Metric) -> Json:
    return {
        "name": capitalize_first(format_metric_name(metric)),
        "description": metric.description,
        "isProportion": metric.is_proportion,
        "sign": metric.sign,
    }


def _encode_estimate(estimate: Estimate, metric: Metric) -> list[str]:
    value = format_metric_value(estimate.value, metric)
    return [value, formatting.format_interval(estimate, metric)]


def _encode_pair(pair: PairwiseResult) -> Json:
    difference, metric = pair.overall.difference, pair.overall.metric
    return {
        "value": add_sign(format_metric_value(difference.value, metric)),
        "interval": formatting.format_signed_interval(difference, metric),
        "outcome": classify_outcome(pair.overall),
        "fixed": pair.fixed,
        "broken": pair.broken,
    }


def _encode_comparison(comparison: ModelComparison, strings: _StringTable) -> Json:
    return {
        "difference": strings.intern_estimates(
            comparison.tested_differences, lambda value: add_sign(format_proportion(value))
        ),
        "significant": np.flatnonzero(comparison.is_significant).tolist(),
        "fixed": _encode_counts(np.nan_to_num(comparison.fixed)),
        "broken": _encode_counts(np.nan_to_num(comparison.broken)),
    }


def _encode_counts(counts: Floats) -> Json:
    """Return `counts` as a list, of integers if that is exact, since they are shorter."""
    are_integers = (counts == counts.round()).all() and counts.max(initial=0) < 2**53
    return (counts.astype(np.int64) if are_integers else counts).tolist()


def _encode_slice(model: ModelResult | None, is_weak: bool, metrics: list[Metric]) -> Json:
    if model is None:
        return None
    estimates = [model.metrics[metric.key] for metric in metrics]
    return {
        "rows": model.test_set.row_count,
        "isWeak": is_weak,
        "values": [estimate.value and round(estimate.value, 6) for estimate in estimates],
        "estimates": list(map(_encode_estimate, estimates, metrics, strict=True)),
    }


def _encode_scores(scores: ScoreResult) -> Json:
    """Return the counts by threshold, from which the script derives the curves, or the curves."""
    if (curves := scores.curves) is None:
        return None
    points, lines = None, {"roc": curves.roc, "precision_recall": curves.precision_recall}
    if curve := curves.threshold_curve:
        tp, fp = _encode_counts(curve.tp), _encode_counts(curve.fp)
        points, lines = {"at": curve.thresholds.tolist(), "tp": tp, "fp": fp}, {}
    bins = curves.calibration
    return {
        "threshold": scores.threshold,
        "points": points,
        "lines": {kind: np.round([line.x, line.y], 4).tolist() for kind, line in lines.items()},
        "bins": bins and np.round([bins.predicted, bins.observed, bins.row_counts], 4).T.tolist(),
    }


def _encode_examples(report: Results) -> Json:
    if not (report.examples and report.examples.rows):
        return None
    indices = {label: index for index, label in enumerate(report.classes)}

    def to_indices(labels: LabelOrLabelSet | None) -> list[int] | None:
        return None if labels is None else [indices[label] for label in to_label_tuple(labels)]

    return {
        "maxRowsPerCell": report.examples.max_rows_per_cell,
        "columns": list(map(make_printable, report.examples.columns)),
        "rows": [
            {
                "id": row.id and make_printable(row.id),
                "values": list(map(make_printable, row.values)),
                "image": row.image,
                "actual": to_indices(row.actual),
                "predicted": [to_indices(row.predicted.get(name)) for name in report.review_order],
            }
            for row in report.examples.rows
        ],
    }
