"""What is known about a column before its cells are read, and how to speak of those cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from plainprop.errors import PlainpropError, notify
from plainprop.tables.columns import ColumnFormat, ReadOptions

_SHOWN_CELLS, _SHOWN_LETTERS = 3, 40


class AmbiguousCells(PlainpropError):
    """A column that reads in two ways. The table's other columns may yet settle which."""


@dataclass(frozen=True)
class Context:
    """Everything outside a column that bears on how it reads."""

    row_numbers: Sequence[int]
    options: ReadOptions
    separator: str | None = None
    in_memory: bool = False
    is_typed: bool = False
    """Whether numbers came with their types, as in a frame or a Parquet file."""
    tell: Callable[[str], None] = notify
    neighbours: Sequence[ColumnFormat] | None = None
    """The table's columns that left no doubt, or None while they are still being read."""

    @property
    def has_decimal_points(self) -> bool:
        """Whether 1.234 can only be a fraction, since commas are busy parting the cells."""
        return self.separator == "," and self.options.decimal != "comma"

    def shared(self, field: str) -> str:
        """The decimal mark or date order on which the table's other columns agree, if any."""
        found = {getattr(reading, field) for reading in self.neighbours or ()} - {""}
        return found.pop() if len(found) == 1 else ""

    def cite(self, cells: pl.Series, chosen: pl.Series) -> str:
        """'row 14 has "23..5"', for the first few of the chosen cells."""
        rows = chosen.fill_null(False).arg_true()
        cited = [
            f'row {self.row_numbers[row]} has "{_shortened(str(cells[row]))}"'
            for row in rows.head(_SHOWN_CELLS)
        ]
        more = len(rows) - len(cited)
        return ", ".join(cited) + (f" (and {more:,} more)" if more else "")

    def misfit(
        self, cells: pl.Series, chosen: pl.Series, holds: str, known: ColumnFormat | None
    ) -> PlainpropError:
        """The error for cells that are not what the rest of their column is."""
        ways = ["Correct the cell" if chosen.sum() == 1 else "Correct the cells"]
        if not self.in_memory:
            word = _shortened(str(cells.filter(chosen)[0]).strip())
            ways.append(f'pass --gap "{word}" if it means a missing value')
            first = chosen.fill_null(False).arg_true()[0]
            if first > 2 and chosen.sum() > 1 and len(cells) - first <= 2 * chosen.sum():
                ways.append(f"pass --rows :{self.row_numbers[first - 1]} if the table ends there")
        if known is None and self.in_memory:
            ways.append(f'pass categorical=["{cells.name}"]')
        elif known is None:
            ways.append(f"pass --categorical {_argument(cells.name)}")
        return PlainpropError(
            f'Column "{cells.name}" holds {holds}, but {self.cite(cells, chosen)}. '
            f"{', or '.join(ways)}."
        )


@dataclass(frozen=True)
class TypedColumn:
    """A column that has been read, and anything that the user should hear about it."""

    values: pl.Series
    reading: ColumnFormat
    notice: str = ""


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_LETTERS else text[:_SHOWN_LETTERS] + "…"


def _argument(name: str) -> str:
    return name if name.replace("_", "").isalnum() else f'"{name}"'
