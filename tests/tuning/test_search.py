import _thread
import json
import math
import threading
import time
from dataclasses import asdict, replace

import numpy as np
import pytest

from plainprop.data.dataset import make_dataset
from plainprop.errors import PlainpropError, PlainpropNotice
from plainprop.model_file import load_model, save_model
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.tuning import budget
from plainprop.tuning.candidates import Maker
from plainprop.tuning.halving import ladder
from plainprop.tuning.ranking import Misses
from plainprop.tuning.search import search_model

QUICK = Options(max_epochs=30)


def wavy(rows=300, seed=0, task="regression", **extras):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (rows, 3))
    y = np.sin(4 * X[:, 0]) + X[:, 1] * X[:, 2] + random.normal(0, 0.05, rows)
    return make_dataset(X, y > 0 if task == "classification" else y, task, Options(), **extras)


@pytest.fixture
def trained_jobs(monkeypatch):
    """The jobs of each call, the last being those of the final model."""
    calls, real = [], budget.try_many

    def try_many(jobs, *others):
        calls.append(jobs)
        return real(jobs, *others)

    monkeypatch.setattr(budget, "try_many", try_many)
    return calls


def test_it_finds_the_candidate_that_can_learn_and_scores_it_truly():
    wishes = [{"hidden": (), "bins": 0}, {"hidden": (1,), "bins": 0}, {"hidden": (24, 24)}]
    found = search_model(wavy(600), Options(), wishes)
    assert found.model.options.hidden == (24, 24)
    assert found.table.row(0, named=True).items() >= {"candidate": 3, "share": 1.0}.items()
    assert found.model.fingerprints[0].rows == 600
    fresh = wavy(2_000, seed=1)
    r2 = (
        1
        - np.mean((found.model.predict_raw(fresh.values) - fresh.y_true) ** 2) / fresh.y_true.var()
    )
    assert r2 > 0.95
    assert found.score == pytest.approx(r2, abs=0.04)


def test_rounds_thin_the_field_and_the_table_is_saved(tmp_path):
    shares = []
    found = search_model(wavy(), QUICK, 30, monitor=Monitor(on_progress=shares.append))
    table = found.table
    reached = [int((table["round"] >= k).sum()) for k in (1, 2, 3)]
    assert reached[0] == 30 > reached[1] > reached[2] >= 2
    assert table["share"].sum() == pytest.approx(1.0)
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1.0) and len(set(shares)) > 20
    save_model(found.model, tmp_path / "m.bpn")
    stored = load_model(tmp_path / "m.bpn").metadata.search
    assert list(map(asdict, stored.candidates)) == table.to_dicts()
    json.dumps(asdict(found.model.metadata.search), allow_nan=False)


def test_the_same_seed_gives_the_same_search_on_any_number_of_cores():
    dataset = wavy(150, task="classification")
    one, two = (search_model(dataset, replace(QUICK, n_jobs=n), 8) for n in (1, 2))
    assert one.table.equals(two.table)
    np.testing.assert_array_equal(
        one.model.predict_raw(dataset.values), two.model.predict_raw(dataset.values)
    )


def test_the_scored_rows_choose_nothing(trained_jobs):
    """Spoiling their targets changes the score, and nothing in the race."""
    dataset = wavy(200, ordered=True)
    spoilt = replace(
        dataset, y_true=np.where(np.arange(200)[:, None] < 160, dataset.y_true, -dataset.y_true)
    )
    clean, dirty = (search_model(p, QUICK, 6) for p in (dataset, spoilt))
    assert clean.table.equals(dirty.table)
    assert dirty.score < 0 < clean.score
    assert all(job.rows.max() < job.held_out.min() for job in trained_jobs[0] if len(job.held_out))


def test_noise_scores_as_chance_however_many_candidates_there_are():
    random = np.random.default_rng(0)
    noise = make_dataset(
        random.normal(size=(400, 5)), random.random(400) < 0.5, "classification", QUICK
    )
    found = search_model(noise, replace(QUICK, hidden=(16,)), 20)
    assert found.score < 0.63
    assert found.evaluation.verdict.outcome != "best"


