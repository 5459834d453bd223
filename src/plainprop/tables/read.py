"""Reading a file into typed columns, whole or in chunks.

A `TableSource` for the file's format gives its cells, `layout` and `margins` find the table among
them, and `infer_types` types its columns.
"""

import json
import re
import sys
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from plainprop.arrays import Mask
from plainprop.errors import Message, OptionRef, PlainpropError, notify
from plainprop.formatting import counted, numbered_rows
from plainprop.io import FilePath
from plainprop.tables import arff, dates, excel, margins, matlab, table, text_file
from plainprop.tables.forks import fork_safe
from plainprop.tables.infer_types import infer_column_types
from plainprop.tables.layout import CellGrid, TableSource, ask_which_way
from plainprop.tables.parse import ReadContext
from plainprop.tables.table import ColumnFormat, Kind, Layout, ReadOptions, Table, fold_name

_NO_OPTIONS = ReadOptions()
_MIN_SAMPLE_BLOCKS = 16
_HEAD_BYTES = 1 << 20
_PARQUET_BLOCK_CELLS = 1 << 17
_PARQUET_MAGIC = (b"PAR1\x15", b"PAR1\x19", b"PAR1\x26")
_LAYOUT_OPTIONS = ("sheet", "variable", "transpose", "header_row")
_OTHER_FORMATS = {
    rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": (
        Message("it is compressed. Unpack it first")
    ),
    rb"(?is)(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|\?xml|table|meta)\b": (
        Message("it is a web page or XML. Open it in Excel, and save it as xlsx or CSV")
    ),
    rb'\s*(?:\[\s*)?\{\s*"[^"]*"\s*:': Message("it is JSON. Save it as CSV, xlsx or Parquet"),
    rb"MATLAB 7": Message("it is in MATLAB's format 7.3. Save it again there, with save -v7"),
    rb"(?s)%PDF-|\x89PNG|\xff\xd8\xff|\x93NUMPY|SQLite format|.{4}\0{4}\{\"": (
        Message("it is not a table. Save the table as CSV, xlsx or Parquet")
    ),
}


