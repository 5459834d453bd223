"""What goes into training one network (config, rows and job), and what comes out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from plainprop.arrays import Floats, Indices, Mask, Records, Singles
from plainprop.data.encoder import Encoder, expand_features
from plainprop.errors import PlainpropError
from plainprop.kernels.columns import iter_blocks, scale_rows
from plainprop.kernels.simd import MOST_LANES
from plainprop.nn.activations import Activation
from plainprop.nn.backprop import Layer, as_probability, forward, row_losses
from plainprop.nn.monotone import allowed_signs, assign_signs, make_monotone
from plainprop.nn.network import Network

MOST_WEIGHTS = 50_000_000

OptimizerState = Mapping[str, Singles]
"""A solver's state by name, such as Adam's running means, with which training can go on."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Everything about how one network is trained, with nothing left to choose.

    A field that has the name of an option means the same. A model file stores this.
    """

    hidden: tuple[int, ...]
    activation: str
    output: str
    loss: str
    solver: str
    """Also "ridge": a line, or with a layer of squares a quadratic surface, solved outright."""
    quantile: float = 0.5
    sigmoid_amplitude: float = 1.0
    sigmoid_width: float = 1.0

    scaling: str = "robust"
    input_transform: str = "plain"
    """How numbers become input units: see `data.encoder.choose_units`."""
    bins: int = 0

    init_range: float | None = None
    """Start uniform within +- this. None is normal over sqrt(fan-in), the last layer from 0."""
    init_search: str | None = None
    """Either "ga" or "pso", to start from the best weights that this search finds instead."""
    restarts: int = 1

    batch_size: int = 64
    """0 is all rows."""
    learning_rate: float = 0.001
    bias_learning_rate: float = 0.001
    summed: bool = False
    """Whether gradient descent sums a batch's increments, as the books do, or takes their mean."""
    per_fan_in: bool = False
    """Whether each layer's rate is divided by sqrt(fan-in), so that one rate suits any width."""
    scale_rate: float = 0.0
    """The rate of a learned scale for each input; 0 for none."""
    momentum: float = 0.9
    beta2: float = 0.999
    """Adam's second beta; its first is `momentum`."""
    schedule: str = "constant"
    steepness_factor: float = 1.0
    weight_decay: float = 0.0
    decoupled_decay: float = 0.0
    """A weight decay, as the fraction of each weight that a step at the full rate takes away."""
    anneal_decay: bool = False
    """Whether both decays fade to 0 over the second half of training."""
    penalty: float = 0.0
    """Adds penalty / 2 * sum(w^2) to the loss summed over all rows."""
    bayesian: bool = False
    """Whether Levenberg-Marquardt re-estimates the penalty as it goes."""
    dropout: float = 0.0
    label_smoothing: float = 0.0
    """How far class targets are moved towards the classes' frequencies."""
    averaging: float = 0.0
    """Keep the weights' running mean over about this fraction of the steps so far; 0 for none."""
    shuffle: bool = True

    max_epochs: float = 100.0
    min_weight_change: float | None = None
    target_error_rate: float | None = None
    target_loss: float | None = None
    patience: int | None = None
    select_by_squared_error: bool = False
    """Whether the best epoch is that of the least squared error, whatever loss is trained."""

    @property
    def kind(self) -> Literal["network", "linear", "quadratic"]:
        """What the weights describe."""
        if not self.hidden:
            return "linear"
        return "quadratic" if self.solver == "ridge" else "network"

    @property
    def last_activation(self) -> Activation:
        """The activation of the output layer."""
        return Activation(self.output, self.sigmoid_amplitude, self.sigmoid_width)


