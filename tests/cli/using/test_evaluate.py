from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from plainprop import BPRegressor, load


def grades(cells):
    return np.digitize(cells["y"], [-1, 1])


@pytest.fixture
def trained(cli, make_csv):
    make_csv(y=grades)
    return cli("train data.csv --target y -o m.bpn QUICK --json").json


def test_new_rows_are_scored_as_scikit_learn_would(cli, make_csv, trained):
    new, model = make_csv("new.csv", seed=1, y=grades), load("m.bpn")
    found = cli("evaluate m.bpn new.csv --json").json
    assert (found["task"], found["rows"], found["unseen"]) == ("classification", 120, True)
    assert found["scores"]["accuracy"] == metrics.accuracy_score(new["y"], model.predict(new))
    assert found["confusion"] == metrics.confusion_matrix(new["y"], model.predict(new)).tolist()
    assert "120 unseen rows" in cli("evaluate m.bpn new.csv").out


def test_the_training_file_is_recognised_however_it_is_resaved(cli, trained):
    pl.read_csv("data.csv").reverse().select("y", "b", "a").write_parquet("same.parquet")
    outcome = cli("evaluate m.bpn same.parquet --json")
    assert "trained on" in outcome.err
    assert (outcome.json["unseen"], outcome.json["honest_scores"]) == (False, trained["scores"])
    assert cli("evaluate m.bpn data.csv").out.startswith("Fit to 120 training rows")


def test_a_mixed_file_is_scored_on_its_new_rows(cli, make_csv, trained):
    pl.concat([pl.read_csv("data.csv"), make_csv("new.csv", seed=1, y=grades)]).write_csv("all.csv")
    outcome = cli("evaluate m.bpn all.csv --json")
    assert "120 rows that the model was trained on" in outcome.err
    assert outcome.json["scores"] == cli("evaluate m.bpn new.csv --json").json["scores"]


def test_a_mixed_file_too_large_to_tell_apart_is_not_called_unseen(cli, make_csv):
    frame = make_csv(rows=6_000)
    BPRegressor(hidden=2, members=1, max_epochs=1).fit(frame[:3_000, :2], frame["y"][:3_000]).save(
        "m.bpn"
    )
    found = cli("evaluate m.bpn data.csv --json").json
    assert not found["unseen"]
    assert found["share_seen"] == pytest.approx(0.5, abs=0.05)


def test_blank_targets_are_left_out_and_strange_classes_are_mistakes(cli, make_csv, trained):
    make_csv("new.csv", 4, seed=1, y=[7, 7, None, 7])
    outcome = cli("evaluate m.bpn new.csv --json")
    assert (outcome.json["rows"], outcome.json["scores"]["accuracy"]) == (3, 0.0)
    assert "1 row with a blank target" in outcome.err
    assert "rows 2, 3, 5" in outcome.err


def test_one_row_is_enough(cli, make_csv, trained):
    make_csv("new.csv", 1, seed=1, y=grades)
    assert cli("evaluate m.bpn new.csv --json").json["scores"]["auc"] is None


def test_a_model_from_python_with_another_name_for_its_target(cli, make_csv):
    frame = make_csv()
    BPRegressor(hidden=8, members=1).fit(frame.drop("y"), frame["y"].to_numpy()).save("m.bpn")
    make_csv("new.csv", seed=1).rename({"y": "strength"}).write_csv("new.csv")
    assert '"y"' in cli("evaluate m.bpn new.csv").err
    assert cli("evaluate m.bpn new.csv --target strength --json").json["scores"]["r2"] > 0.95
    assert "evaluate on other rows" in cli("evaluate m.bpn data.csv").out


def test_training_rows_are_recognised_after_a_spreadsheet_has_rounded_them(cli, make_csv):
    make_csv(a=lambda cells: cells["a"] / 7, b=lambda cells: cells["b"] * np.pi)
    assert cli("train data.csv --target y -o m.bpn QUICK").code == 0
    rows = [",".join(f"{cell:.15g}" for cell in row) for row in pl.read_csv("data.csv").rows()]
    Path("saved.csv").write_text("\n".join(["a,b,y", *rows]))
    assert cli("evaluate m.bpn saved.csv --json").json["share_seen"] == 1


def test_missing_answers_come_with_the_way_out(cli, make_csv, trained):
    make_csv("new.csv").rename({"y": "grade"}).write_csv("new.csv")
    assert "--target" in cli("evaluate m.bpn new.csv").err


def test_no_recall_is_shown_when_every_class_is_strange(cli, make_csv, trained):
    make_csv("new.csv", seed=1, y=[7] * 120)
    assert "recall" not in cli("evaluate m.bpn new.csv").out
