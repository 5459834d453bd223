"""Writing a table, whole or a chunk at a time, so that Excel opens it rightly."""

import codecs
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl
from rich.cells import cell_len

from plainprop.errors import PlainpropError
from plainprop.io import FilePath, replacing
from plainprop.tables.patterns import PLAIN_NUMBER, null_missing
from plainprop.tables.table import make_names_unique
from plainprop.text.formatting import escape_controls, quoted

Append = Callable[[pl.DataFrame], None]

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
_SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_CSV_SLICE_CELLS = 2_000_000
_FORMULA = r"^\s*[-+=@]"
# Signed amounts, and bare signs such as the grades "-" and "++", can do no harm.
_HARMLESS = (
    r"^\s*(?:[-+]+|[-+][$€£¥]?[.,]?[0-9][0-9.,'\s]*(?:[eE][-+]?[0-9]+)?[\p{L}%‰°℃$€£¥/]*)\s*$"
)
_EXCEL_ROWS = 1_048_576
_EXCEL_COLUMNS = 16_384
_EXCEL_CELL_LENGTH = 32_767


def check_suffix(path: FilePath) -> str:
    """Return the suffix of a file to be written, if it names a format that can be."""
    suffix = Path(path).suffix.lower()
    if suffix not in (*_SUFFIXES, *_SEPARATORS):
        raise PlainpropError(
            f'Cannot tell which format to write "{path}" in. '
            f"End it with one of {quoted(_SUFFIXES)}."
        )
    return suffix


def write_table(frame: pl.DataFrame, path: FilePath | None) -> None:
    """Write CSV, TSV, xlsx or Parquet, by the suffix; or CSV to standard output for None."""
    text = (cells.cast(pl.String) for cells in frame if cells.dtype in _TEXT_TYPES)
    has_other_text = any(cells.str.contains(r"[^\x00-\x7f]").any() for cells in text)
    is_ascii = "".join(frame.columns).isascii() and not has_other_text
    with writing_chunks(path, is_ascii) as append:
        append(frame)


@contextmanager
def writing_chunks(path: FilePath | None, is_ascii: bool = False) -> Iterator[Append]:
    """Yield a function that appends a frame. The file appears only once all is written.

    CSV starts with the mark that tells Excel it is UTF-8, unless it is known to be ASCII.
    """
    if path is None:
        yield _csv_appender(_write_to_stdout, ",")
        return
    suffix = check_suffix(path)
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".xlsx":
            with _writing_xlsx(file) as append:
                yield append
        elif suffix == ".parquet":
            with _writing_parquet(file, draft.parent) as append:
                yield append
        else:
            file.write(b"" if is_ascii else codecs.BOM_UTF8)
            yield _csv_appender(lambda text: file.write(text.encode()), _SEPARATORS[suffix])


def _write_to_stdout(text: str) -> None:
    if sys.stdout.isatty():
        # An escape sequence in a cell would otherwise be run by the terminal.
        shown = escape_controls(text, keep="\t\n")
        encoding = sys.stdout.encoding or "utf-8"
        sys.stdout.write(shown.encode(encoding, "replace").decode(encoding))
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


