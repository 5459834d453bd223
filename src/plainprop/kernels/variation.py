"""A committee's answers when one column at a time is given other values.

Most of a forward pass is the first layer, and a change to one column reaches it through a few
input units only. So its net inputs are worked out once, and each step adds just that change.
"""

from typing import Any, NamedTuple

from plainprop.arrays import Floats, Records, Singles
from plainprop.kernels.columns import feature_of
from plainprop.kernels.forward import expand, net_inputs, whole_vectors
from plainprop.kernels.jit import inlined, kernel, part
from plainprop.kernels.layout import BLOCK, LANES, Packed, record_type
from plainprop.kernels.matmul import ADD, Matrix, multiply
from plainprop.kernels.prediction import finish_layer
from plainprop.kernels.simd import load, store

STEP = record_type(whole="column first_unit end_unit is_fresh")
"""A column to change, and its run of input units. Unless fresh, a step keeps earlier changes."""


class Spaces(NamedTuple):
    """Offsets into the work array."""

    unchanged: int
    """The members' first net inputs for the rows as they are."""
    running: int
    """The same after the steps so far."""
    change: int
    """How the input units of the step's column moved."""


@kernel
def vary_rows(
    net: Packed,
    spaces: Spaces,
    features: Records,
    units: Records,
    readout: Records,
    values: Floats,
    steps: Records,
    replacements: Floats,
    y_pred: Floats,
) -> None:
    """`replacements` is (steps, rows) and `answers` is (steps * rows, answers).

    Between two fresh steps, a column may change once.
    """
    for start in range(0, len(values), BLOCK):
        count = len(values) - start if len(values) - start < BLOCK else BLOCK
        lanes = whole_vectors(count)
        for k in range(len(features)):
            for row in range(count):
                x = values[start + row, features[k].column]
                net.work[k * BLOCK + row] = feature_of(features[k], x)
        expand(net.work, units, net.layers[0].source, lanes)
        _keep_first_net_inputs(net, spaces, lanes)
        for s in range(len(steps)):
            for k in range(len(features)):
                if features[k].column == steps[s].column:
                    for row in range(count):
                        x = replacements[s, start + row]
                        net.work[k * BLOCK + row] = feature_of(features[k], x)
            _find_change(net, spaces, units, steps[s], lanes)
            _answer(net, spaces, steps[s], readout, y_pred, s * len(values) + start, count)


@inlined
def _copy_lines(work: Singles, to: int, source: int, lines: int) -> None:
    for at in range(0, lines * BLOCK, LANES):
        store(work, to + at, load(work, source + at))


@part
def _keep_first_net_inputs(net: Packed, spaces: Spaces, lanes: int) -> None:
    to = spaces.unchanged
    for k in range(len(net.layers)):
        layer = net.layers[k]
        if layer.source == net.layers[0].source:
            net_inputs(net, layer, lanes)
            _copy_lines(net.work, to, layer.outputs, layer.units)
            to += layer.units * BLOCK


@inlined
def _find_change(net: Packed, spaces: Spaces, units: Records, step: Any, lanes: int) -> None:
    expand(net.work, units[step.first_unit : step.end_unit], spaces.change, lanes)
    before = net.layers[0].source + step.first_unit * BLOCK
    for at in range(0, (step.end_unit - step.first_unit) * BLOCK, LANES):
        moved = load(net.work, spaces.change + at) - load(net.work, before + at)
        store(net.work, spaces.change + at, moved)


@inlined
def _add_change(net: Packed, spaces: Spaces, step: Any, layer: Any, at: int, lanes: int) -> None:
    """Leave a first layer's net inputs in its output lines. `at` is its place in the spaces."""
    source = spaces.unchanged if step.is_fresh else spaces.running
    _copy_lines(net.work, layer.outputs, source + at, layer.units)
    multiply(
        Matrix(net.work, layer.outputs, BLOCK, 1),
        Matrix(net.weights, layer.weights + step.first_unit * layer.stride, 1, layer.stride),
        Matrix(net.work, spaces.change, BLOCK, 1),
        (layer.units, step.end_unit - step.first_unit, lanes),
        ADD,
    )
    if spaces.running != spaces.unchanged:
        _copy_lines(net.work, spaces.running + at, layer.outputs, layer.units)


@inlined
def _answer(
    net: Packed, spaces: Spaces, step: Any, readout: Records, y_pred: Floats, top: int, count: int
) -> None:
    lanes, at = whole_vectors(count), 0
    for k in range(len(net.layers)):
        layer = net.layers[k]
        if layer.source == net.layers[0].source:
            _add_change(net, spaces, step, layer, at, lanes)
            at += layer.units * BLOCK
        else:
            net_inputs(net, layer, lanes)
        finish_layer(net, k, readout, y_pred[top : top + count])
