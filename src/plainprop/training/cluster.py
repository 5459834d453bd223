"""Training jobs on a Dask cluster, whose every worker holds a table while it is in use here.

A table goes as a worker plugin, which the scheduler hands once to each worker, those that join
later included. joblib would send it again for each round of jobs, and gives Ctrl-C no way to a
running task.
"""

import time
import uuid
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any

from distributed import Client, KilledWorker, Worker, WorkerPlugin, get_worker

from plainprop.errors import PlainpropError
from plainprop.monitor import Monitor
from plainprop.training.job import Job, Samples

_SECONDS_TO_REJOIN = 30
_SECONDS_TO_HAND_IN = 5
"""How long to wait for a worker when all have died, and for results once time is up."""

_plugin_names: weakref.WeakKeyDictionary[Samples, dict[str, str]] = weakref.WeakKeyDictionary()
"""For each table, the name of its plugin by the id of each client that has sent it."""


class TablePlugin(WorkerPlugin):
    """Holds a table on a worker, and the means to interrupt the jobs that train on it."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def setup(self, worker: Worker) -> None:
        """Make the monitor, which cannot be pickled, on the worker. Dask calls this."""
        self.monitor = Monitor()


def train_on_cluster(
    client: Client, train: Callable[[Job, Monitor], Any], monitor: Monitor, jobs: Sequence[Job]
) -> list[Any]:
    """Return train(job, a monitor) for each job, each as one task; None for one that is overdue."""
    names = {job.samples: _send_table(client, job.samples) for job in jobs}
    executor = client.get_executor(pure=False)
    futures = {}
    for job in jobs:
        without_table = replace(job, samples=None)  # type: ignore[arg-type]
        futures[executor.submit(_run_task, train, without_table, names[job.samples])] = job
    try:
        _wait_for_tasks(client, futures, monitor, list(names.values()))
        return [future.result() if future.done() else None for future in futures]
    except (KilledWorker, CancelledError, OSError) as error:
        raise PlainpropError(
            "The cluster gave up on training: its workers died, or its scheduler was lost. Their "
            "logs say why, and often it is too little memory. Mend that, or train without it."
        ) from error
    finally:
        for future in futures:
            future.cancel()
        if monitor.interrupted:  # later jobs get new plugins
            for samples in names:
                _plugin_names[samples].pop(client.id, None)


def _wait_for_tasks(
    client: Client, futures: dict[Future, Job], monitor: Monitor, plugins: list[str]
) -> None:
    """Wait until the tasks are done, or overdue. Raise an OSError if no worker is left."""
    pending, last_well = set(futures), time.monotonic()
    while pending:
        finished, pending = wait(pending, timeout=0.1, return_when="FIRST_COMPLETED")
        monitor.advance(sum(futures[each].config.restarts for each in finished if each.result()))
        has_workers = bool(client.nthreads(callback_timeout=_SECONDS_TO_REJOIN))
        if monitor.interrupted:
            with suppress(TimeoutError):  # a frozen worker never answers
                client.run(_interrupt_plugins, plugins, on_error="ignore", callback_timeout=1)
        patience = _SECONDS_TO_HAND_IN if monitor.stop_reason else _SECONDS_TO_REJOIN
        if has_workers and not monitor.stop_reason:
            last_well = time.monotonic()
        elif time.monotonic() > last_well + patience:
            if not has_workers:
                raise ConnectionError("The cluster has no workers.")
            return


def _run_task(train: Callable[[Job, Monitor], Any], job: Job, plugin_name: str) -> Any:
    plugin = get_worker().plugins[plugin_name]
    return train(replace(job, samples=plugin.samples), plugin.monitor)


def _send_table(client: Client, samples: Samples) -> str:
    """Send a table to the workers unless they hold it already, and return its plugin's name."""
    names = _plugin_names.setdefault(samples, {})
    if client.id not in names:
        name = f"plainprop-{uuid.uuid4().hex}"
        weakref.finalize(samples, _remove_plugin, client, name)
        try:
            with suppress(OSError):  # a worker died meanwhile; the others have their copies
                client.register_plugin(TablePlugin(samples), name=name)
        except ImportError as error:
            raise PlainpropError(
                "The cluster cannot load plainprop ({error}). Install the same version on its "
                "scheduler and on every worker.",
                error=str(error),
            ) from error
        names[client.id] = name
    return names[client.id]


def _interrupt_plugins(names: Sequence[str], dask_worker: Worker) -> None:
    for name in names:
        dask_worker.plugins[name].monitor.interrupt()


def free_tables(client: Client) -> None:
    """Remove a client's tables from the workers, which it can no longer do once it is closed."""
    for names in list(_plugin_names.values()):
        if name := names.pop(client.id, None):
            _remove_plugin(client, name)


def _remove_plugin(client: Client, name: str) -> None:
    if client.status == "running" and client.asynchronous:  # freed on Dask's own thread
        client.loop.add_callback(client.unregister_worker_plugin, name)
    elif client.status == "running":
        with suppress(OSError, ValueError, KeyError):
            client.unregister_worker_plugin(name)
