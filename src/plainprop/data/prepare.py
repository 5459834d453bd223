"""From a file's table and the roles of its columns to a problem."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Indices
from plainprop.data.dataset import Dataset, make_dataset
from plainprop.data.roles import Roles
from plainprop.data.tasks import as_labels, could_be_either, guess_task
from plainprop.errors import PlainpropError, notify
from plainprop.options import Options
from plainprop.tables.names import find_column
from plainprop.tables.table import Table
from plainprop.text.formatting import counted, quoted


@dataclass(frozen=True, eq=False)
class PreparedTable:
    table: Table
    """The whole file."""
    roles: Roles
    """With every column spelt as in the table, and the task settled."""
    is_task_open: bool
    """Whether the task was guessed, and the other one would be possible too."""
    options: Options
    dataset: Dataset
    rows: Indices
    """The table's rows that are learned from."""
    unanswered: Indices
    """The table's rows whose target is blank."""
    test: Dataset | None = None


def prepare_table(table: Table, roles: Roles, options: Options) -> PreparedTable:
    """`options.categorical` was applied when the table was read."""
    names = table.frame.columns
    roles = _ignoring_predictions(resolved(roles, names), names)
    rows, unanswered = answered_rows(table, roles.target)
    targets = sub_table(table, roles.target, rows).frame
    _check_targets(table, roles, rows)
    task = roles.task or guess_task(targets, options)
    is_open = not roles.task and could_be_either(targets)
    if task == "classification":
        targets = pl.DataFrame(list(map(as_labels, targets)))

    spoken_for = {*roles.target, *roles.ignore, roles.weight}
    spoken_for |= {roles.group} - set(roles.keep)
    inputs = [name for name in names if name not in spoken_for]
    if not inputs:
        raise PlainpropError(
            f"No column is left to predict {quoted(roles.target)} from. `plainprop inspect` shows "
            "how the file is read."
        )
    inputs = _known_in_advance(table, inputs, rows, unanswered, roles.keep)
    codes = [find_column(names, column) for column in options.categorical or ()]
    options = replace(options, categorical=tuple(c for c in codes if c in inputs) or None)
    X = sub_table(table, inputs, rows)
    dataset = make_dataset(X, targets, task, options, **row_roles(table, roles, rows))
    if len(dataset) < len(rows):
        rows = rows[table.frame[str(roles.weight)].gather(rows).cast(pl.Float64).to_numpy() > 0]
    if roles.ordered and runs_backwards(table, rows):
        dataset, rows = dataset.take(np.arange(len(rows))[::-1]), rows[::-1]
    return PreparedTable(
        table, replace(roles, task=task), is_open, options, dataset, rows, unanswered
    )


def runs_backwards(table: Table, rows: Indices) -> bool:
    """Exports often put the newest row first, and testing on the last rows would test the past."""
    dates = [
        table.frame[r.name].gather(rows).drop_nulls() for r in table.formats if r.kind == "date"
    ]
    dates = [cells for cells in dates if cells.n_unique() > 1]
    if not dates or any(cells.is_sorted() for cells in dates):
        return False
    if falling := [cells.name for cells in dates if cells.is_sorted(descending=True)]:
        notify(f'"{falling[0]}" runs from new to old, so the rows were taken from the bottom up.')
    else:
        notify(f'--ordered goes by the rows\' places, but "{dates[0].name}" is not in order.')
    return bool(falling)


def resolved(roles: Roles, names: Sequence[str]) -> Roles:
    """The roles with every column spelt as the table spells it."""
    if not roles.target:
        raise PlainpropError(
            f"Say which column to predict with --target. The columns are {quoted(names, 12)}."
        )
    several = {
        role: tuple(dict.fromkeys(find_column(names, column) for column in getattr(roles, role)))
        for role in ("target", "ignore", "keep")
    }
    single = {
        role: find_column(names, column)
        for role in ("weight", "group")
        if (column := getattr(roles, role)) is not None
    }
    others = {role: (name,) for role, name in single.items()} | {"ignore": several["ignore"]}
    for role, columns in others.items():
        if both := [name for name in columns if name in several["target"]]:
            raise PlainpropError(f"{quoted(both)} cannot be both --target and --{role}.")
    if both := [name for name in several["keep"] if name in several["ignore"]]:
        raise PlainpropError(f"{quoted(both)} cannot be both --keep and --ignore.")
    return replace(roles, **several, **single)  # type: ignore[arg-type]


def _ignoring_predictions(roles: Roles, names: Sequence[str]) -> Roles:
    """In a table that `predict` or `rules` wrote, the added columns have seen the answers."""
    if not any(f"predicted_{target}" in names for target in roles.target):
        return roles
    targets = "|".join(map(re.escape, roles.target))
    added = rf"((predicted|low|high|by_rule)_({targets})|probability_.+|warning|rule|rule_text)"
    spoken_for = {*roles.target, *roles.keep, *roles.ignore, roles.weight, roles.group}
    found = [n for n in names if n not in spoken_for and re.fullmatch(f"{added}(_earlier)*", n)]
    if found:
        notify(
            f"Left out {quoted(found)}: what an earlier model said would flatter this one. "
            "--keep COLUMN uses one anyway."
        )
    return replace(roles, ignore=(*roles.ignore, *found))


