"""The scores section: score charts, score metrics, operating points and costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from reportgen.labels.cost_matrix import CostMatrix
from reportgen.labels.normalization import NO_PREDICTION
from reportgen.render.palette import DASH_PATTERNS
from reportgen.render.sections import layout
from reportgen.render.sections.layout import MAX_DISPLAYED_MODELS, Axis
from reportgen.render.text import shorten_text
from reportgen.results import Results
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.rates import divide_or_nan, nan_to_zero
from reportgen.stats.results import ModelResult
from reportgen.stats.scores.evaluation import ClassScore, ScoreResult
from reportgen.stats.scores.thresholds import Curve, MinCostThreshold, ThresholdCurve

_UNIT_AXIS = Axis(0.0, 1.0, 0.25, is_proportion=True)
_DIAGONAL = Curve(np.array([0.0, 1.0]), np.array([0.0, 1.0]))
_MIN_CALIBRATION_BIN_ROWS = 10  # smaller bins would draw noise
_RATE_DASHES = frozendict(precision=DASH_PATTERNS[1], recall=DASH_PATTERNS[2], f1=DASH_PATTERNS[0])
_TARGET_RECALLS = (0.5, 0.8, 0.9, 0.95, 0.99)
_MAX_CLASSES, _WORST_CLASS_COUNT = 10, 8
_MAX_COST_CONTRIBUTIONS = 3


@dataclass(frozen=True)
class ChartSeries:
    """One line of a chart, with its markers, in data coordinates."""

    name: str
    color_class: str
    dashes: tuple[int, ...]
    line: Curve
    markers: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class ScoreChart:
    """A chart that both the page and `--figures` draw. Pixels are counted from the top left."""

    width: ClassVar[int] = 240
    height: ClassVar[int] = 190

    kind: str  # the key of its titles in messages/figures.txt
    series: list[ChartSeries]  # the first is drawn on top
    reference_line: Curve | None = None
    x_axis: Axis = _UNIT_AXIS
    model: str | None = None
    marker_radius: float = 4

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        return [(round(x * self.width / 100, 1), text) for x, text in self.x_axis.ticks]

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return [((1 - y / 100) * self.height, text) for y, text in _UNIT_AXIS.ticks]

    def to_pixels(self, points: Curve | Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
        """Return `points` to a tenth of a pixel, without undefined ones and duplicates."""
        x, y = (points.x, points.y) if isinstance(points, Curve) else np.reshape(points, (-1, 2)).T
        pixel_x = (x - self.x_axis.low) / (self.x_axis.high - self.x_axis.low) * self.width
        pixels = np.round([pixel_x, (1 - y) * self.height], 1)[:, ~np.isnan(y)]
        return list(dict.fromkeys(zip(*pixels.tolist(), strict=True)))


class ScoreRow(NamedTuple):
    """One model in the score table, with the range of its per-class thresholds."""

    model: ModelResult
    thresholds: list[float]
    custom_threshold_class: ClassScore | None  # set if only this class's threshold is not 0.5


@dataclass(frozen=True)
class ScoreTable:
    """The threshold-free metrics of the models that have scores."""

    metrics: list[Metric]
    rows: list[ScoreRow]
    has_probabilities: bool
    has_other_scores: bool

    @property
    def has_thresholds(self) -> bool:
        return any(row.thresholds for row in self.rows)


class OperatingPoint(NamedTuple):
    """The highest threshold that reaches `target_recall`, and the results there."""

    target_recall: float
    threshold: float
    precision: float
    false_positives: float


@dataclass(frozen=True)
class ClassScoreTable:
    """The one-vs-rest score metrics of each class."""

    models: list[ModelResult]
    by_class: dict[str, list[ClassScore | None]]  # in the order of `models`
    is_truncated: bool


class CostContribution(NamedTuple):
    """One confusion cell's `proportion` of a model's total cost."""

    actual: str
    predicted: str
    unit_cost: float
    proportion: float


class CostRow(NamedTuple):
    """One model in the cost table."""

    model: ModelResult
    min_cost_threshold: MinCostThreshold | None
    contributions: list[CostContribution]


@dataclass(frozen=True)
class CostTable:
    """Each model's cost, with its minimum-cost threshold or its largest contributions."""

    rows: list[CostRow]
    has_min_cost_thresholds: bool
    has_contributions: bool
    is_no_prediction_cost_missing: bool


