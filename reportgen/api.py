"""The Python API: `compare`, which runs the pipeline, and the objects that it returns."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, Unpack, overload

from reportgen.analysis import analyze_dataset, attach_examples
from reportgen.dataset.examples import check_mistakes_suffix, write_mistakes
from reportgen.dataset.loading import LoadedDataset, load_dataset
from reportgen.errors import InputError
from reportgen.history import ReportSeries
from reportgen.keywords import CompareKeywords, PathLike
from reportgen.options import Options, build_options, format_option_flag
from reportgen.presentation import PRESENTATION_OPTIONS, Presentation
from reportgen.render.files import FileWriters, check_output_suffixes, save_history, save_report
from reportgen.render.outputs.history import (
    render_history_html,
    render_history_markdown,
    render_history_text,
)
from reportgen.render.outputs.page import render_html, wrap_in_iframe
from reportgen.render.outputs.summary import render_markdown, render_terminal
from reportgen.results import Results
from reportgen.schema.arrays import split_arguments
from reportgen.serialization.discovery import (
    find_common_directory,
    find_reports,
    find_saved_report,
    load_entries,
)
from reportgen.serialization.writing import to_dict
lazy from reportgen.serialization.loading import load_report


@dataclass(frozen=True, eq=False, repr=False)
class Report(Results):
    """A finished comparison. `verdict`, `models`, `findings` and `gates` hold its results."""

    input_paths: tuple[Path, ...]  # files that no output may overwrite

    def save(self, *paths: PathLike, figures: PathLike | None = None) -> list[Path]:
        """Write the report to `paths`, and its charts into the directory `figures`.

        The suffix of a path selects its format: .html, .pdf, .json, .md or .csv. Either every file
        is written or none is. Return the paths of the written files.
        """
        directory = None if figures is None else Path(figures)
        return save_report(self, [Path(path) for path in paths], directory, self.input_paths)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output as Python objects."""
        return to_dict(self)

    def to_html(self) -> str:
        """Return the report as a self-contained HTML page."""
        return render_html(self)

    def to_markdown(self) -> str:
        """Return a summary of the report as Markdown."""
        return render_markdown(self)

    def __str__(self) -> str:
        return render_terminal(self)

    def __repr__(self) -> str:
        verdict = self.verdict
        return f"<Report: leader={verdict.leader!r}, winner={verdict.winner!r}>"

    def _repr_html_(self) -> str:
        return wrap_in_iframe(render_html(self, in_notebook=True))


@dataclass(frozen=True, eq=False, repr=False)
class History(ReportSeries):
    """An index of saved reports."""

    base_directory: Path  # the common directory of the reports
    input_paths: tuple[Path, ...]

    def save(self, *paths: PathLike) -> list[Path]:
        """Write the index to .html or .md `paths`, with relative links. Return the paths."""
        return save_history(self, [Path(path) for path in paths], self.input_paths)

    def to_html(self) -> str:
        """Return the index as an HTML page, with links relative to `base_directory`."""
        return render_history_html(self, self.base_directory)

    def to_markdown(self) -> str:
        """Return the history page as Markdown, with links relative to `base_directory`."""
        return render_history_markdown(self, self.base_directory)

    def __str__(self) -> str:
        return render_history_text(self)

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.to_html())


@overload
def compare(
    data: Any, /, *, history: Literal[True], **keywords: Unpack[CompareKeywords]
) -> History: ...


@overload
def compare(
    data: Any = None,
    predictions: Any = None,
    /,
    *,
    runs: Mapping[str, Iterable[Any]] | None = None,
    history: Literal[False] | None = None,
    **keywords: Unpack[CompareKeywords],
) -> Report: ...


