from itertools import product

import numpy as np
import pytest

from plainprop.data.schema import Column, Schema
from plainprop.explain.links import Sparse
from plainprop.explain.neurorule import reading as reading_module
from plainprop.explain.neurorule.covering import Grid, conditioned, cover
from plainprop.explain.neurorule.lessons import make_lesson
from plainprop.explain.neurorule.reading import Reading
from plainprop.explain.neurorule.student import _Cost, _untrained
from plainprop.explain.rules.boxes import GAP_BIN
from plainprop.explain.rules.conditions import Interval, LevelSet, Rule
from plainprop.explain.rules.examples import Examples
from plainprop.nn.network import Network

SCHEMA = Schema(
    (Column("a", "number"), Column("b", "number"), Column("c", "category", ("x", "y", "z"))),
    (),
    True,
)
BITS = [
    Interval(0, 1.0),
    Interval(0, 2.0),
    Interval(1, 1.0),
    Interval(1, np.inf, np.inf, gap=True),
    LevelSet(2, frozenset({0})),
    LevelSet(2, frozenset({2})),
]
VALUES = np.array(list(product([0, 1, 2], [0, 1, np.nan], [0, 1, 2])))
MET = np.column_stack([bit.meets(VALUES[:, bit.column]) for bit in BITS])


def lesson_of(outcomes, n_classes):
    examples = Examples(VALUES, outcomes * 1.0, np.full(27, 1 / 27), n_classes)
    return make_lesson(examples, BITS, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(15))
def test_a_cover_is_exact_and_its_ordered_bins_form_runs(seed):
    random = np.random.default_rng(seed)
    bins = np.array(list(product([0, 1, 2, GAP_BIN], range(2), range(3))))
    grid, is_wanted = Grid(bins, np.array([True, True, False])), random.random(24) < 0.3
    boxes = cover(grid, np.arange(3), is_wanted, random.uniform(1, 2, 24))
    inside = [[all(box[k, at] for k, at in enumerate(row)) for box in boxes] for row in bins]
    assert np.array_equal(np.any(inside, axis=1), is_wanted)
    assert all(np.all(np.diff(np.flatnonzero(box[0, :GAP_BIN])) == 1) for box in boxes)


def test_a_cover_is_short():
    bins = np.array(list(product(range(5), range(4), range(3))))
    is_wanted = (bins[:, 0] >= 1) & (bins[:, 0] <= 3) & (bins[:, 2] != 1)
    (box,) = cover(Grid(bins, np.array([True, True, False])), np.arange(3), is_wanted, np.ones(60))
    assert conditioned(box).tolist() == [0, 2]


@pytest.mark.parametrize("most_products", [60, 1])
@pytest.mark.parametrize("seed", range(8))
def test_merged_rules_say_what_the_clustered_network_says(seed, most_products, monkeypatch):
    monkeypatch.setattr(reading_module, "_MOST_PRODUCTS", most_products)
    random = np.random.default_rng(seed)
    first, biases = random.normal(0, 4, (6, 3)), random.normal(size=3)
    last = random.normal(0, 3, (3, 1))
    levels = np.tanh(MET @ first + biases) @ last
    cut = np.quantile(levels, 0.7) + 0.05
    network = Network([first, last], [biases, [-cut]], "tanh", "sigmoid")
    said = levels[:, 0] >= cut
    reading = Reading(Sparse(network, np.arange(6)), BITS, lesson_of(said, 2), SCHEMA)
    covered = np.zeros((27, 2), dtype=bool)
    for rule in reading.hidden_rules:
        for box in rule.merged:
            covered[:, rule.choice] |= Rule(reading.conditions(box), 0).covers(VALUES)
    hidden = np.tanh(MET @ first + biases)
    for unit, clusters in enumerate(reading.clusters):
        nearest = np.abs(hidden[:, [unit]] - clusters.centres).argmin(axis=1)
        hidden[:, unit] = clusters.centres[nearest]
    clustered = (hidden @ last)[:, 0] >= cut
    assert np.array_equal(covered, np.column_stack([~clustered, clustered]))
    assert np.mean(clustered == said) > 0.8


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_penalised_cost_has_the_slope_it_claims(n_classes):
    random = np.random.default_rng(0)
    lesson = lesson_of(random.integers(n_classes or 9, size=27), n_classes)
    cost = _Cost(_untrained(lesson, random), lesson)
    start, nudges = cost.start(), 3e-3 * np.eye(len(cost.start()))
    measured = [(cost(start + nudge)[0] - cost(start - nudge)[0]) / 6e-3 for nudge in nudges]
    assert cost(start)[1] == pytest.approx(measured, abs=3e-4)
