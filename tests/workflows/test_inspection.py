import pytest

from plainprop.tables.table import ReadOptions
from plainprop.workflows.inspection import EXAMPLE, inspect_file, trace_updates


def test_a_table_is_summarized_and_a_model_is_loaded(model, tables):
    first = inspect_file("data.csv", ReadOptions()).columns[0]
    assert (first.format.name, first.n_missing, first.high) == ("a", 0, tables[0]["a"].max())
    assert inspect_file("m.bpn", ReadOptions()).n_links == model.n_links


def test_each_case_update_starts_from_the_one_before():
    inputs, targets = [EXAMPLE.inputs] * 2, [EXAMPLE.targets] * 2
    first, second = trace_updates(EXAMPLE.network, inputs, targets, case_update=True)
    assert first.errors[1][0] == pytest.approx([0.1311], abs=5e-4)
    assert second.before is first.network
