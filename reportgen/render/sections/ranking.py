"""The ranking table: each model's metrics, and its difference from the baseline."""

from dataclasses import dataclass
from functools import cached_property

from reportgen.render import formatting, text
from reportgen.render.messages import classify_outcome
from reportgen.render.sections import layout
from reportgen.render.sections.gates import get_run_values, is_ranking_drop_gate
from reportgen.render.sections.layout import Axis, AxisTick, ErrorBar
from reportgen.results import Results
from reportgen.stats.comparison.models import ModelComparison, PairedCounts
from reportgen.stats.estimate import Estimate
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.results import ModelResult

# A difference is an outlier beyond this multiple of the extent of one, or several, smaller ones.
_OUTLIER_RATIO_TO_ONE, _OUTLIER_RATIO_TO_SEVERAL = 8, 3
_MIN_TICK_SPACING = 26  # in percent of the axis length
_LIMIT_LABEL = "limit"


@dataclass(frozen=True)
class RankingRow:
    """One model in the ranking table."""

    model: ModelResult
    difference: Estimate | None  # from the baseline
    outcome: str
    paired_counts: PairedCounts | None
    gate_status: str  # "passed", "failed" or ""
    run_differences: list[float]  # each run minus the baseline's mean


@dataclass(frozen=True)
class RankingTable:
    """The models in review order, ranked by the first of `metrics`."""

    rows: list[RankingRow]
    overflow_rows: list[RankingRow]  # those that do not fit in the summary
    metrics: list[Metric]
    axis: Axis | None  # of the differences, if there are any
    limit: float | None  # of a gate on the differences
    has_paired_counts: bool
    majority_label: str | None  # set if the majority-class baseline has a row
    is_crowded: bool  # intervals go under their values

    @property
    def secondary_metrics(self) -> list[Metric]:
        return self.metrics[1:]

    @property
    def metric_names_by_class(self) -> dict[str, list[str]]:
        """The names of the single-class metrics, by class label."""
        labels = sorted({metric.label for metric in self.metrics if metric.label})
        return {label: [m.name for m in self.metrics if m.label == label] for label in labels}

    @cached_property
    def ticks(self) -> list[AxisTick]:
        """The axis ticks. With a limit, 0 and the limit take precedence over nearby ticks."""
        assert self.axis
        if self.limit is None:
            return self.axis.ticks
        ticks = [AxisTick(self.axis.to_position(0), "0")]
        for tick in (AxisTick(self.axis.to_position(self.limit), _LIMIT_LABEL), *self.axis.ticks):
            if all(abs(tick.position - other.position) > _MIN_TICK_SPACING for other in ticks):
                ticks.append(tick)
        return ticks

    @property
    def has_unlabeled_limit(self) -> bool:
        is_drawn = self.axis is not None and self.limit is not None
        return is_drawn and all(tick.text != _LIMIT_LABEL for tick in self.ticks)

    @property
    def comparison_column_count(self) -> int:
        """Two columns for the difference and its plot, and two for the fixed and broken rows."""
        return (2 if self.axis else 0) + (2 if self.has_paired_counts else 0)

    def build_error_bar(self, row: RankingRow) -> ErrorBar:
        """Return the row's difference and runs on the table's axis, against 0 and the limit."""
        assert self.axis
        runs = row.run_differences
        return layout.build_error_bar(self.axis, row.difference, row.outcome, 0, self.limit, runs)


def build_ranking_table(report: Results, max_rows: int) -> RankingTable:
    """Return the ranking, with the models beyond `max_rows` in its `overflow_rows`."""
    comparisons = {} if report.verdict.withheld else report.baseline_comparisons
    rows = [_build_row(report, name, comparisons.get(name)) for name in report.review_order]
    displayed = layout.select_displayed_models(report, max_rows)
    bounds = [gate.rule.bound for gate in report.gates if is_ranking_drop_gate(report, gate)]
    limit = -report.rank_by.sign * min(bounds) if bounds else None
    secondary = _select_secondary_metrics(report, has_comparisons=bool(comparisons))
    has_long_names = max(map(text.measure_width, report.review_order)) > 12
    has_majority_row = report.test_set.is_imbalanced and report.majority_metrics
    return RankingTable(
        [row for row in rows if row.model in displayed],
        [row for row in rows if row.model not in displayed],
        [report.rank_by, *secondary],
        _build_difference_axis(rows, limit, report.rank_by) if comparisons else None,
        limit,
        any(row.paired_counts for row in rows),
        report.classes[report.test_set.majority_prediction] if has_majority_row else None,
        is_crowded=len(secondary) > 1 or (has_long_names and bool(report.gates)),
    )


