"""Adam under JAX: `nn.backprop` and optax, mapped over a stack of networks that train in step.

The networks of a stack are padded with zeros to one shape. Parameters are dictionaries whose keys
are those of `OptimizerState`: "weights.0", "biases.0", ..., and the inputs' "scales".
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from plainprop.arrays import Array
from plainprop.data.encoder import expand_features
from plainprop.kernels.backward import LossSums
from plainprop.kernels.epoch import record_epoch
from plainprop.kernels.minibatch import schedule_position
from plainprop.kernels.state import RUNNING, ProgressRecord
from plainprop.monitor import Monitor
from plainprop.nn.activations import Activation
from plainprop.nn.backprop import Layer, backpropagate, forward
from plainprop.nn.losses import is_misclassified, row_losses
from plainprop.nn.network import Network
from plainprop.nn.optimizers import (
    ADAM_EPSILON,
    AVERAGE_EVERY,
    annealed_decay,
    averaging_beta,
    running_mean,
    schedule_factor,
)
from plainprop.parallel import map_threads
from plainprop.training.first_order import restore_state, save_counts
from plainprop.training.job import Job, TrainResult
from plainprop.training.packing import batch_size, layer_rates, make_settings, steps_per_epoch
from plainprop.training.stopping import empty_history, make_progress, make_result, request_stop

Params = dict[str, Array]

_NARROWEST = 64
"""Layers up to this wide share a stack. Padding them costs less than compiling for each."""

_FLOATS_IN_A_STACK = 2**27
_STACKS_AT_ONCE = 4
"""One can be compiled while others run."""

_MOST_STEPS_IN_A_CALL = 256
"""Between calls, Ctrl-C and time limits are seen."""

_ROWS_SCORED_AT_ONCE = 256


class _StaticConfig(NamedTuple):
    """What the networks of a stack have in common. Each value of it is compiled anew."""

    activations: tuple[Activation, ...]
    loss: str
    schedule: int
    n_features: int
    multiclass: bool
    batch_size: int
    steps_per_epoch: int
    has_dropout: bool


class _Fixed(NamedTuple):
    """What stays fixed while one network trains."""

    settings: Any
    """The fields of `SettingsRecord`, and the config's dropout and label smoothing."""
    rates: Params
    decays: Params
    masks: Params
    """0 for what must stay 0: cut links, and the padding."""
    input_units: Any
    rows: Array
    """Rows count from 1 here, so that the padding, 0, is no row."""
    held_out: Array
    seed: Array


class _State(NamedTuple):
    """What changes while one network trains."""

    params: Params
    adam: optax.ScaleByAdamState
    average: list[Layer]
    """The running mean of the weights; without averaging, the latest weights."""
    epoch_sums: Array
    """Since the last end of an epoch: the loss, the rows' weight, and the largest change."""


