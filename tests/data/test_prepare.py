import polars as pl
import pytest

from plainprop.data.prepare import as_labels, guess_task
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
