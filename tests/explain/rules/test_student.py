from itertools import combinations, product

import numpy as np
import pytest

from plainprop.explain.rules import student
from plainprop.explain.rules.examples import Examples, Teacher, make_examples
from plainprop.explain.rules.rule_list import Interval, LevelSet
from plainprop.explain.rules.student import (
    PenalizedLoss,
    StudentTrainer,
    choose_bits,
    kmeans_path,
    nearest_center,
)

BITS = [
    Interval(0, 1.0),
    Interval(0, 2.0),
    Interval(1, 1.0),
    Interval(1, np.inf, np.inf, or_missing=True),
    LevelSet(2, frozenset({0})),
    LevelSet(2, frozenset({2})),
]
VALUES = np.array(list(product([0, 1, 2], [0, 1, np.nan], [0, 1, 2])))


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_penalized_loss_has_the_gradient_it_claims(n_classes):
    random = np.random.default_rng(0)
    outcomes = 1.0 * random.integers(n_classes or 9, size=27)
    trainer = StudentTrainer(Examples(VALUES, outcomes, np.full(27, 1 / 27), n_classes), BITS)
    loss = PenalizedLoss(trainer.start(random), trainer)
    start, nudges = loss.start, 3e-3 * np.eye(len(loss.start))
    measured = [(loss(start + nudge)[0] - loss(start - nudge)[0]) / 6e-3 for nudge in nudges]
    assert loss(start)[1] == pytest.approx(measured, abs=3e-4)


def test_of_too_many_bits_those_of_the_most_important_column_stay(model_of, monkeypatch):
    model, X, _ = model_of("number")
    teacher = Teacher(model)
    examples, _ = make_examples(teacher, model.schema.values(X), np.random.default_rng(0))
    monkeypatch.setattr(student, "_MAX_BITS", 3)
    bits = choose_bits(teacher, examples, np.random.default_rng(0))
    assert [model.schema.names[bit.column] for bit in bits] == ["dose"] * 3


def least_error(values, weights, k):
    """By trying every way to cut the sorted values."""

    def error(run):
        return weights[run] @ (values[run] - np.average(values[run], weights=weights[run])) ** 2

    cuts = combinations(range(1, len(values)), k - 1)
    return min(sum(map(error, np.split(np.argsort(values), at))) for at in cuts)


@pytest.mark.parametrize("seed", range(10))
def test_clusters_are_exact(seed):
    random = np.random.default_rng(seed)
    values, weights = random.choice(100, 9, replace=False) / 50 - 1, random.uniform(0.1, 3, 9)
    path = list(kmeans_path(values, weights, 4))
    assert list(map(len, path)) == [1, 2, 3, 4]
    for centers in path:
        error = weights @ (centers[nearest_center(centers, values)] - values) ** 2
        assert error == pytest.approx(least_error(values, weights, len(centers)))


def test_there_are_never_more_clusters_than_values():
    assert [len(c) for c in kmeans_path(np.array([1.0, 5.0, 1.0]), np.ones(3), 6)] == [1, 2]
    assert [c.tolist() for c in kmeans_path(np.full(4, 1e9), np.ones(4), 6)] == [[1e9]]
