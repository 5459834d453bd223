"""Training jobs, whatever their solver: where they run, their restarts, and divergence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.kernels.simd import LANES
from plainprop.kernels.state import HISTORY_COLUMNS
from plainprop.monitor import CUT_SHORT, Monitor
from plainprop.options import Options
from plainprop.parallel import chosen_backend, map_threads, thread_count
from plainprop.training.backends import require_gpu, train_on_workers, worker_count
from plainprop.training.first_order import (
    suits_vector_restarts,
    train_first_order,
    train_vector_restarts,
)
from plainprop.training.job import Job, Run, TrainResult, mean_loss
from plainprop.training.lbfgs import train_lbfgs
from plainprop.training.levenberg_marquardt import train_levenberg_marquardt
from plainprop.training.ridge import solve_ridge

Outcome = TrainResult | PlainpropError
"""A job that diverged, or that its solver refused, ends in the error that says so."""

_SOLVERS_WITH_A_RATE = ("adam", "gd")
_ROWS_CHECKED_FOR_DIVERGENCE = 256


def train_many(jobs: Sequence[Job], options: Options, monitor: Monitor) -> list[Run]:
    """Train the jobs side by side, where `n_jobs`, `device` and joblib's settings say."""
    for job in jobs:
        job.check_size()
    elsewhere = _train_elsewhere(jobs, options, monitor)
    n_threads = thread_count(options.n_jobs)
    threads_each = max(n_threads // max(len(jobs), 1), 1)

    def train(job: Job) -> Run:
        outcome = elsewhere.get(job) or train_network(replace(job, threads=threads_each), monitor)
        if isinstance(outcome, PlainpropError):
            raise outcome
        return Run(job, outcome)

    return map_threads(train, jobs, n_threads, monitor)


def try_many(jobs: Sequence[Job], options: Options, monitor: Monitor) -> list[Outcome | None]:
    """Like `train_many`, but return each job's error, or None if it had no time to start."""
    elsewhere = _train_elsewhere(jobs, options, monitor)
    n_threads = thread_count(options.n_jobs)
    threads_each = max(n_threads // max(len(jobs), 1), 1)

    def train(job: Job) -> Outcome | None:
        return elsewhere.get(job) or _try_network(replace(job, threads=threads_each), monitor)

    return map_threads(train, jobs, n_threads, monitor)


def capacity(options: Options) -> int:
    """Return how many jobs are trained at once, a GPU apart."""
    if backend := chosen_backend():
        return worker_count(backend, options.n_jobs)
    return thread_count(options.n_jobs)


def train_network(job: Job, monitor: Monitor) -> TrainResult:
    """Train a job's restarts and return the best. Each advances `monitor` by one step."""
    job.check_size()
    n_restarts = job.config.restarts
    size = LANES if suits_vector_restarts(job, min(n_restarts, LANES)) else 1
    groups = [range(n_restarts)[first : first + size] for first in range(0, n_restarts, size)]
    if len(groups) == 1 or job.threads == 1:
        results = [_train_restarts(job, group, monitor) for group in groups]
    else:
        alone = replace(job, threads=1)
        results = map_threads(
            lambda group: _train_restarts(alone, group, monitor), groups, job.threads, monitor
        )
    return _best_restart(job, [result for group in results for result in group])


def _train_restarts(job: Job, restarts: range, monitor: Monitor) -> list[TrainResult]:
    """Train some of a job's restarts by its solver. A result may have diverged."""
    if restarts.start > 0 and monitor.stop_reason:  # each would still make one update
        monitor.advance(len(restarts))
        no_history = np.zeros((0, len(HISTORY_COLUMNS)))
        return [TrainResult(job.starting_network(), no_history, monitor.stop_reason, np.inf)]
    if suits_vector_restarts(job, len(restarts)):
        return train_vector_restarts(job, restarts, monitor)
    match job.config.solver:
        case "adam" | "gd" | "rprop":
            return [train_first_order(job, restart, monitor) for restart in restarts]
        case "lbfgs":
            return [train_lbfgs(job, restart, monitor) for restart in restarts]
        case "lm":
            return [train_levenberg_marquardt(job, restart, monitor) for restart in restarts]
        case "ridge":
            return [solve_ridge(job, monitor) for _ in restarts]
    raise ValueError(f"Unknown solver {job.config.solver!r}.")


def _try_network(job: Job, monitor: Monitor) -> Outcome | None:
    """Return what `train_network` returns or raises, or None if it is too late to start."""
    if monitor.stop_reason:
        return None
    try:
        return train_network(job, monitor)
    except PlainpropError as error:
        return error


def _train_elsewhere(
    jobs: Sequence[Job], options: Options, monitor: Monitor
) -> dict[Job, Outcome | None]:
    """Train what a GPU or a cluster is to train. Jobs that are left out fall to this machine."""
    if options.device == "gpu":
        device = require_gpu(options)
        from plainprop.training.gpu import train_on_gpu  # JAX is optional

        adam_jobs = [job for job in jobs if job.config.solver == "adam"]
        outcomes: dict[Job, Outcome | None] = {}
        for job, results in train_on_gpu(adam_jobs, device, monitor).items():
            try:
                outcomes[job] = _best_restart(job, results)
            except PlainpropError as error:
                outcomes[job] = error
        return outcomes
    if jobs and (backend := chosen_backend()):
        return train_on_workers(_try_network, jobs, backend, options.n_jobs, monitor)
    return {}


def _best_restart(job: Job, results: Sequence[TrainResult]) -> TrainResult:
    """Return the result of the lowest score. Raise an error if all of them diverged."""
    sound = [result for result in results if not _has_diverged(job, result)]
    has_rate = job.config.solver in _SOLVERS_WITH_A_RATE
    rate = OptionRef("learning_rate")
    if not sound:
        cause = "Training diverged: the loss grew instead of falling."
        if has_rate:
            raise PlainpropError(
                f"{cause} Lower ",
                rate,
                f" (it was {job.config.learning_rate:g}), perhaps to a tenth.",
            )
        raise PlainpropError(
            f"{cause} Start from smaller weights (",
            OptionRef("init"),
            "), scale the inputs, or choose another solver.",
        )
    if len(sound) < len(results):
        advice: tuple[str | OptionRef, ...] = (" A lower ", rate, " would be steadier.")
        notify(
            f"{len(results) - len(sound)} of {len(results)} restarts diverged, and the best of the "
            "others was kept.",
            *(advice if has_rate else ()),
        )
    best = min(sound, key=lambda result: result.score)
    for reason in CUT_SHORT:
        if any(result.stop_reason == reason for result in results):
            return replace(best, stop_reason=reason)
    return best


def _has_diverged(job: Job, result: TrainResult) -> bool:
    """Return whether the loss overflowed, or ended several times as high as it began.

    Weights can be wrecked and still be finite, since steps or outputs may be bounded.
    """
    if result.stop_reason == "diverged":
        return True
    if job.config.solver not in _SOLVERS_WITH_A_RATE or not len(result.history):
        return False
    last_loss = result.history[-1, HISTORY_COLUMNS.index("training_loss")]
    if last_loss < 0.5:  # well within any limit below, so not worth measuring
        return False
    rows = job.rows[:: len(job.rows) // _ROWS_CHECKED_FOR_DIVERGENCE + 1]
    with np.errstate(all="ignore"):
        limit = 4.0 * mean_loss(job, job.starting_network(), rows) + 1.0
        # An early epoch that validation kept is no model of a run that then blew up.
        has_blown_up = last_loss > 1e4 * limit
        return has_blown_up or not mean_loss(job, result.network, rows) <= limit
