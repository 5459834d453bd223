"""From values to a network's inputs, in two steps: features, then input units.

A feature is a column scaled in float64. An input unit is one input of the network, made from one
feature. `kernels.layout` defines both records. They are chosen here, and applied in array form.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Array, Floats, Indices, Mask, Records, mean_and_std
from plainprop.data.dataset import Distribution
from plainprop.data.effects import LevelEffects, find_common_levels
from plainprop.data.schema import UNKNOWN, Column, Schema, refuse_infinities
from plainprop.errors import Message
from plainprop.formatting import quoted
from plainprop.kernels.layout import (
    FEATURE,
    LARGEST_FEATURE,
    LEVEL,
    LOGGED,
    MISSING,
    PLAIN,
    SQUASHED,
    UNIT,
    order_for_lookup,
)

FAR = 0.25
"""A value is far outside the training range once it is this fraction of the range beyond it."""

_LONG_TAIL = 6.0
"""A column whose 99th percentile is this many times its median also goes in as a logarithm."""

_OPEN_END = 0.375
"""The outer bins go on by this fraction of all bins, so that a trend continues past the range."""

_PERCENTILES = np.linspace(0.005, 0.995, 100)


@dataclass(frozen=True, eq=False)
class Encoder:
    """A schema with the FEATURE and UNIT records that turn its values into a network's inputs."""

    schema: Schema
    features: Records
    input_units: Records
    lookups: Floats = field(default_factory=lambda: np.zeros(0))
    """The tables of the features that are looked up by level, end to end."""

    @property
    def unit_columns(self) -> Indices:
        """The column that each input unit comes from."""
        return self.features["column"][self.input_units["feature"]]

    def inputs(self, values: Floats) -> Floats:
        """Return what the networks see, in float64: (rows, units)."""
        return expand_features(scale_values(values, self.features, self.lookups), self.input_units)


def scale_values(values: Floats, features: Records, lookups: Floats) -> Floats:
    """Turn (rows, columns) values into (rows, features)."""
    z = (values[:, features["column"]] - features["center"]) * features["scale"]
    waves = features["period"] > 0
    z[:, waves] = np.sin(2 * np.pi * z[:, waves] / features["period"][waves])
    for k in np.flatnonzero(features["n_levels"]):
        is_level = (z[:, k] >= 0) & (z[:, k] < features["n_levels"][k])
        at = features["lookup_at"][k] + np.where(is_level, z[:, k], 0).astype(np.int64)
        z[:, k] = lookups[at] * is_level
    return np.clip(z, -LARGEST_FEATURE, LARGEST_FEATURE)


def squash(z: Array) -> Array:
    """Clip smoothly to +-3, so that an outlier cannot swamp a row. Within +-1 it is nearly z."""
    return z / (1.0 + z * z / 9.0) ** 0.5


def expand_features(features: Array, units: Records) -> Array:
    """Turn (rows, features) into (rows, units), under NumPy or JAX."""
    xp = features.__array_namespace__()
    z, kind = features[:, units["feature"]], units["kind"]
    base = xp.where(xp.isnan(z), units["fill"], z)
    base = xp.where(kind == SQUASHED, squash(base), base)
    base = xp.where(kind == LOGGED, xp.log1p(xp.maximum(base, 0.0)), base)
    base = xp.where(kind == LEVEL, xp.where(z >= 0, z == units["level"], units["fill"]), base)
    base = xp.where(kind == MISSING, xp.isnan(z), base)
    return xp.clip(units["slope"] * base + units["shift"], units["low"], units["high"])


class _Feature(NamedTuple):
    """A FEATURE record, with defaults."""

    column: int
    center: float = 0.0
    scale: float = 1.0
    period: float = 0.0
    least: float = -np.inf
    most: float = np.inf
    lookup_at: int = 0
    n_levels: int = 0


