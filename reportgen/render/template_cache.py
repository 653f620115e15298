"""The on-disk cache of compiled templates, in `reportgen` under $XDG_CACHE_HOME or ~/.cache."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import override

import jinja2
from jinja2.bccache import Bucket

from reportgen.version import VERSION


class TemplateCache(jinja2.FileSystemBytecodeCache):
    """Jinja's bytecode cache, except that an I/O error or a truncated file is a cache miss."""

    def __init__(self, directory: Path, namespace: str) -> None:
        super().__init__(str(directory), f"{namespace}-%s.cache")
        # Bytecode also depends on the compiler, and on the settings and filters in this package.
        mtime = max(path.stat().st_mtime_ns for path in Path(__file__).parent.rglob("*.py"))
        self._code_version = f"{VERSION} {jinja2.__version__} {mtime}"

    @override
    def get_source_checksum(self, source: str) -> str:
        return super().get_source_checksum(f"{self._code_version}\n{source}")

    @override
    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().load_bytecode(bucket)

    @override
    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def open_template_cache(namespace: str) -> TemplateCache | None:
    """Return the cache for the Jinja environment `namespace`, creating its directory.

    Return None if the directory cannot be created, or if another user could write to it or
    replace it, since cached bytecode is executed.
    """
    try:
        root = Path(os.environ.get("XDG_CACHE_HOME", ""))
        directory = (
            (root if root.is_absolute() else Path.home() / ".cache") / "reportgen"
        ).resolve()
        return TemplateCache(directory, namespace) if _make_private_directory(directory) else None
    except OSError, RuntimeError:  # Path.home() raises RuntimeError if there is no home directory
        return None


def _make_private_directory(directory: Path) -> bool:
    """Create `directory`, and return whether only this user and root control its path."""
    if sys.platform == "win32":  # no mode bits to check, but the user's profile is private
        directory.mkdir(0o700, parents=True, exist_ok=True)
        return directory.is_relative_to(Path.home())
    for path in (*reversed(directory.parents), directory):
        path.mkdir(0o700, exist_ok=True)
        status = path.lstat()
        # In a sticky parent such as /tmp, others can add entries but cannot replace ours.
        is_sticky_parent = path != directory and status.st_mode & stat.S_ISVTX
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not is_sticky_parent
        if is_shared or status.st_uid not in (0, os.geteuid()):
            return False
    return True
