"""What happens between epochs: shuffling, the remedies, the history and the stopping rules."""

import numpy as np

from plainprop.arrays import Floats, Indices, Singles
from plainprop.kernels.backward import LossSums, TrainingData, sum_losses
from plainprop.kernels.columns import mix_bits
from plainprop.kernels.jit import jit_helper, jit_inline
from plainprop.kernels.layout import SIGMOID, SOFTMAX, STEP, TANH, PackedNetwork
from plainprop.kernels.state import (
    DIVERGED,
    MAX_EPOCHS,
    MIN_WEIGHT_CHANGE,
    PATIENCE,
    RUNNING,
    TARGET_ERROR_RATE,
    TARGET_LOSS,
    DescentState,
    ProgressRecord,
    SettingsRecord,
    TrainState,
)
from plainprop.nn.optimizers import ADAPTIVE, adaptive_factor

jit_inline(adaptive_factor)

FLAT_EPOCHS = 20
FLAT_FALL = 0.001
"""The loss is flat if it has fallen by less than this fraction in FLAT_EPOCHS."""

ESCAPE_EPOCHS = 200
ESCAPE_FALL = 0.1
"""The steepness factor stays until the loss falls by this fraction, or for ESCAPE_EPOCHS."""

_SATURATING = (SIGMOID, TANH, STEP, SOFTMAX)

_LARGEST_RATE_FACTOR = 1e12
"""On a loss that falls for ever, the adaptive rate would otherwise overflow."""

_SEED_STEP = 0x1E3779B97F4A7C15


@jit_inline
def end_epoch(
    net: PackedNetwork,
    data: TrainingData,
    settings: SettingsRecord,
    state: TrainState,
    descent: DescentState | None,
) -> None:
    """Measure the losses, apply the remedies, keep the weights if they are best, and maybe stop."""
    progress = state.progress
    is_last = progress.updates >= progress.last_update
    training = LossSums(progress.loss_sum, np.nan, progress.wrong_sum, progress.weight_sum)
    if settings.measure_every_epoch or (is_last and settings.measure_last_epoch):
        training = sum_losses(net, data, data.rows)
    change = progress.largest_change
    may_stop_early = True
    if descent is not None:
        may_stop_early = not descent.remedies.is_factor_on
        if settings.schedule == ADAPTIVE and _adapt_rate(net, descent, mean_of(training)):
            training = LossSums(descent.remedies.last_loss, np.nan, np.nan, 1.0)
            change = np.nan
    held_out = LossSums(0.0, 0.0, 0.0, 0.0)
    if len(data.held_out):
        held_out = sum_losses(net, data, data.held_out)
    if record_epoch(progress, state.history, training, held_out, change, may_stop_early):
        _copy(net.weights, state.kept_weights)
    if descent is not None and settings.steepness_factor > 1.0:
        if descent.remedies.is_factor_on:
            progress.best_epoch += 1  # patience stands still meanwhile
        _watch_for_plateau(net, data, settings, descent, mean_of(training))
    progress.loss_sum = progress.weight_sum = progress.largest_change = 0.0


@jit_inline
def record_epoch(
    progress: ProgressRecord,
    history: Floats,
    training: LossSums,
    held_out: LossSums,
    largest_change: float,
    may_stop_early: bool,
) -> bool:
    """Log an epoch, set `progress.stop` if a rule fires, and return whether to keep the weights.

    The solvers whose loops are in Python call this too, uncompiled.
    """
    epoch = progress.updates / progress.steps_per_epoch
    loss = score = mean_of(training)
    error_rate = training.wrong / training.weight if training.weight > 0.0 else np.nan
    validation_loss = np.nan
    if held_out.weight > 0.0:
        validation_loss = score = mean_of(held_out)
        if progress.select_by_squared_error:
            score = held_out.squared / held_out.weight
    _log_epoch(progress, history, epoch, loss, validation_loss)

    is_best = score < progress.best_score
    if is_best:
        progress.best_score = score
        progress.best_epoch = epoch
        progress.best_updates = progress.updates
    if not loss < np.inf:
        progress.stop = DIVERGED
    elif progress.requested_stop != RUNNING:
        progress.stop = progress.requested_stop
    elif may_stop_early:
        progress.stop = _early_stop(progress, epoch, loss, error_rate, largest_change)
    if progress.stop == RUNNING and progress.updates >= progress.last_update:
        progress.stop = MAX_EPOCHS
    return is_best or not progress.keep_best


