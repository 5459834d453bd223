"""Successive halving: every candidate gets a little training, and the better ones get more.

scikit-learn's `HalvingRandomSearchCV` would encode the table anew for each fit, has no time limit,
and does not keep the held-out predictions that a blend is made from.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.splits import Split
from plainprop.errors import PlainpropError, notify
from plainprop.monitor import CUT_SHORT, Monitor
from plainprop.options import Options
from plainprop.training.job import Job, Run, TrainResult
from plainprop.training.trainer import Outcome, capacity, try_many
from plainprop.tuning.candidates import Candidate, scale_epochs
from plainprop.tuning.ranking import Ranking, rank_candidates

FACTOR = 3
"""Each round has about this many times fewer candidates, and as many times more effort for each."""
FINALISTS = 3
"""The fewest candidates that make a round worth its time."""

_LEAST_EPOCH_FRACTION = 1 / 9
_TIME_MARGIN = 0.8
"""Training that must end in time is sized to take this fraction of it."""


@dataclass(frozen=True)
class Rung:
    """The effort that each candidate gets in one round."""

    folds: int
    epoch_fraction: float

    @property
    def trainings(self) -> float:
        """The effort in full trainings on one fold."""
        return self.folds * self.epoch_fraction


def plan_rungs(n_candidates: int, n_folds: int, n_finalists: int = FINALISTS) -> list[Rung]:
    """Return each round's effort. The last trains in full on all the folds."""
    n_rounds = 1 + max(round(math.log(n_candidates / n_finalists, FACTOR)), 0)
    rungs = []
    for rounds_after in reversed(range(n_rounds)):
        trainings = n_folds / FACTOR**rounds_after
        if folds := round(trainings):
            rungs.append(Rung(folds, 1.0))
        else:
            rungs.append(Rung(1, max(trainings, _LEAST_EPOCH_FRACTION)))
    return rungs


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate, with its networks from the last round that it finished."""

    number: int
    candidate: Candidate
    round: int = 0
    rung: Rung = Rung(0, 0.0)
    runs: tuple[Run, ...] = ()
    """Fold by fold."""
    y_pred: tuple[Floats, ...] = ()
    """For each run, the predictions for its fold's held-out rows: (rows, outputs)."""

    @property
    def held_out_predictions(self) -> Floats:
        """Those of all its folds, end to end. A fold's networks are averaged."""
        step = self.candidate.networks_per_fold
        return np.concatenate(
            [np.mean(self.y_pred[k : k + step], axis=0) for k in range(0, len(self.runs), step)]
        )


