"""The first weights of a new level, fitted while the rest of the network stands still.

Left to an ordinary epoch, a new level's errors would look like drift. All weights would then move
to explain them, and the old levels would be forgotten.
"""

from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats, Indices, sample_rows
from plainprop.data.encoder import Encoder
from plainprop.kernels.layout import LEVEL
from plainprop.nn.backprop import Layer, backpropagate, row_losses
from plainprop.nn.network import Network
from plainprop.training.job import Job, chunk_rows

_MOST_OLD_LEVELS = 200
_MOST_ROWS = 20_000
_LEAST_VARIANCE = 0.02
"""Of the prior in any direction, as a fraction of the first layer's mean square weight."""


def fit_new_levels(job: Job, encoder: Encoder, k: int, n_old: int, noise: float) -> Job:
    """Return the job with starting weights for the levels of column `k` past its first `n_old`.

    They are the posterior mode, under a normal prior with the mean and covariance of the old
    levels' weights. `noise` is the variance of the targets around the outputs.
    """
    units, start = job.input_units, job.starting_network()
    is_new = (units["feature"] == k) & (units["kind"] == LEVEL) & (units["level"] >= n_old)
    rows = np.flatnonzero(job.samples.table[:, k] >= n_old)
    if not (is_new.any() and len(rows)):
        return job
    weights = start.weights[0].copy()
    # What a level adds to the first net inputs, by its own unit or its looked-up effects.
    old_levels = sample_rows(n_old, _MOST_OLD_LEVELS)
    values = np.zeros((1 + len(old_levels), len(encoder.schema.columns)))
    values[:, k] = n_old, *old_levels
    net_inputs = replace(encoder, input_units=units).inputs(values) @ weights
    old = net_inputs[1:] - net_inputs[0]
    least = (_LEAST_VARIANCE * np.mean(weights[~is_new] ** 2) + 1e-9) * np.eye(old.shape[1])
    root = np.linalg.cholesky(np.cov(old.T, bias=True) + least).T
    weights[is_new] = old.mean(axis=0)

    rows = rows[sample_rows(len(rows), _MOST_ROWS)]
    levels = job.samples.table[rows, k].astype(np.int64) - n_old
    start = start.with_first_weights(weights)
    weights[is_new] += _fit_offsets(job, start, rows, levels, is_new.sum(), root, noise)
    return replace(job, start=start.with_first_weights(weights))


def _fit_offsets(
    job: Job,
    network: Network,
    rows: Indices,
    levels: Indices,
    n_levels: int,
    root: Floats,
    noise: float,
) -> Floats:
    """Return what to add to each level's first net inputs: z @ root, with z standard normal."""
    from scipy.optimize import minimize  # slow to import

    samples, config, last = job.samples, job.config, network.activations[-1]
    first, *later = network.layers
    chunks = chunk_rows(rows, len(job.input_units))
    net_inputs = np.vstack([samples.inputs(job.input_units, own) @ first.weights for own in chunks])
    layers = [Layer(np.eye(len(root)), first.biases), *later]
    targets, row_weights = samples.targets(rows, last.ends), samples.weights(rows) / noise

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        z = flat.reshape(n_levels, -1)
        inputs = net_inputs + (z @ root)[levels]
        signals, errors, _ = backpropagate(
            layers, network.activations, config.loss, inputs, targets, quantile=config.quantile
        )
        losses = row_losses(config.loss, last, signals.net_inputs[-1], targets, config.quantile)
        level_errors = np.zeros_like(z)
        np.add.at(level_errors, levels, row_weights[:, None] * errors[0])
        return row_weights @ losses + flat @ flat / 2, (z - level_errors @ root.T).ravel()

    start = np.zeros(n_levels * len(root))
    found = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options={"maxiter": 20})
    return found.x.reshape(n_levels, -1) @ root
