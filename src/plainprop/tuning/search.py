"""A search from start to end: hold rows out, compare candidates, score and refit the winners."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from numbers import Integral

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset
from plainprop.data.splits import Split, make_splits
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.fit import fit_ensemble
from plainprop.ensemble.members import even_batch_job
from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.evaluation.baselines import baseline_names, predict_baseline
from plainprop.evaluation.scoring import Fold, evaluate_folds
from plainprop.metadata import CandidateResult, SearchSummary
from plainprop.metrics import Evaluation, Scheme
from plainprop.model import Model
from plainprop.monitor import CUT_SHORT, Monitor
from plainprop.nn.network import Network
from plainprop.options import Options, check_options, resolve_seed
from plainprop.parallel import serial_blas
from plainprop.text.formatting import counted
from plainprop.training.job import Job, Run
from plainprop.training.trainer import capacity, try_many
from plainprop.tuning.candidates import Candidate, Changes, SearchSpace
from plainprop.tuning.halving import (
    FACTOR,
    FINALISTS,
    SearchTrial,
    SuccessiveHalving,
    is_finished,
    plan_rungs,
)

_USUAL_CANDIDATES = 30
_MOST_CANDIDATES = 5_000
_MOST_DRAWN_PER_WORKER = 200
_MOST_COST = 16
"""Times the first candidate's cost. A drawn one that would cost more gets fewer epochs."""
_MOST_EARLY_COST = 4
"""The same for the first few of a search that fills its time limit."""

_FEWEST_ROWS = 10
_FOLDS = 5
_MOST_HELD_OUT = 50_000
_ENOUGH_HELD_OUT = 2_500
"""A large table uses only as many folds as hold this many rows."""

_HALVING_TIME = 0.75
"""The fraction of the time for comparing candidates. The rest is for the refit."""

_MEMBERS = 5
_BLEND_MEMBERS = 8
_TIMED_BLEND_MEMBERS = 20
_MOST_WEIGHTS = 2_000_000
"""In all members. More would make the model file large and its predictions slow."""

_COLUMNS = {
    "candidate": int, "hidden": str, "settings": str, "weights": int, "round": int, "folds": int,
    "epochs": float, "error": float, "spread": float, "first_error": float, "share": float,
}  # fmt: skip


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
    if test is not None and len(rows := _find_new_rows(test, dataset)):
        scheme, scored, known = "test_file", test, dataset
    else:
        (split,) = _split_rows(dataset, 1, options.random_state + 1)
        scheme = "later_rows" if dataset.ordered else "held_out"
        scored, rows, known = dataset, split.test, dataset.take(split.train)
    unseen = scored.take(rows)

    with serial_blas:
        baselines = _predict_baselines(known, unseen, options, monitor)
        halving = _compare_candidates(known, options, requested, monitor)
        winners = _Winners(halving, options)
        if scheme == "test_file":
            model = scored_model = winners.refit(dataset, monitor)
        else:
            scored_model = winners.fit_for_scoring(monitor)
        fold = Fold(rows, scored_model.predict_raw(unseen.values), baselines)
        evaluation = evaluate_folds(scored, [fold], options, scheme)
        if scheme != "test_file":
            model = winners.refit(dataset, monitor)
    monitor.advance_to(1.0)

    results = _tabulate(halving, winners.weights, keeps_untrained=requested is not None)
    summary = SearchSummary(
        measure="brier" if dataset.target.classes else "relative_rmse",
        seconds=round(time.monotonic() - started, 2),
        rounds=max(result.round for result in results),
        stop_reason=monitor.stop_reason,
        candidates=results,
    )
    score = evaluation.scores.accuracy if dataset.target.classes else evaluation.scores.r2
    return SearchOutcome(
        model.with_metadata(search=summary, evaluation=evaluation),
        pl.DataFrame([asdict(result) for result in results], schema=_COLUMNS),
        math.nan if score is None else score,
        evaluation,
    )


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


def _find_new_rows(test: Dataset, dataset: Dataset) -> Indices:
    """Return the test rows that are not also training rows, with a notice of the others."""
    rows = np.flatnonzero(~np.isin(test.hashes, dataset.hashes))
    if not len(rows):
        notify("Every test row repeats a training row, so held-back rows give the score.")
    elif repeats := len(test) - len(rows):
        notify(f"Left out of the score: {counted(repeats, 'test row')} that training also has.")
    return rows


def _predict_baselines(
    known: Dataset, unseen: Dataset, options: Options, monitor: Monitor
) -> dict[str, Floats]:
    return {
        name: predict_baseline(name, known, unseen, options, monitor.child(0.1))
        for name in baseline_names(known)
    }


def _split_rows(dataset: Dataset, count: int, seed: int) -> list[Split]:
    """Return `count` splits that each hold out a fifth of the rows."""
    splits = make_splits(dataset, count, min(1 / _FOLDS, _MOST_HELD_OUT / len(dataset)), seed)
    if not splits or len(dataset) < _FEWEST_ROWS * (1 - 1 / _FOLDS):
        raise PlainpropError(
            "A search compares candidates on rows that it holds back, and this table has too few "
            f"rows or groups to spare any (it takes about {_FEWEST_ROWS}). Train without a search."
        )
    return splits


