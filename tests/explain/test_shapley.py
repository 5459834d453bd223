import itertools

import numpy as np
import pytest

from plainprop import BPClassifier, BPRegressor, Network, PlainpropError
from plainprop.estimators import from_model
from plainprop.explain.selection import pick_output


def average_over_all_orders(model, row, background, output):
    worth = {}
    for size in range(len(row) + 1):
        for kept in itertools.combinations(range(len(row)), size):
            mixed = background.copy()
            mixed[:, kept] = row[list(kept)]
            worth[frozenset(kept)] = model.predict_raw(mixed)[:, output].mean()
    parts, orders = np.zeros(len(row)), list(itertools.permutations(range(len(row))))
    for order in orders:
        for at, k in enumerate(order):
            parts[k] += worth[frozenset(order[: at + 1])] - worth[frozenset(order[:at])]
    return parts / len(orders)


@pytest.mark.parametrize(("background_rows", "tolerance"), [(20, 1e-5), (240, 0.04)])
def test_values_match_the_definition_and_sum_up(any_model, background_rows, tolerance):
    model, X, _ = any_model
    values, output = model.schema.values(X), pick_output(model.target)
    frame = from_model(model).explain(X[:3], X[:background_rows])
    assert frame.columns == X.columns
    y_pred = model.predict_raw(values)[:, output]
    expected = average_over_all_orders(model, values[0], values[:background_rows], output)
    np.testing.assert_allclose(frame.row(0), expected, atol=tolerance * np.ptp(y_pred))
    lead = y_pred[:3] - y_pred[:background_rows].mean()
    np.testing.assert_allclose(frame.sum_horizontal(), lead, atol=1e-5 * np.ptp(y_pred))
    assert frame["flat"].abs().max() < 1e-12


@pytest.mark.parametrize("background_rows", [1, 50, 1000])
def test_a_wide_linear_model_is_split_exactly(background_rows):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(1000, 30)), random.normal(size=(30, 1))
    network = Network([weights], [[1.0]], output="linear")
    model = BPRegressor(init=network, max_epochs=0).fit(X, X[:, 0])
    expected = (X[-70:] - X[:background_rows].mean(axis=0)) * weights.T
    np.testing.assert_allclose(model.explain(X[-70:], X[:background_rows]), expected, atol=1e-4)


@pytest.mark.parametrize("background_rows", [20, 300])
def test_log_odds_split_a_logistic_model_exactly(background_rows):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(300, 6)), random.normal(size=(6, 1))
    network = Network([weights], [[0.5]], output="sigmoid")
    estimator = BPClassifier(init=network, max_epochs=0).fit(X, X[:, 0] > 0)
    background = X[:background_rows]
    expected = (X[:4] - background.mean(axis=0)) * weights.T
    np.testing.assert_allclose(
        estimator.explain(X[:4], background, log_odds=True), expected, atol=1e-3
    )
    reasons = estimator.reasons(X[:1], background, output=True, log_odds=True)
    assert reasons.base_value == pytest.approx(0.5 + np.mean(background @ weights), abs=1e-3)


def test_reasons_are_for_the_predicted_class():
    X = np.random.default_rng(0).random((200, 2))
    estimator = BPClassifier(members=1).fit(X, np.digitize(X[:, 0], [0.3, 0.7]))
    for row, label in enumerate(estimator.predict(X[:6])):
        reasons = estimator.reasons(X[[row]], X)
        assert reasons.output == str(label)
        assert reasons.base_value == pytest.approx(
            estimator.predict_proba(X)[:, label].mean(), abs=1e-4
        )
        assert reasons.prediction == pytest.approx(estimator.predict_proba(X)[row, label])
    with pytest.raises(PlainpropError, match="one row"):
        estimator.reasons(X, X)


def test_no_rows_give_no_values():
    X = np.random.default_rng(0).normal(size=(40, 12))
    model = BPRegressor(hidden=(), members=1).fit(X, X[:, 0])
    assert model.explain(X[:0], X).shape == (0, 12)


def test_numbers_have_no_log_odds(model_of):
    model, X, _ = model_of("number")
    with pytest.raises(PlainpropError, match="for classes"):
        from_model(model).explain(X[:1], X, log_odds=True)
