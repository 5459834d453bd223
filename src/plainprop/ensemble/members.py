"""Training an ensemble's members: trials with rows held out, then refits on all rows.

`fit_members` does so for one config. `fit_blend` tries several, and weighs them by their trials.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.splits import Split
from plainprop.data.targets import Target, perfect_predictions
from plainprop.ensemble.config import even_batch_size
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.intervals import Intervals
from plainprop.model import Model
from plainprop.monitor import CUT_SHORT
from plainprop.nn.backprop import ROBUST_LOSSES, residual_pull
from plainprop.training.job import Job, Run, TrainConfig
from plainprop.training.ridge import solve_ridge
from plainprop.training.trainer import train_many

SMALL_TABLE = 2_400
"""Below this many rows, one held-out part is too few rows to choose by, so all take turns."""

_TINY_TABLE = 120
"""Below this many rows, picking an epoch by a fold flatters the errors on that fold.

That would narrow a number's intervals, and hide a tie with a line. For classes it does no harm.
"""

_DESIGN_ROWS = 100

SURFACE_MARGIN = 1.3
"""A line's squared error must be this many times a quadratic surface's for that to replace it."""

_PRIOR_ROWS = 20.0
"""A blend's prior counts as much as this many rows' squared error: little, unless rows are few."""


def fit_members(encoded: EncodedDataset, config: TrainConfig, count: int, fraction: float) -> Model:
    """Train `count` members of one config, each stopped early on another held-out `fraction`."""
    options, dataset, monitor = encoded.options, encoded.dataset, encoded.monitor
    splits = encoded.splits(count, fraction)
    is_our_split = options.validation is None and not dataset.validation and len(splits[0].test)
    needs_refit = is_our_split and (count == 1 or dataset.ordered)  # else each row is learned
    monitor.plan(count * config.restarts * (2 if needs_refit else 1))
    jobs = [even_batch_job(encoded, config, split, k) for k, split in enumerate(splits)]
    runs = train_many(jobs, options, monitor, n_needed=1)
    if len(runs) < count or any(run.trained.stop_reason in CUT_SHORT for run in runs):
        return model_so_far(encoded, runs)
    intervals = held_out_intervals(encoded, runs, [split.test for split in splits])
    if needs_refit and config.max_epochs:
        refits = train_many(refit_jobs(encoded, runs, count), options, monitor, n_needed=0)
        runs = _finish_refits(refits, runs) + runs[len(refits) :]
    return encoded.model(runs, [1.0] * count, intervals)


def fit_blend(
    encoded: EncodedDataset, configs: Sequence[TrainConfig], splits: Sequence[Split]
) -> Model:
    """Weigh the configs by their held-out predictions, and train members of them on all rows."""
    options, monitor = encoded.options, encoded.monitor
    splits = list(dict.fromkeys(splits))
    monitor.plan(len(configs) * len(splits) + (6 if len(encoded.dataset) < SMALL_TABLE else 3))
    pairs = [(config, split) for config in configs for split in splits]
    jobs = [even_batch_job(encoded, config, split, k) for k, (config, split) in enumerate(pairs)]
    runs = train_many(jobs, options, monitor, n_needed=1)
    if len(runs) < len(jobs):  # out of time, but the last config may be a line, solved outright
        return model_so_far(encoded, runs + train_many(jobs[-1:], options, monitor))
    trials = [runs[k : k + len(splits)] for k in range(0, len(runs), len(splits))]
    scored = runs  # on a tiny table, trained again so that no fold picks its own epoch
    n_rows = _effective_rows(encoded.samples.weights(encoded.all_rows.train))
    is_tiny = n_rows < _TINY_TABLE and not encoded.dataset.target.classes
    if is_tiny and len(splits) > 1 and not monitor.stop_reason:
        monitor.plan(len(runs))
        jobs = [_stop_by_other_folds(run, folds) for folds in trials for run in folds]
        scored = train_many(jobs, options, monitor)
    if monitor.stop_reason:
        return model_so_far(encoded, runs)

    rows = np.concatenate([split.test for split in splits])
    y_pred = np.concatenate(list(map(encoded.predict_raw, scored, [s.test for _, s in pairs])))
    y_pred = y_pred.reshape(len(configs), len(rows), -1)
    if configs[0].solver == "ridge" and len(rows) == len(encoded.dataset) <= _DESIGN_ROWS:
        for k in (0, -1):
            y_pred[k] = predict_by_many_folds(encoded, configs[k])[rows]
    weights = _choose_weights(encoded, configs, y_pred, rows)

    plan = _plan_members(encoded, trials, weights)
    refits = iter(train_many([job for jobs in plan.values() for job in jobs], options, monitor))
    members, member_weights = [], []
    for k, jobs in plan.items():
        members += _finish_refits([next(refits) for _ in jobs], trials[k])
        member_weights += [float(weights[k]) / len(jobs)] * len(jobs)
    intervals = encoded.intervals(np.tensordot(weights, y_pred, 1), rows)
    return encoded.model(members, member_weights, intervals)


def _plan_members(
    encoded: EncodedDataset, trials: Sequence[Sequence[Run]], weights: Floats
) -> dict[int, list[Job]]:
    """Return the jobs on all rows for each config that has a weight, the heaviest first."""
    chosen = [k for k in np.argsort(-weights, kind="stable").tolist() if weights[k]]
    networks = [k for k in chosen if trials[k][0].job.config.kind == "network"]
    plan = {}
    for k in chosen:
        if k not in networks:
            plan[k] = refit_jobs(encoded, trials[k], 1)
        elif len(encoded.dataset) < SMALL_TABLE:
            count = max(round(6 * weights[k] / weights[networks].sum()), 1)
            plan[k] = refit_jobs(encoded, trials[k], count)
        else:  # on a large table, a trial is too good and too costly to throw away
            fresh = refit_jobs(encoded, trials[k], int(k == networks[0]))
            plan[k] = [*fresh, _continue_on_all_rows(encoded, trials[k][0])]
    return plan


def _continue_on_all_rows(encoded: EncodedDataset, trial: Run) -> Job:
    """Return a job that goes on from a trial's weights, for about half its best epochs.

    Its rate starts a fifth of the way into the schedule, and falls to 0 at its stop.
    """
    (job,) = refit_jobs(encoded, [trial], 1)
    if encoded.dataset.target.rare is not None:
        # With a short memory, Adam damps the few batches that hold a rare class, and underrates it.
        job = replace(job, config=replace(job.config, beta2=0.999))
    stop = max(0.45 * job.stop_fraction, 1 / job.config.max_epochs)
    span = 0.2, 0.2 + 0.8 / stop
    start = trial.trained.network
    return replace(job, seed=job.seed + 1_000, start=start, stop_fraction=stop, schedule_span=span)


def even_batch_job(
    encoded: EncodedDataset, config: TrainConfig, split: Split, number: int = 0
) -> Job:
    """Return a job whose batches are all about one size, unless the user chose the size."""
    if encoded.options.batch_size is None and config.batch_size > 1:
        config = replace(config, batch_size=even_batch_size(len(split.train), config.batch_size))
    return encoded.job(config, split, number)


def refit_jobs(encoded: EncodedDataset, trials: Sequence[Run], count: int) -> list[Job]:
    """Return jobs on all rows that stop about where the trials, of one config, were at their best.

    Their stops are spread around the trials' median, a little later because there are more rows.
    """
    config = replace(trials[0].job.config, patience=None)
    quantiles = np.linspace(0.3, 0.8, count + 2)[1:-1]
    stops = np.quantile([run.trained.best_fraction for run in trials], quantiles)
    if not config.hidden and config.penalty:  # a penalty, not an early stop, holds this one back
        stops[:] = 1.0
    job = even_batch_job(encoded, config, encoded.all_rows)
    return [
        replace(job, seed=trials[0].job.seed + 1_000 * (k + 1), stop_fraction=stop)
        for k, stop in enumerate(stops.tolist())
    ]


def _finish_refits(refits: Sequence[Run], trials: Sequence[Run]) -> list[Run]:
    """Give each refit its trial's history, which has the validation curve that stopped it.

    A refit that was cut short is replaced by its trial.
    """
    runs = []
    for refit, trial in zip(refits, cycle(trials)):
        is_cut_short = refit.trained.stop_reason in CUT_SHORT
        kept, ending = (trial, refit) if is_cut_short else (refit, trial)
        history, reason = trial.trained.history, ending.trained.stop_reason
        runs.append(Run(kept.job, replace(kept.trained, history=history, stop_reason=reason)))
    return runs


def model_so_far(encoded: EncodedDataset, runs: Sequence[Run]) -> Model:
    """Return the model after Ctrl-C or the time limit, without networks that had hardly begun."""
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
    intervals = held_out_intervals(encoded, kept, [run.job.held_out for run in kept])
    return encoded.model(kept, [1.0] * len(kept), intervals)


def held_out_intervals(
    encoded: EncodedDataset, runs: Sequence[Run], tests: Sequence[Indices]
) -> Intervals | None:
    """Return `Model.intervals`, from each run's errors on the rows that were kept from it."""
    if encoded.dataset.target.classes:
        return None
    y_pred = np.concatenate(list(map(encoded.predict_raw, runs, tests)))
    return encoded.intervals(y_pred, np.concatenate(tests))


