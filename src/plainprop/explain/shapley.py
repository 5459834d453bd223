"""Shapley values: how much each column matters to the prediction for one row."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.errors import PlainpropError
from plainprop.explain.perturbation import PerturbedPredictor
from plainprop.explain.selection import announce_output, sample_values
from plainprop.model import Model

_MOST_BACKGROUND = 100_000
_EXACT_UP_TO = 8_192
"""Subsets of the columns times background rows."""
_REFERENCE_ROWS = 128
_LEAST_PROBABILITY = 1e-6
"""Nearer to 0 or 1, a prediction in float32 tells nothing of the log-odds."""

Readout = Callable[[Floats], Floats]
"""Takes predictions, (..., outputs), to the quantity that is explained."""


@dataclass(frozen=True, eq=False)
class Reasons:
    """One row's prediction, as a base value plus a Shapley value for each column."""

    table: pl.DataFrame
    """`column` and `shapley`, the largest first."""
    output: str
    """The class or target that is explained."""
    position: int
    """Its place among the model's outputs."""
    base_value: float
    """The mean over the background."""
    prediction: float


def explain_row(
    model: Model, values: Floats, background: Floats, output: Any, log_odds: bool
) -> Reasons:
    """Explain a matrix of one row. Of several classes, no `output` means the predicted one."""
    if len(values) != 1:
        raise PlainpropError(
            "Reasons are for one row, not {n:,}. explain takes many.", n=len(values)
        )
    y_pred = model.predict_raw(values)
    if output is None and len(model.target.classes) == 1:
        position = int(model.target.decide(y_pred)[0, 0])
    else:
        position = announce_output(model.target, output)
    (shapley,) = shapley_values(model, values, background, position, log_odds)
    prediction = float(_make_readout(model, position, log_odds)(y_pred)[0])
    table = pl.DataFrame({"column": model.schema.names, "shapley": shapley})
    table = table.sort(pl.col("shapley").abs(), descending=True)
    name = model.target.output_names[position]
    return Reasons(table, name, position, prediction - float(shapley.sum()), prediction)


def _make_readout(model: Model, output: int, log_odds: bool) -> Readout:
    if log_odds and not model.target.classes:
        raise PlainpropError("{--log-odds} is for classes, and the model gives numbers.")

    def read(y_pred: Floats) -> Floats:
        if not log_odds:
            return y_pred[..., output]
        chance = y_pred[..., output].clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return np.log(chance / (1 - chance))

    return read


def shapley_values(
    model: Model, values: Floats, background: Floats, output: int, log_odds: bool = False
) -> Floats:
    """Return (rows, columns) of values that sum to each row's prediction less the background's.

    They are exact for a few columns and background rows, and otherwise averaged over sampled
    orders of the columns.
    """
    read = _make_readout(model, output, log_odds)
    values = np.asarray(values, np.float64)
    background = sample_values(background, _MOST_BACKGROUND)
    if len(background) * 2 ** values.shape[1] <= _EXACT_UP_TO:
        return _exact_values(model, values, background, read)
    return _sampled_values(model, values, background, read)


def _exact_values(model: Model, values: Floats, background: Floats, read: Readout) -> Floats:
    """Apply the definition, with the mean prediction for every subset of the row's columns."""
    n = values.shape[1]
    subsets = (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(bool)  # binary digits
    sizes = subsets.sum(axis=1, keepdims=True)
    kernel = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)] + [0.0])
    weights = np.where(subsets, kernel[sizes - 1], -kernel[sizes])
    shapley = np.empty(values.shape)
    for k, row in enumerate(values):
        mixed = np.where(subsets[:, None], row, background).reshape(-1, n)
        means = read(model.predict_raw(mixed)).reshape(len(subsets), -1).mean(axis=1)
        shapley[k] = (means - means[0]) @ weights
    return shapley


def _sampled_values(model: Model, values: Floats, background: Floats, read: Readout) -> Floats:
    """Average over paths that turn each row into a reference row, one column at a time.

    Each reference row represents a group of the background. The group takes the same
    paths, and counts against the rows, which makes the sums right for the whole background.
    """
    rng, predictor = np.random.default_rng(0), PerturbedPredictor(model)
    n_rows, n_columns = values.shape
    table = np.concatenate([values, background])
    before = read(predictor.predict_unperturbed(table))

    def follow(rows: Indices, reference: Floats, order: Indices) -> Floats:
        """Return the prediction's fall as each column takes the reference's value."""
        # An order and its reverse together divide any interaction of two columns evenly.
        steps = np.concatenate([order, order[::-1]])
        after = predictor.predict_perturbed(table[rows], steps, reference[steps, None], n_columns)
        paths = np.insert(read(after).reshape(2, n_columns, -1), 0, before[rows], axis=1)
        forward, backward = -np.diff(paths, axis=1)
        return (forward + backward[::-1])[np.argsort(order)].T / 2

    n_groups = min(len(background), _REFERENCE_ROWS)
    groups = np.array_split(n_rows + rng.permutation(len(background)), n_groups)
    groups *= math.ceil(_REFERENCE_ROWS / n_groups)
    shapley = np.zeros(values.shape)
    for group in groups:
        rows, order = np.r_[:n_rows, group], rng.permutation(n_columns)
        batches = predictor.batches(len(rows), 2 * n_columns)
        falls = np.concatenate([follow(rows[batch], table[group[0]], order) for batch in batches])
        shapley += len(group) * falls[:n_rows] - falls[n_rows:].sum(axis=0)
    return shapley / sum(map(len, groups))
