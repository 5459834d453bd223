"""The parts that screens are made of. Text is always set as text, never as markup."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, get_args

import polars as pl
from nicegui import events, ui

from plainprop.app.workspace import MOST_UPLOAD_BYTES, Job, Run, Source, Values, Workspace
from plainprop.command_line import flag_name, format_command
from plainprop.errors import Message, OptionRef, PlainpropError
from plainprop.formatting import format_number
from plainprop.options import COLUMN_OPTIONS, ForecastOptions, Options, Roles
from plainprop.tables.table import ReadOptions
from plainprop.tables.write import write_table
from plainprop.translation import gettext

OPTIONS = {
    option.name: option
    for declaration in (Options, ForecastOptions, Roles, ReadOptions)
    for option in fields(declaration)
    if option.name not in ("test", "verbose")  # a file's path, and the terminal's log
}
READ_OPTIONS = [option.name for option in fields(ReadOptions)]
_TAKE_COLUMNS = (*COLUMN_OPTIONS, "target", "ignore", "weight", "group", "time", "series", "known")

Ask = Callable[[list[OptionRef]], Any]

for _field in (ui.input, ui.number, ui.select, ui.textarea):
    _field.default_props("dense outlined")
ui.textarea.default_props("autogrow")

PLOTTING = threading.RLock()
"""Matplotlib's settings are global, so one thread at a time draws."""


def markup(html: str = "") -> ui.html:
    """Show what a template has made, and so has escaped."""
    return ui.html(html, sanitize=False).classes("report")


@contextmanager
def card(title: str = "", hint: str = "") -> Iterator[ui.element]:
    """Group the block's elements under a heading."""
    with ui.element("section").classes("card") as section:
        if title:
            ui.label(title).classes("heading").props("role=heading aria-level=2")
        if hint:
            ui.label(hint).classes("hint")
        yield section


def fold(title: str) -> ui.expansion:
    """Fold the block's elements away under a title."""
    return ui.expansion(title).props("dense")


def button(text: str, on_click: Callable[..., Any], is_main: bool = False) -> ui.button:
    """Add a button, filled if it is the screen's next step."""
    look = "unelevated" if is_main else "outline"
    return ui.button(text, on_click=on_click).props(f"no-caps {look}")


def named(element: Any, name: str) -> Any:
    """Give a control the name that a screen reader says."""
    element.props["aria-label"] = name
    return element


def slider(
    name: str,
    low: float,
    high: float,
    step: float,
    value: float | None,
    on_change: Callable[..., Any],
) -> ui.slider:
    """Add a slider. `on_change` is given its value."""
    control = ui.slider(min=low, max=high, step=step, value=value)
    return named(control, name).on_value_change(lambda event: on_change(event.value))


def download(path: Path) -> None:
    """Have the browser save a file."""
    ui.download.file(path, path.name)


def download_frame(workspace: Workspace, frame: pl.DataFrame, name: str) -> None:
    """Have the browser save a table, in the format that the name's suffix says."""
    write_table(frame, path := workspace.new_path(name))
    download(path)


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]], **settings: Any) -> ui.table:
    """Show rows of cells. A row's `id` is its position."""

    def write(cell: Any) -> str:
        if isinstance(cell, float):
            return format_number(cell, 6).replace(",", "")
        return "" if cell is None else str(cell).removesuffix(" 00:00:00")

    columns = [
        {"name": f"c{k}", "field": f"c{k}", "label": name, "align": "left"}
        for k, name in enumerate(header)
    ]
    lines = [
        {"id": n} | {f"c{k}": write(cell) for k, cell in enumerate(row)}
        for n, row in enumerate(rows)
    ]
    table = ui.table(columns=columns, rows=lines, **settings).props("flat dense color=primary")
    return table.props("" if settings.get("pagination") else "hide-bottom")


def show_frame(frame: pl.DataFrame) -> None:
    """Show the first rows of a table, and of a wide one the columns at its ends."""
    names = frame.columns if frame.width <= 60 else [*frame.columns[:30], *frame.columns[-30:]]
    show_table(names, frame[names].head(50).rows()).classes("preview")


def show_command(words: Sequence[str]) -> None:
    """Show the command line that repeats a result."""
    text = format_command(words)
    with ui.row(wrap=False).classes("command"):
        ui.icon("terminal").tooltip(gettext("The command that repeats this"))
        ui.label(text)
        copy = ui.button(icon="content_copy", on_click=lambda: ui.clipboard.write(text))
        named(copy.props("flat dense size=sm"), gettext("Copy the command"))


