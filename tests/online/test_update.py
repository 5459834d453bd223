"""`partial_fit` and rehearsal."""

import copy

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_digits

from plainprop import BPClassifier, BPRegressor, PlainpropError, PlainpropNotice, load
from plainprop.data.dataset import make_dataset
from plainprop.data.rehearsal import mix_in_kept_rows
from plainprop.options import Options

PRESETS = ["auto", "compact", "textbook"]


def numbers(rows, seed, noise=0.1):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (rows, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + noise * random.standard_normal(rows)


def blobs(rows, seed, labels="abc"):
    random = np.random.default_rng(seed)
    y = np.array(list(labels))[random.integers(len(labels), size=rows)]
    centers = {"a": (0, 0), "b": (4, 0), "c": (0, 4), "0": (4, 4)}
    return np.array([centers[label] for label in y]) + 0.6 * random.standard_normal((rows, 2)), y


def rmse(model, X, y):
    return float(np.mean((model.predict(X) - y) ** 2) ** 0.5)


def repeat(model, times, X, y, **more):
    for _ in range(times):
        model.partial_fit(X, y, **more)
    return model


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"momentum": 0.5, "schedule": "1/t"},
        {"batch_size": "all", "schedule": "adaptive", "momentum": 0.5},
        {"solver": "rprop"},
        {"solver": "adam", "learning_rate": 0.01},
    ],
)
def test_a_call_is_one_more_textbook_epoch(options):
    X, y = numbers(32, 0)
    options = {"preset": "textbook", "shuffle": False} | options
    whole = BPRegressor(max_epochs=5, **options).fit(X, y)
    streamed = repeat(BPRegressor(**options), 5, X, y)
    resumed = repeat(BPRegressor(max_epochs=2, **options).fit(X, y), 3, X, y)
    for model in (streamed, resumed):
        np.testing.assert_allclose(model.predict(X), whole.predict(X), atol=1e-4)
        assert model.history_["epoch"].to_list() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("is_fitted", [False, True])
def test_saving_between_calls_changes_nothing(preset, is_fitted, tmp_path):
    X, y = numbers(90, 0)
    X = pl.DataFrame(X).with_columns(shift=pl.Series(["day"] * 70 + ["night", "day"] * 10))
    model = BPRegressor(preset=preset, rehearsal=20, random_state=None)
    model.fit(X[:60], y[:60]) if is_fitted else model.partial_fit(X[:1], y[:1])
    saved = copy.copy(model)
    for first in range(60, 90, 6):
        saved.save(tmp_path / "model.bpn")
        saved = load(tmp_path / "model.bpn")
        for each in (model, saved):
            each.partial_fit(X[first : first + 6], y[first : first + 6])
    np.testing.assert_array_equal(saved.predict(X), model.predict(X))


@pytest.mark.parametrize("options", [{}, {"preset": "compact"}, {"solver": "lbfgs", "members": 1}])
@pytest.mark.parametrize("size", [1, 60])
def test_similar_rows_after_fit_do_no_harm(options, size):
    model, (X, y), unseen = (
        BPRegressor(**options).fit(*numbers(300, 0)),
        numbers(60, 1),
        numbers(500, 2),
    )
    before = rmse(model, *unseen)
    for first in range(0, 60, size):
        model.partial_fit(X[first : first + size], y[first : first + size])
    assert before != rmse(model, *unseen) < 1.02 * before
    assert model.model_.intervals is None


@pytest.mark.parametrize("preset", PRESETS)
def test_drift_is_followed_with_the_scaling_kept(preset):
    model, (X, y) = BPRegressor(preset=preset).fit(*numbers(200, 0)), numbers(200, 1)
    scaling = model.model_.encoder.features[["center", "scale"]].copy()
    repeat(model, 30, X + 0.5, y + X[:, 2])
    assert model.score(X + 0.5, y + X[:, 2]) > 0.9
    assert (model.model_.encoder.features[["center", "scale"]] == scaling).all()


@pytest.mark.parametrize("preset", PRESETS)
def test_a_stream_that_starts_with_one_row(preset):
    def table(rows, seed):
        X, y = numbers(rows, seed)
        kinds = np.random.default_rng(seed).choice(["x", "y", "z"], rows)
        X = pl.DataFrame(1e3 * X + 1.7e9).with_columns(kind=pl.Series(kinds))
        return X, 1e6 + 50 * (y + 2 * (kinds == "y") - (kinds == "z"))

    (X, y), model = table(300, 0), BPRegressor(preset=preset)
    for row in range(60):
        model.partial_fit(X[row], y[row : row + 1])
    assert repeat(model, 20, X, y).score(*table(200, 1)) > 0.9


