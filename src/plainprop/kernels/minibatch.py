"""The training loop of Adam, gradient descent and Rprop, and their updates of the weights."""

from typing import NamedTuple

import numpy as np

from plainprop.arrays import Singles
from plainprop.kernels.backward import TrainingData, batch_gradient
from plainprop.kernels.epoch import end_epoch, random_bits, shuffle_rows
from plainprop.kernels.jit import jit_inline, kernel
from plainprop.kernels.layout import BLOCK, PackedNetwork
from plainprop.kernels.simd import (
    LANES,
    Vector,
    absolute,
    broadcast,
    load,
    max_lanes,
    maximum,
    minimum,
    store,
    sum_lanes,
)
from plainprop.kernels.split_batch import SecondHalf, split_batch_gradient
from plainprop.kernels.state import (
    RUNNING,
    AdamMoments,
    AdamState,
    DescentState,
    ProgressRecord,
    SettingsRecord,
    TrainState,
)
from plainprop.nn.optimizers import (
    ADAPTIVE,
    AVERAGE_EVERY,
    RPROP_LARGEST_STEP,
    adam_increment,
    annealed_decay,
    averaging_beta,
    bias_correction,
    momentum_increment,
    one_over_t,
    rprop_step,
    running_mean,
    schedule_factor,
    warm_cosine,
)

# The kernels compile the very formulas of `nn.optimizers`.
for _rule in (adam_increment, momentum_increment, rprop_step, running_mean, bias_correction):
    jit_inline(_rule)
for _schedule in (schedule_factor, one_over_t, warm_cosine, annealed_decay, averaging_beta):
    jit_inline(_schedule)

DENORMAL_GUARD = 1e-25
"""Added to every gradient, this keeps the momentum of idle weights clear of slow denormals."""

_ADAM_DENORMAL_GUARD = 1e-17
"""The same for Adam, which squares it."""

_SMALLEST_RPROP_STEP = 1e-12
"""A step that had been halved to 0 could never grow again."""

_SMALLEST_SCALE = 1e-6
"""An input's scale is divided by, so it is kept this far from 0."""


@kernel
def run_minibatches(
    net: PackedNetwork,
    data: TrainingData,
    settings: SettingsRecord,
    state: TrainState,
    gradient: Singles,
    half: SecondHalf,
    adam: AdamState | None,
    descent: DescentState | None,
    n_steps: int,
) -> None:
    """Make up to `n_steps` more updates, by whichever of `adam` and `descent` is given.

    Numba drops the branches of an argument that is None, so a run compiles only its own solver.
    """
    progress = state.progress
    n_rows = len(data.rows)
    for _ in range(n_steps):
        if progress.stop != RUNNING:
            return
        start = progress.updates % progress.steps_per_epoch * settings.batch_size
        end = start + settings.batch_size if start + settings.batch_size < n_rows else n_rows
        if start == 0 and settings.shuffle:
            shuffle_rows(data.rows, progress)
        # Without dropout gradient descent draws nothing, and so meets the rows as `sgd` does.
        seed = random_bits(progress) + 1 if descent is None or len(data.dropout_pool) else 0

        if descent is None or not descent.remedies.has_gradient:
            if len(half.gradient) and end - start > BLOCK:
                sums = split_batch_gradient(net, data, start, end, seed, gradient, half)
            else:
                sums = batch_gradient(net, data, start, end, seed, gradient)
            progress.loss_sum += sums.loss
            progress.weight_sum += sums.weight

        progress.updates += 1
        is_check = progress.updates % settings.check_every == 0
        is_check |= progress.updates == progress.last_update
        scored = net
        if adam is not None:
            _adam_update(net, settings, progress, adam, gradient, end - start)
            if len(adam.average):
                scored = PackedNetwork(net.layers, adam.average, net.work)
                if is_check or progress.updates % AVERAGE_EVERY == 0:
                    _update_average(net, settings, progress, adam)
        if descent is not None:
            _descent_update(net, settings, progress, descent, gradient, end - start)
            if settings.reuse_gradient:
                sums = batch_gradient(net, data, start, end, seed, gradient)
                progress.loss_sum = sums.loss
                progress.weight_sum = sums.weight
                progress.wrong_sum = sums.wrong
                descent.remedies.has_gradient = True
        if is_check:
            end_epoch(scored, data, settings, state, descent)


