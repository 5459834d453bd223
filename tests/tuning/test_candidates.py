import numpy as np
import pytest

from plainprop.data.dataset import make_dataset
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.tuning.candidates import SearchSpace


@pytest.mark.parametrize("preset", ["auto", "textbook", "compact"])
def test_drawn_candidates_hold_both_formulas_and_leave_fixed_options_alone(preset):
    dataset = make_dataset(
        np.random.default_rng(0).random((60, 8)), np.arange(60.0), "regression", Options()
    )
    drawn = SearchSpace(dataset, Options(preset=preset, activation="tanh"), Monitor()).draw(0)
    configs = [next(drawn).config for _ in range(30)]
    assert {(3,), (3 + 1,), (3 + 10,)} <= {config.hidden for config in configs}
    assert {len(config.hidden) for config in configs} >= {1, 2}
    assert {config.activation for config in configs} == {"tanh"}
