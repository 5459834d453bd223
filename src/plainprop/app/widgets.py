"""The parts that screens are made of. Text is always set as text, never as markup."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from nicegui import events, ui

from plainprop.app.workspace import MOST_UPLOAD_BYTES, Workspace
from plainprop.command_line import format_command
from plainprop.errors import Message
from plainprop.formatting import format_number
from plainprop.tables.write import write_table
from plainprop.translation import gettext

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


def show_error(workspace: Workspace, error: Message) -> ui.label:
    """Show a mistake's message."""
    return ui.label(workspace.write(error)).classes("error").props("role=alert")
