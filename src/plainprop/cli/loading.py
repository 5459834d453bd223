"""Reading the files that a command names: a table to train on, or a model and rows for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.data import prepare
from plainprop.data.dataset import Dataset, make_dataset_like
from plainprop.data.leakage import notify_of_leakage
from plainprop.data.prepare import PreparedTable
from plainprop.data.roles import Roles
from plainprop.data.schema import Schema
from plainprop.data.targets import Target
from plainprop.data.tasks import as_labels
from plainprop.ensemble.fit import notify_of_missing
from plainprop.errors import PlainpropError, notify
from plainprop.metadata import Metadata
from plainprop.model import Model
from plainprop.options import Options
from plainprop.tables.columns import ColumnFormat, ReadOptions
from plainprop.tables.levels import level_text
from plainprop.tables.read import read_file
from plainprop.tables.table import Table
from plainprop.text.formatting import counted, quoted


@dataclass(frozen=True)
class Needs:
    """What a model asks of a further file."""

    schema: Schema
    target: Target
    target_formats: tuple[ColumnFormat, ...]
    roles: Roles


@dataclass(frozen=True, eq=False)
class Rows:
    """A file's rows as a model takes them."""

    needs: Needs
    table: Table
    """The whole file."""
    used: Indices
    """The table's rows that the rest describes."""
    X: Table
    """The model's input columns. It will do wherever the library takes X."""
    y: pl.DataFrame | None
    """The targets, if they were asked for and the file has them."""

    @cached_property
    def values(self) -> Floats:
        return self.needs.schema.values(self.X)

    @cached_property
    def y_true(self) -> Floats | None:
        return None if self.y is None else self.needs.target.encode(self.y)

    @cached_property
    def dataset(self) -> Dataset:
        """With the weights, groups and order that training had, where the file has them."""
        extras = prepare.row_roles(self.table, self.needs.roles, self.used)
        return make_dataset_like(self.needs.schema, self.needs.target, self.X, self.y, **extras)

    @cached_property
    def cases(self) -> Dataset:
        """The same for scoring, in which a class that training never saw is only a mistake."""
        assert self.y_true is not None
        target = self.needs.target
        if target.classes and (is_strange := (self.y_true < 0).any(axis=1)).any():
            rows = prepare.row_list(self.table, self.used[is_strange])
            notify(f"A class that training never saw counts as a mistake: {rows}.")
        extras = prepare.row_roles(self.table, self.needs.roles, self.used)
        weights, groups = extras.get("sample_weight"), extras.get("groups")
        cases = Dataset(self.needs.schema, self.values, target, self.y_true, weights, groups)
        cases = replace(cases, ordered=self.needs.roles.ordered)
        return cases if weights is None else cases.take(np.flatnonzero(weights))


def read_training(data: str, reading: ReadOptions, roles: Roles, options: Options) -> PreparedTable:
    """DATA, and the `--test` file if there is one, ready to learn from and to score on."""
    table = read_file(data, reading, **training_reads(roles, options))
    prepared = prepare.prepare_table(table, roles, options)
    notify_of_missing(prepared.dataset)
    notify_of_leakage(prepared)
    return with_test(prepared, data, reading)


def training_reads(roles: Roles, options: Options) -> dict[str, Any]:
    """What the reader of a training table has to know about its columns."""
    codes = [*map(str, options.categorical or ())]
    unused = [*roles.ignore, *([roles.group] if roles.group else [])]
    keep = [*roles.keep, *roles.target, *([roles.weight] if roles.weight else [])]
    return {"categorical": codes, "unused": unused, "keep": keep}


def with_test(prepared: PreparedTable, data: str, reading: ReadOptions) -> PreparedTable:
    roles = prepared.roles
    if roles.test is None:
        return prepared
    # Where the training table stands in its file says little about a file of another kind.
    if Path(roles.test).suffix.lower() != Path(data).suffix.lower():
        reading = replace(reading, sheet=None, header_row=None, separator=None, encoding=None)
    return replace(prepared, test=_read_test(prepared, roles.test, replace(reading, rows=None)))


def _read_test(prepared: PreparedTable, path: str, reading: ReadOptions) -> Dataset:
    needs = _needs(
        prepared.dataset.schema, prepared.dataset.target, Metadata(**reading_notes(prepared))
    )
    try:
        table = _read(needs, path, reading, with_targets=True)
        return rows_of(needs, _without_known_groups(table, prepared)).cases
    except PlainpropError as error:
        raise PlainpropError(f'In the --test file "{path}": {error}') from error