def train_on_gpu(
    jobs: Sequence[Job], device: Any, monitor: Monitor
) -> dict[Job, list[TrainResult]]:
    """Train every restart of these Adam jobs. Those not begun when time is up are left out."""
    tables = {
        samples: jax.device_put(samples.table, device) for samples in {j.samples for j in jobs}
    }
    groups: dict[Hashable, list[tuple[Job, int]]] = defaultdict(list)
    for job in jobs:
        groups[_stack_key(job)] += [(job, restart) for restart in range(job.config.restarts)]
    stacks = []
    for group in groups.values():
        size = max(_FLOATS_IN_A_STACK // max(_floats_needed(job) for job, _ in group), 1)
        stacks += [group[first : first + size] for first in range(0, len(group), size)]

    def train(stack: list[tuple[Job, int]]) -> list[TrainResult]:
        if monitor.stop_reason:
            return []
        return _Stack(stack, tables[stack[0][0].samples]).train(monitor)

    results = defaultdict(list)
    trained = map_threads(train, stacks, _STACKS_AT_ONCE, monitor)
    for stack, stack_results in zip(stacks, trained, strict=True):
        for (job, _), result in zip(stack, stack_results, strict=False):
            results[job].append(result)
    return {job: results[job] for job in jobs if len(results[job]) >= job.config.restarts}


def _stack_key(job: Job) -> Hashable:
    """Return what the networks of one stack must share. Widths need only round up alike."""
    config = job.config
    widths = tuple((max(width, _NARROWEST) - 1).bit_length() for width in config.hidden)
    functions = (config.activation, config.last_activation, config.loss, config.schedule)
    return job.samples, widths, functions, steps_per_epoch(job), make_settings(job).check_every


def _floats_needed(job: Job) -> int:
    """Estimate one network's memory: copies of its weights, lists of rows, and its signals."""
    n_rows = max(batch_size(job), _ROWS_SCORED_AT_ONCE)
    return 8 * job.n_weights + 4 * len(job.rows) + 3 * n_rows * sum(job.sizes)


class _Stack:
    """Restarts that have one `_stack_key`, with their arrays stacked on the device."""

    def __init__(self, restarts: Sequence[tuple[Job, int]], table: Array) -> None:
        self._table = table
        self._jobs = jobs = [job for job, _ in restarts]
        self._settings = [make_settings(job) for job in jobs]
        self._starts = [job.starting_network(restart) for job, restart in restarts]
        self._progress = [make_progress(job, steps_per_epoch(job), k) for job, k in restarts]
        self._histories = [empty_history() for _ in jobs]
        self._config = _StaticConfig(
            activations=tuple(self._starts[0].activations),
            loss=jobs[0].config.loss,
            schedule=self._settings[0].schedule,
            n_features=jobs[0].samples.n_features,
            multiclass=jobs[0].samples.multiclass,
            batch_size=max(map(batch_size, jobs)),
            steps_per_epoch=steps_per_epoch(jobs[0]),
            has_dropout=any(job.config.dropout for job in jobs),
        )
        self._first_states = list(map(_first_state, jobs, self._starts))
        self._fixed = _stack(list(map(_make_fixed, jobs, self._progress)), table.device)
        self._states = _stack(self._first_states, table.device)
        self._kept = self._states.average

    def train(self, monitor: Monitor) -> list[TrainResult]:
        """Train all the networks in step, each until one of its stopping rules fires."""
        runs = self._progress
        per_epoch, check_every = self._config.steps_per_epoch, self._settings[0].check_every
        planned = [max(run.last_update, 1) for run in runs]
        part = monitor.child(steps=len(runs))
        done = 0
        while running := [k for k, run in enumerate(runs) if run.stop == RUNNING]:
            last_steps = np.zeros(len(runs), dtype=np.int32)
            for k in running:
                if reason := monitor.stop_reason:
                    request_stop(runs[k], reason)
                last_steps[k] = min(runs[k].last_update, 2**31 - 1)
            if done % per_epoch == 0:
                orders = _shuffle_rows(self._fixed, done // per_epoch)
            to_next_pause = min(per_epoch - done % per_epoch, check_every - done % check_every)
            end = min(done + to_next_pause, done + _MOST_STEPS_IN_A_CALL, int(last_steps.max()))
            self._states = _take_steps(
                self._config, self._table, self._fixed, self._states, orders, last_steps, done, end
            )
            jax.block_until_ready(self._states)
            done = end
            for k in running:
                runs[k].updates = min(runs[k].last_update, done)
            if done % check_every == 0 or done == last_steps.max():
                self._end_epoch(running)
            part.advance_to(float(np.mean(np.divide([run.updates for run in runs], planned))))
        part.advance_to(1.0)
        return self._results()

    def _end_epoch(self, running: list[int]) -> None:
        states, fixed = self._states, self._fixed
        sum_losses = partial(_sum_losses, self._config, self._table, fixed, states.average)
        held_out = sum_losses(fixed.held_out).tolist()
        if any(settings.measure_every_epoch for settings in self._settings):
            measured = sum_losses(fixed.rows).tolist()
        epoch_sums = states.epoch_sums.tolist()
        is_kept = np.zeros(len(self._jobs), dtype=bool)
        for k in running:
            loss, weight, change = epoch_sums[k]
            training = LossSums(loss, np.nan, np.nan, weight)
            if self._settings[k].measure_every_epoch:
                training = LossSums(*measured[k])
            progress, history = self._progress[k], self._histories[k]
            is_kept[k] = record_epoch(
                progress, history, training, LossSums(*held_out[k]), change, may_stop_early=True
            )
        self._kept = _choose(is_kept, states.average, self._kept)
        self._states = states._replace(epoch_sums=0 * states.epoch_sums)

    def _results(self) -> list[TrainResult]:
        states = jax.device_get(self._states._replace(average=self._kept))
        results = []
        for k, job in enumerate(self._jobs):
            start, progress, history = self._starts[k], self._progress[k], self._histories[k]
            state = _unstack(states, k, self._first_states[k])
            saved = _name_state_arrays(job, state) | save_counts(job, progress)
            results.append(make_result(job, start, state.average, progress, history, saved))
        return results


def _as_params(layers: Sequence[Layer], scales: Array) -> Params:
    params = {"scales": scales}
    for k, layer in enumerate(layers):
        params[f"weights.{k}"], params[f"biases.{k}"] = layer
    return params


def _as_layers(params: Params) -> list[Layer]:
    """Return the layers, with the inputs' scales multiplied into the first."""
    layers = [Layer(params[f"weights.{k}"], params[f"biases.{k}"]) for k in range(len(params) // 2)]
    layers[0] = Layer(params["scales"][:, None] * layers[0].weights, layers[0].biases)
    return layers


def _make_fixed(job: Job, progress: ProgressRecord) -> _Fixed:
    config, settings = job.config, make_settings(job)
    rates, decays = layer_rates(job)
    bias_rate = float(config.bias_learning_rate)
    extras = {"dropout": config.dropout, "label_smoothing": config.label_smoothing}
    return _Fixed(
        settings={name: float(value) for name, value in (vars(settings) | extras).items()},
        rates=_as_params([Layer(rate, bias_rate) for rate in rates], float(config.scale_rate)),
        decays=_as_params([Layer(decay, 0.0) for decay in decays], settings.scale_decay),
        masks=_as_params(job.link_masks, np.ones(job.sizes[0])),
        input_units={name: job.input_units[name] for name in job.input_units.dtype.names or ()},
        rows=job.rows + 1,
        held_out=np.append(job.held_out + 1, 0),  # never empty
        seed=progress.seed % 2**31,
    )


def _first_state(job: Job, start: Network) -> _State:
    layers = jax.tree.map(np.multiply, start.layers, job.link_masks)
    params = _as_params(layers, np.ones(job.sizes[0]))
    adam = optax.ScaleByAdamState(
        count=int(job.saved_number("steps", 0)),
        mu=jax.tree.map(np.zeros_like, params),
        nu=jax.tree.map(np.zeros_like, params),
    )
    state = _State(params, adam, layers, np.zeros(3))
    restore_state(_name_state_arrays(job, state), job.optimizer_state)
    params["weights.0"] = params["weights.0"] / params["scales"][:, None]
    return state


def _name_state_arrays(job: Job, state: _State) -> Params:
    """Return the state's arrays by their keys in `OptimizerState`."""
    arrays = {"scales": state.params["scales"]}
    for key in state.params:
        arrays[f"mean.{key}"] = state.adam.mu[key]
        arrays[f"mean_square.{key}"] = state.adam.nu[key]
    return {key: arrays[key] for key in arrays if job.config.scale_rate or "scales" not in key}


def _stack(trees: Sequence[Any], device: Any) -> Any:
    """Stack the networks' arrays on the device, each padded with zeros to the largest."""

    def stack_arrays(*arrays: Array) -> Array:
        is_integer = np.asarray(arrays[0]).dtype.kind == "i"
        shape = np.max([np.shape(array) for array in arrays], axis=0)
        stacked: Array = np.zeros(
            (len(arrays), *shape), dtype=np.int32 if is_integer else np.float32
        )
        for k, array in enumerate(arrays):
            stacked[k, *map(slice, np.shape(array))] = array
        return stacked

    return jax.device_put(jax.tree.map(stack_arrays, *trees), device)


def _unstack(stacked: Any, k: int, like: Any) -> Any:
    """Return network k's arrays, cut back to the shapes that they have in `like`."""
    return jax.tree.map(lambda a, b: np.array(a[k, *map(slice, np.shape(b))]), stacked, like)


@jax.jit
def _choose(is_new: Array, new: Any, old: Any) -> Any:
    """Return for each network its new arrays or its old ones."""
    return jax.tree.map(partial(jax.vmap(jnp.where), is_new), new, old)


@jax.jit
@partial(jax.vmap, in_axes=(0, None))
def _shuffle_rows(fixed: _Fixed, epoch: Array) -> Array:
    """Return the training rows in one epoch's order, with the padding still at the end."""
    draws = jax.random.uniform(
        jax.random.fold_in(jax.random.key(fixed.seed), 2 * epoch + 1), fixed.rows.shape
    )
    ranks = jnp.where(fixed.rows > 0, draws * fixed.settings["shuffle"], 2.0)
    return fixed.rows[jnp.argsort(ranks, stable=True)]


def _load_rows(
    config: _StaticConfig, table: Array, fixed: _Fixed, rows: Array
) -> tuple[Array, Array, Array]:
    """Return the rows' inputs, targets and weights. Padding has no weight."""
    block = table[rows - 1]
    targets = block[:, config.n_features : -1]
    if config.multiclass:
        off, on = config.activations[-1].ends
        n_outputs = len(fixed.masks[f"biases.{len(config.activations) - 1}"])
        targets = jnp.where(targets == jnp.arange(n_outputs), on, off)
    inputs = expand_features(block[:, : config.n_features], fixed.input_units)
    return inputs, targets, jnp.where(rows > 0, block[:, -1], 0.0)


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0, 0, 0))
def _sum_losses(
    config: _StaticConfig, table: Array, fixed: _Fixed, layers: list[Layer], rows: Array
) -> Array:
    """Return the fields of `LossSums` for a network's rows."""
    last = config.activations[-1]

    def sum_block(rows: Array) -> Array:
        inputs, targets, weights = _load_rows(config, table, fixed, rows)
        net_inputs, outputs = forward(layers, config.activations, inputs)
        losses = row_losses(config.loss, last, net_inputs[-1], targets)
        squared = row_losses("squared", last, net_inputs[-1], targets)
        is_wrong = is_misclassified(last, outputs[-1], targets, config.multiclass)
        return jnp.stack([losses, squared, is_wrong, jnp.ones_like(weights)]) @ weights

    blocks = jnp.pad(rows, (0, -len(rows) % _ROWS_SCORED_AT_ONCE)).reshape(-1, _ROWS_SCORED_AT_ONCE)
    return jax.lax.map(sum_block, blocks).sum(axis=0)


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0, 0, 0, 0, None, None))
def _take_steps(
    config: _StaticConfig,
    table: Array,
    fixed: _Fixed,
    state: _State,
    order: Array,
    last_step: Array,
    done: int,
    end: int,
) -> _State:
    """Take steps done + 1 to `end`, all of one epoch, but none after the network's last."""
    settings = fixed.settings

    def take_step(step: Array, old: _State) -> _State:
        size = settings["batch_size"].astype(int)  # this network's, which may be below the stack's
        places = jnp.arange(config.batch_size)
        first = (step - 1) % config.steps_per_epoch * size
        rows = jnp.where(places < size, order.at[first + places].get(mode="fill", fill_value=0), 0)
        old_layers = _as_layers(old.params)
        gradients, loss, weight = _batch_gradient(config, table, fixed, old_layers, rows, step)
        params, adam = _adam_update(config, fixed, old, gradients, step)

        layers = _as_layers(params)
        is_due = (step % AVERAGE_EVERY == 0) | (step % settings["check_every"] == 0)
        is_due |= step == last_step
        beta = jnp.where(is_due, averaging_beta(settings["averaging"], step), 1.0)
        average = jax.tree.map(partial(running_mean, beta=beta), old.average, layers)
        changes = jax.tree.map(lambda a, b: jnp.abs(a - b).max(), layers, old_layers)
        change = jnp.stack([old.epoch_sums[2], *jax.tree.leaves(changes)]).max()
        sums = jnp.stack([old.epoch_sums[0] + loss, old.epoch_sums[1] + weight, change])
        new = _State(params, adam, average, sums)
        return jax.tree.map(partial(jnp.where, step <= last_step), new, old)

    return jax.lax.fori_loop(done + 1, end + 1, take_step, state)


