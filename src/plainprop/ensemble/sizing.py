"""Choosing a small network's inputs and hidden size, by trials on held-out rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from plainprop.data.splits import Split
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.selection import rankings
from plainprop.training.config import TrainConfig
from plainprop.training.dispatch import train_many
from plainprop.training.job import Job, Run
from plainprop.training.losses import mean_loss

MOST_WEIGHTS, _WEIGHTS_AN_OUTPUT = 300, 40
"""Biases included. Only a network with many outputs gets more."""

WIDE = 32
"""With more input units than this, they are selected."""

ALL_ROWS = -1

_COUNTS = (4, 8, 16, 32, 64)
_SIZES = (1, 3, 6, 12, 28)
_WORTH_MORE = 0.97
"""A larger network must bring the held-out loss below this share of a smaller one's."""

_LINE_ROWS = 100
"""With so few rows even one tanh unit bends to the noise, so a straight line is tried first."""

_TRIAL_ROWS = 8_000
_TRIAL_NUMBER = 999_983
"""Trials start from other weights than any member does, so that each is a further restart."""


@dataclass(frozen=True)
class Shape:
    hidden: tuple[int, ...]
    inputs: int = WIDE
    ranking: int = -1
    """Which of `selection.rankings` the inputs are the first of."""


@dataclass(frozen=True, eq=False)
class Trial:
    shape: Shape
    runs: list[Run]
    """One for each split."""
    loss: float


def largest_size(inputs: int, outputs: int, rows: int) -> int:
    """Few rows could not pin down the most weights."""
    weights = max(min(max(rows // 3, 100), MOST_WEIGHTS), _WEIGHTS_AN_OUTPUT * outputs)
    return min(max((weights - outputs) // (inputs + 1 + outputs), 1), _SIZES[-1])


class Sizing:
    def __init__(
        self, encoded: EncodedDataset, config: TrainConfig, splits: Sequence[Split]
    ) -> None:
        self._encoded, self._config, self._splits = encoded, config, splits
        self._units = encoded.units(config)
        self._orders = None
        if len(self._units) > WIDE:  # each split ranks for itself, or its test rows would choose
            self._orders = rankings(encoded, config, [*splits, encoded.all_rows], _COUNTS[-1])

    def job(self, config: TrainConfig, shape: Shape, split: Split, turn: int, number: int) -> Job:
        """`turn` says whose ranking of the inputs applies: a split's, or that of ALL_ROWS."""
        job = self._encoded.job(replace(config, hidden=shape.hidden), split, number)
        if self._orders is None:
            return job
        chosen = np.sort(self._orders[turn][shape.ranking][: shape.inputs])
        return replace(job, input_units=self._units[chosen])

    def best_trial(self) -> Trial:
        is_size_open = self._encoded.options.hidden is None
        shape = Shape((3,) if is_size_open else self._config.hidden, len(self._units))
        if self._orders is not None:
            counts = sorted({min(count, len(self._units)) for count in _COUNTS})
            ladders = [[Shape(shape.hidden, count, k) for count in counts] for k in (0, 1)]
            best = min(map(self._climb, ladders), key=lambda trial: trial.loss)
            if not is_size_open or self._encoded.monitor.stop_reason:
                return best
            shape = best.shape
        if not is_size_open:
            return self._trial(shape)
        encoded = self._encoded
        largest = largest_size(shape.inputs, encoded.samples.n_outputs, len(encoded.dataset))
        sizes: list[tuple[int, ...]] = [(size,) for size in _SIZES if size < 0.75 * largest]
        if len(encoded.dataset) <= _LINE_ROWS and not encoded.dataset.target.classes:
            sizes.insert(0, ())
        return self._climb(replace(shape, hidden=size) for size in [*sizes, (largest,)])

    def _climb(self, shapes: Iterable[Shape]) -> Trial:
        """Try ever larger shapes, until two in a row gain nothing."""
        trials = map(self._trial, shapes)
        best, misses = next(trials), 0
        bending = 1.0 - 2.0 / len(self._encoded.dataset) ** 0.5  # by chance, a curve gains less
        while (
            misses < 2 + (not best.shape.hidden)
            and not self._encoded.monitor.stop_reason
            and (trial := next(trials, None))
        ):
            is_better = trial.loss < (_WORTH_MORE if best.shape.hidden else bending) * best.loss
            best, misses = (trial, 0) if is_better else (best, misses + 1)
        return best

    def _trial(self, shape: Shape) -> Trial:
        encoded, config, jobs = self._encoded, replace(self._config, restarts=1), []
        if encoded.options.max_epochs is None:
            config = replace(config, max_epochs=config.max_epochs / 2)
        for turn, split in enumerate(self._splits):
            rows = split.train
            if len(rows) > _TRIAL_ROWS:
                rows = np.sort(np.random.default_rng(encoded.seed).choice(rows, _TRIAL_ROWS, False))
            jobs.append(self.job(config, shape, Split(rows, rows[:0]), turn, _TRIAL_NUMBER))
        encoded.monitor.plan(len(jobs))
        runs = train_many(jobs, encoded.options, encoded.monitor)
        losses = [
            mean_loss(run.job, run.trained.network, split.test)
            for run, split in zip(runs, self._splits, strict=True)
        ]
        return Trial(shape, runs, float(np.mean(losses)))
