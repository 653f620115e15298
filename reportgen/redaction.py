"""Keep predicted values that may be free text, and so personal data, out of published outputs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from reportgen.contingency.dataset import EncodedDataset
from reportgen.contingency.table import ContingencyTable, Floats, Ints, factorize_rows, sum_by_index
from reportgen.examples import ExampleRow, LabelOrLabelSet, to_label_tuple
from reportgen.findings.registry import Finding
from reportgen.labels.normalization import NO_LABEL, NO_PREDICTION
from reportgen.results import Results
from reportgen.stats.comparison.models import ModelComparison
from reportgen.stats.confusion import ConfusionMatrix
from reportgen.stats.estimate import EstimateArray
from reportgen.stats.metrics.classification import CLASS_RATES
from reportgen.stats.rates import ClassCounts
from reportgen.stats.results import ModelResult, TestSetSummary
from reportgen.stats.slices.results import LazyMapping

OTHER_LABEL = "(other)"
_MAX_NAMED_LENGTH = 40
_MIN_NAMED_SAMPLES = 5
_MAX_RARE_NAMED_LABELS = 10
_INTEGER = re.compile(r"-?[0-9]+")
_MAX_CODE_LENGTH = 6  # a longer integer may be an account or phone number, unless classes are too


def find_private_labels(dataset: EncodedDataset) -> set[str]:
    """Return the predicted values that are not classes and that outputs must not name."""
    actual = dataset.actual_classes.keys()
    scale = dataset.ordinal_scale
    declared = dataset.declared_labels.union(scale.positions if scale else ())
    unknown = set(dataset.tables[0].labels) - actual - declared - {NO_PREDICTION, NO_LABEL}
    if not unknown:
        return set()
    max_code_length = max([_MAX_CODE_LENGTH, *map(len, filter(_INTEGER.fullmatch, actual))])
    sample_counts = np.max([_count_samples(table, unknown) for table in dataset.tables], axis=0)

    def is_public(label: str) -> bool:
        is_code = _INTEGER.fullmatch(label) and len(label) <= max_code_length
        is_common = sample_counts[dataset.tables[0].label_to_index[label]] >= _MIN_NAMED_SAMPLES
        is_label_like = is_common or len(unknown) <= _MAX_RARE_NAMED_LABELS
        return bool(is_code or (is_label_like and len(label) <= _MAX_NAMED_LENGTH))

    return {label for label in unknown if not is_public(label)}


def redact_results(results: Results, private_labels: Collection[str]) -> Results:
    """Return `results` with `private_labels` merged into one label, and every metric unchanged."""
    if not private_labels:
        return results
    other_label = OTHER_LABEL
    while other_label in results.classes:
        other_label = f"({other_label})"
    merger = _LabelMerger(frozenset(private_labels), other_label)
    classes, indices = merger.merge_labels(results.classes)
    source_indices = np.unique(indices, return_index=True)[1]
    unknown_labels = results.get_finding("unknown_labels")
    return replace(
        results,
        classes=classes,
        models=tuple(map(merger.merge_model, results.models)),
        slices=tuple(
            replace(result, models=tuple(map(merger.merge_model, result.models)))
            for result in results.slices
        ),
        baseline_comparisons={
            name: _select_classes(c, source_indices)
            for name, c in results.baseline_comparisons.items()
        },
        findings=tuple(
            merger.merge_finding(finding) if finding is unknown_labels else finding
            for finding in results.findings
        ),
        terminal_findings=(unknown_labels,) if unknown_labels else (),
    )


def redact_examples(
    results: Results, columns: tuple[str, ...], rows: Sequence[ExampleRow]
) -> tuple[tuple[str, ...], list[ExampleRow]]:
    """Return the example columns and rows, with private predictions moved to separate columns.

    Examples are published only on request, so they keep the text. Their predicted label becomes
    the merged one, under which the matrices count them.
    """
    public_labels, other_label = set(results.classes), results.test_set.class_labels[-1]

    def format_private(prediction: LabelOrLabelSet) -> str:
        return ", ".join(
            label for label in to_label_tuple(prediction) if label not in public_labels
        )

    def merge_prediction(prediction: LabelOrLabelSet) -> LabelOrLabelSet:
        labels = (
            label if label in public_labels else other_label for label in to_label_tuple(prediction)
        )
        return next(labels) if isinstance(prediction, str) else tuple(dict.fromkeys(labels))

    models = dict.fromkeys(
        model
        for row in rows
        for model, prediction in row.predicted.items()
        if format_private(prediction)
    )
    redacted_rows = [
        replace(
            row,
            values=(*row.values, *(format_private(row.predicted.get(m, ())) for m in models)),
            predicted={
                model: merge_prediction(prediction) for model, prediction in row.predicted.items()
            },
        )
        for row in rows
    ]
    return (*columns, *(f"{model} prediction" for model in models)), redacted_rows


def _count_samples(table: ContingencyTable, labels: Collection[str]) -> Floats:
    """Return for each of `labels` the samples, or groups, for which any model predicts it."""
    is_selected = np.array([label in labels for label in table.labels])
    cell_arrays, label_arrays = [], []
    for predicted in table.predicted.values():
        entries = table.expand_labels(predicted)
        is_counted = is_selected[entries.label]
        cell_arrays.append(np.arange(len(predicted))[entries.cell][is_counted])
        label_arrays.append(entries.label[is_counted])
    cells, codes = np.concatenate(cell_arrays), np.concatenate(label_arrays)
    _, pairs = factorize_rows([cells if table.group is None else table.group[cells], codes])
    counts = table.row_counts[cells[pairs]] if table.group is None else np.ones(len(pairs))
    return sum_by_index(codes[pairs], counts, len(table.labels)) / table.split_count


def _select_classes(comparison: ModelComparison, indices: Ints) -> ModelComparison:
    return replace(
        comparison,
        recall_differences=comparison.recall_differences.take(indices),
        is_significant=comparison.is_significant[indices],
        fixed=comparison.fixed[indices],
        broken=comparison.broken[indices],
        f1_differences=comparison.f1_differences and comparison.f1_differences.take(indices),
    )


class _LabelMerger:
    """Replaces labels that have no true samples by one label, after all statistics are computed."""

    def __init__(self, private_labels: frozenset[str], other_label: str) -> None:
        self._private_labels, self._other_label = private_labels, other_label
        self._merge_test_set = cache(self._build_test_set)

    def merge_labels(self, labels: Sequence[str]) -> tuple[tuple[str, ...], Ints]:
        """Return the new labels, and the index among them of each of `labels`."""
        public = [label for label in labels if label not in self._private_labels]
        other_index = len(public) - (labels[-1] == NO_LABEL)
        merged = (*public[:other_index], self._other_label, *public[other_index:])
        index = {label: position for position, label in enumerate(merged)}
        return merged, np.array([index.get(label, other_index) for label in labels])

    def merge_finding(self, finding: Finding) -> Finding:
        """Return `unknown_labels` with the private labels replaced by their count."""
        labels = finding.facts["labels"]
        public = [label for label in labels if label not in self._private_labels]
        facts = {"labels": public, "hidden_labels": len(labels) - len(public)}
        return replace(finding, facts={**finding.facts, **facts})

    def merge_model(self, model: ModelResult) -> ModelResult:
        """Return `model` with its test set, confusion matrix and per-class rates merged."""
        if self._private_labels.isdisjoint(model.test_set.labels):
            return model
        test_set, indices = self._merge_test_set(model.test_set)
        confusion = _merge_confusion(model.confusion, test_set.labels, indices)
        source_indices = np.unique(indices, return_index=True)[1]
        other_index = test_set.labels.index(self._other_label)

        @cache
        def merge_class_rates() -> dict[str, EstimateArray]:
            merged = {
                key: estimates.take(source_indices) for key, estimates in model.per_class.items()
            }
            for key, estimates in merged.items():
                values = CLASS_RATES[key].formula(confusion.class_counts)
                estimates.value[other_index] = values[other_index]
                estimates.low[other_index] = estimates.high[other_index] = np.nan
            if test_set.is_multilabel:  # a row may have several of the merged labels
                merged["specificity"].value[other_index] = np.nan
            return merged

        per_class = LazyMapping(tuple(model.per_class), merge_class_rates)
        return replace(model, test_set=test_set, confusion=confusion, per_class=per_class)

    def _build_test_set(self, test_set: TestSetSummary) -> tuple[TestSetSummary, Ints]:
        labels, indices = self.merge_labels(test_set.labels)
        support, class_rows = (
            sum_by_index(indices, values, len(labels))
            for values in (test_set.support, test_set.class_row_counts)
        )
        return replace(
            test_set, labels=labels, support=support, class_row_counts=class_rows
        ), indices


def _merge_confusion(
    confusion: ConfusionMatrix, labels: tuple[str, ...], indices: Ints
) -> ConfusionMatrix:
    """Return `confusion` over `labels`, where old label k becomes label `indices[k]`."""
    actual, predicted = indices[confusion.actual], indices[confusion.predicted]
    cells, representatives = factorize_rows([actual, predicted])
    if margins := confusion.margins:
        tp, actual_counts, predicted_counts = (
            sum_by_index(indices, counts, len(labels))
            for counts in (margins.tp, margins.actual, margins.predicted)
        )
        margins = ClassCounts(tp, actual_counts, predicted_counts, margins.total)
    counts = sum_by_index(cells, confusion.count, len(representatives))
    return ConfusionMatrix(
        labels, actual[representatives], predicted[representatives], counts, margins
    )
