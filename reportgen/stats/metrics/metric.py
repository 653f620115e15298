"""The types that declare a metric: its metadata, its formula and the method of its interval."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal

import numpy as np

from reportgen.contingency.table import Floats, Mask
from reportgen.stats import rates
from reportgen.stats.estimate import BinomialProportion
from reportgen.stats.intervals.jackknife import Jackknife
from reportgen.stats.intervals.replicates import JackknifeReplicates
from reportgen.stats.rates import ClassCounts, CountsFunction, Rate
from reportgen.stats.scores.evaluation import ScoreEvaluation
from reportgen.task_types import ALL_TASKS, SINGLE_LABEL_TASKS

type CountsGetter = Callable[[Any], ClassCounts]  # takes the task type's replicates

# The order of the "Other metrics" table. Within a group, metrics are in registry order.
TableGroup = IntEnum("TableGroup", "SEGMENTATION OVERALL AVERAGES OTHER")


@dataclass(frozen=True)
class Metric:
    """The metadata of a metric, as stored in results. Subclasses add the formula."""

    key: str
    name: str
    description: str  # a few words, for a reader who does not know the metric
    _: KW_ONLY
    reference: str  # a scikit-learn function or a publication
    aliases: tuple[str, ...] = ()  # other names that --rank-by and the gates accept
    task_types: tuple[str, ...] = SINGLE_LABEL_TASKS  # the names of those that compute it
    shown_in: tuple[str, ...] = ()  # the names of those whose "Other metrics" table shows it
    table_group: TableGroup = TableGroup.OTHER
    label: str | None = None  # the class of a per-class metric
    min_value: float = 0.0
    max_value: float = 1.0
    nominal_max_value: float | None = None  # set if `max_value` depends on the predictions
    higher_is_better: bool = True
    is_proportion: bool = True  # formatted as a percentage
    has_unit: bool = False  # it is in the unit of the user's costs or ordinal scale
    is_macro_average: bool = False
    is_class_recall: bool = False
    is_top_k: bool = False
    ignores_class_mix: bool = False  # the proportions of the classes do not affect it
    is_redundant: bool = False  # it always equals another metric of the same task
    needs_scores: bool = False
    needs_probabilities: bool = False
    needs_costs: bool = False
    needs_class_support: bool = False  # no interval or test if classes are sparse
    needs_positive_class: bool = False  # in a binary task, it differs by the positive class
    penalizes_fn: bool = True  # false negatives of `label` make it worse
    penalizes_fp: bool = True
    error_exponent: int | None = None  # an ordinal error of n steps counts n to this power
    # The per-label quantity that explains a multi-label difference. None: no task attributes it.
    attributed_to: Literal["precision", "recall", "f1", "errors"] | None = "f1"

    @property
    def sign(self) -> int:
        """The factor that orients a value so that higher is better."""
        return 1 if self.higher_is_better else -1

    @property
    def scale(self) -> float:
        """The unit of relative differences: the nominal maximum, or 1 if it is unbounded."""
        return self.nominal_max_value or (1.0 if math.isinf(self.max_value) else self.max_value)

    @cached_property
    def info(self) -> Metric:
        """The metadata without the formula, which cannot be pickled."""
        return Metric(**{field.name: getattr(self, field.name) for field in fields(Metric)})

    def orient_interval(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Convert higher-is-better bounds to the metric's direction, clipped to its range."""
        low, high = (low, high) if self.higher_is_better else (-high, -low)
        return np.maximum(low, self.min_value), np.minimum(high, self.max_value)


@dataclass(frozen=True, kw_only=True)
class LabelMetric(Metric):
    """A metric of predicted labels, whose formula returns one value per jackknife replicate."""

    formula: Callable[[Any], Floats]  # takes the task type's replicates
    proportion: tuple[Rate, CountsGetter] | None = None  # for Clopper-Pearson on i.i.d. rows
    corrects_bias: bool = False
    divides_by_predicted_count: bool = False  # as precision does
    averaged_rate: Rate | None = None  # see `JackknifeReplicates.estimate_bias`
    needs_only_recalls: bool = False  # a row-normalized confusion matrix determines it
    min_pseudo_effect: Callable[[JackknifeReplicates], float] | None = None  # see `Jackknife`


@dataclass(frozen=True, kw_only=True)
class ScoreMetric(Metric):
    """A metric of predicted scores, whose value and interval come from a `ScoreEvaluation`."""

    needs_scores: bool = True
    is_proportion: bool = False
    attributed_to: None = None
    formula: Callable[[ScoreEvaluation], float]
    jackknife: Callable[[ScoreEvaluation], Jackknife | None]
    proportion: Callable[[ScoreEvaluation], BinomialProportion | None] = lambda _: None


@dataclass(frozen=True, kw_only=True)
class ClassRate(Metric):
    """A one-vs-rest rate, from which `build_class_metric` builds the metric of any class."""

    task_types: tuple[str, ...] = ALL_TASKS
    needs_positive_class: bool = True
    formula: CountsFunction  # a `Rate` also has an exact interval
    divides_by_predicted_count: bool = False  # these two are as in `LabelMetric`
    needs_only_recalls: bool = False
    # In a binary task, use this rate of the other class, so an unknown label is no true negative.
    opposite_rate_key: str | None = None


def build_row_proportion_metric(
    *names: str, predicate: Callable[[JackknifeReplicates], Mask], **properties: Any
) -> LabelMetric:
    """Return the metric for the weighted proportion of rows whose label pair meets `predicate`.

    `names` and `properties` are the positional and keyword arguments of `Metric`.
    """

    def count_rows(replicates: JackknifeReplicates) -> ClassCounts:
        if_correct, total = float(metric.higher_is_better), replicates.total_weight
        successes = replicates.sum_over_rows(predicate(replicates), if_correct, 1 - if_correct)
        return ClassCounts(successes, total, total, total)

    def compute_proportion(replicates: JackknifeReplicates) -> Floats:
        return rates.recall(count_rows(replicates))

    proportion = rates.recall, count_rows
    metric = LabelMetric(*names, formula=compute_proportion, proportion=proportion, **properties)
    return metric
