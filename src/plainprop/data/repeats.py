"""Finding the rows that repeat each other, which no split may part.

Copies share their inputs and targets. Repeats share their inputs, as one setting measured several
times does. Near-copies lie much nearer to each other than to any other row, as padded rows do.
Rows that are alike only by chance are none of these, because new rows will be as alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import GOLDEN_RATIO, Floats, Indices, Mask, Singles, sample_rows
from plainprop.data.fingerprint import row_hashes
from plainprop.data.schema import Column

Kind = Literal["none", "copies", "repeats"]

_FEWEST_SETTINGS = 8
"""Fewer different rows than this are levels, each of which a model has to see."""

_RADII = 0.25 * 2 ** np.arange(-6, 1.5, 0.5)
"""Root mean square differences, in the columns' spreads. They double at every second step."""

_PROBES = 256
_MOST_COMPARED = 200_000
_MOST_CLASSES_APART = 10
_HASHING_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class _Metric:
    """Places rows so that the distance between two is their root mean square difference."""

    columns: Indices
    is_category: Mask
    centers: Floats
    spreads: Floats

    def place(self, values: Floats) -> Singles:
        """Return a point for each row: (rows, compared columns)."""
        points = (values - self.centers).astype(np.float32).take(self.columns, axis=1)
        levels = points[:, self.is_category]
        points /= self.spreads
        points[:, self.is_category] = 3 * (levels * GOLDEN_RATIO % 1.0)  # scattered like numbers
        points[np.isnan(points)] = -2.5  # where few values lie
        return np.clip(points, -10, 10, out=points) / len(self.columns) ** 0.5


@dataclass(frozen=True, eq=False)
class Repeats:
    """The way in which a table's rows repeat each other."""

    kind: Kind
    columns: Indices | slice
    """The inputs that rows must share."""
    metric: _Metric
    radii: dict[float | None, float]
    """The distance within which rows are near-copies: by class, or under None for all rows."""

    def number(self, values: Floats, y_true: Floats) -> Indices:
        """Number the table's rows, or others, so that those which repeat share a number."""
        ties = [np.arange(len(values))]
        if self.kind != "none":
            targets = y_true if self.kind == "copies" else None
            ties = [number_equal(row_hashes(values[:, self.columns], targets))]
        for label, radius in self.radii.items():
            rows = np.flatnonzero((y_true[:, 0] == label) | (label is None))
            ties.append(np.arange(len(values)))
            ties[-1][rows] = rows[_number_near_points(self.metric.place(values[rows]), radius)]
        return join_groups(ties)


@dataclass(frozen=True, eq=False)
class Related:
    """The rows that must stay on one side of every split."""

    numbers: Indices
    """Related rows share a number."""
    repeats: Repeats
    kind: Literal["", "copies", "repeats", "near-copies"]
    """What the table is made of, if that is worth saying."""
    n_sets: int


def relate(repeats: Repeats, values: Floats, y_true: Floats, ties: Sequence[Indices]) -> Related:
    """Join the repeats to other `ties`, in their order, unless that chains most rows together."""
    sets = repeats.number(values, y_true)
    numbers, *others = [*(np.unique(tie, return_inverse=True)[1] for tie in ties), sets]
    for other in others:
        joined = join_groups([numbers, other])
        if np.bincount(joined).max() <= max(len(joined) / 5, np.bincount(numbers).max()):
            numbers = joined
    n_sets = int(sets.max()) + 1
    if repeats.radii:
        return Related(numbers, repeats, "near-copies", n_sets)
    if repeats.kind == "repeats" or (repeats.kind == "copies" and n_sets < 0.8 * len(sets)):
        return Related(numbers, repeats, repeats.kind, n_sets)
    return Related(numbers, repeats, "", n_sets)


