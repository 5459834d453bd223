"""L-BFGS and Levenberg-Marquardt against independent calculations, and what all solvers promise."""

from dataclasses import replace

import numpy as np
import pytest

from plainprop import BPClassifier, BPRegressor, Network, PlainpropError
from plainprop.data.dataset import make_dataset
from plainprop.ensemble.config import with_options
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.textbook import base_config
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.training.trainer import train_network

SOLVERS = ["adam", "gd", "rprop", "lbfgs", "lm"]
PRESETS = ["auto", "compact", "textbook"]


def curve(rows=60, noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (rows, 2))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + noise * random.standard_normal(rows)


def flat(model):
    return np.concatenate([np.ravel(part) for layer in model.networks_[0].layers for part in layer])


def job_for(solver, **changes):
    options = Options(preset="textbook", solver=solver, hidden=(4,), max_epochs=40)
    dataset = make_dataset(*curve(), "regression", options)
    config = with_options(base_config(dataset), options, dataset.target)
    encoded = EncodedDataset(dataset, options, config, Monitor())
    return replace(encoded.job(config, encoded.all_rows), **changes)


def test_levenberg_marquardt_takes_the_steps_of_a_numerical_jacobian():
    X, y = curve(20)

    def misses(w):
        return y - (np.tanh(X @ w[:6].reshape(2, 3) + w[6:9]) @ w[9:12] + w[12])

    w, mu = np.random.default_rng(1).uniform(-1, 1, 13), 0.001
    start = Network([w[:6].reshape(2, 3), w[9:12, None]], [w[6:9], w[12:]], "tanh", "linear")
    for _ in range(5):
        J = np.array([misses(w - h) - misses(w + h) for h in 1e-6 * np.eye(13)]).T / 2e-6
        while True:
            step = np.linalg.solve(J.T @ J + mu * np.eye(13), J.T @ misses(w))
            if (misses(w + step) ** 2).sum() < (misses(w) ** 2).sum():
                break
            mu *= 10
        w, mu = w + step, mu * 0.1
    model = BPRegressor(preset="textbook", solver="lm", init=start, max_epochs=5).fit(X, y)
    np.testing.assert_allclose(flat(model), w, atol=1e-4)


@pytest.mark.parametrize("solver", ["lbfgs", "lm", "rprop"])
def test_a_line_with_weight_decay_is_ridge_regression(solver):
    X, y = curve(noise=0.1)
    options = {"preset": "textbook", "hidden": (), "scaling": "none", "weight_decay": 0.1}
    with_ones = np.column_stack([X, np.ones(len(X))])
    ridge = np.linalg.solve(with_ones.T @ with_ones + np.diag([6.0, 6.0, 0.0]), with_ones.T @ y)
    np.testing.assert_allclose(
        flat(BPRegressor(solver=solver, **options).fit(X, y)), ridge, atol=1e-3
    )


@pytest.mark.parametrize("solver", ["lbfgs", "lm"])
@pytest.mark.parametrize("classes", [2, 3])
def test_cross_entropy_without_a_hidden_layer_is_logistic_regression(solver, classes):
    from sklearn.linear_model import LogisticRegression

    X, y = curve(noise=0.5)
    y = np.digitize(y, [-0.3, 0.4][: classes - 1])
    model = BPClassifier(
        preset="textbook",
        solver=solver,
        hidden=(),
        scaling="none",
        weight_decay=1 / 60,
        loss="cross_entropy",
        output="softmax" if classes > 2 else "sigmoid",
    )
    oracle = LogisticRegression(C=1.0, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), oracle.predict_proba(X), atol=2e-3)


def test_bayesian_regularisation_keeps_a_large_network_from_fitting_noise():
    options = {"solver": "lm", "hidden": 20, "activation": "tanh", "bins": 0, "members": 1}
    options |= {"validation": 0, "max_epochs": 150, "init": 0.5}
    errors = [
        1 - BPRegressor(weight_decay=decay, **options).fit(*curve(noise=0.2)).score(*curve(seed=1))
        for decay in (None, 0.0)
    ]
    assert errors[0] < 0.03 < 0.2 < errors[1]


def test_levenberg_marquardt_goes_on_with_duplicate_columns():
    X, y = curve()
    X = np.column_stack([X, X, X])
    assert BPRegressor(preset="textbook", solver="lm", max_epochs=100).fit(X, y).score(X, y) > 0.999


