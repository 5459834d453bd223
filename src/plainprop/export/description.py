"""A model's computation as plain steps, which every format writes down in its own way.

A row's cells become *signals*, and those become the networks' *inputs*. The networks' outputs are
summed with their shares, read out as *answers*, and for classes turned into *decisions*. Whatever
cannot change the answers is left out, so a pruned model exports as small as it is.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.export.fields import Field, describe_fields
from plainprop.kernels.layout import LEVEL, MISSING, SQUASHED
from plainprop.model import Member, Model
from plainprop.nn.activations import Activation

Label = str | int | float | bool


@dataclass(frozen=True)
class Signal:
    """A number drawn from one field's value x, with z = (x - center) * scale.

    "number" is z, and "squashed" is z / sqrt(1 + z^2 / 9); both take a gap as z = `fill`.
    "wave" is sin(z), or `fill` for a gap. "level" is whether x is the level at `center`, or `fill`
    for a gap or an unknown level. "gap" is whether x is a gap.
    """

    field: int
    kind: Literal["number", "squashed", "wave", "level", "gap"]
    center: float = 0.0
    scale: float = 1.0
    fill: float = 0.0


@dataclass(frozen=True)
class Input:
    """clip(slope * signal + shift, low, high)."""

    signal: int
    slope: float
    shift: float
    low: float
    high: float

    @property
    def is_clipped(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)


@dataclass(frozen=True, eq=False)
class Layer:
    """activation(weights @ sources + biases). A sigmoid here is the plain 1 / (1 + exp(-x))."""

    weights: Floats
    """(units, sources)."""
    biases: Floats
    activation: str


@dataclass(frozen=True, eq=False)
class Net:
    inputs: tuple[int, ...]
    layers: tuple[Layer, ...]
    share: float


@dataclass(frozen=True)
class Answer:
    """shift + scale * one of the networks' summed outputs: a number or a probability."""

    label: Label
    """The class whose probability it is, or else its target's name."""
    output: int
    scale: float
    shift: float

    @property
    def name(self) -> str:
        return str(self.label)


@dataclass(frozen=True)
class Decision:
    """How one target's label follows from the answers."""

    name: str
    labels: tuple[Label, ...]
    """With an `answer`, the negative label and then the positive one."""
    answer: int | None = None
    """The probability that is set against the threshold. Without one, the largest decides."""


@dataclass(frozen=True, eq=False)
class Description:
    fields: tuple[Field, ...]
    signals: tuple[Signal, ...]
    inputs: tuple[Input, ...]
    nets: tuple[Net, ...]
    answers: tuple[Answer, ...]
    decisions: tuple[Decision, ...]
    """One for each target of classes; none for numbers."""
    threshold: float
    is_matrix: bool
    """Whether the model was trained on an array of numbers, without names."""

    @property
    def sums_to_one(self) -> bool:
        """Probabilities are held above LEAST_PROBABILITY. Those of one target are then divided
        by their sum, and those of several targets are held as far below 1."""
        return len(self.decisions) == 1

    @property
    def used_fields(self) -> set[int]:
        return {signal.field for signal in self.signals}

    @property
    def layers(self) -> list[Layer]:
        return [layer for net in self.nets for layer in net.layers]

    @property
    def n_outputs(self) -> int:
        return len(self.nets[0].layers[-1].biases)

    @property
    def n_weights(self) -> int:
        return sum(layer.weights.size + layer.biases.size for layer in self.layers)


def describe(model: Model) -> Description:
    nets = [_net(model, member) for member in model.members if member.ensemble_weight > 0]
    units = sorted({unit for net in nets for unit in net.inputs})
    places = {unit: place for place, unit in enumerate(units)}
    signals: dict[Signal, int] = {}
    inputs = []
    for unit in model.encoder.input_units[units]:
        signal = signals.setdefault(_signal(model.encoder.features, unit), len(signals))
        inputs.append(Input(signal, *(_short(unit[p]) for p in ("slope", "shift", "low", "high"))))
    readout = model.coding.readout(model.target)[["output", "scale", "shift"]].tolist()
    schema, target = model.schema, model.target
    labels = map(_label, target.classes[0] if len(target.classes) == 1 else target.names)
    return Description(
        describe_fields(model.encoder),
        tuple(signals),
        tuple(inputs),
        tuple(Net(tuple(places[u] for u in net.inputs), net.layers, net.share) for net in nets),
        tuple(Answer(label, *parts) for label, parts in zip(labels, readout, strict=True)),
        _decisions(model),
        target.threshold,
        not schema.named and all(reading.kind == "number" for reading in schema.formats),
    )