@dataclass(frozen=True, eq=False)
class Samples:
    """Encoded rows as one float32 table, which every member, fold and thread shares."""

    flat: Singles
    """The rows end to end, and MOST_LANES floats more, since kernels read whole vectors."""
    n_features: int
    n_outputs: int
    multiclass: bool
    """Whether a row's target is one number: which output should be on."""
    mean_weight: float
    """The rows' weights have been divided by this."""

    @property
    def width(self) -> int:
        """The floats in a row."""
        return self.n_features + (1 if self.multiclass else self.n_outputs) + 1

    @property
    def table(self) -> Singles:
        """(rows, width): each row is its features, its targets and its weight."""
        return self.flat[:-MOST_LANES].reshape(-1, self.width)

    @cached_property
    def mean_targets(self) -> Floats:
        """Each output's weighted mean target; if `multiclass`, its class's frequency."""
        targets, weights = self.table[:, self.n_features : -1], self.table[:, -1].astype(np.float64)
        if self.multiclass:
            return (
                np.bincount(targets[:, 0].astype(np.int64), weights, self.n_outputs) / weights.sum()
            )
        is_known = ~np.isnan(targets)
        return weights @ np.where(is_known, targets, 0) / np.maximum(weights @ is_known, 1e-300)

    def inputs(self, units: Records, rows: Indices) -> Floats:
        """Return the values of the input units, for array code: (rows, units)."""
        inputs = np.empty((len(rows), len(units)))
        step = 65_536 // len(units) + 1  # in pieces, since `expand_features` makes several copies
        for start in range(0, len(rows), step):
            features = self.table[rows[start : start + step], : self.n_features]
            inputs[start : start + step] = expand_features(features.astype(np.float64), units)
        return inputs

    def targets(self, rows: Indices, ends: tuple[float, float]) -> Floats:
        """Return the targets, given the outputs that stand for off and on: (rows, outputs)."""
        targets = self.table[rows, self.n_features : -1].astype(np.float64)
        if self.multiclass:
            return np.where(targets == np.arange(self.n_outputs), ends[1], ends[0])
        return targets

    def weights(self, rows: Indices) -> Floats:
        """Return the weights of these rows: (rows,)."""
        return self.table[rows, -1].astype(np.float64)


def make_samples(
    values: Floats, encoder: Encoder, targets: Floats, weights: Floats | None, n_classes: int = 0
) -> Samples:
    """Scale a table's values into `Samples`.

    `targets` is (rows, outputs), or with `n_classes` the (rows, 1) outputs that should be on.
    """
    features = encoder.features
    width = len(features) + targets.shape[1] + 1
    mean_weight = 1.0 if weights is None else float(weights.mean())
    flat = np.zeros(len(values) * width + MOST_LANES, dtype=np.float32)
    n_outputs = n_classes or targets.shape[1]
    samples = Samples(flat, len(features), n_outputs, n_classes > 0, mean_weight)
    table = samples.table
    for rows, block in iter_blocks(values):
        scale_rows(block, features, encoder.lookups, table[rows])
        table[rows, len(features) : -1] = targets[rows]
        table[rows, -1] = 1.0 if weights is None else weights[rows] / mean_weight
    return samples


