"""Plan a call of `compare` on separate arrays, where each argument determines its array's role."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from reportgen.contingency.table import Run
from reportgen.errors import InputError, quote_value
from reportgen.io.formats import frames
from reportgen.io.formats.series import to_label_series, to_series
from reportgen.io.nested import flattening
from reportgen.io.nested.flattening import ONE_HOT_TRUTH_COLUMN, FlatteningRequest
from reportgen.io.nested.lists import are_indicator_lists, has_fractional_items, is_indicator_column
from reportgen.io.sources.inputs import RunsByModel
from reportgen.io.table import (
    SAMPLE_ROW_COUNT,
    StoredMask,
    Table,
    build_mask_references,
    clean_column_name,
)
from reportgen.labels import normalization
from reportgen.labels.classes import infer_array_classes
from reportgen.labels.validation import make_multiple_labels_error
from reportgen.limits import MAX_RUNS
from reportgen.options import Options, normalize_option_name
from reportgen.provenance import ColumnRole, ColumnUse
from reportgen.schema import multilabel
from reportgen.schema.column_profile import is_score_column
from reportgen.schema.plan import ModelPlan, ScorePlan, TablePlan
from reportgen.schema.predictions import (
    attach_scores,
    check_column_has_labels,
    check_table_has_scores,
    plan_score_column,
)
from reportgen.schema.target import TruthColumn

_ROW_ROLES: tuple[ColumnRole, ...] = ("count", "weight", "group", "id", "run", "fold")
_DISPLAY_ROLES = ("shown", "images")
_MULTI_COLUMN_KEYWORDS: Mapping[ColumnRole, str] = frozendict({"slice": "slice", "shown": "show"})
_ARRAY_KEYWORDS = (*_ROW_ROLES, "slice", "score", "proba", "show", "images")
_TRUTH_COLUMN = "y_true"
_DEFAULT_MODEL_NAME = "model"


@dataclass(frozen=True, eq=False)
class ArrayInputs:
    """The array arguments of one call of `compare`."""

    truth: Any
    predictions: Any
    keyword_arrays: Mapping[str, Any]  # by option name
    runs: Mapping[Run, Any]


def split_arguments(
    data: Any,
    predictions: Any,
    keywords: Mapping[str, Any],
    runs: Mapping[str, Iterable[Any]] | None = None,
) -> tuple[Any, Any]:
    """Split the arguments of `compare` into its data and its raw options.

    The data is a `RunsByModel` if `runs` holds tables, an `ArrayInputs` if the predictions, scores
    or runs are arrays, and otherwise `data` unchanged.
    """
    raw_options = {
        normalize_option_name(key): value for key, value in keywords.items() if value is not None
    }
    data_by_run = {} if runs is None else _parse_runs(runs)
    are_paths = all(isinstance(value, str | os.PathLike) for value in data_by_run.values())
    if data_by_run and predictions is None and (data is None or are_paths):
        tables = RunsByModel((run.model, table) for run, table in data_by_run.items())
        return tables, {"truth_file": data, **raw_options}
    has_scores = any(_is_array_like(raw_options.get(key)) for key in ("score", "proba"))
    if predictions is None and not (data_by_run or has_scores):
        _check_keywords_name_columns(raw_options)
        return data, keywords
    array_keys = [key for key in _ARRAY_KEYWORDS if not isinstance(raw_options.get(key, ""), str)]
    keyword_arrays = {key: raw_options.pop(key) for key in array_keys}
    return ArrayInputs(data, predictions, keyword_arrays, data_by_run), raw_options


def infer_task_from_arrays(arrays: ArrayInputs, options: Options) -> str | None:
    """Return "dense" or "multilabel" if the first rows indicate it, or None for single labels."""
    outputs = _to_named_arrays(arrays.predictions, "").values()
    all_arrays = [arrays.truth, *outputs, *arrays.runs.values()]
    if any(frames.to_mask_stack("an array", data, is_dense=False) for data in all_arrays):
        return "dense"
    if any(isinstance(data, str | os.PathLike) for data in all_arrays) or options.named_columns:
        return None
    truth_rows, *prediction_rows = map(_sample_rows, all_arrays)
    is_table = frames.is_frame(arrays.truth) and not frames.is_two_dimensional(arrays.predictions)
    has_lists = any(isinstance(row, list) for row in truth_rows)
    if has_lists and (not is_table or are_indicator_lists(truth_rows)):
        lists = [row for row in truth_rows if row is not None]
        return multilabel.infer_task_from_lists(lists, prediction_rows, "The arrays")
    labels = set(map(normalization.normalize_label, truth_rows))
    return multilabel.infer_task_from_strings(labels, options.label)


def plan_arrays(arrays: ArrayInputs, options: Options, label_map: Mapping[str, str]) -> TablePlan:
    """Combine `arrays` into one table, and return its plan."""
    builder = _TableBuilder(options)
    truth_use = builder.add_truth(arrays.truth)
    label_models, score_models = builder.add_models(arrays)
    uses = [truth_use, *builder.add_row_attributes(arrays.keyword_arrays)]

    model_columns = [str(model.prediction_column) for model in label_models]
    model_columns += [model.scores.columns[0] for model in score_models if model.scores]
    table = builder.build_table(columns_to_flatten=[_TRUTH_COLUMN, *model_columns])
    truth = TruthColumn(table, _TRUTH_COLUMN, "option", label_map, builder.expects_lists)
    runs = {str(run): run for run in arrays.runs}
    models = _merge_models(truth, label_models, score_models, runs)
    return TablePlan(
        table,
        input_index=0,
        name=None,
        row_columns=tuple(use for use in uses if use.role not in _DISPLAY_ROLES),
        models=tuple(model.assign_run(runs.get(model.name)) for model in models),
        display_columns=tuple(use for use in uses if use.role in _DISPLAY_ROLES),
    )


class _TableBuilder:
    """Collects arrays as columns, whose names serve only in messages and as slice names."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._request = FlatteningRequest(declared_classes=options.array_labels, task=options.task)
        self.expects_lists = self._request.expects_lists
        self._series: dict[str, pl.Series] = {}
        self._named_arrays: list[tuple[str, Any]] = []
        self._masks: dict[str, StoredMask] = {}
        self._label_columns: dict[str, tuple[str, ...]] = {}

    def add_truth(self, data: Any) -> ColumnUse:
        """Add the true labels, decoding a one-hot matrix if the task is single-label."""
        self._named_arrays.append((_TRUTH_COLUMN, data))
        labels = data if self.expects_lists else _to_single_labels(data, self._options)
        column = self._add_column(_TRUTH_COLUMN, labels, has_labels=True)
        return ColumnUse("truth", (column,), "option")

    def add_models(self, arrays: ArrayInputs) -> tuple[list[ModelPlan], list[ModelPlan]]:
        """Add all predictions and scores, and return the label models and the score models."""
        is_matrix = self.expects_lists and frames.is_two_dimensional(arrays.truth)
        outputs = _to_named_arrays(arrays.predictions, _DEFAULT_MODEL_NAME, by_column=not is_matrix)
        outputs |= {str(run): data for run, data in arrays.runs.items()}
        scores = {name: data for name, data in outputs.items() if self._is_score_matrix(data)}
        labels = {name: data for name, data in outputs.items() if name not in scores}

        default_name = next(iter(outputs)) if len(outputs) == 1 else _DEFAULT_MODEL_NAME
        for keyword in ("score", "proba"):
            scores |= _to_named_arrays(arrays.keyword_arrays.get(keyword), default_name)
        if self._options.task == "dense":  # a score mask is converted to labels during counting
            labels |= {name: scores.pop(name) for name in list(scores) if name not in outputs}
        if not labels and not scores:
            raise InputError("There are no predictions. Give them as {'name': y_pred}.")
        make_model = partial(ModelPlan, is_named_by_user=True)
        add_labels = partial(self._add_column, has_labels=True)
        return (
            [make_model(name, add_labels(name, data)) for name, data in labels.items()],
            [make_model(name, None, self._add_scores(name, data)) for name, data in scores.items()],
        )

    def add_row_attributes(self, keyword_arrays: Mapping[str, Any]) -> list[ColumnUse]:
        """Add the arrays that all models share, such as weights and slices, except the truth."""
        arrays_by_role: dict[ColumnRole, dict[str, Any]] = {
            role: {role: keyword_arrays[role]} for role in _ROW_ROLES if role in keyword_arrays
        }
        for role, keyword in _MULTI_COLUMN_KEYWORDS.items():
            data = keyword_arrays.get(keyword)
            arrays_by_role[role] = _to_named_arrays(data, role, by_column=True)
        if "images" in keyword_arrays:
            paths = list(map(normalization.trim_text, keyword_arrays["images"]))
            arrays_by_role["images"] = {"image": paths}
        return [
            ColumnUse(role, (self._add_column(name, data),), "option")
            for role, named_arrays in arrays_by_role.items()
            for name, data in named_arrays.items()
        ]

    def build_table(self, columns_to_flatten: list[str]) -> Table:
        """Return the table. Raise if it is empty, or if the arrays' pandas indexes differ."""
        frames.check_pandas_indexes_match(self._named_arrays)
        table = replace(
            frames.build_table_from_columns("the arrays", self._series),
            has_header=False,
            masks=self._masks,
            label_columns=self._label_columns,
        )
        if table.sample.is_empty():
            raise InputError("The arrays have no rows.")
        request = replace(self._request, label_columns=columns_to_flatten)
        table = flattening.flatten_nested_columns(table, request, lenient=True)
        for column in table.unresolved_paths:
            table.require_column(column, "its model")
        return table

    def _add_column(self, name: str, data: Any, has_labels: bool = False) -> str:
        """Add `data` as one column, and return its name: `name`, cleaned and made unique."""
        column = clean_column_name(name) or _DEFAULT_MODEL_NAME
        if column in self._series:
            column += f" ({len(self._series)})"
        self._named_arrays.append((name, data))
        if stack := frames.to_mask_stack(name, data, self._options.task == "dense"):
            self._series[column], masks = build_mask_references(stack)
            self._masks.update(masks)
        elif self.expects_lists and frames.is_two_dimensional(data):
            series, labels = _pack_matrix_rows(name, data, self._options)
            self._series[column], self._label_columns[column] = series, labels
        else:
            self._series[column] = (to_label_series if has_labels else to_series)(name, data)
        return column

    def _add_scores(self, model_name: str, data: Any) -> ScorePlan:
        """Add a score vector as one column, or a score matrix as one column per class."""
        if self._options.task == "multilabel" and _is_multioutput_proba(data):
            data = np.column_stack([matrix[:, 1] for matrix in data])
        if not frames.is_two_dimensional(data):
            return ScorePlan((self._add_column(f"{model_name} score", data),))
        self._named_arrays.append((model_name, data))
        classes, class_scores = _split_score_matrix(model_name, data, self._options)
        name = f"{model_name} probabilities"
        return ScorePlan(tuple(self._add_column(name, series) for series in class_scores), classes)

    def _is_score_matrix(self, data: Any) -> bool:
        """Return whether `data` is 2-D and holds scores rather than indicators or sequences."""
        if not (self.expects_lists and frames.is_two_dimensional(data)):
            return frames.is_two_dimensional(data)
        return self._options.task != "dense" and has_fractional_items(_sample_rows(data))


