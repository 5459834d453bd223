"""A table too large for memory, as typed chunks that can be read in any order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from plainprop.errors import PlainpropError, notify
from plainprop.io import FilePath
from plainprop.tables.columns import ColumnFormat, ReadOptions
from plainprop.tables.content import open_content
from plainprop.tables.formats import PARQUET_MAGIC, WORKBOOK_MAGIC, open_source
from plainprop.tables.read import NO_OPTIONS, Column, Request, checked, read_parts
from plainprop.tables.source import Source
from plainprop.tables.table import Table

CHUNK_CELLS = 2_000_000
_FEWEST_SAMPLED_PARTS = 16
_HEAD_BYTES = 1 << 20


class Chunks:
    """A file whose layout and readings were settled on a sample from all over it.

    `chunks[i]` and iteration give runs of rows in the file's order; one may hold no rows. Each has
    the sample's types, unless it holds fractions or times of day where the sample had none.
    Formats other than text and Parquet are one chunk.
    """

    def __init__(self, source: Source, request: Request, chunk_cells: int) -> None:
        self._source, self._told = source, set[str]()
        self._parts = len(source.part_rows)
        self.rows = sum(source.part_rows)
        """About how many rows the file has: its header and any blank lines count too."""
        self._step = max(1, chunk_cells * self._parts // max(self.rows * source.width, 1))
        count = min(max(self._step, _FEWEST_SAMPLED_PARTS), self._parts)
        spaced = sorted({round(at * (self._parts - 1) / max(count - 1, 1)) for at in range(count)})
        self.sample = checked(read_parts(source, spaced, request, self._tell), request.options)
        """Rows from all over the file, with the readings that every chunk will have."""
        self.formats = self.sample.formats
        self.layout = self.sample.layout
        self._request = replace(request, settled=self.formats)

    def __len__(self) -> int:
        return -(-self._parts // self._step)

    def __getitem__(self, index: int) -> Table:
        start = range(0, self._parts, self._step)[index]
        parts = range(start, min(start + self._step, self._parts))
        table = read_parts(self._source, parts, self._request, self._tell)
        columns = map(_like, table.frame, self.sample.frame.dtypes)
        return replace(table, frame=pl.DataFrame(list(columns)))

    def __iter__(self) -> Iterator[Table]:
        return (self[index] for index in range(len(self)))

    def _tell(self, notice: str) -> None:
        """Training may pass over a file many times, and need not say so each time."""
        if notice not in self._told:
            self._told.add(notice)
            notify(notice)


def _like(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """A column in the sample's type, wherever that loses nothing."""
    widens = (
        not values.count()
        or (dtype.is_float() and values.dtype.is_integer())
        or (dtype == pl.Datetime and values.dtype == pl.Date)
        or (dtype in (pl.String, pl.Categorical) and values.dtype in (pl.String, pl.Categorical))
    )
    return values.cast(dtype) if widens and values.dtype != dtype else values


def read_chunks(
    path: FilePath,
    options: ReadOptions = NO_OPTIONS,
    *,
    categorical: Sequence[Column] = (),
    known: Sequence[ColumnFormat] = (),
    unused: Sequence[Column] = (),
    keep: Sequence[Column] = (),
    chunk_cells: int = CHUNK_CELLS,
) -> Chunks:
    """Open a file as `read_file` would, but to be read about `chunk_cells` cells at a time."""
    source = open_source(open_content(path), options, known)
    return Chunks(source, Request(options, categorical, known, unused, keep), chunk_cells)


def estimated_shape(path: FilePath, options: ReadOptions = NO_OPTIONS) -> tuple[int, int] | None:
    """About how many rows and columns a file has, or None if it cannot be read in chunks.

    Of a text file only the start is read.
    """
    if path == "-" or not Path(path).expanduser().is_file():
        return None  # a pipe can be read only once
    content = open_content(path)
    head = content.read(0, _HEAD_BYTES)
    if head.startswith(WORKBOOK_MAGIC):
        return None
    if head.startswith(PARQUET_MAGIC):
        source, share = open_source(content, options, ()), 1.0
    else:
        try:
            lines = head[: head.rfind(b"\n") + 1] or head
            source = open_source(content.replaced_by(lines), options, ())
        except PlainpropError:
            return None  # the whole file may do better, or will give a truer message
        share = len(lines) / content.size
    if source.layout.format == "arff":
        return None
    return round(sum(source.part_rows) / share), source.width
