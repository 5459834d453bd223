import numpy as np
import polars as pl
import pytest

from plainprop import BPRegressor, Network, PlainpropError
from plainprop.errors import PlainpropNotice
from plainprop.explain.partial_dependence import compute_response, sensitivity


@pytest.mark.parametrize("method", ["sweep", "ale"])
def test_every_column_of_every_model_has_a_curve(any_model, method):
    model, X, _ = any_model
    for column in X.columns:
        curve = sensitivity(model, X, column, method)
        assert curve.columns == ["value", "output", "low", "high"]
        assert curve["value"].is_sorted()
        assert np.isfinite(curve.drop("value").to_numpy()).all()
        assert ((curve["low"] <= curve["output"]) & (curve["output"] <= curve["high"])).all()


def test_partial_dependence_is_the_mean_prediction_with_the_column_overwritten(model_of):
    model, X, _ = model_of("three classes")
    for column in ("dose", "kind", "day"):
        curve = sensitivity(model, X, column, output="mid")
        for value, output, low, high in curve[::2].iter_rows():
            y_pred = model.predict_table(X.with_columns(pl.lit(value).alias(column)))[:, 1]
            assert output == pytest.approx(y_pred.mean(), abs=1e-4)
            assert ((y_pred >= low - 1e-4) & (y_pred <= high + 1e-4)).mean() >= 0.79


def test_one_row_is_swept_over_the_training_range(model_of):
    model, X, _ = model_of("number")
    curve = sensitivity(model, X[:1], "dose")
    assert (curve["value"][0], curve["value"][-1]) == (X["dose"].min(), X["dose"].max())


def test_ale_recovers_the_effect_of_each_level(model_of):
    model, X, _ = model_of("number")
    a, b, c = sensitivity(model, X, "kind", "ale")["output"]
    assert (b - a, c - a) == pytest.approx((2, 0), abs=0.25)


def test_ale_ignores_what_the_network_does_away_from_the_data():
    """The network is x1 on the data, where x2 is near x1, and grows wild elsewhere."""
    random = np.random.default_rng(0)
    X = random.uniform(1, 2, (2000, 1)) + random.uniform(-0.01, 0.01, (2000, 2))
    layers = [[[1, 1, -1], [0, -1, 1]], [[1], [9], [9]]]
    network = Network(layers, [[0, -0.2, -0.2], [0]], "relu", "linear")
    model = BPRegressor(init=network, max_epochs=0).fit(X, X[:, 0]).model_
    ale, swept = (sensitivity(model, X, 0, method) for method in ("ale", "sweep"))
    np.testing.assert_allclose(ale["output"], ale["value"], atol=0.01)
    assert (swept["output"] - swept["value"]).max() > 1


def test_the_derivative_curve_is_in_the_users_units(model_of):
    model, X, _ = model_of("number")
    assert sensitivity(model, X, "dose", "derivative")["output"].mean() == pytest.approx(0.02, 0.1)
    with pytest.raises(PlainpropError, match="is a category"):
        sensitivity(model, X, "kind", "derivative")


def test_mistakes_are_named(model_of):
    model, X, _ = model_of("number")
    with pytest.raises(PlainpropError, match="no input 'dos'"):
        sensitivity(model, X, "dos")
    with pytest.raises(PlainpropError, match="method must be one of"):
        sensitivity(model, X, "dose", "pdp")
    with pytest.raises(PlainpropError, match="known value"):
        sensitivity(model, X.filter(pl.col("heat").is_null()), "heat", "ale")


def test_main_effects_tell_slopes_turns_and_interactions_apart():
    X = np.random.default_rng(0).uniform(-1, 1, (1500, 8))
    X[:, 0], X[:, 1], X[:, 6] = 300 + 200 * X[:, 0], np.rint(2010 + 10 * X[:, 1]), 1.0
    y = X[:, 0] / 100 - X[:, 1] / 10 - 3 * X[:, 2] ** 2 + 3 * X[:, 3] ** 2 + 3 * X[:, 4] * X[:, 5]
    model = BPRegressor(members=1).fit(X, y).model_
    effects = [compute_response(model, X, k, 0).effect for k in range(8)]
    kinds = ["percent", "step", "peak", "trough", "mixed", "mixed", "none", "slight"]
    assert [effect.kind for effect in effects] == kinds
    assert effects[0].change == pytest.approx(0.3, rel=0.1)
    assert effects[1].change == pytest.approx(-effects[1].at[0] / 10, rel=0.1)
    assert effects[2].at[0] == pytest.approx(0, abs=0.15)


def test_a_surface_is_the_mean_prediction_with_both_columns_overwritten(model_of):
    model, X, _ = model_of("three classes")
    for pair in (["dose", "heat"], ["kind", "day"]):
        surface = sensitivity(model, X, pair, output="mid")
        assert surface.columns == [*pair, "output"]
        assert len(surface) == surface[pair[0]].n_unique() * surface[pair[1]].n_unique() > 20
        for a, b, output in surface[::17].iter_rows():
            changed = X.with_columns(pl.lit(a).alias(pair[0]), pl.lit(b).alias(pair[1]))
            assert output == pytest.approx(model.predict_table(changed)[:, 1].mean(), abs=1e-4)


def test_a_surface_takes_two_different_columns_and_the_sweep(model_of):
    model, X, _ = model_of("number")
    assert sensitivity(model, X, ["dose"]).equals(sensitivity(model, X, "dose"))
    for columns in ([], ["dose", "dose"], ["dose", "heat", "kind"]):
        with pytest.raises(PlainpropError, match="two different ones"):
            sensitivity(model, X, columns)
    with pytest.raises(PlainpropError, match="follows one column"):
        sensitivity(model, X, ["dose", "heat"], "ale")


def test_of_very_many_levels_the_commonest_are_tried():
    codes = np.concatenate([np.arange(3_000).repeat(2), np.arange(2_500, 3_000).repeat(2)])
    X = pl.DataFrame({"shop": [f"s{code}" for code in np.random.default_rng(0).permutation(codes)]})
    y = X["shop"].str.tail(1).cast(pl.Float64)
    model = BPRegressor(hidden=(), members=1, keep=["shop"]).fit(X, y).model_
    for method in ("sweep", "ale"):
        with pytest.warns(PlainpropNotice, match="Of the 3,000 levels .* the 500 commonest"):
            curve = sensitivity(model, X, "shop", method)
        assert set(curve["value"]) == {f"s{code}" for code in range(2_500, 3_000)}
