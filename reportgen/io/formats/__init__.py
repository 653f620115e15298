"""Detect the format of an input file, and read it with that format's reader."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import cast

from reportgen.errors import InputError, format_list
from reportgen.io.formats import binary, delimited, json_records, workbook
from reportgen.io.formats.file import InputFile
from reportgen.io.formats.grid import GRID_OPTIONS
from reportgen.io.table import Table
from reportgen.options import Options

_COLUMNAR_SUFFIXES = {".parquet", ".pq", ".arrow", ".feather", ".ipc"}
_BINARY_SUFFIXES = _COLUMNAR_SUFFIXES | {".npy", ".npz", ".xlsx", ".xls"}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_DELIMITED_SUFFIXES = {".csv", ".tsv", ".tab", ".txt"}
TABLE_SUFFIXES = _BINARY_SUFFIXES | _JSON_SUFFIXES | _DELIMITED_SUFFIXES

_ZIP_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
# Descriptions by signature. `TextFile` reports any other binary file by its media type.
_UNSUPPORTED_FORMATS = frozendict(
    {
        rb"%PDF": "a PDF document",
        rb"MATLAB \d": "a MATLAB file",
        rb"(?i:(%[^\n]*+\s*+|\s++)*+@relation\s)": "an ARFF file",
        rb"\x89HDF": "an HDF5 file",
        rb"SQLite format": "an SQLite database",
        rb"RD[AX]\d\n|X\n\0\0": "an R data file",
        rb"Obj\x01": "an Avro file",
        rb"(?i:\s*<(!doctype|html|\?xml|table))": "an HTML or XML document",
        rb"\x80[\x02-\x05]|PK\x03\x04.{26,90}data\.pkl": "a pickle, which could run code",
    }
)


def read_table(file: InputFile, options: Options, lenient: bool) -> Table:
    """Read `file` in the format that its first bytes, or else its suffix, indicate.

    `lenient` selects slower parsers, which accept more input and report the row of an error.
    """
    if not file.head:
        raise InputError(f"{file.name} is empty.")
    for signature, description in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, file.head, re.DOTALL):
            raise InputError(
                f"{file.name} is {description}. Save the predictions as CSV or Parquet."
            )
    if file.head.startswith(binary.COLUMNAR_MAGICS):
        return binary.read_parquet_or_arrow(file, lenient)
    if file.head.startswith(b"\x93NUMPY"):
        return binary.read_npy(file, options.task == "dense")
    if file.head.startswith(_ZIP_MAGIC) and (members := _list_zip_members(file)):
        if all(name.endswith(".npy") for name in members):
            return binary.read_npz(file, members, options.task == "dense")
        (member,) = members.values()
        return replace(read_table(member, options, lenient), name=file.name)
    if file.head.startswith((_ZIP_MAGIC, _XLS_MAGIC)):
        return workbook.read_workbook(file, options).with_applied_options("sheet", *GRID_OPTIONS)
    if file.suffix in _BINARY_SUFFIXES:
        raise InputError(f"{file.name} is not a {file.suffix} file, or it is damaged.")
    is_json_like = file.head.lstrip().startswith((b"{", b"[")) and not options.matrix_rows
    if file.suffix in _JSON_SUFFIXES or (is_json_like and file.suffix not in _DELIMITED_SUFFIXES):
        return json_records.read_json(file, options, lenient).with_applied_options("encoding")
    table = delimited.read_delimited(file, options, lenient)
    return table.with_applied_options("encoding", *GRID_OPTIONS)


def _list_zip_members(file: InputFile) -> dict[str, InputFile] | None:
    """Return the data files in a zip archive by name, or None if the archive is a workbook.

    Raise InputError unless it contains exactly one data file, or only .npy files.
    """
    source = file.to_uncompressed_source()
    with _open_zip(file.name, source) as archive:
        if _WORKBOOK_MEMBERS & set(archive.namelist()):
            return None
        names = [name for name in archive.namelist() if _is_data_member(name)]
    if len(names) != 1 and not (names and all(name.endswith(".npy") for name in names)):
        contents = f"several files ({format_list(names, max_count=4)})" if names else "no file"
        raise InputError(f"{file.name} contains {contents}. Extract it, and pass the table.")
    return {name: _ZipMember(f"{file.name}/{name}", source, name) for name in names}


def _is_data_member(name: str) -> bool:
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)
    return not (name.endswith("/") or is_hidden)


@dataclass(frozen=True, eq=False)
class _ZipMember(InputFile):
    """A file that is streamed from the zip archive `source`, since it may not fit in memory."""

    member_name: str

    def to_uncompressed_source(self) -> bytes:
        return self.read()

    @property
    def is_uncompressed_on_disk(self) -> bool:
        return False

    @property
    def is_polars_readable(self) -> bool:
        return False

    @contextmanager
    def _open_raw(self) -> Iterator[io.BufferedIOBase]:
        with _open_zip(self.name, self.source) as archive, archive.open(self.member_name) as stream:
            yield cast(io.BufferedIOBase, stream)


@contextmanager
def _open_zip(name: str, source: Path | bytes) -> Iterator[zipfile.ZipFile]:
    """Open a zip archive, and convert any failure to read it into an InputError."""
    path_or_stream = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with zipfile.ZipFile(path_or_stream) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError) as error:
        raise InputError(f"{name} is damaged or encrypted, and cannot be read: {error}") from None
