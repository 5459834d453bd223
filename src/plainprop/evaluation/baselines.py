"""Simple models that a network has to beat, and the verdict on whether it does."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset, training_weights
from plainprop.data.schema import Column
from plainprop.data.targets import Target, perfect_predictions
from plainprop.ensemble.auto import linear_config
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.errors import notify
from plainprop.metrics import BASELINE_WORDS, Verdict, each_target, log_losses
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.training.trainer import train_many


def baseline_names(dataset: Dataset) -> list[str]:
    """Return the baselines that apply to these training rows."""
    names = ["constant", "linear"]
    n_numbers = sum(column.kind == "number" for column in dataset.raw_schema.columns)
    if len(dataset) <= 200 and 0 < n_numbers <= 20:
        names.append("quadratic")
    if dataset.ordered:
        names.append("last_value")
    return names


def predict_baselines(
    train: Dataset, test: Dataset, options: Options, monitor: Monitor
) -> dict[str, Floats]:
    """Return every baseline's `y_pred` for `test`, by name.

    One that the monitor cuts short is left out, since it would flatter the network.
    """
    predictions = {}
    for name in baseline_names(train):
        is_instant = name in ("constant", "last_value")
        if is_instant or not monitor.stop_reason:
            predictions[name] = predict_baseline(name, train, test, options, monitor)
        if monitor.stop_reason and not is_instant:
            predictions.pop(name, None)
            if not monitor.interrupted:
                notify(f"The time limit left none for a baseline: the {BASELINE_WORDS[name]}.")
    return predictions


def predict_baseline(
    name: str, train: Dataset, test: Dataset, options: Options, monitor: Monitor
) -> Floats:
    """Fit one baseline to `train`, and return its `y_pred` for `test`."""
    if name == "constant":
        return np.tile(_fit_constant(train, options), (len(test), 1))
    if name == "last_value":
        return _predict_last_value(train, test, options)
    if name == "quadratic":
        train, test = _with_products(train, like=train), _with_products(test, like=train)
    model = fit_linear(replace(train, validation=None), options, monitor)
    return model.predict_raw(test.values)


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


def _fit_constant(train: Dataset, options: Options) -> Floats:
    """Return the mean, or each class's frequency."""
    target, weights = train.target, training_weights(train, options.class_weight)
    if len(target.classes) != 1:
        return np.average(perfect_predictions(target, train.y_true), axis=0, weights=weights)
    totals = np.bincount(train.y_true[:, 0].astype(np.int64), weights, len(target.classes[0]))
    return totals / totals.sum()


def _predict_last_value(train: Dataset, test: Dataset, options: Options) -> Floats:
    """Repeat the row before, in its group if there are groups. A group starts at the constant."""
    target = train.target
    history = np.concatenate([train.y_true[-1:], test.y_true])
    before = np.arange(len(test))  # positions in `history`; -1 for none
    if test.groups is not None:
        order = np.argsort(test.groups, kind="stable")
        follows = test.groups[order[1:]] == test.groups[order[:-1]]
        before[:] = -1
        before[order[1:][follows]] = order[:-1][follows] + 1
    constant = _fit_constant(train, options)
    y_pred = np.where(before[:, None] >= 0, perfect_predictions(target, history[before]), constant)
    if not target.classes:
        return y_pred
    # A class is given the odds with which it has repeated so far, or log loss would be infinite.
    repeats = train.y_true[1:] == train.y_true[:-1]
    trust = max((repeats.sum() + 1) / (repeats.size + 2), 0.51)  # it must stay the likeliest
    others = (1 - y_pred) / (1 if target.is_multilabel else len(constant) - 1)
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


def compare_to_baselines(
    target: Target,
    y_true: Floats,
    y_pred: Floats,
    baselines: Mapping[str, Floats],
    weights: Floats | None = None,
    groups: Indices | None = None,
) -> Verdict:
    """Decide, row by row, whether the model beats its baselines by more than chance.

    The lead is in mistakes or squared errors. For classes, log loss may show that it is real, and
    may alone beat a constant, since a rare class may be ranked well but never chosen.
    """
    weights = np.ones(len(y_true)) if weights is None else weights
    own = _row_losses(target, y_true, y_pred) * weights
    gains = {
        name: _row_losses(target, y_true, other) * weights - own
        for name, other in baselines.items()
    }
    leads = {name: gain[0].sum() for name, gain in gains.items()}
    best = min(gains, key=lambda name: gains[name].sum(axis=1).round(9).tolist())
    if not _is_clear(gains["constant"], groups):
        return Verdict("no_better_than_constant", best)
    if leads[best] < -1e-9:
        return Verdict("baseline_wins", best)
    beats_all = all(leads[name] > 1e-9 and _is_clear(gains[name], groups) for name in gains)
    return Verdict("best" if beats_all else "tie", best)


def _row_losses(target: Target, y_true: Floats, y_pred: Floats) -> Floats:
    """Return (kinds of loss, rows): mistakes and log loss, or relative squared error alone."""
    if not target.classes:
        std = y_true.std(axis=0)
        errors = (y_true - y_pred) / np.where(std > 0, std, 1.0)
        return np.sum(errors**2, axis=1)[None, :]
    mistakes = (target.decide(y_pred) != y_true).any(axis=1)
    parts = each_target(target, y_true, y_pred)
    return np.stack([mistakes, sum(log_losses(actual, given) for _, actual, given in parts)])


def _is_clear(gains: Floats, groups: Indices | None) -> bool:
    """Return whether the gain in some loss is over two standard errors. A group is one row."""
    if groups is not None and len(np.unique(groups)) > 1:
        numbers = np.unique(groups, return_inverse=True)[1]
        gains = np.stack([np.bincount(numbers, gain) for gain in gains])
    standard_errors = gains.std(axis=1) / max(gains.shape[1] - 1, 1) ** 0.5
    return bool((gains.mean(axis=1) > 2 * standard_errors + 1e-12).any())
