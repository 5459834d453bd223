"""How much each column matters to a model as a whole."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Mask
from plainprop.data.dataset import Dataset, training_weights
from plainprop.data.schema import Column, Schema
from plainprop.data.targets import perfect_predictions
from plainprop.errors import Message, PlainpropError, notify
from plainprop.explain.perturbation import PerturbedPredictor, input_gradient
from plainprop.explain.selection import (
    announce_output,
    encode_table,
    find_commonest_levels,
    pick_output,
    pick_rows,
    sample_values,
    split_ensemble,
)
from plainprop.formatting import listed
from plainprop.kernels.layout import LEVEL, MISSING
from plainprop.model import Model
from plainprop.nn.network import Network
from plainprop.options import check_choice
from plainprop.tables.forks import fork_safe

SHUFFLES = 5
_SOBOL_POINTS = 2_048
_ROWS_FOR_A_MEMBER = 256
_MIV_LEVELS = 30
_STRONG_CORRELATION = 0.8


@dataclass(frozen=True, eq=False)
class _Query:
    """The rows and the outputs on which importance is measured."""

    values: Floats
    y_true: Floats | None
    outputs: list[int]
    n_draws: int
    """How often a random method is repeated."""


class CorrelatedPair(NamedTuple):
    """Two columns and the size of their rank correlation; for a category, a common level's."""

    first: str
    second: str
    correlation: float


@fork_safe
def importance(
    model: Model, X: Any, y: Any = None, method: str = "permutation", *, output: Any = None
) -> pl.DataFrame:
    """Return a row for each input, the most important first: `column`, `importance`, `spread`.

    The methods are described in docs/sensitivity.md. Only "permutation" looks at `y`.
    """
    check_choice("method", method, IMPORTANCE_METHODS)
    values, y_true = encode_table(model, X, y)
    if method in ("permutation", "sobol", "sobol_first"):  # these can cover all outputs at once
        position = None if output is None else pick_output(model.target, output)
        if pairs := find_correlated_pairs(model.schema, values):
            _notify_of_correlation(pairs)
    else:
        position = announce_output(model.target, output)
    return rank_columns(model, values, y_true, method, position)


def rank_columns(
    model: Model,
    values: Floats,
    y_true: Floats | None = None,
    method: str = "permutation",
    output: int | None = None,
) -> pl.DataFrame:
    """Return `importance` for a matrix of values, without notices. No `output` means all."""
    measure, most_rows = IMPORTANCE_METHODS[method]
    outputs = _all_outputs(model) if output is None else [output]

    costs = None
    if y_true is not None and method == "permutation":
        dataset = Dataset(model.schema, values, model.target, y_true)
        costs = training_weights(dataset, model.options.class_weight)

    def make_query(n_rows: int, n_draws: int) -> _Query:
        rows = pick_rows(len(values), n_rows)
        if costs is not None:  # draw the classes as often as they counted in training
            steps = (np.arange(len(rows)) + 0.5) / len(rows)
            rows = np.searchsorted(np.cumsum(costs), steps * costs.sum())
        targets = None if y_true is None else y_true[rows]
        return _Query(np.asarray(values[rows], dtype=np.float64), targets, outputs, n_draws)

    draws = measure(model, make_query(most_rows, SHUFFLES))
    variance = draws.var(axis=0)
    if len(model.members) > 1:
        # Each member is a training of its own, so they show what retraining would change.
        quick = make_query(_ROWS_FOR_A_MEMBER, 1)
        by_member = np.array([measure(one, quick).mean(axis=0) for one in split_ensemble(model)])
        weights = np.array([member.ensemble_weight for member in model.members])
        variance += weights @ (by_member - weights @ by_member) ** 2
    table = pl.DataFrame(
        {"column": model.schema.names, "importance": draws.mean(axis=0), "spread": variance**0.5}
    )
    return table.sort(pl.col("importance").abs(), descending=True, maintain_order=True)


