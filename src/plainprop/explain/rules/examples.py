"""The examples that rules are fitted to: rows that the model labels, sorted into bins.

An *outcome* is what a rule gives: a number in the user's units, or a label's position.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices, Mask, sample_rows
from plainprop.data.splits import make_strata
from plainprop.explain.distillation import synthesize_rows
from plainprop.explain.importance import rank_columns
from plainprop.explain.rules.boxes import BINS, MISSING_BIN, BinnedData, BoxList
from plainprop.explain.rules.rule_list import Condition, Interval, LevelSet, Rule
from plainprop.explain.selection import announce_output, find_used_columns, pick_output
from plainprop.model import Model

_MAX_REAL_ROWS = 40_000
_SYNTHETIC_ROWS = 24_000
_MAX_CELLS = 4_000_000
_SYNTHETIC_WEIGHT = 4_000
"""All the synthetic rows together weigh as much as this many real ones."""
_TINY_TABLE = 90
"""Below this many rows they weigh ever less, because the reader will check each real row."""
_MAX_CLASS_WEIGHT = 4.0
_MAX_COLUMNS = 64
_MAX_BINS = BINS - 1


@dataclass(frozen=True, eq=False)
class Teacher:
    """The one target of a model that a list of rules imitates."""

    model: Model
    target: int = 0
    single_class: int | None = None
    """One class among several, if the rules tell only that class from the rest."""

    @cached_property
    def labels(self) -> NDArray[np.generic]:
        """The classes that a rule can give; empty for a numeric target."""
        if self.model.target.task == "regression":
            return np.empty(0)
        classes = self.model.target.classes[self.target]
        if self.single_class is None:
            return classes
        label = classes.tolist()[self.single_class]
        return np.array([f"not {label}", label], dtype=object)

    def outcomes(self, values: Floats) -> Floats:
        """Return the outcome that the model predicts for each row, obeying its threshold."""
        y_pred = self.model.predict_raw(values)
        return self.to_outcomes(self.model.target.decide(y_pred) if len(self.labels) else y_pred)

    def to_outcomes(self, y: NDArray[np.float64 | np.int64]) -> Floats:
        """Convert encoded targets, (rows, targets), to outcomes, (rows,). NaN stays NaN."""
        column = y[:, self.target].astype(np.float64)
        if self.single_class is None:
            return column
        return np.where(np.isnan(column), np.nan, column == self.single_class)


def make_teacher(model: Model, output: object = None) -> Teacher:
    """Return the teacher for `output`: one of several targets, or one class against the rest."""
    classes = model.target.classes
    if len(classes) != 1:
        return Teacher(model, announce_output(model.target, output))
    if output is None:
        return Teacher(model)
    picked = pick_output(model.target, output)
    return Teacher(model, single_class=picked if len(classes[0]) > 2 else None)


@dataclass(frozen=True, eq=False)
class Examples:
    """The rows that rules are fitted to, in random order, so that the first are a sample of all."""

    values: Floats
    """(rows, columns)"""
    outcomes: Floats
    weights: Floats
    """They sum to 1."""
    n_classes: int
    """0 for a numeric target."""
    n_real: float = np.inf
    """How many real rows they stand for."""

    def losses(self, y_pred: Floats | float) -> Floats:
        """Return each row's weighted loss: 0-1 loss for classes, squared error for numbers."""
        errors = self.outcomes - y_pred
        return self.weights * (errors != 0 if self.n_classes else errors**2)

    @cached_property
    def baseline(self) -> float:
        """The best outcome without any condition: the commonest class, or the mean."""
        if self.n_classes:
            return float(np.bincount(self.outcomes.astype(np.int64), self.weights).argmax())
        return float(self.weights @ self.outcomes)

    @cached_property
    def baseline_loss(self) -> float:
        """The loss of giving every row the baseline."""
        return float(self.losses(self.baseline).sum())

    @property
    def offset(self) -> float:
        """What to subtract from outcomes to standardize them: nothing for classes."""
        return 0.0 if self.n_classes else self.baseline

    @property
    def scale(self) -> float:
        """What to divide outcomes by to standardize them: 1 for classes."""
        return 1.0 if self.n_classes else self.baseline_loss**0.5 or 1.0


