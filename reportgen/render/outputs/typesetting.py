"""Convert HTML to PDF with WeasyPrint."""

import contextlib
import importlib.util
import io
import logging
import platform
import re
import threading
import zlib
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from reportgen.errors import InputError

_PANGO_COMMANDS = frozendict(
    debian="sudo apt-get install libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0",
    fedora="sudo dnf install pango",
    rhel="sudo dnf install pango",
    suse="sudo zypper install pango",
    arch="sudo pacman -S pango",
    alpine="sudo apk add pango",
    darwin="brew install pango",
    windows="pacman -S mingw-w64-x86_64-pango (in an MSYS2 shell)",
)
_RENDER_LOCK = threading.Lock()  # Pango is not thread-safe, and the logger is global
_SCALE_STEP, _MAX_SCALE = 1.12, 4
_NO_FORCED_BREAKS_CSS = """
*, ::before, ::after {
  break-before: auto !important; break-after: auto !important; page: auto !important
}"""
_FONT_FILES = frozendict({"font:regular": "DejaVuSans.ttf", "font:bold": "DejaVuSans-Bold.ttf"})


class RenderedPdf(NamedTuple):
    """A PDF, and the characters in it that no installed font has."""

    pdf: bytes
    missing_glyphs: list[str]


class CompressedAttachment(NamedTuple):
    """A zlib-compressed file to embed in a PDF."""

    content: bytes
    uncompressed_size: int

    @classmethod
    def from_bytes(cls, content: bytes) -> CompressedAttachment:
        """Compress `content`. WeasyPrint would take 4 times as long, for a 5% smaller result."""
        return cls(zlib.compress(content), len(content))


type PdfRenderer = Callable[[str, Callable[[], CompressedAttachment], datetime, bool], RenderedPdf]


def load_weasyprint() -> Any:
    """Return the WeasyPrint module. Raise InputError, with an install command, without Pango."""
    try:
        return importlib.import_module("weasyprint")
    except OSError:
        raise InputError(
            f"A PDF needs the Pango library, which is missing. Install it with:\n"
            f"  {_get_pango_command()}\n"
            "HTML and the other formats work without it."
        ) from None


def convert_html_to_pdf(
    html: str, get_attachment: Callable[[], CompressedAttachment], date: datetime, is_one_page: bool
) -> RenderedPdf:
    """Render `html` as a PDF. With `is_one_page`, scale it down until it fits or raise InputError.

    `get_attachment` is called after layout, and its result is attached as report.json with `date`.
    """
    weasyprint = load_weasyprint()
    stub = weasyprint.Attachment(string=b"{}", name="report.json", created=date, modified=date)
    with _RENDER_LOCK, _capture_weasyprint_log() as log:
        source = weasyprint.HTML(string=html, url_fetcher=_make_url_fetcher(weasyprint))
        options: dict[str, Any] = {"attachments": [stub], "pdf_tags": True}
        document, scale = source.render(**options), 1.0
        width, height = document.pages[0].width, document.pages[0].height
        while is_one_page and len(document.pages) > 1:
            if (scale := scale * _SCALE_STEP) > _MAX_SCALE:
                raise InputError(
                    f"--brief does not fit on one page at 1/{_MAX_SCALE} of its size. Shorten "
                    "--note, or remove the page breaks and heights from --css."
                )
            size = f"@page {{ size: {width * scale}px {height * scale}px !important }}"
            stylesheet = weasyprint.CSS(string=size + _NO_FORCED_BREAKS_CSS)
            document = source.render(stylesheets=[stylesheet], **options)
        finisher = partial(_replace_attachment, get_attachment())
        pdf = document.write_pdf(zoom=1 / scale, finisher=finisher, **options)
    # WeasyPrint reports a missing glyph only in its log.
    code_points = re.findall(r"\.notdef.*?U\+([0-9A-Fa-f]+)", log.getvalue())
    return RenderedPdf(pdf, sorted({chr(int(code_point, 16)) for code_point in code_points}))


def _replace_attachment(attachment: CompressedAttachment, _document: Any, pdf: Any) -> None:
    """Replace the content of the embedded stub in `pdf` with `attachment`."""
    for pdf_object in pdf.objects:
        if getattr(pdf_object, "extra", {}).get("Type") == "/EmbeddedFile":
            pdf_object.stream, pdf_object.compress = [attachment.content], False
            pdf_object.extra["Filter"] = "/FlateDecode"
            pdf_object.extra["Params"]["Size"] = attachment.uncompressed_size
            pdf_object.extra["Params"].pop("CheckSum", None)


def _make_url_fetcher(weasyprint: Any) -> Any:
    """Return a fetcher for data: URLs and matplotlib's fonts, so that none need be installed."""
    package = importlib.util.find_spec("matplotlib")
    assert package is not None
    assert package.origin is not None
    font_directory = Path(package.origin).parent / "mpl-data" / "fonts" / "ttf"

    class FontFetcher(weasyprint.URLFetcher):  # type: ignore[misc]
        """Serves the `font:` URLs of paper.css."""

        def fetch(self, url: str, headers: object = None) -> Any:
            if url in _FONT_FILES:
                font = (font_directory / _FONT_FILES[url]).read_bytes()
                return weasyprint.urls.URLFetcherResponse(url, font)
            return super().fetch(url, headers)

    return FontFetcher(allowed_protocols={"data"})


@contextlib.contextmanager
def _capture_weasyprint_log() -> Iterator[io.StringIO]:
    """Yield a buffer that receives WeasyPrint's log, and convert an OSError to an InputError."""
    log = io.StringIO()
    handler, logger = logging.StreamHandler(log), logging.getLogger("weasyprint")
    logger.addHandler(handler)
    try:
        yield log
    except OSError as error:  # WeasyPrint writes fonts to temporary files
        raise InputError(f"The PDF cannot be laid out ({error.strerror or error}).") from None
    finally:
        logger.removeHandler(handler)


def _get_pango_command() -> str:
    """Return the command that installs Pango on this system, or Debian's if it is unknown."""
    systems = [platform.system().lower()]
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        systems += [release["ID"], *release.get("ID_LIKE", "").split()]
    return _PANGO_COMMANDS[next((name for name in systems if name in _PANGO_COMMANDS), "debian")]
