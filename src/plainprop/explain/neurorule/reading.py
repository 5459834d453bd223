"""Steps 4 to 7: the rules that a small network on bits follows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Indices, Mask
from plainprop.data.schema import Schema
from plainprop.explain.links import Sparse
from plainprop.explain.neurorule.bits import binnings_of
from plainprop.explain.neurorule.clusters import Clusters
from plainprop.explain.neurorule.covering import Grid, conditioned, cover, without_subsumed
from plainprop.explain.neurorule.lessons import Lesson
from plainprop.explain.neurorule.student import choices_from, cluster_units, hidden_outputs
from plainprop.explain.rules.binning import Binning, Ranges
from plainprop.explain.rules.conditions import Condition
from plainprop.nn.network import Network

_MOST_PRODUCTS = 60
"""A premise that would multiply out to more rules than this is covered as a whole instead."""


@dataclass(frozen=True, order=True)
class State:
    """A hidden unit's output is in one of its clusters from `first` to `last`."""

    unit: int
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class HiddenRule:
    premise: tuple[State, ...]
    choice: int
    """A position among the lesson's outcomes."""
    merged: list[Mask]
    """The premise as boxes on the inputs."""
    is_multiplied_out: bool


class Reading:
    """One network's clusters, its two sets of rules, and their merger."""

    def __init__(
        self, sparse: Sparse, bits: Sequence[Condition], lesson: Lesson, schema: Schema
    ) -> None:
        self.network: Network = sparse.network
        self.bits = [bits[k] for k in sparse.inputs]
        self.binnings = binnings_of(self.bits, schema.columns)
        self.lesson = lesson = lesson.merged(sparse.inputs, self._bins(lesson))
        self.grid = Grid(
            self._bins(lesson), np.array([isinstance(b, Ranges) for b in self.binnings])
        )

        hidden = hidden_outputs(self.network, lesson.bits.astype(np.float64))
        self.loss = lesson.loss(choices_from(self.network, hidden, lesson))
        self.clusters: list[Clusters] = cluster_units(self.network, hidden, lesson)
        pairs = list(zip(self.clusters, hidden.T, strict=True))
        self._states = Grid(
            np.column_stack([clusters.of(outputs) for clusters, outputs in pairs]),
            np.ones(len(pairs), dtype=bool),
        )
        snapped = np.column_stack([clusters.snapped(outputs) for clusters, outputs in pairs])
        self.choices = choices_from(self.network, snapped, lesson)
        """What the network with clustered units says of each pattern."""

        self.input_rules: dict[State, list[Mask]] = {}
        units = np.arange(len(pairs))
        self.hidden_rules = [
            self._hidden_rule(box, choice)
            for choice in np.unique(self.choices).tolist()
            for box in cover(self._states, units, self.choices == choice, lesson.weights)
        ]

    def conditions(self, box: Mask) -> tuple[Condition, ...]:
        return tuple(_condition(self.binnings[k], box[k]) for k in conditioned(box))

    def _bins(self, lesson: Lesson) -> Indices:
        return np.column_stack([b.bins(lesson.values[:, b.column]) for b in self.binnings])

    def _hidden_rule(self, box: Mask, choice: int) -> HiddenRule:
        premise = []
        for unit in conditioned(box).tolist():
            run = np.flatnonzero(box[unit, : len(self.clusters[unit])]).tolist()
            premise.append(State(unit, run[0], run[-1]))
        merged = self._multiplied_out([self._rules_for(state) for state in premise])
        if merged:
            return HiddenRule(tuple(premise), choice, merged, True)
        variables = self._variables_of([state.unit for state in premise])
        whole = cover(self.grid, variables, self._states.covered(box), self.lesson.weights)
        return HiddenRule(tuple(premise), choice, whole, False)

    def _rules_for(self, state: State) -> list[Mask]:
        if state not in self.input_rules:
            clusters = self._states.bins[:, state.unit]
            is_wanted = (state.first <= clusters) & (clusters <= state.last)
            variables = self._variables_of([state.unit])
            self.input_rules[state] = cover(self.grid, variables, is_wanted, self.lesson.weights)
        return self.input_rules[state]

    def _variables_of(self, units: list[int]) -> Indices:
        feeding = np.flatnonzero(self.network.weights[0][:, units].any(axis=1))
        columns = [self.bits[k].column for k in feeding]
        return np.flatnonzero([binning.column in columns for binning in self.binnings])

    def _multiplied_out(self, alternatives: list[list[Mask]]) -> list[Mask]:
        """Every possible way to pick one box from each list; none if there are too many."""
        products = [self.grid.everything()]
        for boxes in sorted(alternatives, key=len):
            if len(products) * len(boxes) > _MOST_PRODUCTS:
                return []
            both = (product & box for product in products for box in boxes)
            products = without_subsumed([box for box in both if self.grid.covered(box).any()])
        return products


def _condition(binning: Binning, allowed: Mask) -> Condition:
    return binning.condition(sum(1 << k for k in np.flatnonzero(allowed).tolist()))
