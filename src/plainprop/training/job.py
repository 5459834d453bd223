"""What goes into training one network, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from plainprop.arrays import Floats, Indices, Mask, Records, Singles
from plainprop.errors import PlainpropError
from plainprop.nn.network import Network
from plainprop.training.config import TrainConfig
from plainprop.training.samples import Samples

MOST_WEIGHTS = 50_000_000


OptimizerState = Mapping[str, Singles]
"""A solver's state by name, such as Adam's running means, with which training can go on."""


@dataclass(frozen=True, eq=False)
class Job:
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

    @property
    def sizes(self) -> tuple[int, ...]:
        return (len(self.input_units), *self.config.hidden, self.samples.n_outputs)

    @property
    def n_weights(self) -> int:
        return sum((a + 1) * b for a, b in zip(self.sizes, self.sizes[1:], strict=False))

    @property
    def weight_scale(self) -> float:
        """What turns the samples' weights into counts of rows. Weights that sum to 1 are none."""
        return max(self.samples.mean_weight, 1.0)

    @property
    def n_counted(self) -> float:
        """The training rows, with a row of weight 2 counted twice."""
        return float(self.samples.weights(self.rows).sum()) * self.weight_scale

    def starting_network(self, restart: int = 0) -> Network:
        """The same for one seed, whatever the solver."""
        if self.start is not None:
            return self.start
        config, random = self.config, np.random.default_rng([self.seed, restart])
        weights, biases = [], []
        for inputs, units in zip(self.sizes, self.sizes[1:], strict=False):
            if config.init_range is None:
                weights.append(random.standard_normal((inputs, units)) / inputs**0.5)
                biases.append(np.zeros(units))
            else:
                weights.append(random.uniform(-1, 1, (inputs, units)) * config.init_range)
                biases.append(random.uniform(-1, 1, units) * config.init_range)
        if config.init_range is None:
            weights[-1][:] = 0.0
        shape = (config.sigmoid_amplitude, config.sigmoid_width)
        return Network(weights, biases, config.activation, config.output, *shape)

    def check_size(self) -> None:
        if self.n_weights > MOST_WEIGHTS:
            raise PlainpropError(
                f"A {'-'.join(map(str, self.sizes))} network has {self.n_weights:,} weights, and "
                f"the limit is {MOST_WEIGHTS:,}. Use narrower hidden layers or fewer bins."
            )


@dataclass(frozen=True, eq=False)
class TrainResult:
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
        return float(self.history[-1, 0]) if len(self.history) else 0.0


@dataclass(frozen=True, eq=False)
class Run:
    """A job with its result."""

    job: Job
    trained: TrainResult
