"""How predictions move with a column or two: partial dependence, ALE, and the main effect."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices, Mask
from plainprop.data.region import without_codes
from plainprop.data.schema import Column, values_to_frame
from plainprop.errors import PlainpropError, notify
from plainprop.explain.perturbation import PerturbedPredictor, input_gradient
from plainprop.explain.selection import (
    announce_output,
    find_commonest_levels,
    has_one_output,
    pick_output,
    sample_values,
)
from plainprop.model import Model
from plainprop.options import check_choice
from plainprop.tables.table import make_names_unique

CURVE_METHODS = ("sweep", "ale", "derivative")
"""A "sweep" is partial dependence."""

_GRID_POINTS = 41
_SURFACE_POINTS = 21
_MOST_LEVELS = 500
_FEW_LEVELS = 50
"""The commonest levels that a surface, a plot or a sentence covers."""
_DEPENDENCE_ROWS = 1_000
_DERIVATIVE_ROWS = 250
_ALE_ROWS = 20_000
_ALE_EDGES = 25
_EFFECT_ROWS = 2_000
_MOST_OUTPUTS_DRAWN = 4
_SLIGHT = 0.03
"""An effect below this fraction of the predictions' standard deviation is not described further."""
_TURN = 0.25
"""A curve has a peak or a trough if it goes back by this fraction of its height."""
_MIXED = 0.4
"""Changes go both ways if their mean is below this fraction of their mean size."""


@dataclass(frozen=True, eq=False)
class Curve:
    """Predictions along a column: `values` is (points,), and the rest are (points, outputs)."""

    values: Floats
    outputs: Floats
    low: Floats
    high: Floats

    def to_frame(self, column: Column, output: int) -> pl.DataFrame:
        """Return one output's `value`, `output`, `low` and `high`."""
        cells = values_to_frame(self.values[:, None], [column]).to_series()
        parts = {"output": self.outputs, "low": self.low, "high": self.high}
        return pl.DataFrame({"value": cells} | {name: y[:, output] for name, y in parts.items()})


@dataclass(frozen=True)
class Effect:
    """A column's main effect, reduced to what one sentence can say.

    percent: `change` is the mean change when the column is raised by 10%; step: by at[0].
    mixed: its mean size when raised by at[0], where it goes up in some rows and down in others.
    peak, trough: the curve turns at at[0], and `change` is its height.
    levels, period: `change` is the mean prediction at at[0] less that at at[1].
    """

    column: Column
    kind: Literal[
        "none", "slight", "percent", "step", "mixed", "peak", "trough", "levels", "period"
    ]
    change: float = 0.0
    at: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Response:
    """The partial dependence and the main effect of the column at `position`."""

    position: int
    curve: Curve
    outputs: list[int]
    """The outputs to draw. `effect` is that on the first."""
    effect: Effect
    local: Curve | None
    """The accumulated local effects, where the column is correlated with another."""


def sensitivity(
    model: Model,
    X: Any,
    column: str | int | Sequence[str | int],
    method: str = "sweep",
    *,
    output: Any = None,
) -> pl.DataFrame:
    """Return the prediction as `column` runs through its values: `value`, `output`, `low`, `high`.

    For two columns it is a surface: their values, and `output`. See docs/sensitivity.md.
    """
    check_choice("method", method, CURVE_METHODS)
    columns: Any = column if isinstance(column, list | tuple) else [column]
    positions = [model.schema.position(name) for name in columns]
    if len(positions) not in (1, 2) or len(set(positions)) < len(positions):
        raise PlainpropError(
            "Give one {--column} for a curve, or two different ones for a surface."
        )
    if len(positions) == 2 and method != "sweep":
        raise PlainpropError(
            'The method "{method}" follows one column. For two, use "sweep".', method=method
        )
    values = model.schema.values(X)
    position = announce_output(model.target, output)
    most = _MOST_LEVELS if len(positions) == 1 else _FEW_LEVELS
    for varied in (model.schema.columns[k] for k in positions):
        if (n := len(varied.levels)) > most:
            notify(
                'Of the {n:,} levels of "{name}", only the {most} commonest are tried.',
                n=n,
                name=varied.name,
                most=most,
            )
    if len(positions) == 2:
        return compute_surface(model, values, positions, position)
    (k,) = positions
    if method == "sweep":
        curve = partial_dependence(model, values, k, most)
    elif method == "ale":
        curve = accumulated_local_effects(model, values, k)
    else:
        curve = _derivative_curve(model, values, k, position)
        position = 0
    return curve.to_frame(model.schema.columns[k], position)


