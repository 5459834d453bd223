"""The settings to choose among: the training range, narrowed by `fixed` and `bounds`."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Mask
from plainprop.data.region import BLANK, without_codes
from plainprop.data.schema import UNKNOWN, Column, Schema, values_to_frame
from plainprop.errors import Message, PlainpropError, notify
from plainprop.formatting import format_exact, quoted
from plainprop.tables.table import find_column
from plainprop.translation import gettext


@dataclass(frozen=True, eq=False)
class InputSpace:
    """The points to choose among. A column that is not searched has the same `low` and `high`."""

    low: Floats
    high: Floats
    widths: Floats
    """How far each column can slide, which for a category is not at all."""
    decimals: Floats
    """Those that each column is rounded to: 0 for whole numbers, and else NaN."""
    levels: Mapping[int, Floats]
    """For each category, the positions of its allowed levels."""
    typical: Floats

    @cached_property
    def random_points(self) -> Floats:
        """Points that range from the typical row to the ends of the ranges."""
        count = 4_000 if len(self.low) <= 200 else 400
        fractions = np.linspace(0, 2, count)[:, None]
        return self.scatter(np.tile(self.typical, (count, 1)), fractions, np.random.default_rng(0))

    def project(self, points: Floats) -> Floats:
        """Return the nearest points in the space. The levels must be allowed already."""
        rounded = np.rint(points * 10**self.decimals) / 10**self.decimals
        stays = np.isnan(rounded) | (points <= self.low) | (points >= self.high)
        return np.clip(np.where(stays, points, rounded), self.low, self.high)

    def scatter(self, points: Floats, fractions: Floats, rng: np.random.Generator) -> Floats:
        """Move each point a fraction of the way to a random one, and that often take its levels."""
        anywhere = self.low + rng.random(points.shape) * self.widths
        moved = points + fractions * (anywhere - points)
        for k, allowed in self.levels.items():
            stays = rng.random(len(points)) > fractions[:, 0]
            moved[:, k] = np.where(stays, points[:, k], rng.choice(allowed, len(points)))
        return self.project(moved)


def key_by_position(schema: Schema, by_column: Any, argument: str) -> dict[int, Any]:
    """Turn the keys of `fixed` or `bounds`, which are names or positions, into positions."""
    if by_column is None:
        return {}
    if not isinstance(by_column, Mapping):
        raise PlainpropError(
            "{argument} is a dict by column, not {value}.", argument=argument, value=repr(by_column)
        )
    by_position: dict[int, Any] = {}
    for key, value in by_column.items():
        k = schema.position(find_column(schema.names, key) if isinstance(key, str) else key)
        if k in by_position:
            raise PlainpropError(
                '{argument} names "{name}" twice.', argument=argument, name=schema.names[k]
            )
        by_position[k] = value
    return by_position


def make_space(
    schema: Schema,
    is_used: Mask,
    fixed: Mapping[int, Any],
    bounds: Mapping[int, Any],
    common_levels: Mapping[str, Collection[str]],
) -> InputSpace:
    """Narrow the training range by `fixed` and `bounds`. Unused columns stay at typical values."""
    if both := [schema.names[k] for k in fixed if k in bounds]:
        raise PlainpropError(
            "{names} cannot be both fixed and bounded. Choose one.", names=quoted(both)
        )
    low, high = np.empty((2, len(schema.columns)))
    levels, typical = {}, np.nan_to_num([without_codes(c).typical for c in schema.columns])
    for k, column in enumerate(schema.columns):
        if k in fixed:
            low[k] = high[k] = encode_cell(schema, k, fixed[k])
        elif column.levels:
            levels[k] = _read_levels(schema, k, bounds.get(k), common_levels.get(column.name))
            is_typical = (levels[k] == column.typical) + 2 * np.isnan(levels[k])
            typical[k] = levels[k][is_typical.argmax()]
            levels[k] = levels[k] if is_used[k] else typical[[k]]
            low[k], high[k] = levels[k][0], np.fmax.reduce(levels[k])
        else:
            low[k], high[k] = column.core or (column.low, column.high)
            if k in bounds:
                low[k], high[k] = _read_range(schema, k, bounds[k])
            if not (is_used[k] and low[k] < high[k]):
                low[k] = high[k] = np.clip(column.typical, low[k], high[k])
    widths = np.nan_to_num(high - low) * [not c.levels for c in schema.columns]
    decimals = np.array([0.0 if c.is_whole else np.nan for c in schema.columns])
    return InputSpace(low, high, widths, decimals, levels, typical)


def _read_levels(schema: Schema, k: int, wanted: Any, common: Collection[str] | None) -> Floats:
    """Return the positions of the levels that the bounds allow, or else of the common ones."""
    column = schema.columns[k]
    if wanted is None:
        usual = np.flatnonzero([not common or level in common for level in column.levels])
        return np.append(usual, [np.nan] * (BLANK in (common or ())))
    cells = wanted if isinstance(wanted, list | tuple | set) else [wanted]
    allowed = np.unique([encode_cell(schema, k, cell) for cell in cells])
    if not len(allowed) or np.isnan(allowed).any():
        raise PlainpropError(
            'The bounds of "{name}" list one or more of {levels}.',
            name=column.name,
            levels=quoted(column.levels, 12),
        )
    return allowed


def _read_range(schema: Schema, k: int, ends: Any) -> tuple[float, float]:
    """Return the part of the training range that the bounds of a number or date allow."""
    column = schema.columns[k]
    if not isinstance(ends, list | tuple | np.ndarray) or len(ends) != 2:
        raise PlainpropError(
            'The bounds of "{name}" are a pair (low, high), with None for an open end, not '
            "{value}.",
            name=column.name,
            value=repr(ends),
        )
    asked_low, asked_high = (encode_cell(schema, k, end) for end in ends)
    low, high = float(np.fmax(asked_low, column.low)), float(np.fmin(asked_high, column.high))
    if column.core and low <= column.core[1] and column.core[0] <= high:  # open ends reach no code
        low = column.core[0] if math.isnan(asked_low) else low
        high = column.core[1] if math.isnan(asked_high) else high
    if column.is_whole:
        low, high = math.ceil(low), math.floor(high)
    first, last = (format_cell(decode_cell(column, end)) for end in (column.low, column.high))
    fields = {"name": column.name, "first": first, "last": last}
    if low > high:
        raise PlainpropError(
            'The bounds of "{name}" leave no {value} within its training range, {first} to {last}. '
            "Widen them, or fix the column at a value.",
            value=Message("whole value") if column.is_whole else Message("possible value"),
            **fields,
        )
    if asked_low < column.low or asked_high > column.high:
        notify(
            'The bounds of "{name}" were narrowed to its training range, {first} to {last}.',
            **fields,
        )
    return low, high


def encode_cell(schema: Schema, k: int, cell: Any) -> float:
    """Read one cell of column k, as it would be read in a table to predict."""
    column = schema.columns[k]
    try:
        row = {name: [cell if name == column.name else None] for name in schema.names}
        value = float(schema.values(row)[0, k])
    except (PlainpropError, TypeError):
        value = math.inf
    if column.kind == "category" and value in (UNKNOWN, math.inf):
        raise PlainpropError(
            '"{name}" has no level "{cell}"; it has {levels}.',
            name=column.name,
            cell=str(cell),
            levels=quoted(column.levels, 12),
        )
    if math.isinf(value) and column.kind == "date":
        raise PlainpropError('"{name}" takes a date, not "{cell}".', name=column.name, cell=cell)
    if math.isinf(value):
        raise PlainpropError('"{name}" takes a number, not "{cell}".', name=column.name, cell=cell)
    return value


def decode_cell(column: Column, value: float) -> Any:
    """Return a value as the user's own cell: a number, a whole number, a level, a date or None."""
    if math.isnan(value):
        return None
    if column.kind == "category":
        return column.levels[int(value)]
    is_whole = column.is_whole and float(value).is_integer()
    if column.kind == "date":
        moment = values_to_frame(np.array([[value]]), [column]).item()
        return moment.date() if is_whole else moment
    return int(value) if is_whole else float(value)


def format_cell(cell: Any) -> str:
    """Write what `decode_cell` returned."""
    if cell is None:
        return gettext("(blank)")
    return format_exact(cell) if isinstance(cell, float) else str(cell)
