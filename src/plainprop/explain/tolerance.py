"""Whether a smaller model is within the tolerance of a larger, on rows that neither learned from.

A model's score on its own training rows is flattered, and a small table's held-out rows are
few. So a training table is cross-validated with stand-ins, which are models trained like the
original but without the rows they are tested on, and a size must pass three tests:

1. The measured loss of accuracy or R2, plus its standard error, is within the tolerance.
2. So is the loss to be expected if the larger model's answers were right. It needs no labels,
   and is therefore much steadier than the first.
3. No class loses much more of its rows than that, which accuracy would hide for a rare one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset
from plainprop.data.splits import Split, make_splits
from plainprop.data.targets import Target
from plainprop.model import Model

Basis = Literal["stand-ins", "new rows", "seen rows"]

_FEWEST_ROWS_TO_SPLIT = 25
_ROWS_WANTED = 3_000
_MOST_HELD_OUT = 20_000
_FOLDS = 5
_SPARE = 0.25
"""A loss is taken as this much larger, since the last size to pass tends to be a lucky one."""

_NUMBERS_FACTOR = 1.5
"""The expected loss of R2 errs low: the truth tends to lie beyond the larger model's answer."""

_RECALL_FACTOR = 10
"""A class's recall may fall by this many tolerances, beyond one row."""


def plan_test(model: Model, dataset: Dataset, seed: int) -> tuple[Basis, list[Split]]:
    """What these rows can say about the model, and the splits to say it with."""
    share = min(1 / _FOLDS, _MOST_HELD_OUT / len(dataset))
    count = min(math.ceil(_ROWS_WANTED / (share * len(dataset))), _FOLDS)
    can_split = len(dataset) >= _FEWEST_ROWS_TO_SPLIT
    if not (can_split and (splits := make_splits(dataset, count, share, seed))):
        return "seen rows", [Split(np.arange(len(dataset)), np.arange(len(dataset)))]
    can_tell = all(dataset.hashes.min() <= mark.ceiling for mark in model.fingerprints)
    if can_tell and model.overlap(dataset.values, dataset.y_true).kind == "new":
        return "new rows", splits
    # Stand-ins from a much smaller or larger table would not be as good as the model.
    learned = sum(mark.rows for mark in set(model.fingerprints))
    return "stand-ins" if 0.7 * learned <= len(dataset) <= 1.5 * learned else "seen rows", splits


def expected_loss(dataset: Dataset, rows: Indices, larger: Floats, smaller: Floats) -> float:
    """The accuracy or R2 lost on these rows if the larger model's answers were right."""
    if dataset.target.classes:
        losses = _regrets(dataset.target, dataset.y_true[rows], larger, smaller)
    else:
        losses = _squared_errors(dataset, smaller, larger)
    weights = None if dataset.weights is None else dataset.weights[rows]
    return float(np.average(losses, weights=weights))


def _regrets(target: Target, y_true: Floats, larger: Floats, smaller: Floats) -> Floats:
    """By how much the larger model prefers its own class to the smaller one's."""
    preferred, chosen = target.decide(larger), target.decide(smaller)
    if target.positives:
        above = (larger if target.is_multilabel else larger[:, target.positives]) - target.threshold
        leads = above / np.where(above >= 0, 1.0 - target.threshold, -target.threshold)
        regrets = leads * (chosen != preferred)
    else:
        second, first = np.sort(larger, axis=1)[:, -2:].T
        leads, regrets = first - second, first[:, None] - np.take_along_axis(larger, chosen, 1)
    # A model that is right more often than its probabilities claim is trusted that much more.
    boldness = (2.0 * np.mean(preferred == y_true) - 1.0) / max(leads.mean(), 1e-12)
    return np.minimum(max(boldness, 1.0) * regrets.max(axis=1), 1.0)


def _squared_errors(dataset: Dataset, y_pred: Floats, right: Floats) -> Floats:
    """As shares of the targets' variances, so that their mean is 1 - R2."""
    means = np.average(dataset.y_true, axis=0, weights=dataset.weights)
    variances = np.average((dataset.y_true - means) ** 2, axis=0, weights=dataset.weights)
    return ((y_pred - right) ** 2 / np.where(variances > 0, variances, 1.0)).mean(axis=1)


@dataclass(frozen=True)
class Verdict:
    larger_score: float
    smaller_score: float
    expected_loss: float
    least_tolerance: float
    """The smallest tolerance under which all three tests pass."""


class Examination:
    """The held-out rows of some splits, and what the larger models answered for them."""

    def __init__(self, dataset: Dataset, splits: Sequence[Split], larger: Sequence[Model]) -> None:
        self._dataset = dataset
        self._parts = [dataset.values[split.test] for split in splits]
        self.rows: Indices = np.concatenate([split.test for split in splits])
        self._truth = dataset.y_true[self.rows]
        weights = np.ones(len(self.rows)) if dataset.weights is None else dataset.weights[self.rows]
        self._shares = weights / weights.sum()
        self._larger = self.y_pred(larger)

    def y_pred(self, models: Sequence[Model]) -> Floats:
        """For `rows`, each from the model of its own split."""
        pairs = zip(models, self._parts, strict=True)
        return np.concatenate([model.predict_raw(values) for model, values in pairs])

    def verdict(self, smaller: Floats, handicap: float = 0.0) -> Verdict:
        """`handicap` is how much more the model that will be kept is expected to lose."""
        before, after = self._errors(self._larger), self._errors(smaller)
        measured = float(self._shares @ (after - before))
        expected = expected_loss(self._dataset, self.rows, self._larger, smaller)
        doubt = max(self._standard_error(after - before - measured), handicap, _SPARE * measured)
        factor = 1.0 if self._dataset.target.classes else _NUMBERS_FACTOR
        needs = (
            measured + doubt,
            factor * (expected + handicap),
            self._worst_recall_loss(smaller) / _RECALL_FACTOR,
        )
        larger_score, smaller_score = 1.0 - np.stack([before, after]) @ self._shares
        return Verdict(float(larger_score), float(smaller_score), expected, max(needs))

    def widened_errors(self, smaller: Floats, handicap: float) -> Floats:
        """For numbers, (rows, targets): the errors, as large as the handicap would make them."""
        unexplained = max(float(self._shares @ self._errors(smaller)), 1e-300)
        return (smaller - self._truth) * math.sqrt(1.0 + handicap / unexplained)

    def _errors(self, y_pred: Floats) -> Floats:
        target = self._dataset.target
        if target.classes:
            return (target.decide(y_pred) != self._truth).any(axis=1).astype(np.float64)
        return _squared_errors(self._dataset, y_pred, self._truth)

    def _standard_error(self, deviations: Floats) -> float:
        """Rows of one group err together, so each group counts as one draw."""
        parts, groups = self._shares * deviations, self._dataset.groups
        if groups is not None:
            parts = np.bincount(groups[self.rows], parts)
        return float(np.sqrt(parts @ parts))

    def _worst_recall_loss(self, smaller: Floats) -> float:
        target, worst = self._dataset.target, 0.0
        if not target.classes:
            return worst
        lost = (target.decide(self._larger) == self._truth) * 1.0
        lost -= target.decide(smaller) == self._truth
        for classes, losses in zip(self._truth.astype(np.int64).T, lost.T, strict=True):
            beyond_one = np.bincount(classes, losses) - 1.0
            worst = max(worst, float((beyond_one / np.maximum(np.bincount(classes), 1)).max()))
        return worst