def compare(
    data: Any = None,
    predictions: Any = None,
    /,
    *,
    runs: Mapping[str, Iterable[Any]] | None = None,
    history: bool | None = None,
    **keywords: Unpack[CompareKeywords],
) -> Report | History:
    """Compare classifiers on their predictions.

    With arrays, `data` is the true labels and `predictions` is each model's predicted labels:

        compare(y_true, {"forest": y_forest, "boosted": y_boosted})

    Otherwise `data` is a table (a path, or a pandas, Polars, Arrow, Spark or DuckDB frame), or
    several tables in a list or by model name:

        compare("predictions.csv", truth="label", slices=["region"])
        compare({"old": "v1.parquet", "new": "v2.parquet"}, truth_file="test.csv")

    A model that was trained several times has `runs`, as arrays or as tables:

        compare(y_true, runs={"base": [seed0, seed1, seed2], "new": [new0, new1, new2]})

    If `data` is the path of a saved JSON report, return that report. With `history=True`, `data`
    is saved reports or directories of them, and the result is their index.

    `keywords` mirror the command's options. Nothing is written unless `output`, `figures` or
    `mistakes` is set. Raise InputError if the input or an option is invalid.
    """
    data, raw_options = split_arguments(data, predictions, keywords, runs)
    options = build_options({**raw_options, "history": history})
    if options.history:
        index = build_history(data, options)
        index.save(*options.output)
        return index
    report, writers = build_report(data, options)
    save_report(report, options.output, options.figures, report.input_paths, writers)
    return report


def build_report(data: Any, options: Options) -> tuple[Report, FileWriters]:
    """Return the report for predictions or a saved JSON path, and any --mistakes file's writer."""
    check_output_suffixes(options.output)
    writers: FileWriters = {}
    input_paths: Sequence[Path]
    if saved_path := find_saved_report(data):
        results, input_paths = _load_saved_results(saved_path, options), [saved_path]
    else:
        _check_not_forked()
        if options.mistakes:
            check_mistakes_suffix(options.mistakes)
        dataset = load_dataset(data, options)
        results, input_paths = _compute_results(dataset, options), dataset.input_paths
        if path := options.mistakes:
            writer = partial(write_mistakes, dataset.labeled_rows, results.baseline, path.suffix)
            writers = {path: writer}
    values = {field.name: getattr(results, field.name) for field in fields(results)}
    return Report(**values, input_paths=(*input_paths, *_get_settings_paths(options))), writers


def build_history(data: Any, options: Options) -> History:
    """Return the index of the saved JSON reports in `data`, which names files or directories."""
    if flag := _find_unsupported_flag(options, ("history", "title", "note", "css", "logo")):
        raise InputError(f"--history lists finished reports, so it takes no {flag}.")
    report_paths = find_reports(data)
    entries = load_entries(report_paths)
    page_paths = [path for entry in entries for path in entry.page_paths]
    input_paths = (*report_paths, *page_paths, *_get_settings_paths(options))
    presentation = Presentation().with_options(options)
    return History(entries, presentation, find_common_directory(report_paths), input_paths)


def _compute_results(dataset: LoadedDataset, options: Options) -> Results:
    """Analyze `dataset`, and attach example rows if `options` request them."""
    results = analyze_dataset(dataset.encoded, dataset.records, options)
    if rows_per_cell := dataset.get_examples_per_cell(options):
        column_names, rows = dataset.sample_examples(results.baseline, rows_per_cell)
        return attach_examples(results, column_names, rows, rows_per_cell)
    return results


def _load_saved_results(path: Path, options: Options) -> Results:
    """Load a JSON report and apply `options`. Raise if an option would change its results."""
    if flag := _find_unsupported_flag(options, (*PRESENTATION_OPTIONS, "figures")):
        raise InputError(
            f"{path} is a saved report, so {flag} cannot change it. Run on the predictions again."
        )
    results = load_report(path)
    return replace(results, presentation=results.presentation.with_options(options))


def _find_unsupported_flag(options: Options, supported: Iterable[str]) -> str | None:
    """Return the flag of the first option that is set and is not in `supported`, or None."""
    supported = {*supported, "output", "quiet", "config"}  # these three always apply
    for option in fields(options):
        if option.name not in supported and options.is_set(option.name):
            return format_option_flag(option.name)
    return None


def _get_settings_paths(options: Options) -> list[Path]:
    return [path for path in (options.css, options.logo, options.config) if path]


@cache
def _get_polars_process_id() -> int:
    """Return the id of the first process to call this, in which Polars starts its threads."""
    return os.getpid()


def _check_not_forked() -> None:
    """Raise RuntimeError in a process that was forked after a comparison."""
    if _get_polars_process_id() != os.getpid():  # a forked process inherits the cached id
        raise RuntimeError(
            "This process was forked after a comparison, so Polars would deadlock. "
            'Start workers with multiprocessing.get_context("spawn"), or use threads.'
        )
