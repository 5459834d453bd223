"""The search for a list of boxes: disturb it, mend it, and keep it if it is not much worse."""

import math
from typing import NamedTuple

import numpy as np

from plainprop.explain.rules.boxes import (
    ANY,
    Binned,
    Boxes,
    Scratch,
    best_mask,
    cover,
    gather,
    improve,
    loss_of,
    reach,
    refit_outcome,
    saved,
    size_of,
    tally_columns,
)
from plainprop.kernels.columns import scrambled
from plainprop.kernels.jit import kernel, part

SPARE_RULES = 4
"""Room that a list needs beyond a rule for each condition: its default, and rules on trial."""


class Terms(NamedTuple):
    """What a list may hold, and what its length costs on top of its loss."""

    most_conditions: int
    most_rules: int
    """Not counting the default."""
    condition_price: float
    rule_price: float
    holds_default: bool
    """Whether the default keeps its outcome, however few of its rows have it."""


@part
def _uniform(scratch: Scratch) -> float:
    scratch.random[0] += np.uint64(0x9E3779B97F4A7C15)
    return float(scrambled(scratch.random[0]) >> np.uint64(11)) / 2.0**53


@part
def _below(count: int, scratch: Scratch) -> int:
    return int(_uniform(scratch) * count)


@part
def _copy_rule(data: Binned, source: Boxes, rule: int, target: Boxes, place: int) -> None:
    for column in range(len(data.sizes)):
        target.masks[place, column] = source.masks[rule, column]
    covered, copy = source.covers[rule], target.covers[place]
    for word in range(data.words):
        copy[word] = covered[word]
    target.outcomes[place] = source.outcomes[rule]


@part
def _copy(data: Binned, source: Boxes, target: Boxes) -> None:
    target.default[0] = source.default[0]
    for rule in range(source.default[0] + 1):
        _copy_rule(data, source, rule, target, rule)


@part
def _remove(data: Binned, boxes: Boxes, rule: int) -> None:
    for later in range(rule, boxes.default[0]):
        _copy_rule(data, boxes, later + 1, boxes, later)
    boxes.default[0] -= 1


@part
def _make_room(data: Binned, boxes: Boxes, rule: int) -> None:
    for later in range(boxes.default[0], rule - 1, -1):
        _copy_rule(data, boxes, later, boxes, later + 1)
    boxes.default[0] += 1


@part
def _conditions(boxes: Boxes) -> int:
    count = 0
    for rule in range(boxes.default[0]):
        count += size_of(boxes, rule)
    return count


@part
def _is_too_long(boxes: Boxes, terms: Terms) -> bool:
    return boxes.default[0] > terms.most_rules or _conditions(boxes) > terms.most_conditions


@part
def _cost(data: Binned, boxes: Boxes, terms: Terms, scratch: Scratch) -> float:
    """The list's loss, once every rule has its best outcome, and the price of its length."""
    default, held = boxes.default[0], boxes.outcomes[boxes.default[0]]
    cost = terms.condition_price * _conditions(boxes) + terms.rule_price * default
    for rule in range(default + 1):
        reach(data, boxes, rule, scratch)
        cost += refit_outcome(data, boxes, rule, scratch)
    if terms.holds_default:
        cost += scratch.votes[int(boxes.outcomes[default])] - scratch.votes[int(held)]
        boxes.outcomes[default] = held
    return cost


@part
def _wrong_row(data: Binned, boxes: Boxes, scratch: Scratch) -> tuple[int, int]:
    """A random row that the list gets wrong, costly ones rather, and the rule that decides it."""
    worst, found, met = 0.0, (-1, -1), 0
    for _ in range(64 * data.words):
        row, rule = _below(64 * data.words, scratch), 0
        while not boxes.covers[rule, row >> 6] >> (row & 63) & 1:
            rule += 1
        loss = float(loss_of(data, row, boxes.outcomes[rule])) * _uniform(scratch)
        if loss > worst:
            worst, found = loss, (row, rule)
        met += int(loss > 0.0)
        if met == 3:
            break
    return found


@part
def _narrow(data: Binned, boxes: Boxes, rule: int, row: int, scratch: Scratch) -> bool:
    """Add a condition that keeps `row` in, unless the box already does more good than harm.

    While most of a box's rows are harmed, the best run of bins is an empty sliver. So harm is
    scaled down to about the size of the gain, which favours cuts that keep much of the gain.
    """
    cover(data, boxes, rule, scratch)
    count = gather(data, boxes, rule, -1, scratch)
    gained, lost = saved(count, scratch)
    if gained > lost and size_of(boxes, rule):
        return False
    leniency = np.float32(min(gained / lost * (1.0 + _uniform(scratch)), 1.0) if lost else 1.0)
    for k in range(count):
        scratch.savings[k] *= leniency if scratch.savings[k] < 0 else np.float32(1)
    tally_columns(data, count, scratch)
    most, best_column, best = -1.0, 0, ANY
    for column in range(len(data.sizes)):
        scratch.histograms[column, data.bins[row, column]] += gained
        mask, saving, whole = best_mask(data, column, scratch.histograms[column])
        merit = (saving - max(whole, gained)) * _uniform(scratch)
        if merit > most:
            most, best_column, best = merit, column, mask
    boxes.masks[rule, best_column] &= best
    return True


