"""The screen "Train": choose a preset, watch the loss fall, and compare the runs."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import partial
from itertools import groupby

from nicegui import ui

from plainprop.app import widgets
from plainprop.app.curves import draw_losses
from plainprop.app.forms import OPTIONS, option_controls
from plainprop.app.navigation import current_table, go_to
from plainprop.app.panel import Panel
from plainprop.app.widgets import button, card
from plainprop.app.workspace import Job, Run, Source, Values, Workspace, build
from plainprop.command_line import format_command
from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.formatting import quoted
from plainprop.metrics import METRIC_NAMES, METRICS
from plainprop.options import Options, Roles, check_options
from plainprop.report import phrases
from plainprop.translation import N_, gettext
from plainprop.workflows.descriptions import describe_target, describe_verdict
from plainprop.workflows.training import TrainRequest, train_on_file

_PRESETS = {
    "auto": (N_("Most accurate"), N_("Tries several kinds of network, and averages the best.")),
    "compact": (N_("Small, with a formula"), N_("One small network that fits on a page.")),
    "textbook": (
        N_("As in the textbook"),
        N_("One hidden layer of sigmoids, and gradient descent."),
    ),
}
_ROLES = ("task", "weight", "group", "ordered")


def show(workspace: Workspace) -> None:
    """Build the screen."""
    if current := current_table(workspace):
        _show_training(workspace, *current)


def _show_training(workspace: Workspace, source: Source, columns: list[str]) -> None:
    controls = partial(option_controls, values=source.values, columns=columns)

    def start() -> None:
        if not ((job := source.jobs.get("train")) and job.is_running):
            panel.start(partial(_train, workspace, source, dict(source.values)))

    def ask(mentioned: list[OptionRef]) -> None:
        if source.jobs["train"].error:
            controls(option for option in mentioned if option.name != "preset")
        with runs.clear():
            _show_runs(workspace)

    targets = quoted(source.values.get("target") or ["?"], 3)
    with ui.element().classes("sides"):
        with card(gettext("Predict {targets}", targets=targets), source.name):
            presets = {name: "\n".join(map(gettext, texts)) for name, texts in _PRESETS.items()}
            source.values.setdefault("preset", "auto")
            ui.radio(presets).bind_value(source.values, "preset").classes("presets")
            button(gettext("Start training"), start, is_main=True)
            with widgets.fold(gettext("Other options")):
                _show_options(controls)
        with ui.element().classes("stack"):
            result, runs = ui.element().classes("card"), ui.element().classes("stack")
    with runs:
        _show_runs(workspace)
    with result:
        hint = gettext("The loss curve and the score will appear here.")
        show_run = partial(_show_run, workspace)
        panel = Panel(workspace, source.jobs, "train", show_run, _show_progress, ask, hint)


def _show_options(controls: Callable[[Iterable[str]], None]) -> None:
    ui.label(gettext("What is left blank is chosen for you.")).classes("hint")
    with widgets.fold(gettext("Columns and rows")):
        controls(_ROLES)
    names = [o.name for o in fields(Options) if o.name not in ("preset", "keep", "verbose")]
    for group, members in groupby(names, lambda name: OPTIONS[name].metadata["group"]):
        with widgets.fold(gettext(group)):
            controls(members)


def _train(workspace: Workspace, source: Source, values: Values, job: Job) -> Run:
    if not values.get("target"):
        raise PlainpropError("Choose the column to predict: {--target}.")
    roles, options = build(Roles, values), check_options(build(Options, values | {"keep": None}))
    source = Source(source.path, values)  # later changes to the form are not this run's
    file = workspace.new_path(f"{source.path.stem[:50]}-{next(workspace.run_numbers)}.bpn")
    request = TrainRequest(str(source.path), roles, options, source.read_options, str(file))
    outcome = train_on_file(request, job.monitor)
    job.command = [*(outcome.model.metadata.command or ()), "-o", file.name]
    if job.monitor.interrupted:
        notify("The command below trains to the end, and so gives another model.")
    return workspace.add_run(Run(outcome.model, file, outcome, source))


def _show_progress(job: Job) -> None:
    with ui.row():
        ui.label(gettext("Training. The first time also compiles, for some seconds."))
        button(gettext("Stop, and keep the best so far"), job.monitor.interrupt)
    curve = widgets.markup().classes("losses")
    ui.timer(0.1, lambda: curve.set_content(draw_losses(job.history)))


def _show_run(workspace: Workspace, run: Run) -> None:
    def go_on() -> None:
        workspace.run = run
        go_to("understand")

    assert run.outcome is not None
    evaluation = run.outcome.evaluation
    if evaluation.scheme == "none":
        verdict = [gettext("There is no honest score: {reason}.", reason=evaluation.method)]
    else:
        verdict = describe_verdict(evaluation)
    ui.label(" ".join(verdict)).classes("heading")
    with ui.element().classes("halves"):
        with ui.column():
            ui.label(describe_target(run.outcome.prepared))
            ui.label(phrases.describe_stop(run.model)).visible = (
                run.model.stop_reason != "interrupted"
            )
            button(gettext("Next: understand it"), go_on, is_main=True)
        widgets.markup(draw_losses(run.model.history))
    if (predictions := run.outcome.predictions) is not None:
        with ui.row():
            ui.label(gettext("Predictions for the rows with a blank target:"))
            save = partial(widgets.download_frame, workspace, predictions, "predictions.xlsx")
            button(gettext("Download the predictions"), save)
        widgets.show_frame(predictions)


def _show_runs(workspace: Workspace) -> None:
    """List the models with their held-out scores. The ticked one is the current one."""
    runs = [run for run in workspace.runs[::-1] if not run.model.metadata.forecaster]
    if not runs:
        return
    tasks = dict.fromkeys(run.model.target.task for run in runs)
    metrics = [name for task in tasks for name in METRIC_NAMES[task][:3]]
    rows = []
    for run in runs:
        model, evaluation = run.model, run.model.metadata.evaluation
        scores = [
            METRICS[n].format(getattr(evaluation and evaluation.scores, n, None)) for n in metrics
        ]
        settings = format_command((model.metadata.command or ())[3:])
        rows.append([run.name, *scores, phrases.describe_networks(model), settings])
    titles = [gettext(METRICS[name].title) for name in metrics]
    header = [gettext("Model"), *titles, gettext("Networks"), gettext("Settings")]
    with card(gettext("Runs"), gettext("Scores are on unseen rows. Tick the model to go on with.")):
        table = widgets.show_table(header, rows, selection="single").classes("runs")
    table.selected = [row for row in table.rows if runs[row["id"]] is workspace.run]

    def choose() -> None:
        workspace.run = runs[table.selected[0]["id"]] if table.selected else workspace.run

    table.on_select(choose)
