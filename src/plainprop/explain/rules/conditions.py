"""Conditions and rules, and which rows meet them, in NumPy and in SQL."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.data.schema import UNKNOWN, Column, Schema
from plainprop.text.formatting import format_date, format_exact

_BOOLEAN_DIGITS = {"true": "1", "false": "0"}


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
        inside = np.isin(cells, list(self.levels))
        return inside | np.isnan(cells) if self.or_missing else inside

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
    """A class's position among the labels, or a number in the user's units."""

    def covers(self, values: Floats) -> Mask:
        """Return which rows of `values`, (rows, columns), meet every condition."""
        covered = np.ones(len(values), dtype=bool)
        for condition in self.conditions:
            covered &= condition.meets(values[:, condition.column])
        return covered


def apply_rules(rules: Sequence[Rule], values: Floats) -> Indices:
    """Return for each row the position of the first rule that covers it."""
    deciding = np.full(len(values), len(rules) - 1)
    for position in reversed(range(len(rules) - 1)):
        deciding[rules[position].covers(values)] = position
    return deciding


def predict_outcomes(rules: Sequence[Rule], values: Floats) -> Floats:
    """Return for each row the outcome of the first rule that covers it."""
    return np.array([rule.outcome for rule in rules])[apply_rules(rules, values)]


def write_sql_case(rules: Sequence[Rule], outcomes: Sequence[object], schema: Schema) -> str:
    """Write a list of rules as one CASE expression that gives each rule's entry of `outcomes`."""
    branches = []
    for rule, outcome in zip(rules[:-1], outcomes, strict=False):
        tests = [_sql_test(part, schema.columns[part.column]) for part in rule.conditions]
        branches.append(f"  WHEN {' AND '.join(tests)} THEN {_sql_literal(outcome)}")
    default = _sql_literal(outcomes[-1])
    # CASE needs one WHEN, even where the list is only its default.
    branches = branches or [f"  WHEN 1 = 1 THEN {default}"]
    return "\n".join(["CASE", *branches, f"  ELSE {default}", "END"])


def _sql_test(condition: Condition, column: Column) -> str:
    name = '"' + column.name.replace('"', '""') + '"'
    if isinstance(condition, Interval):
        test = _sql_interval(condition, column, name)
    else:
        test = _sql_level_set(condition, column, name)
    if not condition.or_missing:
        return test or "1 = 0"
    # A comparison with NULL is never true, so a missing value has to be let in by name.
    return f"({test} OR {name} IS NULL)" if test else f"{name} IS NULL"


def _sql_interval(interval: Interval, column: Column, name: str) -> str | None:
    """Write the test of a value that is not missing; None if no such value passes."""
    if interval.low >= interval.high:
        return None
    bounds = [
        f"{name} {sign} {_sql_literal(format_date(bound) if column.kind == 'date' else bound)}"
        for sign, bound in ((">=", interval.low), ("<", interval.high))
        if np.isfinite(bound)
    ]
    return " AND ".join(bounds) or f"{name} IS NOT NULL"


def _sql_level_set(condition: LevelSet, column: Column, name: str) -> str | None:
    """Write the test of a level that is not missing; None if no such level passes."""
    inside, outside = condition.split_levels(column)
    is_negated = UNKNOWN in condition.levels
    named = [column.levels[k] for k in (outside if is_negated else inside)]
    if not named:
        return f"{name} IS NOT NULL" if is_negated else None
    if {level.lower() for level in column.levels} <= _BOOLEAN_DIGITS.keys():
        # Databases keep these as booleans, as 1 and 0 or as words.
        name = f"LOWER(CAST({name} AS VARCHAR(5)))"
        named = [form for word in map(str.lower, named) for form in (word, _BOOLEAN_DIGITS[word])]
    return f"{name} {'NOT IN' if is_negated else 'IN'} ({', '.join(map(_sql_literal, named))})"


def _sql_literal(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating):
        return format_exact(float(value))
    if isinstance(value, int | np.integer):
        return str(value)
    return "'" + str(value).replace("'", "''") + "'"
