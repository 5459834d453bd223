"""Conditions, fronts, and what the training rows add to a search."""

import itertools
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from plainprop import BPClassifier, BPRegressor, Network, PlainpropError, load
from plainprop.explain.optimize.conditions import parse_condition

QUICK = {"hidden": (16,), "members": 2, "bins": 0}


@pytest.fixture(scope="module")
def mortar():
    rng, rows = np.random.default_rng(0), 400
    X = pd.DataFrame(
        {
            "水泥": rng.uniform(1, 5, rows),
            "ash (kg)": rng.uniform(1, 5, rows),
            "n": rng.integers(1, 6, rows),
            "sand": rng.choice(["river", "crushed"], rows),
        }
    )
    is_river = X["sand"] == "river"
    strength = np.sqrt(X["水泥"] * X["ash (kg)"] * X["n"]) + is_river
    cost = X["水泥"] ** 2 + 2 * X["ash (kg)"] + X["n"] ** 2 + 3 * is_river
    return BPRegressor(**QUICK).fit(X, pd.DataFrame({"strength": strength, "cost": cost}))


@pytest.fixture(scope="module")
def grid(mortar):
    """Every input and output, over a fine grid."""
    axes = [np.linspace(c.low, c.high, 81) for c in mortar.model_.schema.columns[:2]]
    values = np.array(list(itertools.product(*axes, range(1, 6), range(2))))
    return np.hstack([values, mortar.model_.predict_raw(values)]).T


@pytest.mark.parametrize(
    ("text", "excesses"),
    [
        ("水泥 / `ash (kg)` <= 0.5", [0]),
        ("（水泥＋Ｎ）×２≥１０．５", [0.5]),
        ("水泥÷｀ASH (kg)｀《＝30％", [0.2]),
        ("1 < 水泥² - -n^2 =< 1e2", [-12, -87]),
        ("cost = sqrt(abs(−strength)) + ln(exp(007))", [40]),
        ("log(exp(n)) <= log10(2 * cost)", [1]),
    ],
)
def test_a_condition_is_read_as_people_type_it(mortar, text, excesses):
    row = np.array([[2.0, 4, 3, 0, 9, 50]])
    found = [part.excess(row)[0] for part in parse_condition(mortar.model_, text)]
    assert found == pytest.approx(excesses)


@pytest.mark.parametrize(
    "text",
    [
        *("", "n", "n <", "n < 1,000", "2n < 3", "n != 3", "n < 3 and n > 1", "n < 3 # 4"),
        *("ash (kg) < 3", "sand == 1", "n.real < 3", "[n][0] < 3", "print(n) < 3", "n < ''"),
        "n(1) < 2",
        pytest.param("(" * 500 + "n" + ")" * 500 + " < 3", id="deep"),
        pytest.param("n" + " + n" * 5000 + " < 3", id="long"),
    ],
)  # fmt: skip
def test_a_condition_that_cannot_be_read_is_named(mortar, text):
    with pytest.raises(PlainpropError, match=re.escape(f'the condition "{text}"')):
        mortar.optimize(where=[text], output="cost")


@pytest.mark.parametrize(("text", "name"), [("3 <= 150", "n"), ("2 / 1 >= 0.4", "ash (kg)")])
def test_a_condition_without_a_column_is_refused(mortar, text, name):
    with pytest.raises(PlainpropError, match=f'no column.*such as "{re.escape(name)}"'):
        mortar.optimize(where=[text], output="cost")


@pytest.mark.parametrize(
    ("where", "holds"),
    [
        (["水泥 + `ash (kg)` + n <= 7"], lambda a, b, n, cost: a + b + n <= 7 + 1e-12),
        (["水泥 / `ash (kg)` <= 0.5", "n < 4"], lambda a, b, n, cost: (a / b <= 0.5) & (n < 4)),
        (["cost <= 25"], lambda a, b, n, cost: cost <= 25),
        (["2 <= 水泥 * n <= 5", "cost < 20"], lambda a, b, n, cost: (a * n <= 5) & (cost < 20)),
    ],
)
def test_no_point_of_a_grid_that_meets_the_conditions_does_better(mortar, grid, where, holds):
    best = mortar.optimize(where=where, output="strength")
    a, b, n, _ = best.settings.values()
    assert type(n) is int and holds(a, b, n, best.predictions["cost"])
    assert best.output >= grid[4, holds(*grid[:3], grid[5])].max() - 0.005
    assert mortar.predict([dict(best.settings)])[0] == pytest.approx([*best.predictions.values()])


