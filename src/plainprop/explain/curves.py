"""How an answer moves with one column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.data.cells import values_table
from plainprop.data.schema import Column
from plainprop.errors import PlainpropError
from plainprop.explain.derivatives import derivatives, refuse_hard_limits
from plainprop.explain.outputs import announce_output
from plainprop.explain.varying import Varier, rows_to_explain
from plainprop.model import Model
from plainprop.text.formatting import quoted

METHODS = ("sweep", "ale", "derivative")
_POINTS = 41
_SWEPT_ROWS = 1_000
_ALE_ROWS = 20_000
_ALE_BINS = 24


@dataclass(frozen=True, eq=False)
class Curve:
    values: Floats
    """(points,)"""
    outputs: Floats
    """(points, answers), as are `low` and `high`."""
    low: Floats
    high: Floats


def sensitivity(
    model: Model, X: Any, column: str | int, method: str = "sweep", *, output: Any = None
) -> pl.DataFrame:
    """The answer as `column` runs through its values: `value`, `output`, `low` and `high`.

    The methods are described in docs/sensitivity.md.
    """
    if method not in METHODS:
        raise PlainpropError(f"method is one of {quoted(METHODS)}, not {method!r}.")
    k, values = model.schema.position(column), model.schema.values(X)
    position = announce_output(model.target, output)
    if method == "derivative":
        curve, position = slopes(model, values, k, position), 0
    else:
        curve = (sweep if method == "sweep" else local_effects)(model, values, k)
    cells = values_table(curve.values[:, None], [model.schema.columns[k]]).to_series()
    parts = {"output": curve.outputs, "low": curve.low, "high": curve.high}
    return pl.DataFrame({"value": cells} | {name: at[:, position] for name, at in parts.items()})


def sweep(model: Model, values: Floats, k: int, most_rows: int = _SWEPT_ROWS) -> Curve:
    """Give every row each value of column k in turn, and hold the rest of the row."""
    rows = values[rows_to_explain(len(values), most_rows)]
    grid, varier = _grid(model.schema.columns[k], values[:, k]), Varier(model)
    parts = [
        _mean_and_band(varier.vary(rows, k, grid[points, None]))
        for points in varier.batches(len(grid), len(rows))
    ]
    return Curve(grid, *map(np.concatenate, zip(*parts, strict=True)))


def slopes(model: Model, values: Floats, k: int, output: int) -> Curve:
    """The sweep's slope, for one output alone."""
    column = model.schema.columns[k]
    if column.kind == "category":
        raise PlainpropError(
            f'"derivative" cannot apply: "{column.name}" is a category, and has no slope. '
            'Use "sweep" or "ale".'
        )
    refuse_hard_limits(model)
    rows = values[rows_to_explain(len(values), _SWEPT_ROWS // 4)].astype(np.float64)
    grid, found = _grid(column, values[:, k]), []
    for value in grid:
        rows[:, k] = value
        found.append(derivatives(model, rows, output)[:, [k]])
    return Curve(grid, *_mean_and_band(np.array(found)))


def _mean_and_band(y_pred: Floats) -> tuple[Floats, Floats, Floats]:
    """Over the rows of (points, rows, answers): the mean, and what holds it and 8 rows in 10."""
    mean, (low, high) = y_pred.mean(axis=1), np.quantile(y_pred, [0.1, 0.9], axis=1)
    return mean, np.minimum(low, mean), np.maximum(high, mean)


def _grid(column: Column, cells: Floats) -> Floats:
    """The levels, or even steps through the values bar outliers, or else the training range."""
    if column.kind == "category":
        return (
            np.arange(len(column.levels), dtype=np.float64) if column.levels else np.array([np.nan])
        )
    known = cells[np.isfinite(cells)].astype(np.float64)
    distinct = np.unique(known)
    if len(distinct) < 2:
        low, high = column.low, column.high
    elif len(distinct) <= min(_POINTS // 2, len(known) // 3):
        return distinct  # the settings of an experiment, or counts
    else:
        low, high = np.quantile(known, [0.005, 0.995], method="inverted_cdf")
        if low == high:
            low, high = distinct[[0, -1]]
    grid = np.linspace(low, high, _POINTS)
    return np.unique(np.rint(grid) if column.is_whole else grid)


def local_effects(model: Model, values: Floats, k: int) -> Curve:
    """Accumulated local effects (Apley and Zhu), around the mean answer.

    Each row moves only between the two nearest cuts, so no unlikely row is ever made up.
    """
    column = model.schema.columns[k]
    is_category = column.kind == "category"
    values = values[values[:, k] >= 0 if is_category else np.isfinite(values[:, k])]
    if not len(values):
        raise PlainpropError(
            f'"ale" needs rows with a known value of "{column.name}", and there are none. '
            'Use "sweep".'
        )
    values = np.asarray(values[rows_to_explain(len(values), _ALE_ROWS)], dtype=np.float64)
    y_pred = model.predict_raw(values)
    cuts, rows, bins = _level_bins(values[:, k], y_pred) if is_category else _bins(values[:, k])
    if len(cuts) == 1:
        mean = y_pred.mean(axis=0, keepdims=True)
        return Curve(cuts, mean, mean, mean)
    below, above = Varier(model).vary(values[rows], k, [cuts[bins], cuts[bins + 1]])
    if is_category:
        weights = (values[:, k] == cuts[:, None]).mean(axis=1)
    else:
        weights = np.bincount(np.concatenate([bins, bins + 1])) / (2 * len(bins))
    effects, errors = _accumulate(above - below, bins, weights)
    effects += y_pred.mean(axis=0)
    order = np.argsort(cuts)
    parts = (cuts, effects, effects - 2 * errors, effects + 2 * errors)
    return Curve(*(part[order] for part in parts))


def _bins(cells: Floats) -> tuple[Floats, Indices, Indices]:
    """The cuts, the rows to move, and for each of them the cut that it moves up from."""
    cuts = np.unique(cells)
    if len(cuts) > _ALE_BINS + 1:
        shares = np.linspace(0, 1, _ALE_BINS + 1)
        common = np.unique(np.quantile(cells, shares, method="inverted_cdf"))
        # Where most rows share one value, the cuts are better spent on the others.
        cuts = common if len(common) > 6 else np.quantile(cuts, shares, method="inverted_cdf")
    return cuts, np.arange(len(cells)), np.maximum(np.searchsorted(cuts, cells) - 1, 0)


def _level_bins(cells: Floats, y_pred: Floats) -> tuple[Floats, Indices, Indices]:
    """Levels are neighbours if their rows get like answers. A row moves to both of its own."""
    levels, which, counts = np.unique(cells, return_inverse=True, return_counts=True)
    means = np.bincount(which, y_pred[:, y_pred.var(axis=0).argmax()]) / counts
    order = np.argsort(means, kind="stable")
    place = np.argsort(order)[which]
    up, down = np.flatnonzero(place < len(levels) - 1), np.flatnonzero(place > 0)
    return levels[order], np.concatenate([up, down]), np.concatenate([place[up], place[down] - 1])


def _accumulate(changes: Floats, bins: Indices, weights: Floats) -> tuple[Floats, Floats]:
    """The running sum of each bin's mean change, centred by `weights`, and its standard error."""
    counts = np.bincount(bins)[:, None]
    means = np.column_stack([np.bincount(bins, change) for change in changes.T]) / counts
    squares = np.column_stack([np.bincount(bins, miss**2) for miss in (changes - means[bins]).T])
    summing = np.tri(len(weights), len(counts), -1)
    summing -= weights @ summing
    return summing @ means, (summing**2 @ (squares / counts**2)) ** 0.5
