"""Which confusion matrices are shown where: as heatmaps or, with many classes, as thumbnails."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from reportgen.contingency.table import Floats
from reportgen.render import text
from reportgen.render.sections import layout
from reportgen.render.sections.findings import find_mentioned_classes
from reportgen.render.sections.heatmaps import HeatmapGroup
from reportgen.results import Results
from reportgen.stats.attribution import Attribution
from reportgen.stats.rates import nan_to_zero
from reportgen.stats.results import ModelResult

MAX_HEATMAP_CLASSES = 20
_MAX_SUMMARY_CLASSES = 10
_MAX_THUMBNAIL_PIXELS = 250  # per side
_MAX_COLUMN_LABEL_LENGTH = 3
_GAMMA = 0.5  # intensity is proportion ** _GAMMA, so that rare confusions are visible
THUMBNAIL_COLORBAR_TICKS = [((n / 100) ** _GAMMA, str(n)) for n in (0, 1, 5, 10, 25, 50, 100)]


@dataclass(frozen=True, eq=False)
class MatrixThumbnails:
    """The complete confusion matrices of `models`, as small images."""

    report: Results
    models: Sequence[ModelResult]
    is_small: bool = False

    @property
    def classes_per_pixel(self) -> int:
        return math.ceil(len(self.report.matrix_rows) / _MAX_THUMBNAIL_PIXELS)

    @property
    def is_by_parent(self) -> bool:
        return bool(self.report.parents) and not self.report.ordinal_scale

    @cached_property
    def ticks(self) -> list[tuple[str, float]]:
        """The labels that fit along a side, each with its center in percent of the side."""
        is_pair = len(self.models) > 1
        min_spacing = 100 / (11 if self.is_small else 24 if is_pair else 40)
        centers: dict[str, float] = {}
        previous = -min_spacing
        for label, start, end in self._spans:
            if (center := (start + end) / 2) - previous >= min_spacing - 1e-9:
                centers[label], previous = round(center, 2), center
        labels = text.shorten_uniquely(list(centers), 14 if is_pair else 22)
        return list(zip(labels, centers.values(), strict=True))

    @property
    def has_column_labels(self) -> bool:
        return all(len(label) <= _MAX_COLUMN_LABEL_LENGTH for label, _ in self.ticks)

    @property
    def parent_boundaries(self) -> list[float]:
        """The positions of the lines between parents, in percent of a side."""
        are_drawn = self.is_by_parent and len(self._spans) <= 40
        return [round(start, 2) for _, start, _ in self._spans[1:]] if are_drawn else []

    def compute_intensities(self, model: ModelResult) -> Floats:
        """Return each pixel's intensity from 0 to 1, by the largest proportion that it covers."""
        cells, classes = model.confusion, self.report.matrix_rows
        pixel_indices = np.full(len(cells.labels), -1)
        pixel_indices[classes] = np.arange(len(classes)) // self.classes_per_pixel
        is_drawn = (pixel_indices[cells.predicted] >= 0) & (cells.count > 0)
        actual, predicted = cells.actual[is_drawn], cells.predicted[is_drawn]
        proportions = cells.count[is_drawn] / cells.class_counts.actual[actual]
        pixels = np.zeros((pixel_indices.max() + 1,) * 2)
        np.maximum.at(pixels, (pixel_indices[actual], pixel_indices[predicted]), proportions)
        return (pixels**_GAMMA).clip(0, 1)

    @cached_property
    def _spans(self) -> list[tuple[str, float, float]]:
        """Each class or parent, with its start and end in percent of a side."""
        labels = [self.report.classes[index] for index in self.report.matrix_rows]
        if self.report.parents and self.is_by_parent:
            labels = [self.report.parents[label] for label in labels]
        groups = [(label, len(list(group))) for label, group in groupby(labels)]
        edges = np.cumsum([0, *(size for _, size in groups)]) / self.classes_per_pixel
        edges = (100 * edges / math.ceil(len(labels) / self.classes_per_pixel)).tolist()
        return [(label, *span) for (label, _), span in zip(groups, pairwise(edges), strict=True)]


