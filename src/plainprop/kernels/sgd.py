"""Case update with squared error: an update after every row, with vectors across a layer's units.

`minibatch` runs its vectors across rows, so with one row it is five to seven times slower.
"""

from typing import NamedTuple

import numpy as np

from plainprop.arrays import Indices, Singles
from plainprop.kernels.backward import TrainingData
from plainprop.kernels.epoch import end_epoch, shuffle_rows
from plainprop.kernels.forward import ActivationValues, activate, read_activation
from plainprop.kernels.jit import jit_helper, jit_inline, kernel
from plainprop.kernels.layout import SIGMOID, LayerRecord, PackedNetwork
from plainprop.kernels.minibatch import DENORMAL_GUARD, descent_rate_factor, note_change
from plainprop.kernels.simd import (
    LANES,
    Vector,
    absolute,
    broadcast,
    load,
    logistic_ratio,
    max_lanes,
    maximum,
    prefetch,
    store,
    sum_lanes,
)
from plainprop.kernels.state import (
    RUNNING,
    DescentState,
    ProgressRecord,
    SettingsRecord,
    TrainState,
)
from plainprop.nn.optimizers import momentum_increment

_ROWS_AHEAD = 4

_ROWS_AT_ONCE = 1024
"""A longer sum of losses in float32 would lose its small terms."""

_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class CaseTable(NamedTuple):
    """Rows of input units, targets and a weight, end to end, with LANES floats to spare."""

    cells: Singles
    row_width: int


class CaseRule(NamedTuple):
    """What the updates of one epoch have in common."""

    rate_factor: np.float32
    momentum: float
    row_weight_scale: float
    tracks_increments: bool
    """Whether increments are needed, for momentum or for their stopping rule."""


@kernel
def run_case_updates(
    net: PackedNetwork,
    data: TrainingData,
    table: CaseTable,
    settings: SettingsRecord,
    state: TrainState,
    descent: DescentState,
    n_steps: int,
) -> None:
    """Make `n_steps` more updates, or a few more, unless training stops first."""
    progress = state.progress
    end = progress.updates + n_steps
    while progress.stop == RUNNING and progress.updates < end:
        rows, rule = next_cases(data, settings, progress, descent)
        _learn_rows(net, table, rows, rule, descent.previous, progress)
        if count_cases(progress, rows):
            end_epoch(net, data, settings, state, descent)


@jit_inline
def next_cases(
    data: TrainingData, settings: SettingsRecord, progress: ProgressRecord, descent: DescentState
) -> tuple[Indices, CaseRule]:
    """Return the next rows of this epoch, shuffling first if it is new, and the epoch's rule."""
    epochs_done, first = divmod(progress.updates, len(data.rows))
    if first == 0 and settings.shuffle:
        shuffle_rows(data.rows, progress)
    rows = data.rows[first : first + _ROWS_AT_ONCE][: progress.last_update - progress.updates]
    rule = CaseRule(
        np.float32(descent_rate_factor(settings, descent, epochs_done + 1)),
        settings.momentum,
        settings.row_weight_scale,
        settings.momentum > 0.0 or progress.min_weight_change > 0.0,
    )
    return rows, rule


@jit_inline
def count_cases(progress: ProgressRecord, rows: Indices) -> bool:
    """Count the updates of these rows, and return whether they ended an epoch or the run."""
    progress.updates += len(rows)
    is_last = progress.updates == progress.last_update
    return is_last or progress.updates % progress.steps_per_epoch == 0


@jit_helper
def _learn_rows(
    net: PackedNetwork,
    table: CaseTable,
    rows: Indices,
    rule: CaseRule,
    previous: Singles,
    progress: ProgressRecord,
) -> None:
    """Make one update for each row."""
    work, last = net.work, net.layers[len(net.layers) - 1]
    losses = largest = broadcast(0.0)
    for k in range(len(rows)):
        row_at = locate_row(table, rows, k)
        weight = table.cells[np.uint64(row_at + table.row_width - 1)]
        for depth in range(len(net.layers)):
            layer = net.layers[depth]
            sources, first = (work, layer.inputs_at) if depth else (table.cells, row_at)
            _forward_layer(net, layer, sources, first)
        for unit in range(0, last.n_units, LANES):
            target = load(table.cells, row_at + net.layers[0].n_inputs + unit)
            residual = (target - load(work, last.outputs_at + unit)) * _is_unit(last, unit)
            slope = load(work, last.errors_at + unit) * (weight * rule.row_weight_scale)
            store(work, last.errors_at + unit, slope * residual)
            losses += weight * residual * residual
        progress.weight_sum += weight
        for depth in range(len(net.layers) - 1, -1, -1):
            layer = net.layers[depth]
            sources, first = (work, layer.inputs_at) if depth else (table.cells, row_at)
            if depth:
                _hidden_errors(net, layer, net.layers[depth - 1].errors_at)
            largest = maximum(largest, _update_layer(net, layer, sources, first, rule, previous))
    progress.loss_sum += 0.5 * sum_lanes(losses)
    note_change(progress, max_lanes(largest))


