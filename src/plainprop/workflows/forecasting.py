"""Training a forecaster on a file, and writing its results."""

from plainprop.forecast.forecaster import ForecastFit, fit_forecaster
from plainprop.model_file import save_model
from plainprop.monitor import Monitor
from plainprop.options import ForecastOptions, Options
from plainprop.tables.read import read_file
from plainprop.tables.table import ReadOptions
from plainprop.tables.write import write_table


def forecast_file(
    data: str,
    read_options: ReadOptions,
    target: str,
    settings: ForecastOptions,
    options: Options,
    monitor: Monitor,
    coverage: float = 0.9,
) -> ForecastFit:
    """Train a forecaster on a file. `settings` and `options` have been checked."""
    columns = {"keep": settings.named_columns(target), "unused": settings.ignore or ()}
    table = read_file(data, read_options, categorical=options.categorical or (), **columns)
    return fit_forecaster(table, target, settings, options, monitor, coverage)


def write_forecast(
    fit: ForecastFit, table: str | None, model: str | None, report: str | None, figures: str | None
) -> None:
    """Write those of the files that are named."""
    if table:
        write_table(fit.forecast, table)
    if model:
        save_model(fit.model, model)
    if report or figures:
        from plainprop.report.page import write_forecast_report  # it loads matplotlib

        write_forecast_report(fit, report, figures)
