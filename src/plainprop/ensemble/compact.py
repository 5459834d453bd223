"""The `compact` preset: one small tanh network, whose formula fits on a page.

Trial networks learn from part of the rows, and the rest choose their inputs and size. A network
of the chosen shape is then trained on all rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from plainprop.arrays import Floats, Indices, sample_rows
from plainprop.data.dataset import Dataset
from plainprop.data.splits import Split
from plainprop.ensemble.auto import base_config as auto_config
from plainprop.ensemble.config import (
    default_loss,
    default_output,
    default_penalty,
    is_truth_table,
    make_config,
    unit_counts,
    with_hidden_size,
)
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.members import fit_members, held_out_residuals, model_so_far
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.backprop import forward
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.training.job import Job, Run, TrainConfig, mean_loss
from plainprop.training.trainer import train_many

WIDE = 32
"""With more input units than this, some are selected."""

_INPUT_COUNTS = (4, 8, 16, 32, 64)
_HIDDEN_SIZES = (1, 3, 6, 12, 28)
_MOST_TRIAL_ROWS = 8_000
_MOST_RANKING_CELLS = 2_000_000

_LM_WORK = 2e8
"""Rows times outputs times weights squared, up to which Levenberg-Marquardt is the quicker way."""


def fit_compact(dataset: Dataset, options: Options, monitor: Monitor) -> Model:
    """Choose a small network's inputs and size by trials, and then train it."""
    config = make_config(base_config(dataset), options, dataset)
    encoded = EncodedDataset(dataset, options, config, monitor)
    n_inputs, n_outputs = len(encoded.units(config)), encoded.samples.n_outputs
    if isinstance(options.init, Network):
        config = with_hidden_size(config, options, n_inputs, n_outputs)
        return fit_members(encoded, config, 1, options.validation or 0.0)
    config = with_hidden_size(config, options, min(n_inputs, WIDE), n_outputs)
    search = _ShapeSearch(encoded, config)
    shape, residuals = _Shape(config.hidden, WIDE), None
    if search.splits:
        shape, trials = search.choose_shape()
        if monitor.stop_reason:
            return model_so_far(encoded, trials[:1])
        residuals = held_out_residuals(encoded, trials, [split.test for split in search.splits])

    count = options.members or 1
    is_users_split = search.splits and (options.validation or dataset.validation)
    split = search.splits[0] if is_users_split else search.all_rows
    monitor.plan(config.restarts * count)
    runs = train_many([search.job(config, shape, split, k) for k in range(count)], options, monitor)
    if any(run.trained.stop_reason == monitor.stop_reason for run in runs):
        return model_so_far(encoded, runs)
    return encoded.model(runs, [1.0] * count, residuals)


