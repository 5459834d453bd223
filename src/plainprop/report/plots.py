"""The plots of training, scores and effects. Their titles and captions are in the templates."""

import math

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, PercentFormatter

from plainprop.arrays import Floats
from plainprop.explain.partial_dependence import Response
from plainprop.metadata import SearchSummary
from plainprop.metrics import Evaluation, PlotData
from plainprop.model import Model
from plainprop.report.canvas import (
    BLUE,
    GRAY,
    INK,
    LABEL_SIZE,
    ORANGE,
    format_label,
    make_axes,
    measure_width,
    set_x_ticks,
    set_y_ticks,
)
from plainprop.report.sentences import cell_text, quote_name
from plainprop.text.formatting import format_number, format_score
from plainprop.text.translation import gettext, pgettext

MOST_BARS = 15
MOST_LEVELS = 10
MOST_CLASSES = 30
MOST_CLASSES_NARROW = 8
"""With more classes, the confusion matrix takes the page's whole width."""

_MOST_DOTS = 1_200
_MOST_EPOCHS = 300
_MOST_NETWORKS = 10
_RESPONSE_WIDTH = 310
_RESPONSE_HEIGHT = 200
_PALETTE = (BLUE, ORANGE, "#1c8a66", "#8c4fb5", "#c22f4f", "#3eb4cf", "#a68a00", "#52606d")
_BLUES = LinearSegmentedColormap.from_list("blues", ["#e3edf9", BLUE])


def select_histories(model: Model) -> list[Floats]:
    """Return (points, 3) arrays of epoch, training loss and validation loss, for some members."""
    histories = [member.history for member in model.members if len(member.history) > 1]
    thinned = []
    for history in histories[:_MOST_NETWORKS]:
        rows = np.unique(np.linspace(0, len(history) - 1, _MOST_EPOCHS).astype(np.int64))
        thinned.append(history[rows][:, [0, 2, 3]])
    return thinned


def has_validation(histories: list[Floats]) -> bool:
    """Return whether any of `select_histories`' arrays holds a validation loss."""
    return any(np.isfinite(history[:, 2]).any() for history in histories)


def plot_learning_curves(histories: list[Floats]) -> Axes:
    """Plot loss by epoch: boldly for the first network, and faintly for the others."""
    axes = make_axes(top=26)
    lines = ((1, BLUE, gettext("training rows")), (2, ORANGE, gettext("validation rows")))
    for k, history in enumerate(histories):
        for column, color, label in lines:
            known = history[np.isfinite(history[:, column])]
            if len(known):
                style = {"label": label} if k == 0 else {"alpha": 0.3, "lw": 1}
                axes.plot(known[:, 0], known[:, column], color=color, **style)
    losses = np.concatenate(histories)[:, 1:]
    low, high = np.nanmin(losses), np.nanmax(losses)
    if 0 < low < high / 20:
        if has_validation(histories):  # a training loss that dives to 0 must not flatten the rest
            low = max(low, np.nanmin(losses[:, 1]) / 100)
        axes.set(ylim=(low / 1.3, high * 1.3), yscale="log")
        _locate_log_ticks(axes.yaxis)
    set_y_ticks(axes)
    set_x_ticks(axes)
    axes.set(xlabel=gettext("Epoch"), ylabel=gettext("Loss"))
    axes.figure.legend(loc="upper center", ncols=2)
    return axes


def _locate_log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 60 * low else (1, 2, 5), numticks=6))
    axis.set_minor_locator(NullLocator())


def plot_search(search: SearchSummary) -> Axes | None:
    """Plot the candidates' first-round error against their size, if any has one."""
    rows = [
        (candidate.weights, candidate.first_error, candidate.round, candidate.share)
        for candidate in search.candidates
        if candidate.first_error is not None
    ]
    if not rows:
        return None
    size, error, rounds, ensemble_weight = np.array(rows, dtype=np.float64).T
    axes = make_axes(top=26)
    axes.scatter(size, error, s=16, c=GRAY, alpha=0.2 + 0.7 * (rounds / rounds.max()) ** 2, lw=0)
    order = np.lexsort((error, size))
    best = np.minimum.accumulate(error[order])
    label = gettext("best up to this size")
    axes.step(size[order], best, where="post", color=BLUE, lw=1.5, label=label)
    chosen = ensemble_weight > 0
    label = pgettext("search", "chosen")
    axes.scatter(size[chosen], error[chosen], s=45, c=ORANGE, zorder=3, label=label)
    ceiling = min(error.max(), 4 * np.median(error))  # one that failed must not flatten the rest
    if margin := 0.06 * (ceiling - error.min()):
        axes.set_ylim(error.min() - margin, ceiling + margin)
    metric = gettext("Brier score") if search.measure == "brier" else gettext("Relative RMSE")
    axes.set(xscale="log", xlabel=pgettext("search", "Weights"), ylabel=metric)
    _locate_log_ticks(axes.xaxis)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
    set_y_ticks(axes)
    axes.figure.legend(loc="upper center", ncols=2)
    return axes


