"""Case update with squared error: an update after every row, for one network or for restarts.

`minibatch` runs its vectors across rows, so with one row it is five to seven times slower. Here a
vector holds LANES units of one network, or, "in lanes", one unit of each of LANES restarts.
"""

from typing import NamedTuple

import numpy as np

from plainprop.arrays import Floats, Indices, Records, Singles
from plainprop.kernels import epoch, simd
from plainprop.kernels.backward import NARROW_LAYER, prefetch_row
from plainprop.kernels.epoch import RUNNING, DescentState, TrainState
from plainprop.kernels.forward import activate
from plainprop.kernels.jit import jit_inline, kernel
from plainprop.kernels.layout import LayerRecord, PackedNetwork
from plainprop.kernels.minibatch import DENORMAL_GUARD, rate_factor
from plainprop.kernels.simd import LANES, Vector, broadcast, by_value, load, maximum, read, store
from plainprop.nn.optimizers import momentum_increment

_ROWS_AHEAD = 4
_ROWS_AT_ONCE = 1024
"""A longer sum of losses in float32 would lose its small terms."""

_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class Restarts(NamedTuple):
    """Up to LANES restarts in lanes, with the fields of each one's `TrainState`."""

    net: PackedNetwork
    """Each weight is a vector here, so a layer's `n_units` is LANES times its units."""
    previous: Singles
    packed_positions: Indices
    """Where each vector of weights belongs in an ordinary `PackedNetwork`."""
    progress: Records
    histories: Floats
    kept_weights: Singles


class _Rule(NamedTuple):
    """What the updates of some rows have in common."""

    in_lanes: bool
    rate_factor: np.float32
    momentum: float
    row_weight_scale: float
    tracks_increments: bool
    """Whether increments are needed, for momentum or for their stopping rule."""


