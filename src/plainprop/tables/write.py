"""Writing a table, whole or a chunk at a time, so that Excel opens it rightly."""

import codecs
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import polars as pl
from rich.cells import cell_len

from plainprop.errors import PlainpropError
from plainprop.formatting import escape_controls, quoted
from plainprop.io import FilePath, replacing
from plainprop.tables.dates import parse_iso_dates
from plainprop.tables.parse import cast_plain_numbers, loses_distinctions
from plainprop.tables.patterns import null_missing
from plainprop.tables.table import Table, make_names_unique

Append = Callable[[pl.DataFrame], None]

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
_SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_DATETIME = "%Y-%m-%d %H:%M:%S%.f"
_FORMULA = r"^\s*[-+=@]"
# Signed amounts, and bare signs such as the grades "-" and "++", can do no harm.
_HARMLESS = (
    r"^\s*(?:[-+]+|[-+][$€£¥]?[.,]?[0-9][0-9.,'\s]*(?:[eE][-+]?[0-9]+)?[\p{L}%‰°℃$€£¥/]*)\s*$"
)


def check_suffix(path: FilePath) -> str:
    """Return the suffix of a file to be written, if it names a format that can be."""
    suffix = Path(path).suffix.lower()
    if suffix not in (*_SUFFIXES, *_SEPARATORS):
        raise PlainpropError(
            'Cannot tell which format to write "{path}" in. End it with one of {suffixes}.',
            path=path,
            suffixes=quoted(_SUFFIXES),
        )
    return suffix


def write_table(frame: pl.DataFrame, path: FilePath | None) -> None:
    """Write CSV, TSV, xlsx or Parquet, by the suffix; or CSV to standard output for None."""
    text = (cells.cast(pl.String) for cells in frame if cells.dtype in _TEXT_TYPES)
    has_other_text = any(
        cells.str.len_bytes().sum() > cells.str.len_chars().sum() for cells in text
    )
    is_ascii = "".join(frame.columns).isascii() and not has_other_text
    with writing_chunks(path, is_ascii) as append:
        append(frame)


def write_sheets(frames: Mapping[str, pl.DataFrame], path: FilePath) -> None:
    """Write a workbook with a sheet for each frame."""
    with replacing(path) as draft, draft.open("wb") as file, _writing_xlsx(file) as book:
        for title, frame in frames.items():
            _sheet_appender(book, title)(frame)


@contextmanager
def writing_chunks(path: FilePath | None, is_ascii: bool = False) -> Iterator[Append]:
    """Yield a function that appends a frame. The file appears only once all is written.

    CSV starts with the mark that tells Excel it is UTF-8, unless it is known to be ASCII.
    """
    if path is None:
        yield _csv_appender(None, ",")
        return
    suffix = check_suffix(path)
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".xlsx":
            with _writing_xlsx(file) as book:
                yield _sheet_appender(book)
        elif suffix == ".parquet":
            with _writing_parquet(file, draft.parent) as append:
                yield append
        else:
            file.write(b"" if is_ascii else codecs.BOM_UTF8)
            file.flush()  # Polars writes past Python's buffer
            yield _csv_appender(file, _SEPARATORS[suffix])


def _csv_appender(file: IO[bytes] | None, separator: str) -> Append:
    """Return a function that appends to a file, or else to standard output."""
    needs_header = True

    def append(frame: pl.DataFrame) -> None:
        nonlocal needs_header
        safe = pl.DataFrame([_escape_formulas(_flatten(cells)) for cells in frame])
        names = _escape_formulas(pl.Series(frame.columns, dtype=pl.String))
        safe.columns = make_names_unique(names.to_list())
        text = safe.write_csv(
            file, include_header=needs_header, separator=separator, datetime_format=_DATETIME
        )
        needs_header = False
        if text:  # a terminal would run an escape sequence in a cell
            sys.stdout.write(escape_controls(text, keep="\t\n") if sys.stdout.isatty() else text)
            sys.stdout.flush()

    return append


