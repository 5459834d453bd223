"""Update rules and learning-rate schedules, as pure functions with their state passed in.

All is plain arithmetic, so the kernels and JAX compile these very functions. `xp` is NumPy or
`jax.numpy`. Gradients are -dE/dw, and increments are added.
"""

from plainprop.arrays import Array

ADAM_EPSILON = 1e-8
RPROP_FIRST_STEP = 0.07
RPROP_LARGEST_STEP = 50.0

AVERAGE_EVERY = 4
"""Weight averaging takes in the weights of one step in this many."""

SCHEDULES = ("constant", "1/t", "adaptive", "cosine")
CONSTANT, ONE_OVER_T, ADAPTIVE, COSINE = range(len(SCHEDULES))
WARM_UP = 0.05
LONGEST_WARM_UP = 1_000
"""Warm-up is the fraction WARM_UP of a schedule, but at most this many steps or else one epoch."""


def momentum_increment(gradient: Array, previous: Array, rate: float, momentum: float) -> Array:
    """dw = rate * Err_j O_i + momentum * (previous dw)."""
    return rate * gradient + momentum * previous


def running_mean(mean: Array, value: Array, beta: Array) -> Array:
    """Return an exponential moving average after one more value."""
    return mean + (1.0 - beta) * (value - mean)


def bias_correction(beta: float, step: float) -> float:
    """Return the factor that undoes a running mean's start at 0, after `step` = 1, 2, ..."""
    if step * (1.0 - beta) > 40.0:  # beta**step is then lost in rounding, and slow to compute
        return 1.0
    return 1.0 / (1.0 - beta**step)


def adam_increment(mean: Array, mean_square: Array, rate: float, epsilon_squared: float) -> Array:
    """Return Adam's increment, from the running means of the gradient and of its square.

    Epsilon sits under the root, which spares the kernels a division.
    """
    return rate * (mean * (mean_square + epsilon_squared) ** -0.5)


def rprop_step(step: Array, agreement: Array) -> Array:
    """Return Rprop's step before its cap: 1.2 times as long if the sign held, half if it flipped.

    `agreement` is this gradient's sign times the last one's.
    """
    return step * (1.0 + 0.2 * (agreement > 0.0) - 0.5 * (agreement < 0.0))


def averaging_beta(averaging: float, step: Array) -> Array:
    """Return the beta of a running mean that covers the fraction `averaging` of the steps so far.

    It grows with the run, so that early averages are not dragged towards the start.
    """
    return 1.0 / (1.0 + AVERAGE_EVERY / (averaging * step))


def schedule_factor(schedule: int, done: Array, warm_up: Array, epoch: Array, xp: Array) -> Array:
    """Return what the learning rates are multiplied by, in epoch = 1, 2, ...

    The adaptive rate depends on the losses instead: see `adaptive_factor`.
    """
    if schedule == COSINE:  # it rises in a line until `warm_up`, then falls as half a cosine
        falling = xp.maximum(done - warm_up, 0.0) / (1.0 - warm_up)
        return xp.minimum(done / warm_up, 1.0) * 0.5 * (1.0 + xp.cos(xp.pi * falling))
    if schedule == ONE_OVER_T:
        return 1.0 / epoch
    return 1.0


def annealed_decay(fraction_done: Array, xp: Array) -> Array:
    """Return a factor for the weight decay: 1 until half way, and then falling to 0."""
    return xp.minimum(2.0 - 2.0 * fraction_done, 1.0)


def adaptive_factor(loss: float, last_loss: float) -> tuple[float, bool]:
    """Return what the adaptive rate is multiplied by after an epoch, and whether to undo it."""
    if not loss <= 1.04 * last_loss:  # a loss that is no longer a number has risen too
        return 0.7, True
    return (1.05 if loss < last_loss else 1.0), False
