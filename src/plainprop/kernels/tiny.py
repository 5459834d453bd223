"""Case update for a few rows of two inputs, such as XOR, with every weight in a register.

Such tables are run for hundreds of thousands of epochs, so all that counts is how long each row
waits for the error of the row before it.
"""

import numpy as np

from plainprop.arrays import Singles
from plainprop.kernels.case_parts import (
    Cases,
    activate_soon,
    first_lane,
    layer_at,
    spread_total,
    unsigned,
)
from plainprop.kernels.formulas import momentum_increment
from plainprop.kernels.jit import inlined, part
from plainprop.kernels.layout import LANES, Packed
from plainprop.kernels.remedies import Descent, rate_share
from plainprop.kernels.simd import Vector, filled, load, store
from plainprop.kernels.watching import RUNNING, Epoch, Watch, review, shuffle

Trio = tuple[Vector, Vector, Vector]
"""For each hidden unit: something about its two weights and about its bias."""

_MOST_ROWS = 256


@inlined
def is_tiny(net: Packed, descent: Descent, cases: Cases, watch: Watch) -> bool:
    has_shape = net.layers[0].inputs == 2 and len(cases.fan) == 2 * LANES
    return (
        has_shape and len(descent.rows) <= _MOST_ROWS and not watch.progress.min_weight_change > 0
    )


@inlined
def _load(floats: Singles) -> Trio:
    return load(floats, 0), load(floats, LANES), load(floats, 2 * LANES)


@inlined
def _plus(base: Trio, factor: Vector, step: Trio) -> Trio:
    return base[0] + factor * step[0], base[1] + factor * step[1], base[2] + factor * step[2]


@inlined
def _net_input(weights: Trio, x0: float, x1: float) -> Vector:
    return weights[2] + x0 * weights[0] + x1 * weights[1]


@part
def run_tiny(net: Packed, descent: Descent, cases: Cases, watch: Watch, epochs: range) -> None:
    """The hidden weights are held as `w + error * pull`, and their increments as `dw` + the same.

    The next row's net inputs are then only one step away from this row's error.
    """
    plan, progress, rows, table = descent.plan, watch.progress, descent.rows, cases.table
    hidden, last = layer_at(net, 0, 1.0), layer_at(net, 1, 1.0)
    weights, previous, fan = net.weights, descent.previous, cases.fan
    bias_at, momentum = last.weights + last.inputs * LANES, filled(plan.momentum)
    error = filled(0.0)
    w, dw, pull = _load(weights), _load(previous), (error, error, error)
    v, dv, c, dc = load(fan, 0), load(fan, LANES), load(weights, bias_at), load(previous, bias_at)
    rate = (load(cases.lane_numbers, 0) < hidden.units) * last.rate
    bias_rate = (load(cases.lane_numbers, 0) < 1) * last.bias_rate
    for epoch in epochs:
        if plan.shuffle:
            shuffle(rows, progress)
        share = np.float32(plan.row_scale * rate_share(plan, epoch))
        loss_sum = weight_sum = np.float32(0.0)
        for k in range(len(rows)):
            row = rows[unsigned(k)] * cases.width
            x0, x1 = table[unsigned(row)], table[unsigned(row + 1)]
            target, weight = table[unsigned(row + 2)], table[unsigned(row + 3)]
            net_input = _net_input(w, x0, x1) + error * _net_input(pull, x0, x1)
            outputs, slopes = activate_soon(hidden, net_input)
            dw = _plus(dw, error, pull)
            w = _plus(_plus(w, error, pull), momentum, dw)
            dw = momentum * dw[0], momentum * dw[1], momentum * dw[2]
            lean = slopes * v
            pull = lean * (x0 * hidden.rate), lean * (x1 * hidden.rate), lean * hidden.bias_rate
            output, slope = activate_soon(last, spread_total(c + outputs * v, hidden.units))
            miss = target - output
            error = slope * (miss * (weight * share))
            dv = momentum_increment(error, dv, outputs * rate, momentum)
            dc = momentum_increment(error, dc, bias_rate, momentum)
            v, c = v + dv, c + dc
            loss_sum += weight * first_lane(miss) ** 2
            weight_sum += weight
        progress.updates += len(rows)
        loss = 0.5 * float(loss_sum / weight_sum)
        review(watch, Epoch(float(epoch), loss, np.nan, np.nan, np.nan, loss))
        if progress.stop != RUNNING:
            break
    w, dw = _plus(w, error, pull), _plus(dw, error, pull)
    for k in range(3):
        store(weights, k * LANES, w[k])
        store(previous, k * LANES, dw[k])
    store(fan, 0, v)
    store(fan, LANES, dv)
    store(weights, bias_at, c)
    store(previous, bias_at, dc)
