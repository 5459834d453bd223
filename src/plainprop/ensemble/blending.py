"""How much each candidate should count, judged by its answers to rows it never saw."""

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.targets import Target

_PULL = 10.0
"""The prior counts as much as this many rows' squared error: little, unless rows are few."""

_SMALLEST_SHARE = 0.05


def misses(target: Target, y_pred: Floats, y_true: Floats, weights: Floats) -> Floats:
    """(rows, answers) errors, scaled so that their squares add up to a loss worth minimising."""
    if not target.classes:
        errors = (y_pred - y_true) / np.maximum(y_true.std(axis=0), 1e-150)
    elif target.is_multilabel:
        errors = y_pred - (y_true == np.array(target.positives))
    else:
        errors = y_pred - (y_true == np.arange(y_pred.shape[1]))
    return errors * np.sqrt(weights)[:, None]


def blend_shares(errors: Floats, prior: Floats, rows: float) -> Floats:
    """Shares from 0 that sum to 1 and give the least squared error, drawn towards `prior`.

    `errors` is (candidates, rows, answers), and `rows` how many rows they are worth. Shares
    too small to be worth a network become 0.
    """
    flat = errors.reshape(len(errors), -1)
    products = flat @ flat.T
    products *= rows / max(products.diagonal().min(), 1e-9 * products.max(), 1e-300)
    curvature, slope = products + _PULL * np.eye(len(prior)), _PULL * prior / prior.sum()
    kept = np.arange(len(prior))
    while True:
        system = np.ones((len(kept) + 1, len(kept) + 1))
        system[:-1, :-1], system[-1, -1] = curvature[np.ix_(kept, kept)], 0.0
        found = np.linalg.solve(system, np.append(slope[kept], 1.0))[:-1]
        if found.min() >= _SMALLEST_SHARE:
            shares = np.zeros(len(prior))
            shares[kept] = found
            return shares
        kept = np.delete(kept, found.argmin())


def is_clearly_better(errors: Floats, rival_errors: Floats) -> bool:
    """Whether the squared error is below the rival's by more than chance would often give."""
    gains = np.sum(rival_errors**2 - errors**2, axis=1)
    return bool(gains.mean() > 1.5 * gains.std() / np.sqrt(len(gains)))
