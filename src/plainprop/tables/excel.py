"""Tables in xlsx, xls and ods workbooks.

Calamine reads the cells. It knows nothing of size limits, of formulas without values, or of merged
cells in ods, so those are looked up in the XML. openpyxl, which does, is several times slower.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cached_property
from xml.etree import ElementTree

import numpy as np
import polars as pl
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from plainprop.errors import OptionRef, PlainpropError
from plainprop.tables.layout import MAX_TITLE_ROWS, TOP_ROWS, Row, find_header
from plainprop.tables.parse import level_text
from plainprop.tables.patterns import NOTES_SHEET, SPACES, VALUE_TYPES, cell_type
from plainprop.tables.source import CellGrid, Header, InputFile, TableSource
from plainprop.tables.table import ColumnFormat, Layout, Notice, ReadOptions, fold_name
from plainprop.text.formatting import quoted

_ZIP_MAGIC = b"PK\x03\x04"
WORKBOOK_MAGIC = (_ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
MAX_UNPACKED_BYTES = 1 << 30
MAX_SHEET_CELLS = 100_000_000
_MAX_SHEET_COLUMNS = 16_384

_XLSX_FORMULA = re.compile(
    rb'<c r="([A-Z]+)(\d+)"([^>]*)>\s*<f\b[^>]*?(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v>(0?)</v>)?\s*</c>'
)
_XLSX_FAR_COLUMN = re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>]*(?<!/)>')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_DAY_ZERO = datetime(1899, 12, 31)

_Merge = tuple[tuple[int, int], tuple[int, int]]
"""The row and column, from 0, of a merged range's first and last cell."""


@dataclass(frozen=True)
class _Sheet:
    """A sheet's filled rows as text."""

    name: str
    grid: CellGrid
    unsaved: dict[str, int]
    """The address and row number of each formula that was saved without its value."""

    @cached_property
    def top(self) -> list[Row]:
        return self.rows_from(1)

    def rows_from(self, first: int) -> list[Row]:
        """Return the top rows, from the one numbered `first`."""
        grid = self.grid.filter(self.grid.numbers >= first)
        rows = (
            Row(int(number), [(cell or "").strip(SPACES) for cell in cells])
            for number, cells in zip(grid.numbers, grid.cells.head(TOP_ROWS).rows(), strict=False)
        )
        return [row for row in rows if row.filled]


class WorkbookSource(TableSource):
    """The one sheet of a workbook that holds the table."""

    header: Header

    def __init__(
        self, file: InputFile, options: ReadOptions, known: Sequence[ColumnFormat]
    ) -> None:
        with _explain_damage(file.name):
            book = _Workbook(file.read(), options)
            if options.sheet is None:
                self._sheet, notices = _choose_sheet(book, known)
            else:
                self._sheet, notices = _find_sheet(book, str(options.sheet)), ()
        top = self._sheet.rows_from(min(options.parse_header_row() or (1,)))
        header = find_header(top, options, known)
        self.header = replace(header, notices=(*notices, *header.notices))
        self._rows = options.parse_rows()
        self.width = self._sheet.grid.cells.width
        self.blocks = [range(1, self._sheet.grid.numbers[-1] + 1)]
        self.layout = Layout(book.format, self._sheet.name, header_rows=header.rows)

    def read(self, blocks: range, as_text: bool) -> CellGrid:
        """Return the whole sheet, which is one block."""
        return self._sheet.grid

    def check_rows(self, data: CellGrid) -> None:
        """Refuse formulas without values, unless only in rows left out, such as a total."""
        first, last = self._rows
        left_out = set(np.setdiff1d(self._sheet.grid.numbers, data.numbers))
        if unsaved := [
            address
            for address, row in self._sheet.unsaved.items()
            if max(first, self.header.start) <= row <= last and row not in left_out
        ]:
            raise PlainpropError(
                f'Sheet "{self._sheet.name}" has formulas with no saved value, in '
                f"{quoted(unsaved)}. Open the workbook in Excel or LibreOffice, let it calculate, "
                "and save it again."
            )


