"""Text files: their encoding, their separator, and cutting their lines into cells.

A file is read a block at a time, so that its size does not matter. Polars parses each stretch that
is regular, and Python's csv module the rest. `scan_csv` cannot take the whole file: it reads only
UTF-8, and silently pads short rows.
"""

import codecs
import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import IO

import chardet
import numpy as np
import polars as pl

from plainprop.errors import Message, PlainpropError
from plainprop.parallel import map_threads
from plainprop.tables import layout, patterns
from plainprop.tables.layout import CellGrid, Header, Row, TableSource, find_header
from plainprop.tables.parse import cast_plain_numbers
from plainprop.tables.patterns import VALUE_TYPES, cell_type
from plainprop.tables.table import ColumnFormat, Layout, ReadOptions, check_width, fold_name

_MIN_BLOCK_BYTES = 1 << 16
_MAX_BLOCK_BYTES = 1 << 20
_POLARS_BYTES = 6 << 20
_MAX_LINES_IN_CELL = 10_000
_ENCODINGS = ["utf-8", "utf-8-sig", "gb18030", "cp1252"]
# Letters, and GB18030's characters of four bytes, two of which look like digits.
_WORD = re.compile(rb"(?:[\x81-\x9a][0-9][\x81-\xfe][0-9]|[@-\xff])+")

_SEPARATORS = (",", "\t", ";", "|", "，", "；", "tabs", "space")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", " ": "space"}
_RUNS = {"space": " ", "tabs": "\t"}
"""The separators that are runs of white space, and the character that each collapses to."""
_EXCEL_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_SIGN_OF_SEPARATOR = re.compile(r'[,;\t|，；]|^"|"$|[0-9] +[-+.0-9]')


def open_bytes(file: Path | bytes) -> IO[bytes]:
    """Open a file on disk, or one that came through a pipe and is held in memory."""
    return io.BytesIO(file) if isinstance(file, bytes) else file.open("rb")


@dataclass(frozen=True)
class _Block:
    """A stretch of a text file that holds whole rows."""

    start: int
    stop: int
    lines: range
    """Its line numbers, from 1."""
    is_ascii: bool


