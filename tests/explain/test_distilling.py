from dataclasses import replace

import numpy as np
import pytest

from plainprop import BPRegressor
from plainprop.explain.distilling import Manner, Student, _merged, starts_for
from plainprop.monitor import Monitor

X = np.random.default_rng(0).uniform(-1, 1, (200, 3))
Y = 100 + 5 * X[:, 0] * X[:, 1] + X[:, 2]


def fitted(**options):
    return BPRegressor(bins=0, n_jobs=1, **options).fit(X, Y).model_


@pytest.mark.parametrize("hidden", [(5,), (5, 4), (5, 4, 3)])
def test_merged_members_are_exactly_the_committee(hidden):
    model = fitted(hidden=hidden, members=3)
    members = [
        replace(m, ensemble_weight=s) for m, s in zip(model.members, (0.5, 0.3, 0.2), strict=True)
    ]
    inputs = model.encoder.inputs(X)
    mean = sum(member.ensemble_weight * member.network.forward(inputs) for member in members)
    assert _merged(members).forward(inputs) == pytest.approx(mean)


@pytest.mark.parametrize("start", ["shallow", "member", "merged"])
@pytest.mark.parametrize(("hidden", "members"), [((), 1), ((), 2), ((8, 8), 1), ((8, 8), 2)])
def test_every_start_learns_every_teacher(start, hidden, members):
    """A stand-in can turn out to be built otherwise than the model that the start was meant for."""
    teacher = fitted(hidden=hidden, members=members)
    student = Student(teacher, X, Manner(start, 1e-5, 0), Monitor()).model()
    assert np.var(student.predict_raw(X) - teacher.predict_raw(X)) < 0.02 * np.var(
        teacher.predict_raw(X)
    )


def test_a_single_network_keeps_its_own_shape():
    assert starts_for(fitted(hidden=(8, 8), members=1)) == ["member"]
    assert starts_for(fitted(hidden=(8, 8), members=2)) == ["shallow", "member", "merged"]
