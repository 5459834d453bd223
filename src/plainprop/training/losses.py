"""Losses over a job's rows by the readable step, for what is needed once rather than each epoch."""

from collections.abc import Iterator

import numpy as np

from plainprop.arrays import Indices
from plainprop.nn import backprop
from plainprop.nn.losses import row_losses
from plainprop.nn.network import Network
from plainprop.training.job import Job

_CELLS_AT_ONCE = 1 << 18


def runs_of(rows: Indices, width: int) -> Iterator[Indices]:
    """The rows in runs, such that an array of `width` numbers for each stays small."""
    length = max(_CELLS_AT_ONCE // width, 16)
    return (rows[first : first + length] for first in range(0, len(rows), length))


def mean_loss(job: Job, network: Network, rows: Indices | None = None) -> float:
    """Over `rows`, or else the job's training rows."""
    rows = job.rows if rows is None else rows
    samples, last, total = job.samples, network.activations[-1], 0.0
    for run in runs_of(rows, max(job.sizes)):
        signals = backprop.forward(
            network.layers, network.activations, samples.inputs(job.input_units, run)
        )
        targets = samples.targets(run, last.ends)
        losses = row_losses(job.config.loss, last, signals.net_inputs[-1], targets)
        total += float(samples.weights(run) @ losses)
    return total / max(float(samples.weights(rows).sum()), 1e-300)


def constant_loss(job: Job) -> float:
    """About the training loss of the best answer that ignores the inputs."""
    rows, last = job.rows[:: len(job.rows) // 4096 + 1], job.config.last_activation
    targets = job.samples.targets(rows, last.ends)
    if job.config.loss == "squared":
        return 0.5 * float(targets.var(axis=0).sum())
    shares = (targets.mean(axis=0) - last.ends[0]) / np.ptp(last.ends)
    if last.name != "softmax":
        shares = np.concatenate([shares, 1.0 - shares])
    return -float(shares @ np.log(np.maximum(shares, 1e-12)))
