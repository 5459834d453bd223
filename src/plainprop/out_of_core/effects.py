"""The effects of levels, as `data.effects` defines them, from all the rows of a shuffle buffer.

They are summed by level and fold, so memory does not grow with the rows. A training row gets the
effect that the other folds give its level.
"""

from collections.abc import Iterable

import numpy as np

from plainprop.arrays import Floats, Indices, Singles, to_slots
from plainprop.data.dataset import Dataset
from plainprop.data.effects import MOST_NUMBERS, estimate_penalty, find_common_levels
from plainprop.data.fingerprint import row_hashes
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.training.job import Samples

_FOLDS = 10


class OutOfFoldEffects:
    """Fits an additive model of every column's levels and of the numbers, a pass at a time."""

    def __init__(self, encoded: EncodedDataset) -> None:
        self._encoded = encoded
        features, columns = encoded.encoder.features, encoded.dataset.schema.columns
        self._slots = np.flatnonzero(features["n_levels"])
        """The features that are looked up. In the buffer, they hold the row's fold instead."""
        self._looked_up = list(dict.fromkeys(features["column"][self._slots].tolist()))
        self._numbers = [k for k, c in enumerate(columns) if c.kind != "category"][:MOST_NUMBERS]
        self._n_outputs = len(self._slots) // len(self._looked_up) - 1
        self._tables = {
            k: np.zeros((_FOLDS + 1, len(column.levels) + 1, self._n_outputs + 1), np.float32)
            for k, column in enumerate(columns)
            if column.levels
        }
        """By column: (fold left out or last none, level from 1, each effect and last the count)."""
        self._random = np.random.default_rng([encoded.seed, 4])

    @property
    def lookups(self) -> Floats:
        """The encoder's tables, from all folds."""
        tables = [self._tables[k][-1, 1:].T.ravel() for k in self._looked_up]
        return np.concatenate(tables, dtype=np.float64)

    def assign_folds(self, chunk: Dataset, samples: Samples) -> None:
        """Write each row's fold into its samples. Groups and repeats are kept together."""
        repeats = self._encoded.dataset.find_related().repeats
        if chunk.groups is not None:
            folds = chunk.groups % _FOLDS
        elif repeats.kind == "none":
            folds = self._random.integers(_FOLDS, size=len(chunk))
        else:
            targets = chunk.y_true if repeats.kind == "copies" else None
            folds = (row_hashes(chunk.values[:, repeats.columns], targets) % _FOLDS).astype(int)
        samples.table[:, self._slots] = folds[:, None]

    def look_up(self, block: Samples) -> None:
        """Replace the folds in a block's rows by the effects that leave them out."""
        effects = [self._tables[k][self._find_cells(block, k)] for k in self._looked_up]
        block.table[:, self._slots] = np.hstack(effects)

    def refit(self, blocks: Iterable[Samples]) -> None:
        """Fit each column's effects to what the numbers and the others' last effects leave."""
        shapes = {k: (self._n_outputs, _FOLDS, own.shape[1]) for k, own in self._tables.items()}
        sums, totals = ({k: np.zeros(shape) for k, shape in shapes.items()} for _ in range(2))
        for block in blocks:
            cells = {k: self._find_cells(block, k) for k in shapes}
            numbers = np.clip(np.nan_to_num(block.table[:, self._numbers]), -3, 3)
            for j, y in enumerate(self._read_outputs(block).T):
                weights, y = block.table[:, -1] * ~np.isnan(y), np.nan_to_num(y)
                effects = [self._tables[k][*cells[k], j] for k in shapes]
                terms = np.column_stack([*effects, numbers, np.ones_like(y)])
                weighted = terms.T * weights
                slopes = np.linalg.lstsq(weighted @ terms, weighted @ y, rcond=1e-5)[0]
                residuals = y - terms @ slopes
                for k, effect, slope in zip(shapes, effects, slopes, strict=False):
                    np.add.at(sums[k][j], cells[k], weights * (residuals + slope * effect))
                    np.add.at(totals[k][j], cells[k], weights)
        for k in shapes:
            self._shrink(k, sums[k], totals[k])

    def _shrink(self, k: int, sums: Floats, totals: Floats) -> None:
        """Fill a column's table from the sums and the weights of (outputs, folds, levels)."""
        table = self._tables[k]
        levels = np.tile(np.arange(table.shape[1]), _FOLDS)
        # Beside a level's own unit, an effect that is left out would give each fold's mean away.
        is_rare = ~find_common_levels(self._encoded.values[:, k] + 1, table.shape[1])
        for j, (own, weights) in enumerate(zip(sums, totals, strict=True)):
            means = own / np.maximum(weights, 1e-300)
            penalty = estimate_penalty(levels, means.ravel(), weights.ravel())
            others, counts = (
                np.vstack([by_fold.sum(axis=0) - is_rare * by_fold, by_fold.sum(axis=0)])
                for by_fold in (own, weights)
            )
            effects = others / (counts + penalty)
            spread = (np.sum(weights * effects[:-1] ** 2) / max(weights.sum(), 1e-300)) ** 0.5
            table[:, 1:, j] = effects[:, 1:] / (spread or 1.0)
            table[:, 1:, -1] = np.log1p(counts[:, 1:]) / 2

    def _find_cells(self, block: Samples, k: int) -> tuple[Indices, Indices]:
        """Return each row's fold, and its level from 1, with 0 for none."""
        folds, levels = block.table[:, self._slots[0]], block.table[:, k]
        return folds.astype(np.int64), to_slots(levels.astype(np.float64))

    def _read_outputs(self, block: Samples) -> Singles:
        """Return the numbers, the logs of amounts, or whether a row has each main class."""
        encoded, y = self._encoded, block.table[:, block.n_features : -1]
        if block.multiclass:
            y = y == np.argsort(-encoded.samples.mean_targets)[: self._n_outputs]
        elif encoded.dataset.are_amounts.all():
            small = [0.1 * np.median(known[known > 0]) for known in encoded.y_true.T]
            y = np.log(np.maximum(encoded.coding.shift + encoded.coding.scale * y, 0) + small)
        return y[:, : self._n_outputs].astype(np.float32)
