"""Apply --where to the tables, before anything is inferred about them."""

import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import reduce
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from reportgen.contingency.aggregation import collect_frame
from reportgen.errors import InputError, format_list, format_suggestion, quote_value
from reportgen.io import column_names
from reportgen.io.ids import make_castable_to_string, normalize_numeric_id
from reportgen.io.table import Table
from reportgen.labels import normalization
from reportgen.limits import MAX_SLICE_VALUES
from reportgen.option_values import iter_condition_splits
from reportgen.options import Options
from reportgen.provenance import InputDiagnostic, RowFilter
from reportgen.schema import keys
from reportgen.schema.plan import Plan, TablePlan

_MIN_TYPO_SIMILARITY = 0.75


@dataclass(frozen=True)
class _Condition:
    """A parsed `COLUMN=VALUE` or `COLUMN!=VALUE`, with its original `text`."""

    text: str
    column: str
    is_negated: bool
    value: str


def filter_tables(
    tables: Sequence[Table], options: Options
) -> tuple[list[Table], tuple[RowFilter, ...]]:
    """Return the tables without the rows that --where excludes, and each table's row counts.

    A table that lacks a condition's column loses the same samples as the first table that has it.
    """
    if not options.where:
        return list(tables), ()
    conditions = [_parse_condition(text, tables) for text in dict.fromkeys(options.where)]
    by_column: dict[str, list[_Condition]] = defaultdict(list)
    for condition in conditions:
        by_column[column_names.normalize_name(condition.column)].append(condition)
    matching_conditions = [item for item in conditions if _has_matching_row(item, tables, options)]
    for condition in conditions:
        if condition not in matching_conditions:
            _check_unmatched_condition(condition, tables)

    filtered_tables, row_filters = [], []
    for table in tables:
        predicates = [
            _build_predicate(table, tables, group, options) for group in by_column.values()
        ]
        table_conditions = [item for item in conditions if table.find_column(item.column)]
        matches = (table.find_column(condition.column) for condition in matching_conditions)
        columns = tuple(dict.fromkeys(filter(None, matches)))
        frame, kept_count, removed_count = _apply_predicates(table, predicates)
        if not kept_count:
            raise InputError(f"{table.name}: no row matches every --where condition.")
        texts = tuple(condition.text for condition in table_conditions)
        filtered_tables.append(_replace_rows(table, frame, columns))
        _check_models_kept(table, filtered_tables[-1], table_conditions, options)
        row_filters.append(RowFilter(texts, kept_count, removed_count))
    return filtered_tables, tuple(row_filters)


def check_filter_reaches_all(plan: Plan, test_set_count: int) -> None:
    """Raise if a table lacks a --where column and its rows are not matched with another's."""
    conditions = {text for row_filter in plan.row_filters for text in row_filter.conditions}
    if not conditions or test_set_count == 1:
        return
    for table in plan.tables:
        if unapplied := conditions - set(plan.row_filters[table.input_index].conditions):
            raise InputError(
                f"{table.table.name} has no column for --where {quote_value(min(unapplied))}, and "
                "its rows cannot be matched with those of a file that has. Add the column."
            )


def summarize_filters(row_filters: Sequence[RowFilter]) -> Iterator[InputDiagnostic]:
    """Yield the diagnostic for --where, with the counts of the input that lost the most rows."""
    if row_filters:
        largest = max(row_filters, key=lambda row_filter: row_filter.removed_count)
        conditions = dict.fromkeys(text for item in row_filters for text in item.conditions)
        facts = {"conditions": list(conditions), "removed": largest.removed_count}
        yield InputDiagnostic("filtered_rows", facts | {"kept": largest.kept_count})


