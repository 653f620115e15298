"""Sparse confusion matrices, and the statistics of their cells and class distribution."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from reportgen.contingency.table import (
    ContingencyTable,
    Floats,
    Ints,
    factorize_keys,
    factorize_rows,
    sum_by_index,
)
from reportgen.labels.classes import BinaryClasses
from reportgen.stats.rates import ClassCounts

# A class with fewer rows than these is small, or sparse.
SMALL_CLASS_ROWS = 10
SPARSE_CLASS_ROWS = 5


@dataclass(frozen=True, eq=False)
class LabelPairCounts:
    """One run's distinct (actual, predicted) pairs in sorted order, with their weighted counts."""

    actual: Ints
    predicted: Ints
    count: Floats

    @classmethod
    def from_table(cls, table: ContingencyTable, run_key: str) -> tuple[LabelPairCounts, Ints]:
        """Return the label pairs of the run `run_key`, and the index of each cell's pair."""
        # In batched slices, predicted - actual has a far smaller range than the labels do.
        offset = table.predicted[run_key] - table.actual
        min_offset = int(offset.min(initial=0))
        radix = int(offset.max(initial=0)) - min_offset + 1
        keys: Ints = np.multiply(table.actual, radix, dtype=np.int64)
        keys += offset - min_offset
        cell_to_pair, keys = factorize_keys(keys, radix * (int(table.actual.max(initial=0)) + 1))
        actual, offset = (digits.astype(np.int32) for digits in np.divmod(keys, radix))
        count = sum_by_index(cell_to_pair, table.total_weight, len(keys))
        return cls(actual, actual + offset + min_offset, count), cell_to_pair


@dataclass(frozen=True, eq=False)
class ConfusionMatrix:
    """A confusion matrix in coordinate format, sorted by actual and then by predicted class."""

    labels: tuple[str, ...]
    actual: Ints  # indices into `labels`, as are `predicted`
    predicted: Ints
    count: Floats
    margins: ClassCounts | None = None  # multi-label only: the cells do not sum to these

    @classmethod
    def average_runs(cls, runs: Sequence[ConfusionMatrix]) -> ConfusionMatrix:
        """Return the element-wise mean of `runs`, without the cells whose count is 0."""
        if len(runs) == 1 and runs[0].count.all():
            return runs[0]
        actual = np.concatenate([run.actual for run in runs])
        predicted = np.concatenate([run.predicted for run in runs])
        count = np.concatenate([run.count for run in runs])
        inverse, unique = factorize_rows([actual, predicted])
        mean = sum_by_index(inverse, count, len(unique)) / len(runs)
        nonzero = unique[mean > 0]
        margins = runs[0].margins and ClassCounts(
            *(
                np.mean([getattr(run.margins, field.name) for run in runs], axis=0)
                for field in fields(ClassCounts)
            )
        )
        return cls(runs[0].labels, actual[nonzero], predicted[nonzero], mean[mean > 0], margins)

    @cached_property
    def class_counts(self) -> ClassCounts:
        """The one-vs-rest counts of every label."""
        if self.margins:
            return self.margins
        label_count, is_correct = len(self.labels), self.actual == self.predicted
        support = sum_by_index(self.actual, self.count, label_count)
        return ClassCounts(
            tp=sum_by_index(self.actual[is_correct], self.count[is_correct], label_count),
            actual=support,
            predicted=sum_by_index(self.predicted, self.count, label_count),
            total=float(support.sum()),
        )

    def to_dense(self, class_to_row: Ints, class_to_column: Ints) -> Floats:
        """Sum the cells into a dense matrix, omitting the classes whose row or column is -1."""
        rows, columns = class_to_row[self.actual], class_to_column[self.predicted]
        is_included = (rows >= 0) & (columns >= 0)
        matrix = np.zeros((class_to_row.max() + 1, class_to_column.max() + 1))
        np.add.at(matrix, (rows[is_included], columns[is_included]), self.count[is_included])
        return matrix

    def get_count(self, actual: int, predicted: int) -> float:
        """Return the weighted count of rows of class `actual` predicted as class `predicted`."""
        return float(self.count[(self.actual == actual) & (self.predicted == predicted)].sum())

    def get_row(self, actual: int) -> Floats:
        """Return the dense row of class `actual`, with one count per predicted class."""
        is_in_row = self.actual == actual
        return sum_by_index(self.predicted[is_in_row], self.count[is_in_row], len(self.labels))