class Unit(NamedTuple):
    """A UNIT record, with defaults."""

    feature: int
    kind: int
    level: float = 0.0
    fill: float = 0.0
    slope: float = 1.0
    shift: float = 0.0
    low: float = -np.inf
    high: float = np.inf
    sign: float = 0.0


def choose_features(
    columns: Sequence[Column], distributions: Sequence[Distribution], scaling: str
) -> Records:
    """Return a feature for each column, in order, and then those for cycles and long tails."""
    features, further = [], []
    for k, (column, distribution) in enumerate(zip(columns, distributions, strict=True)):
        if column.kind == "category":
            features.append(_Feature(k, least=0.0))
            continue
        center, spread = _center_and_spread(column, distribution, scaling)
        scale = 1.0 / spread if spread > 1e-300 else 0.0  # a constant column is ignored
        margin = FAR * (column.high - column.low)
        features.append(_Feature(k, center, scale, 0.0, column.low - margin, column.high + margin))
        if column.kind == "date":
            for period in _date_periods(column, distribution):
                further += [_Feature(k, period=period), _Feature(k, -period / 4, period=period)]
        elif scaling == "robust" and column.low >= 0 and distribution.values[-1] > 0:
            positive = distribution.within(1e-300, np.inf)
            small, median, large = positive.quantiles(np.array([0.02, 0.5, 0.99]))
            if large > _LONG_TAIL * median:
                further.append(_Feature(k, scale=1.0 / small))
    return np.array(features + further, dtype=FEATURE)


def add_lookups(features: Records, effects: Sequence[LevelEffects]) -> tuple[Records, Floats]:
    """Return the features followed by one for each table of these effects, and `lookups`."""
    tables = [(own.column, table) for own in effects for table in own.table.T]
    starts = np.cumsum([0, *(len(table) for _, table in tables)]).tolist()
    added = [
        _Feature(k, lookup_at=start, n_levels=len(table))
        for (k, table), start in zip(tables, starts, strict=False)
    ]
    lookups = np.concatenate([np.zeros(0), *(table for _, table in tables)])
    return np.append(features, np.array(added, dtype=FEATURE)), lookups


def _center_and_spread(
    column: Column, distribution: Distribution, scaling: str
) -> tuple[float, float]:
    low, high = column.low, column.high
    if scaling in ("robust", "standard"):
        low, high = distribution.core or (low, high)
        distribution = distribution.within(low, high)
    half_range = (high - low) / 2
    if scaling == "none":
        return 0.0, 1.0
    if half_range <= 4e-16 * abs(high):  # 0.1 + 0.2 beside 0.3 is still a constant
        return low, 0.0
    if scaling == "unit":
        return low, 2 * half_range
    if scaling == "symmetric":
        return low + half_range, half_range
    # Where nearly all rows share one value, the range stands in for a spread of nothing.
    if scaling == "standard":
        mean, std = mean_and_std(distribution.values, distribution.weights)
        return mean, std if std > 1e-9 * half_range else half_range
    first, median, third = distribution.quantiles(np.array([0.25, 0.5, 0.75]))
    return median, third - first if third - first > 1e-12 * half_range else half_range


def _date_periods(column: Column, distribution: Distribution) -> list[float]:
    """Return those of a day, a week, a year and their harmonics that the dates show, in days."""
    steps = np.diff(np.unique(distribution.values))
    if not len(steps):
        return []
    shortest = 2 * float(np.quantile(steps, 0.1)) + 1e-6  # a wave needs over two points a period
    cycles = [days for days in (1.0, 7.0, 365.2425) if column.high - column.low >= 1.5 * days]
    return [cycle / k for cycle in cycles for k in (1, 2, 3) if cycle / k > shortest]


