"""Case update with squared error, for LANES restarts at once: a network in each vector lane.

A layer's weights lie unit after unit, each unit's bias last, and each weight is a vector.
All the networks meet the rows in the same order.
"""

from typing import Any, NamedTuple

import numpy as np

from plainprop.arrays import Floats, Indices, Records, Singles
from plainprop.kernels.case_parts import (
    Cases,
    Pace,
    activate_soon,
    add_increment,
    layer_at,
    pace_of,
    row_start,
    unsigned,
)
from plainprop.kernels.jit import inlined, kernel, part
from plainprop.kernels.layout import LANES, Packed
from plainprop.kernels.remedies import Descent
from plainprop.kernels.simd import Vector, filled, load, maximum, store
from plainprop.kernels.watching import RUNNING, Epoch, Watch, review, shuffle

LOSS, WRONG, CHANGE, VALIDATION_LOSS = range(4)
_ROWS_A_SUM = 1024
"""A longer sum in float32 would lose its small terms."""


class Lanes(NamedTuple):
    pacer: Any
    """The progress that all share: the updates made, and the stream that shuffles."""
    progresses: Records
    """One for each lane that is in use."""
    histories: Floats
    sums: Floats
    """(4, LANES): this epoch's LOSS, WRONG, CHANGE and VALIDATION_LOSS."""
    spare: Singles
    multiclass: int


@inlined
def _forward(net: Packed, cases: Cases, row: int) -> None:
    work, weights = net.work, net.weights
    inputs_at = net.layers[0].source
    for source in range(net.layers[0].inputs):
        store(work, inputs_at + source * LANES, filled(cases.table[unsigned(row + source)]))
    for depth in range(len(net.layers)):
        layer = layer_at(net, depth, 1.0)
        at, length, sources = layer.weights, layer.inputs * LANES, layer.source
        for unit in range(0, layer.units * LANES, LANES):
            net_input = load(weights, at + length)
            for source in range(layer.inputs):
                net_input += load(weights, at + source * LANES) * load(
                    work, sources + source * LANES
                )
            store(work, layer.outputs + unit, net_input)
            at += length + LANES
        for unit in range(0, layer.units * LANES, LANES):
            output, slope = activate_soon(layer, load(work, layer.outputs + unit))
            store(work, layer.outputs + unit, output)
            store(work, layer.errors + unit, slope)


@inlined
def _judge(net: Packed, cases: Cases, row: int, factor: float) -> Vector:
    """Turn the last layer's slopes into its errors times `factor`, and give the row's loss."""
    last, loss = net.layers[len(net.layers) - 1], filled(0.0)
    for unit in range(last.units):
        target = cases.table[unsigned(row + net.layers[0].inputs + unit)]
        miss = target - load(net.work, last.outputs + unit * LANES)
        at = last.errors + unit * LANES
        store(net.work, at, load(net.work, at) * (miss * factor))
        loss += 0.5 * miss * miss
    return loss


@inlined
def _is_wrong(net: Packed, cases: Cases, row: int, multiclass: int) -> Vector:
    last = net.layers[len(net.layers) - 1]
    middle = last.low + 0.5 * last.span
    astray, wanted, rival = filled(0.0), filled(-1e30), filled(-1e30)
    for unit in range(last.units):
        output = load(net.work, last.outputs + unit * LANES)
        if cases.table[row + net.layers[0].inputs + unit] >= middle:
            astray, wanted = maximum(astray, output < middle), output
        else:
            astray, rival = maximum(astray, output >= middle), maximum(rival, output)
    return rival >= wanted if multiclass else astray


@inlined
def _backward(net: Packed, previous: Singles, pace: Pace) -> Vector:
    """Send the errors back and update each layer. Gives the largest increments."""
    work, weights, largest = net.work, net.weights, filled(0.0)
    for depth in range(len(net.layers) - 1, -1, -1):
        layer = layer_at(net, depth, pace.share)
        length, sources, errors = layer.inputs * LANES, layer.source, layer.errors
        if depth:
            earlier = net.layers[depth - 1].errors
            for source in range(0, length, LANES):
                products, at = filled(0.0), layer.weights + source
                for unit in range(layer.units):
                    products += load(weights, at) * load(work, errors + unit * LANES)
                    at += length + LANES
                store(work, earlier + source, load(work, earlier + source) * products)
        at, rate, bias_rate = layer.weights, layer.rate, layer.bias_rate
        for unit in range(layer.units):
            error = load(work, errors + unit * LANES)
            pull = error * rate
            for source in range(layer.inputs):
                step = pull * load(work, sources + source * LANES)
                change = add_increment(weights, previous, at + source * LANES, step, pace)
                largest = maximum(largest, change)
            change = add_increment(weights, previous, at + length, error * bias_rate, pace)
            largest, at = maximum(largest, change), at + length + LANES
    return largest


