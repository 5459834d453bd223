"""Case update for up to LANES restarts at once, with one network in each vector lane.

On networks of 30 to 1,300 weights that is six to two times as fast as `sgd` on each in turn.
A layer's weights lie unit after unit, each unit's bias last, and each weight is a vector.
"""

from typing import NamedTuple

import numpy as np

from plainprop.arrays import Floats, Indices, Records, Singles
from plainprop.kernels.backward import TrainingData
from plainprop.kernels.epoch import end_epoch
from plainprop.kernels.forward import read_activation
from plainprop.kernels.jit import jit_helper, jit_inline, kernel
from plainprop.kernels.layout import PackedNetwork
from plainprop.kernels.minibatch import note_change
from plainprop.kernels.sgd import (
    CaseRule,
    CaseTable,
    activate_quickly,
    add_increment,
    count_cases,
    locate_row,
    next_cases,
)
from plainprop.kernels.simd import LANES, Vector, broadcast, load, maximum, store
from plainprop.kernels.state import (
    RUNNING,
    DescentState,
    ProgressRecord,
    SettingsRecord,
    TrainState,
)


class Restarts(NamedTuple):
    """The weights of all the restarts, and the fields of each one's `TrainState`."""

    weights: Singles
    previous: Singles
    """Each weight's last increment."""
    packed_positions: Indices
    """Where each vector of weights belongs in a `PackedNetwork`."""
    progress: Records
    histories: Floats
    kept_weights: Singles


@kernel
def run_restarts(
    net: PackedNetwork,
    data: TrainingData,
    table: CaseTable,
    settings: SettingsRecord,
    shared: ProgressRecord,
    descent: DescentState,
    restarts: Restarts,
    n_steps: int,
) -> None:
    """Make about `n_steps` more updates in each restart. `shared` counts them and shuffles."""
    end = shared.updates + n_steps
    while shared.stop == RUNNING and shared.updates < end:
        rows, rule = next_cases(data, settings, shared, descent)
        _learn_rows(net, table, rows, rule, restarts)
        if not count_cases(shared, rows):
            continue
        any_running = False
        for lane in range(len(restarts.progress)):
            progress = restarts.progress[lane]
            if progress.stop != RUNNING:
                continue  # its result is kept, and its lane idles on
            progress.updates = shared.updates
            progress.last_update = shared.last_update
            progress.requested_stop = shared.requested_stop
            for k in range(len(restarts.packed_positions)):
                net.weights[restarts.packed_positions[k]] = restarts.weights[k * LANES + lane]
            state = TrainState(progress, restarts.histories[lane], restarts.kept_weights[lane])
            end_epoch(net, data, settings, state, None)
            any_running |= progress.stop == RUNNING
        if not any_running:
            shared.stop = restarts.progress[0].stop


@jit_helper
def _learn_rows(
    net: PackedNetwork, table: CaseTable, rows: Indices, rule: CaseRule, restarts: Restarts
) -> None:
    """Make one update for each row in each restart."""
    work, last = net.work, net.layers[len(net.layers) - 1]
    losses = largest = broadcast(0.0)
    weight_sum = 0.0
    for k in range(len(rows)):
        row_at = locate_row(table, rows, k)
        weight = table.cells[np.uint64(row_at + table.row_width - 1)]
        _forward(net, restarts.weights, table, row_at)
        for unit in range(last.n_units):
            target = table.cells[np.uint64(row_at + net.layers[0].n_inputs + unit)]
            residual = target - load(work, last.outputs_at + unit * LANES)
            at = last.errors_at + unit * LANES
            store(work, at, load(work, at) * (residual * (weight * rule.row_weight_scale)))
            losses += weight * residual * residual
        weight_sum += weight
        largest = maximum(largest, _backward(net, restarts, rule))
    store(work, last.scratch_at, losses)
    store(work, last.scratch_at + LANES, largest)
    for lane in range(len(restarts.progress)):
        progress = restarts.progress[lane]
        progress.loss_sum += 0.5 * work[last.scratch_at + lane]
        progress.weight_sum += weight_sum
        note_change(progress, work[last.scratch_at + LANES + lane])


@jit_inline
def _forward(net: PackedNetwork, weights: Singles, table: CaseTable, row_at: int) -> None:
    """Store every layer's outputs and slopes for one row."""
    work = net.work
    inputs_at = net.layers[0].inputs_at
    for source in range(net.layers[0].n_inputs):
        store(work, inputs_at + source * LANES, broadcast(table.cells[np.uint64(row_at + source)]))
    at = 0
    for depth in range(len(net.layers)):
        layer = net.layers[depth]
        n_inputs, n_units = layer.n_inputs, layer.n_units
        inputs_at, outputs_at, errors_at = layer.inputs_at, layer.outputs_at, layer.errors_at
        for unit in range(n_units):
            net_input = load(weights, at + n_inputs * LANES)
            for source in range(n_inputs):
                output = load(work, inputs_at + source * LANES)
                net_input += load(weights, at + source * LANES) * output
            store(work, outputs_at + unit * LANES, net_input)
            at += (n_inputs + 1) * LANES
        activation = read_activation(layer)
        for unit in range(n_units):
            output, slope = activate_quickly(activation, load(work, outputs_at + unit * LANES))
            store(work, outputs_at + unit * LANES, output)
            store(work, errors_at + unit * LANES, slope)


@jit_inline
def _backward(net: PackedNetwork, restarts: Restarts, rule: CaseRule) -> Vector:
    """Send the errors back and update each layer. Return the largest increments."""
    work, weights, previous = net.work, restarts.weights, restarts.previous
    largest = broadcast(0.0)
    layer_at = len(weights)
    for depth in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[depth]
        n_inputs, n_units = layer.n_inputs, layer.n_units
        inputs_at, errors_at = layer.inputs_at, layer.errors_at
        unit_size = (n_inputs + 1) * LANES
        layer_at -= n_units * unit_size
        if depth:
            slopes_at = net.layers[depth - 1].errors_at
            for source in range(0, n_inputs * LANES, LANES):
                products = broadcast(0.0)
                for unit in range(n_units):
                    error = load(work, errors_at + unit * LANES)
                    products += load(weights, layer_at + unit * unit_size + source) * error
                store(work, slopes_at + source, load(work, slopes_at + source) * products)
        rate, bias_rate = rule.rate_factor * layer.rate, rule.rate_factor * layer.bias_rate
        for unit in range(n_units):
            error = load(work, errors_at + unit * LANES)
            scaled_error = error * rate
            at = layer_at + unit * unit_size
            for source in range(n_inputs):
                step = scaled_error * load(work, inputs_at + source * LANES)
                largest = maximum(largest, add_increment(weights, previous, at, step, rule))
                at += LANES
            change = add_increment(weights, previous, at, error * bias_rate, rule)
            largest = maximum(largest, change)
    return largest
