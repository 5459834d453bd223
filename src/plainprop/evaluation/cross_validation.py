"""An honest score: from rows that influenced nothing, beside that of simple baselines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset, training_weights
from plainprop.data.splits import Split, make_splits
from plainprop.ensemble.encoded import resolve_seed
from plainprop.ensemble.fit import fit_ensemble
from plainprop.errors import PlainpropError, notify
from plainprop.evaluation.baselines import baseline_names, predict_baseline
from plainprop.evaluation.tallies import tally
from plainprop.evaluation.verdicts import judge
from plainprop.metrics import (
    BASELINE_WORDS,
    MEASURES,
    Evaluation,
    HeldOutPredictions,
    Scheme,
    score,
)
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.parallel import run_fits
from plainprop.text.formatting import counted

FOLDS = 5
LARGE_ROWS = 5_000
"""From here on, one held-out fifth gives a steady enough score."""

_FEWEST_ROWS = 6
_MOST_SCORED = 50_000

Fit = Callable[[Dataset, Options, Monitor], Model]


@dataclass(frozen=True, eq=False)
class Fold:
    """What the model, and each baseline by name, said about some rows that they had not seen."""

    rows: Indices
    y_pred: Floats
    baselines: Mapping[str, Floats]


def cross_validate(
    dataset: Dataset,
    options: Options,
    monitor: Monitor | None = None,
    *,
    test: Dataset | None = None,
    fit: Fit = fit_ensemble,
) -> Evaluation:
    """Score what `fit` makes of these options: on `test`, or else on rows held back from it."""
    return _assess(dataset, options, monitor, test, fit, wants_model=False)[1]


def fit_and_evaluate(
    dataset: Dataset,
    options: Options,
    monitor: Monitor | None = None,
    *,
    test: Dataset | None = None,
    fit: Fit = fit_ensemble,
) -> tuple[Model, Evaluation]:
    """Also the model of all rows, trained beside the folds, with the assessment in its notes."""
    model, evaluation = _assess(dataset, options, monitor, test, fit, wants_model=True)
    assert model is not None
    own = replace(model.options, n_jobs=options.n_jobs)
    return replace(model, options=own).with_metadata(evaluation=evaluation), evaluation


def _assess(
    dataset: Dataset,
    options: Options,
    monitor: Monitor | None,
    test: Dataset | None,
    fit: Fit,
    wants_model: bool,
) -> tuple[Model | None, Evaluation]:
    monitor = monitor or Monitor(options.max_seconds)
    options = replace(options, random_state=resolve_seed(options.random_state))
    if test is not None and len(rows := _new_rows(test, dataset)):
        return _on_test(dataset, test, rows, options, monitor, fit)

    def fit_all(turn: Monitor, threads: int) -> Model:
        return fit(dataset, replace(options, n_jobs=threads), turn)

    splits = scoring_splits(dataset, options.random_state)
    # The model itself comes first, so that Ctrl-C finds it as far on as it can be.
    fits: list[Callable[[Monitor, int], Any]] = [fit_all] * wants_model
    fits += [partial(_fold, dataset, split, options, fit) for split in splits]
    results = run_fits(fits, options.n_jobs, monitor) if fits else []
    model = results.pop(0) if wants_model else None
    folds = [result for result in results if isinstance(result, Fold)]
    if failures := [result for result in results if isinstance(result, PlainpropError)]:
        if model is None and not folds:
            raise failures[0]
        notify(f"{counted(len(failures), 'fold')} gave no score: {failures[0]}")
    if not folds:
        why = "no fold was finished" if splits else f"too few {_scarce(dataset)} to hold any back"
        return model, Evaluation(dataset.target.task, "none", why)
    scheme: Scheme = "cross_validation" if len(splits) > 1 else "held_out"
    return model, summarize(dataset, folds, options, "later_rows" if dataset.ordered else scheme)


def _scarce(dataset: Dataset) -> str:
    if len(dataset) < _FEWEST_ROWS:
        return "rows"
    if dataset.groups is not None:
        return "groups"
    return "rows of each class" if dataset.target.classes else "different rows"


def scoring_splits(dataset: Dataset, seed: int) -> list[Split]:
    if len(dataset) < _FEWEST_ROWS:
        return []
    # Another seed than the committee's, whose members hold out parts of what is left.
    count = FOLDS if len(dataset) < LARGE_ROWS else 1
    return make_splits(dataset, count, min(1 / FOLDS, _MOST_SCORED / len(dataset)), seed + 1)


def _new_rows(test: Dataset, dataset: Dataset) -> Indices:
    rows = np.flatnonzero(~np.isin(test.hashes, dataset.hashes))
    if not len(rows):
        notify("Every test row repeats a training row, so the score comes from held-back rows.")
    elif repeats := len(test) - len(rows):
        notify(f"Left out of the score: {counted(repeats, 'test row')} that training also has.")
    return rows


def _fold(
    dataset: Dataset, split: Split, options: Options, fit: Fit, turn: Monitor, threads: int
) -> Fold | PlainpropError | None:
    """None if it was interrupted, since half-trained networks say nothing about the model."""
    if turn.stop_reason == "interrupted":
        return None
    known, unseen = dataset.take(split.train), dataset.take(split.test)
    options = replace(options, n_jobs=threads)
    try:
        baselines = _baselines(known, unseen, options, turn)
        y_pred = fit(known, options, turn).predict_raw(unseen.values)
    except PlainpropError as error:
        return error
    return None if turn.stop_reason == "interrupted" else Fold(split.test, y_pred, baselines)


def _on_test(
    dataset: Dataset, test: Dataset, rows: Indices, options: Options, monitor: Monitor, fit: Fit
) -> tuple[Model, Evaluation]:
    unseen = test.take(rows)

    fits: list[Callable[[Monitor, int], Any]] = [
        lambda turn, _: fit(dataset, options, turn),
        lambda turn, _: _baselines(dataset, unseen, options, turn),
    ]
    model, baselines = run_fits(fits, options.n_jobs, monitor)
    fold = Fold(rows, model.predict_raw(unseen.values), baselines)
    return model, summarize(test, [fold], options, "test_file")


def _baselines(
    known: Dataset, unseen: Dataset, options: Options, monitor: Monitor
) -> dict[str, Floats]:
    """One that was cut short is left out, since it would flatter the network."""
    turn, found = monitor.child(0.5), {}
    for name in baseline_names(known):
        is_instant = name in ("constant", "last_value")
        if is_instant or not turn.stop_reason:
            found[name] = predict_baseline(name, known, unseen, options, turn)
        if turn.stop_reason and not is_instant:
            found.pop(name, None)
            if turn.stop_reason == "max_seconds":
                notify(f"The time limit left none for a baseline: the {BASELINE_WORDS[name]}.")
    return found


def summarize(
    dataset: Dataset, folds: Sequence[Fold], options: Options, scheme: Scheme
) -> Evaluation:
    """The assessment that these folds of a problem's rows add up to."""
    target, rows = dataset.target, np.concatenate([fold.rows for fold in folds])
    scored, y_pred = dataset.take(rows), np.concatenate([fold.y_pred for fold in folds])
    baselines = {
        name: np.concatenate([fold.baselines[name] for fold in folds])
        for name in folds[0].baselines
        if all(name in fold.baselines for fold in folds)
    }
    if scheme == "cross_validation":
        # A fold's own constant leans away from the rows it lacks, and scores below chance.
        baselines["constant"] = predict_baseline("constant", dataset, scored, options, Monitor())
    rivals = {
        name: score(target, scored.y_true, b, scored.weights) for name, b in baselines.items()
    }
    if rivals["constant"].auc is not None:  # several stretches' constants would seem to rank rows
        rivals["constant"] = replace(rivals["constant"], auc=0.5)
    counts = training_weights(scored, options.class_weight)
    return Evaluation(
        target.task,
        scheme,
        _method(scheme, len(folds), dataset.groups is not None),
        len(rows),
        len(folds),
        score(target, scored.y_true, y_pred, scored.weights),
        _spread(dataset, folds),
        rivals,
        judge(target, scored.y_true, y_pred, baselines, counts, scored.groups),
        tally(target, scored.y_true, y_pred),
        HeldOutPredictions(rows, scored.y_true, y_pred),
    )


def _spread(dataset: Dataset, folds: Sequence[Fold]) -> dict[str, float]:
    if len(folds) < 2:
        return {}
    parts = [(dataset.take(fold.rows), fold.y_pred) for fold in folds]
    each = [score(dataset.target, part.y_true, y_pred, part.weights) for part, y_pred in parts]
    spread = {}
    for name in MEASURES[dataset.target.task]:
        known = [value for scores in each if (value := getattr(scores, name)) is not None]
        if len(known) > 1:
            spread[name] = float(np.std(known, ddof=1))
    return spread


def _method(scheme: Scheme, folds: int, is_grouped: bool) -> str:
    words = {
        "cross_validation": f"{folds}-fold cross-validation",
        "held_out": "a held-out part",
        "later_rows": "the last rows" if folds == 1 else f"{folds} stretches of later rows",
        "test_file": "the test file",
    }[scheme]
    return f"{words}, groups kept whole" if is_grouped and scheme != "test_file" else words
