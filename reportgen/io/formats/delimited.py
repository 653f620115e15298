"""Read delimited text (CSV, TSV, one value per line), detecting its delimiter and quoting."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import Literal

import numpy as np
import polars as pl

from reportgen.errors import InputError
from reportgen.io import column_names
from reportgen.io.formats import grid, non_data_rows
from reportgen.io.formats.file import HEAD_BYTES, LINE_LIMIT_TEXT, InputFile
from reportgen.io.formats.non_data_rows import (
    HEAD_ROWS,
    find_known_column_names,
    get_nonblank_cells,
)
from reportgen.io.formats.text import CsvError, TextFile, parse_csv_lines
from reportgen.io.table import Table, make_column_key
from reportgen.labels import normalization
from reportgen.limits import MAX_LINE_BYTES
from reportgen.options import Options

_DELIMITERS = "\t;|,"  # the first wins a tie; the comma is last, since it may be a decimal comma
_NO_DELIMITER = "\x1f"
# The content of a quoted field. Spark doubles a backslash there, but not in an unquoted field.
_STANDARD_CONTENT = rb'[^"]*+(?:""[^"]*+)*+'
_SPARK_CONTENT = rb'[^"\\]*+(?:\\["\\][^"\\]*+)*+'
_SPARK_QUOTED_FIELD = re.compile(rb'"%s"' % _SPARK_CONTENT)
_MID_FIELD_ESCAPED_QUOTE = re.compile(rb'\\"[^",;|\t\r\n]')
_SPARK_HINT = """In Spark, write it with .option("escape", '"'), or as Parquet."""


@dataclass(frozen=True)
class _QuoteUsage:
    """How a file uses double quotes."""

    has_quotes: bool = True
    may_have_escapes: bool = False  # Spark's backslash escapes
    # A quote stays open for too long, or may close mid-field. Polars would not report either.
    is_irregular: bool = False

    def make_parse_error(self, location: str, error: Exception) -> InputError:
        """Return the error to raise for the CSV parser's `error` in the row at `location`."""
        message = f"{location} opens a double quote that does not close "
        if "field limit" in str(error):
            message += f"within the limit of {LINE_LIMIT_TEXT}. "
            return InputError(message + "Close the quote, or shorten the value.")
        message += "at the end of its field. Quote the entire value, and double each quote in it."
        if self.may_have_escapes:
            message += rf" \" works only if the entire file uses Spark's escaping. {_SPARK_HINT}"
        return InputError(message)


