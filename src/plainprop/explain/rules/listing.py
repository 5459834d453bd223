"""The "list" method: the most faithful ordered list within a budget of conditions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.explain.rules.annealing import Terms
from plainprop.explain.rules.binning import Binning, binned, groups, ranges
from plainprop.explain.rules.boxes import ANY, Boxes
from plainprop.explain.rules.conditions import Rule, without_idle
from plainprop.explain.rules.examples import Examples, examples_from
from plainprop.explain.rules.probing import changes, used_columns
from plainprop.explain.rules.result import Draft
from plainprop.explain.rules.rounding import rounded, sharpened
from plainprop.explain.rules.search import Race
from plainprop.explain.rules.teacher import Teacher
from plainprop.parallel import thread_count

_LEAST_WORTH = 0.0015
"""A condition must save this part of a bare default's loss,"""
_LEAST_ROWS = 0.25
"""and on a small table what the default loses on this many rows."""
_RULE_PRICE = 0.4
"""What one more rule costs a reader, in conditions."""
_BOOST, _MOST_BOOSTS = 4.0, 6


def rule_list(
    teacher: Teacher,
    values: Floats,
    max_conditions: int,
    random: np.random.Generator,
    max_rules: int | None = None,
) -> Draft:
    examples = examples_from(teacher, values, random)
    columns = used_columns(teacher, examples)
    binnings = [_binning(teacher, examples, column, len(columns)) for column in columns]
    # The kernels work in float32, so numbers are centred and scaled.
    shift, scale = 0.0, 1.0
    if not examples.n_classes:
        shift, scale = examples.default, examples.default_loss**0.5 or 1.0
    data = binned(examples, binnings, (examples.outcomes - shift) / scale)

    price = max(_LEAST_WORTH, _LEAST_ROWS / len(values)) * examples.default_loss / scale**2
    most_rules = min(max_conditions, max_rules - 1 if max_rules else max_conditions)
    terms = Terms(max_conditions, most_rules, price, _RULE_PRICE * price, holds_default=False)
    race = Race(data, terms, thread_count(teacher.model.options.n_jobs), random)

    def finished(boxes: Boxes) -> tuple[Rule, ...]:
        rules = sharpened(_as_rules(boxes, binnings, shift, scale), examples)
        return without_idle(rounded(rules, teacher.schema, examples), values)

    rules = finished(race.run())
    # Where there is room for it, every class gets a rule: one that lacks it gains weight.
    owed = examples.classes if len(examples.classes) <= most_rules + 1 else frozenset()
    for _ in range(_MOST_BOOSTS):
        if not (lacking := owed - {rule.outcome for rule in rules}):
            break
        weights = examples.weights * np.where(np.isin(examples.outcomes, list(lacking)), _BOOST, 1)
        examples = replace(examples, weights=weights / weights.sum())
        boosted = finished(race.run_on(examples.weights))
        if len(owed - {rule.outcome for rule in boosted}) < len(lacking):
            rules = boosted
    return Draft(rules, is_rounded=True)


def _binning(teacher: Teacher, examples: Examples, column: int, n_columns: int) -> Binning:
    described, cells = teacher.schema.columns[column], examples.values[:, column]
    if described.kind == "category":
        return groups(column, described, cells, examples.outcomes)
    found = changes(teacher, examples, column, n_columns) if examples.n_classes else np.empty(0)
    return ranges(column, cells, found)


def _as_rules(boxes: Boxes, binnings: Sequence[Binning], shift: float, scale: float) -> list[Rule]:
    rules = []
    for position in range(boxes.default[0] + 1):
        masks = zip(binnings, boxes.masks[position].tolist(), strict=True)
        conditions = tuple(binning.condition(mask) for binning, mask in masks if mask != ANY)
        rules.append(Rule(conditions, float(boxes.outcomes[position]) * scale + shift))
    return rules
