import numpy as np
import pytest

from plainprop.explain.perturbation import PerturbedPredictor, input_gradient


def predict_in_float64(model, values):
    inputs = model.encoder.inputs(values)
    outputs = sum(
        member.ensemble_weight * member.network.forward(inputs) for member in model.members
    )
    readout = model.coding.readout(model.target)
    y_pred = readout["shift"] + readout["scale"] * outputs[:, readout["output"]]
    return y_pred / y_pred.sum(axis=1, keepdims=True) if readout[0]["is_multiclass"] else y_pred


def test_the_gradient_matches_finite_differences(any_model):
    model, X, _ = any_model
    values = model.schema.values(X).copy()
    numbers = [k for k, column in enumerate(model.schema.columns) if column.kind != "category"]
    values[:, numbers] += 0.0137  # off the ramps' corners, which lie on training values
    np.testing.assert_allclose(
        predict_in_float64(model, values), model.predict_raw(values), 1e-3, 0.1
    )
    for output in range(len(model.target.output_names)):
        actual = input_gradient(model, values, output)
        for k in numbers:
            nudge = 1e-5 * (np.arange(values.shape[1]) == k)
            rise = predict_in_float64(model, values + nudge) - predict_in_float64(
                model, values - nudge
            )
            expected = rise[:, output] / 2e-5
            np.testing.assert_allclose(
                actual[:, k], expected, atol=1e-4 * abs(expected).max() + 1e-9
            )


def test_categories_missing_values_and_constants_have_no_slope(model_of):
    model, X, _ = model_of("number")
    values = model.schema.values(X)
    actual = input_gradient(model, values)
    assert not actual[:, [2, 5]].any()
    assert not actual[np.isnan(values)].any()


@pytest.mark.parametrize(("rows", "path_length"), [(1, 1), (70, 1), (17, 3), (130, 6)])
def test_perturbing_equals_predicting_the_changed_rows(any_model, rows, path_length):
    model, X, _ = any_model
    table, random = model.schema.values(X), np.random.default_rng(rows)
    columns = np.concatenate([random.permutation(6) for _ in range(2)])
    replacements = np.array([random.choice(table[:, k], rows) for k in columns])
    actual = PerturbedPredictor(model).predict_perturbed(
        table[:rows], columns, replacements, path_length
    )
    for step, k in enumerate(columns):
        if step % path_length == 0:
            changed = table[:rows].copy()
        changed[:, k] = replacements[step]
        expected = model.predict_raw(changed)
        np.testing.assert_allclose(actual[step], expected, atol=2e-5 * np.abs(expected).max())
