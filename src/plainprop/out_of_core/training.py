"""The second pass over a file, and training: without the held-out rows, and then with them."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices, Mask, sample_rows
from plainprop.data.dataset import Dataset, concatenate, make_dataset_like
from plainprop.data.fingerprint import FINGERPRINT_ROWS, Fingerprint, make_fingerprint
from plainprop.data.order import read_order
from plainprop.data.prepare import row_roles, sub_table
from plainprop.data.schema import read_inputs
from plainprop.data.splits import Split, make_splits
from plainprop.data.targets import fill_blanks
from plainprop.data.typos import drop_typos
from plainprop.ensemble.auto import base_config
from plainprop.ensemble.config import even_batch_size, with_hidden_size, with_options
from plainprop.ensemble.encoded import EncodedDataset, to_samples
from plainprop.errors import Message, notify
from plainprop.evaluation.baselines import predict_baselines
from plainprop.evaluation.cross_validation import drop_seen_rows, evaluate_held_out
from plainprop.intervals import fit_intervals
from plainprop.metadata import RowCounts
from plainprop.metrics import Evaluation, Scheme
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.out_of_core.buffer import ShuffleBuffer
from plainprop.out_of_core.effects import OutOfFoldEffects
from plainprop.out_of_core.sampling import (
    READING_PROGRESS,
    FileSample,
    learned_rows,
    target_columns,
)
from plainprop.parallel import serial_blas
from plainprop.tables.parse import level_text
from plainprop.tables.table import Table
from plainprop.training.job import Job, Run, Samples, TrainConfig
from plainprop.training.packing import HISTORY_ENTRIES
from plainprop.training.trainer import train_many

_HELD_OUT_ROWS = 50_000
_MEMBERS = 2
_FEWEST_EPOCHS = 2
_BACKFITTING_ROUNDS = 2


class _Holdout:
    """Extends a split of the sample to the whole file, so that it parts no related rows."""

    def __init__(self, sample: FileSample) -> None:
        self._prepared = prepared = sample.prepared
        dataset = prepared.dataset
        # The latest rows are all scored, and so must fit into memory.
        fraction = min(0.2, _HELD_OUT_ROWS / sample.n_labeled) if dataset.ordered else 0.2
        seed = prepared.options.random_state + 1
        splits = [] if prepared.test else make_splits(dataset, 1, fraction, seed)
        self.split = splits[0] if splits else Split(np.arange(len(dataset)), np.arange(0))
        test = self.split.test
        if not (dataset.order or prepared.roles.group):
            test = test[sample.is_drawn[test]]  # extremes would make the score worse than it is
        self._test, self._test_rows = dataset.take(test), prepared.rows[test]
        self._test_numbers = sample.numbers[test]
        self._times = self.read_times(prepared.table, prepared.rows)

    def read_times(self, table: Table, rows: Indices) -> Floats:
        """Return some rows' places in the sample's order, or else in the file."""
        order = self._prepared.dataset.order
        if not (order and order.columns):
            return np.asarray(table.row_numbers, dtype=np.float64)[rows]
        schema, values = read_inputs(sub_table(table, order.columns, rows))
        return read_order(schema.columns, values, order.columns, order.is_time).times

    def covers(self, chunk: Table, rows: Indices, dataset: Dataset) -> Mask:
        """Mark those of a chunk's rows that belong with the sample's held-out ones."""
        prepared, test = self._prepared, self._test
        is_held_out = np.isin(np.asarray(chunk.row_numbers)[rows], self._test_numbers)
        if not len(test):
            return is_held_out
        if group := prepared.roles.group:
            held, own = (
                level_text(table.frame[group].gather(at)).fill_null("")
                for table, at in ((prepared.table, self._test_rows), (chunk, rows))
            )
            return own.is_in(held.unique().implode()).to_numpy()
        if test.order:  # a row goes with the sample's row before it
            rising = np.argsort(self._times, kind="stable")
            before = np.searchsorted(self._times[rising], self.read_times(chunk, rows), "right") - 1
            return np.isin(rising[np.maximum(before, 0)], self.split.test)
        both = concatenate([test, dataset])
        repeats = prepared.dataset.find_related().repeats
        related = repeats.number(both.values, fill_blanks(both.y_true))
        return is_held_out | np.isin(related[len(test) :], related[: len(test)])


def fit_in_chunks(sample: FileSample, monitor: Monitor) -> tuple[Model, Evaluation]:
    """Train on all of a file's rows, and score on the test file or by a model of most rows."""
    dataset, options, test = sample.prepared.dataset, sample.prepared.options, sample.prepared.test
    holdout = _Holdout(sample)
    config = with_options(_scale_config(dataset, sample.n_labeled), options, dataset.target)
    encoded = EncodedDataset(dataset, options, config, monitor.child())
    n_inputs = len(encoded.units(config))
    config = with_hidden_size(config, options, n_inputs, encoded.samples.n_outputs)
    effects = OutOfFoldEffects(encoded) if len(encoded.encoder.lookups) else None
    evaluation = Evaluation(dataset.target.task, "none", Message("no rows could be held back"))
    with serial_blas, closing(ShuffleBuffer(encoded.samples, encoded.seed)) as buffer:
        learned, scored = _fill_buffer(buffer, sample, holdout, encoded, effects, monitor)
        known = dataset.take(holdout.split.train)
        baselines = predict_baselines(known, scored, options, monitor.child(0.2)) if scored else {}
        n_fits = 2 if scored and not test else 1

        def fit(time_fraction: float) -> tuple[Model, int]:
            part = monitor.child(time_fraction, steps=(1 - 2 * READING_PROGRESS) / n_fits)
            return _train_on_blocks(buffer, encoded, config, effects, part), len(buffer)

        buffer.has_held_out = False
        model, n_learned = fit(1 / n_fits)
        if scored:
            scheme: Scheme = "test_file" if test else "held_out"
            evaluation = evaluate_held_out(model, scored, np.arange(len(scored)), baselines, scheme)
        if n_fits == 2 and not monitor.interrupted:
            buffer.has_held_out = True
            final = fit(1.0)
            if not monitor.interrupted:  # or else the finished model is the better one
                model, n_learned = final
    counts = RowCounts(sample.n_labeled, n_learned, sample.n_blank_targets)
    if scored and (unseen := evaluation.unseen):
        intervals = fit_intervals(dataset, scored.values, unseen.y_true, unseen.y_pred)
        model = replace(model, intervals=intervals)
    model = model.with_metadata(evaluation=evaluation, chunked=counts)
    return replace(model, fingerprints=(learned,)), evaluation


