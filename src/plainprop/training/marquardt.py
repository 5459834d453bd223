"""Training one network by Levenberg-Marquardt, with or without Bayesian regularisation.

It runs in float64 on the readable step: J'J is too ill-conditioned for the kernels' float32, and
its cost lies in BLAS anyway.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from plainprop.arrays import Floats, Indices
from plainprop.errors import PlainpropError
from plainprop.kernels.backward import Tally
from plainprop.monitor import Monitor
from plainprop.nn import backprop
from plainprop.nn.activations import logistic
from plainprop.nn.backprop import Layer, Signals
from plainprop.nn.losses import row_losses
from plainprop.nn.network import Network
from plainprop.training.job import Job, TrainResult
from plainprop.training.lessons import link_layers
from plainprop.training.losses import runs_of
from plainprop.training.referee import Referee

MOST_WEIGHTS = 4_000
FIRST_MU, LARGEST_MU, SMALLEST_MU = 1e-3, 1e10, 1e-20

_FIRST_PENALTY = 0.1
"""Where Bayesian regularisation starts from, unless the job remembers a better estimate."""

_SETTLED = 1e-4
"""A Bayesian run has converged once three steps in a row gain less than this share."""


class _Rows(NamedTuple):
    inputs: Floats
    targets: Floats
    weights: Floats


class _Fit(NamedTuple):
    """How one set of weights does on some rows."""

    layers: list[Layer]
    signals: list[Signals]
    loss: float
    """Summed over the rows."""


class _Surface:
    """The loss and its Gauss-Newton model, as functions of the weights that may move."""

    def __init__(self, job: Job, start: Network) -> None:
        self._job, self._activations = job, start.activations
        self._shapes = [(len(weights) + 1, weights.shape[1]) for weights in start.weights]
        self.free = _joined(link_layers(job)) > 0
        self._are_all_free = bool(self.free.all())
        self.training, self.held_out = self._spelt_out(job.rows), self._spelt_out(job.held_out)

    def _spelt_out(self, rows: Indices) -> list[_Rows]:
        job, samples, ends = self._job, self._job.samples, self._activations[-1].ends
        return [  # units by rows in memory, which is the way that the Jacobian is built
            _Rows(
                np.asfortranarray(samples.inputs(job.input_units, run)),
                samples.targets(run, ends),
                samples.weights(run) * job.weight_scale,
            )
            for run in runs_of(rows, min(job.n_weights, 512))
        ]

    def layers(self, weights: Floats) -> list[Layer]:
        if not self._are_all_free:
            weights, given = np.zeros(len(self.free)), weights
            weights[self.free] = given
        layers, first = [], 0
        for height, width in self._shapes:
            block = weights[first : first + height * width].reshape(height, width)
            layers.append(Layer(block[:-1], block[-1]))
            first += height * width
        return layers

    def fit(self, weights: Floats, runs: list[_Rows]) -> _Fit:
        layers, last, name = self.layers(weights), self._activations[-1], self._job.config.loss
        signals, loss = [], 0.0
        for rows in runs:
            signals.append(backprop.forward(layers, self._activations, rows.inputs))
            loss += rows.weights @ row_losses(name, last, signals[-1].net_inputs[-1], rows.targets)
        return _Fit(layers, signals, float(loss))

    def tally(self, fit: _Fit, runs: list[_Rows]) -> Tally:
        """Only the parts that the recipe has a use for are worked out."""
        config, squared, wrong = self._job.config, 0.0, 0.0
        for rows, signals in zip(runs, fit.signals, strict=True):
            if config.select_by_squared_error:
                squared += 0.5 * rows.weights @ ((rows.targets - signals.outputs[-1]) ** 2).sum(1)
            if config.target_error_rate is not None:
                wrong += float(rows.weights @ self._are_wrong(signals.outputs[-1], rows.targets))
        return Tally(fit.loss, squared, wrong, sum(float(rows.weights.sum()) for rows in runs))

    def _are_wrong(self, outputs: Floats, targets: Floats) -> Floats:
        if self._job.samples.multiclass:
            return outputs.argmax(axis=1) != targets.argmax(axis=1)
        middle = sum(self._activations[-1].ends) / 2
        return ((outputs >= middle) != (targets >= middle)).any(axis=1)

    def normal_equations(self, fit: _Fit, monitor: Monitor) -> tuple[Floats, Floats] | None:
        """J'J, of which only the lower triangle is filled, and J'e; or None if told to stop."""
        size = int(np.count_nonzero(self.free))
        curvature, downhill = np.zeros((size, size), order="F"), np.zeros(size)
        for rows, signals in zip(self.training, fit.signals, strict=True):
            if rows is not self.training[0] and monitor.stop_reason:
                return None
            root = np.sqrt(rows.weights)
            for last_error, miss in self._residuals(signals, rows.targets):
                errors = backprop.propagate(
                    fit.layers, self._activations, signals, root[:, None] * last_error
                )
                jacobian = self._jacobian([rows.inputs, *signals.outputs[:-1]], errors)
                blas.dsyrk(1.0, jacobian.T, 1.0, curvature, trans=1, lower=1, overwrite_c=1)
                downhill += jacobian @ (root * miss)
        return curvature, downhill

    def _residuals(self, signals: Signals, targets: Floats) -> Iterator[tuple[Floats, Floats]]:
        """For each output, its slopes by the last net inputs, and its residuals e.

        For cross-entropy, they make J'J the Fisher information and J'e the gradient.
        """
        last, net_input, output = self._activations[-1], signals.net_inputs[-1], signals.outputs[-1]
        is_squared = self._job.config.loss == "squared"
        if is_squared:
            slopes = output if last.name == "softmax" else last.slope(net_input, output)
            misses = targets - output
        elif last.name == "softmax":
            slopes = np.sqrt(np.maximum(output, 1e-30))
            misses = targets / slopes
        else:
            (low, high), chance = last.ends, logistic(last.gain * net_input)
            deviation = np.sqrt(np.maximum(chance * (1.0 - chance), 1e-30))
            slopes = last.gain * deviation
            misses = ((targets - low) / (high - low) - chance) / deviation
        for k, only in enumerate(np.eye(output.shape[1])):
            direction = only - output if last.name == "softmax" else only
            yield slopes[:, k : k + 1] * direction, misses[:, k]

    def _jacobian(self, sources: list[Floats], errors: list[Floats]) -> Floats:
        """J', a line of Err_j O_i over the rows for each weight."""
        jacobian, first = np.empty((len(self.free), len(sources[0]))), 0
        for source, error, (height, width) in zip(sources, errors, self._shapes, strict=True):
            block = jacobian[first : first + height * width].reshape(height, width, -1)
            block[-1] = error.T
            np.multiply(source.T[:, None], block[-1], out=block[:-1])
            first += height * width
        return jacobian if self._are_all_free else jacobian[self.free]


