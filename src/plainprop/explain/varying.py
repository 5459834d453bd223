"""The question behind every sensitivity method: what if this column held other values?"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from plainprop.arrays import Floats, Indices, sample_rows
from plainprop.errors import PlainpropError
from plainprop.kernels.columns import as_block
from plainprop.kernels.layout import BLOCK, Packed, aligned_zeros, padded
from plainprop.kernels.variation import STEP, Spaces, vary_rows
from plainprop.model import Model
from plainprop.parallel import map_threads, thread_count
from plainprop.predictor import Predictor

_WORK_A_CALL = 2e8
"""Multiplications in one call of the kernel: worth a thread, yet Ctrl-C is seen at once."""

_ANSWERS_AT_ONCE = 1 << 21


class Varier(Predictor):
    """A model's committee, with each column's input units side by side."""

    def __init__(self, model: Model) -> None:
        encoder = model.encoder
        order = np.argsort(encoder.unit_columns, kind="stable")
        networks = [
            network.with_layers(
                [(network.weights[0][order], network.biases[0]), *network.layers[1:]]
            )
            for network in model.networks
        ]
        shares = [member.ensemble_weight for member in model.members]
        readout = model.coding.readout(model.target)
        super().__init__(encoder.features, encoder.input_units[order], networks, shares, readout)
        self._threads = thread_count(model.options.n_jobs)
        self._unit_starts = np.searchsorted(
            encoder.unit_columns[order], np.arange(len(model.schema.columns) + 1)
        )
        self._first_units = sum(network.sizes[1] for network in networks)
        first_weights = sum(network.weights[0].size for network in networks)
        all_weights = sum(layer.size for network in networks for layer in network.weights)
        self.step_cost = all_weights - first_weights + 30 * self._first_units
        """About how many multiplications one step takes for one row."""

    def vary(
        self, values: Floats, columns: ArrayLike, replacements: ArrayLike, walk: int = 1
    ) -> Floats:
        """The answers after each step, which gives a column other values: (steps, rows, answers).

        `columns` broadcasts to (steps,) and `replacements` is (steps, rows) or (steps, 1). Changes
        add up over each `walk` steps, and then the rows are as they were.
        """
        replacements = np.asarray(replacements, dtype=np.float64)
        replacements = np.broadcast_to(replacements, (len(replacements), len(values)))
        steps = np.zeros(len(replacements), STEP)
        steps["column"], steps["is_fresh"] = columns, np.arange(len(steps)) % walk == 0
        steps["first_unit"] = self._unit_starts[steps["column"]]
        steps["end_unit"] = self._unit_starts[steps["column"] + 1]

        features, units, layers, weights = self._arrays
        start, lines = padded(self._room), self._first_units * BLOCK
        spaces = Spaces(start, start + lines * (walk > 1), start + 2 * lines)
        room = spaces.change + BLOCK * int(np.diff(self._unit_starts).max())
        y_pred = np.empty((len(steps), len(values), len(self._readout)))

        def vary_part(rows: slice) -> None:
            block, others = as_block(values[rows]), as_block(replacements[:, rows])
            found = np.empty((len(steps) * len(block), len(self._readout)))
            net = Packed(layers, weights, aligned_zeros(room))
            vary_rows(net, spaces, features, units, self._readout, block, steps, others, found)
            y_pred[:, rows] = found.reshape(len(steps), len(block), -1)

        calls = math.ceil(len(values) * len(steps) * self.step_cost / _WORK_A_CALL)
        calls += -calls % self._threads if calls > 1 else 0  # so that the threads finish together
        at_once = BLOCK * math.ceil(len(values) / calls / BLOCK)
        parts = [slice(top, top + at_once) for top in range(0, len(values), at_once)]
        map_threads(vary_part, parts, self._threads)
        return y_pred

    def unchanged(self, values: Floats) -> Floats:
        """The answers, rounded just as `vary` rounds them, so that no change gives exactly 0."""
        return self.predict(values, self._threads)[0]

    def batches(self, rows: int, steps: int) -> Iterator[slice]:
        """Runs of rows whose answers to this many steps take little memory."""
        at_once = max(_ANSWERS_AT_ONCE // (steps * len(self._readout)) // BLOCK, 1) * BLOCK
        return (slice(top, top + at_once) for top in range(0, rows, at_once))

    def squared_misses(self, values: Floats, donors: Floats, wanted: Floats) -> Floats:
        """Mean (answer - wanted)^2, with each column in turn from `donors`: (columns, answers)."""
        columns = np.arange(values.shape[1])
        total = np.zeros((len(columns), wanted.shape[1]))
        for rows in self.batches(len(values), len(columns)):
            misses = self.vary(values[rows], columns, donors[rows].T)
            misses -= wanted[rows]
            total += np.einsum("crk,crk->ck", misses, misses)
        return total / len(values)


def rows_to_explain(n_rows: int, most: int) -> Indices:
    """Return all the rows, or the same random `most` of them every time."""
    if not n_rows:
        raise PlainpropError("The table has no rows, and an explanation needs at least one.")
    return sample_rows(n_rows, most)