def build_score_charts(report: Results) -> Iterator[ScoreChart]:
    """Yield the ROC, precision-recall and any calibration chart, with one series per model."""
    colors = layout.assign_color_classes(report)
    scored = [
        (model, model.scores, model.scores.curves)
        for model in layout.get_scored_models(report)[:MAX_DISPLAYED_MODELS]
        if model.scores and model.scores.curves
    ]
    if not scored:
        return
    roc, precision_recall, calibration = [], [], []
    for dashes, (model, scores, curves) in zip(DASH_PATTERNS, scored, strict=False):
        make_series = partial(ChartSeries, shorten_text(model.name, 40), colors[model.name], dashes)
        fpr, recall, precision = _compute_prediction_rates(model, scores)
        roc.append(make_series(curves.roc, [(fpr, recall)]))
        markers = [] if np.isnan(precision) else [(recall, precision)]
        precision_recall.append(make_series(curves.precision_recall, markers))
        if bins := curves.calibration:
            is_drawn = bins.row_counts >= _MIN_CALIBRATION_BIN_ROWS
            line = Curve(bins.predicted[is_drawn], bins.observed[is_drawn])
            calibration.append(make_series(line, list(zip(line.x, line.y, strict=True))))

    yield ScoreChart("roc", roc, _DIAGONAL)
    model, scores, _ = scored[0]
    chance = np.mean(model.test_set.class_proportions[_get_scored_indices(model, scores)])
    yield ScoreChart("precision_recall", precision_recall, Curve(_DIAGONAL.x, np.full(2, chance)))
    if calibration:
        yield ScoreChart("calibration", calibration, _DIAGONAL, marker_radius=2.2)


def build_threshold_charts(report: Results) -> Iterator[ScoreChart]:
    """Yield one chart per model of precision, recall and F1 against the threshold."""
    colors = layout.assign_color_classes(report)
    for model, threshold, curve in _iter_threshold_curves(report):
        # The last threshold predicts no positives, and the extremes may be outliers.
        limits = np.quantile(curve.thresholds[:-1], [0.01, 0.99]).tolist()
        axis = Axis.from_values([*limits, threshold], is_proportion=False)
        is_drawn = (axis.low <= curve.thresholds) & (curve.thresholds <= axis.high)
        x = curve.thresholds[is_drawn]
        series = [
            ChartSeries(key, colors[model.name], dashes, Curve(x, getattr(curve, key)[is_drawn]))
            for key, dashes in _RATE_DASHES.items()
        ]
        reference = None if threshold is None else Curve(np.full(2, threshold), _DIAGONAL.y)
        yield ScoreChart("threshold", series, reference, axis, model=model.name)


def build_score_table(report: Results) -> ScoreTable | None:
    """Return the score table, or None if no model has scores."""
    rows, is_probability = [], []
    for model in layout.get_scored_models(report):
        assert model.scores
        thresholds = model.scores.threshold_range
        custom = [
            score for score in model.scores.class_scores if score.threshold not in (None, 0.5)
        ]
        is_only_custom = len(custom) == 1 and len(thresholds) > 1
        rows.append(ScoreRow(model, thresholds, custom[0] if is_only_custom else None))
        is_probability.append(model.scores.calibration_error is not None)
    metrics = [m for m in report.metrics.values() if m.needs_scores and not m.is_top_k]
    return ScoreTable(metrics, rows, any(is_probability), not all(is_probability)) if rows else None


