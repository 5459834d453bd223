"""The plots of a numeric target's predictions against its actual values."""

import math

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset
from plainprop.evaluation.scoring import TableEvaluation
from plainprop.formatting import format_number
from plainprop.metrics import METRICS, Evaluation
from plainprop.model import Model
from plainprop.report import plots
from plainprop.report.plots import BLUE, GRAY, INK, ORANGE, Chart, make_axes
from plainprop.translation import gettext

MOST_SAMPLES = 200


def is_binned(evaluation: Evaluation) -> bool:
    """Return whether a dot stands for a bin, because the rows are many or were not kept."""
    return evaluation.unseen is None or evaluation.rows > 1_200


def plot_samples(model: Model, dataset: Dataset, scores: TableEvaluation, k: int) -> Chart:
    """Plot target k row by row: the scored rows or, if they were not kept, the table's."""
    unseen = scores.evaluation.unseen
    order = np.argsort(unseen.rows, kind="stable") if unseen else np.arange(len(dataset))
    y_true = (unseen or dataset).y_true[order, k]
    shown = np.flatnonzero(~np.isnan(y_true))
    shown = shown[:: max(math.ceil(len(shown) / MOST_SAMPLES), 1)]
    y_pred = unseen.y_pred[order[shown]] if unseen else model.predict_raw(dataset.values[shown])
    x, y_true, y_pred = shown + 1, y_true[shown], y_pred[:, k]
    axes = make_axes(
        xlabel=gettext("Sample") if unseen and scores.is_held_out else gettext("Training sample"),
        ylabel=plots.label_with_unit(model, model.target.names[k]),
        title=gettext("Test rows") if unseen and scores.evaluation.parts else "",
    )
    size, width = (6, 0.9) if len(x) <= 60 else (4, 0)  # lines would hide many rows
    axes.plot(x, y_true, "o-", c=INK, mfc="white", ms=size, lw=width, label=gettext("Actual"))
    axes.plot(x, y_pred, "^--", c=ORANGE, mew=0, ms=size, lw=width, label=gettext("Predicted"))
    axes.vlines(x, y_true, y_pred, GRAY, lw=0.7, zorder=1.9, visible=not width)
    if _spans_decades(y_true, y_pred):
        plots.use_log_scale(axes, "y")
    axes.locator_params("x", integer=True)
    numbers = pl.DataFrame({"sample": x, "actual": y_true, "predicted": y_pred})
    return Chart("samples", axes, numbers)


def _spans_decades(y_true: Floats, y_pred: Floats) -> bool:
    """Return whether a plain scale would crowd most rows into a corner, and a log scale can do."""
    is_positive = len(y_true) > 0 and min(y_true.min(), y_pred.min()) > 0
    return is_positive and y_true.max() > 20 * np.median(y_true)


def plot_errors(model: Model, evaluation: Evaluation, k: int) -> tuple[Chart, Chart, Chart]:
    """Plot target k as predicted against actual, its errors against predicted, and their counts."""
    data, unseen = evaluation.plot_data[k], evaluation.unseen
    target = plots.label_with_unit(model, data.target)
    actual = gettext("Actual {target}", target=target)
    predicted = gettext("Predicted {target}", target=target)
    error = gettext("Error in {target}", target=target)
    fit, residuals, histogram = (
        make_axes(xlabel=x, ylabel=y, title=gettext("Test rows") if evaluation.parts else "")
        for x, y in ((actual, predicted), (predicted, error), (error, gettext("Samples")))
    )

    fitted = points = _list_bins(data.predicted_by_actual, data.edges, data.edges)
    errors = _list_bins(data.residual_by_predicted, data.edges, data.residual_edges)
    if unseen:
        fitted = np.array([unseen.y_true[:, k], unseen.y_pred[:, k], np.ones(len(unseen.rows))])
        fitted = fitted[:, ~np.isnan(fitted[0])]
    if not is_binned(evaluation):
        points, errors = fitted, np.array([fitted[1], fitted[0] - fitted[1], fitted[2]])
    _plot_dots(fit, *points)
    _plot_dots(residuals, *errors)
    if not is_binned(evaluation) and _spans_decades(*points[:2]):
        plots.use_log_scale(fit, "xy")
        plots.use_log_scale(residuals, "x")
    _plot_lines(fit, fitted, "=" if unseen else "≈")
    r2 = METRICS["r2"].format(evaluation.scores.targets.get(data.target, evaluation.scores).r2)
    fit.set_title(
        f"R² = {r2.replace('-', '−')}, n = {points[2].sum():,.0f}", loc="right", weight=400
    )
    residuals.axhline(0, color=GRAY, lw=1, ls="--")

    counts, edges = np.sum(data.residual_by_predicted, axis=0), np.array(data.residual_edges)
    histogram.bar(edges[:-1], counts, np.diff(edges), align="edge", fc=BLUE, ec="white", alpha=0.8)
    histogram.axvline(0, color=INK, lw=1, ls="--")
    histogram.locator_params("y", integer=True)
    bins = pl.DataFrame({"from": edges[:-1], "to": edges[1:], "rows": counts})
    return (
        Chart("fit", fit, pl.DataFrame(list(points), ["actual", "predicted", "rows"])),
        Chart("residuals", residuals, pl.DataFrame(list(errors), ["predicted", "error", "rows"])),
        Chart("errors", histogram, bins),
    )


def _list_bins(counts: list[list[int]], x_edges: list[float], y_edges: list[float]) -> Floats:
    """Return (3, bins): the x, the y and the count of each filled bin of a histogram."""
    across, up = np.argwhere(counts).T
    x, y = (np.add(edges[:-1], edges[1:]) / 2 for edges in (x_edges, y_edges))
    return np.array([x[across], y[up], np.array(counts)[across, up]])


def _plot_dots(axes: Axes, x: Floats, y: Floats, counts: Floats) -> None:
    """Plot dots that grow with their counts, up to about the size of a bin."""
    areas = np.clip(4_000 / counts.sum(), 7, 28) + 55 * ((counts - 1) / max(counts.max(), 8)) ** 0.7
    # Unlike `scatter`, `plot` writes a marker once and reuses it, which keeps the page small.
    sizes = np.round(2 * np.sqrt(areas)) / 2
    for size in np.unique(sizes):
        axes.plot(x[sizes == size], y[sizes == size], "o", ms=size, mew=0, color=BLUE, alpha=0.55)


def _plot_lines(axes: Axes, points: Floats, equals: str) -> None:
    """Give both axes one range, and draw the least-squares line through the points, and y = x."""
    limits = (*axes.get_xlim(), *axes.get_ylim())
    ends = (min(limits), max(limits))
    x, y, counts = points
    if np.ptp(x):
        line = np.polynomial.Polynomial.fit(x, y, 1, w=counts**0.5)
        label = f"y {equals} {line.deriv()(0):z.3f}x + {format_number(line(0), 3)}"
        steps = (np.geomspace if axes.get_xscale() == "log" else np.linspace)(*ends)
        axes.plot(steps, line(steps), c=INK, lw=1.3, label=label.replace("+ -", "− "))
    axes.plot(ends, ends, color=GRAY, lw=1, ls="--", label="y = x")
    axes.set(xlim=ends, ylim=ends)
