"""What a user may say about a file, and what was decided about each of its columns."""

from dataclasses import dataclass, field
from typing import Any, Literal

from plainprop.errors import PlainpropError
from plainprop.text.formatting import quoted

Kind = Literal["number", "category", "date", "identifier", "empty"]

MOST_COLUMNS = 50_000


@dataclass(frozen=True)
class ColumnFormat:
    """How one column's cells are read. A model stores it, so that later files read alike."""

    name: str
    kind: Kind
    decimal: str = ""
    """The decimal mark, or "" where no cell showed one."""
    unit: str = ""
    """What the numbers carried beside their digits, such as "mg/L", "$" or "%"."""
    date_order: str = ""
    """For dates such as 01/02/24: "dmy", "mdy" or "ymd". Otherwise empty."""
    na_values: str = ""
    """The words that the user declared to be gaps, a line each."""
    digits: int = 0
    """How long its codes are, where zeros pad them all to one length; otherwise 0."""
    table_width: int = 0
    """How many columns its table had, where they had no names; otherwise 0."""


def _option(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. Whatever is left out is worked out from the file itself."""

    sheet: str | None = _option(None, "The workbook's sheet, by name or by position from 1.")
    header_row: str | None = _option(
        None, "The row that names the columns: 0 for none, 1,2 to join two."
    )
    rows: str | None = _option(None, "The file's rows that hold the data, such as 3:98 or 3:.")
    separator: str | None = _option(None, "What parts the cells: a character, tab or space.")
    encoding: str | None = _option(None, "The text encoding, such as utf-8, gbk or cp1252.")
    date: tuple[str, ...] = _option((), "A column of dates, also as 20240131 or Excel's serials.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = _option(
        None, "How to read 01/02/24: day, month or year first."
    )
    decimal: Literal["point", "comma"] | None = _option(
        None, "The decimal mark: 1,234 is over a thousand with point, and near 1 with comma."
    )
    gap: tuple[str, ...] = _option((), "A cell's text that means a missing value, such as -999.")

    def __post_init__(self) -> None:
        choices = {"date_order": ("dmy", "mdy", "ymd"), "decimal": ("point", "comma")}
        for name, allowed in choices.items():
            if getattr(self, name) not in (None, *allowed):
                raise PlainpropError(
                    f'{name} must be one of {quoted(allowed)}, but got "{getattr(self, name)}".'
                )
