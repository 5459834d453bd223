import re

import numpy as np
import polars as pl
import pytest

from plainprop.model_file import load_model


@pytest.fixture
def trained(cli, make_csv):
    """y = 3a - b, and a column of words that plays no part."""
    frame = make_csv(kind=lambda cells: np.where(np.arange(len(cells["a"])) % 2, "[bold]", "x"))
    assert cli("train data.csv --target y QUICK -o m.bpn").code == 0
    return frame


def test_columns_are_ranked_and_their_effects_worded(cli, trained):
    out = cli("sensitivity m.bpn data.csv").out
    assert re.findall(r"^  (a|b|kind) ", out, re.M) == ["a", "b", "kind"]
    rise = re.search(r'Raising "a" by 0.5 raises "y" by ([\d.]+) on average', out)
    assert float(rise[1]) == pytest.approx(1.5, abs=0.15)
    assert 'Raising "b" by 0.5 lowers "y"' in out
    assert '"kind" hardly moves "y"' in out
    assert "[bold]" in cli("sensitivity m.bpn data.csv --column kind").out


def test_every_method_runs_without_the_target(cli, trained):
    trained.drop("y").write_csv("inputs.csv")
    for method in ("permutation", "derivative", "sobol", "miv", "garson", "olden"):
        found = cli(f"sensitivity m.bpn inputs.csv --method {method} --json").json
        assert {row["column"] for row in found["importance"]} == {"a", "b", "kind"}
        assert ("first_order" in found["importance"][0]) == (method == "sobol")
    for method in ("sweep", "ale", "shapley"):
        assert "kind" in cli(f"sensitivity m.bpn inputs.csv --method {method}").out


def test_a_curve_is_printed_and_written(cli, trained):
    assert re.search("value +output", cli("sensitivity m.bpn data.csv --column a -o curve.csv").out)
    curve = pl.read_csv("curve.csv")
    assert np.polyfit(curve["value"], curve["output"], 1)[0] == pytest.approx(3, abs=0.3)


def test_the_column_may_be_given_by_position_or_in_any_case(cli, trained):
    outputs = {cli(f"sensitivity m.bpn data.csv --column {c}").out for c in ("kind", "KIND", 4)}
    assert len(outputs) == 1
    assert "[bold]" in outputs.pop()


def test_a_curve_far_from_zero_shows_its_changes(cli, make_csv):
    make_csv(y=lambda cells: 1000 + cells["y"] / 100)
    assert cli("train data.csv --target y QUICK -o m.bpn").code == 0
    lines = cli("sensitivity m.bpn data.csv --column a").out.splitlines()[2:13]
    assert len({line.split()[1] for line in lines}) == 11


def test_a_row_is_split_among_its_columns(cli, trained):
    parts = cli("sensitivity m.bpn data.csv --row 2 --json").json["shapley"]
    expected = 3 * (trained["a"][0] - trained["a"].mean())
    assert {p["column"]: p["shapley"] for p in parts}["a"] == pytest.approx(expected, abs=0.2)


def test_mistakes_exit_with_a_message(cli, trained):
    for line, words in [
        ("sensitivity m.bpn data.csv --column c", 'no column "c"'),
        ("sensitivity m.bpn data.csv --column a --method sobol", "--column draws a curve"),
        ("sensitivity m.bpn data.csv --row 1", "rows 2 to 121"),
        ("sensitivity m.bpn data.csv --output z", "no output 'z'"),
        ("sensitivity m.bpn data.csv -o data.csv", "would replace"),
    ]:
        outcome = cli(line)
        assert (outcome.code, words in outcome.err) == (2, True), outcome.err


def test_two_columns_give_a_surface(cli, trained):
    line = "sensitivity m.bpn data.csv --column a --column b"
    assert 'with "a" down and "b" across' in cli(f"{line} -o surface.csv").out
    surface = pl.DataFrame(cli(f"{line} --json").json["surface"])
    np.testing.assert_allclose(pl.read_csv("surface.csv"), surface)
    plane = np.linalg.lstsq(surface.select("a", "b", one=1).to_numpy(), surface["output"])[0]
    assert plane[:2] == pytest.approx([3, -1], abs=0.3)
    assert "[bold]" in cli("sensitivity m.bpn data.csv --column b --column kind").out


def test_a_curve_or_a_surface_is_drawn(cli, trained, tmp_path):
    line = "sensitivity m.bpn data.csv -o p.svg"
    for flags, words in {
        "--column kind": "[bold]",
        "--column a --method ale --language zh": "ALE",
        "--column a --column b": ">b<",
    }.items():
        assert cli(f"{line} {flags}").code == 0
        assert words in (tmp_path / "p.svg").read_text("utf-8")
    assert "Give --column" in cli(line).err
    assert "two numbers" in cli(f"{line} --column a --column kind").err


def test_the_method_is_chosen_by_what_is_asked(cli, make_csv):
    frame = make_csv()
    cli("train data.csv --target y -o m.bpn QUICK")
    line = "sensitivity m.bpn data.csv --json"
    ranking, curve, row = (cli(f"{line} {flags}").json for flags in ("", "--column b", "--row 2"))
    assert [ranking["method"], curve["method"], row["method"]] == [
        "permutation",
        "sweep",
        "shapley",
    ]
    assert [found["column"] for found in ranking["importance"]] == ["a", "b"]
    assert ['"b"' in sentence for sentence in curve["effects"]] == [True]
    assert row["prediction"] == pytest.approx(load_model("m.bpn").predict(frame)[0])


def test_a_method_that_cannot_apply_names_the_flag(cli):
    outcome = cli("sensitivity m.bpn data.csv --method sobol --row 2")
    assert "--row takes the method shapley" in outcome.err
