"""Kernels that refit an ordered list of rules on binned rows, and cut it down to a budget.

A column has up to 63 bins and one more for missing values, so a condition is a 64-bit mask of the
bins that meet it, and a *box* is a rule's masks. A set of rows is an array of 64-bit words.
A row's *gain* is the loss that a rule saves by taking it from the rules that follow.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices, Mask, Singles
from plainprop.kernels.jit import jit_helper, jit_inline, kernel

BINS = 64
MISSING_BIN = BINS - 1
ALL = -1
"""Every bit set: as a mask, it is no condition at all."""

_NO_COLUMN = -1
_MAX_CHANGES = 6
"""To one rule's conditions in one refit."""
# As fractions of a condition's penalty: what a change must gain, and a rule for each condition.
_MIN_CHANGE_GAIN = 0.02
_MIN_RULE_GAIN = 0.3


class BinnedData(NamedTuple):
    """The examples as the kernels read them."""

    bins: NDArray[np.uint8]
    """(rows, columns)"""
    rows_below: Indices
    """(columns, BINS + 1, words): for each bin, the set of rows in lower bins."""
    n_bins: Indices
    """For each column, without the bin of missing values."""
    is_ordered: Mask
    outcomes: Singles
    weights: Singles
    n_classes: int
    """0 for a numeric target."""
    n_words: int
    """Only the first 64 times this many rows count."""


class RuleBudget(NamedTuple):
    """How long a list may be, and what its length adds to its loss. The default is not counted."""

    max_conditions: int
    max_rules: int
    condition_penalty: float
    rule_penalty: float


class BoxList(NamedTuple):
    """An ordered list of rules, in arrays with room to spare."""

    masks: Indices
    """(rules, columns)"""
    outcomes: Singles
    coverage: Indices
    """(rules, words): the rows that meet each rule's conditions."""
    n_rules: Indices
    """One number: how many rules stand before the default, which is also its position."""


class BoxBuffers(NamedTuple):
    """Working memory, since kernels allocate none. It describes the rule last worked on."""

    meeting: Indices
    """(columns, words): the rows that meet each of its conditions."""
    reaching: Indices
    """(words,): the rows that no earlier rule takes."""
    selected: Indices
    rows: Indices
    """The rows that `list_gains` found."""
    gains: Singles
    histograms: Singles
    """(columns, BINS): those gains, summed by bin."""
    class_weights: Floats
    random_state: NDArray[np.uint64]


def allocate_list(data: BinnedData, capacity: int) -> BoxList:
    """Return a list that is only a default, with room for `capacity` rules in all."""
    return BoxList(
        masks=np.full((capacity, len(data.n_bins)), ALL, dtype=np.int64),
        outcomes=np.zeros(capacity, dtype=np.float32),
        coverage=np.zeros((capacity, data.n_words), dtype=np.int64),
        n_rules=np.zeros(1, dtype=np.int64),
    )


def allocate_buffers(data: BinnedData, seed: int = 0) -> BoxBuffers:
    """Return working memory for one thread."""
    return BoxBuffers(
        meeting=np.empty((len(data.n_bins), data.n_words), dtype=np.int64),
        reaching=np.empty(data.n_words, dtype=np.int64),
        selected=np.empty(data.n_words, dtype=np.int64),
        rows=np.empty(len(data.bins) + 1, dtype=np.int64),
        gains=np.empty(len(data.bins) + 1, dtype=np.float32),
        histograms=np.empty((len(data.n_bins), BINS), dtype=np.float32),
        class_weights=np.empty(data.n_classes),
        random_state=np.array([seed], dtype=np.uint64),
    )


@jit_inline
def row_loss(data: BinnedData, row: int, outcome: np.float32) -> np.float32:
    """Return the weighted loss of giving a row this outcome."""
    error = data.outcomes[row] - outcome
    return data.weights[row] * (np.float32(error != 0) if data.n_classes else error * error)


@jit_helper
def rule_length(boxes: BoxList, rule: int) -> int:
    """Count one rule's conditions."""
    length = 0
    for mask in boxes.masks[rule]:
        length += mask != ALL
    return length


