from itertools import combinations

import numpy as np
import pytest

from plainprop.explain.rules.binning import fit_centers, kmeans_path, nearest_center


def least_error(values, weights, k):
    """By trying every way to cut the sorted values."""

    def error(run):
        return weights[run] @ (values[run] - np.average(values[run], weights=weights[run])) ** 2

    cuts = combinations(range(1, len(values)), k - 1)
    return min(sum(map(error, np.split(np.argsort(values), at))) for at in cuts)


@pytest.mark.parametrize("seed", range(10))
def test_clusters_are_exact(seed):
    random = np.random.default_rng(seed)
    values, weights = random.choice(100, 9, replace=False) / 50 - 1, random.uniform(0.1, 3, 9)
    path = list(kmeans_path(values, weights, 4))
    assert list(map(len, path)) == [1, 2, 3, 4]
    for centers in path:
        error = weights @ (centers[nearest_center(centers, values)] - values) ** 2
        assert error == pytest.approx(least_error(values, weights, len(centers)))


def test_there_are_never_more_clusters_than_values():
    assert [len(c) for c in kmeans_path(np.array([1.0, 5.0, 1.0]), np.ones(3), 6)] == [1, 2]
    assert fit_centers(np.full(4, 1e9), np.ones(4), 6, 0.0).tolist() == [1e9]


def test_the_fewest_centers_within_the_rmse_are_chosen():
    values = np.array([-1.0, -0.98, 0.0, 0.02, 0.98, 1.0])
    assert fit_centers(values, np.ones(6), 6, 0.05) == pytest.approx([-0.99, 0.01, 0.99])
