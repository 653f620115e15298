"""Jackknife replicates of one run's class counts, on which label metrics are evaluated.

A replicate is the test set as observed, with one sampling unit removed, or with one
pseudo-observation added. It changes the counts of few classes, so its sum over classes is the
observed sum plus the changes in those classes. One vectorized call of a metric's formula therefore
gives its value, its leave-one-out effects and its pseudo-observation effects.
"""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from reportgen.contingency.table import (
    FALSE_NEGATIVE,
    FALSE_POSITIVE,
    TRUE_POSITIVE,
    Floats,
    Ints,
    LabelIndicatorMatrix,
    build_sparse_diagonal,
    factorize_rows,
    sum_by_index,
)
from reportgen.stats.confusion import ConfusionMatrix, LabelPairCounts
from reportgen.stats.intervals.jackknife import FloatOrArray, SamplingUnits
from reportgen.stats.rates import (
    ClassCounts,
    CountsFunction,
    Rate,
    divide_or_nan,
    nan_to_zero,
    subtract_with_tolerance,
)

# In a cell with more rows than this, the effect of one row is lost in rounding. A replicate then
# removes 1e-8 of the cell's rows, and its effect is divided by the number removed.
_MAX_RESOLVABLE_ROWS = 1e8


class RowDeltas(NamedTuple):
    """The rows that replicates add, or remove if `weight` is negative."""

    replicate: Ints
    label_pair: Ints
    weight: Floats


class CountDeltas(NamedTuple):
    """The changes in class counts, with one entry per replicate and class that it affects."""

    replicate: Ints
    label: Ints
    tp: Floats
    actual: Floats
    predicted: Floats

    @classmethod
    def from_rows(
        cls, replicate: Ints, actual: Ints, predicted: Ints, weight: Floats
    ) -> CountDeltas:
        """Return an entry for each row's true class, and for each error's predicted class."""
        is_error = actual != predicted
        tp, zeros = np.where(is_error, 0.0, weight), np.zeros(int(is_error.sum()))
        return cls(
            replicate=np.concatenate([replicate, replicate[is_error]]),
            label=np.concatenate([actual, predicted[is_error]]),
            tp=np.concatenate([tp, zeros]),
            actual=np.concatenate([weight, zeros]),
            predicted=np.concatenate([tp, weight[is_error]]),
        )

    @classmethod
    def concatenate(cls, *deltas: CountDeltas) -> CountDeltas:
        return cls(*map(np.concatenate, zip(*deltas, strict=True)))

    def sum_duplicates(self) -> CountDeltas:
        """Sum the entries with the same replicate and class, which the rows of a group produce."""
        inverse, unique = factorize_rows([self.replicate, self.label])
        counts = self.tp, self.actual, self.predicted
        sums = (sum_by_index(inverse, count, len(unique)) for count in counts)
        return CountDeltas(self.replicate[unique], self.label[unique], *sums)