def _short(single: np.float32) -> float:
    """The shortest decimal that is the same float32."""
    return float(str(single))


def _signal(features: Any, unit: Any) -> Signal:
    feature = features[unit["feature"]]
    field, fill = int(feature["column"]), _short(unit["fill"])
    center, scale, period = (float(feature[part]) for part in ("center", "scale", "period"))
    if unit["kind"] == MISSING:
        return Signal(field, "gap")
    if unit["kind"] == LEVEL:
        return Signal(field, "level", int(unit["level"]), fill=fill)
    if period:
        return Signal(field, "wave", center, 2 * math.pi * scale / period, fill)
    return Signal(field, "squashed" if unit["kind"] == SQUASHED else "number", center, scale, fill)


def _net(model: Model, member: Member) -> Net:
    """A member with its sigmoid's constants in the weights, and without its idle units."""
    activations = member.network.activations
    if model.target.classes:
        activations[-1] = activations[-1].smoothed()
    layers, amplitude = [], 1.0
    for (weights, biases), activation in zip(member.network.layers, activations, strict=True):
        is_sigmoid = activation.name == "sigmoid"
        width = activation.width if is_sigmoid else 1.0
        layers.append(Layer(weights.T * amplitude / width, biases / width, activation.name))
        amplitude = activation.amplitude if is_sigmoid else 1.0
    layers = _without_constants(model, layers)
    inputs, layers = _without_dead_ends(layers)
    return Net(tuple(inputs.tolist()), tuple(layers), member.ensemble_weight * amplitude)


def _without_constants(model: Model, layers: list[Layer]) -> list[Layer]:
    """Move what never varies into the biases: constant columns, and units that nothing feeds."""
    encoder, units = model.encoder, model.encoder.input_units
    is_ignored = (encoder.features["scale"][units["feature"]] == 0) & (units["kind"] != MISSING)
    is_constant: Mask = is_ignored | (units["slope"] == 0)
    sources = encoder.inputs(np.zeros((1, len(model.schema.columns))))[0]
    folded = []
    for layer in layers:
        biases = layer.biases + layer.weights[:, is_constant] @ sources[is_constant]
        folded.append(Layer(layer.weights * ~is_constant, biases, layer.activation))
        is_constant = ~np.any(folded[-1].weights, axis=1)
        sources = Activation(layer.activation).output(biases)
    return folded


def _without_dead_ends(layers: list[Layer]) -> tuple[Indices, list[Layer]]:
    """The inputs that reach an output, and the layers cut down to the units that do."""
    kept = np.arange(len(layers[-1].biases))
    trimmed: list[Layer] = []
    for layer in reversed(layers):
        weights, biases = layer.weights[kept], layer.biases[kept]
        kept = np.flatnonzero(weights.any(axis=0))
        kept = kept if len(kept) else np.arange(1)  # most formats have no empty arrays
        trimmed.insert(0, Layer(weights[:, kept], biases, layer.activation))
    return kept, trimmed


def _decisions(model: Model) -> tuple[Decision, ...]:
    target, decisions = model.target, []
    for k, classes in enumerate(target.classes):
        labels = tuple(map(_label, classes))
        if not target.positives:
            decisions.append(Decision(target.names[k], labels))
            continue
        positive = target.positives[k]
        answer = k if target.is_multilabel else positive
        decisions.append(
            Decision(target.names[k], (labels[1 - positive], labels[positive]), answer)
        )
    return tuple(decisions)


def _label(label: Any) -> Label:
    """A label that any language can spell. Dates and the like become their text."""
    if isinstance(label, np.bool_ | np.number | np.str_):
        label = label.item()
    return label if type(label) in (str, int, float, bool) else str(label)
