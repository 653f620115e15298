"""The text summary of a report, as Markdown or for a terminal."""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

from markupsafe import Markup

from reportgen.render import formatting, text
from reportgen.render.formatting import format_count, format_metric_value
from reportgen.render.narrative import Narrative
from reportgen.render.sections import classes
from reportgen.render.sections.gates import sort_gates_for_review
from reportgen.render.sections.ranking import RankingRow, RankingTable, build_ranking_table
from reportgen.render.templating import collapse_whitespace, get_environment, load_messages
from reportgen.render.text import capitalize_first, make_printable, truncate_list
from reportgen.results import Results
from reportgen.stats.estimate import Estimate
from reportgen.stats.metrics.metric import Metric

MAX_MARKDOWN_LENGTH = 60_000
_MAX_CLASS_CHANGES = 5
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*_\[\]<>|~&$#!]|:(?=//|\w+:)|(?<=www)\.|^[-+=](?!\d)|(?<=^\d)[.)](?= )"
)
_MENTION = re.compile(r"([@#])(?=\w)")
_ANSI_STYLES = frozendict(
    bold="1", failed="1;31", passed="1;32", worse="1;33", warning="33", note="2"
)


class TextTable(NamedTuple):
    """A table of formatted cells. The first of `rows` is the header."""

    caption: str
    rows: list[list[str]]


def render_markdown(report: Results) -> str:
    """Return the summary as Markdown, short enough for a pull request comment or a CI summary."""
    template = get_environment(escape_markdown).get_template("summary.md")
    narrative, tables = Narrative(report), list(_iter_tables(report, max_name_width=90))
    # Names have a maximum width, so only the number of lines can make the text too long.
    for max_count in (100, 30, 10, 3):
        markdown = template.render(
            narrative=narrative,
            notes=report.presentation.notes[:max_count],
            tables=[
                (caption, header, truncate_list(rows, max_count))
                for caption, (header, *rows) in tables
            ],
            findings=truncate_list(narrative.findings, max_count + 25),
            inputs=truncate_list(narrative.inputs, max_count),
        )
        if len(markdown) < MAX_MARKDOWN_LENGTH:
            break
    return markdown


def render_terminal(report: Results, width: int = 100, use_color: bool = False) -> str:
    """Return the summary wrapped to `width` columns, with ANSI styles if `use_color`."""

    def apply_style(value: str, style: str) -> str:
        return f"\x1b[{_ANSI_STYLES[style]}m{value}\x1b[0m" if use_color else value

    def wrap_text(paragraph: str, prefix: str = "", prefix_style: str = "bold") -> str:
        indent = " " * len(prefix)
        wrapper = textwrap.TextWrapper(width, indent, indent, break_on_hyphens=False)
        wrapped = wrapper.fill(to_plain_text(paragraph))
        return apply_style(prefix, prefix_style) + wrapped[len(prefix) :] if prefix else wrapped

    template = get_environment(str).get_template("summary.txt")
    return template.render(
        narrative=Narrative(report, is_terminal=True),
        tables=_iter_tables(report, max_name_width=28, max_width=width),
        apply_style=apply_style,
        wrap_text=wrap_text,
        align_columns=_align_columns,
    )


def describe_failed_gates(report: Results) -> list[str]:
    """Return one self-contained log line per failed gate."""
    describe_gate = Narrative(report).describe_gate
    return [
        to_plain_text(f"Gate failed for {text.mark_model(gate.model)}. {describe_gate(gate)}")
        for gate in sort_gates_for_review(report)
        if not gate.passed
    ]


def to_plain_text(sentence: str) -> str:
    """Return `sentence` as printable text, with the marked model names in single quotes."""
    return text.style_model_names(
        sentence, make_printable, lambda name: f"‘{make_printable(name)}’"
    )


def escape_markdown(value: object) -> str:
    """Return `value` as one line of literal Markdown text. `Markup` is returned unchanged."""
    if isinstance(value, Markup):
        return value
    return text.style_model_names(collapse_whitespace(str(value)), _escape_syntax, _quote_model)


def _escape_syntax(value: str) -> str:
    # A word joiner keeps a label such as @team or #12 from sending a notification.
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _MENTION.sub("\\1\u2060", make_printable(value)))


def _quote_model(name: str) -> str:
    return f"`{name}`" if re.fullmatch(r"[\w ./+-]+", name) else f"‘{_escape_syntax(name)}’"


