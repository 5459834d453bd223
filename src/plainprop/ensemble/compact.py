"""The `compact` preset: one small tanh network, whose formula fits on a page.

Trial networks learn from part of the rows, and the rest choose their inputs and size. The chosen
one then goes on with all rows, against a few fresh starts.
"""

import math
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset
from plainprop.data.splits import Split
from plainprop.ensemble.config import (
    is_truth_table,
    unit_counts,
    usual_output,
    usual_penalty,
    with_hidden_size,
    with_options,
)
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.members import fit_members, model_so_far
from plainprop.ensemble.sizing import ALL_ROWS, WIDE, Shape, Sizing, Trial, largest_size
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.training.config import TrainConfig
from plainprop.training.dispatch import train_many
from plainprop.training.job import Run

_USUAL_SIZE = 6
_FEW_ROWS = 400
_LM_WORK = 2e8
"""Rows times outputs times weights squared, up to which Levenberg-Marquardt is the quicker way."""


def base_config(dataset: Dataset) -> TrainConfig:
    """Its hidden size stands only where no rows can be spared to choose one."""
    (inputs, outputs), rows = unit_counts(dataset), len(dataset)
    inputs, loss = min(inputs, WIDE), "cross_entropy" if dataset.target.classes else "squared"
    largest = largest_size(inputs, outputs, rows)
    config = TrainConfig(
        hidden=(min(_USUAL_SIZE, largest),),
        activation="tanh",
        output=usual_output(dataset.target),
        loss=loss,
        solver="lm",
        scaling="standard",
        init_range=0.5,
        restarts=2 if rows <= _FEW_ROWS else 3,
        batch_size=0,
        momentum=0.0,
        penalty=usual_penalty(loss),
        bayesian=True,
        max_epochs=60.0 if rows <= _FEW_ROWS else 120.0,
    )
    if is_truth_table(dataset):
        return replace(config, restarts=4)
    if rows * outputs * (largest * (inputs + outputs + 1)) ** 2 <= _LM_WORK:
        return config
    epochs = min(800, 100 + 10**7 // rows)
    return replace(config, solver="lbfgs", bayesian=False, restarts=2, max_epochs=epochs)


def fit_compact(dataset: Dataset, options: Options, monitor: Monitor) -> Model:
    config = with_options(base_config(dataset), options, dataset.target)
    encoded = EncodedDataset(dataset, options, config, monitor)
    inputs, outputs = len(encoded.units(config)), encoded.samples.n_outputs
    if isinstance(options.init, Network):
        config = with_hidden_size(config, options, inputs, outputs)
        return fit_members(encoded, config, 1, options.validation or 0.0)
    config = with_hidden_size(config, options, min(inputs, WIDE), outputs)
    splits = _splits(encoded) if config.max_epochs else []
    sizing = Sizing(encoded, config, splits)
    best = sizing.best_trial() if splits else None
    if best and monitor.stop_reason:
        return model_so_far(encoded, best.runs[:1])
    is_users_split = splits and (options.validation or dataset.validation)
    runs = _finish(encoded, sizing, config, best, splits[0] if is_users_split else None)
    if any(run.trained.stop_reason == monitor.stop_reason for run in runs):
        return model_so_far(encoded, runs)
    return encoded.model(
        runs, [1.0] * len(runs), _residuals(encoded, best, splits) if best else None
    )


def _splits(encoded: EncodedDataset) -> list[Split]:
    """A small table takes several turns, so that enough rows are held out to choose by."""
    dataset, share = encoded.dataset, encoded.options.validation
    if dataset.validation or share is not None:
        splits = encoded.splits(1, share or 0.0)
    elif is_truth_table(dataset):
        splits = []
    else:
        splits = encoded.splits(min(math.ceil(200 / len(dataset)), 4), 0.25)
    return [split for split in splits if len(split.test)]


def _finish(
    encoded: EncodedDataset,
    sizing: Sizing,
    config: TrainConfig,
    best: Trial | None,
    split: Split | None,
) -> list[Run]:
    """Each member is the best of its restarts. The chosen trial goes on as one of the first's."""
    shape = best.shape if best else Shape(config.hidden)
    where = (split, 0) if split else (encoded.all_rows, ALL_ROWS)
    first, *others = (
        sizing.job(config, shape, *where, k) for k in range(encoded.options.members or 1)
    )
    rivals = [first]
    may_go_on = config.restarts > 1 and encoded.options.max_epochs is None
    if best and may_go_on and best.runs[0].job.input_units.tobytes() == first.input_units.tobytes():
        trained = best.runs[0].trained
        once, rest = (replace(first.config, restarts=n) for n in (1, config.restarts - 1))
        rivals = [
            replace(
                first, config=once, start=trained.network, optimizer_state=trained.optimizer_state
            ),
            replace(first, config=rest),
        ]
    encoded.monitor.plan(config.restarts * (1 + len(others)))
    runs = train_many([*rivals, *others], encoded.options, encoded.monitor)
    return [min(runs[: len(rivals)], key=lambda run: run.trained.score), *runs[len(rivals) :]]


def _residuals(encoded: EncodedDataset, best: Trial, splits: list[Split]) -> Floats | None:
    tests = [split.test for split in splits]
    y_pred = np.concatenate(list(map(encoded.predict_raw, best.runs, tests)))
    return encoded.residuals(y_pred, np.concatenate(tests))
