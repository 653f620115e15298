"""The CSV output: per-class metrics, with one row per model and class."""

import csv
import io
import re

from reportgen.labels.normalization import FORMULA_PATTERN, is_number
from reportgen.render.text import escape_control_characters
from reportgen.results import Results
from reportgen.serialization.writing import dump_classes

_COLUMN_SUFFIXES = frozendict(value="", low="_low", high="_high")


def render_csv(report: Results) -> str:
    """Return the support and each per-class rate, with its interval, as CSV text."""
    buffer, rates = io.StringIO(), report.task_type.class_rates
    writer = csv.writer(buffer, lineterminator="\n")
    rate_columns = (rate + suffix for rate in rates for suffix in _COLUMN_SUFFIXES.values())
    writer.writerow(["model", "class", "support", *rate_columns])
    for model in report.models:
        for row in dump_classes(model):
            names = map(_escape_csv_formula, (model.name, row["label"]))
            values = (row[rate][field] for rate in rates for field in _COLUMN_SUFFIXES)
            writer.writerow([*names, row["support"], *values])
    return buffer.getvalue()


def _escape_csv_formula(text: str) -> str:
    """Escape `text` so that a spreadsheet runs no formula, and a terminal no escape sequence."""
    text = escape_control_characters(text)
    return f"'{text}" if re.match(FORMULA_PATTERN, text) and not is_number(text) else text
