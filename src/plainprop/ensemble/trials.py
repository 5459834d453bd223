"""A committee of several recipes, each weighted by how its trials did on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.splits import Split
from plainprop.ensemble.blending import blend_shares, is_clearly_better, misses
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.members import even_batch_job, final_jobs, finals_or_trials, model_so_far
from plainprop.model import Model
from plainprop.training.config import TrainConfig
from plainprop.training.dispatch import train_many
from plainprop.training.job import Job, Run

_TINY_TABLE = 120
"""Below this many rows, picking an epoch by a fold flatters the score on that fold."""

_LINEAR_PRIOR = 0.3


@dataclass(frozen=True, eq=False)
class _Trial:
    """One recipe's runs, one for each split, and their answers to the rows they held out."""

    runs: list[Run]
    y_pred: Floats

    @property
    def is_linear(self) -> bool:
        return not self.runs[0].job.config.hidden


def fit_blend(
    encoded: EncodedDataset, configs: Sequence[TrainConfig], splits: Sequence[Split], n_members: int
) -> Model:
    """Weigh the recipes by their held-out answers, and train members for them on all rows."""
    splits = list(dict.fromkeys(splits))
    encoded.monitor.plan(len(configs) * len(splits) + n_members)
    trials = _try(encoded, configs, splits)
    if encoded.monitor.stop_reason:
        return model_so_far(encoded, [run for trial in trials for run in trial.runs])
    rows = np.concatenate([split.test for split in splits])
    shares = _shares(encoded, trials, rows)
    residuals = encoded.residuals(np.tensordot(shares, [t.y_pred for t in trials], 1), rows)
    chosen = [
        (trials[k], float(shares[k])) for k in np.argsort(-shares, kind="stable") if shares[k]
    ]
    for_networks = sum(share for trial, share in chosen if not trial.is_linear)
    jobs = [
        final_jobs(
            encoded,
            trial.runs,
            1 if trial.is_linear else max(round(n_members * share / for_networks), 1),
        )
        for trial, share in chosen
    ]
    finished = iter(
        train_many([job for some in jobs for job in some], encoded.options, encoded.monitor)
    )
    runs, run_shares = [], []
    for (trial, share), some in zip(chosen, jobs, strict=True):
        mine = finals_or_trials([next(finished) for _ in some], trial.runs)
        if len(splits) == 1 and not (encoded.dataset.ordered or trial.is_linear):
            mine += trial.runs  # on a large table a trial is too good, and too dear, to throw away
        runs += mine
        run_shares += [share / len(mine)] * len(mine)
    return encoded.model(runs, run_shares, residuals)


def _try(
    encoded: EncodedDataset, configs: Sequence[TrainConfig], splits: Sequence[Split]
) -> list[_Trial]:
    pairs = [(config, split) for config in configs for split in splits]
    runs = train_many(
        [even_batch_job(encoded, *pair, number) for number, pair in enumerate(pairs)],
        encoded.options,
        encoded.monitor,
    )
    grouped = [runs[k : k + len(splits)] for k in range(0, len(runs), len(splits))]
    weights = encoded.samples.weights(encoded.all_rows.train)
    if _telling_rows(weights) < _TINY_TABLE and len(splits) > 1 and not encoded.monitor.stop_reason:
        encoded.monitor.plan(len(runs))
        runs = train_many(
            [_at_the_others_best(run, group) for group in grouped for run in group],
            encoded.options,
            encoded.monitor,
        )
    y_pred = [
        encoded.predict_raw(run, split.test) for run, (_, split) in zip(runs, pairs, strict=True)
    ]
    return [
        _Trial(group, np.concatenate(y_pred[k * len(splits) : (k + 1) * len(splits)]))
        for k, group in enumerate(grouped)
    ]


def _telling_rows(weights: Floats) -> float:
    """How many rows a score really rests on: fewer, where a few rows carry most of the weight."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _at_the_others_best(run: Run, group: Sequence[Run]) -> Job:
    best = np.median([other.trained.best_fraction for other in group if other is not run])
    share = float(best) if run.job.config.hidden else 1.0
    config = replace(run.job.config, patience=None)
    return replace(run.job, config=config, held_out=run.job.held_out[:0], stop_fraction=share)


def _shares(encoded: EncodedDataset, trials: Sequence[_Trial], rows: Indices) -> Floats:
    target, y_true, weights = (
        encoded.dataset.target,
        encoded.y_true[rows],
        encoded.samples.weights(rows),
    )
    errors = np.array([misses(target, trial.y_pred, y_true, weights) for trial in trials])
    is_linear = np.array([trial.is_linear for trial in trials])
    shares = blend_shares(errors, np.where(is_linear, _LINEAR_PRIOR, 1.0), _telling_rows(weights))
    # On a tie, a line is the safer guess for numbers: it is steadier and it continues a trend.
    if is_linear.any() and not target.classes:
        line = int(is_linear.argmax())
        if not is_clearly_better(np.tensordot(shares, errors, 1), errors[line]):
            return np.eye(len(trials))[line]
    return shares
