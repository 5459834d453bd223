"""Rules as plain data: which rows meet them, and how well they do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices, Mask
from plainprop.data.schema import Column, Schema
from plainprop.data.targets import Target
from plainprop.metrics import score
from plainprop.nn.network import Network

Kind = Literal["list", "bands", "class", "points"]
"""A list in order; one that grades a risk; rules for one class, in any order; a scorecard."""


@dataclass(frozen=True)
class Interval:
    """The condition low <= value < high, on a number or a date. It is empty if low >= high."""

    column: int
    low: float = -np.inf
    high: float = np.inf
    or_missing: bool = False

    def meets(self, cells: Floats) -> Mask:
        """Return which of the column's cells meet the condition."""
        inside = cells >= self.low
        if self.high < np.inf:
            inside &= cells < self.high
        return inside | np.isnan(cells) if self.or_missing else inside


@dataclass(frozen=True)
class LevelSet:
    """The condition that a level is one of these: positions in `Column.levels`, or UNKNOWN."""

    column: int
    levels: frozenset[int]
    or_missing: bool = False

    def meets(self, cells: Floats) -> Mask:
        """Return which of the column's cells meet the condition."""
        inside = self._table.take(np.nan_to_num(cells, nan=-2).astype(np.int64) + 2, mode="clip")
        return inside | np.isnan(cells) if self.or_missing else inside

    @cached_property
    def _table(self) -> Mask:
        """Whether each value is in the set: missing, unknown, each level, and any later level."""
        positions = np.fromiter(self.levels, np.int64) + 2
        return np.bincount(positions, minlength=positions.max(initial=0) + 2) > 0

    def split_levels(self, column: Column) -> tuple[list[int], list[int]]:
        """Return the column's known levels that are in the set, and those that are not."""
        known = set(range(len(column.levels)))
        return sorted(known & self.levels), sorted(known - self.levels)


Condition = Interval | LevelSet


@dataclass(frozen=True)
class Rule:
    """IF every condition is met THEN the outcome. A list ends with its default, which has none."""

    conditions: tuple[Condition, ...]
    """At most one for each column."""
    outcome: float
    """A class's position among the labels, a number in the user's units, or points."""

    def covers(self, values: Floats) -> Mask:
        """Return which rows of `values`, (rows, columns), meet every condition."""
        covered = np.ones(len(values), dtype=bool)
        for condition in self.conditions:
            covered &= condition.meets(values[:, condition.column])
        return covered


def count_conditions(rules: Sequence[Rule]) -> int:
    """Return the number of conditions in all the rules."""
    return sum(len(rule.conditions) for rule in rules)


def with_outcomes(rules: Sequence[Rule], outcomes: Floats) -> tuple[Rule, ...]:
    """Return the rules with these outcomes in place of their own."""
    return tuple(map(Rule, (rule.conditions for rule in rules), outcomes.tolist()))


def apply_rules(rules: Sequence[Rule], values: Floats) -> Indices:
    """Return for each row the position of the first rule that covers it."""
    deciding = np.full(len(values), len(rules) - 1)
    for position in reversed(range(len(rules) - 1)):
        deciding[rules[position].covers(values)] = position
    return deciding


def predict_outcomes(rules: Sequence[Rule], values: Floats) -> Floats:
    """Return for each row the outcome of the first rule that covers it."""
    return np.array([rule.outcome for rule in rules])[apply_rules(rules, values)]


def add_points(rules: Sequence[Rule], values: Floats) -> Floats:
    """Return for each row the base, which stands last, plus the points of every rule that fits."""
    totals = np.full(len(values), rules[-1].outcome)
    for rule in rules[:-1]:
        totals += rule.outcome * rule.covers(values)
    return totals


@dataclass(eq=False)
class Derivation:
    """The steps by which NeuroRule read rules out of its student network.

    A condition on a hidden unit has the unit as its column, and cluster numbers as its values.
    """

    network: Network
    bits: Sequence[Condition]
    """The network's inputs."""
    centers: Sequence[Floats]
    """Of each hidden unit's clusters."""
    hidden_rules: list[Rule] = field(default_factory=list)
    input_rules: dict[Condition, list[tuple[Condition, ...]]] = field(default_factory=dict)
    """For each condition on a hidden unit, the premises that imply it."""
    n_merged: int = 0
    n_covered_whole: int = 0
    """How many of the hidden rules were too large to multiply out."""


@dataclass(frozen=True, eq=False, repr=False)
class RuleSet:
    """Rules, and the way in which they give a row its outcome and its probabilities."""

    rules: tuple[Rule, ...]
    """The last has no conditions: it is the default, or a scorecard's base."""
    kind: Kind
    focus: int | None
    """Of two labels, the one that the risks, the rules or the points are for."""
    probabilities: Floats | None = None
    """For classes, the model's mean for each rule of a list, or band of a scorecard's totals."""
    edges: Floats | None = None
    """The lowest total of each of those bands but the first."""
    derivation: Derivation | None = None

    def decide(self, values: Floats) -> Floats:
        """Return each row's outcome. A total of 0 points or more gives the class in focus."""
        if self.kind != "points":
            return predict_outcomes(self.rules, values)
        totals = add_points(self.rules, values)
        return totals if self.focus is None else np.where(totals >= 0, self.focus, 1.0 - self.focus)

    def chances(self, values: Floats) -> Floats:
        """Return the probabilities of classes: (rows, labels)."""
        assert self.probabilities is not None
        if self.edges is None:
            return self.probabilities[apply_rules(self.rules, values)]
        totals = add_points(self.rules, values)
        return self.probabilities[np.searchsorted(self.edges, totals, "right")]


