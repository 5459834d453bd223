"""Sending jobs to where they are trained: this machine's threads, a cluster or a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from plainprop.errors import PlainpropError
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.parallel import chosen_backend, map_threads, thread_count
from plainprop.training.job import Job, Run, TrainResult
from plainprop.training.train import best_try, train

Outcome = TrainResult | PlainpropError
"""A job that diverged, or that its solver refused, ends in the error that says so."""


def train_many(jobs: Sequence[Job], options: Options, monitor: Monitor) -> list[Run]:
    """Train the jobs side by side, where `n_jobs`, `device` and joblib's settings say."""
    for job in jobs:
        job.check_size()
    results = []
    for outcome in _dispatch(_outcome, jobs, options, monitor):
        if not isinstance(outcome, TrainResult):
            raise outcome  # type: ignore[misc]
        results.append(outcome)
    return list(map(Run, jobs, results))


def try_many(jobs: Sequence[Job], options: Options, monitor: Monitor) -> list[Outcome | None]:
    """One job's failure costs the others nothing, and none begins once `control` says stop."""
    return _dispatch(_outcome_if_in_time, jobs, options, monitor)


def capacity(options: Options) -> int:
    """How many jobs are trained at once, a GPU apart."""
    if backend := chosen_backend():
        from plainprop.training.cluster import worker_count

        return worker_count(backend, options.n_jobs)
    return thread_count(options.n_jobs)


def _dispatch(
    work: Callable[[Job, Monitor], Outcome | None],
    jobs: Sequence[Job],
    options: Options,
    monitor: Monitor,
) -> list[Outcome | None]:
    done: dict[int, Outcome | None] = {}
    if options.device == "gpu":
        done = _on_the_gpu(jobs, options, monitor)
    elif jobs and (backend := chosen_backend()):
        from plainprop.training.cluster import run_elsewhere

        done = run_elsewhere(work, jobs, backend, options.n_jobs, monitor)
    left = [k for k in range(len(jobs)) if k not in done]
    threads = thread_count(options.n_jobs)
    for_restarts = max(threads // max(len(left), 1), 1)
    here = map_threads(
        lambda k: work(replace(jobs[k], threads=for_restarts), monitor), left, threads, monitor
    )
    done |= zip(left, here, strict=True)
    return [done[k] for k in range(len(jobs))]


def _on_the_gpu(
    jobs: Sequence[Job], options: Options, monitor: Monitor
) -> dict[int, Outcome | None]:
    """The Adam jobs. A preset's linear model, which is solved outright, stays on the CPU."""
    from plainprop.training.gpu import gpu_for, train_stacked

    places = [k for k, job in enumerate(jobs) if job.config.solver == "adam"]
    stacked = train_stacked([jobs[k] for k in places], gpu_for(options), monitor)
    done: dict[int, Outcome | None] = {}
    for k, tries in zip(places, stacked, strict=True):
        if len(tries) == jobs[k].config.restarts:
            try:
                done[k] = best_try(jobs[k], tries)
            except PlainpropError as error:
                done[k] = error
    return done


def _outcome(job: Job, monitor: Monitor) -> Outcome:
    try:
        return train(job, monitor)
    except PlainpropError as error:
        return error


def _outcome_if_in_time(job: Job, monitor: Monitor) -> Outcome | None:
    return None if monitor.stop_reason else _outcome(job, monitor)
