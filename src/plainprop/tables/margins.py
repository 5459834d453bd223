"""Telling a table's data from what surrounds it: blank rows, totals, notes and side columns."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from plainprop.arrays import Indices, Mask
from plainprop.errors import CellText, Message, notify
from plainprop.formatting import quoted, shorten
from plainprop.tables import patterns
from plainprop.tables.layout import CellGrid, Header
from plainprop.tables.patterns import cell_type, is_blank
from plainprop.tables.table import ColumnFormat, Layout, fold_name

_MAX_FOOTER_ROWS = 12


def drop_non_data_rows(grid: CellGrid, header: Header, has_footer: bool, quiet: bool) -> CellGrid:
    """Leave out blank rows, titles, totals, notes and repeated headers; unless `quiet`, say so.

    `has_footer` says that these rows end the table, where its totals and notes would be.
    """
    columns = grid.cells.get_columns()
    only_first_cell = _blank_rows(columns[1:], np.arange(grid.cells.height))
    is_data = np.ones(grid.cells.height, dtype=bool)
    is_data[_blank_rows(columns[:1], only_first_cell)] = False

    def drop(found: Iterable[int], reason: Message) -> None:
        rows = [row for row in found if is_data[row]]
        is_data[rows] = False
        if rows and not quiet:
            label = shorten(next(filter(None, grid.row_text(rows[0])), ""), 40)
            cell = CellText(' ("{cell}")', cell=label)
            place = Message("row {row}{cell}", row=int(grid.numbers[rows[0]]), cell=cell)
            if len(rows) > 1:
                place = Message("{place}, and {n:,} more like it", place=place, n=len(rows) - 1)
            notify("Left out {place}: {reason}.", place=place, reason=reason)

    drop(_find_repeated_headers(grid, header), Message("it repeats the header"))
    drop(_find_titles(grid, header, only_first_cell), Message("it is a title or a note"))
    drop(patterns.find_rows(columns[:3], patterns.SUBTOTAL), Message("it is a total"))
    if has_footer:
        footer = _find_footer(grid, header, np.flatnonzero(is_data))
        drop(footer, Message("it is a total or a note under the table"))
    return grid.filter(is_data)


def is_blank_row(grid: CellGrid) -> Mask:
    """Return a mask of the rows that hold nothing."""
    rows = np.arange(len(grid.numbers))
    return np.isin(rows, _blank_rows(grid.cells.get_columns(), rows))


def with_blank_rows(grid: CellGrid, layout: Layout, first: int, has_footer: bool) -> CellGrid:
    """Return a grid with the blank rows that a sheet omits, less a text's empty last lines."""
    if layout.format == "text":
        is_filler = is_blank_row(grid) & grid.is_ragged & has_footer
        return grid.filter(~np.logical_and.accumulate(is_filler[::-1])[::-1])
    return grid.take(np.arange(first, grid.numbers.max(initial=0) + 1))


def _blank_rows(columns: list[pl.Series], rows: Indices) -> Indices:
    """Return those of the rows that are blank in all these columns."""
    # Numbers come first, since they are quicker to test and mostly leave no row.
    for cells in sorted(columns, key=lambda cells: cells.dtype == pl.String):
        if len(rows):
            rows = rows[is_blank(cells if len(rows) == len(cells) else cells[rows]).to_numpy()]
    return rows


def _find_repeated_headers(grid: CellGrid, header: Header) -> Iterator[int]:
    """Yield headers that come again where files were joined, perhaps spelled a little otherwise."""
    names = {c: fold_name(name) for c, name in enumerate(header.names) if name}
    # A name is best told from data in a column of values.
    valued = [c for c in names if c in header.value_columns and cell_type(names[c]) == "word"]
    searched = (valued or list(names))[:2]
    pattern = "|".join(pl.escape_regex(header.names[column]) for column in searched)
    for row in patterns.find_rows([grid.cells[:, column] for column in searched], pattern):
        cells = [fold_name(cell) for cell in grid.row_text(row)]
        others = [cells[column] for column, name in names.items() if cells[column] != name]
        # A header in another order must stay, and stop the read, or columns would be mixed.
        is_reworded = 2 * len(others) <= len(names) and set(others).isdisjoint(names.values())
        if not others or (valued and is_reworded):
            yield row


def _find_titles(grid: CellGrid, header: Header, only_first_cell: Indices) -> Iterator[int]:
    """Yield rows with only a note, or only words in a first cell that should hold a value."""
    if grid.cells.width < 2 or grid.cells.dtypes[0] != pl.String:
        return
    for row, cell in zip(only_first_cell, grid.cells[:, 0].gather(only_first_cell), strict=True):
        text = patterns.normalize_cell(cell or "").lower()
        is_misplaced = 0 in header.value_columns and not text[:1].isdigit()
        if cell_type(text) == "word" and (is_misplaced or patterns.NOTE.match(text)):
            yield row


