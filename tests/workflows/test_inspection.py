from dataclasses import replace

import pytest

from plainprop.tables.table import ReadOptions
from plainprop.workflows.inspection import EXAMPLE, inspect_file, trace_updates


def test_a_table_is_summarized_and_a_model_is_loaded(model, tables):
    first = inspect_file("data.csv", ReadOptions()).columns[0]
    assert (first.format.name, first.n_missing, first.high) == ("a", 0, tables[0]["a"].max())
    assert inspect_file("m.bpn", ReadOptions()).n_links == model.n_links


def test_a_new_learning_rate_replaces_both_of_a_model_s_rates():
    given = replace(EXAMPLE, settings={"learning_rate": 0.1, "bias_learning_rate": 0.2})
    (own,) = trace_updates(given, False, learning_rate=None)
    (changed,) = trace_updates(given, False, learning_rate=0.9, bias_learning_rate=None)
    assert (own.rule.learning_rate, own.rule.bias_learning_rate) == (0.1, 0.2)
    assert (changed.rule.learning_rate, changed.rule.bias_learning_rate) == (0.9, 0.9)


def test_each_case_update_starts_from_the_one_before():
    twice = replace(EXAMPLE, inputs=EXAMPLE.inputs * 2, targets=EXAMPLE.targets * 2)
    first, second = trace_updates(twice, case_update=True)
    assert first.errors[1][0] == pytest.approx([0.1311], abs=5e-4)
    assert second.before is first.network
