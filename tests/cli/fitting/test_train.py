import shlex
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from rich.cells import cell_len

from plainprop import BPRegressor, read_table
from plainprop.cli.app import main
from plainprop.model_file import load_model

LOANS = Path(__file__).parents[3] / "examples" / "loans.csv"
TRAIN = "train data.csv --target y QUICK"
DAYS = [date(2024, 1, 1) + timedelta(days) for days in range(120)]


def signs(cells):
    return np.where(cells["y"] > 0, "好", "坏")


def test_the_example_trains_with_defaults(cli):
    outcome = cli(f"train {shlex.quote(str(LOANS))} --target approved")
    for words in ("id (identifier)", "2 classes", "Stopped after", "5-fold", "beats every"):
        assert words in outcome.out
    assert max(map(cell_len, outcome.out.splitlines())) <= 80
    model = load_model("loans.bpn")
    assert model.fingerprints[0].rows == 1000
    for shown, member in zip(
        cli("inspect loans.bpn --json").json["networks"], model.members, strict=True
    ):
        assert shown["shape"].startswith(f"{member.network.weights[0].any(axis=1).sum()}-")
    # 2% of the decisions were flipped at random, so an honest score cannot pass 98%.
    assert 0.92 < model.metadata.evaluation.scores.accuracy < 0.98


def test_the_model_is_the_one_that_python_makes(cli, make_csv):
    make_csv()
    cli(TRAIN)
    table = read_table("data.csv")
    estimator = BPRegressor(hidden=8, members=1, max_epochs=40).fit(table.drop("y"), table["y"])
    assert np.array_equal(load_model("data.bpn").predict(table), estimator.predict(table))


def test_the_cores_change_nothing(cli, make_csv):
    make_csv()
    one, three = (cli(f"{TRAIN} --json --n-jobs {n}").json for n in (1, 3))
    assert one["scores"] == three["scores"]


def test_the_stored_command_repeats_the_run_and_names_no_folder(cli, make_csv, tmp_path):
    frame = make_csv()
    cli(f"train {shlex.quote(str(tmp_path / 'data.csv'))} --target 3 QUICK --random-state none")
    first = load_model("data.bpn")
    assert tmp_path.name.encode() not in Path("data.bpn").read_bytes()
    assert main(first.metadata.command[1:]) == 0
    assert np.array_equal(load_model("data-2.bpn").predict(frame), first.predict(frame))


def test_without_o_no_file_is_replaced(cli, make_csv):
    make_csv()
    Path("data.bpn").write_text("mine")
    assert cli(f"{TRAIN} --json").json["model"] == "data-2.bpn"
    assert Path("data.bpn").read_text() == "mine"


@pytest.mark.parametrize(
    "flags",
    [
        "-o data.csv",
        "-o ./folder/../data.csv",
        "-o absent/m.bpn",
        "-o folder",
        "-o other.xlsx",
        "--history data.csv",
        "--history h.doc",
        "--test t.txt -o t.txt",
        "-o x.html --report x.html",
    ],
)
def test_a_bad_place_is_refused_before_any_training(cli, make_csv, monkeypatch, flags):
    make_csv()
    Path("folder").mkdir()
    before = Path("data.csv").read_bytes()
    monkeypatch.setattr(
        "plainprop.workflows.training.read_file", lambda *_, **__: pytest.fail("too late")
    )
    assert cli(f"{TRAIN} {flags}").code == 2
    assert Path("data.csv").read_bytes() == before


def test_blank_targets_are_counted_and_predicted(cli, make_csv):
    frame = make_csv(y=lambda cells: [*cells["y"][:-2], None, None])
    found = cli(f"{TRAIN} --json").json
    assert (found["rows"], found["blank_targets"]) == (118, 2)
    assert [row["row"] for row in found["predictions"]] == [120, 121]
    y_true = (3 * frame["a"] - frame["b"])[-2:].to_list()
    assert [row["predicted_y"] for row in found["predictions"]] == pytest.approx(y_true, abs=0.4)
    assert "  121  " in cli(TRAIN).out


def test_a_ragged_row_is_named_and_neither_trained_on_nor_predicted(cli, make_csv):
    make_csv()
    lines = Path("data.csv").read_text().splitlines()
    Path("data.csv").write_text("\n".join([*lines[:40], "1,2,3,4", *lines[40:]]))
    outcome = cli(f"{TRAIN} --json")
    assert "row 41" in outcome.err
    assert (outcome.json["rows"], outcome.json["predictions"]) == (120, [])


@pytest.mark.parametrize("as_target", [lambda noise: noise, lambda noise: noise > 0])
def test_noise_is_called_noise(cli, make_csv, as_target):
    make_csv(y=as_target(np.random.default_rng(5).normal(size=120)))
    assert "no better than a constant" in cli("train data.csv --target y").out


def test_a_winning_baseline_is_named(cli, make_csv):
    make_csv()
    assert (
        "A baseline wins" in cli(f"{TRAIN} --activation relu --hidden 1".replace("QUICK", "")).out
    )