def _stop_by_other_folds(run: Run, folds: Sequence[Run]) -> Job:
    """Return the run's job again, stopping at the epoch that the other folds picked."""
    best = np.median([other.trained.best_fraction for other in folds if other is not run])
    return replace(
        run.job,
        config=replace(run.job.config, patience=None),
        held_out=np.arange(0),
        stop_fraction=float(best) if run.job.config.hidden else 1.0,
    )


def _effective_rows(weights: Floats) -> float:
    """Return Kish's effective sample size: fewer rows, where a few carry most of the weight."""
    return float(weights.sum() ** 2 / (weights @ weights))


def predict_by_many_folds(encoded: EncodedDataset, config: TrainConfig) -> Floats:
    """Predict each row by a ridge model that lacks little else: a design has few rows to spare."""
    n_folds = min(len(encoded.dataset), 20)
    y_pred = np.tile(np.nanmean(encoded.y_true, axis=0), (len(encoded.dataset), 1))
    for split in dict.fromkeys(encoded.splits(n_folds, 1 / n_folds)):
        job = encoded.job(config, split)
        run = Run(job, solve_ridge(job, encoded.monitor.child()))
        y_pred[split.test] = encoded.predict_raw(run, split.test)
    return y_pred


def _choose_weights(
    encoded: EncodedDataset, configs: Sequence[TrainConfig], y_pred: Floats, rows: Indices
) -> Floats:
    """Return each config's ensemble weight, from its predictions for these held-out rows."""
    target, y_true = encoded.dataset.target, encoded.y_true[rows]
    row_weights = encoded.samples.weights(rows)
    n_rows = _effective_rows(row_weights)
    errors = np.array([scaled_errors(target, own, y_true, row_weights) for own in y_pred])
    if any(config.output == "exp" for config in configs):  # Pearson's residuals, as in a GLM
        errors /= np.sqrt(np.median(y_pred, axis=0) / np.nanmean(encoded.y_true, axis=0) + 0.05)
    prior = np.array([1.0 if config.hidden else 0.3 for config in configs])
    weights = blend_weights(errors, prior, n_rows)
    solved = [k for k, config in enumerate(configs) if config.solver == "ridge"]
    if not solved:
        return weights
    # On a tie, a line or a surface is the safer guess: it is steadier and it continues a trend.
    squares = np.sum(errors**2, axis=2)
    plain = min(
        solved, key=lambda k: squares[k].sum() * (SURFACE_MARGIN if configs[k].hidden else 1.0)
    )
    gains = squares[plain] - np.sum(np.tensordot(weights, errors, 1) ** 2, axis=1)
    # A few large errors swamp a standard error, so the rows' signs may show a lead too.
    is_clear = any(
        g.mean() > 1.5 * g.std() / len(g) ** 0.5
        for g in (gains, np.sign(gains) - 1 / len(gains) ** 0.5)
    )
    return weights if is_clear and gains.sum() > 0 else np.eye(len(weights))[plain]