@pytest.mark.parametrize("preset", PRESETS)
def test_a_column_that_was_constant_a_new_level_and_a_first_missing_value_are_learned(preset):
    (X, y), levels = numbers(200, 0), ["old", "new"] * 100
    first = pl.DataFrame(X[:, :2]).with_columns(dose=5.0, line=pl.lit("old"))
    later = first.with_columns(dose=5 + 100 * pl.Series(X[:, 2]), line=pl.Series(levels))
    later[list(range(0, 200, 5)), "column_1"] = None
    model = BPRegressor(preset=preset).fit(first, y)
    y_later = (
        y
        + X[:, 2]
        - (later["line"] == "new").to_numpy()
        + np.where(np.arange(200) % 5, 0, 1 - X[:, 1])
    )
    assert repeat(model, 60, later, y_later).score(later, y_later) > 0.9


@pytest.mark.parametrize(
    ("estimator", "n_old", "shift"),
    [
        (BPRegressor(), 100, 0),  # their effects are looked up
        (BPRegressor(), 3, 6),  # the new levels lie beyond all the old ones
        (BPRegressor(preset="compact"), 10, 0),
        (BPClassifier(), 10, 0),
    ],
)
def test_a_batch_of_only_new_levels_is_learned_and_the_old_ones_are_kept(estimator, n_old, shift):
    random = np.random.default_rng(0)
    effects = 2 * random.normal(size=n_old + 10) + shift * (np.arange(n_old + 10) >= n_old)

    def table(rows, first, end):
        (X, y), shops = numbers(rows, random.integers(99)), random.integers(first, end, rows)
        X = pl.DataFrame(X).with_columns(shop=np.char.add("s", shops.astype(str)))
        y = y + effects[shops]
        return X, y > 0 if isinstance(estimator, BPClassifier) else y

    model, old = estimator.fit(*table(1_000, 0, n_old)), table(500, 0, n_old)
    before = model.score(*old)
    repeat(model, 5, *table(500, n_old, n_old + 10))
    assert model.score(*old) > before - 0.02
    assert model.score(*table(500, n_old, n_old + 10)) > 0.9


def test_levels_that_stay_unknown_are_no_drift(monkeypatch):
    monkeypatch.setattr("plainprop.online.growth._MOST_ONE_HOT", 2)
    X, y = numbers(200, 0)
    old = pl.DataFrame(X).with_columns(shop=pl.Series(["a", "b"] * 100))
    model = repeat(BPRegressor().fit(old, y), 3, old.with_columns(shop=pl.lit("c")), y + 3)
    assert model.score(old, y) > 0.9


@pytest.mark.parametrize("preset", PRESETS)
def test_columns_that_a_stream_s_first_row_left_blank_are_learned(preset, tmp_path):
    X, y = numbers(200, 0)
    X = pl.DataFrame({"a": 50 * X[:, 0] + 300, "kind": ["u", "v"] * 100, "b": X[:, 1]})
    y = y + np.arange(200) % 2
    X[0, "a"] = X[0, "kind"] = None
    model = BPRegressor(preset=preset, rehearsal=5).partial_fit(X[:1], y[:1])
    repeat(model, 30, X, y).save(tmp_path / "model.bpn")
    assert load(tmp_path / "model.bpn").score(X, y) > 0.9


def test_a_stream_that_starts_with_one_class_asks_for_the_others():
    with pytest.raises(PlainpropError, match="classes="):
        BPClassifier().partial_fit([[1.0]], ["a"])


@pytest.mark.parametrize("preset", PRESETS)
def test_a_declared_class_that_arrives_late_is_learned(preset):
    model = repeat(BPClassifier(preset=preset), 5, *blobs(100, 0, "a"), classes=list("abc"))
    assert repeat(model, 20, *blobs(200, 1)).score(*blobs(200, 2)) > 0.95


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("known", ["ac", "abc"])
def test_a_class_that_fit_never_saw_gets_an_output(preset, known):
    model = BPClassifier(preset=preset, rehearsal=30).fit(*blobs(90, 0, known))
    gentle = (
        copy.copy(model)
        .set_params(learning_rate=1e-9)
        .partial_fit(*blobs(5, 1, known), classes=["0"])
    )
    assert gentle.score(*blobs(90, 0, known)) == model.score(*blobs(90, 0, known))
    with pytest.warns(PlainpropNotice, match='new class.*"0"'):
        repeat(model, 40, *blobs(90, 1, "0"))
    assert "".join(model.classes_) == "0" + known
    assert model.score(*blobs(200, 2, known + "0")) > 0.9


