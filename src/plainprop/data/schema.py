"""A model's input columns, and a table's cells as one matrix of values.

A value is a number in the user's units, a level's position in `Column.levels` (UNKNOWN for any
other level), or a date as days since 1970 by the clock of training's time zone.
A missing value is NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
import polars as pl

from plainprop.arrays import Floats
from plainprop.errors import Message, OptionRef, PlainpropError, notify
from plainprop.formatting import SECONDS_A_DAY, counted, quoted
from plainprop.tables.forks import fork_safe
from plainprop.tables.frames import read_frame
from plainprop.tables.parse import boolean_levels, level_key
from plainprop.tables.table import ColumnFormat, Table, check_width

UNKNOWN = -1.0

MOST_LEVELS = 1_000_000
_MOST_SPARSE_CELLS = 500_000_000


@dataclass(frozen=True)
class Column:
    """One input column, with what the training rows showed of it."""

    name: str
    kind: Literal["number", "category", "date"]
    levels: tuple[str, ...] = ()
    has_rare_levels: bool = False
    """Whether training met levels too rare to keep."""
    low: float = 0.0
    high: float = 0.0
    typical: float = 0.0
    """The median, or the commonest level."""
    core: tuple[float, float] | None = None
    """The range without any typos or codes, such as 999999, that lie far beyond the others."""
    is_whole: bool = False
    has_missing: bool = False


@dataclass(frozen=True)
class Schema:
    """The input columns in order. It turns any table that has them into values, and back."""

    columns: tuple[Column, ...]
    formats: tuple[ColumnFormat, ...]
    """How each column of the training table was read, those left out included."""
    named: bool
    """Whether the training table had column names."""

    @property
    def names(self) -> list[str]:
        """The input columns' names."""
        return [column.name for column in self.columns]

    @cached_property
    def _takes_plain_arrays(self) -> bool:
        return all(column.kind == "number" for column in self.formats)

    def position(self, column: str | int) -> int:
        """Return where a column, given by name or by position from 0, stands among the values.

        A given position counts the training table's columns, those left out included.
        """
        if isinstance(column, Integral) and 0 <= int(column) < len(self.formats):
            column = self.formats[int(column)].name
        if isinstance(column, str) and column in self.names:
            return self.names.index(column)
        raise PlainpropError(
            "The model has no input {column}; it has {names}.",
            column=repr(column),
            names=quoted(self.names, 12),
        )

    def values(self, X: Any, model_name: str = "") -> Floats:
        """Return any table's values: (rows, columns). An array of floats is not copied."""
        array = _numeric_array(X)
        if array is not None and array.shape[1] != len(self.formats):
            raise PlainpropError(
                "X has {given} features, but {model} is expecting {needed} features as input.",
                given=array.shape[1],
                model=model_name or Message("the model"),
                needed=len(self.formats),
            )
        if array is not None and self._takes_plain_arrays:
            return array
        return self._read_values(X)

    @fork_safe
    def _read_values(self, X: Any) -> Floats:
        table = X if isinstance(X, Table) else read_frame(X, known=self.formats)
        return _frame_to_values(table.frame, self.columns, self.formats)

    def frame(self, values: Floats) -> pl.DataFrame:
        """Return values as a frame of cells: the reverse of `values`."""
        return values_to_frame(values, self.columns)

    def with_columns(self, columns: Sequence[Column]) -> "Schema":
        """Return a copy that has these columns."""
        return replace(self, columns=tuple(columns))


def read_inputs(
    X: Any, categorical: Sequence[str | int] = (), keep: Sequence[str | int] = ()
) -> tuple[Schema, Floats]:
    """Return a training table's schema and values. `Dataset.schema` adds the columns' ranges."""
    array = _numeric_array(X)
    if array is not None and not array.size:
        raise PlainpropError(
            "X has 0 {what} (shape={shape}) while a minimum of 1 is required.",
            what=Message("feature(s)") if len(array) else Message("sample(s)"),
            shape=str(array.shape),
        )
    if array is not None and not categorical:
        check_width(array.shape[1])
        names = [f"column_{k + 1}" for k in range(array.shape[1])]
        formats = tuple(ColumnFormat(name, "number") for name in names)
        return Schema(tuple(Column(name, "number") for name in names), formats, False), array
    return _read_table_inputs(X, categorical, keep)


@fork_safe
def _read_table_inputs(
    X: Any, categorical: Sequence[str | int], keep: Sequence[str | int]
) -> tuple[Schema, Floats]:
    table = X if isinstance(X, Table) else read_frame(X, categorical=categorical, keep=keep)
    if names := [column.name for column in table.formats if column.kind == "identifier"]:
        notify(
            "Left out {names}: {it} only names the rows ({keep} uses it all the same).",
            names=quoted(names),
            it=Message("it") if len(names) == 1 else Message("each"),
            keep=OptionRef("keep", "COLUMN" if table is X else ["COLUMN"]),
        )
    if names := [column.name for column in table.formats if column.kind == "empty"]:
        it = Message("it") if len(names) == 1 else Message("each")
        notify("Left out {names}: {it} holds no values.", names=quoted(names), it=it)
    columns = []
    for column in table.formats:
        if column.kind == "category":
            columns.append(_category_column(table.frame[column.name]))
        elif column.kind == "number" or column.kind == "date":
            columns.append(Column(column.name, column.kind))
    if not columns or not table.frame.height:
        raise PlainpropError(
            "There is nothing to learn from: the table has {rows} and {columns}.",
            rows=counted(table.frame.height, "row"),
            columns=counted(len(columns), "input column"),
        )
    schema = Schema(tuple(columns), table.formats, table.named)
    return schema, _frame_to_values(table.frame, columns, table.formats)


