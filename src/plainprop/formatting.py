"""Numbers, names and users' text as they are shown to people. It loads nothing heavy."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from rich.cells import cell_len, set_cell_size

from plainprop.errors import Message

NO_VALUE = "-"
SECONDS_A_DAY = 86_400

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def round_significant(value: float, digits: int) -> float:
    """Round a number to `digits` significant digits."""
    return float(f"{value:.{digits}g}")


def format_number(value: float | None, digits: int = 4) -> str:
    """Write a number to `digits` significant digits, but never round its whole part."""
    if value is None or not math.isfinite(value):
        return NO_VALUE
    rounded = round_significant(value, digits)
    if 10 ** (digits - 1) <= abs(rounded) < 1e15:
        return f"{value:,.0f}"
    return format_exact(rounded, grouped=True)


def format_exact(value: float, grouped: bool = False, smallest: float = 1e-6) -> str:
    """Write a number as the shortest text that reads back as exactly the same value.

    Below `smallest`, and from 1e15, it takes an exponent.
    """
    shortest = Decimal(repr(float(value) + 0.0)).normalize()  # adding 0.0 turns -0.0 into 0.0
    if not math.isfinite(value):
        return str(value)
    if value and not smallest <= abs(value) < 1e15:
        return f"{shortest.scaleb(-shortest.adjusted()):f}e{shortest.adjusted():+03d}"
    return f"{shortest:,f}" if grouped else f"{shortest:f}"


def format_percent(fraction: float | None) -> str:
    """Write a fraction as a percentage. One below 1 is never rounded up to 100%."""
    if fraction is None:
        return NO_VALUE
    return f"{fraction:,.0%}" if fraction == 0 or fraction >= 1 else f"{min(fraction, 0.999):.1%}"


def format_date(days: float) -> str:
    """Write days since 1970 as a date, with the time unless it is midnight."""
    moment = datetime(1970, 1, 1) + timedelta(seconds=round(days * SECONDS_A_DAY))
    return moment.isoformat(sep=" ").removesuffix(" 00:00:00")


def digits_to_tell_apart(values: Iterable[float], least: int = 4, most: int = 7) -> int:
    """Return the significant digits at which numbers such as 1000.1 and 1000.4 differ."""
    finite = {value for value in values if math.isfinite(value)}
    if len(finite) < 2:
        return least
    shared = math.log10(max(map(abs, finite)) / (max(finite) - min(finite)))
    return min(max(least - 1 + int(shared), least), most)


def shorten(text: str, width: int = 36) -> str:
    """Cut text to a width in terminal cells, of which a Chinese character takes two."""
    return text if cell_len(text) <= width else set_cell_size(text, width - 3) + "..."


def shorten_middle(text: str, width: int) -> str:
    """Cut out the middle of a label, since names often differ only at their ends."""
    if cell_len(text) <= width:
        return text
    tail = set_cell_size(text[::-1], width // 3).rstrip()[::-1]
    head = set_cell_size(text, width - 1 - cell_len(tail)).rstrip()
    return f"{head}…{tail}"


def escape_controls(text: str, keep: str = "") -> str:
    """Spell out control characters, other than those in `keep`, so that none can act."""
    return _CONTROL_CHARACTERS.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


def listed(items: Sequence[object], most: int = 6) -> Message:
    """List fields for a message: '1, 2 and 3 more'."""
    if len(items) > most:
        return Message("{names} and {n:,} more", names=list(items[:most]), n=len(items) - most)
    return Message("{names}", names=list(items))


def quoted(names: Iterable[object], most: int = 6) -> Message:
    """List names for a message: '"a", "b" and 3 more'."""
    return listed([Message('"{name}"', name=str(name)) for name in names], most)


def numbered_rows(numbers: Sequence[int]) -> Message:
    """Name rows for a message: 'row 4' or 'rows 4, 9 and 3 more'."""
    if len(numbers) == 1:
        return Message("row {number}", number=numbers[0])
    return Message("rows {numbers}", numbers=listed(numbers))


def either(choices: Iterable[object]) -> object:
    """Join fields for a message: 'a or b or c'."""
    return functools.reduce(lambda a, b: Message("{a} or {b}", a=a, b=b), choices)


def counted(count: int, noun: str) -> Message:
    """Write a count with its noun: '1 row' or '1,200 rows'. The catalogue has "{n} row"."""
    singular = Message(f"{{n}} {noun}", n=f"{count:,}")
    return singular if count == 1 else Message("{singular}s", singular=singular)
