"""Define `Table`, the lazy representation that every input format is read into."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import narwhals as nw
import polars as pl

from reportgen.contingency.aggregation import collect_frame
from reportgen.errors import InputError, format_list, format_suggestion, quote_value
from reportgen.io import column_names
from reportgen.labels.normalization import normalize_label, trim_text
from reportgen.limits import MAX_COLUMNS
from reportgen.provenance import RoleReason, SkippedRows

ROW_NUMBER_KEY = "row"  # frame column: the row number that an editor or a spreadsheet shows
SHARD_KEY = "part"  # frame column: the row's file within a directory
MASK_REFERENCE_PREFIX = "\ufffb"
SAMPLE_ROW_COUNT = 1_000
_MAX_SHORT_TEXT_BYTES = 100_000


@dataclass(frozen=True, eq=False)
class MaskStack:
    """Segmentation masks (arrays with one class per pixel), one per row, read on demand."""

    length: int
    mask_ndim: int
    # Yields a function from row index to mask, which must be called with ascending indices.
    open: Callable[[], AbstractContextManager[Callable[[int], Any]]]


class StoredMask(NamedTuple):
    """The location of one mask. A table cell holds a reference to it, and not its pixels."""

    stack: MaskStack
    row_index: int


type MasksByReference = Mapping[str, StoredMask]


@dataclass(frozen=True, eq=False)
class Table:
    """An immutable lazy frame with the user's column names and metadata about its source.

    Methods take the names in `columns`. In `frame` and `sample`, columns are named by `get_key`.
    """

    # Data: the rows, and the structure of their columns.
    name: str
    columns: tuple[str, ...]
    frame: nw.LazyFrame[Any]
    _: KW_ONLY
    masks: MasksByReference = frozendict()
    hidden_columns: frozenset[str] = frozenset()  # partition keys, indexes, intermediate results
    source_columns: Mapping[str, tuple[str, ...]] = frozendict()  # derived column -> its sources
    score_columns: Mapping[str, Mapping[str, str]] = frozendict()  # parent -> {column: class}
    label_columns: Mapping[str, tuple[str, ...]] = frozendict()  # indicator column -> its labels
    unresolved_paths: Mapping[str, str] = frozendict()  # column or path -> why it is unusable

    # Source metadata: how the file was parsed.
    has_header: bool = True
    has_ambiguous_header: bool = False  # one value per line, and the first was read as data
    last_delimited_column: str | None = None  # it is null in a row with too few fields
    skipped_rows: tuple[SkippedRows, ...] = ()
    sheet: str | None = None
    encoding: str | None = None  # set if it was detected and is not UTF-8
    is_encoding_confident: bool = True
    is_reparsed_on_scan: bool = False  # every pass over `frame` parses text again
    # Scans the file again with a dtype for each of some column keys.
    rescan: Callable[[Mapping[str, pl.DataType]], pl.LazyFrame] | None = None

    # Source metadata: what the files of a directory represent.
    run_by_shard: Mapping[str, str] = frozendict()  # empty unless the shards may be runs
    runs_reason: RoleReason = "values"  # the evidence for `run_by_shard`
    has_fold_shards: bool = False

    # Source metadata: the options that have been applied.
    applied_options: frozenset[str] = frozenset()  # the format options that the reader used
    filter_columns: tuple[str, ...] = ()  # the columns in which a value of --where occurs

    @classmethod
    def from_polars(cls, name: str, frame: pl.LazyFrame, has_header: bool = True) -> Table:
        """Build a table from a `frame` that has the user's column names, and number its rows."""
        columns = make_unique_column_names(name, frame.collect_schema().names())
        keyed = frame.select(pl.nth(i).alias(make_column_key(i)) for i in range(len(columns)))
        numbered = nw.from_native(keyed.with_row_index(ROW_NUMBER_KEY, offset=1))
        return cls(name, columns, numbered, has_header=has_header)

    def with_columns(
        self, values: Mapping[str, Any], sources: Sequence[str] = (), is_hidden: bool = False
    ) -> Table:
        """Return the table with the expressions in `values` as new or replaced columns.

        Role inference skips the `sources` that they derive from and, with `is_hidden`, them too.
        """
        if not values:
            return self
        columns = (*self.columns, *(name for name in values if name not in self._index_by_column))
        indices = {column: index for index, column in enumerate(columns)}
        keyed = [value.alias(make_column_key(indices[name])) for name, value in values.items()]
        frame = self.frame.to_native() if self.is_local else self.frame
        new_sources = dict.fromkeys(values, tuple(sources)) if sources else {}
        return replace(
            self,
            columns=columns,
            frame=nw.from_native(frame.with_columns(keyed)),
            rescan=None,
            hidden_columns=self.hidden_columns.union(values if is_hidden else ()),
            source_columns={**self.source_columns, **new_sources},
        )

    def with_rows(self, rows: pl.DataFrame, name: str) -> Table:
        """Return a table named `name` that holds `rows`, a subset of `collect_rows()`."""
        frame = nw.from_native(rows.lazy().cast(self.sample.schema))
        return replace(self, name=name, frame=frame, is_reparsed_on_scan=False, rescan=None)

    def with_applied_options(self, *names: str) -> Table:
        """Return the table with `names` recorded as options that its reader used."""
        return replace(self, applied_options=self.applied_options.union(names))

    @cached_property
    def visible_columns(self) -> tuple[str, ...]:
        return tuple(column for column in self.columns if column not in self.hidden_columns)

    def get_key(self, column: str) -> str:
        """Return the name that `column` has in `frame` and `sample`."""
        return make_column_key(self._index_by_column[column])

    def find_column(self, name: str) -> str | None:
        """Return the column `name`, else its only match ignoring case and spacing, else None."""
        if name in self._index_by_column:
            return name
        return self._column_by_lookup_key.get(_make_lookup_key(name))

    def require_column(self, name: str, option: str) -> str:
        """Return `find_column(name)`, or raise an error that names `option`."""
        if name in self.unresolved_paths:
            raise InputError(f"{self.name}: {quote_value(name)} {self.unresolved_paths[name]}")
        if (column := self.find_column(name)) is None:
            raise InputError(
                f"{self.name} has no column {quote_value(name)} for {option}. "
                f"{format_suggestion(name, self.visible_columns)}"
            )
        return column

    def is_auxiliary(self, column: str) -> bool:
        """Return whether `column` is hidden, the source of a derived column, or a saved index."""
        is_internal = column in self.hidden_columns or column in self._all_source_columns
        return is_internal or column_names.is_index_name(column)

    def list_candidate_columns(self, excluded: Iterable[str]) -> list[str]:
        """Return the columns open to role inference: not `excluded`, the id or auxiliary."""
        assigned = set(map(self.find_column, [column_names.ID_COLUMN, *excluded]))
        return [c for c in self.columns if c not in assigned and not self.is_auxiliary(c)]

    def describe_columns(self) -> str:
        """Return a sentence for error messages that lists the visible columns."""
        return f"Its columns are {format_list(self.visible_columns, max_count=12)}."

    @property
    def is_local(self) -> bool:
        """Whether the frame is in Polars, and not in Spark or DuckDB."""
        return isinstance(self.frame.to_native(), pl.LazyFrame)

    def check_local(self, purpose: str) -> None:
        """Raise unless the table is local. `purpose` names the operation that needs its rows."""
        if not self.is_local:
            raise InputError(
                f"{self.name}: {purpose} would need its rows collected, and only aggregated counts "
                "are fetched from Spark or DuckDB. Prepare one table there, with a scalar column "
                "for the true labels and one for each model."
            )

    def to_polars(self, purpose: str) -> pl.LazyFrame:
        """Return the Polars frame, or raise an error that names `purpose` if there is none."""
        self.check_local(purpose)
        native: pl.LazyFrame = self.frame.to_native()
        return native

    def collect_rows(self, purpose: str) -> pl.DataFrame:
        """Return all rows, with repetitive text as Categorical to use a quarter of the memory."""
        texts = (series for series in self.sample.iter_columns() if series.dtype == pl.String)
        keys = [series.name for series in texts if 2 * len(set(series.to_list())) < len(series)]
        frame = self.to_polars(purpose).cast(dict.fromkeys(keys, pl.Categorical))
        return frame.collect(engine="streaming")

    @cached_property
    def row_count(self) -> int:
        return int(collect_frame(self.frame.select(nw.len())).item())

    def count_combinations(self, columns: Sequence[str], max_count: int) -> list[tuple[Any, ...]]:
        """Return `(*values, row_count)` for up to `max_count` value combinations of `columns`."""
        frame = nw.from_native(self.sample.lazy()) if self.is_fully_sampled else self.frame
        counts = frame.group_by(map(self.get_key, columns)).agg(nw.len())
        return collect_frame(counts.head(max_count)).rows()

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The first SAMPLE_ROW_COUNT rows."""
        sample: pl.DataFrame = collect_frame(self.frame.head(SAMPLE_ROW_COUNT)).to_native()
        return sample.rechunk()

    @property
    def is_fully_sampled(self) -> bool:
        return self.sample.height < SAMPLE_ROW_COUNT

    def get_sample(self, column: str) -> pl.Series:
        """Return the sample of `column`.

        Most Series methods run a query, so for many columns it is faster to use `to_list()`.
        """
        return self.sample.get_column(self.get_key(column))

    def get_sample_labels(self, column: str) -> set[str]:
        """Return the distinct normalized labels in the sample of `column`, without blanks."""
        sample = self.get_sample(column)
        values = set(sample.to_list()) if sample.dtype == pl.String else sample.to_list()
        return set(map(normalize_label, values)) - {""}

    def is_grouped_by(self, column: str) -> bool:
        """Return whether equal values of `column` are contiguous in the sample."""
        return len(self.get_sample(column).rle()) == self.get_sample(column).n_unique()

    @cached_property
    def _index_by_column(self) -> dict[str, int]:
        return {column: index for index, column in enumerate(self.columns)}

    @cached_property
    def _column_by_lookup_key(self) -> dict[tuple[str, bool], str | None]:
        """The index for inexact matches. A key that several columns share maps to None."""
        derived = self.source_columns.keys() - self.label_columns.keys()
        columns: dict[tuple[str, bool], str | None] = {}
        for column in self.columns:
            if column not in derived:
                key = _make_lookup_key(column)
                columns[key] = None if key in columns else column
        return columns

    @cached_property
    def _all_source_columns(self) -> set[str]:
        return {source for sources in self.source_columns.values() for source in sources}


def make_column_key(index: int) -> str:
    """Return the frame's name for column `index`. Engines parse `*`, `^…$` and `.` in names."""
    return f"c{index}"


