"""Writing rows to an Excel sheet, where numbers are numbers and all other text stays text."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from plainprop.errors import PlainpropError
from plainprop.tables.cells import MISSING_WORDS
from plainprop.tables.numbers import PLAIN

MOST_ROWS, MOST_SHEET_COLUMNS, _LONGEST_CELL = 1_048_576, 16_384, 32_767
_EXACT_IN_EXCEL = 10**15
_ISO_DAY = "^(?:19|20)[0-9]{2}-[0-9]{2}-[0-9]{2}$"
Writer = Callable[[int, int, Any], Any]


@contextmanager
def writing_sheet(file: IO[bytes]) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Give a function that appends a frame's rows to a new workbook's one sheet."""
    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    book = xlsxwriter.Workbook(file, options)
    try:
        yield _Sheet(book).append
    except BaseException:
        with suppress(Exception):  # closing is what removes the library's scratch files
            book.close()
        raise
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from error


class _Sheet:
    def __init__(self, book: Any) -> None:
        self._sheet = book.add_worksheet()
        self._bold = book.add_format({"bold": True})
        self._day = book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._rows = 0

    def append(self, frame: pl.DataFrame) -> None:
        if max(self._rows, 1) + frame.height > MOST_ROWS or frame.width > MOST_SHEET_COLUMNS:
            raise PlainpropError(
                f"An Excel sheet holds at most {MOST_ROWS:,} rows and {MOST_SHEET_COLUMNS:,} "
                "columns, and this table has more. Write it as .csv or .parquet."
            )
        frame = pl.DataFrame([_for_excel(cells) for cells in frame])
        if not self._rows:
            self._write_header(frame)
        writers = [self._writer(cells) for cells in frame]
        for row, cells in enumerate(frame.iter_rows(), start=self._rows):
            for column, cell in enumerate(cells):
                if cell is not None:
                    writers[column](row, column, cell)
        self._rows += frame.height

    def _write_header(self, frame: pl.DataFrame) -> None:
        for column, cells in enumerate(frame.head(50)):
            self._sheet.write_string(0, column, cells.name, self._bold)
            texts = [cells.name, *([] if cells.dtype.is_float() else map(str, cells.drop_nulls()))]
            # Chinese takes two places a letter, and Excel shows ### for a date that does not fit.
            places = max(len(text) + sum(letter > "\u2e7f" for letter in text) for text in texts)
            self._sheet.set_column(column, column, min(max(places + 2, 10), 50))
        self._sheet.freeze_panes(1, 0)
        self._rows = 1

    def _writer(self, cells: pl.Series) -> Writer:
        dtype = cells.dtype
        if dtype in (pl.Date, pl.Datetime):
            style = self._day if dtype == pl.Date else self._moment
            return lambda row, column, cell: self._sheet.write_datetime(row, column, cell, style)
        if dtype == pl.String and (cells.str.contains(PLAIN) | _is_gap(cells)).all():
            return self._write_as_typed
        if dtype in (pl.String, pl.Categorical, pl.Enum):
            return self._sheet.write_string
        return self._sheet.write_boolean if dtype == pl.Boolean else self._sheet.write_number

    def _write_as_typed(self, row: int, column: int, cell: str) -> None:
        """Numbers that passed through as text become numbers again."""
        if re.match(PLAIN, cell):
            self._sheet.write_number(row, column, float(cell))
        else:
            self._sheet.write_string(row, column, cell)


def _is_gap(cells: pl.Series) -> pl.Series:
    return cells.str.to_lowercase().is_in(MISSING_WORDS)


def _for_excel(cells: pl.Series) -> pl.Series:
    """A column in the type that shows it truly. Excel keeps 15 digits, and no day before 1900."""
    if cells.dtype.is_integer() and (cells.cast(pl.Float64).abs() >= _EXACT_IN_EXCEL).any():
        return cells.cast(pl.String).cast(pl.Categorical)
    if cells.dtype in (pl.Date, pl.Datetime) and (cells.dt.year() < 1900).any():
        return cells.dt.to_string()
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells.fill_nan(None) if cells.dtype.is_float() else cells
    text = cells.cast(pl.String)
    if (text.str.len_chars() > _LONGEST_CELL).any():
        raise PlainpropError(
            f'Column "{cells.name}" has a cell of over {_LONGEST_CELL:,} characters, which Excel '
            "cannot hold. Write the table as .csv or .parquet."
        )
    if cells.dtype == pl.String and text.str.contains(_ISO_DAY).all():
        days = text.str.to_date("%Y-%m-%d", strict=False)
        return days if days.null_count() == text.null_count() else text
    return cells
