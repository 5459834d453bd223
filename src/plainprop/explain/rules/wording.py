"""Conditions in the user's column names and units, in English or Chinese."""

from collections.abc import Sequence

import numpy as np

from plainprop.data.schema import UNKNOWN, Column, Schema
from plainprop.explain.rules.conditions import Condition, Interval, LevelSet
from plainprop.explain.rules.spelling import date_text, number_text

_PHRASES = {
    "and": (" AND ", " 且 "),
    "missing": ("{name} is missing", "{name} 缺失"),
    "present": ("{name} is not missing", "{name} 不缺失"),
    "any": ("{name} is anything", "{name} 任意"),
    "or missing": ("{test} (or missing)", "{test}（或缺失）"),
    "is": ("{name} = {levels}", "{name} = {levels}"),
    "is not": ("{name} is not {levels}", "{name} 不是 {levels}"),
    "in": ("{name} in {{{levels}}}", "{name} 属于 {{{levels}}}"),
    "not in": ("{name} not in {{{levels}}}", "{name} 不属于 {{{levels}}}"),
}


def in_language(phrase: tuple[str, str], language: str) -> str:
    return phrase[language == "zh"]


def plain(text: object) -> str:
    """A name or level with its line breaks and terminal escapes spelled out."""
    return "".join(c if c.isprintable() or c in "\u3000\xa0" else repr(c)[1:-1] for c in str(text))


def premise_text(conditions: Sequence[Condition], schema: Schema, language: str = "en") -> str:
    parts = (condition_text(part, schema, language) for part in conditions)
    return in_language(_PHRASES["and"], language).join(parts)


def condition_text(condition: Condition, schema: Schema, language: str = "en") -> str:
    """Gaps are mentioned only for a column that has them; see `value_text` for the others."""
    column = schema.columns[condition.column]
    name = plain(column.name)
    if isinstance(condition, Interval):
        is_empty, test = condition.low >= condition.high, _interval_text(condition, schema)
    else:
        is_empty, test = not condition.levels, _level_text(condition, column, language)
    if is_empty or not test:
        key = "missing" if is_empty else "any" if condition.gap else "present"
        return in_language(_PHRASES[key], language).format(name=name)
    if condition.gap and column.has_missing:
        return in_language(_PHRASES["or missing"], language).format(test=test)
    return test


def value_text(value: float, schema: Schema, position: int) -> str:
    """One of a column's values as the user would write it."""
    column = schema.columns[position]
    if column.kind == "category":
        return _level(column.levels[int(value)])
    if column.kind == "date":
        return date_text(value)
    unit = next((plain(r.unit) for r in schema.formats if r.name == column.name), "")
    return f"{number_text(value)} {unit}".rstrip()


def _interval_text(interval: Interval, schema: Schema) -> str:
    column = schema.columns[interval.column]
    name = plain(column.name)
    if column.kind == "number" and column.is_whole and (column.low, column.high) == (0, 1):
        is_off, is_on = interval.meets(np.array([0.0, 1.0]))
        if is_off != is_on:
            return f"{name} = {int(is_on)}"
    low, high = (
        value_text(bound, schema, interval.column) if np.isfinite(bound) else ""
        for bound in (interval.low, interval.high)
    )
    if low and high:
        return f"{low} <= {name} < {high}"
    return f"{name} >= {low}" if low else f"{name} < {high}" if high else ""


def _level_text(chosen: LevelSet, column: Column, language: str) -> str:
    inside = [level for k, level in enumerate(column.levels) if k in chosen.levels]
    outside = [level for k, level in enumerate(column.levels) if k not in chosen.levels]
    # Unless other levels were met, either way of putting it is right, and the shorter is clearer.
    is_open = UNKNOWN in chosen.levels if column.has_rare_levels else len(outside) < len(inside)
    named = outside if is_open else inside
    if not named:
        return ""
    key = [["is", "is not"], ["in", "not in"]][len(named) > 1][is_open]
    levels = ", ".join(map(_level, named))
    return in_language(_PHRASES[key], language).format(name=plain(column.name), levels=levels)


def _level(level: str) -> str:
    is_confusing = level != level.strip() or not level or any(c in level for c in ",{}")
    return f'"{plain(level)}"' if is_confusing else plain(level)
