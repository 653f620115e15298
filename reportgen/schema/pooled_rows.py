"""Reject rows that do not belong in one test set: training rows, stacked copies and duplicates."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import narwhals as nw
import polars as pl

from reportgen.contingency.aggregation import collect_frame
from reportgen.errors import InputError, format_list, quote_value
from reportgen.io import column_names
from reportgen.io.table import Table
from reportgen.labels.normalization import casefold_label, normalize_label, trim_text
from reportgen.limits import MAX_MODELS, MAX_SLICE_VALUES
from reportgen.options import NO_COLUMN, Options
from reportgen.schema.keys import are_keys_unique, get_sample_keys
from reportgen.schema.plan import TablePlan

_TRAINING_PATTERN = re.compile(r"train(ing|ed)?(set|data|split)?\d*")
_EVALUATION_PATTERN = re.compile(
    r"(test(ing)?|val|valid|validation|dev|eval(uation)?|holdout|heldout|oot|calib(ration)?)"
    r"(set|data|split)?\d*"
)
_SPLIT_NAMES = frozenset({"set", "split", "subset", "partition", "dataset", "phase"})
_FALSE_FLAGS = frozenset({"0", "no"})
_TRUE_FLAGS = frozenset({"1", "yes"})
_PARTITION_ROLES = ("model", "run", "fold", "group")
_ROW_KEY_PATTERN = re.compile(
    r"(row|sample|example|instance|doc)(id|idx|index|number)?|id|idx|index|uid|uuid|guid"
)
_SAMPLE_VALUE_COUNT = 10
_MIN_COPY_ROWS = 10  # fewer true labels may repeat by chance
_SAMPLE_KEY_COUNT = 200
_MIN_COMPLETE_KEY_RATE = 0.9  # a copy may lack a few rows
_MIN_REPEATED_ID_RATE = 0.1  # if fewer ids repeat, the repeats look accidental


def check_training_rows(plans: Sequence[TablePlan]) -> None:
    """Raise if a column marks some rows as training data, unless --where or --slice names it."""
    for plan in plans:
        table = plan.table
        uses = (use for use in plan.iter_uses() if use.role not in _PARTITION_ROLES)
        excluded = {*table.filter_columns, *(name for use in uses for name in use.names)}
        for column in table.columns:
            if column not in excluded and (condition := _suggest_test_condition(table, column)):
                raise InputError(
                    f"{table.name}: column {quote_value(column)} marks some rows as training data, "
                    f"which would inflate every metric. Pass --where {quote_value(condition)} to "
                    f"keep the test rows, or --slice {quote_value(column)} to keep all rows."
                )


def check_repeated_samples(plans: Sequence[TablePlan], options: Options) -> None:
    """Raise if samples are repeated in a way that --group, --model-column or --run must explain.

    Ids that repeat with different predictions remain groups, such as a patient's visits.
    """
    duplicate_errors = []
    for plan in plans:
        if not plan.models or plan.get_columns("count") or not plan.table.has_header:
            continue
        if plan.get_columns("id"):
            is_grouped = plan.get_columns("group") or plans[0].get_columns("group")
            key_columns = plan.get_columns("id") if is_grouped else ()
        else:
            key_columns = _find_repeated_row_key(plan, options)
        if options.run != NO_COLUMN and key_columns:
            _check_keyed_copies(plan, key_columns)
        elif options.run != NO_COLUMN and not plan.get_columns("id"):
            _check_positional_copies(plan)
        if key_columns:
            duplicate_errors.append(_find_duplicates_error(plan, key_columns))
    if duplicate_errors and all(duplicate_errors):
        raise next(filter(None, duplicate_errors))


def _suggest_test_condition(table: Table, column: str) -> str | None:
    """Return a --where condition that drops the rows that `column` marks as training, or None."""
    sample = table.get_sample(column)
    if sample.dtype.is_nested() or column in table.source_columns.keys() - table.visible_columns:
        return None
    flag_name = re.sub("^(is|in)", "", column_names.normalize_name(column))
    is_flag = _TRAINING_PATTERN.fullmatch(flag_name) or _EVALUATION_PATTERN.fullmatch(flag_name)
    is_split_name = not _SPLIT_NAMES.isdisjoint(column_names.split_words(column))
    may_name_splits = sample.dtype in (pl.String, pl.Categorical, pl.Enum) and (
        is_split_name or any(map(_is_split_value, sample.head(_SAMPLE_VALUE_COUNT)))
    )
    if not (is_flag or may_name_splits):
        return None
    counts = table.count_combinations([column], MAX_SLICE_VALUES)
    values = sorted({normalize_label(value) for value, _ in counts})
    if is_flag and (test_value := _find_test_flag(flag_name, values, counts)):
        return f"{column}={test_value}"
    names = {value: column_names.normalize_name(value) for value in values}
    training = [value for value in values if _TRAINING_PATTERN.fullmatch(names[value])]
    evaluation = [value for value in values if _EVALUATION_PATTERN.fullmatch(names[value])]
    if training and evaluation:
        return f"{column}={min(evaluation, key=lambda value: 'test' not in value.lower())}"
    if training and is_split_name and len(training) < len(values):
        return f"{column}!={training[0]}"
    return None


def _find_test_flag(
    flag_name: str, values: Sequence[str], counts: Sequence[tuple[Any, ...]]
) -> str | None:
    """Return which of the `values` of a binary column such as `is_train` marks the test rows."""
    flags = {casefold_label(value): value for value in values if value}
    is_training_flag = _TRAINING_PATTERN.fullmatch(flag_name)
    test_flags = flags.keys() & (_FALSE_FLAGS if is_training_flag else _TRUE_FLAGS)
    true_count = sum(count for value, count in counts if casefold_label(value) in _TRUE_FLAGS)
    row_count = sum(count for _, count in counts)
    # If two thirds or more are true, `valid` means that a row could be parsed.
    is_quality_flag = flag_name == "valid" and 3 * true_count >= 2 * row_count
    is_binary = len(flags) == 2 and flags.keys() <= _FALSE_FLAGS | _TRUE_FLAGS
    return flags[min(test_flags)] if is_binary and test_flags and not is_quality_flag else None


def _is_split_value(value: object) -> bool:
    name = column_names.normalize_name(trim_text(value)[:30])
    return bool(_TRAINING_PATTERN.fullmatch(name) or _EVALUATION_PATTERN.fullmatch(name))


def _iter_unused_columns(plan: TablePlan) -> Iterator[str]:
    """Yield the scalar input columns that have no role."""
    table = plan.table
    used = {plan.split_column, *(name for use in plan.iter_uses() for name in use.names)}
    for column in table.columns:
        if not (column in used or column in table.source_columns):
            dtype = table.get_sample(column).dtype
            if not (dtype.is_nested() or dtype.is_temporal() or dtype == pl.Object):
                yield column


def _find_repeated_row_key(plan: TablePlan, options: Options) -> tuple[str, ...]:
    """Return an unused column such as `rowIndex` whose values repeat with one true label."""
    table = plan.table
    # Row numbers that restart in each stratified fold also have one true label.
    if options.id == (NO_COLUMN,) or plan.has_folds or not plan.get_columns("truth"):
        return ()
    for column in _iter_unused_columns(plan):
        name = column_names.normalize_name(column)
        if not (_ROW_KEY_PATTERN.fullmatch(name) or column_names.is_index_name(column)):
            continue
        keys, truth_key = get_sample_keys(plan, [column]), table.get_key(*plan.get_columns("truth"))
        frame = table.frame.select(*keys, truth_key).drop_nulls(keys)
        if table.is_local and are_keys_unique(frame.to_native(), keys):
            continue
        by_key = frame.group_by(keys).agg(rows=nw.len(), truths=nw.col(truth_key).n_unique())
        summary = by_key.select(nw.col("rows", "truths").max(), nw.len())
        max_rows, max_truths, key_count = collect_frame(summary).row(0)
        if key_count >= 10 and max_rows > 1 and max_truths == 1:
            return (column,)
    return ()


def _check_keyed_copies(plan: TablePlan, key_columns: Sequence[str]) -> None:
    """Raise if unused columns, such as hyperparameters, each select one copy of all the keys."""
    table, keys = plan.table, get_sample_keys(plan, key_columns)
    # Repeats of a cross-validation are one model, whose ids are groups.
    candidates = [
        column
        for column in _iter_unused_columns(plan)
        if column not in key_columns and not re.search("fold|resample|repeat", column.lower())
    ]
    candidates = [name for name in candidates if table.get_sample(name).n_unique() <= MAX_MODELS]
    if not candidates:
        return
    # All the rows of some of the keys show the layout as well as the full table would.
    ids = table.sample[keys[0]].drop_nulls().unique(maintain_order=True).head(_SAMPLE_KEY_COUNT)
    frame = table.frame.select(*keys, *map(table.get_key, candidates))
    rows = collect_frame(frame.filter(nw.col(keys[0]).is_in(ids.to_list()))).to_native()

    def is_copy_index(column_key: str) -> bool:
        value_count, row_counts = rows[column_key].n_unique(), pl.col("len")
        is_complete = (pl.len() == value_count) & (row_counts.min() == row_counts.max())
        by_key = rows.group_by(*keys, column_key).len().group_by(keys).agg(complete=is_complete)
        return bool(value_count > 1 and by_key["complete"].mean() >= _MIN_COMPLETE_KEY_RATE)

    if parameters := [column for column in candidates if is_copy_index(table.get_key(column))]:
        raise _make_copies_error(table, parameters)


def _check_positional_copies(plan: TablePlan) -> None:
    """Raise if each value of an unused column has the same sequence of true labels."""
    table = plan.table
    if not (table.is_local and plan.get_columns("truth")) or plan.has_folds:
        return
    truth = table.get_key(*plan.get_columns("truth"))
    candidates = [name for name in _iter_unused_columns(plan) if _may_index_copies(table, name)]
    if not candidates:
        return
    rows = table.sample.lazy() if table.is_fully_sampled else table.to_polars("checking")
    # Equal class counts are necessary, and one streaming pass checks them for all candidates.
    counts = rows.group_by(truth, *map(table.get_key, candidates)).len().collect(engine="streaming")
    for column in candidates:
        by_value = counts.group_by(table.get_key(column), truth).agg(pl.sum("len"))
        value_count = by_value[table.get_key(column)].n_unique()
        if value_count < 2 or (by_value.group_by(truth, "len").len("n")["n"] < value_count).any():
            continue
        sequences = rows.group_by(table.get_key(column)).agg(pl.col(truth).hash()).collect()[truth]
        first = sequences[0]
        period = first.n_unique()
        # Sorted or alternating labels repeat in any stratified partition.
        is_regular = 2 * len(first.rle()) <= 3 * period or first[period:].equals(first[:-period])
        if len(first) >= _MIN_COPY_ROWS and not is_regular and sequences.n_unique() == 1:
            raise _make_copies_error(table, [column])


def _may_index_copies(table: Table, column: str) -> bool:
    """Return whether the sampled values come in long blocks, or cycle through a few values."""
    values = table.get_sample(column)
    if (period := values.n_unique()) * _MIN_COPY_ROWS > len(values):
        return False
    return values[period:].equals(values[:-period]) or table.is_grouped_by(column)


def _make_copies_error(table: Table, columns: Sequence[str]) -> InputError:
    """Return the error for a table in which each value of `columns` repeats the test set."""
    first_value = normalize_label(table.get_sample(columns[0])[0])
    column, condition = quote_value(columns[0]), quote_value(f"{columns[0]}={first_value}")
    return InputError(
        f"{table.name}: each value of {format_list(columns)} holds the same samples, as in a "
        f"tuning grid, so pooling them would average several models. Pass --model-column {column} "
        f"to compare them, --where {condition} to keep one, --run {column} if they are runs of "
        "one model, or --run none to pool them."
    )


def _find_duplicates_error(plan: TablePlan, key_columns: Sequence[str]) -> InputError | None:
    """Return an error if `key_columns` repeat, unless they are ids of groups of distinct rows."""
    table, keys = plan.table, get_sample_keys(plan, key_columns)
    scores = [model.scores.columns[0] for model in plan.models if model.scores]
    outputs = dict.fromkeys(map(table.get_key, plan.get_columns("predictions") or scores))
    distinct_rows = table.frame.drop_nulls(keys).group_by(*keys, *outputs).agg(rows=nw.len())
    by_key = distinct_rows.group_by(keys).agg(nw.col("rows").sum(), variants=nw.len())
    is_repeated = (nw.col("rows") > 1).cast(nw.Int64())
    summary = by_key.select(nw.len(), is_repeated.sum(), nw.col("variants").max())
    key_count, repeated_count, max_variants = collect_frame(summary).row(0)
    are_groups = max_variants > 1 and repeated_count >= _MIN_REPEATED_ID_RATE * key_count
    if not repeated_count or (are_groups and plan.get_columns("id")):
        return None
    return InputError(
        f"{table.name}: {repeated_count:,} of the {key_count:,} values of "
        f"{format_list(key_columns)} repeat, as when a distributed sampler pads its last batch, so "
        "those samples would be counted twice. Remove the duplicates, or pass --group "
        f"{quote_value(key_columns[0])} if the rows are distinct samples that belong together, or "
        "--group none if they are independent."
    )
