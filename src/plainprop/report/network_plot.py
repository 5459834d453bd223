"""A drawing of one network, kept legible by showing only its strongest parts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from plainprop.arrays import Floats, Indices
from plainprop.kernels.layout import LEVEL, MISSING
from plainprop.model import Model
from plainprop.nn.network import Network
from plainprop.report.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Picture,
    new_axes,
    picture,
    short,
    text_width,
)
from plainprop.report.wording import Words, figure

_MOST_INPUTS, _MOST_UNITS = 16, 12
_DRAWN_WHOLE = 120
"""A network with this few links, as a pruned one has, may show twice as many units."""
_MOST_LINKS = 60
"""Between two layers."""
_WIDTH, _PITCH = 410, 24


@dataclass(frozen=True, eq=False)
class Sketch:
    weights: list[Floats]
    """Between the units that are shown, with 0 for a link that is not."""
    totals: list[int]
    """The units of each layer that have links."""
    inputs: list[str]
    outputs: list[str]
    is_merged: bool
    """Whether a circle stands for a whole column rather than for one input unit."""
    is_whole: bool


def network_drawing(model: Model, words: Words) -> Picture:
    network = max(model.members, key=lambda member: member.ensemble_weight).network
    sketch = sketch_network(model, network, words)
    sizes = [len(sketch.inputs), *(layer.shape[1] for layer in sketch.weights)]
    rows = max(*sizes, 4)
    left, right = (text_width(labels) + 16 for labels in (sketch.inputs, sketch.outputs))
    axes = new_axes(
        (_PITCH if rows <= _MOST_INPUTS else 17) * rows + 66,
        max(left, 36),
        30,
        36,
        max(right, 36),
        _WIDTH,
    )
    axes.set(xlim=(0, len(sizes) - 1), ylim=(rows / 2, -rows / 2))
    axes.set_axis_off()
    heights = [(np.arange(n) - (n - 1) / 2) * min(rows / max(n, 1), 2.5) for n in sizes]
    for k, weights in enumerate(sketch.weights):
        _draw_links(axes, k, weights, heights, words if len(sizes) <= 4 else None)
    for k, places in enumerate(heights):
        axes.scatter(
            [k] * len(places), places, 130, "white", edgecolors=INK, clip_on=False, zorder=3
        )
        role = "input" if k == 0 else "output" if k == len(sizes) - 1 else "hidden"
        count = f"{sizes[k]} / {sketch.totals[k]:,}" if sizes[k] < sketch.totals[k] else sizes[k]
        heading = (
            f"{words(f'network.{role}')}\n{count}" if len(sizes) <= 7 else str(sketch.totals[k])
        )
        _write(axes, heading, (k, -rows / 2), (0, 5), ha="center", va="bottom", color=GREY)
    for k, labels, side in ((0, sketch.inputs, -1), (len(sizes) - 1, sketch.outputs, 1)):
        for label, place in zip(labels, heights[k], strict=True):
            _write(
                axes,
                label,
                (k, place),
                (11 * side, 0),
                ha="right" if side < 0 else "left",
                va="center",
            )
    caption = words.paragraph(
        words("network.lead") if len(model.members) > 1 else "",
        words("network.key"),
        "" if sketch.is_whole else words("network.part"),
        words("network.merged") if sketch.is_merged else "",
    )
    return picture(axes, "network", words("network.title"), caption, is_wide=True)


def _write(
    axes: Axes, text: str, at: tuple[float, float], offset: tuple[int, int], **look: Any
) -> None:
    axes.annotate(
        text, at, offset, textcoords="offset points", size=10.5, annotation_clip=False, **look
    )


def _draw_links(
    axes: Axes, k: int, weights: Floats, heights: list[Floats], words: Words | None
) -> None:
    sources, ends = np.nonzero(weights)
    if not len(sources):
        return
    order = np.argsort(np.abs(weights[sources, ends]))  # the strong ones go on top
    sources, ends = sources[order], ends[order]
    signed = weights[sources, ends]
    strength = np.abs(signed / signed[-1])
    lines = [
        [(k, heights[k][a]), (k + 1, heights[k + 1][b])] for a, b in zip(sources, ends, strict=True)
    ]
    colours = np.where(signed > 0, BLUE, ORANGE).tolist()
    is_busy = len(signed) > 30
    look = {"lw": 0.5 + 2.8 * strength ** (1 + is_busy), "alpha": 0.3 + 0.65 * strength}
    axes.add_collection(LineCollection(lines, colors=colours, clip_on=False, **look))
    largest = figure(abs(signed[-1]), 2)
    text = words("network.largest", size=largest) if words else largest
    _write(axes, text, (k + 0.5, axes.get_ylim()[0]), (0, -10), ha="center", va="top", color=GREY)


def sketch_network(model: Model, network: Network, words: Words) -> Sketch:
    first, names, is_merged = _inputs(model, network.weights[0], words)
    layers = [first, *network.weights[1:]]
    reach = [np.ones(network.sizes[-1])]  # how strongly each unit is tied to the outputs
    for weights in reversed(layers):
        reach.insert(0, np.abs(weights) @ (reach[0] / (reach[0].max() or 1.0)))
    strengths = [reach[0]] + [
        np.linalg.norm(weights, axis=0) * onward
        for weights, onward in zip(layers, reach[1:], strict=True)
    ]
    strengths[-1] = np.ones(network.sizes[-1])
    room = 2 if sum(map(np.count_nonzero, layers)) <= _DRAWN_WHOLE else 1
    shown = [
        _strongest(s, room * (_MOST_UNITS if k else _MOST_INPUTS)) for k, s in enumerate(strengths)
    ]
    parts = [
        _strongest_links(w[np.ix_(a, b)], room * _MOST_LINKS)
        for w, a, b in zip(layers, shown, shown[1:], strict=False)
    ]
    totals = [int(np.count_nonzero(strength)) for strength in strengths]
    outputs = _output_names(model, network)
    return Sketch(
        parts,
        totals,
        [short(names[k], 22) for k in shown[0]],
        [short(outputs[k], 14) for k in shown[-1]],
        is_merged,
        sum(map(np.count_nonzero, parts)) == sum(map(np.count_nonzero, layers)),
    )


def _inputs(model: Model, weights: Floats, words: Words) -> tuple[Floats, list[str], bool]:
    """The linked input units by name, or where that would be too many, a row for each column."""
    linked = np.flatnonzero(weights.any(axis=1))
    columns, names = model.encoder.unit_columns[linked], []
    for unit, k in zip(model.encoder.input_units[linked], columns, strict=True):
        column = model.schema.columns[k]
        if unit["kind"] == LEVEL:
            names.append(f"{column.name} = {column.levels[int(unit['level'])]}")
        else:
            names.append(
                words("network.blank", column=column.name)
                if unit["kind"] == MISSING
                else column.name
            )
    if len(set(columns)) == len(linked) or len(set(names)) == len(linked) <= _MOST_INPUTS:
        return weights[linked], names, False
    rows = []
    for k in np.unique(columns):
        own = weights[linked[columns == k]]
        rows.append(np.take_along_axis(own, np.abs(own).argmax(axis=0)[None], 0)[0])
    return np.array(rows), [model.schema.names[k] for k in np.unique(columns)], True


def _output_names(model: Model, network: Network) -> list[str]:
    names = model.target.output_names
    return names if len(names) == network.sizes[-1] else [names[model.target.positives[0]]]


def _strongest(strengths: Floats, most: int) -> Indices:
    """In their own order, and never one without links."""
    return np.sort(np.argsort(-strengths, kind="stable")[: min(most, np.count_nonzero(strengths))])


def _strongest_links(weights: Floats, most: int) -> Floats:
    """Every unit keeps its own strongest link, so that none looks cut off."""
    sizes = np.abs(weights)
    if np.count_nonzero(sizes) <= most:
        return weights
    is_kept = sizes >= np.sort(sizes, axis=None)[-most]
    is_kept |= (sizes == sizes.max(axis=0)) | (sizes == sizes.max(axis=1, keepdims=True))
    return weights * is_kept
