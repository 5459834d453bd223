import datetime
import pickle
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from plainprop import BPClassifier, BPRegressor, PlainpropError, PlainpropNotice
from plainprop.data.schema import read_inputs
from plainprop.errors import OptionRef
from plainprop.explain.rules import extract
from plainprop.explain.rules.examples import Teacher, choose_bins, make_examples
from plainprop.explain.rules.extract import extract_rules
from plainprop.explain.rules.local_search import ListSearch
from plainprop.explain.rules.rule_list import Interval, Rule
from plainprop.translation import use_language

QUICK = {"members": 1, "n_jobs": 1}


def fitted(X, y, kind=BPClassifier, **options):
    return kind(**QUICK | options).fit(X, y).model_


def uniform(rows, columns, seed=0):
    return np.random.default_rng(seed).random((rows, columns))


def test_every_kind_of_model_gets_rules_that_follow_it(any_model):
    model, X, y = any_model
    rules = extract_rules(model, X, y, max_conditions=8)
    predicted = model.predict(X)
    predicted = predicted[:, 0] if predicted.ndim == 2 else predicted
    assert 1 <= rules.n_conditions <= 8
    if rules.is_numeric:
        assert 1 - np.mean((rules.predict(X) - predicted) ** 2) / predicted.var() > 0.75
    else:
        assert rules.predict(X).dtype == predicted.dtype
        assert np.mean(rules.predict(X) == predicted) > 0.85
    counts = np.bincount(rules.apply(X), minlength=len(rules) + 1)
    assert counts.tolist() == [0, *(score.rows for score in rules.scores)]


@pytest.mark.parametrize("preset", ["compact", "textbook"])
def test_the_other_presets(model_of, preset):
    model, X, _ = model_of(preset)
    assert extract_rules(model, X, max_conditions=10).fidelity > 0.75


def test_exclusive_or_takes_four_conditions():
    X, fresh = uniform(1000, 10), uniform(3000, 10, seed=1)
    model = fitted(X, (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5), members=3)
    rules = extract_rules(model, X)
    assert rules.n_conditions == 4
    assert np.mean(rules.predict(fresh) == model.predict(fresh)) >= 0.96


def test_a_simple_model_gets_a_short_list_with_round_thresholds():
    X = pl.DataFrame(uniform(3000, 3) * 60 + 20, schema=["age", "a", "b"])
    rules = extract_rules(fitted(X, X["age"].is_between(40, 60).alias("middle")), X)
    assert re.search(
        r"IF (40|39\.\d5?|40\.\d5?) <= age < (60|59\.\d5?|60\.\d5?) THEN middle = True", str(rules)
    )
    assert rules.n_conditions == 1


def test_a_rare_class_gets_a_rule_and_its_own_fidelity():
    X = uniform(3000, 4)
    y = np.where(X[:, 0] > 0.94, "sick", np.where(X[:, 1] + X[:, 2] < 0.08, "odd", "well"))
    model = fitted(X, y)
    rules = extract_rules(model, X, max_conditions=4)
    assert set(rules.outcomes) == set(model.predict(X)) == {"odd", "sick", "well"}
    assert rules.measured.baseline == pytest.approx(0.94, abs=0.015)
    assert re.search(
        r"says sick \(\d+ rows\), .* (9\d\.\d|100)% and a bare default on 0%", str(rules)
    )


def test_a_class_that_the_budget_cannot_hold_is_named():
    X = uniform(400, 1)
    rules = extract_rules(fitted(X, np.digitize(X[:, 0], [0.45, 0.9])), X, max_conditions=1)
    assert "No rule gives 2" in str(rules)


def test_more_conditions_are_not_advised_beside_a_better_method():
    X = uniform(500, 6)
    rules = extract_rules(fitted(X, X.sum(axis=1), BPRegressor), X, max_conditions=8)
    assert "more conditions may help" in str(rules)
    named = str(replace(rules, rival=("points", 0.9)))
    assert '"points" would be more faithful' in named
    assert "more conditions may help" not in named


