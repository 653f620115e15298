"""Run the input pipeline: sources -> tables -> plan -> aligned rows -> contingency tables."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path

import polars as pl
from narwhals.exceptions import NarwhalsError

from reportgen import task_types
from reportgen.contingency.aggregation import (
    QUANTILE_COUNT,
    AlignedRows,
    GroupedRows,
    aggregate_rows,
)
from reportgen.contingency.dataset import (
    EncodedDataset,
    apply_parents_and_costs,
    detect_identical_runs,
)
from reportgen.contingency.multilabel import encode_label_sets
from reportgen.contingency.single_label import encode_labels
from reportgen.dataset.alignment import align_tables
from reportgen.dataset.dense import explode_dense_rows
from reportgen.dataset.examples import LabeledRows, attach_thumbnails, sample_example_rows
from reportgen.dataset.extraction import check_extract_pattern, extract_labels
from reportgen.dataset.validation import (
    check_encodings,
    check_filter_source,
    check_paired_for_gates,
    check_parsed_labels,
    check_run_counts,
    check_truth_copies,
)
from reportgen.errors import InputError
from reportgen.examples import ExampleRow
from reportgen.io.formats.label_files import read_class_names, read_class_parents, read_label_map
from reportgen.io.sources.inputs import InputSource, resolve_inputs
from reportgen.io.sources.spark import open_spark_inputs
from reportgen.labels.normalization import normalize_label
from reportgen.limits import MAX_EXAMPLE_ROWS, MAX_THUMBNAILS
from reportgen.option_values import NamedValue
from reportgen.options import Options
from reportgen.provenance import ColumnUse, InputDiagnostic, InputRecord
from reportgen.schema.arrays import ArrayInputs
from reportgen.schema.layouts import ShortRowError
from reportgen.schema.matrices import read_cost_matrix
from reportgen.schema.plan import Plan
from reportgen.schema.planner import build_plan
from reportgen.schema.row_filter import check_filter_reaches_all, summarize_filters

_DEFAULT_EXAMPLES_PER_CELL = 5
_READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, NarwhalsError, OSError)


@dataclass(frozen=True)
class LoadedDataset:
    """The encoded contingency tables, their provenance, and lazy access to the input rows."""

    encoded: EncodedDataset
    records: tuple[InputRecord, ...]  # one per input
    labeled_rows: tuple[LabeledRows, ...]  # one per test set
    table_directories: Mapping[str, Path]  # by table name; image paths are relative to them
    input_paths: tuple[Path, ...] = ()  # every file that was read, so that no output overwrites one

    def get_examples_per_cell(self, options: Options) -> int:
        """Return --examples, which defaults to 5 with --show or --images and otherwise to 0."""
        sources = (rows.grouped.rows for rows in self.labeled_rows)
        has_content = any(source.display_columns or source.image for source in sources)
        return options.examples or (_DEFAULT_EXAMPLES_PER_CELL if has_content else 0)

    def sample_examples(
        self, baseline: str, rows_per_cell: int
    ) -> tuple[tuple[str, ...], list[ExampleRow]]:
        """Return the names of the --show columns, and example rows from every test set.

        Up to `rows_per_cell` rows are sampled per confusion matrix cell, separately for the rows
        on which `baseline` is correct and incorrect.
        """
        sources = [rows.grouped.rows for rows in self.labeled_rows]
        names = (column.name for source in sources for column in source.display_columns)
        column_names = tuple(dict.fromkeys(names))
        examples: list[ExampleRow] = []
        for rows, source in zip(self.labeled_rows, sources, strict=True):
            limit = MAX_THUMBNAILS if source.image else MAX_EXAMPLE_ROWS
            max_total = max(1, limit // len(sources))
            sample = sample_example_rows(rows, column_names, baseline, rows_per_cell, max_total)
            if source.image:
                sample = attach_thumbnails(sample, self.table_directories[source.image.source])
            examples += sample
        return column_names, examples


def load_dataset(data: object, options: Options) -> LoadedDataset:
    """Read, align, aggregate and encode `data`. Raise InputError if it is invalid or ambiguous.

    If Polars cannot parse an input, retry with the lenient parsers, which accept more and report
    the row on which they fail.
    """
    is_arrays = isinstance(data, ArrayInputs)
    sources = [InputSource("the arrays", data=data)] if is_arrays else resolve_inputs(data, options)
    if options.extract is not None:
        check_extract_pattern(options.extract)
    names, renames = read_class_names(options), read_label_map(options)
    # Array columns are named before the labels are known, so they need the renames of a file too.
    options = replace(options, map=(*options.map, *starmap(NamedValue, renames.items())))
    with open_spark_inputs(sources, options.spark) as inputs, ThreadPoolExecutor(1) as executor:
        digests = [executor.submit(source.compute_sha256) for source in inputs]
        try:
            dataset = _load_inputs(inputs, options, names, renames, is_lenient=False)
        except (*_READ_ERRORS, ShortRowError):
            try:
                dataset = _load_inputs(inputs, options, names, renames, is_lenient=True)
            except _READ_ERRORS as error:
                cause = str(error).strip().partition("\n")[0]
                raise InputError(f"{', '.join(map(str, inputs))} cannot be read: {cause}") from None
    record_digests = zip(dataset.records, digests, strict=True)
    records = tuple(replace(record, sha256=digest.result()) for record, digest in record_digests)
    paths = [file.path for source in inputs for file in source.files if file.path]
    return replace(dataset, records=records, input_paths=(*paths, *options.label_files))


def _load_inputs(
    inputs: Sequence[InputSource],
    options: Options,
    names: Mapping[str, str],
    renames: Mapping[str, str],
    is_lenient: bool,
) -> LoadedDataset:
    """Run the pipeline once. `names` and `renames` are the mappings of --names and --map."""
    label_names = {**renames, **{code: renames.get(name, name) for code, name in names.items()}}
    plan = build_plan(inputs, options, label_names, is_lenient)
    check_run_counts(plan, inputs, options)
    check_filter_source(plan)
    aligned = align_tables(plan, label_names)
    check_filter_reaches_all(plan, len(aligned.test_sets))
    check_paired_for_gates(aligned.test_sets, options)
    test_sets = aligned.test_sets
    if plan.task_type.name == "dense":
        test_sets = explode_dense_rows(test_sets, plan.masks, options, names, renames)
    if plan.masks:
        options = replace(options, logits=False)  # the scores have been decoded into labels

    is_multilabel = plan.task_type == task_types.MULTILABEL
    grouped_sets = [aggregate_rows(rows, is_multilabel, options) for rows in test_sets]
    diagnostics: list[InputDiagnostic] = []
    if is_multilabel:
        if options.extract is not None:
            raise InputError("--extract finds a single class, so it needs one class per row.")
        check_encodings(aligned, {})
        encoded = encode_label_sets(grouped_sets, options, names, renames)
    else:
        extracted_sets = grouped_sets
        if options.extract is not None:
            labels = [*options.label, *label_names, *label_names.values()]
            extracted_sets, diagnostics = extract_labels(
                grouped_sets, options.extract, labels, keep_blanks=options.missing is not None
            )
        check_parsed_labels(aligned, extracted_sets, options, label_names)
        encoded = encode_labels(extracted_sets, options, names, renames, plan.task_type)
    check_truth_copies(plan, encoded.tables[0], options)
    parents, cost_matrix = read_class_parents(options), read_cost_matrix(options)
    encoded = apply_parents_and_costs(encoded, parents, cost_matrix, names)
    diagnostics += _iter_diagnostics(plan, grouped_sets, encoded)
    encoded = replace(
        encoded,
        diagnostics=(*encoded.diagnostics, *diagnostics),
        declared_labels=_collect_declared_labels(encoded, test_sets, options, names, renames),
    )

    row_counts = aligned.row_counts or [int(rows.source_row_count.sum()) for rows in grouped_sets]
    executed_plan = plan if len(test_sets) == 1 else replace(plan, pairing=None)
    records = tuple(
        _build_input_record(source, index, executed_plan, row_counts, options)
        for index, source in enumerate(inputs)
    )
    return LoadedDataset(
        encoded,
        records,
        tuple(map(LabeledRows, grouped_sets, encoded.tables, encoded.kept_cells, strict=True)),
        {table.table.name: inputs[table.input_index].base_directory for table in plan.tables},
    )


def _iter_diagnostics(
    plan: Plan, grouped_sets: Sequence[GroupedRows], encoded: EncodedDataset
) -> Iterator[InputDiagnostic]:
    """Yield diagnostics for binned scores, unassigned scores, row filters and identical runs."""
    if any(grouped.binned_scores for grouped in grouped_sets):
        yield InputDiagnostic("scores_rounded", {"grid": 1 / QUANTILE_COUNT})
    for table_plan in plan.tables:
        if table_plan.has_unassigned_scores:
            models = [model.name for model in table_plan.models]
            yield InputDiagnostic("scores_unused", {"models": models, "reason": "no_owner"})
    yield from summarize_filters(plan.row_filters)
    for table in encoded.tables:
        yield from detect_identical_runs(table)


def _collect_declared_labels(
    encoded: EncodedDataset,
    test_sets: Sequence[AlignedRows],
    options: Options,
    names: Mapping[str, str],
    renames: Mapping[str, str],
) -> frozenset[str]:
    """Return the labels that come from an option or a column name, rather than a cell's value."""
    labels = [*options.label, *names.values(), *renames.values(), *(encoded.parents or ())]
    labels += encoded.cost_matrix.predicted_labels if encoded.cost_matrix else ()
    for rows in test_sets:
        for column in (rows.truth, *rows.iter_prediction_columns()):
            labels += column.labels
        for scores in rows.iter_score_columns():
            labels += scores.classes or ()
    classes = encoded.label_map.classes
    return frozenset([*labels, *(classes.get(normalize_label(label), label) for label in labels)])