def test_an_input_can_be_the_goal_and_a_target_be_held(mortar):
    best = mortar.optimize({"水泥": "min"}, fixed={"n": 2}, where="strength = 6")
    assert best.predictions["strength"] == pytest.approx(6, abs=0.005)
    assert best.output == best.settings["水泥"] == pytest.approx(2.5, abs=0.3)


@pytest.mark.parametrize("seed", range(8))
def test_linear_programs_with_whole_numbers_are_solved_as_scipy_solves_them(seed):
    rng, is_whole = np.random.default_rng(seed), np.arange(7) < 2 + seed
    X = np.where(is_whole, rng.integers(0, 10, (400, 7)), rng.uniform(0, 9, (400, 7)))
    prices, A = rng.uniform(1, 5, 7), rng.integers(1, 8, (3, 7))
    limits = A @ rng.integers(2, 7, 7)
    network = Network([prices[:, None]], [[0.0]], output="linear")
    model = BPRegressor(init=network, max_epochs=0).fit(X, X @ prices)
    sums = [" + ".join(f"{a} * column_{k}" for k, a in enumerate(row, 1)) for row in A]
    where = list(map("{} {} {}".format, sums, ("==", "<=", "<="), limits))
    x = np.array([*model.optimize(where=where).settings.values()])
    conditions = LinearConstraint(A, [limits[0], 0, 0], limits)
    box = Bounds(X.min(axis=0), X.max(axis=0))
    exact = milp(-prices, constraints=conditions, integrality=is_whole, bounds=box)
    assert A[0] @ x == pytest.approx(limits[0], abs=1e-8) and (A @ x <= limits + 1e-8).all()
    assert prices @ x >= 0.98 * -exact.fun


def test_the_front_spans_that_of_a_grid_and_nothing_beats_it(mortar, grid):
    best = mortar.optimize({"strength": "max", "cost": "min"}, where=["水泥 + n <= 8"])
    front, (strength, cost) = best.front, grid[4:, grid[0] + grid[2] <= 8]
    assert isinstance(front, pd.DataFrame) and len(front) > 30
    assert [*front] == [*best.settings, "strength", "cost"]
    assert (front["水泥"] + front["n"] <= 8).all()
    assert front["strength"].is_monotonic_decreasing and front["cost"].is_monotonic_decreasing
    predicted = mortar.predict(front[[*best.settings]])
    assert predicted == pytest.approx(front[["strength", "cost"]].to_numpy(), rel=1e-5)
    within = 0.01 * np.ptp(strength)
    assert all(strength[cost <= c].max(initial=0) < s + within for s, c in front.values[:, 4:])
    assert front["strength"].max() > strength.max() - within
    assert front["cost"].min() < cost.min() + 0.01 * np.ptp(cost)
    assert [*best.settings.values()] in front.values[1:-1, :4].tolist()


def test_no_row_of_a_front_of_three_goals_beats_another(mortar):
    front = mortar.optimize({"strength": "max", "cost": "min", "水泥": "min"}).front
    costs = front[["strength", "cost", "水泥"]].to_numpy() * [-1, 1, 1]
    assert len(front) > 20
    assert (costs[:, None] >= costs).all(axis=2).sum() == len(front)


def test_a_class_s_probability_can_be_a_condition():
    X = np.random.default_rng(0).uniform(0, 1, (300, 2))
    model = BPClassifier(**QUICK).fit(X, np.where(X.sum(axis=1) > 1.2, "pass", "fail"))
    best = model.optimize({"column_1": "min"}, where=["pass >= 90%"])
    assert model.predict_proba([[*best.settings.values()]])[0, 1] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("decimals", [9, 1, 0])
