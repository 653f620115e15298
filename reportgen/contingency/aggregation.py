"""Aggregate aligned rows into cells, with one group-by that Polars, Spark and DuckDB all run.

On Spark and DuckDB, the scores of a large input are binned first, so that rows share cells.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import narwhals as nw
import numpy as np
from scipy import special

from reportgen.contingency.score_scale import MAX_SCORE, ScoreScale, ScoreSummary
from reportgen.contingency.table import Floats, Ints, Normalization, Run, sum_by_index
from reportgen.errors import InputError
from reportgen.limits import MAX_EXACT_REMOTE_ROWS, MAX_REMOTE_CELLS
from reportgen.options import Options
from reportgen.provenance import ColumnName

type RowPredicate = Callable[[nw.Expr], nw.Expr]

SOURCE_ROW_COUNT_KEY = "lines"
QUANTILE_COUNT = 256
_MAX_STRING_COLUMNS = 6  # with more label columns, the cells' strings dominate memory use
_PROBABILITY_EDGES = np.arange(51) / 50  # these limit the error in calibration and Brier score
_TIE_BREAK = 1e-9  # the relative increment that keeps a row's argmax unique within a bin


@dataclass(frozen=True)
class FrameColumn(ColumnName):
    """An input column, with its `key` in the aligned frame."""

    key: str
    describe_rows: Callable[[RowPredicate], str]  # returns "rows 4, 9", for an error message
    labels: tuple[str, ...] = ()  # set if it was built from one column or indicator per label


@dataclass(frozen=True, eq=False)
class ScoreColumns:
    """A single score for the positive class, or one column for each of `classes`."""

    columns: tuple[FrameColumn, ...]
    classes: tuple[str, ...] | None
    is_explicit: bool  # requested by the user, rather than inferred
    threshold: float | None = None


@dataclass(frozen=True)
class ModelColumns:
    """The prediction and score columns of one model, or of one run of a model."""

    name: str
    predicted: FrameColumn | None
    scores: ScoreColumns | None = None
    run: Run | None = None  # set if `name` identifies a run

    @property
    def model_name(self) -> str:
        return self.run.model if self.run else self.name


@dataclass(frozen=True)
class AlignedRows:
    """One test set as a lazy frame of aligned rows, with the role of each column."""

    frame: nw.LazyFrame[Any]
    truth: FrameColumn
    models: tuple[ModelColumns, ...]
    slices: tuple[FrameColumn, ...] = ()
    count: FrameColumn | None = None
    weight: FrameColumn | None = None
    group: FrameColumn | None = None
    split: FrameColumn | None = None
    is_cross_validated: bool = False
    is_dense: bool = False
    class_order: tuple[str, ...] = ()
    is_ordered: bool = False  # `class_order` is from an ordered categorical, not just for display
    normalization: Normalization = "rows"
    # These identify rows in examples, and are not aggregated.
    id: FrameColumn | None = None
    row_number: FrameColumn | None = None
    display_columns: tuple[FrameColumn, ...] = ()
    image: FrameColumn | None = None

    def iter_prediction_columns(self) -> Iterator[FrameColumn]:
        return (model.predicted for model in self.models if model.predicted)

    def iter_score_columns(self) -> Iterator[ScoreColumns]:
        return (model.scores for model in self.models if model.scores)


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """The collected `cells` of `rows`, before their labels are normalized."""

    rows: AlignedRows
    cells: nw.DataFrame[Any]
    # For each model whose scores were binned, the summary of the exact scores.
    binned_scores: Mapping[ScoreColumns, ScoreSummary] = field(default_factory=dict)
    _unique_values: dict[str, list[Any]] = field(default_factory=dict, init=False)

    @cached_property
    def source_row_count(self) -> Ints:
        """The number of input rows in each cell, before any --count column is applied."""
        if SOURCE_ROW_COUNT_KEY not in self.cells.columns:
            return np.broadcast_to(np.int64(1), len(self.cells))  # allocates no memory
        return np.asarray(self.cells[SOURCE_ROW_COUNT_KEY].to_numpy(), dtype=np.int64)

    def count_source_rows(self, codes: Ints, size: int) -> Ints:
        """Return the number of input rows for each code below `size`, given the cells' `codes`."""
        return sum_by_index(codes, self.source_row_count, size).astype(np.int64)

    def read_float64(self, column: FrameColumn) -> Floats:
        """Return `column` as 64-bit floats, with NaN for missing values."""
        return np.asarray(self.read_numbers(column), dtype=np.float64)

    def read_numbers(self, column: FrameColumn) -> Floats:
        """Return `column` in its stored dtype, since float32 halves the memory of scores."""
        numbers: Floats = self.cells[column.key].to_numpy()
        return numbers

    def get_unique_values(self, column: FrameColumn, max_count: int, noun: str) -> list[Any]:
        """Return the unique values of `column`, or raise if over `max_count` are not null.

        `noun` names the values in the error message.
        """
        if column.key not in self._unique_values:
            values = self.cells[column.key].unique()
            if len(values.drop_nulls()) > max_count:
                raise InputError(
                    f"{column} has {len(values):,} distinct values, and the limit is {max_count:,} "
                    f"{noun}. Is it the right column?"
                )
            self._unique_values[column.key] = values.to_list()
        return self._unique_values[column.key]

    def factorize_column(
        self, column: FrameColumn, max_count: int, noun: str
    ) -> tuple[list[Any], Ints]:
        """Return the result of `get_unique_values`, and each cell's index into it."""
        series, values = self.cells[column.key], self.get_unique_values(column, max_count, noun)
        uniques = nw.new_series("", values, series.dtype, backend=series.implementation)
        return values, find_value_indices(uniques, series)


