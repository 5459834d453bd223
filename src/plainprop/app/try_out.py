"""The screen "Try": move the inputs and watch the prediction, or have the best settings found."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from nicegui import ui

from plainprop.app import widgets
from plainprop.app.curves import draw_response
from plainprop.app.navigation import choose_run, current_run, go_to
from plainprop.app.panel import Panel
from plainprop.app.widgets import button, card, named
from plainprop.app.workspace import Job, Run, Workspace
from plainprop.arrays import Floats
from plainprop.command_line import command_words
from plainprop.data.schema import Column
from plainprop.explain.optimize.optimum import Optimum
from plainprop.explain.selection import has_one_output, pick_output
from plainprop.formatting import format_date, format_number, format_percent
from plainprop.report.sentences import output_name
from plainprop.translation import gettext
from plainprop.workflows.optimization import optimize_as_typed
from plainprop.workflows.what_if import Profiler, usual_coverage

_INPUTS_A_PAGE = 24
_MOST_LEVELS = 2_000


def show(workspace: Workspace) -> None:
    """Build the screen."""
    if run := current_run(workspace):
        _Screen(workspace, run)


class _Screen:
    """A control and a curve for each input. `run.values` keeps the row of values that they set."""

    def __init__(self, workspace: Workspace, run: Run) -> None:
        self._workspace, self._run, values = workspace, run, run.values
        threshold = run.changes.get("threshold", run.model.options.threshold)
        self._model = model = run.model.with_threshold(run.model.options.positive, threshold)
        self._profiler = Profiler(model)
        self._row: Floats = values.get("row", self._profiler.typical_row()).copy()  # this tab's own
        self._output: int = values.setdefault("output", pick_output(model.target))
        self._held: dict[str, bool] = values.setdefault("held", {})
        self._y_seen = [0.0, 1.0] if model.target.classes else []
        first = (values.setdefault("page", 1) - 1) * _INPUTS_A_PAGE
        self._shown = range(len(self._row))[first : first + _INPUTS_A_PAGE]

        with ui.element().classes("sides"):
            with ui.element().classes("stack pinned"):
                self._show_prediction()
                self._show_search()
            with ui.element().classes("stack"):
                with ui.element().classes("inputs"):
                    self._charts = [self._show_input(k) for k in self._shown]
                if (n_pages := math.ceil(len(self._row) / _INPUTS_A_PAGE)) > 1:
                    pages = ui.pagination(1, n_pages, value=values["page"]).props("max-pages=9")
                    pages.on_value_change(lambda event: self._rebuild(page=event.value))
        self._update()

    def _rebuild(self, **values: Any) -> None:
        self._run.values |= values
        go_to("try")

    @card()
    def _show_prediction(self) -> None:
        target, run = self._model.target, self._run
        choose_run(self._workspace)
        if not has_one_output(target):
            names = dict(enumerate(target.output_names))
            select = ui.select(names, label=gettext("Follow"), value=self._output)
            select.on_value_change(lambda event: self._rebuild(output=event.value))
        with ui.element().props("aria-live=polite"):
            ui.label(target.names[self._output if len(target.names) > 1 else 0]).classes("hint")
            self._prediction = ui.label().classes("prediction")
            self._detail = ui.label().classes("detail")
            text = gettext(
                "This setting is unlike the training rows, so the prediction is a guess."
            )
            self._caution = ui.label(text).classes("notice")
        with ui.row():
            button(gettext("Reset"), lambda: self._rebuild(row=self._profiler.typical_row()))
            button(gettext("Save the setting"), self._download_row)
        flags = {"coverage": usual_coverage(self._model), **run.changes}
        widgets.show_command(command_words("predict", run.name, "setting.csv", **flags))

    def _download_row(self) -> None:
        frame = self._model.schema.frame(self._row[None])
        widgets.download_frame(self._workspace, frame, "setting.csv")

    def _show_input(self, k: int) -> ui.html:
        column, value = self._profiler.columns[k], float(self._row[k])

        def move(value: float | None) -> None:
            self._row[k] = math.nan if value is None else value
            self._run.values["row"] = self._row
            self._update()

        with card(), ui.element().classes("input"):
            with ui.row(wrap=False):
                ui.label(column.name).classes("strong ellipsis col").tooltip(column.name)
                hold = ui.checkbox(gettext("Hold")).props("dense size=xs")
                self._held.setdefault(column.name, False)
                hold.bind_value(self._held, column.name)
            chart = widgets.markup()
            show_control = _show_levels if column.kind == "category" else _show_slider
            show_control(column, None if math.isnan(value) else value, move)
        return chart

    def _update(self) -> None:
        target, output = self._model.target, self._output
        result = self._profiler.predict(self._row, self._shown)
        y_pred = float(result.y_pred[output])
        self._caution.visible = result.is_unusual
        self._prediction.text = format_number(y_pred)
        if target.classes:
            k = output if target.is_multilabel else 0
            decided = int(target.decide(result.y_pred[None])[0, k])
            self._prediction.text = str(target.classes[k][decided])
            outputs = [output] if target.positives else dict.fromkeys([decided, output])
            self._detail.text = "\n".join(self._describe_chance(n, result.y_pred) for n in outputs)
        elif result.bounds:
            low, high = (format_number(bound[output]) for bound in result.bounds)
            ends = {"share": usual_coverage(self._model), "low": low, "high": high}
            self._detail.text = gettext("{share:.0%} interval: {low} to {high}", **ends)
        seen = np.concatenate([self._y_seen, *(y[:, output] for _, y in result.curves)])
        y_range = [seen.min(), seen.max()]
        self._y_seen = self._y_seen if result.is_unusual else y_range  # so the axes keep still
        for chart, k, (grid, y) in zip(self._charts, self._shown, result.curves, strict=True):
            mark = self._row[k], y_pred
            chart.content = draw_response(self._model, k, grid, y[:, output], mark, y_range)

    def _describe_chance(self, output: int, y_pred: Floats) -> str:
        name, chance = output_name(self._model, output), format_percent(y_pred[output])
        return gettext("{name}: {value}", name=name, value=chance)

    def _show_search(self) -> None:
        values = self._run.values
        values.setdefault("goal", "max")
        goals = {"max": gettext("Highest"), "min": gettext("Lowest"), "value": gettext("A value")}
        with card(
            gettext("Best settings"), gettext("Inputs that are marked Hold keep their values.")
        ):
            ui.toggle(goals).bind_value(values, "goal").props("no-caps unelevated dense spread")
            wanted = ui.input(gettext("Wanted value")).bind_value(values, "wanted")
            wanted.bind_visibility_from(values, "goal", value="value")
            limits = ui.textarea(gettext("Limits, one to a line"), placeholder="a / b <= 0.5")
            limits.bind_value(values, "where").props("stack-label")
            button(gettext("Find them"), lambda: panel.start(self._search, self._adopt), True)
            panel = Panel(self._workspace, self._run.jobs, "optimize", _show_optimum)

    def _search(self, job: Job) -> Optimum:
        model, values = self._model, self._run.values
        goal = values["wanted"] if values["goal"] == "value" else values["goal"]
        cells = model.schema.frame(self._row[None]).row(0, named=True)
        fixed = [f"{name}={cells[name]}" for name, is_held in self._held.items() if is_held]
        where = [line.strip() for line in values["where"].splitlines() if line.strip()]
        output = None if has_one_output(model.target) else model.target.output_names[self._output]
        flags = {"goal": goal, "output": output, "fix": fixed, "where": where}
        job.command = command_words("optimize", self._run.name, **flags)
        return optimize_as_typed(self._run.model, [goal], fixed, (), where, output)

    def _adopt(self, best: Optimum) -> None:
        self._rebuild(row=self._model.schema.values(pl.DataFrame([dict(best.settings)]))[0].copy())


def _show_optimum(best: Optimum) -> None:
    ui.label(best.format_headline()).classes("strong")
    with ui.element().classes("settings"):
        for text in (text for row in best.list_rows() if row[0] for text in row):
            ui.label(text)
    for remark in filter(None, [best.verdict, *best.list_remarks()]):
        ui.label(remark).classes("hint")


def _show_levels(column: Column, value: float | None, move: Callable[..., None]) -> None:
    levels = {n: name for n, name in enumerate(column.levels) if n < _MOST_LEVELS or n == value}
    select = ui.select(
        levels, value=value if value in levels else None, with_input=len(levels) > 20
    )
    named(select, column.name).on_value_change(lambda event: move(event.value))


def _show_slider(column: Column, value: float | None, move: Callable[..., None]) -> None:
    """Add a slider over the training range, and a box, in which any number may be typed."""
    step = 10.0 ** math.floor(math.log10((column.high - column.low or 1.0) / 100))
    step = max(step, 1.0) if column.is_whole else step
    low, high = step * math.floor(column.low / step), step * math.ceil(column.high / step)

    def follow_slider(place: float | None) -> None:
        if place != (None if box.value is None else min(max(box.value, low), high)):
            box.value = place

    with ui.row(wrap=False):
        slider = widgets.slider(column.name, low, high, step, value, follow_slider)
        box = named(
            ui.number(value=value, step=step, format="%.7g" if step < 1 else None), column.name
        ).classes("number")
        box.on_value_change(lambda event: move(event.value))
        box.on_value_change(lambda event: slider.set_value(event.value))
        if column.kind == "date":
            box.visible = False
            ui.label().classes("number").bind_text_from(box, "value", lambda v: format_date(v or 0))
