"""Tables in xlsx, xls and ods workbooks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import fastexcel
import numpy as np
import polars as pl

from plainprop.errors import PlainpropError
from plainprop.tables.body import Grid
from plainprop.tables.cells import SPACES, VALUES, look_of
from plainprop.tables.columns import ColumnFormat, ReadOptions
from plainprop.tables.content import Content
from plainprop.tables.header import TOP_ROWS, find_header
from plainprop.tables.markup import SheetMarks, cell_name, open_markup
from plainprop.tables.names import folded, is_needed
from plainprop.tables.profile import Row
from plainprop.tables.row_options import header_rows, row_range
from plainprop.tables.source import GridSource, Tell
from plainprop.tables.table import Layout, Table
from plainprop.text.formatting import quoted

_NOTES = frozenset({"notes", "note", "readme", "read me", "about", "info", "说明", "备注", "注释"})
_DAY_ZERO = "1899-12-31 "
_Dtype = Literal["string", "float", "datetime", "duration"]


@dataclass(frozen=True)
class _Sheet:
    name: str
    cells: pl.DataFrame
    margin: int
    """How many empty columns stand to the left of the cells."""
    marks: SheetMarks

    def top(self, first: int = 1) -> list[Row]:
        """The first rows that are not blank."""
        places = _filled_rows(self.cells)
        places = places.filter(places >= first - 1).head(TOP_ROWS)
        rows = (
            Row(place + 1, [(cell or "").strip(SPACES) for cell in cells])
            for place, cells in zip(places, self.cells[places].iter_rows(), strict=True)
        )
        return [row for row in rows if any(row.cells)]


class Workbook(GridSource):
    """The one sheet of a workbook that holds the table."""

    def __init__(
        self, content: Content, options: ReadOptions, known: Sequence[ColumnFormat]
    ) -> None:
        super().__init__(options, known)
        data = content.read()
        with _reading(content.name):
            self._markup = open_markup(data)
            self._reader = fastexcel.read_excel(data)
            sheet, notices = self._choose_sheet()
            sheet = replace(sheet, cells=self._exact_cells(sheet))
        sheet = replace(sheet, cells=_merges_filled(sheet))
        header = find_header(sheet.top(min(header_rows(options) or (1,))), options, known)
        self.header = replace(header, notices=(*notices, *header.notices))
        self._cells, self._unsaved = sheet.cells, sheet.marks.unsaved
        self.part_rows, self.width = [sheet.cells.height], sheet.cells.width
        self.layout = Layout(self._markup.format, sheet.name, header_rows=header.rows)

    def grid(self, parts: Sequence[int], as_text: bool) -> Grid:
        height = self._cells.height
        return Grid(self._cells, np.arange(1, height + 1), np.zeros(height, dtype=bool))

    def cells(self, parts: Sequence[int], tell: Tell, as_text: bool = False) -> Table:
        table = super().cells(parts, tell, as_text)
        if self._unsaved:
            self._check_saved(set(table.row_numbers))
        return table

    def _check_saved(self, data: set[int]) -> None:
        """Refuse formulas without values, unless only in rows left out, such as a total."""
        first, last = row_range(self.options)
        left_out = set(_filled_rows(self._cells) + 1) - data
        if unsaved := [
            cell_name(column, row)
            for column, row in self._unsaved
            if max(first, self.header.start) <= row + 1 <= last and row + 1 not in left_out
        ]:
            raise PlainpropError(
                f'Sheet "{self.layout.sheet}" has formulas with no saved value, in '
                f"{quoted(unsaved)}. Open the workbook in Excel or LibreOffice, let it calculate, "
                "and save it again."
            )

    def _load(self, name: str, dtype: _Dtype) -> fastexcel.ExcelSheet:
        return self._reader.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)

    def _stacked(self, sheet: _Sheet, dtype: _Dtype) -> pl.Series:
        """All cells that can take a type, column after column, with null for the rest."""
        return pl.concat(self._load(sheet.name, dtype).to_polars().get_columns(), rechunk=True)

    def _sheet(self, name: str, hidden_too: bool) -> _Sheet | None:
        marks = self._markup.marks(name)
        if marks is None:
            return None
        loaded = self._load(name, "string")
        if not loaded.width or (loaded.visible != "visible" and not hidden_too):
            return None
        return _Sheet(name, loaded.to_polars(), loaded.selected_columns[0].absolute_index, marks)

    def _choose_sheet(self) -> tuple[_Sheet, list[str]]:
        names = self._reader.sheet_names
        if self.options.sheet is not None:
            name = _find_sheet(names, str(self.options.sheet))
            if sheet := self._sheet(name, hidden_too=True):
                return sheet, []
            raise PlainpropError(f'Sheet "{name}" is empty. The sheets are {quoted(names, 12)}.')
        sheets = [sheet for name in names if (sheet := self._sheet(name, hidden_too=False))]
        if not sheets:
            raise PlainpropError(
                "The workbook holds no table: its sheets are empty or hidden. To read a hidden "
                f"one, pass --sheet with one of {quoted(names, 12)}."
            )
        tables = sheets
        for test in (self._has_known_names, _is_table, _is_not_notes):
            tables = (list(filter(test, tables)) or tables) if len(tables) > 1 else tables
        if len(tables) > 1:
            sizes = [f'"{s.name}" ({s.cells.height:,} rows by {s.cells.width:,})' for s in tables]
            raise PlainpropError(
                f"The workbook has several sheets with tables: {', '.join(sizes[:12])}. "
                "Choose one with --sheet."
            )
        others = quoted(sheet.name for sheet in sheets if sheet is not tables[0])
        notice = f'Read sheet "{tables[0].name}", and passed over {others}. --sheet picks another.'
        return tables[0], [notice] if others else []

    def _has_known_names(self, sheet: _Sheet) -> bool:
        cells = {folded(cell) for row in sheet.top()[:40] for cell in row.cells}
        return all(folded(reading.name) in cells for reading in self.known if is_needed(reading))

    def _exact_cells(self, sheet: _Sheet) -> pl.DataFrame:
        """The sheet's cells as text that loses nothing, and spells dates as they were meant."""
        height = sheet.cells.height
        text = pl.concat(sheet.cells.get_columns(), rechunk=True)
        # As text, numbers come rounded to nine decimals.
        exact = self._stacked(sheet, "float")
        rounded = (text.cast(pl.Float64, strict=False) != exact) & exact.is_finite()
        if rounded.any():
            text = exact.cast(pl.String).zip_with(rounded.fill_null(False), text)
        if self.options.decimal == "comma" or text.str.contains("^[-0-9. ]+,[0-9]+$").any():
            # A true number such as 1.234 gets a fourth decimal, so that no one reads thousands.
            is_true = self._stacked(sheet, "datetime").is_not_null()
            longer = text.str.replace(r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$", "${1}0")
            text = longer.zip_with(is_true | (exact < 0).fill_null(False), text)
        if self._markup.format == "ods":
            text = text.fill_null(_clock(self._stacked(sheet, "duration")))
        dated = text.str.contains("^[0-9]{4}-[0-9]{2}-[0-9]{2} ").fill_null(False).to_numpy()
        columns = [
            text.slice(at * height, height).alias(str(at)) for at in range(sheet.cells.width)
        ]
        for at in np.flatnonzero(dated.reshape(-1, height).any(axis=1)):
            columns[at] = _as_meant(columns[at])
        return pl.DataFrame(columns)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (PlainpropError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # the Rust reader's panics are not Exceptions
        raise PlainpropError(
            f'"{name}" is damaged, locked by a password or not a workbook '
            f"({str(error).partition(chr(10))[0][:100]}). "
            "Open it, and save it again as xlsx or CSV."
        ) from error


def _find_sheet(names: list[str], wanted: str) -> str:
    alike = [name for name in names if folded(name) == folded(wanted)]
    if alike:
        return wanted if wanted in alike else alike[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise PlainpropError(f'There is no sheet "{wanted}". The sheets are {quoted(names, 12)}.')


def _filled_rows(cells: pl.DataFrame) -> pl.Series:
    return cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().arg_true()


def _is_table(sheet: _Sheet) -> bool:
    return sum(len(row.filled) > 1 for row in sheet.top()) > 1


def _is_not_notes(sheet: _Sheet) -> bool:
    rows = sheet.top()[:30]
    values = sum(look_of(cell) in VALUES for row in rows for cell in row.cells[:30])
    is_slight = sheet.cells.width <= 2 and len(rows) < 12 and 2 * values < len(rows)
    return folded(sheet.name) not in _NOTES and not is_slight


def _clock(durations: pl.Series) -> pl.Series:
    """An ods file keeps times as durations, which do not come as text by themselves."""
    seconds = durations.dt.total_seconds()
    hours, minutes, rest = (
        part.cast(pl.String).str.zfill(2)
        for part in (seconds // 3600, seconds // 60 % 60, seconds % 60)
    )
    return hours + ":" + minutes + ":" + rest


def _as_meant(cells: pl.Series) -> pl.Series:
    """Excel keeps a time as a moment on its day zero, and a date as one at midnight."""
    if cells.str.starts_with(_DAY_ZERO).any():
        long = cells.filter(cells.str.contains("^1900-01-[0-9]{2} [0-9]{2}:")).unique()
        hours = {cell: f"{24 * int(cell[8:10]) + int(cell[11:13])}{cell[13:]}" for cell in long}
        cells = cells.str.strip_prefix(_DAY_ZERO).replace(hours)
    timed = cells.str.contains("^[0-9-]{10} [0-9]") & ~cells.str.ends_with(" 00:00:00")
    return cells if timed.any() else cells.str.replace("^([0-9-]{10}) 00:00:00$", "$1")


def _merges_filled(sheet: _Sheet) -> pl.DataFrame:
    """A cell merged down over several rows holds for each of them."""
    height = sheet.cells.height
    sources: dict[int, np.ndarray] = {}
    for column, first, last in sheet.marks.merged:
        if 0 <= column - sheet.margin < sheet.cells.width and 0 <= first < height:
            rows = sources.setdefault(column - sheet.margin, np.arange(height))
            rows[first : last + 1] = first
    return sheet.cells.with_columns(sheet.cells[:, at].gather(rows) for at, rows in sources.items())
