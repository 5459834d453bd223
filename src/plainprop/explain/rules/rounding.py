"""Finishing rules for a reader: idle conditions go, and thresholds are tuned and rounded.

A row's *gain* is the loss that a rule saves by taking it from the rules that follow, or by
adding its points.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import chain

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.schema import Column, Schema
from plainprop.explain.rules.boxes import BINS
from plainprop.explain.rules.examples import Examples
from plainprop.explain.rules.rule_list import (
    Interval,
    LevelSet,
    Rule,
    add_points,
    apply_rules,
    count_conditions,
    predict_outcomes,
)
from plainprop.formatting import SECONDS_A_DAY

_TOLERANCE = 0.06
"""What rounding all the thresholds may cost: this part of the loss, and one condition's worth."""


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


def round_rules(
    rules: list[Rule],
    schema: Schema,
    examples: Examples,
    checks: Examples,
    min_gain: float,
    adds: bool = False,
) -> list[Rule]:
    """Give each rule its plainest form that is about as faithful, and keep what pays on `checks`.

    A rule must save `min_gain` of the baseline's loss per condition, and each of them half that.
    With `adds`, the rules are a scorecard, whose points are left as they are.
    """
    predict = add_points if adds else predict_outcomes
    loss = float(examples.losses(predict(rules, examples.values)).sum())
    least_gain = min_gain * examples.baseline_loss
    tolerance = (_TOLERANCE * loss + least_gain) / (count_conditions(rules) or 1)
    both = (examples, checks)
    deciding = [apply_rules(rules, rows.values) for rows in both]
    y_pred = [predict(rules if adds else rules[-1:], rows.values) for rows in both]
    kept = [rules[-1]]
    # The last rule goes first, so that each is revised against the finished rules that follow it.
    for position, rule in reversed(list(enumerate(rules[:-1]))):
        gains, with_rule = [], []
        for rows, without, first in zip(both, y_pred, deciding, strict=True):
            if adds:
                without -= rule.outcome * rule.covers(rows.values)
            with_rule.append(rule.outcome + (without if adds else 0.0))
            gain = rows.losses(without) - rows.losses(with_rule[-1])
            gains.append(gain if adds else gain * (first >= position))
        rule = _round_rule(rule, schema, examples.values, gains[0], tolerance)
        if gains[1] @ rule.covers(checks.values) > least_gain * len(rule.conditions):
            rule = _drop_idle(rule, schema, checks.values, gains[1], least_gain / 2)
        elif not examples.n_classes or rule.outcome in [r.outcome for r in rules[:position] + kept]:
            continue  # but a class keeps its only rule, since it may be too rare to check
        kept.insert(0, rule)
        for rows, y, y_rule in zip(both, y_pred, with_rule, strict=True):
            np.copyto(y, y_rule, where=rule.covers(rows.values))
    return kept


def _round_rule(
    rule: Rule, schema: Schema, values: Floats, gains: Floats, tolerance: float
) -> Rule:
    conditions = list(rule.conditions)
    for k, condition in enumerate(conditions):
        if isinstance(condition, Interval):
            others = Rule((*conditions[:k], *conditions[k + 1 :]), rule.outcome)
            rows = np.flatnonzero((gains != 0) & others.covers(values))
            column, cells = schema.columns[condition.column], values[rows, condition.column]
            conditions[k] = _round_interval(condition, column, cells, gains[rows], tolerance)
    return Rule(tuple(conditions), rule.outcome)


def _drop_idle(
    rule: Rule, schema: Schema, values: Floats, gains: Floats, least_gain: float
) -> Rule:
    """Keep the conditions that keep out rows which would lose, and the named levels that pay."""
    kept = {condition.column: condition for condition in rule.conditions}
    for condition in rule.conditions:
        del kept[condition.column]
        rows = Rule(tuple(kept.values()), rule.outcome).covers(values)
        column, cells = schema.columns[condition.column], values[rows, condition.column]
        # Beyond the bins, levels were placed by the model itself, and most are in no row here.
        if isinstance(condition, LevelSet) and len(column.levels) < BINS:
            is_level = cells >= 0
            by_level = np.bincount(cells[is_level].astype(np.int64), gains[rows][is_level], BINS)
            inside, outside = condition.split_levels(column)
            named, sign = (inside, 1) if len(inside) <= len(outside) else (outside, -1)
            idle = {level for level in named if sign * by_level[level] <= 0}
            if len(idle) < len(named):
                condition = replace(condition, levels=condition.levels ^ idle)
        if not kept or gains[rows] @ ~condition.meets(cells) < -least_gain:
            kept[condition.column] = condition
    return Rule(tuple(kept.values()), rule.outcome)


def round_numbers(outcomes: Floats, errors: Floats, examples: Examples) -> Floats:
    """Round outcomes to within a quarter of the RMSE that they leave. Floors serve exact rules."""
    loss = max(float(examples.weights @ errors**2), 1e-4 * examples.baseline_loss)
    rmse = loss**0.5 or abs(outcomes[-1]) * 1e-3 or 1.0
    decimals = -math.floor(math.log10(rmse / 4))
    return np.array([round(outcome, decimals) for outcome in outcomes.tolist()])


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


def _round_interval(
    interval: Interval, column: Column, cells: Floats, gains: Floats, tolerance: float
) -> Interval:
    """Drop each end, or else give it the fewest digits. `cells` are those that it alone decides."""
    interval = tune_interval(interval, cells, gains)
    least_gain = gains @ interval.meets(cells) - tolerance
    for end, endless in (("low", -np.inf), ("high", np.inf)):
        if not np.isfinite(bound := getattr(interval, end)):
            continue
        bound = math.ceil(bound) if column.is_whole else bound
        dropped = [endless] if np.isfinite(interval.high - interval.low) else []
        for near in chain(dropped, _roundings(bound, column)):
            plainer = replace(interval, low=near) if end == "low" else replace(interval, high=near)
            if plainer.low < plainer.high and gains @ plainer.meets(cells) >= least_gain:
                interval = plainer
                break
    return interval
