"""Reading a file into typed columns, whole or in chunks.

A `TableSource` for the file's format gives its cells, `layout` finds the table among them, and
`infer_types` types its columns.
"""

import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.io import FilePath
from plainprop.tables.arff import ArffSource, is_arff
from plainprop.tables.delimited import DelimitedSource
from plainprop.tables.excel import WORKBOOK_MAGIC, WorkbookSource
from plainprop.tables.infer_types import ColumnOverrides, infer_column_types
from plainprop.tables.layout import drop_non_data_rows, find_table_columns
from plainprop.tables.parse import ReadContext
from plainprop.tables.source import (
    CellGrid,
    InputFile,
    TableSource,
    TextFile,
    open_input,
    stack_grids,
)
from plainprop.tables.table import (
    END_OF_FILE,
    ColumnFormat,
    Layout,
    Notice,
    Notify,
    ReadOptions,
    Table,
    check_width,
    find_column,
    make_names_unique,
    match_columns,
    position_in_name,
)
from plainprop.text.formatting import counted

_Columns = Sequence[str | int]

_NO_OPTIONS = ReadOptions()
_CHUNK_CELLS = 2_000_000
_MIN_SAMPLE_BLOCKS = 16
_HEAD_BYTES = 1 << 20
_PARQUET_BLOCK_CELLS = 1 << 17
_PARQUET_MAGIC = (b"PAR1\x15", b"PAR1\x19", b"PAR1\x26")
_OTHER_FORMATS = {
    rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": (
        "is compressed. Unpack it first"
    ),
    rb"(?is)(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|\?xml|table|meta)\b": (
        "is a web page or XML. Open it in Excel, and save it as xlsx or CSV"
    ),
    rb'\s*(?:\[\s*)?\{\s*"[^"]*"\s*:': "is JSON. Save the table as CSV, xlsx or Parquet",
    rb"(?s)%PDF-|\x89PNG|\xff\xd8\xff|MATLAB \d|\x93NUMPY|SQLite format|.{4}\0{4}\{\"": (
        "is not a table that can be read. Save the table as CSV, xlsx or Parquet"
    ),
}


def read_table(
    path: FilePath,
    *,
    sheet: str | int | None = None,
    header_row: int | str | Sequence[int] | None = None,
    rows: str | tuple[int, int] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    date: str | int | Sequence[str | int] = (),
    categorical: str | int | Sequence[str | int] = (),
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    decimal: Literal["point", "comma", ".", ","] | None = None,
    gap: str | float | Sequence[str | float] = (),
) -> pl.DataFrame:
    """Read CSV or other text, xlsx, xls, ods, Parquet or ARFF into a frame with typed columns.

    Whatever is not given is worked out from the file, and where the file leaves real doubt a
    PlainpropError names the option that settles it. Rows and positions count from 1.

    Args:
        path: The file, or "-" for standard input.
        sheet: The workbook's sheet, by name or position.
        header_row: The row that names the columns: 0 for none, (1, 2) to join two.
        rows: The first and last of the file's rows that hold data, such as "3:98".
        separator: A character, "tab", or "space" for runs of white space.
        encoding: The text encoding, such as "gbk".
        date: Columns of dates, also as 20240131 or as Excel's serial numbers.
        categorical: Columns whose numbers are codes.
        date_order: How to read 01/02/24.
        decimal: The decimal mark, for cells such as 1,234 that fit either.
        gap: Cells that mean a missing value, such as -999.
    """
    if decimal == ".":
        decimal = "point"
    elif decimal == ",":
        decimal = "comma"
    options = ReadOptions(
        sheet=None if sheet is None else str(sheet),
        header_row=None if header_row is None else ",".join(_as_strings(header_row)),
        rows=None if rows is None else ":".join(_as_strings(rows)),
        separator=separator,
        encoding=encoding,
        date=_as_strings(date),
        date_order=date_order,
        decimal=decimal,
        gap=_as_strings(gap),
    )
    table = read_file(path, options, categorical=_as_strings(categorical))
    if table.ragged:
        return table.frame.filter(~pl.int_range(pl.len()).is_in(table.ragged))
    return table.frame


def _as_strings(values: object) -> tuple[str, ...]:
    return tuple(map(str, values if isinstance(values, list | tuple) else [values]))