def _align_columns(rows: Sequence[Sequence[str]]) -> str:
    """Join `rows` into lines, with the first column left-aligned and the others right-aligned."""
    widths = [max(map(text.measure_width, column)) for column in zip(*rows, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - text.measure_width(cell))
        return padding + cell if index else cell + padding

    return "\n".join("  ".join(starmap(pad_cell, enumerate(row))).rstrip() for row in rows)


def _iter_tables(
    report: Results, max_name_width: int, max_width: float = math.inf
) -> Iterator[TextTable]:
    """Yield the ranking, then one model's classes or several models' significant class changes.

    The ranking omits its Fixed and Broken columns if it would be wider than `max_width`.
    """
    captions, formatter = load_messages("captions"), _TableFormatter(report, max_name_width)

    def make_table(caption: str, rows: Iterable[list[str]]) -> TextTable:
        printable_rows = [list(map(make_printable, row)) for row in rows]
        return TextTable(collapse_whitespace(caption), printable_rows)

    ranking = build_ranking_table(report, len(report.models))
    columns = zip(*formatter.format_ranking(ranking), strict=True)
    if sum(max(map(len, column)) + 2 for column in columns) > max_width:
        ranking = replace(ranking, has_paired_counts=False)
    yield make_table(captions.describe_ranking(report, ranking), formatter.format_ranking(ranking))
    if len(report.models) == 1:
        table = classes.build_class_table(report, max_rows=40)
        yield make_table(captions.describe_classes(report, table), formatter.format_classes(table))
    changes = classes.build_class_change_table(report, _MAX_CLASS_CHANGES)
    if changes and changes.has_significant_change:
        caption = captions.describe_class_changes(report, changes)
        yield make_table(caption, formatter.format_changes(changes))


class _TableFormatter:
    """Converts the page's tables to rows of text cells, header first."""

    def __init__(self, report: Results, max_name_width: int) -> None:
        self._report, self._max_name_width = report, max_name_width
        self._shorten_model = text.make_abbreviator(report.verdict.ranking)
        self._shorten_label = text.make_abbreviator(report.classes)

    def format_ranking(self, table: RankingTable) -> Iterator[list[str]]:
        report = self._report
        comparison = [f"Against {self._shorten_model(report.baseline, 16)}"] if table.axis else []
        if table.has_paired_counts:
            comparison += ["Fixed", "Broken"]
        gate = ["Gate"] if report.gates else []
        secondary = (capitalize_first(metric.name) for metric in table.secondary_metrics)
        yield ["Model", capitalize_first(report.rank_by.name), *comparison, *secondary, *gate]
        for row in table.rows:
            yield self._format_ranking_row(table, row)
        if table.majority_label is not None:
            name = f"Always “{self._shorten_label(table.majority_label, 22)}”"
            first, *rest = (
                format_metric_value(report.majority_metrics.get(metric.key), metric)
                for metric in table.metrics
            )
            yield [name, first, *[""] * len(comparison), *rest, *[""] * len(gate)]

    def format_classes(self, table: classes.ClassTable) -> Iterator[list[str]]:
        (model,) = table.models
        test_set, terminology = model.test_set, self._report.task_type.terminology
        rate_keys = list(table.rate_names)[:3]
        size_name = "Weight" if test_set.weight_sum else terminology.rows.title()
        yield [terminology.label.title(), size_name, *(table.rate_names[key] for key in rate_keys)]
        for index in table.class_indices:
            size = (
                format_count(test_set.support[index])
                if test_set.row_count
                else formatting.UNDEFINED
            )
            rates = (_format_estimate(model.per_class[key][index]) for key in rate_keys)
            yield [self._format_class(index), size, *rates]

    def format_changes(self, table: classes.ClassChangeTable) -> Iterator[list[str]]:
        rate_name = capitalize_first(text.format_rate_name(self._report.tested_rate))
        yield ["Largest moves", "Model", rate_name, "Change", ""]
        for change in table.rows:
            yield [
                self._format_class(change.class_index),
                self._shorten_model(change.model.name, self._max_name_width),
                " → ".join(map(formatting.format_proportion, change.values)),
                _format_difference(change.difference),
                change.outcome,
            ]

    def _format_ranking_row(self, table: RankingTable, row: RankingRow) -> list[str]:
        report, model, rank_by = self._report, row.model, self._report.rank_by
        name = self._shorten_model(model.name, self._max_name_width)
        cells = [name, _format_estimate(model.metrics[rank_by.key], rank_by)]
        if table.axis:
            role = "reference" if report.reference else "leader"
            cells.append(_format_difference(row.difference, rank_by) if row.difference else role)
        if table.has_paired_counts:
            counts = row.paired_counts
            cells += map(format_count, (counts.fixed, counts.broken)) if counts else ("", "")
        for metric in table.secondary_metrics:
            cells.append(format_metric_value(model.get_value(metric.key), metric))
        return [*cells, row.gate_status] if report.gates else cells

    def _format_class(self, index: int) -> str:
        return self._shorten_label(self._report.classes[index], self._max_name_width)


def _format_estimate(estimate: Estimate, metric: Metric | None = None) -> str:
    value = format_metric_value(estimate.value, metric)
    interval = formatting.format_interval(estimate, metric)
    return f"{value} ({interval})" if interval else value


def _format_difference(estimate: Estimate, metric: Metric | None = None) -> str:
    value = formatting.add_sign(format_metric_value(estimate.value, metric))
    interval = formatting.format_signed_interval(estimate, metric)
    return f"{value} ({interval})" if interval else value
