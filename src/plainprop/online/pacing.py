"""How fast a model goes on learning.

Rates that the user fixed, and the textbook's, stay as they are. A schedule that ended at 0 has no
rate to go on with, and a solver that fits all its rows at once would forget every earlier row.
Those go on by Adam or gradient descent at a share of their full rate. For a stream it starts high
and sinks. After `fit` it is small, until the new rows' loss shows that something has changed.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from plainprop.ensemble.config import PLAIN_LEARNING
from plainprop.metadata import DriftState
from plainprop.model import Model
from plainprop.training.config import TrainConfig

_STREAM_SHARE, _STREAM_ROWS, _LEAST_STREAM_SHARE = 0.3, 5_000, 0.04
_CALM_SHARE, _SURPRISED_SHARE = 0.03, 0.3
_RECENT_ROWS, _USUAL_ROWS = 60, 20_000
_FULL_BATCH = 64

_STAND_IN: dict[str, Any] = PLAIN_LEARNING | {
    "solver": "adam", "batch_size": _FULL_BATCH, "learning_rate": 0.15, "bias_learning_rate": 0.05,
    "per_fan_in": True, "momentum": 0.9, "beta2": 0.95, "schedule": "cosine",
}  # fmt: skip


def drift_after(drift: DriftState, rows: int, loss: float) -> DriftState:
    """Having met this many further rows, with this loss before learning from them."""
    if drift.usual is None:
        return replace(drift, rows=drift.rows + rows)
    loss = min(loss, 4.0)  # one wild row is no change in the world
    recent = drift.recent + (loss - drift.recent) * (1.0 - math.exp(-rows / _RECENT_ROWS))
    usual = drift.usual + max(recent - drift.usual, 0.0) * min(rows / _USUAL_ROWS, 0.02)
    return DriftState(drift.rows + rows, usual, recent)


def rate_factor(drift: DriftState, rows: int) -> float:
    """Adam's steps do not shrink with the batch, so a call with few rows takes smaller ones."""
    fullness = min(rows / _FULL_BATCH, 1.0)
    if drift.usual is None:
        share = _STREAM_SHARE / (1.0 + (drift.rows - rows) / _STREAM_ROWS) ** 0.5
        return max(share, _LEAST_STREAM_SHARE) * fullness**0.5
    usual, recent = min(drift.usual, 1.0) ** 0.5, drift.recent**0.5
    surprise = min(max(recent - 1.3 * usual - 0.1, 0.0) * 4.0, 1.0)
    return _CALM_SHARE * usual * fullness + _SURPRISED_SHARE * surprise * fullness**0.5


def pace_after_fit(model: Model) -> DriftState:
    member, blank = model.members[0], blank_loss(model)
    losses = (
        member.history[:, 3] if np.isfinite(member.history[:, 3]).any() else member.history[-1:, 2]
    )
    if not len(losses):
        return DriftState(0, None)
    usual = float(np.nanmin(losses))
    if model.residuals is not None and model.coding.scale.all():
        usual = max(
            usual, 0.5 * float(((model.residuals / model.coding.scale) ** 2).sum(axis=1).mean())
        )
    return DriftState(sum(mark.rows for mark in model.fingerprints), usual / blank, usual / blank)


def blank_loss(model: Model) -> float:
    """About the loss of an answer that knows nothing."""
    config, outputs = model.members[0].config, len(model.coding.scale)
    if config.loss == "cross_entropy":
        return math.log(outputs) if config.output == "softmax" else math.log(2) * outputs
    if model.target.classes:
        return 0.5 if model.coding.multiclass else 0.125 * outputs
    if config.scaling == "none":  # nothing is known of the targets' spread but the first loss
        return max(float(np.max(model.history[:1, 2], initial=0.0)), 1e-30)
    is_standard = config.output == "linear" and config.scaling in ("robust", "standard")
    return (0.5 if is_standard else 0.04) * outputs


def one_epoch(config: TrainConfig, pace: DriftState, rows: int) -> TrainConfig:
    """The recipe with which a member that was trained by `recipe` learns from this many rows."""
    changes: dict[str, Any] = {
        "max_epochs": 1.0, "restarts": 1, "min_weight_change": None, "target_error_rate": None,
        "target_loss": None, "patience": None, "steepness_factor": 1.0, "averaging": 0.0,
        "decoupled_decay": 0.0, "anneal_decay": False,
        "penalty": config.penalty * rows / max(pace.rows, rows),
    }  # fmt: skip
    if config.solver not in ("adam", "gd", "rprop"):
        config = replace(config, **_STAND_IN)
    if config.schedule == "cosine":
        share = rate_factor(pace, rows)
        rates = ("learning_rate", "bias_learning_rate", "scale_rate")
        changes |= {name: share * getattr(config, name) for name in rates}
        changes["schedule"] = "constant"
        if config.batch_size > 1:  # a last batch of a row or two would take a full, random step
            changes["batch_size"] = math.ceil(rows / math.ceil(rows / config.batch_size))
    return replace(config, **changes)
