"""A job in the form that the kernels take, and the result that their state comes to."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plainprop.arrays import Floats
from plainprop.kernels import epoch
from plainprop.kernels.backward import KERNEL_LOSSES, LossRecord, TrainingData
from plainprop.kernels.epoch import HISTORY_COLUMNS, STOP_REASONS, ProgressRecord, SettingsRecord
from plainprop.kernels.forward import DROPOUT_POOL
from plainprop.kernels.layout import (
    BLOCK,
    PackedNetwork,
    as_record,
    flatten,
    order_for_lookup,
    pack_networks,
)
from plainprop.nn.backprop import Layer, as_probability
from plainprop.nn.network import Network
from plainprop.nn.optimizers import LONGEST_WARM_UP, SCHEDULES, WARM_UP
from plainprop.training.job import Job, OptimizerState, TrainResult

HISTORY_ENTRIES = 2048
"""A longer run keeps every second, fourth, ... epoch, and always the last."""

_LARGE_LOSS = 0.25
"""A loss is still large while it is above this fraction of the best constant prediction's."""


def pack_network(job: Job, start: Network) -> PackedNetwork:
    """Return the network with its rates set and its cut links at 0."""
    config = job.config
    order, n_in_runs = order_for_lookup(job.input_units)
    in_batches = config.batch_size != 1  # the case kernel needs a vector for every input unit
    n_looked_up = n_in_runs if in_batches and (np.diff(order) == 1).all() else 0
    is_tight = in_batches and bool(config.hidden or not config.scale_rate)  # and so do scales
    net = pack_networks([start], job.samples.width, [(0, n_looked_up)], is_tight)
    divisors = np.sqrt(job.sizes[:-1]) if config.per_fan_in else 1.0
    net.layers["rate"] = config.learning_rate / divisors
    net.layers["decay"] = config.weight_decay + config.decoupled_decay / net.layers["rate"]
    net.layers["bias_rate"] = config.bias_learning_rate
    if job.links is not None:
        net.weights[:] *= flatten(net.layers, job.link_masks)
    return net


def make_training_data(job: Job) -> TrainingData:
    """Return the job's rows. The table is shared, and the lists of rows are copies."""
    samples, config = job.samples, job.config
    if config.loss not in KERNEL_LOSSES:
        raise NotImplementedError(f"KERNEL_LOSSES lacks {config.loss!r}.")
    loss = LossRecord(
        code=KERNEL_LOSSES.index(config.loss),
        row_width=samples.width,
        first_target=samples.n_features,
        multiclass=samples.multiclass,
        label_smoothing=config.label_smoothing,
        quantile=config.quantile,
    )
    low, high = config.last_activation.ends if samples.multiclass else (0.0, 1.0)
    dropout_pool = np.zeros(0)
    if config.dropout:
        ranks = np.random.default_rng(job.seed).permutation(DROPOUT_POOL + BLOCK)
        dropout_pool = (ranks >= config.dropout * len(ranks)) / (1.0 - config.dropout)
    return TrainingData(
        table=np.require(samples.flat, requirements="W"),  # another process may get it read-only
        rows=np.array(job.rows, dtype=np.int64),
        held_out=np.array(job.held_out, dtype=np.int64),
        input_units=job.input_units.copy(),
        loss=as_record(loss),
        mean_targets=(low + (high - low) * samples.mean_targets).astype(np.float32),
        dropout_pool=dropout_pool.astype(np.float32),
    )


