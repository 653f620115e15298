"""Annotated confusion heatmaps: their rows and columns, their cells and their layout."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from reportgen.contingency.table import Floats, Ints, sum_by_index
from reportgen.render import palette, text
from reportgen.render.formatting import add_sign, format_count, format_proportion
from reportgen.results import Results
from reportgen.stats.confusion import ConfusionMatrix
from reportgen.stats.rates import divide_or_nan, nan_to_zero
from reportgen.stats.results import ModelResult

# Lengths are in ems of the heatmap font, which is then sized so that a row fills the page width.
_COUNT_DIGIT_WIDTH = 0.52
_COLUMN_FONT_SIZE = 0.87
_MIN_CELL_WIDTH = 3.4
_PANEL_SPACING = 1.2
_MAX_PHONE_WIDTH = 26
_MAX_ROW_WIDTH = 88
_MAX_UPRIGHT_ROW_WIDTH = 76  # beyond this, rotated column labels are worth their height

_MAX_EXTRA_COLUMNS = 3  # predicted labels that have no row
_MAX_LABEL_LENGTH = 22
_MAX_PARENTS, _EXCERPT_PARENT_COUNT = 12, 6
_OTHER_LABEL = "(other)"
_NO_PARENT_LABEL = "(no parent)"

type CellGrid = list[list[HeatmapCell]]


@dataclass(frozen=True)
class HeatmapLayout:
    """The dimensions of a row of heatmaps, in ems."""

    panels_per_row: int
    row_label_width: float  # only the first heatmap in a row has row labels
    body_width: float
    rotated_label_height: float  # 0 if the column labels fit upright
    shows_counts: bool

    @property
    def row_width(self) -> float:
        panel_width = self.body_width + _PANEL_SPACING
        return round(self.row_label_width + self.panels_per_row * panel_width, 1)


class HeatmapCell(NamedTuple):
    """The color and text of one cell."""

    color_class: str
    value: str
    detail: str = ""  # the count
    role: str = ""  # TP, FP, FN or TN


class HeatmapPanel(NamedTuple):
    """One heatmap: a model's confusion matrix, or its difference from the first model's."""

    model: ModelResult
    cells: CellGrid
    is_difference: bool
    is_first_in_row: bool


class HeatmapGroup:
    """The row-normalized confusion heatmaps of `models`, on shared axes.

    `has_difference` adds a panel for the second model minus the first, and `excerpt` limits the
    rows to those class indices. Predicted labels with no column are folded into a last one.
    """

    def __init__(
        self,
        report: Results,
        models: Sequence[ModelResult],
        has_difference: bool = False,
        excerpt: Sequence[int] = (),
    ) -> None:
        self._report, self.models, self.has_difference = report, models, has_difference
        self.is_excerpt = bool(excerpt)
        self.rows: list[int] = list(excerpt) or report.matrix_rows.tolist()
        predicted = np.concatenate([model.confusion.predicted for model in models])
        rowless = np.setdiff1d(predicted, self.rows).tolist()
        if excerpt:
            extra_columns = self._find_confused_labels()
        elif len(rowless) <= _MAX_EXTRA_COLUMNS:
            extra_columns = rowless
        else:  # in a multi-label task, keep "(no label)"
            extra_columns = rowless[-1:] if models[0].test_set.is_multilabel else []
        self.columns: list[int] = self.rows + extra_columns
        self.folded_count = len(rowless) - len(extra_columns)

        self._row_indices = np.full(len(report.classes), -1)
        self._row_indices[self.rows] = np.arange(len(self.rows))
        folded_column = len(self.columns) if self.folded_count else -1
        self._column_indices = np.full(len(report.classes), folded_column)
        self._column_indices[self.columns] = np.arange(len(self.columns))

    @cached_property
    def labels(self) -> list[str]:
        """The shortened label of each of `columns`, which start with `rows`."""
        full_labels = [self._report.classes[index] for index in self.columns]
        return text.shorten_uniquely(full_labels, _MAX_LABEL_LENGTH)

    @property
    def column_labels(self) -> list[str]:
        return [*self.labels, _OTHER_LABEL] if self.folded_count else self.labels

    @property
    def spacing(self) -> str:
        """The CSS class that sets the row height: "binary", "few" or "", from tallest."""
        return "binary" if self._report.binary else "few" if self.has_few_rows else ""

    @property
    def has_few_rows(self) -> bool:
        return len(self.rows) < 6

    @property
    def abbreviations(self) -> list[tuple[str, str]]:
        """The short and full form of each shortened label that the page may not show in full."""
        pairs = zip(self.labels, (self._report.classes[i] for i in self.columns), strict=True)
        start = 0 if self.is_excerpt else len(self.rows)
        return [(short, full) for short, full in list(pairs)[start:] if short != full]

    @cached_property
    def layout(self) -> HeatmapLayout:
        max_count = max(model.test_set.support[self.rows].max() for model in self.models)
        if any((model.confusion.count % 1).any() for model in self.models):
            max_count += 0.1  # reserves room for a decimal
        has_counts = all(model.test_set.normalization == "rows" for model in self.models)
        widths = list(map(text.estimate_em_width, self.column_labels))
        return _choose_layout(
            panel_count=len(self.models) + self.has_difference,
            column_count=len(widths),
            row_label_width=max(widths[: len(self.rows)]),
            column_label_width=max(widths),
            digit_count=len(format_count(max_count)) if has_counts else 0,
        )

    @property
    def panels(self) -> list[HeatmapPanel]:
        """One panel per model, with any difference right after the two that it compares."""
        grids = [(model, self.build_cells(model), False) for model in self.models]
        if self.has_difference:
            grids.insert(2, (self.models[1], self.build_difference_cells(), True))
        per_row = self.layout.panels_per_row
        return [HeatmapPanel(*grid, index % per_row == 0) for index, grid in enumerate(grids)]

    def compute_font_size(self, on_paper: bool) -> str:
        """Return the maximum font size as a CSS length. A narrow screen scales it down."""
        scale = 1 if len(self.rows) <= 6 else 0.85
        height = 2.3 * len(self.rows) + self.layout.rotated_label_height + 3
        points = min(9 * scale, 510 / self.layout.row_width, 335 / height)  # half a page high
        return f"{points:.2f}pt" if on_paper else f"{15 * scale}px"

    def build_cells(self, model: ModelResult) -> CellGrid:
        """Return the cells of the confusion matrix of `model`, as percentages of each row."""
        counts = self._compute_counts(model).tolist()
        proportions = self._compute_proportions(model).tolist()

        def build_cell(row: int, column: int) -> HeatmapCell:
            count = counts[row][column] if self.layout.shows_counts else 0
            cell = build_proportion_cell(proportions[row][column], count)
            color_class = palette.EMPTY_CELL_CLASS if cell.value == "0" else cell.color_class
            return cell._replace(color_class=color_class, role=self._get_role(row, column))

        return self._build_grid(build_cell)

    def build_difference_cells(self) -> CellGrid:
        """Return the cells of the second model minus the first, colored as better or worse."""
        first, second = self.models[:2]
        counts = self._compute_counts(second) - self._compute_counts(first)
        differences = self._compute_proportions(second) - self._compute_proportions(first)
        steps = math.ceil(
            palette.SATURATION_STEPS * np.nan_to_num(np.abs(differences)).max() - 1e-9
        )
        saturation = max(palette.MIN_SATURATION, steps / palette.SATURATION_STEPS)
        shows_counts = self.layout.shows_counts and self._report.is_paired

        def build_cell(row: int, column: int) -> HeatmapCell:
            difference = differences[row, column]
            improvement = difference if row == column else -difference
            color_class = palette.get_difference_class(improvement / saturation)
            if abs(difference) < 1e-12:
                return HeatmapCell(color_class, "0")
            value = add_sign(format_proportion(difference, max_decimals=2))
            detail = add_sign(format_count(counts[row, column])) if shows_counts else ""
            return HeatmapCell(color_class, value, detail)

        return self._build_grid(build_cell)

    def _find_confused_labels(self) -> list[int]:
        """Return the labels outside `rows` with the largest proportion of any row in any model."""
        proportions = [
            nan_to_zero(divide_or_nan(model.confusion.get_row(row), model.test_set.support[row]))
            for model in self.models
            for row in self.rows
        ]
        largest = np.max(proportions, axis=0)
        largest[self.rows] = 0
        max_count = len(self.rows) - 1 if len(self.models) > 1 else len(self.rows)
        return [int(i) for i in np.argsort(-largest, kind="stable")[:max_count] if largest[i]]

    def _compute_counts(self, model: ModelResult) -> Floats:
        return model.confusion.to_dense(self._row_indices, self._column_indices)

    def _compute_proportions(self, model: ModelResult) -> Floats:
        return divide_or_nan(self._compute_counts(model), model.test_set.support[self.rows, None])

    def _build_grid(self, build_cell: Callable[[int, int], HeatmapCell]) -> CellGrid:
        columns = range(len(self.column_labels))
        return [[build_cell(row, column) for column in columns] for row in range(len(self.rows))]

    def _get_role(self, row: int, column: int) -> str:
        """Return TP, FP, FN or TN for a cell of a binary matrix, or else ""."""
        binary = self._report.binary
        if binary is None or column > 1:
            return ""
        is_positive = self._report.classes[self.columns[column]] == binary.positive
        return ("T" if row == column else "F") + ("P" if is_positive else "N")


def build_proportion_cell(proportion: float, count: float = 0) -> HeatmapCell:
    """Return a cell that shows `proportion` in percent, and `count` unless it is 0."""
    value = format_proportion(proportion, max_decimals=1) if proportion else "0"
    detail = format_count(count) if count else ""
    return HeatmapCell(palette.get_heat_class(proportion), value, detail)


def index_parents(report: Results) -> tuple[tuple[str, ...], Ints]:
    """Return the distinct parents, and for each class the index of its parent among them."""
    parents = [(report.parents or {}).get(label, _NO_PARENT_LABEL) for label in report.classes]
    indices = {parent: index for index, parent in enumerate(dict.fromkeys(parents))}
    return tuple(indices), np.array([indices[parent] for parent in parents])


def build_parent_heatmaps(report: Results, summary_heatmaps: HeatmapGroup) -> HeatmapGroup:
    """Return the summary's heatmaps aggregated by parent; of many, those of lowest recall."""
    parents, parent_indices = index_parents(report)

    def aggregate_model(model: ModelResult) -> ModelResult:
        cells = model.confusion
        actual, predicted = parent_indices[cells.actual], parent_indices[cells.predicted]
        confusion = ConfusionMatrix(parents, actual, predicted, cells.count)
        support = sum_by_index(parent_indices, model.test_set.support, len(parents))
        test_set = replace(model.test_set, labels=parents, support=support)
        return replace(model, test_set=test_set, confusion=confusion)

    models = tuple(map(aggregate_model, summary_heatmaps.models[:2]))
    aggregated = replace(report, classes=parents, binary=None, ordinal_scale=None, models=models)
    counts, classes = models[-1].confusion.class_counts, aggregated.actual_classes
    by_recall = classes[np.argsort(divide_or_nan(counts.tp, counts.actual)[classes], kind="stable")]
    excerpt = by_recall[:_EXCERPT_PARENT_COUNT].tolist() if len(classes) > _MAX_PARENTS else []
    return HeatmapGroup(aggregated, models, summary_heatmaps.has_difference, excerpt)


