"""The solvers that take all rows at once: L-BFGS and Levenberg-Marquardt.

L-BFGS uses the kernels' gradients. Levenberg-Marquardt runs in float64 on `nn.backprop`: J'J is
too ill-conditioned for float32, and its cost lies in BLAS anyway.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import scipy  # its slow subpackages load on first use

from plainprop.arrays import Floats, Indices
from plainprop.errors import PlainpropError
from plainprop.kernels.backward import LossSums, evaluate_rows
from plainprop.kernels.epoch import RUNNING, STOP_REASONS, record_epoch
from plainprop.kernels.layout import aligned_zeros, flatten, unflatten
from plainprop.monitor import Monitor
from plainprop.nn import backprop
from plainprop.nn.activations import logistic
from plainprop.nn.backprop import Layer, Signals
from plainprop.training import packing
from plainprop.training.job import Job, OptimizerState, TrainResult

MOST_LM_WEIGHTS = 4_000
FIRST_MU = 1e-3
LARGEST_MU = 1e10
SMALLEST_MU = 1e-20

_FIRST_PENALTY = 0.1
"""Where Bayesian regularization starts, unless the optimizer state has a better estimate."""

_SMALL_GAIN = 1e-4
_MOST_SMALL_GAINS = 3
"""A Bayesian run has converged once this many steps in a row gain less than that fraction."""

# Our rules stop the run. SciPy ends it only where float32 shows no way down.
_LIMITS = {"maxiter": 2**31 - 1, "maxfun": 2**31 - 1, "ftol": 1e-12, "gtol": 1e-9}
_NO_ROWS = LossSums(0.0, 0.0, 0.0, 0.0)


class _Fit:
    """One restart: its weights that may move, as a vector, and its stopping rules."""

    def __init__(self, job: Job, restart: int, monitor: Monitor) -> None:
        self._job = job
        self._monitor = monitor
        self._history = packing.empty_history()
        self.progress = packing.make_progress(job)
        self.start = job.starting_network(restart)
        self.net = packing.pack_network(job, self.start)
        self._packed = np.zeros(len(self.net.weights))
        self._layers = unflatten(self.net.layers, self._packed)
        self.is_free = _concatenate(job.link_masks) > 0
        self.positions = np.flatnonzero(flatten(self.net.layers, job.link_masks))
        """Where the free weights lie in `net`."""
        self.weights = self._kept_weights = _concatenate(self.start.layers)[self.is_free]
        decay = Layer(job.config.weight_decay + job.config.penalty / job.n_counted, 0.0)
        self.decays = flatten(self.net.layers, [decay] * len(self._layers))[self.positions]
        """Each weight adds decay / 2 * w^2 to the mean loss."""

    def layers(self, weights: Floats) -> list[Layer]:
        """Return these weights as layers, with 0 for cut links. The next call overwrites them."""
        self._packed[self.positions] = weights
        return self._layers

    def end_epoch(self, weights: Floats, training: LossSums, held_out: LossSums) -> None:
        """Take new weights, given their losses on the training and the held-out rows."""
        progress = self.progress
        progress.updates += 1
        progress.largest_change = float(np.abs(weights - self.weights).max())
        self.weights = weights.copy()
        if record_epoch(progress, self._history, training, held_out):
            self._kept_weights = self.weights
        self._monitor.advance(1.0 / progress.last_update)
        self._monitor.on_history(self._history[: progress.last_entry + 1])
        if progress.stop == RUNNING and (reason := self._monitor.stop_reason):
            progress.stop = STOP_REASONS.index(reason)

    def finish(self, saved: OptimizerState) -> TrainResult:
        """Return the result. A solver that ended of its own accord found no step that helps."""
        progress = self.progress
        self._monitor.advance(1.0 - progress.updates / max(progress.last_update, 1))
        if progress.stop == RUNNING:
            progress.stop = STOP_REASONS.index(self._monitor.stop_reason or "converged")
        layers = self.layers(self._kept_weights)
        return packing.make_result(self._job, self.start, layers, progress, self._history, saved)


def _concatenate(layers: list[Layer]) -> Floats:
    return np.concatenate([np.ravel(array) for layer in layers for array in layer])


def train_lbfgs(job: Job, restart: int, monitor: Monitor) -> TrainResult:
    """Train one restart of a job by SciPy's L-BFGS."""
    fit = _Fit(job, restart, monitor)
    data = packing.make_training_data(job)
    gradient = aligned_zeros(len(fit.net.weights))
    training = _NO_ROWS

    def objective(weights: Floats) -> tuple[float, Floats]:
        """Return the mean loss with its penalty, and dE/dw: minus the kernels' gradient."""
        nonlocal training
        fit.net.weights[fit.positions] = weights
        training = evaluate_rows(fit.net, data, gradient)
        per_row = 1.0 / max(training.weight, 1e-30)
        decayed = fit.decays * weights
        loss = training.loss * per_row + 0.5 * float(decayed @ weights)
        if not np.isfinite(loss):  # a line search must be able to step back from here
            return 1e30, np.zeros_like(weights)
        return loss, decayed - gradient[fit.positions] * per_row

    def end_epoch(weights: Floats) -> None:
        held_out = _NO_ROWS
        if len(data.held_out):
            held_out = evaluate_rows(fit.net, data._replace(rows=data.held_out), gradient[:0])
        fit.end_epoch(weights, training, held_out)
        if fit.progress.stop != RUNNING:
            raise StopIteration

    if fit.progress.stop == RUNNING:
        ends = [_concatenate(end)[fit.is_free] for end in job.bounds(fit.start) or ()]
        how = {"method": "L-BFGS-B", "jac": True, "callback": end_epoch, "options": _LIMITS}
        bounds = scipy.optimize.Bounds(*ends) if job.is_monotone else None
        scipy.optimize.minimize(objective, fit.weights, bounds=bounds, **how)
        if not fit.progress.updates:  # the start was a minimum already
            objective(fit.weights)
            with suppress(StopIteration):
                end_epoch(fit.weights)
    return fit.finish({})


