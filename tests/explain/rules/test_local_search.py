import itertools

import numpy as np
import pytest

from plainprop.explain.rules.boxes import ALL, RuleBudget, allocate_list, shorten_list
from plainprop.explain.rules.examples import (
    Examples,
    LevelBins,
    NumberBins,
    bin_examples,
    decode_rules,
    level_penalties,
)
from plainprop.explain.rules.local_search import ListSearch, improve_list
from plainprop.explain.rules.rule_list import Interval, predict_outcomes

CUTS = np.arange(1.0, 6)
BINNINGS = [NumberBins(0, CUTS), NumberBins(1, CUTS), LevelBins(2, np.arange(7))]


def dataset(seed, n_classes):
    random = np.random.default_rng(seed)
    values = random.integers(6, size=(300, 3)).astype(float)
    score = np.sin(values @ random.normal(size=3)) + random.normal(0, 0.3, 300)
    values[random.random(values.shape) < 0.1] = np.nan
    outcomes = np.digitize(score, np.linspace(-1, 1, n_classes + 1)[1:-1]) if n_classes else score
    examples = Examples(values, 1.0 * outcomes, random.dirichlet(np.ones(300)), n_classes)
    return examples, bin_examples(examples, BINNINGS), random


def check_cost_and_budget(cost, rules, examples, budget):
    loss = examples.losses(predict_outcomes(rules, examples.values)).sum() / examples.baseline_loss
    n_conditions = sum(len(rule.conditions) for rule in rules)
    penalty = budget.condition_penalty * (n_conditions + 0.4 * (len(rules) - 1))
    costs = level_penalties(examples, BINNINGS)[2]
    for levels in (c.levels for rule in rules for c in rule.conditions if c.column == 2):
        named = costs[[level + 1 for level in levels]].sum()
        penalty += min(named, costs.sum() - named)
    assert cost == pytest.approx(loss + penalty, rel=1e-4)
    assert n_conditions <= budget.max_conditions
    assert len(rules) - 1 <= budget.max_rules


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_the_kernel_reports_the_cost_that_plain_arrays_give(seed, n_classes):
    examples, data, _ = dataset(seed, n_classes)
    budget = RuleBudget(2 + 2 * seed, 2 + seed, 0.001)
    boxes, trial = (allocate_list(data, budget.max_rules + 2) for _ in range(2))
    cost = improve_list(data, boxes, trial, budget, 200, seed)
    check_cost_and_budget(cost, decode_rules(boxes, BINNINGS, examples), examples, budget)
    assert cost < 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_shortening_fits_the_budget_and_adds_no_condition(seed, n_classes):
    examples, data, random = dataset(seed, n_classes)
    boxes = allocate_list(data, 31)
    boxes.n_rules[0] = 30
    boxes.masks[:30, :2] = 0b111 << random.integers(4, size=(30, 2))
    boxes.outcomes[:] = random.choice(data.outcomes[:300], 31)
    budget = RuleBudget(2 + seed, 2 + seed, 0.001)
    cost = shorten_list(data, boxes, budget)
    check_cost_and_budget(cost, decode_rules(boxes, BINNINGS, examples), examples, budget)
    assert (boxes.masks[:, 2] == ALL).all()


@pytest.mark.parametrize("seed", range(5))
def test_one_condition_is_as_good_as_any_interval(seed):
    examples, _, random = dataset(seed, 2)
    _, rules = ListSearch(BINNINGS, 1, random).fit(examples, RuleBudget(1, 1, 1e-9))
    best_loss = examples.losses(predict_outcomes(rules, examples.values)).sum()
    for column, low, high, missing in itertools.product((0, 1), range(7), range(7), (False, True)):
        inside = Interval(column, low, high, missing).meets(examples.values[:, column])
        loss = examples.losses(1.0 * inside).sum()
        assert best_loss <= min(loss, 1 - loss) + 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_a_rule_that_widens_to_every_row_becomes_the_default(seed):
    """With all 64 bins in use, such a rule has no condition left."""
    random = np.random.default_rng(seed)
    values = np.where(random.random((640, 1)) < 0.1, np.nan, random.integers(63, size=(640, 1)))
    examples = Examples(values, 1.0 * (random.random(640) < 0.97), np.full(640, 1 / 640), 2)
    binnings = [NumberBins(0, np.arange(1.0, 63))]
    data, budget = bin_examples(examples, binnings), RuleBudget(4, 4, 0.01, holds_default=True)
    boxes, trial = (allocate_list(data, 6) for _ in range(2))
    improve_list(data, boxes, trial, budget, 300, seed)
    assert all(rule.conditions for rule in decode_rules(boxes, binnings, examples)[:-1])