def _scale_config(sample: Dataset, n_rows: int) -> TrainConfig:
    """Adapt the sample's config to all rows: at least as many steps, and the same total decay."""
    config = base_config(sample)
    rows_planned = config.max_epochs * len(sample)
    epochs = max(math.ceil(rows_planned / n_rows), _FEWEST_EPOCHS)
    decay = config.decoupled_decay / max(epochs * n_rows / rows_planned, 1.0)
    return replace(config, max_epochs=epochs, decoupled_decay=decay, averaging=0.0)


def _fill_buffer(
    buffer: ShuffleBuffer,
    sample: FileSample,
    holdout: _Holdout,
    encoded: EncodedDataset,
    effects: OutOfFoldEffects | None,
    monitor: Monitor,
) -> tuple[Fingerprint, Dataset]:
    """Encode all rows. Return their fingerprint, and the rows to score on."""
    prepared, test = sample.prepared, sample.prepared.test
    like, class_weight = prepared.dataset, prepared.options.class_weight
    lowest_hashes = test_hashes_seen = np.zeros(0, dtype=np.uint64)
    held_out: list[Dataset] = []
    kept_fraction = 1.0  # one large group can be more rows than there is room to score
    for chunk in sample.chunks:
        monitor.advance(READING_PROGRESS / len(sample.chunks))
        if not len(rows := learned_rows(chunk, prepared.roles)):
            continue
        X, y = sub_table(chunk, like.schema.names, rows), target_columns(chunk, like.target, rows)
        dataset = make_dataset_like(
            like.schema, like.target, X, y, **row_roles(chunk, prepared.roles, rows)
        )
        numbers = np.asarray(chunk.row_numbers)[rows]
        dataset, kept = drop_typos(dataset, prepared.target_limits, numbers, is_quiet=True)
        rows = rows[kept]
        if group := prepared.roles.group:  # numbered alike in every chunk
            groups = level_text(chunk.frame[group].gather(rows)).hash() // 2
            dataset = replace(dataset, groups=groups.cast(pl.Int64).to_numpy())
        if like.order:
            order = replace(like.order, times=holdout.read_times(chunk, rows))
            dataset = replace(dataset, order=order)
        is_held_out = holdout.covers(chunk, rows, dataset)
        samples = to_samples(dataset, encoded.encoder, encoded.coding, class_weight, like)
        if effects:
            effects.assign_folds(dataset, samples)
        buffer.add(samples, is_held_out)
        held_out.append(_thin(dataset.take(np.flatnonzero(is_held_out)), kept_fraction))
        if sum(map(len, held_out)) > 2 * _HELD_OUT_ROWS:
            held_out, kept_fraction = [_thin(concatenate(held_out), 0.5)], kept_fraction / 2
        lowest_hashes = np.sort(np.append(lowest_hashes, dataset.hashes))[:FINGERPRINT_ROWS]
        if test:
            in_both = np.intersect1d(test.hashes, dataset.hashes)
            test_hashes_seen = np.union1d(test_hashes_seen, in_both)
    learned = replace(
        make_fingerprint(lowest_hashes), rows=len(buffer), ceiling=int(lowest_hashes[-1])
    )
    if test:
        return learned, test.take(drop_seen_rows(test, test_hashes_seen))
    return learned, concatenate(held_out)


