"""Read the inputs and run every inference stage, to build one `Plan` for all of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reportgen import task_types
from reportgen.errors import InputError, check_choice, quote_value
from reportgen.io.sources.inputs import InputSource
from reportgen.io.table import Table
from reportgen.labels.normalization import ITEM_PREFIX
from reportgen.limits import MAX_MODELS
from reportgen.options import Options, format_option_flag
from reportgen.provenance import ColumnRole, ColumnUse, PairingMethod, RowFilter
from reportgen.schema import keys
from reportgen.schema.arrays import ArrayInputs, infer_task_from_arrays, plan_arrays
from reportgen.schema.matrices import plan_matrices
from reportgen.schema.multilabel import infer_task, merge_label_columns
from reportgen.schema.plan import ModelPlan, Plan, TablePlan
from reportgen.schema.pooled_rows import check_repeated_samples, check_training_rows
from reportgen.schema.row_filter import filter_tables
from reportgen.schema.runs import plan_runs
from reportgen.schema.tables import plan_tables
from reportgen.task_types import TaskType

# For each format option, the inputs that it applies to.
_FORMAT_OPTIONS = frozendict(
    encoding="a text file",
    sheet="a workbook",
    records="a JSON document",
    skip_rows="delimited text, a worksheet or a JSON list of rows",
    no_header="delimited text, a worksheet or a JSON list of rows",
)
_TABLE_OPTIONS = ("where", "matrix_rows", "truth_file", "proba", "show", "images", "spark")


def build_plan(
    inputs: Sequence[InputSource], options: Options, names: Mapping[str, str], lenient: bool
) -> Plan:
    """Read `inputs` and return their plan. Raise `InputError` if they are invalid or ambiguous.

    `names` maps raw labels to class names. `lenient` selects the slower, more tolerant parsers.
    """
    options = replace(options, task=options.requested_task)
    if options.matrix_rows and not isinstance(inputs[0].data, ArrayInputs):
        tables, _ = _read_tables(inputs, options, lenient)
        plans = _assign_model_names(plan_matrices(inputs, tables, options))
        return Plan(tuple(plans), task_type=_get_task_type(plans, options))
    plans, row_filters, options = _plan_inputs(inputs, options, names, lenient)
    check_training_rows(plans)
    mask_tables = [plan.table for plan in plans if plan.table.masks]
    if mask_tables and options.task != "dense":
        raise InputError(
            f"{mask_tables[0].name} holds a class for each pixel, which is --task dense, not "
            f"{options.task}."
        )
    plans = _assign_model_names(plans)
    if not mask_tables:
        plans = _assign_thresholds(plans, options)
    plans = plan_runs(plans, options)
    if len(options.id) > 1 and len(plans) > 1:
        plans = keys.drop_unshared_ids(plans)
    pairing = _choose_pairing(plans, options)
    if options.group is None and not any(plan.get_columns("group") for plan in plans):
        plans = _infer_groups(plans, pairing)
        check_repeated_samples(plans, options)
    # This comes last, so that displaying a column affects no inference and no metric.
    plans = _add_display_columns(plans, options)
    has_ids = any(plan.get_columns("id") for plan in plans)
    _check_example_options(plans, has_ids, options)
    return Plan(
        tuple(plans),
        pairing,
        has_numeric_ids=pairing == "id" and keys.needs_numeric_id_matching(plans),
        missing_policy=options.missing,
        gate_reference=options.reference if options.gate_rules else None,
        task_type=_get_task_type(plans, options),
        needs_row_numbers=options.mistakes is not None and not has_ids,
        row_filters=row_filters,
    )


def _plan_inputs(
    inputs: Sequence[InputSource], options: Options, label_map: Mapping[str, str], lenient: bool
) -> tuple[list[TablePlan], tuple[RowFilter, ...], Options]:
    """Read `inputs`, and return their plans, their --where filters and `options` with the task.

    The inputs are read again if the task is inferred. `lenient` selects the slower parsers.
    """
    if isinstance(arrays := inputs[0].data, ArrayInputs):
        _check_array_options(options)
        options = replace(options, task=options.task or infer_task_from_arrays(arrays, options))
        return [plan_arrays(arrays, options, label_map)], (), options
    tables, row_filters = _read_tables(inputs, options, lenient)
    if options.task is None and (task := infer_task(tables, options)):
        options = replace(options, task=task)
        # The task determines what an empty cell means, so the tables are read again.
        tables, row_filters = _read_tables(inputs, options, lenient)
    if any(table.masks for table in tables) and (options.score or options.proba):
        raise InputError("Masks take no --score or --proba. Name each model's array with --pred.")
    if options.task == "multilabel":
        tables = merge_label_columns(tables, options, label_map)
    return plan_tables(inputs, tables, options, label_map), row_filters, options


def _read_tables(
    inputs: Sequence[InputSource], options: Options, lenient: bool
) -> tuple[list[Table], tuple[RowFilter, ...]]:
    """Return each input's table after --where, and what that removed from it."""
    tables = [source.read_table(options, lenient) for source in inputs]
    _check_format_options(tables, options)
    return (tables, ()) if options.matrix_rows else filter_tables(tables, options)


