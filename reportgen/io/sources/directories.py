"""Read the files of a directory as the shards of one table, and derive names from paths."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePath
from urllib.parse import unquote

import narwhals as nw
import polars as pl

from reportgen.errors import InputError, format_list
from reportgen.io import column_names, formats
from reportgen.io.formats.file import (
    STANDARD_INPUT,
    InputFile,
    format_path,
    strip_compression_suffix,
)
from reportgen.io.numeric import is_row_counter
from reportgen.io.sources import listing
from reportgen.io.sources.listing import FOLD_NUMBER, RUN_NUMBER, SHARD_NUMBER
from reportgen.io.table import ROW_NUMBER_KEY, SHARD_KEY, Table, make_column_key
from reportgen.labels.normalization import make_natural_sort_key
from reportgen.options import NO_COLUMN, PER_FILE, Options
from reportgen.provenance import RoleReason

type PathParts = tuple[str, ...]

# What may differ between the names of shards: UUIDs, hashes and numbers.
_VARIABLE_TOKEN = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z])[0-9a-f]{7,}(?![a-z])|[0-9]+",
    re.IGNORECASE,
)
_NUMERIC_NAME = re.compile(r"(?<![^/])\d+(?=[./])")
_SPARK_JSON_NAME = re.compile(r"part-\d{5,}-.+[-.]c\d{3,}\.json")
_EMPTY_RECORDS = re.compile(rb"(?:\{\}\s*)++")
_METADATA_STEMS = frozenset({"config", "args", "hparams", "metadata", "metrics", "trainer_state"})
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MIN_COMPARABLE_ROWS = 10  # fewer true labels may be equal by chance


def find_shard_paths(directory: Path) -> tuple[list[Path], tuple[Path, ...]]:
    """Return the non-empty table files under `directory` in natural order, and a listing of all.

    The listing is relative to `directory`. Raise if no file has content, or if the names suggest
    that the files are not the shards of one table.
    """
    all_paths = _list_data_files(directory)
    paths = [path for path in all_paths if not _is_empty_file(directory / path)]
    paths.sort(key=lambda path: [make_natural_sort_key(part) for part in path.parts])
    ancestors = {parent for path in paths for parent in (directory.resolve() / path).parents}
    listing.check_no_transaction_log(
        directory, lambda pattern: any(any(parent.glob(pattern)) for parent in ancestors)
    )
    if not all_paths:
        raise InputError(f"{directory} is a directory with no table file in it.")
    if not paths:
        raise InputError(f"{directory} has no rows: its table files are empty.")
    for first, second in pairwise(paths):
        if _make_path_template(first) != _make_path_template(second):
            raise InputError(
                f"{directory} holds files that may be different models rather than shards of one "
                f"table, such as {directory / first} and {directory / second}. Pass each model "
                "separately, as PATH or NAME=PATH, or move the file that does not belong."
            )
        if strip_compression_suffix(str(first)) == strip_compression_suffix(str(second)):
            raise InputError(
                f"{directory / second} seems to be a compressed copy of {directory / first}, so "
                "its rows would count twice. Move one of them out of the directory."
            )
    return [directory / path for path in paths], tuple(all_paths)


def concat_directory_shards(
    directory: Path,
    listed_paths: Sequence[Path],
    shards: Sequence[Table],
    options: Options,
    has_expected_rows: bool,
) -> Table:
    """Return `shards` as one table, with the partition columns, runs and folds of their paths.

    Raise if `directory` is incomplete; see `_check_completeness` for the other parameters.
    """
    root = format_path(directory)
    by_path = {Path(shard.name).relative_to(root).as_posix(): shard for shard in shards}
    _check_completeness(directory, listed_paths, by_path, options, has_expected_rows)
    paths = list(by_path)
    partition_keys = [key for key in _parse_partitions(paths[0]) if not shards[0].find_column(key)]
    runs, reason = _infer_runs(paths)
    if options.run == PER_FILE and not runs:
        runs = dict(zip(paths, derive_short_names([(path, False) for path in paths]), strict=True))
    elif options.fold == PER_FILE and reason == "values":
        runs = {}
    folds = {tuple(FOLD_NUMBER.findall(path)) for path in paths}
    return replace(
        concat_tables(str(directory), by_path, partition_keys),
        run_by_shard=runs,
        runs_reason=reason,
        has_fold_shards=options.fold == PER_FILE or len(folds) > 1,
    )


def concat_tables(
    name: str, shards: Mapping[str, Table], partition_keys: Sequence[str] = ()
) -> Table:
    """Concatenate `shards`, keyed by path, vertically. Raise if their columns differ.

    Each of `partition_keys` becomes a hidden column, filled from `key=value` in the paths.
    """
    first, frames, skipped_rows = next(iter(shards.values())), [], []
    for path, shard in shards.items():
        columns = [shard.find_column(column) for column in first.columns]
        if None in columns or len(shard.columns) != len(first.columns):
            raise InputError(
                f"{shard.name} has the columns {format_list(shard.columns)}, but {first.name} has "
                f"{format_list(first.columns)}. The shards of a directory, and the runs of a "
                "model, must have the same columns."
            )
        values = [pl.col(shard.get_key(column)) for column in columns if column]
        values += [pl.lit(_parse_partitions(path).get(key), pl.String) for key in partition_keys]
        frames.append(_select_keyed_columns(shard, values, pl.lit(path).alias(SHARD_KEY)))
        skipped_rows += [replace(rows, shard=path) for rows in shard.skipped_rows]
    # The remaining metadata comes from the shard whose encoding is the least certain.
    return replace(
        max(shards.values(), key=lambda s: (not s.is_encoding_confident, bool(s.encoding))),
        name=name,
        columns=(*first.columns, *partition_keys),
        frame=nw.from_native(pl.concat(frames, how="vertical_relaxed")),
        masks={key: mask for shard in shards.values() for key, mask in shard.masks.items()},
        hidden_columns=first.hidden_columns.union(partition_keys),
        has_ambiguous_header=False,
        last_delimited_column=first.last_delimited_column,
        skipped_rows=tuple(skipped_rows),
        rescan=None,
    )


def check_shards_are_distinct(
    directory: str, shards: Sequence[Table], runs: Sequence[str], options: Options
) -> None:
    """Raise if `shards` are named after different models, or two have the same labels and ids.

    `runs` is empty or has the run of each shard. Only the shards of the same run must differ.
    """
    paths = [shard.name.removeprefix(directory) for shard in shards]
    if re.search("part|shard|chunk|=", paths[0]) or options.id == (NO_COLUMN,) or options.group:
        return
    stem = re.sub(r"\d+|\.\w+|fold|batch", " ", paths[0])
    is_numbered = not column_names.extract_model_name(stem)
    model_words = [
        [w for w in column_names.split_words(path) if len(w) > 1 and column_names.is_model_name(w)]
        for path in paths
    ]
    shard_by_content: dict[object, Table] = {}
    for shard, words, run in zip(shards, model_words, runs or [""] * len(shards), strict=True):
        if words != model_words[0]:
            raise _make_different_models_error(shards[0], shard)
        candidates = filter(column_names.is_possible_target_name, shard.columns)
        truth = shard.find_column(options.truth) if options.truth else next(candidates, None)
        ids = list(filter(None, map(shard.find_column, options.id or [column_names.ID_COLUMN])))
        if not truth or shard.sample.is_empty() or shard.get_sample(truth).dtype.is_nested():
            continue
        has_real_ids = bool(ids) and not is_row_counter(shard, ids[0])
        rows = shard.sample.select(map(shard.get_key, [truth, *ids])).cast(pl.String).rows()
        # Stratified folds that are sorted by class have equal true labels.
        if not has_real_ids and (
            len(rows) < _MIN_COMPARABLE_ROWS or (is_numbered and shard.is_grouped_by(truth))
        ):
            continue
        content = run, frozenset(rows) if ids else tuple(rows)
        if (duplicate := shard_by_content.setdefault(content, shard)) is not shard:
            raise _make_different_models_error(duplicate, shard)


def are_spark_json_shards(files: Sequence[InputFile]) -> bool:
    """Return whether all `files` are named like the JSON output of Spark."""
    return bool(files) and all(_SPARK_JSON_NAME.match(PurePath(file.name).name) for file in files)


def read_spark_json_shards(
    files: Sequence[InputFile], options: Options, lenient: bool
) -> list[Table]:
    """Return one table per file, all with the same columns, which Spark omits where null."""
    shards = [_read_spark_json(file, options, lenient) for file in files]
    widest_first = sorted(shards, key=lambda shard: -len(shard.columns))
    columns = tuple(dict.fromkeys(column for shard in widest_first for column in shard.columns))
    return [_align_columns(shard, columns) for shard in shards]


def derive_short_names(locations: Sequence[tuple[str, bool]]) -> list[str]:
    """Return a short unique name for each `(path, is_directory)`. Raise if a path is repeated."""
    if not locations:
        return []
    paths = [split_location(location) for location, _ in locations]
    stems = [
        path if is_directory else (*path[:-1], PurePath(strip_compression_suffix(path[-1])).stem)
        for path, (_, is_directory) in zip(paths, locations, strict=True)
    ]
    for names in _iter_candidate_names(stems, paths):
        if len(set(names)) == len(names):
            return names
    duplicate, _ = locations[paths.index(max(paths, key=paths.count))]
    raise InputError(f"{duplicate} is given twice. Pass each file once.")


def split_location(location: str) -> PathParts:
    """Return the components of the absolute path of `location`, without the root."""
    if location == STANDARD_INPUT:
        return ("stdin",)
    # Bytes in a file name that the locale cannot decode must still be printable.
    absolute = os.fsencode(os.path.abspath(location)).decode(errors="replace")  # noqa: PTH100
    return PurePath(absolute).parts[1:] or ("root",)


def _iter_candidate_names(
    stems: Sequence[PathParts], paths: Sequence[PathParts]
) -> Iterator[list[str]]:
    """Yield one name per path: single components from the last backwards, then longer suffixes."""
    depths = range(1, max(map(len, paths)) + 1)
    for depth in depths:
        yield [stem[-depth:][0] for stem in stems]
    for depth in depths:
        yield ["/".join(stem[-depth:]) for stem in stems]
        yield ["/".join(path[-depth:]) for path in paths]


def _list_data_files(directory: Path) -> list[Path]:
    """Return the relative paths of the table files, without run metadata unless that is all."""
    paths = listing.list_table_files(directory)
    return [path for path in paths if path.stem not in _METADATA_STEMS] or paths


def _is_empty_file(path: Path) -> bool:
    """Return whether `path` is empty after decompression, as for an empty Spark partition."""
    with InputFile.from_path(path).open() as stream:
        return not stream.read(1)


def _make_path_template(path: Path) -> PathParts:
    """Return the components of `path` without what may differ between the shards of a table."""
    parents = [part.partition("=")[0] for part in path.parent.parts]
    parts = (*parents, strip_compression_suffix(path.name))
    return tuple(_VARIABLE_TOKEN.sub("#", part) for part in parts)


def _parse_partitions(path: str) -> dict[str, str | None]:
    """Return the values of the Hive-style `key=value` directories in `path`."""
    pairs = (part.split("=", 1) for part in PurePath(path).parent.parts if "=" in part)
    return {key: None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def _infer_runs(paths: Sequence[str]) -> tuple[dict[str, str], RoleReason]:
    """Return the run of each path (empty unless there are several runs) and the evidence used."""
    patterns: dict[RoleReason, re.Pattern[str]] = {"name": RUN_NUMBER, "values": _NUMERIC_NAME}
    for reason, pattern in patterns.items():
        runs = {path: ", ".join(match[0] for match in pattern.finditer(path)) for path in paths}
        if len(set(runs.values())) > 1:
            return runs, reason
    return {}, "values"


def _check_completeness(
    directory: Path,
    listed_paths: Sequence[Path],
    shards: Mapping[str, Table],
    options: Options,
    has_expected_rows: bool,
) -> None:
    """Raise if a shard, fold, run or model of `directory` is missing or has no rows.

    `listed_paths` includes the empty files. With `has_expected_rows`, another input shows which
    rows are lost, so --missing wrong can count them and a shard may be empty.
    """
    template = _make_path_template(Path(next(iter(shards))))
    paths = sorted(
        path.as_posix() for path in listed_paths if _make_path_template(path) == template
    )
    empty_paths = {path for path in paths if path not in shards or shards[path].sample.is_empty()}
    _check_empty_runs_and_folds(directory, paths, empty_paths, options)
    are_dropped = options.missing == "drop"
    are_counted = options.missing == "wrong" and has_expected_rows
    listing.check_numbering(directory, paths, allows_gaps=are_dropped or are_counted)
    if are_dropped:
        return
    _check_empty_directories(directory, list(map(Path, shards)))
    empty_shards = sorted(filter(SHARD_NUMBER.search, empty_paths))
    if empty_shards and options.gate_rules and not has_expected_rows:
        raise InputError(
            f"{directory / empty_shards[0]} has no rows, so a gate could pass on an incomplete "
            "test set. Add its rows, or pass --missing drop to gate the other shards."
        )


def _check_empty_runs_and_folds(
    directory: Path, paths: Sequence[str], empty_paths: set[str], options: Options
) -> None:
    """Raise if all the shards of some model, run or fold are empty. Single shards may be."""
    runs, reason = _infer_runs(paths)
    is_per_file = PER_FILE in (options.run, options.fold) and not runs
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for path in paths:
        run = runs[path] if reason == "name" else None
        model = _parse_partitions(path).get(options.model_column or "")
        key = (*filter(None, [model, run]), *FOLD_NUMBER.findall(path))
        groups[(path,) if is_per_file else key].append(path)
    for key, group in groups.items():
        if key and empty_paths.issuperset(group):
            raise InputError(f"{directory / group[0]} has no rows.")


def _check_empty_directories(directory: Path, paths: Sequence[Path]) -> None:
    """Raise if a directory is named like its sibling runs or folds, and holds none of `paths`."""
    ancestors = {parent for path in paths for parent in path.parents}
    templates = {
        (parent.parent, _VARIABLE_TOKEN.sub("#", parent.name))
        for parent in ancestors
        if RUN_NUMBER.search(parent.name) or FOLD_NUMBER.search(parent.name)
    }
    for parent, template in sorted(templates):
        for sibling in sorted((directory / parent).iterdir()):
            is_match = _VARIABLE_TOKEN.sub("#", sibling.name) == template and sibling.is_dir()
            if is_match and parent / sibling.name not in ancestors:
                raise InputError(
                    f"{sibling} has no rows, as when its job has failed. Add its predictions, or "
                    "pass --missing drop to use the others."
                )


def _read_spark_json(file: InputFile, options: Options, lenient: bool) -> Table:
    """Read `file` with one row per line, even where format detection would read it otherwise."""
    if _EMPTY_RECORDS.fullmatch(file.head) and _EMPTY_RECORDS.fullmatch(content := file.read()):
        row_numbers = range(1, content.count(b"{") + 1)
        frame = pl.LazyFrame({ROW_NUMBER_KEY: row_numbers}, {ROW_NUMBER_KEY: pl.get_index_type()})
        return Table(file.name, (), nw.from_native(frame))
    if b"\n" not in file.head.strip() and b"\n" not in (line := file.read().strip()):
        file = InputFile(file.name, b"[%s]" % line)  # or its lists would be read as columns
    return formats.read_table(file, options, lenient)


def _align_columns(shard: Table, columns: tuple[str, ...]) -> Table:
    """Return `shard` with exactly `columns`, filling the missing ones with null."""
    null = pl.lit(None, pl.String)
    values = (pl.col(shard.get_key(c)) if c in shard.columns else null for c in columns)
    frame = nw.from_native(_select_keyed_columns(shard, values))
    return replace(shard, columns=columns, frame=frame, rescan=None)


def _select_keyed_columns(shard: Table, values: Iterable[pl.Expr], *extra: pl.Expr) -> pl.LazyFrame:
    """Select `values` under positional column keys, followed by the row number and `extra`."""
    keyed = (value.alias(make_column_key(index)) for index, value in enumerate(values))
    return shard.to_polars("several files").select(*keyed, ROW_NUMBER_KEY, *extra)


def _make_different_models_error(first: Table, second: Table) -> InputError:
    return InputError(
        f"{first.name} and {second.name} may be different models on the same rows. Pass each "
        "separately, as PATH or NAME=PATH. If they are runs of one model, pass --run file. If they "
        "are different rows of one table, pass --id none."
    )
