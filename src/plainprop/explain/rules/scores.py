"""How closely a list of rules follows the model, and the truth."""

from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, Mask


@dataclass(frozen=True)
class RuleScore:
    """One rule, over all the table's rows that it decides.

    For classes a figure is the share of them that agree with the rule. For numbers it is their
    root mean square distance from the rule's value. It is None where there are no rows to ask.
    """

    rows: int
    model: float | None
    truth: float | None


@dataclass(frozen=True)
class ClassFidelity:
    """One class that the model predicts, over the rows that shaped no rule."""

    position: int
    rows: int
    """How many of them the model gives this class."""
    fidelity: float | None
    """The share of those to which the rules give it too; None if there are none."""
    baseline: float
    """The same for a bare default: 1 for the model's commonest class, otherwise 0."""


@dataclass(frozen=True)
class Fidelity:
    """Agreement with the model on rows that shaped no rule: a share of rows, or R2 for numbers."""

    overall: float
    baseline: float
    """What a bare default would reach: always the model's commonest class, or its mean."""
    rows: int
    is_synthetic: bool
    """The table had no rows to spare, so these were made up to resemble it."""
    classes: tuple[ClassFidelity, ...] = ()


@dataclass(frozen=True)
class TruthScore:
    """Accuracy or R2 on the rows with a true answer that, if any were spared, shaped no rule."""

    rules: float
    model: float
    rows: int
    share_seen: float
    """About what share of the table the model was trained on. Both figures flatter if any."""


def agreement(given: Floats, wanted: Floats, is_numeric: bool) -> float:
    """The share of equal classes, or R2."""
    if not is_numeric:
        return float(np.mean(given == wanted))
    missed, spread = float(np.mean((given - wanted) ** 2)), float(wanted.var())
    if spread <= (1e-12 * float(np.abs(wanted).max())) ** 2:
        return float(np.allclose(given, wanted, rtol=1e-3))
    return 1.0 - missed / spread


def rule_scores(
    outcomes: Floats, deciding: Indices, taught: Floats, truth: Floats, is_numeric: bool
) -> tuple[RuleScore, ...]:
    """`outcomes` has an entry for each rule, the other arrays one for each row."""

    def closeness(wanted: Floats) -> list[float | None]:
        is_known = ~np.isnan(wanted)
        at, wanted = deciding[is_known], wanted[is_known]
        terms = (outcomes[at] - wanted) ** 2 if is_numeric else outcomes[at] == wanted
        sums, counts = np.bincount(at, terms, len(outcomes)), np.bincount(at, None, len(outcomes))
        return [
            float(total / count) ** (0.5 if is_numeric else 1.0) if count else None
            for total, count in zip(sums, counts, strict=True)
        ]

    rows = np.bincount(deciding, minlength=len(outcomes)).tolist()
    return tuple(map(RuleScore, rows, closeness(taught), closeness(truth)))


def measure_fidelity(
    given: Floats, wanted: Floats, taught: Floats, is_numeric: bool, is_synthetic: bool
) -> Fidelity:
    """`given` and `wanted` are for the unseen rows; `taught` is the model on the whole table."""
    overall = agreement(given, wanted, is_numeric)
    if is_numeric:
        return Fidelity(overall, 0.0, len(wanted), is_synthetic)
    counts = np.bincount(taught.astype(np.int64))
    commonest = int(counts.argmax())
    classes = []
    for position in np.flatnonzero(counts).tolist():
        y_pred = given[wanted == position]
        share = float(np.mean(y_pred == position)) if len(y_pred) else None
        classes.append(ClassFidelity(position, len(y_pred), share, float(position == commonest)))
    baseline = float(np.mean(wanted == commonest))
    return Fidelity(overall, baseline, len(wanted), is_synthetic, tuple(classes))


def measure_truth(
    given: Floats, taught: Floats, truth: Floats, is_spare: Mask, is_numeric: bool, seen: float
) -> TruthScore | None:
    """Over the spare rows that have a true answer or, if none has, over all that have one."""
    is_known = ~np.isnan(truth)
    rows = is_known & is_spare if (is_known & is_spare).any() else is_known
    if not rows.any():
        return None
    rules, model = (agreement(said[rows], truth[rows], is_numeric) for said in (given, taught))
    return TruthScore(rules, model, int(rows.sum()), seen)