def plot_confusion(data: PlotData) -> Axes:
    """Plot the confusion matrix of the commonest classes, shaded by each row's fractions."""
    totals = np.sum(data.confusion, axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:MOST_CLASSES])
    counts = np.array(data.confusion)[np.ix_(shown, shown)]
    n = len(shown)
    labels = [format_label(data.classes[k], 14) for k in shown]
    label_size = LABEL_SIZE if n <= 20 else 9.5
    label_width = measure_width(labels, label_size)
    width = 350 if n <= MOST_CLASSES_NARROW else 480
    left = label_width + 32
    cell = (width - left - 8) / n
    is_rotated = label_width > cell - 1
    bottom = 30 + (label_width if is_rotated else label_size)
    height = max(250, bottom + 8 + n * min(cell, 22))
    axes = make_axes(width, height, left=left, right=8, top=8, bottom=bottom)
    # The longest count must fit the cell's width, and any count its height.
    count_size = min(13, 1.6 * cell / len(f"{counts.max():,}"), 0.62 * cell)
    for row, column in np.argwhere(counts).tolist():
        shade = (counts[row, column] / totals[shown[row]]) ** 0.7  # small fractions still show
        corner = (column - 0.5, row - 0.5)
        axes.add_artist(Rectangle(corner, 1, 1, fc=_BLUES(shade), ec="white", clip_on=False))
        color = "white" if shade > 0.6 else INK
        text = f"{counts[row, column]:,}"
        axes.text(column, row, text, size=count_size, c=color, ha="center", va="center_baseline")
    axes.set_xticks(range(n), labels, size=label_size)
    if is_rotated:  # an anchored label is aligned by the browser, which knows its true width
        for label in axes.get_xticklabels():
            label.set(rotation=90, rotation_mode="anchor", ha="right", va="center")
    axes.set_yticks(range(n), labels, size=label_size)
    axes.set(xlim=(-0.5, n - 0.5), ylim=(n - 0.5, -0.5))
    axes.set(xlabel=gettext("Predicted"), ylabel=gettext("Actual"))
    axes.grid(False)
    axes.tick_params(length=0)
    return axes


def plot_roc(data: PlotData, auc: float | None) -> Axes:
    """Plot the ROC curve, with its area where there are two classes."""
    axes = _make_unit_square(gettext("False positive rate"), gettext("True positive rate"))
    axes.plot(*np.transpose(data.roc), color=BLUE)
    if len(data.classes) <= 2:
        axes.text(0.97, 0.06, f"AUC {format_score('auc', auc)}", ha="right", size=12)
    return axes


def plot_calibration(data: PlotData) -> Axes:
    """Plot observed frequency against predicted probability, with a dot for each bin."""
    axes = _make_unit_square(gettext("Probability given"), gettext("Share that came true"))
    predicted, observed, rows = np.transpose(data.calibration)
    areas = 16 + 130 * np.sqrt(rows / rows.max())
    alpha = 0.25 + 0.75 * np.minimum(rows / 10, 1)  # a bin of a few rows says little
    axes.scatter(predicted, observed, s=areas, c=BLUE, alpha=alpha, lw=0, clip_on=False, zorder=3)
    return axes


def _make_unit_square(x_label: str, y_label: str) -> Axes:
    axes = make_axes(left=62)
    axes.plot([0, 1], [0, 1], color=GRAY, lw=1, ls="--")
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel=x_label, ylabel=y_label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.linspace(0, 1, 5))
        axis.set_major_formatter(PercentFormatter(1, 0))
    return axes


def is_binned(evaluation: Evaluation) -> bool:
    """Return whether a dot stands for a bin, because the rows are many or were not kept."""
    return evaluation.unseen is None or evaluation.rows > _MOST_DOTS


