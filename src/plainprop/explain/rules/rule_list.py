"""Rules as plain data, and which rows meet them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.data.schema import Column
from plainprop.nn.network import Network

Kind = Literal["list", "bands", "class", "points"]
"""A list in order; one that grades a risk; rules for one class, in any order; a scorecard."""


@dataclass(frozen=True)
class Interval:
    """The condition low <= value < high, on a number or a date. It is empty if low >= high."""

    column: int
    low: float = -np.inf
    high: float = np.inf
    or_missing: bool = False

    def meets(self, cells: Floats) -> Mask:
        """Return which of the column's cells meet the condition."""
        inside = cells >= self.low
        if self.high < np.inf:
            inside &= cells < self.high
        return inside | np.isnan(cells) if self.or_missing else inside


@dataclass(frozen=True)
class LevelSet:
    """The condition that a level is one of these: positions in `Column.levels`, or UNKNOWN."""

    column: int
    levels: frozenset[int]
    or_missing: bool = False

    def meets(self, cells: Floats) -> Mask:
        """Return which of the column's cells meet the condition."""
        inside = self._table.take(np.nan_to_num(cells, nan=-2).astype(np.int64) + 2, mode="clip")
        return inside | np.isnan(cells) if self.or_missing else inside

    @cached_property
    def _table(self) -> Mask:
        """Whether each value is in the set: missing, unknown, each level, and any later level."""
        positions = np.fromiter(self.levels, np.int64) + 2
        return np.bincount(positions, minlength=positions.max(initial=0) + 2) > 0

    def split_levels(self, column: Column) -> tuple[list[int], list[int]]:
        """Return the column's known levels that are in the set, and those that are not."""
        known = set(range(len(column.levels)))
        return sorted(known & self.levels), sorted(known - self.levels)


Condition = Interval | LevelSet


@dataclass(frozen=True)
class Rule:
    """IF every condition is met THEN the outcome. A list ends with its default, which has none."""

    conditions: tuple[Condition, ...]
    """At most one for each column."""
    outcome: float
    """A class's position among the labels, a number in the user's units, or points."""

    def covers(self, values: Floats) -> Mask:
        """Return which rows of `values`, (rows, columns), meet every condition."""
        covered = np.ones(len(values), dtype=bool)
        for condition in self.conditions:
            covered &= condition.meets(values[:, condition.column])
        return covered


def count_conditions(rules: Sequence[Rule]) -> int:
    """Return the number of conditions in all the rules."""
    return sum(len(rule.conditions) for rule in rules)


def with_outcomes(rules: Sequence[Rule], outcomes: Floats) -> tuple[Rule, ...]:
    """Return the rules with these outcomes in place of their own."""
    return tuple(map(Rule, (rule.conditions for rule in rules), outcomes.tolist()))


def apply_rules(rules: Sequence[Rule], values: Floats) -> Indices:
    """Return for each row the position of the first rule that covers it."""
    deciding = np.full(len(values), len(rules) - 1)
    for position in reversed(range(len(rules) - 1)):
        deciding[rules[position].covers(values)] = position
    return deciding


def predict_outcomes(rules: Sequence[Rule], values: Floats) -> Floats:
    """Return for each row the outcome of the first rule that covers it."""
    return np.array([rule.outcome for rule in rules])[apply_rules(rules, values)]


def add_points(rules: Sequence[Rule], values: Floats) -> Floats:
    """Return for each row the base, which stands last, plus the points of every rule that fits."""
    totals = np.full(len(values), rules[-1].outcome)
    for rule in rules[:-1]:
        totals += rule.outcome * rule.covers(values)
    return totals


@dataclass(eq=False)
class Derivation:
    """The steps by which NeuroRule read rules out of its student network.

    A condition on a hidden unit has the unit as its column, and cluster numbers as its values.
    """

    network: Network
    bits: Sequence[Condition]
    """The network's inputs."""
    centers: Sequence[Floats]
    """Of each hidden unit's clusters."""
    hidden_rules: list[Rule] = field(default_factory=list)
    input_rules: dict[Condition, list[tuple[Condition, ...]]] = field(default_factory=dict)
    """For each condition on a hidden unit, the premises that imply it."""
    n_merged: int = 0
    n_covered_whole: int = 0
    """How many of the hidden rules were too large to multiply out."""


@dataclass(frozen=True, eq=False, repr=False)
class RuleSet:
    """Rules, and the way in which they give a row its outcome and its probabilities."""

    rules: tuple[Rule, ...]
    """The last has no conditions: it is the default, or a scorecard's base."""
    kind: Kind
    focus: int | None
    """Of two labels, the one that the risks, the rules or the points are for."""
    probabilities: Floats | None = None
    """For classes, the model's mean for each rule of a list, or band of a scorecard's totals."""
    edges: Floats | None = None
    """The lowest total of each of those bands but the first."""
    derivation: Derivation | None = None

    @property
    def is_numeric(self) -> bool:
        """Whether the rules give numbers, not classes."""
        return self.probabilities is None

    def decide(self, values: Floats) -> Floats:
        """Return each row's outcome. A total of 0 points or more gives the class in focus."""
        if self.kind != "points":
            return predict_outcomes(self.rules, values)
        totals = add_points(self.rules, values)
        return totals if self.focus is None else np.where(totals >= 0, self.focus, 1.0 - self.focus)

    def chances(self, values: Floats) -> Floats:
        """Return the probabilities of classes: (rows, labels)."""
        assert self.probabilities is not None
        if self.edges is None:
            return self.probabilities[apply_rules(self.rules, values)]
        totals = add_points(self.rules, values)
        return self.probabilities[np.searchsorted(self.edges, totals, "right")]
