"""The method "list": a randomized local search for the most faithful list within a budget.

A step adds or replaces a rule, refits the list, and keeps it if it is better.
"""

import random
from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np

from plainprop.explain.rules.boxes import (
    ALL,
    NO_COLUMN,
    BinnedData,
    BoxList,
    RuleBudget,
    allocate_list,
    copy_rule,
    fill_histograms,
    find_best_mask,
    list_cost,
    list_gains,
    refit_list,
    refit_rule,
    remove_rule,
    row_loss,
    rule_length,
    trim_list,
    update_coverage,
    update_reaching,
)
from plainprop.explain.rules.examples import Binning, Examples, bin_examples, decode_rules
from plainprop.explain.rules.rule_list import Rule
from plainprop.kernels.jit import jit_helper, kernel
from plainprop.parallel import map_threads, thread_count

_STAGES = [(12, 1_024, 20), (12, 1_024, 80), (4, 4_096, 80), (1, 16_384, 40)]
"""How many of the best lists go on, on how many rows, and for how many steps."""
_CHANCE_ROWS = 1.5
"""On a sample, a condition must correct more than this many rows, as chance alone can."""
_STEPS_PER_CALL = 20
"""Ctrl-C is only seen between calls of the kernel."""
_MAX_NEW_CONDITIONS = 6


