"""Where the training rows lie, in a summary that holds none of them.

The rows are standardized and gathered into a few clusters, which share one covariance. A row's
out-of-distribution score is its Mahalanobis distance from the nearest cluster, as a multiple of
the distance that nearly all training rows stay within. So a row scores high in a hole between the
clusters, or where it breaks a correlation, even though each value is within its column's range.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, sample_rows
from plainprop.data.schema import Column, Schema

_MOST_AXES = 48
_SMALLEST_CLUSTER = 8
"""A center is a mean of this many rows or more, so that it gives none of them away."""

_LEAST_REACH = 3.0
"""In deviations. With few columns, the rows at the ends of their ranges would else be outside."""

Axis = tuple[str, str | None, float, float]
"""A column's name; a level of it, or None for its numbers; and the axis's zero and unit."""


@dataclass(frozen=True)
class Region:
    """Clusters of the training rows, with the covariance that they share."""

    axes: list[Axis]
    centers: list[list[float]]
    whitening: list[list[float]]
    reach: float
    """The Mahalanobis distance that nearly all training rows stay within."""


def summarize_region(
    schema: Schema, values: Floats, columns: Indices | None = None
) -> Region | None:
    """Summarize where the rows lie. With so few rows that it would show them, return None.

    `columns` are the positions of those that matter, where a model uses only some.
    """
    used = range(len(schema.columns)) if columns is None else np.unique(columns).tolist()
    values = values[sample_rows(len(values), 600)]
    axes = _choose_axes([schema.columns[k] for k in used], values[:, used])
    if len(values) < _SMALLEST_CLUSTER or not axes:
        return None
    points = _to_points(schema, values, axes)
    centers = _k_means(points)
    deviations = points - centers[_squared_distances(points, centers).argmin(axis=1)]
    covariance = deviations.T @ deviations / (len(points) - len(centers))
    # Few rows cannot pin down many correlations, so these are trusted in part.
    covariance *= np.maximum(np.eye(len(axes)), len(points) / (len(points) + len(axes) / 2))
    # Every axis has some spread, and a level's more: a rare one is not by itself remote.
    blur = [0.1 if level is None else 0.4 for _, level, *_ in axes]
    whitening = _whitening_matrix(covariance + np.diag(np.square(blur)))
    centers, whitening = centers.round(2), whitening.round(2)
    distances = np.sort(_squared_distances(points @ whitening, centers @ whitening).min(axis=1))
    # Rows lie nearer to a summary of their own than new rows will.
    allowance = 1.1 + (len(centers) + len(axes)) / len(points)
    reach = allowance * abs(float(distances[int(0.95 * len(points))])) ** 0.5
    return Region(axes, centers.tolist(), whitening.tolist(), max(round(reach, 2), _LEAST_REACH))


def ood_score(region: Region, schema: Schema, values: Floats) -> Floats:
    """Score each row: under 1 among the training rows, and above 1 far from all of them."""
    whitening = np.array(region.whitening)
    points, centers = _to_points(schema, values, region.axes), np.array(region.centers)
    squares = _squared_distances(points @ whitening, centers @ whitening).min(axis=1)
    return np.maximum(squares, 0.0) ** 0.5 / region.reach


def restrict_region(region: Region | None, columns: Sequence[Column]) -> Region | None:
    """Return the region of these columns alone, or None if it knows too few of them to judge."""
    if not region:
        return None
    names = {column.name for column in columns}
    kept = [k for k, axis in enumerate(region.axes) if axis[0] in names]
    varying = sum(column.high > column.low for column in columns)
    if not kept or len(kept) < min(varying, _MOST_AXES) / 2:
        return None
    if len(kept) == len(region.axes):
        return region
    whitening = np.array(region.whitening)
    covariance = np.linalg.pinv(whitening @ whitening.T)[np.ix_(kept, kept)]
    # Nearly all of a normal cloud lies within sqrt(axes) + 1.1 of its center.
    shrinking = (len(kept) ** 0.5 + 1.1) / (len(whitening) ** 0.5 + 1.1)
    return Region(
        axes=[region.axes[k] for k in kept],
        centers=np.array(region.centers)[:, kept].tolist(),
        whitening=_whitening_matrix(covariance).tolist(),
        reach=max(region.reach * shrinking, _LEAST_REACH),
    )


def _whitening_matrix(covariance: Floats) -> Floats:
    """Return the matrix that makes deviations of this covariance independent, and of size 1."""
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


def _choose_axes(columns: Sequence[Column], values: Floats) -> list[Axis]:
    """Return the numbers, and then levels by turns from each column, as far as there is room."""
    numbers = [k for k, c in enumerate(columns) if c.kind != "category" and c.high > c.low]
    axes: list[Axis] = []
    for k in numbers[:: math.ceil(len(numbers) / _MOST_AXES) or 1]:
        column, width = columns[k], columns[k].high - columns[k].low
        spread = float(np.nan_to_num((values[:, k] - column.typical) / width).std())
        axes.append((column.name, None, column.typical, max(spread, 0.02) * width))
    levels = sorted((turn, c.name, level) for c in columns for turn, level in enumerate(c.levels))
    return axes + [(name, level, 0.0, 1.0) for _, name, level in levels[: _MOST_AXES - len(axes)]]


def _to_points(schema: Schema, values: Floats, axes: Sequence[Axis]) -> Floats:
    """Return the rows' coordinates: (rows, axes). A missing number stands at its median."""
    positions = {name: k for k, name in enumerate(schema.names)}
    names, levels, zeros, units = zip(*axes, strict=True)
    points = (values[:, [positions[name] for name in names]] - zeros) / units
    for k, (name, level) in enumerate(zip(names, levels, strict=True)):
        if level is not None:
            points[:, k] = points[:, k] == schema.columns[positions[name]].levels.index(level)
    return np.where(np.isnan(points), 0.0, points)


def _k_means(points: Floats) -> Floats:
    """Return at most 12 centers, after three rounds of k-means.

    scikit-learn's KMeans would add a second to every command, and cannot drop small clusters.
    """
    count = min(max(len(points) // (2 * _SMALLEST_CLUSTER), 1), 12)
    centers = points[np.arange(count) * len(points) // count]
    for _ in range(3):
        nearest = _squared_distances(points, centers).argmin(axis=1)
        members = (nearest == np.arange(len(centers))[:, None]).astype(np.float64)
        members = members[members.sum(axis=1) >= _SMALLEST_CLUSTER]
        centers = members @ points / members.sum(axis=1, keepdims=True)
    return centers


def _squared_distances(points: Floats, centers: Floats) -> Floats:
    """Return (points, centers)."""
    lengths = np.einsum("ij,ij->i", points, points)
    return lengths[:, None] - 2 * points @ centers.T + np.einsum("ij,ij->i", centers, centers)