def make_examples(teacher: Teacher, values: Floats, rng: np.random.Generator) -> Examples:
    """Have the teacher label a sample of the real rows, and synthetic rows near them."""
    max_rows = max(_MAX_CELLS // values.shape[1], 2_000)
    real = values[sample_rows(len(values), min(_MAX_REAL_ROWS, max_rows))]
    y_real = teacher.outcomes(real)
    n_classes = len(teacher.labels)
    n_synthetic = min(_SYNTHETIC_ROWS, max_rows)
    strata = make_strata(y_real, is_class=n_classes > 0)
    synthetic = synthesize_rows(real, teacher.model.schema, n_synthetic, rng, strata)
    outcomes = np.concatenate([y_real, teacher.outcomes(synthetic)])

    weights = np.ones(len(outcomes))
    weights[len(real) :] = _SYNTHETIC_WEIGHT * min(len(real) / _TINY_TABLE, 1.0) ** 2 / n_synthetic
    if n_classes:  # a class of under half the mean size weighs more, so that no list ignores it
        sizes = np.bincount(strata, minlength=n_classes)
        factors = np.clip(sizes[sizes > 0].mean() / 2 / sizes.clip(1), 1.0, _MAX_CLASS_WEIGHT)
        weights *= np.where(sizes, factors, 1.0)[outcomes.astype(np.int64)]

    order = rng.permutation(len(outcomes))
    rows = np.asfortranarray(np.concatenate([real, synthetic])[order])  # conditions read columns
    return Examples(rows, outcomes[order], weights[order] / weights.sum(), n_classes, len(values))


def choose_columns(teacher: Teacher, examples: Examples) -> list[int]:
    """Return the columns that the model uses, by falling permutation importance; at least one."""
    model = teacher.model
    output = teacher.target if len(model.target.names) > 1 else None
    n_rows = max(2_000 // len(model.schema.columns), 16)
    names = rank_columns(model, examples.values[:n_rows], output=output)["column"]
    is_used = find_used_columns(model)
    return [k for k in map(model.schema.position, names) if is_used[k]][:_MAX_COLUMNS] or [0]


@dataclass(frozen=True, eq=False)
class NumberBins:
    """The bins of a number or a date."""

    column: int
    cuts: Floats

    def __len__(self) -> int:
        return len(self.cuts) + 1

    def assign(self, cells: Floats) -> Indices:
        """Return each cell's bin."""
        return np.where(np.isnan(cells), MISSING_BIN, np.searchsorted(self.cuts, cells, "right"))

    def to_condition(self, allowed: Mask) -> Interval:
        """Return the condition that these bins meet, (BINS,). They must form one run."""
        run = np.flatnonzero(allowed[: len(self)])
        edges = [-np.inf, *self.cuts.tolist(), np.inf]
        low, high = (edges[run[0]], edges[run[-1] + 1]) if len(run) else (np.inf, np.inf)
        return Interval(self.column, low, high, bool(allowed[MISSING_BIN]))


@dataclass(frozen=True, eq=False)
class LevelBins:
    """The bins of a category."""

    column: int
    bin_of_level: Indices
    """First that of unknown levels, then that of each level."""

    def __len__(self) -> int:
        return int(self.bin_of_level.max()) + 1

    def assign(self, cells: Floats) -> Indices:
        """Return each cell's bin."""
        levels = np.nan_to_num(cells).astype(np.int64)
        return np.where(np.isnan(cells), MISSING_BIN, self.bin_of_level[levels + 1])

    def to_condition(self, allowed: Mask) -> LevelSet:
        """Return the condition that these bins meet, (BINS,)."""
        levels = np.flatnonzero(allowed[self.bin_of_level]) - 1
        return LevelSet(self.column, frozenset(levels.tolist()), bool(allowed[MISSING_BIN]))


Binning = NumberBins | LevelBins


def choose_bins(teacher: Teacher, examples: Examples) -> list[Binning]:
    """Return the bins of each column that the model uses."""
    binnings: list[Binning] = []
    for k in sorted(choose_columns(teacher, examples)):
        column, cells = teacher.model.schema.columns[k], examples.values[:, k]
        if column.kind == "category":
            binnings.append(LevelBins(k, _group_levels(cells, len(column.levels), examples)))
            continue
        known = np.sort(cells[~np.isnan(cells)])
        lower_edges = np.unique(known)
        if len(lower_edges) > _MAX_BINS:
            lower_edges = np.unique(known[np.arange(_MAX_BINS) * len(known) // _MAX_BINS])
        binnings.append(NumberBins(k, lower_edges[1:]))
    return binnings


def _group_levels(cells: Floats, n_levels: int, examples: Examples) -> Indices:
    """Give each level a bin or, if they are too many, group those of like mean outcome."""
    count = n_levels + 1  # with the unknown level
    if count <= _MAX_BINS:
        return np.arange(count)
    is_known = ~np.isnan(cells)
    levels = cells[is_known].astype(np.int64) + 1
    sums = np.bincount(levels, examples.outcomes[is_known], count)
    shrunk_means = (sums + examples.outcomes.mean()) / (np.bincount(levels, minlength=count) + 1)
    return np.argsort(np.argsort(shrunk_means)) * _MAX_BINS // count


def bin_examples(examples: Examples, binnings: Sequence[Binning]) -> BinnedData:
    """Lay the examples out for the kernels, filled up to whole words with rows of no weight."""
    n_words = math.ceil(len(examples.outcomes) / 64)
    padding = (0, 64 * n_words - len(examples.outcomes))
    columns = [b.assign(examples.values[:, b.column]).astype(np.uint8) for b in binnings]
    bins = np.pad(np.stack(columns), ((0, 0), padding))
    edges = np.arange(BINS + 1, dtype=np.uint8)[:, None]
    rows_below = [np.packbits(cells < edges, axis=1, bitorder="little") for cells in bins]
    standardized = (examples.outcomes - examples.offset) / examples.scale  # to fit in float32
    return BinnedData(
        bins=bins.T.copy(),
        rows_below=np.stack(rows_below).view("<i8").astype(np.int64, copy=False),
        n_bins=np.array(list(map(len, binnings)), dtype=np.int64),
        is_ordered=np.array([isinstance(binning, NumberBins) for binning in binnings]),
        outcomes=np.pad(standardized, padding).astype(np.float32),
        weights=np.pad(examples.weights, padding).astype(np.float32),
        n_classes=examples.n_classes,
        n_words=n_words,
    )


def decode_box(box: Mask, binnings: Sequence[Binning]) -> tuple[Condition, ...]:
    """Return the conditions of a box that is given as the bins it allows, (columns, BINS)."""
    return tuple(binnings[k].to_condition(box[k]) for k in range(len(box)) if not box[k].all())


def decode_rules(boxes: BoxList, binnings: Sequence[Binning], examples: Examples) -> list[Rule]:
    """Return the rules of a list that was fitted to `bin_examples(examples, binnings)`."""
    rules = []
    for position in range(boxes.n_rules[0] + 1):
        box = (boxes.masks[position, :, None] >> np.arange(BINS) & 1).astype(bool)
        outcome = float(boxes.outcomes[position]) * examples.scale + examples.offset
        rules.append(Rule(decode_box(box, binnings), outcome))
    return rules
