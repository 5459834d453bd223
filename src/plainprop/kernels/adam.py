"""Mini-batch Adam: many steps, and the reviews between them, without returning to Python."""

from typing import Any, NamedTuple

import numpy as np

from plainprop.arrays import Indices, Singles
from plainprop.kernels.backward import Lesson, measure
from plainprop.kernels.batches import Batch, Halves, sum_batch
from plainprop.kernels.formulas import (
    adam_increment,
    debias,
    one_over_t,
    running_mean,
    warm_cosine,
)
from plainprop.kernels.jit import inlined, kernel, part
from plainprop.kernels.layout import LANES, Packed, record_type
from plainprop.kernels.simd import Vector, absolute, filled, highest, load, maximum, store, total
from plainprop.kernels.watching import RUNNING, Epoch, Watch, copy, draw, review, shuffle

SCHEDULE_CODES = ("constant", "1/t", "cosine")
CONSTANT, ONE_OVER_T, COSINE = range(3)

PLAN = record_type(
    whole="""batch steps review_every shuffle schedule anneal_decay earlier_steps
             select_by_squared_error""",
    double="""memory beta2 penalty scale_rate scale_decay averaging
              loss_sum weight_sum largest_change""",
)
"""Adam's settings, and last its sums since the latest review. The schedule spans `steps`."""

AVERAGE_EVERY = 4
_TRACE = 1e-17
"""Added to every gradient, this keeps idle weights' running means clear of slow denormals."""


class Moments(NamedTuple):
    downhill: Singles
    mean: Singles
    mean_square: Singles


class Adam(NamedTuple):
    plan: Any
    moments: Moments
    scales: Singles
    """A learned factor for each input, already multiplied into the first layer; or empty."""
    scale_moments: Moments
    links: Singles
    """0 for each weight that must stay 0, and 1 for the others; or empty."""
    average: Singles
    """The weights' running mean, which is then what is judged and kept; or empty."""
    best: Singles
    halves: Halves
    rows: Indices
    held_out: Indices


class Pace(NamedTuple):
    """What the weights of one step have in common."""

    share: float
    per_row: float
    decay_share: float
    debias_mean: float
    debias_square: float
    memory: float
    beta2: float


@inlined
def _increment(moments: Moments, at: int, downhill: Vector, pace: Pace) -> Vector:
    """Adam's increment at rate 1, for the vector of weights at `at`."""
    downhill += _TRACE
    mean = running_mean(load(moments.mean, at), downhill, pace.memory)
    square = running_mean(load(moments.mean_square, at), downhill * downhill, pace.beta2)
    store(moments.mean, at, mean)
    store(moments.mean_square, at, square)
    return adam_increment(mean, square * pace.debias_square, pace.debias_mean)


@inlined
def _step_scales(net: Packed, adam: Adam, pace: Pace) -> None:
    """Move the inputs' scales, and leave their earlier values in `scale_moments.downhill`."""
    layer, spare = net.layers[0], adam.scale_moments.downhill
    for source in range(layer.inputs):
        products = filled(0.0)
        for unit in range(0, layer.units, LANES):
            at = layer.weights + source * layer.stride + unit
            products += load(adam.moments.downhill, at) * load(net.weights, at)
        spare[source] = total(products)
    for at in range(0, layer.inputs, LANES):
        scale = load(adam.scales, at)
        downhill = load(spare, at) * pace.per_row / scale
        pull = _increment(adam.scale_moments, at, downhill, pace)
        pull -= pace.decay_share * adam.plan.scale_decay * scale
        moved = scale + pace.share * adam.plan.scale_rate * pull
        store(spare, at, scale)
        store(adam.scales, at, moved + 2e-6 * (absolute(moved) < 1e-6))  # it is divided by


