"""The start and the end of every solver's run: its stopping rules, and its result."""

import math
from collections.abc import Sequence

import numpy as np

from plainprop.arrays import Floats
from plainprop.kernels.backward import LossSums
from plainprop.kernels.epoch import record_epoch
from plainprop.kernels.state import (
    DIVERGED,
    HISTORY_COLUMNS,
    MAX_EPOCHS,
    RUNNING,
    STOP_REASONS,
    ProgressRecord,
)
from plainprop.monitor import Monitor
from plainprop.nn.backprop import Layer
from plainprop.nn.network import Network
from plainprop.training.job import Job, OptimizerState, TrainResult

HISTORY_ENTRIES = 2048
"""A longer run keeps every second, fourth, ... epoch, and always the last."""

NO_ROWS = LossSums(0.0, 0.0, 0.0, 0.0)


def count_steps(job: Job, steps_per_epoch: int) -> int:
    """Return the number of updates in the job's whole schedule."""
    return min(math.ceil(job.config.max_epochs * steps_per_epoch), 2**62)


def make_progress(job: Job, steps_per_epoch: int, stream: int = 0) -> ProgressRecord:
    """Return the progress of a run that has not begun. `stream` chooses its random numbers."""
    config = job.config
    last_update = math.ceil(count_steps(job, steps_per_epoch) * job.stop_fraction)
    return ProgressRecord(
        steps_per_epoch=steps_per_epoch,
        last_update=last_update,
        patience=_nan_if_unset(config.patience),
        target_loss=_nan_if_unset(config.target_loss),
        target_error_rate=_nan_if_unset(config.target_error_rate),
        min_weight_change=_nan_if_unset(config.min_weight_change),
        select_by_squared_error=config.select_by_squared_error,
        keep_best=len(job.held_out) > 0 or config.steepness_factor > 1,
        seed=int(np.random.default_rng([job.seed, stream, 1]).integers(2**62)),
        stop=RUNNING if last_update else MAX_EPOCHS,
    )


def _nan_if_unset(limit: float | None) -> float:
    return math.nan if limit is None else limit


def empty_history() -> Floats:
    """Return the array that a run logs its epochs in."""
    return np.empty((HISTORY_ENTRIES, len(HISTORY_COLUMNS)))


def request_stop(progress: ProgressRecord, reason: str) -> None:
    """Have a run make one more update, score it, and stop for this reason."""
    progress.requested_stop = STOP_REASONS.index(reason)
    progress.last_update = progress.updates + 1


def make_result(
    job: Job,
    start: Network,
    kept_layers: Sequence[Layer],
    progress: ProgressRecord,
    history: Floats,
    optimizer_state: OptimizerState,
) -> TrainResult:
    """Return the result of a run that has stopped."""
    history = history[: progress.last_entry + 1 if progress.n_epochs_ended else 0].copy()
    is_finite = all(np.isfinite(array).all() for layer in kept_layers for array in layer)
    if progress.stop == DIVERGED or not is_finite:
        return TrainResult(start, history, "diverged", np.inf)
    if progress.keep_best or not len(history):
        score, kept_updates = progress.best_score, progress.best_updates
    else:
        score, kept_updates = history[-1, HISTORY_COLUMNS.index("training_loss")], progress.updates
    return TrainResult(
        network=start.with_layers(kept_layers) if progress.updates else start,
        history=history,
        stop_reason=STOP_REASONS[progress.stop],
        score=float(score),
        best_fraction=float(kept_updates) / max(count_steps(job, int(progress.steps_per_epoch)), 1),
        optimizer_state=optimizer_state,
    )


class EarlyStopping:
    """The stopping rules and best weights of a solver in Python whose every update is an epoch."""

    def __init__(self, job: Job, monitor: Monitor, weights: Floats) -> None:
        self._job = job
        self._monitor = monitor
        self._history = empty_history()
        self._last_weights = self.kept_weights = weights.copy()
        self.progress = make_progress(job, steps_per_epoch=1)

    @property
    def is_running(self) -> bool:
        """Whether no rule has fired yet."""
        return self.progress.stop == RUNNING

    def end_epoch(self, weights: Floats, training: LossSums, held_out: LossSums) -> None:
        """Record new weights, given their losses on the training and the held-out rows."""
        progress = self.progress
        progress.updates += 1
        change = math.nan
        if self._job.config.min_weight_change is not None:
            change = float(np.abs(weights - self._last_weights).max())
        self._last_weights = weights.copy()
        if record_epoch(progress, self._history, training, held_out, change, may_stop_early=True):
            self.kept_weights = self._last_weights
        self._monitor.advance(1.0 / progress.last_update)
        if self.is_running and (reason := self._monitor.stop_reason):
            progress.stop = STOP_REASONS.index(reason)

    def finish(
        self, start: Network, kept_layers: Sequence[Layer], optimizer_state: OptimizerState
    ) -> TrainResult:
        """Return the result. A solver that ended of its own accord found no step that helps."""
        progress = self.progress
        self._monitor.advance(1.0 - progress.updates / max(progress.last_update, 1))
        if self.is_running:
            progress.stop = STOP_REASONS.index(self._monitor.stop_reason or "converged")
        return make_result(self._job, start, kept_layers, progress, self._history, optimizer_state)
