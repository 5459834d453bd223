"""Cutting the links that matter least, and dropping the units that this leaves idle.

NeuroRule judges a link by |v w|: its weight times the weight that carries its unit's output on.
The saliency here is that product squared and measured on rows, less whatever the unit's other
links can make up for (Optimal Brain Surgeon, unit by unit). It holds for any depth.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.nn import backprop
from plainprop.nn.backprop import Layer
from plainprop.nn.network import Network

PROBE_ROWS = 1024
"""Enough rows to judge links on."""

_WIDEST_SURGERY = 48
"""Units with more links are not worth an inverse each, and their inputs count as unrelated."""

_SHARE_AT_ONCE = 0.07
"""Two links that stand in for each other both look idle, so few are cut between looks."""

_MANY_LINKS = 1500
_FEW_LINKS = 100
_DAMPING = 0.01
_LEAST_CURVATURE = 0.01
"""A row that is answered with certainty still counts a little: a cut is no small step."""


@dataclass(frozen=True, eq=False)
class Sparse:
    """A network whose missing links are weights of 0."""

    network: Network
    inputs: Indices
    """Which of the original input units it still has."""

    @property
    def links(self) -> tuple[Mask, ...]:
        return tuple(weights != 0 for weights in self.network.weights)

    @property
    def n_links(self) -> int:
        return self.network.n_links


class _Sources(NamedTuple):
    """What a layer is fed, over the rows where it matters."""

    means: Floats
    covariance: Floats
    """Only its diagonal, if the layer is too wide."""
    leverage: Floats
    """For each unit, how much the loss feels a change in its net input."""


def budgets(n_links: int) -> Iterator[int]:
    """Falling numbers of links to stop and retrain at, in finer steps as they get few."""
    while n_links > 1:
        share_kept = 0.6 if n_links > _MANY_LINKS else 0.8 if n_links > _FEW_LINKS else 0.88
        n_links = int(n_links * share_kept)
        yield max(n_links, 1)


def cut_links(sparse: Sparse, probe: Floats, most: int, by_doubt: bool) -> Sparse | None:
    """At most `most` links, or None if no path from an input to an output would be left.

    `probe` is some rows of all the original input units. `by_doubt`, for a classifier, lets the
    rows that it is unsure of count most.
    """
    while (excess := sparse.n_links - most) > 0:
        network = sparse.network
        if sparse.n_links <= _MANY_LINKS:
            excess = min(excess, math.ceil(_SHARE_AT_ONCE * sparse.n_links))
        sources = _describe_sources(network, probe[:, sparse.inputs], by_doubt)
        saliencies = list(map(_saliency, network.weights, sources))
        kept = _links_to_keep(sparse.links, saliencies, excess)
        layers = list(map(_make_up_for_cuts, network.layers, kept, sources))
        smaller = without_idle_units(Sparse(network.with_layers(layers), sparse.inputs))
        if smaller is None:
            return None
        sparse = smaller
    return sparse


def without_idle_units(sparse: Sparse) -> Sparse | None:
    """The same function, without units that feed nothing or are fed by nothing."""
    network = sparse.network
    weights, biases = [w.copy() for w in network.weights], [b.copy() for b in network.biases]
    for k, activation in enumerate(network.activations[:-1]):
        is_constant = ~weights[k].any(axis=0)
        biases[k + 1] += activation.output(biases[k][is_constant]) @ weights[k + 1][is_constant]
        weights[k + 1][is_constant] = 0.0
    inputs = sparse.inputs
    for k in reversed(range(len(weights))):
        is_heard = weights[k].any(axis=1)
        if not is_heard.any():
            return None
        weights[k] = weights[k][is_heard]
        if k:
            weights[k - 1], biases[k - 1] = weights[k - 1][:, is_heard], biases[k - 1][is_heard]
        else:
            inputs = inputs[is_heard]
    return Sparse(network.with_layers(list(zip(weights, biases, strict=True))), inputs)


def _describe_sources(network: Network, inputs: Floats, by_doubt: bool) -> list[_Sources]:
    layers, activations = network.layers, network.activations
    signals = backprop.forward(layers, activations, inputs)
    last = activations[-1].smoothed()
    curvature = np.ones_like(signals.outputs[-1])
    if by_doubt and last.name != "linear":
        low, high = last.ends
        share = (last.output(signals.net_inputs[-1]) - low) / (high - low)
        curvature = share * (1.0 - share) + _LEAST_CURVATURE
    # With random signs, one backward pass measures the pull of all the outputs together.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], curvature.shape)
    errors = backprop.propagate(layers, activations, signals, signs * np.sqrt(curvature))
    described = []
    fed = [inputs, *signals.outputs[:-1]]
    for source, error, weights in zip(fed, errors, network.weights, strict=True):
        pulls = error**2 + 1e-30
        row_shares = pulls.sum(axis=1) / pulls.sum()
        means = row_shares @ source
        centred = (source - means) * np.sqrt(row_shares)[:, None]
        covariance = variances = (centred**2).sum(axis=0) + 1e-12
        if np.count_nonzero(weights, axis=0).max() <= _WIDEST_SURGERY:
            # The floor keeps a nearly silent source from being handed an enormous weight.
            damping = _DAMPING * np.maximum(variances, 0.1 * variances.mean())
            covariance = centred.T @ centred + np.diag(damping)
        described.append(_Sources(means, covariance, pulls.mean(axis=0)))
    return described


def _among_links(covariance: Floats, links: Mask) -> tuple[Floats, Indices]:
    """Each unit's covariance among its own sources, padded with the identity, and their places."""
    places = np.argsort(~links.T, axis=1, kind="stable")[:, : max(links.sum(axis=0).max(), 1)]
    is_real = np.take_along_axis(links.T, places, axis=1)
    blocks = covariance[places[:, :, None], places[:, None, :]]
    both_real = is_real[:, :, None] & is_real[:, None, :]
    return np.where(both_real, blocks, np.eye(places.shape[1])), places


