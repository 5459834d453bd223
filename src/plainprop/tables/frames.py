"""Tables that are already in memory, as typed columns."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from plainprop.errors import PlainpropError
from plainprop.tables.columns import ColumnFormat, ReadOptions
from plainprop.tables.context import Context
from plainprop.tables.kinds import Wishes, type_columns
from plainprop.tables.names import check_width, distinct_names, find_column, is_needed, locate
from plainprop.tables.series import as_series
from plainprop.tables.table import Table
from plainprop.text.formatting import counted, quoted

_NO_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class _Columns:
    """A table's columns before any is converted, so that unwanted ones never are."""

    labels: Sequence[object]
    take: Callable[[int], Any]
    named: bool = True


def typed_table(
    X: Any,
    *,
    categorical: Sequence[str | int] = (),
    known: Sequence[ColumnFormat] = (),
    keep: Sequence[str | int] = (),
) -> Table:
    """Type the columns of a frame, a dict of lists, a list of rows or of dicts, or an array.

    With `known`, the result holds just those columns, in that order. Columns in `keep` are never
    taken for identifiers. Positions count from 0.
    """
    source = _columns_of(X)
    check_width(len(source.labels))
    names = distinct_names([str(label) if source.named else "" for label in source.labels])
    if isinstance(X, pl.DataFrame) and names == X.columns == [r.name for r in known]:
        frame = X
    elif known:
        frame = _known_frame(source, names, known)
    else:
        frame = _frame([as_series(name, source.take(at)) for at, name in enumerate(names)])
    if known:
        wishes = Wishes(known={reading.name: reading for reading in known})
    else:
        wishes = Wishes(categorical=_chosen(names, categorical), keep=_chosen(names, keep))
    rows = range(1, frame.height + 1)
    context = Context(rows, _NO_OPTIONS, in_memory=True, is_typed=True)
    typed, formats = type_columns(frame, wishes, context, source.named)
    return Table(typed, formats, rows, named=source.named, typed_cells=partial(pl.DataFrame, frame))


def _known_frame(source: _Columns, names: list[str], known: Sequence[ColumnFormat]) -> pl.DataFrame:
    places = locate(names, source.named, known)
    if missing := [r.name for r in known if is_needed(r) and r.name not in places]:
        raise PlainpropError(
            f"The table lacks {counted(len(missing), 'column')} that the model needs: "
            f"{quoted(missing)}. Its columns are {quoted(names, 12)}."
        )
    present = {name: as_series(name, source.take(at)) for name, at in places.items()}
    height = len(next(iter(present.values()), ()))
    return _frame(
        [
            present[r.name] if r.name in present else pl.Series(r.name, [None]).clear(height)
            for r in known
        ]
    )


def _frame(columns: list[pl.Series]) -> pl.DataFrame:
    try:
        return pl.DataFrame(columns)
    except pl.exceptions.ShapeError as error:
        odd = [column for column in columns if len(column) != len(columns[0])]
        raise PlainpropError(
            f'Column "{odd[0].name}" has {counted(len(odd[0]), "value")}, but '
            f'"{columns[0].name}" has {len(columns[0]):,}. All columns must be equally long.'
        ) from error


def _chosen(names: list[str], wanted: Sequence[str | int]) -> set[str]:
    chosen = set()
    for column in [wanted] if isinstance(wanted, str | int) else wanted:
        if isinstance(column, str):
            chosen.add(find_column(names, column))
        elif -len(names) <= column < len(names):
            chosen.add(names[column])
        else:
            raise PlainpropError(
                f"There is no column {column}: positions run from 0 to {len(names) - 1}."
            )
    return chosen


def _columns_of(X: Any) -> _Columns:
    if isinstance(X, pl.LazyFrame):
        X = X.collect()
    if isinstance(X, pl.DataFrame):
        return _Columns(X.columns, X.to_series)
    if "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame):
        labels = list(X.columns)
        numbered = labels == list(range(len(labels)))
        return _Columns(labels, _pandas_columns(X).__getitem__, named=not numbered)
    if isinstance(X, Mapping):
        # A dict of single values is one row.
        lists = [[v] if np.isscalar(v) or not hasattr(v, "__len__") else v for v in X.values()]
        return _Columns(list(X), lists.__getitem__)
    if isinstance(X, list | tuple):
        return _from_rows(X)
    if not isinstance(X, np.ndarray) and (frame := _through_narwhals(X)):
        return frame
    array = X if hasattr(X, "mask") and isinstance(X, np.ndarray) else np.asarray(X)
    if array.dtype.names and array.ndim == 1:
        return _Columns(array.dtype.names, [array[name] for name in array.dtype.names].__getitem__)
    if array.ndim != 2:
        raise _not_a_table(f"{type(X).__name__} with {counted(array.ndim, 'dimension')}")
    return _Columns(range(array.shape[1]), array.T.__getitem__, named=False)


def _pandas_columns(frame: Any) -> Any:
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
        return frame.to_numpy().T  # far quicker than making a Series of each column
    return [column for _, column in frame.items()]


def _through_narwhals(X: Any) -> _Columns | None:
    import narwhals

    frame = narwhals.from_native(X, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    return _columns_of(frame.to_polars()) if isinstance(frame, narwhals.DataFrame) else None


def _from_rows(rows: Sequence[Any]) -> _Columns:
    if rows and all(isinstance(row, Mapping) for row in rows):
        labels = list(dict.fromkeys(label for row in rows for label in row))
        return _Columns(labels, lambda at: [row.get(labels[at]) for row in rows])
    if not rows:
        raise _not_a_table("list with no rows")
    for number, row in enumerate(rows, start=1):
        if isinstance(row, str | bytes | Mapping) or not hasattr(row, "__len__"):
            raise _not_a_table("list of single values")
        if len(row) != len(rows[0]):
            raise PlainpropError(
                f"Row {number} has {counted(len(row), 'cell')}, but row 1 has {len(rows[0]):,}. "
                "Give every row the same cells, with None for a gap."
            )
    columns = list(zip(*rows, strict=True))
    fields = getattr(rows[0], "_fields", None)
    return _Columns(fields or range(len(columns)), columns.__getitem__, named=bool(fields))


def _not_a_table(found: str) -> PlainpropError:
    return PlainpropError(
        f"Expected a table of rows and columns, but got a {found}. Reshape your data: "
        "[[1, 2, 3]] is one row, and [[1], [2], [3]] is one column."
    )
