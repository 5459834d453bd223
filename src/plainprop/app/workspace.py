"""What the user has opened, typed and trained. It lives in the server, so a reload loses none."""

import itertools
import re
import tempfile
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from plainprop.arrays import Floats
from plainprop.command_line import changed_fields, command_words, with_flags
from plainprop.data.dataset import Dataset
from plainprop.errors import Message, PlainpropError, capture_notices
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.model_file import load_model
from plainprop.monitor import Monitor
from plainprop.options import ForecastOptions, Options
from plainprop.tables.table import ReadOptions
from plainprop.workflows.files import read_rows
from plainprop.workflows.inspection import inspect_file, is_model_file
from plainprop.workflows.parsing import parse_option
from plainprop.workflows.training import TrainOutcome

MOST_UPLOAD_BYTES = 2**30

Values = dict[str, Any]
"""What a form's controls hold, by the options' names."""


class Job:
    """A piece of work on a thread of its own, and then its result or its error."""

    def __init__(self, work: Callable[["Job"], Any]) -> None:
        self.monitor = Monitor()
        self.monitor.on_history = self._keep_history
        self.history: Floats | None = None
        """The losses so far of one of the networks that are in training."""
        self.command: Sequence[str] = ()
        """The command line that does the same, which the work sets."""
        self.notices: list[Message] = []
        self.result: Any = None
        self.error: Message | None = None
        self._followed_thread = 0
        self.thread = threading.Thread(target=copy_context().run, args=(self._run, work))
        self.thread.daemon = True
        self.thread.start()

    @property
    def is_running(self) -> bool:
        """Whether the work is still going on."""
        return self.thread.is_alive()

    def _run(self, work: Callable[["Job"], Any]) -> None:
        with capture_notices(self.notices.append):
            try:
                self.result = work(self)
            except PlainpropError as error:
                self.error = error
            except Exception as error:
                traceback.print_exc()
                self.error = Message("That failed unexpectedly: {error}", error=repr(error))

    def _keep_history(self, history: Floats) -> None:
        """Follow one thread's networks for as long as it lives, or the curve would flicker."""
        if self._followed_thread not in (thread.ident for thread in threading.enumerate()):
            self._followed_thread = threading.get_ident()
        if self._followed_thread == threading.get_ident() and len(history) > 1:
            self.history = history.copy()


def build(declaration: type, values: Values) -> Any:
    """Return a dataclass of options, from those of a form's values that it declares."""
    given = {}
    for name in (option.name for option in fields(declaration)):
        if (value := values.get(name)) not in (None, "", []):
            is_typed = declaration in (Options, ForecastOptions) and name not in ("time", "series")
            value = parse_option(name, value, may_read=False) if is_typed else value
            given[name] = tuple(value) if isinstance(value, list) else value
    return declaration(**given)


@dataclass(eq=False)
class Source:
    """A table's file, and what was chosen for it."""

    path: Path
    values: Values = field(default_factory=dict)
    jobs: dict[str, Job] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The user's name for the file."""
        return self.path.name

    @property
    def read_options(self) -> ReadOptions:
        """How the user wants the file read."""
        return build(ReadOptions, self.values)

    def command(self, *arguments: str, **options: Any) -> tuple[str, ...]:
        """Return a command line on this file, with its reading flags."""
        flags = changed_fields(self.read_options) | options
        return command_words(*arguments, self.path.name, **flags)

    def read(self, job: Job) -> Any:
        """Summarize the file, as the job "read"."""
        categorical = self.values.get("categorical") or ()
        job.command = self.command("inspect", categorical=categorical)
        return inspect_file(str(self.path), self.read_options, categorical)


@dataclass(eq=False)
class Run:
    """A model that was trained or opened, and what the user is doing with it."""

    model: Model
    file: Path
    outcome: TrainOutcome | None = None
    """With `source`, for a model that was trained here."""
    source: Source | None = None
    new_rows: Source | None = None
    values: Values = field(default_factory=dict)
    jobs: dict[str, Job] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The name of the model's file."""
        return self.file.name

    @property
    def changes(self) -> dict[str, Any]:
        """The options that now differ from the saved model's: any threshold that was chosen."""
        return {"threshold": t} if (t := self.values.get("threshold")) else {}

    def scored_rows(self) -> tuple[Dataset, Evaluation | None]:
        """Return the rows that the report is about, and any score from training here."""
        if self.outcome:
            return self.outcome.prepared.dataset, self.outcome.evaluation
        assert self.source is not None
        rows = read_rows(self.model, str(self.source.path), self.source.read_options)
        return rows.scoring_dataset(), None

    def report_command(self, *flags: str) -> tuple[str, ...]:
        """Return the command line for the report on those rows."""
        assert self.source is not None
        return (*self.source.command("report", self.name), *flags)


class Workspace:
    """The state of the app. Each file lies in a folder of its own, under the user's name for it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.screen = "data"
        self.sources: list[Source] = []
        self.source: Source | None = None
        self.runs: list[Run] = []
        self.run: Run | None = None
        self.values: defaultdict[str, Values] = defaultdict(dict)
        """For the screens that need neither a table nor a model, by screen."""
        self.run_numbers = itertools.count(1)

    def new_path(self, name: str) -> Path:
        """Return an unused place for a file of this name, less what Windows forbids in one."""
        safe = Path(re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).strip(". ") or "table")
        return Path(tempfile.mkdtemp(dir=self._folder), safe.stem[:60] + safe.suffix[:12])

    def write(self, message: Message) -> str:
        """Return a message's text, in which files have their names but no folders."""
        return re.sub(re.escape(str(self._folder)) + r"[/\\]\w+[/\\]", "", with_flags(message))

    def open_file(self, path: Path) -> None:
        """Make a table the current one and start to read it, or do the like for a model."""
        if is_model_file(path):
            self.add_run(Run(load_model(path, may_forecast=True), path))
            self.screen = "use"
        else:
            self.source = Source(path)
            self.source.jobs["read"] = Job(self.source.read)
            self.sources.append(self.source)
            self.screen = "data"

    def add_run(self, run: Run) -> Run:
        """List a model, and make it the current one."""
        self.runs.append(run)
        self.run = run
        return run

    def stop_jobs(self) -> None:
        """Interrupt all work, and give it a moment to leave the folder."""
        owners: list[Any] = [*self.sources, *self.runs]
        for job in [job for owner in owners for job in owner.jobs.values()]:
            job.monitor.interrupt()
            job.thread.join(2.0)
