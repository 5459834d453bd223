"""Tables in xlsx, xls and ods workbooks.

Calamine reads the cells. It knows nothing of size limits, of formulas without values, or of merged
cells in ods, so those are looked up in the XML. openpyxl, which does, is several times slower.
"""

import io
import posixpath
import re
import zipfile
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from xml.etree import ElementTree

import polars as pl
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from plainprop.errors import CellText, Message, OptionRef, PlainpropError, notify
from plainprop.formatting import either, quoted
from plainprop.tables import layout, margins
from plainprop.tables.layout import CellGrid, TableSource
from plainprop.tables.parse import level_text
from plainprop.tables.patterns import NOTES_SHEET, VALUE_TYPES, cell_type
from plainprop.tables.table import END_OF_FILE, ColumnFormat, Layout, ReadOptions, fold_name

_ZIP_MAGIC = b"PK\x03\x04"
WORKBOOK_MAGIC = (_ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
MAX_UNPACKED_BYTES = 1 << 30
MAX_SHEET_CELLS = 100_000_000
_MAX_SHEET_COLUMNS = 16_384
_SMALL_SHEET_CELLS = 2_000_000

_XLSX_FORMULA = re.compile(
    rb'<c r="([A-Z]+)(\d+)"([^>]*)>\s*<f\b[^>]*?(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v>(0?)</v>)?\s*</c>'
)
_XLSX_FAR_COLUMN = re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>]*(?<!/)>')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_XLSX_FILLED_CELL = re.compile(rb'<c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_ODS_EMPTY_RUN = re.compile(
    rb'(?<=rows-repeated=")\d{4,}(?="[^>]*>(?:<table:table-cell[^>]*/>)*</table:table-row>)'
)
_ODS_DURATION = re.compile(r"(-?)PT([0-9]+)H([0-9]{2})M([0-9.]+)S")

_Merge = tuple[tuple[int, int], tuple[int, int]]
"""The row and column, from 0, of a merged range's first and last cell."""


def open_workbook(data: bytes, options: ReadOptions, known: Sequence[ColumnFormat]) -> TableSource:
    """Read the one sheet that holds the table."""
    book = _Workbook(data, options)
    wanted = options.sheet
    name, grid = _choose_sheet(book, known) if wanted is None else _find_sheet(book, str(wanted))
    if options.transpose:
        grid = layout.transpose(grid.rows())
    source = layout.open_grid(grid, Layout(book.format, name), options, known)
    if (formulas := book.unsaved.get(name)) and (header := source.header):
        # They do no harm in rows that are left out, such as a total.
        kept = margins.drop_non_data_rows(grid, header, has_footer=True, quiet=True)
        left_out = set(grid.numbers) - set(kept.numbers)
        first, last = options.parse_rows()
        first = max(first, header.start)
        rows = {row for row in formulas.values() if first <= row <= last} - left_out
        if unsaved := [cell for cell, row in formulas.items() if options.transpose or row in rows]:
            raise PlainpropError(
                'Sheet "{name}" has formulas with no saved value, in {cells}. '
                "Open the workbook in Excel or LibreOffice, let it calculate, and save it again.",
                name=name,
                cells=quoted(unsaved),
            )
    return source


class _Workbook:
    """A workbook within the size limits, whose sheets are loaded on demand."""

    def __init__(self, data: bytes, options: ReadOptions) -> None:
        self._options = options
        self.format = "xls"
        self.unsaved: dict[str, dict[str, int]] = {}
        """For each loaded sheet, the address and row of every formula that lacks its value."""
        if data.startswith(_ZIP_MAGIC):
            self._archive = zipfile.ZipFile(io.BytesIO(data))
            size = sum(member.file_size for member in self._archive.infolist())
            if size > MAX_UNPACKED_BYTES:
                raise PlainpropError(
                    "The workbook unpacks to {size:,} MB, and the limit is {most:,} MB. "
                    "Save the table as CSV or Parquet.",
                    size=size >> 20,
                    most=MAX_UNPACKED_BYTES >> 20,
                )
            self.format = "xlsx" if "xl/workbook.xml" in self._archive.namelist() else "xlsb"
            if "content.xml" in self._archive.namelist():
                self.format = "ods"
                # Calamine would hold every empty row above a stray cell far from the table.
                xml = _ODS_EMPTY_RUN.sub(b"100", self._archive.read("content.xml"))
                self._ods_merges = _scan_ods(xml)
                data = self._repack("content.xml", xml)
        self._book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        self.sheets = {sheet.name: sheet for sheet in self._book.sheets_metadata}

    def _repack(self, path: str, xml: bytes) -> bytes:
        """Return the workbook with one part replaced."""
        with zipfile.ZipFile(data := io.BytesIO(), "w") as copy:
            for part in self._archive.namelist():
                copy.writestr(part, xml if part == path else self._archive.read(part))
        return data.getvalue()

    def load(self, name: str) -> CellGrid | None:
        """Return a sheet's filled rows as text, or None if it has none."""
        if self.sheets[name].typ != SheetTypeEnum.WorkSheet:
            return None
        book = self._book
        numbers: Sequence[int] = range(1, END_OF_FILE)
        columns: Sequence[int] = range(_MAX_SHEET_COLUMNS)
        if self.format == "xlsx":
            path, xml, self.unsaved[name] = _scan_xlsx(self._archive, name)
            mended = xml.replace(b' t="e"', b' t="str"')  # calamine would blank such as #N/A
            if _is_mostly_empty(xml):
                mended, numbers, columns = _close_gaps(name, mended)
            if mended != xml:
                book = CalamineWorkbook.from_filelike(io.BytesIO(self._repack(path, mended)))
        sheet = book.get_sheet_by_name(name, load_merged_cells=self.format != "ods")
        numbered = zip(numbers, sheet.iter_rows(), strict=False) if sheet.start else ()
        rows = {number: row for number, row in numbered if row.count("") < len(row)}
        if not sheet.start or not rows:
            return None
        merges = self._ods_merges[name] if self.format == "ods" else sheet.merged_cell_ranges
        for (top, left), (bottom, _) in merges or ():  # a cell merged downwards holds for its rows
            column = columns.index(left) - sheet.start[1] if left in columns else -1
            if top + 1 in rows and 0 <= column < sheet.width:
                for number in filter(rows.__contains__, range(top + 1, bottom + 2)):
                    rows[number][column] = rows[top + 1][column]
        return CellGrid.from_columns(_to_text(rows.values(), self._options), sheet.width, rows)


