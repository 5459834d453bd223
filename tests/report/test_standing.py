"""A score on training rows is never passed off as an unseen one."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import r2_score

from plainprop import BPClassifier, BPRegressor, Network
from plainprop.data.dataset import Dataset, make_dataset
from plainprop.evaluation.cross_validation import fit_and_evaluate
from plainprop.metadata import Metadata, PruningSummary, RowProperties, SearchSummary
from plainprop.options import Options
from plainprop.report.standing import find_standing

MEMORISING = {"hidden": (64,), "members": 1, "validation": 0, "max_epochs": 300, "n_jobs": 1}


def standing(model, X, y, **more):
    return find_standing(
        model, Dataset(model.schema, X, model.target, model.target.encode(y), **more)
    )


@pytest.fixture(scope="module")
def noise():
    """Rows 0 to 59 are learned by heart."""
    random = np.random.default_rng(0)
    X, y = random.normal(size=(160, 8)), random.normal(size=160)
    estimator = BPRegressor(**MEMORISING).fit(X[:60], y[:60])
    assert estimator.score(X[:60], y[:60]) > 0.9
    return estimator.model_, X, y


def test_the_training_table_is_cross_validated(noise):
    model, X, y = noise
    found = standing(model, X[59::-1], y[59::-1])
    assert (found.source, found.found.scheme) == ("repeated", "cross_validation")
    assert found.found.scores.r2 < 0.1


@pytest.mark.parametrize(("first", "source"), [(60, "new_rows"), (0, "mixed")])
def test_only_new_rows_are_scored(noise, first, source):
    model, X, y = noise
    found = standing(model, X[first:], y[first:])
    assert (found.source, found.found.rows) == (source, 100)
    assert found.found.scores.r2 == pytest.approx(r2_score(y[60:], model.predict(X[60:])))
    assert set(found.found.baselines) == {"constant", "linear"}


def test_stored_scores_are_used_for_the_training_table(noise):
    _, X, y = noise
    options = Options(**MEMORISING | {"max_epochs": 5})
    model, evaluation = fit_and_evaluate(
        make_dataset(X[:60], y[:60], "regression", options), options
    )
    found = standing(model, X[:60], y[:60])
    assert (found.source, found.found.scores) == ("training", evaluation.scores)
    assert standing(model, X[60:], y[60:]).earlier.scores == evaluation.scores


@pytest.mark.parametrize(
    ("notes", "obstacle"),
    [
        ({"pruning": PruningSummary(9, 0.01, "new rows", 5, "r2", 0.9, 0.9)}, "pruned"),
        ({"n_updates": 1}, "updated"),
        ({"search": SearchSummary("brier", 1.0, 1, None, ())}, "searched"),
        ({"rows": RowProperties(grouped=True)}, "grouped"),
        ({"rows": RowProperties(weighted=True)}, "weighted"),
    ],
)
def test_a_model_that_its_options_would_not_remake_has_no_unseen_score(noise, notes, obstacle):
    model, X, y = noise
    found = standing(replace(model, metadata=Metadata(**notes)), X[:60], y[:60])
    assert (found.is_unseen, found.obstacle) == (False, obstacle)


def test_given_weights_may_have_seen_the_rows(noise):
    _, X, y = noise
    start = Network([np.ones((8, 1))], [[0.0]], output="linear")
    model = BPRegressor(init=start, max_epochs=1).fit(X, y).model_
    assert standing(model, X, y).obstacle == "given_weights"


def test_groups_stay_whole_when_training_is_repeated(noise):
    _, X, y = noise
    groups = np.arange(20).repeat(4)
    X, y = X[groups] + X[80:] / 100, y[groups]
    model = BPRegressor(**MEMORISING).fit(X, y, groups=groups).model_
    assert standing(model, X, y).obstacle == "grouped"
    assert standing(model, X, y, groups=groups).found.scores.r2 < 0.3


def test_a_few_rows_of_a_large_table_are_not_vouched_for():
    X = np.random.default_rng(0).normal(size=(30_000, 2))
    model = BPRegressor(hidden=(), members=1).fit(X, X[:, 0]).model_
    sources = {standing(model, X[k : k + 5], X[k : k + 5, 0]).source for k in range(0, 100, 5)}
    assert "unchecked" in sources
    assert "new_rows" not in sources


def test_a_class_that_training_never_saw_is_a_mistake(noise):
    _, X, _ = noise
    y = np.where(X[:, 0] > 0, "up", "no")
    model = BPClassifier(hidden=(), members=1).fit(X[:60], y[:60]).model_
    y[100:] = "??"
    assert standing(model, X[60:], y[60:]).found.scores.accuracy <= 0.4
