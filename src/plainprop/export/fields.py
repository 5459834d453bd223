"""The cells that an exported model asks for, and the spellings that it knows for them.

Every format reads a level as `predict` does, in three steps: it tidies the spaces, looks the text
up among `Field.spellings`, and failing that looks it up without regard to letter case.
"""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from plainprop.data.encoder import Encoder
from plainprop.data.schema import Column
from plainprop.tables.cells import MISSING_WORDS, NO_LEVEL, SPACES
from plainprop.tables.columns import ColumnFormat
from plainprop.tables.dates import HOURS
from plainprop.tables.levels import truth_digits

_LAST_LETTER_WITH_CASE = 0x1E943

ODD_SPACES = SPACES.replace(" ", "").replace("\0", "")
"""Characters that count as a space in a cell."""


@dataclass(frozen=True)
class Field:
    column: Column
    reading: ColumnFormat
    usual: tuple[float, float]
    """A number or date outside these is far from the training range."""

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def kind(self) -> str:
        return self.column.kind

    @property
    def unit(self) -> str:
        """What the numbers are in. Percentages are read as fractions."""
        return {"%": "1 = 100%", "‰": "1 = 1000‰"}.get(self.reading.unit, self.reading.unit)

    @property
    def is_time(self) -> bool:
        """Whether the cells were times of day or durations, whose values are hours."""
        return self.reading.unit == HOURS

    @property
    def spellings(self) -> dict[str, int]:
        """The levels with their positions, and after them other ways to type the same levels."""
        spellings = {level: k for k, level in enumerate(self.column.levels)}
        for digit, level in truth_digits(self.column.levels).items():
            spellings.setdefault(digit, spellings[level])
        for level, position in list(spellings.items()):
            others = [unicodedata.normalize("NFD", level)]
            if level.removeprefix("-").isdecimal():
                others += [f"{level}.0", f"{level}.00"]
            if len(level) == self.reading.digits:  # 007 as Excel saves it
                others += [level[k:] for k in range(1, len(level)) if not level[:k].strip("0")]
            for other in others:
                spellings.setdefault(other, position)
        return spellings

    @property
    def folded_spellings(self) -> dict[str, int]:
        return {spelling.casefold(): position for spelling, position in self.spellings.items()}

    @property
    def declared_gaps(self) -> list[str]:
        return self.reading.na_values.split("\n") if self.reading.na_values else []

    @property
    def gap_numbers(self) -> list[float]:
        """Numbers that the user declared to be gaps, such as -999."""
        numbers = []
        for gap in self.declared_gaps if self.kind == "number" else ():
            with suppress(ValueError):
                numbers.append(float(gap.replace(",", ".")))
        return [number for number in numbers if abs(number) < float("inf")]

    @property
    def gap_words(self) -> list[str]:
        """What marks a gap: as typed among levels, and in lower case among numbers and dates."""
        if self.kind == "category":
            return sorted({"", *NO_LEVEL, *self.declared_gaps})
        return sorted(MISSING_WORDS | {gap.lower() for gap in self.declared_gaps})

    def show(self, value: float, digits: int = 12) -> str:
        """A number or date as a user would write it."""
        if self.kind == "date":
            moment = datetime(1970, 1, 1) + timedelta(seconds=round(value * 86_400))
            return moment.isoformat(" ").removesuffix(" 00:00:00")
        return f"{value:.{digits}g}"

    @property
    def hint(self) -> str:
        """What the training rows held, in a few words."""
        if self.kind == "category":
            levels = self.column.levels
            more = f" and {len(levels) - 4:,} more" if len(levels) > 5 else ""
            return ", ".join(levels[: 4 if more else 5]) + more
        ends = f"{self.show(self.column.low, 10)} to {self.show(self.column.high, 10)}"
        return f"{ends} ({self.unit})" if self.unit else ends


def describe_fields(encoder: Encoder) -> tuple[Field, ...]:
    formats = {reading.name: reading for reading in encoder.schema.formats}
    usual = encoder.features[["least", "most"]].tolist()
    return tuple(
        Field(column, formats[column.name], usual[k])
        for k, column in enumerate(encoder.schema.columns)
    )


def case_folds(fields: Iterable[Field]) -> dict[str, str]:
    """As much of `str.casefold` as these fields' levels can call on, for formats that lack it."""
    letters = {letter for field in fields for text in field.folded_spellings for letter in text}
    if not letters:
        return {}
    return {letter: folded for letter, folded in _all_case_folds() if letters.issuperset(folded)}


@cache
def _all_case_folds() -> list[tuple[str, str]]:
    letters = map(chr, range(_LAST_LETTER_WITH_CASE + 1))
    return [(letter, letter.casefold()) for letter in letters if letter.casefold() != letter]
