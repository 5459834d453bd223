"""The method "list": simulated annealing for the most faithful list within a budget.

A step changes the list at random, refits it, and keeps it if it is not much worse.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from plainprop.explain.rules.binning import Binning, bin_examples, decode_rules
from plainprop.explain.rules.boxes import (
    ALL,
    BinnedData,
    BoxBuffers,
    BoxList,
    RuleBudget,
    allocate_buffers,
    allocate_list,
    copy_rule,
    fill_histograms,
    find_best_mask,
    is_over_budget,
    list_cost,
    list_gains,
    refit_list,
    refit_rule,
    remove_rule,
    row_loss,
    rule_length,
    sum_gains,
    trim_list,
    update_coverage,
    update_reaching,
)
from plainprop.explain.rules.conditions import Rule
from plainprop.explain.rules.teacher import Examples
from plainprop.kernels.columns import mix_bits
from plainprop.kernels.jit import jit_helper, kernel
from plainprop.parallel import map_threads


class _Round(NamedTuple):
    """Steps that the best chains so far take, on the first rows, while they cool to 0."""

    n_chains: int
    n_rows: int | None
    n_steps: int
    temperature: float
    holds_default: bool = False
    """Whether the default keeps its class, however few of its rows have it."""


_OPENING = _Round(8, 4_096, 20, 0.0, holds_default=True)
_ROUNDS = (_Round(8, 4_096, 180, 0.06), _Round(2, 16_384, 500, 0.025), _Round(1, None, 100, 0.003))
_USUAL_CONDITIONS = 20
"""The budget that those steps suit. A larger one gets more, by the square root of the ratio."""
_STEPS_PER_CALL = 20
"""Ctrl-C is only seen between calls of the kernel."""
_SPARE_RULES = 4
"""Room in a list for its default, and for rules on trial."""
_MAX_NEW_CONDITIONS = 6


class Annealer:
    """Runs many short chains on a few rows, then the best on all. Threads change no result."""

    def __init__(
        self,
        binnings: Sequence[Binning],
        budget: RuleBudget,
        n_threads: int,
        rng: np.random.Generator,
    ) -> None:
        self._binnings = binnings
        self._budget = budget
        self._n_threads = n_threads
        self._rng = rng
        self._chains: list[Chain] = []

    def fit(self, examples: Examples) -> list[Rule]:
        """Return the best list found. A later call, with new weights, goes on from the last."""
        data = bin_examples(examples, self._binnings)
        rounds = _ROUNDS[1:] if self._chains else _ROUNDS
        if not self._chains:
            self._start_chains(data)
        effort = np.clip(self._budget.max_conditions / _USUAL_CONDITIONS, 1.0, 6.0) ** 0.5
        for plan in rounds:
            self._run_round(data, plan._replace(n_steps=int(plan.n_steps * effort)))
            self._chains[: plan.n_chains] = sorted(
                self._chains[: plan.n_chains], key=lambda chain: chain.advance(data, self._budget)
            )
        return decode_rules(self._chains[0].best, self._binnings, examples)

    def _start_chains(self, data: BinnedData) -> None:
        self._chains = [Chain(data, self._budget, self._rng) for _ in range(_OPENING.n_chains)]
        if data.n_classes:
            # Rules for one class seldom turn into rules for another, so try several defaults.
            commonest = np.argsort(-np.bincount(data.outcomes.astype(np.int64), data.weights))
            for chain, default in zip(self._chains, cycle(commonest[:3])):
                chain.best.outcomes[0] = default
            self._run_round(data, _OPENING)

    def _run_round(self, data: BinnedData, plan: _Round) -> None:
        weights = data.weights[: plan.n_rows]
        sample = data._replace(n_words=len(weights) // 64)
        budget = self._budget._replace(
            condition_penalty=float(weights.sum()) * self._budget.condition_penalty,
            rule_penalty=float(weights.sum()) * self._budget.rule_penalty,
        )
        chains = self._chains[: plan.n_chains]
        for chain in chains:
            chain.current = deepcopy(chain.best)
        for done in range(0, plan.n_steps, _STEPS_PER_CALL):
            advance = partial(
                Chain.advance,
                data=sample,
                budget=budget,
                n_steps=_STEPS_PER_CALL,
                temperature=plan.temperature * (1 - done / plan.n_steps),
                holds_default=plan.holds_default,
            )
            map_threads(advance, chains, self._n_threads)


class Chain:
    """One run of annealing: the list that it stands at, and the best that it has met."""

    def __init__(self, data: BinnedData, budget: RuleBudget, rng: np.random.Generator) -> None:
        capacity = budget.max_rules + _SPARE_RULES
        self.best, self.current, self._trial = (allocate_list(data, capacity) for _ in range(3))
        self._buffers = allocate_buffers(data, int(rng.integers(2**63, dtype=np.uint64)))

    def advance(
        self,
        data: BinnedData,
        budget: RuleBudget,
        n_steps: int = 0,
        temperature: float = 0.0,
        holds_default: bool = False,
    ) -> float:
        """Take steps, and return the cost of the best list on these rows."""
        lists = (self.best, self.current, self._trial)
        return _anneal(data, *lists, budget, self._buffers, n_steps, temperature, holds_default)


@kernel
def _anneal(
    data: BinnedData,
    best: BoxList,
    current: BoxList,
    trial: BoxList,
    budget: RuleBudget,
    buffers: BoxBuffers,
    n_steps: int,
    temperature: float,
    holds_default: bool,
) -> float:
    """Try `n_steps` changes to `current`, keep the best list in `best`, and return its cost.

    A list that is worse by `temperature` times the cost is accepted with probability 1/e.
    """
    for boxes in (best, current):
        for rule in range(boxes.n_rules[0] + 1):
            update_coverage(data, boxes, rule, buffers)
    best_cost = _cost(data, best, budget, holds_default, buffers)
    cost = _cost(data, current, budget, holds_default, buffers)
    for _ in range(n_steps):
        _copy_list(data, current, trial)
        # A random penalty, 4% to 40% of the cost per condition, varies the length of new rules.
        penalty = cost / budget.max_conditions * 0.4 * 0.1 ** _uniform(buffers)
        penalty = max(penalty, budget.condition_penalty)
        if not _perturb(data, trial, penalty, budget.max_conditions, buffers):
            continue
        refit_list(data, trial, penalty, budget.max_conditions, buffers)
        if is_over_budget(trial, budget):
            trim_list(data, trial, budget, buffers)
            refit_list(data, trial, budget.condition_penalty, budget.max_conditions, buffers)
        trial_cost = _cost(data, trial, budget, holds_default, buffers)
        if trial_cost < cost * (1.0 - temperature * math.log(1.0 - _uniform(buffers))):
            cost = trial_cost
            _copy_list(data, trial, current)
        if trial_cost < best_cost:
            best_cost = trial_cost
            _copy_list(data, trial, best)
    return best_cost


@jit_helper
def _cost(
    data: BinnedData, boxes: BoxList, budget: RuleBudget, holds_default: bool, buffers: BoxBuffers
) -> float:
    """Like `list_cost`, but the default may be held to its class."""
    default = boxes.n_rules[0]
    held = boxes.outcomes[default]
    cost = list_cost(data, boxes, budget, buffers)
    if holds_default:
        class_weights = buffers.class_weights  # of the default's rows, which were counted last
        cost += class_weights[int(boxes.outcomes[default])] - class_weights[int(held)]
        boxes.outcomes[default] = held
    return cost


@jit_helper
def _perturb(
    data: BinnedData, boxes: BoxList, penalty: float, max_conditions: int, buffers: BoxBuffers
) -> bool:
    """Insert a rule (55%), replace one (25%), or move one (20%). Return whether any changed."""
    n_rules = boxes.n_rules[0]
    move = _uniform(buffers)
    rule = _randint(n_rules, buffers)
    if move < 0.55 or not n_rules:
        return _insert_rule(data, boxes, penalty, max_conditions, buffers)
    if move < 0.8:
        remove_rule(data, boxes, rule)
        _insert_rule(data, boxes, penalty, max_conditions, buffers)
        return True
    spare = len(boxes.outcomes) - 1
    copy_rule(data, boxes, rule, boxes, spare)
    remove_rule(data, boxes, rule)
    place = _randint(n_rules, buffers)
    _make_room(data, boxes, place)
    copy_rule(data, boxes, spare, boxes, place)
    if move < 0.9 and rule_length(boxes, place) > 1:  # half of the moved rules lose a condition
        column = _randint(len(data.n_bins), buffers)
        while boxes.masks[place, column] == ALL:
            column = _randint(len(data.n_bins), buffers)
        boxes.masks[place, column] = ALL
    refit_rule(data, boxes, place, penalty, 2, buffers)
    return True


@jit_helper
def _insert_rule(
    data: BinnedData, boxes: BoxList, penalty: float, max_conditions: int, buffers: BoxBuffers
) -> bool:
    """Grow a rule around a row that the list gets wrong. Return whether it gains anything."""
    row, deciding = _draw_wrong_row(data, boxes, buffers)
    if row < 0:
        return False
    rule = deciding if _uniform(buffers) < 0.5 else _randint(deciding + 1, buffers)
    _make_room(data, boxes, rule)
    boxes.outcomes[rule] = data.outcomes[row]
    # Half of the new rules start from those conditions of another rule that the row meets.
    parent = _randint(boxes.n_rules[0] + 1, buffers)
    inherits = _uniform(buffers) < 0.5
    for column in range(len(data.n_bins)):
        mask = boxes.masks[parent, column]
        is_met = mask >> data.bins[row, column] & 1
        boxes.masks[rule, column] = mask if inherits and is_met else ALL
    update_reaching(data, boxes, rule, buffers)
    for _ in range(_MAX_NEW_CONDITIONS):
        if not _narrow_rule(data, boxes, rule, row, buffers):
            break
    room = max_conditions - rule_length(boxes, rule)
    if refit_rule(data, boxes, rule, penalty / 2, room, buffers) > 0.0 and rule_length(boxes, rule):
        return True
    remove_rule(data, boxes, rule)
    return False


@jit_helper
def _draw_wrong_row(data: BinnedData, boxes: BoxList, buffers: BoxBuffers) -> tuple[int, int]:
    """Return one of three random wrong rows, favouring loss, and its rule; or (-1, -1)."""
    n_rows = 64 * data.n_words
    worst_loss, worst = 0.0, (-1, -1)
    n_wrong = 0
    for _ in range(n_rows):
        row = _randint(n_rows, buffers)
        rule = 0
        while not boxes.coverage[rule, row >> 6] >> (row & 63) & 1:
            rule += 1
        loss = float(row_loss(data, row, boxes.outcomes[rule])) * _uniform(buffers)
        if loss > worst_loss:
            worst_loss, worst = loss, (row, rule)
        n_wrong += int(loss > 0.0)
        if n_wrong == 3:
            break
    return worst


@jit_helper
def _narrow_rule(
    data: BinnedData, boxes: BoxList, rule: int, row: int, buffers: BoxBuffers
) -> bool:
    """Add a condition that keeps `row` in, or return False if the rule gains already."""
    update_coverage(data, boxes, rule, buffers)
    count = list_gains(data, boxes, rule, buffers)
    gained, lost = sum_gains(count, buffers)
    if gained > lost and rule_length(boxes, rule):
        return False
    # While most rows lose, the best run of bins is an empty sliver. Losses are scaled down to
    # about the size of the gains, which favours conditions that keep much of the gain.
    discount = np.float32(min(gained / lost * (1.0 + _uniform(buffers)), 1.0) if lost else 1.0)
    for k in range(count):
        buffers.gains[k] *= discount if buffers.gains[k] < 0 else np.float32(1)
    fill_histograms(data, count, buffers)
    best_merit, best_column, best_mask = -1.0, 0, ALL
    for column in range(len(data.n_bins)):
        buffers.histograms[column, data.bins[row, column]] += gained  # so that the row stays in
        mask, gain, unconditional_gain = find_best_mask(data, column, buffers.histograms[column])
        merit = (gain - max(unconditional_gain, gained)) * _uniform(buffers)
        if merit > best_merit:
            best_merit, best_column, best_mask = merit, column, mask
    boxes.masks[rule, best_column] &= best_mask
    return True


@jit_helper
def _copy_list(data: BinnedData, source: BoxList, target: BoxList) -> None:
    target.n_rules[0] = source.n_rules[0]
    for rule in range(source.n_rules[0] + 1):
        copy_rule(data, source, rule, target, rule)


@jit_helper
def _make_room(data: BinnedData, boxes: BoxList, rule: int) -> None:
    for later in range(boxes.n_rules[0], rule - 1, -1):
        copy_rule(data, boxes, later, boxes, later + 1)
    boxes.n_rules[0] += 1


@jit_helper
def _uniform(buffers: BoxBuffers) -> float:
    """Draw from [0, 1) by SplitMix64."""
    buffers.random_state[0] += np.uint64(0x9E3779B97F4A7C15)
    return float(mix_bits(buffers.random_state[0]) >> np.uint64(11)) / 2.0**53


@jit_helper
def _randint(count: int, buffers: BoxBuffers) -> int:
    return int(_uniform(buffers) * count)
