import numpy as np
import pytest

from plainprop import BPClassifier, BPRegressor, PlainpropError
from plainprop.ensemble.config import even_batch_size
from plainprop.errors import OptionRef

XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]


@pytest.mark.parametrize("options", [{"preset": "compact"}, {"solver": "lbfgs"}])
def test_a_truth_table_gets_a_small_penalty_that_is_not_an_option(options):
    model = BPClassifier(**options).fit(*XOR).model_
    config = model.members[0].config
    assert (config.penalty, config.bayesian) == (0, False)
    assert 0 < config.weight_decay < 1e-3
    assert model.options.weight_decay is None


def test_a_truth_table_keeps_the_user_s_weight_decay():
    model = BPClassifier(preset="compact", weight_decay=0.1).fit(*XOR).model_
    assert model.members[0].config.weight_decay == 0.1


@pytest.mark.parametrize(("n_rows", "size"), [(10, 10), (65, 65), (129, 65), (640, 64)])
def test_even_batches_leave_no_small_last_one(n_rows, size):
    assert even_batch_size(n_rows, 64) == size


def test_a_refusal_carries_its_options():
    with pytest.raises(PlainpropError) as caught:
        BPClassifier(schedule="adaptive").fit(*XOR)
    assert caught.value.options == [OptionRef("schedule", "adaptive"), OptionRef("solver", "gd")]


def test_a_solver_that_cannot_be_monotone_names_one_that_can():
    X = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(PlainpropError, match='Use solver="lbfgs"'):
        BPRegressor(increasing=[0], solver="lm").fit(X, X[:, 0])
    assert (
        BPRegressor(increasing=[0], solver="lbfgs", members=1).fit(X, X[:, 0]).score(X, X[:, 0])
        > 0.9
    )
