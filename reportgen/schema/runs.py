"""Find the runs and folds in a table, and infer whether its runs share one test set."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Literal

import polars as pl

from reportgen.errors import InputError, format_list, quote_value
from reportgen.io import column_names
from reportgen.io.ids import make_castable_to_string, normalize_id
from reportgen.io.numeric import coerce_to_numbers
from reportgen.io.table import SHARD_KEY
from reportgen.labels.normalization import make_natural_sort_key
from reportgen.limits import MAX_RUNS
from reportgen.options import NO_COLUMN, PER_FILE, Options
from reportgen.provenance import ColumnRole, ColumnUse
from reportgen.schema.plan import TablePlan

# "same_rows": all runs predict one test set. "splits": each run has a different random split.
type RunLayout = Literal["same_rows", "splits"]

_RUN_COLUMN_NAMES = frozenset({"seed", "run", "repeat", "randomseed", "randomstate", "split"})
_MIN_RUN_ROWS = 10  # shorter runs may have equal true labels by chance
_MAX_SIZE_RATIO = 1.25  # between the largest split and the smallest
_MAX_REMOTE_SIZE_RATIO = 2  # the same on Spark and DuckDB, where sizes are the only evidence
_MIN_ROWS_PER_TYPO = 10  # a run has over this many rows per row with a mistyped run name
_SPLIT_SIZE_TOLERANCE = 1  # rows by which rounding can make two equal splits differ


def plan_runs(plans: Sequence[TablePlan], options: Options) -> list[TablePlan]:
    """Return `plans` with their folds and runs identified.

    Runs on the same rows become one plan each. Runs on different splits stay in one plan, with a
    `split_column`. Raise if the inputs mix both layouts.
    """
    plans = [plan.add_use(_infer_fold_column(plan, options)) for plan in plans]
    has_folds = any(plan.has_folds for plan in plans)
    run_plans = []
    for plan in plans:
        run_plans += _plan_table_runs(plan, plans[0], has_folds, options) if plan.models else [plan]
    has_shards = (SHARD_KEY in plan.table.frame.collect_schema() for plan in plans)
    if PER_FILE in (options.run, options.fold) and not any(has_shards):
        raise InputError("--run file and --fold file need a directory of several files.")
    on_splits = [plan for plan in run_plans if plan.split_column]
    on_same_rows = [plan for plan in run_plans if plan.parent_table_name and not plan.split_column]
    if on_splits and on_same_rows:
        raise InputError(
            f"The runs of {quote_value(on_splits[0].models[0].name)} hold different rows, and "
            f"those of {quote_value(on_same_rows[0].models[0].name)} the same. Evaluate every "
            "model in the same way."
        )
    return run_plans


@dataclass(frozen=True, eq=False)
class _RunPartition:
    """A candidate partition of a table into runs: by file, by column or by occurrence of an id."""

    plan: TablePlan
    use: ColumnUse

    @property
    def is_by_file(self) -> bool:
        return bool(self.plan.table.run_by_shard) and self.use.names[:1] == (PER_FILE,)

    @property
    def columns(self) -> tuple[str, ...]:
        """The table columns that identify a run."""
        return self.use.names[1:] if self.is_by_file else self.use.names

    @property
    def run_expression(self) -> pl.Expr:
        """An expression for the name of each row's run."""
        table = self.plan.table
        if self._is_by_id_occurrence:
            id_keys = map(table.get_key, self.plan.get_columns("id"))
            return pl.format("repeat {}", pl.row_index().over(*id_keys) + 1)
        parts = [pl.col(SHARD_KEY).replace_strict(table.run_by_shard)] if self.is_by_file else []
        parts += [column + " " + self._cast_to_text(column) for column in self.columns]
        return pl.concat_str(parts, separator=", ")

    @property
    def row_runs(self) -> pl.Series:
        """The name of each row's run."""
        return self._hashed_rows["run"]

    @cached_property
    def row_counts(self) -> dict[str, int]:
        """Row counts by run name, in order of first appearance."""
        return dict(self._hashed_rows.group_by("run", maintain_order=True).len().iter_rows())

    @property
    def has_ids(self) -> bool:
        """Whether there are ids, other than row numbers that continue from one run to the next."""
        has_id_columns = bool(self.plan.get_columns("id"))
        return has_id_columns and (self._has_shared_ids or not self._has_row_number_ids)

    def infer_layout(self, has_folds: bool, truth_row_count: int | None) -> RunLayout | None:
        """Return the layout of the runs, or None if the parts of this partition are not runs.

        `truth_row_count` is the size of the truth file, if there is one. Raise if the runs are
        inconsistent, or if the layout is ambiguous.
        """
        if not (self._is_set_by_option or self._may_be_runs()) or len(self.row_counts) < 2:
            return None
        if truth_row_count is None:
            layout = self._infer_layout_from_digests(has_folds)
        else:
            layout = self._infer_layout_from_sizes(truth_row_count)
        if layout:
            self._check_run_names()
        return layout

    @property
    def _is_set_by_option(self) -> bool:
        return self.use.reason == "option"

    @property
    def _is_by_id_occurrence(self) -> bool:
        """Whether fold numbers continue across repeats, so that only the ids identify a repeat."""
        return not self.use.names

    @property
    def _has_run_name(self) -> bool:
        """Whether the name implies runs. `run` and numbers may be batches, and `split` subsets."""
        name = next(iter(self.row_counts)) if self.is_by_file else self.use.names[0]
        ambiguous_prefixes = ("run",) if self.is_by_file else ("run", "split")
        return self.use.reason == "name" and not name.lower().startswith(ambiguous_prefixes)

    @property
    def _error_prefix(self) -> str:
        return f"{self.plan.table.name}: {format_list(self.use.names)}"

    @cached_property
    def _hashed_rows(self) -> pl.DataFrame:
        """Each row's "run", with hashes of its "truth", "id" and "fold". Needs a local table."""
        table = self.plan.table
        if not table.is_local:
            raise InputError(
                f"{self._error_prefix} may identify runs, and runs are not counted on Spark or "
                "DuckDB. Give each run a column, as --pred NAME=COLUMN with one name for a "
                "model's runs. If they are not runs, pass --run none."
            )

        def hash_role(role: ColumnRole) -> pl.Expr:
            values = [
                self._cast_to_text(column).alias(column)
                for column in self.plan.get_columns(role)
                if not table.get_sample(column).dtype.is_nested()
            ]
            return pl.struct(values).hash() if values else pl.lit(0, pl.UInt64)

        is_fold_per_shard = table.has_fold_shards and not self.plan.get_columns("fold")
        frame = table.to_polars("runs").select(
            truth=hash_role("truth"),
            id=hash_role("id"),
            fold=pl.col(SHARD_KEY).hash() if is_fold_per_shard else hash_role("fold"),
            run=self.run_expression.cast(pl.Categorical),
        )
        return frame.collect(engine="streaming")

    @cached_property
    def _has_shared_ids(self) -> bool:
        """Whether some id occurs in more than one run."""
        if not self.plan.get_columns("id"):
            return False
        pairs = self._hashed_rows.select("run", "id").unique()
        return pairs["id"].n_unique() < pairs.height

    @cached_property
    def _has_row_number_ids(self) -> bool:
        """Whether the ids are consecutive. Numbers that continue across files are real ids."""
        samples = map(self.plan.table.get_sample, self.plan.get_columns("id"))
        min_size = min(self.row_counts.values())
        differences = [coerce_to_numbers(ids.head(min_size)).diff() for ids in samples]
        is_consecutive = any((steps[1:] == 1).all(ignore_nulls=False) for steps in differences)
        return is_consecutive and (self._has_shared_ids or not self.is_by_file)

    def _cast_to_text(self, column: str) -> pl.Expr:
        key, dtype = self.plan.table.get_key(column), self.plan.table.get_sample(column).dtype
        return normalize_id(make_castable_to_string(pl.col(key), dtype))

    def _compute_digests(self, is_ordered: bool, max_rows: int | None = None) -> list[int]:
        """Return one hash per run of the true labels and ids in its first `max_rows` rows."""
        index = pl.row_index().over("run")
        fields = [pl.col("truth"), pl.col("id")] if self.has_ids else [pl.col("truth")]
        if is_ordered:
            fields.append(index.alias("index"))
        hashes = self._hashed_rows.with_columns(hash=pl.struct(fields).hash())
        if max_rows is not None:
            hashes = hashes.filter(index < max_rows)
        return hashes.group_by("run", maintain_order=True).agg(pl.sum("hash"))["hash"].to_list()

    def _may_be_runs(self) -> bool:
        """Return False if some part has only one row, or if the parts are just the folds."""
        table = self.plan.table
        if not table.is_local:
            sizes = [size for *_, size in table.count_combinations(self.use.names, MAX_RUNS)]
            return _are_balanced(sizes, _MAX_REMOTE_SIZE_RATIO)
        fold_counts = self._hashed_rows.group_by("run").agg(pl.n_unique("fold"))["fold"]
        are_folds = self._hashed_rows["fold"].n_unique() > 1 and bool((fold_counts == 1).all())
        if self._is_by_id_occurrence:
            return not are_folds and self._are_folds_within_repeats()
        if self._has_run_name and not self.is_by_file:
            self._check_mistyped_names()
        return not are_folds and min(self.row_counts.values()) > 1

    def _are_folds_within_repeats(self) -> bool:
        """Return whether a fold's ids all have one occurrence number. Raise for a doubled fold."""
        by_fold = self._hashed_rows.group_by("fold").agg(
            repeats=pl.n_unique("run"), rows=pl.len(), ids=pl.n_unique("id")
        )
        has_unique_ids = by_fold["rows"] == by_fold["ids"]
        if has_unique_ids.any() and (by_fold["rows"] == 2 * by_fold["ids"]).any():
            raise InputError(
                f"{self.plan.table.name}: one fold holds each of its ids twice. Remove the copy "
                "or, if it is not a copy, pass --run none."
            )
        return bool((by_fold["repeats"] == 1).all())

    def _infer_layout_from_digests(self, has_folds: bool) -> RunLayout | None:
        """Return the layout of a table with its own true labels, by comparing the runs' rows."""
        sizes, is_explicit = list(self.row_counts.values()), self._is_set_by_option
        digests = self._compute_digests(is_ordered=not self.has_ids)
        may_be_reordered = has_folds and not self.has_ids
        if may_be_reordered and len(set(self._compute_digests(is_ordered=False))) == 1:
            return "splits"  # each repeat lists the same rows in a different order
        if not is_explicit and self._may_match_by_chance():
            return None
        if len(set(digests)) == 1:
            return "same_rows"
        prefix_digests = self._compute_digests(is_ordered=True, max_rows=min(sizes))
        is_partial_match = min(len(set(digests)), len(set(prefix_digests))) < len(sizes)
        is_uneven_pair = len(sizes) == 2 and max(sizes) > min(sizes) + _SPLIT_SIZE_TOLERANCE
        must_match = self._is_by_id_occurrence or (is_explicit and (has_folds or is_uneven_pair))
        if is_partial_match or must_match:
            self._check_run_names()
            raise self._make_mismatch_error(digests)
        prefix = f"{self.plan.table.name}: {format_list(self.row_counts)}"
        if is_explicit and self.has_ids and not self._has_shared_ids:
            raise InputError(
                f"{prefix} have no id in common, so they are folds or shards, and not runs. Give "
                "them as one table or directory, with --fold if they are folds."
            )
        if not is_explicit and self._may_be_splits():
            raise InputError(
                f"{prefix} hold different rows. If they are runs on different random splits, pass "
                f"--run {self.use.names[0]}. If they are shards of one test set, pass --run none."
            )
        return "splits" if is_explicit else None

    def _infer_layout_from_sizes(self, truth_row_count: int) -> RunLayout | None:
        """Return the layout from the truth file's size: runs each match it, shards sum to it."""
        sizes = self.row_counts.values()
        max_header_rows = len(sizes)  # each shard may have a header that was read as a value
        are_runs = self._is_set_by_option or sum(sizes) > truth_row_count + max_header_rows
        if (are_runs or self._has_shared_ids) and _MAX_SIZE_RATIO * max(sizes) < truth_row_count:
            raise InputError(
                f"{self.plan.table.name}: each run has at most {max(sizes):,} of the truth "
                f"file's {truth_row_count:,} rows. For runs on different random splits, put the "
                "true labels beside the predictions and leave out --truth-file."
            )
        return "same_rows" if are_runs else None

    def _may_match_by_chance(self) -> bool:
        """Return whether equal true labels prove nothing, as in sorted stratified folds."""
        if self.has_ids and not self._has_row_number_ids:
            return False
        labels = self._hashed_rows["truth"].head(min(self.row_counts.values()))
        is_short = len(labels) < _MIN_RUN_ROWS
        if self.use.reason == "values":
            return is_short or len(labels.rle()) == labels.n_unique()
        are_sizes_equal = len(set(self.row_counts.values())) == 1
        return not are_sizes_equal and (is_short or labels.n_unique() == 1)

    def _may_be_splits(self) -> bool:
        """Return whether parts with different rows look like runs on random splits."""
        are_balanced = _are_balanced(self.row_counts.values(), _MAX_SIZE_RATIO)
        if self.has_ids and not self._has_row_number_ids:
            return self._has_shared_ids and are_balanced
        return self._has_run_name and (are_balanced or self.is_by_file)

    def _check_mistyped_names(self) -> None:
        """Raise if a few rows have a rare run name, which would cause all runs to be pooled."""
        sizes, max_size = self.row_counts, max(self.row_counts.values())
        rare_names = [name for name, size in sizes.items() if _MAX_SIZE_RATIO * size < max_size]
        are_typos = _MIN_ROWS_PER_TYPO * sum(sizes[name] for name in rare_names) < max_size
        if rare_names and are_typos and len(sizes) > len(rare_names) + 1:
            raise InputError(
                f"{self._error_prefix} seems to name runs of about {max_size:,} rows, but a few "
                f"rows have {format_list(name or 'no value' for name in rare_names)}. Fix them "
                "or, if these are not runs, pass --run none."
            )

    def _check_run_names(self) -> None:
        """Raise if some rows have no run name, or if there are more than `MAX_RUNS` runs."""
        prefix = self._error_prefix
        if None in self.row_counts:
            raise InputError(f"{prefix} names no run in some rows.")
        if (count := len(self.row_counts)) > MAX_RUNS:
            raise InputError(f"{prefix} names {count:,} runs, and the limit is {MAX_RUNS}.")

    def _make_mismatch_error(self, digests: list[int]) -> InputError:
        """Return an error that names the first run whose digest is not the most common one."""
        runs, mode = list(self.row_counts), Counter(digests).most_common(1)[0][0]
        reference = runs[digests.index(mode)]
        outlier = next(run for run, digest in zip(runs, digests, strict=True) if digest != mode)
        sizes = self.row_counts[outlier], self.row_counts[reference]
        cause = f"it has {sizes[0]:,} rows against {sizes[1]:,}"
        if sizes[0] == sizes[1] and self.has_ids:
            cause = "its ids or true labels differ"
        elif sizes[0] == sizes[1]:
            cause = "its true labels differ, or are in another order (match rows with --id)"
        elif max(sizes) == 2 * min(sizes):
            cause += ", as if a run were included twice"
        model = f" of {quote_value(self.plan.name)}" if self.plan.get_columns("model") else ""
        hint = "" if self._is_set_by_option else " If these are not runs, pass --run none."
        return InputError(
            f"{self.plan.table.name}: the run {quote_value(outlier)}{model} does not hold the same "
            f"rows as {quote_value(reference)}: {cause}.{hint}"
        )


