import numpy as np
import pytest

from plainprop.tuning.halving import Rung, plan_rungs
from plainprop.tuning.ranking import Ranking


def test_a_smaller_network_that_is_clearly_worse_does_not_win():
    noise = np.random.default_rng(0).normal(size=(1, 500, 1))
    residuals = np.concatenate([noise, 1.002 * noise, 1.3 * noise]).astype(np.float32)
    assert Ranking(residuals, [100, 50, 10], "relative_rmse").choose_one() == 1


@pytest.mark.parametrize("count", [1, 2, 9, 30, 200, 5_000])
def test_effort_rises_to_full_training_on_every_fold(count):
    rungs = plan_rungs(count, 5, 3)
    assert rungs[-1] == Rung(5, 1.0)
    assert [rung.trainings for rung in rungs] == sorted(rung.trainings for rung in rungs)
