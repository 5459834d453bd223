"""From a file's table and the roles of its columns to a dataset."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset, make_dataset
from plainprop.data.leakage import copies_of_target
from plainprop.data.order import calendar_days, find_time_order
from plainprop.data.schema import Column, read_inputs
from plainprop.data.screening import screen_dataset
from plainprop.data.targets import MOST_CLASSES, Task
from plainprop.data.typos import drop_typos, find_target_limits
from plainprop.errors import Message, OptionRef, PlainpropError, notify
from plainprop.formatting import numbered_rows, quoted
from plainprop.options import COLUMN_OPTIONS, Options, Roles
from plainprop.tables.table import Table, find_column

_MOST_CODES = 10
_CLASS_WORDS = re.compile(
    r"(?<![a-z])(class|label|category|type|kind|species|digit|klasse)|类|标签|型号|故障|品种",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class PreparedTable:
    """A file's dataset, with the table and the decisions that it came from."""

    table: Table
    """The whole file."""
    roles: Roles
    """With every column spelled as in the table, and the task settled."""
    is_task_open: bool
    """Whether the task was guessed, and the other one would be possible too."""
    options: Options
    dataset: Dataset
    rows: Indices
    """The table's rows that are learned from."""
    unanswered: Indices
    """The table's rows whose target is blank."""
    target_limits: Floats
    """As `find_target_limits` gives them."""
    test: Dataset | None = None
    test_rows: tuple[Table, Indices] | None = None
    """The test file, and its rows that `test` holds."""


def prepare_table(table: Table, roles: Roles, options: Options) -> PreparedTable:
    """Pick a table's rows, inputs and task, and make its dataset.

    `options.categorical` was applied when the table was read.
    """
    names = table.frame.columns
    roles = resolve_roles(roles, names)
    roles = replace(roles, weight=roles.weight or table.weight)
    rows, unlabeled = split_labeled(table, roles.target)
    require_targets(len(rows), roles.target)
    _check_targets(table, roles, rows)
    y = sub_table(table, roles.target, rows).frame
    task = roles.task or guess_task(y, options)
    is_task_open = not roles.task and _allows_both_tasks(y)
    if task == "classification":
        y = pl.DataFrame(list(map(as_labels, y)))

    has_role = {*roles.target, *roles.ignore, roles.weight, table.weight}
    has_role |= {roles.group} - set(roles.keep)
    if not (inputs := [name for name in names if name not in has_role]):
        raise PlainpropError(
            "No column is left to predict {names} from. `plainprop inspect` shows how the file "
            "is read.",
            names=quoted(roles.target),
        )
    named: dict[str, Any] = {
        name: tuple(find_column(names, column) for column in getattr(options, name) or ())
        for name in COLUMN_OPTIONS
    }
    named["categorical"] = tuple(name for name in named["categorical"] if name in inputs)
    named["keep"] = tuple(name for name in roles.keep if name in (*inputs, *roles.target))
    named = {name: columns or None for name, columns in named.items()}
    options = replace(options, **named)
    per_row = row_roles(table, roles, rows)
    dataset = make_dataset(sub_table(table, inputs, rows), y, task, options, **per_row)
    if len(dataset) < len(rows):
        rows = rows[per_row["sample_weight"] > 0]
    limits = find_target_limits(dataset, options.keep)
    dataset, kept = drop_typos(dataset, limits, np.asarray(table.row_numbers)[rows])
    rows = rows[kept]
    order = None
    if roles.ordered or (roles.ordered is None and roles.group is None):
        order = find_time_order(*time_columns(table, roles, rows), bool(roles.ordered))
    dataset = screen_dataset(dataset, options, roles.ordered, order)
    roles = replace(roles, task=task, ordered=dataset.ordered)
    return PreparedTable(table, roles, is_task_open, options, dataset, rows, unlabeled, limits)


def time_columns(table: Table, roles: Roles, rows: Indices) -> tuple[Sequence[Column], Floats]:
    """Return the columns that may tell the rows' times, and their values. They may be ignored."""
    names = [
        f.name
        for f in table.formats
        if f.name not in roles.target
        and (f.kind == "date" or (f.is_required and calendar_days(f.name)))
    ]
    if not names:
        return (), np.empty((len(rows), 0))
    schema, values = read_inputs(sub_table(table, names, rows))
    return schema.columns, values


