"""`InputError`, and helpers that format values for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_QUOTED_LENGTH = 60


class InputError(ValueError):
    """The input or the options are invalid. The message names the cause and how to fix it."""


def quote_value(value: object) -> str:
    """Return `str(value)` in quotes, truncated and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "…")


def format_list(values: Iterable[object], max_count: int = 8) -> str:
    """Return the first `max_count` of `values`, quoted, followed by the number of omitted ones."""
    items = list(values)
    text = ", ".join(quote_value(item) for item in items[:max_count])
    return text if len(items) <= max_count else f"{text} and {len(items) - max_count:,} more"


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match for `name`, or else lists `choices`."""
    choices = list(dict.fromkeys(choices))
    choice_by_casefolded = {choice.casefold(): choice for choice in choices}
    if matches := get_close_matches(name.casefold(), choice_by_casefolded, n=1):
        return f"Did you mean {quote_value(choice_by_casefolded[matches[0]])}?"
    return f"Choose from {format_list(choices, max_count=24)}."


def check_choice(description: str, name: str, choices: Iterable[str]) -> None:
    """Raise InputError unless `name` is in `choices`. `description` is a noun, such as "model"."""
    choices = list(choices)
    if name not in choices:
        suggestion = format_suggestion(name, choices)
        raise InputError(f"There is no {description} {quote_value(name)}. {suggestion}")
