"""A first layer that looks its bins and levels up, and does not multiply by each of them.

A feature's bins, or its levels, are a run of input units. In any row, one unit j of a run is
active. The bins before it are at their highs and those after it at their lows. Other levels are 0,
or at their fills if the row's level is unknown. So the run adds sums[s] + O_j w_j to the net
inputs: two rows of numbers, however long the run is.

For bins, s is j. For levels, the run's first row of `sums` is an unknown level's and the others
are 0. The runs are a network's first `n_looked_up` units, and each has three lines: s, j and O_j.
"""

import numpy as np

from plainprop.arrays import Records, Singles
from plainprop.kernels import simd
from plainprop.kernels.jit import jit_helper, jit_inline, kernel
from plainprop.kernels.layout import BLOCK, LEVEL, LayerRecord, PackedNetwork
from plainprop.kernels.simd import LANES, WIDE, Vector, load, load_wide, store, where

_RUN = 3 * BLOCK
_GROUP = 8 * _RUN
"""A block's rows go through a few runs at a time, whose weights then stay in the nearest cache."""

_WHOLE = 2**23
"""A float32 of this plus an index has the index as its last bits, which are quick to read."""


@jit_inline
def squash(z: Vector) -> Vector:
    """Return the base of a SQUASHED unit."""
    return z * (1.0 + z * z * (1 / 9)) ** -0.5


@jit_inline
def _end_of_run(units: Records, first: int, n_looked_up: int) -> int:
    end = first + 1
    while end < n_looked_up and units[np.uint64(end)].feature == units[np.uint64(first)].feature:
        end += 1
    return end


@jit_helper
def find_active_units(work: Singles, units: Records, layer: LayerRecord, n_lanes: int) -> None:
    """Turn the features' lines into each run's lines of s, j and O_j."""
    first, line = 0, layer.inputs_at
    while first < layer.n_looked_up:
        end = _end_of_run(units, first, layer.n_looked_up)
        head = simd.by_value(units[np.uint64(first)])
        for lane in range(0, n_lanes, LANES):
            z = load(work, head.feature * BLOCK + lane)
            if head.kind == LEVEL:
                j, output = simd.broadcast(first), simd.broadcast(0.0)
                for k in range(first, end):
                    is_active = z == units[np.uint64(k)].level
                    j, output = where(is_active, k, j), output + is_active
                s = where(z >= 0.0, simd.maximum(j, first + 1), first)
            else:
                base = squash(where(z == z, z, head.fill))
                j, value = simd.broadcast(first), head.slope * base + head.shift
                output = simd.minimum(simd.maximum(value, head.low), head.high)
                for k in range(first + 1, end):
                    unit = units[np.uint64(k)]
                    value = unit.slope * base + unit.shift
                    j += value >= unit.low
                    output = where(value >= unit.low, simd.minimum(value, unit.high), output)
                s = j
            store(work, line + lane, s + _WHOLE)
            store(work, line + BLOCK + lane, j + _WHOLE)
            store(work, line + 2 * BLOCK + lane, output)
        first, line = end, line + _RUN


@jit_inline
def _read_run(work: Singles, at: int, stride: int) -> tuple[int, int, float]:
    """Return, for one row and run, where its rows s and j begin, and its O_j."""
    s = np.float32(simd.read(work, at)).view(np.int32) & (_WHOLE - 1)
    j = np.float32(simd.read(work, at + BLOCK)).view(np.int32) & (_WHOLE - 1)
    return s * stride, j * stride, simd.read(work, at + 2 * BLOCK)  # type: ignore[return-value]


@jit_helper
def sum_weights(net: PackedNetwork, units: Records, layer: LayerRecord) -> None:
    """Fill a first layer's `sums` from its weights, and count its runs."""
    weights, sums, stride = net.weights, net.sums, layer.stride
    first = layer.n_runs = 0
    while first < layer.n_looked_up:
        end = _end_of_run(units, first, layer.n_looked_up)
        for lane in range(0, layer.n_units, WIDE):
            weights_at, sums_at = layer.weights_at + lane, layer.sums_at + lane
            before = after = simd.broadcast_wide(0.0)
            if units[np.uint64(first)].kind == LEVEL:
                for k in range(first, end):
                    after += units[np.uint64(k)].fill * load_wide(weights, weights_at + k * stride)
                store(sums, sums_at + first * stride, after)
                continue
            for k in range(end - 1, first - 1, -1):
                store(sums, sums_at + k * stride, after)
                after += units[np.uint64(k)].low * load_wide(weights, weights_at + k * stride)
            for k in range(first, end):
                store(sums, sums_at + k * stride, load_wide(sums, sums_at + k * stride) + before)
                before += units[np.uint64(k)].high * load_wide(weights, weights_at + k * stride)
        first = end
        layer.n_runs += 1


