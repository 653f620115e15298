"""Detect findings about the test set, the task and how the input was read."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NotRequired, TypedDict, cast

import numpy as np

from reportgen import task_types
from reportgen.findings.declaration import (
    Detections,
    FindingContext,
    register_diagnostic,
    register_finding,
)
from reportgen.stats.confusion import SMALL_CLASS_ROWS
from reportgen.stats.estimate import ALPHA
from reportgen.stats.results import ModelResult

_MIN_INFLATION = 0.02  # from here, accuracy overstates a model
_MIN_IMBALANCED_INFLATION = 0.05  # from here, it shows imbalance, such as a single rare class
_MIN_MULTILABEL_INFLATION = 0.05
_MIN_PROPORTION_SHIFT = 0.02  # test sets whose class proportions differ less have the same mix
_BIO_TAG = re.compile(r"[BIESLU][-_].+")
_SHORT_INTEGER = re.compile(r"-?\d{1,9}")
_MIN_ORDINAL_CLASSES, _MIN_ORDINAL_ERRORS = 4, 20
_MIN_ADJACENCY = 0.6  # the rate of off-by-one errors, rescaled so that chance is 0 and all is 1
_MIN_COST_RATIO = 5  # the highest cost over the lowest nonzero cost
_MIN_MARGIN_RATIO = 1.5  # the margin of error with pseudo-observations over that without


# The findings that the input packages create as an `InputDiagnostic`.
class _MissingRows(TypedDict):
    models: list[str]
    dropped: int
    counted_wrong: int
    kept: int


register_diagnostic("missing_rows", 180, _MissingRows, "warning")


class _RunGroup(TypedDict):
    model: str
    runs: list[str]
    are_all: bool


class _IdenticalRuns(TypedDict):
    models: list[_RunGroup]


register_diagnostic("identical_runs", 190, _IdenticalRuns, "warning")


class _FilteredRows(TypedDict):
    conditions: list[str]
    removed: int
    kept: int


register_diagnostic("filtered_rows", 210, _FilteredRows, "note")


class _IgnoredRows(TypedDict):
    labels: list[str]
    rows: int
    models: list[str]


register_diagnostic("ignored_rows", 220, _IgnoredRows, "note")


class _IgnoredLabels(TypedDict):
    labels: list[str]


register_diagnostic("ignored_labels", 230, _IgnoredLabels, "note")
register_diagnostic("ignore_unmatched", 240, _IgnoredLabels, "note")


class _SimilarLabels(TypedDict):
    sets: list[list[str]]


register_diagnostic("similar_labels", 280, _SimilarLabels, "note")


class _Rename(TypedDict):
    label: str
    into: str


class _MergedLabels(TypedDict):
    merges: list[_Rename]
    rows: NotRequired[int]


register_diagnostic("labels_merged", 290, _MergedLabels, "note")


class _Mapped(TypedDict):
    renames: list[_Rename]
    rows: int
    unused: list[str]


register_diagnostic("labels_mapped", 300, _Mapped, "note")


class _SoftmaxedScores(TypedDict):
    models: list[str]
    are_logits: bool


register_diagnostic("scores_softmaxed", 310, _SoftmaxedScores, "note")


class _RoundedScores(TypedDict):
    grid: float


register_diagnostic("scores_rounded", 340, _RoundedScores, "note")


class _Imbalance(TypedDict):
    largest: str
    majority_accuracy: float
    smallest: str
    smallest_share: float
    test_set_of: list[str]
    flattered: list[str]


class _MatchCounts(TypedDict):
    model: str
    extracted: int
    unmatched: int


class _Extraction(TypedDict):
    pattern: str
    models: list[_MatchCounts]


class _UnusedScores(TypedDict):
    models: list[str]
    reason: str


class _ClassSize(TypedDict):
    label: str
    rows: int


class _SmallClasses(TypedDict):
    classes: list[_ClassSize]


class _SparseClasses(TypedDict):
    sparse: int
    classes: int


class _TestSetSize(TypedDict):
    model: str
    rows: int | None


class _MixShift(TypedDict):
    label: str
    low: float
    high: float


class _Unpaired(TypedDict):
    test_sets: list[_TestSetSize]
    same_classes: bool
    mix: _MixShift | None


class _Normalization(TypedDict):
    models: list[str]
    row_normalized: bool


class _TokenLevel(TypedDict):
    tags: list[str]


class _LooksOrdinal(TypedDict):
    model: str
    share: float


class _UnevenCosts(TypedDict):
    dearest: float
    shift: float


@register_finding("answers_extracted", 200, _Extraction)
def detect_extracted_predictions(context: FindingContext) -> Detections[_Extraction]:
    """Yield `answers_extracted`, as a warning if --extract found no match in some prediction."""
    for facts in (d.facts for d in context.diagnostics if d.code == "answers_extracted"):
        has_unmatched = any(model["unmatched"] for model in facts["models"])
        yield "warning" if has_unmatched else "note", cast(_Extraction, facts)


@register_finding("scores_unused", 330, _UnusedScores)
def detect_unused_scores(context: FindingContext) -> Detections[_UnusedScores]:
    """Yield `scores_unused` once per reason, merging the diagnostics that have it."""
    models_by_reason: dict[str, list[str]] = defaultdict(list)
    for facts in (d.facts for d in context.diagnostics if d.code == "scores_unused"):
        models_by_reason[facts["reason"]] += facts["models"]
    for reason, models in models_by_reason.items():
        yield "note", {"models": list(dict.fromkeys(models)), "reason": reason}


@register_finding("imbalance", 40, _Imbalance)
def detect_imbalance(context: FindingContext) -> Detections[_Imbalance]:
    """Yield `imbalance` for imbalanced classes, as a warning if it inflates a model's accuracy.

    In a multi-label task, at least half of all indicators must also be 0.
    """
    models = list(context.models.values())
    if context.compared.task.task_type == task_types.MULTILABEL:
        test_set = models[0].test_set
        majority_accuracy = 1 - float(test_set.class_proportions[:-1].mean())
        if not (majority_accuracy >= 0.5 and test_set.is_imbalanced):
            return
        inflated = [m.name for m in models if _compute_inflation(m) >= _MIN_MULTILABEL_INFLATION]
    else:
        limit = _MIN_IMBALANCED_INFLATION
        affected = [m for m in models if m.test_set.is_imbalanced or _compute_inflation(m) >= limit]
        if not affected:
            return
        test_set = affected[0].test_set
        majority_accuracy = float(test_set.class_proportions.max())
        inflated = [model.name for model in affected if _compute_inflation(model) >= _MIN_INFLATION]
    classes = test_set.actual_classes
    smallest = classes[np.argmin(test_set.support[classes])]
    facts: _Imbalance = {
        "largest": test_set.labels[test_set.majority_prediction],
        "majority_accuracy": majority_accuracy,
        "smallest": test_set.labels[smallest],
        "smallest_share": float(test_set.class_proportions[smallest]),
        "test_set_of": [model.name for model in models if model.test_set is test_set],
        "flattered": inflated,
    }
    yield "warning" if inflated else "note", facts


@register_finding("small_classes", 270, _SmallClasses)
def detect_small_classes(context: FindingContext) -> Detections[_SmallClasses]:
    """Yield `small_classes` for those under SMALL_CLASS_ROWS in any test set, smallest first."""
    min_counts: dict[str, int] = {}
    for test_set in dict.fromkeys(model.test_set for model in context.ranked_models):
        if test_set.row_count is not None:
            classes = test_set.actual_classes
            for k in classes[test_set.class_row_counts[classes] < SMALL_CLASS_ROWS]:
                label, row_count = test_set.labels[k], int(test_set.class_row_counts[k])
                min_counts[label] = min(row_count, min_counts.get(label, row_count))
    if min_counts:
        labels = sorted(min_counts, key=min_counts.__getitem__)
        yield "note", {"classes": [{"label": label, "rows": min_counts[label]} for label in labels]}


@register_finding("sparse_classes", 250, _SparseClasses)
def detect_sparse_classes(context: FindingContext) -> Detections[_SparseClasses]:
    """Yield `sparse_classes` for the test set with the highest nonzero `sparse_class_count`."""
    sparsest = max(context.compared.evaluations, key=lambda e: e.sparse_class_count)
    if sparse_count := sparsest.sparse_class_count:
        facts = _SparseClasses(sparse=sparse_count, classes=len(sparsest.table.actual_classes))
        yield "note" if context.compared.task.ordinal_scale else "warning", facts


@register_finding("unpaired", 30, _Unpaired)
def detect_unpaired_test_sets(context: FindingContext) -> Detections[_Unpaired]:
    """Yield `unpaired` for different test sets, as a warning if their classes or mix differ."""
    compared, models = context.compared, context.ranked_models
    if compared.is_paired:
        return
    shift = _find_largest_proportion_shift(models)
    facts: _Unpaired = {
        "test_sets": [{"model": model.name, "rows": model.test_set.row_count} for model in models],
        "same_classes": compared.has_same_classes,
        "mix": shift,
    }
    yield "note" if compared.has_same_classes and not shift else "warning", facts


@register_finding("shares_only", 320, _Normalization)
def detect_normalized_matrices(context: FindingContext) -> Detections[_Normalization]:
    """Yield `shares_only` for the models whose confusion matrix has proportions, not counts."""
    for normalization in ("shares", "recalls"):
        if names := [
            m.name for m in context.ranked_models if m.test_set.normalization == normalization
        ]:
            yield "note", {"models": names, "row_normalized": normalization == "recalls"}


@register_finding("token_level", 150, _TokenLevel)
def detect_token_level_labels(context: FindingContext) -> Detections[_TokenLevel]:
    """Yield `token_level` if all but at most two classes are BIO-style sequence tags."""
    task = context.compared.task
    tags = sorted(filter(_BIO_TAG.fullmatch, task.actual_classes))
    is_tag_scheme = {tag[0] for tag in tags} > {"B"} or ("O" in task.actual_classes and tags)
    is_mostly_tags = len(tags) + 2 >= len(task.actual_classes)
    if is_tag_scheme and is_mostly_tags and task.task_type != task_types.MULTILABEL:
        yield "note", {"tags": tags[:2]}


@register_finding("looks_ordinal", 160, _LooksOrdinal)
def detect_ordinal_classes(context: FindingContext) -> Detections[_LooksOrdinal]:
    """Yield `looks_ordinal` if the first model's integer predictions mostly err by one."""
    task = context.compared.task
    if task.task_type != task_types.SINGLE_LABEL or context.options.task or task.cost_matrix:
        return
    model, classes = context.ranked_models[0], task.actual_classes
    if len(classes) < _MIN_ORDINAL_CLASSES or not all(map(_SHORT_INTEGER.fullmatch, classes)):
        return
    confusion = model.confusion
    values = np.array([float(label) if label in classes else np.nan for label in confusion.labels])
    errors = confusion.count * (confusion.actual != confusion.predicted)
    adjacent_count = errors @ (np.abs(values[confusion.actual] - values[confusion.predicted]) == 1)
    chance_rate = 2 / len(classes)
    min_count = errors.sum() * (chance_rate + _MIN_ADJACENCY * (1 - chance_rate))
    if (
        model.test_set.row_count
        and errors.sum() >= _MIN_ORDINAL_ERRORS
        and adjacent_count >= min_count
    ):
        yield "note", {"model": model.name, "share": float(adjacent_count / errors.sum())}


