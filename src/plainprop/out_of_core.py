"""Training on a file too large for memory.

`sample_file` settles the columns on a sample. `fit_in_chunks` then encodes every row into a
shuffle buffer on disk, and gives the ordinary trainer one block of it after another.
"""

import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plainprop.arrays import Indices, Mask
from plainprop.data.dataset import Dataset, make_dataset_like, training_weights
from plainprop.data.fingerprint import Fingerprint, make_fingerprint
from plainprop.data.prepare import (
    PreparedTable,
    answered_rows,
    as_labels,
    prepare_table,
    resolve_roles,
    row_roles,
    runs_backwards,
    sub_table,
)
from plainprop.data.targets import Target
from plainprop.ensemble.auto import base_config
from plainprop.ensemble.config import with_hidden_size, with_options
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.intervals import residual_sizes
from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.evaluation.baselines import baseline_names, predict_baseline
from plainprop.evaluation.scoring import Fold, evaluate_folds
from plainprop.kernels.simd import LANES
from plainprop.metadata import RowCounts
from plainprop.metrics import Evaluation, Scheme
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.nn.optimizers import one_over_t, warm_cosine
from plainprop.options import Options, Roles, resolve_seed
from plainprop.parallel import serial_blas
from plainprop.tables.read import Chunks, estimated_shape
from plainprop.tables.table import ReadOptions, Table
from plainprop.text.formatting import counted, quoted
from plainprop.training.backends import require_gpu
from plainprop.training.job import Job, Run, Samples, TrainConfig, make_samples
from plainprop.training.stopping import HISTORY_ENTRIES
from plainprop.training.trainer import train_many

LARGE_CELLS = 25_000_000  # training on this many in memory takes about a gigabyte
LARGE_ROWS = 100_000  # the sample of a shorter file would be most of it
SAMPLE_CELLS = 4_000_000  # the most that a sample, or a block of the shuffle buffer, holds

_SAMPLE_ROWS = 200_000
_HELD_OUT_ROWS = 50_000
_HELD_OUT_FRACTION = 0.2
_BLANK_TARGET_ROWS = 1_000
_MOST_LEVELS = 2_000  # more than a model keeps levels or classes
_FINGERPRINT_ROWS = 1024
_MEMBERS = 2
_FEWEST_EPOCHS = 2
_FEWEST_BLOCKS = 100  # the rate is constant within a block, so a schedule needs many
_FEWEST_BATCHES = 16  # in a block
_READING_PROGRESS = 0.15  # of the progress bar, for each of the two passes over the file


def is_large(data: str, read_options: ReadOptions) -> bool:
    """Tell whether a file can and should be read in chunks."""
    shape = estimated_shape(data, read_options) if read_options.rows is None else None
    return shape is not None and shape[0] >= LARGE_ROWS and math.prod(shape) >= LARGE_CELLS


def should_train_in_chunks(
    data: str, read_options: ReadOptions, roles: Roles, options: Options
) -> bool:
    """Tell whether a file is large and no option needs all its rows, which a notice would name."""
    if not is_large(data, read_options):
        return False
    needs_all_rows = {
        "batch_size": options.batch_size == "all",
        "min_weight_change": options.min_weight_change,
        "patience": options.patience,
        "preset": options.preset != "auto",
        "rehearsal": options.rehearsal,
        "restarts": options.restarts not in (None, 1),
        "shuffle": options.shuffle is False,
        "solver": options.solver not in (None, "adam"),
        "target_error_rate": options.target_error_rate,
        "target_loss": options.target_loss,
        "validation": options.validation,
    }
    cause: tuple[str | OptionRef, ...]
    if roles.group and (roles.ordered or roles.test):
        cause = (OptionRef("group"), " with ", OptionRef("ordered" if roles.ordered else "test"))
    elif names := [name for name, is_set in needs_all_rows.items() if is_set]:
        cause = ("this ", OptionRef(names[0]))
    else:
        return True
    notify(
        "The whole table is read into memory, because ",
        *cause,
        " needs all rows at once. Without it, a file this large is read in chunks.",
    )
    return False


