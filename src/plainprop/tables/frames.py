"""Reading frames, arrays, lists and dicts into typed columns."""

import numbers
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from plainprop.errors import Message, PlainpropError
from plainprop.formatting import counted, quoted
from plainprop.tables import table
from plainprop.tables.dates import zone_name
from plainprop.tables.forks import fork_safe
from plainprop.tables.infer_types import infer_column_types
from plainprop.tables.parse import ReadContext, level_text
from plainprop.tables.table import ColumnFormat, Kind, Table

_Columns = Sequence[Any] | np.ndarray

_MISSING_TYPES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})


@fork_safe
def read_frame(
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
    labels, columns = _split_columns(X)
    table.check_width(len(columns))
    named = labels is not None
    names = table.make_names_unique([str(label) for label in labels or [""] * len(columns)])
    if isinstance(X, pl.DataFrame) and names == X.columns == [column.name for column in known]:
        frame = X
    elif known:
        frame = _select_known(columns, names, named, known)
    else:
        frame = _join_columns(list(map(_to_series, names, columns)))
    kinds: dict[str, Kind] = dict.fromkeys(_resolve(names, categorical), "category")
    numbers, by_name = range(1, frame.height + 1), {column.name: column for column in known}
    context = ReadContext(numbers, named, kinds, _resolve(names, keep), by_name)
    return infer_column_types(frame, context)


def _select_known(
    columns: _Columns, names: list[str], named: bool, known: Sequence[ColumnFormat]
) -> pl.DataFrame:
    """Return a model's columns in its order. One that it can do without may be all null."""
    indices = table.match_columns(names, named, known)
    if absent := [c.name for c in known if c.is_required and c.name not in indices]:
        raise PlainpropError(
            "The table lacks {columns} that the model needs: {absent}. Its columns are {names}.",
            columns=counted(len(absent), "column"),
            absent=quoted(absent),
            names=quoted(names, 12),
        )
    found = {name: _to_series(name, columns[index]) for name, index in indices.items()}
    height = len(next(iter(found.values()), ()))
    found |= {c.name: pl.Series(c.name, [None]).clear(height) for c in known if c.name not in found}
    return _join_columns([found[column.name] for column in known])


def _join_columns(columns: list[pl.Series]) -> pl.DataFrame:
    if len(set(map(len, columns))) > 1:
        odd = next(column for column in columns if len(column) != len(columns[0]))
        raise PlainpropError(
            'Column "{name}" has {values}, but "{first}" has {n:,}. They must be equally long.',
            name=odd.name,
            values=counted(len(odd), "value"),
            first=columns[0].name,
            n=len(columns[0]),
        )
    return pl.DataFrame(columns)


def _resolve(names: list[str], wanted: Sequence[str | int]) -> set[str]:
    """Return the names of the columns that are given by name or by index."""
    chosen = set()
    for column in [wanted] if isinstance(wanted, str | int) else wanted:
        if isinstance(column, str):
            chosen.add(table.find_column(names, column))
        elif -len(names) <= column < len(names):
            chosen.add(names[column])
        else:
            last = len(names) - 1
            raise PlainpropError(
                "There is no column {k}: positions run from 0 to {n}.", k=column, n=last
            )
    return chosen


def _split_columns(X: Any) -> tuple[Sequence[object] | None, _Columns]:
    """Return a table's labels, or None if it has none, and its columns as they are."""
    if "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame):
        dtypes = set(X.dtypes)
        # One array is far quicker to make than a Series for each column.
        is_one_array = len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype)
        columns = X.to_numpy().T if is_one_array else [column for _, column in X.items()]
        labels = list(X.columns)
        return None if labels == list(range(len(labels))) else labels, columns
    if isinstance(X, pl.LazyFrame):
        X = X.collect()
    if hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns"):  # Polars, PyArrow, DuckDB
        frame = X if isinstance(X, pl.DataFrame) else pl.DataFrame(X)
        return frame.columns, frame.get_columns()
    if isinstance(X, Mapping):
        return list(X), [v if _is_sequence(v) else [v] for v in X.values()]  # it may be one row
    if isinstance(X, list | tuple):
        return _transpose_rows(X)
    array = X if np.ma.isMaskedArray(X) else np.asarray(X)
    if (fields := array.dtype.names) and array.ndim == 1:
        return fields, [array[name] for name in fields]
    if array.ndim != 2:
        size = counted(array.ndim, "dimension")
        raise _not_a_table_error(Message("a {type} with {size}", type=type(X).__name__, size=size))
    return list(X.columns) if hasattr(X, "columns") else None, array.T