def _flatten(cells: pl.Series) -> pl.Series:
    """Turn lists, and other types that CSV and Excel lack, into text."""
    simple_types = (*_TEXT_TYPES, pl.Boolean, pl.Date, pl.Datetime, pl.Null)
    if cells.dtype.is_numeric() or cells.dtype in simple_types:
        return cells
    text = [None if cell is None else str(cell) for cell in cells.to_list()]
    return pl.Series(cells.name, text, dtype=pl.String)


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Put a quote before text such as =1+1, which Excel would run. Reading takes it off again."""
    if cells.dtype not in _TEXT_TYPES:
        return cells
    text = cells.cast(pl.String)
    if text.cast(pl.Float64, strict=False).is_finite().sum() == text.count():
        return text  # plain numbers, which the patterns take four times as long to clear
    is_risky = text.str.contains(_FORMULA)
    if not is_risky.any():
        return text
    is_risky = (is_risky & ~text.str.contains(_HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(is_risky, text).alias(text.name)


@contextmanager
def _writing_parquet(file: IO[bytes], folder: Path) -> Iterator[Append]:
    """Yield a function that appends. Parquet cannot, so the chunks wait in files beside it."""
    with tempfile.TemporaryDirectory(prefix=".plainprop-", dir=folder) as scratch:
        parts: list[pl.LazyFrame] = []

        def append(frame: pl.DataFrame) -> None:
            path = Path(scratch, f"{len(parts)}.parquet")
            frame.write_parquet(path, compression="lz4")
            parts.append(pl.scan_parquet(path, glob=False))

        yield append
        try:
            pl.concat(parts or [pl.LazyFrame()], how="vertical_relaxed").sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error)) from error


@contextmanager
def _writing_xlsx(file: IO[bytes]) -> Iterator[Any]:
    """Yield a new workbook."""
    import xlsxwriter  # slow to load

    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    book = xlsxwriter.Workbook(file, options | {"default_date_format": "yyyy-mm-dd"})
    try:
        yield book
    finally:
        try:
            book.close()  # which also removes the library's scratch files
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from error


def _sheet_appender(book: Any, title: str | None = None) -> Append:
    """Return a function that appends rows to a new sheet.

    `pl.DataFrame.write_excel` cannot append, and writes no cell if two names differ only in case.
    """
    sheet = book.add_worksheet(title)
    with_clock = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
    # Left to itself, the library would turn some text into formulas and links.
    sheet.add_write_handler(str, type(sheet).write_string)
    sheet.add_write_handler(datetime, lambda _, *cell: sheet.write_datetime(*cell[:3], with_clock))
    n_rows = 0

    def append(frame: pl.DataFrame) -> None:
        nonlocal n_rows
        if max(n_rows, 1) + frame.height > sheet.xls_rowmax or frame.width > sheet.xls_colmax:
            raise PlainpropError(
                "An Excel sheet holds at most 1,048,576 rows and 16,384 columns, "
                "and this table has more. Write it as .csv or .parquet."
            )
        columns = [_to_excel_values(_flatten(cells)) for cells in frame]
        if not n_rows:
            sheet.write_row(0, 0, frame.columns, book.add_format({"bold": True}))
            sheet.freeze_panes(1, 0)
            n_rows = 1
            for index, (name, cells) in enumerate(zip(frame.columns, columns, strict=True)):
                # Excel rounds a float that does not fit its column, but shows ### for a date.
                shown = [str(cell) for cell in cells[:50] if not isinstance(cell, float)]
                width = max(map(cell_len, [name, *shown])) + 2
                sheet.set_column(index, index, min(max(width, 10), 50))
        for row in zip(*columns, strict=True):
            sheet.write_row(n_rows, 0, row)
            n_rows += 1

    return append


def _to_excel_values(cells: pl.Series) -> list:
    """Return values that show truly in Excel, which keeps 15 digits and no day before 1900."""
    is_too_long = cells.dtype.is_integer() and (cells.cast(pl.Float64).abs() >= 1e15).any()
    is_too_early = cells.dtype in (pl.Date, pl.Datetime) and (cells.dt.year() < 1900).any()
    if is_too_long or is_too_early:
        return cells.cast(pl.String).to_list()
    if cells.dtype not in _TEXT_TYPES:
        return (cells.fill_nan(None) if cells.dtype.is_float() else cells).to_list()
    if (cells.cast(pl.String).str.len_chars() > 32_767).any():
        raise PlainpropError(
            'Column "{name}" has a cell of over 32,767 characters, which Excel cannot hold. '
            "Write the table as .csv or .parquet.",
            name=cells.name,
        )
    typed = _restore_type(null_missing(cells)) if cells.dtype == pl.String else cells
    if typed.dtype == cells.dtype:
        return cells.to_list()
    pairs = zip(_to_excel_values(typed), cells.to_list(), strict=True)
    return [text if value is None else value for value, text in pairs]


def _restore_type(cells: pl.Series) -> pl.Series:
    """Give text its type back, unless it may be codes: 007, 2E2, or 1.1 and 1.10."""
    with_clock = cells.str.replace(r"^(\d{4}-\d\d-\d\d)$", "$1 00:00:00")
    if (dates := parse_iso_dates(with_clock)) is not None:
        return dates
    if cells.count() and cells.is_in(["true", "false"]).all():
        return cells == "true"
    numbers = cast_plain_numbers(cells, ".", mark_is_sure=True)
    if numbers is None or cells.str.contains("^[0-9]+[eE][0-9]").any():
        return cells
    return cells if loses_distinctions(cells, numbers) else numbers


def own_cells(table: Table, path: FilePath | None) -> pl.DataFrame:
    """Return a table's cells, in the types that a file at `path` will hold them unchanged in."""
    suffix = Path(path or "").suffix.lower()
    columns = []
    for cells, column in zip(table.as_typed(), table.formats, strict=True):
        if cells.dtype == pl.String and suffix in (".xlsx", ".parquet"):
            is_code = column.kind == "category" and cells.str.contains(".", literal=True).any()
            is_text = is_code or table.layout.format == "parquet"
            if suffix == ".xlsx" and is_text:
                cells = cells.cast(pl.Categorical)  # which is never taken for numbers
            elif suffix == ".parquet" and not is_text:
                cells = _restore_type(cells)
        columns.append(cells)
    return pl.DataFrame(columns)
