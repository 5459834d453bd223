"""A linear model of numbers, solved outright, with its penalty chosen by leaving rows out."""

import numpy as np

from plainprop.arrays import Floats
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.training.job import Job, TrainResult

_PENALTIES = np.logspace(-6, 4, 31)
_MOST_CELLS = 4_000_000
"""A larger table is sampled down to this, or to 20 rows an input, which a line hardly feels."""


def solve_ridge(job: Job, monitor: Monitor, restart: int = 0) -> TrainResult:
    rows, most = job.rows, max(_MOST_CELLS // len(job.input_units), 20 * len(job.input_units))
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(job.seed).choice(rows, most, replace=False))
    samples = job.samples
    inputs, targets = samples.inputs(job.input_units, rows), samples.targets(rows, (0.0, 1.0))
    weights, biases, loss, left_out_loss = ridge(inputs, targets, samples.weights(rows))
    monitor.advance(1.0)
    network = Network([weights], [biases], job.config.activation, "linear")
    return TrainResult(
        network, np.array([[1.0, 1.0, loss, left_out_loss]]), "solved", left_out_loss
    )


def ridge(inputs: Floats, targets: Floats, weights: Floats) -> tuple[Floats, Floats, float, float]:
    """Weights, biases, the training loss, and the loss when each row is left out in turn."""
    whole, root = max(weights.sum(), 1e-300), np.sqrt(weights)[:, None]
    input_means, target_means = weights @ inputs / whole, weights @ targets / whole
    x, y = (inputs - input_means) * root, (targets - target_means) * root
    if x.shape[1] > len(x):
        left, singular, right = np.linalg.svd(x, full_matrices=False)
        strengths, axes, scores = singular**2, right.T, left * singular
    else:
        strengths, axes = np.linalg.eigh(x.T @ x)
        scores = x @ axes
    shrunk = 1.0 / (np.maximum(strengths, 0.0)[:, None] + _PENALTIES)
    leverages = scores**2 @ shrunk + weights[:, None] / whole
    pulls = scores.T @ y
    squares = sum((y[:, [k]] - scores @ (shrunk * pulls[:, [k]])) ** 2 for k in range(y.shape[1]))
    left_out = 0.5 * np.mean(squares / np.maximum(1.0 - leverages, 1e-9) ** 2, axis=0)
    best = int(left_out.argmin())
    slopes = axes @ (shrunk[:, [best]] * pulls)
    loss = 0.5 * float(np.mean(squares, axis=0)[best])
    return slopes, target_means - input_means @ slopes, loss, float(left_out[best])
