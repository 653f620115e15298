"""Atomic writing of output files: a failed run leaves the existing files intact."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from reportgen.errors import InputError
from reportgen.history import ReportSeries
from reportgen.render.outputs.csv import render_csv
from reportgen.render.outputs.history import render_history_html, render_history_markdown
from reportgen.render.outputs.page import render_html, render_pdf
from reportgen.render.outputs.summary import render_markdown
from reportgen.render.outputs.typesetting import PdfRenderer, convert_html_to_pdf
from reportgen.results import Results
from reportgen.serialization.writing import to_json
lazy from reportgen.render.outputs.figures import render_figures

# Each output path, with a function that writes its content to the path that it is passed.
type FileWriters = Mapping[Path, Callable[[Path], object]]

_TEXT_RENDERERS: Mapping[str, Callable[[Results], str]] = frozendict(
    {".html": render_html, ".md": render_markdown, ".csv": render_csv}
)
OUTPUT_SUFFIXES = tuple(dict.fromkeys((".pdf", ".html", ".json", *_TEXT_RENDERERS)))
_HISTORY_RENDERERS = frozendict({".html": render_history_html, ".md": render_history_markdown})


def save_report(
    report: Results,
    paths: Collection[Path],
    figures_directory: Path | None,
    input_paths: Collection[Path],
    streamed_writers: FileWriters | None = None,
    pdf_converter: PdfRenderer = convert_html_to_pdf,
) -> list[Path]:
    """Write `report` to `paths` in the formats of their suffixes, and return all files written.

    `streamed_writers` adds files that are too large for memory. No file is replaced until all are
    rendered. Raise InputError if a path is unwritable or is one of `input_paths`.
    """

    @cache
    def render_format(suffix: str) -> bytes:
        if suffix == ".pdf":
            render_json = partial(render_format, ".json")
            if report.presentation.brief and report.examples:  # a brief PDF shows no examples
                render_json = partial(to_json, replace(report, examples=None))
            return render_pdf(report, render_json, pdf_converter)
        if suffix == ".json":
            return to_json(report)
        return _TEXT_RENDERERS[suffix](report).encode(errors="backslashreplace")

    check_output_suffixes(paths)
    streamed_writers = streamed_writers or {}
    _check_output_paths([*paths, *streamed_writers], input_paths)
    if clashes := set(map(os.path.realpath, paths)) & set(map(os.path.realpath, streamed_writers)):
        raise InputError(f"--mistakes and --output both name {Path(clashes.pop()).name}.")
    contents = {path: render_format(path.suffix.lower()) for path in paths}
    if figures_directory is not None:
        for name, content in render_figures(report).items():
            contents[figures_directory / name] = content
        _check_output_paths(contents, input_paths)
    _write_atomically(contents, streamed_writers)
    return [*contents, *streamed_writers]


def save_history(
    series: ReportSeries, paths: Collection[Path], input_paths: Collection[Path]
) -> list[Path]:
    """Write `series` to `paths` as HTML or Markdown, and return the files written."""
    check_output_suffixes(paths, _HISTORY_RENDERERS)
    _check_output_paths(paths, input_paths)
    pages = {path: _HISTORY_RENDERERS[path.suffix.lower()](series, path.parent) for path in paths}
    contents = {path: page.encode(errors="backslashreplace") for path, page in pages.items()}
    _write_atomically(contents, {})
    return list(contents)


def check_output_suffixes(
    paths: Iterable[Path], suffixes: Collection[str] = OUTPUT_SUFFIXES
) -> None:
    """Raise InputError unless every path ends in one of `suffixes`, ignoring case."""
    for path in paths:
        if path.suffix.lower() not in suffixes:
            raise InputError(
                f"{path}: the suffix picks the format, and must be one of {', '.join(suffixes)}."
            )


def _check_output_paths(paths: Iterable[Path], input_paths: Collection[Path]) -> None:
    """Raise InputError if one of `paths` is a directory or an input file."""
    for path in paths:
        # Unlike the methods of Path, these functions never raise.
        target = os.path.realpath(path)
        if os.path.isdir(target):  # noqa: PTH112
            raise InputError(f"{path} is a directory, so it cannot be written as a file.")
        exists = os.path.exists(target)  # noqa: PTH110
        if exists and any(source.exists() and source.samefile(target) for source in input_paths):
            raise InputError(
                f"{path} is an input, and an output never replaces one. Choose another name."
            )


def _write_atomically(contents: Mapping[Path, bytes], streamed_writers: FileWriters) -> None:
    """Write every file to a temporary path beside its target, and then rename them all."""
    writers: FileWriters = {p: partial(Path.write_bytes, data=data) for p, data in contents.items()}
    temp_paths: dict[Path, Path] = {}
    try:
        for path, write in {**writers, **streamed_writers}.items():
            target = Path(os.path.realpath(path))  # replace a symlink's target, not the symlink
            if target.is_symlink():
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
                write(path)
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            temp_name = f".reportgen-{secrets.token_hex(6)}.part"
            temp_path = temp_paths.setdefault(target, target.with_name(temp_name))
            write(temp_path)
            if target.exists():
                shutil.copymode(target, temp_path)
        for path, temp_path in temp_paths.items():
            temp_path.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror or error}).") from None
    finally:
        for temp_path in temp_paths.values():
            with contextlib.suppress(OSError):
                temp_path.unlink()