@jit_helper
def list_length(boxes: BoxList) -> int:
    """Count the conditions of all rules."""
    length = 0
    for rule in range(boxes.n_rules[0]):
        length += rule_length(boxes, rule)
    return length


@jit_helper
def copy_rule(data: BinnedData, source: BoxList, rule: int, target: BoxList, place: int) -> None:
    """Copy a rule over the one at `place`."""
    for column in range(len(data.n_bins)):
        target.masks[place, column] = source.masks[rule, column]
    covered, copy = source.coverage[rule], target.coverage[place]
    for word in range(data.n_words):
        copy[word] = covered[word]
    target.outcomes[place] = source.outcomes[rule]


@jit_helper
def remove_rule(data: BinnedData, boxes: BoxList, rule: int) -> None:
    """Take a rule out, and move the later ones up."""
    for later in range(rule, boxes.n_rules[0]):
        copy_rule(data, boxes, later + 1, boxes, later)
    boxes.n_rules[0] -= 1


@jit_helper
def update_coverage(data: BinnedData, boxes: BoxList, rule: int, buffers: BoxBuffers) -> None:
    """Work out a rule's coverage from its masks, and fill `buffers.meeting`."""
    covered = boxes.coverage[rule]
    for word in range(data.n_words):
        covered[word] = ALL
    for column in range(len(data.n_bins)):
        mask, meeting = boxes.masks[rule, column], buffers.meeting[column]
        if mask == ALL:
            continue
        # All rows start as those of bin 0, and flip at each bin where the mask flips.
        for word in range(data.n_words):
            meeting[word] = ALL if mask & 1 else 0
        flips = (mask ^ (mask << 1)) & ~1
        while flips:
            below = data.rows_below[column, trailing_zeros(flips)]
            for word in range(data.n_words):
                meeting[word] ^= ~below[word]
            flips &= flips - 1
        for word in range(data.n_words):
            covered[word] &= meeting[word]


@jit_helper
def update_reaching(data: BinnedData, boxes: BoxList, rule: int, buffers: BoxBuffers) -> None:
    """Fill `buffers.reaching` for a rule."""
    reaching = buffers.reaching
    for word in range(data.n_words):
        reaching[word] = ALL
    for earlier in range(rule):
        covered = boxes.coverage[earlier]
        for word in range(data.n_words):
            reaching[word] &= ~covered[word]


@jit_helper
def list_gains(data: BinnedData, boxes: BoxList, rule: int, buffers: BoxBuffers) -> int:
    """List the rows that a rule decides, with their gains, in the buffers. Return their count."""
    selected, covered = buffers.selected, boxes.coverage[rule]
    for word in range(data.n_words):
        selected[word] = buffers.reaching[word] & covered[word]
    return _list_selected(data, boxes, rule, buffers)


@jit_helper
def _list_near_misses(
    data: BinnedData, boxes: BoxList, rule: int, column: int, buffers: BoxBuffers
) -> int:
    """Like `list_gains`, for the rows that only the condition on `column` keeps out."""
    selected, covered = buffers.selected, boxes.coverage[rule]
    for word in range(data.n_words):
        selected[word] = buffers.reaching[word] & ~covered[word]
    for other in range(len(data.n_bins)):
        if other != column and boxes.masks[rule, other] != ALL:
            meeting = buffers.meeting[other]
            for word in range(data.n_words):
                selected[word] &= meeting[word]
    return _list_selected(data, boxes, rule, buffers)


@jit_helper
def _list_selected(data: BinnedData, boxes: BoxList, rule: int, buffers: BoxBuffers) -> int:
    selected, outcome = buffers.selected, boxes.outcomes[rule]
    count = 0
    for later in range(rule + 1, boxes.n_rules[0] + 1):
        covered, otherwise = boxes.coverage[later], boxes.outcomes[later]
        if otherwise != outcome:
            for word in range(data.n_words):
                bits = selected[word] & covered[word]
                while bits:
                    row = word * 64 + trailing_zeros(bits)
                    gain = row_loss(data, row, otherwise) - row_loss(data, row, outcome)
                    buffers.rows[count], buffers.gains[count] = row, gain
                    count += gain != 0  # without a branch, which the CPU could not predict
                    bits &= bits - 1
        for word in range(data.n_words):
            selected[word] &= ~covered[word]
    return count


