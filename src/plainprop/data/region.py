"""Where the training rows lie, in a summary that holds none of them.

The rows are standardised and gathered into a few clusters, which share one covariance. A row's
remoteness is its Mahalanobis distance from the nearest cluster, as a multiple of the distance that
nearly all training rows stay within. So a setting is remote when it lies in a hole between the
clusters, or breaks a correlation, even though each of its values is within its column's range.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.schema import Column, Schema

_SAMPLE_ROWS = 600
_MOST_AXES = 48
_MOST_CLUSTERS = 12
_SMALLEST_CLUSTER = 8
"""A centre is a mean of this many rows or more, so that it gives none of them away."""

_NUMBER_BLUR, _LEVEL_BLUR = 0.1, 0.4
"""The least spread along an axis. A rare level is not by itself a remote one."""

_LEAST_REACH = 3.0
"""In deviations. With few columns, the rows at the ends of their ranges would else be remote."""

Axis = tuple[str, str | None, float, float]
"""A column's name; a level of it, or None for its numbers; and the axis's zero and unit."""


@dataclass(frozen=True)
class Region:
    """Clusters of the training rows, with the covariance that they share."""

    axes: list[Axis]
    centres: list[list[float]]
    whitening: list[list[float]]
    reach: float
    """The Mahalanobis distance that nearly all training rows stay within."""


def summarize_region(
    schema: Schema, values: Floats, columns: Indices | None = None
) -> Region | None:
    """Summarize where the rows lie. With so few rows that it would show them, return None.

    `columns` are the positions of those that matter, where a model uses only some.
    """
    if columns is not None and len(kept := np.unique(columns)) < len(schema.columns):
        schema, values = schema.with_columns([schema.columns[k] for k in kept]), values[:, kept]
    if len(values) < _SMALLEST_CLUSTER:
        return None
    if len(values) > _SAMPLE_ROWS:
        values = values[np.random.default_rng(0).choice(len(values), _SAMPLE_ROWS, replace=False)]
    if not (axes := _axes(schema, values)):
        return None
    points = _points(schema, values, axes)
    centres, nearest = _clusters(points)
    deviations = points - centres[nearest]
    covariance = deviations.T @ deviations / (len(points) - len(centres))
    # Few rows cannot pin down many correlations, so these are trusted in part.
    covariance *= np.maximum(np.eye(len(axes)), len(points) / (len(points) + len(axes) / 2))
    blur = [_NUMBER_BLUR if level is None else _LEVEL_BLUR for _, level, *_ in axes]
    whitening = _whitening(covariance + np.diag(np.square(blur)))
    centres, whitening = centres.round(2), whitening.round(2)
    distances = np.sort(_squared_distances(points @ whitening, centres @ whitening).min(axis=1))
    # Rows lie nearer to a summary of their own than new rows will.
    allowance = 1.1 + (len(centres) + len(axes)) / len(points)
    reach = allowance * abs(float(distances[int(0.95 * len(points))])) ** 0.5
    return Region(
        axes=axes,
        centres=centres.tolist(),
        whitening=whitening.tolist(),
        reach=max(round(reach, 2), _LEAST_REACH),
    )


def ood_score(region: Region, schema: Schema, values: Floats) -> Floats:
    """For each row: under 1 among the training rows, and above 1 far from all of them."""
    whitening = np.array(region.whitening)
    points, centres = _points(schema, values, region.axes), np.array(region.centres)
    squares = _squared_distances(points @ whitening, centres @ whitening).min(axis=1)
    return np.maximum(squares, 0.0) ** 0.5 / region.reach


def narrowed(region: Region | None, columns: Sequence[Column]) -> Region | None:
    """The summary as these columns alone see it, or None if it knows too few of them to judge."""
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
    # Nearly all of a normal cloud lies within sqrt(axes) + 1.1 of its centre.
    shrinking = (len(kept) ** 0.5 + 1.1) / (len(whitening) ** 0.5 + 1.1)
    return Region(
        axes=[region.axes[k] for k in kept],
        centres=np.array(region.centres)[:, kept].tolist(),
        whitening=_whitening(covariance).tolist(),
        reach=max(region.reach * shrinking, _LEAST_REACH),
    )


def _whitening(covariance: Floats) -> Floats:
    """The matrix that turns deviations with this covariance into independent ones of size 1."""
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


def _axes(schema: Schema, values: Floats) -> list[Axis]:
    """Numbers first, then levels by turns from each column, as many as there is room for."""
    numbers = [k for k, c in enumerate(schema.columns) if c.kind != "category" and c.high > c.low]
    numbers = numbers[:: -(-len(numbers) // _MOST_AXES) or 1]
    columns = [schema.columns[k] for k in numbers]
    typical, widths = np.array([(c.typical, c.high - c.low) for c in columns]).reshape(-1, 2).T
    shares = (values[:, numbers] - typical) / widths
    units = np.maximum(np.where(np.isnan(shares), 0.0, shares).std(axis=0), 0.02) * widths
    axes: list[Axis] = [
        (column.name, None, column.typical, unit)
        for column, unit in zip(columns, units.tolist(), strict=True)
    ]
    levels = [
        (turn, column.name, level)
        for column in schema.columns
        for turn, level in enumerate(column.levels[:_MOST_AXES])
    ]
    room = _MOST_AXES - len(axes)
    return axes + [(name, level, 0.0, 1.0) for _, name, level in sorted(levels)[:room]]


def _points(schema: Schema, values: Floats, axes: Sequence[Axis]) -> Floats:
    """(rows, axes). A gap in a number stands at its column's middle."""
    positions = {name: k for k, name in enumerate(schema.names)}
    names, levels, zeros, units = zip(*axes, strict=True)
    points = (values[:, [positions[name] for name in names]] - zeros) / units
    for k, (name, level) in enumerate(zip(names, levels, strict=True)):
        if level is not None:
            points[:, k] = points[:, k] == schema.columns[positions[name]].levels.index(level)
    return np.where(np.isnan(points), 0.0, points)


def _clusters(points: Floats) -> tuple[Floats, Indices]:
    """A few rounds of k-means: the centres, and the one that each point belongs to."""
    count = min(max(len(points) // (2 * _SMALLEST_CLUSTER), 1), _MOST_CLUSTERS)
    centres = points[np.arange(count) * len(points) // count]
    for _ in range(3):
        nearest = _squared_distances(points, centres).argmin(axis=1)
        members = (nearest == np.arange(len(centres))[:, None]).astype(np.float64)
        members = members[members.sum(axis=1) >= _SMALLEST_CLUSTER]
        centres = members @ points / members.sum(axis=1, keepdims=True)
    return centres, _squared_distances(points, centres).argmin(axis=1)


def _squared_distances(points: Floats, centres: Floats) -> Floats:
    lengths = np.einsum("ij,ij->i", points, points)
    return lengths[:, None] - 2 * points @ centres.T + np.einsum("ij,ij->i", centres, centres)
