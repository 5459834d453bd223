"""The levels of a category: one spelling for each, however it was typed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence

import polars as pl

from plainprop.tables.cells import NO_LEVEL, SPACES, unguarded
from plainprop.tables.columns import ColumnFormat
from plainprop.tables.context import TypedColumn
from plainprop.tables.names import folded
from plainprop.text.formatting import quoted

_WHOLE = re.compile(r"-?[0-9]+\.0+")
_UNTIDY = rf"^$|^[{SPACES}']|[\s{SPACES}]$|\s\s|[\s&&[^ ]]|\.0+$|\p{{M}}|[\u1100-\u11ff]"
_SHORT_WORDS = frozenset({"y", "n", "m", "f", "t", "no", "ok", "ng", "on", "ja"})
_FEW = 64


def level_text(values: pl.Series) -> pl.Series:
    """Values as the text of levels, which is the same for 3, 3.0 and "3"."""
    if values.dtype.is_float():
        return (values.fill_nan(None) + 0.0).cast(pl.String).str.strip_suffix(".0")
    return values if values.dtype == pl.String else values.cast(pl.String)


def level_key(level: str) -> str:
    """What spellings of one level share, whatever their case, width or final full stop."""
    return folded(level).rstrip(".。") or level


def truth_digits(levels: Sequence[str]) -> dict[str, str]:
    """The levels that "0" and "1" mean: pandas and LibreOffice turn truth values into these."""
    digits = {"false": "0", "true": "1"}
    return {digits[level.lower()]: level for level in levels if level.lower() in digits}


def read_levels(cells: pl.Series, gaps: Collection[str], known: ColumnFormat | None) -> TypedColumn:
    """Read a column as a category.

    Letter case is left alone for a known column, whose levels the model matches for itself.
    """
    if cells.dtype == pl.Boolean:
        return TypedColumn(cells, ColumnFormat(cells.name, "category"))
    text = level_text(cells)
    levels = _distinct(text)
    tidy = {level: _tidied(level, gaps) for level in _maybe_untidy(levels, gaps)}
    if known and known.digits:
        # Excel drops the zeros of 007 whenever it saves a CSV file.
        tidy |= {level: level.zfill(known.digits) for level in levels if level.isdecimal()}
    if changes := {level: spelling for level, spelling in tidy.items() if spelling != level}:
        text = text.replace(changes)
        levels = _distinct(text)
    notice = ""
    if known is None and (variants := _variants(text, levels)):
        text = text.replace(variants)
        notice = (
            f'In column "{cells.name}", {quoted(variants)} became '
            f"{quoted(dict.fromkeys(variants.values()))}, the commoner spelling."
        )
    if not cells.dtype.is_numeric() and not changes and not notice and known is None:
        text = cells if isinstance(cells.dtype, pl.Categorical | pl.Enum) else text
    return TypedColumn(text, ColumnFormat(cells.name, "category", digits=_padding(levels)), notice)


def _distinct(text: pl.Series) -> list[str] | pl.Series:
    """The distinct levels. A few are quicker to look through in Python, and many in Polars."""
    if len(text) > _FEW:
        text = text.unique()
        if len(text) > _FEW:
            return text.drop_nulls()
    return [level for level in dict.fromkeys(text.to_list()) if level is not None]


def _maybe_untidy(levels: list[str] | pl.Series, gaps: Collection[str]) -> list[str]:
    if isinstance(levels, list):
        return levels
    return levels.filter(levels.str.contains(_UNTIDY) | levels.is_in([*NO_LEVEL, *gaps])).to_list()


def _tidied(level: str, gaps: Collection[str]) -> str | None:
    level = unguarded(unicodedata.normalize("NFC", " ".join(level.strip(SPACES).split())))
    if not level or level in NO_LEVEL or level in gaps:
        return None
    return level.partition(".")[0] if _WHOLE.fullmatch(level) else level


def _variants(text: pl.Series, levels: list[str] | pl.Series) -> dict[str, str]:
    """The rarer spellings of each level, with its commonest one."""
    if isinstance(levels, list):
        distinct = len(set(map(level_key, levels)))
    else:
        distinct = (
            levels.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".。").n_unique()
        )
    if distinct == len(levels):
        return {}
    spellings = defaultdict(list)
    counts = text.drop_nulls().alias("level").value_counts()
    for level, count in counts.sort("count", "level", descending=[True, False]).iter_rows():
        spellings[level_key(level)].append((level, count))
    everyday = all(word in _SHORT_WORDS or len(word) > 2 for word in spellings)
    return {
        level: found[0][0]
        for word, found in spellings.items()
        if len(found) > 1 and (everyday or not _are_codes(word, found[0][1], found[1][1]))
        for level, _ in found[1:]
    }


def _are_codes(word: str, commonest: int, next_commonest: int) -> bool:
    """Whether spellings such as AA, Aa and aa are each meant: short, and none a rare slip."""
    return len(word) <= 2 and next_commonest >= (0.1 if next_commonest > 1 else 0.5) * commonest


def _padding(levels: list[str] | pl.Series) -> int:
    """The one length of codes such as 007 and 120, or 0 for any other levels."""
    if not len(levels) or not all(level.isdecimal() for level in levels):
        return 0
    lengths = {len(level) for level in levels}
    padded = any(level.startswith("0") and level != "0" for level in levels)
    return lengths.pop() if padded and len(lengths) == 1 else 0
