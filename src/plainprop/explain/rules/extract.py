"""From a model and a table to scored rules, whichever method drafts them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Mask
from plainprop.data.fingerprint import row_hashes
from plainprop.data.profiles import refuse_infinities
from plainprop.data.schema import UNKNOWN, Column, Schema
from plainprop.errors import PlainpropError
from plainprop.explain.rules.conditions import (
    Condition,
    LevelSet,
    Rule,
    deciding_rules,
    outcomes_of,
    with_conditions,
    without_idle,
)
from plainprop.explain.rules.examples import examples_from
from plainprop.explain.rules.listing import rule_list
from plainprop.explain.rules.result import Draft, Rules
from plainprop.explain.rules.rounding import rounded, roundest
from plainprop.explain.rules.scores import measure_fidelity, measure_truth, rule_scores
from plainprop.explain.rules.teacher import Teacher, teacher_for
from plainprop.explain.synthetic import rows_near
from plainprop.model import Model
from plainprop.text.formatting import counted

Method = Callable[[Teacher, Floats, int, np.random.Generator], Draft]

MOST_CONDITIONS = 1_000
_HELD_OUT_ONE_IN = 5
_ENOUGH_HELD_OUT = 5_000
_COMMON_SHARE = 0.01
_FEWEST_ROWS_TO_SPARE = 40
_SYNTHETIC_TEST_ROWS = 2_000


def extract_rules(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    max_conditions: int = 20,
    method: str = "list",
    output: Any = None,
    max_rules: int | None = None,
) -> Rules:
    """IF-THEN rules that imitate the model on rows like these. `y` is only for scoring them."""
    values, truth = model.schema.values(X), None if y is None else model.target.encode(y)
    return rules_from_values(model, values, truth, max_conditions, method, output, max_rules)


def rules_from_values(
    model: Model,
    values: Floats,
    truth: Floats | None,
    max_conditions: int,
    method: str,
    output: Any,
    max_rules: int | None = None,
) -> Rules:
    """The same from the schema's values, and a truth that may hold NaN for a blank."""
    draft_rules = _method(method, max_rules)
    max_conditions = _limit("conditions", max_conditions, 1)
    teacher, values = teacher_for(model, output), values.astype(np.float64, copy=False)
    _check_table(model.schema, values, truth)
    is_numeric = not len(teacher.labels)
    random = np.random.default_rng(model.options.random_state)
    taught = teacher.outcomes(values)
    is_held_out = _held_out(values, taught, is_numeric)
    shaping = values[~is_held_out]

    draft = draft_rules(teacher, shaping, max_conditions, random)
    schema, rules = _as_met(model.schema, shaping), list(draft.rules)
    if not draft.is_rounded:
        rules = rounded(rules, schema, examples_from(teacher, shaping, random))
    rules = _with_stand_ins(without_idle(rules, shaping), schema)

    outcomes, deciding = np.array([rule.outcome for rule in rules]), deciding_rules(rules, values)
    given = outcomes[deciding]
    if is_synthetic := not is_held_out.any():
        made_up = rows_near(values, schema, _SYNTHETIC_TEST_ROWS, random)
        unseen = outcomes_of(rules, made_up), teacher.outcomes(made_up)
    else:
        unseen = given[is_held_out], taught[is_held_out]
    true, truth_score = np.full(len(values), np.nan), None
    if truth is not None:
        true, is_known = teacher.narrowed(truth), ~np.isnan(truth).any(axis=1)
        share_seen = model.overlap(values[is_known], truth[is_known]).fraction
        is_spare = is_held_out | is_synthetic
        truth_score = measure_truth(given, taught, true, is_spare, is_numeric, share_seen)
    return Rules(
        rules=tuple(rules),
        scores=rule_scores(outcomes, deciding, taught, true, is_numeric),
        measured=measure_fidelity(*unseen, taught, is_numeric, is_synthetic),
        truth=truth_score,
        schema=schema,
        target_name=teacher.name,
        labels=teacher.labels,
        method=method,
        max_conditions=max_conditions,
        sections=draft.sections,
    )


