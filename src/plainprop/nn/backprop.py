"""Back-propagation, as array code that runs under NumPy or JAX.

This is the reference: the trace prints it, and the kernels are tested against it. Throughout the
package a gradient has the textbook's sign, -dE/dw, so that increments are added.
"""

from collections.abc import Sequence
from typing import NamedTuple

from plainprop.arrays import Array
from plainprop.nn.activations import Activation, log_softmax, logistic

LOSSES = ("squared", "cross_entropy")
"""A new loss needs a branch in `row_losses`, `output_error` and `kernels.backward.unit_loss`."""


class Layer(NamedTuple):
    """A layer's weights and biases, or anything shaped like them."""

    weights: Array
    """(inputs, units)"""
    biases: Array
    """(units,)"""


class Signals(NamedTuple):
    """The result of a forward pass: a (rows, units) array for each layer after the input."""

    net_inputs: list[Array]
    outputs: list[Array]


class BackpropResult(NamedTuple):
    """The result of a forward and a backward pass, with an entry for each layer after the input."""

    signals: Signals
    errors: list[Array]
    gradients: list[Layer]


def backpropagate(
    layers: Sequence[Layer],
    activations: Sequence[Activation],
    loss: str,
    inputs: Array,
    targets: Array,
    row_weights: Array = 1.0,
    dropout_masks: Sequence[Array] = (),
) -> BackpropResult:
    """Run a batch forward and its errors backward. `row_weights` is a number or (rows, 1)."""
    signals = forward(layers, activations, inputs, dropout_masks)
    last_error = row_weights * output_error(loss, activations[-1], signals.net_inputs[-1], targets)
    errors = propagate(layers, activations, signals, last_error, dropout_masks)
    return BackpropResult(signals, errors, weight_gradients(inputs, signals, errors))


def forward(
    layers: Sequence[Layer],
    activations: Sequence[Activation],
    inputs: Array,
    dropout_masks: Sequence[Array] = (),
) -> Signals:
    """Compute I_j = sum_i w_ij O_i + b_j and O_j = f(I_j), layer by layer.

    `dropout_masks` is empty, or holds (rows, units) factors for each hidden layer's outputs.
    """
    signals = Signals([], [])
    output = inputs
    for k, (layer, activation) in enumerate(zip(layers, activations, strict=True)):
        net_input = output @ layer.weights + layer.biases
        output = activation.output(net_input)
        if k < len(dropout_masks):
            output = output * dropout_masks[k]
        signals.net_inputs.append(net_input)
        signals.outputs.append(output)
    return signals


def hidden_error(slope: Array, next_error: Array, next_weights: Array) -> Array:
    """Err_j = f'(I_j) * sum_k Err_k w_jk, for a batch: (rows, units)."""
    return slope * (next_error @ next_weights.T)


def propagate(
    layers: Sequence[Layer],
    activations: Sequence[Activation],
    signals: Signals,
    last_error: Array,
    dropout_masks: Sequence[Array] = (),
) -> list[Array]:
    """Return every layer's error, worked back from the last layer's."""
    errors = [last_error]
    for k in reversed(range(len(layers) - 1)):
        activation, net_input = activations[k], signals.net_inputs[k]
        if dropout_masks:  # the stored outputs are masked, and the slope needs the plain ones
            slope = activation.slope(net_input, activation.output(net_input)) * dropout_masks[k]
        else:
            slope = activation.slope(net_input, signals.outputs[k])
        errors.insert(0, hidden_error(slope, errors[0], layers[k + 1].weights))
    return errors


def weight_gradients(inputs: Array, signals: Signals, errors: Sequence[Array]) -> list[Layer]:
    """Return Err_j O_i for each weight and Err_j for each bias, summed over the rows: -dE/dw."""
    sources = [inputs, *signals.outputs[:-1]]
    return [
        Layer(source.T @ error, error.sum(axis=0))
        for source, error in zip(sources, errors, strict=True)
    ]


def row_losses(loss: str, activation: Activation, net_input: Array, target: Array) -> Array:
    """Return E for each row of a batch, from the last layer's net inputs: (rows,)."""
    xp = net_input.__array_namespace__()
    if loss == "squared":
        return 0.5 * xp.sum((target - activation.output(net_input)) ** 2, axis=-1)
    if loss == "cross_entropy":
        if activation.name == "softmax":
            return -xp.sum(target * log_softmax(net_input), axis=-1)
        log_odds = activation.gain * net_input
        losses = xp.logaddexp(0.0, log_odds) - as_probability(activation, target) * log_odds
        return xp.sum(losses, axis=-1)
    raise ValueError(f"Unknown loss {loss!r}.")


def output_error(loss: str, activation: Activation, net_input: Array, target: Array) -> Array:
    """Return Err_j = -dE/dI_j for the last layer: (rows, outputs)."""
    xp = net_input.__array_namespace__()
    output = activation.output(net_input)
    residual = target - output
    if loss == "squared":
        if activation.name == "softmax":
            return output * (residual - xp.sum(residual * output, axis=-1, keepdims=True))
        return activation.slope(net_input, output) * residual
    if loss == "cross_entropy":
        if activation.name == "softmax":
            return residual
        gain = activation.gain
        return gain * (as_probability(activation, target) - logistic(gain * net_input))
    raise ValueError(f"Unknown loss {loss!r}.")


def as_probability(activation: Activation, target: Array) -> Array:
    """Map targets from the activation's range to 0..1."""
    low, high = activation.ends
    return (target - low) / (high - low)


def is_misclassified(
    activation: Activation, output: Array, target: Array, multiclass: bool
) -> Array:
    """Return for each row whether its class, or any of its yes-or-no outputs, is wrong: (rows,)."""
    if multiclass:
        return output.argmax(axis=1) != target.argmax(axis=1)
    middle = sum(activation.ends) / 2
    return ((output >= middle) != (target >= middle)).any(axis=1)
