"""A search from start to end: hold rows out, compare candidates, score and refit the winners."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral

import polars as pl

from plainprop.data.dataset import Dataset
from plainprop.ensemble.auto import QUADRATIC_ROWS
from plainprop.ensemble.fit import fit_ensemble
from plainprop.errors import PlainpropError, notify
from plainprop.evaluation.baselines import predict_baselines
from plainprop.evaluation.cross_validation import (
    FOLDS,
    drop_seen_rows,
    evaluate_held_out,
    fit_and_evaluate,
)
from plainprop.formatting import counted
from plainprop.metadata import CandidateResult, SearchSummary
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options, check_options, resolve_seed
from plainprop.parallel import serial_blas
from plainprop.training.trainer import capacity
from plainprop.tuning.candidates import Candidate, Changes, SearchSpace, held_out_splits
from plainprop.tuning.halving import FINALISTS, SuccessiveHalving
from plainprop.tuning.ranking import choose_measure
from plainprop.tuning.winners import Winners

_USUAL_CANDIDATES = 30
_MOST_CANDIDATES = 5_000
_MOST_DRAWN_PER_WORKER = 200
_MOST_COST = 16
"""Times the first candidate's cost. A drawn one that would cost more gets fewer epochs."""
_MOST_EARLY_COST = 4
"""The same for the first few of a search that fills its time limit."""

_ENOUGH_HELD_OUT = 2_500
"""A large table uses only as many folds as hold this many rows."""

_HALVING_TIME = 0.75
"""The fraction of the time for comparing candidates. The rest is for the refit."""


@dataclass(frozen=True, eq=False)
class SearchOutcome:
    """What `search_model` returns."""

    model: Model
    """The winners, trained on all the rows."""
    table: pl.DataFrame
    """A row for each candidate, the chosen ones first."""
    score: float
    """Accuracy or R2, on held-out rows that took no part in the choice."""
    evaluation: Evaluation


def search_model(
    dataset: Dataset,
    options: Options,
    candidates: int | Iterable[Changes] | None = None,
    max_seconds: float | None = None,
    monitor: Monitor | None = None,
    *,
    test: Dataset | None = None,
) -> SearchOutcome:
    """Find the best network shape and settings, and train them on all the rows.

    `candidates` is a count or a list of option dicts. `max_seconds`, or else that of the options,
    covers the whole search. The score comes from `test`, or else from rows that are set aside.
    """
    started = time.monotonic()
    requested = _check_candidates(candidates)
    max_seconds = check_options(Options(max_seconds=max_seconds)).max_seconds or options.max_seconds
    monitor = monitor or Monitor()
    monitor.limit(max_seconds or math.inf)
    monitor.plan(1)
    options = replace(options, random_state=resolve_seed(options.random_state), max_seconds=None)

    if not isinstance(requested, list) and _follows_surface(dataset, options, monitor):
        model, evaluation, results = _keep_surface(dataset, test, options, monitor)
    else:
        with serial_blas:
            model, evaluation, results = _search(dataset, test, options, requested, monitor)
    monitor.advance_to(1.0)

    summary = SearchSummary(
        measure=choose_measure(options, dataset.target),
        seconds=round(time.monotonic() - started, 2),
        rounds=max(result.round for result in results),
        stop_reason=monitor.stop_reason,
        candidates=tuple(results),
    )
    score = evaluation.scores.accuracy if dataset.target.classes else evaluation.scores.r2
    return SearchOutcome(
        model.with_metadata(search=summary, evaluation=evaluation),
        pl.DataFrame(results),
        math.nan if score is None else score,
        evaluation,
    )


def _search(
    dataset: Dataset,
    test: Dataset | None,
    options: Options,
    requested: int | list[Changes] | None,
    monitor: Monitor,
) -> tuple[Model, Evaluation, list[CandidateResult]]:
    """Run the rounds without the scored rows, score the winners, and train them on all rows."""
    if test is not None and len(rows := drop_seen_rows(test, dataset.hashes)):
        scored, known = test, dataset
    else:
        (split,) = held_out_splits(dataset, options.random_state, 1)
        scored, rows, known = dataset, split.test, dataset.take(split.train)
    baselines = predict_baselines(known, scored.take(rows), options, monitor.child(0.2))
    halving = _compare_candidates(known, options, requested, monitor)
    winners = Winners(halving, options)
    refit = monitor.child(0.97, steps=1 - _HALVING_TIME)  # assembling takes a moment too
    if known is dataset:
        model = winners.fit(dataset, refit)
        evaluation = evaluate_held_out(model, scored, rows, baselines, "test_file")
    else:  # the final model will learn the scored rows
        stand_in = winners.fit_for_scoring(monitor)
        evaluation = evaluate_held_out(stand_in, scored, rows, baselines, "held_out")
        model = winners.fit(dataset, refit)
    shares = {trial.number: weight for trial, weight in winners.weights.items()}
    results = [
        replace(row, share=shares.get(number, 0.0))
        for number, row in halving.results.items()
        if requested or row.round or number in shares or number in halving.failures
    ]
    return model, evaluation, sorted(results, key=lambda r: (-r.share, -r.round, r.error or 0.0))