def test_the_threshold_is_obeyed():
    X = uniform(1500, 1)
    y = np.random.default_rng(1).random(1500) < X[:, 0]
    rules = extract_rules(fitted(X, y, hidden=(), threshold=0.8), X)
    assert rules.predict([[0.6], [0.97]]).tolist() == [False, True]


def test_output_picks_a_target_or_singles_out_a_class(model_of):
    model, X, y = model_of("two numbers")
    rules = extract_rules(model, X, y, output="v", max_conditions=4)
    assert rules.target_name == "v"
    assert np.corrcoef(rules.predict(X), model.predict(X)[:, 1])[0, 1] > 0.85
    with pytest.warns(PlainpropNotice, match='explains "u"'):
        extract_rules(model, X, max_conditions=1)

    model, X, y = model_of("three classes")
    rules = extract_rules(model, X, y, output="mid", max_conditions=6)
    assert set(rules.predict(X)) == {"mid", "not mid"}
    assert np.mean((rules.predict(X) == "mid") == (model.predict(X) == "mid")) > 0.85


def test_fidelity_is_measured_on_rows_that_the_method_never_saw(monkeypatch):
    X = np.tile(uniform(150, 2), (2, 1))
    model, handed = fitted(X, X.sum(axis=1) > 1), []

    def fit(_, examples, budget):
        handed.extend(X[np.isin(X[:, 0], examples.values[:, 0]), 0])
        return 0.0, [Rule((Interval(0, 0.512345),), 1.0), Rule((), 0.0)]

    monkeypatch.setattr(ListSearch, "fit", fit)
    rules = extract_rules(model, X)
    unseen = X[~np.isin(X[:, 0], handed)]
    assert len(unseen) == rules.measured.rows == len(X) - len(handed) == 60
    assert rules.fidelity == np.mean(rules.predict(unseen) == model.predict(unseen))
    assert len(repr(rules.rules[0].conditions[0].low)) < 6
    assert "Fidelity is low" in str(rules)


def test_each_rule_is_scored_against_the_model_and_the_truth(model_of):
    model, X, y = model_of("two classes")
    rules = extract_rules(model, X, y, max_conditions=3)
    for number, score in enumerate(rules.scores, 1):
        rows, label = rules.apply(X) == number, rules.outcomes[number - 1]
        assert score.model == pytest.approx(np.mean(model.predict(X)[rows] == label))
        assert score.truth == pytest.approx(np.mean(y[rows] == label))


def test_the_training_table_is_never_passed_off_as_unseen():
    X, fresh = uniform(200, 2), uniform(200, 2, seed=1)
    model = fitted(X, X[:, 0] > 0.5)
    assert "was trained on this table" in str(extract_rules(model, X, X[:, 0] > 0.5))
    both = np.vstack([X, fresh])
    assert "was trained on part of this table" in str(extract_rules(model, both, both[:, 0] > 0.5))
    assert "was trained" not in str(extract_rules(model, fresh, fresh[:, 0] > 0.5))
    assert "truth" not in str(extract_rules(model, X))


def test_a_tiny_table_uses_every_row_and_says_how_fidelity_was_measured():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    rules = extract_rules(BPClassifier().fit(X, y).model_, X, y)
    assert rules.predict(X).tolist() == y
    assert "made-up rows" in str(rules)


def test_missing_values_dates_and_many_levels_become_conditions():
    random, rows = np.random.default_rng(0), 2000
    day, shop = random.integers(0, 700, rows), random.integers(0, 80, rows)
    dose = np.where(random.random(rows) < 0.2, np.nan, random.random(rows))
    X = pl.DataFrame({
        "day": [datetime.date(2022, 1, 1) + datetime.timedelta(int(k)) for k in day],
        "dose": dose,
        "shop": [f"s{k}" for k in shop],
    })  # fmt: skip
    y = np.isnan(dose) | (day >= 546) | (shop < 10)
    rules = extract_rules(fitted(X, y), X)
    assert np.mean(rules.predict(X) == y) > 0.97
    assert re.search(r"day (<|>=) 2023-0[67]-\d\d ", str(rules))
    assert re.search("dose is (not )?missing", str(rules))


