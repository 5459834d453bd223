"""The stopping rules and the best weights, for solvers whose loop runs in Python."""

import math
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from plainprop.arrays import Floats
from plainprop.kernels.backward import Tally
from plainprop.kernels.watching import RUNNING, Epoch, Watch, review
from plainprop.monitor import Monitor
from plainprop.nn.backprop import Layer
from plainprop.nn.network import Network
from plainprop.training.job import Job, OptimizerState, TrainResult
from plainprop.training.lessons import make_watch, outcome, record


class Referee:
    """Each update of such a solver is an epoch."""

    def __init__(self, job: Job, monitor: Monitor, weights: Floats) -> None:
        self._job, self._monitor = job, monitor
        self._epochs = min(math.ceil(job.config.max_epochs), 2**62)
        self._planned = math.ceil(self._epochs * job.stop_fraction)
        self._record, history = make_watch(job, self._planned)
        # The kernels' `review` runs here uncompiled, on plain attributes in place of the record.
        fields = zip(self._record.dtype.names, self._record.item(), strict=True)
        self._watch = Watch(SimpleNamespace(**dict(fields)), history)
        self._reason: str | None = None
        self._last = self.kept = weights.copy()
        self.updates = 0

    @property
    def is_running(self) -> bool:
        return self._watch.progress.stop == RUNNING and self._reason is None

    def close_epoch(self, weights: Floats, seen: Tally, unseen: Tally | None) -> None:
        """`seen` and `unseen` are these weights' tallies on the training and held-out rows."""
        self.updates = self._watch.progress.updates = self.updates + 1
        score = loss = seen.loss / max(seen.weight, 1e-300)
        validation_loss = np.nan
        if unseen is not None:
            weight = max(unseen.weight, 1e-300)
            validation_loss = unseen.loss / weight
            score = (
                unseen.squared / weight
                if self._job.config.select_by_squared_error
                else validation_loss
            )
        is_wanted = self._job.config.min_weight_change is not None
        change = float(np.abs(weights - self._last).max()) if is_wanted else np.nan
        self._last = weights.copy()
        error_rate = seen.wrong / max(seen.weight, 1e-300)
        epoch = Epoch(self.updates, loss, error_rate, change, validation_loss, score)
        if review(self._watch, epoch) or unseen is None:
            self.kept = self._last
        self._monitor.advance(1.0 / self._planned)
        if self.is_running:
            self._reason = self._monitor.stop_reason

    def outcome(
        self, start: Network, kept: Sequence[Layer], memory: OptimizerState | None = None
    ) -> TrainResult:
        """A solver that ends of its own accord has converged: it finds no step that helps."""
        self._monitor.advance(1.0 - self.updates / max(self._planned, 1))
        reason = (self._monitor.stop_reason or "converged") if self.is_running else self._reason
        is_best = len(self._job.held_out) > 0
        watch = Watch(record(self._record.dtype, **vars(self._watch.progress)), self._watch.history)
        return outcome(
            self._job,
            start,
            kept,
            watch,
            self._epochs,
            is_best=is_best,
            reason=reason,
            optimizer_state=memory,
        )
