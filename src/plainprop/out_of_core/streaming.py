"""Training on a file too large for memory.

`survey` settles the columns on a sample. A second pass encodes every row into a spool on disk,
and the networks then go through its pieces, each piece taking up where the last one left off.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.data import prepare
from plainprop.data.dataset import Dataset, make_dataset_like, training_weights
from plainprop.data.fingerprint import Fingerprint, fingerprint
from plainprop.data.tasks import as_labels
from plainprop.ensemble.auto import base_config
from plainprop.ensemble.config import with_hidden_size, with_options
from plainprop.ensemble.encoded import EncodedDataset, residual_sizes
from plainprop.errors import notify
from plainprop.evaluation.baselines import baseline_names, predict_baseline
from plainprop.evaluation.cross_validation import Fold, summarize
from plainprop.metadata import RowCounts
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.nn.schedules import one_over_t, warm_cosine
from plainprop.options import Options
from plainprop.out_of_core.spool import Spool, spooling
from plainprop.out_of_core.survey import (
    Survey,
    answered,
    held_out_rows,
    joined,
    rows_of_table,
    weighted,
)
from plainprop.parallel import serial_blas
from plainprop.tables.table import Table
from plainprop.text.formatting import counted
from plainprop.training.config import TrainConfig
from plainprop.training.dispatch import train_many
from plainprop.training.job import Job, Run
from plainprop.training.lessons import HISTORY_ENTRIES
from plainprop.training.samples import Samples, make_samples

_MEMBERS = 2
_FEWEST_EPOCHS = 2
_PIECE_CELLS = 4_000_000
_FEWEST_PIECES = 100
"""The rate is constant within a piece, so this many are needed to follow a schedule."""

_FINGERPRINT_ROWS = 1024
READING_SHARE = 0.15
"""Of the progress bar, for each of the two passes over the file."""

_NEED_ALL_ROWS = (
    "restarts", "validation", "patience", "min_weight_change", "target_error_rate", "target_loss",
    "rehearsal",
)  # fmt: skip


def what_needs_all_rows(options: Options) -> str | None:
    """The option, if any, that cannot be followed a piece at a time."""
    values = {name: getattr(options, name) for name in _NEED_ALL_ROWS}
    asked = {name for name, value in values.items() if value and (name, value) != ("restarts", 1)}
    others = {
        "preset": options.preset != "auto",
        "solver": options.solver not in (None, "adam"),
        "batch_size": options.batch_size == "all",
        "shuffle": options.shuffle is False,
    }
    return min(asked | {name for name, is_so in others.items() if is_so}, default=None)


def fit_streamed(found: Survey, monitor: Monitor) -> tuple[Model, Evaluation]:
    """The model, and its score on `found.posed.test` or else on rows that were held out."""
    sample, options = found.prepared.dataset, found.prepared.options
    base = _base_config(sample, found.answered)
    config = with_options(base, options, sample.target)
    encoded = EncodedDataset(sample, options, config, monitor.child())
    config = with_hidden_size(
        config, options, len(encoded.units(config)), encoded.samples.n_outputs
    )
    with serial_blas, spooling(encoded.samples, encoded.seed) as spool:
        unseen, marks = _encode(found, encoded, spool, monitor)
        baselines = {
            name: predict_baseline(name, sample, unseen, options, monitor.child(0.1))
            for name in baseline_names(sample)
            if unseen
        }
        runs = _train(encoded, config, spool, monitor)
        model = encoded.model(runs, [1.0] * len(runs))
    evaluation = Evaluation(sample.target.task, "none", "no rows could be held back")
    if unseen:
        y_pred = model.predict_raw(unseen.values)
        scheme: Any = "later_rows" if sample.ordered else "held_out"
        fold = Fold(np.arange(len(unseen)), y_pred, baselines)
        evaluation = summarize(
            unseen, [fold], options, "test_file" if found.prepared.test else scheme
        )
        if not sample.target.classes:
            model = replace(model, residuals=residual_sizes(y_pred - unseen.y_true))
    counts = RowCounts(found.answered, marks.rows, found.unanswered)
    model = model.with_metadata(evaluation=evaluation, chunked=counts)
    return replace(model, fingerprints=(marks,)), evaluation


def _base_config(sample: Dataset, rows: int) -> TrainConfig:
    """The sample's recipe, with at least as many steps. More steps each shrink the weights less."""
    config = base_config(sample)
    epochs = max(math.ceil(config.max_epochs * len(sample) / rows), _FEWEST_EPOCHS)
    longer = max(epochs * rows / (config.max_epochs * len(sample)), 1.0)
    return replace(
        config, max_epochs=epochs, decoupled_decay=config.decoupled_decay / longer, averaging=0.0
    )


