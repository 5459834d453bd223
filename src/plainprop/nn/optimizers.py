"""Update rules, as pure functions with their state passed in and out.

`downhill` is -dE/dw, and increments are added. All is plain arithmetic, so the kernels compile
the very same functions.
"""

from plainprop.arrays import Array

ADAM_EPSILON = 1e-8
RPROP_FIRST_STEP = 0.07
RPROP_LARGEST_STEP = 50.0


def momentum_increment(downhill: Array, previous: Array, rate: float, momentum: float) -> Array:
    """dw = rate * Err_j O_i + momentum * (previous dw)."""
    return rate * downhill + momentum * previous


def running_mean(mean: Array, value: Array, memory: float) -> Array:
    return memory * mean + (1.0 - memory) * value


def debias(memory: float, step: int) -> float:
    """What undoes a running mean's start at zero, after `step` = 1, 2, ... values."""
    return 1.0 / (1.0 - memory**step)


def adam_increment(mean: Array, mean_square: Array, rate: float) -> Array:
    """Adam's step, from the debiased running means of `downhill` and of its square.

    Epsilon sits under the root, which spares the kernels a division.
    """
    return rate * mean * (mean_square + ADAM_EPSILON**2) ** -0.5


def resilient_step(step: Array, agreement: Array) -> Array:
    """Rprop's step before its cap. `agreement` is this gradient's sign times the last one's."""
    return step * (1.0 + 0.2 * (agreement > 0.0) - 0.5 * (agreement < 0.0))


def sign(x: Array) -> Array:
    return (x > 0.0) * 1.0 - (x < 0.0) * 1.0
