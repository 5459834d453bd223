"""The screen "Use": predict for new rows, take the model away, or open a saved one."""

import shutil
from functools import partial
from pathlib import Path

import polars as pl
from nicegui import ui

from plainprop.app import widgets
from plainprop.app.forms import ask_how_to_read
from plainprop.app.navigation import choose_run, open_dropped
from plainprop.app.panel import Panel
from plainprop.app.widgets import PLOTTING, button, card
from plainprop.app.workspace import Job, Run, Source, Workspace
from plainprop.command_line import command_words
from plainprop.errors import OptionRef
from plainprop.export import export_model
from plainprop.formatting import counted
from plainprop.report.page import write_report
from plainprop.translation import N_, gettext
from plainprop.workflows.files import load_with_threshold
from plainprop.workflows.prediction import predict_file
from plainprop.workflows.what_if import usual_coverage

_EXPORTS = {
    ".xlsx": N_("Excel, with live formulas"),
    ".m": "MATLAB",
    ".py": "Python",
    ".c": "C",
    ".onnx": "ONNX",
    ".tex": "LaTeX",
}


def show(workspace: Workspace) -> None:
    """Build the screen."""
    run = workspace.run
    with ui.element().classes("sides reversed" if run else "stack"):
        if run:
            with card(gettext("Predict for new rows")):
                choose_run(workspace)
                _show_predicting(workspace, run)
        with ui.element().classes("stack"):
            if run:
                with card(gettext("Download")):
                    _show_downloads(workspace, run)
            with card(gettext("Open a saved model")):
                open_dropped(workspace, gettext("Drop a .bpn file here"))


def _show_predicting(workspace: Workspace, run: Run) -> None:
    def start(path: Path | None = None) -> None:
        run.new_rows = Source(path) if path else run.new_rows
        panel.start(partial(_predict, workspace, run))

    def ask(mentioned: list[OptionRef]) -> None:
        assert run.new_rows is not None
        ask_how_to_read(run.new_rows, start)(mentioned)

    widgets.drop_zone(workspace, gettext("Drop a table with the same input columns here"), start)
    panel = Panel(workspace, run.jobs, "predict", _show_predictions, ask=ask)
    if run.new_rows and run.values.get("predicted with") != run.changes:
        start()


def _predict(workspace: Workspace, run: Run, job: Job) -> tuple[Path, int, pl.DataFrame]:
    source = run.new_rows
    assert source is not None
    run.values["predicted with"] = changes = run.changes
    is_workbook = source.path.suffix.lower() in (".xlsx", ".xls", ".xlsm", ".ods")
    path = workspace.new_path(
        f"{source.path.stem[:40]}-predicted{'.xlsx' if is_workbook else '.csv'}"
    )
    coverage = usual_coverage(run.model)
    job.command = source.command("predict", run.name, coverage=coverage, out=path.name, **changes)
    model = load_with_threshold(str(run.file), changes, may_forecast=True)
    files = str(source.path), source.read_options, str(path)
    return path, *predict_file(model, *files, coverage, job.monitor)


def _show_predictions(result: tuple[Path, int, pl.DataFrame]) -> None:
    path, n_rows, first_rows = result
    with ui.row():
        button(gettext("Download the predictions"), partial(widgets.download, path), is_main=True)
        ui.label(f"{path.name} · {counted(n_rows, 'row')}").classes("hint")
    added = pl.selectors.starts_with("predicted_", "probability_", "low_", "high_", "warning")
    widgets.show_frame(first_rows if first_rows.width < 8 else first_rows.select(added, ~added))


def _show_downloads(workspace: Workspace, run: Run) -> None:
    def offer(text: str, name: str) -> None:
        work = partial(_write, run, name, workspace)
        button(text, lambda: panel.start(work, widgets.download))

    with ui.row():
        button(gettext("The model"), partial(widgets.download, run.file))
        if run.source and not run.model.metadata.forecaster:
            offer(gettext("Report"), "report.html")
            offer(gettext("Figures"), "figures")
    if not run.model.metadata.forecaster:
        ui.label(gettext("The model as a file that needs no plainprop:")).classes("hint")
        with ui.row():
            for suffix, title in _EXPORTS.items():
                offer(gettext(title), f"model{suffix}")
    panel = Panel(workspace, run.jobs, "download", lambda path: None)


def _write(run: Run, name: str, workspace: Workspace, job: Job) -> Path:
    """Write the report, an archive of its figures, or an export, by the file's name."""
    path = workspace.new_path(name)
    if path.suffix in _EXPORTS:
        job.command = command_words("export", run.name, out=name)
        export_model(run.model, path)
        return path
    dataset, evaluation = run.scored_rows()
    report, figures = (path, None) if path.suffix else (None, path)
    job.command = run.report_command("-o" if report else "--figures", name)
    with PLOTTING:
        write_report(run.model, report, dataset, evaluation, figures)
    return path if report else Path(shutil.make_archive(str(path), "zip", path))
