"""What rule extraction gives the user."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Indices
from plainprop.data.schema import Schema
from plainprop.explain.rules.conditions import Rule, count_conditions, deciding_rules
from plainprop.explain.rules.scores import Fidelity, RuleScore, TruthScore
from plainprop.explain.rules.sql import case_expression


@dataclass(frozen=True)
class Section:
    """A step of a method's working, shown after the rules."""

    title: str
    lines: tuple[str, ...]
    chinese_title: str = ""


@dataclass(frozen=True)
class Draft:
    """What a method hands back: rules not yet scored, the last with no conditions."""

    rules: tuple[Rule, ...]
    sections: tuple[Section, ...] = ()
    is_rounded: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Rules:
    """An ordered list of IF-THEN rules that imitates a model. The first rule that fits decides."""

    rules: tuple[Rule, ...]
    scores: tuple[RuleScore, ...]
    """One for each rule."""
    measured: Fidelity
    truth: TruthScore | None
    schema: Schema
    """`has_gaps` and `has_rare_levels` tell of the rows that shaped the rules."""
    target_name: str
    labels: NDArray[Any]
    """The classes that outcomes point at; empty for a numeric target."""
    method: str
    max_conditions: int
    sections: tuple[Section, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return not len(self.labels)

    @property
    def n_conditions(self) -> int:
        return count_conditions(self.rules)

    @property
    def fidelity(self) -> float:
        """Agreement with the model on rows that shaped no rule; R2 for a numeric target."""
        return self.measured.overall

    @property
    def outcomes(self) -> NDArray[Any]:
        """The label or number that each rule gives."""
        outcomes = np.array([rule.outcome for rule in self.rules])
        return outcomes if self.is_numeric else self.labels[outcomes.astype(np.int64)]

    def apply(self, X: Any) -> Indices:
        """Which rule decides each row, numbered as printed: from 1, and the default is last."""
        return deciding_rules(self.rules, self.schema.values(X).astype(np.float64, copy=False)) + 1

    def predict(self, X: Any) -> NDArray[Any]:
        """The rules' own labels or numbers."""
        return self.outcomes[self.apply(X) - 1]

    def to_sql(self) -> str:
        """One standard CASE expression that gives what `predict` gives."""
        return case_expression(self.rules, self.outcomes.tolist(), self.schema)

    def __len__(self) -> int:
        return len(self.rules)

    def __repr__(self) -> str:
        from plainprop.explain.rules.text import rules_text

        return rules_text(self)