def base_config(dataset: Dataset) -> TrainConfig:
    """Return the preset's config. Its size stands only if no rows can be spared to choose one."""
    n_inputs, n_outputs = unit_counts(dataset)
    n_inputs = min(n_inputs, WIDE)
    largest = largest_size(n_inputs, n_outputs, len(dataset))
    has_few_rows = len(dataset) <= 400
    loss = default_loss(dataset.target)
    config = TrainConfig(
        hidden=(min(6, largest),),
        activation="tanh",
        output=default_output(dataset.target),
        loss=loss,
        solver="lm",
        scaling="standard",
        init_range=0.5,
        restarts=2 if has_few_rows else 3,
        batch_size=0,
        momentum=0.0,
        penalty=default_penalty(loss),
        bayesian=True,
        max_epochs=60.0 if has_few_rows else 120.0,
    )
    if is_truth_table(dataset):
        return replace(config, restarts=4)  # parity has many local minima
    n_weights = largest * (n_inputs + n_outputs + 1)
    if len(dataset) * n_outputs * n_weights**2 <= _LM_WORK:
        return config
    epochs = min(800, 100 + 10**7 // len(dataset))  # fewer as they grow dearer
    return replace(config, solver="lbfgs", bayesian=False, restarts=2, max_epochs=epochs)


def largest_size(n_inputs: int, n_outputs: int, rows: int) -> int:
    """Return the widest hidden layer that the budget of weights and biases allows.

    That is one for every three rows, kept between 100 and 300, and at least 40 for each output.
    """
    budget = max(min(max(rows // 3, 100), 300), 40 * n_outputs)
    return min(max((budget - n_outputs) // (n_inputs + 1 + n_outputs), 1), _HIDDEN_SIZES[-1])


@dataclass(frozen=True)
class _Shape:
    """A network's hidden layers, and how many of the best-ranked input units it takes."""

    hidden: tuple[int, ...]
    n_inputs: int


class _ShapeSearch:
    """Tries ever larger shapes on some splits, for as long as the held-out loss falls."""

    def __init__(self, encoded: EncodedDataset, config: TrainConfig) -> None:
        self._encoded = encoded
        self._config = config
        self._units = encoded.units(config)
        self.all_rows = encoded.all_rows
        self.splits = _trial_splits(encoded) if config.max_epochs else []
        self._rankings = {}
        if len(self._units) > WIDE:  # each split ranks for itself, or its test rows would choose
            self._rankings = _rank_inputs(encoded, config, [*self.splits, self.all_rows])

    def job(self, config: TrainConfig, shape: _Shape, split: Split, number: int = 0) -> Job:
        """Return a job of this shape, on one of `splits` or on `all_rows`."""
        job = self._encoded.job(replace(config, hidden=shape.hidden), split, number)
        if not self._rankings:
            return job
        chosen = self._rankings[split][: shape.n_inputs]
        return replace(job, input_units=self._units[np.sort(chosen)])

    def choose_shape(self) -> tuple[_Shape, list[Run]]:
        """Choose the inputs of a wide table, and then the hidden size unless the user has."""
        encoded, n_inputs = self._encoded, len(self._units)
        is_size_open = encoded.options.hidden is None
        if self._rankings:
            hidden = (3,) if is_size_open else self._config.hidden
            counts = sorted({min(count, n_inputs) for count in _INPUT_COUNTS})
            shape, runs = self._grow([_Shape(hidden, count) for count in counts])
            if not is_size_open or encoded.monitor.stop_reason:
                return shape, runs
            n_inputs = shape.n_inputs
        if not is_size_open:
            return self._grow([_Shape(self._config.hidden, n_inputs)])
        largest = largest_size(n_inputs, encoded.samples.n_outputs, len(encoded.dataset))
        sizes = [size for size in _HIDDEN_SIZES if size < 0.75 * largest] + [largest]
        shapes = [_Shape((size,), n_inputs) for size in sizes]
        if len(encoded.dataset) <= 100 and not encoded.dataset.target.classes:
            shapes.insert(0, _Shape((), n_inputs))  # even one tanh unit would bend to the noise
        return self._grow(shapes)

    def _grow(self, shapes: Sequence[_Shape]) -> tuple[_Shape, list[Run]]:
        """Try the shapes in turn, until two in a row gain under 3%, or three after a line."""
        best = shapes[0]
        best_loss, best_runs = self._try(best)
        # On few rows, a curve beats a line by about this much through chance alone.
        chance = 2.0 / len(self._encoded.dataset) ** 0.5
        for k, shape in enumerate(shapes[1:], start=1):
            patience, least_gain = (2, 0.03) if best.hidden else (3, chance)
            if k - shapes.index(best) > patience or self._encoded.monitor.stop_reason:
                break
            loss, runs = self._try(shape)
            if loss < (1.0 - least_gain) * best_loss:
                best, best_loss, best_runs = shape, loss, runs
        return best, best_runs

    def _try(self, shape: _Shape) -> tuple[float, list[Run]]:
        """Train briefly on each split, with no early stopping, and take the mean held-out loss."""
        encoded = self._encoded
        epochs = encoded.options.max_epochs or self._config.max_epochs / 2
        config = replace(self._config, restarts=1, max_epochs=epochs)
        jobs = []
        for split in self.splits:
            rows = split.train[sample_rows(len(split.train), _MOST_TRIAL_ROWS, encoded.seed)]
            jobs.append(replace(self.job(config, shape, split), rows=rows, held_out=np.arange(0)))
        encoded.monitor.plan(len(jobs))
        runs = train_many(jobs, encoded.options, encoded.monitor)
        losses = [
            mean_loss(run.job, run.trained.network, split.test)
            for run, split in zip(runs, self.splits, strict=True)
        ]
        return float(np.mean(losses)), runs


def _trial_splits(encoded: EncodedDataset) -> list[Split]:
    """Return the user's split, or up to four folds, so that enough rows are held out to choose."""
    dataset, fraction = encoded.dataset, encoded.options.validation
    if dataset.validation or fraction is not None:
        splits = encoded.splits(1, fraction or 0.0)
    elif is_truth_table(dataset):
        splits = []
    else:
        splits = encoded.splits(min(math.ceil(200 / len(dataset)), 4), 0.25)
    return [split for split in splits if len(split.test)]


def _rank_inputs(
    encoded: EncodedDataset, config: TrainConfig, splits: Sequence[Split]
) -> dict[Split, list[int]]:
    """Rank the config's input units on each split's training rows, by two measures in turns.

    One explains the targets by a line, which suits few rows. The other explains the net inputs
    of a small pilot network, and so finds the inputs that act only in curves or together.
    """
    shared = ("output", "loss", "input_transform", "bins", "sigmoid_amplitude", "sigmoid_width")
    settings = {name: getattr(config, name) for name in shared}
    pilot = replace(auto_config(encoded.dataset), hidden=(16,), **settings)
    encoded.monitor.plan(len(splits))
    jobs = [encoded.job(pilot, Split(split.train, np.arange(0))) for split in splits]
    runs = train_many(jobs, encoded.options, encoded.monitor)
    rankings = {}
    for split, run in zip(splits, runs, strict=True):
        units, network = run.job.input_units, run.trained.network
        most_rows = max(_MOST_RANKING_CELLS // len(units), 500)
        rows = split.train[sample_rows(len(split.train), most_rows, run.job.seed)]
        inputs, weights = encoded.samples.inputs(units, rows), encoded.samples.weights(rows)
        signals = forward(network.layers, network.activations, inputs)
        net_inputs = signals.net_inputs[0] / (signals.net_inputs[0].std(axis=0) + 1e-12)
        effects = signals.outputs[0].std(axis=0) * np.linalg.norm(network.weights[1], axis=1)
        orders = [
            forward_selection(inputs, wanted, weights, _INPUT_COUNTS[-1])
            for wanted in (encoded.samples.targets(rows, (0.0, 1.0)), net_inputs * effects)
        ]
        rankings[split] = list(dict.fromkeys(np.column_stack(orders).ravel().tolist()))
    return rankings


def forward_selection(inputs: Floats, targets: Floats, weights: Floats, count: int) -> Indices:
    """Take the input that most lowers a line's squared error, `count` times over.

    `inputs` is (rows, units), and `targets` (rows, outputs).
    """
    root = np.sqrt(weights)[:, None]
    fractions = weights / max(weights.sum(), 1e-300)
    left = (inputs - fractions @ inputs) * root
    unexplained = (targets - fractions @ targets) * root
    # An input that is nearly a mix of the chosen ones would need huge weights to tell anything.
    floor = 1e-3 * np.einsum("ij,ij->j", left, left) + 1e-300
    chosen: list[int] = []
    for _ in range(min(count, inputs.shape[1])):
        gains = ((left.T @ unexplained) ** 2).sum(axis=1)
        gains /= np.einsum("ij,ij->j", left, left) + floor
        gains[chosen] = -1.0
        chosen.append(int(gains.argmax()))
        # Gram-Schmidt: take the chosen input's direction out of the others and the targets.
        axis = left[:, chosen[-1]] / (np.linalg.norm(left[:, chosen[-1]]) + 1e-300)
        left -= np.outer(axis, axis @ left)
        unexplained -= np.outer(axis, axis @ unexplained)
    return np.array(chosen)
