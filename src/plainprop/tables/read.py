"""A file as typed columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import polars as pl

from plainprop.errors import PlainpropError, notify
from plainprop.io import FilePath
from plainprop.tables.columns import ColumnFormat, ReadOptions
from plainprop.tables.content import open_content
from plainprop.tables.context import Context
from plainprop.tables.formats import open_source
from plainprop.tables.kinds import Wishes, type_columns
from plainprop.tables.names import distinct_names, find_column, locate, position_of
from plainprop.tables.source import Source, Tell
from plainprop.tables.table import Table
from plainprop.text.formatting import counted

__all__ = ["find_column", "read_file", "read_table"]

NO_OPTIONS = ReadOptions()
Column = str | int


@dataclass(frozen=True)
class Request:
    """What a caller asks of a file. Columns are names, or positions from 1."""

    options: ReadOptions
    categorical: Sequence[Column] = ()
    known: Sequence[ColumnFormat] = ()
    unused: Sequence[Column] = ()
    keep: Sequence[Column] = ()
    settled: Sequence[ColumnFormat] = ()
    """The reading of every column, where a sample has been read before."""


def read_file(
    path: FilePath,
    options: ReadOptions = NO_OPTIONS,
    *,
    categorical: Sequence[Column] = (),
    known: Sequence[ColumnFormat] = (),
    unused: Sequence[Column] = (),
    keep: Sequence[Column] = (),
) -> Table:
    """Read every column of a file, or of standard input for "-".

    `categorical`, `unused` and `keep` hold names or positions from 1. A column in `unused` stays
    text if a cell is mistyped, instead of stopping the read. One in `keep` is never taken for an
    identifier. `known` holds the columns that a model needs: they read as they did in training
    and take the model's spelling of their names, and every other column counts as unused. One
    that is absent is left for `typed_table` to name.
    """
    source = open_source(open_content(path), options, known)
    request = Request(options, categorical, known, unused, keep)
    return checked(read_parts(source, range(len(source.part_rows)), request, notify), options)


def read_table(
    path: FilePath,
    *,
    sheet: str | int | None = None,
    header_row: int | str | Sequence[int] | None = None,
    rows: str | tuple[int, int] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    date: Column | Sequence[Column] = (),
    categorical: Column | Sequence[Column] = (),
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
    options = ReadOptions(
        sheet=None if sheet is None else str(sheet),
        header_row=None if header_row is None else ",".join(_texts(header_row)),
        rows=None if rows is None else ":".join(_texts(rows)),
        separator=separator,
        encoding=encoding,
        date=tuple(_texts(date)),
        date_order=date_order,
        decimal="point" if decimal == "." else "comma" if decimal == "," else decimal,
        gap=tuple(_texts(gap)),
    )
    table = read_file(path, options, categorical=_texts(categorical))
    if not table.ragged:
        return table.frame
    return table.frame.filter(~_marked(table.frame.height, table.ragged))


def _texts(values: object) -> list[str]:
    return [str(value) for value in (values if isinstance(values, list | tuple) else [values])]


def read_parts(source: Source, parts: Sequence[int], request: Request, tell: Tell) -> Table:
    """Some parts of a file as a typed table."""
    cells = source.cells(parts, tell)
    names, wishes = _names_and_wishes(cells, source, request)
    separator, is_typed = cells.layout.separator, cells.layout.format == "parquet"
    context = Context(cells.row_numbers, request.options, separator, is_typed=is_typed, tell=tell)

    @cache
    def as_text() -> pl.DataFrame:
        return source.cells(parts, lambda _: None, as_text=True).frame

    frame = cells.frame
    if source.layout.format == "text":
        # Codes must be spelt as they were typed, which a column read as numbers has lost.
        codes = [at for at, name in enumerate(names) if wishes.kind_of(name) == "category"]
        frame = frame.with_columns(as_text()[:, c] for c in codes if frame.dtypes[c] != pl.String)
    frame = frame.clone()
    frame.columns = names
    if cells.ragged:
        is_ragged = _marked(frame.height, cells.ragged)
        frame = pl.DataFrame([column.set(is_ragged, None) for column in frame])
        tell(_ragged_notice(cells))
    frame, formats = type_columns(frame, wishes, context, cells.named)
    return replace(cells, frame=frame, formats=formats, typed_cells=as_text)


def checked(table: Table, options: ReadOptions) -> Table:
    """The table, unless it has no row that could be used."""
    if table.frame.height > len(table.ragged):
        return table
    if table.ragged:
        raise PlainpropError(
            f"No row has as many cells as the header: see row {table.row_numbers[0]}. Give every "
            "row the same cells, or pass --separator or --header-row."
        )
    if options.rows is not None:
        raise PlainpropError(f"--rows {options.rows} holds no rows of data. Count them from 1.")
    raise PlainpropError(
        "The table has a header but no rows of data. If its one row is data, pass --header-row 0."
    )


def _names_and_wishes(cells: Table, source: Source, request: Request) -> tuple[list[str], Wishes]:
    own = cells.frame.columns
    names = own
    if request.settled:
        names = [reading.name for reading in request.settled]
    elif request.known:
        by_order = not cells.named and not all(position_of(r.name) for r in request.known)
        places = {at: name for name, at in locate(own, cells.named, request.known).items()}
        taken = set(places.values())
        names = [places.get(at, f"{n}_other" if n in taken else n) for at, n in enumerate(own)]
        names = distinct_names(names)
        if by_order:
            notify("The file has no header, so its columns were taken in the model's order.")

    renamed = dict(zip(own, names, strict=True))

    def chosen(columns: Sequence[Column]) -> set[str]:
        return {renamed[find_column(own, column)] for column in columns}

    needed = {reading.name for reading in request.known}
    extra = {name for name in names if needed and name not in needed}
    return names, Wishes(
        categorical=chosen(request.categorical) | chosen(source.categorical),
        dates=chosen(request.options.date),
        unused=chosen(request.unused) | extra,
        keep=chosen(request.keep),
        known={reading.name: reading for reading in request.settled or request.known},
    )


def _marked(height: int, rows: Sequence[int]) -> pl.Series:
    return pl.repeat(False, height, eager=True).scatter(list(rows), True)


def _ragged_notice(cells: Table) -> str:
    count = len(cells.ragged)
    rows = ", ".join(str(cells.row_numbers[row]) for row in cells.ragged[:6])
    more = f" and {count - 6:,} more" if count > 6 else ""
    return (
        f"{counted(count, 'row')} with too few or too many cells cannot be used: "
        f"row{'s' * (count > 1)} {rows}{more}."
    )
