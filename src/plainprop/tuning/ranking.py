"""Comparing candidates by their answers to the same held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Indices, Singles
from plainprop.data.dataset import Dataset, training_weights
from plainprop.ensemble.blending import blend_shares, misses

_MOST_BLENDED = 64
_NEGLIGIBLE_SHARE = 0.01
"""Of a squared error: so small a difference is no reason for a larger network."""

_NEGLIGIBLE_BRIER = 1e-4


@dataclass(frozen=True, eq=False)
class Misses:
    """Truth minus answer, scaled so that a candidate's loss is its squares' mean over the rows."""

    misses: Singles
    """(candidates, rows, answers)"""
    sizes: Sequence[int]
    is_brier: bool

    @cached_property
    def _losses(self) -> Floats:
        return np.einsum("cra,cra->cr", self.misses, self.misses, dtype=np.float64)

    def errors(self) -> tuple[Floats, Floats]:
        """Each one's Brier score or relative RMSE, and its standard error."""
        mean, spread = self._losses.mean(axis=1), _standard_error(self._losses)
        if self.is_brier:
            return mean, spread
        return np.sqrt(mean), spread / np.maximum(2 * np.sqrt(mean), 1e-30)

    def ranked(self) -> list[int]:
        return np.lexsort((self.sizes, self._losses.mean(axis=1))).tolist()

    def smallest_equal(self) -> int:
        """The smallest network that the rows cannot tell from the best one."""
        equals = self._equals(self._losses[self.ranked()[0]])
        return min(equals, key=self.sizes.__getitem__)

    def blend(self) -> dict[int, float]:
        """The shares that give the least error together, largest first."""
        best = self.ranked()[:_MOST_BLENDED]
        shares = blend_shares(
            self.misses[best].astype(np.float64), np.ones(len(best)), self.misses.shape[1]
        )
        return {best[k]: float(shares[k]) for k in np.argsort(-shares, kind="stable") if shares[k]}

    def blend_or_equal(self) -> dict[int, float]:
        """The blend, unless one smaller candidate is as good."""
        shares = self.blend()
        blended = sum(share * self.misses[k] for k, share in shares.items())
        equals = self._equals(np.sum(np.square(blended), axis=1))
        size = sum(share * self.sizes[k] for k, share in shares.items())
        smallest = min(equals, key=self.sizes.__getitem__, default=None)
        return shares if smallest is None or self.sizes[smallest] > size / 2 else {smallest: 1.0}

    def _equals(self, rival: Floats) -> list[int]:
        excess = self._losses - rival
        negligible = max(_NEGLIGIBLE_SHARE * rival.mean(), _NEGLIGIBLE_BRIER * self.is_brier)
        allowed = np.maximum(_standard_error(excess), negligible)
        return [k for k in self.ranked() if excess[k].mean() <= allowed[k]]


def _standard_error(by_row: Floats) -> Floats:
    return by_row.std(axis=1) / by_row.shape[1] ** 0.5


def misses_of(
    dataset: Dataset,
    class_weight: Any,
    rows: Indices,
    y_pred: Sequence[Floats],
    sizes: Sequence[int],
) -> Misses:
    target, weights = dataset.target, training_weights(dataset, class_weight)
    weights = np.ones(len(rows)) if weights is None else weights[rows]
    # Two classes' probabilities miss by the same amount, which the Brier score counts once.
    whole = (2 if len(target.classes) == 1 else len(target.names)) * max(weights.mean(), 1e-300)
    each = [misses(target, given, dataset.y_true[rows], weights / whole) for given in y_pred]
    return Misses(np.clip(each, -1e6, 1e6).astype(np.float32), sizes, bool(target.classes))
