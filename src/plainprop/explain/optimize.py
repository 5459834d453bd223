"""The settings of the inputs that give the highest, the lowest or a wanted output."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.encoder import check_inputs
from plainprop.data.region import ood_score, restrict_region
from plainprop.data.schema import UNKNOWN, Column, Schema, values_to_frame
from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.explain.hill_climbing import (
    InputSpace,
    RowFunction,
    hill_climb,
    pick_starts,
    scatter_points,
)
from plainprop.explain.perturbation import input_gradient
from plainprop.explain.selection import announce_output, find_used_columns, split_ensemble
from plainprop.model import Model
from plainprop.tables.table import find_column
from plainprop.text.formatting import (
    digits_to_tell_apart,
    escape_controls,
    format_exact,
    format_number,
    quoted,
)

# Costs and these two tolerances are in standard deviations of the output.
_REACHED_WITHIN = 0.002
_TIE = 1e-4

# Penalties on the out-of-distribution score, which is above 1 for a remote setting. The search
# runs under each penalty of a list in turn.
_BREAK_TIES = [lambda ood: _TIE * ood]
_START_NEAR_ROWS = [lambda ood: 0.3 * ood, lambda ood: 10 * _TIE * ood]
_STAY_NEAR_ROWS = [
    lambda ood: 20 * np.maximum(ood - 0.7, 0) ** 2 + _TIE * ood,  # a soft wall to slide along
    lambda ood: 1e4 * np.maximum(ood - 0.8, 0) + _TIE * ood,  # a hard one, to end well inside
]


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
        return "\n\n".join([self._format_headline(), self._format_table(), self._format_remarks()])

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

    def _format_table(self) -> str:
        from rich.console import Console  # slow to import
        from rich.table import Table
        from rich.text import Text

        rows: list[tuple[str, ...]] = [*self._list_rows()]
        if self.nearby:
            pairs = zip(rows, self.nearby._list_rows(), strict=True)
            rows = [("", "Best", "Nearby"), *((*best, cell) for best, (_, cell) in pairs)]
        table = Table.grid(padding=(0, 3))
        for row in rows:
            table.add_row(*(Text(escape_controls(cell)) for cell in row))
        text = io.StringIO()
        Console(file=text, width=10_000, force_jupyter=False).print(table)  # so it never wraps
        return "\n".join(f"  {line}".rstrip() for line in text.getvalue().splitlines())

    def _format_remarks(self) -> str:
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
        return "\n".join(remarks)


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
    search = _SettingsSearch(model, goal, fixed, bounds, output)
    # Many settings give a wanted number, so that search begins among the training rows.
    best = search.run(_BREAK_TIES if isinstance(goal, str) else _START_NEAR_ROWS)
    if not best.is_remote or not search.region:
        return best
    nearby = search.run(_STAY_NEAR_ROWS)
    return best if nearby.is_remote else replace(best, nearby=nearby)


class _SettingsSearch:
    """The cost of a setting for one goal, and the search for its minimum."""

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
        self.space = _make_space(model, fixed, bounds)
        self.output = announce_output(model.target, output)
        self.is_used = find_used_columns(model)
        used_columns = list(compress(model.schema.columns, self.is_used))
        self.region = restrict_region(model.metadata.region, used_columns)
        self.rng = np.random.default_rng(0)
        self.scattered = scatter_points(self.space, self.rng)
        y_pred = self._predict(self.scattered)
        self.deviation = float(y_pred.std()) if np.ptp(y_pred) else 1.0

    def run(self, penalties: list[RowFunction]) -> Optimum:
        """Minimize the cost under each penalty in turn."""
        costs = [partial(self._cost, penalty) for penalty in penalties]
        points = pick_starts(self.scattered, costs[0])
        for cost in costs:
            points = hill_climb(self.space, cost, self._gradient, points, self.rng)
        return self._describe(self._round(points[0], costs[-1]))

    def _predict(self, points: Floats) -> Floats:
        return self.model.predict_raw(points)[:, self.output]

    def _ood_score(self, points: Floats) -> Floats:
        if not self.region:
            return np.zeros(len(points))
        return ood_score(self.region, self.model.schema, points)

    def _cost(self, penalty: RowFunction, points: Floats) -> Floats:
        y_pred = self._predict(points)
        if isinstance(self.goal, str):
            loss = -y_pred if self.goal == "max" else y_pred
        else:
            loss = np.abs(y_pred - self.goal)
        return loss / self.deviation + penalty(self._ood_score(points))

    def _gradient(self, points: Floats) -> Floats:
        """Return the direction in which the cost, without its penalty, rises."""
        gradient = input_gradient(self.model, points, self.output)
        if isinstance(self.goal, str):
            return -gradient if self.goal == "max" else gradient
        return np.sign(self._predict(points) - self.goal)[:, None] * gradient

    def _round(self, point: Floats, cost: RowFunction) -> Floats:
        """Return the point with the fewest digits that cost next to nothing."""
        space = self.space
        widths = space.widths
        extra_digits = range(2, 8)  # beyond the leading digit of the column's range
        candidates = np.tile(point, (len(extra_digits) + 1, 1))  # the last stays unrounded
        for k in np.flatnonzero((widths > 0) & (point > space.low) & (point < space.high)):
            magnitude = math.floor(math.log10(widths[k]))
            candidates[:-1, k] = [round(float(point[k]), n - magnitude) for n in extra_digits]
        candidates = space.project(candidates)
        costs = cost(candidates)
        return candidates[np.argmax(costs <= costs[-1] + _TIE)]

    def _describe(self, point: Floats) -> Optimum:
        model, space = self.model, self.space
        columns = model.schema.columns
        row = point[None]
        output = float(self._predict(row)[0])
        on_bounds = {}
        for k in np.flatnonzero(
            (space.widths > 0) & np.equal(point, [space.low, space.high]).any(0)
        ):
            is_binary = columns[k].is_whole and columns[k].high - columns[k].low == 1
            if not is_binary:  # which has nothing but ends
                on_bounds[columns[k].name] = "low" if point[k] == space.low[k] else "high"
        is_remote = bool(self._ood_score(row)[0] > 1) if self.region else None
        if check_inputs(model.encoder, row).out_of_range[0, self.is_used].any():
            is_remote = True
        members = compress(split_ensemble(model), [m.ensemble_weight for m in model.members])
        miss = 0.0 if isinstance(self.goal, str) else abs(output - self.goal)
        return Optimum(
            goal=self.goal,
            name=_name_output(model, self.output),
            settings={
                c.name: _decode_cell(c, value) for c, value in zip(columns, point, strict=True)
            },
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


def _make_space(model: Model, fixed: Mapping[int, Any], bounds: Mapping[int, Any]) -> InputSpace:
    """Narrow the training range by `fixed` and `bounds`. Unused columns are not searched."""
    schema = model.schema
    if both := [schema.names[k] for k in fixed if k in bounds]:
        raise PlainpropError(f"{quoted(both)} cannot be both fixed and bounded. Choose one.")
    default, low, high = np.array([(c.typical, c.low, c.high) for c in schema.columns]).T.copy()
    levels = {}
    for k, column in enumerate(schema.columns):
        if k in fixed:
            default[k] = _encode_cell(schema, k, fixed[k])
        elif column.kind == "category" and column.levels:
            levels[k] = _read_levels(schema, k, bounds.get(k))
            low[k], high[k] = levels[k][[0, -1]]
            if default[k] not in levels[k]:
                default[k] = levels[k][0]
        elif k in bounds:
            low[k], high[k] = _read_range(schema, k, bounds[k])
            default[k] = np.clip(default[k], low[k], high[k])
    is_free = (high > low) & find_used_columns(model)
    is_free[list(fixed)] = False
    is_whole = np.array([column.is_whole for column in schema.columns])
    levels = {k: allowed for k, allowed in levels.items() if is_free[k]}
    return InputSpace(default, low, high, is_free, is_whole, levels)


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
