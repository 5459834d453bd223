import numpy as np
import polars as pl
import pytest

from plainprop import BPRegressor
from plainprop.tables.table import ReadOptions
from plainprop.workflows.inspection import trace_updates
from plainprop.workflows.tracing import encode_file_rows


def test_a_trace_keeps_the_quantile_and_spells_logarithms_and_lookups(tmp_path):
    rng = np.random.default_rng(0)
    shops = [f"shop {k % 60}" for k in range(240)]
    table = pl.DataFrame({"x": rng.lognormal(3, 2, 240), "shop": shops, "y": rng.normal(size=240)})
    table.write_csv(tmp_path / "data.csv")
    model = BPRegressor(hidden=2, members=1, max_epochs=1, loss="quantile", quantile=0.9)
    model.fit(table.drop("y"), table["y"]).save(tmp_path / "m.bpn")
    given = encode_file_rows(str(tmp_path / "m.bpn"), str(tmp_path / "data.csv"), ReadOptions())
    values = {unit.rule: unit.values[0] for unit in given.encodings}
    assert "its level's effect, looked up" in values
    (rule,) = (rule for rule in values if "log1p(" in rule)
    assert eval(rule, {"log1p": np.log1p, "x": table["x"][0]}) == pytest.approx(
        values[rule], abs=1e-4
    )
    assert "quantile loss at 0.9" in str(trace_updates(given, True)[0])


def test_encoded_rows_say_where_each_unit_comes_from(model, tables):
    rows = encode_file_rows("m.bpn", "data.csv", ReadOptions(rows="2:3"))
    *input_units, output = rows.encodings
    assert np.shape(rows.inputs) == (2, len(input_units)) == (2, rows.network.sizes[0])
    assert output.number == sum(rows.network.sizes)
    assert output.cells.to_list() == pytest.approx(tables[0]["y"][1:3].to_list())
