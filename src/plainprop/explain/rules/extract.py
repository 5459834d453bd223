"""From a model and a table to scored rules. A method fits them; all else here is shared."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Mask
from plainprop.data.repeats import find_repeats
from plainprop.data.schema import UNKNOWN, Schema, refuse_infinities
from plainprop.data.splits import make_strata, stratified_splits
from plainprop.data.targets import RARE
from plainprop.errors import OptionRef, PlainpropError
from plainprop.explain.distillation import synthesize_rows
from plainprop.explain.rules import text
from plainprop.explain.rules.boxes import RuleBudget
from plainprop.explain.rules.examples import Examples, Teacher, make_examples, make_teacher
from plainprop.explain.rules.lists import fit_list
from plainprop.explain.rules.points import fit_scorecard
from plainprop.explain.rules.rounding import round_between
from plainprop.explain.rules.rule_list import LevelSet, Rule, apply_rules
from plainprop.explain.rules.scores import ScoredRules, measure_fidelity, measure_truth, score_rules
from plainprop.explain.rules.sql import find_spellings, write_sql
from plainprop.explain.selection import encode_table
from plainprop.formatting import counted
from plainprop.model import Model
from plainprop.options import check_choice
from plainprop.parallel import serial_blas
from plainprop.tables.forks import fork_safe

_MAX_LIMIT = 1_000
_MIN_GAIN = {"list": 0.0015, "neurorule": 0.003, "points": 0.0015}
"""A condition must save this fraction of the baseline's loss,"""
_MIN_GAIN_IN_ROWS = 0.12
"""and on a small table what the baseline loses on this many rows."""
_FINER_FOR_SUMS = 0.15
"""Points for a number leave so little error that a far smaller gain is worth a condition."""
_CLEAR_LEAD = 0.9
"""Another method is worth a mention if it has under this fraction of the error."""
_MIN_ROWS_TO_SPLIT = 40
_SYNTHETIC_TEST_ROWS = 2_000


class Rules(ScoredRules):
    """IF-THEN rules that imitate a model: a list, whose first fitting rule decides, or points."""

    @property
    def sections(self) -> tuple[text.Section, ...]:
        """The steps of the method "neurorule", in words."""
        return text.describe_steps(self)

    def apply(self, X: object) -> NDArray[np.generic]:
        """Return which rule decides each row, numbered as printed: from 1, the default last.

        For points, return which rules fit it: a mask of (rows, rules), without the base.
        """
        values = self._values(X)
        if self.kind == "points":
            return np.column_stack([rule.covers(values) for rule in self.rules])[:, :-1]
        return apply_rules(self.rules, values) + 1

    def predict(self, X: object) -> NDArray[np.generic]:
        """Return the rules' own labels or numbers."""
        outcomes = self.decide(self._values(X))
        return outcomes if self.is_numeric else self.labels[outcomes.astype(np.int64)]

    def predict_proba(self, X: object) -> Floats:
        """Return the probability of each of `labels`: (rows, labels)."""
        if self.is_numeric:
            raise PlainpropError("Probabilities are for classes, and these rules give numbers.")
        return self.chances(self._values(X))

    def to_sql(self) -> str:
        """Return one expression, for SQLite, PostgreSQL and MySQL, that gives `predict`."""
        return write_sql(self)

    def _values(self, X: object) -> Floats:
        return self.schema.values(X).astype(np.float64, copy=False)

    def __repr__(self) -> str:
        return text.rules_text(self)


@fork_safe
def extract_rules(
    model: Model,
    X: object,
    y: object = None,
    *,
    max_conditions: int = 20,
    method: str = "list",
    output: object = None,
    max_rules: int | None = None,
) -> Rules:
    """Return IF-THEN rules that imitate the model on rows like X. `y` only serves to score them."""
    values, y_true = encode_table(model, X, y)
    return rules_from_values(model, values, y_true, max_conditions, method, output, max_rules, X)