def _thin(dataset: Dataset, fraction: float) -> Dataset:
    return dataset.take(sample_rows(len(dataset), math.ceil(fraction * len(dataset))))


def _train_on_blocks(
    buffer: ShuffleBuffer,
    encoded: EncodedDataset,
    config: TrainConfig,
    effects: OutOfFoldEffects | None,
    monitor: Monitor,
) -> Model:
    """Train each member through the blocks, taking up its weights and optimizer state each time."""
    options = encoded.options
    n_members = options.members or (1 if isinstance(options.init, Network) else _MEMBERS)
    untrained = replace(config, max_epochs=0)
    jobs = [encoded.job(untrained, encoded.all_rows, k) for k in range(n_members)]
    runs = train_many(jobs, options, monitor.child())
    history: list[list[float]] = []
    rows_planned = config.max_epochs * len(buffer)
    rows_seen = n_updates = 0
    span = (0.0, 0.0)
    monitor.plan(1)
    try:
        if effects:
            for _ in range(_BACKFITTING_ROUNDS):
                effects.refit(_read_blocks(buffer, 1, monitor.child(0.2)))
        start = time.monotonic()
        for block in _read_blocks(buffer, int(config.max_epochs), monitor):
            if effects:
                effects.look_up(block)
            # Under a time limit the schedule keeps pace with the clock, so that it is finished.
            time_used = (time.monotonic() - start) / max(monitor.deadline - start, 1e-9)
            time_after = time_used + time_used / max(len(history), 1)
            rows_after = rows_seen + len(block.table)
            span = (span[1], min(max(rows_after / rows_planned, time_after, span[1]), 1.0))
            n_epochs = rows_seen // len(buffer)
            jobs = [_continue_job(run, config, block, span, n_epochs) for run in runs]
            runs = train_many(jobs, options, monitor.child())
            rows_seen += round(len(block.table) * runs[0].trained.epochs)
            updates, loss = runs[0].trained.history[-1, 1:3]
            n_updates += updates
            history.append([rows_seen / len(buffer), n_updates, loss, np.nan])
            monitor.advance(span[1] - span[0])
    except KeyboardInterrupt:
        monitor.interrupt()
    cut_short = monitor.stop_reason if rows_seen < rows_planned else None
    if cut_short and rows_seen < len(buffer):
        notify(
            "Training stopped after {seen:,} of the {rows:,} rows, drawn at random.",
            seen=rows_seen,
            rows=len(buffer),
        )
    step = len(history) // HISTORY_ENTRIES + 1
    thinned = np.array(history[(len(history) - 1) % step :: step]).reshape(-1, 4)  # with the last
    model = encoded.model(runs, [1.0] * n_members)
    members = tuple(
        replace(member, config=config, history=thinned, stop_reason=cut_short or "max_epochs")
        for member in model.members
    )
    encoder = replace(model.encoder, lookups=effects.lookups) if effects else model.encoder
    return replace(model, encoder=encoder, members=members)


def _read_blocks(buffer: ShuffleBuffer, n_epochs: int, monitor: Monitor) -> Iterator[Samples]:
    """Yield the blocks of some epochs: the first in any case, and others while there is time."""
    for _ in range(n_epochs):
        for block in buffer.epoch():
            yield block
            if monitor.stop_reason:
                return


def _continue_job(
    run: Run, config: TrainConfig, block: Samples, span: tuple[float, float], epochs_done: int
) -> Job:
    """Return a job that goes on from a run over one block, in a span of the schedule."""
    n_rows = len(block.table)
    return replace(
        run.job,
        config=replace(config, max_epochs=1, batch_size=even_batch_size(n_rows, config.batch_size)),
        samples=block,
        rows=np.arange(n_rows),
        seed=run.job.seed + 1_000,  # past the other members' seeds, which count up by one
        start=run.trained.network,
        optimizer_state={
            **run.trained.optimizer_state,
            "epochs": np.full(1, epochs_done, np.float32),
        },
        schedule_span=span,
    )