@dataclass(frozen=True)
class RuleScore:
    """How one rule compares with the model and with the target column, on the rows it decides.

    For classes a figure is the fraction that agree. For numbers it is the RMSE. It is None
    where there are no rows. Rules without an order are scored on all the rows that they fit.
    """

    rows: int
    model: float | None = None
    truth: float | None = None


@dataclass(frozen=True)
class BandScore(RuleScore):
    """The score of a rule that grades the risk of a rare class."""

    rate: float = 0.0
    """The model's mean probability of that class."""
    lift: float = 1.0
    """That rate, as a multiple of the whole table's."""
    true_rate: float | None = None


@dataclass(frozen=True)
class ClassFidelity:
    """Fidelity on the held-out rows to which the model gives one class."""

    position: int
    """Among the labels."""
    rows: int
    fidelity: float | None
    baseline: float
    """That of a bare default: 1 for the model's commonest class, otherwise 0."""


@dataclass(frozen=True)
class Fidelity:
    """The rules' accuracy or R2 against the model, on held-out rows."""

    overall: float
    baseline: float
    """That of a bare default: always the model's commonest class, or its mean."""
    rows: int
    is_synthetic: bool
    """Whether the table had no rows to spare, so that these were made to resemble it."""
    classes: tuple[ClassFidelity, ...] = ()
    risk: float | None = None
    """With a rare class, the R2 of the rules' probabilities against the model's."""

    @property
    def figure(self) -> float:
        """The one figure by which two sets of rules are compared."""
        return self.overall if self.risk is None else self.risk


@dataclass(frozen=True)
class TruthScore:
    """The accuracy or R2 of the rules and of the model against the target column."""

    rules: float
    model: float
    rows: int
    share_seen: float
    """About what fraction of the table the model was trained on. Both figures flatter if any."""
    rules_auc: float | None = None
    model_auc: float | None = None
    """With a rare class, whose accuracy says little."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScoredRules(RuleSet):
    """The data of `Rules`, from which its text is written."""

    scores: tuple[RuleScore, ...]
    """One for each rule."""
    n_rows: int
    measured: Fidelity
    truth: TruthScore | None
    overlap_kind: str
    """What the table is to the model: see `Overlap.kind`. Without targets it counts as "new"."""
    schema: Schema
    """Its `has_missing` and `has_rare_levels` tell of the rows that the rules were fitted to."""
    spellings: Mapping[int, Mapping[str, float]]
    """For each column that the rules test, the value of each spelling of a level or gap."""
    target_name: str
    labels: NDArray[np.generic]
    """The classes that outcomes point at; empty for a numeric target."""
    method: str
    max_conditions: int
    is_for_one_class: bool
    merges_classes: bool
    """Whether the first label stands for all classes but the second."""
    rival: tuple[str, float] | None = None
    """Another method that was tried and is clearly more faithful, and its `Fidelity.figure`."""

    def __len__(self) -> int:
        return len(self.rules)

    @property
    def is_numeric(self) -> bool:
        """Whether the rules give numbers, not classes."""
        return not len(self.labels)

    @property
    def n_conditions(self) -> int:
        """The number of conditions in all the rules."""
        return count_conditions(self.rules)

    @property
    def fidelity(self) -> float:
        """Agreement with the model on held-out rows; R2 for a numeric target."""
        return self.measured.overall

    @property
    def outcomes(self) -> NDArray[np.generic]:
        """The label, number or points that each rule gives."""
        outcomes = np.array([rule.outcome for rule in self.rules])
        if self.is_numeric:
            return outcomes
        return outcomes.astype(int) if self.kind == "points" else self.labels[outcomes.astype(int)]


def accuracy_or_r2(y_true: Floats, y_pred: Floats, is_numeric: bool) -> float:
    """Return the fraction of classes that agree, or the R2 of numbers."""
    if not is_numeric:
        return float(np.mean(y_pred == y_true))
    r2 = score(Target("regression", ("y",)), y_true[:, None], y_pred[:, None]).r2
    # A model that is constant, but for rounding errors, has no R2. Rules match it or they do not.
    if r2 is None or y_true.std() <= 1e-12 * np.abs(y_true).max():
        return float(np.allclose(y_pred, y_true, rtol=1e-3))
    return r2


def score_rule(outcome: float, y_model: Floats, y_true: Floats, is_numeric: bool) -> RuleScore:
    """Score a rule on the rows that it decides. `y_true` is NaN where it is missing."""

    def compare(y: Floats) -> float | None:
        if not len(y):
            return None
        return float(np.mean((y - outcome) ** 2) ** 0.5 if is_numeric else np.mean(y == outcome))

    return RuleScore(len(y_model), compare(y_model), compare(y_true[~np.isnan(y_true)]))


def measure_fidelity(
    y_model: Floats, y_rules: Floats, class_counts: Indices | None, is_synthetic: bool
) -> Fidelity:
    """Compare outcomes on held-out rows. `class_counts` are the model's, on the whole table."""
    overall = accuracy_or_r2(y_model, y_rules, is_numeric=class_counts is None)
    if class_counts is None:
        return Fidelity(overall, 0.0, len(y_model), is_synthetic)
    commonest = int(class_counts.argmax())
    classes = []
    for position in np.flatnonzero(class_counts).tolist():
        agrees = y_rules[y_model == position] == position
        fidelity = float(agrees.mean()) if len(agrees) else None
        classes.append(ClassFidelity(position, len(agrees), fidelity, float(position == commonest)))
    baseline = float(np.mean(y_model == commonest))
    return Fidelity(overall, baseline, len(y_model), is_synthetic, tuple(classes))