def feature_importances(model: Model) -> Floats:
    """Return each training column's part of the permutation importance, on drawn rows.

    A model keeps no rows, so each column is drawn around its median, or by its levels' frequencies.
    """
    rng = np.random.default_rng(0)
    features, units = model.encoder.features, model.encoder.input_units
    values = np.empty((2_000, len(model.schema.columns)))
    for k, column in enumerate(model.schema.columns):
        if column.kind == "category":
            own = units[(units["feature"] == k) & (units["kind"] == LEVEL)]
            odds = np.full(len(column.levels) or 1, 1e-9)
            odds[own["level"].astype(np.int64)] += own["fill"]
            odds += (1 - own["fill"].sum()) / len(odds) * (own["fill"].sum() < 1)
            values[:, k] = rng.choice(len(odds), len(values), p=odds / odds.sum())
        else:
            quartiles = 1 / (features["scale"][k] or np.inf)  # 1.35 deviations, by default
            spread = min((column.high - column.low) / 3, quartiles / 1.35)
            cells = rng.normal(column.typical, spread, len(values)).clip(column.low, column.high)
            values[:, k] = cells.round() if column.is_whole else cells
    (draw,) = _permutation_importance(model, _Query(values, None, _all_outputs(model), 1))
    by_name = dict(zip(model.schema.names, draw / (draw.sum() or 1.0), strict=True))
    return np.array([by_name.get(column.name, 0.0) for column in model.schema.formats])


def _all_outputs(model: Model) -> list[int]:
    return list(range(len(model.target.output_names)))


def _permutation_importance(model: Model, query: _Query) -> Floats:
    """Measure the R2 lost when a column is shuffled; for classes, that of the probabilities."""
    if len(query.values) < 2:
        raise PlainpropError("Shuffling a column takes at least two rows, but the table has one.")
    predictor = PerturbedPredictor(model)
    values = query.values
    y_pred = predictor.predict_unperturbed(values)
    reference = y_pred if query.y_true is None else perfect_predictions(model.target, query.y_true)
    reference = np.where(np.isnan(reference), y_pred, reference)  # for a blank among several
    rng = np.random.default_rng(0)
    draws = []
    for _ in range(query.n_draws):
        rise = _rise_in_mse(predictor, values, _shuffle_rows(values, rng), y_pred, reference)
        draws.append(_fraction_of_variance(model, query, rise, reference))
    return np.array(draws)


def _sobol_indices(model: Model, query: _Query, is_total: bool) -> Floats:
    """Estimate the total or the first-order index by Jansen's formulas.

    `scipy.stats.sobol_indices` agrees, but predicts every mixed row in full, which is slower.
    """
    from scipy.stats import qmc  # slow to import

    quantiles = np.sort(query.values, axis=0)  # missing values come last, and are drawn too
    n_rows, n_columns = quantiles.shape
    if 2 * n_columns > qmc.Sobol.MAXDIM:
        raise PlainpropError(
            'Sobol sequences reach {most:,} columns, and the model has {n:,}. Use "permutation".',
            most=qmc.Sobol.MAXDIM // 2,
            n=n_columns,
        )
    predictor = PerturbedPredictor(model)
    draws = []
    for seed in range(query.n_draws):
        ranks = (qmc.Sobol(2 * n_columns, rng=seed).random(_SOBOL_POINTS) * n_rows).astype(np.int64)
        a, b = (np.take_along_axis(quantiles, half, axis=0) for half in np.hsplit(ranks, 2))
        f_a = predictor.predict_unperturbed(a)
        f_b = predictor.predict_unperturbed(b)
        # Taking a column from b moves the predictions away from f(a), and towards f(b).
        rise = _rise_in_mse(predictor, a, b, f_a, reference=f_a if is_total else f_b)
        parts = rise / 2 if is_total else -rise / 2
        draws.append(_fraction_of_variance(model, query, parts, np.concatenate([f_a, f_b])))
    return np.array(draws)


def _rise_in_mse(
    predictor: PerturbedPredictor, values: Floats, donors: Floats, y_pred: Floats, reference: Floats
) -> Floats:
    """Return what each column from `donors` adds to the MSE of `y_pred`: (columns, outputs)."""
    columns = np.arange(values.shape[1])
    total = np.zeros((len(columns), reference.shape[1]))
    for rows in predictor.batches(len(values), len(columns)):
        errors = predictor.predict_perturbed(values[rows], columns, donors[rows].T)
        errors -= reference[rows]
        total += np.einsum("crk,crk->ck", errors, errors)
    return total / len(values) - np.mean((y_pred - reference) ** 2, axis=0)