def make_settings(job: Job) -> SettingsRecord:
    """Return the settings of Adam, gradient descent or Rprop for a job."""
    config = job.config
    is_adam = config.solver == "adam"
    if is_adam:  # its weight decay is decoupled from the gradient
        penalty, row_weight_scale = config.penalty / len(job.rows), 1.0
    elif config.summed:  # each row counts by the weight that it was given
        penalty, row_weight_scale = config.weight_decay + config.penalty, job.samples.mean_weight
    else:
        penalty = config.weight_decay + config.penalty / job.n_counted
        row_weight_scale = 1.0 / max(job.samples.weights(job.rows).mean(), 1e-30)
    has_target = config.target_loss is not None or config.target_error_rate is not None
    has_remedy = config.schedule == "adaptive" or config.steepness_factor > 1
    return SettingsRecord(
        batch_size=job.batch_size,
        shuffle=config.shuffle and (is_adam or job.steps_per_epoch > 1),
        measure_every_epoch=has_target or has_remedy,
        measure_last_epoch=not is_adam,
        schedule=SCHEDULES.index(config.schedule),
        schedule_start=job.schedule_span[0],
        schedule_pace=(job.schedule_span[1] - job.schedule_span[0]) / max(job.n_steps, 1),
        warm_up=_warm_up(job),
        earlier_steps=job.saved_number("steps", 0),
        earlier_epochs=job.saved_number("epochs", 0),
        momentum=config.momentum,
        penalty=penalty,
        beta2=config.beta2,
        anneal_decay=config.anneal_decay,
        scale_rate=config.scale_rate,
        scale_decay=config.decoupled_decay / config.learning_rate,
        averaging=config.averaging,
        summed=config.summed and not is_adam,
        row_weight_scale=row_weight_scale,
        steepness_factor=config.steepness_factor,
        large_loss=_LARGE_LOSS * _constant_loss(job) if config.steepness_factor > 1 else 0.0,
    )


def _warm_up(job: Job) -> float:
    """Return the fraction of a cosine schedule that is warm-up."""
    return min(WARM_UP, max(LONGEST_WARM_UP, job.steps_per_epoch) / max(job.n_steps, 1))


def _constant_loss(job: Job) -> float:
    """Estimate the training loss of the best prediction that ignores the inputs."""
    last = job.config.last_activation
    targets = job.samples.targets(job.rows[:: len(job.rows) // 4096 + 1], last.ends)
    if job.config.loss != "cross_entropy":
        return 0.5 * float(np.nanvar(targets, axis=0).sum())
    frequencies = as_probability(last, targets.mean(axis=0))
    if last.name != "softmax":
        frequencies = np.concatenate([frequencies, 1.0 - frequencies])
    return -float(frequencies @ np.log(np.maximum(frequencies, 1e-12)))


def make_progress(job: Job, stream: int = 0) -> ProgressRecord:
    """Return the progress of a run that has not begun. `stream` chooses its random numbers."""
    config = job.config
    last_update = math.ceil(job.n_steps * job.stop_fraction)
    rules: dict[str, Any] = {
        name: math.nan if (limit := getattr(config, name)) is None else limit
        for name in ("patience", "target_loss", "target_error_rate", "min_weight_change")
    }
    return ProgressRecord(
        **rules,
        steps_per_epoch=job.steps_per_epoch,
        last_update=last_update,
        warm_up_updates=_warm_up(job) * job.n_steps if config.schedule == "cosine" else 0.0,
        select_by_squared_error=config.select_by_squared_error,
        keep_best=len(job.held_out) > 0 or config.steepness_factor > 1,
        seed=int(np.random.default_rng([job.seed, stream, 1]).integers(2**62)),
        stop=epoch.RUNNING if last_update else epoch.MAX_EPOCHS,
    )


def empty_history() -> Floats:
    """Return the array that a run logs its epochs in."""
    return np.empty((HISTORY_ENTRIES, len(HISTORY_COLUMNS)))


def request_stop(progress: ProgressRecord, reason: str) -> None:
    """Have a run make one more update, score it, and stop for this reason."""
    progress.requested_stop = STOP_REASONS.index(reason)
    progress.last_update = progress.updates + 1


def make_result(
    job: Job,
    start: Network,
    kept_layers: Sequence[Layer],
    progress: ProgressRecord,
    history: Floats,
    optimizer_state: OptimizerState,
) -> TrainResult:
    """Return the result of a run that has stopped."""
    history = history[: progress.last_entry + 1 if progress.n_epochs_ended else 0].copy()
    is_finite = all(np.isfinite(array).all() for layer in kept_layers for array in layer)
    if progress.stop == epoch.DIVERGED or not is_finite:
        return TrainResult(start, history, "diverged", np.inf)
    if progress.keep_best or not len(history):
        score, kept_updates = progress.best_score, progress.best_updates
    else:
        score, kept_updates = history[-1, HISTORY_COLUMNS.index("training_loss")], progress.updates
    return TrainResult(
        network=start.with_layers(kept_layers) if progress.updates else start,
        history=history,
        stop_reason=STOP_REASONS[progress.stop],
        score=float(score),
        best_fraction=float(kept_updates) / max(job.n_steps, 1),
        optimizer_state=optimizer_state,
    )
