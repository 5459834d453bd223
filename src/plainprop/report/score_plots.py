"""Pictures of how training went, and of how the answers match the truth."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, PercentFormatter

from plainprop.arrays import Floats
from plainprop.metrics import Evaluation, PlotData
from plainprop.model import Model
from plainprop.report.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    WIDTH,
    Picture,
    legend_above,
    new_axes,
    number_ticks,
    picture,
    short,
    text_width,
)
from plainprop.report.summary import MOST_TARGETS
from plainprop.report.wording import Words, figure, measure_text

_MOST_DOTS = 1_200
_MOST_CLASSES = 30
_MOST_EPOCHS = 300
_MOST_MEMBERS = 10
_BLUES = LinearSegmentedColormap.from_list("blues", ["#e3edf9", BLUE])


def learning_curves(model: Model, words: Words) -> Picture | None:
    """None where there was no course to draw, as for weights that were solved outright."""
    histories = [member.history for member in model.members if len(member.history) > 1]
    if not histories:
        return None
    axes = new_axes(top=26)
    histories = [_thinned(history) for history in histories[:_MOST_MEMBERS]]
    for k, history in enumerate(histories):
        for name, losses, colour in (("training", 2, BLUE), ("validation", 3, ORANGE)):
            if (known := np.isfinite(history[:, losses])).any():
                look = {"alpha": 0.3, "lw": 1} if k else {"label": words(f"training.{name}")}
                axes.plot(history[known, 0], history[known, losses], color=colour, **look)
    everything = np.concatenate(histories)[:, 2:]
    is_validated = np.isfinite(everything[:, 1]).any()
    if np.nanmin(everything) > 0 and np.nanmax(everything) > 20 * np.nanmin(everything):
        # A training loss that dives towards 0 must not flatten the rest.
        floor = np.nanmin(everything[:, 1]) / 100 if is_validated else 0.0
        axes.set_ylim(max(np.nanmin(everything), floor) / 1.3, np.nanmax(everything) * 1.3)
        _log_scale(axes, "y")
    number_ticks(axes)
    axes.set(xlabel=words("training.epoch"), ylabel=words("training.loss"))
    legend_above(axes)
    caption = words.paragraph(
        words("training.caption" if is_validated else "training.alone"),
        words("training.faint") if len(histories) > 1 else "",
    )
    return picture(axes, "training", words("training.title"), caption)


def _thinned(history: Floats) -> Floats:
    return history[np.unique(np.linspace(0, len(history) - 1, _MOST_EPOCHS).astype(np.int64))]


def _log_scale(axes: Axes, side: str) -> None:
    axes.set(**{f"{side}scale": "log"})
    axis = getattr(axes, f"{side}axis")
    low, high = axis.get_view_interval()
    axis.set_major_locator(
        LogLocator(subs=(1.0,) if high > 60 * low else (1.0, 2.0, 5.0), numticks=6)
    )
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: figure(value)))


def search_curve(note: Mapping[str, Any], words: Words) -> Picture | None:
    rows = [row for row in note["candidates"] if row["first_error"] is not None]
    if not rows:
        return None
    size, error, rounds, share = (
        np.array([row[name] for row in rows], dtype=np.float64)
        for name in ("weights", "first_error", "round", "share")
    )
    axes = new_axes(top=26)
    axes.scatter(size, error, 16, GREY, alpha=0.2 + 0.7 * (rounds / rounds.max()) ** 2, lw=0)
    order = np.lexsort((error, size))
    best = np.minimum.accumulate(error[order])
    axes.step(size[order], best, where="post", color=BLUE, lw=1.5, label=words("search.best"))
    chosen = share > 0
    axes.scatter(size[chosen], error[chosen], 45, ORANGE, zorder=3, label=words("search.chosen"))
    ceiling = min(error.max(), 4 * np.median(error))  # one that failed must not flatten the rest
    if margin := 0.06 * (ceiling - error.min()):
        axes.set_ylim(error.min() - margin, ceiling + margin)
    _log_scale(axes, "x")
    number_ticks(axes, "y")
    axes.set(xlabel=words("search.weights"), ylabel=words(f"search.{note['measure']}"))
    legend_above(axes)
    return picture(axes, "search", words("search.title"), words("search.curve"))


def score_pictures(found: Evaluation, words: Words) -> Iterator[Picture]:
    for k, tally in enumerate(found.plot_data[:MOST_TARGETS]):
        scores = found.scores.targets.get(tally.target, found.scores)
        drawn = []
        if tally.classes:
            drawn.append(_confusion(tally, words))
            drawn += [_roc(tally, scores.auc, words)] if tally.roc else []
            drawn += [_calibration(tally, words)] if tally.calibration else []
        else:
            drawn = _errors(tally, found, k, words)
        for axes, name, caption in drawn:
            title = words(f"{name}.title")
            if len(found.plot_data) > 1:
                title = words("scores.of", target=words.name(tally.target), caption=title)
            is_wide = name == "confusion" and len(tally.classes) > 8
            yield picture(axes, f"{name}-{k + 1}", title, caption, is_wide)


Drawn = tuple[Axes, str, str]
"""A finished plot, its name among the words, and its caption."""


def _confusion(tally: PlotData, words: Words) -> Drawn:
    whole = np.array(tally.confusion)
    kept = np.sort(np.argsort(-whole.sum(axis=1), kind="stable")[:_MOST_CLASSES])
    counts, n = whole[np.ix_(kept, kept)], len(kept)
    shares = counts / np.maximum(whole[kept].sum(axis=1, keepdims=True), 1)
    width, size = (WIDTH, 10.5) if n <= 8 else (480, 10.5 if n <= 20 else 9.5)
    labels = [short(tally.classes[k], 14) for k in kept]
    left = text_width(labels, size) + 32
    cell = (width - left - 8) / n
    is_turned = text_width(labels, size) > cell - 1
    bottom = 30 + (text_width(labels, size) if is_turned else size)
    axes = new_axes(max(250, bottom + 8 + n * min(cell, 22)), left, bottom, 8, 8, width)
    actual, predicted = np.nonzero(counts)
    font = min(13, 1.6 * cell / len(f"{counts.max():,}"), 0.62 * cell)
    for row, column in zip(actual.tolist(), predicted.tolist(), strict=True):
        share = shares[row, column] ** 0.7
        corners = column + np.array([-1, 1, 1, -1]) / 2, row + np.array([-1, -1, 1, 1]) / 2
        axes.fill(*corners, facecolor=_BLUES(share), edgecolor="white", lw=1, clip_on=False)
        colour = "white" if share > 0.6 else INK
        text = f"{counts[row, column]:,}"
        axes.text(column, row, text, size=font, color=colour, ha="center", va="center_baseline")
    axes.set_xticks(range(n), labels, size=size, rotation=90 * is_turned)
    axes.set_yticks(range(n), labels, size=size)
    axes.set(xlim=(-0.5, n - 0.5), ylim=(n - 0.5, -0.5))
    axes.set(xlabel=words("errors.predicted"), ylabel=words("errors.actual"))
    axes.grid(False)
    axes.tick_params(length=0)
    caption = words.paragraph(
        words("confusion.caption"),
        words("confusion.part", shown=n, all=len(whole)) if n < len(whole) else "",
        _commonest_mistakes(whole, tally.classes, words) if len(whole) > 2 else "",
    )
    return axes, "confusion", caption


def _commonest_mistakes(counts: Any, classes: list[str], words: Words) -> str:
    wrong = counts - np.diag(np.diag(counts))
    worst = zip(*np.unravel_index(np.argsort(-wrong, None, "stable")[:3], wrong.shape), strict=True)
    mistakes = [
        words(
            "confusion.mistake",
            actual=words.name(classes[a]),
            predicted=words.name(classes[p]),
            rows=words.count("row", wrong[a, p]),
        )
        for a, p in worst
        if wrong[a, p]
    ]
    return (
        words("confusion.commonest", mistakes=words("join.clauses").join(mistakes))
        if mistakes
        else ""
    )


def _unit_square(x_label: str, y_label: str) -> Axes:
    axes = new_axes()
    axes.plot([0, 1], [0, 1], color=GREY, lw=1, ls="--")
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel=x_label, ylabel=y_label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.linspace(0, 1, 5))
        axis.set_major_formatter(PercentFormatter(1, 0))
    return axes


def _roc(tally: PlotData, auc: float | None, words: Words) -> Drawn:
    axes = _unit_square(words("roc.false"), words("roc.true"))
    axes.plot(*np.transpose(tally.roc), color=BLUE)
    if len(tally.classes) > 2:
        return axes, "roc", words.paragraph(words("roc.caption"), words("roc.pooled"))
    axes.text(0.97, 0.06, f"AUC {measure_text('auc', auc)}", ha="right", size=12)
    return axes, "roc", words("roc.caption")


def _calibration(tally: PlotData, words: Words) -> Drawn:
    is_two = len(tally.classes) == 2
    axes = _unit_square(words("calibration.given"), words("calibration.observed"))
    given, came_true, rows = np.transpose(tally.calibration)
    weight = (rows / rows.max()) ** 0.5
    trust = 0.25 + 0.75 * np.minimum(rows / 10, 1)  # a bin of a few rows says little
    axes.scatter(
        given, came_true, 16 + 130 * weight, BLUE, alpha=trust, lw=0, clip_on=False, zorder=3
    )
    return axes, "calibration", words("calibration.two" if is_two else "calibration.many")


def _errors(tally: PlotData, found: Evaluation, k: int, words: Words) -> list[Drawn]:
    """A dot for each row where the rows are at hand and few; otherwise for each counted bin."""
    if found.unseen is not None and found.rows <= _MOST_DOTS:
        actual, predicted = found.unseen.y_true[:, k], found.unseen.y_pred[:, k]
        area = float(np.clip(4_000 / found.rows, 8, 28))
        clouds = [(actual, predicted, area), (predicted, actual - predicted, area)]
        dots = ""
    else:
        clouds = [
            _binned(tally.predicted_by_actual, tally.edges, tally.edges),
            _binned(tally.residual_by_predicted, tally.edges, tally.residual_edges),
        ]
        dots = words("errors.binned")
    fit, residuals = new_axes(), new_axes()
    for axes, (x, y, areas) in zip((fit, residuals), clouds, strict=True):
        # Dots of one size are written once and reused, which keeps the page small.
        sizes = np.broadcast_to(np.round(2 * np.sqrt(areas)) / 2, x.shape)
        for size in np.unique(sizes):
            axes.plot(
                x[sizes == size], y[sizes == size], "o", ms=size, mew=0, color=BLUE, alpha=0.55
            )
    ends = min(fit.get_xlim()[0], fit.get_ylim()[0]), max(fit.get_xlim()[1], fit.get_ylim()[1])
    fit.plot(ends, ends, color=GREY, lw=1, ls="--")
    fit.set(xlim=ends, ylim=ends, xlabel=words("errors.actual"), ylabel=words("errors.predicted"))
    residuals.axhline(0, color=GREY, lw=1, ls="--")
    residuals.set(xlabel=words("errors.predicted"), ylabel=words("errors.residual"))
    number_ticks(fit)
    number_ticks(residuals)
    return [
        (fit, "fit", words.paragraph(words("fit.caption"), dots)),
        (residuals, "residuals", words.paragraph(words("residuals.caption"), dots)),
    ]


def _binned(counts: list[list[int]], x_edges: list[float], y_edges: list[float]) -> Any:
    grid = np.array(counts)
    across, up = np.nonzero(grid)
    x, y = (np.convolve(edges, [0.5, 0.5], "valid") for edges in (x_edges, y_edges))
    largest = min((300 / len(x)) ** 2, 150)
    return x[across], y[up], 7 + largest * (grid[across, up] / max(grid.max(), 8)) ** 0.7
