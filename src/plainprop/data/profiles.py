"""What the training rows say about each column: its range, middle, spread and quantiles."""

from dataclasses import dataclass, replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.schema import Column, Schema
from plainprop.errors import PlainpropError
from plainprop.kernels.columns import blocks, widen_ranges

_SAMPLE_ROWS = 8_192
"""Quantiles and spreads come from this many rows at most; ranges and gaps from all."""


@dataclass(frozen=True)
class Profile:
    """A column's values in rising order, gaps left out, with the rows' weights if they differ."""

    values: Floats
    weights: Floats | None

    def quantiles(self, shares: Floats) -> Floats:
        """Values of the column itself, so that a weight of 2 equals a row entered twice."""
        if self.weights is None:
            at = np.ceil(shares * len(self.values) - 1e-9).astype(np.int64) - 1
        else:
            running = np.cumsum(self.weights)
            at = np.searchsorted(running, (shares - 1e-12) * running[-1])
        return self.values[np.clip(at, 0, len(self.values) - 1)]

    def mean_and_deviation(self) -> tuple[float, float]:
        return mean_and_deviation(self.values, self.weights)

    def level_shares(self, n_levels: int) -> Floats:
        counts = np.bincount(self.values.astype(np.int64) + 1, self.weights, n_levels + 1)
        return counts[1:] / counts.sum()


def mean_and_deviation(values: Floats, weights: Floats | None) -> tuple[float, float]:
    if weights is None:
        return float(values.mean()), float(values.std())
    mean = np.average(values, weights=weights)
    return float(mean), float(np.average((values - mean) ** 2, weights=weights) ** 0.5)


def describe(
    schema: Schema, values: Floats, weights: Floats | None
) -> tuple[Schema, tuple[Profile, ...]]:
    """The schema with each column's range, middle and gaps, and the profiles behind them."""
    low, high = np.full(values.shape[1], np.inf), np.full(values.shape[1], -np.inf)
    gaps = np.zeros(values.shape[1])
    for _, block in blocks(values):
        widen_ranges(block, low, high, gaps)
    is_empty = gaps == len(values)
    low[is_empty] = high[is_empty] = 0.0
    if not np.isfinite(high - low).all():
        refuse_infinities(schema, values)

    sample: slice | np.ndarray = slice(None)
    if len(values) > _SAMPLE_ROWS:
        sample = np.sort(np.random.default_rng(0).choice(len(values), _SAMPLE_ROWS, replace=False))
    by_column = np.ascontiguousarray(values[sample].T, dtype=np.float64)
    sample_weights = None if weights is None else weights[sample]
    columns, profiles = [], []
    for k, column in enumerate(schema.columns):
        # A rare level, or the few values of a mostly blank column, must not slip past the sample.
        if column.kind == "category" or gaps[k] > len(values) / 2:
            profile = _profile(values[:, k].astype(np.float64), weights)
        else:
            profile = _profile(by_column[k], sample_weights)
        profiles.append(profile)
        ranged = replace(column, low=float(low[k]), high=float(high[k]), has_missing=bool(gaps[k]))
        columns.append(_with_middle(ranged, profile))
    return schema.with_columns(columns), tuple(profiles)


def refuse_infinities(schema: Schema, values: Floats) -> None:
    rows, columns = np.nonzero(np.abs(values) > 1e307)
    if len(rows):
        raise PlainpropError(
            f'Column "{schema.columns[columns[0]].name}" holds numbers, but its row {rows[0] + 1} '
            f"is {values[rows[0], columns[0]]}. Correct the cell, or leave it blank (NaN)."
        )


def _profile(cells: Floats, weights: Floats | None) -> Profile:
    order = None if weights is None else np.argsort(cells)
    rising = np.sort(cells) if order is None else cells[order]
    known = int(np.searchsorted(rising, np.nan))
    if not known:
        return Profile(np.zeros(1), None)
    return Profile(rising[:known], None if weights is None else weights[order][:known])


def _with_middle(column: Column, profile: Profile) -> Column:
    if column.kind == "category":
        shares = profile.level_shares(len(column.levels))
        return replace(column, typical=float(shares.argmax() if column.levels else np.nan))
    median = float(profile.quantiles(np.array([0.5]))[0])
    is_whole = bool((profile.values == np.rint(profile.values)).all())
    return replace(column, typical=median, is_whole=is_whole)
