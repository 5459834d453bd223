"""One block of training rows: gather it, judge the outputs, and send the errors back."""

from typing import Any, NamedTuple

import numpy as np

from plainprop.arrays import Indices, Records, Singles
from plainprop.kernels.formulas import activate, exp, log, logistic
from plainprop.kernels.forward import expand, fire, net_inputs, soften, whole_vectors
from plainprop.kernels.jit import inlined, part
from plainprop.kernels.layout import BLOCK, LANES, SOFTMAX, Packed, record_type
from plainprop.kernels.matmul import MULTIPLY, REPLACE, Matrix, multiply, transpose
from plainprop.kernels.simd import (
    Vector,
    absolute,
    filled,
    load,
    maximum,
    prefetch,
    store,
    total,
)

OBJECTIVE = record_type(whole="width targets multiclass cross_entropy", single="label_smoothing")
"""A row is `width` floats: features, then from column `targets` the targets, and last its weight.

With `multiclass` there is one target, the number of the output that should be on.
"""

DROPOUT_POOL = 4096
_NARROW = 4
"""Up to this many units, a layer's increments are cheaper as dot products than as tiles."""


class Lesson(NamedTuple):
    """The rows to learn from, and how to read and judge them."""

    table: Singles
    """Flat, with LANES floats to spare at its end."""
    units: Records
    objective: Any
    kept: Singles
    """For dropout, DROPOUT_POOL + BLOCK random factors to draw lines from; else empty."""


class Tally(NamedTuple):
    """Sums over rows, each row counted by its weight."""

    loss: float
    squared: float
    """The squared loss, whichever loss is being trained: for classes, half the Brier score."""
    wrong: float
    weight: float


@inlined
def plus(a: Tally, b: Tally) -> Tally:
    return Tally(a.loss + b.loss, a.squared + b.squared, a.wrong + b.wrong, a.weight + b.weight)


@inlined
def _gather(net: Packed, lesson: Lesson, rows: Indices, start: int, count: int) -> None:
    """Bring the rows in as lines. Lanes past the last row repeat it, with no weight."""
    width, lanes = lesson.objective.width, whole_vectors(count)
    stride, scratch = whole_vectors(width), net.layers[0].scratch
    for at in range(0, stride, LANES):
        for lane in range(lanes):
            origin = rows[np.uint64(start + (lane if lane < count else count - 1))] * width
            store(net.work, scratch + lane * stride + at, load(lesson.table, origin + at))
    transpose(Matrix(net.work, 0, BLOCK, 1), Matrix(net.work, scratch, stride, 1), lanes, stride)
    for lane in range(count, lanes):
        net.work[(width - 1) * BLOCK + lane] = 0.0


@inlined
def fetch_ahead(lesson: Lesson, rows: Indices) -> None:
    """Shuffled rows come from far-off memory, so ask for them a block early."""
    width = lesson.objective.width
    for row in rows:
        for at in range(0, width + LANES - 1, LANES):
            prefetch(lesson.table, row * width + at)


@inlined
def _drop(work: Singles, layer: Any, lanes: int, kept: Singles, draw: int) -> None:
    for unit in range(layer.units):
        line = (draw + unit * (draw >> 12 | 1)) & (DROPOUT_POOL - 1)
        for lane in range(0, lanes, LANES):
            factor, at = load(kept, line + lane), unit * BLOCK + lane
            store(work, layer.outputs + at, factor * load(work, layer.outputs + at))
            store(work, layer.errors + at, factor * load(work, layer.errors + at))


@inlined
def _target(work: Singles, objective: Any, layer: Any, unit: int, lane: int) -> Vector:
    if objective.multiclass:
        return layer.low + layer.span * (load(work, objective.targets * BLOCK + lane) == unit)
    return load(work, (objective.targets + unit) * BLOCK + lane)


