"""Read JSON Lines, and JSON documents that contain records, columns or rows."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from reportgen.errors import InputError, format_list, quote_value
from reportgen.io.formats import grid
from reportgen.io.formats.file import HEAD_BYTES, LINE_TERMINATORS, InputFile
from reportgen.io.formats.frames import is_record_list, transpose_records
from reportgen.io.formats.non_data_rows import HEAD_ROWS, find_known_column_names
from reportgen.io.formats.text import TextFile
from reportgen.io.nested import cells
from reportgen.io.nested.flattening import FlatteningRequest
from reportgen.io.table import Table, make_column_key
from reportgen.options import Options

_FLAT_VALUE_PATTERN = r'"([^"\\]|\\.)*"|[-+.0-9a-zA-Z]+|\[[^\[\]{}]*\]'  # a scalar or a flat list
_MAX_PATTERN_KEYS = 100
_VALUE_TERMINATORS = b'\n",'  # a document may be a single line, so the limit applies per value


def read_json(file: InputFile, options: Options, lenient: bool) -> Table:
    """Scan JSON Lines with Polars. Use Python's parser for a document, or if `lenient`."""
    text = TextFile(file, options.encoding)
    line_prefix = _detect_json_lines(text.read(HEAD_BYTES))
    if line_prefix and not (lenient or options.records):
        source = text.polars_source
        if isinstance(source, Path) and set("*?[") & set(str(source)):
            source = file.read()  # Polars would interpret the path as a glob
        if line_prefix == "{":
            table = _scan_records(file.name, source, options)
        else:
            lines = pl.scan_lines(source, name=grid.DEFAULT_COLUMN_NAME)
            lines = lines.filter(pl.first().str.contains(r"\S"))
            table = Table.from_polars(file.name, lines, has_header=False)
        return text.record_encoding(replace(table, is_reparsed_on_scan=True))
    is_json_lines = line_prefix or file.suffix in (".jsonl", ".ndjson")
    terminators = LINE_TERMINATORS if is_json_lines else _VALUE_TERMINATORS
    values = list(_iter_documents(file.name, text.read(terminators=terminators)))
    try:
        document = values[0] if len(values) == 1 else values
        records = _select_records(file.name, document, options)
        table = text.record_encoding(_convert_document(file.name, records, options))
        return table if records is document else table.with_applied_options("records")
    except UnicodeError:
        raise InputError(f"{file.name} has a \\u escape that is an unpaired surrogate.") from None


def _detect_json_lines(sample: str) -> str | None:
    """Return "{" if the first two lines are records, "[{" if lists of records, or else None."""
    lines = [line.strip() for line in sample.split("\n", 2)[:2]]
    for prefix, suffix in (("{", "}"), ("[{", "}]")):
        if len(lines) == 2 and all(s.startswith(prefix) and s.endswith(suffix) for s in lines):
            return prefix
    return None


def _scan_records(name: str, source: Path | bytes, options: Options) -> Table:
    """Scan JSON Lines records as string columns, which `Table.rescan` can parse as other types."""
    keys = _find_record_keys(source, options)

    def scan_table(dtypes: Mapping[str, pl.DataType]) -> Table:
        schema = {key: dtypes.get(make_column_key(i), pl.String()) for i, key in enumerate(keys)}
        frame = pl.scan_ndjson(source, schema=schema, ignore_errors=bool(dtypes))
        return Table.from_polars(name, frame)

    return replace(scan_table({}), rescan=lambda dtypes: scan_table(dtypes).to_polars("reading"))


def _find_record_keys(source: Path | bytes, options: Options) -> list[str]:
    """Return the top-level keys of JSON Lines records, including relevant keys that appear late.

    Polars drops late keys unless it infers the schema from the entire file. That takes four times
    as long as reading, so a text search first checks whether any such key exists.
    """

    def has_line(predicate: pl.Expr) -> bool:
        matches = pl.scan_lines(source).filter(predicate).head(1)
        return not matches.collect(engine="streaming").is_empty()

    keys, line = pl.scan_ndjson(source).collect_schema().names(), pl.first()
    requested = _get_root_keys(FlatteningRequest.from_options(options).columns)
    if _get_root_keys(model.value for model in options.pred + options.proba) & set(keys):
        # With explicit models, only the keys that the options name are relevant.
        missing_keys = [json.dumps(key, ensure_ascii=False) for key in requested - set(keys)]
        if not missing_keys or not has_line(line.str.contains_any(missing_keys)):
            return keys
    key_pattern = "|".join(pl.escape_regex(key) for key in keys)
    flat_record = rf'^\s*\{{(\s*"({key_pattern})"\s*:\s*({_FLAT_VALUE_PATTERN})\s*,?)*\}}\s*$'
    if len(keys) <= _MAX_PATTERN_KEYS and not has_line(~line.str.contains(flat_record)):
        return keys
    return pl.scan_ndjson(source, infer_schema_length=None).collect_schema().names()


def _get_root_keys(paths: Iterable[str]) -> set[str]:
    return {re.split(r"[.\[]", path)[0] for path in paths}


def _iter_documents(name: str, text: str) -> Iterator[Any]:
    """Yield each top-level JSON value in `text`. Raise InputError for invalid JSON."""
    decoder, offset = json.JSONDecoder(), 0
    while (offset := json.decoder.WHITESPACE.match(text, offset).end()) < len(text):  # type: ignore[attr-defined]
        try:
            value, offset = decoder.raw_decode(text, offset)
        except json.JSONDecodeError as error:
            message = f"{name}: line {error.lineno:,} is not valid JSON ({error.msg})."
            raise InputError(message) from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"{name} is not a table in JSON ({error}).") from None
        yield value


