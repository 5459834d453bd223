"""Adam under JAX: `nn.backprop` and optax, mapped over a stack of networks of one shape.

A network's parameters are one vector: its weights as the kernels lay them out, and then the inputs'
scales. Here, unlike there, the scales are not multiplied into the weights.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from plainprop.arrays import Array
from plainprop.data.encoder import expand_features
from plainprop.kernels.backward import LossSums
from plainprop.kernels.epoch import RUNNING, SettingsRecord, record_epoch
from plainprop.kernels.layout import flatten, unflatten
from plainprop.kernels.minibatch import AdamState
from plainprop.monitor import Monitor
from plainprop.nn import backprop, optimizers
from plainprop.nn.activations import Activation
from plainprop.nn.backprop import Layer
from plainprop.parallel import map_threads
from plainprop.training import packing
from plainprop.training.first_order import Learner
from plainprop.training.job import Job, TrainResult

_STACKS_AT_ONCE = 4
"""One can be compiled while others run."""

_MOST_STEPS_IN_A_CALL = 512
"""Between calls, Ctrl-C and time limits are seen."""

jax.tree_util.register_dataclass(SettingsRecord)


class _Shape(NamedTuple):
    """What the networks of a stack have in common. Each value of it is compiled anew."""

    layout: tuple[tuple[int, ...], ...]
    """What `unflatten` needs of each layer."""
    n_weights: int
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

    settings: SettingsRecord
    dropout: float
    label_smoothing: float
    mean_targets: Array
    quantile: float
    rates: Array
    decays: Array
    lows: Array
    highs: Array
    input_units: Any
    """The fields of the records, by name."""
    rows: Array
    held_out: Array
    seed: int


class _State(NamedTuple):
    """What changes while one network trains."""

    params: Array
    adam: optax.ScaleByAdamState
    average: Array
    """The running mean of the weights; without averaging, the latest weights."""
    loss_sum: Array = 0.0
    weight_sum: Array = 0.0
    largest_change: Array = 0.0
    """These three count from the start of the epoch."""


def train_on_gpu(
    jobs: Sequence[Job], device: Any, monitor: Monitor
) -> dict[Job, list[TrainResult]]:
    """Train every restart of these Adam jobs. Those not begun when time is up are left out."""
    tables = {each: jax.device_put(each.table, device) for each in {job.samples for job in jobs}}
    stacks: dict[Any, list[tuple[Job, int]]] = defaultdict(list)
    for job in jobs:
        lengths = (len(job.rows), len(job.held_out), packing.make_progress(job).last_update)
        stacks[_shape(job), job.samples, lengths] += [(job, k) for k in range(job.config.restarts)]
    results = defaultdict(list)

    def train(stack: list[tuple[Job, int]]) -> None:
        if not monitor.stop_reason:
            trained = _train_stack(stack, tables[stack[0][0].samples], monitor)
            for (job, _), result in zip(stack, trained, strict=True):
                results[job].append(result)

    map_threads(train, list(stacks.values()), _STACKS_AT_ONCE, monitor)
    return results


def _shape(job: Job) -> _Shape:
    net = packing.pack_network(job, start := job.starting_network())
    return _Shape(
        layout=tuple(layer[:4] for layer in net.layers.tolist()),
        n_weights=len(net.weights),
        activations=tuple(start.activations),
        loss=job.config.loss,
        schedule=optimizers.SCHEDULES.index(job.config.schedule),
        n_features=job.samples.n_features,
        multiclass=job.samples.multiclass,
        batch_size=job.batch_size,
        steps_per_epoch=job.steps_per_epoch,
        has_dropout=job.config.dropout > 0,
    )


def _train_stack(stack: list[tuple[Job, int]], table: Array, monitor: Monitor) -> list[TrainResult]:
    """Train these restarts in step. One that has stopped keeps its result, and idles on."""
    learners = [Learner(job, restart) for job, restart in stack]
    runs = [learner.state.progress for learner in learners]
    shape = _shape(learners[0].job)
    states = _stack([_first_state(shape, learner) for learner in learners], table.device)
    fixed = _stack(list(map(_make_fixed, learners)), table.device)
    is_measured = np.asarray(fixed.settings.measure_every_epoch, dtype=bool)
    part = monitor.child(steps=len(stack))
    done, last = 0, runs[0].last_update
    while running := [k for k, run in enumerate(runs) if run.stop == RUNNING]:
        if reason := monitor.stop_reason:
            last = done + 1
            for k in running:
                runs[k].updates = done
                packing.request_stop(runs[k], reason)
        epoch_end = min(done - done % shape.steps_per_epoch + shape.steps_per_epoch, last)
        end = min(done + _MOST_STEPS_IN_A_CALL, epoch_end)
        states = _take_steps(shape, table, fixed, states, done, end, epoch_end)
        on_host = jax.device_get(states)
        done = end
        part.advance_to(done / last)
        if done < epoch_end:
            continue

        sum_losses = partial(_sum_losses, shape, table, fixed, states.average)
        held_out = sum_losses(fixed.held_out).tolist()
        measured = sum_losses(fixed.rows).tolist() if is_measured.any() else []
        for k in running:
            runs[k].updates, runs[k].largest_change = done, on_host.largest_change[k]
            training = LossSums(on_host.loss_sum[k], np.nan, np.nan, on_host.weight_sum[k])
            if is_measured[k]:
                training = LossSums(*measured[k])
            if record_epoch(runs[k], learners[k].state.history, training, LossSums(*held_out[k])):
                learners[k].state.kept_weights[:] = on_host.average[k]
            adam = cast(AdamState, learners[k].adam)
            adam.mean[:], adam.mean_square[:] = on_host.adam.mu[k], on_host.adam.nu[k]
            adam.scales[:] = on_host.params[k, shape.n_weights :]
        zeros = np.zeros(len(stack), np.float32)
        states = states._replace(loss_sum=zeros, weight_sum=zeros, largest_change=zeros)
    part.advance_to(1.0)
    return [learner.result() for learner in learners]


def _make_fixed(learner: Learner) -> _Fixed:
    job, layers = learner.job, learner.net.layers
    config, settings = job.config, packing.make_settings(job)

    def as_vector(by_layer: Sequence[Layer], for_scales: float) -> Array:
        n_scales = len(cast(AdamState, learner.adam).scales)
        return np.append(flatten(layers, by_layer), np.full(n_scales, for_scales))

    lows, highs = job.bounds(learner.start) or (
        [Layer(end, end)] * len(layers) for end in (-np.inf, np.inf)
    )
    return _Fixed(
        settings=jax.tree.map(float, settings),
        dropout=config.dropout,
        label_smoothing=config.label_smoothing,
        mean_targets=learner.state.data.mean_targets,
        quantile=config.quantile,
        rates=as_vector(
            [Layer(each["rate"], each["bias_rate"]) for each in layers], config.scale_rate
        ),
        decays=as_vector([Layer(each["decay"], 0.0) for each in layers], settings.scale_decay),
        lows=as_vector(lows, 1e-6 if job.is_monotone else -np.inf),  # no scale may turn a sign
        highs=as_vector(highs, np.inf),
        input_units={name: job.input_units[name] for name in job.input_units.dtype.names or ()},
        rows=job.rows,
        held_out=job.held_out,
        seed=learner.state.progress.seed % 2**31,
    )


def _first_state(shape: _Shape, learner: Learner) -> _State:
    weights, adam = learner.net.weights, cast(AdamState, learner.adam)
    unscaled = _scaled_weights(shape, np.append(weights, 1 / adam.scales))
    count = int(learner.state.settings.earlier_steps)
    moments = optax.ScaleByAdamState(count, adam.mean, adam.mean_square)
    return _State(np.append(unscaled, adam.scales), moments, weights)


def _scaled_weights(shape: _Shape, params: Array) -> Array:
    """Return the weights, with the inputs' scales multiplied into the first layer's."""
    weights, scales = params[: shape.n_weights], params[shape.n_weights :]
    if not len(scales):
        return weights
    n_inputs, _, stride, _ = shape.layout[0]
    factors = jnp.repeat(scales[:n_inputs], stride)
    return weights * jnp.pad(factors, (0, len(weights) - len(factors)), constant_values=1.0)


def _stack(trees: Sequence[Any], device: Any) -> Any:
    """Return the networks' arrays on the device, with a first axis that runs over the networks."""
    return jax.device_put(jax.tree.map(lambda *arrays: np.stack(arrays), *trees), device)


