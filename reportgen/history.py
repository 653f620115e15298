"""Analyze a series of saved reports: where they stop being comparable, and how recalls drift."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import special

from reportgen.presentation import Presentation
from reportgen.results import Results
from reportgen.stats.comparison.differences import combine_unpaired_margins
from reportgen.stats.estimate import ALPHA, Estimate
from reportgen.stats.evaluation import MarginOfError
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.results import ModelResult

type BreakReason = Literal["classes", "size", "mix", "slices", "truth", "scores", "metric"]

# A change over a segment is omitted if one significant step explains this fraction of it.
_MAX_STEP_FRACTION = 0.8


@dataclass(frozen=True, eq=False)
class HistoryEntry:
    """One saved report in a series."""

    name: str
    report: Results
    page_paths: Sequence[Path]  # the HTML and PDF files next to the JSON

    @cached_property
    def model(self) -> ModelResult:
        """The tracked model: the best-ranked candidate, preferring one that passed its gates."""
        reference, has_failed_gate = self.report.reference, self.report.has_failed_gate
        models = self.report.ranked_models
        return min(models, key=lambda model: (model.name == reference, has_failed_gate(model.name)))

    @property
    def has_failed(self) -> bool:
        """Whether the tracked model failed a gate."""
        return self.report.has_failed_gate(self.model.name)

    @cached_property
    def class_indices(self) -> dict[str, int]:
        """The label index of each true class."""
        test_set = self.model.test_set
        return {test_set.labels[k]: k for k in test_set.actual_classes.tolist()}

    def get_recall(self, label: str) -> Estimate:
        """Return the tracked model's recall, which is undefined if `label` is not a true class."""
        index = self.class_indices.get(label)
        return Estimate(None) if index is None else self.model.per_class["recall"][index]

    def get_estimate(self, metric: Metric) -> Estimate:
        """Return the tracked model's `metric`, which is undefined if the report lacks it."""
        saved_metric = self.report.metrics.get(metric.key)
        return self.model.metrics[saved_metric.key] if saved_metric else Estimate(None)


@dataclass(frozen=True)
class RecallChange:
    """The change in one class's recall between two reports on the same test set."""

    label: str
    start: HistoryEntry
    end: HistoryEntry
    difference: float
    is_significant: bool
    is_step: bool = True  # False for a change over an entire segment

    @property
    def is_leader_change(self) -> bool:
        """Whether `end` has no reference and tracks a different model that `start` also ranks."""
        start, name = self.start, self.end.model.name
        was_ranked = name != start.model.name and name in start.report.verdict.ranking
        return was_ranked and self.end.report.reference is None


@dataclass(frozen=True, eq=False, repr=False)
class ReportSeries:
    """Saved reports, oldest first."""

    entries: tuple[HistoryEntry, ...]
    presentation: Presentation

    @property
    def metric(self) -> Metric:
        """The tracked metric, which is the ranking metric of the latest report."""
        return self.entries[-1].report.rank_by

    @cached_property
    def break_reasons(self) -> dict[HistoryEntry, BreakReason]:
        """The entries that are not comparable with their predecessor, with the reason."""
        return {
            new: reason
            for old, new in pairwise(self.entries)
            if (reason := _find_break_reason(old, new, self.metric))
        }

    @cached_property
    def segments(self) -> list[list[HistoryEntry]]:
        """The entries, split at each break into lists of comparable reports."""
        segments: list[list[HistoryEntry]] = []
        for entry in self.entries:
            if not segments or entry in self.break_reasons:
                segments.append([])
            segments[-1].append(entry)
        return segments

    @cached_property
    def recall_changes(self) -> list[RecallChange]:
        """The changes at each step and, to detect gradual drift, over each entire segment."""
        # One test per step, plus one for each segment that has more than one step.
        test_count = sum(len(s) if len(s) > 2 else len(s) - 1 for s in self.segments)
        return [c for segment in self.segments for c in _iter_segment_changes(segment, test_count)]


def _find_break_reason(old: HistoryEntry, new: HistoryEntry, metric: Metric) -> BreakReason | None:
    """Return why `new` is not comparable with `old` on `metric`, or None if it is.

    Reports hold no rows, so a test set is identified by its counts and by its file's hash.
    """
    before, after = old.model.test_set, new.model.test_set
    is_same_task = old.report.task_type.name == new.report.task_type.name
    if old.class_indices.keys() != new.class_indices.keys() or not is_same_task:
        return "classes"
    if before.row_count != after.row_count:
        return "size"
    order = [old.class_indices[label] for label in new.class_indices]
    if not np.allclose(before.support[order], after.support[after.actual_classes], rtol=1e-9):
        return "mix"
    old_sizes, new_sizes = _get_slice_sizes(old), _get_slice_sizes(new)
    if any(old_sizes[name] != new_sizes[name] for name in old_sizes.keys() & new_sizes.keys()):
        return "slices"
    if len({_get_truth_hash(old), _get_truth_hash(new)} - {None}) > 1:
        return "truth"
    was_promoted = old.model.name == new.report.reference != old.report.reference
    if was_promoted and not old.model.runs and not _matches_reference(old, new):
        return "scores"
    parameters = {_get_metric_parameters(entry.report, metric.key) for entry in (old, new)}
    return "metric" if len(parameters - {None}) > 1 else None