def read_file(
    path: FilePath,
    options: ReadOptions = _NO_OPTIONS,
    *,
    categorical: _Columns = (),
    known: Sequence[ColumnFormat] = (),
    unused: _Columns = (),
    keep: _Columns = (),
) -> Table:
    """Read every column of a file, or of standard input for "-".

    `categorical`, `unused` and `keep` hold names or positions from 1. A column in `unused` stays
    text if a cell is mistyped, instead of stopping the read. One in `keep` is never taken for an
    identifier. `known` holds the columns that a model needs: they read as they did in training
    and take the model's spelling of their names, and every other column counts as unused. One
    that is absent is left for `read_frame` to name.
    """
    source = _open_source(open_input(path), options, known)
    reader = _Reader(source, options, categorical, known, unused, keep)
    return reader.read([range(len(source.blocks))], notify)


@dataclass
class _Reader:
    """Turns blocks of a source into tables. The first read settles the columns for later ones."""

    source: TableSource
    options: ReadOptions
    categorical: _Columns
    known: Sequence[ColumnFormat]
    unused: _Columns
    keep: _Columns
    _columns: dict[int, str] | None = None
    """The index in the source, and the name, of each column that belongs to the table."""
    _formats: tuple[ColumnFormat, ...] = ()

    def read(self, runs: Sequence[range], notify: Notify) -> Table:
        """Read runs of consecutive blocks, in the file's order, as one typed table."""
        layout = self.source.layout
        named = layout.header_rows != ()
        grid = self._read_cells(runs, notify, as_text=False)
        if not self._formats:
            self._check_has_data(grid)
        names, overrides = self._resolve_names(grid.cells.columns, named, notify)

        @cache
        def read_as_text() -> pl.DataFrame:
            return self._read_cells(runs, lambda *_: None, as_text=True).cells

        frame = grid.cells.clone()
        if layout.format == "text":
            # Codes must be spelled as they were typed, which a column read as numbers has lost.
            frame = frame.with_columns(
                read_as_text()[cells.name]
                for cells, name in zip(frame, names, strict=True)
                if overrides.required_kind(name) == "category" and cells.dtype != pl.String
            )
        frame.columns = names
        if grid.ragged.any():
            frame = frame.select(pl.when(pl.Series(~grid.ragged)).then(pl.all()))
            notify(_describe_ragged(grid.numbers[grid.ragged].tolist()))
        numbers = _compact(grid.numbers)
        is_typed = layout.format == "parquet"
        context = ReadContext(numbers, self.options, layout.separator, is_typed=is_typed)
        frame, formats = infer_column_types(frame, overrides, context, named, notify)
        self._formats = self._formats or formats
        ragged = tuple(np.flatnonzero(grid.ragged).tolist())
        return Table(frame, formats, numbers, ragged, named, layout, read_as_text)

    def _read_cells(self, runs: Sequence[range], notify: Notify, as_text: bool) -> CellGrid:
        """Return the rows of data, in named columns that are not yet typed."""
        source = self.source
        header = source.header
        first, last = self.options.parse_rows()
        first = max(first, header.start) if header else first
        grids = []
        for run in runs:
            # A run that lies outside the rows is still read in part, to give the columns.
            wanted = [b for b in run if _overlaps(source.blocks[b], first, last)] or [run.start]
            grids.append(source.read(range(wanted[0], wanted[-1] + 1), as_text))
        grid = stack_grids(grids)
        grid = grid.filter((grid.numbers >= first) & (grid.numbers <= last))
        columns = dict(enumerate(grid.cells.columns))
        if header:
            for notice in header.notices:
                notify(*notice)
            has_footer = last == END_OF_FILE and runs[-1].stop == len(source.blocks)
            grid = drop_non_data_rows(grid, header, has_footer, notify)
            source.check_rows(grid)
            columns = self._columns or find_table_columns(grid, header, self.known, notify)
            self._columns = columns
        cells = grid.cells[:, list(columns)]
        cells.columns = make_names_unique(list(columns.values()))
        return replace(grid, cells=cells)

    def _check_has_data(self, grid: CellGrid) -> None:
        if not grid.ragged.all():
            return
        if grid.ragged.any():
            raise PlainpropError(
                f"No row has as many cells as the header: see row {grid.numbers[0]}. Give every "
                "row the same cells, or pass ",
                OptionRef("separator"),
                " or ",
                OptionRef("header_row"),
                ".",
            )
        if self.options.rows is not None:
            rows = OptionRef("rows", self.options.rows)
            raise PlainpropError(rows, " holds no rows of data. Count them from 1.")
        text = "The table has a header but no rows of data. If its one row is data, pass "
        raise PlainpropError(text, OptionRef("header_row", 0), ".")

    def _resolve_names(
        self, own: list[str], named: bool, notify: Notify
    ) -> tuple[list[str], ColumnOverrides]:
        """Return the columns' names, a model's where they match, and what is said of each."""
        names = own
        if self.known:
            matched = {index: name for name, index in match_columns(own, named, self.known).items()}
            taken = set(matched.values())
            others = [f"{name}_other" if name in taken else name for name in own]
            names = make_names_unique([matched.get(i, name) for i, name in enumerate(others)])
            if not named and not all(position_in_name(column.name) for column in self.known):
                notify("The file has no header, so its columns were taken in the model's order.")
        renamed = dict(zip(own, names, strict=True))

        def resolve(columns: _Columns) -> set[str]:
            return {renamed[find_column(own, column)] for column in columns}

        extra = set(names) - {column.name for column in self.known} if self.known else set()
        return names, ColumnOverrides(
            categorical=resolve([*self.categorical, *self.source.categorical]),
            dates=resolve(self.options.date),
            unused=resolve(self.unused) | extra,
            keep=resolve(self.keep),
            known={column.name: column for column in self._formats or self.known},
        )


