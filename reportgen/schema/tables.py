"""Plan tables with one row per sample: their truth, their row attributes and their models."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from reportgen.contingency.table import Run
from reportgen.errors import InputError, quote_value
from reportgen.io import column_names
from reportgen.io.nested.decoding import sample_nested_values
from reportgen.io.nested.flattening import resolve_array_classes
from reportgen.io.numeric import is_mostly_numeric
from reportgen.io.sources.inputs import InputSource
from reportgen.io.table import ROW_NUMBER_KEY, Table
from reportgen.labels import normalization
from reportgen.limits import MAX_MODELS
from reportgen.option_values import NamedValue
from reportgen.options import NO_COLUMN, PER_FILE, Options
from reportgen.provenance import ColumnRole, ColumnUse
from reportgen.schema import keys, layouts, predictions, target
from reportgen.schema.plan import ModelPlan, ScorePlan, TablePlan
from reportgen.schema.target import TruthColumn, require_truth_column

type _ModelOption = tuple[NamedValue[str], ...]  # the values of --pred, --score or --proba


def plan_tables(
    inputs: Sequence[InputSource],
    tables: Sequence[Table],
    options: Options,
    label_map: Mapping[str, str],
) -> list[TablePlan]:
    """Return one plan per table, or per model with --model-column. A truth file comes first.

    Raise if an option names a column that no table has.
    """
    plans, shared_truth = [], None
    for table in tables:
        layouts.check_uncalculated_formulas(table, options)
    if options.truth_file is not None:
        truth_table, *others = tables
        shared_truth = require_truth_column(truth_table, options, label_map)
        layouts.check_ambiguous_first_line(truth_table, others, options)
        others = [layouts.promote_header_row(table, truth_table) for table in others]
        tables = [truth_table, *others]
        row_columns = _find_row_columns(truth_table, shared_truth, options)
        plans.append(TablePlan(truth_table, 0, None, row_columns))

    indices = range(len(plans), len(tables))
    empty_plans = [
        TablePlan(table, index, name, ())
        for index in indices
        for name, table in _split_by_model(inputs[index], tables[index], options, len(indices))
    ]
    input_names = {plan.name for plan in empty_plans}
    for plan in empty_plans:
        truth = shared_truth or require_truth_column(plan.table, options, label_map)
        if not shared_truth:
            layouts.check_row_layout(plan.table, truth.column, options)
        table_options = _drop_model_options(options, input_names - {plan.name, None})
        plans.append(_plan_table(plan, truth, table_options))

    models = [model for plan in plans for model in plan.models]
    _check_model_options([plan.table for plan in empty_plans], models, truth, options)
    for role, name in _list_explicit_roles(options):
        if not any(table.find_column(name) for table in tables):
            tables[0].require_column(name, f"--{role}")
    return plans


def _split_by_model(
    source: InputSource, table: Table, options: Options, input_count: int
) -> Iterator[tuple[str | None, Table]]:
    """Yield each --model-column value with its rows, in order of appearance, or else `table`."""
    if options.model_column is None:
        yield source.name, table
        return
    column = table.require_column(options.model_column, "--model-column")
    location = f"{table.name}: column {quote_value(column)}"
    rows = table.collect_rows("--model-column")
    models = rows[table.get_key(column)].cast(pl.String)
    names = models.unique(maintain_order=True)
    if len(names) > MAX_MODELS:
        raise InputError(f"{location} names {len(names):,} models, and the limit is {MAX_MODELS}.")
    models = models.replace_strict(names, list(map(normalization.trim_text, names)))
    partitions = rows.with_columns(model=models).partition_by("model", as_dict=True)
    for (model,), model_rows in partitions.items():
        if not model:
            raise InputError(f"{location} names no model in row {model_rows[ROW_NUMBER_KEY][0]:,}.")
        name = f"{source.name}/{model}" if source.name and input_count > 1 else model
        yield name, table.with_rows(model_rows, table.name)


def _plan_table(plan: TablePlan, truth: TruthColumn, options: Options) -> TablePlan:
    """Return the empty `plan` with its row columns and its models filled in."""
    table = plan.table
    prediction_columns = {table.find_column(option.value) or "" for option in options.pred}
    row_columns = _find_row_columns(table, truth, options, not_ids=prediction_columns)
    assigned = {name for use in row_columns for name in use.names}
    unassigned = (name for name in table.columns if name not in assigned)
    candidates = [name for name in unassigned if not table.is_auxiliary(name)]
    options, runs = _name_column_runs(options)
    label_models, score_models, unused_reasons = _find_models(table, candidates, truth, options)

    # Inferred scores with no model name cannot be assigned to one of several models.
    is_unassigned = len(label_models) > 1 and any(model.reason == "name" for model in score_models)
    assignable = [] if is_unassigned else score_models
    models = predictions.attach_scores(table, label_models, assignable, plan.name)
    plan = replace(
        plan,
        row_columns=row_columns,
        models=tuple(model.assign_run(runs.get(model.name)) for model in models),
        unused_reasons=unused_reasons,
        has_unassigned_scores=is_unassigned,
    )
    used = {name for use in plan.iter_uses() for name in use.names}
    if table is not truth.table:
        unused = [name for name in candidates if name not in used]
        return plan.add_use(_find_truth_copy(table, unused, truth, options))
    if not (options.pred or options.count or options.weight or plan.get_use("id") or score_models):
        layouts.check_unused_count_column(table, used)
    return plan


def _find_row_columns(
    table: Table, truth: TruthColumn, options: Options, not_ids: Collection[str] = ()
) -> tuple[ColumnUse, ...]:
    """Return the columns of `table` that all models share: the truth, ids and explicit roles."""
    uses = [truth.use] if table is truth.table else []
    excluded = {*not_ids, *(name for use in uses for name in use.names)}
    if ids := keys.find_id_columns(table, options, excluded):
        uses.append(ids)
    for role, name in _list_explicit_roles(options):
        if column := table.find_column(name):
            uses.append(ColumnUse(role, (column,), "option"))
    return tuple(uses)


def _find_truth_copy(
    table: Table, candidates: Sequence[str], truth: TruthColumn, options: Options
) -> ColumnUse | None:
    """Return the first of `candidates` that copies the truth file, to verify the row order."""
    can_match_name = truth.table.has_header and not options.id
    same_name = table.find_column(truth.column) if can_match_name else None
    for column in candidates:
        if column == same_name or column_names.is_target_name(column):
            return ColumnUse("truth", (column,), "name")
    return None


def _find_models(
    table: Table, candidates: Sequence[str], truth: TruthColumn, options: Options
) -> tuple[list[ModelPlan], list[ModelPlan], dict[str, str]]:
    """Return the label models, the score models, and the reasons for skipping other `candidates`.

    Raise if `table` has no model.
    """
    label_models = [
        ModelPlan(option.name or option.value, option.value, is_named_by_user=bool(option.name))
        for option in _resolve_columns(table, options.pred)
        if option.value not in table.score_columns
    ]
    for option in _resolve_columns(table, options.pred + options.score + options.proba):
        table.require_column(option.value, "its model")
    remaining = _drop_model_columns(candidates, label_models)
    score_models = _find_explicit_scores(table, remaining, truth, options)
    score_models = score_models or _infer_score_models(table, remaining, truth, options)
    unused_reasons: dict[str, str] = {}
    if not label_models and not score_models:
        _check_nested_predictions(table, candidates, truth, options)
    if not label_models and not (options.pred and score_models):
        label_models, unused_reasons = predictions.infer_prediction_columns(
            table, _drop_model_columns(candidates, score_models), truth, score_models, options
        )
    if not label_models and not score_models:
        _check_model_options([table], [], truth, options)
        layouts.check_header_present(table, None, options)
        raise InputError(
            f"{table.name}: no column holds predicted classes. {table.describe_columns()} Name "
            "them with --pred, or name scores with --score or --proba. For integer codes, add "
            "--names."
        )
    for model in label_models:
        predictions.check_column_has_labels(table, str(model.prediction_column), truth)
    return label_models, score_models, unused_reasons


def _find_explicit_scores(
    table: Table, candidates: Sequence[str], truth: TruthColumn, options: Options
) -> list[ModelPlan]:
    """Return the models of --score and --proba, and of a --pred column that holds score vectors."""
    models = []
    for option in _resolve_columns(table, options.pred + options.score + options.proba):
        if option.value in table.score_columns or option in _resolve_columns(table, options.score):
            scores = predictions.plan_score_column(table, option.value, "option")
            models.append(_make_score_model(scores, option.value, option.name))
    for option in options.proba:
        if table.find_column(option.value) not in table.score_columns:
            scores = predictions.find_prefixed_scores(table, option.value, truth, candidates)
            if scores.columns:
                models.append(_make_score_model(scores, option.value.strip("_.:-/ "), option.name))
    return models


def _infer_score_models(
    table: Table, candidates: Sequence[str], truth: TruthColumn, options: Options
) -> list[ModelPlan]:
    """Return the models in score vectors, else in a headerless matrix, else in named columns."""
    if nested := predictions.infer_nested_scores(table, truth):
        return [_make_score_model(scores, str(scores.source_column)) for scores in nested]
    if truth.has_lists:
        return []
    is_matrix = not table.has_header and len(candidates) == len(table.visible_columns) > 1
    if is_matrix and all(is_mostly_numeric(table.get_sample(column)) for column in candidates):
        predictions.check_table_has_scores(table)
        classes = resolve_array_classes(len(candidates), options)
        return [_make_score_model(ScorePlan(tuple(candidates), tuple(classes), "values"))]
    if scores := predictions.infer_score_columns(table, truth, candidates):
        return [_make_score_model(scores, "" if scores.classes else scores.columns[0])]
    return []


def _make_score_model(
    scores: ScorePlan, default_name: str = "", explicit_name: str | None = None
) -> ModelPlan:
    name = explicit_name or default_name or "model"
    return ModelPlan(name, None, scores, scores.reason, is_named_by_user=bool(explicit_name))


def _check_model_options(
    tables: Sequence[Table], models: Sequence[ModelPlan], truth: TruthColumn, options: Options
) -> None:
    """Raise if a value of --pred, --score or --proba matches none of `tables`."""
    for flag, values in (("--pred", options.pred), ("--score", options.score)):
        for option in values:
            if not any(_resolve_columns(table, (option,)) for table in tables):
                tables[0].require_column(option.value, flag)
    score_plans = (model.scores for model in models if model.scores)
    class_columns = [scores.columns[0].casefold() for scores in score_plans if scores.classes]
    for prefix in (option.value for option in options.proba):
        for table in tables:
            if prefix in table.unresolved_paths:
                table.require_column(prefix, "--proba")
        is_nested = any(table.find_column(prefix) in table.score_columns for table in tables)
        if not (is_nested or any(name.startswith(prefix.casefold()) for name in class_columns)):
            raise predictions.make_prefix_error(prefix, tables[0], truth)


def _check_nested_predictions(
    table: Table, candidates: Sequence[str], truth: TruthColumn, options: Options
) -> None:
    """Raise with suggested paths if nested `candidates` hold predictions that no option selects.

    A flat column beside them is more likely a correctness flag, unless it is named like a model.
    """
    flat_columns = [column for column in candidates if not sample_nested_values(table, column)]
    if len(flat_columns) == len(candidates) or any(
        column_names.is_prediction_name(column) or column_names.is_model_name(column)
        for column in flat_columns
    ):
        return
    _check_model_options([table], [], truth, options)
    for column in table.unresolved_paths.keys() & set(candidates):
        table.require_column(column, "its model")
    if suggestions := target.suggest_prediction_paths(table, candidates, truth):
        raise InputError(
            f"{table.name} is nested. Name each model's predictions, as with one of these:"
            f"{target.format_suggestions(suggestions)}"
        )


def _resolve_columns(table: Table, values: _ModelOption) -> list[NamedValue[str]]:
    """Return the `values` that name a column of `table`, with that column's exact name.

    A column whose name contains `=` takes precedence over NAME=COLUMN.
    """
    matches: list[NamedValue[str]] = []
    for option in values:
        if option.name and (raw_text := f"{option.name}={option.value}") in table.columns:
            matches.append(NamedValue(None, raw_text))
        elif column := table.find_column(option.value):
            matches.append(NamedValue(option.name, column))
    return matches


def _drop_model_columns(columns: Collection[str], models: Sequence[ModelPlan]) -> list[str]:
    used = {model.prediction_column for model in models}
    used |= {column for model in models if model.scores for column in model.scores.columns}
    return [column for column in columns if column not in used]


def _list_explicit_roles(options: Options) -> list[tuple[ColumnRole, str]]:
    """Return (role, column name) for each row attribute that an option names, except the ids."""
    roles: list[tuple[ColumnRole, str | None]] = [
        ("model", options.model_column),
        ("count", options.count),
        ("weight", options.weight),
        ("group", None if options.group == NO_COLUMN else options.group),
        ("run", None if options.run in (NO_COLUMN, PER_FILE) else options.run),
        ("fold", None if options.fold in (NO_COLUMN, PER_FILE) else options.fold),
        *(("slice", name) for name in dict.fromkeys(options.slice)),
    ]
    return [(role, name) for role, name in roles if name is not None]


def _name_column_runs(options: Options) -> tuple[Options, dict[str, Run]]:
    """Give a unique name to each column that shares a model name, since those columns are runs.

    Return the updated options, and the run of each new name.
    """
    runs: dict[str, Run] = {}

    def rename_values(values: _ModelOption) -> Iterator[NamedValue[str]]:
        names = [option.name for option in values]
        for index, option in enumerate(values):
            if not option.name or names.count(option.name) == 1:
                yield option
                continue
            if option in values[:index]:
                raise InputError(f"{quote_value(option.value)} is given twice. Give each run once.")
            run = Run(option.name, f"run {names[:index].count(option.name) + 1}")
            runs[str(run)] = run
            yield NamedValue(str(run), option.value)

    return _map_model_options(options, rename_values), runs


def _drop_model_options(options: Options, model_names: Collection[str | None]) -> Options:
    """Return `options` without the NAME=COLUMN values whose NAME is in `model_names`."""
    return _map_model_options(
        options, lambda values: (option for option in values if option.name not in model_names)
    )


def _map_model_options(
    options: Options, transform: Callable[[_ModelOption], Iterator[NamedValue[str]]]
) -> Options:
    """Return `options` with `transform` applied to --pred, --score and --proba."""
    pred, score, proba = map(transform, (options.pred, options.score, options.proba))
    return replace(options, pred=tuple(pred), score=tuple(score), proba=tuple(proba))
