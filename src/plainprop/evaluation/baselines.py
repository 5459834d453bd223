"""Simple ways to answer, which a network has to beat to be worth having."""

from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset, training_weights
from plainprop.data.schema import Column
from plainprop.data.targets import Target
from plainprop.ensemble.linear import fit_linear
from plainprop.monitor import Monitor
from plainprop.options import Options

_TINY_ROWS = 200
_MOST_SQUARED_COLUMNS = 20


def baseline_names(dataset: Dataset) -> list[str]:
    numbers = sum(column.kind == "number" for column in dataset.raw_schema.columns)
    is_tiny = len(dataset) <= _TINY_ROWS and 0 < numbers <= _MOST_SQUARED_COLUMNS
    return ["constant", "linear"] + ["quadratic"] * is_tiny + ["last_value"] * dataset.ordered


def predict_baseline(
    name: str, known: Dataset, unseen: Dataset, options: Options, monitor: Monitor
) -> Floats:
    """What one baseline that learns from `known` says about `unseen`."""
    if name == "constant":
        return np.tile(_constant(known, options), (len(unseen), 1))
    if name == "last_value":
        return _last_value(known, unseen, options)
    if name == "quadratic":
        known, unseen = _with_products(known, like=known), _with_products(unseen, like=known)
    model = fit_linear(replace(known, validation=None), options, monitor)
    return model.predict_raw(unseen.values)


def to_outputs(target: Target, y_true: Floats) -> Floats:
    """The answers of a model that is sure and right."""
    if target.is_multilabel:
        return (y_true == np.array(target.positives)).astype(np.float64)
    return (y_true == np.arange(len(target.classes[0]))) * 1.0 if target.classes else y_true


def _constant(known: Dataset, options: Options) -> Floats:
    """The mean, or each class's share."""
    weights, target = training_weights(known, options.class_weight), known.target
    if len(target.classes) != 1:
        return np.average(to_outputs(target, known.y_true), axis=0, weights=weights)
    totals = np.bincount(known.y_true[:, 0].astype(np.int64), weights, len(target.classes[0]))
    return totals / totals.sum()


def _last_value(known: Dataset, unseen: Dataset, options: Options) -> Floats:
    """The row before, in the same group if there are groups. A group's first gets the constant."""
    y_true = np.concatenate([known.y_true[-1:], unseen.y_true])
    before = np.arange(len(unseen))
    if unseen.groups is not None:
        order = np.argsort(unseen.groups, kind="stable")
        follows = unseen.groups[order[1:]] == unseen.groups[order[:-1]]
        before[:] = -1
        before[order[1:][follows]] = order[:-1][follows] + 1
    constant = _constant(known, options)
    repeated = np.where(before[:, None] >= 0, to_outputs(known.target, y_true[before]), constant)
    if not known.target.classes:
        return repeated
    # A class is given the odds with which it has repeated so far, or log loss would be infinite.
    stays = (np.sum(known.y_true[1:] == known.y_true[:-1]) + 1) / (known.y_true[1:].size + 2)
    trust = max(stays, 0.51)
    others = (1 - repeated) / (1 if known.target.is_multilabel else len(constant) - 1)
    return trust * repeated + (1 - trust) * others


def _with_products(dataset: Dataset, like: Dataset) -> Dataset:
    """Further columns: the product of each pair of numbers, squares included."""
    columns = like.schema.columns
    numbers = [k for k, column in enumerate(columns) if column.kind == "number"]
    middle = np.array([columns[k].typical for k in numbers])
    width = np.array([columns[k].high - columns[k].low or np.inf for k in numbers])
    centred = np.nan_to_num((dataset.values[:, numbers] - middle) / width)
    first, second = np.triu_indices(len(numbers))
    products = [Column(f"product {k}", "number") for k in range(len(first))]
    return replace(
        dataset,
        raw_schema=dataset.raw_schema.with_columns([*dataset.raw_schema.columns, *products]),
        values=np.hstack([dataset.values, centred[:, first] * centred[:, second]]),
    )