def _joined(layers: list[Layer]) -> Floats:
    return np.concatenate([np.ravel(part) for layer in layers for part in layer])


def _factor(curvature: Floats, diagonal: Floats) -> Floats | None:
    """The Cholesky factor of curvature + diagonal, or None where rounding leaves none."""
    matrix = curvature.copy(order="F")
    matrix.T.reshape(-1)[:: len(matrix) + 1] += diagonal
    factor, failure = lapack.dpotrf(matrix, lower=1, overwrite_a=1)
    return None if failure else factor


def _reestimated(
    job: Job, penalties: Floats, curvature: Floats, weights: Floats, loss: float, residuals: float
) -> Floats:
    """MacKay's update of alpha / beta, from gamma, the number of well-determined weights."""
    factor = _factor(curvature, penalties)
    if factor is None:
        return 10.0 * penalties
    inverse = lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
    gamma = max(len(weights) - float(penalties @ np.einsum("ij,ij->j", inverse, inverse)), 1e-3)
    noise = 1.0
    if job.config.loss == "squared":
        noise = 2.0 * loss / max(residuals - gamma, 1.0)
    wanted = noise * gamma / max(float(weights @ weights), 1e-12)
    # From an untrained network's misses, one whole update would crush the weights for good.
    return np.clip(wanted, np.maximum(penalties / 10.0, 1e-10), np.minimum(penalties * 2.0, 1e4))


def _first_penalties(job: Job, start: Network) -> Floats:
    """Each adds penalty / 2 * w^2 to the summed loss. Only the Bayesian ones cover the biases."""
    if job.config.bayesian:
        first = (
            job.optimizer_state["penalty"][0]
            if "penalty" in job.optimizer_state
            else _FIRST_PENALTY
        )
        return np.full(job.n_weights, float(first))
    penalty = job.config.penalty + job.config.weight_decay * job.n_counted
    return _joined([Layer(np.full(w.shape, penalty), 0.0 * b) for w, b in start.layers])


def check_affordable(job: Job) -> None:
    count = job.n_weights if job.links is None else int(_joined(link_layers(job)).sum())
    if count > MOST_WEIGHTS:
        raise PlainpropError(
            f'solver="lm" solves a system with a row for each weight, so its limit is '
            f"{MOST_WEIGHTS:,} weights, and a {'-'.join(map(str, job.sizes))} network has "
            f'{count:,}. Use narrower hidden layers, or solver="lbfgs" or "adam".'
        )


@np.errstate(all="ignore")  # a step that overflows is only a step that does not help
def train_marquardt(job: Job, monitor: Monitor, restart: int = 0) -> TrainResult:
    check_affordable(job)
    start = job.starting_network(restart)
    surface = _Surface(job, start)
    weights = _joined(start.layers)[surface.free]
    penalties = _first_penalties(job, start)[surface.free]
    referee, mu, idle = Referee(job, monitor, weights), FIRST_MU, 0
    fit = surface.fit(weights, surface.training)
    residuals = job.n_counted * job.samples.n_outputs
    while referee.is_running and mu <= LARGEST_MU and idle < 3:
        if (equations := surface.normal_equations(fit, monitor)) is None:
            break
        curvature, downhill = equations
        if job.config.bayesian and referee.updates % 2:  # it costs more than the step does
            penalties = _reestimated(job, penalties, curvature, weights, fit.loss, residuals)
        downhill -= penalties * weights
        before = after = fit.loss + 0.5 * (penalties * weights) @ weights
        while mu <= LARGEST_MU and not after < before:
            if (factor := _factor(curvature, penalties + mu)) is not None:
                moved = weights + lapack.dpotrs(factor, downhill, lower=1)[0]
                trial = surface.fit(moved, surface.training)
                after = trial.loss + 0.5 * (penalties * moved) @ moved
            if after < before:
                weights, fit = moved, trial
            mu = max(mu * 0.1, SMALLEST_MU) if after < before else mu * 10.0
        idle = idle + 1 if job.config.bayesian and after > (1.0 - _SETTLED) * before else 0
        unseen = surface.held_out and surface.fit(weights, surface.held_out)
        referee.close_epoch(
            weights,
            surface.tally(fit, surface.training),
            surface.tally(unseen, surface.held_out) if unseen else None,
        )
    memory = {"penalty": penalties[:1].astype(np.float32)} if job.config.bayesian else {}
    return referee.outcome(start, surface.layers(referee.kept), memory)
