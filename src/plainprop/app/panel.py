"""Showing a job: its progress, its messages and its result."""

from collections.abc import Callable
from typing import Any

from nicegui import ui

from plainprop.app.forms import OPTIONS, READ_OPTIONS, Ask
from plainprop.app.widgets import show_command, show_error
from plainprop.app.workspace import Job, Workspace
from plainprop.errors import Message


class Panel:
    """The place of a job on the screen: its progress, and then its error or its result.

    `ask` adds controls for the options that the job's messages mention.
    """

    def __init__(
        self,
        workspace: Workspace,
        jobs: dict[str, Job],
        name: str,
        show_result: Callable[[Any], Any],
        show_progress: Callable[[Job], Any] | None = None,
        ask: Ask | None = None,
        hint: str = "",
    ) -> None:
        self._workspace, self._jobs, self._name = workspace, jobs, name
        self._show_result, self._show_progress, self._ask = show_result, show_progress, ask
        self._hint = hint
        self._box = ui.element().classes("panel").props("aria-live=polite")
        self._show()

    def start(self, work: Callable[[Job], Any], then: Callable[[Any], Any] | None = None) -> None:
        """Run a job in place of the last one. `then` is given its result, if the page is open."""
        if earlier := self._jobs.get(self._name):
            earlier.monitor.interrupt()
        self._jobs[self._name] = Job(work)
        self._show(then)

    def _show(self, then: Callable[[Any], Any] | None = None) -> None:
        job = self._jobs.get(self._name)
        with self._box.clear():
            if job is None:
                if self._hint:
                    ui.label(self._hint).classes("placeholder")
                return None
            if not job.is_running:
                return self._show_outcome(job, then)
            bar = ui.linear_progress(show_value=False).props("instant-feedback indeterminate")
            if self._show_progress:
                self._show_progress(job)

            def poll() -> None:
                bar.value = job.monitor.fraction_done
                bar.props["indeterminate"] = not bar.value
                if not job.is_running:
                    self._show(then)

            ui.timer(0.05, poll)

    def _show_outcome(self, job: Job, then: Callable[[Any], Any] | None) -> None:
        messages: list[Message] = [*job.notices, *filter(None, [job.error])]
        for notice in job.notices:
            ui.label(self._workspace.write(notice)).classes("notice")
        if job.error:
            is_question = any(o.name in READ_OPTIONS and o.value for o in job.error.options)
            show_error(self._workspace, job.error).classes("question" if is_question else "")
        if self._ask:
            self._ask([own for each in messages for own in each.options if own.name in OPTIONS])
        if job.error is None:
            self._show_result(job.result)
            if job.command:
                show_command(job.command)
            if then:
                then(job.result)
