"""The mathematics on vectors: the shared formulas, and the kernel form of each activation."""

from typing import Any, NamedTuple

import numpy as np

from plainprop.kernels.jit import inlined
from plainprop.kernels.layout import LINEAR, RELU, SILU, SOFTMAX, STEP, TANH
from plainprop.kernels.simd import (
    Vector,
    exponent_of,
    filled,
    maximum,
    minimum,
    power_of_two,
    rounded,
)
from plainprop.nn import activations, optimizers, schedules

sigmoid_slope = inlined(activations.sigmoid_slope)
tanh_slope = inlined(activations.tanh_slope)
relu_slope = inlined(activations.relu_slope)
silu_slope = inlined(activations.silu_slope)
momentum_increment = inlined(optimizers.momentum_increment)
running_mean = inlined(optimizers.running_mean)
debias = inlined(optimizers.debias)
adam_increment = inlined(optimizers.adam_increment)
one_over_t = inlined(schedules.one_over_t)
warm_cosine = inlined(schedules.warm_cosine)

_LN2 = 0.6931471805599453


@inlined
def exp(x: Vector) -> Vector:
    """exp(x) to float32's precision. The library's own does not vectorise.

    Arguments are held within +-40, which keeps every later product clear of slow denormals.
    """
    x = minimum(maximum(x, -40.0), 40.0)
    doublings = rounded(maximum(filled(-60.0), x * (1.0 / _LN2)))
    r = x - doublings * _LN2
    series = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))
    return (1.0 + r * (1.0 + r * (0.5 + r * series))) * power_of_two(doublings)


@inlined
def log(x: Vector) -> Vector:
    """log(x) for x above 0, by the series of artanh."""
    doublings = exponent_of(x * 1.4142135)
    near_one = x * power_of_two(0.0 - doublings)
    r = (near_one - 1.0) / (near_one + 1.0)
    square = r * r
    return doublings * _LN2 + r * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@inlined
def logistic_ratio(x: Vector, gain: float) -> tuple[Vector, Vector]:
    """1 / (1 + exp(-gain x)) as a numerator and a denominator.

    2^r is Pade's ratio of two cubics, whose division is then shared with the logistic's own.
    """
    doublings = x * (gain * np.float32(-1 / _LN2))
    r = doublings - rounded(doublings)
    power = power_of_two(rounded(minimum(maximum(doublings, -57.0), 57.0)))
    rising = (1.0 + r * (_LN2 / 2)) + r * r * (_LN2**2 / 10 + r * (_LN2**3 / 120))
    falling = (1.0 - r * (_LN2 / 2)) + r * r * (_LN2**2 / 10 - r * (_LN2**3 / 120))
    return falling, falling + power * rising


@inlined
def logistic(x: Vector, gain: float) -> Vector:
    above, below = logistic_ratio(x, gain)
    return above / below


class Shape(NamedTuple):
    """What `activate` needs of a layer. As values, they need not be read again after each store."""

    activation: int
    gain: float
    low: float
    span: float
    width: float


@inlined
def shape_of(layer: Any) -> Shape:
    return Shape(layer.activation, layer.gain, layer.low, layer.span, layer.width)


@inlined
def activate(layer: Any, net_input: Vector) -> tuple[Vector, Vector]:
    """A layer's output and slope. Softmax is left to `forward.soften`, which sees all units."""
    if layer.activation == RELU:
        return maximum(net_input, 0.0), relu_slope(net_input)
    if layer.activation == LINEAR or layer.activation == SOFTMAX:
        return net_input, filled(1.0)
    gate = logistic(net_input, layer.gain)
    if layer.activation == SILU:
        output = net_input * gate
        return output, silu_slope(output, gate)
    if layer.activation == STEP:
        return net_input >= 0.0, sigmoid_slope(gate, 1.0, layer.width)
    output = layer.low + layer.span * gate
    if layer.activation == TANH:
        return output, tanh_slope(output)
    return output, sigmoid_slope(output, layer.span, layer.width)
