"""The textbook preset, as a user meets it."""

import numpy as np
import polars as pl
import pytest

from plainprop import BPClassifier, BPRegressor


@pytest.mark.parametrize(
    ("hidden", "size"), [("sqrt+1", 5), ("sqrt+10", 14), ("log2", 4), (None, 9)]
)
def test_size_formulas_count_input_and_output_units(hidden, size):
    X = pl.DataFrame(np.random.default_rng(0).random((30, 9))).with_columns(
        kind=pl.Series(list("abcde") * 6)
    )
    model = BPClassifier(preset="textbook", hidden=hidden, max_epochs=0).fit(X, np.arange(30) % 3)
    assert model.networks_[0].sizes == (14, size, 3)


@pytest.mark.parametrize(("scaling", "low"), [(None, 0.0), ("symmetric", -1.0)])
def test_textbook_inputs_and_two_classes_by_hand(scaling, low):
    X, y = np.array([[10.0, -3], [20, 5], [50, 1], [30, 0]]), np.array(["no", "yes", "yes", "no"])
    model = BPClassifier(preset="textbook", scaling=scaling, sigmoid_amplitude=2).fit(X, y)
    output = model.networks_[0].forward(low + (1 - low) * (X - [10, -3]) / [40, 8])
    assert output.shape == (4, 1)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], output[:, 0] / 2, atol=1e-5)
    assert model.history_["validation_loss"].count() == 0
    assert model.n_iter_ == 25_000
    assert list(model.predict(X)) == list(y)


@pytest.mark.parametrize("init", [None, 1.0])
def test_textbook_starts_uniform(friedman, init):
    model = BPRegressor(preset="textbook", hidden=100, init=init, max_epochs=0).fit(
        *friedman(9, 5, 0)
    )
    weights, biases = model.networks_[0].layers[0]
    for part in (weights, biases):
        assert 0.9 < np.abs(part).max() / (init or 0.5) <= 1


@pytest.mark.parametrize("batch", [1, 16, "all"])
@pytest.mark.parametrize(
    "shape", [{}, {"hidden": 60}, {"hidden": ()}, {"activation": "relu"}, {"output": "sigmoid"}]
)
def test_the_textbook_default_rate_suits_any_batch_and_large_targets(friedman, batch, shape):
    X, y = friedman(200, 8, 0)
    model = BPRegressor(preset="textbook", batch_size=batch, **shape).fit(X + 1.7e9, y - 1e6)
    assert model.score(X + 1.7e9, y - 1e6) > (0.6 if batch == 1 else 0.3)