def aggregate_rows(rows: AlignedRows, is_multilabel: bool, options: Options) -> GroupedRows:
    """Group `rows` by every column that the statistics use, and collect the cells.

    Raise InputError if Spark or DuckDB would return more than MAX_REMOTE_CELLS cells.
    """
    splits = [rows.split] if rows.split else []
    labels = [rows.truth, *rows.iter_prediction_columns(), *rows.slices, *splits]
    metadata = [column for column in (rows.count, rows.weight, rows.group) if column]
    scores = [column for source in rows.iter_score_columns() for column in source.columns]
    keys = list(dict.fromkeys(column.key for column in labels + metadata + scores))
    frame = rows.frame.select(keys)

    if frame.implementation.is_polars():
        if scores:
            # Nearly every row has unique scores, so grouping would only cost time.
            return GroupedRows(rows, collect_frame(_cast_to_categorical(frame, labels)))
        if is_multilabel or len(labels) > _MAX_STRING_COLUMNS:
            frame = _cast_to_categorical(frame, labels)
        return GroupedRows(rows, collect_frame(_count_by_keys(frame, keys)))

    binned_scores = {}
    if scores and collect_frame(frame.select(nw.len())).item() > MAX_EXACT_REMOTE_ROWS:
        strata = None if is_multilabel else rows.truth
        for source in dict.fromkeys(rows.iter_score_columns()):
            frame, binned_scores[source] = _bin_scores(frame, source, strata, options)
    cells = collect_frame(_count_by_keys(frame, keys).head(MAX_REMOTE_CELLS + 1))
    if len(cells) > MAX_REMOTE_CELLS:
        raise InputError(
            f"{rows.truth.source}: the contingency table has over {MAX_REMOTE_CELLS:,} cells, too "
            "many to collect from the engine. Use fewer models, or omit --score, --proba, "
            "--weight, --group or --slice."
        )
    cells = _normalize_remote_cells(cells, labels, rows.group)
    # Floating-point sums depend on their order, and an engine returns cells in any order.
    return GroupedRows(rows, cells.sort(keys), binned_scores)


def collect_frame(frame: nw.LazyFrame[Any]) -> nw.DataFrame[Any]:
    """Execute `frame` on its engine, and return the result as a Polars-backed data frame."""
    if frame.implementation.is_polars():
        return frame.collect(engine="streaming")
    return frame.collect(backend="polars")