def _plan_table_runs(
    plan: TablePlan, first_plan: TablePlan, has_folds: bool, options: Options
) -> list[TablePlan]:
    """Return the plans for the first partition of `plan` that consists of runs, or `[plan]`."""
    for use in _iter_run_candidates(plan, options):
        partition = _RunPartition(plan, use)
        truth_row_count = None if first_plan.models else first_plan.table.row_count
        if (layout := partition.infer_layout(has_folds, truth_row_count)) is None:
            continue
        if sliced := [name for name in use.names if name in plan.get_columns("slice")]:
            raise InputError(
                f"{plan.table.name}: {format_list(sliced)} identifies runs, and the report gives "
                "each run's metrics. Leave out its --slice, or pass --run none."
            )
        dropped_roles = ("run",) if partition.has_ids else ("run", "id")
        uses = [other for other in plan.row_columns if other.role not in dropped_roles]
        uses.append(replace(use, names=partition.columns))
        plan = replace(plan, row_columns=tuple(uses), run_names=tuple(partition.row_counts))
        if layout == "same_rows":
            return list(_split_by_run(plan, partition))
        return [_add_split_column(plan, partition)]
    return [plan]


def _split_by_run(plan: TablePlan, partition: _RunPartition) -> Iterator[TablePlan]:
    """Yield one plan per run, with only that run's rows."""
    table, sizes = plan.table, partition.row_counts
    rows = table.collect_rows("runs")
    # Contiguous runs are sliced without a copy.
    if len(partition.row_runs.rle()) > len(sizes):
        rows = rows.sort(pl.lit(partition.row_runs.cast(pl.Enum(list(sizes)))), maintain_order=True)
    offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    for run in sizes if partition.is_by_file else sorted(sizes, key=make_natural_sort_key):
        suffix = f"{plan.name}, {run}" if plan.get_columns("model") else run
        run_rows = rows.slice(offsets[run], sizes[run])
        run_table = table.with_rows(run_rows, f"{table.name} ({suffix})")
        models = (
            replace(model, run=", ".join(filter(None, [model.run, run]))) for model in plan.models
        )
        yield replace(plan, table=run_table, models=tuple(models), parent_table_name=table.name)


