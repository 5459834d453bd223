import itertools
import re
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from plainprop import BPClassifier, BPRegressor, Network, PlainpropError, PlainpropNotice
from plainprop.explain.optimize.optimum import Optimum
from plainprop.explain.optimize.search import optimize
from plainprop.metadata import Metadata
from plainprop.translation import use_language

QUICK = {"hidden": (16,), "members": 3, "bins": 0}


@pytest.fixture(scope="module")
def table():
    """The yield peaks at 温度 = 60.5 with 3 passes and catalyst B, and rises with time."""
    rng, rows = np.random.default_rng(0), 500
    X = pl.DataFrame(
        {
            "温度": rng.uniform(20, 90, rows),
            "passes": rng.integers(1, 7, rows),
            "catalyst": rng.choice(["A", "B", "C"], rows),
            "time": 1.7e9 + rng.uniform(0, 10, rows),
            "batch": np.full(rows, 4),
        }
    )
    peak = -(((X["温度"] - 60.5) / 10) ** 2) - (X["passes"] - 3) ** 2
    return X, (100 + peak + 3 * (X["catalyst"] == "B").cast(int) + 0.5 * (X["time"] - 1.7e9)).alias(
        "yield"
    )


@pytest.fixture(scope="module")
def model(table):
    return BPRegressor(**QUICK).fit(*table).model_


def test_the_true_peak_is_found_in_the_user_s_units(model):
    best = optimize(model)
    assert best.settings["温度"] == pytest.approx(60.5, abs=4)
    assert [best.settings[name] for name in ("passes", "catalyst", "batch")] == [3, "B", 4]
    assert type(best.settings["passes"]) is int
    assert best.on_bounds == {"time": "high"}
    assert best.is_remote is False
    assert best == optimize(model)


@pytest.mark.parametrize("goal", ["max", "min"])
def test_no_point_of_a_fine_grid_does_better(model, goal):
    temperature, *_, time, _ = model.schema.columns
    axes = [
        np.linspace(temperature.low, temperature.high, 200),
        range(1, 7),
        range(3),
        np.linspace(time.low, time.high, 5),
        [4],
    ]
    grid = model.predict_raw(np.array(list(itertools.product(*axes))))
    best, sign = optimize(model, goal), 1 if goal == "max" else -1
    assert sign * best.output >= (sign * grid).max() - 1e-3 * grid.std()
    assert model.predict([dict(best.settings)])[0] == pytest.approx(best.output, abs=1e-4)


def test_fixed_values_and_bounds_hold(model):
    bounds = {"passes": (4.5, None), "catalyst": ["a", "C"]}
    best = optimize(model, fixed={"温度": "30.25", 3: None}, bounds=bounds)
    assert (best.settings["温度"], best.settings["time"], best.settings["passes"]) == (
        30.25,
        None,
        5,
    )
    assert best.settings["catalyst"] in ("A", "C")
    assert (best.fixed, best.on_bounds) == (("温度", "time"), {"passes": "low"})


def test_with_everything_fixed_it_is_a_prediction(model, table):
    row = table[0].row(0, named=True)
    assert optimize(model, fixed=row).output == pytest.approx(model.predict([row])[0])


@pytest.mark.parametrize("wanted", [90, 97.5, 104])
def test_a_wanted_number_is_met_near_the_training_rows(model, wanted):
    best = optimize(model, wanted)
    assert best.output == pytest.approx(wanted, abs=0.01)
    assert best.is_reached and not best.is_remote


def test_a_number_out_of_reach_gives_the_closest(model):
    best = optimize(model, 500)
    assert not best.is_reached
    assert best.output == pytest.approx(optimize(model).output, abs=0.05)
    assert str(best).startswith("No setting was found for yield = 500. The closest: 10")


