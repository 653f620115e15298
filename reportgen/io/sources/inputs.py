"""Resolve the user's arguments to a list of named input sources."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from narwhals.dependencies import is_pandas_series

from reportgen.errors import InputError
from reportgen.io import formats
from reportgen.io.formats import frames
from reportgen.io.formats.file import STANDARD_INPUT, InputFile
from reportgen.io.nested import flattening
from reportgen.io.sources import directories, listing
from reportgen.io.table import Table
from reportgen.limits import MAX_MODELS
from reportgen.options import Options


@dataclass(frozen=True, eq=False)
class InputSource:
    """A file, a directory of shards, in-memory data, or several of these as runs of one model."""

    name: str | None = None  # the model's name, if the source holds only one model
    location: str | None = None
    files: tuple[InputFile, ...] = ()
    is_directory: bool = False
    data: Any = None
    is_truth: bool = False
    runs: tuple[InputSource, ...] = ()  # set if several arguments have the same name
    listed_paths: tuple[Path, ...] = ()  # a directory's table files, relative, with empty ones
    has_expected_rows: bool = False  # a truth file or the reference shows which rows are missing

    def __str__(self) -> str:
        if self.location == STANDARD_INPUT:
            return "standard input"
        return self.location or self.name or "the table"

    @property
    def base_name(self) -> str:
        """The last component of the path, or the display name if there is no path."""
        if self.location and self.location != STANDARD_INPUT:
            return directories.split_location(self.location)[-1]
        return str(self)

    @property
    def base_directory(self) -> Path:
        """The directory against which relative paths in the data are resolved."""
        if self.runs:
            return self.runs[0].base_directory
        path = Path(self.location or "")
        return path if self.is_directory else path.parent

    def read_table(self, options: Options, lenient: bool) -> Table:
        """Return the source as one table, with nested columns flattened unless it is a matrix."""
        table = self._read_raw_table(options, lenient)
        if options.matrix_rows:
            if table.run_by_shard:
                raise InputError(f"{self} holds several runs, which need rows and not matrices.")
            return table
        request = flattening.FlatteningRequest.from_options(options)
        table = flattening.flatten_nested_columns(table, request, lenient)
        return flattening.decode_one_hot_truth(table, options) if self.is_truth else table

    def compute_sha256(self) -> str | None:
        """Return the SHA-256 of the file, or of several files' digests (one per line), if any."""
        digests = [file.compute_sha256() for file in self.files]
        if len(digests) > 1:
            return hashlib.sha256("".join(f"{digest}\n" for digest in digests).encode()).hexdigest()
        return digests[0] if digests else None

    def _read_raw_table(self, options: Options, lenient: bool) -> Table:
        """Return the source as one table, without flattening. Raise if it has no rows."""
        if self.runs:
            runs = [replace(run, has_expected_rows=self.has_expected_rows) for run in self.runs]
            tables = {str(run.name): run._read_raw_table(options, lenient) for run in runs}
            table = directories.concat_tables(str(self), tables)
            return replace(table, run_by_shard={run: run for run in tables}, runs_reason="option")
        if self.is_directory:
            table = self._read_directory(options, lenient)
        elif self.files:
            table = formats.read_table(self.files[0], options, lenient)
        else:
            table = frames.build_table_from_data(str(self), self.data, options.task == "dense")
        if table.sample.is_empty():
            raise InputError(f"{table.name} has no rows.")
        return table

    def _read_directory(self, options: Options, lenient: bool) -> Table:
        path = Path(str(self))
        if not self.files:
            return listing.read_delta_table(path)
        if directories.are_spark_json_shards(self.files):
            shards = directories.read_spark_json_shards(self.files, options, lenient)
        else:
            shards = [formats.read_table(file, options, lenient) for file in self.files]
        table = directories.concat_directory_shards(
            path, self.listed_paths, shards, options, self.has_expected_rows
        )
        run_names = list(table.run_by_shard.values())
        directories.check_shards_are_distinct(str(self), shards, run_names, options)
        return table


class RunsByModel(list[tuple[str, Any]]):
    """The `runs` argument of `compare`, as pairs of a model name and a path or table."""


