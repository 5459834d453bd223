import re
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from plainprop import load, read_table
from plainprop.forecast.forecaster import ForecastFit
from plainprop.monitor import Monitor
from plainprop.options import ForecastOptions, Options
from plainprop.tables.table import ReadOptions
from plainprop.workflows.forecasting import forecast_file

FORECAST = "forecast sales.csv --target 销量 --series shop --horizon 4 --members 1"


@pytest.fixture(autouse=True)
def sales(cli):
    """Two shops' months, newest first."""
    months = pl.date_range(date(2019, 1, 1), date(2023, 12, 1), "1mo", eager=True)
    y = 50 + 9 * np.sin(np.arange(120) * np.pi / 6) + np.random.default_rng(0).normal(size=120)
    cells = {"shop": ["<b>x"] * 60 + ["007"] * 60, "月份": [*months, *months], "销量": y.round(2)}
    pl.DataFrame(cells).reverse().write_csv("sales.csv")


def test_forecast_predict_inspect_and_python_agree(cli):
    result = cli(f"{FORECAST} --save m.bpn -o f.csv --coverage 0.8 --json").json
    assert list(result["forecast"][0].items())[:2] == [("shop", "007"), ("月份", "2024-01-01")]
    assert {"mase", "mae", "rmse", "mape"} <= set(result["scores"])
    assert {"last_value", "last_season", "smoother"} <= set(result["baselines"])
    assert (
        cli("predict m.bpn sales.csv --coverage 0.8 --json").json["forecast"] == result["forecast"]
    )
    assert cli("predict m.bpn sales.csv --coverage 0.8").out == Path("f.csv").read_text("utf-8-sig")
    assert load("m.bpn").predict(coverage=0.8)[:, 1:].equals(read_table("f.csv")[:, 1:])
    assert cli("inspect m.bpn --json").json.items() <= result.items()
    assert "The season is 12 steps" in cli("inspect m.bpn").out
    assert f"80% intervals held {result['covered']:.0%}" in cli("inspect m.bpn").out
    assert '"月份"' in cli(FORECAST).out


def test_the_step_chart_has_the_better_naive_method(cli):
    cli(f"{FORECAST} --report r.html")
    pl.DataFrame({"y": 99 + np.random.default_rng(0).normal(size=200).cumsum()}).write_csv(
        "walk.csv"
    )
    cli("forecast walk.csv --target y --horizon 2 --season 12 --members 1 --report w.html")
    for name, method in (("r.html", "last season"), ("w.html", "last value")):
        chart = Path(name).read_text("utf-8").split('id="error-by-step"')[1]
        assert method in chart.split("</figure>")[0]


def test_other_commands_refuse_a_forecaster(cli):
    cli(f"{FORECAST} --save m.bpn")
    with_data = ("evaluate", "rules", "sensitivity", "trace", "report -o r.html", "prune -o n.bpn")
    lines = [f"{command} m.bpn sales.csv" for command in (*with_data, "update -o n.bpn")]
    for line in (*lines, "optimize m.bpn", "export m.bpn -o m.py"):
        outcome = cli(line)
        assert (outcome.code, '"m.bpn" is a forecaster' in outcome.err) == (2, True), line


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (FORECAST.replace("--series shop", ""), "--series"),
        (FORECAST.replace("--horizon 4", ""), "--horizon"),
        (f"{FORECAST} -o sales.csv", "would replace"),
        (f"{FORECAST} --report r.pdf", ".html"),
        (f"{FORECAST} --coverage 90", "--coverage"),
    ],
)
def test_mistakes_name_the_flag(cli, line, message):
    outcome = cli(line)
    assert (outcome.code, message in outcome.err) == (2, True)


@pytest.mark.parametrize(("language", "words"), [("en", "Steps ahead"), ("zh", "预测步长")])
def test_the_report_draws_each_series_and_keeps_text_as_text(cli, language, words):
    assert cli(f"{FORECAST} --report r.html --language {language}").code == 0
    page = Path("r.html").read_text("utf-8")
    figures = ["forecast-1", "forecast-2", "error-by-step", "importance"]
    assert re.findall('<figure id="(.*?)"', page) == figures
    assert words in page and "&lt;b&gt;x" in page and "<b>x" not in page


def test_the_workflow_reports_progress_and_stops_when_interrupted():
    settings, fractions = ForecastOptions(horizon=4, series="shop"), []
    request = "sales.csv", ReadOptions(), "销量", settings, Options(members=1)
    fit = forecast_file(*request, Monitor(None, fractions.append))
    assert isinstance(fit, ForecastFit) and len(fit.forecast) == 8
    assert fractions[0] < 1 and fractions[-1] == pytest.approx(1)
    monitor = Monitor()
    monitor.interrupt()
    with pytest.raises(KeyboardInterrupt):
        forecast_file(*request, monitor)


def test_the_command_never_loads_scikit_learn(program):
    words = [*FORECAST.split(), "--report", "r.html"]
    code = (
        f"import sys, plainprop.cli.app as a; sys.exit(a.main({words}) or 'sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_trains_report_draws_every_hour_of_ordered_rows(cli, monkeypatch):
    from plainprop.report import time_plots

    hours = [datetime(2024, 1, 1) + timedelta(hours=k) for k in range(2_400)]
    y = np.sin(np.arange(2_400) * np.pi / 12) + np.random.default_rng(0).normal(0, 0.1, 2_400)
    pl.DataFrame({"time": hours, "y": y}).reverse().write_csv("load.csv")
    figures, plot = [], time_plots.plot_over_time
    monkeypatch.setattr(
        time_plots, "plot_over_time", lambda *a: figures.append(plot(*a)) or figures[-1]
    )
    assert cli("train load.csv --target y --report r.html QUICK").code == 0
    times, actual = figures[0].figure.lines[0].get_data()
    assert np.diff(times) == pytest.approx(1 / 24)
    assert np.asarray(actual) == pytest.approx(y[1_200:])
    assert "over-time" in Path("r.html").read_text("utf-8")
