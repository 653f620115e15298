"""Encode the multiple labels of a row, from a list or from 0/1 indicators, as one string.

Each label follows an ITEM_PREFIX. An empty label set still has one, so that it is not blank.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import batched
from typing import Any

import polars as pl

from reportgen.io.nested.cells import LabelCellFormat, to_list_expression
from reportgen.labels.classes import infer_array_classes
from reportgen.labels.normalization import (
    INVALID_INDICATOR,
    ITEM_PREFIX,
    is_fraction,
    normalize_label,
)

_BATCH_SIZE = 8  # labels per lookup table, which has 2**8 entries
_MAX_DISTINCT_VALUES = 20
_INDICATOR_VALUES = frozendict(
    {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
)


def infer_list_format(
    values: Sequence[Any], declared: Sequence[str], are_sets: bool
) -> LabelCellFormat | None:
    """Return how the sampled `values` store lists of labels, or None for scores and non-lists.

    With `are_sets` (a multilabel task), lists of 0 and 1 are indicators of the `declared` labels.
    """
    if not are_flat_lists(values := [value for value in values if value is not None]):
        return None
    if are_sets and are_indicator_lists(values):
        labels = tuple(infer_array_classes(len(values[0]), declared))
        return LabelCellFormat(partial(_encode_indicator_list, labels), labels)
    if has_fractional_items(values):
        return None
    return LabelCellFormat(partial(_encode_label_list, are_sets))


def are_flat_lists(values: Sequence[Any]) -> bool:
    """Return whether `values` is not empty and holds only lists of scalars."""
    are_lists = bool(values) and all(isinstance(value, list) for value in values)
    return are_lists and not any(isinstance(item, list | dict) for row in values for item in row)


def are_indicator_lists(rows: Sequence[Sequence[Any]]) -> bool:
    """Return whether `rows` have the same length of at least 2, and hold only 0, 1 and None."""
    is_rectangular = len(set(map(len, rows))) == 1 and len(rows[0]) > 1
    return is_rectangular and all(item in (0, 1, None) for row in rows for item in row)


def has_fractional_items(rows: Sequence[Sequence[Any]]) -> bool:
    return any(isinstance(item, float) and item % 1 > 0 for row in rows for item in row)


def is_indicator_value(text: str) -> bool:
    """Return whether `text` is 0, 1, true, false, yes or no."""
    return normalize_label(text).lower() in _INDICATOR_VALUES


def is_indicator_column(sample: pl.Series) -> bool:
    """Return whether `sample` holds 0/1 indicators.

    -1 ("uncertain") and under 5% of other values are tolerated here, and reported as errors later.
    """
    if sample.dtype.is_nested() or sample.dtype.is_temporal() or sample.dtype == pl.Object:
        return False
    values = sample.to_list()
    if sample.dtype.is_float():
        values = ["" if value and math.isnan(value) else value for value in values]
    counts = Counter(values)
    del counts[None]
    if len(counts) > _MAX_DISTINCT_VALUES:
        return False
    text_counts = {normalize_label(value).lower(): count for value, count in counts.items()}
    invalid_texts = text_counts.keys() - {*_INDICATOR_VALUES, "", "-1"}
    is_mostly_valid = 20 * sum(text_counts[text] for text in invalid_texts) < counts.total()
    return is_mostly_valid and not any(map(is_fraction, invalid_texts))


def parse_indicator(value: pl.Expr, sample: pl.Series) -> pl.Expr:
    """Return the indicators in `value` as Float32, with null for a blank."""
    # Words such as "yes" are slow to parse and rare, so do that only if `sample` needs it.
    is_categorical = sample.dtype.base_type() in (pl.Categorical, pl.Enum)
    if is_categorical or sample.cast(pl.Float32, strict=False).count() != sample.count():
        return _parse_indicator_text(value)
    return value.cast(pl.Float32, strict=False).fill_nan(None)


def encode_indicators(indicators: Mapping[str, pl.Expr]) -> pl.Expr:
    """Return the encoded set of the labels whose indicator is 1, or null if any is null."""

    def encode_batch(labels: Sequence[str]) -> pl.Expr:
        """Use the indicators of `labels` as the bits of an index into their encoded subsets."""
        texts = [""]
        for label in labels:
            texts += [text + ITEM_PREFIX + label for text in texts]
        bits = [indicators[label] for label in labels]
        number = pl.sum_horizontal((bit * 2**n for n, bit in enumerate(bits)), ignore_nulls=False)
        is_invalid = pl.any_horizontal(bit * bit != bit for bit in bits)
        index = pl.when(is_invalid).then(len(texts)).otherwise(number).cast(pl.UInt32, strict=False)
        texts.append(ITEM_PREFIX + INVALID_INDICATOR)
        return index.replace_strict(range(len(texts)), texts)

    batches = batched(indicators, _BATCH_SIZE, strict=False)
    return pl.concat_str(pl.lit(ITEM_PREFIX), *map(encode_batch, batches))


def _encode_label_list(are_sets: bool, column: pl.Expr, dtype: Any) -> pl.Expr:
    items = to_list_expression(column, dtype)
    texts = items.cast(pl.List(pl.String)).list.eval(pl.element().fill_null(""))
    has_prefix = (items.list.len() > 0) | are_sets
    prefix = pl.when(has_prefix).then(pl.lit(ITEM_PREFIX)).otherwise(pl.lit(""))
    return prefix + texts.list.join(ITEM_PREFIX)


def _encode_indicator_list(labels: Sequence[str], column: pl.Expr, dtype: Any) -> pl.Expr:
    items = to_list_expression(column, dtype)
    numbers = items.list.eval(_parse_indicator_text(pl.element()))
    indicators = {label: numbers.list.get(i, null_on_oob=True) for i, label in enumerate(labels)}
    return pl.when(items.list.len() == len(labels)).then(encode_indicators(indicators))


def _parse_indicator_text(value: pl.Expr) -> pl.Expr:
    """Return 0 or 1 for an indicator value, null for a blank, and 2 for anything else."""
    text = value.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
    numbers = {**_INDICATOR_VALUES, "": None, "nan": None}
    return text.replace_strict(numbers, default=2, return_dtype=pl.Float32)
