"""A training run's state, and what happens between its epochs: stopping rules and remedies."""

import inspect
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Floats, Indices, Singles
from plainprop.kernels.backward import LossSums, TrainingData, sum_losses
from plainprop.kernels.columns import mix_bits
from plainprop.kernels.jit import jit_helper, jit_inline
from plainprop.kernels.layout import SIGMOID, SOFTMAX, STEP, TANH, PackedNetwork
from plainprop.nn import optimizers

for _, _formula in inspect.getmembers(optimizers, inspect.isfunction):  # let kernels call them
    jit_inline(_formula)

STOP_REASONS = (
    "running",
    "max_epochs",
    "patience",
    "target_loss",
    "target_error_rate",
    "min_weight_change",
    "diverged",
    "converged",
    "interrupted",
    "max_seconds",
)
RUNNING, MAX_EPOCHS, PATIENCE, TARGET_LOSS, TARGET_ERROR_RATE, SMALL_CHANGE, DIVERGED = range(7)

HISTORY_COLUMNS = ("epoch", "updates", "training_loss", "validation_loss")

FLAT_EPOCHS = 20
FLAT_FALL = 0.001
"""The loss is flat if it has fallen by less than this fraction in FLAT_EPOCHS."""

ESCAPE_EPOCHS = 200
ESCAPE_FALL = 0.1
"""The steepness factor stays until the loss falls by this fraction, or for ESCAPE_EPOCHS."""

_SEED_STEP = 0x1E3779B97F4A7C15


@dataclass
class SettingsRecord:
    """What stays fixed in a run of Adam, gradient descent or Rprop. See `TrainConfig` too."""

    batch_size: int
    shuffle: bool
    measure_every_epoch: bool
    """Whether the training loss is measured on the epoch's final weights, or summed on the way."""
    measure_last_epoch: bool
    schedule: int
    schedule_start: float
    schedule_pace: float
    """Update 1, 2, ... is the fraction start + pace * (update - 0.5) into the schedule."""
    warm_up: float
    """The fraction of a cosine schedule in which the rate rises."""
    earlier_steps: float
    earlier_epochs: float
    momentum: float
    """Also Adam's first beta."""
    penalty: float
    """This times each weight is taken from its gradient."""
    beta2: float
    anneal_decay: bool
    scale_rate: float
    scale_decay: float
    averaging: float
    summed: bool
    row_weight_scale: float
    steepness_factor: float
    large_loss: float
    """A flat loss above this is a plateau."""


@dataclass
class ProgressRecord:
    """Where one network's training stands, and its stopping rules. A rule that is off is NaN."""

    steps_per_epoch: int
    last_update: int
    warm_up_updates: float
    patience: float
    target_loss: float
    target_error_rate: float
    min_weight_change: float
    select_by_squared_error: bool
    keep_best: bool
    """Whether the result is the best epoch's weights, or the last one's."""
    seed: int
    """The state of this network's own random stream, so that threads cannot change a result."""

    updates: int = 0
    stop: int = RUNNING
    requested_stop: int = RUNNING
    """A reason from outside, which the next end of an epoch makes the `stop`."""
    best_score: float = math.inf
    best_epoch: float = 0.0
    best_updates: int = 0
    n_epochs_ended: int = 0
    last_entry: int = 0
    log_every: int = 1

    # Since the last end of an epoch
    loss_sum: float = 0.0
    weight_sum: float = 0.0
    largest_change: float = 0.0

    # The adaptive rate and the steepness factor
    adaptive_rate: float = 1.0
    last_loss: float = math.inf
    is_factor_on: bool = False
    reference_loss: float = math.inf
    """The loss when the watch for a plateau, or for its end, began."""
    epochs_watched: int = 0


class TrainState(NamedTuple):
    """What Adam, gradient descent and Rprop all need for one network, besides its weights."""

    data: TrainingData
    settings: SettingsRecord
    progress: ProgressRecord
    history: Floats
    """(entries, HISTORY_COLUMNS). When it fills, every second entry goes."""
    kept_weights: Singles
    """The result so far."""


