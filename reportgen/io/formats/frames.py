"""Build a Table from Python data: data frames, arrays, records, and Spark or DuckDB frames."""

from collections.abc import Mapping, Sequence, Sized
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from itertools import pairwise
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe, is_pandas_series

from reportgen.errors import InputError, quote_value
from reportgen.io.column_names import is_possible_target_name, is_prediction_name
from reportgen.io.formats.grid import DEFAULT_COLUMN_NAME
from reportgen.io.formats.series import NUMERIC_KINDS, to_label_series, to_numpy_array, to_series
from reportgen.io.nested.cells import MAX_SPARSE_VECTOR_SIZE
from reportgen.io.table import (
    MaskStack,
    Table,
    build_mask_references,
    make_column_key,
    make_unique_column_names,
)

_TRANSPOSE_BLOCK_CELLS = 1 << 17


def build_table_from_data(name: str, data: Any, is_dense: bool = False) -> Table:
    """Build a table from any supported object. If `is_dense`, each row of a matrix is a mask."""
    if _is_remote_frame(data):
        return _convert_remote_frame(name, data)
    if stack := to_mask_stack(name, data, is_dense):
        return build_mask_table(name, stack)
    if is_pandas_dataframe(data):
        return _convert_pandas_frame(name, data)
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return Table.from_polars(name, data.lazy())
    if _is_arrow_table(data):
        names = make_unique_column_names(name, data.column_names)
        series = map(to_series, names, data.columns, strict=True)
        return build_table_from_columns(name, dict(zip(names, series, strict=True)))
    if is_into_dataframe(data):
        return Table.from_polars(name, pl.DataFrame(data).lazy())
    if isinstance(data, Mapping):
        check_pandas_indexes_match(list(data.items()))
        columns = {str(key): to_series(key, values) for key, values in data.items()}
        return build_table_from_columns(name, columns)
    if is_record_list(data):
        return build_table_from_data(name, transpose_records(data))
    if is_two_dimensional(data):
        return build_table_from_array(name, _to_dense_matrix(name, data))
    return _build_headerless_table(name, to_series(name, data))


def build_table_from_columns(name: str, columns: Mapping[str, pl.Series]) -> Table:
    """Build a table from series by column name. Raise InputError if their lengths differ."""
    if len({len(series) for series in columns.values()}) > 1:
        lengths = ", ".join(f"{column!r} has {len(series):,}" for column, series in columns.items())
        raise InputError(f"The arrays differ in length: {lengths}.")
    return Table.from_polars(name, pl.DataFrame(dict(columns)).lazy())


def build_table_from_array(name: str, array: Any) -> Table:
    """Build a table from a numpy vector, structured array or matrix (columns "0", "1", ...)."""
    if array.dtype.names:
        return build_table_from_data(name, {field: array[field] for field in array.dtype.names})
    if array.ndim == 2 and array.shape[1] > 1:
        columns = {str(i): to_series(name, column) for i, column in enumerate(_transpose(array))}
        return replace(build_table_from_columns(name, columns), has_header=False)
    return build_table_from_data(name, to_series(name, array))


def build_mask_table(name: str, stack: MaskStack) -> Table:
    """Build a table whose only column contains a reference to each mask in `stack`."""
    references, masks = build_mask_references(stack)
    return replace(_build_headerless_table(name, references), masks=masks)


def to_mask_stack(name: str, data: Any, is_dense: bool) -> MaskStack | None:
    """Return `data` as masks if it is a numeric array of 3 or more dimensions, or else None.

    A list of matrices also qualifies and, if `is_dense`, so does a matrix.
    """
    if _is_remote_frame(data) or type(data).__module__.startswith("pyspark.sql."):
        raise InputError(
            "An array cannot be a frame or a column of Spark or DuckDB, which would need its rows "
            "collected. Pass one frame that has every column, and name them: "
            "compare(frame, truth='label', pred='prediction')."
        )
    if is_frame(data) or not (hasattr(data, "shape") or isinstance(data, list | tuple)):
        return None
    if hasattr(data, "shape"):
        mask_ndim, min_ndim = len(data.shape) - 1, 1 if is_dense else 2
    else:
        first_mask = data[0] if data else None
        row = first_mask[0] if isinstance(first_mask, list | tuple) and first_mask else None
        is_nested_list = isinstance(row, list | tuple) and bool(row) and np.isscalar(row[0])
        mask_ndim = 2 if is_nested_list else getattr(first_mask, "ndim", 0)
        min_ndim = 2  # even if `is_dense`: flat lists may differ in length, and contain text
    is_numeric = getattr(getattr(data, "dtype", None), "kind", "i") in NUMERIC_KINDS
    if mask_ndim < min_ndim or not is_numeric:
        return None
    reader = nullcontext(lambda index: to_numpy_array(name, data[index]))
    return MaskStack(len(data), mask_ndim, lambda: reader)


