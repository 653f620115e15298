"""The summary's task-specific views: the recall mosaic, and the error distances on a scale."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reportgen.contingency.table import Floats
from reportgen.render import text
from reportgen.render.messages import Message, make_message
from reportgen.render.sections.heatmaps import HeatmapCell, build_proportion_cell
from reportgen.render.sections.layout import select_displayed_models
from reportgen.results import Results
from reportgen.stats.results import ModelResult

_MAX_BLOCKS = 10
_MIN_VISIBLE_INFLATION = 0.02  # micro minus macro recall; less would not show in the mosaic
_STRIP_WIDTH = 30  # in ems of the labels under it
_MAX_LABEL_WIDTH = 16
_MAX_SHORT_SCALE_STEPS = 10


@dataclass(frozen=True)
class MosaicBlock:
    """One class, or several of similar support. Lengths are in percent of the strip."""

    left: float
    width: float
    recall: float
    class_count: int
    label: str  # empty if it does not fit


@dataclass(frozen=True)
class RecallMosaic:
    """Two strips of recalls, whose filled areas are accuracy and balanced accuracy."""

    model: ModelResult
    weighted_blocks: list[MosaicBlock]
    unweighted_blocks: list[MosaicBlock]


@dataclass(frozen=True)
class ErrorDistanceRow:
    """One model's proportion of rows at each signed distance from the true label."""

    model: ModelResult
    cells: list[HeatmapCell]
    mean_error: float
    bias_direction: str


@dataclass(frozen=True)
class ErrorDistanceTable:
    """The distribution of signed errors in an ordinal task, in steps of its scale."""

    steps: list[int]
    is_truncated: bool  # the first and last of `steps` include all larger errors
    has_off_scale_predictions: bool
    rows: list[ErrorDistanceRow]


def build_recall_mosaic(report: Results) -> RecallMosaic | None:
    """Return the mosaic of a model whose accuracy class imbalance inflates, or None."""
    if (model := _select_mosaic_model(report)) is None:
        return None
    support, recalls = model.test_set.support, model.per_class["recall"].value
    proportions = support / support.sum()
    classes = model.test_set.actual_classes
    by_support = classes[np.argsort(-proportions[classes], kind="stable")]
    groups = np.array_split(by_support, min(len(classes), _MAX_BLOCKS))
    shorten = text.make_abbreviator(report.classes)

    def build_strip(weights: Floats) -> list[MosaicBlock]:
        blocks, left = [], 0.0
        for group in groups:
            width = float(weights[group].sum())
            label = shorten(report.classes[group[0]], _MAX_LABEL_WIDTH) if len(group) == 1 else ""
            # Of two classes the minority matters most, so its label may overhang to the left.
            label_width = width + (left / 4 if len(groups) == 2 and left > 0.7 else 0)
            if text.estimate_em_width(label) > label_width * _STRIP_WIDTH:
                label = ""
            recall = float(np.average(recalls[group], weights=weights[group]))
            lengths = round(100 * left, 2), round(100 * width, 2), round(100 * recall, 1)
            blocks.append(MosaicBlock(*lengths, len(group), label))
            left += width
        return blocks

    equal_weights = np.full(len(support), 1 / len(classes))
    return RecallMosaic(model, build_strip(proportions), build_strip(equal_weights))


def build_error_distance_table(report: Results) -> ErrorDistanceTable | None:
    """Return the error distances of up to 4 models, or None without a scale or row counts."""
    if (scale := report.ordinal_scale) is None or report.test_set.normalization == "recalls":
        return None
    step_count = round(scale.span / scale.step)
    max_step = min(step_count, 3 if step_count <= _MAX_SHORT_SCALE_STEPS else 5)
    rows = []
    for model in select_displayed_models(report, 4):
        errors, proportions = _compute_signed_errors(report, model)
        steps = (np.sign(errors) * np.ceil(np.abs(errors))).clip(-max_step, max_step).astype(int)
        histogram = np.bincount(steps + max_step, proportions, 2 * max_step + 1)
        cells = list(map(build_proportion_cell, histogram.tolist()))
        mean_error = scale.step * float(proportions @ errors)
        rows.append(ErrorDistanceRow(model, cells, mean_error, _find_bias_direction(model)))
    has_off_scale = any(label not in scale.positions for label in report.classes)
    columns = list(range(-max_step, max_step + 1))
    return ErrorDistanceTable(columns, max_step < step_count, has_off_scale, rows)


def iter_ordinal_messages(report: Results, is_decided: bool) -> Iterator[Message]:
    """Yield the error size that best separates the main pair if `is_decided`, then any bias."""
    if report.main_comparison and is_decided:
        test = report.main_comparison.overall
        errors_a, proportions_a = _compute_signed_errors(report, report.model(test.a))
        errors_b, proportions_b = _compute_signed_errors(report, report.model(test.b))
        # Each model's proportion of rows with an error of at least n steps.
        tails = {
            n: (
                float(proportions_a @ (abs(errors_a) >= n)),
                float(proportions_b @ (abs(errors_b) >= n)),
            )
            for n in map(int, np.unique(np.abs([1, *errors_a, *errors_b]).clip(1)))
        }
        power = report.rank_by.error_exponent or 1
        penalties = {n: n**power - (n - 1) ** power for n in tails}  # of the nth step of an error
        sign = -1 if test.a_is_better else 1
        steps = max(tails, key=lambda n: sign * (tails[n][0] - tails[n][1]) * penalties[n])
        yield make_message("large_errors", test=test, steps=steps, rates=tails[steps])
    if direction := _find_bias_direction(report.primary_model):
        yield make_message("ordinal_bias", model=report.primary_model, direction=direction)


def _select_mosaic_model(report: Results) -> ModelResult | None:
    """Return a model with visibly inflated accuracy, preferring non-constant, then featured."""
    finding, comparison = report.get_finding("imbalance"), report.main_comparison
    if not (finding and finding.facts["flattered"]):
        return None
    featured = (comparison.overall.a, comparison.overall.b) if comparison else ()
    candidates = map(report.model, finding.facts["flattered"])
    model = min(candidates, key=lambda model: (_is_constant(model), model.name not in featured))
    if comparison and _is_constant(model) and model.name not in featured:
        return None
    micro_recall = model.get_value(report.task_type.micro_recall_metric) or 0
    macro_recall = model.get_value(report.task_type.macro_recall_metric) or 0
    return None if micro_recall - macro_recall < _MIN_VISIBLE_INFLATION else model


def _is_constant(model: ModelResult) -> bool:
    return int(np.count_nonzero(model.confusion.class_counts.predicted)) < 2


def _compute_signed_errors(report: Results, model: ModelResult) -> tuple[Floats, Floats]:
    """Return each confusion cell's predicted minus true steps, and its proportion of all rows."""
    assert report.ordinal_scale
    cells = model.confusion
    actual, predicted = report.ordinal_scale.to_steps(cells.labels, cells.actual, cells.predicted)
    return predicted - actual, cells.count / cells.count.sum()


def _find_bias_direction(model: ModelResult) -> str:
    """Return "high" or "low" if that error rate's interval is above the other's, or else ""."""
    over, under = model.metrics["too_high"], model.metrics["too_low"]
    if over.low is None or over.high is None or under.low is None or under.high is None:
        return ""
    return "high" if over.low > under.high else "low" if under.low > over.high else ""
