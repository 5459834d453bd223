"""The workflows that save a model: training, searching, updating and pruning."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from numba.core import event

from plainprop.command_line import changed_fields, command_words
from plainprop.data.dataset import notify_of_missing
from plainprop.data.encoder import check_inputs
from plainprop.data.prepare import PreparedTable, notify_of_leakage, prepare_table, sub_table
from plainprop.data.screening import notify_of_splits
from plainprop.errors import OptionRef, PlainpropError, capture_notices, from_data, notify, to_data
from plainprop.evaluation.cross_validation import fit_and_evaluate
from plainprop.evaluation.three_way import fit_on_split
from plainprop.explain.importance import rank_columns
from plainprop.explain.pruning import PruningResult, prune_on
from plainprop.formatting import counted, quoted
from plainprop.metrics import Evaluation, Scores, score
from plainprop.model import Model
from plainprop.model_file import load_model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.online.update import update_model
from plainprop.options import Options, Roles, check_options
from plainprop.out_of_core import fit_in_chunks, sample_file, should_train_in_chunks
from plainprop.tables.parse import level_text
from plainprop.tables.read import read_chunks, read_file
from plainprop.tables.table import ColumnFormat, ReadOptions
from plainprop.tables.write import write_table
from plainprop.training.backends import connect_cluster
from plainprop.translation import use_language
from plainprop.tuning.search import search_model
from plainprop.workflows import files
from plainprop.workflows.files import FileResult, FileRows, InputSpec
from plainprop.workflows.prediction import WARNING_COLUMN, prediction_columns, scored_predictions

_MOST_IMPORTANCE_LACKING = 0.1
"""The permutation importance of a row's blank inputs, beyond which a prediction is a guess."""