def _find_footer(grid: CellGrid, header: Header, rows: Indices) -> Iterable[int]:
    """Return the last of the rows, from the first of a run of totals, means and notes."""
    start = len(rows)
    for index in reversed(range(max(1, len(rows) - _MAX_FOOTER_ROWS), len(rows))):
        cells = grid.row_text(rows[index])
        column, label = next(((c, cell.lower()) for c, cell in enumerate(cells) if cell), (0, ""))
        is_word = cell_type(label) == "word"
        is_misplaced = is_word and column in header.value_columns
        if patterns.SUMMARY.fullmatch(label):
            is_footer = is_misplaced or _is_summary(grid, rows, index, column)
        elif is_word:
            is_set_apart = grid.numbers[rows[index]] > grid.numbers[rows[index - 1]] + 1
            is_footer = is_set_apart and len(cells) > 1 and not any(cells[column + 1 :])
        else:
            is_footer = column > 0 and _holds(pl.Series.sum, cells, grid, rows[:index])
        if is_footer:
            start = index
        elif not is_misplaced:
            break
    return rows[start:]


def _is_summary(grid: CellGrid, rows: Indices, index: int, column: int) -> bool:
    """Return whether `rows[index]`, labeled like "average", is a summary and not such a level."""
    labels = grid.cells[:, column].gather(rows).cast(pl.String).str.strip_chars().str.to_lowercase()
    cells = grid.row_text(rows[index])
    if index < 2 or labels[index] in labels[:index]:
        return False
    neighbors = [labels[index - 1], *labels[index + 1 : index + 2]]
    # A mean or a spread may be rounded beyond recognition, but an extreme must be one.
    if labels[index][:3] in ("min", "max"):
        return _holds(getattr(pl.Series, labels[index][:3]), cells, grid, rows[:index])
    return (
        not labels[index].isascii()
        or bool(patterns.TOTAL.match(labels[index]) and labels[:index].n_unique() == index)
        or any(patterns.SUMMARY.fullmatch(neighbor or "") for neighbor in neighbors)
        or any(_holds(f, cells, grid, rows[:index]) for f in (pl.Series.sum, pl.Series.mean))
    )


def _holds(statistic: Callable, cells: list[str], grid: CellGrid, rows: Indices) -> bool:
    """Return whether most numbers among a row's first cells are a statistic of `rows`."""
    agrees = []
    for column, cell in enumerate(cells[:30]):
        if re.fullmatch("-?[0-9]+(?:[.,][0-9]+)?", cell):
            values = grid.cells[:, column].gather(rows)
            if values.dtype == pl.String:
                values = values.str.strip_chars().str.replace(",", ".")
            values = values.cast(pl.Float64, strict=False)
            number = float(cell.replace(",", "."))
            is_telling = (values != 0).sum() > 2
            agrees.append(is_telling and math.isclose(number, statistic(values), rel_tol=2e-3))
    return 2 * sum(agrees) > len(agrees)


def find_table_columns(
    grid: CellGrid, header: Header, known: Sequence[ColumnFormat], with_notes: bool
) -> dict[int, str]:
    """Return the index and name of the table's columns, and `with_notes` of those beside it."""
    columns = grid.filter(~grid.is_ragged).cells.get_columns()
    names = dict(enumerate(header.names))
    filled = [
        column
        for column, cells in enumerate(columns)
        # The first cell mostly settles it, which spares a pass over the column.
        if names.get(column) or not is_blank(cells[:1]).all() or not is_blank(cells).all()
    ]
    if not header.rows:
        # Without names, a position is all that a column has, so empty ones hold their place.
        expected = max((max(c.position, c.table_width) for c in known), default=0)
        width = max(min(expected, len(columns)), max(filled, default=0) + 1)
        return dict.fromkeys(range(width), "")
    last = max((column for column in filled if names.get(column)), default=0)
    last = max(filled, default=0) if with_notes else last
    while last + 1 in filled:
        last += 1
    if beside := [columns[column] for column in filled if column > last]:
        notes = [cells.filter(~is_blank(cells))[0] for cells in beside]
        cells = CellText(", such as {cells}", cells=quoted(notes))
        notify("Left out the cells without a header beside the table{cells}.", cells=cells)
    return {column: names.get(column, "") for column in filled if column <= last}
