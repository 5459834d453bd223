"""The screen "Understand": the report's verdict, figures and rules, and a threshold to move."""

from functools import partial
from pathlib import Path
from typing import Any

from nicegui import ui

from plainprop.app import widgets
from plainprop.app.forms import ask_how_to_read
from plainprop.app.navigation import choose_run, current_run, go_to
from plainprop.app.panel import Panel
from plainprop.app.widgets import PLOTTING, card, markup
from plainprop.app.workspace import Job, Run, Source, Workspace
from plainprop.formatting import format_percent, quoted
from plainprop.metrics import HeldOutPredictions
from plainprop.report.page import describe_model, render
from plainprop.translation import N_, current_language, gettext, pgettext
from plainprop.workflows.what_if import count_flagged

_THRESHOLD_NOTE = N_(
    "Counted on the unseen rows. Try and Use predict by this threshold; the model file and its "
    "exports keep their own."
)


def show(workspace: Workspace) -> None:
    """Build the screen."""
    if not (run := current_run(workspace)):
        return

    def describe_anew(path: Path | None = None) -> None:
        run.source = Source(path) if path else run.source
        run.jobs = {}
        go_to("understand")

    with card():
        choose_run(workspace)
        if run.outcome is None:
            text = gettext("A model file keeps no rows. Drop a table with the true answers here")
            widgets.drop_zone(workspace, text, describe_anew)
        if run.source:
            name = f"description {current_language()}"
            ask = None if run.outcome else ask_how_to_read(run.source, describe_anew)
            show_result = partial(_show_description, workspace, run)
            panel = Panel(workspace, run.jobs, name, show_result, ask=ask)
            if name not in run.jobs:
                panel.start(partial(_describe, run))


def _describe(run: Run, job: Job) -> tuple[dict[str, Any], str]:
    job.command = run.report_command("-o", "report.html")
    context = describe_model(run.model, *run.scored_rows())
    return context, _render("verdict", context, job)


def _render(section: str, context: dict[str, Any], _: Job) -> str:
    with PLOTTING:
        return render(f"sections/{section}.html", context)


def _show_description(workspace: Workspace, run: Run, result: tuple[dict[str, Any], str]) -> None:
    context, verdict = result
    markup(verdict)
    target, unseen = run.model.target, context["evaluation"].unseen
    if len(target.positives) == 1 and unseen and context["scores"].is_held_out:
        _show_threshold(run, unseen)
    elif len(target.positives) == 1 and not run.outcome:
        hint = gettext("To try other thresholds, drop rows that the model has not learned from.")
        ui.label(hint).classes("hint")
    sections = {
        "scores": pgettext("heading", "Scores"),
        "effects": gettext("What drives the prediction") if context["explanations"] else "",
        "rules": pgettext("heading", "Rules") if context["explanations"] else "",
        "formula": pgettext("heading", "Formula"),
        "network": gettext("The network"),
        "training": pgettext("heading", "Training"),
        "data": gettext("The data"),
        "methods": pgettext("heading", "Methods"),
    }

    def show_section() -> None:
        section = run.values["section"] = str(tabs.value)
        name = f"{section} {current_language()}"
        with box.clear():
            panel = Panel(workspace, run.jobs, name, markup)
        if name not in run.jobs:
            panel.start(partial(_render, section, context))

    with ui.tabs(value=run.values.get("section", "scores"), on_change=show_section) as tabs:
        for section, title in sections.items():
            if title:
                ui.tab(section, title)
    tabs.props("no-caps dense align=left indicator-color=primary").classes("sections")
    box = ui.element().classes("section")
    show_section()


def _show_threshold(run: Run, unseen: HeldOutPredictions) -> None:
    target = run.model.target
    positive = target.positives[0]

    def count(threshold: float) -> None:
        run.values["threshold"] = None if threshold == target.threshold else threshold
        found, missed, alarms, cleared = count_flagged(unseen, positive, threshold)
        fields = {"name": quoted([target.output_names[positive]]), "p": threshold}
        heading.text = gettext("Predict {name} from a probability of {p:.2f}", **fields)
        finds.text = _describe_count(gettext("Finds"), found, found + missed)
        false_alarms.text = _describe_count(gettext("False alarms"), alarms, alarms + cleared)

    start = run.values.get("threshold") or target.threshold
    with ui.element().classes("threshold"):
        with ui.element():
            heading = ui.label().classes("strong")
            widgets.slider(gettext("Threshold"), 0.01, 0.99, 0.01, start, count)
        with ui.element():
            finds, false_alarms = ui.label(), ui.label()
        ui.label(gettext(_THRESHOLD_NOTE)).classes("hint")
    count(start)


def _describe_count(what: str, n: int, total: int) -> str:
    share = format_percent(n / total if total else None)
    return gettext("{what}: {n:,} of {all:,} ({share})", what=what, n=n, all=total, share=share)
