"""A table whose columns have been typed, with all that was decided on the way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import polars as pl

from plainprop.tables.columns import ColumnFormat


@dataclass(frozen=True)
class Layout:
    """Where the table was found. A field that does not apply to the format is None."""

    format: str = "memory"
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    """A character, or "space" for runs of white space."""
    header_rows: tuple[int, ...] | None = None
    """The file's rows that name the columns, from 1; () where it has no header."""


@dataclass(frozen=True)
class Table:
    """Typed columns: numbers, categories and dates, with null for each gap."""

    frame: pl.DataFrame
    formats: tuple[ColumnFormat, ...]
    """One for each column of the frame, in order."""
    row_numbers: Sequence[int]
    """What the user would call each row of the frame: its line or its row on the sheet."""
    ragged: tuple[int, ...] = ()
    """The frame's rows, from 0, that had too few or too many cells. All their cells are null."""
    named: bool = True
    """Whether the columns came with names."""
    layout: Layout = field(default_factory=Layout)
    typed_cells: Callable[[], pl.DataFrame] | None = field(default=None, repr=False, compare=False)

    def as_typed(self) -> pl.DataFrame:
        """The same rows and columns as the user typed them, for passing through to a result."""
        return self.typed_cells() if self.typed_cells else self.frame
