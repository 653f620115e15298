"""Convert a one-dimensional array from any library to a Polars series."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from narwhals.dependencies import is_into_dataframe, is_pandas_index, is_pandas_series
lazy from arro3.core import Array, ChunkedArray, DataType, list_array

from reportgen.errors import InputError

NUMERIC_KINDS = "biuf"  # numpy's `dtype.kind` of booleans, integers and floats
_SCALAR_DTYPES = frozendict({str: pl.String, bool: pl.Boolean, int: pl.Int64, float: pl.Float64})
_UNSUPPORTED_TYPE = r'(Union|RunEndEncoded|ListView|Interval|Decimal256)\(|Timestamp\(\S+ "[+-]'


def to_series(name: object, data: Any) -> pl.Series:
    """Convert `data` to a series. Raise InputError about `name` unless it has one value per row."""
    if isinstance(data, pl.Series):
        return _convert_list(data.to_list()) if data.dtype == pl.Object else data
    if is_pandas_series(data) or is_pandas_index(data) or hasattr(data, "categories"):
        return _convert_pandas_series(data)
    if is_into_dataframe(data):
        frame = nw.from_native(data, eager_only=True)
        if (width := len(frame.columns)) != 1:
            raise InputError(f"{name!r} has {width:,} columns. Pass one value per row.")
        return to_series(name, frame.get_column(frame.columns[0]).to_native())
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        return _convert_arrow_array(data)
    if hasattr(data, "__array__"):
        return _convert_numpy_array(name, data)
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | set | Mapping):
        raise InputError(
            f"{name!r} is a {type(data).__name__}. Pass one value per row, in a list or an array."
        )
    return _convert_list(list(data))


def to_label_series(name: object, data: Any) -> pl.Series:
    """Convert `data` like `to_series`, with a fast path through Arrow for rows of label lists."""
    has_objects = isinstance(data, list) or (is_pandas_series(data) and data.dtype == object)
    if has_objects and len(data) and all(type(row) in (list, set) for row in data):
        labels = list(chain.from_iterable(data))
        if set(map(type, labels)) in ({str}, {int}):
            values = ChunkedArray.from_arrow(_convert_list(labels)).combine_chunks()
            offsets = Array.from_numpy(np.cumsum([0, *map(len, data)], dtype=np.int64))
            return pl.Series(list_array(offsets, values))
    return to_series(name, data)


def to_numpy_array(name: object, data: Any) -> Any:
    """Convert an array or tensor to numpy. Raise InputError about `name` if that fails."""
    if hasattr(data, "detach"):  # a PyTorch tensor may be on a GPU, or of a dtype that numpy lacks
        data = (data.float() if "bfloat" in str(data.dtype) else data).detach().cpu()
    try:
        return np.asarray(data)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{name} cannot be converted to a numpy array: {error}") from None


def is_unsupported_by_polars(arrow_type: object) -> bool:
    """Return whether an arro3 type or schema contains, at any depth, a type that panics Polars."""
    return re.search(_UNSUPPORTED_TYPE, str(arrow_type)) is not None


def _convert_pandas_series(series: Any) -> pl.Series:
    """Convert `series` with pandas' methods, since Polars' conversion requires pyarrow."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS:
        return _convert_numpy_array(series.name, series.to_numpy())
    try:
        codes, unique_values = series.factorize()
    except TypeError, NotImplementedError:  # lists are not hashable
        return _convert_list(series.tolist())
    converted = _convert_list([*unique_values.tolist(), None]).gather(codes)  # -1 selects None
    is_ordered = getattr(dtype, "ordered", False)
    return _cast_to_enum(converted, dtype.categories.tolist()) if is_ordered else converted


def _convert_arrow_array(array: Any) -> pl.Series:
    values = ChunkedArray.from_arrow(array)
    try:
        is_unsupported = is_unsupported_by_polars(values.type)
        series = pl.Series(values.cast(DataType.string()) if is_unsupported else values)
    except Exception:  # arro3 raises no narrower type
        # This placeholder, a column of lists, causes an error only if the column is used.
        return pl.Series(dtype=pl.List(pl.Null)).clear(len(values))
    if not getattr(getattr(array, "type", None), "ordered", False):
        return series
    chunks = getattr(array, "chunks", [array])
    categories = [label for chunk in chunks for label in chunk.dictionary.to_pylist()]
    return _cast_to_enum(series, categories)


def _cast_to_enum(series: pl.Series, categories: list[Any]) -> pl.Series:
    order = _convert_list(categories).cast(pl.String).unique(maintain_order=True).drop_nulls()
    return series.cast(pl.String).cast(pl.Enum(order))


def _convert_numpy_array(name: object, data: Any) -> pl.Series:
    array = to_numpy_array(name, data)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name!r} has the shape {array.shape}. Pass one value per row.")
    if np.ma.is_masked(data):
        return _convert_list(data.ravel().tolist())
    if array.dtype.kind in NUMERIC_KINDS and array.dtype.itemsize <= 8:
        dtype = np.float32 if array.dtype.name == "float16" else array.dtype.newbyteorder("=")
        return pl.Series(np.ascontiguousarray(array, dtype=dtype))
    return _convert_list(array.tolist())


def _convert_list(values: list[Any]) -> pl.Series:
    """Return a typed series if `values` share one scalar type, or else a string series."""
    value_types = set(map(type, values)) - {type(None)}
    if len(value_types) == 1 and (dtype := _SCALAR_DTYPES.get(value_types.pop())):
        # Polars rejects a huge integer or an unpaired surrogate, but both are valid labels.
        with suppress(OverflowError, TypeError, UnicodeError):
            return pl.Series(values, dtype=dtype)
    return pl.Series([_format_value(value) for value in values], dtype=pl.String)


def _format_value(value: Any) -> str | None:
    """Return `value` as valid Unicode text, a collection as JSON, and a missing value as None."""
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    if value is None or is_nan or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, np.generic):
        return str(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | frozenset | dict):
        with suppress(TypeError):  # JSON rejects numpy integers as keys
            return _encode_json(value)
    return str(value)


def _to_json_compatible(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, set | frozenset) else str(value)


_encode_json = json.JSONEncoder(ensure_ascii=False, default=_to_json_compatible).encode
