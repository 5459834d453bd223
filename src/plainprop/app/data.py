"""The screen "Data": open a table, see how it was read, and choose the target and the inputs."""

from functools import partial
from importlib.metadata import distribution
from pathlib import Path

from nicegui import ui

from plainprop.app import widgets
from plainprop.app.forms import READ_OPTIONS, option_controls
from plainprop.app.navigation import choose, go_to, open_dropped
from plainprop.app.panel import Panel
from plainprop.app.widgets import button, card
from plainprop.app.workspace import Source, Workspace
from plainprop.errors import OptionRef
from plainprop.formatting import counted
from plainprop.report.phrases import describe_kind, describe_layout
from plainprop.translation import N_, gettext
from plainprop.workflows.descriptions import describe_values
from plainprop.workflows.inspection import TableSummary

_EXAMPLES = {
    "loans.csv": (N_("Loans: yes or no"), "approved"),
    "mixes.csv": (N_("Concrete mixes: a number"), "strength"),
    "sales.csv": (N_("Shop sales: a forecast"), "sales"),
}
_INTRODUCTION = N_(
    "Each row is a sample, and one column holds what to predict. plainprop trains a "
    "back-propagation network on it, scores it honestly, and explains it."
)
_UNUSABLE = ("identifier", "empty")


def show(workspace: Workspace) -> None:
    """Build the screen."""
    source = workspace.source
    with card("" if source else gettext("Start with a table")) as section:
        section.classes("opening" if source else "welcome")
        if source is None:
            ui.label(gettext(_INTRODUCTION))
        open_dropped(workspace, gettext("Drop a table here: Excel, CSV, text or .mat"))
        with ui.row().classes("examples"):
            ui.label(gettext("Or an example:")).classes("hint")
            for name, (title, _) in _EXAMPLES.items():
                open_it = partial(_open_example, workspace, name)
                ui.button(gettext(title), on_click=open_it).props("flat no-caps")
    if source is not None:
        _show_source(workspace, source)


def _open_example(workspace: Workspace, name: str) -> None:
    workspace.open_file(
        Path(str(distribution("plainprop").locate_file(f"plainprop_examples/{name}")))
    )
    assert workspace.source is not None
    workspace.source.values["target"] = [_EXAMPLES[name][1]]
    if name == "sales.csv":
        workspace.source.values |= {"series": "shop", "horizon": "6"}
    go_to("data")


def _show_source(workspace: Workspace, source: Source) -> None:
    def read_again() -> None:
        panel.start(source.read)

    def ask(mentioned: list[OptionRef]) -> None:
        """Show the reader's questions and earlier answers, and fold the other options away."""
        summary = source.jobs["read"].result
        columns = summary.table.frame.columns if summary else []
        offered = [*READ_OPTIONS, "categorical"]
        asked = [option for option in mentioned if option.name in offered]
        asked += [OptionRef(name) for name in offered if source.values.get(name)]
        option_controls(asked, source.values, columns, read_again)
        with widgets.fold(gettext("Read the file in another way")):
            others = [name for name in offered if name not in (option.name for option in asked)]
            option_controls(others, source.values, columns, read_again)

    with card():
        choose(workspace, "source", workspace.sources, gettext("Table"))
        panel = Panel(workspace, source.jobs, "read", partial(_show_summary, source), ask=ask)


def _show_summary(source: Source, summary: TableSummary) -> None:
    table, values = summary.table, source.values
    names = table.frame.columns
    for role in ("target", "ignore", "keep"):
        values[role] = [name for name in values.get(role) or () if name in names]
    facts = [counted(table.frame.height, "row"), counted(len(names), "column")]
    ui.label(" · ".join(map(str, [*facts, *describe_layout(table.layout)]))).classes("hint")

    usable = {column.name for column in table.formats if column.kind not in _UNUSABLE}

    def choose(inputs: set[str]) -> None:
        """Note the columns whose use is not the usual one, and tick the inputs."""
        others = [name for name in names if name not in values["target"]]
        values["ignore"] = [name for name in others if name in usable and name not in inputs]
        values["keep"] = [name for name in others if name not in usable and name in inputs]
        ticked = inputs.difference(values["target"])
        columns.selected = [row for row in columns.rows if names[row["id"]] in ticked]
        onward.enabled = bool(values["target"])

    def keep_choice() -> None:
        choose(usable.union(values["keep"]).difference(values["ignore"]))

    with ui.row():
        label = gettext("The column to predict")
        target = ui.select(names, label=label, multiple=True, with_input=True).classes("target")
        target.bind_value(values, "target").props("use-chips").on_value_change(keep_choice)
        target.on_value_change(lambda: target.run_method("updateInputValue", "", True))
        target.on_value_change(lambda: target.run_method("hidePopup"))
        onward = button(gettext("Next: train"), lambda: go_to("train"), is_main=True)
        ui.label(gettext("The ticked columns are the inputs.")).classes("hint")
    header = [gettext("Column"), gettext("Read as"), gettext("Blank"), gettext("Values")]
    rows = [
        (c.format.name, describe_kind(c.format.kind), c.n_missing or None, describe_values(c))
        for c in summary.columns
    ]
    with ui.element().classes("halves"):
        pagination = 100 if len(rows) > 100 else None
        columns = widgets.show_table(header, rows, selection="multiple", pagination=pagination)
        columns.classes("preview columns")
        columns.on_select(lambda: choose({names[row["id"]] for row in columns.selected}))
        widgets.show_frame(table.frame)
    keep_choice()
