"""Splitting rows into training and test parts.

Splits keep related rows together, keep rare classes in training, and test on later
rows when rows are in time order. scikit-learn's splitters would add a second to every command.
"""

from dataclasses import dataclass

import numpy as np

from plainprop.arrays import GOLDEN_RATIO, Floats, Indices
from plainprop.data.dataset import Dataset
from plainprop.data.repeats import join_groups
from plainprop.data.targets import fill_blanks


@dataclass(frozen=True, eq=False)
class Split:
    """Row numbers, each in rising order."""

    train: Indices
    test: Indices


def make_splits(dataset: Dataset, count: int, fraction: float, seed: int) -> list[Split]:
    """Return up to `count` splits that each test on about `fraction` of the rows.

    There are fewer splits, or none, if the table cannot afford them.
    """
    groups = join_groups([dataset.find_related().numbers])  # numbered from 0 again
    if dataset.order and dataset.ordered:
        return _time_splits(dataset, dataset.order.times, groups, count, fraction)
    classes = dataset.target.classes
    strata = make_strata(fill_blanks(dataset.y_true)[:, 0], is_class=bool(classes))
    return stratified_splits(strata, groups, count, fraction, seed, keep_rare=len(classes) == 1)


def make_strata(y: Floats, is_class: bool) -> Indices:
    """Return each row's stratum: its class, or the quintile of its number. `y` is (rows,)."""
    if is_class:
        return y.astype(np.int64)
    return np.searchsorted(np.nanquantile(y, [0.2, 0.4, 0.6, 0.8]), y)


def stratified_splits(
    strata: Indices, groups: Indices, count: int, fraction: float, seed: int, *, keep_rare: bool
) -> list[Split]:
    """Return up to `count` splits that test on `fraction` of each stratum, and part no group.

    Strata and groups are numbered from 0. Test parts do not overlap until all rows have had a
    turn. With `keep_rare`, a stratum that only one group has is always trained on.
    """
    random = np.random.default_rng(seed)
    never_tested = _sole_groups(strata, groups) if keep_rare else np.arange(0)
    per_round = max(int(1 / fraction + 1e-9), 1)
    splits = []
    for first in range(0, count, per_round):
        positions = _spread_groups(strata, groups, fraction, random)
        positions[never_tested] = -1.0
        by_row = positions[groups]
        for fold in range(min(per_round, count - first)):
            is_test = (by_row >= fold * fraction) & (by_row < (fold + 1) * fraction)
            if is_test.any() and not is_test.all():
                splits.append(Split(np.flatnonzero(~is_test), np.flatnonzero(is_test)))
    return splits


def _spread_groups(
    strata: Indices, groups: Indices, fraction: float, random: np.random.Generator
) -> Floats:
    """Give each group a position from 0 to 1, so that every stratum is spread evenly."""
    n_groups = int(groups.max()) + 1
    if n_groups < len(groups):  # the last write stands, so a group counts in its rarest stratum
        rarest_last = np.argsort(-np.bincount(strata)[strata], kind="stable")
        groups, strata = groups[rarest_last], strata[rarest_last]
    group_strata = np.empty(n_groups, dtype=np.int16)  # NumPy sorts 16 bits in linear time
    group_strata[groups] = strata
    order = random.permutation(n_groups)
    order = order[np.argsort(group_strata[order], kind="stable")]
    positions = np.empty(n_groups)
    # Deal them to the folds in turn. The irrational start keeps positions off the folds' edges.
    positions[order] = (np.arange(n_groups) + GOLDEN_RATIO) * fraction % 1.0
    return positions


def _sole_groups(strata: Indices, groups: Indices) -> Indices:
    """Return the groups that hold all the rows of some stratum."""
    sizes = np.bincount(strata)
    one_group = np.empty(len(sizes), dtype=np.int64)
    one_group[strata] = groups
    has_others = np.bincount(strata, groups != one_group[strata]) > 0
    return one_group[(sizes > 0) & ~has_others]


def _time_splits(
    dataset: Dataset, times: Floats, groups: Indices, count: int, fraction: float
) -> list[Split]:
    """Test on the last stretch, then the one before, and so on, training on what came earlier."""
    if count > 1:  # the first half is always trained on
        fraction = min(fraction, 0.5 / count)
    size = max(round(len(times) * fraction), 1)
    starts = np.sort(times)[len(times) - size : 0 : -size][:count]
    splits = []
    for start, end in zip(starts, [np.inf, *starts], strict=False):
        train = np.flatnonzero(times < start)
        test = np.flatnonzero((times >= start) & (times < end))
        is_shared = np.isin(groups[train], groups[test])
        # Where most rows recur, they will recur in the future too.
        if dataset.groups is not None or is_shared.sum() < len(train) / 2:
            train = train[~is_shared]
        if len(train) and len(test):
            splits.append(Split(train, test))
    return splits
