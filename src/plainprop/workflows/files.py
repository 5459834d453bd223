"""The files that a workflow names: reading a model's rows, and choosing where to write."""

import itertools
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset, make_dataset_like
from plainprop.data.prepare import row_list, row_roles, sub_table
from plainprop.data.schema import Schema
from plainprop.data.screening import blank_typos
from plainprop.data.targets import Target
from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.formatting import counted, quoted
from plainprop.io import draft_path, make_folder
from plainprop.model import Model
from plainprop.model_file import load_model, save_model
from plainprop.options import Roles
from plainprop.out_of_core import split_labeled, target_columns
from plainprop.report import WORKBOOK
from plainprop.tables.read import read_file
from plainprop.tables.table import ColumnFormat, ReadOptions, Table
from plainprop.tables.write import check_suffix
from plainprop.workflows import MODEL_SUFFIX, TABLE_SUFFIXES

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class FileResult(Generic[Value]):
    """What a workflow made of a saved model and a file's rows."""

    model: Model
    n_rows: int
    value: Value
    file: str | None
    """The file that it wrote, if any."""


@dataclass(frozen=True)
class InputSpec:
    """The columns that a model takes from a file, and how they were read in training."""

    schema: Schema
    target: Target
    target_formats: tuple[ColumnFormat, ...]
    roles: Roles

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
        return cls(model.schema, target, formats, model.metadata.roles or Roles(keep=kept))

    def with_target_names(self, names: Sequence[str]) -> "InputSpec":
        """Return the spec for a file that has other names for the targets."""
        if len(names) != len(self.target.columns):
            raise PlainpropError(
                "Give ", OptionRef("target"), f" once for each of {quoted(self.target.columns)}."
            )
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
            notify(f"A class that training never saw counts as a mistake: {places}.")
        groups = row_roles(self.table, Roles(group=spec.roles.group), self.used).get("groups")
        dataset = Dataset(spec.schema, self.values, spec.target, self.y_true, weights, groups)
        return dataset if weights is None else dataset.take(np.flatnonzero(weights))


def select_rows(spec: InputSpec, table: Table, with_targets: bool) -> FileRows:
    """Return the rows that are not ragged, and `with_targets` only those with sound targets."""
    _require_columns(table, spec.schema.names, "The model needs")
    if not with_targets:
        return FileRows(spec, table, np.delete(np.arange(table.frame.height), table.ragged), False)
    advice = (" Give the column of answers that name, or use evaluate's ", OptionRef("target"), ".")
    need = "Scoring or learning needs the true answers in"
    _require_columns(table, spec.target.columns, need, *advice)
    labeled, blank = split_labeled(table, spec.target.columns)
    rows = FileRows(spec, table, labeled, True, len(blank))
    if spec.target.classes or not len(labeled):
        return rows
    dataset = Dataset(spec.schema, rows.values, spec.target, rows.y_true)
    screened, labeled = blank_typos(table, labeled, dataset, spec.roles.keep)
    return rows if screened is table else replace(rows, table=screened, used=labeled)


def _require_columns(
    table: Table, names: Sequence[str], need: str, *advice: str | OptionRef
) -> None:
    if missing := [name for name in names if name not in table.frame]:
        raise PlainpropError(
            f"{need} {quoted(missing)}, which the table lacks. Its columns are "
            f"{quoted(table.frame.columns, 12)}.",
            *advice,
        )


def check_labeled(spec: InputSpec, n_labeled: int, n_blank: int) -> None:
    """Refuse a file in which no row has its targets, and count the rows that lack them."""
    if not n_labeled:
        raise PlainpropError(
            f"No row has a value for {quoted(spec.target.columns)}. Check ",
            OptionRef("target"),
            ".",
        )
    if n_blank:
        notify(f"Left out {counted(n_blank, 'row')} with a blank target.")


def load_with_threshold(
    model_file: str, changes: Mapping[str, Any] | None, may_forecast: bool = False
) -> Model:
    """Load a model, with any `positive` and `threshold` among the changes in place of its own."""
    model = load_model(model_file, may_forecast)
    options = replace(model.options, **(changes or {}))
    threshold, positives = options.threshold, model.target.positives
    model = model.with_threshold(options.positive, threshold)
    if threshold and "threshold" not in (changes or {}) and model.target.positives != positives:
        model = model.with_threshold(options.positive, 1 - threshold)  # it was for the other class
    if changes and len((target := model.target).positives) == 1:
        positive = target.output_names[target.positives[0]]
        notify(f'"{positive}" is predicted from a probability of {target.threshold:g}.')
    return model


