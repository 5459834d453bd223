"""A column's main effect, boiled down to what one sentence can say."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.schema import Column
from plainprop.explain.curves import Curve
from plainprop.explain.varying import Varier, rows_to_explain
from plainprop.model import Model

_MOST_ROWS = 2_000
_SLIGHT = 0.03
"""Less than this share of the answers' deviation is not worth a shape or a direction."""
_TURN = 0.25
"""A curve turns if it goes back by this share of its whole rise."""


@dataclass(frozen=True)
class Effect:
    column: Column
    kind: Literal[
        "none", "slight", "percent", "step", "mixed", "peak", "trough", "levels", "period"
    ]
    """What `change` and `at` mean:

    percent: the mean change when the column is raised by 10%; step: when raised by at[0].
    mixed: its mean size when raised by at[0], where it goes up in some rows and down in others.
    peak, trough: the curve turns at at[0], and this is its height.
    levels, period: the mean answer at at[0] less that at at[1].
    """
    change: float = 0.0
    at: tuple[float, ...] = ()


def main_effect(model: Model, values: Floats, k: int, sweep: Curve, output: int) -> Effect:
    """`sweep` is the sweep of column k over these values."""
    column, means = model.schema.columns[k], sweep.outputs[:, output]
    height = float(np.ptp(means))
    deviation = model.predict_raw(values[rows_to_explain(len(values), _MOST_ROWS)])[:, output].std()
    if column.kind != "number":
        if height <= _SLIGHT * deviation:
            return Effect(column, "slight" if height else "none")
        ends = float(sweep.values[means.argmax()]), float(sweep.values[means.argmin()])
        return Effect(column, "levels" if column.kind == "category" else "period", height, ends)

    known = values[~np.isnan(values[:, k])]
    if not len(known) or column.low == column.high:
        return Effect(column, "none")
    rows = np.asarray(known[rows_to_explain(len(known), _MOST_ROWS)], dtype=np.float64)
    cells, step = rows[:, k], _round_step(column, rows[:, k])
    # Rows at the top of the range are lowered instead, so that nothing is read past the data.
    lower = np.minimum(cells, column.high - step)
    trials = [lower, lower + step, cells, 1.1 * cells]
    y_pred = Varier(model).vary(rows, k, trials)[:, :, output]
    changes = y_pred[1] - y_pred[0]
    if (largest := max(height, np.abs(changes).mean())) <= _SLIGHT * deviation:
        return Effect(column, "slight" if largest else "none")
    if height > np.abs(changes).mean():
        for kind, curve in (("peak", means), ("trough", -means)):
            if curve.max() - max(curve[0], curve[-1]) > _TURN * height:
                return Effect(column, kind, height, (float(sweep.values[curve.argmax()]),))  # type: ignore[arg-type]
    if abs(changes.mean()) < 0.4 * np.abs(changes).mean():
        return Effect(column, "mixed", float(np.abs(changes).mean()), (step,))
    # A threshold among the small values is hardly crossed by adding 10%, which would play it down.
    by_percent = float((y_pred[3] - y_pred[2]).mean())
    in_proportion = float(changes.mean()) * 0.1 * float(cells.mean()) / step
    if _suits_percent(column, cells) and in_proportion and by_percent / in_proportion > 0.5:
        return Effect(column, "percent", by_percent)
    return Effect(column, "step", float(changes.mean()), (step,))


def _round_step(column: Column, cells: Floats) -> float:
    """1, 2 or 5 times a power of ten, at most a standard deviation."""
    deviation = float(cells.std()) or (column.high - column.low) / 4
    power = 10.0 ** math.floor(math.log10(deviation))
    step = power * max(digit for digit in (1, 2, 5) if digit == 1 or digit * power <= deviation)
    return max(step, 1.0) if column.is_whole else step


def _suits_percent(column: Column, cells: Floats) -> bool:
    """Not for values around 0, small counts, or those like a year that 10% carries out of range."""
    is_amount = column.low >= 0 and column.typical >= (10 if column.is_whole else 1e-300)
    return is_amount and 0.1 * float(cells.mean()) <= 0.25 * (column.high - column.low)
