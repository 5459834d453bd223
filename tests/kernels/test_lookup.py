"""The first layer that looks bins and levels up, against `nn.backprop`, which multiplies."""

from dataclasses import replace

import numpy as np
import pytest

from plainprop.data.encoder import Encoder
from plainprop.kernels.backward import evaluate_rows
from plainprop.kernels.layout import (
    FEATURE,
    LEVEL,
    PLAIN,
    READOUT,
    SQUASHED,
    UNIT,
    aligned_zeros,
    order_for_lookup,
    unflatten,
)  # fmt: skip
from plainprop.model import Predictor
from plainprop.nn import backprop
from plainprop.training import packing
from plainprop.training.job import Job, TrainConfig, make_samples

N_RUNS = 11


def make_units(random):
    """Runs of bins with gaps between some, runs of levels that lack one, and then plain units."""
    units = []
    for k in range(N_RUNS):
        length = random.integers(5, 30)
        if k % 2:
            fills = random.dirichlet(np.ones(length))
            units += [(k, LEVEL, n + 1, fills[n], 1, 0, -np.inf, np.inf, 0) for n in range(length)]
            continue
        edges = np.linspace(-2, 2, length + 1)
        for start in edges[:-1]:
            slope, low = length / 4 * random.choice([1, 2]), -random.random()
            units.append((k, SQUASHED, 0, 0.3, slope, low - start * slope, low, low + 1, 0))
    units += [(k, PLAIN, 0, 0, 1, 0, -3, 3, 0) for k in (0, 2)]
    return np.array(units, UNIT)


def make_case(n_rows, width):
    """A job whose rows have missing values, unknown levels and levels without a unit."""
    random = np.random.default_rng([n_rows, width])
    units = make_units(random)
    values = random.normal(0, 2, (n_rows, N_RUNS))
    values[:, 1::2] = random.integers(-1, 9, (n_rows, N_RUNS // 2))
    values[random.random(values.shape) < 0.1] = np.nan
    features = np.array([(k, 0, 1, 0, 0, 0, 0, 0) for k in range(N_RUNS)], FEATURE)
    encoder = Encoder(None, features, units)
    targets, weights = random.normal(size=(n_rows, 1)), random.uniform(0.5, 2, n_rows)
    config = TrainConfig(
        hidden=(width,),
        activation="tanh",
        output="linear",
        loss="squared",
        solver="adam",
        init_range=0.2,
    )
    samples = make_samples(values, encoder, targets, weights)
    return Job(config, samples, units, np.arange(n_rows), np.arange(0), seed=0), encoder, values


@pytest.mark.parametrize("n_rows", [1, 20, 64, 150])
@pytest.mark.parametrize("width", [16, 32, 45, 128])
def test_the_loss_and_the_gradient(n_rows, width):
    job, _, _ = make_case(n_rows, width)
    network, samples = job.starting_network(), job.samples
    net, data = packing.pack_network(job, network), packing.make_training_data(job)
    assert net.layers[0]["n_looked_up"] == order_for_lookup(job.input_units)[1] > 5 * N_RUNS
    gradient = aligned_zeros(len(net.weights))
    for _ in range(2):  # the second must not build on the first
        sums = evaluate_rows(net, data, gradient)

    inputs, targets = samples.inputs(job.input_units, job.rows), samples.targets(job.rows, (0, 1))
    weights = samples.weights(job.rows)[:, None]
    expected = backprop.backpropagate(
        network.layers, network.activations, "squared", inputs, targets, weights
    )
    loss = 0.5 * np.sum(weights * (targets - expected.signals.outputs[-1]) ** 2)
    assert sums.loss == pytest.approx(loss, rel=1e-4)
    for found, wanted in zip(unflatten(net.layers, gradient), expected.gradients, strict=True):
        for array, reference in zip(found, wanted, strict=True):
            np.testing.assert_allclose(array, reference, atol=2e-5 * np.abs(reference).max())
            array[:] = 0.0
    assert not gradient.any()  # the padding learns nothing


@pytest.mark.parametrize("widths", [(32, 45), (64, 6, 64), (6, 20)])
def test_members_that_share_their_inputs_predict_as_they_would_alone(widths):
    """A narrow member multiplies by the very units that a wide one looks up."""
    job, encoder, values = make_case(150, 32)
    jobs = [replace(job, config=replace(job.config, hidden=(width,))) for width in widths]
    networks = [each.starting_network() for each in jobs]
    readout = np.array([(0, 0, 0, 1, 0, -np.inf, np.inf)], READOUT)
    y_pred, _ = Predictor(encoder, networks, [1.0] * len(widths), readout).predict(values)
    inputs = job.samples.inputs(job.input_units, job.rows)
    np.testing.assert_allclose(y_pred, sum(net.forward(inputs) for net in networks), atol=2e-5)
