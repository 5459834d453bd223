"""What describes a table: read options, column formats, layout and column names.

The command line lists `ReadOptions` in its help, so this module must not load Polars.
"""

import difflib
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from plainprop.errors import Message, OptionRef, PlainpropError
from plainprop.formatting import counted, quoted
from plainprop.translation import N_

if TYPE_CHECKING:
    import polars as pl

Kind = Literal["number", "category", "date", "identifier", "empty"]

MAX_COLUMNS = 50_000
END_OF_FILE = sys.maxsize


def _option(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. Whatever is left out is worked out from the file itself."""

    sheet: str | None = _option(None, N_("The workbook's sheet, by name or by position from 1."))
    variable: tuple[str, ...] = _option((), N_("A .mat file's variable. Several go side by side."))
    transpose: bool | None = _option(None, N_("The file has a sample in each column."))
    header_row: str | None = _option(
        None, N_("The row that names the columns: 0 for none, 1,2 to join two.")
    )
    rows: str | None = _option(None, N_("The file's rows that hold the data, such as 3:98 or 3:."))
    separator: str | None = _option(None, N_("What parts the cells: a character, tab or space."))
    encoding: str | None = _option(None, N_("The text encoding, such as utf-8, gbk or cp1252."))
    date: tuple[str, ...] = _option((), N_("A column of dates, even as 20240131 or 45322."))
    date_order: Literal["dmy", "mdy", "ymd"] | None = _option(
        None, N_("How to read 01/02/24: day, month or year first.")
    )
    decimal: Literal["point", "comma"] | None = _option(
        None, N_("The decimal mark: 1,234 is over a thousand with point, and near 1 with comma.")
    )
    gap: tuple[str, ...] = _option((), N_("A cell that means a missing value, such as -999."))

    def __post_init__(self) -> None:
        choices = {"date_order": ("dmy", "mdy", "ymd"), "decimal": ("point", "comma")}
        for name, allowed in choices.items():
            if getattr(self, name) not in (None, *allowed):
                self.reject(name, Message("one of {choices}", choices=quoted(allowed)))

    def reject(self, name: str, accepted: Message) -> NoReturn:
        """Raise for an option whose value is not of the `accepted` form."""
        fields = {"option": OptionRef(name), "accepted": accepted, "value": getattr(self, name)}
        raise PlainpropError('{option} takes {accepted}, but got "{value}".', **fields)

    def refuse(self, kind: Message, *names: str) -> None:
        """Raise if one of these options is set, which do not apply to this `kind` of file."""
        if given := [OptionRef(n) for n in names if getattr(self, n) not in (None, (), False)]:
            raise PlainpropError(
                "{option} does not apply to {kind}. Leave it out.", option=given[0], kind=kind
            )

    def parse_header_row(self) -> tuple[int, ...] | None:
        """Return the rows that were named as the header: () for none, and None if left open."""
        if self.header_row is None:
            return None
        text = str(self.header_row).replace(" ", "")
        if re.fullmatch("0|[1-9][0-9]{0,8}(,[1-9][0-9]{0,8})*", text):
            return tuple(sorted(set(map(int, text.split(","))) - {0}))
        accepted = Message("a row number from 1, two such as 1,2, or 0 for no header")
        self.reject("header_row", accepted)

    def parse_rows(self) -> tuple[int, int]:
        """Return the first and last of the file's rows that may hold data, counted from 1."""
        text = ":" if self.rows is None else self.rows.replace(" ", "")
        if text and (match := re.fullmatch(r"([0-9]{0,12})(?:([:-])([0-9]{0,12}))?", text)):
            first = int(match[1] or 1)
            last = int(match[3] or END_OF_FILE) if match[2] else first
            if 1 <= first <= last:
                return first, last
        self.reject("rows", Message("the first and last row, from 1, such as 3:98"))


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
    """The words that the user declared to be missing values, a line each."""
    digits: int = 0
    """How long its codes are, where zeros pad them all to one length; otherwise 0."""
    table_width: int = 0
    """How many columns its table had, where they had no names; otherwise 0."""
    zone: str = ""
    """The time zone whose clock its times follow, if they named one."""
    is_exact: bool = False
    """Whether levels that differ only in letter case are different levels."""
    keeps_zeros: bool = False
    """Whether 1 and 1.0 are different levels."""
    is_transposed: bool = False
    """Whether its file had a sample in each column."""

    @property
    def is_required(self) -> bool:
        """Whether a later table must have this column."""
        return self.kind not in ("identifier", "empty")

    @property
    def position(self) -> int:
        """3 for "column_3", which names an unnamed column, and 0 for any real name."""
        match = re.fullmatch("column_([0-9]+)", self.name)
        return int(match[1]) if match else 0


@dataclass(frozen=True)
class Layout:
    """Where the table was found. A field that does not apply to the format is None."""

    format: str = "memory"
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    """A character, or "space" or "tabs" for runs of them."""
    header_rows: tuple[int, ...] | None = None
    """The file's rows that name the columns, from 1; () where it has no header."""


@dataclass(frozen=True)
class Table:
    """Typed columns: numbers, categories and dates, with null for each missing value."""

    frame: "pl.DataFrame"
    formats: tuple[ColumnFormat, ...]
    """One for each column of the frame, in order."""
    row_numbers: Sequence[int]
    """What the user would call each row of the frame: its line or its row on the sheet."""
    ragged: tuple[int, ...] = ()
    """The frame's rows, from 0, that had too few or too many cells, and those in `not_data`.

    All their cells are null.
    """
    named: bool = True
    """Whether the columns came with names."""
    layout: Layout = field(default_factory=Layout)
    typed_cells: Callable[[], "pl.DataFrame"] | None = None
    not_data: tuple[int, ...] = ()
    """Where every row was asked for, the frame's rows that are blank, totals or notes."""
    weight: str | None = None
    """The column that holds the weights which the file itself gives its rows."""

    def as_typed(self) -> "pl.DataFrame":
        """Return the same cells as the user typed them, for passing through to a result."""
        return self.typed_cells() if self.typed_cells else self.frame


def check_width(width: int) -> None:
    """Refuse a table past the limit on columns."""
    if width > MAX_COLUMNS:
        raise PlainpropError(
            "The table has {n:,} columns, and the limit is {most:,}. "
            "If each column is a sample, pass {option}.",
            n=width,
            most=MAX_COLUMNS,
            option=OptionRef("transpose", True),
        )


def fold_name(name: str) -> str:
    """Remove the differences that nobody means: case, spaces and full-width letters."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _name_key(name: str) -> str:
    return fold_name(name.replace("_", " "))


def make_names_unique(names: Sequence[str]) -> list[str]:
    """Name the blank columns by position, and number those whose name is taken: x, x_2."""
    # Polars would take "*" and "^...$" for patterns, wherever such a column went.
    names = [f"{n}_" if n == "*" or (n[:1] == "^" and n[-1] == "$") else n for n in names]
    given = set(names)
    taken: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for position, name in enumerate(names, start=1):
        stem = candidate = name or f"column_{position}"
        while candidate in taken or (candidate != name and candidate in given):
            copies[stem] += 1
            candidate = f"{stem}_{copies[stem] + 1}"
        taken[candidate] = None
    return list(taken)


def find_column(names: Sequence[str], wanted: str | int) -> str:
    """Return the column meant by a name, whatever its spaces and case, or by a position from 1."""
    text = str(wanted)
    if wanted in names:
        return text
    alike = [n for n in names if isinstance(wanted, str) and _name_key(n) == _name_key(text)]
    if len(alike) == 1:
        return alike[0]
    if not alike and text.strip().isdecimal() and 1 <= int(text) <= len(names):
        return names[int(text) - 1]
    spellings = {fold_name(name): name for name in names}
    close = [spellings[name] for name in difflib.get_close_matches(fold_name(text), spellings)]
    hint = Message("The columns are {names}.", names=quoted(names, 12))
    if alike or close:
        hint = Message("Did you mean {names}?", names=quoted(alike or close))
    # In quotes, since Python's callers count from 0 where they are given an int.
    raise PlainpropError(
        'There is no column "{name}". {hint} A position from "1" to "{n}" also works.',
        name=text,
        hint=hint,
        n=len(names),
    )


def match_columns(
    names: Sequence[str], named: bool, known: Sequence[ColumnFormat]
) -> dict[str, int]:
    """Return the index of each of a model's columns in a new table. Absent ones are left out."""
    indices = {name: index for index, name in enumerate(names)}
    matches = {column.name: indices[column.name] for column in known if column.name in indices}
    if named and len(matches) == len(known):
        return matches
    if not named or (not matches and all(column.position for column in known)):
        return _match_by_position(len(names), named, known)
    spare = {_name_key(name): index for name, index in indices.items() if name not in matches}
    for column in known:
        if column.name not in matches and _name_key(column.name) in spare:
            matches[column.name] = spare.pop(_name_key(column.name))
    return matches


def _match_by_position(width: int, named: bool, known: Sequence[ColumnFormat]) -> dict[str, int]:
    """Match columns where the new table, or the training table, has no header."""
    if all(column.position for column in known):
        last = max(column.position for column in known)
        trained_width = known[0].table_width
        # Leaving the target out shifts no input if it came after them all.
        is_unshifted = trained_width in (0, width) or last == len(known)
        if is_unshifted and width >= last and (not named or width in (trained_width, len(known))):
            return {column.name: column.position - 1 for column in known}
        known = sorted(known, key=lambda column: column.position)
    required = [column.name for column in known if column.is_required]
    for expected in ([column.name for column in known], required):
        if width == len(expected):
            return {name: index for index, name in enumerate(expected)}
    raise PlainpropError(
        "The table has {columns}, but the model expects {n:,}: {names}. "
        "Without names to match, they must come in that order.",
        columns=counted(width, "column"),
        n=len(required),
        names=quoted(required),
    )
