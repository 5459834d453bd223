"""The metrics, the counts behind their plots, and the record of a held-out score.

To add a metric, write its function and give it a field in `Scores`. One that is no mean over rows
also needs running sums in `workflows.evaluation`. The metrics are written out here, and tested
against scikit-learn's, because importing those would add a second to every command.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.data.targets import RARE, Target, Task
from plainprop.errors import Message
from plainprop.formatting import format_number, format_percent
from plainprop.kernels.layout import LEAST_PROBABILITY
from plainprop.translation import N_, gettext, translate

# A metric takes one target, its `y_true` as (rows,), its `y_pred` and the rows' weights.


def accuracy_score(target: Target, y_true: Floats, y_pred: Floats, weights: Floats | None) -> float:
    """Return the fraction of rows with every target right. It takes several targets too."""
    return _mean(~target.is_wrong(y_true.reshape(len(y_true), -1), y_pred), weights)


def _log_loss(target: Target, y_true: Floats, y_pred: Floats, weights: Floats) -> float:
    given = np.where(y_true >= 0, y_pred[np.arange(len(y_true)), y_true.astype(np.int64)], 0.0)
    return _mean(-np.log(np.maximum(given, LEAST_PROBABILITY)), weights)


def _mean_auc(target: Target, y_true: Floats, y_pred: Floats, weights: Floats) -> float | None:
    """Return the positive class's AUC, or of many classes the mean of each against the rest."""
    classes = target.positives or range(y_pred.shape[1])
    return _mean_of_known([auc(y_true == k, y_pred[:, k], weights) for k in classes])


def _average_precision(
    target: Target, y_true: Floats, y_pred: Floats, weights: Floats
) -> float | None:
    return _mean_of_known(
        [average_precision(y_true == k, y_pred[:, k], weights) for k in target.positives]
    )


def _rmse(target: Target, y_true: Floats, y_pred: Floats, weights: Floats) -> float:
    return _mean((y_true - y_pred[:, 0]) ** 2, weights) ** 0.5


def _mae(target: Target, y_true: Floats, y_pred: Floats, weights: Floats) -> float:
    return _mean(np.abs(y_true - y_pred[:, 0]), weights)


def _r2(target: Target, y_true: Floats, y_pred: Floats, weights: Floats) -> float | None:
    variance = _mean((y_true - _mean(y_true, weights)) ** 2, weights) if np.ptp(y_true) else 0.0
    return 1.0 - _mean((y_true - y_pred[:, 0]) ** 2, weights) / variance if variance else None


def _r(target: Target, y_true: Floats, y_pred: Floats, weights: Floats) -> float | None:
    if not (np.ptp(y_true) and np.ptp(y_pred)):
        return None
    return correlation(np.cov(y_true, y_pred[:, 0], aweights=weights, bias=True))


def correlation(covariance: Floats) -> float | None:
    """Return Pearson's r from a 2 by 2 covariance matrix; None if either side is constant."""
    scale = np.sqrt(np.maximum(covariance.diagonal(), 0.0)).prod()
    return float(np.clip(covariance[0, 1] / scale, -1.0, 1.0)) if scale else None


def _mape(target: Target, y_true: Floats, y_pred: Floats, weights: Floats) -> float | None:
    return _mean(np.abs(1.0 - y_pred[:, 0] / y_true), weights) if y_true.all() else None


@dataclass(frozen=True)
class Metric:
    """How a metric is computed, titled and printed."""

    task: Task
    compute: Callable[[Target, Floats, Floats, Floats], float | None]
    title: str
    style: Literal["percent", "target_units", "plain"] = "plain"
    is_row_mean: bool = False
    """Whether it is a mean over rows. Such a metric is averaged over a large file's chunks."""

    def format(self, value: float | None, like: float | None = None) -> str:
        """Write a value. An error takes the decimals that give `like` three digits, to line up."""
        if self.style == "target_units" and value is not None and 1e-6 < (like or 0.0) < 1e12:
            return f"{value:,.{max(2 - math.floor(math.log10(like or 1.0)), 0)}f}"
        if self.style == "percent":
            return format_percent(value)
        if self.style == "target_units" or value is None:
            return format_number(value, 3)
        return f"{value:z.3f}"


def _score_of(metric: Metric) -> Any:
    return field(default=None, metadata={"metric": metric})


