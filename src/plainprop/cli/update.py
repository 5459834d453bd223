"""`plainprop update`."""

from typing import TYPE_CHECKING, Annotated, Any

from plainprop.cli.flags import (
    AS_FOUND,
    UNSET,
    Data,
    Json,
    ModelFile,
    ReadFlags,
    given_options,
    option_flags,
    result_flag,
)
from plainprop.cli.outputs import check_model_output, write_model
from plainprop.cli.terminal import figure, say, show_json
from plainprop.cli.waiting import INTERRUPTED, working
from plainprop.errors import PlainpropError
from plainprop.text.formatting import counted

if TYPE_CHECKING:
    from plainprop.cli.loading import Rows
    from plainprop.model import Model

    UpdateFlags = Any
else:
    UpdateFlags = option_flags(
        "learning_rate", "bias_learning_rate", "momentum", "batch_size", "shuffle", "rehearsal",
        "max_epochs", "n_jobs",
    )  # fmt: skip


def update(
    model: ModelFile,
    data: Data,
    /,
    *,
    output: Annotated[
        str | None,
        result_flag("The model file to write, which may be MODEL.", "--out", "-o"),
    ] = None,
    reading: ReadFlags = AS_FOUND,
    flags: UpdateFlags = UNSET,
    json: Json = False,
) -> int:
    from dataclasses import replace

    from plainprop.cli.loading import read_rows
    from plainprop.data.prepare import row_roles
    from plainprop.model_file import load_model
    from plainprop.online.online import update_model
    from plainprop.options import checked

    check_model_output(output, data)
    loaded, given = load_model(model), given_options(flags)
    options = checked(replace(loaded.options, **given))
    if (epochs := given.get("max_epochs", 1)) == 0:
        raise PlainpropError("With max_epochs=0 there is nothing to do. Give 1 or more.")
    options.max_epochs = loaded.options.max_epochs  # here it counts these passes alone
    rows = read_rows(loaded, data, reading)
    weights = row_roles(rows.table, rows.needs.roles, rows.used).get("sample_weight")
    task, updated, done = loaded.target.task, loaded, 0
    with working("Learning") as monitor:
        monitor.plan((epochs - 1) * len(loaded.members))
        while done < epochs and not monitor.interrupted:
            updated = update_model(updated, rows.X, rows.y, task, options, None, weights, monitor)
            done += 1
    name = write_model(updated, output, data)
    facts: dict[str, Any] = {"task": task, "rows": len(rows.used), "epochs": done, "model": name}
    facts["scores_before"] = _unseen_scores(loaded, rows, weights)
    show_json(facts) if json else _show(facts)
    return INTERRUPTED if monitor.interrupted else 0


def _unseen_scores(model: "Model", rows: "Rows", weights: Any) -> dict[str, Any] | None:
    """The rows are an honest test of the model as it was, unless it had learned from them."""
    from plainprop.metrics import score

    assert rows.y_true is not None
    if model.overlap(rows.values, rows.y_true).kind != "new":
        return None
    scores = score(model.target, rows.y_true, model.predict_raw(rows.values), weights)
    return scores.to_json(model.target.task)


def _show(facts: dict[str, Any]) -> None:
    if scores := facts["scores_before"]:
        names = ("accuracy", "log_loss") if "accuracy" in scores else ("rmse", "r2")
        measures = ", ".join(
            f"{name.replace('_', ' ')} {figure(scores[name], 3)}" for name in names
        )
        say(f"On these rows, before learning them: {measures}.")
    else:
        say("The model had learned from these rows, or some of them, before.")
    say(f"Learned from {counted(facts['rows'], 'row')} in {counted(facts['epochs'], 'epoch')}.")
    say(f'Saved to "{facts["model"]}". For its new scores, evaluate it on further rows.')
