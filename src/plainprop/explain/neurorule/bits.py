"""Step 1: columns as bits. A bit is a condition: x >= cut, one level, or a gap.

The cuts go where the model changes its answer, as one column moves and the others stay.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.schema import Column
from plainprop.explain.neurorule.clusters import Clusters, fewest_clusters
from plainprop.explain.rules.binning import Binning, Groups, Ranges
from plainprop.explain.rules.conditions import Condition, Interval, LevelSet
from plainprop.explain.rules.examples import Examples
from plainprop.explain.rules.probing import changes, used_columns
from plainprop.explain.rules.rounding import roundest
from plainprop.explain.rules.teacher import Teacher

_MOST_CUTS = 6
_MOST_LEVELS = 24
_MOST_BITS = 300
_BANDS = 5
_NEAR_ENOUGH = 0.01
"""How far a change may typically lie from its cut, as a share of the rows."""


@dataclass(frozen=True, eq=False)
class _Banded(Teacher):
    """A teacher of numbers that only tells which band a number is in."""

    bands: Clusters = field(kw_only=True)

    def decide(self, y_pred: Floats) -> Floats:
        return self.bands.of(super().decide(y_pred)).astype(np.float64)


def choose_bits(teacher: Teacher, examples: Examples) -> list[Condition]:
    """A column gets more cuts the more often it changes the answer."""
    described, columns = teacher.schema.columns, used_columns(teacher, examples)
    if not examples.n_classes:
        bands = fewest_clusters(examples.outcomes, examples.weights, _BANDS, 0.0)
        teacher = _Banded(teacher.model, teacher.target, bands=bands)
        examples = replace(examples, outcomes=bands.of(examples.outcomes).astype(np.float64))
    numbers = [k for k in columns if described[k].kind != "category"]
    found = {k: changes(teacher, examples, k, len(columns)) for k in numbers}
    busiest = max(map(len, found.values()), default=0) or 1
    bits: list[Condition] = []
    for k in columns:
        cells = examples.values[:, k]
        is_gap = np.isnan(cells)
        if k in found:
            most = math.ceil(_MOST_CUTS * math.sqrt(len(found[k]) / busiest))
            cuts = _cuts(found[k], np.sort(cells[~is_gap]), most, described[k])
            bits += [Interval(k, cut, gap=described[k].typical >= cut) for cut in sorted(set(cuts))]
        else:
            bits += _level_bits(k, cells[~is_gap], examples.weights[~is_gap])
        if is_gap.any():
            bits.append(Interval(k, np.inf, np.inf, True) if k in found else _only_gaps(k))
    return _most_telling(bits, examples)


def _cuts(found: Floats, rising: Floats, most: int, column: Column) -> Iterator[float]:
    """The changes are clustered by rank, so that a long tail does not draw the cuts to it."""
    if not len(found) or rising[0] == rising[-1]:
        return
    ranks = np.searchsorted(rising, found).clip(1, len(rising) - 1)
    clusters = fewest_clusters(ranks * 1.0, np.ones(len(ranks)), most, _NEAR_ENOUGH * len(rising))
    reach = round(_NEAR_ENOUGH * len(rising))
    for cluster in np.unique(clusters.of(ranks * 1.0)):
        own = ranks[clusters.of(ranks * 1.0) == cluster]
        first, middle, third = np.quantile(own, [0.25, 0.5, 0.75], method="nearest")
        low, high = rising[max(first, middle - reach) - 1], rising[min(third, middle + reach)]
        if low < high:
            yield roundest(float(low), float(high), column)


def _level_bits(column: int, cells: Floats, weights: Floats) -> list[LevelSet]:
    """The commonest levels. Of just two, one bit says it all."""
    shares = np.bincount(cells[cells >= 0].astype(np.int64), weights[cells >= 0])
    present = np.count_nonzero(shares)
    count = 1 if present == 2 else min(present, _MOST_LEVELS)
    commonest = np.argsort(-shares, kind="stable")[:count]
    return [LevelSet(column, frozenset({level})) for level in sorted(commonest.tolist())]


def _only_gaps(column: int) -> LevelSet:
    return LevelSet(column, frozenset(), True)


def _most_telling(bits: list[Condition], examples: Examples) -> list[Condition]:
    """Of too many bits, those that go most with the outcome."""
    if len(bits) <= _MOST_BITS:
        return bits
    goals = examples.outcomes[:, None]
    if examples.n_classes:
        goals = goals == np.unique(goals)[:64]
    pulls = (goals - examples.weights @ goals) * examples.weights[:, None]
    ties = [
        np.abs(pulls[bit.meets(examples.values[:, bit.column])].sum(axis=0)).sum() for bit in bits
    ]
    return [bits[k] for k in sorted(np.argsort(ties)[-_MOST_BITS:])]


def binnings_of(bits: Sequence[Condition], columns: Sequence[Column]) -> list[Binning]:
    """For each column that has bits, the ranges or groups of levels that they tell apart."""
    binnings: list[Binning] = []
    for k in sorted({bit.column for bit in bits}):
        own = [bit for bit in bits if bit.column == k]
        if columns[k].kind == "category":
            named = [level for bit in own if isinstance(bit, LevelSet) for level in bit.levels]
            of_level = np.zeros(len(columns[k].levels) + 1, dtype=np.int64)
            of_level[np.array(named, dtype=np.int64) + 1] = np.arange(1, len(named) + 1)
            binnings.append(Groups(k, of_level))
        else:
            cuts = [bit.low for bit in own if isinstance(bit, Interval) and bit.low < np.inf]
            binnings.append(Ranges(k, np.sort(cuts)))
    return binnings
