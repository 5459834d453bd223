"""An opened file, as bytes, as text and as a `TableSource` of cells.

Each is read a block at a time, so that the size of the file does not matter.
"""

import codecs
import io
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import chardet
import numpy as np
import polars as pl
from numpy.typing import NDArray

from plainprop.errors import OptionRef, PlainpropError
from plainprop.io import FilePath
from plainprop.tables.patterns import normalize_cell
from plainprop.tables.table import Layout, Notice

_MIN_BLOCK_BYTES = 1 << 16
_MAX_BLOCK_BYTES = 1 << 20
_USUAL_BLOCK_COUNT = 512
_MAX_LINES_IN_CELL = 10_000
_ENCODINGS = ["utf-8", "utf-8-sig", "gb18030", "cp1252"]
_ENCODING_SAMPLE_LINES = 500
# Letters, and GB18030's characters of four bytes, two of which look like digits.
_WORD = re.compile(rb"(?:[\x81-\x9a][0-9][\x81-\xfe][0-9]|[@-\xff])+")


@dataclass(frozen=True)
class CellGrid:
    """A file's cells before they are typed, with the file's own number for each row."""

    cells: pl.DataFrame
    numbers: NDArray[np.int64]
    ragged: NDArray[np.bool_]
    """Which rows had too few or too many cells."""

    @classmethod
    def from_columns(
        cls, cells: pl.Series, width: int, numbers: Sequence[int], ragged: Sequence[bool]
    ) -> "CellGrid":
        """Build a grid from all its cells, column after column."""
        height = len(numbers)
        frame = pl.DataFrame({str(c): cells.slice(c * height, height) for c in range(width)})
        return cls(frame, np.array(numbers, dtype=np.int64), np.array(ragged, dtype=bool))

    def filter(self, mask: NDArray[np.bool_]) -> "CellGrid":
        """Keep the rows where `mask` is true."""
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            run = slice(int(rows[0]), int(rows[-1]) + 1)  # a slice copies nothing
            return CellGrid(self.cells[run], self.numbers[run], self.ragged[run])
        return CellGrid(self.cells.filter(pl.Series(mask)), self.numbers[mask], self.ragged[mask])

    def row_text(self, row: int) -> list[str]:
        """Return a row's cells as normalized text."""
        cells = self.cells.row(int(row))
        return ["" if cell is None else normalize_cell(str(cell)) for cell in cells]


def stack_grids(grids: Sequence[CellGrid]) -> CellGrid:
    """Put grids one under another. A column that is text in one of them becomes text."""
    if len(grids) == 1:
        return grids[0]
    return CellGrid(
        pl.concat([grid.cells for grid in grids], how="vertical_relaxed", rechunk=False),
        np.concatenate([grid.numbers for grid in grids]),
        np.concatenate([grid.ragged for grid in grids]),
    )


@dataclass(frozen=True)
class Header:
    """The top of a table."""

    rows: tuple[int, ...]
    """The file's rows that gave the names; () if there are none."""
    names: tuple[str, ...]
    """Empty for a column without a name."""
    start: int
    """The first of the file's rows that may hold data."""
    value_columns: frozenset[int] = frozenset()
    """The columns, from 0, that were seen to hold numbers or dates."""
    notices: tuple[Notice, ...] = ()


class TableSource(ABC):
    """An opened file of some format, whose blocks of rows can be read in any order."""

    layout: Layout
    width: int
    blocks: Sequence[range]
    """The file's row numbers in each block."""
    header: Header | None = None
    """None if the format itself names the columns, and holds nothing but data."""
    categorical: Sequence[str] = ()
    """The columns that the file declares to be categories."""

    @abstractmethod
    def read(self, blocks: range, as_text: bool) -> CellGrid:
        """Read consecutive blocks. With `as_text`, numbers keep the spelling that they had."""

    def check_rows(self, data: CellGrid) -> None:  # noqa: B027
        """Raise if the format knows of a fault in the rows that were taken for data."""


