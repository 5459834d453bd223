"""Values as the few bins that the search works on, and masks of bins as conditions again."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.schema import Column
from plainprop.explain.rules.boxes import BINS, GAP_BIN, Binned
from plainprop.explain.rules.conditions import Condition, Interval, LevelSet
from plainprop.explain.rules.examples import Examples


@dataclass(frozen=True, eq=False)
class Ranges:
    """The bins of a number or a date."""

    column: int
    cuts: Floats

    @property
    def size(self) -> int:
        return len(self.cuts) + 1

    def bins(self, cells: Floats) -> Indices:
        return np.where(np.isnan(cells), GAP_BIN, np.searchsorted(self.cuts, cells, side="right"))

    def condition(self, mask: int) -> Condition:
        run, gap = [k for k in range(self.size) if mask >> k & 1], bool(mask >> GAP_BIN & 1)
        edges = [-np.inf, *self.cuts.tolist(), np.inf]
        low, high = (edges[run[0]], edges[run[-1] + 1]) if run else (np.inf, np.inf)
        return Interval(self.column, low, high, gap)


@dataclass(frozen=True, eq=False)
class Groups:
    """The bins of a category."""

    column: int
    of_level: Indices
    """The bin of each level, after that of unknown levels."""

    @property
    def size(self) -> int:
        return int(self.of_level.max()) + 1

    def bins(self, cells: Floats) -> Indices:
        levels = np.nan_to_num(cells).astype(np.int64)
        return np.where(np.isnan(cells), GAP_BIN, self.of_level[levels + 1])

    def condition(self, mask: int) -> Condition:
        levels = (k - 1 for k, at in enumerate(self.of_level.tolist()) if mask >> at & 1)
        return LevelSet(self.column, frozenset(levels), bool(mask >> GAP_BIN & 1))


Binning = Ranges | Groups


def ranges(column: int, cells: Floats, changes: Floats) -> Ranges:
    """Cuts at every distinct value if they are few, else at quantiles of `cells` and `changes`."""
    known = np.sort(cells[~np.isnan(cells)])
    cuts = np.unique(known)
    if len(cuts) > GAP_BIN:
        at_changes = _quantiles(np.sort(changes), GAP_BIN // 2)
        spread = _quantiles(known, GAP_BIN - 1 - len(at_changes))
        cuts = np.unique(np.concatenate([known[:1], at_changes, spread]))
    return Ranges(column, cuts[1:])


def _quantiles(rising: Floats, count: int) -> Floats:
    if len(rising) <= count:
        return rising
    return rising[((np.arange(count) + 0.5) * len(rising) / count).astype(np.int64)]


def groups(column: int, described: Column, cells: Floats, outcomes: Floats) -> Groups:
    """A bin for each level or, where they are too many, for levels of like mean outcome."""
    count = len(described.levels) + 1
    if count <= GAP_BIN:
        return Groups(column, np.arange(count))
    is_known = ~np.isnan(cells)
    levels = cells[is_known].astype(np.int64) + 1
    rows = np.bincount(levels, minlength=count)
    means = (np.bincount(levels, outcomes[is_known], count) + outcomes.mean()) / (rows + 1)
    return Groups(column, np.argsort(np.argsort(means)) * GAP_BIN // count)


def binned(examples: Examples, binnings: Sequence[Binning], outcomes: Floats) -> Binned:
    """The kernels' view of the examples, filled up to whole words with rows of no weight."""
    words = -(-len(outcomes) // 64)
    filling = (0, 64 * words - len(outcomes))
    columns = [b.bins(examples.values[:, b.column]).astype(np.uint8) for b in binnings]
    bins = np.pad(np.stack(columns), ((0, 0), filling))
    edges = np.arange(BINS + 1, dtype=np.uint8)[:, None]
    below = [np.packbits(cells < edges, axis=1, bitorder="little") for cells in bins]
    return Binned(
        bins.T.copy(),
        np.stack(below).view("<i8").astype(np.int64, copy=False),
        np.array([binning.size for binning in binnings], dtype=np.int64),
        np.array([isinstance(binning, Ranges) for binning in binnings]),
        np.pad(outcomes, filling).astype(np.float32),
        np.pad(examples.weights, filling).astype(np.float32),
        examples.n_classes,
        words,
    )
