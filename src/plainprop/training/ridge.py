"""Ridge regression, solved outright, with its penalty chosen by leave-one-out error.

scikit-learn's `RidgeCV` does the same, but takes as long to import as a whole fit takes to run.
"""

import numpy as np

from plainprop.arrays import sample_rows
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.training.job import Job, TrainResult

_PENALTIES = np.logspace(-6, 4, 31)
_MOST_CELLS = 4_000_000
_LEAST_ROWS_PER_INPUT = 20
"""A table of more cells is sampled down, but not below this, which a linear model hardly feels."""


def solve_ridge(job: Job, monitor: Monitor) -> TrainResult:
    """Fit a network without a hidden layer. Its validation loss is the leave-one-out loss."""
    n_inputs = len(job.input_units)
    most_rows = max(_MOST_CELLS // n_inputs, _LEAST_ROWS_PER_INPUT * n_inputs)
    rows = job.rows[sample_rows(len(job.rows), most_rows, job.seed)]
    inputs = job.samples.inputs(job.input_units, rows)
    targets = job.samples.targets(rows, (0.0, 1.0))
    row_weights = job.samples.weights(rows)

    total_weight = max(row_weights.sum(), 1e-300)
    input_means = row_weights @ inputs / total_weight
    target_means = row_weights @ targets / total_weight
    x = (inputs - input_means) * np.sqrt(row_weights)[:, None]
    y = (targets - target_means) * np.sqrt(row_weights)[:, None]

    # Along x's principal axes, a penalty only shrinks each coefficient, so all are tried at once.
    if n_inputs > len(rows):
        left, singular_values, right = np.linalg.svd(x, full_matrices=False)
        eigenvalues = singular_values**2
        axes = right.T
        components = left * singular_values
    else:
        eigenvalues, axes = np.linalg.eigh(x.T @ x)
        components = x @ axes
    shrinkage = 1.0 / (np.maximum(eigenvalues, 0.0)[:, None] + _PENALTIES)  # (axes, penalties)
    leverages = components**2 @ shrinkage + row_weights[:, None] / total_weight
    covariances = components.T @ y
    squared_residuals = np.zeros_like(leverages)  # (rows, penalties)
    for k in range(y.shape[1]):
        squared_residuals += (y[:, [k]] - components @ (shrinkage * covariances[:, [k]])) ** 2
    left_out = 0.5 * np.mean(squared_residuals / np.maximum(1.0 - leverages, 1e-9) ** 2, axis=0)

    best = int(left_out.argmin())
    weights = axes @ (shrinkage[:, [best]] * covariances)
    biases = target_means - input_means @ weights
    loss = 0.5 * squared_residuals.mean(axis=0)[best]
    monitor.advance(1.0)
    network = Network([weights], [biases], job.config.activation, "linear")
    history = np.array([[1.0, 1.0, loss, left_out[best]]])
    return TrainResult(network, history, "solved", float(left_out[best]))
