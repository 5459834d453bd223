"""Training one network by SciPy's L-BFGS, on the kernels' gradients."""

from typing import Any

import numpy as np

from plainprop.arrays import Floats
from plainprop.kernels.backward import LossSums, evaluate_rows
from plainprop.kernels.layout import aligned_zeros, flatten, unflatten
from plainprop.monitor import Monitor
from plainprop.nn.backprop import Layer
from plainprop.nn.network import Network
from plainprop.training.job import Job, TrainResult
from plainprop.training.packing import make_training_data, pack_network
from plainprop.training.stopping import NO_ROWS, EarlyStopping

# Our rules stop the run. SciPy ends it only where float32 shows no way down.
_LIMITS = {"maxiter": 2**31 - 1, "maxfun": 2**31 - 1, "ftol": 1e-12, "gtol": 1e-9}


def train_lbfgs(job: Job, restart: int, monitor: Monitor) -> TrainResult:
    """Train one restart of a job by L-BFGS."""
    from scipy.optimize import minimize  # SciPy is slow to load

    start = job.starting_network(restart)
    objective = _Objective(job, start)
    weights = objective.net.weights[objective.free].astype(np.float64)
    stopping = EarlyStopping(job, monitor, weights)

    def end_epoch(intermediate_result: Any) -> None:  # SciPy goes by the argument's name
        stopping.end_epoch(intermediate_result.x, objective.training, objective.held_out_sums())
        if not stopping.is_running:
            raise StopIteration

    if stopping.is_running:
        minimize(
            objective, weights, jac=True, method="L-BFGS-B", callback=end_epoch, options=_LIMITS
        )
        if not stopping.progress.updates:  # the start was a minimum already
            objective(weights)
            stopping.end_epoch(weights, objective.training, objective.held_out_sums())
    net = objective.net
    net.weights[objective.free] = stopping.kept_weights
    return stopping.finish(start, unflatten(net.layers, net.weights), {})


class _Objective:
    """The mean loss, penalty included, as a function of the weights that may move."""

    def __init__(self, job: Job, start: Network) -> None:
        self.net = pack_network(job, start)
        self.free = np.flatnonzero(flatten(self.net.layers, job.link_masks))
        self.training = NO_ROWS  # the sums at the latest weights
        self._data = make_training_data(job)
        self._gradient = aligned_zeros(len(self.net.weights))
        decay = Layer(job.config.weight_decay + job.config.penalty / job.n_counted, 0.0)
        self._decays = flatten(self.net.layers, [decay] * len(start.weights))[self.free]

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        """Return the loss and dE/dw, which is minus the kernels' gradient."""
        self.net.weights[self.free] = weights
        self.training = evaluate_rows(self.net, self._data, self._gradient)
        per_row = 1.0 / max(self.training.weight, 1e-30)
        decayed = self._decays * weights
        loss = self.training.loss * per_row + 0.5 * float(decayed @ weights)
        if not np.isfinite(loss):  # a line search must be able to step back from here
            return 1e30, np.zeros_like(weights)
        return loss, decayed - self._gradient[self.free] * per_row

    def held_out_sums(self) -> LossSums:
        """Return the held-out rows' losses at the latest weights."""
        if not len(self._data.held_out):
            return NO_ROWS
        held_out = self._data._replace(rows=self._data.held_out)
        return evaluate_rows(self.net, held_out, self._gradient[:0])
