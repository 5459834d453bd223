import numpy as np
import pytest

from plainprop.export.expressions import FUNCTIONS, translate
from plainprop.export.graph import build_graph
from plainprop.nn.activations import HIDDEN_ACTIVATIONS, Activation


@pytest.mark.parametrize("activation", HIDDEN_ACTIVATIONS)
def test_every_activation_has_an_expression_that_computes_it(activation):
    x = np.linspace(-5, 5, 21)
    expression = FUNCTIONS.get(activation, f"{activation}(x)")
    code = translate(expression, {"max": "maximum({0}, {1})", "min": "minimum({0}, {1})"})
    assert eval(code, vars(np) | {"x": x}) == pytest.approx(Activation(activation).output(x))


def test_what_cannot_change_a_prediction_is_left_out(cases):
    whole, pruned = (build_graph(cases[name].model) for name in ("relu, tanh output", "pruned"))
    assert "int" not in [column.name for column in whole.used_columns.values()]
    assert pruned.n_weights < whole.n_weights * 0.8
