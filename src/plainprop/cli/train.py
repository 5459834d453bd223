"""`plainprop train`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from plainprop.cli.flags import (
    AS_FOUND,
    NO_ROLES,
    UNSET,
    Data,
    Json,
    ModelOutput,
    OptionFlags,
    ReadFlags,
    RoleFlags,
    as_arguments,
    result_flag,
    to_options,
)
from plainprop.cli.outputs import check_model_output, check_output, write_model
from plainprop.cli.terminal import aside, notices
from plainprop.cli.waiting import INTERRUPTED, working
from plainprop.errors import PlainpropError, notify

if TYPE_CHECKING:
    from plainprop.model import Model


def train(
    data: Data,
    /,
    *,
    roles: RoleFlags = NO_ROLES,
    model_file: ModelOutput = None,
    report: Annotated[str | None, result_flag("Also write an HTML page about the model.")] = None,
    language: Annotated[
        Literal["en", "zh"] | None, result_flag("The report's language.", metavar="CODE")
    ] = None,
    history: Annotated[str | None, result_flag("Also write the loss of each epoch.")] = None,
    reading: ReadFlags = AS_FOUND,
    flags: OptionFlags = UNSET,
    json: Json = False,
) -> int:
    from plainprop.cli.large import train_large, trains_in_chunks
    from plainprop.cli.loading import read_training, reading_notes
    from plainprop.cli.training_sheet import show_training
    from plainprop.evaluation.cross_validation import fit_and_evaluate
    from plainprop.tables.write import check_suffix

    options = to_options(flags)
    inputs = (roles.test, getattr(flags, "init", None))
    check_model_output(model_file, data, *inputs)
    check_output(history, data, model_file, *inputs)
    check_output(report, data, model_file, history, *inputs, suffixes=(".html", ".htm"))
    if history is not None:
        check_suffix(history)
    if language is not None and report is None:
        raise PlainpropError("--language is the report's. Add --report FILE.html, or leave it out.")

    with working("Training", options.max_seconds, options.verbose) as monitor:
        if trains_in_chunks(data, reading, roles, options):
            prepared, model, evaluation = train_large(data, reading, roles, options, monitor)
        else:
            prepared = read_training(data, reading, roles, options)
            model, evaluation = fit_and_evaluate(
                prepared.dataset, prepared.options, monitor, test=prepared.test
            )
    if monitor.interrupted:
        kept = (
            "the best model so far" if model.stop_reason == "interrupted" else "the finished model"
        )
        notify(f"Interrupted: {kept} was kept.")
    command = repeating_command("train", data, roles, reading, flags, model)
    model = model.with_metadata(
        **reading_notes(prepared), command=tuple(command), notices=tuple(notices())
    )

    saved, report = write_model(model, model_file, data), None if monitor.interrupted else report
    try:
        if history is not None:
            write_history(model, history)
        if report is not None:
            from plainprop.report.page import report_dataset

            report_dataset(model, report, prepared.dataset, language or "en", evaluation)
    except (PlainpropError, KeyboardInterrupt):
        aside(f'Saved the model as "{saved}".')
        raise
    files = {"model": saved, "history": history, "report": report}
    show_training(data, prepared, model, evaluation, files, json)
    return INTERRUPTED if monitor.interrupted else 0


def repeating_command(
    name: str, data: str, roles: Any, reading: Any, flags: Any, model: "Model"
) -> list[str]:
    """The words that make this model again. Folders are left out: they are the user's own."""
    typed = asdict(roles) | asdict(reading) | ({} if flags is None else asdict(flags))
    for flag in ("test", "init"):
        typed[flag] = typed.get(flag) and Path(typed[flag]).name
    if typed.get("random_state") is not None:
        typed["random_state"] = model.options.random_state
    return ["plainprop", name, Path(data).name, *as_arguments(typed)]


def write_history(model: "Model", path: str) -> None:
    import polars as pl

    from plainprop.kernels.watching import HISTORY_COLUMNS
    from plainprop.tables.write import write_table

    epochs = pl.DataFrame(dict(zip(HISTORY_COLUMNS, model.history.T, strict=True)))
    write_table(epochs.fill_nan(None).cast({"updates": pl.Int64}), path)
