import numpy as np
import pytest

from plainprop import BPRegressor
from plainprop.data.schema import Column, Schema
from plainprop.explain.distillation import Distiller, synthesize_rows
from plainprop.monitor import Monitor

X = np.random.default_rng(0).uniform(-1, 1, (200, 3))
Y = 100 + 5 * X[:, 0] * X[:, 1] + X[:, 2]


def fit_model(**options):
    return BPRegressor(bins=0, n_jobs=1, **options).fit(X, Y).model_


@pytest.mark.parametrize("is_shallow", [True, False])
@pytest.mark.parametrize(("hidden", "members"), [((), 1), ((), 2), ((8, 8), 1), ((8, 8), 2)])
def test_every_architecture_learns_every_teacher(is_shallow, hidden, members):
    """A fold model may be built otherwise than the model that the architecture was chosen for."""
    teacher = fit_model(hidden=hidden, members=members)
    distiller = Distiller(teacher, X, 1e-5, 0, Monitor())
    student = distiller.to_model(distiller.start(is_shallow))
    assert np.var(student.predict_raw(X) - teacher.predict_raw(X)) < 0.02 * np.var(
        teacher.predict_raw(X)
    )


def test_synthetic_rows_are_new_but_look_like_the_table():
    random = np.random.default_rng(0)
    x = random.normal(50, 10, 400)
    values = np.column_stack(
        [
            x,
            x + random.normal(0, 3, 400),
            random.integers(3, size=400),
            random.choice([10, 50, 200], 400),
            np.where(random.random(400) < 0.7, 0, random.uniform(5, 9, 400)),
            np.where(random.random(400) < 0.2, np.nan, random.integers(1000, size=400)),
        ]
    )
    columns = [Column(name, "number", is_whole=name == "f") for name in "abcdef"]
    columns[2] = Column("c", "category", ("p", "q", "r"))
    rows = synthesize_rows(values, Schema(tuple(columns), (), named=True), 20_000, random)

    assert np.isin(rows[:, 0], x).mean() < 0.05
    assert rows[:, 0].std() == pytest.approx(x.std(), rel=0.05)
    assert np.corrcoef(rows[:, :2].T) == pytest.approx(np.corrcoef(values[:, :2].T), abs=0.01)
    assert (set(rows[:, 2]), set(rows[:, 3])) == ({0, 1, 2}, {10, 50, 200})
    assert np.mean(rows[:, 4] == 0) > 0.5
    assert np.isnan(rows[:, 5]).mean() == pytest.approx(0.2, abs=0.1)
    assert np.nansum(rows[:, 5] % 1) == 0
    assert (np.nanmin(rows, axis=0) >= np.nanmin(values, axis=0)).all()
    assert (np.nanmax(rows, axis=0) <= np.nanmax(values, axis=0)).all()
