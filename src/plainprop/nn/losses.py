"""Losses, each with the output error that goes with it. Errors are target minus output.

To add one, add its name to `LOSSES` and a branch to `row_losses` and `output_error`. Then do the
same in `kernels.backward`, for `KERNEL_LOSSES` and `unit_loss`.
"""

from plainprop.arrays import Array
from plainprop.nn.activations import Activation, log_softmax, logistic

LOSSES = ("squared", "cross_entropy")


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
