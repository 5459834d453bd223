"""Keeping a table on every worker of a Dask cluster for as long as it is in use here.

It goes as a worker plugin, which the scheduler hands once to each worker, those that join later
included. Scattered data would be thinned out between rounds, and lost with a killed worker.
"""

import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress

from distributed import Client, Worker, WorkerPlugin, get_worker

from plainprop.errors import PlainpropError
from plainprop.monitor import Monitor
from plainprop.training.samples import Samples

_names: weakref.WeakKeyDictionary[Samples, dict[str, str]] = weakref.WeakKeyDictionary()
"""For each table, the name of its depot on each client's cluster."""
_senders: weakref.WeakValueDictionary[str, Client] = weakref.WeakValueDictionary()


class Depot(WorkerPlugin):
    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def setup(self, worker: Worker) -> None:
        self._monitors: weakref.WeakSet[Monitor] = weakref.WeakSet()
        self._is_interrupted = False

    def new_monitor(self) -> Monitor:
        self._monitors.add(monitor := Monitor())
        if self._is_interrupted:
            monitor.interrupt()
        return monitor

    def interrupt(self) -> None:
        self._is_interrupted = True
        for monitor in list(self._monitors):
            monitor.interrupt()


def held_here(name: str) -> Depot | None:
    """None in a process, or a thread, that is no worker's."""
    try:
        return get_worker().plugins[name]
    except ValueError:
        return None


def client_of(name: str) -> Client:
    """The client through which this table was sent."""
    return _senders[name]


def stocked(client: Client, samples: Samples) -> str:
    """The name under which the workers hold this table, which is sent if they do not yet."""
    names = _names.setdefault(samples, {})
    if client.id not in names:
        name = f"plainprop-{uuid.uuid4().hex}"
        weakref.finalize(samples, _clear, client, name)
        try:
            with suppress(OSError):  # a worker died meanwhile; the others have their copies
                client.register_plugin(Depot(samples), name=name)
        except ImportError as error:
            raise PlainpropError(
                f"The cluster cannot load plainprop ({error}). Install the same version on its "
                "scheduler and on every worker."
            ) from error
        names[client.id], _senders[name] = name, client
    return names[client.id]


def interrupt(client: Client, tables: Sequence[Samples]) -> None:
    """Have the workers hand in their best so far."""
    names = [_names[samples].pop(client.id) for samples in tables]
    client.run(_interrupt_here, names, on_error="ignore")


def _interrupt_here(names: Sequence[str], dask_worker: Worker) -> None:
    for name in names:
        dask_worker.plugins[name].interrupt()


def clear_all(client: Client) -> None:
    """Before a client closes: afterwards it could no longer free the workers' memory."""
    for names in list(_names.values()):
        if name := names.pop(client.id, None):
            _clear(client, name)


def _clear(client: Client, name: str) -> None:
    if client.status == "running" and client.asynchronous:  # freed on Dask's own thread
        client.loop.add_callback(client.unregister_worker_plugin, name)
    elif client.status == "running":
        with suppress(OSError, ValueError, KeyError):
            client.unregister_worker_plugin(name)