def transpose_records(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return the values of `records` by key, with None where a record lacks the key."""
    keys = dict.fromkeys(key for record in records for key in record)
    return {key: [record.get(key) for record in records] for key in keys}


def check_pandas_indexes_match(named_data: Sequence[tuple[str, Any]]) -> None:
    """Raise InputError if pandas objects of equal length in `named_data` have different indexes.

    pandas would align them on the index, so pairing by position could match the wrong rows.
    """
    indexes = [(n, d.index) for n, d in named_data if is_pandas_series(d) or is_pandas_dataframe(d)]
    for (name, index), (next_name, next_index) in pairwise(indexes):
        if len(index) == len(next_index) and not index.equals(next_index):
            raise InputError(
                f"{quote_value(next_name)} and {quote_value(name)} have different pandas indexes, "
                "so their rows may not match. Align them with .loc[...], or pass .to_numpy() to "
                "pair by position."
            )


def is_frame(data: object) -> bool:
    """Return whether `data` is an Arrow table or an eager or lazy data frame of any library."""
    wrapped = nw.from_native(data, pass_through=True)
    return isinstance(wrapped, nw.DataFrame | nw.LazyFrame) or _is_arrow_table(data)


def is_record_list(data: object) -> bool:
    """Return whether `data` is a nonempty list or tuple of dicts."""
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(r, dict) for r in data)


def is_two_dimensional(data: Any) -> bool:
    """Return whether `data` is a local matrix, frame or list of rows with at least 2 columns."""
    if _is_remote_frame(data):
        return False
    if hasattr(data, "shape"):
        return len(data.shape) == 2 and data.shape[1] > 1
    if hasattr(data, "__array__"):
        return is_two_dimensional(to_numpy_array("an array", data))
    if not isinstance(data, list | tuple) or not data:
        return False
    has_rows = isinstance(data[0], list | tuple) or getattr(data[0], "ndim", 0) == 1
    width = len(data[0]) if has_rows else 0
    if width < 2 or isinstance(data[0][0], dict):
        return False
    return all(isinstance(row, Sized) and len(row) == width for row in data)


def _is_remote_frame(data: object) -> bool:
    """Return whether `data` is a Spark or DuckDB frame.

    Call this before any `hasattr`: a Spark Connect frame returns a column for every attribute.
    """
    wrapped = nw.from_native(data, pass_through=True)
    return isinstance(wrapped, nw.LazyFrame) and not wrapped.implementation.is_polars()


def _is_arrow_table(data: object) -> bool:
    return hasattr(data, "column_names") and hasattr(data, "__arrow_c_stream__")


def _build_headerless_table(name: str, series: pl.Series) -> Table:
    return Table.from_polars(name, series.to_frame(DEFAULT_COLUMN_NAME).lazy(), has_header=False)


def _convert_pandas_frame(name: str, frame: Any) -> Table:
    """Build a table from a pandas frame, with its index as a hidden column."""
    columns = {}
    for position, column in enumerate(make_unique_column_names(name, frame.columns)):
        has_labels = is_possible_target_name(column) or is_prediction_name(column)
        convert = to_label_series if has_labels else to_series
        columns[column] = convert(column, frame.iloc[:, position])
    index_name = str(frame.index.name or "index")
    index = {} if index_name in columns else {index_name: to_series(index_name, frame.index)}
    return replace(build_table_from_columns(name, index | columns), hidden_columns=frozenset(index))


def _convert_remote_frame(name: str, data: Any) -> Table:
    """Wrap a Spark data frame or a DuckDB relation in a table, without collecting rows."""
    original = nw.from_native(data)
    keys = [make_column_key(index) for index in range(len(original.columns))]
    if original.implementation.is_spark_like():
        renamed = data.toDF(*keys)  # renaming by name would split `old.v1` at the dot
        frame = nw.from_native(_convert_spark_vectors(renamed, original.implementation))
    else:
        frame = original.rename(dict(zip(original.columns, keys, strict=True)))
    # The sample rows are collected into Polars, which lacks some engine-specific types.
    to_cast = [key for key, dtype in frame.collect_schema().items() if not _is_portable(dtype)]
    if to_cast:
        frame = frame.with_columns(nw.col(*to_cast).cast(nw.String()))
    return Table(name, make_unique_column_names(name, original.columns), frame)


def _is_portable(dtype: nw.dtypes.DType) -> bool:
    return dtype.is_numeric() or dtype.is_nested() or dtype in (nw.String, nw.Boolean, nw.Enum)


def _convert_spark_vectors(frame: Any, engine: nw.Implementation) -> Any:
    """Return the Spark `frame` with its ML vector columns converted to arrays."""
    if not (vector_columns := [name for name, dtype in frame.dtypes if dtype == "vector"]):
        return frame
    # PySpark chooses between its classic and Connect functions by environment, not by frame.
    variant = ".connect" if engine.is_pyspark_connect() else ""
    sql, ml = (import_module(f"pyspark.{package}{variant}.functions") for package in ("sql", "ml"))

    def to_array(vector: Any) -> Any:
        # Spark fails on a null vector, and hashed features would take gigabytes if made dense.
        sparse_size = sql.coalesce(sql.unwrap_udt(vector)["size"], sql.lit(0))
        may_be_scores = vector.isNotNull() & (sparse_size <= MAX_SPARSE_VECTOR_SIZE)
        return sql.when(may_be_scores, ml.vector_to_array(vector))

    return frame.withColumns({name: to_array(frame[name]) for name in vector_columns})


def _to_dense_matrix(name: str, data: Any) -> Any:
    try:
        return to_numpy_array(name, data.toarray() if hasattr(data, "toarray") else data)
    except InputError:
        raise
    except ValueError:  # the cells are themselves lists
        return np.asarray(data, dtype=object)


def _transpose(matrix: Any) -> Any:
    """Return `matrix.T`, copying a row-major ndarray in blocks that fit the CPU cache."""
    if type(matrix) is not np.ndarray or matrix.flags.f_contiguous:
        return matrix.T
    transposed = np.empty(matrix.shape[::-1], matrix.dtype)
    block_rows = max(16, _TRANSPOSE_BLOCK_CELLS // matrix.shape[1])
    for start in range(0, len(matrix), block_rows):
        transposed[:, start : start + block_rows] = matrix[start : start + block_rows].T
    return transposed
