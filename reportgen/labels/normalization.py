"""Normalize, classify and sort the text of labels, before they are mapped to classes."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

from reportgen.limits import MAX_LABEL_LENGTH

# What spreadsheets, R and pandas write for a missing value.
NA_MARKERS = frozenset({"na", "nan", "n/a", "#n/a", "<na>"})
NULL_MARKERS = NA_MARKERS | {"null", "none"}
SPREADSHEET_ERRORS = frozenset({"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"})

# Sentinel labels, which readers and encoders put in place of a value.
UNCALCULATED_FORMULA = "(formula never calculated)"
NOT_SINGLE_LABEL = "(several classes, or none)"
NO_PREDICTION = "(no answer)"
NO_LABEL = "(no label)"
INVALID_INDICATOR = "(neither 0 nor 1)"

ITEM_PREFIX = "\ufffa"  # precedes each item of a list that is encoded as one string
LABEL_DELIMITERS = "|;,"  # between the labels of one cell, most likely first
BOOLEAN_DIGITS = frozendict(true="1", false="0")
NUMBER_PATTERN = r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?"
FORMULA_PATTERN = r"^\s*[=+@-]"  # a spreadsheet would evaluate it, unless it is a number

_MAX_PUNCTUATED_LENGTH = MAX_LABEL_LENGTH + 20
_MAX_PUNCTUATION_DEPTH = 4
_DELIMITER = re.compile(f"[{ITEM_PREFIX}{LABEL_DELIMITERS}]")
_ASCII_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--")
_INVISIBLE_CHARACTERS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\ufeff\u200b"
_INTEGER = re.compile(r"([+\-−]?)(0|[1-9][0-9]{0,99})(\.|[.,]0+)?")
_SCIENTIFIC_NUMBER = re.compile(r"[+-]?[0-9]\.[0-9]+[eE][+-][0-9]{2}")  # as NumPy saves integers
_GROUPED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},000")
_NUMBER = re.compile(NUMBER_PATTERN)
_LIST_LITERAL = re.compile(
    r"""[\[({]\s*(['"]).*\1,?\s*[\])}]"""  # ['a'], ('a',) or {"a", "b"}
    r"|\[\s*+(-?[0-9.]+([,\s]+-?[0-9.]+)*)?\s*\]|\[[^,]*,.*\]",  # [], [0 1] or [a, b]
    re.DOTALL,
)
# Symbols such as + and #, and an unpaired * or ', are part of a label.
_PUNCTUATED = re.compile(
    r"""([*_`"']+)(.+)\1|\((.+)\)|\[(.+)\]|«(.+)»|「(.+)」|(.+?)[.,;:!?。、]+|([^(]+)\)""",
    re.DOTALL,
)
_INTERVAL = re.compile(r"\[\s*(-?[0-9]++\.?[0-9]*),\s*(-?[0-9]++\.?[0-9]*)\s*\]")


def trim_text(value: object) -> str:
    """Return `value` as NFC text stripped of invisible characters, or "" for None and NaN."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip(_INVISIBLE_CHARACTERS)).replace("\u00a0", " ")


def normalize_label(value: object) -> str:
    """Return `value` as trimmed text, with integers in canonical form: "1" for 1.0 and "+1"."""
    text = trim_text(value)
    if (match := _INTEGER.fullmatch(text)) and not _GROUPED_THOUSANDS.fullmatch(text):
        sign, digits, _ = match.groups()
        return digits if sign in ("", "+") or digits == "0" else f"-{digits}"
    if _SCIENTIFIC_NUMBER.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def casefold_label(value: object) -> str:
    """Return `value` normalized and case-folded, with "true" and "false" mapped to "1" and "0"."""
    folded = normalize_label(value).casefold()
    return BOOLEAN_DIGITS.get(folded, folded)


def make_label_key(value: object, names: Mapping[str, str]) -> str:
    """Return the `casefold_label` of `value`, or of its name if it is a code in `names`."""
    return casefold_label(names.get(normalize_label(value), value))


def fold_typography(label: str) -> str:
    """Return a key for `label` that ignores case, width, spacing, quote style and a final "."."""
    text = unicodedata.normalize("NFKC", label).translate(_ASCII_PUNCTUATION).casefold()
    return " ".join(text.split()).removesuffix(".")


def strip_punctuation(value: object) -> str:
    """Return a key for `value` that ignores case, width and surrounding punctuation."""
    text = fold_typography(trim_text(value))
    for _ in range(_MAX_PUNCTUATION_DEPTH):
        # The pattern is slow on long runs of punctuation, and such a long text is not a label.
        if len(text) > _MAX_PUNCTUATED_LENGTH or not (match := _PUNCTUATED.fullmatch(text)):
            break
        text = match[match.lastindex or 0].strip()
    return casefold_label(text)


def find_distinct_numeric_codes(columns: Iterable[Iterable[object]]) -> set[str]:
    """Return the integers that a column with fractions writes in several ways.

    Among codes such as 401.9, "250.0" and "250.00" are different classes and must not be merged.
    """
    codes = set()
    for values in columns:
        variant_counts = Counter(map(normalize_label, set(map(trim_text, values))))
        if any(map(is_fraction, variant_counts)):
            codes |= {label for label, count in variant_counts.items() if count > 1}
    return codes


def is_number(label: str) -> bool:
    """Return whether `label` is a decimal number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(label) is not None


def parse_number(label: str) -> float:
    """Return the value of a `label` that satisfies `is_number`."""
    return float(label.replace(",", "."))


def is_fraction(label: str) -> bool:
    """Return whether `label` is a number but not an integer."""
    return is_number(label) and not parse_number(label).is_integer()


def are_numeric(labels: Iterable[str]) -> bool:
    """Return whether `labels` has non-missing values and they are all numbers or booleans."""
    values = [label for label in map(casefold_label, labels) if label and label not in NULL_MARKERS]
    return bool(values) and all(map(is_number, values))


def is_list_literal(label: str) -> bool:
    """Return whether `label` looks like a printed list, tuple, set or array."""
    return _LIST_LITERAL.fullmatch(label) is not None


def are_disjoint_intervals(labels: Iterable[str]) -> bool:
    """Return whether `labels` are non-overlapping intervals, such as "[0, 5]" and "[5, 10]"."""
    matches = [_INTERVAL.fullmatch(label) for label in labels]
    intervals = sorted((float(match[1]), float(match[2])) for match in matches if match)
    edges = [edge for interval in intervals for edge in interval]
    is_ascending = edges == sorted(edges) and all(low < high for low, high in intervals)
    return all(matches) and is_ascending


def split_at_delimiters(text: str) -> list[str]:
    """Split `text` at ITEM_PREFIX and at all LABEL_DELIMITERS."""
    return _DELIMITER.split(text)


def split_joined_label(label: str) -> list[str]:
    """Return the stripped parts of `label`: "cat" and "dog" for "cat|dog". "1,5" is not split."""
    return [label] if is_number(label) else [part.strip() for part in split_at_delimiters(label)]


def make_natural_sort_key(label: str) -> tuple[object, ...]:
    """Return a key that sorts numbers before text, and digits by value: 2, 10, c2, c10."""
    if is_number(label):
        return (0, parse_number(label), label)
    parts = re.split(r"([0-9]+)", label.casefold())
    parts[1::2] = [digits.zfill(30) for digits in parts[1::2]]
    return (1, parts, label)