def test_a_first_blank_or_new_level_goes_the_way_of_the_typical_value():
    random = np.random.default_rng(0)
    X = pl.DataFrame({"x": random.random(600), "c": random.choice([*"aaabc"], 600)})
    rules = extract_rules(fitted(X, (X["x"] > 0.2) & (X["c"] == "a")), X)
    odd = pl.DataFrame({"x": [None, 0.9, 0.9, 0.9], "c": ["a", None, "new", "b"]})
    assert rules.predict(odd).tolist() == [True, True, True, False]
    assert re.search(r"blank counts as: x = 0\.\d{1,4}; c = a\.", str(rules))
    assert "new level counts as: c = a." in str(rules)


def test_huge_offsets_keep_their_digits():
    X = 1.7e9 + 10 * uniform(500, 1)
    model = fitted(X, -1e9 + 50.0 * (X[:, 0] > 1.7e9 + 4), BPRegressor)
    rules = extract_rules(model, X, max_conditions=1)
    assert rules.predict([[1.7e9 + 1], [1.7e9 + 8]]) == pytest.approx([-1e9, -1e9 + 50], abs=2)


def test_a_model_with_one_prediction_gets_one_rule():
    X = uniform(100, 2)
    model = fitted(X, np.full(100, 3.5), BPRegressor)
    rules = extract_rules(model, X)
    assert (rules.n_conditions, rules.fidelity) == (0, 1.0)
    assert "ALWAYS y = 3.5" in str(rules)


def test_a_wide_table_is_narrowed_to_the_columns_that_the_model_uses():
    X = uniform(1500, 90)
    rules = extract_rules(fitted(X, X[:, 85] > 0.5), X, max_conditions=1)
    assert rules.rules[0].conditions[0].column == 85


def test_limits_hold_and_threads_change_nothing(model_of):
    model, X, _ = model_of("number")
    rules = extract_rules(model, X, max_rules=3)
    threaded = replace(model, options=replace(model.options, n_jobs=2))
    assert len(rules) == 3
    assert extract_rules(threaded, X, max_rules=3).rules == rules.rules
    assert str(pickle.loads(pickle.dumps(rules))) == str(rules)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"max_conditions": 0}, "max_conditions must be"),
        ({"max_conditions": 2.5}, "whole number"),
        ({"max_rules": 1}, "max_rules must be"),
        ({"max_rules": 4, "method": "neurorule"}, "cannot apply"),
        ({"method": "tree"}, "method must be one of"),
        ({"output": "nope"}, "no output"),
        ({"y": [1.0, 2.0]}, "y has 2"),
    ],
)
def test_mistakes_are_named(model_of, how, message):
    model, X, _ = model_of("number")
    with pytest.raises(PlainpropError, match=message):
        extract_rules(model, X, **how)


def test_a_mistake_carries_its_options(model_of):
    model, X, _ = model_of("number")
    with pytest.raises(PlainpropError) as caught:
        extract_rules(model, X, max_rules=4, method="neurorule")
    assert caught.value.options == [OptionRef("max_rules"), OptionRef("method", "list")]


def test_one_row_is_refused(model_of):
    model, X, _ = model_of("number")
    with pytest.raises(PlainpropError, match="has 1 row"):
        extract_rules(model, X[:1])


def test_a_common_pattern_is_never_held_out_whole():
    random = np.random.default_rng(0)
    X = random.integers(7, size=(1500, 2)).astype(float)
    is_held_out = extract._hold_out(read_inputs(X)[0], X, X[:, 0] % 2, is_numeric=False)
    assert is_held_out.mean() == pytest.approx(0.2, abs=0.01)
    assert len(np.unique(X[~is_held_out], axis=0)) == 49


