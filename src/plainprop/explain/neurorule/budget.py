"""The merged rules as an ordered list within a budget of conditions.

Nothing is invented here: each rule of the list is a merged rule, perhaps with conditions left out.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.explain.neurorule.covering import conditioned
from plainprop.explain.neurorule.reading import Reading

_MOST_MERGED = 150
_UNHEARD_CLASS = 0.03
"""What it costs, beyond its rows, that a class has no rule."""
_POWERS = (1.0, 0.5)


@dataclass(frozen=True, eq=False)
class Shortlist:
    boxes: list[Mask]
    choices: list[int]
    """One for each box, and last the default."""
    cost: float
    """The loss and the conditions' price."""


def shortlist(reading: Reading, max_conditions: int, price: float) -> Shortlist:
    """The best of a few greedy lists, which differ in their default and their taste for length."""
    pool = _Pool(reading, price)
    shares = np.bincount(reading.choices, reading.lesson.weights)
    present = np.flatnonzero(shares)
    defaults = {*np.argsort(-shares)[: min(2, len(present))].tolist()}
    if not reading.lesson.is_classifier:
        defaults = {int(present[0]), int(shares.argmax()), int(present[-1])}
    lists = (pool.fill(d, max_conditions, power) for d in sorted(defaults) for power in _POWERS)
    return min(lists, key=lambda found: found.cost)


class _Pool:
    """The rules on offer, and the patterns that each covers."""

    def __init__(self, reading: Reading, price: float) -> None:
        self._costs, self._price = reading.lesson.costs, price
        self._unheard = _UNHEARD_CLASS if reading.lesson.is_classifier else 0.0
        grid, weights = reading.grid, reading.lesson.weights
        merged = [(box, rule.choice) for rule in reading.hidden_rules for box in rule.merged]
        shares = np.bincount(reading.choices, weights)
        merged.sort(key=lambda rule: -(weights @ grid.covered(rule[0])) / shares[rule[1]] ** 0.5)
        offers = {
            (choice, form.tobytes()): form
            for box, choice in merged[:_MOST_MERGED]
            for form in _shorter_forms(reading, box, choice)
        }
        keys = sorted(offers)
        self._boxes = [offers[key] for key in keys]
        self._choices = np.array([choice for choice, _ in keys], dtype=np.int64)
        self._lengths = np.array([len(conditioned(box)) for box in self._boxes], dtype=np.int64)
        covered = [grid.covered(box) for box in self._boxes]
        self._covered = np.array(covered, dtype=bool).reshape(len(keys), len(weights))
        self._indicators = self._covered.astype(np.float32)

    def fill(self, default: int, max_conditions: int, power: float) -> Shortlist:
        """Insert the rule that gains most for its length, where it gains most, while any does."""
        chosen: list[int] = []
        cost = self._cost(chosen, default)
        while len(self._boxes):
            gains = self._gains(chosen, default)
            worth = (gains.max(axis=1) - self._price * self._lengths) / self._lengths**power
            worth[self._lengths > max_conditions - self._lengths[chosen].sum()] = 0.0
            best = int(worth.argmax())
            at = int(gains[best].argmax())
            longer = self._tidied([*chosen[:at], best, *chosen[at:]], default)
            if worth[best] <= 0 or self._cost(longer, default) >= cost:
                break
            chosen, cost = longer, self._cost(longer, default)
        choices = [*self._choices[chosen].tolist(), default]
        return Shortlist([self._boxes[k] for k in chosen], choices, cost)

    def _decided(self, chosen: list[int], default: int) -> tuple[Indices, Floats]:
        """Which rule decides each pattern, and at what loss."""
        with_threshold = np.full(len(self._costs), len(chosen))
        for position in reversed(range(len(chosen))):
            with_threshold[self._covered[chosen[position]]] = position
        choices = np.append(self._choices[chosen], default)[with_threshold]
        return with_threshold, self._costs[np.arange(len(with_threshold)), choices]

    def _cost(self, chosen: list[int], default: int) -> float:
        unheard = self._costs.shape[1] - len({default, *self._choices[chosen].tolist()})
        loss = self._decided(chosen, default)[1].sum()
        return float(loss + self._price * self._lengths[chosen].sum() + self._unheard * unheard)

    def _gains(self, chosen: list[int], default: int) -> Floats:
        """(offers, positions): what inserting each there would save."""
        with_threshold, losses = self._decided(chosen, default)
        reaches = (with_threshold[:, None] >= np.arange(len(chosen) + 1)).astype(np.float32)
        gains = np.empty((len(self._boxes), len(chosen) + 1))
        for choice, start, count in zip(*np.unique(self._choices, True, False, True), strict=True):
            own = slice(start, start + count)
            savings = (losses - self._costs[:, choice]).astype(np.float32)
            gains[own] = self._indicators[own] @ (reaches * savings[:, None])
            if choice != default and choice not in self._choices[chosen]:
                gains[own] += self._unheard * (gains[own] > 0)
        return gains

    def _tidied(self, chosen: list[int], default: int) -> list[int]:
        """Without the rules that no longer earn their conditions."""
        cost = self._cost(chosen, default)
        for position in reversed(range(len(chosen))):
            shorter = chosen[:position] + chosen[position + 1 :]
            if (without := self._cost(shorter, default)) <= cost:
                chosen, cost = shorter, without
        return chosen


def _shorter_forms(reading: Reading, box: Mask, choice: int) -> Iterator[Mask]:
    """The box, and then again and again without the condition that matters least."""
    grid, weights = reading.grid, reading.lesson.weights
    is_right = reading.choices == choice
    variables, misses = grid.misses(box)
    while len(variables):
        yield box
        counts = misses.sum(axis=0, dtype=np.uint8)
        near = np.flatnonzero(counts <= 1)
        let_in = (counts[near] == 0) | misses[:, near]
        purities = let_in @ (weights * is_right)[near] / (let_in @ weights[near])
        least = int(purities.argmax())
        box = box.copy()
        box[variables[least]] = True
        variables, misses = np.delete(variables, least), np.delete(misses, least, axis=0)
