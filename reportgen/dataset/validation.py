"""Reject input that parses but is incomplete, substituted or misread, and could pass a gate."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from reportgen.contingency.aggregation import AlignedRows, FrameColumn, GroupedRows, collect_frame
from reportgen.contingency.table import ContingencyTable
from reportgen.dataset.alignment import AlignedTables
from reportgen.errors import InputError, format_list, quote_value
from reportgen.io.column_names import is_target_name, normalize_name
from reportgen.io.formats.text import check_uncertain_encoding
from reportgen.io.sources.inputs import InputSource
from reportgen.io.sources.listing import FOLD_NUMBER, RUN_NUMBER, find_numbering_gap
from reportgen.labels.normalization import NO_PREDICTION, casefold_label, normalize_label
from reportgen.limits import MAX_CLASSES
from reportgen.options import Options
from reportgen.schema.layouts import check_shifted_fields
from reportgen.schema.plan import Plan, TablePlan

# On fewer rows a real model is often perfect, so that equality with the truth is weak evidence.
_MIN_ROWS_FOR_TRUTH_COPY = 20
_SINGLE_NUMBER = re.compile(r"^\D*(\d{1,9})\D*$")


def check_paired_for_gates(test_sets: Sequence[AlignedRows], options: Options) -> None:
    """Raise if there are gates and several test sets, unless the options declare them."""
    if not options.gate_rules or len(test_sets) == 1 or options.unpaired or options.matrix_rows:
        return
    models = dict.fromkeys(model.model_name for rows in test_sets for model in rows.models)
    raise InputError(
        f"The rows of {format_list(models)} cannot be matched: their number, order, ids, true "
        "labels or other shared columns differ, so a gate could pass on an easier test set. "
        "Correct the files, or pass --unpaired if they are different test sets."
    )


def check_run_counts(plan: Plan, inputs: Sequence[InputSource], options: Options) -> None:
    """Raise if a gated model's directory or run column lacks runs or folds.

    The evidence is a gap in their numbering, or fewer runs than the reference has. Runs that are
    listed individually in the arguments are assumed to be complete.
    """
    if not options.gate_rules or options.missing == "drop":
        return
    run_counts: Counter[str] = Counter()
    tables: dict[str, TablePlan] = {}
    for table in plan.tables:
        for model in table.models:
            run_counts[model.name] += len(table.run_names) if table.split_column else 1
            tables[model.name] = table
    reference = tables.get(options.reference or "")
    # Separate inputs with the same gap were numbered that way on purpose.
    has_shared_runs = (
        reference is not None
        and len({table.input_index for table in tables.values()}) > 1
        and all(set(table.run_names) == set(reference.run_names) for table in tables.values())
    )
    for table in dict.fromkeys(tables.values()):  # a table may have many models
        _check_consecutive_numbers(table, "fold")
        if not has_shared_runs and table.table.runs_reason != "option":
            _check_consecutive_numbers(table, "run")
    if reference is None:
        return
    expected_count = run_counts[str(options.reference)]
    for name, table in tables.items():
        has_run_column = any(map(table.table.find_column, reference.get_columns("run")))
        has_repeats = table.has_folds and table.table.runs_reason != "option"
        source = inputs[table.input_index]
        are_runs_discovered = source.is_directory or has_run_column or has_repeats
        if are_runs_discovered and run_counts[name] < expected_count:
            raise InputError(
                f"{source}: {quote_value(name)} has {run_counts[name]} of the "
                f"{expected_count} runs that the reference has "
                f"({format_list(reference.run_names)}), so a gate could pass without its worst "
                "runs. Add the missing runs, or pass --missing drop to gate the runs that it has."
            )


def _check_consecutive_numbers(plan: TablePlan, role: Literal["run", "fold"]) -> None:
    """Raise if the numbers of the table's runs or folds have a gap that --where did not cause."""
    table, columns = plan.table, plan.get_columns(role)
    if not set(table.filter_columns).isdisjoint(columns):
        return
    names = list(plan.run_names) if role == "run" else []
    if role == "fold" and columns:
        values = collect_frame(table.frame.select(table.get_key(columns[0])).unique()).iter_rows()
        names = [normalize_label(value) for (value,) in values]
        if normalize_name(columns[0]) == "fold":
            names = [f"fold {name}" if name.isdecimal() else name for name in names]
    if gap := find_numbering_gap(names, [FOLD_NUMBER, RUN_NUMBER, _SINGLE_NUMBER]):
        raise InputError(
            f"{plan.parent_table_name or table.name}: the {role}s skip {quote_value(gap)}, so a "
            f"gate could pass without the {role} with the lowest score. Add it, or pass --missing "
            f"drop to gate the other {role}s, which also drops rows with no prediction."
        )


