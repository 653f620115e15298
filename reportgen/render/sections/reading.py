"""The "Reading this report" section: the counts that its formulas are evaluated with."""

from dataclasses import dataclass

import numpy as np

from reportgen.results import Results


@dataclass(frozen=True)
class WorkedExample:
    """The one-vs-rest counts of one class, followed by totals over all classes."""

    class_index: int
    tp: float
    fp: float
    fn: float
    tn: float
    negatives: float
    correct_count: float
    label_error_count: float  # false positives plus false negatives
    total: float
    label_count: int  # of a multi-label task


def build_worked_example(report: Results) -> WorkedExample:
    """Return the primary model's counts for the positive class, or else for the smallest."""
    test_set, counts = report.primary_model.test_set, report.primary_model.confusion.class_counts
    if report.binary:
        index, negative = map(
            report.classes.index, (report.binary.positive, report.binary.negative)
        )
    else:
        classes = test_set.actual_classes
        index = int(classes[np.lexsort((counts.tp[classes], test_set.support[classes]))[0]])
    tp, negatives = counts.tp[index], float(counts.total) - counts.actual[index]
    fp, fn = counts.predicted[index] - tp, counts.actual[index] - tp
    tn = counts.tp[negative] if report.binary else negatives - fp
    error_count = (counts.actual + counts.predicted - 2 * counts.tp).sum()
    # In reports saved without `label_count`, Hamming loss divided by all labels.
    label_count = test_set.label_count or len(test_set.class_labels)
    totals = counts.tp.sum(), error_count, float(counts.total), label_count
    return WorkedExample(index, tp, fp, fn, tn, negatives, *totals)