def resolve_roles(roles: Roles, names: Sequence[str]) -> Roles:
    """Return the roles with every column spelled as in `names`, and check that none clash."""
    if not roles.target:
        raise PlainpropError(
            "Say which column to predict with {--target}. The columns are {names}.",
            names=quoted(names, 12),
        )

    def find_all(columns: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(find_column(names, column) for column in columns))

    roles = replace(
        roles,
        target=find_all(roles.target),
        ignore=find_all(roles.ignore),
        keep=find_all(roles.keep),
        weight=None if roles.weight is None else find_column(names, roles.weight),
        group=None if roles.group is None else find_column(names, roles.group),
    )
    for role, other, other_columns in (
        ("target", "weight", [roles.weight]),
        ("target", "group", [roles.group]),
        ("target", "ignore", roles.ignore),
        ("keep", "ignore", roles.ignore),
    ):
        if both := [name for name in getattr(roles, role) if name in other_columns]:
            raise PlainpropError(
                "{names} cannot be both {one} and {other}.",
                names=quoted(both),
                one=OptionRef(role),
                other=OptionRef(other),
            )
    return roles


def split_labeled(table: Table, targets: Sequence[str]) -> tuple[Indices, Indices]:
    """Return the rows that have some target, and those that have none, ragged rows apart."""
    is_blank = np.all([table.frame[name].is_null().to_numpy() for name in targets], axis=0)
    rows = np.flatnonzero(~is_blank)
    is_blank[list(table.ragged)] = False
    return rows, np.flatnonzero(is_blank)


def require_targets(n_rows: int, targets: Sequence[str]) -> None:
    """Refuse a file in which no row has a target."""
    if not n_rows:
        names = quoted(targets)
        raise PlainpropError("No row has a value for {names}. Check {--target}.", names=names)


def sub_table(table: Table, names: Sequence[str], rows: Indices) -> Table:
    """Return some of a table's columns and rows. `rows` must be rising."""
    # Polars' `select` would take a column called "*" or "^a$" for a pattern.
    frame = pl.DataFrame([table.frame.get_column(name) for name in names])
    numbers = table.row_numbers
    if len(rows) < table.frame.height:
        frame, numbers = frame[rows], np.asarray(numbers)[rows].tolist()
    formats = {column.name: column for column in table.formats}
    return Table(frame, tuple(formats[name] for name in names), numbers, (), table.named)


def row_roles(table: Table, roles: Roles, rows: Indices) -> dict[str, Any]:
    """Return `make_dataset`'s weights and groups, from whichever columns the table has."""
    arguments = {}
    if roles.group is not None and roles.group in table.frame.columns:
        cells = table.frame[roles.group].gather(rows)
        arguments["groups"] = cells.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
    if roles.weight is not None and roles.weight in table.frame.columns:
        weights = table.frame[roles.weight].gather(rows).cast(pl.Float64, strict=False).to_numpy()
        if (bad := np.flatnonzero(~(weights >= 0))).size:
            raise PlainpropError(
                'The weights in "{name}" must be numbers from 0, but are not in {rows}. Correct '
                "them.",
                name=roles.weight,
                rows=row_list(table, rows[bad]),
            )
        arguments["sample_weight"] = weights
    return arguments


def row_list(table: Table, rows: Sequence[int] | Indices) -> Message:
    """List a table's rows as the user counts them."""
    return numbered_rows(np.asarray(table.row_numbers)[rows].tolist())


