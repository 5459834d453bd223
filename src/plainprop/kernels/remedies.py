"""What gradient descent and Rprop do between epochs: set the rate, apply the remedies, review."""

from typing import Any, NamedTuple

import numpy as np

from plainprop.arrays import Indices, Singles
from plainprop.kernels.backward import Lesson, Tally, measure
from plainprop.kernels.formulas import one_over_t, warm_cosine
from plainprop.kernels.jit import inlined, part
from plainprop.kernels.layout import LINEAR, RELU, SILU, Packed, record_type
from plainprop.kernels.watching import Epoch, Watch, copy, review
from plainprop.nn import schedules

adapted = inlined(schedules.adapted)

CONSTANT, ONE_OVER_T, ADAPTIVE, COSINE = range(len(schedules.SCHEDULES))

PLAN = record_type(
    whole="""batch shuffle schedule summed resilient select_by_squared_error measures
             has_downhill is_flattened watched_epochs""",
    double="""epochs earlier_epochs momentum decay row_scale steepness large_loss
              loss_sum weight_sum largest_change adaptive_share last_loss watched_loss""",
)
"""The first line of each kind is settings, and the second is state.

`row_scale` multiplies the rows' weights. With `measures`, every epoch ends with a pass that finds
the finished weights' loss; otherwise the losses met on the way through the epoch stand for it.
"""

FLAT_EPOCHS, FLAT_FALL = 20, 0.001
"""The loss is flat if it has fallen by less than this share in this many epochs."""

ESCAPE_EPOCHS, ESCAPE_FALL = 200, 0.1
"""The plateau is left once the loss falls by this share; the factor gets this long to do it."""

TRACE = 1e-25
"""Added to every gradient, this keeps idle weights' momentum clear of slow denormals."""

_LARGEST_SHARE = 1e12
"""On a loss that falls for ever, the adaptive rate would otherwise overflow."""


class Descent(NamedTuple):
    plan: Any
    downhill: Singles
    previous: Singles
    """Each weight's last increment; for Rprop, its last gradient's sign."""
    steps: Singles
    """Rprop's step for each weight; or empty."""
    links: Singles
    """0 for each weight that must stay 0, and 1 for the others."""
    accepted: Singles
    """For the adaptive rate, the weights from before this epoch; or empty."""
    best: Singles
    """The best weights so far; or empty, if the last ones are to be kept."""
    rows: Indices
    held_out: Indices


@inlined
def rate_share(plan: Any, epoch: int) -> float:
    """The share of the full rates that applies in epoch = 1, 2, ... of this run."""
    if plan.schedule == ONE_OVER_T:
        return one_over_t(plan.earlier_epochs + epoch)
    if plan.schedule == COSINE:
        return warm_cosine((epoch - 0.5) / np.ceil(plan.epochs), np)
    return plan.adaptive_share


@part
def _adapt(net: Packed, descent: Descent, loss: float) -> bool:
    """Change the rate, and say whether the epoch was undone."""
    plan = descent.plan
    factor, is_undone = adapted(loss, plan.last_loss)
    if plan.adaptive_share * factor < _LARGEST_SHARE:
        plan.adaptive_share *= factor
    if is_undone:
        copy(descent.accepted, net.weights)
        for at in range(len(descent.previous)):
            descent.previous[at] = 0.0
        plan.has_downhill = 0
    else:
        copy(net.weights, descent.accepted)
        plan.last_loss = loss
    return is_undone


@inlined
def _divide_net_inputs(net: Packed, descent: Descent, factor: float) -> None:
    """Training f(I / factor) is training weights / factor at rates / factor^2.

    So the weights always are a plain network, and no factor can remain in a finished one.
    """
    for k in range(len(net.layers)):
        layer = net.layers[k]
        if layer.activation == LINEAR or layer.activation == RELU or layer.activation == SILU:
            continue  # these cannot saturate
        layer.rate /= factor * factor
        layer.bias_rate /= factor * factor
        for at in range(layer.weights, layer.weights + (layer.inputs + 1) * layer.stride):
            net.weights[at] /= factor
            descent.previous[at] /= factor


@part
def _mind_plateau(net: Packed, lesson: Lesson, descent: Descent, loss: float) -> None:
    """Bring the steepness factor in on a plateau, and take it out when that is left."""
    plan = descent.plan
    plan.watched_epochs += 1
    if plan.is_flattened:
        has_left = loss < (1.0 - ESCAPE_FALL) * plan.watched_loss
        if not has_left and plan.watched_epochs < ESCAPE_EPOCHS:
            return
    elif plan.watched_epochs < FLAT_EPOCHS:
        return
    elif loss < plan.large_loss or loss < (1.0 - FLAT_FALL) * plan.watched_loss:
        plan.watched_epochs, plan.watched_loss = 0, loss
        return
    plan.is_flattened = 1 - plan.is_flattened
    _divide_net_inputs(net, descent, plan.steepness if plan.is_flattened else 1 / plan.steepness)
    seen = measure(net, lesson, descent.rows)  # the change of factor is no progress, and no rise
    plan.last_loss = plan.watched_loss = seen.loss / seen.weight
    plan.watched_epochs = plan.has_downhill = 0
    if len(descent.accepted):
        copy(net.weights, descent.accepted)


@part
def close_epoch(
    net: Packed, lesson: Lesson, descent: Descent, watch: Watch, number: float, seen: Tally
) -> None:
    """`seen` is the finished weights' tally on the training rows, or all zeros if not known."""
    plan, progress = descent.plan, watch.progress
    if seen.weight == 0.0 and (plan.measures or progress.updates >= progress.last_update):
        seen = measure(net, lesson, descent.rows)
    loss, error_rate = seen.loss / seen.weight, seen.wrong / seen.weight
    if seen.weight == 0.0:
        loss = plan.loss_sum / plan.weight_sum
    change = plan.largest_change
    if plan.schedule == ADAPTIVE and _adapt(net, descent, loss):
        loss, error_rate, change = plan.last_loss, np.nan, np.nan
    score, validation_loss = loss, np.nan
    if len(descent.held_out):
        unseen = measure(net, lesson, descent.held_out)
        validation_loss = unseen.loss / unseen.weight
        score = unseen.squared / unseen.weight if plan.select_by_squared_error else validation_loss
    epoch = Epoch(number, loss, error_rate, change, validation_loss, score)
    if review(watch, epoch, plan.is_flattened == 0) and len(descent.best):
        copy(net.weights, descent.best)
    if plan.steepness > 1.0:
        progress.best_epoch += plan.is_flattened  # patience stands still meanwhile
        _mind_plateau(net, lesson, descent, loss)
    plan.loss_sum = plan.weight_sum = plan.largest_change = 0.0
