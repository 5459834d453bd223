"""Finding the table among a file's cells: its header, and where its rows begin."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Indices, Mask
from plainprop.errors import CellText, Message, OptionRef, PlainpropError, notify
from plainprop.formatting import counted, shorten
from plainprop.tables import patterns, table
from plainprop.tables.patterns import VALUE_TYPES, cell_type, is_lab_result
from plainprop.tables.table import ColumnFormat, Kind, Layout, ReadOptions, fold_name

_TOP_ROWS = 200
"""How many filled rows are looked at to find the header."""
MAX_TITLE_ROWS = 40


@dataclass(frozen=True)
class CellGrid:
    """A file's cells before they are typed."""

    cells: pl.DataFrame
    numbers: Indices
    """The file's own number for each row, from 1."""
    ragged: Sequence[int] = ()
    """The numbers of the rows that had too few or too many cells."""

    @staticmethod
    def from_columns(
        cells: pl.Series, width: int, numbers: Collection[int], ragged: Sequence[int] = ()
    ) -> "CellGrid":
        """Build a grid from all its cells, column after column."""
        height = len(numbers)
        frame = pl.DataFrame({str(c): cells.slice(c * height, height) for c in range(width)})
        return CellGrid(frame, np.array(list(numbers), dtype=np.int64), ragged)

    @property
    def is_ragged(self) -> Mask:
        """A mask of the ragged rows."""
        return np.isin(self.numbers, self.ragged)

    def filter(self, mask: Mask) -> "CellGrid":
        """Keep the rows where `mask` is true."""
        if mask.all():
            return self
        return replace(self, cells=self.cells.filter(pl.Series(mask)), numbers=self.numbers[mask])

    def take(self, numbers: Indices) -> "CellGrid":
        """Return the rows with these numbers. One that the grid lacks is blank."""
        is_held = np.isin(numbers, self.numbers)
        if is_held.all():
            return self.filter(np.isin(self.numbers, numbers))
        rows = pl.Series(np.searchsorted(self.numbers, numbers)).set(pl.Series(~is_held), None)
        return CellGrid(self.cells.select(pl.all().gather(rows)), numbers)

    def select(self, columns: Mapping[int, str]) -> "CellGrid":
        """Keep the columns at these indices, under these names."""
        cells = self.cells[:, list(columns)]
        cells.columns = table.make_names_unique(list(columns.values()))
        return replace(self, cells=cells)

    def rows(self) -> Iterator["Row"]:
        """Yield the rows of a grid of text."""
        for number, cells in zip(self.numbers, self.cells.iter_rows(), strict=True):
            yield Row(int(number), [cell or "" for cell in cells])

    def row_text(self, row: int) -> list[str]:
        """Return a row's cells as normalized text."""
        cells = self.cells.row(int(row))
        return ["" if cell is None else patterns.normalize_cell(str(cell)) for cell in cells]

    @staticmethod
    def stack(grids: Sequence["CellGrid"]) -> "CellGrid":
        """Put grids one under another. A column that is text in one of them becomes text."""
        return CellGrid(
            pl.concat([grid.cells for grid in grids], how="vertical_relaxed", rechunk=False),
            np.concatenate([grid.numbers for grid in grids]),
            [number for grid in grids for number in grid.ragged],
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
    notices: tuple[Message, ...] = ()


@dataclass(frozen=True)
class TableSource:
    """An opened file of any format, whose blocks of rows can be read in any order."""

    layout: Layout
    width: int
    blocks: Sequence[range]
    """The file's row numbers in each block."""
    read: Callable[[range, bool], CellGrid]
    """Reads consecutive blocks. Its flag asks for numbers in the spelling that they had."""
    header: Header | None = None
    """None if the format itself names the columns, and holds nothing but data."""
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    """What the file itself declares of its columns."""
    weight: str | None = None
    """The column that holds the weights which the file gives its rows."""
    variables: Mapping[str, range] = field(default_factory=dict)
    """For a .mat file, the columns that each variable became, counted from 1."""

    @staticmethod
    def from_grid(grid: CellGrid, layout: Layout, **others: Any) -> "TableSource":
        """Return cells that are all in memory as one block."""
        blocks = [range(1, grid.numbers.max(initial=0) + 1)]
        return TableSource(layout, grid.cells.width, blocks, lambda *_: grid, **others)


@dataclass(frozen=True)
class Row:
    """One of a file's rows as text. A cell past its end reads as blank."""

    number: int
    cells: Sequence[str]
    is_comment: bool = False

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @cached_property
    def filled(self) -> list[str]:
        """The cells that are not blank."""
        return list(filter(None, self.cells))

    @property
    def is_remark(self) -> bool:
        """Whether the row is a comment, or like "Exported by:" and a name."""
        has_colon = [cell.endswith((":", "：")) for cell in self.filled]
        return self.is_comment or (all(has_colon[::2]) and not any(has_colon[1::2]))


class _Profile:
    """What a table's columns hold, judged from its top rows, and how well a row fits that."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        # Titles and headers are at the top, so the lower rows speak for the data.
        lower = rows[len(rows) // 2 :][-60:] if len(rows) > 3 else rows[-1:]
        fills = Counter(column for row in lower for column, cell in enumerate(row.cells) if cell)
        self.used = sorted(column for column, fill in fills.items() if fill >= 0.3 * len(lower))
        self.sampled = sorted({*self.used[:30], *self.used[-30:]})
        self.value_types: dict[int, set[str]] = {}
        for column in self.sampled:
            counts = Counter(cell_type(row[column]) for row in lower)
            counts["number"] += counts["quantity"]
            commonest = max(VALUE_TYPES, key=counts.__getitem__)
            if counts[commonest] >= max(counts["word"], 1):
                has_units = commonest == "number" and counts["quantity"]
                self.value_types[column] = {commonest, "quantity"} if has_units else {commonest}

    def compare(self, row: Row) -> tuple[list[int], list[int]]:
        """Return the value columns in which a row's cell fits, and those in which it clashes."""
        types = {c: cell_type(row[c]) for c in self.value_types}
        fitting = [c for c in types if types[c] in self.value_types[c]]
        return fitting, [c for c in types if types[c] not in ("missing", *self.value_types[c])]

    def is_data(self, row: Row) -> bool:
        """Return whether a row holds values, and only where they belong."""
        fitting, clashing = self.compare(row)
        return bool(fitting) and not clashing

    def is_wide(self, row: Row) -> bool:
        """Return whether a row spans the table, as a title or a comment does not."""
        width = len(self.used)
        lacks_only_first = len(row.filled) == width - 1 and not row[self.used[0]]
        spans = lacks_only_first or len(row.filled) >= max(0.6 * width, min(2, width))
        return spans and not row.is_remark

    def has_names(self, row: Row) -> bool:
        """Return whether a row is mostly words above values, or else words that never recur."""
        if not self.value_types:
            return 2 * sum(self.recurs(row, column) for column in self.sampled) < len(self.sampled)
        fitting, clashing = self.compare(row)
        return len(clashing) > len(fitting)

    def recurs(self, row: Row, column: int) -> bool:
        """Return whether a cell comes again further down, as a level does and a name does not."""
        below = [other for other in self.rows if other.number > row.number]
        if self.value_types:  # a header's second row, or its copy further down, proves nothing
            below = [r for r in below if r.number > row.number + 1 and r.cells != row.cells]
        return bool(row[column]) and any(other[column] == row[column] for other in below)

    def is_header(self, row: Row) -> bool:
        """Return whether the table's first row names its columns."""
        fitting, clashing = self.compare(row)
        names = [row[c] for c in clashing if not self.recurs(row, c) and not is_lab_result(row[c])]
        if not self.value_types or (names and len(clashing) > len(fitting)):
            return self.has_names(row)
        # Most of its cells are numbers, which may yet be names such as years or wavelengths.
        numbers = _numbers_in(row)
        if any(name[0].isalpha() for name in names):
            are_labels = len(set(numbers)) == len(numbers) and all(map(float.is_integer, numbers))
            return are_labels or _steps_evenly(row)
        below = [other for other in self.rows if other.number > row.number]
        if not below or not _steps_evenly(row) or any(map(_steps_evenly, below[:3])):
            return False
        # A few numbers step evenly by chance, so none may be spelled like the data below it.
        spellings = {(c, len(r[c]), r[c].isdecimal()) for r in below for c in fitting}
        is_like_data = any((c, len(row[c]), row[c].isdecimal()) in spellings for c in fitting)
        return len(numbers) > 5 or (len(row.filled) > 2 and not is_like_data)


def _numbers_in(row: Row) -> list[float]:
    cells = (cell.replace(",", ".") for cell in row.cells)
    return [float(cell) for cell in cells if cell.replace(".", "", 1).isdecimal()]


def _steps_evenly(row: Row) -> bool:
    steps = np.diff(_numbers_in(row))
    if not len(steps) or steps.min() <= 0 <= steps.max():
        return False
    tolerance = 3 if len(steps) > 10 else 1.01  # a long rise is no chance, even if it is uneven
    return bool(abs(steps).max() <= tolerance * abs(steps).min())


def transpose(lines: Iterable[Row]) -> CellGrid:
    """Return the grid whose columns are a file's rows, less the blank ones and any titles."""
    rows = [row for row in lines if row.filled]
    n_titles = next((k for k, row in enumerate(rows) if len(row.filled) > 1), 0)
    if n_titles:
        count = counted(n_titles, "row")
        notify("Passed over {rows} above the table{title}.", rows=count, title="")
    rows = rows[n_titles:]
    table.check_width(len(rows))
    height = max((k + 1 for row in rows for k, cell in enumerate(row.cells) if cell), default=0)
    if short := next((row for row in rows if 1 < len(row.cells) < height), None):
        raise PlainpropError(
            "Line {line:,} has {n:,} cells, but another has {most:,}. "
            "Give every line a cell for each sample, even if it is empty.",
            line=short.number,
            n=len(short.cells),
            most=height,
        )
    cells = pl.Series([row[k] or None for row in rows for k in range(height)], dtype=pl.String)
    return CellGrid.from_columns(cells, len(rows), range(1, height + 1))


def ask_which_way(reason: Message) -> PlainpropError:
    """Return the error for a table whose samples may be its rows or its columns."""
    yes, no = OptionRef("transpose", True), OptionRef("transpose", False)
    return PlainpropError(
        "{reason}. Pass {yes} for columns, or {no} for rows.", reason=reason, yes=yes, no=no
    )


def open_grid(
    grid: CellGrid, where: Layout, options: ReadOptions, known: Sequence[ColumnFormat]
) -> TableSource:
    """Find the header among cells of text that are all in memory."""
    first = min(options.parse_header_row() or (1,))
    header = find_header(top_rows(grid.rows(), first), options, known)
    return TableSource.from_grid(grid, replace(where, header_rows=header.rows), header=header)


def top_rows(rows: Iterable[Row], first: int = 1) -> list[Row]:
    """Return the first filled rows from the number `first` on, with their cells stripped."""
    rows = (row for row in rows if row.number >= first)
    stripped = (Row(r.number, [cell.strip(patterns.SPACES) for cell in r.cells]) for r in rows)
    return list(islice((row for row in stripped if row.filled), _TOP_ROWS))


def find_header(top: Sequence[Row], options: ReadOptions, known: Sequence[ColumnFormat]) -> Header:
    """Work out the header from a file's `top_rows`."""
    first, last = options.parse_rows()
    chosen = options.parse_header_row()
    if chosen:
        rows = {row.number: row for row in top}
        if blank := [number for number in chosen if number not in rows]:
            raise PlainpropError(
                "{--header-row} names row {row}, but that row is blank or past the end. "
                "Count the rows from 1, blank ones included.",
                row=blank[0],
            )
        header = _join_header([rows[number] for number in chosen])
        profile = _Profile([row for row in top if header.start <= row.number <= last])
        return replace(header, value_columns=frozenset(profile.value_types))
    top = [row for row in top if row.number <= last]
    if not top:
        raise PlainpropError("The file holds no table: it is empty. Save or export it again.")
    profile = _Profile(top)
    index = next((index for index, row in enumerate(top) if profile.is_wide(row)), 0)
    if chosen is None:
        header = _detect_header(profile, _skip_preamble(profile, index))
        header = _fit_to_model(header, profile, known) if known else header
    else:
        header = Header((), (), first) if first > 1 else _no_header(profile, index)
    skipped = [row for row in top if row.number < min(header.rows, default=header.start)]
    if skipped and first == 1:
        title = CellText(', starting with "{cell}"', cell=shorten(skipped[0].filled[0], 40))
        count = counted(len(skipped), "row")
        notice = Message("Passed over {rows} above the table{title}.", rows=count, title=title)
        header = replace(header, notices=(notice, *header.notices))
    return replace(header, value_columns=frozenset(profile.value_types))


def _skip_preamble(profile: _Profile, start: int) -> int:
    """Return the index of the table's first row: `start`, unless a likelier header follows."""
    rows = profile.rows
    for index in range(start + 1, min(len(rows) - 1, start + MAX_TITLE_ROWS)):
        row = rows[index]
        above = rows[:index]
        n_extra = len(row.filled) - max(len(other.filled) for other in above)
        is_set_apart = row.number > above[-1].number + 1 and not any(map(profile.is_data, above))
        # Being fuller than all rows above is a sign, and so is a blank line. Where all cells are
        # words, any row looks like a header, so it takes two signs.
        is_likelier = n_extra >= 0 and n_extra + is_set_apart >= (1 if profile.value_types else 2)
        if is_likelier and len(row.filled) > 1 and profile.has_names(row):
            start = index
    return start


def _detect_header(profile: _Profile, index: int) -> Header:
    """Return the header of one or two rows, or of none, for a table that starts at `index`."""
    rows = profile.rows
    row = rows[index]
    if not profile.is_header(row):
        return _no_header(profile, index)
    if index + 2 < len(rows) and _is_second_header(profile, rows[index + 1]):
        return _header_from_pair(profile, row, rows[index + 1])
    if index and (upper := rows[index - 1]).number == row.number - 1:
        is_title = len(upper.filled) == 1 and upper[0]
        if not is_title and not upper.is_remark:
            return _header_from_pair(profile, upper, row)
    if profile.has_names(row):
        return _join_header([row])
    notice = Message(
        "Row {row} was taken for the header, though it holds numbers. "
        "If it is data, pass {--header-row 0}.",
        row=row.number,
    )
    return replace(_join_header([row]), notices=(notice,))


def _no_header(profile: _Profile, index: int) -> Header:
    rows = profile.rows
    length = len(rows[index].cells)
    # The first rows of data may have too many missing values to span the table.
    while index and len(rows[index - 1].cells) == length and profile.is_data(rows[index - 1]):
        index -= 1
    return Header((), (), rows[index].number)


def _is_second_header(profile: _Profile, row: Row) -> bool:
    """Return whether the row under a header holds dashes, units or more names, and not odd data."""
    fitting, clashing = profile.compare(row)
    if all(not cell.strip("-–—:") for cell in row.filled):
        return True
    if fitting or not clashing:
        return False
    if all(map(patterns.is_unit, row.filled)):
        return True
    if any(profile.recurs(row, c) for c in profile.sampled if cell_type(row[c]) != "missing"):
        return False
    is_odd_data = any(row[c][0].isdigit() or is_lab_result(row[c]) for c in clashing)
    return len(clashing) > 1 and not is_odd_data


def _header_from_pair(profile: _Profile, upper: Row, lower: Row) -> Header:
    """Take the names from one of two rows if it names every column well, and else from both."""

    def names_all(row: Row) -> bool:
        names = [row[column] for column in profile.used if upper[column] or lower[column]]
        return all(names) and len(set(names)) == len(names)

    holds_units = 3 * sum(map(patterns.is_unit, lower.filled)) >= len(lower.filled)
    if names_all(lower) and not holds_units:
        return _join_header([lower])
    if not names_all(upper) and not (holds_units and all(upper[c] for c in profile.used[1:])):
        return _join_header([upper, lower])
    notice = Message(
        "Row {row} was taken for units or notes under the header, and left out. "
        "{option} joins it to the names.",
        row=lower.number,
        option=OptionRef("header_row", f"{upper.number},{lower.number}"),
    )
    return replace(_join_header([upper]), start=lower.number + 1, notices=(notice,))


def _join_header(rows: Sequence[Row]) -> Header:
    """Join rows into names. An upper row's name holds to its right until the next one."""
    parts: list[list[str]] = [[] for _ in range(max(len(row.cells) for row in rows))]
    for row in rows:
        word = ""
        for column, words in enumerate(parts):
            word = row[column] or (word if rows[-1][column] else "")
            if word and word not in words:
                words.append(word)
    names = tuple(patterns.tidy_text(" ".join(words)) for words in parts)
    return Header(tuple(row.number for row in rows), names, rows[-1].number + 1)


def _fit_to_model(detected: Header, profile: _Profile, known: Sequence[ColumnFormat]) -> Header:
    """Return the header that has most of a model's names, which show it better than any guess."""
    wanted = {fold_name(column.name) for column in known}

    def count_matches(header: Header) -> int:
        return len(wanted.intersection(map(fold_name, header.names)))

    if count_matches(detected) == len(wanted):
        return detected
    top = profile.rows[:MAX_TITLE_ROWS]
    choices = [*([row] for row in top), *pairwise(top)]
    best = max([detected, *map(_join_header, choices)], key=count_matches)
    had_no_header = all(column.position for column in known)
    if had_no_header and not count_matches(best) and detected.rows and not profile.value_types:
        return Header((), (), detected.rows[0])  # then words in a first row are only levels
    return best
