"""Giving a trained model outputs for classes that it has not met."""

from dataclasses import replace
from typing import Any

import numpy as np

from plainprop.arrays import Indices
from plainprop.data.coding import choose_coding
from plainprop.data.targets import read_targets
from plainprop.errors import PlainpropError, notify
from plainprop.model import Member, Model
from plainprop.text.formatting import quoted

_HEAD_START = 3.0
"""A new class's bias starts this far below the others', so that no answer changes at first."""


def with_new_classes(model: Model, y: Any, declared: Any) -> Model:
    """Classes in `y` that were never declared are added too, with a notice."""
    if len(model.target.classes) != 1:
        return model
    if declared is not None and len(new := _strangers(model, np.asarray(declared).ravel())):
        model = _grown(model, new)
    if len(new := _strangers(model, y)):
        model = _grown(model, new)
        notify(f'"{model.target.names[0]}" has a new class, which is now learned: {quoted(new)}.')
    return model


def _strangers(model: Model, labels: Any) -> np.ndarray:
    is_new = model.target.encode(labels)[:, 0] < 0
    return np.array(list(dict.fromkeys(np.ravel(labels)[is_new].tolist())) if is_new.any() else [])


def _grown(model: Model, new: np.ndarray) -> Model:
    old, options = model.target.classes[0], model.options
    if (old.dtype.kind in "iuf") != (new.dtype.kind in "iuf") or old.dtype.kind == "b":
        raise PlainpropError(
            f'The classes of "{model.target.names[0]}" are {quoted(old)}, and {quoted(new)} is of '
            "another kind. Correct those rows, or leave them out."
        )
    if old.dtype.kind in "iu" and new.dtype.kind == "f" and not (new % 1).any():
        new = new.astype(np.int64)
    target, places = read_targets(np.concatenate([old, new]), "classification")
    target = replace(target, names=model.target.names).with_threshold(
        options.positive, options.threshold
    )
    old_places = places[: len(old), 0].astype(np.int64)
    members = tuple(
        _with_outputs(model, m, old_places, len(target.classes[0])) for m in model.members
    )
    config, rehearsal = members[0].config, model.rehearsal
    if rehearsal is not None:
        rehearsal = np.column_stack(
            [rehearsal[:, :-1], old_places[rehearsal[:, -1].astype(np.int64)]]
        )
    coding = choose_coding(target, places, None, config.last_activation, config.scaling)
    return replace(model, target=target, coding=coding, members=members, rehearsal=rehearsal)


def _with_outputs(model: Model, member: Member, old_places: Indices, count: int) -> Member:
    network, config = member.network, member.config
    *hidden, last = network.layers
    old = np.vstack(last)
    if not model.coding.multiclass:  # two classes shared one output
        old = old * np.where(np.arange(2) == model.target.positives[0], 1.0, -1.0)
        if config.output == "linear":
            old[-1, 1 - model.target.positives[0]] += 1.0
        if (
            config.loss == "cross_entropy"
            and config.output == "sigmoid"
            and model.options.output is None
        ):
            old, config = old * 0.5 / config.sigmoid_width, replace(config, output="softmax")
    grown = np.zeros((len(old), count))
    if config.output == "softmax":
        grown[:] = old.mean(axis=1, keepdims=True)
    grown[-1] -= _HEAD_START * (config.output != "linear")
    grown[:, old_places] = old
    weights, biases = zip(*hidden, (grown[:-1], grown[-1]), strict=True)
    network = replace(network, weights=weights, biases=biases, output=config.output)
    memory = {
        name: state
        for name, state in member.optimizer_state.items()
        if not name.endswith(f".{len(hidden)}")
    }
    return replace(member, network=network, config=config, optimizer_state=memory)
