"""Warm-up, time limits, and the limits on how much may be asked for."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from plainprop import BPRegressor, PlainpropError
from plainprop.data.dataset import make_dataset
from plainprop.ensemble.auto import base_config
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.kernels.backward import LossSums
from plainprop.kernels.epoch import PATIENCE, RUNNING, record_epoch
from plainprop.kernels.minibatch import rate_factor
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.training import first_order, packing

X = np.random.default_rng(0).normal(size=(200, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2


def make_job(**changes):
    dataset = make_dataset(X, Y, "regression", Options())
    config = replace(base_config(dataset), **changes)
    encoded = EncodedDataset(dataset, Options(), config, Monitor())
    return encoded.job(config, encoded.all_rows)


def test_warm_up_is_short_however_long_the_schedule():
    job = make_job(max_epochs=10**8)
    settings, progress = packing.make_settings(job), packing.make_progress(job)
    factors = [rate_factor(settings, progress, update) for update in (100, 500, 1001)]
    assert factors == pytest.approx([0.1, 0.5, 1.0], abs=0.001)


def test_warm_up_s_small_changes_do_not_stop_training():
    model = BPRegressor(max_epochs=100_000, members=2, min_weight_change=10.0).fit(X, Y)
    assert model.stop_reason_ == "min_weight_change"
    assert model.history_["updates"][-1] > 1000
    assert model.score(X, Y) > 0.9


@pytest.mark.parametrize(
    ("update", "loss", "stop"), [(900, 1.01, RUNNING), (900, 1.2, PATIENCE), (1100, 1.01, PATIENCE)]
)
def test_in_warm_up_only_a_clear_rise_ends_patience(update, loss, stop):
    progress = packing.make_progress(make_job(max_epochs=10**8, patience=1))
    for updates, value in [(10, 1.0), (update, loss)]:
        progress.updates = updates
        sums = LossSums(value, value, 0.0, 1.0)
        record_epoch(progress, packing.empty_history(), sums, sums)
    assert progress.stop == stop


@pytest.mark.parametrize(("max_epochs", "is_compressed"), [(10**8, True), (1000, False)])
def test_the_rate_comes_down_by_the_time_limit(max_epochs, is_compressed, monkeypatch):
    """Each call of the kernel takes one tick of a made-up clock, and the limit is 50 ticks."""
    clock = [0.0]
    for name in ("monotonic", "perf_counter"):
        monkeypatch.setattr(first_order.time, name, lambda: clock[0])
    job = make_job(max_epochs=max_epochs)
    state = first_order.Learner(job, 0).state
    settings, progress = state.settings, state.progress
    factors = []
    for n_steps in itertools.islice(first_order._plan_calls(state, 2e5, Monitor(50)), 50):
        clock[0] += 1
        progress.updates += n_steps
        progress.stop = progress.updates >= progress.last_update
        factors.append(rate_factor(settings, progress, progress.updates))
    assert factors[1:] == sorted(factors[1:], reverse=True)  # the first call is the warm-up
    assert factors[0] > 0.8 and factors[-1] < 0.001
    assert (settings.schedule_pace != packing.make_settings(job).schedule_pace) == is_compressed


@pytest.mark.parametrize("preset", ["auto", "compact", "textbook"])
def test_members_and_restarts_that_had_no_time_are_left_out(preset):
    model = BPRegressor(preset=preset, members=1_000, restarts=10_000, max_seconds=1e-6).fit(X, Y)
    assert (model.stop_reason_, len(model.networks_)) == ("max_seconds", 1)


@pytest.mark.parametrize(("name", "limit"), [("members", 1_000), ("restarts", 10_000)])
def test_too_many_networks_are_refused(name, limit):
    with pytest.raises(PlainpropError, match=f"{name} must be .* to {limit:,}"):
        BPRegressor(**{name: limit + 1}).fit(X, Y)


def test_too_wide_an_array_is_refused():
    with pytest.raises(PlainpropError, match="the limit is 50,000"):
        BPRegressor().fit(np.zeros((3, 50_001)), Y[:3])