def _add_split_column(plan: TablePlan, partition: _RunPartition) -> TablePlan:
    """Return `plan` with a hidden column that holds each row's run, for runs on random splits."""
    if any(model.run for model in plan.models):
        raise InputError(
            f"{plan.table.name} has runs both in its columns and on different splits of its rows. "
            "Use only one of these layouts."
        )
    run, names = partition.run_expression, list(partition.row_counts)
    if partition.is_by_file and plan.table.runs_reason == "option":
        # File names differ between models, so their runs are matched by position.
        run = run.replace_strict(names, [f"run {index + 1}" for index in range(len(names))])
    column = f"{partition.use.names[0]} (run)"
    table = plan.table.with_columns({column: run.cast(pl.String)}, is_hidden=True)
    return replace(plan, table=table, split_column=column)


def _infer_fold_column(plan: TablePlan, options: Options) -> ColumnUse | None:
    """Return the source of the folds: fold shards, or a `fold` column that partitions the rows.

    Return None for `--fold none`, or if `plan` already has a fold column.
    """
    if options.fold == NO_COLUMN or plan.get_columns("fold"):
        return None
    if plan.table.has_fold_shards:
        return ColumnUse("fold", (), "option" if options.fold == PER_FILE else "name")
    if options.fold is not None:
        return None
    column = plan.table.find_column("fold")
    return ColumnUse("fold", (column,), "name") if column and _can_partition(plan, column) else None


