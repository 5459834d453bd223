"""The command `forecast`, and what `inspect` shows of a forecaster."""

from typing import TYPE_CHECKING, Annotated, Any

from plainprop.cli import flags, views
from plainprop.cli.console import print_json, print_table, print_text, show_progress
from plainprop.cli.flags import flag, result_flag, with_help
from plainprop.formatting import counted
from plainprop.options import check_forecast_options
from plainprop.report import phrases
from plainprop.translation import N_, gettext

if TYPE_CHECKING:
    from plainprop.forecast.forecaster import Forecaster

_MOST_ROWS = 48


@with_help(N_("Forecast a series, or many, with intervals and a backtest."))
def forecast(
    data: flags.Data,
    /,
    *,
    target: Annotated[str, flag(N_("The column to forecast."), "COLUMN")],
    settings: flags.ForecastFlags,
    coverage: Annotated[float, result_flag(N_("The share that intervals hold."), "X")] = 0.9,
    out: flags.TableOutput = None,
    save: Annotated[str | None, result_flag(N_("Also save the forecaster."), "MODEL")] = None,
    report: flags.Report = None,
    figures: flags.Figures = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    typed: flags.NetworkFlags = None,
    json: flags.Json = False,
) -> None:
    options = flags.to_options(typed)
    given = (data, target, check_forecast_options(settings), options, read_options, coverage)
    with show_progress(gettext("Forecasting"), options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.forecasting import ForecastRequest, forecast_file

        fit = forecast_file(ForecastRequest(*given, out, save, report, figures), monitor)
    rows, files = fit.forecast, {"model": save, "report": report, "figures": figures}
    if json:
        facts = forecaster_json(fit.forecaster) | {"forecast": rows.to_dicts(), "file": out}
        print_json(facts | files)
        return
    print_forecaster(fit.forecaster)
    print_text("", gettext("Forecast, with {percent:g}% intervals:", percent=100 * coverage))
    print_table(rows.columns, rows.head(_MOST_ROWS).rows())
    if (n_more := len(rows) - _MOST_ROWS) > 0:
        print_text("  " + gettext("and {n:,} more rows, which -o FILE writes", n=n_more))
    views.print_saved(table=out, **files)


def forecaster_json(own: "Forecaster") -> dict[str, Any]:
    """Return what `--json` gives of a forecaster."""
    scores = {name: vars(part) for name, part in own.scores.items()}
    return {
        "task": "forecast",
        **{key: getattr(own.columns, key) for key in ("target", "series", "known")},
        "time": own.columns.time_name,
        "horizon": own.settings.horizon,
        "season": own.lags.seasons[-1],
        "lags": own.lags.recent,
        "network_weight": own.blend.weight,
        "origins": own.n_origins,
        "covered": own.coverage[1],
        "scores": scores.pop("forecast"),
        "baselines": scores,
        "importance": own.importance,
    }


def print_forecaster(own: "Forecaster") -> None:
    """Print a forecaster's settings and backtest."""
    heading = gettext("Backtest from {origins}", origins=counted(own.n_origins, "origin"))
    print_text(*phrases.describe_forecaster(own), "", gettext("{heading}:", heading=heading))
    print_table(["", "MASE", "MAE", "RMSE", "MAPE"], phrases.tabulate_backtest(own))
    print_text(phrases.judge_backtest(own)[0])