def defaults(rows, seed):
    """About 4% default, and the risk is never as high as a half."""
    X = uniform(rows, 4, seed)
    risk = 1 / (1 + np.exp(7.5 - 4 * X[:, 0] - 2.5 * X[:, 1]))
    return X, np.where(np.random.default_rng(seed + 9).random(rows) < risk, "bad", "good")


@pytest.fixture(scope="module")
def lender():
    return fitted(*defaults(4000, 0))


@pytest.mark.parametrize("method", ["list", "points"])
def test_rules_for_a_rare_class_rank_its_risk_as_the_network_does(lender, method):
    rules = extract_rules(lender, *defaults(4000, 0), method=method)
    X, y = defaults(8000, 1)
    own, network = rules.predict_proba(X), lender.predict_raw(X)
    assert roc_auc_score(y == "bad", own[:, 0]) > roc_auc_score(y == "bad", network[:, 0]) - 0.02
    assert own.mean(axis=0) == pytest.approx(network.mean(axis=0), abs=0.005)
    assert "AUC: rules 0." in str(rules)


def test_each_band_shows_its_rate_and_lift(lender):
    X, y = defaults(4000, 0)
    rules = extract_rules(lender, X, y, max_conditions=6)
    risks = lender.predict_raw(X)[:, 0]
    for number, score in enumerate(rules.scores, 1):
        rows = rules.apply(X) == number
        assert score.rate == pytest.approx(risks[rows].mean(), rel=0.1)
        assert score.lift == pytest.approx(score.rate / risks.mean())
        assert score.true_rate == pytest.approx(np.mean(y[rows] == "bad"))
    assert re.search(
        r"y = good \(risk of bad: [\d.]+%\)\n +[\d,]+ rows; lift [\d.]+, true", str(rules)
    )


def test_probabilities_of_a_list_are_the_network_s_means(model_of):
    model, X, _ = model_of("three classes")
    rules = extract_rules(model, X, max_conditions=4)
    probabilities = rules.predict_proba(X)
    assert rules.labels[probabilities.argmax(axis=1)].tolist() == rules.predict(X).tolist()
    assert probabilities.mean(axis=0) == pytest.approx(
        model.predict_table(X).mean(axis=0), abs=0.02
    )
    with pytest.raises(PlainpropError, match="for classes"):
        extract_rules(model_of("number")[0], X, max_conditions=1).predict_proba(X)


@pytest.mark.parametrize("label", ["accept", "reject"])
def test_rules_for_one_class_hold_in_any_order(label):
    X = uniform(2000, 4)
    y = np.where((X[:, 0] < 0.3) | ((X[:, 1] > 0.6) & (X[:, 2] > 0.5)), "reject", "accept")
    rules = extract_rules(fitted(X, y), X, output=label)
    assert set(rules.outcomes[:-1]) == {label} != {rules.outcomes[-1]}
    for rule, score in zip(rules.rules[:-1], rules.scores, strict=False):
        assert score.rows == rule.covers(X).sum()
        assert np.mean(y[rule.covers(X)] == label) > 0.95
    assert np.mean(rules.predict(X) == y) > 0.97


def test_a_class_that_is_never_predicted_gets_advice(lender):
    strict = lender.with_threshold("bad", 0.95)
    assert "lower threshold" in str(extract_rules(strict, defaults(500, 0)[0], output="bad"))


@pytest.mark.parametrize("method", ["list", "points"])
@pytest.mark.parametrize("seed", range(3))
def test_a_shuffled_column_of_many_levels_is_not_used(method, seed):
    random = np.random.default_rng(seed)
    X = pl.DataFrame(uniform(800, 3, seed)).with_columns(state=random.integers(50, size=800))
    X = X.with_columns(pl.format("s{}", "state").alias("state"))
    y = X[:, 0] + X[:, 1] + random.normal(0, 0.3, 800) > 1
    assert "state" not in str(extract_rules(fitted(X, y), X, method=method))


