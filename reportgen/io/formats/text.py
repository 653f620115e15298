"""Detect the encoding of a text file, and decode it for Python's parsers and for Polars."""

import codecs
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import chardet

from reportgen.errors import InputError, quote_value
from reportgen.io.formats.file import (
    CHUNK_BYTES,
    HEAD_BYTES,
    LINE_TERMINATORS,
    InputFile,
    LineLimitedStream,
)
from reportgen.io.table import Table
from reportgen.limits import MAX_LINE_BYTES

# `csv.field_size_limit` is global state of the `_csv` module. A private instance of that module
# accepts long fields without changing the limit of the calling program.
if TYPE_CHECKING:
    import _csv
else:
    _spec = find_spec("_csv")
    _csv = module_from_spec(_spec)
    _spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_LINE_BYTES)
parse_csv_lines, CsvError = _csv.reader, _csv.Error

_NON_ASCII_BYTES = bytes(range(128, 256))
_MIN_CONFIDENCE = 0.05  # chardet's wrong results were below this, as are correct ones for French
_WESTERN_EUROPEAN_TEXT = re.compile(
    r"(?:[\0-\x7f]|[À-ÿŒœ]{1,2}(?![^\0-\x7f])|[’–—€£°\xa0](?![^\0-\x7f]))*+"
)


class TextFile:
    """An input file with its encoding, which is detected if `encoding` is None."""

    def __init__(self, file: InputFile, encoding: str | None) -> None:
        self.file = file
        self.is_encoding_detected = encoding is None
        self.is_encoding_confident = True
        self._polars_source: Path | bytes | None = None
        if encoding is None:
            encoding, self.is_encoding_confident = _detect_encoding(file)
        try:
            # Detection sees only the head of the file, and UTF-8 may follow an ASCII head.
            codec_name = codecs.lookup(encoding).name
            self.encoding = "utf-8-sig" if codec_name in ("ascii", "utf-8") else codec_name
            io.TextIOWrapper(io.BytesIO(), self.encoding)  # rejects non-text codecs such as "hex"
        except LookupError, ValueError:
            message = f"--encoding {quote_value(encoding)} is not a known encoding."
            raise InputError(message) from None

    @contextmanager
    def open(self, terminators: bytes = LINE_TERMINATORS) -> Iterator[IO[str]]:
        """Open the text with universal newlines, limiting the bytes between `terminators`."""
        try:
            with self.file.open() as stream:
                limited_stream = cast(IO[bytes], LineLimitedStream(self.file, stream, terminators))
                yield io.TextIOWrapper(limited_stream, self.encoding)
        except UnicodeError:
            raise InputError(
                f"{self.file.name} is not valid {self.encoding.removesuffix('-sig')} text. "
                "Name its encoding with --encoding, such as --encoding cp1252."
            ) from None

    def read(self, size: int = -1, terminators: bytes = LINE_TERMINATORS) -> str:
        """Return the first `size` characters, or all of them by default."""
        with self.open(terminators) as stream:
            return stream.read(size)

    def iter_utf8_chunks(self) -> Iterator[bytes]:
        """Yield the text as UTF-8. A complete iteration also caches `polars_source`."""
        is_source_usable = self._is_utf8_with_newlines and self.file.is_polars_readable
        buffer = io.BytesIO()
        for chunk in self._transcode_to_utf8():
            if not is_source_usable:
                buffer.write(chunk)
            yield chunk
        self._polars_source = self.file.source if is_source_usable else buffer.getvalue()

    @property
    def polars_source(self) -> Path | bytes:
        """UTF-8 that Polars can split into lines: the file's `source` if it needs no conversion.

        Polars buffers a line of any length, so the file first passes the line length check.
        """
        if self._polars_source is None:
            deque(self.iter_utf8_chunks(), maxlen=0)
        assert self._polars_source is not None
        return self._polars_source

    def record_encoding(self, table: Table) -> Table:
        """Return `table` with the detection's confidence and, unless UTF-8, its encoding."""
        is_reported = self.is_encoding_detected and self.encoding != "utf-8-sig"
        encoding = self.encoding if is_reported else None
        return replace(table, encoding=encoding, is_encoding_confident=self.is_encoding_confident)

    @property
    def _is_utf8_with_newlines(self) -> bool:
        return self.encoding == "utf-8-sig" and not re.search(rb"\r[^\n]", self.file.head)

    def _transcode_to_utf8(self) -> Iterator[bytes]:
        if self._is_utf8_with_newlines:
            with self.file.open() as stream:
                yield from iter(LineLimitedStream(self.file, stream, LINE_TERMINATORS).read1, b"")
        else:
            with self.open() as text_stream:
                while chunk := text_stream.read(CHUNK_BYTES):
                    yield chunk.encode(errors="replace")


def check_uncertain_encoding(name: str, encoding: str, texts: Iterable[str]) -> None:
    """Raise InputError if a low-confidence `encoding` gave `texts` that are not Western European.

    `texts` are the values from the file `name` that the report shows.
    """
    for text in sorted(texts):
        encoded = text.encode(encoding, errors="ignore")
        matches_cp1252 = encoded.decode("cp1252", errors="replace") == text
        is_western = _WESTERN_EUROPEAN_TEXT.fullmatch(text) and re.search("[ -~]", text)
        if encoded.decode(encoding) == text and text and not (matches_cp1252 and is_western):
            raise InputError(
                f"{name}: its encoding is ambiguous. As {encoding}, it holds {quote_value(text)}. "
                f"If that is correct, pass --encoding {encoding}. If not, pass the correct one, "
                "such as cp1252, cp932, gbk or cp949, or save the file as UTF-8."
            )


def _detect_encoding(file: InputFile) -> tuple[str, bool]:
    """Return the encoding of `file.head` and whether it is confident. Raise for binary data."""
    # The head may end within a multi-byte character, which would rule out the true encoding.
    sample = file.head.rstrip(_NON_ASCII_BYTES) if len(file.head) == HEAD_BYTES else file.head
    detection = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB)
    if (encoding := detection["encoding"]) is None:
        raise InputError(
            f"{file.name} is binary data ({detection['mime_type']}) in an unsupported format. "
            "Save the predictions as CSV or Parquet."
        )
    return encoding, detection["confidence"] >= _MIN_CONFIDENCE
