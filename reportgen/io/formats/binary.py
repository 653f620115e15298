"""Read the binary formats that store data types: Parquet, Arrow IPC, .npy and .npz."""

import io
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from arro3.core import DataType, dictionary_dictionary
from arro3.io import read_ipc, read_ipc_stream, read_parquet
from numpy.lib import format as npy_format

from reportgen.errors import InputError
from reportgen.io.column_names import is_possible_target_name, is_prediction_name, is_target_name
from reportgen.io.formats import frames
from reportgen.io.formats.file import InputFile
from reportgen.io.formats.series import NUMERIC_KINDS, is_unsupported_by_polars, to_series
from reportgen.io.table import MaskStack, StoredMask, Table, build_mask_references
from reportgen.limits import MAX_MASK_BYTES, MAX_MASKS

_PARQUET_MAGIC = b"PAR1"
_ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
COLUMNAR_MAGICS = (_PARQUET_MAGIC, b"ARROW1", _ARROW_STREAM_MAGIC)
_NPY_PARSE_ERRORS = (ValueError, EOFError, SyntaxError, TypeError, MemoryError, TokenError)
_MAX_FILE_OFFSET = 2**43  # a damaged shape must not exceed what a file system can seek to


class _NpyHeader(NamedTuple):
    """The layout of the array in a .npy file."""

    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: Any
    data_offset: int


def read_parquet_or_arrow(file: InputFile, lenient: bool) -> Table:
    """Scan a Parquet or Arrow IPC file with Polars if possible, or else load it with arro3.

    One column of an unsupported type makes Polars fail on the entire file, but not arro3.
    """
    source = file.to_uncompressed_source()
    is_parquet = file.head.startswith(_PARQUET_MAGIC)
    is_stream = file.head.startswith(_ARROW_STREAM_MAGIC)
    open_reader: Callable[[Any], Any] = (
        read_parquet if is_parquet else read_ipc_stream if is_stream else read_ipc
    )
    try:
        reader = open_reader(io.BytesIO(source) if isinstance(source, bytes) else source)
        can_scan = not (lenient or is_stream or is_unsupported_by_polars(reader.schema))
        ordered_columns = _find_ordered_categoricals(reader.schema)
        arrow_table = None if can_scan else reader.read_all()
        categories = {}
        if ordered_columns:
            batches = reader if arrow_table is None else arrow_table.to_batches()
            if batch := next(iter(batches), None):
                categories = {name: _get_categories(batch.column(name)) for name in ordered_columns}
    except KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # arro3 raises bare Exception; a Rust panic is a BaseException
        raise InputError(f"{file.name} is damaged, and cannot be read: {error}") from None
    if arrow_table is None:
        scan = pl.scan_parquet if is_parquet else pl.scan_ipc
        table = Table.from_polars(file.name, scan(source, glob=False, hive_partitioning=False))
    else:
        table = frames.build_table_from_data(file.name, arrow_table)
    enum_columns = {
        column: pl.col(table.get_key(column)).cast(pl.String).cast(pl.Enum(order))
        for name, order in categories.items()
        if (column := table.find_column(name))
    }
    return table.with_columns(enum_columns)


def read_npy(file: InputFile, is_dense: bool) -> Table:
    """Read one array as masks or as columns. If `is_dense`, each row of a matrix is a mask."""
    _check_single_array(file)
    if stack := _open_mask_stack(file, is_dense):
        return frames.build_mask_table(file.name, stack)
    return frames.build_table_from_array(file.name, _load_array(file))


def read_npz(file: InputFile, members: Mapping[str, InputFile], is_dense: bool) -> Table:
    """Read each array in `members` as a column, except for short ones such as the class names."""
    if len(members) == 1:
        return replace(read_npy(next(iter(members.values())), is_dense), name=file.name)
    files = {name.removesuffix(".npy"): member for name, member in members.items()}
    if {"format", "shape", "data"} <= files.keys():
        raise InputError(
            f"{file.name} contains a sparse matrix. Save matrix.toarray(), or pass it in Python."
        )
    stacks = {name: stack for name in files if (stack := _open_mask_stack(files[name], is_dense))}
    arrays = {name: _load_array(member) for name, member in files.items() if name not in stacks}
    lengths = [len(array) if array.ndim else 0 for array in arrays.values()]
    row_count = max(lengths + [stack.length for stack in stacks.values()])
    columns, masks = {}, dict[str, StoredMask]()
    for name, array in arrays.items():
        if array.ndim == 2 and array.shape[1] > 1 and len(array) == row_count:
            is_numeric = array.dtype.kind in NUMERIC_KINDS
            columns[name] = pl.Series(array.astype(np.float64) if is_numeric else array.tolist())
        elif array.ndim in (1, 2) and (
            2 * len(array) > row_count or is_target_name(name) or is_prediction_name(name)
        ):
            columns[name] = to_series(name, array)
    # Next to label columns, arrays with more dimensions are the input images rather than masks.
    has_labels = any(is_possible_target_name(name) or is_prediction_name(name) for name in columns)
    if is_dense or not has_labels:
        for name, stack in stacks.items():
            is_truth = is_possible_target_name(name)
            columns[name], stack_masks = build_mask_references(stack, by_content=is_truth)
            masks |= stack_masks
    if not columns:
        raise InputError(f"{file.name} contains no array with one value or one list per row.")
    return replace(frames.build_table_from_columns(file.name, columns), masks=masks)