@dataclass(frozen=True, eq=False)
class Job:
    """One network to train: how, on which rows, and from what start."""

    config: TrainConfig
    samples: Samples
    input_units: Records
    rows: Indices
    held_out: Indices
    """Rows that pick the best epoch and restart; may be empty."""
    seed: int
    start: Network | None = None
    """Weights to go on from, instead of random ones."""
    optimizer_state: OptimizerState = field(default_factory=dict)
    links: tuple[Mask, ...] | None = None
    """For each layer, which weights may differ from 0."""
    stop_fraction: float = 1.0
    """Stop this far into the schedule: how a best epoch found earlier is repeated on all rows."""
    threads: int = 1
    """Cores that this job has to itself. They change its speed, never its result."""
    schedule_span: tuple[float, float] = (0.0, 1.0)
    """The part of a longer cosine schedule and annealed decay that this job's steps cover.

    The "1/t" schedule instead goes on from `optimizer_state["epochs"]`.
    """

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of units in each layer, the inputs first."""
        return (len(self.input_units), *self.config.hidden, self.samples.n_outputs)

    @property
    def n_weights(self) -> int:
        """The number of weights and biases."""
        return sum((n_inputs + 1) * n_units for n_inputs, n_units in pairwise(self.sizes))

    @property
    def batch_size(self) -> int:
        """The number of rows in a full batch."""
        is_full_batch = self.config.solver in ("lbfgs", "lm") or not self.config.batch_size
        return len(self.rows) if is_full_batch else min(self.config.batch_size, len(self.rows))

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in an epoch."""
        return math.ceil(len(self.rows) / self.batch_size)

    @property
    def n_steps(self) -> int:
        """The number of updates in the whole schedule."""
        return min(math.ceil(self.config.max_epochs * self.steps_per_epoch), 2**62)

    @property
    def weight_scale(self) -> float:
        """What turns the samples' weights into counts of rows. Weights that sum to 1 are none."""
        return max(self.samples.mean_weight, 1.0)

    @property
    def n_counted(self) -> float:
        """The number of training rows, with a row of weight 2 counted twice."""
        return float(self.samples.weights(self.rows).sum()) * self.weight_scale

    @property
    def link_masks(self) -> list[Layer]:
        """1 for each weight and bias that may move, and 0 for the others."""
        masks = self.links or [np.ones(shape) for shape in pairwise(self.sizes)]
        return [Layer(mask, np.ones(mask.shape[1])) for mask in masks]

    @property
    def is_monotone(self) -> bool:
        """Whether the outputs may only rise, or only fall, with some of the input units."""
        return bool(self.input_units["sign"].any())

    def bounds(self, start: Network) -> tuple[list[Layer], list[Layer]] | None:
        """Return the least and the most that each weight and bias may be, if any is bounded."""
        if self.links is None and not self.is_monotone:
            return None
        lows, highs = [], []
        signs = allowed_signs(self.input_units["sign"], start.weights)
        for (mask, ones), (may_fall, may_rise) in zip(self.link_masks, signs, strict=True):
            lows.append(Layer(np.where(may_fall & (mask > 0), -np.inf, 0.0), -np.inf * ones))
            highs.append(Layer(np.where(may_rise & (mask > 0), np.inf, 0.0), np.inf * ones))
        return lows, highs

    def saved_number(self, name: str, default: float) -> float:
        """Return a single number from the optimizer state, if it is there."""
        return float(self.optimizer_state[name][0]) if name in self.optimizer_state else default

    def starting_network(self, restart: int = 0) -> Network:
        """Return the first weights, which for one seed are the same whatever the solver."""
        if self.start is not None:
            return make_monotone(self.start, self.input_units["sign"])
        config = self.config
        random = np.random.default_rng([self.seed, restart])
        weights, biases = [], []
        for n_inputs, n_units in pairwise(self.sizes):
            if config.init_range is None:
                weights.append(random.standard_normal((n_inputs, n_units)) / n_inputs**0.5)
                biases.append(np.zeros(n_units))
            else:
                weights.append(random.uniform(-1, 1, (n_inputs, n_units)) * config.init_range)
                biases.append(random.uniform(-1, 1, n_units) * config.init_range)
        if config.init_range is None:
            weights[-1][:] = 0.0
            biases[-1] = self._constant_net_inputs()
        if self.is_monotone:
            weights = assign_signs(self.input_units["sign"], weights)
        sigmoid = (config.sigmoid_amplitude, config.sigmoid_width)
        return Network(weights, biases, config.activation, config.output, *sigmoid)

    def _constant_net_inputs(self) -> Floats:
        """Return the last layer's net inputs that give the mean targets."""
        last, means = self.config.last_activation, self.samples.mean_targets
        if last.name == "linear":
            return means.copy()
        if last.name in ("softmax", "exp"):
            return np.log(np.maximum(means, 1e-4))
        probabilities = means if self.samples.multiclass else as_probability(last, means)
        probabilities = np.clip(probabilities, 1e-4, 1 - 1e-4)
        return np.log(probabilities / (1 - probabilities)) / last.gain

    def check_size(self) -> None:
        """Refuse a network that is too large to hold."""
        if self.n_weights > MOST_WEIGHTS:
            raise PlainpropError(
                "A {shape} network has {n:,} weights, and the limit is {limit:,}. Use narrower "
                "hidden layers or fewer bins.",
                shape="-".join(map(str, self.sizes)),
                n=self.n_weights,
                limit=MOST_WEIGHTS,
            )


@dataclass(frozen=True, eq=False)
class TrainResult:
    """A trained network, and how its training went."""

    network: Network
    history: Floats
    """A row for each logged epoch: epoch, updates, training loss, validation loss."""
    stop_reason: str
    score: float
    """The kept weights' held-out loss, or without such rows their training loss."""
    best_fraction: float = 1.0
    """How far into the schedule the kept weights arose."""
    optimizer_state: OptimizerState = field(default_factory=dict)

    @property
    def epochs(self) -> float:
        """The epochs that were run."""
        return float(self.history[-1, 0]) if len(self.history) else 0.0


@dataclass(frozen=True, eq=False)
class Run:
    """A job with its result."""

    job: Job
    trained: TrainResult


def chunk_rows(rows: Indices, width: int) -> Iterator[Indices]:
    """Yield the rows in chunks, such that an array of `width` numbers for each stays small."""
    length = max(2**18 // width, 16)
    return (rows[first : first + length] for first in range(0, len(rows), length))


def mean_loss(job: Job, network: Network, rows: Indices | None = None) -> float:
    """Return a network's loss on `rows`, or else on the job's training rows, by array code."""
    rows = job.rows if rows is None else rows
    samples, last = job.samples, network.activations[-1]
    total = 0.0
    for chunk in chunk_rows(rows, max(job.sizes)):
        inputs = samples.inputs(job.input_units, chunk)
        net_input = forward(network.layers, network.activations, inputs).net_inputs[-1]
        losses = row_losses(
            job.config.loss, last, net_input, samples.targets(chunk, last.ends), job.config.quantile
        )
        total += float(samples.weights(chunk) @ losses)
    return total / max(float(samples.weights(rows).sum()), 1e-300)