def plot_errors(evaluation: Evaluation, k: int) -> tuple[Axes, Axes]:
    """Plot numeric target k as predicted against actual, and as residual against predicted."""
    if evaluation.unseen is None or is_binned(evaluation):
        data = evaluation.plot_data[k]
        fit = _plot_bins(data.predicted_by_actual, data.edges, data.edges)
        residuals = _plot_bins(data.residual_by_predicted, data.edges, data.residual_edges)
    else:
        y_true, y_pred = evaluation.unseen.y_true[:, k], evaluation.unseen.y_pred[:, k]
        areas = np.full(len(y_true), np.clip(4_000 / len(y_true), 8, 28))
        fit = _plot_dots(y_true, y_pred, areas)
        residuals = _plot_dots(y_pred, y_true - y_pred, areas)
    limits = (*fit.get_xlim(), *fit.get_ylim())
    ends = (min(limits), max(limits))
    fit.plot(ends, ends, color=GRAY, lw=1, ls="--")
    fit.set(xlim=ends, ylim=ends, xlabel=gettext("Actual"), ylabel=gettext("Predicted"))
    residuals.axhline(0, color=GRAY, lw=1, ls="--")
    residuals.set(xlabel=gettext("Predicted"), ylabel=gettext("Actual − predicted"))
    for axes in (fit, residuals):
        set_y_ticks(axes)
        set_x_ticks(axes)
    return fit, residuals


def _plot_bins(counts: list[list[int]], x_edges: list[float], y_edges: list[float]) -> Axes:
    """Plot a two-dimensional histogram as dots that grow with their counts."""
    grid = np.array(counts)
    across, up = np.nonzero(grid)
    x, y = (np.add(edges[:-1], edges[1:]) / 2 for edges in (x_edges, y_edges))
    largest_area = min((300 / len(x)) ** 2, 150)  # about one bin, on axes 300 pixels wide
    areas = 7 + largest_area * (grid[across, up] / max(grid.max(), 8)) ** 0.7
    return _plot_dots(x[across], y[up], areas)


def _plot_dots(x: Floats, y: Floats, areas: Floats) -> Axes:
    axes = make_axes()
    # Unlike `scatter`, `plot` writes a marker once and reuses it, which keeps the page small.
    sizes = np.round(2 * np.sqrt(areas)) / 2
    for size in np.unique(sizes):
        axes.plot(x[sizes == size], y[sizes == size], "o", ms=size, mew=0, color=BLUE, alpha=0.55)
    return axes


def plot_importance(importance: pl.DataFrame) -> Axes:
    """Plot the leading columns' permutation importance as bars, with its spread."""
    shown = importance.sort("importance", descending=True, maintain_order=True)[:MOST_BARS]
    labels = [format_label(column, 24) for column in shown["column"]]
    axes = make_axes(height=54 + 19 * max(len(shown), 3), left=measure_width(labels) + 14)
    rows = np.arange(len(shown))
    sizes, spreads = shown["importance"], shown["spread"]
    axes.barh(rows, sizes, height=0.66, color=BLUE, alpha=0.8)
    axes.hlines(rows, sizes - spreads, sizes + spreads, INK, lw=1.3)
    _label_rows(axes, labels)
    axes.set_xlabel(gettext("R² lost when shuffled"))
    axes.grid(False, axis="y")
    set_x_ticks(axes)
    return axes


def _label_rows(axes: Axes, labels: list[str]) -> None:
    """Name the rows of a horizontal chart from the top down."""
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params("y", length=0, labelcolor=INK)
    axes.locator_params("x", nbins=4)


def plot_responses(model: Model, values: Floats, responses: list[Response]) -> list[Axes]:
    """Plot the partial dependence on each column, on one scale so that a weak effect looks weak."""
    if not responses:
        return []
    drawn = []
    for response in responses:
        curve = response.curve
        # Probabilities get no band: rows near 0 and near 1 would stretch it over the whole plot.
        parts = [curve.outputs] if model.target.classes else [curve.low, curve.high]
        if response.local:
            parts.append(response.local.outputs)
        drawn += [part[:, response.outputs].ravel() for part in parts]
    low, high = min(map(np.min, drawn)), max(map(np.max, drawn))
    margin = 0.05 * (high - low) or 1.0
    limits = (low - margin, high + margin)
    return [_plot_response(model, values, response, limits) for response in responses]


def _plot_response(
    model: Model, values: Floats, response: Response, limits: tuple[float, float]
) -> Axes:
    lines = _style_lines(model, response.outputs)
    has_legend = len(lines) > 1 or response.local is not None
    legend_width = sum(measure_width([label]) + 30 for _, _, label in lines)
    n_columns = 4 if legend_width < _RESPONSE_WIDTH else 2
    top = 8 + 16 * math.ceil(len(lines) / n_columns) if has_legend else 12
    if model.schema.columns[response.position].kind == "category":
        axes = _plot_levels(model, response, lines, limits, top)
    else:
        axes = _plot_curve(model, values[:, response.position], response, lines, limits, top)
    if has_legend:
        axes.figure.legend(loc="upper center", ncols=n_columns)
    return axes


