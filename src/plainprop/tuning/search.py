"""Finding the topology and settings by cross-validated successive halving.

Some rows are set aside first. They choose nothing, and give the score.
"""

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from plainprop.data.dataset import Dataset
from plainprop.data.splits import Split, make_splits
from plainprop.ensemble.encoded import resolve_seed
from plainprop.errors import PlainpropError, notify
from plainprop.evaluation.baselines import baseline_names, predict_baseline
from plainprop.evaluation.cross_validation import Fold, fit_and_evaluate, summarize
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options, checked
from plainprop.parallel import serial_blas
from plainprop.text.formatting import counted
from plainprop.tuning.budget import Budget, work_of
from plainprop.tuning.candidates import MOST_CANDIDATES, Candidate, Maker, is_blended
from plainprop.tuning.halving import FACTOR, Effort, Race, ladder
from plainprop.tuning.standings import standings_frame
from plainprop.tuning.winners import Winners

if TYPE_CHECKING:
    import polars as pl

USUAL_CANDIDATES = 30
FEWEST_ROWS = 10

_FOLDS = 5
_ENOUGH_JUDGED_ROWS = 2_500
"""The last round stops adding folds once they hold this many rows."""

_MOST_SCORED_ROWS = 50_000
_MOST_DRAWN_IN_TIME = 200
"""For each network that can be trained at once."""

_RACE_SHARE = 0.68
"""Of the time. The rest goes to training the winners on all rows."""

_COSTLIEST_SHARE = 1 / 14
"""A drawn candidate's training on all the folds takes at most this share of all cores' time."""

_COSTLIEST_UNTIMED = 16
"""Without a time limit, it takes at most this many times as long as the preset's own."""

Wishes = int | Sequence[Mapping[str, Any]] | None


@dataclass(frozen=True, eq=False)
class Found:
    model: Model
    """Trained on all the rows."""
    table: "pl.DataFrame"
    """A row for each candidate, the chosen ones first."""
    score: float
    """Accuracy or R2, on rows that chose nothing."""
    evaluation: Evaluation


def search_model(
    dataset: Dataset,
    options: Options,
    candidates: Wishes = None,
    max_seconds: float | None = None,
    monitor: Monitor | None = None,
    *,
    test: Dataset | None = None,
) -> Found:
    """`candidates` is a count or a list of option dicts; with a time limit, as many as fit.

    The limit is `max_seconds`, or else that of the options, and is for the whole search.
    The score comes from `test`, if it is given.
    """
    candidates, monitor = _checked_wishes(candidates), monitor or Monitor()
    limit = checked(Options(max_seconds=max_seconds)).max_seconds or options.max_seconds
    monitor.limit(limit or math.inf)
    options = replace(options, random_state=resolve_seed(options.random_state), max_seconds=None)
    budget = Budget(options, monitor)
    with serial_blas:
        if test is not None and not np.isin(test.hashes, dataset.hashes).all():
            model, evaluation = fit_and_evaluate(
                dataset, options, monitor, test=test,
                fit=lambda *_: _race(dataset, options, candidates, budget).model(dataset),
            )  # fmt: skip
        else:
            if test is not None:
                notify("Every test row repeats a training row, so held-back rows give the score.")
            model, evaluation = _search_and_score(dataset, options, candidates, budget)
    monitor.advance_to(1.0)
    scores = evaluation.scores
    score = scores.accuracy if dataset.target.classes else scores.r2
    assert model.metadata.search is not None
    table = standings_frame(model.metadata.search)
    return Found(model, table, math.nan if score is None else score, evaluation)


def _checked_wishes(candidates: Any) -> Wishes:
    if candidates is None:
        return None
    if isinstance(candidates, Integral) and not isinstance(candidates, bool):
        count = wishes = int(candidates)
    elif hasattr(candidates, "__iter__") and not isinstance(candidates, str | Mapping):
        wishes = list(itertools.islice(candidates, MOST_CANDIDATES + 1))  # type: ignore[assignment]
        count = len(wishes)  # type: ignore[arg-type]
    else:
        raise PlainpropError(
            f"candidates must be a count or a list of option dicts, but it is {candidates!r}."
        )
    if not 1 <= count <= MOST_CANDIDATES:
        raise PlainpropError(f"A search takes from 1 to {MOST_CANDIDATES:,} candidates.")
    return wishes


def _search_and_score(
    dataset: Dataset, options: Options, candidates: Wishes, budget: Budget
) -> tuple[Model, Evaluation]:
    share = min(1 / _FOLDS, _MOST_SCORED_ROWS / len(dataset))
    aside = _needed(make_splits(dataset, 1, share, options.random_state + 1), dataset)[0]
    known, unseen = dataset.take(aside.train), dataset.take(aside.test)
    baselines = {
        name: predict_baseline(name, known, unseen, options, budget.monitor.child(0.1))
        for name in baseline_names(known)
    }
    winners = _race(known, options, candidates, budget)
    fold = Fold(aside.test, winners.trial_model().predict_raw(unseen.values), baselines)
    scheme: Any = "later_rows" if dataset.ordered else "held_out"
    evaluation = summarize(dataset, [fold], options, scheme)
    model = winners.model(dataset)
    return model.with_metadata(evaluation=evaluation), evaluation


