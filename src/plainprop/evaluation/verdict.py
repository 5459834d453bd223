"""The one comparison of a model with its baselines.

Who is ahead is read from the printed score, so that the verdict never contradicts it. Whether the
lead is more than chance is read from ranks, which a few large errors cannot swamp.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.targets import Target, perfect_predictions
from plainprop.metrics import Verdict
from plainprop.nn.backprop import residual_pull

_CLEAR = 2.2
"""Standard errors. Folds share their training rows, so chance reaches further than the usual 2."""

_NEGLIGIBLE = 0.02
"""A lead of this fraction of the error does not matter."""

_DECISIVE = 0.7
"""A squared error below this fraction of a baseline's needs no test."""


def compare_to_baselines(
    target: Target,
    y_true: Floats,
    y_pred: Floats,
    baselines: Mapping[str, Floats],
    weights: Floats | None = None,
    groups: Indices | None = None,
    by_auc: bool = False,
    quantile: float | None = None,
) -> Verdict:
    """Decide whether the model beats its baselines. The rows of a group are one observation.

    Numbers are compared by squared error, or by the loss of any `quantile`, to which the baselines
    are shifted. Classes are by their mistakes, or else `by_auc`, as they also are where the model
    makes no fewer mistakes than a constant.
    """
    weights = np.ones(len(y_true)) if weights is None else weights
    weights = weights / weights.sum()
    wanted = perfect_predictions(target, y_true)
    if quantile:
        shifts = {name: np.nanquantile(wanted - y, quantile, 0) for name, y in baselines.items()}
        baselines = {name: y + shifts[name] for name, y in baselines.items()}
    if (is_blank := np.isnan(wanted)).any():  # there, all are right, and nothing is ranked
        wanted = np.where(is_blank, baselines["constant"], wanted)
        y_pred = np.where(is_blank, wanted, y_pred)
        baselines = {name: np.where(is_blank, wanted, y) for name, y in baselines.items()}
    variances = weights @ (wanted - weights @ wanted) ** 2
    scales = np.divide(1, variances, out=np.zeros_like(variances), where=np.ptp(wanted, axis=0) > 0)

    def squared_errors(y: Floats) -> Floats:
        return (y - wanted) ** 2 @ (np.where(scales > 0, scales, not target.classes))

    def quantile_losses(y: Floats) -> Floats:
        return ((wanted - y) * residual_pull("quantile", wanted - y, quantile)) @ np.sqrt(scales)

    def mistakes(y: Floats) -> Floats:
        return target.is_wrong(y_true, y).astype(np.float64)

    def misorders(y: Floats) -> Floats:
        """Each row's part in the mean of 1 - AUC."""
        agreement = (wanted - weights @ wanted) * _centered_ranks(y, weights)
        return 0.5 - agreement @ scales / max(np.count_nonzero(scales), 1)

    def is_clear(gains: Floats) -> bool:
        terms = weights * gains if groups is None else np.bincount(groups, weights * gains)
        return bool(terms.sum() > _CLEAR * np.linalg.norm(terms))

    constant = baselines["constant"]
    measure = loss = quantile_losses if quantile else squared_errors
    if target.classes:
        by_auc = by_auc or weights @ mistakes(y_pred) >= weights @ mistakes(constant)
        measure = misorders if by_auc else mistakes
    own = measure(y_pred)
    errors = {name: measure(other) for name, other in baselines.items()}
    if by_auc:  # each fold has its own constant, and together they would seem to rank the rows
        errors["constant"] = np.full(len(own), 0.5)
    ratios = {name: (weights @ own + 1e-9) / (weights @ e + 1e-9) for name, e in errors.items()}
    best = max(ratios, key=ratios.__getitem__)
    metric = "auc" if by_auc else "accuracy" if target.classes else "rmse"
    # A quantile's losses go back into the target's units.
    losses = np.array([own, errors[best]]) @ weights / (np.sqrt(scales).sum() or 1.0)
    verdict = Verdict("tie", best, metric, quantile, tuple(losses.tolist()) if quantile else ())

    def leads(first: Floats, second: Floats) -> bool:
        """Whether the first errors are clearly smaller than the second."""
        ratio, gains = (weights @ first + 1e-9) / (weights @ second + 1e-9), second - first
        if not target.classes:  # Wilcoxon's signed ranks
            gains = np.sign(gains) * (_centered_ranks(np.abs(gains)[:, None], weights)[:, 0] + 0.5)
        is_decisive = ratio < _DECISIVE and not target.classes
        return bool(ratio <= 1 - _NEGLIGIBLE and (is_decisive or is_clear(gains)))

    agreement = _centered_ranks(wanted, weights) * _centered_ranks(y_pred, weights)
    is_far = weights @ loss(y_pred) < _DECISIVE * (weights @ loss(constant))
    if ratios["constant"] >= 1 or not (is_far or is_clear(agreement.sum(axis=1))):
        return replace(verdict, outcome="no_better_than_constant")
    if leads(errors[best], own):
        return replace(verdict, outcome="baseline_wins")
    if all(leads(own, errors[name]) for name in errors.keys() - {"constant"}):
        return replace(verdict, outcome="best")
    return verdict


def _centered_ranks(table: Floats, weights: Floats) -> Floats:
    """Return each cell's weighted rank in its column, from -0.5 to 0.5. Ties share their mean."""
    ranks = np.empty(table.shape)
    for k, cells in enumerate(table.T):
        levels = np.unique(cells, return_inverse=True)[1]
        totals = np.bincount(levels, weights)
        ranks[:, k] = (np.cumsum(totals) - totals / 2 - 0.5)[levels]
    return ranks
