"""`--figures`: the heatmaps and charts as PNG and SVG files, for slides and papers.

The section modules select and position everything, as for the page. This module only draws.
"""

import io
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.lines import Line2D

from reportgen.render import palette, text
from reportgen.render.sections import heatmaps, matrices, ranking, scores
from reportgen.render.sections.decision import build_decision
from reportgen.render.templating import load_messages
from reportgen.results import Results

_THEME, _MESSAGES = palette.LIGHT_THEME, load_messages("figures")
_ROW_INCHES = frozendict({"binary": 0.95, "few": 0.65, "": 0.45})  # by HeatmapGroup.spacing
_ROTATED_LABEL_STYLE: Any = frozendict(rotation=45, ha="right", rotation_mode="anchor")
_STYLE_LOCK = threading.Lock()  # rcParams are global, and two threads would not restore them
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Hiragino Sans",
    "PingFang SC",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
)


def render_figures(report: Results) -> dict[str, bytes]:
    """Return the content of each PNG and SVG file by file name. Warn if a glyph is missing."""
    installed = set(get_font_names())
    style: Any = {
        "font.family": ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)],
        "font.size": 9,
        "text.parse_math": False,
        "text.color": _THEME.text_color,
        "axes.edgecolor": _THEME.border_color,
        "axes.labelcolor": _THEME.muted_color,
        "axes.titleweight": "bold",
        "axes.titlelocation": "left",
        "grid.color": _THEME.border_color,
        "xtick.major.size": 0,
        "ytick.major.size": 0,
        "svg.hashsalt": "reportgen",
    }
    files = {}
    with _STYLE_LOCK, matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for name, axes in _draw_figures(report):
            figure = axes.figure
            assert isinstance(figure, Figure)
            for suffix, metadata in (("png", {"Software": None}), ("svg", {"Date": None})):
                content = io.BytesIO()
                figure.savefig(
                    content, format=suffix, dpi=150, metadata=metadata, bbox_inches="tight"
                )
                files[f"{name}.{suffix}"] = content.getvalue()
    if any("missing from" in str(warning.message) for warning in caught):
        warnings.warn(
            "The figures show boxes for characters that no installed font has. Install the Noto "
            "font for that script (on Debian or Ubuntu: sudo apt-get install fonts-noto-cjk).",
            stacklevel=1,
        )
    return files


def _draw_figures(report: Results) -> Iterator[tuple[str, Axes]]:
    """Yield the file stem and the axes of each figure."""
    slugs = _assign_slugs(report)
    yield "ranking", _draw_ranking(report)
    group, pair = matrices.build_figure_heatmaps(report, build_decision(report).attribution)
    for model in group.models:
        slug, title = slugs[model.name], text.format_name(model.name)
        yield f"confusion-{slug}", _draw_heatmap(group, group.build_cells(model), title)
        if group.is_excerpt:
            thumbnails = matrices.MatrixThumbnails(report, [model])
            yield f"overview-{slug}", _draw_thumbnail(thumbnails, title)
    if pair.has_difference:
        title = _MESSAGES.format_difference_title(pair.models[1].name, pair.models[0].name)
        yield "difference", _draw_heatmap(pair, pair.build_difference_cells(), title)
    for chart in (*scores.build_score_charts(report), *scores.build_threshold_charts(report)):
        name = chart.kind.replace("_", "-") + (f"-{slugs[chart.model]}" if chart.model else "")
        yield name, _draw_chart(chart)


def _assign_slugs(report: Results) -> dict[str, str]:
    """Map each model name to a slug that is a valid, unique file name on any system."""
    slugs: dict[str, str] = {}
    abbreviate = text.make_abbreviator(report.verdict.ranking)
    for number, model in enumerate(report.models, start=1):
        name = abbreviate(model.name, 60).lower()
        slug = re.sub(r"[^a-z0-9_]+", "-", name).strip("-")[:60] or "model"
        while slug in slugs.values():
            slug += f"-{number}"
        slugs[model.name] = slug
    return slugs


def _draw_ranking(report: Results) -> Axes:
    table = ranking.build_ranking_table(report, len(report.models))
    ticks, bars = ranking.build_ranking_plot(report, table)
    title, x_label = (
        _MESSAGES.format_ranking_title(report, table),
        _MESSAGES.format_ranking_axis(report, table),
    )
    axes = _create_axes(5, 0.3 * len(bars) + 0.3, title, x_label, "")
    for y, (estimate, bar) in enumerate(bars.values()):
        color = _THEME.get_stroke_color(bar.color_class)
        if bar.reference is not None:
            axes.vlines(bar.reference, y - 0.5, y + 0.5, _THEME.muted_color, linewidth=1)
        if bar.limit is not None:
            axes.vlines(bar.limit, y - 0.5, y + 0.5, _THEME.muted_color, "--", linewidth=1)
        axes.plot(bar.runs, [y + 0.3] * len(bar.runs), ".", color=color, alpha=0.7)
        if bar.interval:
            axes.plot(bar.interval, [y, y], color=color, linewidth=2)
        if bar.point is not None:
            axes.plot(bar.point, y, "o", color=color)
        if estimate and bar.overflow_side:
            x, alignment = (0, "left") if bar.overflow_side == "below" else (100, "right")
            label = _MESSAGES.format_overflow_label(
                bar.overflow_side, estimate.value, report.rank_by
            )
            axes.text(x, y, label, color=color, ha=alignment, va="center", backgroundcolor="white")
    axes.set_xticks(*_unzip(ticks))
    axes.set_yticks(range(len(bars)), text.shorten_uniquely(list(bars), 40))
    axes.set(xlim=(-5, 105), ylim=(len(bars) - 0.5, -0.5))
    axes.grid(axis="x")
    axes.set_axisbelow(True)
    return axes


