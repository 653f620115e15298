"""The classes section: per-class rates, their largest changes and the most frequent confusions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reportgen.examples import ExampleRow
from reportgen.render import text
from reportgen.render.sections import layout
from reportgen.render.sections.findings import find_mentioned_classes
from reportgen.render.sections.heatmaps import HeatmapGroup
from reportgen.render.sections.layout import MAX_DISPLAYED_MODELS, Axis, ErrorBar
from reportgen.render.sections.matrices import MAX_HEATMAP_CLASSES
from reportgen.results import Results
from reportgen.stats.confusion import find_largest_confusions
from reportgen.stats.estimate import Estimate
from reportgen.stats.metrics.classification import CLASS_RATES
from reportgen.stats.rates import nan_to_zero
from reportgen.stats.results import ModelResult

_WORST_CLASS_COUNT = 8
_LOW_RATE = 0.2  # lower values are highlighted
_MIN_CHANGE = 0.01  # a smaller change is listed only if it is significant
_MAX_CONFUSIONS = 8
_MAX_SMALL_HEATMAP_COLUMNS = 3


@dataclass(frozen=True)
class ClassTable:
    """The per-class rates of `models`."""

    class_indices: list[int]
    models: list[ModelResult]
    labels: list[str]
    omitted_count: int  # of classes
    rate_names: dict[str, str]  # column headers by rate key
    has_mentioned_classes: bool = False  # findings add classes to the worst ones

    @property
    def model_names(self) -> list[str]:
        return [model.name for model in self.models]

    @cached_property
    def has_long_names(self) -> bool:
        """Whether each label needs a separate table row."""
        max_width = 16 if len(self.models) > 1 else 30
        return max(map(text.measure_width, self.labels)) > max_width

    def get_estimates(self, model: ModelResult, class_index: int) -> list[tuple[Estimate, bool]]:
        """Return each rate of `model` for one class, and whether to highlight it as low."""
        rates = [model.per_class[key][class_index] for key in self.rate_names]
        return [(rate, rate.value is not None and rate.value < _LOW_RATE) for rate in rates]


@dataclass(frozen=True)
class ClassChangeRow:
    """The change in one class's tested rate, from the baseline to `model`."""

    class_index: int
    model: ModelResult
    values: tuple[float | None, float | None]  # the baseline's and the model's
    difference: Estimate
    outcome: str  # "better" or "worse" if significant among all classes


@dataclass(frozen=True)
class ClassChangeTable:
    """The largest per-class changes from the baseline, largest regression first."""

    rows: list[ClassChangeRow]
    omitted_count: int
    axis: Axis

    @property
    def has_significant_change(self) -> bool:
        return any(row.outcome for row in self.rows)

    @property
    def model_names(self) -> list[str]:
        return [row.model.name for row in self.rows]

    def build_error_bar(self, row: ClassChangeRow) -> ErrorBar:
        """Return the row's difference on the table's axis, against 0."""
        return layout.build_error_bar(self.axis, row.difference, row.outcome, reference=0)


class ExamplePreview(NamedTuple):
    """An example row, shortened for display."""

    id: str | None
    image: str | None  # a data URL, or empty if the image could not be read
    text: str


@dataclass(frozen=True)
class ConfusionRow:
    """One off-diagonal cell of the confusion matrix, across models."""

    actual: int
    predicted: int
    counts: list[tuple[float, float | None]]  # per model, with the proportion of the true class
    model: str  # the one with the highest count
    ids: tuple[str, ...]
    previews: list[ExamplePreview]  # replace `ids` if the examples have text or images


def get_class_rate_names(report: Results) -> list[tuple[str, str]]:
    """Return the key and column header of each per-class rate of the task type."""
    keys = report.task_type.class_rates
    return [(key, text.capitalize_first(CLASS_RATES[key].name)) for key in keys]


