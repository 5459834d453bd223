"""A search from start to end: hold rows out, compare candidates, score and refit the winners."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral

import numpy as np
import polars as pl

from plainprop.data.dataset import Dataset
from plainprop.ensemble.auto import QUADRATIC_ROWS
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.fit import fit_ensemble
from plainprop.ensemble.members import refit_jobs
from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.evaluation.baselines import predict_baselines
from plainprop.evaluation.cross_validation import (
    FOLDS,
    drop_seen_rows,
    evaluate_held_out,
)
from plainprop.formatting import counted
from plainprop.metadata import CandidateResult, SearchSummary
from plainprop.metrics import Evaluation, Scheme
from plainprop.model import Model
from plainprop.monitor import CUT_SHORT, Monitor
from plainprop.nn.backprop import ROBUST_LOSSES
from plainprop.nn.network import Network
from plainprop.options import Options, check_options, resolve_seed
from plainprop.parallel import serial_blas
from plainprop.training.job import Run
from plainprop.training.trainer import capacity, try_many
from plainprop.tuning.candidates import (
    Candidate,
    Changes,
    SearchSpace,
    held_out_splits,
    scale_epochs,
)
from plainprop.tuning.halving import (
    FINALISTS,
    SearchTrial,
    SuccessiveHalving,
    choose_measure,
    is_finished,
)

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

_MEMBERS = 5
_BLEND_MEMBERS = 8
_TIMED_BLEND_MEMBERS = 20
_MOST_WEIGHTS = 2_000_000
"""In all members. More would make the model file large and its predictions slow."""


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

    scheme: Scheme
    if test is not None and len(rows := drop_seen_rows(test, dataset.hashes)):
        scheme, scored, known = "test_file", test, dataset
    else:
        (split,) = held_out_splits(dataset, options.random_state, 1)
        scheme = "later_rows" if dataset.ordered else "held_out"
        scored, rows, known = dataset, split.test, dataset.take(split.train)

    with serial_blas:
        baselines = predict_baselines(known, scored.take(rows), options, monitor.child(0.2))
        surface = None if isinstance(requested, list) else _fit_surface(dataset, options, monitor)
        halving = _compare_candidates(known, options, requested, monitor)
        winners = _Winners(halving, options)
        refit = monitor.child(0.97, steps=1 - _HALVING_TIME)  # assembling takes a moment too
        is_final = scheme == "test_file"  # otherwise the final model will learn the scored rows
        if surface:
            model = surface if is_final else fit_ensemble(known, options, refit)
        else:
            model = winners.fit(dataset, refit) if is_final else winners.fit_for_scoring(monitor)
        evaluation = evaluate_held_out(model, scored, rows, baselines, scheme)
        if not is_final:
            model = surface or winners.fit(dataset, refit)
    monitor.advance_to(1.0)

    weights = {} if surface else winners.weights
    results = _tabulate(halving, weights, keeps_untrained=requested is not None)
    summary = SearchSummary(
        measure=choose_measure(dataset.target, options),
        seconds=round(time.monotonic() - started, 2),
        rounds=max(result.round for result in results),
        stop_reason=monitor.stop_reason,
        candidates=results,
    )
    score = evaluation.scores.accuracy if dataset.target.classes else evaluation.scores.r2
    return SearchOutcome(
        model.with_metadata(search=summary, evaluation=evaluation),
        pl.DataFrame(results),
        math.nan if score is None else score,
        evaluation,
    )


def _fit_surface(dataset: Dataset, options: Options, monitor: Monitor) -> Model | None:
    """Return the default model of a small experiment, if that is a quadratic surface.

    A search's folds have too few rows to determine one, so there it would lose to any network.
    """
    if options.preset != "auto" or dataset.target.classes or len(dataset) > QUADRATIC_ROWS:
        return None
    model = fit_ensemble(dataset, options, monitor.child(0.2))
    if any(m.config.solver != "ridge" or not m.config.hidden for m in model.members):
        return None
    notify("The rows follow a quadratic surface, which is kept in place of the networks.")
    return model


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
            OptionRef("candidates"),
            f" must be a count or a list of option dicts, but it is {candidates!r}.",
        )
    if not 1 <= count <= _MOST_CANDIDATES:
        raise PlainpropError(f"A search takes from 1 to {_MOST_CANDIDATES:,} candidates.")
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
        is_mean = options.loss not in ROBUST_LOSSES and not options.quantile  # as a blend assumes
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
        cause = "The fixed options and the time" if drawing.stop_reason else "The fixed options"
        notify(f"{cause} leave {counted(len(candidates), 'candidate')}.")
    return candidates


class _Winners:
    """The candidates that a search chose, and the models that are made of them."""

    def __init__(self, halving: SuccessiveHalving, options: Options) -> None:
        self._halving = halving
        self.weights = halving.choose_winners()
        """Each winner's ensemble weight, largest first."""
        self._first = next(iter(self.weights))
        if not halving.blends:
            options = self._first.candidate.options
        has_start = isinstance(options.init, Network)
        if options.preset == "compact" and not has_start:  # or it would choose a size again
            options = replace(options, hidden=self._first.candidate.config.hidden)
        self._options = options
        self._n_members = options.members or (1 if has_start else None)
        self._is_ensemble = options.preset == "auto" and self._n_members != 1

    def fit_for_scoring(self, monitor: Monitor) -> Model:
        """Return a model of the winners that has seen only the rows of the comparison."""
        # One fold's network alone would score well below the final one.
        if self._first.runs and (self._is_ensemble or monitor.stop_reason):
            return self._assemble_folds()
        return self.fit(self._first.candidate.encoded.dataset, monitor.child(0.4))

    def fit(self, dataset: Dataset, monitor: Monitor) -> Model:
        """Train the winners on all of `dataset`. If time runs out, the folds' networks stand in."""
        if self._options.preset != "auto" or not self._first.runs:
            model = fit_ensemble(dataset, self._options, monitor)
            is_unfinished = model.stop_reason in CUT_SHORT and self._first.runs
            return self._assemble_folds() if is_unfinished else model

        encoded = EncodedDataset(dataset, self._options, self._first.candidate.config, monitor)
        members = self._allocate_members(is_timed=monitor.seconds_left < math.inf)
        own_jobs = {t: refit_jobs(encoded, t.runs, n) for t, n in Counter(members).items()}
        # Each winner must finish once. Further members are trained as long as there is time.
        n_required = max(len(self.weights), self._n_members or 1)
        affordable = self._halving.affordable_trainings(n_required, monitor)
        needed = len(dataset) / len(self._halving.splits[0].train)  # it has more rows than a fold
        factor = min(affordable / needed, 1.0) / self._first.rung.epoch_fraction
        jobs = [scale_epochs(own_jobs[trial].pop(), factor) for trial in members]
        monitor.plan(sum(job.config.restarts for job in jobs))
        outcomes = try_many(jobs, self._options, monitor)
        runs: dict[SearchTrial, list[Run]] = {}
        for trial, job, outcome in zip(members, jobs, outcomes, strict=True):
            if is_finished(outcome):
                runs.setdefault(trial, []).append(Run(job, outcome))
        if sum(self.weights[trial] for trial in runs) < 0.5:
            return self._assemble_folds()
        return self._assemble(encoded, runs)

    def _allocate_members(self, is_timed: bool) -> list[SearchTrial]:
        """Return each member's winner, so ordered that any first few follow the weights."""
        blend_size = _TIMED_BLEND_MEMBERS if is_timed else _BLEND_MEMBERS
        count = self._n_members or (blend_size if self._halving.blends else _MEMBERS)
        # The highest-averages method. A small first divisor gives every winner an early turn.
        claims = [
            (weight / (k + 0.25), trial)
            for trial, weight in self.weights.items()
            for k in range(count)
            if k == 0 or trial.candidate.config.solver != "ridge"  # it would come out the same
        ]
        members = [trial for _, trial in sorted(claims, key=lambda claim: -claim[0])[:count]]
        if not self._n_members:
            n_weights = np.cumsum([trial.candidate.n_weights for trial in members])
            del members[np.searchsorted(n_weights, _MOST_WEIGHTS) + 1 :]
        return members

    def _assemble_folds(self) -> Model:
        runs = {t: t.runs if self._is_ensemble else t.runs[:1] for t in self.weights}
        return self._assemble(self._first.candidate.encoded.under(self._options), runs)

    def _assemble(
        self, encoded: EncodedDataset, runs: Mapping[SearchTrial, Sequence[Run]]
    ) -> Model:
        """Make a model in which each winner's networks divide its weight among them."""
        y_pred = np.sum([w * np.concatenate(t.y_pred) for t, w in self.weights.items()], axis=0)
        rows = self._halving.held_out_rows(self._first.rung)
        return encoded.model(
            [run for own in runs.values() for run in own],
            [self.weights[trial] / len(own) for trial, own in runs.items() for _ in own],
            self._first.candidate.encoded.intervals(y_pred, rows),
        )


def _tabulate(
    halving: SuccessiveHalving, winners: Mapping[SearchTrial, float], keeps_untrained: bool
) -> tuple[CandidateResult, ...]:
    """Return the table's rows: the winners, and then the others by round and error."""
    weights = {trial.number: weight for trial, weight in winners.items()}
    results = [
        CandidateResult(
            candidate=number,
            hidden="-".join(map(str, trial.candidate.config.hidden)) or "none",
            settings=trial.candidate.describe_settings(),
            weights=trial.candidate.n_weights,
            round=trial.round,
            folds=trial.rung.folds,
            epochs=round(trial.candidate.config.max_epochs * trial.rung.epoch_fraction, 2),
            error=trial.error,
            spread=trial.standard_error,
            first_error=trial.first_error,
            share=weights.get(number, 0.0),
        )
        for number, trial in halving.trials.items()
        if keeps_untrained or trial.round or number in weights or number in halving.failures
    ]
    return tuple(sorted(results, key=lambda row: (-row.share, -row.round, row.error or 0.0)))
