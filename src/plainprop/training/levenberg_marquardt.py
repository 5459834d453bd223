"""Training one network by Levenberg-Marquardt, with or without Bayesian regularization.

It runs in float64 on `nn.backprop`: J'J is too ill-conditioned for the kernels' float32, and its
cost lies in BLAS anyway. SciPy is slow to load, so it is imported where it is used.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.errors import OptionRef, PlainpropError
from plainprop.kernels.backward import LossSums
from plainprop.monitor import Monitor
from plainprop.nn.activations import logistic
from plainprop.nn.backprop import Layer, Signals, forward, propagate
from plainprop.nn.losses import as_probability, is_misclassified, row_losses
from plainprop.nn.network import Network
from plainprop.training.job import Job, TrainResult, chunk_rows
from plainprop.training.stopping import NO_ROWS, EarlyStopping

MOST_LM_WEIGHTS = 4_000
FIRST_MU = 1e-3
LARGEST_MU = 1e10
SMALLEST_MU = 1e-20

_FIRST_PENALTY = 0.1
"""Where Bayesian regularization starts, unless the optimizer state has a better estimate."""

_SMALL_GAIN = 1e-4
_MOST_SMALL_GAINS = 3
"""A Bayesian run has converged once this many steps in a row gain less than that fraction."""


@np.errstate(all="ignore")  # a step that overflows is only a step that does not help
def train_levenberg_marquardt(job: Job, restart: int, monitor: Monitor) -> TrainResult:
    """Train one restart of a job by solving (J'J + mu I) step = J'e in each epoch."""
    from scipy.linalg import lapack

    start = job.starting_network(restart)
    objective = _Objective(job, start)
    weights = _concatenate(start.layers)[objective.free]
    penalties = _first_penalties(job, start)[objective.free]
    stopping = EarlyStopping(job, monitor, weights)
    fit = objective.evaluate(weights, objective.training)
    n_targets = job.n_counted * job.samples.n_outputs
    mu = FIRST_MU
    n_small_gains = 0
    while stopping.is_running and mu <= LARGEST_MU and n_small_gains < _MOST_SMALL_GAINS:
        if (equations := objective.normal_equations(fit, monitor)) is None:
            break
        hessian, gradient = equations
        if job.config.bayesian and stopping.progress.updates % 2:  # it costs more than the step
            penalties = _reestimate_penalties(
                job, penalties, hessian, weights, fit.sums.loss, n_targets
            )
        gradient -= penalties * weights
        before = after = fit.sums.loss + 0.5 * (penalties * weights) @ weights
        while mu <= LARGEST_MU and not after < before:
            if (factor := _cholesky(hessian, penalties + mu)) is not None:
                new_weights = weights + lapack.dpotrs(factor, gradient, lower=1)[0]
                new_fit = objective.evaluate(new_weights, objective.training)
                after = new_fit.sums.loss + 0.5 * (penalties * new_weights) @ new_weights
            if after < before:
                weights, fit = new_weights, new_fit
                mu = max(mu * 0.1, SMALLEST_MU)
            else:
                mu *= 10.0
        is_small_gain = job.config.bayesian and after > (1.0 - _SMALL_GAIN) * before
        n_small_gains = n_small_gains + 1 if is_small_gain else 0
        held_out = NO_ROWS
        if objective.held_out:
            held_out = objective.evaluate(weights, objective.held_out).sums
        stopping.end_epoch(weights, fit.sums, held_out)
    saved = {"penalty": penalties[:1].astype(np.float32)} if job.config.bayesian else {}
    return stopping.finish(start, objective.layers(stopping.kept_weights), saved)


class _Chunk(NamedTuple):
    """Some rows as arrays."""

    inputs: Floats
    targets: Floats
    weights: Floats


class _Evaluation(NamedTuple):
    """How one set of weights does on some chunks."""

    layers: list[Layer]
    signals: list[Signals]
    sums: LossSums


class _Objective:
    """The loss and its Gauss-Newton model, as functions of the weights that may move."""

    def __init__(self, job: Job, start: Network) -> None:
        self._job = job
        self._activations = start.activations
        self._shapes = [(n_inputs + 1, n_units) for n_inputs, n_units in pairwise(job.sizes)]
        self.free = _concatenate(job.link_masks) > 0
        self._n_free = int(self.free.sum())
        if self._n_free > MOST_LM_WEIGHTS:
            raise PlainpropError(
                OptionRef("solver", "lm"),
                f" solves a system with a row for each weight, so its limit is {MOST_LM_WEIGHTS:,} "
                f"weights, and a {'-'.join(map(str, job.sizes))} network has {self._n_free:,}. "
                "Use narrower hidden layers, or ",
                OptionRef("solver", "lbfgs"),
                ' or "adam".',
            )
        self.training = self._make_chunks(job.rows)
        self.held_out = self._make_chunks(job.held_out)

    def _make_chunks(self, rows: Indices) -> list[_Chunk]:
        job, samples = self._job, self._job.samples
        return [
            _Chunk(
                np.asfortranarray(samples.inputs(job.input_units, chunk)),  # as `_jacobian` reads
                samples.targets(chunk, self._activations[-1].ends),
                samples.weights(chunk) * job.weight_scale,
            )
            for chunk in chunk_rows(rows, min(job.n_weights, 512))  # BLAS wants 512 rows or more
        ]

    def layers(self, free_weights: Floats) -> list[Layer]:
        """Return the layers that have these weights, and 0 for cut links."""
        weights = np.zeros(len(self.free))
        weights[self.free] = free_weights
        return [Layer(block[:-1], block[-1]) for block in self._split_by_layer(weights)]

    def _split_by_layer(self, array: Floats) -> Iterator[Floats]:
        """Yield views of an array with a line for each weight: (inputs + 1, units, ...)."""
        first = 0
        for height, width in self._shapes:
            yield array[first : first + height * width].reshape(height, width, *array.shape[1:])
            first += height * width

    def evaluate(self, weights: Floats, chunks: list[_Chunk]) -> _Evaluation:
        """Run the chunks forward. Sums that the config has no use for are left at 0."""
        config, last = self._job.config, self._activations[-1]
        layers = self.layers(weights)
        signals = [forward(layers, self._activations, chunk.inputs) for chunk in chunks]
        loss = squared = wrong = weight = 0.0
        for chunk, (net_inputs, outputs) in zip(chunks, signals, strict=True):
            loss += chunk.weights @ row_losses(config.loss, last, net_inputs[-1], chunk.targets)
            weight += chunk.weights.sum()
            if config.select_by_squared_error:
                squared += 0.5 * chunk.weights @ ((chunk.targets - outputs[-1]) ** 2).sum(axis=1)
            if config.target_error_rate is not None:
                multiclass = self._job.samples.multiclass
                is_wrong = is_misclassified(last, outputs[-1], chunk.targets, multiclass)
                wrong += chunk.weights @ is_wrong
        return _Evaluation(layers, signals, LossSums(loss, squared, wrong, weight))

    def normal_equations(self, fit: _Evaluation, monitor: Monitor) -> tuple[Floats, Floats] | None:
        """Return J'J, of which only the lower triangle is filled, and J'e; None if told to stop."""
        from scipy.linalg import blas

        hessian = np.zeros((self._n_free, self._n_free), order="F")
        gradient = np.zeros(self._n_free)
        for chunk, signals in zip(self.training, fit.signals, strict=True):
            if chunk is not self.training[0] and monitor.stop_reason:
                return None
            root = np.sqrt(chunk.weights)
            for slopes, residuals in self._residuals(signals, chunk.targets):
                errors = propagate(fit.layers, self._activations, signals, root[:, None] * slopes)
                jacobian = self._jacobian([chunk.inputs, *signals.outputs[:-1]], errors)
                blas.dsyrk(1.0, jacobian.T, 1.0, hessian, trans=1, lower=1, overwrite_c=1)
                gradient += jacobian @ (root * residuals)
        return hessian, gradient

    def _residuals(self, signals: Signals, targets: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield for each output its slopes by the last net inputs, and its residuals e.

        For cross-entropy, they make J'J the Fisher information and J'e the gradient.
        """
        last = self._activations[-1]
        net_input, output = signals.net_inputs[-1], signals.outputs[-1]
        match self._job.config.loss:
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
                residuals = (as_probability(last, targets) - probability) / deviation
            case loss:
                raise NotImplementedError(f"Levenberg-Marquardt has no residuals for {loss!r}.")
        for k, one_hot in enumerate(np.eye(output.shape[1])):
            direction = one_hot - output if last.name == "softmax" else one_hot
            yield slopes[:, k : k + 1] * direction, residuals[:, k]

    def _jacobian(self, sources: list[Floats], errors: list[Floats]) -> Floats:
        """Return J', with a line of Err_j O_i over the rows for each free weight."""
        jacobian = np.empty((len(self.free), len(sources[0])))
        blocks = self._split_by_layer(jacobian)
        for source, error, block in zip(sources, errors, blocks, strict=True):
            block[-1] = error.T
            np.multiply(source.T[:, None], block[-1], out=block[:-1])
        return jacobian if self._n_free == len(self.free) else jacobian[self.free]


def _concatenate(layers: list[Layer]) -> Floats:
    return np.concatenate([np.ravel(array) for layer in layers for array in layer])


def _cholesky(hessian: Floats, diagonal: Floats) -> Floats | None:
    """Return the Cholesky factor of hessian + diagonal, or None where rounding leaves none."""
    from scipy.linalg import lapack

    matrix = hessian.copy(order="F")
    matrix.T.reshape(-1)[:: len(matrix) + 1] += diagonal
    factor, failure = lapack.dpotrf(matrix, lower=1, overwrite_a=1)
    return None if failure else factor


def _first_penalties(job: Job, start: Network) -> Floats:
    """Return each weight's penalty, which adds penalty / 2 * w^2 to the summed loss.

    Only the Bayesian ones cover the biases.
    """
    if job.config.bayesian:
        return np.full(job.n_weights, job.saved_number("penalty", _FIRST_PENALTY))
    penalty = job.config.penalty + job.config.weight_decay * job.n_counted
    return _concatenate([Layer(np.full(w.shape, penalty), 0.0 * b) for w, b in start.layers])


def _reestimate_penalties(
    job: Job, penalties: Floats, hessian: Floats, weights: Floats, loss: float, n_targets: float
) -> Floats:
    """Apply MacKay's update of alpha / beta, from gamma, the number of well-determined weights."""
    from scipy.linalg import lapack

    factor = _cholesky(hessian, penalties)
    if factor is None:
        return 10.0 * penalties
    inverse = lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
    gamma = max(len(weights) - float(penalties @ np.einsum("ij,ij->j", inverse, inverse)), 1e-3)
    noise = 1.0
    if job.config.loss == "squared":
        noise = 2.0 * loss / max(n_targets - gamma, 1.0)
    estimate = noise * gamma / max(float(weights @ weights), 1e-12)
    # From an untrained network's residuals, one whole update would crush the weights for good.
    return np.clip(estimate, np.maximum(penalties / 10.0, 1e-10), np.minimum(penalties * 2.0, 1e4))
