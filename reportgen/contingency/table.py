"""Define the contingency table, which is the only input of the statistics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special
lazy from scipy import sparse

type Ints = NDArray[np.integer[Any]]
type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]
# What a table's weights are: row counts, proportions of all rows, or proportions of a true class.
type Normalization = Literal["rows", "shares", "recalls"]

FALSE_NEGATIVE, FALSE_POSITIVE, TRUE_POSITIVE = 1, 2, 3


@dataclass(frozen=True, eq=False)
class ContingencyTable:
    """One test set as cells: groups of rows with equal labels, predictions, slices and so on.

    Every array has one element per cell. `actual` and `predicted` hold indices into `labels` or,
    in a multi-label task, codes of `label_sets`.

    Runs on the same rows have separate keys in `predicted` and `scores`, and `runs` maps each key
    to its model. Runs on different rows are concatenated, and `split` identifies their cells.
    """

    labels: tuple[str, ...]
    actual: Ints
    predicted: Mapping[str, Ints]
    row_counts: Ints
    row_weights: Floats | None = None  # the weight of a single row of the cell
    group: Ints | None = None
    slices: Mapping[str, CategoricalColumn] = field(default_factory=dict)
    scores: Mapping[str, Scores] = field(default_factory=dict)
    normalization: Normalization = "rows"
    runs: Mapping[str, Run] = field(default_factory=dict)
    split: CategoricalColumn | None = None
    is_cross_validated: bool = False
    label_sets: LabelIndicatorMatrix | None = None
    is_dense: bool = False  # each group is an image or a sentence

    @cached_property
    def keys_by_model(self) -> Mapping[str, list[str]]:
        """Each model's keys in `predicted`, one per run."""
        keys: dict[str, list[str]] = {}
        for key in self.predicted:
            keys.setdefault(self.runs[key].model if key in self.runs else key, []).append(key)
        return keys

    @cached_property
    def label_to_index(self) -> Mapping[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def split_count(self) -> int:
        """The number of splits with a nonzero weight, or 1 if there is no `split`."""
        if self.split is None:
            return 1
        return int(np.count_nonzero(np.bincount(self.split.codes, self.total_weight)))

    @cached_property
    def total_weight(self) -> Floats:
        """Each cell's sample weight: its row count times its row weight."""
        if self.row_weights is None:
            return self.row_counts.astype(np.float64)
        return self.row_counts * self.row_weights

    @cached_property
    def grand_total(self) -> float:
        return float(self.total_weight.sum())

    @cached_property
    def has_unit_weights(self) -> bool:
        """Whether every cell is one unweighted row, so that counting cells gives their weight."""
        return self.row_weights is None and bool(self.row_counts.max() == 1)

    @cached_property
    def actual_labels(self) -> LabelEntries:
        """One entry per true label of each cell."""
        return self.expand_labels(self.actual)

    @cached_property
    def support(self) -> Floats:
        """The total weight of each true class."""
        return self.sum_by_class(self.total_weight)

    @cached_property
    def class_row_counts(self) -> Floats:
        return self.sum_by_class(self.row_counts)

    @cached_property
    def actual_classes(self) -> Ints:
        """The indices of the labels with nonzero support."""
        return np.flatnonzero(self.support)

    @property
    def majority_prediction(self) -> int:
        """The code that the constant baseline predicts: the largest class, or the empty set."""
        return self.label_sets.empty_code if self.label_sets else int(np.argmax(self.support))

    def expand_labels(self, codes: Ints) -> LabelEntries:
        """Return one entry per label of each class or label set in `codes`."""
        if self.label_sets:
            return LabelEntries(*self.label_sets.expand_labels(codes))
        return LabelEntries(slice(None), codes)

    def decode_labels(self, code: int) -> str | tuple[str, ...]:
        """Return the class, or the tuple of labels, that `code` encodes."""
        if self.label_sets:
            return tuple(self.labels[k] for k in self.expand_labels(np.array([code])).label)
        return self.labels[code]

    def list_used_labels(self) -> list[str]:
        """Return the classes that occur in `actual` or in any prediction."""
        is_used = np.zeros(len(self.labels), dtype=np.bool_)
        for codes in (self.actual, *self.predicted.values()):
            is_used[codes] = True
        return [self.labels[index] for index in np.flatnonzero(is_used)]

    def sum_by_class(self, cell_values: NDArray[Any]) -> Floats:
        """Return for each label the sum of `cell_values` over the cells where it is true."""
        cell, label = self.actual_labels
        return sum_by_index(label, cell_values[cell], len(self.labels))

    def has_true_label(self, label: int) -> Mask:
        """Return for each cell whether `label` is its true class, or one of its true labels."""
        if self.label_sets:
            return self.label_sets.find_sets_containing(label)[self.actual]
        return np.asarray(self.actual == label)

    def is_recalled(self, key: str) -> Mask:
        """Return for each entry of `actual_labels` whether the run `key` predicts its label."""
        if key not in self._recalled_cache:
            predicted, (cell, label) = self.predicted[key], self.actual_labels
            sets = self.label_sets
            self._recalled_cache[key] = (
                sets.contains_labels(predicted[cell], label) if sets else predicted == label
            )
        return self._recalled_cache[key]

    def compute_recalled_rates(self, model: str) -> Floats:
        """Return for each entry of `actual_labels` the mean `is_recalled` over `model`'s runs."""
        run_counts = np.zeros(len(self.actual_labels.label))
        for key in self.keys_by_model[model]:
            run_counts += self.is_recalled(key)
        return run_counts / len(self.keys_by_model[model])

    def compute_correct_rates(self, model: str) -> Floats:
        """Return for each cell the proportion of `model`'s runs that predict it exactly."""
        run_counts = np.zeros(len(self.actual))
        for key in self.keys_by_model[model]:
            run_counts += self.predicted[key] == self.actual
        return run_counts / len(self.keys_by_model[model])

    def take(self, cells: Ints | Mask | slice) -> ContingencyTable:
        """Return the table with only the cells that `cells` selects."""
        return replace(
            self,
            actual=self.actual[cells],
            predicted={key: codes[cells] for key, codes in self.predicted.items()},
            row_counts=self.row_counts[cells],
            row_weights=None if self.row_weights is None else self.row_weights[cells],
            group=None if self.group is None else self.group[cells],
            slices={name: column.take(cells) for name, column in self.slices.items()},
            split=self.split and self.split.take(cells),
            scores={key: scores.take(cells) for key, scores in self.scores.items()},
        )

    def select_models(self, *models: str) -> ContingencyTable:
        """Return the table with only the runs of `models`, and without slices."""
        keys = [key for model in models for key in self.keys_by_model[model]]
        predicted = {key: self.predicted[key] for key in keys}
        scores = {key: self.scores[key] for key in keys if key in self.scores}
        return replace(self, predicted=predicted, scores=scores, slices={})

    def copy_input_arrays(self) -> ContingencyTable:
        """Return the table with copies of its weights and scores, which may be views of inputs."""
        row_weights = None if self.row_weights is None else self.row_weights.copy()
        return replace(self, row_weights=row_weights, scores=deepcopy(self.scores))

    def reindex_labels(self, labels: Sequence[str]) -> ContingencyTable:
        """Return the table recoded to index `labels`, which must include every used label."""
        label_to_index = {label: index for index, label in enumerate(labels)}
        new_codes = np.array([label_to_index.get(label, -1) for label in self.labels], np.int32)
        predicted = {key: new_codes.take(codes) for key, codes in self.predicted.items()}
        actual = new_codes.take(self.actual)
        return replace(self, labels=tuple(labels), actual=actual, predicted=predicted)

    def drop_unused_labels(self, keep: Iterable[str]) -> ContingencyTable:
        """Return the table with only the used labels and those in `keep`.

        A multi-label table keeps all labels, since an absent label is a negative prediction.
        """
        if self.label_sets:
            return self
        labels = sorted({*self.list_used_labels(), *keep}, key=self.label_to_index.__getitem__)
        return self if len(labels) == len(self.labels) else self.reindex_labels(labels)

    def merge_cells(self) -> ContingencyTable:
        """Return the table without scores, and with equal cells merged and sorted."""
        return self.merge_cells_with_inverse()[0]

    def merge_cells_with_inverse(self) -> tuple[ContingencyTable, Ints]:
        """Return the result of `merge_cells`, and the index in it of each original cell."""
        keys = [*self._outcome_keys, *(column.codes for column in self.slices.values())]
        if self.group is not None:
            keys.append(self.group)
        if self.row_weights is not None:
            keys.append(np.unique(self.row_weights, return_inverse=True)[1])
        inverse, cells = factorize_rows(keys)
        row_counts = sum_by_index(inverse, self.row_counts, len(cells)).astype(np.int64)
        return replace(replace(self, scores={}).take(cells), row_counts=row_counts), inverse

    def pool_weights(self, ratio: float) -> ContingencyTable:
        """Merge cells that differ only in weight, within logarithmic bins of width `ratio`.

        A merged cell gets the mean row weight, so every sum of weights is unchanged. The jackknife
        removes a group's rows together, so within a group all weights are pooled. The table must
        be the result of `merge_cells`, and have no slices.
        """
        assert self.row_weights is not None
        if self.group is None:
            bins = np.log(np.maximum(self.row_weights, np.finfo(np.float64).tiny)) // np.log(ratio)
            keys = [*self._outcome_keys, (bins - bins.min()).astype(np.int64)]
        else:
            keys = [self.group, *self._outcome_keys]
        inverse, cells = factorize_rows(keys)
        row_counts = sum_by_index(inverse, self.row_counts, len(cells))
        weights = sum_by_index(inverse, self.total_weight, len(cells)) / row_counts
        return replace(
            self.take(cells), row_counts=row_counts.astype(np.int64), row_weights=weights
        )

    @property
    def _outcome_keys(self) -> list[Ints]:
        return [self.actual, *self.predicted.values(), *([self.split.codes] if self.split else [])]

    @cached_property
    def _recalled_cache(self) -> dict[str, Mask]:
        return {}


@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """A string column, stored as its unique `values` and each cell's index into them."""

    values: tuple[str, ...]
    codes: Ints

    def take(self, cells: Ints | Mask | slice) -> CategoricalColumn:
        return CategoricalColumn(self.values, self.codes[cells])

    def iter_cells_by_value(self) -> Iterator[tuple[str, Ints]]:
        """Yield each value that occurs, with the indices of its cells."""
        order = np.argsort(self.codes, kind="stable")
        ends = np.cumsum(np.bincount(self.codes, minlength=len(self.values)))
        for value, cells in zip(self.values, np.split(order, ends[:-1]), strict=True):
            if len(cells):
                yield value, cells


@dataclass(frozen=True, eq=False)
class Scores:
    """One model's scores, one column per class. A binary task keeps only the positive class's.

    With `are_log_odds`, `columns` are used only for ranking. Thresholds and probabilities refer to
    their sigmoid, which would tie all values above 37.
    """

    columns: Mapping[str, Floats]
    are_probabilities: bool
    threshold: float | None = None  # set if the predictions are the thresholded scores
    negative_scores: Floats | None = None  # set if a binary task also scores classes without rows
    label_thresholds: Mapping[str, float] = field(default_factory=dict)  # multi-label only
    are_log_odds: bool = False

    def to_threshold_scale(self) -> Scores:
        """Return the scores on the scale of thresholds and probabilities."""
        if not self.are_log_odds:
            return self
        columns = {label: special.expit(values) for label, values in self.columns.items()}
        return replace(self, columns=columns, are_log_odds=False)

    def take(self, cells: Ints | Mask | slice) -> Scores:
        columns = {label: values[cells] for label, values in self.columns.items()}
        negative_scores = None if self.negative_scores is None else self.negative_scores[cells]
        return replace(self, columns=columns, negative_scores=negative_scores)


@dataclass(frozen=True)
class Run:
    """One training run of `model`, such as a seed or a fold."""

    model: str
    name: str

    def __str__(self) -> str:
        return f"{self.model} ({self.name})"


class LabelEntries(NamedTuple):
    """Parallel cell and label indices, with one entry per label of each cell."""

    cell: Ints | slice
    label: Ints


@dataclass(frozen=True, eq=False)
class LabelIndicatorMatrix:
    """The unique label sets of a multi-label task. A set's code is its row in `indicators`.

    Code k is the set that contains only label k. The last label is NO_LABEL, whose set is empty.
    """

    indicators: Any  # a sparse binary matrix of shape (sets, labels)
    label_count: int  # true and declared labels only, so that predictions cannot change it

    @classmethod
    def from_matrices(
        cls, *matrices: Any, label_count: int
    ) -> tuple[LabelIndicatorMatrix, list[NDArray[Any]]]:
        """Return the unique rows of sparse indicator `matrices`, and each matrix's row codes."""
        width = matrices[0].shape[1]
        singletons = build_sparse_diagonal(np.array([1] * (width - 1) + [0], dtype=np.int8))
        stacked = sparse.vstack([singletons, *matrices], format="csr", dtype=np.int8)
        stacked.eliminate_zeros()
        # Among a million unique sets, a hash collision has a probability of 1 in 37 million.
        label_hashes = np.random.default_rng(0).integers(2**64, size=width, dtype=np.uint64)
        set_hashes = stacked.astype(np.uint64) @ label_hashes  # int8 @ uint64 would give floats
        _, first_rows, inverse = np.unique(set_hashes, return_index=True, return_inverse=True)
        order = np.argsort(np.minimum(first_rows, width), kind="stable")
        codes = np.argsort(order).astype(np.int32)
        offsets = np.cumsum([matrix.shape[0] for matrix in (singletons, *matrices[:-1])])
        indicators = stacked[first_rows[order]].sorted_indices()
        return cls(indicators, label_count), np.split(codes[inverse], offsets)[1:]

    @property
    def empty_code(self) -> int:
        return int(self.indicators.shape[1]) - 1

    @cached_property
    def sizes(self) -> NDArray[Any]:
        """The number of labels in each set."""
        return np.asarray(np.diff(self.indicators.indptr))

    def expand_labels(self, codes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return parallel arrays of indices into `codes` and labels, one pair per set member."""
        return np.repeat(np.arange(len(codes)), self.sizes[codes]), self.indicators[codes].indices

    def find_sets_containing(self, label: int) -> Mask:
        """Return for each set whether it contains `label`."""
        has_label = np.zeros(len(self.sizes), dtype=np.bool_)
        offsets = self._csc_indicators.indptr
        has_label[self._csc_indicators.indices[offsets[label] : offsets[label + 1]]] = True
        return has_label

    def contains_labels(self, codes: NDArray[Any], labels: NDArray[Any]) -> Mask:
        """Return for each i whether the set `codes[i]` contains `labels[i]`."""
        return np.ravel(self.indicators[codes, labels]) > 0

    def compute_outcomes(self, actual: NDArray[Any], predicted: NDArray[Any]) -> Any:
        """Return a sparse matrix of FALSE_NEGATIVE, FALSE_POSITIVE and TRUE_POSITIVE by label.

        Row i compares the set `predicted[i]` with the set `actual[i]`.
        """
        return self.indicators[actual] + FALSE_POSITIVE * self.indicators[predicted]

    @cached_property
    def _csc_indicators(self) -> Any:
        return self.indicators.tocsc()


def build_sparse_diagonal(values: NDArray[Any]) -> Any:
    """Return a square CSR matrix with `values` on its diagonal."""
    return sparse.dia_array(([values], [0]), shape=(len(values), len(values))).tocsr()


def sum_by_index(index: Ints, values: NDArray[Any], size: int) -> Floats:
    """Return at least `size` sums, where sum k adds the `values` whose `index` is k."""
    return np.bincount(index, weights=values, minlength=size).astype(np.float64, copy=False)


def factorize_rows(keys: Iterable[Ints]) -> tuple[Ints, Ints]:
    """Encode the unique rows of the nonnegative columns `keys`, in lexicographic order.

    Return each row's code and, for each code, the index of one row that has it.
    """
    first_key, *other_keys = keys
    combined: Ints = first_key.astype(np.int64)
    size = int(first_key.max(initial=0)) + 1
    for key in other_keys:
        radix = int(key.max(initial=0)) + 1
        if size * radix >= 2**62:
            combined, uniques = factorize_keys(combined, size)
            size = len(uniques)
        combined *= radix
        combined += key
        size *= radix
    codes, uniques = factorize_keys(combined, size)
    representatives = np.empty(len(uniques), dtype=np.intp)
    representatives[codes] = np.arange(len(codes))
    return codes, representatives


def factorize_keys(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """Return each key's index among the sorted unique `keys`, and those. All are below `size`."""
    if size > 8 * len(keys):
        uniques, codes = np.unique(keys, return_inverse=True)
        return codes, uniques
    # With few possible keys, a lookup table avoids the sort.
    is_present = np.zeros(size, dtype=np.bool_)
    is_present[keys] = True
    uniques, key_to_code = np.flatnonzero(is_present), np.empty(size, dtype=np.intp)
    key_to_code[uniques] = np.arange(len(uniques))
    return key_to_code.take(keys), uniques