def option_controls(
    options: Iterable[str | OptionRef],
    values: Values,
    columns: Sequence[str] = (),
    on_change: Callable[[], Any] | None = None,
) -> None:
    """Add a control for each option, bound to `values`. It lists any values that are mentioned."""
    offers: dict[str, list[str]] = {}
    for option in (OptionRef(each) if isinstance(each, str) else each for each in options):
        own = offers[option.name] = values.setdefault(f"{option.name} offers", [])
        own += [option.value] if isinstance(option.value, str) else []
    with ui.element().classes("options"):
        for name, offered in offers.items():
            with ui.element().classes("option"):
                ui.label(gettext(OPTIONS[name].metadata["help"]))
                control = _make_control(OPTIONS[name], values.get(name), columns, offered)
            control.props("stack-label").label = flag_name(name)
            values[name] = control.value
            control.bind_value(values, name)
            if on_change and isinstance(control, ui.input):
                control.on("change", lambda: on_change())
            elif on_change:
                control.on_value_change(lambda: on_change())


def _make_control(option: Field[Any], value: Any, columns: Sequence[str], offers: list[str]) -> Any:
    """Return a list of choices, an open list, or a box for text, as the declaration calls for."""
    is_list = option.name in COLUMN_OPTIONS or "tuple" in str(option.type)
    takes_columns = option.name in _TAKE_COLUMNS
    closed = list(columns) if takes_columns else _list_choices(option)
    if not (closed or offers or is_list):
        return ui.input(value=value or "")
    chosen = list(value or ()) if is_list else [] if value in (None, "") else [value]
    select = ui.select(
        closed if isinstance(closed, dict) else list(dict.fromkeys([*(closed or offers), *chosen])),
        value=chosen if is_list else next(iter(chosen), None),
        multiple=is_list,
        clearable=True,
        with_input=takes_columns,
        new_value_mode=None if closed else "add-unique",
    ).props("use-chips" if is_list else "")
    select.props["placeholder"] = "" if closed or offers or chosen else gettext("Type, then Enter")
    return select.on_value_change(
        lambda: select.run_method("updateInputValue", "") if is_list else None
    )


def _list_choices(option: Field[Any]) -> Any:
    if option.type in (bool, bool | None):
        return {True: gettext("yes"), False: gettext("no")}
    if rule := option.metadata.get("rule"):
        return list(rule.choices)
    return [word for kind in get_args(option.type) for word in get_args(kind)]


def ask_how_to_read(source: Source, read_again: Callable[[], Any]) -> Ask:
    """Return a panel's `ask`, which shows the reader's questions and their earlier answers."""

    def ask(mentioned: list[OptionRef]) -> None:
        answered = [name for name in READ_OPTIONS if source.values.get(name)]
        asked = [option for option in mentioned if option.name in READ_OPTIONS]
        option_controls([*asked, *answered], source.values, on_change=read_again)

    return ask


def drop_zone(workspace: Workspace, text: str, on_file: Callable[[Path], Any]) -> None:
    """Add a place to drop or choose a file, which is saved in the workspace."""

    async def receive(event: events.UploadEventArguments) -> None:
        path = workspace.new_path(event.file.name)
        await event.file.save(path)
        upload.reset()
        on_file(path)

    limit = gettext("Up to {n} GB. The file stays on this computer.", n=MOST_UPLOAD_BYTES >> 30)
    upload = ui.upload(on_upload=receive, auto_upload=True, max_file_size=MOST_UPLOAD_BYTES)
    upload.props("flat").classes("drop")
    with upload.add_slot("header"), ui.element().classes("drop-face"):
        ui.icon("upload_file")
        with ui.element():
            ui.label(text)
            ui.label(limit).classes("hint")
        pick = f"() => runMethod({upload.id}, 'pickFiles', [])"  # only a click itself may open it
        ui.button(gettext("Choose a file")).props("no-caps outline").on("click", js_handler=pick)
        ui.element("q-uploader-add-trigger").classes("hidden")
    too_large = gettext("That file is too large for the app. The command line takes larger ones.")
    refusal = ui.label(too_large).classes("error").props("role=alert")
    refusal.visible = False
    upload.on_rejected(lambda: refusal.set_visibility(True))