def take_rows(table: Table, rows: Indices) -> Table:
    """Return some rows of a table, given by rising positions."""
    return replace(sub_table(table, table.frame.columns, rows), layout=table.layout)


def split_labeled(table: Table, targets: Sequence[str]) -> tuple[Indices, Indices]:
    """Return the rows that have every target, which may be none, and those that lack one."""
    try:
        return answered_rows(table, targets)
    except PlainpropError:
        return np.arange(0), np.delete(np.arange(table.frame.height), table.ragged)


def target_columns(table: Table, target: Target, rows: Indices) -> pl.DataFrame:
    """Return some rows' targets, with classes as labels."""
    frame = sub_table(table, target.names, rows).frame
    return pl.DataFrame([as_labels(column) for column in frame]) if target.classes else frame


def _concatenate(tables: Sequence[Table]) -> Table:
    frame = pl.concat([table.frame for table in tables], how="vertical_relaxed")
    numbers = [number for table in tables for number in table.row_numbers]
    return replace(tables[0], frame=frame, row_numbers=numbers)


def _drop_weightless(chunk: Table, roles: Roles, rows: Indices) -> Indices:
    if roles.weight is None or not len(rows):
        return rows
    return rows[row_roles(chunk, Roles(weight=roles.weight), rows)["sample_weight"] > 0]


