"""Find the id columns, and decide how rows are matched across tables and grouped within one."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product

import narwhals as nw
import polars as pl

from reportgen.contingency.aggregation import collect_frame
from reportgen.errors import InputError, format_list, quote_value
from reportgen.io import column_names, numeric
from reportgen.io.ids import (
    are_hashes_unique,
    make_castable_to_string,
    normalize_id,
    normalize_numeric_id,
)
from reportgen.io.numeric import has_fractional_values, is_mostly_numeric, is_row_counter
from reportgen.io.table import SAMPLE_ROW_COUNT, Table
from reportgen.options import NO_COLUMN, Options
from reportgen.provenance import ColumnUse, PairingMethod
from reportgen.schema.plan import TablePlan

ALIGNMENT_PURPOSE = "aligning several tables"  # for `Table.check_local`

_MAX_KEY_CANDIDATES = 8
_MIN_UNIQUE_PROPORTION = 0.9
_POSITIONAL_HINT = "If the rows are already in the same order, pass --id none."


def find_id_columns(
    table: Table, options: Options, excluded: Collection[str] = ()
) -> ColumnUse | None:
    """Return the --id columns of `table`, or by default a column `id` that is not `excluded`.

    Raise if --id names columns and `table` has none of them.
    """
    if options.id == (NO_COLUMN,):
        return None
    if not options.id:
        column = table.find_column(column_names.ID_COLUMN)
        return ColumnUse("id", (column,), "name") if column and column not in excluded else None
    columns = tuple(dict.fromkeys(filter(None, map(table.find_column, options.id))))
    return ColumnUse("id", columns or (table.require_column(options.id[0], "--id"),), "option")


def drop_unshared_ids(plans: Sequence[TablePlan]) -> list[TablePlan]:
    """Reduce several id columns to the one that shares values with a table that has only one.

    A file may have an unrelated `id` beside the join key, as an OpenAI batch output does.
    """
    reference = min(plans, key=lambda plan: len(plan.get_columns("id")))
    if len(reference.get_columns("id")) != 1:
        return list(plans)
    (reference_column,) = reference.get_columns("id")
    reference_id = normalize_id(pl.col(reference.table.get_key(reference_column)))
    reference_ids = reference.table.to_polars("--id").select(reference_id)

    def is_shared(table: Table, column: str) -> bool:
        ids = table.sample.select(normalize_id(pl.col(table.get_key(column)))).to_series()
        matches = reference_ids.filter(pl.first().is_in(ids.implode()))
        return not matches.head(1).collect().is_empty()

    def narrow_use(table: Table, use: ColumnUse) -> ColumnUse:
        if use.role != "id" or len(use.names) < 2:
            return use
        shared = tuple(column for column in use.names if is_shared(table, column))
        is_join_key = len(shared) == 1 and reference_column not in shared
        return replace(use, names=shared) if is_join_key else use

    return [
        replace(plan, row_columns=tuple(narrow_use(plan.table, use) for use in plan.row_columns))
        for plan in plans
    ]


def choose_pairing(plans: Sequence[TablePlan], options: Options) -> PairingMethod:
    """Return "id" if every table has id columns, and otherwise "position".

    Without --id and without ids other than row numbers, raise if the row orders appear to differ.
    """
    first, *others = plans
    first.table.check_local(ALIGNMENT_PURPOSE)
    id_counts = {len(plan.get_columns("id")) for plan in plans}
    if options.id and len(id_counts) > 1:
        details = "; ".join(
            f"{plan.table.name} has {format_list(plan.get_columns('id'))}" for plan in plans
        )
        raise InputError(f"Each file needs as many of the --id columns as the others: {details}.")
    has_ids = id_counts != {0} and len(id_counts) == 1
    are_counters = (is_row_counter(plan.table, plan.get_columns("id")[0]) for plan in plans)
    if not options.id and (not has_ids or all(are_counters)):
        for other in others:
            _check_row_order(first, other, has_ids)
    return "id" if has_ids else "position"


def needs_numeric_id_matching(plans: Sequence[TablePlan]) -> bool:
    """Return whether some ids are numbers in a form such as `7.0`, and stay distinct as numbers."""
    samples = [plan.table.get_sample(column) for plan in plans for column in plan.get_columns("id")]
    columns = map(pl.lit, samples)
    forms = [pl.select(text=normalize_id(ids), number=normalize_numeric_id(ids)) for ids in columns]
    are_distinct = all(ids["text"].n_unique() == ids["number"].n_unique() for ids in forms)
    return are_distinct and any(not ids["text"].equals(ids["number"]) for ids in forms)


def have_same_first_id(plans: Sequence[TablePlan]) -> bool:
    """Return whether all tables start with the same id. Non-comparable id types count as equal."""
    first_rows = [
        plan.table.sample.head(1).select(map(plan.table.get_key, plan.get_columns("id")))
        for plan in plans
    ]
    dtypes = (dtype for row in first_rows for dtype in row.dtypes)
    if not all(dtype == pl.String or dtype.is_numeric() for dtype in dtypes):
        return True
    return len({row.select(normalize_numeric_id(pl.all())).row(0) for row in first_rows}) == 1


def infer_groups_from_ids(plan: TablePlan) -> ColumnUse | None:
    """Return the id columns as groups if ids repeat, always with the same true label.

    Raise if an id repeats with different true labels, unless the ids are per-fold row numbers.
    """
    table, columns = plan.table, plan.get_columns("id")
    id_keys = get_sample_keys(plan, columns)
    truth_key = table.get_key(*plan.get_columns("truth"))
    frame = table.frame.select(*id_keys, truth_key).drop_nulls(id_keys)
    if table.is_local and are_keys_unique(frame.to_native(), id_keys):
        return None
    pairs = frame.group_by(*id_keys, truth_key).agg(rows=nw.len())
    by_id = pairs.group_by(id_keys).agg(nw.col("rows").sum(), truths=nw.len())
    is_conflict = (nw.col("truths") > 1).cast(nw.Int64())
    counts = by_id.filter(nw.col("rows") > 1).select(nw.len(), is_conflict.sum())
    repeated_count, conflict_count = collect_frame(counts).row(0)
    if not conflict_count:
        return ColumnUse("group", columns, "values") if repeated_count else None
    steps = numeric.coerce_to_numbers(table.get_sample(columns[0])).diff()
    if 2 * (steps == 1).sum() > len(steps) and 10 * conflict_count > repeated_count:
        return None  # row numbers that restart in each fold
    raise InputError(
        f"{table.name}: {repeated_count:,} of the ids in {format_list(columns)} repeat, "
        f"{conflict_count:,} with different true labels. Pass --group {quote_value(columns[0])} "
        "if rows with one id belong together (one patient), or --group none if they are "
        "independent."
    )


def get_sample_keys(plan: TablePlan, columns: Sequence[str]) -> list[str]:
    """Return the frame keys that identify a sample: `columns`, and the split if there is one."""
    return [plan.table.get_key(column) for column in (*columns, plan.split_column) if column]


def are_keys_unique(frame: pl.LazyFrame, keys: list[str]) -> bool:
    """Return whether all rows differ in `keys`. Comparing hashes is faster than grouping."""
    hashes = frame.select(pl.struct(keys).hash()).collect(engine="streaming")
    return are_hashes_unique(hashes.to_series())


def _check_row_order(first: TablePlan, other: TablePlan, has_ids: bool) -> None:
    """Raise InputError if `first` and `other` may have their rows in different orders.

    A shared key column decides. If there is none and `other` is compared with a truth file and has
    no true labels, raise for unequal text keys, a shuffled index, or fold shards unless `has_ids`.
    """
    # If both tables hold the truth, alignment compares the two copies instead.
    if _confirm_order_by_keys(first, other) or first.models or other.get_columns("truth"):
        return
    if other.table.has_fold_shards and not has_ids:
        raise InputError(
            f"{other.table.name} holds folds with no ids, and folds are seldom in the "
            f"order of {first.table.name}. Save an id with each row. {_POSITIONAL_HINT}"
        )
    _check_text_keys_equal(first, other)
    _check_index_not_shuffled(other.table, other.get_columns("id"), first.table)
    _check_index_not_shuffled(first.table, (), other.table)


def _confirm_order_by_keys(left_plan: TablePlan, right_plan: TablePlan) -> bool:
    """Return whether a unique key is equal in both tables. Raise if a key is permuted instead."""
    left, right = left_plan.table, right_plan.table

    def are_comparable(left_column: str, right_column: str) -> bool:
        samples = left.get_sample(left_column), right.get_sample(right_column)
        are_keys = all(_is_mostly_unique(ids) and not has_fractional_values(ids) for ids in samples)
        are_counters = is_row_counter(left, left_column) and is_row_counter(right, right_column)
        names = set(map(column_names.normalize_name, (left_column, right_column)))
        return (are_keys or len(names) == 1) and not are_counters

    candidates = product(_find_key_candidates(left_plan), _find_key_candidates(right_plan))
    if not (pairs := [pair for pair in candidates if are_comparable(*pair)]):
        return False
    left_hashes = _hash_columns(left, {column for column, _ in pairs})
    right_hashes = _hash_columns(right, {column for _, column in pairs})
    if left_hashes.height != right_hashes.height:
        return False
    unequal = [pair for pair in pairs if not left_hashes[pair[0]].equals(right_hashes[pair[1]])]
    if any(_is_mostly_unique(left.get_sample(pair[0])) for pair in pairs if pair not in unequal):
        return True
    permuted = []
    for left_column, right_column in unequal:
        left_keys, right_keys = left_hashes[left_column], right_hashes[right_column]
        if not _is_mostly_unique(left.get_sample(left_column)):
            if left_keys.sort().equals(right_keys.sort()):
                permuted.append(left_column)
        elif _is_permutation(left, left_keys, right, right_keys):
            permuted = list(dict.fromkeys([left_column, right_column]))
            break
    if permuted:
        flags = " ".join(f"--id {quote_value(column)}" for column in permuted)
        raise InputError(
            f"{left.name} and {right.name} hold the same values of {format_list(permuted)} in "
            f"different orders. Pass {flags} to match their rows. {_POSITIONAL_HINT}"
        )
    return False


def _is_permutation(left: Table, left_keys: pl.Series, right: Table, right_keys: pl.Series) -> bool:
    """Return whether two unequal columns of hashes, named as in their tables, share most values.

    Overlap with a row counter is no evidence if the other column is ascending too, or if it repeats
    beyond the first rows, as user numbers do.
    """
    is_left_counter = is_row_counter(left, left_keys.name)
    is_right_counter = is_row_counter(right, right_keys.name)
    if is_right_counter and not _is_mostly_unique(left_keys):
        return False
    if is_left_counter and not _is_mostly_unique(right_keys):
        return False
    samples = left.get_sample(left_keys.name), right.get_sample(right_keys.name)
    if (is_left_counter or is_right_counter) and all(map(_is_ascending, samples)):
        return False
    subset = left_keys.gather_every(len(left_keys) // SAMPLE_ROW_COUNT + 1)
    return 2 * right_keys.is_in(subset.implode()).sum() > len(subset)


def _find_key_candidates(plan: TablePlan) -> list[str]:
    """Return the high-cardinality columns that could identify rows, with id-like names first."""
    table, key_roles = plan.table, ("id", "group", "slice")
    excluded = {name for use in plan.iter_uses() if use.role not in key_roles for name in use.names}
    samples = {name: table.get_sample(name) for name in table.columns if name not in excluded}
    sort_keys = {
        column: (not column_names.is_bookkeeping_name(column), has_fractional_values(values))
        for column, values in samples.items()
        if not values.dtype.is_nested() and values.n_unique() >= min(10, max(len(values), 2))
    }
    return sorted(sort_keys, key=sort_keys.__getitem__)[:_MAX_KEY_CANDIDATES]


def _hash_columns(table: Table, columns: Collection[str]) -> pl.DataFrame:
    """Return the hashes of the normalized values of `columns`, for all rows."""

    def hash_column(column: str) -> pl.Expr:
        sample = table.get_sample(column)
        value = make_castable_to_string(pl.col(table.get_key(column)), sample.dtype)
        normalize = normalize_numeric_id if is_mostly_numeric(sample) else normalize_id
        return normalize(value).hash().alias(column)

    hashes = table.to_polars(ALIGNMENT_PURPOSE).select(map(hash_column, columns))
    return hashes.collect(engine="streaming")


def _check_text_keys_equal(truth: TablePlan, other: TablePlan) -> None:
    """Raise if a text key has different values in the two tables, as `7.jpg` and `test/7.jpg`."""
    for column in _find_key_candidates(truth):
        values, other_column = truth.table.get_sample(column), other.table.find_column(column)
        if (
            values.dtype == pl.String
            and _is_mostly_unique(values)
            and not is_mostly_numeric(values)
            and other_column in _find_key_candidates(other)
            and not values.equals(other.table.get_sample(other_column))
        ):
            raise InputError(
                f"{truth.table.name} and {other.table.name} differ in {quote_value(column)}, so "
                "their rows may be in different orders. Use the same values in both and pass "
                f"--id. {_POSITIONAL_HINT}"
            )


def _check_index_not_shuffled(table: Table, id_columns: Sequence[str], other: Table) -> None:
    """Raise if an id or index column of `table` is a permutation of the row numbers.

    pandas saves a shuffled index as a column, but often omits a default one, so `other` has none.
    """
    for column in (*id_columns, *filter(column_names.is_index_name, table.columns)):
        if is_mostly_numeric(values := table.get_sample(column)) and not _is_ascending(values):
            number = pl.col(table.get_key(column)).cast(pl.Int64, strict=False)
            index = table.to_polars(ALIGNMENT_PURPOSE).select(number).collect().to_series()
            if index.max() in (len(index) - 1, len(index)) and index.n_unique() == len(index):
                raise InputError(
                    f"{table.name}: its index, {quote_value(column)}, is out of order, and "
                    f"{other.name} has none to match it with. Sort the rows by it. "
                    f"{_POSITIONAL_HINT}"
                )


def _is_mostly_unique(values: pl.Series) -> bool:
    return values.n_unique() >= _MIN_UNIQUE_PROPORTION * len(values)


def _is_ascending(values: pl.Series) -> bool:
    return is_mostly_numeric(values) and numeric.coerce_to_numbers(values).is_sorted()