@inlined
def _add(lanes: Lanes, which: int, values: Vector) -> None:
    store(lanes.spare, 0, values)
    for lane in range(LANES):
        lanes.sums[which, lane] += lanes.spare[lane]


@inlined
def _clear(lanes: Lanes, which: int) -> None:
    for lane in range(LANES):
        lanes.sums[which, lane] = 0.0


@part
def _learn(
    net: Packed, descent: Descent, cases: Cases, lanes: Lanes, rows: Indices, pace: Pace
) -> None:
    losses = largest = filled(0.0)
    for k in range(len(rows)):
        row = row_start(cases, rows, k)
        weight = cases.table[unsigned(row + cases.width - 1)]
        _forward(net, cases, row)
        losses += weight * _judge(net, cases, row, weight * descent.plan.row_scale)
        largest = maximum(largest, _backward(net, descent.previous, pace))
        descent.plan.weight_sum += weight
    _add(lanes, LOSS, losses)
    store(lanes.spare, 0, largest)
    for lane in range(LANES):
        if lanes.spare[lane] > lanes.sums[CHANGE, lane]:
            lanes.sums[CHANGE, lane] = lanes.spare[lane]


@part
def _measure(net: Packed, cases: Cases, lanes: Lanes, rows: Indices, which: int) -> float:
    """Sum the losses into sums[which] and the mistakes into sums[WRONG]. Gives the rows' weight."""
    _clear(lanes, which)
    _clear(lanes, WRONG)
    whole = 0.0
    for first in range(0, len(rows), _ROWS_A_SUM):
        some = rows[first : first + _ROWS_A_SUM]
        losses = wrongs = filled(0.0)
        for k in range(len(some)):
            row = row_start(cases, some, k)
            weight = cases.table[row + cases.width - 1]
            _forward(net, cases, row)
            losses += weight * _judge(net, cases, row, 1.0)
            wrongs += weight * _is_wrong(net, cases, row, lanes.multiclass)
            whole += weight
        _add(lanes, which, losses)
        _add(lanes, WRONG, wrongs)
    return whole


@part
def _close_epoch(net: Packed, descent: Descent, cases: Cases, lanes: Lanes) -> None:
    """Review each network. One that stops leaves its weights in `best`, and its lane idles on."""
    plan, pacer, sums = descent.plan, lanes.pacer, lanes.sums
    is_validated, weight = len(descent.held_out) > 0, plan.weight_sum
    held_weight = np.nan
    if is_validated:
        held_weight = _measure(net, cases, lanes, descent.held_out, VALIDATION_LOSS)
    if plan.measures or pacer.updates >= pacer.last_update:
        weight = _measure(net, cases, lanes, descent.rows, LOSS)
    number, any_running = pacer.updates / len(descent.rows), False
    for lane in range(len(lanes.progresses)):
        progress = lanes.progresses[lane]
        if progress.stop != RUNNING:
            continue
        progress.updates, progress.last_update = pacer.updates, pacer.last_update
        loss, unseen = sums[LOSS, lane] / weight, sums[VALIDATION_LOSS, lane] / held_weight
        error_rate = sums[WRONG, lane] / weight if plan.measures else np.nan
        score = unseen if is_validated else loss
        epoch = Epoch(number, loss, error_rate, sums[CHANGE, lane], unseen, score)
        is_best = review(Watch(progress, lanes.histories[lane]), epoch)
        if is_best if is_validated else progress.stop != RUNNING:
            for at in range(lane, len(net.weights), LANES):
                descent.best[at] = net.weights[at]
        any_running |= progress.stop == RUNNING
    if not any_running:
        pacer.stop = lanes.progresses[0].stop
    _clear(lanes, LOSS)
    _clear(lanes, CHANGE)
    plan.weight_sum = 0.0


@kernel
def run_lanes(net: Packed, descent: Descent, cases: Cases, lanes: Lanes, steps: int) -> None:
    """Make up to `steps` more updates in every network."""
    plan, pacer, count = descent.plan, lanes.pacer, len(descent.rows)
    end = pacer.updates + steps
    while pacer.stop == RUNNING and pacer.updates < end:
        epochs, first = divmod(pacer.updates, count)
        if first == 0 and plan.shuffle:
            shuffle(descent.rows, pacer)
        rows = descent.rows[first : first + _ROWS_A_SUM][: pacer.last_update - pacer.updates]
        _learn(net, descent, cases, lanes, rows, pace_of(plan, pacer, epochs + 1))
        pacer.updates += len(rows)
        if first + len(rows) == count or pacer.updates == pacer.last_update:
            _close_epoch(net, descent, cases, lanes)