def _find_ordered_categoricals(schema: Any) -> list[str]:
    """Return the columns that pandas' metadata marks as ordered, which Polars ignores."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        specs = json.loads(schema.metadata[b"pandas"])["columns"]
        names = [spec["field_name"] for spec in specs if (spec["metadata"] or {}).get("ordered")]
        return [name for name in names if DataType.is_dictionary(schema.field(name).type)]
    return []


def _get_categories(dictionary_array: Any) -> list[str]:
    categories: pl.Series = pl.Series(dictionary_dictionary(dictionary_array))
    return categories.cast(pl.String).to_list()


def _check_single_array(file: InputFile) -> None:
    """Raise if another array follows the first, as after several `np.save` calls on one file."""
    if (header := _read_header(file)) is None or header.dtype.hasobject:
        return
    end_offset = header.data_offset + math.prod(header.shape) * header.dtype.itemsize
    with file.open() as stream:
        stream.seek(min(max(end_offset, 0), _MAX_FILE_OFFSET))
        if stream.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX:
            raise InputError(
                f"{file.name} holds several arrays, which may be batches, epochs or columns. Save "
                "one array per .npy file: np.concatenate the batches, or use np.savez for columns."
            )


def _read_header(file: InputFile) -> _NpyHeader | None:
    """Return the header of the first array, or None if it is damaged."""
    stream = io.BytesIO(file.head)
    with suppress(*_NPY_PARSE_ERRORS):
        if npy_format.read_magic(stream) == (1, 0):
            return _NpyHeader(*npy_format.read_array_header_1_0(stream), stream.tell())
        return _NpyHeader(*npy_format.read_array_header_2_0(stream), stream.tell())
    return None


def _read_numeric_header(file: InputFile) -> _NpyHeader | None:
    header = _read_header(file)
    return header if header and header.dtype.kind in NUMERIC_KINDS else None


def _open_mask_stack(file: InputFile, is_dense: bool) -> MaskStack | None:
    """Return a stack that reads one mask at a time, or None if `file` contains no masks."""
    header = _read_numeric_header(file)
    if header is None or len(header.shape) < (2 if is_dense else 3):
        return None
    shape, is_fortran_order, dtype, data_offset = header
    if is_fortran_order:
        return frames.to_mask_stack(file.name, _load_array(file), is_dense)
    mask_bytes = math.prod(shape[1:]) * dtype.itemsize
    if mask_bytes > MAX_MASK_BYTES or shape[0] > MAX_MASKS:
        raise InputError(
            f"{file.name} has the shape {shape}. The limits are {MAX_MASKS:,} masks, and "
            f"{MAX_MASK_BYTES:,} bytes per mask."
        )

    @contextmanager
    def open_reader() -> Iterator[Callable[[int], Any]]:
        with file.open() as stream:

            def read_mask(index: int) -> Any:
                stream.seek(data_offset + index * mask_bytes)
                if len(content := stream.read(mask_bytes)) < mask_bytes:
                    raise InputError(f"{file.name} is damaged: it ends before its last array.")
                return np.frombuffer(content, dtype).reshape(shape[1:])

            yield read_mask

    return MaskStack(shape[0], len(shape) - 1, open_reader)


def _load_array(file: InputFile) -> Any:
    """Return the array in a .npy file. Raise InputError if it is damaged or pickled."""
    header = _read_numeric_header(file)
    is_c_order_matrix = header and not header.is_fortran_order and len(header.shape) == 2
    try:
        # Transposing such a matrix into columns copies it, so a memory map saves a second copy.
        if header and is_c_order_matrix and min(header.shape) > 1 and file.is_uncompressed_on_disk:
            mapped = np.memmap(file.source, header.dtype, "r", header.data_offset, header.shape)
            return np.asarray(mapped)
        with file.open() as stream:
            return npy_format.read_array(stream, allow_pickle=False)
    except InputError:
        raise
    except _NPY_PARSE_ERRORS as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{file.name} contains pickled Python objects, which could run code. "
                "Save it again with array.astype(str)."
            ) from None
        raise InputError(f"{file.name} is damaged: {error}") from None
