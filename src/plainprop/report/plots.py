"""The report's plots. Their titles and captions are in the templates.

Sizes are in pixels at a phone's width, and the page scales them up. The browser draws the text, so
that any script shows; matplotlib only lays it out, in a font as wide as browsers' fonts get.
"""

import io
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from rich.cells import cell_len

from plainprop.arrays import Floats, sample_rows
from plainprop.explain.partial_dependence import Response
from plainprop.formatting import (
    escape_controls,
    format_exact,
    quoted,
    round_significant,
    shorten_middle,
)
from plainprop.metadata import SearchSummary
from plainprop.metrics import METRICS, PlotData
from plainprop.model import Model
from plainprop.report.sentences import cell_text
from plainprop.tables.table import make_names_unique
from plainprop.translation import gettext, pgettext

STYLE = ["default", str(files(__package__) / "templates" / "figures.mplstyle")]
"""Figures are drawn within `matplotlib.style.context(STYLE)`, whatever the user's settings are."""
BLUE = "#1d63b7"
ORANGE = "#d9660f"
GRAY = "#7b8794"
INK = "#1f2933"
_PALETTE = (BLUE, ORANGE, "#1c8a66", "#8c4fb5", "#c22f4f", "#3eb4cf", "#a68a00", "#52606d")
DASHES = ("-", (0, (3, 1)), (0, (1, 1)), (0, (4, 1, 1, 1)))
"""With markers, they tell curves apart in grey."""
_BLUES = LinearSegmentedColormap.from_list("blues", ["#eef4fb", "#6ba3dd", "#164c8f"])
UPRIGHT: dict = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
"""For tick labels. An anchored one is aligned by the browser, which knows its true width."""

MOST_BARS = 15
MOST_LEVELS = 10
MOST_CLASSES = 30
MOST_CLASSES_NARROW = 8
"""With more classes, the confusion matrix takes the page's whole width."""


@dataclass(eq=False)
class Chart:
    """A finished figure, with the numbers behind it. Whatever has a label gets into its legend."""

    name: str
    """That of its files and its sheet, such as "fit-1"."""
    figure: Axes
    numbers: pl.DataFrame | None = None

    def __post_init__(self) -> None:
        with ignoring_missing_glyphs():
            _add_legend(self.figure)
        for axes in self.figure.figure.axes:
            _fit_text(axes)


class _Ruler(RendererSVG):
    """Measures a Chinese character, which matplotlib's font lacks, as the square that it is."""

    def get_text_width_height_descent(self, s: str, prop: object, ismath: object) -> tuple:
        widened = "".join("—" if cell_len(letter) > 1 else letter for letter in s)
        return super().get_text_width_height_descent(widened, prop, ismath)


class _Canvas(FigureCanvasSVG):
    """Lays a figure out with one ruler for all, since matplotlib keeps its measurements."""

    ruler = _Ruler(0, 0, io.StringIO())

    def get_renderer(self) -> RendererSVG:
        return self.ruler


