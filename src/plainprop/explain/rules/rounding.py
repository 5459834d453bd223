"""Thresholds and values cut down to the digits that matter."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.schema import Column, Schema
from plainprop.explain.rules.conditions import (
    Condition,
    Interval,
    LevelSet,
    Rule,
    deciding_rules,
    outcomes_of,
)
from plainprop.explain.rules.examples import Examples
from plainprop.explain.rules.spelling import SECONDS_A_DAY

Tuning = Callable[[Condition, Floats, Floats], Condition]
"""A better condition, from the cells and savings of the rows that it alone lets in or keeps out."""

# What rounding one condition may cost, as parts of the list's loss and of a bare default's.
_OF_LOSS = 0.001
_OF_DEFAULT_LOSS = 0.001
_OF_A_ROW = 0.1
"""A small table cannot place a threshold finely, so there it may cost this part of a row."""


def roundest(low: float, high: float, column: Column) -> float:
    """The threshold with the fewest digits that parts `low` from `high`: low < it <= high."""
    middle = low / 2 + high / 2
    return next((near for near in _roundings(middle, column) if low < near <= high), high)


def _roundings(value: float, column: Column) -> Iterator[float]:
    """Ever closer to the value, with ever more digits."""
    if column.kind == "date":
        for seconds in (SECONDS_A_DAY, 3600, 60, 1):
            yield math.floor(value * SECONDS_A_DAY / seconds + 0.5) * seconds / SECONDS_A_DAY
        return
    exact = Decimal(value)
    for power in range(exact.adjusted() + 1, exact.adjusted() - 17, -1):
        for step in (Decimal(10) ** power, Decimal(10) ** power / 2):
            yield float((exact / step + Decimal("0.5")).to_integral_value("ROUND_FLOOR") * step)


def sharpened(rules: Sequence[Rule], examples: Examples) -> list[Rule]:
    """Each threshold moved to where it saves most, which may lie between the search's cuts."""

    def sharpen(condition: Condition, cells: Floats, savings: Floats) -> Condition:
        if isinstance(condition, LevelSet) or condition.low >= condition.high:
            return condition
        is_known = ~np.isnan(cells)
        distinct, at = np.unique(cells[is_known], return_inverse=True)
        below = np.concatenate([[0.0], np.cumsum(np.bincount(at, savings[is_known]))])
        cuts = np.concatenate([[-np.inf], distinct[:-1] / 2 + distinct[1:] / 2, [np.inf]])
        start, stop = np.searchsorted(distinct, [condition.low, condition.high]).tolist()
        if start == stop:
            return condition
        if np.isfinite(condition.low) and (best := int(below[:stop].argmin())) > 0:
            start, condition = best, replace(condition, low=float(cuts[best]))
        best = start + 1 + int(below[start + 1 :].argmax())
        if np.isfinite(condition.high) and best < len(distinct):
            condition = replace(condition, high=float(cuts[best]))
        return condition

    return _retuned(rules, examples, sharpen)


def rounded(rules: Sequence[Rule], schema: Schema, examples: Examples) -> list[Rule]:
    """Each condition and value in its plainest form that is about as faithful."""
    loss = float(examples.losses(outcomes_of(rules, examples.values)).sum())
    part = max(_OF_DEFAULT_LOSS, _OF_A_ROW / examples.n_real)
    allowance = _OF_LOSS * loss + part * examples.default_loss

    def simplify(condition: Condition, cells: Floats, savings: Floats) -> Condition:
        column, least = (
            schema.columns[condition.column],
            savings @ condition.meets(cells) - allowance,
        )

        def first_good(forms: Iterable[Condition]) -> Any:
            return next((form for form in forms if savings @ form.meets(cells) >= least), condition)

        if isinstance(condition, LevelSet):
            for level in _listed_levels(condition, column):
                condition = first_good([replace(condition, levels=condition.levels ^ {level})])
        elif condition.low < condition.high:
            condition = first_good(_with_rounder(condition, "low", column))
            condition = first_good(_with_rounder(condition, "high", column))
        return condition

    rules = _retuned(rules, examples, simplify)
    if examples.n_classes:
        return rules
    error = max(loss, 1e-4 * examples.default_loss) ** 0.5 or abs(rules[-1].outcome) * 1e-3 or 1.0
    digits = -math.floor(math.log10(error / 4))
    return [replace(rule, outcome=round(rule.outcome, digits)) for rule in rules]


def _listed_levels(chosen: LevelSet, column: Column) -> list[int]:
    """The levels on the shorter side, which is the one that is printed, unless just one."""
    sides = [
        [k for k in range(len(column.levels)) if (k in chosen.levels) == side]
        for side in (True, False)
    ]
    shorter = min(sides, key=len)
    return shorter if len(shorter) > 1 else []


def _with_rounder(interval: Interval, end: str, column: Column) -> Iterator[Interval]:
    """The interval without that end, and then with ever more of its digits."""
    bound = getattr(interval, end)
    if not np.isfinite(bound):
        return
    has_both_ends = np.isfinite(interval.low) and np.isfinite(interval.high)
    endless = [-np.inf if end == "low" else np.inf] if has_both_ends else []
    for near in chain(endless, _roundings(math.ceil(bound) if column.is_whole else bound, column)):
        rounder = replace(interval, low=near) if end == "low" else replace(interval, high=near)
        if rounder.low < rounder.high:
            yield rounder


def _retuned(rules: Sequence[Rule], examples: Examples, tune: Tuning) -> list[Rule]:
    """From the last rule up, so that each is tuned against the finished rules that follow it."""
    values, tuned = examples.values, list(rules)
    deciding = deciding_rules(rules, values)
    otherwise = np.full(len(values), rules[-1].outcome)
    for position in reversed(range(len(rules) - 1)):
        conditions, outcome = list(rules[position].conditions), rules[position].outcome
        savings = examples.losses(otherwise) - examples.losses(outcome)
        matters = (deciding >= position) & (savings != 0)
        for k, condition in enumerate(conditions):
            others = Rule((*conditions[:k], *conditions[k + 1 :]), outcome)
            rows = np.flatnonzero(matters & others.covers(values))
            conditions[k] = tune(condition, values[rows, condition.column], savings[rows])
        tuned[position] = Rule(tuple(conditions), outcome)
        otherwise[tuned[position].covers(values)] = outcome
    return tuned
