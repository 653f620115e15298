"""Properties that every registered metric and per-class rate must have."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import sklearn.metrics
from scipy import sparse

from reportgen import task_types
from reportgen.contingency.table import ContingencyTable, LabelIndicatorMatrix, Scores
from reportgen.findings.verdict import compute_verdict
from reportgen.labels.classes import BinaryClasses
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.labels.normalization import NO_LABEL
from reportgen.labels.ordinal_scale import OrdinalScale
from reportgen.stats.comparison.models import ComparedModels
from reportgen.stats.metrics import registry
from reportgen.stats.metrics.classification import CLASS_RATES, SINGLE_LABEL_METRICS
from reportgen.stats.metrics.multilabel import MULTILABEL_METRICS
from reportgen.stats.metrics.ordinal import build_ordinal_metrics
from reportgen.stats.metrics.registry import SCORE_METRICS, ClassificationTask

ROW_COUNT = 600
TASKS = {  # the task type and the class count
    "binary": (task_types.SINGLE_LABEL, 2),
    "multiclass": (task_types.SINGLE_LABEL, 24),  # enough classes for top-5 accuracy
    "ordinal": (task_types.ORDINAL, 5),
    "dense": (task_types.TOKENS, 4),
    "multilabel": (task_types.MULTILABEL, 3),
}


def build_task(task_name):
    """Return the task `task_name` with every optional input that its type supports."""
    task_type, class_count = TASKS[task_name]
    labels = tuple(map(str, range(class_count)))
    task = ClassificationTask(labels, has_scores=True, task_type=task_type)
    if not task_type.has_one_class_per_row:
        return task
    scale = OrdinalScale({label: float(label) for label in labels}, labels)
    return replace(
        task,
        binary=BinaryClasses("1", "0", False) if class_count == 2 else None,
        cost_matrix=CostMatrix(labels, labels, 3 * (1 - np.eye(class_count))),
        ordinal_scale=scale if task_type == task_types.ORDINAL else None,
        parents={label: str(int(label) % 2) for label in labels},
    )


@cache
def build_compared_models(task_name):
    """Return a model that predicts at random, "poor", and one without errors, "perfect"."""
    task, rng = build_task(task_name), np.random.default_rng(0)
    labels, class_count, label_sets = task.actual_classes, len(task.actual_classes), None
    if task.task_type.has_one_class_per_row:
        codes = rng.integers(class_count, size=2 * ROW_COUNT)
        indicators = np.eye(class_count)[codes]
    else:
        indicators = rng.random((2 * ROW_COUNT, class_count)) < 0.4
        matrix = sparse.csr_array(np.pad(indicators, ((0, 0), (0, 1))))
        label_sets, (codes,) = LabelIndicatorMatrix.from_matrices(matrix, label_count=class_count)
        labels = (*labels, NO_LABEL)
    actual, random_codes = np.split(codes, 2)
    perfect_scores, poor_scores = np.split(0.9 * indicators + 0.1 / class_count, 2)
    table = ContingencyTable(
        labels=labels,
        actual=actual,
        predicted={"poor": random_codes, "perfect": actual},
        row_counts=np.ones(ROW_COUNT, dtype=np.int64),
        scores={"poor": build_scores(poor_scores), "perfect": build_scores(perfect_scores)},
        label_sets=label_sets,
    )
    return ComparedModels((table,), task)


def build_scores(probabilities):
    columns = {str(index): column for index, column in enumerate(probabilities.T)}
    return Scores({"1": columns["1"]} if len(columns) == 2 else columns, are_probabilities=True)


METRIC_CASES = [
    (task_name, metric_name)
    for task_name in TASKS
    for metric_name in (*build_task(task_name).metrics, *(f"{key}:1" for key in CLASS_RATES))
]


@pytest.mark.parametrize(("task_name", "metric_name"), METRIC_CASES)
def test_metric_ranks_perfect_model_first_within_declared_range(task_name, metric_name):
    compared = build_compared_models(task_name)
    metric = compared.task.resolve_metric(metric_name)
    (evaluation,) = compared.evaluations
    poor, perfect = (
        evaluation.measure(model, metric).to_estimate() for model in ("poor", "perfect")
    )

    assert perfect.value > poor.value if metric.higher_is_better else perfect.value < poor.value
    assert compute_verdict(compared, metric, None)[0].winner == "perfect"
    # `measure` clips a label metric to its range, so a range that is too narrow hides the value.
    assert metric.min_value < poor.value < metric.max_value
    for estimate in (poor, perfect):
        assert metric.min_value <= estimate.low <= estimate.value
        assert estimate.value <= estimate.high <= metric.max_value
    if not metric.needs_scores:
        unclipped = metric.formula(evaluation.get_replicates("perfect"))[0]
        assert unclipped == pytest.approx(perfect.value)


def test_metric_cases_cover_every_declaration():
    tested_keys = {metric_name for _, metric_name in METRIC_CASES}
    declarations = (*SINGLE_LABEL_METRICS, *MULTILABEL_METRICS, *SCORE_METRICS)
    assert {metric.key for metric in declarations} <= tested_keys


@pytest.mark.parametrize("task_name", TASKS)
def test_declarations_have_distinct_names_and_valid_references(task_name):
    metrics = build_task(task_name).metrics.values()
    names = [name for metric in metrics for name in (metric.key, *metric.aliases)]
    assert len(names) == len(set(names))
    for metric in metrics:
        assert {*metric.task_types, *metric.shown_in} <= set(task_types.ALL_TASKS)
        assert metric.reference
        if metric.reference.startswith("sklearn"):
            assert hasattr(sklearn.metrics, metric.reference.removeprefix("sklearn.metrics."))


def test_ordinal_metric_keys_match_declarations():
    metrics = build_ordinal_metrics(build_task("ordinal").ordinal_scale)
    names = [name for metric in metrics for name in (metric.key, *metric.aliases)]
    assert names == list(task_types.ORDINAL_METRIC_KEYS)


def test_resolve_metric_accepts_metric_alias(monkeypatch):
    aliased = tuple(replace(m, aliases=(f"other_{m.key}",)) for m in SINGLE_LABEL_METRICS)
    monkeypatch.setattr(registry, "SINGLE_LABEL_METRICS", aliased)
    assert build_task("multiclass").resolve_metric("Other MCC").key == "mcc"


def test_resolve_metric_accepts_class_rate_alias(monkeypatch):
    aliased = {**CLASS_RATES, "recall": replace(CLASS_RATES["recall"], aliases=("tpr",))}
    monkeypatch.setattr(registry, "CLASS_RATES", aliased)
    assert build_task("multiclass").resolve_metric("TPR:1").key == "recall:1"
    assert build_task("binary").resolve_metric("TPR").key == "recall"
