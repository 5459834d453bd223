import numpy as np
import pytest

from plainprop.data.schema import Column, Schema
from plainprop.explain.synthetic import rows_near


def test_made_up_rows_are_new_but_look_like_the_table():
    random = np.random.default_rng(0)
    x = random.normal(50, 10, 400)
    values = np.column_stack([
        x,
        x + random.normal(0, 3, 400),
        random.integers(3, size=400),
        random.choice([10, 50, 200], 400),
        np.where(random.random(400) < 0.7, 0, random.uniform(5, 9, 400)),
        np.where(random.random(400) < 0.2, np.nan, random.integers(1000, size=400)),
    ])  # fmt: skip
    columns = [Column(name, "number", is_whole=name == "f") for name in "abcdef"]
    columns[2] = Column("c", "category", ("p", "q", "r"))
    rows = rows_near(values, Schema(tuple(columns), (), named=True), 20_000, random)

    assert np.isin(rows[:, 0], x).mean() < 0.05
    assert rows[:, 0].std() == pytest.approx(x.std(), rel=0.05)
    assert np.corrcoef(rows[:, :2].T) == pytest.approx(np.corrcoef(values[:, :2].T), abs=0.01)
    assert (set(rows[:, 2]), set(rows[:, 3])) == ({0, 1, 2}, {10, 50, 200})
    assert np.mean(rows[:, 4] == 0) > 0.5
    assert np.isnan(rows[:, 5]).mean() == pytest.approx(0.2, abs=0.1)
    assert np.nansum(rows[:, 5] % 1) == 0
    assert (np.nanmin(rows, axis=0) >= np.nanmin(values, axis=0)).all()
    assert (np.nanmax(rows, axis=0) <= np.nanmax(values, axis=0)).all()
