"""A trained model as plain data, with its predictions and their conformal intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices, Mask, Records
from plainprop.data.dataset import Dataset
from plainprop.data.encoder import Encoder, check_inputs
from plainprop.data.fingerprint import Fingerprint, Overlap, find_overlap, row_hashes
from plainprop.data.order import Order, find_time_order, read_order
from plainprop.data.schema import Schema
from plainprop.data.targets import OutputCoding, Target
from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.intervals import Intervals
from plainprop.kernels.columns import as_block, iter_blocks
from plainprop.kernels.epoch import HISTORY_COLUMNS
from plainprop.kernels.layout import SIGMOID, PackedNetwork, order_for_lookup, pack_networks
from plainprop.kernels.lookup import sum_all_weights
from plainprop.kernels.predict import predict_rows
from plainprop.kernels.simd import LANES
from plainprop.metadata import Metadata
from plainprop.monitor import CUT_SHORT
from plainprop.nn.network import Network
from plainprop.options import Options, check_options
from plainprop.parallel import map_threads, thread_count
from plainprop.training.job import OptimizerState, TrainConfig

_ESTIMATORS = {"classification": "BPClassifier", "regression": "BPRegressor"}
"""scikit-learn's contract wants an error about X's width to name the estimator."""

_WORK_IN_A_TASK = 1e8
"""Weights times rows: worth a thread, yet short enough for Ctrl-C to be seen at once."""


def pack_ensemble(
    networks: Sequence[Network],
    ensemble_weights: Sequence[float],
    readout: Records,
    row_width: int,
    inputs: Sequence[tuple[int, int]] = (),
) -> PackedNetwork:
    """Lay out networks for the kernels that predict with their weighted mean."""
    net = pack_networks(networks, row_width, inputs)
    last_layers = np.cumsum([len(network.weights) for network in networks]) - 1
    net.layers["ensemble_weight"][last_layers] = ensemble_weights
    if readout[0]["is_probability"] and networks[0].output == "step":
        net.layers["activation"][last_layers] = SIGMOID  # the hard limit's probabilities
    return net


class Predictor:
    """Turns a table's values into predictions. It keeps no state, so threads may share it."""

    def __init__(
        self,
        encoder: Encoder,
        networks: Sequence[Network],
        ensemble_weights: Sequence[float],
        readout: Records,
    ) -> None:
        # Each network gets only the units that it uses, in the order for looking them up.
        trimmed: list[Network] = []
        inputs: list[tuple[int, int]] = []
        positions = np.arange(0)
        for network in networks:
            used = np.flatnonzero(network.weights[0].any(axis=1))
            used = used if len(used) else np.arange(1)
            order, n_in_runs = order_for_lookup(encoder.input_units[used])
            if not (trimmed and np.array_equal(used[order], positions[inputs[-1][0] :])):
                positions = np.append(positions, used[order])
            inputs.append((len(positions) - len(used), n_in_runs))
            trimmed.append(network.with_first_weights(network.weights[0][used[order]]))
        features, units = encoder.features.copy(), encoder.input_units[positions]
        net = pack_ensemble(trimmed, ensemble_weights, readout, len(features), inputs)
        if len(net.sums):
            sum_all_weights(net, units)
        layers, weights, work, sums = net
        self._arrays = (features, encoder.lookups.copy(), units, layers, weights, sums)
        self._readout = readout
        self._room = len(work) + LANES  # the size of the kernel's buffer
        self._rows_in_a_task = max(int(_WORK_IN_A_TASK / len(weights)), 256)

    def predict(self, values: Floats, n_jobs: int | None = None) -> tuple[Floats, Mask]:
        """Return the predictions, (rows, outputs), and which rows have an unusual cell.

        That is, missing, an unknown level, or far out of its column's range.
        """
        y_pred = np.empty((len(values), len(self._readout)))
        is_unusual = np.empty(len(values), np.bool_)
        if len(values) <= min(self._rows_in_a_task / 2, 4096):  # few enough to convert at once
            buffer = np.empty(self._room, np.float32)
            predict_rows(as_block(values), *self._arrays, buffer, self._readout, y_pred, is_unusual)
            return y_pred, is_unusual

        def predict_part(part: slice) -> None:
            buffer = np.empty(self._room, np.float32)
            for rows, block in iter_blocks(values[part]):
                results = y_pred[part][rows], is_unusual[part][rows]
                predict_rows(block, *self._arrays, buffer, self._readout, *results)

        n_threads = thread_count(n_jobs) if len(values) > self._rows_in_a_task / 2 else 1
        step = min(self._rows_in_a_task, math.ceil(len(values) / n_threads))
        parts = [slice(start, start + step) for start in range(0, len(values), step)]
        map_threads(predict_part, parts, n_threads)
        return y_pred, is_unusual


