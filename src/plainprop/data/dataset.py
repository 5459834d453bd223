"""A table ready to learn from: values, targets, weights, and what its splits must respect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices, Mask, sample_rows, to_slots
from plainprop.data.fingerprint import Hashes, row_hashes
from plainprop.data.order import Order
from plainprop.data.outliers import find_core
from plainprop.data.repeats import Related, find_repeats, relate
from plainprop.data.schema import Column, Schema, read_inputs, refuse_infinities
from plainprop.data.targets import Target, Task, fill_blanks, is_amount, read_targets
from plainprop.errors import Message, PlainpropError, notify
from plainprop.formatting import counted, quoted
from plainprop.kernels.columns import iter_blocks, widen_ranges
from plainprop.options import Options, refuse_options

SAMPLE_ROWS = 8_192
"""Quantiles and spreads come from this many rows at most; ranges come from all."""


@dataclass(frozen=True)
class Distribution:
    """A column's known values in rising order, with the rows' weights if there are any."""

    values: Floats
    weights: Floats | None
    core: tuple[float, float] | None = None
    """The range without any values so far out that they would flatten the others' scaling."""

    def quantiles(self, fractions: Floats) -> Floats:
        """Return quantiles that are among the values, so a weight of 2 is a row entered twice."""
        if self.weights is None:
            at = np.ceil(fractions * len(self.values) - 1e-9).astype(np.int64) - 1
        else:
            running = np.cumsum(self.weights)
            at = np.searchsorted(running, (fractions - 1e-12) * running[-1])
        return self.values.take(at, mode="clip")

    def within(self, low: float, high: float) -> "Distribution":
        """Return the part from `low` to `high`."""
        kept = slice(np.searchsorted(self.values, low), np.searchsorted(self.values, high, "right"))
        return Distribution(self.values[kept], None if self.weights is None else self.weights[kept])

    def level_frequencies(self, n_levels: int) -> Floats:
        """Return the fraction of rows at each level. Unknown levels count towards the whole."""
        counts = np.bincount(to_slots(self.values), self.weights, n_levels + 1)
        return counts[1:] / counts.sum()


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows as numbers: `values` is (rows, columns), and `y_true` is (rows, targets)."""

    raw_schema: Schema
    """The columns' kinds and levels. `schema` adds what these very rows say about them."""
    values: Floats
    target: Target
    y_true: Floats
    weights: Floats | None = None
    groups: Indices | None = None
    """The user's own."""
    order: Order | None = None
    validation: "Dataset | None" = None
    """The user's own validation rows."""
    related: Related | None = None
    """Set by `find_related` when the first split is made, and handed on to its parts."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def ordered(self) -> bool:
        """Whether later rows are tested, by a model of earlier ones."""
        return self.order is not None and self.order.is_time

    @property
    def labels(self) -> Floats | None:
        """For classes, the first target's."""
        return fill_blanks(self.y_true)[:, 0] if self.target.classes else None

    @cached_property
    def _description(self) -> tuple[Schema, tuple[Distribution, ...]]:
        return describe_columns(self.raw_schema, self.values, self.weights)

    @property
    def schema(self) -> Schema:
        """The columns, with their ranges and typical values in these rows."""
        return self._description[0]

    @property
    def distributions(self) -> tuple[Distribution, ...]:
        """Each column's distribution in these rows."""
        return self._description[1]

    @cached_property
    def are_amounts(self) -> Mask:
        """Which targets are amounts in these rows, such as counts and prices."""
        return np.array([not self.target.classes and is_amount(y) for y in self.y_true.T])

    @cached_property
    def hashes(self) -> Hashes:
        """A hash of each row's values and targets."""
        return row_hashes(self.values, self.y_true)

    def take(self, rows: Indices) -> "Dataset":
        """Return these rows alone. Scaling and bins will be chosen from them; the classes stay."""
        return replace(
            self,
            values=self.values[rows],
            y_true=self.y_true[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
            order=self.order and replace(self.order, times=self.order.times[rows]),
            related=self.related and replace(self.related, numbers=self.related.numbers[rows]),
        )

    def without(self, names: Sequence[str]) -> "Dataset":
        """Return the dataset without these inputs, which later tables then need not have."""
        schema = self.raw_schema
        kept = [k for k, name in enumerate(schema.names) if name not in names]
        formats = (replace(f, kind="identifier") if f.name in names else f for f in schema.formats)
        schema = replace(schema, formats=tuple(formats))
        return replace(
            self,
            raw_schema=schema.with_columns([schema.columns[k] for k in kept]),
            values=self.values[:, kept],
            validation=self.validation and self.validation.without(names),
        )

    def find_related(self) -> Related:
        """Return which rows must stay on one side: repeats, the user's groups, and stretches."""
        if self.related is None:
            columns, has_classes = self.raw_schema.columns, bool(self.target.classes)
            y_true = fill_blanks(self.y_true)
            repeats = find_repeats(columns, self.values, y_true, has_classes)
            ties = [] if self.groups is None else [self.groups]
            if self.order and not self.ordered:
                ties.append(self.order.stretches(self.labels))
            object.__setattr__(self, "related", relate(repeats, self.values, y_true, ties))
        assert self.related is not None
        return self.related


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """Return the rows of datasets that have the same columns, one after another."""

    def join(path: str) -> Any:
        arrays = list(map(attrgetter(path), parts))
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    first = parts[0]
    order = first.order and replace(first.order, times=join("order.times"))
    fields = {name: join(name) for name in ("values", "y_true", "weights", "groups")}
    return replace(first, **fields, order=order, related=None)


def make_dataset(
    X: Any,
    y: Any,
    task: Task,
    options: Options,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    validation_data: Any = None,
    classes: Any = None,
) -> Dataset:
    """Read and check a training table. X is anything that `fit` takes, or a `Table`."""
    target, y_true = read_targets(y, task, classes)
    keep = [column for column in options.keep or () if column not in target.names]
    schema, values = read_inputs(X, options.categorical or (), keep)
    target = target.with_threshold(options.positive, options.threshold)
    dataset = Dataset(schema, values, target, y_true)
    dataset = _add_weights_and_groups(dataset, sample_weight, groups)
    if validation_data is None:
        return dataset
    refuse_options(options, ("validation",), Message("validation_data is given"))
    if not isinstance(validation_data, tuple | list) or len(validation_data) != 2:
        raise PlainpropError("validation_data must be a pair: (X, y).")
    return replace(dataset, validation=make_dataset_like(schema, target, *validation_data))


def make_dataset_like(
    schema: Schema, target: Target, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
) -> Dataset:
    """Read and check further rows, for columns and classes that are already settled."""
    dataset = Dataset(schema, schema.values(X), target, target.encode(y))
    if target.classes and (unknown := np.flatnonzero((dataset.y_true < 0).any(axis=1))).size:
        odd = Message("a class that training never saw")
        raise PlainpropError(
            "y has {what} in {rows}, first in row {row}. Leave those rows out, or train on them "
            "too.",
            what=Message("not exactly one target on") if target.one_hot else odd,
            rows=counted(len(unknown), "row"),
            row=int(unknown[0]) + 1,
        )
    return _add_weights_and_groups(dataset, sample_weight, groups)


def _add_weights_and_groups(dataset: Dataset, sample_weight: Any, groups: Any) -> Dataset:
    """Check that all have a row for each of X's, and leave out the rows of weight 0."""
    _check_length("y", dataset.y_true[:, 0], len(dataset))
    if groups is not None:
        dataset = replace(dataset, groups=_read_groups(groups, len(dataset)))
    if sample_weight is None:
        return dataset
    weights = _read_weights(sample_weight, len(dataset))
    dataset = replace(dataset, weights=weights)
    return dataset if weights.all() else dataset.take(np.flatnonzero(weights))


def _check_length(name: str, column: NDArray[Any], n_rows: int) -> None:
    if column.shape != (n_rows,):
        raise PlainpropError(
            "X has {rows}, so {name} needs as many, but its shape is {shape}.",
            rows=counted(n_rows, "row"),
            name=name,
            shape=str(column.shape),
        )


def _read_groups(groups: Any, n_rows: int) -> Indices:
    """Number the groups as they first appear. Rows without one form a group together."""
    cells = np.asarray(groups)
    _check_length("groups", cells, n_rows)
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(str(cell), len(numbers)) for cell in cells.tolist()])


