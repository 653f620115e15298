"""The labels section of a multi-label task: one 2×2 confusion matrix per label and model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reportgen.render.sections.findings import find_mentioned_classes
from reportgen.render.sections.heatmaps import CellGrid, HeatmapGroup, build_proportion_cell
from reportgen.results import Results
from reportgen.stats.rates import divide_or_nan
from reportgen.stats.results import ModelResult

_MAX_LARGE_MATRICES = 12


class LabelTile(NamedTuple):
    """One label's matrix `[[TP, FN], [FP, TN]]` for each model."""

    label_index: int
    matrices: list[tuple[ModelResult, CellGrid]]


@dataclass(frozen=True)
class LabelTileGrid:
    """The tiles of the displayed labels."""

    models: Sequence[ModelResult]
    tiles: list[LabelTile]
    omitted_count: int

    @property
    def has_large_tiles(self) -> bool:
        return len(self.tiles) * len(self.models) <= _MAX_LARGE_MATRICES

    @property
    def max_label_length(self) -> int:
        return (12 if self.has_large_tiles else 9) * len(self.models)


def build_summary_tiles(report: Results, heatmaps: HeatmapGroup) -> LabelTileGrid | None:
    """Return a tile for each row of the summary's `heatmaps`, or None unless multi-label."""
    return (
        _build_grid(report, heatmaps, heatmaps.rows) if report.task_type.has_label_tiles else None
    )


def build_all_tiles(report: Results, heatmaps: HeatmapGroup, max_matrices: int) -> LabelTileGrid:
    """Return the tiles that fit in `max_matrices`: labels that findings name, then by support."""
    indices = report.actual_classes
    by_support = indices[np.argsort(-report.test_set.support[indices], kind="stable")].tolist()
    by_priority = list(dict.fromkeys([*find_mentioned_classes(report), *by_support]))
    max_tiles = max_matrices // len(heatmaps.models[:2])
    return _build_grid(report, heatmaps, sorted(by_priority[:max_tiles]))


def _build_grid(report: Results, heatmaps: HeatmapGroup, indices: Sequence[int]) -> LabelTileGrid:
    models = heatmaps.models[:2]
    tiles = [LabelTile(i, [(model, _build_matrix(model, i)) for model in models]) for i in indices]
    return LabelTileGrid(models, tiles, len(report.actual_classes) - len(tiles))


def _build_matrix(model: ModelResult, index: int) -> CellGrid:
    tp, fn, fp, tn = (float(counts[index]) for counts in model.confusion.class_counts.binary_counts)
    return [
        [
            build_proportion_cell(float(divide_or_nan(count, total)), count)._replace(role=role)
            for role, count in row.items()
        ]
        for row, total in (({"TP": tp, "FN": fn}, tp + fn), ({"FP": fp, "TN": tn}, fp + tn))
    ]
