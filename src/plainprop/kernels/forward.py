"""The forward pass over one block of rows.

`n_lanes` is the block's number of rows, rounded up to whole vectors.
"""

import numpy as np

from plainprop.arrays import Records, Singles
from plainprop.kernels import layout, lookup, simd
from plainprop.kernels.jit import jit_helper, jit_inline
from plainprop.kernels.layout import BLOCK, LayerRecord, PackedNetwork
from plainprop.kernels.matmul import REPLACE, Matrix, matmul, transpose
from plainprop.kernels.simd import LANES, WIDE, Vector, broadcast, by_value, load, store
from plainprop.nn.activations import sigmoid_slope, silu_slope

jit_inline(sigmoid_slope)
jit_inline(silu_slope)

DROPOUT_POOL = 4096
"""Dropout masks are cut from a pool of this many random factors, which is cheaper than drawing."""


@jit_inline
def activate(layer: LayerRecord, net_input: Vector) -> tuple[Vector, Vector]:
    """Return O = f(I) and the slope f'(I). Softmax needs all units, and is left to `softmax`."""
    if layer.activation == layout.RELU:
        # With `maximum`, LLVM would make a masked store, which is very slow on AMD's processors.
        return net_input * (net_input > 0.0), net_input > 0.0
    if layer.activation == layout.LINEAR or layer.activation == layout.SOFTMAX:
        return net_input, broadcast(1.0)
    if layer.activation == layout.EXP:
        output = simd.exp(net_input, 1.0)
        return output, output
    if layer.activation == layout.SQUARE:
        return net_input * net_input, 2.0 * net_input
    gate = simd.sigmoid(net_input, layer.gain)
    if layer.activation == layout.SILU:
        return net_input * gate, silu_slope(net_input * gate, gate)
    if layer.activation == layout.SOFTPLUS:
        return simd.maximum(net_input, 0.0) - simd.log(simd.maximum(gate, 1.0 - gate)), gate
    if layer.activation == layout.STEP:
        return net_input >= 0.0, sigmoid_slope(gate, 1.0, layer.width)
    output = layer.low + layer.span * gate
    if layer.activation == layout.TANH:
        return output, 1.0 - output * output
    if layer.activation == layout.SIGMOID:
        return output, sigmoid_slope(output, layer.span, layer.width)
    return broadcast(np.nan), broadcast(np.nan)  # a `raise` here would slow the loops


@jit_helper
def forward(net: PackedNetwork, n_lanes: int, dropout_pool: Singles, seed: int) -> None:
    """Go from the input units to the last layer's net inputs. A `seed` of 0 turns dropout off."""
    for k in range(len(net.layers)):
        layer = by_value(net.layers[k])
        compute_net_inputs(net, layer, n_lanes)
        if k < len(net.layers) - 1:
            activate_layer(net.work, layer, n_lanes, with_slopes=True)
            if seed > 0 and len(dropout_pool):
                _drop_out(net.work, layer, n_lanes, dropout_pool, seed >> (k & 15))


@jit_helper
def compute_first_inputs(work: Singles, units: Records, layer: LayerRecord, n_lanes: int) -> None:
    """Fill the lines of a first layer's input units: those that are looked up, then the others."""
    if layer.n_looked_up:
        lookup.find_active_units(work, units, layer, n_lanes)
    others = units[layer.n_looked_up : layer.n_inputs]
    compute_input_units(work, others, layer.inputs_at + layer.n_looked_up * BLOCK, n_lanes)


@jit_helper
def compute_input_units(work: Singles, units: Records, units_at: int, n_lanes: int) -> None:
    """Turn the features' lines, at the start of `work`, into the input units' lines.

    Doing this for each block is why bins and levels cost no memory.
    """
    for k in range(len(units)):
        unit = by_value(units[k])
        for lane in range(0, n_lanes, WIDE):
            z = simd.load_wide(work, unit.feature * BLOCK + lane)
            is_known = z == z
            if unit.kind == layout.LEVEL:
                base = simd.where(z >= 0.0, z == unit.level, unit.fill)
            elif unit.kind == layout.MISSING:
                base = 1.0 - is_known
            else:
                base = simd.where(is_known, z, unit.fill)
                if unit.kind == layout.SQUASHED:
                    base = lookup.squash(base)
                if unit.kind == layout.LOGGED:
                    base = simd.log(1.0 + simd.maximum(base, 0.0))
            value = simd.minimum(simd.maximum(unit.slope * base + unit.shift, unit.low), unit.high)
            store(work, units_at + k * BLOCK + lane, value)


