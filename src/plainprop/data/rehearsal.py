"""Keeping a few earlier rows, and mixing them into later training.

Here a row is its values and then its truth, as in `Model.rehearsal`.
"""

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset
from plainprop.data.fingerprint import row_hashes

_LEAST_REHEARSED = 16
_MOST_TIMES_NEW = 4


def kept_rows(earlier: Floats | None, dataset: Dataset, size: int | None) -> Floats | None:
    """`size` of all the rows so far, as many of each class as there are to be had.

    Within a class, the rows with the lowest hashes stay. That is an even sample of every row ever
    seen, however often and in whatever order they came, and it needs no count of them.
    """
    if not size:
        return None
    width = dataset.values.shape[1]
    best = _lowest(dataset, dataset.values, dataset.y_true, size)
    rows = np.hstack([dataset.values[best], dataset.y_true[best]])
    if earlier is None:
        return rows
    rows = np.vstack([earlier, rows])
    return rows[_lowest(dataset, rows[:, :width], rows[:, width:], size)]


def _lowest(dataset: Dataset, values: Floats, y_true: Floats, size: int) -> Indices:
    distinct = np.unique(row_hashes(values), return_index=True)[1]
    classes = _classes(dataset, y_true[distinct])
    by_class = np.argsort(classes, kind="stable")
    ranks = np.arange(len(distinct)) - np.searchsorted(classes[by_class], classes[by_class])
    return distinct[by_class[np.argsort(ranks, kind="stable")[:size]]]


def _classes(dataset: Dataset, y_true: Floats) -> Floats:
    """A number for each row's class, or set of labels. Numeric targets are all one class."""
    if not dataset.target.classes:
        return np.zeros(len(y_true))
    return y_true @ 2.0 ** (np.arange(y_true.shape[1]) % 50)


def rehearsed(kept: Floats, dataset: Dataset, random: np.random.Generator) -> Dataset:
    """The new rows and then up to as many kept ones.

    A class that the new rows lack is in the most danger, so its few rows are repeated until it
    matches a class that they have.
    """
    width = dataset.values.shape[1]
    parts = [kept[random.permutation(len(kept))[: max(len(dataset), _LEAST_REHEARSED)]]]
    classes, present = (
        _classes(dataset, kept[:, width:]),
        np.unique(_classes(dataset, dataset.y_true)),
    )
    absent = np.setdiff1d(classes, present)
    each = min(len(dataset) // len(present), _MOST_TIMES_NEW * len(dataset) // max(len(absent), 1))
    if each * len(absent) > len(parts[0]):
        parts += [_varied(kept[classes == label], each, dataset, random) for label in absent]
    old = np.vstack(parts)
    weights = dataset.weights
    if weights is not None:
        weights = np.concatenate([weights, np.full(len(old), weights.mean())])
    values, y_true = (
        np.vstack([dataset.values, old[:, :width]]),
        np.vstack([dataset.y_true, old[:, width:]]),
    )
    return Dataset(dataset.raw_schema, values, dataset.target, y_true, weights)


def _varied(kept: Floats, count: int, dataset: Dataset, random: np.random.Generator) -> Floats:
    """Copies of one class's rows, which exact repeats would only teach by heart.

    Their numbers move along the line to another of the class's rows, and then less than half way
    to a new row, so that the border does not close in on the few that were kept.
    """
    rows, others = kept[random.integers(len(kept), size=(2, count))]
    rivals = dataset.values[random.integers(len(dataset), size=count)]
    numbers = [k for k, column in enumerate(dataset.raw_schema.columns) if column.kind == "number"]
    for goals, reach in ((others, (-0.25, 0.5)), (rivals, (0.0, 0.45))):
        way = np.nan_to_num(goals[:, numbers] - rows[:, numbers])
        rows[:, numbers] += random.uniform(*reach, (count, 1)) * way
    return rows
