"""The compact preset, as a user meets it."""

import itertools

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from plainprop import BPClassifier, BPRegressor
from plainprop.ensemble.compact import forward_selection


def n_weights(model):
    return sum(part.size for layer in model.networks_[0].layers for part in layer)


def used_columns(model):
    return set(model.model_.encoder.unit_columns.tolist())


def test_compact_is_one_small_accurate_tanh_network_with_intervals(friedman):
    model, (X, y) = BPRegressor(preset="compact").fit(*friedman(300, 10, 0)), friedman(500, 10, 1)
    assert [(net.activation, len(net.sizes)) for net in model.networks_] == [("tanh", 3)]
    assert n_weights(model) <= 300
    assert model.score(X, y) > 0.93
    low, high = model.predict_interval(X)
    assert np.mean((low <= y) & (y <= high)) > 0.8


def test_compact_grows_past_sizes_that_gain_nothing():
    X = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    y = np.sin(3 * X[:, 0]) * np.sin(3 * X[:, 1])
    assert BPRegressor(preset="compact").fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.97


def test_compact_selects_a_wide_table_s_inputs_even_if_they_act_together():
    X = np.random.default_rng(0).standard_normal((900, 80))
    y = X[:, 7] * X[:, 50] + X[:, 20]
    model = BPRegressor(preset="compact").fit(X[:700], y[:700])
    assert {7, 20, 50} <= used_columns(model)
    assert len(used_columns(model)) <= 16
    assert n_weights(model) <= 300
    assert model.score(X[700:], y[700:]) > 0.95


def test_forward_selection_passes_over_copies():
    X = np.random.default_rng(0).standard_normal((100, 6))
    X[:, 1] = X[:, 0]
    order = forward_selection(X, 3 * X[:, :1] + X[:, 4:5], np.ones(100), 2)
    assert order.tolist() in ([0, 4], [1, 4])


@pytest.mark.parametrize("rows", [15, 60])
def test_compact_keeps_up_with_a_line_on_few_linear_rows(rows):
    ratios = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        X = random.standard_normal((rows + 300, 4))
        y = X @ [1, -2, 0.5, 0] + 0.5 * random.standard_normal(len(X))
        fits = [m.fit(X[:rows], y[:rows]) for m in (BPRegressor(preset="compact"), RidgeCV())]
        ours, line = ((1 - fit.score(X[rows:], y[rows:])) ** 0.5 for fit in fits)
        ratios.append(ours / line)
    assert np.mean(ratios) < 1.15


def test_compact_continues_a_trend():
    X = np.linspace(0, 10, 50)[:, None]
    model = BPRegressor(preset="compact").fit(X, 3 * X[:, 0] + 1)
    assert model.predict([[12.0]])[0] == pytest.approx(37, rel=0.05)


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_compact_learns_truth_tables(bits):
    X = np.array(list(itertools.product([0, 1], repeat=bits)))
    assert BPClassifier(preset="compact").fit(X, X.sum(1) % 2).score(X, X.sum(1) % 2) == 1


def test_compact_trains_with_a_class_of_one_row_and_obeys_a_validation_fraction(friedman):
    X, y = friedman(40, 5, 0)
    assert BPClassifier(preset="compact").fit(X[:8], [0, 1, 0, 1, 0, 1, 0, 2]).classes_.size == 3
    model = BPRegressor(preset="compact", validation=0.3, hidden=2, members=2).fit(X, y)
    assert [net.sizes for net in model.networks_] == [(5, 2, 1)] * 2
    assert model.history_["validation_loss"].null_count() == 0


def test_compact_cut_short_gives_its_best_so_far(friedman):
    model = BPRegressor(preset="compact", max_seconds=1e-6).fit(*friedman(300, 40, 0))
    assert model.stop_reason_ == "max_seconds"
    assert np.isfinite(model.predict(friedman(5, 40, 1)[0])).all()


@pytest.mark.parametrize("validation", [None, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_the_history_starts_from_untrained_weights(friedman, validation, seed):
    model = BPRegressor(preset="compact", hidden=4, validation=validation, random_state=seed)
    history = model.fit(*friedman(200, 5, seed)).history_
    assert history["epoch"].to_list() == list(range(1, len(history) + 1))
    assert len(history) <= model.model_.members[0].config.max_epochs
    assert history["training_loss"][0] > 2 * history["training_loss"][-1]
    assert history["validation_loss"].null_count() == (0 if validation else len(history))


def test_a_compact_line_takes_the_log_of_a_long_tailed_input_as_the_baseline_does():
    random = np.random.default_rng(0)
    X = random.lognormal(0, 1.5, (400, 2))
    y = 40 + 8 * np.log(X[:, 0]) + random.normal(0, 1, 400)
    model = BPRegressor(preset="compact", hidden=()).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.95
    assert model.networks_[0].sizes == (4, 1)