@jit_inline
def schedule_position(settings: SettingsRecord, count: int) -> float:
    """Return the fraction of the schedule done in the middle of step or epoch `count` = 1, 2..."""
    fraction = (count - 0.5) / settings.schedule_length
    return settings.span_start + (settings.span_end - settings.span_start) * fraction


@jit_inline
def descent_rate_factor(settings: SettingsRecord, descent: DescentState, epoch: int) -> float:
    """Return what gradient descent multiplies its rates by in this run's epoch = 1, 2, ..."""
    if settings.schedule == ADAPTIVE:
        return descent.remedies.rate_factor
    position = schedule_position(settings, epoch)
    return schedule_factor(settings.schedule, position, settings.earlier_epochs + epoch, np)


@jit_inline
def note_change(progress: ProgressRecord, change: float) -> None:
    """Keep the epoch's largest change of a weight, for the rule `min_weight_change`."""
    if change > progress.largest_change:
        progress.largest_change = change


@jit_inline
def _descent_update(
    net: PackedNetwork,
    settings: SettingsRecord,
    progress: ProgressRecord,
    descent: DescentState,
    gradient: Singles,
    n_rows: int,
) -> None:
    """Add every weight's increment, by gradient descent with momentum or by Rprop."""
    epoch = (progress.updates - 1) // progress.steps_per_epoch + 1
    rate_factor = descent_rate_factor(settings, descent, epoch)
    per_row = settings.row_weight_scale if settings.summed else settings.row_weight_scale / n_rows
    largest = broadcast(0.0)
    for k in range(len(net.layers)):
        layer = net.layers[k]
        for source in range(layer.n_inputs + 1):
            is_bias = source == layer.n_inputs
            rate = rate_factor * (layer.bias_rate if is_bias else layer.rate)
            penalty = 0.0 if is_bias else settings.penalty
            for unit in range(0, layer.n_units, LANES):
                at = layer.weights_at + source * layer.stride + unit
                weight = load(net.weights, at)
                penalized = load(gradient, at) * per_row - penalty * weight
                if settings.rprop:
                    increment = _rprop_increment(descent, at, penalized)
                else:
                    previous = load(descent.previous, at)
                    penalized += DENORMAL_GUARD
                    increment = momentum_increment(penalized, previous, rate, settings.momentum)
                    store(descent.previous, at, increment)
                increment *= load(descent.link_mask, at)
                store(net.weights, at, weight + increment)
                largest = maximum(largest, absolute(increment))
    note_change(progress, max_lanes(largest))


@jit_inline
def _rprop_increment(descent: DescentState, at: int, gradient: Vector) -> Vector:
    sign = (gradient > 0.0) - (gradient < 0.0)
    step = rprop_step(load(descent.rprop_steps, at), sign * load(descent.previous, at))
    step = maximum(minimum(step, RPROP_LARGEST_STEP), _SMALLEST_RPROP_STEP)
    store(descent.rprop_steps, at, step)
    store(descent.previous, at, sign)
    return step * sign


class _AdamStep(NamedTuple):
    """The coefficients that all parameters share in one step."""

    rate_factor: float
    decay_factor: float
    per_row: float
    beta1: float
    beta2: float
    correction1: float
    correction2: float


@jit_inline
def _adam_step(settings: SettingsRecord, progress: ProgressRecord, n_rows: int) -> _AdamStep:
    position = schedule_position(settings, progress.updates)
    epoch = settings.earlier_epochs + (progress.updates - 1) // progress.steps_per_epoch + 1
    count = float(settings.earlier_steps + progress.updates)
    return _AdamStep(
        rate_factor=schedule_factor(settings.schedule, position, epoch, np),
        decay_factor=annealed_decay(position, np) if settings.anneal_decay else 1.0,
        per_row=1.0 / n_rows,
        beta1=settings.momentum,
        beta2=settings.beta2,
        correction1=bias_correction(settings.momentum, count),
        correction2=bias_correction(settings.beta2, count),
    )