def _select_records(name: str, document: Any, options: Options) -> Any:
    """Return the value at the --records path, or `document` if it has no nested records.

    The option applies to all inputs, of which some may be ordinary tables.
    """
    if (path := options.records) is None or not isinstance(document, dict):
        return document
    steps = (path,) if path in document else cells.parse_path_steps(f".{path}") or (path,)
    if isinstance(records := cells.follow_path(document, steps), list | dict):
        return records
    if choices := _format_records_options(document):
        raise InputError(f"{name} has no records at {quote_value(path)}. Pass one of:{choices}")
    return document


def _format_records_options(document: dict[str, Any]) -> str:
    """Return a --records line for each of the six longest lists of records in `document`."""
    values = ((cells.follow_path(document, steps), steps) for steps in cells.iter_paths(document))
    candidates = [
        (-len(value), cells.format_path_steps(steps).removeprefix("."))
        for value, steps in values
        if is_record_list(value) and all(isinstance(step, str) for step in steps)
    ]
    return "".join(f"\n  --records {shlex.quote(path)}" for _, path in sorted(candidates)[:6])


def _convert_document(name: str, document: Any, options: Options) -> Table:
    """Build a table from a JSON object, or from a list of records, rows or single values."""
    if isinstance(document, dict):
        return _convert_object(name, document, options)
    if not isinstance(document, list) or not document:
        raise InputError(f"{name} contains no rows.")
    if is_record_list(document):
        return _convert_columns(name, transpose_records(document))
    if all(isinstance(item, list) and not is_record_list(item) for item in document):
        rows = [[c or "" for c in _format_values(row)] for row in document[options.skip_rows :]]
        table = grid.build_table_from_rows(name, lambda: rows, options)
        return table.with_applied_options(*grid.GRID_OPTIONS)
    return replace(_convert_columns(name, {grid.DEFAULT_COLUMN_NAME: document}), has_header=False)


def _convert_object(name: str, document: dict[str, Any], options: Options) -> Table:
    """Build a table from a pandas layout, columns, one list of records, or a single record."""
    if options.matrix_rows and "data" not in document:
        raise InputError(
            f"{name} is a JSON object, whose keys may be the matrix's rows or its columns. "
            "Save it as a list of rows, or as CSV."
        )
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if "columns" in lists and "data" in lists:  # pandas' orient="split"
        header, rows = lists["columns"], lists["data"]
        if len(lists.get("index", ())) == len(rows) and all(isinstance(r, list) for r in rows):
            header = ["", *header]
            rows = [[index, *row] for index, row in zip(lists["index"], rows, strict=True)]
        return _convert_document(name, [header, *rows], options)
    record_lists = {key: rows for key, rows in lists.items() if rows and isinstance(rows[0], dict)}
    columns = {key: values for key, values in lists.items() if values and key not in record_lists}
    # Columns with known names take precedence over shorter record lists, such as a list of errors.
    lengths = [len(columns[key]) for key in columns if find_known_column_names([key], options)]
    if columns and all(len(rows) < max(lengths, default=0) for rows in record_lists.values()):
        return _convert_columns(name, columns)
    if len(record_lists) == 1 and len(lengths) < 2:
        return _convert_document(name, next(iter(record_lists.values())), options)
    if record_lists:
        raise InputError(
            f"{name} contains several tables, in {format_list(lists)}. Save one separately, or "
            f"pass one of:{_format_records_options(document)}"
        )
    inner_keys = [key for inner in document.values() if isinstance(inner, dict) for key in inner]
    known_names = find_known_column_names([*document, *inner_keys][:HEAD_ROWS], options)
    if not known_names and (choices := _format_records_options(document)):
        raise InputError(f"{name} has its records in a nested object. Pass one of:{choices}")
    if document and all(isinstance(inner, dict) for inner in document.values()):
        return _convert_indexed(name, document, options)
    return _convert_document(name, [document], options)


def _convert_indexed(name: str, document: dict[str, dict[str, Any]], options: Options) -> Table:
    """Build a table from pandas' orient="index", or from its default orient="columns"."""
    inner_keys = list(dict.fromkeys(key for inner in document.values() for key in inner))
    if find_known_column_names(inner_keys[:HEAD_ROWS], options):
        records = [{"index": key} | record for key, record in document.items()]
        return _convert_document(name, records, options)
    columns = {key: list(map(column.get, inner_keys)) for key, column in document.items()}
    return _convert_columns(name, {"index": inner_keys} | columns)


def _convert_columns(name: str, columns: dict[str, list[Any]]) -> Table:
    """Build a table of string columns. Raise InputError if there are none or lengths differ."""
    if not columns:
        raise InputError(f"{name} contains no rows.")
    if len({len(values) for values in columns.values()}) > 1:
        lengths = ", ".join(f"{key!r} {len(values):,}" for key, values in columns.items())
        raise InputError(f"{name}: the columns differ in length ({lengths}).")
    series = {key: pl.Series(_format_values(columns[key]), dtype=pl.String) for key in columns}
    return Table.from_polars(name, pl.DataFrame(series).lazy())


def _format_values(values: Iterable[Any]) -> list[str | None]:
    """Return `values` as the text that Polars produces when it reads JSON Lines as strings."""
    return [v if v is None or isinstance(v, str) else _format_non_string(v) for v in values]


def _format_non_string(value: object) -> str | None:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    return None if isinstance(value, float) and math.isnan(value) else str(value)