def test_disagreement_is_that_of_the_networks_themselves(model):
    best = optimize(model)
    inputs = model.encoder.inputs(model.schema.values([dict(best.settings)]))
    own = [model.coding.shift + model.coding.scale * n.forward(inputs)[0] for n in model.networks]
    assert best.network_outputs == pytest.approx(np.ravel(own), abs=1e-3)
    assert best.disagreement == pytest.approx(np.ptp(own), abs=1e-3)
    assert f"its {len(own)} networks say" in str(best)


def test_an_empty_corner_is_passed_over_for_a_setting_near_the_rows():
    rng = np.random.default_rng(0)
    a = rng.uniform(0, 10, 300)
    X = np.column_stack([a, a + rng.normal(0, 0.5, 300)])
    model = BPRegressor(**QUICK).fit(X, X[:, 0] - X[:, 1]).model_
    best = optimize(model)
    assert best.remote.is_remote and not best.is_remote
    assert 0.5 < best.output < 2.5 < best.remote.output
    assert "Far from them the model gives" in str(best)
    forced = optimize(model, where=["column_1 - column_2 >= 6"])
    assert forced.is_remote and "far from any training row" in str(forced)
    assert optimize(model, 5).output == pytest.approx(5, abs=0.01)
    assert optimize(replace(model, metadata=Metadata())).is_remote is None


def test_inputs_that_the_model_ignores_are_named_and_make_nothing_remote():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (300, 1)) + rng.normal(0, 0.1, (300, 3))
    model = BPRegressor(**QUICK | {"members": 1}).fit(X, X.sum(axis=1)).model_
    model.networks[0].weights[0][model.encoder.unit_columns > 0] = 0
    best = optimize(replace(model))
    assert (best.ignored, best.is_remote) == (("column_2", "column_3"), False)
    assert 'does not use "column_2", "column_3"' in str(best)


def test_a_value_fixed_far_outside_the_range_is_remote(model):
    assert optimize(replace(model, metadata=Metadata()), fixed={"温度": 300}).is_remote


def test_a_class_s_probability(table):
    X, y = table
    grades = pl.Series("grade", np.array(["low", "mid", "top"])[np.digitize(y, [93, 99])])
    model = BPClassifier(**QUICK | {"members": 1}).fit(X, grades).model_
    best = optimize(model, output="top")
    assert (best.name, best.disagreement) == ("P(grade = top)", None)
    assert best.output > 0.99
    assert model.predict([dict(best.settings)]) == ["top"]
    assert optimize(model, 0.5, output="low").output == pytest.approx(0.5, abs=1e-3)
    with pytest.warns(PlainpropNotice, match="Set output"):
        optimize(model)
    with pytest.raises(PlainpropError, match="probability from 0 to 1"):
        optimize(model, 80, output="top")


def test_dates_are_bounded_and_returned_as_dates():
    days = [date(2024, 1, 1) + timedelta(days=7 * k) for k in range(50)]
    model = BPRegressor(**QUICK).fit(pl.DataFrame({"day": days}), np.arange(50.0)).model_
    best = optimize(model, bounds={"day": (None, "2024-06-30")})
    assert best.settings == {"day": date(2024, 6, 30)}


