"""What every format offers: its cells, a part at a time, with their names but not yet typed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from plainprop.tables.body import Grid, data_rows, is_blank
from plainprop.tables.columns import ColumnFormat, ReadOptions
from plainprop.tables.header import Header
from plainprop.tables.names import distinct_names, position_of
from plainprop.tables.row_options import NO_END, row_range
from plainprop.tables.table import Layout, Table
from plainprop.text.formatting import quoted

Tell = Callable[[str], None]


class Source(ABC):
    """An opened file. Parts are small, and can be read in any order."""

    layout: Layout
    width: int
    part_rows: Sequence[int]
    """About how many rows each part holds."""
    categorical: Sequence[str] = ()
    """Columns that the file itself declares to be categories."""

    @abstractmethod
    def cells(self, parts: Sequence[int], tell: Tell, as_text: bool = False) -> Table:
        """Some parts, in the file's order, as a table without readings.

        Unless `as_text`, columns of plain numbers may come as numbers, which is far quicker.
        """


class GridSource(Source):
    """A format in which a table is only cells, among which its header and rows must be found."""

    header: Header

    def __init__(self, options: ReadOptions, known: Sequence[ColumnFormat]) -> None:
        self.options, self.known = options, known
        self._columns: list[int] | None = None

    @abstractmethod
    def grid(self, parts: Sequence[int], as_text: bool) -> Grid:
        """Every row of these parts from the start of the data, blank ones too."""

    def cells(self, parts: Sequence[int], tell: Tell, as_text: bool = False) -> Table:
        first, last = row_range(self.options)
        grid = self.grid(parts, as_text)
        grid = grid.only((grid.numbers >= max(first, self.header.start)) & (grid.numbers <= last))
        has_foot = last == NO_END and parts[-1] == len(self.part_rows) - 1
        for notice in self.header.notices:
            tell(notice)
        grid = data_rows(grid, self.header, has_foot, tell)
        names = [*self.header.names, *[""] * grid.cells.width]
        if self._columns is None:
            # Settled once, on the whole file or a sample of it, so that all parts agree.
            self._columns = self._table_columns(grid, names, tell)
        frame = grid.cells[:, self._columns]
        frame.columns = distinct_names([names[column] for column in self._columns])
        ragged = tuple(np.flatnonzero(grid.ragged).tolist())
        return Table(frame, (), grid.row_numbers(), ragged, bool(self.header.rows), self.layout)

    def _table_columns(self, grid: Grid, names: list[str], tell: Tell) -> list[int]:
        """The columns that belong to the table: not margins, nor notes beside it."""
        columns = grid.only(~grid.ragged).cells.get_columns()
        filled = [c for c, cells in enumerate(columns) if names[c] or not _is_empty(cells)]
        if not self.header.rows:
            # Without names, a position is all that a column has, so empty ones hold their place.
            expected = max((position_of(reading.name) or 0 for reading in self.known), default=0)
            expected = max([expected, *(reading.table_width for reading in self.known[:1])])
            return list(range(max(min(expected, len(columns)), max(filled, default=0) + 1)))
        edge = max((column for column in filled if names[column]), default=0)
        while edge + 1 in filled:
            edge += 1
        if aside := [columns[column] for column in filled if column > edge]:
            notes = [cells.filter(~is_blank(cells))[0] for cells in aside]
            tell(f"Left out the cells without a header beside the table, such as {quoted(notes)}.")
        return [column for column in filled if column <= edge]


def _is_empty(cells: pl.Series) -> bool:
    if len(cells) and str(cells[0] or "").strip():
        return False
    return bool(is_blank(cells).all())
