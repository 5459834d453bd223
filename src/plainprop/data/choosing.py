"""Choosing the features and input units for a table, from its training rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Records
from plainprop.data.encoder import squash
from plainprop.data.profiles import Profile
from plainprop.data.schema import Column
from plainprop.kernels.layout import FEATURE, LEVEL, MISSING, PLAIN, SQUASHED, UNIT

FAR = 0.25
"""A value is far outside the training range once it is this share of the range beyond it."""

_NARROWEST_RAMP = 0.02
"""In squashed units. Steeper ramps would magnify float32's rounding."""

_OPEN_END = 3.0
"""The outer ramps go on for this many widths, so that a trend continues past the range."""

_YEAR = 365.2425


class _Unit(NamedTuple):
    feature: int
    kind: int
    level: float = 0.0
    fill: float = 0.0
    slope: float = 1.0
    shift: float = 0.0
    low: float = -np.inf
    high: float = np.inf


def choose_features(
    columns: Sequence[Column], profiles: Sequence[Profile], scaling: str
) -> Records:
    """One feature for each column, in order, and after them the dates' cycles."""
    features, cycles = [], []
    for k, (column, profile) in enumerate(zip(columns, profiles, strict=True)):
        if column.kind == "category":
            features.append((k, 0.0, 1.0, 0.0, 0.0, np.inf))
            continue
        center, spread = _center_and_spread(column, profile, scaling)
        margin = FAR * (column.high - column.low)
        factor = 1.0 / spread if spread > 1e-300 else 0.0  # a constant column is ignored
        features.append((k, center, factor, 0.0, column.low - margin, column.high + margin))
        if column.kind == "date":
            for period in _periods(column, profile):
                for phase in (0.0, -period / 4):
                    cycles.append((k, phase, 1.0, period, -np.inf, np.inf))
    return np.array(features + cycles, dtype=FEATURE)


def _center_and_spread(column: Column, profile: Profile, scaling: str) -> tuple[float, float]:
    half_range = (column.high - column.low) / 2
    if scaling == "none":
        return 0.0, 1.0
    if half_range <= 4e-16 * abs(column.high):  # 0.1 + 0.2 beside 0.3 is still a constant
        return column.low, 0.0
    if scaling == "unit":
        return column.low, 2 * half_range
    if scaling == "symmetric":
        return column.low + half_range, half_range
    if scaling == "standard":
        mean, deviation = profile.mean_and_deviation()
        return mean, deviation if deviation > 1e-9 * half_range else half_range
    first, third = profile.quantiles(np.array([0.25, 0.75]))
    return column.typical, third - first if third - first > 1e-12 * half_range else half_range


def _periods(column: Column, profile: Profile) -> list[float]:
    """The cycles, in days, that the dates both resolve and go through more than once."""
    steps = np.diff(np.unique(profile.values))
    if not len(steps):
        return []
    shortest, span = 2 * float(np.quantile(steps, 0.1)) + 1e-6, column.high - column.low
    cycles = [cycle for cycle in (1.0, 7.0, _YEAR) if span >= 1.5 * cycle]
    return [cycle / k for cycle in cycles for k in (1, 2, 3) if cycle / k > shortest]


def choose_units(
    columns: Sequence[Column],
    profiles: Sequence[Profile],
    features: Records,
    form: str,
    bins: int,
) -> Records:
    """The inputs of one network.

    With `form` "plain" a number's feature goes in as it is; "squashed" softens its outliers;
    "standard" gives it mean 0 and deviation 1, and cuts it off well past the training range.
    """
    units: list[_Unit] = []
    for k, (at, center, factor, period, *_) in enumerate(features.tolist()):
        column, profile = columns[at], profiles[at]
        if period:
            units.append(_Unit(k, PLAIN))
            continue
        if column.kind == "category":
            units += _level_units(k, column, profile, form)
        else:
            scaled = Profile((profile.values - center) * factor, profile.weights)
            ends = (column.low - center) * factor, (column.high - center) * factor
            fill = (column.typical - center) * factor
            units.append(_number_unit(k, scaled, ends, fill, form))
            units += _ramps(k, scaled, fill, bins)
        if column.has_missing:
            units.append(_Unit(k, MISSING))
    return np.array(units or [_Unit(0, MISSING, slope=0.0)], dtype=UNIT)


def _level_units(k: int, column: Column, profile: Profile, form: str) -> Iterator[_Unit]:
    """An unknown level is taken as the average one, which stays nearest to what was learned."""
    for level, share in enumerate(profile.level_shares(len(column.levels)).tolist()):
        if share > 0 and (share < 1 or column.has_missing):
            yield _Unit(k, LEVEL, level, fill=0.0 if form == "plain" else share)


def _number_unit(
    k: int, scaled: Profile, ends: tuple[float, float], fill: float, form: str
) -> _Unit:
    if form != "standard":
        return _Unit(k, SQUASHED if form == "squashed" else PLAIN, fill=fill)
    (mean, deviation), width = scaled.mean_and_deviation(), ends[1] - ends[0]
    slope = 1.0 / max(deviation, width / 200) if width else 0.0
    low, high = (ends[0] - 2 * width - mean) * slope, (ends[1] + 2 * width - mean) * slope
    return _Unit(k, PLAIN, 0.0, fill, slope, -mean * slope, low, high)


def _ramps(k: int, scaled: Profile, fill: float, bins: int) -> Iterator[_Unit]:
    """Each ramp rises by 1 between two neighbouring quantiles, and has a mean near 0."""
    if bins < 2:
        return
    cuts = scaled.quantiles(np.linspace(0, 1, bins + 1))
    if len(np.unique(cuts)) < 4:  # most rows share a value: spend the ramps on the others
        cuts = Profile(np.unique(scaled.values), None).quantiles(np.linspace(0, 1, bins + 1))
    edges = [float(squash(cuts[0]))]
    for edge in squash(cuts[1:]).tolist():
        if edge - edges[-1] >= _NARROWEST_RAMP:
            edges.append(edge)
    if len(edges) < 3:
        return
    starts, slopes = np.array(edges[:-1]), 1.0 / np.diff(edges)
    spaced = squash(scaled.quantiles(np.linspace(0.005, 0.995, 100)))
    means = np.clip((spaced[:, None] - starts) * slopes, 0, 1).mean(axis=0)
    for ramp, (start, slope, mean) in enumerate(zip(starts, slopes, means, strict=True)):
        low = -_OPEN_END if ramp == 0 else 0.0
        high = 1.0 + _OPEN_END * (ramp == len(starts) - 1)
        yield _Unit(k, SQUASHED, 0.0, fill, slope, -start * slope - mean, low - mean, high - mean)
