"""How predictions change with the inputs: when a column is replaced, and as exact derivatives."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from plainprop.arrays import Floats
from plainprop.data.encoder import Encoder, expand_features, scale_values
from plainprop.errors import OptionRef, PlainpropError
from plainprop.kernels.columns import as_block
from plainprop.kernels.layout import (
    BLOCK,
    LEAST_PROBABILITY,
    PLAIN,
    SQUASHED,
    PackedNetwork,
    aligned_zeros,
    pad_to_lanes,
)
from plainprop.kernels.predict import VARIATION, VariationOffsets, vary_rows
from plainprop.model import Model
from plainprop.nn import backprop
from plainprop.nn.backprop import output_error
from plainprop.parallel import map_threads, thread_count
from plainprop.predictor import Predictor

_PRODUCTS_PER_CALL = 2e8
"""Multiplications in one call of the kernel: worth a thread, yet Ctrl-C is seen at once."""
_PRODUCTS_PER_UNIT = 30
"""About what it costs to update and activate a unit of the first hidden layer."""
_PREDICTIONS_AT_ONCE = 1 << 21
_ACTIVATIONS_AT_ONCE = 1 << 16


class PerturbedPredictor(Predictor):
    """Predicts rows with one column replaced, by updating the first layer's net inputs."""

    def __init__(self, model: Model) -> None:
        encoder = model.encoder
        # The kernel needs each column's input units side by side.
        order = np.argsort(encoder.unit_columns, kind="stable")
        networks = []
        for network in model.networks:
            (weights, biases), *later_layers = network.layers
            networks.append(network.with_layers([(weights[order], biases), *later_layers]))
        ensemble_weights = [member.ensemble_weight for member in model.members]
        readout = model.coding.readout(model.target)
        units = encoder.input_units[order]
        super().__init__(encoder.features, units, networks, ensemble_weights, readout)
        self._threads = thread_count(model.options.n_jobs)
        columns = np.arange(len(model.schema.columns) + 1)
        self._unit_starts = np.searchsorted(encoder.unit_columns[order], columns)
        self._first_units = sum(network.sizes[1] for network in networks)
        later_weights = sum(layer.size for network in networks for layer in network.weights[1:])
        self.step_cost = later_weights + _PRODUCTS_PER_UNIT * self._first_units
        """About how many multiplications one step takes for one row."""

    def predict_unperturbed(self, values: Floats) -> Floats:
        """Predict with the rounding of `predict_perturbed`, so that no change gives exactly 0."""
        return self.predict(values, self._threads)[0]

    def predict_perturbed(
        self, values: Floats, columns: ArrayLike, replacements: ArrayLike, path_length: int = 1
    ) -> Floats:
        """Predict after each step, which replaces one column: (steps, rows, outputs).

        `columns` broadcasts to (steps,) and `replacements` is (steps, rows) or (steps, 1). Changes
        accumulate for `path_length` steps, and then the rows are restored.
        """
        replacements = np.asarray(replacements, dtype=np.float64)
        replacements = np.broadcast_to(replacements, (len(replacements), len(values)))
        steps = np.zeros(len(replacements), VARIATION)
        steps["column"] = columns
        steps["is_fresh"] = np.arange(len(steps)) % path_length == 0
        steps["first_unit"] = self._unit_starts[steps["column"]]
        steps["end_unit"] = self._unit_starts[steps["column"] + 1]

        features, units, layers, weights = self._arrays
        start = pad_to_lanes(self._room)
        size = self._first_units * BLOCK
        spaces = VariationOffsets(
            start, start + size if path_length > 1 else start, start + 2 * size
        )
        work_size = spaces.change + BLOCK * int(np.diff(self._unit_starts).max())
        y_pred = np.empty((len(steps), len(values), len(self._readout)))

        def predict_part(rows: slice) -> None:
            block = as_block(values[rows])
            new_cells = as_block(replacements[:, rows])
            flat = np.empty((len(steps) * len(block), len(self._readout)))
            net = PackedNetwork(layers, weights, aligned_zeros(work_size))
            vary_rows(net, spaces, features, units, self._readout, block, steps, new_cells, flat)
            y_pred[:, rows] = flat.reshape(len(steps), len(block), -1)

        n_calls = math.ceil(len(values) * len(steps) * self.step_cost / _PRODUCTS_PER_CALL)
        if n_calls > 1:
            n_calls += -n_calls % self._threads  # so that the threads finish together
        n_rows = BLOCK * math.ceil(len(values) / n_calls / BLOCK)
        parts = [slice(top, top + n_rows) for top in range(0, len(values), n_rows)]
        map_threads(predict_part, parts, self._threads)
        return y_pred

    def batches(self, n_items: int, rows_each: int) -> Iterator[slice]:
        """Split items that each need `rows_each` predictions into batches of little memory."""
        size = max(_PREDICTIONS_AT_ONCE // (rows_each * len(self._readout)) // BLOCK, 1) * BLOCK
        return (slice(top, top + size) for top in range(0, n_items, size))


def input_gradient(model: Model, values: Floats, output: int = 0) -> Floats:
    """Return d y_pred[:, output] / d values in the user's units, by a backward pass.

    It is (rows, columns), and per day for a date. A category or a missing value gets 0. A step
    unit passes back the sigmoid's slope, as it does in training.
    """
    encoder = model.encoder
    widest = max(max(network.sizes) for network in model.networks)
    batch_size = max(_ACTIVATIONS_AT_ONCE // widest, 32)
    gradient = np.zeros(values.shape)
    for start in range(0, len(values), batch_size):
        rows = np.asarray(values[start : start + batch_size], dtype=np.float64)
        features = scale_values(rows, encoder.features)
        inputs = expand_features(features, encoder.input_units)
        by_unit = _unit_gradient(model, inputs, output) * _unit_slopes(encoder, features, inputs)
        by_unit *= _feature_slopes(encoder, rows)[:, encoder.input_units["feature"]]
        np.add.at(gradient[start : start + batch_size].T, encoder.unit_columns, by_unit.T)
    return gradient


def check_differentiable(model: Model) -> None:
    """Refuse a model with step units, whose true slopes would tell the user nothing."""
    for network in model.networks:
        # A classifier's probabilities come from the smoothed form of its last activation.
        activations = network.activations[:-1] if model.target.classes else network.activations
        if any(activation.name == "step" for activation in activations):
            raise PlainpropError(
                OptionRef("method", "derivative"),
                " cannot apply: this network has hard-limit (step) units, whose slope is 0 "
                'wherever it exists. Use "permutation" or "sweep".',
            )


def _unit_gradient(model: Model, inputs: Floats, output: int) -> Floats:
    """Return d prediction / d input units: (rows, units)."""
    passes = []
    for network in model.networks:
        activations = network.activations
        if model.target.classes:
            activations[-1] = activations[-1].smoothed()
        passes.append((activations, backprop.forward(network.layers, activations, inputs)))
    ensemble_weights = [member.ensemble_weight for member in model.members]
    outputs = [signals.outputs[-1] for _, signals in passes]
    by_output = _output_gradient(model, np.average(outputs, 0, ensemble_weights), output)

    gradient = np.zeros(inputs.shape)
    for member, (activations, signals) in zip(model.members, passes, strict=True):
        # The squared loss passes back (target - output), so this target passes back `by_output`.
        target = signals.outputs[-1] + by_output
        last_error = output_error("squared", activations[-1], signals.net_inputs[-1], target)
        errors = backprop.propagate(member.network.layers, activations, signals, last_error)
        gradient += errors[0] @ (member.ensemble_weight * member.network.weights[0].T)
    return gradient


def _output_gradient(model: Model, outputs: Floats, output: int) -> Floats:
    """Return d prediction / d the members' mean outputs: (rows, output units)."""
    readout = model.coding.readout(model.target)
    raw = readout["shift"] + readout["scale"] * outputs[:, readout["output"]]
    by_raw = np.zeros(raw.shape)
    by_raw[:, output] = 1.0
    if readout[0]["is_multiclass"]:  # the prediction is clipped / total
        clipped = np.maximum(raw, LEAST_PROBABILITY)
        total = clipped.sum(axis=1, keepdims=True)
        by_raw = np.where(raw == clipped, (by_raw - clipped[:, [output]] / total) / total, 0.0)
    elif readout[0]["is_probability"]:
        by_raw[(raw <= 0) | (raw >= 1)] = 0.0
    return (by_raw * readout["scale"]) @ np.eye(outputs.shape[1])[readout["output"]]


def _unit_slopes(encoder: Encoder, features: Floats, inputs: Floats) -> Floats:
    """Return d input unit / d its feature: (rows, units)."""
    units = encoder.input_units
    z = np.nan_to_num(features)
    squash_slopes = (1.0 + z * z / 9.0) ** -1.5  # of the encoder's z / sqrt(1 + z^2 / 9)
    slopes = np.where(units["kind"] == PLAIN, 1.0, 0.0)
    slopes = np.where(units["kind"] == SQUASHED, squash_slopes[:, units["feature"]], slopes)
    unbounded = units.copy()
    unbounded["low"], unbounded["high"] = -np.inf, np.inf
    unclipped = expand_features(features, unbounded)
    to_corner = np.minimum(np.abs(unclipped - units["low"]), np.abs(unclipped - units["high"]))
    # A clipped unit has no slope. Where two ramps meet, each gets half of its own.
    return units["slope"] * slopes * np.where(to_corner < 1e-5, 0.5, unclipped == inputs)


def _feature_slopes(encoder: Encoder, values: Floats) -> Floats:
    """Return d feature / d its column's value: (rows, features)."""
    features = encoder.features
    z = (values[:, features["column"]] - features["center"]) * features["scale"]
    slopes = np.where(np.isnan(z), 0.0, features["scale"])
    is_periodic = features["period"] > 0
    frequency = 2 * np.pi / features["period"][is_periodic]
    slopes[:, is_periodic] *= frequency * np.cos(frequency * np.nan_to_num(z[:, is_periodic]))
    return slopes