@kernel
def sum_all_weights(net: PackedNetwork, units: Records) -> None:
    """Do `sum_weights` for every member of an ensemble."""
    for k in range(len(net.layers)):
        sum_weights(net, units[net.layers[k].first_unit :], net.layers[k])


@jit_helper
def add_runs(net: PackedNetwork, layer: LayerRecord, n_rows: int) -> None:
    """Add the runs' parts to the net inputs, which lie row by row in the scratch space."""
    work, stride, end = net.work, layer.stride, layer.inputs_at + layer.n_runs * _RUN
    for group in range(layer.inputs_at, end, _GROUP):
        for lane in range(0, layer.n_units, WIDE):
            weights_at, sums_at = layer.weights_at + lane, layer.sums_at + lane
            for row in range(n_rows):
                at = layer.scratch_at + row * stride + lane
                total = load_wide(work, at)
                for line in range(group, min(group + _GROUP, end), _RUN):
                    s, j, output = _read_run(work, line + row, stride)
                    own = output * load_wide(net.weights, weights_at + j)
                    total += load_wide(net.sums, sums_at + s) + own
                store(work, at, total)


@jit_helper
def start_gradients(net: PackedNetwork, units: Records, gradient: Singles) -> None:
    """Sum the weights for a batch, and clear what `add_gradients` adds to."""
    sum_weights(net, units, net.layers[0])
    for at in range(0, len(net.sums) // 2, LANES):
        store(gradient, at, simd.broadcast(0.0))
        store(net.sums, len(net.sums) // 2 + at, simd.broadcast(0.0))


@jit_helper
def add_gradients(net: PackedNetwork, layer: LayerRecord, n_rows: int, gradient: Singles) -> None:
    """Add the errors, which lie row by row in the scratch space, to their rows' active units.

    Row j of the gradient gets Err O_j. Row s of the second half of `sums` totals the plain Err.
    """
    work, stride, end = net.work, layer.stride, layer.inputs_at + layer.n_runs * _RUN
    for group in range(layer.inputs_at, end, _GROUP):
        for lane in range(0, layer.n_units, WIDE):
            totals_at = len(net.sums) // 2 + lane
            for row in range(n_rows):
                error = load_wide(work, layer.scratch_at + row * stride + lane)
                for line in range(group, min(group + _GROUP, end), _RUN):
                    s, j, output = _read_run(work, line + row, stride)
                    store(gradient, lane + j, load_wide(gradient, lane + j) + output * error)
                    store(net.sums, totals_at + s, load_wide(net.sums, totals_at + s) + error)


@jit_helper
def finish_gradients(net: PackedNetwork, units: Records, gradient: Singles) -> None:
    """Give each unit the errors of the rows in which it was at its high, its low or its fill."""
    layer, sums = simd.by_value(net.layers[0]), net.sums
    stride, totals_at = layer.stride, len(sums) // 2
    first = 0
    while first < layer.n_looked_up:
        end = _end_of_run(units, first, layer.n_looked_up)
        for lane in range(0, layer.n_units, WIDE):
            before = simd.broadcast_wide(0.0)
            after = load_wide(gradient, layer.n_inputs * stride + lane)  # the biases have all rows'
            unknown = load_wide(sums, totals_at + first * stride + lane)
            for k in range(first, end):
                unit, at = units[np.uint64(k)], k * stride + lane
                if unit.kind == LEVEL:
                    store(gradient, at, load_wide(gradient, at) + unit.fill * unknown)
                    continue
                total = load_wide(sums, totals_at + at)
                after -= total
                store(gradient, at, load_wide(gradient, at) + unit.low * before + unit.high * after)
                before += total
        first = end
