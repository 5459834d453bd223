"""A dataset with its encoding: training jobs come out of it, and their runs go back into it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Indices, Records
from plainprop.data.dataset import Dataset, concatenate, training_weights
from plainprop.data.effects import fit_effects
from plainprop.data.encoder import Encoder, add_lookups, choose_features, choose_units, merge_units
from plainprop.data.fingerprint import make_fingerprint
from plainprop.data.region import summarize_region
from plainprop.data.splits import Split, make_splits
from plainprop.data.targets import OutputCoding, choose_coding
from plainprop.ensemble.config import monotone_signs
from plainprop.intervals import Intervals, fit_intervals
from plainprop.kernels.layout import FEATURE, UNIT
from plainprop.metadata import Metadata, RowProperties
from plainprop.model import Member, Model, Predictor
from plainprop.monitor import Monitor
from plainprop.nn.activations import Activation
from plainprop.nn.backprop import ROBUST_LOSSES
from plainprop.nn.network import Network
from plainprop.options import Options, resolve_seed
from plainprop.training.job import Job, Run, Samples, TrainConfig, make_samples

_SEED_STRIDE = 1_000_003
"""Job numbers stay below this, so that no two `random_state`s share a job's seed."""

_MOST_ONE_HOT = {"auto": 50, "compact": 500, "textbook": 500}
"""By preset, the levels that a column may have before their effects are looked up."""


def to_samples(
    dataset: Dataset,
    encoder: Encoder,
    coding: OutputCoding,
    class_weight: str | Mapping[Any, float] | None = None,
    like: Dataset | None = None,
) -> Samples:
    """Encode a dataset's rows for training. `like` is as in `training_weights`."""
    wanted = coding.encode(dataset.target, dataset.y_true)
    weights = training_weights(dataset, class_weight, like)
    n_classes = len(coding.scale) if coding.multiclass else 0
    return make_samples(dataset.values, encoder, wanted, weights, n_classes)


