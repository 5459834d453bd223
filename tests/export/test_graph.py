from plainprop.export.graph import build_graph


def test_what_cannot_change_a_prediction_is_left_out(cases):
    whole, pruned = (build_graph(cases[name].model) for name in ("relu, tanh output", "pruned"))
    assert "int" not in [column.name for column in whole.used_columns.values()]
    assert pruned.n_weights < whole.n_weights * 0.8
