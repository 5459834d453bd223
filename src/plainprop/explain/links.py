"""Cutting the links that matter least, and dropping the units that this leaves idle.

A link's saliency is how much the loss would rise without it, after the unit's other links have
moved to make up for it (Optimal Brain Surgeon, unit by unit). It holds for any depth.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.nn import backprop
from plainprop.nn.backprop import Layer
from plainprop.nn.network import Network

PROBE_ROWS = 1024
"""Enough rows to judge links on."""

_MANY_LINKS = 1500
_FEW_LINKS = 100
_FRACTION_AT_ONCE = 0.07
"""Two links that can replace each other both look idle, so few are cut before measuring again."""
_MOST_LINKS_TO_INVERT = 48
"""Units with more links are not worth an inverse each, and their inputs count as uncorrelated."""
_DAMPING = 0.01
_LEAST_CURVATURE = 0.01
"""A row that is predicted with certainty still counts a little: a cut is no small step."""


@dataclass(frozen=True, eq=False)
class SparseNetwork:
    """A network whose missing links are weights of 0."""

    network: Network
    inputs: Indices
    """Which of the original input units it still has."""

    @property
    def links(self) -> tuple[Mask, ...]:
        """For each layer, which weights are links."""
        return tuple(weights != 0 for weights in self.network.weights)

    @property
    def n_links(self) -> int:
        """The number of weights that are not 0."""
        return self.network.n_links


@dataclass(frozen=True, eq=False)
class _LayerStatistics:
    """The moments of a layer's inputs, with each row weighted by its effect on the loss."""

    means: Floats
    covariance: Floats
    """Only its diagonal, if a unit has too many links."""
    curvature: Floats
    """Of the loss, along each unit's net input."""


def schedule_cuts(n_links: int) -> Iterator[int]:
    """Yield falling numbers of links to stop and retrain at, in finer steps as they get few."""
    while n_links > 1:
        fraction_kept = 0.6 if n_links > _MANY_LINKS else 0.8 if n_links > _FEW_LINKS else 0.88
        n_links = int(n_links * fraction_kept)
        yield n_links


def cut_links(
    sparse: SparseNetwork, probe: Floats, most: int, by_doubt: bool
) -> SparseNetwork | None:
    """Cut down to `most` links. Return None if no path from an input to an output would be left.

    `probe` is (rows, original input units). `by_doubt`, for a classifier, weights most the rows
    that it is unsure of.
    """
    while (excess := sparse.n_links - most) > 0:
        network = sparse.network
        if sparse.n_links <= _MANY_LINKS:
            excess = min(excess, math.ceil(_FRACTION_AT_ONCE * sparse.n_links))
        statistics = _measure_layers(network, probe[:, sparse.inputs], by_doubt)
        saliencies = list(map(_saliency, network.weights, statistics))
        kept = _choose_links(sparse.links, saliencies, excess)
        layers = list(map(_compensate_for_cuts, network.layers, kept, statistics))
        smaller = drop_idle_units(SparseNetwork(network.with_layers(layers), sparse.inputs))
        if smaller is None:
            return None
        sparse = smaller
    return sparse


def drop_idle_units(sparse: SparseNetwork) -> SparseNetwork | None:
    """Remove the units without a link in or a link out. Return None if a layer would be empty."""
    network = sparse.network
    weights = [layer.copy() for layer in network.weights]
    biases = [layer.copy() for layer in network.biases]
    for k, activation in enumerate(network.activations[:-1]):
        is_constant = ~weights[k].any(axis=0)
        biases[k + 1] += activation.output(biases[k][is_constant]) @ weights[k + 1][is_constant]
        weights[k + 1][is_constant] = 0.0
    inputs = sparse.inputs
    for k in reversed(range(len(weights))):
        is_used = weights[k].any(axis=1)
        if not is_used.any():
            return None
        weights[k] = weights[k][is_used]
        if k == 0:
            inputs = inputs[is_used]
        else:
            weights[k - 1] = weights[k - 1][:, is_used]
            biases[k - 1] = biases[k - 1][is_used]
    return SparseNetwork(network.with_layers(list(zip(weights, biases, strict=True))), inputs)


