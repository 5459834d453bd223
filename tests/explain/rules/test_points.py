import pickle
import re
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from plainprop import BPClassifier, BPRegressor, PlainpropNotice
from plainprop.explain.rules.examples import Examples
from plainprop.explain.rules.extract import extract_rules
from plainprop.explain.rules.points import _calibrate, fit_points

QUICK = {"members": 1, "n_jobs": 1}


def in_sqlite(rules, X):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({', '.join(X.columns)})")
        rows = X.with_columns(pl.col(pl.Date).cast(pl.String)).rows()
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * X.width)})", rows)
        return [answer for (answer,) in database.execute(f"SELECT {rules.to_sql()} FROM t")]


def test_every_kind_of_model_gets_points_that_add_up_in_python_and_sql(any_model):
    model, X, y = any_model
    rules = extract_rules(model, X, y, method="points", max_conditions=8)
    assert 1 <= rules.n_conditions <= 8
    assert rules.fidelity > 0.85
    assert in_sqlite(rules, X) == rules.predict(X).tolist()
    totals = rules.apply(X) @ rules.outcomes[:-1] + rules.outcomes[-1]
    if rules.is_numeric:
        assert rules.predict(X) == pytest.approx(totals)
    else:
        is_chosen = rules.predict(X) == rules.labels[rules.focus]
        assert np.array_equal(is_chosen, totals >= 0)
        assert np.array_equal(is_chosen, rules.predict_proba(X)[:, rules.focus] >= 0.5)
    assert str(pickle.loads(pickle.dumps(rules))) == str(rules)


def test_known_points_are_recovered():
    random = np.random.default_rng(0)
    columns = {"age": random.integers(20, 80, 3000), "kind": random.choice([*"abcd"], 3000)}
    X = pl.DataFrame(columns | {"dose": random.integers(10, size=3000)})
    y = (
        100
        + 30 * (X["age"] >= 50).cast(int)
        + 20 * ((X["kind"] == "b") & (X["dose"] >= 5)).cast(int)
    )
    rules = BPRegressor(**QUICK).fit(X, y).rules(X, method="points", max_conditions=3)
    assert rules.predict(X) == pytest.approx(y.to_numpy(), abs=1)


def test_exclusive_or_is_found():
    X = np.random.default_rng(0).random((1500, 6))
    y = (X[:, 1] > 0.5) ^ (X[:, 4] > 0.5)
    rules = BPClassifier(**QUICK).fit(X, y).rules(X, method="points", max_conditions=4)
    assert np.mean(rules.predict(X) == y) > 0.96


def test_the_table_of_totals_gives_the_probabilities_and_obeys_the_threshold():
    random = np.random.default_rng(0)
    X = random.random((3000, 2))
    estimator = BPClassifier(hidden=(), threshold=0.7, **QUICK)
    rules = estimator.fit(X, random.random(3000) < X.mean(axis=1)).rules(X, method="points")
    stated, network = rules.predict_proba(X)[:, 1], estimator.predict_proba(X)[:, 1]
    band_means = [network[stated == chance].mean() for chance in stated]
    assert np.abs(stated - band_means).mean() < 0.02
    assert np.corrcoef(stated, network)[0, 1] > 0.9
    assert np.mean(rules.predict(X) == estimator.predict(X)) > 0.95
    assert re.search(">= 0 +7", str(rules))


def test_of_several_classes_one_is_announced(model_of):
    model, X, _ = model_of("three classes")
    with pytest.warns(PlainpropNotice, match='explains "low"'):
        rules = extract_rules(model, X, method="points", max_rules=3)
    assert rules.labels.tolist() == ["not low", "low"]
    assert len(rules) <= 3


@pytest.mark.parametrize("kind", [BPRegressor, BPClassifier])
def test_rows_that_are_all_alike_get_only_a_base(kind):
    X = np.random.default_rng(0).random((100, 1))
    estimator = kind(**QUICK).fit(X, 1 * (X[:, 0] > 0.5))
    alike = np.full((50, 1), 0.9)
    rules = estimator.rules(alike, method="points")
    assert (rules.n_conditions, rules.fidelity) == (0, 1.0)
    assert "Start from" in str(rules)


def test_the_fit_is_scikit_learn_s_logistic_regression():
    random = np.random.default_rng(0)
    covered = np.vstack([random.random((3, 500)) < 0.4, np.ones(500)]).astype(np.float32)
    y = random.random(500) < 1 / (1 + np.exp(-np.array([2, -1, 0.5, -0.3]) @ covered))
    examples = Examples(covered.T, 1.0 * y, np.full(500, 1 / 500), 0, is_logistic=True)
    oracle = LogisticRegression(C=1e6, tol=1e-8).fit(covered[:-1].T, y)
    points = fit_points(covered, examples, np.zeros(4), 8).points
    assert points == pytest.approx([*oracle.coef_[0], *oracle.intercept_], abs=0.01)


def test_the_table_of_totals_is_as_fine_in_the_risky_tail():
    totals = np.random.default_rng(0).normal(-160, 40, 20_000).round()
    edges, means = _calibrate(totals, 1 / (1 + np.exp(-totals / 50)), 0.5)
    tail = np.array([-90, -70, -50, -30])
    stated = means[np.searchsorted(edges, tail, "right")]
    assert stated == pytest.approx(1 / (1 + np.exp(-tail / 50)), abs=0.03)


def test_a_band_without_rows_lies_at_the_threshold():
    totals = np.arange(10.0, 100)
    edges, means = _calibrate(totals, 0.9 + totals / 1000, 0.5)
    assert edges[0] == 0
    assert 0.49 < means[0] < 0.5


def test_a_column_s_steps_rise_in_order_with_round_points():
    X = np.random.default_rng(0).random((1000, 3))
    estimator = BPRegressor(**QUICK).fit(X, X @ [10, -8, 6])
    rules = estimator.rules(X, method="points", max_conditions=12)
    steps = [rule.conditions[0] for rule in rules.rules if len(rule.conditions) == 1]
    for column in range(3):
        lows = [step.low for step in steps if step.column == column]
        assert lows == sorted(lows)
        assert lows[0] > 0
    assert np.array_equal(rules.outcomes, rules.outcomes.round(1))
    assert rules.predict(X).mean() == pytest.approx(estimator.predict(X).mean(), abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_no_rule_stands_twice_where_classes_are_cleanly_apart(seed):
    a, b, c = np.random.default_rng(seed).uniform(size=(3, 1_500))
    X = pl.DataFrame({"a": a, "order": (100 * b).round(), "flag": c > 0.5})
    y = np.where((a > 0.7) & (c > 0.5), "reject", np.where(b < 0.35, "review", "accept"))
    model = BPClassifier(random_state=seed).fit(X, y)
    for label in model.classes_:
        text = str(model.rules(X, method="points", output=label))
        premises = re.findall("IF (.*) THEN", text)
        assert 0 < len(set(premises)) == len(premises)