def resolve_inputs(data: Any, options: Options) -> list[InputSource]:
    """Return the named sources in `data`, preceded by the truth file if there is one."""
    arguments = _list_arguments(data, options)
    sources = _group_runs([_build_source(name, item, options) for name, item in arguments])
    if (count := len(sources)) > MAX_MODELS:
        raise InputError(f"There are {count:,} inputs, and the limit is {MAX_MODELS} models.")
    sources = _assign_default_names(sources)
    if options.truth_file is None:
        references = [s for s in sources if s.name and s.name == options.reference]
        is_paired = bool(references) and not options.unpaired
        return [replace(s, has_expected_rows=is_paired and s not in references) for s in sources]
    truth = replace(_build_source("the truth", options.truth_file, options), is_truth=True)
    sources = [truth, *(replace(source, has_expected_rows=True) for source in sources)]
    # Frames can be joined on a column, but only its index identifies the rows of a series.
    if any(is_pandas_series(source.data) for source in sources):
        frames.check_pandas_indexes_match([(str(source), source.data) for source in sources])
    return sources


def _list_arguments(data: Any, options: Options) -> list[tuple[str | None, Any]]:
    """Return `(name or None, path or table)` for each input in `data`."""

    def is_table(item: object) -> bool:
        is_matrix = options.matrix_rows is not None and frames.is_two_dimensional(item)
        is_path = isinstance(item, str | os.PathLike)
        return is_path or frames.is_frame(item) or is_matrix or frames.is_record_list(item)

    if isinstance(data, RunsByModel):
        return list(data)
    # With a truth file, a plain array is the predictions of a model.
    accepts_arrays = options.truth_file is not None
    if isinstance(data, Mapping) and data:
        if accepts_arrays or all(map(is_table, data.values())):
            return [(str(name), item) for name, item in data.items()]
        return [(None, data)]
    if isinstance(data, list | tuple) and data and all(map(is_table, data)):
        return [(None, item) for item in data]
    if is_table(data) or accepts_arrays:
        return [(None, data)]
    raise InputError(
        "There is nothing to compare. Pass a table (a path or a data frame), several tables, or "
        "the true labels and then the predictions: compare(y_true, {'name': y_pred})."
    )


def _build_source(name: str | None, item: Any, options: Options) -> InputSource:
    """Return the source for `item`, which is a path, `NAME=PATH` or in-memory data."""
    if not isinstance(item, str | os.PathLike):
        return InputSource(name, data=item)
    location = os.fspath(item)
    if name is None and isinstance(item, str):
        name, location = _split_named_path(item)
    if options.spark:
        return InputSource(name, location)
    path = Path(location).expanduser() if location.startswith("~/") else Path(location)
    # Unlike Path's predicates, those of os.path return False for an invalid file name.
    is_directory = location not in (STANDARD_INPUT, "") and os.path.isdir(path)  # noqa: PTH112
    if is_directory and listing.is_delta_table(path):
        return InputSource(name, str(path), is_directory=True)
    paths, listed_paths = directories.find_shard_paths(path) if is_directory else ([path], ())
    files = tuple(map(InputFile.from_path, paths))
    return InputSource(name, str(path), files, is_directory, listed_paths=listed_paths)


def _split_named_path(argument: str) -> tuple[str | None, str]:
    """Split `NAME=PATH`. The name is None if all of `argument` is a URL or an existing path."""
    name, equals, path = argument.partition("=")
    if name and equals and "://" not in name and not os.path.exists(argument):  # noqa: PTH110
        return name, path
    return None, argument


def _assign_default_names(sources: Sequence[InputSource]) -> list[InputSource]:
    """Return `sources` with the unnamed files and directories named after their paths."""
    unnamed = [source for source in sources if source.name is None and source.location]
    names = directories.derive_short_names([(s.location or "", s.is_directory) for s in unnamed])
    name_by_source = dict(zip(unnamed, names, strict=True))
    return [replace(source, name=name_by_source.get(source, source.name)) for source in sources]


def _group_runs(sources: Sequence[InputSource]) -> list[InputSource]:
    """Return `sources` with those of the same name merged into one source of several runs."""
    groups: dict[object, list[InputSource]] = {}
    for source in sources:
        groups.setdefault(source.name or source, []).append(source)
    return [_merge_runs(group) if len(group) > 1 else group[0] for group in groups.values()]


def _merge_runs(sources: Sequence[InputSource]) -> InputSource:
    """Return one source whose runs are `sources`. Raise if a path is repeated."""
    paths = [os.path.realpath(source.location) for source in sources if source.location]
    if duplicate := next((path for path in paths if paths.count(path) > 1), None):
        raise InputError(f"{PurePath(duplicate).name} is given twice. Pass each run once.")
    runs = [
        replace(source, name=None if source.location else f"run {number}")
        for number, source in enumerate(sources, start=1)
    ]
    files = tuple(file for source in sources for file in source.files)
    return InputSource(sources[0].name, files=files, runs=tuple(_assign_default_names(runs)))
