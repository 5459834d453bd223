"""A model's computation as a graph of plain nodes, which each format writes in its own way.

    columns -> features -> inputs -> networks -> predictions -> decisions

A node refers to the one before by its position. Whatever cannot change a prediction is left out,
so a pruned model exports as small as it is. `expressions` says what the nodes compute.
"""

import math
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Records
from plainprop.data.encoder import Encoder
from plainprop.data.schema import Column
from plainprop.errors import Message, PlainpropError
from plainprop.formatting import escape_controls, format_date
from plainprop.kernels.layout import LEVEL, LOGGED, MISSING, SQUASHED
from plainprop.model import Member, Model
from plainprop.nn.activations import Activation
from plainprop.tables.parse import HOURS, boolean_levels
from plainprop.tables.patterns import MISSING_MARKS, MISSING_WORDS, SPACES
from plainprop.tables.table import ColumnFormat
from plainprop.translation import gettext, pgettext

Label = str | int | float | bool

ODD_SPACES = SPACES.replace(" ", "").replace("\0", "")
"""The other characters that count as a space in a cell."""


@dataclass(frozen=True)
class ColumnNode:
    """A cell that the exported model asks for.

    Every format reads a level as `predict` does: it tidies the spaces, looks the text up among
    `spellings`, and failing that looks it up without regard to letter case.
    """

    name: str
    kind: str
    trained: Column
    """What the training rows held."""
    format: ColumnFormat
    usual: tuple[float, float]
    """A number or date outside these is far from the training range."""

    @property
    def unit(self) -> str:
        """What the numbers are in. Percentages are read as fractions."""
        return {"%": "1 = 100%", "‰": "1 = 1000‰"}.get(self.format.unit, self.format.unit)

    @property
    def is_time(self) -> bool:
        """Whether the cells were times of day or durations, whose values are hours."""
        return self.format.unit == HOURS

    @cached_property
    def spellings(self) -> dict[str, int]:
        """The levels with their positions, and after them other ways to type the same levels."""
        spellings = {level: k for k, level in enumerate(self.trained.levels)}
        for digit, level in boolean_levels(self.trained.levels).items():
            spellings.setdefault(digit, spellings[level])
        for level, position in list(spellings.items()):
            others = [unicodedata.normalize("NFD", level)]
            if level.removeprefix("-").isdecimal():
                others += [f"{level}.0", f"{level}.00"]
            if len(level) == self.format.digits:  # 007 as Excel saves it
                others += [level[k:] for k in range(1, len(level)) if not level[:k].strip("0")]
            for other in others:
                spellings.setdefault(other, position)
        return spellings

    @cached_property
    def folded_spellings(self) -> dict[str, int]:
        """The spellings without letter case; none, where that tells levels apart."""
        if self.format.is_exact:
            return {}
        return {spelling.casefold(): position for spelling, position in self.spellings.items()}

    @property
    def missing_words(self) -> list[str]:
        """What marks a missing value: as typed among levels, and otherwise in lower case."""
        declared = self.format.na_values.split("\n")
        if self.kind == "category":
            return sorted({"", *MISSING_MARKS, *declared})
        return sorted(MISSING_WORDS | {word.lower() for word in declared if word})

    @property
    def missing_numbers(self) -> list[float]:
        """The numbers that the user declared to be missing values, such as -999."""
        numbers = []
        for word in self.format.na_values.split("\n"):
            with suppress(ValueError):
                numbers.append(float(word.replace(",", ".")))
        return list(filter(math.isfinite, numbers)) if self.kind == "number" else []

    @property
    def hint(self) -> str:
        """What the training rows held, in a few words on one line."""
        levels, ends = self.trained.levels, (self.trained.low, self.trained.high)
        if self.kind == "category":
            text = ", ".join(levels[:5])
            if len(levels) > 5:
                text = gettext("{names} and {n:,} more", names=text, n=len(levels) - 5)
        else:
            write = format_date if self.kind == "date" else "{:.10g}".format
            low, high = map(write, ends)
            text = pgettext("legend", "{low} to {high}", low=low, high=high)
        return escape_controls(f"{text} ({self.unit})" if self.unit else text)