def _iter_run_candidates(plan: TablePlan, options: Options) -> Iterator[ColumnUse]:
    """Yield the sets of columns that may identify runs, most likely first."""
    table, explicit_columns = plan.table, plan.get_columns("run")
    if table.run_by_shard and (options.run != NO_COLUMN or table.runs_reason == "option"):
        reason = "option" if explicit_columns or options.run == PER_FILE else table.runs_reason
        yield ColumnUse("run", (PER_FILE, *explicit_columns), reason)
    elif explicit_columns:
        yield ColumnUse("run", explicit_columns, "option")
    if options.run is not None:
        return
    columns = tuple(
        column
        for column in table.columns
        if column_names.normalize_name(column) in _RUN_COLUMN_NAMES and _can_partition(plan, column)
    )
    if len(columns) > 1:
        yield ColumnUse("run", columns, "name")
    for column in columns:
        yield ColumnUse("run", (column,), "name")
    if plan.has_folds and plan.get_columns("id") and table.is_local:
        yield ColumnUse("run", (), "values")


def _can_partition(plan: TablePlan, column: str) -> bool:
    """Return whether `column` is scalar, is not constant, and has no role other than slice."""
    values = plan.table.get_sample(column)
    has_role = any(use.role != "slice" for use in plan.iter_uses() if column in use.names)
    if has_role or values.dtype.is_nested():
        return False
    return values.n_unique() > 1 or len(plan.table.count_combinations([column], max_count=2)) > 1


def _are_balanced(sizes: Collection[int], max_ratio: float) -> bool:
    """Return whether all `sizes` are at least `_MIN_RUN_ROWS`, and within `max_ratio`."""
    return max(sizes) <= max_ratio * min(sizes) and min(sizes) >= _MIN_RUN_ROWS
