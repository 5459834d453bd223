"""Making a model of the candidates that a search chose."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from plainprop.data.dataset import Dataset
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.fit import fit_ensemble
from plainprop.ensemble.members import refit_jobs
from plainprop.model import Model
from plainprop.monitor import CUT_SHORT, Monitor
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.training.job import Run
from plainprop.training.trainer import try_many
from plainprop.tuning.candidates import scale_epochs
from plainprop.tuning.halving import SuccessiveHalving, Trial, is_finished

_MEMBERS = 5
_BLEND_MEMBERS = 8
_TIMED_BLEND_MEMBERS = 20
_MOST_WEIGHTS = 2_000_000
"""In all members. More would make the model file large and its predictions slow."""


class Winners:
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
        runs: dict[Trial, list[Run]] = {}
        for trial, job, outcome in zip(members, jobs, outcomes, strict=True):
            if is_finished(outcome):
                runs.setdefault(trial, []).append(Run(job, outcome))
        if sum(self.weights[trial] for trial in runs) < 0.5:
            return self._assemble_folds()
        return self._assemble(encoded, runs)

    def _allocate_members(self, is_timed: bool) -> list[Trial]:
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

    def _assemble(self, encoded: EncodedDataset, runs: Mapping[Trial, Sequence[Run]]) -> Model:
        """Make a model in which each winner's networks divide its weight among them."""
        y_pred = np.sum([w * t.held_out_predictions for t, w in self.weights.items()], axis=0)
        rows = self._halving.held_out_rows(self._first.rung)
        return encoded.model(
            [run for own in runs.values() for run in own],
            [self.weights[trial] / len(own) for trial, own in runs.items() for _ in own],
            self._first.candidate.encoded.intervals(y_pred, rows),
        )
