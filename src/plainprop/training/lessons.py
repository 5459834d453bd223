"""A job's rows and limits in the records that kernels take, and its outcome from them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Records, Singles
from plainprop.kernels.backward import DROPOUT_POOL, OBJECTIVE, Lesson
from plainprop.kernels.layout import BLOCK, Packed, flatten, unflatten
from plainprop.kernels.watching import (
    HISTORY_COLUMNS,
    MAX_EPOCHS,
    PROGRESS,
    RUNNING,
    STOP_REASONS,
    Watch,
)
from plainprop.monitor import Monitor
from plainprop.nn.backprop import Layer
from plainprop.nn.network import Network
from plainprop.training.job import Job, OptimizerState, TrainResult

_WORK_BETWEEN_RETURNS = 2e8
"""Weights times rows: some hundredths of a second, so that Ctrl-C and time limits are seen."""

HISTORY_ENTRIES = 2048
"""A longer run keeps every second, fourth, ... epoch, and always the last."""


def record(dtype: np.dtype, **fields: Any) -> Any:
    """One mutable record; fields that are not given are 0, and None becomes NaN."""
    made = np.zeros(1, dtype)[0]
    for name, value in fields.items():
        made[name] = np.nan if value is None else value
    return made


def make_lesson(job: Job) -> Lesson:
    samples, config = job.samples, job.config
    objective = record(
        OBJECTIVE,
        width=samples.width,
        targets=samples.n_features,
        multiclass=samples.multiclass,
        cross_entropy=config.loss == "cross_entropy",
        label_smoothing=config.label_smoothing,
    )
    kept = np.zeros(0)
    if config.dropout:
        places = np.random.default_rng(job.seed).permutation(DROPOUT_POOL + BLOCK)
        kept = (places >= config.dropout * len(places)) / (1.0 - config.dropout)
    flat = np.require(samples.flat, requirements="W")  # another process may get it read-only
    return Lesson(flat, job.input_units.copy(), objective, kept.astype(np.float32))


def make_watch(job: Job, last_update: int, restart: int = 0) -> Watch:
    config = job.config
    progress = record(
        PROGRESS,
        last_update=last_update,
        seed=np.random.default_rng([job.seed, restart, 1]).integers(2**62),
        stop=RUNNING if last_update else MAX_EPOCHS,
        log_every=1,
        best_score=np.inf,
        patience=config.patience,
        target_loss=config.target_loss,
        target_error_rate=config.target_error_rate,
        min_weight_change=config.min_weight_change,
    )
    return Watch(progress, np.empty((HISTORY_ENTRIES, len(HISTORY_COLUMNS))))


def batch_rows(job: Job) -> int:
    return min(job.config.batch_size or len(job.rows), len(job.rows))


def count_steps(job: Job) -> int:
    per_epoch = math.ceil(len(job.rows) / batch_rows(job))
    return min(math.ceil(job.config.max_epochs * per_epoch), 2**62)


def run_in_turns(
    run: Callable[[int], None], progress: Any, work: float, monitor: Monitor, networks: int = 1
) -> str | None:
    """Call run(updates), each of them `work`, to the end. Gives the reason if `control` ends it."""
    planned, reason = max(int(progress["last_update"]), 1), None
    while progress["stop"] == RUNNING:
        before = int(progress["updates"])
        if reason := monitor.stop_reason:
            progress["last_update"] = before + 1  # one more update, and its review
        run(math.ceil(_WORK_BETWEEN_RETURNS / work))
        monitor.advance(networks * (progress["updates"] - before) / planned)
    monitor.advance(networks * (1.0 - progress["updates"] / planned))
    return reason


def set_rates(job: Job, layers: Records) -> None:
    config = job.config
    layers["rate"] = config.learning_rate / (np.sqrt(layers["inputs"]) if config.per_fan_in else 1)
    layers["bias_rate"] = config.bias_learning_rate


def named_views(name: str, layers: Records, flat: Singles) -> dict[str, Singles]:
    """Something shaped like the weights and biases, under the names that a `Memory` gives it."""
    return {
        f"{name}.{part}.{k}": view
        for k, layer in enumerate(unflatten(layers, flat))
        for part, view in layer._asdict().items()
    }


def recall(state: OptimizerState, memory: OptimizerState) -> None:
    """Fill views of a solver's state. Inputs or outputs added since, at the end, start afresh."""
    for name, view in state.items():
        if name in memory:
            view[tuple(map(slice, memory[name].shape))] = memory[name]


def history_of(watch: Watch) -> Floats:
    return watch.history[: watch.progress["logged"] + 1 if watch.progress["reviews"] else 0].copy()


def link_layers(job: Job) -> list[Layer]:
    """1 for each weight and bias that may move, and 0 for the others."""
    shapes = zip(job.sizes, job.sizes[1:], strict=False)
    masks = job.links or [np.ones(shape) for shape in shapes]
    return [Layer(mask, np.ones(mask.shape[1])) for mask in masks]


def cut_links(job: Job, net: Packed) -> Singles:
    """Zero the weights that may not move, and return `link_layers` in the kernels' layout."""
    links = flatten(net.layers, link_layers(job))
    net.weights[:] *= links
    return links


def outcome(
    job: Job,
    start: Network,
    kept: Sequence[Layer],
    watch: Watch,
    steps: int,
    *,
    is_best: bool,
    reason: str | None = None,
    optimizer_state: OptimizerState | None = None,
) -> TrainResult:
    """`kept` are the best weights or else the last, and `reason` one that the watch cannot know."""
    progress, history = watch.progress, history_of(watch)
    stop = STOP_REASONS[progress["stop"]]
    if stop == "diverged" or not all(np.isfinite(part).all() for layer in kept for part in layer):
        return TrainResult(start, history, "diverged", np.inf)
    return TrainResult(
        start.with_layers(kept) if progress["updates"] else start,
        history,
        reason or stop,
        float(progress["best_score"] if is_best or not len(history) else history[-1, 2]),
        float(progress["best_updates" if is_best else "updates"]) / max(steps, 1),
        optimizer_state or {},
    )
