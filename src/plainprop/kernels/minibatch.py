"""The training loop of Adam, gradient descent and Rprop, and their update of the weights."""

from typing import Any, NamedTuple

import numpy as np

from plainprop.arrays import Singles
from plainprop.kernels import epoch, simd
from plainprop.kernels.backward import batch_gradient
from plainprop.kernels.epoch import DescentState, ProgressRecord, SettingsRecord, TrainState
from plainprop.kernels.jit import jit_inline, kernel
from plainprop.kernels.layout import BLOCK, PackedNetwork
from plainprop.kernels.simd import LANES, Vector, broadcast, by_value, load, read, store
from plainprop.kernels.split_batch import SecondHalf, split_batch_gradient
from plainprop.nn import optimizers

DENORMAL_GUARD = 1e-15
"""Added to every gradient, this keeps its running means and squares clear of slow denormals."""

_SMALLEST_RPROP_STEP = 1e-12
"""A step that had been halved to 0 could never grow again."""

_SMALLEST_SCALE = 1e-6
"""An input's scale is divided by, so it is kept this far from 0."""


class AdamState(NamedTuple):
    """Adam's arrays. Those of a feature that is off are empty."""

    mean: Singles
    mean_square: Singles
    """The running means of the gradients and of their squares: the weights', then the scales'."""
    average: Singles
    """The weights' running mean, which is then what is scored and kept."""
    scales: Singles
    """A learned factor for each input. A first-layer weight is stored as scale * w."""
    old_scales: Singles


class _Step(NamedTuple):
    """The coefficients that all parameters share in one update."""

    rate_factor: float
    decay_factor: float
    per_row: np.float32
    penalty: np.float32
    guard: float
    momentum: float
    beta2: float
    correction: float
    epsilon_squared: float
    """Adam's two corrections of bias are folded into these."""


@kernel
def run_minibatches(
    net: PackedNetwork,
    state: TrainState,
    gradient: Singles,
    half: SecondHalf,
    bounds: Singles,
    adam: AdamState | None,
    descent: DescentState | None,
    n_steps: int,
) -> None:
    """Make up to `n_steps` more updates, by whichever of `adam` and `descent` is given.

    Numba drops the branches of an argument that is None, so a run compiles only its own solver.
    `bounds` is empty, or holds the least that each weight may be, and then the most.
    """
    data, settings, progress = state.data, state.settings, state.progress
    for _ in range(n_steps):
        if progress.stop != epoch.RUNNING:
            return
        start = progress.updates % progress.steps_per_epoch * settings.batch_size
        end = min(start + settings.batch_size, len(data.rows))
        if start == 0 and settings.shuffle:
            epoch.shuffle_rows(data.rows, progress)
        # Without dropout gradient descent draws nothing, and so meets the rows as `sgd` does.
        seed = epoch.random_bits(progress) + 1 if descent is None or len(data.dropout_pool) else 0

        if len(half.gradient) and end - start > BLOCK:
            sums = split_batch_gradient(net, data, start, end, seed, gradient, half)
        else:
            sums = batch_gradient(net, data, start, end, seed, gradient)
        progress.loss_sum += sums.loss
        progress.weight_sum += sums.weight
        progress.updates += 1

        is_rprop = descent is not None and len(descent.rprop_steps) > 0
        step = _make_step(settings, progress, end - start, is_rprop)
        if adam is not None and len(adam.scales):
            _update_scales(net, settings, adam, gradient, step)
        _update_weights(net, progress, gradient, bounds, step, adam, descent)

        is_epoch_over = end == len(data.rows) or progress.updates == progress.last_update
        scored = net
        if adam is not None and len(adam.average):
            scored = PackedNetwork(net.layers, adam.average, net.work, net.sums)
            if is_epoch_over or progress.updates % optimizers.AVERAGE_EVERY == 0:
                beta = optimizers.averaging_beta(settings.averaging, progress.updates)
                for at in range(0, len(net.weights), LANES):
                    average, weight = load(adam.average, at), load(net.weights, at)
                    store(adam.average, at, optimizers.running_mean(average, weight, beta))
        if is_epoch_over:
            epoch.end_epoch(scored, state, descent)


@jit_inline
def rate_factor(settings: SettingsRecord, progress: ProgressRecord, update: int) -> float:
    """Return what the learning rates are multiplied by in this run's update = 1, 2, ..."""
    fraction_done = settings.schedule_start + settings.schedule_pace * (update - 0.5)
    number = settings.earlier_epochs + (update - 1) // progress.steps_per_epoch + 1
    factor = optimizers.schedule_factor(
        settings.schedule, fraction_done, settings.warm_up, number, np
    )
    return factor * progress.adaptive_rate


@jit_inline
def _make_step(
    settings: SettingsRecord, progress: ProgressRecord, n_rows: int, is_rprop: bool
) -> _Step:
    fraction_done = settings.schedule_start + settings.schedule_pace * (progress.updates - 0.5)
    count = settings.earlier_steps + progress.updates
    square_correction = optimizers.bias_correction(settings.beta2, count)
    return _Step(
        rate_factor=rate_factor(settings, progress, progress.updates),
        decay_factor=optimizers.annealed_decay(fraction_done, np) if settings.anneal_decay else 1.0,
        per_row=np.float32(settings.row_weight_scale / (1 if settings.summed else n_rows)),
        penalty=np.float32(settings.penalty),
        guard=0.0 if is_rprop else DENORMAL_GUARD,  # Rprop goes by the sign of the least gradient
        momentum=settings.momentum,
        beta2=settings.beta2,
        correction=optimizers.bias_correction(settings.momentum, count) / square_correction**0.5,
        epsilon_squared=optimizers.ADAM_EPSILON**2 / square_correction,
    )


