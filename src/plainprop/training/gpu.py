"""Training on a GPU: which networks go into one stack, and what is said when it cannot be done."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from plainprop.errors import PlainpropError
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.parallel import chosen_backend, map_threads
from plainprop.training.adam import set_up_adam
from plainprop.training.job import Job, TrainResult

_OWN_SOLVERS = {"auto": "adam", "compact": "lm", "textbook": "gd"}

_NARROWEST = 64
"""Layers up to this wide share a stack. Padding them costs less than compiling for each."""

_FLOATS_IN_A_STACK = 2**27
_STACKS_AT_ONCE = 4
"""One can be compiled while others run."""


def find_gpu() -> Any:
    try:
        import jax
    except ImportError as error:
        raise PlainpropError(
            'device="gpu" needs JAX. Install it with pip install "plainprop[gpu]", or leave '
            "device unset."
        ) from error
    try:
        return jax.devices("gpu")[0]
    except RuntimeError as error:
        raise PlainpropError(
            'device="gpu" cannot apply: JAX finds no GPU. Check the driver and that JAX was '
            'installed with pip install "plainprop[gpu]", or leave device unset.'
        ) from error


def gpu_for(options: Options) -> Any:
    """The GPU, if these options can be trained on it."""
    solver = options.solver or _OWN_SOLVERS[options.preset]
    if solver != "adam":
        cause = f'solver="{solver}"' if options.solver else f'preset="{options.preset}"'
        raise PlainpropError(
            f'device="gpu" cannot apply: the GPU has only Adam, which {cause} does not use. Set '
            'solver="adam", or leave device unset.'
        )
    if chosen_backend():
        raise PlainpropError(
            'device="gpu" cannot apply: it is this machine\'s GPU, and a cluster or joblib back '
            "end is active. Use one or the other."
        )
    return find_gpu()


def train_stacked(jobs: Sequence[Job], device: Any, monitor: Monitor) -> list[list[TrainResult]]:
    """Every restart of every Adam job. Those not begun when `control` says stop are left out."""
    import jax

    from plainprop.training.stack import Entry, Stack

    tables = {s: jax.device_put(s.table, device) for s in {job.samples for job in jobs}}
    alike = defaultdict(list)
    for k, job in enumerate(jobs):
        for restart in range(job.config.restarts):
            entry = Entry(job, set_up_adam(job, restart))
            review_every = int(entry.run.adam.plan["review_every"])
            alike[_kind(job), entry.per_epoch, review_every].append((k, entry))

    def train_stack(stack: list[tuple[int, Entry]]) -> list[tuple[int, TrainResult]]:
        if monitor.stop_reason:
            return []
        owners, entries = zip(*stack, strict=True)
        trained = Stack(entries, tables[entries[0].job.samples]).train(monitor)
        return list(zip(owners, trained, strict=True))

    stacks = [stack for group in alike.values() for stack in _within_memory(group)]
    tries: list[list[TrainResult]] = [[] for _ in jobs]
    for results in map_threads(train_stack, stacks, _STACKS_AT_ONCE, monitor):
        for k, trained in results:
            tries[k].append(trained)
    return tries


def _kind(job: Job) -> Hashable:
    """What the networks of a stack must have in common."""
    config = job.config
    widths = tuple((max(width, _NARROWEST) - 1).bit_length() for width in config.hidden)
    return job.samples, widths, config.activation, config.last_activation, config.loss


def _within_memory(group: list[Any]) -> Iterator[list[Any]]:
    def floats(job: Job) -> int:
        batch = job.config.batch_size or len(job.rows)
        return 8 * job.n_weights + 4 * len(job.rows) + 3 * max(batch, 256) * sum(job.sizes)

    most = max(_FLOATS_IN_A_STACK // max(floats(entry.job) for _, entry in group), 1)
    return (group[start : start + most] for start in range(0, len(group), most))
