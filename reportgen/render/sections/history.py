"""The views of the history page: the report table, the trend chart and the drift table."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple
from urllib.parse import quote

from markupsafe import Markup

from reportgen.history import BreakReason, HistoryEntry, RecallChange, ReportSeries
from reportgen.render.narrative import Narrative
from reportgen.render.sections.layout import Axis
from reportgen.render.text import make_abbreviator
from reportgen.stats.estimate import Estimate

_MAX_DRIFT_COLUMNS = 8
_MAX_DRIFTED_CLASSES, _MAX_STABLE_CLASSES = 15, 5
_MAX_CHANGES_PER_CLASS = 3
_MAX_TREND_LABELS = 8


@dataclass(frozen=True)
class HistoryRow:
    """One saved report in the report table."""

    entry: HistoryEntry
    narrative: Narrative
    estimate: Estimate
    break_reason: BreakReason | None
    previous_entry: HistoryEntry | None
    links: dict[str, Markup]  # URLs by format name

    @property
    def failed_gate_count(self) -> int:
        return sum(not gate.passed for gate in self.entry.report.gates)


class DriftTable(NamedTuple):
    """The classes whose recall changed, across the latest reports."""

    entries: list[HistoryEntry]
    changes_by_class: dict[str, list[RecallChange]]
    step_outcomes: dict[tuple[str, HistoryEntry], str]  # of cells that end a significant step
    drifted_class_count: int
    is_measurable: bool  # some two consecutive reports share a test set


@dataclass(frozen=True)
class TrendPoint:
    """One report in the trend chart: x in percent of the width, y in pixels from the top."""

    row: HistoryRow
    x: float
    y: float | None
    interval: tuple[float | None, float | None] | None
    label: str  # empty if it does not fit
    is_label_optional: bool  # a narrow screen may hide it
    divider_x: float | None  # before this point, if the test set or the metric changed
    connected_point: TrendPoint | None


@dataclass(frozen=True)
class TrendChart:
    """The ranking metric of each report over time."""

    height: ClassVar[int] = 220

    points: list[TrendPoint]
    ticks: list[tuple[float, str]]
    dot_radius: int
    has_divider_labels: bool
    has_gates: bool
    has_failures: bool
    has_other_metrics: bool  # earlier reports ranked by another metric


def build_history_rows(series: ReportSeries, output_directory: Path) -> list[HistoryRow]:
    """Return one row per report, oldest first, with links relative to `output_directory`."""
    rows: list[HistoryRow] = []
    for entry in series.entries:
        estimate, reason = entry.get_estimate(series.metric), series.break_reasons.get(entry)
        previous = rows[-1].entry if rows else None
        links = {p.suffix[1:].upper(): _to_url(p, output_directory) for p in entry.page_paths}
        rows.append(HistoryRow(entry, Narrative(entry.report), estimate, reason, previous, links))
    return rows


def build_drift_table(series: ReportSeries) -> DriftTable:
    """Return the latest significant recall changes, regressions first, or else the largest."""
    indices = {entry: index for index, entry in enumerate(series.entries)}
    significant = [change for change in series.recall_changes if change.is_significant]
    if significant:
        max_classes, max_changes = _MAX_DRIFTED_CLASSES, _MAX_CHANGES_PER_CLASS
        ordered = sorted(
            significant,
            key=lambda c: (-indices[c.end], c.is_step, c.difference > 0, -abs(c.difference)),
        )
    else:
        max_classes, max_changes = _MAX_STABLE_CLASSES, 1
        ordered = sorted(series.recall_changes, key=lambda change: -abs(change.difference))
    by_class: dict[str, list[RecallChange]] = {}
    for change in ordered:
        by_class.setdefault(change.label, []).append(change)
    steps = [change for change in significant if change.is_step]
    return DriftTable(
        list(series.entries[-_MAX_DRIFT_COLUMNS:]),
        {label: by_class[label][:max_changes] for label in list(by_class)[:max_classes]},
        {(step.label, step.end): "better" if step.difference > 0 else "worse" for step in steps},
        drifted_class_count=len(by_class) if significant else 0,
        is_measurable=len(series.segments) < len(series.entries),
    )


def build_trend_chart(series: ReportSeries, rows: list[HistoryRow]) -> TrendChart:
    """Lay out one point per row, connecting consecutive points that are comparable."""
    axis = Axis.from_estimates((row.estimate for row in rows), series.metric.is_proportion)
    count, abbreviate = len(rows), make_abbreviator([row.entry.name for row in rows])
    label_stride = math.ceil(count / _MAX_TREND_LABELS)
    points: list[TrendPoint] = []
    for index, row in enumerate(rows):
        previous = points[-1] if points else None
        x = round(100 * (index + 0.5) / count, 2)
        y, low, high = (
            None if value is None else _to_pixel_y(axis.to_position(value))
            for value in (row.estimate.value, row.estimate.low, row.estimate.high)
        )
        has_label = (count - 1 - index) % label_stride == 0
        is_connected = previous and not row.break_reason and None not in (y, previous.y)
        point = TrendPoint(
            row,
            x,
            y,
            interval=None if low is None else (low, high),
            label=abbreviate(row.entry.name, 14 if count > 4 else 24) if has_label else "",
            is_label_optional=count > 3 and 0 < index < count - 1,
            divider_x=round((x + previous.x) / 2, 2) if previous and row.break_reason else None,
            connected_point=previous if is_connected else None,
        )
        points.append(point)
    return TrendChart(
        points,
        [(_to_pixel_y(position), text) for position, text in axis.ticks],
        dot_radius=3 if count > 40 else 5,
        has_divider_labels=count <= 4 or len(series.break_reasons) == 1,
        has_gates=any(row.entry.report.gates for row in rows),
        has_failures=any(row.entry.has_failed for row in rows),
        has_other_metrics=any(row.entry.report.rank_by.key != series.metric.key for row in rows),
    )


def _to_url(path: Path, base_directory: Path) -> Markup:
    return Markup(quote(os.fsencode(Path(os.path.relpath(path, base_directory)).as_posix())))


def _to_pixel_y(axis_position: float) -> float:
    return round(TrendChart.height * (1 - axis_position / 100), 1)