@dataclass(frozen=True, eq=False)
class Member:
    """One network of the ensemble, with the record of its training."""

    network: Network
    """It takes all the encoder's units, with weights of 0 from those it was not trained on."""
    ensemble_weight: float
    """Its part in the predictions. A model's sum to 1."""
    config: TrainConfig
    inputs: Indices
    """The encoder's units that it was trained on, in the order of `optimizer_state`."""
    history: Floats
    """A row for each logged epoch: epoch, updates, training loss and validation loss."""
    stop_reason: str
    optimizer_state: OptimizerState = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that predictions need, and everything that a model file holds."""

    encoder: Encoder
    target: Target
    coding: OutputCoding
    members: tuple[Member, ...]
    options: Options
    """As the user gave them."""
    fingerprints: tuple[Fingerprint, ...]
    """One for each table that the model has learned from."""
    intervals: Intervals | None = None
    rehearsal: Floats | None = None
    """Only if the option asked for them: training rows, each its values and then its `y_true`."""
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def schema(self) -> Schema:
        """The input columns."""
        return self.encoder.schema

    @property
    def networks(self) -> list[Network]:
        """The members' networks."""
        return [member.network for member in self.members]

    @property
    def n_links(self) -> int:
        """The number of weights that are not 0, over all members."""
        return sum(network.n_links for network in self.networks)

    @property
    def first_network(self) -> Member:
        """The member whose training stands for the model's: a line or surface only if all are."""
        return next((m for m in self.members if m.config.kind == "network"), self.members[0])

    @property
    def history(self) -> Floats:
        """The first network's history."""
        return self.first_network.history

    def history_frame(self) -> pl.DataFrame:
        """Return `history` with its columns' names."""
        columns = dict(zip(HISTORY_COLUMNS, self.history.T, strict=True))
        columns["updates"] = columns["updates"].astype(np.int64)
        return pl.DataFrame([pl.Series(*column, nan_to_null=True) for column in columns.items()])

    @property
    def n_epochs(self) -> int:
        """The number of epochs that the first network ran."""
        return int(np.ceil(self.history[-1, 0])) if len(self.history) else 0

    @property
    def stop_reason(self) -> str:
        """Why the first network stopped, unless Ctrl-C or the time limit cut any member short."""
        reasons = [member.stop_reason for member in self.members]
        return next((r for r in CUT_SHORT if r in reasons), self.first_network.stop_reason)

    def with_metadata(self, **changes: Any) -> "Model":
        """Return a copy with these fields of `Metadata` replaced."""
        return replace(self, metadata=replace(self.metadata, **changes))

    def with_threshold(self, positive: Any, threshold: float | None) -> "Model":
        """Return the model with these two options changed. Its weights stay as they are."""
        options = self.options
        if (positive, threshold) == (options.positive, options.threshold):
            return self
        options = check_options(replace(options, positive=positive, threshold=threshold))
        usual = replace(self.target, positives=(1,) * len(self.target.positives))
        target, coding = usual.with_threshold(positive, threshold), self.coding
        if target.positives and not coding.multiclass:  # an output is for the positive class
            flips = np.not_equal(target.positives, self.target.positives)
            shift = np.where(flips, 1 - coding.shift, coding.shift)
            coding = replace(coding, shift=shift, scale=np.where(flips, -1, 1) * coding.scale)
        changed = replace(self, target=target, coding=coding, options=options)
        if target.positives == self.target.positives and target.threshold == self.target.threshold:
            return changed
        return changed.with_metadata(evaluation=None)

    def arrange(self, dataset: Dataset, ordered: bool = False) -> Dataset:
        """Return further rows in the kind of order that the training rows had, or in time order."""
        rows, columns = self.metadata.rows, self.schema.columns
        names = rows.order_columns if set(rows.order_columns) <= set(self.schema.names) else ()
        if dataset.order or not (ordered or rows.ordered or names):
            return dataset
        order: Order | None = read_order(columns, dataset.values, names, rows.ordered)
        if ordered and not rows.ordered:
            order = find_time_order(columns, dataset.values, is_known=True)
        return replace(dataset, order=order, related=None)

    @cached_property
    def _predictor(self) -> Predictor:
        weights = [member.ensemble_weight for member in self.members]
        readout = self.coding.readout(self.target)
        return Predictor(self.encoder, self.networks, weights, readout)

    def predict_raw(self, values: Floats) -> Floats:
        """Return `y_pred`, numbers in the user's units or probabilities, for (rows, columns)."""
        if values.ndim != 2 or values.shape[1] != len(self.schema.columns):
            raise ValueError(f"values has shape {values.shape}, not a column for each input")
        return self._predictor.predict(values, self.options.n_jobs)[0]

    def predict_table(self, X: Any) -> Floats:
        """Return `y_pred` for the user's own table, with a notice if its cells are odd."""
        values = self.encoder.schema.values(X, _ESTIMATORS[self.target.task])
        y_pred, is_unusual = self._predictor.predict(values, self.options.n_jobs)
        if np.count_nonzero(is_unusual):
            odd = values[is_unusual]
            odd = values if np.isinf(odd).any() else odd  # the error counts rows in the whole table
            if notice := check_inputs(self.encoder, odd).notice():
                notify("{notice}", notice=notice)
        return y_pred

    def predict(self, X: Any) -> NDArray[Any]:
        """Return labels or numbers for the user's own table, shaped as the targets were."""
        return self.target.decode(self.predict_table(X))

    def predict_bounds(
        self, values: Floats, y_pred: Floats, coverage: float
    ) -> tuple[Floats, Floats]:
        """Return (low, high), each shaped as `y_pred`, which hold this fraction of true numbers."""
        if self.target.classes:
            raise PlainpropError(
                "Intervals are for numbers, and this model predicts classes. Its probabilities say "
                "how sure it is."
            )
        if self.intervals is None:
            raise PlainpropError(
                "This model has no intervals: they come from rows held out of training, and it "
                "held none out or has learned more since. Train it again with some held out, as "
                "{example} does.",
                example=OptionRef("validation", 0.2),
            )
        low, high = self.intervals.bounds(values, y_pred, coverage)
        return np.maximum(low, self.coding.readout(self.target)["least"]), high

    def overlap(self, values: Floats, y_true: Floats) -> Overlap:
        """Find out whether these rows were seen in training."""
        return find_overlap(self.fingerprints, row_hashes(values, y_true))

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached predictor out of a pickle: its layout is for this process alone."""
        return {part.name: getattr(self, part.name) for part in fields(self)}
