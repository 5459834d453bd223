"""The measures of how well answers match the truth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.data.targets import Target
from plainprop.kernels.layout import LEAST_PROBABILITY

MEASURES = {"classification": ("accuracy", "log_loss", "auc"), "regression": ("rmse", "mae", "r2")}


@dataclass(frozen=True)
class Scores:
    """A measure is None where it does not apply, or where these rows cannot give it."""

    accuracy: float | None = None
    """With several targets, the share of rows in which all are right."""
    log_loss: float | None = None
    auc: float | None = None
    """With many classes, the mean of each against the rest."""
    recall: Mapping[str, float | None] = field(default_factory=dict)
    """By class; with several targets, that of each one's positive class."""
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    targets: Mapping[str, Scores] = field(default_factory=dict)
    """With several targets, each one's scores. The measures above are then their means."""

    def to_json(self, task: str) -> dict[str, Any]:
        found: dict[str, Any] = {name: getattr(self, name) for name in MEASURES[task]}
        if task == "classification":
            found["recall"] = dict(self.recall)
        if self.targets:
            found["targets"] = {name: part.to_json(task) for name, part in self.targets.items()}
        return found


def score(target: Target, y_true: Floats, y_pred: Floats, weights: Floats | None = None) -> Scores:
    """A row of a class that the model does not have (truth -1) counts as wrong."""
    weights = np.ones(len(y_true)) if weights is None else weights
    parts = [_score_one(*alone, weights) for alone in each_target(target, y_true, y_pred)]
    if len(parts) == 1:
        return parts[0]
    if not target.classes:
        return of_several(target, parts, None)
    return of_several(target, parts, _mean((target.decide(y_pred) == y_true).all(axis=1), weights))


def of_several(target: Target, parts: Sequence[Scores], accuracy: float | None) -> Scores:
    """From each target's scores, and for classes the share of rows in which all are right."""
    means: dict[str, Any] = {
        name: _mean_of_known([getattr(part, name) for part in parts])
        for name in MEASURES[target.task]
    }
    if target.classes:
        means["accuracy"] = accuracy
        means["recall"] = {
            name: list(part.recall.values())[positive]
            for name, part, positive in zip(target.names, parts, target.positives, strict=True)
        }
    return Scores(**means, targets=dict(zip(target.names, parts, strict=True)))


def each_target(
    target: Target, y_true: Floats, y_pred: Floats
) -> list[tuple[Target, Floats, Floats]]:
    """Each target as if it were the only one, with its truth as (rows,) and its answers."""
    if len(target.names) == 1:
        return [(target, y_true[:, 0], y_pred)]
    alone = []
    for k, name in enumerate(target.names):
        own, mine = slice(k, k + 1), y_pred[:, k : k + 1]
        if target.classes:
            mine = np.hstack([1 - mine, mine] if target.positives[k] else [mine, 1 - mine])
        one = Target(
            target.task, (name,), target.classes[own], target.positives[own], target.threshold
        )
        alone.append((one, y_true[:, k], mine))
    return alone


def _score_one(target: Target, y_true: Floats, y_pred: Floats, weights: Floats) -> Scores:
    if target.classes:
        return _class_scores(target, y_true.astype(np.int64), y_pred, weights)
    errors = y_true - y_pred[:, 0]
    squared = _mean(errors**2, weights)
    variance = _mean((y_true - _mean(y_true, weights)) ** 2, weights) if np.ptp(y_true) else 0.0
    r2 = 1.0 - squared / variance if variance else None
    return Scores(rmse=squared**0.5, mae=_mean(np.abs(errors), weights), r2=r2)


def _class_scores(target: Target, actual: Indices, y_pred: Floats, weights: Floats) -> Scores:
    is_right = target.decide(y_pred)[:, 0] == actual
    slots = y_pred.shape[1] + 1
    totals = np.bincount(actual + 1, weights, slots)[1:]
    found = np.bincount(actual + 1, weights * is_right, slots)[1:]
    recalls = [
        float(part / whole) if whole else None for part, whole in zip(found, totals, strict=True)
    ]
    judged = target.positives or range(y_pred.shape[1])
    return Scores(
        accuracy=_mean(is_right, weights),
        log_loss=_mean(log_losses(actual, y_pred), weights),
        auc=_mean_of_known([auc(actual == k, y_pred[:, k], weights) for k in judged]),
        recall=dict(zip(target.output_names, recalls, strict=True)),
    )


