"""Naming columns, and finding the one that a user means."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Sequence

from plainprop.errors import PlainpropError
from plainprop.tables.columns import MOST_COLUMNS, ColumnFormat
from plainprop.text.formatting import counted, quoted


def folded(name: str) -> str:
    """A name without the differences that nobody means: case, spaces, full-width letters."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _loose(name: str) -> str:
    """The same, and with no difference between a space and an underscore."""
    return folded(name.replace("_", " "))


def find_column(names: Sequence[str], wanted: str | int) -> str:
    """The column meant by a name, whatever its spaces and case, or by a position from 1."""
    text = str(wanted)
    if isinstance(wanted, str):
        if text in names:
            return text
        alike = [name for name in names if _loose(name) == _loose(text)]
        if len(alike) == 1:
            return alike[0]
        if alike:
            raise PlainpropError(f'"{text}" could mean {quoted(alike)}. Spell it exactly.')
    if text.strip().isdecimal() and 1 <= int(text) <= len(names):
        return names[int(text) - 1]
    spellings = {folded(name): name for name in names}
    close = [spellings[name] for name in difflib.get_close_matches(folded(text), spellings)]
    hint = f"Did you mean {quoted(close)}?" if close else f"The columns are {quoted(names, 12)}."
    # In quotes, since Python's callers count from 0 where they are given an int.
    raise PlainpropError(
        f'There is no column "{text}". {hint} A position from "1" to "{len(names)}" also works.'
    )


def unnamed(position: int) -> str:
    """The name of a column that has none, by its position from 1."""
    return f"column_{position}"


def position_of(name: str) -> int | None:
    """The position that an unnamed column's name stands for."""
    digits = name.removeprefix("column_")
    return int(digits) if digits != name and digits.isdecimal() else None


def distinct_names(names: Sequence[str]) -> list[str]:
    """Name the blank columns by position, and number those whose name is taken: x, x_2."""
    # Polars would take "*" and "^...$" for patterns, wherever such a column went.
    names = [f"{n}_" if n == "*" or (n[:1] == "^" and n[-1] == "$") else n for n in names]
    given = set(names)
    if len(given) == len(names) and "" not in given:
        return list(names)
    taken: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for position, name in enumerate(names, start=1):
        stem = candidate = name or unnamed(position)
        while candidate in taken or (candidate != name and candidate in given):
            copies[stem] += 1
            candidate = f"{stem}_{copies[stem] + 1}"
        taken[candidate] = None
    return list(taken)


def check_width(width: int) -> None:
    """Refuse a table past the limit on columns."""
    if width > MOST_COLUMNS:
        raise PlainpropError(
            f"The table has {width:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "If each column is a case, turn the table so that each row is one."
        )


def is_needed(reading: ColumnFormat) -> bool:
    """Whether a later table must have this column."""
    return reading.kind not in ("identifier", "empty")


def locate(names: Sequence[str], named: bool, known: Sequence[ColumnFormat]) -> dict[str, int]:
    """Where, from 0, each known column is in a table with these names. Absent ones are left out."""
    exact = {name: position for position, name in enumerate(names)}
    found = {reading.name: exact[reading.name] for reading in known if reading.name in exact}
    if named and len(found) == len(known):
        return found
    positions = [position_of(reading.name) or 0 for reading in known]
    if not named or (all(positions) and not found):
        return _by_position(len(names), known, positions, named)
    used = set(found.values())
    spare = {_loose(name): position for name, position in exact.items() if position not in used}
    for reading in known:
        if reading.name not in found and _loose(reading.name) in spare:
            found[reading.name] = spare.pop(_loose(reading.name))
    return found


def _by_position(
    width: int, known: Sequence[ColumnFormat], positions: list[int], named: bool
) -> dict[str, int]:
    if all(positions):
        trained = known[0].table_width
        in_place = width == trained or max(positions) == len(known) or not trained
        if in_place and width >= max(positions) and (not named or width in (trained, len(known))):
            return {r.name: position - 1 for r, position in zip(known, positions, strict=True)}
        known = sorted(known, key=lambda reading: position_of(reading.name) or 0)
    for columns in (known, list(filter(is_needed, known))):
        if width == len(columns):
            return {reading.name: position for position, reading in enumerate(columns)}
    needed = [reading.name for reading in filter(is_needed, known)]
    raise PlainpropError(
        f"The table has {counted(width, 'column')}, but the model expects {len(needed):,}: "
        f"{quoted(needed)}. Without names to match, they must come in that order."
    )