def _shuffle_rows(values: Floats, rng: np.random.Generator) -> Floats:
    """Move every row. One that stayed in place would water down the result for a small table."""
    order = rng.permutation(len(values))
    shuffled = np.empty_like(values)
    shuffled[order] = values[np.roll(order, 1)]
    return shuffled


def _fraction_of_variance(model: Model, query: _Query, parts: Floats, y: Floats) -> Floats:
    """Reduce (columns, outputs) to (columns,). Classes are pooled, and targets count alike."""
    variance = y[:, query.outputs].var(axis=0)
    if len(model.target.classes) == 1:
        variance = variance.mean(keepdims=True)
    fractions = (parts[:, query.outputs] / np.where(variance > 0, variance, 1.0)).mean(axis=1)
    return np.round(fractions, 12) + 0.0  # an unused column gets 0, not a rounding error or -0


def _derivative_importance(model: Model, query: _Query) -> Floats:
    """Measure the mean size of the slope; for a category, of the change to another row's level."""
    values = query.values
    (output,) = query.outputs
    sizes = np.abs(input_gradient(model, values, output))
    is_counted = ~np.isnan(values)
    if categories := [k for k, c in enumerate(model.schema.columns) if c.kind == "category"]:
        other_levels = _shuffle_rows(values, np.random.default_rng(0))[:, categories]
        predictor = PerturbedPredictor(model)
        changes = predictor.predict_perturbed(values, categories, other_levels.T)
        changes -= predictor.predict_unperturbed(values)
        sizes[:, categories] = np.abs(changes[:, :, output]).T
        is_counted[:, categories] = values[:, categories] != other_levels
    return _mean_as_draws(sizes, is_counted)


def _mean_impact_value(model: Model, query: _Query) -> Floats:
    """Measure the mean of f(1.1 x) - f(0.9 x).

    Dates and categories have no zero to scale from. A date moves a tenth of its range each way,
    and a category gets a fifth of the difference between its highest and lowest level.
    """
    values = query.values
    (output,) = query.outputs
    predictor = PerturbedPredictor(model)
    impacts = np.zeros(values.shape)
    for k, column in enumerate(model.schema.columns):
        cells = values[:, k]
        if column.kind != "category":
            tenth = 0.1 * (column.high - column.low if column.kind == "date" else cells)
            raised, lowered = predictor.predict_perturbed(values, k, [cells + tenth, cells - tenth])
            impacts[:, k] = (raised - lowered)[:, output]
        elif column.levels:
            commonest = find_commonest_levels(column, cells, _MIV_LEVELS)
            y_pred = predictor.predict_perturbed(values, k, commonest[:, None])[:, :, output]
            means = y_pred.mean(axis=1)
            impacts[:, k] = 0.2 * (y_pred[means.argmax()] - y_pred[means.argmin()])
    return _mean_as_draws(impacts, ~np.isnan(values))


def _mean_as_draws(by_row: Floats, is_counted: Mask) -> Floats:
    """Return two draws, a standard error either side of each column's mean over counted rows."""
    counts = np.maximum(is_counted.sum(axis=0), 1)
    mean = np.sum(by_row, axis=0, where=is_counted) / counts
    standard_error = np.sum((by_row - mean) ** 2, axis=0, where=is_counted) ** 0.5 / counts
    return np.array([mean - standard_error, mean + standard_error])


def _garson_importance(model: Model, query: _Query) -> Floats:
    """Pass the output back, dividing each unit's fraction of it by the sizes of its weights."""
    total = np.zeros((1, len(model.schema.columns)))
    for member in model.members:
        *hidden, last = member.network.weights
        fractions = np.abs(last @ _output_signs(model, member.network, *query.outputs))
        for weights in reversed(hidden):
            sizes = np.abs(weights)
            fractions = sizes @ (fractions / np.maximum(sizes.sum(axis=0), 1e-300))
        by_column = np.bincount(model.encoder.unit_columns, fractions, total.size)
        total += member.ensemble_weight * by_column / (by_column.sum() or 1.0)
    return total


