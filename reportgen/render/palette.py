"""The colors that the page and the saved figures share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

EMPTY_CELL_CLASS = "nil"  # muted text on the empty color
THUMBNAIL_COLOR = "#3585ec"  # drawn with transparency, so it suits both themes
# Dashes distinguish the models' lines where color cannot.
DASH_PATTERNS = ((), (6, 2), (2, 2), (8, 2, 2, 2), (4, 4), (1, 3), (10, 3))
HEAT_STEPS = 20
DIFFERENCE_STEPS = 8
# A difference's color saturates at the largest one, rounded up to a multiple of 1/20, or at 0.1.
MIN_SATURATION, SATURATION_STEPS = 0.1, 20


@dataclass(frozen=True)
class Theme:
    """The hex colors of a light or dark page."""

    text_color: str
    muted_color: str
    border_color: str
    model_colors: Sequence[str]
    empty_color: str
    heat_stops: Sequence[str]
    better_fill: str
    worse_fill: str
    better_text_color: str
    worse_text_color: str

    def get_stroke_color(self, color_class: str) -> str:
        """Return the color that the stylesheet gives a line or marker of `color_class`."""
        colors = {f"m{index}": color for index, color in enumerate(self.model_colors)}
        colors |= {"better": self.better_text_color, "worse": self.worse_text_color}
        return colors.get(color_class, self.muted_color)

    def compute_cell_colors(self) -> dict[str, tuple[str, str]]:
        """Map each heatmap CSS class to its fill, and a text color with WCAG AA contrast on it."""
        gradients = (
            ("h", self.heat_stops, HEAT_STEPS),
            ("g", [self.better_fill], DIFFERENCE_STEPS),
            ("w", [self.worse_fill], DIFFERENCE_STEPS),
        )
        fills = {
            f"{prefix}{step}": _interpolate_rgb([self.empty_color, *stops], step / step_count)
            for prefix, stops, step_count in gradients
            for step in range(step_count + 1)
        }
        return {name: (f"#{rgb.hex()}", _choose_text_color(rgb)) for name, rgb in fills.items()}


LIGHT_THEME = Theme(
    text_color="#17212b",
    muted_color="#556170",
    border_color="#dfe4ea",
    # Excludes orange and teal, which mean worse and better.
    model_colors=(
        "#0b5cad", "#9a7500", "#b5367f", "#4a4a4a", "#3597cf", "#4c7f1c", "#7048c4", "#7d4b35",
    ),
    empty_color="#f3f5f7",
    heat_stops=("#b4d3f2", "#66a7e6", "#1c65b8", "#093a7d"),
    better_fill="#3fae9d",
    worse_fill="#ec9448",
    better_text_color="#0a6e5f",
    worse_text_color="#a84300",
)  # fmt: skip
DARK_THEME = Theme(
    text_color="#e6ebf0",
    muted_color="#a3afbd",
    border_color="#303a46",
    model_colors=(
        "#5ea8f5", "#dcc04a", "#ee86bf", "#c4c4c4", "#a5dcf7", "#93c95f", "#b49af5", "#c99c86",
    ),
    empty_color="#1c232c",
    heat_stops=("#1b3c66", "#1f60ad", "#5ba2ef", "#b5d8ff"),
    better_fill="#1a8374",
    worse_fill="#b25d12",
    better_text_color="#5fd4c0",
    worse_text_color="#ffab66",
)  # fmt: skip


def get_heat_class(proportion: float) -> str:
    """Return the CSS class of a heatmap cell for `proportion`, from 0 to 1 or NaN."""
    return f"h{0 if math.isnan(proportion) else round(proportion * HEAT_STEPS)}"


def get_difference_class(improvement: float) -> str:
    """Return the CSS class of a difference cell for `improvement`, from -1 to 1 or NaN."""
    step = 0 if math.isnan(improvement) else round(min(abs(improvement), 1) * DIFFERENCE_STEPS)
    return f"{'g' if improvement > 0 else 'w'}{step}" if step else EMPTY_CELL_CLASS


def _interpolate_rgb(stops: Sequence[str], fraction: float) -> bytes:
    """Return the color at `fraction` of a gradient through the evenly spaced hex `stops`."""
    position = fraction * (len(stops) - 1)
    start = min(int(position), len(stops) - 2)
    channels = zip(*(bytes.fromhex(stop[1:]) for stop in stops[start : start + 2]), strict=True)
    return bytes(round(a + (b - a) * (position - start)) for a, b in channels)


def _choose_text_color(fill: bytes) -> str:
    red, green, blue = (((channel / 255 + 0.055) / 1.055) ** 2.4 for channel in fill)
    luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    return "#000" if luminance > 0.179 else "#fff"