def _check_targets(table: Table, roles: Roles, rows: Indices) -> None:
    """Refuse a target of dates, of IDs, or of text where numbers were asked for."""
    for name in roles.target:
        cells = table.frame[name]
        if cells.dtype.is_temporal():
            raise PlainpropError(
                'The target "{name}" holds dates. Predict a number, such as the days since '
                "another date, or pass {option} for classes.",
                name=name,
                option=OptionRef("categorical", name),
            )
        if cells.dtype != pl.String:
            continue
        if 20 <= len(rows) == cells.drop_nulls().n_unique():
            raise PlainpropError(
                'The target "{name}" has other text in every row, as an ID has, so no class can '
                "be learned. Check {--target}.",
                name=name,
            )
        text = (cells.cast(pl.Float64, strict=False).is_null() & cells.is_not_null()).arg_true()
        if roles.task == "regression" and len(text):
            raise PlainpropError(
                '{--task regression} needs numbers, but "{name}" has "{cell}" in {row}. For '
                "classes, leave {--task} out.",
                name=name,
                cell=cells[text[0]],
                row=row_list(table, [text[0]]),
            )


def guess_task(y: pl.DataFrame, options: Options) -> Task:
    """Guess whether targets are classes: labels, pairs, or codes."""
    if labels := [cells.name for cells in y if not cells.dtype.is_numeric()]:
        if amounts := [c.name for c in y if c.dtype.is_numeric() and c.drop_nulls().n_unique() > 2]:
            raise PlainpropError(
                "One model cannot predict both classes ({labels}) and numbers ({amounts}). Train "
                "one for each kind.",
                labels=quoted(labels),
                amounts=quoted(amounts),
            )
        return "classification"
    if all(cells.drop_nulls().n_unique() <= 2 for cells in y):
        return "classification"
    is_coded = y.width == 1 and _are_class_codes(y.to_series(), options)
    return "classification" if is_coded else "regression"


def _are_class_codes(cells: pl.Series, options: Options) -> bool:
    """Return whether numbers stand for classes: few, repeated, and counted from about 0.

    Marks such as 3 to 8 are amounts, unless the options or the column's name say otherwise.
    """
    levels = cells.unique().sort().to_numpy()
    if (levels % 1).any():
        return False
    if options.class_weight or options.output == "softmax" or options.loss == "cross_entropy":
        return True
    if 2 * len(levels) > len(cells):
        return False
    if _CLASS_WORDS.search(cells.name):
        return len(levels) <= 100
    return len(levels) <= _MOST_CODES and levels[0] in (-1, 0, 1) and levels[-1] <= len(levels) + 1


def _allows_both_tasks(y: pl.DataFrame) -> bool:
    """Return whether the targets are numbers, and few enough to be classes."""
    if not all(cells.dtype.is_numeric() for cells in y):
        return False
    if y.width > 1:
        return all(cells.drop_nulls().n_unique() <= 2 for cells in y)
    levels = y.to_series().unique().to_numpy()
    has_fractions = (levels % 1).any()
    return len(levels) <= (min(_MOST_CODES, y.height / 2) if has_fractions else MOST_CLASSES)


def as_labels(cells: pl.Series) -> pl.Series:
    """Turn classes that are written as whole numbers into integers. Codes such as 007 stay text."""
    if cells.dtype.is_float():
        whole = cells.cast(pl.Int64, strict=False)
        return whole if whole.eq_missing(cells).all() else cells
    if cells.dtype.is_integer() or cells.dtype == pl.Boolean:
        return cells
    text = cells.cast(pl.String)
    whole = text.cast(pl.Int64, strict=False)
    return whole if whole.cast(pl.String).eq_missing(text).all() else text


def notify_of_leakage(prepared: PreparedTable) -> None:
    """Give a notice of inputs that copy a target, and of dates in rows that will be shuffled."""
    dataset = prepared.dataset
    for k, target in enumerate(dataset.target.names):
        if copies := copies_of_target(dataset, k):
            names = quoted(copies)
            notify(
                '{names} alone gives away "{target}", as a copy of the target would. If it is not '
                "known before the target is, leave it out with {--ignore}.",
                names=Message("Each of {names}", names=names) if len(copies) > 1 else names,
                target=target,
            )
    dates = [column.name for column in dataset.raw_schema.columns if column.kind == "date"]
    if dates and not dataset.ordered and prepared.roles.test is None:
        notify(
            '"{name}" holds dates. To predict later rows from earlier ones, pass {--ordered}: a '
            "score from shuffled rows would flatter.",
            name=dates[0],
        )
