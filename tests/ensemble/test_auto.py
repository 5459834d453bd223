"""The default preset on the tables that trip other tools."""

import _thread
import threading
import time
import warnings

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import RidgeCV

from plainprop import BPClassifier, BPRegressor, PlainpropError, PlainpropNotice
from plainprop.data.dataset import make_dataset
from plainprop.ensemble.auto import base_config, candidate_configs
from plainprop.options import Options


def rmse(a, b):
    return float(np.sqrt(np.mean((a - b) ** 2)))


def uniform(rows, columns, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (rows, columns))


def test_it_learns_what_a_line_cannot():
    X = uniform(1000, 4)
    y = X[:, 0] * X[:, 1] > 0
    assert BPClassifier().fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.93


@pytest.mark.parametrize("offset", [1e6, -1e6])
def test_huge_offsets_in_inputs_and_targets(offset):
    X = np.rint(uniform(300, 2) * 10)
    y = offset + X[:, 0] ** 2 - X[:, 1]
    assert BPRegressor().fit(X[:200] + 1.7e9, y[:200]).score(X[200:] + 1.7e9, y[200:]) > 0.99


@pytest.mark.parametrize("rows", [30, 300, 4000])
@pytest.mark.parametrize("bend", [0.0, 1.0])
def test_a_trend_continues_past_the_training_range(rows, bend):
    X = (uniform(rows, 2) + 1) * 50
    noise = np.random.default_rng(1).normal(0, 1, rows)
    y = 2 * X[:, 0] + bend * 20 * np.sin(X[:, 1] / 16) + noise
    asked = np.array([[120.0, 50.0]])
    expected = 240 + bend * 20 * np.sin(50 / 16)
    answers = [BPRegressor(random_state=seed).fit(X, y).predict(asked)[0] for seed in range(3)]
    assert np.mean(answers) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("rows", [15, 40, 100])
def test_few_rows_of_a_noisy_line_are_fitted_as_well_as_by_ridge(rows):
    ours, theirs = [], []
    for seed in range(6):
        random = np.random.default_rng(seed)
        X = random.normal(size=(rows + 300, 5))
        y = X @ random.normal(size=5) + 0.5 * random.normal(size=len(X))
        for errors, model in ((ours, BPRegressor()), (theirs, RidgeCV())):
            errors.append(rmse(model.fit(X[:rows], y[:rows]).predict(X[rows:]), y[rows:]))
    assert np.mean(ours) < 1.15 * np.mean(theirs)


def test_a_constant_column_is_ignored_whatever_it_holds_later():
    X = pl.DataFrame({"x": uniform(60, 1)[:, 0], "same": 5.0, "site": "north"})
    model = BPRegressor().fit(X, X["x"] ** 2)
    changed = X.with_columns(same=1e9, site=pl.lit("south"))
    np.testing.assert_array_equal(model.predict(changed), model.predict(X))


def test_missing_values_unknown_levels_and_far_values_give_finite_predictions_and_one_notice():
    x = uniform(90, 1)[:, 0]
    model = BPRegressor().fit(pl.DataFrame({"x": x, "kind": ["a", "b", "c"] * 30}), x)
    odd = pl.DataFrame({"x": [None, None, 1e30, 0.0], "kind": ["a", "new", "b", " A"]})
    with pytest.warns(PlainpropNotice) as notices:
        assert np.isfinite(model.predict(odd)).all()
    assert [str(notice.message) for notice in notices] == [
        '2 rows have a blank input ("x"). 1 row has a level that the model does not know ("kind"). '
        '1 row has a value far outside the training range ("x").'
    ]
    with warnings.catch_warnings(action="error"):
        model.predict(odd[3:])


def test_a_missing_value_can_itself_be_the_signal():
    X = uniform(200, 2)
    y = np.arange(200) % 3 == 0
    X[y, 0] = np.nan
    assert BPClassifier().fit(X, y).score(X, y) == 1.0


def test_infinity_is_named():
    X = uniform(30, 2)
    model = BPRegressor().fit(X, X[:, 0])
    X[4, 1] = np.inf
    for call in (lambda: model.predict(X), lambda: model.fit(X, X[:, 0])):
        with pytest.raises(PlainpropError, match=r'"column_2".*row 5'):
            call()


def test_dates_give_a_trend_and_a_weekly_cycle():
    days = np.arange(400)
    X = pl.DataFrame({"day": np.datetime64("2024-01-01") + days})
    y = 0.01 * days + 3.0 * (days % 7 >= 5)
    model = BPRegressor().fit(X[:372], y[:372], ordered=True)
    assert rmse(model.predict(X[372:]), y[372:]) < 0.4


def test_thousands_of_levels_do_not_become_thousands_of_inputs():
    random = np.random.default_rng(0)
    X = pl.DataFrame({"town": [f"t{k}" for k in random.zipf(1.2, 9000)], "x": random.random(9000)})
    model = BPRegressor(members=1, max_epochs=3).fit(X, X["x"] + (X["town"] == "t1"))
    assert X["town"].n_unique() > 2000
    assert model.networks_[0].sizes[0] < 550


