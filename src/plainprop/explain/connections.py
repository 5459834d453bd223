"""Importance read off the weights alone: Garson's and Olden's methods."""

import functools

import numpy as np

from plainprop.arrays import Floats
from plainprop.kernels.layout import MISSING
from plainprop.model import Model
from plainprop.nn.network import Network


def garson(model: Model, network: Network, output: int) -> Floats:
    """Each column's share of the output, as units pass theirs back by their weights' sizes."""
    *hidden, last = network.weights
    shares = np.abs(last @ _direction(model, network, output))
    for weights in reversed(hidden):
        sizes = np.abs(weights)
        shares = sizes @ (shares / np.maximum(sizes.sum(axis=0), 1e-300))
    by_column = np.bincount(model.encoder.unit_columns, shares, len(model.schema.columns))
    return by_column / (by_column.sum() or 1.0)


def olden(model: Model, network: Network, output: int) -> Floats:
    """The products of the weights along every path from a column to the output, summed.

    A category has no direction, so it gets the distance between its highest and lowest level.
    """
    paths = functools.reduce(np.matmul, network.weights) @ _direction(model, network, output)
    encoder = model.encoder
    rises = (encoder.input_units["kind"] != MISSING) & (encoder.features["period"] == 0)[
        encoder.input_units["feature"]
    ]
    sums = np.zeros(len(model.schema.columns))
    for k, column in enumerate(model.schema.columns):
        if (mine := paths[rises & (encoder.unit_columns == k)]).size:
            sums[k] = np.ptp(mine) if column.kind == "category" else mine.sum()
    return sums


def _direction(model: Model, network: Network, output: int) -> Floats:
    """Which output units raise the answer, and which lower it."""
    record = model.coding.readout(model.target)[output]
    direction = np.sign(record["scale"]) * (np.arange(network.sizes[-1]) == record["output"])
    # Adding the same to every net input changes no softmax, so only the differences mean anything.
    return direction - direction.mean() if network.output == "softmax" else direction
