from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import accuracy_score, r2_score, recall_score

from plainprop import BPClassifier, BPRegressor, PlainpropError, PlainpropNotice
from plainprop.estimators import from_model
from plainprop.explain import pruning
from plainprop.explain.pruning import prune_model
from plainprop.metrics import Evaluation
from plainprop.model_file import load_model, save_model
from plainprop.monitor import Monitor
from plainprop.options import Roles

SMALL = {"hidden": (12,), "members": 1, "bins": 0, "n_jobs": 1}


def numbers(rows, seed, noise=0.3):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (rows, 8))
    return X, 2 * X[:, 0] + np.sin(3 * X[:, 1]) + noise * random.normal(size=rows)


def classes(rows, seed):
    X, level = numbers(rows, seed)
    return X, np.where(level > 0, "高", "低")


@pytest.fixture(scope="module")
def regressor():
    model = BPRegressor(members=2, n_jobs=1).fit(*numbers(500, 0)).model_
    return model.with_metadata(evaluation=Evaluation("regression", "none", ""), roles=Roles())


@pytest.fixture(scope="module")
def pruned_regressor(regressor):
    return prune_model(regressor, *numbers(500, 0))


@pytest.fixture(scope="module")
def classifier():
    return BPClassifier(**SMALL).fit(*classes(400, 0)).model_


def test_an_ensemble_becomes_one_small_network_within_the_tolerance(regressor, pruned_regressor):
    X, y = numbers(5000, 1)
    smaller = pruned_regressor.model
    assert len(smaller.members) == 1
    assert smaller.n_links == pruned_regressor.after.links < 100
    assert r2_score(y, smaller.predict(X)) >= r2_score(y, regressor.predict(X)) - 0.01
    assert {"column_1", "column_2"} <= set(pruned_regressor.after.columns)


def test_a_single_network_keeps_its_layers():
    model = BPRegressor(**SMALL | {"hidden": (8, 8)}).fit(*numbers(200, 0)).model_
    smaller = prune_model(model, *numbers(200, 0), tolerance=0.05).model
    assert smaller.n_links < model.n_links
    assert len(smaller.networks[0].weights) == 3


def test_idle_units_are_really_gone(pruned_regressor):
    smaller = pruned_regressor.model
    (network,) = smaller.networks
    assert (
        len(smaller.encoder.input_units) == network.sizes[0] == pruned_regressor.after.input_units
    )
    assert smaller.members[0].config.hidden == network.sizes[1:-1]
    assert all(w.any(axis=0).all() and w.any(axis=1).all() for w in network.weights)


def test_it_saves_and_loads_without_the_original_scores(pruned_regressor, tmp_path):
    save_model(pruned_regressor.model, tmp_path / "small.bpn")
    loaded, X = load_model(tmp_path / "small.bpn"), numbers(50, 2)[0]
    assert np.array_equal(loaded.predict(X), pruned_regressor.model.predict(X))
    assert loaded.metadata.evaluation is None
    assert loaded.metadata.roles == Roles()
    assert loaded.metadata.pruning is not None


def test_the_rest_of_the_metadata_is_the_original_s(regressor, pruned_regressor):
    metadata = pruned_regressor.model.metadata
    assert metadata == replace(regressor.metadata, evaluation=None, pruning=metadata.pruning)


def test_intervals_are_recalibrated(regressor):
    X, y = numbers(5000, 3)
    covered = []
    for seed in (0, *range(4, 15)):  # with so few links, one draw's coverage is 0.84 to 0.98
        rough = prune_model(regressor, *numbers(500, seed), tolerance=0.2).model
        low, high = from_model(rough).predict_interval(X, 0.9)
        assert r2_score(y, rough.predict(X)) < r2_score(y, regressor.predict(X)) - 0.01
        covered.append(np.mean((low <= y) & (y <= high)))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05)


def test_the_training_table_is_not_shown_as_unseen():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 10)), random.integers(2, size=200)
    options = SMALL | {"hidden": (40,), "validation": 0, "max_epochs": 300}
    model = BPClassifier(**options).fit(X, y).model_
    assert accuracy_score(y, model.predict(X)) > 0.9
    check = prune_model(model, X, y, tolerance=0.2).check
    assert check.basis == "stand-ins"
    assert max(check.before, check.after) < 0.62


