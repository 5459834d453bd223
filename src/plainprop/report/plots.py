"""The report's plots. Their titles and captions are in the templates.

Sizes are in pixels at a phone's width, and the page scales them up. The browser draws the text, so
that any script shows; matplotlib only lays it out, in a font as wide as browsers' fonts get.
"""

import io
import re
import textwrap
import warnings
from dataclasses import dataclass
from importlib.resources import files

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from rich.cells import cell_len

from plainprop.arrays import Floats, sample_rows
from plainprop.explain.partial_dependence import Response
from plainprop.formatting import escape_controls, format_exact, round_significant, shorten_middle
from plainprop.metadata import SearchSummary
from plainprop.metrics import METRICS, PlotData
from plainprop.model import Model
from plainprop.report.sentences import cell_text, quote_name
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

MOST_BARS = 15
MOST_LEVELS = 10
MOST_CLASSES = 30
MOST_CLASSES_NARROW = 8
"""With more classes, the confusion matrix takes the page's whole width."""


@dataclass(frozen=True, eq=False)
class Chart:
    """A figure with the numbers behind it. `render_svg` shows it, and `write_figures` saves it."""

    name: str
    """That of its files and its sheet, such as "fit-1"."""
    figure: Figure | Axes
    numbers: pl.DataFrame | None = None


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


def make_axes(width: float = 350, height: float = 250) -> Axes:
    """Return the axes of a new figure, whose ticks are plain numbers."""
    axes = Figure(figsize=(width / 72, height / 72), dpi=72, layout="constrained").add_subplot()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
        axis.set_major_formatter(_format_tick)
    return axes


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


def _fit_text(axes: Axes) -> None:
    """Give long numbers fewer ticks, and long labels more lines."""
    if isinstance(axes.xaxis.get_major_locator(), MaxNLocator):
        longest = max(len(_format_tick(tick)) for tick in axes.get_xticks())
        if longest > 5:
            axes.locator_params("x", nbins=max(26 // longest, 1), min_n_ticks=2)
    for axis, points in zip((axes.xaxis, axes.yaxis), axes.figure.bbox.size, strict=True):
        text, room = axis.get_label_text(), (points - 70) / 6.6
        if cell_len(text) > room > 10 and "\n" not in text:
            axis.set_label_text(textwrap.fill(text, int(room * len(text) / cell_len(text))))


def render_svg(drawing: Figure | Axes, name: str) -> str:
    """Return a figure as an <svg> element. `name` makes its ids unique, and the same each time."""
    for axes in drawing.figure.axes:
        _fit_text(axes)
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.hashsalt": name}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has the glyph
        _Canvas(drawing.figure).print_svg(buffer, metadata=no_metadata)  # type: ignore[arg-type]
    document = buffer.getvalue()
    # No setting stops matplotlib from giving the groups of every figure the same ids.
    return re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])


def select_histories(model: Model) -> list[Floats]:
    """Return (points, 3) arrays of epoch, training loss and validation loss, for ten members."""
    return [m.history[:, [0, 2, 3]] for m in model.members if len(m.history) > 1][:10]


def has_validation(histories: list[Floats]) -> bool:
    """Return whether any of `select_histories`' arrays holds a validation loss."""
    return any(np.isfinite(history[:, 2]).any() for history in histories)


def plot_learning_curves(histories: list[Floats]) -> Chart:
    """Plot loss by epoch: the first network boldly, with its best epoch, and the others faintly."""
    axes = make_axes()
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
    losses = np.concatenate(histories)[:, 1:]
    low, high = np.nanmin(losses), np.nanmax(losses)
    if 0 < low < high / 20:
        if has_validation(histories):  # a training loss that dives to 0 must not flatten the rest
            low = max(low, np.nanmin(losses[:, 1]) / 100)
        axes.set_ylim(low / 1.3, high * 1.3)
        use_log_scale(axes, "y")
    axes.set(xlabel=gettext("Epoch"), ylabel=gettext("Loss"))
    axes.figure.legend(loc="outside upper center", ncols=3, fontsize=10, handlelength=1.5)
    names = ["epoch", "training_loss", "validation_loss"]
    frames = [pl.DataFrame(history, names, orient="row") for history in histories]
    numbers = pl.concat(frame.with_columns(network=k) for k, frame in enumerate(frames, start=1))
    return Chart("training", axes, numbers)


def use_log_scale(axes: Axes, which: str) -> None:
    """Make the "x" axis, the "y" axis or both ("xy") logarithmic, once their data is drawn."""
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        _set_log_ticks(getattr(axes, f"{name}axis"))


def _set_log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5), numticks=6))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(_format_tick)