def _batch_gradient(
    config: _StaticConfig,
    table: Array,
    fixed: _Fixed,
    layers: list[Layer],
    rows: Array,
    step: Array,
) -> tuple[list[Layer], Array, Array]:
    """Return a batch's mean gradient, its summed loss and its summed weight."""
    last = config.activations[-1]
    inputs, targets, weights = _load_rows(config, table, fixed, rows)
    smoothed = targets
    if config.loss == "cross_entropy":
        uniform = 1.0 / targets.shape[1] if last.name == "softmax" else sum(last.ends) / 2
        smoothed = targets + fixed.settings["label_smoothing"] * (uniform - targets)
    dropout_masks = []
    if config.has_dropout:
        keep = 1.0 - fixed.settings["dropout"]
        keys = jax.random.split(
            jax.random.fold_in(jax.random.key(fixed.seed), 2 * step), len(layers)
        )
        for key, layer in zip(keys, layers[:-1], strict=False):
            shape = (len(rows), len(layer.biases))
            dropout_masks.append(jax.random.bernoulli(key, keep, shape) / keep)
    row_weights = weights[:, None] / jnp.sum(rows > 0)
    signals, _, gradients = backpropagate(
        layers, config.activations, config.loss, inputs, smoothed, row_weights, dropout_masks
    )
    loss = weights @ row_losses(config.loss, last, signals.net_inputs[-1], targets)
    return gradients, loss, weights.sum()


