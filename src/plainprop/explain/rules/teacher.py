"""The model as a teacher: the examples that it labels, and what probing it shows.

An *outcome* is what a rule gives: a number in the user's units, or a label's position.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices
from plainprop.data.schema import Schema
from plainprop.explain.distillation import synthesize_in_groups
from plainprop.explain.selection import announce_output, pick_output
from plainprop.model import Model

_MAX_REAL_ROWS = 40_000
_SYNTHETIC_ROWS = 24_000
_MAX_CELLS = 4_000_000
_SYNTHETIC_WEIGHT = 4_000
"""All the synthetic rows together weigh as much as this many real ones."""
_TINY_TABLE = 90
"""Below this many rows they weigh ever less, because the reader will check each real row."""
_MAX_CLASS_WEIGHT = 4.0

_MAX_COLUMNS = 64
_PROBE_ROWS = 16_000
"""Shared among all the columns."""
_BISECTIONS = 7


@dataclass(frozen=True, eq=False)
class Teacher:
    """The one target of a model that a list of rules imitates."""

    model: Model
    target: int = 0
    single_class: int | None = None
    """One class among several, if the rules tell only that class from the rest."""

    @property
    def schema(self) -> Schema:
        """The model's input columns."""
        return self.model.schema

    @cached_property
    def labels(self) -> NDArray[np.generic]:
        """The classes that a rule can give; empty for a numeric target."""
        if self.model.target.task == "regression":
            return np.empty(0)
        classes = self.model.target.classes[self.target]
        if self.single_class is None:
            return classes
        label = classes.tolist()[self.single_class]
        return np.array([f"not {label}", label], dtype=object)

    def outcomes(self, values: Floats) -> Floats:
        """Return the outcome that the model predicts for each row, obeying its threshold."""
        y_pred = self.model.predict_raw(values)
        return self.to_outcomes(self.model.target.decide(y_pred) if len(self.labels) else y_pred)

    def to_outcomes(self, y: NDArray[np.float64 | np.int64]) -> Floats:
        """Convert encoded targets, (rows, targets), to outcomes, (rows,). NaN stays NaN."""
        column = y[:, self.target].astype(np.float64)
        if self.single_class is None:
            return column
        return np.where(np.isnan(column), np.nan, column == self.single_class)


def make_teacher(model: Model, output: object = None) -> Teacher:
    """Return the teacher for `output`: one of several targets, or one class against the rest."""
    classes = model.target.classes
    if len(classes) != 1:
        return Teacher(model, announce_output(model.target, output))
    if output is None:
        return Teacher(model)
    picked = pick_output(model.target, output)
    return Teacher(model, single_class=picked if len(classes[0]) > 2 else None)


@dataclass(frozen=True, eq=False)
class Examples:
    """The rows that rules are fitted to, in random order, so that the first are a sample of all."""

    values: Floats
    """(rows, columns)"""
    outcomes: Floats
    weights: Floats
    """They sum to 1."""
    n_classes: int
    """0 for a numeric target."""
    n_real: float = np.inf
    """How many real rows they stand for."""

    def losses(self, y_pred: Floats | float) -> Floats:
        """Return each row's weighted loss: 0-1 loss for classes, squared error for numbers."""
        errors = self.outcomes - y_pred
        return self.weights * (errors != 0 if self.n_classes else errors**2)

    @cached_property
    def baseline(self) -> float:
        """The best outcome without any condition: the commonest class, or the mean."""
        if self.n_classes:
            return float(np.bincount(self.outcomes.astype(np.int64), self.weights).argmax())
        return float(self.weights @ self.outcomes)

    @cached_property
    def baseline_loss(self) -> float:
        """The loss of giving every row the baseline."""
        return float(self.losses(self.baseline).sum())

    @property
    def offset(self) -> float:
        """What to subtract from outcomes to standardize them: nothing for classes."""
        return 0.0 if self.n_classes else self.baseline

    @property
    def scale(self) -> float:
        """What to divide outcomes by to standardize them: 1 for classes."""
        return 1.0 if self.n_classes else self.baseline_loss**0.5 or 1.0


