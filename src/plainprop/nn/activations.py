"""Activations: each output rule beside its slope.

The slopes are plain arithmetic, so the kernels compile the very same functions.
"""

from dataclasses import dataclass

from plainprop.arrays import Array

HIDDEN_ACTIVATIONS = ("sigmoid", "tanh", "relu", "silu", "linear", "step")
OUTPUT_ACTIVATIONS = ("softmax", "sigmoid", "tanh", "linear", "step")


def logistic(x: Array) -> Array:
    """1 / (1 + exp(-x)), in a form that cannot overflow."""
    xp = x.__array_namespace__()
    small = xp.exp(-xp.abs(x))
    return xp.where(x >= 0, 1.0, small) / (1.0 + small)


def log_softmax(x: Array) -> Array:
    xp = x.__array_namespace__()
    shifted = x - xp.max(x, axis=-1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=-1, keepdims=True))


def sigmoid_slope(output: Array, amplitude: float, width: float) -> Array:
    return output * (amplitude - output) / (amplitude * width)


def tanh_slope(output: Array) -> Array:
    return 1.0 - output * output


def relu_slope(net_input: Array) -> Array:
    return (net_input > 0.0) * 1.0


def silu_slope(output: Array, gate: Array) -> Array:
    """The slope of x * gate, where gate is logistic(x)."""
    return gate + output * (1.0 - gate)


@dataclass(frozen=True)
class Activation:
    """f, by name. The sigmoid is amplitude / (1 + exp(-x / width))."""

    name: str
    amplitude: float = 1.0
    width: float = 1.0

    def output(self, net_input: Array) -> Array:
        """O = f(I), for a batch: (rows, units)."""
        xp = net_input.__array_namespace__()
        match self.name:
            case "sigmoid":
                return self.amplitude * logistic(net_input / self.width)
            case "tanh":
                return xp.tanh(net_input)
            case "relu":
                return xp.maximum(net_input, 0.0)
            case "silu":
                return net_input * logistic(net_input)
            case "step":
                return (net_input >= 0.0).astype(net_input.dtype)
            case "softmax":
                return xp.exp(log_softmax(net_input))
        return net_input

    def slope(self, net_input: Array, output: Array) -> Array:
        """f'(I). Softmax has no slope unit by unit; `losses.output_error` deals with it."""
        match self.name:
            case "sigmoid":
                return sigmoid_slope(output, self.amplitude, self.width)
            case "tanh":
                return tanh_slope(output)
            case "relu":
                return relu_slope(net_input)
            case "silu":
                return silu_slope(output, logistic(net_input))
            case "step":
                return sigmoid_slope(logistic(net_input / self.width), 1.0, self.width)
        return net_input.__array_namespace__().ones_like(net_input)

    @property
    def ends(self) -> tuple[float, float]:
        """The outputs that stand for "no" and "yes"."""
        return {"sigmoid": (0.0, self.amplitude), "tanh": (-1.0, 1.0)}.get(self.name, (0.0, 1.0))

    @property
    def gain(self) -> float:
        """A bounded unit read as a probability is logistic(gain * net input)."""
        return {"tanh": 2.0, "silu": 1.0}.get(self.name, 1.0 / self.width)

    def smoothed(self) -> "Activation":
        """Itself, or for the hard limit the sigmoid that gives its probabilities."""
        return Activation("sigmoid", 1.0, self.width) if self.name == "step" else self
