"""Pair the rows of a plan's tables by id or by position, or keep them as separate test sets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, permutations, product
from typing import Any, Self

import narwhals as nw
import numpy as np
import polars as pl

from reportgen import task_types
from reportgen.contingency.aggregation import AlignedRows, FrameColumn
from reportgen.dataset.selection import PLAN_ONLY_ROLES, ColumnSelection
from reportgen.errors import InputError, format_list, quote_value
from reportgen.io.ids import find_id_indices
from reportgen.labels.normalization import make_label_key, split_at_delimiters, trim_text
from reportgen.provenance import ColumnRole
from reportgen.schema.plan import Plan

type _Selections = Sequence[ColumnSelection]

_MAX_LISTED_IDS = 5
_RELATIVE_TOLERANCE = 1e-6  # two programs may write the same weight with different precision


@dataclass(frozen=True)
class AlignedTables:
    """A plan's tables, grouped into test sets whose rows are paired."""

    test_sets: list[AlignedRows]
    selections: list[ColumnSelection]  # one per table of the plan
    row_counts: list[int] | None  # one per table, or None if they have not been counted
    has_source_rows: bool = True  # False if the rows will be exploded into pixels or tokens


@dataclass(frozen=True, eq=False)
class _JoinTable:
    """A table's selected columns as a local frame with a known row count."""

    selection: ColumnSelection
    frame: pl.LazyFrame
    row_count: int

    @classmethod
    def from_frame(cls, selection: ColumnSelection, frame: pl.LazyFrame) -> Self:
        return cls(selection, frame, _collect(frame.select(pl.len())).item())

    @classmethod
    def load(cls, selection: ColumnSelection) -> Self:
        """Load `selection`. Raise InputError if it is a Spark or DuckDB table.

        Pairing scans a table repeatedly, so a text file's aggregated columns are kept in memory.
        """
        selection.table.check_local("pairing several tables")
        frame, keys = selection.build_frame().to_native(), selection.aggregated_keys
        if not selection.table.is_reparsed_on_scan:
            return cls.from_frame(selection, frame)
        cached = _collect(frame.select(keys))
        uncached = [frame.drop(keys)] if selection.display_columns or selection.row_number else []
        frame = pl.concat([cached.lazy(), *uncached], how="horizontal")
        return cls(selection, frame, cached.height)

    @property
    def name(self) -> str:
        return self.selection.display_name

    @property
    def id(self) -> FrameColumn:
        assert self.selection.id is not None
        return self.selection.id


def align_tables(plan: Plan, label_names: Mapping[str, str]) -> AlignedTables:
    """Return one test set if the tables of `plan` can be paired, or else one per source table.

    `label_names` maps a label to its name after --names and --map, to compare true labels.
    """
    selections = [ColumnSelection(table, index, plan) for index, table in enumerate(plan.tables)]
    frame = row_counts = None
    if plan.pairing:
        frame, row_counts = _pair_tables(selections, plan, label_names)
    if frame is None:
        by_origin = groupby(selections, lambda selection: selection.plan.origin)
        test_sets = [_align_runs(list(runs), plan, label_names) for _, runs in by_origin]
    else:
        test_sets = [_build_aligned_rows(nw.from_native(frame), selections, plan)]
    is_dense = plan.task_type.name == "dense"
    if not row_counts and (is_dense or len(selections) > len(test_sets)):
        row_counts = [selection.table.row_count for selection in selections]
    return AlignedTables(test_sets, selections, row_counts, has_source_rows=not is_dense)


def _align_runs(runs: _Selections, plan: Plan, label_names: Mapping[str, str]) -> AlignedRows:
    """Return the test set of one source table, pairing the `runs` into which it was split."""
    if len(runs) == 1:
        return _build_aligned_rows(runs[0].build_frame(), runs, plan)
    run_plan = replace(plan, pairing="id" if runs[0].id else "position")
    frame, _ = _pair_tables(runs, run_plan, label_names)
    if frame is None:
        raise InputError(
            f"The runs in {runs[0].plan.parent_table_name} differ in a row's weight, count, group "
            "or slice, so they do not hold the same rows. If only the order differs, pass --id."
        )
    return _build_aligned_rows(nw.from_native(frame), runs, plan)


