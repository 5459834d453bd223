"""A table ready to learn from: values, truth, weights, and what its splits must respect."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.fingerprint import Hashes, row_hashes
from plainprop.data.profiles import Profile, describe
from plainprop.data.schema import Schema, read_inputs
from plainprop.data.targets import Target, Task, read_targets
from plainprop.errors import PlainpropError
from plainprop.options import Options, refuse
from plainprop.text.formatting import counted


@dataclass(frozen=True, eq=False)
class Dataset:
    raw_schema: Schema
    """The columns' kinds and levels. `schema` adds what these very rows say about them."""
    values: Floats
    target: Target
    y_true: Floats
    weights: Floats | None = None
    groups: Indices | None = None
    ordered: bool = False
    validation: "Dataset | None" = None
    """The user's own validation rows."""

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _described(self) -> tuple[Schema, tuple[Profile, ...]]:
        return describe(self.raw_schema, self.values, self.weights)

    @property
    def schema(self) -> Schema:
        return self._described[0]

    @property
    def profiles(self) -> tuple[Profile, ...]:
        return self._described[1]

    @cached_property
    def hashes(self) -> Hashes:
        return row_hashes(self.values, self.y_true)

    def take(self, rows: Indices) -> "Dataset":
        """These rows alone. Scaling and bins will be chosen from them, and the classes stay."""
        return replace(
            self,
            values=self.values[rows],
            y_true=self.y_true[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )


def make_dataset(
    X: Any,
    y: Any,
    task: Task,
    options: Options,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    ordered: bool = False,
    validation_data: Any = None,
    classes: Any = None,
) -> Dataset:
    """Read and check a training table. X is anything that `fit` takes, or a `Table`."""
    target, y_true = read_targets(y, task, classes)
    schema, values = read_inputs(X, options.categorical or ())
    target = target.with_threshold(options.positive, options.threshold)
    dataset = _checked(Dataset(schema, values, target, y_true), sample_weight, groups, ordered)
    if validation_data is None:
        return dataset
    refuse(options, ("validation",), "validation_data is given")
    if not isinstance(validation_data, tuple | list) or len(validation_data) != 2:
        raise PlainpropError("validation_data must be a pair: (X, y).")
    return replace(dataset, validation=make_dataset_like(schema, target, *validation_data))


def make_dataset_like(
    schema: Schema,
    target: Target,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    ordered: bool = False,
) -> Dataset:
    """Further rows for columns and classes that are already settled."""
    dataset = Dataset(schema, schema.values(X), target, target.encode(y))
    if target.classes and (unknown := np.flatnonzero((dataset.y_true < 0).any(axis=1))).size:
        raise PlainpropError(
            f"y has a class that training never saw in {counted(len(unknown), 'row')}, first in "
            f"row {unknown[0] + 1}. Leave those rows out, or train on them too."
        )
    return _checked(dataset, sample_weight, groups, ordered)


def _checked(dataset: Dataset, sample_weight: Any, groups: Any, ordered: bool) -> Dataset:
    _check_length("y", dataset.y_true[:, 0], len(dataset))
    dataset = replace(dataset, ordered=bool(ordered))
    if groups is not None:
        dataset = replace(dataset, groups=_group_numbers(groups, len(dataset)))
    if sample_weight is None:
        return dataset
    weights = _row_weights(sample_weight, len(dataset))
    dataset = replace(dataset, weights=weights)
    return dataset if weights.all() else dataset.take(np.flatnonzero(weights))


def _check_length(name: str, column: Any, rows: int) -> None:
    if column.shape != (rows,):
        raise PlainpropError(
            f"X has {counted(rows, 'row')}, so {name} needs as many, but its shape is "
            f"{column.shape}."
        )


def _group_numbers(groups: Any, rows: int) -> Indices:
    """Groups are numbered as they first appear. Rows without one form a group together."""
    cells = np.asarray(groups)
    _check_length("groups", cells, rows)
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(str(cell), len(numbers)) for cell in cells.tolist()])


def _row_weights(sample_weight: Any, rows: int) -> Floats:
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise PlainpropError(f"Row weights must be numbers: {error}.") from error
    weights = np.full(rows, weights) if weights.ndim == 0 else weights
    _check_length("sample_weight", weights, rows)
    if (bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        raise PlainpropError(
            f"A row's weight must be a number from 0, but row {bad[0] + 1} has {weights[bad[0]]}."
        )
    if not weights.any():
        raise PlainpropError("Every row's weight is zero, so there is nothing to learn from.")
    return weights


def training_weights(
    dataset: Dataset, class_weight: Any, like: Dataset | None = None
) -> Floats | None:
    """The rows' weights times their classes'. "balanced" is worked out on `like`, if given."""
    if class_weight is None:
        return dataset.weights
    target, like = dataset.target, dataset if like is None else like
    if not target.classes:
        refuse(Options(class_weight=class_weight), ("class_weight",), "the target holds numbers")
    factors = np.zeros(len(dataset))
    for k, classes in enumerate(target.classes):
        if isinstance(class_weight, Mapping):
            by_class = np.ones(len(classes))
            for label, weight in class_weight.items():
                by_class[target.position(label, k)] = weight
        else:
            totals = np.bincount(like.y_true[:, k].astype(np.int64), like.weights, len(classes))
            by_class = totals[totals > 0].mean() / np.where(totals > 0, totals, totals.sum())
        factors += by_class[dataset.y_true[:, k].astype(np.int64)] / len(target.classes)
    if not factors.any():
        raise PlainpropError("class_weight gives every row a weight of zero.")
    return factors if dataset.weights is None else factors * dataset.weights