def compute_response(
    model: Model, values: Floats, k: int, output: int | None, is_correlated: bool = False
) -> Response:
    """Describe how column k moves `output`, or without one, the outputs that it moves most."""
    curve = partial_dependence(model, values, k, _FEW_LEVELS)
    if output is not None:
        outputs = [output]
    elif has_one_output(model.target):
        outputs = [pick_output(model.target)]
    else:
        scales = 1.0 if model.target.classes else np.maximum(np.abs(model.coding.scale), 1e-300)
        outputs = np.argsort(-np.ptp(curve.outputs, axis=0) / scales)[:_MOST_OUTPUTS_DRAWN].tolist()
    local = None
    has_numbers = model.schema.columns[k].kind != "category" and np.isfinite(values[:, k]).any()
    if is_correlated and len(outputs) == 1 and has_numbers:
        local = accumulated_local_effects(model, values, k)
    return Response(k, curve, outputs, _find_effect(model, values, k, curve, outputs[0]), local)


def partial_dependence(model: Model, values: Floats, k: int, most_levels: int) -> Curve:
    """Average the predictions with column k set to each value in turn, in every row."""
    rows = sample_values(values, _DEPENDENCE_ROWS)
    grid = _make_grid(model.schema.columns[k], values[:, k], most_levels=most_levels)
    predictor = PerturbedPredictor(model)
    batches = [
        _mean_and_band(predictor.predict_perturbed(rows, k, grid[points, None]))
        for points in predictor.batches(len(grid), len(rows))
    ]
    return Curve(grid, *np.concatenate(batches, axis=1))


def compute_surface(
    model: Model, values: Floats, positions: list[int], output: int
) -> pl.DataFrame:
    """Average an output with two columns set to each pair of values: their cells, and `output`."""
    rows = sample_values(values, _DEPENDENCE_ROWS)
    columns = [model.schema.columns[k] for k in positions]
    grids = [_make_grid(model.schema.columns[k], values[:, k], _SURFACE_POINTS) for k in positions]
    predictor = PerturbedPredictor(model)
    means = []
    for value in grids[0]:
        rows[:, positions[0]] = value
        y_pred = predictor.predict_perturbed(rows, positions[1], grids[1][:, None])
        means.append(y_pred[:, :, output].mean(axis=1))
    frame = values_to_frame(np.array(list(itertools.product(*grids))), columns)
    name = make_names_unique([*frame.columns, "output"])[-1]
    return frame.with_columns(pl.Series(name, np.concatenate(means)))


def _derivative_curve(model: Model, values: Floats, k: int, output: int) -> Curve:
    """Return the slope of the partial dependence, for this one output."""
    column = model.schema.columns[k]
    if column.kind == "category":
        raise PlainpropError(
            '"{name}" is a category, and has no slope. Use "sweep" or "ale".', name=column.name
        )
    rows = sample_values(values, _DERIVATIVE_ROWS)
    grid = _make_grid(column, values[:, k])
    slopes = []
    for value in grid:
        rows[:, k] = value
        slopes.append(input_gradient(model, rows, output)[:, [k]])
    return Curve(grid, *_mean_and_band(np.array(slopes)))


def _mean_and_band(y_pred: Floats) -> tuple[Floats, Floats, Floats]:
    """Reduce (points, rows, outputs) to the mean, and a band that holds it and 8 rows in 10."""
    mean = y_pred.mean(axis=1)
    low, high = np.quantile(y_pred, [0.1, 0.9], axis=1)
    return mean, np.minimum(low, mean), np.maximum(high, mean)


