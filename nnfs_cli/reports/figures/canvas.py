"""The shared figure style, and rendering to PNG or SVG."""

import functools
import io
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path

from nnfs_cli.utils.errors import warn

Arguments = ParamSpec("Arguments")
ImageFormat = Literal["png", "svg"]
Style = dict[str, Any]  # keyword arguments for Matplotlib

MAX_POINTS = 4000

# The colour-blind-safe Okabe-Ito palette, and three additional colours.
COLOURS = [
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"),
    *("#882255", "#999933", "#332288"),
]
BLUE, ORANGE = COLOURS[:2]
REFERENCE_LINE: Style = {"color": "#555555", "linestyle": (0, (4, 3)), "linewidth": 1}

# Fallback fonts for CJK characters, which Matplotlib's default font lacks.
_CJK_FONTS = [
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("PingFang SC", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"),
]
_INSTALLED_FONTS = {font.name for font in fontManager.ttflist}
_STYLE: dict = {
    "font.family": ["DejaVu Sans", *(name for name in _CJK_FONTS if name in _INSTALLED_FONTS)],
    "font.size": 10,
    "text.parse_math": False,  # a column may be called $x_1$
    "text.usetex": False,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # a fixed position avoids measuring every label
    "axes.titlepad": 10,
    "axes.titlesize": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 8),
    "grid.color": "#e8e8e8",
    "legend.edgecolor": "none",
    "legend.framealpha": 0.85,
    "lines.linewidth": 1.6,
}
_SVG_STYLE: dict = {
    "font.family": [*_STYLE["font.family"], "sans-serif"],  # fallback for the viewer
    "svg.fonttype": "none",  # keep text searchable and editable
    "svg.hashsalt": "nnet",  # makes element ids deterministic
}


def get_colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def create_figure(width: float = 6.4, height: float = 4.4) -> Figure:
    """Create a figure of `width` x `height` inches with constrained layout."""
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def compute_grid_shape(count: int) -> tuple[int, int]:
    """Return (rows, columns) for `count` panels: at most 3 columns, and 2 x 2 for 4 panels."""
    column_count = 2 if count == 4 else min(count, 3)
    return math.ceil(count / column_count), column_count


def create_panels(count: int, width: float, height: float, margin: float) -> tuple[Figure, list]:
    """Return a figure and its `count` axes of `width` x `height` inches, with a shared y axis."""
    row_count, column_count = compute_grid_shape(count)
    figure = create_figure(max(width * column_count, 6.4), margin + height * row_count)
    panels = list(figure.subplots(row_count, column_count, sharey=True, squeeze=False).flat)
    for axes in panels[count:]:
        axes.remove()
    return figure, panels[:count]


def set_tick_labels(axes: Axes, names: list[str], max_characters: int) -> None:
    """Label the x ticks with `names`, rotated if their length exceeds `max_characters`."""
    needs_rotation = len(names) * max(map(len, names)) > max_characters
    rotation: Style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(names)), names, **(rotation if needs_rotation else {}))


def measure_labels(labels: list[str]) -> tuple[float, float]:
    """Return the maximum width and height of `labels`, in inches."""
    font, lines = FontProperties(), "\n".join(labels).split("\n")
    points = max(text_to_path.get_text_width_height_descent(s, font, False)[0] for s in lines)
    return points / 72, 0.13 + 0.17 * max(label.count("\n") + 1 for label in labels)


def add_legend(axes: Axes, handles: list, labels: list[str], title: str | None = None) -> None:
    """Add a legend to the right of `axes`, outside the data area."""
    axes.legend(handles, labels, title=title, loc="upper left", bbox_to_anchor=(1.01, 1))


def sample_indices(row_count: int) -> np.ndarray:
    """Return up to MAX_POINTS random indices below `row_count`, for a scatter plot."""
    return np.random.default_rng(0).permutation(row_count)[:MAX_POINTS]


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply the shared style. Suppress Matplotlib's warnings, except for missing glyphs."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if any("missing from font" in str(warning.message) for warning in caught):
        warn(
            "font_missing",
            "Some names render as boxes in the figures, since no installed font has their "
            "glyphs. Install a font that covers them, such as Noto Sans CJK.",
        )


def get_file_name(name: str, content: bytes) -> str:
    """Return `name`, with the suffix .svg in place of .png if `content` is SVG."""
    return f"{name.removesuffix('.png')}.svg" if content.startswith(b"<?xml") else name


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn at render time, since its style depends on the output format."""

    draw: Callable[[], Figure]

    def render(self, image_format: ImageFormat = "png") -> bytes:
        file = io.BytesIO()
        with apply_style(), matplotlib.rc_context(_SVG_STYLE if image_format == "svg" else {}):
            figure = self.draw()
            if image_format == "svg":
                figure.savefig(file, format="svg", metadata={"Date": None})
            else:
                FigureCanvasAgg(figure).print_png(file, pil_kwargs={"compress_level": 3})
        return file.getvalue()


def defer_drawing(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Plot]:
    """Decorate `draw` to return a `Plot`, which the caller renders as PNG or SVG."""

    @functools.wraps(draw)
    def make_plot(*arguments: Arguments.args, **options: Arguments.kwargs) -> Plot:
        return Plot(functools.partial(draw, *arguments, **options))

    return make_plot
