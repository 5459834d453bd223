"""Networks of one form, padded to one shape and trained in step with each other under JAX."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from plainprop.arrays import Array, Floats, Indices, Singles
from plainprop.kernels.layout import unflatten
from plainprop.kernels.reviewing import review_all
from plainprop.kernels.watching import RUNNING
from plainprop.monitor import Monitor
from plainprop.nn.backprop import Layer
from plainprop.training import batched
from plainprop.training.adam import AdamRun, adam_outcome
from plainprop.training.batched import ROWS_AT_ONCE, Form, Learned, Plan, State
from plainprop.training.job import Job, TrainResult

_MOST_STEPS_AT_ONCE = 256
"""Between calls, Ctrl-C and time limits are seen."""


class Entry(NamedTuple):
    """One restart of one job, set up as for the kernels."""

    job: Job
    run: AdamRun

    @property
    def per_epoch(self) -> int:
        return math.ceil(len(self.job.rows) / int(self.run.adam.plan["batch"]))


class Stack:
    """Its entries share the table, the depth, the activations and the steps between reviews."""

    def __init__(self, entries: Sequence[Entry], table: Array) -> None:
        self._entries, self._table = entries, table
        jobs = [entry.job for entry in entries]
        self._sizes = np.max([job.sizes for job in jobs], axis=0).tolist()
        self._per_epoch = entries[0].per_epoch
        self._review_every = int(entries[0].run.adam.plan["review_every"])
        self._form = Form(
            tuple(entries[0].run.start.activations),
            jobs[0].config.loss,
            jobs[0].samples.n_features,
            jobs[0].samples.multiclass,
            max(int(entry.run.adam.plan["batch"]) for entry in entries),
            any(job.config.dropout for job in jobs),
        )
        self._is_validated = np.array([len(job.held_out) > 0 for job in jobs])
        self._by_squared = np.array([job.config.select_by_squared_error for job in jobs])
        self._longest_held_out = max(len(job.held_out) for job in jobs)
        self._progress = np.array([entry.run.watch.progress for entry in entries])
        self._histories = np.array([entry.run.watch.history for entry in entries])
        self._plans = self._stacked([self._plan(entry) for entry in entries])
        self._states = self._stacked([self._state(entry) for entry in entries])
        self._best = self._stacked([self._layers(e, e.run.adam.best) for e in entries])

    def train(self, monitor: Monitor) -> list[TrainResult]:
        progress, done, reported = self._progress, 0, 0.0
        planned = np.maximum(progress["last_update"], 1)
        reasons = np.full(len(progress), None)
        while (is_running := progress["stop"] == RUNNING).any():
            if reason := monitor.stop_reason:
                progress["last_update"] = np.minimum(progress["last_update"], done + 1)
                reasons[is_running] = reason  # one more step, and its review
            lasts = np.where(is_running, progress["last_update"], 0).clip(max=2**31 - 1)
            epoch, into = divmod(done, self._per_epoch)
            if not into:
                orders = batched.row_orders(self._plans, epoch)
            end = done + min(self._per_epoch - into, _MOST_STEPS_AT_ONCE)
            end = min(end, done - done % self._review_every + self._review_every, int(lasts.max()))
            span = (epoch + 1, done - into, done, end)
            self._states = batched.take_steps(
                self._form, self._table, self._plans, self._states, orders, span, lasts
            )
            progress["updates"] = np.maximum(progress["updates"], np.minimum(lasts, done := end))
            if done % self._review_every == 0 or done == lasts.max():
                self._review()
            jax.block_until_ready(self._states)
            share = float(np.sum(progress["updates"] / planned))
            monitor.advance(share - reported)
            reported = share
        monitor.advance(len(progress) - reported)
        return self._results(reasons.tolist())

    def _review(self) -> None:
        progress, judged, nothing = self._progress, self._states.average, np.nan
        loss, weight, change = np.array(self._states.sums, dtype=np.float64).T
        wrong = unseen_loss = unseen_squared = np.full(len(progress), nothing)
        has_target = (progress["target_loss"] >= 0) | (progress["target_error_rate"] >= 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            loss = loss / weight
            if has_target.any():  # these rules speak of the finished epoch's weights
                seen_loss, _, wrong = self._means(self._plans.rows)
                loss = np.where(has_target, seen_loss, loss)
            if self._is_validated.any():
                unseen_loss, unseen_squared, _ = self._means(self._plans.held_out)
        score = np.where(self._by_squared, unseen_squared, unseen_loss)
        score = np.where(self._is_validated, score, loss)
        number = progress["updates"] / self._per_epoch
        epochs = np.column_stack([number, loss, wrong, change, unseen_loss, score])
        is_best = np.empty(len(progress), dtype=bool)
        review_all(progress, self._histories, epochs, is_best)
        self._best = batched.chosen(is_best | ~self._is_validated, judged, self._best)
        self._states = self._states._replace(sums=self._states.sums * 0)

    def _means(self, rows: Array) -> Floats:
        """The networks' losses, squared losses and shares of wrong rows."""
        tallies = batched.measure(self._form, self._table, self._plans, self._states.average, rows)
        *sums, weight = np.array(tallies, dtype=np.float64).T
        return np.array(sums) / weight

    def _stacked(self, trees: Sequence[Any]) -> Any:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
        return jax.device_put(stacked, self._table.device)

    def _plan(self, entry: Entry) -> Plan:
        job, (_, net, adam, watch) = entry
        settings = {name: adam.plan[name] for name in adam.plan.dtype.names}
        settings |= {"dropout": job.config.dropout, "label_smoothing": job.config.label_smoothing}
        links = adam.links if len(adam.links) else np.ones_like(net.weights)
        return Plan(
            {name: np.float32(value) for name, value in settings.items()},
            [Layer(layer["rate"], layer["bias_rate"]) for layer in net.layers],
            list(net.layers["decay"]),
            self._layers(entry, links),
            {
                name: _padded(job.input_units[name], self._sizes[:1])
                for name in job.input_units.dtype.names or ()
            },
            _listed(job.rows, self._per_epoch * self._form.batch),
            _listed(job.held_out, self._longest_held_out),
            np.array(divmod(int(watch.progress["seed"]), 2**32), dtype=np.uint32),
        )

    def _state(self, entry: Entry) -> State:
        net, adam, inputs = entry.run.net, entry.run.adam, entry.job.sizes[0]

        def learned(flat: Singles, scales: Singles, fill: float = 0.0) -> Learned:
            return Learned(
                self._layers(entry, flat), _padded(scales[:inputs], self._sizes[:1], fill)
            )

        return State(
            learned(net.weights, adam.scales, 1.0),
            learned(adam.moments.mean, adam.scale_moments.mean),
            learned(adam.moments.mean_square, adam.scale_moments.mean_square),
            self._layers(entry, net.weights),
            np.zeros(3, dtype=np.float32),
        )

    def _layers(self, entry: Entry, flat: Singles) -> list[Layer]:
        return [
            Layer(_padded(weights, self._sizes[k : k + 2]), _padded(biases, [self._sizes[k + 1]]))
            for k, (weights, biases) in enumerate(unflatten(entry.run.net.layers, flat))
        ]

    def _results(self, reasons: Sequence[str | None]) -> list[TrainResult]:
        """Put all back where the kernels would have left it."""
        states, best = jax.device_get((self._states, self._best))
        results = []
        for k, (job, run) in enumerate(self._entries):
            adam = run.adam
            for flat, layers in (
                (adam.best, best),
                (adam.moments.mean, states.mean.layers),
                (adam.moments.mean_square, states.mean_square.layers),
            ):
                views = jax.tree.leaves(unflatten(run.net.layers, flat))
                for view, stacked in zip(views, jax.tree.leaves(layers), strict=True):
                    view[...] = stacked[k][tuple(map(slice, view.shape))]
            for scales, learned in (
                (adam.scales, states.learned),
                (adam.scale_moments.mean, states.mean),
                (adam.scale_moments.mean_square, states.mean_square),
            ):
                view = scales[: job.sizes[0]]
                view[:] = learned.scales[k, : len(view)]
            watch = run.watch._replace(progress=self._progress[k], history=self._histories[k])
            results.append(adam_outcome(job, run._replace(watch=watch), reasons[k]))
        return results


def _padded(array: Array, shape: Sequence[int], fill: float = 0.0) -> Array:
    room = np.full(shape, fill, dtype=np.int32 if array.dtype.kind == "i" else np.float32)
    room[tuple(map(slice, array.shape))] = array
    return room


def _listed(rows: Indices, least: int) -> Array:
    return _padded(rows, [math.ceil(least / ROWS_AT_ONCE) * ROWS_AT_ONCE], -1)