@contextmanager
def _explain_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (PlainpropError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # the Rust reader's panics are not Exceptions
        cause = str(error).partition("\n")[0][:100]
        raise PlainpropError(
            f'"{name}" is damaged, locked by a password or not a workbook ({cause}). '
            "Open it, and save it again as xlsx or CSV."
        ) from error


class _Workbook:
    """A workbook within the size limits, whose sheets are loaded on demand."""

    def __init__(self, data: bytes, options: ReadOptions) -> None:
        self._options = options
        self.format = "xls"
        if data.startswith(_ZIP_MAGIC):
            self._archive = zipfile.ZipFile(io.BytesIO(data))
            size = sum(member.file_size for member in self._archive.infolist())
            if size > MAX_UNPACKED_BYTES:
                raise PlainpropError(
                    f"The workbook unpacks to {size >> 20:,} MB, and the limit is "
                    f"{MAX_UNPACKED_BYTES >> 20:,} MB. Save the table as CSV or Parquet."
                )
            self.format = "xlsx" if "xl/workbook.xml" in self._archive.namelist() else "xlsb"
            if "content.xml" in self._archive.namelist():
                self.format = "ods"
                self._ods_merges = _scan_ods(self._archive)
        self._book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        self.sheets = {sheet.name: sheet for sheet in self._book.sheets_metadata}

    def load(self, name: str) -> _Sheet | None:
        """Return a sheet, or None if it is empty or a chart."""
        if self.sheets[name].typ != SheetTypeEnum.WorkSheet:
            return None
        unsaved = _scan_xlsx(self._archive, name) if self.format == "xlsx" else {}
        sheet = self._book.get_sheet_by_name(name, load_merged_cells=self.format != "ods")
        if sheet.start is None:
            return None
        rows = {i: row for i, row in enumerate(sheet.iter_rows()) if row.count("") < len(row)}
        if not rows:
            return None
        merges = self._ods_merges[name] if self.format == "ods" else sheet.merged_cell_ranges
        for (top, left), (bottom, _) in merges:  # a cell merged downwards holds for its rows
            column = left - sheet.start[1]
            if top in rows and 0 <= column < sheet.width:
                for index in range(top + 1, bottom + 1):
                    if index in rows:
                        rows[index][column] = rows[top][column]
        text = _cells_to_text(list(rows.values()), self._options)
        grid = CellGrid.from_columns(text, sheet.width, [i + 1 for i in rows], [False] * len(rows))
        return _Sheet(name, grid, unsaved)


def _cells_to_text(rows: Sequence[Sequence[object]], options: ReadOptions) -> pl.Series:
    """Spell a sheet's cells, column after column, so that they read as a CSV file's would."""
    floats: list[float | None] = []
    others: list[str | None] = []
    for column in zip(*rows, strict=True):
        types = set(map(type, column))
        floats += [cell if type(cell) is float else None for cell in column]
        others += [None if type(cell) is float else _to_text(cell, types) for cell in column]
    numbers = level_text(pl.Series(floats, dtype=pl.Float64))
    text = pl.Series(others, dtype=pl.String)
    if options.decimal == "comma" or text.str.contains("^[-0-9. ]+,[0-9]+$").any():
        # A true number such as 1.234 gets a fourth decimal, so that it cannot read as thousands.
        numbers = numbers.str.replace(r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$", "${1}0")
    return text.fill_null(numbers)


def _to_text(cell: object, column_types: set[type]) -> str | None:
    if isinstance(cell, date) and column_types & {datetime, time}:
        cell = moment = datetime.fromisoformat(cell.isoformat())
        if time in column_types and moment.year == 1900:
            cell = moment - _DAY_ZERO  # Excel keeps a time from 24:00 on as one of its first days
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(cell).lower() if isinstance(cell, bool) else str(cell) or None


def _find_sheet(book: _Workbook, wanted: str) -> _Sheet:
    """Return the sheet that the user named, or gave by its position from 1."""
    names = list(book.sheets)
    alike = [wanted] if wanted in names else [n for n in names if fold_name(n) == fold_name(wanted)]
    if not alike and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        alike = [names[int(wanted) - 1]]
    if alike and (sheet := book.load(alike[0])):
        return sheet
    fault = f'Sheet "{alike[0]}" is empty' if alike else f'There is no sheet "{wanted}"'
    raise PlainpropError(f"{fault}. The sheets are {quoted(names, 12)}.")


def _choose_sheet(
    book: _Workbook, known: Sequence[ColumnFormat]
) -> tuple[_Sheet, tuple[Notice, ...]]:
    """Return the one visible sheet that holds a table, with a notice if others are passed over."""
    visible = [name for name, s in book.sheets.items() if s.visible == SheetVisibleEnum.Visible]
    sheets = list(filter(None, map(book.load, visible)))
    if not sheets:
        raise PlainpropError(
            "The workbook holds no table: its sheets are empty or hidden. To read a hidden one, "
            "pass ",
            OptionRef("sheet"),
            f" with one of {quoted(book.sheets, 12)}.",
        )
    if len(sheets) == 1:
        return sheets[0], ()
    ratings = [_rate_sheet(sheet, known) for sheet in sheets]
    best = [sheet for sheet, rating in zip(sheets, ratings, strict=True) if rating == max(ratings)]
    if len(best) > 1:
        parts: list[str | OptionRef] = []
        for sheet in best[:12]:
            size = f" ({sheet.grid.numbers[-1]:,} rows by {sheet.grid.cells.width:,})"
            parts += [" or ", OptionRef("sheet", sheet.name), size]
        raise PlainpropError("The workbook has several sheets with tables. Pass ", *parts[1:], ".")
    others = quoted(sheet.name for sheet in sheets if sheet is not best[0])
    text = f'Read sheet "{best[0].name}", and passed over {others}. '
    return best[0], ((text, OptionRef("sheet"), " picks another."),)


def _rate_sheet(sheet: _Sheet, known: Sequence[ColumnFormat]) -> tuple[bool, bool, bool]:
    """Return whether a sheet has a model's names, is a table, and is more than notes."""
    rows = sheet.top[:MAX_TITLE_ROWS]
    cells = {fold_name(cell) for row in rows for cell in row.cells} if known else set()
    has_names = all(fold_name(column.name) in cells for column in known if column.is_required)
    is_table = sum(len(row.filled) > 1 for row in sheet.top) > 1
    is_notes = bool(NOTES_SHEET.fullmatch(fold_name(sheet.name)))
    if sheet.grid.cells.width <= 2 and len(rows) < 12:
        n_values = sum(cell_type(cell) in VALUE_TYPES for row in rows for cell in row.cells)
        is_notes |= 2 * n_values < len(rows)
    return has_names, is_table, not is_notes


def _check_extent(sheet: str, n_cells: int, corner: str) -> None:
    """Refuse a sheet that calamine, which keeps every cell up to the farthest, could not hold."""
    if n_cells > MAX_SHEET_CELLS:
        raise PlainpropError(
            f'Sheet "{sheet}" reaches to {corner}, and the limit is {MAX_SHEET_CELLS:,} cells. '
            "Delete any stray cells far from the table, or save it as CSV."
        )


def _scan_xlsx(archive: zipfile.ZipFile, name: str) -> dict[str, int]:
    """Check a sheet's extent, and return the address and row of each formula without a value."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = next(sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == name)
    link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = next(link.get("Target", "") for link in links if link.get("Id") == link_id)
    xml = archive.read(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))

    last_value = max(xml.rfind(b"</v>"), xml.rfind(b"</is>"), 0)
    last_row = re.compile(rb'<row r="(\d+)"').match(xml, xml.rfind(b"<row ", 0, last_value))
    if last_row and (n_rows := int(last_row[1])) * _MAX_SHEET_COLUMNS > MAX_SHEET_CELLS:
        columns = set(_XLSX_FAR_COLUMN.findall(xml))
        letters = max(columns, key=lambda column: (len(column), column), default=b"Z").decode()
        n_columns = sum((ord(c) - ord("A") + 1) * 26**k for k, c in enumerate(reversed(letters)))
        _check_extent(name, n_columns * n_rows, f"{letters}{n_rows}")

    n_formulas = xml.count(b"<f>") + xml.count(b"<f ")
    blank_or_zero = _XLSX_FORMULA.findall(xml) if n_formulas else []
    # Some programs save 0 for every formula, and leave the sums to whoever opens the file.
    asks_for_sums = any(
        c.get("fullCalcOnLoad") in ("1", "true") for c in book.iterfind("{*}calcPr")
    )
    zeros_are_unsaved = asks_for_sums and len(blank_or_zero) == n_formulas
    return {
        (column + row).decode(): int(row)
        for column, row, attributes, zero in blank_or_zero
        if (zeros_are_unsaved if zero else b't="str"' not in attributes)
    }


def _scan_ods(archive: zipfile.ZipFile) -> dict[str, list[_Merge]]:
    """Check the extent of every sheet, and return the cells of each that are merged downwards."""
    merges: dict[str, list[_Merge]] = {}
    with archive.open("content.xml") as xml:
        for event, element in ElementTree.iterparse(xml, ("start", "end")):
            if event == "start" and element.tag == f"{_ODS}table":
                name = element.get(f"{_ODS}name", "")
                merges[name] = []
                height = width = 0
            elif event == "end" and element.tag == f"{_ODS}table-row":
                row = height
                height += int(element.get(f"{_ODS}number-rows-repeated", 1))
                end = 0
                for cell in element:
                    column = end
                    end += int(cell.get(f"{_ODS}number-columns-repeated", 1))
                    if len(cell) or any(key.endswith("value-type") for key in cell.attrib):
                        width = max(width, end)
                        _check_extent(name, width * height, f"row {height:,} and column {width:,}")
                    if (span := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                        merges[name].append(((row, column), (row + span - 1, column)))
                element.clear()
    return merges
