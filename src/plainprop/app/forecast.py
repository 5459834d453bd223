"""The screen "Forecast": the next steps of a series, with their chart and backtest."""

from dataclasses import fields
from functools import partial
from pathlib import Path

from nicegui import ui

from plainprop.app import widgets
from plainprop.app.forms import option_controls
from plainprop.app.navigation import current_table
from plainprop.app.panel import Panel
from plainprop.app.widgets import PLOTTING, button, card, download
from plainprop.app.workspace import Job, Source, Values, Workspace, build
from plainprop.command_line import changed_fields
from plainprop.errors import OptionRef, PlainpropError
from plainprop.forecast.forecaster import ForecastFit
from plainprop.options import ForecastOptions, Options, check_forecast_options
from plainprop.report.page import write_forecast_report
from plainprop.translation import gettext
from plainprop.workflows.forecasting import forecast_file, write_forecast

_Outcome = tuple[ForecastFit, Path, Path]
"""The forecaster, with the files of its forecast and of its model."""


def show(workspace: Workspace) -> None:
    """Build the screen."""
    if not (current := current_table(workspace)):
        return
    source, columns = current
    values = source.values
    values.setdefault("horizon", "12")
    if values.get("forecast") not in columns:
        values["forecast"] = next(iter(values.get("target") or ()), None)
    controls = partial(option_controls, values=values, columns=columns)
    names = [option.name for option in fields(ForecastOptions)]

    def start() -> None:
        panel.start(partial(_forecast, workspace, source, dict(values)))

    def ask(mentioned: list[OptionRef]) -> None:
        if source.jobs["forecast"].error:
            controls(option for option in mentioned if option.name in names[3:])

    with ui.element().classes("sides"):
        with card(gettext("Forecast a series"), source.name):
            target = ui.select(columns, label=gettext("The column to forecast"), with_input=True)
            target.bind_value(values, "forecast")
            controls(names[:3])
            button(gettext("Make the forecast"), start, is_main=True)
            with widgets.fold(gettext("Other options")):
                controls(names[3:])
        with card():
            hint = gettext("The forecast and its backtest will appear here.")
            show_result = partial(_show_forecast, workspace)
            panel = Panel(workspace, source.jobs, "forecast", show_result, ask=ask, hint=hint)


def _forecast(workspace: Workspace, source: Source, values: Values, job: Job) -> _Outcome:
    if not (target := values["forecast"]):
        raise PlainpropError("Choose the column to forecast.")
    settings = build(ForecastOptions, values)
    options = Options(categorical=values.get("categorical") or None)
    table = workspace.new_path(f"{source.path.stem[:40]}-forecast.xlsx")
    model = table.with_suffix(".bpn")
    flags = {"target": target, "horizon": settings.horizon} | changed_fields(settings)
    flags |= changed_fields(options) | {"out": table.name, "save": model.name}
    job.command = source.command("forecast", **flags)
    settings = check_forecast_options(settings)
    given = str(source.path), source.read_options, target, settings, options
    fit = forecast_file(*given, job.monitor)
    write_forecast(fit, str(table), str(model), report=None, figures=None)
    return fit, table, model


def _show_forecast(workspace: Workspace, outcome: _Outcome) -> None:
    fit, table, model = outcome

    def write_report(_: Job) -> Path:
        with PLOTTING:
            write_forecast_report(fit, path := workspace.new_path("forecast.html"))
        return path

    def show_report(path: Path) -> None:
        with ui.row():
            button(gettext("Download the forecast"), partial(download, table), is_main=True)
            button(gettext("Download the model"), partial(download, model))
            button(gettext("Report"), partial(download, path))
        widgets.markup(path.read_text("utf-8").partition("</h1>")[2].rpartition("</main>")[0])

    Panel(workspace, {}, "report", show_report).start(write_report)  # in the present language
