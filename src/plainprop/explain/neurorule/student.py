"""Steps 2 to 4: a penalised tanh network on the bits, pruned, and its activations clustered."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.explain.links import PROBE_ROWS, Sparse, budgets, cut_links
from plainprop.explain.neurorule.clusters import Clusters, clusterings
from plainprop.explain.neurorule.lessons import Lesson
from plainprop.nn import backprop
from plainprop.nn.losses import output_error, row_losses
from plainprop.nn.network import Network

_COUNT_PENALTY = 1e-3
_SQUARE_PENALTY = 2e-5
_SLIGHT = 0.12
"""A weight below this is one that the penalty is driving to 0."""

_HIDDEN = 8
_FIRST_STEPS = 100
_STEPS = 30
_MOST_CLUSTERS = 6
_CLUSTERING_LOSS = 0.01
"""What clustering all the units may cost, as a share of a bare default's loss."""


def pruned_networks(
    lesson: Lesson, most_links: int, random: np.random.Generator
) -> Iterator[Sparse]:
    """Ever smaller networks, from the first that has at most `most_links`."""
    probe = lesson.bits[:PROBE_ROWS].astype(np.float64)
    sparse = _trained(_untrained(lesson, random), lesson, _FIRST_STEPS)
    while True:
        counted = sum(int((np.abs(w) > _SLIGHT).sum()) for w in sparse.network.weights)
        most = max(counted, sparse.n_links // 4)
        if most >= 0.95 * sparse.n_links:
            if sparse.n_links <= most_links:
                yield sparse
            most = next(budgets(sparse.n_links), 0)
        if (smaller := cut_links(sparse, probe, most, by_doubt=lesson.is_classifier)) is None:
            return
        sparse = _trained(smaller, lesson, _STEPS)


def _untrained(lesson: Lesson, random: np.random.Generator) -> Sparse:
    inputs, outputs = lesson.bits.shape[1], lesson.wanted.shape[1]
    hidden = _HIDDEN + outputs // 3
    weights = [
        random.normal(0, inputs**-0.5, (inputs, hidden)),
        random.normal(0, 0.5, (hidden, outputs)),
    ]
    biases = [
        random.normal(0, 0.3, hidden) - lesson.weights @ lesson.bits @ weights[0],
        np.zeros(outputs),
    ]
    output = "linear" if not lesson.is_classifier else "softmax" if outputs > 1 else "sigmoid"
    return Sparse(Network(weights, biases, "tanh", output), np.arange(inputs))


def _trained(sparse: Sparse, lesson: Lesson, steps: int) -> Sparse:
    from scipy.optimize import minimize

    cost = _Cost(sparse, lesson.merged(sparse.inputs, lesson.bits[:, sparse.inputs]))
    found = minimize(cost, cost.start(), jac=True, method="L-BFGS-B", options={"maxiter": steps})
    return replace(sparse, network=cost.network(found.x))


class _Cost:
    """The loss plus the penalty, and its slope, for a vector of the links' weights and the biases.

    It works on centred bits, which condition the search far better, and in float32.
    """

    def __init__(self, sparse: Sparse, lesson: Lesson) -> None:
        self._start, self._links, self._n_links = sparse.network, sparse.links, sparse.n_links
        sizes = [*(int(mask.sum()) for mask in self._links), *self._start.sizes[1:]]
        self._edges = np.cumsum(sizes)[:-1]
        self._loss = "cross_entropy" if lesson.is_classifier else "squared"
        self._means = lesson.weights @ lesson.bits
        self._inputs = (lesson.bits - self._means).astype(np.float32)
        self._wanted = lesson.wanted.astype(np.float32)
        # Where one class has nearly all the rows, the loss is small and the penalty would win.
        variance = lesson.weights @ ((lesson.wanted - lesson.weights @ lesson.wanted) ** 2).sum(
            axis=1
        )
        self._weights = (lesson.weights * 0.2 / np.clip(variance, 1e-3, 0.2)).astype(np.float32)

    def start(self) -> Floats:
        return self._packed(_shifted(self._start.layers, self._means))

    def network(self, vector: Floats) -> Network:
        return self._start.with_layers(_shifted(self._unpacked(vector), -self._means))

    def __call__(self, vector: Floats) -> tuple[float, Floats]:
        layers, activations = self._unpacked(vector), self._start.activations
        signals = backprop.forward(layers, activations, self._inputs)
        outcome = (self._loss, activations[-1], signals.net_inputs[-1], self._wanted)
        last_error = self._weights[:, None] * output_error(*outcome)
        errors = backprop.propagate(layers, activations, signals, last_error)
        slope = -self._packed(backprop.weight_gradients(self._inputs, signals, errors))
        penalty, penalty_slope = _penalty(vector[: self._n_links])
        slope[: self._n_links] += penalty_slope
        return float(self._weights @ row_losses(*outcome).astype(np.float64)) + penalty, slope

    def _packed(self, layers: list[backprop.Layer]) -> Floats:
        kept = [layer.weights[mask] for layer, mask in zip(layers, self._links, strict=True)]
        return np.concatenate([*kept, *(layer.biases for layer in layers)], dtype=np.float64)

    def _unpacked(self, vector: Floats) -> list[backprop.Layer]:
        parts, layers = np.split(vector.astype(np.float32), self._edges), []
        for mask, kept, biases in zip(self._links, parts[:2], parts[2:], strict=True):
            layers.append(backprop.Layer(np.zeros(mask.shape, np.float32), biases))
            layers[-1].weights[mask] = kept
        return layers


def _penalty(weights: Floats) -> tuple[float, Floats]:
    """e1 sum 10w^2 / (1 + 10w^2) + e2 sum w^2, whose first part counts the links smoothly."""
    counts = 10 * weights**2 / (1 + 10 * weights**2)
    slope = _COUNT_PENALTY * 20 * weights * (1 - counts) ** 2 + 2 * _SQUARE_PENALTY * weights
    return float(_COUNT_PENALTY * counts.sum() + _SQUARE_PENALTY * weights @ weights), slope


def _shifted(layers: list[backprop.Layer], means: Floats) -> list[backprop.Layer]:
    """The same network for inputs that have had `means` taken off."""
    first, last = layers
    return [first._replace(biases=first.biases + means @ first.weights), last]


def hidden_outputs(network: Network, bits: Floats) -> Floats:
    return backprop.forward(network.layers[:1], network.activations[:1], bits).outputs[0]


def choices_from(network: Network, hidden: Floats, lesson: Lesson) -> Indices:
    """What the output layer makes of these hidden outputs."""
    return lesson.choices(
        backprop.forward(network.layers[1:], network.activations[1:], hidden).outputs[0]
    )


def cluster_units(network: Network, hidden: Floats, lesson: Lesson) -> list[Clusters]:
    """For each hidden unit in turn, the fewest common values that keep the accuracy."""
    hidden, chosen = hidden.copy(), []
    loss = lesson.loss(choices_from(network, hidden, lesson))
    for unit, outputs in enumerate(hidden.T.copy()):
        for clusters in clusterings(outputs, lesson.weights, _MOST_CLUSTERS):
            hidden[:, unit] = clusters.snapped(outputs)
            coarser = lesson.loss(choices_from(network, hidden, lesson))
            if coarser <= loss + (_CLUSTERING_LOSS + 0.05 * loss) / hidden.shape[1]:
                break
        chosen.append(clusters)
        loss = coarser
    return chosen