def test_rehearsal_keeps_earlier_digits():
    X, y = load_digits(return_X_y=True)
    is_test = np.random.default_rng(0).random(len(y)) < 0.25
    scores = []
    for kept in (None, 200):
        model = BPClassifier(rehearsal=kept)
        for rows in (~is_test & (y < 5), ~is_test & (y >= 5)):
            repeat(model, 15, X[rows], y[rows], classes=range(10))
        scores.append(model.score(X[is_test & (y < 5)], y[is_test & (y < 5)]))
    assert scores[0] < 0.5 < 0.9 < scores[1]
    assert np.bincount(model.model_.rehearsal[:, -1].astype(int)).tolist() == [20] * 10


def test_a_class_that_the_new_rows_lack_gets_rows_on_its_own_side_of_the_border():
    dataset = make_dataset(np.ones((40, 1)), [1] * 40, "classification", Options(), classes=[0, 1])
    kept = np.array([[0.0, 0.0], [1.0, 1.0]])
    mixed = mix_in_kept_rows(kept, dataset, np.random.default_rng(0))
    absent = mixed.values[mixed.y_true[:, 0] == 0, 0]
    assert len(np.unique(absent)) == 1 + 40
    assert 0 <= absent.min() < absent.max() < 0.5


def test_rows_are_kept_only_when_asked_and_a_rare_class_is_kept_whole():
    X, y = numbers(200, 0)[0], np.arange(200) < 4
    model = BPClassifier(preset="textbook", max_epochs=1)
    assert model.fit(X, y).partial_fit(X, y).model_.rehearsal is None
    kept = model.set_params(rehearsal=20).fit(X, y).partial_fit(X, y).model_.rehearsal
    assert (len(np.unique(kept, axis=0)), kept[:, -1].sum()) == (20, 4)
    assert model.set_params(rehearsal=0).partial_fit(X, y).model_.rehearsal is None


def test_a_long_stream_stays_small_and_its_rows_are_recognized():
    model = BPRegressor(preset="textbook")
    for seed in range(40):
        model.partial_fit(*numbers(600, seed))
    assert len(model.model_.fingerprints) <= 16
    for seed, fraction in ((0, 1), (39, 1), (40, 0)):
        X, y = numbers(600, seed)
        assert model.model_.overlap(X, y[:, None]).fraction == pytest.approx(fraction, abs=0.05)


def test_cut_links_stay_cut():
    X, y = numbers(200, 0)
    pruned = BPRegressor(preset="compact").fit(X, y).prune(X, y)
    links = pruned.n_links_
    assert repeat(pruned, 3, X, y + 1).n_links_ == links


def test_a_mistake_loses_nothing():
    X, y = numbers(50, 0)
    model = BPRegressor(preset="textbook", max_epochs=5).fit(X, y)
    before = model.predict(X)
    for bad, message in (
        ((X[:, :2], y), "BPRegressor is expecting 3 features"),
        ((X[:0], y[:0]), "no rows"),
        ((X * np.inf, y), "inf"),
    ):
        with pytest.raises(PlainpropError, match=message):
            model.partial_fit(*bad)
    with pytest.raises(PlainpropError, match="diverged"):
        model.set_params(learning_rate=50.0).partial_fit(X, y)
    with pytest.raises(PlainpropError, match=r"hidden=.* cannot apply"):
        model.set_params(hidden=3).partial_fit(X, y)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    "options", [{}, {"preset": "compact"}, {"scaling": "none"}, {"output": "sigmoid"}], ids=str
)
def test_a_model_fitted_to_a_constant_learns_later_rows(options):
    X, y = numbers(200, 0)
    model = BPRegressor(**options).fit(X[:60], np.zeros(60))
    assert repeat(model, 40, X, y).score(X, y) > 0.8


@pytest.mark.parametrize(
    "option",
    [{"device": "gpu"}, {"patience": 3}, {"target_loss": 0.0}, {"min_weight_change": 0.1}],
    ids=str,
)
def test_what_only_fit_can_do_is_refused(option):
    X, y = numbers(40, 0)
    for model in (BPRegressor(), BPRegressor(max_epochs=1).fit(X, y)):
        with pytest.raises(PlainpropError, match=f"{next(iter(option))}=.* cannot apply"):
            model.set_params(**option).partial_fit(X, y)


def test_a_model_that_was_fitted_with_a_stopping_rule_goes_on():
    X, y = numbers(40, 0)
    model = BPRegressor(patience=3, validation=0.2).fit(X, y)
    assert model.partial_fit(X, y).model_.metadata.n_updates == 1