@kernel
def run_case_updates(
    net: PackedNetwork,
    state: TrainState,
    table: Singles,
    descent: DescentState,
    restarts: Restarts | None,
    n_steps: int,
) -> None:
    """Make about `n_steps` more updates. With `restarts`, `state` only counts them and shuffles.

    `table` is (rows + LANES, input units + targets + a weight); the last rows are spare.
    """
    data, settings, progress = state.data, state.settings, state.progress
    end = progress.updates + n_steps
    while progress.stop == RUNNING and progress.updates < end:
        first = progress.updates % len(data.rows)
        if first == 0 and settings.shuffle:
            epoch.shuffle_rows(data.rows, progress)
        rows = data.rows[first : first + _ROWS_AT_ONCE][: progress.last_update - progress.updates]
        rule = _Rule(
            restarts is not None,
            np.float32(rate_factor(settings, progress, progress.updates + (len(rows) + 1) // 2)),
            settings.momentum,
            settings.row_weight_scale,
            settings.momentum > 0.0 or progress.min_weight_change > 0.0,
        )
        learner, previous = net, descent.previous
        if restarts is not None:
            learner, previous = restarts.net, restarts.previous
        losses, weight_sum, changes = _learn_rows(learner, previous, table, rows, rule)
        progress.updates += len(rows)
        is_over = first + len(rows) == len(data.rows) or progress.updates == progress.last_update
        if restarts is None:
            progress.loss_sum += simd.sum_lanes(losses)
            progress.weight_sum += weight_sum
            progress.largest_change = max(progress.largest_change, simd.max_lanes(changes))
            if is_over:
                epoch.end_epoch(net, state, descent)
        if restarts is not None:
            store(net.work, 0, losses)
            store(net.work, LANES, changes)
            for lane, own in enumerate(restarts.progress):
                own.loss_sum += net.work[lane]
                own.weight_sum += weight_sum
                own.largest_change = max(own.largest_change, net.work[LANES + lane])
            if is_over:
                _end_epoch_in_lanes(net, state, restarts)


@jit_inline
def _end_epoch_in_lanes(net: PackedNetwork, state: TrainState, restarts: Restarts) -> None:
    """End each restart's epoch in `net`. One that has stopped keeps its result, and idles on."""
    shared = state.progress
    any_running = False
    for lane, own in enumerate(restarts.progress):
        if own.stop == RUNNING:
            own.updates = shared.updates
            own.last_update = shared.last_update
            own.requested_stop = shared.requested_stop
            for k in range(len(restarts.packed_positions)):
                net.weights[restarts.packed_positions[k]] = restarts.net.weights[k * LANES + lane]
            history, kept = restarts.histories[lane], restarts.kept_weights[lane]
            epoch.end_epoch(net, TrainState(state.data, state.settings, own, history, kept), None)
            any_running |= own.stop == RUNNING
    if not any_running:
        shared.stop = restarts.progress[0].stop


@jit_inline
def _learn_rows(
    net: PackedNetwork, previous: Singles, table: Singles, rows: Indices, rule: _Rule
) -> tuple[Vector, float, Vector]:
    """Make one update for each row. Return the sums of losses and weights, and largest changes."""
    work, last = net.work, net.layers[len(net.layers) - 1]
    n_inputs, inputs_at = net.layers[0].n_inputs, net.layers[0].inputs_at
    losses = largest = broadcast(0.0)
    weight_sum = 0.0
    for k in range(len(rows)):
        if k + _ROWS_AHEAD < len(rows):
            prefetch_row(table, rows[np.uint64(k + _ROWS_AHEAD)], table.shape[1])
        cells = table[np.uint64(rows[np.uint64(k)])]
        weight = read(cells, len(cells) - 1)
        for at in range(0, n_inputs * LANES if rule.in_lanes else n_inputs, LANES):
            store(work, inputs_at + at, _load_cells(cells, 0, at, rule))
        for depth in range(len(net.layers)):
            _forward_layer(net, by_value(net.layers[depth]), rule)
        for unit in range(0, last.n_units, LANES):
            target = _load_cells(cells, n_inputs, unit, rule)
            is_unit = load(_LANE_NUMBERS, 0) < last.n_units - unit
            residual = (target - load(work, last.outputs_at + unit)) * is_unit
            slope = load(work, last.errors_at + unit) * (weight * rule.row_weight_scale)
            store(work, last.errors_at + unit, slope * residual)
            losses += weight * residual * residual
        weight_sum += weight
        for depth in range(len(net.layers) - 1, -1, -1):
            layer = by_value(net.layers[depth])
            if depth:
                _hidden_errors(net, layer, net.layers[depth - 1].errors_at, rule)
            largest = maximum(largest, _update_layer(net, layer, previous, rule))
    return 0.5 * losses, weight_sum, largest


@jit_inline
def _load_cells(cells: Singles, first: int, at: int, rule: _Rule) -> Vector:
    """Return the vector at `at` of the inputs or targets that start at cells[first]."""
    return broadcast(read(cells, first + at // LANES)) if rule.in_lanes else load(cells, first + at)


@jit_inline
def _load_unit(work: Singles, first: int, unit: int, rule: _Rule) -> Vector:
    """Return one unit's value in every lane, for a layer that starts at work[first]."""
    return (
        load(work, first + unit * LANES) if rule.in_lanes else broadcast(read(work, first + unit))
    )


@jit_inline
def _forward_layer(net: PackedNetwork, layer: LayerRecord, rule: _Rule) -> None:
    """Store a layer's outputs and slopes."""
    work, weights = net.work, net.weights
    n_inputs, first, stride = layer.n_inputs, layer.inputs_at, layer.stride
    is_long_wait = not rule.in_lanes or n_inputs > 16  # in lanes, other units fill a short one
    for unit in range(0, layer.n_units, LANES):
        at = layer.weights_at + unit
        a = load(weights, at + n_inputs * stride)
        b = c = d = broadcast(0.0)  # I_j is four sums, which need not wait for each other
        source = 0
        while source + 4 <= n_inputs and is_long_wait:
            a += _load_unit(work, first, source, rule) * load(weights, at)
            b += _load_unit(work, first, source + 1, rule) * load(weights, at + stride)
            c += _load_unit(work, first, source + 2, rule) * load(weights, at + 2 * stride)
            d += _load_unit(work, first, source + 3, rule) * load(weights, at + 3 * stride)
            source += 4
            at += 4 * stride
        while source < n_inputs:
            a += _load_unit(work, first, source, rule) * load(weights, at)
            source += 1
            at += stride
        output, slope = activate(layer, (a + b) + (c + d))
        store(work, layer.outputs_at + unit, output)
        if not rule.in_lanes:  # spare lanes must learn nothing
            slope *= load(_LANE_NUMBERS, 0) < layer.n_units - unit
        store(work, layer.errors_at + unit, slope)


@jit_inline
def _hidden_errors(net: PackedNetwork, layer: LayerRecord, slopes_at: int, rule: _Rule) -> None:
    """Turn the slopes of the layer before into its errors: Err_j = f'(I_j) sum_k Err_k w_jk."""
    work, n_units, errors_at = net.work, layer.n_units, layer.errors_at
    first, stride = layer.weights_at, layer.stride
    if n_units <= NARROW_LAYER and not rule.in_lanes:  # spares a sum across lanes for each source
        for source in range(0, layer.n_inputs, LANES):
            total = broadcast(0.0)
            for unit in range(n_units):
                weights = simd.load_column(net.weights, first + source * stride + unit)
                total += _load_unit(work, errors_at, unit, rule) * weights
            store(work, slopes_at + source, load(work, slopes_at + source) * total)
        return
    for source in range(layer.n_inputs):
        total = broadcast(0.0)
        for unit in range(0, n_units, LANES):
            weights = load(net.weights, first + source * stride + unit)
            total += load(work, errors_at + unit) * weights
        if rule.in_lanes:
            store(work, slopes_at + source * LANES, load(work, slopes_at + source * LANES) * total)
        else:
            work[np.uint64(slopes_at + source)] *= simd.sum_lanes(total)


@jit_inline
def _update_layer(net: PackedNetwork, layer: LayerRecord, previous: Singles, rule: _Rule) -> Vector:
    """Add the increments of a layer's weights and biases, and return the largest."""
    largest = broadcast(0.0)
    for unit in range(0, layer.n_units, LANES):
        error, at = load(net.work, layer.errors_at + unit), layer.weights_at + unit
        scaled_error = error * (rule.rate_factor * layer.rate)
        for source in range(layer.n_inputs):
            step = scaled_error * _load_unit(net.work, layer.inputs_at, source, rule)
            largest = maximum(largest, _add_increment(net.weights, previous, at, step, rule))
            at += layer.stride
        step = error * (rule.rate_factor * layer.bias_rate)
        largest = maximum(largest, _add_increment(net.weights, previous, at, step, rule))
    return largest


@jit_inline
def _add_increment(
    weights: Singles, previous: Singles, at: int, step: Vector, rule: _Rule
) -> Vector:
    """Add `step` = rate * Err_j O_i and the momentum. Return the increment's size, if tracked."""
    if not rule.tracks_increments:
        store(weights, at, load(weights, at) + step)
        return broadcast(0.0)
    increment = momentum_increment(step + DENORMAL_GUARD, load(previous, at), 1.0, rule.momentum)
    store(previous, at, increment)
    store(weights, at, load(weights, at) + increment)
    return simd.absolute(increment)
