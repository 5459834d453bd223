"""Made-up rows near real ones, for a model to label."""

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.schema import Schema

_WIDEST_SPREAD = 0.9
"""The part of a made-up row's distance from its group's middle that is new, on a small table."""
_SMALL_TABLE = 200
_CELLS_SWAPPED = 0.6
"""At full spread, the share of cells that cannot move which take another row's value."""
_HEAP = 0.2
_FEW_VALUES = 64


def rows_near(values: Floats, schema: Schema, count: int, random: np.random.Generator) -> Floats:
    """`count` new rows with about the means, spreads and correlations of these."""
    bases = random.integers(len(values), size=count)
    return variations(values, schema, bases, np.zeros(len(values), dtype=np.int64), random)


def variations(
    values: Floats, schema: Schema, bases: Indices, groups: Indices, random: np.random.Generator
) -> Floats:
    """A new row for each of the rows `bases`, that could belong to the same group.

    Its numbers move along the difference between two rows of the group, which keeps correlations,
    and towards the group's middle, which keeps the spread. Levels and gaps cannot move, so
    some are swapped with another row's.
    """
    sizes = np.bincount(groups)
    by_group, starts, group = np.argsort(groups), np.cumsum(sizes) - sizes, groups[bases]
    one, other = by_group[starts[group] + random.integers(sizes[group], size=(2, len(bases)))]
    # The more real rows there are, the nearer to them the made-up ones can stay.
    spread = _WIDEST_SPREAD * min(_SMALL_TABLE / len(values), 1.0) ** 0.2
    rows = np.empty((len(bases), values.shape[1]), order="F")
    for k, column in enumerate(schema.columns):
        cells = np.ascontiguousarray(values[:, k], dtype=np.float64)
        is_swapped = random.random(len(bases)) < _CELLS_SWAPPED * spread
        rows[:, k] = cells[np.where(is_swapped, one, bases)]
        distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        if column.kind == "category" or len(distinct) < 3:
            continue
        median = float(np.nanmedian(cells))
        filled = np.nan_to_num(cells - median)
        middle = (np.bincount(groups, filled) / np.maximum(sizes, 1))[group]
        moved = middle + (1 - spread**2) ** 0.5 * (filled[bases] - middle)
        moved += spread / 2**0.5 * (filled[one] - filled[other]) + median
        if len(distinct) <= min(counts.sum() / 2, _FEW_VALUES):
            moved = distinct[np.searchsorted(distinct[:-1] / 2 + distinct[1:] / 2, moved)]
        moved = np.clip(np.rint(moved) if column.is_whole else moved, distinct[0], distinct[-1])
        # A value that many rows share, such as 0 for "none", is a state rather than an amount.
        heaps = distinct[counts > max(_HEAP, 5 / len(distinct)) * counts.sum()]
        stays = np.isnan(cells[bases]) | np.isin(cells[bases], heaps)
        np.copyto(rows[:, k], moved, where=~stays)
    return rows
