"""Restarts of case update, trained side by side in vector lanes."""

import math
from collections.abc import Sequence

import numpy as np

from plainprop.kernels.lanes import Lanes, run_lanes
from plainprop.kernels.layout import LANES, Packed, aligned_zeros, pack
from plainprop.kernels.remedies import Descent
from plainprop.kernels.watching import Watch
from plainprop.monitor import Monitor
from plainprop.nn.backprop import Layer
from plainprop.nn.network import Network
from plainprop.training.cases import make_cases, suits_cases
from plainprop.training.descent import make_plan
from plainprop.training.job import Job, TrainResult
from plainprop.training.lessons import count_steps, make_watch, outcome, run_in_turns, set_rates


def suits_lanes(job: Job, restarts: int) -> bool:
    """Whether this many restarts are faster side by side than one after another."""
    config = job.config
    if config.schedule == "adaptive" or config.steepness_factor > 1 or job.optimizer_state:
        return False
    # Rough cycles for a row: a lane's weights are 16 times the size, and leave the cache sooner.
    together = 200 + job.n_weights * (3 if job.n_weights < 600 else 5)
    return suits_cases(job) and together < restarts * (200 + job.n_weights / 5)


def train_lanes(job: Job, monitor: Monitor, restarts: Sequence[int]) -> list[TrainResult]:
    """Up to LANES restarts, each with the result that it would have had alone, rounding aside."""
    starts, steps = [job.starting_network(restart) for restart in restarts], count_steps(job)
    net = _interleaved(job, starts)
    watch, nothing = make_watch(job, math.ceil(steps * job.stop_fraction)), aligned_zeros(0)
    descent = Descent(
        plan=make_plan(job),
        downhill=nothing,
        previous=aligned_zeros(len(net.weights)),
        steps=nothing,
        links=nothing,
        accepted=nothing,
        best=net.weights.copy(),
        rows=np.array(job.rows, dtype=np.int64),
        held_out=np.array(job.held_out, dtype=np.int64),
    )
    lanes = Lanes(
        pacer=watch.progress,
        progresses=np.full(len(starts), watch.progress),
        histories=np.empty((len(starts), *watch.history.shape)),
        sums=np.zeros((4, LANES)),
        spare=aligned_zeros(LANES),
        multiclass=int(job.samples.multiclass),
    )
    cases = make_cases(job)
    reason = run_in_turns(
        lambda turn: run_lanes(net, descent, cases, lanes, turn),
        lanes.pacer,
        LANES * len(net.weights),
        monitor,
        len(starts),
    )
    is_best = len(job.held_out) > 0
    watches = map(Watch, lanes.progresses, lanes.histories)
    kept = (_layers(job, descent.best[lane::LANES]) for lane in range(len(starts)))
    return [
        outcome(
            job, start, layers, watch, steps, is_best=is_best, reason=reason,
            optimizer_state={"epochs": np.array([watch.progress["reviews"]], dtype=np.float32)},
        )
        for start, layers, watch in zip(starts, kept, watches, strict=True)
    ]  # fmt: skip


def _interleaved(job: Job, starts: Sequence[Network]) -> Packed:
    layers, _, work = pack(starts[:1], job.samples.width)
    set_rates(job, layers)
    sizes = (layers["inputs"] + 1) * layers["units"] * LANES
    layers["weights"] = np.cumsum(sizes) - sizes
    weights = aligned_zeros(int(sizes.sum()))
    for lane, start in enumerate(starts):
        for to, layer in zip(_layers(job, weights[lane::LANES]), start.layers, strict=True):
            to.weights[:], to.biases[:] = layer
    return Packed(layers, weights, work)


def _layers(job: Job, lane: np.ndarray) -> list[Layer]:
    """One lane's weights and biases, as views."""
    layers, first = [], 0
    for inputs, units in zip(job.sizes, job.sizes[1:], strict=False):
        block = lane[first : first + (inputs + 1) * units].reshape(units, inputs + 1).T
        layers.append(Layer(block[:-1], block[-1]))
        first += block.size
    return layers