def plot_search(search: SearchSummary) -> Chart:
    """Plot the candidates' first-round error against their size. At least one must have one."""
    rows = [
        (candidate.weights, candidate.first_error, candidate.round, candidate.share)
        for candidate in search.candidates
        if candidate.first_error is not None
    ]
    size, error, rounds, ensemble_weight = np.array(sorted(rows), dtype=np.float64).T
    axes = make_axes()
    axes.scatter(size, error, s=16, c=GRAY, alpha=0.2 + 0.7 * (rounds / rounds.max()) ** 2, lw=0)
    label = gettext("best up to this size")
    axes.step(size, np.minimum.accumulate(error), where="post", color=BLUE, lw=1.5, label=label)
    chosen = ensemble_weight > 0
    label = pgettext("search", "chosen")
    axes.scatter(
        size[chosen], error[chosen], s=45, c=ORANGE, ec=INK, marker="D", zorder=3, label=label
    )
    ceiling = min(error.max(), 4 * np.median(error))  # one that failed must not flatten the rest
    if margin := 0.06 * (ceiling - error.min()):
        axes.set_ylim(error.min() - margin, ceiling + margin)
    metric = gettext("Brier score") if search.measure == "brier" else gettext("Relative RMSE")
    metric = gettext("Relative loss") if search.measure == "relative_loss" else metric
    axes.set(xlabel=pgettext("search", "Weights"), ylabel=metric)
    use_log_scale(axes, "x")
    axes.figure.legend(loc="outside upper center", ncols=2)
    numbers = {"weights": size, "first_error": error, "round": rounds, "share": ensemble_weight}
    return Chart("search", axes, pl.DataFrame(numbers))


def plot_confusion(data: PlotData) -> Chart:
    """Plot the confusion matrix of the commonest classes, shaded by each row's fractions."""
    totals = np.sum(data.confusion, axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:MOST_CLASSES])
    counts = np.array(data.confusion)[np.ix_(shown, shown)]
    n = len(shown)
    labels = [format_label(data.classes[k], 14) for k in shown]
    label_width = 7 * max(map(cell_len, labels))
    width = 350 if n <= MOST_CLASSES_NARROW else 480
    cell = (width - 40 - label_width) / n
    axes = make_axes(width, max(250, 40 + label_width + n * min(cell, 22)))
    # The longest count must fit the cell's width, and any count its height.
    size = min(13, 1.6 * cell / len(f"{counts.max():,}"), 0.62 * cell)
    for row, column in np.argwhere(counts).tolist():
        shade = (counts[row, column] / totals[shown[row]]) ** 0.7  # small fractions still show
        axes.add_artist(Rectangle((column - 0.5, row - 0.5), 1, 1, fc=_BLUES(shade), ec="white"))
        text, color = f"{counts[row, column]:,}", "white" if shade > 0.6 else INK
        axes.text(column, row, text, size=size, c=color, ha="center", va="center", in_layout=False)
    # An anchored label is aligned by the browser, which knows its true width.
    upright: dict = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
    axes.set_xticks(range(n), labels, **(upright if label_width > cell else {}))
    axes.set_yticks(range(n), labels)
    axes.set(xlim=(-0.5, n - 0.5), ylim=(n - 0.5, -0.5))
    axes.set(xlabel=gettext("Predicted"), ylabel=gettext("Actual"))
    axes.tick_params(length=0, gridOn=False, labelsize=min(10.5, 0.7 * cell))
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
    axes = make_axes()
    axes.plot([0, 1], [0, 1], color=GRAY, lw=1, ls="--")
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel=x_label, ylabel=y_label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.linspace(0, 1, 5), ["0%", "25%", "50%", "75%", "100%"])
    return axes


def plot_importance(importance: pl.DataFrame) -> Chart:
    """Plot the leading columns' permutation importance as bars, with its spread."""
    shown = importance.sort("importance", descending=True, maintain_order=True)[:MOST_BARS]
    axes = make_axes(height=54 + 19 * max(len(shown), 3))
    rows = range(len(shown))
    axes.barh(rows, shown["importance"], 0.66, xerr=shown["spread"], fc=BLUE, ecolor=INK, alpha=0.8)
    _label_rows(axes, [format_label(column, 24) for column in shown["column"]])
    axes.set_xlabel(gettext("R² lost when shuffled"))
    axes.grid(False, axis="y")
    return Chart("importance", axes, importance)


def _label_rows(axes: Axes, labels: list[str]) -> None:
    """Name the rows of a horizontal chart from the top down."""
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params("y", length=0, labelcolor=INK)


