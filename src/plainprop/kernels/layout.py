"""How a network, its encoding and its signals lie in memory.

Kernels work on a block of up to `BLOCK` rows at a time. Each unit's values for the block form one
line of the `work` array, so every vector operation runs across rows and a layer of any width
wastes nothing. A layer's weights are (inputs + 1) rows of `stride` floats; the last row is the
biases, which meet a line of ones.

Numba cannot take a dataclass. So each `...Record` class here only declares the fields of a NumPy
record, which is what a kernel is really given.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import repeat
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np

from plainprop.arrays import Indices, Records, Singles
from plainprop.kernels.jit import jit_inline
from plainprop.kernels.simd import LANES, MOST_LANES, WIDE
from plainprop.nn.backprop import Layer
from plainprop.nn.network import Network

BLOCK = 64

KERNEL_ACTIVATIONS = (
    "softmax", "sigmoid", "tanh", "relu", "silu", "linear", "step", "exp", "square", "softplus",
)  # fmt: skip
SOFTMAX, SIGMOID, TANH, RELU, SILU, LINEAR, STEP, EXP, SQUARE, SOFTPLUS = range(10)
"""The activations that `forward.activate` has a branch for."""

_SHORTEST_RUN = 5
_NARROWEST_LOOKUP = 16
"""With fewer bins or levels, or for a layer of fewer units, to multiply is quicker."""

LARGEST_FEATURE = 1e15
"""Features are held within this, so that their squares fit in float32."""

LEAST_PROBABILITY = 1e-7
"""Networks predict in float32, which cannot tell a smaller distance from 1."""

Single = Annotated[float, "float32"]
Instance = TypeVar("Instance")


@functools.cache
def record_dtype(declaration: Any, scalar: type = np.void) -> np.dtype:
    """Return the structured dtype that has the fields of a dataclass."""
    kinds: dict[Any, str] = {int: "i8", bool: "i8", float: "f8", Single: "f4"}
    columns = [(field.name, kinds[field.type]) for field in fields(declaration)]
    return np.dtype((scalar, np.dtype(columns, align=True)))


def as_record(instance: Instance) -> Instance:
    """Copy a dataclass into a record, whose fields both Python and kernels can read and set."""
    dtype = record_dtype(type(instance), np.record)  # type: ignore[arg-type]
    return np.array([tuple(vars(instance).values())], dtype)[0]


@dataclass
class FeatureRecord:
    """A feature: z = (x - center) * scale of a column's x; with a period, sin(2 pi z / period)."""

    column: int
    center: float
    scale: float
    period: float
    least: float
    most: float
    """A value outside `least` to `most` is worth a notice."""
    lookup_at: int
    n_levels: int
    """With levels, z is instead lookups[lookup_at + x], or 0 where x is not one of them."""


@dataclass
class UnitRecord:
    """An input unit: clip(slope * base + shift, low, high), where `kind` says what the base is."""

    feature: int
    kind: int
    level: Single
    fill: Single
    slope: Single
    shift: Single
    low: Single
    high: Single
    sign: Single
    """1 or -1 if the outputs may only rise, or only fall, with this unit."""


PLAIN, SQUASHED, LEVEL, MISSING, LOGGED = range(5)
"""The base is z; z / sqrt(1 + z^2 / 9); whether z is `level`; whether z is missing; or ln(1 + z).

For LEVEL, a missing value or an unknown level (-1) gives `fill`. The others take a missing value as
z = `fill`, and LOGGED takes a negative z as 0.
"""


@dataclass
class ReadoutRecord:
    """A column of predictions: shift + scale * the ensemble's mean of one output.

    It is then held from `least` to `most`. The probabilities of one target's classes are last
    divided by their sum.
    """

    output: int
    is_probability: bool
    is_multiclass: bool
    scale: float
    shift: float
    least: float
    most: float


@dataclass
class LayerRecord:
    """A layer's shape, its place in the arrays, its activation and its rates."""

    n_inputs: int
    n_units: int
    stride: int
    weights_at: int
    """An offset into the weights. The next three are offsets into the work array."""
    inputs_at: int
    outputs_at: int
    errors_at: int
    first_unit: int
    """For a first layer, where its input units begin among the ensemble's; else -1."""
    n_looked_up: int
    sums_at: int
    """These two, and `n_runs`, are for `kernels.lookup`."""
    activation: int
    gain: Single
    low: Single
    span: Single
    """A bounded activation is low + span * logistic(gain * net input)."""
    width: Single
    rate: Single = 0.0
    bias_rate: Single = 0.0
    decay: Single = 0.0
    n_runs: int = 0
    ensemble_weight: float = 0.0
    """Set on each member's last layer, for prediction."""
    scratch_at: int = 0
    """An offset into the work array, of space that all layers share."""


FEATURE = record_dtype(FeatureRecord)
UNIT = record_dtype(UnitRecord)
READOUT = record_dtype(ReadoutRecord)
LAYER = record_dtype(LayerRecord)


class PackedNetwork(NamedTuple):
    """A network, or an ensemble's networks layer after layer, as the kernels take it."""

    layers: Records
    weights: Singles
    work: Singles
    sums: Singles
    """For `kernels.lookup`: a row for each unit that is looked up, and as many for its errors."""


@jit_inline
def pad_to_lanes(count: int) -> int:
    """Round a count up to whole vectors."""
    return (count + LANES - 1) & -LANES