def _check_models_kept(
    table: Table, filtered: Table, conditions: Sequence[_Condition], options: Options
) -> None:
    """Raise if a condition on another column removes an entire model from a gated long table."""
    column = table.find_column(options.model_column or "")
    if not (options.gate_rules and column):
        return
    model_conditions = [item for item in conditions if table.find_column(item.column) == column]
    if model_conditions:
        predicate = _build_predicate(table, [table], model_conditions, options)
        table = _replace_rows(table, _apply_predicates(table, [predicate])[0], ())

    def collect_model_names(source: Table) -> set[str]:
        counts = source.count_combinations([column], MAX_SLICE_VALUES)
        return {normalization.trim_text(name) for name, _ in counts}

    if removed := sorted(collect_model_names(table) - collect_model_names(filtered)):
        raise InputError(
            f"{table.name}: --where removes every row of {format_list(removed)}, which would not "
            f"be gated. Correct its rows, or pass --where {quote_value(f'{column}!={removed[0]}')}."
        )


def _parse_condition(text: str, tables: Sequence[Table]) -> _Condition:
    """Split `text` where it names an existing column, preferring an exact and longer name."""
    splits = [_Condition(text, *parts) for parts in iter_condition_splits(text)]
    exact = [item for item in splits if any(item.column in table.columns for table in tables)]
    similar = [item for item in splits if any(table.find_column(item.column) for table in tables)]
    if not similar:
        tables[0].require_column(splits[0].column if splits else text, "--where")
    return exact[-1] if exact else similar[0]


def _match_value(table: Table, condition: _Condition, options: Options) -> nw.Expr:
    """Return an expression for whether a cell equals `condition.value`, compared as a label."""
    column = table.require_column(condition.column, "--where")
    dtype, cell = table.get_sample(column).dtype, nw.col(table.get_key(column))
    if dtype.is_nested():
        raise InputError(
            f"{table.name}: column {quote_value(column)} holds lists or records. Give --where a "
            "path to a single value."
        )
    value = normalization.normalize_label(condition.value)
    if dtype.is_float() and normalization.is_number(value):
        precision = np.float32 if dtype == pl.Float32 else np.float64
        number = float(precision(normalization.parse_number(value)))
        return (cell.cast(nw.Float64()) == number).fill_null(False)
    cell = cell.fill_nan(None) if dtype.is_float() else cell
    text = cell.cast(nw.String()).str.strip_chars().fill_null("")
    if dtype.is_temporal():
        text = text.str.replace(r"\.0+($|\+)", "$1")  # Polars writes every decimal of a second
    if options.case != "keep" or dtype == pl.Boolean:
        text, value = text.str.to_lowercase(), value.lower()
    booleans = (pair for pair in normalization.BOOLEAN_DIGITS.items() if value in pair)
    matches = text.is_in([*next(booleans, [value]), normalization.trim_text(condition.value)])
    if normalization.is_number(value):
        integer, _, decimals = value.partition(".")
        matches |= text.str.contains(rf"^{re.escape(f'{integer}.{decimals.rstrip("0")}')}0*$")
    return matches


def _has_matching_row(condition: _Condition, tables: Sequence[Table], options: Options) -> bool:
    """Return whether any row of `tables` has the condition's value."""
    for table in tables:
        if column := table.find_column(condition.column):
            matches = table.frame.filter(_match_value(table, condition, options))
            if not collect_frame(matches.select(table.get_key(column)).head(1)).is_empty():
                return True
    return False


def _check_unmatched_condition(condition: _Condition, tables: Sequence[Table]) -> None:
    """Raise for `=`, and for a `!=` whose value resembles one in the column, as a typo would."""
    values = {
        normalization.normalize_label(value)
        for table in tables
        if (column := table.find_column(condition.column))
        for value, _ in table.count_combinations([column], MAX_SLICE_VALUES)
    }
    value = condition.value
    is_text = not normalization.is_number(value)
    is_typo = is_text and get_close_matches(value, values, 1, _MIN_TYPO_SIMILARITY)
    if is_typo or not condition.is_negated:
        raise InputError(
            f"--where {quote_value(condition.text)}: no row has that value. "
            f"{format_suggestion(value, sorted(values, key=normalization.make_natural_sort_key))}"
        )


