"""The forward pass over one block. `lanes` is its number of rows, rounded up to whole vectors."""

from typing import Any

from plainprop.arrays import Records, Singles
from plainprop.kernels.formulas import activate, exp, shape_of
from plainprop.kernels.jit import inlined, part
from plainprop.kernels.layout import BLOCK, LANES, LEVEL, MISSING, SQUASHED, Packed
from plainprop.kernels.matmul import REPLACE, Matrix, multiply
from plainprop.kernels.simd import filled, load, maximum, minimum, store, where


@inlined
def whole_vectors(count: int) -> int:
    return (count + LANES - 1) & -LANES


@part
def expand(work: Singles, units: Records, to: int, lanes: int) -> None:
    """Turn the features' lines, at the start of `work`, into the input units' lines.

    Doing this per block is why bins and levels cost no memory.
    """
    for k in range(len(units)):
        unit = units[k]
        for lane in range(0, lanes, LANES):
            z = load(work, unit.feature * BLOCK + lane)
            if unit.kind == LEVEL:
                base = where(z >= 0.0, z == unit.level, unit.fill)
            elif unit.kind == MISSING:
                base = 1.0 - (z == z)
            else:
                base = where(z == z, z, unit.fill)
                if unit.kind == SQUASHED:
                    base = base * (1.0 + base * base * (1 / 9)) ** -0.5
            value = minimum(maximum(unit.slope * base + unit.shift, unit.low), unit.high)
            store(work, to + k * BLOCK + lane, value)


@inlined
def net_inputs(net: Packed, layer: Any, lanes: int) -> None:
    """I_j = sum_i w_ij O_i + b_j, left in the layer's output lines."""
    for lane in range(0, lanes, LANES):
        store(net.work, layer.source + layer.inputs * BLOCK + lane, filled(1.0))
    multiply(
        Matrix(net.work, layer.outputs, BLOCK, 1),
        Matrix(net.weights, layer.weights, 1, layer.stride),
        Matrix(net.work, layer.source, BLOCK, 1),
        (layer.units, layer.inputs + 1, lanes),
        REPLACE,
    )


@part
def fire(work: Singles, layer: Any, lanes: int) -> None:
    """O_j = f(I_j) in place. The slopes go where the backward pass will turn them into errors."""
    shape, outputs, errors, end = shape_of(layer), layer.outputs, layer.errors, layer.units * BLOCK
    for lane in range(0, lanes, LANES):
        at = lane
        while at < end:
            output, slope = activate(shape, load(work, outputs + at))
            store(work, outputs + at, output)
            store(work, errors + at, slope)
            at += BLOCK


@part
def soften(work: Singles, layer: Any, lanes: int) -> None:
    """Softmax in place."""
    for lane in range(0, lanes, LANES):
        first = layer.outputs + lane
        largest, whole = load(work, first), filled(0.0)
        for unit in range(layer.units):
            largest = maximum(largest, load(work, first + unit * BLOCK))
        for unit in range(layer.units):
            power = exp(load(work, first + unit * BLOCK) - largest)
            store(work, first + unit * BLOCK, power)
            whole += power
        for unit in range(layer.units):
            store(work, first + unit * BLOCK, load(work, first + unit * BLOCK) / whole)
