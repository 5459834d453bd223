"""Annealing chains in a race: many short ones on a few rows, then the best on all."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import cycle, repeat

import numpy as np

from plainprop.explain.rules.annealing import SPARE_RULES, Terms, anneal
from plainprop.explain.rules.boxes import ANY, BINS, Binned, Boxes, Scratch


@dataclass(frozen=True)
class Round:
    chains: int
    rows: int | None
    """How many rows the chains work on; they are always judged on all."""
    steps: int
    heat: float


_OPENING = Round(8, 4_096, 20, 0.0)
_ROUNDS = (Round(8, 4_096, 180, 0.06), Round(2, 16_384, 500, 0.025), Round(1, None, 100, 0.003))
_USUAL_CONDITIONS = 20
"""The limit that those steps suit. A longer list gets more of them."""
_STEPS_AT_ONCE = 20
"""Ctrl-C is only seen between calls of the kernel."""


class Chain:
    """One search's state. `best` is the cheapest list that it has met."""

    def __init__(self, data: Binned, terms: Terms, random: np.random.Generator) -> None:
        columns, words, rules = len(data.sizes), data.words, terms.most_rules + SPARE_RULES
        self.best = Boxes(
            masks=np.full((rules, columns), ANY, dtype=np.int64),
            outcomes=np.zeros(rules, dtype=np.float32),
            covers=np.zeros((rules, words), dtype=np.int64),
            default=np.zeros(1, dtype=np.int64),
        )
        self._scratch = Scratch(
            meeting=np.empty((columns, words), dtype=np.int64),
            reaching=np.empty(words, dtype=np.int64),
            chosen=np.empty(words, dtype=np.int64),
            rows=np.empty(64 * words + 1, dtype=np.int64),
            savings=np.empty(64 * words + 1, dtype=np.float32),
            histograms=np.empty((columns, BINS), dtype=np.float32),
            votes=np.empty(data.n_classes),
            random=random.integers(2**63, size=1, dtype=np.uint64),
        )
        self.return_to_best()

    def return_to_best(self) -> None:
        self._current, self._trial = deepcopy(self.best), deepcopy(self.best)

    def advance(self, data: Binned, terms: Terms, heat: float, steps: int) -> float:
        """Returns the cost of the best list."""
        lists = self.best, self._current, self._trial
        return anneal(data, *lists, self._scratch, terms, heat, steps)


class Race:
    """The prices in `terms` are for weights that sum to 1. Threads never change the result."""

    def __init__(
        self, data: Binned, terms: Terms, threads: int, random: np.random.Generator
    ) -> None:
        self._data, self._terms, self._threads = data, terms, threads
        self._chains = [Chain(data, terms, random) for _ in range(_OPENING.chains)]

    def run(self) -> Boxes:
        data = self._data
        if data.n_classes:
            # Rules that pick out one class rarely turn into rules for another, so try each way.
            commonest = np.argsort(-np.bincount(data.outcomes.astype(np.int64), data.weights))
            for chain, default in zip(self._chains, cycle(commonest[:3]), strict=False):
                chain.best.outcomes[0] = default
            self._run_round(_OPENING, self._terms._replace(holds_default=True))
        return self._run_rounds(_ROUNDS)

    def run_on(self, weights: np.ndarray) -> Boxes:
        """Go on from the best lists, with new weights for the rows."""
        self._data.weights[: len(weights)] = weights
        return self._run_rounds(_ROUNDS[1:])

    def _run_rounds(self, rounds: Sequence[Round]) -> Boxes:
        effort = np.clip(self._terms.most_conditions / _USUAL_CONDITIONS, 1.0, 6.0) ** 0.5
        for plan in rounds:
            self._run_round(replace(plan, steps=int(plan.steps * effort)), self._terms)
            self._chains[: plan.chains] = sorted(
                self._chains[: plan.chains],
                key=lambda chain: chain.advance(self._data, self._terms, 0.0, 0),
            )
        return self._chains[0].best

    def _run_round(self, plan: Round, terms: Terms) -> None:
        weights = self._data.weights[: plan.rows]
        sample, share = self._data._replace(words=len(weights) // 64), float(weights.sum())
        terms = terms._replace(
            condition_price=share * terms.condition_price, rule_price=share * terms.rule_price
        )
        chains = self._chains[: plan.chains]
        for chain in chains:
            chain.return_to_best()
        with ThreadPoolExecutor(self._threads) as pool:
            for done in range(0, plan.steps, _STEPS_AT_ONCE):
                how = sample, terms, plan.heat * (1 - done / plan.steps), _STEPS_AT_ONCE
                list(pool.map(Chain.advance, chains, *map(repeat, how)))