@dataclass(frozen=True)
class _Dialect:
    """The delimiter of a file, and whether double quotes enclose its fields."""

    delimiter: str
    has_quoting: bool = True

    def parse_lines(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE
        if self.delimiter == " ":
            lines = (line.strip().removeprefix("# ") for line in lines)  # numpy's header prefix
        return parse_csv_lines(
            lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True, strict=strict
        )

    def parse_head(self, sample: str) -> list[list[str]]:
        return list(islice(self.parse_lines(io.StringIO(sample)), HEAD_ROWS))


def read_delimited(file: InputFile, options: Options, lenient: bool) -> Table:
    """Read delimited text with Polars, or with Python's parser if `lenient` or it is irregular."""
    text = TextFile(file, options.encoding)
    quotes = _detect_quote_usage(text)
    if quotes.may_have_escapes:
        sample = re.sub(r'\\[\\"]', "", _read_sample(text, skip_rows=0)[0])
        if content := convert_spark_escapes(text, _detect_delimiter(sample, file.suffix, options)):
            converted = TextFile(InputFile(file.name, content), "utf-8")
            return text.record_encoding(_parse_table(converted, _QuoteUsage(), options, lenient))
    return text.record_encoding(_parse_table(text, quotes, options, lenient))


def convert_spark_escapes(text: TextFile, delimiter: str) -> bytes | None:
    r"""Return `text` as standard CSV if it uses Spark's `\"` and `\\` escapes, or else None.

    Raise InputError if it is valid both ways, and the two ways give different fields.
    """
    pattern = re.escape(delimiter).encode()
    converted, has_escaped_quotes = io.BytesIO(), False
    for block in _iter_row_blocks(text, pattern, _SPARK_CONTENT, rb'[^"\n%s]*+' % pattern):
        if block is None:
            return None
        unescaped = _SPARK_QUOTED_FIELD.sub(_unescape_field, block) if b"\\" in block else block
        has_escaped_quotes = has_escaped_quotes or unescaped.count(b'"') > block.count(b'"')
        converted.write(unescaped)
    if None in _iter_row_blocks(text, pattern, _STANDARD_CONTENT, rb'(?!")[^\n%s]*+' % pattern):
        return converted.getvalue()
    if has_escaped_quotes:
        raise InputError(
            rf"{text.file.name}: \" may be a quote within a value, as Spark writes it, or a "
            f"backslash at the end of a value, and the rows fit both. {_SPARK_HINT} Otherwise, "
            "quote every value that contains a quote, and double each quote in it."
        )
    # Both ways give the same fields, which differ only in their number of backslashes.
    return converted.getvalue() if _has_spark_file_name(text) else None


def _read_sample(text: TextFile, skip_rows: int) -> tuple[str, bool]:
    """Return the first lines after `skip_rows`, and whether the file continues after them."""
    with text.open() as lines:
        next(islice(lines, skip_rows, skip_rows), None)
        sample = lines.read(HEAD_BYTES)
    if is_truncated := len(sample) == HEAD_BYTES:
        sample = sample.rpartition("\n")[0] or sample
    return sample, is_truncated


def _parse_table(text: TextFile, quotes: _QuoteUsage, options: Options, lenient: bool) -> Table:
    """Detect the dialect, then scan `text` with Polars or fall back to Python's CSV parser."""
    name, skip_rows = text.file.name, options.skip_rows or 0
    sample, is_truncated = _read_sample(text, skip_rows)
    dialect = _Dialect(_detect_delimiter(sample, text.file.suffix, options))
    is_tsv = dialect.delimiter == "\t"
    if is_tsv and quotes.has_quotes and _has_literal_quotes(text, dialect.parse_head(sample)):
        dialect = _Dialect("\t", has_quoting=False)

    def iter_rows() -> Iterator[list[str]]:
        row_number = skip_rows
        with text.open() as lines:
            try:
                for row in dialect.parse_lines(islice(lines, skip_rows, None), strict=True):
                    row_number += 1
                    yield row
            except CsvError as error:
                raise quotes.make_parse_error(f"{name}: row {row_number + 1:,}", error) from None

    can_scan = not (lenient or options.matrix_rows)
    can_scan &= not quotes.is_irregular if dialect.has_quoting else options.task != "multilabel"
    table = _scan_table(text, dialect, sample, is_truncated, options) if can_scan else None
    return table or grid.build_table_from_rows(name, iter_rows, options)


def _scan_table(
    text: TextFile, dialect: _Dialect, sample: str, is_truncated: bool, options: Options
) -> Table | None:
    """Scan `text` with Polars. Return None if its head or tail shows that Polars misreads it."""

    def scan_body(header: grid.GridHeader) -> pl.LazyFrame:
        body = scan_source(text.polars_source, header)
        if len(header.names) < 2 or not grid.is_empty_row_valid(header, body, options):
            return body
        # Polars reads a row of empty fields as a blank line, unless one field is quoted.
        empty_row = rb"\n(?=[%s]+\r?(\n|$))" % re.escape(dialect.delimiter).encode()
        content = InputFile(text.file.name, text.polars_source).read()
        return scan_source(re.sub(empty_row, b'\n""', content), header)

    def scan_source(source: Path | bytes, header: grid.GridHeader) -> pl.LazyFrame:
        return pl.scan_csv(
            source,
            has_header=False,
            skip_lines=grid.get_first_data_row_number(header, options) - 1,
            separator=dialect.delimiter,
            quote_char='"' if dialect.has_quoting else None,
            schema={make_column_key(index): pl.String for index in range(len(header.names))},
            missing_columns="insert",
            glob=False,
        )

    # Polars keeps the quotes of a field that a space precedes, and splits at every space.
    padding = r"^ | $|  " if dialect.delimiter == " " else rf'(^|[{_DELIMITERS}]) +"'
    if not sample.strip() or re.search(padding, sample, re.MULTILINE):
        return None
    if dialect.delimiter == _NO_DELIMITER:
        cells = scan_body(grid.GridHeader([""], 0)).collect().to_series()
        return grid.build_single_column_table(text.file.name, cells, options)
    head = dialect.parse_head(sample)
    is_header_truncated = len(sample) == HEAD_BYTES
    if is_header_truncated or all(len(get_nonblank_cells(row)) < 2 for row in head):
        return None
    header = grid.find_header(head, options)
    head_and_tail = io.StringIO(sample + "\n" + _read_tail(text) if is_truncated else sample)
    rows = islice(dialect.parse_lines(head_and_tail), header.rows_above_data, None)
    inspected = non_data_rows.select_rows_to_inspect(rows, 1)
    is_multiline = any("\n" in cell for row in head[: header.rows_above_data] for cell in row)
    if is_multiline or non_data_rows.find_non_data_rows(inspected, options):
        return None
    table = grid.build_table_from_body(text.file.name, header, scan_body(header), options)
    return replace(table, is_reparsed_on_scan=True)


def _read_tail(text: TextFile) -> str:
    """Return the last lines of `text`, starting outside any quoted field."""
    tail = InputFile(text.file.name, text.polars_source).read_tail()
    lines = tail.decode(errors="replace").split("\n")[1:]
    quote_count = sum(line.count('"') for line in lines)
    while quote_count % 2:
        quote_count -= lines.pop(0).count('"')
    return "\n".join(lines)


def _detect_delimiter(sample: str, suffix: str, options: Options) -> str:
    """Return the delimiter of `sample`, or _NO_DELIMITER if it has one value per line."""
    if sep_line := re.match(r'"?sep=(.)"?\s*\n', sample, re.IGNORECASE):
        return sep_line[1] if sep_line[1] in _DELIMITERS else ","
    scores = {d: _score_split(_Dialect(d).parse_head(sample), options) for d in _DELIMITERS}
    delimiter = max(scores, key=scores.__getitem__)
    name_count, consistency = scores[delimiter]
    if options.matrix_rows:
        return delimiter if consistency else _NO_DELIMITER
    may_be_in_values = delimiter == "," and "2" not in options.named_columns
    is_in_values = may_be_in_values and _has_commas_in_values(sample, suffix)
    if name_count or (consistency >= 0.8 and not is_in_values):
        return delimiter
    return " " if _is_space_delimited(_Dialect(" ").parse_head(sample), options) else _NO_DELIMITER


def _score_split(head: list[list[str]], options: Options) -> tuple[int, float]:
    """Return the number of known column names, and the proportion of rows of the modal width."""
    rows = [row for row in head if get_nonblank_cells(row)]
    split_rows = [row for row in rows if len(row) > 1]
    if not split_rows:
        return 0, 0.0
    modal_count = max(Counter(map(len, split_rows)).values())
    # Up to 3 title rows are not counted, provided that the table has more than 2 rows.
    title_count = min(rows.index(split_rows[0]), 3) if modal_count > 2 else 0
    name_count = max(len(find_known_column_names(row, options)) for row in split_rows[:20])
    return name_count, modal_count / (len(rows) - title_count)


def _has_commas_in_values(sample: str, suffix: str) -> bool:
    """Return whether each line is a single value, such as `0,25` or `tench, Tinca tinca`."""
    lines = [line.strip() for line in sample.strip().split("\n")[:HEAD_ROWS]]
    if "," in lines[0] and suffix != ".txt":
        return False
    return all(map(re.compile(r"-?\d+,\d+|[^,]+(, +[^\d\s,][^,]*)*|").fullmatch, lines))


def _is_space_delimited(head: list[list[str]], options: Options) -> bool:
    """Return whether the header or the values show that spaces separate columns, not words."""
    header, *body = [row for row in head if row] or [[]]
    widths = set(map(len, body))
    if len(header) < 2 or len(widths) != 1 or len(body[0]) - len(header) not in (0, 1):
        return False
    if all(map(normalization.is_number, header)):
        return True
    if options.no_header:
        return "2" in options.named_columns
    columns = list(map(set, zip(*body, strict=True)))
    has_shared_values = sum(map(len, columns)) > len(set().union(*columns))
    if not column_names.extract_model_name(" ".join(header)):  # `predicted label` may be one name
        return has_shared_values
    has_columns = has_shared_values or any(map(normalization.are_numeric, columns))
    return len(find_known_column_names(header, options)) >= (1 if has_columns else 2)


def _detect_quote_usage(text: TextFile) -> _QuoteUsage:
    """Inspect the quotes of `text` in one pass, at little more than the cost of reading it."""
    escapes = (b'\\"', b"\\\\") if _has_spark_file_name(text) else (b'\\"',)
    quote_count, row_bytes, overlap = 0, 0, b""
    may_have_escapes = is_irregular = False
    for chunk in text.iter_utf8_chunks():
        if b"\\" in chunk or b"\\" in overlap:
            window = overlap + chunk
            may_have_escapes = may_have_escapes or any(escape in window for escape in escapes)
            is_irregular = is_irregular or bool(_MID_FIELD_ESCAPED_QUOTE.search(window))
        row_bytes, overlap = row_bytes + len(chunk), chunk[-2:]
        # Finding an unquoted newline is slow, so search only once half of the limit is reached.
        if row_bytes > MAX_LINE_BYTES // 2:
            unquoted_parts = chunk.split(b'"')[quote_count % 2 :: 2]
            if b"\n" in b"".join(unquoted_parts):
                row_bytes = 0
        if b'"' in chunk:
            quote_count += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord('"')))
        if quote_count and row_bytes > MAX_LINE_BYTES:
            return _QuoteUsage(True, may_have_escapes, is_irregular=True)
    return _QuoteUsage(quote_count > 0, quote_count > 0 and may_have_escapes, is_irregular)


