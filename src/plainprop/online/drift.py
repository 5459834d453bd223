"""Measuring concept drift, and the fraction of the full learning rate that follows from it."""

import math
from dataclasses import replace

import numpy as np

from plainprop.arrays import sample_rows
from plainprop.data.dataset import Dataset
from plainprop.data.schema import UNKNOWN
from plainprop.kernels.epoch import HISTORY_COLUMNS
from plainprop.metadata import DriftState, OnlineState, TargetRange
from plainprop.model import Model
from plainprop.training.job import Job, mean_loss

USUAL_BATCH_SIZE = 64

# Factors of the full learning rate, for a schedule that ended at 0 and has no rate to go on with.
_STREAM_START_FACTOR = 0.3
_STREAM_LEAST_FACTOR = 0.04
_STREAM_DECAY_ROWS = 5_000
_REFINING_FACTOR = 0.03
_DRIFT_FACTOR = 0.3

# Drift is measured by two running means of the loss on rows that are not yet learned.
_RECENT_ROWS = 60
_USUAL_ROWS = 20_000
_MOST_USUAL_STEP = 0.02
_LOSS_CEILING = 4.0
"""Losses are cut off here, since one wild row is no drift."""

_MOST_DRIFT_ROWS = 256
_LOSS = HISTORY_COLUMNS.index("training_loss")


def had_constant_targets(model: Model) -> bool:
    """Return whether `fit` had nothing to learn, and so only let the weights wither."""
    return not model.coding.scale.any() or 0 in model.history[:1, _LOSS]


def state_after_fit(model: Model) -> OnlineState:
    """Return the state for a fitted model's first update. Its usual loss is its held-out loss."""
    targets = None
    if not model.coding.scale.any():  # the targets have been constant
        targets = TargetRange(0, [model.coding.shift.tolist()] * 2)
    if not len(model.history) or had_constant_targets(model):
        return OnlineState(DriftState(0, None), {}, targets)
    _, _, training_loss, held_out_loss = model.members[0].history.T
    loss = np.nanmin(held_out_loss) if np.isfinite(held_out_loss).any() else training_loss[-1]
    if model.intervals and model.coding.scale.all() and model.members[0].config.loss == "squared":
        scaled = model.intervals.errors / model.coding.scale
        loss = max(loss, 0.5 * (scaled**2).sum(axis=1).mean())
    usual = float(loss) / _constant_loss(model)
    n_rows = sum(table.rows for table in model.fingerprints)
    return OnlineState(DriftState(n_rows, usual, usual), {}, targets)


def _constant_loss(model: Model) -> float:
    """Return about the loss of a constant prediction, the unit in which drift is measured."""
    config = model.members[0].config
    n_outputs = len(model.coding.scale)
    if config.loss == "cross_entropy":
        return math.log(n_outputs) if config.output == "softmax" else math.log(2) * n_outputs
    # The squared loss of a constant is half the variance of the targets.
    if model.target.classes:
        variance = 1.0 if model.coding.multiclass else 0.25 * n_outputs
    elif config.scaling == "none" or config.loss != "squared":  # only the first loss tells
        return float(model.members[0].history[:1, _LOSS].max(initial=1e-30))
    elif config.output == "linear" and config.scaling in ("robust", "standard"):
        variance = n_outputs
    else:
        variance = 0.08 * n_outputs  # of values spread evenly from 0 to 1
    return 0.5 * variance


def estimate_noise(model: Model, drift: DriftState) -> float:
    """Return the variance of an output's errors, which turns the loss into a log-likelihood."""
    if model.members[0].config.loss == "cross_entropy":
        return 1.0
    loss = drift.usual * _constant_loss(model) if drift.usual else model.history[-1, _LOSS]
    return max(2 * loss / len(model.coding.scale), 1e-6)


def track_drift(drift: DriftState, model: Model, job: Job, dataset: Dataset) -> DriftState:
    """Take in the loss on the new rows, which are the job's first, before they are learned."""
    n_new = len(dataset)
    rows = sample_rows(n_new, _MOST_DRIFT_ROWS)
    categories = [k for k, column in enumerate(model.schema.columns) if column.levels]
    if categories:  # a level that found no room has errors which no rate would mend
        rows = rows[(dataset.values[rows][:, categories] != UNKNOWN).all(axis=1)]
    if drift.usual is None or not len(rows):
        return replace(drift, rows=drift.rows + n_new)
    loss = min(mean_loss(job, job.starting_network(), rows) / _constant_loss(model), _LOSS_CEILING)
    recent = drift.recent + (loss - drift.recent) * (1.0 - math.exp(-n_new / _RECENT_ROWS))
    # A higher loss that lasts is noise that cannot be learned, and slowly becomes the usual one.
    step = min(n_new / _USUAL_ROWS, _MOST_USUAL_STEP)
    usual = drift.usual + step * max(recent - drift.usual, 0.0)
    return DriftState(drift.rows + n_new, usual, recent)


def rate_factor(drift: DriftState, n_rows: int) -> float:
    """Return the fraction of the full learning rate at which to learn from `n_rows` rows."""
    # Adam's steps do not shrink with the batch, so a call with few rows must take smaller ones.
    batch_fraction = min(n_rows / USUAL_BATCH_SIZE, 1.0)
    if drift.usual is None:  # a stream: inverse square-root decay
        factor = _STREAM_START_FACTOR / (1.0 + (drift.rows - n_rows) / _STREAM_DECAY_ROWS) ** 0.5
        return max(factor, _STREAM_LEAST_FACTOR) * batch_fraction**0.5
    # Roots of losses are sizes of error, with 1 for a constant prediction's.
    usual_error = min(drift.usual, 1.0) ** 0.5
    recent_error = drift.recent**0.5
    # The more exact a model is, the smaller the steps that refine it and do not unsettle it.
    refining = _REFINING_FACTOR * usual_error * batch_fraction
    # Chance explains errors up to this size. From there, a further 0.25 counts as certain drift.
    chance_error = 1.3 * usual_error + 0.1
    certainty = min(max(recent_error - chance_error, 0.0) / 0.25, 1.0)
    return refining + _DRIFT_FACTOR * certainty * batch_fraction**0.5
