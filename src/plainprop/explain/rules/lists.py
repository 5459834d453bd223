"""Fitting an ordered list by either method: of classes, of numbers, or of the bands of a risk."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.explain.rules.boxes import RuleBudget
from plainprop.explain.rules.examples import Examples, Teacher, choose_bins
from plainprop.explain.rules.local_search import ListSearch
from plainprop.explain.rules.neurorule import find_network_rules
from plainprop.explain.rules.rounding import round_numbers, round_rules
from plainprop.explain.rules.rule_list import Kind, Rule, RuleSet, apply_rules, with_outcomes

_BALANCING_POWER = 0.25
_BOOST_FACTOR = 3.0
_MAX_BOOSTS = 7
_FEW_ROWS = 30


def fit_list(
    method: str,
    teacher: Teacher,
    examples: Examples,
    checks: Examples,
    budget: RuleBudget,
    values: Floats,
    rng: np.random.Generator,
) -> RuleSet:
    """Fit a list and, while a class that `values` get has no rule, carry on with more weight on it.

    The teacher's `focus` alone gets rules if the user chose it. Else its risk is graded.
    """
    y_model, probabilities = teacher.predict(values)
    kind: Kind = "list"
    task, focus = examples, teacher.focus if method == "list" else None
    if focus is not None and teacher.chosen_class is None:
        kind = "bands"
        task, checks = (_grade_risk(rows, examples, focus) for rows in (examples, checks))
    elif focus is not None:  # the rarer side weighs more, or rules would miss much of it
        kind, budget = "class", budget._replace(only_class=focus)
        others, own = np.bincount(examples.outcomes == focus, minlength=2) + 1
        factor = (others / own) ** _BALANCING_POWER
        task, checks = (rows.boost([focus], factor) for rows in (examples, checks))

    search: Callable[[Examples, RuleBudget], tuple[float, list[Rule]]] | None = None
    derivation = None
    is_searched = kind != "class" or not _is_outlying(y_model, probabilities)
    if method == "neurorule" and (network := find_network_rules(teacher, examples, budget, rng)):
        search, derivation = network.shorten, network.derivation
    elif method == "list" and is_searched and np.ptp(task.outcomes):
        search = ListSearch(choose_bins(teacher, examples), teacher.model.options.n_jobs, rng).fit

    classes = set(y_model.tolist()) if examples.n_classes and kind == "list" else set()
    lists = []
    for _ in range(1 + _MAX_BOOSTS):
        found = search(task, budget)[1] if search else [Rule((), task.baseline)]
        found = round_rules(found, teacher.model.schema, task, checks, budget.condition_penalty)
        rules = _drop_unused_rules(found, values)
        lacking = classes - {rule.outcome for rule in rules}
        lists.append((len(lacking), rules))
        if not lacking or len(classes) > min(budget.max_rules + 1, budget.max_conditions / 2 + 2):
            break
        task = task.boost(list(lacking), _BOOST_FACTOR)
    _, rules = min(lists, key=lambda entry: entry[0])
    y_pred = RuleSet(rules, kind, focus).decide(task.values)
    if kind == "class" and task.relative_loss(y_pred) >= 1:  # its default was held to one class
        rules = (Rule((), task.baseline),)
    elif kind == "class":  # their order is free, so the widest comes first
        rules = (*sorted(rules[:-1], key=lambda rule: -rule.covers(values).sum()), rules[-1])

    outcomes, means = np.array([rule.outcome for rule in rules]), None
    if not examples.n_classes:
        outcomes = round_numbers(outcomes, examples.outcomes - y_pred, examples)
    else:
        means = np.tile(probabilities.mean(axis=0), (len(rules), 1))  # a default may decide no row
        if kind != "bands":
            means = np.eye(examples.n_classes)[outcomes.astype(np.int64)]
        deciding = apply_rules(rules, values)
        for k in np.unique(deciding):
            means[k] = probabilities[deciding == k].mean(axis=0)
        if kind == "bands":
            is_positive = means[:, teacher.positive] >= teacher.model.target.threshold
            outcomes = np.where(is_positive, teacher.positive, 1.0 - teacher.positive)
    return RuleSet(with_outcomes(rules, outcomes), kind, focus, means, derivation=derivation)


def _grade_risk(rows: Examples, examples: Examples, label: int) -> Examples:
    """Return the rows with a number for their outcome, which bands of a rare label's risk follow.

    The root of the risk spreads the safer rows. The decision keeps the threshold sharp, and counts
    as far as the risk of the `examples` lies beyond it.
    """
    risks = examples.probabilities[:, label]
    weight = risks @ (examples.outcomes == label) / (risks.sum() or 1.0)
    grades = rows.probabilities[:, label] ** 0.5 + weight * (rows.outcomes == label)
    return replace(rows, outcomes=grades, n_classes=0)


def _is_outlying(y_model: Floats, probabilities: Floats) -> bool:
    """Return whether a label goes to only a few rows, far fewer than its probabilities add up to.

    Those rows are the tail of a risk, and rules for them would describe what they share by chance.
    """
    counts = np.bincount(y_model.astype(np.int64), minlength=2)
    return bool((counts < np.minimum(probabilities.sum(axis=0) / 4, _FEW_ROWS)).any())


def _drop_unused_rules(rules: Sequence[Rule], values: Floats) -> tuple[Rule, ...]:
    """Drop the rules that decide no real row, and the last ones if they only repeat the default."""
    used = np.bincount(apply_rules(rules, values), minlength=len(rules))
    kept = [rule for k, rule in enumerate(rules[:-1]) if used[k]]
    while kept and kept[-1].outcome == rules[-1].outcome:
        kept.pop()
    return (*kept, rules[-1])