@jit_inline
def mean_of(sums: LossSums) -> float:
    """Return the mean loss of some rows, or 0 if they have no weight."""
    return sums.loss / sums.weight if sums.weight > 0.0 else 0.0


@jit_inline
def _early_stop(
    progress: ProgressRecord, epoch: float, loss: float, error_rate: float, largest_change: float
) -> int:
    """Return the first stopping rule that fires, or RUNNING."""
    if loss <= progress.target_loss:
        return TARGET_LOSS
    if error_rate < progress.target_error_rate or error_rate == progress.target_error_rate == 0.0:
        return TARGET_ERROR_RATE
    if largest_change < progress.min_weight_change:
        return MIN_WEIGHT_CHANGE
    if epoch - progress.best_epoch >= progress.patience:
        return PATIENCE
    return RUNNING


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
def _adapt_rate(net: PackedNetwork, descent: DescentState, loss: float) -> bool:
    """Change the adaptive rate, and return whether the epoch was undone."""
    remedies = descent.remedies
    factor, is_undone = adaptive_factor(loss, remedies.last_loss)
    if remedies.rate_factor * factor < _LARGEST_RATE_FACTOR:
        remedies.rate_factor *= factor
    if is_undone:
        _copy(descent.accepted_weights, net.weights)
        for at in range(len(descent.previous)):
            descent.previous[at] = 0.0
        remedies.has_gradient = False
    else:
        _copy(net.weights, descent.accepted_weights)
        remedies.last_loss = loss
    return is_undone


@jit_helper
def _watch_for_plateau(
    net: PackedNetwork,
    data: TrainingData,
    settings: SettingsRecord,
    descent: DescentState,
    loss: float,
) -> None:
    """Turn the steepness factor on when the loss is on a plateau, and off when it has left it."""
    remedies = descent.remedies
    remedies.epochs_watched += 1
    if remedies.is_factor_on:
        has_escaped = loss < (1.0 - ESCAPE_FALL) * remedies.reference_loss
        if not has_escaped and remedies.epochs_watched < ESCAPE_EPOCHS:
            return
    elif remedies.epochs_watched < FLAT_EPOCHS:
        return
    elif loss < settings.large_loss or loss < (1.0 - FLAT_FALL) * remedies.reference_loss:
        remedies.epochs_watched = 0
        remedies.reference_loss = loss
        return
    remedies.is_factor_on = not remedies.is_factor_on
    factor = settings.steepness_factor
    _divide_net_inputs(net, descent, factor if remedies.is_factor_on else 1 / factor)
    # The change of factor moves the loss, which is neither progress nor a rise.
    remedies.last_loss = remedies.reference_loss = mean_of(sum_losses(net, data, data.rows))
    remedies.epochs_watched = 0
    remedies.has_gradient = False
    if len(descent.accepted_weights):
        _copy(net.weights, descent.accepted_weights)


@jit_inline
def _divide_net_inputs(net: PackedNetwork, descent: DescentState, factor: float) -> None:
    """Divide the weights of saturating layers by `factor`, and their rates by its square.

    That trains just as f(I / factor) would, yet the weights are always a plain network.
    """
    for k in range(len(net.layers)):
        layer = net.layers[k]
        if layer.activation in _SATURATING:
            layer.rate /= factor * factor
            layer.bias_rate /= factor * factor
            end = layer.weights_at + (layer.n_inputs + 1) * layer.stride
            for at in range(layer.weights_at, end):
                net.weights[at] /= factor
                descent.previous[at] /= factor


@jit_inline
def _copy(source: Singles, destination: Singles) -> None:
    for at in range(len(source)):
        destination[at] = source[at]


@jit_inline
def random_bits(progress: ProgressRecord) -> int:
    """Draw 32 random bits from the network's stream."""
    progress.seed += _SEED_STEP
    return _hash_seed(progress.seed)


@jit_helper
def shuffle_rows(rows: Indices, progress: ProgressRecord) -> None:
    """Shuffle in place, by Fisher and Yates's method."""
    seed = progress.seed
    for k in range(len(rows) - 1, 0, -1):
        seed += _SEED_STEP
        at = np.uint64(k)
        other = np.uint64(_hash_seed(seed) * (k + 1) >> 32)  # uniform from 0 to k
        rows[at], rows[other] = rows[other], rows[at]
    progress.seed = seed


@jit_inline
def _hash_seed(seed: int) -> int:
    return int(np.int64(mix_bits(np.uint64(seed)) >> np.uint64(32)))