def _load_rows(shape: _Shape, table: Array, fixed: _Fixed, rows: Array) -> tuple[Array, ...]:
    """Return the rows' inputs, targets and weights. Row -1 fills a short batch, with no weight."""
    block = table[rows]
    targets = block[:, shape.n_features : -1]
    if shape.multiclass:
        off, on = shape.activations[-1].ends
        targets = jnp.where(targets == jnp.arange(shape.layout[-1][1]), on, off)
    inputs = expand_features(block[:, : shape.n_features], fixed.input_units)
    return inputs, targets, jnp.where(rows >= 0, block[:, -1], 0.0)


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0, 0, 0))
def _sum_losses(shape: _Shape, table: Array, fixed: _Fixed, weights: Array, rows: Array) -> Array:
    """Return the fields of `LossSums` for a network's rows."""
    layers, last = unflatten(np.array(shape.layout), weights), shape.activations[-1]

    def score(row: Array) -> Array:
        inputs, targets, weights = _load_rows(shape, table, fixed, row[None])
        net_inputs, outputs = backprop.forward(layers, shape.activations, inputs)
        losses = backprop.row_losses(shape.loss, last, net_inputs[-1], targets, fixed.quantile)
        squared = backprop.row_losses("squared", last, net_inputs[-1], targets)
        is_wrong = backprop.is_misclassified(last, outputs[-1], targets, shape.multiclass)
        return jnp.stack([losses, squared, is_wrong, jnp.ones(1)]) @ weights

    return jax.lax.map(score, rows, batch_size=1024).sum(axis=0)


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0, 0, None, None, None))
def _take_steps(
    shape: _Shape, table: Array, fixed: _Fixed, state: _State, done: int, end: int, epoch_end: int
) -> _State:
    """Take steps done + 1 to `end`, which are all of the epoch that ends with step `epoch_end`."""
    key = jax.random.fold_in(jax.random.key(fixed.seed), done // shape.steps_per_epoch)
    order = jnp.where(fixed.settings.shuffle, jax.random.permutation(key, fixed.rows), fixed.rows)
    order = jnp.pad(order, (0, -len(order) % shape.batch_size), constant_values=-1)
    batches = order.reshape(-1, shape.batch_size)

    def take_step(step: Array, old: _State) -> _State:
        rows = batches[(step - 1) % len(batches)]
        batch = _load_rows(shape, table, fixed, rows)
        old_weights, pull_back = jax.vjp(partial(_scaled_weights, shape), old.params)
        layers, flatten_layers = jax.vjp(partial(unflatten, np.array(shape.layout)), old_weights)
        gradients, loss = _batch_gradient(
            shape, fixed, layers, batch, jax.random.fold_in(key, step)
        )
        mean = flatten_layers(gradients)[0] / jnp.sum(rows >= 0)
        penalties = [Layer(fixed.settings.penalty * w, 0.0 * b) for w, b in layers]
        penalized = pull_back(mean - flatten_layers(penalties)[0])[0][: shape.n_weights]
        gradient = jnp.append(penalized, pull_back(mean)[0][shape.n_weights :])  # scales have none
        params, adam = _adam_update(shape, fixed, old, gradient, step)

        weights = _scaled_weights(shape, params)
        is_due = (step % optimizers.AVERAGE_EVERY == 0) | (step == epoch_end)
        beta = jnp.where(is_due, optimizers.averaging_beta(fixed.settings.averaging, step), 1.0)
        average = optimizers.running_mean(old.average, weights, beta)
        change = jnp.maximum(old.largest_change, jnp.abs(weights - old_weights).max())
        weight = batch[-1].sum()
        return _State(params, adam, average, old.loss_sum + loss, old.weight_sum + weight, change)

    return jax.lax.fori_loop(done + 1, end + 1, take_step, state)


def _batch_gradient(
    shape: _Shape, fixed: _Fixed, layers: list[Layer], batch: tuple[Array, ...], key: Array
) -> tuple[list[Layer], Array]:
    """Return a batch's summed gradient and loss. `key` draws its dropout masks."""
    activations = shape.activations
    inputs, targets, weights = batch
    smoothed = targets + fixed.label_smoothing * (fixed.mean_targets - targets)
    masks = []
    for k, layer in enumerate(layers[:-1] if shape.has_dropout else ()):
        draws = jax.random.uniform(jax.random.fold_in(key, k), (len(inputs), len(layer.biases)))
        masks.append((draws >= fixed.dropout) / (1.0 - fixed.dropout))
    signals, _, gradients = backprop.backpropagate(
        layers, activations, shape.loss, inputs, smoothed, weights[:, None], masks, fixed.quantile
    )
    net_input = signals.net_inputs[-1]
    losses = backprop.row_losses(shape.loss, activations[-1], net_input, targets, fixed.quantile)
    return gradients, weights @ losses


def _adam_update(
    shape: _Shape, fixed: _Fixed, state: _State, gradient: Array, step: Array
) -> tuple[Array, optax.ScaleByAdamState]:
    """Return the parameters and Adam's state after one step."""
    settings = fixed.settings
    eps_root = optimizers.ADAM_EPSILON**2
    adam = optax.scale_by_adam(settings.momentum, settings.beta2, eps=0.0, eps_root=eps_root)
    direction, adam_state = adam.update(gradient, state.adam)

    fraction_done = settings.schedule_start + settings.schedule_pace * (step - 0.5)
    epoch = settings.earlier_epochs + (step - 1) // shape.steps_per_epoch + 1
    rate_factor = optimizers.schedule_factor(
        shape.schedule, fraction_done, settings.warm_up, epoch, jnp
    )
    annealing = jnp.where(settings.anneal_decay, optimizers.annealed_decay(fraction_done, jnp), 1.0)
    increment = rate_factor * fixed.rates * (direction - annealing * fixed.decays * state.params)
    return jnp.clip(state.params + increment, fixed.lows, fixed.highs), adam_state
