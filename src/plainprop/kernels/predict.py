"""From a table's values to an ensemble's predictions, for the rows as they are or varied.

Most of a forward pass is the first layer, and a change to one column reaches it through a few
input units only. So `vary_rows` computes its net inputs once, and each step adds just that change.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Floats, Mask, Records, Singles
from plainprop.kernels import forward, layout
from plainprop.kernels.columns import scale_value
from plainprop.kernels.jit import jit_helper, jit_inline, kernel
from plainprop.kernels.layout import BLOCK, PackedNetwork, pad_to_lanes
from plainprop.kernels.matmul import ADD, Matrix, matmul
from plainprop.kernels.simd import LANES, WIDE, broadcast_wide, by_value, load, store


@kernel
def predict_rows(
    values: Floats,
    features: Records,
    lookups: Floats,
    units: Records,
    layers: Records,
    weights: Singles,
    sums: Singles,
    buffer: Singles,
    readout: Records,
    y_pred: Floats,
    is_unusual: Mask,
) -> None:
    """Fill `y_pred`, and mark the rows with a cell that is missing or outside its usual range.

    The arrays come one by one because a tuple of them takes longer to pass than a row takes to
    predict. `buffer` is a work array with LANES floats to spare, and need not be clean.
    """
    work = buffer[-buffer.ctypes.data // 4 & (LANES - 1) :]  # starts on a cache line
    net = PackedNetwork(layers, weights, work, sums)
    for start in range(0, len(values), BLOCK):
        block = values[start : start + BLOCK]
        n_lanes = pad_to_lanes(len(block))
        _load_block(work, features, lookups, block)
        for row in range(len(block)):
            is_unusual[np.uint64(start + row)] = _is_unusual(block[row], features)
        ready = (-1, 0)  # the next member may have the same input units, and look up as many
        for k in range(len(layers)):
            layer = by_value(layers[k])
            if layer.first_unit >= 0 and (layer.first_unit, layer.n_looked_up) != ready:
                ready = (layer.first_unit, layer.n_looked_up)
                forward.compute_first_inputs(work, units[layer.first_unit :], layer, n_lanes)
            forward.compute_net_inputs(net, layer, 1 if len(block) == 1 else n_lanes)
            _finish_layer(net, k, readout, y_pred[start : start + BLOCK])


@jit_inline
def _is_unusual(cells: Floats, features: Records) -> bool:
    n_usual = 0
    for k in range(len(cells)):
        n_usual += (cells[k] >= features[k].least) & (cells[k] <= features[k].most)
    return n_usual < len(cells)


@jit_helper
def _load_block(work: Singles, features: Records, lookups: Floats, block: Floats) -> None:
    """Fill the lines of the features."""
    for k in range(len(features)):
        feature = by_value(features[k])
        store(work, k * BLOCK + (len(block) - 1 & -WIDE), broadcast_wide(0.0))  # spare lanes
        for row in range(len(block)):
            x = block[np.uint64(row), np.uint64(feature.column)]
            work[np.uint64(k * BLOCK + row)] = scale_value(feature, lookups, x)


@jit_helper
def _finish_layer(net: PackedNetwork, k: int, readout: Records, y_pred: Floats) -> None:
    """Turn layer k's net inputs into outputs, and add a member's last ones to the predictions."""
    layer, n_rows = by_value(net.layers[k]), len(y_pred)
    if layer.activation == layout.SOFTMAX:
        forward.softmax(net.work, layer, pad_to_lanes(n_rows))
    else:
        forward.activate_layer(net.work, layer, pad_to_lanes(n_rows), with_slopes=False)
    for column in range(len(readout)):
        if k == 0:
            for row in range(n_rows):
                y_pred[row, column] = readout[column].shift
        if layer.ensemble_weight > 0.0:
            line = layer.outputs_at + readout[column].output * BLOCK
            scale = readout[column].scale * layer.ensemble_weight
            for row in range(n_rows):
                y_pred[row, column] += scale * net.work[line + row]
    if k == len(net.layers) - 1:
        for row in range(n_rows):
            total = 0.0
            for column in range(len(readout)):
                least, most = readout[column].least, readout[column].most
                y_pred[row, column] = min(max(y_pred[row, column], least), most)
                total += y_pred[row, column]
            if readout[0].is_multiclass:
                for column in range(len(readout)):
                    y_pred[row, column] /= total


@dataclass
class VariationRecord:
    """One step of `vary_rows`: a column to change, and its run of input units."""

    column: int
    first_unit: int
    end_unit: int
    is_fresh: bool
    """Whether the step starts from the unchanged rows, or keeps the earlier steps' changes."""


