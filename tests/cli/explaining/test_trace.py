import json
from pathlib import Path

import numpy as np
import pytest

from plainprop import load

NETWORK = {"weights": [[[0.5], [-1.0]]], "biases": [[0.25]], "output": "linear"}


def test_without_arguments_it_shows_the_published_example(cli):
    assert "Err6 = 0.4739 * (1 - 0.4739) * (1 - 0.4739)" in cli("trace").out
    assert cli("trace --json").json["steps"][0]["errors"][1][0] == pytest.approx([0.1311], abs=5e-4)


def test_a_network_file_with_epoch_and_case_update(cli):
    Path("net.json").write_text(json.dumps(NETWORK))
    line = (
        "trace net.json --input -2,1 --target -1 --input 0,1 --target 0 --learning-rate 0.1 --json"
    )
    (epoch,) = cli(line).json["steps"]
    assert np.ravel(epoch["network"]["weights"]) == pytest.approx([0.35, -0.85])
    first, second = cli(f"{line} --batch-size 1").json["steps"]
    assert np.ravel(first["network"]["weights"]) == pytest.approx([0.35, -0.925])
    assert second["errors"] == [[[pytest.approx(0.6)]]]


@pytest.mark.parametrize("how", ["--preset textbook --max-epochs 5", "--preset compact", "QUICK"])
@pytest.mark.parametrize("target", ["y", "kind"])
def test_a_model_s_rows_are_encoded_first(cli, make_csv, how, target):
    frame = make_csv(
        kind=lambda cells: np.array(["[bold]", "b", "c"])[np.digitize(cells["a"], [0, 0.5])]
    )
    assert cli(f"train data.csv --target {target} {how} -o m.bpn").code == 0
    text = cli("trace m.bpn data.csv --rows 2:4").out
    assert text.index("How the rows are encoded") < text.index("summed over 3 rows")
    assert f"{frame['b'][1]} -> " in text
    assert "[bold]" in text or (target, how) == ("y", "--preset compact")
    outputs = np.array(
        cli("trace m.bpn data.csv --rows 2:4 --json").json["steps"][0]["outputs"][-1]
    )
    model = load("m.bpn").model_
    y_pred = model.coding.shift + model.coding.scale * outputs
    y_pred /= y_pred.sum(axis=1, keepdims=True) if target == "kind" else 1
    np.testing.assert_allclose(y_pred, model.predict_table(frame[1:4]), atol=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--input 1,0", "3 numbers"),
        ("net.json", "--input and --target"),
        ("net.json --input 1,x --target 1", "2 numbers"),
        ("missing.json --input 1 --target 1", "Cannot read"),
        ("m.bpn", "MODEL DATA"),
        ("--momentum 2", "momentum"),
    ],
)
def test_mistakes(cli, line, message):
    Path("net.json").write_text(json.dumps(NETWORK))
    outcome = cli(f"trace {line}")
    assert (outcome.code, message in outcome.err) == (2, True)
