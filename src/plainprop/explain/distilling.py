"""One network that learns a model's answers, and goes on learning them as it loses links."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from plainprop.arrays import Floats, Records
from plainprop.data.encoder import Encoder
from plainprop.explain.links import PROBE_ROWS, Sparse, cut_links, without_idle_units
from plainprop.explain.synthetic import rows_near
from plainprop.model import Member, Model
from plainprop.monitor import Monitor
from plainprop.nn import backprop
from plainprop.nn.losses import row_losses
from plainprop.nn.network import Network
from plainprop.training.adam import train_adam
from plainprop.training.config import TrainConfig
from plainprop.training.job import Job
from plainprop.training.samples import make_samples

_MOST_REAL_ROWS = 40_000
_SYNTHETIC_ROWS = 5_000
"""Of each of two kinds."""

_BATCH = 64
_STEPS = 600
"""Of Adam, after each cut. A table of several thousand rows gets up to three times as many."""

_BAD_CUT = 0.01
"""A rise in cross-entropy that is worth a second try."""

_DISTILLING_ROUNDS = 4
_SHALLOW_WIDTH = 48
_MOST_MERGED = 5

Start = Literal["shallow", "member", "merged"]
"""A fresh network with one hidden layer; the teacher's leading one; or several side by side."""


@dataclass(frozen=True)
class Manner:
    """How a student starts and learns."""

    start: Start
    penalty: float
    """On the squared weights, for each row. It gathers the work into fewer links."""
    seed: int


def starts_for(model: Model) -> list[Start]:
    """The starts worth trying, from the easiest to read to the most faithful."""
    peers = _peers(model)
    depth = len(peers[0].network.weights) - 1
    starts: list[Start] = ["shallow"] if len(model.members) > 1 and depth > 1 else []
    return [*starts, "member", "merged"] if len(peers) > 1 and depth else [*starts, "member"]


class Student:
    """It learns from the teacher's answers alone, so class weights and thresholds carry over.

    Its inputs and linear outputs are standardised, so that one learning rate suits every model.
    """

    def __init__(self, teacher: Model, values: Floats, manner: Manner, monitor: Monitor) -> None:
        self._teacher, self._manner, self._monitor = teacher, manner, monitor
        self._member = _peers(teacher)[0]
        self._is_classifier = bool(teacher.target.classes)
        self._steps = int(_STEPS * np.clip(len(values) / 1000, 1, 5) ** 0.7)
        values = _with_synthetic_rows(teacher, values, np.random.default_rng(manner.seed))

        wanted = _wanted_outputs(teacher, values)
        deviation = float(wanted.std(axis=0).max()) or 1.0
        self._output_scale = deviation if self._member.network.output == "linear" else 1.0
        wanted /= self._output_scale
        self._samples = make_samples(values, teacher.encoder.features, wanted, None)
        # Outputs that hardly vary, as for a rare class, would be flattened by the full penalty.
        self._penalty = manner.penalty * min(2 * deviation / self._output_scale, 1.0) ** 2

        inputs = self._samples.inputs(teacher.encoder.input_units, np.arange(PROBE_ROWS))
        self._centres, self._spreads = inputs.mean(axis=0), _spreads(teacher.encoder, inputs)
        self._units = _standardised(teacher.encoder.input_units, self._centres, self._spreads)
        self._probe = (inputs - self._centres) / self._spreads
        self._probe_wanted = wanted[:PROBE_ROWS]
        self._sparse = self._start()

    @property
    def n_links(self) -> int:
        return self._sparse.n_links

    def shrink(self, most_links: int) -> bool:
        """Cut links and retrain. False, and no change, if nothing would be left."""
        if self.n_links <= most_links:
            return True
        smaller = self._cut_and_retrained(most_links, by_doubt=self._is_classifier)
        if smaller is None:
            return False
        # A link that only the sure rows need looks idle until it is gone.
        if self._is_classifier and self._loss(smaller) > self._loss(self._sparse) + _BAD_CUT:
            other = self._cut_and_retrained(most_links, by_doubt=False)
            smaller = min(smaller, other or smaller, key=self._loss)
        self._sparse = smaller
        return True

    def model(self) -> Model:
        """The student as it stands, on those of the teacher's own input units that it still has."""
        teacher, inputs, network = self._teacher, self._sparse.inputs, self._sparse.network
        spreads, centres = self._spreads[inputs], self._centres[inputs]
        network = _rescaled(network, 1.0 / spreads, -centres / spreads, self._output_scale)
        config = replace(self._member.config, hidden=network.sizes[1:-1])
        member = replace(
            self._member, network=network, ensemble_weight=1.0, config=config,
            inputs=np.arange(len(inputs)), optimizer_state={},
        )  # fmt: skip
        encoder = Encoder(
            teacher.schema, teacher.encoder.features, teacher.encoder.input_units[inputs]
        )
        return replace(teacher, encoder=encoder, members=(member,))

    def _start(self) -> Sparse:
        start, network, peers = self._manner.start, self._member.network, _peers(self._teacher)
        is_merged = start == "merged" and len(network.weights) > 1
        if start == "shallow":
            network = _shallow_like(network, np.random.default_rng(self._manner.seed))
        else:
            network = _merged(peers) if is_merged else network
            network = _rescaled(network, self._spreads, self._centres, 1.0 / self._output_scale)
        sparse = Sparse(network, np.arange(len(self._units)))
        if is_merged:
            sparse = self._retrained(sparse, self._steps)
        elif start == "shallow" or len(self._teacher.members) > 1:
            sparse = self._retrained(sparse, _DISTILLING_ROUNDS * self._steps, may_grow=True)
        return without_idle_units(sparse) or sparse

    def _cut_and_retrained(self, most_links: int, by_doubt: bool) -> Sparse | None:
        smaller = cut_links(self._sparse, self._probe, most_links, by_doubt)
        return smaller and self._retrained(smaller, self._steps)

    def _retrained(self, sparse: Sparse, steps: int, may_grow: bool = False) -> Sparse:
        """Trained on for a while, unless that made it worse."""
        network, rows = sparse.network, np.arange(len(self._samples.table))
        rate = 0.02 * (200 / max(sparse.n_links, 200)) ** 0.3
        config = TrainConfig(
            hidden=network.sizes[1:-1],
            activation=network.activation,
            output=network.output,
            loss=self._loss_name,
            solver="adam",
            batch_size=_BATCH,
            learning_rate=rate,
            bias_learning_rate=rate,
            beta2=0.98,
            schedule="cosine",
            penalty=self._penalty * len(rows),
            max_epochs=steps / math.ceil(len(rows) / _BATCH),
        )
        job = Job(
            config, self._samples, self._units[sparse.inputs], rows, rows[:0],
            self._manner.seed + sparse.n_links, network, links=None if may_grow else sparse.links,
        )  # fmt: skip
        trained = replace(sparse, network=train_adam(job, self._monitor).network)
        return min(trained, sparse, key=self._loss)

    @property
    def _loss_name(self) -> str:
        is_bounded = self._member.network.output != "linear"
        return "cross_entropy" if self._is_classifier and is_bounded else "squared"

    def _loss(self, sparse: Sparse) -> float:
        network, inputs = sparse.network, self._probe[:, sparse.inputs]
        net_input = backprop.forward(network.layers, network.activations, inputs).net_inputs[-1]
        last = network.activations[-1]
        return float(row_losses(self._loss_name, last, net_input, self._probe_wanted).mean())


