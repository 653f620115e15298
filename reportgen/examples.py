"""The example rows that a report contains if --examples, --show or --images is set."""

from collections.abc import Mapping
from dataclasses import dataclass

from reportgen.labels.normalization import NO_LABEL

type LabelOrLabelSet = str | tuple[str, ...]


def to_label_tuple(labels: LabelOrLabelSet) -> tuple[str, ...]:
    """Return `labels` as a tuple, wrapping a single label."""
    return (labels,) if isinstance(labels, str) else labels


@dataclass(frozen=True)
class ExampleRow:
    """One sampled input row, with its true and predicted labels."""

    id: str | None
    values: tuple[str, ...]  # one per entry of `Examples.columns`
    image: str | None  # a data: URL, or "" if the image could not be read
    actual: LabelOrLabelSet
    predicted: Mapping[str, LabelOrLabelSet]  # by model, for those whose test set has the row

    def is_in_cell(self, model: str, actual: str, predicted: str) -> bool:
        """Return whether the row is in cell (`actual`, `predicted`) of `model`'s confusion matrix.

        With label sets, an off-diagonal cell pairs a false negative with a false positive.
        """
        true_labels = to_label_tuple(self.actual)
        if model not in self.predicted or actual not in true_labels:
            return False
        predicted_labels = to_label_tuple(self.predicted[model])
        if actual in predicted_labels:
            return predicted == actual
        false_positives = [label for label in predicted_labels if label not in true_labels]
        return predicted in (false_positives or [NO_LABEL])


@dataclass(frozen=True)
class ConfusionExamples:
    """The ids of example rows in one off-diagonal cell of a model's confusion matrix."""

    model: str
    actual: str
    predicted: str
    ids: tuple[str, ...]


@dataclass(frozen=True)
class Examples:
    """A report's example rows, and the ids of those that illustrate its main errors."""

    confusions: tuple[ConfusionExamples, ...]
    broken: tuple[str, ...]  # ids on which `broken_by` is incorrect and `broken_against` correct
    broken_by: str | None
    broken_against: str | None
    max_rows_per_cell: int = 0
    columns: tuple[str, ...] = ()  # the names of the --show columns
    rows: tuple[ExampleRow, ...] = ()

    def get_cell_rows(self, model: str, actual: str, predicted: str) -> list[ExampleRow]:
        """Return up to `max_rows_per_cell` rows in one cell of `model`'s confusion matrix."""
        rows = [row for row in self.rows if row.is_in_cell(model, actual, predicted)]
        return rows[: self.max_rows_per_cell]