_Line = tuple[int, str, str]
"""An output to draw, with its color and its label in the legend."""


def _style_lines(model: Model, outputs: list[int]) -> list[_Line]:
    """Choose colors and labels. A class keeps its color from plot to plot wherever it can."""
    if len(outputs) == 1:
        return [(outputs[0], BLUE, pgettext("partial dependence", "sweep"))]
    lines = []
    unused = list(_PALETTE)
    for output in sorted(outputs):
        color = _PALETTE[output % len(_PALETTE)]
        color = color if color in unused else unused[-1]
        unused.remove(color)
        # A leading space keeps matplotlib from hiding a class whose name starts with "_".
        lines.append((output, color, " " + format_label(model.target.output_names[output], 16)))
    return lines


def _label_outputs(model: Model, outputs: list[int]) -> str:
    """Return the name of the axis that shows these outputs."""
    target, output = model.target, outputs[0]
    if not target.classes:
        return format_label(target.names[output], 26)
    if len(outputs) > 1:
        return gettext("Probability")
    if target.is_multilabel:
        label = target.classes[output][target.positives[output]]
    else:
        label = target.output_names[output]
    return gettext("Probability of {label}", label=quote_name(format_label(label, 12)))


def _plot_curve(
    model: Model,
    cells: Floats,
    response: Response,
    lines: list[_Line],
    limits: tuple[float, float],
    top: float,
) -> Axes:
    """Plot the response to a number or a date, with the column's deciles along the bottom."""
    curve, column = response.curve, model.schema.columns[response.position]
    first = response.outputs[0]
    bottom = 38 if column.kind == "date" else 26
    axes = make_axes(_RESPONSE_WIDTH, _RESPONSE_HEIGHT, left=60, top=top, bottom=bottom)
    marker = "o" if len(curve.values) <= 12 else ""
    for output, color, label in lines:
        axes.plot(curve.values, curve.outputs[:, output], c=color, marker=marker, ms=4, label=label)
    if not model.target.classes:
        band = curve.low[:, first], curve.high[:, first]
        axes.fill_between(curve.values, *band, color=BLUE, alpha=0.13, lw=0)
    axes.set(xlim=axes.get_xlim(), ylim=limits, ylabel=_label_outputs(model, response.outputs))
    if ale := response.local:
        axes.plot(ale.values, ale.outputs[:, first], c=ORANGE, ls="--", lw=1.6, label="ALE")
    if not np.isnan(cells).all():
        deciles = np.nanquantile(cells, np.linspace(0.1, 0.9, 9), method="inverted_cdf")
        axes.vlines(deciles, 0, 0.035, INK, lw=1, transform=axes.get_xaxis_transform())
    set_y_ticks(axes, as_percent=bool(model.target.classes))
    if column.kind == "date":
        days = np.interp([0.12, 0.5, 0.88], [0, 1], curve.values[[0, -1]])
        dates = [cell_text(day, model.schema, response.position) for day in days]
        axes.set_xticks(days, [date.replace(" ", "\n") for date in dates])
    else:
        axes.locator_params("x", integer=column.is_whole)
        set_x_ticks(axes)
    return axes


def _plot_levels(
    model: Model, response: Response, lines: list[_Line], limits: tuple[float, float], top: float
) -> Axes:
    """Plot the response to a category: its highest and lowest levels, in falling order."""
    curve, column = response.curve, model.schema.columns[response.position]
    first = response.outputs[0]
    shown = np.argsort(-curve.outputs[:, first], kind="stable")
    if len(shown) > MOST_LEVELS:
        shown = np.concatenate([shown[: MOST_LEVELS // 2], shown[-MOST_LEVELS // 2 :]])
    labels = [format_label(column.levels[k], 18) if column.levels else "" for k in shown]
    left = max(measure_width(labels) + 14, 40)
    axes = make_axes(_RESPONSE_WIDTH, _RESPONSE_HEIGHT, left=left, top=top)
    rows = np.arange(len(shown))
    for output, color, label in lines:
        axes.plot(curve.outputs[shown, output], rows, "o", color=color, label=label)
    if not model.target.classes:
        axes.hlines(rows, curve.low[shown, first], curve.high[shown, first], BLUE, alpha=0.16, lw=9)
    _label_rows(axes, labels)
    axes.set(xlim=limits, xlabel=_label_outputs(model, response.outputs))
    set_x_ticks(axes, as_percent=bool(model.target.classes))
    return axes
