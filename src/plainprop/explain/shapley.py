"""Shapley values: one row's prediction, divided among its columns."""

import math
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.explain.perturbation import PerturbedPredictor
from plainprop.explain.selection import announce_output, pick_rows
from plainprop.model import Model

_MOST_BACKGROUND = 100_000
_EXACT_UP_TO = 8_192
"""Subsets of the columns times background rows."""
_REFERENCE_ROWS = 128
_STEPS_AT_ONCE = 4_096


def explain(model: Model, X: Any, background: Any, *, output: Any = None) -> pl.DataFrame:
    """Return Shapley values: a row for each row of X, and a column for each input.

    A row's values sum to its prediction less the mean prediction over `background`. They are exact
    for a few columns and background rows, and otherwise averaged over sampled column orders.
    """
    values = model.schema.values(X)
    background = model.schema.values(background)
    shapley = shapley_values(model, values, background, announce_output(model.target, output))
    return pl.DataFrame(shapley, schema=model.schema.names, orient="row")


def shapley_values(model: Model, values: Floats, background: Floats, output: int) -> Floats:
    """Return what `explain` does, for matrices of values: (rows, columns)."""
    values = np.asarray(values, np.float64)
    background = np.asarray(background[pick_rows(len(background), _MOST_BACKGROUND)], np.float64)
    if len(background) * 2 ** values.shape[1] <= _EXACT_UP_TO:
        return _exact_values(model, values, background, output)
    return _sampled_values(model, values, background, output)


def _exact_values(model: Model, values: Floats, background: Floats, output: int) -> Floats:
    """Apply the definition, with the mean prediction for every subset of the row's columns."""
    n = values.shape[1]
    subsets = (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(bool)  # binary digits
    sizes = subsets.sum(axis=1, keepdims=True)
    kernel = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)] + [0.0])
    weights = np.where(subsets, kernel[sizes - 1], -kernel[sizes])
    shapley = np.empty(values.shape)
    for k, row in enumerate(values):
        mixed = np.where(subsets[:, None], row, background).reshape(-1, n)
        means = model.predict_raw(mixed)[:, output].reshape(len(subsets), -1).mean(axis=1)
        shapley[k] = (means - means[0]) @ weights
    return shapley


def _sampled_values(model: Model, values: Floats, background: Floats, output: int) -> Floats:
    """Average over paths that turn each row into a reference row, one column at a time.

    Each reference row represents a group of the background. The paths from the rest of its group
    to it are the same for every row, and make the sums right for the whole background.
    """
    rng = np.random.default_rng(0)
    predictor = PerturbedPredictor(model)
    n_columns = values.shape[1]
    groups = np.array_split(rng.permutation(len(background)), min(len(background), _REFERENCE_ROWS))
    paths_each = 2 * math.ceil(_REFERENCE_ROWS / len(groups))
    references = background[[group[0] for group in groups]].repeat(paths_each, axis=0)
    path_weights = np.repeat([len(group) for group in groups], paths_each)
    path_weights = path_weights / path_weights.sum()
    # An order and its reverse together divide any interaction of two columns evenly.
    orders = rng.permuted(np.tile(np.arange(n_columns), (len(references) // 2, 1)), axis=1)
    orders = np.stack([orders, orders[:, ::-1]], axis=1).reshape(-1, n_columns)

    def follow(starts: Floats, paths: slice) -> Floats:
        return _contributions(predictor, starts, references[paths], orders[paths], output)

    shapley = np.zeros(values.shape)
    paths_at_once = max(_STEPS_AT_ONCE // n_columns, 1)
    for first in range(0, len(orders), paths_at_once):
        paths = slice(first, first + paths_at_once)
        for rows in predictor.batches(len(values), orders[paths].size):
            shapley[rows] += np.tensordot(path_weights[paths], follow(values[rows], paths), 1)
    for k, group in enumerate(groups):
        if len(group) > 1:
            paths = slice(k * paths_each, (k + 1) * paths_each)
            shapley -= follow(background[group[1:]], paths).mean(0).sum(0) / len(background)
    return shapley


def _contributions(
    predictor: PerturbedPredictor, values: Floats, ends: Floats, orders: Indices, output: int
) -> Floats:
    """Return the prediction's fall as each column takes its end value: (paths, rows, columns)."""
    n_paths, n_columns = orders.shape
    replacements = np.take_along_axis(ends, orders, axis=1).reshape(-1, 1)
    after = predictor.predict_perturbed(values, orders.ravel(), replacements, n_columns)
    after = after[:, :, output].reshape(n_paths, n_columns, len(values))
    before = predictor.predict_unperturbed(values)[:, output]
    falls = -np.diff(after, axis=1, prepend=np.broadcast_to(before, (n_paths, 1, len(values))))
    return falls[np.arange(n_paths)[:, None], np.argsort(orders, axis=1)].transpose(0, 2, 1)