def test_an_id_is_left_out_unless_kept(cli, make_csv):
    make_csv(id=range(1, 121))
    assert 'Left out "id"' in cli(f"{TRAIN} -o m.bpn").err
    cli(f"{TRAIN} -o m.bpn --keep id --ignore b")
    assert load_model("m.bpn").schema.names == ["a", "id"]


def test_a_copy_of_the_target_is_pointed_out(cli, make_csv):
    make_csv(psi=lambda cells: cells["y"] * 145)
    assert '"psi" alone gives away "y"' in cli(TRAIN).err
    assert "gives away" not in cli(f"{TRAIN} --ignore psi").err


@pytest.mark.parametrize("n_unfinished", [1, 30])
def test_rows_without_a_target_never_change_the_model(cli, make_csv, n_unfinished):
    frame = make_csv(c=np.random.default_rng(1).random(120))
    clean = cli(f"{TRAIN} --json").json
    unfinished = pl.DataFrame({"a": [None] * n_unfinished + [0.5], "b": 0.1})
    pl.concat([frame, unfinished], how="diagonal").write_csv("data.csv")
    result = cli(f"{TRAIN} --json").json
    assert result["scores"] == clean["scores"]
    *lacking_a, lacking_c = result["predictions"]
    assert {(row["predicted_y"], row["warning"]) for row in lacking_a} == {
        (None, 'no prediction without "a"')
    }
    assert lacking_c["predicted_y"] == pytest.approx(1.4, abs=0.3)


def test_a_target_with_other_text_in_every_row_is_refused(cli, make_csv):
    make_csv(y=[f"lot {k}" for k in range(120)])
    assert "as an ID has" in cli(TRAIN).err


def test_time_order(cli, make_csv):
    walk = np.cumsum(np.random.default_rng(1).normal(size=120)).round(3)
    frame = make_csv(day=DAYS, y=walk)
    assert cli(f"{TRAIN} --no-ordered --json").json["scheme"] == "cross_validation"
    assert cli(f"{TRAIN} --ignore day --json").json["scheme"] == "later_rows"
    outcome = cli(f"{TRAIN} --json")
    assert 'in order of "day"' in outcome.err
    steps = np.diff(walk)[-outcome.json["scored_rows"] :]
    assert outcome.json["baselines"]["last_value"]["mae"] == pytest.approx(np.abs(steps).mean())
    frame.reverse().write_csv("data.csv")
    assert cli(f"{TRAIN} --json").json["baselines"]["last_value"] == pytest.approx(
        outcome.json["baselines"]["last_value"]
    )
    frame.sample(fraction=1, shuffle=True, seed=0).write_csv("data.csv")
    assert "pass --ordered" in cli(TRAIN).err
    baselines = cli(f"{TRAIN} --ordered --json").json["baselines"]
    assert baselines["last_value"] == pytest.approx(outcome.json["baselines"]["last_value"])


def test_groups_keep_a_specimen_from_answering_for_itself(cli, make_csv):
    a, b, y = np.random.default_rng(2).normal(size=(3, 12)).repeat(10, axis=1)
    make_csv(
        a=a,
        b=b,
        c=np.random.default_rng(3).random(120),
        y=y,
        specimen=[f"s{k // 10}" for k in range(120)],
    )
    line = "train data.csv --target y --hidden 32 --members 1 --json"
    assert cli(f"{line} --ignore specimen").json["scores"]["r2"] > 0.8
    assert cli(f"{line} --group specimen").json["scores"]["r2"] < 0.3


def test_a_test_file_is_scored_without_its_repeats(cli, make_csv):
    frame, new = make_csv(), make_csv("new.csv", 30, seed=1)
    pl.concat([frame.head(7), new]).write_csv("test.csv")
    outcome = cli(f"{TRAIN} --test test.csv --json")
    assert "7 test rows" in outcome.err
    assert outcome.json["scored_rows"] == 30
    errors = load_model("data.bpn").predict(new) - new["y"].to_numpy()
    assert outcome.json["scores"]["mae"] == pytest.approx(np.abs(errors).mean())


def test_a_balanced_model_is_scored_on_a_class_that_training_lacked(cli, make_csv):
    make_csv(y=signs)
    make_csv("test.csv", 30, seed=1, y=np.array(["other"] * 30))
    outcome = cli(f"{TRAIN} --test test.csv --class-weight balanced --json")
    assert outcome.json["scores"]["accuracy"] == 0


