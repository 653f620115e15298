"""Compute the results of an encoded dataset: statistics, gates, verdict and findings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from reportgen.contingency.dataset import EncodedDataset
from reportgen.errors import InputError, check_choice
from reportgen.examples import ConfusionExamples, ExampleRow, Examples
from reportgen.findings.declaration import FindingContext
from reportgen.findings.gates import Gate, check_assumed_positive, evaluate_gates
from reportgen.findings.registry import detect_findings
from reportgen.findings.verdict import compare_secondary_metrics, compute_verdict
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.labels.normalization import make_natural_sort_key
from reportgen.options import Options
from reportgen.presentation import Presentation
from reportgen.provenance import InputRecord
from reportgen.redaction import find_private_labels, redact_examples, redact_results
from reportgen.results import Results, select_main_comparison, sort_for_review
from reportgen.stats.comparison.differences import DifferenceTest
from reportgen.stats.comparison.models import (
    ComparedModels,
    build_model_comparison,
    build_pairwise_results,
)
from reportgen.stats.confusion import (
    PrevalenceProjection,
    find_largest_confusions,
    project_to_prevalence,
)
from reportgen.stats.metrics.classification import build_class_metric
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.metrics.registry import ClassificationTask
from reportgen.stats.results import ModelResult, compute_majority_metrics, compute_model_results
from reportgen.stats.slices.comparison import compute_slice_results

_MAX_EXAMPLE_CONFUSIONS = 8


def analyze_dataset(
    dataset: EncodedDataset, inputs: Sequence[InputRecord], options: Options
) -> Results:
    """Return the results for `dataset`, with private labels redacted and without examples.

    Raise InputError if `options` name an unknown model or metric, or do not apply to the task.
    """
    task, reference = _build_task(dataset, options), options.reference
    compared = ComparedModels(dataset.tables, task)
    if reference is not None:
        check_choice("model", reference, compared.evaluation_by_model)
    rank_by = _select_ranking_metric(compared, options)
    check_assumed_positive(dataset, options)
    gates = evaluate_gates(compared, options.gate_rules, reference)
    metrics = task.metrics | {m.key: m for m in _list_requested_metrics(task, rank_by, gates)}

    models = {
        model.name: model
        for evaluation in compared.evaluations
        for model in compute_model_results(evaluation, metrics.values(), task)
    }
    verdict, adjusted_tests, baseline_tests = compute_verdict(compared, rank_by, reference)
    comparisons = {test.a: build_model_comparison(compared, test) for test in baseline_tests}
    review_order = sort_for_review(verdict.ranking, reference, gates)
    main_comparison = select_main_comparison(review_order, comparisons)
    ranked = [models[name] for name in verdict.ranking]
    slices, weak_slice_tests = compute_slice_results(compared, metrics.values(), rank_by)

    # Regressions are checked for each model against the reference, or else for the main pair.
    if reference:
        checked = [comparisons[name] for name in review_order[:-1]]
    else:
        checked = [main_comparison] if main_comparison else []
    context = FindingContext(
        options=options,
        diagnostics=dataset.diagnostics,
        compared=compared,
        verdict=verdict,
        rank_by=rank_by,
        ranked_models=ranked,
        models={name: models[name] for name in review_order},
        comparisons=checked,
        slices=slices,
        weak_slice_tests=weak_slice_tests,
    )

    secondary_tests: tuple[DifferenceTest, ...] = ()
    if main_comparison and verdict.leader:
        a, b = main_comparison.overall.a, main_comparison.overall.b
        secondary_tests = compare_secondary_metrics(compared, rank_by, a, b)
    first_evaluation = compared.evaluation_by_model[verdict.ranking[0]]
    results = Results(
        classes=dataset.tables[0].labels,
        task_type=task.task_type,
        ordinal_scale=task.ordinal_scale,
        parents=task.parents,
        cost_matrix=task.cost_matrix,
        binary=task.binary,
        is_paired=compared.is_paired,
        reference=reference,
        metrics={key: metric.info for key, metric in metrics.items()},
        rank_by=rank_by.info,
        binary_costs=task.binary_costs,
        prevalence=options.prevalence,
        models=tuple(models.values()),
        majority_metrics=compute_majority_metrics(first_evaluation, metrics.values()),
        verdict=verdict,
        adjusted_tests=tuple(adjusted_tests),
        pairwise_results=()
        if verdict.withheld
        else build_pairwise_results(compared, adjusted_tests),
        baseline_comparisons=comparisons,
        are_comparisons_adjusted=False,
        secondary_tests=secondary_tests,
        prevalence_projections=_project_models(ranked, task, options.prevalence),
        slices=tuple(slices),
        findings=detect_findings(context),
        gates=tuple(gates),
        examples=None,
        inputs=tuple(inputs),
        presentation=Presentation().with_options(options),
    )
    return redact_results(results, find_private_labels(dataset))


def attach_examples(
    results: Results, columns: tuple[str, ...], rows: Sequence[ExampleRow], max_rows_per_cell: int
) -> Results:
    """Return `results` with the example `rows`, whose values are named by `columns`.

    The examples also list the row ids of the candidates' largest confusions, and of the rows that
    only the second model of the main comparison predicts correctly.
    """
    columns, rows = redact_examples(results, columns, rows)
    examples = Examples((), (), None, None, max_rows_per_cell, columns, tuple(rows))

    def collect_ids(selected_rows: Iterable[ExampleRow]) -> tuple[str, ...]:
        ids = list(dict.fromkeys(row.id for row in selected_rows if row.id))
        return tuple(sorted(ids[:max_rows_per_cell], key=make_natural_sort_key))

    confusions = []
    order = results.review_order
    candidates = [name for name in order if name != results.reference] or order
    matrices = [results.model(name).confusion for name in candidates]
    for index, *cell in find_largest_confusions(matrices, _MAX_EXAMPLE_CONFUSIONS):
        model, (actual, predicted) = candidates[index], (results.classes[k] for k in cell)
        ids = collect_ids(examples.get_cell_rows(model, actual, predicted))
        confusions.append(ConfusionExamples(model, actual, predicted, ids))
    examples = replace(examples, confusions=tuple(confusions))
    if results.main_comparison and results.is_paired:
        a, b = results.main_comparison.overall.a, results.main_comparison.overall.b
        ids = collect_ids(row for row in rows if row.predicted[a] != row.actual == row.predicted[b])
        examples = replace(examples, broken=ids, broken_by=a, broken_against=b)
    return replace(results, examples=examples)


def _build_task(dataset: EncodedDataset, options: Options) -> ClassificationTask:
    """Return the task, or raise InputError if binary-only options are set for another task."""
    classes, cost_matrix, binary = dataset.actual_classes, dataset.cost_matrix, dataset.binary
    if binary is None and (options.cost_fp is not None or options.prevalence):
        is_multilabel = dataset.tables[0].label_sets is not None
        reason = "this task is multi-label" if is_multilabel else f"there are {len(classes):,}"
        raise InputError(
            f"--cost-fp, --cost-fn and --prevalence need two true classes, and {reason}. "
            "For more classes, pass a cost matrix with --costs."
        )
    if binary and options.cost_fp is not None and options.cost_fn is not None:
        cost_matrix = CostMatrix.from_binary_costs(binary, options.cost_fp, options.cost_fn)
    return ClassificationTask(
        classes,
        binary,
        cost_matrix,
        has_scores=any(table.scores for table in dataset.tables),
        resolve_label=dataset.label_map.resolve,
        task_type=dataset.task_type,
        ordinal_scale=dataset.ordinal_scale,
        parents=dataset.parents,
        are_scores_rounded=any(d.code == "scores_rounded" for d in dataset.diagnostics),
    )


def _select_ranking_metric(compared: ComparedModels, options: Options) -> Metric:
    """Return the --rank-by metric, or the task type's default for these test sets."""
    task_type = compared.task.task_type
    if any(evaluation.table.normalization == "recalls" for evaluation in compared.evaluations):
        default = task_type.macro_recall_metric
    elif any(evaluation.sparse_class_count for evaluation in compared.evaluations):
        default = task_type.sparse_ranking_metric
    else:
        default = task_type.ranking_metric
    return compared.task.resolve_metric(options.rank_by or default)


def _list_requested_metrics(
    task: ClassificationTask, rank_by: Metric, gates: Sequence[Gate]
) -> list[Metric]:
    """Return `rank_by` and the gated metrics. A per-class `rank_by` adds precision and recall."""
    gated = [task.resolve_metric(gate.metric.key) for gate in gates if gate.failed_classes is None]
    metrics = [rank_by, *gated]
    if rank_by.label is not None and rank_by.key not in task.metrics:
        for rate in ("precision", "recall"):
            metrics.append(build_class_metric(rate, rank_by.label, task.binary))
    return metrics


def _project_models(
    models: Sequence[ModelResult], task: ClassificationTask, prevalence: float | None
) -> dict[str, PrevalenceProjection]:
    """Return by name the projection to `prevalence` of each model for which it is defined."""
    if task.binary is None or prevalence is None:
        return {}
    return {
        model.name: projection
        for model in models
        if (projection := project_to_prevalence(model.confusion, task.binary, prevalence))
    }
