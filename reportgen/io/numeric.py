"""Parse and detect numbers in text columns, with decimal commas and thousands separators."""

import numpy as np
import polars as pl

from reportgen.contingency.table import Floats
from reportgen.errors import InputError, quote_value
from reportgen.io.table import Table, concat_short_text

_GROUPED_TEMPLATE = r"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+({decimal}\d*)?$"
_COMMA_GROUPED = _GROUPED_TEMPLATE.format(separator=",", decimal=r"\.")
_POINT_GROUPED = _GROUPED_TEMPLATE.format(separator=r"\.", decimal=",")
# Spaces and apostrophes between thousands, percent signs and typographic minus signs.
_REPLACEMENTS = frozendict({r"[ \u00a0\u202f'’](\d{3})": "$1", r"\s*%$": "", "^−": "-"})


def parse_numbers(
    value: pl.Expr, sample: pl.Series, subject: str, is_integer: bool = False
) -> pl.Expr:
    """Return `value` as Float64, with null for non-numbers, in the number format of `sample`.

    Raise an error that names `subject` if a comma may separate either thousands or decimals.
    `is_integer` means that integers are expected, which favors thousands.
    """
    if sample.dtype.is_numeric() or sample.dtype == pl.Boolean:
        return value.cast(pl.Float64)
    text = value.cast(pl.String).str.strip_chars()
    sample = sample.cast(pl.String)
    if not is_integer and sample.cast(pl.Float64, strict=False).null_count() == sample.null_count():
        return text.cast(pl.Float64, strict=False)  # fast path: there may be thousands of columns
    sample = sample.str.strip_chars().drop_nulls()
    is_percent = text.str.ends_with("%") if sample.str.ends_with("%").any() else None
    # Each replacement costs a pass over the column, so apply only those that the sample needs.
    for pattern, replacement in _REPLACEMENTS.items():
        if sample.str.contains(pattern).any():
            text = text.str.replace_all(pattern, replacement)
            sample = sample.str.replace_all(pattern, replacement)
    text = _normalize_separators(text, sample, subject, is_integer)
    numbers = text.cast(pl.Float64, strict=False)
    if is_percent is None:
        return numbers
    return pl.when(is_percent).then(numbers / 100).otherwise(numbers)


def coerce_to_numbers(sample: pl.Series) -> pl.Series:
    """Return `sample` as floats, with null for non-numbers. It suffices for type inference only."""
    return pl.Series(sample.name, coerce_to_float_array(sample), nan_to_null=True)


def coerce_to_float_array(sample: pl.Series) -> Floats:
    """Return `sample` as an array with NaN for non-numbers. A comma is read as a decimal point."""
    if sample.dtype == pl.Categorical:
        sample = sample.cast(pl.String)
    if not (sample.dtype.is_numeric() or sample.dtype == pl.String):
        return np.full(len(sample), np.nan)
    numbers = sample.cast(pl.Float64, strict=False)
    if numbers.null_count() > sample.null_count():  # cleaning the text is slow and seldom needed
        text = pl.first().str.strip_chars().str.replace(",", ".", literal=True)
        numbers = sample.to_frame().select(text.cast(pl.Float64, strict=False)).to_series()
    return numbers.to_numpy()


def is_mostly_numeric(sample: pl.Series) -> bool:
    """Return whether more than half of the non-null values of `sample` are numbers."""
    return 2 * len(_extract_numbers(sample)) > len(sample) - sample.null_count()


def has_fractional_values(sample: pl.Series) -> bool:
    """Return whether `sample` is mostly numeric and has a number that is not an integer."""
    if (concat_short_text(sample) or "").isdecimal():
        return False
    numbers = _extract_numbers(sample)
    is_numeric = 2 * len(numbers) > len(sample) - sample.null_count()
    return is_numeric and bool((numbers != np.floor(numbers)).any())


def is_row_counter(table: Table, column: str) -> bool:
    """Return whether the sample of `column` counts up by one from 0 or 1."""
    numbers = coerce_to_numbers(table.get_sample(column))
    return numbers[0] in (0, 1) and bool((numbers.diff()[1:] == 1).all(ignore_nulls=False))


def _normalize_separators(
    text: pl.Expr, sample: pl.Series, subject: str, is_integer: bool
) -> pl.Expr:
    """Return `text` with a decimal point and without thousands separators."""
    with_comma = sample.filter(sample.str.contains(r"^[+-]?[\d.,]*,[\d.,eE+-]*$"))
    with_point = sample.filter(sample.str.contains(".", literal=True))
    may_be_point_grouped = with_point.str.contains(_POINT_GROUPED).all()
    if with_comma.is_empty():
        # Among counts such as 5 and 12, "1.200" is 1200.
        is_point_grouped = is_integer and may_be_point_grouped and len(with_point) < len(sample)
        return _remove_separator(text, _POINT_GROUPED, ".") if is_point_grouped else text
    if not with_comma.str.contains(_COMMA_GROUPED).all():
        text = _remove_separator(text, _POINT_GROUPED, ".") if may_be_point_grouped else text
        return text.str.replace(",", ".", literal=True)
    if is_integer or not with_point.is_empty():
        return _remove_separator(text, _COMMA_GROUPED, ",")
    raise InputError(
        f"{subject} holds {quote_value(with_comma[0])}, where the comma may mark thousands or "
        "decimals. Save the column without thousands separators and with a decimal point."
    )


def _remove_separator(text: pl.Expr, pattern: str, separator: str) -> pl.Expr:
    stripped = text.str.replace_all(separator, "", literal=True)
    return pl.when(text.str.contains(pattern)).then(stripped).otherwise(text)


def _extract_numbers(sample: pl.Series) -> Floats:
    numbers = coerce_to_float_array(sample)
    return numbers[~np.isnan(numbers)]
