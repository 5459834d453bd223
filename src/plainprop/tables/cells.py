"""What a single cell looks like: the spellings of gaps, numbers, dates and times.

The patterns are written so that both Python and Polars can run them.
"""

import re
from functools import lru_cache
from typing import Literal

import polars as pl

Look = Literal["blank", "gap", "number", "measure", "date", "time", "word"]
VALUES = ("number", "measure", "date", "time")

# Nobody names a level like these, so they are gaps in any column.
NO_LEVEL = frozenset(
    "? ？ nan NaN <NA> #N/A #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #SPILL! #CALC! "  # noqa: SIM905
    "#NV #WERT! #BEZUG! #ZAHL! Err:502".split()
)
# These are gaps among numbers and dates only: "NA" may well be North America.
MISSING_WORDS = frozenset(
    {word.lower() for word in NO_LEVEL}
    | {"", "na", "n/a", "n.a.", "nat", "null", "none", "missing", "\\n", "k.a.", "缺失", "缺测"}
    | {"-", "--", "---", "–", "—", "——", "/", ".", "..", "...", "…"}
)

SPACES = " \t\r\n\0\u00a0\u2009\u200b\u202f\u3000\ufeff"
_NARROW = {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)} | {
    "−": "-",
    "–": "-",
    "。": ".",
    "’": "'",
    "\u3000": " ",
    "\u2009": "\u00a0",
    "\u202f": "\u00a0",
}
_TO_NARROW = str.maketrans(_NARROW)

EXPONENT = "(?:[eE][-+]?[0-9]+)?"
CURRENCY = "(?:(?:US|HK|R)?[$€£¥￥₹₩]|USD|EUR|RMB|CNY|CHF|GBP)"


def digits_pattern(decimal: str) -> str:
    """A number without its sign, under one decimal mark and any fitting thousands mark."""
    thousands = "," if decimal == "." else r"\."
    grouped = f"[1-9][0-9]{{0,2}}(?:(?:{thousands}[0-9]{{3}})+|(?:[ \u00a0'][0-9]{{3}})+)"
    if decimal == ".":
        grouped += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # lakhs and crores
        return rf"(?:(?:{grouped}|[0-9]+)(?:\.[0-9]*)?|\.[0-9]+){EXPONENT}"
    return f"(?:{grouped}|[0-9]+)(?:,[0-9]+)?{EXPONENT}"


AMOUNT = re.compile(
    rf"\(?[-+]?(?P<before>{CURRENCY})?\s?[-+]?"
    rf"(?P<digits>{digits_pattern('.')}|{digits_pattern(',')})-?\s?"
    r"(?P<after>(?:[^\W\d_]|[%‰°℃℉$€£¥\u3380-\u33df])(?:[^\d\s()]|[23](?!\d)){0,11})?\)?"
)

MONTHS = {
    name: number
    for number, names in enumerate(
        "jan january januar, feb february februar, mar march mär mrz märz, apr april, may mai, "  # noqa: SIM905
        "jun june juni, jul july juli, aug august, sep sept september, oct october okt oktober, "
        "nov november, dec december dez dezember".split(","),
        start=1,
    )
    for name in names.split()
}
_MONTH = f"(?:{'|'.join(sorted(MONTHS, key=len, reverse=True))})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?|(?:星期|周)?[一二三四五六日天])"
_CLOCK = (
    r"(?P<half>上午|下午)? ?(?P<hour>[0-9]{1,3}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))?\s?(?P<noon>[ap]m)?"
)
_AFTER_DATE = (
    rf"(?:[, (]*{_WEEKDAY}\)?)?"
    rf"(?:[t, ]*{_CLOCK} ?(?:z|utc|gmt)?(?P<zone>[-+][0-9]{{2}}(?::?[0-9]{{2}})?)?)?"
)
_DAY, _YEAR = "(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?", "(?P<year>[0-9]{4}|[0-9]{2})"
_FULL_YEAR = "(?P<year>[12][0-9]{3})"
# For lower-case text. Only "short" leaves open which of its three parts is which.
DATE_FORMS = {
    name: f"^(?:{_WEEKDAY},? )?{form}{_AFTER_DATE}$"
    for name, form in {
        "year first": f"{_FULL_YEAR}[-/.年] ?(?P<month>[0-9]{{1,2}})[-/.月] ?{_DAY}[日号]?",
        "month only": f"{_FULL_YEAR}[-/年](?P<month>0?[1-9]|1[0-2])月?",
        "month and year": f"(?P<month>0?[1-9]|1[0-2])[-/]{_FULL_YEAR}",
        "dotted": rf"{_DAY}\. ?(?P<month>[0-9]{{1,2}})\. ?{_FULL_YEAR}",
        "short": "(?P<one>[0-9]{1,2})[-/.](?P<two>[0-9]{1,2})[-/.](?P<three>[0-9]{4}|[0-9]{2})",
        "day and name": rf"{_DAY}[-./ ]*(?P<month>{_MONTH})[-.,/ ]*{_YEAR}",
        "name and day": rf"(?P<month>{_MONTH})[-./ ]+{_DAY}[-,/ ]+{_YEAR}",
        "name only": rf"(?P<month>{_MONTH})[-./ ]+{_YEAR}",
    }.items()
}
TIME = f"^{_CLOCK}$"
# The forms are slow to compile, so this spares most tables from ever needing them.
_MAY_BE_DATE = re.compile(
    r"(?=.{6,60}$)(?:[0-9]{1,4}[-/年 a-z]|[0-9]+\.(?:[0-9 ]+\.| ?[a-z])|[星周]"
    f"|mon|tue|wed|thu|fri|sat|sun|{_MONTH})"
)
_DIGIT = re.compile(r"\d")
_LONGEST_VALUE = 400


def narrowed(cell: str) -> str:
    """A cell without its outer spaces, and with full-width characters as plain ones."""
    return cell.strip(SPACES).translate(_TO_NARROW)


def narrowed_cells(cells: pl.Series) -> pl.Series:
    """`narrowed` for a whole column."""
    cells = cells.str.strip_chars(SPACES)
    if cells.str.contains(r"[^\x00-\x7f]").any():
        return cells.str.replace_many(_NARROW)
    return cells


def unguarded(text: str) -> str:
    """Text without the quote that a CSV file puts before =1+1, lest Excel run it."""
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def look_of(cell: str | None) -> Look:
    """What a cell would be taken for on its own. A measure is a number with something after it."""
    if cell is None:
        return "blank"
    return "word" if len(cell) > _LONGEST_VALUE else _look_of(cell)


@lru_cache(maxsize=4096)
def _look_of(cell: str) -> Look:
    text = narrowed(cell)
    lower = text.lower()
    if lower in MISSING_WORDS:
        return "gap" if text else "blank"
    if not _DIGIT.search(text):
        return "word"
    amount = AMOUNT.fullmatch(text)
    if amount and not amount["after"]:
        return "number"
    if _MAY_BE_DATE.match(lower) and any(re.match(form, lower) for form in DATE_FORMS.values()):
        return "date"
    if ":" in lower and re.match(TIME, lower):
        return "time"
    return "measure" if amount else "word"


def spread(cells: pl.Series, most: int) -> list[str]:
    """Up to about `most` of a column's filled cells, evenly spaced."""
    filled = cells.drop_nulls() if cells.has_nulls() else cells
    if len(filled) > most:
        filled = filled.gather_every(len(filled) // most)
    return filled.to_list()
