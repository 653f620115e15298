"""Infer the task type, and merge tables with one column per label into multi-label columns.

Per-label columns form a group if their names share a prefix or suffix, as `true_cat` and `true_dog`
do. A group holds the truth or one model, and its name is the shared affix, or "" if there is none.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import polars as pl

from reportgen.errors import InputError
from reportgen.io import column_names
from reportgen.io.nested import flattening, lists
from reportgen.io.nested.decoding import sample_nested_values
from reportgen.io.numeric import coerce_to_numbers, is_mostly_numeric
from reportgen.io.table import Table
from reportgen.labels import normalization
from reportgen.limits import MAX_LABEL_LENGTH
from reportgen.options import Options
from reportgen.schema.target import TruthColumn, find_truth_column_name, require_truth_column

type IndicatorColumns = dict[str, str]  # column names by label

_SEPARATOR_PATTERN = re.compile(r"[_.:/ -]+")
_MERGE_PURPOSE = "one column per label"  # for `Table.check_local`
_IGNORE_INDEX = -100  # PyTorch's label for padding tokens
# Bounds on the proportion of lists in which an item repeats.
_MIN_SEQUENCE_REPEAT_RATE = 0.3
_MAX_SET_REPEAT_RATE = 0.02
_MIN_LIST_COUNT = 10  # fewer sequences may have no repeats by chance


def infer_task(tables: Sequence[Table], options: Options) -> str | None:
    """Return "dense", "multilabel" or None (single-label) from the truth in `tables[0]`."""
    if any(table.masks for table in tables):
        return "dense"
    table, columns = tables[0], tables[0].visible_columns
    if not table.has_header and len(columns) > 1 and find_truth_column_name(table, options) is None:
        numbers = [coerce_to_numbers(table.get_sample(column)).to_list() for column in columns]
        is_matrix = options.truth_file is not None and not options.no_header
        rows = list(map(list, zip(*numbers, strict=True)))
        return infer_task_from_lists(rows, [], table.name) if is_matrix else None
    if group := _find_truth_indicators(table, options):
        samples = map(table.get_sample, group[1].values())
        flags = [map(normalization.casefold_label, sample) for sample in samples]
        is_one_hot = all(row.count("1") == 1 for row in zip(*flags, strict=True))
        return None if is_one_hot else "multilabel"
    if (truth_column := find_truth_column_name(table, options)) is None:
        return None
    if truth_rows := sample_nested_values(table, truth_column):
        other_columns = [
            sample_nested_values(other, column)
            for other in tables
            for column in other.visible_columns
            if (other, column) != (table, truth_column)
        ]
        return infer_task_from_lists(truth_rows, other_columns, table.name)
    return infer_task_from_strings(table.get_sample_labels(truth_column), options.label)


def infer_task_from_lists(
    truth: Sequence[Any], other_columns: Sequence[Sequence[Any]], source_name: str
) -> str | None:
    """Return "multilabel" if `truth` holds label sets, "dense" for sequences, and otherwise None.

    A set never repeats an item, while a sentence's tags usually do. Raise if that is inconclusive,
    as for a few lists whose lengths equal those in one of `other_columns`.
    """
    if not lists.are_flat_lists(truth) or lists.has_fractional_items(truth):
        return None
    items = [item for row in truth for item in row]
    if lists.are_indicator_lists(truth):
        return None if all(sum(filter(None, row)) == 1 for row in truth) else "multilabel"
    if _IGNORE_INDEX in items:
        return "dense"
    if all(len(row) == 1 for row in truth):
        return None
    long_rows = [row for row in truth if len(row) > 1]
    repeat_rate = sum(len(set(row)) < len(row) for row in long_rows) / max(1, len(long_rows))
    if repeat_rate >= _MIN_SEQUENCE_REPEAT_RATE and -1 not in items:
        return "dense"
    lengths = list(map(len, truth))
    may_be_sequences = all(lengths) and any(
        lists.are_flat_lists(rows) and list(map(len, rows)) == lengths for rows in other_columns
    )
    is_conclusive = len(long_rows) >= _MIN_LIST_COUNT or not may_be_sequences
    if repeat_rate <= _MAX_SET_REPEAT_RATE and is_conclusive:
        return "multilabel"
    raise InputError(
        f"{source_name}: the truth holds lists, which may be sets of labels or one tag per token. "
        "Pass --task multilabel or --task dense."
    )


def infer_task_from_strings(truth: Collection[str], declared_labels: Collection[str]) -> str | None:
    """Return "multilabel" if values such as `a|b` in `truth` are joined labels, and otherwise None.

    They are if their parts recur in other combinations and at other positions. A value in
    `declared_labels` is never split.
    """
    rows = [normalization.split_joined_label(text) for text in set(truth) - set(declared_labels)]
    counts = Counter(part for row in rows for part in set(row))
    positions = defaultdict(set)
    for row in rows:
        for index, part in enumerate(row):
            positions[part].add(index if len(row) > 1 else None)
    joined = [row for row in rows if len(row) > 1]
    # Two thirds suffice: with a large vocabulary, most long lists have a label that occurs once.
    recurring = [row for row in joined if 3 * sum(counts[part] > 1 for part in row) > 2 * len(row)]
    is_unordered = any(len(positions[part]) > 1 for row in recurring for part in row)
    return "multilabel" if is_unordered and len(recurring) >= max(2, len(joined) / 2) else None


def merge_label_columns(
    tables: Sequence[Table], options: Options, label_map: Mapping[str, str]
) -> list[Table]:
    """Return `tables` with each group of per-label columns merged into one column.

    A truth file comes first, has no models, and defines the labels of the other tables.
    """

    def merge_truth(table: Table) -> TruthColumn:
        if group := _find_truth_indicators(table, options):
            table = merge_indicator_columns(table, *group)
        return require_truth_column(table, options, label_map)

    if options.truth_file is None:
        truths = map(merge_truth, tables)
        return [_merge_model_columns(truth.table, truth, options) for truth in truths]
    truth = merge_truth(tables[0])
    return [truth.table, *(_merge_model_columns(table, truth, options) for table in tables[1:])]


def merge_indicator_columns(table: Table, name: str, columns: IndicatorColumns) -> Table:
    """Return `table` with a column `name` that holds each row's labels, from its 0/1 `columns`."""
    table.check_local(_MERGE_PURPOSE)
    samples = {column: table.get_sample(column) for column in columns.values()}
    parsed_columns = {
        f"{column} (flag)": lists.parse_indicator(pl.col(table.get_key(column)), sample)
        for column, sample in samples.items()
    }
    table = table.with_columns(parsed_columns, is_hidden=True)
    flags = [pl.col(table.get_key(column)) for column in parsed_columns]
    values = chain.from_iterable(sample.unique() for sample in samples.values())
    # In manually entered data, only the ones are filled in, and a blank means 0.
    if set(map(normalization.casefold_label, values)).isdisjoint(("0", "no")):
        flags = [flag.fill_null(0) for flag in flags]
    label_sets = lists.encode_indicators(dict(zip(columns, flags, strict=True)))
    table = table.with_columns({name: label_sets}, sources=list(columns.values()))
    return replace(table, label_columns={**table.label_columns, name: tuple(columns)})


