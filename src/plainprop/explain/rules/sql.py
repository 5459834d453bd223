"""Rules as one expression that SQLite, PostgreSQL and MySQL all read rightly.

MySQL takes "name" for a string and PostgreSQL refuses `name`, so no one spelling serves both. The
branches are therefore written twice, MySQL's inside the /*! comments that only it executes.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.schema import UNKNOWN, Schema
from plainprop.explain.rules.rule_list import Condition, Interval, Rule
from plainprop.explain.rules.scores import ScoredRules
from plainprop.formatting import format_date, format_exact
from plainprop.tables.parse import boolean_levels

Spellings = Mapping[int, Mapping[str, float]]
"""For some columns by position, the value that each text stands for: a level's, or NaN."""


def find_spellings(rules: Sequence[Rule], schema: Schema, values: Floats, cells: Any) -> Spellings:
    """Return how the tested columns' levels and gaps may be stored, given their rows as typed."""
    spellings = {}
    for k in {condition.column for rule in rules for condition in rule.conditions}:
        column = schema.columns[k]
        gaps = next(form.na_values for form in schema.formats if form.name == column.name)
        known = {level: float(position) for position, level in enumerate(column.levels)}
        known |= dict.fromkeys(gaps.splitlines() + [""] * column.has_missing, np.nan)
        # A database may keep true as 1, and a code such as 007 as 7 or 7.0.
        own = {digit: known[level] for digit, level in boolean_levels(column.levels).items()}
        for code in filter(re.compile("-?[0-9]{1,18}").fullmatch, known if column.levels else ()):
            own |= dict.fromkeys([str(int(code)), f"{int(code)}.0"], known[code])
        has_text = column.levels or np.isnan(values[:, k]).any()
        if has_text and column.name in getattr(cells, "columns", ()):
            typed = dict(zip(cells[column.name].to_list(), values[:, k].tolist(), strict=True))
            for cell, value in typed.items():
                if isinstance(cell, str) and (column.levels or math.isnan(value)):
                    own[cell.strip(" ")] = value
        spellings[k] = own | known
    return spellings


def write_sql(rules: ScoredRules) -> str:
    """Write a list as one CASE expression, or a scorecard as a sum of them."""
    outcomes = rules.outcomes.tolist()
    if rules.kind != "points":
        return write_sql_case(rules.rules, outcomes, rules.schema, rules.spellings)
    terms = [
        write_sql_case([rule, rules.rules[-1]], [points, 0], rules.schema, rules.spellings)
        for rule, points in zip(rules.rules[:-1], outcomes, strict=False)
    ]
    total = "(" + "\n+ ".join([_list(outcomes[-1:]), *terms]) + ")"
    if rules.focus is None:
        return total
    chosen, other = (_list([rules.labels.tolist()[k]]) for k in (rules.focus, 1 - rules.focus))
    return f"CASE WHEN {total} >= 0 THEN {chosen} ELSE {other} END"


def write_sql_case(
    rules: Sequence[Rule], outcomes: Sequence[object], schema: Schema, spellings: Spellings
) -> str:
    """Write a list of rules as one CASE expression that gives each rule's entry of `outcomes`."""

    def write_branches(is_mysql: bool) -> str:
        lines = []
        for rule, outcome in zip(rules[:-1], outcomes, strict=False):
            tests = [_test(c, schema, spellings[c.column], is_mysql) for c in rule.conditions]
            premise = "\n    AND ".join(tests)
            lines.append(f"  WHEN {premise} THEN {_literal(outcome, is_mysql)}")
        return "\n".join([*lines, f"  ELSE {_list(outcomes[-1:], is_mysql)}"])

    if len(rules) == 1:  # CASE needs one WHEN
        return f"CASE WHEN 1 = 1 THEN {_list(outcomes[-1:])} END"
    # Such a name would end or nest a comment, or let MySQL read on past its closing quote.
    if any(re.search(r'/\*|\*/|\\("|$)', schema.columns[k].name) for k in spellings):
        refusal = "/*! Not for MySQL: rename the column that has a backslash or a comment mark */"
        return f"CASE {refusal}\n{write_branches(False)}\nEND"
    parts = ["CASE /*! WHEN FALSE THEN CASE */", write_branches(False), "/*! END"]
    return "\n".join([*parts, write_branches(True) + " */", "END"])


