"""An ordered list of boxes over binned rows, and the best change to one of them.

A column has up to 63 bins and one more for gaps, so a condition is a 64-bit mask of the bins that
meet it. A set of rows is an array of 64-bit words. A row's *saving* is the loss that a rule saves
by taking it from the later rule that would otherwise decide it.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices, Mask, Singles
from plainprop.kernels.jit import inlined, part

BINS = 64
GAP_BIN = BINS - 1
ANY = -1
"""The mask of a column that has no condition."""


class Binned(NamedTuple):
    bins: NDArray[np.uint8]
    """(rows, columns)."""
    below: Indices
    """(columns, BINS + 1, words): the rows whose bin is lower than each."""
    sizes: Indices
    """How many bins each column has, beside that for gaps."""
    is_ordered: Mask
    outcomes: Singles
    weights: Singles
    n_classes: int
    """0 for numbers."""
    words: int
    """Only the first 64 times this many rows count."""


class Boxes(NamedTuple):
    masks: Indices
    """(rules, columns)."""
    outcomes: Singles
    covers: Indices
    """(rules, words): the rows that meet each rule's conditions."""
    default: Indices
    """One number: the position of the last rule, which has no conditions."""


class Scratch(NamedTuple):
    meeting: Indices
    """(columns, words): for one rule, the rows that meet each of its conditions."""
    reaching: Indices
    """The rows that no earlier rule takes."""
    chosen: Indices
    rows: Indices
    savings: Singles
    histograms: Singles
    """(columns, BINS): savings by bin."""
    votes: Floats
    random: NDArray[np.uint64]


@inlined
def loss_of(data: Binned, row: int, outcome: np.float32) -> np.float32:
    miss = data.outcomes[row] - outcome
    return data.weights[row] * (np.float32(miss != 0) if data.n_classes else miss * miss)


@part
def size_of(boxes: Boxes, rule: int) -> int:
    size = 0
    for mask in boxes.masks[rule]:
        size += mask != ANY
    return size


@part
def cover(data: Binned, boxes: Boxes, rule: int, scratch: Scratch) -> None:
    """Bring the rule's cover up to date, and fill `scratch.meeting`."""
    covered = boxes.covers[rule]
    for word in range(data.words):
        covered[word] = -1
    for column in range(len(data.sizes)):
        mask, meeting = boxes.masks[rule, column], scratch.meeting[column]
        if mask == ANY:
            continue
        for word in range(data.words):
            meeting[word] = -(mask & 1)
        edges = (mask ^ (mask << 1)) & ~1
        while edges:
            below = data.below[column, trailing_zeros(edges)]
            for word in range(data.words):
                meeting[word] ^= ~below[word]
            edges &= edges - 1
        for word in range(data.words):
            covered[word] &= meeting[word]


@part
def reach(data: Binned, boxes: Boxes, rule: int, scratch: Scratch) -> None:
    """Fill `scratch.reaching`."""
    reaching = scratch.reaching
    for word in range(data.words):
        reaching[word] = -1
    for earlier in range(rule):
        covered = boxes.covers[earlier]
        for word in range(data.words):
            reaching[word] &= ~covered[word]


@part
def gather(data: Binned, boxes: Boxes, rule: int, failing: int, scratch: Scratch) -> int:
    """List the rows inside a rule with their savings, or else those that fail one column alone."""
    chosen, reaching, covered = scratch.chosen, scratch.reaching, boxes.covers[rule]
    flip = 0 if failing < 0 else -1
    for word in range(data.words):
        chosen[word] = reaching[word] & (covered[word] ^ flip)
    for column in range(len(data.sizes) if flip else 0):
        if column != failing and boxes.masks[rule, column] != ANY:
            meeting = scratch.meeting[column]
            for word in range(data.words):
                chosen[word] &= meeting[word]
    count, outcome = 0, boxes.outcomes[rule]
    for later in range(rule + 1, boxes.default[0] + 1):
        covered, otherwise = boxes.covers[later], boxes.outcomes[later]
        for word in range(data.words if otherwise != outcome else 0):
            bits = chosen[word] & covered[word]
            while bits:
                row = word * 64 + trailing_zeros(bits)
                saving = loss_of(data, row, otherwise) - loss_of(data, row, outcome)
                scratch.rows[count], scratch.savings[count] = row, saving
                count += saving != 0
                bits &= bits - 1
        for word in range(data.words):
            chosen[word] &= ~covered[word]
    return count