class Panel:
    """The place of a job on the screen: its progress, and then its error or its result.

    `ask` adds controls for the options that the job's messages mention.
    """

    def __init__(
        self,
        workspace: Workspace,
        jobs: dict[str, Job],
        name: str,
        show_result: Callable[[Any], Any],
        show_progress: Callable[[Job], Any] | None = None,
        ask: Ask | None = None,
        hint: str = "",
    ) -> None:
        self._workspace, self._jobs, self._name = workspace, jobs, name
        self._show_result, self._show_progress, self._ask = show_result, show_progress, ask
        self._hint = hint
        self._box = ui.element().classes("panel").props("aria-live=polite")
        self._show()

    def start(self, work: Callable[[Job], Any], then: Callable[[Any], Any] | None = None) -> None:
        """Run a job in place of the last one. `then` is given its result, if the page is open."""
        if earlier := self._jobs.get(self._name):
            earlier.monitor.interrupt()
        self._jobs[self._name] = Job(work)
        self._show(then)

    def _show(self, then: Callable[[Any], Any] | None = None) -> None:
        job = self._jobs.get(self._name)
        with self._box.clear():
            if job is None:
                if self._hint:
                    ui.label(self._hint).classes("placeholder")
                return None
            if not job.is_running:
                return self._show_outcome(job, then)
            bar = ui.linear_progress(show_value=False).props("instant-feedback indeterminate")
            if self._show_progress:
                self._show_progress(job)

            def poll() -> None:
                bar.value = job.monitor.fraction_done
                bar.props["indeterminate"] = not bar.value
                if not job.is_running:
                    self._show(then)

            ui.timer(0.05, poll)

    def _show_outcome(self, job: Job, then: Callable[[Any], Any] | None) -> None:
        messages: list[Message] = [*job.notices, *filter(None, [job.error])]
        for notice in job.notices:
            ui.label(self._workspace.write(notice)).classes("notice")
        if job.error:
            is_question = any(o.name in READ_OPTIONS and o.value for o in job.error.options)
            show_error(self._workspace, job.error).classes("question" if is_question else "")
        if self._ask:
            self._ask([own for each in messages for own in each.options if own.name in OPTIONS])
        if job.error is None:
            self._show_result(job.result)
            if job.command:
                show_command(job.command)
            if then:
                then(job.result)


def go_to(screen: str) -> None:
    """Show a screen, or build the present one anew."""
    client = ui.context.client
    client.storage["go_to"](screen)
    client.run_javascript('document.querySelector(".screen").focus({preventScroll: true})')


def open_dropped(workspace: Workspace, text: str) -> None:
    """Add a place to drop a table or a saved model, which becomes the current one."""

    def open_file(path: Path) -> None:
        try:
            workspace.open_file(path)
        except PlainpropError as error:
            with problem.clear():
                show_error(workspace, error)
        else:
            go_to(workspace.screen)

    drop_zone(workspace, text, open_file)
    problem = ui.element().classes("panel")


def show_error(workspace: Workspace, error: Message) -> ui.label:
    """Show a mistake's message."""
    return ui.label(workspace.write(error)).classes("error").props("role=alert")


def choose(workspace: Workspace, attribute: str, items: list[Any], label: str) -> None:
    """Add a list from which to choose the workspace's current `source` or `run`."""

    def switch(event: events.ValueChangeEventArguments[int]) -> None:
        setattr(workspace, attribute, items[event.value])
        go_to(workspace.screen)

    names = dict(enumerate(item.name for item in items))
    current = items.index(getattr(workspace, attribute))
    select = ui.select(names, label=label, value=current, on_change=switch)
    select.classes("chooser")


def choose_run(workspace: Workspace) -> None:
    """Add the list of models."""
    choose(workspace, "run", workspace.runs, gettext("Model"))


def show_next_step(text: str, screen: str, action: str) -> None:
    """Say what a screen lacks, with a button that leads there."""
    with card() as section:
        section.classes("empty")
        ui.label(text)
        button(action, lambda: go_to(screen), is_main=True)


def current_run(workspace: Workspace) -> Run | None:
    """Return the current model, or else say that there is none with inputs to explain."""
    if workspace.run is None:
        show_next_step(gettext("There is no model yet."), "train", gettext("Train one"))
    elif workspace.run.model.metadata.forecaster:
        choose_run(workspace)
        text = gettext("This model is a forecaster. It forecasts from the end of a table.")
        show_next_step(text, "use", gettext("Use it"))
    else:
        return workspace.run
    return None


def current_table(workspace: Workspace) -> tuple[Source, list[str]] | None:
    """Return the current table and its columns, or else say that none has been read."""
    source = workspace.source
    if source and (summary := source.jobs["read"].result):
        return source, summary.table.frame.columns
    show_next_step(gettext("No table has been read yet."), "data", gettext("Open a table"))
    return None
