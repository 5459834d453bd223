"""What `train` prints."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from plainprop.cli.descriptions import network_words, reading_words, show_positive, stop_words
from plainprop.cli.predictions import MARK, answer_columns, marks
from plainprop.cli.scoreboard import show_evaluation, show_scores
from plainprop.cli.table_sheet import show_heading
from plainprop.cli.terminal import figure, say, shortened, show_json, show_list, show_table
from plainprop.data.oddities import check_inputs
from plainprop.data.prepare import PreparedTable, sub_table
from plainprop.errors import notify
from plainprop.metrics import Evaluation, score
from plainprop.model import Model
from plainprop.text.formatting import counted, quoted

_MOST_PREDICTIONS = 20
_INPUT_LABELS = {"number": "numbers", "category": "categories", "date": "dates"}


def show_training(
    data: str,
    prepared: PreparedTable,
    model: Model,
    evaluation: Evaluation,
    files: Mapping[str, str | None],
    json: bool,
) -> None:
    predicted = _blank_target_predictions(prepared, model)
    if json:
        show_json(
            {
                **training_facts(prepared, model, evaluation),
                **files,
                "predictions": predicted.to_dicts(),
            }
        )
        return
    learned = f"all {counted(len(prepared.dataset), 'row')}"
    if streamed := model.metadata.chunked:
        say(
            f"The file has {counted(streamed.rows, 'row')} with a target and "
            f"{streamed.blank_targets:,} without, so it was read in chunks.\n"
            "Its columns were settled on this sample:"
        )
        learned = f"{streamed.learned:,} of the {streamed.rows:,} rows"
    show_reading(data, prepared)
    say(f"\nTrained {network_words(model)} on {learned}.")
    say(f"{stop_words(model)}\n")
    show_evaluation(evaluation)
    if evaluation.scheme == "none" and model.stop_reason != "interrupted":
        say("Fit to the training rows, which says little about new ones:")
        dataset = prepared.dataset
        fit = score(
            model.target, dataset.y_true, model.predict_raw(dataset.values), dataset.weights
        )
        show_scores(evaluation.task, fit)
    if predicted.height:
        _show_predictions(predicted, model)
    say()
    for kind, path in files.items():
        if path is not None:
            say(f'Saved the {kind} as "{path}".')


def training_facts(prepared: PreparedTable, model: Model, evaluation: Evaluation) -> dict[str, Any]:
    """The JSON that describes a training run."""
    found, uses = evaluation.to_json(), _uses(prepared)
    columns = [
        {"name": r.name, "kind": r.kind, "use": uses[r.name]} for r in prepared.table.formats
    ]
    return {
        "task": evaluation.task,
        "targets": model.target.names,
        "rows": len(prepared.dataset),
        "blank_targets": len(prepared.unanswered),
        **(vars(model.metadata.chunked) if model.metadata.chunked else {}),
        "columns": columns,
        "scored_rows": evaluation.rows,
        **{
            key: found[key]
            for key in ("scheme", "method", "scores", "spread", "baselines", "verdict")
        },
        "epochs": model.n_epochs,
        "stop_reason": model.stop_reason,
        "notices": model.metadata.notices,
    }


def _uses(prepared: PreparedTable) -> dict[str, str]:
    roles, uses = prepared.roles, dict.fromkeys(prepared.table.frame.columns, "left out")
    for use, names in (
        ("weight", [roles.weight]),
        ("group", [roles.group]),
        ("input", prepared.dataset.raw_schema.names),
        ("target", roles.target),
    ):
        uses |= {name: use for name in names if name is not None}
    return uses


def show_reading(data: str, prepared: PreparedTable) -> None:
    """How each column was read, and how the target was taken."""
    show_heading(prepared.table, data)
    uses, lists = _uses(prepared), {label: [] for label in _INPUT_LABELS.values()}  # type: ignore[var-annotated]
    for reading, cells in zip(prepared.table.formats, prepared.table.frame, strict=True):
        label, details = uses[reading.name], reading_words(reading)
        if label == "input":
            label = _INPUT_LABELS[reading.kind]
            if reading.kind == "category":
                details.append(counted(cells.drop_nulls().n_unique(), "level"))
        elif label == "left out":
            is_by_kind = reading.kind in ("identifier", "empty")
            why = reading.kind if is_by_kind else "blank in the rows to predict"
            details = ["ignored" if reading.name in prepared.roles.ignore else why]
        ending = f" ({', '.join(details)})" if details else ""
        lists.setdefault(label, []).append(shortened(reading.name) + ending)
    for label in (*_INPUT_LABELS.values(), "weight", "group", "left out"):
        if lists.get(label):
            show_list(label, lists[label])
    _show_target(prepared)


def _show_target(prepared: PreparedTable) -> None:
    target, y_true = prepared.dataset.target, prepared.dataset.y_true
    names = quoted(target.names)
    if len(target.classes) == 1:
        counts = np.bincount(y_true[:, 0].astype(np.int64), minlength=len(target.classes[0]))
        say(f"The target {names} is taken as {len(counts):,} classes.")
        sizes = [
            f"{shortened(c)} ({n:,})" for c, n in zip(target.output_names, counts, strict=True)
        ]
        show_list("classes", sizes, most_lines=2)
        if prepared.options.threshold is not None:
            show_positive(target)
    elif target.classes or len(target.names) > 1:
        kind = "two classes each" if target.classes else "numbers"
        say(f"The targets {names} are taken as {kind}.")
    else:
        span = f"{figure(y_true.min(), 6)} to {figure(y_true.max(), 6)}"
        reading = prepared.table.formats[prepared.table.frame.get_column_index(target.names[0])]
        details = "".join(f" ({words})" for words in reading_words(reading))
        say(f"The target {names} is taken as numbers, from {span}{details}.")
    if prepared.is_task_open:
        other = (
            "numbers, pass --task regression"
            if target.classes
            else "classes, pass --task classification"
        )
        say(f"  For {other}.")
    if len(prepared.unanswered):
        blanks = counted(len(prepared.unanswered), "row")
        say(f"  Left out of training: {blanks} with a blank target.")


def _blank_target_predictions(prepared: PreparedTable, model: Model) -> pl.DataFrame:
    if not len(prepared.unanswered):
        return pl.DataFrame()
    inputs = sub_table(prepared.table, model.schema.names, prepared.unanswered)
    values = model.schema.values(inputs)
    input_warnings = check_inputs(model.encoder, values)
    warnings = marks(input_warnings)
    if warnings.count():
        notify(f"Among the rows with a blank target, {input_warnings.notice()}")
    y_pred = answer_columns(model, model.predict_raw(values))
    return pl.DataFrame([pl.Series("row", inputs.row_numbers), *y_pred, warnings])


def _show_predictions(predicted: pl.DataFrame, model: Model) -> None:
    say("\nPredictions for the rows with a blank target:")
    names = model.target.names[:4]
    columns = [predicted["row"], *(predicted[f"predicted_{name}"].alias(name) for name in names)]
    header = ["row", *(shortened(name, 16) for name in names)]
    lines = [list(line) for line in zip(*(c.head(_MOST_PREDICTIONS) for c in columns), strict=True)]
    for line, row in zip(lines, predicted.iter_rows(named=True), strict=False):
        if len(model.target.classes) == 1:
            line.append(f"{row[f'probability_{line[1]}']:.1%}")
        line.append(row[MARK])
    header += ["probability"] * (len(model.target.classes) == 1)
    show_table([*header, ""], lines, align=">" * len(header) + "<", last_is_cut=True)
    if predicted.height > len(lines) or len(names) < len(model.target.names):
        say("  `plainprop predict` writes them all.")
