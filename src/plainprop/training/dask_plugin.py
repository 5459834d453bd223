"""Keeping a table on every worker of a Dask cluster for as long as it is in use here.

It goes as a worker plugin, which the scheduler hands once to each worker, those that join later
included. joblib would send it again for each round of jobs, unless the user's own back end had
`scatter=`, and gives Ctrl-C no way to a running task.
"""

import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress

from distributed import Client, Worker, WorkerPlugin, get_worker

from plainprop.errors import PlainpropError
from plainprop.monitor import Monitor
from plainprop.training.job import Samples

_plugin_names: weakref.WeakKeyDictionary[Samples, dict[str, str]] = weakref.WeakKeyDictionary()
"""For each table, the name of its plugin by the id of each client that has sent it."""
_clients: weakref.WeakValueDictionary[str, Client] = weakref.WeakValueDictionary()


class TablePlugin(WorkerPlugin):
    """Holds a table on a worker, and the means to interrupt the jobs that train on it."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def setup(self, worker: Worker) -> None:
        """Make the monitor, which cannot be pickled, on the worker. Dask calls this."""
        self.monitor = Monitor()


def find_plugin(name: str) -> TablePlugin | None:
    """Return this worker's plugin of that name, or None in a thread that is no worker's."""
    try:
        return get_worker().plugins[name]
    except ValueError:
        return None


def find_client(name: str) -> Client:
    """Return the client that sent the plugin of that name."""
    return _clients[name]


def send_table(client: Client, samples: Samples) -> str:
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
                f"The cluster cannot load plainprop ({error}). Install the same version on its "
                "scheduler and on every worker."
            ) from error
        names[client.id] = name
        _clients[name] = client
    return names[client.id]


def interrupt_workers(client: Client, tables: Sequence[Samples]) -> None:
    """Have the jobs on these tables return their best so far. Later jobs get new plugins."""
    names = [_plugin_names[samples].pop(client.id) for samples in tables]
    client.run(_interrupt_plugins, names, on_error="ignore")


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