@contextmanager
def ignoring_missing_glyphs() -> Iterator[None]:
    """Keep matplotlib from warning of each letter that its font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def make_axes(width: float = 350, height: float = 250, **properties: Any) -> Axes:
    """Return the axes of a new figure, whose ticks are plain numbers."""
    axes = Figure((width / 72, height / 72), dpi=72, layout="constrained").add_subplot(**properties)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
        axis.set_major_formatter(_format_tick)
    return axes


def _add_legend(axes: Axes) -> None:
    """Put a legend on top in as many columns as fit. The figure grows by its further lines."""
    figure: Any = axes.figure
    for n_columns in range(len(axes.get_legend_handles_labels()[1]), 0, -1):
        figure.legends.clear()
        legend = figure.legend(loc="outside upper center", ncols=n_columns)
        box = legend.get_window_extent(_Canvas.ruler)
        if box.width < figure.bbox.width or n_columns == 1:
            figure.set_figheight((figure.bbox.height + box.height - 10) / 72)
            return


def _fit_text(axes: Axes) -> None:
    """Give long numbers fewer ticks, and long labels more lines."""
    if isinstance(axes.xaxis.get_major_locator(), MaxNLocator):
        longest = max(len(_format_tick(tick)) for tick in axes.get_xticks())
        if longest > 5:
            axes.locator_params("x", nbins=max(26 // longest, 1), min_n_ticks=2)
    for axis, points in zip((axes.xaxis, axes.yaxis), axes.figure.bbox.size, strict=True):
        text, room = axis.get_label_text(), (points - 70) / 6.6
        if cell_len(text) > room > 10:
            axis.set_label_text(textwrap.fill(text, int(room * len(text) / cell_len(text))))


def render_svg(drawing: Figure | Axes, name: str) -> str:
    """Return a figure as an <svg> element. `name` makes its ids unique, and the same each time."""
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.hashsalt": name}), ignoring_missing_glyphs():
        _Canvas(drawing.figure).print_svg(buffer, metadata=no_metadata)  # type: ignore[arg-type]
    document = buffer.getvalue()
    # No setting stops matplotlib from giving the groups of every figure the same ids.
    return re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])


def use_log_scale(axes: Axes, which: str) -> None:
    """Make the "x" axis, the "y" axis or both ("xy") logarithmic, once their data is drawn."""
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5), numticks=6))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(_format_tick)


def _format_tick(value: float, position: float = 0) -> str:
    is_grouped = abs(value) >= 1e4  # 2024 is a year
    text = format_exact(round_significant(value, 11), is_grouped, smallest=1e-4)
    return re.sub("^-", "−", text)


def _format_percent(fraction: float, position: float = 0) -> str:
    return f"{_format_tick(100 * fraction)}%"


def format_label(text: object, width: int) -> str:
    """Make a user's text fit a label of `width` characters."""
    return shorten_middle(escape_controls(str(text)), width)


def label_with_unit(model: Model, name: str) -> str:
    """Return a column's name for an axis, with any unit that its cells carried: "dose (mg/L)"."""
    formats = (*model.schema.formats, *model.metadata.target_formats)
    unit = next((column.unit for column in formats if column.name == name), "")
    # Percentages are read as fractions.
    return format_label(name if unit in ("", "%", "‰") else f"{name} ({unit})", 48)


def _label_rows(axes: Axes, names: Iterable[str], width: int) -> None:
    """Name the rows of a horizontal chart from the top down."""
    labels = [format_label(name, width) for name in names]
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params("y", length=0)


def select_histories(model: Model) -> list[Floats]:
    """Return (points, 3) arrays of epoch, training loss and validation loss, for ten members."""
    return [m.history[:, [0, 2, 3]] for m in model.members if len(m.history) > 1][:10]


def has_validation(histories: list[Floats]) -> bool:
    """Return whether any of `select_histories`' arrays holds a validation loss."""
    return any(np.isfinite(history[:, 2]).any() for history in histories)


def plot_learning_curves(histories: list[Floats]) -> Chart:
    """Plot loss by epoch: the first network boldly, with its best epoch, and the others faintly."""
    axes = make_axes(xlabel=gettext("Epoch"), ylabel=gettext("Loss"))
    lines = ((1, BLUE, gettext("training rows")), (2, ORANGE, gettext("validation rows")))
    for k, history in enumerate(histories):
        for column, color, label in lines:
            known = history[np.isfinite(history[:, column])]
            if len(known):
                style = {"label": label} if k == 0 else {"alpha": 0.3, "lw": 0.8}
                axes.plot(*known[:, [0, column]].T, color=color, ls=DASHES[column - 1], **style)
    if has_validation(histories[:1]):  # else the last weights are kept, whatever their loss
        epoch, _, loss = histories[0][np.nanargmin(histories[0][:, 2])]
        label = gettext("best epoch: {epoch}", epoch=_format_tick(round(epoch, 2)))
        axes.plot(epoch, loss, "o", c=INK, mfc="none", ms=10, mew=1.5, label=label, clip_on=False)
    points = np.concatenate(histories)
    low, high = np.nanmin(points[:, 1:]), np.nanmax(points[:, 1:])
    if 0 < low < high / 20:
        if has_validation(histories):  # a training loss that dives to 0 must not flatten the rest
            low = max(low, np.nanmin(points[:, 2]) / 100)
        axes.set_ylim(low / 1.3, high * 1.3)
        use_log_scale(axes, "y")
    numbers = pl.DataFrame(points, ["epoch", "training_loss", "validation_loss"], orient="row")
    networks = np.repeat(np.arange(len(histories)) + 1, list(map(len, histories)))
    return Chart("training", axes, numbers.with_columns(network=networks))