def _needed(splits: list[Split], dataset: Dataset) -> list[Split]:
    if not splits or len(dataset) < 0.8 * FEWEST_ROWS:
        raise PlainpropError(
            "A search compares candidates on rows that it holds back, and this table has too few "
            f"rows or groups to spare any (it takes about {FEWEST_ROWS}). Train without a search."
        )
    return splits


def _race(dataset: Dataset, options: Options, wishes: Wishes, budget: Budget) -> Winners:
    share = min(1 / _FOLDS, _MOST_SCORED_ROWS / len(dataset))
    splits = _needed(make_splits(dataset, _FOLDS, share, options.random_state), dataset)
    splits = splits[: max(math.ceil(_ENOUGH_JUDGED_ROWS / len(splits[0].test)), 2)]
    maker = Maker(dataset, options, budget.monitor)
    blends = is_blended(options) and not isinstance(wishes, Sequence)
    listed = maker.listed(wishes) if isinstance(wishes, Sequence) else []
    if budget.is_limited:
        first = (listed or [maker.own])[0]
        budget.probe(first.job(splits[0]))
    seconds = _RACE_SHARE * budget.seconds_left
    if isinstance(wishes, Sequence):
        candidates = listed
    else:
        drawn = _affordable(maker.drawn(options.random_state), splits, budget)
        candidates = _as_many_as_wanted(drawn, wishes, splits, seconds, budget)
    efforts = ladder(len(candidates), len(splits), 3)
    if blends:
        efforts = _blend_ladder(len(candidates), len(splits), wishes is None and budget.is_limited)
    each = sum(_work(candidate, splits[0]) for candidate in candidates) * efforts[0].trainings
    budget.planned_work = each * len(efforts) / _RACE_SHARE
    race = Race(candidates, splits, budget, blends)
    race.run(efforts, time.monotonic() + seconds)
    return Winners(race, options, budget, blends)


def _blend_ladder(count: int, folds: int, in_full: bool) -> list[Effort]:
    """Where the count is ours to choose, fewer full trainings beat many short ones.

    A short training favours the candidates with the most epochs, which then overfit.
    """
    efforts = ladder(count, folds, max(count // FACTOR**2, 4))
    return list(dict.fromkeys(e for e in efforts if e.length == 1 or not in_full))


def _work(candidate: Candidate, split: Split) -> float:
    return work_of(candidate.job(split)) * candidate.copies


def _affordable(
    drawn: Iterator[Candidate], splits: list[Split], budget: Budget
) -> Iterator[Candidate]:
    """Costly candidates train for fewer epochs, but not for fewer than the first one does."""
    first, split = next(drawn), splits[0]
    yield first
    most = _COSTLIEST_UNTIMED * _work(first, split)
    if budget.seconds_for(1.0):
        seconds = _COSTLIEST_SHARE * budget.seconds_left / max(len(splits), budget.at_once)
        most = max(seconds / budget.seconds_for(1.0), _work(first, split))
    enough = 0.9 * budget.seconds_left  # drawing thousands takes time too
    for candidate in itertools.islice(drawn, 20 * MOST_CANDIDATES):
        if budget.seconds_left < enough:
            return
        work, epochs = _work(candidate, split), candidate.config.max_epochs
        if work <= most:
            yield candidate
        elif (epochs := epochs * most / work) >= first.config.max_epochs:
            yield replace(candidate, config=replace(candidate.config, max_epochs=epochs))


def _as_many_as_wanted(
    drawn: Iterator[Candidate],
    count: int | None,
    splits: list[Split],
    seconds: float,
    budget: Budget,
) -> list[Candidate]:
    if count is not None or not budget.seconds_for(1.0):
        candidates = list(itertools.islice(drawn, count or USUAL_CANDIDATES))
        if count is not None and len(candidates) < count:
            limits = "The fixed options and the time" if budget.is_limited else "The fixed options"
            notify(f"{limits} leave {counted(len(candidates), 'candidate')}.")
        return candidates
    candidates, work = [], 0.0
    for candidate in itertools.islice(
        drawn, min(_MOST_DRAWN_IN_TIME * budget.at_once, MOST_CANDIDATES)
    ):
        candidates.append(candidate)
        work += _work(candidate, splits[0])
        efforts = _blend_ladder(len(candidates), len(splits), in_full=True)
        needed = budget.seconds_for(work) * efforts[0].trainings * len(efforts)
        if needed > seconds and len(candidates) >= 24:
            break
    return candidates