class _Holdout:
    """Tells which rows of any chunk are held out: the latest ones, or else those of low hash.

    Equal rows hash alike, and with groups only the group is hashed, so both stay on one side.
    """

    def __init__(self, chunks: Chunks, roles: Roles, seed: int, fraction: float) -> None:
        self._roles = roles
        self._seed = seed % 2**63
        names = [column.name for column in chunks.formats if column.kind != "identifier"]
        names = [name for name in names if name not in (*roles.ignore, roles.weight)]
        self._keys = [roles.group] if roles.group else names
        self._ceiling = int(fraction * 2**64)
        self._latest = range(0)
        hashes = np.sort(self._hash(chunks.sample))
        if fraction and roles.ordered:
            self._latest = self._find_latest(chunks, max(round(fraction * chunks.rows), 1))
        elif fraction and roles.group:
            # Few groups could all hash high. Take the lowest, unless that is most of the rows.
            ceiling = int(hashes[int(fraction * len(hashes))]) + 1
            self._ceiling = ceiling if np.mean(hashes < ceiling) <= 0.5 else 0
        elif len(np.unique(hashes)) < len(hashes) / 4:
            self._keys = []  # so few kinds of row that new ones repeat them too: go by position

    def mask(self, chunk: Table) -> Mask:
        """Return for each row whether it is held out."""
        if self._roles.ordered:
            numbers = np.asarray(chunk.row_numbers)
            return (numbers >= self._latest.start) & (numbers < self._latest.stop)
        return self._hash(chunk) < np.uint64(self._ceiling)

    def _hash(self, chunk: Table) -> np.ndarray:
        keys = []
        for cells in map(chunk.frame.get_column, self._keys):
            # A column's type may widen from chunk to chunk, which would change its hashes.
            if cells.dtype.is_temporal():
                keys.append(cells.cast(pl.Datetime("us")))
            else:
                keys.append(cells.cast(pl.Float64 if cells.dtype.is_numeric() else pl.String))
        frame = pl.DataFrame(keys or [pl.Series(np.asarray(chunk.row_numbers))])
        # The second round mixes well, which one over a single column of numbers does not.
        return frame.hash_rows(self._seed).cast(pl.String).hash(self._seed).to_numpy()

    def _find_latest(self, chunks: Chunks, n_rows: int) -> range:
        """Return the row numbers of the latest `n_rows` labeled rows, or at most a quarter."""
        is_newest_first = runs_backwards(chunks.sample, np.arange(chunks.sample.frame.height))
        step = 1 if is_newest_first else -1
        numbers: list[int] = []
        for index in range(len(chunks))[::step]:
            chunk = chunks[index]
            rows, _ = split_labeled(chunk, self._roles.target)
            numbers += np.asarray(chunk.row_numbers)[rows[::step]].tolist()
            if len(numbers) > 4 * n_rows:
                break
        latest = numbers[: min(n_rows, len(numbers) // 4)]
        return range(min(latest), max(latest) + 1) if latest else range(0)


@dataclass(frozen=True, eq=False)
class FileSample:
    """What the first pass over a file found."""

    chunks: Chunks
    holdout: _Holdout
    prepared: PreparedTable
    """Random training rows, and rows with every extreme, missing value, level and class."""
    held_out: Table
    n_labeled: int
    n_blank_targets: int


def sample_file(chunks: Chunks, roles: Roles, options: Options, monitor: Monitor) -> FileSample:
    """Go through a file once, for a sample of its training rows and for the held-out rows."""
    if options.device == "gpu":
        require_gpu(options)  # a missing GPU is reported before the long passes
    options = replace(options, random_state=resolve_seed(options.random_state))
    random = np.random.default_rng([options.random_state, 2])
    roles = resolve_roles(roles, chunks.sample.frame.columns)
    sample_size = min(_SAMPLE_ROWS, SAMPLE_CELLS // len(chunks.formats))
    n_held_out = 0 if roles.test else min(_HELD_OUT_ROWS, sample_size)
    fraction = min(_HELD_OUT_FRACTION, n_held_out / max(chunks.rows, 1))
    holdout = _Holdout(chunks, roles, options.random_state, fraction)

    drawn: list[Table] = []
    extremes: list[Table] = []
    held_out: list[Table] = []
    n_labeled = n_blank = 0
    monitor.plan(1)
    for chunk in chunks:
        rows, blank = split_labeled(chunk, roles.target)
        drawn.append(take_rows(chunk, blank[: max(_BLANK_TARGET_ROWS - n_blank, 0)]))
        n_labeled += len(rows)
        n_blank += len(blank)
        rows = _drop_weightless(chunk, roles, rows)
        is_held_out = holdout.mask(chunk)[rows]
        # One large group can be more rows than there is room to score.
        room = 2 * n_held_out - sum(table.frame.height for table in held_out)
        held_out.append(take_rows(chunk, rows[is_held_out][:room]))
        if len(rows := rows[~is_held_out]):
            is_drawn = random.random(len(rows)) < sample_size / chunks.rows
            drawn.append(take_rows(chunk, rows[is_drawn]))
            extremes.append(_extreme_rows(take_rows(chunk, rows[~is_drawn]), roles))
            extremes = [_extreme_rows(_concatenate(extremes), roles)]
        monitor.advance(_READING_PROGRESS / len(chunks))
    if not extremes:
        raise PlainpropError(
            f"No row has a value for {quoted(roles.target)}. Check ", OptionRef("target"), "."
        )
    table = _concatenate(drawn + extremes)
    frame = table.frame[np.argsort(table.row_numbers)]
    table = replace(table, frame=frame, row_numbers=sorted(table.row_numbers))
    prepared = prepare_table(table, roles, options)
    return FileSample(chunks, holdout, prepared, _concatenate(held_out), n_labeled, n_blank)


def _extreme_rows(table: Table, roles: Roles) -> Table:
    """Return rows with each column's lowest, highest and missing value, and two of each level."""
    rows: set[int | None] = set()
    for column, cells in zip(table.formats, table.frame, strict=True):
        if column.kind == "identifier" or column.name in roles.ignore or not len(cells):
            continue
        if cells.null_count():
            rows.add(cells.is_null().arg_max())
        if column.kind in ("number", "date"):
            rows |= {cells.arg_min(), cells.arg_max()}
        may_be_classes = column.name in roles.target and roles.task != "regression"
        if (column.kind == "category" or may_be_classes) and cells.n_unique() <= _MOST_LEVELS:
            rows.update((cells.is_first_distinct() | cells.is_last_distinct()).arg_true())
    return take_rows(
        table, np.array(sorted(row for row in rows if row is not None), dtype=np.int64)
    )


class ShuffleBuffer:
    """Encoded rows in a temporary file, which the system removes however the program ends.

    Each chunk is shuffled as it is added, and each block that is read takes a slice of every
    chunk. So a block is a fair sample of the whole table, however that was sorted.
    """

    def __init__(self, like: Samples, seed: int) -> None:
        self._like = like
        self._random = np.random.default_rng([seed, 3])
        self._lengths: list[int] = []
        self._total_weight = 0.0
        with _explain_disk_errors():
            self._file = tempfile.TemporaryFile(prefix="plainprop-")  # noqa: SIM115 (see `close`)

    def __len__(self) -> int:
        return sum(self._lengths)

    def close(self) -> None:
        """Free the disk."""
        self._file.close()

    def add(self, samples: Samples) -> None:
        """Append a chunk's rows."""
        rows = samples.table[self._random.permutation(len(samples.table))]
        rows[:, -1] *= samples.mean_weight  # so that the weights of all chunks compare
        self._total_weight += samples.mean_weight * len(rows)
        self._lengths.append(len(rows))
        with _explain_disk_errors():
            self._file.write(rows.data)
            self._file.flush()

    def epoch(self, n_blocks: int) -> Iterator[Samples]:
        """Yield every row once, in blocks of about one size."""
        lengths = np.array(self._lengths)
        starts = np.cumsum(lengths) - lengths
        width = self._like.width
        offsets = self._random.integers(n_blocks, size=len(lengths))
        for block in self._random.permutation(n_blocks):
            slices = (block + offsets) % n_blocks
            firsts = lengths * slices // n_blocks
            counts = lengths * (slices + 1) // n_blocks - firsts
            flat = np.zeros(counts.sum() * width + LANES, dtype=np.float32)
            for first, count, end in zip(starts + firsts, counts, np.cumsum(counts), strict=True):
                self._file.seek(first * width * flat.itemsize)
                self._file.readinto(flat[(end - count) * width : end * width].data)
            samples = replace(self._like, flat=flat, mean_weight=self._total_weight / len(self))
            samples.table[:, -1] /= samples.mean_weight
            if counts.any():
                yield samples


@contextmanager
def _explain_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PlainpropError(
            "A table this large is shuffled in a temporary file, at 4 bytes a cell, and writing it "
            f"failed: {error.strerror}. Set the environment variable TMPDIR to a folder with room."
        ) from error


def fit_in_chunks(sample: FileSample, monitor: Monitor) -> tuple[Model, Evaluation]:
    """Train on all of a file's training rows, and score on the test file or the held-out rows."""
    dataset, options = sample.prepared.dataset, sample.prepared.options
    config = with_options(_scale_config(dataset, sample.n_labeled), options, dataset.target)
    encoded = EncodedDataset(dataset, options, config, monitor.child())
    n_inputs = len(encoded.units(config))
    config = with_hidden_size(config, options, n_inputs, encoded.samples.n_outputs)
    with serial_blas, closing(ShuffleBuffer(encoded.samples, encoded.seed)) as buffer:
        learned, test = _fill_buffer(buffer, sample, encoded, monitor)
        scored = _held_out_dataset(sample) if test is None else test
        baselines = {
            name: predict_baseline(name, dataset, scored, options, monitor.child(0.1))
            for name in baseline_names(dataset)
            if scored
        }
        runs = _train_on_blocks(buffer, encoded, config, monitor)
        model = encoded.model(runs, [1.0] * len(runs))
    evaluation = Evaluation(dataset.target.task, "none", "no rows could be held back")
    if scored:
        y_pred = model.predict_raw(scored.values)
        scheme: Scheme = "test_file" if test else "later_rows" if dataset.ordered else "held_out"
        fold = Fold(np.arange(len(scored)), y_pred, baselines)
        evaluation = evaluate_folds(scored, [fold], options, scheme)
        if not dataset.target.classes:
            model = replace(model, residuals=residual_sizes(y_pred - scored.y_true))
    counts = RowCounts(sample.n_labeled, learned.rows, sample.n_blank_targets)
    model = model.with_metadata(evaluation=evaluation, chunked=counts)
    return replace(model, fingerprints=(learned,)), evaluation


def _scale_config(sample: Dataset, n_rows: int) -> TrainConfig:
    """Adapt the sample's config to all rows: at least as many steps, and the same total decay."""
    config = base_config(sample)
    rows_planned = config.max_epochs * len(sample)
    epochs = max(math.ceil(rows_planned / n_rows), _FEWEST_EPOCHS)
    decay = config.decoupled_decay / max(epochs * n_rows / rows_planned, 1.0)
    return replace(config, max_epochs=epochs, decoupled_decay=decay, averaging=0.0)


def _chunk_dataset(prepared: PreparedTable, chunk: Table, rows: Indices) -> Dataset:
    """Return some rows of a chunk with the sample's columns and classes."""
    schema, target = prepared.dataset.schema, prepared.dataset.target
    X = sub_table(chunk, schema.names, rows)
    y = target_columns(chunk, target, rows)
    return make_dataset_like(schema, target, X, y, **row_roles(chunk, prepared.roles, rows))


def _held_out_dataset(sample: FileSample) -> Dataset | None:
    """Return the held-out rows, without those of a class that no training row has."""
    target = sample.prepared.dataset.target
    rows = np.arange(sample.held_out.frame.height)
    if target.classes and len(rows):
        rows = rows[(target.encode(target_columns(sample.held_out, target, rows)) >= 0).all(axis=1)]
    return _chunk_dataset(sample.prepared, sample.held_out, rows) if len(rows) else None


def _fill_buffer(
    buffer: ShuffleBuffer, sample: FileSample, encoded: EncodedDataset, monitor: Monitor
) -> tuple[Fingerprint, Dataset | None]:
    """Encode the training rows. Return their fingerprint, and any test rows that are not theirs."""
    prepared, test = sample.prepared, sample.prepared.test
    lowest_hashes = np.zeros(0, dtype=np.uint64)
    is_repeat = np.zeros(len(test or ()), dtype=bool)
    for chunk in sample.chunks:
        rows, _ = split_labeled(chunk, prepared.roles.target)
        rows = _drop_weightless(chunk, prepared.roles, rows)
        if len(rows := rows[~sample.holdout.mask(chunk)[rows]]):
            dataset = _chunk_dataset(prepared, chunk, rows)
            buffer.add(_encode(dataset, encoded))
            lowest_hashes = np.sort(np.append(lowest_hashes, dataset.hashes))[:_FINGERPRINT_ROWS]
            if test:
                is_repeat |= np.isin(test.hashes, dataset.hashes)
        monitor.advance(_READING_PROGRESS / len(sample.chunks))
    if n_repeats := int(is_repeat.sum()):
        notify(f"Left out of the score: {counted(n_repeats, 'test row')} that training also has.")
    learned = replace(
        make_fingerprint(lowest_hashes), rows=len(buffer), ceiling=int(lowest_hashes[-1])
    )
    return learned, test and test.take(np.flatnonzero(~is_repeat))


def _encode(dataset: Dataset, encoded: EncodedDataset) -> Samples:
    """Encode a chunk's rows as the sample was, with the sample's class weights."""
    coding = encoded.coding
    weights = training_weights(dataset, encoded.options.class_weight, encoded.dataset)
    targets = coding.encode(dataset.target, dataset.y_true)
    n_classes = len(coding.scale) if coding.multiclass else 0
    return make_samples(dataset.values, encoded.features, targets, weights, n_classes)


def _train_on_blocks(
    buffer: ShuffleBuffer, encoded: EncodedDataset, config: TrainConfig, monitor: Monitor
) -> list[Run]:
    """Train each member through the blocks, taking up its weights and optimizer state each time."""
    options = encoded.options
    n_members = options.members or (1 if isinstance(options.init, Network) else _MEMBERS)
    untrained = replace(config, max_epochs=0)
    jobs = [encoded.job(untrained, encoded.all_rows, k) for k in range(n_members)]
    runs = train_many(jobs, options, monitor.child())
    history: list[list[float]] = []
    rows_planned = config.max_epochs * len(buffer)
    rows_seen = n_updates = 0
    start = time.monotonic()
    try:
        for block in _blocks(buffer, config, encoded.samples.width):
            if history and monitor.stop_reason:
                break
            # Under a time limit the schedule keeps pace with the clock, so that it is finished.
            time_used = (time.monotonic() - start) / max(monitor.deadline - start, 1e-9)
            done = min(max((rows_seen + len(block.table) / 2) / rows_planned, time_used), 0.999)
            paced = _config_at(config, done, epoch=rows_seen // len(buffer) + 1)
            jobs = [_continue_job(run, paced, block) for run in runs]
            runs = train_many(jobs, options, monitor.child())
            rows_seen += round(len(block.table) * runs[0].trained.epochs)
            updates, loss = runs[0].trained.history[-1, 1:3]
            n_updates += updates
            history.append([rows_seen / len(buffer), n_updates, loss, np.nan])
            monitor.advance_to(2 * _READING_PROGRESS + (1 - 2 * _READING_PROGRESS) * done)
    except KeyboardInterrupt:
        monitor.interrupt()
    cut_short = monitor.stop_reason if rows_seen < rows_planned else None
    if cut_short and rows_seen < len(buffer):
        notify(
            f"Training stopped after {rows_seen:,} of the {len(buffer):,} rows, drawn at random."
        )
    step = len(history) // HISTORY_ENTRIES + 1
    thinned = np.array(history[(len(history) - 1) % step :: step]).reshape(-1, 4)  # with the last
    reason = cut_short or "max_epochs"
    return [
        Run(
            replace(run.job, config=config),
            replace(run.trained, history=thinned, stop_reason=reason),
        )
        for run in runs
    ]


def _blocks(buffer: ShuffleBuffer, config: TrainConfig, width: int) -> Iterator[Samples]:
    """Yield the blocks of all epochs: enough for the schedule, and small enough for memory."""
    for_schedule = _FEWEST_BLOCKS / max(config.max_epochs, 1)
    most = len(buffer) / (_FEWEST_BATCHES * config.batch_size)
    for_memory = len(buffer) * width / SAMPLE_CELLS
    for _ in range(int(config.max_epochs)):
        yield from buffer.epoch(math.ceil(max(min(for_schedule, most), for_memory)))


def _config_at(config: TrainConfig, done: float, epoch: int) -> TrainConfig:
    """Return a config for one pass, at the rates of this fraction of the whole schedule."""
    factors = {"cosine": float(warm_cosine(done, np)), "1/t": one_over_t(epoch)}
    rate_factor = factors.get(config.schedule, 1.0)
    decay_factor = min(2.0 - 2.0 * done, 1.0) if config.anneal_decay else 1.0
    return replace(
        config,
        max_epochs=1,
        schedule="constant",
        anneal_decay=False,
        learning_rate=rate_factor * config.learning_rate,
        bias_learning_rate=rate_factor * config.bias_learning_rate,
        scale_rate=rate_factor * config.scale_rate,
        decoupled_decay=rate_factor * decay_factor * config.decoupled_decay,
        weight_decay=decay_factor * config.weight_decay,
    )


def _continue_job(run: Run, config: TrainConfig, block: Samples) -> Job:
    """Return a job that goes on from a run, on another block."""
    n_rows = len(block.table)
    even_batch_size = math.ceil(n_rows / max(round(n_rows / config.batch_size), 1))
    return replace(
        run.job,
        config=replace(config, batch_size=even_batch_size),
        samples=block,
        rows=np.arange(n_rows),
        seed=run.job.seed + 1_000,  # past the other members' seeds, which count up by one
        start=run.trained.network,
        optimizer_state=run.trained.optimizer_state,
    )
