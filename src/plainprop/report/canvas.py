"""What all figures share: style, margins, ticks and SVG output.

Sizes are in pixels at a phone's width, and the page scales them up. The browser draws the text, so
that any script shows. Margins are therefore set by hand, with room for the widest likely font.
"""

import io
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.resources import as_file, files

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

from plainprop.text.formatting import (
    escape_controls,
    format_exact,
    round_significant,
    shorten_middle,
)

BLUE = "#1d63b7"
ORANGE = "#d9660f"
GRAY = "#7b8794"
INK = "#1f2933"
LABEL_SIZE = 10.5


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Draw in the report's style within the block, whatever the user's matplotlib settings are."""
    with (
        as_file(files(__package__) / "templates" / "figures.mplstyle") as style,
        matplotlib.style.context(["default", style]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has the glyph
        yield


def make_axes(
    width: float = 350,
    height: float = 250,
    *,
    left: float = 56,
    right: float = 14,
    top: float = 12,
    bottom: float = 42,
) -> Axes:
    """Return the axes of a new figure with this size and these margins."""
    width = max(width, left + right + 100)  # very wide labels widen the figure
    figure = Figure(figsize=(width / 72, height / 72), dpi=72)
    box = (left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height)
    axes = figure.add_axes(box)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def format_label(text: object, width: int) -> str:
    """Make a user's text fit a label of `width` characters."""
    return shorten_middle(escape_controls(str(text)), width)


def measure_width(labels: Iterable[str], size: float = LABEL_SIZE) -> float:
    """Return the widest label's width in DejaVu Sans, which is as wide as browsers' fonts get."""
    font = FontProperties(family="DejaVu Sans", size=size)
    widths = [0.0]
    for label in labels:
        # That font has no Chinese characters, which are square in any font.
        narrow = "".join(letter for letter in label if cell_len(letter) < 2)
        width, _, _ = text_to_path.get_text_width_height_descent(narrow, font, ismath=False)
        widths.append(width + size * (len(label) - len(narrow)))
    return max(widths)


def set_x_ticks(axes: Axes, as_percent: bool = False) -> None:
    """Label the x axis with plain numbers, as many as fit side by side."""
    labels = _label_ticks(axes.xaxis, as_percent)
    ticks = list(labels)
    if len(ticks) > 1:
        width = measure_width(labels.values())
        # A label is centered on its tick, and must end within the figure.
        room = axes.figure.bbox.width - axes.transData.transform([(x, 1) for x in ticks])[:, 0]
        ticks = [tick for tick, free in zip(ticks, room, strict=True) if free > width / 2]
        ticks = ticks[:: math.ceil((width + 4) * len(labels) / axes.bbox.width)]
    axes.set_xticks(ticks, [labels[tick] for tick in ticks])


def set_y_ticks(axes: Axes, as_percent: bool = False) -> None:
    """Label the y axis with plain numbers, and widen the margin for them and the axis's name."""
    labels = _label_ticks(axes.yaxis, as_percent)
    box = axes.get_position()
    left = max(box.x0, (measure_width(labels.values()) + 32) / axes.figure.bbox.width)
    axes.set_position((left, box.y0, box.x1 - left, box.height))
    axes.set_yticks(list(labels), list(labels.values()))


def _label_ticks(axis: Axis, as_percent: bool) -> dict[float, str]:
    low, high = axis.get_view_interval()
    labels = {}
    for tick in axis.get_majorticklocs():
        if low <= tick <= high:
            value = round_significant(100 * tick if as_percent else tick, 11)
            text = format_exact(value, grouped=abs(value) >= 1e4, smallest=1e-4)  # 2024 is a year
            text = f"−{text[1:]}" if value < 0 else text
            labels[tick] = f"{text}%" if as_percent else text
    return labels


def render_svg(axes: Axes, name: str) -> str:
    """Return a figure as an <svg> element. `name` makes its ids unique, and the same each time."""
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.hashsalt": name}):
        FigureCanvasSVG(axes.figure).print_svg(buffer, metadata=no_metadata)  # type: ignore[arg-type]
    document = buffer.getvalue()
    # No setting stops matplotlib from giving the groups of every figure the same ids.
    return re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])
