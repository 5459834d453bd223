"""Networks whose outputs are averaged, laid out for fast prediction."""

from collections.abc import Sequence

import numpy as np

from plainprop.arrays import Floats, Records
from plainprop.kernels.columns import as_block, blocks
from plainprop.kernels.layout import LANES, SIGMOID, pack
from plainprop.kernels.prediction import predict_rows
from plainprop.nn.network import Network
from plainprop.parallel import map_threads, thread_count

_WORTH_THREADS = 2e7
"""Weights times rows below which starting threads costs more than it saves."""


class Predictor:
    """Values in, answers out. It holds no state between calls, so threads may share it."""

    def __init__(
        self,
        features: Records,
        units: Records,
        networks: Sequence[Network],
        shares: Sequence[float],
        readout: Records,
    ) -> None:
        layers, weights, work = pack(networks, len(features))
        last_layers = np.cumsum([len(network.weights) for network in networks]) - 1
        layers["share"][last_layers] = shares
        if readout[0]["is_probability"] and networks[0].output == "step":
            layers["activation"][last_layers] = SIGMOID  # the hard limit's probabilities
        self._arrays = (features.copy(), units.copy(), layers, weights)
        self._readout, self._room = readout, len(work) + LANES
        self._few_rows = max(min(int(_WORTH_THREADS / len(weights)), 4096), 64)

    def predict(self, values: Floats, n_jobs: int | None = None) -> tuple[Floats, bool]:
        """The answers, and whether any cell was a gap, an unknown level or far out of range."""
        y_pred = np.empty((len(values), len(self._readout)))
        if len(values) <= self._few_rows:
            room = np.empty(self._room, np.float32)
            unusual = predict_rows(as_block(values), *self._arrays, room, self._readout, y_pred)
            return y_pred, unusual > 0

        def answer_part(part: slice) -> int:
            room, mine = np.empty(self._room, np.float32), y_pred[part]
            return sum(
                predict_rows(block, *self._arrays, room, self._readout, mine[rows])
                for rows, block in blocks(values[part])
            )

        part_rows = max(int(5 * _WORTH_THREADS / len(self._arrays[-1])), 256)
        threads = thread_count(n_jobs) if len(values) * 2 > part_rows else 1
        part_rows = min(part_rows, -(-len(values) // threads))
        parts = [slice(start, start + part_rows) for start in range(0, len(values), part_rows)]
        return y_pred, sum(map_threads(answer_part, parts, threads)) > 0
