import pickle
import re
from itertools import product

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import r2_score, recall_score

from plainprop import BPClassifier, BPRegressor
from plainprop.data.schema import Column, Schema
from plainprop.explain.links import SparseNetwork
from plainprop.explain.rules.boxes import MISSING_BIN
from plainprop.explain.rules.examples import Examples, LevelBins, NumberBins, decode_box
from plainprop.explain.rules.extract import extract_rules
from plainprop.explain.rules.neurorule import NetworkRules, Patterns
from plainprop.explain.rules.rule_list import Interval, LevelSet, Rule
from plainprop.explain.rules.student import StudentTrainer
from plainprop.nn.network import Network
from plainprop.translation import use_language

QUICK = {"members": 1, "n_jobs": 1}


def extract(estimator, X, **how):
    return extract_rules(estimator.model_, X, method="neurorule", **how)


def applicants(rows, seed):
    """Agrawal's second function, with two idle columns."""
    random = np.random.default_rng(seed)
    salary, age = random.uniform(20, 150, rows), random.uniform(20, 80, rows)
    idle = {"loan": random.uniform(0, 500, rows), "car": random.choice(list("abcde"), rows)}
    lowest = np.array([50, 75, 25])[np.digitize(age, [40, 60])]
    group = np.where((lowest <= salary) & (salary <= lowest + 50), "A", "B")
    return pl.DataFrame({"salary": salary, "age": age} | idle), pl.Series("group", group)


@pytest.fixture(scope="module")
def lender():
    return BPClassifier(**QUICK).fit(*applicants(3000, 0))


@pytest.fixture(scope="module")
def lender_rules(lender):
    return extract(lender, applicants(3000, 0)[0])


def test_known_rules_are_found_without_hints(lender_rules):
    X, y = applicants(5000, 1)
    assert np.mean(lender_rules.predict(X) == y.to_numpy()) >= 0.97
    assert lender_rules.n_conditions <= 12
    assert {part.column for rule in lender_rules.rules for part in rule.conditions} == {0, 1}


def test_the_steps_are_shown(lender_rules):
    network, clusters, to_output, to_hidden, _ = lender_rules.sections
    assert "tanh(" in network.lines[1]
    assert len(clusters.lines) == len(network.lines) - 1
    assert all(" h" in line and "THEN group = " in line for line in to_output.lines)
    assert all(" h" in line.split("THEN")[1] for line in to_hidden.lines)
    assert to_hidden.lines[0] in str(lender_rules)


def test_the_steps_are_translated_when_they_are_printed(lender_rules):
    with use_language("zh"):
        chinese = str(pickle.loads(pickle.dumps(lender_rules)))
    assert "剪枝后的网络\n  " in chinese
    assert len(chinese.splitlines()) == len(str(lender_rules).splitlines())
    assert set(re.findall("[A-Za-z]{2,}", chinese)) <= {
        "group",
        "salary",
        "age",
        "loan",
        "car",
        "tanh",
    }


def test_the_same_rules_every_time(lender, lender_rules):
    assert str(extract(lender, applicants(3000, 0)[0])) == str(lender_rules)


@pytest.mark.parametrize("budget", [1, 4])
def test_a_small_budget_is_kept(lender, budget):
    assert 1 <= extract(lender, applicants(500, 0)[0], max_conditions=budget).n_conditions <= budget


def test_parity_needs_the_hidden_layer():
    X = np.random.default_rng(0).uniform(size=(1000, 6))
    rules = extract(BPClassifier(**QUICK).fit(X, (X[:, 1] > 0.5) ^ (X[:, 4] > 0.5)), X)
    assert rules.fidelity >= 0.95
    assert rules.n_conditions <= 6


def test_numbers_from_steps_categories_and_missing_values():
    def table(rows, seed):
        random = np.random.default_rng(seed)
        dose, kind = random.uniform(0, 10, rows), random.choice(["甲", "乙", "\x1b[1m"], rows)
        is_blank = random.random(rows) < 0.2
        y = 1e6 + np.where(is_blank, -40, 30 * (dose > 7.3)) + 20 * (kind == "\x1b[1m")
        cells = {
            "dose": np.where(is_blank, np.nan, dose),
            "kind": kind,
            "idle": random.random(rows),
        }
        return pl.DataFrame(cells), y

    rules = extract(BPRegressor(**QUICK).fit(*table(1500, 0)), table(1500, 0)[0])
    X, y = table(2000, 1)
    assert r2_score(y, rules.predict(X)) >= 0.96
    assert "dose is missing" in str(rules)
    assert "\x1b" not in str(rules)


def test_every_class_gets_a_rule_when_one_has_nearly_all_rows():
    X = np.random.default_rng(0).uniform(size=(3000, 4))
    y = np.select([X[:, 0] > 0.96, (X[:, 1] < 0.15) & (X[:, 2] < 0.15)], ["hot", "cold"], "ok")
    estimator = BPClassifier(**QUICK).fit(X, y)
    given = extract(estimator, X, max_conditions=6).predict(X)
    assert recall_score(estimator.predict(X), given, average=None).min() >= 0.8


