"""The `compact` preset: one small tanh network, whose formula fits on a page.

Trial networks learn from part of the rows, and the rest choose their inputs and size. The chosen
one then goes on with all rows, against a few fresh starts. On a small table, a quadratic surface
may take its place.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from plainprop.arrays import Floats, Indices, sample_rows
from plainprop.data.dataset import Dataset
from plainprop.data.splits import Split
from plainprop.data.targets import fill_blanks
from plainprop.ensemble import auto
from plainprop.ensemble.config import (
    CONFIG_OPTIONS,
    default_loss,
    default_output,
    default_penalty,
    is_truth_table,
    make_config,
    unit_counts,
    with_hidden_size,
)
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.members import (
    SURFACE_MARGIN,
    fit_members,
    model_so_far,
    predict_by_many_folds,
    scaled_errors,
)
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.backprop import forward
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.training.job import Job, Run, TrainConfig, TrainResult, mean_loss
from plainprop.training.trainer import train_many

WIDE = 32
"""With more input units than this, some are selected."""

_INPUT_COUNTS = (4, 8, 16, 32, 64)
_HIDDEN_SIZES = (1, 3, 6, 12, 28)

_LM_WORK = 2e8
"""Rows times outputs times weights squared, up to which Levenberg-Marquardt is the quicker way."""

_WORTH_MORE = 0.97
"""A larger network must bring the held-out loss below this fraction of a smaller one's."""

_LINE_ROWS = 100
"""With so few rows even one tanh unit bends to the noise, so a straight line is tried first."""

_MOST_TRIAL_ROWS = 8_000
_MOST_RANKING_CELLS = 2_000_000
_TRIAL_NUMBER = 999_983
"""Trials start from other weights than any member does, so that each is a further restart."""


def fit_compact(dataset: Dataset, options: Options, monitor: Monitor) -> Model:
    """Choose a small network's inputs and size by trials, and then train it."""
    base = base_config(dataset)
    if options.hidden == ():  # a line cannot bend to a long-tailed input, so it gets its log too
        base = replace(base, scaling="robust", input_transform="logged")
    config = make_config(base, options, dataset)
    encoded = EncodedDataset(dataset, options, config, monitor)
    n_inputs, n_outputs = len(encoded.units(config)), encoded.samples.n_outputs
    if isinstance(options.init, Network):
        config = with_hidden_size(config, options, n_inputs, n_outputs)
        return fit_members(encoded, config, 1, options.validation or 0.0)
    config = with_hidden_size(config, options, min(n_inputs, WIDE), n_outputs)
    splits = _trial_splits(encoded) if config.max_epochs else []
    search = _ShapeSearch(encoded, config, splits)
    best = search.best_trial() if splits else None
    if best and monitor.stop_reason:
        return model_so_far(encoded, best.runs[:1])
    rows = np.concatenate([np.arange(0), *(split.test for split in splits)])
    intervals = None
    if best:
        y_pred = np.concatenate(list(map(encoded.predict_raw, best.runs, (s.test for s in splits))))
        intervals = encoded.intervals(y_pred, rows)
        if surface := _fit_surface(encoded, best, y_pred, rows):
            return surface

    count = options.members or 1
    is_users_split = splits and (options.validation or dataset.validation)
    split = splits[0] if is_users_split else encoded.all_rows
    shape = best.shape if best else _Shape(config.hidden, WIDE)
    first, *others = (search.job(config, shape, split, k) for k in range(count))
    starts = [first]
    if best and options.max_epochs is None:
        starts = _with_warm_start(first, best.runs[0])
    monitor.plan(config.restarts * count)
    runs = train_many([*starts, *others], options, monitor, n_needed=len(starts))
    if best and starts[0].start and not first.start:
        runs[0] = _with_trial_history(runs[0], best.runs[0].trained)
    kept = min(runs[: len(starts)], key=lambda run: run.trained.score)
    job = replace(kept.job, config=replace(kept.job.config, restarts=first.config.restarts))
    runs = [Run(job, kept.trained), *runs[len(starts) :]]
    if len(runs) < count or any(run.trained.stop_reason == monitor.stop_reason for run in runs):
        return model_so_far(encoded, runs)
    return encoded.model(runs, [1.0] * count, intervals)


