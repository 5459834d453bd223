"""One more epoch on further rows.

All state is in the model, so saving and loading between calls changes nothing.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from plainprop.data.fingerprint import FINGERPRINT_ROWS, Fingerprint, make_fingerprint
from plainprop.data.region import update_region
from plainprop.data.rehearsal import kept_rows, mix_in_kept_rows
from plainprop.data.targets import Task
from plainprop.ensemble.config import PLAIN_LEARNING, with_options
from plainprop.ensemble.encoded import to_samples
from plainprop.ensemble.textbook import default_rate
from plainprop.errors import Message, OptionRef, PlainpropError
from plainprop.metadata import DriftState
from plainprop.model import Member, Model
from plainprop.monitor import Monitor
from plainprop.online.drift import (
    USUAL_BATCH_SIZE,
    estimate_noise,
    had_constant_targets,
    rate_factor,
    state_after_fit,
    track_drift,
)
from plainprop.online.growth import grow_for_rows, start_stream, widen_ranges
from plainprop.online.levels import fit_new_levels
from plainprop.options import Options, option_values, refuse_options
from plainprop.parallel import map_threads, thread_count
from plainprop.training.job import Job, Samples, TrainConfig, TrainResult
from plainprop.training.packing import HISTORY_ENTRIES
from plainprop.training.trainer import train_network

_SHAPE_OPTIONS = (
    "preset", "hidden", "activation", "output", "sigmoid_amplitude", "sigmoid_width", "scaling",
    "bins", "categorical", "members", "loss", "quantile", "increasing", "decreasing",
)  # fmt: skip
_LEARNING_OPTIONS = (
    "solver", "batch_size", "learning_rate", "bias_learning_rate", "momentum", "schedule",
    "weight_decay", "dropout", "shuffle",
)  # fmt: skip

_FIT_OPTIONS = {
    "restarts": 1, "validation": 0, "device": "cpu", "patience": None, "target_loss": None,
    "target_error_rate": None, "min_weight_change": None,
}  # fmt: skip
"""The options that only `fit` can follow, each with the value that asks for nothing."""

_INCREMENTAL_SOLVERS = ("adam", "gd", "rprop")
_ADAM_INSTEAD: dict[str, Any] = PLAIN_LEARNING | {
    "solver": "adam",
    "batch_size": USUAL_BATCH_SIZE,
    "learning_rate": 0.15,
    "bias_learning_rate": 0.05,
    "per_fan_in": True,
    "momentum": 0.9,
    "beta2": 0.95,
    "schedule": "cosine",
}
"""Replaces the other solvers, which would fit the new rows exactly and forget all earlier ones."""

_FEWEST_FOR_THREADS = 2_000
"""Fewer rows take less time to learn than a thread takes to start."""
_MOST_FINGERPRINTS = 16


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
    """Return a copy of `model` after one epoch on these rows. None starts a stream.

    `options` have been through `check_options`.
    """
    for name, off in _FIT_OPTIONS.items():  # those that the model was fitted with are done with
        if getattr(options, name) not in (off, getattr(model.options, name) if model else off):
            reason = Message(
                "partial_fit makes one pass over all its rows, on the CPU; use fit for that"
            )
            refuse_options(options, (name,), reason)
    if model is None:
        model = start_stream(X, y, task, options, classes, sample_weight)
    n_levels = {column.name: len(column.levels) for column in model.schema.columns}
    model, dataset = grow_for_rows(_change_options(model, options), X, y, classes, sample_weight)
    if not len(dataset):  # every target was a typo
        return model
    starts_afresh = model.metadata.online is None and had_constant_targets(model)
    model, state = widen_ranges(model, model.metadata.online or state_after_fit(model), dataset)

    n_updates = model.metadata.n_updates
    random = np.random.default_rng([model.options.random_state, n_updates])
    mixed = dataset
    if model.rehearsal is not None and options.rehearsal:
        mixed = mix_in_kept_rows(model.rehearsal, dataset, random)
    samples = to_samples(mixed, model.encoder, model.coding, model.options.class_weight)
    jobs = [_make_job(model, m, samples, int(random.integers(2**62))) for m in model.members]
    if starts_afresh:
        jobs = [replace(job, start=None, optimizer_state={}) for job in jobs]
    elif len(model.history):
        for k, column in enumerate(model.schema.columns):
            if 0 < (n_old := n_levels.get(column.name, 0)) < len(column.levels):
                noise = estimate_noise(model, state.drift)
                jobs = [fit_new_levels(job, model.encoder, k, n_old, noise) for job in jobs]
    drift = track_drift(state.drift, model, jobs[0], dataset)
    jobs = [replace(job, config=_epoch_config(job, model.options, drift)) for job in jobs]

    monitor = monitor or Monitor(options.max_seconds)
    monitor.plan(len(jobs))
    if len(samples.table) < _FEWEST_FOR_THREADS:
        results = [train_network(job, monitor) for job in jobs]
    else:
        n_threads = thread_count(options.n_jobs)
        results = map_threads(lambda job: train_network(job, monitor), jobs, n_threads, monitor)

    state = replace(state, drift=drift)
    metadata = replace(model.metadata, evaluation=None, n_updates=n_updates + 1, online=state)
    region = update_region(metadata.region, model.schema, dataset.values)
    return replace(
        model,
        members=tuple(map(_update_member, model.members, results)),
        fingerprints=_add_fingerprint(model.fingerprints, make_fingerprint(dataset.hashes)),
        intervals=None,
        rehearsal=kept_rows(model.rehearsal, dataset, options.rehearsal),
        metadata=replace(metadata, region=region),
    )


def _change_options(model: Model, options: Options) -> Model:
    """Apply the options that differ from the last call's, and refuse those that set the shape."""
    old = option_values(model.options)
    new = option_values(options) | {"init": old["init"]}
    if not isinstance(options.random_state, int):  # a fresh seed is drawn once, at the start
        new["random_state"] = old["random_state"]
    changed = [name for name, value in new.items() if value != old[name]]
    if not changed:
        return model
    for name in changed:
        if name in _SHAPE_OPTIONS:
            was = OptionRef(name, old[name])
            raise PlainpropError(
                "{option} cannot apply: the model was made with {was}, and further rows cannot "
                "change that. Train a new model.",
                option=OptionRef(name, new[name]),
                was=Message("{option} unset", option=was) if old[name] is None else was,
            )
    model = model.with_threshold(options.positive, options.threshold)
    if any(name in _LEARNING_OPTIONS for name in changed):
        learning = Options(preset=options.preset, **{name: new[name] for name in _LEARNING_OPTIONS})
        members = tuple(_change_learning(model, member, learning) for member in model.members)
        model = replace(model, members=members)
    return replace(model, options=Options(**new))