def find_value_indices(uniques: nw.Series[Any], values: nw.Series[Any]) -> Ints:
    """Return the index in `uniques` of each of `values`."""
    codes = np.arange(len(uniques), dtype=np.int32)
    if values.dtype != nw.Categorical:
        return np.asarray(values.to_native().replace_strict(uniques.to_native(), codes).to_numpy())
    # Polars' physical category ids, shifted to make null 0, need no hashing.
    unique_ids, value_ids = (
        (series.to_native().to_physical() + 1).fill_null(0).to_numpy()
        for series in (uniques, values)
    )
    id_to_code = np.empty(unique_ids.max(initial=0) + 1, dtype=np.int32)
    id_to_code[unique_ids] = codes
    return np.asarray(id_to_code.take(value_ids))


def _count_by_keys(frame: nw.LazyFrame[Any], keys: list[str]) -> nw.LazyFrame[Any]:
    return frame.group_by(keys).agg(nw.len().alias(SOURCE_ROW_COUNT_KEY))


def _cast_to_categorical(frame: nw.LazyFrame[Any], columns: list[FrameColumn]) -> nw.LazyFrame[Any]:
    """Cast the string `columns` to categoricals, which take at most a quarter of the memory."""
    schema = frame.collect_schema()
    keys = {column.key for column in columns if schema[column.key] == nw.String}
    return frame.with_columns(nw.col(*keys).cast(nw.Categorical())) if keys else frame


def _normalize_remote_cells(
    cells: nw.DataFrame[Any], labels: list[FrameColumn], group: FrameColumn | None
) -> nw.DataFrame[Any]:
    """Return `cells` with `labels` and `group` as the local readers would have produced them.

    This runs after collection, since each engine formats numbers differently.
    """
    schema, values = cells.schema, {}
    for column in filter(None, [*labels, group]):
        dtype, value = schema[column.key], nw.col(column.key)
        value = value.fill_nan(None) if dtype.is_float() else value
        if column is group and not dtype.is_integer():
            text = value.cast(nw.String()).str.strip_chars().str.replace(r"^(-?\d+)\.0$", "$1")
            value = nw.when(text != "").then(text)
        elif dtype in (nw.Float32, nw.Decimal):  # as a Python float, a 32-bit 0.1 would gain digits
            value = value.cast(nw.String())
        values[column.key] = value
    return cells.with_columns(**values)


def _bin_scores(
    frame: nw.LazyFrame[Any], source: ScoreColumns, truth: FrameColumn | None, options: Options
) -> tuple[nw.LazyFrame[Any], ScoreSummary]:
    """Return `frame` with the scores of `source` at their bins' midpoints, and their summary.

    The bins are quantiles within each class of `truth`, so a rare class is resolved as finely as
    a common one. No score crosses a threshold, and each row keeps its highest column. `truth` is
    None for a multi-label task, whose columns are independent.
    """
    keys = [column.key for column in source.columns]
    summary = _summarize_scores(frame, keys)
    is_exclusive = truth is not None and len(keys) > 1
    if is_exclusive and summary.infer_scale(options.logits) is ScoreScale.LOGITS:
        # The softmax depends only on the differences within a row.
        clipped = [_keep_nan(nw.col(key), nw.col(key).clip(-MAX_SCORE, MAX_SCORE)) for key in keys]
        maximum = nw.max_horizontal(clipped)
        frame = frame.with_columns(**{k: v - maximum for k, v in zip(keys, clipped, strict=True)})
    edges = _choose_edges(_compute_quantiles(frame, keys, truth), options)
    if len(edges) < 2:
        return frame, summary

    midpoints = [low / 2 + high / 2 for low, high in pairwise(edges)]
    # Between adjacent floats, a midpoint would round to either edge.
    values = [*np.where(np.less(midpoints, edges[1:]), midpoints, edges[:-1]).tolist(), edges[-1]]
    binned = {f"{key} bin": _look_up_bin(nw.col(key), edges, values) for key in keys}
    frame = frame.with_columns(**binned)

    def select_binned(key: str) -> nw.Expr:
        exact, value = nw.col(key), nw.col(f"{key} bin")
        if is_exclusive and source.threshold is None:
            raised = value + (value.abs() + 1 / MAX_SCORE) * _TIE_BREAK
            value = nw.when(exact == nw.max_horizontal(keys)).then(raised).otherwise(value)
        return nw.when(exact.is_finite()).then(value).otherwise(exact).alias(key)

    return frame.with_columns(list(map(select_binned, keys))).drop(list(binned)), summary