def test_new_rows_test_the_model_itself_and_are_then_known(classifier):
    X, y = classes(600, 5)
    result = prune_model(classifier, X, y)
    assert result.check.basis == "new rows"
    assert result.check.before == pytest.approx(accuracy_score(y, classifier.predict(X)))
    assert result.model.overlap(X, classifier.target.encode(y)).fraction == 1.0


def test_a_part_of_the_training_table_is_flagged_and_gives_no_intervals(regressor):
    X, y = numbers(500, 0)
    result = prune_model(regressor, X[:150], y[:150], tolerance=0.05)
    assert result.check.basis == "seen rows"
    assert result.model.intervals is None


def test_a_tiny_table_keeps_all_its_rows_right():
    X, y = np.array([[0.0, 0.0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    model = BPClassifier(**SMALL, validation=0).fit(X, y).model_
    smaller = prune_model(model, X, y).model
    assert smaller.n_links < model.n_links
    assert smaller.predict(X).tolist() == y.tolist()


def test_a_constant_target_has_a_score():
    X, y = numbers(100, 0)[0], np.ones(100)
    check = prune_model(BPRegressor(**SMALL).fit(X, y).model_, X, y).check
    assert (check.before, check.after) == (1.0, 1.0)


def test_a_rare_class_survives_though_accuracy_could_spare_it():
    def rare(rows, seed):
        X = np.random.default_rng(seed).uniform(-1, 1, (rows, 4))
        return X, (X[:, 0] > 0.7) & (X[:, 1] > 0.7)

    model = BPClassifier(**SMALL).fit(*rare(2500, 0)).model_
    smaller = prune_model(model, *rare(2500, 0), tolerance=0.03).model
    X, y = rare(20_000, 1)
    assert recall_score(y, smaller.predict(X)) >= recall_score(y, model.predict(X)) - 0.3


def test_the_threshold_and_class_weights_carry_over():
    X, y = classes(400, 0)
    options = SMALL | {"threshold": 0.2, "class_weight": {"高": 4}}
    model = BPClassifier(**options).fit(X, y).model_
    fresh = classes(3000, 1)[0]
    assert np.mean(prune_model(model, X, y).model.predict(fresh) == model.predict(fresh)) > 0.95


@pytest.mark.parametrize(
    "options",
    [
        {"hidden": ()},
        {"hidden": (6, 5, 4), "activation": "relu"},
        {"activation": "tanh", "output": "tanh", "loss": "squared", "scaling": "symmetric"},
        {"activation": "sigmoid", "output": "step", "sigmoid_width": 2.0},
        {"output": "softmax", "members": 2},
        {"preset": "compact", "bins": None, "members": None, "restarts": 1},
        {"preset": "textbook", "bins": None, "members": None, "max_epochs": 200},
    ],
    ids=str,
)
def test_any_kind_of_classifier(options):
    model = BPClassifier(**SMALL | options).fit(*classes(400, 0)).model_
    smaller = prune_model(model, *classes(400, 0), tolerance=0.02).model
    X, y = classes(5000, 1)
    assert smaller.n_links <= model.n_links / 2
    assert accuracy_score(y, smaller.predict(X)) >= accuracy_score(y, model.predict(X)) - 0.02


def test_several_labels_from_categories_and_missing_values():
    def table(rows, seed):
        random = np.random.default_rng(seed)
        size, idle = random.normal(size=(2, rows))
        colour, is_blank = random.choice(["red", "green", "blue"], rows), random.random(rows) < 0.3
        X = pl.DataFrame({"size": np.where(is_blank, np.nan, size), "colour": colour, "idle": idle})
        return X, np.column_stack([is_blank, (colour == "red") | (~is_blank & (size > 0))])

    model = BPClassifier(**SMALL).fit(*table(500, 0)).model_
    result = prune_model(model, *table(500, 0))
    X, y = table(3000, 1)
    assert result.after.columns == ("size", "colour")
    assert accuracy_score(y, result.model.predict(X)) >= accuracy_score(y, model.predict(X)) - 0.01


def test_a_student_keeps_its_own_features_when_earlier_ones_go():
    def table(rows, seed):
        X, y = numbers(rows, seed, noise=0.1)
        shops = np.random.default_rng(seed).integers(80, size=rows)  # so many are looked up
        frame = pl.DataFrame(X[:, ::-1]).with_columns(shop=np.char.add("s", shops.astype(str)))
        return frame, y + shops % 4

    model = BPRegressor(**SMALL).fit(*table(1500, 0)).model_
    result = prune_model(model, *table(1500, 0), tolerance=0.02)
    X, y = table(3000, 1)
    assert result.after.columns == ("column_6", "column_7", "shop")
    assert r2_score(y, result.model.predict(X)) >= r2_score(y, model.predict(X)) - 0.02


def test_several_targets_in_huge_units():
    def table(rows, seed):
        X, y = numbers(rows, seed, noise=0.1)
        return 1.7e9 + 5 * X, np.column_stack([1e6 + y, -1e-3 * X[:, 2]])

    model = BPRegressor(**SMALL).fit(*table(400, 0)).model_
    smaller = prune_model(model, *table(400, 0)).model
    X, y = table(3000, 1)
    assert smaller.n_links <= model.n_links / 2
    assert r2_score(y, smaller.predict(X)) >= r2_score(y, model.predict(X)) - 0.01


def test_no_group_is_on_both_sides_of_a_fold(classifier, monkeypatch):
    X, y = classes(400, 0)
    groups, met, fit_ensemble = np.arange(400) // 5, [], pruning.fit_ensemble

    def spy(dataset, options, monitor):
        met.append(dataset)
        return fit_ensemble(dataset, options, monitor)

    monkeypatch.setattr(pruning, "fit_ensemble", spy)
    prune_model(classifier, X, y, groups=groups, sample_weight=1 + groups % 2)
    assert len(met) == 3
    assert all(set(np.bincount(dataset.groups)) == {0, 5} for dataset in met)
    assert all(set(dataset.weights) == {1, 2} for dataset in met)


def test_time_order_and_groups_are_remembered_from_training():
    X, y = classes(400, 0)
    model = BPClassifier(**SMALL).fit(X, y, groups=np.arange(400) // 5, ordered=True).model_
    with pytest.warns(PlainpropNotice, match="Pass the groups too"):
        result = prune_model(model, X, y, tolerance=0.05)
    assert result.check.rows == 3 * 67  # only the later half is tested on


def test_it_stays_small_and_good_when_it_learns_more():
    small = BPRegressor(**SMALL).fit(*numbers(400, 0)).prune(*numbers(400, 0))
    links, before = small.n_links_, small.score(*numbers(3000, 1))
    small.partial_fit(*numbers(200, 2))
    assert small.n_links_ == links
    assert small.score(*numbers(3000, 1)) >= before - 0.005


def test_the_result_does_not_depend_on_the_cores(classifier):
    threaded = replace(classifier, options=replace(classifier.options, n_jobs=3))
    one, other = (prune_model(m, *classes(400, 0)).model for m in (classifier, threaded))
    X = classes(50, 1)[0]
    assert np.array_equal(one.predict_raw(X), other.predict_raw(X))


def test_an_impossible_tolerance_leaves_the_model_and_says_so():
    X, y = numbers(200, 0)
    model = BPRegressor(**SMALL).fit(X, y).model_
    with pytest.warns(PlainpropNotice, match="The nearest needs a tolerance of"):
        result = prune_model(model, X, y, tolerance=0)
    assert result.model is model
    assert result.check is None


def test_ctrl_c_keeps_the_smallest_so_far(classifier):
    def interrupt(done):
        if done > 0.45:
            raise KeyboardInterrupt

    dataset = pruning.make_dataset_like(classifier.schema, classifier.target, *classes(400, 0))
    with pytest.warns(PlainpropNotice, match="interrupted"):
        result = pruning.prune_on(classifier, dataset, 0.05, Monitor(on_progress=interrupt))
    assert 20 < result.model.n_links < classifier.n_links
    assert result.is_interrupted


def test_progress_covers_the_fold_models_and_the_cuts(classifier):
    fractions = []
    dataset = pruning.make_dataset_like(classifier.schema, classifier.target, *classes(400, 0))
    pruning.prune_on(classifier, dataset, 0.05, Monitor(on_progress=fractions.append))
    assert fractions == sorted(fractions)
    assert fractions[0] < 0.3 < fractions[-1] <= 1


@pytest.mark.parametrize("tolerance", [-0.1, 1, 5, "1%", None, float("nan")])
def test_a_bad_tolerance_is_refused(classifier, tolerance):
    with pytest.raises(PlainpropError, match="for one point"):
        prune_model(classifier, *classes(50, 0), tolerance)