@dataclass(frozen=True)
class FeatureNode:
    """A number drawn from one column's value, by the expression `FEATURES[kind]`."""

    column: int
    kind: str
    center: float = 0.0
    scale: float = 1.0
    fill: float = 0.0


@dataclass(frozen=True)
class LineNode:
    """An input unit, computed by `LINE` from a feature; or a prediction, from a summed output."""

    source: int
    slope: float
    shift: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class LayerNode:
    """activation(weights @ sources + biases)."""

    weights: Floats
    """(units, sources)."""
    biases: Floats
    activation: str


@dataclass(frozen=True, eq=False)
class NetworkNode:
    """A network on some of the inputs. The networks' outputs are summed by `ensemble_weight`."""

    inputs: list[int]
    layers: list[LayerNode]
    ensemble_weight: float
    is_quadratic: bool
    """Whether it was fitted as a polynomial, which its layer of squares only stores."""


@dataclass(frozen=True)
class DecisionNode:
    """How one target's label follows from the predicted probabilities."""

    name: str
    labels: tuple[Label, ...]
    """With a `prediction`, the negative label and then the positive one."""
    prediction: int | None = None
    """The probability that is set against the threshold. Without one, the largest decides."""


@dataclass(frozen=True, eq=False)
class Graph:
    """All the nodes from a row's cells to its predictions."""

    columns: list[ColumnNode]
    features: list[FeatureNode]
    lookups: Floats
    """For each effect in turn, 0 for no level and then, from its `center` on, each level's."""
    inputs: list[LineNode]
    networks: list[NetworkNode]
    predictions: list[LineNode]
    labels: list[Label]
    """For each prediction, the class whose probability it is, or else its target's name."""
    decisions: list[DecisionNode]
    """One for each target of classes; none for numbers."""
    threshold: float
    is_matrix: bool
    """Whether the model was trained on an array of numbers, without names."""

    @property
    def sums_to_one(self) -> bool:
        """Whether the predictions are one target's probabilities, and so divided by their sum."""
        return len(self.decisions) == 1

    @cached_property
    def used_columns(self) -> dict[int, ColumnNode]:
        """The columns that can change a prediction, by position."""
        return {k: self.columns[k] for k in sorted({feature.column for feature in self.features})}

    @property
    def layers(self) -> list[LayerNode]:
        return [layer for network in self.networks for layer in network.layers]

    @property
    def n_weights(self) -> int:
        sizes = (layer.weights.size + layer.biases.size for layer in self.layers)
        return sum(sizes) + len(self.lookups)


def build_graph(model: Model) -> Graph:
    """Return the graph that computes what `model` predicts."""
    encoder, schema, target = model.encoder, model.schema, model.target
    formats = {column_format.name: column_format for column_format in schema.formats}
    usual = encoder.features[["least", "most"]].tolist()
    columns = [
        ColumnNode(column.name, column.kind, column, formats[column.name], usual[k])
        for k, column in enumerate(schema.columns)
    ]
    networks = [_build_network(model, m) for m in model.members if m.ensemble_weight > 0]
    units = sorted({unit for network in networks for unit in network.inputs})
    networks = [replace(n, inputs=np.searchsorted(units, n.inputs).tolist()) for n in networks]
    features: dict[FeatureNode, int] = {}
    lookups: list[float] = []
    inputs = []
    for unit in encoder.input_units[units]:
        feature = features.setdefault(_build_feature(encoder, unit, lookups), len(features))
        line = (_widen(unit[part]) for part in ("slope", "shift", "low", "high"))
        inputs.append(LineNode(feature, *line))
    readout = model.coding.readout(target)[["output", "scale", "shift", "least", "most"]].tolist()
    return Graph(
        columns,
        list(features),
        np.array(lookups),
        inputs,
        networks,
        [LineNode(*line) for line in readout],
        list(map(_to_label, target.classes[0] if len(target.classes) == 1 else target.names)),
        [_build_decision(model, k) for k in range(len(target.classes))],
        target.threshold,
        is_matrix=not schema.named and all(f.kind == "number" for f in schema.formats),
    )


def _widen(single: object) -> float:
    """Return the shortest decimal that is the same float32."""
    return float(str(single))


