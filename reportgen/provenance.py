"""Records of how each input was read, which the report lists so that they can be verified."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from reportgen.errors import quote_value

type ColumnRole = Literal[
    "truth",
    "predictions",
    "scores",
    "model",
    "run",
    "fold",
    "id",
    "count",
    "weight",
    "group",
    "slice",
    "filter",
    "shown",
    "images",
]
# What determined a column's role: an option, the column's name, or its values.
type RoleReason = Literal["option", "name", "values"]
type PairingMethod = Literal["id", "position"]


@dataclass(frozen=True)
class ColumnName:
    """A column's name and source table, formatted for error messages by `str`."""

    source: str
    name: str

    def __str__(self) -> str:
        return f"{self.source}: column {quote_value(self.name)}"


@dataclass(frozen=True)
class ColumnUse:
    """The role that was assigned to one or more columns, and the reason for it."""

    role: ColumnRole
    names: tuple[str, ...]
    reason: RoleReason
    model: str | None = None  # the model that the predictions or scores belong to


@dataclass(frozen=True)
class SkippedRows:
    """An inclusive range of non-data rows in a file, numbered from 1 as in an editor."""

    first: int
    last: int
    kind: Literal["title", "units", "summary", "footer"]
    shard: str | None = None  # the file within a directory


@dataclass(frozen=True)
class RowFilter:
    """The effect of --where on one input."""

    conditions: tuple[str, ...]  # those whose column the input has
    kept_count: int
    removed_count: int


@dataclass(frozen=True)
class InputRecord:
    """How one input was parsed, filtered and paired, and which of its columns were used."""

    name: str  # the base name only, because reports are published
    rows: int | None
    sha256: str | None = None
    sheet: str | None = None
    encoding: str | None = None  # set if it was detected and is not UTF-8
    matrix_rows: str | None = None
    skipped_rows: tuple[SkippedRows, ...] = ()
    filtered_rows: int = 0  # removed by --where
    columns: tuple[ColumnUse, ...] = ()
    runs: tuple[str, ...] = ()
    paired_by: PairingMethod | None = None
    unused_columns: int = 0
    # Keyed by column name. Shown only in the terminal, and not written to the JSON.
    unused_column_reasons: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class InputDiagnostic:
    """An adjustment or assumption made while loading the input. It is reported as a finding."""

    code: str
    facts: Mapping[str, Any] = field(default_factory=dict)
