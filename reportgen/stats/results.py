"""The results of every model on one test set: metrics, per-class rates and confusion matrices."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from reportgen.contingency.table import Floats, Ints, Normalization
from reportgen.stats.confusion import ConfusionMatrix, is_imbalanced
from reportgen.stats.estimate import Estimate, EstimateArray
from reportgen.stats.evaluation import MAJORITY_MODEL, Evaluation
from reportgen.stats.intervals.per_class import estimate_class_rates
from reportgen.stats.metrics.metric import LabelMetric, Metric, ScoreMetric
from reportgen.stats.metrics.registry import ClassificationTask
from reportgen.stats.scores.evaluation import ScoreResult, build_score_result


@dataclass(frozen=True, eq=False)
class TestSetSummary:
    """The size and class distribution of a test set. Arrays have one element per label."""

    labels: tuple[str, ...]
    normalization: Normalization
    row_count: int | None  # None for a normalized confusion matrix
    weight_sum: float | None  # the sum of the row weights, if there are any
    group_count: int | None
    support: Floats  # weighted
    class_row_counts: Floats  # unweighted
    resampling: Literal["folds", "splits"] | None = None  # how the training rows were varied
    is_multilabel: bool = False  # if so, the last label is NO_LABEL
    label_count: int | None = None  # the true and declared labels of a multi-label task

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> TestSetSummary:
        """Summarize the test set of `evaluation`. With several splits, sizes are their means."""
        table, split_count = evaluation.table, evaluation.table.split_count
        has_row_counts = table.normalization == "rows"
        has_weights = has_row_counts and table.row_weights is not None
        runs = evaluation.list_runs(MAJORITY_MODEL)
        unit_count = np.mean([run.evaluation.units.sample_size for run in runs])
        return cls(
            labels=table.labels,
            normalization=table.normalization,
            row_count=round(int(table.row_counts.sum()) / split_count) if has_row_counts else None,
            weight_sum=table.grand_total / split_count if has_weights else None,
            group_count=None if table.group is None else round(unit_count),
            support=table.support / split_count,
            class_row_counts=table.class_row_counts / split_count,
            resampling="folds" if table.is_cross_validated else "splits" if table.split else None,
            is_multilabel=table.label_sets is not None,
            label_count=table.label_sets.label_count if table.label_sets else None,
        )

    @property
    def class_labels(self) -> tuple[str, ...]:
        """`labels` without NO_LABEL."""
        return self.labels[:-1] if self.is_multilabel else self.labels

    @property
    def total_weight(self) -> float:
        """The weighted number of rows."""
        return float(
            (self.weight_sum or self.row_count or 0) if self.is_multilabel else self.support.sum()
        )

    @property
    def class_proportions(self) -> Floats:
        """The weighted proportion of rows that have each label."""
        return self.support / self.total_weight

    @property
    def majority_prediction(self) -> int:
        """The index of the majority baseline's label: the largest class, or NO_LABEL."""
        return len(self.labels) - 1 if self.is_multilabel else self.largest_class

    @cached_property
    def actual_classes(self) -> Ints:
        """The indices of the labels with nonzero support."""
        return np.flatnonzero(self.support)

    @property
    def largest_class(self) -> int:
        return int(np.argmax(self.support))

    @property
    def is_imbalanced(self) -> bool:
        """Whether the classes are imbalanced, or if multi-label, the mean label's prevalence."""
        proportions, row_count = self.class_proportions, self.row_count
        if self.is_multilabel:
            prevalence = proportions[:-1].mean()
            proportions, row_count = np.array([prevalence, 1 - prevalence]), None
        return self.normalization != "recalls" and is_imbalanced(proportions, row_count)


@dataclass(frozen=True, eq=False)
class RunResult:
    """The metrics of one training run, by metric key."""

    name: str
    metrics: Mapping[str, Estimate]


@dataclass(frozen=True, eq=False)
class ModelResult:
    """The results of one model on one test set, averaged over the model's runs."""

    name: str
    test_set: TestSetSummary
    metrics: Mapping[str, Estimate]
    per_class: Mapping[str, EstimateArray]
    confusion: ConfusionMatrix
    scores: ScoreResult | None
    runs: tuple[RunResult, ...] = ()  # empty for a single run, and within a slice

    def get_value(self, metric_key: str) -> float | None:
        """Return the point estimate of the metric `metric_key`, or None if it is undefined."""
        return self.metrics[metric_key].value

    @property
    def within_parent_rate(self) -> float | None:
        """The proportion of errors whose predicted class has the correct parent."""
        accuracy = self.get_value("accuracy") if "parent_accuracy" in self.metrics else None
        if accuracy is None or accuracy == 1:
            return None
        return max(0.0, ((self.get_value("parent_accuracy") or 0) - accuracy) / (1 - accuracy))


def compute_model_results(
    evaluation: Evaluation, metrics: Collection[Metric], task: ClassificationTask
) -> list[ModelResult]:
    """Return the result of every model in `evaluation`, with an estimate of each of `metrics`."""
    test_set = TestSetSummary.from_evaluation(evaluation)

    def compute_result(model: str) -> ModelResult:
        runs, scores = evaluation.list_runs(model), None
        if all(run.key in evaluation.source_table.scores for run in runs):
            score_evaluations = [run.evaluation.get_score_evaluation(run.key) for run in runs]
            scores = build_score_result(score_evaluations, task.binary_costs)
        run_names = [] if len(runs) == 1 else [run.name for run in runs]
        estimates, *run_estimates = estimate_metrics(evaluation, model, metrics, len(run_names))
        return ModelResult(
            model,
            test_set,
            estimates,
            estimate_class_rates(evaluation, model, task.task_type.class_rates, task.binary),
            evaluation.compute_confusion_matrix(model),
            scores,
            tuple(map(RunResult, run_names, run_estimates, strict=True)),
        )

    return [compute_result(model) for model in evaluation.source_table.keys_by_model]


def estimate_metrics(
    evaluation: Evaluation, model: str, metrics: Collection[Metric], run_count: int = 0
) -> list[dict[str, Estimate]]:
    """Return the estimates by metric key of `model`, then those of its first `run_count` runs.

    Metrics that share a formula, such as accuracy and micro F1, are measured once.
    """
    formulas = {
        metric.key: metric.formula
        for metric in metrics
        if isinstance(metric, LabelMetric | ScoreMetric)
    }
    estimates = {}
    for formula, metric in {formulas[metric.key]: metric for metric in metrics}.items():
        mean = evaluation.measure(model, metric)
        estimates[formula] = [run.to_estimate() for run in (mean, *mean.runs[:run_count])]
    return [
        {key: estimates[formula][index] for key, formula in formulas.items()}
        for index in range(1 + run_count)
    ]


def compute_majority_metrics(
    evaluation: Evaluation, metrics: Collection[Metric]
) -> dict[str, float | None]:
    """Return the majority-class baseline's value of each label metric in `metrics`, by key."""
    return {
        metric.key: Estimate.from_floats(evaluation.measure(MAJORITY_MODEL, metric).value).value
        for metric in metrics
        if isinstance(metric, LabelMetric)
    }