class DescentState(NamedTuple):
    """The arrays of gradient descent and Rprop. Those of a feature that is off are empty."""

    previous: Singles
    """Each weight's last increment; for Rprop, the sign of its last gradient."""
    rprop_steps: Singles
    accepted_weights: Singles
    """For the adaptive rate, the weights from before this epoch."""


@jit_inline
def end_epoch(net: PackedNetwork, state: TrainState, descent: DescentState | None) -> None:
    """Measure the losses, apply the remedies, keep the weights if they are best, and maybe stop."""
    data, settings, progress = state.data, state.settings, state.progress
    training = LossSums(progress.loss_sum, np.nan, np.nan, progress.weight_sum)
    is_last = progress.updates >= progress.last_update
    if settings.measure_every_epoch or (is_last and settings.measure_last_epoch):
        training = sum_losses(net, data, data.rows)
    if descent is not None and settings.schedule == optimizers.ADAPTIVE:
        training = _adapt_rate(net, progress, descent, training)
    held_out = LossSums(0.0, 0.0, 0.0, 0.0)
    if len(data.held_out):
        held_out = sum_losses(net, data, data.held_out)
    if record_epoch(progress, state.history, training, held_out):
        _copy(net.weights, state.kept_weights)
    if descent is not None and _should_switch_factor(settings, progress, _mean_loss(training)):
        progress.is_factor_on = not progress.is_factor_on
        factor = settings.steepness_factor
        _divide_net_inputs(net, descent, factor if progress.is_factor_on else 1 / factor)
        # The change of factor moves the loss, which is neither progress nor a rise.
        progress.last_loss = progress.reference_loss = _mean_loss(sum_losses(net, data, data.rows))
    progress.loss_sum = progress.weight_sum = progress.largest_change = 0.0


@jit_inline
def record_epoch(
    progress: ProgressRecord, history: Floats, training: LossSums, held_out: LossSums
) -> bool:
    """Log an epoch, set `progress.stop` if a rule fires, and return whether to keep the weights.

    The solvers whose loops are in Python call this too, uncompiled.
    """
    epoch = progress.updates / progress.steps_per_epoch
    loss = score = _mean_loss(training)
    error_rate = training.wrong / training.weight if training.weight > 0.0 else np.nan
    validation_loss = np.nan
    if held_out.weight > 0.0:
        validation_loss = score = _mean_loss(held_out)
        if progress.select_by_squared_error:
            score = held_out.squared / held_out.weight
    _log_epoch(progress, history, epoch, loss, validation_loss)

    is_best = score < progress.best_score
    if is_best:
        progress.best_score = score
        progress.best_epoch = epoch
        progress.best_updates = progress.updates
    # The low rate of warm-up explains small changes and small gains, but not a clear rise.
    is_warming_up = progress.updates <= progress.warm_up_updates
    has_worsened = score > 1.05 * progress.best_score
    if not loss < np.inf:
        progress.stop = DIVERGED
    elif progress.requested_stop != RUNNING:
        progress.stop = progress.requested_stop
    elif progress.is_factor_on:  # no rule applies meanwhile, and patience stands still
        progress.best_epoch += 1
    elif loss <= progress.target_loss:
        progress.stop = TARGET_LOSS
    elif error_rate < progress.target_error_rate or error_rate == progress.target_error_rate == 0:
        progress.stop = TARGET_ERROR_RATE
    elif progress.largest_change < progress.min_weight_change and not is_warming_up:
        progress.stop = SMALL_CHANGE
    elif epoch - progress.best_epoch >= progress.patience and (has_worsened or not is_warming_up):
        progress.stop = PATIENCE
    if progress.stop == RUNNING and progress.updates >= progress.last_update:
        progress.stop = MAX_EPOCHS
    return is_best or not progress.keep_best


@jit_inline
def _mean_loss(sums: LossSums) -> float:
    return sums.loss / sums.weight if sums.weight > 0.0 else 0.0


