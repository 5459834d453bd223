"""Losses, each with the output error that goes with it. Errors are target minus output."""

from plainprop.arrays import Array
from plainprop.nn.activations import Activation, log_softmax, logistic

LOSSES = ("squared", "cross_entropy")


def row_losses(loss: str, activation: Activation, net_input: Array, target: Array) -> Array:
    """E for each row of a batch, from the last layer's net inputs: (rows,)."""
    xp = net_input.__array_namespace__()
    if loss == "squared":
        return 0.5 * xp.sum((target - activation.output(net_input)) ** 2, axis=-1)
    if activation.name == "softmax":
        return -xp.sum(target * log_softmax(net_input), axis=-1)
    log_odds = activation.gain * net_input
    return xp.sum(xp.logaddexp(0.0, log_odds) - _as_share(activation, target) * log_odds, axis=-1)


def output_error(loss: str, activation: Activation, net_input: Array, target: Array) -> Array:
    """Err_j = -dE/dI_j for the last layer: (rows, outputs)."""
    xp = net_input.__array_namespace__()
    output = activation.output(net_input)
    miss = target - output
    if activation.name == "softmax":
        if loss == "cross_entropy":
            return miss
        return output * (miss - xp.sum(miss * output, axis=-1, keepdims=True))
    if loss == "cross_entropy":
        gain = activation.gain
        return gain * (_as_share(activation, target) - logistic(gain * net_input))
    return activation.slope(net_input, output) * miss


def _as_share(activation: Activation, target: Array) -> Array:
    low, high = activation.ends
    return (target - low) / (high - low)
