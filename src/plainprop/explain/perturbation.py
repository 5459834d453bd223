"""How predictions change with the inputs: when a column is replaced, and as exact derivatives."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from plainprop.arrays import Floats
from plainprop.data.encoder import Encoder
from plainprop.errors import PlainpropError
from plainprop.kernels.columns import as_block
from plainprop.kernels.layout import BLOCK, LEAST_PROBABILITY, aligned_zeros, pad_to_lanes
from plainprop.kernels.predict import VARIATION, VariationOffsets, vary_rows
from plainprop.model import Model, pack_ensemble
from plainprop.nn import backprop
from plainprop.nn.backprop import output_error
from plainprop.parallel import map_threads, thread_count

_PRODUCTS_PER_CALL = 1e8
"""Multiplications in one call of the kernel: worth a thread, yet Ctrl-C is seen at once."""
_PREDICTIONS_AT_ONCE = 1 << 21
_ACTIVATIONS_AT_ONCE = 1 << 16


class PerturbedPredictor:
    """Predicts rows with one column replaced, by updating the first layer's net inputs."""

    def __init__(self, model: Model) -> None:
        encoder = model.encoder
        # The kernel needs each column's input units side by side.
        order = np.argsort(encoder.unit_columns, kind="stable")
        networks = [net.with_first_weights(net.weights[0][order]) for net in model.networks]
        columns = np.arange(len(model.schema.columns) + 1)
        self._unit_starts = np.searchsorted(encoder.unit_columns[order], columns)
        self._encoding = (encoder.features, encoder.lookups, encoder.input_units[order])
        self._readout = model.coding.readout(model.target)
        weights = [member.ensemble_weight for member in model.members]
        self._net = pack_ensemble(networks, weights, self._readout, len(encoder.features))
        self._n_threads = thread_count(model.options.n_jobs)
        self._first_units = sum(network.sizes[1] for network in networks)
        later_weights = sum(layer.size for network in networks for layer in network.weights[1:])
        self.step_cost = later_weights + 30 * self._first_units
        """About how many multiplications one step takes for one row; 30 to activate a unit."""

    def predict_unperturbed(self, values: Floats) -> Floats:
        """Predict with the rounding of `predict_perturbed`, so that no change gives exactly 0."""
        return self.predict_perturbed(values, 0, [values[:, 0]])[0]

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

        start = pad_to_lanes(len(self._net.work))
        size = self._first_units * BLOCK
        running = start + size if path_length > 1 else start
        offsets = VariationOffsets(start, running, start + 2 * size)
        work_size = offsets.change + BLOCK * int(np.diff(self._unit_starts).max())
        y_pred = np.empty((len(steps), len(values), len(self._readout)))

        def predict_part(rows: slice) -> None:
            block = as_block(values[rows])
            new_cells = as_block(replacements[:, rows])
            flat = np.empty((len(steps) * len(block), len(self._readout)))
            net = self._net._replace(work=aligned_zeros(work_size))
            vary_rows(net, offsets, *self._encoding, self._readout, block, steps, new_cells, flat)
            y_pred[:, rows] = flat.reshape(len(steps), len(block), -1)

        n_rows = BLOCK * math.ceil(_PRODUCTS_PER_CALL / (len(steps) * self.step_cost * BLOCK))
        parts = [slice(top, top + n_rows) for top in range(0, len(values), n_rows)]
        map_threads(predict_part, parts, self._n_threads)
        return y_pred

    def batches(self, n_items: int, rows_each: int) -> Iterator[slice]:
        """Split items that each need `rows_each` predictions into batches of little memory."""
        size = max(_PREDICTIONS_AT_ONCE // (rows_each * len(self._readout)) // BLOCK, 1) * BLOCK
        return (slice(top, top + size) for top in range(0, n_items, size))


def input_gradient(model: Model, values: Floats, output: int = 0) -> Floats:
    """Return d y_pred[:, output] / d values in the user's units, by a backward pass.

    It is (rows, columns), and per day for a date. A category or a missing value gets 0.
    """
    encoder = model.encoder
    widest = max(max(network.sizes) for network in model.networks)
    batch_size = max(_ACTIVATIONS_AT_ONCE // widest, 32)
    gradient = np.zeros(values.shape)
    for start in range(0, len(values), batch_size):
        rows = np.asarray(values[start : start + batch_size], dtype=np.float64)
        by_unit = _unit_gradient(model, encoder.inputs(rows), output) * _unit_slopes(encoder, rows)
        np.add.at(gradient[start : start + batch_size].T, encoder.unit_columns, by_unit.T)
    return gradient


def _unit_gradient(model: Model, inputs: Floats, output: int) -> Floats:
    """Return d prediction / d input units: (rows, units)."""
    passes = []
    for network in model.networks:
        activations = network.activations
        if model.target.classes:  # probabilities come from the last activation's smoothed form
            activations[-1] = activations[-1].smoothed()
        if any(activation.name == "step" for activation in activations):
            raise PlainpropError(
                "{--method derivative} cannot apply: this network has hard-limit (step) units, "
                'whose slope is 0 wherever it exists. Use "permutation" or "sweep".'
            )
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
    else:
        by_raw[(raw <= readout["least"]) | (raw >= readout["most"])] = 0.0
    return (by_raw * readout["scale"]) @ np.eye(outputs.shape[1])[readout["output"]]


def _unit_slopes(encoder: Encoder, values: Floats) -> Floats:
    """Return d input unit / d its column's value, (rows, units), by a tiny central difference.

    A unit reads one column, so all the columns can be nudged at once.
    """
    scales = np.zeros(values.shape[1])
    np.maximum.at(scales, encoder.features["column"], np.abs(encoder.features["scale"]))
    nudges = np.maximum(1e-6 / np.where(scales, scales, 1.0), np.abs(np.spacing(values)))
    nudges[:, [column.kind == "category" for column in encoder.schema.columns]] = 0.0
    above, below = values + nudges, values - nudges
    rise = encoder.inputs(above) - encoder.inputs(below)
    run = (above - below)[:, encoder.unit_columns]
    return np.divide(rise, run, out=np.zeros(rise.shape), where=run > 0)