def _build_aligned_rows(
    frame: nw.LazyFrame[Any], selections: _Selections, plan: Plan
) -> AlignedRows:
    """Return `frame` with its column roles. The first table that has a shared column supplies it.

    Raise InputError if an option names a column that none of `selections` has.
    """
    columns: dict[tuple[ColumnRole, str], FrameColumn] = {}
    for selection in selections:
        for use, column in (selection.row_columns | selection.display_columns).items():
            columns.setdefault(plan.get_use_key(use), column)
    for table_plan in plan.tables:
        for use in table_plan.row_columns:
            is_required = use.reason == "option" and use.role not in PLAN_ONLY_ROLES
            if is_required and plan.get_use_key(use) not in columns:
                selections[0].table.require_column(use.names[0], f"--{use.role}")

    first_plan, truth = selections[0].plan, columns["truth", ""]
    dtype = first_plan.table.get_sample(truth.name).dtype
    class_order = tuple(dtype.categories) if isinstance(dtype, pl.Enum) else first_plan.class_order
    return AlignedRows(
        frame,
        truth,
        tuple(model for selection in selections for model in selection.models),
        slices=tuple(column for (role, _), column in columns.items() if role == "slice"),
        count=columns.get(("count", "")),
        weight=columns.get(("weight", "")),
        group=columns.get(("group", "")),
        split=columns.get(("run", "")),
        is_cross_validated=any(selection.plan.has_folds for selection in selections),
        class_order=class_order,
        is_ordered=isinstance(dtype, pl.Enum),
        normalization=first_plan.normalization,
        id=columns.get(("id", "")),
        row_number=selections[0].row_number,
        display_columns=tuple(column for (role, _), column in columns.items() if role == "shown"),
        image=columns.get(("images", "")),
    )


def _pair_tables(
    selections: _Selections, plan: Plan, label_names: Mapping[str, str]
) -> tuple[pl.LazyFrame | None, list[int]]:
    """Return the joined frame (None for different test sets), and every table's row count."""
    tables = [_JoinTable.load(selection) for selection in selections]
    if len({bool(selection.plan.split_column) for selection in selections}) > 1:
        frame = None
    elif plan.pairing == "id":
        frame = _concat_columns(tables) if _have_equal_ids(tables) else _join_by_id(tables, plan)
    else:
        tables = _drop_extra_blank_lines(tables)
        frame = _join_by_position(tables, plan)
    is_paired = frame is not None and _check_shared_columns(frame, selections, plan, label_names)
    return frame if is_paired else None, [table.row_count for table in tables]


def _join_by_position(tables: Sequence[_JoinTable], plan: Plan) -> pl.LazyFrame | None:
    """Return the concatenated columns. If row counts differ: None, or raise with --truth-file."""
    if _have_equal_row_counts(tables):
        return _concat_columns(tables)
    if not plan.has_truth_file:
        return None
    truth = tables[0]
    other = next(table for table in tables if table.row_count != truth.row_count)
    hint = "If both have a column that identifies the rows, match them with --id."
    if truth.row_count == other.row_count + 1 and truth.selection.table.has_ambiguous_header:
        hint = f"If the first line of {truth.name} is a header, name it with --truth."
    raise InputError(
        f"{other.name} has {other.row_count:,} rows and {truth.name} has {truth.row_count:,}, so "
        f"they cannot be paired by position. {hint}"
    )


def _drop_extra_blank_lines(tables: list[_JoinTable]) -> list[_JoinTable]:
    """Drop single-column tables' blank lines if row counts then match; else keep them as nulls."""
    if _have_equal_row_counts(tables):
        return tables
    has_value = pl.any_horizontal(pl.all().cast(pl.String).str.strip_chars() != "")
    filtered = [
        table
        if len(table.selection.table.columns) > 1
        else _JoinTable.from_frame(table.selection, table.frame.filter(has_value))
        for table in tables
    ]
    # Some table must already have that row count. Otherwise all of them may have missing values.
    matches_shortest = filtered[0].row_count == min(table.row_count for table in tables)
    return filtered if _have_equal_row_counts(filtered) and matches_shortest else tables


def _build_id_expressions(tables: Sequence[_JoinTable]) -> list[pl.Expr]:
    """Return every table's id column, cast to String if their types differ."""
    dtypes = {table.frame.collect_schema()[table.id.key] for table in tables}
    columns = [pl.col(table.id.key) for table in tables]
    return columns if len(dtypes) == 1 else [column.cast(pl.String) for column in columns]


def _have_equal_ids(tables: Sequence[_JoinTable]) -> bool:
    """Return whether all `tables` have the same ids in the same order."""
    if not _have_equal_row_counts(tables):
        return False
    first, *others = _build_id_expressions(tables)
    are_equal = pl.all_horizontal(first.eq_missing(other) for other in others).all()
    return bool(_collect(_concat_columns(tables).select(are_equal)).item())


