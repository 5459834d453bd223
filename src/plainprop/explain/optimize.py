"""The settings of the inputs that give the highest, the lowest or a wanted output.

The search is stochastic hill climbing. Moves along the gradient carry it far on wide tables, where
SciPy's differential evolution stops short; random ones get it across levels, corners and plateaus.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
from rich.cells import cell_len, set_cell_size

from plainprop.arrays import Floats, Mask
from plainprop.data.encoder import check_inputs
from plainprop.data.region import ood_score, restrict_region
from plainprop.data.schema import UNKNOWN, Column, Schema, values_to_frame
from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.explain.perturbation import input_gradient
from plainprop.explain.selection import announce_output, find_used_columns, split_ensemble
from plainprop.formatting import (
    digits_to_tell_apart,
    escape_controls,
    format_exact,
    format_number,
    quoted,
)
from plainprop.model import Model
from plainprop.tables.table import find_column

# Costs and these two tolerances are in standard deviations of the output.
_REACHED_WITHIN = 0.002
_TIE = 1e-4

_RANDOM_POINTS = 4_000
_MOVES_OF_A_KIND = 24
_MOST_ROUNDS = 150
_PATIENCE = 8


@dataclass(frozen=True)
class Optimum:
    """The best settings that were found, and how far to trust them."""

    goal: str | float
    name: str
    """What the output is: a target, or a class's probability."""
    settings: Mapping[str, Any]
    """A cell for each input, in the user's units."""
    output: float
    network_outputs: tuple[float, ...]
    """What each of the model's networks predicts there."""
    fixed: tuple[str, ...]
    ignored: tuple[str, ...]
    """The inputs that the model does not use. Unless fixed, they stay at typical values."""
    on_bounds: Mapping[str, str]
    """The settings that lie at an end of their range, each with "low" or "high"."""
    is_remote: bool | None
    """Whether the settings are far from any training row; None if the model cannot tell."""
    is_reached: bool
    """False where a wanted number is out of reach, and this is as close as it gets."""
    nearby: "Optimum | None" = None
    """For remote settings: the best that were found among those like the training rows."""

    @property
    def disagreement(self) -> float | None:
        """The highest of the networks' outputs less the lowest; None for a single network."""
        outputs = self.network_outputs
        return max(outputs) - min(outputs) if len(outputs) > 1 else None

    def __str__(self) -> str:
        rows: list[tuple[str, ...]] = [*self._list_rows()]
        if self.nearby:
            pairs = zip(rows, self.nearby._list_rows(), strict=True)
            rows = [("", "Best", "Nearby"), *((*best, cell) for best, (_, cell) in pairs)]
        cells = [list(map(escape_controls, row)) for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        table = [f"  {'   '.join(map(set_cell_size, row, widths))}".rstrip() for row in cells]
        return "\n".join([self._format_headline(), "", *table, "", *self._list_remarks()])

    def _format_output(self, number: float) -> str:
        """Use enough digits to tell the networks apart, and a probability of 0.99999 from 1."""
        groups = self.network_outputs, (self.output, 1.0)
        return format_number(number, max(4, *(digits_to_tell_apart(g, least=3) for g in groups)))

    def _format_headline(self) -> str:
        output = self._format_output(self.output)
        if isinstance(self.goal, str):
            return f"The {'highest' if self.goal == 'max' else 'lowest'} {self.name}: {output}"
        wanted = f"{self.name} = {format_exact(self.goal)}"
        if self.is_reached:
            return f"Settings for {wanted}"
        return f"No setting was found for {wanted}. The closest: {output}"

    def _list_rows(self) -> list[tuple[str, str]]:
        """Return the label and the cell of each line of the table."""
        notes = {name: f" ({end} end)" for name, end in self.on_bounds.items()}
        notes |= dict.fromkeys(self.fixed, " (fixed)")
        rows = [
            (name, _format_cell(cell) + notes.get(name, ""))
            for name, cell in self.settings.items()
            if name in self.fixed or name not in self.ignored
        ]
        rows += [("", ""), (self.name, self._format_output(self.output))]
        if len(outputs := self.network_outputs) > 1:
            low, high = map(self._format_output, (min(outputs), max(outputs)))
            rows.append((f"its {len(outputs)} networks say", f"{low} to {high}"))
        return rows

    def _list_remarks(self) -> list[str]:
        if self.nearby:
            remarks = [
                '"Best" is far from any training row, so its output is a guess.',
                '"Nearby" is the best that was found among settings like the training rows.',
            ]
        elif self.is_remote:
            remarks = ["These settings are far from any training row, so the output is a guess."]
        elif self.is_remote is None:
            remarks = ["The model cannot tell whether these settings are near its training rows."]
        else:
            remarks = ["These settings are like those of the training rows."]
        if self.on_bounds and (isinstance(self.goal, str) or not self.is_reached):
            remarks.append(
                "Where a setting is at an end of its range, a better one may lie beyond it."
            )
        if self.ignored:
            remarks.append(f"The model does not use {quoted(self.ignored)}.")
        if self.disagreement is None:
            remarks.append("The model has one network, so there is no disagreement to show.")
        return remarks


def optimize(
    model: Model,
    goal: str | float = "max",
    fixed: Mapping[Any, Any] | None = None,
    bounds: Mapping[Any, Any] | None = None,
    *,
    output: Any = None,
) -> Optimum:
    """Search the training range for the best settings. The same call gives the same result.

    `fixed` gives columns their values. `bounds` gives a number or date (low, high), with None for
    an open end, and a category the levels that it may take.
    """
    goal = _check_goal(model, goal)
    fixed = _key_by_position(model.schema, fixed, "fixed")
    bounds = _key_by_position(model.schema, bounds, "bounds")
    search = _HillClimber(model, goal, fixed, bounds, output)
    # The penalties are on the out-of-distribution score, which is above 1 for a remote setting.
    # A slight one breaks ties, of which a wanted number has many.
    slope = _TIE if isinstance(goal, str) else 100 * _TIE
    best = search.run(lambda ood: slope * ood)
    if not best.is_remote or not search.region:
        return best
    nearby = search.run(lambda ood: slope * ood + 100 * np.maximum(ood - 0.8, 0) ** 2)
    return best if nearby.is_remote else replace(best, nearby=nearby)


@dataclass(frozen=True, eq=False)
class _InputSpace:
    """The points to choose among. A column that is not searched has the same `low` and `high`."""

    low: Floats
    high: Floats
    is_whole: Mask
    levels: Mapping[int, Floats]
    """For each category, the positions of its allowed levels."""

    @property
    def widths(self) -> Floats:
        """How far each column can slide, which for a category is not at all."""
        widths = np.nan_to_num(self.high - self.low)
        widths[list(self.levels)] = 0.0
        return widths

    def project(self, points: Floats) -> Floats:
        """Return the nearest points in the space. The levels must be allowed already."""
        return np.clip(np.where(self.is_whole, np.rint(points), points), self.low, self.high)

    def scatter(self, points: Floats, fractions: Floats, rng: np.random.Generator) -> Floats:
        """Move each point a fraction of the way to a random one, and take that one's levels."""
        anywhere = self.low + rng.random(points.shape) * self.widths
        moved = points + fractions * (anywhere - points)
        for k, allowed in self.levels.items():
            moved[..., k] = rng.choice(allowed, points.shape[:-1])
        return self.project(moved)


class _HillClimber:
    """The search for one goal. Several points each try a batch of moves a round."""

    def __init__(
        self,
        model: Model,
        goal: str | float,
        fixed: Mapping[int, Any],
        bounds: Mapping[int, Any],
        output: Any,
    ) -> None:
        self.model = model
        self.goal = goal
        self.fixed = sorted(fixed)
        self.is_used = find_used_columns(model)
        self.space = _make_space(model.schema, self.is_used, fixed, bounds)
        self.output = announce_output(model.target, output)
        columns = model.schema.columns
        self.region = restrict_region(model.metadata.region, list(compress(columns, self.is_used)))
        self.rng = np.random.default_rng(0)
        # The random points range from near the typical row to the ends of the ranges.
        typical = np.tile(np.nan_to_num([c.typical for c in columns]), (_RANDOM_POINTS, 1))
        fractions = np.linspace(0, 2, _RANDOM_POINTS)[:, None]
        self.random_points = self.space.scatter(typical, fractions, self.rng)
        y_pred = self._predict(self.random_points)
        self.deviation = float(y_pred.std()) if np.ptp(y_pred) else 1.0

    def run(self, penalty: Callable[[Floats], Floats]) -> Optimum:
        """Minimize the distance from the goal, plus a penalty on the out-of-distribution score."""

        def cost(points: Floats) -> Floats:
            rows = points.reshape(-1, points.shape[-1])
            y_pred = self._predict(rows)
            misses = y_pred if isinstance(self.goal, str) else y_pred - self.goal
            costs = self._sign(y_pred) * misses / self.deviation + penalty(self._ood_score(rows))
            return costs.reshape(points.shape[:-1])

        n_columns = len(self.is_used)
        n_starts = 16 if n_columns <= 200 else 2  # a round on a very wide table takes long
        moves = self.random_points.reshape(-1, n_starts, n_columns).swapaxes(0, 1)
        history = []
        for _ in range(_MOST_ROUNDS):
            costs = cost(moves)
            points = moves[np.arange(n_starts), costs.argmin(axis=1)]
            history.append(costs.min(axis=1).mean())
            if len(history) > _PATIENCE and np.ptp(history[-_PATIENCE:]) < _TIE:
                break
            moves = self._propose_moves(points)
        # Of the best point's roundings, take the shortest that costs next to nothing.
        roundings = self._list_roundings(points[costs.min(axis=1).argmin()])
        costs = cost(roundings)
        return self._describe(roundings[np.argmax(costs <= costs[-1] + _TIE)])

    def _predict(self, points: Floats) -> Floats:
        return self.model.predict_raw(points)[:, self.output]

    def _sign(self, y_pred: Floats) -> Floats:
        """Return 1 where the output should fall, and -1 where it should rise."""
        if isinstance(self.goal, str):
            return np.full(len(y_pred), -1.0 if self.goal == "max" else 1.0)
        return np.sign(y_pred - self.goal)

    def _ood_score(self, points: Floats) -> Floats:
        if not self.region:
            return np.zeros(len(points))
        return ood_score(self.region, self.model.schema, points)

    def _propose_moves(self, points: Floats) -> Floats:
        """Return each point itself, and the points to try from it: (points, moves, columns)."""
        space, rng = self.space, self.rng
        gradient = input_gradient(self.model, points, self.output)
        descent = -self._sign(self._predict(points))[:, None] * gradient * space.widths
        descent[np.where(descent > 0, points >= space.high, points <= space.low)] = 0.0
        descent /= np.maximum(np.abs(descent).max(axis=1, keepdims=True), 1e-300)

        here = np.repeat(points[:, None], _MOVES_OF_A_KIND, axis=1)
        lengths = 10 ** rng.uniform(-4, 1, (*here.shape[:2], 1))
        gradient_steps = space.project(here + lengths * space.widths * descent[:, None])
        n_free = int(np.sum(space.high > space.low))
        is_moved = rng.random(here.shape) < 2 / max(n_free, 3)  # about two columns at a time
        random_steps = np.where(is_moved, space.scatter(here, lengths, rng), here)
        return np.concatenate([points[:, None], gradient_steps, random_steps], axis=1)

    def _list_roundings(self, point: Floats) -> Floats:
        """Return the point with ever more digits, and last as it is."""
        space, widths = self.space, self.space.widths
        extra_digits = range(2, 8)  # beyond the leading digit of the column's range
        roundings = np.tile(point, (len(extra_digits) + 1, 1))
        for k in np.flatnonzero((widths > 0) & (point > space.low) & (point < space.high)):
            magnitude = math.floor(math.log10(widths[k]))
            roundings[:-1, k] = [round(float(point[k]), n - magnitude) for n in extra_digits]
        return space.project(roundings)

    def _describe(self, point: Floats) -> Optimum:
        model, space = self.model, self.space
        columns = model.schema.columns
        row = point[None]
        output = float(self._predict(row)[0])
        on_bounds = {}
        for k in np.flatnonzero(space.widths):
            is_binary = columns[k].is_whole and columns[k].high - columns[k].low == 1
            if point[k] in (space.low[k], space.high[k]) and not is_binary:  # which has only ends
                on_bounds[columns[k].name] = "low" if point[k] == space.low[k] else "high"
        is_remote = bool(self._ood_score(row)[0] > 1) if self.region else None
        if check_inputs(model.encoder, row).out_of_range[0, self.is_used].any():
            is_remote = True
        members = compress(split_ensemble(model), [m.ensemble_weight for m in model.members])
        miss = 0.0 if isinstance(self.goal, str) else abs(output - self.goal)
        return Optimum(
            goal=self.goal,
            name=_name_output(model, self.output),
            settings=dict(zip(model.schema.names, map(_decode_cell, columns, point), strict=True)),
            output=output,
            network_outputs=tuple(float(one.predict_raw(row)[0, self.output]) for one in members),
            fixed=tuple(columns[k].name for k in self.fixed),
            ignored=tuple(compress(model.schema.names, ~self.is_used)),
            on_bounds=on_bounds,
            is_remote=is_remote,
            is_reached=miss <= _REACHED_WITHIN * self.deviation,
        )


def _name_output(model: Model, output: int) -> str:
    target = model.target
    name = target.output_names[output]
    if target.is_multilabel:
        return f"P({name} = {target.classes[output][target.positives[output]]})"
    return f"P({target.names[0]} = {name})" if target.classes else name


def _check_goal(model: Model, goal: Any) -> str | float:
    if isinstance(goal, str) and goal in ("max", "min"):
        return goal
    if isinstance(goal, bool) or not isinstance(goal, Real) or not math.isfinite(goal):
        raise PlainpropError(OptionRef("goal"), f' is "max", "min" or a number, not {goal!r}.')
    if model.target.classes and not 0 <= float(goal) <= 1:
        raise PlainpropError(
            "The model predicts classes, so ",
            OptionRef("goal"),
            f" is a probability from 0 to 1, not {goal}.",
        )
    return float(goal)


def _key_by_position(schema: Schema, by_column: Any, argument: str) -> dict[int, Any]:
    """Turn the keys of `fixed` or `bounds`, which are names or positions, into positions."""
    if by_column is None:
        return {}
    if not isinstance(by_column, Mapping):
        raise PlainpropError(f"{argument} is a dict by column, not {by_column!r}.")
    by_position: dict[int, Any] = {}
    for key, value in by_column.items():
        k = schema.position(find_column(schema.names, key) if isinstance(key, str) else key)
        if k in by_position:
            raise PlainpropError(f'{argument} names "{schema.names[k]}" twice.')
        by_position[k] = value
    return by_position


def _make_space(
    schema: Schema, is_used: Mask, fixed: Mapping[int, Any], bounds: Mapping[int, Any]
) -> _InputSpace:
    """Narrow the training range by `fixed` and `bounds`. Unused columns stay at typical values."""
    if both := [schema.names[k] for k in fixed if k in bounds]:
        raise PlainpropError(f"{quoted(both)} cannot be both fixed and bounded. Choose one.")
    low, high = np.empty((2, len(schema.columns)))
    levels = {}
    for k, column in enumerate(schema.columns):
        if k in fixed:
            low[k] = high[k] = _encode_cell(schema, k, fixed[k])
        elif column.levels:
            levels[k] = _read_levels(schema, k, bounds.get(k))
            if not is_used[k]:
                levels[k] = levels[k][[np.argmax(levels[k] == column.typical)]]
            low[k], high[k] = levels[k][[0, -1]]
        else:
            low[k], high[k] = column.low, column.high
            if k in bounds:
                low[k], high[k] = _read_range(schema, k, bounds[k])
            if not (is_used[k] and low[k] < high[k]):
                low[k] = high[k] = np.clip(column.typical, low[k], high[k])
    return _InputSpace(low, high, np.array([c.is_whole for c in schema.columns]), levels)


def _read_levels(schema: Schema, k: int, wanted: Any) -> Floats:
    """Return the positions of the levels that a category's bounds allow."""
    column = schema.columns[k]
    if wanted is None:
        return np.arange(len(column.levels), dtype=np.float64)
    cells = wanted if isinstance(wanted, list | tuple | set) else [wanted]
    allowed = np.unique([_encode_cell(schema, k, cell) for cell in cells])
    if not len(allowed) or np.isnan(allowed).any():
        raise PlainpropError(
            f'The bounds of "{column.name}" list one or more of {quoted(column.levels, 12)}.'
        )
    return allowed


def _read_range(schema: Schema, k: int, ends: Any) -> tuple[float, float]:
    """Return the part of the training range that the bounds of a number or date allow."""
    column = schema.columns[k]
    subject = f'The bounds of "{column.name}"'
    if not isinstance(ends, list | tuple | np.ndarray) or len(ends) != 2:
        raise PlainpropError(
            f"{subject} are a pair (low, high), with None for an open end, not {ends!r}."
        )
    asked_low, asked_high = (_encode_cell(schema, k, end) for end in ends)
    low, high = float(np.fmax(asked_low, column.low)), float(np.fmin(asked_high, column.high))
    if column.is_whole:
        low, high = math.ceil(low), math.floor(high)
    first, last = (_format_cell(_decode_cell(column, end)) for end in (column.low, column.high))
    if low > high:
        raise PlainpropError(
            f"{subject} leave no {'whole value' if column.is_whole else 'value'} within its "
            f"training range, {first} to {last}. Widen them, or fix the column at a value."
        )
    if asked_low < column.low or asked_high > column.high:
        notify(f"{subject} were narrowed to its training range, {first} to {last}.")
    return low, high


def _encode_cell(schema: Schema, k: int, cell: Any) -> float:
    """Read one cell of column k, as it would be read in a table to predict."""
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


def _decode_cell(column: Column, value: float) -> Any:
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


def _format_cell(cell: Any) -> str:
    if cell is None:
        return "(blank)"
    return format_exact(cell) if isinstance(cell, float) else str(cell)
