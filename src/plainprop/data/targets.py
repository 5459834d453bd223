"""The user's targets as numbers and as a network's outputs, and predictions back as labels.

`y_true` is (rows, targets) of floats: numbers as they are, classes as their positions in
`Target.classes`, and NaN where one of several is blank. `y_pred` is what a model gives:
(rows, targets) numbers, (rows, classes) probabilities, or for several labels the probability of
each one's positive class.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices, Mask, Records, mean_and_std
from plainprop.errors import Message, OptionRef, PlainpropError
from plainprop.formatting import counted, quoted
from plainprop.kernels.layout import LEAST_PROBABILITY, READOUT
from plainprop.nn.activations import Activation

Task = Literal["classification", "regression"]
MOST_CLASSES = 1_000
RARE = 0.15
"""One of two classes is rare below this fraction of the rows."""


@dataclass(frozen=True, eq=False)
class Target:
    """What a model predicts: one column or several, of classes or of numbers."""

    task: Task
    names: tuple[str, ...]
    classes: tuple[NDArray[Any], ...] = ()
    """For classification, each target's labels in rising order."""
    positives: tuple[int, ...] = ()
    """Where each target has two classes, the position of its positive one."""
    threshold: float = 0.5
    is_column: bool = False
    """Whether a single numeric target came shaped (rows, 1), as its predictions then are."""
    one_hot: tuple[Any, ...] = ()
    """If the classes came as a column each, of which one is on: the labels for off and on."""
    rare: int | None = None
    """The position of the one of two classes that few training rows had, if there was one."""
    extents: tuple[tuple[float, float, float], ...] = ()
    """For each numeric target, what tells a typo in later rows: the least and the most that it has
    been, and how many times further out a typo lies, which is more for a long tail."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of a table that hold the targets."""
        return tuple(self.output_names) if self.one_hot else self.names

    @property
    def is_multilabel(self) -> bool:
        """Whether there are several targets, of two classes each."""
        return len(self.classes) > 1

    @property
    def output_names(self) -> list[str]:
        """What each column of `y_pred` stands for: a class, or else a target."""
        return list(map(str, self.classes[0])) if len(self.classes) == 1 else list(self.names)

    def decide(self, y_pred: Floats) -> Indices:
        """Return the position of the predicted class: (rows, targets)."""
        if not self.positives:
            return y_pred.argmax(axis=1)[:, None]
        if self.is_multilabel:
            return ((y_pred >= self.threshold) == np.array(self.positives)).astype(np.int64)
        positive = self.positives[0]
        is_positive = y_pred[:, positive : positive + 1] >= self.threshold
        return (is_positive if positive else ~is_positive).astype(np.int64)

    def is_wrong(self, y_true: Floats, y_pred: Floats) -> Mask:
        """Return for each row whether any class is mistaken."""
        return ((self.decide(y_pred) != y_true) & ~np.isnan(y_true)).any(axis=1)

    def decode(self, y_pred: Floats) -> NDArray[Any]:
        """Return labels or numbers, shaped as the targets were."""
        if self.task == "regression":
            return y_pred if self.is_column or len(self.names) > 1 else y_pred[:, 0]
        positions = self.decide(y_pred)
        if self.one_hot:
            return np.where(positions == np.arange(len(self.columns)), *self.one_hot[::-1])
        if not self.is_multilabel:
            return self.classes[0][positions[:, 0]]
        is_mixed = len({classes.dtype.kind for classes in self.classes}) > 1
        labels = [classes[positions[:, k]] for k, classes in enumerate(self.classes)]
        return np.stack(labels, axis=1, dtype=object if is_mixed else None)

    def encode(self, y: Any) -> Floats:
        """Return `y_true` for further rows. A class that is not among `classes` is -1."""
        names, columns = _read_columns(y)
        if len(columns) != len(self.columns):
            raise PlainpropError(
                "The model has {targets}, but y has {n}.",
                targets=counted(len(self.columns), "target"),
                n=len(columns),
            )
        if set(names) == set(self.columns):
            columns = [columns[names.index(name)] for name in self.columns]
        if self.one_hot:
            on = np.array(self.one_hot[1:])
            is_on = np.column_stack([_class_positions(cells, on) == 0 for cells in columns])
            return np.where(is_on.sum(axis=1) == 1, is_on.argmax(axis=1), -1.0)[:, None]
        if self.classes:
            y_true = np.column_stack(list(map(_class_positions, columns, self.classes)))
        else:
            y_true = np.column_stack(list(map(_read_numbers, self.names, columns)))
        if not np.isfinite(y_true).all():
            _refuse_blanks(self.names, y_true)
        return y_true

    def position(self, label: Any, target: int = 0) -> int:
        """Return where a class stands in `classes`. Its text will do, as a flag gives it."""
        classes = self.classes[target]
        if (at := int(_class_positions(np.array([label], dtype=object), classes)[0])) < 0:
            raise PlainpropError(
                '"{name}" has no class "{label}"; it has {classes}.',
                name=self.names[target],
                label=str(label),
                classes=quoted(classes, 12),
            )
        return at

    def with_threshold(self, positive: Any, threshold: float | None) -> "Target":
        """Return a copy with the user's choice of positive class and threshold."""
        for name, value in (("positive", positive), ("threshold", threshold)):
            if value is not None and not self.positives:
                held = Message("{n} classes", n=len(self.output_names))
                raise PlainpropError(
                    "{option} cannot apply: it is for two classes, and the target holds {what}. "
                    "Leave it unset.",
                    option=OptionRef(name, value),
                    what=held if self.classes else Message("numeric values"),
                )
        positives = self.positives
        if positive is not None:
            positives = tuple(self.position(positive, k) for k in range(len(self.names)))
        elif threshold is not None and self.rare is not None and self.rare not in positives:
            rare, common = self.output_names[self.rare], self.output_names[positives[0]]
            raise PlainpropError(
                '{option} would apply to "{common}", but the rare class is "{rare}". Say which is '
                "meant: {one} or {other}.",
                option=OptionRef("threshold", threshold),
                common=common,
                rare=rare,
                one=OptionRef("positive", rare),
                other=OptionRef("positive", common),
            )
        return replace(self, positives=positives, threshold=float(threshold or 0.5))


