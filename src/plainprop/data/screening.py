"""Screening a training dataset: its order, counters, and inputs that have seen the target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plainprop.arrays import sample_rows
from plainprop.data import order as orders
from plainprop.data.dataset import Dataset
from plainprop.data.leakage import find_predictions
from plainprop.data.order import Order
from plainprop.data.targets import fill_blanks, merge_one_hot, perfect_predictions
from plainprop.errors import Message, OptionRef, notify
from plainprop.formatting import counted, quoted
from plainprop.options import Options


def screen_dataset(
    dataset: Dataset, options: Options, ordered: bool | None, order: Order | None = None
) -> Dataset:
    """Return the dataset with its order settled, and without the inputs that would mislead.

    `ordered` is what the user said of time order, and `order` any that other columns have shown.
    """
    schema = dataset.raw_schema
    is_open = options.threshold is None and options.positive is None and not dataset.validation
    if is_open and not np.isnan(dataset.y_true).any():
        target, y_true = merge_one_hot(dataset.target, dataset.y_true)
        dataset = replace(dataset, target=target, y_true=y_true)
    # The user's groups say how to split, unless the user also speaks of time.
    if not order and (ordered or (ordered is None and dataset.groups is None)):
        order = orders.find_time_order(schema.columns, dataset.values, bool(ordered))
    if not schema.named:
        return replace(dataset, order=order)

    named = {c if isinstance(c, str) else schema.formats[c].name for c in options.keep or ()}
    predictions = find_predictions(schema.names, dataset.target.columns)
    reason = Message("its name says that it is a prediction of the target")
    dataset = _leave_out(dataset, [name for name in predictions if name not in named], reason)

    columns, values = dataset.raw_schema.columns, dataset.values
    counters, idle = [], []
    for k in orders.find_counters(columns, values, dataset.labels):
        name = columns[k].name
        if order and name in order.columns:
            continue
        counter = Order(values[:, k], (name,), is_time=False)
        if orders.is_sorted_by_target(counter, dataset.y_true):
            idle += [] if name in named or columns[k].kind == "date" else [name]
        elif name in named or columns[k].kind == "date" or _helps(dataset, k):
            counters.append(counter)
        elif dataset.target.classes or not orders.is_curve(counter, dataset.y_true):
            idle.append(name)
    reason = Message("it counts the rows, and does not help on stretches of them that are held out")
    dataset = _leave_out(dataset, idle, reason)
    if not order and counters and ordered is None:
        order = counters[0]
    return replace(dataset, order=order)


def _helps(dataset: Dataset, k: int) -> bool:
    columns, values, target = dataset.raw_schema.columns, dataset.values, dataset.target
    counter = Order(values[:, k], (), is_time=False)
    rows = sample_rows(len(dataset), 1_000)
    numbers = [j for j, column in enumerate(columns) if j != k and column.kind == "number"]
    wanted = perfect_predictions(target, fill_blanks(dataset.y_true[rows]))
    wanted = wanted / (wanted.std(axis=0) + 1e-300)
    stretches = counter.stretches(dataset.labels)[rows]
    return orders.helps_on_stretches(values[rows, k], values[rows][:, numbers], wanted, stretches)


def _leave_out(dataset: Dataset, names: Sequence[str], reason: Message) -> Dataset:
    if not 0 < len(names) < len(dataset.raw_schema.columns):
        return dataset
    notify(
        "Left out {names}: {why}. {--keep COLUMN} uses one anyway.", names=quoted(names), why=reason
    )
    return dataset.without(names)


def notify_of_splits(dataset: Dataset) -> None:
    """Say what the splits that were made had to respect, if anything."""
    if (related := dataset.related) and related.kind:
        kinds = {"copies": Message("copies"), "repeats": Message("repeats")}
        notify(
            "The {rows} hold {kind} in {n:,} sets, and no split parts a set.",
            rows=counted(len(dataset), "row"),
            kind=kinds.get(related.kind, Message("near-copies")),
            n=related.n_sets,
        )
    if (order := dataset.order) and order.columns:
        names = quoted(order.columns)
        how = Message("{names} counts the rows, so whole stretches are held out", names=names)
        if order.is_time:
            how = Message(
                "The rows are in order of {names}, so splits hold out later ones", names=names
            )
        notify("{how}. {option} shuffles them.", how=how, option=OptionRef("ordered", False))