def test_groups_stay_whole(trained_jobs):
    dataset = wavy(200, groups=np.arange(200) // 10)
    found = search_model(dataset, QUICK, [{"hidden": (4,)}, {"hidden": (8,)}])
    assert set(np.bincount(dataset.groups[found.evaluation.unseen.rows])) == {0, 10}
    assert all(set(np.bincount(job.held_out // 10)) <= {0, 10} for job in trained_jobs[0])


def test_of_two_equal_networks_the_smaller_wins():
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 3))
    line = make_dataset(X, X @ [1, 2, -1] + random.normal(0, 1, 400), "regression", Options())
    found = search_model(line, Options(bins=0), [{"hidden": (64, 64)}, {"hidden": (3,)}])
    assert found.model.options.hidden == (3,)


def test_a_smaller_network_that_is_clearly_worse_does_not_win():
    noise = np.random.default_rng(0).normal(size=(1, 500, 1))
    misses = np.concatenate([noise, 1.002 * noise, 1.3 * noise]).astype(np.float32)
    assert Misses(misses, [100, 50, 10], is_brier=False).smallest_equal() == 1


@pytest.mark.parametrize("preset", ["auto", "textbook", "compact"])
def test_drawn_candidates_hold_both_formulas_and_leave_fixed_options_alone(preset):
    dataset = make_dataset(
        np.random.default_rng(0).random((60, 8)), np.arange(60.0), "regression", QUICK
    )
    drawn = Maker(dataset, Options(preset=preset, activation="tanh"), Monitor()).drawn(0)
    configs = [next(drawn).config for _ in range(30)]
    assert {(3,), (3 + 1,), (3 + 10,)} <= {config.hidden for config in configs}
    assert {len(config.hidden) for config in configs} >= {1, 2}
    assert {config.activation for config in configs} == {"tanh"}


@pytest.mark.parametrize("preset", ["textbook", "compact"])
def test_other_presets_end_in_one_network_of_their_own_kind(preset):
    found = search_model(wavy(80), Options(preset=preset, max_epochs=30), 5)
    (member,) = found.model.members
    assert member.config.solver == {"textbook": "gd", "compact": "lm"}[preset]
    assert "-".join(map(str, member.config.hidden)) == found.table["hidden"][0]


def test_when_all_is_fixed_few_candidates_are_left():
    options = Options(preset="textbook", hidden=(3,), learning_rate=0.1, momentum=0, max_epochs=5)
    with pytest.warns(PlainpropNotice, match="leave 4 candidates"):
        search_model(wavy(60), options, 10)


def test_a_candidate_that_diverges_only_loses():
    wishes = [{"learning_rate": 1e9, "validation": 0}, {"hidden": (8,)}]
    table = search_model(wavy(100), QUICK, wishes).table
    assert table["candidate", "round"].rows() == [(2, 1), (1, 0)]
    with pytest.raises(PlainpropError, match="diverged"):
        search_model(wavy(100), QUICK, wishes[:1])


@pytest.mark.parametrize("seconds", [1e-6, 1.0])
def test_a_time_limit_ends_an_endless_search_with_a_model(seconds):
    search_model(wavy(50), QUICK, 1)  # the kernels are loaded
    began = time.process_time()
    found = search_model(wavy(), Options(max_epochs=10**6, n_jobs=1), 200, seconds)
    assert time.process_time() - began < seconds + 2
    assert math.isfinite(found.score)


def test_ctrl_c_keeps_the_best_so_far():
    def interrupt_later(share, pending=[True]):  # noqa: B006
        if share > 0.3 and pending:
            pending.pop()
            _thread.interrupt_main()
            threading.Event().wait(0.5)

    found = search_model(
        wavy(), Options(max_epochs=100), 30, monitor=Monitor(None, interrupt_later)
    )
    assert found.model.metadata.search.stop_reason == "interrupted"
    assert found.score > 0.8


@pytest.mark.parametrize(
    ("wishes", "words"),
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
def test_bad_candidates(wishes, words):
    with pytest.raises(PlainpropError, match=words):
        search_model(wavy(40), QUICK, wishes)


def test_too_few_rows():
    with pytest.raises(PlainpropError, match="too few rows"):
        search_model(wavy(5), QUICK)


@pytest.mark.parametrize("count", [1, 2, 9, 30, 200, 5_000])
def test_effort_rises_to_full_training_on_every_fold(count):
    efforts = ladder(count, 5, 3)
    assert efforts[-1] == (5, 1.0)
    assert [e.trainings for e in efforts] == sorted(e.trainings for e in efforts)
