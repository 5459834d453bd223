"""CSV and its kin: finding the separator, and cutting lines into cells.

Polars parses each stretch of the file that is regular, and Python's csv module the rest.
`scan_csv` cannot take the whole file: it reads only UTF-8, and silently pads short rows.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, takewhile

import numpy as np
import polars as pl

from plainprop.errors import OptionRef, PlainpropError
from plainprop.tables.infer_types import find_plain_numbers
from plainprop.tables.layout import TOP_ROWS, Row, find_header
from plainprop.tables.patterns import COMMENT, SPACES, VALUE_TYPES, cell_type, null_missing
from plainprop.tables.source import (
    CellGrid,
    Header,
    TableSource,
    TextBlock,
    TextFile,
    count_byte,
    stack_grids,
)
from plainprop.tables.table import ColumnFormat, Layout, ReadOptions, check_width, fold_name

_SEPARATORS = (",", "\t", ";", "|", "，", "；", "tabs", "space")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", " ": "space"}
_EXCEL_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\r?$', re.IGNORECASE | re.MULTILINE)
_SIGN_OF_SEPARATOR = re.compile(r'[,;\t|，；]|^"|"$|[0-9] +[-+.0-9]')
_MIN_TOP_LINES = 20
_TYPE_SAMPLE_CELLS = 5000
_MAX_POLARS_BYTES = 1 << 23


@dataclass(frozen=True)
class _Separator:
    """One character; or "space" or "tabs", for runs of white space or of tabs."""

    name: str

    @property
    def character(self) -> str:
        return {"space": " ", "tabs": "\t"}.get(self.name, self.name)

    def collapse_runs(self, text: str) -> str:
        """Leave one character between cells, and none around a line."""
        if self.name == "space":
            return "\n".join([" ".join(line.split()) for line in _split_lines(text)])
        if self.name == "tabs":
            return "\n".join([re.sub("\t+", "\t", line.strip()) for line in _split_lines(text)])
        return text

    def split_rows(self, text: str, first_line: int = 1) -> Iterator[Row]:
        """Yield each row with its line number, blank ones too."""
        text = self.collapse_runs(text).replace("\r\r\n", "\n")
        lines = io.StringIO(text, newline=None).readlines()
        reader = csv.reader(lines, delimiter=self.character, skipinitialspace=True)
        done = 0
        try:
            for cells in reader:
                if reader.line_num > done + 1:
                    # A quote that is never closed would silently swallow the rows after it.
                    next(csv.reader(lines[done : reader.line_num], reader.dialect, strict=True))
                yield Row(first_line + done, cells)
                done = reader.line_num
        except csv.Error as error:
            raise PlainpropError(
                f'Line {first_line + done:,} has a quote (") that is never closed, or a cell of '
                f"over {csv.field_size_limit():,} characters. Correct that line."
            ) from error


class DelimitedSource(TableSource):
    """A text file whose cells are parted by a separator."""

    header: Header

    def __init__(self, file: TextFile, options: ReadOptions, known: Sequence[ColumnFormat]) -> None:
        header_rows = options.parse_header_row() or (0,)
        last_line = header_rows[-1] + _MIN_TOP_LINES
        text = file.read_text([block for block in file.blocks if block.lines.start <= last_line])
        self._file = file
        self._separator = _choose_separator(text, options, known)
        self._point_is_decimal = self._separator.name == "," and options.decimal != "comma"
        first_line = max(header_rows[0], 2 if _EXCEL_SEP_LINE.match(text) else 1)
        top = list(islice(_filled_rows(self._separator.split_rows(text), first_line), TOP_ROWS))
        top = _mark_comments(top, self._separator)
        self.header = find_header(top, options, known)
        self._row_length = self._find_row_length(top, options)
        # The two lengths differ where only the header, or only the rows, end in a separator.
        self._header_length = len(self.header.names) or self._row_length
        self._n_filled = min(self._row_length, self._header_length)
        self.width = max(self._row_length, self._header_length)
        self.blocks = [block.lines for block in file.blocks]
        self.layout = Layout("text", None, file.encoding, self._separator.name, self.header.rows)

    def read(self, blocks: range, as_text: bool) -> CellGrid:
        """Read consecutive blocks. Unless `as_text`, plain numbers are parsed on the way."""
        dtypes = {} if as_text else self._number_dtypes
        return stack_grids(list(self._parse(self._file.blocks[blocks.start : blocks.stop], dtypes)))

    def _find_row_length(self, top: list[Row], options: ReadOptions) -> int:
        """Return how many cells a whole row has, if that can be squared with the header."""
        first, last = options.parse_rows()
        body = [row for row in top if row.number >= self.header.start]
        body = [row for row in body if first <= row.number <= last] or body
        names = self.header.names
        counts = Counter(len(row.cells) for row in body)
        if not names:
            return max(counts, key=lambda length: (counts[length], length), default=1)
        counts[len(names)] += 1
        usual = max(counts, key=lambda length: (counts[length], length == len(names), length))
        usual_rows = [row for row in body if len(row.cells) == usual]
        n_named = max((column + 1 for column, name in enumerate(names) if name), default=1)
        if usual < n_named and counts[len(names)] > 1:
            return len(names)  # some rows are whole, so the short ones are wrong
        if usual >= n_named and not any(any(row.cells[len(names) :]) for row in usual_rows):
            return usual
        if usual == len(names) + 1 and _has_row_names(usual_rows):
            self.header = replace(self.header, names=("", *names))
            return usual
        raise PlainpropError(
            f"The header in row {self.header.rows[-1]} has {n_named:,} names, but most rows have "
            f'{usual:,} cells when cut at "{self._separator.name}", as row {usual_rows[0].number} '
            "does. Give every row the same cells, or pass ",
            OptionRef("separator"),
            " or ",
            OptionRef("header_row"),
            ".",
        )

    @cached_property
    def _number_dtypes(self) -> dict[str, pl.DataType]:
        """The type of each column that holds plain numbers in a sample of a large file.

        Parsing those columns as numbers is several times as fast as checking them as text.
        """
        blocks = self._file.blocks
        if len(blocks) < 3:
            return {}
        n_rows = max(4, _TYPE_SAMPLE_CELLS // self.width)
        spaced = {len(blocks) * eighths // 8 for eighths in (1, 4, 7)}
        rows = [row for index in spaced for row in islice(self._split_rows(blocks[index]), n_rows)]
        sample = self._to_grid(rows)
        columns = [_strip_missing(cells) for cells in sample.filter(~sample.ragged).cells]
        return find_plain_numbers(columns, ".", self._point_is_decimal)

    def _parse(
        self, blocks: Sequence[TextBlock], dtypes: dict[str, pl.DataType]
    ) -> Iterator[CellGrid]:
        """Parse consecutive blocks, in ever smaller runs until an odd row slows only its own."""
        if grid := self._parse_with_polars(blocks, dtypes):
            yield grid
        elif len(blocks) > 1:
            step = math.ceil(len(blocks) / 4)
            for start in range(0, len(blocks), step):
                yield from self._parse(blocks[start : start + step], dtypes)
        else:
            grid = self._to_grid(self._split_rows(blocks[0]))
            yield replace(grid, cells=self._cast_numbers(grid.cells, dtypes))

    def _parse_with_polars(
        self, blocks: Sequence[TextBlock], dtypes: dict[str, pl.DataType]
    ) -> CellGrid | None:
        """Return the cells if every line is one whole row, and otherwise None."""
        lines = range(blocks[0].lines.start, blocks[-1].lines.stop)
        separator = self._separator.character
        is_too_long = len(blocks) > 1 and blocks[-1].stop - blocks[0].start > _MAX_POLARS_BYTES
        if is_too_long or lines.start < self.header.start or not separator.isascii():
            return None
        if separator == self._separator.name:
            data = self._file.read_utf8(blocks)
        else:
            data = self._separator.collapse_runs(self._file.read_text(blocks)).encode()
        text_schema = {str(column): pl.String() for column in range(self.width)}
        for schema in (text_schema | dtypes, text_schema):
            with suppress(pl.exceptions.PolarsError):
                cells = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
                break
        else:
            return None
        has_extra_cells = any(column.count() for column in cells.get_columns()[self._n_filled :])
        if cells.height != len(lines) or has_extra_cells or _is_misread(cells, data, separator):
            return None
        if schema is text_schema:
            cells = self._cast_numbers(cells, dtypes)
        return CellGrid(cells, np.arange(lines.start, lines.stop), np.zeros(len(lines), dtype=bool))

    def _split_rows(self, block: TextBlock) -> Iterator[Row]:
        rows = self._separator.split_rows(self._file.read_text([block]), block.lines.start)
        return (row for row in rows if row.number >= self.header.start)

    def _to_grid(self, rows: Iterable[Row]) -> CellGrid:
        """Bring rows to one width, and mark the ragged ones."""
        width = self.width
        flat: list[str] = []
        numbers = []
        ragged = []
        for row in rows:
            cells = row.cells
            is_whole = len(cells) == self._n_filled == width
            numbers.append(row.number)
            ragged.append(not is_whole and self._is_ragged(cells))
            if not is_whole:
                # A ragged row's cells are only passed through, and none may be lost.
                cells = [*cells[: width - 1], self._separator.character.join(cells[width - 1 :])]
                cells += [""] * (width - len(cells))
            flat += cells
        text = pl.Series(flat, dtype=pl.String)
        by_column = text.set(text == "", None).gather(
            np.arange(len(flat)).reshape(-1, width).T.ravel()
        )
        return CellGrid.from_columns(by_column, width, numbers, ragged)

    def _is_ragged(self, cells: Sequence[str]) -> bool:
        if len(cells) == self._header_length < self._row_length:
            return not cells[-1].strip()  # a short row with the usual separator at its end
        has_extra_cells = bool("".join(cells[self._n_filled :]).strip())
        return has_extra_cells or len(cells) not in (self._row_length, self._header_length)

    def _cast_numbers(self, cells: pl.DataFrame, dtypes: dict[str, pl.DataType]) -> pl.DataFrame:
        """Cast the columns in `dtypes` from text, wherever that loses no cell."""
        columns = {column.name: column for column in cells}
        for name, dtype in dtypes.items():
            text = _strip_missing(columns[name])
            # With other separators, a late 1.234 among whole numbers may be over a thousand.
            for choice in (dtype, pl.Float64()) if self._point_is_decimal else (dtype,):
                values = text.cast(choice, strict=False)
                if values.null_count() == text.null_count():
                    columns[name] = values
                    break
        return pl.DataFrame(columns)


def _is_misread(cells: pl.DataFrame, data: bytes, separator: str) -> bool:
    """Return whether Polars padded a short row, or misread a quote or a line end."""
    quoted_text = [column for column in cells if column.dtype == pl.String] if b'"' in data else []
    for column in quoted_text:
        # Polars takes a quote for text once a space stands before it.
        if column.filter(column.str.starts_with(" ")).str.contains('"', literal=True).any():
            return True
    if data.endswith(b"\r\r\n"):
        return True
    if not cells[:, -1].has_nulls():
        return False
    in_quotes = sum(text.str.count_matches(separator, literal=True).sum() for text in quoted_text)
    return count_byte(data, separator) - in_quotes != cells.height * (cells.width - 1)


def _strip_missing(cells: pl.Series) -> pl.Series:
    """Prepare text for a cast to numbers: no outer spaces, and null for missing values."""
    if cells.cast(pl.Float64, strict=False).null_count() == cells.null_count():
        return cells
    return null_missing(cells.str.strip_chars())


def _split_lines(text: str) -> list[str]:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _filled_rows(rows: Iterable[Row], first_line: int) -> Iterator[Row]:
    for row in rows:
        check_width(len(row.cells))
        cells = [cell.strip(SPACES) for cell in row.cells]
        if row.number >= first_line and any(cells):
            yield Row(row.number, cells)


def _mark_comments(top: list[Row], separator: _Separator) -> list[Row]:
    """Mark the comments at the top. NumPy writes its header as the last of them: "# x y"."""
    comments = list(takewhile(lambda row: COMMENT.match(row[0]), top))
    if not 0 < len(comments) < len(top):
        return top
    last = comments[-1]
    below = top[len(comments) :]
    names = list(last.cells)
    if separator.name == "space" and len(names[0]) == 1:
        del names[0]
    elif re.match("# (?!of )", names[0]):
        names[0] = names[0][2:]
    values_follow = any(cell_type(cell) in VALUE_TYPES for cell in below[0].cells)
    marked = [replace(row, is_comment=True) for row in comments]
    if len(names) == len(below[0].cells) and (values_follow or names == last.cells):
        marked[-1] = Row(last.number, names)
    return marked + below


def _has_row_names(rows: Sequence[Row]) -> bool:
    """Return whether rows start with names, for which R writes nothing in the header."""
    names = [row[0] for row in rows]
    is_count = names == [str(number) for number in range(1, len(names) + 1)]
    return is_count or (len(set(names)) == len(names) and all(n[:1].isalpha() for n in names))


def _choose_separator(text: str, options: ReadOptions, known: Sequence[ColumnFormat]) -> _Separator:
    """Return the separator that the user or Excel's sep=; line names, or else detect it."""
    name = options.separator
    if name is None and (declared := _EXCEL_SEP_LINE.match(text)):
        name = declared[1]
    if name is None:
        # A file of just a model's one input is not cut at the commas or spaces in its cells.
        if known and fold_name(text.partition("\n")[0]) in {fold_name(c.name) for c in known}:
            return _Separator("\t")
        return _detect_separator(text)
    name = _SEPARATOR_NAMES.get(name.lower(), name)
    if name not in ("space", "tabs") and (len(name) != 1 or name in '"\r\n'):
        raise PlainpropError(
            OptionRef("separator"),
            f' takes one character, or "tab", "tabs" or "space", but got "{name}".',
        )
    return _Separator(name)