def test_a_test_file_is_scored_without_groups_that_are_trained_on(cli, make_csv):
    make_csv(lot=np.arange(120) // 10)
    make_csv("test.csv", 30, seed=1, lot=np.arange(30) // 10 + 11)
    assert cli(f"{TRAIN} --test test.csv --group lot --json").json["scored_rows"] == 20


def test_a_rare_class_has_its_recall_and_balancing_raises_it(cli, make_csv):
    risk = np.random.default_rng(3).normal(0, 1.5, 200)
    make_csv(
        rows=200, y=lambda c: np.where(np.argsort(np.argsort(c["y"] + risk)) < 10, "fault", "ok")
    )
    plain, balanced = (
        cli(f"{TRAIN} --json {flag}").json["scores"]["recall"]["fault"]
        for flag in ("", "--class-weight balanced")
    )
    assert balanced > plain


def test_rows_of_weight_0_do_not_count(cli, make_csv):
    make_csv(y=lambda cells: cells["y"] + 50 * (np.arange(120) < 20), w=[0] * 20 + [2] * 100)
    found = cli(f"{TRAIN} --weight w --json").json
    assert found["rows"] == 100
    assert found["scores"]["r2"] > 0.95


def test_the_task_is_told_and_can_be_changed(cli, make_csv):
    make_csv(y=np.arange(120) % 3)
    assert "3 classes" in (text := cli(TRAIN).out)
    assert "--task regression" in text
    assert cli(f"{TRAIN} --task regression --json").json["task"] == "regression"


def test_several_targets(cli, make_csv):
    make_csv(z=lambda cells: 100 * cells["b"], up=signs, left=lambda cells: cells["a"] < 0)
    numbers = cli(f"{TRAIN} --target z --ignore up --ignore left --json").json
    assert set(numbers["scores"]["targets"]) == {"y", "z"}
    labels = cli("train data.csv --target up --target left QUICK --json").json
    assert labels["scores"]["accuracy"] > 0.85


def test_four_rows_train_without_a_score(cli):
    Path("xor.csv").write_text("a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    assert "no honest score" in cli("train xor.csv --target y QUICK").out
    assert cli("train xor.csv --target y QUICK --json").json["scores"]["accuracy"] is None


def test_eight_rows_with_a_class_of_one(cli, make_csv):
    make_csv(rows=8, y=list("aaaabbbc"))
    assert cli("train data.csv --target y --json").json["scores"]["recall"]["c"] is None


@pytest.mark.parametrize(
    ("columns", "flags", "words"),
    [
        ({"y": ["ok"] * 120}, "", "only one class"),
        ({"y": [None] * 120}, "", "No row has a value"),
        ({"y": DAYS}, "", "holds dates"),
        ({"y": signs}, "--task regression", "row 2"),
        ({}, "--task classification", "--task regression"),
        ({}, "--ignore y", "both --target and --ignore"),
        ({}, "--ignore a --ignore b", "No column is left"),
        ({}, "--weight a", "numbers from 0"),
        ({}, "--learning-rate 1000", "Lower --learning-rate"),
    ],
)
def test_mistakes_name_their_cause_and_leave_no_file(cli, make_csv, columns, flags, words):
    make_csv(**columns)
    outcome = cli(f"{TRAIN} {flags}")
    assert outcome.code == 2
    assert words in outcome.err
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_names_stay_text(cli, make_csv):
    make_csv(**{"[bold]": lambda c: c["b"] ** 2, "a\"b'c": signs, "\x1b[2J": lambda c: c["a"] ** 2})
    text = cli("train data.csv --target 5 QUICK").out
    assert "[bold]" in text
    assert "\x1b" not in text


def test_report(cli, make_csv):
    make_csv()
    assert cli(f"{TRAIN} --report r.html --language zh --json").json["report"] == "r.html"
    assert 'lang="zh' in Path("r.html").read_text(encoding="utf-8")


def test_history(cli, make_csv):
    make_csv()
    cli(f"{TRAIN} --history h.csv")
    history = pl.read_csv("h.csv")
    assert history["epoch"][-1] == 40
    assert history["training_loss"][-1] < history["training_loss"][0]


def test_max_seconds_ends_every_fit_and_still_scores(cli, make_csv):
    make_csv()
    line = "train data.csv --target y --hidden 8 --members 1 --max-epochs 1e9 --max-seconds 1"
    found = cli(f"{line} --json").json
    assert (found["stop_reason"], found["scored_rows"]) == ("max_seconds", 120)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--target y --target kind", 'both classes ("kind") and numbers ("y")'),
        ("--target y --keep a --ignore a", "both --keep and --ignore"),
    ],
)
def test_roles_that_do_not_go_together_are_named(cli, make_csv, flags, words):
    make_csv(kind=["u", "v"] * 60)
    outcome = cli(f"train data.csv {flags}")
    assert (outcome.code, words in outcome.err) == (2, True)


def test_a_threshold_is_shown_with_the_class_that_it_cuts(cli, make_csv):
    make_csv(y=lambda cells: np.where(cells["y"] > 2, "fault", "ok"))
    assert "ok, from a probability of 0.2" in cli(f"{TRAIN} --threshold 0.2").out


def test_an_earlier_models_predictions_are_not_learned_from(cli, make_csv):
    make_csv()
    assert cli(f"{TRAIN} -o first.bpn").code == 0
    assert cli("predict first.bpn data.csv -o more.csv --coverage 0.8").code == 0
    again = "train more.csv --target y QUICK -o again.bpn"
    assert 'Left out "predicted_y", "low_y", "high_y"' in cli(again).err
    assert load_model("again.bpn").schema.names == ["a", "b"]
    assert cli(f"{again} --keep low_y").code == 0
    assert load_model("again.bpn").schema.names == ["a", "b", "low_y"]