def build_ranking_plot(
    report: Results, table: RankingTable
) -> tuple[list[AxisTick], dict[str, tuple[Estimate | None, ErrorBar]]]:
    """Return the ticks and each model's error bar: its difference, or its value if none has one."""
    if table.axis:
        rows = [row for row in table.rows if row.difference or row.run_differences]
        bars = {row.model.name: (row.difference, table.build_error_bar(row)) for row in rows}
        return table.axis.ticks, bars
    estimates = {model.name: model.metrics[report.rank_by.key] for model in report.ranked_models}
    axis = Axis.from_estimates(estimates.values(), report.rank_by.is_proportion)
    colors = layout.assign_color_classes(report)
    bars = {
        name: (e, layout.build_error_bar(axis, e, colors[name])) for name, e in estimates.items()
    }
    return axis.ticks, bars


def select_remaining_metrics(
    report: Results, ranking: RankingTable, models: list[ModelResult]
) -> list[Metric]:
    """Return the metrics that `ranking` does not show with intervals.

    Skip one that is undefined for all `models`, and a weighted average that prints as the macro.
    """

    def format_values(key: str) -> list[str]:
        return [formatting.format_proportion(model.get_value(key)) for model in models]

    def repeats_macro(key: str) -> bool:
        macro_key = key.replace("weighted", "macro")
        return macro_key != key and format_values(key) == format_values(macro_key)

    shown = {report.rank_by.key} if ranking.axis else {metric.key for metric in ranking.metrics}
    return [
        metric
        for key, metric in sorted(report.metrics.items(), key=lambda item: item[1].table_group)
        if report.task_type.name in metric.shown_in
        and key not in shown
        and any(model.get_value(key) is not None for model in models)
        and not repeats_macro(key)
    ]


def _build_row(report: Results, name: str, comparison: ModelComparison | None) -> RankingRow:
    model, key = report.model(name), report.rank_by.key
    is_gated = report.gates and name != report.reference
    status = "failed" if report.has_failed_gate(name) else "passed" if is_gated else ""
    origin = report.model(report.baseline).get_value(key)
    runs = [] if origin is None else [value - origin for value in get_run_values(model, key)]
    if comparison is None:
        return RankingRow(model, None, "", None, status, runs)
    difference, outcome = comparison.overall.difference, classify_outcome(comparison.overall)
    return RankingRow(model, difference, outcome, comparison.paired_counts, status, runs)


def _select_secondary_metrics(report: Results, has_comparisons: bool) -> list[Metric]:
    """Return the metrics beside the ranking metric. More fit without the comparison columns."""
    primary = report.rank_by
    keys = [primary.key, f"precision:{primary.label}", f"recall:{primary.label}"]
    if all(model.test_set.normalization == "recalls" for model in report.models):
        keys.append("balanced_accuracy")
    elif report.binary and not report.ordinal_scale:
        if primary.label in (None, report.binary.positive):
            keys += ["precision", "recall"]
        keys += ["accuracy"] if has_comparisons else ["f1", "accuracy"]
    else:
        keys += report.task_type.ranking_table_metrics
        if not has_comparisons:
            keys += report.task_type.single_model_metrics
    # `recall` and `recall:fraud` are one column when fraud is the positive class.
    columns: dict[tuple[str, str | None], Metric] = {}
    for metric in filter(None, map(report.metrics.get, keys)):
        columns.setdefault((metric.name, metric.label), metric)
    max_count = 5 if not has_comparisons else 3 if report.binary or primary.label else 2
    return list(columns.values())[1 : 1 + max_count]


def _build_difference_axis(rows: list[RankingRow], limit: float | None, metric: Metric) -> Axis:
    """Return an axis over 0, `limit` and the differences, without outliers that compress it."""
    inliers: list[Estimate] = []
    extent, differences = 0.0, [row.difference for row in rows if row.difference]
    for difference in sorted(differences, key=lambda difference: abs(difference.value or 0)):
        ratio = _OUTLIER_RATIO_TO_SEVERAL if len(inliers) > 1 else _OUTLIER_RATIO_TO_ONE
        if extent and abs(difference.value or 0) > ratio * extent:
            break
        inliers.append(difference)
        values = (difference.low, difference.value, difference.high, limit)
        extent = max(extent, *(abs(value or 0) for value in values))
    runs = [
        run for row in rows if row.difference in (None, *inliers) for run in row.run_differences
    ]
    return Axis.from_estimates(inliers, metric.is_proportion, extra_values=[0.0, limit, *runs])
