"""Kernels that refit an ordered list of rules on binned rows, and cut it down to a budget.

A column has up to 63 bins and one more for missing values, so a condition is a 64-bit mask of the
bins that meet it, and a *box* is a rule's masks. A set of rows is an array of 64-bit words.
A row's *gain* is the loss that a rule saves by taking it from the rules that follow. Losses,
gains and penalties are fractions of the baseline's loss.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices, Mask, Singles
from plainprop.kernels.jit import jit_helper, jit_inline, kernel
from plainprop.kernels.simd import trailing_zeros

BINS = 64
MISSING_BIN = BINS - 1
ALL = -1
"""Every bit set: as a mask, it is no condition at all."""
NO_COLUMN = -1

_MAX_CHANGES = 6
"""To one rule's conditions in one refit."""
# As fractions of a condition's penalty: what a change must gain, and a rule for each condition.
_MIN_CHANGE_GAIN = 0.02
_MIN_RULE_GAIN = 0.3
_RULE_PENALTY = 0.4
"""What one more rule costs a reader, in conditions."""


class BinnedData(NamedTuple):
    """The examples as the kernels read them."""

    bins: NDArray[np.uint8]
    """(rows, columns)"""
    rows_below: Indices
    """(columns, BINS + 1, words): for each bin, the set of rows in lower bins."""
    n_bins: Indices
    """For each column, without the bin of missing values."""
    is_ordered: Mask
    level_penalties: Floats
    """(columns, BINS): what it adds to the loss to name the levels of each bin."""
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
    holds_default: bool = False
    """Whether the default keeps its class, however few of its rows have it."""
    only_class: int = -1
    """If not negative, the one of two classes that every rule but the default gives."""


class BoxList(NamedTuple):
    """An ordered list of rules, in arrays with room to spare, and memory for working on it."""

    masks: Indices
    """(rules, columns)"""
    outcomes: Singles
    coverage: Indices
    """(rules, words): the rows that meet each rule's conditions."""
    n_rules: Indices
    """One number: how many rules stand before the default, which is also its position."""

    # Kernels allocate nothing. The rest describes the rule that was last worked on.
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


