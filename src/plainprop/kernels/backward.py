"""Back-propagation over blocks of rows: a batch's gradient, the output error, the backward pass.

`nn.backprop` is the same mathematics as array code. Gradients are -dE/dw, as there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Indices, Records, Singles
from plainprop.kernels import forward, lookup, simd
from plainprop.kernels.jit import jit_helper, jit_inline, kernel
from plainprop.kernels.layout import BLOCK, SOFTMAX, LayerRecord, PackedNetwork, pad_to_lanes
from plainprop.kernels.matmul import ADD, MULTIPLY, REPLACE, Matrix, matmul, transpose
from plainprop.kernels.simd import LANES, WIDE, Vector, broadcast, load, maximum, store
from plainprop.nn.backprop import HUBER_DELTA

KERNEL_LOSSES = ("squared", "cross_entropy", "poisson", "absolute", "huber", "quantile")
SQUARED, CROSS_ENTROPY, POISSON, ABSOLUTE, HUBER, QUANTILE = range(len(KERNEL_LOSSES))
"""The losses that `unit_loss` has a branch for."""

NARROW_LAYER = 4
"""A layer of up to this many units is worked unit by unit: vectors across it would be idle."""

_HUGE = 1e30
_CACHE_LINE = 16


@dataclass
class LossRecord:
    """The loss, and where a row of the table holds what it needs."""

    code: int
    row_width: int
    """A row is its features, its targets, and last its weight."""
    first_target: int
    multiclass: bool
    """Whether there is one target: the number of the output that should be on."""
    label_smoothing: float
    quantile: float


class TrainingData(NamedTuple):
    """The rows of one job, and how to turn them into inputs and losses."""

    table: Singles
    """The rows end to end, and LANES floats to spare."""
    rows: Indices
    """The training rows, in this epoch's order."""
    held_out: Indices
    input_units: Records
    loss: LossRecord
    mean_targets: Singles
    """Each output's, towards which labels are smoothed."""
    dropout_pool: Singles
    """DROPOUT_POOL + BLOCK random factors; empty without dropout."""


class LossSums(NamedTuple):
    """Sums over rows, each row counted by its weight."""

    loss: float
    squared: float
    """The squared loss, whichever loss is being trained: for classes, half the Brier score."""
    wrong: float
    weight: float


@jit_helper
def batch_gradient(
    net: PackedNetwork, data: TrainingData, start: int, end: int, seed: int, gradient: Singles
) -> LossSums:
    """Set `gradient` to the sum of Err_j O_i over data.rows[start:end], and return their losses.

    `seed` chooses the dropout masks.
    """
    sums = LossSums(0.0, 0.0, 0.0, 0.0)
    if len(net.sums):
        lookup.start_gradients(net, data.input_units, gradient)
    for first in range(start, end, BLOCK):
        n_rows = min(end - first, BLOCK)
        block_seed = (seed + first * 0x9E3779B1) % 0xFFFFFFFF + 1  # a hash, never 0
        sums = add_sums(sums, _run_block(net, data, data.rows[first:end], block_seed))
        for row in data.rows[first + n_rows : first + 2 * n_rows]:  # shuffled rows lie far apart
            prefetch_row(data.table, row, data.loss.row_width)
        backward(net, n_rows, gradient, REPLACE if first == start else ADD)
    if len(net.sums):
        lookup.finish_gradients(net, data.input_units, gradient)
    return sums


@jit_inline
def backward(net: PackedNetwork, n_rows: int, gradient: Singles, mode: int) -> None:
    """Send a block's output errors back, and by `mode` set or add to each weight's gradient."""
    work = net.work
    n_lanes = pad_to_lanes(n_rows)
    for k in range(len(net.layers) - 1, -1, -1):
        layer = simd.by_value(net.layers[k])
        errors = Matrix(work, layer.errors_at, BLOCK, 1)
        # -dE/dw_ij = Err_j O_i, summed over the rows
        if layer.n_units <= NARROW_LAYER:
            _narrow_gradient(work, layer, n_lanes, gradient, mode)
        else:
            errors_by_row = Matrix(work, layer.scratch_at, layer.stride, 1)
            transpose(errors_by_row, errors, layer.stride, n_lanes)
            first = layer.n_looked_up
            if first:
                lookup.add_gradients(net, layer, n_rows, gradient)
            matmul(
                Matrix(gradient, layer.weights_at + first * layer.stride, layer.stride, 1),
                Matrix(work, layer.inputs_at + first * BLOCK, BLOCK, 1),
                errors_by_row,
                (layer.n_inputs + 1 - first, n_rows, pad_to_lanes(layer.n_units)),
                mode,
            )
        # Err_j = f'(I_j) sum_k Err_k w_jk. The forward pass left f'(I_j) in the error lines.
        if k > 0:
            matmul(
                Matrix(work, net.layers[k - 1].errors_at, BLOCK, 1),
                Matrix(net.weights, layer.weights_at, layer.stride, 1),
                errors,
                (layer.n_inputs, layer.n_units, n_lanes),
                MULTIPLY,
            )