class JackknifeReplicates:
    """The replicates of one single-label run. Arrays have one of three index sets.

    By replicate: the observed test set, `removal_replicates`, `correct_replicates` and
    `incorrect_replicates`. By label pair (`actual`, `predicted`): the observed `label_pairs`, then
    the correct and the incorrect pseudo-observations. By entry (`entry_*`): as in `CountDeltas`.
    """

    test_set_count = 1  # each has one observed replicate

    def __init__(self, units: SamplingUnits, run_key: str) -> None:
        self.units, self.run_key, self.labels = units, run_key, units.table.labels
        pairs, cell_to_pair = LabelPairCounts.from_table(units.table, run_key)
        self.label_pairs = pairs

        # I.i.d. rows with the same label pair share one removal replicate.
        index_type = np.min_scalar_type(len(pairs.count))
        self.unit_to_removal = cell_to_pair.astype(index_type) if units.is_iid else None
        self.removal_multiplicity = pairs.count if units.is_iid else units.multiplicity
        self.units_removed = np.maximum(self.removal_multiplicity / _MAX_RESOLVABLE_ROWS, 1.0)

        pseudo = units.pseudo_observations
        removal_end = self.test_set_count + len(self.removal_multiplicity)
        correct_end = removal_end + len(pseudo.actual)
        self.replicate_count = correct_end + len(pseudo.actual)
        self.removal_replicates = slice(self.test_set_count, removal_end)
        self.correct_replicates = slice(removal_end, correct_end)
        self.incorrect_replicates = slice(correct_end, self.replicate_count)
        self.actual = np.concatenate([pairs.actual, pseudo.actual, pseudo.actual])
        self.predicted = np.concatenate(
            [pairs.predicted, pseudo.actual, pseudo.incorrect_prediction]
        )

        removed_rows = self._list_removed_rows(cell_to_pair)
        added_rows = RowDeltas(
            np.arange(removal_end, self.replicate_count),
            np.arange(len(pairs.count), len(self.actual)),
            np.tile(pseudo.weight, 2),
        )
        self._row_deltas = removed_rows, added_rows
        self.total_weight = self.sum_over_rows(np.ones(len(self.actual)))

        removals = self._compute_count_deltas(removed_rows)
        if units.cell_to_group is not None:
            removals = removals.sum_duplicates()
        self.removal_entries = slice(len(removals.replicate))
        deltas = CountDeltas.concatenate(removals, self._compute_count_deltas(added_rows))
        self.entry_replicate, self.entry_label = deltas.replicate, deltas.label
        self.observed_counts = _append_sentinel_label(self.confusion.class_counts)
        self.entry_counts = ClassCounts(
            self._apply_deltas(self.observed_counts.tp, deltas.tp),
            self._apply_deltas(self.observed_counts.actual, deltas.actual),
            self._apply_deltas(self.observed_counts.predicted, deltas.predicted),
            self.total_weight.take(deltas.replicate),
        )
        self._sum_cache: dict[Hashable, Floats] = {}
        self._class_cache: dict[str, ClassCounts] = {}

    @cached_property
    def confusion(self) -> ConfusionMatrix:
        """The observed confusion matrix."""
        pairs = self.label_pairs
        return ConfusionMatrix(self.labels, pairs.actual, pairs.predicted, pairs.count)

    @property
    def approximate_bytes(self) -> int:
        unit_count = len(self.units.multiplicity)
        return 50 * len(self.entry_label) + 100 * self.replicate_count + 2 * unit_count

    @property
    def total_support(self) -> Floats:
        """The support of all classes together, per replicate."""
        return self.total_weight

    def sum_over_rows(
        self,
        pair_values: NDArray[Any],
        if_correct: FloatOrArray | None = None,
        if_incorrect: FloatOrArray | None = None,
    ) -> Floats:
        """Return each replicate's weighted sum of `pair_values`, which must not be negative.

        `if_correct` and `if_incorrect` override the values of the pseudo-observations.
        """
        values, observed_count = pair_values.astype(np.float64), len(self.label_pairs.count)
        correct_values, incorrect_values = values[observed_count:].reshape(2, -1)
        if if_correct is not None:
            correct_values[:] = if_correct
        if if_incorrect is not None:
            incorrect_values[:] = if_incorrect
        changes = sum(
            sum_by_index(replicate, weight * values[pair], self.replicate_count)
            for replicate, pair, weight in self._row_deltas
        )
        return subtract_with_tolerance(self._sum_observed_pairs(values[:observed_count]), -changes)

    def find_max_observed(self, pair_values: Floats) -> Floats:
        """Return the largest observed of `pair_values`, shaped as a pseudo-observation value."""
        return np.full(1, self._mask_unobserved(pair_values).max())

    def sum_over_classes(self, term: CountsFunction, cache_key: Hashable = None) -> Floats:
        """Return each replicate's sum of `term` over all labels. `term` must not use the total.

        The result is cached under `cache_key`, which defaults to `term`.
        """
        key = cache_key or term
        if key not in self._sum_cache:
            observed = term(self.observed_counts)
            changes = term(self.entry_counts) - observed.take(self.entry_label)
            changes = sum_by_index(self.entry_replicate, changes, self.replicate_count)
            self._sum_cache[key] = self._sum_observed_labels(observed) + changes
        return self._sum_cache[key]

    def compute_macro_average(self, rate: CountsFunction) -> Floats:
        """Return each replicate's mean of `rate` over the classes in the observed true labels."""
        # Any other label has no true positives, so it adds 0 to the sum.
        total = self.sum_over_classes(lambda counts: nan_to_zero(rate(counts)), ("macro", rate))
        return divide_or_nan(total, self._class_count)

    def compute_weighted_average(self, rate: CountsFunction) -> Floats:
        """Return each replicate's mean of `rate` over the classes, weighted by support."""
        total = self.sum_over_classes(
            lambda counts: counts.actual * nan_to_zero(rate(counts)), ("weighted", rate)
        )
        return divide_or_nan(total, self.total_support)

    def get_class_counts(self, label: str) -> ClassCounts:
        """Return the one-vs-rest counts of `label` in every replicate."""
        if label not in self._class_cache:
            if len(self._class_cache) == 2:  # enough for a binary task, and entries are large
                self._class_cache.clear()
            self._class_cache[label] = self._expand_class_counts(label)
        return self._class_cache[label]

    def estimate_bias(
        self, mean_effect: FloatOrArray, corrects_bias: bool, averaged_rate: Rate | None
    ) -> Floats:
        """Return the jackknife bias (n - 1) · `mean_effect` if `corrects_bias`, otherwise 0.

        In a macro average of `averaged_rate`, a class whose rate becomes 0/0 when a unit is removed
        keeps its observed rate.
        """
        n = self.units.test_set_sizes
        correction = self._sum_undefined_rates(averaged_rate) / n if averaged_rate else 0.0
        return np.multiply(n - 1, mean_effect * corrects_bias + correction)

    @property
    def _is_true_class(self) -> Floats:
        return np.sign(self.units.table.support)

    @cached_property
    def _class_count(self) -> FloatOrArray:
        return self._sum_observed_labels(self._is_true_class)

    def _list_removed_rows(self, cell_to_pair: Ints) -> RowDeltas:
        units = self.units
        replicate = np.arange(self.removal_replicates.start, self.removal_replicates.stop)
        if units.is_iid:
            return RowDeltas(replicate, np.arange(len(replicate)), -self.units_removed)
        if units.cell_to_group is None:
            return RowDeltas(replicate, cell_to_pair, -units.weight * self.units_removed)
        inverse, unique = factorize_rows([units.cell_to_group, cell_to_pair])
        weight = sum_by_index(inverse, units.table.total_weight, len(unique))
        cells, weight = unique[weight > 0], weight[weight > 0]
        return RowDeltas(replicate[units.cell_to_group[cells]], cell_to_pair[cells], -weight)

    def _compute_count_deltas(self, rows: RowDeltas) -> CountDeltas:
        actual, predicted = self.actual[rows.label_pair], self.predicted[rows.label_pair]
        return CountDeltas.from_rows(rows.replicate, actual, predicted, rows.weight)

    def _apply_deltas(self, label_counts: Floats, deltas: Floats) -> Floats:
        """Return each entry's count after adding `deltas`, which may be overwritten."""
        observed = label_counts.take(self.entry_label)
        if self.units.is_iid:  # integer counts have no rounding error
            return np.add(observed, deltas, out=deltas)
        return subtract_with_tolerance(observed, -deltas)

    def _mask_unobserved(self, pair_values: Floats) -> Floats:
        """Return the values of `label_pairs`, with -inf for the pairs without weight."""
        count = self.label_pairs.count
        return np.where(count > 0, pair_values[: len(count)], -np.inf)

    def _sum_undefined_rates(self, rate: Rate) -> Floats:
        """Return the macro average's loss from rates that become 0/0, summed over all removals."""
        entries = np.flatnonzero(rate.count_trials(self.entry_counts)[self.removal_entries] == 0)
        removals = self.entry_replicate[entries] - self.removal_replicates.start
        observed = nan_to_zero(rate(self.observed_counts))
        multiplicity = self.removal_multiplicity[removals]
        losses = observed * sum_by_index(self.entry_label[entries], multiplicity, len(observed))
        class_count = self._sum_by_test_set(self._is_true_class)
        return nan_to_zero(divide_or_nan(self._sum_by_test_set(losses), class_count))

    def _expand_class_counts(self, label: str) -> ClassCounts:
        observed, changed = self.observed_counts, self.entry_counts
        is_label = np.zeros(len(observed.tp), dtype=np.bool_)
        is_label[self._find_label_indices(label)] = True
        entries = np.flatnonzero(is_label[self.entry_label])

        def expand(label_counts: Floats, entry_counts: Floats) -> Floats:
            unchanged = self._sum_observed_labels(label_counts * is_label)
            counts = np.full(self.replicate_count, unchanged)
            counts[self.entry_replicate[entries]] = entry_counts[entries]
            return counts

        return ClassCounts(
            expand(observed.tp, changed.tp),
            expand(observed.actual, changed.actual),
            expand(observed.predicted, changed.predicted),
            self.total_weight,
        )

    # BatchedReplicates overrides the remaining methods to handle several test sets.

    def _find_label_indices(self, label: str) -> Ints:
        return np.array([self.units.table.label_to_index[label]])

    def _sum_by_test_set(self, label_values: Floats) -> FloatOrArray:
        return float(label_values.sum())

    def _sum_observed_labels(self, label_values: Floats) -> FloatOrArray:
        """Return the sum of `label_values` in each replicate's test set."""
        return self._sum_by_test_set(label_values)

    def _sum_observed_pairs(self, pair_values: Floats) -> FloatOrArray:
        """Return the weighted sum of `pair_values` in each replicate's test set."""
        return float(self.label_pairs.count @ pair_values)


