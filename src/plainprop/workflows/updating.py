"""Changing a saved model by a file's rows: teaching it further, or pruning it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from plainprop.data.dataset import Dataset
from plainprop.data.typos import drop_typos, find_target_limits, number_rows, without_typos
from plainprop.errors import PlainpropError
from plainprop.explain.pruning import PruningResult, prune_on
from plainprop.metrics import Scores, score
from plainprop.model import Model
from plainprop.model_file import load_model
from plainprop.monitor import Monitor
from plainprop.online.update import update_model
from plainprop.options import check_options
from plainprop.tables.table import ReadOptions
from plainprop.workflows.files import FileResult, read_rows
from plainprop.workflows.outputs import check_outputs, model_path, write_model


@dataclass(frozen=True, eq=False)
class UpdateOutcome:
    """The outcome of `update_on_file`."""

    model: Model
    model_file: str
    n_rows: int
    n_epochs: int
    scores_before: Scores | None
    """The old model's scores on the rows, unless it had been trained on some of them."""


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
    check_outputs([data], model=model_path(output, data))
    original = load_model(model_file)
    options = check_options(replace(original.options, **changes))
    options.max_epochs = original.options.max_epochs
    max_epochs = changes.get("max_epochs", 1)
    if max_epochs == 0:
        raise PlainpropError("With {--max-epochs 0} there is nothing to do. Give 1 or more.")
    rows = read_rows(original, data, read_options, "learned")
    model, task, n_epochs = original, original.target.task, 0
    # Training plans the networks of its first epoch by itself.
    monitor.plan((max_epochs - 1) * len(model.members))
    while n_epochs < max_epochs and not monitor.interrupted:
        model = update_model(model, rows.X, rows.y, task, options, None, rows.weights, monitor)
        n_epochs += 1
    saved = write_model(model, output, data)
    scores = None
    given = Dataset(original.schema, rows.values, original.target, rows.y_true, rows.weights)
    learned, _ = drop_typos(given, find_target_limits(given, options.keep), is_quiet=True)
    if original.overlap(learned.values, learned.y_true).kind == "new":
        y_pred = original.predict_raw(learned.values)
        scores = score(original.target, learned.y_true, y_pred, learned.weights)
    return UpdateOutcome(model, saved, len(learned), n_epochs, scores)


def prune_on_file(
    model_file: str,
    data: str,
    read_options: ReadOptions,
    output: str | None,
    tolerance: float,
    monitor: Monitor,
) -> FileResult[PruningResult]:
    """Save a smaller model that loses at most `tolerance` of its accuracy or R2."""
    check_outputs([data, model_file], model=model_path(output, data))
    model = load_model(model_file)
    rows = read_rows(model, data, read_options, "learned")
    numbers = number_rows(rows.X, rows.weights)
    dataset = without_typos(rows.training_dataset(), model.options.keep, numbers)
    pruning = prune_on(model, dataset, tolerance, monitor)
    return FileResult(model, len(dataset), pruning, write_model(pruning.model, output, data))
