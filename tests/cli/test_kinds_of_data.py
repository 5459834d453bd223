"""What training makes of typos, codes and quantiles holds in the later commands too."""

import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from plainprop import load


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    a, b = random.uniform(0, 10, (2, 400))
    return pl.DataFrame({"a": a, "b": b, "y": 20 + a + random.normal(0, 1, 400) * (1 + b)})


def test_a_code_is_left_out_of_a_score(cli, table):
    table[:200].write_csv("old.csv")
    table[200:].write_csv("clean.csv")
    new = table[200:].clone()
    new[4, "y"] = 9_999_999.0
    new.write_csv("new.csv")
    cli("train old.csv --target y -o m.bpn QUICK")
    clean, spoiled = (cli(f"evaluate m.bpn {name}.csv --json").json for name in ("clean", "new"))
    assert spoiled["scores"]["rmse"] == pytest.approx(clean["scores"]["rmse"], rel=0.05)


@pytest.mark.parametrize("n_rows", [3, 200])
def test_far_targets_of_a_later_file_are_named_and_scored(cli, table, n_rows):
    table[:200].write_csv("old.csv")
    new = table[200 : 200 + n_rows].clone()
    new[[0, 1, n_rows - 1], "y"] = [9_000.0, 14_000.0, 7_000.0]
    new.write_csv("new.csv")
    trained = cli("train old.csv --target y --test new.csv -o m.bpn --json QUICK").json
    result = cli("evaluate m.bpn new.csv --json")
    errors = load("m.bpn").predict(new.drop("y")) - new["y"].to_numpy()
    rmse = pytest.approx(np.sqrt(np.mean(errors**2)))
    assert result.json["scores"]["rmse"] == trained["scores"]["rmse"] == rmse
    assert 'includes "y" in row 2 (9000) and 2 more' in " ".join(result.err.split())


def test_the_training_table_is_known_by_its_typos_too(cli, table):
    table[4, "y"] = 54_321.0
    table.write_csv("t.csv")
    cli("train t.csv --target y -o m.bpn QUICK")
    assert cli("evaluate m.bpn t.csv --json").json["scores"]["rmse"] < 10
    table[4].write_csv("typo.csv")
    result = cli("update m.bpn typo.csv -o m.bpn --json")
    assert (result.code, result.json["rows"]) == (0, 0)
    assert 'Left out "y" in row 2' in result.err


def test_a_code_is_named_and_is_no_part_of_a_curve(cli, table):
    table.with_columns(a=pl.when(pl.col("b") < 1).then(999_999).otherwise("a")).write_csv("t.csv")
    assert "taken as codes" in cli("train t.csv --target y -o m.bpn QUICK").out
    assert cli("sensitivity m.bpn t.csv --column a -o curve.csv").code == 0
    assert 9 < pl.read_csv("curve.csv")["value"].max() <= 10


@pytest.mark.parametrize("command", ["train", "search --candidates 2"])
def test_a_quantile_is_judged_by_its_own_loss(cli, table, command):
    table.write_csv("t.csv")
    result = cli(f"{command} t.csv --target y --quantile 0.95 -o m.bpn --report r.html")
    text = " ".join(result.out.split())
    basis = load("m.bpn").model_.metadata.evaluation.verdict.basis
    assert "estimates the 0.95 quantile" in text
    assert "no better" not in text or command != "train"  # a search scores too few rows
    assert "pinball loss" in basis
    assert basis in text
    assert basis in Path("r.html").read_text()


@pytest.mark.parametrize("preset", ["auto", "compact"])
def test_a_search_keeps_the_surface_of_a_designed_experiment(cli, preset):
    runs = [run for run in itertools.product([-1.0, 0.0, 1.0], repeat=3) if run.count(0) == 1]
    X = np.array(runs + [(0.0, 0.0, 0.0)] * 5)  # Box-Behnken
    y = 80 - 4 * ((X - 0.3) ** 2).sum(axis=1) + np.random.default_rng(0).normal(0, 0.05, len(X))
    pl.DataFrame(X, ["a", "b", "c"]).with_columns(y=y).write_csv("t.csv")
    assert cli(f"search t.csv --target y --preset {preset} -o m.bpn --report r.html").code == 0
    peak = pl.DataFrame({name: [0.3] for name in "abc"})
    assert load("m.bpn").predict(peak)[0] == pytest.approx(80, abs=0.1)
