import numpy as np

from plainprop import BPRegressor, Network
from plainprop.report.network_plot import make_diagram


def diagram_of(weights):
    network = Network(weights, [np.zeros(len(layer[0])) for layer in weights], "tanh", "linear")
    X = np.random.default_rng(0).normal(size=(20, network.sizes[0]))
    model = BPRegressor(init=network, max_epochs=0).fit(X, X[:, 0]).model_
    return make_diagram(model, model.networks[0])


def test_the_diagram_of_a_pruned_network_has_just_its_links():
    diagram = diagram_of([[[1, 0, 0], [0, 0, 0], [-2, 0, 3]], [[4], [0], [-5]]])
    assert (diagram.inputs, diagram.totals) == (["column_1", "column_3"], [2, 2, 1])
    assert [layer.tolist() for layer in diagram.weights] == [[[1, 0], [-2, 3]], [[4], [-5]]]
    assert diagram.is_whole


def test_the_diagram_of_a_large_network_keeps_the_strongest_links():
    random = np.random.default_rng(0)
    first, last = random.normal(size=(50, 40)), random.normal(size=(40, 1))
    first[33, 21], last[21] = -50, 9
    diagram = diagram_of([first, last])
    assert (diagram.totals, diagram.weights[0].shape) == ([50, 40, 1], (16, 12))
    assert diagram.weights[0][diagram.inputs.index("column_34")].min() == -50
    assert np.count_nonzero(diagram.weights[0]) < 90
    assert not diagram.is_whole