def _csv_appender(write: Callable[[str], object], separator: str) -> Append:
    needs_header = True

    def append(frame: pl.DataFrame) -> None:
        nonlocal needs_header
        safe = pl.DataFrame([_escape_formulas(_flatten(cells)) for cells in frame])
        names = _escape_formulas(pl.Series(frame.columns, dtype=pl.String))
        safe.columns = make_names_unique(names.to_list())
        step = max(1, _CSV_SLICE_CELLS // max(safe.width, 1))
        for start in range(0, max(safe.height, 1), step):
            text = safe.slice(start, step).write_csv(
                include_header=needs_header,
                separator=separator,
                datetime_format="%Y-%m-%d %H:%M:%S%.f",
            )
            write(text)
            needs_header = False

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
    is_risky = text.str.contains(_FORMULA)
    if not is_risky.any():
        return text
    is_risky = (is_risky & ~text.str.contains(_HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(is_risky, text).alias(text.name)


@contextmanager
def _writing_parquet(file: IO[bytes], folder: Path) -> Iterator[Append]:
    """Yield a function that appends. Parquet cannot, so later chunks wait in files beside it."""
    with tempfile.TemporaryDirectory(prefix=".plainprop-", dir=folder) as scratch:
        parts: list[pl.LazyFrame] = []

        def append(frame: pl.DataFrame) -> None:
            if parts:
                path = Path(scratch, f"{len(parts)}.parquet")
                frame.write_parquet(path, compression="lz4")
                parts.append(pl.scan_parquet(path, glob=False))
            else:
                parts.append(frame.lazy())

        yield append
        try:
            pl.concat(parts or [pl.LazyFrame()], how="vertical_relaxed").sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error)) from error


@contextmanager
def _writing_xlsx(file: IO[bytes]) -> Iterator[Append]:
    """Yield a function that appends rows to a new workbook's sheet.

    `pl.DataFrame.write_excel` cannot append, and writes no cell if two names differ only in case.
    """
    import xlsxwriter  # slow to load

    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    book = xlsxwriter.Workbook(file, options)
    try:
        yield _SheetWriter(book).append
    except BaseException:
        with suppress(Exception):  # closing is what removes the library's scratch files
            book.close()
        raise
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from error


class _SheetWriter:
    """Writes rows in which numbers are numbers and all other text stays text."""

    def __init__(self, book: Any) -> None:
        self._book = book
        self._sheet = book.add_worksheet()
        self._n_rows = 0

    def append(self, frame: pl.DataFrame) -> None:
        if max(self._n_rows, 1) + frame.height > _EXCEL_ROWS or frame.width > _EXCEL_COLUMNS:
            raise PlainpropError(
                f"An Excel sheet holds at most {_EXCEL_ROWS:,} rows and {_EXCEL_COLUMNS:,} "
                "columns, and this table has more. Write it as .csv or .parquet."
            )
        frame = pl.DataFrame([_cast_for_excel(_flatten(cells)) for cells in frame])
        if not self._n_rows:
            self._write_header(frame)
        writers = [self._choose_writer(cells) for cells in frame]
        for row, cells in enumerate(frame.iter_rows(), start=self._n_rows):
            for column, cell in enumerate(cells):
                if cell is not None:
                    writers[column](row, column, cell)
        self._n_rows += frame.height

    def _write_header(self, frame: pl.DataFrame) -> None:
        bold = self._book.add_format({"bold": True})
        for column, cells in enumerate(frame.head(50)):
            self._sheet.write_string(0, column, cells.name, bold)
            # Excel rounds a float that does not fit its column, but shows ### for a date.
            shown = [] if cells.dtype.is_float() else map(str, cells.drop_nulls())
            width = max(map(cell_len, [cells.name, *shown])) + 2
            self._sheet.set_column(column, column, min(max(width, 10), 50))
        self._sheet.freeze_panes(1, 0)
        self._n_rows = 1

    def _choose_writer(self, cells: pl.Series) -> Callable[[int, int, Any], object]:
        if cells.dtype in (pl.Date, pl.Datetime):
            spelling = "yyyy-mm-dd" if cells.dtype == pl.Date else "yyyy-mm-dd hh:mm:ss"
            style = self._book.add_format({"num_format": spelling})
            return partial(self._sheet.write_datetime, cell_format=style)
        if cells.dtype == pl.String and null_missing(cells).str.contains(PLAIN_NUMBER).all():
            return self._write_numeric_text
        if cells.dtype in _TEXT_TYPES:
            return self._sheet.write_string
        return self._sheet.write_boolean if cells.dtype == pl.Boolean else self._sheet.write_number

    def _write_numeric_text(self, row: int, column: int, cell: str) -> None:
        """Write numbers that passed through as text as numbers again."""
        if re.match(PLAIN_NUMBER, cell):
            self._sheet.write_number(row, column, float(cell))
        else:
            self._sheet.write_string(row, column, cell)


def _cast_for_excel(cells: pl.Series) -> pl.Series:
    """Cast to a type that shows truly in Excel, which keeps 15 digits and no day before 1900."""
    if cells.dtype.is_integer() and (cells.cast(pl.Float64).abs() >= 1e15).any():
        return cells.cast(pl.String).cast(pl.Categorical)
    if cells.dtype in (pl.Date, pl.Datetime) and (cells.dt.year() < 1900).any():
        return cells.dt.to_string()
    if cells.dtype not in _TEXT_TYPES:
        return cells.fill_nan(None) if cells.dtype.is_float() else cells
    text = cells.cast(pl.String)
    if (text.str.len_chars() > _EXCEL_CELL_LENGTH).any():
        raise PlainpropError(
            f'Column "{cells.name}" has a cell of over {_EXCEL_CELL_LENGTH:,} characters, which '
            "Excel cannot hold. Write the table as .csv or .parquet."
        )
    if cells.dtype == pl.String and text.str.contains(r"^(?:19|20)\d\d-\d\d-\d\d$").all():
        days = text.str.to_date("%Y-%m-%d", strict=False)
        return days if days.null_count() == text.null_count() else text
    return cells
