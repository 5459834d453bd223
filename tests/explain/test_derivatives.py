import numpy as np

from plainprop.explain.derivatives import derivatives


def answers_in_float64(model, values):
    inputs = model.encoder.inputs(values)
    outputs = sum(
        member.ensemble_weight * member.network.forward(inputs) for member in model.members
    )
    readout = model.coding.readout(model.target)
    y_pred = readout["shift"] + readout["scale"] * outputs[:, readout["output"]]
    return y_pred / y_pred.sum(axis=1, keepdims=True) if readout[0]["is_multiclass"] else y_pred


def test_derivatives_match_finite_differences(any_model):
    model, X, _ = any_model
    values = model.schema.values(X).copy()
    numbers = [k for k, column in enumerate(model.schema.columns) if column.kind != "category"]
    values[:, numbers] += 0.0137  # off the ramps' corners, which lie on training values
    np.testing.assert_allclose(
        answers_in_float64(model, values), model.predict_raw(values), 1e-3, 0.1
    )
    for output in range(len(model.target.output_names)):
        found = derivatives(model, values, output)
        for k in numbers:
            nudge = 1e-5 * (np.arange(values.shape[1]) == k)
            rise = answers_in_float64(model, values + nudge) - answers_in_float64(
                model, values - nudge
            )
            expected = rise[:, output] / 2e-5
            np.testing.assert_allclose(
                found[:, k], expected, atol=1e-4 * abs(expected).max() + 1e-9
            )


def test_categories_gaps_and_constants_have_no_slope(model_of):
    model, X, _ = model_of("number")
    values = model.schema.values(X)
    found = derivatives(model, values)
    assert not found[:, [2, 5]].any()
    assert not found[np.isnan(values)].any()