def _detect_separator(text: str) -> _Separator:
    """Return the separator that cuts the lines most evenly into the cleanest cells.

    CleverCSV is slow to load, knows no runs of spaces, and cuts a single column of 1,5 in two.
    """
    lines = [line for line in _split_lines(text) if line.strip()]
    lines = [line for line in lines if not line.startswith(("#", "% ", "//", "`"))] or lines
    lines = lines[:30] + lines[30:240][-30:]  # the top, and some lines that are surely below titles
    scores = {}
    for separator in map(_Separator, _SEPARATORS):
        scores[separator] = _score_separator(separator, lines)
        if scores[separator] == 1:
            break
    best = max(scores, key=scores.__getitem__)
    uncut_score = _clean_fraction([[line] for line in lines])
    if scores[best] > 0.6 * uncut_score and not _is_one_column(lines):
        return best
    return _Separator("\t" if any("," in line for line in lines) else ",")


def _score_separator(separator: _Separator, lines: list[str]) -> float:
    """Rate a separator from 0 to 1, which is for equally long rows of clean cells."""
    try:
        collapsed = separator.collapse_runs("\n".join(lines)).split("\n")
        rows = list(csv.reader(collapsed, delimiter=separator.character, skipinitialspace=True))
    except csv.Error:
        return 0.0
    counts = Counter(len(row) for row in rows if len(row) > 1)
    if not counts:
        return 0.0
    usual = max(counts, key=lambda length: (counts[length], length))
    n_uneven = counts.total() - counts[usual]
    n_titles = next(index for index, row in enumerate(rows) if len(row) > 1)
    # A row of another length counts half, and a title above the table hardly counts against.
    evenness = (counts[usual] + 0.5 * n_uneven) / (len(rows) - 0.8 * n_titles)
    return evenness * _clean_fraction([row for row in rows if len(row) == usual])


def _clean_fraction(rows: list[list[str]]) -> float:
    """Return the fraction of cells that show no sign of another separator, but at least 0.1."""
    cells = [cell.strip() for row in rows for cell in row[:30]]
    n_unclean = sum(
        cell_type(cell) not in VALUE_TYPES or (" " in cell and cell_type(cell) == "number")
        for cell in filter(_SIGN_OF_SEPARATOR.search, cells)
    )
    return 1 - 0.9 * n_unclean / max(len(cells), 1)


def _is_one_column(lines: list[str]) -> bool:
    """Return whether these are values such as 1,5 under one name, and not pairs under a title."""
    name, *cells = (line.strip() for line in lines)
    if _SIGN_OF_SEPARATOR.search(name) or " " in name or cell_type(name) != "word":
        return False
    return all(
        cell_type(cell) == "date" if " " in cell else cell_type(cell) in VALUE_TYPES
        for cell in cells
    )
