"""Decode nested values that were saved as text: JSON, or a Python, NumPy or PyTorch repr."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals as nw
import polars as pl

from reportgen.contingency.aggregation import collect_frame
from reportgen.io.table import Table, concat_short_text
from reportgen.labels.normalization import are_disjoint_intervals

_MAX_SAMPLE_VALUES = 200
_NESTED_PATTERN = r"(?s)^\s*(\[.*\]|\{.*\}|(tensor|array|DenseVector)\(\[.*\))\s*$"
_NUMERIC_ARRAY_PATTERN = r"^[\[\]\s\d.eE+\-nul]*$"
# (pattern, replacement), applied in this order.
_REPR_TO_JSON = (
    (r"(?s)^\s*(?:tensor|array|DenseVector)\((\[.*\]).*", "$1"),
    (r"np\.\w+\(([^()]*)\)", "$1"),
    (r""""((?:[^"\\]|\\.)*)"|'([^']*)'""", '"${1}${2}"'),
    (r'"\s+"', '","'),
    (r"([\[\s,:])(?:nan|NaN|None)\b", "${1}null"),
    (r"([\[\s,:]-?)(?:inf|Infinity)\b", "${1}1e300"),
    (r"([\[\s,:])True\b", "${1}true"),
    (r"([\[\s,:])False\b", "${1}false"),
)


def sample_nested_values(table: Table, column: str, is_explicit: bool = False) -> list[Any]:
    """Return the first lists or records of `column` as Python values, or [] if it is not nested.

    If the sample is all null, scan further only if an option names the column (`is_explicit`).
    """
    sample = table.get_sample(column)
    if is_explicit and not (table.is_fully_sampled or sample.count()):
        non_null = table.frame.select(table.get_key(column)).drop_nulls().head(_MAX_SAMPLE_VALUES)
        sample = collect_frame(non_null).to_native().to_series()
    if not (sample.dtype.is_nested() or _may_contain_brackets(sample)):
        return []
    sample = sample.drop_nulls().head(_MAX_SAMPLE_VALUES)
    if sample.dtype.is_nested():
        return sample.to_list()
    texts = _select_nested_texts(sample)
    if 2 * len(texts) <= len(sample) or are_disjoint_intervals(set(texts)):
        return []
    try:
        return _parse_json(texts) or _parse_json(pl.select(_to_json(pl.lit(texts))).to_series())
    except RecursionError:
        return []


def decode_text_columns(table: Table, dtypes: Mapping[str, pl.DataType], lenient: bool) -> Table:
    """Return `table` with its text columns in `dtypes` parsed. Mismatching values become null.

    A column whose sample is valid JSON skips the conversion of reprs, unless `lenient` is set.
    """
    dtypes = {c: dtype for c, dtype in dtypes.items() if table.get_sample(c).dtype == pl.String}
    json_columns = {
        c for c in dtypes if not lenient and _parse_json(_select_nested_texts(table.get_sample(c)))
    }
    if table.rescan and dtypes and json_columns == set(dtypes):
        frame = table.rescan({table.get_key(column): dtype for column, dtype in dtypes.items()})
        rescanned = replace(table, frame=nw.from_native(frame), rescan=None)
        # The rescan gives only nulls for JSON that is nested in a JSON string.
        if all(rescanned.get_sample(column).count() for column in dtypes):
            return rescanned
    values = {}
    for column, dtype in dtypes.items():
        text = pl.col(table.get_key(column))
        text = pl.when(text.str.contains(_NESTED_PATTERN)).then(text)
        text = text if column in json_columns else _to_json(text)
        values[column] = text.map_batches(partial(_decode_batch, dtype), dtype, is_elementwise=True)
    return table.with_columns(values)


def _may_contain_brackets(sample: pl.Series) -> bool:
    text = concat_short_text(sample)
    return sample.dtype == pl.String and (text is None or "[" in text or "{" in text)


def _select_nested_texts(sample: pl.Series) -> pl.Series:
    return sample.filter(sample.str.contains(_NESTED_PATTERN)).head(_MAX_SAMPLE_VALUES)


def _parse_json(texts: pl.Series) -> list[Any]:
    """Return `texts` parsed, or [] if any is not strict JSON, which has no NaN or Infinity."""

    def reject_constant(constant: str) -> None:
        raise ValueError(constant)

    try:
        return [json.loads(text, parse_constant=reject_constant) for text in texts]
    except ValueError:
        return []


def _to_json(text: pl.Expr) -> pl.Expr:
    """Return the Python, NumPy or PyTorch reprs in `text` rewritten as JSON."""
    for pattern, replacement in _REPR_TO_JSON:
        text = text.str.replace_all(pattern, replacement)
    # NumPy separates numbers by spaces, and writes 1.0 as `1.`.
    stripped = text.str.replace_all(r"(\[)\s+|\s+(\])", "${1}${2}").str.strip_chars()
    with_commas = stripped.str.replace_all(r"\s+", ",")
    text = pl.when(text.str.contains(_NUMERIC_ARRAY_PATTERN)).then(with_commas).otherwise(text)
    text = text.str.replace_all(r"([\[\s,]-?\d+)\.([,\]e])", "${1}.0${2}")
    # Adjacent matches share a comma, so the first pass skips every second number.
    return text.str.replace_all(r"(,-?\d+)\.([,\]e])", "${1}.0${2}")


def _decode_batch(dtype: pl.DataType, texts: pl.Series) -> pl.Series:
    """Parse `texts` as JSON Lines, whose reader tolerates type mismatches, unlike `json_decode`."""
    if texts.is_empty():
        return pl.Series(dtype=dtype)
    lines = '{"v":' + texts.fill_null("null").str.replace_all(r"[\r\n]", " ") + "}"
    data = lines.str.join("\n").item().encode()
    return pl.read_ndjson(data, schema={"v": dtype}, ignore_errors=True).to_series()
