"""Questions that a slider asks: the prediction at one setting, and what a threshold would find."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.encoder import check_inputs
from plainprop.data.region import make_distance, without_codes
from plainprop.data.schema import Column
from plainprop.metrics import HeldOutPredictions
from plainprop.model import Model

_POINTS = 41
_MOST_LEVELS = 12


@dataclass(frozen=True, eq=False)
class WhatIf:
    """The predictions at one setting of the inputs, and as each input in turn moves from it."""

    y_pred: Floats
    """(outputs,), as are both `bounds`, where the model has intervals."""
    bounds: tuple[Floats, Floats] | None
    is_unusual: bool
    """Whether the setting is unlike the training rows."""
    curves: list[tuple[Floats, Floats]]
    """For each input that was asked for, its values (points,) and `y_pred` (points, outputs)."""


def usual_coverage(model: Model) -> float | None:
    """Return 0.9, if the model has the held-out errors that such an interval takes."""
    return 0.9 if model.intervals and len(model.intervals.errors) >= 9 else None


class Profiler:
    """Answers for one model, within milliseconds."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.columns = [without_codes(column) for column in model.schema.columns]
        self._distance = make_distance(model.metadata.region, model.schema, self.columns)

    def typical_row(self) -> Floats:
        """Return each input's median, or its commonest level."""
        return np.array([column.typical for column in self.columns])

    def predict(self, row: Floats, positions: Sequence[int]) -> WhatIf:
        """Predict for a row of values, with the curves of the inputs at these positions."""
        model, values = self._model, row[None]
        y_pred = model.predict_raw(values)
        coverage = usual_coverage(model)
        bounds = model.predict_bounds(values, y_pred, coverage) if coverage else None
        curves = []
        for k in positions:
            grid = _make_grid(self.columns[k], row[k])
            moved = np.repeat(values, len(grid), axis=0)
            moved[:, k] = grid
            curves.append((grid, model.predict_raw(moved)))
        odd, region = check_inputs(model.encoder, values), model.metadata.region
        is_remote = region is not None and self._distance(values)[0] > region.reach
        is_unusual = bool(is_remote or (odd.out_of_range | odd.unexpected_missing).any())
        return WhatIf(y_pred[0], bounds and (bounds[0][0], bounds[1][0]), is_unusual, curves)


def _make_grid(column: Column, value: float) -> Floats:
    """Return a column's first levels or even steps over its range, and the value among them."""
    if column.kind == "category":
        grid = np.arange(min(len(column.levels), _MOST_LEVELS), dtype=np.float64)
    else:
        grid = np.linspace(np.fmin(column.low, value), np.fmax(column.high, value), _POINTS)
    return grid if np.isnan(value) else np.union1d(grid, [value])


def count_flagged(unseen: HeldOutPredictions, positive: int, threshold: float) -> list[int]:
    """Return the true positives, false negatives, false positives and true negatives."""
    is_positive = unseen.y_true[:, 0] == positive
    is_flagged = unseen.y_pred[:, positive] >= threshold
    return np.bincount(2 * ~is_positive + ~is_flagged, minlength=4).tolist()
