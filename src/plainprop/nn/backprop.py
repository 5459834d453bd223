"""One step of back-propagation, as array code that runs under NumPy or JAX.

This is the reference: the trace prints it, and the kernels are tested against it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from plainprop.arrays import Array
from plainprop.nn.activations import Activation
from plainprop.nn.losses import output_error


class Layer(NamedTuple):
    weights: Array
    """(inputs, units)"""
    biases: Array
    """(units,)"""


class Signals(NamedTuple):
    """What a forward pass leaves behind: a (rows, units) array per layer after the input."""

    net_inputs: list[Array]
    outputs: list[Array]


def forward(
    layers: Sequence[Layer],
    activations: Sequence[Activation],
    inputs: Array,
    kept: Sequence[Array] = (),
) -> Signals:
    """I_j = sum_i w_ij O_i + b_j and O_j = f(I_j), layer by layer.

    For dropout, `kept` holds a factor for each hidden layer's outputs.
    """
    signals = Signals([], [])
    output = inputs
    for k, (layer, activation) in enumerate(zip(layers, activations, strict=True)):
        net_input = output @ layer.weights + layer.biases
        output = activation.output(net_input)
        if k < len(kept):
            output = output * kept[k]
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
    kept: Sequence[Array] = (),
) -> list[Array]:
    """Every layer's error, worked back from the last layer's."""
    errors = [last_error]
    for k in reversed(range(len(layers) - 1)):
        net_input = signals.net_inputs[k]
        if kept:
            slope = activations[k].slope(net_input, activations[k].output(net_input)) * kept[k]
        else:
            slope = activations[k].slope(net_input, signals.outputs[k])
        errors.insert(0, hidden_error(slope, errors[0], layers[k + 1].weights))
    return errors


def weight_gradients(inputs: Array, signals: Signals, errors: Sequence[Array]) -> list[Layer]:
    """Err_j O_i for each weight and Err_j for each bias, summed over the rows: -dE/dw."""
    sources = [inputs, *signals.outputs[:-1]]
    return [
        Layer(source.T @ error, error.sum(axis=0))
        for source, error in zip(sources, errors, strict=True)
    ]


def downhill(
    layers: Sequence[Layer],
    activations: Sequence[Activation],
    loss: str,
    inputs: Array,
    targets: Array,
    row_weights: Array = 1.0,
    kept: Sequence[Array] = (),
) -> list[Layer]:
    """The whole step up to the update rule. `row_weights` is a number or (rows, 1)."""
    signals = forward(layers, activations, inputs, kept)
    last_error = row_weights * output_error(loss, activations[-1], signals.net_inputs[-1], targets)
    errors = propagate(layers, activations, signals, last_error, kept)
    return weight_gradients(inputs, signals, errors)