def _measure_layers(network: Network, inputs: Floats, by_doubt: bool) -> list[_LayerStatistics]:
    """Gather each layer's statistics from one forward and one backward pass."""
    signals = backprop.forward(network.layers, network.activations, inputs)
    last = network.activations[-1].smoothed()
    curvature = np.ones_like(signals.outputs[-1])
    if by_doubt and last.name != "linear":
        low, high = last.ends
        probability = (last.output(signals.net_inputs[-1]) - low) / (high - low)
        curvature = probability * (1.0 - probability) + _LEAST_CURVATURE
    if last.name == "exp":
        curvature = signals.outputs[-1]
    # With random signs, one backward pass measures the effect on all the outputs together.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], curvature.shape)
    last_error = signs * np.sqrt(curvature)
    errors = backprop.propagate(network.layers, network.activations, signals, last_error)
    statistics = []
    layer_inputs = [inputs, *signals.outputs[:-1]]
    for layer_input, error, weights in zip(layer_inputs, errors, network.weights, strict=True):
        curvatures = error**2 + 1e-30
        row_weights = curvatures.sum(axis=1) / curvatures.sum()
        means = row_weights @ layer_input
        centered = (layer_input - means) * np.sqrt(row_weights)[:, None]
        covariance = variances = (centered**2).sum(axis=0) + 1e-12
        if np.count_nonzero(weights, axis=0).max() <= _MOST_LINKS_TO_INVERT:
            # The floor keeps a nearly constant input from being handed an enormous weight.
            damping = _DAMPING * np.maximum(variances, 0.1 * variances.mean())
            covariance = centered.T @ centered + np.diag(damping)
        statistics.append(_LayerStatistics(means, covariance, curvatures.mean(axis=0)))
    return statistics


def _saliency(weights: Floats, statistics: _LayerStatistics) -> Floats:
    """Return w^2 / inverse(H)_ii: how much the loss would rise without each link."""
    if (covariance := statistics.covariance).ndim == 1:
        return weights**2 * covariance[:, None] * statistics.curvature
    unexplained_variance = np.zeros(weights.shape)
    for unit, own in enumerate(map(np.flatnonzero, weights.T)):
        unexplained_variance[own, unit] = 1 / np.linalg.inv(covariance[own][:, own]).diagonal()
    return weights**2 * unexplained_variance * statistics.curvature


def _choose_links(links: tuple[Mask, ...], saliencies: list[Floats], excess: int) -> list[Mask]:
    """Return the links to keep, after saving `excess` where the loss per link saved is least."""
    costs, savings = [], []
    for k, (mask, saliency) in enumerate(zip(links, saliencies, strict=True)):
        # Cutting all of a unit's links out also saves its links in.
        outgoing = mask.sum(axis=1, keepdims=True)
        freed = outgoing + (links[k - 1].sum(axis=0)[:, None] if k else 1)
        unit_cost = saliency.sum(axis=1, keepdims=True) / freed
        goes_with_hidden_unit = (unit_cost <= saliency) & (k > 0)
        costs.append(np.minimum(saliency, unit_cost)[mask])
        savings.append(np.where(goes_with_hidden_unit, freed / outgoing, 1.0)[mask])
    order = np.argsort(np.concatenate(costs), kind="stable")
    n_cuts = np.searchsorted(np.cumsum(np.concatenate(savings)[order]), excess) + 1
    is_kept = np.ones(len(order), dtype=bool)
    is_kept[order[:n_cuts]] = False
    by_layer = np.split(is_kept, np.cumsum([len(cost) for cost in costs[:-1]], dtype=int))
    kept = [mask.copy() for mask in links]
    for new, old, decisions in zip(kept, links, by_layer, strict=True):
        new[old] = decisions
    return kept


def _compensate_for_cuts(layer: Layer, kept: Mask, statistics: _LayerStatistics) -> Layer:
    """Move the remaining weights and the biases so that the net inputs change least."""
    weights = np.where(kept, layer.weights, 0.0)
    if (covariance := statistics.covariance).ndim == 2:
        lost = covariance @ (layer.weights - weights)
        for unit in np.flatnonzero(lost.any(axis=0)):
            own = kept[:, unit]
            weights[own, unit] += np.linalg.solve(covariance[own][:, own], lost[own, unit])
    return Layer(weights, layer.biases + statistics.means @ (layer.weights - weights))