def _parse_runs(runs: object) -> dict[Run, Any]:
    """Flatten `{model: runs}` to `{Run: data}`. A list's runs are named "run 1", "run 2", ..."""

    def name_runs(model_runs: Any) -> Mapping[object, Any]:
        runs_by_name: Mapping[object, Any] = {}
        if isinstance(model_runs, Mapping):
            runs_by_name = model_runs
        elif isinstance(model_runs, Iterable) and not isinstance(model_runs, str):
            runs_by_name = {f"run {number}": data for number, data in enumerate(model_runs, 1)}
        if 0 < len(runs_by_name) <= MAX_RUNS and all(
            isinstance(data, Iterable | os.PathLike) or _is_array_like(data)
            for data in runs_by_name.values()
        ):
            return runs_by_name
        raise InputError(
            f"runs needs a list of runs for each model, at most {MAX_RUNS}: "
            "runs={'a': [seed0, seed1], 'b': [its_only_run]}."
        )

    return {
        Run(str(model), str(name)): data
        for model, model_runs in (runs if isinstance(runs, Mapping) else {"": None}).items()
        for name, data in name_runs(model_runs).items()
    }


def _check_keywords_name_columns(raw_options: Mapping[str, Any]) -> None:
    """Raise if a keyword holds an array instead of a column name or a list of names."""
    for key in _ARRAY_KEYWORDS:
        value = raw_options.get(key)
        may_list_names = isinstance(getattr(Options, key), tuple) and not isinstance(value, Mapping)
        if _is_array_like(value) and not may_list_names:
            raise InputError(
                f"With a table, {key} takes the name of a column, and not its values. Add "
                "them to the table, or give the truth and the predictions as arrays too."
            )


