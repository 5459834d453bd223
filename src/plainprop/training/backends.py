"""Training away from this process's threads: on joblib's or Dask's workers, or on a GPU.

joblib is slow to load, and Dask and JAX are optional, so each is imported where it is used.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from plainprop.errors import OptionRef, PlainpropError
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.parallel import chosen_backend, map_threads, serial_blas
from plainprop.training.job import Job, Samples

Result = TypeVar("Result")

_SECONDS_TO_CONNECT = 10
_PRESET_SOLVERS = {"auto": "adam", "compact": "lm", "textbook": "gd"}
_GPU = OptionRef("device", "gpu")
_OR_NO_GPU = (", or leave ", OptionRef("device"), " unset.")


def require_gpu(options: Options) -> Any:
    """Return JAX's GPU device, or raise an error that says why these options cannot use it."""
    if (options.solver or _PRESET_SOLVERS[options.preset]) != "adam":
        name = "solver" if options.solver else "preset"
        raise PlainpropError(
            _GPU,
            " cannot apply: the GPU has only Adam, which ",
            OptionRef(name, getattr(options, name)),
            " does not use. Set ",
            OptionRef("solver", "adam"),
            *_OR_NO_GPU,
        )
    if chosen_backend():
        raise PlainpropError(
            _GPU,
            " cannot apply: it is this machine's GPU, and a cluster or joblib back end is active. "
            "Use one or the other.",
        )
    return _find_gpu()


def _find_gpu() -> Any:
    install = 'pip install "plainprop[gpu]"'
    try:
        import jax
        import optax  # noqa: F401
    except ImportError as error:
        raise PlainpropError(
            _GPU, f" needs JAX and optax. Install them with {install}", *_OR_NO_GPU
        ) from error
    try:
        return jax.devices("gpu")[0]
    except RuntimeError as error:
        raise PlainpropError(
            _GPU,
            " cannot apply: JAX finds no GPU. Check the driver and that JAX was installed with "
            + install,
            *_OR_NO_GPU,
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

        from plainprop.training.dask_plugin import free_tables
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
) -> dict[Job, Result]:
    """Run train(job, monitor) on a joblib back end, sending jobs until `monitor` says stop."""
    import joblib

    parallel = joblib.Parallel(
        worker_count(backend, n_jobs),
        return_as="generator_unordered" if backend.supports_return_generator else "list",
        batch_size=1,
        mmap_mode="c",
    )
    client = getattr(backend, "client", None)
    tables: dict[Samples, Samples | str] = {job.samples: job.samples for job in jobs}
    if client is not None:
        from plainprop.training.dask_plugin import interrupt_workers, send_table

        tables = {samples: send_table(client, samples) for samples in tables}
    tasks = (
        joblib.delayed(_run_remote_job)(
            train, k, _RemoteJob.pack(job, tables[job.samples], monitor)
        )
        for k, job in enumerate(jobs)
        if not monitor.stop_reason
    )
    results: dict[Job, Result] = {}
    is_over = threading.Event()

    def collect() -> None:
        try:
            for k, result in parallel(tasks):
                results[jobs[k]] = result
                if result is not None:
                    monitor.advance(jobs[k].config.restarts)
        except (Exception, KeyboardInterrupt):
            if not monitor.interrupted:  # Ctrl-C can end an idle local worker
                raise
        finally:
            is_over.set()

    def pass_on_interrupt() -> None:
        while client is not None and not is_over.wait(0.1):
            if monitor.interrupted:
                return interrupt_workers(client, list(tables))

    map_threads(lambda duty: duty(), [collect, pass_on_interrupt], 2, monitor)
    return results


@dataclass(frozen=True)
class _RemoteJob:
    """A job as it is sent to a worker."""

    fields: dict[str, Any]
    """Those of the `Job`. Rows in rising order are sent as one bit for each row of the table."""
    samples: Samples | str
    """The table, or the name under which each Dask worker holds it."""
    deadline: float
    """By the wall clock, which unlike the monotonic one is the same on every machine."""

    @classmethod
    def pack(cls, job: Job, samples: Samples | str, monitor: Monitor) -> "_RemoteJob":
        fields = vars(job) | {"samples": None}
        if (job.rows[1:] > job.rows[:-1]).all():
            fields["rows"] = np.packbits(np.bincount(job.rows).astype(bool))
        return cls(fields, samples, time.time() + monitor.deadline - time.monotonic())

    def unpack(self, samples: Samples) -> Job:
        rows = self.fields["rows"]
        if rows.dtype == np.uint8:
            rows = np.flatnonzero(np.unpackbits(rows))
        fields: dict[str, Any] = self.fields | {"samples": samples, "rows": rows}
        return Job(**fields)


def _run_remote_job(
    train: Callable[[Job, Monitor], Result], k: int, remote: _RemoteJob
) -> tuple[int, Result]:
    """Train job number `k`, on a worker."""
    if isinstance(remote.samples, str):
        from plainprop.training.dask_plugin import find_client, find_plugin

        if (plugin := find_plugin(remote.samples)) is None:
            # While a cluster has a single thread, joblib runs its tasks in the caller's process.
            client = find_client(remote.samples)
            return client.submit(_run_remote_job, train, k, remote, pure=False).result()
        job = remote.unpack(plugin.samples)
        monitor = plugin.monitor.child()
    else:
        job = remote.unpack(remote.samples)
        monitor = Monitor()
    monitor.limit(remote.deadline - time.time())
    with serial_blas:  # a terminal's Ctrl-C reaches local workers too, and `map_threads` catches it
        return k, map_threads(lambda job: train(job, monitor), [job], 1, monitor)[0]
