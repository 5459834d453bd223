"""One job, whatever its solver: restarts, and what to do when training diverges."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np

from plainprop.errors import PlainpropError, notify
from plainprop.kernels.layout import LANES
from plainprop.monitor import CUT_SHORT, Monitor
from plainprop.parallel import map_threads
from plainprop.training.job import Job, TrainResult
from plainprop.training.lanes import suits_lanes, train_lanes
from plainprop.training.losses import mean_loss

# Loaded on first use, since some of them need SciPy.
_SOLVERS = {
    "adam": ("adam", "train_adam"),
    "gd": ("descent", "train_descent"),
    "rprop": ("descent", "train_descent"),
    "lbfgs": ("lbfgs", "train_lbfgs"),
    "lm": ("marquardt", "train_marquardt"),
    "ridge": ("ridge", "solve_ridge"),
}
_ROWS_CHECKED = 256


def train(job: Job, monitor: Monitor) -> TrainResult:
    """The best of the job's restarts. The caller plans `recipe.restarts` networks of progress."""
    job.check_size()
    parts = _parts(job)
    if job.threads == 1 or len(parts) == 1:
        tries = [_attempt_all(job, monitor, part) for part in parts]
    else:
        tries = map_threads(
            partial(_attempt_all, replace(job, threads=1), monitor), parts, job.threads, monitor
        )
    return best_try(job, [trained for part in tries for trained in part])


def _parts(job: Job) -> list[range]:
    """The restarts in sets that are trained together."""
    count = job.config.restarts
    size = LANES if count > 1 and suits_lanes(job, min(count, LANES)) else 1
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def _attempt_all(job: Job, monitor: Monitor, restarts: range) -> list[TrainResult]:
    if restarts.start and monitor.stop_reason:  # each would still make an update and review it
        monitor.advance(len(restarts))
        return [TrainResult(job.starting_network(), np.zeros((0, 4)), monitor.stop_reason, np.inf)]
    if len(restarts) > 1 and suits_lanes(job, len(restarts)):
        return train_lanes(job, monitor, restarts)
    return [attempt(job, monitor, restart) for restart in restarts]


def attempt(job: Job, monitor: Monitor, restart: int = 0) -> TrainResult:
    """One restart, diverged or not."""
    module, function = _SOLVERS[job.config.solver]
    return getattr(import_module(f"plainprop.training.{module}"), function)(job, monitor, restart)


def best_try(job: Job, tries: Sequence[TrainResult]) -> TrainResult:
    sound = [trained for trained in tries if not _has_diverged(job, trained)]
    has_rate = job.config.solver in ("adam", "gd")
    if not sound:
        way_out = (
            f"Lower learning_rate (it was {job.config.learning_rate:g}), perhaps to a tenth."
            if has_rate
            else "Start from smaller weights (init), scale the inputs, or choose another solver."
        )
        raise PlainpropError(f"Training diverged: the loss grew instead of falling. {way_out}")
    if len(sound) < len(tries):
        notify(
            f"{len(tries) - len(sound)} of {len(tries)} restarts diverged, and the best of the "
            f"others was kept.{' A lower learning_rate would be steadier.' if has_rate else ''}"
        )
    best = min(sound, key=lambda trained: trained.score)
    cut_short = {trained.stop_reason for trained in tries} & set(CUT_SHORT)
    return replace(best, stop_reason=min(cut_short)) if cut_short else best


def _has_diverged(job: Job, trained: TrainResult) -> bool:
    """Weights can be wrecked and still be finite, since steps or outputs may be bounded."""
    if trained.stop_reason == "diverged":
        return True
    if job.config.solver not in ("adam", "gd") or not len(trained.history):
        return False
    if (loss := trained.history[-1, 2]) < 0.5:
        return False
    rows = job.rows[:: len(job.rows) // _ROWS_CHECKED + 1]
    with np.errstate(all="ignore"):
        limit = 4.0 * mean_loss(job, job.starting_network(), rows) + 1.0
        # An early epoch that validation kept is no model of a run that then blew up.
        return loss > 1e4 * limit or not mean_loss(job, trained.network, rows) <= limit
