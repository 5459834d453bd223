"""Training jobs in other processes and on other machines. joblib and Dask do the scheduling."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Indices
from plainprop.errors import PlainpropError
from plainprop.monitor import Monitor
from plainprop.parallel import map_threads, serial_blas
from plainprop.training.job import Job
from plainprop.training.samples import Samples

Result = TypeVar("Result")

_SECONDS_TO_CONNECT = 10


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Meanwhile, train on the Dask cluster whose scheduler is at `address`, if one is given."""
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client

        from plainprop.training.depot import clear_all
    except ImportError as error:
        raise PlainpropError(
            'A cluster needs Dask. Install it with: pip install "plainprop[cluster]"'
        ) from error
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PlainpropError(
            f'No Dask scheduler answers at "{address}". Give the address that `dask scheduler` '
            "prints, such as tcp://10.0.0.5:8786."
        ) from error
    with client, joblib.parallel_config(backend="dask", client=client):
        try:
            yield
        finally:
            clear_all(client)


@dataclass(frozen=True)
class _Parcel:
    """A job as it travels: without its table, and with a bit for each row that it learns from."""

    parts: dict[str, Any]
    rows: NDArray[Any]
    samples: Samples | str
    """The table, or the name under which each Dask worker holds it."""
    deadline: float
    """By the wall clock, which unlike the monotonic one is the same on every machine."""

    def opened(self, samples: Samples) -> Job:
        is_packed = self.rows.dtype == np.uint8
        rows = np.flatnonzero(np.unpackbits(self.rows)) if is_packed else self.rows
        return Job(**self.parts, samples=samples, rows=rows)


def _parcel(job: Job, samples: Samples | str, monitor: Monitor) -> _Parcel:
    names = {field.name for field in fields(job)} - {"samples", "rows"}
    deadline = time.time() + monitor.deadline - time.monotonic()
    return _Parcel({n: getattr(job, n) for n in names}, _packed(job.rows), samples, deadline)


def _packed(rows: Indices) -> NDArray[Any]:
    is_rising = bool((rows[1:] > rows[:-1]).all())
    return np.packbits(np.bincount(rows).astype(bool)) if is_rising else rows


def _work_on(work: Callable[[Job, Monitor], Result], k: int, parcel: _Parcel) -> tuple[int, Result]:
    """What a worker does."""
    if isinstance(parcel.samples, str):
        from plainprop.training.depot import client_of, held_here

        if (depot := held_here(parcel.samples)) is None:
            # While a cluster has a single thread, joblib runs its tasks at home.
            return client_of(parcel.samples).submit(_work_on, work, k, parcel, pure=False).result()
        job, monitor = parcel.opened(depot.samples), depot.new_monitor()
    else:
        job, monitor = parcel.opened(parcel.samples), Monitor()
    monitor.limit(parcel.deadline - time.time())
    with serial_blas:  # a terminal's Ctrl-C reaches local workers too, and `run_all` catches it
        return k, map_threads(lambda job: work(job, monitor), [job], 1, monitor)[0]


def worker_count(backend: Any, n_jobs: int | None) -> int:
    """How many jobs the back end runs at once. Unless told otherwise, all that it can."""
    import joblib

    try:
        return backend.effective_n_jobs(n_jobs or joblib.parallel.get_active_backend()[1] or -1)
    except TimeoutError as error:
        raise PlainpropError(
            "The cluster has no workers. Start some with `dask worker ADDRESS`."
        ) from error


def run_elsewhere(
    work: Callable[[Job, Monitor], Result],
    jobs: Sequence[Job],
    backend: Any,
    n_jobs: int | None,
    monitor: Monitor,
) -> dict[int, Result]:
    """work(job, control) by position, for those jobs that were sent before `control` said stop."""
    import joblib

    count, client = worker_count(backend, n_jobs), getattr(backend, "client", None)
    tables: dict[Samples, Samples | str] = {job.samples: job.samples for job in jobs}
    if client is not None:
        from plainprop.training.depot import interrupt, stocked

        tables = {samples: stocked(client, samples) for samples in tables}
    parallel = joblib.Parallel(
        count,
        return_as="generator_unordered" if backend.supports_return_generator else "list",
        batch_size=1,
        mmap_mode="c",
    )
    results: dict[int, Result] = {}
    is_over = threading.Event()

    def tasks() -> Iterator[Any]:
        for k, job in enumerate(jobs):
            if not monitor.stop_reason:
                yield joblib.delayed(_work_on)(work, k, _parcel(job, tables[job.samples], monitor))

    def collect() -> None:
        try:
            for k, result in parallel(tasks()):
                results[k] = result
                monitor.advance(jobs[k].config.restarts)
        except (Exception, KeyboardInterrupt):
            if monitor.stop_reason != "interrupted":  # Ctrl-C can end an idle local worker
                raise
        finally:
            is_over.set()

    def pass_on_interruption() -> None:
        while client is not None and not is_over.wait(0.1):
            if monitor.stop_reason == "interrupted":
                return interrupt(client, list(tables))

    map_threads(lambda duty: duty(), [collect, pass_on_interruption], 2, monitor)
    return results
