"""Moving the thresholds of rules to their best places, and rounding them for a reader.

A row's *gain* is the loss that a rule saves by taking it from the rules that follow.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.schema import Column, Schema
from plainprop.explain.rules.conditions import (
    Condition,
    Interval,
    LevelSet,
    Rule,
    apply_rules,
    predict_outcomes,
)
from plainprop.explain.rules.teacher import Examples
from plainprop.text.formatting import SECONDS_A_DAY

_TOLERANCE = 0.001
"""What rounding one condition may cost, as a fraction of the list's loss plus the baseline's."""
_TOLERANCE_IN_ROWS = 0.1
"""A small table cannot place a threshold finely, so there it may cost this fraction of a row."""


def round_between(low: float, high: float, column: Column) -> float:
    """Return the threshold with the fewest digits for which low < threshold <= high."""
    middle = low / 2 + high / 2
    return next((near for near in _roundings(middle, column) if low < near <= high), high)


def _roundings(value: float, column: Column) -> Iterator[float]:
    """Yield the value rounded to ever more digits, by halves: 0, 50, 40, 35, 37, 37.5."""
    if column.kind == "date":
        for seconds in (SECONDS_A_DAY, 3600, 60, 1):
            yield math.floor(value * SECONDS_A_DAY / seconds + 0.5) * seconds / SECONDS_A_DAY
        return
    exact = Decimal(value)
    for power in range(exact.adjusted() + 1, exact.adjusted() - 17, -1):
        for step in (Decimal(10) ** power, Decimal(10) ** power / 2):
            yield float((exact / step + Decimal("0.5")).to_integral_value("ROUND_FLOOR") * step)


def tune_thresholds(rules: Sequence[Rule], examples: Examples) -> list[Rule]:
    """Move each threshold to where it gains most, which may lie between the edges of bins."""
    return _revise_conditions(rules, examples, _tune_condition)


def _tune_condition(condition: Condition, cells: Floats, gains: Floats) -> Condition:
    if isinstance(condition, LevelSet):
        return condition
    is_known = ~np.isnan(cells)
    distinct, ranks = np.unique(cells[is_known], return_inverse=True)
    start, stop = np.searchsorted(distinct, [condition.low, condition.high]).tolist()
    if start >= stop:
        return condition
    gain_below = np.concatenate([[0.0], np.cumsum(np.bincount(ranks, gains[is_known]))])
    midpoints = distinct[:-1] / 2 + distinct[1:] / 2
    best_start = int(gain_below[:stop].argmin())
    if np.isfinite(condition.low) and best_start > 0:
        start = best_start
        condition = replace(condition, low=float(midpoints[start - 1]))
    best_stop = start + 1 + int(gain_below[start + 1 :].argmax())
    if np.isfinite(condition.high) and best_stop < len(distinct):
        condition = replace(condition, high=float(midpoints[best_stop - 1]))
    return condition


def round_rules(rules: Sequence[Rule], schema: Schema, examples: Examples) -> list[Rule]:
    """Give each condition and numeric outcome its plainest form that is about as faithful."""
    loss = float(examples.losses(predict_outcomes(rules, examples.values)).sum())
    of_baseline = max(_TOLERANCE, _TOLERANCE_IN_ROWS / examples.n_real)
    tolerance = _TOLERANCE * loss + of_baseline * examples.baseline_loss
    rules = _revise_conditions(rules, examples, partial(_round_condition, schema, tolerance))
    if examples.n_classes:
        return rules
    # Outcomes are rounded to within a quarter of the list's RMSE; floors serve an exact list.
    rmse = max(loss, 1e-4 * examples.baseline_loss) ** 0.5 or abs(rules[-1].outcome) * 1e-3 or 1.0
    decimals = -math.floor(math.log10(rmse / 4))
    return [replace(rule, outcome=round(rule.outcome, decimals)) for rule in rules]


def _round_condition(
    schema: Schema, tolerance: float, condition: Condition, cells: Floats, gains: Floats
) -> Condition:
    column = schema.columns[condition.column]
    least_gain = gains @ condition.meets(cells) - tolerance

    def is_faithful(candidate: Condition) -> bool:
        return bool(gains @ candidate.meets(cells) >= least_gain)

    if isinstance(condition, LevelSet):
        printed = min(condition.split_levels(column), key=len)
        for level in printed if len(printed) > 1 else []:
            shorter = replace(condition, levels=condition.levels ^ {level})
            condition = shorter if is_faithful(shorter) else condition
        return condition
    for end in ("low", "high"):
        condition = next(filter(is_faithful, _rounder_intervals(condition, end, column)), condition)
    return condition


def _rounder_intervals(interval: Interval, end: str, column: Column) -> Iterator[Interval]:
    """Yield the interval without that end, and then with ever more of that end's digits."""
    bound = getattr(interval, end)
    if not np.isfinite(bound):
        return
    if np.isfinite(interval.low) and np.isfinite(interval.high):
        yield replace(interval, low=-np.inf) if end == "low" else replace(interval, high=np.inf)
    for near in _roundings(math.ceil(bound) if column.is_whole else bound, column):
        rounder = replace(interval, low=near) if end == "low" else replace(interval, high=near)
        if rounder.low < rounder.high:
            yield rounder


def _revise_conditions(
    rules: Sequence[Rule],
    examples: Examples,
    revise: Callable[[Condition, Floats, Floats], Condition],
) -> list[Rule]:
    """Replace each condition by revise(condition, cells, gains) of the rows that it alone decides.

    The last rule goes first, so that each is revised against the finished rules that follow it.
    """
    values = examples.values
    revised = list(rules)
    deciding = apply_rules(rules, values)
    otherwise = np.full(len(values), rules[-1].outcome)
    for position in reversed(range(len(rules) - 1)):
        conditions = list(rules[position].conditions)
        outcome = rules[position].outcome
        gains = examples.losses(otherwise) - examples.losses(outcome)
        matters = (deciding >= position) & (gains != 0)
        for k, condition in enumerate(conditions):
            others = Rule((*conditions[:k], *conditions[k + 1 :]), outcome)
            rows = np.flatnonzero(matters & others.covers(values))
            conditions[k] = revise(condition, values[rows, condition.column], gains[rows])
        revised[position] = Rule(tuple(conditions), outcome)
        otherwise[revised[position].covers(values)] = outcome
    return revised