class MultilabelReplicates(JackknifeReplicates):
    """The replicates of one multi-label run, in which a row is removed with all of its labels."""

    @property
    def label_sets(self) -> LabelIndicatorMatrix:
        assert self.units.table.label_sets
        return self.units.table.label_sets

    @cached_property
    def confusion(self) -> ConfusionMatrix:
        """The matrix with each false negative split among its row's false positives.

        If the row has none, the false negative is in the column NO_LABEL.
        """
        count, empty_code = self.label_pairs.count, self.label_sets.empty_code
        outcomes = self._outcomes[: len(count)]
        is_tp, is_fn, is_fp = (
            outcomes == outcome for outcome in (TRUE_POSITIVE, FALSE_NEGATIVE, FALSE_POSITIVE)
        )
        tp, fn, fp = count @ is_tp, count @ is_fn, count @ is_fp
        fp_per_row = np.diff(is_fp.indptr)
        weight_per_fp = build_sparse_diagonal(nan_to_zero(divide_or_nan(count, fp_per_row)))
        substitutions = is_fn.T @ (weight_per_fp @ is_fp)
        labels = np.arange(empty_code + 1)
        omissions = (count * (fp_per_row == 0)) @ is_fn, (labels, np.full(len(labels), empty_code))
        cells = substitutions + build_sparse_diagonal(tp)
        cells = (cells + sparse.coo_array(omissions, cells.shape)).tocsr().sorted_indices().tocoo()
        margins = ClassCounts(tp, tp + fn, tp + fp, float(count.sum()))
        return ConfusionMatrix(self.labels, cells.row, cells.col, cells.data, margins)

    @property
    def row_counts(self) -> ClassCounts:
        """The label counts within one row, per label pair."""
        tp = np.diff((self._outcomes == TRUE_POSITIVE).indptr).astype(np.float64)
        sizes = self.label_sets.sizes
        actual, predicted = 1.0 * sizes[self.actual], 1.0 * sizes[self.predicted]
        return ClassCounts(tp, actual, predicted, self.label_sets.label_count)

    @cached_property
    def micro_counts(self) -> ClassCounts:
        """The counts pooled over all labels, per replicate.

        A pseudo-observation counts as Σ|Y|² / Σ|Y| labels: the size-biased mean of label sets Y.
        """
        per_row, weight = self.row_counts, self.label_pairs.count
        sizes = per_row.actual[: len(weight)]
        mean_size = max(1.0, float(nan_to_zero(divide_or_nan(weight @ sizes**2, weight @ sizes))))
        scale = np.where(np.arange(len(per_row.tp)) < len(weight), 1.0, mean_size)
        return ClassCounts(
            self.sum_over_rows(per_row.tp * scale),
            self.sum_over_rows(per_row.actual * scale),
            self.sum_over_rows(per_row.predicted * scale),
            self.total_weight * self.label_sets.label_count,
        )

    @property
    def total_support(self) -> Floats:
        return self.sum_over_classes(lambda counts: counts.actual, "support")

    @cached_property
    def _outcomes(self) -> Any:
        """The sparse matrix of TP, FN and FP codes, of label pairs by labels."""
        return self.label_sets.compute_outcomes(self.actual, self.predicted)

    def _compute_count_deltas(self, rows: RowDeltas) -> CountDeltas:
        outcomes = self._outcomes[rows.label_pair]
        entry_counts = np.diff(outcomes.indptr)
        weight = np.repeat(rows.weight, entry_counts)
        return CountDeltas(
            replicate=np.repeat(rows.replicate, entry_counts),
            label=outcomes.indices,
            tp=weight * (outcomes.data == TRUE_POSITIVE),
            actual=weight * (outcomes.data != FALSE_POSITIVE),
            predicted=weight * (outcomes.data != FALSE_NEGATIVE),
        )


def _append_sentinel_label(counts: ClassCounts) -> ClassCounts:
    """Append a label without rows, for pseudo-observations that have no other class to predict."""
    arrays = counts.tp, counts.actual, counts.predicted
    tp, actual, predicted = (np.append(array, 0.0) for array in arrays)
    return ClassCounts(tp, actual, predicted, counts.total)
