"""The settings that an optimiser may choose among."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Mask
from plainprop.data.schema import UNKNOWN, Schema
from plainprop.errors import PlainpropError, notify
from plainprop.model import Model
from plainprop.tables.names import find_column
from plainprop.text.formatting import quoted


@dataclass(frozen=True, eq=False)
class Space:
    """Each array has an entry for each column of the values."""

    start: Floats
    """The fixed values, and elsewhere the allowed ones nearest to the typical."""
    low: Floats
    high: Floats
    is_free: Mask
    is_fixed: Mask
    """Set by the user. A column is also not free if it is constant, or the model ignores it."""
    is_whole: Mask
    levels: Mapping[int, Floats]
    """For each free category, the positions of its allowed levels."""

    @property
    def widths(self) -> Floats:
        """How far each column can slide, which for a category is not at all."""
        widths = np.where(self.is_free, self.high - self.low, 0.0)
        widths[list(self.levels)] = 0.0
        return widths

    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        values = self.low + generator.random((count, len(self.low))) * (self.high - self.low)
        for k, allowed in self.levels.items():
            values[:, k] = generator.choice(allowed, count)
        return self.allowed(values)

    def allowed(self, values: Floats) -> Floats:
        """The nearest settings in the space, for values whose levels are allowed already."""
        held = np.clip(np.where(self.is_whole, np.rint(values), values), self.low, self.high)
        return np.where(self.is_free, held, self.start)


def make_space(model: Model, fixed: Any, bounds: Any) -> Space:
    schema = model.schema
    fixed, bounds = _by_position(schema, fixed, "fixed"), _by_position(schema, bounds, "bounds")
    if both := [schema.names[k] for k in fixed if k in bounds]:
        raise PlainpropError(f"{quoted(both)} cannot be both fixed and bounded. Choose one.")
    start, low, high = np.array([(c.typical, c.low, c.high) for c in schema.columns]).T.copy()
    levels = {}
    for k, column in enumerate(schema.columns):
        if k in fixed:
            start[k] = _value(schema, k, fixed[k])
        elif column.kind == "category" and column.levels:
            levels[k] = _levels(schema, k, bounds.get(k))
            low[k], high[k] = levels[k][0], levels[k][-1]
            start[k] = start[k] if start[k] in levels[k] else levels[k][0]
        elif k in bounds:
            low[k], high[k] = _range(schema, k, bounds[k])
            start[k] = np.clip(start[k], low[k], high[k])
    is_fixed = np.isin(np.arange(len(start)), list(fixed))
    is_free = (high > low) & ~is_fixed & is_used(model)
    is_whole = np.array([column.is_whole for column in schema.columns])
    levels = {k: allowed for k, allowed in levels.items() if is_free[k]}
    return Space(start, low, high, is_free, is_fixed, is_whole, levels)


def is_used(model: Model) -> Mask:
    """Which columns have a link into some network."""
    has_links = np.any([network.weights[0].any(axis=1) for network in model.networks], axis=0)
    return np.isin(np.arange(len(model.schema.columns)), model.encoder.unit_columns[has_links])


def _by_position(schema: Schema, given: Any, what: str) -> dict[int, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise PlainpropError(f"{what} is a dict by column, not {given!r}.")
    positions: dict[int, Any] = {}
    for column, value in given.items():
        k = schema.position(
            find_column(schema.names, column) if isinstance(column, str) else column
        )
        if k in positions:
            raise PlainpropError(f'{what} names "{schema.names[k]}" twice.')
        positions[k] = value
    return positions


def _value(schema: Schema, k: int, cell: Any) -> float:
    """One cell, read as it would be in a table to predict."""
    column = schema.columns[k]
    try:
        row = {name: [cell if name == column.name else None] for name in schema.names}
        value = float(schema.values(row)[0, k])
    except (PlainpropError, TypeError):
        value = math.inf
    if column.kind == "category" and value in (UNKNOWN, math.inf):
        raise PlainpropError(
            f'"{column.name}" has no level "{cell}"; it has {quoted(column.levels, 12)}.'
        )
    if math.isinf(value):
        raise PlainpropError(f'"{column.name}" takes a {column.kind}, not "{cell}".')
    return value


def _levels(schema: Schema, k: int, wanted: Any) -> Floats:
    column = schema.columns[k]
    if wanted is None:
        return np.arange(len(column.levels), dtype=np.float64)
    cells = wanted if isinstance(wanted, list | tuple | set) else [wanted]
    allowed = np.unique([_value(schema, k, cell) for cell in cells])
    if not len(allowed) or np.isnan(allowed).any():
        raise PlainpropError(
            f'The bounds of "{column.name}" list one or more of {quoted(column.levels, 12)}.'
        )
    return allowed


def _range(schema: Schema, k: int, ends: Any) -> tuple[float, float]:
    column = schema.columns[k]
    if not isinstance(ends, list | tuple | np.ndarray) or len(ends) != 2:
        raise PlainpropError(
            f'The bounds of "{column.name}" are a pair (low, high), with None for an open end, '
            f"not {ends!r}."
        )
    asked_low, asked_high = (_value(schema, k, end) for end in ends)
    low, high = float(np.fmax(asked_low, column.low)), float(np.fmin(asked_high, column.high))
    if column.is_whole:
        low, high = math.ceil(low), math.floor(high)
    trained = " to ".join(written(cell_of(schema, k, end)) for end in (column.low, column.high))
    if low > high:
        raise PlainpropError(
            f'The bounds of "{column.name}" leave no {"whole " * column.is_whole}value within its '
            f"training range, {trained}. Widen them, or fix the column at a value."
        )
    if asked_low < column.low or asked_high > column.high:
        notify(f'The bounds of "{column.name}" were narrowed to its training range, {trained}.')
    return low, high


def cell_of(schema: Schema, k: int, value: float) -> Any:
    """A value as the user's own cell: a number, a whole number, a level, a date or None."""
    column = schema.columns[k]
    if math.isnan(value):
        return None
    if column.kind == "category":
        return column.levels[int(value)]
    is_whole = column.is_whole and float(value).is_integer()
    if column.kind == "date":
        moment = schema.frame(np.where(np.arange(len(schema.columns)) == k, value, np.nan)[None])
        return moment[0, k].date() if is_whole else moment[0, k]
    return int(value) if is_whole else float(value)


def written(cell: Any) -> str:
    if cell is None:
        return "(blank)"
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)
