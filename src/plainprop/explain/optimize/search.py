"""From a user's goals and conditions to the best settings that are like the training rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats
from plainprop.data.encoder import check_inputs
from plainprop.data.equalities import Equality
from plainprop.data.region import FURTHEST, make_distance, restrict_region
from plainprop.errors import Message, PlainpropError
from plainprop.explain.optimize.climbing import REACHED_WITHIN, TIE, HillClimber, measure_spreads
from plainprop.explain.optimize.conditions import Condition, find_variable, parse_condition
from plainprop.explain.optimize.optimum import Aim, Optimum
from plainprop.explain.optimize.space import decode_cell, key_by_position, make_space
from plainprop.explain.selection import announce_output, find_used_columns, split_ensemble
from plainprop.formatting import quoted
from plainprop.model import Model
from plainprop.tables.table import make_names_unique

_NEAR = 3.5
"""In deviations: how far from a cluster a search may go, once the best has proved remote."""


def optimize(
    model: Model,
    goal: Aim | Mapping[Any, Aim] = "max",
    fixed: Mapping[Any, Any] | None = None,
    bounds: Mapping[Any, Any] | None = None,
    where: Sequence[str] | str = (),
    *,
    output: Any = None,
) -> Optimum:
    """Search the training range for the best settings. The same call gives the same result.

    `fixed` gives columns their values. `bounds` gives a number or date (low, high), with None for
    an open end, and a category the levels that it may take. `where` lists conditions.
    """
    if not isinstance(goal, Mapping):
        goals = {len(model.schema.columns) + announce_output(model.target, output): goal}
    else:
        goals = {find_variable(model, name): aim for name, aim in goal.items()}
        if output is not None or not 1 <= len(goals) == len(goal) <= 3:
            raise PlainpropError(
                "{--goal} takes one to three different names, and then no {--output}."
            )
    goals = {k: _check_aim(model, k, aim) for k, aim in goals.items()}
    texts = [where] if isinstance(where, str) else where or ()
    conditions = [part for text in texts for part in parse_condition(model, str(text))]
    fixed = key_by_position(model.schema, fixed, "fixed")
    if both := [model.schema.names[k] for k in goals if k in fixed]:
        raise PlainpropError('"{name}" cannot be both fixed and a goal. Choose one.', name=both[0])
    bounds = key_by_position(model.schema, bounds, "bounds")
    return _Search(model, goals, conditions, fixed, bounds).run()


class _Search:
    """One question to a model, with what its training rows add to it."""

    def __init__(
        self,
        model: Model,
        goals: Mapping[int, Aim],
        conditions: list[Condition],
        fixed: Mapping[int, Any],
        bounds: Mapping[int, Any],
    ) -> None:
        self.model, self.goals, self.fixed = model, goals, sorted(fixed)
        schema, region, columns = model.schema, model.metadata.region, model.schema.columns
        equalities, levels = (region.equalities, region.levels) if region else ([], {})
        named = [*goals, *(k for condition in conditions for k in condition.variables)]
        named += [schema.position(name) for one in equalities for name in one.coefficients]
        self.is_used = find_used_columns(model) | np.isin(np.arange(len(columns)), named)
        self.space = make_space(schema, self.is_used, fixed, bounds, levels)
        self.equalities = list(filter(None, map(self._to_condition, equalities)))
        self.conditions = conditions + self.equalities
        used = list(compress(columns, self.is_used))
        self.region = restrict_region(region, used)
        self.reach = self.region.reach if self.region else math.inf
        self.distance = make_distance(self.region, schema, used)
        self.deviations = measure_spreads(_tabulate(model, self.space.random_points))

    def run(self) -> Optimum:
        """Return the best settings or, if those are remote, the best near the training rows."""
        if not len(points := self._climb(self.conditions)):
            raise self._explain_failure()
        best, furthest = self._describe(points), self.distance(points).max()
        if furthest <= (limit := min(self.reach, FURTHEST)):
            return best
        conditions = list(self.conditions)
        if best.is_reached and best.front is None and not isinstance(wanted := best.goal, str):
            (k,) = self.goals
            conditions.append(Condition("", lambda table: table[:, k] - wanted, "=", (k,)))
        nearest = HillClimber(self.space, self.model.predict_raw, [self.distance], conditions).run()
        # What the question holds far from the rows leaves the other inputs their room.
        least = self.distance(np.vstack([nearest, points])).min()
        forced = least if least > 0.8 * self.reach else 0.0
        if furthest <= math.hypot(forced, limit):
            return best
        radius = min(math.hypot(least, _NEAR), math.hypot(forced, 0.95 * self.reach))
        is_near = Condition("", lambda table: self.distance(table) / radius - 0.98, "<=", (), 0.02)
        near = self._climb([*conditions, is_near])
        remote = replace(best, is_remote=True)
        return replace(self._describe(near if len(near) else nearest), remote=remote)

    def _to_condition(self, equality: Equality) -> Condition | None:
        """Return an equality as a condition, unless all its columns are fixed, or one is blank."""
        space, at = self.space, tuple(map(self.model.schema.position, equality.coefficients))
        if set(at) <= set(self.fixed) or np.isnan(space.low[[*at]]).any():
            return None
        factors, total = np.array([*equality.coefficients.values()]), equality.total
        # Rounded parts sum exactly in the answer, unless whole numbers may be unable to.
        slides = any(np.isnan(space.decimals[k]) and space.widths[k] for k in at)
        is_exact = slides or not (np.r_[factors, total, space.low[[*at]]] % 1).any()
        slack = 0.0 if is_exact else equality.tolerance
        return Condition(str(equality), lambda rows: rows[:, at] @ factors - total, "=", at, slack)

    def _cost(self, k: int, aim: Aim, table: Floats) -> Floats:
        # A slight cost of distance breaks ties, of which a wanted number has many.
        slope = self.deviations[k] / self.reach * TIE * (1 if isinstance(aim, str) else 100)
        return _measure_miss(table[:, k], aim) + slope * self.distance(table)

    def _climb(self, conditions: list[Condition]) -> Floats:
        costs = [partial(self._cost, *goal) for goal in self.goals.items()]
        return HillClimber(self.space, self.model.predict_raw, costs, conditions).run()

    def _explain_failure(self) -> PlainpropError:
        """Name the fewest conditions that conflict, by leaving out each in turn."""
        needed = self.conditions
        for condition in self.conditions:
            others = [other for other in needed if other is not condition]
            needed = needed if len(self._climb(others)) else others
        names = [
            Message('"{text}" (true of every training row)', text=text)
            if text in {equality.text for equality in self.equalities}
            else quoted([text])
            for text in dict.fromkeys(condition.text for condition in needed)
        ]
        together = reduce(lambda a, b: Message("{a} together with {b}", a=a, b=b), names)
        return PlainpropError(
            "No setting was found that meets {conditions}, within the training range and any "
            "fixed values and bounds. Loosen one of these.",
            conditions=together,
        )

    def _describe(self, points: Floats) -> Optimum:
        model, space, columns = self.model, self.space, self.model.schema.columns
        names = make_names_unique([*model.schema.names, *_name_outputs(model)])
        table = _tabulate(model, points)
        misses = np.transpose([_measure_miss(table[:, k], aim) for k, aim in self.goals.items()])
        kept, chosen = _find_front(misses / self.deviations[[*self.goals]] / REACHED_WITHIN)
        rows = [[*map(decode_cell, columns, row), *row[len(columns) :].tolist()] for row in table]
        front = pl.DataFrame([rows[k] for k in kept], names, orient="row")
        point, row, (first, aim) = points[chosen], points[[chosen]], next(iter(self.goals.items()))
        on_bounds = {}
        for k in np.flatnonzero(space.widths):
            is_binary = columns[k].is_whole and columns[k].high - columns[k].low == 1
            if point[k] in (space.low[k], space.high[k]) and not is_binary:  # which has only ends
                on_bounds[columns[k].name] = "low" if point[k] == space.low[k] else "high"
        is_remote = bool(self.distance(row)[0] > self.reach) if self.region else None
        if check_inputs(model.encoder, row).out_of_range[0, self.is_used].any():
            is_remote = True
        members = compress(split_ensemble(model), [m.ensemble_weight for m in model.members])
        verdict = model.metadata.evaluation and model.metadata.evaluation.verdict
        is_poor = verdict and verdict.outcome in ("no_better_than_constant", "baseline_wins")
        is_close = bool(misses[chosen, 0] <= REACHED_WITHIN * self.deviations[first])
        return Optimum(
            goal=aim,
            name=names[first],
            settings=dict(zip(model.schema.names, rows[chosen], strict=False)),
            output=float(table[chosen, first]),
            network_outputs=tuple(float(_tabulate(one, row)[0, first]) for one in members),
            fixed=tuple(columns[k].name for k in self.fixed),
            ignored=tuple(compress(model.schema.names, ~self.is_used)),
            on_bounds=on_bounds,
            is_remote=is_remote,
            is_reached=isinstance(aim, str) or is_close,
            predictions=dict([*zip(names, rows[chosen], strict=True)][len(columns) :]),
            equalities=tuple(condition.text for condition in self.equalities),
            verdict=verdict.words if verdict and is_poor else None,
            goals={names[k]: aim for k, aim in self.goals.items()},
            front=front if len(self.goals) > 1 else None,
        )


def _tabulate(model: Model, points: Floats) -> Floats:
    return np.hstack([points, model.predict_raw(points)])


def _measure_miss(values: Floats, aim: Aim) -> Floats:
    if isinstance(aim, str):
        return -values if aim == "max" else values
    return np.abs(values - aim)


def _find_front(misses: Floats) -> tuple[list[int], int]:
    """Return the rows that no other beats, and the compromise. Those that round alike are one."""
    rounded, rows = np.unique(np.rint(misses), return_index=True, axis=0)
    rows = rows[(rounded[:, None] >= rounded).all(axis=2).sum(axis=1) == 1]
    shares = (misses[rows] - misses[rows].min(axis=0)) / (np.ptp(misses[rows], axis=0) + 1e-300)
    return rows.tolist(), rows[np.linalg.norm(shares, axis=1).argmin()]


def _name_outputs(model: Model) -> list[str]:
    target, names = model.target, model.target.output_names
    if target.is_multilabel:
        return [f"P({n} = {target.classes[k][target.positives[k]]})" for k, n in enumerate(names)]
    return [f"P({target.names[0]} = {name})" for name in names] if target.classes else names


def _check_aim(model: Model, k: int, goal: Any) -> Aim:
    if isinstance(goal, str) and goal in ("max", "min"):
        return goal
    if isinstance(goal, bool) or not isinstance(goal, Real) or not math.isfinite(goal):
        raise PlainpropError('{--goal} is "max", "min" or a number, not {value}.', value=repr(goal))
    if model.target.classes and k >= len(model.schema.columns) and not 0 <= float(goal) <= 1:
        raise PlainpropError(
            "The model predicts classes, so {--goal} is a probability from 0 to 1, not {value}.",
            value=goal,
        )
    return float(goal)
