"""A model's input columns, and a table's cells as one matrix of values.

A value is a number in the user's units, a level's position in `Column.levels` (UNKNOWN for any
other level), or a date as days since 1970. A gap is NaN. Explanations work on values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from plainprop.arrays import Floats
from plainprop.errors import PlainpropError, notify
from plainprop.tables.columns import ColumnFormat
from plainprop.text.formatting import counted, quoted

if TYPE_CHECKING:
    from plainprop.tables.table import Table

UNKNOWN = -1.0

_LEFT_OUT = {
    "identifier": "only names the rows (--keep COLUMN uses it all the same)",
    "empty": "holds no values",
}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "category", "date"]
    levels: tuple[str, ...] = ()
    has_rare_levels: bool = False
    """Whether training met levels too rare to keep."""
    low: float = 0.0
    high: float = 0.0
    typical: float = 0.0
    """The median, or the commonest level."""
    is_whole: bool = False
    has_missing: bool = False


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    formats: tuple[ColumnFormat, ...]
    """How each column of the training table was read, those left out included."""
    named: bool

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def _takes_plain_arrays(self) -> bool:
        return all(reading.kind == "number" for reading in self.formats)

    def position(self, column: str | int) -> int:
        """Where a column, given by name or by position from 0, stands among the values.

        A position counts the training table's columns, those that were left out included.
        """
        if isinstance(column, Integral) and 0 <= int(column) < len(self.formats):
            column = self.formats[int(column)].name
        if isinstance(column, str) and column in self.names:
            return self.names.index(column)
        raise PlainpropError(f"The model has no input {column!r}; it has {quoted(self.names, 12)}.")

    def values(self, X: Any, asker: str = "the model") -> Floats:
        """(rows, columns) for any table. An array of floats is returned as it is, not copied."""
        array = _numeric_array(X)
        if array is not None and array.shape[1] != len(self.formats):
            raise PlainpropError(
                f"X has {array.shape[1]} features, but {asker} is expecting "
                f"{len(self.formats)} features as input."
            )
        if array is not None and self._takes_plain_arrays:
            return array
        from plainprop.data.cells import table_values

        return table_values(_typed(X, known=self.formats).frame, self.columns)

    def frame(self, values: Floats) -> Any:
        """The reverse of `values`: a Polars frame."""
        from plainprop.data.cells import values_table

        return values_table(values, self.columns)

    def with_columns(self, columns: Sequence[Column]) -> "Schema":
        return replace(self, columns=tuple(columns))


def read_inputs(X: Any, categorical: Sequence[str | int] = ()) -> tuple[Schema, Floats]:
    """Decide the columns of a training table. Their ranges are left to `profiles.describe`."""
    array = _numeric_array(X)
    if array is not None and not array.size:
        what = "feature" if len(array) else "sample"
        raise PlainpropError(
            f"X has 0 {what}(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    if array is not None and not categorical:
        names = [f"column_{k + 1}" for k in range(array.shape[1])]
        columns = tuple(Column(name, "number") for name in names)
        return Schema(columns, tuple(ColumnFormat(name, "number") for name in names), False), array

    from plainprop.data.cells import table_columns, table_values

    table = _typed(X, categorical=categorical)
    for kind, why in _LEFT_OUT.items():
        if names := [reading.name for reading in table.formats if reading.kind == kind]:
            notify(f"Left out {quoted(names)}: {'it' if len(names) == 1 else 'each'} {why}.")
    columns = table_columns(table)
    if not columns or not table.frame.height:
        raise PlainpropError(
            f"There is nothing to learn from: the table has {counted(table.frame.height, 'row')} "
            f"and {counted(len(columns), 'input column')}."
        )
    return Schema(columns, table.formats, table.named), table_values(table.frame, columns)


def _typed(X: Any, **how: Any) -> "Table":
    """A `Table` passes through, so that the command line's reading of a file is final."""
    from plainprop.tables.frames import typed_table
    from plainprop.tables.table import Table

    return X if isinstance(X, Table) else typed_table(X, **how)


def _numeric_array(X: Any) -> Floats | None:
    """X as a 2-D array of floats, or None if it has names, text or dates."""
    if type(X) is not np.ndarray:
        if hasattr(X, "toarray"):
            raise TypeError("A sparse matrix is not supported: pass X.toarray().")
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
            f"X must be rows by columns, but its shape is {X.shape}. Reshape your data with "
            "reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    if X.dtype.kind == "f":
        return X
    return X.astype(np.float64) if X.dtype.kind in "iub" else None
