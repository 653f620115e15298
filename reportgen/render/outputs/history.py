"""The history of saved reports as HTML, Markdown and terminal text."""

from pathlib import Path

from reportgen.history import ReportSeries
from reportgen.render import text
from reportgen.render.outputs.inlining import build_style_context
from reportgen.render.outputs.summary import escape_markdown, to_plain_text
from reportgen.render.sections import history
from reportgen.render.templating import get_environment, load_messages


def render_history_html(series: ReportSeries, output_directory: Path) -> str:
    """Return the history page, with links relative to `output_directory`."""
    styles = build_style_context(series.presentation, "screen", "history")
    context = _build_context(series, output_directory) | styles
    abbreviate_name = text.make_abbreviator([entry.name for entry in series.entries])
    template = get_environment().get_template("history.html")
    return template.render(context, abbreviate_name=abbreviate_name, on_paper=False)


def render_history_markdown(series: ReportSeries, output_directory: Path) -> str:
    """Return the history as Markdown, with links relative to `output_directory`."""
    template = get_environment(escape_markdown).get_template("history.md")
    return template.render(_build_context(series, output_directory))


def render_history_text(series: ReportSeries) -> str:
    """Return one line per report with its headline, and one per change of test set or metric."""
    template = get_environment(str).get_template("history.txt")
    return template.render(_build_context(series, Path()), to_plain_text=to_plain_text)


def _build_context(series: ReportSeries, output_directory: Path) -> dict[str, object]:
    rows = history.build_history_rows(series, output_directory)
    context = {
        "series": series,
        "presentation": series.presentation,
        "metric": series.metric,
        "rows": rows,
        "trend": history.build_trend_chart(series, rows),
        "drift": history.build_drift_table(series),
        "noun": series.entries[-1].report.task_type.terminology,
    }
    return context | {"messages": load_messages("history", **context)}
