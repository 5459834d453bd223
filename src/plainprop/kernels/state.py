"""What the training kernels are given besides the network and the data: settings and state."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from plainprop.arrays import Floats, Singles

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
RUNNING = STOP_REASONS.index("running")
MAX_EPOCHS = STOP_REASONS.index("max_epochs")
PATIENCE = STOP_REASONS.index("patience")
TARGET_LOSS = STOP_REASONS.index("target_loss")
TARGET_ERROR_RATE = STOP_REASONS.index("target_error_rate")
MIN_WEIGHT_CHANGE = STOP_REASONS.index("min_weight_change")
DIVERGED = STOP_REASONS.index("diverged")

HISTORY_COLUMNS = ("epoch", "updates", "training_loss", "validation_loss")


@dataclass
class SettingsRecord:
    """What stays fixed in a run of Adam, gradient descent or Rprop. See `TrainConfig` too."""

    batch_size: int
    shuffle: bool
    check_every: int
    """The steps from one `end_epoch` to the next: an epoch's, or fewer if epochs are long."""
    measure_every_epoch: bool
    """Whether the training loss is measured on the epoch's final weights, or summed on the way."""
    measure_last_epoch: bool
    reuse_gradient: bool
    """Whether the batch is all rows, so that the next gradient brings this epoch's loss too."""
    schedule: int
    schedule_length: float
    """In steps for Adam, whose rate changes with each step, and otherwise in epochs."""
    span_start: float
    span_end: float
    """The part of the whole schedule that this run covers."""
    earlier_steps: int
    earlier_epochs: float
    momentum: float
    """Also Adam's first beta."""
    penalty: float
    """This times each weight is taken from its gradient."""

    # Adam
    beta2: float
    anneal_decay: bool
    scale_rate: float
    scale_decay: float
    averaging: float

    # Gradient descent and Rprop
    rprop: bool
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
    wrong_sum: float = math.nan
    """Known only with `reuse_gradient`."""
    weight_sum: float = 0.0
    largest_change: float = 0.0


class TrainState(NamedTuple):
    """What every solver keeps for one network."""

    progress: ProgressRecord
    history: Floats
    """(entries, HISTORY_COLUMNS). When it fills, every second entry goes."""
    kept_weights: Singles
    """The result so far."""


class AdamMoments(NamedTuple):
    """The running means of some parameters' gradients, and of their squares."""

    mean: Singles
    mean_square: Singles


class AdamState(NamedTuple):
    """Adam's arrays. Those of a feature that is off are empty."""

    moments: AdamMoments
    link_mask: Singles
    """0 for each weight that must stay 0, and 1 for the others."""
    average: Singles
    """The weights' running mean, which is then what is scored and kept."""
    scales: Singles
    """A learned factor for each input, already multiplied into the first layer."""
    old_scales: Singles
    scale_moments: AdamMoments


@dataclass
class RemediesRecord:
    """The state of the adaptive rate and of the steepness factor."""

    rate_factor: float
    last_loss: float
    is_factor_on: bool = False
    reference_loss: float = math.inf
    """The loss when the watch for a plateau, or for its end, began."""
    epochs_watched: int = 0
    has_gradient: bool = False
    """Whether the gradient array is that of the present weights. A remedy makes it stale."""


class DescentState(NamedTuple):
    """The arrays of gradient descent and Rprop. Those of a feature that is off are empty."""

    previous: Singles
    """Each weight's last increment; for Rprop, the sign of its last gradient."""
    link_mask: Singles
    rprop_steps: Singles
    accepted_weights: Singles
    """For the adaptive rate, the weights from before this epoch."""
    remedies: RemediesRecord
