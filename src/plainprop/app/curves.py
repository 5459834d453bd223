"""The small charts that must keep up with a slider or with training, where matplotlib could not."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.ticker import MaxNLocator

from plainprop.arrays import Floats
from plainprop.formatting import format_number, shorten
from plainprop.model import Model
from plainprop.report.sentences import cell_text
from plainprop.translation import gettext

TEMPLATES = Environment(loader=PackageLoader("plainprop.app"), autoescape=True, trim_blocks=True)

Range = Sequence[float]
Ticks = Sequence[tuple[float, str]]


def _make_ticks(ends: Range, most: int, write: Callable[[float], str] = format_number) -> Ticks:
    """Return round values within a range, each with its label."""
    values = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(*ends)
    return [(value, write(value)) for value in values if ends[0] <= value <= ends[1]]


def _draw(width: int, height: int, x_range: Range, y_range: Range, **parts: object) -> str:
    """Return a chart as SVG. templates/chart.svg names the parts that it may have."""

    def scale(ends: Range, first: float, last: float) -> Callable[[Floats], Floats]:
        span = ends[1] - ends[0] or 1.0
        return lambda values: np.round(first + (values - ends[0]) / span * (last - first), 1)

    x, y = scale(x_range, 62, width - 22), scale(y_range, height - 24, 8)
    template = TEMPLATES.get_template("chart.svg")
    return template.render(parts, width=width, height=height, x=x, y=y, zip=zip)


def draw_losses(history: Floats | None) -> str:
    """Draw one network's loss by epoch, on the training rows and on any validation rows."""
    if history is None or len(history) < 2 or not np.isfinite(history[:, 2]).any():
        return ""
    epochs, losses = history[:, 0], history[:, 2:]
    x_range, y_range = (0, epochs[-1]), (0, 1.1 * losses[np.isfinite(losses)].max())
    names = gettext("training rows"), gettext("validation rows")
    lines = [
        (epochs[is_known], column[is_known], name)
        for column, name in zip(losses.T, names, strict=True)
        if (is_known := np.isfinite(column)).any()
    ]
    ticks = {"x_ticks": _make_ticks(x_range, 6), "y_ticks": _make_ticks(y_range, 4)}
    return _draw(440, 210, x_range, y_range, lines=lines, title=gettext("Loss by epoch"), **ticks)


def draw_response(
    model: Model, k: int, grid: Floats, y: Floats, mark: tuple[float, float], y_range: Range
) -> str:
    """Draw a prediction over some values of input k, and mark the present point."""
    column = model.schema.columns[k]
    parts: dict[str, object] = {"title": column.name, "mark": not np.isnan(mark[0]) and mark}
    if column.kind == "category":
        names = [shorten(column.levels[int(at)], 30 // len(grid)) for at in grid if len(grid) < 7]
        x_range = (-0.3, len(grid) - 0.7)
        parts |= {"dots": (np.arange(len(grid)), y), "x_ticks": enumerate(names)}
        parts["mark"] = parts["mark"] and (grid.searchsorted(mark[0]), mark[1])
    else:
        x_range, write = (grid[0], grid[-1]), partial(cell_text, schema=model.schema, k=k)
        ticks = _make_ticks(x_range, 5, write)
        every = 1 + sum(len(label) + 2 for _, label in ticks) // 27  # the characters that fit
        parts |= {"lines": [(grid, y, "")], "x_ticks": ticks[::every]}
    y_ticks = _make_ticks(y_range, 4, "{:.0%}".format if model.target.classes else format_number)
    return _draw(270, 120, x_range, y_range, y_ticks=y_ticks, **parts)