def _build_predicate(
    table: Table, tables: Sequence[Table], conditions: Sequence[_Condition], options: Options
) -> nw.Expr | pl.Expr | None:
    """Return which rows of `table` meet the `conditions` on one column, or None for all rows."""
    column = conditions[0].column
    source = next(candidate for candidate in (table, *tables) if candidate.find_column(column))
    matches = {item: _match_value(source, item, options) for item in conditions}
    terms = [~match for item, match in matches.items() if item.is_negated]
    if alternatives := [match for item, match in matches.items() if not item.is_negated]:
        terms.append(reduce(operator.or_, alternatives))
    predicate = reduce(operator.and_, terms)
    return predicate if source is table else _transfer_predicate(predicate, source, table, options)


def _transfer_predicate(
    predicate: nw.Expr, source: Table, target: Table, options: Options
) -> pl.Expr | None:
    """Return which rows of `target` are samples that `predicate` keeps in `source`.

    Rows are matched by id, or else by position if both tables have the same number. Otherwise
    return None, since `target` may hold only the rows that are kept.
    """
    for table in (source, target):
        table.check_local(keys.ALIGNMENT_PURPOSE)
    is_kept = collect_frame(source.frame.select(predicate.alias("is_kept"))).to_native().to_series()
    source_id, target_id = (_build_id_expression(table, options) for table in (source, target))
    if source_id is not None and target_id is not None:
        ids = source.to_polars("--where").select(source_id).collect().to_series()
        is_removed = target_id.is_in(ids.filter(~is_kept).implode())
        return (~is_removed | target_id.is_in(ids.filter(is_kept).implode())).fill_null(True)
    if source.row_count != target.row_count:
        return None
    # This raises if a column shows that the two tables are in different orders.
    keys.choose_pairing([TablePlan(table, 0, None, ()) for table in (source, target)], options)
    return pl.lit(is_kept)


def _build_id_expression(table: Table, options: Options) -> pl.Expr | None:
    """Return an expression that joins the id columns into one string, or None without ids."""
    if (use := keys.find_id_columns(table, options)) is None:
        return None
    values = (
        make_castable_to_string(pl.col(table.get_key(name)), table.get_sample(name).dtype)
        for name in use.names
    )
    return pl.concat_str(map(normalize_numeric_id, values), separator=" | ")


def _apply_predicates(
    table: Table, predicates: Sequence[nw.Expr | pl.Expr | None]
) -> tuple[nw.LazyFrame[Any], int, int]:
    """Return the rows of `table` that meet all `predicates`, and the kept and removed counts."""
    frame = table.frame
    # These come first, since a positional predicate needs every row.
    if transferred := [item for item in predicates if isinstance(item, pl.Expr)]:
        frame = nw.from_native(table.to_polars("--where").filter(transferred))
    if not (direct := [item for item in predicates if isinstance(item, nw.Expr)]):
        kept_count = collect_frame(frame.select(nw.len())).item()
        return frame, kept_count, table.row_count - kept_count
    is_kept = reduce(operator.and_, direct)
    counts = frame.select(row_count=nw.len(), kept_count=is_kept.cast(nw.Int64()).sum())
    row_count, kept_count = collect_frame(counts).row(0)
    row_count, kept_count = table.row_count if transferred else row_count, int(kept_count or 0)
    return frame.filter(is_kept), kept_count, row_count - kept_count


def _replace_rows(table: Table, frame: nw.LazyFrame[Any], columns: tuple[str, ...]) -> Table:
    """Return `table` with the filtered `frame`, and with `columns` excluded from inference."""
    metadata_columns = (
        column
        for column in columns
        if not (column_names.is_prediction_name(column) or column_names.is_model_name(column))
        or column_names.is_model_column_name(column)
    )
    hidden = table.hidden_columns.union(metadata_columns)
    return replace(table, frame=frame, rescan=None, filter_columns=columns, hidden_columns=hidden)
