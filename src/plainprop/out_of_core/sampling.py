"""Which files are read in chunks, and the first pass over one, which draws a sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plainprop.arrays import Indices, Mask
from plainprop.data import prepare
from plainprop.data.prepare import PreparedTable, row_roles, split_labeled, sub_table
from plainprop.data.targets import Target
from plainprop.errors import Message, OptionRef, notify
from plainprop.monitor import Monitor
from plainprop.options import Options, Roles, resolve_seed
from plainprop.tables.read import Chunks, estimated_shape
from plainprop.tables.table import ReadOptions, Table
from plainprop.training.backends import require_gpu

LARGE_CELLS = 25_000_000  # training on this many in memory takes about a gigabyte
LARGE_ROWS = 100_000  # the sample of a shorter file would be most of it
SAMPLE_CELLS = 4_000_000  # the most that the random rows, or a block of the shuffle buffer, hold
READING_PROGRESS = 0.15  # of the progress bar, for each of the two passes over the file

_SAMPLE_ROWS = 200_000
_BLANK_TARGET_ROWS = 1_000  # the most that are predicted after training
_MOST_LEVELS = 250_000  # of a column; any further ones are known only if the random rows have them
_MOST_LEVEL_CELLS = 20_000_000  # which makes them fewer in a wide table
_MOST_CLASSES = 2_000


def is_large(data: str, read_options: ReadOptions) -> bool:
    """Tell whether a file can and should be read in chunks."""
    shape = estimated_shape(data, read_options) if read_options.rows is None else None
    return shape is not None and shape[0] >= LARGE_ROWS and math.prod(shape) >= LARGE_CELLS


def should_train_in_chunks(
    data: str, read_options: ReadOptions, roles: Roles, options: Options, others: Sequence[str] = ()
) -> bool:
    """Tell whether a file is large and no option needs all its rows, which a notice would name.

    `others` are the caller's own options that do.
    """
    if not is_large(data, read_options):
        return False
    needs_all_rows = {
        "batch_size": options.batch_size == "all",
        "init": isinstance(options.init, str),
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
    if roles.group and (roles.ordered or roles.test):
        other = OptionRef("ordered" if roles.ordered else "test")
        cause = Message("{--group} with {other}", other=other)
    elif names := [*others, *(name for name, is_set in needs_all_rows.items() if is_set)]:
        cause = Message("this {option}", option=OptionRef(names[0]))
    else:
        return True
    notify(
        "The whole table is read into memory, because {cause} needs all rows at once. Without it, "
        "a file this large is read in chunks.",
        cause=cause,
    )
    return False


def _take_rows(table: Table, rows: Indices) -> Table:
    """Return some rows of a table, given by rising positions."""
    return replace(sub_table(table, table.frame.columns, rows), layout=table.layout)


def target_columns(table: Table, target: Target, rows: Indices) -> pl.DataFrame:
    """Return some rows' targets, with classes as labels."""
    frame = sub_table(table, target.columns, rows).frame
    return (
        pl.DataFrame([prepare.as_labels(column) for column in frame]) if target.classes else frame
    )


def _concatenate(tables: Sequence[Table]) -> Table:
    frame = pl.concat([table.frame for table in tables], how="vertical_relaxed")
    numbers = [number for table in tables for number in table.row_numbers]
    return replace(tables[0], frame=frame, row_numbers=numbers)


def learned_rows(chunk: Table, roles: Roles) -> Indices:
    """Return the rows that have their targets, and a weight above 0."""
    rows, _ = split_labeled(chunk, roles.target)
    weights = row_roles(chunk, Roles(weight=roles.weight), rows).get("sample_weight")
    return rows if weights is None else rows[weights > 0]


@dataclass(frozen=True, eq=False)
class FileSample:
    """What the first pass over a file found."""

    chunks: Chunks
    prepared: PreparedTable
    """Random rows, and rows with every extreme, missing value, level and class."""
    numbers: Indices
    """The file's number for each of the dataset's rows."""
    is_drawn: Mask
    """Which of the dataset's rows are the random ones."""
    n_labeled: int
    n_blank_targets: int


def sample_file(chunks: Chunks, roles: Roles, options: Options, monitor: Monitor) -> FileSample:
    """Go through a file once, for a sample of its rows."""
    if options.device == "gpu":
        require_gpu(options)  # a missing GPU is reported before the long passes
    options = replace(options, random_state=resolve_seed(options.random_state))
    random = np.random.default_rng([options.random_state, 2])
    roles = prepare.resolve_roles(roles, chunks.sample.frame.columns)
    sample_size = min(_SAMPLE_ROWS, SAMPLE_CELLS // len(chunks.formats))
    drawn: list[Table] = []
    extremes: list[Table] = []
    n_labeled = n_blank = 0
    monitor.plan(1)
    for chunk in chunks:
        rows, blank = split_labeled(chunk, roles.target)
        drawn.append(_take_rows(chunk, blank[: max(_BLANK_TARGET_ROWS - n_blank, 0)]))
        n_labeled += len(rows)
        n_blank += len(blank)
        if len(rows := learned_rows(chunk, roles)):
            is_drawn = random.random(len(rows)) < sample_size / chunks.rows
            drawn.append(_take_rows(chunk, rows[is_drawn]))
            extremes.append(_extreme_rows(_take_rows(chunk, rows[~is_drawn]), roles))
            extremes = [_extreme_rows(_concatenate(extremes), roles)]
        monitor.advance(READING_PROGRESS / len(chunks))
    prepare.require_targets(len(extremes), roles.target)
    table = _concatenate(drawn + extremes)
    frame = table.frame[np.argsort(table.row_numbers)]
    table = replace(table, frame=frame, row_numbers=sorted(table.row_numbers))
    prepared = prepare.prepare_table(table, roles, options)
    numbers = np.asarray(table.row_numbers)[prepared.rows]
    is_drawn = ~np.isin(numbers, extremes[0].row_numbers)
    return FileSample(chunks, prepared, numbers, is_drawn, n_labeled, n_blank)


def _extreme_rows(table: Table, roles: Roles) -> Table:
    """Return rows with each column's lowest, highest and missing value, and two of each level."""
    most_levels = min(_MOST_LEVELS, _MOST_LEVEL_CELLS // (2 * table.frame.width))
    is_kept = np.zeros(table.frame.height, np.bool_)
    for column, cells in zip(table.formats, table.frame, strict=True):
        if column.kind == "identifier" or column.name in roles.ignore:
            continue
        is_kept[cells.is_null().arg_true()[:1].to_numpy()] = True
        if column.kind in ("number", "date") and cells.count():
            is_kept[cells.arg_min()] = is_kept[cells.arg_max()] = True
        may_be_classes = column.name in roles.target and roles.task != "regression"
        if column.kind == "category" or (may_be_classes and cells.n_unique() <= _MOST_CLASSES):
            is_first, is_last = cells.is_first_distinct(), cells.is_last_distinct()
            is_taken = cells.is_in(cells.filter(is_first).head(most_levels).implode())
            is_kept |= (is_taken & (is_first | is_last)).fill_null(False).to_numpy()
    return _take_rows(table, np.flatnonzero(is_kept))
