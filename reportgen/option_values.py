"""Parsers for option values, which are either text or Python objects.

Every parser raises ValueError with a description of the expected value.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from reportgen.limits import MAX_INTEGER_OPTION

# An equals sign that is not a part of `<=`, `>=` or `==`, which labels such as `<=50K` contain.
_ASSIGNMENT = re.compile(r"(?<![<>=])=")


@dataclass(frozen=True)
class NamedValue[T]:
    """A parsed `VALUE` or `NAME=VALUE`. The name is a model, or for --map the old label."""

    name: str | None
    value: T


@dataclass(frozen=True)
class GateRule:
    """A bound on a metric (--require), or on its drop from the reference (--max-drop)."""

    metric: str
    operator: str  # ">=" or "<=" for --require, and "=" for --max-drop
    bound: float

    @property
    def is_max_drop(self) -> bool:
        return self.operator == "="

    def __str__(self) -> str:
        return f"{self.metric}{self.operator}{self.bound:.12g}"


def parse_text(value: object) -> str:
    """Return a string, a number or a numpy scalar as a string."""
    if not isinstance(value, str | Real) and not hasattr(value, "item"):
        raise ValueError("expected text")
    return str(value)


def parse_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("expected a path")
    if "\0" in os.fspath(value):
        raise ValueError("a path cannot contain a NUL character")
    return Path(value)


def parse_path_or_data(value: object) -> object:
    """Return a string or path-like `value` as a Path, and in-memory data unchanged."""
    return parse_path(value) if isinstance(value, str | os.PathLike | Real) else value


def parse_flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false")
    return value


def parse_finite_number(value: object) -> float:
    try:
        parsed = float(parse_text(value))
    except ValueError:
        raise ValueError("expected a number such as 0.25") from None
    if not math.isfinite(parsed):
        raise ValueError("expected a finite number")
    return parsed


def parse_cost(value: object) -> float:
    """Return `value` as a finite number that is at least 0."""
    if (parsed := parse_finite_number(value)) < 0:
        raise ValueError("a cost cannot be negative")
    return parsed


def parse_proportion(value: object) -> float:
    """Return `value` as a number strictly between 0 and 1."""
    if not 0 < (parsed := parse_finite_number(value)) < 1:
        raise ValueError("expected a fraction between 0 and 1, such as 0.02 for 2%")
    return parsed


def parse_nonnegative_integer(value: object) -> int:
    if not parse_text(value).isdecimal():
        raise ValueError("expected a non-negative integer")
    if (parsed := int(parse_text(value))) > MAX_INTEGER_OPTION:
        raise ValueError(f"expected at most {MAX_INTEGER_OPTION:,}")
    return parsed


def make_choice_parser(*choices: str) -> Callable[[object], str]:
    """Return a parser that lowercases its value and accepts only `choices`."""

    def parse(value: object) -> str:
        if (choice := parse_text(value).lower()) not in choices:
            raise ValueError(f"expected {' or '.join(choices)}")
        return choice

    return parse


def make_tuple_parser[T](parse: Callable[[object], T]) -> Callable[[object], tuple[T, ...]]:
    """Return a parser that applies `parse` to a single value, or to every item of an iterable."""

    def parse_all(value: object) -> tuple[T, ...]:
        if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
            return tuple(parse(item) for item in value)
        return (parse(value),)

    return parse_all


def make_named_value_parser[T](
    parse: Callable[[object], T],
) -> Callable[[object], tuple[NamedValue[T], ...]]:
    """Return a parser for `[NAME=]VALUE` items or a mapping, which applies `parse` to values."""

    def parse_one(value: object) -> NamedValue[T]:
        name, equals, rest = parse_text(value).partition("=")
        return NamedValue(name, parse(rest)) if name and equals else NamedValue(None, parse(value))

    def parse_all(value: object) -> tuple[NamedValue[T], ...]:
        if isinstance(value, Mapping):
            return tuple(NamedValue(str(name), parse(item)) for name, item in value.items())
        return make_tuple_parser(parse_one)(value)

    return parse_all


parse_texts = make_tuple_parser(parse_text)
parse_named_texts = make_named_value_parser(parse_text)


def parse_renames(value: object) -> tuple[NamedValue[str] | Path, ...]:
    """Parse --map: a mapping, or any number of `OLD=NEW` strings and file paths."""
    if isinstance(value, Mapping):
        return parse_named_texts(value)
    return make_tuple_parser(_parse_rename)(value)


def _parse_rename(value: object) -> NamedValue[str] | Path:
    if isinstance(value, os.PathLike):
        return parse_path(value)
    text = parse_text(value)
    if "=" not in text or os.path.isfile(text):  # noqa: PTH113
        return parse_path(value)
    parts = text.split("=") if text.count("=") == 1 else _ASSIGNMENT.split(text)
    if len(parts) > 2:
        raise ValueError("several equals signs could separate OLD from NEW, so give a file")
    if len(parts) < 2 or not all(map(str.strip, parts)):
        raise ValueError("expected OLD=NEW, or a file")
    return NamedValue(*parts)


def parse_conditions(value: object) -> tuple[str, ...]:
    """Parse --where: `COLUMN=VALUE` and `COLUMN!=VALUE` strings, or a mapping to values."""
    if isinstance(value, Mapping):
        value = [f"{name}={item}" for name, items in value.items() for item in parse_texts(items)]
    conditions = parse_texts(value)
    if not all("=" in condition[1:] for condition in conditions):
        raise ValueError("expected COLUMN=VALUE or COLUMN!=VALUE")
    return conditions


def iter_condition_splits(condition: str) -> Iterator[tuple[str, bool, str]]:
    """Yield `(column_name, is_negated, value)` for every `=` or `!=` in `condition`."""
    for operator in re.finditer("!?=", condition):
        if name := condition[: operator.start()].strip():
            yield name, operator[0] == "!=", condition[operator.end() :]


def parse_require_rule(value: object) -> GateRule:
    """Parse one --require rule: `METRIC>=X` or `METRIC<=X`."""
    if not (match := re.fullmatch(r"(.+)(>=|<=)(.+)", str(value))):
        raise ValueError("expected METRIC>=X or METRIC<=X in quotes, such as 'recall>=0.8'")
    return GateRule(match[1].strip(), match[2], parse_finite_number(match[3]))


def parse_max_drop_rule(value: object) -> GateRule:
    """Parse one --max-drop rule: `METRIC=X`."""
    metric, _, bound = parse_text(value).rpartition("=")
    if not metric or parse_finite_number(bound) < 0:
        raise ValueError("expected METRIC=X with X at least 0, such as macro_f1=0.01")
    return GateRule(metric.strip(), "=", parse_finite_number(bound))


def parse_max_drop_rules(value: object) -> tuple[GateRule, ...]:
    """Parse --max-drop: any number of `METRIC=X` strings, or a mapping from metric to bound."""
    if isinstance(value, Mapping):
        value = [f"{metric}={bound}" for metric, bound in value.items()]
    return make_tuple_parser(parse_max_drop_rule)(value)
