"""Training by Adam, gradient descent or Rprop: set the kernel up, run it, and read its result."""

import math
import time
from collections.abc import Iterator

import numpy as np

from plainprop.arrays import Singles
from plainprop.kernels.epoch import RUNNING, DescentState, ProgressRecord, TrainState
from plainprop.kernels.layout import PackedNetwork, aligned_zeros, as_record, flatten, unflatten
from plainprop.kernels.minibatch import AdamState, run_minibatches
from plainprop.kernels.sgd import Restarts, run_case_updates
from plainprop.kernels.simd import LANES
from plainprop.kernels.split_batch import helper_thread, make_second_half
from plainprop.monitor import Monitor
from plainprop.nn.optimizers import RPROP_FIRST_STEP
from plainprop.training import packing
from plainprop.training.job import Job, TrainResult, chunk_rows, mean_loss

_WORK_IN_ONE_CALL = 2e8
"""Weights times rows: some hundredths of a second, so that Ctrl-C and time limits are seen."""

_MOST_CASE_CELLS = 50_000_000
"""Case update spells out every row's levels and bins, up to this many cells or twice the table."""


class Learner:
    """One restart of a job, with the arrays in which Adam, gradient descent or Rprop works."""

    def __init__(self, job: Job, restart: int) -> None:
        config, is_adam = job.config, job.config.solver == "adam"
        self.job = job
        self.start = job.starting_network(restart)
        self.net = net = packing.pack_network(job, self.start)
        self.state = TrainState(
            data=packing.make_training_data(job),
            settings=as_record(packing.make_settings(job)),
            # Restarts of gradient descent meet the rows in one order, as they must in vector lanes.
            progress=as_record(packing.make_progress(job, restart if is_adam else 0)),
            history=packing.empty_history(),
            kept_weights=net.weights.copy(),
        )
        self.adam = _make_adam_state(job, net) if is_adam else None
        self.descent = None if is_adam else _make_descent_state(job, net)
        self._arrays = self._name_arrays()
        for name in self._arrays.keys() & job.optimizer_state:
            saved = job.optimizer_state[name]  # inputs or outputs added since start afresh
            self._arrays[name][tuple(map(slice, saved.shape))] = saved
        if config.schedule == "adaptive":
            masked = self.start.with_layers(unflatten(net.layers, net.weights))
            self.state.progress.adaptive_rate = job.saved_number("rate_share", 1.0)
            self.state.progress.last_loss = mean_loss(job, masked)

    def _name_arrays(self) -> dict[str, Singles]:
        """Return views of the solver's arrays, unpadded, by their keys in `OptimizerState`."""
        adam, descent = self.adam, self.descent
        like_weights: dict[str, Singles] = {}
        if adam is not None:
            like_weights = {"mean": adam.mean, "mean_square": adam.mean_square}
        elif descent is not None and len(descent.rprop_steps):
            like_weights = {"direction": descent.previous, "step": descent.rprop_steps}
        elif descent is not None and self.job.config.momentum:
            like_weights = {"previous": descent.previous}
        views = {}
        for name, flat in like_weights.items():
            for k, layer in enumerate(unflatten(self.net.layers, flat)):
                views[f"{name}.weights.{k}"], views[f"{name}.biases.{k}"] = layer
            if adam is not None and len(adam.scales):
                views["scales"] = adam.scales[:-LANES]
                views[f"{name}.scales"] = flat[len(self.net.weights) : -LANES]
        return views

    def result(self) -> TrainResult:
        """Return the result, once training has stopped."""
        job, state = self.job, self.state
        saved = {name: view.copy() for name, view in self._arrays.items()}
        saved |= _save_counts(job, state.progress)
        kept = unflatten(self.net.layers, state.kept_weights)
        return packing.make_result(job, self.start, kept, state.progress, state.history, saved)


def train_first_order(job: Job, restart: int, monitor: Monitor) -> TrainResult:
    """Train one restart of a job by Adam, gradient descent or Rprop."""
    learner = Learner(job, restart)
    net, state, adam, descent = learner.net, learner.state, learner.adam, learner.descent
    calls = _plan_calls(state, len(net.weights) * max(job.batch_size, LANES), monitor)
    if descent is not None and _suits_case_kernel(job):
        table = _make_case_table(job)
        for n_steps in calls:
            run_case_updates(net, state, table, descent, None, n_steps)
        return learner.result()
    gradient = aligned_zeros(len(net.weights))
    half = make_second_half(net, job.batch_size if adam else 0)
    ends = [flatten(net.layers, end) for end in job.bounds(learner.start) or ()]
    bounds = np.concatenate([gradient[:0], *ends])
    with helper_thread(net, state.data, half, job.threads):
        for n_steps in calls:
            run_minibatches(net, state, gradient, half, bounds, adam, descent, n_steps)
    return learner.result()


def _make_adam_state(job: Job, net: PackedNetwork) -> AdamState:
    n_scales = len(job.input_units) + LANES if job.config.scale_rate else 0
    mean, mean_square = (aligned_zeros(len(net.weights) + n_scales) for _ in range(2))
    average = aligned_zeros(len(net.weights) if job.config.averaging else 0)
    average[:] = net.weights[: len(average)]
    return AdamState(mean, mean_square, average, np.ones(n_scales, "f4"), aligned_zeros(n_scales))


def _make_descent_state(job: Job, net: PackedNetwork) -> DescentState:
    size = len(net.weights)
    return DescentState(
        previous=aligned_zeros(size),
        rprop_steps=np.full(size if job.config.solver == "rprop" else 0, RPROP_FIRST_STEP, "f4"),
        accepted_weights=net.weights[: size if job.config.schedule == "adaptive" else 0].copy(),
    )