@fork_safe
def read_table(
    path: FilePath,
    *,
    sheet: str | int | None = None,
    variable: str | Sequence[str] = (),
    transpose: bool | None = None,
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
    """Read CSV or other text, xlsx, xls, ods, Parquet, ARFF or .mat into a typed frame.

    Whatever is not given is worked out from the file, and where the file leaves real doubt a
    PlainpropError names the option that settles it. Rows and positions count from 1.

    Args:
        path: The file, or "-" for standard input.
        sheet: The workbook's sheet, by name or position.
        variable: A .mat file's variable, or several to join side by side.
        transpose: Whether the file has a sample in each column.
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
    marks: dict = {".": "point", ",": "comma"}
    options = ReadOptions(
        sheet=None if sheet is None else str(sheet),
        variable=_as_strings(variable),
        transpose=transpose,
        header_row=None if header_row is None else ",".join(_as_strings(header_row)),
        rows=None if rows is None else ":".join(_as_strings(rows)),
        separator=separator,
        encoding=encoding,
        date=_as_strings(date),
        date_order=date_order,
        decimal=marks.get(decimal, decimal),
        gap=_as_strings(gap),
    )
    found = read_file(path, options, categorical=_as_strings(categorical))
    if found.ragged:
        return found.frame.filter(~pl.int_range(pl.len()).is_in(found.ragged))
    return found.frame


def _as_strings(values: object) -> tuple[str, ...]:
    return tuple(map(str, values if isinstance(values, list | tuple) else [values]))


def read_file(path: FilePath, options: ReadOptions = _NO_OPTIONS, **columns: Any) -> Table:
    """Read a whole file, or standard input for "-". `columns` are `_Reader`'s other fields."""
    reader = _Reader(path, options, **columns)
    first, last = options.parse_rows()
    blocks = reader.source.blocks
    wanted = [b for b, rows in enumerate(blocks) if rows.start <= last and rows.stop > first] or [0]
    return reader.read([range(wanted[0], wanted[-1] + 1)])


@dataclass
class _Reader:
    """Turns blocks of a file into tables. The first read settles the columns for later ones."""

    path: FilePath
    options: ReadOptions
    categorical: Sequence[str | int] = ()
    unused: Sequence[str | int] = ()
    keep: Sequence[str | int] = ()
    """As in `ReadContext`, but these three hold names or positions from 1."""
    known: Sequence[ColumnFormat] = ()
    """A model's columns, which take its spelling of their names. All others count as unused."""
    every_row: bool = False
    """Whether to leave out nothing under the header, so that a result can stand beside it."""

    def __post_init__(self) -> None:
        self._columns: dict[int, str] = {}  # the table's own, by their indices in the source
        self._formats: tuple[ColumnFormat, ...] = ()
        with _explain_errors(self.path):
            self.source = _open_source(self.path, _locate(self.path), self.options, self.known)
        if header := self.source.header:
            for notice in header.notices:
                notify("{notice}", notice=notice)
            turned = {fold_name(c.name) for c in self.known if c.is_transposed and c.is_required}
            if self.options.transpose is None and turned - set(map(fold_name, header.names)):
                reason = Message("The model's training file had a sample in each column")
                raise ask_which_way(reason)

    def read(self, runs: Sequence[range]) -> Table:
        """Read runs of consecutive blocks, in the file's order, as one typed table."""
        grid, is_data = self._find_table(runs)
        is_usable = is_data & ~grid.is_ragged
        if not is_usable.any() and not self._formats:
            if self.options.rows is not None:
                rows = OptionRef("rows", self.options.rows)
                raise PlainpropError("{rows} holds no rows of data. Count them from 1.", rows=rows)
            raise PlainpropError(
                "The table has a header but no rows of data that fit it. "
                "If its first row is data, pass {--header-row 0}."
            )
        names, context = self._describe(grid)

        @cache
        def read_as_text() -> pl.DataFrame:
            rows = self._read_cells(runs, as_text=True).take(np.asarray(context.row_numbers))
            return rows.select(self._columns).cells

        frame = grid.cells.clone()
        if context.layout.format == "text":
            # Codes and months need their spelling, which a column read as numbers has lost.
            frame = frame.with_columns(
                read_as_text()[cells.name]
                for cells, name in zip(frame, names, strict=True)
                if cells.dtype != pl.String
                and (context.kind_of(name) == "category" or dates.may_be_months(cells))
            )
        frame.columns = names
        if not is_usable.all():
            frame = frame.select(pl.when(pl.Series(is_usable)).then(pl.all()))
        if ragged := grid.numbers[is_data & ~is_usable].tolist():
            notify(
                "{count} with too few or too many cells cannot be used: {rows}.",
                count=counted(len(ragged), "row"),
                rows=numbered_rows(ragged),
            )
        typed = infer_column_types(frame, context)
        self._formats = self._formats or typed.formats
        return replace(
            typed,
            ragged=tuple(np.flatnonzero(~is_usable).tolist()),
            not_data=tuple(np.flatnonzero(~is_data).tolist()),
            typed_cells=read_as_text,
            weight=self.source.weight,
        )

    def _read_cells(self, runs: Sequence[range], as_text: bool) -> CellGrid:
        with _explain_errors(self.path, in_library=self.source.layout.format == "parquet"):
            return CellGrid.stack([self.source.read(run, as_text) for run in runs])

    def _find_table(self, runs: Sequence[range]) -> tuple[CellGrid, Mask]:
        """Return rows in named columns that are not yet typed, and a mask of those with data."""
        header = self.source.header
        first, last = self.options.parse_rows()
        first = max(first, header.start) if header else first
        grid = self._read_cells(runs, as_text=False)
        grid = grid.filter((grid.numbers >= first) & (grid.numbers <= last))
        if not header:
            self._columns = dict(enumerate(grid.cells.columns))
            return grid.select(self._columns), np.ones(len(grid.numbers), dtype=bool)
        has_footer = last == table.END_OF_FILE and runs[-1].stop == len(self.source.blocks)
        data = margins.drop_non_data_rows(grid, header, has_footer, quiet=self.every_row)
        self._columns = self._columns or margins.find_table_columns(
            grid if self.every_row else data, header, self.known, with_notes=self.every_row
        )
        if self.every_row:
            grid = margins.with_blank_rows(grid, self.source.layout, first, has_footer)
            return grid.select(self._columns), np.isin(grid.numbers, data.numbers)
        data = data.select(self._columns)
        data = data.filter(~margins.is_blank_row(data))  # it held only a note beside the table
        return data, np.ones(len(data.numbers), dtype=bool)

    def _describe(self, grid: CellGrid) -> tuple[list[str], ReadContext]:
        """Return the columns' names, a model's where they match, and what is said of each."""
        own = grid.cells.columns
        named = self.source.layout.header_rows != ()
        names = _rename_to_known(own, named, self.known) if self.known else own

        def resolve(columns: Sequence[str | int]) -> set[str]:
            matlab.refuse_variables(columns, self.source.variables)
            return {names[own.index(table.find_column(own, column))] for column in columns}

        kinds: dict[str, Kind] = {**self.source.kinds}
        kinds |= dict.fromkeys(resolve(self.options.date), "date")
        kinds |= dict.fromkeys(resolve(self.categorical), "category")
        unused = resolve(self.unused)
        if self.known:
            unused |= set(names).difference(column.name for column in self.known)
        known = {column.name: column for column in self._formats or self.known}
        numbers = array("q", grid.numbers.astype(np.int64).tobytes())  # ints, in little memory
        layout, keep = self.source.layout, resolve(self.keep)
        return names, ReadContext(numbers, named, kinds, keep, known, unused, layout, self.options)


def _rename_to_known(names: list[str], named: bool, known: Sequence[ColumnFormat]) -> list[str]:
    """Give a file's columns the names that a model has for them."""
    matched = table.match_columns(names, named, known)
    renamed = [f"{name}_other" if name in matched else name for name in names]
    for name, index in matched.items():
        renamed[index] = name
    if not named and not all(column.position for column in known):
        notify(
            "The file has no header, so its columns were taken in the model's order. "
            "If it has one, pass {--header-row}."
        )
    return table.make_names_unique(renamed)


@contextmanager
def _explain_errors(path: FilePath, in_library: bool = False) -> Iterator[None]:
    """Turn the system's errors into messages, and `in_library`, any failure at all."""
    try:
        yield
    except FileNotFoundError:
        raise PlainpropError(
            'There is no file "{path}". Check its name and folder.', path=path
        ) from None
    except (PlainpropError, Warning, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a Rust library's panics are not Exceptions
        cause = str(error).partition("\n")[0][:100]
        if in_library:
            reason = Message(
                "it is damaged or locked ({cause}). Copy or save it again", cause=cause
            )
            raise _unreadable(path, reason) from error
        if isinstance(error, OSError):
            raise _unreadable(path, error.strerror or cause) from error
        raise


def _unreadable(path: FilePath, reason: Message | str) -> PlainpropError:
    name = Message("standard input") if path == "-" else str(path)
    return PlainpropError('Cannot read "{name}": {reason}.', name=name, reason=reason)


def _locate(path: FilePath) -> Path | bytes:
    """Return a file's full path, or the bytes of a pipe, which can be read only once."""
    if path == "-":
        return sys.stdin.buffer.read()
    file = Path(path).expanduser()
    if file.is_dir():
        raise _unreadable(path, Message("it is a folder. Name the file that holds the table"))
    return file.absolute() if file.is_file() else file.read_bytes()


def _open_source(
    path: FilePath, file: Path | bytes, options: ReadOptions, known: Sequence[ColumnFormat]
) -> TableSource:
    """Tell a file's format by its contents, since names such as .xls and .txt promise little."""
    with text_file.open_bytes(file) as stream, _explain_errors(path, in_library=True):
        head = stream.read(512)
        if head.startswith(matlab.MAT_MAGIC):
            options.refuse(Message("a .mat file"), "separator", "encoding", "sheet")
            return matlab.open_mat(head + stream.read(), options, known)
        if head.startswith(excel.WORKBOOK_MAGIC):
            options.refuse(Message("a workbook"), "separator", "encoding", "variable")
            return excel.open_workbook(head + stream.read(), options, known)
        if head.startswith(_PARQUET_MAGIC):
            options.refuse(Message("a Parquet file"), "separator", "encoding", *_LAYOUT_OPTIONS)
            return _open_parquet(file)
    for pattern, reason in _OTHER_FORMATS.items():
        if re.match(pattern, head):
            raise _unreadable(path, reason)
    text = text_file.TextFile(file, options)
    if arff.ARFF_START.match(text.read_text(text.blocks[:1])):
        options.refuse(Message("an ARFF file"), "separator", *_LAYOUT_OPTIONS)
        return arff.open_arff(text.read_text(text.blocks), text.encoding)
    options.refuse(Message("a text file"), "sheet", "variable")
    return text_file.open_delimited(text, options, known)


def _open_parquet(file: Path | bytes) -> TableSource:
    scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    table.check_width(width := len(scan.collect_schema()))
    rows = range(1, scan.select(pl.len()).collect().item() + 1)
    size = _PARQUET_BLOCK_CELLS // max(width, 1)
    blocks = [rows[start : start + size] for start in range(0, max(len(rows), 1), size)]
    from_pandas = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
    # An index that only counts the rows is described there, but not stored as a column.
    index = [column for column in from_pandas.get("index_columns", ()) if isinstance(column, str)]

    def read(blocks: range, as_text: bool) -> CellGrid:
        cells = scan.slice(blocks.start * size, len(blocks) * size).collect()
        cells = pl.DataFrame(list(map(dates.periods_to_dates, cells)))
        return CellGrid(cells, blocks.start * size + np.arange(1, cells.height + 1))

    kinds: dict[str, Kind] = dict.fromkeys(index, "identifier")
    return TableSource(Layout("parquet"), width, blocks, read, kinds=kinds)


class Chunks:
    """A file too large for memory, whose columns were typed on a sample from all over it.

    `chunks[i]` and iteration give runs of rows in the file's order; one may hold no rows. Each has
    the sample's types, unless it holds fractions or times of day where the sample had none.
    Formats other than text and Parquet are one chunk.
    """

    def __init__(self, reader: _Reader, chunk_cells: int) -> None:
        self._reader = reader
        source = reader.source
        self.rows = sum(map(len, source.blocks))
        """About how many rows the file has: its header and any blank lines count too."""
        blocks = range(len(source.blocks))
        step = max(1, chunk_cells * len(blocks) // max(self.rows * source.width, 1))
        self._runs = [blocks[start : start + step] for start in blocks[::step]]
        n_sampled = min(max(step, _MIN_SAMPLE_BLOCKS), len(blocks))
        sampled = np.linspace(0, blocks[-1], n_sampled).round().astype(int)
        self.sample = reader.read([range(b, b + 1) for b in sampled])
        """Rows from all over the file, with the formats that every chunk will have."""
        self.formats = self.sample.formats

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, index: int) -> Table:
        chunk = self._reader.read([self._runs[index]])
        columns = map(_cast_if_lossless, chunk.frame, self.sample.frame.dtypes)
        return replace(chunk, frame=pl.DataFrame(list(columns)))

    def __iter__(self) -> Iterator[Table]:
        return (self[index] for index in range(len(self)))


def read_chunks(
    path: FilePath, options: ReadOptions = _NO_OPTIONS, chunk_cells: int = 2_000_000, **columns: Any
) -> Chunks:
    """Open a file as `read_file` would, but to be read about `chunk_cells` cells at a time."""
    return Chunks(_Reader(path, options, **columns), chunk_cells)


def _cast_if_lossless(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    is_lossless = (
        not values.count()
        or (dtype.is_float() and values.dtype.is_integer())
        or (dtype == pl.Datetime and values.dtype == pl.Date)
        or (dtype in (pl.String, pl.Categorical) and values.dtype in (pl.String, pl.Categorical))
    )
    return values.cast(dtype) if is_lossless and values.dtype != dtype else values


def estimated_shape(path: FilePath, options: ReadOptions = _NO_OPTIONS) -> tuple[int, int] | None:
    """Return about how many rows and columns a file has, or None if it cannot be read in chunks.

    Of a text file only the start is read.
    """
    file = Path(path).expanduser()
    if path == "-" or not file.is_file():
        return None  # a pipe can be read only once
    with _explain_errors(path), file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES) + stream.readline(_HEAD_BYTES)
    if options.transpose or head.startswith((*excel.WORKBOOK_MAGIC, matlab.MAT_MAGIC)):
        return None
    is_parquet = head.startswith(_PARQUET_MAGIC)
    try:
        source = _open_source(path, file if is_parquet else head, options, ())
    except PlainpropError:
        return None  # the whole file may do better, or will give a truer message
    n_rows = sum(map(len, source.blocks)) * (1 if is_parquet else file.stat().st_size / len(head))
    return None if source.layout.format == "arff" else (round(n_rows), source.width)
