"""Small contingency tables and reports for tests, built without the file readers."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from reportgen import task_types
from reportgen.analysis import analyze_dataset
from reportgen.contingency.dataset import EncodedDataset
from reportgen.contingency.table import (
    CategoricalColumn,
    ContingencyTable,
    LabelIndicatorMatrix,
    Scores,
)
from reportgen.labels.classes import BinaryClasses
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.labels.label_map import LabelMap
from reportgen.labels.normalization import NO_LABEL
from reportgen.labels.ordinal_scale import OrdinalScale
from reportgen.options import build_options
from reportgen.stats.comparison.models import ComparedModels
from reportgen.stats.metrics.registry import ClassificationTask

DESIGNS = ("rows", "weights", "groups", "weighted groups")
COST_MATRIX = np.array(
    [[0, 1, 2, 2, 9], [3, 0, 1, 5, 1], [10, 4, 0, 1, 1], [1, 1, 50, 0.5, 2], [1, 1, 1, 1, 0]]
)
COST_OPTIONS = {"cost_fp": 2, "cost_fn": 7}


def build_table(actual, predicted, *, rows=None, weight=None, group=None, scores=None, slices=None):
    """Return a table whose classes are the integers from 0, with `rows` rows per cell.

    A model's `scores` are either those of class 1 or a matrix with one column per class.
    """
    predicted = {model: np.asarray(predictions) for model, predictions in predicted.items()}
    label_count = 1 + max(np.max(codes) for codes in (actual, *predicted.values()))
    return ContingencyTable(
        labels=tuple(map(str, range(label_count))),
        actual=np.asarray(actual),
        predicted=predicted,
        row_counts=np.ones(len(actual), dtype=np.int64) if rows is None else np.asarray(rows),
        row_weights=None if weight is None else np.asarray(weight, dtype=float),
        group=None if group is None else np.asarray(group),
        slices={column: _encode_column(values) for column, values in (slices or {}).items()},
        scores={model: _build_scores(values) for model, values in (scores or {}).items()},
    )


def build_count_table(cells, models="ab", **columns):
    """Return a table from `cells`, which maps (true label, *predictions) to a row count."""
    actual, *predictions = zip(*cells, strict=True)
    predicted = dict(zip(models, predictions, strict=False))
    return build_table(actual, predicted, rows=list(cells.values()), **columns)


def build_matrix_table(counts, model="a"):
    """Return a table from the confusion matrix `counts`, which has one row per true class."""
    cells = {cell: count for cell, count in np.ndenumerate(counts) if count}
    return build_count_table(cells, [model])


def build_multilabel_table(actual, predicted, scores=None, **columns):
    """Return a table from binary indicator matrices with one column per label."""
    stacked = np.vstack([actual, *predicted.values()])
    label_count = stacked.shape[1]
    indicators = sparse.csr_array(np.pad(stacked, ((0, 0), (0, 1))).astype(bool))
    label_sets, (codes,) = LabelIndicatorMatrix.from_matrices(indicators, label_count=label_count)
    actual_codes, *predictions = np.split(codes, 1 + len(predicted))
    predicted_codes = dict(zip(predicted, predictions, strict=True))
    table = build_table(actual_codes, predicted_codes, scores=scores, **columns)
    return replace(table, labels=(*map(str, range(label_count)), NO_LABEL), label_sets=label_sets)


def build_compared_models(*tables, costs=None):
    """Return the models of `tables`. A binary task uses `costs`, which is (cost_fp, cost_fn)."""
    dataset = _build_dataset(tables)
    has_scores = any(table.scores for table in tables)
    cost_matrix = costs and dataset.binary and CostMatrix.from_binary_costs(dataset.binary, *costs)
    task = ClassificationTask(dataset.actual_classes, dataset.binary, cost_matrix, has_scores)
    return ComparedModels(dataset.tables, task)


def build_task_with_all_metrics(table):
    """Return a multi-label task, or else an ordinal one with parent classes and a cost matrix."""
    dataset, fields = _build_dataset([table]), _build_task_fields(table)
    return ClassificationTask(
        dataset.actual_classes, dataset.binary, has_scores=bool(table.scores), **fields
    )


def analyze_tables(*tables, **options):
    """Return the report on `tables`, one per test set."""
    return analyze_dataset(_build_dataset(tables), [], build_options(options))


def analyze_with_costs(table, **options):
    """Return a report with every metric of unordered classes, including cost if there are two."""
    cost_options = COST_OPTIONS if len(table.actual_classes) == 2 else {}
    return analyze_tables(table, **cost_options, **options)


def analyze_with_all_metrics(table, **options):
    """Return a multi-label report, or else an ordinal one with parent classes and a cost matrix."""
    dataset = replace(_build_dataset([table]), **_build_task_fields(table))
    return analyze_dataset(dataset, [], build_options(options))


def get_indicators(table, codes):
    """Return the dense indicator matrix of the label sets `codes`, without the NO_LABEL column."""
    return table.label_sets.indicators[codes].toarray()[:, :-1]


def unpack_estimate(estimate):
    return estimate.value, estimate.low, estimate.high


@st.composite
def single_label_tables(draw, designs=DESIGNS, models="ab", min_classes=1):
    """Draw up to 4 classes and 24 rows, with unknown labels, zero weights and uneven groups."""
    class_count = draw(st.integers(min_classes, 4))
    row_count = draw(st.integers(class_count, 24))
    other_rows = _draw_list(draw, st.integers(0, class_count - 1), row_count - class_count)
    actual = [*range(class_count), *other_rows]
    predicted = {
        model: np.where(
            _draw_list(draw, st.booleans(), row_count),
            _draw_list(draw, st.integers(0, class_count), row_count),
            actual,
        )
        for model in models
    }
    return build_table(actual, predicted, **_draw_design(draw, designs, row_count, class_count))


@st.composite
def multilabel_tables(draw, designs=DESIGNS, models="ab"):
    """Draw up to 4 labels and 16 rows, with empty label sets and labels that are only predicted."""
    shape = draw(st.integers(2, 16)), draw(st.integers(2, 4))
    actual = draw(arrays(bool, shape))
    actual[0, 0] = actual[1, 1] = True
    predicted = {model: actual ^ draw(arrays(bool, shape)) for model in models}
    return build_multilabel_table(actual, predicted, **_draw_design(draw, designs, shape[0], 2))


def any_tables(designs=DESIGNS, models="ab"):
    """Return a strategy for single-label and multi-label tables."""
    return single_label_tables(designs, models) | multilabel_tables(designs, models)


def _build_dataset(tables):
    """Return a dataset of `tables`. Of exactly two true classes, the second is positive."""
    if tables[0].label_sets:
        return EncodedDataset(tables, None, LabelMap({}, ()), (), task_type=task_types.MULTILABEL)
    labels = max((table.labels for table in tables), key=len)
    classes = sorted({k for table in tables for k in table.actual_classes})
    binary = (
        BinaryClasses(labels[classes[1]], labels[classes[0]], False) if len(classes) == 2 else None
    )
    tables = tuple(table.reindex_labels(labels) for table in tables)
    return EncodedDataset(tables, binary, LabelMap({}, ()), ())


def _build_task_fields(table):
    """Return the dataset and task fields that enable every metric that `table` supports."""
    if table.label_sets:
        return {"task_type": task_types.MULTILABEL}
    classes = tuple("01234")
    return {
        "task_type": task_types.ORDINAL,
        "ordinal_scale": OrdinalScale({label: float(label) for label in classes}, classes),
        "parents": {label: str(int(label) // 2) for label in classes},
        "cost_matrix": CostMatrix(classes, classes, COST_MATRIX),
    }


def _draw_list(draw, elements, size):
    return draw(st.lists(elements, min_size=size, max_size=size))


def _draw_design(draw, designs, row_count, nonzero_count):
    """Draw weights and groups for one of `designs`. The first `nonzero_count` weights are > 0."""
    design, weight, group = draw(st.sampled_from(designs)), None, None
    if "weight" in design:
        weight = np.array(_draw_list(draw, st.sampled_from([0.1, 0.0, 0.7, 1.0, 13.3]), row_count))
        weight[:nonzero_count] += 0.3
    if "group" in design:
        group = _draw_list(draw, st.integers(0, 7), row_count)
    return {"weight": weight, "group": group}


def _encode_column(values):
    distinct_values, codes = np.unique(values, return_inverse=True)
    return CategoricalColumn(tuple(map(str, distinct_values)), codes)


def _build_scores(values):
    values = np.asarray(values, dtype=float)
    columns = {"1": values} if values.ndim == 1 else {str(k): s for k, s in enumerate(values.T)}
    return Scores(columns, are_probabilities=bool(np.all(np.abs(values - 0.5) <= 0.51)))