class TextFile:
    """A text file as blocks that can be read in any order."""

    def __init__(self, file: Path | bytes, options: ReadOptions) -> None:
        self._load(file)
        encoding = options.encoding or self._detect_encoding()
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            options.reject("encoding", Message("a text encoding, such as utf-8, gbk or cp1252"))
        self.encoding = self.codec = codecs.lookup(encoding).name.removesuffix("-sig")
        # Blocks are cut at the byte of "\n", so UTF-16, and lines that end in "\r", are converted.
        is_wide = self.encoding.startswith(("utf-16", "utf-32"))
        if is_wide or self.blocks[-1].lines.stop <= 2:
            self._load(self.read_text(self.blocks).encode())
            self.codec = "utf-8"
        start = self.read_bytes(self.blocks[:1])[:4096]
        if len(re.findall(rb"[\0-\x08\x0e-\x19]", start)) > max(4, 0.05 * len(start)):
            raise PlainpropError(
                "The file is not text, nor a workbook or Parquet file. Save the table as CSV or "
                "xlsx, or set {--encoding}."
            )

    def read_text(self, blocks: Sequence[_Block]) -> str:
        """Return the text of consecutive blocks, with a line feed for every kind of line end."""
        data = self.read_bytes(blocks)
        try:
            text = data.decode(self.codec).removeprefix("\ufeff")
        except UnicodeError as error:
            line = blocks[0].lines.start + data.count(b"\n", 0, getattr(error, "start", 0))
            raise PlainpropError(
                "Line {line:,} is not {codec} text. Set {--encoding} to the file's own, "
                "such as utf-8, gbk or cp1252.",
                line=line,
                codec=self.codec,
            ) from error
        return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")

    def read_bytes(self, blocks: Sequence[_Block]) -> bytes:
        """Return consecutive blocks, in the encoding `codec`."""
        with open_bytes(self._file) as stream:
            stream.seek(blocks[0].start)
            data = stream.read(blocks[-1].stop - blocks[0].start)
            if stream.tell() < blocks[-1].stop:
                raise PlainpropError("The file changed while it was being read. Try again.")
        return data

    def _load(self, file: Path | bytes) -> None:
        """Cut a file at line ends that are outside quotes. An empty file has one empty block."""
        self._file = file
        self.blocks: list[_Block] = []
        file_size = len(file) if isinstance(file, bytes) else file.stat().st_size
        size = min(max(_MIN_BLOCK_BYTES, file_size // 512), _MAX_BLOCK_BYTES)
        start = 0
        first_line = 1
        with open_bytes(file) as stream:
            while (data := stream.read(size) + stream.readline()) or not self.blocks:
                if _count_byte(data, '"') % 2:
                    for line in islice(stream, _MAX_LINES_IN_CELL):
                        data += line
                        if line.count(b'"') % 2:
                            break
                n_lines = _count_byte(data, "\n") + (0 if data.endswith(b"\n") else 1)
                lines = range(first_line, first_line + n_lines)
                self.blocks.append(_Block(start, start + len(data), lines, data.isascii()))
                start += len(data)
                first_line = lines.stop

    def _detect_encoding(self) -> str:
        if self.read_bytes(self.blocks[:1]).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        # Only words outside ASCII show the encoding, and the first may be far down. The library
        # is made for prose, so it sees each of them once, and none of the numbers.
        blocks = (self.read_bytes([block]) for block in self.blocks if not block.is_ascii)
        lines = (line for data in blocks for line in data.splitlines() if not line.isascii())
        words = dict.fromkeys(_WORD.findall(b"\n".join(islice(lines, 500))))
        sample = b"\n".join(word for word in words if not word.isascii())
        return chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def _count_byte(data: bytes, character: str) -> int:
    """Count an ASCII character, several times as fast as `bytes.count`."""
    if ord(character) not in data:
        return 0
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def open_delimited(
    file: TextFile, options: ReadOptions, known: Sequence[ColumnFormat]
) -> TableSource:
    """Open a text file whose cells are parted by a separator."""
    header_rows = options.parse_header_row() or (0,)
    text = file.read_text([b for b in file.blocks if b.lines.start <= header_rows[-1] + 20])
    separator = _choose_separator(text, options, known)
    where = Layout("text", None, file.encoding, separator)
    if options.transpose:
        grid = layout.transpose(_split_rows(file.read_text(file.blocks), separator))
        return layout.open_grid(grid, where, options, known)
    first_line = max(header_rows[0], 2 if _EXCEL_SEP_LINE.match(text) else 1)
    top = _mark_comments(layout.top_rows(_split_rows(text, separator), first_line), separator)
    check_width(max((len(row.cells) for row in top), default=0))
    header, row_length = _fit_to_rows(find_header(top, options, known), top, options)
    point_is_decimal = separator == "," and options.decimal != "comma"
    parser = _Parser(file, separator, header, row_length, point_is_decimal)
    where = replace(where, header_rows=header.rows)
    return TableSource(where, parser.width, [b.lines for b in file.blocks], parser.read, header)


def _collapse_runs(text: str, separator: str) -> str:
    """Leave one character between cells, and none around a line."""
    if separator == "space":
        return "\n".join([" ".join(line.split()) for line in text.split("\n")])
    if separator == "tabs":
        return "\n".join([re.sub("\t+", "\t", line.strip()) for line in text.split("\n")])
    return text


def _split_rows(text: str, separator: str, first_line: int = 1) -> Iterator[Row]:
    """Yield each row with its line number, blank ones too."""
    lines = io.StringIO(_collapse_runs(text, separator)).readlines()
    character = _RUNS.get(separator, separator)
    # Spaces belong to their cell, unless they would hide the quote that opens it.
    skips = ' "' in text and bool(re.search(rf'(?m)(?:^|{re.escape(character)}) +"', text))
    reader = csv.reader(lines, delimiter=character, skipinitialspace=skips)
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
            'Line {line:,} has a quote (") that is never closed, or a cell of '
            "over {most:,} characters. Correct that line.",
            line=first_line + done,
            most=csv.field_size_limit(),
        ) from error


def _mark_comments(top: list[Row], separator: str) -> list[Row]:
    """Mark the comments at the top. NumPy writes its header as the last of them: "# x y"."""
    comments = list(takewhile(lambda row: patterns.COMMENT.match(row[0]), top))
    if not 0 < len(comments) < len(top):
        return top
    last = comments[-1]
    below = top[len(comments) :]
    names = list(last.cells)
    if separator == "space" and len(names[0]) == 1:
        del names[0]
    elif re.match("# (?!of )", names[0]):
        names[0] = names[0][2:]
    values_follow = any(cell_type(cell) in VALUE_TYPES for cell in below[0].cells)
    marked = [replace(row, is_comment=True) for row in comments]
    if len(names) == len(below[0].cells) and (values_follow or names == last.cells):
        marked[-1] = Row(last.number, names)
    return marked + below


def _fit_to_rows(header: Header, top: list[Row], options: ReadOptions) -> tuple[Header, int]:
    """Return a header that fits the rows under it, and how many cells a whole row has."""
    first, last = options.parse_rows()
    body = [row for row in top if row.number >= header.start]
    body = [row for row in body if first <= row.number <= last] or body
    n_names = len(header.names)
    counts = Counter(len(row.cells) for row in body)
    if n_names:
        counts[n_names] += 1
    usual = max(counts, key=lambda length: (counts[length], length == n_names, length), default=1)
    usual_rows = [row for row in body if len(row.cells) == usual]
    n_named = max((column + 1 for column, name in enumerate(header.names) if name), default=1)
    if usual < n_named and counts[n_names] > 1:
        return header, n_names  # some rows are whole, so the short ones are wrong
    if not n_names or (usual >= n_named and not any(any(r.cells[n_names:]) for r in usual_rows)):
        return header, usual
    # R starts each row with its number or name, and writes nothing above those.
    labels = [row[0] for row in usual_rows]
    is_count = labels == [str(number) for number in range(1, len(labels) + 1)]
    are_names = len(set(labels)) == len(labels) and all(label[:1].isalpha() for label in labels)
    if usual == n_names + 1 and (is_count or are_names):
        return replace(header, names=("", *header.names)), usual
    raise PlainpropError(
        "The header in row {row} has {n:,} names, but most rows have {usual:,} cells, as row "
        "{other} does. Give every row the same cells, or pass {--separator} or {--header-row}.",
        row=header.rows[-1],
        n=n_named,
        usual=usual,
        other=usual_rows[0].number,
    )


@dataclass
class _Parser:
    """Cuts the blocks of a file into cells."""

    file: TextFile
    separator: str
    header: Header
    row_length: int
    point_is_decimal: bool

    def __post_init__(self) -> None:
        self._character = _RUNS.get(self.separator, self.separator)
        # The two lengths differ where only the header, or only the rows, end in a separator.
        self._header_length = len(self.header.names) or self.row_length
        self._n_filled, self.width = sorted((self.row_length, self._header_length))

    def read(self, blocks: range, as_text: bool) -> CellGrid:
        """Read consecutive blocks. Unless `as_text`, plain numbers are parsed on the way."""
        dtypes = {} if as_text else self._number_dtypes
        wanted = self.file.blocks[blocks.start : blocks.stop]
        step = max(1, _POLARS_BYTES // max(self.file.blocks[0].stop, 1))
        runs = [wanted[start : start + step] for start in range(0, len(wanted), step)]
        # One run is read and checked while Polars parses another. Each thread holds a run's bytes.
        n_threads = min(pl.thread_pool_size(), 4)
        grids = map_threads(lambda run: list(self._parse(run, dtypes)), runs, n_threads)
        return CellGrid.stack(list(chain(*grids)))

    @cached_property
    def _number_dtypes(self) -> dict[str, pl.DataType]:
        """The type of each column that holds plain numbers in a sample of a large file.

        Parsing those columns as numbers is several times as fast as checking them as text.
        """
        blocks = self.file.blocks
        if len(blocks) < 3:
            return {}
        n_rows = max(4, 5000 // self.width)
        spaced = {len(blocks) * eighths // 8 for eighths in (1, 4, 7)}
        sample = self._to_grid(row for b in spaced for row in islice(self._rows(blocks[b]), n_rows))
        text = map(_strip_missing, sample.filter(~sample.is_ragged).cells)
        numbers = (cast_plain_numbers(cells, ".", self.point_is_decimal) for cells in text)
        return {cells.name: cells.dtype for cells in numbers if cells is not None}

    def _parse(self, blocks: list[_Block], dtypes: dict[str, pl.DataType]) -> Iterator[CellGrid]:
        """Parse consecutive blocks, in ever smaller runs until an odd row slows only its own."""
        if grid := self._parse_with_polars(blocks, dtypes):
            yield grid
        elif len(blocks) > 1:
            step = math.ceil(len(blocks) / 4)
            for start in range(0, len(blocks), step):
                yield from self._parse(blocks[start : start + step], dtypes)
        else:
            grid = self._to_grid(self._rows(blocks[0]))
            yield replace(grid, cells=self._cast_numbers(grid.cells, dtypes))

    def _parse_with_polars(
        self, blocks: list[_Block], dtypes: dict[str, pl.DataType]
    ) -> CellGrid | None:
        """Return the cells if every line is one whole row, and otherwise None."""
        lines = range(blocks[0].lines.start, blocks[-1].lines.stop)
        separator = self._character
        if lines.start < self.header.start or not separator.isascii():
            return None
        if self.separator in _RUNS or self.file.codec != "utf-8":
            data = _collapse_runs(self.file.read_text(blocks), self.separator).encode()
        else:
            data = self.file.read_bytes(blocks)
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
        return CellGrid(cells, np.arange(lines.start, lines.stop))

    def _rows(self, block: _Block) -> Iterator[Row]:
        rows = _split_rows(self.file.read_text([block]), self.separator, block.lines.start)
        return (row for row in rows if row.number >= self.header.start)

    def _to_grid(self, rows: Iterable[Row]) -> CellGrid:
        """Bring rows to one width, and mark the ragged ones."""
        last = self.width - 1
        fitted = {}
        ragged = []
        for row in rows:
            cells = row.cells
            if not len(cells) == self._n_filled == self.width:
                if self._is_ragged(cells):
                    ragged.append(row.number)
                # A ragged row's cells are only passed through, and none may be lost.
                cells = [*(row[c] for c in range(last)), self._character.join(cells[last:])]
            fitted[row.number] = cells
        flat = [cell or None for column in zip(*fitted.values(), strict=True) for cell in column]
        return CellGrid.from_columns(pl.Series(flat, dtype=pl.String), self.width, fitted, ragged)

    def _is_ragged(self, cells: Sequence[str]) -> bool:
        if len(cells) == self._header_length < self.row_length:
            return not cells[-1].strip()  # a short row with the usual separator at its end
        has_extra_cells = bool("".join(cells[self._n_filled :]).strip())
        return has_extra_cells or len(cells) not in (self.row_length, self._header_length)

    def _cast_numbers(self, cells: pl.DataFrame, dtypes: dict[str, pl.DataType]) -> pl.DataFrame:
        """Cast the columns in `dtypes` from text, wherever that loses no cell."""
        columns = {column.name: column for column in cells}
        for name, dtype in dtypes.items():
            text = _strip_missing(columns[name])
            # With other separators, a late 1.234 among whole numbers may be over a thousand.
            for choice in (dtype, pl.Float64()) if self.point_is_decimal else (dtype,):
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
    return _count_byte(data, separator) - in_quotes != cells.height * (cells.width - 1)


def _strip_missing(cells: pl.Series) -> pl.Series:
    """Prepare text for a cast to numbers: no outer spaces, and null for missing values."""
    if cells.cast(pl.Float64, strict=False).null_count() == cells.null_count():
        return cells
    return patterns.null_missing(cells.str.strip_chars())


def _choose_separator(text: str, options: ReadOptions, known: Sequence[ColumnFormat]) -> str:
    """Return the separator that the user or Excel's sep=; line names, or else detect it."""
    name = options.separator
    if name is None and (declared := _EXCEL_SEP_LINE.match(text)):
        name = declared[1]
    if name is None:
        # A file of just a model's one input is not cut at the commas or spaces in its cells.
        is_one_input = fold_name(text.partition("\n")[0]) in {fold_name(c.name) for c in known}
        return "\t" if is_one_input else _detect_separator(text)
    name = _SEPARATOR_NAMES.get(name.lower(), name)
    if name not in _RUNS and (len(name) != 1 or name in '"\r\n'):
        options.reject("separator", Message('one character, or "tab", "tabs" or "space"'))
    return name


def _detect_separator(text: str) -> str:
    """Return the separator that cuts the lines most evenly into the cleanest cells.

    CleverCSV is slow to load, knows no runs of spaces, and cuts a single column of 1,5 in two.
    """
    lines = [line for line in text.split("\n") if line.strip()]
    lines = [line for line in lines if not line.startswith(("#", "% ", "//", "`"))] or lines
    lines = lines[:30] + lines[30:240][-30:]  # the top, and some lines that are surely below titles
    scores = {}
    for separator in _SEPARATORS:
        scores[separator] = _score_separator(separator, lines)
        if scores[separator] == 1:
            break
    best = max(scores, key=scores.__getitem__)
    uncut_score = _clean_fraction([[line] for line in lines])
    if scores[best] > 0.6 * uncut_score and not _is_one_column(lines):
        return best
    return "\t" if any("," in line for line in lines) else ","


def _score_separator(separator: str, lines: list[str]) -> float:
    """Rate a separator from 0 to 1, which is for equally long rows of clean cells."""
    try:
        collapsed = _collapse_runs("\n".join(lines), separator).split("\n")
        character = _RUNS.get(separator, separator)
        rows = list(csv.reader(collapsed, delimiter=character, skipinitialspace=True))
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