def plot_search(search: SearchSummary) -> Chart:
    """Plot the candidates' first-round error against their size. At least one must have one."""
    rows = [(c.weights, c.first_error, c.round, c.share) for c in search.candidates]
    numbers = pl.DataFrame(rows, ["weights", "first_error", "round", "share"], orient="row")
    numbers = numbers.drop_nulls("first_error").sort("weights", "first_error")
    size, error, rounds, share = numbers.to_numpy().T
    titles = {"brier": gettext("Brier score"), "relative_loss": gettext("Relative loss")}
    metric = titles.get(search.measure, gettext("Relative RMSE"))
    axes = make_axes(xlabel=pgettext("search", "Weights"), ylabel=metric)
    axes.scatter(size, error, s=16, c=GRAY, alpha=0.2 + 0.7 * (rounds / rounds.max()) ** 2, lw=0)
    best = np.minimum.accumulate(error)
    axes.step(size, best, where="post", c=BLUE, lw=1.5, label=gettext("best up to this size"))
    chosen = size[share > 0], error[share > 0]
    axes.plot(*chosen, "D", c=ORANGE, mec=INK, ms=7, label=pgettext("search", "chosen"))
    ceiling = min(error.max(), 4 * np.median(error))  # one that failed must not flatten the rest
    if margin := 0.06 * (ceiling - error.min()):
        axes.set_ylim(error.min() - margin, ceiling + margin)
    use_log_scale(axes, "x")
    return Chart("search", axes, numbers)


