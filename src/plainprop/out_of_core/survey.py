"""The first pass over a file too large for memory: a sample that can stand for all its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plainprop.arrays import Indices, Mask
from plainprop.data import prepare
from plainprop.data.prepare import PreparedTable
from plainprop.data.roles import Roles
from plainprop.errors import PlainpropError
from plainprop.options import Options
from plainprop.tables.chunks import Chunks
from plainprop.tables.table import Table
from plainprop.text.formatting import quoted

_SAMPLE_CELLS = 4_000_000
_SAMPLE_ROWS = 200_000
_HELD_OUT_ROWS, _HELD_OUT_SHARE = 50_000, 0.2
_MOST_BLANKS_KEPT = 1_000
_MOST_LEVELS = 2_000
"""More than a model keeps levels or classes."""


def rows_of_table(table: Table, rows: Indices) -> Table:
    kept = prepare.sub_table(table, table.frame.columns, rows)
    return replace(kept, layout=table.layout)


def joined(tables: Sequence[Table]) -> Table:
    frame = pl.concat([table.frame for table in tables], how="vertical_relaxed")
    numbers = [number for table in tables for number in table.row_numbers]
    return replace(tables[0], frame=frame, row_numbers=numbers, ragged=(), typed_cells=None)


def answered(chunk: Table, targets: Sequence[str]) -> tuple[Indices, Indices]:
    """As `prepare.answered_rows`, but one chunk of a file may well have no answers."""
    if all(chunk.frame[name].count() for name in targets):
        try:
            return prepare.answered_rows(chunk, targets)
        except PlainpropError:  # each target is known in some row, but never all of them
            pass
    return np.arange(0), np.delete(np.arange(chunk.frame.height), chunk.ragged)


class Divider:
    """Says which of a chunk's rows are held out. Equal rows, and a group's rows, fall together."""

    def __init__(self, chunks: Chunks, roles: Roles, seed: int, share: float) -> None:
        self._roles, self._seed, self.share = roles, seed % 2**63, share
        kinds = {reading.name: reading.kind for reading in chunks.formats}
        names = [name for name, kind in kinds.items() if kind != "identifier"]
        names = [name for name in names if name not in (*roles.ignore, roles.weight)]
        self._keys = [roles.group] if roles.group else names
        self._highest, self._stretch = int(share * 2**64), (0, 0)
        if share and roles.ordered:
            self._stretch = self._latest(chunks)
        elif share and roles.group:  # with few groups, a small share of hashes could hold none
            hashes = np.sort(self._hashes(chunks.sample))
            self._highest = int(hashes[int(share * len(hashes))]) + 1
            self._highest *= bool(np.mean(hashes < self._highest) <= 0.5)
        elif len(np.unique(self._hashes(chunks.sample))) * 4 < chunks.sample.frame.height:
            self._keys = []  # so few kinds of row that their repeats are no accident

    def held_out(self, chunk: Table) -> Mask:
        if self._roles.ordered:
            numbers = np.asarray(chunk.row_numbers)
            return (numbers >= self._stretch[0]) & (numbers < self._stretch[1])
        return self._hashes(chunk) < np.uint64(self._highest)

    def _hashes(self, chunk: Table) -> np.ndarray:
        keys = [_comparable(chunk.frame[name]) for name in self._keys]
        frame = pl.DataFrame(keys or [pl.Series(np.asarray(chunk.row_numbers))])
        # The second round mixes well, which one over a single column of numbers does not.
        return frame.hash_rows(self._seed).cast(pl.String).hash(self._seed).to_numpy()

    def _latest(self, chunks: Chunks) -> tuple[int, int]:
        """The first and the last but one row number of the latest rows that have answers."""
        is_reversed = prepare.runs_backwards(chunks.sample, np.arange(chunks.sample.frame.height))
        wanted, step = max(round(self.share * chunks.rows), 1), 1 if is_reversed else -1
        numbers: list[int] = []
        for index in range(len(chunks))[::step]:
            chunk = chunks[index]
            rows = answered(chunk, self._roles.target)[0][::step]
            numbers += np.asarray(chunk.row_numbers)[rows].tolist()
            if len(numbers) > 4 * wanted:
                break
        latest = numbers[: min(wanted, len(numbers) // 4)]
        return (min(latest), max(latest) + 1) if latest else (0, 0)


def _comparable(cells: pl.Series) -> pl.Series:
    """A column's type may widen from chunk to chunk, which would change its hashes."""
    if cells.dtype.is_temporal():
        return cells.cast(pl.Datetime("us"))
    return cells.cast(pl.Float64 if cells.dtype.is_numeric() else pl.String)


