"""Training one network by SciPy's L-BFGS, on the kernels' gradients."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

from plainprop.arrays import Floats
from plainprop.kernels.backward import Tally
from plainprop.kernels.descent import survey
from plainprop.kernels.layout import aligned_zeros, flatten, pack, unflatten
from plainprop.monitor import Monitor
from plainprop.nn.backprop import Layer
from plainprop.nn.network import Network
from plainprop.training.job import Job, TrainResult
from plainprop.training.lessons import cut_links, make_lesson
from plainprop.training.referee import Referee

# The referee stops the run; of its own accord it ends only where float32 shows no way down.
_LIMITS = {"maxiter": 2**31 - 1, "maxfun": 2**31 - 1, "ftol": 1e-12, "gtol": 1e-9}


class _Surface:
    """The mean loss, penalty included, as a function of the weights that may move."""

    def __init__(self, job: Job, start: Network) -> None:
        self.net, self._lesson = pack([start], job.samples.width), make_lesson(job)
        self.free = np.flatnonzero(cut_links(job, self.net))
        decay = job.config.weight_decay + job.config.penalty / job.n_counted
        self._decays = flatten(self.net.layers, [Layer(decay, 0.0)] * len(start.weights))[self.free]
        self._downhill = aligned_zeros(len(self.net.weights))
        self._rows, self._held_out = (np.array(r, dtype=np.int64) for r in (job.rows, job.held_out))
        self.seen = Tally(0.0, 0.0, 0.0, 0.0)

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        self.net.weights[self.free] = weights
        self.seen = survey(self.net, self._lesson, self._rows, self._downhill)
        per_row, pull = 1.0 / max(self.seen.weight, 1e-30), self._decays * weights
        loss = self.seen.loss * per_row + 0.5 * float(pull @ weights)
        if not np.isfinite(loss):  # a line search must be able to step back from here
            return 1e30, np.zeros_like(weights)
        return loss, pull - self._downhill[self.free] * per_row

    def unseen(self) -> Tally | None:
        """The held-out rows' tally at the latest weights."""
        if not len(self._held_out):
            return None
        return survey(self.net, self._lesson, self._held_out, self._downhill[:0])


def train_lbfgs(job: Job, monitor: Monitor, restart: int = 0) -> TrainResult:
    start = job.starting_network(restart)
    surface = _Surface(job, start)
    weights = surface.net.weights[surface.free].astype(np.float64)
    referee = Referee(job, monitor, weights)

    def close_epoch(intermediate_result: Any) -> None:  # SciPy goes by the argument's name
        referee.close_epoch(intermediate_result.x, surface.seen, surface.unseen())
        if not referee.is_running:
            raise StopIteration

    if referee.is_running:
        minimize(
            surface, weights, jac=True, method="L-BFGS-B", callback=close_epoch, options=_LIMITS
        )
        if not referee.updates:  # the start was a minimum already
            surface(weights)
            referee.close_epoch(weights, surface.seen, surface.unseen())
    surface.net.weights[surface.free] = referee.kept
    return referee.outcome(start, unflatten(surface.net.layers, surface.net.weights))