@jit_helper
def sum_gains(count: int, buffers: BoxBuffers) -> tuple[float, float]:
    """Return what the listed rows gain, and what they lose."""
    gained = lost = 0.0
    for k in range(count):
        gain = float(buffers.gains[k])
        gained += max(gain, 0.0)
        lost -= min(gain, 0.0)
    return gained, lost


@jit_helper
def fill_histograms(data: BinnedData, count: int, buffers: BoxBuffers) -> None:
    """Sum the listed rows' gains by bin, for every column."""
    histograms = buffers.histograms
    for column in range(len(data.n_bins)):
        for k in range(BINS):
            histograms[column, k] = 0.0
    for k in range(count):
        bins, gain = data.bins[buffers.rows[k]], buffers.gains[k]
        for column in range(len(bins)):
            histograms[column, bins[column]] += gain


@jit_helper
def find_best_mask(data: BinnedData, column: int, histogram: Singles) -> tuple[int, float, float]:
    """Return the run of bins or set of levels that gains most, its gain, and that of all bins."""
    mask = run_mask = 0
    gain = run_gain = total = 0.0
    for k in range(data.n_bins[column]):
        total += histogram[k]
        if data.is_ordered[column]:  # Kadane's maximum subarray
            if run_gain < 0.0:
                run_mask, run_gain = 0, 0.0
            run_mask, run_gain = run_mask | 1 << k, run_gain + histogram[k]
            if run_gain >= gain and run_gain > 0.0:
                mask, gain = run_mask, run_gain
        elif histogram[k] > 0.0:
            mask, gain = mask | 1 << k, gain + histogram[k]
    if histogram[MISSING_BIN] > 0.0:
        mask, gain = mask | 1 << MISSING_BIN, gain + histogram[MISSING_BIN]
    return mask, gain, total + histogram[MISSING_BIN]


@jit_helper
def _refit_outcome(data: BinnedData, boxes: BoxList, rule: int, buffers: BoxBuffers) -> float:
    """Give a rule the commonest class or the mean of the rows it decides. Return their loss."""
    class_weights, covered = buffers.class_weights, boxes.coverage[rule]
    for k in range(data.n_classes):
        class_weights[k] = 0.0
    weight = total = squares = 0.0
    for word in range(data.n_words):
        bits = buffers.reaching[word] & covered[word]
        while bits:
            row = word * 64 + trailing_zeros(bits)
            weight += data.weights[row]
            if data.n_classes:
                class_weights[int(data.outcomes[row])] += data.weights[row]
            else:
                total += data.weights[row] * data.outcomes[row]
                squares += data.weights[row] * data.outcomes[row] ** 2
            bits &= bits - 1
    if weight == 0.0:
        return 0.0
    if not data.n_classes:
        boxes.outcomes[rule] = total / weight
        return squares - total * total / weight
    commonest = int(boxes.outcomes[rule])
    for k in range(data.n_classes):
        commonest = k if class_weights[k] > class_weights[commonest] else commonest
    boxes.outcomes[rule] = commonest
    return weight - class_weights[commonest]


@jit_helper
def refit_rule(
    data: BinnedData, boxes: BoxList, rule: int, penalty: float, room: int, buffers: BoxBuffers
) -> float:
    """Move, drop or add conditions (at most `room` more) while it pays. Return the rule's gain."""
    masks, histograms = boxes.masks[rule], buffers.histograms
    update_reaching(data, boxes, rule, buffers)
    rule_gain = 0.0
    for _ in range(_MAX_CHANGES):
        update_coverage(data, boxes, rule, buffers)
        if not data.n_classes:
            _refit_outcome(data, boxes, rule, buffers)
        fill_histograms(data, list_gains(data, boxes, rule, buffers), buffers)
        _, _, rule_gain = find_best_mask(data, 0, histograms[0])  # any column has the same total
        best_gain, best_column, best_mask = rule_gain + _MIN_CHANGE_GAIN * penalty, _NO_COLUMN, ALL
        for column in range(len(masks)):
            if masks[column] != ALL:
                for k in range(_list_near_misses(data, boxes, rule, column, buffers)):
                    histograms[column, data.bins[buffers.rows[k], column]] += buffers.gains[k]
            elif room <= 0:
                continue
            mask, gain, unconditional_gain = find_best_mask(data, column, histograms[column])
            if masks[column] == ALL:
                gain -= penalty
            elif unconditional_gain + penalty > gain:
                mask, gain = ALL, unconditional_gain + penalty
            if gain > best_gain and mask != 0:
                best_gain, best_column, best_mask = gain, column, mask
        if best_column == _NO_COLUMN:
            return rule_gain
        room += int(best_mask == ALL) - int(masks[best_column] == ALL)
        masks[best_column] = best_mask
    update_coverage(data, boxes, rule, buffers)
    return rule_gain


