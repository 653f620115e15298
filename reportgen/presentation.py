"""A report's appearance (title, notes, styles, logo and paper), which is saved with its results."""

import base64
import io
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
lazy from xml.etree import ElementTree

lazy from PIL import Image, ImageCms, ImageOps

from reportgen.errors import InputError
from reportgen.limits import MAX_LOGO_BYTES
from reportgen.options import Options

PRESENTATION_OPTIONS = ("title", "note", "css", "logo", "paper", "brief")

_SVG = "{http://www.w3.org/2000/svg}"
_XLINK = "{http://www.w3.org/1999/xlink}"
_XML = "{http://www.w3.org/XML/1998/namespace}"
_METADATA_TAGS = frozenset(f"{_SVG}{name}" for name in ("metadata", "title", "desc", "script"))
_EMBEDDED_IMAGE = re.compile(r"data:image/[\w+.-]+;base64,(.*)", re.DOTALL)
_JPEG_QUALITY = 95
_RASTER_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP")
_DECODING_ERRORS = (OSError, SyntaxError, ValueError, LookupError, RecursionError)


@dataclass(frozen=True)
class Presentation:
    """The settings that change how a report looks, but not its results."""

    title: str | None = None
    notes: tuple[str, ...] = ()
    css: str = ""
    logo: str | None = None  # a data: URL
    paper: str = "a4"
    brief: bool = False

    def with_options(self, options: Options) -> Presentation:
        """Return a copy overridden by the truthy `options`. Read any --css and --logo files."""
        overrides: dict[str, Any] = {
            "title": options.title,
            "notes": options.note,
            "css": options.css and _read_stylesheet(options.css),
            "logo": options.logo and load_logo(options.logo),
            "paper": options.paper,
            "brief": options.brief,
        }
        return replace(self, **{name: value for name, value in overrides.items() if value})


def _read_stylesheet(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"--css {path}: cannot read it as UTF-8 text ({error}).") from None


def load_logo(path: Path) -> str:
    """Return the PNG, JPEG or SVG file at `path` as a data: URL, without its metadata."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_LOGO_BYTES + 1)
    except OSError as error:
        raise InputError(f"--logo {path}: cannot read it ({error.strerror}).") from None
    if len(content) > MAX_LOGO_BYTES:
        raise InputError(f"--logo {path} is larger than the limit of {MAX_LOGO_BYTES:,} bytes.")
    try:
        return _encode_without_metadata(content)
    except (*_DECODING_ERRORS, Image.DecompressionBombError):
        raise InputError(f"--logo {path} is not a valid PNG, JPEG or SVG image.") from None


def _encode_without_metadata(content: bytes) -> str:
    """Return a raster or SVG image as a data: URL, without camera or editor metadata."""
    if content.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF", b"BM")):
        subtype = "jpeg" if content.startswith(b"\xff") else "png"
        content = _strip_raster_metadata(content, subtype)
    else:
        subtype, content = "svg+xml", _strip_svg_metadata(content)
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def _strip_raster_metadata(content: bytes, subtype: str) -> bytes:
    """Return the image re-encoded as `subtype`, with its orientation and color profile applied."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content), formats=_RASTER_FORMATS))
    if (profile := image.info.get("icc_profile")) and image.mode in ("RGB", "RGBA", "CMYK"):
        with suppress(ImageCms.PyCMSError):  # browsers ignore a damaged profile too
            mode, srgb = image.mode.replace("CMYK", "RGB"), ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode=mode)
                or image
            )
    image.info = {key: image.info[key] for key in image.info.keys() & {"transparency"}}
    output = io.BytesIO()
    image.save(output, subtype, quality=_JPEG_QUALITY)
    return output.getvalue()


def _strip_svg_metadata(content: bytes) -> bytes:
    """Return the SVG without comments, descriptions, editors' namespaces and links to files."""
    root = ElementTree.fromstring(content)
    if root.tag != f"{_SVG}svg":
        raise ValueError("the root element is not svg")
    _strip_element(root)
    root.set("xmlns", _SVG.strip("{}"))
    return bytes(ElementTree.tostring(root, encoding="utf-8"))


def _strip_element(element: ElementTree.Element) -> None:
    """Remove metadata and external links from `element` and its descendants, in place."""
    element.tag = element.tag.removeprefix(_SVG)
    attributes, element.attrib = element.attrib, {}
    for name, value in attributes.items():
        if name.removeprefix(_XLINK) == "href":
            if embedded := _EMBEDDED_IMAGE.fullmatch(value.strip()):
                element.set("href", _encode_without_metadata(base64.b64decode(embedded[1])))
            elif value.startswith("#"):
                element.set("href", value)
        elif name == f"{_XML}space" or not name.startswith(("{", "data-", "aria-")):
            element.set(name, value)
    previous = None
    for child in list(element):
        if child.tag.startswith(_SVG) and child.tag not in _METADATA_TAGS:
            _strip_element(previous := child)
            continue
        element.remove(child)  # which also removes the text that follows it
        if previous is None:
            element.text = (element.text or "") + (child.tail or "")
        else:
            previous.tail = (previous.tail or "") + (child.tail or "")
