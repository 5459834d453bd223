"""The kinds of array that pass between modules, with sampling and weighted moments."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Records = NDArray[Any]
"""A structured array; the dtype that goes with it lists the fields."""

Array = Any
"""Whatever plain arithmetic works on: a number, a NumPy or JAX array, or a kernel's vector."""

GOLDEN_RATIO = (5**0.5 - 1) / 2
"""Its multiples, less their whole parts, spread evenly from 0 to 1 however many are taken."""


def sample_rows(n_rows: int, most: int, seed: int = 0) -> Indices:
    """Return at most `most` row numbers, drawn at random without repeats, in rising order."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, most, replace=False))


def to_slots(positions: Floats) -> Indices:
    """Number levels or classes from 1, with 0 for one that is missing (NaN) or unknown (-1)."""
    return np.fmax(positions, -1).astype(np.int64) + 1


def mean_and_std(values: Floats, weights: Floats | None) -> tuple[float, float]:
    """Return the weighted mean and standard deviation of (rows,) values, without any NaN."""
    if (is_blank := np.isnan(values)).any():
        values, weights = values[~is_blank], None if weights is None else weights[~is_blank]
    if not len(values):
        return 0.0, 0.0
    mean = np.average(values, weights=weights)
    return float(mean), float(np.average((values - mean) ** 2, weights=weights) ** 0.5)