def _fit_surface(
    encoded: EncodedDataset, rival: "_Trial", y_rival: Floats, rows: Indices
) -> Model | None:
    """Return a quadratic surface, if it predicts these held-out rows better than the best trial."""
    dataset, options = encoded.dataset, encoded.options
    line = replace(auto.linear_config(dataset), scaling="standard", input_transform="plain")
    shaping = (*CONFIG_OPTIONS, "members", "validation", "increasing", "decreasing")
    is_open = not dataset.validation and all(getattr(options, name) is None for name in shaping)
    if not (is_open and (config := auto.quadratic_config(encoded, line))):
        return None
    y_pred = predict_by_many_folds(encoded, config)[rows]
    y_true, weights = dataset.y_true[rows], encoded.samples.weights(rows)
    own, other = (
        np.sum(scaled_errors(dataset.target, y, y_true, weights) ** 2) for y in (y_pred, y_rival)
    )
    if own * (1.0 if rival.shape.hidden else SURFACE_MARGIN) >= other:
        return None
    runs = train_many([encoded.job(config, encoded.all_rows)], options, encoded.monitor)
    return encoded.model(runs, [1.0], encoded.intervals(y_pred, rows))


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


def _with_warm_start(job: Job, trial: Run) -> list[Job]:
    """Divide a job's restarts between two jobs, of which the first goes on from the trial.

    With validation rows it repeats the trial's start instead, so that they judge every epoch.
    """
    if job.config.restarts == 1 or not np.array_equal(trial.job.input_units, job.input_units):
        return [job]
    warm = replace(job, config=replace(job.config, restarts=1))
    if len(job.held_out):
        warm = replace(warm, seed=trial.job.seed)
    else:
        state = trial.trained.optimizer_state
        warm = replace(warm, start=trial.trained.network, optimizer_state=state)
    return [warm, replace(job, config=replace(job.config, restarts=job.config.restarts - 1))]


def _with_trial_history(run: Run, trial: TrainResult) -> Run:
    """Count the epochs of the trial that a run went on from as its own first ones."""
    history = run.trained.history.copy()
    history[:, :2] += trial.history[-1:, :2].sum(axis=0)  # epochs and updates
    config = replace(run.job.config, max_epochs=run.job.config.max_epochs + trial.epochs)
    trained = replace(run.trained, history=np.vstack([trial.history, history]))
    return Run(replace(run.job, config=config), trained)


@dataclass(frozen=True)
class _Shape:
    """A network's hidden layers, and on a wide table its inputs: the first few of a ranking."""

    hidden: tuple[int, ...]
    n_inputs: int
    ranking: str = "network"


@dataclass(frozen=True, eq=False)
class _Trial:
    """A shape's run on each split, and their mean held-out loss."""

    shape: _Shape
    runs: list[Run]
    loss: float