@part
def _judge(work: Singles, objective: Any, layer: Any, lanes: int) -> Tally:
    """From the last layer's net inputs to its errors, times the rows' weights."""
    is_softmax = layer.activation == SOFTMAX
    if is_softmax:
        soften(work, layer, lanes)
    even = 1.0 / layer.units if is_softmax else 0.5
    middle = layer.low + 0.5 * layer.span
    losses = squares = wrongs = weights = filled(0.0)
    for lane in range(0, lanes, LANES):
        weight = load(work, (objective.width - 1) * BLOCK + lane)
        entropy = squared = astray = mean_miss = filled(0.0)
        wanted = rival = filled(-1e30)
        for unit in range(layer.units):
            net_input = load(work, layer.outputs + unit * BLOCK + lane)
            target = _target(work, objective, layer, unit, lane)
            output, slope = activate(layer, net_input)
            miss = target - output
            error = slope * miss
            if objective.cross_entropy:
                share = (target - layer.low) / layer.span
                eased = share + objective.label_smoothing * (even - share)
                if is_softmax:
                    entropy -= share * log(output)
                    error = eased - output
                else:
                    log_odds = layer.gain * net_input
                    entropy += log(1.0 + exp(0.0 - absolute(log_odds)))
                    entropy += maximum(log_odds, 0.0) - share * log_odds
                    error = layer.gain * (eased - logistic(net_input, layer.gain))
            store(work, layer.errors + unit * BLOCK + lane, weight * error)
            squared += 0.5 * miss * miss
            mean_miss += miss * output
            is_on = target >= middle
            astray = maximum(astray, absolute(is_on - (output >= middle)))
            wanted = maximum(wanted, output - 1e30 * (1.0 - is_on))
            rival = maximum(rival, output - 1e30 * is_on)
        if is_softmax and not objective.cross_entropy:
            for unit in range(layer.units):
                at = unit * BLOCK + lane
                centred = load(work, layer.errors + at) - weight * mean_miss
                store(work, layer.errors + at, load(work, layer.outputs + at) * centred)
        losses += weight * (entropy if objective.cross_entropy else squared)
        squares += weight * squared
        wrongs += weight * (rival >= wanted if objective.multiclass else astray)
        weights += weight
    return Tally(
        total(losses) + 0.0, total(squares) + 0.0, total(wrongs) + 0.0, total(weights) + 0.0
    )


@part
def run_block(net: Packed, lesson: Lesson, rows: Indices, start: int, draw: int) -> Tally:
    """Run rows[start : start + BLOCK] forward. A random `draw` above 0 turns dropout on."""
    count = len(rows) - start if len(rows) - start < BLOCK else BLOCK
    lanes, last = whole_vectors(count), len(net.layers) - 1
    _gather(net, lesson, rows, start, count)
    expand(net.work, lesson.units, net.layers[0].source, lanes)
    for k in range(last + 1):
        net_inputs(net, net.layers[k], lanes)
        if k < last:
            fire(net.work, net.layers[k], lanes)
            if draw > 0 and len(lesson.kept):
                _drop(net.work, net.layers[k], lanes, lesson.kept, draw >> (k & 15))
    return _judge(net.work, lesson.objective, net.layers[last], lanes)


@part
def measure(net: Packed, lesson: Lesson, rows: Indices) -> Tally:
    """Judge the rows without learning from them."""
    tally = Tally(0.0, 0.0, 0.0, 0.0)
    for start in range(0, len(rows), BLOCK):
        tally = plus(tally, run_block(net, lesson, rows, start, int(np.int64(0))))
    return tally


@inlined
def _add_dot_products(work: Singles, layer: Any, lanes: int, downhill: Singles, mode: int) -> None:
    """Always over a whole line: the errors past `lanes` are set to 0 for that."""
    sources, stride = layer.source, layer.stride
    for unit in range(layer.units):
        errors, first = layer.errors + unit * BLOCK, layer.weights + unit
        for lane in range(lanes, BLOCK, LANES):
            store(work, errors + lane, filled(0.0))
        for source in range(layer.inputs + 1):
            products = filled(0.0)
            for lane in range(0, BLOCK, LANES):
                products += load(work, sources + source * BLOCK + lane) * load(work, errors + lane)
            at = np.uint64(first + source * stride)
            downhill[at] = total(products) if mode == REPLACE else downhill[at] + total(products)


@part
def propagate(net: Packed, count: int, downhill: Singles, mode: int) -> None:
    """After `run_block`: replace `downhill` by the block's sum of Err_j O_i, or add that to it."""
    count = count if count < BLOCK else BLOCK
    lanes, work = whole_vectors(count), net.work
    for k in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[k]
        errors = Matrix(work, layer.errors, BLOCK, 1)
        if layer.units <= _NARROW:
            _add_dot_products(work, layer, lanes, downhill, mode)
        else:
            by_row = Matrix(work, layer.scratch, layer.stride, 1)
            transpose(by_row, errors, layer.units, lanes)
            multiply(
                Matrix(downhill, layer.weights, layer.stride, 1),
                Matrix(work, layer.source, BLOCK, 1),
                by_row,
                (layer.inputs + 1, count, whole_vectors(layer.units)),
                mode,
            )
        if k > 0:  # Err_j = f'(I_j) sum_k Err_k w_jk, where the slopes already lie
            multiply(
                Matrix(work, net.layers[k - 1].errors, BLOCK, 1),
                Matrix(net.weights, layer.weights, layer.stride, 1),
                errors,
                (layer.inputs, layer.units, lanes),
                MULTIPLY,
            )