@np.errstate(all="ignore")  # a step that overflows is only a step that does not help
def train_levenberg_marquardt(job: Job, restart: int, monitor: Monitor) -> TrainResult:
    """Train one restart of a job by solving (J'J + mu I) step = J'e in each epoch."""
    fit = _Fit(job, restart, monitor)
    if len(fit.positions) > MOST_LM_WEIGHTS:
        raise PlainpropError(
            "{--solver lm} solves a system with a row for each weight, so its limit is {limit:,} "
            "weights, and a {shape} network has {n:,}. Use narrower hidden layers, "
            "{--solver lbfgs} or {--solver adam}.",
            limit=MOST_LM_WEIGHTS,
            shape="-".join(map(str, job.sizes)),
            n=len(fit.positions),
        )
    training, held_out = _Rows(job, job.rows, fit), _Rows(job, job.held_out, fit)
    penalties = fit.decays.astype(np.float64) * job.n_counted  # on the summed loss
    if job.config.bayesian:  # only these cover the biases
        penalties[:] = job.saved_number("penalty", _FIRST_PENALTY)
    weights = fit.weights
    signals, sums = training.evaluate(weights)
    n_targets = job.n_counted * job.samples.n_outputs
    mu = FIRST_MU
    n_small_gains = 0
    while fit.progress.stop == RUNNING and mu <= LARGEST_MU and n_small_gains < _MOST_SMALL_GAINS:
        if (equations := training.normal_equations(weights, signals, monitor)) is None:
            break
        hessian, gradient = equations
        if job.config.bayesian and fit.progress.updates % 2:  # it costs more than the step
            penalties = _update_penalties(job, penalties, hessian, weights, sums.loss, n_targets)
        gradient -= penalties * weights
        before = after = sums.loss + 0.5 * (penalties * weights) @ weights
        while mu <= LARGEST_MU and not after < before:
            if (factor := _cholesky(hessian, penalties + mu)) is not None:
                new_weights = weights + scipy.linalg.lapack.dpotrs(factor, gradient, lower=1)[0]
                new_signals, new_sums = training.evaluate(new_weights)
                after = new_sums.loss + 0.5 * (penalties * new_weights) @ new_weights
            if after < before:
                weights, signals, sums = new_weights, new_signals, new_sums
                mu = max(mu * 0.1, SMALLEST_MU)
            else:
                mu *= 10.0
        is_small_gain = job.config.bayesian and after > (1.0 - _SMALL_GAIN) * before
        n_small_gains = n_small_gains + 1 if is_small_gain else 0
        held_out_sums = held_out.evaluate(weights)[1] if len(job.held_out) else _NO_ROWS
        fit.end_epoch(weights, sums, held_out_sums)
    return fit.finish({"penalty": penalties[:1].astype(np.float32)} if job.config.bayesian else {})


