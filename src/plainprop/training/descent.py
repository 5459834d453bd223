"""Training one network by gradient descent or Rprop."""

import math
from functools import partial
from typing import Any

import numpy as np

from plainprop.arrays import Singles
from plainprop.kernels.cases import run_cases
from plainprop.kernels.descent import run_batches
from plainprop.kernels.layout import Packed, aligned_zeros, pack, unflatten
from plainprop.kernels.remedies import ADAPTIVE, PLAN, Descent
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.nn.optimizers import RPROP_FIRST_STEP
from plainprop.nn.schedules import SCHEDULES
from plainprop.training.cases import make_cases, suits_cases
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
from plainprop.training.losses import constant_loss, mean_loss

_LARGE = 0.25
"""A loss is still large while it is above this share of the best constant answer's."""


def train_descent(job: Job, monitor: Monitor, restart: int = 0) -> TrainResult:
    start = job.starting_network(restart)
    net = pack([start], job.samples.width)
    descent, lesson = _prepare(job, net, start), make_lesson(job)
    steps = count_steps(job)
    watch = make_watch(job, math.ceil(steps * job.stop_fraction))  # restarts share one row order
    work = len(net.weights) * max(int(descent.plan["batch"]), 16)
    if suits_cases(job):
        run = partial(run_cases, net, lesson, descent, make_cases(job), watch)
    else:
        run = partial(run_batches, net, lesson, descent, watch)
    reason = run_in_turns(run, watch.progress, work, monitor)
    is_best = len(descent.best) > 0
    kept = unflatten(net.layers, descent.best if is_best else net.weights)
    memory = _remember(job, net, descent, int(watch.progress["reviews"]))
    return outcome(
        job, start, kept, watch, steps, is_best=is_best, reason=reason, optimizer_state=memory
    )


def make_plan(job: Job) -> Any:
    config = job.config
    has_target = config.target_loss is not None or config.target_error_rate is not None
    has_remedy = config.schedule == "adaptive" or config.steepness_factor > 1
    mean_weight = job.n_counted / job.weight_scale / len(job.rows)
    return record(
        PLAN,
        batch=batch_rows(job),
        shuffle=config.shuffle,
        schedule=SCHEDULES.index(config.schedule),
        summed=config.summed,
        resilient=config.solver == "rprop",
        select_by_squared_error=config.select_by_squared_error,
        measures=has_target or has_remedy,
        epochs=config.max_epochs,
        earlier_epochs=job.optimizer_state["epochs"][0] if "epochs" in job.optimizer_state else 0,
        momentum=config.momentum,
        decay=config.weight_decay + config.penalty / (1.0 if config.summed else job.n_counted),
        row_scale=job.samples.mean_weight if config.summed else 1.0 / max(mean_weight, 1e-30),
        steepness=config.steepness_factor,
        adaptive_share=job.optimizer_state["rate_share"][0]
        if "rate_share" in job.optimizer_state
        else 1.0,
        watched_loss=np.inf,
    )


def _prepare(job: Job, net: Packed, start: Network) -> Descent:
    config, plan, size = job.config, make_plan(job), len(net.weights)
    set_rates(job, net.layers)
    links = cut_links(job, net)
    is_adaptive, has_factor = plan["schedule"] == ADAPTIVE, config.steepness_factor > 1
    if is_adaptive:
        plan["last_loss"] = mean_loss(job, start.with_layers(unflatten(net.layers, net.weights)))
    if has_factor:
        plan["large_loss"] = _LARGE * constant_loss(job)
    descent = Descent(
        plan=plan,
        downhill=aligned_zeros(size),
        previous=aligned_zeros(size),
        steps=np.full(size if plan["resilient"] else 0, RPROP_FIRST_STEP, dtype=np.float32),
        links=links,
        accepted=net.weights[: size if is_adaptive else 0].copy(),
        best=net.weights[: size if len(job.held_out) or has_factor else 0].copy(),
        rows=np.array(job.rows, dtype=np.int64),
        held_out=np.array(job.held_out, dtype=np.int64),
    )
    recall(_state(job, net, descent), job.optimizer_state)
    return descent


def _state(job: Job, net: Packed, descent: Descent) -> dict[str, Singles]:
    """Views of all that must be kept for training to go on, free of the kernels' padding."""
    arrays = {"previous": descent.previous} if job.config.momentum else {}
    if descent.plan["resilient"]:
        arrays = {"direction": descent.previous, "step": descent.steps}
    state: dict[str, Singles] = {}
    for name, flat in arrays.items():
        state |= named_views(name, net.layers, flat)
    return state


def _remember(job: Job, net: Packed, descent: Descent, epochs: int) -> OptimizerState:
    plan = descent.plan
    numbers = {"epochs": plan["earlier_epochs"] + epochs, "rate_share": plan["adaptive_share"]}
    memory = {name: np.array([number], dtype=np.float32) for name, number in numbers.items()}
    return memory | {name: view.copy() for name, view in _state(job, net, descent).items()}
