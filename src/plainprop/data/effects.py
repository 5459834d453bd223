"""Each level's effect on the targets, which a network looks up where a column has many levels.

The effects are the random effects of an additive model, so a level with few rows is shrunk towards
0. A training row gets the effect that the other rows give its level, or the network would learn to
read its target there.
"""

from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, Mask, Singles, to_slots
from plainprop.data.dataset import Dataset
from plainprop.data.repeats import number_equal
from plainprop.data.targets import perfect_predictions

_ROUNDS = 6
_MOST_OUTPUTS = 8
MOST_NUMBERS = 100


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """What is looked up for one column: an effect on each output, and last the log of a count."""

    column: int
    table: Floats
    """(levels, features)"""
    left_out: Floats
    """(rows, features): each training row's, from the rows that are not related to it."""


def estimate_penalty(levels: Indices, y: Floats, weights: Floats) -> float:
    """Return how many rows of 0 each level's mean of y, (rows,), is best shrunk with.

    That is the variance within levels over the variance between them, from a one-way ANOVA.
    """
    totals, sums = np.bincount(levels, weights), np.bincount(levels, weights * y)
    n_levels, whole = np.count_nonzero(totals), totals.sum()
    explained = np.sum(sums**2 / np.maximum(totals, 1e-300))
    if not 1 < n_levels < np.count_nonzero(weights):
        return np.inf
    within = max(float(weights @ y**2 - explained), 0.0) / (np.count_nonzero(weights) - n_levels)
    between = explained - sums.sum() ** 2 / whole - (n_levels - 1) * within
    if between <= 0:
        return np.inf
    return max(float(within * (whole - totals @ totals / whole) / between), 1e-3)


def find_common_levels(cells: Floats | Indices, n_levels: int) -> Mask:
    """Mark the levels with so many rows that each also gets an input unit of its own."""
    counts = np.bincount(cells[cells >= 0].astype(np.int64), minlength=n_levels)
    return counts >= max(30, len(cells) / 200)


def fit_effects(dataset: Dataset, wanted: list[int], numbers: Singles) -> list[LevelEffects]:
    """Fit the effects of the `wanted` columns, beside those of the other levels and `numbers`."""
    columns = dataset.raw_schema.columns
    levels = {k: to_slots(dataset.values[:, k]) for k, c in enumerate(columns) if c.levels}
    weights = np.ones(len(dataset)) if dataset.weights is None else dataset.weights
    weights = weights / weights.mean()
    numbers = np.clip(np.nan_to_num(numbers[:, : min(len(dataset) // 10, MOST_NUMBERS)]), -3, 3)
    numbers = np.column_stack([numbers, np.ones(len(dataset), np.float32)])
    related = dataset.find_related().numbers

    def sum_over_others(k: int, terms: Floats) -> tuple[Floats, Floats]:
        """Return each level's sum, and for each row that sum without its related rows."""
        sums = np.bincount(levels[k], terms, len(columns[k].levels) + 1).astype(np.float64)
        own = np.bincount(sets[k], terms)[sets[k]] * is_rare[k][levels[k]]
        return sums[1:], (sums[levels[k]] - own) * (levels[k] > 0)

    sets = {k: number_equal(related * (len(columns[k].levels) + 1) + levels[k]) for k in wanted}
    # Beside a level's own unit, an effect that is left out would give each row's target away.
    is_rare = {k: ~find_common_levels(levels[k], len(columns[k].levels) + 1) for k in wanted}
    features: dict[int, list[tuple[Floats, Floats]]] = {k: [] for k in wanted}
    for y in _list_outputs(dataset):
        known = weights * ~np.isnan(y)
        for k, (partial, penalty) in _backfit(levels, numbers, np.nan_to_num(y), known).items():
            if k in wanted:
                pairs = zip(*(sum_over_others(k, t) for t in (known * partial, known)), strict=True)
                table, left_out = (sums / (totals + penalty) for sums, totals in pairs)
                spread = left_out.std() or 1.0
                features[k].append((table / spread, left_out / spread))
    for k in wanted:
        table, left_out = (np.log1p(np.maximum(n, 0)) / 2 for n in sum_over_others(k, weights))
        features[k].append((table, left_out))
    return [LevelEffects(k, *map(np.column_stack, zip(*features[k], strict=True))) for k in wanted]


def _list_outputs(dataset: Dataset) -> list[Floats]:
    """Return the numbers, the logs of amounts, or whether a row has each of the main classes."""
    target = dataset.target
    if len(target.classes) == 1:
        commonest = np.argsort(-np.bincount(dataset.y_true[:, 0].astype(np.int64)), kind="stable")
        n_outputs = 1 if target.positives else _MOST_OUTPUTS
        return [1.0 * (dataset.y_true[:, 0] == label) for label in commonest[:n_outputs]]
    outputs = perfect_predictions(target, dataset.y_true).T[:_MOST_OUTPUTS]
    if dataset.are_amounts.all():
        return [np.log(y + 0.1 * np.nanmedian(y[y > 0])) for y in outputs]
    return list(outputs)


def _backfit(
    levels: dict[int, Indices], numbers: Singles, y: Floats, weights: Floats
) -> dict[int, tuple[Floats, float]]:
    """Fit a line in the numbers and an effect for each level, in turns.

    Return for each column what the other terms leave of y, and its penalty.
    """
    weighted = numbers * weights[:, None].astype(np.float32)
    inverse = np.linalg.pinv((weighted.T @ numbers).astype(np.float64), rtol=1e-5)
    residuals = (y - np.average(y, weights=weights)) / (y.std() or 1.0)
    effects = {k: np.zeros(own.max() + 1) for k, own in levels.items()}
    penalties = {}
    for _ in range(_ROUNDS):
        slopes = inverse @ (residuals.astype(np.float32) @ weighted)
        residuals -= numbers @ slopes.astype(np.float32)
        for k, own in levels.items():
            residuals += effects[k][own]
            penalties[k] = estimate_penalty(own, residuals, weights)
            totals = np.bincount(own, weights) + penalties[k]
            effects[k] = np.bincount(own, weights * residuals) / totals
            residuals -= effects[k][own]
    return {k: (residuals + effects[k][own], penalties[k]) for k, own in levels.items()}
