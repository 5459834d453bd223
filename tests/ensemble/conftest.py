import numpy as np
import pytest


@pytest.fixture
def friedman():
    """Return a maker of Friedman's first problem, in which only five columns matter."""

    def make(rows, columns, seed):
        random = np.random.default_rng(seed)
        X = random.random((rows, columns))
        y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
        return X, y + 5 * X[:, 4] + 0.5 * random.standard_normal(rows)

    return make