@jit_inline
def _update_weights(
    net: PackedNetwork,
    progress: ProgressRecord,
    gradient: Singles,
    bounds: Singles,
    step: _Step,
    adam: AdamState | None,
    descent: DescentState | None,
) -> None:
    """Move every weight and bias, and note the largest change if a stopping rule watches it."""
    largest, is_watched = broadcast(0.0), progress.min_weight_change > 0.0
    for k in range(len(net.layers)):
        layer = by_value(net.layers[k])
        is_scaled = adam is not None and k == 0 and len(adam.scales) > 0
        rate = np.float32(step.rate_factor * layer.rate)
        decay = np.float32(1.0 - rate * step.decay_factor * layer.decay)  # Adam's, decoupled
        source, at = 0, layer.weights_at & -LANES
        while source <= layer.n_inputs:  # over rows of weights that share their coefficients
            per_row, penalty, shrink, row_rate = step.per_row, step.penalty, decay, rate
            n_rows = layer.n_inputs
            if source == layer.n_inputs:
                penalty, shrink, n_rows = np.float32(0.0), np.float32(1.0), 1
                row_rate = np.float32(step.rate_factor * layer.bias_rate)
            elif adam is not None and is_scaled:
                old, new = read(adam.old_scales, source), read(adam.scales, source)
                per_row, penalty, n_rows = old * per_row, old * penalty, 1
                shrink, row_rate = shrink * new / old, new * rate
            source += n_rows
            end = layer.weights_at + source * layer.stride
            while at < end:
                new_weight = weight = load(net.weights, at)
                penalized = load(gradient, at) * per_row + (step.guard - penalty * weight)
                if adam is not None:
                    increment = _adam_increment(adam, at, penalized, row_rate, step)
                    new_weight = shrink * weight + increment
                if descent is not None:
                    new_weight += _descent_increment(descent, at, penalized, row_rate, step)
                if len(bounds):
                    new_weight = simd.maximum(new_weight, load(bounds, at))
                    new_weight = simd.minimum(new_weight, load(bounds, len(net.weights) + at))
                store(net.weights, at, new_weight)
                if is_watched:
                    largest = simd.maximum(largest, simd.absolute(new_weight - weight))
                at += LANES
    if is_watched:
        progress.largest_change = max(progress.largest_change, simd.max_lanes(largest))


@jit_inline
def _descent_increment(
    descent: DescentState, at: int, gradient: Vector, rate: Any, step: _Step
) -> Vector:
    """Return the increments of the weights at `at`, by Rprop or else by gradient descent."""
    previous = load(descent.previous, at)
    if len(descent.rprop_steps):
        sign = (gradient > 0.0) - (gradient < 0.0)
        size = optimizers.rprop_step(load(descent.rprop_steps, at), sign * previous)
        size = simd.maximum(simd.minimum(size, optimizers.RPROP_LARGEST_STEP), _SMALLEST_RPROP_STEP)
        store(descent.rprop_steps, at, size)
        store(descent.previous, at, sign)
        return size * sign
    increment = optimizers.momentum_increment(gradient, previous, rate, step.momentum)
    store(descent.previous, at, increment)
    return increment


@jit_inline
def _adam_increment(adam: AdamState, at: int, gradient: Vector, rate: Any, step: _Step) -> Vector:
    """Update the moments of the parameters at `at`, and return their increments."""
    mean = optimizers.running_mean(load(adam.mean, at), gradient, step.momentum)
    square = optimizers.running_mean(load(adam.mean_square, at), gradient * gradient, step.beta2)
    store(adam.mean, at, mean)
    store(adam.mean_square, at, square)
    return optimizers.adam_increment(mean, square, rate * step.correction, step.epsilon_squared)


@jit_inline
def _update_scales(
    net: PackedNetwork, settings: SettingsRecord, adam: AdamState, gradient: Singles, step: _Step
) -> None:
    """Move the inputs' scales by Adam, and leave their earlier values in `old_scales`."""
    layer = by_value(net.layers[0])
    products = adam.old_scales  # free until the second loop fills it
    for source in range(layer.n_inputs):
        row_products = broadcast(0.0)
        for unit in range(0, layer.n_units, LANES):
            at = layer.weights_at + source * layer.stride + unit
            row_products += load(gradient, at) * load(net.weights, at)
        products[source] = simd.sum_lanes(row_products)
    for at in range(0, layer.n_inputs, LANES):
        scale = load(adam.scales, at)
        scale_gradient = load(products, at) * step.per_row / scale + DENORMAL_GUARD
        rate = np.float32(step.rate_factor * settings.scale_rate)
        new_scale = scale * (1.0 - rate * step.decay_factor * settings.scale_decay)
        new_scale += _adam_increment(adam, len(net.weights) + at, scale_gradient, rate, step)
        new_scale += 2 * _SMALLEST_SCALE * (simd.absolute(new_scale) < _SMALLEST_SCALE)
        store(adam.old_scales, at, scale)
        store(adam.scales, at, new_scale)
