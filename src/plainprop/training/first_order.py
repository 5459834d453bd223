"""Training by Adam, gradient descent or Rprop: set the kernel up, run it, and read its result."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from plainprop.arrays import Singles
from plainprop.kernels.layout import (
    PackedNetwork,
    aligned_zeros,
    as_record,
    flatten,
    pad_to_lanes,
    unflatten,
)
from plainprop.kernels.minibatch import run_minibatches
from plainprop.kernels.sgd import run_case_updates
from plainprop.kernels.simd import LANES
from plainprop.kernels.split_batch import helper_thread, make_second_half
from plainprop.kernels.state import (
    RUNNING,
    AdamMoments,
    AdamState,
    DescentState,
    ProgressRecord,
    RemediesRecord,
    TrainState,
)
from plainprop.kernels.vector_restarts import Restarts, run_restarts
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.nn.optimizers import RPROP_FIRST_STEP
from plainprop.training.job import Job, OptimizerState, TrainResult, mean_loss
from plainprop.training.packing import (
    batch_size,
    make_case_table,
    make_settings,
    make_training_data,
    pack_network,
    steps_per_epoch,
)
from plainprop.training.stopping import empty_history, make_progress, make_result, request_stop

_WORK_IN_ONE_CALL = 2e8
"""Weights times rows: some hundredths of a second, so that Ctrl-C and time limits are seen."""

_MOST_CASE_CELLS = 50_000_000
"""Case update spells out every row's levels and bins, up to this many cells or twice the table."""


def train_first_order(job: Job, restart: int, monitor: Monitor) -> TrainResult:
    """Train one restart of a job by Adam, gradient descent or Rprop."""
    start = job.starting_network(restart)
    net = pack_network(job, start)
    data = make_training_data(job)
    settings = as_record(make_settings(job))
    is_adam = job.config.solver == "adam"
    adam = _make_adam_state(job, net) if is_adam else None
    descent = None if is_adam else _make_descent_state(job, net, start)
    arrays = _name_state_arrays(job, net, adam, descent)
    restore_state(arrays, job.optimizer_state)
    # Restarts of gradient descent meet the rows in one order, as they must in vector lanes.
    progress = as_record(make_progress(job, steps_per_epoch(job), restart if is_adam else 0))
    state = TrainState(progress, empty_history(), net.weights.copy())

    calls = _plan_calls(progress, len(net.weights) * max(batch_size(job), LANES), monitor)
    if descent is not None and _suits_case_kernel(job):
        table = make_case_table(job)
        for n_steps in calls:
            run_case_updates(net, data, table, settings, state, descent, n_steps)
    else:
        gradient = aligned_zeros(len(net.weights))
        half = make_second_half(net, batch_size(job) if is_adam else 0)
        with helper_thread(net, data, half, job.threads):
            for n_steps in calls:
                run_minibatches(net, data, settings, state, gradient, half, adam, descent, n_steps)

    saved = {name: view.copy() for name, view in arrays.items()} | save_counts(job, progress)
    if descent is not None:
        saved["rate_share"] = np.array([descent.remedies.rate_factor], dtype=np.float32)
    kept_layers = unflatten(net.layers, state.kept_weights)
    return make_result(job, start, kept_layers, progress, state.history, saved)


def _plan_calls(
    progress: ProgressRecord, work_per_step: float, monitor: Monitor, n_networks: int = 1
) -> Iterator[int]:
    """Yield the steps for each call of a kernel until it stops, heeding `monitor` in between."""
    planned = max(int(progress.last_update), 1)
    while progress.stop == RUNNING:
        before = progress.updates
        if reason := monitor.stop_reason:
            request_stop(progress, reason)
        yield math.ceil(_WORK_IN_ONE_CALL / work_per_step)
        monitor.advance(n_networks * (progress.updates - before) / planned)
    monitor.advance(n_networks * (1.0 - progress.updates / planned))


def _make_adam_state(job: Job, net: PackedNetwork) -> AdamState:
    size = len(net.weights)
    n_scales = pad_to_lanes(len(job.input_units)) if job.config.scale_rate else 0
    average = aligned_zeros(size if job.config.averaging else 0)
    average[:] = net.weights[: len(average)]
    return AdamState(
        moments=AdamMoments(aligned_zeros(size), aligned_zeros(size)),
        link_mask=aligned_zeros(0) if job.links is None else flatten(net.layers, job.link_masks),
        average=average,
        scales=np.ones(n_scales, dtype=np.float32),
        old_scales=aligned_zeros(n_scales),
        scale_moments=AdamMoments(aligned_zeros(n_scales), aligned_zeros(n_scales)),
    )


def _make_descent_state(job: Job, net: PackedNetwork, start: Network) -> DescentState:
    size = len(net.weights)
    remedies = RemediesRecord(rate_factor=job.saved_number("rate_share", 1.0), last_loss=0.0)
    accepted_weights = aligned_zeros(0)
    if job.config.schedule == "adaptive":
        remedies.last_loss = mean_loss(job, start.with_layers(unflatten(net.layers, net.weights)))
        accepted_weights = net.weights.copy()
    n_rprop_steps = size if job.config.solver == "rprop" else 0
    return DescentState(
        previous=aligned_zeros(size),
        link_mask=flatten(net.layers, job.link_masks),
        rprop_steps=np.full(n_rprop_steps, RPROP_FIRST_STEP, dtype=np.float32),
        accepted_weights=accepted_weights,
        remedies=as_record(remedies),
    )


