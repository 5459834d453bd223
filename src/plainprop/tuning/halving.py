"""Successive halving: every candidate gets a little training, and the better ones get more."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.splits import Split
from plainprop.errors import PlainpropError
from plainprop.training.job import Job, Run
from plainprop.tuning.budget import Budget, work_of
from plainprop.tuning.candidates import Candidate
from plainprop.tuning.ranking import Misses, misses_of

FACTOR = 3
"""Each round has about this many times fewer candidates, and as many times more effort for each."""

_SHORTEST = 1 / 9


class Effort(NamedTuple):
    folds: int
    length: float
    """The share of a candidate's epochs."""

    @property
    def trainings(self) -> float:
        return self.folds * self.length


def ladder(count: int, folds: int, finalists: int) -> list[Effort]:
    """Each round's effort. The last trains in full on all the folds."""
    rounds = 1 + max(round(math.log(count / finalists, FACTOR)), 0)
    efforts = [folds / FACTOR**k for k in reversed(range(rounds))]
    return [Effort(max(round(e), 1), 1.0 if e > 0.5 else max(e, _SHORTEST)) for e in efforts]


@dataclass(eq=False)
class Contender:
    """A candidate, and how it did in the last round that it finished."""

    number: int
    candidate: Candidate
    round: int = 0
    effort: Effort = Effort(0, 0.0)  # noqa: RUF009 (it is immutable)
    error: float | None = None
    spread: float | None = None
    first_error: float | None = None
    """In the first round, where all had the same folds and effort."""
    failure: PlainpropError | None = None
    runs: list[Run] = field(default_factory=list)
    """Fold by fold, while it is still in the race."""
    y_pred: list[Floats] = field(default_factory=list)


class Race:
    def __init__(
        self, candidates: Sequence[Candidate], splits: Sequence[Split], budget: Budget, blends: bool
    ) -> None:
        self.contenders = [Contender(k, candidate) for k, candidate in enumerate(candidates, 1)]
        self.leaders: list[Contender] = []
        """Those that finished the latest round."""
        self._splits, self._budget, self._blends = splits, budget, blends

    def run(self, efforts: Sequence[Effort], end: float) -> None:
        """`end` is when the last round should be over, by the monotonic clock."""
        try:
            for left, effort in zip(range(len(efforts), 0, -1), efforts, strict=True):
                if not self._budget.monitor.stop_reason:
                    seconds = max(end - time.monotonic(), 0.0) / left
                    self._round_within(effort, seconds, 1.4 if left > 1 else 1.15)
        except KeyboardInterrupt:
            self._budget.monitor.interrupt()

    def _round_within(self, effort: Effort, seconds: float, overrun: float) -> None:
        entrants = [contender for contender in self.contenders if contender.failure is None]
        entrants = self._promoted(effort, seconds) if self.leaders else entrants
        if (needed := self._budget.seconds_for(self._work(entrants, effort))) > 1.1 * seconds:
            trainings = effort.trainings * seconds / needed
            effort = Effort(max(int(trainings), 1), min(trainings, 1.0))
        if not self.leaders or effort.trainings > self.leaders[0].effort.trainings:
            self._round(entrants, effort, overrun * seconds)

    @property
    def judged_rows(self) -> Indices:
        """The rows that the leaders have answered."""
        return np.concatenate([s.test for s in self._splits[: self.leaders[0].effort.folds]])

    def misses(self, contenders: Sequence[Contender]) -> Misses:
        encoded = self.contenders[0].candidate.encoded
        rows = np.concatenate([s.test for s in self._splits[: contenders[0].effort.folds]])
        y_pred = [np.concatenate(contender.y_pred) for contender in contenders]
        sizes = [contender.candidate.n_weights for contender in contenders]
        return misses_of(encoded.dataset, encoded.options.class_weight, rows, y_pred, sizes)

    def _promoted(self, effort: Effort, seconds: float) -> list[Contender]:
        """The best third, or for a blend half, as far as there is time for them.

        A blend also wants those that err differently from the best, so they take every other place.
        """
        misses = self.misses(self.leaders)
        ranked, helpful = misses.ranked(), misses.blend() if self._blends else ()
        in_turns = [k for pair in zip(ranked, helpful, strict=False) for k in pair]
        order = dict.fromkeys([ranked[0], misses.smallest_equal(), *in_turns, *ranked])
        share = 2 if self._blends else FACTOR
        promoted = [self.leaders[k] for k in order][: max(math.ceil(len(order) / share), 2)]
        while (
            len(promoted) > 2 and self._budget.seconds_for(self._work(promoted, effort)) > seconds
        ):
            promoted.pop()
        return promoted

    def _work(self, entrants: Sequence[Contender], effort: Effort) -> float:
        return sum(work_of(job) for entrant in entrants for job in self._jobs(entrant, effort))

    def _jobs(self, entrant: Contender, effort: Effort) -> list[Job]:
        """Those that this effort needs, beyond what the entrant has already done."""
        # Rivals start alike, to be compared fairly; parts of a blend start apart.
        candidate, stream = entrant.candidate, entrant.number * self._blends
        done = entrant.effort.folds if entrant.effort.length == effort.length else 0
        return [
            candidate.job(split, (stream * 64 + copy) * 8 + fold, effort.length)
            for fold, split in enumerate(self._splits[: effort.folds])
            if fold >= done
            for copy in range(candidate.copies)
        ]

    def _round(self, entrants: Sequence[Contender], effort: Effort, seconds: float) -> None:
        """It counts unless it was cut so short that the last round's field is the better one."""
        plans = [self._jobs(entrant, effort) for entrant in entrants]
        outcomes = iter(self._budget.train([job for jobs in plans for job in jobs], seconds))
        finished: list[Contender] = []
        for entrant, jobs in zip(entrants, plans, strict=True):
            mine = [next(outcomes) for _ in jobs]
            runs = [outcome for outcome in mine if isinstance(outcome, Run)]
            if failures := [outcome for outcome in mine if isinstance(outcome, PlainpropError)]:
                entrant.failure = failures[0]
            elif len(runs) == len(jobs):
                finished.append(self._advanced(entrant, runs, effort))
        sound = sum(entrant.failure is None for entrant in entrants)
        if not finished or (self.leaders and len(finished) < min(sound, 3)):
            return
        for entrant, error, spread in zip(finished, *self.misses(finished).errors(), strict=True):
            entrant.error, entrant.spread = float(error), float(spread)
            entrant.first_error = entrant.error if entrant.round == 1 else entrant.first_error
        by_number = {entrant.number: entrant for entrant in finished}
        everyone = [
            by_number.get(c.number) or replace(c, runs=[], y_pred=[]) for c in self.contenders
        ]
        self.contenders, self.leaders = everyone, finished

    def _advanced(self, entrant: Contender, runs: list[Run], effort: Effort) -> Contender:
        """A copy, so that Ctrl-C finds the last finished round whole."""
        goes_on = entrant.effort.length == effort.length
        y_pred, copies = entrant.y_pred * goes_on, entrant.candidate.copies
        for first in range(0, len(runs), copies):
            rows, encoded = self._splits[len(y_pred)].test, entrant.candidate.encoded
            each = [encoded.predict_raw(run, rows) for run in runs[first : first + copies]]
            y_pred.append(np.mean(each, axis=0))
        runs = entrant.runs * goes_on + runs
        return replace(entrant, round=entrant.round + 1, effort=effort, runs=runs, y_pred=y_pred)
