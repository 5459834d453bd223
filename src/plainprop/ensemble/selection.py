"""Ranking a wide table's input units, so that a small network can do with the first few."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.splits import Split
from plainprop.ensemble import auto
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.nn import backprop
from plainprop.training.config import TrainConfig
from plainprop.training.dispatch import train_many
from plainprop.training.job import Job

_MOST_CELLS = 2_000_000
_PILOT_UNITS = 16


def rankings(
    encoded: EncodedDataset, config: TrainConfig, splits: Sequence[Split], count: int
) -> list[tuple[Indices, Indices]]:
    """For each split's training rows, two orders of the best `count` of the recipe's units.

    One explains the targets by a line, which suits few rows. The other explains the net inputs of
    a pilot network, and so finds the inputs that act only in curves or together.
    """
    pilot = replace(
        auto.base_config(encoded.dataset, bins=0),
        hidden=(_PILOT_UNITS,),
        **{name: getattr(config, name) for name in ("output", "loss", "input_transform", "bins")},
        sigmoid_amplitude=config.sigmoid_amplitude,
        sigmoid_width=config.sigmoid_width,
    )
    encoded.monitor.plan(len(splits))
    runs = train_many(
        [encoded.job(pilot, Split(split.train, split.test[:0])) for split in splits],
        encoded.options,
        encoded.monitor,
    )
    found = []
    for run in runs:
        inputs, targets, weights = _sample(run.job)
        network = run.trained.network
        signals = backprop.forward(network.layers, network.activations, inputs)
        net_inputs = signals.net_inputs[0] / (signals.net_inputs[0].std(axis=0) + 1e-12)
        effects = signals.outputs[0].std(axis=0) * np.linalg.norm(network.weights[1], axis=1)
        by_line = forward_selection(inputs, targets, weights, count)
        found.append((by_line, forward_selection(inputs, net_inputs * effects, weights, count)))
    return found


def _sample(job: Job) -> tuple[Floats, Floats, Floats]:
    rows, most = job.rows, max(_MOST_CELLS // len(job.input_units), 500)
    if len(rows) > most:
        rows = np.random.default_rng(job.seed).choice(rows, most, replace=False)
    samples = job.samples
    return (
        samples.inputs(job.input_units, rows),
        samples.targets(rows, (0.0, 1.0)),
        samples.weights(rows),
    )


def forward_selection(inputs: Floats, targets: Floats, weights: Floats, count: int) -> Indices:
    """Take the input that most lowers a line's squared error, `count` times over."""
    root, shares = np.sqrt(weights)[:, None], weights / max(weights.sum(), 1e-300)
    left, unexplained = (inputs - shares @ inputs) * root, (targets - shares @ targets) * root
    # An input that is nearly a mix of the chosen ones would need huge weights to tell anything.
    floor = 1e-3 * np.einsum("ij,ij->j", left, left) + 1e-300
    chosen: list[int] = []
    for _ in range(min(count, inputs.shape[1])):
        gains = ((left.T @ unexplained) ** 2).sum(axis=1)
        gains /= np.einsum("ij,ij->j", left, left) + floor
        gains[chosen] = -1.0
        chosen.append(int(gains.argmax()))
        axis = left[:, chosen[-1]] / (np.linalg.norm(left[:, chosen[-1]]) + 1e-300)
        left -= np.outer(axis, axis @ left)
        unexplained -= np.outer(axis, axis @ unexplained)
    return np.array(chosen)