def _choose_layout(
    panel_count: int,
    column_count: int,
    row_label_width: float,
    column_label_width: float,
    digit_count: int,
) -> HeatmapLayout:
    """Return the readable layout with the most panels per row, with counts if they fit.

    It is computed here and not in CSS, because WeasyPrint clips a table that is too wide.
    """
    stub_width = round(max(row_label_width, 3) + 0.8, 1)
    header_width = column_label_width * _COLUMN_FONT_SIZE + 0.3
    min_cell_width = {2: 7.2, 3: 4.6}.get(column_count, _MIN_CELL_WIDTH)
    for per_row, digits, is_upright in product((4, 3, 2, 1), (digit_count, 0), (True, False)):
        if per_row > panel_count or (per_row > 2 and digits < digit_count):
            continue
        cell_width = max(min_cell_width, digits * _COUNT_DIGIT_WIDTH + 0.5)
        if is_upright and header_width * column_count < _MAX_PHONE_WIDTH:
            cell_width = max(cell_width, header_width)
        rotated_height = 0 if header_width <= cell_width else round(header_width * 0.72 + 1, 1)
        body_width = round(column_count * cell_width, 1)
        layout = HeatmapLayout(per_row, stub_width, body_width, rotated_height, bool(digits))
        if layout.row_width <= (_MAX_UPRIGHT_ROW_WIDTH if is_upright else _MAX_ROW_WIDTH):
            break
    return layout
