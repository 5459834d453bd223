"""Training on a file: one model, a search for the best, or a comparison of several."""

import json
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import polars as pl
from numba.core import event

from plainprop.command_line import changed_fields, command_words
from plainprop.data.dataset import notify_of_missing
from plainprop.data.prepare import PreparedTable, notify_of_leakage, prepare_table
from plainprop.data.screening import notify_of_splits
from plainprop.errors import PlainpropError, capture_notices, from_data, notify, to_data
from plainprop.evaluation.cross_validation import fit_and_evaluate
from plainprop.evaluation.three_way import fit_on_split
from plainprop.formatting import counted, quoted
from plainprop.metrics import Evaluation, Scores, score
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options, Roles
from plainprop.out_of_core import fit_in_chunks, sample_file, should_train_in_chunks
from plainprop.tables.parse import level_text
from plainprop.tables.read import read_chunks, read_file
from plainprop.tables.table import ColumnFormat, ReadOptions
from plainprop.tables.write import write_table
from plainprop.training.backends import connect_cluster
from plainprop.tuning.comparison import Comparison, compare_models
from plainprop.tuning.search import search_model
from plainprop.workflows import files
from plainprop.workflows.files import FileRows, InputSpec
from plainprop.workflows.outputs import check_outputs, model_path, write_model
from plainprop.workflows.prediction import predict_blank_targets, scored_predictions


@dataclass(frozen=True)
class TrainRequest:
    """What to train or search on, how, and which files to write. `options` have been checked."""

    data: str
    roles: Roles
    options: Options
    read_options: ReadOptions = field(default_factory=ReadOptions)
    output: str | None = None
    """The model file, which is otherwise named after `data`; or a comparison's table."""
    table: str | None = None
    """Where to write the loss of each epoch or, for a search, its candidates."""
    report: str | None = None
    init_file: str | None = None
    """The file that `options.init` was read from, if it is a network."""
    candidates: int | str | None = None
    """For a search: a count, or a JSON file that lists their options."""
    cluster: str | None = None
    """For a search: the address of a Dask scheduler."""
    split: str | None = None
    """For training: the shares of the training, validation and test rows, such as "70/15/15"."""
    predictions: str | None = None
    """Where to write the rows behind the score."""
    figures: str | None = None
    """A folder for the report's figures."""

    @property
    def inputs(self) -> list[str]:
        """The files that are read."""
        named = (self.data, self.roles.test, self.init_file, self.candidates)
        return [path for path in named if isinstance(path, str)]


@dataclass(frozen=True, eq=False)
class TrainOutcome:
    """The outcome of `train_on_file` or `search_on_file`."""

    model: Model
    """Its metadata has the notices, and the command that repeats the run."""
    evaluation: Evaluation
    prepared: PreparedTable
    """The table as it was read; of a large file, a sample."""
    table: pl.DataFrame
    """The loss of each epoch, or a search's candidates."""
    files: Mapping[str, str | None] = field(default_factory=dict)
    """Where the "model", "report", "figures" and "predictions" were written, if they were."""
    predictions: pl.DataFrame | None = None
    """After training, for any rows with a blank target: `row`, and the columns of `predict`."""
    training_scores: Scores | None = None
    """The fit to the training rows, only where no rows could be held out."""


def train_on_file(request: TrainRequest, monitor: Monitor) -> TrainOutcome:
    """Train on a file, score on held-out rows, and save. Ctrl-C keeps the best model so far."""
    outcome = _fit_and_save("train", request, monitor)
    model, dataset = outcome.model, outcome.prepared.dataset
    if outcome.evaluation.scheme == "none" and model.stop_reason != "interrupted":
        y_pred = model.predict_raw(dataset.values)
        scores = score(model.target, dataset.y_true, y_pred, dataset.weights)
        outcome = replace(outcome, training_scores=scores)
    return replace(outcome, predictions=predict_blank_targets(model, outcome.prepared))


def search_on_file(request: TrainRequest, monitor: Monitor) -> TrainOutcome:
    """Compare candidates on a file, and save the best."""
    return _fit_and_save("search", request, monitor)