def _is_array_like(value: object) -> bool:
    """Return whether `value` is an array or a mapping of arrays, and not one or more names."""
    if isinstance(value, Mapping):
        return any(map(_is_array_like, value.values()))
    if isinstance(value, list | tuple):
        return not all(isinstance(item, str) for item in value)
    is_array = isinstance(value, Iterable) or hasattr(value, "__array__")
    return is_array and not isinstance(value, str)


def _is_multioutput_proba(data: Any) -> bool:
    """Return whether `data` lists one (n, 2) array per label, as `MultiOutputClassifier` does."""
    shapes = {getattr(item, "shape", ()) for item in data} if isinstance(data, list) else set()
    return len(shapes) == 1 and shapes.pop()[1:] == (2,)


def _to_named_arrays(data: Any, default_name: str, by_column: bool = False) -> dict[str, Any]:
    """Return the arrays in `data` by name. With `by_column`, each column of a frame is one."""
    if isinstance(data, Mapping):
        return {str(name): values for name, values in data.items()}
    if by_column and frames.is_frame(data):
        return {str(name): data[name] for name in getattr(data, "column_names", data.columns)}
    return {} if data is None else {default_name: data}


def _sample_rows(data: Any) -> list[Any]:
    """Return the first rows of `data` as Python values, or [] for a single-use iterator."""
    if hasattr(data, "toarray"):
        data = data.tocsr()[:SAMPLE_ROW_COUNT].toarray()
    if frames.is_frame(data):
        table = frames.build_table_from_data("an array", data)
        rows = table.sample.select(map(table.get_key, table.visible_columns)).rows()
        return [list(row) if len(row) > 1 else row[0] for row in rows]
    if not hasattr(data, "__getitem__") or isinstance(data, Mapping | str):
        return []
    head = data.head(SAMPLE_ROW_COUNT) if hasattr(data, "head") else data[:SAMPLE_ROW_COUNT]
    rows = head.to_pylist() if hasattr(head, "to_pylist") else head
    values = (row.tolist() if hasattr(row, "tolist") else row for row in rows)
    return [list(row) if isinstance(row, tuple | set | frozenset) else row for row in values]


