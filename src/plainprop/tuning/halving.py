"""Successive halving: every candidate gets a little training, and the better ones get more.

scikit-learn's `HalvingRandomSearchCV` would encode the table anew for each fit, has no time limit,
and does not keep the held-out predictions that a blend is made from.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeGuard

import numpy as np

from plainprop.arrays import Floats, Indices, Singles
from plainprop.data.dataset import training_weights
from plainprop.data.splits import Split
from plainprop.data.targets import Target
from plainprop.ensemble.members import blend_weights, scaled_errors
from plainprop.errors import PlainpropError, notify
from plainprop.monitor import CUT_SHORT, Monitor
from plainprop.nn.backprop import ROBUST_LOSSES
from plainprop.options import Options, estimated_quantile
from plainprop.training.job import Job, Run, TrainResult
from plainprop.training.trainer import Outcome, capacity, try_many
from plainprop.tuning.candidates import Candidate, scale_epochs

FACTOR = 3
"""Each round has about this many times fewer candidates, and as many times more effort for each."""
FINALISTS = 3
"""The fewest candidates that make a round worth its time."""

_LEAST_EPOCH_FRACTION = 1 / 9
_TIME_MARGIN = 0.8
"""Training that must end in time is sized to take this fraction of it."""

_MOST_BLENDED = 64
_NEGLIGIBLE_FRACTION = 0.01
"""Of a squared error: so small a difference is no reason for a larger network."""
_NEGLIGIBLE_BRIER = 1e-4

Measure = Literal["brier", "relative_rmse", "relative_loss"]


def chosen_loss(options: Options) -> str | None:
    """Return the loss that the user asked for, if any."""
    return "quantile" if options.quantile else options.loss


def choose_measure(target: Target, options: Options) -> Measure:
    """Return what candidates are compared by."""
    if target.classes:
        return "brier"
    return "relative_loss" if chosen_loss(options) in ROBUST_LOSSES else "relative_rmse"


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
class SearchTrial:
    """A candidate, and how it did in the last round that it finished."""

    number: int
    candidate: Candidate
    round: int = 0
    rung: Rung = Rung(0, 0.0)
    error: float | None = None
    standard_error: float | None = None
    first_error: float | None = None
    runs: tuple[Run, ...] = ()
    """Its trained networks, fold by fold."""
    y_pred: tuple[Floats, ...] = ()
    """For each fold, the predictions for the held-out rows: (rows, outputs)."""


@dataclass(frozen=True, eq=False)
class Ranking:
    """Compares candidates, which it knows by position, on the same held-out rows."""

    residuals: Singles
    """(candidates, rows, outputs), scaled so that the squares of a row add up to its loss."""
    n_weights: Sequence[int]
    measure: Measure

    @cached_property
    def _losses(self) -> Floats:
        return np.einsum("cro,cro->cr", self.residuals, self.residuals, dtype=np.float64)

    @cached_property
    def order(self) -> list[int]:
        """The candidates, best first."""
        return np.lexsort((self.n_weights, self._losses.mean(axis=1))).tolist()

    def compute_errors(self) -> tuple[Floats, Floats]:
        """Return each candidate's error by the measure, and the standard error of that."""
        mean = self._losses.mean(axis=1)
        standard_error = _standard_error(self._losses)
        if self.measure != "relative_rmse":
            return mean, standard_error
        rmse = np.sqrt(mean)
        return rmse, standard_error / np.maximum(2 * rmse, 1e-30)  # the delta method

    def choose_one(self) -> int:
        """Return the smallest network that the rows cannot tell from the best one."""
        return min(self._find_equals(self._losses[self.order[0]]), key=self.n_weights.__getitem__)

    def fit_blend(self) -> dict[int, float]:
        """Return the ensemble weights that give the least error together, largest first."""
        best = self.order[:_MOST_BLENDED]
        residuals = self.residuals[best].astype(np.float64)
        weights = blend_weights(residuals, np.ones(len(best)), residuals.shape[1])
        largest_first = np.argsort(-weights, kind="stable")
        return {best[k]: float(weights[k]) for k in largest_first if weights[k]}

    def choose_blend(self) -> dict[int, float]:
        """Return `fit_blend`, unless one candidate of at most half its mean size is as good."""
        blend = self.fit_blend()
        residuals = sum(weight * self.residuals[k] for k, weight in blend.items())
        mean_size = sum(weight * self.n_weights[k] for k, weight in blend.items())
        equals = self._find_equals(np.sum(np.square(residuals), axis=1))
        small = [k for k in equals if self.n_weights[k] <= mean_size / 2]
        return {min(small, key=self.n_weights.__getitem__): 1.0} if small else blend

    def _find_equals(self, losses: Floats) -> list[int]:
        """Return the candidates that are not clearly worse than these losses, one for each row."""
        excess = self._losses - losses
        negligible = _NEGLIGIBLE_FRACTION * losses.mean()
        if self.measure == "brier":
            negligible = max(negligible, _NEGLIGIBLE_BRIER)
        allowed = np.maximum(_standard_error(excess), negligible)
        return [k for k in self.order if excess[k].mean() <= allowed[k]]


