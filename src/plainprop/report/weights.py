"""A model's units by name, how each is scaled, and its weights as tables."""

import numpy as np
import polars as pl

from plainprop.errors import notify
from plainprop.formatting import shorten
from plainprop.kernels.layout import LEVEL, MISSING, PLAIN, SQUASHED
from plainprop.model import Member, Model
from plainprop.tables.table import make_names_unique
from plainprop.translation import gettext, use_language

_MOST_LINKS = 200_000
_MOST_UNITS = 2_000
_HEADER = ("unit", "share", "activation", "bias")


def name_inputs(model: Model) -> list[str]:
    """Name each input unit by its column. A number's several units share their name."""
    names = []
    for unit, k in zip(model.encoder.input_units, model.encoder.unit_columns, strict=True):
        column = model.schema.columns[k]
        if unit["kind"] == LEVEL:
            names.append(f"{column.name} = {column.levels[int(unit['level'])]}")
        elif unit["kind"] == MISSING:
            names.append(gettext("{column} blank", column=column.name))
        else:
            names.append(column.name)
    return names


def name_outputs(model: Model) -> list[str]:
    """Name each output unit by its target or class. Two classes may share the positive one's."""
    names = model.target.output_names
    return names if len(names) == len(model.coding.scale) else [names[model.target.positives[0]]]


def _scaling_formula(center: float, spread: float) -> str:
    if (center, spread) == (0, 1):
        return "x"
    return f"(x {'+' if center < 0 else '-'} {abs(center):.12g}) / {spread:.6g}"


def describe_input(model: Model, unit: np.void, is_brief: bool = False) -> str:
    """Say how an input unit is computed from its cell, x: exactly, unless it `is_brief`."""
    feature = model.encoder.features[unit["feature"]]
    center, scale, slope, shift = feature["center"], feature["scale"], unit["slope"], unit["shift"]
    if unit["kind"] == MISSING:
        return gettext("is blank")
    if unit["kind"] == LEVEL:
        levels = model.schema.columns[feature["column"]].levels
        return gettext("is {level}", level=shorten(levels[int(unit["level"])], 20))
    if feature["n_levels"]:
        return gettext("its level's effect, looked up")
    if feature["period"]:
        return f"sin(2 * pi * (x + {abs(center):.12g}) / {feature['period']:.12g})"
    if not scale * slope:
        return gettext("constant, so 0")
    if unit["kind"] == PLAIN:
        text = _scaling_formula(center - shift / (scale * slope), 1 / (scale * slope))
    elif is_brief and np.isfinite(unit["high"]):
        return gettext("a ramp of that")
    else:
        function = "squash" if unit["kind"] == SQUASHED else "log1p"
        text = f"{function}({_scaling_formula(center, 1 / scale)})"
        if (slope, shift) != (1, 0):
            text = f"{slope:.6g} * {text} + {shift:.6g}".replace("+ -", "- ")
    is_clipped = np.isfinite(unit["high"]) and not is_brief
    return f"clip({text}, {unit['low']:.6g}, {unit['high']:.6g})" if is_clipped else text


def describe_target(model: Model, k: int) -> str:
    """Say how output unit k's target is computed from its cell, x."""
    target, coding = model.target, model.coding
    if not target.classes:
        rule = _scaling_formula(coding.shift[k], coding.scale[k] or 1.0)
        return gettext("target: {rule}", rule=rule)
    label = target.classes[0][k] if coding.multiclass else target.classes[k][target.positives[k]]
    return gettext("target: is {label}", label=shorten(str(label), 20))


def tabulate_weights(model: Model) -> dict[str, pl.DataFrame]:
    """Return the sheets "scaling" and, for each network, "weights-1" and so on."""
    if model.n_links > _MOST_LINKS or max(sum(n.sizes) for n in model.networks) > _MOST_UNITS:
        notify("The model is so large that it gets no table of weights. Try {--preset compact}.")
        return {}
    with use_language("en"):  # they are the names of the sheets' columns
        inputs = make_names_unique([*_HEADER, *name_inputs(model)])[len(_HEADER) :]
    outputs = name_outputs(model)
    rules = [describe_input(model, unit) for unit in model.encoder.input_units]
    rules += [describe_target(model, k) for k in range(len(outputs))]
    blanks = model.encoder.inputs(np.full((1, len(model.schema.columns)), np.nan))[0]
    if_blank = np.append(blanks, np.full(len(outputs), np.nan))
    scaling = pl.DataFrame({"unit": inputs + outputs, "rule": rules, "if_blank": if_blank})
    members = enumerate(model.members, start=1)
    sheets = {f"weights-{k}": _tabulate_network(member, inputs, outputs) for k, member in members}
    return {"scaling": scaling} | sheets


def _tabulate_network(member: Member, sources: list[str], outputs: list[str]) -> pl.DataFrame:
    """Return a row for each hidden or output unit, and a column for each unit that is read."""
    network, layers = member.network, []
    for k, (weights, biases) in enumerate(network.layers):
        is_last = k == len(network.layers) - 1
        units = outputs if is_last else [f"hidden {k + 1}.{j + 1}" for j in range(len(biases))]
        facts = (units, member.ensemble_weight, network.activations[k].name, biases)
        links = {name: row for name, row in zip(sources, weights, strict=True) if row.any()}
        layers.append(pl.DataFrame(dict(zip(_HEADER, facts, strict=True)) | links))
        sources = units
    return pl.concat(layers, how="diagonal")
