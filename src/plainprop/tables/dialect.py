"""What the top of a text file shows: its separator, its header and the length of a whole row."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from plainprop.errors import PlainpropError
from plainprop.tables.cells import SPACES, VALUES, look_of
from plainprop.tables.columns import ColumnFormat, ReadOptions
from plainprop.tables.header import TOP_ROWS, Header, find_header
from plainprop.tables.names import check_width, folded
from plainprop.tables.profile import Row
from plainprop.tables.row_options import header_rows, row_range
from plainprop.tables.separators import (
    Separator,
    chosen_separator,
    find_separator,
    hinted_separator,
)
from plainprop.tables.text import TextFile, merged

_COMMENT = re.compile("#(?![A-Z0-9])|%(?: |$)|//")
_FEWEST_LINES = 20


@dataclass(frozen=True)
class Lengths:
    """How many cells a whole row has. The two differ where only some lines end in a separator."""

    usual: int
    header: int

    @property
    def filled(self) -> int:
        """A cell past this many means that its row has slipped."""
        return min(self.usual, self.header)

    def allow(self, cells: list[str]) -> bool:
        if len(cells) == self.header < self.usual:
            return bool(cells[-1].strip())  # or it would be a short row with the usual ending
        return len(cells) in (self.usual, self.header) and not "".join(cells[self.filled :]).strip()


def find_dialect(
    file: TextFile, options: ReadOptions, known: Sequence[ColumnFormat]
) -> tuple[Separator, Header, Lengths]:
    """Work out whatever the options leave open."""
    named_rows = header_rows(options) or (0,)
    pieces = [piece for piece in file.pieces if piece.first_line <= named_rows[-1] + _FEWEST_LINES]
    text = file.text(merged(pieces))
    hinted = hinted_separator(text)
    if options.separator is not None:
        separator = chosen_separator(options.separator)
    else:
        separator = hinted or _for_one_input(text, known) or find_separator(text)
    top = _with_comments(
        _top_rows(text, separator, max(named_rows[0], 1 + bool(hinted))), separator
    )
    return separator, *_row_lengths(find_header(top, options, known), top, options, separator)


def _for_one_input(text: str, known: Sequence[ColumnFormat]) -> Separator | None:
    """A file of just a model's one input is not cut at the commas or spaces in its cells."""
    first = folded(text.partition("\n")[0]) if known else ""
    return Separator("\t") if any(folded(reading.name) == first for reading in known) else None


def _top_rows(text: str, separator: Separator, first: int) -> list[Row]:
    def rows() -> Iterator[Row]:
        for line, cells in separator.records(text):
            check_width(len(cells))
            if line >= first and any(stripped := [cell.strip(SPACES) for cell in cells]):
                yield Row(line, stripped)

    return list(islice(rows(), TOP_ROWS))


def _with_comments(top: list[Row], separator: Separator) -> list[Row]:
    """Mark the comments at the top. NumPy writes its header as the last of them: "# x y"."""
    count = sum(1 for _ in takewhile(lambda row: _COMMENT.match(row[0]), top))
    if not 0 < count < len(top):
        return top
    marked = [replace(row, is_comment=True) for row in top[:count]]
    cells = list(marked[-1].cells)
    if separator.name == "space" and len(cells[0]) == 1:
        del cells[0]
    elif re.match("# (?!of )", cells[0]):
        cells[0] = cells[0][2:]
    names_follow = not any(look_of(cell) in VALUES for cell in top[count].cells)
    is_marked = cells != list(marked[-1].cells)
    if len(cells) == len(top[count].cells) and not (names_follow and is_marked):
        marked[-1] = Row(marked[-1].number, cells)
    return marked + top[count:]


def _row_lengths(
    header: Header, top: Sequence[Row], options: ReadOptions, separator: Separator
) -> tuple[Header, Lengths]:
    first, last = row_range(options)
    body = [row for row in top if row.number >= header.start]
    body = [row for row in body if first <= row.number <= last] or body
    length = len(header.names)
    counts = Counter(len(row.cells) for row in body)
    counts[length] += bool(length)
    usual = max(1, max(counts, key=lambda count: (counts[count], count == length, count)))
    if length in (0, usual):
        return header, Lengths(usual, usual)
    whole = [row for row in body if len(row.cells) == usual]
    named = max((column + 1 for column, name in enumerate(header.names) if name), default=1)
    if usual < named and counts[length] > 1:
        return header, Lengths(length, length)  # some rows are whole, so the short ones are wrong
    if usual >= named and not any(any(row.cells[length:]) for row in whole):
        return header, Lengths(usual, length)
    if usual == length + 1 and _has_row_names(whole):
        return replace(header, names=("", *header.names)), Lengths(usual, usual)
    raise PlainpropError(
        f"The header in row {header.rows[-1]} has {named:,} names, but most rows have {usual:,} "
        f'cells when cut at "{separator.name}", as row {whole[0].number} does. Give every row '
        "the same cells, or pass --separator or --header-row."
    )


def _has_row_names(rows: Sequence[Row]) -> bool:
    """R writes each row's name first, and nothing for it in the header."""
    names = [row[0] for row in rows]
    counting = names == [str(number) for number in range(1, len(names) + 1)]
    return counting or (len(set(names)) == len(names) and all(n[:1].isalpha() for n in names))