def _keep_nan(original: nw.Expr, value: nw.Expr) -> nw.Expr:
    """Return `value`, or `original` where that is missing: engines order NaN above all numbers."""
    return nw.when(~original.is_nan()).then(value).otherwise(original)


def _summarize_scores(frame: nw.LazyFrame[Any], keys: Sequence[str]) -> ScoreSummary:
    columns = [nw.col(key).fill_nan(None) for key in keys]
    row_sums = sum(columns[1:], columns[0]).fill_nan(None)
    columns.append(columns[0])  # Spark's least and greatest need two arguments
    aggregates = frame.select(
        row_count=nw.len(),
        minimum=nw.min_horizontal(columns).min(),
        maximum=nw.max_horizontal(columns).max(),
        min_row_sum=row_sums.min(),
        max_row_sum=row_sums.max(),
    )
    row_count, *extremes = aggregates.collect(backend="polars").row(0)
    return ScoreSummary(len(keys), row_count, *(value or 0.0 for value in extremes))


def _compute_quantiles(
    frame: nw.LazyFrame[Any], keys: Sequence[str], truth: FrameColumn | None
) -> list[float]:
    """Return evenly spaced quantiles of the finite scores, of every column and true class."""
    finite = [nw.when(nw.col(key).is_finite()).then(nw.col(key)).alias(key) for key in keys]
    native = frame.select(*finite, *([truth.key] if truth else [])).to_native()
    levels = ", ".join(str(n / QUANTILE_COUNT) for n in range(QUANTILE_COUNT + 1))
    grouping = f" group by {truth.key}" if truth else ""
    if frame.implementation.is_spark_like():
        aggregates = ", ".join(f"percentile_approx({key}, array({levels}))" for key in keys)
        query = f"select {aggregates} from {{scores}}{grouping}"
        rows = native.sparkSession.sql(query, scores=native).collect()
    else:
        aggregates = ", ".join(f"quantile_disc({key}, [{levels}])" for key in keys)
        rows = native.aggregate(aggregates, truth.key if truth else "").fetchall()
    return [value for row in rows for quantiles in row for value in quantiles or ()]


def _choose_edges(quantiles: Sequence[float], options: Options) -> list[float]:
    """Return the sorted bin edges: a subsample of `quantiles`, and every possible threshold."""
    if not quantiles:
        return []
    thresholds = np.array([0.0, 0.5, *(threshold.value for threshold in options.threshold)])
    logits = special.logit(thresholds[(thresholds > 0) & (thresholds < 1)])
    edges = np.quantile(quantiles, np.linspace(0, 1, QUANTILE_COUNT + 1), method="nearest")
    edges = edges.clip(-MAX_SCORE, MAX_SCORE)
    fixed = np.concatenate([thresholds, logits, -logits])
    if edges[0] >= 0 and edges[-1] <= 1:
        fixed = np.append(fixed, _PROBABILITY_EDGES)
    # Like the maximum, the minimum gets a separate bin.
    fixed = np.append(fixed, np.nextafter(edges[0], np.inf))
    inner = fixed[(fixed > edges[0]) & (fixed < edges[-1])]
    return [float(edge) for edge in np.union1d(edges, inner)]


def _look_up_bin(score: nw.Expr, edges: Sequence[float], values: Sequence[float]) -> nw.Expr:
    """Return a binary search for `values[i]`, where `edges[i]` is the last edge at most `score`."""
    if len(edges) == 1:
        return nw.lit(values[0], nw.Float64())
    middle = len(edges) // 2
    below = _look_up_bin(score, edges[:middle], values[:middle])
    above = _look_up_bin(score, edges[middle:], values[middle:])
    return nw.when(score < edges[middle]).then(below).otherwise(above)