def _overlaps(rows: range, first: int, last: int) -> bool:
    return rows.start <= last and rows.stop > first


def _compact(numbers: np.ndarray) -> Sequence[int]:
    """Return rising row numbers as plain integers, in little memory."""
    if len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1:
        return range(numbers[0], numbers[-1] + 1)
    return array("q", numbers.astype(np.int64).tobytes())


def _describe_ragged(numbers: list[int]) -> str:
    rows = "row" if len(numbers) == 1 else "rows"
    more = f" and {len(numbers) - 6:,} more" if len(numbers) > 6 else ""
    return (
        f"{counted(len(numbers), 'row')} with too few or too many cells cannot be used: "
        f"{rows} {', '.join(map(str, numbers[:6]))}{more}."
    )


def _open_source(
    file: InputFile, options: ReadOptions, known: Sequence[ColumnFormat]
) -> TableSource:
    """Tell a file's format by its contents, since names such as .xls and .txt promise little."""

    def refuse_options(kind: str, *names: str) -> None:
        for name in names:
            if getattr(options, name) is not None:
                raise PlainpropError(OptionRef(name), f" does not apply to {kind}. Leave it out.")

    head = file.read(512)
    if head.startswith(WORKBOOK_MAGIC):
        refuse_options("a workbook", "separator", "encoding")
        return WorkbookSource(file, options, known)
    if head.startswith(_PARQUET_MAGIC):
        refuse_options("a Parquet file", "separator", "encoding", "sheet", "header_row")
        return _ParquetSource(file)
    for pattern, complaint in _OTHER_FORMATS.items():
        if re.match(pattern, head):
            raise PlainpropError(f'"{file.name}" {complaint}.')
    text = TextFile(file, options.encoding)
    if is_arff(text):
        refuse_options("an ARFF file", "separator", "sheet", "header_row")
        return ArffSource(text)
    refuse_options("a text file", "sheet")
    return DelimitedSource(text, options, known)