def allocate_list(data: BinnedData, capacity: int) -> BoxList:
    """Return a list that is only a default, with room for `capacity` rules in all."""
    n_rows, n_columns = data.bins.shape
    return BoxList(
        masks=np.full((capacity, n_columns), ALL, dtype=np.int64),
        outcomes=np.zeros(capacity, dtype=np.float32),
        coverage=np.zeros((capacity, data.n_words), dtype=np.int64),
        n_rules=np.zeros(1, dtype=np.int64),
        meeting=np.empty((n_columns, data.n_words), dtype=np.int64),
        reaching=np.empty(data.n_words, dtype=np.int64),
        selected=np.empty(data.n_words, dtype=np.int64),
        rows=np.empty(n_rows + 1, dtype=np.int64),
        gains=np.empty(n_rows + 1, dtype=np.float32),
        histograms=np.empty((n_columns, BINS), dtype=np.float32),
        class_weights=np.empty(data.n_classes),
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
def naming_penalty(data: BinnedData, column: int, mask: int) -> float:
    """Return the penalty for the levels that a condition names: those in it, or those left out."""
    inside = outside = 0.0
    if mask != ALL and not data.is_ordered[column]:
        for k in range(data.n_bins[column]):
            inside += data.level_penalties[column, k] * (mask >> k & 1)
            outside += data.level_penalties[column, k] * (~mask >> k & 1)
    return min(inside, outside)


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
def update_coverage(data: BinnedData, boxes: BoxList, rule: int) -> None:
    """Work out a rule's coverage from its masks, and fill `boxes.meeting`."""
    covered = boxes.coverage[rule]
    covered[: data.n_words] = ALL
    for column in range(len(data.n_bins)):
        mask, meeting = boxes.masks[rule, column], boxes.meeting[column]
        if mask == ALL:
            continue
        # All rows start as those of bin 0, and flip at each bin where the mask flips.
        meeting[: data.n_words] = ALL if mask & 1 else 0
        flips = (mask ^ (mask << 1)) & ~1
        while flips:
            below = data.rows_below[column, trailing_zeros(flips)]
            for word in range(data.n_words):
                meeting[word] ^= ~below[word]
            flips &= flips - 1
        for word in range(data.n_words):
            covered[word] &= meeting[word]


@jit_helper
def update_reaching(data: BinnedData, boxes: BoxList, rule: int) -> None:
    """Fill `boxes.reaching` for a rule."""
    reaching = boxes.reaching
    reaching[: data.n_words] = ALL
    for earlier in range(rule):
        covered = boxes.coverage[earlier]
        for word in range(data.n_words):
            reaching[word] &= ~covered[word]


@jit_helper
def list_gains(data: BinnedData, boxes: BoxList, rule: int, failed: int) -> tuple[int, float]:
    """Fill `rows` and `gains` with the rows that a rule decides. Return their count and gain.

    With a `failed` column, they are instead the rows that only its condition keeps out.
    """
    selected, outcome = boxes.selected, boxes.outcomes[rule]
    for word in range(data.n_words):
        selected[word] = boxes.reaching[word]
    for column in range(len(data.n_bins)):
        if boxes.masks[rule, column] != ALL:
            meeting, flip = boxes.meeting[column], ALL if column == failed else 0
            for word in range(data.n_words):
                selected[word] &= meeting[word] ^ flip
    count, total = 0, 0.0
    for later in range(rule + 1, boxes.n_rules[0] + 1):
        covered, otherwise = boxes.coverage[later], boxes.outcomes[later]
        if otherwise != outcome:
            for word in range(data.n_words):
                bits = selected[word] & covered[word]
                while bits:
                    row = word * 64 + trailing_zeros(bits)
                    gain = row_loss(data, row, otherwise) - row_loss(data, row, outcome)
                    boxes.rows[count], boxes.gains[count] = row, gain
                    count += gain != 0  # without a branch, which the CPU could not predict
                    total += float(gain)
                    bits &= bits - 1
        for word in range(data.n_words):
            selected[word] &= ~covered[word]
    return count, total


@jit_helper
def fill_histograms(data: BinnedData, boxes: BoxList, count: int) -> None:
    """Sum the listed rows' gains by bin, for every column."""
    histograms = boxes.histograms
    histograms.fill(0.0)
    for k in range(count):
        bins, gain = data.bins[boxes.rows[k]], boxes.gains[k]
        for column in range(len(bins)):
            histograms[column, bins[column]] += gain


@jit_helper
def _add_to_histogram(data: BinnedData, boxes: BoxList, column: int, count: int) -> None:
    for k in range(count):
        boxes.histograms[column, data.bins[boxes.rows[k], column]] += boxes.gains[k]


@jit_helper
def find_best_mask(data: BinnedData, column: int, histogram: Singles) -> tuple[int, float, float]:
    """Return the run of bins or set of levels that gains most, its gain, and that of all bins."""
    mask = other_mask = 0
    gain = other_gain = total = 0.0
    for k in range(data.n_bins[column]):
        total += histogram[k]
        if data.is_ordered[column]:  # Kadane's maximum subarray; the other mask is the current run
            if other_gain < 0.0:
                other_mask, other_gain = 0, 0.0
            other_mask, other_gain = other_mask | 1 << k, other_gain + histogram[k]
            if other_gain >= gain and other_gain > 0.0:
                mask, gain = other_mask, other_gain
            continue
        # One mask names the levels that it lets in, and the other those that it keeps out.
        penalty = data.level_penalties[column, k]
        mask |= int(histogram[k] > penalty) << k
        gain += max(histogram[k] - penalty, 0.0)
        other_mask |= int(histogram[k] >= -penalty) << k
        other_gain += max(histogram[k], -penalty)
    if other_gain > gain:
        mask, gain = other_mask, other_gain
    if histogram[MISSING_BIN] > 0.0:
        mask, gain = mask | 1 << MISSING_BIN, gain + histogram[MISSING_BIN]
    return mask, gain, total + histogram[MISSING_BIN]


@jit_helper
def _refit_outcome(data: BinnedData, boxes: BoxList, rule: int, holds_class: bool) -> float:
    """Give a rule the mean or, unless held, the commonest class of its rows. Return their loss."""
    class_weights, covered = boxes.class_weights, boxes.coverage[rule]
    class_weights.fill(0.0)
    weight = total = squares = 0.0
    for word in range(data.n_words):
        bits = boxes.reaching[word] & covered[word]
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
        if class_weights[k] > class_weights[commonest] and not holds_class:
            commonest = k
    boxes.outcomes[rule] = commonest
    return weight - class_weights[commonest]


@jit_helper
def refit_rule(data: BinnedData, boxes: BoxList, rule: int, penalty: float, room: int) -> float:
    """Move, drop or add conditions (at most `room` more) while it pays. Return the rule's gain."""
    masks, histograms = boxes.masks[rule], boxes.histograms
    update_reaching(data, boxes, rule)
    rule_gain = 0.0
    for _ in range(_MAX_CHANGES):
        update_coverage(data, boxes, rule)
        if not data.n_classes:
            _refit_outcome(data, boxes, rule, True)
        count, rule_gain = list_gains(data, boxes, rule, NO_COLUMN)
        if room > 0:
            fill_histograms(data, boxes, count)
        for column in range(len(masks)):
            if room <= 0 and masks[column] != ALL:  # only the rule's own columns can change
                histograms[column].fill(0.0)
                _add_to_histogram(data, boxes, column, count)
        best_gain, best_column, best_mask = rule_gain + _MIN_CHANGE_GAIN * penalty, NO_COLUMN, ALL
        for column in range(len(masks)):
            if masks[column] != ALL:
                _add_to_histogram(data, boxes, column, list_gains(data, boxes, rule, column)[0])
            elif room <= 0:
                continue
            mask, gain, unconditional_gain = find_best_mask(data, column, histograms[column])
            if masks[column] == ALL:
                gain -= penalty
            elif unconditional_gain + penalty > gain:
                mask, gain = ALL, unconditional_gain + penalty
            gain += naming_penalty(data, column, masks[column])
            if gain > best_gain and mask != 0:
                best_gain, best_column, best_mask = gain, column, mask
        if best_column == NO_COLUMN:
            return rule_gain
        room += int(best_mask == ALL) - int(masks[best_column] == ALL)
        masks[best_column] = best_mask
    update_coverage(data, boxes, rule)
    return rule_gain


@jit_helper
def refit_list(data: BinnedData, boxes: BoxList, penalty: float, max_conditions: int) -> None:
    """Refit each rule, adding conditions only below `max_conditions`. Remove the useless ones."""
    for rule in range(boxes.n_rules[0] - 1, -1, -1):
        gain = refit_rule(data, boxes, rule, penalty, max_conditions - list_length(boxes))
        if not rule_length(boxes, rule):
            boxes.n_rules[0] = rule  # it takes every row that reaches it, so it is the default
        elif gain <= _MIN_RULE_GAIN * penalty * rule_length(boxes, rule):
            remove_rule(data, boxes, rule)


@jit_helper
def trim_list(data: BinnedData, boxes: BoxList, budget: RuleBudget) -> bool:
    """Remove the condition or rule that gains least for its length, until the list fits.

    Return whether it was too long.
    """
    is_trimmed = False
    while boxes.n_rules[0] > budget.max_rules or list_length(boxes) > budget.max_conditions:
        is_trimmed = True
        least_gain, weakest_rule, weakest_column = np.inf, 0, NO_COLUMN
        for rule in range(boxes.n_rules[0]):
            update_reaching(data, boxes, rule)
            update_coverage(data, boxes, rule)
            # With too many rules, a whole one must go, and a long one frees no more than a short.
            length = 1 if boxes.n_rules[0] > budget.max_rules else rule_length(boxes, rule)
            gain = list_gains(data, boxes, rule, NO_COLUMN)[1]
            gain = (gain - _RULE_PENALTY * budget.condition_penalty) / length
            if gain < least_gain and (boxes.n_rules[0] > 1 or length == 1):  # shorten a lone rule
                least_gain, weakest_rule, weakest_column = gain, rule, NO_COLUMN
            for column in range(len(data.n_bins)):
                if length > 1 and boxes.masks[rule, column] != ALL:
                    gain = -list_gains(data, boxes, rule, column)[1]
                    if gain < least_gain:
                        least_gain, weakest_rule, weakest_column = gain, rule, column
        if weakest_column == NO_COLUMN:
            remove_rule(data, boxes, weakest_rule)
        else:
            boxes.masks[weakest_rule, weakest_column] = ALL
            update_coverage(data, boxes, weakest_rule)
    return is_trimmed


@jit_helper
def list_cost(data: BinnedData, boxes: BoxList, budget: RuleBudget) -> float:
    """Give every rule its best outcome, and return the list's loss plus its penalties."""
    cost = budget.condition_penalty * (list_length(boxes) + _RULE_PENALTY * boxes.n_rules[0])
    if budget.only_class >= 0:
        boxes.outcomes[boxes.n_rules[0]] = 1 - budget.only_class
    for rule in range(boxes.n_rules[0] + 1):
        update_reaching(data, boxes, rule)
        is_held = budget.only_class >= 0 or (budget.holds_default and rule == boxes.n_rules[0])
        cost += _refit_outcome(data, boxes, rule, is_held)
        for column in range(len(data.n_bins)):
            cost += naming_penalty(data, column, boxes.masks[rule, column])
    return cost


@kernel
def shorten_list(data: BinnedData, boxes: BoxList, budget: RuleBudget) -> float:
    """Cut a list down to the budget without adding any rule or condition. Return its cost."""
    for rule in range(boxes.n_rules[0] + 1):
        update_coverage(data, boxes, rule)
    refit_list(data, boxes, budget.condition_penalty, 0)
    trim_list(data, boxes, budget)
    refit_list(data, boxes, budget.condition_penalty, 0)
    return list_cost(data, boxes, budget)
