"""A search's time: how much work fits into it, and training under a part of it."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from plainprop.errors import PlainpropError
from plainprop.monitor import CUT_SHORT, Monitor
from plainprop.options import Options
from plainprop.training.dispatch import capacity, try_many
from plainprop.training.job import Job, Run

_PROBE_WORK = 1e9
"""A few hundredths of a second."""


def work_of(job: Job) -> float:
    """About proportional to a job's time: weights times rows, and a price for units and updates."""
    config, weights, rows = job.config, job.n_weights, len(job.rows)
    per_row = weights + 12.0 * sum(job.sizes)
    if config.solver == "lm":
        per_row += weights**2 * job.sizes[-1] / 4
    per_row *= 1 + 12 / (config.batch_size or rows)
    epochs = config.max_epochs * job.stop_fraction * config.restarts
    return per_row * (rows + len(job.held_out) / 3) * epochs + 100 * weights + 2e7


class Budget:
    """Without a time limit nothing here looks at the clock, so results can be repeated."""

    def __init__(self, options: Options, monitor: Monitor) -> None:
        self.monitor, self._options = monitor, options
        self.began = time.monotonic()
        self.is_limited = monitor.deadline < math.inf
        self.at_once = capacity(options)
        self.planned_work = math.inf
        self._speed = math.inf
        self._timed = [0.0, 0.0]
        monitor.plan(1)

    @property
    def seconds_left(self) -> float:
        return max(self.monitor.deadline - time.monotonic(), 0.0)

    def seconds_for(self, work: float) -> float:
        """With all cores busy; 0 while the speed is unknown."""
        return work / self._speed

    def probe(self, job: Job) -> None:
        """Time a short piece of this job on every core, after one that loads the kernels."""
        if self._options.device == "gpu":
            return  # a short piece would time its compiler
        for work in (0.0, _PROBE_WORK, None):
            if work is None:  # where there is time, one so long that sending it off hardly counts
                work = min(self.seconds_left / 200, 2.0) * self._speed / self.at_once
                if not 2 * _PROBE_WORK < work < math.inf:
                    return
            epochs = job.config.max_epochs * min(work / work_of(job), 1.0)
            short = replace(job.config, max_epochs=max(epochs, 1e-9))
            self._timed = [0.0, 0.0]
            self.train([replace(job, config=short)] * 2 * self.at_once, self.seconds_left / 4)

    def train(self, jobs: Sequence[Job], seconds: float) -> list[Run | PlainpropError | None]:
        """None for each job that was cut short.

        Under a time limit earlier jobs begin first. Otherwise the longest do, so that the workers
        finish together.
        """
        works, began = [work_of(job) for job in jobs], time.monotonic()
        networks = sum(job.config.restarts for job in jobs)
        stage = self.monitor.child(steps=min(sum(works) / self.planned_work, 0.5))
        stage.limit(seconds)
        stage.plan(networks)
        order = sorted(range(len(jobs)), key=lambda k: 0.0 if self.is_limited else -works[k])
        outcomes = try_many([jobs[k] for k in order], self._options, stage)
        by_place = dict(zip(order, outcomes, strict=True))
        results: list[Run | PlainpropError | None] = []
        done = 0.0
        for k, (job, work) in enumerate(zip(jobs, works, strict=True)):
            outcome = by_place[k]
            if outcome is None or isinstance(outcome, PlainpropError):
                results.append(outcome)
            elif outcome.stop_reason in CUT_SHORT:
                done += work * outcome.epochs / max(job.config.max_epochs, 1e-9)
                results.append(None)
            else:
                done += work
                results.append(Run(job, outcome))
        if self.is_limited and done:
            self._timed = [self._timed[0] + done, self._timed[1] + time.monotonic() - began]
            self._speed = self._timed[0] / max(self._timed[1], 1e-3)
        return results
