"""Covering some patterns, and none of the others, with a few short rules.

A pattern puts each variable in one of its bins. A *box* is a rule's premise: (variables, BINS),
which bins it lets in. Where the bins are ordered those form one run, with or without the gap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.explain.neurorule.lessons import distinct_rows
from plainprop.explain.rules.boxes import BINS, GAP_BIN

_MOST_BOXES = 10
_LEFT_UNCOVERED = 0.005


@dataclass(frozen=True, eq=False)
class Grid:
    bins: Indices
    """(patterns, variables)"""
    is_ordered: Mask

    @cached_property
    def _cells(self) -> Indices:
        """(variables, patterns): places in a flattened box."""
        return np.ascontiguousarray((self.bins + BINS * np.arange(self.bins.shape[1])).T)

    def everything(self) -> Mask:
        return np.ones((self.bins.shape[1], BINS), dtype=bool)

    def misses(self, box: Mask) -> tuple[Indices, Mask]:
        """The variables that have a condition, and for each, the patterns that fail it."""
        variables = conditioned(box)
        return variables, ~box.ravel()[self._cells[variables]]

    def covered(self, box: Mask) -> Mask:
        return np.logical_not(self.misses(box)[1].any(axis=0))

    def tally(self, weights: Floats) -> Floats:
        """The weight in each bin, shaped as a box."""
        rows = np.flatnonzero(weights)
        cells, count = self._cells[:, rows].ravel(), len(self._cells)
        sums = np.bincount(cells, np.tile(weights[rows], count), count * BINS)
        return sums.astype(np.float64).reshape(-1, BINS)

    @cached_property
    def exclusions(self) -> tuple[Indices, Mask]:
        """Each way to narrow a box by one step: a variable, and the bins that go."""
        places, ways = np.arange(BINS), []
        is_gap = places == GAP_BIN
        for variable, bins in enumerate(self.bins.T):
            present = np.unique(bins)
            if self.is_ordered[variable]:
                below = places < present[present != GAP_BIN][1:, None]
                ends = np.concatenate([below, ~below & ~is_gap])
                gone = [ends, ends | is_gap, [is_gap, ~is_gap]] if GAP_BIN in present else [ends]
            else:
                gone = [places == present[:, None], places != present[:, None]]
            ways += [(variable, way) for way in np.concatenate(gone)]
        variables = np.array([variable for variable, _ in ways], dtype=np.int64)
        return variables, np.array([way for _, way in ways], dtype=bool).reshape(-1, BINS)


def conditioned(box: Mask) -> Indices:
    return np.flatnonzero(~box.all(axis=1))


def cover(grid: Grid, variables: Indices, is_wanted: Mask, weights: Floats) -> list[Mask]:
    """Boxes with conditions on these variables alone, which must settle what is wanted.

    The heaviest patterns are covered first, and a long tail of light ones is left out.
    """
    first, kinds = distinct_rows(grid.bins[:, variables])
    own = Grid(grid.bins[first][:, variables], grid.is_ordered[variables])
    wanted, unwanted = (np.bincount(kinds, weights) * (is_wanted[first] == side) for side in (1, 0))
    left = wanted.copy()
    boxes: list[Mask] = []
    while left.sum() > _LEFT_UNCOVERED * wanted.sum() and len(boxes) < _MOST_BOXES:
        box = _widened(own, _narrowed(own, left, unwanted), wanted, unwanted)
        left[own.covered(box)] = 0.0
        boxes.append(grid.everything())
        boxes[-1][variables] = box
    return without_subsumed(boxes)


def _narrowed(grid: Grid, wanted: Floats, unwanted: Floats) -> Mask:
    """From everything down, by the step of most information (FOIL's gain), until it is pure."""
    box, (variables, ways) = grid.everything(), grid.exclusions
    while unwanted.any():
        goods, bads = grid.tally(wanted)[variables], grid.tally(unwanted)[variables]
        good, bad = (goods * ~ways).sum(axis=1), (bads * ~ways).sum(axis=1)
        is_step = (good > 0) & (bads * ways).any(axis=1)
        before = wanted.sum() / (wanted.sum() + unwanted.sum())
        gains = good[is_step] * np.log(good[is_step] / (good + bad)[is_step] / before)
        best = np.flatnonzero(is_step)[gains.argmax()]
        box[variables[best]] &= ~ways[best]
        stays = ~ways[best][grid.bins[:, variables[best]]]
        wanted, unwanted = wanted * stays, unwanted * stays
    return box


def _widened(grid: Grid, box: Mask, wanted: Floats, unwanted: Floats) -> Mask:
    """Without the conditions that later ones made needless, and the rest as wide as is pure."""
    for only_drops in (True, False):
        for variable in conditioned(box):
            own, box[variable] = box[variable].copy(), True
            inside, bins = grid.covered(box), grid.bins[:, variable]
            good, bad = (np.bincount(bins, w * inside, BINS) > 0 for w in (wanted, unwanted))
            if bad.any():
                box[variable] = (
                    own if only_drops else _grown(own, good, bad, grid.is_ordered[variable])
                )
    return box


def _grown(own: Mask, good: Mask, bad: Mask, is_ordered: bool) -> Mask:
    grown = own | (good & ~bad)
    if is_ordered:
        runs = np.cumsum(bad[:GAP_BIN])
        grown[:GAP_BIN] = ~bad[:GAP_BIN] & np.isin(runs, runs[own[:GAP_BIN]])
    return grown


def without_subsumed(boxes: Sequence[Mask]) -> list[Mask]:
    """Those that lie inside no other."""
    kept: list[Mask] = []
    for box in sorted(boxes, key=lambda box: -np.count_nonzero(box)):
        if all((box & ~other).any() for other in kept):
            kept.append(box)
    return kept