def _to_text(rows: Iterable[Sequence[object]], options: ReadOptions) -> pl.Series:
    """Spell a sheet's cells, column after column, so that they read as a CSV file's would."""
    floats: list[float | None] = []
    others: list[str | None] = []
    for column in zip(*rows, strict=True):
        has_times = not {time, timedelta}.isdisjoint(map(type, column)) or _are_first_days(column)
        floats += [cell if type(cell) is float else None for cell in column]
        others += [None if type(cell) is float else _spell(cell, has_times) for cell in column]
    numbers = level_text(pl.Series(floats, dtype=pl.Float64))
    text = pl.Series(others, dtype=pl.String)
    if options.decimal == "comma" or text.str.contains("^[-0-9. ]+,[0-9]+$").any():
        # A true number such as 1.234 gets a fourth decimal, so that it cannot read as thousands.
        numbers = numbers.str.replace(r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$", "${1}0")
    return text.fill_null(numbers)


def _are_first_days(column: Sequence[object]) -> bool:
    """Return whether all dates are in a calendar's first month, as times from 24:00 on are."""
    months = ((cell.year, cell.month) for cell in column if isinstance(cell, date))
    return datetime in map(type, column) and all(m in ((1900, 1), (1904, 1)) for m in months)


def _spell(cell: object, is_among_times: bool) -> str | None:
    if isinstance(cell, str):
        duration = cell.endswith("S") and _ODS_DURATION.fullmatch(cell)
        return duration.expand(r"\1\2:\3:\4") if duration else cell or None
    if is_among_times and isinstance(cell, date) and cell.year in (1900, 1904):
        # Excel keeps a time from 24:00 on as one of its first days, and gives 1900 a leap day.
        moment = datetime.fromisoformat(cell.isoformat())
        day_zero = datetime(1899, 12, 31 if cell.month < 3 else 30)
        cell = moment - (day_zero if cell.year == 1900 else datetime(1904, 1, 1))
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds()), 3), 60)
        clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
        return f"-{clock}" if cell.days < 0 else clock
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _find_sheet(book: _Workbook, wanted: str) -> tuple[str, CellGrid]:
    """Return the sheet that the user named, or gave by its position from 1."""
    names = list(book.sheets)
    alike = [wanted] if wanted in names else [n for n in names if fold_name(n) == fold_name(wanted)]
    if not alike and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        alike = [names[int(wanted) - 1]]
    if alike and (grid := book.load(alike[0])):
        return alike[0], grid
    raise PlainpropError(
        'There is no sheet "{name}" with any cells. The sheets for {--sheet} are {sheets}.',
        name=wanted,
        sheets=quoted(names, 12),
    )


def _choose_sheet(book: _Workbook, known: Sequence[ColumnFormat]) -> tuple[str, CellGrid]:
    """Return the one visible sheet that holds a table, with a notice if others are passed over."""
    visible = [name for name, s in book.sheets.items() if s.visible == SheetVisibleEnum.Visible]
    grids = {name: grid for name in visible if (grid := book.load(name))}
    if not grids:
        raise PlainpropError(
            "The sheets {sheets} are empty or hidden. For a hidden one, pass {--sheet}.",
            sheets=quoted(book.sheets, 12),
        )
    ratings = {name: _rate_sheet(name, grid, known) for name, grid in grids.items()}
    best, *as_good = [name for name in grids if ratings[name] == max(ratings.values())]
    if as_good:
        sheets = either(_offer_sheet(name, grids[name]) for name in [best, *as_good][:12])
        raise PlainpropError(
            "The workbook has several sheets with tables. Pass {sheets}.", sheets=sheets
        )
    if others := [name for name in grids if name != best]:
        passed = CellText(", and passed over {sheets}", sheets=quoted(others))
        notify('Read sheet "{name}"{passed}. {--sheet} picks another.', name=best, passed=passed)
    return best, grids[best]


