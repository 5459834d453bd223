"""Reading a file's rows for a model, as its training file was read."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset, make_dataset_like
from plainprop.data.fingerprint import Fingerprint
from plainprop.data.prepare import require_targets, row_list, row_roles, sub_table
from plainprop.data.schema import Schema
from plainprop.data.targets import Target
from plainprop.data.typos import screen_for_scoring
from plainprop.errors import PlainpropError, notify
from plainprop.formatting import counted, quoted
from plainprop.model import Model
from plainprop.model_file import load_model
from plainprop.options import Roles
from plainprop.out_of_core import split_labeled, target_columns
from plainprop.tables.read import read_file
from plainprop.tables.table import ColumnFormat, ReadOptions, Table


@dataclass(frozen=True)
class InputSpec:
    """The columns that a model takes from a file, and how they were read in training."""

    schema: Schema
    target: Target
    target_formats: tuple[ColumnFormat, ...]
    roles: Roles
    fingerprints: tuple[Fingerprint, ...] = ()

    @classmethod
    def from_model(cls, model: Model) -> "InputSpec":
        """Return a model's spec. One that was trained in Python has no record of a file."""
        target = model.target
        classes = (
            [np.array(target.one_hot)] * len(target.columns) if target.one_hot else target.classes
        )
        kinds = ["number" if labels.dtype.kind in "iuf" else "category" for labels in classes]
        pairs = itertools.zip_longest(target.columns, kinds, fillvalue="number")
        formats = model.metadata.target_formats or tuple(itertools.starmap(ColumnFormat, pairs))
        kept = tuple(name for name in target.names if name in (model.options.keep or ()))
        roles = model.metadata.roles or Roles(keep=kept)
        return cls(model.schema, target, formats, roles, model.fingerprints)

    def with_target_names(self, names: Sequence[str]) -> "InputSpec":
        """Return the spec for a file that has other names for the targets."""
        if len(names) != len(self.target.columns):
            wanted = quoted(self.target.columns)
            raise PlainpropError("Give {--target} once for each of {names}.", names=wanted)
        pairs = zip(self.target_formats, names, strict=True)
        formats = tuple(replace(column, name=name) for column, name in pairs)
        target = replace(self.target, names=tuple(names))
        if target.one_hot:
            target = replace(self.target, classes=(np.array(names),))
        renamed = dict(zip(self.target.columns, names, strict=True))
        roles = replace(self.roles, keep=tuple(renamed.get(name, name) for name in self.roles.keep))
        return replace(self, target=target, target_formats=formats, roles=roles)

    def formats(self, with_targets: bool) -> tuple[ColumnFormat, ...]:
        """Return the formats of the columns that must be read as in training."""
        return self.schema.formats + (self.target_formats if with_targets else ())

    def has_targets(self, table: Table) -> bool:
        """Tell whether a table has some value for every target."""
        return all(
            name in table.frame and table.frame[name].count() for name in self.target.columns
        )


@dataclass(frozen=True, eq=False)
class FileRows:
    """Some rows of a file, or of one chunk of it, in the forms that a model takes."""

    spec: InputSpec
    table: Table
    used: Indices
    """The positions in `table` of the rows that the properties describe."""
    is_labeled: bool
    """Whether every used row has its targets. Only then is there a `y`."""
    n_blank_targets: int = 0
    """How many rows were left out for lack of a target."""

    @cached_property
    def X(self) -> Table:
        """The model's input columns."""
        return sub_table(self.table, self.spec.schema.names, self.used)

    @cached_property
    def y(self) -> pl.DataFrame:
        """The target columns."""
        return target_columns(self.table, self.spec.target, self.used)

    @cached_property
    def values(self) -> Floats:
        """The inputs as numbers: (rows, columns)."""
        return self.spec.schema.values(self.X)

    @cached_property
    def y_true(self) -> Floats:
        """The targets as numbers, with -1 for a class that the model lacks: (rows, targets)."""
        return self.spec.target.encode(self.y)

    @cached_property
    def weights(self) -> Floats | None:
        """The rows' weights, if the file has the column that training took them from."""
        roles = Roles(weight=self.spec.roles.weight)
        return row_roles(self.table, roles, self.used).get("sample_weight")

    def training_dataset(self) -> Dataset:
        """Return the rows to learn from. A class that the model lacks is an error."""
        extras = row_roles(self.table, self.spec.roles, self.used)
        return make_dataset_like(self.spec.schema, self.spec.target, self.X, self.y, **extras)

    def scoring_dataset(self) -> Dataset:
        """Return the rows to score on. A class that the model lacks only counts as a mistake."""
        spec, weights = self.spec, self.weights
        if spec.target.classes and (is_unknown := (self.y_true < 0).any(axis=1)).any():
            places = row_list(self.table, self.used[is_unknown])
            notify("A class that training never saw counts as a mistake: {rows}.", rows=places)
        groups = row_roles(self.table, Roles(group=spec.roles.group), self.used).get("groups")
        dataset = Dataset(spec.schema, self.values, spec.target, self.y_true, weights, groups)
        return dataset if weights is None else dataset.take(np.flatnonzero(weights))