def _has_literal_quotes(text: TextFile, head: list[list[str]]) -> bool:
    """Return whether TSV `text` was written without quoting, so that its quotes are data.

    A quote that closes mid-field shows this. So does an unclosed one, if every line with a quote
    is a complete row.
    """
    line, opened_field = pl.first(), r'(^|\t)"([^"]|"")*'
    tab_count = Counter(map(len, head)).most_common(1)[0][0] - 1
    lines = pl.scan_lines(text.polars_source, glob=False).filter(line.str.contains('"'))
    closes_mid_field = line.str.contains(opened_field + r'"[^\t\r"]').any()
    is_unclosed = line.str.contains(opened_field + "$").any()
    are_complete_rows = (line.str.count_matches("\t") >= tab_count).all()
    is_literal = closes_mid_field | (is_unclosed & are_complete_rows)
    return bool(lines.select(is_literal).collect(engine="streaming").item())


def _has_spark_file_name(text: TextFile) -> bool:
    return re.match(r"part-\d{5}", PurePath(text.file.name).name) is not None


def _unescape_field(field: re.Match[bytes]) -> bytes:
    if b"\\" not in field[0]:
        return field[0]
    # 0xff is a safe placeholder, since it never occurs in UTF-8.
    return field[0].replace(b"\\\\", b"\xff").replace(b'\\"', b'""').replace(b"\xff", b"\\")


