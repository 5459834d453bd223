import itertools

import numpy as np
import pytest

from plainprop.explain.rules.annealing import Terms
from plainprop.explain.rules.binning import Groups, Ranges, binned
from plainprop.explain.rules.conditions import Interval, count_conditions, outcomes_of
from plainprop.explain.rules.examples import Examples
from plainprop.explain.rules.listing import _as_rules
from plainprop.explain.rules.search import Chain, Race

BINNINGS = [Ranges(0, np.arange(1.0, 6)), Ranges(1, np.arange(1.0, 6)), Groups(2, np.arange(7))]


def dataset(seed, n_classes):
    random = np.random.default_rng(seed)
    values = random.integers(6, size=(300, 3)).astype(float)
    score = np.sin(values @ random.normal(size=3)) + random.normal(0, 0.3, 300)
    values[random.random(values.shape) < 0.1] = np.nan
    outcomes = np.digitize(score, np.linspace(-1, 1, n_classes + 1)[1:-1]) if n_classes else score
    examples = Examples(values, 1.0 * outcomes, random.dirichlet(np.ones(300)), n_classes)
    return examples, binned(examples, BINNINGS, examples.outcomes), random


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_the_kernel_reports_the_cost_that_plain_arrays_give(seed, n_classes):
    examples, data, random = dataset(seed, n_classes)
    terms = Terms(2 + 2 * seed, 2 + seed, 0.001, 0.0005, holds_default=False)
    chain = Chain(data, terms, random)
    cost = chain.advance(data, terms, 0.05, 200)
    rules = _as_rules(chain.best, BINNINGS, 0.0, 1.0)
    loss = examples.losses(outcomes_of(rules, examples.values)).sum()
    length = 0.001 * count_conditions(rules) + 0.0005 * (len(rules) - 1)
    assert cost == pytest.approx(loss + length, rel=1e-4)
    assert cost < examples.default_loss
    assert count_conditions(rules) <= terms.most_conditions
    assert len(rules) - 1 <= terms.most_rules


@pytest.mark.parametrize("seed", range(5))
def test_one_condition_is_as_good_as_any_interval(seed):
    examples, data, random = dataset(seed, 2)
    best = Race(data, Terms(1, 1, 1e-9, 0.0, holds_default=False), 1, random).run()
    found = examples.losses(outcomes_of(_as_rules(best, BINNINGS, 0.0, 1.0), examples.values))
    for column, low, high, gap in itertools.product((0, 1), range(7), range(7), (False, True)):
        inside = Interval(column, low, high, gap).meets(examples.values[:, column])
        loss = examples.losses(1.0 * inside).sum()
        assert found.sum() <= min(loss, 1 - loss) + 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_a_rule_that_widens_to_every_row_becomes_the_default(seed):
    """With all 64 bins in use, such a rule has no condition left."""
    random = np.random.default_rng(seed)
    values = np.where(random.random((640, 1)) < 0.1, np.nan, random.integers(63, size=(640, 1)))
    examples = Examples(values, 1.0 * (random.random(640) < 0.97), np.full(640, 1 / 640), 2)
    binnings = [Ranges(0, np.arange(1.0, 63))]
    data, terms = binned(examples, binnings, examples.outcomes), Terms(4, 4, 0.01, 0.0, True)
    chain = Chain(data, terms, random)
    chain.advance(data, terms, 0.05, 300)
    assert all(rule.conditions for rule in _as_rules(chain.best, binnings, 0.0, 1.0)[:-1])