def _build_input_record(
    source: InputSource, input_index: int, plan: Plan, row_counts: Sequence[int], options: Options
) -> InputRecord:
    """Return the provenance of `source`. `row_counts` has one entry per table of `plan`."""
    table_plans = {
        table_plan: row_count
        for table_plan, row_count in zip(plan.tables, row_counts, strict=True)
        if table_plan.input_index == input_index
    }
    first_plan = next(iter(table_plans))
    table = first_plan.table
    uses = list(dict.fromkeys(use for table_plan in table_plans for use in table_plan.iter_uses()))
    uses += [ColumnUse("filter", (name,), "option") for name in table.filter_columns]
    used_names = {name for use in uses for name in use.names}
    used_names |= {raw for name in used_names for raw in table.source_columns.get(name, ())}
    unused_names = [name for name in table.visible_columns if name not in used_names]
    unused_reasons = {name: first_plan.unused_reasons.get(name, "") for name in unused_names}

    def get_source_names(use: ColumnUse) -> tuple[str, ...]:
        if not (table.has_header or options.no_header):
            return ()
        is_indicator_set = use.names and use.names[0] in table.label_columns
        return table.source_columns.get(use.names[0], use.names) if is_indicator_set else use.names

    return InputRecord(
        source.base_name,
        None if options.matrix_rows else sum(table_plans.values()),
        sheet=table.sheet,
        encoding=table.encoding,
        matrix_rows=options.matrix_rows,
        skipped_rows=table.skipped_rows,
        filtered_rows=plan.row_filters[input_index].removed_count if plan.row_filters else 0,
        columns=tuple(replace(use, names=get_source_names(use)) for use in uses),
        runs=tuple(dict.fromkeys(name for subset in table_plans for name in subset.run_names)),
        paired_by=plan.pairing,
        unused_columns=len(unused_reasons),
        unused_column_reasons=unused_reasons,
    )
