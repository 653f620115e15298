"""Define the misclassification costs of `--costs`, `--cost-fp` and `--cost-fn`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.errors import InputError, format_list
from reportgen.labels.classes import BinaryClasses
from reportgen.labels.normalization import NO_PREDICTION, make_natural_sort_key


@dataclass(frozen=True, eq=False)
class CostMatrix:
    """The cost of each prediction (column) for each true label (row)."""

    true_labels: tuple[str, ...]
    predicted_labels: tuple[str, ...]
    matrix: NDArray[np.float64]

    @classmethod
    def from_binary_costs(
        cls, binary: BinaryClasses, false_positive: float, false_negative: float
    ) -> CostMatrix:
        """Build a 2 × 2 matrix in which correct predictions cost 0."""
        classes = binary.negative, binary.positive
        return cls(classes, classes, np.array([[0.0, false_positive], [false_negative, 0.0]]))

    def to_binary_costs(self, binary: BinaryClasses | None) -> tuple[float, float] | None:
        """Return the false positive and false negative costs, or None if others exist."""
        if binary is None:
            return None
        classes = binary.negative, binary.positive
        costs = self.get_costs(classes, np.array([0, 1, 0, 1]), np.array([1, 0, 0, 1])).tolist()
        false_positive, false_negative, true_negative, true_positive = costs
        return None if true_negative or true_positive else (false_positive, false_negative)

    def get_row_indices(self, labels: Sequence[str], y_true: NDArray[Any]) -> NDArray[Any]:
        """Return the matrix row for each of `y_true`, which are indices into `labels`."""
        return np.asarray(_find_indices(labels, self.true_labels).take(y_true))

    def get_costs(
        self, labels: Sequence[str], y_true: NDArray[Any], y_pred: NDArray[Any]
    ) -> NDArray[np.float64]:
        """Return the cost of each pair of `y_true` and `y_pred`, which are indices into `labels`.

        A prediction that has no column gets the maximum cost of its row.
        """
        rows = self.get_row_indices(labels, y_true)
        columns = _find_indices(labels, self.predicted_labels)[y_pred]
        costs: NDArray[np.float64] = self.matrix[rows, columns]
        return np.where(columns >= 0, costs, self.matrix.max(axis=1)[rows])

    def resolve_labels(
        self,
        resolve_label: Callable[[str], str],
        true_classes: Collection[str],
        predicted_classes: Collection[str],
    ) -> CostMatrix:
        """Return the matrix with its labels resolved to classes, and only `true_classes` as rows.

        Raise if a row or column is missing or duplicated.
        """
        rows = [resolve_label(label) for label in self.true_labels]
        columns = [resolve_label(label) for label in self.predicted_labels]
        _check_axis("row", rows, set(true_classes))
        _check_axis("column", columns, {*true_classes, *predicted_classes} - {NO_PREDICTION})
        kept = [index for index, label in enumerate(rows) if label in true_classes]
        return CostMatrix(tuple(rows[index] for index in kept), tuple(columns), self.matrix[kept])


def _check_axis(axis: str, labels: Sequence[str], required: set[str]) -> None:
    if missing := sorted(required - set(labels), key=make_natural_sort_key):
        raise InputError(
            f"--costs has no {axis} for {format_list(missing)}; it has {format_list(labels)}. "
            "It needs one row per true label and one column per possible prediction. "
            "Reduce free text to classes with --extract or --map."
        )
    if len(set(labels)) < len(labels):
        raise InputError(f"--costs has two {axis}s for one class.")


def _find_indices(labels: Sequence[str], axis_labels: Sequence[str]) -> NDArray[Any]:
    """Return the index of each label in `axis_labels` or -1, then a -1 for any other label."""
    indices = {label: index for index, label in enumerate(axis_labels)}
    return np.array([*(indices.get(label, -1) for label in labels), -1])