def _find_truth_indicators(table: Table, options: Options) -> tuple[str, IndicatorColumns] | None:
    """Return the name and columns of the group that holds the truth.

    Return None if there is no such group, or if a single column is named as the truth.
    """
    target_names = filter(column_names.is_possible_target_name, table.columns)
    if table.find_column(options.truth) if options.truth else any(target_names):
        return None
    candidates = _list_numeric_candidates(table, options)
    indicators = [
        column for column in candidates if lists.is_indicator_column(table.get_sample(column))
    ]
    if not table.has_header:
        if len(indicators) < 2:
            return None
        return flattening.ONE_HOT_TRUTH_COLUMN, _label_by_position(indicators, options)
    groups = _group_by_affix(indicators)
    if options.truth:
        truth_name = column_names.normalize_name(options.truth)
        names = [name for name in groups if column_names.normalize_name(name) == truth_name]
    else:
        names = list(filter(column_names.is_target_name, groups))
        names += [*filter(column_names.is_label_name, groups), ""]
    is_truth_file = options.truth_file is not None
    for name in filter(groups.__contains__, names):
        group = groups[name]
        if not is_truth_file:
            model_labels = _find_affixed_copies(group)
            group = {label: column for label, column in group.items() if label not in model_labels}
        declared = {label: column for label, column in group.items() if label in options.label}
        if declared.keys() == set(options.label) and len(declared) > 1:
            group = declared
        if len(group) < 2:
            continue
        if name:
            return name, _add_model_labels(table, name, group, options)
        if is_truth_file or any(_iter_model_groups(table, group, options)):
            return flattening.ONE_HOT_TRUTH_COLUMN, group
    return None


def _add_model_labels(
    table: Table, name: str, truth_group: IndicatorColumns, options: Options
) -> IndicatorColumns:
    """Extend the group `name` with every label that a model has, even if its column is not 0/1."""
    labels = set(truth_group)
    if labels != set(options.label):
        labels.update(*(group for _, group in _iter_model_groups(table, truth_group, options)))
    columns = table.visible_columns
    flat_columns = [column for column in columns if not table.get_sample(column).dtype.is_nested()]
    full_group = _group_by_affix(flat_columns).get(name, {})
    return {label: column for label, column in full_group.items() if label in labels}