def find_repeats(
    columns: Sequence[Column], values: Floats, y_true: Floats, has_classes: bool
) -> Repeats:
    """Find out in which way a table's rows repeat each other, if they do."""
    # A date, or a count such as 1, 2, 3, 1, 2, 3, tells the measurements of one setting apart.
    head = values[:1_000]
    starts_again = (head[1:] == head[0]) & np.isin(head[0], (0, 1))
    counts_up = ((np.diff(head, axis=0) == 1) | starts_again).all(axis=0)
    counts_up &= (head[1:] > 1).any(axis=0)
    is_compared = ~counts_up & [column.kind != "date" for column in columns]
    compared = np.flatnonzero(is_compared & ~_find_side_columns(head, is_compared))
    shared: Indices | slice = compared
    if not 1 < len(compared) < len(columns):
        compared, shared = np.arange(len(columns)), slice(None)
    settings = number_equal(row_hashes(values[:, shared]))
    kind: Kind = "repeats"
    if not _are_unlikely_repeats(values[:, shared], y_true, settings):
        equal = number_equal(row_hashes(values)) if shared is compared else settings
        kind, shared = _name_equal_rows(columns, values, equal), slice(None)

    rows = np.empty(settings.max() + 1, dtype=np.int64)
    rows[settings] = np.arange(len(values))  # one of each
    rows = rows[sample_rows(len(rows), _MOST_COMPARED)]
    metric = _choose_metric(columns, values[rows[sample_rows(len(rows), 1_000)]], compared)
    points, labels = metric.place(values[rows]), y_true[rows, 0]
    # Within its class, a padded row is far from all but its copies, however dense the others are.
    parts: dict[float | None, Singles] = {None: points}
    if has_classes and labels.max() < _MOST_CLASSES_APART:
        parts = {label: points[labels == label] for label in np.unique(labels).tolist()}
    radii = {label: radius for label, part in parts.items() if (radius := _find_radius(part))}
    return Repeats(kind, shared, metric, radii)


def _find_side_columns(head: Floats, is_compared: Mask) -> Mask:
    """Return the one or two columns, such as the room's temperature, in which repeats differ."""
    n_values = (np.diff(np.sort(head, axis=0), axis=0) > 0).sum(axis=0) + 1
    is_key = is_compared & (len(head) / 6 <= n_values) & (n_values <= 0.6 * len(head))
    for key in np.flatnonzero(is_key)[:3]:
        steps = np.diff(head[np.argsort(head[:, key])], axis=0)
        n_changes = (np.abs(steps[steps[:, key] == 0]) > 0).sum(axis=0)
        varies = is_compared & (n_changes > len(head) / 8)
        if varies.sum() <= min(2, is_compared.sum() / 3):
            return varies
    return np.zeros_like(is_key)


def _are_unlikely_repeats(values: Floats, y_true: Floats, settings: Indices) -> bool:
    """Return whether a tenth of the rows are measured again, far more often than by chance."""
    counts = np.bincount(settings)
    if not _FEWEST_SETTINGS <= len(counts) < len(values) or counts.max() > len(values) / 5:
        return False
    targets = np.empty((len(counts), y_true.shape[1]))
    targets[settings] = y_true
    varies = np.bincount(settings, (y_true != targets[settings]).any(axis=1)) > 0
    rows = np.flatnonzero(varies[settings])  # the others are copies
    if len(rows) < len(values) / 10:
        return False
    probes, sample = rows[sample_rows(len(rows), 100)], values[sample_rows(len(values), 2_000)]
    expected = np.full(len(probes), float(len(values)))  # if the columns were independent
    for cells, others in zip(values[probes].T, sample.T, strict=True):
        is_same = (cells[:, None] == others) | (np.isnan(cells)[:, None] & np.isnan(others))
        expected *= is_same.mean(axis=1)
    return bool(np.mean(20 * expected < counts[settings[probes]]) * len(rows) >= len(values) / 10)


def _name_equal_rows(columns: Sequence[Column], values: Floats, settings: Indices) -> Kind:
    """Tell a design that is run several times over from rows that few levels force to recur."""
    counts = np.bincount(settings)
    if counts.max() == 1:
        return "copies"
    sample = values[sample_rows(len(values), 8_192)]
    n_values = np.array([len(np.unique(cells[~np.isnan(cells)])) or 1 for cells in sample.T])
    must_recur = np.log(n_values).sum() <= np.log(len(values) / 2)
    is_even = counts.var() < (counts.mean() - 1) / 3  # under chance, the two are about equal
    # New rows can lie between the settings of a number, but not between levels.
    has_gaps = any(c.kind != "category" and n > 2 for c, n in zip(columns, n_values, strict=True))
    are_many = len(counts) >= max(_FEWEST_SETTINGS, counts.max())
    if is_even and are_many and (has_gaps or not must_recur):
        return "repeats"
    looks_pasted = counts.min() == counts.max() <= 3
    return "none" if must_recur and not looks_pasted else "copies"


