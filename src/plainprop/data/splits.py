"""Splitting rows into training and test parts.

Splits keep groups and repeated rows together, keep rare classes in training, and test on later
rows when rows are in time order. scikit-learn's splitters would add a second to every command.
"""

from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, Mask, sample_rows
from plainprop.data.dataset import SAMPLE_ROWS, Dataset
from plainprop.data.fingerprint import Hashes

_GOLDEN_RATIO = (5**0.5 - 1) / 2
"""Its multiples, less their whole parts, spread evenly from 0 to 1 however many are taken."""


@dataclass(frozen=True, eq=False)
class Split:
    """Row numbers, each in rising order."""

    train: Indices
    test: Indices


def make_splits(dataset: Dataset, count: int, fraction: float, seed: int) -> list[Split]:
    """Return up to `count` splits that each test on about `fraction` of the rows.

    There are fewer splits, or none, if the table cannot afford them.
    """
    groups = _inseparable_groups(dataset)
    if dataset.ordered:
        return _time_splits(dataset, groups, count, fraction)
    classes = dataset.target.classes
    strata = make_strata(dataset.y_true[:, 0], is_class=bool(classes))
    return stratified_splits(strata, groups, count, fraction, seed, keep_rare=len(classes) == 1)


def make_strata(y: Floats, is_class: bool) -> Indices:
    """Return each row's stratum: its class, or the quintile of its number. `y` is (rows,)."""
    if is_class:
        return y.astype(np.int64)
    return np.searchsorted(np.quantile(y, [0.2, 0.4, 0.6, 0.8]), y)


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
    n_folds = round(1 / fraction)
    if abs(n_folds * fraction - 1) < 1e-9:  # deal them to the folds in turn
        positions[order] = (np.arange(n_groups) % n_folds + 0.5) * fraction
    else:
        positions[order] = np.arange(n_groups) * _GOLDEN_RATIO % 1.0
    return positions


def _sole_groups(strata: Indices, groups: Indices) -> Indices:
    """Return the groups that hold all the rows of some stratum."""
    sizes = np.bincount(strata)
    one_group = np.empty(len(sizes), dtype=np.int64)
    one_group[strata] = groups
    has_others = np.bincount(strata, groups != one_group[strata]) > 0
    return one_group[(sizes > 0) & ~has_others]


def _time_splits(dataset: Dataset, groups: Indices, count: int, fraction: float) -> list[Split]:
    """Test on the last stretch, then the one before, and so on, training on what came earlier."""
    if count > 1:  # the first half is always trained on
        fraction = min(fraction, 0.5 / count)
    size = max(round(len(dataset) * fraction), 1)
    splits = []
    for end in range(len(dataset), size, -size)[:count]:
        train, test = np.arange(end - size), np.arange(end - size, end)
        is_shared = np.isin(groups[train], groups[test])
        # Where most rows recur by chance, they will recur in the future too.
        if dataset.groups is not None or is_shared.mean() < 0.5:
            train = train[~is_shared]
        if len(train):
            splits.append(Split(train, test))
    return splits


def _inseparable_groups(dataset: Dataset) -> Indices:
    """Number the rows that must stay on one side: the user's groups, and repeated rows."""
    duplicates = group_duplicates(dataset.values, dataset.hashes)
    if dataset.groups is None:
        return duplicates
    groups = np.unique(dataset.groups, return_inverse=True)[1]
    if dataset.ordered or duplicates.max() + 1 == len(dataset):
        return groups
    joined = groups
    while True:  # groups that share a repeated row take the lowest of their numbers
        before = joined
        for ties in (duplicates, groups):
            lowest = np.full(ties.max() + 1, len(groups))
            np.minimum.at(lowest, ties, joined)
            joined = lowest[ties]
        if (joined == before).all():
            break
    # Chance repeats can chain most groups together, and then the user's groups must do.
    is_usable = np.bincount(joined).max() <= max(len(joined) / 5, np.bincount(groups).max())
    return np.unique(joined, return_inverse=True)[1] if is_usable else groups


def group_duplicates(values: Floats, hashes: Hashes) -> Indices:
    """Number the rows so that repeats share a number, unless the columns force rows to repeat.

    Three yes/no inputs allow 8 rows, so a table of 100 repeats them, and new rows will too.
    """
    if np.diff(np.sort(hashes)).all():
        return np.arange(len(hashes))
    _, first_rows, numbers, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    sample = values[sample_rows(len(values), SAMPLE_ROWS)]
    n_distinct = [len(np.unique(cells[~np.isnan(cells)])) or 1 for cells in sample.T]
    must_repeat = np.log(n_distinct).sum() <= np.log(len(values) / 2)
    looks_pasted = counts.min() == counts.max() <= 3  # every row entered equally often
    if must_repeat and not looks_pasted:
        return np.arange(len(hashes))
    # Numbered as they first appear, so that a split does not hang on the hashes' values.
    return np.argsort(np.argsort(first_rows))[numbers]


def hold_out_by_hash(hashes: Hashes, fraction: float, seed: int) -> Mask:
    """Mark about `fraction` of the rows, each by its hash alone, for a file read in chunks."""
    # Fibonacci hashing: a fingerprint keeps the lowest hashes, which must not all be held out.
    mixed = (hashes ^ np.uint64(seed % 2**64)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed / 2.0**64 < fraction