def _without_known_groups(table: Table, prepared: PreparedTable) -> Table:
    group = prepared.roles.group
    if group is None or group not in table.frame or prepared.roles.ordered:
        return table
    trained = level_text(prepared.table.frame[group].gather(prepared.rows)).unique().implode()
    is_known = level_text(table.frame[group]).is_in(trained).fill_null(False).to_numpy()
    if is_known.all():
        raise PlainpropError(f'Every "{group}" in it is trained on. Test on other groups.')
    if not is_known.any():
        return table
    shared = counted(int(is_known.sum()), "test row")
    notify(f'Left out of the score: {shared} whose "{group}" is trained on.')
    kept = np.setdiff1d(np.flatnonzero(~is_known), table.ragged)
    return prepare.sub_table(table, table.frame.columns, kept)


def reading_notes(prepared: PreparedTable) -> dict[str, Any]:
    """For `Model.notes`: how the file was read, so that later files are read alike."""
    formats = {reading.name: reading for reading in prepared.table.formats}
    return {
        "layout": prepared.table.layout,
        "roles": replace(prepared.roles, test=None),
        "target_formats": tuple(formats[name] for name in prepared.roles.target),
    }


def read_rows(
    model: Model,
    data: str,
    reading: ReadOptions,
    targets: str = "required",
    renamed: Sequence[str] = (),
) -> Rows:
    """DATA under the model's stored readings. `targets` is "required", "optional" or "unused".

    Ragged rows are left out; so are rows with a blank target, whenever `y` is given. `renamed`
    is what DATA calls the targets, where that differs.
    """
    needs = needs_of(model)
    if renamed:
        needs = with_target_names(needs, renamed)
    return rows_of(needs, _read(needs, data, reading, targets != "unused"), targets)


def with_target_names(needs: Needs, names: Sequence[str]) -> Needs:
    if len(names) != len(needs.target.names):
        raise PlainpropError(f"Give --target once for each of {quoted(needs.target.names)}.")
    formats = zip(needs.target_formats, names, strict=True)
    return replace(
        needs,
        target=replace(needs.target, names=tuple(names)),
        target_formats=tuple(replace(r, name=name) for r, name in formats),
    )


def needs_of(model: Model) -> Needs:
    return _needs(model.schema, model.target, model.metadata)


def _needs(schema: Schema, target: Target, metadata: Metadata) -> Needs:
    """A model that was trained in Python has no notes on its file."""
    formats = metadata.target_formats
    is_text = [classes.dtype.kind not in "iuf" for classes in target.classes]
    formats = formats or tuple(
        ColumnFormat(name, "category" if is_text and is_text[k] else "number")
        for k, name in enumerate(target.names)
    )
    stored = metadata.roles or Roles()
    roles = Roles(weight=stored.weight, group=stored.group, ordered=stored.ordered)
    return Needs(schema, target, formats, roles)


def _read(needs: Needs, data: str, reading: ReadOptions, with_targets: bool) -> Table:
    known = needs.schema.formats + (needs.target_formats if with_targets else ())
    return read_file(data, reading, known=known)


def rows_of(needs: Needs, table: Table, targets: str = "required") -> Rows:
    """The same for a table that has been read, or for one chunk of a file."""
    names, frame = needs.target.names, table.frame
    _require(table, needs.schema.names, "The model needs")
    has_targets = all(name in frame and frame[name].count() for name in names)
    if targets == "unused" or (targets == "optional" and not has_targets):
        used, y = np.delete(np.arange(frame.height), table.ragged), None
    else:
        way_out = " Give the column of answers that name, or use evaluate's --target."
        _require(table, names, "Scoring or learning needs the true answers in", way_out)
        used, blank = prepare.answered_rows(table, names)
        if len(blank):
            notify(f"Left out {counted(len(blank), 'row')} with a blank target.")
        y = prepare.sub_table(table, names, used).frame
        if needs.target.classes:
            y = pl.DataFrame(list(map(as_labels, y)))
    return Rows(needs, table, used, prepare.sub_table(table, needs.schema.names, used), y)


def _require(table: Table, names: Sequence[str], opening: str, way_out: str = "") -> None:
    if missing := [name for name in names if name not in table.frame]:
        raise PlainpropError(
            f"{opening} {quoted(missing)}, which the table lacks. Its columns are "
            f"{quoted(table.frame.columns, 12)}.{way_out}"
        )