@dataclass(frozen=True)
class PrevalenceProjection:
    """The expected outcomes of a binary model per 1,000 rows at another prevalence."""

    alerts: float  # TP + FP
    false_alerts: float  # FP
    missed: float  # FN
    precision: float | None


def find_largest_confusions(
    matrices: Sequence[ConfusionMatrix], max_count: int, excluded_prediction: int | None = None
) -> list[tuple[int, int, int]]:
    """Return (matrix index, actual, predicted) for the `max_count` largest off-diagonal cells.

    A cell appears once, with the matrix in which it is largest. The column `excluded_prediction`
    is skipped.
    """
    candidates = []
    for index, matrix in enumerate(matrices):
        actual, predicted, count = matrix.actual, matrix.predicted, matrix.count
        is_error = (actual != predicted) & (count > 0) & (predicted != excluded_prediction)
        errors = np.flatnonzero(is_error)
        for cell in errors[np.argsort(-count[errors], kind="stable")[:max_count]]:
            candidates.append((-count[cell], index, (int(actual[cell]), int(predicted[cell]))))
    index_by_pair: dict[tuple[int, int], int] = {}
    for _, index, pair in sorted(candidates):
        index_by_pair.setdefault(pair, index)
    return [(index, *pair) for pair, index in index_by_pair.items()][:max_count]


def is_imbalanced(class_proportions: Floats, row_count: int | None) -> bool:
    """Return whether Simpson's index is at least 1.25 times that of equal classes.

    The index is the probability that two random rows have the same class. With `row_count` = n,
    they are drawn without replacement: Σ T(T-1) / (n(n-1)) for class sizes T.
    """
    simpson_index = float(class_proportions @ class_proportions)
    if row_count is not None:
        simpson_index = (simpson_index * row_count - 1) / max(row_count - 1, 1)
    return int(np.count_nonzero(class_proportions)) * simpson_index >= 1.25 - 1e-12


def count_sparse_classes(table: ContingencyTable) -> int:
    """Return the number of classes with under 5 rows if they make macro F1 unreliable, else 0.

    They do if there are at least 10 of them, and they are at least a tenth of all classes.
    """
    row_counts = table.class_row_counts[table.actual_classes]
    sparse_count = int(np.sum(row_counts < SPARSE_CLASS_ROWS * table.split_count))
    is_unreliable = sparse_count >= 10 and 10 * sparse_count >= len(row_counts)
    return sparse_count if is_unreliable and table.normalization == "rows" else 0


def project_to_prevalence(
    confusion: ConfusionMatrix, binary: BinaryClasses, prevalence: float
) -> PrevalenceProjection | None:
    """Return the outcomes at `prevalence`, assuming the same recall and false positive rate.

    Return None if either class has no rows.
    """
    counts = confusion.class_counts
    positive, negative = map(confusion.labels.index, (binary.positive, binary.negative))
    if not (counts.actual[positive] and counts.actual[negative]):
        return None
    recall = float(counts.tp[positive] / counts.actual[positive])
    false_positive_rate = confusion.get_count(negative, positive) / float(counts.actual[negative])
    tp, fp = 1000 * prevalence * recall, 1000 * (1 - prevalence) * false_positive_rate
    alerts = tp + fp
    return PrevalenceProjection(alerts, fp, 1000 * prevalence - tp, tp / alerts if alerts else None)
