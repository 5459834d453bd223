"""Comparing candidates by their predictions for the same held-out rows."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset, training_weights
from plainprop.data.targets import Target
from plainprop.ensemble.members import blend_weights, scaled_errors
from plainprop.nn.backprop import ROBUST_LOSSES
from plainprop.options import Options, estimated_quantile

_MOST_BLENDED = 64
_NEGLIGIBLE_FRACTION = 0.01
"""Of a squared error: so small a difference is no reason for a larger network."""
_NEGLIGIBLE_BRIER = 1e-4

Measure = Literal["brier", "relative_rmse", "relative_loss"]


def choose_measure(options: Options, target: Target) -> Measure:
    """Return what candidates are compared by."""
    if target.classes:
        return "brier"
    return "relative_loss" if options.quantile or options.loss in ROBUST_LOSSES else "relative_rmse"


class Ranking:
    """Compares candidates, which it knows by position."""

    def __init__(self, residuals: Floats, n_weights: Sequence[int], measure: Measure) -> None:
        """`residuals` is (candidates, rows, outputs), and a row's squares add up to its loss."""
        self._residuals = np.clip(residuals, -1e6, 1e6).astype(np.float32)  # squares stay finite
        self._losses = np.square(self._residuals).sum(axis=2, dtype=np.float64)
        self._n_weights, self._measure = n_weights, measure
        self.order: list[int] = np.lexsort((n_weights, self._losses.mean(axis=1))).tolist()
        """The candidates, best first."""

    def compute_errors(self) -> tuple[Floats, Floats]:
        """Return each candidate's error by the measure, and the standard error of that."""
        mean = self._losses.mean(axis=1)
        standard_error = _standard_error(self._losses)
        if self._measure != "relative_rmse":
            return mean, standard_error
        rmse = np.sqrt(mean)
        return rmse, standard_error / np.maximum(2 * rmse, 1e-30)  # the delta method

    def choose_one(self) -> int:
        """Return the smallest network that the rows cannot tell from the best one."""
        return min(self._find_equals(self._losses[self.order[0]]), key=self._n_weights.__getitem__)

    def fit_blend(self) -> dict[int, float]:
        """Return the ensemble weights that give the least error together, largest first."""
        best = self.order[:_MOST_BLENDED]
        residuals = self._residuals[best].astype(np.float64)
        weights = blend_weights(residuals, np.ones(len(best)), residuals.shape[1])
        largest_first = np.argsort(-weights, kind="stable")
        return {best[k]: float(weights[k]) for k in largest_first if weights[k]}

    def choose_blend(self) -> dict[int, float]:
        """Return `fit_blend`, unless one candidate of at most half its mean size is as good."""
        blend = self.fit_blend()
        residuals = sum(weight * self._residuals[k] for k, weight in blend.items())
        mean_size = sum(weight * self._n_weights[k] for k, weight in blend.items())
        equals = self._find_equals(np.sum(np.square(residuals), axis=1))
        small = [k for k in equals if self._n_weights[k] <= mean_size / 2]
        return {min(small, key=self._n_weights.__getitem__): 1.0} if small else blend

    def _find_equals(self, losses: Floats) -> list[int]:
        """Return the candidates that are not clearly worse than these losses, one for each row."""
        excess = self._losses - losses
        negligible = _NEGLIGIBLE_FRACTION * losses.mean()
        if self._measure == "brier":
            negligible = max(negligible, _NEGLIGIBLE_BRIER)
        allowed = np.maximum(_standard_error(excess), negligible)
        return [k for k in self.order if excess[k].mean() <= allowed[k]]


def _standard_error(losses: Floats) -> Floats:
    return losses.std(axis=1) / losses.shape[1] ** 0.5


def rank_candidates(
    dataset: Dataset, options: Options, rows: Indices, y_pred: Sequence[Floats], sizes: list[int]
) -> Ranking:
    """Compare each candidate's `y_pred` for these rows. `sizes` are their numbers of weights."""
    target, weights = dataset.target, training_weights(dataset, options.class_weight)
    weights = np.ones(len(rows)) if weights is None else weights[rows]
    # Two classes' probabilities are off by the same amount, which the Brier score counts once.
    n_terms = 2 if len(target.classes) == 1 else len(target.names)
    weights = weights / (n_terms * max(weights.mean(), 1e-300))
    loss = ("quantile" if options.quantile else options.loss), estimated_quantile(options)
    residuals = [scaled_errors(target, own, dataset.y_true[rows], weights, *loss) for own in y_pred]
    return Ranking(np.array(residuals), sizes, choose_measure(options, target))
