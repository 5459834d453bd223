"""The screen "Learn": one update of a small network, a number at a time, on a diagram."""

import json
import re
from itertools import accumulate, chain
from typing import Any

import numpy as np
from nicegui import ui

from plainprop.app import widgets
from plainprop.app.curves import TEMPLATES
from plainprop.app.navigation import go_to
from plainprop.app.widgets import button, card
from plainprop.app.workspace import Values, Workspace
from plainprop.command_line import command_words
from plainprop.errors import PlainpropError
from plainprop.formatting import format_exact
from plainprop.nn.activations import HIDDEN_ACTIVATIONS, OUTPUT_ACTIVATIONS
from plainprop.nn.network import Network, Trace
from plainprop.nn.trace import Step
from plainprop.translation import gettext
from plainprop.workflows.inspection import EXAMPLE, EXAMPLE_SOURCE
from plainprop.workflows.parsing import parse_option

_MOST_LAYERS, _MOST_UNITS = 4, 5
_FILE = "network.json"


def show(workspace: Workspace) -> None:
    """Build the screen."""
    values = workspace.values["learn"]
    if not values:
        values |= _describe(EXAMPLE.network) | {"input": "1, 0, 1", "target": "1", "rate": "0.9"}

    def reset() -> None:
        values.clear()
        go_to("learn")

    with ui.element().classes("sides"):
        with card(gettext("One step of back-propagation")):
            ui.label(gettext(EXAMPLE_SOURCE)).classes("hint")
            _show_form(values, lambda: show_steps(restart=True))
            button(gettext("Back to the textbook's example"), reset)
        with card():
            box = ui.element().classes("stack")

    def show_steps(restart: bool = False) -> None:
        values["step"] = 0 if restart else values["step"]
        with box.clear():
            try:
                trace = _trace(values)
            except PlainpropError as error:
                widgets.show_error(workspace, error)
            else:
                _show_steps(values, trace)

    show_steps()


def _describe(network: Network) -> Values:
    """Return the form's texts for a network. A blank line parts its layers."""

    def write(rows: Any) -> str:
        return "\n".join("  ".join(format_exact(round(x, 10)) for x in row) for row in rows)

    weights, biases = "\n\n".join(map(write, network.weights)), write(network.biases)
    activations = {"activation": network.activation, "output": network.output}
    return {"weights": weights, "biases": biases, "step": 0} | activations


def _show_form(values: Values, on_change: Any) -> None:
    def bind(control: Any, name: str) -> None:
        control.bind_value(values, name).props("debounce=300").on_value_change(on_change)

    with ui.element().classes("fields"):
        bind(ui.input(gettext("Inputs")), "input")
        bind(ui.input(gettext("Targets")), "target")
        bind(ui.input(gettext("Learning rate")), "rate")
    hint = gettext("A line for each source unit, and a blank line between layers.")
    bind(ui.textarea(gettext("Weights")).classes("numbers"), "weights")
    ui.label(hint).classes("hint")
    bind(ui.textarea(gettext("Biases, a line for each layer")).classes("numbers"), "biases")
    with ui.element().classes("fields"):
        bind(ui.select(list(HIDDEN_ACTIVATIONS), label=gettext("Hidden layers")), "activation")
        bind(ui.select(list(OUTPUT_ACTIVATIONS), label=gettext("Output layer")), "output")


def _read_rows(text: str) -> list[list[float]]:
    lines = re.sub("[,，、;；]", " ", text).replace("−", "-").splitlines()
    try:
        return [list(map(float, line.split())) for line in lines if line.strip()]
    except ValueError:
        raise PlainpropError('"{text}" holds something that is not a number.', text=text) from None


def _trace(values: Values) -> Trace:
    weights = [_read_rows(layer) for layer in re.split(r"\n\s*\n", values["weights"].strip())]
    network = Network(weights, _read_rows(values["biases"]), values["activation"], values["output"])
    if len(network.sizes) > _MOST_LAYERS or max(network.sizes) > _MOST_UNITS:
        raise PlainpropError(
            "The diagram has room for {layers} layers of {units} units. "
            "`plainprop trace` takes larger networks.",
            layers=_MOST_LAYERS,
            units=_MOST_UNITS,
        )
    inputs, targets = ([*chain(*_read_rows(values[name]))] for name in ("input", "target"))
    rate = parse_option("learning_rate", values["rate"])
    return network.trace(inputs, targets, learning_rate=rate)


def _show_steps(values: Values, trace: Trace) -> None:
    stages = trace.steps()
    steps = [(title, step) for title, own in stages.items() for step in own]

    def move(to: int) -> None:
        values["step"] = done = min(max(to, 0), len(steps))
        diagram.content = _draw_diagram(trace, [step for _, step in steps[:done]])
        title, step = steps[done - 1]
        prompt = gettext("Press Next to compute the first net input.")
        heading.text = f"{done} / {len(steps)} · {title}" if done else prompt
        line.text = str(step) if done else " "
        earlier.text = "\n".join(str(step) for _, step in steps[:done][::-1][1:])

    def update_again() -> None:
        values.update(_describe(trace.network))
        go_to("learn")

    with ui.row():
        button(gettext("Back"), lambda: move(values["step"] - 1))
        button(gettext("Next"), lambda: move(values["step"] + 1), is_main=True)
        button(gettext("To the end"), lambda: move(len(steps)))
        button(gettext("Go on from the new weights"), update_again)
        loss = gettext("Loss before the update: E = {loss}", loss=f"{trace.loss:.4f}")
        ui.label(loss).classes("hint")
    with ui.element().classes("arithmetic").props("aria-live=polite"):
        heading, line = ui.label().classes("hint"), ui.label().classes("verbatim strong")
    diagram = widgets.markup()
    earlier = ui.label().classes("verbatim hint")
    move(values["step"])
    _show_command(trace)


def _show_command(trace: Trace) -> None:
    """Show the command that prints this update, with a button for the file that it reads."""
    network = json.dumps(vars(trace.before), default=np.ndarray.tolist)
    row, target = (",".join(map(format_exact, rows[0])) for rows in (trace.inputs, trace.targets))
    flags = {"input": row, "target": target, "learning_rate": trace.rule.learning_rate}
    with ui.row(wrap=False):
        button(_FILE, lambda: ui.download.content(network, _FILE)).props("icon=download")
        widgets.show_command(command_words("trace", _FILE, **flags))


def _draw_diagram(trace: Trace, done: list[Step]) -> str:
    """Draw the network with the numbers that are known so far, and mark the last of them."""
    sizes = trace.before.sizes
    firsts, height = list(accumulate(sizes, initial=1)), 125 * max(sizes)
    units = {
        firsts[k] + j: (60 + 690 * k / (len(sizes) - 1), height * (j + 0.42) / size)
        for k, size in enumerate(sizes)
        for j in range(size)
    }
    texts: dict[tuple[str, tuple[int, ...]], str] = {}
    for i, x in enumerate(trace.inputs[0], start=1):
        texts["x", (i,)] = f"{x:.4g}"
    for k, (weights, biases) in enumerate(trace.before.layers):
        for (i, j), weight in np.ndenumerate(weights):
            texts["w", (firsts[k] + i, firsts[k + 1] + j)] = f"{weight:.4g}"
            texts["b", (firsts[k + 1] + j,)] = f"{biases[j]:.4g}"
    known = {(step.symbol, step.units): step.result for step in done}
    context = {"numbers": texts | known, "known": known, "last": next(reversed(known), None)}
    return TEMPLATES.get_template("network.svg").render(context, units=units, height=height)