@jit_inline
def unit_loss(
    loss: LossRecord, layer: LayerRecord, net_input: Vector, target: Vector, mean_target: float
) -> tuple[Vector, Vector, Vector]:
    """Return one output unit's output, loss and error. For softmax, `net_input` is the output."""
    output, slope = forward.activate(layer, net_input)
    residual = target - output
    if loss.code == SQUARED:
        return output, 0.5 * residual * residual, slope * residual
    if loss.code == CROSS_ENTROPY:
        probability = (target - layer.low) / layer.span
        smoothed = probability + loss.label_smoothing * (mean_target - target) / layer.span
        if layer.activation == SOFTMAX:
            return output, 0.0 - probability * simd.log(output), smoothed - output
        log_odds = layer.gain * net_input
        # ln(1 + exp(z)) - probability * z, in a form that cannot overflow.
        entropy = simd.log(1.0 + simd.exp(simd.absolute(log_odds), -1.0))
        entropy += maximum(log_odds, 0.0) - probability * log_odds
        return output, entropy, layer.gain * (smoothed - simd.sigmoid(net_input, layer.gain))
    if loss.code == POISSON:
        return output, target * (simd.log(maximum(target, 1e-30)) - net_input) - residual, residual
    if loss.code == HUBER:
        held = simd.minimum(maximum(residual, -HUBER_DELTA), HUBER_DELTA)
        return output, held * (residual - 0.5 * held), slope * held
    pull = (residual > 0.0) - (residual < 0.0)
    if loss.code == QUANTILE:
        pull = (residual > 0.0) + (loss.quantile - 1.0)
    return output, residual * pull, slope * pull


@jit_helper
def output_error(work: Singles, data: TrainingData, layer: LayerRecord, n_lanes: int) -> LossSums:
    """Turn the last layer's net inputs into its errors times the rows' weights, and sum losses."""
    loss, layer = simd.by_value(data.loss), simd.by_value(layer)
    if layer.activation == SOFTMAX:
        forward.softmax(work, layer, n_lanes)
    middle = layer.low + 0.5 * layer.span
    losses = squares = wrongs = weights = broadcast(0.0)
    for lane in range(0, n_lanes, LANES):
        weight = load(work, (loss.row_width - 1) * BLOCK + lane)
        row_loss = squared = residual_dot_output = any_wrong = broadcast(0.0)
        own_output = best_other = broadcast(-_HUGE)
        for unit in range(layer.n_units):
            at = unit * BLOCK + lane
            if loss.multiclass:
                is_class = load(work, loss.first_target * BLOCK + lane) == unit
                target = layer.low + layer.span * is_class
            else:
                target = load(work, (loss.first_target + unit) * BLOCK + lane)
            net_input, mean_target = load(work, layer.outputs_at + at), data.mean_targets[unit]
            output, value, error = unit_loss(loss, layer, net_input, target, mean_target)
            is_known = target == target
            store(work, layer.errors_at + at, simd.where(is_known, weight * error, 0.0))
            residual = simd.where(is_known, target - output, 0.0)
            row_loss += simd.where(is_known, value, 0.0)
            squared += 0.5 * residual * residual
            residual_dot_output += residual * output
            is_on = target >= middle
            any_wrong = maximum(any_wrong, simd.absolute(is_on - (output >= middle)))
            # Taking _HUGE off a unit's output leaves it out of a maximum, without a branch.
            own_output = maximum(own_output, output - _HUGE * (1.0 - is_on))
            best_other = maximum(best_other, output - _HUGE * is_on)
        if layer.activation == SOFTMAX and loss.code != CROSS_ENTROPY:
            for unit in range(layer.n_units):  # each net input moves all of softmax's outputs
                at = unit * BLOCK + lane
                centered = load(work, layer.errors_at + at) - weight * residual_dot_output
                store(work, layer.errors_at + at, load(work, layer.outputs_at + at) * centered)
        losses += weight * row_loss
        squares += weight * squared
        wrongs += weight * (best_other >= own_output if loss.multiclass else any_wrong)
        weights += weight
    return LossSums(
        np.float64(simd.sum_lanes(losses)),
        np.float64(simd.sum_lanes(squares)),
        np.float64(simd.sum_lanes(wrongs)),
        np.float64(simd.sum_lanes(weights)),
    )