def build_class_table(report: Results, max_rows: int) -> ClassTable:
    """Return all classes for the models that fit in `max_rows`.

    With more than `MAX_HEATMAP_CLASSES`, keep those of lowest recall and those that findings name.
    """
    classes, rates = report.actual_classes, get_class_rate_names(report)
    if len(classes) <= MAX_HEATMAP_CLASSES:
        max_models = min(MAX_DISPLAYED_MODELS, max_rows // len(classes))
        models = layout.select_displayed_models(report, max_models)
        labels = [report.classes[index] for index in classes]
        return ClassTable(classes.tolist(), models, labels, 0, dict(rates[:4]))
    models = layout.select_displayed_models(report, 2)
    recall = np.fmin.reduce([model.per_class["recall"].value for model in models])
    by_recall = classes[np.lexsort((-report.test_set.support[classes], recall[classes]))].tolist()
    kept = {*by_recall[:_WORST_CLASS_COUNT], *find_mentioned_classes(report)[:_WORST_CLASS_COUNT]}
    indices = [index for index in by_recall if index in kept]
    labels = [report.classes[index] for index in indices]
    omitted_count, has_mentioned = len(classes) - len(kept), len(kept) > _WORST_CLASS_COUNT
    return ClassTable(indices, models, labels, omitted_count, dict(rates[:3]), has_mentioned)


def build_class_change_table(report: Results, max_rows: int) -> ClassChangeTable | None:
    """Return the `max_rows` largest changes of any model, plus as many significant regressions.

    Return None if there are none, or if the difference heatmap already shows them all.
    """
    comparisons, rate = report.baseline_comparisons, report.tested_rate
    if not comparisons or (len(report.actual_classes) < 3 and rate == "recall"):
        return None
    names = [name for name in report.review_order if name in comparisons]
    # Both arrays are flattened from the shape (model, class).
    changes = nan_to_zero(np.concatenate([comparisons[n].tested_differences.value for n in names]))
    is_significant = np.concatenate([comparisons[name].is_significant for name in names])
    changed = np.flatnonzero(is_significant | (np.abs(changes) >= _MIN_CHANGE - 1e-12))
    changed = changed[np.lexsort((changes[changed], -np.abs(changes[changed]).round(12)))]
    regressed = changed[is_significant[changed] & (changes[changed] < 0)]
    rows, baseline = [], report.model(report.baseline)
    for i in sorted({*changed[:max_rows], *regressed[:max_rows]}, key=lambda i: (changes[i], i)):
        model_index, class_index = divmod(int(i), len(report.classes))
        model = report.model(names[model_index])
        before, after = (m.per_class[rate][class_index].value for m in (baseline, model))
        difference = comparisons[model.name].tested_differences[class_index]
        outcome = ("worse" if changes[i] < 0 else "better") if is_significant[i] else ""
        rows.append(ClassChangeRow(class_index, model, (before, after), difference, outcome))
    axis = Axis.from_estimates([r.difference for r in rows], is_proportion=True, extra_values=[0.0])
    return ClassChangeTable(rows, len(changed) - len(rows), axis) if rows else None


def build_confusion_rows(
    report: Results, models: list[ModelResult], heatmaps: HeatmapGroup, max_rows: int
) -> list[ConfusionRow]:
    """Return the largest confusions in any of `models`, with up to `max_rows` / 2 previews in all.

    Return none if there are no examples and the summary's `heatmaps` are small and complete.
    """
    examples, get_index = report.examples, report.classes.index
    is_small = len(heatmaps.columns) <= _MAX_SMALL_HEATMAP_COLUMNS and not heatmaps.folded_count
    if is_small and not examples:
        return []
    # Skip "(no label)": a label that is only missed is no confusion, and its recall shows it.
    excluded = len(report.classes) - 1 if report.test_set.is_multilabel and not examples else None
    largest = find_largest_confusions([m.confusion for m in models], _MAX_CONFUSIONS, excluded)
    model_by_cell = {(actual, predicted): models[i].name for i, actual, predicted in largest}
    confusions = examples.confusions if examples else ()
    sampled = {(get_index(c.actual), get_index(c.predicted)): c for c in confusions}
    model_by_cell |= {cell: confusion.model for cell, confusion in sampled.items()}

    def build_row(cell: tuple[int, int], name: str) -> ConfusionRow:
        counts = [_get_cell_count(model, *cell) for model in models]
        if not (examples and (confusion := sampled.get(cell))):
            return ConfusionRow(*cell, counts, name, (), [])
        rows = examples.get_cell_rows(name, confusion.actual, confusion.predicted)
        rows = rows[: max_rows // 2 // len(sampled)]
        previews = [_build_preview(row) for row in rows if row.values or row.image is not None]
        return ConfusionRow(*cell, counts, name, () if previews else confusion.ids, previews)

    return [build_row(cell, name) for cell, name in model_by_cell.items()]


def _get_cell_count(model: ModelResult, actual: int, predicted: int) -> tuple[float, float | None]:
    """Return a confusion cell's count, and its proportion of the true class."""
    count, support = model.confusion.get_count(actual, predicted), model.test_set.support[actual]
    return count, count / support if support else None


def _build_preview(row: ExampleRow) -> ExamplePreview:
    max_width = 240 if row.image is None else 60
    values = (text.shorten_text(value, max_width) for value in row.values if value)
    return ExamplePreview(row.id, row.image, " · ".join(values))