def _olden_importance(model: Model, query: _Query) -> Floats:
    """Sum the products of the weights along every path from a column to the output.

    A category has no direction, so it gets the difference between its highest and lowest level.
    """
    units = model.encoder.input_units
    is_periodic = model.encoder.features["period"][units["feature"]] > 0
    is_monotonic = (units["kind"] != MISSING) & ~is_periodic
    total = np.zeros((1, len(model.schema.columns)))
    for member in model.members:
        signs = _output_signs(model, member.network, *query.outputs)
        products = member.ensemble_weight * (reduce(np.matmul, member.network.weights) @ signs)
        for k, column in enumerate(model.schema.columns):
            if (own := products[is_monotonic & (model.encoder.unit_columns == k)]).size:
                total[0, k] += np.ptp(own) if column.kind == "category" else own.sum()
    return total


def _output_signs(model: Model, network: Network, output: int) -> Floats:
    """Return which output units raise the prediction, and which lower it."""
    record = model.coding.readout(model.target)[output]
    signs = np.zeros(network.sizes[-1])
    signs[record["output"]] = np.sign(record["scale"])
    # Adding the same to every net input changes no softmax, so only the differences mean anything.
    return signs - signs.mean() if network.output == "softmax" else signs


IMPORTANCE_METHODS: dict[str, tuple[Callable[[Model, _Query], Floats], int]] = {
    "permutation": (_permutation_importance, 20_000),
    "derivative": (_derivative_importance, 5_000),
    "sobol": (partial(_sobol_indices, is_total=True), 20_000),
    "sobol_first": (partial(_sobol_indices, is_total=False), 20_000),
    "miv": (_mean_impact_value, 5_000),
    "garson": (_garson_importance, 1),
    "olden": (_olden_importance, 1),
}
"""Each method's function, which gives (draws, columns) of estimates, and the most rows it uses."""


def find_correlated_pairs(schema: Schema, values: Floats) -> list[CorrelatedPair]:
    """Return the strongly correlated pairs of columns, the strongest first."""
    values = sample_values(values, 1_000)
    if len(values) < 10:  # so few rows correlate by chance
        return []
    by_column = [_rank_cells(column, values[:, k]) for k, column in enumerate(schema.columns)]
    ranks = np.concatenate(by_column)
    ranks -= ranks.mean(axis=1, keepdims=True)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-12)
    sizes = np.abs(ranks @ ranks.T)
    starts = np.cumsum([0] + [len(part) for part in by_column[:-1]])
    for axis in (0, 1):  # a category counts by its most correlated level
        sizes = np.maximum.reduceat(sizes, starts, axis)
    names = schema.names
    pairs = [
        CorrelatedPair(names[a], names[b], min(float(sizes[a, b]), 1.0))
        for a, b in np.argwhere(np.triu(sizes >= _STRONG_CORRELATION, 1))
    ]
    return sorted(pairs, key=lambda pair: -pair.correlation)


def _rank_cells(column: Column, cells: Floats) -> Floats:
    """Return (series, rows): a number's ranks, or indicators of the three commonest levels."""
    if column.levels:
        return (cells == find_commonest_levels(column, cells, 3)[:, None]).astype(np.float64)
    known = np.sort(cells[~np.isnan(cells)])
    ranks = (np.searchsorted(known, cells) + np.searchsorted(known, cells, "right")) / 2
    return np.where(np.isnan(cells), len(known) / 2, ranks)[None]  # a blank ranks in the middle


def _notify_of_correlation(pairs: list[CorrelatedPair]) -> None:
    named = [Message('"{first}" with "{second}" ({correlation:.2f})', **p._asdict()) for p in pairs]
    notify(
        "Strongly correlated: {pairs}. Such columns share their importance, or one hides the "
        'other\'s; the "ale" curves allow for it.',
        pairs=listed(named, 3),
    )
