"""From a finished race to a model: who won, and training them on all the rows."""

import time
from collections import Counter
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.fit import fit_ensemble
from plainprop.ensemble.members import even_batch_job
from plainprop.errors import notify
from plainprop.model import Model
from plainprop.monitor import CUT_SHORT
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.training.job import Job, Run
from plainprop.tuning.budget import Budget, work_of
from plainprop.tuning.halving import Contender, Race
from plainprop.tuning.standings import standings

_MEMBERS = 5
_BLENDED_MEMBERS = 8
_MOST_MEMBERS = 20
"""With a time limit, members are added while there is time, up to this many."""

_MOST_WEIGHTS = 2_000_000
"""Further members would make the model file large and its predictions slow."""


class Winners:
    def __init__(self, race: Race, options: Options, budget: Budget, blends: bool) -> None:
        self._race, self._budget, self._blends = race, budget, blends
        self.shares = self._chosen()
        self._first = next(iter(self.shares))
        self._options = options if blends else self._first.candidate.options
        has_start = isinstance(self._options.init, Network)
        if self._options.preset == "compact" and not has_start:  # or it would choose a size again
            self._options = replace(self._options, hidden=self._first.candidate.config.hidden)
        self._members = self._options.members or (1 if has_start else None)
        self._is_ensemble = self._options.preset == "auto" and self._members != 1

    def _chosen(self) -> dict[Contender, float]:
        leaders, contenders = self._race.leaders, self._race.contenders
        if leaders:
            misses = self._race.misses(leaders)
            shares = misses.blend_or_equal() if self._blends else {misses.smallest_equal(): 1.0}
            return {leaders[k]: share for k, share in shares.items()}
        if not (sound := [contender for contender in contenders if contender.failure is None]):
            raise contenders[0].failure  # type: ignore[misc]
        notify("The search ended before any candidate was finished, so the first one was taken.")
        return {sound[0]: 1.0}

    def trial_model(self) -> Model:
        """The winners as they are on the race's own rows, for scoring on others."""
        if self._first.runs and (self._is_ensemble or self._budget.monitor.stop_reason):
            return self._from_folds()
        return self._trained_on(self._first.candidate.encoded.dataset, 0.4)

    def model(self, dataset: Dataset) -> Model:
        """The winners trained afresh on these rows, with the race's table in the notes."""
        model = self._trained_on(dataset, 0.97)
        seconds, monitor = time.monotonic() - self._budget.began, self._budget.monitor
        notes = standings(self._race, self.shares, seconds, monitor.stop_reason)
        options = replace(self._options, random_state=model.options.random_state)
        return replace(model, options=options).with_metadata(search=notes)

    def _trained_on(self, dataset: Dataset, share_of_time: float) -> Model:
        monitor = self._budget.monitor
        if self._options.preset == "auto" and self._first.runs:
            return self._retrained(dataset, share_of_time * self._budget.seconds_left)
        turn = monitor.child(share_of_time)
        model = fit_ensemble(dataset, self._options, turn)
        is_cut_short = model.stop_reason in CUT_SHORT
        return self._from_folds() if is_cut_short and self._first.runs else model

    def _from_folds(self) -> Model:
        runs = {c: c.runs if self._is_ensemble else c.runs[:1] for c in self.shares}
        return self._assembled(self._first.candidate.encoded, runs)

    def _retrained(self, dataset: Dataset, seconds: float) -> Model:
        encoded = EncodedDataset(
            dataset, self._options, self._first.candidate.config, self._budget.monitor
        )
        seats = self._seats()
        first_ones = seats[: max(len(self.shares), self._budget.at_once, self._members or 0)]
        needed = self._budget.seconds_for(
            sum(work_of(self._job(encoded, c, 0)) for c in first_ones)
        )
        length = 1.0 if needed <= 0.8 * seconds else 0.8 * seconds / needed
        jobs = [self._job(encoded, contender, k, length) for k, contender in enumerate(seats)]
        runs: dict[Contender, list[Run]] = {}
        for contender, outcome in zip(seats, self._budget.train(jobs, seconds), strict=True):
            if isinstance(outcome, Run):
                runs.setdefault(contender, []).append(outcome)
        if sum(self.shares[contender] for contender in runs) < 0.5:
            return self._from_folds()
        return self._assembled(encoded, runs)

    def _seats(self) -> list[Contender]:
        """Who trains each member, in proportion to the shares however soon the time ends."""
        count = _BLENDED_MEMBERS if self._blends else _MEMBERS
        count = _MOST_MEMBERS if self._blends and self._budget.is_limited else count
        count = self._members or count
        seats: list[Contender] = []
        taken, weights = Counter[Contender](), 0
        while len(seats) < count and (weights < _MOST_WEIGHTS or self._members):
            # A line that is solved outright would come out the same a second time.
            open_ = [c for c in self.shares if not taken[c] or c.candidate.config.solver != "ridge"]
            if not open_:
                break
            seats.append(max(open_, key=lambda c: self.shares[c] / (2 * taken[c] + 0.5)))
            taken[seats[-1]] += 1
            weights += seats[-1].candidate.n_weights
        return seats

    def _job(
        self, encoded: EncodedDataset, contender: Contender, number: int, length: float = 1.0
    ) -> Job:
        """With no rows held out, it stops where the folds found their best weights."""
        candidate = contender.candidate
        config = replace(
            candidate.config, patience=None, max_epochs=candidate.config.max_epochs * length
        )
        shares = [run.trained.best_fraction for run in contender.runs]
        job = even_batch_job(encoded, config, encoded.all_rows, number)
        return replace(job, stop_fraction=float(np.mean(shares))) if candidate.keeps_best else job

    def _assembled(self, encoded: EncodedDataset, runs: dict[Contender, list[Run]]) -> Model:
        shares = [self.shares[c] / len(own) for c, own in runs.items() for _ in own]
        return encoded.model(
            [run for own in runs.values() for run in own], shares, self._residuals()
        )

    def _residuals(self) -> Floats | None:
        y_pred = sum(share * np.concatenate(c.y_pred) for c, share in self.shares.items())
        return self._first.candidate.encoded.residuals(np.asarray(y_pred), self._race.judged_rows)