def _iter_row_blocks(
    text: TextFile, delimiter: bytes, quoted: bytes, unquoted: bytes
) -> Iterator[bytes | None]:
    """Yield blocks of complete rows, and None at a row that is invalid or differs in width.

    `delimiter`, `quoted` and `unquoted` are patterns; the last two match a field's content.
    """
    field = rb'(?:"%s"\r?|%s)' % (quoted, unquoted)
    partial_row = re.compile(rb'(?:%s%s)*+(?:"%s\\?|%s)' % (field, delimiter, quoted, field))
    first_row_pattern = rb"\s*+(?:%s%s)*+%s\n" % (field, delimiter, field)
    rows, pending, unmatched_bytes = None, b"", 0
    chunks = text.iter_utf8_chunks()
    for chunk in chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks, [b""]):
        pending += chunk or b"\n"  # the last line may lack a terminator
        if chunk and len(pending) < min(2 * unmatched_bytes, MAX_LINE_BYTES):
            continue  # otherwise a long row would be matched again for each of its chunks
        if not rows and (first_row := re.match(first_row_pattern, pending)):
            count = len(re.findall(delimiter, re.sub(rb'"%s"' % quoted, b"", first_row[0])))
            rows = re.compile(rb"(?:%s(?:%s%s){%d}\n|\r?\n)*+" % (field, delimiter, field, count))
        end = match.end() if rows and (match := rows.match(pending)) else 0
        # Remove the added terminator, since a blank line is a row of a single-column file.
        yield pending[:end] if chunk else pending[:end].removesuffix(b"\n")
        pending = pending[end:]
        unmatched_bytes = len(pending)
        if unmatched_bytes > (MAX_LINE_BYTES if chunk else 0) or not partial_row.fullmatch(pending):
            yield None
            return
