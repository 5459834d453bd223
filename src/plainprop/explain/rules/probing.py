"""Asking the model which columns it uses, and at which values it changes its answer."""

import numpy as np

from plainprop.arrays import Floats
from plainprop.explain.rules.examples import Examples
from plainprop.explain.rules.teacher import Teacher

_MOST_COLUMNS = 64
_PROBES = 16_000
_HALVINGS = 7


def used_columns(teacher: Teacher, examples: Examples) -> list[int]:
    """The columns whose cells, swapped between rows, move the model's answers most."""
    rows, donors = _pairs(examples, examples.values.shape[1])
    before, effects = teacher.y_pred(rows), np.zeros(rows.shape[1])
    for column in range(rows.shape[1]):
        own, rows[:, column] = rows[:, column].copy(), donors[:, column]
        effects[column] = np.abs(teacher.y_pred(rows) - before).sum()
        rows[:, column] = own
    strongest = np.argsort(-effects, kind="stable")[:_MOST_COLUMNS]
    return sorted(k for k in strongest.tolist() if effects[k] > 0) or [0]


def changes(teacher: Teacher, examples: Examples, column: int, n_columns: int) -> Floats:
    """Values of a column at which the model changes class, each found by halving along one row."""
    rows, donors = _pairs(examples, n_columns)
    near, far, own = rows[:, column].copy(), donors[:, column], examples.outcomes[: len(rows)]
    rows[:, column] = far
    flips = (teacher.outcomes(rows) != own) & ~np.isnan(near - far)
    rows, near, far, own = rows[flips], near[flips], far[flips], own[flips]
    for _ in range(_HALVINGS):
        rows[:, column] = middle = near / 2 + far / 2
        is_same = teacher.outcomes(rows) == own
        near, far = np.where(is_same, middle, near), np.where(is_same, far, middle)
    return near / 2 + far / 2


def _pairs(examples: Examples, n_columns: int) -> tuple[Floats, Floats]:
    count = min(max(_PROBES // n_columns, 16), 1_000, len(examples.values) // 2)
    return examples.values[:count].copy(), examples.values[-count:]
