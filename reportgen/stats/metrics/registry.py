"""The metric registry: the metrics that a task supports, and their lookup by name."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from reportgen import task_types
from reportgen.errors import InputError, check_choice, format_suggestion, quote_value
from reportgen.labels.classes import BinaryClasses
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.labels.ordinal_scale import OrdinalScale
from reportgen.stats.metrics.classification import (
    CLASS_RATES,
    SINGLE_LABEL_METRICS,
    build_class_metric,
    build_cost_metric,
    build_parent_accuracy_metric,
)
from reportgen.stats.metrics.metric import Metric, ScoreMetric
from reportgen.stats.metrics.multilabel import MULTILABEL_METRICS
from reportgen.stats.metrics.ordinal import build_ordinal_metrics
from reportgen.task_types import ALL_TASKS, NOMINAL_TASKS, TaskType

_MAX_CLASSES_WITHOUT_TOP_5 = 20  # with more, top-5 accuracy is reported by default
_SCORES_REQUIREMENT = "scores; name them with --score or --proba"

# fmt: off
SCORE_METRICS = (
    ScoreMetric("roc_auc", "ROC AUC", "how well scores rank; 0.5 is guessing",
        formula=lambda scores: scores.roc_auc, jackknife=lambda scores: scores.auc_jackknife,
        reference="sklearn.metrics.roc_auc_score", task_types=ALL_TASKS, ignores_class_mix=True),
    ScoreMetric("average_precision", "average precision", "precision over all thresholds",
        formula=lambda scores: scores.average_precision,
        jackknife=lambda scores: scores.average_precision_jackknife, needs_positive_class=True,
        reference="sklearn.metrics.average_precision_score", task_types=ALL_TASKS),
    ScoreMetric("log_loss", "log loss", "surprise at the truth; lower is better",
        formula=lambda scores: scores.log_loss.value,
        jackknife=lambda scores: scores.log_loss.jackknife, reference="sklearn.metrics.log_loss",
        max_value=math.inf, higher_is_better=False, needs_probabilities=True),
    ScoreMetric("brier", "Brier score", "squared error of probabilities; lower is better",
        formula=lambda scores: scores.brier.value, jackknife=lambda scores: scores.brier.jackknife,
        reference="Brier, 1950", max_value=2, higher_is_better=False, needs_probabilities=True),
)
# fmt: on
_STATIC_METRICS = (*SINGLE_LABEL_METRICS, *MULTILABEL_METRICS, *SCORE_METRICS)


def build_top_k_metric(k: int) -> ScoreMetric:
    """Return the metric for top-`k` accuracy."""
    description = f"the class is among the {k} highest scores"
    return ScoreMetric(
        f"top{k}_accuracy", f"top-{k} accuracy",
        description if k > 1 else "the class scores highest",
        formula=lambda scores: scores.get_top_k_accuracy(k).value,
        jackknife=lambda scores: scores.get_top_k_accuracy(k).jackknife,
        proportion=lambda scores: scores.get_top_k_accuracy(k).proportion,
        reference="sklearn.metrics.top_k_accuracy_score", is_proportion=True, is_top_k=True,
        shown_in=NOMINAL_TASKS if k == 5 else (),
    )  # fmt: skip


def resolve_metric_key(name: str, metrics: Iterable[Metric] = ()) -> str:
    """Return the key in `name`, where an alias of a per-class rate or of `metrics` is resolved."""
    key = task_types.normalize_metric_key(name)
    return next((m.key for m in (*CLASS_RATES.values(), *metrics) if key in m.aliases), key)


@dataclass(frozen=True)
class ClassificationTask:
    """The properties of a comparison that determine its metrics."""

    actual_classes: Collection[str]
    binary: BinaryClasses | None = None
    cost_matrix: CostMatrix | None = None
    has_scores: bool = False
    resolve_label: Callable[[str], str] = str  # maps a class name in an option to its label
    task_type: TaskType = task_types.SINGLE_LABEL
    ordinal_scale: OrdinalScale | None = None
    parents: Mapping[str, str] | None = None
    are_scores_rounded: bool = False

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The default metrics by key, in report order."""
        return {m.key: m for m in self._iter_metrics() if self.task_type.name in m.task_types}

    @property
    def binary_costs(self) -> tuple[float, float] | None:
        """The costs of a false positive and of a false negative."""
        return self.cost_matrix.to_binary_costs(self.binary) if self.cost_matrix else None

    @property
    def slice_metric_keys(self) -> tuple[str, ...]:
        """The metrics displayed per slice besides the ranking metric. The JSON has all metrics."""
        keys = task_types.BINARY_SLICE_RATES if self.binary else self.task_type.secondary_metrics
        return self.task_type.slice_metric, *keys

    def get_fallback_metric(self, class_count: int) -> Metric:
        """Return a metric that is defined on a slice with only `class_count` true classes."""
        if class_count:
            return self.metrics[self.task_type.slice_metric]
        return self.metrics[self.task_type.unlabeled_slice_metric]

    def resolve_metric(self, name: str) -> Metric:
        """Return the metric for `name`, which is METRIC or METRIC:CLASS.

        Raise InputError if the metric or class is unknown, or this task does not support it.
        """
        key = resolve_metric_key(name, (*self.metrics.values(), *_STATIC_METRICS))
        if ":" in name:
            check_choice("per-class metric", key, CLASS_RATES)
            label = self.resolve_label(name.partition(":")[2])
            check_choice("true label", label, self.actual_classes)
            return build_class_metric(key, label, self.binary)
        if key in self.metrics:
            return self.metrics[key]
        requirements = self._describe_requirements()
        if match := re.fullmatch(r"top_?([1-9]\d{0,5})_accuracy", key):
            if not (requirement := self._find_unmet_top_k_requirement(int(match[1]))):
                return build_top_k_metric(int(match[1]))
            requirements[key] = requirement
        if key in requirements:
            raise InputError(f"The metric {key} needs {requirements[key]}.")
        suggestion = format_suggestion(key, [*self.metrics, *requirements])
        raise InputError(f"There is no metric {quote_value(name)}. {suggestion}")

    def _iter_metrics(self) -> Iterator[Metric]:
        """Yield the metrics of any task type whose inputs this task has, in report order."""
        if self.ordinal_scale:
            yield from build_ordinal_metrics(self.ordinal_scale)
        yield from SINGLE_LABEL_METRICS + MULTILABEL_METRICS
        if self.binary:
            for key in CLASS_RATES:
                yield build_class_metric(key, self.binary.positive, self.binary, is_qualified=False)
        if self.parents:
            yield build_parent_accuracy_metric(self.parents)
        if self.cost_matrix:
            yield build_cost_metric(self.cost_matrix)
        if self.has_scores:
            yield from SCORE_METRICS
        has_many_classes = len(self.actual_classes) > _MAX_CLASSES_WITHOUT_TOP_5
        if has_many_classes and not self._find_unmet_top_k_requirement(5):
            yield build_top_k_metric(5)

    def _find_unmet_top_k_requirement(self, k: int) -> str | None:
        """Return what top-`k` accuracy needs and this task lacks, or None if it is supported."""
        if not self.task_type.has_one_class_per_row or len(self.actual_classes) <= max(k, 2):
            return f"one class per row, and more than {max(k, 2)} true classes"
        if self.are_scores_rounded:
            return "exact scores, which Spark and DuckDB do not return for this many rows"
        return None if self.has_scores else _SCORES_REQUIREMENT

    def _describe_requirements(self) -> dict[str, str]:
        """Return, by metric key, what a metric needs if this task does not have it."""
        score_keys = [metric.key for metric in SCORE_METRICS]
        requirements = {
            "cost": "--costs, or --cost-fp and --cost-fn",
            "parent_accuracy": "--parents",
            **dict.fromkeys(task_types.ORDINAL_METRIC_KEYS, "--task ordinal"),
            **dict.fromkeys(score_keys, _SCORES_REQUIREMENT),
            **{metric.key: "--task multilabel" for metric in MULTILABEL_METRICS},
        }
        if self.task_type.name == "dense":
            text = "one row per pixel or token, since masks of scores are reduced to classes"
            requirements |= dict.fromkeys(score_keys, text)
        text = "one class per row; use macro_f1, micro_f1, subset_accuracy or hamming_loss"
        for metric in _STATIC_METRICS:
            if self.task_type.name not in metric.task_types:
                option = f"--task {' or '.join(metric.task_types)}"
                requirements[metric.key] = option if self.task_type.has_one_class_per_row else text
        for key in CLASS_RATES:
            requirements[key] = f"two true classes; use {key}:CLASS for one class, or macro_f1"
        return requirements