@dataclass(frozen=True)
class Scores:
    """Each metric's value: None where it does not apply, or where these rows cannot give it."""

    accuracy: float | None = _score_of(
        Metric("classification", accuracy_score, "accuracy", "percent", is_row_mean=True)
    )
    log_loss: float | None = _score_of(
        Metric("classification", _log_loss, "log loss", is_row_mean=True)
    )
    auc: float | None = _score_of(Metric("classification", _mean_auc, "AUC"))
    average_precision: float | None = _score_of(
        Metric("classification", _average_precision, "avg precision")
    )
    rmse: float | None = _score_of(Metric("regression", _rmse, "RMSE", "target_units"))
    mae: float | None = _score_of(
        Metric("regression", _mae, "MAE", "target_units", is_row_mean=True)
    )
    r2: float | None = _score_of(Metric("regression", _r2, "R2"))
    r: float | None = _score_of(Metric("regression", _r, "R"))
    mape: float | None = _score_of(Metric("regression", _mape, "MAPE", "percent", is_row_mean=True))

    recall: Mapping[str, float | None] = field(default_factory=dict)
    """By class; with several targets, that of each one's positive class."""
    targets: Mapping[str, Scores] = field(default_factory=dict)
    """With several targets, each one's scores. The metrics above are then their means, except
    that accuracy is the fraction of rows in which all are right."""

    def shown(self, task: str, constant: Scores | None = None, first: str = "") -> list[str]:
        """Return the metrics that a table shows, beside those of a `constant` guess.

        The average precision of a class that nearly all rows have is near 1, and is left out.
        """
        names = sorted(METRIC_NAMES[task], key=lambda name: name != first)
        chance = constant.average_precision or 0.0 if constant else 0.0
        is_shown = {
            "average_precision": self.average_precision and chance < 1 - RARE,
            "r": self.r is not None,
            "mape": any(part.mape is not None for part in (self, *self.targets.values())),
        }
        return [name for name in names if is_shown.get(name, True)]

    def to_json(self, task: str) -> dict[str, Any]:
        """Return the task's scores as `--json` gives them."""
        scores: dict[str, Any] = {name: getattr(self, name) for name in METRIC_NAMES[task]}
        if task == "classification":
            scores["recall"] = dict(self.recall)
        if self.targets:
            scores["targets"] = {name: part.to_json(task) for name, part in self.targets.items()}
        return scores


METRICS: dict[str, Metric] = {f.name: f.metadata["metric"] for f in fields(Scores) if f.metadata}
METRIC_NAMES = {
    task: tuple(name for name, metric in METRICS.items() if metric.task == task)
    for task in get_args(Task)
}


def score(target: Target, y_true: Floats, y_pred: Floats, weights: Floats | None = None) -> Scores:
    """Compute all the task's metrics. A class that the model lacks (-1) counts as a mistake."""
    weights = np.ones(len(y_true)) if weights is None else weights
    parts = [_score_one(*part) for part in each_target(target, y_true, y_pred, weights)]
    if len(parts) == 1:
        return parts[0]
    accuracy = accuracy_score(target, y_true, y_pred, weights) if target.classes else None
    return combine_scores(target, parts, accuracy)


def _score_one(target: Target, y_true: Floats, y_pred: Floats, weights: Floats) -> Scores:
    if not len(y_true):
        return Scores(recall=dict.fromkeys(target.output_names if target.classes else ()))
    values: dict[str, Any] = {
        name: METRICS[name].compute(target, y_true, y_pred, weights)
        for name in METRIC_NAMES[target.task]
    }
    if target.classes:
        is_right = target.decide(y_pred)[:, 0] == y_true
        slots = y_true.astype(np.int64) + 1  # slot 0 takes the classes that the model lacks
        totals = np.bincount(slots, weights, y_pred.shape[1] + 1)[1:]
        hits = np.bincount(slots, weights * is_right, y_pred.shape[1] + 1)[1:]
        values["recall"] = {
            name: float(hit / total) if total else None
            for name, hit, total in zip(target.output_names, hits, totals, strict=True)
        }
    return Scores(**values)


def combine_scores(target: Target, parts: Sequence[Scores], accuracy: float | None) -> Scores:
    """Return several targets' scores, from each one's and the accuracy of all together."""
    means: dict[str, Any] = {
        name: _mean_of_known([getattr(part, name) for part in parts])
        for name in METRIC_NAMES[target.task]
    }
    if any(part.mape is None for part in parts):
        means["mape"] = None
    if target.classes:
        means["accuracy"] = accuracy
        means["recall"] = {
            name: list(part.recall.values())[positive]
            for name, part, positive in zip(target.names, parts, target.positives, strict=True)
        }
    return Scores(**means, targets=dict(zip(target.names, parts, strict=True)))


