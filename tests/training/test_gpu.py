"""The GPU path on JAX's CPU back end, with the kernels as its oracle."""

import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

from plainprop.data.dataset import make_dataset
from plainprop.ensemble.auto import base_config
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.fit import fit_ensemble
from plainprop.errors import PlainpropError
from plainprop.model_file import load_model, save_model
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.training import backends
from plainprop.training.trainer import train_many

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 3))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2
TABLE = {"a": np.where(X[:, 2] > 1.5, np.nan, X[:, 0]), "b": X[:, 1], "c": X[:, 2]}
TABLE["kind"] = np.where(X[:, 0] > 0, "p", "q")
ON_GPU = Options(device="gpu")


@pytest.fixture
def on_cpu_back_end(monkeypatch):
    monkeypatch.setattr(backends, "_find_gpu", lambda: jax.devices("cpu")[0])


def encoded_for(y, task, **changes):
    dataset = make_dataset(TABLE, y, task, Options(), np.linspace(0.5, 2, len(X)))
    fixed = {"hidden": (7, 5), "bins": 3, "batch_size": 32, "max_epochs": 6, "shuffle": False}
    config = replace(base_config(dataset, rate=0.05), **fixed | changes)
    return EncodedDataset(dataset, Options(), config, Monitor()), config


def assert_as_the_kernels(jobs):
    stacked = [run.trained for run in train_many(jobs, ON_GPU, Monitor())]
    for ours, theirs in zip(
        stacked, [run.trained for run in train_many(jobs, Options(), Monitor())], strict=True
    ):
        assert (ours.stop_reason, ours.best_fraction) == (theirs.stop_reason, theirs.best_fraction)
        np.testing.assert_allclose(ours.history, theirs.history, rtol=1e-3)
        for a, b in zip(ours.network.layers, theirs.network.layers, strict=True):
            np.testing.assert_allclose(a.weights, b.weights, atol=2e-3)
            np.testing.assert_allclose(a.biases, b.biases, atol=2e-3)
        assert ours.optimizer_state.keys() == theirs.optimizer_state.keys()
        for name, kept in theirs.optimizer_state.items():
            np.testing.assert_allclose(ours.optimizer_state[name], kept, atol=2e-3, err_msg=name)
    return stacked


def test_stacks_of_unlike_settings_follow_the_kernels(on_cpu_back_end):
    encoded, config = encoded_for(Y, "regression")
    plain = {"per_fan_in": False, "scale_rate": 0.0, "decoupled_decay": 0.0, "averaging": 0.0}
    configs = [
        config,
        replace(config, hidden=(3, 9), bins=0, restarts=3, batch_size=30),
        replace(config, **plain, learning_rate=0.01, weight_decay=0.5, schedule="1/t"),
        replace(config, penalty=3.0, schedule="constant", max_epochs=3.5),
        replace(config, target_loss=0.4),
        replace(config, min_weight_change=0.05, patience=4),
        replace(config, learning_rate=0.02, weight_decay=0.1, restarts=2),
        replace(config, max_epochs=0),
    ]
    splits = encoded.splits(len(configs), 0.2)
    jobs = [encoded.job(*pair, k) for k, pair in enumerate(zip(configs, splits, strict=True))]
    jobs.append(replace(jobs[0], held_out=jobs[0].held_out[:0], stop_fraction=0.45))
    jobs.append(replace(jobs[0], schedule_span=(0.4, 0.9)))
    earlier = train_many(jobs[:1], Options(), Monitor())[0].trained
    links = tuple(RANDOM.random(w.shape) < 0.7 for w in earlier.network.weights)
    jobs.append(
        replace(
            jobs[0], start=earlier.network, optimizer_state=earlier.optimizer_state, links=links
        )
    )
    resumed = train_many(jobs[2:3], Options(), Monitor())[0].trained  # its 1/t count goes on
    jobs.append(replace(jobs[2], start=resumed.network, optimizer_state=resumed.optimizer_state))
    reasons = {trained.stop_reason for trained in assert_as_the_kernels(jobs)}
    assert len(reasons) == 3


@pytest.mark.parametrize(
    ("cuts", "changes"),
    [([-0.5, 0.5], {"activation": "relu"}), ([0], {"activation": "sigmoid", "hidden": (4,)})],
)
def test_classes_follow_the_kernels(on_cpu_back_end, cuts, changes):
    encoded, config = encoded_for(
        np.digitize(Y, cuts), "classification", label_smoothing=0.1, **changes
    )
    configs = [config, replace(config, hidden=(6,) * len(config.hidden), target_error_rate=0.35)]
    assert_as_the_kernels([encoded.job(r, encoded.splits(1, 0.2)[0]) for r in configs])


def test_with_shuffling_and_dropout_it_makes_an_ordinary_model(on_cpu_back_end, tmp_path):
    dataset = make_dataset(X, Y, "regression", Options())
    options = Options(hidden=(16,), dropout=0.2, members=3, max_epochs=100, validation=0.2)
    model = fit_ensemble(dataset, replace(options, device="gpu"))
    on_kernels = fit_ensemble(dataset, options)
    losses = [np.mean([m.history[-20:, 2] for m in each.members]) for each in (model, on_kernels)]
    assert losses[0] == pytest.approx(losses[1], rel=0.25)
    save_model(model, tmp_path / "m.bpn")
    assert np.std(load_model(tmp_path / "m.bpn").predict(X) - Y) < 0.5 * Y.std()

    endless = replace(options, device="gpu", max_epochs=10**7)
    assert fit_ensemble(dataset, endless, Monitor(0.2)).stop_reason == "max_seconds"
    with pytest.raises(PlainpropError, match="diverged"):
        fit_ensemble(dataset, replace(options, device="gpu", learning_rate=1e9))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (Options(device="gpu", solver="lbfgs"), 'only Adam, which solver="lbfgs"'),
        (Options(device="gpu", preset="textbook"), 'only Adam, which preset="textbook"'),
    ],
)
def test_a_solver_that_it_lacks(options, words):
    with pytest.raises(PlainpropError, match=words):
        fit_ensemble(make_dataset(X, Y, "regression", Options()), options)


def test_without_a_gpu_or_without_jax(monkeypatch):
    dataset = make_dataset(X, Y, "regression", Options())
    if jax.default_backend() != "gpu":
        with pytest.raises(PlainpropError, match="needs JAX, optax and a GPU"):
            fit_ensemble(dataset, ON_GPU)
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(PlainpropError, match=r"needs JAX.*plainprop\[gpu\]"):
        fit_ensemble(dataset, ON_GPU)
