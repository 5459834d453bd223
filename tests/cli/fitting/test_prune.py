from pathlib import Path

import numpy as np
import polars as pl
import pytest

from plainprop import load
from plainprop.model_file import load_model


@pytest.fixture
def table(cli, make_csv):
    idle = np.random.default_rng(9).normal(size=200).round(3)
    frame = make_csv(rows=200, **{"[bold]idle\x1b": idle})
    assert cli("train data.csv --target y -o big.bpn --hidden 8 --members 1 --bins 0").code == 0
    return frame


def test_it_reports_and_saves_a_model_that_other_commands_take(cli, table):
    outcome = cli("prune big.bpn data.csv -o small.bpn")
    assert outcome.code == 0
    assert "stand-ins" in outcome.out
    assert outcome.out.split("Dropped")[1].split()[0] == "[bold]idle\\x1b"
    assert load("small.bpn").n_links_ < load("big.bpn").n_links_ / 2
    for line in ("inspect small.bpn", "evaluate small.bpn data.csv"):
        assert cli(line).code == 0
    assert cli("predict small.bpn data.csv --coverage 0.8 -o out.csv").code == 0
    assert pl.read_csv("out.csv")["predicted_y"].to_numpy() == pytest.approx(table["y"], abs=0.8)


def test_json_on_new_rows(cli, make_csv, table):
    make_csv("new.csv", rows=150, seed=1, **{"[bold]idle\x1b": np.linspace(-1, 1, 150)})
    facts = cli("prune big.bpn new.csv --tolerance 0.02 --json").json
    assert (facts["model"], facts["rows"], facts["tolerance"]) == ("new.bpn", 150, 0.02)
    assert facts["after"]["links"] == load("new.bpn").n_links_ < facts["before"]["links"]
    assert facts["check"]["basis"] == "new rows"
    assert facts["check"]["after"] >= facts["check"]["before"] - 0.02


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-o big.bpn", "would replace"),
        ("-o data.csv", "would replace"),
        ("-o small.bpn --tolerance 5", "for one point"),
    ],
)
def test_mistakes_lose_nothing(cli, table, flags, words):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = cli(f"prune big.bpn data.csv {flags}")
    assert outcome.code == 2
    assert words in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_new_rows_give_a_smaller_model(cli, make_csv):
    make_csv()
    cli("train data.csv --target y -o m.bpn QUICK")
    make_csv("new.csv", seed=1)
    found = cli("prune m.bpn new.csv -o small.bpn --tolerance 0.05 --json").json
    assert load_model("small.bpn").n_links == found["after"]["links"] < load_model("m.bpn").n_links