@jit_inline
def _log_epoch(
    progress: ProgressRecord, history: Floats, epoch: float, loss: float, validation_loss: float
) -> None:
    """Write the history's last entry. The one before stays once in `log_every`, a power of 2."""
    n_before = progress.n_epochs_ended
    if n_before > 0 and (n_before - 1) & (progress.log_every - 1) == 0:
        progress.last_entry += 1
    if progress.last_entry == len(history):
        progress.last_entry //= 2
        progress.log_every *= 2
        for entry in range(progress.last_entry):
            for column in range(history.shape[1]):
                history[entry, column] = history[2 * entry, column]
    history[progress.last_entry, 0] = epoch
    history[progress.last_entry, 1] = progress.updates
    history[progress.last_entry, 2] = loss
    history[progress.last_entry, 3] = validation_loss
    progress.n_epochs_ended += 1


@jit_helper
def _adapt_rate(
    net: PackedNetwork, progress: ProgressRecord, descent: DescentState, training: LossSums
) -> LossSums:
    """Change the adaptive rate, and perhaps undo the epoch. Return the losses as they then are."""
    factor, is_undone = optimizers.adaptive_factor(_mean_loss(training), progress.last_loss)
    if progress.adaptive_rate * factor < 1e12:  # a loss that falls for ever would overflow it
        progress.adaptive_rate *= factor
    if is_undone:
        _copy(descent.accepted_weights, net.weights)
        for at in range(len(descent.previous)):
            descent.previous[at] = 0.0
        progress.largest_change = np.nan
        return LossSums(progress.last_loss, np.nan, np.nan, 1.0)
    _copy(net.weights, descent.accepted_weights)
    progress.last_loss = _mean_loss(training)
    return training


@jit_inline
def _should_switch_factor(settings: SettingsRecord, progress: ProgressRecord, loss: float) -> bool:
    """Watch the loss, and return whether it has just reached a plateau, or left it."""
    progress.epochs_watched += 1
    if progress.is_factor_on:
        has_escaped = loss < (1.0 - ESCAPE_FALL) * progress.reference_loss
        is_due = should_switch = has_escaped or progress.epochs_watched >= ESCAPE_EPOCHS
    else:
        is_flat = loss >= (1.0 - FLAT_FALL) * progress.reference_loss
        is_due = settings.steepness_factor > 1.0 and progress.epochs_watched >= FLAT_EPOCHS
        should_switch = is_due and is_flat and loss >= settings.large_loss
    if is_due:
        progress.epochs_watched = 0
        progress.reference_loss = loss
    return should_switch


@jit_helper
def _divide_net_inputs(net: PackedNetwork, descent: DescentState, factor: float) -> None:
    """Divide the weights of saturating layers by `factor`, and their rates by its square.

    That trains just as f(I / factor) would, yet the weights are always a plain network.
    """
    for k in range(len(net.layers)):
        layer = net.layers[k]
        if layer.activation in (SIGMOID, TANH, STEP, SOFTMAX):
            layer.rate /= factor * factor
            layer.bias_rate /= factor * factor
            end = layer.weights_at + (layer.n_inputs + 1) * layer.stride
            for at in range(layer.weights_at, end):
                net.weights[at] /= factor
                descent.previous[at] /= factor
    if len(descent.accepted_weights):
        _copy(net.weights, descent.accepted_weights)


@jit_inline
def _copy(source: Singles, destination: Singles) -> None:
    for at in range(len(source)):
        destination[at] = source[at]


@jit_inline
def random_bits(progress: ProgressRecord) -> int:
    """Draw 32 random bits from the network's stream."""
    progress.seed += _SEED_STEP
    return int(np.int64(mix_bits(np.uint64(progress.seed)) >> np.uint64(32)))


@jit_helper
def shuffle_rows(rows: Indices, progress: ProgressRecord) -> None:
    """Shuffle in place, by Fisher and Yates's method."""
    for k in range(len(rows) - 1, 0, -1):
        at, other = np.uint64(k), np.uint64(random_bits(progress) * (k + 1) >> 32)  # from 0 to k
        rows[at], rows[other] = rows[other], rows[at]
