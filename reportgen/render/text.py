"""Escaping, measuring, shortening and joining of user-supplied text for display."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

lazy from rich.cells import cell_len

# Lazy, because this module is imported before numpy is.
lazy from reportgen.stats.metrics.classification import CLASS_RATES
lazy from reportgen.stats.metrics.metric import Metric

_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff\ufffe\uffff]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_START_ISOLATE, _END_ISOLATE = "\u2068", "\u2069"
# A word or any other character. CJK text has no spaces, so each of its characters is a token.
_TOKEN = re.compile(r"[^\W_\u2e80-\ud7ff]+|.", re.DOTALL)
_WORD_SEGMENT = re.compile(r"(?:\w[_-])?[^_/-]{1,24}[_/-]*|[_/-]{1,24}", re.DOTALL)
_WIDE_GLYPH = re.compile("[mw@%…A-HK-Z\u0400-\u04ff]")
_NARROW_GLYPH = re.compile("[fijlrt .,:;()/-]")
_BOLD_WIDTH_FACTOR = 1.13
_GROUP_PREFIX_LENGTH = 7
_MAX_NAME_WIDTH = 90
_MAX_UNBROKEN_LENGTH = 12
# Unicode reserves these for a program's internal annotations. They delimit a model's name.
_MODEL_START, _MODEL_END = "\ufff9", "\ufffb"
_MARKED_MODEL = re.compile(f"{_MODEL_START}(.*?){_MODEL_END}", re.DOTALL)


def make_printable(text: str) -> str:
    """Escape control characters, and isolate right-to-left text so it reorders nothing else."""
    if text.isascii() and text.isprintable():
        return text
    text = escape_control_characters(text)
    if _START_ISOLATE not in text and _RIGHT_TO_LEFT.search(text):
        return f"{_START_ISOLATE}{text}{_END_ISOLATE}"
    return text


def escape_control_characters(text: str) -> str:
    """Replace unprintable characters, except tab and newline, with their Python escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def measure_width(text: str) -> int:
    """Return the width of `text` in terminal cells. CJK characters and emoji take two."""
    # "latest" keeps the output independent of the UNICODE_VERSION environment variable.
    return len(text) if text.isascii() else cell_len(text, "latest")


def estimate_em_width(text: str) -> float:
    """Estimate the width of `text` in ems of the PDF's font, which is wider than a screen's."""
    wide_count, narrow_count = len(_WIDE_GLYPH.findall(text)), len(_NARROW_GLYPH.findall(text))
    return 0.63 * measure_width(text) + 0.25 * wide_count - 0.26 * narrow_count


def estimate_column_width(texts: Iterable[str], header: str, max_length: int) -> float:
    """Estimate the width in ems of a table column with `header` above `texts`.

    It fits the longest text, up to `max_length` characters, and every unbreakable segment.
    """
    texts = [header, *texts]
    text_width = min(max(map(estimate_em_width, texts)), 0.6 * max_length)
    segments = [segment for text in texts for segment in _split_unbreakable(text)]
    return round(_BOLD_WIDTH_FACTOR * max(text_width, *map(estimate_em_width, segments)) + 1.6, 1)


