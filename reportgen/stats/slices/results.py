"""The results of every model in many slices, computed in batches and partly on first access."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from reportgen.contingency.table import ContingencyTable, Ints
from reportgen.stats.confusion import ConfusionMatrix
from reportgen.stats.estimate import ALPHA, BinomialProportion, Estimate, EstimateArray
from reportgen.stats.evaluation import Evaluation
from reportgen.stats.intervals.per_class import estimate_class_rates, estimate_iid_class_rates
from reportgen.stats.metrics.metric import LabelMetric, Metric
from reportgen.stats.metrics.registry import ClassificationTask
from reportgen.stats.rates import nan_to_zero
from reportgen.stats.results import ModelResult, TestSetSummary, estimate_metrics
from reportgen.stats.slices.batching import BatchedReplicates, BatchedUnits

_BATCH_SIZE = 40_000  # in cells

# One model's metrics and per-class rates, each with one element per slice.
type _SliceEstimates = tuple[list[dict[str, Estimate]], list[dict[str, EstimateArray]]]


class LazyMapping[T](Mapping[str, T]):
    """A mapping of `keys` that calls `load` for any value that is not in `preloaded`."""

    def __init__(
        self,
        keys: tuple[str, ...],
        load: Callable[[], Mapping[str, T]],
        preloaded: Mapping[str, T] = frozendict(),
    ) -> None:
        self._keys, self._load, self._preloaded = keys, load, preloaded

    def __getitem__(self, key: str) -> T:
        return self._preloaded[key] if key in self._preloaded else self._load()[key]

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the values as a `dict`, without the data that they are computed from."""
        return dict, (dict(self),)


class SliceEvaluator:
    """Estimates of `metrics` per slice: eager for the keys in `shown`, and otherwise lazy.

    Only the JSON output reads the other metrics and the per-class rates.
    """

    def __init__(
        self, task: ClassificationTask, metrics: Collection[Metric], shown: Collection[str]
    ) -> None:
        self._task, self._keys = task, tuple(metric.key for metric in metrics)
        self._eager_metrics = [metric for metric in metrics if metric.key in shown]
        self._lazy_metrics = [metric for metric in metrics if metric.key not in shown]
        self._required_labels = {metric.label for metric in metrics if metric.label is not None}
        if task.binary:
            self._required_labels.add(task.binary.negative)

    def evaluate(self, table: ContingencyTable) -> Evaluation:
        """Evaluate `table` without unused labels, so a small slice of many classes stays small."""
        return Evaluation(table.drop_unused_labels(self._required_labels))

    def iter_results(
        self, table: ContingencyTable, slices: Sequence[Ints]
    ) -> Iterator[list[ModelResult]]:
        """Yield the results of all models for each of `slices`, an array of cells in `table`."""
        ends = accumulate(map(len, slices))
        for _, batch in groupby(slices, lambda _: next(ends) // _BATCH_SIZE):
            yield from self._iter_batch_results(table, list(batch))

    def _iter_batch_results(
        self, table: ContingencyTable, batch: list[Ints]
    ) -> Iterator[list[ModelResult]]:
        def evaluate_batch(metrics: Collection[Metric]) -> list[Evaluation]:
            needs_scores = any(metric.needs_scores for metric in metrics)
            source = table if needs_scores else replace(table, scores={})
            return [self.evaluate(source.take(cells)) for cells in batch]

        @cache
        def compute_lazy_estimates() -> dict[str, _SliceEstimates]:
            metrics = self._lazy_metrics
            return {
                model.name: (model.estimate_metrics(metrics), model.estimate_rates(self._task))
                for model in _iter_sliced_models(evaluate_batch(metrics))
            }

        def load_metrics(model: str, index: int) -> Mapping[str, Estimate]:
            return compute_lazy_estimates()[model][0][index]

        def load_rates(model: str, index: int) -> Mapping[str, EstimateArray]:
            return compute_lazy_estimates()[model][1][index]

        slices = evaluate_batch(self._eager_metrics)
        eager_results = [
            (model.name, model.estimate_metrics(self._eager_metrics), model.confusion_matrices)
            for model in _iter_sliced_models(slices)
        ]
        for index, test_set in enumerate(map(TestSetSummary.from_evaluation, slices)):
            yield [
                ModelResult(
                    name,
                    test_set,
                    LazyMapping(self._keys, partial(load_metrics, name, index), estimates[index]),
                    LazyMapping(self._task.task_type.class_rates, partial(load_rates, name, index)),
                    matrices[index],
                    scores=None,
                )
                for name, estimates, matrices in eager_results
            ]


class _SlicedModel:
    """One model in many slices. Every result is a list with one element per slice.

    Label metrics use `batch` if there is one. Scores, runs and multi-label tasks are not batched.
    """

    def __init__(
        self, name: str, slices: Sequence[Evaluation], batch: BatchedReplicates | None
    ) -> None:
        self.name, self._slices, self._batch = name, slices, batch

    @cached_property
    def confusion_matrices(self) -> list[ConfusionMatrix]:
        if self._batch:
            return self._batch.split_confusion_matrix()
        return [evaluation.compute_confusion_matrix(self.name) for evaluation in self._slices]

    def estimate_metrics(self, metrics: Collection[Metric]) -> list[dict[str, Estimate]]:
        batched = [metric for metric in metrics if self._batch and isinstance(metric, LabelMetric)]
        unbatched = [metric for metric in metrics if metric not in batched]
        results = [estimate_metrics(subset, self.name, unbatched)[0] for subset in self._slices]
        unique = {metric.formula: metric for metric in batched}
        by_formula = {formula: self._estimate_batch(metric) for formula, metric in unique.items()}
        for metric in batched:
            for result, estimate in zip(results, by_formula[metric.formula], strict=True):
                result[metric.key] = estimate
        return results

    def estimate_rates(self, task: ClassificationTask) -> list[dict[str, EstimateArray]]:
        keys, binary = task.task_type.class_rates, task.binary
        if self._batch and self._batch.units.is_iid:
            return estimate_iid_class_rates(self.confusion_matrices, keys, binary)
        return [estimate_class_rates(subset, self.name, keys, binary) for subset in self._slices]

    def _estimate_batch(self, metric: LabelMetric) -> list[Estimate]:
        batch = self._batch
        assert batch
        values, observed = metric.formula(batch), slice(len(self._slices))
        if metric.proportion and batch.units.is_iid:
            rate, get_counts = metric.proportion
            proportion = BinomialProportion.from_counts(rate, get_counts(batch), observed)
            low, high = proportion.compute_interval(ALPHA)
        else:
            components = batch.compute_interval_components(
                metric.sign * nan_to_zero(values), metric.corrects_bias, metric.averaged_rate
            )
            low, high = metric.orient_interval(*components.compute_interval(batch.units, ALPHA))
        low[[not evaluation.has_interval(metric) for evaluation in self._slices]] = np.nan
        arrays = values[observed].clip(metric.min_value, metric.max_value), low, high
        return list(map(Estimate.from_floats, *(array.tolist() for array in arrays), strict=True))


def _iter_sliced_models(slices: Sequence[Evaluation]) -> Iterator[_SlicedModel]:
    first, models = slices[0], slices[0].source_table.keys_by_model
    can_batch = not first.table.label_sets and all(map(first.is_single_run, models))
    units = BatchedUnits([evaluation.units for evaluation in slices]) if can_batch else None
    for model, run_keys in models.items():
        yield _SlicedModel(model, slices, BatchedReplicates(units, run_keys[0]) if units else None)