def _choose_pairing(plans: Sequence[TablePlan], options: Options) -> PairingMethod | None:
    """Return how the tables' rows are matched, or None for one table and for --unpaired."""
    if not options.unpaired:
        return keys.choose_pairing(plans, options) if len(plans) > 1 else None
    if options.truth_file is not None or len({plan.origin for plan in plans}) < 2:
        raise InputError(
            "--unpaired needs several tables that each have their own true labels, and here all "
            "models share one test set. Leave it out."
        )
    return None


def _get_task_type(plans: Sequence[TablePlan], options: Options) -> TaskType:
    """Return the type of `options.task`. A dense task's terminology depends on the true labels."""
    if options.task != "dense":
        return task_types.TASK_TYPES_BY_NAME[options.task or "single"]
    table = plans[0].table
    label = min(table.get_sample_labels(*plans[0].get_columns("truth")), default="")
    mask = table.masks.get(label)
    task_type = task_types.MASKS if mask and mask.stack.mask_ndim > 1 else task_types.TOKENS
    if not (mask or label.startswith(ITEM_PREFIX)):
        return replace(task_type, terminology=task_types.Terminology())
    if any(plan.get_columns("group") for plan in plans):
        return replace(task_type, terminology=task_type.terminology._replace(group="group"))
    return task_type


def _assign_model_names(plans: Sequence[TablePlan]) -> list[TablePlan]:
    """Return `plans` with unique model names. Raise for duplicates, or over `MAX_MODELS` models.

    A table's only model takes the table's name. Names that collide get the table's as a prefix.
    """

    def get_base_names(plan: TablePlan) -> list[str]:
        if plan.name and len(plan.models) == 1 and not plan.models[0].is_named_by_user:
            return [plan.name]
        return [model.name for model in plan.models]

    name_counts = Counter(name for plan in plans for name in set(get_base_names(plan)))
    if name_counts.total() > MAX_MODELS:
        raise InputError(
            f"There are {name_counts.total():,} models, and the limit is {MAX_MODELS}. "
            "Choose some with --pred."
        )
    model_plans, renamed = [plan for plan in plans if plan.models], []
    for plan in plans:
        names = get_base_names(plan)
        if len(model_plans) > 1 and any(name_counts[name] > 1 for name in names):
            prefix = plan.name or f"table {model_plans.index(plan) + 1}"
            names = [f"{prefix}/{name}" if len(names) > 1 else prefix for name in names]
        models = (replace(model, name=name) for model, name in zip(plan.models, names, strict=True))
        renamed.append(replace(plan, models=tuple(models)))
    ((key, count),) = Counter(model.key for plan in renamed for model in plan.models).most_common(1)
    if count > 1:
        raise InputError(
            f"Two models are named {quote_value(key)}. Rename them with NAME=PATH or NAME=COLUMN."
        )
    return renamed