def _standard_error(losses: Floats) -> Floats:
    return losses.std(axis=1) / losses.shape[1] ** 0.5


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
        self.trials = {k: SearchTrial(k, candidate) for k, candidate in enumerate(candidates, 1)}
        """Every candidate's latest result by number, without its networks and predictions."""
        self.survivors: list[SearchTrial] = []
        """Those that finished the latest round."""
        self.failures: dict[int, PlainpropError] = {}
        self.n_workers = capacity(options)
        self._options = options
        self._seconds_per_training = 0.0

    def run(self, monitor: Monitor, is_open_ended: bool) -> None:
        """Run the rounds. If `is_open_ended`, the clock decides how many candidates are reached.

        Otherwise a first round that runs out of time is repeated with less effort, for all.
        """
        everyone = list(self.trials.values())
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

    def choose_winners(self) -> dict[SearchTrial, float]:
        """Return the chosen trials with their ensemble weights, largest first."""
        if self.survivors:
            ranking = self._rank(self.survivors)
            weights = ranking.choose_blend() if self.blends else {ranking.choose_one(): 1.0}
            return {self.survivors[k]: weight for k, weight in weights.items()}
        sound = [trial for trial in self.trials.values() if trial.number not in self.failures]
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

    def _rank(self, trials: Sequence[SearchTrial]) -> Ranking:
        """Compare trials that finished the same round."""
        encoded = trials[0].candidate.encoded
        target = encoded.dataset.target
        rows = self.held_out_rows(trials[0].rung)
        weights = training_weights(encoded.dataset, self._options.class_weight)
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        # Two classes' probabilities are off by the same amount, which the Brier score counts once.
        n_terms = 2 if len(target.classes) == 1 else len(target.names)
        weights = weights / (n_terms * max(weights.mean(), 1e-300))
        y_true = encoded.dataset.y_true[rows]
        loss = chosen_loss(self._options), estimated_quantile(self._options)
        residuals = [
            scaled_errors(target, np.concatenate(t.y_pred), y_true, weights, *loss) for t in trials
        ]
        return Ranking(
            np.clip(residuals, -1e6, 1e6).astype(np.float32),  # their squares must stay finite
            [trial.candidate.n_weights for trial in trials],
            choose_measure(target, self._options),
        )

    def _shorten(self, rung: Rung, n_entrants: int, monitor: Monitor) -> Rung:
        """Return `rung`, or less if that many entrants would not finish it in time."""
        trainings = self.affordable_trainings(n_entrants, monitor)
        if trainings >= rung.trainings:
            return rung
        return Rung(max(int(trainings), 1), min(trainings, 1.0))

    def _promote(self) -> list[SearchTrial]:
        """Return the best third of the survivors, or for a blend half, the most promising first."""
        ranking = self._rank(self.survivors)
        order = [ranking.order[0], ranking.choose_one()]
        if self.blends:  # those that err differently from the best take every other place
            for pair in zip(ranking.order, ranking.fit_blend(), strict=False):
                order += pair
        order = list(dict.fromkeys(order + ranking.order))
        count = math.ceil(len(order) / (2 if self.blends else FACTOR))
        return [self.survivors[k] for k in order[: max(count, 2)]]

    def _run_round(self, entrants: Sequence[SearchTrial], rung: Rung, monitor: Monitor) -> None:
        """Train the entrants up to `rung`. Those that finish become the survivors."""
        if monitor.stop_reason:
            return
        if monitor.seconds_left == math.inf:  # nobody drops out, so let the workers end together
            entrants = _sort_by_cost(entrants)
        jobs = {trial: self._make_jobs(trial, rung) for trial in entrants}
        outcomes = iter(self._train([job for own in jobs.values() for job in own], rung, monitor))
        finished = []
        for trial, own_jobs in jobs.items():
            runs = []
            for job, outcome in zip(own_jobs, outcomes, strict=False):
                if isinstance(outcome, PlainpropError):
                    self.failures.setdefault(trial.number, outcome)
                elif is_finished(outcome):
                    runs.append(Run(job, outcome))
            if len(runs) == len(own_jobs):
                finished.append(self._add_runs(trial, runs, rung))
        n_sound = sum(trial.number not in self.failures for trial in entrants)
        # Where time ran out so soon, the last round's wider field is the better one to choose from.
        if finished and len(finished) >= min(n_sound, len(self.survivors), FINALISTS):
            self._record(finished)

    def _make_jobs(self, trial: SearchTrial, rung: Rung) -> list[Job]:
        """Return the jobs that `rung` needs beyond those that the trial has done."""
        candidate = trial.candidate
        n_done = trial.rung.folds if trial.rung.epoch_fraction == rung.epoch_fraction else 0
        # Candidates start from the same weights, to be compared fairly, unless they may be blended.
        stream = trial.number if self.blends else 0
        jobs = []
        for fold in range(n_done, rung.folds):
            for member in range(candidate.networks_per_fold):
                number = (stream * 64 + member) * 8 + fold  # distinct for 64 members and 8 folds
                jobs.append(
                    scale_epochs(candidate.make_job(self.splits[fold], number), rung.epoch_fraction)
                )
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

    def _add_runs(self, trial: SearchTrial, runs: list[Run], rung: Rung) -> SearchTrial:
        """Return the trial after one more round, with the predictions of its new networks."""
        if trial.rung.epoch_fraction != rung.epoch_fraction:
            trial = replace(trial, runs=(), y_pred=())
        encoded = trial.candidate.encoded
        per_fold = trial.candidate.networks_per_fold
        y_pred = list(trial.y_pred)
        for first in range(0, len(runs), per_fold):
            rows = self.splits[len(y_pred)].test
            each = [encoded.predict_raw(run, rows) for run in runs[first : first + per_fold]]
            y_pred.append(np.mean(each, axis=0))
        all_runs = (*trial.runs, *runs)
        return replace(trial, round=trial.round + 1, rung=rung, runs=all_runs, y_pred=tuple(y_pred))

    def _record(self, finished: list[SearchTrial]) -> None:
        """Score the trials that finished a round, and make them the survivors."""
        survivors = []
        errors, standard_errors = self._rank(finished).compute_errors()
        for k, trial in enumerate(finished):
            trial = replace(trial, error=float(errors[k]), standard_error=float(standard_errors[k]))
            survivors.append(replace(trial, first_error=trial.error) if trial.round == 1 else trial)
        self.trials |= {trial.number: replace(trial, runs=(), y_pred=()) for trial in survivors}
        self.survivors = survivors


def _sort_by_cost(trials: Sequence[SearchTrial]) -> list[SearchTrial]:
    """Return the trials, the slowest to train first."""
    return sorted(trials, key=lambda trial: -trial.candidate.cost)


def is_finished(outcome: Outcome | None) -> TypeGuard[TrainResult]:
    """Tell whether a job was trained to its end, without failing or being cut short."""
    return isinstance(outcome, TrainResult) and outcome.stop_reason not in CUT_SHORT
