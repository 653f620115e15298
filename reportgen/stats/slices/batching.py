"""Many small test sets, such as slices, measured in one vectorized computation.

Each test set is a block with a separate range of label indices, so a metric's formula runs once
over the replicates of all blocks.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np

from reportgen.contingency.table import ContingencyTable, Floats, Ints, sum_by_index
from reportgen.stats.confusion import ConfusionMatrix
from reportgen.stats.intervals.jackknife import (
    IntervalComponents,
    PseudoObservations,
    SamplingUnits,
)
from reportgen.stats.intervals.replicates import JackknifeReplicates
from reportgen.stats.rates import Rate

_SENTINEL_LABEL = ""  # ends each block, as an incorrect prediction for pseudo-observations


class BatchedUnits(SamplingUnits):
    """The concatenated units of single-label test sets that have the same single-run models."""

    def __init__(self, blocks: Sequence[SamplingUnits]) -> None:
        self.blocks, tables = blocks, [block.table for block in blocks]
        label_counts = [len(table.labels) + 1 for table in tables]
        self.label_offsets = offsets = np.cumsum([0, *label_counts])
        self.label_to_block = np.repeat(np.arange(len(blocks)), label_counts)
        groups = [block.cell_to_group for block in blocks if block.cell_to_group is not None]
        weights = [table.row_weights for table in tables if table.row_weights is not None]
        unit_offsets = np.cumsum([0, *(len(block.multiplicity) for block in blocks)])
        batched_table = ContingencyTable(
            labels=tuple(label for table in tables for label in (*table.labels, _SENTINEL_LABEL)),
            actual=_concatenate_codes([table.actual for table in tables], offsets),
            predicted={
                model: _concatenate_codes([table.predicted[model] for table in tables], offsets)
                for model in tables[0].predicted
            },
            row_counts=np.concatenate([table.row_counts for table in tables]),
            row_weights=np.concatenate(weights) if weights else None,
            group=_concatenate_codes(groups, unit_offsets) if groups else None,
        )
        super().__init__(batched_table)
        self.unit_to_block = np.repeat(np.arange(len(blocks)), np.diff(unit_offsets))
        self.test_set_sizes = np.array([block.sample_size for block in blocks])

    def compute_critical_value(self, alpha: Floats | float) -> Floats:
        """Return z for i.i.d. rows, and otherwise each block's t(n-1)."""
        if self.is_iid:
            return super().compute_critical_value(alpha)
        return np.array([block.compute_critical_value(alpha) for block in self.blocks])

    @cached_property
    def pseudo_observations(self) -> PseudoObservations:
        by_block, offsets = [block.pseudo_observations for block in self.blocks], self.label_offsets
        return PseudoObservations(
            _concatenate_codes([pseudo.actual for pseudo in by_block], offsets),
            _concatenate_codes([pseudo.incorrect_prediction for pseudo in by_block], offsets),
            np.concatenate([pseudo.weight for pseudo in by_block]),
        )


class BatchedReplicates(JackknifeReplicates):
    """One model's replicates in all blocks, starting with each block's observed replicate."""

    units: BatchedUnits

    def __init__(self, units: BatchedUnits, model: str) -> None:
        self.test_set_count = len(units.blocks)
        super().__init__(units, model)

    @cached_property
    def replicate_to_block(self) -> Ints:
        units = self.units
        pseudo = units.label_to_block[units.pseudo_observations.actual]
        removals = self._pair_to_block if units.is_iid else units.unit_to_block
        return np.concatenate([np.arange(self.test_set_count), removals, pseudo, pseudo])

    def find_max_observed(self, pair_values: Floats) -> Floats:
        """Return, for each pseudo-observation, the largest observed value in its block."""
        starts = np.searchsorted(self._pair_to_block, np.arange(self.test_set_count))
        maxima = np.maximum.reduceat(self._mask_unobserved(pair_values), starts)
        return maxima[self.replicate_to_block[self.correct_replicates]]

    def compute_interval_components(
        self, values: Floats, corrects_bias: bool, averaged_rate: Rate | None
    ) -> IntervalComponents:
        """Return each block's jackknife terms, from a metric's oriented `values` per replicate."""
        blocks, block_count = self.replicate_to_block, self.test_set_count
        sizes, multiplicity = self.units.test_set_sizes, self.removal_multiplicity
        changes = values - values[blocks]
        effects = changes[self.removal_replicates] / self.units_removed
        block = blocks[self.removal_replicates]
        mean = sum_by_index(block, multiplicity * effects, block_count) / sizes
        squares = sum_by_index(block, multiplicity * (effects - mean[block]) ** 2, block_count)
        starts = np.searchsorted(blocks[self.correct_replicates], np.arange(block_count))
        return IntervalComponents(
            value=values[:block_count],
            variance=(sizes - 1) / sizes * squares,
            max_gain=np.maximum.reduceat(changes[self.correct_replicates], starts).clip(0),
            max_loss=np.maximum.reduceat(-changes[self.incorrect_replicates], starts).clip(0),
            bias=self.estimate_bias(mean, corrects_bias, averaged_rate),
        )

    def split_confusion_matrix(self) -> list[ConfusionMatrix]:
        """Return each block's confusion matrix, with the block's original label indices."""
        pairs, offsets = self.label_pairs, self.units.label_offsets
        actual = (pairs.actual - offsets[self._pair_to_block]).astype(np.int32)
        predicted = (pairs.predicted - offsets[self._pair_to_block]).astype(np.int32)
        spans = starmap(slice, pairwise(np.searchsorted(pairs.actual, offsets)))
        return [
            ConfusionMatrix(block.table.labels, actual[span], predicted[span], pairs.count[span])
            for block, span in zip(self.units.blocks, spans, strict=True)
        ]

    @cached_property
    def _pair_to_block(self) -> Ints:
        return self.units.label_to_block[self.label_pairs.actual]

    def _find_label_indices(self, label: str) -> Ints:
        return np.flatnonzero(np.array(self.labels, dtype=object) == label)

    def _sum_by_test_set(self, label_values: Floats) -> Floats:
        label_values = label_values[: len(self.labels)]
        return sum_by_index(self.units.label_to_block, label_values, self.test_set_count)

    def _sum_observed_labels(self, label_values: Floats) -> Floats:
        return self._sum_by_test_set(label_values)[self.replicate_to_block]

    def _sum_observed_pairs(self, pair_values: Floats) -> Floats:
        weighted = self.label_pairs.count * pair_values
        sums = sum_by_index(self._pair_to_block, weighted, self.test_set_count)
        return sums[self.replicate_to_block]


def _concatenate_codes(arrays: Sequence[Ints], offsets: Ints) -> Ints:
    """Concatenate `arrays` after adding its offset to each. `offsets` may be longer."""
    shifted = [codes + np.int32(offset) for codes, offset in zip(arrays, offsets, strict=False)]
    return np.concatenate(shifted)
