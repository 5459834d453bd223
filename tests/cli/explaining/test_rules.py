import sqlite3
from pathlib import Path

import numpy as np
import polars as pl
import pytest


@pytest.fixture
def graded(cli, make_csv):
    """A model of `grade`, whose file has a blank target and a row with a cell too many."""
    frame = make_csv(rows=200, grade=lambda cells: np.where(cells["a"] > 0.2, "[bold]", "低"))
    frame.drop("y").write_csv("data.csv")
    with Path("data.csv").open("a", encoding="utf-8") as file:
        file.write("0.1,0.2,低,extra\n0.9,0.1,\n")
    assert cli("train data.csv --target grade -o m.bpn --members 1").code == 0
    return frame


def test_the_rules_are_printed_with_their_scores(cli, graded):
    result = cli("rules m.bpn data.csv")
    assert result.code == 0
    for words in ("1. IF a ", "grade = [bold]", "with the truth on", "was trained on this table"):
        assert words in result.out
    assert "Left out 1 row with a blank" not in result.err
    assert "否则 grade" in cli("rules m.bpn data.csv --language zh").out


def test_every_row_is_written_with_its_rule(cli, graded):
    facts = cli("rules m.bpn data.csv -o decided.csv --json --max-conditions 1").json
    decided = pl.read_csv("decided.csv")
    assert (decided.height, facts["rows"], facts["n_conditions"]) == (202, 201, 1)
    assert decided["rule"][200] is None
    assert decided["by_rule_grade"][201] == decided["predicted_grade"][201] == "[bold]"
    for rule in facts["rules"]:
        rows = decided.filter(pl.col("rule") == rule["rule"])
        assert rows["by_rule_grade"].to_list() == [rule["outcome"]] * rule["rows"]


def test_sql_is_all_that_goes_to_standard_output(cli, graded):
    graded.select("b", "a").write_csv("inputs.csv")
    result = cli("rules m.bpn inputs.csv --sql")
    database = sqlite3.connect(":memory:")
    rows = "SELECT -0.5 AS a, 0 AS b UNION ALL SELECT 0.8, 0"
    assert database.execute(f"SELECT {result.out} FROM ({rows})").fetchall() == [
        ("低",),
        ("[bold]",),
    ]
    database.close()
    assert "Fidelity" in result.err


def test_numbers_get_values_and_r2(cli, make_csv):
    make_csv()
    cli("train data.csv --target y -o m.bpn --members 1")
    facts = cli("rules m.bpn data.csv --max-rules 4 -o decided.xlsx --json").json
    assert len(facts["rules"]) == 4
    assert 0.7 < facts["fidelity"] < 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [("-o data.csv", "data.csv"), ("--max-conditions 0", "--max-conditions"), ("-o a.pdf", "pdf")],
)
def test_mistakes_exit_2(cli, graded, flags, message):
    result = cli(f"rules m.bpn data.csv {flags}")
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_points_are_named_when_better_and_written_with_each_row(cli, make_csv):
    make_csv(rows=300, z=lambda cells: cells["a"] + cells["b"]).drop("y").write_csv("data.csv")
    cli("train data.csv --target z -o m.bpn --members 1")
    assert 'The method "points" would be more faithful' in cli("rules m.bpn data.csv").out
    facts = cli("rules m.bpn data.csv --method points -o decided.csv --json").json
    assert (facts["rows"], facts["more_faithful_method"]) == (300, None)
    *points, base = (rule["outcome"] for rule in facts["rules"])
    decided = pl.read_csv("decided.csv").fill_null("")
    totals = [base + sum(points[int(k) - 1] for k in row.split()) for row in decided["rule"]]
    assert decided["by_rule_z"].to_list() == pytest.approx(totals)
    assert "评分卡" in cli("rules m.bpn data.csv --method points --language zh").out
    cli("report m.bpn data.csv -o page.html")
    page = Path("page.html").read_text("utf-8")
    assert "Points for z" in page
    assert "<b>a</b>" in page


def test_a_row_s_reasons_are_for_its_class_with_a_base_value(cli, graded):
    row = int(graded["a"].arg_min()) + 2
    facts = cli(f"sensitivity m.bpn data.csv --row {row} --log-odds --json").json
    assert facts["output_name"] == 'the log-odds of "低"'
    total = facts["base_value"] + sum(part["shapley"] for part in facts["shapley"])
    assert total == pytest.approx(facts["prediction"])
    assert total > 1


def test_a_scorecard_that_is_only_a_base_is_written_too(cli, graded):
    graded.filter(pl.col("a") > 0.8).select("a", "b").write_csv("high.csv")
    result = cli("rules m.bpn high.csv --method points --max-conditions 1 -o decided.csv --sql")
    assert result.code == 0
    decided = pl.read_csv("decided.csv")
    assert set(decided["by_rule_grade"]) == {"[bold]"}
    assert decided.columns[-2:] == ["predicted_grade", "by_rule_probability"]


def test_rules_keep_a_row_without_a_target_and_say_nothing_of_it(cli, make_csv):
    make_csv()
    cli("train data.csv --target y -o m.bpn QUICK")
    make_csv("new.csv", seed=1, y=lambda cells: [None, *cells["y"][1:]])
    outcome = cli("rules m.bpn new.csv --max-conditions 4 -o decided.csv --json")
    assert sum(rule["rows"] for rule in outcome.json["rules"]) == 120
    assert pl.read_csv("decided.csv")["rule"].null_count() == 0
    assert outcome.err == 'Wrote 120 rows to "decided.csv".\n'
