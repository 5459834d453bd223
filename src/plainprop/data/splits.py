"""Dividing rows into parts to learn from and parts to test on.

Every split, inner or outer, comes from here, so all of them keep groups and repeated rows
together, keep rare classes in training, and test on later rows when rows are in time order.
"""

from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MOST_PASTES = 3


@dataclass(frozen=True, eq=False)
class Split:
    train: Indices
    test: Indices


def make_splits(dataset: Dataset, count: int, share: float, seed: int) -> list[Split]:
    """Up to `count` splits that each test on about `share` of the rows.

    Test parts do not overlap until all rows have had a turn. There are fewer splits, or none,
    if the table cannot afford them.
    """
    bundles = _bundles(dataset)
    if dataset.ordered:
        return _later_rows(dataset, bundles, count, share)
    random, splits = np.random.default_rng(seed), []
    per_round = max(int(1 / share + 1e-9), 1)
    for first in range(0, count, per_round):
        places = _places(dataset, bundles, random, share)
        for turn in range(min(per_round, count - first)):
            is_test = (places >= turn * share) & (places < (turn + 1) * share)
            if is_test.any() and not is_test.all():
                splits.append(Split(np.flatnonzero(~is_test), np.flatnonzero(is_test)))
    return splits


def _bundles(dataset: Dataset) -> Indices:
    """A number for each row; rows that share one must stay on one side."""
    copies = _copies(dataset)
    if dataset.groups is None:
        return copies
    groups = np.unique(dataset.groups, return_inverse=True)[1]
    if dataset.ordered or copies.max() + 1 == len(copies):
        return groups
    joined = groups
    while True:  # groups that share a repeated row become one
        before = joined
        for ties in (copies, groups):
            least = np.full(ties.max() + 1, len(groups))
            np.minimum.at(least, ties, joined)
            joined = least[ties]
        if (joined == before).all():
            break
    # Chance repeats can chain most groups together, and then the user's groups must do.
    is_usable = np.bincount(joined).max() <= max(len(joined) / 5, np.bincount(groups).max())
    return np.unique(joined, return_inverse=True)[1] if is_usable else groups


def _copies(dataset: Dataset) -> Indices:
    rising = np.sort(dataset.hashes)
    distinct = 1 + np.count_nonzero(rising[1:] != rising[:-1])
    if distinct == len(dataset):
        return np.arange(len(dataset))
    _, first_rows, numbers, counts = np.unique(
        dataset.hashes, return_index=True, return_inverse=True, return_counts=True
    )
    # Three yes/no inputs allow 8 rows, so a table of 100 repeats them, and new rows will too.
    possible = np.sum([np.log(len(np.unique(p.values))) for p in dataset.profiles])
    looks_pasted = counts.min() == counts.max() <= _MOST_PASTES
    if possible <= np.log(len(dataset) / 2) and not looks_pasted:
        return np.arange(len(dataset))
    # Numbered as they first appear, so that a split does not hang on the hashes' values.
    return np.argsort(np.argsort(first_rows))[numbers]


def _places(
    dataset: Dataset, bundles: Indices, random: np.random.Generator, share: float
) -> Floats:
    """Each row's place from 0 to 1, such that any stretch holds its share of each layer.

    A class that only one bundle has must always be trained on, and its place is -1.
    """
    count, layers = int(bundles.max()) + 1, _layers(dataset)
    frequency = np.bincount(layers)
    bundle_layers = np.empty(count, dtype=np.int16)
    rarest_last = np.argsort(-frequency[layers], kind="stable") if count < len(layers) else ...
    bundle_layers[bundles[rarest_last]] = layers[rarest_last]
    order = random.permutation(count)
    order = order[np.argsort(bundle_layers[order], kind="stable")]
    turns, parts = np.arange(count), round(1 / share)
    places = np.empty(count)
    if abs(parts * share - 1) < 1e-9:  # like cards round a table
        places[order] = (turns % parts + 0.5) * share
    else:
        places[order] = turns * _GOLDEN_RATIO % 1.0
    if len(dataset.target.classes) == 1:
        a_home = np.empty(len(frequency), dtype=np.int64)
        a_home[layers] = bundles
        has_others = np.bincount(layers, bundles != a_home[layers]) > 0
        places[a_home[(frequency > 0) & ~has_others]] = -1.0
    return places[bundles]


def _layers(dataset: Dataset) -> Indices:
    """The class, or the fifth of the first target's values that a row falls in."""
    y_true = dataset.y_true[:, 0]
    if dataset.target.classes:
        return y_true.astype(np.int64)
    return np.searchsorted(np.quantile(y_true, [0.2, 0.4, 0.6, 0.8]), y_true)


def _later_rows(dataset: Dataset, bundles: Indices, count: int, share: float) -> list[Split]:
    """The last stretch, then the one before it, and so on, each learning from what came earlier."""
    rows, splits = len(dataset), []
    size = max(round(rows * min(share, 0.5 / count if count > 1 else 1.0)), 1)
    for end in range(rows, size, -size)[:count]:
        test, train = np.arange(end - size, end), np.arange(end - size)
        is_shared = np.isin(bundles[train], bundles[test])
        if dataset.groups is not None or is_shared.mean() < 0.5:
            train = train[~is_shared]
        if len(train):
            splits.append(Split(train, test))
    return splits
