from dataclasses import replace

import numpy as np
import pytest

from plainprop import BPClassifier, BPRegressor, PlainpropError
from plainprop.model import half_widths, predict_interval


def noisy(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, 2))
    signal = np.column_stack([np.sin(X[:, 0]) + X[:, 1], 1e6 + 100 * X[:, 0]])
    return X, signal + rng.normal(size=(rows, 2)) * [0.3, 20]


@pytest.fixture(scope="module")
def model():
    return BPRegressor(hidden=(8,)).fit(*noisy(1500, 0)).model_


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_unseen_rows_are_covered_at_the_rate_asked_for(model, coverage):
    X, y = noisy(4000, 1)
    low, high = predict_interval(model, X, coverage)
    assert ((low <= y) & (y <= high)).mean(axis=0) == pytest.approx([coverage] * 2, abs=0.04)


def test_one_target_gives_flat_arrays_around_the_prediction():
    X, y = noisy(200, 0)
    single = BPRegressor(hidden=(4,)).fit(X, y[:, 0]).model_
    low, high = predict_interval(single, X)
    assert low.shape == high.shape == (200,)
    np.testing.assert_allclose((low + high) / 2, single.predict(X))


@pytest.mark.parametrize(("count", "coverage", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (20, 0.9, 19)])
def test_the_rank_allows_for_a_finite_sample(model, count, coverage, rank):
    ladder = np.arange(1.0, count + 1)[:, None]
    assert half_widths(replace(model, residuals=ladder), coverage) == [rank]


def test_too_few_errors_name_the_coverage_that_is_possible(model):
    few = replace(model, residuals=np.ones((8, 2)))
    with pytest.raises(PlainpropError, match=r"9 held-out rows.*8 rows.*0\.888 or less"):
        half_widths(few, 0.9)
    assert half_widths(few, 0.888).tolist() == [1, 1]


def test_a_model_that_held_nothing_out_says_so(model):
    with pytest.raises(PlainpropError, match="no intervals"):
        half_widths(replace(model, residuals=None), 0.9)


@pytest.mark.parametrize("coverage", [0, 1, 90, float("nan"), "0.9"])
def test_coverage_must_be_a_fraction(model, coverage):
    with pytest.raises(PlainpropError, match="between 0 and 1"):
        half_widths(model, coverage)


def test_classes_have_no_intervals():
    X, y = noisy(60, 0)
    classifier = BPClassifier(hidden=(2,), members=1).fit(X, y[:, 0] > 0)
    with pytest.raises(PlainpropError, match="predicts classes"):
        predict_interval(classifier.model_, X)