def _build_feature(encoder: Encoder, unit: Records, lookups: list[float]) -> FeatureNode:
    """Return the feature that an input unit reads. Any effects of levels are added to `lookups`."""
    parts = ["column", "center", "scale", "period", "lookup_at", "n_levels"]
    column, center, scale, period, at, n_levels = encoder.features[parts][unit["feature"]].tolist()
    fill = _widen(unit["fill"])
    if unit["kind"] == MISSING:
        return FeatureNode(column, "missing")
    if unit["kind"] == LEVEL:
        return FeatureNode(column, "level", int(unit["level"]), fill=fill)
    if n_levels:
        start = len(lookups) + 1
        n_later = len(encoder.schema.columns[column].levels) - n_levels  # met in an update
        lookups += np.pad(encoder.lookups[at : at + n_levels], (1, n_later)).tolist()
        return FeatureNode(column, "effect", start)
    if period:
        return FeatureNode(column, "wave", center, 2 * math.pi * scale / period, fill)
    kind = {SQUASHED: "squashed", LOGGED: "logged"}.get(int(unit["kind"]), "number")
    return FeatureNode(column, kind, center, scale, fill)


def _build_network(model: Model, member: Member) -> NetworkNode:
    """Move a sigmoid's width and amplitude into the weights, and what never varies into biases."""
    encoder, units = model.encoder, model.encoder.input_units
    activations = member.network.activations
    if model.target.classes:
        activations[-1] = activations[-1].smoothed()
    is_ignored = (encoder.features["scale"][units["feature"]] == 0) & (units["kind"] != MISSING)
    is_constant = is_ignored | (units["slope"] == 0)
    sources = encoder.inputs(np.zeros((1, len(model.schema.columns))))[0]
    layers, amplitude = [], 1.0
    for (weights, biases), activation in zip(member.network.layers, activations, strict=True):
        is_sigmoid = activation.name == "sigmoid"
        width = activation.width if is_sigmoid else 1.0
        weights = weights.T * amplitude / width
        biases = biases / width + weights[:, is_constant] @ sources[is_constant]
        # Every language has the name exp, for a function without bounds.
        name = "exponential" if activation.name == "exp" else activation.name
        layers.append(LayerNode(weights * ~is_constant, biases, name))
        is_constant = ~layers[-1].weights.any(axis=1)
        sources = Activation(activation.name).output(biases)
        amplitude = activation.amplitude if is_sigmoid else 1.0
    is_quadratic = member.config.kind == "quadratic"
    return NetworkNode(*_drop_dead_units(layers), member.ensemble_weight * amplitude, is_quadratic)


def _drop_dead_units(layers: list[LayerNode]) -> tuple[list[int], list[LayerNode]]:
    """Return the inputs that reach an output, and the layers cut down to the units that do."""
    kept = list(range(len(layers[-1].biases)))
    trimmed: list[LayerNode] = []
    for layer in reversed(layers):
        weights, biases = layer.weights[kept], layer.biases[kept]
        kept = np.flatnonzero(weights.any(axis=0)).tolist() or [0]  # C has no empty arrays
        trimmed.insert(0, LayerNode(weights[:, kept], biases, layer.activation))
    return kept, trimmed


def _build_decision(model: Model, k: int) -> DecisionNode:
    target = model.target
    labels = tuple(map(_to_label, target.classes[k]))
    if not target.positives:
        return DecisionNode(target.names[k], labels)
    positive = target.positives[k]
    prediction = k if target.is_multilabel else positive
    return DecisionNode(target.names[k], (labels[1 - positive], labels[positive]), prediction)


def _to_label(label: Any) -> Label:
    """Return a label that any language can spell. Dates and the like become their text."""
    if isinstance(label, np.bool_ | np.number | np.str_):
        label = label.item()
    return label if type(label) in (str, int, float, bool) else str(label)


def check_export_size(size: int, most: int, what: Message, suffix: str) -> None:
    """Refuse a model that is past one of a format's limits. `what` says what is counted."""
    if size > most:
        raise PlainpropError(
            "This model is too large for {suffix}: it takes {size:,} {what}, and the limit is "
            "{most:,}. Train a small one with {--preset compact}, or shrink this one with prune.",
            suffix=suffix,
            size=size,
            what=what,
            most=most,
        )
