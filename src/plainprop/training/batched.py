"""The readable step under JAX: written for one network, and mapped over a stack of them.

It follows `kernels.adam` field for field. Whatever may differ between the networks of a stack is
an array in `Plan`; whatever needs a compilation of its own is in `Form`.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from plainprop.arrays import Array
from plainprop.data.encoder import expand_features
from plainprop.kernels.adam import AVERAGE_EVERY, COSINE, ONE_OVER_T
from plainprop.nn import backprop
from plainprop.nn.activations import Activation
from plainprop.nn.backprop import Layer
from plainprop.nn.losses import output_error, row_losses
from plainprop.nn.optimizers import adam_increment, debias, running_mean
from plainprop.nn.schedules import one_over_t, warm_cosine

ROWS_AT_ONCE = 256
"""Lists of rows are measured in blocks of this many, and padded to whole blocks with -1."""


class Form(NamedTuple):
    activations: tuple[Activation, ...]
    loss: str
    n_features: int
    multiclass: bool
    batch: int
    has_dropout: bool


class Plan(NamedTuple):
    """What stays fixed while one network trains."""

    settings: dict[str, Array]
    """The fields of `kernels.adam.PLAN`, and the recipe's dropout and smoothing."""
    rates: list[Layer]
    decays: list[Array]
    links: list[Layer]
    """0 for what must stay 0: cut links, and the padding up to the stack's shape."""
    units: Any
    """An array for each field of `kernels.layouts.UNIT`."""
    rows: Array
    held_out: Array
    key: Array


class Learned(NamedTuple):
    layers: list[Layer]
    scales: Array
    """A factor for each input, already multiplied into the first layer."""


class State(NamedTuple):
    learned: Learned
    mean: Learned
    mean_square: Learned
    average: list[Layer]
    sums: Array
    """Since the latest review: the loss, the rows' weight, and the largest change."""


def _examples(form: Form, table: Array, plan: Plan, rows: Array) -> tuple[Array, Array, Array]:
    """Inputs, targets and weights. A row of -1 is padding, and has no weight."""
    block = table[rows]
    targets = block[:, form.n_features : -1]
    if form.multiclass:
        off, on = form.activations[-1].ends
        targets = jnp.where(targets == jnp.arange(len(plan.links[-1].biases)), on, off)
    return (
        expand_features(block[:, : form.n_features], plan.units),
        targets,
        block[:, -1] * (rows >= 0),
    )


def _eased(form: Form, targets: Array, label_smoothing: Array) -> Array:
    if form.loss != "cross_entropy":
        return targets
    last = form.activations[-1]
    even = 1.0 / targets.shape[1] if last.name == "softmax" else sum(last.ends) / 2
    return targets + label_smoothing * (even - targets)


def _kept(form: Form, plan: Plan, number: Array) -> list[Array]:
    """Dropout's factors for each hidden layer at one step."""
    if not form.has_dropout:
        return []
    share = 1.0 - plan.settings["dropout"]
    keys = jax.random.split(jax.random.fold_in(plan.key, 2 * number), len(plan.links))
    return [
        jax.random.bernoulli(key, share, (form.batch, len(layer.biases))) / share
        for key, layer in zip(keys, plan.links[:-1], strict=False)
    ]


def _pace(settings: dict[str, Array], number: Array, epoch: Array) -> tuple[Array, Array]:
    """The shares of the full rate and of the full decay, at step `number` = 1, 2, ..."""
    done = (number - 0.5) / settings["steps"]
    share = jnp.where(settings["schedule"] == ONE_OVER_T, one_over_t(epoch), 1.0)
    share = jnp.where(settings["schedule"] == COSINE, warm_cosine(done, jnp), share)
    return share, jnp.where((settings["anneal_decay"] > 0) & (done > 0.5), 2.0 - 2.0 * done, 1.0)


def _scaled(layers: list[Layer], factors: Array) -> list[Layer]:
    first, *others = layers
    return [Layer(first.weights * factors[:, None], first.biases), *others]


def _update(plan: Plan, state: State, downhill: list[Layer], number: Array, epoch: Array) -> State:
    """Adam moves the first layer as two factors: the inputs' scales, and the weights under them."""
    settings, (layers, scales) = plan.settings, state.learned
    share, decay_share = _pace(settings, number, epoch)
    penalised = [
        Layer(down.weights - settings["penalty"] * layer.weights, down.biases)
        for down, layer in zip(downhill, layers, strict=True)
    ]
    for_scales = jnp.sum(downhill[0].weights * layers[0].weights, axis=1) / scales
    pulls = Learned(_scaled(penalised, scales), for_scales)

    memory, beta2 = settings["memory"], settings["beta2"]
    mean = jax.tree.map(lambda old, new: running_mean(old, new, memory), state.mean, pulls)
    square = jax.tree.map(
        lambda old, new: running_mean(old, new * new, beta2), state.mean_square, pulls
    )
    ever = settings["earlier_steps"] + number
    rate, widening = share * debias(memory, ever), debias(beta2, ever)
    moves = jax.tree.map(lambda m, s: adam_increment(m, s * widening, rate), mean, square)

    shrinking = share * decay_share
    new_scales = scales + settings["scale_rate"] * (
        moves.scales - shrinking * settings["scale_decay"] * scales
    )
    new_scales += 2e-6 * (jnp.abs(new_scales) < 1e-6)  # they are divided by
    plain = [
        Layer(
            layer.weights + rates.weights * (move.weights - shrinking * decay * layer.weights),
            layer.biases + rates.biases * move.biases,
        )
        for layer, move, rates, decay in zip(
            _scaled(layers, 1.0 / scales), moves.layers, plan.rates, plan.decays, strict=True
        )
    ]
    moved = jax.tree.map(jnp.multiply, _scaled(plain, new_scales), plan.links)
    return state._replace(learned=Learned(moved, new_scales), mean=mean, mean_square=square)


