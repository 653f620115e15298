"""Flatten the nested columns of a table that the options or the column names select."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import polars as pl

from reportgen.errors import format_list, quote_value
from reportgen.io import column_names
from reportgen.io.nested import cells
from reportgen.io.nested.cells import LabelCellFormat, PathSteps, ScoreCellFormat
from reportgen.io.nested.decoding import decode_text_columns, sample_nested_values
from reportgen.io.nested.lists import infer_list_format
from reportgen.io.table import Table
from reportgen.labels.classes import infer_array_classes
from reportgen.labels.normalization import BOOLEAN_DIGITS
from reportgen.options import Options

type _CellFormat = LabelCellFormat | ScoreCellFormat | None

ONE_HOT_TRUTH_COLUMN = "y_true"
_MIN_ONE_HOT_PROPORTION = 0.99


@dataclass(frozen=True)
class FlatteningRequest:
    """The columns, or paths into columns, that the options name, grouped by role."""

    label_columns: Collection[str] = ()  # these may hold scores instead
    score_columns: Collection[str] = ()
    other_columns: Collection[str] = ()
    declared_classes: Sequence[str] = ()  # the classes of an array's columns
    task: str | None = None
    truth_column: str | None = None

    @classmethod
    def from_options(cls, options: Options) -> FlatteningRequest:
        predictions = [argument.value for argument in options.pred + options.score]
        other_columns = [*options.named_columns, *options.filter_columns, *options.show]
        return cls(
            label_columns=[*predictions, *filter(None, [options.truth])],
            score_columns=[argument.value for argument in options.proba],
            other_columns=[*other_columns, *filter(None, [options.images])],
            declared_classes=options.array_labels,
            task=options.task,
            truth_column=options.truth,
        )

    @property
    def expects_lists(self) -> bool:
        return self.task in ("multilabel", "dense")

    @property
    def columns(self) -> list[str]:
        return [*self.label_columns, *self.score_columns, *self.other_columns]


def flatten_nested_columns(table: Table, request: FlatteningRequest, lenient: bool) -> Table:
    """Return `table` with scalar columns for the paths in `request` and for nested predictions.

    A cell that stores a label is replaced by it, and one that stores scores gets one column per
    class. Unmatched paths go to `unresolved_paths`. For `lenient`, see `decode_text_columns`.
    """
    table = _pair_labels_with_scores(table)
    paths = {name: path for name in request.columns if (path := _split_path(table, name))}
    explicit_names = {
        name if name in paths else table.find_column(name)
        for name in (*request.label_columns, *request.score_columns)
    }
    explicit_roots = explicit_names | {root for root, _ in paths.values()}
    for column in table.visible_columns:
        if column in explicit_names or request.expects_lists or _may_hold_labels(table, column):
            paths[column] = column, ()
    samples = {
        root: sample_nested_values(table, root, is_explicit=root in explicit_roots)
        for root, _ in paths.values()
    }

    formats: dict[str, _CellFormat] = {}
    steps_by_root: dict[str, list[PathSteps]] = defaultdict(list)
    for name, (root, steps) in paths.items():
        values = [cells.follow_path(value, steps) for value in samples[root]]
        if steps and all(value is None for value in values):
            table = _mark_unresolved(table, name, _explain_missing_path(root, steps, samples[root]))
            continue
        cell_format = None
        if name in explicit_names or not steps:
            cell_format = _infer_cell_format(name, values, request, name in explicit_names)
        if cell_format or steps:
            formats[name] = cell_format
            steps_by_root[root].append(steps)
    if not formats:
        return table
    if not table.is_local:
        return _flatten_remote_table(table, formats, request)

    for root in steps_by_root.keys() & set(map(table.find_column, request.other_columns)):
        steps_by_root[root].append(())
    dtypes = {
        root: cells.infer_minimal_dtype(samples[root], steps)
        for root, steps in steps_by_root.items()
    }
    table = decode_text_columns(table, dtypes, lenient)
    for name, cell_format in formats.items():
        table = _flatten_column(table, name, *paths[name], cell_format)
    return table


def decode_one_hot_truth(table: Table, options: Options) -> Table:
    """Return `table` with ONE_HOT_TRUTH_COLUMN added if its candidate columns are one-hot."""
    columns = table.list_candidate_columns(options.named_columns)
    if (
        len(columns) < 2
        or options.truth
        or FlatteningRequest.from_options(options).expects_lists
        or any(map(column_names.is_target_name, columns))
        or any(table.get_sample(column).dtype.is_nested() for column in columns)
        or not table.is_local
    ):
        return table
    texts = (pl.col(table.get_key(column)).cast(pl.String, strict=False) for column in columns)
    digits = (text.str.to_lowercase().replace(BOOLEAN_DIGITS) for text in texts)
    numbers = pl.concat_list(digit.cast(pl.Float64, strict=False) for digit in digits)
    is_numbered = not table.has_header or columns == infer_array_classes(len(columns))
    classes = resolve_array_classes(len(columns), options) if is_numbered else columns
    label = cells.decode_one_hot(numbers, classes)
    valid_proportion = table.sample.select(label.is_in(classes).fill_null(False).mean()).item()
    if valid_proportion > _MIN_ONE_HOT_PROPORTION:
        return table.with_columns({ONE_HOT_TRUTH_COLUMN: label}, sources=columns)
    return table


def add_score_columns(table: Table, name: str, scores_by_class: Mapping[str, Any]) -> Table:
    """Return `table` with one hidden score column per class, all selected by the column `name`."""
    classes = {f"{name}: {label}": label for label in scores_by_class}
    values = {column: scores_by_class[label] for column, label in classes.items()}
    table = table.with_columns(values, sources=[name], is_hidden=True)
    return replace(table, score_columns={**table.score_columns, name: classes})


def resolve_array_classes(column_count: int, options: Options) -> list[str]:
    """Return the class of each column of an array: those that `options` declare, or 0, 1, 2…"""
    return infer_array_classes(column_count, options.array_labels)


def _pair_labels_with_scores(table: Table) -> Table:
    """Merge the parallel `labels` and `scores` lists of a zero-shot pipeline into one struct."""
    if not ({"labels", "scores"} <= set(table.columns) and table.is_local):
        return table
    samples = {column: sample_nested_values(table, column) for column in ("labels", "scores")}
    pairs = list(zip(*samples.values(), strict=False))
    are_parallel = bool(pairs) and all(
        isinstance(labels, list) and isinstance(scores, list) and len(labels) == len(scores)
        for labels, scores in pairs
    )
    if not (are_parallel and all(isinstance(label, str) for row, _ in pairs for label in row)):
        return table
    dtypes = {column: cells.infer_minimal_dtype(rows, [()]) for column, rows in samples.items()}
    table = decode_text_columns(table, dtypes, lenient=False)
    struct = pl.struct(pl.col(table.get_key(column)).alias(column) for column in samples)
    return table.with_columns({"scores": struct}, sources=["labels"])


def _split_path(table: Table, name: str) -> tuple[str, PathSteps] | None:
    """Split `name` into the longest nested column that it starts with, and the path after it.

    Return None if there is none, or if `name` is a column. In a table with one column, `name` may
    omit that column.
    """
    if name in table.columns:
        return None
    ends = [index for index, character in enumerate(name) if index and character in ".["]
    splits = [(table.find_column(name[:end]), name[end:]) for end in reversed(ends)]
    if len(table.visible_columns) == 1:
        splits.append((table.visible_columns[0], name if name.startswith("[") else f".{name}"))
    for root, suffix in splits:
        steps = cells.parse_path_steps(suffix)
        if root and steps and sample_nested_values(table, root, is_explicit=True):
            return root, steps
    return None


def _may_hold_labels(table: Table, column: str) -> bool:
    """Return whether `column` may hold labels or scores, by its name or by elimination."""
    if column_names.is_conventional_name(column) or column_names.is_score_name(column):
        return True
    others = (c for c in table.visible_columns if c != column and not table.is_auxiliary(c))
    return all(map(column_names.is_conventional_name, others))


def _infer_cell_format(
    name: str, values: list[Any], request: FlatteningRequest, is_explicit: bool
) -> _CellFormat:
    """Return how the sampled `values` of the column or path `name` store labels or scores."""
    classes = request.declared_classes
    if name in request.score_columns and (scores := cells.infer_score_format(values, classes)):
        return scores
    is_truth = name == request.truth_column or column_names.is_target_name(name)
    is_truth |= column_names.is_label_name(name) and not is_explicit
    if request.expects_lists:
        if lists := infer_list_format(values, classes, are_sets=request.task == "multilabel"):
            return lists
    elif is_truth and [] in values and request.task is None:
        return None  # a row with no labels suggests a multilabel task
    if labels := cells.infer_label_format(values, classes):
        return labels
    return None if is_truth else cells.infer_score_format(values, classes)


def _flatten_column(
    table: Table, name: str, root: str, steps: PathSteps, cell_format: _CellFormat
) -> Table:
    """Return `table` with the column `name` read from `steps` into `root`, then flattened."""
    if steps:
        value = cells.build_path_expression(*_get_typed_column(table, root), steps)
        table = table.with_columns({name: value}, sources=[root])
    if isinstance(cell_format, ScoreCellFormat):
        return _flatten_scores(table, name, cell_format)
    if cell_format:
        table = table.with_columns({name: cell_format.extract(*_get_typed_column(table, name))})
        if cell_format.labels:
            return replace(table, label_columns={**table.label_columns, name: cell_format.labels})
    return table


def _flatten_scores(table: Table, name: str, cell_format: ScoreCellFormat) -> Table:
    """Return `table` with one score column per class, or with `name` unresolved if it is top-k."""
    if cell_format.is_partial:
        return _mark_unresolved(table, name, _explain_top_k_scores(name, cell_format.label_path))
    classes: Sequence[str] = cell_format.classes
    scores = cell_format.extract_scores(*_get_typed_column(table, name))
    if cell_format.is_ragged:
        max_length = table.to_polars("scores").select(scores.list.len().max())
        if (class_count := max_length.collect(engine="streaming").item()) != len(classes):
            classes = infer_array_classes(class_count)
    table = table.with_columns({f"{name}[*]": scores}, sources=[name], is_hidden=True)
    scores = pl.col(table.get_key(f"{name}[*]"))
    scores_by_class = {}
    for index, label in enumerate(classes):
        score = scores.list.get(index, null_on_oob=True)
        if cell_format.is_ragged:
            score = pl.when(scores.list.len() <= index).then(float("-inf")).otherwise(score)
        scores_by_class[label] = score
    return add_score_columns(table, name, scores_by_class)


def _flatten_remote_table(
    table: Table, formats: Mapping[str, _CellFormat], request: FlatteningRequest
) -> Table:
    """Flatten the score lists of a Spark or DuckDB table. Raise for paths and label lists."""
    if request.expects_lists and any(isinstance(f, LabelCellFormat) for f in formats.values()):
        table.check_local(f"--task {request.task} on lists")
    for name, cell_format in formats.items():
        if name not in table.columns:
            table.check_local(f"the path {quote_value(name)}")
        is_nested = table.get_sample(name).dtype.is_nested()
        if is_nested and isinstance(cell_format, ScoreCellFormat) and cell_format.score_path == ():
            items, classes = nw.col(table.get_key(name)).list, cell_format.classes
            is_complete = items.len() == len(classes)
            scores = {c: nw.when(is_complete).then(items.get(i)) for i, c in enumerate(classes)}
            table = add_score_columns(table, name, scores)
    return table


def _get_typed_column(table: Table, name: str) -> tuple[pl.Expr, Any]:
    """Return the expression and the dtype of the column `name`."""
    key = table.get_key(name)
    return pl.col(key), table.frame.to_native().collect_schema()[key]


def _mark_unresolved(table: Table, name: str, reason: str) -> Table:
    return replace(table, unresolved_paths={**table.unresolved_paths, name: reason})


def _explain_top_k_scores(name: str, label_path: PathSteps | None) -> str:
    """Return the error text for top-k scores, with the path to the top label if there is one."""
    reason = "holds only the highest scores of each row. Save one for every class"
    if not label_path:
        return f"{reason}."
    if cells.WILDCARD not in label_path:
        label_path = (*label_path, cells.WILDCARD)
    steps = tuple(0 if step == cells.WILDCARD else step for step in label_path)
    path = name + cells.format_path_steps(steps)
    return f"{reason}, or take the top label with --pred {quote_value(path)}."


def _explain_missing_path(root: str, steps: PathSteps, values: list[Any]) -> str:
    """Return the error text that describes the longest prefix of `steps` that `values` have."""
    while steps and all(cells.follow_path(value, steps) is None for value in values):
        steps = steps[:-1]
    item = next(item for value in values if (item := cells.follow_path(value, steps)) is not None)
    if isinstance(item, dict):
        description = f"has the keys {format_list(item, max_count=16)}"
    else:
        description = f"is a list of {len(item):,}" if isinstance(item, list) else "is a scalar"
    return f"does not exist: {quote_value(root + cells.format_path_steps(steps))} {description}."
