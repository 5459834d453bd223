"""A score on training rows is never passed off as a held-out one."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import r2_score

from plainprop import BPClassifier, BPRegressor, Network
from plainprop.data.dataset import Dataset, make_dataset
from plainprop.evaluation.cross_validation import fit_and_evaluate
from plainprop.evaluation.scoring import select_scores
from plainprop.metadata import Metadata, PruningSummary, RowProperties, SearchSummary
from plainprop.options import Options

MEMORISING = {"hidden": (64,), "members": 1, "validation": 0, "max_epochs": 300, "n_jobs": 1}


def select(model, X, y, **more):
    dataset = Dataset(model.schema, X, model.target, model.target.encode(y), **more)
    return select_scores(model, dataset, None)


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
    selected = select(model, X[59::-1], y[59::-1])
    assert (selected.source, selected.evaluation.scheme) == ("repeated", "cross_validation")
    assert selected.evaluation.scores.r2 < 0.1


@pytest.mark.parametrize(("first", "source"), [(60, "new_rows"), (0, "mixed")])
def test_only_new_rows_are_scored(noise, first, source):
    model, X, y = noise
    selected = select(model, X[first:], y[first:])
    assert (selected.source, selected.evaluation.rows) == (source, 100)
    assert selected.evaluation.scores.r2 == pytest.approx(r2_score(y[60:], model.predict(X[60:])))
    assert set(selected.evaluation.baselines) == {"constant", "linear"}


def test_stored_scores_are_used_for_the_training_table(noise):
    _, X, y = noise
    options = Options(**MEMORISING | {"max_epochs": 5})
    model, evaluation = fit_and_evaluate(
        make_dataset(X[:60], y[:60], "regression", options), options
    )
    selected = select(model, X[:60], y[:60])
    assert (selected.source, selected.evaluation.scores) == ("training", evaluation.scores)
    assert select(model, X[60:], y[60:]).stored.scores == evaluation.scores


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"pruning": PruningSummary(9, 0.01, "new rows", 5, "r2", 0.9, 0.9)}, "pruned"),
        ({"n_updates": 1}, "updated"),
        ({"search": SearchSummary("brier", 1.0, 1, None, ())}, "searched"),
        ({"rows": RowProperties(grouped=True)}, "grouped"),
        ({"rows": RowProperties(weighted=True)}, "weighted"),
    ],
)
def test_a_model_that_its_options_would_not_remake_has_no_held_out_score(noise, metadata, reason):
    model, X, y = noise
    selected = select(replace(model, metadata=Metadata(**metadata)), X[:60], y[:60])
    assert (selected.is_held_out, selected.reason) == (False, reason)


def test_given_weights_may_have_seen_the_rows(noise):
    _, X, y = noise
    start = Network([np.ones((8, 1))], [[0.0]], output="linear")
    model = BPRegressor(init=start, max_epochs=1).fit(X, y).model_
    assert select(model, X, y).reason == "given_weights"


def test_groups_stay_whole_when_training_is_repeated(noise):
    _, X, y = noise
    groups = np.arange(20).repeat(4)
    X, y = X[groups] + X[80:] / 100, y[groups]
    model = BPRegressor(**MEMORISING).fit(X, y, groups=groups).model_
    assert select(model, X, y).reason == "grouped"
    assert select(model, X, y, groups=groups).evaluation.scores.r2 < 0.3


def test_a_few_rows_of_a_large_table_are_not_vouched_for():
    X = np.random.default_rng(0).normal(size=(30_000, 2))
    model = BPRegressor(hidden=(), members=1).fit(X, X[:, 0]).model_
    sources = {select(model, X[k : k + 5], X[k : k + 5, 0]).source for k in range(0, 100, 5)}
    assert "unchecked" in sources
    assert "new_rows" not in sources


def test_a_class_that_training_never_saw_is_a_mistake(noise):
    _, X, _ = noise
    y = np.where(X[:, 0] > 0, "up", "no")
    model = BPClassifier(hidden=(), members=1).fit(X[:60], y[:60]).model_
    y[100:] = "??"
    assert select(model, X[60:], y[60:]).evaluation.scores.accuracy <= 0.4


@pytest.mark.parametrize(("rows", "is_fair"), [(10, False), (25, False), (40, True)])
def test_a_linear_model_from_few_new_rows_is_no_fair_baseline(noise, rows, is_fair):
    model, X, y = noise
    assert select(model, X[-rows:], y[-rows:]).has_fair_baselines == is_fair