class _ShapeSearch:
    """Tries ever larger shapes on some splits, for as long as the held-out loss falls."""

    def __init__(
        self, encoded: EncodedDataset, config: TrainConfig, splits: Sequence[Split]
    ) -> None:
        self._encoded = encoded
        self._config = config
        self._splits = splits
        self._units = encoded.units(config)
        self._rankings = {}
        if len(self._units) > WIDE:  # each split ranks for itself, or its test rows would choose
            self._rankings = _rank_inputs(encoded, config, [*splits, encoded.all_rows])

    def job(self, config: TrainConfig, shape: _Shape, split: Split, number: int) -> Job:
        """Return a job of this shape, on one of the search's splits or on all rows."""
        job = self._encoded.job(replace(config, hidden=shape.hidden), split, number)
        if not self._rankings:
            return job
        chosen = self._rankings[split][shape.ranking][: shape.n_inputs]
        return replace(job, input_units=self._units[np.sort(chosen)])

    def best_trial(self) -> _Trial:
        """Choose the inputs of a wide table, and then the hidden size unless the user has."""
        encoded = self._encoded
        is_size_open = encoded.options.hidden is None
        shape = _Shape((3,) if is_size_open else self._config.hidden, len(self._units))
        if self._rankings:
            counts = sorted({min(count, len(self._units)) for count in _INPUT_COUNTS})
            trials = [
                self._grow([_Shape(shape.hidden, count, ranking) for count in counts])
                for ranking in ("linear", "network")
            ]
            best = min(trials, key=lambda trial: trial.loss)
            if not is_size_open or encoded.monitor.stop_reason:
                return best
            shape = best.shape
        if not is_size_open:
            return self._run_trial(shape)
        largest = largest_size(shape.n_inputs, encoded.samples.n_outputs, len(encoded.dataset))
        sizes = [size for size in _HIDDEN_SIZES if size < 0.75 * largest] + [largest]
        shapes = [replace(shape, hidden=(size,)) for size in sizes]
        if len(encoded.dataset) <= _LINE_ROWS and not encoded.dataset.target.classes:
            shapes.insert(0, replace(shape, hidden=()))
        return self._grow(shapes)

    def _grow(self, shapes: Sequence[_Shape]) -> _Trial:
        """Try the shapes in turn, until two in a row gain nothing, or three after a line."""
        best = self._run_trial(shapes[0])
        n_failed = 0
        for shape in shapes[1:]:
            if n_failed >= (2 if best.shape.hidden else 3) or self._encoded.monitor.stop_reason:
                break
            # On few rows, a curve beats a line by about this much through chance alone.
            chance = 2.0 / len(self._encoded.dataset) ** 0.5
            trial = self._run_trial(shape)
            if trial.loss < (_WORTH_MORE if best.shape.hidden else 1.0 - chance) * best.loss:
                best, n_failed = trial, 0
            else:
                n_failed += 1
        return best

    def _run_trial(self, shape: _Shape) -> _Trial:
        """Train the shape briefly on each split, with no early stopping."""
        encoded = self._encoded
        config = replace(self._config, restarts=1)
        if encoded.options.max_epochs is None:
            config = replace(config, max_epochs=config.max_epochs / 2)
        jobs = []
        for split in self._splits:
            rows = split.train[sample_rows(len(split.train), _MOST_TRIAL_ROWS, encoded.seed)]
            job = self.job(config, shape, split, _TRIAL_NUMBER)
            jobs.append(replace(job, rows=rows, held_out=np.arange(0)))
        encoded.monitor.plan(len(jobs))
        runs = train_many(jobs, encoded.options, encoded.monitor)
        losses = [
            mean_loss(run.job, run.trained.network, split.test)
            for run, split in zip(runs, self._splits, strict=True)
        ]
        return _Trial(shape, runs, float(np.mean(losses)))


def _rank_inputs(
    encoded: EncodedDataset, config: TrainConfig, splits: Sequence[Split]
) -> dict[Split, dict[str, Indices]]:
    """Rank the config's input units in two ways, on each split's training rows.

    "linear" explains the targets by a line, which suits few rows. "network" explains the net inputs
    of a small pilot network, and so finds the inputs that act only in curves or together.
    """
    shared = ("output", "loss", "input_transform", "bins", "sigmoid_amplitude", "sigmoid_width")
    pilot = replace(
        auto.base_config(encoded.dataset),
        hidden=(16,),
        **{name: getattr(config, name) for name in shared},
    )
    encoded.monitor.plan(len(splits))
    jobs = [encoded.job(pilot, Split(split.train, np.arange(0))) for split in splits]
    runs = train_many(jobs, encoded.options, encoded.monitor)
    rankings = {}
    for split, run in zip(splits, runs, strict=True):
        units, network = run.job.input_units, run.trained.network
        most_rows = max(_MOST_RANKING_CELLS // len(units), 500)
        rows = split.train[sample_rows(len(split.train), most_rows, run.job.seed)]
        inputs = encoded.samples.inputs(units, rows)
        targets = fill_blanks(encoded.samples.targets(rows, (0.0, 1.0)))
        weights = encoded.samples.weights(rows)
        signals = forward(network.layers, network.activations, inputs)
        net_inputs = signals.net_inputs[0] / (signals.net_inputs[0].std(axis=0) + 1e-12)
        effects = signals.outputs[0].std(axis=0) * np.linalg.norm(network.weights[1], axis=1)
        rankings[split] = {
            "linear": forward_selection(inputs, targets, weights, _INPUT_COUNTS[-1]),
            "network": forward_selection(inputs, net_inputs * effects, weights, _INPUT_COUNTS[-1]),
        }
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
