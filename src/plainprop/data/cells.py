"""Polars columns to values, and back."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plainprop.arrays import Floats
from plainprop.data.schema import UNKNOWN, Column
from plainprop.tables.levels import level_key, truth_digits
from plainprop.tables.table import Table

MOST_LEVELS = 500
"""Only a column's commonest levels get an input each; the others are treated as unknown."""

_FEW_LEVELS = 50
"""Past this many levels, one that occurs once is a row's name rather than a category."""

_MICROSECONDS_A_DAY = 86_400e6


def table_columns(table: Table) -> tuple[Column, ...]:
    columns = []
    for reading in table.formats:
        if reading.kind == "category":
            columns.append(_category(table.frame[reading.name]))
        elif reading.kind == "number" or reading.kind == "date":
            columns.append(Column(reading.name, reading.kind))
    return tuple(columns)


def _category(cells: pl.Series) -> Column:
    counts = cells.cast(pl.String).drop_nulls().alias("level").value_counts()
    common = counts.filter(pl.col("count") > (counts.height > _FEW_LEVELS))
    common = common.sort(["count", "level"], descending=[True, False]).head(MOST_LEVELS)
    levels = tuple(sorted(common["level"]))
    return Column(cells.name, "category", levels, has_rare_levels=len(levels) < counts.height)


def table_values(frame: pl.DataFrame, columns: Sequence[Column]) -> Floats:
    values = np.empty((frame.height, len(columns)), order="F")
    for k, column in enumerate(columns):
        cells = frame.get_column(column.name)
        if column.kind == "category":
            values[:, k] = _level_positions(cells.cast(pl.String), column.levels)
        elif column.kind == "date":
            moments = cells.cast(pl.Datetime("us")).to_physical()
            values[:, k] = moments.to_numpy() / _MICROSECONDS_A_DAY
        else:
            is_plain = cells.dtype.is_float() or cells.dtype.is_integer()
            values[:, k] = (cells if is_plain else cells.cast(pl.Float64)).to_numpy()
    return values


def _level_positions(cells: pl.Series, levels: Sequence[str]) -> Floats | list[float]:
    """Levels are matched as typed, and failing that without regard to spaces and letter case."""
    exact: dict[str | None, float] = {level: float(k) for k, level in enumerate(levels)}
    exact[None] = np.nan
    is_short = len(cells) < 200  # a Python loop then beats setting up a query
    present = cells.to_list() if is_short else cells.unique().to_list()
    if strangers := [level for level in present if level not in exact]:
        loose = {digit: exact[level] for digit, level in truth_digits(levels).items()}
        loose |= {level_key(level): float(k) for k, level in enumerate(levels)}
        exact |= {level: loose.get(level_key(level), UNKNOWN) for level in strangers}
    positions = [exact[level] for level in present]
    if is_short:
        return positions
    return cells.replace_strict(present, positions, return_dtype=pl.Float64).to_numpy()


def values_table(values: Floats, columns: Sequence[Column]) -> pl.DataFrame:
    """An unknown level comes back as a gap."""
    return pl.DataFrame([_cells(values[:, k], column) for k, column in enumerate(columns)])


def _cells(values: Floats, column: Column) -> pl.Series:
    numbers = pl.Series(column.name, values, dtype=pl.Float64, nan_to_null=True)
    if column.kind == "date":
        seconds = (numbers * 86_400).round().cast(pl.Int64)
        return (seconds * 1_000_000).cast(pl.Datetime("us"))
    if column.kind == "category":
        positions = np.where(values >= 0, values, len(column.levels)).astype(np.int64)
        return pl.Series(column.name, [*column.levels, None], dtype=pl.String).gather(positions)
    return numbers
