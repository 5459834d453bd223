import pytest

from plainprop.data.schema import Column, Schema
from plainprop.explain.rules.rule_list import Interval, LevelSet
from plainprop.explain.rules.text import condition_text
from plainprop.tables.table import ColumnFormat
from plainprop.translation import use_language

SCHEMA = Schema(
    (
        Column("dose", "number", has_missing=True),
        Column("day", "date"),
        Column("kind", "category", ("a", "b, c", "d", "e")),
        Column("shop", "category", ("x", "y", "z"), has_rare_levels=True),
        Column("\x1b[2J{x}\n", "number"),
        Column("flag", "number", high=1, is_whole=True),
    ),
    (ColumnFormat("dose", "number", unit="mg/L"),),
    named=True,
)


@pytest.mark.parametrize(
    ("condition", "english", "chinese"),
    [
        (Interval(0, 1.5, 20), "1.5 mg/L <= dose < 20 mg/L", "1.5 mg/L <= dose < 20 mg/L"),
        (
            Interval(0, high=0, or_missing=True),
            "dose < 0 mg/L (or missing)",
            "dose < 0 mg/L（或缺失）",
        ),
        (Interval(0, 1, 1, or_missing=True), "dose is missing", "dose 缺失"),
        (Interval(0), "dose is not missing", "dose 不缺失"),
        (Interval(1, 19723, or_missing=True), "day >= 2024-01-01", "day >= 2024-01-01"),
        (Interval(1, 0.5), "day >= 1970-01-01 12:00:00", "day >= 1970-01-01 12:00:00"),
        (LevelSet(2, frozenset({0, 1})), 'kind in {a, "b, c"}', 'kind 属于 {a, "b, c"}'),
        (LevelSet(2, frozenset({0, 1, 2})), "kind is not e", "kind 不是 e"),
        (LevelSet(3, frozenset({-1, 0})), "shop not in {y, z}", "shop 不属于 {y, z}"),
        (LevelSet(3, frozenset({0, 1})), "shop in {x, y}", "shop 属于 {x, y}"),
        (Interval(5, high=1), "flag = 0", "flag = 0"),
        (Interval(4, 1), "\\x1b[2J{x}\\n >= 1", "\\x1b[2J{x}\\n >= 1"),
    ],
)
def test_conditions_read_as_people_write_them(condition, english, chinese):
    assert condition_text(condition, SCHEMA) == english
    with use_language("zh"):
        assert condition_text(condition, SCHEMA) == chinese