def _posed_like(found: Survey, table: Table, rows: Indices) -> Dataset:
    sample, roles = found.prepared.dataset, found.prepared.roles
    X, y = (prepare.sub_table(table, names, rows) for names in (sample.schema.names, roles.target))
    extras = prepare.row_roles(table, roles, rows)
    return make_dataset_like(sample.schema, sample.target, X, _labels(sample, y.frame), **extras)


def _labels(sample: Dataset, y: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(list(map(as_labels, y))) if sample.target.classes else y


def _encode(
    found: Survey, encoded: EncodedDataset, spool: Spool, monitor: Monitor
) -> tuple[Dataset | None, Fingerprint]:
    """Fill the spool. Gives the rows to score on, and the fingerprint of those to be learned."""
    prepared, target, coding = found.prepared, encoded.dataset.target, encoded.coding
    like, test = encoded.dataset, prepared.test
    if (totals := found.class_totals) is not None:
        y_true = target.encode(_labels(like, totals[:, :-1]))
        like = replace(like, y_true=y_true, weights=totals[:, -1].to_numpy())
    held_out, lowest = list[Table](), np.zeros(0, dtype=np.uint64)
    is_repeat = np.zeros(len(test or ()), dtype=bool)
    for chunk in found.chunks:
        rows = weighted(chunk, prepared.roles, answered(chunk, prepared.roles.target)[0])
        is_held_out = found.divider.held_out(chunk)[rows]
        held_out = _within(2 * held_out_rows(found.chunks), held_out, chunk, rows[is_held_out])
        if not is_held_out.all():
            part = _posed_like(found, chunk, rows[~is_held_out])
            weights = training_weights(part, prepared.options.class_weight, like)
            wanted, n_classes = (
                coding.encode(target, part.y_true),
                len(coding.scale) * coding.multiclass,
            )
            spool.add(make_samples(part.values, encoded.features, wanted, weights, n_classes))
            lowest = np.sort(np.concatenate([lowest, part.hashes]))[:_FINGERPRINT_ROWS].copy()
            is_repeat |= np.isin(test.hashes, part.hashes) if test else False
        monitor.advance(READING_SHARE / len(found.chunks))
    marks = replace(fingerprint(lowest), rows=len(spool), ceiling=int(lowest[-1]))
    if test is None:
        return _unseen(found, joined(held_out)), marks
    if is_repeat.any():
        repeats = counted(int(is_repeat.sum()), "test row")
        notify(f"Left out of the score: {repeats} that training also has.")
    return test.take(np.flatnonzero(~is_repeat)), marks


def _within(most: int, tables: list[Table], chunk: Table, rows: Indices) -> list[Table]:
    """A large group can be more rows than there is room to score."""
    room = most - sum(table.frame.height for table in tables)
    return [*tables, rows_of_table(chunk, rows[:room])]


def _unseen(found: Survey, table: Table) -> Dataset | None:
    """A class that only held-out rows have cannot be scored against."""
    sample = found.prepared.dataset
    y_true = sample.target.encode(_labels(sample, table.frame[list(found.prepared.roles.target)]))
    rows = np.flatnonzero((y_true >= 0).all(axis=1) | (not sample.target.classes))
    return _posed_like(found, table, rows) if len(rows) else None


def _train(
    encoded: EncodedDataset, config: TrainConfig, spool: Spool, monitor: Monitor
) -> list[Run]:
    options = encoded.options
    count = options.members or (1 if isinstance(options.init, Network) else _MEMBERS)
    idle = [encoded.job(replace(config, max_epochs=0), encoded.all_rows, k) for k in range(count)]
    runs, history, seen, shown = (
        train_many(idle, encoded.options, encoded.monitor),
        [[0.0, 0.0]],
        0,
        0.0,
    )
    began, planned = time.monotonic(), config.max_epochs * len(spool)
    encoded.monitor = monitor.child()
    try:
        for number, piece in enumerate(_pieces(spool, config, encoded.samples.width)):
            if number and encoded.monitor.stop_reason:
                break
            # Under a time limit the schedule keeps pace with the clock, so that it is finished.
            used = (time.monotonic() - began) / max(monitor.deadline - began, 1e-9)
            done = min(max((seen + len(piece.table) / 2) / planned, used), 0.999)
            paced = _paced(config, done, seen // len(spool) + 1)
            runs = train_many(
                [_next_job(run, paced, piece) for run in runs], encoded.options, encoded.monitor
            )
            seen += round(len(piece.table) * runs[0].trained.epochs)
            updates, loss = runs[0].trained.history[-1, 1:3]
            history.append([seen / len(spool), history[-1][1] + updates, loss, np.nan])
            monitor.advance((1 - 2 * READING_SHARE) * (done - shown))
            shown = done
    except KeyboardInterrupt:
        monitor.interrupt()
    reason = monitor.stop_reason if seen < planned else None
    if reason and seen < len(spool):
        notify(f"Training stopped after {seen:,} of the {len(spool):,} rows, drawn at random.")
    story = {"history": _thinned(history[1:]), "stop_reason": reason or "max_epochs"}
    return [Run(replace(run.job, config=config), replace(run.trained, **story)) for run in runs]  # type: ignore[arg-type]


def _pieces(spool: Spool, config: TrainConfig, width: int) -> Iterator[Samples]:
    wanted = min(_FEWEST_PIECES / max(config.max_epochs, 1), len(spool) / (16 * config.batch_size))
    count = math.ceil(max(wanted, len(spool) * width / _PIECE_CELLS))
    for _ in range(int(config.max_epochs)):
        yield from spool.epoch(count)


def _paced(config: TrainConfig, done: float, epoch: int) -> TrainConfig:
    """The recipe for one piece: one pass, at the rates that the schedule has reached."""
    shares = {"cosine": float(warm_cosine(done, np)), "1/t": one_over_t(epoch)}
    share = shares.get(config.schedule, 1.0)
    fading = min(2.0 - 2.0 * done, 1.0) if config.anneal_decay else 1.0
    return replace(
        config,
        max_epochs=1,
        schedule="constant",
        anneal_decay=False,
        learning_rate=share * config.learning_rate,
        bias_learning_rate=share * config.bias_learning_rate,
        scale_rate=share * config.scale_rate,
        decoupled_decay=share * fading * config.decoupled_decay,
        weight_decay=fading * config.weight_decay,
    )


def _next_job(run: Run, config: TrainConfig, piece: Samples) -> Job:
    rows = len(piece.table)
    batch = math.ceil(rows / max(round(rows / config.batch_size), 1))  # no stunted last batch
    return replace(
        run.job,
        config=replace(config, batch_size=batch),
        samples=piece,
        rows=np.arange(rows),
        seed=run.job.seed + 1_000,
        start=run.trained.network,
        optimizer_state=run.trained.optimizer_state,
    )


def _thinned(history: list[list[float]]) -> Floats:
    entries = np.array(history).reshape(-1, 4)
    return entries[:: -(len(entries) // HISTORY_ENTRIES + 1)][::-1].copy()
