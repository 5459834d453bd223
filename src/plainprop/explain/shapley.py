"""One row's answer, split among its columns."""

import math
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.explain.outputs import announce_output
from plainprop.explain.varying import Varier, rows_to_explain
from plainprop.model import Model

_EXACT_UP_TO = 1 << 13
"""Subsets of the columns times background rows."""

_STAND_INS = 128
_MOST_BACKGROUND = 100_000


def explain(model: Model, X: Any, background: Any, *, output: Any = None) -> pl.DataFrame:
    """Shapley values: a row for each row of X, and a column for each input.

    A row's values sum to its answer less the mean answer over `background`. They are exact for
    a few columns and background rows, and otherwise averaged over sampled orders of the columns.
    """
    values, others = model.schema.values(X), model.schema.values(background)
    parts = shapley_values(model, values, others, announce_output(model.target, output))
    return pl.DataFrame(parts, schema=model.schema.names, orient="row")


def shapley_values(model: Model, values: Floats, background: Floats, output: int) -> Floats:
    """`explain` for matrices of values."""
    others = np.asarray(background[rows_to_explain(len(background), _MOST_BACKGROUND)], np.float64)
    is_small = len(others) << values.shape[1] <= _EXACT_UP_TO
    return (_exact if is_small else _sampled)(model, np.asarray(values, np.float64), others, output)


def _exact(model: Model, values: Floats, others: Floats, output: int) -> Floats:
    """The definition itself: the mean answer for every subset of columns kept from the row."""
    n = values.shape[1]
    kept = (np.arange(1 << n)[:, None] >> np.arange(n) & 1).astype(bool)
    sizes = kept.sum(axis=1, keepdims=True)
    chances = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)] + [0.0])
    weights = np.where(kept, chances[sizes - 1], -chances[sizes])
    parts = np.empty(values.shape)
    for at, row in enumerate(values):
        mixed = np.where(kept[:, None], row, others).reshape(-1, n)
        worth = model.predict_raw(mixed)[:, output].reshape(len(kept), -1).mean(axis=1)
        parts[at] = (worth - worth[0]) @ weights
    return parts


def _sampled(model: Model, values: Floats, others: Floats, output: int) -> Floats:
    """Walks from a few stand-ins to each row, and once from the background to its stand-ins.

    The second leg is the same for every row. It makes the sums right for the whole background.
    """
    random, varier = np.random.default_rng(0), Varier(model)
    count = min(len(others), _STAND_INS)
    groups = np.array_split(random.permutation(len(others)), count)
    repeats = -(-_STAND_INS // count)
    stand_ins = others[[group[0] for group in groups]].repeat(2 * repeats, axis=0)
    shares = np.array([len(group) / len(others) for group in groups]).repeat(2 * repeats)
    shares /= 2 * repeats
    orders = _paired_orders(random, len(stand_ins), values.shape[1])

    shift = np.zeros(values.shape[1])
    for k, group in enumerate(groups):
        if len(group) > 1:
            pair = slice(2 * k, 2 * k + 2)
            walked = _walk(varier, others[group[1:]], stand_ins[pair], orders[pair], output)
            shift -= walked.mean(axis=0).sum(axis=0) / len(others)

    parts = np.zeros(values.shape)
    walks_at_once = max(4_096 // values.shape[1], 1)
    for first in range(0, len(orders), walks_at_once):
        walks = slice(first, first + walks_at_once)
        for rows in varier.batches(len(values), orders[walks].size):
            walked = _walk(varier, values[rows], stand_ins[walks], orders[walks], output)
            parts[rows] += np.tensordot(shares[walks], walked, 1)
    return parts + shift


def _paired_orders(random: np.random.Generator, walks: int, n_columns: int) -> Indices:
    """Each order beside its reverse: together they split any interaction of two columns evenly."""
    orders = random.permuted(np.tile(np.arange(n_columns), (walks // 2, 1)), axis=1)
    return np.stack([orders, orders[:, ::-1]], axis=1).reshape(walks, n_columns)


def _walk(varier: Varier, values: Floats, ends: Floats, orders: Indices, output: int) -> Floats:
    """What the answer loses as each column takes the end's value: (walks, rows, columns)."""
    (walks, n_columns), rows = orders.shape, len(values)
    replacements = np.take_along_axis(ends, orders, axis=1).reshape(-1, 1)
    after = varier.vary(values, orders.ravel(), replacements, walk=n_columns)[:, :, output]
    start = np.broadcast_to(varier.unchanged(values)[:, output], (walks, 1, rows))
    losses = -np.diff(after.reshape(walks, n_columns, rows), axis=1, prepend=start)
    return losses[np.arange(walks)[:, None], np.argsort(orders, axis=1)].transpose(0, 2, 1)
