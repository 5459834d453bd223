"""Case update with squared error, for one network. Vectors run across a layer's units.

Each row must wait for the row before it, so speed here is the length of that chain of steps.
"""

from typing import Any

import numpy as np

from plainprop.arrays import Indices, Singles
from plainprop.kernels.backward import Lesson, Tally
from plainprop.kernels.case_parts import (
    Cases,
    Pace,
    activate_soon,
    add_increment,
    first_lane,
    layer_at,
    pace_of,
    row_start,
    spread_total,
    unsigned,
)
from plainprop.kernels.jit import inlined, kernel, part
from plainprop.kernels.layout import LANES, Packed
from plainprop.kernels.remedies import Descent, close_epoch
from plainprop.kernels.simd import (
    Vector,
    filled,
    highest,
    load,
    maximum,
    store,
    total,
)
from plainprop.kernels.tiny import is_tiny, run_tiny
from plainprop.kernels.watching import RUNNING, Epoch, Watch, review, shuffle


@inlined
def _net_input(weights: Singles, layer: Any, unit: int, sources: Singles, first: int) -> Vector:
    """I_j for LANES units, as four sums that need not wait for each other."""
    at, stride, end = layer.weights + unit, layer.stride, first + layer.inputs
    a, b = load(weights, at + layer.inputs * stride), filled(0.0)
    if layer.inputs >= 4:
        c = d = b
        while first + 4 <= end:
            a += sources[unsigned(first)] * load(weights, at)
            b += sources[unsigned(first + 1)] * load(weights, at + stride)
            c += sources[unsigned(first + 2)] * load(weights, at + 2 * stride)
            d += sources[unsigned(first + 3)] * load(weights, at + 3 * stride)
            first, at = first + 4, at + 4 * stride
        a = (a + b) + (c + d)
    while first < end:
        a += sources[unsigned(first)] * load(weights, at)
        first, at = first + 1, at + stride
    return a


@inlined
def _adjust(
    net: Packed,
    previous: Singles,
    layer: Any,
    unit: int,
    error: Vector,
    sources: Singles,
    first: int,
    pace: Pace,
) -> Vector:
    """Update the weights and biases of LANES units, and give the largest increments."""
    at, stride, pull = layer.weights + unit, layer.stride, error * layer.rate
    bias_step = error * layer.bias_rate
    largest = add_increment(net.weights, previous, at + layer.inputs * stride, bias_step, pace)
    for source in range(first, first + layer.inputs):
        step = pull * sources[unsigned(source)]
        largest = maximum(largest, add_increment(net.weights, previous, at, step, pace))
        at += stride
    return largest


@inlined
def _fire(net: Packed, cases: Cases, layer: Any, unit: int, net_input: Vector) -> Vector:
    """The outputs of LANES units, which are also stored, as are their slopes. Spare lanes get 0."""
    output, slope = activate_soon(layer, net_input)
    is_unit = load(cases.lane_numbers, 0) < layer.units - unit
    store(net.work, layer.outputs + unit, output * is_unit)
    store(net.work, layer.errors + unit, slope * is_unit)
    return output


@inlined
def _send_back(net: Packed, layer: Any, earlier: Any) -> None:
    """Err_j = f'(I_j) sum_k Err_k w_jk, where the slopes already lie."""
    for source in range(layer.inputs):
        products = filled(0.0)
        for unit in range(0, layer.units, LANES):
            weights = load(net.weights, layer.weights + source * layer.stride + unit)
            products += weights * load(net.work, layer.errors + unit)
        net.work[unsigned(earlier.errors + source)] *= total(products)


@part
def _learn(net: Packed, descent: Descent, cases: Cases, rows: Indices, pace: Pace) -> None:
    """One update for each row, in a network of any shape."""
    plan, last = descent.plan, net.layers[len(net.layers) - 1]
    largest = filled(0.0)
    for k in range(len(rows)):
        row = row_start(cases, rows, k)
        weight = cases.table[row + cases.width - 1]
        for depth in range(len(net.layers)):
            layer = layer_at(net, depth, pace.share)
            sources, first = (net.work, layer.source) if depth else (cases.table, row)
            for unit in range(0, layer.units, LANES):
                _fire(net, cases, layer, unit, _net_input(net.weights, layer, unit, sources, first))
        for unit in range(0, last.units, LANES):
            target = load(cases.table, row + net.layers[0].inputs + unit)
            miss = target - load(net.work, last.outputs + unit)
            miss *= load(cases.lane_numbers, 0) < last.units - unit
            slope = load(net.work, last.errors + unit) * (weight * plan.row_scale)
            store(net.work, last.errors + unit, slope * miss)
            plan.loss_sum += 0.5 * weight * total(miss * miss)
        plan.weight_sum += weight
        for depth in range(len(net.layers) - 1, -1, -1):
            layer = layer_at(net, depth, pace.share)
            sources, first = (net.work, layer.source) if depth else (cases.table, row)
            if depth:
                _send_back(net, layer, net.layers[depth - 1])
            for unit in range(0, layer.units, LANES):
                error = load(net.work, layer.errors + unit)
                change = _adjust(net, descent.previous, layer, unit, error, sources, first, pace)
                largest = maximum(largest, change)
    plan.largest_change = highest(maximum(largest, plan.largest_change))


@inlined
def _overlap(cases: Cases, row: int, other: int, inputs: int) -> Vector:
    """The sum of two rows' inputs' products."""
    products = filled(0.0)
    for at in range(0, inputs, LANES):
        is_input = load(cases.lane_numbers, 0) < inputs - at
        products += is_input * load(cases.table, row + at) * load(cases.table, other + at)
    return filled(total(products))


