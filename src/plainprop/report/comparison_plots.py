"""The plots of a comparison, in the style of `plots`."""

import re

import numpy as np
from matplotlib import colormaps
from rich.cells import cell_len

from plainprop.report import plots
from plainprop.report.phrases import name_candidate, title_column
from plainprop.report.plots import Chart
from plainprop.translation import gettext
from plainprop.tuning.comparison import Comparison

_MARKERS = "os^Dvx<+>*pP"


def plot_scores(comparison: Comparison) -> Chart:
    """Plot each row's leading score with its spread: a curve, where one option was varied."""
    rows, lead = comparison.table.to_dicts(), comparison.metrics[0]
    names = (row["candidate"] if row.get("network") else name_candidate(row) for row in rows)
    # Each tick has only the values, and the axis names their options.
    labels = [plots.format_label(re.sub(r"\w+=", "", name), 30) for name in names]
    width = max(map(cell_len, labels))
    is_upright = len(rows) * (width + 1) > 44
    axes = plots.make_axes(max(350, 70 + 13 * len(rows)), 250 + 6 * width * is_upright)
    x = np.arange(len(rows))
    means, spreads, fits = (
        np.array([row.get(name) for row in rows], dtype=np.float64)
        for name in (lead, f"{lead}_spread", f"training_{lead}")
    )
    label = gettext("unseen rows") if comparison.n_folds else None
    axes.errorbar(x, means, spreads, fmt="o", c=plots.ORANGE, lw=1, label=label)
    if len(comparison.varied) == 1:
        is_network = comparison.table["network"].is_not_null().to_numpy()
        axes.plot(x[is_network], means[is_network], c=plots.ORANGE)
    if comparison.n_folds:
        axes.plot(x, fits, "s", c=plots.BLUE, ms=4, label=gettext("training rows"))
    else:
        axes.set_ylim(bottom=0)
    axes.set_xticks(x, labels, **(plots.UPRIGHT if is_upright else {}))
    axes.set_xlabel(", ".join(map(title_column, comparison.varied)))
    axes.set(ylabel=title_column(lead).replace("R2", "R²"), xlim=(-0.5, len(x) - 0.5))
    return Chart("scores", axes, comparison.table)


def plot_histories(comparison: Comparison) -> Chart:
    """Plot the training loss by epoch, for up to a dozen candidates spread over the table."""
    curves = comparison.history.partition_by("candidate")
    curves = curves[:: (len(curves) - 1) // len(_MARKERS) + 1]
    axes = plots.make_axes(xlabel=gettext("Epoch"), ylabel=gettext("Loss"))
    colors = colormaps["turbo"](np.linspace(0.08, 0.95, len(curves)))[:, :3] * 0.75  # dark in grey
    for k, (curve, color) in enumerate(zip(curves, colors, strict=True)):
        shown = curve.gather_every(len(curve) // 600 + 1)
        label = plots.format_label(curve["candidate"][0], 44)
        style: dict = {"c": color, "ls": plots.DASHES[k % 4], "marker": _MARKERS[k], "mfc": "white"}
        style["markevery"] = (0.2 * k / len(curves), 0.2)  # staggered, since curves run together
        axes.plot(shown["epoch"], shown["training_loss"], lw=1.3, ms=5, label=label, **style)
    plots.use_log_scale(axes, "y")
    return Chart("training", axes, comparison.history)