def choose_units(
    columns: Sequence[Column],
    distributions: Sequence[Distribution],
    features: Records,
    scaling: str,
    transform: str,
    bins: int,
    signs: Mapping[int, float],
) -> Records:
    """Return the input units of one network. `signs` are those of the monotone columns.

    With `transform` "plain" a number's feature goes in as it is; "logged" adds the log of a long
    tail, as the next two do; "squashed" softens its outliers; "standard" gives it mean 0 and
    deviation 1, and cuts it off well past the training range.
    """
    units: list[Unit] = []
    looked_up = set(features["column"][features["n_levels"] > 0].tolist())
    for k, feature in enumerate(map(_Feature._make, features.tolist())):
        column, distribution = columns[feature.column], distributions[feature.column]
        sign = signs.get(feature.column, 0.0)
        if feature.period or feature.n_levels:
            own = [] if sign else [Unit(k, PLAIN)]
        elif k >= len(columns):
            own = [] if transform == "plain" else [_log_unit(k, feature, column, distribution)]
        elif column.kind == "category":
            own = list(_one_hot_units(k, column, distribution, transform, k in looked_up))
        else:
            core = column.low, column.high
            if scaling in ("robust", "standard") and transform != "squashed":
                core = distribution.core or core
            own = list(_number_units(k, feature, column, distribution, core, transform, bins))
        units += [unit._replace(sign=sign) for unit in own] if sign else own
        if column.has_missing and k < len(columns):
            units.append(Unit(k, MISSING))
    # A network needs an input even if every column is constant; this one is always 0.
    records = np.array(units or [Unit(0, MISSING, slope=0.0)], dtype=UNIT)
    return records[order_for_lookup(records)[0]] if transform == "squashed" else records


def _one_hot_units(
    k: int, column: Column, distribution: Distribution, transform: str, is_looked_up: bool
) -> Iterator[Unit]:
    """Yield a unit for each level that varies. An unknown level counts as the average one."""
    frequencies = distribution.level_frequencies(len(column.levels))
    has_unit = (frequencies > 0) & ((frequencies < 1) | column.has_missing)
    if is_looked_up:
        has_unit &= find_common_levels(distribution.values, len(column.levels))
    for level in np.flatnonzero(has_unit).tolist():
        yield Unit(k, LEVEL, level, fill=0.0 if transform == "plain" else frequencies[level])


def _log_unit(k: int, feature: _Feature, column: Column, raw: Distribution) -> Unit:
    """Return a unit for the logarithm of a long-tailed number, with mean 0 and deviation 1."""
    logs = np.log1p(np.minimum(raw.values * feature.scale, LARGEST_FEATURE))
    mean, std = mean_and_std(logs, raw.weights)
    return Unit(k, LOGGED, 0.0, column.typical * feature.scale, 1 / std, -mean / std)


def _number_units(
    k: int,
    feature: _Feature,
    column: Column,
    raw: Distribution,
    core: tuple[float, float],
    transform: str,
    bins: int,
) -> Iterator[Unit]:
    """Yield a unit for the number, one for each side with values beyond its core, and its bins."""
    scaled = Distribution((raw.values - feature.center) * feature.scale, raw.weights)
    least, low, fill, high, most = (
        min(max((value - feature.center) * feature.scale, -LARGEST_FEATURE), LARGEST_FEATURE)
        for value in (column.low, core[0], column.typical, core[1], column.high)
    )
    slope, mean, reach = 1.0, 0.0, np.inf
    if transform == "standard":
        inside = raw.within(*core)
        mean, std = mean_and_std((inside.values - feature.center) * feature.scale, inside.weights)
        slope = 1.0 / max(std, (high - low) / 200) if high > low else 0.0  # all stay within 200
        reach = 2 * (high - low)
    ends = low - (0.0 if least < low else reach), high + (0.0 if most > high else reach)
    kind = SQUASHED if transform == "squashed" else PLAIN
    yield Unit(k, kind, 0.0, fill, slope, -mean * slope, *((end - mean) * slope for end in ends))
    if least < low:
        yield Unit(k, PLAIN, 0.0, fill, 1 / (low - least), low / (least - low), -3.0, 0.0)
    if most > high:
        yield Unit(k, PLAIN, 0.0, fill, 1 / (most - high), high / (high - most), 0.0, 3.0)
    if bins >= 2:
        yield from _piecewise_linear_units(k, scaled, fill, bins)


