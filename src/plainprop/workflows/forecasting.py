"""Forecasting from a file, by a new forecaster or a saved one."""

from dataclasses import dataclass

import polars as pl

from plainprop.forecast.forecaster import Forecaster, ForecastFit, fit_forecaster
from plainprop.model import Model
from plainprop.model_file import save_model
from plainprop.monitor import Monitor
from plainprop.options import ForecastOptions, Options
from plainprop.tables.read import read_file
from plainprop.tables.table import ReadOptions
from plainprop.tables.write import write_table
from plainprop.workflows.outputs import check_outputs


@dataclass(frozen=True)
class ForecastRequest:
    """What to forecast, and the files to write. `settings` and `options` have been checked."""

    data: str
    target: str
    settings: ForecastOptions
    options: Options
    read_options: ReadOptions
    coverage: float = 0.9
    output: str | None = None
    model_file: str | None = None
    report: str | None = None
    figures: str | None = None


def forecast_file(request: ForecastRequest, monitor: Monitor | None = None) -> ForecastFit:
    """Train a forecaster, and write whichever of forecast, model and report are asked for."""
    data, target = request.data, request.target
    settings, options = request.settings, request.options
    written = {"model": request.model_file, "report": request.report, "figures": request.figures}
    check_outputs([data], request.output, **written)
    columns = {"keep": settings.named_columns(target), "unused": settings.ignore or ()}
    table = read_file(data, request.read_options, categorical=options.categorical or (), **columns)
    monitor = monitor or Monitor(options.max_seconds)
    fit = fit_forecaster(table, target, settings, options, monitor, request.coverage)
    if request.output:
        write_table(fit.forecast, request.output)
    if request.model_file:
        save_model(fit.model, request.model_file)
    if request.report or request.figures:
        from plainprop.report.page import write_forecast_report  # it loads matplotlib

        write_forecast_report(fit, request.report, request.figures)
    return fit


def forecast_again(
    model: Model, data: str, read_options: ReadOptions, coverage: float | None = None
) -> pl.DataFrame:
    """Forecast from the end of a file, by the forecaster that a loaded model carries."""
    forecaster = Forecaster.from_model(model)
    table = read_file(data, read_options, known=forecaster.columns.drivers.formats)
    return forecaster.predict(model, table, 0.9 if coverage is None else coverage)