def _join_by_id(tables: Sequence[_JoinTable], plan: Plan) -> pl.LazyFrame | None:
    """Return `tables` joined in the first one's row order, or None for different test sets.

    Raise InputError for an id that is null, duplicated or not in --truth-file, and for a missing
    prediction unless --missing is set. Without --truth-file, `_join_overlapping_ids` decides on
    tables whose ids differ.
    """
    expressions = zip(tables, _build_id_expressions(tables), strict=True)
    ids = {table: _collect(table.frame.select(expr)).to_series() for table, expr in expressions}
    for table in tables:
        if ids[table].has_nulls():
            rows = table.id.describe_rows(lambda value: value.is_null())
            raise InputError(f"{table.id} is empty in {rows}. Give each row an id to join on.")
    first, first_ids, frames = tables[0], ids[tables[0]], [tables[0].frame]
    for table in tables[1:]:
        if (indices := find_id_indices(first_ids, reference_ids=ids[table])) is None:
            raise _make_duplicate_ids_error(table, ids[table])
        if np.bincount(indices.drop_nulls().to_numpy()).max(initial=0) > 1:
            raise _make_duplicate_ids_error(first, first_ids)
        frames.append(table.frame.select(pl.all().gather(indices)))
        if not indices.has_nulls() and table.row_count == first.row_count:
            continue
        if not plan.has_truth_file:
            return _join_overlapping_ids(ids, plan)
        if indices.count() < table.row_count:
            extra_ids = _format_ids(_subtract_ids(ids[table], first_ids))
            raise InputError(
                f"{table.name} has ids that {first.name} lacks: {extra_ids}. Every prediction "
                f"needs a true label. {_suggest_id_option(table, first, first_ids)}"
            )
        if plan.missing_policy is None:
            raise _make_missing_ids_error(table, first, first_ids.filter(indices.is_null()), plan)
    return pl.concat(frames, how="horizontal")


def _join_overlapping_ids(ids: Mapping[_JoinTable, pl.Series], plan: Plan) -> pl.LazyFrame | None:
    """Return the outer join of tables whose ids differ, or None for different test sets.

    Two tables are one test set if they share over half of the smaller one's ids. An id that only
    one of them has is then a missing prediction, which raises without --missing. A candidate's
    extra ids never count as errors of a gate's reference.
    """
    first, *others = ids

    def overlaps_first(table: _JoinTable) -> bool:
        shared_count = first.row_count - len(_subtract_ids(ids[first], ids[table]))
        return 2 * shared_count > min(first.row_count, table.row_count)

    overlapping = list(filter(overlaps_first, others))
    is_one_test_set = len(overlapping) == len(others)
    pairs = [pair for other in overlapping for pair in permutations((other, first))]
    if is_one_test_set and plan.missing_policy == "wrong":
        references = [table for table in ids if plan.has_gate_reference(table.selection.plan)]
        pairs = list(product(references[:1], ids))
    elif is_one_test_set and plan.missing_policy == "drop":
        pairs = []
    for table, source in pairs:
        if len(missing_ids := _subtract_ids(ids[source], ids[table])):
            raise _make_missing_ids_error(table, source, missing_ids, plan)
    return _join_on_all_ids(ids, plan) if is_one_test_set and plan.missing_policy else None


def _join_on_all_ids(ids: Mapping[_JoinTable, pl.Series], plan: Plan) -> pl.LazyFrame:
    """Return the outer join, with each row's shared columns from the first table that has it."""
    all_ids = pl.concat(list(ids.values())).unique(maintain_order=True)
    frames, keys_by_use = [], defaultdict(list)
    for table, table_ids in ids.items():
        if (indices := find_id_indices(all_ids, reference_ids=table_ids)) is None:
            raise _make_duplicate_ids_error(table, table_ids)
        frames.append(table.frame.select(pl.all().gather(indices)))
        for use, column in (table.selection.row_columns | table.selection.display_columns).items():
            keys_by_use[plan.get_use_key(use)].append(column.key)
    coalesced = (pl.coalesce(keys).alias(keys[0]) for keys in keys_by_use.values())
    return pl.concat(frames, how="horizontal").with_columns(coalesced)


