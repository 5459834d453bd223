import json

import numpy as np
import pytest
import safetensors

from plainprop.data.dataset import make_dataset
from plainprop.data.targets import read_targets
from plainprop.ensemble.linear import fit_linear
from plainprop.errors import PlainpropError
from plainprop.evaluation.cross_validation import cross_validate, fit_and_evaluate, scoring_splits
from plainprop.evaluation.verdicts import judge
from plainprop.model_file import load_model, save_model
from plainprop.monitor import Monitor
from plainprop.options import Options

OPTIONS = Options()


def dataset_of(rows=100, repeats=1, **how):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (rows, 2))
    y = X[:, 0] * X[:, 1] + random.normal(0, 0.05, rows)
    return make_dataset(np.tile(X, (repeats, 1)), np.tile(y, repeats), "regression", OPTIONS, **how)


def folds_of(dataset):
    """Each fold's training rows, as the fit saw them, and its scored rows."""
    seen = []

    def spy(known, options, monitor):
        seen.append(known)
        return fit_linear(known, options, monitor)

    found = cross_validate(dataset, Options(n_jobs=1), fit=spy)
    parts = [dataset.take(split.test) for split in scoring_splits(dataset, 0)]
    assert np.array_equal(found.unseen.y_true, np.concatenate([part.y_true for part in parts]))
    return list(zip(seen, parts, strict=True))


def test_rows_entered_twice_stay_on_one_side():
    for known, unseen in folds_of(dataset_of(repeats=2)):
        assert not set(known.y_true[:, 0]) & set(unseen.y_true[:, 0])


def test_groups_stay_on_one_side():
    for known, unseen in folds_of(dataset_of(groups=np.arange(100) % 10)):
        assert not set(known.groups) & set(unseen.groups)


def test_ordered_rows_are_tested_on_later_ones():
    for known, unseen in folds_of(dataset_of(groups=np.arange(100), ordered=True)):
        assert known.groups.max() < unseen.groups.min()


def test_a_large_table_holds_one_part_out_and_fits_twice():
    sizes = []

    def spy(known, options, monitor):
        sizes.append(len(known))
        return fit_linear(known, options, monitor)

    model, found = fit_and_evaluate(dataset_of(6_000), OPTIONS, fit=spy)
    assert (found.scheme, found.rows, sorted(sizes)) == ("held_out", 1_200, [4_800, 6_000])
    assert model.options.n_jobs is None
    assert set(found.baselines) == {"constant", "linear"}


def test_the_quadratic_baseline_finds_a_product_that_the_linear_one_cannot():
    baselines = cross_validate(dataset_of(), OPTIONS, fit=fit_linear).baselines
    assert baselines["quadratic"].r2 > 0.95
    assert baselines["linear"].r2 < 0.2


def test_what_is_saved_comes_back_and_holds_no_row(tmp_path):
    dataset = dataset_of()
    model, found = fit_and_evaluate(dataset, OPTIONS, fit=fit_linear)
    save_model(model, tmp_path / "m.bpn")
    assert load_model(tmp_path / "m.bpn").metadata.evaluation == found
    with safetensors.safe_open(tmp_path / "m.bpn", "numpy") as file:
        text = json.dumps(json.loads(file.metadata()["model"])["notes"], allow_nan=False)
    assert not any(repr(value)[:9] in text for value in dataset.y_true[:, 0].tolist())


def test_an_error_in_every_fold_is_raised():
    def failing(*_):
        raise PlainpropError("no")

    with pytest.raises(PlainpropError, match="no"):
        cross_validate(dataset_of(), OPTIONS, fit=failing)


def test_guessing_seldom_passes_for_skill():
    random, outcomes = np.random.default_rng(0), []
    for _ in range(200):
        target, y_true = read_targets(random.permutation(40) % 2, "classification")
        guesses = random.dirichlet([5, 5], 40)
        outcomes.append(judge(target, y_true, guesses, {"constant": np.full((40, 2), 0.5)}).outcome)
    assert outcomes.count("no_better_than_constant") >= 190


@pytest.mark.parametrize(
    ("own_noise", "outcome"),
    [(0.1, "best"), (0.299, "tie"), (0.5, "baseline_wins"), (2.0, "no_better_than_constant")],
)
def test_verdicts(own_noise, outcome):
    y, noise, other = np.random.default_rng(0).normal(size=(3, 200, 1))
    noise, other = (part / np.sqrt(np.mean(part**2)) for part in (noise, other))
    baselines = {"constant": 0 * y, "linear": y + 0.3 * other}
    verdict = judge(*read_targets(y, "regression"), y + own_noise * noise, baselines)
    assert verdict.outcome == outcome


def test_a_turn_has_its_share_of_time_and_hears_ctrl_c():
    whole = Monitor(max_seconds=1000)
    turn = whole.child(0.25)
    assert whole.deadline - turn.deadline == pytest.approx(750, rel=0.1)
    assert turn.stop_reason is None
    whole.interrupt()
    assert turn.stop_reason == "interrupted"
