"""The report page as HTML, and as a PDF made from the same templates."""

import os
import warnings
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from markupsafe import escape

from reportgen.errors import InputError
from reportgen.render.outputs import inlining
from reportgen.render.outputs.typesetting import CompressedAttachment, PdfRenderer
from reportgen.render.sections.registry import ReportPage, build_page_context
from reportgen.render.templating import get_environment, list_template_candidates
from reportgen.results import Results

_CJK_RANGES = ((0x2E80, 0xD7FF), (0xF900, 0xFAFF), (0xFF00, 0xFFEF), (0x20000, 0x3FFFF))
_EMOJI_RANGES = ((0x2600, 0x2BFF), (0x1F000, 0x1FAFF))


class MissingGlyphWarning(UserWarning):
    """No installed font has some character of the report."""


def render_html(report: Results, on_paper: bool = False, in_notebook: bool = False) -> str:
    """Return the report as one self-contained page, styled for a PDF if `on_paper`."""
    page = ReportPage(report, on_paper)
    stylesheets, script = ["paper" if on_paper else "screen"], ""
    if page.is_interactive:
        stylesheets.append("explorer")
        script = inlining.bundle_script(has_curves=bool(page.score_charts))
    template = get_environment().get_template("page.html")
    return template.render(
        build_page_context(page) | inlining.build_style_context(report.presentation, *stylesheets),
        script=script,
        encode_inline_json=inlining.encode_inline_json,
        encode_thumbnail=inlining.encode_thumbnail,
        list_task_templates=partial(list_template_candidates, report.task_type),
        in_notebook=in_notebook,
        date=_read_source_date(),
    )


def wrap_in_iframe(html: str) -> str:
    """Return `html` inside an iframe, which isolates its styles from a notebook's."""
    return get_environment().get_template("notebook.html").render(page=escape(html))


def render_pdf(report: Results, get_json: Callable[[], bytes], pdf_renderer: PdfRenderer) -> bytes:
    """Return the report as a PDF with `get_json()` attached. Warn if a glyph is missing."""
    date = _read_source_date() or datetime.fromtimestamp(0, UTC)
    html = render_html(report, on_paper=True)
    result = pdf_renderer(
        html, lambda: CompressedAttachment.from_bytes(get_json()), date, report.presentation.brief
    )
    if missing := result.missing_glyphs:
        packages = " ".join(sorted(set(map(_get_font_package, missing))))
        warnings.warn(
            f"The PDF shows a box for {' '.join(missing[:8])}, which no installed font has. "
            "Install the Noto font for that script "
            f"(on Debian or Ubuntu: sudo apt-get install {packages}).",
            MissingGlyphWarning,
            stacklevel=1,
        )
    return result.pdf


def _read_source_date() -> datetime | None:
    """Return SOURCE_DATE_EPOCH or None. Reports have no other date, so they are reproducible."""
    if not (seconds := os.environ.get("SOURCE_DATE_EPOCH")):
        return None
    try:
        return datetime.fromtimestamp(int(seconds), UTC)
    except ValueError, OverflowError, OSError:
        raise InputError(f"SOURCE_DATE_EPOCH is {seconds!r}, not a number of seconds.") from None


def _get_font_package(character: str) -> str:
    packages = {"fonts-noto-cjk": _CJK_RANGES, "fonts-noto-color-emoji": _EMOJI_RANGES}
    for package, ranges in packages.items():
        if any(first <= ord(character) <= last for first, last in ranges):
            return package
    return "fonts-noto-core"