@jit_inline
def _adam_direction(moments: AdamMoments, at: int, gradient: Vector, step: _AdamStep) -> Vector:
    """Update the moments of the parameters at `at`, and return their increments at rate 1."""
    gradient += _ADAM_DENORMAL_GUARD
    mean = running_mean(load(moments.mean, at), gradient, step.beta1)
    mean_square = running_mean(load(moments.mean_square, at), gradient * gradient, step.beta2)
    store(moments.mean, at, mean)
    store(moments.mean_square, at, mean_square)
    return adam_increment(mean, mean_square * step.correction2, step.correction1)


@jit_inline
def _adam_update(
    net: PackedNetwork,
    settings: SettingsRecord,
    progress: ProgressRecord,
    adam: AdamState,
    gradient: Singles,
    n_rows: int,
) -> None:
    """Move every weight by Adam, with decoupled weight decay.

    With input scales, a first-layer weight is stored as scale * w, and Adam moves both factors.
    """
    step = _adam_step(settings, progress, n_rows)
    has_scales = len(adam.scales) > 0
    if has_scales:
        _update_scales(net, settings, adam, gradient, step)
    largest = broadcast(0.0)
    for k in range(len(net.layers)):
        layer = net.layers[k]
        n_inputs, n_units = layer.n_inputs, layer.n_units
        first, stride = layer.weights_at, layer.stride
        rate = step.rate_factor * layer.rate
        penalty = settings.penalty
        shrink = 1.0 - rate * step.decay_factor * layer.decay
        for source in range(n_inputs + 1):
            if source == n_inputs:
                rate = step.rate_factor * layer.bias_rate
                penalty = 0.0
                shrink = 1.0
            old_scale = 1.0
            row_shrink, row_rate = shrink, rate
            if k == 0 and has_scales and source < n_inputs:
                old_scale = adam.old_scales[source]
                row_shrink = shrink * adam.scales[source] / old_scale
                row_rate = rate * adam.scales[source]
            at = first + source * stride
            while at < first + source * stride + n_units:
                weight = load(net.weights, at)
                penalized = load(gradient, at) * step.per_row - penalty * weight
                direction = _adam_direction(adam.moments, at, old_scale * penalized, step)
                new_weight = row_shrink * weight + row_rate * direction
                if len(adam.link_mask):
                    new_weight *= load(adam.link_mask, at)
                store(net.weights, at, new_weight)
                largest = maximum(largest, absolute(new_weight - weight))
                at += LANES
    note_change(progress, max_lanes(largest))


@jit_inline
def _update_scales(
    net: PackedNetwork,
    settings: SettingsRecord,
    adam: AdamState,
    gradient: Singles,
    step: _AdamStep,
) -> None:
    """Move the inputs' scales by Adam, and leave their earlier values in `old_scales`."""
    layer = net.layers[0]
    products = adam.old_scales  # free until the second loop fills it
    for source in range(layer.n_inputs):
        row_products = broadcast(0.0)
        for unit in range(0, layer.n_units, LANES):
            at = layer.weights_at + source * layer.stride + unit
            row_products += load(gradient, at) * load(net.weights, at)
        products[source] = sum_lanes(row_products)
    for at in range(0, layer.n_inputs, LANES):
        scale = load(adam.scales, at)
        scale_gradient = load(products, at) * step.per_row / scale
        direction = _adam_direction(adam.scale_moments, at, scale_gradient, step)
        direction -= step.decay_factor * settings.scale_decay * scale
        new_scale = scale + step.rate_factor * settings.scale_rate * direction
        new_scale += 2 * _SMALLEST_SCALE * (absolute(new_scale) < _SMALLEST_SCALE)
        store(adam.old_scales, at, scale)
        store(adam.scales, at, new_scale)


@jit_inline
def _update_average(
    net: PackedNetwork, settings: SettingsRecord, progress: ProgressRecord, adam: AdamState
) -> None:
    beta = averaging_beta(settings.averaging, progress.updates)
    for at in range(0, len(net.weights), LANES):
        store(adam.average, at, running_mean(load(adam.average, at), load(net.weights, at), beta))
