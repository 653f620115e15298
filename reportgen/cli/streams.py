"""Standard streams whose failures do not change the exit status, and a progress spinner."""

import errno
import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, Self, TextIO

lazy from rich.console import Console
lazy from rich.status import Status

_STDIN_FD, _STDOUT_FD, _STDERR_FD = 0, 1, 2
_SPINNER_DELAY_SECONDS = 1.5


def configure_standard_streams() -> None:
    """Make the standard streams tolerate closed descriptors, write errors and unencodable text."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        stream, is_output = getattr(sys, name), fd != _STDIN_FD
        if stream is None:  # closed, so the next file to be opened would reuse its descriptor
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            setattr(sys, name, os.fdopen(fd, "w" if is_output else "r", closefd=False))
        elif is_output and stream.isatty():
            stream.reconfigure(errors="backslashreplace")  # the locale may not encode every label
        elif is_output:
            setattr(sys, name, _open_safe_text_stream(fd, stream.encoding))


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard what native code writes to standard error, while `sys.stderr` keeps working.

    Polars prints a panic message for some corrupt files, which only repeats the exception.
    """
    sys.stderr.flush()
    with _open_safe_text_stream(os.dup(_STDERR_FD), sys.stderr.encoding) as original_stderr:
        null_fd = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null_fd, _STDERR_FD)
        os.close(null_fd)
        try:
            with redirect_stderr(original_stderr):
                yield
        finally:
            os.dup2(original_stderr.fileno(), _STDERR_FD)


class ProgressSpinner:
    """A context manager that shows a spinner after a delay, if standard error is a terminal."""

    def __init__(self, quiet: bool) -> None:
        self._text = "Starting"
        self._status: Status | None = None
        self._timer = threading.Timer(_SPINNER_DELAY_SECONDS, self._start)
        self._is_enabled = sys.stderr.isatty() and not quiet

    def __enter__(self) -> Self:
        if self._is_enabled:
            self._timer.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._is_enabled:
            self._timer.cancel()
            self._timer.join()
        if self._status:
            self._status.stop()

    def show(self, text: str) -> None:
        """Set the text next to the spinner."""
        self._text = text
        if self._status:
            self._status.update(text)

    def _start(self) -> None:
        self._status = Console(stderr=True).status(self._text, spinner="line")
        self._status.start()


class _SafeOutputStream(io.FileIO):
    """A raw stream that discards all output after its first write error, instead of raising."""

    _has_failed = False

    def write(self, content: Any, /) -> int:
        try:
            return len(content) if self._has_failed else super().write(content)
        except OSError as error:
            self._has_failed = True
            if error.errno != errno.EPIPE and self.fileno() == _STDOUT_FD:
                with suppress(OSError):
                    os.write(_STDERR_FD, f"Warning: cannot print ({error.strerror}).\n".encode())
            return len(content)


def _open_safe_text_stream(fd: int, encoding: str | None) -> TextIO:
    buffer = io.BufferedWriter(_SafeOutputStream(fd, "w", closefd=fd > _STDERR_FD))
    return io.TextIOWrapper(buffer, encoding, errors="backslashreplace", line_buffering=True)
