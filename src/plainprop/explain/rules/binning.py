"""Sorting values into bins, and reading sets of bins back as conditions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.explain.rules.boxes import BINS, MISSING_BIN, BinnedData, BoxList
from plainprop.explain.rules.conditions import Condition, Interval, LevelSet, Rule
from plainprop.explain.rules.teacher import Examples, Teacher, find_boundaries, rank_columns

_MAX_BINS = BINS - 1
_KMEANS_SLOTS = 200
"""Values nearer than the range over this are never parted, which bounds the work."""


@dataclass(frozen=True, eq=False)
class NumberBins:
    """The bins of a number or a date."""

    column: int
    cuts: Floats

    def __len__(self) -> int:
        return len(self.cuts) + 1

    def assign(self, cells: Floats) -> Indices:
        """Return each cell's bin."""
        return np.where(np.isnan(cells), MISSING_BIN, np.searchsorted(self.cuts, cells, "right"))

    def to_condition(self, allowed: Mask) -> Interval:
        """Return the condition that these bins meet, (BINS,). They must form one run."""
        run = np.flatnonzero(allowed[: len(self)])
        edges = [-np.inf, *self.cuts.tolist(), np.inf]
        low, high = (edges[run[0]], edges[run[-1] + 1]) if len(run) else (np.inf, np.inf)
        return Interval(self.column, low, high, bool(allowed[MISSING_BIN]))


@dataclass(frozen=True, eq=False)
class LevelBins:
    """The bins of a category."""

    column: int
    bin_of_level: Indices
    """First that of unknown levels, then that of each level."""

    def __len__(self) -> int:
        return int(self.bin_of_level.max()) + 1

    def assign(self, cells: Floats) -> Indices:
        """Return each cell's bin."""
        levels = np.nan_to_num(cells).astype(np.int64)
        return np.where(np.isnan(cells), MISSING_BIN, self.bin_of_level[levels + 1])

    def to_condition(self, allowed: Mask) -> LevelSet:
        """Return the condition that these bins meet, (BINS,)."""
        levels = np.flatnonzero(allowed[self.bin_of_level]) - 1
        return LevelSet(self.column, frozenset(levels.tolist()), bool(allowed[MISSING_BIN]))


Binning = NumberBins | LevelBins


def choose_bins(teacher: Teacher, examples: Examples) -> list[Binning]:
    """Return the bins of each column that the model uses."""
    columns = sorted(rank_columns(teacher, examples))
    binnings: list[Binning] = []
    for k in columns:
        column, cells = teacher.schema.columns[k], examples.values[:, k]
        if column.kind == "category":
            binnings.append(LevelBins(k, _group_levels(cells, len(column.levels), examples)))
            continue
        boundaries = np.empty(0)
        if examples.n_classes:
            boundaries = find_boundaries(teacher.outcomes, examples, k, len(columns))
        binnings.append(NumberBins(k, _choose_cuts(cells, boundaries)))
    return binnings


