"""Small fitted models of every kind, shared by the tests of explanations."""

import datetime
import functools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from plainprop import BPClassifier, BPRegressor

QUICK = {"hidden": (12, 8), "members": 2, "max_epochs": 40, "n_jobs": 1}


@functools.cache
def _mixed_table():
    """dose matters most, then kind; noise and flat not at all. heat has missing values."""
    random, rows = np.random.default_rng(0), 240
    dose, heat = random.uniform(100, 500, rows), random.normal(0, 2, rows)
    kind = random.choice(["a", "b", "c"], rows)
    score = dose / 50 + 0.3 * heat + 2.0 * (kind == "b") + random.normal(0, 0.1, rows)
    heat[::9] = np.nan
    days = [datetime.date(2022, 1, 1) + datetime.timedelta(3 * k) for k in range(rows)]
    columns = {"dose": dose, "heat": heat, "kind": kind, "day": days}
    columns |= {"noise": random.normal(size=rows), "flat": np.full(rows, 7.0)}
    return pl.DataFrame(columns, nan_to_null=True), score


@functools.cache
def _fitted(kind):
    X, score = _mixed_table()
    two = np.where(score > 6.5, "yes", "no")
    three = np.array(["low", "mid", "top"])[np.digitize(score, [5, 8])]
    if kind == "unlike members":
        deep, _, y = _fitted("number")
        other = BPRegressor(**QUICK | {"hidden": (), "members": 1}).fit(X, y).model_
        members = (
            replace(deep.members[0], ensemble_weight=0.7),
            replace(other.members[0], ensemble_weight=0.3),
        )
        return replace(deep, members=members), X, y
    if kind in ("compact", "textbook"):
        epochs = {"max_epochs": 200} if kind == "textbook" else {}
        return BPClassifier(preset=kind, n_jobs=1, **epochs).fit(X, three).model_, X, three
    estimator, options, y = {
        "number": (BPRegressor, {}, score),
        "two numbers": (BPRegressor, {}, pl.DataFrame({"u": score, "v": X["noise"] * 1e4})),
        "two classes": (BPClassifier, {"hidden": (1,), "positive": "no"}, two),
        "three classes": (BPClassifier, {"hidden": (8, 6, 5)}, three),
        "tanh outputs": (BPClassifier, {"activation": "sigmoid", "output": "tanh"}, three),
        "two labels": (BPClassifier, {"hidden": ()}, np.column_stack([score > 5, score > 8])),
    }[kind]
    return estimator(**QUICK | options).fit(X, y).model_, X, y


KINDS = (
    "number",
    "two numbers",
    "two classes",
    "three classes",
    "tanh outputs",
    "two labels",
    "unlike members",
    "textbook",
    "compact",
)


@pytest.fixture(params=KINDS)
def any_model(request):
    """(model, X, y) for each kind of target and network."""
    return _fitted(request.param)


@pytest.fixture
def model_of():
    return _fitted