@pytest.mark.parametrize("seed", range(3))
def test_of_two_columns_of_many_levels_only_the_one_beyond_chance_is_searched(seed):
    random = np.random.default_rng(seed)
    x, (state, shop) = random.random(1000), random.integers(50, size=(2, 1000))
    X = pl.DataFrame({"x": x, "state": [f"s{k}" for k in state], "shop": [f"p{k}" for k in shop]})
    model = fitted(X, x + 0.6 * (shop < 15) + random.normal(0, 0.3, 1000) > 0.7)
    examples, _ = make_examples(Teacher(model), model.schema.values(X), random)
    assert {binning.column for binning in choose_bins(Teacher(model), examples)} == {0, 2}


@pytest.mark.parametrize("method", ["list", "points"])
def test_thousands_of_levels_are_used_and_printed_in_brief(method):
    random = np.random.default_rng(0)
    shop, x = random.integers(2000, size=20_000), random.random(20_000)
    X = pl.DataFrame({"shop": [f"s{k}" for k in shop], "x": x})
    rules = extract_rules(fitted(X, 2.0 * (shop % 3 == 0) + x, BPRegressor), X, method=method)
    assert rules.fidelity > 0.9
    assert re.search(r"shop (not )?in \{(s\d+, ){7}s\d+ \.\.\. and \d+ more\}", str(rules))


@pytest.mark.parametrize(("positive", "threshold"), [("bad", 0.25), ("bad", 0.05), ("good", 0.9)])
def test_a_band_s_class_follows_its_risk_and_the_threshold(lender, positive, threshold):
    X = defaults(4000, 0)[0]
    rules = extract_rules(lender.with_threshold(positive, threshold), X)
    chances = rules.predict_proba(X)[:, rules.labels.tolist().index(positive)]
    assert np.array_equal(rules.predict(X) == positive, chances >= threshold)


@pytest.mark.parametrize("label", ["bad", "good"])
def test_the_few_rows_in_the_tail_of_a_risk_get_no_rules(lender, label):
    X = defaults(4000, 0)[0]
    strict = lender.with_threshold("bad", np.sort(lender.predict_raw(X)[:, 0])[-6])
    rules = extract_rules(strict, X, output=label)
    assert "ALWAYS y = good" in str(rules)
    assert "says bad too rarely" in str(rules)
    assert "more conditions" not in str(rules)


def test_rules_for_a_rare_class_find_it_and_are_not_judged_by_risk():
    training, X, recalls = defaults(4000, 0), defaults(8000, 1)[0], []
    for seed in range(5):  # one network's recall hangs on the processor's rounding
        model = fitted(*training, members=None, random_state=seed).with_threshold("bad", 0.08)
        rules = extract_rules(model, *training, output="bad", max_conditions=4)
        recalls.append(np.mean(rules.predict(X)[model.predict(X) == "bad"] == "bad"))
    assert np.mean(recalls) > 0.8
    assert "R2" not in str(rules)
    assert "rough sketch" not in str(rules)


@pytest.mark.parametrize("seed", range(2))
def test_of_many_levels_a_rare_class_keeps_only_those_beyond_chance(seed):
    random = np.random.default_rng(seed)
    X, y = defaults(4000, seed)
    state, shop = random.integers(50, size=(2, 4000))
    y[(shop == 7) & (random.random(4000) < 0.5)] = "bad"
    X = pl.DataFrame(X).with_columns(state=np.char.add("s", state.astype(str)))
    X = X.with_columns(shop=np.char.add("p", shop.astype(str)))
    model = fitted(X, y).with_threshold("bad", 0.1)
    for options in ({}, {"method": "points"}, {"output": "bad"}):
        text = str(extract_rules(model, X, **options))
        assert "state" not in text
        assert "p7" in text


def test_the_other_classes_are_named_in_the_reader_s_language(model_of):
    model, X, _ = model_of("three classes")
    rules = extract_rules(model, X, output="mid", max_conditions=2)
    assert "= not mid" in str(rules)
    with use_language("zh"):
        assert "= 非mid" in str(rules)
        assert "not mid" not in str(rules)