def read_targets(y: Any, task: Task, declared: Any = None) -> tuple[Target, Floats]:
    """Return a training table's target and `y_true`. `declared` adds classes still to come."""
    names, columns = _read_columns(y)
    known = [cells[~_find_blanks(cells)] for cells in columns]
    if len(columns[0]) and (blank := [n for n, c in zip(names, known, strict=True) if not len(c)]):
        raise PlainpropError("The target {names} is blank (NaN) in every row.", names=quoted(blank))
    if task == "regression":
        is_column = isinstance(y, np.ndarray) and y.ndim == 2
        target = Target(task, tuple(names), is_column=is_column and len(names) == 1)
        return target, target.encode(y)
    extra = [] if declared is None or len(columns) > 1 else [np.asarray(declared)]
    classes = tuple(
        _find_classes(name, cells, extra) for name, cells in zip(names, known, strict=True)
    )
    if len(columns) > 1:
        classes = tuple(map(_require_two_classes, names, classes))
    elif len(classes[0]) < 2:
        raise PlainpropError(
            '"{name}" has only one class, {label}, so there is nothing to tell apart. Add rows of '
            "another class.",
            name=names[0],
            label=quoted(classes[0]),
        )
    positives = (1,) * len(classes) if len(classes[0]) == 2 else ()
    target = Target(task, tuple(names), classes, positives)
    y_true = target.encode(y)
    return replace(target, rare=find_rare_class(y_true) if positives == (1,) else None), y_true