class _Rows:
    """Some of a job's rows as float64 arrays, with their loss and its Gauss-Newton model."""

    def __init__(self, job: Job, rows: Indices, fit: _Fit) -> None:
        self._job = job
        self._fit = fit
        self._activations = fit.start.activations
        self._inputs = np.asfortranarray(job.samples.inputs(job.input_units, rows))  # as J' lies
        self._targets = job.samples.targets(rows, self._activations[-1].ends)
        self._weights = job.samples.weights(rows) * job.weight_scale

    def evaluate(self, weights: Floats) -> tuple[Signals, LossSums]:
        """Run the rows forward. Sums that the config has no use for are left at 0."""
        config, last, targets = self._job.config, self._activations[-1], self._targets
        signals = backprop.forward(self._fit.layers(weights), self._activations, self._inputs)
        net_input, output = signals.net_inputs[-1], signals.outputs[-1]
        loss = self._weights @ backprop.row_losses(
            config.loss, last, net_input, targets, config.quantile
        )
        squared = wrong = 0.0
        if config.select_by_squared_error:
            squared = 0.5 * self._weights @ np.nansum((targets - output) ** 2, axis=1)
        if config.target_error_rate is not None:
            multiclass = self._job.samples.multiclass
            wrong = self._weights @ backprop.is_misclassified(last, output, targets, multiclass)
        return signals, LossSums(loss, squared, wrong, self._weights.sum())

    def normal_equations(
        self, weights: Floats, signals: Signals, monitor: Monitor
    ) -> tuple[Floats, Floats] | None:
        """Return J'J, of which only the lower triangle is filled, and J'e; None if told to stop."""
        layers, dsyrk = self._fit.layers(weights), scipy.linalg.blas.dsyrk
        hessian = np.zeros((len(weights), len(weights)), order="F")
        gradient = np.zeros(len(weights))
        n_rows = max(2**18 // len(self._fit.is_free), 512)  # J stays in the cache, yet BLAS is busy
        for first in range(0, len(self._inputs), n_rows):
            if first and monitor.stop_reason:
                return None
            rows = slice(first, first + n_rows)
            part = Signals(*([array[rows] for array in arrays] for arrays in signals))
            root = np.sqrt(self._weights[rows])
            for slopes, residuals in _residuals(self._job, part, self._targets[rows]):
                errors = backprop.propagate(layers, self._activations, part, root[:, None] * slopes)
                jacobian = self._jacobian([self._inputs[rows], *part.outputs[:-1]], errors)
                dsyrk(1.0, jacobian.T, 1.0, hessian, trans=1, lower=1, overwrite_c=1)
                gradient += jacobian @ (root * residuals)
        return hessian, gradient

    def _jacobian(self, sources: list[Floats], errors: list[Floats]) -> Floats:
        """Return J', with a line of Err_j O_i over the rows for each free weight."""
        jacobian = rest = np.empty((len(self._fit.is_free), len(sources[0])))
        for source, error in zip(sources, errors, strict=True):
            n_lines = (source.shape[1] + 1) * error.shape[1]
            block = rest[:n_lines].reshape(-1, *error.T.shape)  # (inputs + 1, units, rows)
            block[-1] = error.T
            np.multiply(source.T[:, None], block[-1], out=block[:-1])
            rest = rest[n_lines:]
        return jacobian if self._job.links is None else jacobian[self._fit.is_free]


def _residuals(job: Job, signals: Signals, targets: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield for each output its slopes by the last net inputs, and its residuals e.

    For cross-entropy, they make J'J the Fisher information and J'e the gradient.
    """
    last = job.config.last_activation
    net_input, output = signals.net_inputs[-1], signals.outputs[-1]
    match job.config.loss:
        case "squared":
            slopes = output if last.name == "softmax" else last.slope(net_input, output)
            residuals = targets - output
        case "cross_entropy" if last.name == "softmax":
            slopes = np.sqrt(np.maximum(output, 1e-30))
            residuals = targets / slopes
        case "cross_entropy":
            probability = logistic(last.gain * net_input)
            deviation = np.sqrt(np.maximum(probability * (1.0 - probability), 1e-30))
            slopes = last.gain * deviation
            residuals = (backprop.as_probability(last, targets) - probability) / deviation
        case "poisson":
            slopes = np.sqrt(output)
            residuals = (targets - output) / slopes
        case loss:  # by iteratively reweighted least squares
            pulls = backprop.residual_pull(loss, targets - output, job.config.quantile)
            roots = np.sqrt((np.abs(pulls) + 1e-12) / np.maximum(np.abs(targets - output), 1e-3))
            slopes, residuals = roots * last.slope(net_input, output), pulls / roots
    if (is_blank := np.isnan(targets)).any():
        slopes, residuals = np.where(is_blank, 0.0, slopes), np.where(is_blank, 0.0, residuals)
    for k, one_hot in enumerate(np.eye(output.shape[1])):
        direction = one_hot - output if last.name == "softmax" else one_hot
        yield slopes[:, k : k + 1] * direction, residuals[:, k]


def _cholesky(hessian: Floats, diagonal: Floats) -> Floats | None:
    """Return the Cholesky factor of hessian + diagonal, or None where rounding leaves none."""
    matrix = hessian.copy(order="F")
    matrix.T.reshape(-1)[:: len(matrix) + 1] += diagonal
    factor, failure = scipy.linalg.lapack.dpotrf(matrix, lower=1, overwrite_a=1)
    return None if failure else factor


def _update_penalties(
    job: Job, penalties: Floats, hessian: Floats, weights: Floats, loss: float, n_targets: float
) -> Floats:
    """Apply MacKay's update of alpha / beta, from gamma, the number of well-determined weights."""
    factor = _cholesky(hessian, penalties)
    if factor is None:
        return 10.0 * penalties
    inverse = scipy.linalg.lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
    gamma = max(len(weights) - float(penalties @ np.einsum("ij,ij->j", inverse, inverse)), 1e-3)
    noise = 1.0
    if job.config.loss == "squared":
        noise = 2.0 * loss / max(n_targets - gamma, 1.0)
    estimate = noise * gamma / max(float(weights @ weights), 1e-12)
    # From an untrained network's residuals, one whole update would crush the weights for good.
    return np.clip(estimate, np.maximum(penalties / 10.0, 1e-10), np.minimum(penalties * 2.0, 1e4))