def test_levenberg_marquardt_refuses_a_large_network():
    with pytest.raises(PlainpropError, match=r"limit is 4,000 weights.*lbfgs"):
        BPRegressor(solver="lm", hidden=(400, 400)).fit(*curve())


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("preset", PRESETS)
def test_every_solver_learns_under_every_preset(preset, solver):
    (X, y), (new_X, new_y) = curve(120, 0.05), curve(seed=1)
    options = {"preset": preset, "solver": solver, "members": 1}
    assert BPRegressor(**options).fit(X, y).score(new_X, new_y) > 0.9
    # With 20 held-out rows, one seed's best epoch hangs on rounding.
    classes, new_classes = np.digitize(y, [-0.5, 0.5]), np.digitize(new_y, [-0.5, 0.5])
    models = [BPClassifier(random_state=seed, **options).fit(X, classes) for seed in range(3)]
    assert np.mean([model.score(new_X, new_classes) for model in models]) > 0.8


@pytest.mark.parametrize("solver", [None, *SOLVERS])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_solver_learns_xor_under_every_preset(preset, solver):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    model = BPClassifier(preset=preset, solver=solver, hidden=8, members=1).fit(X, y)
    assert model.score(X, y) == 1
    assert model.model_.options.weight_decay is None


@pytest.mark.parametrize("preset", PRESETS)
def test_one_seed_gives_one_start_whatever_the_solver(preset):
    fits = [
        BPRegressor(preset=preset, solver=solver, hidden=3, max_epochs=0).fit(*curve())
        for solver in SOLVERS
    ]
    for fit in fits:
        assert (fit.n_iter_, fit.stop_reason_) == (0, "max_epochs")
        np.testing.assert_array_equal(flat(fit), flat(fits[0]))


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_a_weight_of_two_is_a_row_entered_twice(solver):
    X, y = curve(30, 0.1)
    counts = np.arange(30) % 3 + 1
    model = BPRegressor(preset="textbook", solver=solver, batch_size="all", max_epochs=6)
    weighted = flat(model.fit(X, y, counts))
    np.testing.assert_allclose(
        flat(model.fit(X.repeat(counts, 0), y.repeat(counts))), weighted, atol=1e-3
    )


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_cut_links_stay_cut(solver):
    links = (
        np.array([[True, False, True, True], [False, True, True, False]]),
        np.arange(4)[:, None] > 0,
    )
    trained = train_network(job_for(solver, links=links), Monitor())
    for weights, mask in zip(trained.network.weights, links, strict=True):
        np.testing.assert_array_equal(weights != 0, mask)
    assert trained.history[-1, 2] < trained.history[0, 2]


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_held_out_rows_pick_the_epoch_that_a_shorter_run_repeats(solver):
    job = job_for(solver, rows=np.arange(6), held_out=np.arange(6, 60))
    best = train_network(job, Monitor())
    assert best.score == np.nanmin(best.history[:, 3])
    again = train_network(
        replace(job, held_out=np.arange(0), stop_fraction=best.best_fraction - 1e-9), Monitor()
    )
    np.testing.assert_allclose(again.network.weights[0], best.network.weights[0], atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_an_interruption_keeps_the_weights_so_far(solver):
    monitor = Monitor()
    monitor.interrupt()
    trained = train_network(job_for(solver), monitor)
    assert (trained.stop_reason, trained.history[-1, 1]) == ("interrupted", 1)


@pytest.mark.parametrize("solver", ["rprop", "lbfgs", "lm"])
def test_the_stopping_rules_hold_for_the_faster_solvers(solver):
    X, y = curve()
    model = BPRegressor(preset="textbook", solver=solver, target_loss=1e-3).fit(X, y)
    assert model.stop_reason_ == "target_loss"
    assert model.history_["training_loss"][-1] <= 1e-3 < model.history_["training_loss"][-2]
    model = BPClassifier(preset="textbook", solver=solver, target_error_rate=0).fit(X, y > 0)
    assert (model.stop_reason_, model.score(X, y > 0)) == ("target_error_rate", 1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("learning_rate", {"solver": "lm", "learning_rate": 0.1}),
        ("momentum", {"solver": "lbfgs", "momentum": 0.5}),
        ("batch_size", {"solver": "rprop", "batch_size": 8}),
        ("dropout", {"solver": "lbfgs", "dropout": 0.1}),
        ("schedule", {"solver": "rprop", "schedule": "1/t"}),
        ("schedule", {"solver": "adam", "schedule": "adaptive"}),
        ("steepness_factor", {"solver": "adam", "steepness_factor": 2}),
        ("steepness_factor", {"solver": "gd", "activation": "relu", "steepness_factor": 2}),
        ("step", {"solver": "lm", "activation": "step"}),
        ("sigmoid_amplitude", {"activation": "step", "solver": "gd", "sigmoid_amplitude": 2}),
    ],
)
@pytest.mark.parametrize("preset", PRESETS)
def test_an_option_that_cannot_apply_is_refused_by_name(preset, name, options):
    with pytest.raises(PlainpropError, match=f"{name}.* cannot apply"):
        BPRegressor(preset=preset, **options).fit(*curve())