class _ParquetSource(TableSource):
    """A file whose columns have names and types already."""

    layout = Layout("parquet")

    def __init__(self, file: InputFile) -> None:
        self._name = file.name
        with self._explain_damage():
            self._scan = pl.scan_parquet(file.origin, glob=False, hive_partitioning=False)
            self.width = len(self._scan.collect_schema())
            check_width(self.width)
            rows = range(1, self._scan.select(pl.len()).collect().item() + 1)
        size = _PARQUET_BLOCK_CELLS // max(self.width, 1)
        self.blocks = [rows[start : start + size] for start in range(0, max(len(rows), 1), size)]

    def read(self, blocks: range, as_text: bool) -> CellGrid:
        numbers = np.arange(self.blocks[blocks[0]].start, self.blocks[blocks[-1]].stop)
        with self._explain_damage():
            cells = self._scan.slice(self.blocks[blocks[0]].start - 1, len(numbers)).collect()
        return CellGrid(cells, numbers[: cells.height], np.zeros(cells.height, dtype=bool))

    @contextmanager
    def _explain_damage(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise PlainpropError(
                f'"{self._name}" is a damaged Parquet file ({str(error)[:100].strip()}). '
                "Copy or save it again."
            ) from error


class Chunks:
    """A file too large for memory, whose columns were typed on a sample from all over it.

    `chunks[i]` and iteration give runs of rows in the file's order; one may hold no rows. Each has
    the sample's types, unless it holds fractions or times of day where the sample had none.
    Formats other than text and Parquet are one chunk.
    """

    def __init__(self, reader: _Reader, chunk_cells: int) -> None:
        self._reader = reader
        self._notices: set[Notice] = set()
        source = reader.source
        self.rows = sum(map(len, source.blocks))
        """About how many rows the file has: its header and any blank lines count too."""
        blocks = range(len(source.blocks))
        step = max(1, chunk_cells * len(blocks) // max(self.rows * source.width, 1))
        self._runs = [blocks[start : start + step] for start in blocks[::step]]
        n_sampled = min(max(step, _MIN_SAMPLE_BLOCKS), len(blocks))
        sampled = np.linspace(0, blocks[-1], n_sampled).round().astype(int)
        self.sample = reader.read([range(b, b + 1) for b in sampled], self._notify_once)
        """Rows from all over the file, with the formats that every chunk will have."""
        self.formats = self.sample.formats
        self.layout = self.sample.layout

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, index: int) -> Table:
        table = self._reader.read([self._runs[index]], self._notify_once)
        columns = map(_cast_if_lossless, table.frame, self.sample.frame.dtypes)
        return replace(table, frame=pl.DataFrame(list(columns)))

    def __iter__(self) -> Iterator[Table]:
        return (self[index] for index in range(len(self)))

    def _notify_once(self, *parts: str | OptionRef) -> None:
        # Training passes over a file several times.
        if parts not in self._notices:
            self._notices.add(parts)
            notify(*parts)


def _cast_if_lossless(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    is_lossless = (
        not values.count()
        or (dtype.is_float() and values.dtype.is_integer())
        or (dtype == pl.Datetime and values.dtype == pl.Date)
        or (dtype in (pl.String, pl.Categorical) and values.dtype in (pl.String, pl.Categorical))
    )
    return values.cast(dtype) if is_lossless and values.dtype != dtype else values


def read_chunks(
    path: FilePath,
    options: ReadOptions = _NO_OPTIONS,
    *,
    categorical: _Columns = (),
    known: Sequence[ColumnFormat] = (),
    unused: _Columns = (),
    keep: _Columns = (),
    chunk_cells: int = _CHUNK_CELLS,
) -> Chunks:
    """Open a file as `read_file` would, but to be read about `chunk_cells` cells at a time."""
    source = _open_source(open_input(path), options, known)
    return Chunks(_Reader(source, options, categorical, known, unused, keep), chunk_cells)


def estimated_shape(path: FilePath, options: ReadOptions = _NO_OPTIONS) -> tuple[int, int] | None:
    """Return about how many rows and columns a file has, or None if it cannot be read in chunks.

    Of a text file only the start is read.
    """
    if path == "-" or not Path(path).expanduser().is_file():
        return None  # a pipe can be read only once
    file = sample = open_input(path)
    head = file.read(_HEAD_BYTES)
    if head.startswith(WORKBOOK_MAGIC):
        return None
    if not head.startswith(_PARQUET_MAGIC):
        sample = InputFile(file.name, head[: head.rfind(b"\n") + 1] or head)
    try:
        source = _open_source(sample, options, ())
    except PlainpropError:
        return None  # the whole file may do better, or will give a truer message
    if source.layout.format == "arff":
        return None
    return round(sum(map(len, source.blocks)) * file.size / sample.size), source.width
