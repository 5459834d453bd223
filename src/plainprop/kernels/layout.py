"""How a network and its signals lie in memory.

Kernels work on a block of up to 64 rows at a time. Each unit's values for the block form one
line of the `work` array, so every vector operation runs across rows and a layer of any width
wastes nothing. A layer's weights are (inputs + 1) rows of `stride` floats; the last row is the
biases, which meet a line of ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Records, Singles
from plainprop.nn.backprop import Layer
from plainprop.nn.network import Network

LANES = 16
BLOCK = 64

ACTIVATION_CODES = ("sigmoid", "tanh", "relu", "silu", "linear", "step", "softmax")
SIGMOID, TANH, RELU, SILU, LINEAR, STEP, SOFTMAX = range(len(ACTIVATION_CODES))


def record_type(whole: str = "", single: str = "", double: str = "") -> np.dtype:
    """A structured dtype from the names of its int64, float32 and float64 fields."""
    groups = ((whole, "i8"), (double, "f8"), (single, "f4"))
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


FEATURE = record_type(whole="column", double="center scale period least most")
"""z = (x - center) * scale for a column's value x; with a period, sin(2 pi z / period).

A value outside `least` to `most` is worth a notice.
"""

UNIT = record_type(whole="feature kind", single="level fill slope shift low high")
"""An input unit: clip(slope * base + shift, low, high), where `kind` says what the base is."""

PLAIN, SQUASHED, LEVEL, MISSING = range(4)
"""The base is z; z / sqrt(1 + z^2 / 9); whether z is `level`; or whether z is a gap.

The first two take a gap as z = `fill`. For LEVEL, a gap or an unknown level (-1) gives `fill`.
"""

LARGEST_FEATURE = 1e15
"""Features are held within this, so that their squares fit in float32."""

READOUT = record_type(whole="output is_probability is_multiclass", double="scale shift")
"""A column of answers: shift + scale * the members' mean of one output.

Probabilities are then held LEAST_PROBABILITY away from 0. Those of one class among several are
divided by their sum; the others are also held away from 1.
"""

LEAST_PROBABILITY = 1e-7
"""Networks answer in float32, which cannot tell a smaller distance from 1."""

LAYER = record_type(
    whole="inputs units stride weights source outputs errors scratch activation",
    single="gain low span width rate bias_rate decay",
    double="share",
)
"""`weights` is an offset into the weights; `source` to `scratch` are into the work array.

`share` is a committee member's part in the answer, set on its last layer. `rate` and `bias_rate`
are the layer's full learning rates, and `decay` its weight decay.
"""


class Packed(NamedTuple):
    """A network, or a committee layer after layer, as the kernels take it."""

    layers: Records
    weights: Singles
    work: Singles


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def aligned_zeros(count: int) -> Singles:
    """Zeros that start on a cache line: a vector that straddles two costs double."""
    room = np.zeros(count + LANES, dtype=np.float32)
    skip = -room.ctypes.data % (4 * LANES) // 4
    return room[skip : skip + count]


def pack(networks: Sequence[Network], row_width: int) -> Packed:
    """Lay out networks that share their inputs, for rows of `row_width` floats.

    The work array holds the gathered rows' lines, the input units' lines, each layer's outputs
    and errors (members take turns in these), and at its end scratch space.
    """
    layers = np.zeros(sum(len(network.weights) for network in networks), LAYER)
    inputs_at = BLOCK * padded(row_width)
    records, n_weights, work_end = iter(layers), 0, 0
    for network in networks:
        source, free = inputs_at, inputs_at + BLOCK * (network.sizes[0] + 1)
        for weights, activation in zip(network.weights, network.activations, strict=True):
            (inputs, units), (low, high) = weights.shape, activation.ends
            stride, errors = _stride(units), free + BLOCK * (units + 1)
            fields = {
                "inputs": inputs, "units": units, "stride": stride, "weights": n_weights,
                "source": source, "outputs": free, "errors": errors,
                "activation": ACTIVATION_CODES.index(activation.name), "gain": activation.gain,
                "low": low, "span": high - low, "width": activation.width,
            }  # fmt: skip
            record = next(records)
            for name, value in fields.items():
                record[name] = value
            n_weights += (inputs + 1) * stride
            source, free = free, errors + BLOCK * padded(units)
        work_end = max(work_end, free)
    layers["scratch"] = work_end
    scratch = BLOCK * max(padded(row_width), int(layers["stride"].max()))
    flat = flatten(layers, [layer for network in networks for layer in network.layers])
    return Packed(layers, flat, aligned_zeros(work_end + scratch))


def _stride(units: int) -> int:
    """Rows a large power of two apart would fight over a few sets of the cache."""
    return padded(units) + (LANES if padded(units) % 128 == 0 else 0)


def _views(layers: Records, flat: Singles) -> list[Singles]:
    shapes = zip(
        *(layers[name].tolist() for name in ("weights", "inputs", "units", "stride")), strict=True
    )
    return [
        flat[start : start + (inputs + 1) * stride].reshape(-1, stride)[:, :units]
        for start, inputs, units, stride in shapes
    ]


def flatten(layers: Records, values: Sequence[Layer]) -> Singles:
    """Anything shaped like the weights and biases, laid out as the kernels expect."""
    flat = aligned_zeros(int(((layers["inputs"] + 1) * layers["stride"]).sum()))
    for view, (weights, biases) in zip(_views(layers, flat), values, strict=True):
        view[:-1], view[-1] = weights, biases
    return flat


def unflatten(layers: Records, flat: Singles) -> list[Layer]:
    """The reverse of `flatten`, as views."""
    return [Layer(view[:-1], view[-1]) for view in _views(layers, flat)]