def _with_synthetic_rows(teacher: Model, values: Floats, random: np.random.Generator) -> Floats:
    """In random order, so that the first rows are a fair probe."""
    real = values[random.permutation(len(values))[:_MOST_REAL_ROWS]].astype(np.float64)
    made_up = rows_near(real, teacher.schema, _SYNTHETIC_ROWS, random)
    # New rows are often old ones with one setting changed, such as the same mix at another age.
    bases, donors = real[random.integers(len(real), size=(2, _SYNTHETIC_ROWS))]
    is_changed = random.random(bases.shape) < min(1.5 / real.shape[1], 0.3)
    return random.permutation(np.concatenate([real, made_up, np.where(is_changed, donors, bases)]))


def _wanted_outputs(teacher: Model, values: Floats) -> Floats:
    """The outputs with which one network would give the teacher's answers."""
    readout = teacher.coding.readout(teacher.target)
    scales = np.where(readout["scale"] == 0, 1.0, readout["scale"])
    wanted = np.empty((len(values), len(teacher.coding.scale)))
    wanted[:, readout["output"]] = (teacher.predict_raw(values) - readout["shift"]) / scales
    return wanted


def _shallow_like(network: Network, random: np.random.Generator) -> Network:
    sizes = (network.sizes[0], _SHALLOW_WIDTH, network.sizes[-1])
    hidden = random.normal(0, sizes[0] ** -0.5, sizes[:2])
    last = random.normal(0, 0.01, sizes[1:])
    return network.with_layers([(hidden, np.zeros(sizes[1])), (last, np.zeros(sizes[2]))])


def _merged(members: list[Member]) -> Network:
    """One network that holds them all, and averages their last net inputs."""
    from scipy.linalg import block_diag

    shares = np.array([member.ensemble_weight for member in members])
    shares /= shares.sum()
    first, *middle, last = zip(*(member.network.layers for member in members), strict=True)
    layers = [tuple(map(np.hstack, zip(*first, strict=True)))]
    for weights, biases in (zip(*layer, strict=True) for layer in middle):
        layers.append((block_diag(*weights), np.hstack(biases)))
    scaled = [share * layer.weights for share, layer in zip(shares, last, strict=True)]
    layers.append((np.vstack(scaled), shares @ [layer.biases for layer in last]))
    return members[0].network.with_layers(layers)  # type: ignore[arg-type]


def _peers(model: Model) -> list[Member]:
    """The leading member, then those of its build. A linear one leads only if all are linear."""
    ranked = sorted(model.members, key=lambda m: (len(m.network.weights) == 1, -m.ensemble_weight))
    build = ranked[0].network.activations
    return [member for member in ranked if member.network.activations == build][:_MOST_MERGED]


def _spreads(encoder: Encoder, inputs: Floats) -> Floats:
    """Deviations, held up for units that rarely move, which would otherwise swamp a row."""
    ends = np.array([(column.low, column.high) for column in encoder.schema.columns]).T
    floors = np.maximum(np.ptp(inputs, axis=0) / 8, np.ptp(encoder.inputs(ends), axis=0) / 50)
    spreads = np.maximum(inputs.std(axis=0), floors)
    return np.where(spreads > 1e-9, spreads, 1.0)


def _standardised(units: Records, centres: Floats, spreads: Floats) -> Records:
    units = units.copy()
    units["slope"] /= spreads
    for name in ("shift", "low", "high"):
        units[name] = (units[name] - centres) / spreads
    return units


def _rescaled(network: Network, factors: Floats, shifts: Floats, output_factor: float) -> Network:
    """x -> output_factor * network(factors * x + shifts). Only a linear output can be scaled."""
    layers = network.layers
    weights, biases = layers[0]
    layers[0] = backprop.Layer(weights * factors[:, None], biases + shifts @ weights)
    layers[-1] = backprop.Layer(
        layers[-1].weights * output_factor, layers[-1].biases * output_factor
    )
    return network.with_layers(layers)
