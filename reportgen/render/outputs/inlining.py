"""Encode the page's styles, script, images and data so that they can be inlined in its HTML."""

import base64
import io
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
from markupsafe import Markup
lazy import tinycss2
lazy from PIL import Image

from reportgen.contingency.table import Floats
from reportgen.errors import InputError, quote_value
from reportgen.presentation import Presentation
from reportgen.render import palette
from reportgen.render.templating import read_asset

_CSS_URL_FUNCTIONS = frozenset({"url", "src", "image", "image-set", "-webkit-image-set"})
_CSS_COMMENT_OR_SPACE = re.compile(r"/\*.*?\*/|(?<=[{;:,])\s+|\s+(?=[{}])", re.DOTALL)
_JS_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";$', re.MULTILINE)
_JS_COMMENT_OR_EXPORT = re.compile(r"/\*\*.*?\*/|^ *//[^\n]*|^export ", re.MULTILINE | re.DOTALL)
_INDENTATION = re.compile(r"\n\s+")
_OPACITY_LEVELS = 31  # few levels compress well


def build_style_context(presentation: Presentation, *stylesheets: str) -> dict[str, object]:
    """Return the variables of partials/head.html, with `stylesheets` minified after base.css."""
    css = "".join(read_asset(f"styles/{name}.css") for name in ("base", *stylesheets))
    return {
        "presentation": presentation,
        "styles": Markup(_CSS_COMMENT_OR_SPACE.sub("", css)),
        "user_styles": sanitize_user_css(presentation.css),
        "light": palette.LIGHT_THEME,
        "dark": palette.DARK_THEME,
    }


def sanitize_user_css(css: str) -> Markup:
    """Return `css` serialized from its checked tokens, unable to close its `<style>` element.

    Raise InputError if it is malformed or loads an external resource.
    """
    if not css:
        return Markup()
    tokens = tinycss2.parse_component_value_list(css, skip_comments=True)
    try:
        for url in _iter_css_urls(tokens):
            if not url.strip().lower().startswith(("data:", "#")):
                raise InputError(
                    f"The --css file loads another file with {quote_value(url)}, but a report "
                    "must be self-contained. Embed images and fonts as data: URLs."
                )
        return Markup(tinycss2.serialize(tokens).replace("</", r"<\/"))
    except RecursionError:
        raise InputError("The --css file is nested too deeply.") from None


@cache
def bundle_script(has_curves: bool) -> Markup:
    """Concatenate the script's modules in import order. Their top-level names must be unique."""
    sources: dict[str, str] = {}

    def add_module(name: str) -> None:
        if name not in sources:
            source = read_asset(f"script/{name}")
            for imported in _JS_IMPORT.findall(source):
                add_module(imported)
            sources[name] = _JS_COMMENT_OR_EXPORT.sub("", _JS_IMPORT.sub("", source))

    if has_curves:
        add_module("chart.js")
    add_module("main.js")
    return Markup(_INDENTATION.sub("\n", "".join(sources.values())))


def encode_thumbnail(intensities: Floats) -> str:
    """Return a PNG data URL in which the opacity of each pixel is its intensity, from 0 to 1."""
    opacity = np.ceil(intensities * _OPACITY_LEVELS) * 255 / _OPACITY_LEVELS
    image, png = Image.new("RGBA", intensities.shape, palette.THUMBNAIL_COLOR), io.BytesIO()
    image.putalpha(Image.fromarray(opacity.astype(np.uint8)))
    image.save(png, "png")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def encode_inline_json(data: object) -> Markup:
    """Return `data` as JSON with `<` escaped, so that user text cannot close its element."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return Markup(text.replace("<", r"\u003c"))


def _iter_css_urls(tokens: Iterable[Any], in_url_function: bool = False) -> Iterator[str]:
    """Yield everything in `tokens` that could load a resource. Raise InputError on a bad token."""
    for token in tokens:
        if token.type == "url" or (token.type == "string" and in_url_function):
            yield token.value
        elif token.type == "at-keyword" and token.lower_value == "import":
            yield "@import"
        elif token.type == "error" and token.kind not in ")]}":
            raise InputError(f"The --css file, line {token.source_line}: {token.message}.")
        elif token.type == "function":
            if in_url_function and token.lower_name not in ("url", "type"):
                yield f"{token.name}()"  # a variable may hold any URL
            yield from _iter_css_urls(token.arguments, token.lower_name in _CSS_URL_FUNCTIONS)
        elif token.type.endswith("block"):
            yield from _iter_css_urls(token.content)
