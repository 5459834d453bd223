"""Scoring a training procedure on held-out rows, beside the baselines: by folds, or a test set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset
from plainprop.data.fingerprint import Hashes
from plainprop.data.order import is_curve
from plainprop.data.splits import Split, make_splits
from plainprop.data.targets import find_rare_class
from plainprop.ensemble.fit import fit_ensemble
from plainprop.errors import Message, PlainpropError, notify
from plainprop.evaluation.baselines import predict_baselines, predict_constant, predict_last_value
from plainprop.evaluation.plot_data import make_plot_data
from plainprop.evaluation.verdict import compare_to_baselines
from plainprop.formatting import counted
from plainprop.metrics import METRICS, Evaluation, HeldOutPredictions, Scheme, Scores, score
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options, estimated_quantile, resolve_seed
from plainprop.parallel import run_fits

FOLDS = 5
_FEWEST_ROWS = 6
_LARGE_TABLE = 5_000  # from here on, one held-out fifth gives a steady enough score
_MOST_SCORED = 50_000
_BASELINE_TIME = 0.5  # the fraction of a fold's time that baselines may take


@dataclass(frozen=True, eq=False)
class Fold:
    """The predictions of the model, and of each baseline by name, for some held-out rows."""

    rows: Indices
    y_pred: Floats
    baselines: Mapping[str, Floats]


FoldResult = Fold | PlainpropError | None
"""A fold's predictions, or the error that ended it, or None if it was interrupted."""


def cross_validate(
    dataset: Dataset, options: Options, monitor: Monitor | None = None
) -> Evaluation:
    """Score what `fit` makes of these options, on rows that are held out from it."""
    monitor = monitor or Monitor(options.max_seconds)
    options = replace(options, random_state=resolve_seed(options.random_state))
    fold_fits = _fold_fits(dataset, options)
    results = run_fits(fold_fits, options.n_jobs, monitor) if fold_fits else []
    if results and all(isinstance(result, PlainpropError) for result in results):
        raise results[0]
    return _evaluate_results(dataset, results, options)


def fit_and_evaluate(
    dataset: Dataset,
    options: Options,
    monitor: Monitor | None = None,
    *,
    test: Dataset | None = None,
) -> tuple[Model, Evaluation]:
    """Fit a model on all rows, and score it on `test`, or else by cross-validation beside it."""
    monitor = monitor or Monitor(options.max_seconds)
    options = replace(options, random_state=resolve_seed(options.random_state))
    if test is not None and len(rows := drop_seen_rows(test, dataset.hashes)):
        model, evaluation = fit_and_hold_out(dataset, test, rows, options, monitor, "test_file")
    else:
        # The model comes first, so that Ctrl-C finds it as far on as it can be.
        fits = _fold_fits(dataset, options)
        fits.insert(0, partial(_fit_model, dataset, options))
        model, *results = run_fits(fits, options.n_jobs, monitor)
        evaluation = _evaluate_results(dataset, results, options)
    return model.with_metadata(evaluation=evaluation), evaluation


def fit_and_hold_out(
    known: Dataset,
    scored: Dataset,
    rows: Indices,
    options: Options,
    monitor: Monitor,
    scheme: Scheme,
) -> tuple[Model, Evaluation]:
    """Fit a model and the baselines on `known`, and score them on some rows of `scored`."""

    def fit_baselines(part: Monitor, _: int) -> Any:
        return predict_baselines(known, scored.take(rows), options, part.child(_BASELINE_TIME))

    fits = (partial(_fit_model, known, options), fit_baselines)
    model, baselines = run_fits(fits, options.n_jobs, monitor)
    return model, evaluate_held_out(model, scored, rows, baselines, scheme)


def _fit_model(dataset: Dataset, options: Options, part: Monitor, n_threads: int) -> Any:
    model = fit_ensemble(dataset, replace(options, n_jobs=n_threads), part)
    return replace(model, options=replace(model.options, n_jobs=options.n_jobs))


def scoring_splits(dataset: Dataset, seed: int, count: int | None = None) -> list[Split]:
    """Return the splits that a score comes from: five folds, or one on a large table."""
    if len(dataset) < _FEWEST_ROWS:
        return []
    count = count or (FOLDS if len(dataset) < _LARGE_TABLE else 1)
    fraction = min(1 / FOLDS, _MOST_SCORED / len(dataset))
    # Another seed than the ensemble's, whose members hold out parts of what is left.
    return make_splits(dataset, count, fraction, seed + 1)


def _fold_fits(dataset: Dataset, options: Options) -> list[Callable[[Monitor, int], Any]]:
    """Return a call for each fold, as `run_fits` takes them, that fits baselines and model."""

    def fit_fold(split: Split, monitor: Monitor, n_threads: int) -> FoldResult:
        if monitor.interrupted:
            return None
        train, test = dataset.take(split.train), dataset.take(split.test)
        own = replace(options, n_jobs=n_threads)
        try:
            baselines = predict_baselines(train, test, own, monitor.child(_BASELINE_TIME))
            y_pred = fit_ensemble(train, own, monitor).predict_raw(test.values)
        except PlainpropError as error:
            return error
        # Half-trained networks say nothing about the model.
        return None if monitor.interrupted else Fold(split.test, y_pred, baselines)

    return [partial(fit_fold, split) for split in scoring_splits(dataset, options.random_state)]


