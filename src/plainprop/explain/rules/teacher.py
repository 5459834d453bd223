"""The one question that a list of rules answers, and the model's own answer to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats
from plainprop.data.schema import Schema
from plainprop.explain.outputs import announce_output, pick_output
from plainprop.model import Model


@dataclass(frozen=True, eq=False)
class Teacher:
    """A model seen through one of its targets. An *outcome* is a number or a label's position."""

    model: Model
    target: int = 0
    singled_out: int | None = None
    """One class among several, when the question is only whether a row has it."""

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def name(self) -> str:
        return self.model.target.names[self.target]

    @cached_property
    def labels(self) -> NDArray[Any]:
        """The classes that a rule can give; empty for a numeric target."""
        if self.model.target.task == "regression":
            return np.empty(0)
        classes = self.model.target.classes[self.target]
        if self.singled_out is None:
            return classes
        label = classes.tolist()[self.singled_out]
        return np.array([f"not {label}", label], dtype=object)

    def outcomes(self, values: Floats) -> Floats:
        """What the user's `predict` says of these rows, threshold and all: (rows,)."""
        return self.decide(self.model.predict_raw(values))

    def y_pred(self, values: Floats) -> Floats:
        """The columns of the model's answers that concern this target."""
        y_pred = self.model.predict_raw(values)
        return y_pred[:, [self.target]] if len(self.model.target.names) > 1 else y_pred

    def decide(self, y_pred: Floats) -> Floats:
        is_numeric = self.model.target.task == "regression"
        return self.narrowed(y_pred if is_numeric else self.model.target.decide(y_pred))

    def narrowed(self, truth: NDArray[Any]) -> Floats:
        """A (rows, targets) truth as outcomes. NaN, for a blank, stays NaN."""
        column = truth[:, self.target].astype(np.float64)
        if self.singled_out is None:
            return column
        return np.where(np.isnan(column), np.nan, column == self.singled_out)


def teacher_for(model: Model, output: Any = None) -> Teacher:
    """`output` picks one of several targets, or one class to tell from all the others."""
    classes = model.target.classes
    if len(classes) != 1:
        return Teacher(model, announce_output(model.target, output))
    if output is None:
        return Teacher(model)
    picked = pick_output(model.target, output)
    return Teacher(model, singled_out=picked if len(classes[0]) > 2 else None)