def _piecewise_linear_units(k: int, scaled: Distribution, fill: float, bins: int) -> Iterator[Unit]:
    """Yield a unit for each bin between quantiles. It rises by 1 there, and has a mean near 0."""
    fractions = np.arange(bins + 1) / bins
    cuts = scaled.quantiles(fractions)
    if len(set(cuts.tolist())) < 4:  # most rows share a value: spend the bins on the others
        cuts = Distribution(np.unique(scaled.values), None).quantiles(fractions)
    edges = [float(squash(cuts[0]))]
    for edge in squash(cuts[1:]).tolist():
        if edge - edges[-1] >= 0.02:  # steeper pieces would magnify float32's rounding
            edges.append(edge)
    if len(edges) < 3:
        return
    starts, slopes = np.array(edges[:-1]), 1.0 / np.diff(edges)
    percentiles = squash(scaled.quantiles(_PERCENTILES))
    means = ((percentiles[:, None] - starts) * slopes).clip(0, 1).mean(axis=0)
    for position, (start, slope, mean) in enumerate(np.array([starts, slopes, means]).T.tolist()):
        low = -_OPEN_END * bins if position == 0 else 0.0
        high = 1.0 + _OPEN_END * bins if position == len(starts) - 1 else 1.0
        yield Unit(k, SQUASHED, 0.0, fill, slope, -start * slope - mean, low - mean, high - mean)


def merge_units(unit_sets: Sequence[Records]) -> tuple[Records, list[Indices]]:
    """Return the distinct units of several networks, and where each network's stand among them."""
    numbers: dict[tuple, int] = {}
    positions = [
        np.array([numbers.setdefault(unit, len(numbers)) for unit in units.tolist()], np.int64)
        for units in unit_sets
    ]
    return np.array(list(numbers), dtype=unit_sets[0].dtype), positions


@dataclass(frozen=True)
class InputWarnings:
    """The cells that the encoder had to make do with. Each mask is (rows, columns)."""

    names: list[str]
    missing: Mask
    unexpected_missing: Mask
    """Missing values in columns that had none in training."""
    unknown_levels: Mask
    out_of_range: Mask

    def notice(self) -> Message | None:
        """Return one message with all the counts, or None if nothing is odd."""
        notice = None
        for mask, what in (
            (self.missing, Message("a blank input")),
            (self.unknown_levels, Message("a level that the model does not know")),
            (self.out_of_range, Message("a value far outside the training range")),
        ):
            if n := int(mask.any(axis=1).sum()):
                names = quoted(self.names[k] for k in np.flatnonzero(mask.any(axis=0)))
                found = Message("{n:,} rows have {what} ({names}).", n=n, what=what, names=names)
                if n == 1:
                    found = Message("1 row has {what} ({names}).", what=what, names=names)
                notice = Message("{first} {then}", first=notice, then=found) if notice else found
        return notice


def check_inputs(encoder: Encoder, values: Floats) -> InputWarnings:
    """Find missing values, unknown levels and values far out of range. Infinity is an error."""
    columns, features = encoder.schema.columns, encoder.features[: values.shape[1]]
    if np.isinf(values).any():
        refuse_infinities(encoder.schema, values)
    is_category = np.array([column.kind == "category" for column in columns])
    missing = np.isnan(values)
    return InputWarnings(
        names=encoder.schema.names,
        missing=missing,
        unexpected_missing=missing & np.array([not column.has_missing for column in columns]),
        unknown_levels=(values == UNKNOWN) & is_category,
        out_of_range=((values < features["least"]) | (values > features["most"])) & ~is_category,
    )
