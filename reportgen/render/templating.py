"""The Jinja environments and their filters. Messages are plain text, which each format escapes."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from inspect import isfunction
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from reportgen.render import formatting, text
from reportgen.render.template_cache import open_template_cache
from reportgen.version import VERSION

# Lazy, because this module is imported before numpy is.
lazy from reportgen.task_types import TaskType

LOADER = PackageLoader("reportgen.templates", "")
_MAX_UNWRAPPED_NAME_WIDTH = 18
_LEADING_ELLIPSIS = re.compile(r"^…")


def _finalize_value(value: object) -> object:
    return text.make_printable(value) if type(value) is str else value


@cache
def get_environment(finalize: Callable[[object], object] = _finalize_value) -> Environment:
    """Return the environment that passes every output value through `finalize`.

    Jinja applies `finalize` to constants at compile time, so its name is part of the cache key.
    """
    environment = Environment(
        loader=LOADER,
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        optimized=False,  # constant folding costs more than it saves in a single run
        bytecode_cache=open_template_cache(finalize.__name__),
    )
    environment.filters.update({function.__name__: function for function in _iter_filters()})
    environment.globals["version"] = VERSION
    return environment


def load_messages(name: str, **context: Any) -> Any:
    """Evaluate messages/`name`.txt, and return its variables and macros as attributes."""
    return get_environment().get_template(f"messages/{name}.txt").make_module(context)


@cache
def read_asset(path: str) -> str:
    """Return the unrendered text of the file at `path` under templates/."""
    return LOADER.get_source(get_environment(), path)[0]


def list_template_candidates(task_type: TaskType, template: str) -> list[str]:
    """Return the paths to try for `template`: the override of `task_type`, then the default."""
    return [f"tasks/{task_type.name}/{template}", template]


def collapse_whitespace(value: str) -> str:
    """Strip `value`, and replace each run of whitespace with one space."""
    return " ".join(value.split())


def insert_word_breaks(value: str) -> Markup:
    """Return `value` as HTML, with `<wbr>` between the segments of long names."""
    # The word joiner prevents a line break after the ellipsis.
    joined = _LEADING_ELLIPSIS.sub("…\u2060", text.make_printable(value))
    return Markup("<wbr>").join(text.split_at_break_points(joined))


def highlight_models(sentence: str) -> Markup:
    """Return `sentence` as HTML, with the marked model names in bold."""
    return Markup(text.style_model_names(sentence, insert_word_breaks, _highlight_model))


def _highlight_model(name: str) -> Markup:
    if text.measure_width(name) <= _MAX_UNWRAPPED_NAME_WIDTH:
        return Markup('<b class="who whole">{}</b>').format(name)
    return Markup('<b class="who">{}</b>').format(insert_word_breaks(name))


def format_svg_points(points: Iterable[tuple[float, float]]) -> str:
    """Format `points` for the `points` attribute of an SVG polyline."""
    return " ".join(f"{x:g},{y:g}" for x, y in points)


def _iter_filters() -> Iterator[Callable[..., object]]:
    """Yield the filters of this module, and the public functions of `formatting` and `text`."""
    yield from (collapse_whitespace, format_svg_points, highlight_models, insert_word_breaks)
    for module in (formatting, text):
        for name, value in vars(module).items():
            if isfunction(value) and value.__module__ == module.__name__ and name[0] != "_":
                yield value
