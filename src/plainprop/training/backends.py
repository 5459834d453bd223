"""Training away from this process's threads: on joblib's or Dask's workers, or on a GPU.

joblib is slow to load, and Dask and JAX are optional, so each is imported where it is used.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from plainprop.errors import Message, OptionRef, PlainpropError
from plainprop.monitor import Monitor
from plainprop.options import Options, refuse_options
from plainprop.parallel import chosen_backend, map_threads, serial_blas
from plainprop.training.job import Job

Result = TypeVar("Result")

_SECONDS_TO_CONNECT = 10
_PRESET_SOLVERS = {"auto": "adam", "compact": "lm", "textbook": "gd"}


def require_gpu(options: Options) -> Any:
    """Return JAX's GPU device, or raise an error that says why these options cannot use it."""
    if (options.solver or _PRESET_SOLVERS[options.preset]) != "adam":
        name = "solver" if options.solver else "preset"
        raise PlainpropError(
            "{--device gpu} cannot apply: the GPU has only Adam, which {option} does not use. Set "
            "{--solver adam}, or leave {--device} unset.",
            option=OptionRef(name, getattr(options, name)),
        )
    if isinstance(options.init, str):
        refuse_options(options, ["init"], Message("the GPU starts from random weights"))
    if chosen_backend():
        refuse_options(options, ["device"], Message("a cluster or joblib back end is active"))
    return _find_gpu()


def _find_gpu() -> Any:
    try:
        import jax
        import optax  # noqa: F401

        return jax.devices("gpu")[0]
    except (ImportError, RuntimeError) as error:
        raise PlainpropError(
            "{--device gpu} needs JAX, optax and a GPU with its driver ({cause}). Install the "
            'first two with pip install "plainprop[gpu]", or leave {--device} unset.',
            cause=str(error).partition("\n")[0],
        ) from error


@contextmanager
def connect_cluster(address: str | None) -> Iterator[None]:
    """Meanwhile, train on the Dask cluster whose scheduler is at `address`, if one is given."""
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client

        from plainprop.training.cluster import free_tables
    except ImportError as error:
        raise PlainpropError(
            'A cluster needs Dask. Install it with: pip install "plainprop[cluster]"'
        ) from error
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PlainpropError(
            'No Dask scheduler answers at "{address}". Give the address that `dask scheduler` '
            "prints, such as tcp://10.0.0.5:8786.",
            address=address,
        ) from error
    with client, joblib.parallel_config(backend="dask", client=client):
        try:
            yield
        finally:
            free_tables(client)


def worker_count(backend: Any, n_jobs: int | None) -> int:
    """Return how many jobs a joblib back end runs at once: unless told otherwise, all it can."""
    import joblib

    try:
        return backend.effective_n_jobs(n_jobs or joblib.parallel.get_active_backend()[1] or -1)
    except TimeoutError as error:
        raise PlainpropError(
            "The cluster has no workers. Start some with `dask worker ADDRESS`."
        ) from error


def train_on_workers(
    train: Callable[[Job, Monitor], Result],
    jobs: Sequence[Job],
    backend: Any,
    n_jobs: int | None,
    monitor: Monitor,
) -> list[Result]:
    """Return train(job, a monitor) for each job, run on a joblib back end."""
    import joblib

    n_workers = worker_count(backend, n_jobs)
    # The wall clock, unlike the monotonic one, is the same on every machine.
    task = partial(_run_on_worker, train, time.time() + monitor.seconds_left)
    if client := getattr(backend, "client", None):
        from plainprop.training.cluster import train_on_cluster

        collect = partial(train_on_cluster, client, task, monitor)
    else:
        mode = "generator" if backend.supports_return_generator else "list"
        parallel = joblib.Parallel(n_workers, return_as=mode, batch_size=1, mmap_mode="c")
        collect = partial(_train_in_parallel, parallel, task, monitor)
    return map_threads(collect, [jobs], 1, monitor)[0]  # which turns Ctrl-C into an interruption


def _train_in_parallel(
    parallel: Any, task: Callable[[Job], Any], monitor: Monitor, jobs: Sequence[Job]
) -> list[Any]:
    """Return task(job) for each job, or None for those not sent before `monitor` said stop."""
    from joblib import delayed

    results = [None] * len(jobs)
    calls = (delayed(task)(job) for job in jobs if not monitor.stop_reason)
    try:
        for k, result in enumerate(parallel(calls)):
            results[k] = result
            monitor.advance(jobs[k].config.restarts if result else 0)
    except (Exception, KeyboardInterrupt):
        if not monitor.interrupted:  # Ctrl-C can end an idle local worker
            raise
    return results


def _run_on_worker(
    train: Callable[[Job, Monitor], Result],
    deadline: float,
    job: Job,
    parent: Monitor | None = None,
) -> Result:
    """Train a job until the deadline, or until the worker's own monitor is interrupted."""
    monitor = (parent or Monitor()).child()
    monitor.limit(deadline - time.time())
    with serial_blas:  # a terminal's Ctrl-C reaches local workers too, and `map_threads` catches it
        return map_threads(lambda job: train(job, monitor), [job], 1, monitor)[0]