class EncodedDataset:
    """Translates between a dataset and the networks of one fit, in both directions.

    The rows are encoded once, for all configs that share `scaling` and `output` with `base`.
    Towards the networks, `splits`, `units` and `job` say what to train. On the way back,
    `predict_raw`, `intervals` and `model` turn trained runs into the user's terms.

    Rows are numbered as in the dataset, and the user's validation rows follow them.
    """

    def __init__(
        self, dataset: Dataset, options: Options, base: TrainConfig, monitor: Monitor
    ) -> None:
        self.dataset = dataset
        self.options = options
        self.monitor = monitor
        self.seed = resolve_seed(options.random_state)
        self.coding = _choose_coding(dataset, options, base)
        self._signs = monotone_signs(dataset, options)
        columns = dataset.schema.columns
        features = choose_features(columns, dataset.distributions, base.scaling)
        most = _MOST_ONE_HOT["textbook" if isinstance(options.init, Network) else options.preset]
        effects = []
        if wanted := [k for k, column in enumerate(columns) if len(column.levels) > most]:
            numbers = features[: len(columns)][[not column.levels for column in columns]]
            scaled = make_samples(
                dataset.values, Encoder(dataset.schema, numbers, numbers), dataset.y_true, None
            )
            effects = fit_effects(dataset, wanted, scaled.table[:, : len(numbers)])
        all_features, lookups = add_lookups(features, effects)
        self.encoder = Encoder(dataset.schema, all_features, np.zeros(0, UNIT), lookups)
        """As yet without input units, which each config has its own of."""
        rows = _with_validation_rows(dataset, options)
        self.values = rows.values
        self.y_true = rows.y_true
        self.samples = to_samples(rows, self.encoder, self.coding)
        if effects:
            left_out = np.hstack([own.left_out for own in effects])
            self.samples.table[: len(dataset), len(features) : len(all_features)] = left_out
        self._units: dict[tuple[str, int], Records] = {}

    def under(self, options: Options) -> "EncodedDataset":
        """Return the same encoded rows, for other options that would have encoded them alike."""
        other = copy.copy(self)
        other.options = options
        return other

    @cached_property
    def all_rows(self) -> Split:
        """The split that holds nothing out."""
        return Split(np.arange(len(self.dataset)), np.arange(0))

    def splits(self, count: int, fraction: float) -> list[Split]:
        """Return exactly `count` splits. Their test parts are empty if no row can be spared."""
        n_rows = len(self.dataset)
        if self.dataset.validation:
            return [Split(np.arange(n_rows), np.arange(n_rows, len(self.values)))] * count
        if self.options.validation is None:  # more held-out rows would tell little more
            fraction = min(fraction, 20_000 / n_rows)
        splits = make_splits(self.dataset, count, fraction, self.seed) if fraction else []
        splits = splits or [self.all_rows]
        return [splits[k % len(splits)] for k in range(count)]

    def units(self, config: TrainConfig) -> Records:
        """Return the input units of a network with this config."""
        key = (config.input_transform, config.bins)
        if key not in self._units:
            columns, distributions = self.dataset.schema.columns, self.dataset.distributions
            self._units[key] = choose_units(
                columns, distributions, self.encoder.features, config.scaling, *key, self._signs
            )
        return self._units[key]

    def job(self, config: TrainConfig, split: Split, number: int = 0) -> Job:
        """Return the job of training one network. Each `number` starts from other weights."""
        start = self.options.init if isinstance(self.options.init, Network) else None
        seed = self.seed * _SEED_STRIDE + number
        return Job(config, self.samples, self.units(config), split.train, split.test, seed, start)

    def predict_raw(self, run: Run, rows: Indices) -> Floats:
        """Return one trained network's `y_pred` for some rows."""
        readout = self.coding.readout(self.dataset.target)
        features, values = self.encoder.features, self.values[rows]
        if len(self.encoder.lookups):  # go from the rows' features, whose effects leave them out
            values = self.samples.table[rows, : len(features)].astype(np.float64)
            features = np.zeros(len(features), FEATURE)
            features["column"], features["scale"] = np.arange(len(features)), 1.0
        encoder = replace(self.encoder, features=features, input_units=run.job.input_units)
        return Predictor(encoder, [run.trained.network], [1.0], readout).predict(values, 1)[0]

    def intervals(self, y_pred: Floats, rows: Indices) -> Intervals | None:
        """Return `Model.intervals`, from the predictions for rows that were held out."""
        return fit_intervals(self.dataset, self.values[rows], self.y_true[rows], y_pred)

    def model(
        self, runs: Sequence[Run], weights: Sequence[float], intervals: Intervals | None = None
    ) -> Model:
        """Return the model that averages these runs' networks, in proportion to `weights`."""
        dataset = self.dataset
        units, positions = merge_units([run.job.input_units for run in runs])
        encoder = replace(self.encoder, input_units=units)
        members = tuple(
            _make_member(run, weight / sum(weights), len(units), inputs)
            for run, weight, inputs in zip(runs, weights, positions, strict=True)
        )
        region = summarize_region(dataset.schema, dataset.values, encoder.unit_columns)
        rows = RowProperties(
            grouped=dataset.groups is not None,
            ordered=dataset.ordered,
            weighted=dataset.weights is not None,
            order_columns=dataset.order.columns if dataset.order else (),
            repeats=dataset.related.kind if dataset.related else "",
        )
        return Model(
            encoder=encoder,
            target=dataset.target,
            coding=self.coding,
            members=members,
            options=replace(self.options, random_state=self.seed),
            fingerprints=(make_fingerprint(dataset.hashes),),
            intervals=intervals,
            metadata=Metadata(region, rows),
        )


def _choose_coding(dataset: Dataset, options: Options, base: TrainConfig) -> OutputCoding:
    """Return the targets' coding. That of amounts suits a linear and an exp output alike."""
    are_amounts = dataset.are_amounts & (options.output is None and options.preset != "textbook")
    are_amounts &= not isinstance(options.init, Network)
    may_log = are_amounts.all() and base.scaling == "robust"
    coding = choose_coding(
        dataset.target,
        dataset.y_true,
        dataset.weights,
        Activation("exp") if may_log else base.last_activation,
        base.scaling,
        is_robust=base.loss in ROBUST_LOSSES,
    )
    return replace(coding, amounts=tuple(np.flatnonzero(are_amounts).tolist()))


def _with_validation_rows(dataset: Dataset, options: Options) -> Dataset:
    """Return the training rows and then the user's validation rows, with class weights applied."""
    weights, extra = training_weights(dataset, options.class_weight), dataset.validation
    if not extra:
        return replace(dataset, weights=weights)
    if weights is not None:
        more = training_weights(extra, options.class_weight, like=dataset)
        weights = np.append(weights, np.full(len(extra), weights.mean()) if more is None else more)
    return replace(concatenate([replace(dataset, order=None), extra]), weights=weights)


def _make_member(run: Run, ensemble_weight: float, n_units: int, inputs: Indices) -> Member:
    """Widen a run's first layer to all the model's units, of which its own are `inputs`."""
    trained = run.trained
    weights = np.zeros((n_units, trained.network.sizes[1]))
    np.add.at(weights, inputs, trained.network.weights[0])
    return Member(
        network=trained.network.with_first_weights(weights),
        ensemble_weight=ensemble_weight,
        config=run.job.config,
        inputs=inputs,
        history=trained.history,
        stop_reason=trained.stop_reason,
        optimizer_state=trained.optimizer_state,
    )