@part
def saved(count: int, scratch: Scratch) -> tuple[float, float]:
    """What the listed rows gain and what they lose."""
    gained = lost = 0.0
    for k in range(count):
        saving = float(scratch.savings[k])
        gained += max(saving, 0.0)
        lost -= min(saving, 0.0)
    return gained, lost


@part
def tally_columns(data: Binned, count: int, scratch: Scratch) -> None:
    """Make every column's histogram of the listed rows."""
    histograms = scratch.histograms
    for column in range(len(data.sizes)):
        for k in range(BINS):
            histograms[column, k] = 0.0
    for k in range(count):
        bins, saving = data.bins[scratch.rows[k]], scratch.savings[k]
        for column in range(len(bins)):
            histograms[column, bins[column]] += saving


@part
def best_mask(data: Binned, column: int, histogram: Singles) -> tuple[int, float, float]:
    """The run of bins or set of levels that saves most, its saving, and that of all bins."""
    mask = run_mask = 0
    best = run = whole = 0.0
    for k in range(data.sizes[column]):
        whole += histogram[k]
        if data.is_ordered[column]:
            if run < 0.0:
                run, run_mask = 0.0, 0
            run, run_mask = run + histogram[k], run_mask | 1 << k
            if run >= best and run > 0.0:
                best, mask = run, run_mask
        elif histogram[k] > 0.0:
            best, mask = best + histogram[k], mask | 1 << k
    if histogram[GAP_BIN] > 0.0:
        best, mask = best + histogram[GAP_BIN], mask | 1 << GAP_BIN
    return mask, best, whole + histogram[GAP_BIN]


@part
def refit_outcome(data: Binned, boxes: Boxes, rule: int, scratch: Scratch) -> float:
    """Give a rule the commonest class or the mean of the rows it decides. Returns their loss."""
    votes, covered = scratch.votes, boxes.covers[rule]
    for k in range(data.n_classes):
        votes[k] = 0.0
    weight = total = squares = 0.0
    for word in range(data.words):
        bits = scratch.reaching[word] & covered[word]
        while bits:
            row = word * 64 + trailing_zeros(bits)
            weight += data.weights[row]
            if data.n_classes:
                votes[int(data.outcomes[row])] += data.weights[row]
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
        commonest = k if votes[k] > votes[commonest] else commonest
    boxes.outcomes[rule] = commonest
    return weight - votes[commonest]


@part
def improve(
    data: Binned, boxes: Boxes, rule: int, price: float, room: int, scratch: Scratch
) -> float:
    """Move, drop or add conditions (at most `room` more) while that pays. Returns the saving."""
    masks, histograms = boxes.masks[rule], scratch.histograms
    reach(data, boxes, rule, scratch)
    now = 0.0
    for _ in range(6):
        cover(data, boxes, rule, scratch)
        if not data.n_classes:
            refit_outcome(data, boxes, rule, scratch)
        tally_columns(data, gather(data, boxes, rule, -1, scratch), scratch)
        now = best_mask(data, 0, histograms[0])[2]
        most, best_column, best = now + 0.02 * price, -1, ANY
        for column in range(len(masks)):
            is_new = masks[column] == ANY
            if is_new and room <= 0:
                continue
            for k in range(0 if is_new else gather(data, boxes, rule, column, scratch)):
                histograms[column, data.bins[scratch.rows[k], column]] += scratch.savings[k]
            mask, saving, whole = best_mask(data, column, histograms[column])
            if is_new:
                saving -= price
            elif whole + price > saving:
                mask, saving = ANY, whole + price
            if saving > most and mask != 0:
                most, best_column, best = saving, column, mask
        if best_column < 0:
            return now
        room += (best == ANY) - (masks[best_column] == ANY)
        masks[best_column] = best
    cover(data, boxes, rule, scratch)
    return now
