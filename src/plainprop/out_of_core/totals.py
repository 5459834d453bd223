"""Evaluating a model on more rows than memory holds, a part at a time."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset
from plainprop.data.targets import Target
from plainprop.evaluation.saved_model import TableEvaluation, evaluate_model
from plainprop.metrics import Scores, auc, each_target, of_several, score
from plainprop.model import Model

_SAMPLE_CELLS = 4_000_000
_CUTS = np.linspace(-17.0, 17.0, 4097)
"""AUC is worked out from probabilities counted between these log-odds."""


class _OneTarget:
    """What each part adds to the measures of one target."""

    def __init__(self, target: Target) -> None:
        self._target, classes = target, len(target.output_names)
        self._parts: list[tuple[Scores, float, float, float]] = []
        self._by_class = np.zeros((2, classes))
        """The weight of each class's rows, and of those among them that were found."""
        self._judged = (target.positives or range(classes)) if target.classes else ()
        self._counts = np.zeros((len(self._judged), 2 * len(_CUTS)))
        self.confusion = np.zeros(classes**2, dtype=np.int64)

    def add(self, y_true: Floats, y_pred: Floats, weights: Floats) -> None:
        mean = np.average(y_true, weights=weights)
        variance = np.average((y_true - mean) ** 2, weights=weights)
        scores = score(self._target, y_true[:, None], y_pred, weights)
        self._parts.append((scores, weights.sum(), mean, variance))
        if not self._target.classes:
            return
        classes, is_known = y_pred.shape[1], y_true >= 0
        actual, said = y_true[is_known].astype(np.int64), self._target.decide(y_pred)[is_known, 0]
        self.confusion += np.bincount(actual * classes + said, minlength=classes**2)
        for sums, counts in zip(self._by_class, (1.0, actual == said), strict=True):
            sums += np.bincount(actual, weights[is_known] * counts, classes)
        for counts, k in zip(self._counts, self._judged, strict=True):
            bins = np.searchsorted(1 / (1 + np.exp(-_CUTS[:-1])), y_pred[:, k])
            counts += np.bincount(bins + len(_CUTS) * (y_true == k), weights, len(counts))

    def scores(self) -> Scores:
        parts, weights, means, variances = zip(*self._parts, strict=True)

        def mean_of(values: Iterable[float | None]) -> float:
            return float(np.average(np.array(list(values), dtype=np.float64), weights=weights))

        if not self._target.classes:
            squared = mean_of(part.rmse**2 for part in parts)
            variance = mean_of(np.array(variances) + (np.array(means) - mean_of(means)) ** 2)
            is_varied = variance > (1e-15 * mean_of(means)) ** 2
            r2 = 1.0 - squared / variance if is_varied else None
            return Scores(rmse=squared**0.5, mae=mean_of(part.mae for part in parts), r2=r2)
        sides, bins = np.divmod(np.arange(2 * len(_CUTS)), len(_CUTS))
        areas = [auc(sides[c > 0] == 1, bins[c > 0] * 1.0, c[c > 0]) for c in self._counts]
        areas = [area for area in areas if area is not None]
        recalls = [float(found / whole) if whole else None for whole, found in self._by_class.T]
        return Scores(
            accuracy=mean_of(part.accuracy for part in parts),
            log_loss=mean_of(part.log_loss for part in parts),
            auc=float(np.mean(np.array(areas))) if areas else None,
            recall=dict(zip(self._target.output_names, recalls, strict=True)),
        )


def evaluate_in_parts(
    model: Model, parts: Iterable[Dataset], expected_rows: int
) -> TableEvaluation | None:
    """The model's scores and confusion are of all rows; the rest is of a random sample of them."""
    target, random = model.target, np.random.default_rng(0)
    width = len(model.schema.columns) + 4 * len(target.output_names)
    totals: list[_OneTarget] = []
    drawn, rows, all_right, whole = [], 0, 0.0, 0.0
    for part in parts:
        y_pred = model.predict_raw(part.values)
        weights = np.ones(len(part)) if part.weights is None else part.weights
        alone = each_target(target, part.y_true, y_pred)
        totals = totals or [_OneTarget(one) for one, _, _ in alone]
        for total, (_, y_true, own) in zip(totals, alone, strict=True):
            total.add(y_true, own, weights)
        if target.is_multilabel:
            all_right += weights @ (target.decide(y_pred) == part.y_true).all(axis=1)
        rows, whole = rows + len(part), whole + weights.sum()
        count = min(len(part) * _SAMPLE_CELLS // (width * expected_rows) + 1, len(part))
        drawn.append(part.take(np.sort(random.choice(len(part), count, replace=False))))
    if not drawn:
        return None
    result = evaluate_model(model, _joined(drawn))
    each = [total.scores() for total in totals]
    plot_data = tuple(
        replace(tally, confusion=total.confusion.reshape(len(tally.classes), -1).tolist())
        if tally.classes
        else tally
        for tally, total in zip(result.found.plot_data, totals, strict=False)
    )
    scores = each[0] if len(each) == 1 else of_several(target, each, all_right / whole)
    found = replace(result.found, rows=rows, scores=scores, plot_data=plot_data, unseen=None)
    return replace(result, found=found)


def _joined(parts: list[Dataset]) -> Dataset:
    values, y_true = (
        np.concatenate([getattr(p, name) for p in parts]) for name in ("values", "y_true")
    )
    weights = [part.weights for part in parts if part.weights is not None]
    first = parts[0]
    return Dataset(
        first.raw_schema, values, first.target, y_true, np.concatenate(weights) if weights else None
    )