def aligned_zeros(count: int) -> Singles:
    """Return zeros that start on a cache line: a vector that straddles two costs double."""
    buffer = np.zeros(count + MOST_LANES, dtype=np.float32)
    skip = -buffer.ctypes.data % (4 * MOST_LANES) // 4
    return buffer[skip : skip + count]


def order_for_lookup(units: Records) -> tuple[Indices, int]:
    """Return an order of the units in which their runs come first, and how many those hold."""
    is_bin = (units["kind"] == SQUASHED) & (units["slope"] > 0) & np.isfinite(units["low"])
    is_level = (units["kind"] == LEVEL) & (units["slope"] == 1) & (units["shift"] == 0)
    # A lookup rounds otherwise on either side of an edge, which a monotone input must not show.
    may_run = (is_bin | is_level) & (units["sign"] == 0)
    may_run &= np.bincount(units["feature"], may_run)[units["feature"]] >= _SHORTEST_RUN
    if not may_run.any():
        return np.arange(len(units)), 0
    with np.errstate(all="ignore"):
        starts, ends = ((units[end] - units["shift"]) / units["slope"] for end in ("low", "high"))
    order = np.lexsort((np.where(is_bin, starts, 0), units["feature"]))
    order = order[may_run[order]]
    features = units["feature"][order]
    overlaps = (np.diff(features) == 0) & (starts[order[1:]] < ends[order[:-1]] - 1e-5)
    order = order[~np.isin(features, features[1:][overlaps & is_bin[order[1:]]])]
    return np.append(order, np.delete(np.arange(len(units)), order)), len(order)


def pack_networks(
    networks: Sequence[Network],
    row_width: int,
    inputs: Sequence[tuple[int, int]] = (),
    is_tight: bool = False,
) -> PackedNetwork:
    """Lay out networks for rows of `row_width` floats.

    `inputs` has each one's `first_unit` and `n_looked_up`, unless they are all 0. With `is_tight`,
    a lone output's weights lie side by side, and not each in a vector of its own.

    The work array holds the lines of the rows' columns, those of the input units, each layer's
    outputs and errors (the networks take turns in these), and last some scratch space.
    """
    records = []
    n_weights = n_sums = work_end = 0
    for network, (first_unit, n_looked_up) in zip(networks, inputs or repeat((0, 0)), strict=False):
        inputs_at = BLOCK * pad_to_lanes(row_width)
        outputs_at = inputs_at + BLOCK * (len(network.weights[0]) + 1)
        for weights, f in zip(network.weights, network.activations, strict=True):
            if f.name not in KERNEL_ACTIVATIONS:
                raise NotImplementedError(f"KERNEL_ACTIVATIONS lacks {f.name!r}.")
            n_inputs, n_units = weights.shape
            n_looked_up *= n_units >= _NARROWEST_LOOKUP
            stride = n_units + -n_units % (WIDE if n_looked_up else LANES)
            if stride % 128 == 0:  # rows this far apart would fight over a few sets of the cache
                stride += LANES
            if is_tight and n_units == 1 and weights is network.weights[-1]:
                stride, n_weights = 1, n_weights + -n_inputs % LANES  # the bias starts a vector
            errors_at = outputs_at + BLOCK * (pad_to_lanes(n_units) + 1)
            places = (n_weights, inputs_at, outputs_at, errors_at, first_unit, n_looked_up, n_sums)
            low, high = f.ends
            activation = (KERNEL_ACTIVATIONS.index(f.name), f.gain, low, high - low, f.width)
            records.append(LayerRecord(n_inputs, n_units, stride, *places, *activation))
            n_weights = pad_to_lanes(n_weights + (n_inputs + 1) * stride)
            n_sums += n_looked_up * stride
            first_unit, n_looked_up = -1, 0
            inputs_at, outputs_at = outputs_at, errors_at + BLOCK * stride
        work_end = max(work_end, outputs_at)
    layers = np.array([tuple(vars(record).values()) for record in records], LAYER)
    layers["scratch_at"] = work_end
    scratch_size = BLOCK * max(pad_to_lanes(row_width), *(record.stride for record in records))
    flat = flatten(layers, [layer for network in networks for layer in network.layers])
    return PackedNetwork(
        layers, flat, aligned_zeros(work_end + scratch_size), aligned_zeros(2 * n_sums)
    )


def flatten(layers: Records, values: Sequence[Layer]) -> Singles:
    """Lay out anything shaped like the weights and biases as the kernels expect."""
    n_inputs, _, stride, start = layers[-1].item()[:4]
    size = pad_to_lanes(start + (n_inputs + 1) * stride)
    flat = aligned_zeros(size + LANES**2)[:size]  # `load_column` may read beyond the last row
    for view, (weights, biases) in zip(unflatten(layers, flat), values, strict=True):
        view.weights[:] = weights
        view.biases[:] = biases
    return flat


def unflatten(layers: Records, flat: np.ndarray) -> list[Layer]:
    """Return views of each layer's weights and biases in an array that `flatten` laid out."""
    views = []
    for n_inputs, n_units, stride, start, *_ in layers.tolist():
        rows = flat[start : start + (n_inputs + 1) * stride].reshape(-1, stride)
        views.append(Layer(rows[:-1, :n_units], rows[-1, :n_units]))
    return views
