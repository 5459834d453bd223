import numpy as np
import polars as pl
import pytest

from plainprop.export import export_model

onnx = pytest.importorskip("onnx", reason="needs onnx")
onnxruntime = pytest.importorskip("onnxruntime", reason="needs onnxruntime")


def feed(cells):
    if cells.dtype == pl.Time:
        return cells.to_physical().to_numpy() / 3.6e12
    if cells.dtype.is_temporal():
        return cells.dt.epoch("s").to_numpy() / 86_400
    if cells.dtype.is_numeric():
        return cells.to_numpy()
    return np.array(["" if cell is None else str(cell) for cell in cells], dtype=object)


def test_onnxruntime_matches_predict(case, tmp_path):
    export_model(case.model, tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feeds = {cells.name: feed(cells) for cells in case.rows}
    outputs = session.run(None, feeds if case.model.schema.named else {"X": case.rows.to_numpy()})
    names = [output.name for output in session.get_outputs()]
    assert names[0] == f"predicted_{case.model.target.names[0]}"
    if case.model.target.classes:
        case.check(outputs[-1], np.column_stack(outputs[:-1]).tolist())
    else:
        case.check(np.column_stack(outputs))
