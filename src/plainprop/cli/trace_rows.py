"""For `plainprop trace`: a table's rows as a model's network takes them, and how they became so."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from plainprop.arrays import Floats
from plainprop.cli.loading import Rows, read_rows
from plainprop.cli.terminal import figure, say, shortened, show_table
from plainprop.cli.waiting import compiling_announced
from plainprop.data.prepare import sub_table
from plainprop.errors import PlainpropError, notify
from plainprop.kernels.layout import LEVEL, MISSING, PLAIN
from plainprop.model import Member, Model
from plainprop.model_file import load_model
from plainprop.nn.network import Network
from plainprop.tables.columns import ReadOptions

_MOST_ROWS, _ROWS_SHOWN, _UNITS_SHOWN = 1_000, 6, 80
_SMALL_RATE = 0.01


def encoded_rows(
    path: str, data: str, reading: ReadOptions, is_shown: bool
) -> tuple[Network, Floats, Floats, dict[str, Any]]:
    """The network, the rows' inputs and targets, and the rates and loss that it was trained by."""
    model = load_model(path)
    with compiling_announced():
        rows = _chosen(read_rows(model, data, replace(reading, rows=None)), reading.rows or "1")
        y_true = rows.dataset.target.encode(rows.y)  # posing refuses a class that has no output
    member = model.members[0]
    network, config = (
        member.network.with_first_weights(member.network.weights[0][member.inputs]),
        member.config,
    )
    inputs, targets = (
        model.encoder.inputs(rows.values)[:, member.inputs],
        model.coding.encode(model.target, y_true),
    )
    if model.coding.multiclass:
        targets = np.where(
            targets == np.arange(network.sizes[-1]), *config.last_activation.ends[::-1]
        )
    settings = {
        "learning_rate": config.learning_rate,
        "bias_learning_rate": config.bias_learning_rate,
    }
    if len(model.members) > 1:
        notify(f"The model averages {len(model.members)} networks, and the first is traced.")
    if config.solver != "gd" or config.per_fan_in:
        notify(f'It was trained by "{config.solver}"; the trace shows a plain gradient step.')
        settings = {"learning_rate": _SMALL_RATE}
    if is_shown:
        _show_encoding(model, member, rows, inputs, targets)
    return network, inputs, targets, settings | {"loss": config.loss}


def _chosen(rows: Rows, span: str) -> Rows:
    """A trace numbers a table's rows from 1, as a book does, whatever stands above them."""
    found, count = re.fullmatch(r"(\d*)(?:[:-](\d*))?", span.strip()), len(rows.used)
    first = int(found[1] or 1) if found else 0
    last = first if not found or found[2] is None else min(int(found[2] or count), count)
    if not 1 <= first <= last <= count:
        raise PlainpropError(f'--rows takes rows from 1 to {count:,}, such as 1:3, not "{span}".')
    if last - first >= _MOST_ROWS:
        raise PlainpropError(f"A trace takes up to {_MOST_ROWS:,} rows. Choose fewer with --rows.")
    assert rows.y is not None
    used = rows.used[first - 1 : last]
    X = sub_table(rows.table, rows.needs.schema.names, used)
    return replace(rows, used=used, X=X, y=rows.y[first - 1 : last])


def _show_encoding(
    model: Model, member: Member, rows: Rows, inputs: Floats, targets: Floats
) -> None:
    shown = range(min(len(inputs), _ROWS_SHOWN))
    header = [f"Row {row + 1}" for row in shown]
    cells, y_pred = rows.X.frame, rows.y
    assert y_pred is not None
    say("How the rows are encoded (cell -> unit)")
    lines = []
    for k, unit in enumerate(model.encoder.input_units[member.inputs][:_UNITS_SHOWN]):
        column = model.schema.columns[model.encoder.features[unit["feature"]]["column"]]
        becomes = [_arrow(cells[column.name][row], inputs[row, k]) for row in shown]
        lines.append([k + 1, shortened(column.name), _input_rule(model, unit), *becomes])
    if inputs.shape[1] > _UNITS_SHOWN:
        lines.append(["...", f"{inputs.shape[1] - _UNITS_SHOWN:,} more", "", *[""] * len(shown)])
    first = inputs.shape[1] + sum(member.network.sizes[1:-1]) + 1
    for k in range(targets.shape[1]):
        name = model.target.names[0 if model.coding.multiclass else k]
        becomes = [_arrow(y_pred[name][row], targets[row, k]) for row in shown]
        lines.append([first + k, shortened(name), _target_rule(model, k), *becomes])
    show_table(["Unit", "Column", "Rule", *header], lines, align="><<")
    say()


def _arrow(cell: Any, value: float) -> str:
    text = "blank" if cell is None else figure(cell, 7) if isinstance(cell, float) else str(cell)
    return f"{shortened(text, 20)} -> {figure(float(value))}"


def _scaled(center: float, spread: float) -> str:
    if (center, spread) == (0, 1):
        return "x"
    return f"(x {'+' if center < 0 else '-'} {abs(center):.12g}) / {spread:.6g}"


def _input_rule(model: Model, unit: Any) -> str:
    feature = model.encoder.features[unit["feature"]]
    column = model.schema.columns[feature["column"]]
    if unit["kind"] == MISSING:
        return "is blank"
    if unit["kind"] == LEVEL:
        return f"is {shortened(column.levels[int(unit['level'])], 20)}"
    if feature["period"]:
        return f"a wave of {feature['period']:.4g} days"
    if not feature["scale"] * unit["slope"]:
        return "constant, so 0"
    if unit["kind"] == PLAIN:
        spread = 1.0 / (feature["scale"] * unit["slope"])
        return _scaled(feature["center"] - unit["shift"] * spread, spread)
    squashed = f"{_scaled(feature['center'], 1 / feature['scale'])}, squashed"
    return squashed if np.isinf(unit["high"]) else "a ramp of that"


def _target_rule(model: Model, k: int) -> str:
    target, coding = model.target, model.coding
    if not target.classes:
        return f"target: {_scaled(coding.shift[k], coding.scale[k] or 1.0)}"
    label = target.classes[0][k] if coding.multiclass else target.classes[k][target.positives[k]]
    return f"target: is {shortened(str(label), 20)}"