def scaled_errors(
    target: Target,
    y_pred: Floats,
    y_true: Floats,
    weights: Floats,
    loss: str | None = None,
    quantile: float | None = None,
) -> Floats:
    """Return (rows, outputs) errors, whose squares sum to a Brier score or a relative error.

    Under a robust `loss`, they sum to that loss instead.
    """
    wanted = perfect_predictions(target, y_true)
    errors = np.where(np.isnan(wanted), 0.0, y_pred - wanted)
    if not target.classes:
        errors /= np.maximum(np.ma.masked_invalid(y_true).std(axis=0).filled(0.0), 1e-150)
    if loss in ROBUST_LOSSES:
        pulls = residual_pull(loss, -errors, quantile)
        errors = np.sqrt(-errors * pulls - (pulls**2 / 2 if loss == "huber" else 0.0))
    return errors * np.sqrt(weights)[:, None]


def blend_weights(errors: Floats, prior: Floats, n_rows: float) -> Floats:
    """Return weights from 0 that sum to 1 and give the least squared error, drawn towards `prior`.

    `errors` is (candidates, rows, outputs), and `n_rows` how many rows they are worth.
    """
    flat = errors.reshape(len(errors), -1)
    gram = flat @ flat.T
    # In units of the best candidate's squared error on one row, as the prior's strength is.
    gram *= n_rows / max(gram.diagonal().min(), 1e-9 * gram.max(), 1e-300)
    curvature = gram + _PRIOR_ROWS * np.eye(len(prior))
    pull = _PRIOR_ROWS * prior / prior.sum()
    kept = np.arange(len(prior))
    while True:  # solve with a Lagrange multiplier for the sum; drop the smallest weight; repeat
        system = np.ones((len(kept) + 1, len(kept) + 1))
        system[:-1, :-1] = curvature[np.ix_(kept, kept)]
        system[-1, -1] = 0.0
        solution = np.linalg.solve(system, np.append(pull[kept], 1.0))[:-1]
        if solution.min() >= 0.05:  # a smaller weight is not worth a network
            weights = np.zeros(len(prior))
            weights[kept] = solution
            return weights
        kept = np.delete(kept, solution.argmin())