@jit_inline
def _is_unit(layer: LayerRecord, first_unit: int) -> Vector:
    """Return 1 in the lanes that hold a unit, and 0 in the spare ones."""
    return load(_LANE_NUMBERS, 0) < layer.n_units - first_unit


@jit_inline
def _forward_layer(net: PackedNetwork, layer: LayerRecord, sources: Singles, first: int) -> None:
    """Store a layer's outputs and slopes, for the inputs that start at sources[first]."""
    activation = read_activation(layer)
    for unit in range(0, layer.n_units, LANES):
        net_input = _net_input(net.weights, layer, unit, sources, first)
        output, slope = activate_quickly(activation, net_input)
        is_unit = _is_unit(layer, unit)
        store(net.work, layer.outputs_at + unit, output * is_unit)
        store(net.work, layer.errors_at + unit, slope * is_unit)


@jit_inline
def _net_input(
    weights: Singles, layer: LayerRecord, unit: int, sources: Singles, source: int
) -> Vector:
    """Return I_j for LANES units, as four sums that need not wait for each other."""
    at, stride = layer.weights_at + unit, layer.stride
    end = source + layer.n_inputs
    a = load(weights, at + layer.n_inputs * stride)
    if layer.n_inputs >= 4:
        b = c = d = broadcast(0.0)
        while source + 4 <= end:  # unsigned indices spare Numba's test for negative ones
            a += sources[np.uint64(source)] * load(weights, at)
            b += sources[np.uint64(source + 1)] * load(weights, at + stride)
            c += sources[np.uint64(source + 2)] * load(weights, at + 2 * stride)
            d += sources[np.uint64(source + 3)] * load(weights, at + 3 * stride)
            source += 4
            at += 4 * stride
        a = (a + b) + (c + d)
    while source < end:
        a += sources[np.uint64(source)] * load(weights, at)
        source += 1
        at += stride
    return a


@jit_inline
def _hidden_errors(net: PackedNetwork, layer: LayerRecord, slopes_at: int) -> None:
    """Turn the slopes of the layer before into its errors: Err_j = f'(I_j) sum_k Err_k w_jk."""
    n_units, errors_at = layer.n_units, layer.errors_at
    at, stride = layer.weights_at, layer.stride
    for source in range(layer.n_inputs):
        products = broadcast(0.0)
        for unit in range(0, n_units, LANES):
            products += load(net.weights, at + unit) * load(net.work, errors_at + unit)
        net.work[np.uint64(slopes_at + source)] *= sum_lanes(products)
        at += stride


@jit_inline
def _update_layer(
    net: PackedNetwork,
    layer: LayerRecord,
    sources: Singles,
    first: int,
    rule: CaseRule,
    previous: Singles,
) -> Vector:
    """Add the increments of a layer's weights and biases, and return the largest."""
    n_inputs, stride = layer.n_inputs, layer.stride
    largest = broadcast(0.0)
    for unit in range(0, layer.n_units, LANES):
        error = load(net.work, layer.errors_at + unit)
        scaled_error = error * (rule.rate_factor * layer.rate)
        bias_step = error * (rule.rate_factor * layer.bias_rate)
        at = layer.weights_at + unit
        for source in range(first, first + n_inputs):
            step = scaled_error * sources[np.uint64(source)]
            largest = maximum(largest, add_increment(net.weights, previous, at, step, rule))
            at += stride
        largest = maximum(largest, add_increment(net.weights, previous, at, bias_step, rule))
    return largest


@jit_inline
def activate_quickly(f: ActivationValues, net_input: Vector) -> tuple[Vector, Vector]:
    """Do what `activate` does, with fewer of the sigmoid's steps waiting for one another."""
    if f.code != SIGMOID:
        return activate(f, net_input)
    numerator, denominator = logistic_ratio(net_input, f.gain)
    output = (f.span * numerator) / denominator
    return output, output * (f.gain / f.span) * (f.span - output)


@jit_inline
def locate_row(table: CaseTable, rows: Indices, k: int) -> int:
    """Return where rows[k] starts, and prefetch a later row, since shuffled ones lie far apart."""
    if k + _ROWS_AHEAD < len(rows):
        ahead = rows[k + _ROWS_AHEAD] * table.row_width
        for at in range(ahead, ahead + table.row_width + LANES - 1, LANES):
            prefetch(table.cells, at)
    return rows[np.uint64(k)] * table.row_width


@jit_inline
def add_increment(
    weights: Singles, previous: Singles, at: int, step: Vector, rule: CaseRule
) -> Vector:
    """Add `step` = rate * Err_j O_i and the momentum. Return the increment's size, if tracked."""
    if not rule.tracks_increments:
        store(weights, at, load(weights, at) + step)
        return broadcast(0.0)
    increment = momentum_increment(step + DENORMAL_GUARD, load(previous, at), 1.0, rule.momentum)
    store(previous, at, increment)
    store(weights, at, load(weights, at) + increment)
    return absolute(increment)
