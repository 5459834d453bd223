"""The examples that rules are fitted to: rows that the model labels, sorted into bins.

An *outcome* is what a rule gives: a number in the user's units, or a label's position.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices, Mask, sample_rows, to_slots
from plainprop.data.splits import make_strata
from plainprop.explain.distillation import synthesize_rows
from plainprop.explain.importance import rank_columns
from plainprop.explain.perturbation import PerturbedPredictor
from plainprop.explain.rules.boxes import BINS, MISSING_BIN, BinnedData, BoxList
from plainprop.explain.rules.rule_list import Condition, Interval, LevelSet, Rule
from plainprop.explain.selection import announce_output, find_used_columns
from plainprop.model import Model

_LEAST_ROWS = 16_000
_MOST_ROWS = 48_000
_ROWS_TO_SPARE = 2_000
"""A smaller table checks conditions on synthetic rows alone."""
_MAX_CELLS = 4_000_000
_SYNTHETIC_WEIGHT = 4_000
"""All the synthetic rows together weigh as much as this many real ones."""
_SMALL_TABLE = 250
_TINY_TABLE = 90
"""Below this many rows they weigh ever less, because the reader will check each real row."""
_MAX_COLUMNS = 64
_MAX_BINS = BINS - 1
_PROBED_ROWS = 20_000
_MANY_LEVELS = 12
_NAMING_COST = 1.8
"""Naming one of n levels must save this times log(n / 4) of what the baseline loses on a row,"""
_LEAST_NAMING_COST = 0.0002
"""and on a large table this fraction of the baseline's loss."""


