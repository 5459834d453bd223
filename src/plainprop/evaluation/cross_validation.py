"""Scoring a whole training procedure, by running it again without the rows that are scored."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset
from plainprop.data.splits import Split, make_splits
from plainprop.ensemble.fit import fit_ensemble
from plainprop.errors import PlainpropError, notify
from plainprop.evaluation.baselines import predict_baselines
from plainprop.evaluation.scoring import Fold, drop_seen_rows, evaluate_folds, evaluate_held_out
from plainprop.metrics import Evaluation, Scheme
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options, resolve_seed
from plainprop.parallel import run_fits
from plainprop.text.formatting import counted

FOLDS = 5
_FEWEST_ROWS = 6
_LARGE_TABLE = 5_000
"""From this many rows on, one held-out fifth gives a steady enough score."""

_MOST_SCORED = 50_000
_BASELINE_TIME = 0.5
"""Baselines may take this fraction of a fold's time."""

Fit = Callable[[Dataset, Options, Monitor], Model]
FoldResult = Fold | PlainpropError | None
"""A fold's predictions, or the error that ended it, or None if it was interrupted."""


def cross_validate(
    dataset: Dataset, options: Options, monitor: Monitor | None = None, *, fit: Fit = fit_ensemble
) -> Evaluation:
    """Score what `fit` makes of these options, on rows that are held out from it."""
    monitor = monitor or Monitor(options.max_seconds)
    options = replace(options, random_state=resolve_seed(options.random_state))
    fold_fits = _fold_fits(dataset, options, fit)
    results = run_fits(fold_fits, options.n_jobs, monitor) if fold_fits else []
    errors = [result for result in results if isinstance(result, PlainpropError)]
    if errors and not any(isinstance(result, Fold) for result in results):
        raise errors[0]
    return _evaluate_results(dataset, results, options)


def fit_and_evaluate(
    dataset: Dataset,
    options: Options,
    monitor: Monitor | None = None,
    *,
    test: Dataset | None = None,
    fit: Fit = fit_ensemble,
) -> tuple[Model, Evaluation]:
    """Fit a model on all rows, and score it on `test`, or else by cross-validation beside it."""
    monitor = monitor or Monitor(options.max_seconds)
    options = replace(options, random_state=resolve_seed(options.random_state))

    def fit_model(part: Monitor, n_threads: int) -> Model:
        model = fit(dataset, replace(options, n_jobs=n_threads), part)
        return replace(model, options=replace(model.options, n_jobs=options.n_jobs))

    # The model comes first, so that Ctrl-C finds it as far on as it can be.
    fits: list[Callable[[Monitor, int], Any]] = [fit_model]
    if test is not None and len(rows := drop_seen_rows(test, dataset.hashes)):
        unseen = test.take(rows)

        def fit_baselines(part: Monitor, _: int) -> dict[str, Floats]:
            return predict_baselines(dataset, unseen, options, part.child(_BASELINE_TIME))

        fits.append(fit_baselines)
        model, baselines = run_fits(fits, options.n_jobs, monitor)
        evaluation = evaluate_held_out(model, test, rows, baselines, "test_file")
    else:
        fits += _fold_fits(dataset, options, fit)
        model, *results = run_fits(fits, options.n_jobs, monitor)
        evaluation = _evaluate_results(dataset, results, options)
    return model.with_metadata(evaluation=evaluation), evaluation


def scoring_splits(dataset: Dataset, seed: int, count: int | None = None) -> list[Split]:
    """Return the splits that a score comes from: five folds, or one on a large table."""
    if len(dataset) < _FEWEST_ROWS:
        return []
    count = count or (FOLDS if len(dataset) < _LARGE_TABLE else 1)
    fraction = min(1 / FOLDS, _MOST_SCORED / len(dataset))
    # Another seed than the ensemble's, whose members hold out parts of what is left.
    return make_splits(dataset, count, fraction, seed + 1)


def _fold_fits(
    dataset: Dataset, options: Options, fit: Fit
) -> list[Callable[[Monitor, int], FoldResult]]:
    """Return a call for each fold, in the form that `run_fits` takes."""
    splits = scoring_splits(dataset, options.random_state)
    return [partial(_fit_fold, dataset, split, options, fit) for split in splits]


def _fit_fold(
    dataset: Dataset, split: Split, options: Options, fit: Fit, monitor: Monitor, n_threads: int
) -> FoldResult:
    """Fit the baselines and the model to a split's training rows, and predict its test rows."""
    if monitor.interrupted:
        return None
    train, test = dataset.take(split.train), dataset.take(split.test)
    options = replace(options, n_jobs=n_threads)
    try:
        baselines = predict_baselines(train, test, options, monitor.child(_BASELINE_TIME))
        y_pred = fit(train, options, monitor).predict_raw(test.values)
    except PlainpropError as error:
        return error
    # Half-trained networks say nothing about the model.
    return None if monitor.interrupted else Fold(split.test, y_pred, baselines)


def _evaluate_results(
    dataset: Dataset, results: Sequence[FoldResult], options: Options
) -> Evaluation:
    """Score the folds that finished, or say why there is no score."""
    if errors := [result for result in results if isinstance(result, PlainpropError)]:
        notify(f"{counted(len(errors), 'fold')} gave no score: ", *errors[0].args)
    folds = [result for result in results if isinstance(result, Fold)]
    if not folds:
        why = (
            "no fold was finished"
            if results
            else f"too few {_name_shortage(dataset)} to hold any back"
        )
        return Evaluation(dataset.target.task, "none", why)
    scheme: Scheme = "cross_validation" if len(results) > 1 else "held_out"
    return evaluate_folds(dataset, folds, options, "later_rows" if dataset.ordered else scheme)


def _name_shortage(dataset: Dataset) -> str:
    """Name what a table that cannot be split has too few of."""
    if len(dataset) < _FEWEST_ROWS:
        return "rows"
    if dataset.groups is not None:
        return "groups"
    return "rows of each class" if dataset.target.classes else "different rows"