def each_target(
    target: Target, y_true: Floats, y_pred: Floats, weights: Floats
) -> list[tuple[Target, Floats, Floats, Floats]]:
    """Return each target as if it were the only one, with its known rows. `y_true` is (rows,)."""
    if len(target.names) == 1:
        return [(target, y_true[:, 0], y_pred, weights)]
    parts = []
    for k, name in enumerate(target.names):
        at = slice(k, k + 1)
        own = y_pred[:, at]
        if target.classes:
            own = np.hstack([1 - own, own] if target.positives[k] else [own, 1 - own])
        alone = Target(
            target.task, (name,), target.classes[at], target.positives[at], target.threshold
        )
        rows = ~np.isnan(y_true[:, k])
        parts.append((alone, y_true[rows, k], own[rows], weights[rows]))
    return parts


def roc_curve(is_positive: Mask, y_pred: Floats, weights: Floats) -> tuple[Floats, Floats] | None:
    """Return the false and the true positive rate at each cut; None unless both classes occur."""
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
    """Return the area under the ROC curve. All three arrays are (rows,)."""
    curve = roc_curve(is_positive, y_pred, weights)
    return None if curve is None else float(np.trapezoid(curve[1], curve[0]))


def average_precision(is_positive: Mask, y_pred: Floats, weights: Floats) -> float | None:
    """Return the mean, over the positive rows, of the precision down to each one."""
    if (curve := roc_curve(is_positive, y_pred, weights)) is None:
        return None
    false, true = curve[0][1:] * (weights @ ~is_positive), curve[1][1:] * (weights @ is_positive)
    return float(np.diff(curve[1]) @ (true / np.maximum(true + false, 1e-300)))


def _mean(values: Floats | Mask, weights: Floats | None) -> float:
    return float(np.average(values, weights=weights))


def _mean_of_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


@dataclass(frozen=True)
class RareClass:
    """How well the rare one of two classes is found."""

    position: int
    average_precision: float
    thresholds: list[list[float]]
    """Rows of a threshold on its probability, the fraction of it that is then found, and the
    fraction of the other class that is a false alarm."""


@dataclass(frozen=True)
class PlotData:
    """Counts from which one target's scores are plotted. The other task's fields are empty.

    They hold no single row, so a model file can keep them.
    """

    target: str
    classes: list[str] = field(default_factory=list)
    confusion: list[list[int]] = field(default_factory=list)
    """[actual class][predicted class]."""
    roc: list[list[float]] = field(default_factory=list)
    """Points (false positive rate, true positive rate); with many classes, of each against the
    rest, pooled."""
    calibration: list[list[float]] = field(default_factory=list)
    """Bins (mean probability, fraction that came true, rows): of the positive class if there are
    two, else of the predicted class."""
    rare: RareClass | None = None
    edges: list[float] = field(default_factory=list)
    """The bins of both the actual and the predicted numbers."""
    predicted_by_actual: list[list[int]] = field(default_factory=list)
    """[actual bin][predicted bin]."""
    residual_edges: list[float] = field(default_factory=list)
    """The bins of actual minus predicted."""
    residual_by_predicted: list[list[int]] = field(default_factory=list)
    """[predicted bin][residual bin]."""


BASELINE_WORDS = {
    "constant": N_("constant guess"),
    "linear": N_("linear model"),
    "quadratic": N_("quadratic model"),
    "last_value": N_("last value repeated"),
}
_VERDICTS = {
    "best": N_("The model beats every baseline."),
    "tie": N_("They tie: the network has no clear lead over the {baseline}."),
    "baseline_wins": N_("A baseline wins: the {baseline} scores better than the network."),
    "no_better_than_constant": N_(
        "The model is no better than a constant guess, as far as these rows can show."
    ),
    "unscored": N_("There is no honest score."),
}

Scheme = Literal["cross_validation", "held_out", "later_rows", "test_file", "none"]