def _get_slice_sizes(entry: HistoryEntry) -> dict[str, dict[str, int | None]]:
    """Return the tracked model's row counts by slice column and value."""
    sizes: dict[str, dict[str, int | None]] = {}
    for result in entry.report.slices:
        for model in result.models:
            if model.name == entry.model.name:
                sizes.setdefault(result.column, {})[result.value] = model.test_set.row_count
    return sizes


def _get_truth_hash(entry: HistoryEntry) -> str | None:
    """Return the SHA-256 of the first input that has true labels but no model output, or None."""
    for record in entry.report.inputs:
        roles = {use.role for use in record.columns}
        if "truth" in roles and roles.isdisjoint(("predictions", "scores")):
            return record.sha256
    return None


def _get_metric_parameters(report: Results, key: str) -> object:
    """Return the class and costs that the metric `key` depends on, or None if `report` lacks it."""
    if (metric := report.metrics.get(key)) is None:
        return None
    costs = report.cost_matrix if metric.needs_costs else None
    return metric.label, costs.matrix.tobytes() if costs else None


def _matches_reference(old: HistoryEntry, new: HistoryEntry) -> bool:
    """Return whether `old`'s tracked model has the same recalls as `new`'s reference."""
    if new.report.reference is None:
        return False
    reference = new.report.model(new.report.reference)
    reference_recalls = reference.per_class["recall"].value[list(new.class_indices.values())]
    old_recalls = [old.get_recall(label).value or 0 for label in new.class_indices]
    return bool(np.allclose(reference_recalls, old_recalls, rtol=0, atol=1e-9))


def _find_previous_accepted(new: HistoryEntry, earlier: Sequence[HistoryEntry]) -> HistoryEntry:
    """Return the last of `earlier` that passed or became `new`'s reference, or else the last."""
    for old in reversed(earlier):
        if not old.has_failed or _matches_reference(old, new):
            return old
    return earlier[-1]


def _iter_segment_changes(segment: list[HistoryEntry], test_count: int) -> Iterator[RecallChange]:
    """Yield the changes at each step, then those across `segment` that no one step explains."""
    significant_steps = {}
    for index, new in enumerate(segment[1:], start=1):
        old = _find_previous_accepted(new, segment[:index])
        for change in _iter_recall_changes(old, new, test_count):
            if change.is_significant:
                significant_steps[change.label] = change.difference
            yield change
    passed = [entry for entry in segment if not entry.has_failed]
    if len(passed) > 2:
        for change in _iter_recall_changes(passed[0], passed[-1], test_count):
            if significant_steps.get(change.label, 0) / change.difference < _MAX_STEP_FRACTION:
                yield replace(change, is_step=False)


def _iter_recall_changes(
    old: HistoryEntry, new: HistoryEntry, test_count: int
) -> Iterator[RecallChange]:
    """Yield each nonzero change, with a Bonferroni correction for the classes and `test_count`.

    This test is unpaired, so `new`'s more powerful paired test also counts where it applies.
    """
    labels = list(new.class_indices)
    inflation = special.ndtri(ALPHA / 2 / len(labels) / test_count) / special.ndtri(ALPHA / 2)
    values, margins = [], []
    for entry in (new, old):
        indices = [entry.class_indices[label] for label in labels]
        recall = entry.model.per_class["recall"]
        value, low, high = recall.value[indices], recall.low[indices], recall.high[indices]
        values.append(value)
        margins.append(MarginOfError(value - low, high - value))
    differences, margin = values[0] - values[1], combine_unpaired_margins(*margins)
    is_significant = differences > inflation * margin.below
    is_significant |= -differences > inflation * margin.above
    comparison = new.report.baseline_comparisons.get(new.model.name)
    if comparison and comparison.tested_rate == "recall" and _matches_reference(old, new):
        is_significant |= comparison.is_significant[list(new.class_indices.values())]
    for k in np.flatnonzero(np.abs(differences) > 1e-12).tolist():
        yield RecallChange(labels[k], old, new, float(differences[k]), bool(is_significant[k]))
