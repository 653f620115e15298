"""Metrics of multi-label tasks, in which each row has a set of labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from reportgen.contingency.table import Floats
from reportgen.stats import rates
from reportgen.stats.intervals.replicates import MultilabelReplicates
from reportgen.stats.metrics.classification import build_average_metric, build_average_metrics
from reportgen.stats.metrics.metric import LabelMetric, TableGroup, build_row_proportion_metric
from reportgen.stats.rates import divide_or_nan
from reportgen.task_types import MULTILABEL


def _compute_hamming_loss(replicates: MultilabelReplicates) -> Floats:
    counts = replicates.micro_counts
    return divide_or_nan(counts.actual + counts.predicted - 2 * counts.tp, counts.total)


def _compute_samples_f1(replicates: MultilabelReplicates) -> Floats:
    """Return the mean of the rows' F1, which is 1 for a row with no true or predicted labels."""
    row_f1 = np.nan_to_num(rates.f1(replicates.row_counts), nan=1.0)
    return divide_or_nan(replicates.sum_over_rows(row_f1), replicates.total_weight)


# fmt: off
_PROPERTIES: Mapping[str, Any] = frozendict(
    task_types=(MULTILABEL.name,), shown_in=(MULTILABEL.name,), table_group=TableGroup.OVERALL)
_MICRO_PROPERTIES = {"description": "every label of every row counts alike", **_PROPERTIES}
_MICRO_RECALL = build_average_metric("micro", "recall", **_MICRO_PROPERTIES)
MULTILABEL_METRICS = (
    build_row_proportion_metric(
        "subset_accuracy", "subset accuracy", "rows with exactly the right labels",
        predicate=lambda replicates: replicates.actual == replicates.predicted,
        reference="sklearn.metrics.accuracy_score", attributed_to="errors", **_PROPERTIES),
    LabelMetric("hamming_loss", "Hamming loss", "wrong yes-or-no answers; lower is better",
        formula=_compute_hamming_loss, reference="sklearn.metrics.hamming_loss",
        higher_is_better=False, attributed_to="errors", **_PROPERTIES),
    LabelMetric("samples_f1", "samples F1", "mean of the rows' F1",
        formula=_compute_samples_f1, reference="sklearn.metrics.f1_score", **_PROPERTIES),
    *build_average_metrics(_MICRO_RECALL, MULTILABEL),
    build_average_metric("micro", "precision", **_MICRO_PROPERTIES),
    _MICRO_RECALL,
    build_average_metric("micro", "f1", **_MICRO_PROPERTIES),
)
# fmt: on