def _make_grid(
    column: Column, cells: Floats, n_points: int = _GRID_POINTS, most_levels: int = _FEW_LEVELS
) -> Floats:
    """Return the commonest levels, or even steps through the cells without their outliers."""
    if column.kind == "category":
        levels = np.sort(find_commonest_levels(column, cells, most_levels))
        return levels.astype(np.float64) if column.levels else np.array([np.nan])
    known, column = cells[_is_amount(column, cells)].astype(np.float64), without_codes(column)
    distinct = np.unique(known)
    if len(distinct) < 2:
        low, high = column.low, column.high  # a single case is varied over the training range
    elif len(distinct) <= min(_GRID_POINTS // 2, len(known) // 3):
        # A few values that recur, such as the settings of an experiment, and steps between them.
        n_steps = 1 if len(distinct) == 2 else max((n_points - 1) // (len(distinct) - 1), 1)
        places = np.arange((len(distinct) - 1) * n_steps + 1) / n_steps
        grid = np.interp(places, np.arange(len(distinct)), distinct)
        return np.unique(np.rint(grid)) if column.is_whole else grid
    else:
        low, high = np.quantile(known, [0.005, 0.995], method="inverted_cdf")
        if low == high:
            low, high = distinct[[0, -1]]
    grid = np.linspace(low, high, n_points)
    return np.unique(np.rint(grid) if column.is_whole else grid)


def _is_amount(column: Column, cells: Floats) -> Mask:
    """Return which cells are neither missing nor codes such as 999999."""
    low, high = column.core or (-np.inf, np.inf)
    return np.isfinite(cells) & (cells >= low) & (cells <= high)


def accumulated_local_effects(model: Model, values: Floats, k: int) -> Curve:
    """Return column k's ALE curve (Apley and Zhu), centered on the mean prediction.

    Each row moves only between the edges of its own bin, so no unlikely row is ever predicted.
    """
    column = model.schema.columns[k]
    is_category = column.kind == "category"
    levels = _make_grid(column, values[:, k], most_levels=_MOST_LEVELS)
    values = values[np.isin(values[:, k], levels) if is_category else np.isfinite(values[:, k])]
    if not len(values):
        raise PlainpropError(
            'No row has a known value of "{name}", which "ale" needs. Use "sweep".',
            name=column.name,
        )
    values = sample_values(values, _ALE_ROWS)
    cells = values[:, k]
    y_pred = model.predict_raw(values)
    edges, rows, bins = _bin_levels(cells, y_pred) if is_category else _bin_numbers(cells)
    mean = y_pred.mean(axis=0, keepdims=True)
    if len(edges) == 1:
        return Curve(edges, mean, mean, mean)
    predictor = PerturbedPredictor(model)
    below, above = predictor.predict_perturbed(values[rows], k, [edges[bins], edges[bins + 1]])
    if is_category:
        edge_weights = (cells == edges[:, None]).mean(axis=1)
    else:
        edge_weights = np.bincount(np.concatenate([bins, bins + 1])) / (2 * len(bins))
    effects, errors = _accumulate(above - below, bins, edge_weights)
    order = np.argsort(edges)
    centers = mean + effects[order]
    return Curve(edges[order], centers, centers - 2 * errors[order], centers + 2 * errors[order])


def _bin_numbers(cells: Floats) -> tuple[Floats, Indices, Indices]:
    """Return the edges of quantile bins, the rows to move, and the bin of each such row."""
    # Quantiles of the distinct values, so that a very common one does not use up the edges.
    fractions = np.linspace(0, 1, _ALE_EDGES)
    edges = np.unique(np.quantile(np.unique(cells), fractions, method="inverted_cdf"))
    return edges, np.arange(len(cells)), np.maximum(np.searchsorted(edges, cells) - 1, 0)


def _bin_levels(cells: Floats, y_pred: Floats) -> tuple[Floats, Indices, Indices]:
    """Do the same for levels, ordered by mean prediction. A row moves to both its neighbours."""
    levels, inverse, counts = np.unique(cells, return_inverse=True, return_counts=True)
    means = np.bincount(inverse, y_pred[:, y_pred.var(axis=0).argmax()]) / counts
    order = np.argsort(means, kind="stable")
    ranks = np.argsort(order)[inverse]
    up = np.flatnonzero(ranks < len(levels) - 1)
    down = np.flatnonzero(ranks > 0)
    return levels[order], np.concatenate([up, down]), np.concatenate([ranks[up], ranks[down] - 1])


def _accumulate(changes: Floats, bins: Indices, edge_weights: Floats) -> tuple[Floats, Floats]:
    """Return the centered running sum of the bins' mean changes, and its standard error."""

    def average_by_bin(by_row: Floats) -> Floats:
        return np.column_stack([np.bincount(bins, output) for output in by_row.T]) / counts

    counts = np.bincount(bins)[:, None]
    means = average_by_bin(changes)
    variances = average_by_bin((changes - means[bins]) ** 2)
    running_sum = np.tri(len(edge_weights), len(counts), -1)
    running_sum -= edge_weights @ running_sum
    return running_sum @ means, (running_sum**2 @ (variances / counts)) ** 0.5


def _find_effect(model: Model, values: Floats, k: int, curve: Curve, output: int) -> Effect:
    """Classify column k's effect, given its partial dependence `curve` over these values."""
    column = model.schema.columns[k]
    means = curve.outputs[:, output]
    height = float(np.ptp(means))
    highest, lowest = curve.values[[means.argmax(), means.argmin()]].tolist()
    slight = _SLIGHT * model.predict_raw(sample_values(values, _EFFECT_ROWS))[:, output].std()
    if column.kind != "number":
        if height <= slight:
            return Effect(column, "slight" if height else "none")
        is_category = column.kind == "category"
        return Effect(column, "levels" if is_category else "period", height, (highest, lowest))

    known, column = values[_is_amount(column, values[:, k])], without_codes(column)
    if not len(known) or column.low == column.high:
        return Effect(column, "none")
    rows = sample_values(known, _EFFECT_ROWS)
    cells = rows[:, k]
    step = _choose_step(column, cells)
    # Rows at the top of the range are lowered instead, so that nothing is read past the data.
    starts = np.minimum(cells, column.high - step)
    replacements = [starts, starts + step, cells, 1.1 * cells]
    y_pred = PerturbedPredictor(model).predict_perturbed(rows, k, replacements)[:, :, output]
    mean_change = float(np.mean(y_pred[1] - y_pred[0]))
    mean_size = float(np.mean(np.abs(y_pred[1] - y_pred[0])))
    percent_change = float(np.mean(y_pred[3] - y_pred[2]))

    if max(height, mean_size) <= slight:
        return Effect(column, "slight" if height or mean_size else "none")
    if height > mean_size and means.max() - max(means[0], means[-1]) > _TURN * height:
        return Effect(column, "peak", height, (highest,))
    if height > mean_size and min(means[0], means[-1]) - means.min() > _TURN * height:
        return Effect(column, "trough", height, (lowest,))
    if abs(mean_change) < _MIXED * mean_size:
        return Effect(column, "mixed", mean_size, (step,))
    # A threshold among the small values is hardly crossed by adding 10%, which would play it down.
    if_linear = mean_change * 0.1 * float(cells.mean()) / step
    if _suits_percent(column, cells) and if_linear and percent_change / if_linear > 0.5:
        return Effect(column, "percent", percent_change)
    return Effect(column, "step", mean_change, (step,))


def _choose_step(column: Column, cells: Floats) -> float:
    """Return 1, 2 or 5 times a power of ten, at most a standard deviation."""
    deviation = float(cells.std()) or (column.high - column.low) / 4
    power = 10.0 ** math.floor(math.log10(deviation))
    step = max((digit * power for digit in (2, 5) if digit * power <= deviation), default=power)
    return max(step, 1.0) if column.is_whole else step


def _suits_percent(column: Column, cells: Floats) -> bool:
    """Rule out values around 0, small counts, and those like years that 10% takes out of range."""
    is_small = column.typical < 10 if column.is_whole else column.typical <= 0
    stays_in_range = 0.1 * float(cells.mean()) <= (column.high - column.low) / 4
    return column.low >= 0 and not is_small and stays_in_range
