"""Whether a model beats its baselines by more than chance, judged row by row."""

from collections.abc import Mapping

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.targets import Target
from plainprop.metrics import Verdict, each_target, log_losses

_STANDARD_ERRORS = 2.0


def judge(
    target: Target,
    y_true: Floats,
    y_pred: Floats,
    baselines: Mapping[str, Floats],
    weights: Floats | None = None,
    groups: Indices | None = None,
) -> Verdict:
    """The lead is in mistakes or squared errors. For classes, log loss may show that it is real.

    Log loss alone can beat a constant, since a rare class may be ranked well but never chosen.
    """
    weights = np.ones(len(y_true)) if weights is None else weights
    own = _losses(target, y_true, y_pred) * weights
    gains = {
        name: _losses(target, y_true, other) * weights - own for name, other in baselines.items()
    }
    rival = min(gains, key=lambda name: gains[name].sum(axis=1).round(9).tolist())
    if not _is_clear(gains["constant"], groups):
        return Verdict("no_better_than_constant", rival)
    if gains[rival][0].sum() < -1e-9:
        return Verdict("baseline_wins", rival)
    if gains["constant"][0].sum() < 1e-9:
        return Verdict("tie", rival)
    others = [gain for name, gain in gains.items() if name != "constant"]
    is_best = all(gain[0].sum() > 1e-9 and _is_clear(gain, groups) for gain in others)
    return Verdict("best" if is_best else "tie", rival)


def _losses(target: Target, y_true: Floats, y_pred: Floats) -> Floats:
    """(kinds of loss, rows). Numeric targets count alike, whatever their units."""
    if not target.classes:
        spread = y_true.std(axis=0)
        errors = (y_true - y_pred) / np.where(spread > 0, spread, 1.0)
        return np.sum(errors**2, axis=1)[None, :]
    alone = each_target(target, y_true, y_pred)
    surprises = sum(log_losses(actual.astype(np.int64), given) for _, actual, given in alone)
    return np.stack([(target.decide(y_pred) != y_true).any(axis=1), surprises])


def _is_clear(gains: Floats, groups: Indices | None) -> bool:
    """Whether the gain in some loss is beyond chance. A group's rows count as one witness."""
    if groups is not None and len(np.unique(groups)) > 1:
        numbers = np.unique(groups, return_inverse=True)[1]
        gains = np.stack([np.bincount(numbers, gain) for gain in gains])
    standard_errors = gains.std(axis=1) / max(gains.shape[1] - 1, 1) ** 0.5
    return bool((gains.mean(axis=1) > _STANDARD_ERRORS * standard_errors + 1e-12).any())