def log_losses(actual: Indices, y_pred: Floats) -> Floats:
    given = np.where(actual >= 0, y_pred[np.arange(len(actual)), actual], 0.0)
    return -np.log(np.maximum(given, LEAST_PROBABILITY))


def roc_curve(is_positive: Mask, y_pred: Floats, weights: Floats) -> tuple[Floats, Floats] | None:
    """The false and the true positive rate at each cut; None unless both classes occur."""
    if is_positive.all() or not is_positive.any():
        return None
    falling = np.argsort(-y_pred)
    is_cut = np.append(np.diff(y_pred[falling]) != 0, True)
    false, true = (
        np.append(0.0, np.cumsum((weights * side)[falling])[is_cut])
        for side in (~is_positive, is_positive)
    )
    return false / false[-1], true / true[-1]


def auc(is_positive: Mask, y_pred: Floats, weights: Floats) -> float | None:
    curve = roc_curve(is_positive, y_pred, weights)
    return None if curve is None else float(np.trapezoid(curve[1], curve[0]))


def _mean(values: Floats | Mask, weights: Floats) -> float:
    return float(np.average(values, weights=weights))


def _mean_of_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


@dataclass(frozen=True)
class PlotData:
    """One target's rows, counted. The fields of the other task are empty."""

    target: str
    classes: list[str] = field(default_factory=list)
    confusion: list[list[int]] = field(default_factory=list)
    """[actual class][predicted class]."""
    roc: list[list[float]] = field(default_factory=list)
    """Points (false positive rate, true positive rate); with many classes, of each against the
    rest, pooled."""
    calibration: list[list[float]] = field(default_factory=list)
    """Bins (mean probability, share that came true, rows): of the positive class if there are
    two, else of the predicted class."""
    edges: list[float] = field(default_factory=list)
    """The bins of both the actual and the predicted numbers."""
    predicted_by_actual: list[list[int]] = field(default_factory=list)
    """[actual bin][predicted bin]."""
    residual_edges: list[float] = field(default_factory=list)
    """The bins of actual minus predicted."""
    residual_by_predicted: list[list[int]] = field(default_factory=list)
    """[predicted bin][residual bin]."""


BASELINE_WORDS = {
    "constant": "constant guess",
    "linear": "linear model",
    "quadratic": "quadratic model",
    "last_value": "last value repeated",
}


Outcome = Literal["best", "tie", "baseline_wins", "no_better_than_constant", "unscored"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    baseline: str | None = None
    """The best baseline."""

    @property
    def words(self) -> str:
        rival = BASELINE_WORDS.get(self.baseline or "", "")
        beaten = "a constant guess" if self.baseline == "constant" else "every baseline"
        return {
            "best": f"The model beats {beaten}.",
            "tie": f"The {rival} does about as well as the network.",
            "baseline_wins": f"A baseline wins: the {rival} scores better than the network.",
            "no_better_than_constant": "The model is no better than a constant guess, as far as "
            "these rows can show.",
            "unscored": "There is no honest score.",
        }[self.outcome]


Scheme = Literal["cross_validation", "held_out", "later_rows", "test_file", "none"]


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """The scored rows themselves. They are never saved."""

    rows: Indices
    """Positions in the problem, or in the test problem if there is one."""
    y_true: Floats
    y_pred: Floats


@dataclass(frozen=True)
class Evaluation:
    task: str
    scheme: Scheme
    method: str
    """The scheme in words, such as "5-fold cross-validation"."""
    rows: int = 0
    """How many rows were scored."""
    folds: int = 0
    scores: Scores = field(default_factory=Scores)
    """Over all scored rows together."""
    spread: Mapping[str, float] = field(default_factory=dict)
    """Each measure's standard deviation between folds, where there are several."""
    baselines: Mapping[str, Scores] = field(default_factory=dict)
    """On the same rows, by the keys of `baselines.BASELINE_WORDS`."""
    verdict: Verdict = field(default_factory=lambda: Verdict("unscored"))
    plot_data: tuple[PlotData, ...] = ()
    unseen: HeldOutPredictions | None = field(default=None, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("task", "scheme", "method", "rows", "folds")},
            "scores": self.scores.to_json(self.task),
            "spread": dict(self.spread),
            "baselines": {name: s.to_json(self.task) for name, s in self.baselines.items()},
            "verdict": {
                "outcome": self.verdict.outcome,
                "rival": self.verdict.baseline,
                "words": self.verdict.words,
            },
        }