def _fit_and_save(
    command: Literal["train", "search"], request: TrainRequest, monitor: Monitor
) -> TrainOutcome:
    """Check the outputs, fit within the time limit, and write the model, table and report."""
    pages = {"report": request.report, "figures": request.figures}
    model_file = model_path(request.output, request.data)
    check_outputs(request.inputs, request.table, request.predictions, model=model_file, **pages)

    with capture_notices() as notices, _limit_time(monitor, request.options.max_seconds):
        outcome = _train(request, monitor) if command == "train" else _search(request, monitor)
        prepared = outcome.prepared
        notify_of_splits(prepared.dataset)
        if monitor.interrupted:
            notify("Interrupted: the best model so far was kept.")
    model = outcome.model.with_metadata(
        layout=prepared.table.layout,
        roles=replace(prepared.roles, test=None),
        target_formats=_target_formats(prepared),
        command=_repeating_command(command, request, outcome.model),
        notices=tuple(from_data(to_data(notices))),  # without the cells that they quote
    )

    model_file = write_model(model, request.output, request.data)
    report, figures = (None, None) if monitor.interrupted else (request.report, request.figures)
    try:
        if request.table is not None:
            write_table(outcome.table, request.table)
        if path := request.predictions if outcome.evaluation.unseen else None:
            write_table(scored_predictions(model, outcome.evaluation, prepared, path), path)
        elif request.predictions:
            notify("No rows were scored, so {--predictions} wrote no file.")
        if report is not None or figures is not None:
            from plainprop.report.page import write_report  # it loads matplotlib

            write_report(model, report, prepared.dataset, outcome.evaluation, figures)
    except (PlainpropError, KeyboardInterrupt):
        notify('Saved the model as "{path}".', path=model_file)
        raise
    written = {"model": model_file, "report": report, "figures": figures, "predictions": path}
    return replace(outcome, model=model, files=written)


def compare_on_file(
    request: TrainRequest,
    vary: Mapping[str, Iterable[Any]] | None,
    models: bool,
    repeats: int,
    monitor: Monitor,
) -> tuple[Comparison, PreparedTable]:
    """Compare on a file. The table goes to the request's `output`, and the history to `table`."""
    report, figures = request.report, request.figures
    if request.roles.test:
        raise PlainpropError(
            "{--test} cannot apply: it would choose the best row too. Give that file to train."
        )
    check_outputs(request.inputs, request.output, request.table, report=report, figures=figures)
    with _limit_time(monitor, request.options.max_seconds):
        prepared = _read_table(request)
        options = replace(prepared.options, max_seconds=None)  # the monitor has the limit
        comparison = compare_models(prepared.dataset, options, vary, models, repeats, monitor)
    notify_of_splits(prepared.dataset)
    for frame, path in ((comparison.table, request.output), (comparison.history, request.table)):
        if path is not None:
            write_table(frame, path)
    if report or figures:
        from plainprop.report.page import write_page  # it loads matplotlib

        context = {"comparison": comparison, "targets": prepared.roles.target}
        write_page("comparison.html", context, report, figures)
    return comparison, prepared


def _limit_time(monitor: Monitor, max_seconds: float | None) -> AbstractContextManager[None]:
    """Set the monitor's time limit, and return a context in which compiling does not count."""
    monitor.limit(max_seconds or math.inf)
    return event.install_listener("numba:compile", _CompileTimer(monitor))