def _averaged(plan: Plan, state: State, number: Array, last: Array) -> list[Layer]:
    """With no averaging, the memory is 0 and this is the latest weights."""
    settings = plan.settings
    is_due = (number % settings["review_every"] == 0) | (number == last)
    memory: Array = 1.0 / (1.0 + AVERAGE_EVERY / (settings["averaging"] * number))
    memory = jnp.where(is_due | (number % AVERAGE_EVERY == 0), memory, 1.0)
    return jax.tree.map(partial(running_mean, memory=memory), state.average, state.learned.layers)


def _step(
    form: Form, table: Array, plan: Plan, state: State, rows: Array, when: tuple[Array, ...]
) -> State:
    number, epoch, last = when
    layers, activations = state.learned.layers, form.activations
    inputs, targets, weights = _examples(form, table, plan, rows)
    kept = _kept(form, plan, number)
    signals = backprop.forward(layers, activations, inputs, kept)
    eased = _eased(form, targets, plan.settings["label_smoothing"])
    error = output_error(form.loss, activations[-1], signals.net_inputs[-1], eased)
    error *= weights[:, None] / jnp.sum(rows >= 0)
    errors = backprop.propagate(layers, activations, signals, error, kept)
    after = _update(plan, state, backprop.weight_gradients(inputs, signals, errors), number, epoch)

    loss = weights @ row_losses(form.loss, activations[-1], signals.net_inputs[-1], targets)
    changes = jax.tree.map(lambda a, b: jnp.abs(a - b).max(), layers, after.learned.layers)
    change = jnp.stack([state.sums[2], *jax.tree.leaves(changes)]).max()
    sums = jnp.stack([state.sums[0] + loss, state.sums[1] + weights.sum(), change])
    after = after._replace(average=_averaged(plan, after, number, last), sums=sums)
    return jax.tree.map(partial(jnp.where, number <= last), after, state)


@jax.jit
def row_orders(plans: Plan, epoch: int) -> Array:
    """Each network's training rows for one epoch, with the padding still at the end."""

    def order(plan: Plan) -> Array:
        chances = jax.random.uniform(jax.random.fold_in(plan.key, 2 * epoch + 1), plan.rows.shape)
        places = jnp.where(plan.rows >= 0, chances * plan.settings["shuffle"], 2.0)
        return plan.rows[jnp.argsort(places, stable=True)]

    return jax.vmap(order)(plans)


@partial(jax.jit, static_argnums=0, donate_argnums=3)
def take_steps(
    form: Form, table: Array, plans: Plan, states: State, orders: Array, span: Any, lasts: Array
) -> State:
    """`span` is (epoch, steps before that epoch, first, end). No network goes past its last."""
    epoch, before, first, end = span

    def one_step(done: Array, states: State) -> State:
        lanes, batches = jnp.arange(form.batch), plans.settings["batch"].astype(int)[:, None]
        rows = jnp.take_along_axis(orders, (done - before) * batches + lanes, axis=1)
        rows = jnp.where(lanes < batches, rows, -1)
        return jax.vmap(
            lambda plan, state, rows, last: _step(
                form, table, plan, state, rows, (done + 1, epoch, last)
            )
        )(plans, states, rows, lasts)

    return jax.lax.fori_loop(first, end, one_step, states)


@partial(jax.jit, static_argnums=0)
def measure(form: Form, table: Array, plans: Plan, networks: list[Layer], rows: Array) -> Array:
    """For each network and its rows, the fields of `kernels.backward.Tally`."""
    last = form.activations[-1]

    def tally(plan: Plan, layers: list[Layer], rows: Array) -> Array:
        inputs, targets, weights = _examples(form, table, plan, rows)
        signals = backprop.forward(layers, form.activations, inputs)
        net_input, output, middle = signals.net_inputs[-1], signals.outputs[-1], sum(last.ends) / 2
        if form.multiclass:
            rivals = jnp.where(targets < middle, output, -jnp.inf).max(axis=1)
            is_wrong = rivals >= jnp.where(targets < middle, -jnp.inf, output).max(axis=1)
        else:
            is_wrong = ((output >= middle) != (targets >= middle)).any(axis=1)
        losses = [row_losses(loss, last, net_input, targets) for loss in (form.loss, "squared")]
        return jnp.stack([*losses, is_wrong, jnp.ones_like(weights)]) @ weights

    blocks = rows.reshape(len(rows), -1, ROWS_AT_ONCE).swapaxes(0, 1)
    return jax.lax.map(lambda block: jax.vmap(tally)(plans, networks, block), blocks).sum(axis=0)


@jax.jit
def chosen(is_new: Array, new: list[Layer], old: list[Layer]) -> list[Layer]:
    """For each network, its new weights or its old ones."""
    return jax.tree.map(partial(jax.vmap(jnp.where), is_new), new, old)
