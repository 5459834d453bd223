"""Selecting the output, the rows, the columns or the member that an explanation is about."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Indices, Mask, sample_rows
from plainprop.data.schema import Column
from plainprop.data.targets import Target
from plainprop.errors import PlainpropError, notify
from plainprop.formatting import counted, quoted
from plainprop.model import Model


def pick_output(target: Target, output: Any = None) -> int:
    """Return the column of the predictions that a class, a target's name or a position means.

    None means the positive one of two classes, and otherwise the first class or target.
    """
    names = target.output_names
    has_classes = len(target.classes) == 1
    if output is None:
        return target.positives[0] if has_classes and target.positives else 0
    is_position = isinstance(output, Integral) and not isinstance(output, bool)
    if has_classes and (not is_position or any(name.lstrip("-")[:1].isdigit() for name in names)):
        return target.position(output)  # among numbered classes, a number is never a position
    if isinstance(output, str) and output in names:
        return names.index(output)
    if is_position and 0 <= output < len(names):
        return int(output)
    raise PlainpropError(
        "The model has no output {output}; it has {names}.",
        output=repr(output),
        names=quoted(names, 12),
    )


def has_one_output(target: Target) -> bool:
    """Return whether one column of the predictions tells all: one number, or one of two classes."""
    return len(target.names) == 1 and (not target.classes or bool(target.positives))


def announce_output(target: Target, output: Any) -> int:
    """Pick the output, and give a notice where the user left a real choice open."""
    position = pick_output(target, output)
    if output is None and not has_one_output(target):
        names = target.output_names
        notify(
            'This explains "{name}". Set {--output} to pick among {names}.',
            name=names[position],
            names=quoted(names),
        )
    return position


def encode_table(model: Model, X: Any, y: Any) -> tuple[Floats, Floats | None]:
    """Return the user's table as the model's values, and its encoded targets if it has any."""
    values = model.schema.values(X)
    y_true = None if y is None else model.target.encode(y)
    if y_true is not None and len(y_true) != len(values):
        raise PlainpropError(
            "X has {rows}, but y has {n:,}.", rows=counted(len(values), "row"), n=len(y_true)
        )
    return values, y_true


def pick_rows(n_rows: int, most: int) -> Indices:
    """Return all the rows, or the same random `most` of them every time. There must be one."""
    if not n_rows:
        raise PlainpropError("The table has no rows, and an explanation needs at least one.")
    return sample_rows(n_rows, most)


def sample_values(values: Floats, most: int) -> Floats:
    """Return a copy, in float64, of the rows that `pick_rows` picks."""
    return np.asarray(values[pick_rows(len(values), most)], dtype=np.float64)


def find_commonest_levels(column: Column, cells: Floats, most: int) -> Indices:
    """Return the positions of a category's `most` commonest levels, the commonest first."""
    counts = np.bincount(cells[cells >= 0].astype(np.int64), minlength=len(column.levels))
    return np.argsort(-counts, kind="stable")[:most]


def find_linked_units(model: Model) -> Mask:
    """Return which input units have a link into some network."""
    return np.any([network.weights[0].any(axis=1) for network in model.networks], axis=0)


def find_used_columns(model: Model) -> Mask:
    """Return which columns have a link into some network."""
    used = model.encoder.unit_columns[find_linked_units(model)]
    return np.isin(np.arange(len(model.schema.columns)), used)


def split_ensemble(model: Model) -> list[Model]:
    """Return each member as a model by itself."""
    return [replace(model, members=(replace(m, ensemble_weight=1.0),)) for m in model.members]