def test_bounds_past_the_training_range_are_narrowed_with_a_notice(model):
    with pytest.warns(PlainpropNotice, match="narrowed to its training range, 1 to 6"):
        assert optimize(model, "min", bounds={"passes": (3, 99)}).settings["passes"] == 6


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"goal": "best"}, '"max", "min" or a number'),
        ({"goal": float("nan")}, '"max", "min" or a number'),
        ({"fixed": {"pases": 2}}, 'Did you mean "passes"'),
        ({"fixed": {"catalyst": "Z"}}, 'no level "Z"; it has "A", "B", "C"'),
        ({"fixed": {"passes": "many"}}, 'takes a number, not "many"'),
        ({"fixed": ["passes"]}, "dict by column"),
        ({"fixed": {"passes": 2}, "bounds": {"passes": (1, 3)}}, "both fixed and bounded"),
        ({"bounds": {"passes": 3}}, "a pair"),
        ({"bounds": {"passes": (2.2, 2.8)}}, "no whole value"),
        ({"bounds": {"温度": (200, 300)}}, "no possible value within its training range"),
        ({"bounds": {"catalyst": []}}, "one or more of"),
        ({"goal": {}}, "one to three different names"),
        ({"goal": {"yeild": "max"}}, 'Did you mean "yield"'),
        ({"goal": {"passes": "min"}, "fixed": {"passes": None}}, "both fixed and a goal"),
        ({"where": ["passes <= 4", "yield > 500"]}, 'meets "yield > 500", within'),
        ({"where": ["2 * passes = 7"]}, r'meets "2 \* passes = 7"'),
        ({"where": ["passes < 3"], "fixed": {"passes": 3}}, 'meets "passes < 3"'),
        (
            {"where": ["温度 + passes <= 40", "passes < 5", "温度 >= 50"]},
            r'meets "温度 \+ passes <= 40" together with "温度 >= 50", within',
        ),
    ],
)
def test_mistakes_are_named(model, question, message):
    with pytest.raises(PlainpropError, match=message):
        optimize(model, **question)


def test_a_wide_table_is_searched_to_its_best_corner():
    rng = np.random.default_rng(0)
    X, weights = rng.uniform(-1, 1, (50, 300)), rng.normal(size=(300, 1))
    network = Network([weights], [[0.0]], output="linear")
    model = BPRegressor(init=network, max_epochs=0).fit(X, X[:, 0]).model_
    highest = np.maximum(X.min(axis=0) * weights.T, X.max(axis=0) * weights.T).sum()
    assert optimize(model).remote.output == pytest.approx(highest, rel=1e-3)


def test_the_text_aligns_wide_characters_and_tells_a_probability_from_1():
    settings = {"温度": 60.5, "[bold]x": None}
    best = Optimum("max", "p", settings, 0.99999, (0.99998, 1.0), (), (), {}, False, True)
    assert str(best).splitlines()[:7] == [
        "The highest p: 0.99999",
        "",
        "  温度                 60.5",
        "  [bold]x              (blank)",
        "",
        "  p                    0.99999",
        "  its 2 networks say   0.99998 to 1",
    ]


def test_the_text_and_the_errors_follow_the_language(model):
    best = optimize(model, fixed={"passes": None})
    with pytest.raises(PlainpropError) as caught:
        optimize(model, where=["passes < 2", "passes > 3"])
    with use_language("zh"):
        words = set(re.findall("[A-Za-z]+", f"{best} {caught.value}"))
    assert words == {"yield", "passes", "catalyst", "B", "time", "batch"}


def test_a_code_for_missing_values_does_not_widen_the_search():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 10, (2, 300))
    X = pl.DataFrame({"a": np.where(rng.random(300) < 0.3, 999_999, a), "b": b})
    model = BPRegressor(**QUICK).fit(X, 2 * a + b)
    for bounds in (None, {"a": (5, None)}):
        best = model.optimize("max", bounds=bounds)
        assert 8 < best.settings["a"] <= 10
        assert best.remote is None or best.remote.settings["a"] <= 10
    assert model.optimize("max", fixed={"a": 20_000}).is_remote


def test_settings_on_the_edge_of_the_rows_are_rounded():
    rng = np.random.default_rng(0)
    X = 100 * (rng.normal(size=(200, 1)) + 0.3 * rng.normal(size=(200, 6)))
    for factors in rng.normal(size=(8, 6)):
        network = Network([(factors - factors.mean())[:, None]], [[0.0]], output="linear")
        best = BPRegressor(init=network, max_epochs=0).fit(X, X @ factors).optimize("max")
        inner = [cell for name, cell in best.settings.items() if name not in best.on_bounds]
        assert best.remote
        assert inner == [round(cell, 5) for cell in inner]