def _check_shared_columns(
    frame: pl.LazyFrame, selections: _Selections, plan: Plan, label_names: Mapping[str, str]
) -> bool:
    """Return whether matched rows have the same truth, count, weight, group and slices.

    Raise instead of returning False where ids or a truth file establish that they are the same
    samples.
    """
    left, right = pl.col("left"), pl.col("right")
    originals: dict[object, tuple[ColumnSelection, FrameColumn]] = {}
    columns = [(table, *item) for table in selections for item in table.row_columns.items()]
    for selection, use, copy in columns:
        source, original = originals.setdefault(plan.get_use_key(use), (selection, copy))
        if use.role == "id" or original is copy:
            continue
        pairs = frame.select(left=original.key, right=copy.key).drop_nulls("right")
        if use.role in ("count", "weight"):
            is_close = left.is_close(right, rel_tol=_RELATIVE_TOLERANCE, nans_equal=True)
            pairs = pairs.filter(~is_close)
        unequal = pairs.cast(pl.String).filter(left.ne_missing(right)).group_by(left, right).len()
        is_label_set = plan.task_type == task_types.MULTILABEL and use.role == "truth"
        make_key = _make_label_set_key if is_label_set else make_label_key
        mismatch_count = sum(
            row_count
            for left_value, right_value, row_count in _collect(unequal).iter_rows()
            if make_key(left_value, label_names) != make_key(right_value, label_names)
        )
        if not mismatch_count:
            continue
        if plan.has_truth_file and plan.pairing == "id":
            raise InputError(
                f"{copy} disagrees with that of {original.source} for {mismatch_count:,} ids. "
                "Correct or remove that column. If it is a model, name every model with --pred."
            )
        if plan.has_truth_file:
            raise InputError(
                f"{copy} disagrees with that of {original.source}, so the rows may be in another "
                "order. Match them with --id, or leave out --truth-file to take each file as it "
                "is. If that column is a model, name every model with --pred."
            )
        if plan.pairing == "position" or selection.plan.origin == source.plan.origin:
            return False
        raise InputError(
            f"{selection.display_name} and {source.display_name} differ in "
            f"{quote_value(copy.name)} for {mismatch_count:,} of the ids that they share. Correct "
            "the column, or pass --unpaired if the files are different test sets."
        )
    return True


def _make_label_set_key(value: object, label_names: Mapping[str, str]) -> str:
    """Return a key that is equal for cells that list the same labels, in any order."""
    keys = {make_label_key(label, label_names) for label in split_at_delimiters(trim_text(value))}
    return "|".join(sorted(keys - {""}))


def _make_missing_ids_error(
    table: _JoinTable, source: _JoinTable, missing_ids: pl.Series, plan: Plan
) -> InputError:
    """Return the error for `missing_ids`, which `source` has and `table` does not."""
    remedies = ["--missing drop to leave those rows out for every model"]
    is_reference = plan.has_gate_reference(table.selection.plan)
    if plan.task_type != task_types.MULTILABEL and not is_reference:
        remedies.insert(0, "--missing wrong to count the missing predictions as incorrect")
    if not plan.has_truth_file:
        remedies.append("--unpaired if the files are different test sets")
    return InputError(
        f"{table.name} has no row for these ids of {source.name}: {_format_ids(missing_ids)}. "
        f"Pass {', or '.join(remedies)}."
    )


def _make_duplicate_ids_error(table: _JoinTable, ids: pl.Series) -> InputError:
    duplicates = ids.filter(ids.is_duplicated()).unique(maintain_order=True)
    return InputError(
        f"{table.id} repeats {_format_ids(duplicates)}, so its rows cannot be matched on it. "
        "Remove the duplicates, name further columns with --id until each row is unique, or give "
        "every file the same rows in the same order."
    )


def _suggest_id_option(table: _JoinTable, truth: _JoinTable, truth_ids: pl.Series) -> str:
    """Return a hint to join on another column of `table` that holds `truth_ids`, or by position."""
    source, valid_ids = table.selection.table, truth_ids.cast(pl.String).implode()
    for column_name in source.visible_columns:
        values = source.get_sample(column_name)
        is_key = values.dtype == pl.String and values.n_unique() == len(values)
        if is_key and values.is_in(valid_ids).all() and column_name != table.id.name:
            flags = f"--id {quote_value(truth.id.name)} --id {quote_value(column_name)}"
            return f"To match them, pass {flags}."
    return "To pair the rows by position, pass --id none."


def _format_ids(ids: pl.Series) -> str:
    """Return `format_list` of `ids`, without converting all of them to Python objects."""
    suffix = f" and {len(ids) - _MAX_LISTED_IDS:,} more" if len(ids) > _MAX_LISTED_IDS else ""
    return format_list(ids.head(_MAX_LISTED_IDS)) + suffix


def _subtract_ids(ids: pl.Series, excluded_ids: pl.Series) -> pl.Series:
    return ids.filter(~ids.is_in(excluded_ids.implode()))


def _have_equal_row_counts(tables: Sequence[_JoinTable]) -> bool:
    return len({table.row_count for table in tables}) == 1


def _concat_columns(tables: Sequence[_JoinTable]) -> pl.LazyFrame:
    return pl.concat([table.frame for table in tables], how="horizontal")


def _collect(frame: pl.LazyFrame) -> pl.DataFrame:
    return frame.collect(engine="streaming")
