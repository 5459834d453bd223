"""Exact derivatives of an answer by the values: a backward pass, through the encoding too."""

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.encoder import Encoder, expand, scale
from plainprop.errors import PlainpropError
from plainprop.kernels.layout import LEAST_PROBABILITY, PLAIN, SQUASHED
from plainprop.model import Model
from plainprop.nn import backprop
from plainprop.nn.losses import output_error

_CELLS_AT_ONCE = 1 << 16


def derivatives(model: Model, values: Floats, output: int = 0) -> Floats:
    """d answers[:, output] / d values, in the user's units (a date's is per day): (rows, columns).

    A category or a gap has no slope, and gets 0. A hard-limit unit has none either, and passes
    back the sigmoid's slope, as it does in training.
    """
    widest = max(max(network.sizes) for network in model.networks)
    at_once = max(_CELLS_AT_ONCE // widest, 32)
    slopes = np.zeros(values.shape)
    for start in range(0, len(values), at_once):
        rows = np.asarray(values[start : start + at_once], dtype=np.float64)
        features = scale(rows, model.encoder.features)
        inputs = expand(features, model.encoder.input_units)
        by_unit = _by_units(model, inputs, output) * _unit_slopes(model.encoder, features, inputs)
        by_unit *= _feature_slopes(model.encoder, rows)[:, model.encoder.input_units["feature"]]
        np.add.at(slopes[start : start + at_once].T, model.encoder.unit_columns, by_unit.T)
    return slopes


def refuse_hard_limits(model: Model) -> None:
    """For those who show slopes to the user, rather than follow them."""
    for network in model.networks:
        smoothed = 1 if model.target.classes else 0
        if any(f.name == "step" for f in network.activations[: len(network.weights) - smoothed]):
            raise PlainpropError(
                '"derivative" cannot apply: this network has hard-limit (step) units, whose slope '
                'is 0 wherever it exists. Use "permutation" or "sweep".'
            )


def _by_units(model: Model, inputs: Floats, output: int) -> Floats:
    """d answer / d input units: (rows, units)."""
    passes = []
    for network in model.networks:
        activations = network.activations
        if model.target.classes:
            activations[-1] = activations[-1].smoothed()
        passes.append((activations, backprop.forward(network.layers, activations, inputs)))
    shares = [member.ensemble_weight for member in model.members]
    mean = np.average([signals.outputs[-1] for _, signals in passes], axis=0, weights=shares)
    by_output = _by_outputs(model, mean, output)

    total = np.zeros(inputs.shape)
    for member, (activations, signals) in zip(model.members, passes, strict=True):
        # The squared loss passes back (target - output), so this target passes back `by_output`.
        target = signals.outputs[-1] + by_output
        last_error = output_error("squared", activations[-1], signals.net_inputs[-1], target)
        errors = backprop.propagate(member.network.layers, activations, signals, last_error)
        total += errors[0] @ (member.ensemble_weight * member.network.weights[0].T)
    return total


def _by_outputs(model: Model, outputs: Floats, output: int) -> Floats:
    """d answer / d the members' mean outputs: (rows, outputs)."""
    readout = model.coding.readout(model.target)
    raw = readout["shift"] + readout["scale"] * outputs[:, readout["output"]]
    by_raw = np.zeros(raw.shape)
    by_raw[:, output] = 1.0
    if readout[0]["is_multiclass"]:
        held = np.maximum(raw, LEAST_PROBABILITY)
        whole = held.sum(axis=1, keepdims=True)
        by_raw = (by_raw - held[:, [output]] / whole) / whole * (raw == held)
    elif readout[0]["is_probability"]:
        by_raw *= (raw > 0) & (raw < 1)
    return (by_raw * readout["scale"]) @ np.eye(outputs.shape[1])[readout["output"]]


def _unit_slopes(encoder: Encoder, features: Floats, inputs: Floats) -> Floats:
    """d unit / d its feature. On a ramp's corner it is half the slope, as is its neighbour's."""
    units = encoder.input_units
    z = np.nan_to_num(features)
    softening = (1.0 + z * z / 9.0) ** -1.5
    kind, at = units["kind"], units["feature"]
    slopes = units["slope"] * np.where(kind == SQUASHED, softening[:, at], kind == PLAIN)
    open_ended = units.copy()
    open_ended["low"], open_ended["high"] = -np.inf, np.inf
    free = expand(features, open_ended)
    to_corner = np.minimum(np.abs(free - units["low"]), np.abs(free - units["high"]))
    return slopes * np.where(to_corner < 1e-5, 0.5, free == inputs)


def _feature_slopes(encoder: Encoder, values: Floats) -> Floats:
    """d feature / d its column's value."""
    features = encoder.features
    z = (values[:, features["column"]] - features["center"]) * features["scale"]
    slopes = np.where(np.isnan(z), 0.0, features["scale"])
    waves = features["period"] > 0
    speed = 2 * np.pi / features["period"][waves]
    slopes[:, waves] *= speed * np.cos(speed * np.nan_to_num(z[:, waves]))
    return slopes