@register_finding("uneven_prices", 170, _UnevenCosts)
def detect_uneven_costs(context: FindingContext) -> Detections[_UnevenCosts]:
    """Yield `uneven_prices` if a pseudo-error at the highest cost dominates the cost interval."""
    compared, model = context.compared, next(iter(context.models))
    if compared.task.cost_matrix is None or not (costs := compared.task.cost_matrix.matrix).any():
        return
    max_cost, min_cost = float(costs.max()), costs[costs > 0].min()
    cost = compared.evaluation_by_model[model].measure(model, compared.task.metrics["cost"])
    if max_cost >= _MIN_COST_RATIO * min_cost and (jackknife := cost.jackknife):
        base_margin = jackknife.units.compute_critical_value(ALPHA) * np.sqrt(jackknife.variance)
        if cost.compute_margin_of_error(ALPHA).above > _MIN_MARGIN_RATIO * base_margin:
            yield "note", {"dearest": max_cost, "shift": jackknife.max_loss}


def _compute_inflation(model: ModelResult) -> float:
    """Return accuracy minus balanced accuracy or, if multi-label, per-label accuracy minus F1."""
    if model.test_set.is_multilabel:
        return 1 - (model.get_value("hamming_loss") or 0) - (model.get_value("macro_f1") or 0)
    return (model.get_value("accuracy") or 0) - (model.get_value("balanced_accuracy") or 0)


def _find_largest_proportion_shift(models: Sequence[ModelResult]) -> _MixShift | None:
    """Return the class whose proportion varies most across test sets, if that is notable."""
    if any(model.test_set.normalization == "recalls" for model in models):
        return None
    proportions = np.array([model.test_set.class_proportions for model in models])
    k = int(np.argmax(np.ptp(proportions, axis=0)))
    low, high = float(proportions[:, k].min()), float(proportions[:, k].max())
    if high - low < _MIN_PROPORTION_SHIFT:
        return None
    return {"label": models[0].test_set.labels[k], "low": low, "high": high}