VARIATION = layout.record_dtype(VariationRecord)


class VariationOffsets(NamedTuple):
    """Where `vary_rows` keeps its own lines in the work array."""

    unchanged: int
    """The members' first net inputs for the rows as they are."""
    running: int
    """The same after the steps so far."""
    change: int
    """How the input units of the step's column moved."""


@kernel
def vary_rows(
    net: PackedNetwork,
    offsets: VariationOffsets,
    features: Records,
    lookups: Floats,
    units: Records,
    readout: Records,
    values: Floats,
    steps: Records,
    replacements: Floats,
    y_pred: Floats,
) -> None:
    """Fill `y_pred` with the predictions after each step, which gives one column other values.

    `replacements` is (steps, rows) and `y_pred` is (steps * rows, outputs). Between two fresh
    steps, a column may change once.
    """
    work, inputs_at = net.work, net.layers[0].inputs_at
    for start in range(0, len(values), BLOCK):
        block = values[start : start + BLOCK]
        n_lanes = pad_to_lanes(len(block))
        _load_block(work, features, lookups, block)
        forward.compute_input_units(work, units, inputs_at, n_lanes)
        for s in range(len(steps)):
            step = steps[s]
            for k in range(len(features)):
                if features[k].column == step.column:
                    for row in range(len(block)):
                        x = replacements[s, start + row]
                        work[k * BLOCK + row] = scale_value(features[k], lookups, x)
            moved = units[step.first_unit : step.end_unit]
            forward.compute_input_units(work, moved, offsets.change, n_lanes)
            for at in range(0, len(moved) * BLOCK, LANES):
                before = load(work, inputs_at + step.first_unit * BLOCK + at)
                store(work, offsets.change + at, load(work, offsets.change + at) - before)

            top = s * len(values) + start
            unchanged, running = offsets.unchanged, offsets.running
            for k in range(len(net.layers)):
                layer = net.layers[k]
                if layer.first_unit >= 0:
                    if s == 0:
                        forward.compute_net_inputs(net, layer, n_lanes)
                        _copy_lines(work, unchanged, layer.outputs_at, layer.n_units)
                    source = unchanged if step.is_fresh else running
                    _copy_lines(work, layer.outputs_at, source, layer.n_units)
                    weights_at = layer.weights_at + step.first_unit * layer.stride
                    matmul(
                        Matrix(work, layer.outputs_at, BLOCK, 1),
                        Matrix(net.weights, weights_at, 1, layer.stride),
                        Matrix(work, offsets.change, BLOCK, 1),
                        (layer.n_units, len(moved), n_lanes),
                        ADD,
                    )
                    if running != unchanged:
                        _copy_lines(work, running, layer.outputs_at, layer.n_units)
                    unchanged += layer.n_units * BLOCK
                    running += layer.n_units * BLOCK
                else:
                    forward.compute_net_inputs(net, layer, n_lanes)
                _finish_layer(net, k, readout, y_pred[top : top + len(block)])


@jit_inline
def _copy_lines(work: Singles, destination: int, source: int, n_lines: int) -> None:
    for at in range(0, n_lines * BLOCK, LANES):
        store(work, destination + at, load(work, source + at))
