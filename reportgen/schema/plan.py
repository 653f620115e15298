"""The result of schema inference: each column's role, and how rows are matched across tables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from reportgen import task_types
from reportgen.contingency.table import Normalization, Run
from reportgen.io import column_names
from reportgen.io.table import MasksByReference, Table
from reportgen.provenance import ColumnRole, ColumnUse, PairingMethod, RoleReason, RowFilter
from reportgen.task_types import TaskType


@dataclass(frozen=True)
class ScorePlan:
    """One model's scores: a single column, or one column for each of `classes`."""

    columns: tuple[str, ...]
    classes: tuple[str, ...] | None = None
    reason: RoleReason = "option"
    threshold: float | None = None
    source_column: str | None = None  # the nested column that `columns` were extracted from


@dataclass(frozen=True)
class ModelPlan:
    """The columns of one model, or of one of its runs: predicted labels, scores or both."""

    name: str
    prediction_column: str | None
    scores: ScorePlan | None = None
    reason: RoleReason = "option"
    is_named_by_user: bool = False
    run: str | None = None

    @property
    def key(self) -> str:
        """A unique identifier: the model's name, followed by the run's if there is one."""
        return str(Run(self.name, self.run)) if self.run else self.name

    def assign_run(self, run: Run | None) -> ModelPlan:
        """Return a copy with the model name and run name of `run`, or `self` if it is None."""
        return replace(self, name=run.model, run=run.name) if run else self


@dataclass(frozen=True, eq=False)
class TablePlan:
    """A table and the roles of its columns. One input may be split into several of these."""

    table: Table
    input_index: int
    name: str | None  # the default name of its model, if it has only one
    row_columns: tuple[ColumnUse, ...]  # the columns that all models share, such as the truth
    models: tuple[ModelPlan, ...] = ()
    unused_reasons: Mapping[str, str] = field(default_factory=dict)  # why inference skipped them
    has_unassigned_scores: bool = False
    normalization: Normalization = "rows"
    class_order: tuple[str, ...] = ()
    display_columns: tuple[ColumnUse, ...] = ()  # for example rows; may have another role too
    run_names: tuple[str, ...] = ()  # all the runs in this table or in its parent
    parent_table_name: str | None = None  # set if this is one run of a table that was split
    split_column: str | None = None  # the run of each row, if the runs stay in one table

    @property
    def origin(self) -> tuple[int, str | None]:
        """A key that is equal for the runs that were split from one table."""
        return self.input_index, self.name

    @property
    def has_folds(self) -> bool:
        return self.get_use("fold") is not None

    def add_use(self, use: ColumnUse | None) -> TablePlan:
        """Return a copy with `use` appended to `row_columns`, or `self` if it is None."""
        return replace(self, row_columns=(*self.row_columns, use)) if use else self

    def get_use(self, role: ColumnRole) -> ColumnUse | None:
        """Return the first entry of `row_columns` that has `role`, or None."""
        return next((use for use in self.row_columns if use.role == role), None)

    def get_columns(self, role: ColumnRole) -> tuple[str, ...]:
        """Return the names of all the columns that have `role`."""
        return tuple(name for use in self.iter_uses() if use.role == role for name in use.names)

    def iter_uses(self) -> Iterator[ColumnUse]:
        """Yield the shared columns, then each model's columns, then the display columns."""
        yield from self.row_columns
        for model in self.models:
            if model.prediction_column:
                yield ColumnUse("predictions", (model.prediction_column,), model.reason, model.name)
            if scores := model.scores:
                names = (scores.source_column,) if scores.source_column else scores.columns
                yield ColumnUse("scores", names, scores.reason, model.name)
        yield from self.display_columns


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that `reportgen.dataset` needs to select and align the rows of all inputs."""

    tables: tuple[TablePlan, ...]  # a truth file comes first, and has no models
    pairing: PairingMethod | None = None  # None if each table is a separate test set
    has_numeric_ids: bool = False  # ids are matched by numeric value, not as text
    missing_policy: str | None = None  # if set, an id that a model lacks is a missing prediction
    gate_reference: str | None = None  # the reference model, if there are gates
    task_type: TaskType = task_types.SINGLE_LABEL
    needs_row_numbers: bool = False  # for --mistakes, if the rows have no id
    row_filters: tuple[RowFilter, ...] = ()  # one per input, with --where

    @property
    def has_truth_file(self) -> bool:
        return not self.tables[0].models

    @property
    def masks(self) -> MasksByReference:
        return {key: mask for plan in self.tables for key, mask in plan.table.masks.items()}

    def has_gate_reference(self, table: TablePlan) -> bool:
        """Return whether `table` holds the model that the gates compare candidates with."""
        return any(model.name == self.gate_reference for model in table.models)

    @staticmethod
    def get_use_key(use: ColumnUse) -> tuple[ColumnRole, str]:
        """Return a key that is equal for the corresponding columns of different tables."""
        if use.role in ("slice", "shown"):
            return use.role, column_names.normalize_name(use.names[0])
        return use.role, ""