def _check_targets(table: Table, roles: Roles, rows: Indices) -> None:
    for name in roles.target:
        cells = table.frame[name]
        if cells.dtype.is_temporal():
            raise PlainpropError(
                f'The target "{name}" holds dates. Predict a number, such as the days since '
                f"another date, or pass --categorical {name} for classes."
            )
        if roles.task == "regression" and cells.dtype == pl.String:
            text = rows[cells.gather(rows).cast(pl.Float64, strict=False).is_null().to_numpy()]
            if len(text):
                raise PlainpropError(
                    f'--task regression needs numbers, but "{name}" has "{cells[int(text[0])]}" '
                    f"in {row_list(table, text[:1])}. For classes, leave --task out."
                )


def answered_rows(table: Table, targets: Sequence[str]) -> tuple[Indices, Indices]:
    """The rows that have every target, and those that lack one. Ragged rows are in neither."""
    is_blank = np.any([cells.is_null().to_numpy() for cells in _columns(table, targets)], axis=0)
    rows = np.flatnonzero(~is_blank)
    if not len(rows):
        raise PlainpropError(f"No row has a value for {quoted(targets)}. Check --target.")
    is_blank[list(table.ragged)] = False
    return rows, np.flatnonzero(is_blank)


def _columns(table: Table, names: Sequence[str]) -> pl.DataFrame:
    """Polars' `select` would take a column called "*" or "^a$" for a pattern."""
    return pl.DataFrame([table.frame.get_column(name) for name in names])


def _take_rows(frame: pl.DataFrame, rows: Indices) -> pl.DataFrame:
    """`rows` are rising, so if there are as many as the frame has, nothing need be copied."""
    return frame if len(rows) == frame.height else frame[rows]


def sub_table(table: Table, names: Sequence[str], rows: Indices) -> Table:
    formats = {reading.name: reading for reading in table.formats}
    frame = _take_rows(_columns(table, names), rows)
    numbers = table.row_numbers
    if len(rows) < len(numbers):
        numbers = np.asarray(numbers)[rows].tolist()
    return Table(frame, tuple(map(formats.__getitem__, names)), numbers, (), table.named)


def row_roles(table: Table, roles: Roles, rows: Indices) -> dict[str, Any]:
    """Weights, groups and order as `pose` takes them, from whichever columns the table has."""
    found: dict[str, Any] = {"ordered": roles.ordered}
    if roles.group is not None and roles.group in table.frame.columns:
        cells = table.frame[roles.group].gather(rows)
        found["groups"] = cells.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
    if roles.weight is not None and roles.weight in table.frame.columns:
        weights = table.frame[roles.weight].gather(rows).cast(pl.Float64, strict=False).to_numpy()
        if (bad := np.flatnonzero(~(weights >= 0))).size:
            raise PlainpropError(
                f'The weights in "{roles.weight}" must be numbers from 0, but '
                f"are not in {row_list(table, rows[bad])}. Correct them."
            )
        if not weights.any():
            raise PlainpropError(f'Every weight in "{roles.weight}" is 0, so no row counts.')
        found["sample_weight"] = weights
    return found


def row_list(table: Table, rows: Sequence[int] | Indices, most: int = 5) -> str:
    """'row 14' or 'rows 3, 8 and 120 more', as the user counts them."""
    shown = ", ".join(str(table.row_numbers[int(row)]) for row in rows[:most])
    more = f" and {len(rows) - most:,} more" if len(rows) > most else ""
    return f"{'row' if len(rows) == 1 else 'rows'} {shown}{more}"


def _known_in_advance(
    table: Table, inputs: list[str], rows: Indices, unanswered: Indices, keep: Sequence[str]
) -> list[str]:
    """Leave out inputs that the rows to be predicted lack, such as next month's other totals.

    An input that is often blank anyway may be so by chance in a few rows, and stays.
    """
    if not len(unanswered):
        return inputs
    lacking = []
    for name in inputs:
        cells = table.frame[name]
        usual_share = (cells.null_count() - len(unanswered) - len(table.ragged)) / len(rows)
        is_lacking = cells.gather(unanswered).null_count() == len(unanswered)
        if is_lacking and name not in keep and usual_share ** len(unanswered) < 0.001:
            lacking.append(name)
    usable = {r.name for r in table.formats if r.kind not in ("identifier", "empty")}
    if not lacking or not usable & set(inputs) - set(lacking):
        return inputs
    notify(
        f"Left out {quoted(lacking)}: blank in all {counted(len(unanswered), 'row')} to be "
        "predicted. --keep COLUMN uses one anyway."
    )
    return [name for name in inputs if name not in lacking]
