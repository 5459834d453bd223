"""An ensemble of networks, laid out for fast prediction."""

import math
from collections.abc import Sequence

import numpy as np

from plainprop.arrays import Floats, Records
from plainprop.kernels.columns import as_block, iter_blocks
from plainprop.kernels.layout import SIGMOID, pack_networks
from plainprop.kernels.predict import predict_rows
from plainprop.kernels.simd import LANES
from plainprop.nn.network import Network
from plainprop.parallel import map_threads, thread_count

_WORK_IN_A_TASK = 1e8
"""Weights times rows: worth a thread, yet short enough for Ctrl-C to be seen at once."""


class Predictor:
    """Turns a table's values into predictions. It keeps no state, so threads may share it."""

    def __init__(
        self,
        features: Records,
        units: Records,
        networks: Sequence[Network],
        ensemble_weights: Sequence[float],
        readout: Records,
    ) -> None:
        layers, weights, work = pack_networks(networks, len(features))
        last_layers = np.cumsum([len(network.weights) for network in networks]) - 1
        layers["ensemble_weight"][last_layers] = ensemble_weights
        if readout[0]["is_probability"] and networks[0].output == "step":
            layers["activation"][last_layers] = SIGMOID  # the hard limit's probabilities
        self._arrays = (features.copy(), units.copy(), layers, weights)
        self._readout = readout
        self._room = len(work) + LANES  # the size of the kernel's buffer
        self._rows_in_a_task = max(int(_WORK_IN_A_TASK / len(weights)), 256)

    def predict(self, values: Floats, n_jobs: int | None = None) -> tuple[Floats, bool]:
        """Return the predictions, (rows, outputs), and whether any cell was unusual.

        That is, missing, an unknown level, or far out of its column's range.
        """
        y_pred = np.empty((len(values), len(self._readout)))
        if len(values) <= min(self._rows_in_a_task / 2, 4096):  # few enough to convert at once
            buffer = np.empty(self._room, np.float32)
            n_unusual = predict_rows(as_block(values), *self._arrays, buffer, self._readout, y_pred)
            return y_pred, n_unusual > 0

        def predict_part(part: slice) -> int:
            buffer = np.empty(self._room, np.float32)
            return sum(
                predict_rows(block, *self._arrays, buffer, self._readout, y_pred[part][rows])
                for rows, block in iter_blocks(values[part])
            )

        n_threads = thread_count(n_jobs) if len(values) > self._rows_in_a_task / 2 else 1
        step = min(self._rows_in_a_task, math.ceil(len(values) / n_threads))
        parts = [slice(start, start + step) for start in range(0, len(values), step)]
        return y_pred, sum(map_threads(predict_part, parts, n_threads)) > 0
