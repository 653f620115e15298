"""Define the encoded dataset, and the steps that single-label and multi-label encoding share."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Protocol

from reportgen import task_types
from reportgen.contingency.table import ContingencyTable, Mask
from reportgen.errors import InputError, format_suggestion, quote_value
from reportgen.labels.classes import BinaryClasses, resolve_parents, sort_by_parent
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.labels.label_map import LabelMap
from reportgen.labels.normalization import casefold_label, make_label_key
from reportgen.labels.ordinal_scale import OrdinalScale
from reportgen.provenance import InputDiagnostic
from reportgen.task_types import TaskType


@dataclass(frozen=True)
class EncodedDataset:
    """The input of the analysis: one table per test set, all with the same labels."""

    tables: tuple[ContingencyTable, ...]
    binary: BinaryClasses | None
    label_map: LabelMap
    diagnostics: tuple[InputDiagnostic, ...]
    kept_cells: tuple[Mask | slice, ...] = ()  # for each table, its cells among the `GroupedRows`
    task_type: TaskType = task_types.SINGLE_LABEL
    ordinal_scale: OrdinalScale | None = None
    parents: Mapping[str, str] | None = None
    cost_matrix: CostMatrix | None = None
    declared_labels: frozenset[str] = frozenset()  # from options or column names

    @property
    def actual_classes(self) -> dict[str, None]:
        """The labels with support in any table, as an ordered set."""
        return dict.fromkeys(table.labels[k] for table in self.tables for k in table.actual_classes)


class RowCounter(Protocol):
    """A test set that can count its rows by input label."""

    def count_rows_with(self, texts: Collection[str]) -> int:
        """Return the number of kept rows with one of `texts` as a true or predicted label."""


def apply_parents_and_costs(
    dataset: EncodedDataset,
    parents: Sequence[tuple[str, str]] | None,
    cost_matrix: CostMatrix | None,
    names: Mapping[str, str],
) -> EncodedDataset:
    """Return `dataset` with `parents` and `cost_matrix` resolved to its classes.

    With `parents`, the classes are sorted by parent unless they are ordinal.
    """
    if dataset.task_type == task_types.MULTILABEL and (parents is not None or cost_matrix):
        raise InputError(f"{'--costs' if cost_matrix else '--parents'} needs one class per row.")
    actual, labels = dataset.actual_classes, dataset.tables[0].labels

    def resolve_label(text: str) -> str:
        return dataset.label_map.resolve(names.get(text, text))

    if parents is not None:
        class_to_parent = resolve_parents(parents, resolve_label, actual, set(labels))
        order = labels if dataset.ordinal_scale else sort_by_parent(labels, class_to_parent)
        tables = tuple(table.reindex_labels(order) for table in dataset.tables)
        dataset = replace(dataset, tables=tables, parents=class_to_parent)
    if cost_matrix:
        used_labels = {label for table in dataset.tables for label in table.list_used_labels()}
        cost_matrix = cost_matrix.resolve_labels(resolve_label, actual, used_labels)
        dataset = replace(dataset, cost_matrix=cost_matrix)
    return dataset


def summarize_label_changes(
    label_map: LabelMap, test_sets: Sequence[RowCounter]
) -> Iterator[InputDiagnostic]:
    """Yield diagnostics with the merged and the renamed labels, and their row counts.

    Raise InputError if --map matches no label.
    """
    for code, key in (("labels_merged", "merges"), ("labels_mapped", "renames")):
        changes = label_map.changes.get(code, {})
        unused_facts = {}
        if code == "labels_mapped" and label_map.renames:
            used = {casefold_label(old) for old, _ in changes.values()}
            requested = [old for old, new in label_map.renames.items() if old != new]
            unused = [old for old in requested if casefold_label(old) not in used]
            if unused and not changes:
                suggestion = format_suggestion(unused[0], sorted(set(label_map.classes.values())))
                raise InputError(f"--map: no row has {quote_value(unused[0])}. {suggestion}")
            unused_facts = {"unused": unused}
        if changes:
            pairs = [{"label": old, "into": new} for old, new in sorted(set(changes.values()))]
            row_count = sum(test_set.count_rows_with(changes.keys()) for test_set in test_sets)
            yield InputDiagnostic(code, {key: pairs, "rows": row_count, **unused_facts})


def summarize_unmatched_ignores(
    requested: Sequence[str],
    matched: Collection[str],
    names: Mapping[str, str],
    renames: Mapping[str, str],
) -> Iterator[InputDiagnostic]:
    """Yield a diagnostic for the `requested` --ignore labels that are not among `matched`.

    This is not an error, since a void label may be absent from one test set.
    """
    aliases = [*matched, *(renames[label] for label in matched if label in renames)]
    keys = {make_label_key(label, names) for label in aliases}
    if unmatched := [label for label in requested if make_label_key(label, names) not in keys]:
        yield InputDiagnostic("ignore_unmatched", {"labels": unmatched})


def detect_identical_runs(table: ContingencyTable) -> Iterator[InputDiagnostic]:
    """Yield a diagnostic for the models that have runs with identical predictions and scores.

    Such runs may be copies. This is not an error, since a learner may ignore its seed.
    """
    models = []
    for model, keys in table.keys_by_model.items():
        if len(keys) < 2:
            continue
        runs_by_digest: dict[bytes, list[str]] = defaultdict(list)
        for key in keys:
            scores = table.scores[key].columns.values() if key in table.scores else ()
            data = table.predicted[key].tobytes() + next(iter(scores), table.row_counts).tobytes()
            runs_by_digest[sha256(data).digest()].append(table.runs[key].name)
        if len(runs := max(runs_by_digest.values(), key=len)) > 1:
            models.append({"model": model, "runs": runs, "are_all": len(runs) == len(keys)})
    if models:
        yield InputDiagnostic("identical_runs", {"models": models})