@inlined
def _settle(
    net: Packed,
    descent: Descent,
    cases: Cases,
    layers: Any,
    row: int,
    unit: int,
    error: Vector,
    pace: Pace,
) -> Vector:
    """Update the weights into and out of LANES hidden units, from the lone output's error."""
    (hidden, last), fan = layers, cases.fan
    hidden_error = error * (load(net.work, hidden.errors + unit) * load(fan, unit))
    step = error * (load(net.work, hidden.outputs + unit) * last.rate)
    largest = add_increment(fan, fan[len(fan) // 2 :], unit, step, pace)
    change = _adjust(net, descent.previous, hidden, unit, hidden_error, cases.table, row, pace)
    return maximum(largest, change)


@inlined
def _learn_one_output(
    net: Packed, descent: Descent, cases: Cases, layers: Any, rows: Indices, pace: Pace
) -> None:
    """The same for one hidden layer and one output, with a shorter chain from row to row.

    A row's net inputs are summed from the weights as they were before the last row's update.
    That update's effect is then added: Err_j (rate * the rows' overlap + the bias rate).
    """
    plan, row_scale = descent.plan, np.float32(descent.plan.row_scale)
    hidden, last = layers
    bias_at = last.weights + last.inputs * last.stride
    bias_rate = (load(cases.lane_numbers, 0) == 0.0) * last.bias_rate
    largest = error = filled(0.0)
    earlier, loss_sum, weight_sum = 0, 0.0, 0.0
    for k in range(len(rows)):
        row = row_start(cases, rows, k)
        reach = _overlap(cases, row, earlier, hidden.inputs) * hidden.rate + hidden.bias_rate
        products = load(net.weights, bias_at)
        for unit in range(0, hidden.units, LANES):
            net_input = _net_input(net.weights, hidden, unit, cases.table, row)
            if k:
                if pace.remembers:
                    drift = _net_input(descent.previous, hidden, unit, cases.table, row)
                    net_input += pace.momentum * drift
                slope = load(net.work, hidden.errors + unit) * reach
                net_input += error * (slope * load(cases.fan, unit))
                largest = maximum(
                    largest, _settle(net, descent, cases, layers, earlier, unit, error, pace)
                )
            products += _fire(net, cases, hidden, unit, net_input) * load(cases.fan, unit)
        output, slope = activate_soon(last, spread_total(products, hidden.units))
        weight = cases.table[unsigned(row + cases.width - 1)]
        miss = cases.table[unsigned(row + hidden.inputs)] - output
        error, earlier = slope * (miss * (weight * row_scale)), row
        change = add_increment(net.weights, descent.previous, bias_at, error * bias_rate, pace)
        largest = maximum(largest, change)
        loss_sum += 0.5 * weight * first_lane(miss) ** 2
        weight_sum += weight
    for unit in range(0, hidden.units, LANES):
        largest = maximum(largest, _settle(net, descent, cases, layers, earlier, unit, error, pace))
    plan.loss_sum += loss_sum
    plan.weight_sum += weight_sum
    if pace.remembers:
        plan.largest_change = highest(maximum(largest, plan.largest_change))


@part
def _learn_rows(net: Packed, descent: Descent, cases: Cases, rows: Indices, pace: Pace) -> None:
    if len(cases.fan):
        layers = layer_at(net, 0, pace.share), layer_at(net, 1, pace.share)
        _learn_one_output(net, descent, cases, layers, rows, pace)
    else:
        _learn(net, descent, cases, rows, pace)


@part
def _move_fan(net: Packed, descent: Descent, cases: Cases, to_fan: bool) -> None:
    last, half = net.layers[len(net.layers) - 1], len(cases.fan) // 2
    for source in range(last.inputs if half else 0):
        at = last.weights + source * last.stride
        if to_fan:
            cases.fan[source], cases.fan[half + source] = net.weights[at], descent.previous[at]
        else:
            net.weights[at], descent.previous[at] = cases.fan[source], cases.fan[half + source]


@kernel
def run_cases(
    net: Packed, lesson: Lesson, descent: Descent, cases: Cases, watch: Watch, steps: int
) -> None:
    """Make up to `steps` more updates."""
    plan, progress, count = descent.plan, watch.progress, len(descent.rows)
    end = progress.updates + (steps // count * count if steps > count else steps)
    end = end if end < progress.last_update else progress.last_update
    needs_weights = plan.measures or len(descent.held_out) > 0
    epochs, first = progress.updates // count, progress.updates % count
    _move_fan(net, descent, cases, True)
    if first == 0 and not needs_weights and is_tiny(net, descent, cases, watch):
        run_tiny(net, descent, cases, watch, range(epochs + 1, end // count))  # all but the last
        epochs = progress.updates // count
    while progress.stop == RUNNING and progress.updates < end:
        if first == 0 and plan.shuffle:
            shuffle(descent.rows, progress)
        rows = descent.rows[first : first + end - progress.updates]
        _learn_rows(net, descent, cases, rows, pace_of(plan, progress, epochs + 1))
        progress.updates += len(rows)
        is_last = progress.updates == progress.last_update
        if not is_last and first + len(rows) < count:
            break
        if needs_weights or is_last:
            _move_fan(net, descent, cases, False)
            unmeasured = Tally(0.0, 0.0, 0.0, 0.0)
            close_epoch(net, lesson, descent, watch, progress.updates / count, unmeasured)
            _move_fan(net, descent, cases, True)
        else:  # on a tiny table, even passing its arguments to `close_epoch` would be felt
            loss = plan.loss_sum / plan.weight_sum
            review(watch, Epoch(epochs + 1.0, loss, np.nan, plan.largest_change, np.nan, loss))
            plan.loss_sum = plan.weight_sum = plan.largest_change = 0.0
        epochs, first = epochs + 1, 0
    _move_fan(net, descent, cases, False)
