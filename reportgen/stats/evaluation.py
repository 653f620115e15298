"""Measurement of any metric of any model on one test set."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reportgen.contingency.table import ContingencyTable, Floats
from reportgen.stats.confusion import ConfusionMatrix, count_sparse_classes
from reportgen.stats.estimate import ALPHA, BinomialProportion, Estimate
from reportgen.stats.intervals.jackknife import Jackknife, LeaveOneOutEffects, SamplingUnits
from reportgen.stats.intervals.replicates import JackknifeReplicates, MultilabelReplicates
from reportgen.stats.metrics.metric import LabelMetric, Metric, ScoreMetric
from reportgen.stats.rates import nan_to_zero
from reportgen.stats.scores.evaluation import ScoreEvaluation

# The name of the majority-class baseline. No user's model has an empty name.
MAJORITY_MODEL = ""

_MAX_CACHE_BYTES = 200_000_000

# Each distinct weight needs a separate replicate. Pooling weights within 5% of each other
# preserves every value, and changes the width of an interval by about one part in 10,000.
_MAX_EXACT_WEIGHTS = 100_000
_WEIGHT_POOLING_RATIO = 1.05


class MarginOfError(NamedTuple):
    """The distances from a value to the lower and upper bounds of its interval."""

    below: Floats
    above: Floats


@dataclass(frozen=True, eq=False)
class Measurement:
    """One metric of one model, with the inputs of its confidence interval and tests."""

    metric: Metric
    value: float  # NaN if undefined
    jackknife: Jackknife | None = None
    proportion: BinomialProportion | None = None  # set if an exact interval exists
    runs: tuple[Measurement, ...] = ()  # set if this is a mean over runs

    @property
    def is_testable(self) -> bool:
        return self.jackknife is not None and not math.isnan(self.value)

    def compute_interval(self, alpha: Floats | float) -> tuple[Floats, Floats]:
        """Return the Clopper-Pearson or jackknife bounds at `alpha`. Requires `is_testable`."""
        if self.proportion:
            return self.proportion.compute_interval(alpha)
        assert self.jackknife is not None
        bounds = self.jackknife.interval_components.compute_interval(self.jackknife.units, alpha)
        return self.metric.orient_interval(*bounds)

    def compute_margin_of_error(self, alpha: Floats | float) -> MarginOfError:
        """Return the distances from `value` to the bounds at `alpha`. Requires `is_testable`."""
        low, high = self.compute_interval(alpha)
        return MarginOfError(self.value - low, high - self.value)

    def to_estimate(self) -> Estimate:
        """Return the value, with its 95% confidence interval if it has one."""
        if not self.is_testable:
            return Estimate.from_floats(self.value)
        low, high = self.compute_interval(ALPHA)
        return Estimate.from_floats(self.value, float(low), float(high))


class FittedRun(NamedTuple):
    """One training run of a model: a seed, a cross-validation repeat or a random split."""

    name: str
    evaluation: Evaluation  # of the rows that the run was tested on
    key: str  # in the `predicted` and `scores` of that evaluation's table

    @property
    def replicates(self) -> JackknifeReplicates:
        return self.evaluation.get_replicates(self.key)


class Evaluation:
    """The models of one test set, with cached intermediate results for measuring them.

    `source_table` is the input. `table` drops its scores and slices, merges identical cells and
    adds the predictions of `MAJORITY_MODEL`.
    """

    def __init__(self, table: ContingencyTable) -> None:
        self.source_table = table
        merged = replace(table, slices={}).merge_cells()
        if merged.row_weights is not None and len(merged.row_weights) > _MAX_EXACT_WEIGHTS:
            merged = merged.pool_weights(_WEIGHT_POOLING_RATIO)
        majority = np.full_like(merged.actual, merged.majority_prediction)
        self.table = replace(merged, predicted={**merged.predicted, MAJORITY_MODEL: majority})
        self.units = SamplingUnits(self.table)
        self.sparse_class_count = count_sparse_classes(self.table)
        self._replicates: dict[str, JackknifeReplicates] = {}  # least recently used first
        self._score_evaluations: dict[str, ScoreEvaluation] = {}

    @property
    def is_resampled(self) -> bool:
        """Whether runs differ in their training rows (folds or splits) rather than their seed."""
        return self.table.is_cross_validated or self.table.split is not None

    def is_single_run(self, model: str) -> bool:
        """Return whether `model` was fitted once, without seeds, folds or splits."""
        return not self.is_resampled and len(self.table.keys_by_model[model]) == 1

    def is_too_sparse_for(self, metric: Metric) -> bool:
        """Return whether sparse classes make an interval or test of `metric` unreliable."""
        return metric.needs_class_support and self.sparse_class_count > 0

    def has_interval(self, metric: Metric) -> bool:
        """Return whether this test set supports a confidence interval for `metric`."""
        return self.units.supports_intervals and not self.is_too_sparse_for(metric)

    def list_runs(self, model: str) -> list[FittedRun]:
        """Return the runs of `model`. A model that was fitted once has one, with an empty name."""
        if self.source_table.split:
            return [FittedRun(name, evaluation, model) for name, evaluation in self._splits]
        runs, keys = self.table.runs, self.table.keys_by_model[model]
        return [FittedRun(runs[key].name if key in runs else "", self, key) for key in keys]

    def get_replicates(self, run_key: str) -> JackknifeReplicates:
        """Return the jackknife replicates of the run `run_key`, from an LRU cache.

        Replicates can be as large as the table, so the cache is bounded in bytes. It always has
        room for all runs of two models.
        """
        cache = self._replicates
        if run_key not in cache:
            min_capacity = 2 * max(map(len, self.table.keys_by_model.values()))
            while (
                len(cache) >= min_capacity
                and sum(cached.approximate_bytes for cached in cache.values()) > _MAX_CACHE_BYTES
            ):
                del cache[next(iter(cache))]
            factory = MultilabelReplicates if self.table.label_sets else JackknifeReplicates
            cache[run_key] = factory(self.units, run_key)
        cache[run_key] = cache.pop(run_key)
        return cache[run_key]

    def get_score_evaluation(self, run_key: str) -> ScoreEvaluation:
        """Return the cached score metrics of the run `run_key`, which must have scores."""
        if run_key not in self._score_evaluations:
            self._score_evaluations[run_key] = ScoreEvaluation(self._source_units, run_key)
        return self._score_evaluations[run_key]

    def compute_confusion_matrix(self, model: str) -> ConfusionMatrix:
        """Return the confusion matrix of `model`, averaged over its runs."""
        matrices = [run.replicates.confusion for run in self.list_runs(model)]
        return ConfusionMatrix.average_runs(matrices)

    def measure(self, model: str, metric: Metric) -> Measurement:
        """Return `metric` for `model`, averaged over its runs."""
        runs = self.list_runs(model)
        by_run = tuple(run.evaluation._measure_run(run.key, metric) for run in runs)
        if self.is_single_run(model):
            return by_run[0]
        # 0/0 counts as 0 in the mean, but a split without the class is excluded from it.
        included = [
            measurement
            for run, measurement in zip(runs, by_run, strict=True)
            if run.evaluation is self
            or not math.isnan(measurement.value)
            or run.evaluation._has_classes_for(metric)
        ]
        values = np.array([measurement.value for measurement in included])
        is_nan = np.isnan(values)
        if is_nan.all() or (metric.needs_scores and is_nan.any()):
            return Measurement(metric, math.nan, runs=by_run)
        mean = float(nan_to_zero(values).mean())
        jackknives = [measurement.jackknife for measurement in included if measurement.jackknife]
        if len(jackknives) < len(included):
            return Measurement(metric, mean, runs=by_run)
        average = Jackknife.average_repeats if self.is_resampled else Jackknife.average_seeds
        return Measurement(metric, mean, average(jackknives), runs=by_run)

    @cached_property
    def _source_units(self) -> SamplingUnits:
        return SamplingUnits(self.source_table)

    @cached_property
    def _splits(self) -> list[tuple[str, Evaluation]]:
        """The name and evaluation of each split that has any weight."""
        split = self.source_table.split
        assert split
        full_table = replace(self.source_table, slices={}, split=None)
        tables = ((name, full_table.take(cells)) for name, cells in split.iter_cells_by_value())
        return [(name, Evaluation(table)) for name, table in tables if table.total_weight.any()]

    def _has_classes_for(self, metric: Metric) -> bool:
        """Return whether the true labels include the class of `metric`, or else two classes."""
        if metric.label is None:
            return len(self.table.actual_classes) > 1
        return bool(self.table.support[self.table.label_to_index[metric.label]])

    def _measure_run(self, run_key: str, metric: Metric) -> Measurement:
        if isinstance(metric, LabelMetric):
            return self._measure_labels(self.get_replicates(run_key), metric)
        assert isinstance(metric, ScoreMetric)
        if run_key not in self.source_table.scores:
            return Measurement(metric, math.nan)
        scores = self.get_score_evaluation(run_key)
        value = metric.formula(scores)
        return Measurement(metric, value, metric.jackknife(scores), metric.proportion(scores))

    def _measure_labels(self, replicates: JackknifeReplicates, metric: LabelMetric) -> Measurement:
        if self.table.normalization == "recalls" and not metric.needs_only_recalls:
            return Measurement(metric, math.nan)
        values = metric.formula(replicates)
        value = float(values[0].clip(metric.min_value, metric.max_value))
        if not self.has_interval(metric):
            return Measurement(metric, value)
        jackknife, proportion = _build_jackknife(replicates, metric, values), None
        if metric.proportion and replicates.units.is_iid:
            rate, get_counts = metric.proportion
            proportion = BinomialProportion.from_counts(rate, get_counts(replicates), 0)
        return Measurement(metric, value, jackknife, proportion)


def _build_jackknife(
    replicates: JackknifeReplicates, metric: LabelMetric, values: Floats
) -> Jackknife:
    """Return the jackknife of `metric` from its `values`, one per replicate."""
    units = replicates.units
    oriented = nan_to_zero(values) if metric.higher_is_better else -nan_to_zero(values)
    changes = oriented - oriented[0]
    effects = LeaveOneOutEffects(
        changes[replicates.removal_replicates] / replicates.units_removed,
        replicates.removal_multiplicity,
        units.sample_size,
        replicates.unit_to_removal,
    )
    bias = replicates.estimate_bias(effects.mean, metric.corrects_bias, metric.averaged_rate)
    return Jackknife(
        units,
        value=float(oriented[0]),
        variance=effects.variance,
        get_effects=lambda: effects,
        correct_effects=changes[replicates.correct_replicates].copy(),
        incorrect_effects=changes[replicates.incorrect_replicates].copy(),
        bias=float(bias),
        min_pseudo_effect=metric.min_pseudo_effect(replicates)
        if metric.min_pseudo_effect
        else None,
        group_counts=0 if units.cell_to_group is None else _count_groups(replicates, metric),
    )


def _count_groups(replicates: JackknifeReplicates, metric: LabelMetric) -> Floats:
    """Return, for each pseudo-observation, the number of groups that contain its class.

    If `metric` divides by a predicted count, the groups with either prediction are an upper limit.
    """
    units, pseudo = replicates.units, replicates.units.pseudo_observations
    counts = units.class_unit_counts[pseudo.actual]
    if metric.divides_by_predicted_count:
        predictions = units.table.expand_labels(units.table.predicted[replicates.run_key])
        by_label = units.sum_weight_powers_by_label(predictions, power=0)
        by_prediction = np.append(by_label, units.sample_size)  # with the sentinel label
        counts = np.minimum(counts, by_prediction[pseudo.actual])
        counts = np.minimum(counts, by_prediction[pseudo.incorrect_prediction])
    return counts
