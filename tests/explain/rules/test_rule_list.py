import datetime
import sqlite3

import numpy as np
import polars as pl
import pytest

from plainprop.data.schema import read_inputs
from plainprop.explain.rules.rule_list import Interval, LevelSet, Rule, apply_rules, write_sql_case

NAMES = ["a\"b'c", "*/ --", "<script> 温度", "select", "[bold]"]
LEVELS = ["it's", "=1+1", "007", 'x"; DROP TABLE t; --', "NULL?", "a\\", "高"]
LABELS = ["o'k", "<b>", "否", "plain"]


def table(random, rows, levels):
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(int(k)) for k in range(rows)]
    columns = [
        (random.integers(-9, 9, rows) / 10).tolist(),
        random.choice(levels, rows).tolist(),
        random.permutation(days).tolist(),
        (random.random(rows) < 0.5).tolist(),
        (random.integers(1, 9, rows) * 1e-9).tolist(),
    ]
    return {
        name: [None if random.random() < 0.15 else cell for cell in cells]
        for name, cells in zip(NAMES, columns, strict=True)
    }


def random_condition(random, position, column, cells):
    or_missing = bool(random.integers(2))
    if column.kind == "category":
        levels = [k for k in range(-1, len(column.levels)) if random.integers(2)]
        return LevelSet(position, frozenset(levels), or_missing)
    low, high = np.sort(random.choice(cells[~np.isnan(cells)], 2)).tolist()
    ends = random.choice([low, -np.inf, np.inf], p=[0.5, 0.4, 0.1]), random.choice([high, np.inf])
    return Interval(position, *map(float, ends), or_missing)


@pytest.mark.parametrize("seed", range(20))
def test_sqlite_decides_as_the_rules_do(seed):
    random = np.random.default_rng(seed)
    schema, _ = read_inputs(pl.DataFrame(table(random, 200, LEVELS)))
    cells = table(random, 200, [*LEVELS, "unheard of"])
    values = schema.values(pl.DataFrame(cells))
    rules = [
        Rule(tuple(random_condition(random, k, schema.columns[k], values[:, k]) for k in pair), 0)
        for pair in (random.choice(5, 2, replace=False).tolist() for _ in LABELS[1:])
    ] + [Rule((), 0)]

    database = sqlite3.connect(":memory:")
    database.execute("""CREATE TABLE t ([a"b'c], [*/ --], [<script> 温度], [select], `[bold]`)""")
    cells[NAMES[2]] = [day and day.isoformat() for day in cells[NAMES[2]]]
    database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", zip(*cells.values(), strict=True))
    y_pred = database.execute(f"SELECT {write_sql_case(rules, LABELS, schema)} FROM t").fetchall()
    database.close()
    assert [label for (label,) in y_pred] == [LABELS[k] for k in apply_rules(rules, values)]


@pytest.mark.parametrize("outcome", [True, 7, -2.5, 1.25e-9, "text"])
def test_a_bare_default_keeps_the_type_of_its_outcome(outcome):
    schema, _ = read_inputs(np.eye(2))
    database = sqlite3.connect(":memory:")
    expression = write_sql_case([Rule((), 0)], [outcome], schema)
    assert database.execute(f"SELECT {expression}").fetchone() == (outcome,)
    database.close()