def test_one_of_several_labels():
    X = np.random.default_rng(0).uniform(size=(500, 3))
    estimator = BPClassifier(**QUICK).fit(X, X[:, :2] > [0.3, 0.6])
    rules = extract(estimator, X, output="y_2")
    assert np.mean(rules.predict(X) == (X[:, 1] > 0.6)) >= 0.97


def test_a_tangled_model_does_not_explode():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 40))
    estimator = BPClassifier(**QUICK).fit(X, (X @ random.normal(size=(40, 6))).argmax(axis=1))
    rules = extract(estimator, X)
    assert rules.n_conditions <= 20
    assert len(str(rules).splitlines()) < 200
    assert "Fidelity is low" in str(rules)


@pytest.mark.parametrize("hidden", [(), (1,), (4, 4, 4)])
def test_any_depth_and_a_handful_of_rows(hidden):
    X = np.arange(8.0)[:, None]
    estimator = BPClassifier(hidden=hidden, **QUICK).fit(X, X[:, 0] > 3)
    assert np.array_equal(extract(estimator, X).predict(X), estimator.predict(X))


def test_a_model_that_always_says_the_same():
    X = np.random.default_rng(0).uniform(size=(100, 2))
    rules = extract(BPRegressor(**QUICK).fit(X, np.full(100, 2.5)), X)
    assert rules.outcomes.tolist() == pytest.approx([2.5])
    assert "No link is left" in str(rules)


SCHEMA = Schema(
    (Column("a", "number"), Column("b", "number"), Column("c", "category", ("x", "y", "z"))),
    (),
    True,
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
BINNINGS = [
    NumberBins(0, np.arange(4.0)),
    NumberBins(1, np.arange(3.0)),
    LevelBins(2, np.arange(3)),
]
MET = np.column_stack([bit.meets(VALUES[:, bit.column]) for bit in BITS])


@pytest.mark.parametrize("seed", range(15))
def test_a_cover_is_exact_and_its_ordered_bins_form_runs(seed):
    random = np.random.default_rng(seed)
    bins = np.array(list(product([0, 1, 2, MISSING_BIN], range(2), range(3))))
    is_wanted = random.random(24) < 0.3
    boxes = Patterns(BINNINGS, bins, random.uniform(1, 2, 24)).cover(is_wanted, range(3))
    inside = [[all(box[k, at] for k, at in enumerate(row)) for box in boxes] for row in bins]
    assert np.array_equal(np.any(inside, axis=1), is_wanted)
    assert all(np.all(np.diff(np.flatnonzero(box[0, :MISSING_BIN])) == 1) for box in boxes)


def test_a_cover_is_short():
    bins = np.array(list(product(range(5), range(4), range(3))))
    is_wanted = (bins[:, 0] >= 1) & (bins[:, 0] <= 3) & (bins[:, 2] != 1)
    (box,) = Patterns(BINNINGS, bins, np.ones(60)).cover(is_wanted, range(3))
    assert [condition.column for condition in decode_box(box, BINNINGS)] == [0, 2]


@pytest.mark.parametrize("max_products", [60, 1])
@pytest.mark.parametrize("seed", range(8))
def test_merged_rules_say_what_the_clustered_network_says(seed, max_products, monkeypatch):
    monkeypatch.setattr("plainprop.explain.rules.neurorule._MAX_PRODUCTS", max_products)
    random = np.random.default_rng(seed)
    first, biases = random.normal(0, 4, (6, 3)), random.normal(size=3)
    last = random.normal(0, 3, (3, 1))
    levels = np.tanh(MET @ first + biases) @ last
    cut = np.quantile(levels, 0.7) + 0.05
    network = Network([first, last], [biases, [-cut]], "tanh", "sigmoid")
    y_pred = levels[:, 0] >= cut
    trainer = StudentTrainer(Examples(VALUES, 1.0 * y_pred, np.full(27, 1 / 27), 2), BITS)
    rules = NetworkRules(SparseNetwork(network, np.arange(6)), trainer, SCHEMA)
    covered = np.zeros((27, 2), dtype=bool)
    for box, outcome in rules.merged:
        covered[:, int(outcome)] |= Rule(decode_box(box, rules.binnings), 0).covers(VALUES)
    hidden = np.tanh(MET @ first + biases)
    for unit, centers in enumerate(rules.derivation.centers):
        nearest = np.abs(hidden[:, [unit]] - centers).argmin(axis=1)
        hidden[:, unit] = centers[nearest]
    clustered = (hidden @ last)[:, 0] >= cut
    assert np.array_equal(covered, np.column_stack([~clustered, clustered]))
    assert np.mean(clustered == y_pred) > 0.8
