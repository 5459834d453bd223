import numpy as np
import polars as pl
import pytest

from plainprop.monitor import Monitor
from plainprop.tables.table import ReadOptions
from plainprop.workflows.evaluation import evaluate_file
from plainprop.workflows.prediction import predict_file


def test_predictions_come_back_or_go_to_a_file_or_a_function(model, tables):
    expected = pytest.approx(model.predict(tables[1]), abs=1e-6)
    n_rows, added = predict_file(model, "new.csv", ReadOptions())
    assert (n_rows, added["predicted_y"].to_numpy()) == (120, expected)
    chunks, monitor = [], Monitor()
    predict_file(model, "new.csv", ReadOptions(), chunks.append, monitor=monitor)
    assert (pl.concat(chunks)["predicted_y"].to_numpy(), monitor.fraction_done) == (expected, 1)
    assert predict_file(model, "new.csv", ReadOptions(), "out.csv")[1].height == 50
    assert pl.read_csv("out.csv")["predicted_y"].to_numpy() == expected


def test_evaluation_tells_new_rows_from_training_rows(model, tables, notices):
    evaluation, overlap = evaluate_file(model, "new.csv", ReadOptions())
    errors = model.predict(tables[1]) - tables[1]["y"].to_numpy()
    assert evaluation.scores.mae == pytest.approx(np.abs(errors).mean())
    assert (overlap.kind, notices) == ("new", [])
    assert evaluate_file(model, "data.csv", ReadOptions())[1].kind == "training"
    assert "flatters" in str(notices[0])