def _choose_cuts(cells: Floats, boundaries: Floats) -> Floats:
    """Cut at every distinct value if they are few, else at quantiles of boundaries and cells."""
    known = np.sort(cells[~np.isnan(cells)])
    lower_edges = np.unique(known)
    if len(lower_edges) > _MAX_BINS:
        at_boundaries = _quantiles(np.sort(boundaries), _MAX_BINS // 2)
        at_cells = _quantiles(known, _MAX_BINS - 1 - len(at_boundaries))
        lower_edges = np.unique(np.concatenate([known[:1], at_boundaries, at_cells]))
    return lower_edges[1:]


def _quantiles(rising: Floats, count: int) -> Floats:
    if len(rising) <= count:
        return rising
    return rising[((np.arange(count) + 0.5) * len(rising) / count).astype(np.int64)]


def _group_levels(cells: Floats, n_levels: int, examples: Examples) -> Indices:
    """Give each level a bin or, if they are too many, group those of like mean outcome."""
    count = n_levels + 1  # with the unknown level
    if count <= _MAX_BINS:
        return np.arange(count)
    is_known = ~np.isnan(cells)
    levels = cells[is_known].astype(np.int64) + 1
    sums = np.bincount(levels, examples.outcomes[is_known], count)
    shrunk_means = (sums + examples.outcomes.mean()) / (np.bincount(levels, minlength=count) + 1)
    return np.argsort(np.argsort(shrunk_means)) * _MAX_BINS // count


def bin_examples(examples: Examples, binnings: Sequence[Binning]) -> BinnedData:
    """Lay the examples out for the kernels, filled up to whole words with rows of no weight."""
    n_words = math.ceil(len(examples.outcomes) / 64)
    padding = (0, 64 * n_words - len(examples.outcomes))
    columns = [b.assign(examples.values[:, b.column]).astype(np.uint8) for b in binnings]
    bins = np.pad(np.stack(columns), ((0, 0), padding))
    edges = np.arange(BINS + 1, dtype=np.uint8)[:, None]
    rows_below = [np.packbits(cells < edges, axis=1, bitorder="little") for cells in bins]
    standardized = (examples.outcomes - examples.offset) / examples.scale  # to fit in float32
    return BinnedData(
        bins=bins.T.copy(),
        rows_below=np.stack(rows_below).view("<i8").astype(np.int64, copy=False),
        n_bins=np.array(list(map(len, binnings)), dtype=np.int64),
        is_ordered=np.array([isinstance(binning, NumberBins) for binning in binnings]),
        outcomes=np.pad(standardized, padding).astype(np.float32),
        weights=np.pad(examples.weights, padding).astype(np.float32),
        n_classes=examples.n_classes,
        n_words=n_words,
    )


def decode_box(box: Mask, binnings: Sequence[Binning]) -> tuple[Condition, ...]:
    """Return the conditions of a box that is given as the bins it allows, (columns, BINS)."""
    return tuple(binnings[k].to_condition(box[k]) for k in range(len(box)) if not box[k].all())


def decode_rules(boxes: BoxList, binnings: Sequence[Binning], examples: Examples) -> list[Rule]:
    """Return the rules of a list that was fitted to `bin_examples(examples, binnings)`."""
    rules = []
    for position in range(boxes.n_rules[0] + 1):
        box = (boxes.masks[position, :, None] >> np.arange(BINS) & 1).astype(bool)
        outcome = float(boxes.outcomes[position]) * examples.scale + examples.offset
        rules.append(Rule(decode_box(box, binnings), outcome))
    return rules


def nearest_center(centers: Floats, values: Floats) -> Indices:
    """Return for each value the position of the nearest of these rising centers."""
    return np.searchsorted(centers[:-1] / 2 + centers[1:] / 2, values)


def kmeans_path(values: Floats, weights: Floats, max_clusters: int) -> Iterator[Floats]:
    """Yield the rising centers of exact weighted k-means in one dimension, for k = 1, 2, ..."""
    lowest, width = values.min(), np.ptp(values) or 1.0
    places = (values - lowest) / width
    slots = np.unique((places * _KMEANS_SLOTS).astype(np.int64), return_inverse=True)[1]
    mass_below = np.append(0.0, np.bincount(slots, weights).cumsum())
    moment_below = np.append(0.0, np.bincount(slots, weights * places).cumsum())
    # Entry [a, b] is for a cluster of the slots a to b - 1. Least error is most mass * mean^2.
    masses = mass_below - mass_below[:, None]
    moments = moment_below - moment_below[:, None]
    merits = np.divide(moments**2, masses, out=np.full(masses.shape, -np.inf), where=masses > 0)
    # Dynamic programming: best[b] is the merit of the first b slots in k clusters.
    best = merits[0]
    last_starts: list[Indices] = []
    while best[-1] > -np.inf and len(last_starts) < max_clusters:
        ends = [len(best) - 1]
        for starts in reversed(last_starts):
            ends.insert(0, starts[ends[0]])
        clusters = ([0, *ends[:-1]], ends)
        yield lowest + width * moments[clusters] / masses[clusters]
        totals = best[:, None] + merits
        best = totals.max(axis=0)
        last_starts.append(totals.argmax(axis=0))


def fit_centers(values: Floats, weights: Floats, max_clusters: int, rmse: float = 0.0) -> Floats:
    """Return the fewest k-means centers that are within `rmse` of the values, or the most."""
    for centers in kmeans_path(values, weights, max_clusters):
        errors = centers[nearest_center(centers, values)] - values
        if np.average(errors**2, weights=weights) <= rmse**2:
            break
    return centers
