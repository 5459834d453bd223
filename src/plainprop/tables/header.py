"""Finding where a table starts, under any titles, and what its columns are called."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

from plainprop.errors import PlainpropError
from plainprop.tables.cells import look_of, unguarded
from plainprop.tables.columns import ColumnFormat, ReadOptions
from plainprop.tables.guess import UNIT, is_lab_result
from plainprop.tables.names import folded, position_of
from plainprop.tables.profile import Profile, Row
from plainprop.tables.row_options import header_rows, row_range
from plainprop.text.formatting import counted

TOP_ROWS = 200
"""How many rows, past any that the user names, are looked at."""

_BRACKETED = re.compile(r"[(\[（].*[)\]）]")


@dataclass(frozen=True)
class Header:
    """The top of a table."""

    rows: tuple[int, ...]
    """The file's rows that gave the names; () if there are none."""
    names: tuple[str, ...]
    """Empty for a column without a name."""
    start: int
    """The first of the file's rows that may hold data."""
    valued: frozenset[int] = frozenset()
    """Columns, from 0, that were seen to hold numbers or dates."""
    notices: tuple[str, ...] = ()


def find_header(top: Sequence[Row], options: ReadOptions, known: Sequence[ColumnFormat]) -> Header:
    """Work out the header from a file's first rows that are not blank."""
    first, last = row_range(options)
    chosen = header_rows(options)
    if chosen:
        header = _chosen_header(top, chosen)
        below = [row for row in top if header.start <= row.number <= last]
        return replace(header, valued=frozenset(Profile(below).sorts if below else ()))
    top = [row for row in top if row.number <= last][:TOP_ROWS]
    if not top:
        raise PlainpropError("The file holds no table: it is empty. Save or export it again.")
    profile = Profile(top)
    if chosen is None:
        header = _best_for(known, _detected(profile), profile)
    elif first > 1:
        header = Header((), (), first)
    else:
        header = _headerless(profile, top[_first_wide_row(profile)])
    skipped = [row for row in top if row.number < min(header.rows, default=header.start)]
    notices = header.notices
    if skipped and first == 1:
        above = f"{counted(len(skipped), 'row')} above the table"
        notices = (f'Passed over {above}, starting with "{skipped[0].filled[0][:40]}".', *notices)
    return replace(header, valued=frozenset(profile.sorts), notices=notices)


def _chosen_header(top: Sequence[Row], chosen: tuple[int, ...]) -> Header:
    by_number = {row.number: row for row in top}
    if blank := [number for number in chosen if number not in by_number]:
        raise PlainpropError(
            f"--header-row names row {blank[0]}, but that row is blank or past the end. "
            "Count the rows from 1, blank ones included."
        )
    return _joined([by_number[number] for number in chosen])


def _detected(profile: Profile) -> Header:
    rows = profile.rows
    at = _first_table_row(profile)
    if not profile.names_columns(rows[at]):
        return _headerless(profile, rows[at])
    if at + 2 < len(rows) and _is_second_header(profile, rows[at + 1]):
        return _from_pair(profile, rows[at], rows[at + 1])
    if at and _is_upper_header(rows[at - 1], rows[at]):
        return _from_pair(profile, rows[at - 1], rows[at])
    if profile.sorts and not profile.is_wordy(rows[at]):
        notice = (
            f"Row {rows[at].number} was taken for the header, though it holds numbers. "
            "If it is data, pass --header-row 0."
        )
        return replace(_joined([rows[at]]), notices=(notice,))
    return _joined([rows[at]])


def _first_wide_row(profile: Profile) -> int:
    rows = enumerate(profile.rows)
    return next((at for at, row in rows if profile.is_wide(row) and not row.is_comment), 0)


def _first_table_row(profile: Profile) -> int:
    """The first row that spans the table, unless a fuller header follows it closely."""
    rows = profile.rows
    at = _first_wide_row(profile)
    for later in range(at + 1, min(len(rows) - 1, at + 40)):
        row, earlier = rows[later], rows[:later]
        spare = len(row.filled) - max(len(other.filled) for other in earlier)
        if spare < 0 or len(row.filled) < 2:
            continue
        labelled = all(_is_label(other) or len(other.filled) == 1 for other in earlier)
        set_apart = row.number > earlier[-1].number + 1 and not any(map(profile.fits, earlier))
        fuller = spare > 0 and (profile.sorts or len(earlier[-1].filled) < len(row.filled) - 1)
        may_be_header = labelled or fuller or (set_apart and (profile.sorts or spare > 0))
        if may_be_header and profile.is_wordy(row):
            at = later
    return at