def test_the_parts_of_a_mixture_keep_their_sum_until_further_rows_break_it(decimals, tmp_path):
    rng = np.random.default_rng(0)
    X = np.c_[100 * rng.dirichlet([2, 2, 2, 2], 200), rng.normal(50, 9, 200)].round(decimals)
    BPRegressor(**QUICK).fit(X, X @ [4, 3, 2, 1, 1]).save(tmp_path / "m.bpn")
    model = load(tmp_path / "m.bpn")
    for question in ({}, {"goal": 300}, {"fixed": {0: 10}, "where": ["column_2 <= column_4"]}):
        best = model.optimize(**question)
        assert sum([*best.settings.values()][:4]) == pytest.approx(100, abs=1e-8)
    assert best.equalities == ("column_1 + column_2 + column_3 + column_4 = 100",)
    with pytest.raises(PlainpropError, match=r'= 100" \(true of every training row\)'):
        model.optimize(fixed={0: 60, 1: 60})
    assert model.partial_fit(X[:5], np.ones(5)).optimize().equalities
    assert not model.partial_fit(2 * X[:5], np.ones(5)).optimize().equalities


def test_the_answer_on_a_wide_table_is_as_near_a_row_as_rows_are_to_each_other():
    rng, rows = np.random.default_rng(0), 600
    numbers = rng.normal(size=(rows, 1)) + rng.normal(size=(rows, 55))
    levels = rng.choice(4, (rows, 25), p=[0.8, 0.14, 0.04, 0.02])
    X = pl.DataFrame(numbers).with_columns(
        *(pl.Series(f"c{k}", np.array(list("abcd"))[own]) for k, own in enumerate(levels.T)),
        pool=pl.Series(np.where(rng.random(rows) < 0.05, rng.choice(["p", "q"], rows), "")),
    )
    y = numbers @ rng.normal(size=55) - levels.sum(axis=1)
    model = BPRegressor(**QUICK).fit(X, y)
    best, values = model.optimize("min"), model.model_.schema.values(X)[:, :80]
    point = model.model_.schema.values([dict(best.settings)])[0, :80]
    usual = np.median([np.sort(np.linalg.norm(values - row, axis=1))[1] for row in values[:50]])
    assert np.linalg.norm(values - point, axis=1).min() < usual
    assert best.remote.output < y.min() - 3 * y.std()
    assert y.min() - y.std() < best.output < np.quantile(y, 0.05)
    assert not best.is_remote and best.settings["pool"] is None


def test_a_level_seen_once_is_chosen_only_if_it_is_asked_for():
    rng = np.random.default_rng(0)
    shops = np.array([*(f"s{k}" for k in rng.integers(0, 1500, 9000)), "lucky"])
    X = pl.DataFrame({"shop": shops, "x": rng.random(len(shops))})
    y = X["x"] + np.array([int(shop[1:]) % 10 for shop in shops[:-1]] + [20])
    model = BPRegressor(**QUICK, max_epochs=10).fit(X, y)
    best = model.optimize()
    assert (shops == best.settings["shop"]).sum() > 1 and best.settings["shop"].endswith("9")
    asked = model.optimize(bounds={"shop": ["lucky"]})
    assert asked.settings["shop"] == "lucky"


@pytest.mark.parametrize("options", [{"increasing": [0]}, {"output": "exp"}, {"preset": "compact"}])
def test_other_kinds_of_model_find_a_peak_under_a_condition(options):
    X = np.random.default_rng(0).uniform(0, 10, (200, 2))
    y = 100 + 4 * X[:, 0] - (X[:, 1] - 6) ** 2
    best = BPRegressor(**options).fit(X, y).optimize(where=["column_1 + column_2 <= 10"])
    assert [*best.settings.values()] == pytest.approx([6, 4], abs=0.6)
