"""Distillation: synthetic rows for a model to label, and one network that learns those labels."""

import math
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats, Indices, sample_rows
from plainprop.data.schema import Schema
from plainprop.explain.links import PROBE_ROWS, SparseNetwork, cut_links, drop_idle_units
from plainprop.model import Member, Model
from plainprop.monitor import Monitor
from plainprop.nn.backprop import Layer
from plainprop.nn.monotone import assign_signs
from plainprop.nn.network import Network
from plainprop.training.job import Job, TrainConfig, make_samples
from plainprop.training.trainer import train_network

_MOST_NOISE = 0.9
"""The part of a synthetic row's distance from its group's mean that is new, on a small table."""
_SMALL_TABLE = 200
_SWAP_RATE = 0.6
"""The fraction of levels and missing values that come from another row, for a noise of 1."""
_FEW_VALUES = 64

_MOST_REAL_ROWS = 40_000
_SYNTHETIC_ROWS = 10_000
_MOST_SYNTHETIC_CELLS = 8_000_000
_BATCH_SIZE = 64
_STEPS = 600
"""Of Adam, after each cut. A table of several thousand rows gets up to three times as many."""
_SHALLOW_WIDTH = 48


def synthesize_rows(
    values: Floats,
    schema: Schema,
    count: int,
    rng: np.random.Generator,
    groups: Indices | None = None,
) -> Floats:
    """Return `count` new rows, with about the means, deviations and correlations of each group.

    A row's numbers move along the difference between two rows of its group, which keeps
    correlations, and towards the group's mean, which keeps the variance. Levels and missing values
    cannot move, so some are swapped with another row's.
    """
    groups = np.zeros(len(values), dtype=np.int64) if groups is None else groups
    bases = rng.integers(len(values), size=count)
    sizes = np.bincount(groups)
    group = groups[bases]
    starts = np.cumsum(sizes) - sizes
    one, other = np.argsort(groups)[starts[group] + rng.integers(sizes[group], size=(2, count))]
    # The noise narrows with the number of rows, as a kernel density's bandwidth does.
    noise = _MOST_NOISE * min(_SMALL_TABLE / len(values), 1.0) ** 0.2
    rows = np.empty((count, values.shape[1]), order="F")
    for k, column in enumerate(schema.columns):
        cells = np.ascontiguousarray(values[:, k], dtype=np.float64)
        is_swapped = rng.random(count) < _SWAP_RATE * noise
        rows[:, k] = cells[np.where(is_swapped, one, bases)]
        distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        if column.kind == "category" or len(distinct) < 3:
            continue
        median = float(np.nanmedian(cells))
        centered = np.nan_to_num(cells - median)
        mean = (np.bincount(groups, centered) / np.maximum(sizes, 1))[group]
        moved = mean + (1 - noise**2) ** 0.5 * (centered[bases] - mean)
        moved += noise / 2**0.5 * (centered[one] - centered[other]) + median
        if len(distinct) <= min(counts.sum() / 2, _FEW_VALUES):  # snap to the nearest of them
            moved = distinct[np.searchsorted(distinct[:-1] / 2 + distinct[1:] / 2, moved)]
        moved = np.clip(np.rint(moved) if column.is_whole else moved, distinct[0], distinct[-1])
        # A value far commoner than the rest, such as 0 for "none", is a state and not an amount.
        states = distinct[counts > max(0.2, 5 / len(distinct)) * counts.sum()]
        is_amount = ~np.isnan(cells[bases]) & ~np.isin(cells[bases], states)
        np.copyto(rows[:, k], moved, where=is_amount)
    return rows


def find_leader(model: Model) -> Member:
    """Return the member with the most ensemble weight. A linear one leads only if all are."""
    return max(model.members, key=lambda m: (len(m.network.weights) > 1, m.ensemble_weight))


