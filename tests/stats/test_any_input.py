"""Any test set and options produce a report without NaN values or runtime warnings."""

import json
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from reportgen.serialization.writing import to_json
from tests.support.samples import COST_OPTIONS, analyze_tables, build_table, single_label_tables

_SCORES = st.sampled_from([0.0, -0.0, 0.2, 0.5, 0.9, 1.0, 1.00001])


@st.composite
def tables_and_options(draw):
    """Draw one or two tables with slices and scores, and options that apply to them."""
    tables = [draw(single_label_tables(min_classes=2))]
    if draw(st.booleans()):
        tables.append(draw(single_label_tables(models="c")))
    class_count = max(len(table.actual_classes) for table in tables)
    rank_by = ["macro_f1", "mcc", "precision:1", "roc_auc", "log_loss"]
    if class_count == 2:
        rank_by.append("cost")
    options = {"rank_by": draw(st.sampled_from(rank_by)), "require": "kappa>=0"}
    if class_count == 2:
        options |= {**COST_OPTIONS, "prevalence": 0.01}
    return [_add_slices_and_scores(draw, table, class_count) for table in tables], options


def _add_slices_and_scores(draw, table, class_count):
    def draw_array(elements, *shape):
        size = len(table.actual) * int(np.prod(shape))
        return np.reshape(draw(st.lists(elements, min_size=size, max_size=size)), (-1, *shape))

    shape = () if class_count == 2 else (class_count,)
    scores = {model: draw_array(_SCORES, *shape) for model in table.predicted}
    slices = {"site": draw_array(st.integers(0, 2))}
    extended = build_table(table.actual, table.predicted, scores=scores, slices=slices)
    row_counts = table.row_counts * draw(st.sampled_from([1, 50]))
    return replace(table, row_counts=row_counts, scores=extended.scores, slices=extended.slices)


@settings(max_examples=30)
@given(tables_and_options())
def test_report_serializes_to_strict_json(inputs):
    tables, options = inputs
    assert json.loads(to_json(analyze_tables(*tables, **options)))["models"]