@dataclass(frozen=True)
class Verdict:
    """How a model compares with its baselines."""

    outcome: Literal["best", "tie", "baseline_wins", "no_better_than_constant", "unscored"]
    baseline: str | None = None
    """The best baseline."""
    metric: str = ""
    """The score that they were compared by, unless that was the loss of a `quantile`."""
    quantile: float | None = None
    losses: tuple[float, ...] = ()
    """That loss, for the model and for the best baseline."""

    @property
    def basis(self) -> str:
        """A sentence with a quantile's losses, since the scores that are shown do not hold them."""
        if not self.losses:
            return ""
        return gettext(
            "The verdict goes by the pinball loss of the {quantile:g} quantile, not by RMSE or R2: "
            "{own} for the model, and {other} for the {baseline} shifted to that quantile.",
            quantile=self.quantile,
            own=format_number(self.losses[0], 3),
            other=format_number(self.losses[1], 3),
            baseline=translate(BASELINE_WORDS[self.baseline or "constant"]),
        )

    @property
    def words(self) -> str:
        """The verdict in the current language, after its `basis`."""
        text = _VERDICTS[self.outcome]
        if self.outcome == "best" and self.baseline == "constant":
            text = N_("The model beats a constant guess.")
        baseline = translate(BASELINE_WORDS[self.baseline or "constant"])
        return f"{self.basis} {gettext(text, baseline=baseline)}".lstrip()


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """The scored rows themselves. They are never saved."""

    rows: Indices
    """Positions in the training dataset, or in the test dataset if there is one."""
    y_true: Floats
    y_pred: Floats
    fold_sizes: Sequence[int] = ()
    """How many of the rows, in turn, each fold has."""


@dataclass(frozen=True)
class Evaluation:
    """A model's held-out scores, beside those of its baselines."""

    task: str
    scheme: Scheme
    method: Message = field(compare=False)
    """The scheme in words, such as "5-fold cross-validation", or why there is no score."""
    rows: int = 0
    """How many rows were scored."""
    folds: int = 0
    scores: Scores = field(default_factory=Scores)
    """Over all scored rows together."""
    spread: Mapping[str, float] = field(default_factory=dict)
    """Each metric's standard deviation between folds, where there are several."""
    baselines: Mapping[str, Scores] = field(default_factory=dict)
    """On the same rows, by the keys of `BASELINE_WORDS`."""
    verdict: Verdict = Verdict("unscored")
    plot_data: tuple[PlotData, ...] = ()
    unseen: HeldOutPredictions | None = field(default=None, repr=False, compare=False)
    parts: Mapping[str, Evaluation] = field(default_factory=dict)
    """After a split, the `rows`, `scores` and `unseen` of "training", any "validation", and "test".
    Only the last are held-out scores, and they are this evaluation's own."""

    @property
    def shown(self) -> list[str]:
        """The metrics that a table shows, led by the one that the verdict goes by."""
        return self.scores.shown(self.task, self.baselines.get("constant"), self.verdict.metric)

    @property
    def rare_class(self) -> tuple[str, int, RareClass] | None:
        """For one target that has a rare class: its name, its scored rows, and how it is found."""
        if len(self.plot_data) != 1 or not (rare := self.plot_data[0].rare):
            return None
        data = self.plot_data[0]
        return data.classes[rare.position], sum(data.confusion[rare.position]), rare

    @property
    def thresholds(self) -> list[dict[str, Any]]:
        """For a rare class, the rows that each of some thresholds finds, and its false alarms."""
        if not self.rare_class:
            return []
        name, n_rare, rare = self.rare_class
        n_others = sum(self.plot_data[0].confusion[1 - rare.position])
        return [
            {
                "positive": name,
                "threshold": threshold,
                "found": round(found * n_rare),
                "false_alarms": round(false * n_others),
            }
            for threshold, found, false in rare.thresholds
        ]

    def to_json(self) -> dict[str, Any]:
        """Return the evaluation as `--json` gives it."""
        return {
            **{name: getattr(self, name) for name in ("task", "scheme", "rows", "folds")},
            "method": str(self.method),
            "scores": self.scores.to_json(self.task),
            "spread": dict(self.spread),
            "baselines": {name: s.to_json(self.task) for name, s in self.baselines.items()},
            "verdict": {
                "outcome": self.verdict.outcome,
                "rival": self.verdict.baseline,
                "words": self.verdict.words,
            },
            "thresholds": self.thresholds,
            "parts": {
                name: {"rows": part.rows, "scores": part.scores.to_json(self.task)}
                for name, part in self.parts.items()
            },
        }
