"""The settings that give the highest, the lowest or a wanted output."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
from rich.cells import cell_len

from plainprop.arrays import Floats
from plainprop.data.oddities import check_inputs
from plainprop.data.region import narrowed, ood_score
from plainprop.errors import PlainpropError
from plainprop.explain.climbing import Landscape, best_of, climb, scatter
from plainprop.explain.derivatives import derivatives
from plainprop.explain.outputs import announce_output
from plainprop.explain.settings import Space, cell_of, is_used, make_space, written
from plainprop.model import Model
from plainprop.text.formatting import quoted

_CLOSE_ENOUGH = 0.002
"""A wanted output is reached within this share of the output's spread."""

_TIE_BREAK = 1e-4
"""Of settings whose outputs differ by about this share, the one nearer the training rows wins."""


@dataclass(frozen=True)
class Optimum:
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
        return "\n\n".join([self._headline(), self._table(), "\n".join(self._remarks())]).rstrip()

    def _headline(self) -> str:
        shown = self._outputs()[0]
        if isinstance(self.goal, str):
            return f"The {'highest' if self.goal == 'max' else 'lowest'} {self.name}: {shown}"
        if self.is_reached:
            return f"Settings for {self.name} = {written(self.goal)}"
        return f"No setting was found for {self.name} = {written(self.goal)}. The closest: {shown}"

    def _outputs(self) -> list[str]:
        """The output, and the range of the networks' own."""
        if self.disagreement is None:
            return _figures([self.output])
        ends = min(self.network_outputs), max(self.network_outputs)
        output, low, high = _figures([self.output, *ends])
        return [output, f"{low} to {high}"]

    @property
    def _listed(self) -> list[str]:
        return [name for name in self.settings if name in self.fixed or name not in self.ignored]

    def _cells(self) -> list[str]:
        marks = {name: f" ({end} end)" for name, end in self.on_bounds.items()}
        marks |= dict.fromkeys(self.fixed, " (fixed)")
        cells = [written(self.settings[name]) + marks.get(name, "") for name in self._listed]
        return [*cells, "", *self._outputs()]

    def _table(self) -> str:
        names = [*self._listed, "", self.name]
        if self.disagreement is not None:
            names.append(f"its {len(self.network_outputs)} networks say")
        columns = [names, self._cells()]
        if self.nearby:
            columns = [["", *names], ["Best", *columns[1]], ["Nearby", *self.nearby._cells()]]
        widths = [max(map(cell_len, column)) for column in columns]
        return "\n".join(
            "".join(
                f"  {cell}{' ' * (width + 1 - cell_len(cell))}"
                for cell, width in zip(row, widths, strict=True)
            ).rstrip()
            for row in zip(*columns, strict=True)
        )

    def _remarks(self) -> list[str]:
        where = {
            True: "These settings are far from any training row, so the output is a guess.",
            False: "These settings are like those of the training rows.",
            None: "The model cannot tell whether these settings are near its training rows.",
        }
        remarks = [where[self.is_remote]]
        if self.nearby:
            remarks = [
                '"Best" is far from any training row, so its output is a guess.',
                '"Nearby" is the best that was found among settings like the training rows.',
            ]
        if self.on_bounds and (isinstance(self.goal, str) or not self.is_reached):
            remarks.append(
                "Where a setting is at an end of its range, a better one may lie beyond it."
            )
        if self.ignored:
            remarks.append(f"The model does not use {quoted(self.ignored)}.")
        if self.disagreement is None:
            remarks.append("The model has one network, so there is no disagreement to show.")
        return remarks


def _figures(numbers: Sequence[float]) -> list[str]:
    """Four digits, or as many as tell the numbers from one another, and 0.99999 from 1."""
    distinct = {*numbers, 1.0}
    digits = max(4, len(f"{max(map(abs, numbers)):.0f}"))
    while digits < 12 and len({f"{number:.{digits}g}" for number in distinct}) < len(distinct):
        digits += 1
    return [f"{number:.{digits}g}" for number in numbers]


def optimize(
    model: Model,
    goal: str | float = "max",
    fixed: Mapping[Any, Any] | None = None,
    bounds: Mapping[Any, Any] | None = None,
    *,
    output: Any = None,
) -> Optimum:
    """Search within the training range. The same model and question give the same answer.

    `fixed` gives columns their values. `bounds` gives a number or date (low, high), with None for
    an open end, and a category the levels that it may take.
    """
    search = _Search(model, _checked_goal(model, goal), make_space(model, fixed, bounds), output)
    best = search.result(search.anywhere())
    if not best.is_remote or not search.region:
        return best
    nearby = search.result(search.among_the_rows())
    return best if nearby.is_remote else replace(best, nearby=nearby)


def _checked_goal(model: Model, goal: Any) -> str | float:
    if isinstance(goal, str) and goal in ("max", "min"):
        return goal
    if isinstance(goal, bool) or not isinstance(goal, Real) or not math.isfinite(goal):
        raise PlainpropError(f'The goal is "max", "min" or a number, not {goal!r}.')
    if model.target.classes and not 0 <= float(goal) <= 1:
        raise PlainpropError(
            f"The model predicts classes, so a goal is a probability from 0 to 1, not {goal}."
        )
    return float(goal)


