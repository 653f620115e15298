"""Interpret nested cells: follow paths into them, and infer how they store a label or scores.

A path is a column name followed by steps, as in `response.choices[0].text` or `resps[*][0]`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from reportgen.labels.classes import infer_array_classes
from reportgen.labels.normalization import BOOLEAN_DIGITS, NOT_SINGLE_LABEL, is_number

type PathSteps = tuple[str | int | slice, ...]  # record keys, list indices and WILDCARD

WILDCARD = slice(None)  # the step `[*]`
MAX_SPARSE_VECTOR_SIZE = 1_000  # larger sparse vectors are features, not scores
_MAX_PATH_DEPTH = 8
_MIN_TOP_K_ROWS = 20  # fewer distinct rows may all be in descending order by chance
_STEP_PATTERN = re.compile(r"""\.([^.\[\]]+)|\[(-?\d{1,9}|\*)\]|\[(["'])(.*?)\3\]""")
# The supported layouts of score lists: (path to the scores, path to their classes).
_SCORE_LAYOUTS: tuple[tuple[PathSteps, PathSteps | None], ...] = (
    ((), None),
    (("values",), None),
    (("scores",), ("labels",)),
    *(((WILDCARD, key), (WILDCARD, "label")) for key in ("score", "probability", "confidence")),
)


class LabelCellFormat(NamedTuple):
    """How the nested cells of a column store labels."""

    extract: Callable[[pl.Expr, Any], pl.Expr]  # (column, dtype) -> labels as a scalar column
    labels: tuple[str, ...] = ()  # set if a cell has one 0/1 indicator per label


class ScoreCellFormat(NamedTuple):
    """How the nested cells of a column store one score per class."""

    classes: tuple[str, ...]
    score_path: PathSteps | None  # None for a mapping from class to score
    label_path: PathSteps | None = None  # None if the position of a score gives its class
    is_partial: bool = False  # only the top-k classes have scores
    is_ragged: bool = False  # log-likelihoods of a number of choices that varies by row
    is_sparse: bool = False  # Spark vectors, some of which omit their zeros

    def extract_scores(self, column: pl.Expr, dtype: Any) -> pl.Expr:
        """Return lists of scores in the order of `classes`, or null for a row of other classes."""
        if self.score_path is None:
            by_class = (build_path_expression(column, dtype, (label,)) for label in self.classes)
            return pl.concat_list(score.cast(pl.Float64, strict=False) for score in by_class)
        if self.score_path:
            scores = build_path_expression(column, dtype, self.score_path)
        else:
            scores = to_list_expression(column, dtype)
        scores = scores.cast(pl.List(pl.Float64), strict=False)
        if self.is_sparse:
            indices = build_path_expression(column, dtype, ("indices",)).cast(pl.List(pl.Int64))
            masks = (indices.list.eval(pl.element() == i) for i in range(len(self.classes)))
            dense = pl.concat_list((scores * m.cast(pl.List(pl.Float64))).list.sum() for m in masks)
            scores = pl.when(indices.is_not_null()).then(dense).otherwise(scores)
        is_complete = scores.list.len() == len(self.classes)
        if self.label_path is None:
            return scores if self.is_ragged else pl.when(is_complete).then(scores)
        labels = build_path_expression(column, dtype, self.label_path).cast(pl.List(pl.String))
        is_valid = (labels.list.sort() == pl.lit(list(self.classes))) & is_complete
        order = pl.when(is_valid).then(labels.list.eval(pl.element().arg_sort()))
        return scores.list.gather(order, null_on_oob=True)


def parse_path_steps(text: str) -> PathSteps | None:
    """Parse the part of a path after the column name. Return None if `text` is invalid."""
    steps: list[str | int | slice] = []
    while text:
        if not (match := _STEP_PATTERN.match(text)):
            return None
        key, index, _, quoted_key = match.groups()
        steps.append(key or quoted_key or (WILDCARD if index == "*" else int(index or 0)))
        text = text[match.end() :]
    return tuple(steps)


def format_path_steps(steps: PathSteps) -> str:
    """Return `steps` in the syntax that `parse_path_steps` reads."""

    def format_step(step: str | int | slice) -> str:
        if isinstance(step, str):
            return f'["{step}"]' if re.search(r"[.\[\]]", step) else f".{step}"
        return "[*]" if isinstance(step, slice) else f"[{step}]"

    return "".join(map(format_step, steps))


def follow_path(value: Any, steps: PathSteps) -> Any:
    """Return the item at `steps` in the Python lists and dicts of `value`, or None if absent."""
    for depth, step in enumerate(steps):
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        elif not isinstance(value, list):
            return None
        elif isinstance(step, slice):
            matches = [follow_path(item, steps[depth + 1 :]) for item in value]
            return matches if any(match is not None for match in matches) else None
        else:
            value = value[step] if -len(value) <= step < len(value) else None
    return value


def build_path_expression(value: pl.Expr, dtype: Any, steps: PathSteps) -> pl.Expr:
    """Return the Polars equivalent of `follow_path`. `steps` must exist in `dtype`."""
    for depth, step in enumerate(steps):
        if isinstance(step, str):
            # Select by index, since `struct.field` reads some names as patterns.
            value, dtype = value.struct[[*dtype.to_schema()].index(step)], dtype.to_schema()[step]
            continue
        value, dtype = to_list_expression(value, dtype), dtype.inner
        if isinstance(step, slice):
            return value.list.eval(build_path_expression(pl.element(), dtype, steps[depth + 1 :]))
        value = value.list.get(step, null_on_oob=True)
    return value


def iter_paths(value: Any, steps: PathSteps = ()) -> Iterator[PathSteps]:
    """Yield `steps` and each path into `value`, down to `_MAX_PATH_DEPTH`.

    Only a list's first item is inspected. A path has at most one `[*]`, for a list of several lists
    or records.
    """
    yield steps
    if len(steps) >= _MAX_PATH_DEPTH:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from iter_paths(item, (*steps, key))
    elif isinstance(value, list) and value:
        yield from iter_paths(value[0], (*steps, 0))
        if len(value) > 1 and WILDCARD not in steps and isinstance(value[0], list | dict):
            yield from iter_paths(value[0], (*steps, WILDCARD))


def infer_minimal_dtype(
    values: Sequence[Any], paths: Iterable[PathSteps], allows_float: bool = False
) -> pl.DataType:
    """Return the smallest dtype for `values` that contains all `paths`, to minimize parsing.

    Scalars stay text, as in a CSV file, since a later row may hold anything. With `allows_float`,
    which is set inside a list or record that is selected in full, floats become Float64.
    """
    paths = list(paths)
    is_selected = () in paths
    records = [value for value in values if isinstance(value, dict)]
    if keys := dict.fromkeys(key for record in records for key in record):
        fields = {}
        for key in keys:
            subpaths = [path[1:] for path in paths if path[:1] == (key,) or not path]
            if subpaths:
                items = [record.get(key) for record in records]
                fields[key] = infer_minimal_dtype(items, subpaths, is_selected)
        return pl.Struct(fields)
    if lists := [value for value in values if isinstance(value, list)]:
        items = [item for row in lists for item in row]
        return pl.List(infer_minimal_dtype(items, (path[1:] for path in paths), is_selected))
    types = set(map(type, values)) - {type(None)}
    is_float = allows_float and float in types and types <= {int, float}
    return pl.Float64() if is_float else pl.String()


def infer_label_format(values: Sequence[Any], declared: Sequence[str]) -> LabelCellFormat | None:
    """Return how the sampled `values` store one label each, or None if they do not.

    A cell may be a list of one item, a record with a `label`, or a one-hot list, whose classes
    may be `declared`.
    """
    values = [value for value in values if value is not None]
    if values and all(isinstance(value, dict) and "label" in value for value in values):
        return LabelCellFormat(lambda c, dtype: build_path_expression(c, dtype, ("label",)))
    if not values or not all(isinstance(value, list) for value in values):
        return None
    if max(map(len, values)) == 1:
        items = [value[0] for value in values if value]
        item_format = infer_label_format(items, declared)
        if item_format or not any(isinstance(item, list | dict) for item in items):
            return LabelCellFormat(partial(_extract_single_item, item_format))
    if len(set(map(len, values))) == 1 and all(map(_is_one_hot, values)):
        classes = infer_array_classes(len(values[0]), declared)
        return LabelCellFormat(partial(_extract_one_hot_label, classes))
    return None


def infer_score_format(values: Sequence[Any], declared: Sequence[str]) -> ScoreCellFormat | None:
    """Return how the sampled `values` store one score per class, or None if they do not.

    A cell may be a list (whose classes may be `declared`), a mapping, a list of `{label, score}`,
    a record of `labels` and `scores`, or a Spark vector.
    """
    if not (values := [value for value in values if value is not None]):
        return None
    vectors = [v for v in values if isinstance(v, dict) and v.get("indices") is not None]
    size = vectors[0].get("size") if vectors else None
    if isinstance(size, int) and size <= MAX_SPARSE_VECTOR_SIZE:
        classes = tuple(infer_array_classes(size, declared))
        return ScoreCellFormat(classes, ("values",), is_sparse=True)
    for score_path, label_path in _SCORE_LAYOUTS:
        rows = [follow_path(value, score_path) for value in values]
        if not (all(isinstance(row, list) for row in rows) and _are_scores(rows)):
            continue
        if label_path is None:
            return _infer_positional_format(rows, score_path, declared)
        label_rows = [follow_path(value, label_path) for value in values]
        if all(isinstance(row, list) for row in label_rows):
            classes = tuple(sorted({str(label) for row in label_rows for label in row}))
            is_partial = min(map(len, rows)) < len(classes)
            return ScoreCellFormat(classes, score_path, label_path, is_partial)
    if all(isinstance(value, dict) for value in values):
        rows = [[score for score in value.values() if score is not None] for value in values]
        classes = tuple(dict.fromkeys(key for value in values for key in value))
        if _are_scores(rows):
            return ScoreCellFormat(classes, None, is_partial=max(map(len, rows)) < len(classes))
    return None


def decode_one_hot(numbers: pl.Expr, classes: Sequence[str]) -> pl.Expr:
    """Return the class of each one-hot list: NOT_SINGLE_LABEL if invalid, and null if all null."""
    is_one_hot = (numbers.list.eval(pl.element() != 0).list.sum() == 1) & (numbers.list.sum() == 1)
    label = numbers.list.arg_max().replace_strict(range(len(classes)), classes, default=None)
    is_valid = is_one_hot & (numbers.list.len() == len(classes))
    has_numbers = numbers.list.max().is_not_null()
    return pl.when(is_valid).then(label).when(has_numbers).then(pl.lit(NOT_SINGLE_LABEL))


def to_list_expression(column: pl.Expr, dtype: Any) -> pl.Expr:
    """Return `column` as a List, whether its `dtype` is List or Array."""
    return column.arr.to_list() if dtype == pl.Array else column


def _is_one_hot(items: list[Any]) -> bool:
    return len(items) > 1 and items.count(1) == 1 and items.count(0) == len(items) - 1


def _extract_one_hot_label(classes: Sequence[str], column: pl.Expr, dtype: Any) -> pl.Expr:
    number = pl.element().cast(pl.String).replace(BOOLEAN_DIGITS).cast(pl.Float64, strict=False)
    return decode_one_hot(to_list_expression(column, dtype).list.eval(number), classes)


def _extract_single_item(
    item_format: LabelCellFormat | None, column: pl.Expr, dtype: Any
) -> pl.Expr:
    """Return the label of the only item of each list, or NOT_SINGLE_LABEL for a longer list."""
    items = to_list_expression(column, dtype)
    first = items.list.first()
    label = (item_format.extract(first, dtype.inner) if item_format else first).cast(pl.String)
    return pl.when(items.list.len() > 1).then(pl.lit(NOT_SINGLE_LABEL)).otherwise(label)


def _infer_positional_format(
    rows: list[list[Any]], path: PathSteps, declared: Sequence[str]
) -> ScoreCellFormat:
    """Return the format of score lists without labels. Descending lists are top-k scores."""
    numbers = [[float(item) for item in row if not _is_missing_score(item)] for row in rows]
    width = max(map(len, rows))
    is_descending = all(row == sorted(row, reverse=True) for row in numbers)
    is_top_k = is_descending and width > 2 and len(set(map(tuple, numbers))) >= _MIN_TOP_K_ROWS
    is_ragged = min(map(len, rows)) < width and max(map(max, filter(None, numbers))) <= 0
    classes = tuple(infer_array_classes(width, declared))
    return ScoreCellFormat(classes, path, is_partial=is_top_k, is_ragged=is_ragged)


def _is_missing_score(item: object) -> bool:
    """Return whether `item` is null, or non-numeric text such as "n/a"."""
    if not isinstance(item, str):
        return item is None
    return not (is_number(item.strip()) or item.lower().lstrip("+-").startswith("inf"))


def _are_scores(rows: list[list[Any]]) -> bool:
    """Return whether `rows` mostly hold numbers, some of them floats. Integers are class codes."""
    all_items = [item for row in rows for item in row if item is not None]
    items = [item for item in all_items if not _is_missing_score(item)]
    if 2 * len(items) <= len(all_items):
        return False
    try:
        numbers = [float(item) for item in items if not isinstance(item, bool)]
    except TypeError, ValueError, OverflowError:
        return False
    has_floats = any(isinstance(item, float) for item in items) or any(n % 1 for n in numbers)
    return len(numbers) == len(items) and max(map(len, rows)) > 1 and has_floats