def _adam_update(
    config: _StaticConfig, fixed: _Fixed, state: _State, gradients: list[Layer], step: Array
) -> tuple[Params, optax.ScaleByAdamState]:
    """Return the parameters and Adam's state after one step, given the layers' gradients."""
    settings, params = SimpleNamespace(**fixed.settings), state.params
    penalized = [
        Layer(gradient.weights - settings.penalty * layer.weights, gradient.biases)
        for gradient, layer in zip(gradients, _as_layers(params), strict=True)
    ]
    # The first layer is scales * weights, so each factor's gradient is the other's times its own.
    by_key = _as_params(penalized, jnp.sum(gradients[0].weights * params["weights.0"], axis=1))
    by_key["weights.0"] *= params["scales"][:, None]
    adam = optax.scale_by_adam(settings.momentum, settings.beta2, eps=0.0, eps_root=ADAM_EPSILON**2)
    directions, adam_state = adam.update(by_key, state.adam)

    position = schedule_position(settings, step)  # type: ignore[arg-type]
    epoch = settings.earlier_epochs + (step - 1) // config.steps_per_epoch + 1
    rate_factor = schedule_factor(config.schedule, position, epoch, jnp)
    decay_factor = jnp.where(settings.anneal_decay > 0, annealed_decay(position, jnp), 1.0)

    def update(value: Array, direction: Array, rate: Array, decay: Array, mask: Array) -> Array:
        return mask * (value + rate_factor * rate * (direction - decay_factor * decay * value))

    params = jax.tree.map(update, params, directions, fixed.rates, fixed.decays, fixed.masks)
    return params, adam_state