def _category_column(cells: pl.Series) -> Column:
    """Return a column with its levels."""
    counts = cells.cast(pl.String).drop_nulls().alias("level").value_counts()
    common = counts.filter(pl.col("count") > 1)
    # Where many rows have a text of their own, it is their name, and a model must not keep it.
    if counts.height - common.height <= max(cells.count() / 5, 50 - common.height):
        common = counts
    if common.height > MOST_LEVELS:
        raise PlainpropError(
            '"{name}" has {n:,} levels, and the limit is {most:,}. Leave it out, or join its '
            "rarest levels.",
            name=cells.name,
            n=common.height,
            most=MOST_LEVELS,
        )
    levels = tuple(common["level"].sort())
    return Column(cells.name, "category", levels, has_rare_levels=len(levels) < counts.height)


def _numeric_array(X: Any) -> Floats | None:
    """Return X as a 2-D array of floats, or None if it has names, text or dates."""
    if type(X) is not np.ndarray:
        if hasattr(X, "toarray"):
            if math.prod(X.shape) > _MOST_SPARSE_CELLS:
                raise PlainpropError(
                    "A sparse X is made dense, up to {most:,} cells, but its shape is {shape}. "
                    "Pass categories as columns of levels, not one-hot.",
                    most=_MOST_SPARSE_CELLS,
                    shape=str(X.shape),
                )
            X = X.toarray()
        if isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(np.float64), np.nan)
        if hasattr(X, "columns") or not (isinstance(X, list | tuple) or hasattr(X, "__array__")):
            return None
        if isinstance(X, list | tuple) and X and isinstance(X[0], dict):
            return None
        try:
            X = np.asarray(X)
        except ValueError as error:
            raise PlainpropError("The rows of X differ in length.") from error
    if X.dtype.kind == "c":
        raise PlainpropError("Complex data not supported: pass the two parts as two columns.")
    if X.ndim != 2:
        raise PlainpropError(
            "X must be rows by columns, but its shape is {shape}. Reshape your data with "
            "reshape(-1, 1) for one column, or reshape(1, -1) for one row.",
            shape=str(X.shape),
        )
    if X.dtype.kind == "f":
        return X
    return X.astype(np.float64) if X.dtype.kind in "iub" else None


def _frame_to_values(
    frame: pl.DataFrame, columns: Sequence[Column], formats: Sequence[ColumnFormat]
) -> Floats:
    exact = {column.name for column in formats if column.is_exact}
    values = np.empty((frame.height, len(columns)), order="F")
    for k, column in enumerate(columns):
        cells = frame.get_column(column.name)
        if column.kind == "category":
            text = cells.cast(pl.String)
            values[:, k] = _level_positions(text, column.levels, column.name in exact)
        elif column.kind == "date":
            if getattr(cells.dtype, "time_zone", None):
                cells = cells.dt.replace_time_zone(None)
            microseconds = cells.cast(pl.Datetime("us")).to_physical().to_numpy()
            values[:, k] = microseconds / (SECONDS_A_DAY * 1e6)
        else:
            is_plain = cells.dtype.is_float() or cells.dtype.is_integer()
            values[:, k] = (cells if is_plain else cells.cast(pl.Float64)).to_numpy()
    return values


def _level_positions(
    cells: pl.Series, levels: Sequence[str], is_exact: bool
) -> Floats | list[float]:
    """Match cells to levels as typed, and unless `is_exact` then without regard to case."""
    exact: dict[str | None, float] = {level: float(k) for k, level in enumerate(levels)}
    exact[None] = np.nan
    is_short = len(cells) < 200  # a Python loop then beats setting up a query
    present = cells.to_list() if is_short else cells.unique().to_list()
    if unmatched := [level for level in present if level not in exact]:
        loose = {digit: exact[level] for digit, level in boolean_levels(levels).items()}
        if not is_exact:
            loose |= {level_key(level): float(k) for k, level in enumerate(levels)}
        exact |= {level: loose.get(level_key(level), UNKNOWN) for level in unmatched}
    positions = [exact[level] for level in present]
    if is_short:
        return positions
    return cells.replace_strict(present, positions, return_dtype=pl.Float64).to_numpy()


def values_to_frame(values: Floats, columns: Sequence[Column]) -> pl.DataFrame:
    """Return these columns' values as cells. An unknown level comes back as missing."""
    return pl.DataFrame([_to_cells(values[:, k], column) for k, column in enumerate(columns)])


def _to_cells(values: Floats, column: Column) -> pl.Series:
    if column.kind == "category":
        positions = np.where(values >= 0, values, len(column.levels)).astype(np.int64)
        return pl.Series(column.name, [*column.levels, None], dtype=pl.String).gather(positions)
    numbers = pl.Series(column.name, values, dtype=pl.Float64, nan_to_null=True)
    if column.kind == "date":
        seconds = (numbers * SECONDS_A_DAY).round().cast(pl.Int64)
        return (seconds * 1_000_000).cast(pl.Datetime("us"))
    return numbers


def refuse_infinities(schema: Schema, values: Floats) -> None:
    """Raise an error that names the first value that is infinite, or too large to scale."""
    rows, columns = np.nonzero(np.abs(values) > 1e307)
    if len(rows):
        raise PlainpropError(
            'Column "{name}" holds numbers, but its row {row} is {value}. Correct the cell, or '
            "leave it blank (NaN).",
            name=schema.columns[columns[0]].name,
            row=int(rows[0]) + 1,
            value=float(values[rows[0], columns[0]]),
        )