def rules_from_values(
    model: Model,
    values: Floats,
    y_true: Floats | None,
    max_conditions: int,
    method: str,
    output: object,
    max_rules: int | None = None,
    cells: object = None,
) -> Rules:
    """Like `extract_rules`, for the schema's values and encoded targets, which may hold NaN.

    `cells` is a frame of the same rows as they were typed, whose spellings the SQL must know.
    """
    _check_options(method, max_conditions, max_rules)
    teacher = make_teacher(model, output, method)
    values = values.astype(np.float64, copy=False)
    if len(values) < 2:
        raise PlainpropError(
            "The table has {rows}, and rules come from how rows differ. Pass the training table, "
            "or one like it.",
            rows=counted(len(values), "row"),
        )
    refuse_infinities(model.schema, values)
    rng = np.random.default_rng(model.options.random_state)
    y_model, probabilities = teacher.predict(values)
    teacher = replace(teacher, rare=_find_rare_label(teacher, probabilities))
    is_held_out = _hold_out(model.schema, values, y_model, is_numeric=not len(teacher.labels))
    train_values = values[~is_held_out]
    examples, checks = make_examples(teacher, train_values, rng)
    budget = _make_budget(examples, method, int(max_conditions), max_rules)
    with serial_blas:
        if method == "points":
            fitted = fit_scorecard(teacher, examples, checks, budget, rng)
        else:
            fitted = fit_list(method, teacher, examples, checks, budget, train_values, rng)
    schema = _describe_columns(model.schema, train_values)
    fitted = replace(fitted, rules=tuple(_impute_unseen(rule, schema) for rule in fitted.rules))

    tested = values[is_held_out]
    if not is_held_out.any():
        tested = synthesize_rows(values, schema, _SYNTHETIC_TEST_ROWS, rng)
    y_actual = np.full(len(values), np.nan)
    truth = overlap = None
    if y_true is not None:
        has_targets = ~np.isnan(y_true).all(axis=1)
        overlap = model.overlap(values[has_targets], y_true[has_targets])
        y_actual = teacher.to_outcomes(y_true)
        is_known = ~np.isnan(y_actual)
        rows = is_known & is_held_out if (is_known & is_held_out).any() else is_known
        if rows.any():
            truth = measure_truth(fitted, teacher, values[rows], y_actual[rows], overlap.fraction)
    return Rules(
        **vars(fitted),
        scores=tuple(score_rules(fitted, values, y_model, y_actual, probabilities)),
        n_rows=len(values),
        measured=measure_fidelity(fitted, teacher, tested, y_model, not is_held_out.any()),
        truth=truth,
        overlap_kind=overlap.kind if overlap else "new",
        schema=schema,
        spellings=find_spellings(fitted.rules, schema, values, cells),
        target_name=model.target.names[teacher.target],
        labels=teacher.labels,
        method=method,
        max_conditions=budget.max_conditions,
        is_for_one_class=teacher.chosen_class is not None,
        merges_classes=teacher.merges_classes,
    )


def name_rival(rules: Rules, extract: Callable[[str], Rules]) -> Rules:
    """Return the rules, with a note if the other method, by `extract`, is clearly more faithful."""
    other = _extract_other(rules, extract)
    if other and 1 - other.measured.figure < _CLEAR_LEAD * (1 - rules.measured.figure):
        return replace(rules, rival=(other.method, other.measured.figure))
    return rules


def most_faithful(extract: Callable[[str], Rules]) -> Rules:
    """Return the list or the scorecard, as `extract` makes them: whichever is more faithful."""
    rules = extract("list")
    other = _extract_other(rules, extract)
    return other if other and other.measured.figure > rules.measured.figure else rules


def _extract_other(rules: Rules, extract: Callable[[str], Rules]) -> Rules | None:
    if rules.method == "neurorule" or len(rules.labels) > 2 or rules.is_for_one_class:
        return None
    return extract("list" if rules.method == "points" else "points")