def find_rare_class(y_true: Floats | Indices) -> int | None:
    """Return which of two classes is so rare that accuracy says little, if one is."""
    counts = [np.count_nonzero(y_true == k) for k in (0, 1)]
    return int(np.argmin(counts)) if 0 < min(counts) < RARE * len(y_true) else None


def merge_one_hot(target: Target, y_true: Floats) -> tuple[Target, Floats]:
    """Return targets of two labels as one choice, if every row has exactly one of them on."""
    spellings = {tuple(labels.tolist()) for labels in target.classes}
    on = next((k for k in (1, 0) if ((y_true == k).sum(axis=1) == 1).all()), None)
    if not target.is_multilabel or len(spellings) > 1 or on is None:
        return target, y_true
    (labels,) = spellings
    choice = Target(
        target.task,
        ("/".join(target.names),),
        (np.array(target.names),),
        positives=(1,) if len(target.names) == 2 else (),
        one_hot=(labels[1 - on], labels[on]),
    )
    return choice, (y_true == on).argmax(axis=1)[:, None].astype(np.float64)


def _read_columns(y: Any) -> tuple[list[str], list[NDArray[Any]]]:
    if y is None:
        raise PlainpropError("Training requires y to be passed, but the target y is None.")
    if hasattr(y, "toarray"):
        y = y.toarray()
    if hasattr(y, "columns"):
        return [str(name) for name in y.columns], [_to_array(y[name]) for name in y.columns]
    cells = _to_array(y)
    if cells.ndim == 1:
        name = getattr(y, "name", None)
        return [name if isinstance(name, str) and name else "y"], [cells]
    if cells.ndim != 2 or not cells.shape[1]:
        raise PlainpropError(
            "y must be one column or several, but its shape is {shape}.", shape=str(cells.shape)
        )
    names = ["y"] if cells.shape[1] == 1 else [f"y_{k + 1}" for k in range(cells.shape[1])]
    return names, list(cells.T)


def _to_array(column: Any) -> NDArray[Any]:
    cells = np.asarray(column)
    if isinstance(column, pl.Series) and column.dtype.is_integer() and column.has_nulls():
        return np.array(column.to_list())  # NumPy would make fractions of its labels
    if cells.dtype.kind == "c":
        raise PlainpropError("Complex data not supported: pass the two parts as two targets.")
    if cells.dtype.kind == "U" and isinstance(column, list | tuple):
        as_given = np.array(column, dtype=object)  # NumPy spells a NaN among words as "nan"
        return cells if all(isinstance(cell, str) for cell in as_given.flat) else as_given
    return cells


def _is_blank(cell: Any) -> bool:
    """Return whether a cell is None, NaN, or pandas' NA, which cannot be compared."""
    return cell is None or type(cell).__name__ == "NAType" or cell != cell


def _find_blanks(cells: NDArray[Any]) -> Mask:
    if cells.dtype == object and any(map(_is_blank, set(cells.tolist()))):
        return np.array(list(map(_is_blank, cells)))
    return np.isnan(cells) if cells.dtype.kind == "f" else np.zeros(len(cells), dtype=bool)


def _refuse_blanks(names: Sequence[str], y_true: Floats) -> None:
    """Refuse infinity, and a row that has none of its targets."""
    is_bad = np.isinf(y_true) | np.isnan(y_true).all(axis=1, keepdims=True)
    if len(rows := np.flatnonzero(is_bad.any(axis=1))):
        raise PlainpropError(
            'The target "{name}" is blank (NaN) or infinity in {rows}, first in row {row}. Leave '
            "those rows out.",
            name=names[is_bad[rows[0]].argmax()],
            rows=counted(len(rows), "row"),
            row=int(rows[0]) + 1,
        )