def make_examples(teacher: Teacher, values: Floats, rng: np.random.Generator) -> Examples:
    """Have the teacher label a sample of the real rows, and synthetic rows near them."""
    max_rows = max(_MAX_CELLS // values.shape[1], 2_000)
    y_model = teacher.outcomes(values)
    n_classes = len(teacher.labels)
    strata = y_model.astype(np.int64) if n_classes else _quantile_strata(y_model)
    sizes = np.bincount(strata)

    # Rare classes are oversampled, and the weights undo that.
    priority = sizes[strata] ** -0.5
    kept = np.argsort(rng.random(len(values)) / priority)[: min(_MAX_REAL_ROWS, max_rows)]
    real = np.asfortranarray(values[kept])
    chances = priority[kept] / priority[kept].sum()
    bases = rng.choice(len(real), min(_SYNTHETIC_ROWS, max_rows), p=chances)
    synthetic = synthesize_in_groups(real, teacher.schema, bases, strata[kept], rng)
    outcomes = np.concatenate([y_model[kept], teacher.outcomes(synthetic)])

    real_weights = len(real) * _stratum_weights(strata[kept], sizes)
    synthetic_total = _SYNTHETIC_WEIGHT * min(len(real) / _TINY_TABLE, 1.0) ** 2
    synthetic_weights = synthetic_total * _stratum_weights(strata[kept][bases], sizes)
    weights = np.concatenate([real_weights, synthetic_weights])
    if n_classes:
        weights *= _class_weights(sizes, n_classes)[outcomes.astype(np.int64)]

    order = rng.permutation(len(outcomes))
    # Conditions read one column at a time, so the rows are kept in column-major order.
    rows = np.concatenate([real.T, synthetic.T], axis=1).take(order, axis=1).T
    return Examples(rows, outcomes[order], weights[order] / weights.sum(), n_classes, len(values))


def _quantile_strata(numbers: Floats) -> Indices:
    """Sort numbers into quartiles, or into fewer strata if each would have under 20 rows."""
    count = min(4, 1 + len(numbers) // 20)
    return np.searchsorted(np.quantile(numbers, np.arange(1, count) / count), numbers)


def _stratum_weights(strata: Indices, sizes: Indices) -> Floats:
    """Return row weights that give each stratum of a sample the fraction that it has in `sizes`."""
    return sizes[strata] / sizes.sum() / np.bincount(strata)[strata]


def _class_weights(sizes: Indices, n_classes: int) -> Floats:
    """Weight a class of under half the mean size up, so that no list gains by ignoring it."""
    present = np.flatnonzero(sizes)
    weights = np.ones(n_classes)
    weights[present] = np.clip(sizes[present].mean() / 2 / sizes[present], 1.0, _MAX_CLASS_WEIGHT)
    return weights


def rank_columns(teacher: Teacher, examples: Examples) -> list[int]:
    """Return the columns that the model uses, by falling permutation importance; at least one."""
    model = teacher.model
    outputs = [teacher.target] if len(model.target.names) > 1 else slice(None)
    rows, donors = _probe_pairs(examples, examples.values.shape[1])
    before = model.predict_raw(rows)
    effects = np.zeros(rows.shape[1])
    for column in range(rows.shape[1]):
        rows[:, column] = donors[:, column]
        effects[column] = np.abs(model.predict_raw(rows) - before)[:, outputs].sum()
        rows[:, column] = examples.values[: len(rows), column]
    strongest = np.argsort(-effects, kind="stable")[:_MAX_COLUMNS]
    return [k for k in strongest.tolist() if effects[k] > 0] or [0]


def find_boundaries(
    classify: Callable[[Floats], NDArray[np.generic]],
    examples: Examples,
    column: int,
    n_columns: int,
) -> Floats:
    """Find by bisection the values at which that column alone changes the class of some rows."""
    rows, donors = _probe_pairs(examples, n_columns)
    classes = classify(rows)
    near, far = rows[:, column].copy(), donors[:, column]
    rows[:, column] = far
    crosses = (classify(rows) != classes) & ~np.isnan(near - far)
    rows, near, far, classes = (array[crosses] for array in (rows, near, far, classes))
    for _ in range(_BISECTIONS):
        rows[:, column] = middle = near / 2 + far / 2
        is_same = classify(rows) == classes
        near = np.where(is_same, middle, near)
        far = np.where(is_same, far, middle)
    return near / 2 + far / 2


def _probe_pairs(examples: Examples, n_columns: int) -> tuple[Floats, Floats]:
    """Return a copy of some rows, and as many other rows to take cells from."""
    count = min(max(_PROBE_ROWS // n_columns, 16), 1_000, len(examples.values) // 2)
    return examples.values[:count].copy(), examples.values[-count:]
