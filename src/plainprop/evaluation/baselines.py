"""Simple models that a network has to beat."""

from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats, Indices, mean_and_std, to_slots
from plainprop.data.dataset import Dataset
from plainprop.data.schema import Column
from plainprop.data.targets import perfect_predictions
from plainprop.ensemble.auto import linear_config
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.errors import Message, notify
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.training.trainer import train_many


def predict_baselines(
    train: Dataset, test: Dataset, options: Options, monitor: Monitor
) -> dict[str, Floats]:
    """Fit the baselines that learn, and return each one's `y_pred` for `test`, by name.

    One that the monitor cuts short is left out, since it would flatter the network.
    """
    predictions = {"constant": predict_constant(train, len(test))}
    tables = {"linear": (train, test)}
    n_numbers = sum(column.kind == "number" for column in train.raw_schema.columns)
    if len(train) <= 200 and 0 < n_numbers <= 20:
        tables["quadratic"] = _with_products(train, like=train), _with_products(test, like=train)
    for name, (known, unknown) in tables.items():
        if not monitor.stop_reason:
            model = fit_linear(replace(known, validation=None), options, monitor)
        if not monitor.stop_reason:
            predictions[name] = model.predict_raw(unknown.values)
        elif not monitor.interrupted:
            title = Message("linear model") if name == "linear" else Message("quadratic model")
            notify("The time limit left none for a baseline: the {baseline}.", baseline=title)
    return predictions


def fit_linear(dataset: Dataset, options: Options, monitor: Monitor) -> Model:
    """Fit ridge or logistic regression. Of `options`, only seed, cores and class weights count."""
    options = Options(
        random_state=options.random_state, n_jobs=options.n_jobs, class_weight=options.class_weight
    )
    config = linear_config(dataset)
    encoded = EncodedDataset(dataset, options, config, monitor)
    # Ridge finds its own penalty. Logistic regression's is chosen on held-out rows.
    splits = encoded.splits(5 if len(dataset) < 3_000 else 1, 0.2)
    if dataset.target.classes and len(splits[0].test):
        losses = {linear_config(dataset, penalty): 0.0 for penalty in (0.1, 1.0, 10.0, 100.0)}
        jobs = [encoded.job(candidate, split) for candidate in losses for split in splits]
        monitor.plan(len(jobs))
        for run in train_many(jobs, options, monitor):
            losses[run.job.config] += run.trained.history[-1, -1]  # the last validation loss
        config = min(losses, key=losses.__getitem__)
    monitor.plan(1)
    runs = train_many([encoded.job(config, encoded.all_rows)], options, monitor)
    return encoded.model(runs, [1.0])


def predict_constant(train: Dataset, n_rows: int) -> Floats:
    """Return the mean, or each class's frequency, as the `y_pred` of so many rows."""
    target = train.target
    if len(target.classes) == 1:  # with a slot for the classes that the model lacks
        slots = to_slots(train.y_true[:, 0])
        totals = np.bincount(slots, train.weights, len(target.classes[0]) + 1)[1:] + 1e-300
        return np.tile(totals / totals.sum(), (n_rows, 1))
    wanted = perfect_predictions(target, train.y_true)
    return np.tile([mean_and_std(y, train.weights)[0] for y in wanted.T], (n_rows, 1))


def predict_last_value(dataset: Dataset, times: Floats, rows: Indices) -> Floats:
    """Repeat the row before each of these, in its group. A group starts at the constant."""
    target = dataset.target
    groups = np.zeros(len(dataset)) if dataset.groups is None else dataset.groups
    order = np.lexsort((times, groups))
    before = np.full(len(dataset), -1)
    before[order[1:]] = np.where(np.diff(groups[order]) == 0, order[:-1], -1)
    if dataset.groups is None and len(order) > 1:
        before[order[0]] = order[1]  # the one far miss of a constant would swamp the rest
    repeated = perfect_predictions(target, dataset.y_true[before[rows]])
    is_known = (before[rows, None] >= 0) & ~np.isnan(repeated)
    y_pred = np.where(is_known, repeated, predict_constant(dataset, 1))
    if not target.classes:
        return y_pred
    # A class is given the odds with which it repeats, or log loss would be infinite.
    repeats = (dataset.y_true[before] == dataset.y_true)[before >= 0]
    trust = max((repeats.sum() + 1) / (repeats.size + 2), 0.51)  # it must stay the likeliest
    others = (1 - y_pred) / (1 if target.is_multilabel else y_pred.shape[1] - 1)
    return trust * y_pred + (1 - trust) * others


def _with_products(dataset: Dataset, like: Dataset) -> Dataset:
    """Add a column for the product of each pair of numbers, squares included."""
    columns = like.schema.columns
    numbers = [k for k, column in enumerate(columns) if column.kind == "number"]
    middle = np.array([columns[k].typical for k in numbers])
    width = np.array([columns[k].high - columns[k].low or np.inf for k in numbers])
    centered = np.nan_to_num((dataset.values[:, numbers] - middle) / width)
    first, second = np.triu_indices(len(numbers))
    products = [Column(f"product {k}", "number") for k in range(len(first))]
    return replace(
        dataset,
        raw_schema=dataset.raw_schema.with_columns([*dataset.raw_schema.columns, *products]),
        values=np.hstack([dataset.values, centered[:, first] * centered[:, second]]),
    )
