"""Moving between screens, and choosing the current table and model."""

from pathlib import Path
from typing import Any

from nicegui import events, ui

from plainprop.app.widgets import button, card, drop_zone, show_error
from plainprop.app.workspace import Run, Source, Workspace
from plainprop.errors import PlainpropError
from plainprop.translation import gettext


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