def _choose_metric(columns: Sequence[Column], sample: Floats, compared: Indices) -> _Metric:
    """Scale each column by its interquartile range, or by half its range if that is 0."""
    rising = np.sort(sample, axis=0)
    last = np.maximum(np.isfinite(rising).sum(axis=0) - 1, 0)
    ranks = (np.linspace(0, 1, 5)[:, None] * last).round().astype(np.int64)
    low, first, median, third, high = np.take_along_axis(rising, ranks, axis=0)
    spreads = np.where(third > first, third - first, np.where(high > low, (high - low) / 2, 1.0))
    is_category = np.array([columns[k].kind == "category" for k in compared])
    return _Metric(compared, is_category, median, spreads[compared])


def _find_radius(points: Singles) -> float:
    """Return the distance within which points are near-copies, or 0 if under a third of them are.

    Twice that distance adds few pairs of points. Where points are merely spread out, if only along
    a line, it adds as many again.
    """
    probes = sample_rows(len(points), _PROBES)
    squares = np.einsum("ij,ij->i", points, points)
    pairs, nearest = np.zeros(len(_RADII)), []
    for batch in np.array_split(probes, len(points) // 4_096 + 1):
        distances = (-2 * points[batch]) @ points.T
        distances += squares
        distances += squares[batch, None]
        distances[np.arange(len(batch)), batch] = np.inf
        nearest.append(distances.min(axis=1))
        pairs += np.searchsorted(np.sort(distances[distances < _RADII[-1] ** 2]), _RADII**2)
    n_copied = np.searchsorted(np.sort(np.concatenate(nearest)), _RADII[:-2] ** 2)
    inside, added = pairs[:-2], pairs[2:] - pairs[:-2]
    is_gap = (added < 0.4 * inside) & (inside - added > 4 * np.sqrt(inside + added))
    is_gap &= (n_copied >= len(probes) / 3) & (inside <= n_copied * len(points) / 6)
    if not is_gap.any():
        return 0.0
    return float(_RADII[1:-1][np.where(is_gap, inside - 2 * added, -np.inf).argmax()])


def _number_near_points(points: Singles, radius: float) -> Indices:
    """Number the points so that those within `radius` of each other share a number.

    This is locality-sensitive hashing. Each round sorts the points by their cell in a random grid,
    and replaces each run of near ones by one point between its ends.
    """
    random = np.random.default_rng(0)
    numbers = np.arange(len(points))
    n_axes = int(np.log2(len(points) + 1) / 2) + 1
    for _ in range(_HASHING_ROUNDS if len(points) else 0):
        axes = points @ random.standard_normal((points.shape[1], n_axes + 1), np.float32)
        cells = np.floor(axes[:, 1:] / np.float32(4 * radius) + random.random(n_axes, np.float32))
        order = np.argsort(cells @ random.uniform(1e6, 1e7, n_axes) + axes[:, 0])
        points = points.take(order, axis=0)
        steps = np.diff(points, axis=0)
        is_first = np.append(True, np.einsum("ij,ij->i", steps, steps) > radius**2)
        runs = np.empty(len(points), dtype=np.int64)
        runs[order] = np.cumsum(is_first) - 1
        numbers = runs[numbers]
        points = (points[is_first] + points[np.roll(is_first, -1)]) / 2
    return numbers


def number_equal(keys: NDArray[np.generic]) -> Indices:
    """Number keys as they first appear, so that a split does not hang on their values."""
    rising = np.sort(keys)
    if (rising[1:] != rising[:-1]).all():
        return np.arange(len(keys))
    _, first_rows, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[numbers]


def join_groups(ties: Sequence[Indices]) -> Indices:
    """Number the rows so that those which any of these numberings ties together share a number."""
    joined, is_changing = ties[0], len(ties) > 1
    while is_changing:  # tied rows take the lowest of their numbers
        before = joined
        for numbers in ties:
            lowest = np.full(numbers.max() + 1, len(joined))
            np.minimum.at(lowest, numbers, joined)
            joined = lowest[numbers]
        is_changing = bool((joined != before).any())
    is_used = np.bincount(joined) > 0
    return (np.cumsum(is_used) - 1)[joined]