def _offer_sheet(name: str, grid: CellGrid) -> Message:
    option, height, width = OptionRef("sheet", name), grid.numbers[-1], grid.cells.width
    return Message("{option} ({n:,} rows by {width:,})", option=option, n=height, width=width)


def _rate_sheet(name: str, grid: CellGrid, known: Sequence[ColumnFormat]) -> tuple[bool, ...]:
    """Return whether a sheet has a model's names, is a table, and is more than notes."""
    rows = layout.top_rows(grid.rows())
    cells = [cell for row in rows[: layout.MAX_TITLE_ROWS] for cell in row.filled]
    wanted = {fold_name(column.name) for column in known if column.is_required}
    is_table = sum(len(row.filled) > 1 for row in rows) > 1
    is_notes = bool(NOTES_SHEET.fullmatch(fold_name(name)))
    if grid.cells.width <= 2 and len(rows) < 12:
        is_notes |= 2 * sum(cell_type(cell) in VALUE_TYPES for cell in cells) < len(rows)
    return wanted.issubset(map(fold_name, cells)), is_table, not is_notes


def _check_extent(sheet: str, n_cells: int, last_row: int) -> None:
    """Refuse a sheet that calamine, which keeps every cell up to the farthest, could not hold."""
    if n_cells > MAX_SHEET_CELLS:
        raise PlainpropError(
            'Sheet "{name}" reaches to row {row:,}, and past the limit of {most:,} cells. '
            "Delete any stray cells far from the table, or save it as CSV.",
            name=sheet,
            row=last_row,
            most=MAX_SHEET_CELLS,
        )


def _column_index(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**k for k, letter in enumerate(letters[::-1])) - 1


def _is_mostly_empty(xml: bytes) -> bool:
    """Return whether a sheet reaches far beyond the cells that it has."""
    last_value = max(xml.rfind(b"</v>"), xml.rfind(b"</is>"), 0)
    last_row = re.compile(rb'<row r="(\d+)"').match(xml, xml.rfind(b"<row ", 0, last_value))
    if not last_row or int(last_row[1]) * _MAX_SHEET_COLUMNS <= _SMALL_SHEET_CELLS:
        return False
    width = max(map(_column_index, set(_XLSX_FAR_COLUMN.findall(xml))), default=25) + 1
    return int(last_row[1]) * width > _SMALL_SHEET_CELLS + 26 * xml.count(b"<c ")


def _close_gaps(name: str, xml: bytes) -> tuple[bytes, list[int], list[int]]:
    """Return a sheet without its empty rows and columns, and the places of the others."""
    from xlsxwriter.utility import xl_rowcol_to_cell  # slow to load

    filled = _XLSX_FILLED_CELL.findall(xml)
    numbers = sorted({int(number) for _, number in filled})
    indices = {letters: _column_index(letters) for letters in {letters for letters, _ in filled}}
    # One empty column still sets notes apart from the table.
    columns = sorted({index + step for index in indices.values() for step in (0, 1)})
    _check_extent(name, len(numbers) * len(columns), max(numbers, default=0))

    def move(cell: re.Match[bytes]) -> bytes:
        place = bisect_left(numbers, int(cell[2])), bisect_left(columns, indices[cell[1]])
        return cell[0].replace(cell[1] + cell[2], xl_rowcol_to_cell(*place).encode(), 1)

    return _XLSX_FILLED_CELL.sub(move, xml), numbers, columns


def _scan_xlsx(archive: zipfile.ZipFile, name: str) -> tuple[str, bytes, dict[str, int]]:
    """Return a sheet's path and XML, and the address and row of each formula without a value."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = next(sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == name)
    link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = next(link.get("Target", "") for link in links if link.get("Id") == link_id)
    path = posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")
    xml = archive.read(path)

    n_formulas = xml.count(b"<f>") + xml.count(b"<f ")
    blank_or_zero = _XLSX_FORMULA.findall(xml) if n_formulas else []
    # Some programs save 0 for every formula, and leave the sums to whoever opens the file.
    asks_for_sums = {c.get("fullCalcOnLoad") for c in book.iterfind("{*}calcPr")} & {"1", "true"}
    zeros_are_unsaved = asks_for_sums and len(blank_or_zero) == n_formulas
    unsaved = {
        (column + row).decode(): int(row)
        for column, row, attributes, zero in blank_or_zero
        if (zeros_are_unsaved if zero else b't="str"' not in attributes)
    }
    return path, xml, unsaved


def _scan_ods(content: bytes) -> dict[str, list[_Merge]]:
    """Check the extent of every sheet, and return the cells of each that are merged downwards."""
    merges: dict[str, list[_Merge]] = {}
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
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
                    _check_extent(name, width * height, height)
                if (span := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                    merges[name].append(((row, column), (row + span - 1, column)))
            element.clear()
    return merges