def _plan_calls(
    state: TrainState, work_per_step: float, monitor: Monitor, n_networks: int = 1
) -> Iterator[int]:
    """Yield the steps for each call of a kernel until it stops, heeding `monitor` in between.

    A schedule that would outlast the time limit is compressed, so that its rate still comes down.
    """
    settings, progress = state.settings, state.progress
    planned = max(int(progress.last_update), 1)
    n_steps = math.ceil(_WORK_IN_ONE_CALL / work_per_step)
    usual_pace = settings.schedule_pace
    end = settings.schedule_start + usual_pace * planned
    while progress.stop == RUNNING:
        before, began = progress.updates, time.perf_counter()
        if reason := monitor.stop_reason:
            packing.request_stop(progress, reason)
        yield n_steps
        monitor.advance(n_networks * (progress.updates - before) / planned)
        monitor.on_history(state.history[: progress.last_entry + 1])
        steps_in_time = n_steps * max(monitor.seconds_left / (time.perf_counter() - began), 1.0)
        steps_left = planned - progress.updates
        is_late = steps_in_time < steps_left or settings.schedule_pace != usual_pace
        if is_late and before and steps_left:  # the first call's time may include compiling
            done = settings.schedule_start + settings.schedule_pace * progress.updates
            settings.schedule_pace = (end - done) / min(steps_in_time, steps_left)
            settings.schedule_start = done - settings.schedule_pace * progress.updates
    monitor.advance(n_networks * (1.0 - progress.updates / planned))


def _save_counts(job: Job, progress: ProgressRecord) -> dict[str, Singles]:
    """Return the single numbers that the job's solver needs in order to go on."""
    counts = {}
    if job.config.solver == "adam":
        counts["steps"] = job.saved_number("steps", 0) + progress.updates
    if job.config.solver != "adam" or job.config.schedule == "1/t":
        n_epochs = math.ceil(progress.updates / progress.steps_per_epoch)
        counts["epochs"] = job.saved_number("epochs", 0) + n_epochs
    if job.config.solver != "adam":
        counts["rate_share"] = progress.adaptive_rate
    return {name: np.array([count], dtype=np.float32) for name, count in counts.items()}


def suits_lanes(job: Job, n_restarts: int) -> bool:
    """Return whether this many restarts can be trained in vector lanes, and faster so.

    As measured, that pays from 3 restarts on, and up to about 100 weights for each restart.
    """
    config = job.config
    has_own_state = config.schedule == "adaptive" or config.steepness_factor > 1
    if has_own_state or job.optimizer_state or config.init_search:
        return False
    return n_restarts >= 3 and job.n_weights <= 100 * n_restarts and _suits_case_kernel(job)


def _suits_case_kernel(job: Job) -> bool:
    """Return whether this is the books' plain case update. Anything more runs as mini-batches."""
    config, table = job.config, job.samples.table
    if (config.solver, config.batch_size, config.loss) != ("gd", 1, "squared"):
        return False
    has_extras = config.dropout or config.weight_decay or config.penalty or job.links is not None
    has_blanks = np.isnan(table[:, job.samples.n_features :]).any()
    n_cells = len(table) * (len(job.input_units) + job.samples.n_outputs)
    fits = n_cells <= max(_MOST_CASE_CELLS, 2 * table.size)
    return config.output != "softmax" and fits and not (has_extras or has_blanks or job.is_monotone)


def _make_case_table(job: Job) -> Singles:
    """Return the rows with their input units and targets spelled out, as case update reads them."""
    samples, n_inputs = job.samples, len(job.input_units)
    table = np.zeros((len(samples.table) + LANES, n_inputs + samples.n_outputs + 1), np.float32)
    for rows in chunk_rows(job.rows, table.shape[1]):
        table[rows, :n_inputs] = samples.inputs(job.input_units, rows)
        table[rows, n_inputs:-1] = samples.targets(rows, job.config.last_activation.ends)
        table[rows, -1] = samples.weights(rows)
    return table


def train_in_lanes(job: Job, restarts: range, monitor: Monitor) -> list[TrainResult]:
    """Train up to LANES restarts of case update at once, each to the result it would have alone."""
    starts = [job.starting_network(restart) for restart in restarts]
    shared = Learner(job, restarts[0])
    net, state = shared.net, shared.state
    layers = net.layers.copy()
    layers["n_units"] = layers["stride"] = LANES * layers["n_units"]
    layers["weights_at"][1:] = np.cumsum((layers["n_inputs"] + 1) * layers["stride"])[:-1]
    lanes = Restarts(
        net=PackedNetwork(layers, aligned_zeros(LANES * job.n_weights), net.work, net.sums),
        previous=aligned_zeros(LANES * job.n_weights),
        packed_positions=np.flatnonzero(flatten(net.layers, job.link_masks)),
        progress=np.array([state.progress] * len(starts)),
        histories=np.array([state.history] * len(starts)),
        kept_weights=np.array([flatten(net.layers, start.layers) for start in starts]),
    )
    by_lane = lanes.net.weights.reshape(-1, LANES).T
    by_lane[: len(starts)] = lanes.kept_weights[:, lanes.packed_positions]

    table, descent = _make_case_table(job), _make_descent_state(job, net)
    for n_steps in _plan_calls(state, LANES * by_lane.size, monitor, len(starts)):
        run_case_updates(net, state, table, descent, lanes, n_steps)

    results = []
    for lane, start in enumerate(starts):
        progress, history = lanes.progress[lane], lanes.histories[lane]
        kept_layers = unflatten(net.layers, lanes.kept_weights[lane])
        saved = _save_counts(job, progress)
        results.append(packing.make_result(job, start, kept_layers, progress, history, saved))
    return results