def _merge_model_columns(table: Table, truth: TruthColumn, options: Options) -> Table:
    """Return `table` with one label or score column per group that covers the labels of `truth`."""
    # If the truth has one column per label, no other label exists.
    fixed_labels = truth.table.label_columns.get(truth.column)
    labels, label_map = fixed_labels or truth.classes, truth.label_map
    if table.has_header:
        groups = dict(_iter_model_groups(table, labels, options, label_map))
        label_keys = {normalization.make_label_key(label, label_map) for label in labels}
        if "" in groups:
            groups[""] = {
                label: column
                for label, column in groups[""].items()
                if normalization.make_label_key(label, label_map) in label_keys
                or not (fixed_labels or _has_non_label_name(column))
            }
    else:
        columns = _list_numeric_candidates(table, options)
        groups = {"": _label_by_position(columns, options)} if len(columns) > 1 else {}
    for name, group in groups.items():
        if all(lists.is_indicator_column(table.get_sample(column)) for column in group.values()):
            column = _make_unique_name(table, name or "y_pred")
            table = merge_indicator_columns(table, column, group)
        else:
            column = _make_unique_name(table, name or column_names.SCORE_COLUMN)
            table = _merge_score_columns(table, column, group)
    return table


def _merge_score_columns(table: Table, name: str, group: IndicatorColumns) -> Table:
    """Return `table` with a score column `name` whose per-label parts are the columns `group`."""
    table.check_local(_MERGE_PURPOSE)
    scores = {label: pl.col(table.get_key(column)) for label, column in group.items()}
    table = table.with_columns({name: next(iter(scores.values()))}, list(group.values()))
    table = flattening.add_score_columns(table, name, scores)
    return replace(table, label_columns={**table.label_columns, name: tuple(group)})


def _iter_model_groups(
    table: Table,
    labels: Collection[str],
    options: Options,
    label_map: Mapping[str, str] = frozendict(),
) -> Iterator[tuple[str, IndicatorColumns]]:
    """Yield the name and columns of each group that has at least two, and half, of `labels`.

    If `labels` is itself a group, its columns are excluded.
    """

    def to_label_keys(values: Collection[str]) -> set[str]:
        return {normalization.make_label_key(value, label_map) for value in values}

    label_keys = to_label_keys(labels) - to_label_keys(options.ignore)
    excluded = set(labels.values()) if isinstance(labels, dict) else set()
    columns = [name for name in _list_numeric_candidates(table, options) if name not in excluded]
    for name, group in _group_by_affix(columns).items():
        if len(label_keys & to_label_keys(group)) >= max(2, len(label_keys) / 2):
            yield name, group


def _list_numeric_candidates(table: Table, options: Options) -> list[str]:
    """Return the indicator and numeric columns that no option names."""
    return [
        column
        for column in table.list_candidate_columns(options.named_columns)
        if lists.is_indicator_column(sample := table.get_sample(column))
        or is_mostly_numeric(sample)
    ]


def _has_non_label_name(column: str) -> bool:
    return (
        column_names.is_bookkeeping_name(column)
        or column_names.is_feature_name(column)
        or column_names.is_score_name(column)
        or column_names.is_conventional_name(column)
    )


def _label_by_position(columns: Sequence[str], options: Options) -> IndicatorColumns:
    return dict(zip(flattening.resolve_array_classes(len(columns), options), columns, strict=True))


def _group_by_affix(columns: Collection[str]) -> dict[str, IndicatorColumns]:
    """Return every group of two or more `columns` by shared prefix or suffix, longest first."""
    groups: dict[str, IndicatorColumns] = defaultdict(dict)
    for column in columns:
        groups[""][column] = column
        # Each split copies the name, and a longer one cannot be a model name plus a label.
        if len(column) > 2 * MAX_LABEL_LENGTH:
            continue
        for separator in _SEPARATOR_PATTERN.finditer(column):
            prefix, suffix = column[: separator.start()], column[separator.end() :]
            if prefix and suffix:
                groups[prefix].setdefault(suffix, column)
                groups[suffix].setdefault(prefix, column)
    names = sorted(groups, key=len, reverse=True)
    return {name: groups[name] for name in names if len(groups[name]) > 1}


def _find_affixed_copies(group: IndicatorColumns) -> set[str]:
    """Return the labels of `group` that repeat its other labels with an affix, as `pred_cat`."""
    subgroups = [subgroup for name, subgroup in _group_by_affix(group).items() if name]
    overlaps = [len(subgroup.keys() & group.keys()) for subgroup in subgroups]
    max_overlap = max([2, *overlaps])
    copies = compress(subgroups, (overlap == max_overlap for overlap in overlaps))
    return {label for subgroup in copies for label in subgroup.values()}


def _make_unique_name(table: Table, name: str) -> str:
    return f"{name} (labels)" if name in table.columns else name