class _CompileTimer(event.Listener):
    """Postpones a deadline by the time spent compiling, which could use up a short limit."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._depth = 0  # compilations nest, but never overlap
        self._since = 0.0

    def on_start(self, change: event.Event) -> None:
        now = time.monotonic()
        if self._depth:
            self._monitor.postpone(now - self._since)
        self._depth += 1 if change.is_start else -1
        self._since = now

    on_end = on_start


def _repeating_command(command: str, request: TrainRequest, model: Model) -> tuple[str, ...]:
    """Return the command that makes this model again. Folders are private, and are left out."""
    flags = changed_fields(request.roles) | changed_fields(request.read_options)
    flags |= changed_fields(request.options)
    flags |= {"candidates": request.candidates, "split": request.split}
    if "random_state" in flags:
        flags["random_state"] = model.options.random_state
    if isinstance(request.options.init, Network):
        flags["init"] = request.init_file or "NETWORK.json"
    for name in ("test", "init", "candidates"):
        if isinstance(flags.get(name), str):
            flags[name] = Path(flags[name]).name
    return command_words(command, Path(request.data).name, **flags)


def _train(request: TrainRequest, monitor: Monitor) -> TrainOutcome:
    """Read, fit and score, in chunks or in memory."""
    source = (request.data, request.read_options)
    if request.split is not None and request.roles.test:
        raise PlainpropError("{--split} and {--test} both name the test rows. Leave one out.")
    needs_rows = [name for name in ("split", "predictions") if getattr(request, name) is not None]
    if should_train_in_chunks(*source, request.roles, request.options, needs_rows):
        chunks = read_chunks(*source, **_column_hints(request))
        sample = sample_file(chunks, request.roles, request.options, monitor)
        if blank := [c.name for c in sample.prepared.dataset.schema.columns if c.has_missing]:
            notify(
                "Some input cells are blank ({names}). Those rows are used, and the networks are "
                "told which cells are blank.",
                names=quoted(blank),
            )
        notify_of_leakage(sample.prepared)
        prepared = _with_test_file(sample.prepared, request)
        model, evaluation = fit_in_chunks(replace(sample, prepared=prepared), monitor)
    elif request.split is not None:
        prepared = _read_table(request)
        model, evaluation = fit_on_split(prepared.dataset, prepared.options, request.split, monitor)
    else:
        prepared = _read_table(request)
        model, evaluation = fit_and_evaluate(
            prepared.dataset, prepared.options, monitor, test=prepared.test
        )
    return TrainOutcome(model, evaluation, prepared, model.history_frame())


def _search(request: TrainRequest, monitor: Monitor) -> TrainOutcome:
    candidates: Any = request.candidates
    try:
        if isinstance(candidates, str):
            candidates = json.loads(Path(candidates).read_bytes())
    except (OSError, ValueError) as error:
        raise PlainpropError(
            '{--candidates} takes a count, or a JSON file such as [{{"hidden": [8]}}, ...]. '
            'Reading "{path}" failed: {reason}.',
            path=candidates,
            reason=getattr(error, "strerror", error),
        ) from error
    with connect_cluster(request.cluster):
        prepared = _read_table(request)
        options = replace(prepared.options, max_seconds=None)  # the monitor has the limit
        best = search_model(
            prepared.dataset, options, candidates, None, monitor, test=prepared.test
        )
    return TrainOutcome(best.model, best.evaluation, prepared, best.table)


def _column_hints(request: TrainRequest) -> dict[str, Any]:
    """Return what the reader of a training file must know about its columns."""
    roles = request.roles
    return {
        "categorical": [str(column) for column in request.options.categorical or ()],
        "unused": [column for column in (*roles.ignore, roles.group) if column],
        "keep": [column for column in (*roles.keep, *roles.target, roles.weight) if column],
    }


def _read_table(request: TrainRequest) -> PreparedTable:
    """Read a whole file and any test file, with the notices about their columns."""
    table = read_file(request.data, request.read_options, **_column_hints(request))
    prepared = prepare_table(table, request.roles, request.options)
    notify_of_missing(prepared.dataset)
    notify_of_leakage(prepared)
    return _with_test_file(prepared, request)


def _target_formats(prepared: PreparedTable) -> tuple[ColumnFormat, ...]:
    formats = {column.name: column for column in prepared.table.formats}
    return tuple(formats[name] for name in prepared.roles.target)


def _with_test_file(prepared: PreparedTable, request: TrainRequest) -> PreparedTable:
    """Add the rows of the test file, if one is named."""
    path = request.roles.test
    if path is None:
        return prepared
    read_options = replace(request.read_options, rows=None)
    if Path(path).suffix.lower() != Path(request.data).suffix.lower():
        # The training file's layout says little about a file of another kind.
        read_options = replace(read_options, sheet=None, variable=(), transpose=None)
        read_options = replace(read_options, header_row=None, separator=None, encoding=None)
    dataset = prepared.dataset
    spec = InputSpec(dataset.schema, dataset.target, _target_formats(prepared), prepared.roles)
    try:
        table = read_file(path, read_options, known=spec.formats(with_targets=True))
        rows = _drop_trained_groups(files.select_rows(spec, table, with_targets=True), prepared)
        files.check_labeled(spec, len(rows.used), rows.n_blank_targets)
        used = rows.used if rows.weights is None else rows.used[rows.weights > 0]
        return replace(prepared, test=rows.scoring_dataset(), test_rows=(table, used))
    except PlainpropError as error:
        raise PlainpropError(
            'In the {--test} file "{path}": {error}', path=path, error=error
        ) from error


def _drop_trained_groups(test: FileRows, prepared: PreparedTable) -> FileRows:
    group = prepared.roles.group
    if group is None or group not in test.table.frame or prepared.roles.ordered:
        return test
    trained = level_text(prepared.table.frame[group].gather(prepared.rows)).unique().implode()
    cells = test.table.frame[group].gather(test.used)
    is_trained = level_text(cells).is_in(trained).fill_null(False).to_numpy()
    if not is_trained.any():
        return test
    if is_trained.all():
        raise PlainpropError(
            'Every "{name}" in it is trained on. Test on other groups.', name=group
        )
    dropped = counted(int(is_trained.sum()), "test row")
    notify('Left out of the score: {rows} whose "{name}" is trained on.', rows=dropped, name=group)
    return replace(test, used=test.used[~is_trained])
