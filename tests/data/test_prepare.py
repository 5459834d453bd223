import numpy as np
import polars as pl
import pytest

from plainprop.data.dataset import make_dataset
from plainprop.data.leakage import copies_of_target
from plainprop.data.tasks import as_labels, guess_task
from plainprop.options import Options


@pytest.mark.parametrize(
    ("name", "cells", "task"),
    [
        ("y", ["a", "b", "c"], "classification"),
        ("y", [2, 4, 4, 2], "classification"),
        ("y", [1.0, 2.0, 3.0] * 5, "classification"),
        ("y", list(range(10)) * 5, "classification"),
        ("类别", list(range(101, 126)) * 3, "classification"),
        ("quality", list(range(3, 9)) * 9, "regression"),
        ("rings", list(range(1, 29)) * 9, "regression"),
        ("y", [1, 2, 3, 4, 5, 6], "regression"),
        ("y", [0.5, 1.0, 1.5] * 9, "regression"),
    ],
)
def test_the_task_is_guessed(name, cells, task):
    assert guess_task(pl.DataFrame({name: cells}), Options()) == task


@pytest.mark.parametrize(
    ("cells", "labels"),
    [([1.0, 2.0], [1, 2]), (["10", "2"], [10, 2]), (["007", "1"], ["007", "1"]), ([0.5], [0.5])],
)
def test_labels_keep_their_spelling(cells, labels):
    assert list(map(repr, as_labels(pl.Series(cells)))) == list(map(repr, labels))


def test_copies_of_classes_are_found_and_good_inputs_are_not():
    random = np.random.default_rng(0)
    mark = random.uniform(0, 100, 300)
    X = {
        "mark": mark,
        "code": (mark > 60) * 1,
        "word": np.where(mark > 60, "P", "F"),
        "hours": mark + random.normal(0, 5, 300),
        "room": random.choice(list("abcdefgh"), 300),
    }
    dataset = make_dataset(pl.DataFrame(X), mark > 60, "classification", Options())
    assert copies_of_target(dataset) == ["mark", "code", "word"]


def test_a_rare_class_does_not_make_every_input_a_copy():
    X = np.random.default_rng(0).integers(2, size=(1000, 5))
    assert copies_of_target(make_dataset(X, np.arange(1000) < 5, "classification", Options())) == []