def _evaluate_results(
    dataset: Dataset, results: Sequence[FoldResult], options: Options
) -> Evaluation:
    """Score the folds that finished, or say why there is no score."""
    if errors := [result for result in results if isinstance(result, PlainpropError)]:
        notify("{n} gave no score: {error}", n=counted(len(errors), "fold"), error=errors[0])
    if folds := [result for result in results if isinstance(result, Fold)]:
        scheme: Scheme = "cross_validation" if len(results) > 1 else "held_out"
        return evaluate_folds(dataset, folds, options, scheme)
    if results:
        reason = Message("no fold was finished")
    elif len(dataset) < _FEWEST_ROWS:
        reason = Message("too few rows to hold any back")
    elif dataset.groups is not None:
        reason = Message("too few groups to hold any back")
    elif dataset.target.classes:
        reason = Message("too few rows of each class to hold any back")
    else:
        reason = Message("too few different rows to hold any back")
    return Evaluation(dataset.target.task, "none", reason)


def drop_seen_rows(test: Dataset, training_hashes: Hashes) -> Indices:
    """Return the test rows that training does not have too, with a notice of the others."""
    rows = np.flatnonzero(~np.isin(test.hashes, training_hashes))
    if not len(rows):
        notify("Every test row repeats a training row, so none of them is scored.")
    elif n_seen := len(test) - len(rows):
        notify("Left out of the score: {n} that training also has.", n=counted(n_seen, "test row"))
    return rows


def evaluate_held_out(
    model: Model, dataset: Dataset, rows: Indices, baselines: Mapping[str, Floats], scheme: Scheme
) -> Evaluation:
    """Score a model on some rows, beside what `predict_baselines` gave for them.

    The baselines come ready made, so that under a time limit they can be fitted first.
    """
    fold = Fold(rows, model.predict_raw(dataset.values[rows]), baselines)
    if model.metadata.rows.ordered:
        dataset = model.arrange(dataset)
    return evaluate_folds(dataset, [fold], model.options, scheme)


def evaluate_folds(
    dataset: Dataset, folds: Sequence[Fold], options: Options, scheme: Scheme
) -> Evaluation:
    """Score the folds' predictions together. A baseline that some fold lacks is left out."""
    target = dataset.target
    if dataset.ordered and scheme != "test_file":
        scheme = "later_rows"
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
        baselines["constant"] = predict_constant(dataset, len(test))
    groups = dataset.find_related().numbers[rows]
    # Along a curve, the row before is a measurement that a new row would not have.
    if dataset.order and (dataset.ordered or not is_curve(dataset.order, dataset.y_true)):
        baselines["last_value"] = predict_last_value(dataset, dataset.order.times, rows)
    if test.order and test.ordered and len(test) > 20:  # neighbours in time err together
        groups = test.order.stretches()
    baseline_scores = {
        name: score(target, test.y_true, other, test.weights) for name, other in baselines.items()
    }
    baseline_scores["constant"] = _score_constant(test, baselines["constant"])
    # Accuracy says little where a class is rare, or where the user has traded it for recall.
    by_auc = options.class_weight is not None or target.threshold != 0.5
    by_auc |= len(target.positives) == 1 and find_rare_class(test.y_true[:, 0]) is not None
    quantile = estimated_quantile(options)
    return Evaluation(
        task=target.task,
        scheme=scheme,
        method=_describe_scheme(scheme, len(folds), dataset),
        rows=len(rows),
        folds=len(folds),
        scores=score(target, test.y_true, y_pred, test.weights),
        spread=_score_spread([score_rows(dataset, fold.rows, fold.y_pred) for fold in folds]),
        baselines=baseline_scores,
        verdict=compare_to_baselines(
            target, test.y_true, y_pred, baselines, test.weights, groups, by_auc, quantile
        ),
        plot_data=make_plot_data(target, test.y_true, y_pred),
        unseen=HeldOutPredictions(rows, test.y_true, y_pred, [len(fold.rows) for fold in folds]),
    )


def _describe_scheme(scheme: Scheme, n_folds: int, dataset: Dataset) -> Message:
    if scheme == "test_file":
        return Message("the test file")
    if scheme == "cross_validation":
        method = Message("{n}-fold cross-validation", n=n_folds)
    elif scheme == "held_out":
        method = Message("a held-out part")
    elif n_folds > 1:
        method = Message("{n} stretches of later rows", n=n_folds)
    else:
        method = Message("the last rows")
    if dataset.groups is not None:
        return Message("{method}, groups kept whole", method=method)
    if dataset.order and scheme != "later_rows":
        return Message("{method}, by stretches of rows", method=method)
    return method


def _score_constant(test: Dataset, y_pred: Floats) -> Scores:
    """Score the best guess, whatever the threshold, and as ranking no row above another."""
    target = replace(test.target, threshold=0.5)
    scores = score(target, test.y_true, y_pred, test.weights)
    flat = score(target, test.y_true, np.tile(y_pred[0], (len(test), 1)), test.weights)
    targets = {name: replace(own, r=None) for name, own in scores.targets.items()}
    precision = flat.average_precision
    return replace(scores, auc=flat.auc, average_precision=precision, r=None, targets=targets)


def score_rows(dataset: Dataset, rows: Indices, y_pred: Floats) -> Scores:
    """Score the predictions for some of a dataset's rows."""
    weights = None if dataset.weights is None else dataset.weights[rows]
    return score(dataset.target, dataset.y_true[rows], y_pred, weights)


def _score_spread(by_fold: Sequence[Scores]) -> dict[str, float]:
    """Return the standard deviation of each metric that several of the folds have."""
    spread = {}
    for name in METRICS:
        known = [value for scores in by_fold if (value := getattr(scores, name)) is not None]
        if len(known) > 1:
            spread[name] = float(np.std(known, ddof=1))
    return spread
