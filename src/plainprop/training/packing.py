"""A job's network, rows and settings, in the form that the kernels take."""

import math

import numpy as np

from plainprop.arrays import Floats, Singles
from plainprop.kernels.backward import KERNEL_LOSSES, LossRecord, TrainingData
from plainprop.kernels.forward import DROPOUT_POOL
from plainprop.kernels.layout import BLOCK, PLAIN, PackedNetwork, as_record, flatten, pack_networks
from plainprop.kernels.sgd import CaseTable
from plainprop.kernels.simd import LANES
from plainprop.kernels.state import SettingsRecord
from plainprop.nn.losses import as_probability
from plainprop.nn.network import Network
from plainprop.nn.optimizers import SCHEDULES
from plainprop.training.job import Job, chunk_rows
from plainprop.training.stopping import count_steps

_LONG_EPOCH = 1000
_LEAST_CHECKS = 30
"""Adam with epochs of more steps than _LONG_EPOCH scores the held-out rows this often in all."""

_LARGE_LOSS = 0.25
"""A loss is still large while it is above this fraction of the best constant prediction's."""


def batch_size(job: Job) -> int:
    """Return the number of rows in a full batch."""
    return min(job.config.batch_size or len(job.rows), len(job.rows))


def steps_per_epoch(job: Job) -> int:
    """Return the number of batches in an epoch."""
    return math.ceil(len(job.rows) / batch_size(job))


def layer_rates(job: Job) -> tuple[Singles, Floats]:
    """Return each layer's learning rate for its weights, and Adam's weight decay at that rate."""
    config = job.config
    fan_ins = np.array(job.sizes[:-1])
    rates = config.learning_rate / (
        np.sqrt(fan_ins) if config.per_fan_in else np.ones_like(fan_ins)
    )
    rates = rates.astype(np.float32)
    return rates, config.weight_decay + config.decoupled_decay / rates


def pack_network(job: Job, start: Network) -> PackedNetwork:
    """Return the network with its rates set and its cut links at 0."""
    net = pack_networks([start], job.samples.width)
    net.layers["rate"], net.layers["decay"] = layer_rates(job)
    net.layers["bias_rate"] = job.config.bias_learning_rate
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
    )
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
        dropout_pool=dropout_pool.astype(np.float32),
    )


def make_settings(job: Job) -> SettingsRecord:
    """Return the settings of Adam, gradient descent or Rprop for a job."""
    config = job.config
    is_adam = config.solver == "adam"
    check_every = per_epoch = steps_per_epoch(job)
    n_steps = count_steps(job, per_epoch)
    if is_adam and per_epoch > _LONG_EPOCH and len(job.held_out) and not config.min_weight_change:
        check_every = min(per_epoch, n_steps // _LEAST_CHECKS + 1)

    has_target = config.target_loss is not None or config.target_error_rate is not None
    has_remedy = config.schedule == "adaptive" or config.steepness_factor > 1
    reuse_gradient = not is_adam and len(job.rows) > 1 and per_epoch == 1 and not config.dropout
    penalty, row_weight_scale = _penalty_and_weight_scale(job)
    return SettingsRecord(
        batch_size=batch_size(job),
        shuffle=config.shuffle and (is_adam or per_epoch > 1),
        check_every=check_every,
        measure_every_epoch=(has_target or has_remedy) and not reuse_gradient,
        measure_last_epoch=not is_adam and not reuse_gradient,
        reuse_gradient=reuse_gradient,
        schedule=SCHEDULES.index(config.schedule),
        schedule_length=n_steps if is_adam else math.ceil(config.max_epochs),
        span_start=job.schedule_span[0],
        span_end=job.schedule_span[1],
        earlier_steps=int(job.saved_number("steps", 0)),
        earlier_epochs=job.saved_number("epochs", 0),
        momentum=config.momentum,
        penalty=penalty,
        beta2=config.beta2,
        anneal_decay=config.anneal_decay,
        scale_rate=config.scale_rate,
        scale_decay=config.decoupled_decay / config.learning_rate,
        averaging=config.averaging,
        rprop=config.solver == "rprop",
        summed=config.summed,
        row_weight_scale=row_weight_scale,
        steepness_factor=config.steepness_factor,
        large_loss=_LARGE_LOSS * _constant_loss(job) if config.steepness_factor > 1 else 0.0,
    )


def _penalty_and_weight_scale(job: Job) -> tuple[float, float]:
    """Return the penalty on one batch's gradient, and the factor for its rows' weights."""
    config = job.config
    if config.solver == "adam":  # its weight decay is decoupled from the gradient
        return config.penalty / len(job.rows), 1.0
    if config.summed:  # each row counts by the weight that it was given
        return config.weight_decay + config.penalty, job.samples.mean_weight
    mean_weight = job.n_counted / job.weight_scale / len(job.rows)
    return config.weight_decay + config.penalty / job.n_counted, 1.0 / max(mean_weight, 1e-30)


def _constant_loss(job: Job) -> float:
    """Estimate the training loss of the best prediction that ignores the inputs."""
    last = job.config.last_activation
    targets = job.samples.targets(job.rows[:: len(job.rows) // 4096 + 1], last.ends)
    if job.config.loss == "squared":
        return 0.5 * float(targets.var(axis=0).sum())
    frequencies = as_probability(last, targets.mean(axis=0))
    if last.name != "softmax":
        frequencies = np.concatenate([frequencies, 1.0 - frequencies])
    return -float(frequencies @ np.log(np.maximum(frequencies, 1e-12)))


def make_case_table(job: Job) -> CaseTable:
    """Return the rows with their input units and targets spelt out, as case update reads them."""
    samples = job.samples
    width = len(job.input_units) + samples.n_outputs + 1
    if width == samples.width and not samples.multiclass and _features_are_units(job):
        return CaseTable(np.require(samples.flat, requirements="W"), width)
    cells = np.zeros(len(samples.table) * width + LANES, dtype=np.float32)
    table = cells[:-LANES].reshape(-1, width)
    for rows in chunk_rows(job.rows, width):
        inputs = samples.inputs(job.input_units, rows)
        targets = samples.targets(rows, job.config.last_activation.ends)
        table[rows] = np.column_stack([inputs, targets, samples.weights(rows)])
    return CaseTable(cells, width)


def _features_are_units(job: Job) -> bool:
    """Return whether each input unit is its feature unchanged, so that no copy is needed."""
    units = job.input_units
    is_same = (units["feature"] == np.arange(len(units))) & (units["kind"] == PLAIN)
    is_same &= (units["slope"] == 1) & (units["shift"] == 0) & np.isinf(units["high"])
    return bool(is_same.all()) and not np.isnan(job.samples.flat.sum())
