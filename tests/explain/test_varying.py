import numpy as np
import pytest

from plainprop.explain.varying import Varier


@pytest.mark.parametrize(("rows", "walk"), [(1, 1), (70, 1), (17, 3), (130, 6)])
def test_varying_equals_predicting_the_changed_rows(any_model, rows, walk):
    model, X, _ = any_model
    table, random = model.schema.values(X), np.random.default_rng(rows)
    columns = np.concatenate([random.permutation(6) for _ in range(2)])
    replacements = np.array([random.choice(table[:, k], rows) for k in columns])
    found = Varier(model).vary(table[:rows], columns, replacements, walk)
    for step, k in enumerate(columns):
        if step % walk == 0:
            changed = table[:rows].copy()
        changed[:, k] = replacements[step]
        expected = model.predict_raw(changed)
        np.testing.assert_allclose(found[step], expected, atol=2e-5 * np.abs(expected).max())