def build_summary_heatmaps(
    report: Results, attribution: Attribution | None, max_classes: int = _MAX_SUMMARY_CLASSES
) -> HeatmapGroup:
    """Return the baseline, the featured model, their difference, and a third model if it fits.

    With more than `max_classes`, show an excerpt that starts with the classes of `attribution`.
    """
    excerpt = _select_excerpt(report, attribution) if len(report.matrix_rows) > max_classes else []
    if (comparison := layout.get_featured_comparison(report)) is None:
        return HeatmapGroup(report, report.models, excerpt=excerpt)
    pair = [report.model(comparison.overall.b), report.model(comparison.overall.a)]
    models = list(dict.fromkeys(pair + layout.select_displayed_models(report, 3)))
    heatmaps = HeatmapGroup(report, models, has_difference=True, excerpt=excerpt)
    if heatmaps.layout.panels_per_row % 2:  # a fourth panel would need another row
        return HeatmapGroup(report, pair, has_difference=True, excerpt=excerpt)
    return heatmaps


def build_remaining_heatmaps(
    report: Results, summary: HeatmapGroup, on_paper: bool
) -> HeatmapGroup | None:
    """Return the complete heatmaps that `summary` lacks, or None if there are none to draw."""
    class_count = len(report.matrix_rows)
    # PDF layout time grows with the number of cells.
    max_models = 3 if on_paper and class_count > 12 else layout.MAX_DISPLAYED_MODELS
    models = layout.select_displayed_models(report, max_models)
    models = [model for model in models if summary.is_excerpt or model not in summary.models]
    return HeatmapGroup(report, models) if models and class_count <= MAX_HEATMAP_CLASSES else None


def build_figure_heatmaps(
    report: Results, attribution: Attribution | None
) -> tuple[HeatmapGroup, HeatmapGroup]:
    """Return the heatmaps for `--figures`: those of all models, and those of the featured pair."""
    featured = build_summary_heatmaps(report, attribution, MAX_HEATMAP_CLASSES)
    excerpt = featured.rows if featured.is_excerpt else ()
    return HeatmapGroup(report, report.ranked_models, excerpt=excerpt), featured


def build_thumbnails(report: Results, summary: HeatmapGroup) -> MatrixThumbnails | None:
    """Return thumbnails if there are too many classes for a heatmap and they form no scale."""
    is_needed = len(report.matrix_rows) > MAX_HEATMAP_CLASSES and not report.ordinal_scale
    return MatrixThumbnails(report, summary.models[:2]) if is_needed else None


def build_scale_thumbnails(report: Results, summary: HeatmapGroup) -> MatrixThumbnails | None:
    """Return small thumbnails to replace `summary` if it is an excerpt of an ordinal scale."""
    is_needed = report.ordinal_scale and summary.is_excerpt
    return MatrixThumbnails(report, summary.models[:2], is_small=True) if is_needed else None


def _select_excerpt(report: Results, attribution: Attribution | None) -> list[int]:
    """Return the classes that the summary names, then the most certain changes and low recalls."""
    classes, recall = report.actual_classes, report.primary_model.per_class["recall"]
    upper_bound = np.nan_to_num(np.where(np.isnan(recall.high), recall.value, recall.high), nan=2)
    max_count, priority = 7, np.zeros(len(upper_bound))
    if comparison := layout.get_featured_comparison(report):
        max_count, differences = 5, comparison.tested_differences
        min_change = np.fmax(differences.low, -differences.high)
        priority = np.nan_to_num(min_change, nan=-1) + nan_to_zero(np.abs(differences.value)) / 1000
    ranked = classes[np.lexsort((upper_bound[classes], -priority[classes]))][:max_count].tolist()
    labels = attribution.labels if attribution and not attribution.is_diffuse else ()
    mentioned = [*map(report.classes.index, labels), *find_mentioned_classes(report)[:3]]
    return list(dict.fromkeys(mentioned + ranked))[:max_count]