class ListSearch:
    """Improves several lists on a few rows, then the best on more. Threads change no result."""

    def __init__(
        self, binnings: Sequence[Binning], n_jobs: int | None, rng: np.random.Generator
    ) -> None:
        self._binnings, self._n_threads, self._rng = binnings, thread_count(n_jobs), rng
        self._lists: list[BoxList] = []

    def fit(self, examples: Examples, budget: RuleBudget) -> tuple[float, list[Rule]]:
        """Return the least cost and its list. A later call, with other weights, carries on."""
        data = bin_examples(examples, self._binnings)
        capacity = budget.max_rules + 2  # with the default, and a rule on trial
        # A long list needs more steps, unless it is long only to give each class its rule.
        effort = np.clip(budget.max_conditions / max(20, 2 * data.n_classes), 1.0, 4.0)

        def improve(sample: BinnedData, n_steps: int, job: tuple[int, BoxList]) -> float:
            """Take the steps on a sample, and return the list's cost on all the rows."""
            seed, boxes = job
            trial = allocate_list(data, capacity)
            penalty = max(budget.condition_penalty, _CHANCE_ROWS * float(sample.weights.mean()))
            strict = budget._replace(condition_penalty=penalty)
            for done in range(0, n_steps, _STEPS_PER_CALL):
                improve_list(sample, boxes, trial, strict, _STEPS_PER_CALL, seed + done)
            return improve_list(data, boxes, trial, budget, 0, seed)

        stages = _STAGES[-1:] if self._lists else _STAGES
        if not self._lists:
            self._lists = [allocate_list(data, capacity) for _ in range(_STAGES[0][0])]
            if data.n_classes:
                # Rules for one class seldom turn into rules for another, so the defaults differ.
                commonest = np.argsort(-np.bincount(data.outcomes.astype(np.int64), data.weights))
                for boxes, default in zip(self._lists, cycle(commonest[:3])):
                    boxes.outcomes[0] = default
        for stage in stages:
            n_lists, n_rows, n_steps = stage
            budget = budget._replace(holds_default=stage == _STAGES[0])
            weights = data.weights[:n_rows] * (data.weights.sum() / data.weights[:n_rows].sum())
            sample = data._replace(weights=weights, n_words=len(weights) // 64)
            seeds = self._rng.integers(2**30, size=n_lists).tolist()
            jobs = list(zip(seeds, self._lists, strict=False))
            work = partial(improve, sample, int(n_steps * effort))
            costs = map_threads(work, jobs, self._n_threads)
            self._lists = [self._lists[k] for k in np.argsort(costs)]
        return min(costs), decode_rules(self._lists[0], self._binnings, examples)


@kernel
def improve_list(
    data: BinnedData, boxes: BoxList, trial: BoxList, budget: RuleBudget, n_steps: int, seed: int
) -> float:
    """Try changes to `boxes`, each on the copy `trial`, and return the list's cost at the end."""
    random.seed(seed)  # in a kernel, each thread has a generator of its own
    for rule in range(boxes.n_rules[0] + 1):
        update_coverage(data, boxes, rule)
    cost = list_cost(data, boxes, budget)
    for _ in range(n_steps):
        _copy_list(data, boxes, trial)
        # A random penalty, 4% to 40% of the cost per condition, varies the length of new rules.
        penalty = cost / budget.max_conditions * 0.4 * 0.1 ** random.random()
        penalty = max(penalty, budget.condition_penalty)
        is_replacing = trial.n_rules[0] > 0 and random.random() < 0.35
        if is_replacing:
            remove_rule(data, trial, random.randrange(trial.n_rules[0]))
        if not _insert_rule(data, trial, penalty, budget) and not is_replacing:
            continue
        refit_list(data, trial, penalty, budget.max_conditions)
        if trim_list(data, trial, budget):
            refit_list(data, trial, budget.condition_penalty, budget.max_conditions)
        trial_cost = list_cost(data, trial, budget)
        if trial_cost < cost:
            cost = trial_cost
            _copy_list(data, trial, boxes)
    return cost


@jit_helper
def _copy_list(data: BinnedData, source: BoxList, target: BoxList) -> None:
    target.n_rules[0] = source.n_rules[0]
    for rule in range(source.n_rules[0] + 1):
        copy_rule(data, source, rule, target, rule)


@jit_helper
def _insert_rule(data: BinnedData, boxes: BoxList, penalty: float, budget: RuleBudget) -> bool:
    """Grow a rule around a row that the list gets wrong. Return whether it gains anything."""
    row, deciding = _draw_wrong_row(data, boxes)
    if row < 0 or 0 <= budget.only_class != data.outcomes[row]:
        return False
    rule = deciding if random.random() < 0.5 else random.randrange(deciding + 1)
    for later in range(boxes.n_rules[0], rule - 1, -1):
        copy_rule(data, boxes, later, boxes, later + 1)
    boxes.n_rules[0] += 1
    boxes.outcomes[rule] = data.outcomes[row]
    # Half of the new rules start from those conditions of another rule that the row meets.
    parent = random.randrange(boxes.n_rules[0] + 1)
    inherits = random.random() < 0.5
    for column in range(len(data.n_bins)):
        mask = boxes.masks[parent, column]
        is_met = mask >> data.bins[row, column] & 1
        boxes.masks[rule, column] = mask if inherits and is_met else ALL
    update_reaching(data, boxes, rule)
    for _ in range(_MAX_NEW_CONDITIONS):
        if not _narrow_rule(data, boxes, rule, row):
            break
    room = budget.max_conditions - rule_length(boxes, rule)
    gain = refit_rule(data, boxes, rule, penalty / 2, room)
    if gain > 0.0 and rule_length(boxes, rule):
        return True
    remove_rule(data, boxes, rule)
    return False


@jit_helper
def _draw_wrong_row(data: BinnedData, boxes: BoxList) -> tuple[int, int]:
    """Return one of three random wrong rows, favouring loss, and its rule; or (-1, -1)."""
    n_rows = 64 * data.n_words
    worst_loss, worst = 0.0, (-1, -1)
    n_wrong = 0
    for _ in range(n_rows):
        row = random.randrange(n_rows)
        rule = 0
        while not boxes.coverage[rule, row >> 6] >> (row & 63) & 1:
            rule += 1
        loss = float(row_loss(data, row, boxes.outcomes[rule])) * random.random()
        if loss > worst_loss:
            worst_loss, worst = loss, (row, rule)
        n_wrong += int(loss > 0.0)
        if n_wrong == 3:
            break
    return worst


@jit_helper
def _narrow_rule(data: BinnedData, boxes: BoxList, rule: int, row: int) -> bool:
    """Add a condition that keeps `row` in, or return False if the rule gains already."""
    update_coverage(data, boxes, rule)
    count, total = list_gains(data, boxes, rule, NO_COLUMN)
    if total > 0.0 and rule_length(boxes, rule):
        return False
    lost = 0.0
    for gain in boxes.gains[:count]:
        lost -= min(gain, 0.0)
    gained = total + lost
    # While most rows lose, the best run of bins is an empty sliver. Losses are scaled down to
    # about the size of the gains, which favours conditions that keep much of the gain.
    discount = np.float32(min(gained / lost * (1.0 + random.random()), 1.0) if lost else 1.0)
    for k in range(count):
        boxes.gains[k] *= discount if boxes.gains[k] < 0 else np.float32(1)
    fill_histograms(data, boxes, count)
    best_merit, best_column, best_mask = -1.0, 0, ALL
    for column in range(len(data.n_bins)):
        boxes.histograms[column, data.bins[row, column]] += gained  # so that the row stays in
        mask, kept, unconditional_gain = find_best_mask(data, column, boxes.histograms[column])
        merit = (kept - max(unconditional_gain, gained)) * random.random()
        if merit > best_merit:
            best_merit, best_column, best_mask = merit, column, mask
    boxes.masks[rule, best_column] &= best_mask
    return True