def plot_response(model: Model, values: Floats, response: Response, peers: list[Response]) -> Chart:
    """Plot a partial dependence, on one scale with its `peers` so that a weak effect looks weak."""
    target, outputs = model.target, response.outputs
    drawn = []
    for peer in peers:
        # Probabilities get no band: rows near 0 and near 1 would stretch it over the whole plot.
        parts = [peer.curve.outputs] if target.classes else [peer.curve.low, peer.curve.high]
        if peer.local:
            parts.append(peer.local.outputs)
        drawn += [part[:, peer.outputs].ravel() for part in parts]
    low, high = min(map(np.min, drawn)), max(map(np.max, drawn))
    margin = 0.05 * (high - low) or 1.0
    limits = (low - margin, high + margin)

    axes = make_axes(310, 220)
    styles: dict = {outputs[0]: {"color": BLUE, "label": gettext("partial dependence")}}
    if len(outputs) > 1:
        # A class keeps its color from plot to plot, if there are colors enough.
        colors = outputs if len(target.output_names) <= len(_PALETTE) else range(len(outputs))
        # A leading space keeps matplotlib from hiding a class whose name starts with "_".
        styles = {
            k: {"color": _PALETTE[color], "label": " " + format_label(target.output_names[k], 16)}
            for k, color in sorted(zip(outputs, colors, strict=True))
        }
    for style, dashes, marker in zip(styles.values(), DASHES, "os^D", strict=False):
        style |= {"ls": dashes, "marker": marker}
    column = model.schema.columns[response.position]
    axes.set(xlabel=label_with_unit(model, column.name), ylabel=label_with_unit(model, column.name))
    if column.kind == "category":
        _plot_levels(axes, model, response, styles)
        axes.set_xlim(limits)
        axis: Axis = axes.xaxis
    else:
        _plot_curve(axes, model, values[:, response.position], response, styles)
        axes.set_ylim(limits)
        axis = axes.yaxis
    axis.set_label_text(_label_outputs(model, outputs))
    if target.classes:
        axis.set_major_formatter(_format_percent)
    if len(styles) > 1 or response.local:
        fits_a_line = sum(cell_len(style["label"]) + 5 for style in styles.values()) < 42
        axes.figure.legend(loc="outside upper center", ncols=4 if fits_a_line else 2)
    numbers = pl.concat(
        curve.to_frame(column, k).with_columns(of=pl.lit(target.output_names[k]), by=pl.lit(method))
        for method, curve in (("sweep", response.curve), ("ale", response.local))
        for k in outputs
        if curve
    )
    return Chart("response", axes, numbers.select(pl.lit(column.name).alias("column"), pl.all()))


def plot_surface(model: Model, values: Floats, surface: pl.DataFrame, output: int) -> Chart:
    """Plot `compute_surface`'s output as contours over two numbers, with dots for some rows."""
    axes, names = make_axes(height=270), surface.columns[:2]
    x, y, heights = surface.to_numpy().T.reshape(3, surface[:, 0].n_unique(), -1)
    levels = MaxNLocator(10, steps=[1, 2, 2.5, 5, 10]).tick_values(heights.min(), heights.max())
    filled = axes.contourf(x, y, heights, levels, cmap=_BLUES)
    axes.contour(filled, colors=INK, linewidths=0.5, linestyles="-")
    cells = values[sample_rows(len(values), 200)][:, list(map(model.schema.position, names))]
    axes.set(xlim=axes.get_xlim(), xlabel=label_with_unit(model, names[0]))
    axes.set(ylim=axes.get_ylim(), ylabel=label_with_unit(model, names[1]))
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
    return gettext("Probability of {label}", label=quote_name(format_label(label, 24)))


def _plot_curve(axes: Axes, model: Model, cells: Floats, response: Response, styles: dict) -> None:
    """Plot the response to a number or a date, with the column's deciles along the bottom."""
    curve, column = response.curve, model.schema.columns[response.position]
    first = response.outputs[0]
    no_markers = {} if len(curve.values) <= 12 else {"marker": ""}
    for output, style in styles.items():
        axes.plot(curve.values, curve.outputs[:, output], ms=4, **style | no_markers)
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
    if len(shown) > MOST_LEVELS:
        shown = np.concatenate([shown[: MOST_LEVELS // 2], shown[-MOST_LEVELS // 2 :]])
    rows = np.arange(len(shown))
    for output, style in styles.items():
        axes.plot(curve.outputs[shown, output], rows, **style | {"ls": ""})
    if not model.target.classes:
        axes.hlines(rows, curve.low[shown, first], curve.high[shown, first], BLUE, alpha=0.16, lw=9)
    levels = [column.levels[int(k)] if column.levels else "" for k in curve.values[shown]]
    _label_rows(axes, [format_label(level, 18) for level in levels])
