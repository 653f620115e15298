"""Stream the bytes of one input file, with decompression and a limit on line length."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import IO, cast

from reportgen.errors import InputError
from reportgen.limits import MAX_LINE_BYTES

STANDARD_INPUT = "-"
HEAD_BYTES = 200_000
CHUNK_BYTES = 2**18
LINE_TERMINATORS = b"\n\r"
LINE_LIMIT_TEXT = f"{MAX_LINE_BYTES // 10**6} MB"
_TAIL_BYTES = 20_000
_CODECS_BY_SIGNATURE = frozendict(
    {rb"\x1f\x8b\x08": gzip, rb"\x28\xb5\x2f": zstd, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ": lzma}
)


@dataclass(frozen=True, eq=False)
class InputFile:
    """A possibly compressed file, on disk or in memory, that can be read repeatedly."""

    name: str
    source: Path | bytes  # a path is absolute, so that Polars cannot interpret it as a URL
    path: Path | None = field(default=None, kw_only=True)  # also set if `source` is the content

    @classmethod
    def from_path(cls, path: Path) -> InputFile:
        """Return the file at `path`, or standard input for "-". Raise InputError if unreadable."""
        if str(path) == STANDARD_INPUT:
            return cls("standard input", sys.stdin.buffer.read())
        try:
            # A pipe can be read only once, and Polars cannot open a path that is not UTF-8.
            absolute_path = path.absolute()
            can_reopen = path.is_file() and format_path(absolute_path) == str(absolute_path)
            source = absolute_path if can_reopen else path.read_bytes()
            return cls(format_path(path), source, path=absolute_path)
        except FileNotFoundError, ValueError:  # ValueError: an invalid name, such as one with NUL
            raise InputError(f"{path}: there is no such file.") from None
        except OSError as error:
            raise InputError(f"{path}: cannot read it ({error.strerror}).") from None

    @property
    def suffix(self) -> str:
        """The lowercase suffix of the format: ".csv" for "a.CSV.gz"."""
        return Path(strip_compression_suffix(self.name)).suffix.lower()

    @cached_property
    def head(self) -> bytes:
        """The first HEAD_BYTES of the decompressed content."""
        with self.open() as stream:
            return stream.read(HEAD_BYTES)

    @property
    def is_uncompressed_on_disk(self) -> bool:
        return isinstance(self.source, Path) and not self._codec

    @property
    def is_polars_readable(self) -> bool:
        """Whether `source` is uncompressed, or uses a compression that Polars supports."""
        return self._codec not in (bz2, lzma)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content. Raise InputError if decompression fails."""
        with self._open_raw() as raw_stream:
            try:
                yield self._codec.open(raw_stream) if self._codec else cast(IO[bytes], raw_stream)
            except (EOFError, OSError, zlib.error, zstd.ZstdError, lzma.LZMAError) as error:
                if not self._codec:
                    raise
                message = f"{self.name}: the compressed data is damaged ({error})."
                raise InputError(message) from None

    def read(self) -> bytes:
        """Return the decompressed content."""
        with self.open() as stream:
            return stream.read()

    def read_tail(self) -> bytes:
        """Return the last 20 kB, or b"" for a compressed file, where that costs a full read."""
        with self._open_raw() as stream:
            stream.seek(max(0, stream.seek(0, io.SEEK_END) - _TAIL_BYTES))
            return b"" if self._codec else stream.read()

    def to_uncompressed_source(self) -> Path | bytes:
        """Return `source` if it is uncompressed, or else the decompressed content."""
        return self.read() if self._codec else self.source

    def compute_sha256(self) -> str:
        """Return the hexadecimal digest of the bytes before decompression."""
        with self._open_raw() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    @cached_property
    def _codec(self) -> ModuleType | None:
        with self._open_raw() as stream:
            prefix = stream.read(10)
        codecs = _CODECS_BY_SIGNATURE.items()
        return next((codec for signature, codec in codecs if re.match(signature, prefix)), None)

    def _open_raw(self) -> AbstractContextManager[io.BufferedIOBase]:
        if isinstance(self.source, bytes):
            return io.BytesIO(self.source)
        try:
            return self.source.open("rb")
        except OSError as error:
            raise InputError(f"{self.name}: cannot read it ({error.strerror}).") from None


class LineLimitedStream(io.BufferedIOBase):
    """A wrapper of `stream` that raises InputError before a parser can buffer an oversized line.

    A line ends at any byte in `terminators`, and may have at most MAX_LINE_BYTES.
    """

    def __init__(self, file: InputFile, stream: IO[bytes], terminators: bytes) -> None:
        self._file, self._stream, self._terminators = file, stream, terminators
        self._offset = self._line_offset = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(self.read1, b""))
        return self.read1(size)

    def read1(self, size: int = -1) -> bytes:
        chunk = self._stream.read(size if 0 <= size < CHUNK_BYTES else CHUNK_BYTES)
        limit = self._line_offset + MAX_LINE_BYTES - self._offset
        if limit < len(chunk) and not any(byte in chunk[: limit + 1] for byte in self._terminators):
            raise self._make_line_length_error()
        if (terminator_index := max(map(chunk.rfind, self._terminators))) >= 0:
            self._line_offset = self._offset + terminator_index + 1
        self._offset += len(chunk)
        return chunk

    def _make_line_length_error(self) -> InputError:
        """Reread the file for the line number, since counting lines would slow every read."""
        lf_count = cr_count = 0
        with self._file.open() as stream:
            for remaining_bytes in range(self._line_offset, 0, -CHUNK_BYTES):
                chunk = stream.read(min(remaining_bytes, CHUNK_BYTES))
                lf_count += chunk.count(b"\n")
                cr_count += chunk.count(b"\r")
        predicate = "is" if self._terminators == LINE_TERMINATORS else "holds a value that is"
        return InputError(
            f"{self._file.name}: line {1 + (lf_count or cr_count):,} {predicate} longer than the "
            f"limit of {LINE_LIMIT_TEXT}. Shorten or remove its longest value."
        )


def format_path(path: Path | str) -> str:
    """Return `path` as text, with backslash escapes for bytes that are not valid UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def strip_compression_suffix(name: str) -> str:
    """Return `name` without a final .gz, .zst, .bz2, .xz or .zip."""
    stem, _, suffix = name.rpartition(".")
    return stem if suffix.lower() in ("gz", "zst", "bz2", "xz", "zip") else name