def select_rows(
    spec: InputSpec, table: Table, with_targets: bool, is_scored: bool = True
) -> FileRows:
    """Return the rows that are not ragged, and `with_targets` only those that have some.

    Where a file `is_scored`, a code is no target. Learning screens the targets by itself.
    """
    present = quoted(table.frame.columns, 12)
    if missing := [name for name in spec.schema.names if name not in table.frame]:
        raise PlainpropError(
            "The model needs {names}, which the table lacks. Its columns are {present}.",
            names=quoted(missing),
            present=present,
        )
    if not with_targets:
        return FileRows(spec, table, np.delete(np.arange(table.frame.height), table.ragged), False)
    if missing := [name for name in spec.target.columns if name not in table.frame]:
        raise PlainpropError(
            "Scoring or learning needs the true answers in {names}, which the table lacks. Its "
            "columns are {present}. Give the answers that name, or use evaluate's {--target}.",
            names=quoted(missing),
            present=present,
        )
    labeled, blank = split_labeled(table, spec.target.columns)
    rows = FileRows(spec, table, labeled, True, len(blank))
    if spec.target.classes or not (is_scored and len(labeled)):
        return rows
    dataset = Dataset(spec.schema, rows.values, spec.target, rows.y_true)
    numbers = np.asarray(table.row_numbers)[labeled]
    screened, kept = screen_for_scoring(dataset, spec.roles.keep, spec.fingerprints, numbers)
    if screened is dataset:
        return rows
    y_true = np.full((table.frame.height, len(spec.target.names)), np.nan)
    y_true[labeled[kept]] = screened.y_true
    columns = zip(spec.target.names, y_true.T, strict=True)
    frame = table.frame.with_columns(pl.Series(*column, nan_to_null=True) for column in columns)
    return replace(rows, table=replace(table, frame=frame), used=labeled[kept])


def check_labeled(spec: InputSpec, n_labeled: int, n_blank: int) -> None:
    """Refuse a file in which no row has its targets, and count the rows that lack them."""
    require_targets(n_labeled, spec.target.columns)
    if n_blank:
        notify("Left out {rows} with a blank target.", rows=counted(n_blank, "row"))


def load_with_threshold(
    model_file: str, changes: Mapping[str, Any], may_forecast: bool = False
) -> Model:
    """Load a model, with any `positive` and `threshold` among the changes in place of its own."""
    model = load_model(model_file, may_forecast)
    options = replace(model.options, **changes)
    threshold, positives = options.threshold, model.target.positives
    model = model.with_threshold(options.positive, threshold)
    if threshold and "threshold" not in changes and model.target.positives != positives:
        model = model.with_threshold(options.positive, 1 - threshold)  # it was for the other class
    if changes and len((target := model.target).positives) == 1:
        positive = target.output_names[target.positives[0]]
        notify(
            '"{name}" is predicted from a probability of {p:g}.', name=positive, p=target.threshold
        )
    return model


def read_rows(
    model: Model,
    data: str,
    read_options: ReadOptions,
    targets: Literal["required", "learned", "optional", "unused"] = "required",
) -> FileRows:
    """Read a whole file as the model's training file was read."""
    spec = InputSpec.from_model(model)
    table = read_file(data, read_options, known=spec.formats(targets != "unused"))
    with_targets = spec.has_targets(table) if targets == "optional" else targets != "unused"
    rows = select_rows(spec, table, with_targets, is_scored=targets != "learned")
    if with_targets:
        check_labeled(spec, len(rows.used), rows.n_blank_targets)
    return rows
