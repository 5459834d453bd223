import numpy as np
import polars as pl
import pytest

from plainprop.monitor import Monitor
from plainprop.tables.table import ReadOptions
from plainprop.workflows.evaluation import evaluate_file
from plainprop.workflows.prediction import predict_file


def test_predictions_come_back_or_go_to_a_file_or_a_function(model, tables):
    expected = pytest.approx(model.predict(tables[1]), abs=1e-6)
    result = predict_file("m.bpn", "new.csv", ReadOptions())
    assert (result.n_rows, result.value["predicted_y"].to_numpy()) == (120, expected)
    chunks, monitor = [], Monitor()
    predict_file("m.bpn", "new.csv", ReadOptions(), chunks.append, monitor=monitor)
    assert (pl.concat(chunks)["predicted_y"].to_numpy(), monitor.fraction_done) == (expected, 1)
    assert predict_file("m.bpn", "new.csv", ReadOptions(), "out.csv").value.height == 50
    assert pl.read_csv("out.csv")["predicted_y"].to_numpy() == expected


def test_evaluation_tells_new_rows_from_training_rows(model, tables, notices):
    result = evaluate_file("m.bpn", "new.csv", ReadOptions())
    errors = model.predict(tables[1]) - tables[1]["y"].to_numpy()
    assert result.evaluation.scores.mae == pytest.approx(np.abs(errors).mean())
    assert (result.overlap.kind, notices) == ("new", [])
    assert evaluate_file("m.bpn", "data.csv", ReadOptions()).overlap.kind == "training"
    assert "flatters" in str(notices[0])
