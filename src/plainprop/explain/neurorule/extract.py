"""The "neurorule" method: the whole route, from a model's answers to an ordered list."""

from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.explain.neurorule.bits import choose_bits
from plainprop.explain.neurorule.budget import Shortlist, shortlist
from plainprop.explain.neurorule.lessons import make_lesson
from plainprop.explain.neurorule.reading import Reading
from plainprop.explain.neurorule.sections import nothing_to_read, sections
from plainprop.explain.neurorule.student import pruned_networks
from plainprop.explain.rules.conditions import Rule, deciding_rules
from plainprop.explain.rules.examples import Examples, examples_from
from plainprop.explain.rules.result import Draft
from plainprop.explain.rules.rounding import rounded, sharpened
from plainprop.explain.rules.teacher import Teacher
from plainprop.parallel import serial_blas

_CONDITION_PRICE = 0.003
"""What a condition must save, as a share of a bare default's loss; on a small table, more."""

_LINK_PRICE = 0.0002
"""Likewise: of two networks with equally good lists, the smaller is shown."""

_MOST_LINKS = 120


def neurorule(
    teacher: Teacher, values: Floats, max_conditions: int, random: np.random.Generator
) -> Draft:
    """A student network on bits stands in for the model, which is seldom small enough to read."""
    examples = examples_from(teacher, values, random)
    with serial_blas:
        price = max(_CONDITION_PRICE, 0.25 / len(values))
        found = _best_reading(teacher, examples, max_conditions, price, random)
    if found is None:
        return Draft((Rule((), examples.default),), nothing_to_read())
    reading, chosen = found
    premises = [*map(reading.conditions, chosen.boxes), ()]
    rules = list(map(Rule, premises, reading.lesson.outcomes[chosen.choices].tolist()))
    rules = _with_mean_values(sharpened(_with_mean_values(rules, examples), examples), examples)
    return Draft(tuple(rounded(rules, teacher.schema, examples)), sections(reading, teacher), True)


def _best_reading(
    teacher: Teacher,
    examples: Examples,
    max_conditions: int,
    price: float,
    random: np.random.Generator,
) -> tuple[Reading, Shortlist] | None:
    """Pruning goes on for as long as the network is more faithful than the best list so far."""
    if np.ptp(examples.outcomes) == 0 or not (bits := choose_bits(teacher, examples)):
        return None
    lesson = make_lesson(examples, bits, random)
    # Even a one-condition list is best cut from a network that still has the whole picture.
    most_links = min(3 * max(max_conditions, 15) // 2 + 2 * lesson.wanted.shape[1] + 8, _MOST_LINKS)
    best, least = None, np.inf
    for sparse in pruned_networks(lesson, most_links, random):
        reading = Reading(sparse, bits, lesson, teacher.schema)
        if reading.loss > least:
            break
        chosen = shortlist(reading, max_conditions, price)
        if (cost := chosen.cost + _LINK_PRICE * sparse.n_links) < least:
            best, least = (reading, chosen), cost
    return best


def _with_mean_values(rules: list[Rule], examples: Examples) -> list[Rule]:
    """A rule for a number gives the mean over the rows that it decides."""
    if examples.n_classes:
        return rules
    with_threshold = deciding_rules(rules, examples.values)
    weights = np.bincount(with_threshold, examples.weights, len(rules))
    sums = np.bincount(with_threshold, examples.weights * examples.outcomes, len(rules))
    return [
        replace(rule, outcome=float(total / weight)) if weight else rule
        for rule, total, weight in zip(rules, sums, weights, strict=True)
    ]
