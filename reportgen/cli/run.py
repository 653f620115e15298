"""Run the command: build the report, write its files and print the summary."""

import os
import shutil
import signal
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from reportgen.cli.startup import preload_libraries
from reportgen.cli.streams import ProgressSpinner, suppress_native_stderr
from reportgen.errors import InputError
from reportgen.options import Options, build_options
from reportgen.render.outputs.typesetting import convert_html_to_pdf
from reportgen.render.text import escape_control_characters

# Lazy, so that the PDF worker is forked before Polars and numpy are imported.
lazy from reportgen.api import Report, build_history, build_report
lazy from reportgen.cli.pdf_worker import start_pdf_worker
lazy from reportgen.render.files import save_report
lazy from reportgen.render.outputs.summary import describe_failed_gates, render_terminal

EXIT_SUCCESS, EXIT_INPUT_ERROR, EXIT_GATE_FAILED = 0, 2, 3
_MIN_WIDTH, _MAX_WIDTH = 40, 100  # of the summary, in terminal columns


def run_command(files: Sequence[str], raw_options: Mapping[str, object]) -> int:
    """Write the outputs for `files`, print errors and warnings, and return the exit status."""
    try:
        options = build_options(raw_options)
        run = _run_history if options.history else _run_report
        with warnings.catch_warnings(record=True) as caught_warnings:
            status = run(files, options)
    except InputError as error:
        print(f"Error: {escape_control_characters(str(error))}", file=sys.stderr)
        return EXIT_INPUT_ERROR
    for warning in caught_warnings:
        print(f"Warning: {escape_control_characters(str(warning.message))}", file=sys.stderr)
    return status


def _run_history(files: Sequence[str], options: Options) -> int:
    """Write and print the index of the saved reports in `files`. Return the exit status."""
    history = build_history(files, options)
    _install_sigterm_handler()
    written_paths = history.save(*options.output or ["index.html"])
    if not options.quiet:
        print(history)
        _print_written_paths(written_paths, None)
    return EXIT_SUCCESS


def _run_report(files: Sequence[str], options: Options) -> int:
    """Write the report for `files` and print its summary. Return the exit status."""
    report, written_paths = _build_and_save_report(files, options)
    if options.quiet:
        for line in describe_failed_gates(report):
            print(line, file=sys.stderr)
    else:
        _print_summary(report)
        _print_written_paths(written_paths, options.figures)
    return EXIT_SUCCESS if report.passed else EXIT_GATE_FAILED


def _build_and_save_report(files: Sequence[str], options: Options) -> tuple[Report, list[Path]]:
    """Return the report for `files` and the paths that were written, showing progress meanwhile."""
    output_paths = options.output or (Path("report.html"),)
    has_pdf = any(path.suffix.lower() == ".pdf" for path in output_paths)
    with (
        start_pdf_worker() if has_pdf else nullcontext(convert_html_to_pdf) as render_pdf,
        # Spark's JVM reports start-up failures on the native stderr.
        nullcontext() if options.spark else suppress_native_stderr(),
        ProgressSpinner(options.quiet) as progress,
    ):
        preload_libraries()
        progress.show("Reading and counting")
        report, writers = build_report(list(files), options)
        progress.show("Writing the report")
        _install_sigterm_handler()
        return report, save_report(
            report, output_paths, options.figures, report.input_paths, writers, render_pdf
        )


def _install_sigterm_handler() -> None:
    """Make SIGTERM raise SystemExit, so that temporary files are deleted.

    Call this only just before writing: a Python handler cannot run until Polars returns.
    """
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))


def _print_summary(report: Report) -> None:
    width = max(_MIN_WIDTH, min(_MAX_WIDTH, shutil.get_terminal_size((_MAX_WIDTH, 0)).columns))
    is_color_disabled = bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    print(render_terminal(report, width, use_color=sys.stdout.isatty() and not is_color_disabled))


def _print_written_paths(paths: Sequence[Path], figures_directory: Path | None) -> None:
    report_paths = [path for path in paths if path.suffix not in (".png", ".svg")]
    for path in report_paths:
        print(f"Wrote {escape_control_characters(str(path))}")
    if figure_count := len(paths) - len(report_paths):
        print(f"Wrote {figure_count} figure files to {figures_directory}")
