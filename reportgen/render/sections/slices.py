"""The slices section: one table per slice column, worst slice first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from reportgen.render.sections import layout
from reportgen.render.sections.layout import MAX_DISPLAYED_MODELS, Axis, ErrorBar
from reportgen.results import Results
from reportgen.stats.estimate import Estimate
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.results import ModelResult
from reportgen.stats.slices.comparison import SliceResult

_MIN_SLICE_ROWS = 20  # smaller slices are listed last


@dataclass(frozen=True)
class SliceRow:
    """One model's results on one slice."""

    model: ModelResult
    is_weak: bool
    # The table's metrics, then in a binary task the false negative and false positive rates.
    estimates: list[tuple[Estimate, Metric | None]]
    overall_value: float | None  # of the first metric, on all rows
    color_class: str
    predicted_positive_rate: float | None

    @property
    def primary_estimate(self) -> Estimate:
        return self.estimates[0][0]


@dataclass(frozen=True)
class SliceTable:
    """The slices of one column, sorted by the first of `metrics`."""

    column: str
    metrics: list[Metric]
    axis: Axis
    slices: list[tuple[SliceResult, list[SliceRow]]]
    omitted_count: int
    models: list[ModelResult]
    has_small_slices: bool

    @property
    def values(self) -> list[str]:
        return [result.value for result, _ in self.slices]

    def build_error_bar(self, row: SliceRow) -> ErrorBar:
        """Return the row's first estimate on the table's axis, against its value on all rows."""
        estimate = row.primary_estimate
        return layout.build_error_bar(self.axis, estimate, row.color_class, row.overall_value)


def build_slice_tables(report: Results, max_rows: int) -> Iterator[SliceTable]:
    """Yield one table per slice column, with at most `max_rows` rows."""
    for column in dict.fromkeys(result.column for result in report.slices):
        yield _build_table(report, column, max_rows)


def select_slice_metric_keys(report: Results, slices: Sequence[SliceResult]) -> list[str]:
    """Return the keys of the metrics to show for `slices`, starting with the one to sort by.

    That is the ranking metric unless a slice lacks a class, since averages over different
    classes are not comparable.
    """
    models = [model for result in slices for model in result.models]
    class_counts = {len(model.test_set.actual_classes) for model in models}
    if class_counts <= {len(report.actual_classes)}:
        return [report.rank_by.key, report.task_type.slice_metric]
    keys = [report.task_type.slice_metric, report.rank_by.key]
    return [*keys, report.task_type.unlabeled_slice_metric] if 0 in class_counts else keys


def _build_table(report: Results, column: str, max_rows: int) -> SliceTable:
    slices = [result for result in report.slices if result.column == column]
    keys = select_slice_metric_keys(report, slices)
    if not report.binary:
        keys += report.task_type.secondary_metrics
    metrics = [report.metrics[key] for key in dict.fromkeys(keys)][:3]
    max_models = min(MAX_DISPLAYED_MODELS, max_rows // len(slices))
    models = layout.select_displayed_models(report, max_models)
    colors = layout.assign_color_classes(report)
    groups = [(s, list(_iter_rows(report, s, models, metrics, colors))) for s in slices]
    sort_keys = {result.value: _compute_sort_key(rows, metrics[0]) for result, rows in groups}

    # Truncation keeps weak slices first, however many others score lower.
    groups.sort(key=lambda group: (not group[0].weak_models, sort_keys[group[0].value]))
    ends = accumulate(len(rows) for _, rows in groups)
    shown = [group for group, end in zip(groups, ends, strict=True) if group[1] and end <= max_rows]
    shown.sort(key=lambda group: sort_keys[group[0].value])
    estimates = [row.primary_estimate for _, rows in shown for row in rows]
    axis = Axis.from_estimates(estimates, metrics[0].is_proportion)
    has_small = len({is_small for is_small, _ in sort_keys.values()}) > 1
    return SliceTable(column, metrics, axis, shown, len(slices) - len(shown), models, has_small)


def _compute_sort_key(rows: list[SliceRow], metric: Metric) -> tuple[bool, float]:
    """Return whether the slice is small or has no true labels, and its worst model's value."""
    values = [row.primary_estimate.value for row in rows]
    test_sets = [row.model.test_set for row in rows]
    is_small = all((t.row_count or 0) < _MIN_SLICE_ROWS or not t.support.any() for t in test_sets)
    return is_small, min((metric.sign * v for v in values if v is not None), default=math.inf)


def _iter_rows(
    report: Results,
    result: SliceResult,
    models: list[ModelResult],
    metrics: list[Metric],
    colors: dict[str, str],
) -> Iterator[SliceRow]:
    """Yield a row for each of `models` and each model that is weak on the slice `result`."""
    by_name = {model.name: model for model in result.models}
    weak = [name for name in report.review_order if name in result.weak_models][
        :MAX_DISPLAYED_MODELS
    ]
    selected = {*weak, *(model.name for model in models)} & by_name.keys()
    for name in (name for name in report.review_order if name in selected):
        model, positive_rate = by_name[name], None
        estimates: list[tuple[Estimate, Metric | None]]
        estimates = [(model.metrics[metric.key], metric) for metric in metrics]
        if report.binary:
            for key in ("recall", "specificity"):
                estimates.append((_compute_complement(model.metrics[key]), None))
            counts = model.confusion.class_counts
            positive = model.test_set.labels.index(report.binary.positive)
            positive_rate = float(counts.predicted[positive] / counts.total)
        is_weak, overall = name in result.weak_models, report.model(name).get_value(metrics[0].key)
        yield SliceRow(model, is_weak, estimates, overall, colors[name], positive_rate)


def _compute_complement(estimate: Estimate) -> Estimate:
    """Return 1 minus `estimate`, with its interval."""
    values = (estimate.value, estimate.high, estimate.low)
    return Estimate(*(None if value is None else 1 - value for value in values))