@pytest.mark.parametrize("y", [list("aaaabbbb"), list("aaaabbbc"), list("ab")])
def test_a_handful_of_rows_trains(y):
    X = np.arange(len(y))[:, None] * 1.0 + 5 * np.searchsorted(list("abc"), y)[:, None]
    model = BPClassifier().fit(X, y)
    assert model.classes_.tolist() == sorted(set(y))
    assert model.score(X, y) >= 7 / 8


def test_one_class_is_a_clear_error():
    with pytest.raises(PlainpropError, match='only one class, "ok"'):
        BPClassifier().fit(uniform(8, 2), ["ok"] * 8)


def test_balancing_raises_the_rare_class_recall():
    y, recalls = np.array((["ok"] * 19 + ["fault"]) * 110), {None: [], "balanced": []}
    for seed in range(3):
        X = np.random.default_rng(seed).normal(size=(len(y), 2)) + 1.2 * (y == "fault")[:, None]
        for class_weight, found in recalls.items():
            model = BPClassifier(class_weight=class_weight).fit(X[:200], y[:200])
            found.append(np.mean(model.predict(X[200:])[y[200:] == "fault"] == "fault"))
    assert np.mean(recalls["balanced"]) > np.mean(recalls[None]) + 0.2


@pytest.mark.parametrize("estimator", [BPRegressor, BPClassifier])
def test_a_rate_that_diverges_is_an_error_that_says_so(estimator):
    X = uniform(200, 3)
    with pytest.raises(PlainpropError, match=r"diverged.*learning_rate"):
        estimator(learning_rate=1e6).fit(X, np.random.default_rng(0).integers(2, size=200))


def test_the_model_learns_from_the_latest_rows_too():
    x = np.linspace(0, 1, 300)[:, None]
    y = np.sin(9 * x[:, 0])
    model = BPRegressor().fit(
        np.column_stack([x, np.sin(9 * x)]), y + (x[:, 0] > 0.9), ordered=True
    )
    assert model.predict([[0.97, np.sin(9 * 0.97)]])[0] > np.sin(9 * 0.97) + 0.3


def test_validation_data_and_patience_stop_training():
    X, noise = uniform(200, 5), np.random.default_rng(0).normal(size=200)
    model = BPRegressor(patience=3, max_epochs=500, members=1)
    model.fit(X[:150], noise[:150], validation_data=(X[150:], noise[150:]))
    assert model.stop_reason_ == "patience"
    assert model.n_iter_ == model.history_["validation_loss"].arg_min() + 1 + 3


def test_members_and_epochs_are_as_asked():
    X = uniform(100, 2)
    model = BPRegressor(members=3, hidden=(7,), max_epochs=12).fit(X, X[:, 0])
    assert [network.sizes[1:] for network in model.networks_] == [(7, 1)] * 3
    assert (model.n_iter_, model.stop_reason_, model.history_.height) == (12, "max_epochs", 12)


def test_a_time_limit_keeps_the_best_so_far():
    X = uniform(300, 2)
    model = BPRegressor(max_epochs=10**8, max_seconds=0.3, learning_rate=0.01, schedule="constant")
    assert model.fit(X, X[:, 0]).stop_reason_ == "max_seconds"
    assert np.isfinite(model.predict(X)).all()


def test_ctrl_c_keeps_the_best_so_far():
    X = uniform(300, 2)
    model = BPRegressor(max_epochs=1, learning_rate=0.01, schedule="constant", n_jobs=1)
    model.fit(X, X[:, 0])  # compiled, so that the interruption lands in training

    def interrupt_once_training():
        while not any("ThreadPoolExecutor" in thread.name for thread in threading.enumerate()):
            time.sleep(0.01)
        time.sleep(0.5)
        _thread.interrupt_main()

    threading.Thread(target=interrupt_once_training, daemon=True).start()
    with pytest.warns(PlainpropNotice, match="interrupted"):
        model.set_params(max_epochs=10**8).fit(X, X[:, 0])
    assert model.stop_reason_ == "interrupted"
    assert model.score(X, X[:, 0]) > 0.9


def test_a_clean_table_gives_no_notice():
    X = uniform(100, 3)
    with warnings.catch_warnings(action="error", category=PlainpropNotice):
        BPRegressor().fit(X, X[:, 0]).predict(X)
        BPClassifier().fit(X, X[:, 0] > 0).predict(X)


@pytest.mark.parametrize(
    ("rows", "batch_size", "networks"),
    [
        (2_399, 64, [(24, 0.12), (0, 0.2), (4, 0.03)]),
        (2_400, 64, [(24, 0.12), (0, 0.2)]),
        (6_000, 128, [(24, 0.12), (0, 0.2)]),
        (126_000, 256, [(24, 0.12), (0, 0.2)]),
    ],
)
def test_the_configs_are_as_the_manual_says(rows, batch_size, networks):
    dataset = make_dataset(uniform(rows, 2), np.arange(rows) % 2, "classification", Options())
    *configs, linear = candidate_configs(dataset, Options())
    assert [(config.bins, config.learning_rate) for config in configs] == networks
    assert linear.hidden == ()
    base = base_config(dataset)
    assert (base.bins, base.learning_rate, base.batch_size) == (8, 0.15, batch_size)
    assert (base.hidden, base.momentum, base.beta2) == ((64, 64), 0.9, 0.95)
    assert base.max_epochs == min(60, round(12_000 / np.ceil(0.8 * rows / batch_size)))
