import numpy as np
import pytest
from sklearn.inspection import permutation_importance

from plainprop import BPClassifier, BPRegressor, Network, PlainpropError, PlainpropNotice
from plainprop.explain.importance import IMPORTANCE_METHODS, importance


def by_column(frame, field="importance"):
    return dict(zip(frame["column"], frame[field], strict=True))


def in_order(frame):
    return frame.sort("column")["importance"].to_numpy()


def wrap_network(network, X):
    """Return an estimator that is exactly this network."""
    return BPRegressor(init=network, max_epochs=0).fit(X, network.forward(X)[:, 0])


@pytest.mark.parametrize("method", IMPORTANCE_METHODS)
def test_every_method_ranks_every_kind_of_model(any_model, method):
    model, X, y = any_model
    frame = importance(model, X, y, method)
    assert frame.columns == ["column", "importance", "spread"]
    assert sorted(frame["column"]) == sorted(X.columns)
    assert np.isfinite(frame.drop("column").to_numpy()).all()
    assert (frame["spread"] >= 0).all()
    assert frame["importance"].abs().is_sorted(descending=True)
    if method not in ("garson", "olden"):
        assert by_column(frame)["flat"] == 0


@pytest.mark.parametrize("kind", ["number", "three classes"])
def test_permutation_finds_the_columns_that_matter_with_or_without_y(model_of, kind):
    model, X, y = model_of(kind)
    for y_true in (y, None):
        frame = importance(model, X, y_true)
        assert frame["column"][:2].to_list() == ["dose", "kind"]
        assert abs(by_column(frame)["noise"]) < frame["importance"][1] / 3
        assert 0 < frame["spread"][0] < frame["importance"][0] / 2


def test_output_picks_a_target(model_of):
    model, X, y = model_of("two numbers")
    assert importance(model, X, y, output="u")["column"][0] == "dose"
    assert importance(model, X, y, output="v")["column"][0] == "noise"
    assert set(importance(model, X, y)["column"][:2]) == {"dose", "noise"}


def test_permutation_agrees_with_scikit_learn():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    network = Network([[[2, 0], [1, 1], [0, 0.3]], [[1], [2]]], [[0, 0], [0]], "tanh", "linear")
    estimator, y = wrap_network(network, X), network.forward(X)[:, 0]
    expected = permutation_importance(estimator, X, y, random_state=0).importances_mean
    np.testing.assert_allclose(in_order(importance(estimator.model_, X, y)), expected, rtol=0.05)


def test_a_linear_network_has_known_importances():
    X = np.random.default_rng(0).uniform(0, 1, (4000, 3)) * [1, 100, 1]
    weights = np.array([3.0, -0.01, 0.0])
    model = wrap_network(Network([weights[:, None]], [[5.0]], output="linear"), X).model_
    expected = {
        "derivative": abs(weights),
        "miv": 0.2 * weights * X.mean(axis=0),
        "sobol": [0.9, 0.1, 0.0],
        "sobol_first": [0.9, 0.1, 0.0],
    }
    for method, values in expected.items():
        np.testing.assert_allclose(in_order(importance(model, X, method=method)), values, atol=0.01)


def test_garson_and_olden_match_a_hand_calculation():
    network = Network([[[1, -2], [3, 2]], [[2], [-1]]], [[0, 0], [0]], "tanh", "linear")
    X = np.random.default_rng(0).normal(size=(20, 2))
    model = wrap_network(network, X).model_
    garson = np.array([2 * 1 / 4 + 1 * 2 / 4, 2 * 3 / 4 + 1 * 2 / 4]) / 3
    np.testing.assert_allclose(in_order(importance(model, X, method="garson")), garson)
    np.testing.assert_allclose(in_order(importance(model, X, method="olden")), [2 + 2, 6 - 2])


def test_signed_methods_flip_with_the_class(model_of):
    model, X, _ = model_of("two classes")
    for method in ("miv", "olden"):
        yes, no = (by_column(importance(model, X, None, method, output=c)) for c in ("yes", "no"))
        assert yes["dose"] > 0
        assert yes["dose"] == pytest.approx(-no["dose"], rel=1e-3)


def test_sobol_indices_of_a_network_trained_on_ishigami():
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (3000, 3))
    y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
    model = BPRegressor(members=1).fit(X, y).model_
    total, first = (in_order(importance(model, X, method=m)) for m in ("sobol", "sobol_first"))
    np.testing.assert_allclose(total, [0.5576, 0.4424, 0.2437], atol=0.03)
    np.testing.assert_allclose(first, [0.3139, 0.4424, 0.0], atol=0.03)


def test_twin_columns_get_a_notice_and_a_wide_spread():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 3))
    X[:, 1] = X[:, 0] + random.normal(0, 0.01, 300)
    y = X[:, 0] + X[:, 2]
    model = BPRegressor(hidden=(4,), members=5, bins=0).fit(X, y).model_
    with pytest.warns(PlainpropNotice, match='"column_1" with "column_2" .* share'):
        frame = importance(model, X, y)
    relative = by_column(frame.with_columns(frame["spread"] / frame["importance"]), "spread")
    assert min(relative["column_1"], relative["column_2"]) > relative["column_3"]


def test_mistakes_are_named(model_of):
    model, X, y = model_of("number")
    for arguments, words in [
        ((X, y, "gini"), "method must be one of"),
        ((X, y[:5]), "240 rows, but y has 5"),
        ((X[:1], y[:1]), "at least two rows"),
        ((X[:0],), "no rows"),
    ]:
        with pytest.raises(PlainpropError, match=words):
            importance(model, *arguments)


def test_hard_limits_have_no_derivative():
    X = np.random.default_rng(0).normal(size=(40, 2))
    estimator = BPClassifier(activation="step", hidden=(3,), members=1, max_epochs=5)
    with pytest.raises(PlainpropError, match=r"cannot apply.*step"):
        importance(estimator.fit(X, X[:, 0] > 0).model_, X, method="derivative")
