"""Counts from which a score can be drawn as pictures. They hold no single row."""

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.targets import Target
from plainprop.metrics import PlotData, each_target, roc_curve

_ROC_POINTS = 100
_CALIBRATION_BINS = 10
_FEWEST_BINS, _MOST_BINS = 6, 40
_MOST_TARGETS, _MOST_PAIRS = 20, 1_000_000


def tally(target: Target, y_true: Floats, y_pred: Floats) -> tuple[PlotData, ...]:
    """One for each target, up to a number that a page can show."""
    alone = each_target(target, y_true, y_pred)[:_MOST_TARGETS]
    return tuple((_classes if target.classes else _numbers)(*one) for one in alone)


def _classes(target: Target, y_true: Floats, y_pred: Floats) -> PlotData:
    actual, y_pred = y_true[y_true >= 0].astype(np.int64), y_pred[y_true >= 0]
    predicted, count = target.decide(y_pred)[:, 0], y_pred.shape[1]
    confusion = np.bincount(actual * count + predicted, minlength=count**2).reshape(count, count)
    judged = np.full(len(actual), target.positives[0]) if target.positives else predicted
    given, came_true = y_pred[np.arange(len(actual)), judged], actual == judged
    pairs = came_true, given
    if not target.positives:
        step = y_pred.size // _MOST_PAIRS + 1
        pairs = (actual[::step, None] == np.arange(count)).ravel(), y_pred[::step].ravel()
    curve = roc_curve(*pairs, np.ones(len(pairs[0])))
    return PlotData(
        target.names[0],
        target.output_names,
        confusion.tolist(),
        roc=[] if curve is None else _thinned(*curve),
        calibration=_calibration(given, came_true.astype(np.float64)),
    )


def _thinned(false: Floats, true: Floats) -> list[list[float]]:
    """Points about evenly spaced along the curve."""
    kept = np.unique(np.searchsorted(false + true, np.linspace(0, 2, _ROC_POINTS)))
    return np.column_stack([false, true])[kept].round(4).tolist()


def _calibration(given: Floats, came_true: Floats) -> list[list[float]]:
    bins: Indices = np.minimum(given * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
    counts, promised, happened = (np.bincount(bins, by) for by in (None, given, came_true))
    return [
        [round(promised[k] / rows, 3), round(happened[k] / rows, 3), rows]
        for k, rows in enumerate(counts.tolist())
        if rows
    ]


def _numbers(target: Target, y_true: Floats, y_pred: Floats) -> PlotData:
    predicted = y_pred[:, 0]
    residuals = y_true - predicted
    count = int(np.clip(2 * len(y_true) ** 0.5, _FEWEST_BINS, _MOST_BINS))
    edges = _edges(min(y_true.min(), predicted.min()), max(y_true.max(), predicted.max()), count)
    residual_edges = _edges(-np.abs(residuals).max(), np.abs(residuals).max(), count)

    def counted(first: Floats, second: Floats, second_edges: Floats) -> list[list[int]]:
        return np.histogram2d(first, second, (edges, second_edges))[0].astype(np.int64).tolist()

    return PlotData(
        target.names[0],
        edges=edges.tolist(),
        predicted_by_actual=counted(y_true, predicted, edges),
        residual_edges=residual_edges.tolist(),
        residual_by_predicted=counted(predicted, residuals, residual_edges),
    )


def _edges(low: float, high: float, count: int) -> Floats:
    """Round edges, so that they do not give away the extreme rows."""
    width = max((high - low) / count, 1e-9 * abs(high)) or 1.0
    width = float(f"{width:.1e}")
    return np.arange(np.floor(low / width - 1e-6), np.floor(high / width + 1e-6) + 2) * width
