"""Layout that the sections share: axes, error bars, and which models to show in which color."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from reportgen.render import palette
from reportgen.results import Results
from reportgen.stats.comparison.models import ModelComparison
from reportgen.stats.estimate import Estimate
from reportgen.stats.results import ModelResult

MAX_DISPLAYED_MODELS = 6
_MAX_AXIS_CHARACTERS = 16  # in all tick labels together; more would overlap in a narrow column


class AxisTick(NamedTuple):
    """A tick label and its position, in percent of the axis length."""

    position: float
    text: str


@dataclass(frozen=True)
class Axis:
    """A linear scale from `low` to `high`, with a tick at every multiple of `step`."""

    low: float
    high: float
    step: float
    is_proportion: bool  # ticks are labeled in percent

    @classmethod
    def from_values(cls, values: Iterable[float | None], is_proportion: bool) -> Self:
        """Return an axis that spans `values` in at most about 5 round steps, ignoring None."""
        defined = [value for value in values if value is not None] or [0.0, 1.0]
        low, high = min(defined), max(defined)
        if high - low < 1e-9 * max(1, abs(high)):
            low, high = (low - 0.1 * abs(low), high) if low else (0.0, 0.1)
        min_step = (high - low) / 5
        magnitude = 10.0 ** math.floor(math.log10(min_step))
        step = next(magnitude * n for n in (1, 2, 5, 10) if magnitude * n >= min_step * (1 - 1e-9))
        axis = cls(low, high, step, is_proportion)
        if len(axis.ticks) > 2:
            return axis
        return replace(axis, low=math.floor(low / step) * step, high=math.ceil(high / step) * step)

    @classmethod
    def from_estimates(
        cls,
        estimates: Iterable[Estimate],
        is_proportion: bool,
        extra_values: Iterable[float | None] = (),
    ) -> Self:
        """Return an axis that spans `estimates`, their intervals and `extra_values`."""
        values = [value for e in estimates for value in (e.low, e.value, e.high)]
        return cls.from_values([*values, *extra_values], is_proportion)

    def to_position(self, value: float) -> float:
        """Return the position of `value` in percent of the axis length."""
        return round(100 * (value - self.low) / (self.high - self.low), 1)

    def contains(self, value: float) -> bool:
        return 0 <= self.to_position(value) <= 100

    @property
    def ticks(self) -> list[AxisTick]:
        """The ticks, or every second one if their labels would overlap."""
        scale = 100 if self.is_proportion else 1
        decimals = max(0, -math.floor(math.log10(self.step * scale) + 1e-9))
        first = math.ceil(self.low / self.step - 1e-9)
        last = math.floor(self.high / self.step + 1e-9)
        values = [n * self.step for n in range(first, last + 1)]
        texts = [f"{value * scale:z,.{decimals}f}".replace("-", "−") for value in values]
        max_length = _MAX_AXIS_CHARACTERS * self.step / (self.high - self.low)
        stride = 1 if max(map(len, texts), default=0) <= max_length else 2
        return list(map(AxisTick, map(self.to_position, values), texts, strict=True))[::stride]


@dataclass(frozen=True)
class ErrorBar:
    """An estimate on an axis. Positions are in percent of its length, or None if not drawn."""

    color_class: str  # a comparison outcome, or a model's CSS class such as m0
    reference: float | None  # the value that the estimate is compared with
    limit: float | None  # of a gate
    runs: list[float]
    point: float | None
    interval: tuple[float, float] | None
    overflow_side: str  # "below" or "above" if the estimate is off the axis


def build_error_bar(
    axis: Axis,
    estimate: Estimate | None,
    color_class: str,
    reference: float | None = None,
    limit: float | None = None,
    runs: Iterable[float] = (),
) -> ErrorBar:
    """Position `estimate`, `reference`, `limit` and `runs` on `axis`, omitting any outside it."""

    def get_position(value: float | None) -> float | None:
        return axis.to_position(value) if value is not None and axis.contains(value) else None

    point, interval, overflow_side = None, None, ""
    if estimate and estimate.value is not None:
        if (point := get_position(estimate.value)) is None:
            overflow_side = "below" if estimate.value < axis.low else "above"
        elif estimate.low is not None and estimate.high is not None:
            interval = axis.to_position(estimate.low), axis.to_position(estimate.high)
    reference, limit = get_position(reference), get_position(limit)
    run_positions = [axis.to_position(run) for run in runs if axis.contains(run)]
    return ErrorBar(color_class, reference, limit, run_positions, point, interval, overflow_side)


def get_featured_comparison(report: Results) -> ModelComparison | None:
    """Return the summary's comparison, oriented as a model minus the baseline."""
    if (comparison := report.main_comparison) is None:
        return None
    return comparison if comparison.overall.b == report.baseline else comparison.swap_models()


def select_displayed_models(
    report: Results, max_count: int = MAX_DISPLAYED_MODELS
) -> list[ModelResult]:
    """Return up to `max_count` models in review order: always the featured two, then the leader."""
    comparison = get_featured_comparison(report)
    featured = (comparison.overall.a, comparison.overall.b) if comparison else ()
    by_priority = dict.fromkeys([*featured, report.verdict.ranking[0], *report.review_order])
    selected = list(by_priority)[: max(max_count, 2)]
    return [report.model(name) for name in report.review_order if name in selected]


def get_scored_models(report: Results) -> list[ModelResult]:
    """Return the models that have scores, in review order."""
    return [model for model in map(report.model, report.review_order) if model.scores]


def assign_color_indices(report: Results) -> dict[str, int]:
    """Map each model name to a palette index, distinct among models that are drawn together."""
    charted_models = get_scored_models(report)[:MAX_DISPLAYED_MODELS]
    models = [*charted_models, *select_displayed_models(report), *report.ranked_models]
    names = dict.fromkeys(model.name for model in models)
    return {name: index % len(palette.LIGHT_THEME.model_colors) for index, name in enumerate(names)}


def assign_color_classes(report: Results) -> dict[str, str]:
    """Map each model name to the CSS class of its color."""
    return {name: f"m{index}" for name, index in assign_color_indices(report).items()}