class Distiller:
    """Trains student networks on a teacher's predictions, and retrains them as they lose links.

    A student sees no true label, so class weights and thresholds carry over. Its inputs and
    linear outputs are standardized, so that one learning rate suits every model.
    """

    def __init__(
        self, teacher: Model, values: Floats, weight_decay: float, seed: int, monitor: Monitor
    ) -> None:
        self._teacher, self._seed, self._monitor = teacher, seed, monitor
        self._leader = find_leader(teacher)
        self._steps = int(_STEPS * np.clip(len(values) / 1000, 1, 5) ** 0.7)

        real = values[sample_rows(len(values), _MOST_REAL_ROWS, seed)]
        count = min(_SYNTHETIC_ROWS, _MOST_SYNTHETIC_CELLS // values.shape[1])
        synthetic = synthesize_rows(real, teacher.schema, count, np.random.default_rng(seed))
        self._values = np.ascontiguousarray(np.concatenate([real, synthetic]))
        targets = _make_soft_targets(teacher, self._values)
        deviation = float(targets.std(axis=0).max()) or 1.0
        self._output_scale = deviation if self._leader.network.output == "linear" else 1.0
        self._targets = targets / self._output_scale
        # Outputs that hardly vary, as for a rare class, would be flattened by the full decay.
        self._weight_decay = weight_decay * min(2 * deviation / self._output_scale, 1.0) ** 2

        inputs = teacher.encoder.inputs(self._values[sample_rows(len(targets), PROBE_ROWS)])
        self._means, self._scales = inputs.mean(axis=0), _measure_scales(teacher, inputs)
        self._probe = (inputs - self._means) / self._scales
        self._units = teacher.encoder.input_units.copy()
        self._units["slope"] /= self._scales
        for name in ("shift", "low", "high"):
            self._units[name] = (self._units[name] - self._means) / self._scales

    def start(self, is_shallow: bool) -> SparseNetwork:
        """Return a student: the teacher's leading member, or a new network of one hidden layer."""
        network = _rescale(self._leader.network, self._scales, self._means, 1 / self._output_scale)
        if is_shallow:
            network = _make_shallow(network, self._units["sign"], self._seed)
        student = SparseNetwork(network, np.arange(len(self._units)))
        if is_shallow or len(self._teacher.members) > 1:
            student = self._train(student, (4 if is_shallow else 1) * self._steps, is_cut=False)
        return drop_idle_units(student) or student

    def shrink(self, student: SparseNetwork, most_links: int) -> SparseNetwork | None:
        """Cut links and retrain. Return None if no network would be left."""
        if student.n_links <= most_links:
            return student
        smaller = cut_links(student, self._probe, most_links, bool(self._teacher.target.classes))
        return smaller and self._train(smaller, self._steps, is_cut=True)

    def to_model(self, student: SparseNetwork) -> Model:
        """Return the teacher with the student as its one member, on the input units still used."""
        encoder, inputs = self._teacher.encoder, student.inputs
        means, scales = self._means[inputs], self._scales[inputs]
        network = _rescale(student.network, 1 / scales, -means / scales, self._output_scale)
        member = replace(
            self._leader,
            network=network,
            ensemble_weight=1.0,
            config=replace(self._leader.config, hidden=network.sizes[1:-1]),
            inputs=np.arange(len(inputs)),
            optimizer_state={},
        )
        encoder = replace(encoder, input_units=encoder.input_units[inputs])
        return replace(self._teacher, encoder=encoder, members=(member,))

    def _train(self, student: SparseNetwork, steps: int, is_cut: bool) -> SparseNetwork:
        """Return the student after these steps of Adam."""
        network, encoder = student.network, self._teacher.encoder
        # The kernels read whole rows, so the rows hold only the features that are still used.
        units = self._units[student.inputs]
        used, units["feature"] = np.unique(units["feature"], return_inverse=True)
        encoder = replace(encoder, features=encoder.features[used])
        samples = make_samples(self._values, encoder, self._targets, None)
        rows = np.arange(len(self._values))
        loss = "cross_entropy" if self._teacher.target.classes else "squared"
        rate = 0.02 * (200 / max(student.n_links, 200)) ** 0.3  # large networks need small steps
        config = TrainConfig(
            hidden=network.sizes[1:-1],
            activation=network.activation,
            output=network.output,
            loss={"linear": "squared", "exp": "poisson"}.get(network.output, loss),
            solver="adam",
            batch_size=_BATCH_SIZE,
            learning_rate=rate,
            bias_learning_rate=rate,
            beta2=0.98,
            schedule="cosine",
            penalty=self._weight_decay * len(rows),
            max_epochs=steps / math.ceil(len(rows) / _BATCH_SIZE),
        )
        seed, links = self._seed + student.n_links, student.links if is_cut else None
        job = Job(config, samples, units, rows, rows[:0], seed, start=network, links=links)
        return replace(student, network=train_network(job, self._monitor).network)


def _make_soft_targets(teacher: Model, values: Floats) -> Floats:
    """Return the outputs with which one network would give the teacher's predictions."""
    readout = teacher.coding.readout(teacher.target)
    scales = np.where(readout["scale"] == 0, 1.0, readout["scale"])
    targets = np.empty((len(values), len(teacher.coding.scale)))
    targets[:, readout["output"]] = (teacher.predict_raw(values) - readout["shift"]) / scales
    return targets


def _measure_scales(teacher: Model, inputs: Floats) -> Floats:
    """Return the input units' deviations, with a floor so that a rare unit cannot swamp a row."""
    ends = np.array([(column.low, column.high) for column in teacher.schema.columns]).T
    ranges = np.ptp(teacher.encoder.inputs(ends), axis=0)
    scales = np.max([inputs.std(axis=0), np.ptp(inputs, axis=0) / 8, ranges / 50], axis=0)
    return np.where(scales > 1e-9, scales, 1.0)


def _make_shallow(like: Network, signs: Floats, seed: int) -> Network:
    """Return a random network with one hidden layer, and the activations and ends of `like`."""
    rng = np.random.default_rng(seed)
    n_inputs, *_, n_outputs = like.sizes
    hidden = rng.normal(0, n_inputs**-0.5, (n_inputs, _SHALLOW_WIDTH))
    last = rng.normal(0, 0.01, (_SHALLOW_WIDTH, n_outputs))
    hidden, last = assign_signs(signs, [hidden, last])
    return like.with_layers([(hidden, np.zeros(_SHALLOW_WIDTH)), (last, np.zeros(n_outputs))])


def _rescale(network: Network, factors: Floats, shifts: Floats, output_factor: float) -> Network:
    """Return x -> output_factor * network(factors * x + shifts). Only linear outputs can scale."""
    layers = network.layers
    weights, biases = layers[0]
    layers[0] = Layer(weights * factors[:, None], biases + shifts @ weights)
    weights, biases = layers[-1]
    layers[-1] = Layer(weights * output_factor, biases * output_factor)
    return network.with_layers(layers)