def _compare_candidates(
    dataset: Dataset, options: Options, requested: int | list[Changes] | None, monitor: Monitor
) -> SuccessiveHalving:
    """Make the candidates and run the rounds."""
    splits = _split_rows(dataset, _FOLDS, options.random_state)
    splits = splits[: max(math.ceil(_ENOUGH_HELD_OUT / len(splits[0].test)), 2)]
    space = SearchSpace(dataset, options, monitor)
    blends = False
    if isinstance(requested, list):
        candidates = space.make_listed(requested)
    else:
        is_one_network = options.members == 1 or isinstance(options.init, Network)
        is_adam = options.solver in (None, "adam")
        blends = options.preset == "auto" and is_adam and not is_one_network
        candidates = _draw_candidates(space, options, requested, monitor)

    count = len(candidates)
    is_open_ended = requested is None and monitor.seconds_left < math.inf
    if is_open_ended:
        # The clock decides how many are trained. Fewer full trainings beat many short ones, which
        # favor the candidates with the most epochs, and those then overfit.
        rungs = plan_rungs(_USUAL_CANDIDATES, len(splits))
        rungs = [rung for rung in rungs if rung.epoch_fraction == 1]
    elif blends:  # a blend needs a wider final field to choose its parts from
        rungs = plan_rungs(count, len(splits), max(count // FACTOR**2, FINALISTS + 1))
    else:
        rungs = plan_rungs(count, len(splits))
    halving = SuccessiveHalving(candidates, splits, options, blends)
    part = monitor.child(_HALVING_TIME, steps=_HALVING_TIME)
    halving.run(rungs, part, compares_all=not is_open_ended)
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
        self.weights = _choose_winners(halving)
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
        if self._first.runs and (self._is_ensemble or monitor.stop_reason):
            return self._assemble_folds()
        return self._fit(self._first.candidate.encoded.dataset, monitor.child(0.4))

    def refit(self, dataset: Dataset, monitor: Monitor) -> Model:
        """Return the final model: the winners, trained afresh on all of `dataset`."""
        # A moment is left over to put the model together.
        model = self._fit(dataset, monitor.child(0.97, steps=1 - _HALVING_TIME))
        options = replace(self._options, random_state=model.options.random_state)
        return replace(model, options=options)

    def _fit(self, dataset: Dataset, monitor: Monitor) -> Model:
        """Train the winners. If time runs out, the networks of the folds stand in."""
        if self._options.preset == "auto" and self._first.runs:
            return self._fit_members(dataset, monitor)
        model = fit_ensemble(dataset, self._options, monitor)
        if model.stop_reason in CUT_SHORT and self._first.runs:
            return self._assemble_folds()
        return model

    def _fit_members(self, dataset: Dataset, monitor: Monitor) -> Model:
        encoded = EncodedDataset(dataset, self._options, self._first.candidate.config, monitor)
        members = self._allocate_members(is_timed=monitor.seconds_left < math.inf)
        # Each winner must finish once. Further members are trained as long as there is time.
        n_required = max(len(self.weights), self._n_members or 1)
        affordable = self._halving.affordable_trainings(n_required, monitor)
        needed = len(dataset) / len(self._halving.splits[0].train)  # it has more rows than a fold
        epoch_fraction = min(affordable / needed, 1.0)
        jobs = [_refit_job(encoded, trial, k, epoch_fraction) for k, trial in enumerate(members)]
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
        count = _MEMBERS
        if self._halving.blends:
            count = _TIMED_BLEND_MEMBERS if is_timed else _BLEND_MEMBERS
        members: list[SearchTrial] = []
        while len(members) < (self._n_members or count):
            taken = Counter(members)
            # Ridge regression would come out the same a second time.
            free = [t for t in self.weights if not taken[t] or t.candidate.config.solver != "ridge"]
            is_full = sum(trial.candidate.n_weights for trial in members) >= _MOST_WEIGHTS
            if not free or (is_full and not self._n_members):
                break
            # The highest-averages method. A small first divisor gives every winner an early turn.
            members.append(max(free, key=lambda t: self.weights[t] / (taken[t] + 0.25)))
        return members

    def _assemble_folds(self) -> Model:
        runs = {t: t.runs if self._is_ensemble else t.runs[:1] for t in self.weights}
        return self._assemble(self._first.candidate.encoded, runs)

    def _assemble(
        self, encoded: EncodedDataset, runs: Mapping[SearchTrial, Sequence[Run]]
    ) -> Model:
        """Make a model in which each winner's networks divide its weight among them."""
        y_pred = np.sum([w * np.concatenate(t.y_pred) for t, w in self.weights.items()], axis=0)
        rows = self._halving.held_out_rows(self._first.rung)
        return encoded.model(
            [run for own in runs.values() for run in own],
            [self.weights[trial] / len(own) for trial, own in runs.items() for _ in own],
            self._first.candidate.encoded.residuals(y_pred, rows),
        )


def _choose_winners(halving: SuccessiveHalving) -> dict[SearchTrial, float]:
    if halving.survivors:
        ranking = halving.rank(halving.survivors)
        weights = ranking.choose_blend() if halving.blends else {ranking.choose_one(): 1.0}
        return {halving.survivors[k]: weight for k, weight in weights.items()}
    sound = [trial for trial in halving.trials.values() if trial.number not in halving.failures]
    if not sound:
        raise halving.failures[1]
    notify("The search ended before any candidate was finished, so the first one was taken.")
    return {sound[0]: 1.0}


def _refit_job(
    encoded: EncodedDataset, trial: SearchTrial, number: int, epoch_fraction: float
) -> Job:
    """Return a job on all rows, which stops where early stopping ended the trial's folds."""
    config = trial.candidate.config
    config = replace(config, patience=None, max_epochs=config.max_epochs * epoch_fraction)
    job = even_batch_job(encoded, config, encoded.all_rows, number)
    if not trial.candidate.early_stopping:
        return job
    return replace(job, stop_fraction=float(np.mean([r.trained.best_fraction for r in trial.runs])))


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
