"""Define the results of an analysis, which the JSON stores and every output is rendered from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from reportgen.contingency.table import Ints
from reportgen.examples import Examples
from reportgen.findings.gates import Gate
from reportgen.findings.registry import Finding
from reportgen.findings.verdict import Verdict
from reportgen.labels.classes import BinaryClasses
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.labels.ordinal_scale import OrdinalScale
from reportgen.presentation import Presentation
from reportgen.provenance import InputRecord
from reportgen.stats.comparison.differences import DifferenceTest
from reportgen.stats.comparison.models import ModelComparison, PairwiseResult
from reportgen.stats.confusion import PrevalenceProjection
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.results import ModelResult, TestSetSummary
from reportgen.stats.slices.comparison import SliceResult
from reportgen.task_types import TaskType


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """Everything that a report shows, as data that holds no input rows except `examples`."""

    classes: tuple[str, ...]  # in a multi-label task, the last is NO_LABEL
    task_type: TaskType
    binary: BinaryClasses | None
    ordinal_scale: OrdinalScale | None
    parents: Mapping[str, str] | None
    cost_matrix: CostMatrix | None
    is_paired: bool
    reference: str | None
    metrics: Mapping[str, Metric]
    rank_by: Metric
    binary_costs: tuple[float, float] | None  # (false positive, false negative)
    prevalence: float | None
    models: tuple[ModelResult, ...]  # in input order
    majority_metrics: Mapping[str, float | None]  # of the constant baseline, on `test_set`
    verdict: Verdict
    adjusted_tests: tuple[DifferenceTest, ...]  # all pairs, adjusted for multiple comparisons
    pairwise_results: tuple[PairwiseResult, ...]  # the same pairs, unadjusted
    baseline_comparisons: Mapping[str, ModelComparison]  # each other model minus `baseline`
    are_comparisons_adjusted: bool  # true for a saved report that lacks unadjusted intervals
    secondary_tests: tuple[DifferenceTest, ...]  # for the models of `main_comparison`
    prevalence_projections: Mapping[str, PrevalenceProjection]
    slices: tuple[SliceResult, ...]
    findings: tuple[Finding, ...]
    gates: tuple[Gate, ...]
    examples: Examples | None
    inputs: tuple[InputRecord, ...]
    presentation: Presentation
    # Versions of findings that name private values. Only the terminal shows them.
    terminal_findings: tuple[Finding, ...] = field(default=(), kw_only=True)

    @property
    def passed(self) -> bool:
        """Whether every gate passed."""
        return all(gate.passed for gate in self.gates)

    def has_failed_gate(self, model: str) -> bool:
        return any(gate.model == model and not gate.passed for gate in self.gates)

    @property
    def has_runs(self) -> bool:
        return any(model.runs for model in self.models)

    def model(self, name: str) -> ModelResult:
        """Return the results of the model `name`, or raise KeyError."""
        return {model.name: model for model in self.models}[name]

    @cached_property
    def ranked_models(self) -> tuple[ModelResult, ...]:
        return tuple(map(self.model, self.verdict.ranking))

    @property
    def test_set(self) -> TestSetSummary:
        """The test set of the first-ranked model."""
        return self.ranked_models[0].test_set

    @cached_property
    def actual_classes(self) -> Ints:
        """The indices of the `classes` with support in any test set."""
        return np.flatnonzero(np.any([model.test_set.support for model in self.models], axis=0))

    @cached_property
    def matrix_rows(self) -> Ints:
        """The confusion matrix's rows: `actual_classes` and, if ordinal, all classes between."""
        first, last = self.actual_classes[[0, -1]]
        return np.arange(first, last + 1) if self.ordinal_scale else self.actual_classes

    @property
    def baseline(self) -> str:
        """The model that the others are compared with: the reference, or the first-ranked."""
        return self.reference or self.verdict.ranking[0]

    @cached_property
    def review_order(self) -> list[str]:
        return sort_for_review(self.verdict.ranking, self.reference, self.gates)

    @cached_property
    def main_comparison(self) -> ModelComparison | None:
        return select_main_comparison(self.review_order, self.baseline_comparisons)

    @property
    def tested_rate(self) -> str:
        """The per-class metric on which models are compared with the baseline."""
        return next((c.tested_rate for c in self.baseline_comparisons.values()), "recall")

    @property
    def primary_model(self) -> ModelResult:
        """The model that the report focuses on, which is the first in `review_order`."""
        return self.model(self.review_order[0])

    def get_test_set_size(self, model: str) -> int:
        """Return the size of `model`'s test set in `Terminology.unit`, or 0 if it is unknown."""
        test_set, terms = self.model(model).test_set, self.task_type.terminology
        return (test_set.row_count if terms.unit == terms.row else test_set.group_count) or 0

    def get_finding(self, code: str) -> Finding | None:
        """Return the first finding with `code`, or None."""
        return next((finding for finding in self.findings if finding.code == code), None)


def sort_for_review(
    ranking: Sequence[str], reference: str | None, gates: Sequence[Gate]
) -> list[str]:
    """Return `ranking` with models that fail `gates` first, by severity, and `reference` last."""

    def make_sort_key(model: str) -> tuple[bool, float]:
        ranks = (gate.severity_rank for gate in gates if gate.model == model and not gate.passed)
        return model == reference, min(ranks, default=np.inf)

    return sorted(ranking, key=make_sort_key)


def select_main_comparison(
    order: Sequence[str], comparisons: Mapping[str, ModelComparison]
) -> ModelComparison | None:
    """Return `order[0]` minus the baseline or, if it is the baseline, minus the runner-up."""
    if order[0] in comparisons or not comparisons:
        return comparisons.get(order[0])
    return next(iter(comparisons.values())).swap_models()