def _name_state_arrays(
    job: Job, net: PackedNetwork, adam: AdamState | None, descent: DescentState | None
) -> dict[str, Singles]:
    """Return views of the solver's arrays, without padding, by their keys in `OptimizerState`."""
    like_weights: dict[str, Singles] = {}
    if adam is not None:
        like_weights = adam.moments._asdict()
    elif descent is not None and job.config.solver == "rprop":
        like_weights = {"direction": descent.previous, "step": descent.rprop_steps}
    elif descent is not None and job.config.momentum:
        like_weights = {"previous": descent.previous}
    views = {}
    for name, flat in like_weights.items():
        for k, layer in enumerate(unflatten(net.layers, flat)):
            views[f"{name}.weights.{k}"] = layer.weights
            views[f"{name}.biases.{k}"] = layer.biases
    if adam is not None and len(adam.scales):
        n_inputs = len(job.input_units)
        views["scales"] = adam.scales[:n_inputs]
        views["mean.scales"] = adam.scale_moments.mean[:n_inputs]
        views["mean_square.scales"] = adam.scale_moments.mean_square[:n_inputs]
    return views


def restore_state(arrays: Mapping[str, Singles], saved: OptimizerState) -> None:
    """Fill a solver's arrays from a saved state. Inputs or outputs added since start afresh."""
    for name, array in arrays.items():
        if name in saved:
            array[tuple(map(slice, saved[name].shape))] = saved[name]


def save_counts(job: Job, progress: ProgressRecord) -> dict[str, Singles]:
    """Return the counts of steps and epochs that the job's solver needs in order to go on."""
    counts = {}
    if job.config.solver == "adam":
        counts["steps"] = job.saved_number("steps", 0) + progress.updates
    if job.config.solver != "adam" or job.config.schedule == "1/t":
        n_epochs = math.ceil(progress.updates / progress.steps_per_epoch)
        counts["epochs"] = job.saved_number("epochs", 0) + n_epochs
    return {name: np.array([count], dtype=np.float32) for name, count in counts.items()}


def _suits_case_kernel(job: Job) -> bool:
    """Return whether this is the books' plain case update. Anything more runs as mini-batches."""
    config, table = job.config, job.samples.table
    if (config.solver, config.batch_size, config.loss) != ("gd", 1, "squared"):
        return False
    has_extras = config.dropout or config.weight_decay or config.penalty or job.links is not None
    n_cells = len(table) * (len(job.input_units) + job.samples.n_outputs)
    fits = n_cells <= max(_MOST_CASE_CELLS, 2 * table.size)
    return config.output != "softmax" and not has_extras and fits


def suits_vector_restarts(job: Job, n_restarts: int) -> bool:
    """Return whether this many restarts can be trained in vector lanes, and faster so.

    As measured, that pays from 3 restarts on, and up to about 100 weights for each restart.
    """
    config = job.config
    has_own_state = config.schedule == "adaptive" or config.steepness_factor > 1
    if has_own_state or job.optimizer_state:
        return False
    return n_restarts >= 3 and job.n_weights <= 100 * n_restarts and _suits_case_kernel(job)


def train_vector_restarts(job: Job, restarts: range, monitor: Monitor) -> list[TrainResult]:
    """Train up to LANES restarts of case update at once, each to the result it would have alone."""
    starts = [job.starting_network(restart) for restart in restarts]
    net = pack_network(job, starts[0])
    shared = as_record(make_progress(job, steps_per_epoch(job)))
    packed_weights = np.array([flatten(net.layers, start.layers) for start in starts])
    layouts = unflatten(net.layers, np.arange(len(net.weights)))
    positions = np.concatenate([np.vstack(layer).T.ravel() for layer in layouts])
    lanes = Restarts(
        weights=aligned_zeros(LANES * len(positions)),
        previous=aligned_zeros(LANES * len(positions)),
        packed_positions=positions,
        progress=np.array([shared] * len(starts)),
        histories=np.array([empty_history()] * len(starts)),
        kept_weights=packed_weights,
    )
    lanes.weights.reshape(-1, LANES)[:, : len(starts)] = packed_weights[:, positions].T

    data = make_training_data(job)
    table = make_case_table(job)
    settings = as_record(make_settings(job))
    descent = _make_descent_state(job, net, starts[0])
    for n_steps in _plan_calls(shared, LANES * len(lanes.weights), monitor, len(starts)):
        run_restarts(net, data, table, settings, shared, descent, lanes, n_steps)

    results = []
    for lane, start in enumerate(starts):
        progress = lanes.progress[lane]
        kept_layers = unflatten(net.layers, lanes.kept_weights[lane])
        saved = save_counts(job, progress)
        results.append(make_result(job, start, kept_layers, progress, lanes.histories[lane], saved))
    return results