def _change_learning(model: Model, member: Member, learning: Options) -> Member:
    old = member.config
    if old.solver not in _INCREMENTAL_SOLVERS and learning.solver is None:
        learning = replace(learning, solver="adam")
    if not old.hidden:
        learning = replace(learning, dropout=None)
    config = with_options(old, learning, model.target)
    # A solver's defaults may include a shape, but the network keeps its own.
    config = replace(config, hidden=old.hidden, activation=old.activation, bins=old.bins)
    return replace(member, config=config)


def _reads_all_units(member: Member) -> bool:
    """Tell whether its weights need no copying, which is a tenth of a short call's time."""
    return np.array_equal(member.inputs, np.arange(member.network.sizes[0]))


def _make_job(model: Model, member: Member, samples: Samples, seed: int) -> Job:
    """Return a job that goes on from the member's weights and optimizer state."""
    start = member.network
    if not _reads_all_units(member):
        start = start.with_first_weights(start.weights[0][member.inputs])
    links = None
    if model.metadata.pruning:  # cut links stay cut, but a new input has none to keep yet
        links = tuple(weights != 0 for weights in start.weights)
        links[0][~links[0].any(axis=1)] = True
    units = model.encoder.input_units[member.inputs]
    rows = np.arange(len(samples.table))
    state = member.optimizer_state
    return Job(member.config, samples, units, rows, rows[:0], seed, start, state, links)


def _update_member(member: Member, trained: TrainResult) -> Member:
    """Return the member with its new weights, and one more entry in its history."""
    network = trained.network
    if not _reads_all_units(member):
        weights = np.zeros_like(member.network.weights[0])
        weights[member.inputs] = network.weights[0]
        network = network.with_first_weights(weights)
    history = member.history
    entry = trained.history[-1:].copy()
    if len(history):
        entry[:, :2] += history[-1, :2]  # the counts of epochs and updates run on
    if len(history) >= HISTORY_ENTRIES:
        history = history[::2]
    return replace(
        member,
        network=network,
        history=np.vstack([history, entry]),
        stop_reason=trained.stop_reason,
        optimizer_state=trained.optimizer_state,
    )


def _add_fingerprint(old: tuple[Fingerprint, ...], new: Fingerprint) -> tuple[Fingerprint, ...]:
    """Keep the first table's fingerprint and the latest ones. Small batches share one."""
    if new in old:
        return old
    if len(old) > 1 and old[-1].rows + new.rows <= FINGERPRINT_ROWS:
        bits = tuple(sorted({*old[-1].hash_bits, *new.hash_bits}))
        return (*old[:-1], Fingerprint(len(bits), new.ceiling, bits))
    later = (*old[1:], new)
    return (*old[:1], *later[-(_MOST_FINGERPRINTS - 1) :])


def _epoch_config(job: Job, options: Options, drift: DriftState) -> TrainConfig:
    """Return the job's config cut down to one epoch, at the rates for these rows."""
    config = job.config
    n_rows = len(job.rows)
    changes: dict[str, Any] = {
        "max_epochs": 1.0,
        "restarts": 1,
        "min_weight_change": None,
        "target_error_rate": None,
        "target_loss": None,
        "patience": None,
        "steepness_factor": 1.0,
        "averaging": 0.0,
        "decoupled_decay": 0.0,
        "anneal_decay": False,
        "penalty": config.penalty * n_rows / max(drift.rows, n_rows),  # it is for all rows together
    }
    if config.solver not in _INCREMENTAL_SOLVERS:
        config = replace(config, **_ADAM_INSTEAD)
    if config.schedule == "cosine":
        factor = rate_factor(drift, n_rows)
        for name in ("learning_rate", "bias_learning_rate", "scale_rate"):
            changes[name] = factor * getattr(config, name)
        changes["schedule"] = "constant"
        # Even batches, but unlike `even_batch_size` never fewer: a short call needs its steps.
        if config.batch_size > 1:
            changes["batch_size"] = math.ceil(n_rows / math.ceil(n_rows / config.batch_size))
    config = replace(config, **changes)
    if config.summed and config.batch_size != 1 and options.learning_rate is None:
        # Summed increments grow with the batch, which may now be larger than the rate was set for.
        batch_size = min(config.batch_size or n_rows, n_rows)
        safe_rate = default_rate(config, len(job.input_units), batch_size)
        factor = min(safe_rate / config.learning_rate, 1.0)
        config = replace(config, learning_rate=factor * config.learning_rate)
        if options.bias_learning_rate is None:
            config = replace(config, bias_learning_rate=factor * config.bias_learning_rate)
    return config