@part
def _update(net: Packed, adam: Adam, pace: Pace) -> float:
    """Apply one step to every weight, and return the largest change."""
    largest, has_scales = filled(0.0), len(adam.scales) > 0
    if has_scales:
        _step_scales(net, adam, pace)
    for k in range(len(net.layers)):
        layer = net.layers[k]
        first, inputs, units, stride = layer.weights, layer.inputs, layer.units, layer.stride
        rate, penalty = pace.share * layer.rate, adam.plan.penalty
        kept = 1.0 - rate * pace.decay_share * layer.decay
        for source in range(inputs + 1):
            if source == inputs:
                rate, penalty, kept = pace.share * layer.bias_rate, 0.0, 1.0
            scale, keep, push = 1.0, kept, rate
            if k == 0 and has_scales and source < inputs:
                scale, new_scale = adam.scale_moments.downhill[source], adam.scales[source]
                keep, push = kept * new_scale / scale, rate * new_scale
            at = first + source * stride
            while at < first + source * stride + units:
                weight = load(net.weights, at)
                downhill = load(adam.moments.downhill, at) * pace.per_row - penalty * weight
                moved = keep * weight + push * _increment(adam.moments, at, scale * downhill, pace)
                if len(adam.links):
                    moved *= load(adam.links, at)
                store(net.weights, at, moved)
                largest = maximum(largest, absolute(moved - weight))
                at += LANES
    return highest(largest)


@inlined
def _pace(plan: Any, step: int, epoch: int, rows: int) -> Pace:
    """For step = 1, 2, ... of this run."""
    done = (step - 0.5) / plan.steps
    share = 1.0
    if plan.schedule == COSINE:
        share = warm_cosine(done, np)
    elif plan.schedule == ONE_OVER_T:
        share = one_over_t(epoch)
    decay = 2.0 - 2.0 * done if plan.anneal_decay and done > 0.5 else 1.0
    ever: Any = float(plan.earlier_steps + step)
    memory, beta2 = plan.memory, plan.beta2
    debiases = debias(memory, ever), debias(beta2, ever)
    return Pace(share, 1.0 / rows, decay, debiases[0], debiases[1], memory, beta2)


@inlined
def _keep_average(weights: Singles, adam: Adam, step: int) -> None:
    """The memory grows with the run, so that early averages are not dragged to the start."""
    memory = 1.0 / (1.0 + AVERAGE_EVERY / (adam.plan.averaging * step))
    for at in range(0, len(weights), LANES):
        store(adam.average, at, running_mean(load(adam.average, at), load(weights, at), memory))


@inlined
def _close_epoch(net: Packed, lesson: Lesson, adam: Adam, watch: Watch, number: float) -> None:
    plan, progress = adam.plan, watch.progress
    judged = Packed(net.layers, adam.average if len(adam.average) else net.weights, net.work)
    loss, error_rate = plan.loss_sum / plan.weight_sum, np.nan
    has_target = progress.target_loss >= 0.0 or progress.target_error_rate >= 0.0
    if has_target:  # these rules speak of the finished epoch's weights, not of the running mean
        seen = measure(judged, lesson, adam.rows)
        loss, error_rate = seen.loss / seen.weight, seen.wrong / seen.weight
    unseen = measure(judged, lesson, adam.held_out)
    score = (unseen.squared if plan.select_by_squared_error else unseen.loss) / unseen.weight
    score = score if len(adam.held_out) else loss
    epoch = Epoch(number, loss, error_rate, plan.largest_change, unseen.loss / unseen.weight, score)
    if review(watch, epoch) or len(adam.held_out) == 0:
        copy(judged.weights, adam.best)
    plan.loss_sum = plan.weight_sum = plan.largest_change = 0.0


@kernel
def run_adam(net: Packed, lesson: Lesson, adam: Adam, watch: Watch, steps: int) -> None:
    """Take up to `steps` more steps."""
    plan, progress = adam.plan, watch.progress
    per_epoch = (len(adam.rows) + plan.batch - 1) // plan.batch
    for _ in range(steps):
        if progress.stop != RUNNING:
            return
        first = progress.updates % per_epoch * plan.batch
        if first == 0 and plan.shuffle:
            shuffle(adam.rows, progress)
        count = plan.batch if first + plan.batch < len(adam.rows) else len(adam.rows) - first
        batch = Batch(first, first + count, draw(progress) + 1)
        tally = sum_batch(net, lesson, adam.rows, batch, adam.moments.downhill, adam.halves)
        plan.loss_sum += tally.loss
        plan.weight_sum += tally.weight
        epoch = progress.updates // per_epoch + 1
        step = progress.updates = progress.updates + 1
        change = _update(net, adam, _pace(plan, step, epoch, count))
        plan.largest_change = change if change > plan.largest_change else plan.largest_change
        is_due = step % plan.review_every == 0 or step == progress.last_update
        if len(adam.average) and (is_due or step % AVERAGE_EVERY == 0):
            _keep_average(net.weights, adam, step)
        if is_due:
            _close_epoch(net, lesson, adam, watch, step / per_epoch)
