"""Training rows as one float32 table, which every member, fold and thread shares."""

from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, Records, Singles
from plainprop.data.encoder import expand_features
from plainprop.kernels.columns import blocks, scale_rows
from plainprop.kernels.layout import LANES


@dataclass(frozen=True, eq=False)
class Samples:
    flat: Singles
    """The rows end to end, and LANES floats more, since kernels read whole vectors."""
    n_features: int
    n_outputs: int
    multiclass: bool
    """Whether a row's target is one number: which output should be on."""
    mean_weight: float
    """The rows' weights have been divided by this."""

    @property
    def width(self) -> int:
        return self.n_features + (1 if self.multiclass else self.n_outputs) + 1

    @property
    def table(self) -> Singles:
        """Each row is its features, its targets and its weight."""
        return self.flat[:-LANES].reshape(-1, self.width)

    def inputs(self, units: Records, rows: Indices) -> Floats:
        """(rows, units), spelt out for the solvers that work on whole arrays."""
        inputs, step = np.empty((len(rows), len(units))), 65_536 // len(units) + 1
        for start in range(0, len(rows), step):  # in pieces, since `expand` makes several copies
            features = self.table[rows[start : start + step], : self.n_features]
            inputs[start : start + step] = expand_features(features.astype(np.float64), units)
        return inputs

    def targets(self, rows: Indices, ends: tuple[float, float]) -> Floats:
        """(rows, outputs), given the outputs that stand for off and on."""
        targets = self.table[rows, self.n_features : -1].astype(np.float64)
        if self.multiclass:
            return np.where(targets == np.arange(self.n_outputs), ends[1], ends[0])
        return targets

    def weights(self, rows: Indices) -> Floats:
        return self.table[rows, -1].astype(np.float64)


def make_samples(
    values: Floats, features: Records, wanted: Floats, weights: Floats | None, n_classes: int = 0
) -> Samples:
    """`wanted` is (rows, outputs), or with `n_classes` the (rows, 1) outputs that should be on."""
    width = len(features) + wanted.shape[1] + 1
    mean_weight = 1.0 if weights is None else float(weights.mean())
    flat = np.zeros(len(values) * width + LANES, dtype=np.float32)
    samples = Samples(flat, len(features), n_classes or wanted.shape[1], n_classes > 0, mean_weight)
    table = samples.table
    for rows, block in blocks(values):
        scale_rows(block, features, table[rows])
        table[rows, len(features) : -1] = wanted[rows]
        table[rows, -1] = 1.0 if weights is None else weights[rows] / mean_weight
    return samples
