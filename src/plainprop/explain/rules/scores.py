"""How well rules agree with the model, and with the target column."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats
from plainprop.data.schema import Schema
from plainprop.explain.rules.examples import Teacher
from plainprop.explain.rules.rule_list import RuleSet, apply_rules, count_conditions
from plainprop.metrics import auc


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


def score_rules(
    fitted: RuleSet, values: Floats, y_model: Floats, y_true: Floats, probabilities: Floats
) -> Iterator[RuleScore]:
    """Score each rule on the rows that it decides or, where order is nothing, that it fits."""

    def compare(y: Floats, outcome: float) -> float | None:
        if not len(errors := y[~np.isnan(y)] - outcome):
            return None
        return float(np.mean(errors**2) ** 0.5 if fitted.is_numeric else np.mean(errors == 0))

    deciding = apply_rules(fitted.rules, values)
    for k, rule in enumerate(fitted.rules):
        if fitted.kind == "points":
            yield RuleScore(int(rule.covers(values).sum()))
            continue
        rows = rule.covers(values) if fitted.kind == "class" and rule.conditions else deciding == k
        figures = [compare(y[rows], rule.outcome) for y in (y_model, y_true)]
        score = RuleScore(int(rows.sum()), *figures)
        if fitted.kind == "bands":
            assert fitted.probabilities is not None and fitted.focus is not None
            rate = float(fitted.probabilities[k, fitted.focus])
            lift = rate / (float(probabilities[:, fitted.focus].mean()) or 1.0)
            true_rate = compare(y_true[rows], fitted.focus)
            score = BandScore(**vars(score), rate=rate, lift=lift, true_rate=true_rate)
        yield score


def measure_fidelity(
    fitted: RuleSet, teacher: Teacher, values: Floats, y_table: Floats, is_synthetic: bool
) -> Fidelity:
    """Compare outcomes on held-out rows. `y_table` is the model's, for the whole table."""
    (y_model, chances), y_rules = teacher.predict(values), fitted.decide(values)
    overall = _accuracy_or_r2(y_model, y_rules, fitted.is_numeric)
    if fitted.is_numeric:
        return Fidelity(overall, 0.0, len(values), is_synthetic)
    class_counts = np.bincount(y_table.astype(np.int64))
    commonest, classes, risk = int(class_counts.argmax()), [], None
    for position in np.flatnonzero(class_counts).tolist():
        agrees = y_rules[y_model == position] == position
        fidelity = float(agrees.mean()) if len(agrees) else None
        classes.append(ClassFidelity(position, len(agrees), fidelity, float(position == commonest)))
    if (rare := teacher.rare) is not None and fitted.kind in ("bands", "points"):  # they aim at it
        risk = _accuracy_or_r2(chances[:, rare], fitted.chances(values)[:, rare], True)
    baseline = float(np.mean(y_model == commonest))
    return Fidelity(overall, baseline, len(values), is_synthetic, tuple(classes), risk)


def measure_truth(
    fitted: RuleSet, teacher: Teacher, values: Floats, y_true: Floats, share_seen: float
) -> TruthScore:
    """Compare the rules and the model with the true outcomes of these rows."""
    y_model, probabilities = teacher.predict(values)
    by_rules = _accuracy_or_r2(y_true, fitted.decide(values), fitted.is_numeric)
    by_model = _accuracy_or_r2(y_true, y_model, fitted.is_numeric)
    aucs = []
    if (rare := teacher.rare) is not None:
        both = (fitted.chances(values), probabilities)
        aucs = [auc(y_true == rare, chances[:, rare], np.ones(len(values))) for chances in both]
    return TruthScore(by_rules, by_model, len(values), share_seen, *aucs)


def _accuracy_or_r2(y_true: Floats, y_pred: Floats, is_numeric: bool) -> float:
    if not is_numeric:
        return float(np.mean(y_pred == y_true))
    # A model that is constant, but for rounding errors, has no R2. Rules match it or they do not.
    if y_true.std() <= 1e-12 * np.abs(y_true).max():
        return float(np.allclose(y_pred, y_true, rtol=1e-3))
    return float(1 - np.mean((y_true - y_pred) ** 2) / y_true.var())
