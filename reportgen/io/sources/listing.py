"""List the data files of a directory, and detect missing files and transaction logs."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import count, product
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import polars as pl

from reportgen.errors import InputError
from reportgen.io.formats import TABLE_SUFFIXES
from reportgen.io.formats.file import InputFile, strip_compression_suffix
from reportgen.io.table import Table

_MAX_DIGITS = 18
_STREAMING_LOG = "_spark_metadata"
# These formats keep deleted files on disk, so only their logs define the rows of a table.
_TRANSACTION_LOGS = frozendict(
    Delta="_delta_log", Iceberg="metadata/*.metadata.json", Hudi=".hoodie"
)
_LOGGED_PATH = re.compile(r'"path"\s*:\s*"([^"]*)"')
_FOLD_WORD = r"(?<!scaf)(?<!mani)fold[-_= ]?"
_FOLD_PREFIX = re.compile(rf"{_FOLD_WORD}$", re.IGNORECASE)
FOLD_NUMBER = re.compile(rf"{_FOLD_WORD}(\d+)", re.IGNORECASE)
RUN_NUMBER = re.compile(r"(?<![a-z])(?:seed|run|trial|rep|repeat|split)[-_= ]?(\d+)", re.IGNORECASE)
SHARD_NUMBER = re.compile(r"(\d+)[-_]of[-_](\d+)")


def list_table_files(directory: Path) -> list[Path]:
    """Return the table files under `directory`, relative to it, following symbolic links.

    Hidden files and the files that a Spark stream has not committed are omitted.
    """
    paths: dict[Path, Path] = {}
    for path in _walk_table_files(directory):
        if (duplicate := paths.setdefault(path.resolve(), path)) != path:
            raise InputError(
                f"{path} and {duplicate} are the same file, so its rows would be counted twice. "
                "Remove the symbolic link."
            )
    committed = _select_committed_files(directory, paths.values())
    return [path.relative_to(directory) for path in committed]


def find_numbering_gap(names: Iterable[str], patterns: Sequence[re.Pattern[str]]) -> str | None:
    """Return the prefix and first missing number of a sequence in `names`, such as `fold_2`.

    A sequence is the names that are equal up to the number that one of `patterns` captures. Seeds
    such as 0, 7 and 42 are not a sequence, but folds that start at 0 or 1 always are.
    """
    sequences: dict[str, set[int]] = defaultdict(set)
    for name, pattern in product(names, patterns):
        for match in pattern.finditer(name):
            sequences[name[: match.start(1)]].add(int(match[1][:_MAX_DIGITS]))
    for prefix, numbers in sorted(sequences.items()):
        first, last = min(numbers), max(numbers)
        are_folds = first <= 1 and _FOLD_PREFIX.search(prefix)
        is_mostly_consecutive = 2 * (last - first + 1) <= 3 * len(numbers)
        if (are_folds or is_mostly_consecutive) and len(numbers) <= last - first:
            return f"{prefix}{next(n for n in count(first) if n not in numbers)}"
    return None


def check_numbering(directory: Path, paths: Collection[str], allows_gaps: bool) -> None:
    """Raise if `paths` mix two sets of `N-of-M` shards or, unless allowed, skip a fold or shard."""
    shard_numbers: dict[str, set[int]] = defaultdict(set)
    shard_totals: dict[str, int] = {}
    for path in paths:
        if shard := SHARD_NUMBER.search(path):
            prefix, total = path[: shard.start()], int(shard[2])
            shard_numbers[prefix].add(int(shard[1]))
            if shard_totals.setdefault(prefix, total) != total:
                raise InputError(
                    f"{directory / path} is one of {total:,} shards, beside a set of "
                    f"{shard_totals[prefix]:,}, so rows may be counted twice. Remove the stale set."
                )
    problems = [
        f"has {len(numbers):,} of the {shard_totals[prefix]:,} shards named {prefix}*"
        for prefix, numbers in shard_numbers.items()
        if len(numbers) < shard_totals[prefix]
    ]
    if fold := find_numbering_gap(paths, [FOLD_NUMBER]):
        problems.append(f"skips {fold}")
    if problems and not allows_gaps:
        raise InputError(
            f"{directory} {problems[0]}. Add the missing files, or pass --missing drop to use the "
            "others."
        )


def check_no_transaction_log(directory: Path | str, has_match: Callable[[str], bool]) -> None:
    """Raise if the files of `directory` belong to a Delta, Iceberg or Hudi table.

    `has_match` returns whether a glob pattern matches anything in, below or above `directory`.
    """
    for table_format, pattern in _TRANSACTION_LOGS.items():
        if has_match(pattern):
            raise InputError(
                f"{directory} holds files of a {table_format} table, which may include rows that "
                f"were deleted or overwritten. Read it with a {table_format} library, and pass the "
                "data frame to reportgen.compare or save it as Parquet."
            )


def is_delta_table(directory: Path) -> bool:
    return (directory / _TRANSACTION_LOGS["Delta"]).is_dir()


def read_delta_table(directory: Path) -> Table:
    """Return the current version of the Delta table in `directory`, as its log defines it."""
    try:
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(
            f"{directory} is a Delta table, and reading its log needs: pip install deltalake"
        ) from None
    try:
        return Table.from_polars(str(directory), pl.scan_delta(directory.absolute()))
    except DeltaError as error:
        raise InputError(f"{directory} is a Delta table that cannot be read: {error}") from None


def make_unfinished_job_error(directory: Path | str) -> InputError:
    return InputError(
        f"{directory} has _temporary and no _SUCCESS, so the job that writes it has not finished "
        "and rows may be missing. Run the job again, or remove _temporary."
    )


def _walk_table_files(directory: Path) -> Iterator[Path]:
    """Yield the visible table files. Raise for repeated or broken links and unfinished jobs."""

    def raise_unreadable(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot read it ({error.strerror}).")

    visited: dict[Path, Path] = {}
    for parent, directory_names, file_names in directory.walk(
        on_error=raise_unreadable, follow_symlinks=True
    ):
        if (duplicate := visited.setdefault(parent.resolve(), parent)) != parent:
            raise InputError(
                f"{parent} and {duplicate} are the same directory, so its rows would be counted "
                "twice. Remove the symbolic link."
            )
        if "_temporary" in directory_names and "_SUCCESS" not in file_names:
            raise make_unfinished_job_error(parent)
        directory_names[:] = sorted(name for name in directory_names if not _is_hidden(name))
        for path in (parent / name for name in sorted(file_names) if not _is_hidden(name)):
            suffix = Path(strip_compression_suffix(path.name)).suffix.lower()
            may_hold_rows = suffix in TABLE_SUFFIXES or "=" in path.name or not suffix
            if may_hold_rows and not os.path.exists(path):  # noqa: PTH110
                raise InputError(f"{path} is a broken symbolic link, so rows may be missing.")
            if suffix in TABLE_SUFFIXES and path.is_file():
                yield path


def _is_hidden(name: str) -> bool:
    """Return whether `name` is that of a dotfile, a Spark marker or an Excel lock file."""
    return name.startswith((".", "_", "~$")) and "=" not in name


def _select_committed_files(directory: Path, paths: Collection[Path]) -> list[Path]:
    """Return the `paths` that an enclosing Spark streaming log lists, or all if there is none."""
    root = directory.resolve()
    logs = (parent / _STREAMING_LOG for parent in (root, *root.parents))
    if (log := next(filter(Path.is_dir, logs), None)) is None:
        return list(paths)
    committed_names = {
        PurePosixPath(unquote(logged_path)).name
        for batch in log.glob("[0-9]*")
        for logged_path in _LOGGED_PATH.findall(
            InputFile.from_path(batch).read().decode(errors="replace")
        )
    }
    missing_names = committed_names - {path.name for path in paths}
    if missing_names and log.parent == root:
        raise InputError(
            f"{directory / _STREAMING_LOG} lists {min(missing_names)}, which does not exist, so "
            "rows are missing. Restore the file."
        )
    return [path for path in paths if path.name in committed_names]