@jit_helper
def sum_losses(net: PackedNetwork, data: TrainingData, rows: Indices) -> LossSums:
    """Return the losses of these rows, without dropout and without learning from them."""
    sums = LossSums(0.0, 0.0, 0.0, 0.0)
    lookup.sum_weights(net, data.input_units, net.layers[0])
    for first in range(0, len(rows), BLOCK):
        sums = add_sums(sums, _run_block(net, data, rows[first:], 0))
    return sums


@kernel
def evaluate_rows(net: PackedNetwork, data: TrainingData, gradient: Singles) -> LossSums:
    """Return the losses of data.rows to Python, and fill `gradient` unless it is empty."""
    if len(gradient):
        return batch_gradient(net, data, 0, len(data.rows), 0, gradient)
    return sum_losses(net, data, data.rows)


@jit_inline
def add_sums(a: LossSums, b: LossSums) -> LossSums:
    """Return the sums over two sets of rows together."""
    return LossSums(a.loss + b.loss, a.squared + b.squared, a.wrong + b.wrong, a.weight + b.weight)


@jit_helper
def _run_block(net: PackedNetwork, data: TrainingData, rows: Indices, seed: int) -> LossSums:
    """Run the first block of these rows forward, as far as their output errors."""
    n_rows = min(len(rows), BLOCK)
    n_lanes = pad_to_lanes(n_rows)
    _load_rows(net, data, rows, n_rows)
    forward.compute_first_inputs(net.work, data.input_units, net.layers[0], n_lanes)
    forward.forward(net, n_lanes, data.dropout_pool, seed)
    return output_error(net.work, data, net.layers[len(net.layers) - 1], n_lanes)


@jit_inline
def _load_rows(net: PackedNetwork, data: TrainingData, rows: Indices, n_rows: int) -> None:
    """Copy the rows into lines of the work array. Spare lanes repeat the last, with no weight."""
    work, scratch_at = net.work, net.layers[0].scratch_at
    width = data.loss.row_width
    stride = pad_to_lanes(width)
    n_lanes = pad_to_lanes(n_rows)
    for lane in range(n_lanes):
        first = rows[np.uint64(lane if lane < n_rows else n_rows - 1)] * width
        for column in range(0, stride, LANES):
            store(work, scratch_at + lane * stride + column, load(data.table, first + column))
    transpose(Matrix(work, 0, BLOCK, 1), Matrix(work, scratch_at, stride, 1), n_lanes, stride)
    for lane in range(n_rows, n_lanes):
        work[(width - 1) * BLOCK + lane] = 0.0


@jit_inline
def prefetch_row(table: Singles, row: int, width: int) -> None:
    """Start fetching a row of the table that will soon be needed."""
    for column in range(0, width + _CACHE_LINE - 1, _CACHE_LINE):
        simd.prefetch(table, row * width + column)


@jit_inline
def _narrow_gradient(
    work: Singles, layer: LayerRecord, n_lanes: int, gradient: Singles, mode: int
) -> None:
    """Find a layer's gradient by dot products. They span whole lines, so spare lanes are zeroed."""
    for unit in range(layer.n_units):
        errors_at, first_weight = layer.errors_at + unit * BLOCK, layer.weights_at + unit
        for lane in range(n_lanes, BLOCK, LANES):
            store(work, errors_at + lane, broadcast(0.0))
        left, right = simd.load_wide(work, errors_at), simd.load_wide(work, errors_at + WIDE)
        for source in range(layer.n_inputs + 1):
            products = left * simd.load_wide(work, layer.inputs_at + source * BLOCK)
            if n_lanes > WIDE:
                products += right * simd.load_wide(work, layer.inputs_at + source * BLOCK + WIDE)
            at, total = np.uint64(first_weight + source * layer.stride), simd.sum_lanes(products)
            gradient[at] = total if mode == REPLACE else gradient[at] + total
