"""Read the label metadata of --names, --map and --parents, from files or Python objects."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from reportgen.errors import InputError, quote_value
from reportgen.io.column_names import normalize_name
from reportgen.io.formats.file import InputFile
from reportgen.io.formats.text import TextFile, check_uncertain_encoding, parse_csv_lines
from reportgen.labels.normalization import is_number, make_natural_sort_key, normalize_label
from reportgen.options import Options

_NAMES_HEADERS = frozenset({"name", "names", "label", "labels", "class", "classes", "classname"})
_MAP_HEADERS = frozenset({"oldnew", "fromto", "labelinto"})


def read_class_names(options: Options) -> dict[str, str]:
    """Return the --names by code, in the codes' natural order. A repeated name gets its code."""
    if (source := options.names) is None:
        return {}
    if isinstance(source, Path):
        pairs = _read_names_file(source, options.encoding)
    else:
        pairs = _to_code_name_pairs(source)
    names = dict(sorted(pairs, key=lambda pair: make_natural_sort_key(pair[0])))
    if len(names) < len(pairs):
        duplicate_code = Counter(code for code, _ in pairs).most_common(1)[0][0]
        raise InputError(f"{source}: the code {quote_value(duplicate_code)} has two names.")
    counts = Counter(names.values())
    return {code: name if counts[name] == 1 else f"{name} ({code})" for code, name in names.items()}


def read_label_map(options: Options) -> dict[str, str]:
    """Return the new label for each old one in --map. Raise InputError for blanks or conflicts."""
    label_map: dict[str, str] = {}
    for entry in options.map:
        if isinstance(entry, Path):
            source, pairs = str(entry), _read_pairs(entry, options.encoding, "--map", "OLD,NEW")
        else:
            source, pairs = "--map", [(entry.name, entry.value)]
        for old, new in (map(normalize_label, pair) for pair in pairs):
            if not (old and new) or label_map.setdefault(old, new) != new:
                problem = "two new names" if new else "no new name"
                raise InputError(f"{source} gives {quote_value(old)} {problem}.")
    return label_map


def read_class_parents(options: Options) -> list[tuple[str, str]] | None:
    """Return the (class, parent) pairs of --parents, or None if the option is not set.

    A header row is returned too, which is harmless: it is a class that never occurs.
    """
    if (source := options.parents) is None:
        return None
    if isinstance(source, Path):
        source = _read_pairs(source, options.encoding, "--parents", "CLASS,PARENT")
    elif hasattr(source, "items"):
        source = source.items()
    usage = "--parents must be a file, or a mapping from class to parent."
    if not isinstance(source, Iterable):
        raise InputError(usage)
    pairs: list[tuple[str, str]] = []
    for entry in source:
        if not isinstance(entry, list | tuple) or len(entry) != 2:
            raise InputError(usage)
        key, value = entry
        if isinstance(value, list | tuple | set):  # a parent with its classes
            pairs += [(normalize_label(label), normalize_label(key)) for label in value]
        else:
            pairs.append((normalize_label(key), normalize_label(value)))
    return [(label, parent) for label, parent in pairs if parent]


def _read_pairs(
    path: Path, encoding: str | None, option: str, line_format: str
) -> Sequence[Sequence[object]]:
    """Return the items of a JSON object, or the two fields of each line, in the file at `path`."""
    text = _read_text(path, encoding)
    if text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text).items())
    lines = [line for line in text.splitlines() if line.strip(" \t,;")]
    for delimiter in "\t,;=":
        rows = list(parse_csv_lines(lines, delimiter=delimiter, skipinitialspace=True))
        if rows and all(len(row) == 2 for row in rows):
            return rows[1:] if normalize_name(" ".join(rows[0])) in _MAP_HEADERS else rows
    raise InputError(f"{option} {path} must contain a JSON object, or {line_format} on each line.")


def _read_text(path: Path, encoding: str | None) -> str:
    text_file = TextFile(InputFile.from_path(path), encoding)
    text = text_file.read()
    if not text_file.is_encoding_confident:
        check_uncertain_encoding(str(path), text_file.encoding, text.splitlines())
    return text


def _read_names_file(path: Path, encoding: str | None) -> list[tuple[str, str]]:
    """Return (code, name) pairs from JSON, from lines with both, or from one name per line."""
    text = _read_text(path, encoding)
    if path.suffix.lower() == ".json":
        try:
            return _to_code_name_pairs(json.loads(text))
        except ValueError, RecursionError:
            raise InputError(f"{path} is not a JSON list of names, or of names by code.") from None
    lines = text.rstrip().split("\n")
    pairs = _parse_code_name_lines([line.strip() for line in lines if line.strip()])
    if pairs is None:
        has_header = normalize_name(lines[0]) in _NAMES_HEADERS
        pairs = _to_code_name_pairs(lines[1:] if has_header else lines)
    if not any(name for _, name in pairs):
        raise InputError(f"{path} contains no names.")
    if unnamed_codes := [code for code, name in pairs if not name]:
        raise InputError(
            f"{path}: the name of code {unnamed_codes[0]} is blank, so the names after it may be "
            "misaligned. List one name per line, starting with code 0."
        )
    return pairs


def _parse_code_name_lines(lines: Sequence[str]) -> list[tuple[str, str]] | None:
    """Return each line's (code, name), or None without codes. A header becomes an unused code."""
    if all("\t" in line for line in lines):
        rows = [line.split("\t") for line in lines]
    elif delimiter := next((d for d in "\t,;" if _has_leading_codes(lines[1:], d)), None):
        rows = list(parse_csv_lines(lines, delimiter=delimiter))
    else:
        return None
    return [(normalize_label(row[0]), normalize_label(row[1])) for row in rows if len(row) > 1]


def _has_leading_codes(lines: Sequence[str], delimiter: str) -> bool:
    return bool(lines) and all(re.match(rf'"?-?\d+"?{delimiter}', line) for line in lines)


def _to_code_name_pairs(names: object) -> list[tuple[str, str]]:
    """Return (code, name) pairs from a list of names, or from a mapping in either direction."""
    if not isinstance(names, Iterable) or isinstance(names, str):
        raise InputError("--names must be a file, a list of names, or a mapping from code to name.")
    if isinstance(names, Mapping) and isinstance(names.get("id2label"), Mapping):
        return _to_code_name_pairs(names["id2label"])  # a Hugging Face model's config.json
    items = names.items() if isinstance(names, Mapping) else enumerate(names)
    pairs = [(normalize_label(key), normalize_label(value)) for key, value in items]
    is_name_to_code = all(value.isdecimal() and not is_number(key) for key, value in pairs)
    return [(value, key) for key, value in pairs] if is_name_to_code else pairs  # as in label2id