def _find_rare_label(teacher: Teacher, probabilities: Floats) -> int | None:
    """Return which of two labels was rare in training, or else is so by these probabilities."""
    if len(teacher.labels) != 2:
        return None
    if teacher.model.target.rare is not None:
        return teacher.model.target.rare
    means = probabilities.mean(axis=0)
    return int(means.argmin()) if means.min() < RARE else None


def _check_options(method: str, max_conditions: object, max_rules: object) -> None:
    check_choice("method", method, _MIN_GAIN)
    _check_limit("max_conditions", max_conditions, least=1)
    if max_rules is not None:
        if method == "neurorule":
            raise PlainpropError("{--max-rules} cannot apply: it needs {--method list}.")
        _check_limit("max_rules", max_rules, least=2)


def _check_limit(name: str, limit: object, least: int) -> None:
    if not isinstance(limit, Integral) or not least <= int(limit) <= _MAX_LIMIT:
        raise PlainpropError(
            "{option} must be a whole number from {least} to {most:,}, not {limit}.",
            option=OptionRef(name),
            least=least,
            most=_MAX_LIMIT,
            limit=repr(limit),
        )


def _hold_out(schema: Schema, values: Floats, y_model: Floats, is_numeric: bool) -> Mask:
    """Choose a fifth of each predicted class; a tenth of a large table, and none of a tiny one."""
    y = y_model[:, None].astype(np.float64)
    groups = find_repeats(schema.columns, values, y, not is_numeric).number(values, y)
    is_held_out = np.zeros(len(values), dtype=bool)
    if groups.max() + 1 >= _MIN_ROWS_TO_SPLIT:
        fraction = 1 / np.clip(len(values) // 5_000, 5, 10)  # 5,000 held-out rows are enough
        strata = make_strata(y_model, is_class=not is_numeric)
        for split in stratified_splits(strata, groups, 1, fraction, 0, keep_rare=not is_numeric):
            is_held_out[split.test] = True
    return is_held_out


def _make_budget(
    examples: Examples, method: str, max_conditions: int, max_rules: int | None
) -> RuleBudget:
    """Return the budget, with penalties as fractions of the baseline's loss."""
    penalty = max(_MIN_GAIN[method], _MIN_GAIN_IN_ROWS / examples.n_real)
    if method == "points" and not examples.n_classes:
        penalty *= _FINER_FOR_SUMS
    n_rules = max_conditions if max_rules is None else min(max_conditions, int(max_rules) - 1)
    return RuleBudget(max_conditions, n_rules, penalty)


def _describe_columns(schema: Schema, values: Floats) -> Schema:
    """Mark the columns in which these rows have missing values or unknown levels."""
    columns = []
    for column, cells in zip(schema.columns, values.T, strict=True):
        typical = column.typical
        if column.kind != "category" and not column.is_whole:  # it is printed, so it is rounded
            tolerance = min(abs(typical), column.high - column.low) / 1000
            typical = round_between(typical - tolerance, typical + tolerance, column)
        has_missing = bool(np.isnan(cells).any())
        has_unknown = column.kind == "category" and bool((cells == UNKNOWN).any())
        columns.append(
            replace(column, typical=typical, has_missing=has_missing, has_rare_levels=has_unknown)
        )
    return schema.with_columns(columns)


def _impute_unseen(rule: Rule, schema: Schema) -> Rule:
    """Send missing values and unknown levels the way of the typical value, if no row had any."""
    conditions = []
    for condition in rule.conditions:
        column = schema.columns[condition.column]
        is_typical = bool(condition.meets(np.array([column.typical]))[0])
        if isinstance(condition, LevelSet) and not column.has_rare_levels:
            unknown = {int(UNKNOWN)}
            levels = condition.levels | unknown if is_typical else condition.levels - unknown
            condition = replace(condition, levels=levels)
        if not column.has_missing:
            condition = replace(condition, or_missing=is_typical)
        conditions.append(condition)
    return Rule(tuple(conditions), rule.outcome)