@part
def _insert(data: Binned, boxes: Boxes, price: float, budget: int, scratch: Scratch) -> bool:
    """Grow a rule around a wrong row. Returns whether it saves anything."""
    row, deciding = _wrong_row(data, boxes, scratch)
    if row < 0:
        return False
    rule = deciding if _uniform(scratch) < 0.5 else _below(deciding + 1, scratch)
    _make_room(data, boxes, rule)
    boxes.outcomes[rule] = data.outcomes[row]
    relative = _below(boxes.default[0] + 1, scratch)
    inherits = _uniform(scratch) < 0.5
    for column in range(len(data.sizes)):
        mask = boxes.masks[relative, column]
        fits = mask >> data.bins[row, column] & 1
        boxes.masks[rule, column] = mask if inherits and fits else ANY
    reach(data, boxes, rule, scratch)
    for _ in range(6):
        if not _narrow(data, boxes, rule, row, scratch):
            break
    saving = improve(data, boxes, rule, 0.5 * price, budget - size_of(boxes, rule), scratch)
    if saving > 0.0 and size_of(boxes, rule):
        return True
    _remove(data, boxes, rule)
    return False


@part
def _disturb(data: Binned, boxes: Boxes, price: float, budget: int, scratch: Scratch) -> bool:
    """Returns whether the list has changed."""
    count, choice = boxes.default[0], _uniform(scratch)
    rule = _below(count, scratch)
    if choice < 0.55 or not count:
        return _insert(data, boxes, price, budget, scratch)
    if choice < 0.8:
        _remove(data, boxes, rule)
        _insert(data, boxes, price, budget, scratch)
        return True
    spare = len(boxes.outcomes) - 1
    _copy_rule(data, boxes, rule, boxes, spare)
    _remove(data, boxes, rule)
    place = _below(count, scratch)
    _make_room(data, boxes, place)
    _copy_rule(data, boxes, spare, boxes, place)
    if size_of(boxes, place) > 1 and choice < 0.9:
        column = _below(len(data.sizes), scratch)
        while boxes.masks[place, column] == ANY:
            column = _below(len(data.sizes), scratch)
        boxes.masks[place, column] = ANY
    improve(data, boxes, place, price, 2, scratch)
    return True


@part
def _mend(data: Binned, boxes: Boxes, price: float, budget: int, scratch: Scratch) -> None:
    """Refit every rule against the rest of the list, and remove those that do not pay."""
    for rule in range(boxes.default[0] - 1, -1, -1):
        saving = improve(data, boxes, rule, price, budget - _conditions(boxes), scratch)
        if not size_of(boxes, rule):
            boxes.default[0] = rule  # it takes every row that reaches it
        elif saving <= 0.3 * price * size_of(boxes, rule):
            _remove(data, boxes, rule)


@part
def _trim(data: Binned, boxes: Boxes, terms: Terms, scratch: Scratch) -> None:
    """Remove the condition or rule that saves least for its length, or else the weakest rule."""
    least, cheapest = np.inf, (0, -1)
    for rule in range(boxes.default[0]):
        reach(data, boxes, rule, scratch)
        cover(data, boxes, rule, scratch)
        size = 1 if boxes.default[0] > terms.most_rules else size_of(boxes, rule)
        for column in range(-1, len(data.sizes) if size > 1 else 0):
            if column < 0 or boxes.masks[rule, column] != ANY:
                gained, lost = saved(gather(data, boxes, rule, column, scratch), scratch)
                worth = (gained - lost - terms.rule_price) / size if column < 0 else lost - gained
                if worth < least:
                    least, cheapest = worth, (rule, column)
    rule, column = cheapest
    if column < 0:
        _remove(data, boxes, rule)
    else:
        boxes.masks[rule, column] = ANY
        cover(data, boxes, rule, scratch)


@kernel
def anneal(
    data: Binned,
    best: Boxes,
    current: Boxes,
    trial: Boxes,
    scratch: Scratch,
    terms: Terms,
    heat: float,
    steps: int,
) -> float:
    """Try `steps` changes to `current`, keeping the best list met. Returns the best one's cost.

    A list that is worse by `heat` times the cost is taken about one time in three.
    """
    budget, least_price = terms.most_conditions, terms.condition_price
    for rule in range(best.default[0] + 1):
        cover(data, best, rule, scratch)
    for rule in range(current.default[0] + 1):
        cover(data, current, rule, scratch)
    lowest = _cost(data, best, terms, scratch)
    cost = _cost(data, current, terms, scratch)
    for _ in range(steps):
        _copy(data, current, trial)
        price = max(cost / budget * 0.4 * 0.1 ** _uniform(scratch), least_price)
        if not _disturb(data, trial, price, budget, scratch):
            continue
        _mend(data, trial, price, budget, scratch)
        if _is_too_long(trial, terms):
            while _is_too_long(trial, terms):
                _trim(data, trial, terms, scratch)
            _mend(data, trial, least_price, budget, scratch)
        tried = _cost(data, trial, terms, scratch)
        if tried < cost * (1.0 - heat * math.log(1.0 - _uniform(scratch))):
            cost = tried
            _copy(data, trial, current)
        if tried < lowest:
            lowest = tried
            _copy(data, trial, best)
    return lowest
