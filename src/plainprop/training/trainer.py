"""Training jobs, whatever their solver: where they run, their restarts, and divergence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plainprop.errors import Message, PlainpropError, notify
from plainprop.kernels.epoch import HISTORY_COLUMNS
from plainprop.kernels.simd import LANES
from plainprop.monitor import CUT_SHORT, Monitor
from plainprop.options import Options
from plainprop.parallel import chosen_backend, map_threads, thread_count
from plainprop.training.backends import require_gpu, train_on_workers, worker_count
from plainprop.training.evolution import with_searched_start
from plainprop.training.first_order import suits_lanes, train_first_order, train_in_lanes
from plainprop.training.full_batch import train_lbfgs, train_levenberg_marquardt
from plainprop.training.job import Job, Run, TrainResult, mean_loss
from plainprop.training.ridge import solve_ridge

Outcome = TrainResult | PlainpropError
"""A job that diverged, or that its solver refused, ends in the error that says so."""

_SOLVERS_WITH_A_RATE = ("adam", "gd")


def train_many(
    jobs: Sequence[Job], options: Options, monitor: Monitor, n_needed: int | None = None
) -> list[Run]:
    """Train the jobs side by side, where `n_jobs`, `device` and joblib's settings say.

    A job that had no time to start makes one update or, past the first `n_needed`, is left out.
    """
    for job in jobs:
        job.check_size()
    runs = []
    for k, (job, outcome) in enumerate(zip(jobs, try_many(jobs, options, monitor), strict=True)):
        if isinstance(outcome, PlainpropError):
            raise outcome
        if outcome or n_needed is None or k < n_needed:
            runs.append(Run(job, outcome or train_network(job, monitor)))
    return runs


def train_network(job: Job, monitor: Monitor) -> TrainResult:
    """Train a job's restarts, each of which advances `monitor` by a step, and return the best."""
    job.check_size()
    n_restarts = job.config.restarts
    size = LANES if suits_lanes(job, min(n_restarts, LANES)) else 1
    groups = [range(n_restarts)[first : first + size] for first in range(0, n_restarts, size)]
    n_threads = min(job.threads, len(groups))
    if n_threads > 1:
        job = replace(job, threads=1)

    def train(restarts: range) -> list[TrainResult]:
        if restarts.start > 0 and monitor.stop_reason:  # each would still make one update
            monitor.advance(len(restarts))
            return []
        if size > 1:
            return train_in_lanes(job, restarts, monitor)
        own = with_searched_start(job, restarts.start, monitor)
        match job.config.solver:
            case "adam" | "gd" | "rprop":
                return [train_first_order(own, restarts.start, monitor)]
            case "lbfgs":
                return [train_lbfgs(own, restarts.start, monitor)]
            case "lm":
                return [train_levenberg_marquardt(own, restarts.start, monitor)]
            case "ridge":
                return [solve_ridge(job, monitor)]
        raise ValueError(f"Unknown solver {job.config.solver!r}.")

    results = map_threads(train, groups, n_threads, monitor if n_threads > 1 else None)
    best = _best_restart(job, [result for group in results for result in group])
    return best if all(results) else replace(best, stop_reason=monitor.stop_reason or CUT_SHORT[1])


def _try_network(job: Job, monitor: Monitor, on_gpu: Sequence[TrainResult] = ()) -> Outcome | None:
    try:
        if on_gpu:
            return _best_restart(job, on_gpu)
        return None if monitor.stop_reason else train_network(job, monitor)
    except PlainpropError as error:
        return error


def try_many(jobs: Sequence[Job], options: Options, monitor: Monitor) -> list[Outcome | None]:
    """Like `train_many`, but return each job's error, or None if it had no time to start."""
    on_gpu = {}
    if options.device == "gpu":
        device = require_gpu(options)
        from plainprop.training.gpu import train_on_gpu  # JAX is optional

        on_gpu = train_on_gpu([job for job in jobs if job.config.solver == "adam"], device, monitor)
    elif jobs and (backend := chosen_backend()):
        return train_on_workers(_try_network, jobs, backend, options.n_jobs, monitor)
    n_threads = thread_count(options.n_jobs)
    threads_each = max(n_threads // max(len(jobs), 1), 1)

    def train_here(job: Job) -> Outcome | None:
        return _try_network(replace(job, threads=threads_each), monitor, on_gpu.get(job, ()))

    return map_threads(train_here, jobs, n_threads, monitor)


def capacity(options: Options) -> int:
    """Return how many jobs are trained at once, a GPU apart."""
    if backend := chosen_backend():
        return worker_count(backend, options.n_jobs)
    return thread_count(options.n_jobs)


def _best_restart(job: Job, results: Sequence[TrainResult]) -> TrainResult:
    """Return the result of the lowest score. Raise an error if all of them diverged."""
    sound = [result for result in results if not _has_diverged(job, result)]
    has_rate = job.config.solver in _SOLVERS_WITH_A_RATE
    if not sound:
        rate = job.config.learning_rate
        slower = Message("Lower {--learning-rate} (it was {rate:g}), perhaps to a tenth", rate=rate)
        other = Message("Start from smaller weights ({--init}), or scale the inputs")
        way = slower if has_rate else other
        raise PlainpropError("Training diverged: the loss grew instead of falling. {way}.", way=way)
    if len(sound) < len(results):
        notify(
            "{n:,} of {total:,} restarts diverged, and the best of the others was kept.{advice}",
            n=len(results) - len(sound),
            total=len(results),
            advice=Message(" A lower {--learning-rate} would be steadier.") if has_rate else "",
        )
    best = min(sound, key=lambda result: result.score)
    for reason in CUT_SHORT:
        if any(result.stop_reason == reason for result in results):
            return replace(best, stop_reason=reason)
    return best


@np.errstate(all="ignore")
def _has_diverged(job: Job, result: TrainResult) -> bool:
    """Return whether the loss overflowed, or is several times that of the start and of no weights.

    Weights can be wrecked and still be finite. The start alone is no measure: if it was trained
    already, sound training may well raise its loss.
    """
    if result.stop_reason == "diverged":
        return True
    if job.config.solver not in _SOLVERS_WITH_A_RATE or not len(result.history):
        return False
    last_loss = result.history[-1, HISTORY_COLUMNS.index("training_loss")]
    if last_loss <= 1.0:  # within any limit below, so not worth measuring
        return False
    start = job.starting_network()
    blank = start.with_layers([(0 * weights, 0 * biases) for weights, biases in start.layers])
    limit = 1.0 + 4.0 * mean_loss(job, blank, job.rows[:256])
    if last_loss <= limit:
        return False
    return not mean_loss(job, result.network) <= max(limit, 4.0 * mean_loss(job, start))
