"""CSV and its kin.

Polars reads each block that is provably regular. It fills short rows with gaps and cannot say
where, so any other block goes through Python's csv module, which can.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import polars as pl

from plainprop.tables.body import Grid
from plainprop.tables.cells import MISSING_WORDS
from plainprop.tables.columns import ColumnFormat, ReadOptions
from plainprop.tables.context import Context
from plainprop.tables.dialect import find_dialect
from plainprop.tables.numbers import plain_types
from plainprop.tables.row_options import row_range
from plainprop.tables.source import GridSource
from plainprop.tables.table import Layout
from plainprop.tables.text import PIECE_BYTES, Piece, TextFile, in_parallel, merged

_BLOCK_BYTES = 1 << 23
_SAMPLED_CELLS = 5000
Schema = dict[str, pl.DataType]
Hints = list[Schema]
"""Types to try for the columns that seem to hold plain numbers, the narrowest first."""


class Delimited(GridSource):
    """A text file whose cells are parted by a separator."""

    def __init__(self, file: TextFile, options: ReadOptions, known: Sequence[ColumnFormat]) -> None:
        super().__init__(options, known)
        self.file = file
        self.part_rows = [piece.lines for piece in file.pieces]
        self.separator, self.header, self.lengths = find_dialect(file, options, known)
        self.width = max(self.lengths.usual, self.lengths.header)
        self.text_schema: Schema = {str(column): pl.String() for column in range(self.width)}
        self.layout = Layout("text", None, file.encoding, self.separator.name, self.header.rows)
        self._hints: Hints | None = None

    def grid(self, parts: Sequence[int], as_text: bool) -> Grid:
        first, last = row_range(self.options)
        pieces = [self.file.pieces[part] for part in parts]
        pieces = [p for p in pieces if p.first_line <= last and p.first_line + p.lines > first]
        is_small = len(self.file.pieces) <= 2
        hints = [] if as_text or is_small else self._plain_types()
        runs = list(self._runs(pieces))
        grids = list(chain(*in_parallel(lambda run: self._read(run, hints), runs)))
        return _stacked(grids or [self._from_records([])])

    def _runs(self, pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
        """Neighbouring pieces, gathered. The file's top and end, often irregular, stay apart."""
        run: list[Piece] = []
        for piece in pieces:
            if run and (
                run[-1].stop != piece.start
                or piece.stop - run[0].start > _BLOCK_BYTES
                or run[-1].first_line < self.header.start
                or piece is self.file.pieces[-1]
            ):
                yield run
                run = []
            run.append(piece)
        if run:
            yield run

    def _read(self, run: list[Piece], hints: Hints) -> list[Grid]:
        block = merged(run)
        if block.first_line >= self.header.start and (grid := self._if_regular(block, hints)):
            return [grid]
        if len(run) > 1:
            # One odd row need not slow down all its neighbours.
            return [grid for piece in run for grid in self._read([piece], hints)]
        records = self.separator.records(self.file.text(block), block.first_line)
        grid = self._from_records([record for record in records if record[0] >= self.header.start])
        return [replace(grid, cells=_narrowed_to(hints, grid.cells))]

    def _plain_types(self) -> Hints:
        """The types of those columns that are plain numbers in a few pieces from all over."""
        if self._hints is None:
            pieces = self.file.pieces
            count = max(4, _SAMPLED_CELLS // self.width)
            records: list[tuple[int, list[str]]] = []
            for at in sorted({len(pieces) * eighth // 8 for eighth in (1, 4, 7)}):
                found = self.separator.records(self.file.text(pieces[at]), pieces[at].first_line)
                records += islice((r for r in found if r[0] >= self.header.start), count)
            sample = self._from_records(records)
            columns = [_without_gaps(column) for column in sample.only(~sample.ragged).cells]
            context = Context((), self.options, self.separator.name)
            types = plain_types(columns, context)
            self._hints = [types] if types else []
            # Elsewhere, a later 1.234 among whole numbers may be over a thousand.
            if context.has_decimal_points and pl.Int64 in types.values():
                self._hints.append(dict.fromkeys(types, pl.Float64()))
        return self._hints

    def _if_regular(self, block: Piece, hints: Hints) -> Grid | None:
        """The block as Polars reads it, if every line is one row with all its cells."""
        separator = self.separator.character
        if self.separator.comes_in_runs:
            data = self.separator.single(self.file.text(block)).encode()
        else:
            data = self.file.utf8(block)
        cells = _through_polars(data, separator, self.text_schema, hints)
        if cells is None or cells.height != block.lines:
            return None
        if any(column.count() for column in cells.get_columns()[self.lengths.filled :]):
            return None
        numbers = np.arange(block.first_line, block.first_line + block.lines)
        return Grid(cells, numbers, np.zeros(block.lines, dtype=bool))

    def _from_records(self, records: list[tuple[int, list[str]]]) -> Grid:
        width, shortest = self.width, self.lengths.filled
        ragged = np.zeros(len(records), dtype=bool)
        for at, (_, cells) in enumerate(records):
            if len(cells) == shortest == width:
                continue
            ragged[at] = not self.lengths.allow(cells)
            # A ragged row's cells are kept only to be passed through, so none is lost.
            cells[width - 1 :] = [self.separator.character.join(cells[width - 1 :])]
            cells += [""] * (width - len(cells))
        flat = pl.Series(list(chain.from_iterable(cells for _, cells in records)), dtype=pl.String)
        flat = flat.set(flat == "", None)
        by_column = flat.gather(np.arange(len(flat)).reshape(-1, width).T.ravel())
        height = len(records)
        frame = pl.DataFrame({str(c): by_column.slice(c * height, height) for c in range(width)})
        return Grid(frame, np.array([line for line, _ in records], dtype=np.int64), ragged)


def _through_polars(data: bytes, separator: str, text: Schema, hints: Hints) -> pl.DataFrame | None:
    """The cells, unless a row is short or long, or has quotes that Polars would read wrongly."""
    if not separator.isascii():
        return None
    for marked in (True,) if _may_end_blank(data, separator) else (False, True):
        schema = text | {"end": pl.Int8()} if marked else text
        lines = _with_end_cells(data, separator) if marked else data
        cells = _parsed(lines, separator, schema, hints)
        if cells is None or (b'"' in data and _has_loose_quotes(cells)):
            return None
        # A row whose last cell is filled cannot be short.
        if not cells[:, -1].has_nulls():
            return cells.drop("end", strict=False)
    return None


def _may_end_blank(data: bytes, separator: str) -> bool:
    """Whether the first lines show blank last cells, or line ends that Polars does not know."""
    head = data[:PIECE_BYTES].replace(b"\r\n", b"\n").removesuffix(b"\r")
    return f"{separator}\n".encode() in head or b"\r" in head


def _with_end_cells(data: bytes, separator: str) -> bytes:
    """One more cell at the end of each line, to show which rows reach that far."""
    end = f"{separator}0".encode()
    marked = data.replace(b"\r", end) if b"\r" in data else data.replace(b"\n", end + b"\n")
    return marked if data.endswith(b"\n") else marked + end


def _parsed(data: bytes, separator: str, schema: Schema, hints: Hints) -> pl.DataFrame | None:
    for types in [*hints, {}]:
        with suppress(pl.exceptions.PolarsError):
            cells = pl.read_csv(data, has_header=False, separator=separator, schema=schema | types)
            return cells if types else _narrowed_to(hints, cells)
    return None


def _has_loose_quotes(cells: pl.DataFrame) -> bool:
    """Polars takes a quote for text once a space stands before it."""
    spaced = (c.filter(c.str.starts_with(" ")) for c in cells if c.dtype == pl.String)
    return any(text.str.contains('"', literal=True).any() for text in spaced)


def _without_gaps(cells: pl.Series) -> pl.Series:
    if cells.cast(pl.Float64, strict=False).null_count() == cells.null_count():
        return cells
    stripped = cells.str.strip_chars()
    return stripped.set(stripped.str.to_lowercase().is_in(MISSING_WORDS).fill_null(False), None)


def _narrowed_to(hints: Hints, cells: pl.DataFrame) -> pl.DataFrame:
    """The hinted columns as numbers, wherever that loses no cell."""

    def narrowed(column: pl.Series) -> pl.Series:
        text = _without_gaps(column)
        for types in hints:
            values = text.cast(types[column.name], strict=False)
            if values.null_count() == text.null_count():
                return values
        return column

    if not hints:
        return cells
    return pl.DataFrame([narrowed(c) if c.name in hints[0] else c for c in cells])


def _stacked(grids: list[Grid]) -> Grid:
    if len(grids) == 1:
        return grids[0]
    return Grid(
        pl.concat([grid.cells for grid in grids], how="vertical_relaxed", rechunk=False),
        np.concatenate([grid.numbers for grid in grids]),
        np.concatenate([grid.ragged for grid in grids]),
    )