def _follows_surface(dataset: Dataset, options: Options, monitor: Monitor) -> bool:
    """Return whether the preset's model is a quadratic surface, as that of a small experiment is.

    A search's folds have too few rows to determine one, so there it would lose to any network.
    """
    if options.preset == "textbook" or dataset.target.classes or len(dataset) > QUADRATIC_ROWS:
        return False
    model = fit_ensemble(dataset, options, monitor.child(0.2))
    return all(member.config.kind == "quadratic" for member in model.members)


def _keep_surface(
    dataset: Dataset, test: Dataset | None, options: Options, monitor: Monitor
) -> tuple[Model, Evaluation, list[CandidateResult]]:
    """Train and score the preset's model as `train` does, and list it as the only candidate."""
    notify("The rows follow a quadratic surface, so that is kept and no networks are searched.")
    model, evaluation = fit_and_evaluate(dataset, options, monitor.child(steps=1), test=test)
    space = SearchSpace(dataset, options, monitor)
    row = space.make_candidate({}, model.members[0].config).describe(1)
    error = None if evaluation.scores.r2 is None else (1 - evaluation.scores.r2) ** 0.5
    row = replace(row, round=1, folds=evaluation.folds, error=error, first_error=error, share=1.0)
    return model, evaluation, [row]


def _check_candidates(candidates: object) -> int | list[Changes] | None:
    if candidates is None:
        return None
    requested: int | list[Changes]
    if isinstance(candidates, Integral) and not isinstance(candidates, bool):
        requested = count = int(candidates)
    elif isinstance(candidates, Iterable) and not isinstance(candidates, str | Mapping):
        requested = list(islice(candidates, _MOST_CANDIDATES + 1))
        count = len(requested)
    else:
        raise PlainpropError(
            "{--candidates} must be a count or a list of option dicts, but it is {value}.",
            value=repr(candidates),
        )
    if not 1 <= count <= _MOST_CANDIDATES:
        raise PlainpropError("A search takes from 1 to {most:,} candidates.", most=_MOST_CANDIDATES)
    return requested


def _compare_candidates(
    dataset: Dataset, options: Options, requested: int | list[Changes] | None, monitor: Monitor
) -> SuccessiveHalving:
    """Make the candidates and run the rounds."""
    splits = held_out_splits(dataset, options.random_state - 1, FOLDS)  # not the score's own seed
    splits = splits[: max(math.ceil(_ENOUGH_HELD_OUT / len(splits[0].test)), 2)]
    space = SearchSpace(dataset, options, monitor)
    blends = False
    if isinstance(requested, list):
        candidates = space.make_listed(requested)
    else:
        is_one_network = options.members == 1 or isinstance(options.init, Network)
        is_adam = options.solver in (None, "adam")
        is_mean = choose_measure(options, dataset.target) != "relative_loss"  # as a blend assumes
        blends = options.preset == "auto" and is_adam and is_mean and not is_one_network
        candidates = _draw_candidates(space, options, requested, monitor)

    halving = SuccessiveHalving(candidates, splits, options, blends)
    is_open_ended = requested is None and monitor.seconds_left < math.inf
    halving.run(monitor.child(_HALVING_TIME, steps=_HALVING_TIME), is_open_ended)
    return halving


def _draw_candidates(
    space: SearchSpace, options: Options, count: int | None, monitor: Monitor
) -> list[Candidate]:
    """Draw `count` candidates. With a time limit and no count, draw more than will be reached."""
    # A GPU trains all of a round at once, so its deadline cannot cut the list short.
    fills_time = count is None and monitor.seconds_left < math.inf and options.device != "gpu"
    n_workers = capacity(options)
    most = count or _USUAL_CANDIDATES
    if fills_time:
        most = min(_MOST_DRAWN_PER_WORKER * n_workers, _MOST_CANDIDATES)
    drawing = monitor.child(0.05)  # drawing thousands takes time too
    drawn = islice(space.draw(options.random_state), 20 * most)
    candidates = [next(drawn)]
    first = candidates[0]
    total_cost = first.cost
    for candidate in drawn:
        if len(candidates) == most or (drawing.stop_reason and len(candidates) > FINALISTS):
            break
        most_cost = _MOST_COST * first.cost
        if fills_time:
            # Wherever the deadline falls, no candidate took over a 16th of the work until then,
            # nor over a quarter of one worker's part.
            most_cost = max(_MOST_EARLY_COST * first.cost, total_cost / max(16, 4 * n_workers))
        if candidate.cost > most_cost:
            epochs = most_cost / candidate.n_weights
            if epochs < first.config.max_epochs:
                continue
            candidate = replace(candidate, config=replace(candidate.config, max_epochs=epochs))
        candidates.append(candidate)
        total_cost += candidate.cost
    if count is not None and len(candidates) < count:
        left = counted(len(candidates), "candidate")
        if drawing.stop_reason:
            notify("The fixed options and the time leave {candidates}.", candidates=left)
        else:
            notify("The fixed options leave {candidates}.", candidates=left)
    return candidates
