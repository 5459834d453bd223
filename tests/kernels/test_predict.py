"""The prediction kernel against the array forms of the encoder and the networks."""

import numpy as np
import polars as pl
import pytest

from plainprop import BPClassifier, BPRegressor
from plainprop.nn.activations import HIDDEN_ACTIVATIONS


@pytest.fixture(scope="module")
def table():
    random, n = np.random.default_rng(0), 300
    X = pl.DataFrame(
        {
            "skewed": np.where(random.random(n) < 0.1, np.nan, random.lognormal(size=n)),
            "count": random.integers(9, size=n),
            "colour": pl.Series(random.choice(["red", "green", "blue", ""], n)).replace("", None),
            "day": np.datetime64("2020-01-01") + random.integers(900, size=n),
        }
    )
    return X, X["count"].to_numpy() + random.normal(size=n)


def by_array_code(model, values):
    inputs = model.encoder.inputs(values)
    outputs = sum(
        member.ensemble_weight * member.network.forward(inputs) for member in model.members
    )
    return model.coding.shift + model.coding.scale * outputs


@pytest.mark.parametrize("activation", [None, *sorted(set(HIDDEN_ACTIVATIONS) - {"step"})])
def test_numbers_match_the_array_code(table, activation):
    X, y = table
    model = BPRegressor(activation=activation).fit(X, np.column_stack([y, 1e6 - y])).model_
    values = model.schema.values(X)
    values[:20, 2], values[20:40, 1], values[40:60] = -1.0, np.nan, values[40:60] * [9, -9, 1, 2]
    np.testing.assert_allclose(
        model.predict_raw(values), by_array_code(model, values), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("output", [None, "sigmoid", "tanh"])
def test_probabilities_match_the_array_code(table, output):
    X, y = table
    model = BPClassifier(output=output).fit(X, np.digitize(y, [2, 4, 6])).model_
    values = model.schema.values(X)
    expected = by_array_code(model, values)
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_raw(values), expected, atol=2e-5)


def test_a_rows_prediction_does_not_depend_on_other_rows_or_layout(table):
    X, y = table
    model = BPRegressor().fit(X, y).model_
    values = np.ascontiguousarray(model.schema.values(X))
    together = model.predict_raw(values)
    alone = np.concatenate([model.predict_raw(values[k : k + 1]) for k in range(40)])
    np.testing.assert_array_equal(alone, together[:40])
    many = np.asfortranarray(np.tile(values, (100, 1)))
    np.testing.assert_array_equal(model.predict_raw(many), np.tile(together, (100, 1)))
