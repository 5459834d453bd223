"""`plainprop search`."""

import json as json_text
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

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
    result_flag,
    to_options,
)
from plainprop.cli.outputs import check_model_output, check_output, write_model
from plainprop.cli.terminal import aside, notices, say, show_json, show_table
from plainprop.cli.waiting import INTERRUPTED, working
from plainprop.errors import PlainpropError, notify
from plainprop.text.formatting import counted

if TYPE_CHECKING:
    from plainprop.tuning.search import Found

_SEARCHING = Group("Searching", sort_key=1.5)
_MOST_SHOWN = 10
_MEASURES = {"brier": "the Brier score", "relative_rmse": "RMSE over the target's deviation"}


def search(
    data: Data,
    /,
    *,
    roles: RoleFlags = NO_ROLES,
    candidates: Annotated[
        str | None,
        Parameter(
            help="How many to compare, or a JSON file that lists their options. Unless set, "
            "30, or as many as fit into --max-seconds, which is for the whole search.",
            group=_SEARCHING,
            metavar="N|FILE",
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        Parameter(
            help="Train on this Dask scheduler's workers.", group=_SEARCHING, metavar="ADDRESS"
        ),
    ] = None,
    model_file: ModelOutput = None,
    table: Annotated[str | None, result_flag("Also write the table of all candidates.")] = None,
    report: Annotated[str | None, result_flag("Also write an HTML page about the model.")] = None,
    language: Annotated[
        Literal["en", "zh"], result_flag("The report's language.", metavar="CODE")
    ] = "en",
    reading: ReadFlags = AS_FOUND,
    flags: OptionFlags = UNSET,
    json: Json = False,
) -> int:
    from plainprop.cli.loading import read_training, reading_notes
    from plainprop.cli.train import repeating_command
    from plainprop.cli.training_sheet import show_reading, training_facts
    from plainprop.tables.write import check_suffix, write_table
    from plainprop.training.cluster import connected
    from plainprop.tuning.search import search_model

    options, wishes = to_options(flags), _wishes(candidates)
    inputs = (roles.test, getattr(flags, "init", None), candidates)
    check_model_output(model_file, data, *inputs)
    check_output(table, data, model_file, *inputs)
    check_output(report, data, model_file, table, *inputs, suffixes=(".html", ".htm"))
    if table is not None:
        check_suffix(table)

    with connected(cluster), working("Searching", options.max_seconds, options.verbose) as monitor:
        prepared = read_training(data, reading, roles, options)
        # The control has the time limit already, counted from the command's start.
        unlimited = replace(prepared.options, max_seconds=None)
        found = search_model(prepared.dataset, unlimited, wishes, None, monitor, test=prepared.test)
    if monitor.interrupted:
        notify("The search was interrupted, and the best model so far was kept.")
    command = repeating_command("search", data, roles, reading, flags, found.model)
    command += ["--candidates", Path(candidates).name] if candidates else []
    model = found.model.with_metadata(
        **reading_notes(prepared), command=tuple(command), notices=tuple(notices())
    )

    saved, report = write_model(model, model_file, data), None if monitor.interrupted else report
    files = {"model": saved, "table": table, "report": report}
    try:
        if table is not None:
            write_table(found.table, table)
        if report is not None:
            from plainprop.report.page import report_dataset

            report_dataset(model, report, prepared.dataset, language, found.evaluation)
    except (PlainpropError, KeyboardInterrupt):
        aside(f'Saved the model as "{saved}".')
        raise
    if json:
        facts = training_facts(prepared, model, found.evaluation)
        show_json(
            facts | {"search": model.metadata.search and asdict(model.metadata.search)} | files
        )
    else:
        show_reading(data, prepared)
        _show_search(found, files)
    return INTERRUPTED if monitor.interrupted else 0


def _wishes(text: str | None) -> Any:
    if text is None or text.lstrip("-").isdecimal():
        return text and int(text)
    try:
        return json_text.loads(Path(text).read_bytes())
    except (OSError, ValueError) as error:
        raise PlainpropError(
            f'--candidates takes a count, or a JSON file such as [{{"hidden": [8]}}, ...]. Reading '
            f'"{text}" failed: {getattr(error, "strerror", error)}.'
        ) from error


def _show_search(found: "Found", files: dict[str, str | None]) -> None:
    from plainprop.cli.descriptions import network_words
    from plainprop.cli.scoreboard import show_evaluation

    notes = found.model.metadata.search
    assert notes is not None
    rows = [row for row in notes.candidates if row.round]
    say(
        f"\nCompared {counted(len(rows), 'candidate')} in {counted(notes.rounds, 'round')} and "
        f"{notes.seconds:.1f} s. The error is {_MEASURES[notes.measure]}."
    )
    columns = ("hidden", "weights", "round", "error")
    show_table(
        ["share", *columns, "settings"],
        [
            [f"{row.share:.0%}" if row.share else "", *map(vars(row).get, columns), row.settings]
            for row in rows[:_MOST_SHOWN]
        ],
        align="><>>><",
        last_is_cut=True,
    )
    if len(rows) > _MOST_SHOWN and not files["table"]:
        say("  --table FILE writes them all.")
    learned = counted(found.model.fingerprints[0].rows, "row")
    say(f"\nKept {network_words(found.model)}, trained on {learned}.\n")
    show_evaluation(found.evaluation)
    say()
    for kind, path in files.items():
        if path is not None:
            say(f'Saved the {kind} as "{path}".')
