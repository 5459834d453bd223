"""Plots over time: a forecast with its backtest, and a model's predictions for ordered rows.

Every value in the stretch shown is drawn, since a sample of them would alias a daily cycle.
"""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from plainprop.data.dataset import Dataset
from plainprop.forecast.forecaster import Forecaster, ForecastFit
from plainprop.metrics import HeldOutPredictions
from plainprop.report import plots
from plainprop.report.phrases import FORECAST_METHODS
from plainprop.report.plots import BLUE, GRAY, INK, ORANGE, Chart, format_label, make_axes
from plainprop.translation import gettext

_DATE_TICKS = {  # by the ticks' level, from years to seconds, in no language's words
    "formats": ["%Y", "%Y-%m", "%m-%d", "%H:%M", "%H:%M", "%S"],
    "zero_formats": ["", "%Y-%m", "%m-%d", "%m-%d", "%H:%M", "%H:%M"],
    "offset_formats": ["", "", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d %H:%M"],
}


def _make_time_axes(width: float, x_label: str, y_label: str, has_dates: bool) -> Axes:
    axes = make_axes(width, 240, xlabel=format_label(x_label, 40), ylabel=format_label(y_label, 26))
    if has_dates:
        # With less room between the least and the most ticks, some spans would have no step.
        n_ticks = 2 if width < 600 else 3
        locator = AutoDateLocator(minticks=n_ticks, maxticks=3 * n_ticks)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, **_DATE_TICKS))
    return axes


def plot_forecast(fit: ForecastFit, k: int) -> Chart:
    """Plot series k: its latest history, the backtest, and the forecast in its band."""
    panel, columns, horizon = fit.panel, fit.forecaster.columns, fit.forecaster.settings.horizon
    time, target = columns.time_name, columns.target
    rows = np.arange(panel.starts[k], panel.ends[k] + 1)[-max(7 * horizon, 72) :]
    history = columns.grid.times(panel.positions(rows))
    is_own = pl.col(columns.series) == panel.names[k] if columns.series else True
    forecast, backtest = fit.forecast.filter(is_own), fit.backtest.filter(is_own)
    # Of backtests that overlap, the one from furthest back is the fair likeness of the forecast.
    backtest = backtest.filter(backtest[time] >= history[0]).unique(time, keep="first").sort(time)

    width, dot = 420 if len(panel.names) > 1 else 720, "o" if horizon < 7 else ""
    axes = _make_time_axes(width, time, target, has_dates=columns.grid.unit != "number")
    axes.plot(history, panel.y[rows], c=INK, lw=1.1, label=gettext("Actual"))
    lines = ((backtest, ORANGE, gettext("Backtest")), (forecast, BLUE, gettext("Forecast")))
    for frame, color, label in lines:
        y_pred = frame[f"predicted_{target}"]
        axes.plot(frame[time], y_pred, c=color, lw=1.5, marker=dot, ms=3, label=label)
    band = forecast[f"low_{target}"], forecast[f"high_{target}"]
    axes.fill_between(forecast[time], *band, color=BLUE, alpha=0.18, lw=3 * len(dot))
    return Chart("forecast", axes, forecast)


def plot_error_by_step(forecaster: Forecaster) -> Chart:
    """Plot the backtest's mean absolute error against the step ahead."""
    axes = make_axes(xlabel=gettext("Steps ahead"), ylabel="MAE")
    steps = np.arange(1, forecaster.settings.horizon + 1)
    naive = min("last_value", "last_season", key=lambda name: forecaster.scores[name].mae)
    for name, color in (("forecast", BLUE), ("smoother", ORANGE), (naive, GRAY)):
        errors, label = forecaster.scores[name].mae_by_step, gettext(FORECAST_METHODS[name])
        axes.plot(steps, errors, c=color, marker="o" if len(steps) < 20 else "", ms=4, label=label)
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    numbers = {"step": steps} | {name: own.mae_by_step for name, own in forecaster.scores.items()}
    return Chart("error-by-step", axes, pl.DataFrame(numbers))


def plot_input_importance(forecaster: Forecaster) -> Chart:
    """Plot how much the networks' error rises when a lag or a driver is shuffled."""
    rises = pl.DataFrame(list(forecaster.importance.items()), ["input", "rise"], orient="row")
    return plots.plot_importance(rises, gettext("Relative rise in error when shuffled"))


def plot_over_time(dataset: Dataset, unseen: HeldOutPredictions, k: int, most: int) -> Chart:
    """Plot target k and its predictions, averaged by time, at the `most` latest times."""
    rows, order = unseen.rows, dataset.order
    names: tuple[str, ...] = ()
    times = rows.astype(np.float64)
    # The scored rows may be those of a test file, whose times are not at hand.
    if order and np.array_equal(dataset.y_true.take(rows, 0, mode="clip"), unseen.y_true, True):
        times, names = order.times[rows], order.columns
    cells = {"time": times, "actual": unseen.y_true[:, k], "predicted": unseen.y_pred[:, k]}
    frame = pl.DataFrame(cells, nan_to_null=True).group_by("time").mean().sort("time").tail(most)
    x = frame["time"] if len(names) == 1 else np.arange(1, len(frame) + 1)
    has_dates = any((c.name,) == names and c.kind == "date" for c in dataset.schema.columns)
    x_label = names[0] if len(names) == 1 else gettext("Order in time")
    axes = _make_time_axes(420, x_label, dataset.target.names[k], has_dates)
    width = 1.3 if len(frame) < 400 else 0.6
    axes.plot(x, frame["actual"], c=INK, lw=width, label=gettext("Actual"))
    axes.plot(x, frame["predicted"], c=ORANGE, lw=width, label=gettext("Predicted"))
    return Chart("over-time", axes, frame)