def compute_max_header_length(text: str, column_count: int) -> int | None:
    """Return the length to shorten a header to, or None if `text` fits in three lines."""
    max_length = min(22, 76 // column_count)
    segments_fit = all(measure_width(part) <= max_length for part in _split_unbreakable(text))
    return None if segments_fit and measure_width(text) <= 2.5 * max_length else max_length


def split_at_break_points(text: str) -> list[str]:
    """Split `text` where a line may break inside a long word: after `_`, `-` and `/`."""
    segments = [""]
    for word in re.split(r"(\s+)", text):
        first, *rest = _WORD_SEGMENT.findall(word) if len(word) > _MAX_UNBROKEN_LENGTH else [word]
        segments[-1] += first
        segments += rest
    return segments


def shorten_text(text: str, max_width: int = _MAX_NAME_WIDTH) -> str:
    """Return `text` on one line, with "…" for its middle if it is wider than `max_width`.

    The end is kept because names with a common prefix often differ there.
    """
    text = escape_control_characters(" ".join(text.split())).replace(_MODEL_START, r"\ufff9")
    if (width := measure_width(text)) <= max_width:
        return text
    kept_length = max(2, (max_width - 1) * len(text) // width)
    tail_length = max(1, kept_length * 2 // 5)
    return f"{text[: kept_length - tail_length].rstrip()}…{text[-tail_length:].lstrip()}"


def shorten_uniquely(texts: Sequence[str], max_width: int) -> list[str]:
    """Shorten `texts` to `max_width`, dropping common words first and numbering duplicates."""
    by_prefix = defaultdict(list)
    for text in texts:
        if measure_width(text) > max_width:
            by_prefix[text[:_GROUP_PREFIX_LENGTH]].append(text)
    stripped: dict[str, str] = {}
    for group in by_prefix.values():
        if len(group) > 1:
            stripped |= _strip_common_affixes(group)
    names = [shorten_text(stripped.get(text, text), max_width) for text in texts]
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f"{shorten_text(name, max_width - 3)} #{position}"
        for position, name in enumerate(names, start=1)
    ]


def make_abbreviator(texts: Sequence[str]) -> Callable[[str, int], str]:
    """Return a function `(text, max_width)` that shortens one of `texts` and keeps it unique."""

    @cache
    def shorten_all(max_width: int) -> dict[str, str]:
        return dict(zip(texts, shorten_uniquely(texts, max_width), strict=True))

    def abbreviate(text: str, max_width: int) -> str:
        fits = measure_width(text) <= max_width
        return shorten_text(text, max_width) if fits else shorten_all(max_width)[text]

    return abbreviate


def format_name(text: str) -> str:
    """Return a user-supplied name, printable and short enough for a sentence."""
    return make_printable(shorten_text(text))


def quote_name(text: str) -> str:
    """Return `format_name(text)` in typographic double quotes."""
    return f"“{format_name(text)}”"


def mark_model(name: str) -> str:
    """Return a model's `name` between the markers that `style_model_names` looks for."""
    return f"{_MODEL_START}{format_name(name)}{_MODEL_END}"


def style_model_names(
    sentence: str, format_text: Callable[[str], str], format_model: Callable[[str], str]
) -> str:
    """Apply `format_model` to the marked names in `sentence`, and `format_text` to the rest."""
    parts = enumerate(_MARKED_MODEL.split(sentence))
    return "".join(format_model(part) if index % 2 else format_text(part) for index, part in parts)


def format_metric_name(metric: Metric) -> str:
    """Return the display name of `metric`, with its class if it has one: "recall of “cat”"."""
    return metric.name if metric.label is None else f"{metric.name} of {quote_name(metric.label)}"


def format_rate_name(key: str) -> str:
    """Return the display name of the per-class rate `key`."""
    return CLASS_RATES[key].name


def list_non_proportion_metrics(metrics: Iterable[Metric]) -> list[str]:
    """Return the names of the `metrics` that are not displayed in percent."""
    return [metric.name for metric in metrics if not metric.is_proportion]


def join_phrases(items: Iterable[str], max_count: int = 4, conjunction: str = "and") -> str:
    """Join `items` as "a, b and c", or beyond `max_count` as "a, b, c and 9 more"."""
    phrases = list(items)
    if len(phrases) > max_count:
        phrases[max_count - 1 :] = [f"{len(phrases) - max_count + 1:,} more"]
    if len(phrases) < 2:
        return "".join(phrases)
    return f"{', '.join(phrases[:-1])} {conjunction} {phrases[-1]}"


def format_quantity(count: float, singular: str, plural: str | None = None) -> str:
    """Return `count` with its noun: "1 row", "1,200 rows". `plural` defaults to adding "s"."""
    return f"{count:,.0f} {singular if count == 1 else plural or singular + 's'}"


def capitalize_first(text: str) -> str:
    """Upper-case the first character. Unlike `str.capitalize`, leave the others unchanged."""
    return text[:1].upper() + text[1:]


@dataclass(frozen=True)
class TruncatedList[Item]:
    """The first items of a list, and the number that were omitted."""

    items: Sequence[Item]
    omitted_count: int


def truncate_list[Item](items: Sequence[Item], max_count: int) -> TruncatedList[Item]:
    """Keep the first `max_count` of `items`, and count the rest."""
    return TruncatedList(items[:max_count], len(items[max_count:]))


def _split_unbreakable(text: str) -> list[str]:
    return [word for segment in split_at_break_points(text) for word in segment.split()]


def _strip_common_affixes(texts: Sequence[str]) -> dict[str, str]:
    """Map each of `texts` to a copy with "…" for the leading and trailing words common to all."""
    token_lists = [_TOKEN.findall(text) for text in texts]
    max_stripped = min(map(len, token_lists)) - 1
    start = min(_count_common_prefix(token_lists), max_stripped)
    end = min(_count_common_prefix(map(reversed, token_lists)), max_stripped - start)
    if token_lists[0][start].isdigit():
        start = max(0, start - 2)  # keep the word before a number, as in "epoch-9"
    prefix, suffix = "…" if start else "", "…" if end else ""
    return {
        text: prefix + "".join(tokens[start : len(tokens) - end]) + suffix
        for text, tokens in zip(texts, token_lists, strict=True)
    }


def _count_common_prefix(token_lists: Iterable[Iterable[str]]) -> int:
    columns = zip(*token_lists, strict=False)
    return sum(1 for _ in takewhile(lambda tokens: len(set(tokens)) == 1, columns))
