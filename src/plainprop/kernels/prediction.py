"""From a table's values to a committee's answers, in one call."""

from typing import Any, NamedTuple

import numpy as np

from plainprop.arrays import Floats, Records, Singles
from plainprop.kernels.columns import feature_of
from plainprop.kernels.forward import expand, fire, net_inputs, soften, whole_vectors
from plainprop.kernels.jit import inlined, kernel, part
from plainprop.kernels.layout import BLOCK, LANES, LEAST_PROBABILITY, SOFTMAX, Packed
from plainprop.kernels.matmul import REPLACE, Matrix, multiply
from plainprop.kernels.simd import filled, store


class _Feature(NamedTuple):
    """A FEATURE record by value, which need not be read again after each store."""

    column: np.uint64
    center: float
    scale: float
    period: float
    least: float
    most: float


@inlined
def _net_inputs_of_one_row(net: Packed, layer: Any) -> None:
    """The same sums in the same order, with vectors across units so that no lane is idle."""
    net.work[layer.source + layer.inputs * BLOCK] = 1.0
    multiply(
        Matrix(net.work, layer.errors, 0, 1),
        Matrix(net.work, layer.source, 0, BLOCK),
        Matrix(net.weights, layer.weights, layer.stride, 1),
        (1, layer.inputs + 1, whole_vectors(layer.units)),
        REPLACE,
    )
    for unit in range(layer.units):
        store(net.work, layer.outputs + unit * BLOCK, filled(net.work[layer.errors + unit]))


@kernel
def predict_rows(
    values: Floats,
    features: Records,
    units: Records,
    layers: Records,
    weights: Singles,
    room: Singles,
    readout: Records,
    y_pred: Floats,
) -> int:
    """Fill `answers`, and count the cells that are gaps or outside a feature's usual range.

    The arrays come one by one because a tuple of them takes longer to pass than a row takes to
    predict. `room` is a work array with LANES floats to spare, and need not be clean.
    """
    work = room[-room.ctypes.data // 4 & (LANES - 1) :]
    net = Packed(layers, weights, work)
    unusual = 0
    for start in range(0, len(values), BLOCK):
        count = len(values) - start if len(values) - start < BLOCK else BLOCK
        lanes = whole_vectors(count)
        for k in range(len(features)):
            r = features[k]
            feature = _Feature(np.uint64(r.column), r.center, r.scale, r.period, r.least, r.most)
            store(work, k * BLOCK + lanes - LANES, filled(0.0))
            for row in range(count):
                x = values[np.uint64(start + row), feature.column]
                work[np.uint64(k * BLOCK + row)] = feature_of(feature, x)
                unusual += not ((x >= feature.least) & (x <= feature.most))
        expand(work, units, layers[0].source, lanes)
        for k in range(len(layers)):
            if count == 1:
                _net_inputs_of_one_row(net, layers[k])
            else:
                net_inputs(net, layers[k], lanes)
            finish_layer(net, k, readout, y_pred[start : start + count])
    return unusual


@part
def finish_layer(net: Packed, k: int, readout: Records, y_pred: Floats) -> None:
    """From layer k's net inputs to its outputs, and from a member's last layer to the answers."""
    layer, count = net.layers[k], len(y_pred)
    if layer.activation == SOFTMAX:
        soften(net.work, layer, whole_vectors(count))
    else:
        fire(net.work, layer, whole_vectors(count))
    for column in range(len(readout)):
        if k == 0:
            for row in range(count):
                y_pred[row, column] = readout[column].shift
        if layer.share > 0.0:
            line = layer.outputs + readout[column].output * BLOCK
            scale = readout[column].scale * layer.share
            for row in range(count):
                y_pred[row, column] += scale * net.work[line + row]
    if k == len(net.layers) - 1 and readout[0].is_probability:
        _make_probabilities(y_pred, readout[0].is_multiclass)


@inlined
def _make_probabilities(y_pred: Floats, multiclass: int) -> None:
    for row in range(len(y_pred)):
        whole = 0.0
        for column in range(y_pred.shape[1]):
            share = y_pred[row, column]
            share = LEAST_PROBABILITY if share < LEAST_PROBABILITY else share
            if not multiclass and share > 1.0 - LEAST_PROBABILITY:
                share = 1.0 - LEAST_PROBABILITY
            y_pred[row, column] = share
            whole += share
        if multiclass:
            for column in range(y_pred.shape[1]):
                y_pred[row, column] /= whole
