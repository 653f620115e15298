"""Find saved reports among the user's paths, and order them as releases."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from reportgen.errors import InputError, format_list
from reportgen.history import HistoryEntry
from reportgen.labels.normalization import make_natural_sort_key
lazy from reportgen.serialization.loading import load_report

_REPORT_KEYS = (b'"schema_version"', b'"rank_by"', b'"paired"')
_PRE_RELEASE = re.compile(r"(?<=\d)[-_.]?((?:alpha|beta|pre|rc|dev)(?![a-z])|[ab](?=\d+$))")


def find_saved_report(data: object) -> Path | None:
    """Return the path in `data` if it is the only input and a JSON file with a report's keys."""
    source = data[0] if isinstance(data, list | tuple) and len(data) == 1 else data
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):  # noqa: PTH113
        return None
    path = Path(source)
    if path.suffix.lower() != ".json" or not os.access(path, os.R_OK):
        return None
    content = path.read_bytes()
    return path if all(key in content for key in _REPORT_KEYS) else None


def find_reports(data: object) -> list[Path]:
    """Return the distinct saved reports in `data`: one or more files or directories."""
    sources: list[Any] = (
        list(data) if isinstance(data, Iterable) and not isinstance(data, str) else [data]
    )
    if not sources or not all(isinstance(source, str | os.PathLike) for source in sources):
        raise InputError(
            "--history takes the paths of saved JSON reports, or of directories of them."
        )
    paths = (path for source in sources for path in _iter_reports(Path(source)))
    return list({os.path.realpath(path): path for path in paths}.values())


def find_common_directory(paths: Iterable[Path]) -> Path:
    """Return the deepest directory that contains all `paths`."""
    return Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))  # noqa: PTH100


def load_entries(paths: list[Path]) -> tuple[HistoryEntry, ...]:
    """Return the reports at `paths` in release order.

    An entry is named by its path within the common directory, or by its directory if all the files
    have one name.
    """
    root = find_common_directory(paths)
    share_file_name = len(paths) > 1 and len({path.name for path in paths}) == 1

    def load_entry(path: Path) -> HistoryEntry:
        name = Path(os.path.relpath(path.parent if share_file_name else path.with_suffix(""), root))
        pages = [path.with_suffix(suffix) for suffix in (".html", ".pdf")]
        return HistoryEntry(
            name.as_posix(), load_report(path), [page for page in pages if page.is_file()]
        )

    return tuple(sorted(map(load_entry, paths), key=lambda entry: _build_release_key(entry.name)))


def _iter_reports(path: Path) -> Iterator[Path]:
    """Yield `path`, or the saved reports below it. Warn of other JSON files, and raise for none."""
    if not os.path.isdir(path):  # noqa: PTH112
        if not find_saved_report(path):
            problem = "is no saved report" if os.path.lexists(path) else "does not exist"
            raise InputError(f"{path} {problem}. --history reads what -o NAME.json wrote.")
        yield path
        return
    files = [
        file
        for file in path.rglob("*.json", case_sensitive=False)
        if not any(name.startswith(".") for name in file.relative_to(path).parts)
    ]
    reports = list(filter(find_saved_report, files))
    if not reports:
        raise InputError(f"{path} holds no saved report. Write each with -o NAME.json.")
    if others := sorted(map(str, set(files) - set(reports))):
        warnings.warn(
            f"Skipped JSON files that are no saved report: {format_list(others)}.", stacklevel=1
        )
    yield from reports


def _build_release_key(name: str) -> tuple[object, ...]:
    """Return a sort key for the order 1.9, 1.10-rc1, 1.10, 1.10.1.

    A pre-release is marked with `!` and the end with `#`, which precede `-` and `.` in ASCII.
    """
    marked = _PRE_RELEASE.sub(lambda match: "!" + match[1].replace("dev", "!"), name.casefold())
    return make_natural_sort_key(f"v{marked}#")
