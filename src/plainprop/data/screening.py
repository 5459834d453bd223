"""Screening a training dataset: its order, counters, typos and inputs that have seen the target."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices, sample_rows
from plainprop.data import order as orders
from plainprop.data.dataset import Dataset
from plainprop.data.leakage import find_predictions
from plainprop.data.order import Order
from plainprop.data.outliers import find_core
from plainprop.data.targets import Target, fill_blanks, merge_one_hot, perfect_predictions
from plainprop.errors import CellText, Message, OptionRef, PlainpropError, notify
from plainprop.formatting import counted, quoted
from plainprop.options import Options
from plainprop.tables.table import Table

_TYPO_RATIO = 8.0
"""A slipped decimal point makes a number ten times too large."""

_CODE = re.compile(r"-?9{3,}(\.9*0?)?")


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


def without_typos(dataset: Dataset, options: Options) -> Dataset:
    """Return the dataset with the typos and codes among its targets taken as blank."""
    screened, rows = drop_typos(dataset, find_target_limits(dataset, options))
    if len(dataset) and not len(rows):
        raise PlainpropError(
            "No row is left, as every target seems to be a typo. If they are true, use {keep}.",
            keep=OptionRef("keep", list(dataset.target.names)),
        )
    return screened


def blank_typos(
    table: Table, rows: Indices, dataset: Dataset, keep: Sequence[str]
) -> tuple[Table, Indices]:
    """Return the table with its targets' typos made blank, and the `rows` that still have a target.

    `dataset` holds those rows. Without a typo, the very same table comes back.
    """
    limits = find_target_limits(dataset, Options(keep=tuple(keep)))
    if np.isinf(limits).all():
        return table, rows
    screened, kept = drop_typos(dataset, limits, np.asarray(table.row_numbers)[rows])
    y_true = np.full((table.frame.height, len(dataset.target.names)), np.nan)
    y_true[rows[kept]] = screened.y_true
    columns = zip(dataset.target.names, y_true.T, strict=True)
    frame = table.frame.with_columns(pl.Series(*column, nan_to_null=True) for column in columns)
    return replace(table, frame=frame), rows[kept]


def find_target_limits(dataset: Dataset, options: Options) -> Floats:
    """Return the least and the most that each target can be without a typo: (2, targets)."""
    target = dataset.target
    limits = np.tile([[-np.inf], [np.inf]], len(target.names))
    for k, (name, y) in enumerate(zip(target.names, dataset.y_true.T, strict=True)):
        if target.classes or name in (options.keep or ()) or np.isnan(y).all():
            continue
        distinct = np.unique(y[~np.isnan(y)])
        if target.extents:  # evenly spaced values stand in for the training rows
            least, most, ratio = target.extents[k]
            low, high = find_core(np.union1d(distinct, np.linspace(least, most, 30)), ratio)
            low, high = min(low, least), max(high, most)
        else:
            low, high = find_core(distinct, _least_ratio(distinct))
        rows = np.flatnonzero((y < low) | (y > high))
        is_code = np.array([bool(_CODE.fullmatch(str(cell))) for cell in y[rows]], bool)
        if len(rows) and _are_codes(dataset, rows[is_code]) and _are_slips(dataset, rows[~is_code]):
            nearest = y[y < low].max(initial=-np.inf), y[y > high].min(initial=np.inf)
            limits[:, k] = (np.array([low, high]) + nearest) / 2
    return limits


def _least_ratio(distinct: Floats) -> float:
    """Return how many times further out than the others a typo is. Few values show no tail."""
    return _TYPO_RATIO if len(distinct) >= 30 else 1_000.0


def _are_codes(dataset: Dataset, rows: Indices) -> bool:
    """Return whether far targets such as 9999 are codes. True ones lie together along an input."""
    if dataset.target.extents or not len(rows):
        return True
    runs = (np.count_nonzero(np.diff(ranks) == 1) for ranks in _rank_by_inputs(dataset, rows))
    return len(rows) <= len(dataset) / 5 and all(run < 0.8 * len(rows) for run in runs)


def _are_slips(dataset: Dataset, rows: Indices) -> bool:
    """Return whether far targets are slips of the hand: few, and not explained by any input."""
    if not 0 < len(rows) <= max(3, len(dataset) / 50):
        return not len(rows)
    for ranks in _rank_by_inputs(dataset, rows):
        # Kuiper's test of whether the rows bunch together. Chance passes it once in 5,000.
        if np.ptp(ranks / len(dataset) - np.arange(len(rows)) / len(rows)) * len(rows) ** 0.5 > 2.5:
            return False
    # A row that is as far out in an input is of another size altogether.
    if dataset.target.extents:
        ends = [(2 * c.low - c.high, 2 * c.high - c.low) for c in dataset.raw_schema.columns]
    else:
        ends = [find_core(np.unique(np.nan_to_num(cells))) for cells in dataset.values.T]
    values, (low, high) = dataset.values[rows], np.array(ends).T
    return not ((values < low) | (values > high)).any(axis=1).all()


def _rank_by_inputs(dataset: Dataset, rows: Indices) -> Iterator[Indices]:
    """Yield where some rows stand in the order of each input that could explain their targets."""
    shuffled = np.random.default_rng(0).permutation(len(dataset))  # the file's order breaks no ties
    is_among = np.isin(shuffled, rows)
    for column, cells in zip(dataset.raw_schema.columns, dataset.values.T, strict=True):
        # A gauge that fails does so for a stretch of time, and a blank is often a code's cause.
        is_clock = column.kind == "date" or (np.diff(cells) > 0).all()
        if not is_clock and not np.isnan(cells[rows]).any():
            yield np.flatnonzero(is_among[np.argsort(cells[shuffled], kind="stable")])


def drop_typos(
    dataset: Dataset, limits: Floats, numbers: Indices | None = None, is_quiet: bool = False
) -> tuple[Dataset, Indices]:
    """Take the targets beyond their limits as blank. Return what is left, and its rows.

    `numbers` are the rows' as the user counts them. The `Target.extents` grow to cover the others.
    """
    is_typo = (dataset.y_true < limits[0]) | (dataset.y_true > limits[1])
    for k in np.flatnonzero(is_typo.any(axis=0) & (not is_quiet)):
        first, *others = np.flatnonzero(is_typo[:, k]).tolist()
        notify(
            'Left out "{name}" in row {row}{cell}{more}: it is so far beyond all others that it '
            "must be a typo or a code. Correct it or, if it is true, train with {keep}.",
            name=dataset.target.names[k],
            row=first + 1 if numbers is None else int(numbers[first]),
            cell=CellText(" ({value:.10g})", value=dataset.y_true[first, k]),
            more=Message(" and {n:,} more", n=len(others)) if others else "",
            keep=OptionRef("keep", dataset.target.names[k]),
        )
    rows = np.arange(len(dataset))
    if is_typo.any():
        y_true = np.where(is_typo, np.nan, dataset.y_true)
        rows = np.flatnonzero(~np.isnan(y_true).all(axis=1))
        dataset = replace(dataset, y_true=y_true).take(rows)
    return replace(dataset, target=_with_extents(dataset.target, dataset.y_true)), rows


def _with_extents(target: Target, y_true: Floats) -> Target:
    """Return the target with `extents` that cover these rows, once there are ten to tell them."""
    columns = [y[~np.isnan(y)] for y in y_true.T]
    if target.classes or (not target.extents and min(map(len, columns)) < 10):
        return target
    extents = []
    for k, y in enumerate(columns):
        if target.extents:
            least, most, ratio = target.extents[k]
        else:
            distinct = np.unique(y)
            distances = np.abs(distinct - np.median(distinct))
            tail = distances.max() / (np.median(distances) or 1.0)
            least, most, ratio = np.inf, -np.inf, max(_least_ratio(distinct), float(tail))
        extents.append((float(y.min(initial=least)), float(y.max(initial=most)), ratio))
    return replace(target, extents=tuple(extents))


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