@jit_helper
def refit_list(
    data: BinnedData, boxes: BoxList, penalty: float, max_conditions: int, buffers: BoxBuffers
) -> None:
    """Refit each rule, adding conditions only below `max_conditions`. Remove the useless ones."""
    for rule in range(boxes.n_rules[0] - 1, -1, -1):
        gain = refit_rule(data, boxes, rule, penalty, max_conditions - list_length(boxes), buffers)
        if not rule_length(boxes, rule):
            boxes.n_rules[0] = rule  # it takes every row that reaches it, so it is the default
        elif gain <= _MIN_RULE_GAIN * penalty * rule_length(boxes, rule):
            remove_rule(data, boxes, rule)


@jit_helper
def is_over_budget(boxes: BoxList, budget: RuleBudget) -> bool:
    """Return whether the list has too many rules or conditions."""
    return boxes.n_rules[0] > budget.max_rules or list_length(boxes) > budget.max_conditions


@jit_helper
def trim_list(data: BinnedData, boxes: BoxList, budget: RuleBudget, buffers: BoxBuffers) -> None:
    """Remove the condition or rule that gains least for its length, until the list fits."""
    while is_over_budget(boxes, budget):
        least_gain, weakest_rule, weakest_column = np.inf, 0, _NO_COLUMN
        for rule in range(boxes.n_rules[0]):
            update_reaching(data, boxes, rule, buffers)
            update_coverage(data, boxes, rule, buffers)
            # With too many rules, a whole one must go, and a long one frees no more than a short.
            length = 1 if boxes.n_rules[0] > budget.max_rules else rule_length(boxes, rule)
            gained, lost = sum_gains(list_gains(data, boxes, rule, buffers), buffers)
            gain = (gained - lost - budget.rule_penalty) / length
            if gain < least_gain:
                least_gain, weakest_rule, weakest_column = gain, rule, _NO_COLUMN
            for column in range(len(data.n_bins)):
                if length > 1 and boxes.masks[rule, column] != ALL:
                    count = _list_near_misses(data, boxes, rule, column, buffers)
                    gained, lost = sum_gains(count, buffers)
                    if lost - gained < least_gain:
                        least_gain, weakest_rule, weakest_column = lost - gained, rule, column
        if weakest_column == _NO_COLUMN:
            remove_rule(data, boxes, weakest_rule)
        else:
            boxes.masks[weakest_rule, weakest_column] = ALL
            update_coverage(data, boxes, weakest_rule, buffers)


@jit_helper
def list_cost(data: BinnedData, boxes: BoxList, budget: RuleBudget, buffers: BoxBuffers) -> float:
    """Give every rule its best outcome, and return the list's loss plus its penalties."""
    cost = budget.condition_penalty * list_length(boxes) + budget.rule_penalty * boxes.n_rules[0]
    for rule in range(boxes.n_rules[0] + 1):
        update_reaching(data, boxes, rule, buffers)
        cost += _refit_outcome(data, boxes, rule, buffers)
    return cost


@kernel
def shorten_list(
    data: BinnedData, boxes: BoxList, budget: RuleBudget, buffers: BoxBuffers
) -> float:
    """Cut a list down to the budget without adding any rule or condition. Return its cost."""
    for rule in range(boxes.n_rules[0] + 1):
        update_coverage(data, boxes, rule, buffers)
    refit_list(data, boxes, budget.condition_penalty, 0, buffers)
    trim_list(data, boxes, budget, buffers)
    refit_list(data, boxes, budget.condition_penalty, 0, buffers)
    return list_cost(data, boxes, budget, buffers)
