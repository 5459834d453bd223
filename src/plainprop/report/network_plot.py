"""The diagram of one network, kept legible by showing only its strongest parts."""

from dataclasses import dataclass

import numpy as np
from matplotlib.collections import LineCollection

from plainprop.arrays import Floats
from plainprop.model import Model
from plainprop.nn.network import Network
from plainprop.report.plots import BLUE, INK, ORANGE, Chart, format_label, make_axes
from plainprop.report.weights import name_inputs, name_outputs
from plainprop.translation import gettext, pgettext

_MOST_INPUTS = 16
_MOST_UNITS = 12
_MOST_LINKS = 60
"""Between two layers. A network with few links, as a pruned one has, may show twice as much."""


@dataclass(frozen=True, eq=False)
class NetworkDiagram:
    """The units and links of a network that are drawn."""

    weights: list[Floats]
    """For each layer, (sources, units) among those shown, with 0 for a link that is not."""
    totals: list[int]
    """The number of linked units in each layer, whether they are shown or not."""
    inputs: list[str]
    outputs: list[str]
    is_merged: bool
    """Whether a circle stands for a whole column rather than for one input unit."""
    is_whole: bool


def make_diagram(model: Model, network: Network) -> NetworkDiagram:
    """Choose the strongest units and links of one of the model's networks."""
    linked = np.flatnonzero(network.weights[0].any(axis=1))
    first, columns = network.weights[0][linked], model.encoder.unit_columns[linked]
    names = np.array(name_inputs(model), dtype=object)[linked].tolist()
    is_crowded = len(set(names)) < len(names) or len(names) > _MOST_INPUTS
    if is_merged := is_crowded and len(set(columns)) < len(columns):
        names = [model.schema.names[k] for k in np.unique(columns)]
        parts = [first[columns == k] for k in np.unique(columns)]
        first = np.array([np.where(p.max(0) > -p.min(0), p.max(0), p.min(0)) for p in parts])
    layers = [first, *network.weights[1:]]
    n_links = sum(map(np.count_nonzero, layers))
    room = 2 if n_links <= 2 * _MOST_LINKS else 1

    # A unit's strength is the size of its incoming weights times that of its outgoing ones.
    incoming = [np.ones(len(first)), *(np.linalg.norm(layer, axis=0) for layer in layers)]
    strengths = [incoming[k] * np.linalg.norm(layer, axis=1) for k, layer in enumerate(layers)]
    strengths.append(np.ones(network.sizes[-1]))
    totals = [int(np.count_nonzero(strength)) for strength in strengths]
    shown = []
    for k, strength in enumerate(strengths):
        most = min(room * (_MOST_UNITS if k else _MOST_INPUTS), totals[k])
        shown.append(np.sort(np.argsort(-strength, kind="stable")[:most]))
    weights = [
        _select_links(layer[np.ix_(shown[k], shown[k + 1])], room * _MOST_LINKS)
        for k, layer in enumerate(layers)
    ]
    inputs = [format_label(names[k], 22) for k in shown[0]]
    outputs = [format_label(name_outputs(model)[k], 14) for k in shown[-1]]
    is_whole = sum(map(np.count_nonzero, weights)) == n_links
    return NetworkDiagram(weights, totals, inputs, outputs, is_merged, is_whole)


def _select_links(weights: Floats, most: int) -> Floats:
    """Zero all but the strongest links. Each unit keeps its own strongest, so none is cut off."""
    sizes = np.abs(weights)
    if np.count_nonzero(sizes) <= most:
        return weights
    is_kept = sizes >= np.sort(sizes, axis=None)[-most]
    is_kept |= (sizes == sizes.max(axis=0)) | (sizes == sizes.max(axis=1, keepdims=True))
    return np.where(is_kept, weights, 0.0)


def plot_network(diagram: NetworkDiagram) -> Chart:
    """Draw layer k as a column of circles at x = k, with y counted in rows from the middle."""
    sizes = [len(diagram.inputs), *(layer.shape[1] for layer in diagram.weights)]
    last, rows = len(sizes) - 1, max(*sizes, 4)
    axes = make_axes(410, rows * (24 if rows <= _MOST_INPUTS else 17) + 66)
    # A layer of few units is spread out, to at most 2.5 rows apart.
    ys = [(np.arange(n) - (n - 1) / 2) * min(rows / max(n, 1), 2.5) for n in sizes]
    roles = {0: pgettext("layer", "Inputs"), last: pgettext("layer", "Output")}
    headings = []
    for k, (size, total) in enumerate(zip(sizes, diagram.totals, strict=True)):
        axes.scatter([k] * size, ys[k], s=130, c="white", edgecolors=INK, clip_on=False, zorder=3)
        role = roles.get(k, pgettext("layer", "Hidden"))
        count = f"{size} / {total:,}" if size < total else size
        headings.append(f"{role}\n{count}" if len(sizes) <= 7 else str(total))
        if k < last and diagram.weights[k].any():
            axes.add_collection(_draw_links(k, diagram.weights[k], ys))
    # The text around it is tick labels, so that the layout makes room for it.
    right = axes.twinx()
    axes.set_xticks(range(len(sizes)), headings)
    axes.tick_params("x", labeltop=True, labelbottom=False)
    for side, y, labels in ((axes, ys[0], diagram.inputs), (right, ys[last], diagram.outputs)):
        side.tick_params(length=0, pad=10, gridOn=False)
        side.set_yticks(y, labels)
        side.set(xlim=(0, last), ylim=(rows / 2, -rows / 2), frame_on=False)
    axes.plot([], c=BLUE, label=gettext("positive weight"))
    axes.plot([], c=ORANGE, ls="--", label=gettext("negative weight"))
    return Chart("network", axes)


def _draw_links(k: int, weights: Floats, ys: list[Floats]) -> LineCollection:
    """Return the links from layer k to the next, with the strong ones on top."""
    links = np.argwhere(weights)[np.argsort(np.abs(weights[weights != 0]))]
    signed = weights[links[:, 0], links[:, 1]]
    strength = np.abs(signed / signed[-1])
    contrast = 2 if len(links) > 30 else 1  # in a crowd, weak links are thinned further
    return LineCollection(
        [[(k, ys[k][source]), (k + 1, ys[k + 1][unit])] for source, unit in links],
        colors=np.where(signed > 0, BLUE, ORANGE).tolist(),
        linestyles=["-" if weight > 0 else "--" for weight in signed],
        linewidths=0.5 + 2.8 * strength**contrast,
        alpha=0.3 + 0.65 * strength,
        clip_on=False,
    )
