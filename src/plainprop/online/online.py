"""Online learning: one more epoch on further rows, or the first of a stream.

All that it goes by is in the model, so saving and loading between calls changes nothing.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset, make_dataset_like, training_weights
from plainprop.data.fingerprint import Fingerprint, fingerprint
from plainprop.data.rehearsal import kept_rows, rehearsed
from plainprop.data.targets import Task
from plainprop.ensemble.textbook import usual_rate
from plainprop.errors import PlainpropError
from plainprop.metadata import DriftState, OnlineState, TargetRange
from plainprop.model import Member, Model
from plainprop.monitor import Monitor
from plainprop.online.new_classes import with_new_classes
from plainprop.online.new_inputs import (
    SETTLING_ROWS,
    with_new_levels,
    with_new_ranges,
    with_target_range,
)
from plainprop.online.pacing import blank_loss, drift_after, one_epoch, pace_after_fit
from plainprop.online.streams import (
    start_stream,
    with_filled_columns,
    with_options_changed,
)
from plainprop.options import Options
from plainprop.parallel import map_threads, thread_count
from plainprop.training.job import Job, TrainResult
from plainprop.training.lessons import HISTORY_ENTRIES
from plainprop.training.losses import mean_loss
from plainprop.training.samples import Samples, make_samples
from plainprop.training.train import train

_MOST_FINGERPRINTS = 16
_ROWS_CHECKED = 256
_WORTH_THREADS = 2_000


def update_model(
    model: Model | None,
    X: Any,
    y: Any,
    task: Task,
    options: Options,
    classes: Any = None,
    sample_weight: Any = None,
    monitor: Monitor | None = None,
) -> Model:
    """`options` have been through `options.checked`. The model that is given stays as it is."""
    if model is None:
        model = start_stream(X, y, task, options, classes)
    model = with_new_classes(with_options_changed(model, options), y, classes)
    model, dataset = _further_rows(model, X, y, sample_weight)
    model, state = _with_scaling(model, dataset, model.metadata.online or _state_after_fit(model))
    count = model.metadata.n_updates
    random = np.random.default_rng([model.options.random_state, count])
    lesson = dataset
    if model.rehearsal is not None and options.rehearsal:
        lesson = rehearsed(model.rehearsal, dataset, random)
    samples = _samples(model, lesson)
    jobs = [_job(model, member, samples, int(random.integers(2**62))) for member in model.members]
    pace = state.drift
    pace = drift_after(
        pace, len(dataset), 0.0 if pace.usual is None else _loss(model, jobs[0], len(dataset))
    )
    jobs = [_paced(model, job, pace) for job in jobs]
    results = _train(jobs, options, monitor or Monitor(options.max_seconds))
    model = model.with_metadata(
        evaluation=None, n_updates=count + 1, online=replace(state, drift=pace)
    )
    return replace(
        model,
        members=tuple(map(_updated, model.members, results)),
        fingerprints=_with_mark(model.fingerprints, fingerprint(dataset.hashes)),
        residuals=None,
        rehearsal=kept_rows(model.rehearsal, dataset, options.rehearsal),
    )


def _further_rows(model: Model, X: Any, y: Any, sample_weight: Any) -> tuple[Model, Dataset]:
    """The rows, and the model with room for their columns and levels."""
    if model.metadata.online and model.metadata.online.drift.usual is None:
        model = with_filled_columns(model, X)
    if isinstance(X, np.ndarray):  # scikit-learn wants a wrong width's error to name the estimator
        model.schema.values(X[:1], "BPClassifier" if model.target.classes else "BPRegressor")
    dataset = make_dataset_like(model.schema, model.target, X, y)
    if not len(dataset):
        raise PlainpropError("X has no rows, so there is nothing to learn from.")
    grown = with_new_levels(model, X, dataset.values)
    if grown is not model or sample_weight is not None:
        dataset = make_dataset_like(grown.schema, grown.target, X, y, sample_weight)
    return grown, dataset


def _samples(model: Model, dataset: Dataset) -> Samples:
    coding, weights = model.coding, training_weights(dataset, model.options.class_weight)
    wanted, n_classes = (
        coding.encode(model.target, dataset.y_true),
        len(coding.scale) * coding.multiclass,
    )
    return make_samples(dataset.values, model.encoder.features, wanted, weights, n_classes)


def _job(model: Model, member: Member, samples: Samples, seed: int) -> Job:
    start, links, rows = member.network, None, np.arange(len(samples.table))
    if not np.array_equal(member.inputs, np.arange(start.sizes[0])):
        start = start.with_first_weights(start.weights[0][member.inputs])
    if model.metadata.pruning:  # cut links stay cut, but a new input has none to keep yet
        links = tuple(weights != 0 for weights in start.weights)
        links[0][~links[0].any(axis=1)] = True
    units = model.encoder.input_units[member.inputs]
    return Job(
        member.config, samples, units, rows, rows[:0], seed, start, member.optimizer_state, links
    )


def _loss(model: Model, job: Job, n_new: int) -> float:
    rows = np.arange(0, n_new, n_new // _ROWS_CHECKED + 1)
    return mean_loss(job, job.starting_network(), rows) / blank_loss(model)


def _paced(model: Model, job: Job, pace: DriftState) -> Job:
    config = one_epoch(job.config, pace, len(job.rows))
    if config.summed and config.batch_size != 1 and model.options.learning_rate is None:
        batch = min(config.batch_size or len(job.rows), len(job.rows))  # it may have grown
        shrink = min(usual_rate(config, len(job.input_units), batch) / config.learning_rate, 1.0)
        rates = ("learning_rate",) + ("bias_learning_rate",) * (
            model.options.bias_learning_rate is None
        )
        config = replace(config, **{name: shrink * getattr(config, name) for name in rates})
    return replace(job, config=config)


def _train(jobs: list[Job], options: Options, monitor: Monitor) -> list[TrainResult]:
    """A few rows take less time to learn than a thread takes to start."""
    monitor.plan(len(jobs))
    if len(jobs[0].rows) < _WORTH_THREADS:
        return [train(job, monitor) for job in jobs]
    return map_threads(lambda job: train(job, monitor), jobs, thread_count(options.n_jobs), monitor)


def _updated(member: Member, trained: TrainResult) -> Member:
    network = trained.network
    if not np.array_equal(member.inputs, np.arange(member.network.sizes[0])):
        weights = np.zeros_like(member.network.weights[0])
        weights[member.inputs] = network.weights[0]
        network = network.with_first_weights(weights)
    history = _extended(member.history, trained.history[-1:])
    return replace(
        member,
        network=network,
        history=history,
        stop_reason=trained.stop_reason,
        optimizer_state=trained.optimizer_state,
    )


def _extended(history: Floats, entry: Floats) -> Floats:
    if len(history):
        entry = entry + np.array([*history[-1, :2], 0.0, 0.0])
    return np.vstack([history[:: 2 if len(history) >= HISTORY_ENTRIES else 1], entry])


def _with_mark(marks: tuple[Fingerprint, ...], new: Fingerprint) -> tuple[Fingerprint, ...]:
    """Small batches share one. The first table is always remembered, and then the latest ones."""
    if new in marks:
        return marks
    if len(marks) > 1 and marks[-1].rows + new.rows <= 1024:
        merge_units = tuple(sorted({*marks[-1].hash_bits, *new.hash_bits}))
        return (*marks[:-1], Fingerprint(len(merge_units), new.ceiling, merge_units))
    return (*marks[:1], *marks[1:][2 - _MOST_FINGERPRINTS :], new)


def _state_after_fit(model: Model) -> OnlineState:
    targets = None
    if not model.coding.scale.any():  # the targets have been constant
        targets = TargetRange(0, [model.coding.shift.tolist()] * 2)
    return OnlineState(pace_after_fit(model), {}, targets)


def _with_scaling(model: Model, dataset: Dataset, state: OnlineState) -> tuple[Model, OnlineState]:
    unsettled, targets = dict(state.unsettled), state.targets
    is_young = state.drift.usual is None and state.drift.rows < SETTLING_ROWS
    model = with_new_ranges(model, dataset.values, unsettled, is_young)
    if targets:
        model, ends = with_target_range(model, dataset.y_true, targets.ends)
        rows = targets.rows + len(dataset) * bool(model.coding.scale.all())
        targets = TargetRange(rows, ends) if rows < SETTLING_ROWS else None
    return model, OnlineState(state.drift, unsettled, targets)
