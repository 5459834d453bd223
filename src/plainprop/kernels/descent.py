"""Solvers that work from a batch's summed gradient: gradient descent, Rprop and L-BFGS."""

import numpy as np

from plainprop.arrays import Indices, Singles
from plainprop.kernels.backward import Lesson, Tally, measure
from plainprop.kernels.batches import Batch, sum_rows
from plainprop.kernels.formulas import momentum_increment
from plainprop.kernels.jit import inlined, kernel, part
from plainprop.kernels.layout import LANES, Packed
from plainprop.kernels.remedies import TRACE, Descent, close_epoch, rate_share
from plainprop.kernels.simd import (
    Vector,
    absolute,
    filled,
    highest,
    load,
    maximum,
    minimum,
    store,
)
from plainprop.kernels.watching import RUNNING, Watch, draw, shuffle
from plainprop.nn import optimizers
from plainprop.nn.optimizers import RPROP_LARGEST_STEP

resilient_step = inlined(optimizers.resilient_step)
sign = inlined(optimizers.sign)

_SMALLEST_STEP = 1e-12
"""A step that had been halved to 0 could never grow again."""


@inlined
def _gather(net: Packed, lesson: Lesson, rows: Indices, downhill: Singles, seed: int) -> Tally:
    """Sum Err_j O_i over the rows. `seed` draws the dropout, if the lesson has any."""
    return sum_rows(net, lesson, rows, Batch(int(np.int64(0)), len(rows), seed), downhill)


@kernel
def survey(net: Packed, lesson: Lesson, rows: Indices, downhill: Singles) -> Tally:
    """The rows' tally, and their summed gradient unless `downhill` is empty."""
    if len(downhill):
        return _gather(net, lesson, rows, downhill, int(np.int64(0)))
    return measure(net, lesson, rows)


@inlined
def _resilient_increment(descent: Descent, at: int, downhill: Vector) -> Vector:
    direction = sign(downhill)
    step = resilient_step(load(descent.steps, at), direction * load(descent.previous, at))
    step = maximum(minimum(step, RPROP_LARGEST_STEP), _SMALLEST_STEP)
    store(descent.steps, at, step)
    store(descent.previous, at, direction)
    return step * direction


@part
def _update(net: Packed, descent: Descent, share: float, per_row: float) -> float:
    """Add every weight's increment, and return the largest."""
    plan, largest = descent.plan, filled(0.0)
    for k in range(len(net.layers)):
        layer = net.layers[k]
        for source in range(layer.inputs + 1):
            is_bias = source == layer.inputs
            rate = share * (layer.bias_rate if is_bias else layer.rate)
            decay = 0.0 if is_bias else plan.decay
            for unit in range(0, layer.units, LANES):
                at = layer.weights + source * layer.stride + unit
                weight = load(net.weights, at)
                downhill = load(descent.downhill, at) * per_row - decay * weight
                if plan.resilient:
                    increment = _resilient_increment(descent, at, downhill)
                else:
                    previous = load(descent.previous, at)
                    increment = momentum_increment(downhill + TRACE, previous, rate, plan.momentum)
                    store(descent.previous, at, increment)
                increment *= load(descent.links, at)
                store(net.weights, at, weight + increment)
                largest = maximum(largest, absolute(increment))
    return highest(largest)


@kernel
def run_batches(net: Packed, lesson: Lesson, descent: Descent, watch: Watch, steps: int) -> None:
    """Make up to `steps` more updates."""
    plan, progress = descent.plan, watch.progress
    per_epoch = (len(descent.rows) + plan.batch - 1) // plan.batch
    for _ in range(steps):
        if progress.stop != RUNNING:
            return
        first = progress.updates % per_epoch * plan.batch
        if first == 0 and plan.shuffle and per_epoch > 1:
            shuffle(descent.rows, progress)
        batch = descent.rows[first : first + plan.batch]
        seed = draw(progress) + 1 if len(lesson.kept) else 0
        if not plan.has_downhill:
            tally = _gather(net, lesson, batch, descent.downhill, seed)
            plan.loss_sum += tally.loss
            plan.weight_sum += tally.weight
        per_row = plan.row_scale if plan.summed else plan.row_scale / len(batch)
        change = _update(net, descent, rate_share(plan, progress.updates // per_epoch + 1), per_row)
        plan.largest_change = change if change > plan.largest_change else plan.largest_change
        progress.updates += 1
        seen = Tally(0.0, 0.0, 0.0, 0.0)
        if per_epoch == 1 and seed == 0:  # the next epoch's gradient brings this one's loss
            seen = _gather(net, lesson, batch, descent.downhill, seed)
            plan.has_downhill = 1
        if first + plan.batch >= len(descent.rows) or progress.updates == progress.last_update:
            close_epoch(net, lesson, descent, watch, progress.updates / per_epoch, seen)