def _draw_heatmap(group: heatmaps.HeatmapGroup, cells: heatmaps.CellGrid, title: str) -> Axes:
    row_count, column_count = len(cells), len(cells[0])
    colors = _THEME.compute_cell_colors()
    colors[palette.EMPTY_CELL_CLASS] = _THEME.empty_color, _THEME.muted_color
    width = max(group.layout.body_width, 4 * column_count) / 7
    height = row_count * _ROW_INCHES[group.spacing]
    axes = _create_axes(width, height, title, _MESSAGES.predicted, _MESSAGES.actual_normalized)
    fills = np.array([[to_rgb(colors[cell.color_class][0]) for cell in row] for row in cells])
    edges = np.arange(column_count + 1) - 0.5, np.arange(row_count + 1) - 0.5
    axes.pcolormesh(*edges, fills, edgecolor="white", linewidth=1)
    for y, row in enumerate(cells):
        for x, cell in enumerate(row):
            lines = filter(None, (cell.role, cell.value, cell.detail and f"({cell.detail})"))
            _, text_color = colors[cell.color_class]
            axes.text(x, y, "\n".join(lines), color=text_color, ha="center", va="center", size=8)
    label_style = _ROTATED_LABEL_STYLE if group.layout.rotated_label_height else {}
    axes.set_xticks(range(column_count), group.column_labels, **label_style)
    axes.set_yticks(range(row_count), group.labels[:row_count])
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    return axes


def _draw_thumbnail(thumbnails: matrices.MatrixThumbnails, title: str) -> Axes:
    axes = _create_axes(6, 5, title, _MESSAGES.predicted, _MESSAGES.actual)
    colormap = LinearSegmentedColormap.from_list("thumbnail", ["white", palette.THUMBNAIL_COLOR])
    pixels, extent = thumbnails.compute_intensities(*thumbnails.models), (0, 100, 100, 0)
    image = axes.imshow(pixels, colormap, vmin=0, vmax=1, interpolation="nearest", extent=extent)
    colorbar = axes.figure.colorbar(image, ax=axes, label=_MESSAGES.block_maximum)
    intensities, percentages = _unzip(matrices.THUMBNAIL_COLORBAR_TICKS)
    colorbar.set_ticks(intensities, labels=percentages)
    for position in thumbnails.parent_boundaries:
        axes.axhline(position, color=_THEME.border_color, linewidth=0.8)
        axes.axvline(position, color=_THEME.border_color, linewidth=0.8)
    labels, positions = _unzip(thumbnails.ticks)
    axes.set_xticks(positions, labels, rotation=90, size=7)
    axes.set_yticks(positions, labels, size=7)
    return axes


def _draw_chart(chart: scores.ScoreChart) -> Axes:
    title, x_label, y_label = _MESSAGES.charts[chart.kind]
    title = text.format_name(chart.model or title)
    axes = _create_axes(chart.width / 56, chart.height / 56, title, x_label, y_label)
    if chart.reference_line:
        x, y = _unzip(chart.to_pixels(chart.reference_line))
        axes.plot(x, y, color=_THEME.muted_color, linewidth=0.8)
    lines: list[Line2D] = []
    for series in reversed(chart.series):
        style: Any = {"color": _THEME.get_stroke_color(series.color_class), "clip_on": False}
        lines[:0] = axes.plot(*_unzip(chart.to_pixels(series.line)), dashes=series.dashes, **style)
        x, y = _unzip(chart.to_pixels(series.markers))
        axes.plot(x, y, "o", markersize=1.5 * chart.marker_radius, **style)
    labels = [_MESSAGES.rates[s.name] if chart.model else s.name for s in chart.series]
    axes.legend(lines, labels, frameon=False, loc="upper left", bbox_to_anchor=(1.02, 1))
    axes.set_xticks(*_unzip(chart.x_ticks))
    axes.set_yticks(*_unzip(chart.y_ticks))
    axes.set(xlim=(0, chart.width), ylim=(chart.height, 0))
    axes.grid()
    return axes


def _create_axes(width: float, height: float, title: str, x_label: str, y_label: str) -> Axes:
    """Return axes that fill a new figure of `width` by `height` inches."""
    axes = Figure(figsize=(width, height)).add_axes((0, 0, 1, 1))
    axes.set(title=title, xlabel=x_label, ylabel=y_label)
    return axes


def _unzip(pairs: Sequence[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    """Return the first and the second items as two lists, even if `pairs` is empty."""
    return [first for first, _ in pairs], [second for _, second in pairs]