def read_rows(
    model: Model,
    data: str,
    read_options: ReadOptions,
    targets: Literal["required", "optional", "unused"] = "required",
) -> FileRows:
    """Read a whole file as the model's training file was read."""
    spec = InputSpec.from_model(model)
    table = read_file(data, read_options, known=spec.formats(targets != "unused"))
    with_targets = targets == "required" or (targets == "optional" and spec.has_targets(table))
    rows = select_rows(spec, table, with_targets)
    if with_targets:
        check_labeled(spec, len(rows.used), rows.n_blank_targets)
    return rows


def check_output(path: str | None, *others: str | None, suffixes: Sequence[str] = ()) -> None:
    """Refuse a path that cannot be written, or that is one of the job's `others` files."""
    if path is None:
        return
    place = Path(path)
    if any(_is_same_file(place, Path(other)) for other in others if other):
        raise PlainpropError(
            f'Writing to "{path}" would replace a file that this command also uses. '
            "Choose another name."
        )
    if suffixes and place.suffix.lower() not in suffixes:
        raise PlainpropError(f'"{path}" must end in one of {", ".join(suffixes)}.')
    try:
        if path.endswith(("/", os.sep)) or (place.exists() and not place.is_file()):
            raise PlainpropError(f'Cannot write "{path}": it is a folder or a device, not a file.')
        if place.exists():
            place.open("rb+").close()  # it may be read-only, or open in Excel
        # Not `tempfile`, which tries name after name where Windows denies access.
        probe = draft_path(place)
        probe.touch(exist_ok=False)
        probe.unlink()
    except FileNotFoundError:
        raise PlainpropError(f'Cannot write "{path}": its folder does not exist.') from None
    except OSError as error:
        raise PlainpropError(f'Cannot write "{path}": {error.strerror}.') from error


def _is_same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # one of them is yet to be written
        return os.path.realpath(one) == os.path.realpath(other)


def check_table_output(path: str | None, *others: str | None) -> None:
    """Check a path for a table, whose suffix must name a format."""
    if path is not None:
        check_output(path, *others)
        check_suffix(path)


def check_figures_output(folder: str | None, *others: str | None) -> None:
    """Make a folder for figures, and check that their workbook can be written in it."""
    if folder is not None:
        check_output(str(make_folder(folder) / WORKBOOK), *others)


def check_model_output(path: str | None, data: str, *others: str | None) -> None:
    """Check a path for a model, or without one the current folder."""
    check_output(path or _free_name(Path(data).stem), data, *others)
    if path and Path(path).suffix.lower() in TABLE_SUFFIXES:
        raise PlainpropError(
            f'"{path}" is a name for a table, but ',
            OptionRef("out"),
            f" saves the model. End it in {MODEL_SUFFIX}.",
        )


def write_model(model: Model, path: str | None, data: str) -> str:
    """Save a model at `path`, or else under an unused name after `data`. Return the name."""
    stem = "model" if data == "-" else Path(data).stem
    if path and model.stop_reason == "interrupted" and os.path.lexists(path):
        # Whoever pressed Ctrl-C may have done so to save that very file.
        stem = f"{Path(path).with_suffix('')}-interrupted"
    elif path:
        save_model(model, path)
        return path
    while True:
        name = _free_name(stem)
        check_output(name)
        with suppress(FileExistsError):  # another run has just taken that name
            Path(name).touch(exist_ok=False)
            break
    try:
        save_model(model, name)
    except BaseException:
        Path(name).unlink(missing_ok=True)
        raise
    return name


def _free_name(stem: str) -> str:
    """Return the first of stem.bpn, stem-2.bpn and so on that no file has."""
    endings = (f"-{k}{MODEL_SUFFIX}" if k > 1 else MODEL_SUFFIX for k in itertools.count(1))
    return next(stem + ending for ending in endings if not os.path.lexists(stem + ending))