@dataclass(frozen=True)
class InputFile:
    """A file on disk, or its bytes where they came through a pipe or were converted."""

    name: str
    origin: Path | bytes

    @property
    def size(self) -> int:
        """The number of bytes."""
        with self.open() as stream:
            return stream.seek(0, io.SEEK_END)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the bytes for reading."""
        with _explain_os_errors(self.name):
            origin = self.origin
            with io.BytesIO(origin) if isinstance(origin, bytes) else origin.open("rb") as stream:
                yield stream

    def read(self, size: int = -1, start: int = 0) -> bytes:
        """Return up to `size` bytes, or all of them."""
        with self.open() as stream:
            stream.seek(start)
            return stream.read(size)


def open_input(path: FilePath) -> InputFile:
    """Open a file, or standard input for "-"."""
    if path == "-":
        return InputFile("standard input", sys.stdin.buffer.read())
    file = Path(path).expanduser()
    with _explain_os_errors(str(path)):
        if file.is_dir():
            raise PlainpropError(f'"{path}" is a folder. Name the file that holds the table.')
        return InputFile(str(path), file.absolute() if file.is_file() else file.read_bytes())


@contextmanager
def _explain_os_errors(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise PlainpropError(f'There is no file "{name}". Check its name and folder.') from error
    except OSError as error:
        raise PlainpropError(f'Cannot read "{name}": {error.strerror or error}.') from error


@dataclass(frozen=True)
class TextBlock:
    """A stretch of a text file that holds whole rows."""

    start: int
    stop: int
    lines: range
    """Its line numbers, from 1."""
    is_ascii: bool


class TextFile:
    """A text file as blocks that can be read in any order."""

    def __init__(self, file: InputFile, encoding: str | None) -> None:
        self._file = file
        self.blocks = list(_split_blocks(file))
        self.encoding = _check_encoding(self._detect_encoding() if encoding is None else encoding)
        self._codec = self.encoding
        # Blocks are cut at the byte of "\n". UTF-16, and lines that end in "\r", are converted.
        if self.encoding.startswith(("utf-16", "utf-32")):
            self._replace_bytes(self._decode(file.read(), 1).encode())
            self._codec = "utf-8"
        head = self._file.read(_MIN_BLOCK_BYTES)
        if b"\r" in head and b"\n" not in head:
            self._replace_bytes(self._file.read().replace(b"\r", b"\n"))
        start = head[:4096]
        n_control_bytes = len(re.findall(rb"[\0-\x08\x0e-\x19]", start))
        if n_control_bytes > max(4, 0.05 * len(start)):
            raise self._not_text_error()

    def read_text(self, blocks: Sequence[TextBlock]) -> str:
        """Return the text of consecutive blocks."""
        return self._decode(self._read(blocks), blocks[0].lines.start).removeprefix("\ufeff")

    def read_utf8(self, blocks: Sequence[TextBlock]) -> bytes:
        """Return the text of consecutive blocks as UTF-8."""
        return self._read(blocks) if self._codec == "utf-8" else self.read_text(blocks).encode()

    def _read(self, blocks: Sequence[TextBlock]) -> bytes:
        size = blocks[-1].stop - blocks[0].start
        data = self._file.read(size, blocks[0].start)
        if len(data) < size:
            raise PlainpropError(f'"{self._file.name}" changed while it was being read. Try again.')
        return data

    def _replace_bytes(self, data: bytes) -> None:
        self._file = InputFile(self._file.name, data)
        self.blocks = list(_split_blocks(self._file))

    def _detect_encoding(self) -> str:
        if self._file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return "utf-16"
        # Only words outside ASCII show the encoding, and the first may be far down. The library
        # is made for prose, so it sees each of them once, and none of the numbers.
        blocks = (self._read([block]) for block in self.blocks if not block.is_ascii)
        lines = (line for data in blocks for line in data.splitlines() if not line.isascii())
        words = _WORD.findall(b"\n".join(islice(lines, _ENCODING_SAMPLE_LINES)))
        sample = b"\n".join(word for word in dict.fromkeys(words) if not word.isascii())
        if encoding := chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]:
            return encoding
        raise self._not_text_error()

    def _decode(self, data: bytes, first_line: int) -> str:
        try:
            return data.decode(self._codec)
        except UnicodeError as error:
            line = first_line + data.count(b"\n", 0, getattr(error, "start", 0))
            raise PlainpropError(
                f"Line {line:,} is not {self._codec} text. Set ",
                OptionRef("encoding"),
                " to the file's own, such as utf-8, gbk or cp1252.",
            ) from error

    def _not_text_error(self) -> PlainpropError:
        return PlainpropError(
            f'"{self._file.name}" is not text in UTF-8, UTF-16, GBK or cp1252, nor a workbook or '
            "Parquet file. Save the table as CSV or xlsx, or set ",
            OptionRef("encoding"),
            ".",
        )


def _check_encoding(encoding: str) -> str:
    """Return Python's own name for a text encoding."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise PlainpropError(
            f'"{encoding}" is not a text encoding. Try ',
            OptionRef("encoding", "utf-8"),
            ", gbk, cp1252 or utf-16.",
        ) from error
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _split_blocks(file: InputFile) -> Iterator[TextBlock]:
    """Cut a file at line ends that are outside quotes. An empty file has one empty block."""
    file_size = file.size
    size = min(max(_MIN_BLOCK_BYTES, file_size // _USUAL_BLOCK_COUNT), _MAX_BLOCK_BYTES)
    start = 0
    first_line = 1
    with file.open() as stream:
        while True:
            parts = [stream.read(size), stream.readline()]
            if (count_byte(parts[0], '"') + count_byte(parts[1], '"')) % 2:
                for line in islice(stream, _MAX_LINES_IN_CELL):
                    parts.append(line)
                    if line.count(b'"') % 2:
                        break
            data = b"".join(parts)
            n_lines = count_byte(data, "\n") + (0 if data.endswith(b"\n") else 1)
            lines = range(first_line, first_line + n_lines)
            yield TextBlock(start, start + len(data), lines, data.isascii())
            start += len(data)
            first_line = lines.stop
            if not data or start >= file_size:
                return


def count_byte(data: bytes, character: str) -> int:
    """Count an ASCII character, several times as fast as `bytes.count`."""
    if ord(character) not in data:
        return 0
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))