@dataclass(frozen=True)
class TrainRequest:
    """What to train or search on, how, and which files to write."""

    data: str
    roles: Roles
    options: Options
    read_options: ReadOptions = field(default_factory=ReadOptions)
    output: str | None = None
    """The model file. Without one it is named after `data`."""
    table: str | None = None
    """Where to write the loss of each epoch or, for a search, its candidates."""
    report: str | None = None
    language: str = "en"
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
    model_file: str = ""
    """The name that it was saved under."""
    report_file: str | None = None
    figures_folder: str | None = None
    """Both are None also if Ctrl-C came first."""
    predictions_file: str | None = None
    predictions: pl.DataFrame | None = None
    """After training, for any rows with a blank target: `row`, and the columns of `predict`."""
    training_scores: Scores | None = None
    """The fit to the training rows, only where no rows could be held out."""

    @property
    def column_uses(self) -> dict[str, str]:
        """Each column's use: "input", "target", "weight", "group" or "left out"."""
        roles = self.prepared.roles
        uses = {roles.weight: "weight", roles.group: "group"}
        uses |= dict.fromkeys(self.prepared.dataset.raw_schema.names, "input")
        uses |= dict.fromkeys(roles.target, "target")
        return {name: uses.get(name, "left out") for name in self.prepared.table.frame.columns}

    @property
    def class_counts(self) -> dict[str, int]:
        """For one target of classes, the training rows of each."""
        dataset = self.prepared.dataset
        names = dataset.target.output_names
        counts = np.bincount(dataset.y_true[:, 0].astype(np.int64), minlength=len(names))
        return dict(zip(names, counts.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class UpdateOutcome:
    """The outcome of `update_on_file`."""

    model: Model
    model_file: str
    n_rows: int
    n_epochs: int
    scores_before: Scores | None
    """The old model's scores on the rows, unless it had been trained on some of them."""


def train_on_file(request: TrainRequest, monitor: Monitor) -> TrainOutcome:
    """Train on a file, score on held-out rows, and save. Ctrl-C keeps the best model so far."""
    outcome = _fit_and_save("train", request, monitor)
    model, dataset = outcome.model, outcome.prepared.dataset
    if outcome.evaluation.scheme == "none" and model.stop_reason != "interrupted":
        y_pred = model.predict_raw(dataset.values)
        scores = score(model.target, dataset.y_true, y_pred, dataset.weights)
        outcome = replace(outcome, training_scores=scores)
    return replace(outcome, predictions=_predict_blank_targets(model, outcome.prepared))


def search_on_file(request: TrainRequest, monitor: Monitor) -> TrainOutcome:
    """Compare candidates on a file, and save the best."""
    return _fit_and_save("search", request, monitor)


def _fit_and_save(
    command: Literal["train", "search"], request: TrainRequest, monitor: Monitor
) -> TrainOutcome:
    """Check the outputs, fit within the time limit, and write the model, table and report."""
    request = replace(request, options=check_options(request.options))
    candidates_file = request.candidates if isinstance(request.candidates, str) else None
    inputs = (request.data, request.roles.test, request.init_file, candidates_file)
    files.check_figures_output(request.figures, request.table, *inputs)
    files.check_model_output(request.output, *inputs)
    files.check_table_output(request.table, request.output, *inputs)
    others = (request.output, request.table, *inputs)
    files.check_table_output(request.predictions, *others)
    files.check_output(request.report, request.predictions, *others, suffixes=(".html", ".htm"))

    with capture_notices() as notices, limit_time(monitor, request.options.max_seconds):
        outcome = _train(request, monitor) if command == "train" else _search(request, monitor)
    prepared = outcome.prepared
    model = outcome.model.with_metadata(
        layout=prepared.table.layout,
        roles=replace(prepared.roles, test=None),
        target_formats=_target_formats(prepared),
        command=_repeating_command(command, request, outcome.model),
        notices=tuple(from_data(to_data(notices))),  # without the cells that they quote
    )

    model_file = files.write_model(model, request.output, request.data)
    report, figures = (None, None) if monitor.interrupted else (request.report, request.figures)
    try:
        if request.table is not None:
            write_table(outcome.table, request.table)
        if path := request.predictions if outcome.evaluation.unseen else None:
            write_table(scored_predictions(model, outcome.evaluation, prepared, path), path)
        elif request.predictions:
            notify("No rows were scored, so ", OptionRef("predictions"), " wrote no file.")
        if report is not None or figures is not None:
            from plainprop.report.page import write_dataset_report  # it loads matplotlib

            with use_language(request.language):
                write_dataset_report(model, report, prepared.dataset, outcome.evaluation, figures)
    except (PlainpropError, KeyboardInterrupt):
        notify(f'Saved the model as "{model_file}".')
        raise
    return replace(
        outcome,
        model=model,
        model_file=model_file,
        report_file=report,
        predictions_file=path,
        figures_folder=figures,
    )


def limit_time(monitor: Monitor, max_seconds: float | None) -> AbstractContextManager[None]:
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
        advice = " both name the test rows. Leave one of them out."
        raise PlainpropError(OptionRef("split"), " and ", OptionRef("test"), advice)
    needs_rows = [name for name in ("split", "predictions") if getattr(request, name) is not None]
    if should_train_in_chunks(*source, request.roles, request.options, needs_rows):
        chunks = read_chunks(*source, **_column_hints(request))
        sample = sample_file(chunks, request.roles, request.options, monitor)
        if blank := [c.name for c in sample.prepared.dataset.schema.columns if c.has_missing]:
            notify(
                f"Some input cells are blank ({quoted(blank)}). Those rows are used, and the "
                "networks are told which cells are blank."
            )
        notify_of_leakage(sample.prepared)
        prepared = _with_test_file(sample.prepared, request)
        model, evaluation = fit_in_chunks(replace(sample, prepared=prepared), monitor)
    elif request.split is not None:
        prepared = read_training_table(request)
        model, evaluation = fit_on_split(prepared.dataset, prepared.options, request.split, monitor)
    else:
        prepared = read_training_table(request)
        model, evaluation = fit_and_evaluate(
            prepared.dataset, prepared.options, monitor, test=prepared.test
        )
    notify_of_splits(prepared.dataset)
    if monitor.interrupted:
        kept = "best model so far" if model.stop_reason == "interrupted" else "finished model"
        notify(f"Interrupted: the {kept} was kept.")
    return TrainOutcome(model, evaluation, prepared, model.history_frame())


def _search(request: TrainRequest, monitor: Monitor) -> TrainOutcome:
    candidates: Any = request.candidates
    try:
        if isinstance(candidates, str):
            candidates = json.loads(Path(candidates).read_bytes())
    except (OSError, ValueError) as error:
        raise PlainpropError(
            OptionRef("candidates"),
            ' takes a count, or a JSON file such as [{"hidden": [8]}, ...]. '
            f'Reading "{candidates}" failed: {getattr(error, "strerror", error)}.',
        ) from error
    with connect_cluster(request.cluster):
        prepared = read_training_table(request)
        options = replace(prepared.options, max_seconds=None)  # the monitor has the limit
        best = search_model(
            prepared.dataset, options, candidates, None, monitor, test=prepared.test
        )
    notify_of_splits(prepared.dataset)
    if monitor.interrupted:
        notify("The search was interrupted, and the best model so far was kept.")
    return TrainOutcome(best.model, best.evaluation, prepared, best.table)


def _column_hints(request: TrainRequest) -> dict[str, Any]:
    """Return what the reader of a training file must know about its columns."""
    roles = request.roles
    return {
        "categorical": [str(column) for column in request.options.categorical or ()],
        "unused": [column for column in (*roles.ignore, roles.group) if column],
        "keep": [column for column in (*roles.keep, *roles.target, roles.weight) if column],
    }


def read_training_table(request: TrainRequest) -> PreparedTable:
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
        raise PlainpropError(f'Every "{group}" in it is trained on. Test on other groups.')
    dropped = counted(int(is_trained.sum()), "test row")
    notify(f'Left out of the score: {dropped} whose "{group}" is trained on.')
    return replace(test, used=test.used[~is_trained])


def _predict_blank_targets(model: Model, prepared: PreparedTable) -> pl.DataFrame | None:
    if not len(prepared.unanswered):
        return None
    inputs = sub_table(prepared.table, model.schema.names, prepared.unanswered)
    values = model.schema.values(inputs)
    input_warnings = check_inputs(model.encoder, values)
    columns = prediction_columns(model, values, input_warnings)
    if columns[WARNING_COLUMN].count():
        notify(f"Among the rows with a blank target, {input_warnings.notice()}")
    # A model has learned nothing about a blank that its training rows hardly had.
    trained = prepared.dataset.values
    is_lacking = input_warnings.missing & (np.isnan(trained).mean(axis=0) < 0.05)
    if is_lacking.any():
        ranking = dict(rank_columns(model, trained).select("column", "importance").iter_rows())
        lost = is_lacking * [ranking[name] for name in model.schema.names]
        reasons = [
            f"no prediction without {quoted(compress(model.schema.names, row > row.max() / 10))}"
            if row.sum() > _MOST_IMPORTANCE_LACKING
            else None
            for row in lost
        ]
        reason = pl.lit(pl.Series(reasons, dtype=pl.String))
        columns = columns.select(
            pl.when(reason.is_null()).then(pl.exclude(WARNING_COLUMN)),
            reason.fill_null(pl.col(WARNING_COLUMN)).alias(WARNING_COLUMN),
        )
    return columns.insert_column(0, pl.Series("row", inputs.row_numbers))


def update_on_file(
    model_file: str,
    data: str,
    read_options: ReadOptions,
    output: str | None,
    changes: Mapping[str, Any],
    monitor: Monitor,
) -> UpdateOutcome:
    """Teach a saved model a file's rows, and save it at `output`, which may be `model_file`.

    `changes` replace some of the model's options, but `max_epochs` only counts these passes.
    """
    files.check_model_output(output, data)
    original = load_model(model_file)
    options = check_options(replace(original.options, **changes))
    options.max_epochs = original.options.max_epochs
    max_epochs = changes.get("max_epochs", 1)
    if max_epochs == 0:
        raise PlainpropError(
            "With ", OptionRef("max_epochs", 0), " there is nothing to do. Give 1 or more."
        )
    rows = files.read_rows(original, data, read_options)
    model = original
    n_epochs = 0
    # Training plans the networks of its first epoch by itself.
    monitor.plan((max_epochs - 1) * len(model.members))
    while n_epochs < max_epochs and not monitor.interrupted:
        task = model.target.task
        model = update_model(model, rows.X, rows.y, task, options, None, rows.weights, monitor)
        n_epochs += 1
    saved = files.write_model(model, output, data)
    scores = None
    if original.overlap(rows.values, rows.y_true).kind == "new":
        scores = score(
            original.target, rows.y_true, original.predict_raw(rows.values), rows.weights
        )
    return UpdateOutcome(model, saved, len(rows.used), n_epochs, scores)


def prune_on_file(
    model_file: str,
    data: str,
    read_options: ReadOptions,
    output: str | None,
    tolerance: float,
    monitor: Monitor,
) -> FileResult[PruningResult]:
    """Save a smaller model that loses at most `tolerance` of its accuracy or R2."""
    files.check_model_output(output, data, model_file)
    model = load_model(model_file)
    dataset = files.read_rows(model, data, read_options).training_dataset()
    pruning = prune_on(model, dataset, tolerance, monitor)
    return FileResult(model, len(dataset), pruning, files.write_model(pruning.model, output, data))