def _saliency(weights: Floats, sources: _Sources) -> Floats:
    """How much the loss would rise without each link."""
    if sources.covariance.ndim == 1:
        return weights**2 * sources.covariance[:, None] * sources.leverage
    blocks, places = _among_links(sources.covariance, weights != 0)
    own_variance = np.zeros(weights.T.shape)
    np.put_along_axis(own_variance, places, 1.0 / np.einsum("uii->ui", np.linalg.inv(blocks)), 1)
    return weights**2 * own_variance.T * sources.leverage


def _links_to_keep(links: tuple[Mask, ...], saliencies: list[Floats], excess: int) -> list[Mask]:
    """Cut where the loss per link saved is least. A unit's last link out takes its links in."""
    prices, savings = [], []
    for k, (mask, saliency) in enumerate(zip(links, saliencies, strict=True)):
        outgoing = mask.sum(axis=1, keepdims=True)
        freed = outgoing + (links[k - 1].sum(axis=0)[:, None] if k else 1)
        unit_price = saliency.sum(axis=1, keepdims=True) / freed
        goes_with_unit = unit_price <= saliency
        prices.append(np.minimum(saliency, unit_price)[mask])
        savings.append(np.where(goes_with_unit & (k > 0), freed / outgoing, 1.0)[mask])
    order = np.argsort(np.concatenate(prices), kind="stable")
    count = np.searchsorted(np.cumsum(np.concatenate(savings)[order]), excess) + 1
    stays = np.ones(len(order), dtype=bool)
    stays[order[:count]] = False
    kept = [mask.copy() for mask in links]
    parts = np.split(stays, np.cumsum(list(map(len, prices)))[:-1])
    for mask, old, part in zip(kept, links, parts, strict=True):
        mask[old] = part
    return kept


def _make_up_for_cuts(layer: Layer, kept: Mask, sources: _Sources) -> Layer:
    """The remaining weights and the biases, moved so that net inputs change least."""
    weights = layer.weights * kept
    if sources.covariance.ndim == 2:
        blocks, places = _among_links(sources.covariance, kept)
        lost = (sources.covariance @ (layer.weights - weights) * kept).T
        moves = np.linalg.solve(blocks, np.take_along_axis(lost, places, axis=1)[..., None])
        np.put_along_axis(lost, places, moves[..., 0], axis=1)
        weights += lost.T * kept
    return Layer(weights, layer.biases + sources.means @ (layer.weights - weights))
