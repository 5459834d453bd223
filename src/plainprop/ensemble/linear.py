"""A regularised linear model: the baseline to beat, and a member of `auto`'s committee."""

import math

from plainprop.data.dataset import Dataset
from plainprop.ensemble.config import usual_output
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.training.config import TrainConfig
from plainprop.training.dispatch import train_many

_PENALTIES = (0.1, 1.0, 10.0, 100.0)
_FEW_ROWS = 3_000


def linear_config(dataset: Dataset, penalty: float = 1.0) -> TrainConfig:
    """Ridge, which finds its own penalty, or logistic regression with the given one."""
    per_epoch = math.ceil(len(dataset) / 128)
    return TrainConfig(
        hidden=(),
        activation="linear",
        output=usual_output(dataset.target),
        loss="cross_entropy" if dataset.target.classes else "squared",
        solver="adam" if dataset.target.classes else "ridge",
        input_transform="standard",
        batch_size=math.ceil(len(dataset) / per_epoch),
        learning_rate=0.1,
        bias_learning_rate=0.1,
        beta2=0.99,
        schedule="cosine",
        penalty=penalty,
        max_epochs=min(max(10 * per_epoch, 500), 10_000) / per_epoch,
    )


def fit_linear(dataset: Dataset, options: Options, monitor: Monitor) -> Model:
    """Of `options`, only the seed, the cores and the class weights count."""
    options = Options(
        random_state=options.random_state, n_jobs=options.n_jobs, class_weight=options.class_weight
    )
    config = linear_config(dataset)
    encoded = EncodedDataset(dataset, options, config, monitor)
    splits = encoded.splits(5 if len(dataset) < _FEW_ROWS else 1, 0.2)
    if dataset.target.classes and len(splits[0].test):
        trials = [linear_config(dataset, penalty) for penalty in _PENALTIES]
        monitor.plan(len(trials) * len(splits))
        runs = train_many(
            [encoded.job(trial, split) for trial in trials for split in splits],
            encoded.options,
            encoded.monitor,
        )
        losses = dict.fromkeys(trials, 0.0)
        for run in runs:
            losses[run.job.config] += run.trained.history[-1, -1]
        config = min(trials, key=losses.__getitem__)
    monitor.plan(1)
    return encoded.model(
        train_many([encoded.job(config, encoded.all_rows)], encoded.options, encoded.monitor), [1.0]
    )
