"""Training one network by mini-batch Adam."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Singles
from plainprop.kernels.adam import PLAN, SCHEDULE_CODES, Adam, Moments, run_adam
from plainprop.kernels.batches import assisted, make_halves
from plainprop.kernels.layout import Packed, aligned_zeros, pack, padded, unflatten
from plainprop.kernels.watching import Watch
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.training.job import Job, OptimizerState, TrainResult
from plainprop.training.lessons import (
    batch_rows,
    count_steps,
    cut_links,
    make_lesson,
    make_watch,
    named_views,
    outcome,
    recall,
    record,
    run_in_turns,
    set_rates,
)

_LEAST_REVIEWS = 30
"""A run of few epochs over many rows looks for its best weights within the epochs too."""


class AdamRun(NamedTuple):
    """One network's training, laid out for the kernel."""

    start: Network
    net: Packed
    adam: Adam
    watch: Watch


def train_adam(job: Job, monitor: Monitor, restart: int = 0) -> TrainResult:
    run, lesson = set_up_adam(job, restart), make_lesson(job)
    work = len(run.net.weights) * max(batch_rows(job), 16)
    take_steps = partial(run_adam, run.net, lesson, run.adam, run.watch)
    with assisted(run.net, lesson, run.adam.rows, run.adam.halves, job.threads):
        reason = run_in_turns(take_steps, run.watch.progress, work, monitor)
    return adam_outcome(job, run, reason)


def set_up_adam(job: Job, restart: int) -> AdamRun:
    start = job.starting_network(restart)
    net = pack([start], job.samples.width)
    set_rates(job, net.layers)
    net.layers["decay"] = job.config.weight_decay + job.config.decoupled_decay / net.layers["rate"]
    adam = _prepare(job, net)
    last_update = math.ceil(count_steps(job) * job.stop_fraction)
    watch = make_watch(job, last_update, restart)
    return AdamRun(start, net, adam, watch)


def adam_outcome(job: Job, run: AdamRun, outside_reason: str | None) -> TrainResult:
    start, net, adam, watch = run
    return outcome(
        job, start, unflatten(net.layers, adam.best), watch, count_steps(job),
        is_best=len(job.held_out) > 0, reason=outside_reason,
        optimizer_state=_remember(net, adam, int(watch.progress["updates"])),
    )  # fmt: skip


def _prepare(job: Job, net: Packed) -> Adam:
    config, size = job.config, len(net.weights)
    batch, steps = batch_rows(job), count_steps(job)
    per_epoch = math.ceil(len(job.rows) / batch)
    reviews_within = len(job.held_out) and per_epoch > 1000 and not config.min_weight_change
    plan = record(
        PLAN,
        batch=batch,
        steps=steps,
        review_every=min(per_epoch, steps // _LEAST_REVIEWS + 1) if reviews_within else per_epoch,
        earlier_steps=job.optimizer_state["steps"][0] if "steps" in job.optimizer_state else 0,
        shuffle=config.shuffle,
        schedule=SCHEDULE_CODES.index(config.schedule),
        anneal_decay=config.anneal_decay,
        select_by_squared_error=config.select_by_squared_error,
        memory=config.momentum,
        beta2=config.beta2,
        scale_decay=config.decoupled_decay / config.learning_rate,
        penalty=config.penalty / len(job.rows),
        scale_rate=config.scale_rate,
        averaging=config.averaging,
    )
    n_scales = padded(len(job.input_units)) if config.scale_rate else 0
    links = aligned_zeros(0) if job.links is None else cut_links(job, net)
    adam = Adam(
        plan=plan,
        moments=Moments(*(aligned_zeros(size) for _ in Moments._fields)),
        scales=np.ones(n_scales, dtype=np.float32),
        scale_moments=Moments(*(aligned_zeros(n_scales) for _ in Moments._fields)),
        links=links,
        average=aligned_zeros(size if config.averaging else 0),
        best=net.weights.copy(),
        halves=make_halves(net, batch),
        rows=np.array(job.rows, dtype=np.int64),
        held_out=np.array(job.held_out, dtype=np.int64),
    )
    adam.average[:] = net.weights[: len(adam.average)]
    recall(_state(net, adam), job.optimizer_state)
    return adam


def _state(net: Packed, adam: Adam) -> dict[str, Singles]:
    """Views of all that must be kept for training to go on, free of the kernels' padding."""
    state: dict[str, Singles] = {}
    for name in ("mean", "mean_square"):
        state |= named_views(name, net.layers, getattr(adam.moments, name))
        if len(adam.scales):
            state[f"{name}.scales"] = getattr(adam.scale_moments, name)[: net.layers[0]["inputs"]]
    if len(adam.scales):
        state["scales"] = adam.scales[: net.layers[0]["inputs"]]
    return state


def _remember(net: Packed, adam: Adam, updates: int) -> OptimizerState:
    steps = np.array([adam.plan["earlier_steps"] + updates], dtype=np.float32)
    return {name: view.copy() for name, view in _state(net, adam).items()} | {"steps": steps}
