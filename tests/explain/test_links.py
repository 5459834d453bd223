from itertools import pairwise

import numpy as np
import pytest

from plainprop.explain.links import SparseNetwork, cut_links, drop_idle_units, schedule_cuts
from plainprop.nn.network import Network


def random_network(random, sizes, activation="tanh", output="linear"):
    weights = [random.normal(size=shape) for shape in pairwise(sizes)]
    return Network(weights, [random.normal(size=size) for size in sizes[1:]], activation, output)


def to_sparse(network):
    return SparseNetwork(network, np.arange(network.sizes[0]))


@pytest.mark.parametrize("seed", range(20))
def test_dropping_idle_units_changes_no_output(seed):
    random = np.random.default_rng(seed)
    dense = random_network(random, (6, 5, 4, 2), ["tanh", "sigmoid", "silu", "step"][seed % 4])
    network = dense.with_layers([(w * (random.random(w.shape) < 0.3), b) for w, b in dense.layers])
    inputs = random.normal(size=(30, 6))
    smaller = drop_idle_units(to_sparse(network))
    if smaller is None:
        assert np.ptp(network.forward(inputs), axis=0) == pytest.approx(0)
        return
    assert smaller.network.forward(inputs[:, smaller.inputs]) == pytest.approx(
        network.forward(inputs)
    )
    assert all(links.any(axis=1).all() for links in smaller.links)
    assert all(links.any(axis=0).all() for links in smaller.links[:-1])


def test_a_cut_is_compensated_for_as_least_squares_would():
    random = np.random.default_rng(0)
    first, third = random.normal(size=(2, 500))
    inputs = np.column_stack([first, first + 0.1 * random.normal(size=500), third]) + 3.0
    network = Network([[[2.0], [1.0], [0.5]]], [[1.0]], "linear", "linear")
    smaller = cut_links(to_sparse(network), inputs, 2, by_doubt=False)
    assert smaller.inputs.tolist() == [0, 2]  # not the smallest weight, but the redundant one
    design = np.column_stack([inputs[:, [0, 2]], np.ones(500)])
    best = design @ np.linalg.lstsq(design, network.forward(inputs))[0]
    assert smaller.network.forward(inputs[:, [0, 2]]) == pytest.approx(best, abs=0.05)


def test_a_twin_unit_is_merged_into_the_other():
    weights = [[[1.0, 1.0, -0.5], [2.0, 2.0, 1.5]], [[1.0], [1.0], [0.7]]]
    network = Network(weights, [[0.1, 0.1, 0.0], [0.0]], "tanh", "linear")
    inputs = np.random.default_rng(0).normal(size=(300, 2))
    smaller = cut_links(to_sparse(network), inputs, 6, by_doubt=False)
    assert smaller.network.sizes == (2, 2, 1)
    assert smaller.network.forward(inputs) == pytest.approx(network.forward(inputs), abs=0.05)


@pytest.mark.parametrize("sizes", [(8, 3), (8, 1, 3), (70, 30, 3), (8, 6, 5, 4, 3)])
def test_every_scheduled_size_is_met_until_no_path_is_left(sizes):
    random = np.random.default_rng(1)
    sparse = to_sparse(random_network(random, sizes, "sigmoid", "softmax"))
    inputs = random.normal(size=(100, sizes[0]))
    for most in schedule_cuts(sparse.n_links):
        if (smaller := cut_links(sparse, inputs, most, by_doubt=True)) is None:
            break
        assert 0 < smaller.n_links <= most
        sparse = smaller
    assert sparse.n_links <= 4 * (len(sizes) - 1)