@jit_inline
def compute_net_inputs(net: PackedNetwork, layer: LayerRecord, n_rows: int) -> None:
    """Compute I_j = sum_i w_ij O_i + b_j into the output lines. `n_rows` is 1 or `n_lanes`."""
    work, n_lanes = net.work, layout.pad_to_lanes(n_rows)
    for lane in range(0, n_lanes, LANES):
        store(work, layer.inputs_at + layer.n_inputs * BLOCK + lane, broadcast(1.0))
    depth = layer.n_inputs + 1 - layer.n_looked_up
    inputs_at = layer.inputs_at + layer.n_looked_up * BLOCK
    weights_at = layer.weights_at + layer.n_looked_up * layer.stride
    outputs = Matrix(work, layer.outputs_at, BLOCK, 1)
    if n_rows > 1 and not layer.n_looked_up:
        weights = Matrix(net.weights, weights_at, 1, layer.stride)
        inputs = Matrix(work, inputs_at, BLOCK, 1)
        matmul(outputs, weights, inputs, (layer.n_units, depth, n_lanes), REPLACE)
        return
    # With vectors across units, whole rows of weights can be looked up, and one row idles no lane.
    by_row = Matrix(work, layer.scratch_at, layer.stride if n_rows > 1 else 0, 1)
    weights = Matrix(net.weights, weights_at, layer.stride, 1)
    inputs = Matrix(work, inputs_at, 1, BLOCK)
    matmul(by_row, inputs, weights, (n_rows, depth, layout.pad_to_lanes(layer.n_units)), REPLACE)
    if layer.n_looked_up:
        lookup.add_runs(net, layer, n_rows)
    transpose(outputs, by_row, n_lanes, layer.n_units)


@jit_helper
def activate_layer(work: Singles, layer: LayerRecord, n_lanes: int, with_slopes: bool) -> None:
    """Compute O_j = f(I_j) in place, and perhaps leave the slopes in the layer's error lines."""
    layer = by_value(layer)
    end = layer.n_units * BLOCK
    step = LANES if n_lanes == BLOCK else BLOCK  # full lines are one stretch of memory
    for lane in range(0, LANES if n_lanes == BLOCK else n_lanes, LANES):
        at = lane
        while at < end:
            output, slope = activate(layer, load(work, layer.outputs_at + at))
            store(work, layer.outputs_at + at, output)
            if with_slopes:
                store(work, layer.errors_at + at, slope)
            at += step


@jit_helper
def softmax(work: Singles, layer: LayerRecord, n_lanes: int) -> None:
    """Turn the layer's net inputs into their softmax, in place."""
    for lane in range(0, n_lanes, LANES):
        first = layer.outputs_at + lane
        largest = load(work, first)
        for unit in range(layer.n_units):
            largest = simd.maximum(largest, load(work, first + unit * BLOCK))
        total = broadcast(0.0)
        for unit in range(layer.n_units):
            power = simd.exp(load(work, first + unit * BLOCK) - largest, 1.0)
            store(work, first + unit * BLOCK, power)
            total += power
        for unit in range(layer.n_units):
            store(work, first + unit * BLOCK, load(work, first + unit * BLOCK) / total)


@jit_inline
def _drop_out(work: Singles, layer: LayerRecord, n_lanes: int, pool: Singles, seed: int) -> None:
    """Multiply the layer's outputs and slopes by a dropout mask."""
    jump = seed >> 12 | 1  # odd, so that every unit's mask starts at another place in the pool
    for unit in range(layer.n_units):
        mask_at = (seed + unit * jump) & (DROPOUT_POOL - 1)
        for lane in range(0, n_lanes, LANES):
            mask = load(pool, mask_at + lane)
            at = unit * BLOCK + lane
            store(work, layer.outputs_at + at, mask * load(work, layer.outputs_at + at))
            store(work, layer.errors_at + at, mask * load(work, layer.errors_at + at))
