"""A list of rules as one SQL CASE expression."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plainprop.data.schema import UNKNOWN, Column, Schema
from plainprop.explain.rules.conditions import Condition, Interval, LevelSet, Rule
from plainprop.explain.rules.spelling import date_text, number_text

_TRUTH_VALUES = {"true": "1", "false": "0"}


def case_expression(rules: Sequence[Rule], outcomes: Sequence[Any], schema: Schema) -> str:
    branches = [
        f"  WHEN {_premise(rule, schema)} THEN {_literal(outcome)}"
        for rule, outcome in zip(rules[:-1], outcomes, strict=False)
    ]
    default = _literal(outcomes[-1])
    # CASE needs one WHEN, even where the list is only its default.
    branches = branches or [f"  WHEN 1 = 1 THEN {default}"]
    return "\n".join(["CASE", *branches, f"  ELSE {default}", "END"])


def _premise(rule: Rule, schema: Schema) -> str:
    return " AND ".join(_test(part, schema.columns[part.column]) for part in rule.conditions)


def _test(condition: Condition, column: Column) -> str:
    """A comparison with NULL is never true, so a gap has to be let in by name."""
    name = '"' + column.name.replace('"', '""') + '"'
    if isinstance(condition, Interval):
        test = _interval_test(condition, column, name)
    else:
        test = _level_test(condition, column, name)
    if not condition.gap:
        return test or "1 = 0"
    return f"({test} OR {name} IS NULL)" if test else f"{name} IS NULL"


def _interval_test(interval: Interval, column: Column, name: str) -> str:
    if interval.low >= interval.high:
        return ""
    bounds = [
        f"{name} {sign} {_literal(date_text(bound) if column.kind == 'date' else bound)}"
        for sign, bound in ((">=", interval.low), ("<", interval.high))
        if np.isfinite(bound)
    ]
    return " AND ".join(bounds) or f"{name} IS NOT NULL"


def _level_test(chosen: LevelSet, column: Column, name: str) -> str:
    is_open = UNKNOWN in chosen.levels
    named = [level for k, level in enumerate(column.levels) if (k in chosen.levels) != is_open]
    if not named:
        return f"{name} IS NOT NULL" if is_open else ""
    if {level.lower() for level in column.levels} <= _TRUTH_VALUES.keys():
        # Databases keep these as booleans, as 1 and 0 or as words.
        name = f"LOWER(CAST({name} AS VARCHAR(5)))"
        named = [word for level in named for word in (level.lower(), _TRUTH_VALUES[level.lower()])]
    return f"{name} {'NOT IN' if is_open else 'IN'} ({', '.join(map(_literal, named))})"


def _literal(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating):
        return number_text(float(value))
    if isinstance(value, int | np.integer):
        return str(value)
    return "'" + str(value).replace("'", "''") + "'"