def _test(part: Condition, schema: Schema, spellings: Mapping[str, float], is_mysql: bool) -> str:
    """Write the test of one cell, which reads it as `predict` does."""
    column = schema.columns[part.column]
    quote = "`" if is_mysql else '"'
    cell = quote + column.name.replace(quote, 2 * quote) + quote
    text = f"TRIM({cell} || '')"
    if is_mysql:  # its usual collations ignore case and accents
        text = f"TRIM(CONVERT({cell} USING utf8mb4) COLLATE utf8mb4_bin)"
    if not isinstance(part, Interval):
        test = _test_level(part, text, spellings, is_mysql)
    else:
        codes = list(filter(re.compile(r"-?[0-9]+([.,][0-9]+)?").fullmatch, spellings))
        if column.kind == "date":  # as ISO text, since SQLite has no other dates
            cell, codes = f"REPLACE({text}, 'T', ' ')", []
        if words := [word for word in spellings if word not in codes]:
            cell = f"CASE WHEN {text} NOT IN ({_list(words, is_mysql)}) THEN {cell} END"
        if column.kind == "number":  # SQLite imports a CSV file as text, and would compare that
            cell = f"CAST({cell} AS {'DOUBLE' if is_mysql else 'FLOAT'})"
        for code in sorted({float(code.replace(",", ".")) for code in codes}):
            cell = f"NULLIF({cell}, {format_exact(code)})"
        bounds = [
            f"{cell} {sign} {_list([format_date(bound) if column.kind == 'date' else bound])}"
            for sign, bound in ((">=", part.low), ("<", part.high))
            if np.isfinite(bound)
        ]
        test = " AND ".join(bounds) or f"{cell} IS NOT NULL"
        if part.low >= part.high:
            test = "1 = 0"
        text = cell
    # A comparison with NULL is never true, so a missing value has to be let in by name.
    return f"({test} OR {text} IS NULL)" if part.or_missing else test


def _test_level(part: Condition, text: str, spellings: Mapping[str, float], is_mysql: bool) -> str:
    """Write the test of a level: the spellings that do not go the way of an unknown one."""
    passes = dict(zip(spellings, part.meets(np.array([*spellings.values()])).tolist(), strict=True))
    is_negated = bool(part.meets(np.array([UNKNOWN]))[0])
    named = [spelling for spelling in passes if passes[spelling] != is_negated]
    if not named:
        return f"{text} IS NOT NULL" if is_negated else "1 = 0"
    others = {spelling.lower() for spelling in passes if passes[spelling] == is_negated}
    if others.isdisjoint(map(str.lower, named)):
        text = f"LOWER({text})"  # which in SQLite, as for bytes, knows only ASCII
        named = [form for name in named for form in (name.lower(), name.encode().lower().decode())]
    return f"{text} {'NOT IN' if is_negated else 'IN'} ({_list(dict.fromkeys(named), is_mysql)})"


def _list(values: Iterable[object], is_mysql: bool = False) -> str:
    """Write values as literals, with commas between."""
    return ", ".join(_literal(value, is_mysql) for value in values)


def _literal(value: object, is_mysql: bool) -> str:
    if isinstance(value, bool | int | float):
        return format_exact(value) if isinstance(value, float) else str(value).upper()
    text = "'" + str(value).replace("'", "''").replace("\\", "\\\\") + "'"
    if is_mysql:  # it joins neighbouring strings, so none need hold a comment mark
        text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", "' '", text)
    # Two backslashes are one to MySQL and two to the others, and this makes them one for all.
    return rf"REPLACE({text}, '\\', SUBSTR('\\', 1, 1))" if "\\" in text else text