def _assign_thresholds(plans: Sequence[TablePlan], options: Options) -> list[TablePlan]:
    """Return `plans` with --threshold set on each model's scores. Raise if it matches none."""
    scored_names = [model.name for plan in plans for model in plan.models if model.scores]
    if options.threshold and not scored_names:
        raise InputError("--threshold needs scores. Name their column with --score.")
    if options.task == "multilabel":
        return list(plans)  # a threshold may name a label, and the labels are not encoded yet
    for threshold in options.threshold:
        if threshold.name:
            check_choice("model with scores named", threshold.name, scored_names)

    def set_threshold(model: ModelPlan) -> ModelPlan:
        threshold = options.get_threshold(model.name)
        return replace(model, scores=model.scores and replace(model.scores, threshold=threshold))

    return [replace(plan, models=tuple(map(set_threshold, plan.models))) for plan in plans]


def _infer_groups(plans: Sequence[TablePlan], pairing: PairingMethod | None) -> list[TablePlan]:
    """Return `plans` with repeated ids as groups.

    Tables that are paired by id may repeat ids only if the first table does, in the same order.
    """
    grouped = list(plans)
    if pairing == "id" and not keys.have_same_first_id(plans):
        return grouped
    for index, plan in enumerate(plans if plans[0].models else plans[:1]):
        if use := plan.get_columns("id") and keys.infer_groups_from_ids(plan):
            grouped[index] = plan.add_use(use)
        elif pairing == "id":
            break
    return grouped


def _add_display_columns(plans: Sequence[TablePlan], options: Options) -> list[TablePlan]:
    """Return `plans` with the --show and --images columns. Raise if no table has one of them."""
    names = dict.fromkeys(options.show)
    requested: list[tuple[ColumnRole, str]] = [("shown", name) for name in names]
    if options.images:
        requested.append(("images", options.images))
    for role, name in requested:
        if not any(plan.table.find_column(name) for plan in plans):
            plans[0].table.require_column(name, "--show" if role == "shown" else "--images")

    def add_columns(plan: TablePlan) -> TablePlan:
        matches = ((role, plan.table.find_column(name)) for role, name in requested)
        uses = (ColumnUse(role, (column,), "option") for role, column in matches if column)
        return replace(plan, display_columns=(*plan.display_columns, *uses))

    return list(map(add_columns, plans))


def _check_example_options(plans: Sequence[TablePlan], has_ids: bool, options: Options) -> None:
    """Raise if example rows are requested from a remote table, or have no column to display."""
    has_display_columns = any(plan.display_columns for plan in plans)
    if options.examples or options.mistakes or has_display_columns:
        plans[0].table.check_local("--mistakes" if options.mistakes else "--examples")
    if options.examples and not (has_ids or has_display_columns):
        raise InputError(
            f"--examples shows row ids, and {plans[0].table.name} has no id column. "
            "Name one with --id, or name columns to show with --show."
        )


def _check_format_options(tables: Sequence[Table], options: Options) -> None:
    """Raise if a format option is set that no table's reader applied."""
    applied = {name for table in tables for name in table.applied_options}
    is_utf8 = (options.encoding or "").lower().replace("-", "") == "utf8"
    if is_utf8 or options.label_files:
        applied.add("encoding")
    for name, input_type in _FORMAT_OPTIONS.items():
        if getattr(options, name) and name not in applied:
            flag = format_option_flag(name)
            raise InputError(f"{flag} applies to {input_type}, and no input is one. Leave it out.")


def _check_array_options(options: Options) -> None:
    """Raise if an option that needs a table is set for array inputs."""
    _check_format_options((), options)
    for name in _TABLE_OPTIONS:
        if options.is_set(name):
            raise InputError(
                f"{format_option_flag(name)} refers to a table, and the input is arrays. Leave it "
                "out, or pass a table."
            )
