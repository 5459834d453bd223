import json
from unittest.mock import patch

import numpy as np
import pytest
import safetensors

from plainprop.data.dataset import make_dataset
from plainprop.data.screening import screen_dataset
from plainprop.errors import PlainpropError, PlainpropNotice
from plainprop.evaluation.baselines import fit_linear
from plainprop.evaluation.cross_validation import cross_validate, fit_and_evaluate, scoring_splits
from plainprop.model_file import load_model, save_model
from plainprop.options import Options
from plainprop.translation import use_language

OPTIONS = Options()
FIT = "plainprop.evaluation.cross_validation.fit_ensemble"


@pytest.fixture(autouse=True)
def quick_fits(monkeypatch):
    monkeypatch.setattr(FIT, fit_linear)


def dataset_of(rows=100, repeats=1, **how):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (rows, 2))
    y = X[:, 0] * X[:, 1] + random.normal(0, 0.05, rows)
    return make_dataset(np.tile(X, (repeats, 1)), np.tile(y, repeats), "regression", OPTIONS, **how)


def folds_of(dataset):
    """Each fold's training rows, as the fit saw them, and its scored rows."""
    seen = []

    def spy(train, options, monitor):
        seen.append(train)
        return fit_linear(train, options, monitor)

    with patch(FIT, spy):
        evaluation = cross_validate(dataset, Options(n_jobs=1))
    parts = [dataset.take(split.test) for split in scoring_splits(dataset, 0)]
    assert np.array_equal(evaluation.unseen.y_true, np.concatenate([part.y_true for part in parts]))
    return list(zip(seen, parts, strict=True))


def test_rows_entered_twice_stay_on_one_side():
    for train, test in folds_of(dataset_of(repeats=2)):
        assert not set(train.y_true[:, 0]) & set(test.y_true[:, 0])


def test_groups_stay_on_one_side():
    for train, test in folds_of(dataset_of(groups=np.arange(100) % 10)):
        assert not set(train.groups) & set(test.groups)


def test_ordered_rows_are_tested_on_later_ones():
    for train, test in folds_of(
        screen_dataset(dataset_of(groups=np.arange(100)), OPTIONS, ordered=True)
    ):
        assert train.groups.max() < test.groups.min()


def test_a_large_table_holds_one_part_out_and_fits_twice():
    sizes = []

    def spy(train, options, monitor):
        sizes.append(len(train))
        return fit_linear(train, options, monitor)

    with patch(FIT, spy):
        model, evaluation = fit_and_evaluate(dataset_of(6_000), OPTIONS)
    assert (evaluation.scheme, evaluation.rows, sorted(sizes)) == (
        "held_out",
        1_200,
        [4_800, 6_000],
    )
    assert model.options.n_jobs is None
    assert set(evaluation.baselines) == {"constant", "linear"}


def test_the_quadratic_baseline_finds_a_product_that_the_linear_one_cannot():
    baselines = cross_validate(dataset_of(), OPTIONS).baselines
    assert baselines["quadratic"].r2 > 0.95
    assert baselines["linear"].r2 < 0.2


def test_what_is_saved_comes_back_and_holds_no_row(tmp_path):
    dataset = dataset_of()
    model, evaluation = fit_and_evaluate(dataset, OPTIONS)
    save_model(model, tmp_path / "m.bpn")
    assert load_model(tmp_path / "m.bpn").metadata.evaluation == evaluation
    with safetensors.safe_open(tmp_path / "m.bpn", "numpy") as file:
        text = json.dumps(json.loads(file.metadata()["model"])["notes"], allow_nan=False)
    assert not any(repr(value)[:9] in text for value in dataset.y_true[:, 0].tolist())


def test_an_error_in_every_fold_is_raised():
    def failing(*_):
        raise PlainpropError("no")

    with patch(FIT, failing), pytest.raises(PlainpropError, match="no"):
        cross_validate(dataset_of(), OPTIONS)


def test_test_rows_that_training_has_are_left_out():
    dataset = dataset_of()
    train, test = dataset.take(np.arange(80)), dataset.take(np.arange(70, 100))
    with pytest.warns(PlainpropNotice, match="10 test rows that training also has"):
        _, evaluation = fit_and_evaluate(train, OPTIONS, test=test)
    assert (evaluation.scheme, evaluation.rows) == ("test_file", 20)
    assert evaluation.unseen.rows.tolist() == list(range(10, 30))


def test_a_test_file_of_training_rows_gives_way_to_folds():
    dataset = dataset_of()
    with pytest.warns(PlainpropNotice, match="Every test row"):
        _, evaluation = fit_and_evaluate(dataset, OPTIONS, test=dataset)
    assert evaluation.scheme == "cross_validation"


def test_a_saved_score_is_described_in_the_language_of_whoever_loads_it(tmp_path):
    with use_language("zh"):
        save_model(fit_and_evaluate(dataset_of(), OPTIONS)[0], tmp_path / "m.bpn")
    evaluation = load_model(tmp_path / "m.bpn").metadata.evaluation
    assert evaluation.to_json()["method"] == "5-fold cross-validation"
    assert evaluation.verdict.words.isascii()
    with use_language("zh"):
        assert str(evaluation.method) == "5 折交叉验证"
        assert "模型" in evaluation.verdict.words