def check_filter_source(plan: Plan) -> None:
    """Raise if only candidates have a --where column, which would select the reference's rows."""
    if plan.gate_reference is None or not plan.row_filters:
        return
    reference_filters = [
        plan.row_filters[table.input_index]
        for table in plan.tables
        if not table.models or plan.has_gate_reference(table)
    ]
    if not reference_filters:
        return
    applied = {text for row_filter in reference_filters for text in row_filter.conditions}
    for table in plan.tables:
        if conditions := set(plan.row_filters[table.input_index].conditions) - applied:
            raise InputError(
                f"Only a candidate, {table.table.name}, has the column for --where "
                f"{quote_value(min(conditions))}, so it would choose the rows that it is gated on. "
                "Add the column to the reference's file or to --truth-file."
            )


def check_truth_copies(plan: Plan, table: ContingencyTable, options: Options) -> None:
    """Raise if an inferred prediction column may be a copy of the labels in --truth-file."""
    if not plan.has_truth_file:
        return
    truth_key = normalize_name(*plan.tables[0].get_columns("truth"))
    for table_plan in plan.tables:
        source = table_plan.table
        for model in table_plan.models:
            column_name = model.prediction_column
            if model.reason == "option" or model.scores or column_name is None:
                continue
            is_named_as_truth = normalize_name(column_name) == truth_key or not source.has_header
            predicted = table.predicted[model.key]
            has_value = predicted != table.label_to_index.get(NO_PREDICTION, -1)
            is_perfect = np.array_equal(predicted[has_value], table.actual[has_value])
            is_compared = options.gate_rules or len(table.keys_by_model) > 1
            is_suspect = is_compared and table.row_counts @ has_value >= _MIN_ROWS_FOR_TRUTH_COPY
            if is_perfect and (is_target_name(column_name) or (is_named_as_truth and is_suspect)):
                raise InputError(
                    f"{source.name} equals the true labels in every row that has a value, and "
                    "no column name marks it as predictions, so it may be a copy of --truth-file. "
                    f"If it holds a model's predictions, pass --pred {quote_value(column_name)}."
                )


def check_parsed_labels(
    aligned: AlignedTables,
    test_sets: Sequence[GroupedRows],
    options: Options,
    label_names: Mapping[str, str],
) -> None:
    """Raise if the labels show that a short row's fields shifted, or that an encoding is wrong.

    Both can be detected only after aggregation, when every distinct label is known.
    """
    values = {
        column: list(filter(None, grouped.get_unique_values(column, MAX_CLASSES, "classes")))
        for grouped in test_sets
        for column in (grouped.rows.truth, *grouped.rows.iter_prediction_columns())
    }
    if aligned.has_source_rows:
        truth_columns = [grouped.rows.truth for grouped in test_sets]
        declared_labels = [*options.label, *label_names, *label_names.values()]
        _check_unknown_labels(aligned, values, truth_columns, declared_labels)
    check_encodings(aligned, values)


def _check_unknown_labels(
    aligned: AlignedTables,
    values: Mapping[FrameColumn, list[Any]],
    truth_columns: Sequence[FrameColumn],
    declared_labels: Sequence[str],
) -> None:
    """Raise if a label that is only in the truth or only in predictions is a shifted field."""
    true_labels, predicted_labels = set(map(casefold_label, declared_labels)), set[str]()
    for column, labels in values.items():
        target = true_labels if column in truth_columns else predicted_labels
        target.update(map(casefold_label, labels))
    for selection in aligned.selections:
        predictions = [model.predicted for model in selection.models if model.predicted]
        for column in (*selection.row_columns.values(), *predictions):
            if column not in values:
                continue
            # The truth is checked against the predictions, unless the models have only scores.
            expected = true_labels
            if column not in predictions and predicted_labels:
                expected = {*predicted_labels, *declared_labels}
            unknown = [label for label in values[column] if casefold_label(label) not in expected]
            check_shifted_fields(selection.table, column.name, unknown)


def check_encodings(aligned: AlignedTables, values: Mapping[FrameColumn, list[Any]]) -> None:
    """Raise if text that the report would show was decoded with an uncertain encoding.

    `values` has the distinct values of the label columns. If it is empty, they are sampled.
    """
    sampled_roles = ("slice", "model") if values else ("slice", "model", "truth", "predictions")
    for selection in aligned.selections:
        table = selection.table
        if not table.encoding or table.is_encoding_confident:
            continue
        texts = [name for use in selection.plan.iter_uses() for name in use.names]
        for column, labels in values.items():
            if column.source == table.name:
                texts += map(str, labels)
        for use in selection.plan.iter_uses():
            if use.role in sampled_roles:
                texts += [label for name in use.names for label in table.get_sample_labels(name)]
        check_uncertain_encoding(table.name, table.encoding, texts)
