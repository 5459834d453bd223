"""Training a committee's members: on held-out parts, or on all rows to an epoch found earlier."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.splits import Split
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.model import Model
from plainprop.monitor import CUT_SHORT
from plainprop.parallel import thread_count
from plainprop.training.config import TrainConfig
from plainprop.training.dispatch import train_many
from plainprop.training.job import Job, Run


def even_batch_job(
    encoded: EncodedDataset, config: TrainConfig, split: Split, number: int = 0
) -> Job:
    """A job whose batches are all about one size, unless the user chose it.

    A last batch of a row or two would take a full step in a nearly random direction.
    """
    if encoded.options.batch_size is None and config.batch_size > 1:
        batches = max(round(len(split.train) / config.batch_size), 1)
        config = replace(config, batch_size=math.ceil(len(split.train) / batches))
    return encoded.job(config, split, number)


def final_jobs(encoded: EncodedDataset, trials: Sequence[Run], count: int) -> list[Job]:
    """Jobs on all rows that stop about where the trials were at their best."""
    config = replace(trials[0].job.config, patience=None)
    places = np.linspace(0.3, 0.8, count + 2)[1:-1]
    stops = np.quantile([run.trained.best_fraction for run in trials], places)
    if not config.hidden and config.penalty:  # a penalty, not an early stop, holds this one back
        stops[:] = 1.0
    job = replace(even_batch_job(encoded, config, encoded.all_rows), threads=trials[0].job.threads)
    return [
        replace(job, seed=trials[0].job.seed + 1_000 * (k + 1), stop_fraction=stop)
        for k, stop in enumerate(stops.tolist())
    ]


def finals_or_trials(finals: Sequence[Run], trials: Sequence[Run]) -> list[Run]:
    """A final run takes the story of its trial, which has the validation curve that stopped it."""
    runs = []
    for k, run in enumerate(finals):
        trial = trials[k % len(trials)]
        if run.trained.stop_reason in CUT_SHORT:
            told = Run(trial.job, replace(trial.trained, stop_reason=run.trained.stop_reason))
        else:
            history, reason = trial.trained.history, trial.trained.stop_reason
            told = Run(run.job, replace(run.trained, history=history, stop_reason=reason))
        runs.append(told)
    return runs


def fit_members(encoded: EncodedDataset, config: TrainConfig, count: int, share: float) -> Model:
    """Members of one recipe, each picking its best epoch on a different held-out part."""
    options, dataset = encoded.options, encoded.dataset
    splits = encoded.splits(count, share)
    is_our_split = options.validation is None and not dataset.validation and len(splits[0].test)
    leaves_rows_unseen = is_our_split and (count == 1 or dataset.ordered)
    encoded.monitor.plan(count * config.restarts * (2 if leaves_rows_unseen else 1))
    threads = max(thread_count(options.n_jobs) // (count * config.restarts), 1)
    jobs = [even_batch_job(encoded, config, split, k) for k, split in enumerate(splits)]
    runs = train_many(
        [replace(job, threads=threads) for job in jobs], encoded.options, encoded.monitor
    )
    if any(run.trained.stop_reason in CUT_SHORT for run in runs):
        return model_so_far(encoded, runs)
    residuals = _residuals(encoded, runs)
    if leaves_rows_unseen and config.max_epochs:
        runs = finals_or_trials(
            train_many(final_jobs(encoded, runs, count), encoded.options, encoded.monitor), runs
        )
    return encoded.model(runs, [1.0] * count, residuals)


def _residuals(encoded: EncodedDataset, runs: Sequence[Run]) -> Floats | None:
    if encoded.dataset.target.classes or not len(runs[0].job.held_out):
        return None
    y_pred = np.concatenate([encoded.predict_raw(run, run.job.held_out) for run in runs])
    return encoded.residuals(y_pred, np.concatenate([run.job.held_out for run in runs]))


def model_so_far(encoded: EncodedDataset, runs: Sequence[Run]) -> Model:
    """After Ctrl-C or the time limit, leave out the networks that had hardly begun."""
    reason = encoded.monitor.stop_reason or "max_seconds"
    progress = [run.trained.epochs / max(run.job.config.max_epochs, 1) for run in runs]
    best = min(run.trained.score for run in runs)
    kept = [
        Run(run.job, replace(run.trained, stop_reason=reason))
        for run, done in zip(runs, progress, strict=True)
        if run.trained.score <= best
        or done >= 0.5 * max(progress)
        or run.trained.stop_reason not in CUT_SHORT
    ]
    return encoded.model(kept, [1.0] * len(kept), _residuals(encoded, kept))
