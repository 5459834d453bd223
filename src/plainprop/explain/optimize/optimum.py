"""The best settings that a search found, as data and as text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rich.cells import cell_len, set_cell_size

from plainprop.explain.optimize.space import format_cell
from plainprop.formatting import (
    digits_to_tell_apart,
    escape_controls,
    format_exact,
    format_number,
    quoted,
)
from plainprop.translation import gettext, pgettext

Aim = str | float
"""One of "max" and "min", or a wanted number."""


@dataclass(frozen=True)
class Optimum:
    """The best settings that were found, and how far to trust them.

    With several goals, they are a compromise on the front, and `goal` and `output` are the first's.
    """

    goal: Aim
    name: str
    """What the output is: a target, a class's probability, or an input."""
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
    predictions: Mapping[str, float] = field(default_factory=dict)
    """Each target's, or each class's probability."""
    equalities: tuple[str, ...] = ()
    """Those that hold in every training row, and so in the settings."""
    verdict: str | None = None
    """The verdict on the model's held-out score, if it is poor."""
    goals: Mapping[str, Aim] = field(default_factory=dict)
    front: Any = field(default=None, compare=False)
    """For several goals, a frame of the settings that no other beats in every goal."""
    remote: "Optimum | None" = None
    """The best in the whole range, where that was passed over as far from the training rows."""
    nearby: None = None
    """Always None, since the result itself is the best near the training rows."""

    @property
    def disagreement(self) -> float | None:
        """The highest of the networks' outputs less the lowest; None for a single network."""
        outputs = self.network_outputs
        return max(outputs) - min(outputs) if len(outputs) > 1 else None

    def __str__(self) -> str:
        rows = [(escape_controls(label), cell) for label, cell in self.list_rows()]
        width = max(cell_len(label) for label, _ in rows)
        table = [f"  {set_cell_size(label, width)}   {cell}".rstrip() for label, cell in rows]
        lines = [*filter(None, [self.verdict]), self.format_headline(), "", *table, ""]
        return "\n".join(map(escape_controls, [*lines, *self.list_remarks()]))

    def _format_output(self, number: float) -> str:
        """Use enough digits to tell the networks apart, and a probability of 0.99999 from 1."""
        groups = self.network_outputs, (self.output, 1.0)
        return format_number(number, max(4, *(digits_to_tell_apart(g, least=3) for g in groups)))

    def format_headline(self) -> str:
        """Return what was found, in a line."""
        name, output = self.name, self._format_output(self.output)
        if self.front is not None and (n := len(self.front)) > 1:
            return gettext("A compromise among the {n} settings on the Pareto front:", n=n)
        if self.goal == "max":
            return gettext("The highest {name}: {output}", name=name, output=output)
        if isinstance(self.goal, str):
            return gettext("The lowest {name}: {output}", name=name, output=output)
        goal = f"{name} = {format_exact(self.goal)}"
        if self.is_reached:
            return gettext("Settings for {goal}", goal=goal)
        return gettext(
            "No setting was found for {goal}. The closest: {output}", goal=goal, output=output
        )

    def list_rows(self) -> list[tuple[str, str]]:
        """Return the label and the cell of each line of the table."""
        ends = {"low": gettext(" (low end)"), "high": gettext(" (high end)")}
        notes = {name: ends[end] for name, end in self.on_bounds.items()}
        notes |= dict.fromkeys(self.fixed, gettext(" (fixed)"))
        rows = [
            (name, format_cell(cell) + notes.get(name, ""))
            for name, cell in self.settings.items()
            if name in self.fixed or name not in self.ignored
        ]
        rows.append(("", ""))
        if self.name not in self.settings:
            rows.append((self.name, self._format_output(self.output)))
        if len(set(outputs := self.network_outputs)) > 1:
            low, high = map(self._format_output, (min(outputs), max(outputs)))
            span = pgettext("legend", "{low} to {high}", low=low, high=high)
            rows.append((gettext("its {n} networks say", n=len(outputs)), span))
        others = {name: y for name, y in self.predictions.items() if name != self.name}
        return rows + [(name, format_number(y)) for name, y in others.items()][:12]

    def list_remarks(self) -> Iterator[str]:
        """Yield sentences on how far to trust the settings."""
        if self.is_remote:
            yield gettext("These settings are far from any training row, so the output is a guess.")
        elif self.is_remote is None:
            yield gettext(
                "The model cannot tell whether these settings are near its training rows."
            )
        else:
            yield gettext("These settings are like those of the training rows.")
        if self.remote and self.front is None:
            far = self._format_output(self.remote.output)
            yield gettext(
                "Far from them the model gives {output}, but that is a guess.", output=far
            )
        for equality in self.equalities:
            yield gettext("As in every training row, {equality}.", equality=equality)
        if self.on_bounds and (isinstance(self.goal, str) or not self.is_reached):
            yield gettext(
                "Where a setting is at an end of its range, a better one may lie beyond it."
            )
        if self.ignored:
            yield gettext("The model does not use {names}.", names=quoted(self.ignored))
        if self.disagreement is None:
            yield gettext("The model has one network, so there is no disagreement to show.")
