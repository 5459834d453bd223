"""Moving the thresholds of rules to their best places, and rounding them for a reader.

A row's *gain* is the loss that a rule saves by taking it from the rules that follow.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.schema import Column, Schema
from plainprop.explain.rules.examples import Examples
from plainprop.explain.rules.rule_list import (
    Condition,
    Interval,
    LevelSet,
    Rule,
    apply_rules,
    predict_outcomes,
)
from plainprop.formatting import SECONDS_A_DAY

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


def round_rules(rules: Sequence[Rule], schema: Schema, examples: Examples) -> list[Rule]:
    """Tune the thresholds, and give each rule its plainest form that is about as faithful."""
    values = examples.values
    loss = float(examples.losses(predict_outcomes(rules, values)).sum())
    of_baseline = max(_TOLERANCE, _TOLERANCE_IN_ROWS / examples.n_real)
    tolerance = _TOLERANCE * loss + of_baseline * examples.baseline_loss
    rules = list(rules)
    deciding = apply_rules(rules, values)
    otherwise = np.full(len(values), rules[-1].outcome)
    # The last rule goes first, so that each is revised against the finished rules that follow it.
    for position in reversed(range(len(rules) - 1)):
        conditions, outcome = list(rules[position].conditions), rules[position].outcome
        gains = examples.losses(otherwise) - examples.losses(outcome)
        matters = (deciding >= position) & (gains != 0)
        for k, condition in enumerate(conditions):
            others = Rule((*conditions[:k], *conditions[k + 1 :]), outcome)
            rows = np.flatnonzero(matters & others.covers(values))
            column, cells = schema.columns[condition.column], values[rows, condition.column]
            conditions[k] = _round_condition(condition, column, cells, gains[rows], tolerance)
        rules[position] = Rule(tuple(conditions), outcome)
        otherwise[rules[position].covers(values)] = outcome
    if examples.n_classes:
        return rules
    # Outcomes are rounded to within a quarter of the list's RMSE; floors serve an exact list.
    rmse = max(loss, 1e-4 * examples.baseline_loss) ** 0.5 or abs(rules[-1].outcome) * 1e-3 or 1.0
    decimals = -math.floor(math.log10(rmse / 4))
    return [replace(rule, outcome=round(rule.outcome, decimals)) for rule in rules]


def tune_interval(condition: Interval, cells: Floats, gains: Floats) -> Interval:
    """Move each end to where it gains most, which may lie between the edges of bins."""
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


def _round_condition(
    condition: Condition, column: Column, cells: Floats, gains: Floats, tolerance: float
) -> Condition:
    """Simplify a condition. `cells` and `gains` are those of the rows that it alone decides."""
    if isinstance(condition, Interval):
        condition = tune_interval(condition, cells, gains)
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