@dataclass(frozen=True, eq=False)
class Survey:
    chunks: Chunks
    divider: Divider
    prepared: PreparedTable
    """Of a sample of the rows to be learned, with every extreme, gap, level and class in it."""
    answered: int
    unanswered: int
    class_totals: pl.DataFrame | None
    """If classes are to be balanced: each set of labels, and last the weight of its rows."""


def _sample_size(chunks: Chunks) -> int:
    return min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(chunks.formats))


def held_out_rows(chunks: Chunks) -> int:
    return min(_HELD_OUT_ROWS, _sample_size(chunks))


def survey(
    chunks: Chunks, roles: Roles, options: Options, on_chunk: Callable[[], None] = lambda: None
) -> Survey:
    """`options.random_state` is a seed."""
    roles, size = prepare.resolved(roles, chunks.sample.frame.columns), _sample_size(chunks)
    share = 0.0 if roles.test else min(_HELD_OUT_SHARE, held_out_rows(chunks) / max(chunks.rows, 1))
    divider = Divider(chunks, roles, options.random_state, share)
    random = np.random.default_rng([options.random_state, 2])
    drawn, witnesses, totals = list[Table](), list[Table](), list[pl.DataFrame]()
    n_answered = n_unanswered = 0
    for chunk in chunks:
        rows, blank = answered(chunk, roles.target)
        if n_unanswered < _MOST_BLANKS_KEPT:
            drawn.append(rows_of_table(chunk, blank[: _MOST_BLANKS_KEPT - n_unanswered]))
        n_answered, n_unanswered = n_answered + len(rows), n_unanswered + len(blank)
        if len(rows := weighted(chunk, roles, rows[~divider.held_out(chunk)[rows]])):
            is_drawn = random.random(len(rows)) < size / chunks.rows
            drawn.append(rows_of_table(chunk, rows[is_drawn]))
            witnesses.append(_witnesses(rows_of_table(chunk, rows[~is_drawn]), roles))
            witnesses = [_witnesses(joined(witnesses), roles)]
            if options.class_weight == "balanced":
                totals = [_totals([*totals, _weights_by_row(chunk, roles, rows)])]
        on_chunk()
    if not witnesses:
        raise PlainpropError(f"No row has a value for {quoted(roles.target)}. Check --target.")
    sample = joined(drawn + witnesses)
    order = np.argsort(sample.row_numbers)
    numbers = np.asarray(sample.row_numbers)[order].tolist()
    prepared = prepare.prepare_table(
        replace(sample, frame=sample.frame[order], row_numbers=numbers), roles, options
    )
    return Survey(chunks, divider, prepared, n_answered, n_unanswered, next(iter(totals), None))


def weighted(chunk: Table, roles: Roles, rows: Indices) -> Indices:
    """Those of the rows that count for something."""
    weights = prepare.row_roles(chunk, Roles(weight=roles.weight), rows).get("sample_weight")
    return rows if weights is None else rows[weights > 0]


def _witnesses(table: Table, roles: Roles) -> Table:
    """The rows with each column's lowest and highest value, a gap, and two of each level."""
    rows: set[int | None] = set()
    for reading, cells in zip(table.formats, table.frame, strict=True):
        if reading.kind == "identifier" or reading.name in roles.ignore or not len(cells):
            continue
        if cells.null_count():
            rows.add(cells.is_null().arg_max())
        if reading.kind in ("number", "date"):
            rows |= {cells.arg_min(), cells.arg_max()}
        may_be_classes = reading.name in roles.target and roles.task != "regression"
        if (reading.kind == "category" or may_be_classes) and cells.n_unique() <= _MOST_LEVELS:
            rows.update((cells.is_first_distinct() | cells.is_last_distinct()).arg_true())
    return rows_of_table(table, np.array(sorted(rows - {None}), dtype=np.int64))  # type: ignore[type-var]


def _weights_by_row(chunk: Table, roles: Roles, rows: Indices) -> pl.DataFrame:
    labels = prepare.sub_table(chunk, roles.target, rows).frame
    weights = prepare.row_roles(chunk, roles, rows).get("sample_weight", np.ones(len(rows)))
    return labels.with_columns(pl.Series("+".join(["weight", *roles.target]), weights))


def _totals(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    frame = pl.concat(parts, how="vertical_relaxed")
    labels = pl.selectors.by_name(frame.columns[:-1])
    return frame.group_by(labels, maintain_order=True).sum().head(_SAMPLE_ROWS)