class _Search:
    def __init__(self, model: Model, goal: str | float, space: Space, output: Any) -> None:
        self.model, self.goal, self.space = model, goal, space
        self.output = announce_output(model.target, output)
        self.is_used = is_used(model)
        used = list(compress(model.schema.columns, self.is_used))
        self.region = narrowed(model.metadata.region, used)
        self.generator = np.random.default_rng(0)
        self.scattered = scatter(space, self.generator)
        outputs = self._outputs(self.scattered)
        self.spread = float(outputs.std()) if np.ptp(outputs) else 1.0

    def _outputs(self, values: Floats) -> Floats:
        return self.model.predict_raw(values)[:, self.output]

    def _remoteness(self, values: Floats) -> Floats:
        if not self.region:
            return np.zeros(len(values))
        return ood_score(self.region, self.model.schema, values)

    def _excess(self, values: Floats) -> Floats:
        """The signed miss, whose size is to be made small; or without a number, the cost."""
        outputs = self._outputs(values)
        if isinstance(self.goal, str):
            return outputs / (-self.spread if self.goal == "max" else self.spread)
        return (outputs - self.goal) / self.spread

    def _landscape(self, penalty: Callable[[Floats], Floats]) -> Landscape:
        """How far the output is from the goal, plus a penalty for remoteness."""

        def cost(values: Floats) -> Floats:
            excess = self._excess(values)
            miss = excess if isinstance(self.goal, str) else np.abs(excess)
            return miss + penalty(self._remoteness(values))

        def downhill(values: Floats) -> Floats:
            slopes = derivatives(self.model, values, self.output)
            if isinstance(self.goal, str):
                return slopes if self.goal == "max" else -slopes
            return -np.sign(self._excess(values))[:, None] * slopes

        return Landscape(cost, downhill)

    def _lowest(self, *penalties: Callable[[Floats], Floats]) -> Floats:
        """Climb under each penalty in turn."""
        landscapes = list(map(self._landscape, penalties))
        places = best_of(self.scattered, landscapes[0])
        for landscape in landscapes:
            places = climb(self.space, landscape, places, self.generator)
        return self._tidied(places[0], landscapes[-1])

    def anywhere(self) -> Floats:
        """Many settings give a wanted number, so that search begins among the training rows."""
        if isinstance(self.goal, str):
            return self._lowest(lambda far: _TIE_BREAK * far)
        return self._lowest(lambda far: 0.3 * far, lambda far: 10 * _TIE_BREAK * far)

    def among_the_rows(self) -> Floats:
        """A soft wall lets the climbers slide along it, and a hard one brings them well inside."""
        return self._lowest(
            lambda far: 20 * np.maximum(far - 0.7, 0) ** 2 + _TIE_BREAK * far,
            lambda far: 1e4 * np.maximum(far - 0.8, 0) + _TIE_BREAK * far,
        )

    def _tidied(self, place: Floats, landscape: Landscape) -> Floats:
        """The same place with as few digits as cost next to nothing."""
        widths = self.space.widths
        magnitudes = np.floor(np.log10(np.where(widths > 0, widths, 1.0))).astype(int).tolist()
        is_inside = (widths > 0) & (place > self.space.low) & (place < self.space.high)
        candidates = np.tile(place, (7, 1))
        for k in np.flatnonzero(is_inside):
            candidates[:-1, k] = [round(float(place[k]), n - magnitudes[k]) for n in range(2, 8)]
        candidates = self.space.allowed(candidates)
        costs = landscape.cost(candidates)
        return candidates[np.argmax(costs <= costs[-1] + _TIE_BREAK)]

    def result(self, place: Floats) -> Optimum:
        model, space, row = self.model, self.space, place[None]
        names, output = model.schema.names, float(self._outputs(row)[0])
        alone = [
            replace(model, members=(replace(m, ensemble_weight=1.0),))
            for m in model.members
            if m.ensemble_weight
        ]
        # A switch of 0 or 1 has nothing but ends.
        is_switch = np.array([c.is_whole and c.high - c.low == 1 for c in model.schema.columns])
        slides = (space.widths > 0) & ~is_switch
        at_ends = np.flatnonzero(slides & ((place == space.low) | (place == space.high)))
        is_far_out = bool(check_inputs(model.encoder, row).out_of_range[0, self.is_used].any())
        is_remote = bool(self._remoteness(row)[0] > 1) if self.region else None
        return Optimum(
            self.goal,
            _output_name(model, self.output),
            {name: cell_of(model.schema, k, place[k]) for k, name in enumerate(names)},
            output,
            tuple(float(one.predict_raw(row)[0, self.output]) for one in alone),
            tuple(names[k] for k in np.flatnonzero(space.is_fixed)),
            tuple(compress(names, ~self.is_used)),
            {names[k]: "low" if place[k] == space.low[k] else "high" for k in at_ends},
            is_far_out or is_remote,
            isinstance(self.goal, str) or abs(output - self.goal) <= _CLOSE_ENOUGH * self.spread,
        )


def _output_name(model: Model, output: int) -> str:
    target = model.target
    name = target.output_names[output]
    if target.is_multilabel:
        return f"P({name} = {target.classes[output][target.positives[output]]})"
    return f"P({target.names[0]} = {name})" if target.classes else name
