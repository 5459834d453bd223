import _thread
import itertools
import json
import math
import threading
import time
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import huber

from plainprop.data.dataset import make_dataset
from plainprop.data.screening import screen_dataset
from plainprop.errors import OptionRef, PlainpropError, PlainpropNotice
from plainprop.model_file import load_model, save_model
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.training.trainer import try_many
from plainprop.tuning.search import search_model

QUICK = Options(max_epochs=30)


def wavy(rows=300, seed=0, task="regression", **extras):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (rows, 3))
    y = np.sin(4 * X[:, 0]) + X[:, 1] * X[:, 2] + random.normal(0, 0.05, rows)
    return make_dataset(X, y > 0 if task == "classification" else y, task, Options(), **extras)


def replace_try_many(monkeypatch, function):
    for module in ("halving", "winners"):
        monkeypatch.setattr(f"plainprop.tuning.{module}.try_many", function)


@pytest.fixture
def trained_jobs(monkeypatch):
    """The jobs of each call, the last being those of the final model."""
    calls = []

    def record(jobs, options, monitor):
        calls.append(jobs)
        return try_many(jobs, options, monitor)

    replace_try_many(monkeypatch, record)
    return calls


@pytest.fixture
def clock(monkeypatch):
    """A simulated clock for one worker, on which an epoch takes a second and all else no time."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr("plainprop.monitor.time", clock)

    def train_one(job, options, monitor):
        if monitor.stop_reason:
            return None
        epochs = min(job.config.max_epochs, monitor.seconds_left)
        shortened = replace(job, config=replace(job.config, max_epochs=epochs))
        (result,) = try_many([shortened], options, Monitor())
        clock.now += epochs
        is_cut_short = epochs < job.config.max_epochs
        return replace(result, stop_reason="max_seconds") if is_cut_short else result

    replace_try_many(monkeypatch, lambda jobs, *rest: [train_one(job, *rest) for job in jobs])
    return clock


def test_it_finds_the_candidate_that_can_learn_and_scores_it_honestly():
    candidates = [{"hidden": (), "bins": 0}, {"hidden": (1,), "bins": 0}, {"hidden": (24, 24)}]
    outcome = search_model(wavy(600), Options(), candidates)
    assert outcome.model.options.hidden == (24, 24)
    assert outcome.table.row(0, named=True).items() >= {"candidate": 3, "share": 1.0}.items()
    assert outcome.model.fingerprints[0].rows == 600
    fresh = wavy(2_000, seed=1)
    r2 = (
        1
        - np.mean((outcome.model.predict_raw(fresh.values) - fresh.y_true) ** 2)
        / fresh.y_true.var()
    )
    assert r2 > 0.95
    assert outcome.score == pytest.approx(r2, abs=0.04)


def test_rounds_thin_the_field_and_the_table_is_saved(tmp_path):
    fractions = []
    outcome = search_model(wavy(), QUICK, 30, monitor=Monitor(on_progress=fractions.append))
    table = outcome.table
    reached = [int((table["round"] >= k).sum()) for k in (1, 2, 3)]
    assert reached[0] == 30 > reached[1] > reached[2] >= 2
    assert table["share"].sum() == pytest.approx(1.0)
    assert (
        fractions == sorted(fractions)
        and fractions[-1] == pytest.approx(1.0)
        and len(set(fractions)) > 20
    )
    save_model(outcome.model, tmp_path / "m.bpn")
    stored = load_model(tmp_path / "m.bpn").metadata.search
    assert list(map(asdict, stored.candidates)) == table.to_dicts()
    json.dumps(asdict(outcome.model.metadata.search), allow_nan=False)


def test_the_same_seed_gives_the_same_search_on_any_number_of_cores():
    dataset = wavy(150, task="classification")
    one, two = (search_model(dataset, replace(QUICK, n_jobs=n), 8) for n in (1, 2))
    assert one.table.equals(two.table)
    np.testing.assert_array_equal(
        one.model.predict_raw(dataset.values), two.model.predict_raw(dataset.values)
    )


def test_the_scored_rows_take_no_part_in_the_choice(trained_jobs):
    """Spoiling their targets changes the score, and nothing in the table."""
    dataset = screen_dataset(wavy(200), QUICK, ordered=True)
    spoiled = replace(
        dataset, y_true=np.where(np.arange(200)[:, None] < 160, dataset.y_true, -dataset.y_true)
    )
    clean, dirty = (search_model(p, QUICK, 6) for p in (dataset, spoiled))
    assert clean.table.equals(dirty.table)
    assert dirty.score < 0 < clean.score
    assert all(job.rows.max() < job.held_out.min() for job in trained_jobs[0] if len(job.held_out))


def test_noise_scores_as_chance_however_many_candidates_there_are():
    random = np.random.default_rng(0)
    noise = make_dataset(
        random.normal(size=(400, 5)), random.random(400) < 0.5, "classification", QUICK
    )
    outcome = search_model(noise, replace(QUICK, hidden=(16,)), 20)
    assert outcome.score < 0.63
    assert outcome.evaluation.verdict.outcome != "best"


def test_groups_stay_whole(trained_jobs):
    dataset = wavy(200, groups=np.arange(200) // 10)
    outcome = search_model(dataset, QUICK, [{"hidden": (4,)}, {"hidden": (8,)}])
    assert set(np.bincount(dataset.groups[outcome.evaluation.unseen.rows])) == {0, 10}
    assert all(set(np.bincount(job.held_out // 10)) <= {0, 10} for job in trained_jobs[0])


def test_of_two_equal_networks_the_smaller_wins():
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 3))
    line = make_dataset(X, X @ [1, 2, -1] + random.normal(0, 1, 400), "regression", Options())
    outcome = search_model(line, Options(bins=0), [{"hidden": (64, 64)}, {"hidden": (3,)}])
    assert outcome.model.options.hidden == (3,)


@pytest.mark.parametrize(
    ("options", "row_loss"),
    [
        ({"loss": "absolute"}, np.abs),
        ({"loss": "huber"}, lambda errors: huber(0.25, errors)),
        ({"quantile": 0.9}, lambda errors: np.maximum(0.9 * errors, -0.1 * errors)),
    ],
)
def test_candidates_are_compared_by_the_loss_that_was_asked_for(options, row_loss):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (2_000, 1))
    y = X[:, 0] + random.exponential(size=2_000)
    dataset, options = make_dataset(X, y, "regression", QUICK), replace(QUICK, **options)
    candidates = [{"hidden": (2,), "loss": "squared", "quantile": None}, {"hidden": (8,)}]
    outcome = search_model(dataset, options, candidates)
    assert outcome.model.metadata.search.measure == "relative_loss"
    assert outcome.table["candidate"][0] == 2
    errors = (y - outcome.model.predict_raw(X)[:, 0]) / y.std()
    assert outcome.table["error"][0] == pytest.approx(row_loss(errors).mean(), rel=0.05)
    assert (search_model(dataset, options, 4).table["share"] > 0).sum() == 1  # no blend of means


@pytest.mark.parametrize("preset", ["textbook", "compact"])
def test_other_presets_end_in_one_network_of_their_own_kind(preset):
    outcome = search_model(wavy(80), Options(preset=preset, max_epochs=30), 5)
    (member,) = outcome.model.members
    assert member.config.solver == {"textbook": "gd", "compact": "lm"}[preset]
    assert "-".join(map(str, member.config.hidden)) == outcome.table["hidden"][0]


def test_a_designed_experiment_keeps_its_surface_and_its_score_without_any_rounds(trained_jobs):
    runs = [run for run in itertools.product([-1.0, 0.0, 1.0], repeat=3) if run.count(0) == 1]
    X = np.array(runs + [(0.0, 0.0, 0.0)] * 5)  # Box-Behnken
    y = 80 - 4 * ((X - 0.3) ** 2).sum(axis=1) + np.random.default_rng(0).normal(0, 0.05, len(X))
    with pytest.warns(PlainpropNotice, match="quadratic surface"):
        outcome = search_model(make_dataset(X, y, "regression", Options()), Options())
    assert (trained_jobs, outcome.table["share"].to_list()) == ([], [1.0])
    assert outcome.evaluation.verdict.outcome == "best"


def test_when_all_is_fixed_few_candidates_are_left():
    options = Options(preset="textbook", hidden=(3,), learning_rate=0.1, momentum=0, max_epochs=5)
    with pytest.warns(PlainpropNotice, match="leave 4 candidates"):
        search_model(wavy(60), options, 10)


def test_a_candidate_that_diverges_only_loses():
    candidates = [{"learning_rate": 1e9, "validation": 0}, {"hidden": (8,)}]
    table = search_model(wavy(100), QUICK, candidates).table
    assert table["candidate", "round"].rows() == [(2, 1), (1, 0)]
    with pytest.raises(PlainpropError, match="diverged"):
        search_model(wavy(100), QUICK, candidates[:1])


@pytest.mark.parametrize("seconds", [1e-6, 1.0])
def test_a_time_limit_ends_an_endless_search_with_a_model(seconds):
    search_model(wavy(50), QUICK, 1)  # the kernels are loaded
    began = time.process_time()
    outcome = search_model(wavy(), Options(max_epochs=10**6, n_jobs=1), 200, seconds)
    assert time.process_time() - began < seconds + 2
    assert math.isfinite(outcome.score)


@pytest.mark.parametrize("seconds", [600, 3_000])
def test_as_many_candidates_as_fit_are_compared(clock, seconds):
    outcome = search_model(wavy(100), Options(max_epochs=10, n_jobs=1), None, seconds)
    assert seconds / 3 < clock.now <= seconds
    assert seconds / 100 < outcome.table.height < seconds / 30
    assert (outcome.table["round"].min(), outcome.table["round"].max()) == (1, 3)
    assert outcome.model.fingerprints[0].rows == 100


@pytest.mark.parametrize("candidates", [[{"hidden": (size,)} for size in (2, 4, 8, 16)], 4])
def test_requested_candidates_are_all_compared_on_fewer_epochs_if_time_is_short(clock, candidates):
    outcome = search_model(wavy(100), Options(max_epochs=1_000, n_jobs=1), candidates, 500)
    assert clock.now <= 500
    assert outcome.table["round"].to_list() == [1, 1, 1, 1]
    assert outcome.table["epochs"].max() < 500 / 4
    assert outcome.model.fingerprints[0].rows == 100
    assert outcome.model.stop_reason != "max_seconds"


def test_test_rows_give_the_score_without_those_that_training_has():
    dataset, fresh = wavy(100), wavy(40, seed=1)
    test = replace(
        fresh,
        values=np.vstack([dataset.values[:5], fresh.values]),
        y_true=np.vstack([dataset.y_true[:5], fresh.y_true]),
    )
    with pytest.warns(PlainpropNotice, match="5 test rows"):
        outcome = search_model(dataset, QUICK, 2, test=test)
    assert outcome.evaluation.scheme == "test_file"
    errors = outcome.model.predict_raw(fresh.values) - fresh.y_true
    assert outcome.score == pytest.approx(1 - np.mean(errors**2) / fresh.y_true.var())
    with pytest.warns(PlainpropNotice, match="Every test row"):
        assert search_model(dataset, QUICK, 2, test=dataset).evaluation.scheme == "held_out"


def test_ctrl_c_keeps_the_best_so_far():
    def interrupt_later(fraction, pending=[True]):  # noqa: B006
        if fraction > 0.3 and pending:
            pending.pop()
            _thread.interrupt_main()
            threading.Event().wait(0.5)

    outcome = search_model(
        wavy(), Options(max_epochs=100), 30, monitor=Monitor(None, interrupt_later)
    )
    assert outcome.model.metadata.search.stop_reason == "interrupted"
    assert outcome.score > 0.8


@pytest.mark.parametrize(
    ("candidates", "words"),
    [
        (0, "from 1 to"),
        (10**9, "from 1 to"),
        ("many", "a count or a list"),
        ([{}, (8,)], "Candidate 2: it must be a dict"),
        ([{"hiden": 3}], 'no option "hiden"'),
        ([{"hidden": -1}], "Candidate 1: hidden must be"),
        ([{"n_jobs": 2}], "whole search"),
    ],
)
def test_bad_candidates(candidates, words):
    with pytest.raises(PlainpropError, match=words):
        search_model(wavy(40), QUICK, candidates)


def test_an_error_in_a_candidate_keeps_its_option():
    with pytest.raises(PlainpropError) as caught:
        search_model(wavy(40), QUICK, [{"hidden": -1}])
    assert caught.value.options == [OptionRef("hidden")]


def test_too_few_rows():
    with pytest.raises(PlainpropError, match="too few rows"):
        search_model(wavy(5), QUICK)
