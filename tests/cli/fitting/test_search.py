from pathlib import Path

import polars as pl

from plainprop.model_file import load_model

SEARCH = "search data.csv --target y --max-epochs 20"


def test_it_prints_the_table_and_an_honest_score_and_saves_the_model(cli, make_csv):
    make_csv()
    out = cli(f"{SEARCH} --candidates 12 --table all.csv").out
    assert "Compared 12 candidates" in out
    assert pl.read_csv("all.csv").height == 12
    assert load_model("data.bpn").metadata.command[-2:] == ("--candidates", "12")
    assert cli("evaluate data.bpn data.csv --json").json["unseen"] is False


def test_json_with_listed_candidates_and_a_test_file(cli, make_csv):
    make_csv()
    make_csv("test.csv", rows=33, seed=1)
    Path("list.json").write_text('[{"hidden": [2]}, {"hidden": [8, 4], "bins": 0}]')
    found = cli(f"{SEARCH} --candidates list.json --test test.csv --json").json
    assert (found["task"], found["rows"], found["scored_rows"]) == ("regression", 120, 33)
    assert found["scores"]["r2"] > 0.8
    assert {row["hidden"] for row in found["search"]["candidates"]} == {"2", "8-4"}


def test_mistakes(cli, make_csv):
    make_csv()
    for flags, words in [("--candidates lots", "a count, or a JSON file"), ("-o data.csv", "data")]:
        result = cli(f"{SEARCH} {flags}")
        assert result.code == 2
        assert words in result.err
