"""What the case-update kernels share: their rows, their pace, and the quickest sigmoid."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plainprop.arrays import Indices, Singles
from plainprop.kernels.formulas import activate, logistic_ratio, momentum_increment
from plainprop.kernels.jit import inlined
from plainprop.kernels.layout import LANES, SIGMOID, Packed
from plainprop.kernels.remedies import TRACE, rate_share
from plainprop.kernels.simd import (
    INTEGERS,
    Vector,
    absolute,
    filled,
    load,
    prefetch,
    store,
)

_ROWS_AHEAD, _FEW_ROWS = 4, 256


class Cases(NamedTuple):
    table: Singles
    """Rows of input units, targets and a weight, end to end, with LANES floats to spare."""
    width: int
    lane_numbers: Singles
    """0 to LANES - 1."""
    fan: Singles
    """Room for a lone output's weights side by side, and after them their last increments."""


class Pace(NamedTuple):
    share: float
    momentum: float
    remembers: bool
    """Whether increments must be kept, for momentum or for their stopping rule."""


class _Layer(NamedTuple):
    inputs: int
    units: int
    stride: int
    weights: int
    source: int
    outputs: int
    errors: int
    activation: int
    gain: float
    low: float
    span: float
    width: float
    rate: float
    bias_rate: float


@inlined
def layer_at(net: Packed, depth: int, share: float) -> _Layer:
    """A layer's record by value, with this epoch's rates. Records are reread after each store."""
    r, part = net.layers[depth], np.float32(share)
    return _Layer(
        r.inputs, r.units, r.stride, r.weights, r.source, r.outputs, r.errors, r.activation,
        r.gain, r.low, r.span, r.width, part * r.rate, part * r.bias_rate,
    )  # fmt: skip


@intrinsic
def spread_total(_: Any, values: Any, count: Any) -> Any:
    """The sum of the first `count` lanes, in each of them. The other lanes must hold 0."""

    def lower(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        sums, count = cgutils.alloca_once_value(builder, arguments[0]), arguments[1]
        for span in (1, 2, 4, 8):
            with builder.if_then(builder.icmp_signed(">", count, count.type(span))):
                part, partners = builder.load(sums), [lane ^ span for lane in range(LANES)]
                others = builder.shuffle_vector(part, part, INTEGERS(partners))
                builder.store(builder.fadd(part, others), sums)
                builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)  # stay a branch
        return builder.load(sums)

    return values(values, types.int64), lower


@intrinsic
def first_lane(_: Any, values: Any) -> Any:
    def lower(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.extract_element(arguments[0], ir.IntType(32)(0))

    return types.float32(values), lower


@inlined
def activate_soon(layer: Any, net_input: Vector) -> tuple[Vector, Vector]:
    """`activate`, with the sigmoid's steps arranged so that few wait for one another."""
    if layer.activation != SIGMOID:
        return activate(layer, net_input)
    above, below = logistic_ratio(net_input, layer.gain)
    output = (layer.span * above) / below
    return output, output * (layer.gain / layer.span) * (layer.span - output)


@inlined
def unsigned(index: int) -> np.uint64:
    """Numba tests every signed index for a negative one, and that is felt in these loops."""
    return np.uint64(index)


@inlined
def row_start(cases: Cases, rows: Indices, k: int) -> int:
    """Where rows[k] lies. Shuffled rows are far apart, so a later one is sent for meanwhile."""
    if len(rows) > _FEW_ROWS and k + _ROWS_AHEAD < len(rows):
        ahead = rows[k + _ROWS_AHEAD] * cases.width
        for at in range(ahead, ahead + cases.width + LANES - 1, LANES):
            prefetch(cases.table, at)
    return rows[unsigned(k)] * cases.width


@inlined
def add_increment(weights: Singles, previous: Singles, at: int, step: Vector, pace: Pace) -> Vector:
    """`step` is rate * Err_j O_i. Gives the increment's size, where that is wanted."""
    if not pace.remembers:
        store(weights, at, load(weights, at) + step)
        return filled(0.0)
    increment = momentum_increment(step + TRACE, load(previous, at), 1.0, pace.momentum)
    store(previous, at, increment)
    store(weights, at, load(weights, at) + increment)
    return absolute(increment)


@inlined
def pace_of(plan: Any, progress: Any, epoch: int) -> Pace:
    remembers = plan.momentum > 0.0 or progress.min_weight_change > 0.0
    return Pace(rate_share(plan, epoch), plan.momentum, remembers)