def _transpose_rows(rows: Sequence[Any]) -> tuple[Sequence[object] | None, Sequence[Any]]:
    if not rows:
        raise _not_a_table_error(Message("a list with no rows"))
    if all(isinstance(row, Mapping) for row in rows):
        labels = list(dict.fromkeys(label for row in rows for label in row))
        return labels, [[row.get(label) for row in rows] for label in labels]
    for number, row in enumerate(rows, start=1):
        if isinstance(row, Mapping) or not _is_sequence(row):
            raise _not_a_table_error(Message("a list of single values"))
        if len(row) != len(rows[0]):
            raise PlainpropError(
                "Row {row} has {cells}, but row 1 has {n:,}. "
                "Give every row the same cells, with None for a missing value.",
                row=number,
                cells=counted(len(row), "cell"),
                n=len(rows[0]),
            )
    return getattr(rows[0], "_fields", None), list(zip(*rows, strict=True))


def _is_sequence(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _not_a_table_error(got: Message) -> PlainpropError:
    return PlainpropError(
        "Expected a table of rows and columns, but got {got}. Reshape your data: "
        "[[1, 2, 3]] is one row, and [[1], [2], [3]] is one column.",
        got=got,
    )


def _to_series(name: str, values: Any) -> pl.Series:
    """Convert a column, with null for each of the ways to write a missing value."""
    if isinstance(values, pl.Series):
        return values if values.name == name else values.alias(name)
    if hasattr(values, "iloc"):
        return _from_pandas(name, values)
    if not isinstance(values, np.ndarray):
        return _from_objects(name, list(values))
    values = np.atleast_1d(values)
    kind = values.dtype.kind
    if values.ndim != 1 or kind not in "biufMm" or hasattr(values, "mask"):
        return _from_objects(name, values.tolist())
    if kind in "Mm":
        values = values.astype(f"{kind}8[us]")
    elif not values.dtype.isnative or (kind == "f" and values.itemsize not in (4, 8)):
        values = values.astype(np.float64)
    return pl.Series(name, values)


def _from_pandas(name: str, column: Any) -> pl.Series:
    """Convert a pandas Series. `pl.from_pandas` would require pyarrow for most types."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return _to_series(name, column.to_numpy())
    if dtype.name == "category":
        levels = level_text(_to_series(name, column.cat.categories.to_series()))
        codes = pl.Series(column.cat.codes.to_numpy()).replace(-1, None)
        return levels.cast(pl.Categorical).gather(codes)
    if getattr(dtype, "storage", None) == "pyarrow":
        return pl.Series(name, column)
    if (tz := getattr(dtype, "tz", None)) is not None:
        zone = getattr(tz, "key", None) or getattr(tz, "zone", None)  # zoneinfo's, or pytz's
        zone = zone or zone_name(tz.utcoffset(datetime(2024, 1, 1)) / timedelta(hours=1))
        return _to_series(name, column.dt.tz_convert(None)).dt.convert_time_zone(zone)
    if dtype.name.startswith("period"):
        return _to_series(name, column.dt.to_timestamp())
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        filled = pl.Series(name, column.to_numpy(dtype.numpy_dtype, na_value=0))
        return filled.set(pl.Series(column.isna().to_numpy()), None)
    return _from_objects(name, column.to_numpy(object).tolist())


def _from_objects(name: str, cells: Sequence[Any]) -> pl.Series:
    """Convert Python objects to the one type that holds them all."""
    types = set(map(type, cells))
    if types <= {str, type(None)}:
        return pl.Series(name, cells, dtype=pl.String)
    if types == {float}:
        return pl.Series(name, cells, dtype=pl.Float64)
    for found in types:
        _check_cell_type(name, found)
    # NaN is the one value that differs from itself.
    cells = [None if type(c).__name__ in _MISSING_TYPES or c != c else c for c in cells]
    types = set(map(type, cells)) - {type(None)}

    def all_are(*wanted: type) -> bool:
        return all(issubclass(found, wanted) for found in types)

    def convert(function: Callable[[Any], object], dtype: type[pl.DataType]) -> pl.Series:
        return pl.Series(name, [None if c is None else function(c) for c in cells], dtype=dtype)

    if types and all_are(bool, np.bool_):
        return convert(bool, pl.Boolean)
    if all_are(int, np.signedinteger) and all(c is None or abs(int(c)) < 2**63 for c in cells):
        return convert(int, pl.Int64)
    if all_are(numbers.Real, Decimal):
        return convert(float, pl.Float64)
    if all_are(timedelta):
        return pl.Series(name, cells, dtype=pl.Duration("us"))
    # Dates and times go on as text, to be read by the same code as a file's.
    return convert(
        lambda c: c.decode(errors="replace") if isinstance(c, bytes) else str(c), pl.String
    )


def _check_cell_type(name: str, found: type) -> None:
    # scikit-learn's estimator checks ask for these types of error and these words.
    if issubclass(found, complex | np.complexfloating):
        raise PlainpropError('Complex data not supported: column "{name}" holds some.', name=name)
    is_single = issubclass(found, str | bytes) or found.__name__ in _MISSING_TYPES
    if issubclass(found, Collection) and not is_single:
        raise TypeError(
            f'Column "{name}" holds a {found.__name__}, but each cell of the argument must be '
            "a string, a number or a date."
        )
