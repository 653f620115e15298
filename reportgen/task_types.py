"""Define the task types: their terminology, and the metrics that they rank by and display."""

from dataclasses import dataclass, replace
from typing import NamedTuple


class Terminology(NamedTuple):
    """The nouns that a report uses for a task's samples, groups and classes."""

    row: str = "row"
    rows: str = "rows"
    group: str = "group"
    label: str = "class"
    labels: str = "classes"

    @property
    def unit(self) -> str:
        """The noun that a test set's size is given in: `row`, or `group` for a dense task."""
        return self.row if self.row == "row" else self.group


@dataclass(frozen=True)
class TaskType:
    """The settings that differ between classification tasks. Metrics are given by key."""

    name: str
    terminology: Terminology
    ranking_metric: str  # the default for --rank-by
    sparse_ranking_metric: str  # the default if many classes have few rows
    slice_metric: str  # comparable even in a slice that lacks a class
    unlabeled_slice_metric: str  # defined even in a slice in which no row has a label
    ranking_table_metrics: tuple[str, ...]  # shown next to the ranking metric
    single_model_metrics: tuple[str, ...]  # also shown there, if there is only one model
    secondary_metrics: tuple[str, ...]  # tested in addition to the ranking metric
    micro_recall_metric: str  # the mean recall, weighted by support
    macro_recall_metric: str  # the unweighted mean recall
    class_rates: tuple[str, ...]  # the columns of the per-class table
    has_one_class_per_row: bool = True
    tests_class_f1: bool = False  # two models are compared per class by F1 instead of recall
    has_label_tiles: bool = False  # the report draws a 2x2 matrix per label


SINGLE_LABEL = TaskType(
    name="single",
    terminology=Terminology(),
    ranking_metric="macro_f1",
    sparse_ranking_metric="balanced_accuracy",
    slice_metric="accuracy",
    unlabeled_slice_metric="accuracy",
    ranking_table_metrics=("accuracy", "top5_accuracy", "parent_accuracy"),
    single_model_metrics=("balanced_accuracy", "macro_f1"),
    secondary_metrics=("macro_f1", "balanced_accuracy", "accuracy"),
    micro_recall_metric="accuracy",
    macro_recall_metric="balanced_accuracy",
    class_rates=("precision", "recall", "f1", "specificity"),
)
ORDINAL = replace(
    SINGLE_LABEL,
    name="ordinal",
    ranking_metric="qwk",
    sparse_ranking_metric="qwk",
    slice_metric="mae",
    ranking_table_metrics=("mae", "accuracy"),
    single_model_metrics=("within_one", "qwk"),
    secondary_metrics=("qwk", "mae", "accuracy"),
)
MULTILABEL = replace(
    SINGLE_LABEL,
    name="multilabel",
    terminology=Terminology(label="label", labels="labels"),
    sparse_ranking_metric="micro_f1",
    slice_metric="micro_f1",
    unlabeled_slice_metric="subset_accuracy",
    ranking_table_metrics=("micro_f1", "macro_f1", "hamming_loss"),
    single_model_metrics=("subset_accuracy",),
    secondary_metrics=("macro_f1", "micro_f1", "subset_accuracy"),
    micro_recall_metric="micro_recall",
    macro_recall_metric="macro_recall",
    has_one_class_per_row=False,
    tests_class_f1=True,
    has_label_tiles=True,
)
TOKENS = replace(
    SINGLE_LABEL,
    name="dense",
    terminology=Terminology("token", "tokens", "sentence"),
    class_rates=("precision", "recall", "f1", "iou", "specificity"),
)
MASKS = replace(
    TOKENS,
    terminology=Terminology("pixel", "pixels", "image"),
    ranking_metric="macro_iou",
    class_rates=("iou", *SINGLE_LABEL.class_rates),
    single_model_metrics=("balanced_accuracy", "macro_iou"),
    secondary_metrics=("macro_iou", "balanced_accuracy", "accuracy"),
)
TASK_TYPES_BY_NAME = frozendict(
    {task_type.name: task_type for task_type in (SINGLE_LABEL, ORDINAL, MULTILABEL, TOKENS)}
)
NOMINAL_TASKS = (SINGLE_LABEL.name, TOKENS.name)
SINGLE_LABEL_TASKS = (*NOMINAL_TASKS, ORDINAL.name)
ALL_TASKS = tuple(TASK_TYPES_BY_NAME)
# These keys imply --task ordinal. `Options` needs them before the registry and numpy are imported.
ORDINAL_METRIC_KEYS = ("qwk", "mae", "within_one", "too_high", "too_low")
BINARY_SLICE_RATES = ("recall", "precision", "specificity")


def normalize_metric_key(text: str) -> str:
    """Return the metric key in `text`: "macro_f1" for "Macro F1", "recall" for "recall:cat"."""
    return text.partition(":")[0].strip().lower().replace("-", "_").replace(" ", "_")