def _is_label(row: Row) -> bool:
    """Whether a row is like "Exported by:" and a name, or a comment."""
    return row.filled[0].endswith((":", "：")) or row.is_comment


def _headerless(profile: Profile, first: Row) -> Header:
    # A first row of data may be too full of gaps to span the table.
    above = [row for row in profile.rows if row.number < first.number]
    while above and len(above[-1].cells) == len(first.cells) and profile.fits(above[-1]):
        first = above.pop()
    return Header((), (), first.number)


def _is_second_header(profile: Profile, row: Row) -> bool:
    """Whether the row under a header holds units or more names, and not a row of odd data."""
    fitting, clashing = profile.tally(row)
    if all(cell.strip("-–—:") == "" for cell in row.filled):
        return True
    if fitting or not clashing:
        return False
    if all(map(_is_unit, row.filled)):
        return True
    if any(profile.recurs(row, column) for column in profile.seen if look_of(row[column]) != "gap"):
        return False
    odd_data = any(row[column][0].isdigit() or is_lab_result(row[column]) for column in clashing)
    return len(clashing) > 1 and not odd_data


def _is_upper_header(upper: Row, lower: Row) -> bool:
    is_title = len(upper.filled) == 1 and upper.cells[0]
    return upper.number == lower.number - 1 and not is_title and not _is_label(upper)


def _is_unit(cell: str) -> bool:
    return (
        look_of(cell) == "gap"
        or not cell.strip("-–—:")
        or bool(_BRACKETED.fullmatch(cell) or UNIT.fullmatch(cell))
    )


def _from_pair(profile: Profile, upper: Row, lower: Row) -> Header:
    """Names from two rows: one of them if it names every column well, and otherwise both."""

    def suffices(row: Row, other: Row) -> bool:
        names = [row[column] for column in profile.used if row[column] or other[column]]
        return all(names) and len(set(names)) == len(names)

    units = 3 * sum(map(_is_unit, lower.filled)) >= len(lower.filled)
    if suffices(lower, upper) and not units:
        return _joined([lower])
    if not suffices(upper, lower) and not (units and all(upper[c] for c in profile.used[1:])):
        return _joined([upper, lower])
    notice = (
        f"Row {lower.number} was taken for units or notes under the header, and left out. "
        f"--header-row {upper.number},{lower.number} joins it to the names."
    )
    return replace(_joined([upper]), start=lower.number + 1, notices=(notice,))


def _joined(rows: Sequence[Row]) -> Header:
    """The names in one or more rows. An upper row's name holds on to its right until the next."""
    parts: list[list[str]] = [[] for _ in range(max(len(row.cells) for row in rows))]
    for row in rows:
        held = ""
        for column, words in enumerate(parts):
            held = row[column] or (held if row is not rows[-1] and rows[-1][column] else "")
            if held and held not in words:
                words.append(held)
    names = (" ".join(" ".join(words).split()) for words in parts)
    tidy = tuple(unguarded(unicodedata.normalize("NFC", name)) for name in names)
    return Header(tuple(row.number for row in rows), tidy, rows[-1].number + 1)


def _best_for(known: Sequence[ColumnFormat], detected: Header, profile: Profile) -> Header:
    """A model's names show the header better than a few rows can."""
    if not known:
        return detected
    wanted = {folded(reading.name) for reading in known}

    def matches(header: Header) -> int:
        return len(wanted.intersection(map(folded, header.names)))

    if matches(detected) == len(wanted):
        return detected
    top = profile.rows[:40]
    choices = [detected, *(_joined([row]) for row in top)]
    choices += [_joined(top[at : at + 2]) for at in range(min(len(top) - 1, 12))]
    best = max(choices, key=matches)
    if matches(best) or not all(position_of(reading.name) for reading in known):
        return best
    # The model's own table had no header, so words in a first row are only levels.
    if detected.rows and not profile.sorts:
        return Header((), (), detected.rows[0])
    return detected