def _read_weights(sample_weight: Any, n_rows: int) -> Floats:
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise PlainpropError("Row weights must be numbers: {cause}.", cause=str(error)) from error
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    _check_length("sample_weight", weights, n_rows)
    if (bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        raise PlainpropError(
            "A row's weight must be a number from 0, but row {row} has {weight}.",
            row=int(bad[0]) + 1,
            weight=float(weights[bad[0]]),
        )
    if not weights.any():
        raise PlainpropError("Every row's weight is zero, so there is nothing to learn from.")
    return weights


def training_weights(
    dataset: Dataset, class_weight: str | Mapping[Any, float] | None, like: Dataset | None = None
) -> Floats | None:
    """Return the rows' weights times their classes'. "balanced" goes by `like`, if it is given."""
    if class_weight is None:
        return dataset.weights
    target = dataset.target
    like = dataset if like is None else like
    if not target.classes:
        reason = Message("the target holds numbers")
        refuse_options(Options(class_weight=class_weight), ["class_weight"], reason)
    factors = np.zeros(len(dataset))
    for k, classes in enumerate(target.classes):
        by_class = np.ones(len(classes) + 1)  # the first is for a blank or an unknown class
        if isinstance(class_weight, Mapping):
            for label, weight in class_weight.items():
                by_class[target.position(label, k) + 1] = weight
        else:
            totals = np.bincount(to_slots(like.y_true[:, k]), like.weights, len(by_class))[1:]
            by_class[1:] = totals[totals > 0].mean() / np.where(totals > 0, totals, totals.sum())
        factors += by_class[to_slots(dataset.y_true[:, k])] / len(target.classes)
    if not factors.any():
        raise PlainpropError("{--class-weight} gives every row a weight of zero.")
    return factors if dataset.weights is None else factors * dataset.weights


def notify_of_missing(dataset: Dataset) -> None:
    """Give one notice of the table's missing values, however many fits follow."""
    if names := [column.name for column in dataset.schema.columns if column.has_missing]:
        is_missing = np.isnan(dataset.values)
        notify(
            "{cells} in {rows} left blank ({names}). Those rows are used, and the networks are "
            "told which cells are blank.",
            cells=counted(int(is_missing.sum()), "input cell"),
            rows=counted(int(is_missing.any(axis=1).sum()), "row"),
            names=quoted(names),
        )


def describe_columns(
    schema: Schema, values: Floats, weights: Floats | None
) -> tuple[Schema, tuple[Distribution, ...]]:
    """Return the schema with each column's range and typical value, and the distributions."""
    low = np.full(values.shape[1], np.inf)
    high = np.full(values.shape[1], -np.inf)
    n_missing = np.zeros(values.shape[1])
    for _, block in iter_blocks(values):
        widen_ranges(block, low, high, n_missing)
    is_empty = n_missing == len(values)
    low[is_empty] = high[is_empty] = 0.0
    if not np.isfinite(high - low).all():
        refuse_infinities(schema, values)

    # A slice spares a copy of a table that is taken whole.
    sample = sample_rows(len(values), SAMPLE_ROWS) if len(values) > SAMPLE_ROWS else slice(None)
    by_column = np.ascontiguousarray(values[sample].T, dtype=np.float64)
    sample_weights = None if weights is None else weights[sample]
    columns, distributions = [], []
    for k, column in enumerate(schema.columns):
        # A rare level, or the few values of a mostly blank column, must not slip past the sample.
        if column.kind == "category" or n_missing[k] > len(values) / 2:
            distribution = _sort_known(values[:, k].astype(np.float64), weights)
        else:
            distribution = _sort_known(by_column[k], sample_weights)
        column = replace(
            column, low=float(low[k]), high=float(high[k]), has_missing=bool(n_missing[k])
        )
        column, distribution = _describe_column(column, distribution)
        columns.append(column)
        distributions.append(distribution)
    return schema.with_columns(columns), tuple(distributions)


def _sort_known(cells: Floats, weights: Floats | None) -> Distribution:
    if weights is None:
        rising = np.sort(cells)
    else:
        order = np.argsort(cells)
        rising, weights = cells[order], weights[order]
    n_known = int(np.searchsorted(rising, np.nan))  # NaN sorts last
    if not n_known:
        return Distribution(np.zeros(1), None)
    return Distribution(rising[:n_known], None if weights is None else weights[:n_known])


def _describe_column(column: Column, distribution: Distribution) -> tuple[Column, Distribution]:
    """Return the two with the column's typical value and its core."""
    if column.kind == "category":
        frequencies = distribution.level_frequencies(len(column.levels))
        commonest = float(frequencies.argmax() if column.levels else np.nan)
        return replace(column, typical=commonest), distribution
    median = float(distribution.quantiles(np.array([0.5]))[0])
    is_whole = bool((distribution.values == np.rint(distribution.values)).all())
    column = replace(column, typical=median, core=None, is_whole=is_whole)
    values = np.concatenate([[column.low], distribution.values, [column.high]])
    distinct = values[np.append(True, values[1:] > values[:-1])]
    core = find_core(distinct)
    if core == (column.low, column.high) or not len(distribution.within(*core).values):
        return column, distribution
    # A few settings may be spaced in any way, so a code among them is of another size too.
    if len(distinct) >= 10 or np.abs(distinct).max() > 8 * np.abs(core).max():
        column = replace(column, core=core)
    return column, replace(distribution, core=core)
