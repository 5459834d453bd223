from itertools import product

import numpy as np
import pytest

from plainprop.explain.rules import student
from plainprop.explain.rules.conditions import Interval, LevelSet
from plainprop.explain.rules.student import PenalizedLoss, binarize, choose_bits, init_student
from plainprop.explain.rules.teacher import Examples, Teacher, make_examples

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
    dataset = binarize(Examples(VALUES, outcomes, np.full(27, 1 / 27), n_classes), BITS)
    loss = PenalizedLoss(init_student(dataset, random).network, dataset)
    start, nudges = loss.start, 3e-3 * np.eye(len(loss.start))
    measured = [(loss(start + nudge)[0] - loss(start - nudge)[0]) / 6e-3 for nudge in nudges]
    assert loss(start)[1] == pytest.approx(measured, abs=3e-4)


def test_of_too_many_bits_those_of_the_most_important_column_stay(model_of, monkeypatch):
    model, X, _ = model_of("number")
    teacher = Teacher(model)
    examples = make_examples(teacher, model.schema.values(X), np.random.default_rng(0))
    monkeypatch.setattr(student, "_MAX_BITS", 3)
    assert [model.schema.names[bit.column] for bit in choose_bits(teacher, examples)] == [
        "dose"
    ] * 3