def make_unique_column_names(table_name: str, raw_names: Iterable[object]) -> tuple[str, ...]:
    """Return `raw_names` cleaned, with the column number added to blank and repeated names.

    Raise if there are too many, or if a conventional name such as `y_true` is repeated.
    """
    raw_names = list(raw_names)
    check_column_count(table_name, len(raw_names))
    names: dict[str, None] = {}
    for number, raw_name in enumerate(raw_names, start=1):
        name = clean_column_name(raw_name) or f"column {number}"
        if name in names and column_names.is_conventional_name(name):
            raise InputError(
                f"{table_name} has two columns named {quote_value(name)}. Rename or remove one."
            )
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return tuple(names)


def clean_column_name(raw_name: object) -> str:
    """Return `raw_name` as trimmed text with its whitespace collapsed."""
    return " ".join(trim_text(raw_name).split())


def check_column_count(table_name: str, column_count: int) -> None:
    """Raise if `column_count` exceeds MAX_COLUMNS."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{table_name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. Save "
            "only the true labels and the predictions, with one row per sample."
        )


def build_mask_references(
    stack: MaskStack, by_content: bool = False
) -> tuple[pl.Series, MasksByReference]:
    """Return a column with a reference to each mask of `stack`, and the masks by reference.

    With `by_content`, references are hashes, which cost a pass but are comparable across files.
    """
    indices = range(stack.length)
    if by_content:
        with stack.open() as read_mask:
            keys = [hashlib.sha256(read_mask(index).tobytes()).hexdigest() for index in indices]
    else:
        keys = [f"{id(stack)}#{index}" for index in indices]
    references = [MASK_REFERENCE_PREFIX + key for key in keys]
    masks = {reference: StoredMask(stack, index) for index, reference in enumerate(references)}
    return pl.Series(references, dtype=pl.String), masks


def format_row_location(row: Mapping[str, Any]) -> str:
    """Return the number of `row`, and its shard if it has one, as in "1,204 of part-3.csv"."""
    return f"{row[ROW_NUMBER_KEY]:,}" + (f" of {row[SHARD_KEY]}" if SHARD_KEY in row else "")


def concat_short_text(sample: pl.Series) -> str | None:
    """Return `sample` as one string for a fast pre-check, or None if it is long or not text."""
    is_short = sample.dtype == pl.String and sample.estimated_size() < _MAX_SHORT_TEXT_BYTES
    return "".join(filter(None, sample.to_list())) if is_short else None


def is_nonblank_row(keys: Sequence[str]) -> pl.Expr:
    """Return an expression that is false where all the text columns `keys` are blank.

    It references every column, which also makes Polars parse full rows and detect extra fields.
    """
    has_text = pl.concat_str(keys, ignore_nulls=True).str.strip_chars_start() != ""
    # Polars skips the concatenation if the first column has text, as it nearly always does.
    return pl.when(pl.col(keys[0]).str.strip_chars_start() != "").then(True).otherwise(has_text)


def _make_lookup_key(name: str) -> tuple[str, bool]:
    """Return a key that ignores case and spacing, but distinguishes `a[0]` from `a_0`."""
    return column_names.normalize_name(name), name.endswith("]")
