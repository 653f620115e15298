"""Number formatting. A value is never displayed as 0 or 100% only because of rounding."""

import math

# Lazy, because this module is imported before numpy is.
lazy from reportgen.stats.estimate import Estimate
lazy from reportgen.stats.metrics.metric import Metric

UNDEFINED = "n/a"
_MINUS = "−"
_TOLERANCE = 1e-12
_MAX_DECIMALS = 6


def format_proportion(value: float | None, max_decimals: int = _MAX_DECIMALS) -> str:
    """Format `value` as a percentage without the % sign: 0.847 is "84.7", and None "n/a"."""
    if value is None or math.isnan(value):
        return UNDEFINED
    if 0.001 <= abs(value) <= 0.999:  # fast path: a page may have tens of thousands of values
        return f"{100 * value:.1f}".replace("-", _MINUS)
    return _format_rounded(100 * value, 1, 100, max_decimals)


def format_proportion_as_integer(value: float | None) -> str:
    """Format `value` as a percentage without decimals or the % sign, for narrow cells."""
    return UNDEFINED if value is None else _format_rounded(100 * value, 0, 100, max_decimals=0)


def format_percent(value: float | None) -> str:
    """Format the proportion `value` with the % sign: 0.847 is "84.7%"."""
    text = format_proportion(value)
    return text if text == UNDEFINED else f"{text}%"


def format_count(value: float) -> str:
    """Format a count in full. A sum of weights or a mean over runs keeps one or two decimals."""
    if abs(value - round(value)) < 1e-9 * abs(value) or value == 0:
        return f"{round(value):,}".replace("-", _MINUS)
    has_one_decimal = abs(value - round(value, 1)) < 1e-9
    return _format_rounded(value, 1 if abs(value) >= 10 or has_one_decimal else 2)


def format_one_decimal(value: float) -> str:
    """Format an expected count with one decimal, or more if it would round to 0."""
    return _format_rounded(value, 1)


def format_number(value: float) -> str:
    """Format a setting, such as a cost, with up to six significant digits."""
    return f"{value:,.6g}".replace("-", _MINUS)


def format_exact(value: float) -> str:
    """Format `value` without rounding, since a rounded threshold would change predictions."""
    return repr(float(value)).removesuffix(".0").replace("-", _MINUS)


def format_metric_value(value: float | None, metric: Metric | None = None) -> str:
    """Format a value of `metric` (by default, a proportion) without a unit, for a table."""
    if value is None or metric is None or metric.is_proportion:
        return format_proportion(value)
    maximum = 1 if metric.max_value == 1 else None
    return _format_rounded(value, 3 if abs(value) < 100 else 1, maximum)


def format_with_unit(value: float | None, metric: Metric) -> str:
    """Format a value of `metric` for a sentence, with the % sign if it is a proportion."""
    return format_percent(value) if metric.is_proportion else format_metric_value(value, metric)


def format_abs_difference(value: float, metric: Metric) -> str:
    """Format the magnitude of a difference in `metric` for a sentence: "2.5 points"."""
    text = format_metric_value(abs(value), metric).replace("<", "under ")
    return f"{text} points" if metric.is_proportion else text


def add_sign(text: str) -> str:
    """Prefix a formatted positive number with "+". One too small to display becomes "≈0"."""
    if "<" in text:
        return "≈0"
    is_positive = not text.startswith((_MINUS, UNDEFINED)) and text.strip("0.")
    return f"+{text}" if is_positive else text


def format_interval(estimate: Estimate, metric: Metric | None = None, separator: str = "–") -> str:
    """Format the interval of `estimate`, or return "" if it has none.

    " to " replaces `separator` unless both bounds start with a digit: a dash resembles a minus.
    """
    if estimate.low is None:
        return ""
    bounds = [format_metric_value(bound, metric) for bound in (estimate.low, estimate.high)]
    return (separator if all(bound[0].isdigit() for bound in bounds) else " to ").join(bounds)


def format_signed_interval(estimate: Estimate, metric: Metric | None = None) -> str:
    """Format the interval of a difference as "−1.2 to +3.4", or return "" if it has none."""
    if estimate.low is None:
        return ""
    bounds = estimate.low, estimate.high
    return " to ".join(add_sign(format_metric_value(bound, metric)) for bound in bounds)


def format_limit(value: float, metric: Metric | None = None) -> str:
    """Format a limit or a target on the display scale of `metric` (by default, in percent)."""
    return format_number(100 * value if metric is None or metric.is_proportion else value)


def format_p_value(value: float | None) -> str:
    """Format a p-value with three decimals, or five where three would round it to 0.05."""
    if value is None:
        return UNDEFINED
    return "<0.001" if value < 0.001 else f"{value:.{5 if abs(value - 0.05) < 5e-4 else 3}f}"


def _format_rounded(
    value: float, decimals: int, maximum: float | None = None, max_decimals: int = _MAX_DECIMALS
) -> str:
    """Format `value` with `decimals` decimals, or more if it would round to 0 or to `maximum`.

    Return a bound such as "<0.1" or ">99.9" if `max_decimals` are not enough.
    """
    size = abs(value)
    if size < _TOLERANCE:
        return f"{0:.{decimals}f}"
    misleading = (0, maximum) if maximum and maximum - size > _TOLERANCE * maximum else (0,)
    while round(size, decimals) in misleading and decimals < max_decimals:
        decimals += 1
    text, step = f"{size:,.{decimals}f}", 10.0**-decimals
    if round(size, decimals) in misleading:
        sign, bound = (">", maximum - step) if maximum and size > step else ("<", step)
        text = f"{sign}{bound:.{decimals}f}"
    return _MINUS + text if value < 0 else text
