"""Schedules: the share of the full rate that applies at a point in training."""

from plainprop.arrays import Array

SCHEDULES = ("constant", "1/t", "adaptive", "cosine")
WARM_UP = 0.05


def one_over_t(epoch: Array) -> Array:
    """For epoch = 1, 2, ..."""
    return 1.0 / epoch


def warm_cosine(done: Array, xp: Array) -> Array:
    """A short linear rise, then half a cosine, as `done` goes from 0 to 1."""
    falling = xp.maximum(done - WARM_UP, 0.0) / (1.0 - WARM_UP)
    return xp.minimum(done / WARM_UP, 1.0) * 0.5 * (1.0 + xp.cos(xp.pi * falling))


def adapted(loss: float, last_loss: float) -> tuple[float, bool]:
    """The adaptive rate: what to multiply the rate by, and whether to undo the epoch."""
    if not loss <= 1.04 * last_loss:  # a loss that is no longer a number has risen too
        return 0.7, True
    return (1.05 if loss < last_loss else 1.0), False