class SuccessiveHalving:
    """Runs the rounds of a search and holds their results.

    Under a time limit each round has a deadline, and those that have not finished by then drop
    out. Without one, no result depends on the clock.
    """

    def __init__(
        self, candidates: Sequence[Candidate], splits: list[Split], options: Options, blends: bool
    ) -> None:
        self.splits = splits
        self.blends = blends
        """Whether the search may end in an ensemble of several candidates."""
        self._everyone = [Trial(k, candidate) for k, candidate in enumerate(candidates, 1)]
        self.results = {
            trial.number: trial.candidate.describe(trial.number) for trial in self._everyone
        }
        """Every candidate's row of the table, by its number."""
        self.survivors: list[Trial] = []
        """Those that finished the latest round."""
        self.failures: dict[int, PlainpropError] = {}
        self.n_workers = capacity(options)
        self._options = options
        self._seconds_per_training = 0.0

    def run(self, monitor: Monitor, is_open_ended: bool) -> None:
        """Run the rounds. If `is_open_ended`, the clock decides how many candidates are reached.

        Otherwise a first round that runs out of time is repeated with less effort, for all.
        """
        everyone = self._everyone
        n_required = len(everyone)
        if is_open_ended:
            n_required = min(FINALISTS, n_required)
            # Fewer full trainings beat many short ones, which favor the candidates with the most
            # epochs, and those then overfit.
            rungs = plan_rungs(FINALISTS * FACTOR**2, len(self.splits))
            rungs = [rung for rung in rungs if rung.epoch_fraction == 1]
        else:
            everyone = _sort_by_cost(everyone)  # so that a second attempt errs on the short side
            # A blend needs a wider final field to choose its parts from.
            n_finalists = max(n_required // FACTOR**2, FINALISTS + 1) if self.blends else FINALISTS
            rungs = plan_rungs(n_required, len(self.splits), n_finalists)
        monitor.plan(len(rungs))
        try:
            if monitor.seconds_left < math.inf and self._options.device != "gpu":
                # One update loads the kernels, which would otherwise use up a short first round.
                job = scale_epochs(everyone[0].candidate.make_job(self.splits[0]), 1e-15)
                try_many([job] * self.n_workers, self._options, monitor.child())
            # Nothing has been timed yet, so the first round leaves time for a second attempt.
            self._run_round(everyone, rungs[0], monitor.child(1 / (len(rungs) + 1), steps=1))
            if len(self.survivors) + len(self.failures) < n_required:
                part = monitor.child(1 / len(rungs))
                self._run_round(everyone, self._shorten(rungs[0], n_required, part), part)
            for k in range(1, len(rungs)):
                part = monitor.child(1 / (len(rungs) - k), steps=1)
                rung = self._shorten(rungs[k], FINALISTS, part)
                if self.survivors and rung.trainings > self.survivors[0].rung.trainings:
                    self._run_round(self._promote(), rung, part)
        except KeyboardInterrupt:
            monitor.interrupt()

    def choose_winners(self) -> dict[Trial, float]:
        """Return the chosen trials with their ensemble weights, largest first."""
        if self.survivors:
            ranking = self._rank(self.survivors)
            weights = ranking.choose_blend() if self.blends else {ranking.choose_one(): 1.0}
            return {self.survivors[k]: weight for k, weight in weights.items()}
        sound = [trial for trial in self._everyone if trial.number not in self.failures]
        if not sound:
            raise self.failures[1]
        notify("The search ended before any candidate was finished, so the first one was taken.")
        return {sound[0]: 1.0}

    def affordable_trainings(self, n_networks: int, monitor: Monitor) -> float:
        """Return how many trainings each of `n_networks` has time for, going by the last round."""
        if not self._seconds_per_training:
            return math.inf
        seconds_each = monitor.seconds_left * min(self.n_workers / n_networks, 1.0)
        return _TIME_MARGIN * seconds_each / self._seconds_per_training

    def held_out_rows(self, rung: Rung) -> Indices:
        """Return the rows that trials at this rung have predicted, in the order of `y_pred`."""
        return np.concatenate([split.test for split in self.splits[: rung.folds]])

    def _rank(self, trials: Sequence[Trial]) -> Ranking:
        """Compare trials that finished the same round."""
        dataset, rows = trials[0].candidate.encoded.dataset, self.held_out_rows(trials[0].rung)
        y_pred = [trial.held_out_predictions for trial in trials]
        sizes = [trial.candidate.n_weights for trial in trials]
        return rank_candidates(dataset, self._options, rows, y_pred, sizes)

    def _shorten(self, rung: Rung, n_entrants: int, monitor: Monitor) -> Rung:
        """Return `rung`, or less if that many entrants would not finish it in time."""
        trainings = self.affordable_trainings(n_entrants, monitor)
        if trainings >= rung.trainings:
            return rung
        return Rung(max(int(trainings), 1), min(trainings, 1.0))

    def _promote(self) -> list[Trial]:
        """Return the best third of the survivors, or for a blend half, the most promising first."""
        ranking = self._rank(self.survivors)
        order = [ranking.order[0], ranking.choose_one()]
        if self.blends:  # those that err differently from the best take every other place
            for pair in zip(ranking.order, ranking.fit_blend(), strict=False):
                order += pair
        order = list(dict.fromkeys(order + ranking.order))
        count = math.ceil(len(order) / (2 if self.blends else FACTOR))
        return [self.survivors[k] for k in order[: max(count, 2)]]

    def _run_round(self, entrants: Sequence[Trial], rung: Rung, monitor: Monitor) -> None:
        """Train the entrants up to `rung`. Those that finish become the survivors."""
        if monitor.stop_reason:
            return
        if monitor.seconds_left == math.inf:  # nobody drops out, so let the workers end together
            entrants = _sort_by_cost(entrants)
        # Networks of the last round count in this one, if they had as many epochs.
        entrants = [
            t if t.rung.epoch_fraction == rung.epoch_fraction else replace(t, runs=(), y_pred=())
            for t in entrants
        ]
        jobs = {trial: self._make_jobs(trial, rung)[len(trial.runs) :] for trial in entrants}
        outcomes = iter(
            self._train([job for own in jobs.values() for job, _ in own], rung, monitor)
        )
        finished = []
        for trial, own_jobs in jobs.items():
            runs, y_pred = trial.runs, trial.y_pred
            for (job, rows), outcome in zip(own_jobs, outcomes, strict=False):
                if isinstance(outcome, PlainpropError):
                    self.failures.setdefault(trial.number, outcome)
                elif is_finished(outcome):
                    runs += (Run(job, outcome),)
                    y_pred += (trial.candidate.encoded.predict_raw(runs[-1], rows),)
            if len(runs) == len(trial.runs) + len(own_jobs):
                finished.append(
                    Trial(trial.number, trial.candidate, trial.round + 1, rung, runs, y_pred)
                )
        n_sound = sum(trial.number not in self.failures for trial in entrants)
        # Where time ran out so soon, the last round's wider field is the better one to choose from.
        if finished and len(finished) >= min(n_sound, len(self.survivors), FINALISTS):
            self._record(finished)

    def _make_jobs(self, trial: Trial, rung: Rung) -> list[tuple[Job, Indices]]:
        """Return the trial's jobs at `rung`, each with the rows that will score it."""
        # Candidates start from the same weights, to be compared fairly, unless they may be blended.
        stream = trial.number if self.blends else 0
        jobs = []
        for fold, split in enumerate(self.splits[: rung.folds]):
            for member in range(trial.candidate.networks_per_fold):
                number = (stream * 64 + member) * 8 + fold  # distinct for 64 members and 8 folds
                job = scale_epochs(trial.candidate.make_job(split, number), rung.epoch_fraction)
                jobs.append((job, split.test))
        return jobs

    def _train(self, jobs: list[Job], rung: Rung, monitor: Monitor) -> list[Outcome | None]:
        """Train the jobs in their order, and note how long a worker takes for a full training."""
        monitor.plan(sum(job.config.restarts for job in jobs))
        seconds_before = monitor.seconds_left
        outcomes = try_many(jobs, self._options, monitor)
        fractions_done = [
            1.0 if is_finished(outcome) else outcome.epochs / max(job.config.max_epochs, 1e-9)
            for job, outcome in zip(jobs, outcomes, strict=True)
            if isinstance(outcome, TrainResult)
        ]
        trainings = sum(fractions_done) * rung.epoch_fraction
        if trainings and seconds_before < math.inf:
            n_busy = min(self.n_workers, len(fractions_done))
            seconds = seconds_before - monitor.seconds_left
            self._seconds_per_training = seconds * n_busy / trainings
        return outcomes

    def _record(self, finished: list[Trial]) -> None:
        """Score the trials that finished a round, and make them the survivors."""
        self.survivors = finished
        errors, spreads = self._rank(finished).compute_errors()
        for trial, error, spread in zip(finished, errors.tolist(), spreads.tolist(), strict=True):
            last = self.results[trial.number]
            self.results[trial.number] = replace(
                last,
                round=trial.round,
                folds=trial.rung.folds,
                epochs=round(trial.candidate.config.max_epochs * trial.rung.epoch_fraction, 2),
                error=error,
                spread=spread,
                first_error=error if trial.round == 1 else last.first_error,
            )


def _sort_by_cost(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials, the slowest to train first."""
    return sorted(trials, key=lambda trial: -trial.candidate.cost)


def is_finished(outcome: Outcome | None) -> TypeGuard[TrainResult]:
    """Tell whether a job was trained to its end, without failing or being cut short."""
    return isinstance(outcome, TrainResult) and outcome.stop_reason not in CUT_SHORT
