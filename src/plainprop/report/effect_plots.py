"""Pictures of what drives the answers: importance, and response curves."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from plainprop.arrays import Floats, Indices
from plainprop.explain.responses import Response
from plainprop.explain.rules.wording import plain
from plainprop.model import Model
from plainprop.report.canvas import (
    BLUE,
    INK,
    ORANGE,
    PALETTE,
    Picture,
    legend_above,
    new_axes,
    number_ticks,
    picture,
    short,
    text_width,
)
from plainprop.report.effect_sentences import effect_sentence
from plainprop.report.summary import Explanation
from plainprop.report.wording import Words, cell_text

_MOST_BARS = 15
_MOST_LEVELS = 10
_WIDTH = 310


def importance_bars(ranking: pl.DataFrame, name: str, is_class: bool, words: Words) -> Picture:
    shown = ranking.sort("importance", descending=True, maintain_order=True)[:_MOST_BARS]
    labels = [short(column, 24) for column in shown["column"]]
    axes = new_axes(54 + 19 * max(len(shown), 3), text_width(labels) + 14)
    places, sizes, spreads = np.arange(len(shown)), shown["importance"], shown["spread"]
    axes.barh(places, sizes, 0.66, color=BLUE, alpha=0.8)
    axes.hlines(places, sizes - spreads, sizes + spreads, INK, lw=1.3)
    axes.set_yticks(places, labels)
    axes.set(ylim=(len(shown) - 0.4, -0.6), xlabel=words("importance.axis"))
    axes.tick_params("y", length=0, labelcolor=INK)
    axes.grid(False, axis="y")
    axes.locator_params("x", nbins=4)
    number_ticks(axes, "x")
    caption = words.paragraph(
        words("importance.classes" if is_class else "importance.numbers"),
        words("importance.spread"),
        words("importance.part", shown=len(shown), all=len(ranking))
        if len(shown) < len(ranking)
        else "",
    )
    return picture(axes, name, words("importance.title"), caption)


def response_curves(
    model: Model, values: Floats, explanation: Explanation, name: str, words: Words
) -> Iterator[Picture]:
    """They share one scale for the answer, so that a weak effect looks weak."""
    responses = explanation.responses
    reach = [part for response in responses for part in _reach(model, response)]
    for number, response in enumerate(responses):
        low, high = min(part.min() for part in reach), max(part.max() for part in reach)
        margin = 0.05 * (high - low) or 1.0
        column = model.schema.columns[response.position]
        draw = _draw_levels if column.kind == "category" else _draw_curve
        axes, note = draw(model, values, response, (low - margin, high + margin), words)
        if axes.get_legend_handles_labels()[1]:
            legend_above(axes, _legend_columns(model, response))
        sentence = effect_sentence(model, response.effect, response.outputs[0], words)
        yield picture(
            axes, f"{name}-{number + 1}", plain(column.name), words.paragraph(sentence, note)
        )


def _reach(model: Model, response: Response) -> list[Floats]:
    """Probabilities get no band: rows near 0 and near 1 would stretch it over the whole plot."""
    curve, outputs = response.curve, response.outputs
    parts = [curve.outputs] if model.target.classes else [curve.low, curve.high]
    parts += [response.local.outputs] if response.local else []
    return [part[:, outputs] for part in parts]


def _series(model: Model, response: Response) -> list[tuple[int, str, str | None]]:
    """The answers to draw, with colour and label. A class keeps its colour wherever it can."""
    if len(response.outputs) == 1:
        return [(response.outputs[0], BLUE, None)]
    series: list[tuple[int, str, str | None]] = []
    free = list(PALETTE)
    for output in sorted(response.outputs):
        own = PALETTE[output % len(PALETTE)]
        free.remove(colour := own if own in free else free[-1])
        # A leading space keeps matplotlib from hiding a class whose name starts with "_".
        series.append((output, colour, " " + short(model.target.output_names[output], 16)))
    return series


def _legend_columns(model: Model, response: Response) -> int:
    labels = [label or "" for _, _, label in _series(model, response)]
    return 4 if sum(text_width([label]) + 30 for label in labels) < _WIDTH else 2


def _legend_height(model: Model, response: Response) -> int:
    if len(response.outputs) == 1 and response.local is None:
        return 12
    return 24 if len(response.outputs) <= _legend_columns(model, response) else 40


def _answer_axis(axes: Axes, side: str, model: Model, response: Response, words: Words) -> None:
    target, output = model.target, response.outputs[0]
    axis = getattr(axes, f"{side}axis")
    number_ticks(axes, side, as_percent=bool(target.classes))
    if not target.classes:
        axis.set_label_text(short(target.names[output], 26))
        return
    label = (
        target.classes[output][target.positives[output]]
        if target.is_multilabel
        else target.output_names[output]
    )
    key = "response.probability" if len(response.outputs) > 1 else "response.probability_of"
    axis.set_label_text(words(key, label=words.name(short(label, 12))))


def _draw_curve(
    model: Model, values: Floats, response: Response, limits: tuple[float, float], words: Words
) -> tuple[Axes, str]:
    curve, k = response.curve, response.position
    is_date = model.schema.columns[k].kind == "date"
    axes = new_axes(200, 60, 38 if is_date else 26, _legend_height(model, response), width=_WIDTH)
    marker = "o" if len(curve.values) <= 12 else ""
    for output, colour, name in _series(model, response):
        label = words("response.sweep") if response.local else name
        means = curve.outputs[:, output]
        axes.plot(curve.values, means, color=colour, marker=marker, ms=4, label=label)
    if not model.target.classes:
        band = curve.low[:, output], curve.high[:, output]
        axes.fill_between(curve.values, *band, color=BLUE, alpha=0.13, lw=0)
    axes.set(xlim=axes.get_xlim(), ylim=limits)
    if local := response.local:
        look = {"color": ORANGE, "ls": "--", "lw": 1.6, "label": words("response.local")}
        axes.plot(local.values, local.outputs[:, output], **look)  # type: ignore[arg-type]
    if len(cells := values[~np.isnan(values[:, k]), k]):
        tenths = np.quantile(cells, np.linspace(0.1, 0.9, 9), method="inverted_cdf")
        axes.vlines(tenths, 0, 0.035, INK, lw=1, transform=axes.get_xaxis_transform())
    _answer_axis(axes, "y", model, response, words)
    if is_date:
        ticks = np.interp([0.12, 0.5, 0.88], [0, 1], curve.values[[0, -1]])
        axes.set_xticks(
            ticks, [cell_text(day, model.schema, k).replace(" ", "\n") for day in ticks]
        )
    else:
        if model.schema.columns[k].is_whole:
            axes.locator_params("x", integer=True)
        number_ticks(axes, "x")
    return axes, ""


def _draw_levels(
    model: Model, values: Floats, response: Response, limits: tuple[float, float], words: Words
) -> tuple[Axes, str]:
    curve, column = response.curve, model.schema.columns[response.position]
    shown = _extreme_levels(curve.outputs[:, response.outputs[0]])
    labels = [short(column.levels[k], 18) if column.levels else "" for k in shown]
    axes = new_axes(
        200, max(text_width(labels) + 14, 40), top=_legend_height(model, response), width=_WIDTH
    )
    places = np.arange(len(shown))
    for output, colour, name in _series(model, response):
        axes.plot(curve.outputs[shown, output], places, "o", color=colour, label=name)
    if not model.target.classes:
        axes.hlines(
            places, curve.low[shown, output], curve.high[shown, output], BLUE, alpha=0.16, lw=9
        )
    axes.set_yticks(places, labels)
    axes.set(xlim=limits, ylim=(len(shown) - 0.4, -0.6))
    axes.tick_params("y", length=0, labelcolor=INK)
    axes.locator_params("x", nbins=4)
    _answer_axis(axes, "x", model, response, words)
    is_part = len(shown) < len(column.levels)
    return axes, words("response.part", shown=len(shown), all=len(column.levels)) if is_part else ""


def _extreme_levels(means: Floats) -> Indices:
    falling = np.argsort(-means, kind="stable")
    half = _MOST_LEVELS // 2
    return falling if len(falling) <= _MOST_LEVELS else np.r_[falling[:half], falling[-half:]]
