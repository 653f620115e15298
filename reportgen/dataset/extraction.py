"""Apply --extract, which takes a class label from each distinct free-text prediction."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import narwhals as nw
import polars as pl

from reportgen.contingency.aggregation import GroupedRows
from reportgen.errors import InputError, quote_value
from reportgen.labels.normalization import NO_PREDICTION, strip_punctuation
from reportgen.limits import MAX_CLASSES
from reportgen.provenance import InputDiagnostic

# Unicode annotation characters, which delimit a match and its capture groups.
_START, _SEPARATOR, _END = "\ufff9", "\ufffa", "\ufffb"
_MAX_PUNCTUATION_LENGTH = 12  # around a prediction that is otherwise just a class label


def check_extract_pattern(pattern: str) -> None:
    """Raise InputError unless Polars' regex engine accepts `pattern`.

    That engine does not backtrack, so no accepted pattern can hang a run.
    """
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.ComputeError as error:
        cause = str(error).partition("\n\nThis error occurred")[0].strip().splitlines()[-1]
        raise InputError(
            f"--extract {quote_value(pattern)} is not a supported pattern "
            f"({cause.removeprefix('error: ')})."
        ) from None


def extract_labels(
    test_sets: Sequence[GroupedRows], pattern: str, labels: Iterable[str], keep_blanks: bool
) -> tuple[list[GroupedRows], list[InputDiagnostic]]:
    """Return `test_sets` with the last match of `pattern` as each prediction, and a diagnostic.

    A prediction that is a true label or in `labels` is kept, as is a blank one if
    `keep_blanks`. One with no match becomes NO_PREDICTION.
    """
    labels = list(labels)
    for grouped in test_sets:
        labels += grouped.get_unique_values(grouped.rows.truth, MAX_CLASSES, "classes")
    classes = set(map(strip_punctuation, labels)) - {""}
    results, summaries = [], []
    for grouped in test_sets:
        cells: pl.DataFrame = grouped.cells.to_native()
        row_counts = pl.Series(grouped.source_row_count)
        if grouped.rows.count:
            row_counts *= cells[grouped.rows.count.key]
        for model in grouped.rows.models:
            if not model.predicted:
                continue
            texts = cells[model.predicted.key].cast(pl.String)
            is_kept = _is_class_label(texts, classes) | (keep_blanks & _is_blank(texts))
            matches = _extract_last_match(texts, pattern)
            cells = cells.with_columns(texts.zip_with(is_kept, matches).alias(model.predicted.key))
            is_unmatched = ~is_kept & (matches == NO_PREDICTION)
            extracted = int(row_counts.filter(~is_kept & ~is_unmatched).sum())
            unmatched = int(row_counts.filter(is_unmatched).sum())
            summaries.append({"model": model.name, "extracted": extracted, "unmatched": unmatched})
        results.append(replace(grouped, cells=nw.from_native(cells, eager_only=True)))
    if not summaries:
        raise InputError("--extract needs predictions as text. Name their column with --pred.")
    facts = {"pattern": pattern, "models": summaries}
    return results, [InputDiagnostic("answers_extracted", facts)]


def _is_blank(texts: pl.Series) -> pl.Series:
    return texts.str.strip_chars().fill_null("") == ""


def _is_class_label(texts: pl.Series, classes: Collection[str]) -> pl.Series:
    """Return a mask of the `texts` that are in `classes` once their punctuation is stripped."""
    max_length = max(map(len, classes), default=0) + _MAX_PUNCTUATION_LENGTH
    candidates = texts.filter(texts.str.strip_chars().str.len_chars() <= max_length).unique()
    labels = [text for text in candidates if strip_punctuation(text) in classes]
    return texts.is_in(labels).fill_null(False)


def _extract_last_match(texts: pl.Series, pattern: str) -> pl.Series:
    """Return the first non-empty group of the last match in each text, or else NO_PREDICTION.

    So every alternative in `pattern` can have a group. Without groups, return the entire match.
    """
    group_count = len(pl.Series([""]).str.extract_groups(pattern).struct.fields)
    groups = "".join(f"${{{number}}}{_SEPARATOR}" for number in range(1, group_count + 1) or [0])
    delimited = texts.str.replace_all(pattern, _START + groups + _END)
    last_match = f"{_START}{_SEPARATOR}*([^{_START}{_SEPARATOR}{_END}]*)[^{_START}]*$"
    matches = delimited.str.extract(last_match).str.strip_chars()
    return matches.replace("", None).fill_null(NO_PREDICTION)