@dataclass(frozen=True, eq=False)
class Teacher:
    """The one target of a model that a list of rules imitates."""

    model: Model
    target: int = 0
    chosen_class: int | None = None
    """The class that the user asked about, which the rules tell from the rest."""
    rare: int | None = None
    """Of two labels, the one that is rare, if either is."""

    @property
    def merges_classes(self) -> bool:
        """Whether the first label stands for all classes but the chosen one."""
        return self.chosen_class is not None and not self.model.target.positives

    @cached_property
    def labels(self) -> NDArray[np.generic]:
        """The classes that a rule can give; empty for a numeric target."""
        if self.model.target.task == "regression":
            return np.empty(0)
        classes = self.model.target.classes[self.target]
        if not self.merges_classes:
            return classes
        label = classes.tolist()[self.chosen_class]
        return np.array([f"not {label}", label], dtype=object)

    @property
    def focus(self) -> int | None:
        """The position among the labels of the chosen class, or else of the rare one."""
        if self.chosen_class is None:
            return self.rare
        return 1 if self.merges_classes else self.chosen_class

    @property
    def positive(self) -> int:
        """Of two labels, the one that the model's threshold is for."""
        return 1 if self.merges_classes else self.model.target.positives[self.target]

    def predict(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the rows' outcomes, obeying the threshold, and probabilities: (rows, labels)."""
        target, y_pred = self.model.target, self.model.predict_raw(values)
        if not len(self.labels):
            return self.to_outcomes(y_pred), y_pred[:, :0]
        outcomes = self.to_outcomes(target.decide(y_pred))
        if not target.is_multilabel and not self.merges_classes:
            return outcomes, y_pred
        chance = y_pred[:, self.chosen_class if self.merges_classes else self.target]
        pair = [1 - chance, chance] if self.positive else [chance, 1 - chance]
        return outcomes, np.column_stack(pair)

    def outcomes(self, values: Floats) -> Floats:
        """Return the outcome that the model predicts for each row."""
        return self.predict(values)[0]

    def to_outcomes(self, y: NDArray[np.float64 | np.int64]) -> Floats:
        """Convert encoded targets, (rows, targets), to outcomes, (rows,). NaN stays NaN."""
        column = y[:, self.target].astype(np.float64)
        if not self.merges_classes:
            return column
        return np.where(np.isnan(column), np.nan, column == self.chosen_class)


def make_teacher(model: Model, output: object = None, method: str = "list") -> Teacher:
    """Return the teacher for `output`: one of several targets, or one class against the rest."""
    target = model.target
    if len(target.classes) != 1:
        return Teacher(model, announce_output(target, output))
    if output is None and (method != "points" or target.positives):
        return Teacher(model)
    return Teacher(model, chosen_class=announce_output(target, output))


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
    probabilities: Floats = field(default_factory=lambda: np.empty((0, 2)))
    """The model's, if there are two labels."""
    is_logistic: bool = False
    """Whether the outcomes are probabilities, which are predicted as log-odds."""

    def head(self, n_rows: int) -> "Examples":
        """Return the first rows, with weights that again sum to 1."""
        names = ("values", "outcomes", "weights", "probabilities")
        first = {name: getattr(self, name)[:n_rows] for name in names}
        return replace(self, **first | {"weights": first["weights"] / first["weights"].sum()})

    def boost(self, classes: Sequence[float], factor: float) -> "Examples":
        """Return the examples with more weight on these classes."""
        weights = self.weights * np.where(np.isin(self.outcomes, classes), factor, 1.0)
        return replace(self, weights=weights / weights.sum())

    def losses(self, y_pred: Floats | float) -> Floats:
        """Return each row's weighted loss: 0-1 loss, squared error or, if logistic, deviance."""
        if self.is_logistic:
            log_odds = np.clip(y_pred, -30, 30)
            log_losses = np.log1p(np.exp(log_odds)) - self.outcomes * log_odds
            return 2 * self.weights * (log_losses - self._entropies)
        errors = self.outcomes - y_pred
        return self.weights * (errors != 0 if self.n_classes else errors**2)

    def relative_loss(self, y_pred: Floats) -> float:
        """Return the loss of these predictions as a fraction of the baseline's."""
        return float(self.losses(y_pred).sum()) / (self.baseline_loss or 1.0)

    @cached_property
    def _entropies(self) -> Floats:
        chances = self.outcomes.clip(1e-12, 1 - 1e-12)
        return -chances * np.log(chances) - (1 - chances) * np.log1p(-chances)

    @cached_property
    def baseline(self) -> float:
        """The best outcome without any condition: the commonest class, or the mean."""
        if self.n_classes:
            return float(np.bincount(self.outcomes.astype(np.int64), self.weights).argmax())
        # Summed about one of the outcomes, the mean of equal ones is exact.
        mean = float(self.outcomes[0] + self.weights @ (self.outcomes - self.outcomes[0]))
        return math.log((mean + 1e-9) / (1 + 1e-9 - mean)) if self.is_logistic else mean

    @cached_property
    def baseline_loss(self) -> float:
        """The loss of giving every row the baseline."""
        return max(float(self.losses(self.baseline).sum()), 0.0)

    @property
    def offset(self) -> float:
        """What to subtract from outcomes to standardize them: nothing for classes."""
        return 0.0 if self.n_classes else self.baseline

    @property
    def scale(self) -> float:
        """What to divide outcomes by to standardize them: 1 for classes."""
        return 1.0 if self.n_classes else self.baseline_loss**0.5 or 1.0


def make_examples(
    teacher: Teacher, values: Floats, rng: np.random.Generator
) -> tuple[Examples, Examples]:
    """Have the teacher label the real rows and synthetic rows near them.

    Return the examples that propose rules, and others on which each condition is then checked.
    """
    most = int(np.clip(_MAX_CELLS // values.shape[1], 4_000, _MOST_ROWS))
    real = rng.permutation(values[sample_rows(len(values), most)])
    n_classes = len(teacher.labels)
    strata = make_strata(teacher.outcomes(real), is_class=n_classes > 0)
    synthetic_weight = _SYNTHETIC_WEIGHT * min(len(real) / _TINY_TABLE, 1.0) ** 2
    real_fraction = len(real) / (len(real) + synthetic_weight)

    def mix(rows: Floats, count: int) -> Examples:
        """Repeat real rows to give them their weight, which keeps small samples efficient."""
        n_real = int(count * real_fraction) if len(rows) else 0
        # A model is surer of a small table's rows than of new ones, so some ignore the classes.
        n_wide = int((count - n_real) * min(_SMALL_TABLE / len(real), 0.5)) if n_classes else 0
        wide = synthesize_rows(real, teacher.model.schema, n_wide, rng)
        near = synthesize_rows(real, teacher.model.schema, count - n_real - n_wide, rng, strata)
        rows = np.concatenate([rows[np.arange(n_real) % max(len(rows), 1)], wide, near])
        rows = np.asfortranarray(rng.permutation(rows))  # conditions read columns
        outcomes, probabilities = teacher.predict(rows)
        kept = probabilities if n_classes == 2 else np.empty((0, 2))  # many would take much memory
        return Examples(rows, outcomes, np.full(count, 1 / count), n_classes, len(values), kept)

    n_rows = min(_LEAST_ROWS + len(real), most)
    n_spared = len(real) // 6 if len(real) >= _ROWS_TO_SPARE else 0
    return mix(real[n_spared:], n_rows), mix(real[:n_spared], n_rows // 3)


def _choose_columns(teacher: Teacher, examples: Examples) -> list[int]:
    """Return the columns that the model uses, by falling permutation importance; at least one."""
    model = teacher.model
    output = teacher.target if len(model.target.names) > 1 else None
    n_rows = max(2_000 // len(model.schema.columns), 16)
    names = rank_columns(model, examples.values[:n_rows], output=output)["column"]
    is_used = find_used_columns(model)
    columns = [k for k in map(model.schema.position, names) if is_used[k]][:_MAX_COLUMNS]
    return [k for k in columns if not _is_chance(teacher, examples, k)] or columns[:1] or [0]


def _is_chance(teacher: Teacher, examples: Examples, column: int) -> bool:
    """Return whether a column's many levels move the risk of a class no more than chance would.

    A level has only a few rows, so the model learns much that is luck. Neither the chi-square of
    all levels nor that of the strongest may stand out.
    """
    n_levels = len(teacher.model.schema.columns[column].levels)
    chances = examples.probabilities[:_PROBED_ROWS]
    if n_levels < _MANY_LEVELS or not len(chances):
        return False
    shuffled = examples.values[:_PROBED_ROWS].copy()
    levels = np.unique(shuffled[:, column], return_inverse=True)[1]
    shuffled[:, column] = np.roll(shuffled[:, column], 1)
    effects = np.bincount(levels, chances[:, 0] - teacher.predict(shuffled)[1][:, 0])
    variances = np.bincount(levels) * (chances.prod(axis=1).mean() + 1e-12)
    squares = effects**2 / variances * examples.n_real / len(chances)
    return bool(squares.sum() < n_levels and squares.max() < 2 * np.log(n_levels))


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
        return np.where(np.isnan(cells), MISSING_BIN, self.bin_of_level[to_slots(cells)])

    def to_condition(self, allowed: Mask) -> LevelSet:
        """Return the condition that these bins meet, (BINS,)."""
        levels = np.flatnonzero(allowed[self.bin_of_level]) - 1
        return LevelSet(self.column, frozenset(levels.tolist()), bool(allowed[MISSING_BIN]))


Binning = NumberBins | LevelBins


def choose_bins(teacher: Teacher, examples: Examples) -> list[Binning]:
    """Return the bins of each column that the model uses, the most important column first."""
    binnings: list[Binning] = []
    for k in _choose_columns(teacher, examples):
        column, cells = teacher.model.schema.columns[k], examples.values[:, k]
        if column.kind == "category":
            binnings.append(LevelBins(k, _group_levels(teacher, examples, k)))
            continue
        known = np.sort(cells[~np.isnan(cells)])
        lower_edges = np.unique(known)
        if len(lower_edges) > _MAX_BINS:
            lower_edges = np.unique(known[np.arange(_MAX_BINS) * len(known) // _MAX_BINS])
        binnings.append(NumberBins(k, lower_edges[1:]))
    return binnings


def _group_levels(teacher: Teacher, examples: Examples, column: int) -> Indices:
    """Give each level a bin or, of too many, the commonest. The rest are grouped by their effect.

    Most of those are in few examples or none, so the model is asked about each on the same rows.
    """
    count = len(teacher.model.schema.columns[column].levels) + 1  # with the unknown level
    if count <= _MAX_BINS:
        return np.arange(count)
    rows = examples.values[: max(_PROBED_ROWS // count, 1)]
    levels = np.arange(-1.0, count - 1)[:, None]
    effects = PerturbedPredictor(teacher.model).predict_perturbed(rows, column, levels).mean(axis=1)
    if len(teacher.model.target.classes) != 1:
        effects = effects[:, [teacher.target]]
    effects -= effects.mean(axis=0)
    effect = effects @ np.linalg.eigh(effects.T @ effects)[1][:, -1]  # first principal component

    cells = examples.values[:, column]
    sizes = np.bincount(cells[~np.isnan(cells)].astype(np.int64) + 1, minlength=count)
    commonest = np.argsort(-sizes, kind="stable")[: _MAX_BINS // 2]
    commonest = commonest[sizes[commonest] > 0.002 * len(cells)]
    # Groups are of even width, half in rank and half in effect, so a few outstanding levels part.
    ranks = np.argsort(np.argsort(effect)) / count
    places = (ranks + (effect - effect.min()) / (np.ptp(effect) or 1.0)) / 2
    bins = (places * (_MAX_BINS - len(commonest))).astype(np.int64)
    bins[commonest] = -1 - np.arange(len(commonest))
    return np.unique(bins, return_inverse=True)[1]


def level_penalties(examples: Examples, binnings: Sequence[Binning]) -> Floats:
    """Return what naming each bin's levels must save of the baseline's loss: (columns, BINS).

    Among many levels, some always seem to matter, to the rules and to the model that they follow.
    """
    penalties = np.zeros((len(binnings), BINS))
    for k, binning in enumerate(binnings):
        if isinstance(binning, LevelBins):
            n_levels = np.bincount(binning.bin_of_level[1:], minlength=BINS)
            # To single a level out takes more evidence than to place it in one of a few groups.
            choices = np.log(max(np.count_nonzero(n_levels) / 4, 1))
            in_rows = _NAMING_COST * np.where(n_levels > 1, n_levels, choices * n_levels)
            if examples.is_logistic:  # what chance saves in deviance is the same for any baseline
                in_rows /= min(examples.baseline_loss, 1.0) or 1.0
            least = _LEAST_NAMING_COST * choices * (n_levels > 0)
            penalties[k] = np.maximum(in_rows / examples.n_real, least)
    return penalties


def bin_examples(examples: Examples, binnings: Sequence[Binning]) -> BinnedData:
    """Lay the examples out for the kernels, filled up to whole words with rows of no weight."""
    n_words = math.ceil(len(examples.outcomes) / 64)
    padding = (0, 64 * n_words - len(examples.outcomes))
    columns = [b.assign(examples.values[:, b.column]).astype(np.uint8) for b in binnings]
    bins = np.pad(np.stack(columns), ((0, 0), padding))
    edges = np.arange(BINS + 1, dtype=np.uint8)[:, None]
    rows_below = [np.packbits(cells < edges, axis=1, bitorder="little") for cells in bins]
    standardized = (examples.outcomes - examples.offset) / examples.scale  # to fit in float32
    weights = examples.weights * examples.scale**2 / (examples.baseline_loss or 1.0)
    return BinnedData(
        bins=bins.T.copy(),
        rows_below=np.stack(rows_below).view("<i8").astype(np.int64, copy=False),
        n_bins=np.array(list(map(len, binnings)), dtype=np.int64),
        is_ordered=np.array([isinstance(binning, NumberBins) for binning in binnings]),
        level_penalties=level_penalties(examples, binnings),
        outcomes=np.pad(standardized, padding).astype(np.float32),
        weights=np.pad(weights, padding).astype(np.float32),
        n_classes=examples.n_classes,
        n_words=n_words,
    )


def decode_box(box: Mask, binnings: Sequence[Binning]) -> tuple[Condition, ...]:
    """Return the conditions of a box that is given as the bins it allows, (columns, BINS)."""
    conditions = [binnings[k].to_condition(box[k]) for k in range(len(box)) if not box[k].all()]
    return tuple(sorted(conditions, key=lambda condition: condition.column))


def decode_rules(boxes: BoxList, binnings: Sequence[Binning], examples: Examples) -> list[Rule]:
    """Return the rules of a list that was fitted to `bin_examples(examples, binnings)`."""
    count = boxes.n_rules[0] + 1
    allowed = (boxes.masks[:count, :, None] >> np.arange(BINS) & 1).astype(bool)
    outcomes = boxes.outcomes[:count].astype(np.float64) * examples.scale + examples.offset
    return list(map(Rule, (decode_box(box, binnings) for box in allowed), outcomes.tolist()))
