"""What happens between epochs: shuffling, the history, the best weights and the stopping rules."""

from typing import Any, NamedTuple

import numpy as np

from plainprop.arrays import Floats, Indices, Singles
from plainprop.kernels.columns import scrambled
from plainprop.kernels.jit import inlined, part
from plainprop.kernels.layout import record_type

STOP_REASONS = (
    "running", "max_epochs", "patience", "target_loss", "target_error_rate", "min_weight_change",
    "diverged",
)  # fmt: skip
RUNNING, MAX_EPOCHS, PATIENCE, TARGET_LOSS, TARGET_ERROR_RATE, MIN_WEIGHT_CHANGE, DIVERGED = range(
    7
)

_SEED_STEP = 0x1E3779B97F4A7C15

HISTORY_COLUMNS = ("epoch", "updates", "training_loss", "validation_loss")

PROGRESS = record_type(
    whole="updates last_update seed stop reviews logged log_every best_updates",
    double="best_score best_epoch patience target_loss target_error_rate min_weight_change",
)
"""Where one network's training stands, and its limits. A limit that is not set is NaN."""


class Watch(NamedTuple):
    progress: Any
    history: Floats
    """(entries, HISTORY_COLUMNS). When it fills, every second entry goes."""


class Epoch(NamedTuple):
    """How an epoch went. What was not measured is NaN."""

    number: float
    training_loss: float
    error_rate: float
    largest_change: float
    validation_loss: float
    score: float
    """What picks the best epoch and counts against patience; lower is better."""


@inlined
def _bits(seed: int) -> int:
    return int(np.int64(scrambled(np.uint64(seed)) >> np.uint64(32)))


@inlined
def draw(progress: Any) -> int:
    """32 random bits. Each network has its own stream, so threads cannot change a result."""
    progress.seed += _SEED_STEP
    return _bits(progress.seed)


@part
def shuffle(rows: Indices, progress: Any) -> None:
    seed = progress.seed
    for k in range(len(rows) - 1, 0, -1):
        seed += _SEED_STEP
        at, other = np.uint64(k), np.uint64(_bits(seed) * (k + 1) >> 32)
        rows[at], rows[other] = rows[other], rows[at]
    progress.seed = seed


@inlined
def copy(source: Singles, to: Singles) -> None:
    for at in range(len(source)):
        to[at] = source[at]


@inlined
def _log(watch: Watch, epoch: Epoch) -> None:
    """The entry at `logged` is always the latest; it is kept once in `log_every` reviews."""
    progress, history = watch.progress, watch.history
    if progress.reviews > 0 and (progress.reviews - 1) & (progress.log_every - 1) == 0:
        progress.logged += 1
    if progress.logged == len(history):
        progress.logged //= 2
        progress.log_every *= 2
        for entry in range(progress.logged):
            for column in range(history.shape[1]):
                history[entry, column] = history[2 * entry, column]
    history[progress.logged, 0] = epoch.number
    history[progress.logged, 1] = progress.updates
    history[progress.logged, 2] = epoch.training_loss
    history[progress.logged, 3] = epoch.validation_loss
    progress.reviews += 1


@inlined
def review(watch: Watch, epoch: Epoch, may_stop_early: bool = True) -> bool:
    """Log the epoch, set `stop` if a rule fires, and say whether it is the best so far."""
    progress = watch.progress
    _log(watch, epoch)
    is_best = epoch.score < progress.best_score
    if is_best:
        progress.best_score, progress.best_epoch = epoch.score, epoch.number
        progress.best_updates = progress.updates
    if not epoch.training_loss < np.inf:
        progress.stop = DIVERGED
    elif not may_stop_early:
        progress.stop = MAX_EPOCHS if progress.updates >= progress.last_update else RUNNING
    elif epoch.training_loss <= progress.target_loss:
        progress.stop = TARGET_LOSS
    elif epoch.error_rate < progress.target_error_rate or (
        epoch.error_rate == 0.0 and progress.target_error_rate == 0.0
    ):
        progress.stop = TARGET_ERROR_RATE
    elif epoch.largest_change < progress.min_weight_change:
        progress.stop = MIN_WEIGHT_CHANGE
    elif epoch.number - progress.best_epoch >= progress.patience:
        progress.stop = PATIENCE
    elif progress.updates >= progress.last_update:
        progress.stop = MAX_EPOCHS
    return is_best
