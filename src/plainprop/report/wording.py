"""The report's words, which are files in words/, and its way of writing numbers."""

import functools
import math
import tomllib
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from plainprop.data.schema import Schema
from plainprop.errors import PlainpropError
from plainprop.explain.rules.spelling import number_text
from plainprop.explain.rules.wording import plain, value_text
from plainprop.text.formatting import quoted

LANGUAGES = ("en", "zh")
BLANK = "–"


@functools.cache
def phrases(language: str) -> dict[str, Any]:
    """Each phrase by "section.name"."""
    text = (files(__package__) / "words" / f"{language}.toml").read_text(encoding="utf-8")
    sections = tomllib.loads(text).items()
    return {
        f"{section}.{name}": phrase for section, part in sections for name, phrase in part.items()
    }


class Words:
    """Phrases in one language. What they give is plain text, for the page to escape."""

    def __init__(self, language: str = "en") -> None:
        if language not in LANGUAGES:
            raise PlainpropError(f"language is one of {quoted(LANGUAGES)}, not {language!r}.")
        self.language, self._phrases = language, phrases(language)

    def __call__(self, key: str, /, **parts: object) -> str:
        return self._phrases[key].format(**parts)

    def __contains__(self, key: str) -> bool:
        return key in self._phrases

    def count(self, noun: str, n: int) -> str:
        """'1 row' or '1,200 rows'."""
        forms = self._phrases[f"count.{noun}"]
        return forms[0 if n == 1 else -1].format(n=f"{n:,}")

    def name(self, text: object) -> str:
        """A column or class of the user's, set off from the sentence around it."""
        return self("join.name", name=plain(text))

    def listed(self, items: Iterable[str], most: int = 8) -> str:
        *first, last = shown = list(items)
        if len(shown) > most:
            return self(
                "join.more", first=self("join.items").join(shown[:most]), n=len(shown) - most
            )
        return self("join.last", first=self("join.items").join(first), last=last) if first else last

    def paragraph(self, *sentences: str) -> str:
        return self("join.sentences").join(filter(None, sentences))


def figure(value: float | None, digits: int = 3) -> str:
    """A number to about this many digits."""
    if value is None or not math.isfinite(value):
        return BLANK
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return number_text(float(f"{value:.{digits}g}"))


def percent(share: float | None) -> str:
    """100% is kept for what has no exception."""
    if share is None:
        return BLANK
    return f"{share:.0%}" if share in (0.0, 1.0) else f"{min(share, 0.999):.1%}"


def measure_text(name: str, value: float | None) -> str:
    if name == "accuracy":
        return percent(value)
    if value is None or name in ("rmse", "mae"):
        return figure(value)
    return f"{round(value, 3) + 0.0:.3f}"


def cell_text(value: float, schema: Schema, k: int, digits: int = 3) -> str:
    """One of column k's values, to this many digits of its range."""
    column = schema.columns[k]
    span = column.high - column.low
    if column.kind == "date" and span > 10:
        value = math.floor(value)
    elif column.kind == "number" and span:
        rounded = round(value, max(digits - 1 - math.floor(math.log10(span)), 0))
        # Amounts that run over many powers of ten keep some digits at their small end.
        is_tiny = column.low >= 0 and value < min(span / 100, 10)
        value = float(f"{value:.{digits - 1}g}") if is_tiny else rounded
    return value_text(value, schema, k)
