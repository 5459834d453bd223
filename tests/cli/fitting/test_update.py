from pathlib import Path

import numpy as np
import pytest

from plainprop import load
from plainprop.model_file import load_model


def test_it_does_what_partial_fit_does_and_drops_stale_scores(cli, make_csv):
    make_csv()
    more = make_csv("more.csv", seed=1)
    cli("train data.csv --target y QUICK -o m.bpn")
    wanted = load("m.bpn").partial_fit(more.drop("y"), more["y"])
    facts = cli("update m.bpn more.csv -o m.bpn --json").json
    assert (facts["rows"], facts["epochs"]) == (120, 1)
    assert facts["scores_before"]["r2"] > 0.9
    np.testing.assert_array_equal(load("m.bpn").predict(more), wanted.predict(more))
    assert load("m.bpn").model_.metadata.evaluation is None
    assert cli("update m.bpn more.csv --json").json["scores_before"] is None
    assert Path("more.bpn").exists()
    for command in ("inspect m.bpn", "evaluate m.bpn data.csv", "predict m.bpn data.csv"):
        assert cli(command).code == 0


def test_new_classes_and_levels_over_several_epochs(cli, make_csv):
    make_csv(site="north", kind=lambda cells: np.where(cells["a"] > 0, "high", "low"))
    more = make_csv("more.csv", seed=1, site="south", kind="odd")
    cli("train data.csv --target kind --ignore y QUICK --rehearsal 40 -o m.bpn")
    outcome = cli("update m.bpn more.csv -o n.bpn --max-epochs 30")
    assert ("30 epochs" in outcome.out, '"odd"' in outcome.err) == (True, True)
    assert set(load("n.bpn").predict(more)) == {"odd"}
    assert cli("evaluate n.bpn data.csv --json").json["scores"]["accuracy"] > 0.9


def test_rows_keep_their_weights_even_with_a_new_level(cli, make_csv):
    make_csv(w=1.0, site="north")
    weights = np.arange(120) % 2
    more = make_csv(
        "more.csv", seed=1, w=weights, site="south", y=lambda c: c["y"] + 99 * (1 - weights)
    )
    cli("train data.csv --target y --weight w QUICK -o m.bpn")
    assert cli("update m.bpn more.csv -o m.bpn --max-epochs 20").code == 0
    assert abs(load("m.bpn").predict(more)).max() < 6


def test_the_data_file_is_never_written_over(cli, make_csv):
    make_csv()
    cli("train data.csv --target y QUICK -o m.bpn")
    assert cli("update m.bpn data.csv -o data.csv").code == 2


def test_the_new_rows_are_scored_before_they_are_learned(cli, make_csv):
    make_csv()
    cli("train data.csv --target y -o m.bpn QUICK")
    frame = make_csv("new.csv", seed=1)
    found = cli("update m.bpn new.csv --max-epochs 2 --json").json
    errors = load_model("m.bpn").predict(frame) - frame["y"].to_numpy()
    assert found["scores_before"]["mae"] == pytest.approx(abs(errors).mean())
    assert (found["model"], found["rows"], found["epochs"]) == ("new.bpn", 120, 2)