def _merge_models(
    truth: TruthColumn, labeled: list[ModelPlan], scored: list[ModelPlan], runs: Collection[str]
) -> list[ModelPlan]:
    """Reclassify the predictions that hold scores, then attach all scores to their models.

    A model in `runs` may hold scores, because `compare` has no separate argument for those.
    """
    table, with_labels, with_scores = truth.table, [], list(scored)
    for model in labeled:
        column = str(model.prediction_column)
        is_run = model.name in runs
        if column in table.score_columns or (is_run and is_score_column(table, column, truth)):
            with_scores.append(replace(model, prediction_column=None, scores=ScorePlan((column,))))
        else:
            check_column_has_labels(table, column, truth)
            with_labels.append(model)
    for index, model in enumerate(with_scores):
        if model.scores and not model.scores.classes:
            scores = plan_score_column(table, model.scores.columns[0], "option")
            with_scores[index] = replace(model, scores=scores)
    return attach_scores(table, with_labels, with_scores, None)


def _pack_matrix_rows(name: str, data: Any, options: Options) -> tuple[pl.Series, tuple[str, ...]]:
    """Return a matrix as one value per row, and its labels if it is a label indicator matrix."""
    table = frames.build_table_from_data(quote_value(name), data)
    columns, rows = list(table.visible_columns), table.to_polars("labels")
    if options.task == "dense" or not all(map(is_indicator_column, map(table.get_sample, columns))):
        return rows.select(pl.concat_list(map(table.get_key, columns))).collect().to_series(), ()
    labels = _get_column_classes(table, options)
    indicators = dict(zip(labels, columns, strict=True))
    table = multilabel.merge_indicator_columns(table, ONE_HOT_TRUTH_COLUMN, indicators)
    return _collect_decoded_labels(table), labels


def _to_single_labels(truth: Any, options: Options) -> Any:
    """Return `truth` as one label per row. Raise for a table, or a matrix that is not one-hot."""
    is_matrix = frames.is_two_dimensional(truth)
    if is_matrix and not options.named_columns:
        table = flattening.decode_one_hot_truth(
            frames.build_table_from_data("y_true", truth), options
        )
        if ONE_HOT_TRUTH_COLUMN in table.source_columns:
            return _collect_decoded_labels(table)
    is_table = is_matrix and frames.is_frame(truth)
    if is_table or isinstance(truth, str | os.PathLike) or options.named_columns:
        raise InputError(
            "With predictions or scores as arrays, the first argument is the true labels, and "
            "other columns are arrays too. With a table, name its columns: "
            "compare(table, truth='label', pred='forest')."
        )
    if is_matrix:
        raise make_multiple_labels_error("The truth", "several columns, which are not one-hot")
    return truth


def _collect_decoded_labels(table: Table) -> pl.Series:
    key = table.get_key(ONE_HOT_TRUTH_COLUMN)
    return table.to_polars("labels").select(key).collect().to_series()


def _split_score_matrix(
    model_name: str, data: Any, options: Options
) -> tuple[tuple[str, ...], list[pl.Series]]:
    """Return the classes of the score matrix `data`, and one series of scores per class."""
    table = frames.build_table_from_data(quote_value(model_name), data)
    if options.task != "multilabel":
        check_table_has_scores(table)
    classes = _get_column_classes(table, options)
    frame = table.to_polars("probabilities").collect()
    return classes, [frame[table.get_key(column)] for column in table.visible_columns]


def _get_column_classes(table: Table, options: Options) -> tuple[str, ...]:
    """Return each column's class: its name, unless the names are pandas' default 0, 1, ..."""
    columns = list(table.visible_columns)
    is_numbered = columns == infer_array_classes(len(columns))
    return tuple(
        flattening.resolve_array_classes(len(columns), options) if is_numbered else columns
    )
