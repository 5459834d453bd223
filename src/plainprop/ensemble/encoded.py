"""What every preset does around its networks: encode the rows, run the jobs, make the model."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Indices, Records
from plainprop.data.choosing import choose_features, choose_units
from plainprop.data.coding import choose_coding
from plainprop.data.dataset import Dataset, training_weights
from plainprop.data.encoder import Encoder, merge_units
from plainprop.data.fingerprint import fingerprint
from plainprop.data.region import summarize_region
from plainprop.data.splits import Split, make_splits
from plainprop.metadata import Metadata, RowProperties
from plainprop.model import Member, Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.predictor import Predictor
from plainprop.training.config import TrainConfig
from plainprop.training.job import Job, Run
from plainprop.training.samples import make_samples

_MOST_RESIDUALS = 1_000
_MOST_HELD_OUT = 20_000
"""More held-out rows than this would tell little more, so the rest are learned from."""


def resolve_seed(random_state: Any) -> int:
    if hasattr(random_state, "bytes"):
        return int.from_bytes(random_state.bytes(7))
    return int(np.random.SeedSequence().entropy % 2**56 if random_state is None else random_state)  # type: ignore[operator]


def residual_sizes(errors: Floats) -> Floats:
    """The errors' sizes in rising order, thinned evenly: (at most 1,000, targets)."""
    sizes = np.sort(np.abs(errors), axis=0)
    kept = min(len(sizes), _MOST_RESIDUALS)
    return sizes[np.arange(1, kept + 1) * (len(sizes) + 1) // (kept + 1) - 1]


class EncodedDataset:
    """One table, encoded once for recipes that share `scaling` and `output`.

    Rows are numbered as in the problem, and the user's validation rows follow them.
    """

    def __init__(
        self, dataset: Dataset, options: Options, base: TrainConfig, monitor: Monitor
    ) -> None:
        self.dataset, self.options, self.monitor = dataset, options, monitor
        self.seed = resolve_seed(options.random_state)
        self.features = choose_features(dataset.schema.columns, dataset.profiles, base.scaling)
        self.coding = choose_coding(
            dataset.target, dataset.y_true, dataset.weights, base.last_activation, base.scaling
        )
        self.values, self.y_true = dataset.values, dataset.y_true
        weights = training_weights(dataset, options.class_weight)
        if extra := dataset.validation:
            self.values = np.concatenate([self.values, extra.values])
            self.y_true = np.concatenate([self.y_true, extra.y_true])
            more = training_weights(extra, options.class_weight, like=dataset)
            if weights is not None:
                more = np.full(len(extra), weights.mean()) if more is None else more
                weights = np.concatenate([weights, more])
        wanted = self.coding.encode(dataset.target, self.y_true)
        n_classes = len(self.coding.scale) if self.coding.multiclass else 0
        self.samples = make_samples(self.values, self.features, wanted, weights, n_classes)
        self._units: dict[tuple[str, int], Records] = {}

    @property
    def all_rows(self) -> Split:
        return Split(np.arange(len(self.dataset)), np.arange(0))

    def under(self, options: Options) -> "EncodedDataset":
        """The same encoded rows, for other options that would have encoded them alike."""
        other = copy.copy(self)
        other.options = options
        return other

    def splits(self, count: int, share: float) -> list[Split]:
        """`count` ways to hold rows out; their test parts are empty where none can be spared."""
        rows = len(self.dataset)
        if self.dataset.validation:
            return [Split(np.arange(rows), np.arange(rows, len(self.values)))] * count
        if self.options.validation is None:
            share = min(share, _MOST_HELD_OUT / rows)
        found = make_splits(self.dataset, count, share, self.seed) if share else []
        found = found or [self.all_rows]
        return [found[k % len(found)] for k in range(count)]

    def units(self, config: TrainConfig) -> Records:
        if (key := (config.input_transform, config.bins)) not in self._units:
            columns, profiles = self.dataset.schema.columns, self.dataset.profiles
            self._units[key] = choose_units(columns, profiles, self.features, *key)
        return self._units[key]

    def job(self, config: TrainConfig, split: Split, number: int = 0) -> Job:
        """`number` tells apart the jobs that should start from different weights."""
        start = self.options.init if isinstance(self.options.init, Network) else None
        seed = self.seed * 1_000_003 + number
        return Job(config, self.samples, self.units(config), split.train, split.test, seed, start)

    def predict_raw(self, run: Run, rows: Indices) -> Floats:
        """What one trained network says about some rows."""
        readout = self.coding.readout(self.dataset.target)
        alone = Predictor(self.features, run.job.input_units, [run.trained.network], [1.0], readout)
        return alone.predict(self.values[rows], 1)[0]

    def residuals(self, y_pred: Floats, rows: Indices) -> Floats | None:
        """Sizes of error from answers to rows that were not trained on, thinned evenly."""
        if self.dataset.target.classes or not len(rows):
            return None
        return residual_sizes(y_pred - self.y_true[rows])

    def model(
        self, runs: Sequence[Run], shares: Sequence[float], residuals: Floats | None = None
    ) -> Model:
        units, positions = merge_units([run.job.input_units for run in runs])
        members = tuple(
            _member(run, share / sum(shares), len(units), inputs)
            for run, share, inputs in zip(runs, shares, positions, strict=True)
        )
        dataset = self.dataset
        encoder = Encoder(dataset.schema, self.features, units)
        options = replace(self.options, random_state=self.seed)
        marks = (fingerprint(dataset.hashes),)
        metadata = Metadata(
            summarize_region(dataset.schema, dataset.values, encoder.unit_columns),
            RowProperties(dataset.groups is not None, dataset.ordered, dataset.weights is not None),
        )
        return Model(
            encoder,
            dataset.target,
            self.coding,
            members,
            options,
            marks,
            residuals,
            metadata=metadata,
        )


def _member(run: Run, share: float, n_units: int, inputs: Indices) -> Member:
    trained = run.trained
    first, *others = trained.network.layers
    weights = np.zeros((n_units, first.weights.shape[1]))
    np.add.at(weights, inputs, first.weights)
    network = trained.network.with_layers([(weights, first.biases), *others])
    return Member(
        network,
        share,
        run.job.config,
        inputs,
        trained.history,
        trained.stop_reason,
        trained.optimizer_state,
    )
