"""What `inspect` shows of a model."""

import shlex
from typing import Any

import numpy as np

from plainprop.cli.descriptions import later_words, network_words, shapes, show_positive, stop_words
from plainprop.cli.scoreboard import show_evaluation
from plainprop.cli.terminal import figure, say, shortened, show, show_json, show_list, show_table
from plainprop.data.schema import Column
from plainprop.model import Model
from plainprop.options import Options, option_values
from plainprop.text.formatting import counted, quoted


def show_model(model: Model, name: str, json: bool) -> None:
    if json:
        show_json(_facts(model))
        return
    target = model.target
    say(f"{name}: predicts {quoted(target.names)}, from {counted(_rows(model), 'training row')}")
    if len(target.classes) == 1:
        show_list("classes", [shortened(label) for label in target.output_names])
    if len(target.positives) == 1:
        show_positive(target)
    show_list("preset", [model.options.preset])
    show_list("made of", [network_words(model), counted(model.n_links, "link")])
    if model.rehearsal is not None:
        show_list("holds", [f"{counted(len(model.rehearsal), 'training row')} for rehearsal"])
    say("\n".join([stop_words(model), *later_words(model), ""]))
    show_table(
        ["input", "kind", "in training"],
        [[shortened(c.name, 26), c.kind, _range(c)] for c in model.schema.columns],
        align="<<<",
        last_is_cut=True,
    )
    if evaluation := model.metadata.evaluation:
        say()
        show_evaluation(evaluation)
    if command := model.metadata.command:
        show(f"\n{'First trained' if later_words(model) else 'Trained'} by: {shlex.join(command)}")


def _rows(model: Model) -> int:
    return sum(mark.rows for mark in model.fingerprints)


def _range(column: Column) -> str:
    if column.kind == "category":
        return f"{counted(len(column.levels), 'level')}: {', '.join(column.levels[:12])}"
    if column.kind == "date":
        return " to ".join(
            str(np.datetime64(int(end // 1), "D")) for end in (column.low, column.high)
        )
    return f"{figure(column.low, 6)} to {figure(column.high, 6)}"


def _facts(model: Model) -> dict[str, Any]:
    evaluation, unset = model.metadata.evaluation, option_values(Options())
    networks = [
        {
            "shape": shape,
            "activation": m.network.activation,
            "output": m.network.output,
            "share": m.ensemble_weight,
        }
        for shape, m in zip(shapes(model), model.members, strict=True)
    ]
    return {
        "task": model.target.task,
        "targets": model.target.names,
        "classes": model.target.classes[0] if len(model.target.classes) == 1 else None,
        "rows": _rows(model),
        "columns": [
            {"has_gaps" if key == "has_missing" else key: value for key, value in vars(c).items()}
            for c in model.schema.columns
        ],
        "networks": networks,
        "links": model.n_links,
        "epochs": model.n_epochs,
        "stop_reason": model.stop_reason,
        "options": {k: v for k, v in option_values(model.options).items() if v != unset[k]},
        "scores": evaluation and evaluation.scores.to_json(evaluation.task),
        "method": evaluation and evaluation.method,
        "command": model.metadata.command,
        "notices": model.metadata.notices,
    }