def _read_numbers(name: str, cells: NDArray[Any]) -> Floats:
    if cells.dtype == object:
        cells = np.where(_find_blanks(cells), np.nan, cells)
    try:
        if cells.dtype.kind in "mM":
            raise PlainpropError("it holds dates or durations")
        return np.asarray(cells, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise PlainpropError(
            'The target "{name}" must hold numbers ({cause}). For classes, use BPClassifier, or '
            "on the command line --task classification.",
            name=name,
            cause=error,
        ) from error


def _find_classes(name: str, cells: NDArray[Any], extra: list[NDArray[Any]]) -> NDArray[Any]:
    if cells.dtype.kind == "f" and np.isinf(cells).any():
        raise PlainpropError('The target "{name}" holds infinity. Leave those rows out.', name=name)
    distinct = np.array(list(set(cells.tolist())), dtype=object) if cells.dtype == object else cells
    try:
        classes = np.unique(np.concatenate([distinct, *extra]))
    except TypeError as error:
        raise PlainpropError(
            'The classes of "{name}" mix text and numbers: {classes}. Use one kind.',
            name=name,
            classes=quoted(distinct),
        ) from error
    has_fractions = classes.dtype.kind == "f" and bool((classes % 1).any())
    if has_fractions and len(classes) > min(20, len(cells) / 2):
        raise PlainpropError(
            'Unknown label type: continuous. "{name}" holds {n:,} different fractions rather than '
            "classes. For numbers, use BPRegressor, or on the command line --task regression.",
            name=name,
            n=len(classes),
        )
    if len(classes) > MOST_CLASSES:
        raise PlainpropError(
            '"{name}" has {n:,} classes, and the limit is {most:,}. Check that it is the target; '
            "for numbers, use BPRegressor, or on the command line --task regression.",
            name=name,
            n=len(classes),
            most=MOST_CLASSES,
        )
    return classes


def _require_two_classes(name: str, classes: NDArray[Any]) -> NDArray[Any]:
    if set(classes.tolist()) <= {0, 1}:  # a label may never be on in a small table
        return np.array([0, 1], np.array(classes.tolist()).dtype)
    if len(classes) != 2:
        raise PlainpropError(
            'Several class targets must have two values each, but "{name}" has {n:,}: {classes}. '
            "Train a model for it alone.",
            name=name,
            n=len(classes),
            classes=quoted(classes),
        )
    return classes


def _label_key(label: Any) -> str:
    is_whole = isinstance(label, float) and label.is_integer()
    return str(int(label) if is_whole else label).strip().casefold()


def _class_positions(cells: NDArray[Any], classes: NDArray[Any]) -> Floats:
    """Return each cell's position in `classes`, or -1. A label may differ in type or case."""
    if cells.dtype.kind in "biuf" and classes.dtype.kind in "biuf":  # needs no object for each row
        at = np.minimum(np.searchsorted(classes, cells), len(classes) - 1)
        return np.where(classes[at] == cells, at, np.where(cells == cells, -1.0, np.nan))
    exact = {label: float(k) for k, label in enumerate(classes.tolist())}
    loose = {_label_key(label): k for label, k in exact.items()}
    labels = np.where(_find_blanks(cells), np.array(None), cells).tolist()
    exact[None] = np.nan
    exact |= {label: loose.get(_label_key(label), -1.0) for label in set(labels) - exact.keys()}
    return np.fromiter(map(exact.__getitem__, labels), np.float64, len(labels))


def fill_blanks(y_true: Floats) -> Floats:
    """Return the targets with each one's median for its blanks, for a rough view of them."""
    if not np.isnan(y_true).any():
        return y_true
    middles = np.isfinite(y_true).sum(axis=0, keepdims=True) // 2
    medians = np.nan_to_num(np.take_along_axis(np.sort(y_true, axis=0), middles, axis=0))
    return np.where(np.isnan(y_true), medians, y_true)


def perfect_predictions(target: Target, y_true: Floats) -> Floats:
    """Return the `y_pred` of a model that is sure and right: for classes, one-hot."""
    if not target.classes:
        return y_true
    on = np.array(target.positives) if target.is_multilabel else np.arange(len(target.classes[0]))
    return np.where(np.isnan(y_true), np.nan, y_true == on)


@dataclass(frozen=True, eq=False)
class OutputCoding:
    """What a network's outputs mean: shift[j] + scale[j] * output j is a number or probability."""

    shift: Floats
    scale: Floats
    multiclass: bool = False
    """Whether there is one target, with an output for each of its classes."""
    amounts: tuple[int, ...] = ()
    """The numeric targets that are never predicted below 0."""

    def encode(self, target: Target, y_true: Floats) -> Floats:
        """Return the wanted (rows, outputs); if `multiclass`, which is to be on: (rows, 1)."""
        if self.multiclass:
            return y_true
        wanted = y_true
        if target.classes:
            wanted = np.where(np.isnan(y_true), np.nan, y_true == np.array(target.positives))
        return (wanted - self.shift) / np.where(self.scale == 0, 1.0, self.scale)

    def readout(self, target: Target) -> Records:
        """Return a READOUT record for each column of `y_pred`."""
        readout = np.zeros(len(target.output_names), READOUT)
        readout["is_probability"] = target.task == "classification"
        readout["is_multiclass"] = len(target.classes) == 1
        readout["shift"], readout["scale"] = self.shift, self.scale
        readout["least"], readout["most"] = -np.inf, np.inf
        readout["least"][list(self.amounts)] = 0.0
        if target.classes:
            readout["least"] = LEAST_PROBABILITY
            readout["most"] = 1.0 - LEAST_PROBABILITY if target.is_multilabel else np.inf
        if len(readout) == len(self.scale):
            readout["output"] = np.arange(len(readout))
        else:  # two classes share one output
            negative = readout[1 - target.positives[0]]
            negative["shift"], negative["scale"] = 1.0 - self.shift[0], -self.scale[0]
        return readout


def is_amount(y: Floats) -> bool:
    """Return whether numbers are never negative, with many near 0 or with a long upper tail."""
    y = y[~np.isnan(y)]
    if y.min() < 0 or not np.ptp(y):
        return False
    z = (y - y.mean()) / y.std()
    return bool(np.mean(y < 0.5 * y.std()) >= 0.05 or np.mean(z * z * z) > 1.5)


def choose_coding(
    target: Target,
    y_true: Floats,
    weights: Floats | None,
    output: Activation,
    scaling: str,
    is_robust: bool = False,
) -> OutputCoding:
    """Return the coding that brings the targets into the range of the last activation.

    For a loss that `is_robust`, outliers do not sway it.
    """
    low, high = output.ends
    if target.classes:
        multiclass = not target.positives or output.name == "softmax"
        ones = np.ones(len(target.classes[0]) if multiclass else len(target.names))
        return OutputCoding(-low / (high - low) * ones, ones / (high - low), multiclass)
    if scaling == "none":
        return OutputCoding(np.zeros(y_true.shape[1]), np.ones(y_true.shape[1]))
    if output.name == "exp" or (output.name == "linear" and scaling in ("robust", "standard")):
        means, stds = np.array([mean_and_std(column, weights) for column in y_true.T]).T.copy()
        if is_robust:
            first, means, third = np.nanquantile(y_true, np.array([0.16, 0.5, 0.84]), axis=0)
            stds = np.where(third > first, (third - first) / 2, stds)
        if output.name == "exp":
            return OutputCoding(0 * means, np.asarray(np.where(stds > 0, stds, means)))
        return OutputCoding(means, stds)
    if output.name == "linear" and scaling == "symmetric":
        low = -1.0
    scale = (np.nanmax(y_true, axis=0) - np.nanmin(y_true, axis=0)) / (high - low)
    return OutputCoding(np.nanmin(y_true, axis=0) - low * scale, scale)