def plot_confusion(data: PlotData) -> Chart:
    """Plot the confusion matrix of the commonest classes, shaded by each row's fractions."""
    totals = np.sum(data.confusion, axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:MOST_CLASSES])
    counts, n = np.array(data.confusion)[np.ix_(shown, shown)], len(shown)
    labels = [format_label(data.classes[k], 14) for k in shown]
    label_width = 7 * max(map(cell_len, labels))
    width = 350 if n <= MOST_CLASSES_NARROW else 480
    cell = (width - 40 - label_width) / n
    height = max(250, 40 + label_width + n * min(cell, 22))
    axes = make_axes(width, height, xlabel=gettext("Predicted"), ylabel=gettext("Actual"))
    filled = np.argwhere(counts.T)  # as x and y
    shades = (counts / np.maximum(totals[shown, None], 1)) ** 0.7  # small fractions still show
    squares = list(filled[:, None] + [(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    axes.add_collection(PolyCollection(squares, fc=_BLUES(shades.T[counts.T > 0]), ec="white"))
    # The longest count must fit the cell's width, and any count its height.
    size = min(13, 1.6 * cell / len(f"{counts.max():,}"), 0.62 * cell)
    for x, y in filled.tolist():
        text, color = f"{counts[y, x]:,}", "white" if shades[y, x] > 0.6 else INK
        axes.text(x, y, text, size=size, c=color, ha="center", va="center", in_layout=False)
    axes.tick_params(length=0, gridOn=False, labelsize=min(10.5, 0.7 * cell))
    axes.set_xticks(range(n), labels, **(UPRIGHT if label_width > cell else {}))
    axes.set_yticks(range(n), labels)
    axes.set(xlim=(-0.5, n - 0.5), ylim=(n - 0.5, -0.5))
    cells = [[label, *row] for label, row in zip(data.classes, data.confusion, strict=True)]
    header = make_names_unique(["actual", *data.classes])
    return Chart("confusion", axes, pl.DataFrame(cells, header, orient="row"))


def plot_roc(data: PlotData, auc: float | None) -> Chart:
    """Plot the ROC curve, with its area where there are two classes."""
    axes = _make_unit_square(gettext("False positive rate"), gettext("True positive rate"))
    axes.plot(*np.transpose(data.roc), color=BLUE)
    if len(data.classes) <= 2:
        axes.text(0.97, 0.06, f"AUC {METRICS['auc'].format(auc)}", ha="right", size=12)
    header = ["false_positive_rate", "true_positive_rate"]
    return Chart("roc", axes, pl.DataFrame(data.roc, header, orient="row"))


def plot_calibration(data: PlotData) -> Chart:
    """Plot observed frequency against predicted probability, with a dot for each bin."""
    axes = _make_unit_square(gettext("Predicted probability"), gettext("Observed frequency"))
    predicted, observed, rows = np.transpose(data.calibration)
    areas = 16 + 130 * np.sqrt(rows / rows.max())
    alpha = 0.25 + 0.75 * np.minimum(rows / 10, 1)  # a bin of a few rows says little
    axes.scatter(predicted, observed, s=areas, c=BLUE, alpha=alpha, lw=0, clip_on=False, zorder=3)
    numbers = {"predicted": predicted, "observed": observed, "rows": rows}
    return Chart("calibration", axes, pl.DataFrame(numbers))


def _make_unit_square(x_label: str, y_label: str) -> Axes:
    axes = make_axes(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel=x_label, ylabel=y_label)
    axes.plot([0, 1], [0, 1], color=GRAY, lw=1, ls="--")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.linspace(0, 1, 5), ["0%", "25%", "50%", "75%", "100%"])
    return axes


def plot_importance(importance: pl.DataFrame, x_label: str) -> Chart:
    """Plot bars for the leading rows of a frame of names, importances and, if known, spreads."""
    shown = importance.sort(pl.nth(1), descending=True, maintain_order=True)[:MOST_BARS]
    axes = make_axes(height=54 + 19 * max(len(shown), 3), xlabel=x_label)
    spread = shown.get_column("spread", default=None)
    axes.barh(range(len(shown)), shown[:, 1], 0.66, xerr=spread, fc=BLUE, ecolor=INK, alpha=0.8)
    _label_rows(axes, shown[:, 0], 24)
    axes.grid(False, axis="y")
    return Chart("importance", axes, importance)


def plot_response(model: Model, values: Floats, response: Response, peers: list[Response]) -> Chart:
    """Plot a partial dependence, on one scale with its `peers` so that a weak effect looks weak."""
    target, outputs = model.target, response.outputs
    column = model.schema.columns[response.position]
    styles: dict[int, dict] = {}
    for rank, k in enumerate(sorted(outputs)):
        # A class keeps its color from plot to plot, if there are colors enough.
        color = _PALETTE[k if len(outputs) > 1 and len(target.output_names) <= 8 else rank]
        styles[k] = {"c": color, "ls": DASHES[rank], "marker": "os^D"[rank]}
        if len(outputs) > 1:  # the space keeps matplotlib from hiding a name that starts with "_"
            styles[k]["label"] = " " + format_label(target.output_names[k], 16)
        elif response.local:
            styles[k]["label"] = gettext("partial dependence")

    axes = make_axes(310, 220)
    if column.kind == "category":
        _plot_levels(axes, model, response, styles)
    else:
        _plot_curve(axes, model, values[:, response.position], response, styles)
    along, across = ("y", "x") if column.kind == "category" else ("x", "y")
    axes.set(**{f"{along}label": label_with_unit(model, column.name)})
    axes.set(**{f"{across}label": _label_outputs(model, outputs)})
    if target.classes:
        getattr(axes, f"{across}axis").set_major_formatter(_format_percent)
    drawn = []
    for peer in peers:
        # Probabilities get no band: rows near 0 and near 1 would stretch it over the whole plot.
        parts = [peer.curve.outputs] if target.classes else [peer.curve.low, peer.curve.high]
        parts += [peer.local.outputs] if peer.local else []
        drawn += [part[:, peer.outputs] for part in parts]
    low, high = min(map(np.min, drawn)), max(map(np.max, drawn))
    margin = 0.05 * (high - low) or 1.0
    axes.set(**{f"{across}lim": (low - margin, high + margin)})
    numbers = pl.concat(
        curve.to_frame(column, k).with_columns(of=pl.lit(target.output_names[k]), by=pl.lit(method))
        for method, curve in (("sweep", response.curve), ("ale", response.local))
        for k in outputs
        if curve
    )
    return Chart("response", axes, numbers.select(pl.lit(column.name).alias("column"), pl.all()))


def _plot_curve(axes: Axes, model: Model, cells: Floats, response: Response, styles: dict) -> None:
    """Plot the response to a number or a date, with the column's deciles along the bottom."""
    curve, column = response.curve, model.schema.columns[response.position]
    first = response.outputs[0]
    for output, style in styles.items():
        style |= {"ms": 4} if len(curve.values) <= 12 else {"marker": ""}
        axes.plot(curve.values, curve.outputs[:, output], **style)
    if not model.target.classes:
        band = curve.low[:, first], curve.high[:, first]
        axes.fill_between(curve.values, *band, color=BLUE, alpha=0.13, lw=0)
    axes.set_xlim(axes.get_xlim())
    if ale := response.local:
        axes.plot(ale.values, ale.outputs[:, first], c=ORANGE, ls="--", lw=1.6, label="ALE")
    if not np.isnan(cells).all():
        deciles = np.nanquantile(cells, np.linspace(0.1, 0.9, 9), method="inverted_cdf")
        axes.vlines(deciles, 0, 0.035, INK, lw=1, transform=axes.get_xaxis_transform())
    axes.locator_params("x", integer=column.is_whole)
    if column.kind == "date":
        days = np.interp([0.12, 0.5, 0.88], [0, 1], curve.values[[0, -1]])
        dates = [cell_text(day, model.schema, response.position) for day in days]
        axes.set_xticks(days, [date.replace(" ", "\n") for date in dates])


def _plot_levels(axes: Axes, model: Model, response: Response, styles: dict) -> None:
    """Plot the response to a category: its highest and lowest levels, in falling order."""
    curve, column = response.curve, model.schema.columns[response.position]
    first = response.outputs[0]
    shown = np.argsort(-curve.outputs[:, first], kind="stable")
    shown = np.delete(shown, slice(MOST_LEVELS // 2, -MOST_LEVELS // 2))
    rows = np.arange(len(shown))
    for output, style in styles.items():
        axes.plot(curve.outputs[shown, output], rows, **style | {"ls": ""})
    if not model.target.classes:
        axes.hlines(rows, curve.low[shown, first], curve.high[shown, first], BLUE, alpha=0.16, lw=9)
    levels = [column.levels[int(k)] if column.levels else "" for k in curve.values[shown]]
    _label_rows(axes, levels, 18)


def plot_surface(model: Model, values: Floats, surface: pl.DataFrame, output: int) -> Chart:
    """Plot `compute_surface`'s output as contours over two numbers, with dots for some rows."""
    names = surface.columns[:2]
    x_label, y_label = (label_with_unit(model, name) for name in names)
    axes = make_axes(height=270, xlabel=x_label, ylabel=y_label)
    x, y, heights = surface.to_numpy().T.reshape(3, surface[:, 0].n_unique(), -1)
    levels = MaxNLocator(10, steps=[1, 2, 2.5, 5, 10]).tick_values(heights.min(), heights.max())
    filled = axes.contourf(x, y, heights, levels, cmap=_BLUES)
    axes.contour(filled, colors=INK, linewidths=0.5, linestyles="-")
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())  # the dots must not widen them
    cells = values[sample_rows(len(values), 200)][:, list(map(model.schema.position, names))]
    axes.plot(*cells.T, "o", c="white", mec=INK, ms=3, mew=0.6)
    formatter = FuncFormatter(_format_percent if model.target.classes else _format_tick)
    axes.figure.colorbar(filled, format=formatter, label=_label_outputs(model, [output]))
    return Chart("surface", axes, surface)


def _label_outputs(model: Model, outputs: list[int]) -> str:
    """Return the name of the axis that shows these outputs."""
    target, output = model.target, outputs[0]
    label = target.output_names[output]
    if not target.classes:
        return label_with_unit(model, label)
    if len(outputs) > 1:
        return gettext("Probability")
    if target.is_multilabel:
        label = target.classes[output][target.positives[output]]
    return gettext("Probability of {label}", label=quoted([format_label(label, 24)]))