def _method(name: str, max_rules: int | None) -> Method:
    if name == "list":
        limit = None if max_rules is None else _limit("rules", max_rules, 2)
        return partial(rule_list, max_rules=limit)
    if name != "neurorule":
        raise PlainpropError(f'There is no rule method {name!r}. Choose "list" or "neurorule".')
    if max_rules is not None:
        raise PlainpropError('A limit on rules cannot apply: only the method "list" takes one.')
    from plainprop.explain.neurorule.extract import neurorule

    return neurorule


def _limit(what: str, limit: Any, least: int) -> int:
    if not isinstance(limit, Integral) or not least <= int(limit) <= MOST_CONDITIONS:
        raise PlainpropError(
            f"The limit on {what} must be a whole number from {least} to {MOST_CONDITIONS:,}, "
            f"not {limit!r}."
        )
    return int(limit)


def _check_table(schema: Schema, values: Floats, truth: Floats | None) -> None:
    if len(values) < 2:
        raise PlainpropError(
            f"The table has {counted(len(values), 'row')}, and rules come from how rows differ. "
            "Pass the training table, or one like it."
        )
    if truth is not None and len(truth) != len(values):
        raise PlainpropError(f"X has {counted(len(values), 'row')}, but y has {len(truth):,}.")
    refuse_infinities(schema, values)


def _held_out(values: Floats, taught: Floats, is_numeric: bool) -> Mask:
    """A fifth of each predicted class, or less of a large table.

    Rows entered twice stay together. A pattern that is common will recur in new rows too, and
    must not be hidden from the rules as a whole, so its copies count as different rows.
    """
    _, pattern, counts = np.unique(row_hashes(values), return_inverse=True, return_counts=True)
    is_common = counts[pattern] >= max(_HELD_OUT_ONE_IN, _COMMON_SHARE * len(values))
    keys = pattern * len(values) + np.where(is_common, np.arange(len(values)), 0)
    _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
    is_held_out = np.zeros(len(first), dtype=bool)
    if len(first) >= _FEWEST_ROWS_TO_SPARE:
        order = np.argsort(taught[first], kind="stable")
        rising = taught[first][order]
        rank = np.arange(len(order)) - (0 if is_numeric else np.searchsorted(rising, rising))
        every = max(_HELD_OUT_ONE_IN, min(len(first) // _ENOUGH_HELD_OUT, 10))
        is_held_out[order] = rank % every == every // 2
    return is_held_out[copies]


def _as_met(schema: Schema, values: Floats) -> Schema:
    """The schema, marking the columns in which these rows have gaps and unknown levels."""
    has_missing = np.isnan(values.min(axis=0))
    return schema.with_columns([
        replace(
            column,
            typical=_plain_typical(column),
            has_missing=bool(has_missing[k]),
            has_rare_levels=column.kind == "category" and bool((values[:, k] == UNKNOWN).any()),
        )
        for k, column in enumerate(schema.columns)
    ])  # fmt: skip


def _plain_typical(column: Column) -> float:
    """It is printed, so it loses its needless digits."""
    if column.kind == "category" or column.is_whole:
        return column.typical
    near = min(abs(column.typical), column.high - column.low) / 1000
    return roundest(column.typical - near, column.typical + near, column)


def _with_stand_ins(rules: Sequence[Rule], schema: Schema) -> list[Rule]:
    """Gaps and unknown levels that the rows did not show go the way of the typical value."""

    def settled(condition: Condition) -> Condition:
        column = schema.columns[condition.column]
        is_typical = bool(condition.meets(np.array([column.typical]))[0])
        if isinstance(condition, LevelSet) and not column.has_rare_levels:
            unknown = {int(UNKNOWN)}
            levels = condition.levels | unknown if is_typical else condition.levels - unknown
            condition = replace(condition, levels=levels)
        return condition if column.has_missing else replace(condition, gap=is_typical)

    return with_conditions(rules, settled)