def build_operating_points(report: Results) -> dict[str, list[OperatingPoint]]:
    """Map the name of each model with a threshold curve to one point per target recall."""

    def find_point(curve: ThresholdCurve, recall: float) -> OperatingPoint:
        i = curve.find_index_at_recall(recall)
        return OperatingPoint(recall, curve.thresholds[i], curve.precision[i], curve.fp[i])

    return {
        model.name: [find_point(curve, recall) for recall in _TARGET_RECALLS]
        for model, _, curve in _iter_threshold_curves(report)
    }


def build_class_score_table(report: Results) -> ClassScoreTable | None:
    """Return all classes or, of many, those with the first model's lowest AUC; None if binary."""
    models = layout.get_scored_models(report)[:MAX_DISPLAYED_MODELS]
    if report.binary or not models:
        return None
    by_model = [{score.label: score for score in m.scores.class_scores} for m in models if m.scores]
    labels = list(by_model[0])
    if is_truncated := len(labels) > _MAX_CLASSES:
        labels = sorted(labels, key=lambda label: by_model[0][label].roc_auc)[:_WORST_CLASS_COUNT]
    by_class = {label: [scores.get(label) for scores in by_model] for label in labels}
    return ClassScoreTable(models, by_class, is_truncated)


def build_cost_table(report: Results) -> CostTable | None:
    """Return the cost table, or None if the report has no cost metric."""
    if "cost" not in report.metrics:
        return None
    costs = report.cost_matrix
    has_thresholds = any(
        model.scores and model.scores.min_cost_threshold for model in report.models
    )
    itemized_costs = None if report.binary_costs or has_thresholds else costs
    rows = []
    for model in map(report.model, report.review_order):
        contributions = _find_largest_costs(model, itemized_costs) if itemized_costs else []
        rows.append(
            CostRow(model, model.scores.min_cost_threshold if model.scores else None, contributions)
        )
    is_missing = (
        costs and NO_PREDICTION in report.classes and NO_PREDICTION not in costs.predicted_labels
    )
    return CostTable(rows, has_thresholds, bool(itemized_costs), bool(is_missing))


def _iter_threshold_curves(
    report: Results,
) -> Iterator[tuple[ModelResult, float | None, ThresholdCurve]]:
    """Yield each displayed model that has a threshold curve, its threshold and that curve."""
    for model in layout.get_scored_models(report)[:MAX_DISPLAYED_MODELS]:
        if model.scores and model.scores.curves and model.scores.curves.threshold_curve:
            yield model, model.scores.threshold, model.scores.curves.threshold_curve


def _get_scored_indices(model: ModelResult, scores: ScoreResult) -> list[int]:
    indices = {label: index for index, label in enumerate(model.test_set.labels)}
    return [indices[score.label] for score in scores.class_scores]


def _compute_prediction_rates(model: ModelResult, scores: ScoreResult) -> tuple[float, ...]:
    """Return the predictions' false positive rate, recall and precision over the scored classes."""
    counts, classes = model.confusion.class_counts, _get_scored_indices(model, scores)
    fpr = divide_or_nan(counts.predicted - counts.tp, counts.total - counts.actual)[classes]
    recall, precision = (model.per_class[key].value[classes] for key in ("recall", "precision"))
    mean_precision = precision[0] if len(classes) == 1 else nan_to_zero(precision).mean()
    return fpr.mean(), recall.mean(), mean_precision


def _find_largest_costs(model: ModelResult, cost_matrix: CostMatrix) -> list[CostContribution]:
    cells, labels = model.confusion, model.confusion.labels
    unit_costs = cost_matrix.get_costs(labels, cells.actual, cells.predicted)
    costs = unit_costs * cells.count
    return [
        CostContribution(
            labels[cells.actual[i]],
            labels[cells.predicted[i]],
            unit_costs[i],
            costs[i] / costs.sum(),
        )
        for i in np.argsort(-costs, kind="stable")[:_MAX_COST_CONTRIBUTIONS]
        if costs[i] > 0
    ]
