"""Scoring a fitted model's predictions on rows that it never saw, beside the baselines'."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset, training_weights
from plainprop.data.fingerprint import Hashes, Overlap
from plainprop.errors import notify
from plainprop.evaluation.baselines import compare_to_baselines, predict_baseline
from plainprop.metrics import (
    METRIC_NAMES,
    Evaluation,
    HeldOutPredictions,
    Scheme,
    make_plot_data,
    score,
)
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.text.formatting import counted


@dataclass(frozen=True, eq=False)
class Fold:
    """The predictions of the model, and of each baseline by name, for some held-out rows."""

    rows: Indices
    y_pred: Floats
    baselines: Mapping[str, Floats]


def drop_seen_rows(test: Dataset, training_hashes: Hashes) -> Indices:
    """Return the test rows that training does not have too, with a notice of the others."""
    rows = np.flatnonzero(~np.isin(test.hashes, training_hashes))
    if not len(rows):
        notify("Every test row repeats a training row, so the score comes from held-back rows.")
    elif n_seen := len(test) - len(rows):
        notify(f"Left out of the score: {counted(n_seen, 'test row')} that training also has.")
    return rows


def evaluate_held_out(
    model: Model, dataset: Dataset, rows: Indices, baselines: Mapping[str, Floats], scheme: Scheme
) -> Evaluation:
    """Score a model on some rows, beside what `predict_baselines` gave for them.

    The baselines come ready made, so that under a time limit they can be fitted first.
    """
    fold = Fold(rows, model.predict_raw(dataset.values[rows]), baselines)
    return evaluate_folds(dataset, [fold], model.options, scheme)


def evaluate_folds(
    dataset: Dataset, folds: Sequence[Fold], options: Options, scheme: Scheme
) -> Evaluation:
    """Score the folds' predictions together. A baseline that some fold lacks is left out."""
    target = dataset.target
    rows = np.concatenate([fold.rows for fold in folds])
    test = dataset.take(rows)
    y_pred = np.concatenate([fold.y_pred for fold in folds])
    baselines = {
        name: np.concatenate([fold.baselines[name] for fold in folds])
        for name in folds[0].baselines
        if all(name in fold.baselines for fold in folds)
    }
    if scheme == "cross_validation":
        # A fold's own constant leans away from the rows it lacks, and scores below chance.
        baselines["constant"] = predict_baseline("constant", dataset, test, options, Monitor())
    baseline_scores = {
        name: score(target, test.y_true, other, test.weights) for name, other in baselines.items()
    }
    if baseline_scores["constant"].auc is not None:  # several folds' constants seem to rank rows
        baseline_scores["constant"] = replace(baseline_scores["constant"], auc=0.5)
    costs = training_weights(test, options.class_weight)
    return Evaluation(
        task=target.task,
        scheme=scheme,
        method=_describe_scheme(scheme, len(folds), dataset.groups is not None),
        rows=len(rows),
        folds=len(folds),
        scores=score(target, test.y_true, y_pred, test.weights),
        spread=_spread_between_folds(dataset, folds) if len(folds) > 1 else {},
        baselines=baseline_scores,
        verdict=compare_to_baselines(target, test.y_true, y_pred, baselines, costs, test.groups),
        plot_data=make_plot_data(target, test.y_true, y_pred),
        unseen=HeldOutPredictions(rows, test.y_true, y_pred),
    )


def _spread_between_folds(dataset: Dataset, folds: Sequence[Fold]) -> dict[str, float]:
    by_fold = []
    for fold in folds:
        test = dataset.take(fold.rows)
        by_fold.append(score(dataset.target, test.y_true, fold.y_pred, test.weights))
    spread = {}
    for name in METRIC_NAMES[dataset.target.task]:
        known = [value for scores in by_fold if (value := getattr(scores, name)) is not None]
        if len(known) > 1:
            spread[name] = float(np.std(known, ddof=1))
    return spread


def _describe_scheme(scheme: Scheme, n_folds: int, is_grouped: bool) -> str:
    words = {
        "cross_validation": f"{n_folds}-fold cross-validation",
        "held_out": "a held-out part",
        "later_rows": "the last rows" if n_folds == 1 else f"{n_folds} stretches of later rows",
        "test_file": "the test file",
    }[scheme]
    return f"{words}, groups kept whole" if is_grouped and scheme != "test_file" else words


@dataclass(frozen=True)
class TableEvaluation:
    """A finished model's scores on a table, which may turn out to be the one it learned from."""

    found: Evaluation
    """On all the table's rows, beside the best constant for those very rows."""
    overlap: Overlap
    stored: Evaluation | None
    """The held-out score from training, if the model has one."""
    fresh: Evaluation | None = None
    """For a mixed table, the score of its new rows, if the model can tell them apart."""


def evaluate_model(
    model: Model, dataset: Dataset, extra_baselines: Mapping[str, Floats] | None = None
) -> TableEvaluation:
    """Score a model on a table. Classes that it lacks (-1 in `y_true`) count as mistakes."""
    y_pred = model.predict_raw(dataset.values)
    known = dataset
    if model.target.classes and (dataset.y_true < 0).any():
        known = dataset.take(np.flatnonzero((dataset.y_true >= 0).all(axis=1)))
    if len(known):
        names = ["constant", "last_value"] if dataset.ordered else ["constant"]
        baselines = {n: predict_baseline(n, known, dataset, Options(), Monitor()) for n in names}
    else:  # with no known class to guess from, the mean prediction stands in
        baselines = {"constant": np.tile(y_pred.mean(axis=0), (len(dataset), 1))}
    baselines.update(extra_baselines or {})

    def evaluate_rows(rows: Indices) -> Evaluation:
        fold = Fold(rows, y_pred[rows], {name: other[rows] for name, other in baselines.items()})
        return evaluate_folds(dataset, [fold], Options(), "test_file")

    overlap = model.overlap(dataset.values, dataset.y_true)
    can_separate = overlap.kind == "mixed" and overlap.is_exact
    return TableEvaluation(
        found=evaluate_rows(np.arange(len(dataset))),
        overlap=overlap,
        stored=model.metadata.evaluation,
        fresh=evaluate_rows(np.flatnonzero(overlap.is_new)) if can_separate else None,
    )
